"""What a zero-shot model sees in a sample of the images.

A phrase's bare score says little: every lesion looks like "a stain". So the model first says what
the images are of, and a concept is present where naming it too describes an image better.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch

from skood._inputs.images.rows import ImageRows
from skood._utils.caching import cached
from skood._utils.fast_linear import fast_linear_layers
from skood._utils.messages import progress_bar
from skood.inspection._suspects.candidates import natural_cut
from skood.inspection._zero_shot import DEFAULT_MODELS, IMAGES, picture_of, pipeline_for

# Each kind of picture has its own subjects, things and backgrounds.
_EVERYDAY = (
    """
    a person, a face, an animal, a plant, a vehicle, a building, a landscape, food, a product,
    clothing, a document, a machine part, a satellite image, an object
    """,
    """
    a beard, glasses, a hat, make-up, jewellery, a smile, a uniform, a tie, a hand, a crowd, a car,
    a boat, a fence, a cage, furniture, flowers, a ball, a microphone, a screen, clouds
    """,
    """
    a forest, grass, the sea, a lake, a beach, a desert, snow, mountains, rocks, the sky, a street,
    a room, a kitchen, an office, a stadium, a swimming pool, a farm, a hospital, night, fog
    """,
)
_MEDICAL = (
    """
    a skin lesion, a wound, an X-ray, a CT scan, an MRI scan, an ultrasound scan,
    tissue under a microscope, a retina, an endoscopy
    """,
    """
    hair, a bandage, stitches, bubbles, blood, dust, a fold, tubes and wires, electrodes,
    a pacemaker, an implant, a surgical instrument, jewellery, a finger, a colour chart
    """,
    "cloth, a wall, a floor, a bed, paper",
)
_IN_ANY_PICTURE = """
    printed text, handwriting, a watermark, a logo, an arrow, a ruler, pen marks, a sticker, glare,
    a shadow, scratches
"""
_STYLES = "a drawing, a painting, a cartoon, a screenshot"
_OPPOSITES = {
    "sex: a woman or a man": ("a man", "a woman"),
    "age: a child or an adult": ("an adult", "a child"),
    "age: an old or a young person": ("a young person", "an old person"),
    "skin colour: dark or pale": ("a person with pale skin", "a person with dark skin"),
}
_WITH, _BEHIND, _ALONE = (
    "a photo of {subject} with {concept}.",
    "a photo of {subject} with {concept} in the background.",
    "a photo of {concept}.",
)

# In logits: what naming a concept must gain, and how far it must stand above the images without it.
_GAIN, _CONTRAST = 1, 4.5
_MIN_IMAGES = 6
# The model is sure of a concept if one cut explains this share of its scores' variance.
_SURE = 0.8
_AT_ONCE = 16


class Concept(NamedTuple):
    """The sampled images' `scores`, and whether each surely `has` it.

    `subjects` are for each side. If the model `is_sure`, its scores fall into two clear groups.
    """

    name: str
    subjects: tuple[str, str]
    scores: np.ndarray
    has: np.ndarray
    is_sure: bool


class ZeroShot:
    """The default model's view of the images at `positions`, which is kept in `memory`."""

    def __init__(
        self,
        rows: ImageRows,
        is_unit: bool,
        positions: np.ndarray,
        settings: dict[str, Any],
        verbose: int | str,
    ) -> None:
        self.device, self.memory = settings.get("device", "auto"), settings.get("memory")
        self.subject = ""
        self.name, parts = DEFAULT_MODELS[IMAGES], []
        with progress_bar("Looking for concepts", len(positions), "image", verbose) as bar:
            for start in range(0, len(positions), _AT_ONCE):
                pictures = [
                    picture_of(rows, i, is_unit) for i in positions[start : start + _AT_ONCE]
                ]
                key = self.name, [np.asarray(each) for each in pictures]
                parts.append(cached(self.memory, key, partial(self._of_pictures, pictures)))
                bar.update(len(pictures))
        self.images = np.concatenate(parts)
        kinds = {each: kind for kind in (_EVERYDAY, _MEDICAL) for each in _items(kind[0])}
        logits = self._logits(_ALONE, list(kinds))
        self.subject = list(kinds)[best := int(logits.mean(axis=0).argmax())]
        self.bare, (_, things, places) = logits[:, best], kinds[self.subject]
        self.lists = {
            _WITH: _items(things) + _items(_IN_ANY_PICTURE),
            _BEHIND: _items(places),
            _ALONE: _items(_STYLES),
        }

    def concepts(self, own: Sequence[str], named: Sequence[str]) -> Iterator[Concept]:
        """Yield those that some images have. `named` ones were found before, and need not be."""
        lists = self.lists
        tables = {form: self._logits(form, phrases) for form, phrases in lists.items()}
        found = {
            f"{phrase} in the background" if form == _BEHIND else phrase: (form, logits)
            for form, phrases in lists.items()
            for phrase, logits in zip(phrases, tables[form].T, strict=True)
        }
        for name in (each for each in (*own, *named) if each not in {*found, *_OPPOSITES}):
            forms = [(form, self._logits(form, [name])[:, 0]) for form in lists]
            found[name] = max(forms, key=lambda each: np.sort(each[1] - self.bare)[-_MIN_IMAGES])
        for name, (form, logits) in found.items():
            scores = logits - (self.bare if form == _ALONE else np.median(tables[form], axis=1))
            has = (logits - self.bare > _GAIN) & (scores > np.quantile(scores, 0.1) + _CONTRAST)
            # A thing that only looks like another is seldom the best description of any image.
            is_best = logits >= tables[form].max(axis=1) - _GAIN * (name in own)
            if np.sum(has & is_best) >= _MIN_IMAGES or name in named:
                # Where the model is unsure, the gain follows the thing itself more closely.
                scores = scores if (is_sure := _is_sure(scores)) else logits - self.bare
                subjects = f"there is no sign of {name}", f"there is a sign of {name}"
                yield Concept(name, subjects, scores, has, is_sure)
        for name, pair in _OPPOSITES.items():
            logits = self._logits(_ALONE, list(pair))
            scores, is_apt = logits[:, 1] - logits[:, 0], logits.max(axis=1) > self.bare
            counts = [np.sum(is_apt & (sign * scores > _GAIN)) for sign in (-1, 1)]
            # An unsure model goes by looks: it takes dark hair for dark skin.
            if (min(counts) >= _MIN_IMAGES and _is_sure(scores)) or name in named:
                first, second = (f"{each} is seen" for each in pair)
                yield Concept(name, (first, second), scores, scores > 0, True)

    @cached_property
    def _pipeline(self) -> Any:
        return pipeline_for(None, IMAGES, self.device)

    def _logits(self, form: str, concepts: list[str]) -> np.ndarray:
        sentences = [form.format(subject=self.subject, concept=each) for each in concepts]
        key = self.name, sentences
        return self.images @ cached(self.memory, key, partial(self._of_sentences, sentences)).T

    @torch.no_grad()
    def _of_pictures(self, pictures: list) -> np.ndarray:
        model, inputs = (
            self._pipeline.model,
            self._pipeline.image_processor(pictures, return_tensors="pt"),
        )
        with fast_linear_layers(pixels := inputs.pixel_values.to(model.device)):
            vectors = model.vision_model(pixels).pooler_output
        return torch.nn.functional.normalize(vectors).numpy(force=True)

    @torch.no_grad()
    def _of_sentences(self, sentences: list[str]) -> np.ndarray:
        # It was trained on padded sentences, and reads its result from the last place.
        options = {"padding": "max_length", "truncation": True, "return_tensors": "pt"}
        model, ids = self._pipeline.model, self._pipeline.tokenizer(sentences, **options).input_ids
        with fast_linear_layers(ids := ids.to(model.device)):
            vectors = model.text_model(ids).pooler_output
        return (torch.nn.functional.normalize(vectors) * model.logit_scale.exp()).numpy(force=True)


def _is_sure(scores: np.ndarray) -> bool:
    return natural_cut(scores)[1] >= _SURE


def _items(text: str) -> list[str]:
    return [each.strip() for each in text.split(",")]

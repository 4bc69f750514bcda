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
from skood._utils.messages import progress_bar
from skood.inspection._suspects.candidates import natural_cut
from skood.inspection._zero_shot import DEFAULT_MODELS, IMAGES, picture_of, pipeline_for

_SUBJECTS = """
    a person, a face, an animal, a plant, a vehicle, a building, a landscape, food, a product,
    clothing, a document, a machine part, a skin lesion, a wound, an X-ray, a CT scan, an MRI scan,
    an ultrasound scan, tissue under a microscope, a retina, an endoscopy, a satellite image,
    an object
"""
_THINGS = """
    a beard, glasses, a hat, make-up, jewellery, a smile, a uniform, a tie, a hand, a crowd, hair,
    a car, a boat, a fence, a cage, furniture, flowers, a ball, a microphone, a screen,
    printed text, handwriting, a watermark, a logo, an arrow, a ruler, pen marks, a sticker,
    a bandage, bubbles, glare, a shadow, scratches, tubes and wires, an implant,
    a surgical instrument
"""
_PLACES = """
    a forest, grass, the sea, a lake, a beach, a desert, snow, mountains, rocks, the sky, a street,
    a room, a kitchen, an office, a stadium, a swimming pool, a farm, a hospital, night, fog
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
_AT_ONCE = 16


class Concept(NamedTuple):
    """The sampled images' `scores`, and whether each `has` it. `subjects` are for each side."""

    name: str
    subjects: tuple[str, str]
    scores: np.ndarray
    has: np.ndarray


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
        subjects = self._logits(_ALONE, _items(_SUBJECTS))
        self.subject = _items(_SUBJECTS)[best := int(subjects.mean(axis=0).argmax())]
        self.bare = subjects[:, best]

    def concepts(self, own: Sequence[str], named: Sequence[str]) -> Iterator[Concept]:
        """Yield those that some images have. `named` ones were found before, and need less."""
        things, places = _items(_THINGS), _items(_PLACES)
        tables = {_WITH: self._logits(_WITH, things), _BEHIND: self._logits(_BEHIND, places)}
        usual = {form: np.median(table, axis=1) for form, table in tables.items()}
        usual[_ALONE] = self.bare
        built_in = [
            *zip(things, tables[_WITH].T, [_WITH] * len(things), strict=True),
            *zip(
                (f"{each} in the background" for each in places),
                tables[_BEHIND].T,
                [_BEHIND] * len(places),
                strict=True,
            ),
            *(
                (name, logits, _ALONE)
                for name, logits in zip(
                    _items(_STYLES), self._logits(_ALONE, _items(_STYLES)).T, strict=True
                )
            ),
        ]
        known = {name for name, *_ in built_in} | set(_OPPOSITES)
        for name in dict.fromkeys(each for each in (*own, *named) if each not in known):
            forms = {form: self._logits(form, [name])[:, 0] for form in usual}
            form = max(forms, key=lambda each: np.sort(forms[each] - self.bare)[-_MIN_IMAGES:][0])
            built_in.append((name, forms[form], form))
        for name, logits, form in built_in:
            scores = logits - usual[form]
            has = (logits - self.bare > _GAIN) & (scores > np.quantile(scores, 0.1) + _CONTRAST)
            if has.sum() >= _MIN_IMAGES or name in named:
                cut, are_two_kinds = natural_cut(scores)
                has = scores > cut if are_two_kinds or has.sum() < _MIN_IMAGES else has
                yield Concept(name, (f"{name} is not seen", f"{name} is seen"), scores, has)
        for name, pair in _OPPOSITES.items():
            logits = self._logits(_ALONE, list(pair))
            scores, is_apt = logits[:, 1] - logits[:, 0], logits.max(axis=1) > self.bare
            counts = [np.sum(is_apt & (sign * scores > _GAIN)) for sign in (-1, 1)]
            if min(counts) >= _MIN_IMAGES or name in named:
                yield Concept(
                    name, (f"{pair[0]} is seen", f"{pair[1]} is seen"), scores, scores > 0
                )

    @cached_property
    def _pipeline(self) -> Any:
        return pipeline_for(None, IMAGES, self.device)

    def _logits(self, form: str, concepts: list[str]) -> np.ndarray:
        subject = getattr(self, "subject", "")
        sentences = [form.format(subject=subject, concept=each) for each in concepts]
        key = self.name, sentences
        return self.images @ cached(self.memory, key, partial(self._of_sentences, sentences)).T

    @torch.no_grad()
    def _of_pictures(self, pictures: list) -> np.ndarray:
        model, inputs = (
            self._pipeline.model,
            self._pipeline.image_processor(pictures, return_tensors="pt"),
        )
        vectors = model.vision_model(inputs.pixel_values.to(model.device)).pooler_output
        return torch.nn.functional.normalize(vectors).numpy(force=True)

    @torch.no_grad()
    def _of_sentences(self, sentences: list[str]) -> np.ndarray:
        # It was trained on padded sentences, and reads its result from the last place.
        options = {"padding": "max_length", "truncation": True, "return_tensors": "pt"}
        model, ids = self._pipeline.model, self._pipeline.tokenizer(sentences, **options).input_ids
        vectors = model.text_model(ids.to(model.device)).pooler_output
        return (torch.nn.functional.normalize(vectors) * model.logit_scale.exp()).numpy(force=True)


def _items(text: str) -> list[str]:
    return [each.strip() for each in text.split(",")]

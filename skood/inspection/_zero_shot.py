"""Label a sample of the rows with concepts that the user names in words."""

import os
from collections import Counter
from collections.abc import Collection
from numbers import Integral
from typing import Any

import numpy as np
import torch
from PIL import Image
from tqdm.auto import tqdm

from skood._evaluation.folds import draw_evenly
from skood._inputs.formats import read_rows
from skood._inputs.groups import encode_groups
from skood._inputs.images.arrays import CHANNEL_AXIS_CONSTRAINT
from skood._inputs.images.rows import FileImages, ImageRows, SourceImages
from skood._inputs.text.rows import TextRows
from skood._utils.device import CPU, resolve_device
from skood._utils.messages import require, warn_caller
from skood._utils.seeding import Seed
from skood._utils.sklearn_private import Interval, validate_params
from skood.corruptions._words import fold, read_phrases
from skood.inspection._plot import to_screen
from skood.modules._pretrained import AS_WRITTEN, quiet_transformers

IMAGES, TEXTS = "zero-shot-image-classification", "zero-shot-classification"
DEFAULT_MODELS = {IMAGES: "google/siglip-base-patch16-224", TEXTS: "facebook/bart-large-mnli"}
# The pipeline encodes the concepts again for each batch of images.
_IMAGES_AT_ONCE = 16
# Tokens to leave for the special ones, and for the sentence that a concept completes.
_ROOM_FOR_TEMPLATE = 24
_NEARLY_ALL = 0.95
_BLACK_AND_WHITE = np.array([[[0.0], [1.0]]])


@validate_params(
    {
        "n_samples": [Interval(Integral, 1, None, closed="left"), None],
        "channel_axis": CHANNEL_AXIS_CONSTRAINT,
        "device": [str, torch.device],
        "random_state": ["random_state"],
        "verbose": ["verbose"],
    },
    prefer_skip_nested_validation=False,
)
def zero_shot_labels(
    X: Any,
    concepts: Collection[str],
    *,
    y: Any = None,
    n_samples: int | None = 300,
    model: Any = None,
    channel_axis: int | str = "auto",
    device: str | torch.device = "auto",
    random_state: int | np.random.RandomState | None = 0,
    verbose: bool = True,
) -> np.ndarray:
    """Label a sample of images or texts with one of `concepts`, by a zero-shot model.

    Use it when you can name a shortcut, such as the background, but have no column for it. The
    rows are model-labelled, so some labels will be wrong: look at a few rows of each concept, and
    then pass the result to an estimator's `fit` as `nuisance`.

    This needs transformers, from the `pretrained` extra.

    Parameters
    ----------
    X : images or texts
        In any form that the estimators take. Only the sampled files are decoded. The two texts of
        a pair are joined with a space, and a text that is too long for the model loses its end.
    concepts : list of str
        At least two descriptions, of which one should fit every row. Each completes the sentence
        "This is a photo of ..." for images, as "a forest" does, or "This example is ..." for
        texts, as "about sport" does.
    y : array-like of shape (n,), default=None
        The classes. If given, the sample has equally many rows of each, and a class that is too
        small for its share leaves the rest to the others. The model does not see them.
    n_samples : int or None, default=300
        The number of rows to label. With None, or more than there are, all are labelled.
    model : str, path, transformers pipeline or None, default=None
        The name or folder of a Hugging Face model: one like CLIP for images, or one trained on
        natural language inference for texts. None downloads "google/siglip-base-patch16-224"
        (0.8 GB) or "facebook/bart-large-mnli" (1.6 GB), which both read English. For texts,
        "cross-encoder/nli-MiniLM2-L6-H768" is faster. A pipeline, for
        "zero-shot-image-classification" or "zero-shot-classification", keeps its own device and
        its own `hypothesis_template`, which is the sentence that the concepts complete.
    channel_axis : {"auto", 1, -3, 3, -1}, default="auto"
        The axis of 4-D input that holds the channels.
    device : str or torch.device, default="auto"
        Where to run a model that is given by name or folder. "auto" is a CUDA GPU if there is one,
        or else Apple's GPU (MPS), or else the CPU.
    random_state : int, RandomState instance or None, default=0
        Seeds the choice of rows.
    verbose : bool, default=True
        Whether to show a progress bar.

    Returns
    -------
    labels : ndarray of shape (n,) and dtype object
        The likeliest concept for each sampled row, and None for the others.

    Warns
    -----
    UserWarning
        If at least 95% of the sampled rows get the same concept.

    See Also
    --------
    audit_shortcuts : Finds out which concepts go with the label.

    Notes
    -----
    The model sees 8-bit RGB. Arrays of floats within 0 to 1 keep their brightness. Other pixels,
    such as those of 16-bit files, are stretched from each image's darkest value to its brightest.

    Examples
    --------
    >>> from skood.inspection import zero_shot_labels
    >>> reviews = ["The soup was cold.", "The battery lasts for days.", "Best pizza in town."]
    >>> zero_shot_labels(reviews, ["about food", "about electronics"])  # doctest: +SKIP
    array(['about food', 'about electronics', 'about food'], dtype=object)
    """
    concepts = _read_concepts(concepts)
    seed = Seed.of(random_state)
    # A Dataset may draw from torch's generator, and a pipeline always does.
    with seed.seeding_reads():
        rows, found = read_rows(X, channel_axis=channel_axis)
        labels = np.zeros(len(rows)) if y is None else y
        classes = encode_groups(labels, n_rows=len(rows), name="y")[0]
        positions = draw_evenly(classes, n_samples, seed.numpy())
        if isinstance(rows, ImageRows):
            is_unit = getattr(found, "pixels", None) == "unit" and not isinstance(rows, FileImages)
            pictures = (picture_of(rows, i, is_unit) for i in positions)
            pipeline = pipeline_for(model, IMAGES, device)
            outputs = pipeline(pictures, candidate_labels=concepts, batch_size=_IMAGES_AT_ONCE)
            best = (each[0]["label"] for each in outputs)
        elif isinstance(rows, TextRows):
            pipeline = pipeline_for(model, TEXTS, device)
            best = (_concept_of(" ".join(row), concepts, pipeline) for row in rows.texts[positions])
        else:
            raise ValueError(
                "zero_shot_labels takes images or texts, but X holds a table. Pass its column of "
                "texts or of image paths. If a column holds the shortcut, pass that as nuisance."
            )
        chosen = list(tqdm(best, "Labelling", len(positions), unit="row", disable=not verbose))

    [(commonest, count)] = Counter(chosen).most_common(1)
    if count >= _NEARLY_ALL * len(chosen):
        warn_caller(
            f"{count} of the {len(chosen)} sampled rows were labelled {commonest!r}, so the labels "
            "tell hardly any rows apart. Look at a few rows: the other concepts may be rare, or "
            "the model may need them in other words."
        )
    labels = np.full(len(rows), None, dtype=object)
    labels[positions] = chosen
    return labels


def _read_concepts(concepts: Any) -> list[str]:
    # Sorted, so that a tie does not depend on the order of a set.
    phrases = sorted(read_phrases(concepts, "concepts"))
    if len(phrases) < 2:
        raise ValueError(
            f"concepts needs at least two entries to choose between, but is {phrases}. Name the "
            "alternative too, as in ['a forest', 'the sea']."
        )
    [(commonest, count)] = Counter(map(fold, phrases)).most_common(1)
    if count > 1:
        raise ValueError(f"concepts has {commonest!r} more than once. Name each concept once.")
    return phrases


def _concept_of(text: str, concepts: list[str], pipeline: Any) -> str:
    """Add up the scores of a long text's parts, as the pipeline would read only its start."""
    tokenizer = pipeline.tokenizer
    limit, longest = tokenizer.model_max_length, max(len(tokenizer.tokenize(c)) for c in concepts)
    room = max(limit - longest - _ROOM_FOR_TEMPLATE, limit // 2)
    parts = [text or " "]  # The pipeline refuses an empty text.
    if len(ids := tokenizer.encode(text, add_special_tokens=False, verbose=False)) > room:
        spans = np.array_split(ids, -(-len(ids) // room))
        parts = [tokenizer.decode(span.tolist()) for span in spans]
    totals: Counter[str] = Counter()
    # Padding would cost more than a batch saves.
    for each in pipeline((part for part in parts), candidate_labels=concepts, batch_size=1):
        totals.update(dict(zip(each["labels"], each["scores"], strict=True)))
    return totals.most_common(1)[0][0]


def picture_of(rows: ImageRows, i: int, is_unit: bool) -> Any:
    """Return a row as a PIL image of its own size, since the model's processor resizes it."""
    if isinstance(rows, SourceImages):
        pixels = rows.source.read(i)
    else:
        pixels = rows.read(np.array([i]), CPU)[0].permute(1, 2, 0).numpy()
    screen = to_screen(pixels, _BLACK_AND_WHITE if is_unit else pixels)
    return Image.fromarray(np.rint(255 * screen).astype(np.uint8))


def pipeline_for(model: Any, task: str, device: str | torch.device) -> Any:
    transformers = require("transformers", extra="pretrained")
    if model is None and task == IMAGES:
        require("sentencepiece", extra="pretrained")
    if model is None or isinstance(model, str | os.PathLike):
        name = DEFAULT_MODELS[task] if model is None else os.path.expanduser(model)
        model = _load(name, task, resolve_device(device, for_pretrained=True))
    kind = "ZeroShotImageClassification" if task == IMAGES else "ZeroShotClassification"
    if not isinstance(model, getattr(transformers, f"{kind}Pipeline")):
        raise ValueError(
            f"X holds {'images' if task == IMAGES else 'texts'}, so model must be the name or "
            f"folder of a Hugging Face model, or a {task!r} pipeline. Got a {type(model).__name__}."
        )
    if task == TEXTS and model.entailment_id == -1:
        raise ValueError(
            "model must be trained on natural language inference, and have a label named "
            f"'entailment', but its labels are {list(model.model.config.label2id)!r:.100}. Choose "
            "such a model, or name the labels in its config.label2id."
        )
    return model


def _load(name: str, task: str, device: torch.device) -> Any:
    with quiet_transformers() as transformers:
        try:
            pipeline = transformers.pipeline(
                task,
                name,
                device=device,
                dtype=torch.float32,
                trust_remote_code=False,
                model_kwargs=dict(AS_WRITTEN),
            )
        except (OSError, ValueError) as error:
            cause = str(error).partition("\n")[0]
            raise ValueError(
                f"Cannot load model={name!r}, which must be the name or folder of a Hugging Face "
                f"model for {task!r}: {cause}"
            ) from error
    # A text or a concept that spells a special token, such as "[SEP]", stays text.
    pipeline.tokenizer.split_special_tokens = True
    return pipeline

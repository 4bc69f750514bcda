"""Turn `biased_transform` and `augment` into functions that alter each batch."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from sklearn.pipeline import Pipeline
from torch import nn

from skood._inputs.images.arrays import FAR_ABOVE_ONE, find_channel_axis
from skood._inputs.images.rows import ImageRows, to_unit
from skood._inputs.images.scale import Scale
from skood._inputs.rows import BatchCorruption, BatchTransform, PlainRows
from skood._inputs.tables.rows import TableRows
from skood._inputs.text.rows import TextRows
from skood._utils.device import CPU
from skood._utils.seeding import forked_rng
from skood._utils.sklearn_private import check_constraints
from skood.corruptions._base import Corruption, ImageCorruption, TextCorruption
from skood.corruptions._table import TableCorruption

# Normalising takes black to -0.4 or less, and a change of brightness seldom does.
_NORMALISED_BLACK, _TRIALS = -0.35, 8


def as_batch_corruption(transform: Any, rows: PlainRows) -> BatchCorruption | None:
    """Check `transform` against the rows. Return None unless all its parts are corruptions."""
    parts = _flatten(transform)
    if not all(isinstance(part, Corruption | TableCorruption) for part in parts):
        return None
    for part in parts:
        _check(part, rows, "biased_transform")
    return BatchCorruption(
        tuple(_on_batches(part, rows) for part in parts),
        is_random=any(hasattr(part, "random_state") for part in parts),
    )


def augmentation_transforms(augment: Any, rows: PlainRows) -> tuple[BatchTransform, ...]:
    """Return the parts of `augment`, each tried on a few rows."""
    transforms: list[BatchTransform] = []
    for part in _flatten(augment):
        if isinstance(part, Corruption | TableCorruption):
            _check(part, rows, "augment")
            transforms.append(_on_batches(part, rows))
        elif not callable(part):
            raise ValueError(
                f"augment takes corruptions and functions, but {part!r} is neither. A transformer "
                "that all rows should go through belongs in a Pipeline, before the estimator."
            )
        elif isinstance(rows, TextRows):
            transforms.append(_OnEachText(part))
        else:
            function = copy.deepcopy(part) if isinstance(part, nn.Module) else part
            transforms.append(_OnBatch(function, checks_scale=isinstance(rows, ImageRows)))
    return tuple(transforms)


@dataclass
class _OnBatch:
    function: Any
    checks_scale: bool

    def __call__(self, raw: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
        if isinstance(self.function, nn.Module):
            self.function.to(raw.device)
        pixels = to_unit(raw)
        # Only the first batch is looked at, as that makes the host wait for a GPU.
        is_unit, self.checks_scale = self.checks_scale and not Scale().strays(pixels).any(), False
        with torch.no_grad():
            output = self.function(pixels)
        if not (
            torch.is_tensor(output) and output.shape == raw.shape and output.is_floating_point()
        ):
            got = type(output).__name__
            if torch.is_tensor(output):
                got = f"{output.dtype} of shape {tuple(output.shape)}"
            raise ValueError(
                f"augment must return a float tensor with the shape of its batch, "
                f"{tuple(raw.shape)}, but it returned {got}. To resize images, set image_size."
            )
        if is_unit and Scale().strays(output.float()).any() and self._rescales(output):
            raise ValueError(
                f"augment turns pixels from 0 to 1 into ones from {output.min():g} to "
                f"{output.max():g}, but is not applied in prediction, so the network would get "
                "two scales. Leave any scaling or normalisation out of it."
            )
        return output.float()

    def _rescales(self, output: torch.Tensor) -> bool:
        """Strong noise leaves the range too, but black stays black on average."""
        with torch.no_grad(), forked_rng(output.device):
            blacks = [self.function(torch.zeros_like(output).float()) for _ in range(_TRIALS)]
        is_normalised = all(black.mean() < _NORMALISED_BLACK for black in blacks)
        return is_normalised or bool(output.mean() > FAR_ABOVE_ONE)


@dataclass
class _OnEachText:
    function: Any

    def __call__(self, texts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        outputs = [self.function(text) for text in texts.flat]
        if wrong := [output for output in outputs if not isinstance(output, str)]:
            raise ValueError(
                f"augment must return a string for each text, but it returned {wrong[0]!r}."
            )
        return np.array(outputs, dtype=object).reshape(texts.shape)


def _on_batches(corruption: Any, rows: PlainRows) -> BatchTransform:
    if isinstance(rows, TableRows):
        return corruption._batch_transform_for(rows.source)
    return corruption._corrupt


def _check(part: Any, rows: PlainRows, name: str) -> None:
    check_constraints(part)
    if isinstance(part, TextCorruption) and isinstance(rows, TextRows):
        part._check_texts(rows.texts)
    elif isinstance(part, TableCorruption) and isinstance(rows, TableRows):
        part._check_kinds(part._choose(rows.source), rows)
    elif isinstance(part, ImageCorruption) and isinstance(rows, ImageRows):
        # Images that are read one by one have no layout for a corruption to get wrong.
        if part.channel_axis != "auto" and rows.in_memory:
            axis = find_channel_axis(rows.layout, part.channel_axis)
            if axis != rows.channel_axis:
                raise ValueError(
                    f"{name} has channel_axis={part.channel_axis}, but the estimator reads the "
                    f"channels from axis {rows.channel_axis}. Set the estimator's."
                )
        # A size that does not suit these images raises on any one of them.
        part._corrupt(rows.read(np.arange(1), CPU), torch.Generator())
    else:
        takes = "text" if isinstance(part, TextCorruption) else "images"
        takes = "tables" if isinstance(part, TableCorruption) else takes
        holds = "text" if isinstance(rows, TextRows) else "a table"
        holds = "images" if isinstance(rows, ImageRows) else holds
        raise ValueError(
            f"{name} has {type(part).__name__}, which corrupts {takes}, but X holds {holds}. "
            "Choose a corruption for that kind of input."
            + (
                " If its strings are categories, give them that dtype."
                if (takes, holds) == ("tables", "text")
                else ""
            )
        )


def _flatten(transform: Any) -> list:
    if isinstance(transform, Pipeline | list):
        steps = transform if isinstance(transform, list) else [s for _, s in transform.steps]
        return [inner for step in steps for inner in _flatten(step)]
    return [] if transform is None or transform == "passthrough" else [transform]

"""What every corruption shares, and how `biased_transform` and `augment` alter each batch."""

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags
from torch import nn

from skood._inputs.containers import as_container
from skood._inputs.images.arrays import CHANNEL_AXIS_CONSTRAINT, FAR_ABOVE_ONE
from skood._inputs.images.rows import ImageRows, to_unit
from skood._inputs.images.scale import Scale
from skood._inputs.rows import BatchCorruption, BatchTransform, PlainRows
from skood._inputs.text.rows import TextRows
from skood._utils.seeding import Seed, forked_rng
from skood._utils.sklearn_private import validate_parameter_constraints

_COMMON_PARAMETERS = {"channel_axis": CHANNEL_AXIS_CONSTRAINT, "random_state": ["random_state"]}
# Normalising takes black to -0.4 or less, and a change of brightness seldom does.
_NORMALISED_BLACK, _TRIALS = -0.35, 8


# Where no `set_output` applies, its wrappers would only stand between a warning and the user.
class Corruption(TransformerMixin, BaseEstimator, ABC, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """A stateless transformer that destroys meaning, in the kind of input that it `_corrupts`.

    A subclass stores its parameters, `random_state` among them if it draws anything, declares
    the constraints of its own, and implements the abstract methods of its kind of input.
    """

    _corrupts: str
    _parameter_constraints: dict[str, list] = {}

    @abstractmethod
    def _on_batches(self, rows: Any, name: str) -> BatchTransform:
        """Check the estimator's parameter `name` against its rows. Return what alters a batch."""

    @abstractmethod
    def _fit(self, X: Any) -> object:
        """Raise or warn of what `transform` would, with little of its work."""

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check the parameters against `X`. There is no need to call this before `transform`.

        Parameters
        ----------
        X : images, texts or a table
            In any form that `transform` takes. Of a table, the width and the names are recorded.
        y : None
            Ignored.

        Returns
        -------
        self : object
            This corruption.
        """
        self._fit(as_container(X, "X"))
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Return `transform(X)`, which makes every check that `fit` does. `y` is ignored."""
        return self.transform(X)

    def _check_parameters(self) -> None:
        constraints = _COMMON_PARAMETERS | self._parameter_constraints
        validate_parameter_constraints(constraints, self.get_params(False), type(self).__name__)

    def _seed(self) -> Seed:
        return Seed.of(getattr(self, "random_state", None))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags


def as_batch_corruption(transform: Any, rows: PlainRows) -> BatchCorruption | None:
    """Check `transform` against the rows. Return None unless all its parts are corruptions."""
    parts = steps_of(transform)
    if not all(isinstance(part, Corruption) for part in parts):
        return None
    return BatchCorruption(
        tuple(_checked(part, rows, "biased_transform") for part in parts),
        is_random=any(hasattr(part, "random_state") for part in parts),
    )


def augmentation_transforms(augment: Any, rows: PlainRows) -> tuple[BatchTransform, ...]:
    """Return the parts of `augment`, each tried on a few rows."""
    transforms: list[BatchTransform] = []
    for part in steps_of(augment):
        if isinstance(part, Corruption):
            transforms.append(_checked(part, rows, "augment"))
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


def _checked(part: Corruption, rows: PlainRows, name: str) -> BatchTransform:
    part._check_parameters()
    kind = "text" if isinstance(rows, TextRows) else "tables"
    kind = "images" if isinstance(rows, ImageRows) else kind
    if part._corrupts == kind:
        return part._on_batches(rows, name)
    may_be_table = (part._corrupts, kind) == ("tables", "text")
    raise ValueError(
        f"{name} has {type(part).__name__}, which corrupts {part._corrupts}, but X holds "
        f"{'a table' if kind == 'tables' else kind}. Choose a corruption for that kind of input."
        + (" If its strings are categories, give them that dtype." if may_be_table else "")
    )


def steps_of(transform: Any) -> list:
    """Flatten any Pipelines and lists."""
    if isinstance(transform, Pipeline | list):
        steps = transform if isinstance(transform, list) else [s for _, s in transform.steps]
        return [inner for step in steps for inner in steps_of(step)]
    return [] if transform is None or transform == "passthrough" else [transform]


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

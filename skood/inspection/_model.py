"""The class that the audited model gives each row: from its saved output, or by running it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import expit, softmax
from torch import nn

from skood._fitting.problem import Problem
from skood._fitting.settings import Settings
from skood._inputs.cells import respelled
from skood._inputs.containers import as_container
from skood._inputs.data import Data
from skood._inputs.groups import as_columns
from skood._inputs.labelling import in_class_order
from skood._utils.device import send
from skood._utils.seeding import Seed
from skood.inspection._findings import MARGIN_OVER_CHANCE
from skood.modules._loading.models import Pretrained

_ROWS_PER_BATCH = 64
# These of the audit's settings say how to read the rows, which the model needs too.
_READING = ("image_size", "channel_axis", "device")
_OR_PREDICTIONS = "Or run the model yourself, and pass its output as y_pred."
# A model that names a class less often than this, for each row of it, makes too few false alarms.
_SELDOM = 1 / 3
_NEVER = 1e-6


class Output(NamedTuple):
    """Each row's position in the classes, or -1 for a class that `y` does not hold."""

    codes: np.ndarray
    proba: np.ndarray | None = None

    def scores(self, n_classes: int) -> np.ndarray:
        """Return the logits or, without them, the decisions."""
        if self.proba is None:
            return (self.codes[:, None] == np.arange(n_classes)).astype(float)
        logits = np.log(self.proba.clip(min=_NEVER))
        return logits - logits.mean(axis=1, keepdims=True)


# From rows, their positions in the audited `X`, and whether probabilities are wanted too.
Run = Callable[[Any, np.ndarray, bool], Output]


class Refused(Exception):
    """The user's model failed on rows that the audit had altered."""


@dataclass(frozen=True)
class Predicted:
    """What the model made of the rows, and how to `run` it on others if it is at hand.

    `note` is for the reader of the audit. If it `is_doubtful`, its errors cannot clear the model.
    With `usual` probabilities, a decision is for the class that exceeds its own the most.
    """

    codes: np.ndarray
    scores: np.ndarray
    run: Run | None = None
    note: str = ""
    is_doubtful: bool = False
    usual: np.ndarray | None = None
    is_plain: bool = False
    has_skill: bool = True

    def again(self, X: Any, rows: np.ndarray, wants_proba: bool) -> Output:
        assert self.run is not None
        try:
            return self.run(X, rows, wants_proba)
        except Exception as error:
            if self.is_plain:
                raise
            raise Refused(error) from error

    def decide(self, X: Any, rows: np.ndarray) -> np.ndarray:
        codes, proba = self.again(X, rows, self.usual is not None)
        return codes if self.usual is None or proba is None else (proba / self.usual).argmax(axis=1)


def predict(
    estimator: Any, y_pred: Any, X: Any, data: Data, params: dict[str, Any], wants_proba: bool
) -> Predicted | None:
    """Probabilities cost an estimator a second pass, so they are asked for only if need be."""
    if estimator is None:
        if y_pred is None:
            return None
        return _judged(_from_output(y_pred, len(data), data, "y_pred"), data, None)
    if y_pred is not None:
        raise ValueError("estimator and y_pred both describe the model. Pass one of them.")
    if X is None:
        raise ValueError("X is None, so estimator has nothing to predict. Pass X, or y_pred.")
    run: Run = partial(_run_estimator, estimator, data)
    if not hasattr(estimator, "predict"):
        is_exported = hasattr(estimator, "classes")
        logits = partial(_run_exported, estimator, data) if is_exported else None
        run = partial(_run_network, logits or _as_function(estimator, X, data, params), data)
    output = run(X, np.arange(len(data)), wants_proba)
    if (
        output.proba is None
        and not wants_proba
        and _seldom_predicted(output.codes, data) is not None
    ):
        output = output._replace(proba=_probabilities_of(estimator, X, len(data), data))
    model = _judged(output, data, run)
    # An estimator and its network must get the same audit.
    return (
        model if wants_proba else replace(model, scores=Output(model.codes).scores(data.n_classes))
    )


def _run_network(
    logits: Callable[[Any], np.ndarray], data: Data, X: Any, rows: np.ndarray, _: bool
) -> Output:
    proba = _as_probabilities(logits(X), len(rows), data, "The module's output")
    return Output(proba.argmax(axis=1), proba)


def _run_estimator(
    estimator: Any, data: Data, X: Any, rows: np.ndarray, wants_proba: bool
) -> Output:
    output, name = estimator.predict(X), "estimator.predict(X)"
    if not hasattr(estimator, "classes_"):
        return _from_output(output, len(rows), data, name)
    (labels,) = as_columns(output, n_rows=len(rows), name=name)
    known = respelled(np.asarray(estimator.classes_), like=data.classes).tolist()
    found = set(respelled(labels, like=data.classes).tolist())
    if not found | set(data.classes.tolist()) <= set(known):
        raise ValueError(
            f"estimator predicts among {sorted(found | set(known), key=str)}, but the classes of y "
            f"are {data.classes.tolist()}. Give y the labels that it was fitted on."
        )
    proba = _probabilities_of(estimator, X, len(rows), data) if wants_proba else None
    return Output(_positions_of(labels, data), proba)


def _probabilities_of(estimator: Any, X: Any, n_rows: int, data: Data) -> np.ndarray | None:
    known = respelled(np.asarray(getattr(estimator, "classes_", [])), like=data.classes)
    for method in ("predict_proba", "decision_function"):
        if hasattr(estimator, method) and known.tolist() == data.classes.tolist():
            scores = np.asarray(getattr(estimator, method)(X))
            if scores.ndim == 1 or scores.shape[1] in (1, data.n_classes):  # Not one for each pair.
                are_logits = method == "decision_function"
                return _as_probabilities(scores, n_rows, data, method, are_logits)
    return None


def _from_output(y_pred: Any, n_rows: int, data: Data, name: str) -> Output:
    y_pred = in_class_order(as_container(y_pred, name), data.classes, name)
    columns = as_columns(y_pred, n_rows=n_rows, name=name)
    are_numbers = all(column.dtype.kind in "biuf" for column in columns)
    if are_numbers and (len(columns) > 1 or (columns[0] != np.round(columns[0] * 1)).any()):
        proba = _as_probabilities(np.column_stack(columns), n_rows, data, name)
        return Output(proba.argmax(axis=1), proba)
    codes = _positions_of(columns[0], data)
    # The model may know a class that these rows lack.
    knows_more = len(set(codes)) > data.n_classes and np.mean(codes < 0) < 0.5
    if len(columns) == 1 and (codes.min() >= 0 or knows_more):
        return Output(codes)
    raise ValueError(
        f"{name} holds {columns[0].item(codes.argmin())!r:.60}, but the classes of y are "
        f"{data.classes.tolist()}. Give it labels of the same kind as y, or probabilities "
        "from 0 to 1."
    )


def _judged(output: Output, data: Data, run: Run | None) -> Predicted:
    (codes, proba), note, usual = output, "", None
    predicted = partial(Predicted, scores=output.scores(data.n_classes), run=run)
    if (rare := _seldom_predicted(codes, data)) is not None:
        note = f"The model seldom predicts class {data.classes[rare]}, which can hide a flaw."
        if proba is None or not np.ptp(proba, axis=0).any():
            advice = "Pass its probabilities, or its labels at a lower threshold, as y_pred."
            return predicted(codes, note=f"{note} {advice}", is_doubtful=True)
        usual = np.maximum(proba.mean(axis=0), 1e-300)
        codes = (proba / usual).argmax(axis=1)
        note += (
            " So the errors below are at a lower threshold: each class's probability is "
            "divided by its average. To audit another threshold, pass its labels as y_pred."
        )
    recalls = np.bincount(data.y, codes == data.y) / np.bincount(data.y)
    if recalls.mean() > 1 / data.n_classes + MARGIN_OVER_CHANCE:
        return predicted(codes, note=note, usual=usual)
    note += (
        " The model is little or no better than guessing on these rows, with a balanced "
        f"accuracy of {recalls.mean():.3f}. Check that the predictions are in the order of y, "
        "with the classes in sorted order, and that the model's input is on the right scale."
    )
    return predicted(codes, note=note.strip(), is_doubtful=True, usual=usual)


@torch.no_grad()
def _as_function(
    module: nn.Module, X: Any, data: Data, params: dict[str, Any]
) -> Callable[[Any], np.ndarray]:
    """Return a function that runs a copy of the module, on the batches of an estimator."""
    settings = Settings(module=module, **{k: v for k, v in params.items() if k in _READING})
    problem = Problem.read(X, data.classes[data.y], settings, Seed(0))
    trainer, rows, positions = problem.trainer, problem.data.rows, np.arange(len(data))
    is_pretrained = isinstance(trainer.module, Pretrained)
    if is_pretrained and trainer.module.new_layers:
        raise ValueError(
            f"estimator is a {type(module).__name__} that has no trained head for the "
            f"{data.n_classes} classes of y. Pass the fine-tuned classifier. {_OR_PREDICTIONS}"
        )
    network = trainer.build_module(rows, positions, Seed(0), keeps_head=is_pretrained).eval()

    @torch.no_grad()
    def logits(given: Any) -> np.ndarray:
        own = rows if given is X else problem.preprocessor(given)
        batches = (own.batch(part, trainer.device) for part in own.chunks(np.arange(len(own))))
        return torch.cat([network(each).flatten() for each in batches]).float().numpy(force=True)

    return logits


@torch.no_grad()
def _run_exported(module: Any, data: Data, X: Any) -> np.ndarray:
    """A module from `export` prepares its own input."""
    if list(module.classes) != data.classes.tolist():
        raise ValueError(
            f"estimator predicts among {module.classes}, but the classes of y are "
            f"{data.classes.tolist()}. Give y the labels that it was fitted on."
        )
    if not isinstance(X, np.ndarray | torch.Tensor) or str(X.dtype).startswith(("object", "<U")):
        raise ValueError(
            "An exported module takes arrays of numbers, but X is not one. Pass the estimator that "
            f"it was exported from. {_OR_PREDICTIONS}"
        )
    device = next(module.parameters()).device
    batches = (X[start : start + _ROWS_PER_BATCH] for start in range(0, len(X), _ROWS_PER_BATCH))
    outputs = [module(send(torch.asarray(batch, copy=True), device)) for batch in batches]
    if isinstance(outputs[0], tuple):  # It has a threshold, and gives its decisions second.
        return np.eye(data.n_classes)[torch.cat([each[1] for each in outputs]).numpy(force=True)]
    return torch.cat(outputs).numpy(force=True)


def _seldom_predicted(codes: np.ndarray, data: Data) -> int | None:
    """Return the largest class that the model seldom names, if such classes are half or more."""
    counts = np.bincount(data.y)
    is_seldom = np.bincount(codes + 1, minlength=data.n_classes + 1)[1:] < _SELDOM * counts
    return int(np.argmax(counts * is_seldom)) if is_seldom.mean() >= 0.5 else None


def _positions_of(labels: np.ndarray, data: Data) -> np.ndarray:
    places = {label: place for place, label in enumerate(data.classes.tolist())}
    return np.array([places.get(label, -1) for label in respelled(labels, data.classes).tolist()])


def _as_probabilities(
    scores: np.ndarray, n_rows: int, data: Data, name: str, are_logits: bool = False
) -> np.ndarray:
    """Read probabilities or logits. A single column is for the second of two classes."""
    scores = scores.reshape(n_rows, -1).astype(np.float64)
    if np.isnan(scores).any():
        raise ValueError(f"{name} is NaN for row {np.isnan(scores).any(axis=1).argmax()}.")
    are_probabilities = not are_logits and scores.min() >= 0 and scores.max() <= 1
    if scores.shape[1] == data.n_classes:
        return scores if are_probabilities else softmax(scores.clip(-1e300, 1e300), axis=1)
    if (scores.shape[1], data.n_classes) != (1, 2):
        raise ValueError(
            f"{name} has shape {scores.shape}, but needs a column for each of the classes "
            f"{data.classes.tolist()}, in that order. Otherwise pass predicted labels as y_pred."
        )
    second = scores if are_probabilities else expit(scores)
    return np.hstack([1 - second, second])

"""The class that the audited model gives each row: from its saved output, or by running it."""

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


class Predicted(NamedTuple):
    """Each row's position in the classes, or -1 for a class that `y` does not hold.

    `note` is for the reader of the audit. If it `is_doubtful`, its errors cannot clear the model.
    """

    codes: np.ndarray
    note: str = ""
    is_doubtful: bool = False


def predict(
    estimator: Any, y_pred: Any, X: Any, data: Data, params: dict[str, Any]
) -> Predicted | None:
    if estimator is None:
        return None if y_pred is None else _from_output(y_pred, data, "y_pred")
    if y_pred is not None:
        raise ValueError("estimator and y_pred both describe the model. Pass one of them.")
    if X is None:
        raise ValueError("X is None, so estimator has nothing to predict. Pass X, or y_pred.")
    if hasattr(estimator, "predict"):
        return _from_estimator(estimator, X, data)
    run = _run_exported if hasattr(estimator, "classes") else _run_module
    proba = _as_probabilities(run(estimator, X, data, params), data, "The module's output")
    return _from_codes(proba.argmax(axis=1), data, proba)


def _from_estimator(estimator: Any, X: Any, data: Data) -> Predicted:
    output, name = estimator.predict(X), "estimator.predict(X)"
    if not hasattr(estimator, "classes_"):
        return _from_output(output, data, name)
    (labels,) = as_columns(output, n_rows=len(data), name=name)
    known = respelled(np.asarray(estimator.classes_), like=data.classes).tolist()
    found = set(respelled(labels, like=data.classes).tolist())
    if not found | set(data.classes.tolist()) <= set(known):
        raise ValueError(
            f"estimator predicts among {sorted(found | set(known), key=str)}, but the classes of y "
            f"are {data.classes.tolist()}. Give y the labels that it was fitted on."
        )
    codes, proba = _positions_of(labels, data), None
    if _seldom_predicted(codes, data) is not None and known == data.classes.tolist():
        for method in ("predict_proba", "decision_function"):
            if proba is None and hasattr(estimator, method):
                proba = _as_probabilities(np.asarray(getattr(estimator, method)(X)), data, method)
    return _from_codes(codes, data, proba)


def _from_output(y_pred: Any, data: Data, name: str) -> Predicted:
    y_pred = in_class_order(as_container(y_pred, name), data.classes, name)
    columns = as_columns(y_pred, n_rows=len(data), name=name)
    are_numbers = all(column.dtype.kind in "biuf" for column in columns)
    if are_numbers and (len(columns) > 1 or (columns[0] != np.round(columns[0] * 1)).any()):
        proba = _as_probabilities(np.column_stack(columns), data, name)
        return _from_codes(proba.argmax(axis=1), data, proba)
    codes = _positions_of(columns[0], data)
    # The model may know a class that these rows lack.
    knows_more = len(set(codes)) > data.n_classes and np.mean(codes < 0) < 0.5
    if len(columns) == 1 and (codes.min() >= 0 or knows_more):
        return _from_codes(codes, data)
    raise ValueError(
        f"{name} holds {columns[0].item(codes.argmin())!r:.60}, but the classes of y are "
        f"{data.classes.tolist()}. Give it labels of the same kind as y, or probabilities "
        "from 0 to 1."
    )


def _from_codes(codes: np.ndarray, data: Data, proba: np.ndarray | None = None) -> Predicted:
    note = ""
    if (rare := _seldom_predicted(codes, data)) is not None:
        note = f"The model seldom predicts class {data.classes[rare]}, which can hide a flaw."
        if proba is None or not np.ptp(proba, axis=0).any():
            advice = "Pass its probabilities, or its labels at a lower threshold, as y_pred."
            return Predicted(codes, f"{note} {advice}", is_doubtful=True)
        codes = (proba / np.maximum(proba.mean(axis=0), 1e-300)).argmax(axis=1)
        note += (
            " So the errors below are at a lower threshold: each class's probability is "
            "divided by its average. To audit another threshold, pass its labels as y_pred."
        )
    recalls = np.bincount(data.y, codes == data.y) / np.bincount(data.y)
    if recalls.mean() > 1 / data.n_classes + MARGIN_OVER_CHANCE:
        return Predicted(codes, note)
    note += (
        " The model is little or no better than guessing on these rows, with a balanced "
        f"accuracy of {recalls.mean():.3f}. Check that the predictions are in the order of y, "
        "with the classes in sorted order, and that the model's input is on the right scale."
    )
    return Predicted(codes, note.strip(), is_doubtful=True)


@torch.no_grad()
def _run_module(module: nn.Module, X: Any, data: Data, params: dict[str, Any]) -> np.ndarray:
    """Run a copy of the module on the batches that an estimator would give it."""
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
    outputs = [network(rows.batch(part, trainer.device)) for part in rows.chunks(positions)]
    return torch.cat([output.flatten() for output in outputs]).float().numpy(force=True)


@torch.no_grad()
def _run_exported(module: Any, X: Any, data: Data, params: dict[str, Any]) -> np.ndarray:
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


def _as_probabilities(scores: np.ndarray, data: Data, name: str) -> np.ndarray:
    """Read probabilities or logits. A single column is for the second of two classes."""
    scores = scores.reshape(len(data), -1).astype(np.float64)
    if np.isnan(scores).any():
        raise ValueError(f"{name} is NaN for row {np.isnan(scores).any(axis=1).argmax()}.")
    are_probabilities = scores.min() >= 0 and scores.max() <= 1
    if scores.shape[1] == data.n_classes:
        return scores if are_probabilities else softmax(scores.clip(-1e300, 1e300), axis=1)
    if (scores.shape[1], data.n_classes) != (1, 2):
        raise ValueError(
            f"{name} has shape {scores.shape}, but needs a column for each of the classes "
            f"{data.classes.tolist()}, in that order. Otherwise pass predicted labels as y_pred."
        )
    second = scores if are_probabilities else expit(scores)
    return np.hstack([1 - second, second])

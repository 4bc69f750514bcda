"""An estimator, a torch module or saved predictions -> the class that each row is given."""

from typing import Any

import numpy as np
import torch
from torch import nn

from skood._fitting.problem import Problem
from skood._fitting.settings import Settings
from skood._inputs.containers import as_container
from skood._inputs.data import Data
from skood._inputs.groups import as_columns
from skood._utils.seeding import Seed
from skood.inspection._statistics import MARGIN_OVER_CHANCE
from skood.modules._loading.base import Pretrained

_ROWS_PER_BATCH = 64
_NEARLY_ALL = 0.95
# These of the audit's settings say how to read the rows, which the model needs too.
_READING = ("image_size", "channel_axis", "device")
_OR_PREDICTIONS = "Or run the model yourself, and pass its output as y_pred."


def predicted_classes(
    estimator: Any, y_pred: Any, X: Any, data: Data, params: dict[str, Any]
) -> np.ndarray | None:
    """Return each row's position in `data.classes`, or -1 for a class that `y` does not hold."""
    if estimator is None:
        return None if y_pred is None else _read_predictions(y_pred, data)
    if y_pred is not None:
        raise ValueError("estimator and y_pred both describe the model. Pass one of them.")
    if X is None:
        raise ValueError("X is None, so estimator has nothing to predict. Pass X, or y_pred.")
    if hasattr(estimator, "predict"):
        return _from_estimator(estimator, X, data)
    run = _run_exported if hasattr(estimator, "classes") else _run_module
    return _from_scores(run(estimator, X, data, params), data, "The module's output")


def doubt_of(predicted: np.ndarray, data: Data) -> str:
    """Say so if the predictions are too poor for their errors to show anything."""
    recalls = np.bincount(data.y, predicted == data.y) / np.bincount(data.y)
    if recalls.mean() > 1 / data.n_classes + MARGIN_OVER_CHANCE:
        return ""
    cause = (
        "It gives nearly every row one class. If that is because a class is rare, lower the "
        "threshold."
        if np.bincount(predicted + 1).max() > _NEARLY_ALL * len(data)
        else "Check that the predictions are in the order of y, with the classes in sorted order, "
        "and that the model gets its input on the scale that it expects."
    )
    return (
        f"The model is little or no better than guessing on these rows, with a balanced accuracy "
        f"of {recalls.mean():.3f}. {cause}"
    )


def _from_estimator(estimator: Any, X: Any, data: Data) -> np.ndarray:
    output = estimator.predict(X)
    if not hasattr(estimator, "classes_"):
        return _read_predictions(output, data, "estimator.predict(X)")
    (labels,) = as_columns(output, n_rows=len(data), name="estimator.predict(X)")
    known, found = set(np.asarray(estimator.classes_).tolist()), set(labels.tolist())
    if not (found <= known and set(data.classes.tolist()) <= known):
        raise ValueError(
            f"estimator predicts among {sorted(found | known, key=str)}, but the classes of y are "
            f"{data.classes.tolist()}. Give y the labels that it was fitted on."
        )
    return _positions(labels, data)


def _read_predictions(y_pred: Any, data: Data, name: str = "y_pred") -> np.ndarray:
    columns = as_columns(as_container(y_pred, name), n_rows=len(data), name=name)
    are_numbers = all(column.dtype.kind in "biuf" for column in columns)
    if are_numbers and (len(columns) > 1 or (columns[0] != np.round(columns[0] * 1)).any()):
        return _from_scores(np.column_stack(columns), data, name)
    positions = _positions(columns[0], data)
    # The model may know a class that these rows lack.
    if len(columns) == 1 and (positions.min() >= 0 or len(set(positions)) > data.n_classes):
        return positions
    raise ValueError(
        f"{name} holds {columns[0].item(positions.argmin())!r:.60}, but the classes "
        f"of y are {data.classes.tolist()}. Give it labels of the same kind as y, or a probability "
        "for each class."
    )


def _positions(labels: np.ndarray, data: Data) -> np.ndarray:
    places = {label: place for place, label in enumerate(data.classes.tolist())}
    return np.array([places.get(label, -1) for label in labels.tolist()])


def _from_scores(scores: np.ndarray, data: Data, name: str) -> np.ndarray:
    """Read probabilities or logits. A single column is for the second of two classes."""
    scores = scores.reshape(len(data), -1).astype(np.float64)
    if np.isnan(scores).any():
        raise ValueError(f"{name} is NaN for row {np.isnan(scores).any(axis=1).argmax()}.")
    if scores.shape[1] == data.n_classes:
        return scores.argmax(axis=1)
    if (scores.shape[1], data.n_classes) != (1, 2):
        raise ValueError(
            f"{name} has shape {scores.shape}, but needs a column for each of the classes "
            f"{data.classes.tolist()}, in that order. Otherwise pass predicted labels as y_pred."
        )
    are_probabilities = scores.min() >= 0 and scores.max() <= 1
    return (scores[:, 0] > (0.5 if are_probabilities else 0)).astype(np.int64)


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
    outputs = [module(torch.asarray(batch, device=device, copy=True)) for batch in batches]
    if isinstance(outputs[0], tuple):  # It has a threshold, and gives its decisions second.
        return np.eye(data.n_classes)[torch.cat([each[1] for each in outputs]).numpy(force=True)]
    return torch.cat(outputs).numpy(force=True)

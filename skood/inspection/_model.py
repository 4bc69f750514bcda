"""Run the model that is audited: an estimator or a torch module."""

from typing import Any

import numpy as np
import torch
from torch import nn

from skood._fitting.problem import Problem
from skood._fitting.settings import Settings
from skood._inputs.cells import respelled
from skood._inputs.data import Data
from skood._inputs.groups import as_columns
from skood._utils.seeding import Seed
from skood._utils.transfer import send
from skood.inspection._predictions import (
    Predicted,
    as_probabilities,
    positions_of,
    seldom_predicted,
)
from skood.modules._loading.base import Pretrained

_ROWS_PER_BATCH = 64
# These of the audit's settings say how to read the rows, which the model needs too.
_READING = ("image_size", "channel_axis", "device")
_OR_PREDICTIONS = "Or run the model yourself, and pass its output as y_pred."


def predict(
    estimator: Any, y_pred: Any, X: Any, data: Data, params: dict[str, Any]
) -> Predicted | None:
    if estimator is None:
        return None if y_pred is None else Predicted.read(y_pred, data, "y_pred")
    if y_pred is not None:
        raise ValueError("estimator and y_pred both describe the model. Pass one of them.")
    if X is None:
        raise ValueError("X is None, so estimator has nothing to predict. Pass X, or y_pred.")
    if hasattr(estimator, "predict"):
        return _from_estimator(estimator, X, data)
    run = _run_exported if hasattr(estimator, "classes") else _run_module
    return Predicted.from_scores(run(estimator, X, data, params), data, "The module's output")


def _from_estimator(estimator: Any, X: Any, data: Data) -> Predicted:
    output, name = estimator.predict(X), "estimator.predict(X)"
    if not hasattr(estimator, "classes_"):
        return Predicted.read(output, data, name)
    (labels,) = as_columns(output, n_rows=len(data), name=name)
    known = respelled(np.asarray(estimator.classes_), like=data.classes).tolist()
    found = set(respelled(labels, like=data.classes).tolist())
    if not found | set(data.classes.tolist()) <= set(known):
        raise ValueError(
            f"estimator predicts among {sorted(found | set(known), key=str)}, but the classes of y "
            f"are {data.classes.tolist()}. Give y the labels that it was fitted on."
        )
    codes, proba = positions_of(labels, data), None
    if seldom_predicted(codes, data) is not None and known == data.classes.tolist():
        for method in ("predict_proba", "decision_function"):
            if proba is None and hasattr(estimator, method):
                proba = as_probabilities(np.asarray(getattr(estimator, method)(X)), data, method)
    return Predicted.from_codes(codes, data, proba)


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

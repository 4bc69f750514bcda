"""See through scikit-learn's wrappers to the networks, calibrations and threshold inside them."""

from collections.abc import Iterator
from inspect import getattr_static
from typing import Any

import numpy as np
import torch
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.pipeline import Pipeline
from torch import nn

from skood._estimators.export.calibration import calibrated
from skood._estimators.export.networks import record_networks
from skood._estimators.export.tracing import Recorder
from skood._estimators.shell import Shell
from skood._utils.sklearn_private import tuned_pos_label
from skood._utils.torch_private import require_all_in_graph

_PREDICTING = ("predict", "predict_proba", "decision_function")


def export(model: Any, *, decisions: bool = False) -> nn.Module:
    """Return a fitted model as a torch module, with its calibration and its threshold.

    The module needs nothing of skood or scikit-learn, and can be converted to ONNX. It takes what
    the module of :meth:`ERMClassifier.export` takes, and has the same attributes.

    Parameters
    ----------
    model : estimator
        A fitted skood classifier, alone or inside any nesting of scikit-learn's `FrozenEstimator`,
        `CalibratedClassifierCV`, `FixedThresholdClassifier`, `TunedThresholdClassifierCV` and
        searches, such as `GridSearchCV`.
    decisions : bool, default=False
        Have the module give what `model.predict` does too. A model with a threshold always does.

    Returns
    -------
    module : torch.nn.Module
        A copy on the CPU, in eval mode, that returns `model.predict_proba`. With decisions, it
        returns the pair `(probabilities, decisions)`, where a decision is a position in the
        module's `classes` attribute.

    Examples
    --------
    >>> import skood
    >>> import torch
    >>> from sklearn.calibration import CalibratedClassifierCV
    >>> from sklearn.datasets import make_classification
    >>> from sklearn.frozen import FrozenEstimator
    >>> from sklearn.model_selection import FixedThresholdClassifier
    >>> X, y = make_classification(400, random_state=0)
    >>> model = skood.ERMClassifier(max_epochs=5, random_state=0).fit(X[:200], y[:200])
    >>> calibrated = CalibratedClassifierCV(FrozenEstimator(model)).fit(X[200:], y[200:])
    >>> cautious = FixedThresholdClassifier(calibrated, threshold=0.2)
    >>> probabilities, decisions = skood.export(cautious)(torch.tensor(X))
    >>> decisions.tolist() == cautious.predict(X).tolist()
    True
    """
    model, recorder = _unwrapped(model), Recorder()
    # By id, since the folds around a frozen model share it.
    estimators = {id(each): each for each in _estimators_in(model)}
    softmaxes, attributes = record_networks(recorder, list(estimators.values()))
    output: Any = _probabilities(model, dict(zip(estimators, softmaxes, strict=True)))
    if _has_threshold(model):
        output = _with_decisions(output, _thresholded(output, model))
    elif decisions:  # skood's own go by the logits without their offset.
        scores = output
        if isinstance(model, Shell):
            (only,), (scores,) = estimators.values(), softmaxes
            if only._decision_offset is not None:
                scores = scores * torch.tensor(only._decision_offset).float().exp()
        output = _with_decisions(output, scores.argmax(dim=1))

    # A stock container holds the graph, since a copy of a graph loses its attributes.
    graph = recorder.module_for(output)
    exported: Any = nn.Sequential(graph)
    if "tokenizer" in attributes:  # Sequential passes on one argument only.
        exported = nn.Module()
        exported.classifier, exported.forward = graph, graph.forward
    vars(exported).update(attributes, classes=list(map(_plain_label, model.classes_)))
    return exported.eval()


def _estimators_in(model: Any) -> Iterator[Any]:
    """Yield the skood estimators whose networks `model.predict_proba` runs."""
    model = _without_thresholds(model)
    if isinstance(model, Shell):
        yield model._with_network()
    else:
        for fold in _fitted(model, "calibrated_classifiers_"):
            yield from _estimators_in(fold.estimator)


def _probabilities(model: Any, softmaxes: dict[int, torch.Tensor]) -> torch.Tensor:
    """Return `model.predict_proba`, given the softmax of each estimator's network."""
    model = _without_thresholds(model)
    if isinstance(model, Shell):
        model = model._with_network()
        if not model.logit_offset_.any():
            return softmaxes[id(model)]
        shifted = softmaxes[id(model)] * torch.tensor(model.logit_offset_).float().exp()
        return shifted / shifted.sum(dim=1, keepdim=True)

    folds = []
    for fold in model.calibrated_classifiers_:
        if hasattr(fold.estimator, "decision_function"):
            raise ValueError(
                "Cannot export a calibration of decision_function, as only predict_proba is "
                "exported. Calibrate a model that has no decision_function."
            )
        source = _probabilities(fold.estimator, softmaxes)
        folds.append(calibrated(source, fold, model.classes_))
    # An isotonic curve has a value even for NaN.
    is_refused = source.isnan().any(dim=1, keepdim=True)
    return (sum(folds[1:], folds[0]) / len(folds)).masked_fill(is_refused, torch.nan)


def _thresholded(probabilities: torch.Tensor, model: Any) -> torch.Tensor:
    """Return the position of the class that `model.predict` names."""
    name, classes = type(model).__name__, _under_threshold(model).classes_
    if model.response_method not in ("auto", "predict_proba"):
        raise ValueError(
            f"Cannot export {name} with response_method={model.response_method!r}, as skood's "
            "networks give probabilities only. Use 'predict_proba', with a threshold from 0 to 1."
        )
    if len(classes) != 2:
        raise ValueError(
            f"Cannot export {name}, as a threshold needs two classes and the model has "
            f"{len(classes)}. Export the model inside it."
        )
    if isinstance(model, TunedThresholdClassifierCV):
        threshold, label = _fitted(model, "best_threshold_"), tuned_pos_label(model)
    else:
        threshold, label = 0.5 if model.threshold == "auto" else model.threshold, model.pos_label
    if not isinstance(threshold, int | float | np.number):
        raise ValueError(f"threshold must be a number or 'auto', not {threshold!r}.")
    positive = [1] if label is None else np.flatnonzero(classes == label).tolist()
    if not positive:
        raise ValueError(f"pos_label must be one of {classes.tolist()}, not {label!r}.")
    # numpy rounds a Python float, but not a float64 of its own, to the scores' precision.
    scores = np.float32 if isinstance(_without_thresholds(model), Shell) else np.float64
    rounded = float(np.asarray(threshold, np.result_type(scores, threshold)))
    bound = torch.tensor([rounded], dtype=torch.float64)
    is_positive = (probabilities[..., positive[0]].double() >= bound).long()
    return is_positive if positive[0] else 1 - is_positive


def _with_decisions(probabilities: torch.Tensor, decisions: torch.Tensor) -> tuple:
    """ONNX drops the check, and is left with a position that no class has. Python would take -1."""
    is_nan = probabilities.isnan().any(dim=1)
    require_all_in_graph(
        ~is_nan, "A row's probability is NaN, so it has no decision. Check its values."
    )
    return probabilities, decisions.masked_fill(is_nan, probabilities.shape[1])


def _plain_label(label: Any) -> Any:
    if isinstance(label, np.datetime64 | np.timedelta64) and isinstance(label.item(), int):
        # Python has no nanoseconds, for which numpy would give a bare count.
        label = label.astype(f"{label.dtype.kind}8[us]")
    return label.item() if isinstance(label, np.generic) else label


def _without_thresholds(model: Any) -> Any:
    """Return the skood classifier or the calibration that gives `model` its probabilities."""
    model = _unwrapped(model)
    return _without_thresholds(_under_threshold(model)) if _has_threshold(model) else model


def _unwrapped(model: Any) -> Any:
    """Pass over the wrappers that change no prediction, and refuse those that are not known."""
    if isinstance(model, Shell):
        _fitted(model, "classes_")
        return model
    if _is(model, CalibratedClassifierCV) or _has_threshold(model):
        return model
    if _is(model, FrozenEstimator):
        return _unwrapped(model.estimator)
    # Every search inherits these methods from one private class.
    if _predicts_as(model, GridSearchCV):
        if not model.refit:
            raise ValueError(
                f"Cannot export {type(model).__name__} with refit=False, which keeps no model. Fit "
                "one with its best_params_, or search with refit=True."
            )
        return _unwrapped(_fitted(model, "best_estimator_"))
    if _is(model, Pipeline):
        if steps := [name for name, step in model.steps[:-1] if step not in (None, "passthrough")]:
            raise ValueError(
                f"Cannot export a Pipeline with steps before the model ({', '.join(steps)}), as "
                "they are not torch modules. Fit the model without them, or apply them yourself: "
                "calibrate and export pipeline[-1] on the rows from pipeline[:-1].transform."
            )
        return _unwrapped(model.steps[-1][1])
    raise TypeError(
        f"Cannot export {type(model).__name__}. Expected a fitted skood classifier, alone or "
        "inside scikit-learn's own FrozenEstimator, CalibratedClassifierCV, "
        "FixedThresholdClassifier, TunedThresholdClassifierCV or searches. Export the skood "
        "classifier inside it, if there is one, or else store it with pickle."
    )


def _is(model: Any, kind: type) -> bool:
    return isinstance(model, kind) and _predicts_as(model, kind)


def _predicts_as(model: Any, kind: type) -> bool:
    """A subclass that predicts in its own way must not pass for its parent."""
    return all(
        getattr_static(type(model), name, None) is getattr_static(kind, name, None)
        for name in _PREDICTING
    )


def _has_threshold(model: Any) -> bool:
    return _is(model, FixedThresholdClassifier) or _is(model, TunedThresholdClassifierCV)


def _under_threshold(model: Any) -> Any:
    if isinstance(model, FixedThresholdClassifier):  # Around a fitted model, it needs no fit.
        return getattr(model, "estimator_", model.estimator)
    return _fitted(model, "estimator_")


def _fitted(model: Any, attribute: str) -> Any:
    value = getattr(model, attribute, None)
    # A calibration whose fit failed has an empty list.
    if value is None or (isinstance(value, list) and not value):
        raise NotFittedError(
            f"Cannot export {type(model).__name__}, which is not fitted. Call its fit first."
        )
    return value

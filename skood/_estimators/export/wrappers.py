"""See through scikit-learn's wrappers to the networks, calibrations and threshold inside them."""

from inspect import getattr_static
from numbers import Real
from typing import Any

import numpy as np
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

from skood._estimators.export.assembly import export_network, plain_label
from skood._estimators.export.calibration import calibration_module
from skood._estimators.export.heads import Calibrated, Decided, Thresholded, Uncalibrated
from skood._estimators.export.joining import joined
from skood._estimators.shell import Shell
from skood._utils.sklearn_private import CalibratedFold, tuned_pos_label

_PREDICTING = ("predict", "predict_proba", "decision_function")
# By the id of their estimators, since the folds around a frozen model share it.
_Networks = dict[int, nn.Module]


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
    model = _unwrapped(model)
    networks: _Networks = {}
    if _has_threshold(model):
        head = _thresholded(model, networks)
    else:
        head = _probabilities(model, networks)
        if decisions:  # skood's own go by the logits without their offset.
            head = Decided(head, Uncalibrated(0, np.zeros(1)) if _is_skoods(model) else None)
    exported = joined(list(networks.values()), head)
    exported.classes = list(map(plain_label, model.classes_))
    return exported.eval()


def _probabilities(model: Any, networks: _Networks) -> nn.Module:
    """Return the head for `model.predict_proba`, and add the networks that it reads."""
    model = _unwrapped(model)
    if _has_threshold(model):
        return _probabilities(_under_threshold(model), networks)
    if _is_skoods(model):
        model = model._with_network()
        if id(model) not in networks:
            networks[id(model)] = export_network(model)
        return Uncalibrated(list(networks).index(id(model)), model.logit_offset_)

    folds = []
    for fold in map(CalibratedFold, _fitted(model, "calibrated_classifiers_")):
        source = _probabilities(fold.estimator, networks)
        if hasattr(fold.estimator, "decision_function"):
            raise ValueError(
                "Cannot export a calibration of decision_function, as only predict_proba is "
                "exported. Calibrate a model that has no decision_function."
            )
        folds.append(nn.Sequential(source, calibration_module(fold, model.classes_)))
    if not folds:
        raise _not_fitted(model)
    return Calibrated(folds)


def _thresholded(model: Any, networks: _Networks) -> nn.Module:
    source = _probabilities(model, networks)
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
    if not isinstance(threshold, Real):
        raise ValueError(f"threshold must be a number or 'auto', not {threshold!r}.")
    positive = [1] if label is None else np.flatnonzero(classes == label).tolist()
    if not positive:
        raise ValueError(f"pos_label must be one of {classes.tolist()}, not {label!r}.")
    return Thresholded(source, threshold, positive[0])


def _unwrapped(model: Any) -> Any:
    """Pass over the wrappers that change no prediction, and refuse those that are not known."""
    if _is_skoods(model):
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


def _is_skoods(model: Any) -> bool:
    return isinstance(model, Shell)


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
    if not hasattr(model, attribute):
        raise _not_fitted(model)
    return getattr(model, attribute)


def _not_fitted(model: Any) -> NotFittedError:
    return NotFittedError(
        f"Cannot export {type(model).__name__}, which is not fitted. Call its fit first."
    )

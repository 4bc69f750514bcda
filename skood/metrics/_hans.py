"""HANS's two-label scoring."""

from typing import Any

import numpy as np
from sklearn.metrics import accuracy_score

from skood._inputs.cells import respelled
from skood._inputs.groups import as_columns, as_weights
from skood._inputs.labelling import check_indexes

_LABELS = ("entailment", "non-entailment", "neutral", "contradiction")


def hans_accuracy(y_true: Any, y_pred: Any, *, sample_weight: Any = None) -> float:
    """Return the accuracy once neutral and contradiction are merged into non-entailment.

    The merge comes after the three-way prediction, as in HANS's own scoring. Adding the two
    classes' probabilities first would favour non-entailment.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n_samples,)
        "entailment", "neutral", "contradiction" or "non-entailment" for each row.
    sample_weight : array-like of shape (n_samples,), default=None
        The rows' weights.

    Returns
    -------
    float
        The share of rows on which the two agree about entailment.

    See Also
    --------
    skood.datasets.fetch_hans : The data, with each row's heuristic.
    group_report : Takes this function as its `metric`.

    Examples
    --------
    >>> from skood.metrics import hans_accuracy
    >>> hans_accuracy(["non-entailment", "non-entailment"], ["neutral", "entailment"])
    0.5
    """
    check_indexes(y_true=y_true, y_pred=y_pred, sample_weight=sample_weight)
    if sample_weight is not None:
        sample_weight = as_weights(sample_weight, len(y_true), "sample_weight")
    truth, prediction = (
        _entails(y_true, len(y_true), "y_true"),
        _entails(y_pred, len(y_true), "y_pred"),
    )
    return float(accuracy_score(truth, prediction, sample_weight=sample_weight))


def _entails(y: Any, n_rows: int, name: str) -> np.ndarray:
    columns = as_columns(y, n_rows=n_rows, name=name)
    labels = respelled(columns[0], like=np.array(_LABELS)).tolist()
    if len(columns) > 1 or not set(labels) <= set(_LABELS):
        found = next((label for label in labels if label not in _LABELS), "several columns")
        raise ValueError(
            f"{name} must be one column of labels among {_LABELS}, but it holds {found!r}. Pass "
            "what predict returns, from a model that was fitted on those names."
        )
    return np.array(labels) == "entailment"

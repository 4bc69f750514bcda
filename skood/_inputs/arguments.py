"""Check the arguments of `fit` that describe the rows."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils import assert_all_finite, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from skood._inputs.cells import respelled
from skood._inputs.containers import as_container, as_numpy, has_categorical_column, sample_rows
from skood._inputs.data import Data, require_two_classes, sklearn_takes
from skood._inputs.groups import as_columns, as_weights, encode_groups, warn_if_groups_are_tiny
from skood._inputs.labelling import check_indexes
from skood._inputs.rows import Rows
from skood._utils.messages import warn_caller

# Fewer values than this make a grade or a rating, which is often meant as classes.
_MIN_VALUES = 8
_MANY_VALUES = 20


def read_training_data(
    rows: Rows, y: Any, *, groups: Any, sample_weight: Any, split_groups: Any
) -> Data:
    """Check the arguments that describe the training rows."""
    classes, codes = np.unique(_read_labels(y, len(rows), "y"), return_inverse=True)
    data = Data(rows, codes, classes, read_weights(sample_weight, len(rows), "sample_weight"))
    require_two_classes(data)
    warn_if_labels_are_quantities(y, classes, np.bincount(codes))
    data = _with_groups(data, groups, "groups")
    if split_groups is None:
        return data
    codes, labels = encode_groups(split_groups, n_rows=len(rows), name="split_groups")
    if len(labels) < 2:
        raise ValueError(
            "split_groups has one distinct value, so no rows could be held out. It should "
            "name the unit that a split may not divide, such as the patient."
        )
    return replace(data, split_groups=codes, given_split_groups=codes)


def read_validation_data(
    rows: Rows,
    y_val: Any,
    *,
    classes: np.ndarray,
    groups_val: Any = None,
    sample_weight_val: Any = None,
) -> Data:
    """Check the arguments that describe the user's validation rows."""
    labels = respelled(_read_labels(y_val, len(rows), "y_val"), like=classes)
    labels, codes = np.unique(labels, return_inverse=True)
    code_of = {label: code for code, label in enumerate(classes.tolist())}
    if unknown := [label for label in labels.tolist() if label not in code_of]:
        raise ValueError(
            f"y_val has labels that y lacks: {unknown}. The classes are {classes.tolist()}."
        )
    codes = np.array([code_of[label] for label in labels.tolist()])[codes]
    weight = read_weights(sample_weight_val, len(rows), "sample_weight_val")
    data = Data(rows, codes, classes, weight)
    require_two_classes(data, "y_val")
    return _with_groups(data, groups_val, "groups_val")


def _read_labels(y: Any, n_rows: int, name: str) -> np.ndarray:
    if y is None:
        raise ValueError(f"fit requires {name} to be passed, but the target {name} is None.")
    labels = _one_column(y := as_container(y, name), n_rows, name)
    # This warns of a column vector, and says whether scikit-learn keeps strings as objects.
    if column_or_1d(as_numpy(y), warn=True).dtype.kind == "U":
        labels = labels.astype(str, copy=False)
    if labels.dtype.kind == "f":
        assert_all_finite(labels, input_name=name)
    if sklearn_takes(labels):
        check_classification_targets(labels)
    return labels


def _one_column(y: Any, n_rows: int, name: str) -> np.ndarray:
    # Lists or sets of labels differ in length, so they make no columns.
    has_lists = any(isinstance(row, list | tuple | set) and len(row) > 1 for row in sample_rows(y))
    if has_lists or len(columns := as_columns(y, n_rows=n_rows, name=name)) > 1:
        raise ValueError(
            f"{name} has several values in a row, but each row needs exactly one label: "
            "multi-label targets are not supported. If it is one-hot, pass its argmax."
        )
    if columns[0].dtype != object:
        return columns[0]
    # This raises for a mixture of types, and finds the dtype of a categorical's values.
    codes, labels = encode_groups(columns[0], n_rows=n_rows, name=name)
    return np.array(labels, dtype=object if isinstance(labels[0], str) else None)[codes]


def labels_and_weights(
    X: Any, y: Any, sample_weight: Any, classes: np.ndarray
) -> tuple[Any, np.ndarray | None]:
    """Check the arguments of `score`, and spell the labels as the `classes` are."""
    check_indexes(X=X, y=y, sample_weight=sample_weight)
    y = as_container(y, "y")
    y = respelled(_one_column(y, len(y), "y"), classes)
    return y, None if sample_weight is None else as_weights(sample_weight, len(y), "sample_weight")


def read_weights(weights: Any, n_rows: int, name: str) -> np.ndarray:
    if weights is None:
        return np.ones(n_rows)
    values = as_weights(weights, n_rows, name)
    return values / values.mean()


def _with_groups(data: Data, groups: Any, name: str) -> Data:
    if groups is None:
        return data
    codes, labels = encode_groups(groups, n_rows=len(data), name=name)
    warn_if_groups_are_tiny(codes, name)
    return replace(data, groups=codes, group_labels=labels)


def warn_if_labels_are_quantities(y: Any, values: np.ndarray, counts: np.ndarray) -> None:
    """`values` are the distinct labels in the user's `y`, sorted, and `counts` their rows."""
    if values.dtype.kind not in "iuf" or len(values) < _MIN_VALUES or has_categorical_column(y):
        return
    if _has_smooth_tail(counts) or _is_a_range(values, counts):
        warn_caller(
            f"y looks like a count or a measurement: it has {len(values)} values from {values[0]} "
            f"to {values[-1]}. Each is taken as a class of its own, with no order among them. To "
            "predict a range, cut y first, as in y > threshold. If the values do name classes, "
            "pass them as strings."
        )


def _has_smooth_tail(counts: np.ndarray) -> bool:
    """Neighbouring values of a quantity are about equally common, and the far ones are rare."""
    logs = np.log(counts)
    # For codes in an arbitrary order, the mean square step is twice the variance.
    return bool(counts.max() > 10 * counts.min() and np.mean(np.diff(logs) ** 2) < 0.6 * logs.var())


def _is_a_range(values: np.ndarray, counts: np.ndarray) -> bool:
    """Codes run on from 0 or 1, or lie far apart. Ages and prices do neither, or seldom repeat."""
    span = float(values[-1]) - float(values[0]) + 1
    if len(values) <= _MANY_VALUES or (values[0] in (0, 1) and span == len(values)):
        return False
    return bool(np.median(counts) < 5 or (values[0] not in (0, 1) and span < 2 * len(values)))

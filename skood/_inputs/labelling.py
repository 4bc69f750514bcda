"""Rows and columns that carry names are never matched by position when the names disagree."""

from itertools import combinations
from typing import Any

import numpy as np

from skood._inputs.cells import key_of, number_in
from skood._inputs.containers import has_index, is_frame


def check_indexes(**arguments: Any) -> None:
    """Raise if two of the pandas objects among these `arguments` are about different rows.

    Nothing is aligned. A default index beside a shuffled one may be the original order, or may have
    been made after the shuffle, and only the user knows which.
    """
    indexes = {name: value.index for name, value in arguments.items() if has_index(value)}
    for (first, ours), (second, theirs) in combinations(indexes.items(), 2):
        if len(ours) != len(theirs) or ours.equals(theirs):
            continue
        if ours.nlevels == theirs.nlevels and set(ours) == set(theirs):
            fault = "the same index in different orders"
        elif _counts_rows_of(ours, theirs) or _counts_rows_of(theirs, ours):
            continue
        else:
            fault = "different labels in their indexes"
        raise ValueError(
            f"{first} and {second} have {fault}. To match their rows by the index, pass "
            f"{second}.loc[{first}.index]. If the rows are in step as they are, pass "
            f"{second}.set_axis({first}.index)."
        )


def check_column_labels(X: Any, trained: list[str] | None, name: str) -> None:
    """Check a frame against the training frame's labels. The default ones name nothing."""
    if trained is None or not is_frame(X) or X.shape[1] != len(trained):
        return
    if (found := list(map(str, X.columns))) == trained:
        return
    default = list(map(str, range(len(found))))
    are_new = found == default or (trained == default and odd_labels(X) is None)
    if sorted(found) == sorted(trained) or not are_new:
        place = next(j for j, label in enumerate(found) if label != trained[j])
        raise ValueError(
            f"{name} has the column {found[place]} where the training frame had {trained[place]}. "
            "Pass columns of the same names as in fit, in the same order."
        )


def odd_labels(X: Any) -> list[str] | None:
    """Return a frame's labels unless all are strings, which scikit-learn keeps and checks."""
    is_odd = is_frame(X) and not all(type(label) is str for label in X.columns)
    return list(map(str, X.columns)) if is_odd else None


def in_class_order(scores: Any, classes: np.ndarray, name: str, positive: int = 1) -> Any:
    """Sort columns of scores that are named after `classes`. One alone must be the `positive`."""
    labels: list = list(scores.columns) if is_frame(scores) else [getattr(scores, "name", None)]
    keys, wanted = list(map(key_of, labels)), list(map(key_of, classes.tolist()))
    if classes.dtype.kind in "iuf" and None not in (numbers := list(map(number_in, labels))):
        keys = list(map(key_of, numbers))
    if len(set(wanted)) < len(wanted):
        keys, wanted = list(map(str, labels)), list(map(str, classes.tolist()))
    if len(labels) == 1:
        is_named = isinstance(labels[0], str) and number_in(labels[0]) is None
        is_other = is_named and len(wanted) == 2 and keys[0] == wanted[1 - positive]
        if is_other and np.asarray(scores).dtype.kind == "f":
            raise ValueError(
                f"{name} is named {labels[0]!r}, but a single column of scores is for the class "
                f"{classes.tolist()[positive]!r}. Pass that class's column, or both."
            )
        return scores
    if sorted(keys) == sorted(wanted):
        return scores[[labels[keys.index(key)] for key in wanted]]
    if set(keys) > set(wanted):  # These rows lack a class.
        are_numbers = classes.dtype.kind in "iuf" and None not in map(number_in, labels)
        return scores[sorted(labels, key=lambda label: float(label) if are_numbers else str(label))]
    if set(keys) & set(wanted) and keys != list(map(str, range(len(keys)))):
        raise ValueError(
            f"{name} has the columns {labels}, but the classes are {classes.tolist()}. Give it "
            "one column for each class."
        )
    return scores


def _counts_rows_of(index: Any, other: Any) -> bool:
    """Tell whether `index` may be a default one, or what a splitter has left of one."""
    if index.dtype.kind not in "iu" or index.name is not None or not index.is_unique:
        return False
    numbers = index.to_numpy(dtype=np.int64)
    if other.dtype.kind not in "iu" or np.array_equal(numbers, np.arange(len(numbers))):
        return True
    order = numbers.argsort()
    labels = other.to_numpy(dtype=np.int64)[order]
    if (np.diff(labels) > 0).all():
        # The labels of a filtered frame run ever further ahead of its positions.
        return bool((np.diff(labels - numbers[order], prepend=0) >= 0).all())
    return index.is_monotonic_increasing

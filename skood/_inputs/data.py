"""The arguments of `fit`, checked and gathered row by row."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.utils import assert_all_finite, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from skood._inputs.cells import respelled
from skood._inputs.containers import as_container, as_numpy, has_categorical_column, sample_rows
from skood._inputs.groups import as_columns, as_weights, encode_groups, warn_if_groups_are_tiny
from skood._inputs.labelling import check_indexes
from skood._inputs.nuisance import Nuisance
from skood._inputs.rows import Rows
from skood._utils.messages import warn_caller

# Fewer values than this make a grade or a rating, which is often meant as classes.
_MIN_VALUES = 8
_MANY_VALUES = 20


@dataclass(frozen=True)
class Data:
    """Rows and what is known of each. `y`, `groups` and `split_groups` are codes from 0.

    `weight` includes `class_factors`, which come from the `class_weight` parameter. `split_groups`
    also join the copies of a row, and `given_split_groups` are the user's own. Methods share their
    data, so its arrays are read-only.
    """

    rows: Rows
    y: np.ndarray
    classes: np.ndarray
    weight: np.ndarray
    groups: np.ndarray | None = None
    group_labels: list | None = None
    split_groups: np.ndarray | None = None
    nuisance: Nuisance | None = None
    class_factors: np.ndarray | None = None
    given_split_groups: np.ndarray | None = None

    def __post_init__(self) -> None:
        for array in (self.y, self.weight, self.groups, self.split_groups, self.given_split_groups):
            if array is not None:
                array.setflags(write=False)

    def __len__(self) -> int:
        return len(self.y)

    @property
    def has_copies(self) -> bool:
        return not np.array_equal(self.split_groups, self.given_split_groups)  # type: ignore[arg-type]

    @property
    def n_classes(self) -> int:
        return len(self.classes)

    @property
    def environments(self) -> np.ndarray:
        """`groups`, for a method that cannot do without them."""
        if self.groups is None:
            raise ValueError("This method needs each row's environment, but there are no groups.")
        return self.groups

    @property
    def environment_names(self) -> list:
        return list(self.group_labels or ())

    @property
    def active(self) -> np.ndarray:
        """The positions of the rows that count. A row of weight 0 is as good as absent."""
        return np.flatnonzero(self.weight)

    def labels(self, positions: np.ndarray) -> np.ndarray:
        """Return the labels of these rows, to fit a scikit-learn object with."""
        return labels_for_sklearn(self.classes)[self.y[positions]]

    @property
    def prior(self) -> np.ndarray:
        """Each class's share of the weight, kept above 0 so that it has a logarithm."""
        return np.maximum(self.class_totals(self.weight) / self.weight.sum(), 1e-12)

    def subset(self, positions: np.ndarray) -> Self:
        """Return the rows at `positions`. Every class is kept, but only the groups among them."""
        groups, labels = self.groups, self.group_labels
        if groups is not None:
            present, groups = np.unique(groups[positions], return_inverse=True)
            labels = labels and [labels[code] for code in present]
        given = self.given_split_groups
        return replace(
            self,
            rows=self.rows.subset(positions),
            y=self.y[positions],
            weight=self.weight[positions],
            groups=groups,
            group_labels=labels,
            split_groups=None if self.split_groups is None else self.split_groups[positions],
            given_split_groups=None if given is None else given[positions],
            nuisance=None if self.nuisance is None else self.nuisance.subset(positions),
        )

    def without_class_weights(self) -> "Data":
        """Return the rows as they were counted, for statistics. A class of weight 0 stays out."""
        if self.class_factors is None:
            return self
        factors = np.where(self.class_factors > 0, self.class_factors, 1)
        return replace(self, weight=self.weight / factors[self.y], class_factors=None)

    def class_totals(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.y, weights=values, minlength=self.n_classes)


def sklearn_takes(labels: np.ndarray) -> bool:
    """Of all the objects that can be sorted, such as intervals and dates, it takes strings."""
    return labels.dtype != object or isinstance(labels[0], str)


def labels_for_sklearn(classes: np.ndarray) -> np.ndarray:
    """Return the classes, or their positions if scikit-learn would refuse them."""
    return classes if sklearn_takes(classes) else np.arange(len(classes))


def require_two_classes(data: Data, name: str = "y") -> None:
    present = data.classes[data.class_totals(data.weight) > 0].tolist()
    if len(present) < 2:
        among = "" if data.weight.all() else " among the rows whose weight is above 0"
        raise ValueError(
            f"{name} has only one class{among}: {present}. It needs rows of at least two classes."
        )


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

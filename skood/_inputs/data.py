"""The arguments of `fit`, checked and gathered row by row."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from skood._inputs.nuisance import Nuisance
from skood._inputs.rows import Rows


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

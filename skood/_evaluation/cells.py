"""Estimate the worst group's accuracy so that small or empty groups do not make it noise.

A *cell* is one class's rows with one value of a nuisance, and a row's *margin* is its own class's
logit less the highest other. Counting the margins above 0 wastes most of what a small cell knows.
So a cell's accuracy is a blend of that count and of a normal distribution of its margins. The mean
of that distribution is drawn towards a regression of all the cells' means on the class and on how
far the nuisance favours it, which also predicts a cell that has no rows.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr

# How many of a cell's own rows count as much as the regression's mean, as its class's variance, and
# as the normal distribution. The margins of a table's model can be far from normal.
_ROWS_FOR_MEAN, _ROWS_FOR_VARIANCE, _ROWS_FOR_SHAPE = 30, 100, 300
_WORST_SHARE, _SAY_OF_MEAN = 0.25, 0.05
_ROWS_OF_COMMON_CLASS = 20
_ZERO = np.zeros(1)
_STEPS = np.linspace(-1, 1, 129)


class Cells:
    """The cells of rows with the labels `y` and the nuisance `codes`. Arrays are (class, code).

    With `are_flags`, a higher code says that the row contradicts the shortcut more, whatever its
    class.
    """

    def __init__(
        self, y: np.ndarray, codes: np.ndarray, weight: np.ndarray, are_flags: bool = False
    ) -> None:
        self.classes = common_classes(y)
        self.is_kept = np.isin(y, self.classes)
        y, weight = self.classes.searchsorted(y[self.is_kept]), weight[self.is_kept]
        values, codes = np.unique(codes[self.is_kept], return_inverse=True)
        self.shape = len(self.classes), len(values)
        self.cell = y * len(values) + codes
        self.n_rows = self._totals(np.ones(len(y)))
        totals = self._totals(weight)
        self.share_of_cell = weight / totals.flat[self.cell]
        self.share = totals / totals.sum()
        of_value = self.n_rows.sum(axis=0)
        self.standing = (standing := of_value / (of_value + _ROWS_FOR_MEAN)) / standing.sum()
        favour = np.broadcast_to(-1.0 * values, self.shape)
        if not are_flags:
            favour = np.log((self.n_rows + 1) / (self.n_rows + 1).sum(axis=1, keepdims=True))
            favour -= favour.mean(axis=0)
        self.say = self.n_rows / (self.n_rows + _ROWS_FOR_MEAN)
        self.favour = favour - self._mean_by_class(favour)

    @property
    def standard_error(self) -> float:
        """Roughly that of the smallest cell's estimate."""
        return 0.3 / np.sqrt(self.n_rows.min() + _ROWS_FOR_MEAN)

    def worst(self, margins: np.ndarray, bars: np.ndarray = _ZERO) -> np.ndarray:
        """Return each class's accuracy in its worst cell, with each of `bars` as the threshold.

        The worst of many cells is there partly by luck, so it is the mean of the worst quarter. A
        value that few rows have counts for less in that.
        """
        accuracies = self.accuracies(margins, bars)
        order = accuracies.argsort(axis=1)
        reached = self.standing[order].cumsum(axis=1).clip(max=_WORST_SHARE) / _WORST_SHARE
        shares = np.diff(reached, axis=1, prepend=0)
        return (shares * np.take_along_axis(accuracies, order, axis=1)).sum(axis=1)

    def mean(self, margins: np.ndarray) -> float:
        """Return the weighted accuracy."""
        return float(np.sum(self.share * self.accuracies(margins)[..., 0]))

    def accuracies(self, margins: np.ndarray, bars: np.ndarray = _ZERO) -> np.ndarray:
        """Return each cell's share of margins above each of the rising `bars`."""
        n_rows, share, margins = self.n_rows, self.share_of_cell, margins[self.is_kept]
        own = self._totals(share * margins)
        slope = np.sum(self.say * self.favour * own) / (np.sum(self.say * self.favour**2) + 1e-9)
        expected = self._mean_by_class(own) + slope * self.favour
        mean = expected + self.say * (own - expected)

        variance = self._totals(share * np.square(margins - mean.flat[self.cell]))
        of_class = np.average(variance, axis=1, weights=self.share, keepdims=True)
        variance += (of_class - variance) * _ROWS_FOR_VARIANCE / (n_rows + _ROWS_FOR_VARIANCE)
        normal = ndtr((mean[..., None] - bars) / np.sqrt(variance + 1e-18)[..., None])

        places = self.cell * (width := len(bars) + 1) + bars.searchsorted(margins)
        counts = np.bincount(places, share, n_rows.size * width).reshape(*self.shape, width)
        counted = 1 - counts.cumsum(axis=2)[..., :-1]
        return normal + (counted - normal) * (n_rows / (n_rows + _ROWS_FOR_SHAPE))[..., None]

    def _totals(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.cell, values, np.prod(self.shape)).reshape(self.shape)

    def _mean_by_class(self, values: np.ndarray) -> np.ndarray:
        return np.average(values, axis=1, weights=self.say, keepdims=True)

    def score(self, margins: np.ndarray) -> float:
        """Return the worst cell's accuracy, as a mean over the worst quarter of many classes.

        The mean of all the cells has just enough say to settle a near tie.
        """
        worst = np.sort(self.worst(margins), axis=None)[: math.ceil(_WORST_SHARE * self.shape[0])]
        return (1 - _SAY_OF_MEAN) * worst.mean() + _SAY_OF_MEAN * self.mean(margins)


def common_classes(y: np.ndarray) -> np.ndarray:
    """Leave out stray labels, on which every model would fail alike. Two classes always stay."""
    classes, counts = np.unique(y, return_counts=True)
    return classes[counts >= min(_ROWS_OF_COMMON_CLASS, np.sort(counts)[-2:].min())]


def margins_of(logits: np.ndarray, y: np.ndarray) -> np.ndarray:
    is_own = np.arange(logits.shape[1])[:, None] == y
    return logits[np.arange(len(y)), y] - np.where(is_own, -np.inf, logits.T).max(axis=0)


def best_threshold(logits: np.ndarray, y: np.ndarray, several: Sequence[Cells]) -> np.ndarray:
    """Return what to add to two classes' logits, for their worst cells to be equally accurate."""
    margins = margins_of(logits, y)
    bars = _STEPS * max(np.quantile(np.abs(margins), 0.99), 1e-9)
    first, second = np.min([each.worst(margins, bars) for each in several], axis=0)
    # Raising the second class's bar lowers the first's. Among perfect ones, the middle is taken.
    lead = first[::-1] - second + 1e-9 * _STEPS
    shift = np.zeros(logits.shape[1])
    shift[several[0].classes] = np.interp(0, lead, bars) * np.array([0.5, -0.5])
    return shift

"""Turn a table's columns into features that outliers, codes, gaps and categories cannot upset.

A column of numbers becomes its robustly scaled value, cut off at a few standard deviations. It also
gets a ramp from 0 to 1 between each two neighbouring quantiles, with which a linear layer can draw
any curve: the piecewise-linear encoding of Gorishniy, Rubachev and Babenko (2022). Each category,
and each column's missing values, get an indicator. Every feature is centred.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import nn

_CUT_OFF = 4
# A wide table, such as one of embeddings, gets no ramps, and a short one few.
_MAX_RAMPS_PER_COLUMN, _MAX_RAMPS, _ROWS_PER_RAMP = 32, 256, 200
# Against the value's own spread of 1, this lets a straight line be learned before any bend in it.
_RAMP_HEIGHT = 0.7
MAX_INDICATORS = 512
_MIN_ROWS_OF_CATEGORY = 3
_VALUES_IN_SAMPLE, _MIN_ROWS_IN_SAMPLE = 2**20, 1024
# NaN equals nothing, so an indicator looks for this in its place.
_MISSING = float(np.finfo(np.float32).min)


class TableFeatures(nn.Module):
    """The buffers are part of the stored format. Each has a row for each feature."""

    ramp_column: torch.Tensor
    centre: torch.Tensor
    slope: torch.Tensor
    floor: torch.Tensor
    ceiling: torch.Tensor
    indicator_column: torch.Tensor
    value: torch.Tensor
    share: torch.Tensor

    def __init__(self, n_ramps: int, n_indicators: int) -> None:
        super().__init__()
        self.sizes = (n_ramps, n_indicators)
        self.register_buffer("ramp_column", torch.zeros(n_ramps, dtype=torch.long))
        for name in ("centre", "slope", "floor", "ceiling"):
            self.register_buffer(name, torch.zeros(n_ramps, 1))
        self.register_buffer("indicator_column", torch.zeros(n_indicators, dtype=torch.long))
        for name in ("value", "share"):
            self.register_buffer(name, torch.zeros(n_indicators, 1))

    def forward(self, X: torch.Tensor) -> torch.Tensor:
        # Whole columns are much quicker to pick once each lies together in memory.
        columns = X.t().contiguous()
        ramps = (columns.index_select(0, self.ramp_column) - self.centre) * self.slope
        ramps = ramps.maximum(self.floor).minimum(self.ceiling).nan_to_num()
        if not self.sizes[1]:
            return ramps.t()
        marked = columns.nan_to_num(_MISSING).index_select(0, self.indicator_column)
        return torch.cat([ramps, marked.eq_(self.value) - self.share]).t()

    @classmethod
    def fitted(
        cls,
        batches: Iterable[torch.Tensor],
        n_rows: int,
        categorical: list[int],
        *,
        bends: bool = True,
    ) -> Self:
        """Choose the features for the `n_rows` rows in `batches`. A constant column gets none.

        Without `bends`, a column of numbers gets only its scaled value.
        """
        low, high, sample, counts = _summarise(batches, n_rows, categorical)
        numeric = np.setdiff1d(np.flatnonzero(low < high), categorical).tolist()
        most = min(_MAX_RAMPS_PER_COLUMN, n_rows // _ROWS_PER_RAMP) if bends else 0
        n_ramps = min(most, _MAX_RAMPS // max(len(numeric), 1))
        ramps = [(j, *r) for j in numeric for r in _ramps(sample[j], low[j], high[j], n_ramps)]
        # A layer needs an input, even if every column is constant.
        ramps = ramps or [(0, 0.0, 0.0, 0.0, 0.0)]

        indicators = [
            (place, value, count / n_rows)
            for (place, value), count in counts.most_common()
            if _MIN_ROWS_OF_CATEGORY <= count < n_rows
        ][:MAX_INDICATORS]

        features = cls(len(ramps), len(indicators))
        rows = [*zip(*ramps, strict=True), *zip(*indicators, strict=True)]
        for buffer, values in zip(features.buffers(), rows, strict=False):
            buffer.copy_(torch.tensor(values, dtype=torch.float64).view_as(buffer))
        return features


def _summarise(
    batches: Iterable[torch.Tensor], n_rows: int, categorical: list[int]
) -> tuple[np.ndarray, np.ndarray, np.ndarray, Counter[tuple[int, float]]]:
    """Return each column's extremes, a sample of it, and the rows of each (column, category)."""
    low = high = np.array(np.nan)
    samples, n_seen = [], 0
    counts: Counter[tuple[int, float]] = Counter()
    for batch in batches:
        values = batch.numpy()
        low, high = np.fmin(low, np.fmin.reduce(values)), np.fmax(high, np.fmax.reduce(values))
        n_wanted = max(_VALUES_IN_SAMPLE // values.shape[1], _MIN_ROWS_IN_SAMPLE)
        # Multiples of the golden ratio are spread evenly, whatever period the rows may have.
        turns = np.arange(n_seen, n_seen := n_seen + len(values)) * 0.6180339887 % 1
        samples.append(values[turns < n_wanted / n_rows])

        gaps = np.isnan(values).sum(axis=0)
        counts.update({(j, _MISSING): gaps[j] for j in np.flatnonzero(gaps).tolist()})
        for place in categorical:
            codes, sizes = np.unique(values[:, place], return_counts=True)
            pairs = zip(codes.tolist(), sizes.tolist(), strict=True)
            counts.update({(place, code): size for code, size in pairs if code == code})
    return low, high, np.concatenate(samples).T, counts


def _ramps(column: np.ndarray, low: float, high: float, n_ramps: int) -> Iterator[tuple]:
    """Yield each ramp's (centre, slope, floor, ceiling). The first is the value itself."""
    values, counts = np.unique(column[column == column].astype(np.float64), return_counts=True)
    if not len(values):
        values, counts = np.array([low, high]), np.ones(2, dtype=int)
    # A value that very many rows share, such as 0 or a code like -999, must not take all quantiles.
    mass = np.sqrt(counts).cumsum()

    def quantiles(shares: ArrayLike) -> np.ndarray:
        return values[mass.searchsorted(np.multiply(shares, mass[-1])).clip(max=len(values) - 1)]

    def ramp(start: float, end: float, height: float) -> tuple:
        slope = height / (end - start)
        mean = counts @ ((values - start) * slope).clip(0, height) / counts.sum()
        return start + mean / slope, min(slope, -_MISSING), -mean, height - mean

    lower, middle, upper = quantiles([0.16, 0.5, 0.84])
    reach = _CUT_OFF * ((upper - lower) or (high - low)) / 2
    yield ramp(middle - reach, middle + reach, 2 * _CUT_OFF)
    knots = np.unique(quantiles(np.linspace(0, 1, n_ramps + 1)))
    if len(knots) > 2:
        for start, end in pairwise(knots):
            yield ramp(start, end, _RAMP_HEIGHT)

"""Score every candidate on the same held-out rows, and keep the plainest that is not beaten.

All figures come with a Bayesian bootstrap: each unit of `split_groups`, or else each row, gets a
random weight. The candidates share those weights, so their differences are paired. Each accuracy
also has a uniform prior, which is one more unit that is right and one that is wrong. Without it, a
group with no errors would be certain, and one lucky row would be a clear win.
"""

import numpy as np
from scipy import sparse

from skood._inputs.data import Data
from skood._robust.criteria import Criterion, Group, scorable
from skood._utils.seeding import Seed

_N_DRAWS = 1000
# A candidate is clearly better than another if it is ahead in this share of the draws.
CLEAR = 0.9
# Fewer units of `split_groups` cannot be resampled, so the rows are.
MIN_UNITS = 20


def estimate(draws: np.ndarray) -> tuple[float, float, float]:
    """Return a value, and the ends of its 95% interval."""
    value, (low, high) = draws[0], np.quantile(draws[1:], [0.025, 0.975])
    return float(value), float(min(low, value)), float(max(high, value))


def has_few_units(data: Data) -> bool:
    units = data.split_groups
    return units is not None and len(np.unique(units[data.active])) < MIN_UNITS


class HeldOutScores:
    """`predictions` has a row for each candidate, and a column for each of the rows `held`.

    An array of figures has a row for each candidate, and a column for each draw. Draw 0 is the rows
    as they are.
    """

    def __init__(self, predictions: np.ndarray, held: np.ndarray, data: Data, seed: Seed) -> None:
        self.data, self.held, self._seed = data, held, seed
        self._is_right = predictions == data.y[held]
        self._place = np.full(len(data), -1)
        self._place[held] = np.arange(len(held))
        units = None if has_few_units(data) else data.split_groups
        unit = np.unique(held if units is None else units[held], return_inverse=True)[1]
        self._in_unit = sparse.csr_array((np.ones(len(held), np.float32), (range(len(held)), unit)))
        self._draws = _exponential((unit.max() + 1,), seed, first=1)

    def n_rows(self, group: Group) -> int:
        return len(self._places(group))

    def accuracy(self, weight: np.ndarray) -> np.ndarray:
        members = sparse.csr_array(weight[None, self.held])
        return np.concatenate([self._shares(members, k) for k in range(len(self._is_right))])

    def by_group(self, groups: list[Group], candidate: int) -> np.ndarray:
        """Return one candidate's accuracies, with a row for each group."""
        places = list(map(self._places, groups))
        columns, starts = np.concatenate(places), np.cumsum([0, *map(len, places)])
        weight = self.data.without_class_weights().weight[self.held[columns]]
        members = sparse.csr_array((weight, columns, starts), shape=(len(groups), len(self.held)))
        return self._shares(members, candidate)

    def worst(self, groups: list[Group]) -> np.ndarray:
        return np.stack([self.by_group(groups, k).min(axis=0) for k in range(len(self._is_right))])

    def score(self, criterion: Criterion) -> np.ndarray:
        if criterion.weight is not None:
            return self.accuracy(criterion.weight)
        return self.worst(scorable(criterion.groups, self.held, self.data)[0])

    def _places(self, group: Group) -> np.ndarray:
        places = self._place[group.positions]
        return places[places >= 0]

    def _shares(self, members: sparse.csr_array, candidate: int) -> np.ndarray:
        members = members.astype(np.float32)
        total = members @ self._in_unit
        right = members.multiply(self._is_right[candidate]).tocsr() @ self._in_unit
        mean_unit = (total.sum(axis=1) / (total > 0).sum(axis=1)).astype(np.float32)[:, None]
        seed = self._seed.child(f"prior {candidate}")
        for_it, against = mean_unit * _exponential((2, len(mean_unit)), seed, first=0)
        return (right @ self._draws + for_it) / (total @ self._draws + for_it + against)


def is_clearly_ahead(draws: np.ndarray, of: np.ndarray) -> bool:
    return bool(draws[0] > of[0] and np.mean(draws > of) >= CLEAR)


def plainest_unbeaten(
    scores: np.ndarray, averages: np.ndarray, ranks: list[tuple], allowed: np.ndarray | None = None
) -> int:
    """Return the candidate of the lowest rank that no other beats, and among equals the best.

    One beats another by a clearly higher score, or by a score that is no lower and a clearly higher
    average. Only the candidates that are `allowed` take part.
    """

    def beats(a: int, b: int) -> bool:
        is_no_lower = scores[a, 0] >= scores[b, 0]
        return is_clearly_ahead(scores[a], scores[b]) or (
            is_no_lower and is_clearly_ahead(averages[a], averages[b])
        )

    everyone = [k for k in range(len(scores)) if allowed is None or allowed[k]]
    unbeaten = (b for b in everyone if not any(beats(a, b) for a in everyone))
    return min(unbeaten, key=lambda k: (ranks[k], -scores[k, 0]))


def _exponential(shape: tuple[int, ...], seed: Seed, first: float) -> np.ndarray:
    draws = seed.numpy().standard_exponential((*shape, 1 + _N_DRAWS), dtype=np.float32)
    draws[..., 0] = first
    return draws

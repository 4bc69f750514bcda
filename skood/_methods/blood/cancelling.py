"""Offsets and weights under which the shortcuts and the environment say nothing about the label."""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from skood._fitting.method import Balance
from skood._fitting.weights import truncate
from skood._inputs.data import Data
from skood._methods.blood.links import Link
from skood._methods.blood.stability import Sites
from skood._methods.regrouping import accuracy_by_environment, class_shares, patterns

# A combination with fewer rows than this mostly keeps the sum of its parts' effects.
_ROWS_OF_PRIOR = 2
_SWEEPS = 5


def errors_of(shortcuts: list[Link], label: np.ndarray | int, n_rows: int) -> np.ndarray:
    """Return where each shortcut, in a column of its own, points to another class than `label`."""
    return np.array([e.contradicts(label) for e in shortcuts], dtype=bool).reshape(-1, n_rows).T


def accuracies_of(shortcuts: list[Link], data: Data) -> np.ndarray:
    """Return how often each shortcut is right in each environment, of the rows that have it."""
    rows = []
    for each in shortcuts:
        known = replace(data, weight=data.weight * (each.levels >= 0))
        rows.append(accuracy_by_environment(each.contradicts(data.y)[:, None], known))
    return np.reshape(rows, (-1, data.environments.max() + 1))


def balance_of(shortcuts: list[Link], sites: Sites) -> Balance:
    """Add up the shortcuts' effects, and then fit each of their combinations in each environment.

    No rows are held out. The network would otherwise learn what the offsets have missed by chance.
    """
    data = sites.data
    logits = np.log(class_shares(data))[sites.site] + sum(each.evidence for each in shortcuts)
    if shortcuts:
        gaps = [each.levels < 0 for each in shortcuts if each.levels.min() < 0]
        errors = [np.c_[errors_of(shortcuts, k, len(data)), *gaps] for k in range(data.n_classes)]
        cells = np.column_stack(list(map(patterns, errors))) * sites.shape[0] + sites.site[:, None]
        cells = cells * data.n_classes + np.arange(data.n_classes)

        def totals(values: np.ndarray) -> np.ndarray:
            return np.bincount(cells.ravel(), (sites.weight[:, None] * values).ravel())[cells]

        observed, factors = totals(np.eye(data.n_classes)[data.y]), np.ones(logits.shape)
        for _ in range(_SWEEPS):
            expected = totals(softmax(logits + np.log(factors), axis=1)) / factors
            factors = (observed + _ROWS_OF_PRIOR) / (expected + _ROWS_OF_PRIOR)
        logits += np.log(factors)
    excess = softmax(logits, axis=1).clip(min=1e-30) / data.prior
    factors = truncate(1 / excess[np.arange(len(data)), data.y], data)
    strata = patterns(errors_of(shortcuts, data.y, len(data)))
    return Balance(factors, strata, offset=np.log(excess).astype(np.float32))

"""Groups of rows on which a shortcut is right or wrong, and weights that balance them."""

from dataclasses import replace

import numpy as np

from skood._fitting.method import Balance, TrainingPlan
from skood._fitting.weights import truncate
from skood._inputs.data import Data

# An environment's frequencies are drawn towards the pooled ones by this many rows' worth.
_SMOOTHING_ROWS = 10


def patterns(errors: np.ndarray) -> np.ndarray:
    """Return each row's group: bit i is set if model i is wrong about the row."""
    return errors @ 2 ** np.arange(errors.shape[1])


def balancing_factors(guesses: np.ndarray, data: Data) -> np.ndarray:
    """Return factors that make the label independent of the environment and of the `guesses`.

    Within each environment and class, each pattern of right and wrong models gets the share
    that it would have if the labels were shuffled.
    """
    own = patterns(guesses != data.y[:, None])
    return truncate(1 / _excess(guesses, data)[_environments(data), data.y, own], data)


def balance_of(guesses: np.ndarray, data: Data) -> Balance:
    return Balance(balancing_factors(guesses, data), strata=patterns(guesses != data.y[:, None]))


def logit_offsets(guesses: np.ndarray, data: Data) -> np.ndarray:
    """Return what a row's environment and the models' `guesses` add to each class's logit.

    A network that trains with this added has the same optimum as under `balancing_factors`, and
    no row is weighted down.
    """
    excess, environment = _excess(guesses, data), _environments(data)
    columns = [excess[environment, k, patterns(guesses != k)] for k in range(data.n_classes)]
    return np.log(np.stack(columns, axis=1))


def by_weights_alone(plan: TrainingPlan) -> TrainingPlan:
    """Return the plan for a classifier. It has no logits to offset, so its rows are weighted."""
    assert plan.validation_balance is not None
    attributes = plan.outcome.attributes
    if "group_names_" in attributes:  # No weight moves to the worst group.
        attributes = attributes | {"group_names_": []}
    outcome = replace(plan.outcome, attributes=attributes)
    return TrainingPlan(factors=plan.validation_balance.factors, outcome=outcome)


def accuracy_by_environment(errors: np.ndarray, data: Data) -> np.ndarray:
    """Return an array of shape (n_models, n_environments), with NaN where no row has weight."""
    totals = np.bincount(data.environments, data.weight)
    right = [np.bincount(data.environments, data.weight * ~column) for column in errors.T]
    return np.reshape(right, (-1, len(totals))) / np.where(totals > 0, totals, np.nan)


def class_shares(data: Data) -> np.ndarray:
    """Return the classes' shares in each environment, kept above 0."""
    counts = np.zeros((data.environments.max() + 1, data.n_classes))
    np.add.at(counts, (data.environments, data.y), data.weight / data.weight[data.active].mean())
    return np.maximum(_smoothed_shares(counts), 1e-12)


def _environments(data: Data) -> np.ndarray:
    return np.zeros(len(data), dtype=np.int64) if data.groups is None else data.groups


def _excess(guesses: np.ndarray, data: Data) -> np.ndarray:
    """Return how many times too common each (environment, class, pattern) is."""
    environment, n_patterns = _environments(data), 2 ** guesses.shape[1]
    counts = np.zeros((environment.max() + 1, data.n_classes, n_patterns))
    rows = data.weight / data.weight[data.active].mean()
    np.add.at(counts, (environment, data.y, patterns(guesses != data.y[:, None])), rows)
    observed = _smoothed_shares(counts.sum(axis=2))[:, :, None] * _smoothed_shares(counts)

    shuffled = [
        np.bincount(patterns(guesses != k), rows, n_patterns) for k in range(data.n_classes)
    ]
    expected = data.prior[:, None] * np.maximum(shuffled, 1) / rows.sum()
    return np.maximum(observed / expected, 1 / len(data))


def _smoothed_shares(counts: np.ndarray) -> np.ndarray:
    """Normalise the last axis. The first is the environment."""
    pooled = counts.sum(axis=0)
    pooled /= np.maximum(pooled.sum(axis=-1, keepdims=True), 1e-30)
    smoothed = counts + _SMOOTHING_ROWS * pooled
    return smoothed / (counts.sum(axis=-1, keepdims=True) + _SMOOTHING_ROWS)

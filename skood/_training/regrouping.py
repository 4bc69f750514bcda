"""Find the shallow models whose accuracy differs between environments, and regroup by them."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import chi2, chi2_contingency, norm

from skood._inputs.data import Data
from skood._training.shallow import ShallowModel, ShallowModels
from skood._training.weights import effective_sample_size, truncate

# Removing a stable feature does great harm, so a difference must be beyond doubt.
_SIGNIFICANCE = 5e-4
# An environment's frequencies are drawn towards the pooled ones by this many rows' worth.
_SMOOTHING_ROWS = 10


@dataclass
class Search:
    """The shortcuts, and whether something was left that predicts alike in all environments."""

    shortcuts: list[ShallowModel]
    found_stable_signal: bool


@dataclass
class _Candidate:
    model: ShallowModel
    is_shortcut: bool
    is_predictive: bool


def find_shortcuts(shallow: ShallowModels, data: Data, max_shortcuts: int) -> Search:
    """Train shallow models one after another, each with the earlier ones' shortcuts cancelled."""
    # Only the probe rows are judged, so only they have weight here.
    weight = np.zeros(len(data))
    weight[shallow.probe] = data.weight[shallow.probe]
    data = replace(data, weight=weight)

    found: list[ShallowModel] = []
    while max_shortcuts:
        candidate = _most_unstable(shallow, data, found)
        if not candidate.is_shortcut:
            return Search(found, found_stable_signal=candidate.is_predictive)
        if len(found) == max_shortcuts:
            break
        found.append(candidate.model)
        # The first model tends to blend all the shortcuts. Refitted with the others cancelled,
        # each one settles on its own.
        for i in range(len(found) if len(found) > 1 else 0):
            refitted = _most_unstable(shallow, data, found[:i] + found[i + 1 :])
            if refitted.is_shortcut:
                found[i] = refitted.model
    return Search(found, found_stable_signal=False)


def balancing_factors(errors: np.ndarray, data: Data) -> np.ndarray:
    """Return factors that make the label independent of the environment and of the shortcuts.

    Within each environment and class, each pattern of right and wrong models gets the share
    that it would have if the models guessed.
    """
    n_classes, n_models = data.n_classes, errors.shape[1]
    pattern = errors @ 2 ** np.arange(n_models)
    environment = np.zeros(len(data), dtype=np.int64) if data.groups is None else data.groups
    counts = np.zeros((environment.max() + 1, n_classes, 2**n_models))
    np.add.at(counts, (environment, data.y, pattern), data.weight / data.weight[data.active].mean())

    label_given_environment = _smoothed_shares(counts.sum(axis=2))[environment, data.y]
    pattern_given_both = _smoothed_shares(counts)[environment, data.y, pattern]
    by_guessing = np.where(errors, 1 - 1 / n_classes, 1 / n_classes).prod(axis=1)
    observed = np.maximum(label_given_environment * pattern_given_both, 1e-30)
    return truncate(data.prior[data.y] * by_guessing / observed, data)


def label_follows_site(data: Data) -> bool:
    """Tell whether the classes' shares differ between environments, which is a shortcut too."""
    assert data.groups is not None
    counts = np.zeros((data.groups.max() + 1, data.n_classes))
    np.add.at(counts, (data.groups, data.y), data.weight)
    counts = counts[counts.any(axis=1)][:, counts.any(axis=0)]
    counts *= effective_sample_size(data.weight) / counts.sum()
    return bool(chi2_contingency(counts).pvalue < _SIGNIFICANCE)


def accuracy_by_environment(errors: np.ndarray, data: Data) -> np.ndarray:
    """Return an array of shape (n_models, n_environments), with NaN where no row has weight."""
    assert data.groups is not None
    totals = np.bincount(data.groups, data.weight)
    right = [np.bincount(data.groups, data.weight * ~column) for column in errors.T]
    return np.reshape(right, (-1, len(totals))) / np.where(totals > 0, totals, np.nan)


def _smoothed_shares(counts: np.ndarray) -> np.ndarray:
    """Normalise the last axis. The first is the environment."""
    pooled = counts.sum(axis=0)
    pooled /= np.maximum(pooled.sum(axis=-1, keepdims=True), 1e-30)
    smoothed = counts + _SMOOTHING_ROWS * pooled
    return smoothed / (counts.sum(axis=-1, keepdims=True) + _SMOOTHING_ROWS)


def _most_unstable(shallow: ShallowModels, data: Data, known: list[ShallowModel]) -> _Candidate:
    """Train one shallow model, and keep it from the step where environments differ the most."""
    assert data.groups is not None
    probe = shallow.probe
    errors = np.zeros((len(data), len(known)), dtype=bool)
    for column, model in zip(errors.T, known, strict=True):
        column[probe] = model.errors
    weight = data.weight * balancing_factors(errors, data) / data.prior[data.y]

    models = list(shallow.train(weight))
    weight, y, environment = weight[probe], data.y[probe], data.groups[probe]
    tests = [_instability(~model.errors, weight, y, environment) for model in models]
    best = max(range(len(models)), key=lambda i: tests[i][0])
    chance = 1 / len(np.unique(y))
    margin = norm.isf(_SIGNIFICANCE) * np.sqrt(
        chance * (1 - chance) / effective_sample_size(weight)
    )
    predictive = [np.average(~model.errors, weights=weight) > chance + margin for model in models]
    return _Candidate(models[best], tests[best][1] < _SIGNIFICANCE, any(predictive))


def _instability(
    right: np.ndarray, weight: np.ndarray, y: np.ndarray, environment: np.ndarray
) -> tuple[float, float]:
    """Test whether accuracy is the same in all environments: Cochran's Q, and its p-value."""
    # Accuracy in an environment with one class shows only how a model leans.
    cells = np.unique(np.stack([environment, y]), axis=1)
    mixed = (np.bincount(cells[0]) > 1)[environment]
    labels, environment = np.unique(environment[mixed], return_inverse=True)
    if len(labels) < 2:
        return 0.0, 1.0
    right, weight, y = right[mixed], weight[mixed], y[mixed]

    by_class = np.bincount(y, weight * right) / np.maximum(np.bincount(y, weight), 1e-30)
    excess = right - by_class[y]
    totals = np.bincount(environment, weight)
    means = np.bincount(environment, weight * excess) / totals
    variance = max(np.average(excess**2, weights=weight**2), 1e-12)
    precisions = totals**2 / np.bincount(environment, weight**2) / variance
    statistic = float(precisions @ (means - np.average(means, weights=precisions)) ** 2)
    return statistic, float(chi2.sf(statistic, len(labels) - 1))

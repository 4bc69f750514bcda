"""Statistical tests of whether something differs between environments."""

from typing import NamedTuple

import numpy as np
from scipy.stats import chi2, chi2_contingency
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from skood._fitting.linear import leave_one_out_ridge
from skood._fitting.weights import effective_sample_size
from skood._inputs.data import Data
from skood._methods.regrouping import class_shares

# Removing a stable feature does great harm, so a difference must be beyond doubt.
_SIGNIFICANCE = 5e-4
_SIGNIFICANCE_ON_LIKE_ROWS = 1e-3
# These bound the cost. Environments beyond the largest are taken together.
_MAX_COLUMNS = 1024
_MAX_ENVIRONMENTS = 128


class Profile(NamedTuple):
    """A model's weighted accuracy in each environment, less the pooled one.

    `precisions` are the inverse variances of `deviations`, and `skill` is the pooled accuracy
    above chance.
    """

    deviations: np.ndarray
    precisions: np.ndarray
    skill: float

    @property
    def statistic(self) -> float:
        """Cochran's Q, for the hypothesis that accuracy is the same everywhere."""
        return float(self.precisions @ self.deviations**2)

    @property
    def is_unstable(self) -> bool:
        return bool(chi2.sf(self.statistic, max(len(self.deviations) - 1, 1)) < _SIGNIFICANCE)

    def is_steadier_than(self, other: "Profile", *, clearly: bool = True) -> bool:
        """Tell whether this model is spared what weakens `other` in some environments.

        Label noise scales every model's skill alike, so the slope of these deviations on the
        other's is then the ratio of the skills. If only `other` is unstable, the slope is 0. It
        must be below the ratio by half a standard error or, to be `clearly` so, by a whole one and
        nearer to 0.
        """
        pattern = other.deviations - np.average(other.deviations, weights=self.precisions)
        information = self.precisions @ pattern**2
        if information == 0 or other.skill <= 0:
            return False
        slope = self.precisions @ (self.deviations * pattern) / information
        ratio = self.skill / other.skill
        margin = (ratio - slope) * np.sqrt(information)
        return bool(margin > 1 and slope < ratio / 2 if clearly else margin > 0.5)


def accuracy_profile(right: np.ndarray, weight: np.ndarray, data: Data) -> Profile:
    """Compare the environments, under `weight` that makes the classes equal."""
    y, environment = data.y, data.environments
    skill = float(np.average(right, weights=weight)) - 1 / len(np.unique(y))
    # Accuracy in an environment with one class shows only how a model leans.
    n_classes = y.max() + 1
    mixed = (np.bincount(np.unique(environment * n_classes + y) // n_classes) > 1)[environment]
    if not mixed.any():
        return Profile(np.zeros(1), np.ones(1), skill)
    environment = np.unique(environment[mixed], return_inverse=True)[1]
    right, weight, y = right[mixed], weight[mixed], y[mixed]

    by_class = np.bincount(y, weight * right) / np.maximum(np.bincount(y, weight), 1e-30)
    excess = right - by_class[y]
    totals = np.bincount(environment, weight)
    means = np.bincount(environment, weight * excess) / totals
    variance = max(np.average(excess**2, weights=weight**2), 1e-12)
    split_groups = None if data.split_groups is None else data.split_groups[mixed]
    variance *= design_effect(weight * (excess - means[environment]), split_groups)
    precisions = totals**2 / np.bincount(environment, weight**2) / variance
    return Profile(means - np.average(means, weights=precisions), precisions, skill)


def label_follows_environment(data: Data) -> bool:
    """Tell whether the classes' shares differ between environments, which is a shortcut too."""
    counts = np.zeros((data.environments.max() + 1, data.n_classes))
    np.add.at(counts, (data.environments, data.y), data.weight)
    counts = counts[counts.any(axis=1)][:, counts.any(axis=0)]
    shares = counts / counts.sum()
    effects = [
        design_effect(data.weight * ((data.y == k) - prior), data.split_groups)
        for k, prior in enumerate(data.prior)
    ]
    counts = shares * effective_sample_size(data.weight) / max(effects)
    return bool(chi2_contingency(counts).pvalue < _SIGNIFICANCE)


def design_effect(residuals: np.ndarray, split_groups: np.ndarray | None) -> float:
    """Return how many times larger a mean's variance is because a patient's rows are alike."""
    if split_groups is None or not residuals.any():
        return 1.0
    totals = [
        np.bincount(split_groups, column) for column in residuals.reshape(len(split_groups), -1).T
    ]
    return max(1.0, float(np.square(totals).sum() / np.square(residuals).sum()))


def unexplained_spread(logits: np.ndarray, data: Data) -> float:
    """Return how far a model's log-odds of being right vary between environments on like rows.

    That is about a standard deviation, and 0 if it could be chance. The model must have trained
    on every environment, or its own would stand out.

    A model's accuracy nearly always differs between real environments, because their rows differ.
    That is no shortcut. This is the generalised covariance measure (Shah and Peters, 2020), which
    asks whether the accuracy still differs once the rows are allowed for. For each row,

        r = (onehot(environment) - P(environment | row)) * (right - P(right | row, environment))

    where the second probability knows of the environment only how common each class is there. The
    mean of r is 0 if either probability is correct. Both come from linear models, which are quick,
    and cannot learn that a feature means one thing here and another there.
    """
    table = data.rows.summaries(_MAX_COLUMNS)
    rank = np.argsort(np.argsort(-np.bincount(data.environments), kind="stable"))
    column = rank[data.environments].clip(max=_MAX_ENVIRONMENTS - 1)
    environment = _one_hot(column, column.max() + 1)
    log_shares = np.log(class_shares(data))[data.environments]
    targets = np.hstack([_one_hot(data.y, data.n_classes), log_shares, environment])
    class_scores, expected_shares, expected_environment = np.split(
        leave_one_out_ridge(table, targets, data.weight),
        [data.n_classes, 2 * data.n_classes],
        axis=1,
    )
    # BLAS's idle threads would spin on, and take the cores from the network that trains next.
    with threadpool_limits(1, "blas"):
        luck = _luck(logits, class_scores, [log_shares, expected_shares], data)
        # The columns sum to 0, so one of them is redundant.
        r = (environment - expected_environment)[:, 1:] * (data.weight * luck)[:, None]
        statistic, df = _hotelling(r, data.split_groups), r.shape[1]
    information = effective_sample_size(data.weight) * np.average(luck**2, weights=data.weight)
    if chi2.sf(statistic, df) >= _SIGNIFICANCE_ON_LIKE_ROWS:
        return 0.0
    return float(np.sqrt((statistic - df) / information))


def _luck(
    logits: np.ndarray, class_scores: np.ndarray, priors: list[np.ndarray], data: Data
) -> np.ndarray:
    """Return `right - P(right)`, by how far each score puts the guess ahead of its rival."""
    guess = logits.argmax(axis=1)
    if (right := guess == data.y).all() or not right.any():
        return np.zeros(len(data))
    guessed = _one_hot(guess, data.n_classes)
    rival = np.where(guessed, -np.inf, class_scores).argmax(axis=1)
    pair = guessed - _one_hot(rival, data.n_classes)
    leads = [(pair * scores).sum(axis=1) for scores in (logits, class_scores, *priors)]
    X = np.c_[StandardScaler().fit_transform(np.column_stack(leads)), pair]
    model = LogisticRegression(solver="newton-cholesky").fit(X, right, data.weight)
    return right - model.predict_proba(X)[:, 1]


def _hotelling(r: np.ndarray, split_groups: np.ndarray | None) -> float:
    """Return a chi-square for the columns' means being 0, allowing for each patient's like rows."""
    total = r.sum(axis=0)
    statistic = total @ np.linalg.pinv(r.T @ r, hermitian=True) @ total
    return float(statistic / design_effect(r - r.mean(axis=0), split_groups))


def _one_hot(codes: np.ndarray, n_codes: int) -> np.ndarray:
    return (codes[:, None] == np.arange(n_codes)).astype(float)

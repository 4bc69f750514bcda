"""Would the same row have another label in another environment?

A model's accuracy nearly always differs between real environments, because their rows differ. That
is no shortcut. This is the generalised covariance measure (Shah and Peters, 2020), which asks
whether the accuracy still differs once the rows are allowed for. For each row,

    r = (onehot(environment) - P(environment | row)) * (right - P(right | row, environment))

where the second probability knows of the environment only how common each class is there. The mean
of r is 0 if either probability is correct. Both come from linear models, which are quick, and
cannot learn that a feature means one thing here and another there.
"""

import numpy as np
from scipy.stats import chi2
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from skood._fitting.linear import leave_one_out_ridge
from skood._fitting.weights import effective_sample_size
from skood._inputs.data import Data
from skood._methods.blood.stability import design_effect
from skood._methods.regrouping import class_shares

_SIGNIFICANCE = 1e-3
# These bound the cost. Environments beyond the largest are taken together.
_MAX_COLUMNS = 1024
_MAX_ENVIRONMENTS = 128


def unexplained_spread(logits: np.ndarray, data: Data) -> float:
    """Return how far a model's log-odds of being right vary between environments on like rows.

    That is about a standard deviation, and 0 if it could be chance. The model must have trained
    on every environment, or its own would stand out.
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
    if chi2.sf(statistic, df) >= _SIGNIFICANCE:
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

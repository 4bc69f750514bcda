"""Reports beside fairlearn's, and `compare` and searches beside plain scikit-learn.

fairlearn's time grows in step with the resamples, so it draws a twentieth of them, and that part
of its time is scaled up.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import sklearn
from fairlearn.metrics import MetricFrame
from scipy.special import expit, logit
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from timing.ratios import Row, ratios, seconds

from skood.metrics import group_report, make_group_scorer
from skood.model_selection import compare

N_RESAMPLES, SHARE = 1000, 20
BY_HAND = {
    "roc_auc": metrics.roc_auc_score,
    "average_precision": metrics.average_precision_score,
    "sensitivity": lambda y, risk: np.mean(risk[y == 1] >= 0.5),
    "specificity": lambda y, risk: np.mean(risk[y == 0] < 0.5),
    "ppv": lambda y, risk: np.mean(y[risk >= 0.5]),
    "npv": lambda y, risk: 1 - np.mean(y[risk < 0.5]),
    "brier_score": metrics.brier_score_loss,
    "calibration_slope": lambda y, risk: (
        LogisticRegression(C=1e9).fit(logit(np.asarray(risk))[:, None], y).coef_.item()
    ),
}


def reports(y: np.ndarray, risk: np.ndarray, site: np.ndarray) -> list[float]:
    table = partial(group_report, y, risk, groups=site, metric=list(BY_HAND))
    frame = partial(MetricFrame, metrics=BY_HAND, y_true=y, y_pred=risk, sensitive_features=site)
    bare = min(seconds(frame) for _ in range(2))
    drawn = seconds(frame, n_boot=N_RESAMPLES // SHARE, ci_quantiles=[0.025, 0.975]) - bare
    return [seconds(table, n_resamples=N_RESAMPLES) / (bare + SHARE * drawn) for _ in range(3)]


def worst_by_hand(y: np.ndarray, predicted: np.ndarray, site: np.ndarray) -> float:
    return pd.Series(y == predicted).groupby([site, y]).mean().min()


def compare_by_hand(models: dict, X: np.ndarray, y: np.ndarray, site: np.ndarray) -> None:
    """Three seeds of five folds, and a paired bootstrap of the worst group."""
    right = np.array(
        [
            cross_val_predict(model, X, y, cv=StratifiedKFold(shuffle=True, random_state=seed)) == y
            for model in models.values()
            for seed in range(3)
        ]
    )
    rng, cell = np.random.default_rng(0), 2 * site + y
    for _ in range(500):
        rows = rng.integers(len(y), size=len(y))
        cells = cell[rows]
        np.min([np.bincount(cells, each[rows]) for each in right] / np.bincount(cells), axis=1)


def search(X: np.ndarray, y: np.ndarray, site: np.ndarray, is_ours: bool) -> None:
    with sklearn.config_context(enable_metadata_routing=True):
        plain = metrics.make_scorer(worst_by_hand).set_score_request(site=True)
        scorer = make_group_scorer(groups="site") if is_ours else plain
        GridSearchCV(LogisticRegression(), {"C": [0.01, 1]}, scoring=scorer).fit(X, y, site=site)


def measure() -> Iterator[Row]:
    for n_rows in (1000, 50_000):
        rng = np.random.default_rng(0)
        X, site = rng.normal(size=(n_rows, 20)), rng.integers(10, size=n_rows)
        y = 1 * (rng.random(n_rows) < (risk := expit(X[:, :3].sum(axis=1))))
        name = f"Eight metrics by 10 groups on {n_rows:,} rows / fairlearn"
        yield name, reports(y, risk, site), 0.1

        models = {"linear": LogisticRegression(), "Bayes": GaussianNB()}
        ours = partial(compare, models, X, y, groups=site, baseline="linear", verbose=0)
        plain = partial(compare_by_hand, models, X, y, site)
        yield f"compare on {n_rows:,} rows", ratios(ours, plain, 3), 1.2
        searches = (partial(search, X, y, site, is_ours) for is_ours in (True, False))
        yield f"A search by the worst group on {n_rows:,} rows", ratios(*searches, 5), 1.2

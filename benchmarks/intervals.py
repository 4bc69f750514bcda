"""How often do the 95% intervals hold the true value, at 30 positives a group?

Scores are normal within each class, and a prediction is positive above the threshold of 90%
specificity. With patients, each has three rows of one class, whose scores have a correlation of
0.6. The true value is the metric on four million rows.
"""

import argparse
from itertools import product
from statistics import NormalDist

import numpy as np
from joblib import Parallel, delayed
from runner import print_table
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import get_scorer

from skood.metrics import group_report, sensitivity_at_specificity
from skood.model_selection import compare

POSITIVES, ROWS_OF_PATIENT, CORRELATION = 30, 3, 0.6
# AUROC, negatives, and the spread of the positives' scores against the negatives'.
CASES = [(0.7, 270, 1), (0.8, 30, 1), (0.85, 120, 1.5), (0.93, 120, 1)]
THRESHOLD = NormalDist().inv_cdf(0.9)


def own_recall(y_true, y_pred):
    return np.mean(y_pred[y_true == 1] == 1)


# What each is given, and whether the positives are scored apart.
METRICS = {
    "accuracy": ("labels", True),
    "roc_auc": ("scores", False),
    "sensitivity_at_specificity": ("scores", False),
    "average_precision": ("scores", False),
    "recall": ("labels", False),
    "precision": ("labels", False),
    "f1": ("labels", False),
    "balanced_accuracy": ("labels", False),
    "matthews_corrcoef": ("labels", False),
    "neg_brier_score": ("scores", True),
    "neg_log_loss": ("scores", True),
    own_recall: ("labels", False),
}


class Given(ClassifierMixin, BaseEstimator):
    """Returns the probabilities in X."""

    def fit(self, X, y):
        self.classes_ = np.array([0, 1])
        return self

    def predict_proba(self, X):
        return np.c_[1 - X, X]

    def predict(self, X):
        return (X[:, 0] > 0.5).astype(int)


def draw(case, rng, rows_of_patient=1, scale=1):
    """Return labels, probabilities and patients."""
    auroc, negatives, spread = case
    y = np.repeat([1, 0], [scale * POSITIVES, scale * negatives])
    patient = np.arange(len(y)).repeat(rows_of_patient)
    noise = CORRELATION**0.5 * rng.normal(size=len(y))[patient]
    noise += (1 - CORRELATION) ** 0.5 * rng.normal(size=len(patient))
    shift = NormalDist().inv_cdf(auroc) * (1 + spread**2) ** 0.5
    scores = np.where(y[patient], shift + spread * noise, noise)
    return y[patient], expit(1.5 * (scores - THRESHOLD)), patient


def true_value(metric, case):
    rng = np.random.default_rng(12345)
    y, proba, _ = draw(case, rng, scale=4_000_000 // (POSITIVES + case[1]))
    if metric is own_recall or metric == "accuracy":
        return own_recall(y, proba > 0.5)
    if metric == "sensitivity_at_specificity":
        return sensitivity_at_specificity(y, proba)
    if METRICS[metric][1]:
        return np.mean(np.log(proba[y == 1]) if "log" in metric else -((1 - proba[y == 1]) ** 2))
    return get_scorer(metric)(Given().fit(None, None), proba[:, None], y)


def interval(metric, case, rows_of_patient, tool, rng, n_resamples):
    y, proba, patient = draw(case, rng, rows_of_patient)
    takes, by_class = METRICS[metric]
    options = {"groups": np.zeros(len(y), dtype=int), "metric": metric, "by_class": by_class}
    if rows_of_patient > 1 and tool != "rows as independent":
        options["split_groups"] = patient
    label = (0, 1) if by_class else 0
    if tool == "compare":
        models = {"a": Given(), "b": Given()}
        result = compare(
            models, proba[:, None], y, baseline="a", cv=2, seeds=1, verbose=0, **options
        )
        return result.group_intervals["a"][label]
    y_pred = proba if takes == "scores" else (proba > 0.5).astype(int)
    return group_report(y, y_pred, n_resamples=n_resamples, **options).intervals[label]


def coverage(metric, case, rows_of_patient, tool, options):
    rng, truth = np.random.default_rng(options.seed), true_value(metric, case)
    arguments = metric, case, rows_of_patient, tool, rng, options.resamples
    low, high = np.array([interval(*arguments) for _ in range(options.repeats)]).T
    return 100 * np.mean((low <= truth) & (truth <= high))


if __name__ == "__main__":
    names = {getattr(metric, "__name__", metric): metric for metric in METRICS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--metrics", nargs="+", choices=names, default=list(names))
    parser.add_argument(
        "--tool", choices=["group_report", "compare", "rows as independent"], default="group_report"
    )
    parser.add_argument("--repeats", type=int, default=1000)
    parser.add_argument("--resamples", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    columns = list(product([1, ROWS_OF_PATIENT], CASES))
    header = [f"{'patients' if n > 1 else 'rows'}, AUROC {case[0]}" for n, case in columns]

    def row(name):
        jobs = (
            delayed(coverage)(names[name], case, n, options.tool, options) for n, case in columns
        )
        return [name, *(f"{value:.1f}" for value in Parallel(options.jobs)(jobs))]

    print_table(["Metric", *header], map(row, options.metrics))

"""How often do the 95% intervals hold the true value, with few positives in a group?

Scores are normal within each class, and a prediction is positive above the threshold of 90%
specificity. With patients, each has three rows of one class, whose scores have a correlation of
0.6. With --unequal, each has 1 to 30. The true value is the metric on a million scores at evenly
spaced quantiles of each class.

--tool chooses the intervals:

group_report  those of a report, given split_groups where there are patients
compare       those of compare's by_group
difference    compare's interval for the difference between two models' worst of three groups
independent   a rival: group_report, not told of the patients
percentile    a rival: the middle 95% of the bootstrap resamples, of patients where there are any
"""

import argparse
from functools import cache
from itertools import product

import numpy as np
from joblib import Parallel, delayed
from runner import print_table
from scipy.special import expit, ndtri
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import get_scorer, make_scorer, roc_curve

from skood._evaluation.metric import Metric
from skood._evaluation.predictions import Predictions
from skood._evaluation.scores import Score, resample
from skood.metrics import group_report
from skood.model_selection import compare

ROWS_OF_PATIENT, MOST_ROWS, CORRELATION = 3, 30, 0.6
# AUROC, negatives for each positive, and the spread of the positives' scores against theirs.
CASES = [(0.7, 9, 1), (0.8, 1, 1), (0.85, 4, 1.5), (0.93, 4, 1)]
GROUPS_AT_ONCE = 20  # Each group is one repeat, and they share the cost of a call.
# The second model of a difference: the loss in AUROC, and the correlation with the first's noise.
LOSS, LIKENESS = 0.05, 0.8


def own_recall(y_true, y_pred):
    return np.mean(y_pred[y_true == 1] == 1)


def own_percentage(y_true, y_pred):
    return 100 * own_recall(y_true, y_pred)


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
    own_percentage: ("labels", False),
}


class Given(ClassifierMixin, BaseEstimator):
    """Returns the probabilities in one column of X."""

    def __init__(self, column=0):
        self.column = column

    def fit(self, X, y):
        self.classes_ = np.array([0, 1])
        return self

    def predict_proba(self, X):
        return np.c_[1 - X[:, self.column], X[:, self.column]]

    def predict(self, X):
        return (X[:, self.column] > 0.5).astype(int)


def probabilities(case, y, noise):
    auroc, _, spread = case
    scores = np.where(y, ndtri(auroc) * (1 + spread**2) ** 0.5 + spread * noise, noise)
    return expit(1.5 * (scores - ndtri(0.9)))


def weaker(case):
    return (case[0] - LOSS, *case[1:])


def draw(case, rows_of_patient, n_groups, rng, options):
    """Return labels, two models' probabilities, groups and patients."""
    y = np.tile(np.repeat([1, 0], options.positives * np.array([1, case[1]])), n_groups)
    size_of_group = len(y) // n_groups
    if options.cohort:
        y = rng.choice(y, len(y))
    if options.unequal and rows_of_patient > 1:
        rows_of_patient = rng.integers(MOST_ROWS, size=len(y)) + 1
    patient = np.arange(len(y)).repeat(rows_of_patient)
    noise = CORRELATION**0.5 * rng.normal(size=(len(y), 2))[patient]
    first, other = (noise + (1 - CORRELATION) ** 0.5 * rng.normal(size=noise.shape)).T
    second, y = LIKENESS * first + (1 - LIKENESS**2) ** 0.5 * other, y[patient]
    X = np.c_[probabilities(case, y, first), probabilities(weaker(case), y, second)]
    return y, X, patient // size_of_group, patient


@cache
def true_value(metric, case):
    sizes = np.array([1, case[1]]) * (10**6 // (1 + case[1]))
    y = np.repeat([1, 0], sizes)
    proba = probabilities(case, y, np.concatenate([ndtri((np.arange(n) + 0.5) / n) for n in sizes]))
    if callable(metric):
        return metric(y, proba > 0.5)
    if metric == "accuracy":
        return own_recall(y, proba > 0.5)
    if metric == "sensitivity_at_specificity":
        false, true, _ = roc_curve(y, proba)
        return true[false <= 0.1].max()
    if METRICS[metric][1]:
        return np.mean(np.log(proba[y == 1]) if "log" in metric else -((1 - proba[y == 1]) ** 2))
    return get_scorer(metric)(Given().fit(None, None), proba[:, None], y)


def percentiles(metric, data, rng):
    measure, data = Metric.resolve(metric).bind(data.renumbered(), np.array([0, 1]))
    score = Score(measure, data, measure(data))
    resample([score], data.clusters.max() + 1, 500, rng.integers(2**32))
    return np.nanquantile(score.resampled, [0.025, 0.975])


def intervals(metric, case, rows_of_patient, rng, settings):
    """Return the intervals of some new samples."""
    tool = settings.tool
    n_groups = 3 if tool == "difference" else GROUPS_AT_ONCE
    y, X, groups, patient = draw(case, rows_of_patient, n_groups, rng, settings)
    takes, by_class = METRICS[metric]
    y_pred = X[:, 0] if takes == "scores" else (X[:, 0] > 0.5).astype(int)
    if tool == "percentile":
        data, scored = Predictions(y, y_pred, None, patient), (y == 1) | (not by_class)
        return [percentiles(metric, data[scored & (groups == g)], rng) for g in range(n_groups)]

    options = {"groups": groups, "metric": metric, "by_class": by_class}
    if rows_of_patient > 1 and tool != "independent":
        options["split_groups"] = patient
    if tool in ("compare", "difference"):
        # These models learn nothing, so any folds will do.
        odd, even = np.flatnonzero(patient % 2), np.flatnonzero(patient % 2 == 0)
        options["metric"] = make_scorer(metric) if callable(metric) else metric
        options |= {"cv": [(odd, even), (even, odd)], "seeds": 1, "verbose": 0}
        result = compare({"a": Given(0), "b": Given(1)}, X, y, baseline="b", **options)
        if tool == "difference":
            return [(result.to_dict()["low"][0], result.to_dict()["high"][0])]
        found = result.group_intervals["a"]
    else:
        found = group_report(y, y_pred, random_state=rng.integers(2**32), **options).intervals
    return [found[(group, 1) if by_class else group] for group in range(n_groups)]


def coverage(metric, case, rows_of_patient, options):
    rng, truth = np.random.default_rng(options.seed), true_value(metric, case)
    if options.tool == "difference":
        truth -= true_value(metric, weaker(case))
    found = []
    while len(found) < options.repeats:
        found += intervals(metric, case, rows_of_patient, rng, options)
    low, high = np.array(found[: options.repeats]).T
    return 100 * np.mean((low <= truth) & (truth <= high))


if __name__ == "__main__":
    names = {getattr(metric, "__name__", metric): metric for metric in METRICS}
    tools = ["group_report", "compare", "difference", "independent", "percentile"]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--metrics", nargs="+", choices=names, default=list(names))
    parser.add_argument("--tool", choices=tools, default=tools[0])
    parser.add_argument("--positives", type=int, default=30, help="rows or patients in a group")
    parser.add_argument("--cohort", action="store_true", help="draw the classes too")
    parser.add_argument("--unequal", action="store_true", help="vary the patients' numbers of rows")
    parser.add_argument("--repeats", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    sizes = (
        [ROWS_OF_PATIENT]
        if options.tool == "independent" or options.unequal
        else [1, ROWS_OF_PATIENT]
    )
    columns = list(product(sizes, CASES))
    header = [f"{'patients' if n > 1 else 'rows'}, AUROC {case[0]}" for n, case in columns]

    def row(name):
        jobs = (delayed(coverage)(names[name], case, n, options) for n, case in columns)
        return [name, *(f"{value:.1f}" for value in Parallel(options.jobs)(jobs))]

    print_table(["Metric", *header], map(row, options.metrics))

"""What does compare cost with AUROC, against accuracy?

The table has 100,000 synthetic rows in 8 groups, and patients have 1.4 rows on average. The two
estimators are nearly free, so that the time is compare's own and the fits hide nothing. The times
are this process's seconds of CPU, and the metrics take turns.
"""

import argparse
import time

import numpy as np
from runner import print_table
from sklearn.model_selection import GroupKFold
from sklearn.naive_bayes import GaussianNB

from skood.model_selection import compare

METRICS = ["accuracy", "roc_auc"]


def seconds(metric, n_rows, by_patient, seed):
    rng = np.random.default_rng(seed)
    y, site = (rng.random(n_rows) < 0.1).astype(int), rng.integers(8, size=n_rows)
    X = rng.normal(0.5 * y[:, None], size=(n_rows, 5))
    estimators = {"Bayes": GaussianNB(), "balanced": GaussianNB(priors=[0.5, 0.5])}
    options = {"groups": site, "metric": metric, "baseline": "Bayes", "verbose": 0}
    if by_patient:
        patient = rng.integers(int(1.4 * n_rows), size=n_rows)
        # The default folds take so long to stratify patients that they would hide the difference.
        options |= {"split_groups": patient, "cv": GroupKFold(shuffle=True)}
    start = time.process_time()
    compare(estimators, X, y, **options)
    return time.process_time() - start


def row(by_patient, options):
    seeds = range(options.seed, options.seed + options.repeats)
    times = np.array([[seconds(m, options.rows, by_patient, s) for m in METRICS] for s in seeds])
    columns = [*times.T, times[:, 1] / times[:, 0]]
    cells = (f"{np.median(each):.2f} ({each.min():.2f} to {each.max():.2f})" for each in columns)
    return ["patients" if by_patient else "rows", *cells]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    header = ["Resampled", "Accuracy (s)", "AUROC (s)", "Ratio"]
    print_table(header, (row(by_patient, options) for by_patient in (False, True)))

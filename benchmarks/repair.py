"""Repair a network that has learned that blond people are women, by training a new last layer.

One ResNet-18 is fine-tuned on a third of CelebA. Each seed then splits the other faces into rows to
repair it with and rows to test on. The rival is deep feature reweighting (Kirichenko, Izmailov and
Wilson, 2023) on the same features. SKOOD_DATA must hold celeba/.
"""

from functools import cache
from itertools import product

import joblib
import natural_tasks as tasks
import numpy as np
from rivals import fit_baseline
from runner import RESULTS, Run, arguments, collect, column, print_table, spread
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from skood import BLOODClassifier, ERMClassifier, NURDClassifier, PoEClassifier, RobustClassifier
from skood.feature_extraction import FrozenFeatures
from skood.metrics import worst_group_accuracy

KEPT = RESULTS / "features"
N_SUBSAMPLES, PENALTIES = 10, (1e-3, 1e-2, 1e-1, 1)
REPAIRS = {
    "ERM, balanced": (ERMClassifier(class_weight="balanced"), None),
    "BLOOD": (BLOODClassifier(), "groups"),
    "NURD, known groups": (NURDClassifier(), "nuisance"),
    "PoE, known groups": (PoEClassifier(), "nuisance"),
    "RobustClassifier": (RobustClassifier(verbose=0), "nuisance"),
}
METHODS = ["As trained", "Baseline", "Deep feature reweighting", *REPAIRS]


@joblib.Memory(KEPT, verbose=0).cache
def trained_network_and_other_rows() -> tuple:
    table, X = tasks.read("celeba/metadata.csv.gz"), tasks.read_images("celeba", 64)
    first = np.random.default_rng(0).random(len(X)) < 1 / 3
    model = ERMClassifier(tasks.RESNET, max_epochs=1, random_state=0)
    model.fit(X[first], table.Blond_Hair[first])
    X, y, sex = (np.asarray(each)[~first] for each in (X, table.Blond_Hair, table.Male))
    features = FrozenFeatures(model.module_, memory=KEPT).fit_transform(X)
    return model, model.predict(X), X, features, y, sex


def deep_feature_reweighting(X, y, group, X_test, rng) -> np.ndarray:
    """Average logistic regressions on balanced subsamples. Half of the rows choose `C`."""
    scaler = StandardScaler().fit(X)
    X, cell = scaler.transform(X), 2 * group + y

    def predict(C: float, rows: np.ndarray, asked: np.ndarray) -> np.ndarray:
        cells = [rows[cell[rows] == each] for each in range(4)]
        size, total = min(map(len, cells)), 0
        for _ in range(N_SUBSAMPLES):
            drawn = np.concatenate([rng.choice(each, size, replace=False) for each in cells])
            model = LogisticRegression(C=C, max_iter=300).fit(X[drawn], y[drawn])
            total += model.decision_function(asked)
        return (total > 0).astype(int)

    rest, held = np.array_split(rng.permutation(len(y)), 2)

    def score(C: float) -> float:
        return worst_group_accuracy(y[held], predict(C, rest, X[held]), groups=group[held])

    return predict(max(PENALTIES, key=score), np.arange(len(y)), scaler.transform(X_test))


loaded = cache(lambda: trained_network_and_other_rows())


def evaluate(run: Run) -> dict:
    trained, predicted, X, features, y, sex = loaded()
    rng = np.random.default_rng(run.seed)
    rows, test = np.array_split(rng.permutation(len(y)), 2)
    if run.method == "As trained":
        predicted = predicted[test]
    elif run.method == "Baseline":
        model = fit_baseline(features[rows], y[rows], sex[rows], None, run.seed)
        predicted = model.predict(features[test])
    elif run.method == "Deep feature reweighting":
        known = features[rows], y[rows], sex[rows]
        predicted = deep_feature_reweighting(*known, features[test], rng)
    else:
        model, argument = REPAIRS[run.method]
        model = clone(model).set_params(module=trained.module_, freeze_backbone=True, memory=KEPT)
        known = {argument: sex[rows]} if argument else {}
        model.set_params(random_state=run.seed).fit(X[rows], y[rows], **known)
        predicted = model.predict(X[test])
    worst = worst_group_accuracy(y[test], predicted, groups=sex[test])
    return {"worst": 100 * worst, "accuracy": 100 * np.mean(predicted == y[test])}


if __name__ == "__main__":
    options = arguments(__doc__, seeds=list(range(10))).parse_args()
    trained_network_and_other_rows()
    runs = [Run("Repair", method, seed) for seed, method in product(options.seeds, METHODS)]
    results = collect(runs, evaluate, options)
    rows = (
        [method, *(spread(column(results, "Repair", method, key)) for key in ("worst", "accuracy"))]
        for method in METHODS
    )
    print_table(["Last layer", "Worst group", "Accuracy"], rows)

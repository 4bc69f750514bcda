"""The default networks for tables, against gradient boosting and logistic regression.

SKOOD_DATA must hold the folders that natural_tasks.py reads. Run it on an idle machine, with
--jobs 1 to time fits that use every core.
"""

import time
from itertools import product

import natural_tasks as tasks
from runner import Run, arguments, collect, column, print_table, spread
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import roc_auc_score

from skood import ERMClassifier

OURS = "ERMClassifier"
_MAX_BOOSTING_CATEGORIES = 250


def stormfront_words(seed: int) -> list[tasks.Split]:
    table = tasks.read("hate_stormfront/data.csv.gz", keep_default_na=False)
    (train, test), training = tasks.stormfront(seed)[0], tasks.draw(table.post, seed)
    vectorizer = TfidfVectorizer(ngram_range=(1, 2))
    train.X = vectorizer.fit_transform(table.text[training])
    test.X = vectorizer.transform(table.text[~training])
    return [(train, test)]


TASKS = {
    "Adult": (tasks.adult, "Boosting"),
    "Diabetes": (lambda seed: tasks.diabetes(seed, new_source=False), "Boosting"),
    "CelebA features": (tasks.celeba, "Logistic regression"),
    "Stormfront features": (tasks.stormfront, "Logistic regression"),
    "Stormfront TF-IDF": (stormfront_words, "Logistic regression"),
}


def declare_categories(train, test) -> None:
    """Boosting takes no strings, and at most 255 categories. The rarest ones become missing."""
    for name in train.X.select_dtypes(exclude="number"):
        known = list(train.X[name].value_counts().index[:_MAX_BOOSTING_CATEGORIES])
        for part in (train, test):
            values = part.X[name].where(part.X[name].isin(known))
            part.X[name] = values.astype("category").cat.set_categories(known)


def evaluate(run: Run) -> dict:
    ((train, test),) = TASKS[run.task][0](run.seed)
    units = {}
    if run.method == OURS:
        model, units = ERMClassifier(random_state=run.seed), {"split_groups": train.get("unit")}
        ERMClassifier(max_epochs=1).fit(train.X[:500], train.y[:500])  # torch's first-use imports.
    elif run.method == "Boosting":
        declare_categories(train, test)
        model = HistGradientBoostingClassifier(random_state=run.seed)
    else:
        options = {"scoring": "roc_auc", "l1_ratios": (0,), "use_legacy_attributes": False}
        model = LogisticRegressionCV(Cs=[1e-3, 1e-2, 0.1, 1, 10], cv=3, max_iter=300, **options)
    start = time.perf_counter()
    model.fit(train.X, train.y, **units)
    seconds = time.perf_counter() - start
    auroc = roc_auc_score(test.y, model.predict_proba(test.X)[:, 1])
    return {"auroc": 100 * auroc, "seconds": seconds}


if __name__ == "__main__":
    options = arguments(__doc__, seeds=[0, 1, 2]).parse_args()
    for make, _ in TASKS.values():
        make(options.seeds[0])  # Compute the features once, before the workers start.
    pairs = product(options.seeds, TASKS)
    runs = [Run(task, method, seed) for seed, task in pairs for method in (OURS, TASKS[task][1])]
    results = collect(runs, evaluate, options)
    rows = []
    for task, (_, rival) in TASKS.items():
        figures = product(("auroc", "seconds"), (OURS, rival))
        rows.append([task, rival, *(spread(column(results, task, m, key)) for key, m in figures)])
    print_table(["Table", "Rival", "AUROC", "Rival's AUROC", "Seconds", "Rival's seconds"], rows)

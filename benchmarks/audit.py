"""Does the audit name the known shortcut in natural data, and stay silent on random columns?

The model is a logistic regression on frozen features or on TF-IDF word counts, audited on held-out
rows from its saved predictions. The rival is what a user would try first: a chi-squared test of the
errors against each column, within each class, at 5%.
"""

import argparse
from functools import partial

import numpy as np
import pandas as pd
from natural_tasks import celeba, draw, image_features, read, stormfront
from runner import print_table
from scipy.stats import chi2_contingency
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import Bunch

from skood.inspection import audit_shortcuts

N_RANDOM = 20


def predict(train: Bunch, test: Bunch) -> np.ndarray:
    model = make_pipeline(StandardScaler(), LogisticRegression(C=0.01, max_iter=1000))
    return model.fit(train.X, train.y).predict(test.X)


def faces(seed: int) -> Bunch:
    ((train, test),) = celeba(seed)
    metadata = test.attributes.drop(columns="Blond_Hair")
    return Bunch(X=None, y=test.y, y_pred=predict(train, test), metadata=metadata)


def posts(seed: int, from_words: bool = False) -> Bunch:
    ((train, test),) = stormfront(seed)
    table = read("hate_stormfront/data.csv.gz", keep_default_na=False)
    texts, table = table.text[draw(table.post, seed)], table[~draw(table.post, seed)]
    metadata = table[["identity"]].assign(length=table.text.str.len())
    y_pred = predict(train, test)
    if from_words:
        model = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(texts, train.y)
        y_pred = model.predict_proba(table.text)[:, 1]
    return Bunch(X=table.text, y=test.y, y_pred=y_pred, metadata=metadata, split_groups=test.unit)


def xrays(seed: int) -> Bunch:
    table, features = read("covid_cxr/metadata.csv.gz"), image_features("covid_cxr", 96)
    usual, training = (table.split == "train").to_numpy(), draw(np.arange(len(table)), seed)
    train, test = (
        Bunch(X=features[m], y=table.label[m]) for m in (usual & training, usual & ~training)
    )
    metadata = table[usual & ~training][["source"]]
    return Bunch(X=None, y=test.y, y_pred=predict(train, test), metadata=metadata)


TASKS = {
    "CelebA": (faces, "Male"),
    "Stormfront": (posts, "identity"),
    "Stormfront, TF-IDF": (partial(posts, from_words=True), "identity"),
    "COVID-19": (xrays, "source"),
}


def random_columns(n_rows: int, seed: int) -> pd.DataFrame:
    """Common and rare flags, measurements with gaps, and categories of few and of many values."""
    rng = np.random.default_rng(seed)
    kinds = [
        lambda: rng.random(n_rows) < 0.5,
        lambda: rng.random(n_rows) < 0.05,
        lambda: np.where(rng.random(n_rows) < 0.1, np.nan, rng.normal(size=n_rows)),
        lambda: rng.choice(list("abcd"), n_rows),
        lambda: rng.integers(30, size=n_rows),
    ]
    return pd.DataFrame({f"random {i}": kinds[i % len(kinds)]() for i in range(N_RANDOM)})


def named(audit) -> list[str]:
    flagged = (name for name, c in audit.columns.items() if c.is_available or c.is_relied_on)
    return list(dict.fromkeys([*audit.confounded, *flagged]))


def rival_names_one(rows: Bunch, metadata: pd.DataFrame) -> bool:
    y = np.asarray(rows.y)
    wrong = y != (rows.y_pred > 0.5)
    for _, column in metadata.items():
        values = pd.qcut(column, 4, labels=False).fillna(-1) if column.dtype == float else column
        for label in np.unique(y):
            counts = pd.crosstab(values.to_numpy()[y == label], wrong[y == label])
            if chi2_contingency(counts).pvalue < 0.05:
                return True
    return False


def describe(audit, known: str) -> str:
    if known in audit.confounded:
        return "cannot be separated"
    followed = [name for name, column in audit.columns.items() if column.is_relied_on]
    if known not in followed:
        return "missed"
    gap = audit.columns[known].gap
    place = f"{followed.index(known) + 1} of {len(followed)}"
    return f"{place}, fall {gap.value:.2f} [{gap.low:.2f}, {gap.high:.2f}]"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--null-seeds", type=int, default=20, help="draws of the random columns")
    parser.add_argument("--show", action="store_true", help="print each audit")
    options = parser.parse_args()
    found, silent = [], []
    for task, (load, known) in TASKS.items():
        splits = [load(seed) for seed in options.seeds]
        audits = [audit_shortcuts(**rows, biased_transforms=[]) for rows in splits]
        if options.show:
            print(*audits, sep="\n\n")
        found.append([task, f"`{known}`", *(describe(audit, known) for audit in audits)])
        ours = theirs = 0
        for seed in range(options.null_seeds):
            rows = splits[seed % len(splits)]
            metadata = random_columns(len(rows.y), 1000 * options.seeds[0] + seed)
            ours += bool(named(audit_shortcuts(**rows | {"X": None, "metadata": metadata})))
            theirs += rival_names_one(rows, metadata)
        silent.append([task, *(f"{count} of {options.null_seeds}" for count in (ours, theirs))])
    print_table(["Task", "Column", *(f"Seed {seed}" for seed in options.seeds)], found)
    print_table(["Task", "The audit names a random column", "Chi-squared tests do"], silent)

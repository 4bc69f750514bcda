"""The rivals that any user can write in a few lines of scikit-learn.

All but boosting are logistic regressions, whose penalty a held-out quarter of the rows chooses.
"""

import re
from collections.abc import Callable

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GroupShuffleSplit
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import Bunch
from sklearn.utils.class_weight import compute_sample_weight

PENALTIES = np.array([1e-4, 1e-3, 1e-2, 1e-1, 1])
# A column that is this much larger than the others is all but unpenalised.
_COVARIATE_SCALE = 100


def equal_weights(*columns) -> np.ndarray:
    """Weight each combination of the `columns` equally."""
    cells = pd.DataFrame(np.column_stack(columns)).astype(str)
    return compute_sample_weight("balanced", cells.groupby(list(cells)).ngroup())


def tuned_regression(X, y, weight, unit, seed: int, penalties=PENALTIES) -> LogisticRegression:
    def fitted(C: float, rows) -> LogisticRegression:
        return LogisticRegression(C=C, max_iter=300).fit(X[rows], y[rows], weight[rows])

    def loss(C: float) -> float:
        return log_loss(y[held], fitted(C, rest).predict_proba(X[held]), sample_weight=weight[held])

    folds = GroupShuffleSplit(1, test_size=0.25, random_state=seed)
    rest, held = next(folds.split(X, y, np.arange(len(y)) if unit is None else unit))
    return fitted(min(penalties, key=loss), slice(None))


def fit_baseline(X: np.ndarray, y: np.ndarray, group, unit, seed: int) -> Pipeline:
    """Weight each class in each group equally."""
    scaler = StandardScaler().fit(X)
    model = tuned_regression(scaler.transform(X), y, equal_weights(group, y), unit, seed)
    return make_pipeline(scaler, model)


# Each takes training rows that have `features`, and returns the probabilities of other rows.
Rival = Callable[[Bunch, int], Callable[[Bunch], np.ndarray]]


def classes(rows: Bunch, seed: int):
    model = fit_baseline(rows.features, rows.y, rows.y, rows.get("unit"), seed)
    return lambda test: model.predict_proba(test.features)


def groups(rows: Bunch, seed: int):
    model = fit_baseline(rows.features, rows.y, rows.group, rows.get("unit"), seed)
    return lambda test: model.predict_proba(test.features)


def covariates(rows: Bunch, seed: int):
    """Add the nuisance's columns, and hold them at their mean to predict."""
    known = pd.get_dummies(pd.DataFrame(rows.group).astype(str), drop_first=True).to_numpy(float)
    known, scaler = _COVARIATE_SCALE * (known - known.mean(axis=0)), StandardScaler()
    X = np.c_[scaler.fit_transform(rows.features), known].astype(np.float32)
    model = tuned_regression(X, rows.y, equal_weights(rows.y), rows.get("unit"), seed)
    at_mean = [(0, 0), (0, known.shape[1])]
    return lambda test: model.predict_proba(np.pad(scaler.transform(test.features), at_mean))


def words(rows: Bunch, seed: int, named: list[str]):
    """Delete the `named` words, and weight the groups equally."""
    pattern = re.compile(rf"\b({'|'.join(map(re.escape, named))})\b")
    vectorizer = TfidfVectorizer(preprocessor=lambda text: pattern.sub(" ", text.lower()))
    X, weight = vectorizer.fit_transform(rows.X), equal_weights(rows.group, rows.y)
    model = tuned_regression(X, rows.y, weight, rows.get("unit"), seed, 100 * PENALTIES)
    return lambda test: model.predict_proba(vectorizer.transform(test.X))


def boosting(rows: Bunch, seed: int):
    model = HistGradientBoostingClassifier(random_state=seed)
    model.fit(rows.features, rows.y, equal_weights(rows.group, rows.y))
    return lambda test: model.predict_proba(test.features)

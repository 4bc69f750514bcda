"""The rival that any user can write: a logistic regression with the groups weighted equally."""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GroupShuffleSplit
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_sample_weight

PENALTIES = (1e-4, 1e-3, 1e-2, 1e-1, 1)


def fit_baseline(X: np.ndarray, y: np.ndarray, group, unit, seed: int) -> Pipeline:
    """Weight each class in each group equally. A held-out quarter of the rows chooses `C`."""
    weight = compute_sample_weight("balanced", [f"{g}, {k}" for g, k in zip(group, y, strict=True)])

    def fitted(C: float, rows) -> Pipeline:
        model = make_pipeline(StandardScaler(), LogisticRegression(C=C, max_iter=300))
        return model.fit(X[rows], y[rows], logisticregression__sample_weight=weight[rows])

    def loss(C: float) -> float:
        return log_loss(y[held], fitted(C, rest).predict_proba(X[held]), sample_weight=weight[held])

    folds = GroupShuffleSplit(1, test_size=0.25, random_state=seed)
    rest, held = next(folds.split(X, y, np.arange(len(y)) if unit is None else unit))
    return fitted(min(PENALTIES, key=loss), slice(None))

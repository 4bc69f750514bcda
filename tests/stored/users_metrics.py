"""A user's own metrics. The stored results name them, so they must stay here as they are."""

import numpy as np
from sklearn.metrics import roc_curve


def hit_rate(y_true, y_pred):
    return np.mean(np.asarray(y_true) == np.asarray(y_pred))


def miss_error(y_true, y_pred, sample_weight=None):
    return np.average(np.asarray(y_true) != np.asarray(y_pred), weights=sample_weight)


def separation(y_true, y_score):
    return y_score[y_true == 1].mean() - y_score[y_true == 0].mean()


def youden(y_true, y_pred):
    """It ranks the rows, though no name says that it wants scores."""
    false_positives, true_positives, _ = roc_curve(y_true, y_pred)
    return np.max(true_positives - false_positives)

"""What `CalibratedClassifierCV` does to one model's probabilities.

An isotonic curve is flat in places, so many rows can share a probability that equals a threshold
or another class's. Each step therefore has scikit-learn's dtype, for a tie to fall the same way.
"""

import copy
from typing import Any

import numpy as np
import sklearn
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from torch.nn import functional as F

_INSTEAD = "Export the model inside it, or pickle the wrapper to keep the calibration."
_N_TRIAL_ROWS = 64


def calibrated(p: torch.Tensor, fold: Any, classes: np.ndarray) -> torch.Tensor:
    """Apply one of `calibrated_classifiers_` to its model's probabilities, in float64."""
    known = fold.estimator.classes_
    # The formulas are private to scikit-learn, and another version of it may change them.
    trial = np.random.default_rng(0).dirichlet(np.full(len(known), 1 / len(known)), _N_TRIAL_ROWS)
    found = _calibrated(torch.tensor(trial), fold, known.tolist(), classes.tolist()).numpy()
    twin = copy.copy(fold)
    twin.estimator = _Echo(known)
    if not np.allclose(found, twin.predict_proba(trial), rtol=0, atol=1e-5):
        raise ValueError(
            f"Cannot export the calibration, as scikit-learn {sklearn.__version__} computes "
            f"method={fold.method!r} in a way that skood does not know. {_INSTEAD}"
        )
    return _calibrated(p, fold, known.tolist(), classes.tolist())


def _calibrated(p: torch.Tensor, fold: Any, known: list, classes: list) -> torch.Tensor:
    if fold.method == "temperature":
        if len(known) != len(classes):
            raise ValueError(
                f"Cannot export the temperature, as it was fitted on {len(classes)} classes and "
                f"its model on {len(known)}. Fit both on rows of every class."
            )
        return _tempered(p.double(), float(fold.calibrators[0].beta_), len(classes))
    if fold.method not in ("sigmoid", "isotonic"):
        raise ValueError(
            f"Cannot export a calibration with method={fold.method!r}. Calibrate with 'sigmoid', "
            f"'isotonic' or 'temperature'. {_INSTEAD}"
        )
    if len(known) == 2:
        # Only the second class has a curve, and among more classes scikit-learn takes it for the
        # first's. After p[:, 1:], torch 2.6 cannot export a batch of any size.
        p, known = p[..., 1:], known[:1]
    p = (_sigmoids if fold.method == "sigmoid" else _isotonics)(p, fold.calibrators)
    if len(classes) == 2:
        return torch.cat([1 - p, p], dim=1)
    # The added column is for the classes that the model never saw.
    columns = [known.index(label) if label in known else len(known) for label in classes]
    p = F.pad(p, (0, 1)).index_select(1, torch.tensor(columns))
    # If every curve gives 0, the classes share equally.
    p = p + (p.sum(dim=1, keepdim=True) == 0)
    return p / p.sum(dim=1, keepdim=True)


def _sigmoids(p: torch.Tensor, curves: list) -> torch.Tensor:
    """Pass each column through its own 1 / (1 + exp(a * p + b))."""
    a, b = torch.tensor([(each.a_, each.b_) for each in curves], dtype=torch.float64).T
    return torch.sigmoid(-(p.double() * a + b))


def _isotonics(p: torch.Tensor, curves: list) -> torch.Tensor:
    """Pass each column through the straight lines between its own knots, level at both ends."""
    knots = [(each.X_thresholds_, each.y_thresholds_) for each in curves]
    # These have a row for each column. A short row repeats its last knot.
    width = max(len(x) for x, _ in knots) + 1
    x, y = (
        torch.tensor(np.stack([np.pad(row, (0, width - len(row)), "edge") for row in rows]))
        for rows in zip(*knots, strict=True)
    )
    slope = F.pad((y.diff() / x.diff()).nan_to_num(), (0, 1))
    p = p.to(x.dtype).maximum(x[:, 0]).minimum(x[:, -1])
    # ONNX has no searchsorted. A value on a knot takes the line that scipy gives it.
    is_past = torch.ge if x.dtype == torch.float64 else torch.gt
    knot = is_past(p.unsqueeze(2), x[:, 1:]).sum(dim=2) + width * torch.arange(len(curves))
    x, y, slope = (each.flatten()[knot] for each in (x, y, slope))
    return (slope * (p - x) + y).double()


def _tempered(p: torch.Tensor, beta: float, n_classes: int) -> torch.Tensor:
    """Return softmax(beta * log(p + 1e-12))."""
    if n_classes == 2:
        p = torch.cat([1 - p[..., 1:], p[..., 1:]], dim=1)
    # Softmax cancels the factor. The ONNX optimizer would take 1e-12 for 0, and remove it.
    return ((1e12 * p + 1).log() * torch.tensor([beta], dtype=torch.float64)).softmax(dim=1)


class _Echo(ClassifierMixin, BaseEstimator):
    """A classifier whose rows are its probabilities."""

    def __init__(self, classes: np.ndarray) -> None:
        self.classes = self.classes_ = classes

    def predict_proba(self, X: Any) -> Any:
        return X

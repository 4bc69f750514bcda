"""What `CalibratedClassifierCV` does to one model's probabilities, as a torch module.

An isotonic curve is flat in places, so many rows can share a probability that equals a threshold
or another class's. Each step therefore has scikit-learn's dtype, for a tie to fall the same way.
"""

from typing import Any

import numpy as np
import sklearn
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from torch import nn
from torch.nn import functional as F

from skood._utils.sklearn_private import CalibratedFold

_INSTEAD = "Export the model inside it, or pickle the wrapper to keep the calibration."
_N_TRIAL_ROWS = 64


class Sigmoids(nn.Module):
    """Passes each column through its own 1 / (1 + exp(a * p + b))."""

    a: torch.Tensor
    b: torch.Tensor

    def __init__(self, curves: list[tuple[float, float]]) -> None:
        super().__init__()
        for name, values in zip("ab", zip(*curves, strict=True), strict=True):
            self.register_buffer(name, torch.tensor(values, dtype=torch.float64))

    def forward(self, p: torch.Tensor) -> torch.Tensor:
        return torch.sigmoid(-(self.a * p.double() + self.b))


class Isotonics(nn.Module):
    """Passes each column through the straight lines between its own knots, level at both ends.

    The buffers have a row for each column. A short row repeats its last knot.
    """

    x: torch.Tensor
    y: torch.Tensor
    slope: torch.Tensor
    starts: torch.Tensor

    def __init__(self, curves: list[tuple[np.ndarray, np.ndarray]]) -> None:
        super().__init__()
        width = max(len(x) for x, _ in curves) + 1
        x, y = (
            torch.tensor(np.stack([np.pad(row, (0, width - len(row)), "edge") for row in rows]))
            for rows in zip(*curves, strict=True)
        )
        self.dtype = x.dtype
        self.register_buffer("x", x)
        self.register_buffer("y", y)
        self.register_buffer("slope", F.pad((y.diff() / x.diff()).nan_to_num(), (0, 1)))
        self.register_buffer("starts", width * torch.arange(len(curves)))

    def forward(self, p: torch.Tensor) -> torch.Tensor:
        p = p.to(self.dtype).maximum(self.x[:, 0]).minimum(self.x[:, -1])
        # ONNX has no searchsorted. A value on a knot takes the line that scipy gives it.
        is_past = torch.ge if self.dtype == torch.float64 else torch.gt
        knot = self.starts + is_past(p.unsqueeze(2), self.x[:, 1:]).sum(dim=2)
        x, y, slope = (each.flatten()[knot] for each in (self.x, self.y, self.slope))
        return (slope * (p - x) + y).double()


class OfSecondClass(nn.Module):
    """Calibrates the second of two classes, and gives the first what is left."""

    def __init__(self, curve: nn.Module) -> None:
        super().__init__()
        self.curve = curve

    def forward(self, p: torch.Tensor) -> torch.Tensor:
        # After p[:, 1:], torch 2.6 cannot export a batch of any size.
        second = self.curve(p[..., 1:])
        return torch.cat([1 - second, second], dim=1)


class OfEachClass(nn.Module):
    """Calibrates each class against the rest, and scales the results to sum to 1."""

    columns: torch.Tensor

    def __init__(self, curves: nn.Module, known: list, classes: list) -> None:
        super().__init__()
        self.curves = curves
        # Of a model that saw only two classes, scikit-learn reads the second column as the first.
        self.first = int(len(known) == 2)
        known = known[: len(known) - self.first]
        columns = [known.index(label) if label in known else len(known) for label in classes]
        self.register_buffer("columns", torch.tensor(columns))

    def forward(self, p: torch.Tensor) -> torch.Tensor:
        # The added column is for the classes that the model never saw.
        each = F.pad(self.curves(p[..., self.first :]), (0, 1)).index_select(1, self.columns)
        # If every curve gives 0, the classes share equally.
        each = each + (each.sum(dim=1, keepdim=True) == 0)
        return each / each.sum(dim=1, keepdim=True)


class Temperature(nn.Module):
    """Computes softmax(beta * log(p + 1e-12))."""

    beta: torch.Tensor

    def __init__(self, beta: float, n_classes: int) -> None:
        super().__init__()
        self.is_binary = n_classes == 2
        self.register_buffer("beta", torch.tensor([beta], dtype=torch.float64))

    def forward(self, p: torch.Tensor) -> torch.Tensor:
        p = p.double()
        if self.is_binary:
            p = torch.cat([1 - p[..., 1:], p[..., 1:]], dim=1)
        # Softmax cancels the factor. The ONNX optimizer would take 1e-12 for 0, and remove it.
        return (self.beta * (1e12 * p + 1).log()).softmax(dim=1)


def calibration_module(fold: CalibratedFold, classes: np.ndarray) -> nn.Module:
    """Return a module from the probabilities of the fold's model to those of `classes`."""
    known = fold.estimator.classes_
    module: nn.Module
    if fold.method == "temperature":
        if len(known) != len(classes):
            raise ValueError(
                f"Cannot export the temperature, as it was fitted on {len(classes)} classes and "
                f"its model on {len(known)}. Fit both on rows of every class."
            )
        module = Temperature(fold.inverse_temperature, len(classes))
    elif fold.method in ("sigmoid", "isotonic"):
        curves = Sigmoids(fold.sigmoids) if fold.method == "sigmoid" else Isotonics(fold.knots)
        if len(classes) == 2:
            module = OfSecondClass(curves)
        else:
            module = OfEachClass(curves, known.tolist(), classes.tolist())
    else:
        raise ValueError(
            f"Cannot export a calibration with method={fold.method!r}. Calibrate with 'sigmoid', "
            f"'isotonic' or 'temperature'. {_INSTEAD}"
        )
    _check_agreement(module, fold)
    return module


class _Echo(ClassifierMixin, BaseEstimator):
    """A classifier whose rows are its probabilities."""

    def __init__(self, classes: np.ndarray) -> None:
        self.classes = self.classes_ = classes

    def predict_proba(self, X: Any) -> Any:
        return X


def _check_agreement(module: nn.Module, fold: CalibratedFold) -> None:
    """The formulas are private to scikit-learn, and another version of it may change them."""
    known = fold.estimator.classes_
    p = np.random.default_rng(0).dirichlet(np.full(len(known), 1 / len(known)), _N_TRIAL_ROWS)
    found = module(torch.tensor(p)).numpy()
    if not np.allclose(found, fold.predict_proba_with(_Echo(known), p), rtol=0, atol=1e-5):
        raise ValueError(
            f"Cannot export the calibration, as scikit-learn {sklearn.__version__} computes "
            f"method={fold.method!r} in a way that skood does not know. {_INSTEAD}"
        )

"""Fit many logistic regressions to the same rows at once, down a path of ridge penalties.

Each minimises `sum(weight * CE(X @ w + b + offset, y)) + penalty / 2 * |w|^2`, with weights that
add up to 1. Folds and candidates differ only in their weights and offsets, so they share each pass
over `X`, which costs little more for twenty of them than for one.

The method is conjugate gradients. It is quick because a step is scaled, along each principal axis
of `X`, by the curvature there: `1 / (variance * p(1 - p) + penalty)`.

A tensor of coefficients or of logits has the axes (regression, logit, column or row). Two classes
have one logit.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from scipy.linalg import orth
from torch.nn import functional as F

# So many rows show the principal axes well enough. A wider table gets only its largest ones.
_ROWS_FOR_AXES, _MAX_COLUMNS_FOR_ALL_AXES, _N_LARGEST_AXES = 4096, 1024, 128
# A covariate's variance, over that of all the columns together. The penalty then hardly touches it.
_COVARIATE_VARIANCE = 1000
_MAX_STEPS, _MAX_HALVINGS = 500, 30


class Design:
    """The matrix `X`, dense or sparse, and any `covariates`, which are not penalised.

    Its columns are those of `X`, the covariates, and a constant. A dense `X` must be centred, and
    on the `device`. `size` is the sum of its columns' variances, to which a penalty is relative.
    """

    def __init__(
        self, X: Any, size: float, device: torch.device, covariates: np.ndarray | None = None
    ) -> None:
        self.n_rows, self.n_features = X.shape
        self.size, self.device, self.is_sparse = size, device, sparse.issparse(X)
        self.X: Any = _bags(X, device) if self.is_sparse else X
        basis = np.zeros((self.n_rows, 0))
        if covariates is not None:
            basis = orth(covariates - covariates.mean(axis=0, dtype=np.float64), rcond=1e-5)
        self.of_covariate = _COVARIATE_VARIANCE * size
        self.covariates = self.tensor(basis * np.sqrt(self.of_covariate * self.n_rows))
        self.n_columns = self.n_features + basis.shape[1] + 1
        if self.is_sparse:
            mean, squares = (np.ravel(each.mean(axis=0)) for each in (X, X.multiply(X)))
            self.transposed, self.mean = _bags(X.T, device), self.tensor(mean)
            variances = self.tensor(squares - mean**2)
        else:
            variances = torch.linalg.vector_norm(X, dim=0).square() / self.n_rows
        # The regression of `X` on the covariates. Steps go by what is left of `X` after that.
        self.slopes = variances.new_zeros(0, self.n_features)
        if basis.shape[1]:
            self.slopes = self._times_X(self.covariates.T) / (self.of_covariate * self.n_rows)
        variances = (variances - self.of_covariate * self.slopes.square().sum(dim=0)).clamp(min=0)
        if self.is_sparse:
            self.axes, self.variances = variances.new_zeros(self.n_features, 0), variances[:0]
            self.elsewhere = variances
        else:
            self.axes, self.variances, self.elsewhere = self._principal_axes(variances)

    def tensor(self, values: np.ndarray) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.float32).to(self.device)

    def logits(self, w: torch.Tensor) -> torch.Tensor:
        own, of_covariates, bias = w.flatten(0, 1).tensor_split([self.n_features, -1], dim=1)
        if self.is_sparse:
            logits = _times(self.X, own) + (bias - own @ self.mean[:, None])
        else:
            logits = (self.X @ own.T).T.contiguous().add_(bias)  # Faster than `own @ X.T`.
        if of_covariates.shape[1]:
            logits.addmm_(of_covariates, self.covariates.T)
        return logits.unflatten(0, w.shape[:2])

    def predictions(self, solution: "Solution") -> torch.Tensor:
        """Return the logits of the rows as a fitted layer would give them."""
        if self.covariates.shape[1] == 0:
            return solution.logits
        return self.logits(self._without_covariates(solution.w))

    def gradient(self, residuals: torch.Tensor) -> torch.Tensor:
        flat = residuals.flatten(0, 1)
        parts = [self._times_X(flat), flat @ self.covariates, flat.sum(dim=1, keepdim=True)]
        return torch.cat(parts, dim=1).unflatten(0, residuals.shape[:2])

    def scaled(self, gradient: torch.Tensor, curvature: torch.Tensor, penalty: float) -> Any:
        """Divide by an estimate of the Hessian, in which all rows have the same `curvature`."""
        own, of_covariates, of_bias = gradient.tensor_split([self.n_features, -1], dim=2)
        own = own - of_covariates @ self.slopes
        along = own @ self.axes
        steps = (along / (curvature * self.variances + penalty)) @ self.axes.T
        if self.axes.shape[1] < self.axes.shape[0]:
            steps += (own - along @ self.axes.T) / (curvature * self.elsewhere + penalty)
        others = of_covariates / (curvature * self.of_covariate + penalty) - steps @ self.slopes.T
        return torch.cat([steps, others, of_bias / curvature], dim=2)

    def as_layer(self, w: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return one regression's weights and biases, for each class, to predict with."""
        w = self._without_covariates(w) if self.covariates.shape[1] else w
        weight, bias = w[:, : self.n_features], w[:, -1]
        if self.is_sparse:
            bias = bias - weight @ self.mean
        if len(w) == 1:
            return torch.cat([-weight, weight]) / 2, torch.cat([-bias, bias]) / 2
        return weight, bias

    def _without_covariates(self, w: torch.Tensor) -> torch.Tensor:
        """The bias goes with them, as it varies with their effects."""
        return F.pad(w[..., : self.n_features], (0, self.n_columns - self.n_features))

    def _times_X(self, flat: torch.Tensor) -> torch.Tensor:
        if self.is_sparse:
            return _times(self.transposed, flat) - flat.sum(dim=1, keepdim=True) * self.mean
        return flat @ self.X

    def _principal_axes(self, of_columns: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Return axes, the variances along them, and those to assume in other directions."""
        # Multiples of the golden ratio are spread evenly, whatever period the rows may have.
        is_drawn = np.arange(self.n_rows) * 0.6180339887 % 1 < _ROWS_FOR_AXES / self.n_rows
        rows = torch.from_numpy(np.flatnonzero(is_drawn)).to(self.device)
        sample = (
            self.X[rows].addmm_(self.covariates[rows], self.slopes, alpha=-1) / len(rows) ** 0.5
        )
        basis = None
        if sample.shape[1] > _MAX_COLUMNS_FOR_ALL_AXES:
            basis = sample[:_N_LARGEST_AXES].T
            for _ in range(2):
                basis = torch.linalg.qr((sample.T @ (sample @ basis)).cpu())[0].to(self.device)
            sample = sample @ basis
            gram = sample.T @ sample
        else:
            # The sample may have missed the few rows in which a column varies.
            gram = sample.T @ sample
            gram += torch.diag((of_columns / 2 - gram.diagonal()).clamp(min=0))
        variances, axes = torch.linalg.eigh(gram.cpu().double())
        variances, axes = (each.float().to(self.device) for each in (variances, axes))
        variances = variances.clamp(min=0) + self.size / self.n_features / len(rows)
        return axes if basis is None else basis @ axes, variances, variances[:1]


def _bags(X: Any, device: torch.device) -> tuple[torch.Tensor, ...]:
    X = sparse.csr_array(X)
    parts = X.indices.astype(np.int64), X.indptr[:-1].astype(np.int64), X.data.astype(np.float32)
    return tuple(torch.from_numpy(each).to(device) for each in parts)


def _times(bags: tuple[torch.Tensor, ...], dense: torch.Tensor) -> torch.Tensor:
    """Return `dense @ X.T`. Unlike torch's sparse tensors, this runs on every device."""
    columns, starts, values = bags
    table = dense.T.contiguous()
    sums = F.embedding_bag(columns, table, starts, mode="sum", per_sample_weights=values)
    return sums.T.contiguous()


class Solution(NamedTuple):
    """The coefficients, their `logits` without the offsets, and each one's cross-entropy."""

    w: torch.Tensor
    logits: torch.Tensor
    losses: np.ndarray


@torch.no_grad()
def solve(
    design: Design,
    y: np.ndarray,
    weights: np.ndarray,
    offsets: np.ndarray,
    penalties: Iterable[float],
    tolerance: float,
    start: torch.Tensor | None = None,
) -> Iterator[Solution]:
    """Yield the solution for each penalty in turn, which is a share of `design.size`.

    `weights` has the shape (n_regressions, n_rows), and `offsets` (n_regressions, n_classes,
    n_rows or 1). Each loss ends within about `tolerance` of its minimum.
    """
    targets = np.arange(offsets.shape[1])[:, None] == y
    if len(targets) == 2:
        targets, offsets = targets[1:], np.diff(offsets, axis=1)
    shares, offset = weights / weights.sum(axis=1, keepdims=True), design.tensor(offsets)
    loss = _Loss(design.tensor(targets), design.tensor(shares[:, None]))
    w = offset.new_zeros(len(weights), len(targets), design.n_columns) if start is None else start
    logits = design.logits(w) + offset
    value, p = loss(logits)
    point, trend = _Point(w, logits, value, p, design.gradient(loss.residuals(p))), None
    for penalty in penalties:
        before = point.w
        point = _minimum(design, loss, penalty * design.size, point, trend, tolerance)
        trend = point.w - before
        yield Solution(point.w, point.logits - offset, point.value.flatten().numpy(force=True))


class _Point(NamedTuple):
    """Coefficients, and what follows from them. `value` and `gradient` leave out the penalty."""

    w: torch.Tensor
    logits: torch.Tensor
    value: torch.Tensor
    p: torch.Tensor
    gradient: torch.Tensor


class _Loss:
    """The weighted cross-entropy, as a function of the logits."""

    def __init__(self, targets: torch.Tensor, shares: torch.Tensor) -> None:
        self.targets, self.shares, self.is_binary = targets, shares, len(targets) == 1
        self.weighted_targets = targets * shares
        self.signs = 1 - 2 * targets

    def __call__(self, logits: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return it, and the probabilities."""
        if self.is_binary:
            return _dot(self.shares, F.softplus(logits * self.signs)), logits.sigmoid()
        logs = logits.log_softmax(dim=1)
        return -_dot(self.weighted_targets, logs), logs.exp_()

    def residuals(self, p: torch.Tensor) -> torch.Tensor:
        return (self.shares * p).sub_(self.weighted_targets)

    def curvature(self, p: torch.Tensor, change: torch.Tensor | float = 1.0) -> torch.Tensor:
        """Return the second derivative along `change`, by default the mean along each logit."""
        if self.is_binary or isinstance(change, float):
            return _dot(self.shares * change * change, p - p * p) / p.shape[1]
        centred = change - (p * change).sum(dim=1, keepdim=True)
        return _dot(self.shares * p, centred.square_())


def _minimum(
    design: Design,
    loss: _Loss,
    penalty: float,
    point: _Point,
    trend: torch.Tensor | None,
    tolerance: float,
) -> _Point:
    """Descend from `point`. The first step continues the path's `trend`, if there is one."""
    ridge = torch.full_like(point.w[:1, :1], penalty)
    ridge[..., -1] = 0
    direction = last_gradient = torch.zeros_like(point.w)
    last_size = torch.full_like(point.value, torch.inf)
    usual = loss.curvature(point.p).clamp(min=1e-6)
    for number in range(_MAX_STEPS):
        gradient = point.gradient + ridge * point.w
        scaled = design.scaled(gradient, usual, penalty)
        size = _dot(gradient, scaled)
        if (size < 2 * tolerance).all():
            break
        if number == 0 and trend is not None:
            direction = trend
        else:
            # Polak and Ribière's rule.
            keep = (size - _dot(last_gradient, scaled)) / last_size
            direction = keep.clamp(min=0) * direction - scaled
            last_gradient, last_size = gradient, size.clamp(min=1e-30)
        point = _along(direction, design, loss, ridge, point)
    return point


def _along(
    direction: torch.Tensor, design: Design, loss: _Loss, ridge: torch.Tensor, point: _Point
) -> _Point:
    """Take Newton's step along a line, halved until the loss does not rise."""
    change = design.logits(direction)
    curvature = loss.curvature(point.p, change) + _dot(direction, ridge * direction)
    step = -_dot(point.gradient + ridge * point.w, direction) / curvature.clamp(min=1e-20)
    most = (point.value + _dot(point.w, ridge * point.w) / 2) * (1 + 1e-6) + 1e-9
    for _ in range(_MAX_HALVINGS):
        w, logits = point.w.addcmul(step, direction), point.logits.addcmul(step, change)
        value, p = loss(logits)
        if (falls := value + _dot(w, ridge * w) / 2 <= most).all():
            break
        step = step.where(falls, step / 2)
    return _Point(w, logits, value, p, design.gradient(loss.residuals(p)))


def _dot(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return (a * b).sum(dim=(1, 2), keepdim=True)

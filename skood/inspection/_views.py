"""Examine what a corruption leaves: does it predict the label, and does a model lean on it?"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from skood._fitting.bias.calibration import Bias
from skood.inspection._columns import Evidence
from skood.inspection._findings import MIN_ROWS, UNKNOWN, Finding
from skood.inspection._metadata import Column
from skood.metrics._biased_models import name_transforms

# A smaller fall is usual where a corruption keeps some real signal.
_MIN_GAP = 0.15


def examine_views(
    given: Any,
    fit: Callable[[dict[str, Any]], dict[str, Bias]],
    columns: dict[str, Column],
    evidence: Evidence,
) -> dict[str, Finding]:
    """Return the finding for each of the `given` corruptions."""
    min_gap = _MIN_GAP if evidence.min_gap is None else evidence.min_gap
    biases = fit(transforms := name_transforms(given))
    data = next(iter(biases.values())).data
    evidence = replace(evidence, data=data).shared_by(len(biases))
    views = {name: _examine(bias, columns, evidence, min_gap) for name, bias in biases.items()}
    for place, (name, view) in enumerate(views.items()):
        view._code = _as_code(transforms[name], place, given)
    return views


def _as_code(transform: Any, place: int, given: Any) -> str:
    """Spell out one of skood's corruptions, and else pick it from the user's own argument."""
    if type(transform).__module__.startswith("skood.corruptions"):
        arguments = transform.get_params().values()
        if all(isinstance(each, int | float | str | None) for each in arguments):
            return " ".join(repr(transform).split())
    if isinstance(given, dict):
        return f"biased_transforms[{list(given)[place]!r}]"
    return f"biased_transforms[{place}]" if isinstance(given, list | tuple) else "biased_transforms"


def _examine(bias: Bias, columns: dict[str, Column], evidence: Evidence, min_gap: float) -> Finding:
    data, errors = evidence.data, bias.errors
    if bias.at_chance:
        # Calibration has flattened such a model, so its own guesses give the accuracy.
        assert bias.logits is not None
        errors = (bias.logits - bias.logits.mean(axis=0)).argmax(axis=1) != data.y
    accuracy = evidence.balanced_accuracy(~errors)
    finding = Finding(accuracy, not bias.at_chance and accuracy.low > 1 / data.n_classes)

    if finding.is_available:
        order = np.argsort(bias.p / data.prior[data.y], kind="stable")
        finding.contradicting_rows = order[errors[order]]
        finding.typical_rows = order[~errors[order]][::-1]
        scores = bias.log_proba - bias.log_proba.mean(axis=1, keepdims=True)
        shares = {name: _share_explained(scores, c.levels, data.y) for name, c in columns.items()}
        finding.tracked_by = dict(sorted(shares.items(), key=lambda item: -item[1]))
    if evidence.right is None:
        return finding

    finding.is_relied_on, finding._min_gap = False, min_gap
    if not finding.is_available:
        return finding
    pairs = evidence.pairs(errors)
    finding.accuracy_by_class = evidence.accuracy_by_class(pairs)
    if pairs := [pair for pair in pairs if min(map(len, pair)) >= MIN_ROWS]:
        finding.gap = evidence.gap(*pairs)
    # On rows where the shortcut is reversed, a model that leans on it fails where it holds.
    finding.settle([(finding.gap or UNKNOWN, min_gap)], len(data))
    return finding


def _share_explained(scores: np.ndarray, levels: np.ndarray, y: np.ndarray) -> float:
    """Return the share of the variance of `scores`, within each class, that `levels` explain.

    It is adjusted for the number of levels, so that an identifier explains nothing.
    """
    within_cells = _mean_square(scores, levels * (y.max() + 1) + y)
    within_classes = _mean_square(scores, y)
    return 1 - within_cells / within_classes if within_cells < within_classes else 0.0


def _mean_square(scores: np.ndarray, cell: np.ndarray) -> float:
    """Return the variance within cells, or infinity where too few rows share one to tell."""
    cell = np.unique(cell, return_inverse=True)[1]
    counts = np.bincount(cell)
    if len(counts) > len(cell) / 2:
        return np.inf
    means = np.stack([np.bincount(cell, column) / counts for column in scores.T], axis=1)
    return float(np.square(scores - means[cell]).sum() / (len(cell) - len(counts)))

"""Infer the nuisance values that the user left missing, from the rows that have one.

Categories go by seeded k-means on whitened features. Each value's centre starts at the mean of the
rows known to have it, and moves as the other rows join the nearest centre. The unlabelled rows thus
correct a few wrong labels. No centre is favoured for its size, and no row's class is used, so it
does not matter how the labelled rows were drawn. Amounts go by ridge regression.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_predict

from skood._fitting.linear import linear_features
from skood._fitting.problem import Problem
from skood._fitting.splits import make_folds
from skood._inputs.data import Data
from skood._inputs.groups import encode_groups

# What is added to each variance before whitening, and how often the centres move. The first pair
# suits a network's features. The others are for a column that gives the value away, and for values
# that form no clusters. They must be more accurate by the margin to be used.
_CLUSTERINGS = [(2.0, 4), (0.05, 4), (2.0, 0), (0.05, 0)]
_MARGIN = 0.02
_N_FOLDS = 5
_MAX_ROWS = 20_000
# A smaller group of labelled rows counts for less in the score, or one wrong label would swing it.
_ROWS_FOR_FULL_WEIGHT = 20
# The least share of the way from chance to a perfect score, and the least standard errors.
_MIN_SKILL, _MIN_Z = 0.2, 2.0


class Inference(NamedTuple):
    """How well one column was inferred, by cross-validation on the rows that have a value.

    `score` is an accuracy in which each value in each class counts equally, or else an R² within
    the classes. Either way, guessing the value from the class earns only `chance`.
    """

    place: int
    name: str
    n_known: int
    is_categorical: bool
    score: float
    chance: float
    succeeded: bool

    def __str__(self) -> str:
        if self.is_categorical:
            score = f"accuracy {self.score:.0%}, where chance is {self.chance:.0%}"
        else:
            score = f"R² {self.score:.2f}"
        verb = "inferred" if self.succeeded else "could not infer"
        return f"{verb} {self.name} from the {self.n_known:,} rows that have a value ({score})"


def infer_nuisance(problem: Problem) -> tuple[Problem, list[Inference]]:
    """Return the problem with no value missing, and a record of each column that had gaps.

    Where inference fails, gaps get known values at random, which say nothing about the label.
    """
    data, validation = problem.data, problem.validation
    parts = [part.nuisance for part in (data, validation) if part is not None and part.nuisance]
    if not any(nuisance.unknown.any() for nuisance in parts):
        return problem, []
    X = _decorrelated(problem)
    training, inferences = parts[0], []
    has_gaps = np.any([each.unknown.any(axis=1) for each in parts], axis=0)
    for place in np.flatnonzero(has_gaps).tolist():
        rng = problem.seed.child(f"nuisance {place}").numpy()
        column, name = training.columns[place], training.name_of(place)
        known = replace(data, weight=1.0 * (~training.unknown[place] & (data.weight > 0)))
        if (n_known := len(known.active)) < 2 * _N_FOLDS:
            raise ValueError(
                f"{name} is known for only {n_known} rows, which is too few to infer the "
                "others from. Label about 200, drawn evenly from the classes."
            )
        is_categorical = training.is_categorical(place)
        infer = _infer_categories if is_categorical else _infer_amounts
        values, score, chance, succeeded = infer(X, column, known, data, rng)
        inferences.append(Inference(place, name, n_known, is_categorical, score, chance, succeeded))
        if not succeeded:
            values = rng.choice(column[known.active], len(values))
        pieces = np.split(values, [len(data)])
        parts = [each.filled(place, piece) for each, piece in zip(parts, pieces, strict=False)]
    if validation is not None:
        validation = replace(validation, nuisance=parts[1])
    data = replace(data, nuisance=parts[0])
    return replace(problem, data=data, validation=validation), inferences


class _Components(NamedTuple):
    """The training rows and then the validation rows, along their principal axes."""

    rows: torch.Tensor
    variances: torch.Tensor


def _decorrelated(problem: Problem) -> _Components:
    table, others = linear_features(problem)
    sample = table[problem.data.active[:: len(problem.data.active) // _MAX_ROWS + 1]]
    variances, axes = torch.linalg.eigh((sample.T @ sample).double() / len(sample))
    rows = table if others is None else torch.cat([table, others])
    return _Components(rows @ axes.float(), variances.clamp(min=0).float())


def _infer_categories(
    X: _Components, column: np.ndarray, known: Data, data: Data, rng: np.random.Generator
) -> tuple[np.ndarray, float, float, bool]:
    rows = known.active
    codes = np.zeros(len(data), dtype=np.int64)
    codes[rows] = encode_groups(column[rows], n_rows=len(rows), name="nuisance")[0]
    pool = rng.permutation(data.active)[:_MAX_ROWS]
    guesses = np.zeros((len(_CLUSTERINGS), len(data)), dtype=np.int64)
    for seeds, held in make_folds(known, _N_FOLDS, rng):
        for guess, setting in zip(guesses, _CLUSTERINGS, strict=True):
            guess[held] = _seeded_k_means(X, codes, seeds, pool, *setting, asked=held)

    y, n_values = data.y[rows], codes.max() + 1
    sizes = np.bincount(y * n_values + codes[rows], minlength=data.n_classes * n_values)
    weight = (1 / np.maximum(sizes, _ROWS_FOR_FULL_WEIGHT))[y * n_values + codes[rows]]
    weight /= weight.sum()
    scores = (guesses == codes)[:, rows] @ weight
    best = int(np.argmax(scores + _MARGIN * (np.arange(len(scores)) == 0)))
    # What the same guesses would earn if they were shuffled within each class.
    counts = np.zeros((data.n_classes, n_values))
    np.add.at(counts, (y, guesses[best, rows]), 1)
    by_luck = counts[y, codes[rows]] / counts.sum(axis=1)[y]
    chance, error = weight @ by_luck, np.sqrt(weight**2 @ (by_luck * (1 - by_luck)))
    succeeded = scores[best] - chance > max(_MIN_SKILL * (1 - chance), _MIN_Z * error)

    inferred = _seeded_k_means(X, codes, rows, pool, *_CLUSTERINGS[best], asked=slice(None))
    distinct = column[rows[np.unique(codes[rows], return_index=True)[1]]]
    return distinct[inferred], float(scores[best]), float(chance), bool(succeeded)


def _seeded_k_means(
    X: _Components,
    codes: np.ndarray,
    seeds: np.ndarray,
    pool: np.ndarray,
    shrinkage: float,
    n_moves: int,
    asked: np.ndarray | slice,
) -> np.ndarray:
    """Return the nearest centre to each row `asked`. The rows at `seeds` keep their `codes`."""

    def centres_of(rows: torch.Tensor, members: torch.Tensor) -> torch.Tensor:
        totals = rows.new_zeros(codes.max() + 1, rows.shape[1]).index_add_(0, members, rows)
        return totals / members.bincount(minlength=len(totals))[:, None]

    def nearest(rows: torch.Tensor) -> torch.Tensor:
        whitened = centres / (X.variances + shrinkage)
        closeness = rows @ whitened.T - (centres * whitened).sum(dim=1) / 2
        return closeness.nan_to_num(-torch.inf).argmax(dim=1)  # A value may have no seed.

    fixed = torch.from_numpy(codes[seeds])
    centres = centres_of(X.rows[seeds], fixed)
    if n_moves:
        rows = X.rows[np.r_[seeds, np.setdiff1d(pool, seeds)]]
        for _ in range(n_moves):
            centres = centres_of(rows, torch.cat([fixed, nearest(rows[len(seeds) :])]))
    return nearest(X.rows[asked]).numpy()


def _infer_amounts(
    X: _Components, column: np.ndarray, known: Data, data: Data, rng: np.random.Generator
) -> tuple[np.ndarray, float, float, bool]:
    rows, features = known.active, X.rows.numpy()
    amounts = column[rows].astype(np.float64)
    splits = [tuple(map(rows.searchsorted, fold)) for fold in make_folds(known, _N_FOLDS, rng)]
    models = [Ridge(features.shape[1] * share) for share in (0.01, 0.1, 1, 10)]
    guesses = [cross_val_predict(model, features[rows], amounts, cv=splits) for model in models]
    best = int(np.argmin([np.mean((guess - amounts) ** 2) for guess in guesses]))

    y = np.unique(data.y[rows], return_inverse=True)[1]
    a, b = (v - (np.bincount(y, v) / np.bincount(y))[y] for v in (amounts, guesses[best]))
    correlation = max(a @ b, 0) / max(np.sqrt((a @ a) * (b @ b)), 1e-300)
    succeeded = correlation > max(_MIN_SKILL, _MIN_Z / np.sqrt(len(rows)))
    inferred = models[best].fit(features[rows], amounts).predict(features)
    return inferred.clip(amounts.min(), amounts.max()), float(correlation**2), 0.0, bool(succeeded)

"""The model that an audit fits when it is given none: a logistic regression on each fold."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy import sparse
from scipy.special import softmax

from skood._fitting.regressions import Loss, Regressions, by_loss
from skood._fitting.splits import make_folds
from skood._inputs.data import Data
from skood._utils.device import CPU
from skood._utils.seeding import Seed
from skood.inspection._model import Output, Predicted
from skood.inspection._suspects.candidates import class_weights

_N_FOLDS = 5


def fit_plain_model(
    table: Any, make_table: Callable[[Any], Any] | None, data: Data, seed: Seed
) -> Predicted:
    """A row, altered or not, is always predicted by the fit that did not see it."""
    folds = make_folds(data, _N_FOLDS, seed.numpy())
    own = table if sparse.issparse(table) else torch.tensor(table, dtype=torch.float32)
    regressions = Regressions(own, data, None, CPU)

    shares = np.bincount(data.y, class_weights(data.y))

    def loss_on(rows: np.ndarray) -> Loss:
        weight = np.zeros(len(data))
        weight[rows] = shares[data.y[rows]] / np.bincount(data.y[rows])[data.y[rows]]
        return Loss(weight / weight.mean(), weight / weight.mean())

    whole = loss_on(held := np.concatenate([each for _, each in folds]))
    (tuned,) = regressions.tune([whole], [by_loss(data.y[held], whole.weight[held])], folds)
    layers = [regressions.fit(loss_on(rest), tuned.penalty) for rest, _ in folds]

    def output(features: Any, rows: np.ndarray) -> Output:
        logits = np.zeros((len(rows), data.n_classes))
        for (weight, bias), (_, positions) in zip(layers, folds, strict=True):
            inside = np.flatnonzero(np.isin(rows, positions))
            logits[inside] = features[inside] @ weight.numpy().T + bias.numpy()
        return Output(logits.argmax(axis=1), softmax(logits, axis=1))

    def run(X: Any, rows: np.ndarray, _: bool) -> Output:
        assert make_table is not None
        return output(make_table(X), rows)

    found = output(table, np.arange(len(data)))
    scores = found.scores(data.n_classes)
    return Predicted(found.codes, scores, run if make_table else None, is_plain=True)

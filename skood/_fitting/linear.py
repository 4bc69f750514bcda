"""Any kind of rows as a table, and a quick ridge regression, for the methods that infer groups."""

import numpy as np
import torch

from skood._fitting.problem import Problem
from skood._inputs.data import Data
from skood._inputs.rows import Rows
from skood._inputs.text.rows import TextRows
from skood.modules._loading.models import Pretrained

_MAX_COLUMNS = 1024
# In standard deviations. A rare category, or a pixel that is nearly always dark, goes far beyond.
_CUT_OFF = 5


class Summary:
    """The rows of `data` as a standardised `table` of columns, coarse pixels or hashed words."""

    def __init__(self, data: Data) -> None:
        self.rows, table = data.rows, data.rows.summaries(_MAX_COLUMNS)
        # These make a constant column exactly 0, and keep the squares of the others finite.
        self.origin = table[data.active[0]].clone()
        self.unit = table.sub_(self.origin).abs().amax(dim=0).clamp(min=1e-30)
        scale, self.mean = torch.std_mean(table.div_(self.unit)[data.active], dim=0)
        self.scale = scale.where(scale > 0, torch.inf)
        self.table = self._standardised(table)

    def of(self, rows: Rows) -> torch.Tensor:
        table = rows.summaries(_MAX_COLUMNS, like=self.rows)
        return self._standardised(table.sub_(self.origin).div_(self.unit))

    def _standardised(self, table: torch.Tensor) -> torch.Tensor:
        return table.sub_(self.mean).div_(self.scale).clamp_(-_CUT_OFF, _CUT_OFF)


def linear_features(problem: Problem) -> tuple[torch.Tensor, torch.Tensor | None]:
    """Return a pretrained network's features if there is one, else columns or coarse pixels.

    They are standardised, and come for the training rows and for the user's validation rows.
    """
    if isinstance(problem.trainer.module, Pretrained):
        problem = problem.on_features()
    data, validation = problem.data, problem.validation
    if isinstance(data.rows, TextRows):
        raise ValueError(
            "Inferring groups or missing nuisance values needs numbers, but X holds text. Set "
            "freeze_backbone=True with a Hugging Face encoder as module, or pass the vectorized "
            "texts as X. A vectorizer within estimator comes too late."
        )
    summary = Summary(data)
    return summary.table, None if validation is None else summary.of(validation.rows)


def leave_one_out_ridge(
    X: torch.Tensor, targets: np.ndarray, weight: np.ndarray, penalty: float = 1
) -> np.ndarray:
    """Predict each row's targets from the other rows. `X` is standardised in place."""
    share = torch.tensor(weight / weight.sum(), dtype=torch.float32).clamp(min=1e-20)
    root = (len(X) * share).sqrt()[:, None]
    X -= X[0].clone()  # This makes a constant column exactly 0.
    X /= X.abs().amax(dim=0).clamp(min=1e-30)
    X -= share @ X
    X *= root
    X /= (X.square().mean(dim=0).sqrt()).clamp(min=1e-30)
    mean = np.average(targets, axis=0, weights=weight)
    centred = torch.tensor(targets - mean, dtype=torch.float32) * root

    # A penalty of the number of columns is as if each explained an equal, small part of a target.
    gram = (X.T @ X).double() + penalty * X.shape[1] * torch.eye(X.shape[1])
    projected = X @ torch.linalg.inv(gram).float()
    leverage = (projected * X).sum(dim=1, keepdim=True).clamp(max=0.999)
    fitted = projected @ (X.T @ centred)
    return mean + ((fitted - leverage * centred) / (1 - leverage) / root).numpy()

"""Any kind of rows as a table, and a quick ridge regression, for the methods that infer groups."""

import numpy as np
import torch

from skood._fitting.problem import Problem
from skood._inputs.text.rows import TextRows
from skood.modules._loading.models import Pretrained

_MAX_COLUMNS = 1024
# In standard deviations. A rare category, or a pixel that is nearly always dark, goes far beyond.
_CUT_OFF = 5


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
    table = data.rows.summaries(_MAX_COLUMNS)
    # These make a constant column exactly 0, and keep the squares of the others finite.
    origin = table[data.active[0]].clone()
    unit = table.sub_(origin).abs().amax(dim=0).clamp(min=1e-30)
    scale, mean = torch.std_mean(table.div_(unit)[data.active], dim=0)
    scale = scale.where(scale > 0, torch.inf)

    def standardised(rows: torch.Tensor) -> torch.Tensor:
        return rows.sub_(mean).div_(scale).clamp_(-_CUT_OFF, _CUT_OFF)

    if validation is None:
        return standardised(table), None
    others = validation.rows.summaries(_MAX_COLUMNS, like=data.rows)
    return standardised(table), standardised((others - origin) / unit)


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

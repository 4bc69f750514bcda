"""The networks that are linear in fixed features, and so need no epochs."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import nn

from skood._fitting.regressions import Regressions
from skood._inputs.data import Data
from skood._inputs.rows import Rows
from skood._inputs.tables.rows import SparseRows
from skood._training.trainer import Trainer
from skood._utils.seeding import Seed
from skood.modules import BagOfWords
from skood.modules._building import gets_table_network
from skood.modules._networks import LinearHead


def is_linear(trainer: Trainer, rows: Rows) -> bool:
    """Tell a head, a bag of words or a table's linear model, unless it is meant to take steps."""
    if trainer.has_settings_of_loop or rows.plain.augmentation:
        return False
    if not gets_table_network(rows, trainer.module):
        return trainer.module in (LinearHead, BagOfWords)
    widths = trainer.module_params.get("hidden_layer_sizes")
    return isinstance(rows, SparseRows) if widths is None else np.size(widths) == 0


class LinearModel:
    """Such a network, and the `regressions` on its features of `data` and then of any `others`."""

    def __init__(self, trainer: Trainer, data: Data, others: Data | None, seed: Seed) -> None:
        self.network: Any = trainer.build_module(data.rows, data.active, seed)
        parts = [data, others] if others else [data]
        with torch.no_grad():
            tables = [self.network._table(part.rows) for part in parts]
        self.mean = None
        if sparse.issparse(tables[0]):
            X = sparse.vstack(tables, format="csr")
        else:
            X = torch.cat(tables) if others else tables[0]
            counts = torch.tensor(np.bincount(data.active, minlength=len(X)), dtype=X.dtype)
            self.mean = counts.to(X.device) @ X / len(data.active)
            X -= self.mean
        y = np.concatenate([part.y for part in parts])
        self.regressions = Regressions(X, y, data.n_classes, trainer.device)

    def with_layer(self, weight: torch.Tensor, bias: torch.Tensor) -> nn.Module:
        """Return the network, with what `regressions` have fitted."""
        bias = bias if self.mean is None else bias - weight @ self.mean.cpu()
        self.network._set_layer(weight, bias)
        return self.network.eval()

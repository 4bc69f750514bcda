"""The networks that are linear in fixed features, and so need no epochs."""

from typing import Any, cast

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
        self.network = cast(Any, trainer.build_module(data.rows, data.active, seed))
        with torch.no_grad():
            X, *more = (self.network._table(part.rows) for part in (data, others) if part)
        if more:
            X = sparse.vstack([X, *more], "csr") if sparse.issparse(X) else torch.cat([X, *more])
        self.regressions = Regressions(X, data, others, trainer.device)

    def with_layer(self, weight: torch.Tensor, bias: torch.Tensor) -> nn.Module:
        """Return the network, with what `regressions` have fitted."""
        self.network._set_layer(weight, bias)
        return self.network.eval()

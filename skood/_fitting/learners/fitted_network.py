"""Predict with a trained network."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.special import log_softmax, softmax

from skood._fitting.features import FeatureRows, features_for_prediction, may_be_cached
from skood._fitting.preprocessing import Preprocessor
from skood._inputs.rows import Rows
from skood._training.net import Net
from skood._utils.device import advising_on_memory
from skood.modules._building import as_logits


@dataclass
class FittedNetwork:
    """Predicts on the net's device, in batches of at most `batch_size` rows.

    `memory` is where the features of the net's frozen backbone are cached.
    """

    net: Net
    classes: np.ndarray
    preprocessor: Preprocessor
    batch_size: int | None = None
    memory: Any = None

    def predict(self, rows: Rows) -> np.ndarray:
        return self.classes[self._logits(rows).argmax(axis=1)]

    def predict_proba(self, rows: Rows) -> np.ndarray:
        return softmax(self._logits(rows) + self.net.offset, axis=1)

    def predict_log_proba(self, rows: Rows) -> np.ndarray:
        return log_softmax(self._logits(rows) + self.net.offset, axis=1)

    def _logits(self, rows: Rows) -> np.ndarray:
        with advising_on_memory("Lower batch_size with set_params. That needs no new fit."):
            if not isinstance(rows, FeatureRows) and may_be_cached(rows, self.memory):
                network, device = self.net.module_, torch.device(self.net.device)
                rows = features_for_prediction(network, rows, device, self.memory, self.batch_size)
            if isinstance(rows, FeatureRows):
                logits = self._logits_of_features(rows)
            else:
                logits = self.net.logits(rows, batch_size=self.batch_size)
        if not (finite := np.isfinite(logits).all(axis=1)).all():
            raise ValueError(
                f"The network's output is not finite for row {finite.argmin()} of X. Its values "
                "may be too large for float32."
            )
        return logits

    @torch.no_grad()
    def _logits_of_features(self, rows: FeatureRows) -> np.ndarray:
        head = self.net.module_.get_submodule(rows.backbone.head_name)
        parts = rows.chunks(np.arange(len(rows)))
        batches = (rows.batch(part, torch.device(self.net.device)) for part in parts)
        return as_logits(torch.cat(list(map(head, batches))), len(rows)).numpy(force=True)

"""A frozen backbone's features, standing in for the rows that they are computed from."""

import os
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from skood._fitting.backbone import Backbone
from skood._inputs.rows import BatchCorruption, PlainRows, Rows
from skood._inputs.tables.rows import TableRows
from skood._utils.caching import folder_of
from skood._utils.device import CPU

# For fewer rows, hashing the backbone to find its cache takes longer than computing features.
_MIN_ROWS_FOR_CACHE = 8


class FeatureRows(Rows):
    """The features of `source`, computed once. Only augmented batches are computed afresh."""

    def __init__(self, source: PlainRows, backbone: Backbone) -> None:
        self.source = source
        self.backbone = backbone
        self.shape = (backbone.n_features,)

    def __len__(self) -> int:
        return len(self.source)

    @property
    def plain(self) -> PlainRows:
        return self.source

    @cached_property
    def table(self) -> TableRows:
        return TableRows(self.backbone.feature_table(self.source))

    def batch(
        self, positions: np.ndarray, device: torch.device = CPU, *, training: bool = False
    ) -> torch.Tensor:
        if training and self.source.augmentation:
            return self.backbone.features(self.source.batch(positions, device, training=True))
        return self.table.read(positions, device)

    def keep_on(self, device: torch.device) -> None:
        self.table.keep_on(device)

    def take(self, positions: np.ndarray) -> Any:
        return self.source.take(positions)

    def subset(self, positions: np.ndarray) -> Self:
        rows = type(self)(self.source.subset(positions), self.backbone)
        rows.table = self.table.subset(positions)
        return rows

    def corrupted(self, corruption: BatchCorruption, rng: np.random.Generator) -> Self:
        return type(self)(self.source.corrupted(corruption, rng), self.backbone)

    def prepare_likewise(self, rows: PlainRows) -> Rows:
        if not self.source.suits_same_network(rows):
            return rows
        return FeatureRows(self.source.prepare_likewise(rows).plain, self.backbone)

    def suits_same_network(self, rows: Rows) -> bool:
        return isinstance(rows, FeatureRows)


def features_for_prediction(
    network: nn.Module, rows: Rows, device: torch.device, memory: Any, batch_size: int | None = None
) -> FeatureRows:
    """Use only a cache that a fit has made: a stored model may be far from its `memory`."""
    network.to(device)
    backbone = Backbone(network, rows, device, memory if may_be_cached(rows, memory) else None)
    if not (backbone.cache and backbone.cache.exists):
        backbone.cache = backbone.memory = None
    backbone.batch_size = batch_size
    return FeatureRows(rows.plain, backbone)


def may_be_cached(rows: Rows, memory: Any) -> bool:
    folder = folder_of(memory)
    return folder is not None and os.path.isdir(folder) and len(rows) >= _MIN_ROWS_FOR_CACHE

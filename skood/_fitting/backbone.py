"""A frozen network, whose features stand in for the rows, and whose last layer is replaced."""

import copy
import math
import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import cached_property, partial
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import nn

from skood._fitting.feature_cache import FeatureCache
from skood._inputs.rows import BatchCorruption, PlainRows, Rows
from skood._inputs.tables.rows import TableRows
from skood._inputs.text.rows import TextRows
from skood._utils.caching import cached, digest, folder_of
from skood._utils.device import CPU, backend_of
from skood._utils.messages import progress_bar
from skood.modules._encoders import TextNetwork
from skood.modules._pretrained import PretrainedNetwork

# Beyond this, the first layers' outputs are so large that each is mapped afresh from the system.
_VALUES_ON_CPU = 2**20
_LOCKS: WeakKeyDictionary[nn.Module, AbstractContextManager] = WeakKeyDictionary()

# For fewer rows, hashing the backbone to find its cache takes longer than computing features.
_MIN_ROWS_FOR_CACHE = 8


class Backbone:
    """All of `network` up to the linear layer that gives its logits, in eval mode.

    `rows` are any that it takes. Its features are cached in `memory`: row by row if that is a
    folder, and else batch by batch. It is run on at most `batch_size` rows at once, if that is set.
    """

    batch_size: int | None = None
    shows_progress: int | str = 0

    def __init__(self, network: nn.Module, rows: Rows, device: torch.device, memory: Any) -> None:
        network.eval()
        self.network = network
        self.device = device
        # A module of the user's may treat a batch of one apart.
        count = 1 if isinstance(network, PretrainedNetwork) else 2
        self.head_name = self._find_head(_trial_batch(rows, count, device))
        head: Any = network.get_submodule(self.head_name)
        self.n_features: int = head.in_features
        self._has_one_logit = head.out_features == 1
        self.memory = memory
        self._is_given_away = False
        folder = folder_of(memory)
        self.cache = FeatureCache(folder, self.fingerprint) if folder else None

    @torch.no_grad()
    def features(self, batch: torch.Tensor) -> torch.Tensor:
        # A classifier's own last layer runs on each window, and is linear in their mean features.
        if type(self.network) is TextNetwork:
            return self.network._across_windows(self._inputs_of_head, batch)
        return self._inputs_of_head(batch)

    def _inputs_of_head(self, batch: torch.Tensor) -> torch.Tensor:
        inputs: list[torch.Tensor] = []
        head, features = self.network.get_submodule(self.head_name), []
        record = _in_this_thread(lambda _, args: inputs.append(args[0]))
        with _lock_of(self.network), head.register_forward_pre_hook(record):
            for part in batch.split(self._rows_at_once(batch)):
                self.network(part)
                # A module that calls squeeze() loses the first axis of a batch of one.
                features.append(inputs[-1].reshape(len(part), -1))
        return torch.cat(features).float()

    def feature_table(self, rows: PlainRows) -> np.ndarray:
        """Return the features of all `rows`. Only those that are not cached are computed."""
        table = np.empty((len(rows), self.n_features), dtype=np.float32)
        with progress_bar("Computing features", len(rows), "row", self.shows_progress) as bar:
            for part in rows.chunks(rows.order(np.arange(len(rows)))):
                table[part] = self._by_row(rows, part) if self.cache else self._by_batch(rows, part)
                bar.update(len(part))
        if not (finite := np.isfinite(table).all(axis=1)).all():
            raise ValueError(f"The backbone's features are not finite for row {finite.argmin()}.")
        return table

    def with_head(self, head: nn.Linear) -> nn.Module:
        """Return the whole network, ending with `head`.

        The first caller gets the network itself, as a hook of the user's may refer to it. Later
        ones get a copy that shares its weights. The features stay the same either way.
        """
        if self._has_one_logit and head.out_features == 2:
            head = _difference_of_logits(head)
        if self._is_given_away:
            return self._copy_with(head)
        self._is_given_away = True
        self.network.set_submodule(self.head_name, head.eval())
        return self.network

    @cached_property
    def fingerprint(self) -> str:
        """What the features depend on, which leaves out the head and the names of the classes."""
        body = self._copy_with(nn.Identity())
        if isinstance(body, PretrainedNetwork):
            return digest((body._describe(), body._tensors_in_use()))
        return digest(body)

    def _rows_at_once(self, batch: torch.Tensor) -> int:
        n_parts = (
            math.ceil(batch.numel() / _VALUES_ON_CPU) if backend_of(self.device).is_host else 1
        )
        return min(math.ceil(len(batch) / n_parts), self.batch_size or len(batch))

    def _by_row(self, rows: PlainRows, positions: np.ndarray) -> np.ndarray:
        assert self.cache is not None
        keys, batch_at = rows.keyed_batch(positions, self.device)
        found = self.cache.read(keys)
        if missing := [place for place, key in enumerate(keys) if key not in found]:
            computed = self.features(batch_at(np.array(missing))).numpy(force=True)
            new = {keys[place]: row for place, row in zip(missing, computed, strict=True)}
            self.cache.write(new)
            found |= new
        return np.stack([found[key] for key in keys])

    def _by_batch(self, rows: PlainRows, positions: np.ndarray) -> np.ndarray:
        batch = rows.batch(positions, self.device)
        return cached(self.memory, (self, batch), lambda: self.features(batch).numpy(force=True))

    def _copy_with(self, head: nn.Module) -> nn.Module:
        network = self.network
        shared = [*network.parameters(), *network.buffers(), getattr(network, "tokenizer", None)]
        with _lock_of(network):
            whole = copy.deepcopy(network, {id(each): each for each in shared})
        whole.set_submodule(self.head_name, head.eval())
        return whole

    @torch.no_grad()
    def _find_head(self, batch: torch.Tensor) -> str:
        calls: list[tuple[str, torch.Tensor]] = []

        def record(name: str, layer: nn.Module, args: tuple, output: torch.Tensor) -> None:
            calls.append((name, output.clone()))

        with _lock_of(self.network), ExitStack() as hooks:
            for name, layer in self.network.named_modules():
                if isinstance(layer, nn.Linear) and name:
                    hook = _in_this_thread(partial(record, name))
                    hooks.enter_context(layer.register_forward_hook(hook))
            logits = self.network(batch)
        is_flat = bool(calls) and calls[-1][1].numel() == len(batch) * calls[-1][1].shape[-1]
        if not is_flat or not torch.equal(calls[-1][1].flatten(), logits.flatten()):
            if isinstance(self.network, PretrainedNetwork):
                raise ValueError(
                    "freeze_backbone=True trains one linear layer that gives the logits, but this "
                    "model has none, or several, as distilled ones do. Fine-tune it, or choose "
                    "another."
                )
            raise ValueError(
                "freeze_backbone=True trains the torch.nn.Linear layer that gives the logits, but "
                "the module does not end with one after a backbone. Add one, or freeze layers "
                "yourself with requires_grad_(False) and leave freeze_backbone off."
            )
        return calls[-1][0]


def _trial_batch(rows: Rows, count: int, device: torch.device) -> torch.Tensor:
    """Return a batch that goes through the network in one pass, as long texts would not."""
    if isinstance(rows, TextRows):
        return rows.encode(np.full((count, *rows.shape), "a"), device)
    return rows.batch(np.arange(count) % len(rows), device)


def _lock_of(network: nn.Module) -> AbstractContextManager:
    """Return the lock to hold while `network` has hooks of ours, which no copy of it may get."""
    return _LOCKS.setdefault(network, threading.RLock())


def _in_this_thread(hook: Callable[..., None]) -> Callable[..., None]:
    """Keep a hook from the rows that other threads are predicting with the same network."""
    thread = threading.get_ident()
    return lambda *args: hook(*args) if threading.get_ident() == thread else None


@torch.no_grad()
def _difference_of_logits(head: nn.Linear) -> nn.Linear:
    """The rest of a network that ends with one logit may rely on its shape."""
    single = copy.deepcopy(head)
    single.weight, single.bias = (nn.Parameter(each.diff(dim=0)) for each in head.parameters())
    single.out_features = 1
    return single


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

"""The biased and shallow model for text, which costs next to nothing beside a transformer."""

from collections.abc import Iterable

import torch
from torch import nn

from skood._inputs.text.tokens import FIRST_TEXT, SECOND_TEXT

_BUCKETS = 2**14
# This makes up for the default networks' learning rate, which suits layers that compound.
_GAIN = 5


class BagOfWords(nn.Module):
    """A linear model of a batch's tokens and pairs of neighbours, and of a pair's overlap.

    A token is told apart by the text that it is in, and by whether the other text has it too.
    Shortcuts are common and meaning lies in rare words, so the rarer a token, the slower it learns.
    """

    pace: torch.Tensor

    def __init__(self, n_classes: int) -> None:
        super().__init__()
        self.words = nn.EmbeddingBag(_BUCKETS, n_classes, mode="sum")
        self.counts = nn.Linear(4, n_classes)
        for parameter in self.parameters():
            nn.init.zeros_(parameter)
        self.register_buffer("pace", torch.ones(_BUCKETS))

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        buckets, present, counts = _features(batch)
        words = self.words(buckets, per_sample_weights=present * self.pace[buckets])
        return _GAIN * words + self.counts(counts)

    def _is_standardized(self) -> bool:
        return bool((self.pace != 1).any())

    def _standardize_to(self, batches: Iterable[torch.Tensor]) -> None:
        """Set each bucket's pace from how often a row has it."""
        totals, n_rows = torch.zeros(_BUCKETS), 0
        for batch in batches:
            buckets, present, _ = _features(batch)
            totals += buckets[present].bincount(minlength=_BUCKETS)
            n_rows += len(batch)
        self.pace.copy_((totals / n_rows).clamp(max=0.25).sqrt())


def _features(batch: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Return the hashed tokens and pairs, which of them are not padding, and four counts."""
    ids, _, part = batch.unbind(dim=1)
    first, second = part == FIRST_TEXT, part == SECOND_TEXT
    is_word = first | second
    shared = first & _is_among(ids, second) | second & _is_among(ids, first)

    words = 4 * ids + 2 * second + shared
    pairs = 1_000_003 * words[:, :-1] + 7_919 * ids[:, 1:]
    buckets = torch.cat([words, pairs], dim=1) * 40_503 % 1_000_003 % _BUCKETS
    present = torch.cat([is_word, is_word[:, :-1] & is_word[:, 1:]], dim=1)

    n_first, n_second, n_shared = first.sum(1), second.sum(1), (shared & second).sum(1)
    overlap = n_shared / n_second.clamp(min=1)
    counts = [4 * overlap, 2.0 * (overlap == 1), n_first.log1p(), n_second.log1p()]
    return buckets, present, torch.stack(counts, dim=1)


def _is_among(ids: torch.Tensor, chosen: torch.Tensor) -> torch.Tensor:
    """Tell which tokens equal a `chosen` one of their row. `torch.isin` would wait for a GPU."""
    pool = ids.where(chosen, -1).sort(dim=1).values
    places = torch.searchsorted(pool, ids.contiguous()).clamp(max=ids.shape[1] - 1)
    return pool.gather(1, places) == ids

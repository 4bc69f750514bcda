"""A linear model of the words in a text."""

from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse
from sklearn.preprocessing import normalize
from torch import nn
from torch.nn import functional as F

from skood._inputs.text.rows import TextRows
from skood._inputs.text.tokens import PADDING, SECOND_TEXT, Tokenizer, restore_files
from skood._utils.device import CPU

# A term that fewer rows or patients hold may be a person's name. Very few units are no patients.
_MIN_HOLDERS, _MIN_UNITS = 5, 20
_MAX_TERMS = 2**16
_MORE_THAN_ANY_ID = 2**24
_LAST_KEY = torch.iinfo(torch.int64).max
# A row's values are small, and in a loop of epochs so would each one's gradient be.
_GAIN = 30


class BagOfWords(nn.Module):
    """A linear model of the TF-IDF of a text's tokens, and of its pairs of neighbouring tokens.

    Pass the class as `module`. It can beat a frozen encoder where a few words decide the label. Its
    vocabulary has only the terms that at least 5 training rows hold. One patient's rows count once,
    if `fit` gets 20 or more patients as `split_groups`, and so do copies of a text.

    Parameters
    ----------
    tokenizer : str, path or transformers tokenizer, default=None
        Set it as `module__tokenizer`. None is that of "sentence-transformers/all-MiniLM-L6-v2".
    hidden_words : list of str, default=()
        Set it as `module__hidden_words`. These words or phrases are deleted from each text, in
        training and in prediction. They match as whole words, in any case.

    Examples
    --------
    >>> from skood import ERMClassifier
    >>> from skood.modules import BagOfWords
    >>> model = ERMClassifier(BagOfWords, module__hidden_words=["he", "she"])
    """

    keys: torch.Tensor
    idf: torch.Tensor

    def __init__(self, n_terms: int, n_classes: int, tokenizer: Tokenizer) -> None:
        super().__init__()
        self.tokenizer = tokenizer
        self.config = {"n_terms": n_terms, "n_classes": n_classes}
        # The keys are sorted. The last one stands for every other term, and counts for nothing.
        self.register_buffer("keys", torch.full((n_terms,), _LAST_KEY))
        self.register_buffer("idf", torch.zeros(n_terms))
        self.head = nn.Linear(n_terms, n_classes)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        keys, last = _keys_of(batch), self.config["n_terms"] - 1
        # A binary search, as ONNX has no searchsorted.
        place = torch.zeros_like(keys)
        for power in reversed(range(last.bit_length())):
            further = (place + 2**power).clamp(max=last)
            place = torch.where(self.keys[further] <= keys, further, place)
        values = self.idf[place] * (self.keys[place] == keys)
        table = values.new_zeros(batch.shape[0], last + 1).scatter_add(1, place, values)
        return _GAIN * self.head(F.normalize(table, dim=1))

    @classmethod
    def _for(cls, rows: TextRows, positions: np.ndarray, n_classes: int) -> Self:
        """Return a new network, with the vocabulary of the rows at `positions`."""
        assert rows.tokenizer is not None
        counts, keys = _count_terms(rows, positions)
        n_rows = np.bincount(counts.indices, minlength=len(keys))
        n_holders = n_rows
        if rows.units is not None and len(np.unique(units := rows.units[positions])) >= _MIN_UNITS:
            by_unit = sparse.csr_array((np.ones(len(units)), (units, np.arange(len(units)))))
            n_holders = np.bincount((by_unit @ counts).indices, minlength=len(keys))
        commonest = np.argsort(-n_holders, kind="stable")[:_MAX_TERMS]
        kept = np.sort(commonest[n_holders[commonest] >= _MIN_HOLDERS])
        network = cls(len(kept) + 1, n_classes, rows.tokenizer)
        network.keys[:-1] = torch.from_numpy(keys[kept])
        network.idf[:-1] = torch.from_numpy(np.log(len(positions) / n_rows[kept]) + 1)
        return network

    def _table(self, rows: TextRows) -> sparse.csr_array:
        """Return what `forward` multiplies by the head's weights."""
        counts, keys = _count_terms(rows, np.arange(len(rows)))
        own, idf = self.keys.numpy(force=True), self.idf.numpy(force=True)
        places = own.searchsorted(keys)
        entries = idf[places] * (own[places] == keys), (np.arange(len(keys)), places)
        return normalize(counts @ sparse.csr_array(entries, shape=(len(keys), len(own))))

    @torch.no_grad()
    def _set_layer(self, weight: torch.Tensor, bias: torch.Tensor) -> None:
        self.head.weight.copy_(weight / _GAIN)
        self.head.bias.copy_(bias / _GAIN)

    def _check_can_leave(self) -> None:
        if self.tokenizer.n_texts == 2 and not self.tokenizer.marks_second_text:
            raise ValueError(
                "This model of pairs cannot leave skood, as its tokenizer puts no special token "
                "between the two texts. Choose another module__tokenizer."
            )

    def _to_files(self) -> dict[str, Any]:
        arrays = {name: tensor.numpy(force=True) for name, tensor in self.state_dict().items()}
        stored = {"files": self.tokenizer.to_files(), "arrays": arrays, "config": self.config}
        return stored | self.tokenizer.settings

    @classmethod
    def _from_files(cls, stored: dict[str, Any]) -> Self:
        with TemporaryDirectory(ignore_cleanup_errors=True) as folder, torch.device("meta"):
            restore_files(stored["files"], folder)
            network = cls(**stored["config"], tokenizer=Tokenizer.stored_in(folder, stored))
        tensors = {name: torch.tensor(array) for name, array in stored["arrays"].items()}
        network.load_state_dict(tensors, assign=True)
        return network


def _keys_of(batch: torch.Tensor) -> torch.Tensor:
    """Number each token and each pair of neighbours, by the text that it is in. Padding is -1."""
    ids, part = batch[:, 0], batch[:, 2]
    tokens = torch.where(part != PADDING, 2 * ids + (part == SECOND_TEXT), -1)
    left, right = tokens[:, :-1], tokens[:, 1:]
    pairs = torch.where((left >= 0) & (right >= 0), (left + 1) * _MORE_THAN_ANY_ID + right, -1)
    return torch.cat([tokens, pairs], dim=1)


def _count_terms(rows: TextRows, positions: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
    """Return how often each row has each term, and the terms' sorted keys."""
    batches = (_keys_of(rows.batch(part, CPU)).numpy() for part in rows.chunks(positions))
    found = [row[row >= 0] for batch in batches for row in batch]
    keys, columns = np.unique(np.concatenate(found), return_inverse=True)
    starts = np.cumsum([0, *map(len, found)])
    counts = sparse.csr_array((np.ones(len(columns)), columns, starts), (len(found), len(keys)))
    counts.sum_duplicates()
    return counts, keys

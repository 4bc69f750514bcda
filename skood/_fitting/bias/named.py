"""A shortcut that the user has named, by its values or by its words, as columns of numbers.

A linear model of these columns is the biased model. It can give each category an effect of its own,
follow any curve in a quantity, and let the effect of one nuisance depend on another.
"""

from itertools import combinations
from typing import NamedTuple, cast

import numpy as np
import torch
from scipy import sparse
from sklearn.preprocessing import MultiLabelBinarizer

from skood._inputs.data import Data
from skood._inputs.groups import encode_groups
from skood._inputs.nuisance import Nuisance
from skood._inputs.text.rows import TextRows
from skood.corruptions import KeepWords
from skood.corruptions._words import finder_of
from skood.modules._table_features import TableFeatures

# Fewer rows get as many bends in a curve as this many do. The penalty holds them back.
_ROWS_FOR_BENDS = 800
_MAX_COLUMNS_TO_PAIR, _N_BINS = 8, 4
# A smaller column has in effect a stronger penalty.
_SIZE_OF_PAIRS = 0.5
_ROWS_OF_COMMON_WORD = 30


class Columns(NamedTuple):
    """The `main` effects, and `all` the columns."""

    main: sparse.csr_array
    all: sparse.csr_array


def of_nuisance(parts: list[Nuisance], training: np.ndarray) -> Columns:
    """Encode the rows of all the `parts`, as those at `training` in the first one suggest."""
    blocks, coarse, quantities, known = [], [], [], parts[0].subset(training)
    for place, pieces in enumerate(zip(*(each.columns for each in parts), strict=True)):
        column = np.concatenate(pieces)
        if known.is_categorical(place):
            codes = encode_groups(column, n_rows=len(column), name="nuisance")[0]
            blocks.append(_indicators(codes, training, 1))
        else:
            quantities.append(column.astype(np.float64) - np.median(column[training]))
            # Whole numbers may be amounts (ages) or ids (scanners), so they are given both ways.
            blocks.append(_indicators(column, training))
            edges = np.quantile(column[training], np.arange(1, _N_BINS) / _N_BINS)
            codes = edges.searchsorted(column)
        coarse.append(codes)
    if quantities:
        values = torch.tensor(np.stack(quantities, axis=1), dtype=torch.float32)
        curves = TableFeatures.fitted([values[training]], max(len(training), _ROWS_FOR_BENDS), [])
        blocks.append(sparse.csr_array(curves(values).numpy()))
    pairs = [
        _SIZE_OF_PAIRS * _indicators(first * (second.max() + 1) + second, training)
        for first, second in combinations(coarse if len(coarse) <= _MAX_COLUMNS_TO_PAIR else [], 2)
    ]
    return Columns(*(sparse.hstack(each, format="csr") for each in (blocks, blocks + pairs)))


def of_words(words: KeepWords, parts: list[Data]) -> Columns:
    table = _indicators(sides_of_words(words, parts), parts[0].active, 1)
    return Columns(table, table)


def sides_of_words(words: KeepWords, parts: list[Data]) -> np.ndarray:
    """Return 1 plus the class that each text's `words` point to, or 0 if they point to none.

    A word votes as the texts that have it are labelled, and so do the words that go with it. In a
    rare word's vote, a row's own label does not count. An effect for each word would cancel real
    signal too: "Mr" stands for a man, but also for someone who is no doctor.
    """
    data, finder = parts[0], finder_of(tuple(words.words))
    texts = np.concatenate([cast(TextRows, each.rows.plain).texts for each in parts])
    found = [
        {(k, word) for k, text in enumerate(row) for word in finder.find(text)} for row in texts
    ]
    marks = MultiLabelBinarizer(sparse_output=True).fit_transform(found).astype(np.float64)
    shares = np.zeros((len(texts), data.n_classes))
    totals = data.class_totals(data.weight)
    shares[np.arange(len(data)), data.y] = data.weight / np.maximum(totals, 1e-300)[data.y]
    together = marks[data.active].T @ marks[data.active]
    related = marks @ sparse.diags(1 / together.diagonal().clip(min=1)) @ together
    # Left out of a common word that is evenly split, every row would tip it to the other class.
    own = related.multiply(marks) @ (together.diagonal() < _ROWS_OF_COMMON_WORD)
    votes = related @ (marks.T @ shares) - own[:, None] * shares
    return np.where(votes.max(axis=1) > 1e-12, 1 + votes.argmax(axis=1), 0)


def _indicators(values: np.ndarray, training: np.ndarray, min_rows: int = 5) -> sparse.csr_array:
    codes = np.unique(values, return_inverse=True)[1]
    table = sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))
    return table[:, np.flatnonzero(np.bincount(codes[training]) >= min_rows)]

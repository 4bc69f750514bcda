"""Which texts have which words and phrases, by the rules of `KeepWords`."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse
from scipy.stats import hypergeom
from sklearn.feature_extraction.text import CountVectorizer

from skood.corruptions._words import tokens_of
from skood.inspection._findings import MIN_ROWS

_MAX_TERMS = 2**16
# A term that fewer than `MIN_ROWS` patients hold may be a name. Very few units are no patients.
_MIN_UNITS = 20
# A word must take the share of the marked rows this far from their share of all rows towards 1.
_LIFT = 0.75


def terms_of(text: str) -> set[str]:
    """Return the words and signs, and each pair of neighbouring words.

    >>> sorted(terms_of("No change, Dr"))
    [',', 'change', 'dr', 'no', 'no change']
    """
    tokens = tokens_of(text)
    terms = {
        f"{a} {b}"
        for a, gap, b in zip(tokens, tokens[1:], tokens[2:], strict=False)
        if gap == " " and a[0].isalnum() and b[0].isalnum()
    }
    if not text.isascii():  # Some scripts have no spaces.
        terms.update(a + b for a, b in pairwise(tokens) if a.isalpha() and b.isalpha())
    return terms.union(tokens) - {" "}


class Vocabulary:
    """The `terms` that enough `texts` hold, and the sparse table of where each `occurs`."""

    def __init__(self, texts: Iterable[str], units: np.ndarray | None) -> None:
        # The space keeps the vocabulary from being empty.
        counter = CountVectorizer(analyzer=lambda text: [" ", *terms_of(text)], dtype=np.float32)
        occurs, terms = (
            sparse.csc_array(counter.fit_transform(texts)),
            counter.get_feature_names_out(),
        )
        n_holders = np.diff(occurs.indptr)
        if units is not None and len(np.unique(units)) >= _MIN_UNITS:
            of_unit = sparse.csc_array((np.ones(len(units)), (units, np.arange(len(units)))))
            n_holders = np.diff((of_unit @ occurs).indptr)
        commonest = np.sort(np.argsort(-n_holders, kind="stable")[:_MAX_TERMS])
        kept = commonest[(n_holders[commonest] >= MIN_ROWS) & (terms[commonest] != " ")]
        self.terms: list[str] = terms[kept].tolist()
        self.occurs = occurs[:, kept]
        self.places = {term: place for place, term in enumerate(self.terms)}

    def table_of(self, texts: Iterable[str]) -> Any:
        """Return where the terms occur in other texts."""
        counter = CountVectorizer(analyzer=terms_of, vocabulary=self.places or [" "])
        return sparse.csc_array(counter.transform(texts), dtype=np.float32)[:, : len(self.terms)]

    def behind(self, side: np.ndarray, risk: float) -> dict[str, float]:
        """Return the p-values of the single words that nearly always put a text on one side."""
        rows = np.flatnonzero(side >= 0)
        found: dict[str, float] = {}
        occurs = self.occurs[rows]
        totals = occurs.sum(axis=0).astype(int)
        for is_marked in (side[rows] == 0, side[rows] == 1):
            hits, share = (is_marked @ occurs).astype(int), is_marked.mean()
            places = np.flatnonzero((hits > 0) & (hits >= totals * (share + _LIFT * (1 - share))))
            chances = hypergeom.sf(hits[places] - 1, len(rows), is_marked.sum(), totals[places])
            found |= {
                self.terms[place]: chance
                for place, chance in zip(places, chances, strict=True)
                if 2 * len(totals) * chance < risk and " " not in self.terms[place]
            }
        return found

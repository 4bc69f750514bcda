"""The words that mark some of the texts out from the rest."""

import numpy as np
from scipy.sparse import csc_array
from scipy.stats import hypergeom
from sklearn.feature_extraction.text import CountVectorizer

from skood.corruptions._words import tokens_of
from skood.inspection._findings import MIN_ROWS

_MAX_WORDS = 50
# A word must take the share of the marked rows this far from their share of all rows towards 1.
_LIFT_FOR_COLUMN, _LIFT_FOR_CLASS = 0.75, 0.15


class Vocabulary:
    """Which texts have which words, by the rules of `KeepWords`."""

    def __init__(self, texts: np.ndarray) -> None:
        # The space is in every text's tokens, so the vocabulary is never empty.
        counter = CountVectorizer(
            analyzer=lambda row: [" ", *tokens_of(" ".join(row))], binary=True
        )
        occurs = csc_array(counter.fit_transform(texts))
        words = counter.get_feature_names_out()
        is_kept = (occurs.sum(axis=0) >= MIN_ROWS) & (words != " ")
        self.words, self.occurs = words[is_kept], occurs[:, is_kept]

    def behind_column(self, side: np.ndarray, risk: float) -> list[str]:
        """Return the words that nearly always put a text on one side of a column."""
        rows = np.flatnonzero(side >= 0)
        found = [self._marking(rows, side[rows] == k, _LIFT_FOR_COLUMN, risk / 2) for k in (0, 1)]
        return self._strongest(found)

    def behind_label(self, y: np.ndarray, predicted: np.ndarray | None, risk: float) -> list[str]:
        """Return the words that go with a class, and draw the model to it when it is wrong."""
        n_classes = y.max() + 1
        found, risk = [], risk / n_classes
        for label in range(n_classes):
            chances = self._marking(np.arange(len(y)), y == label, _LIFT_FOR_CLASS, risk)
            if predicted is not None and (n_words := np.isfinite(chances).sum()):
                rows = np.flatnonzero(y != label)
                misled = self._marking(rows, predicted[rows] == label, 0, risk, n_words)
                chances[np.isinf(misled)] = np.inf
            found.append(chances)
        return self._strongest(found)

    def _marking(
        self, rows: np.ndarray, marked: np.ndarray, lift: float, risk: float, n_words: int = 0
    ) -> np.ndarray:
        """Return each word's p-value in Fisher's test, or infinity if it does not mark the rows."""
        occurs = self.occurs[rows]
        totals, hits, share = occurs.sum(axis=0), marked @ occurs, marked.mean()
        chances = np.full(len(totals), np.inf)
        lifted = (hits > 0) & (hits >= totals * (share + lift * (1 - share)))
        chances[lifted] = hypergeom.sf(hits[lifted] - 1, len(rows), marked.sum(), totals[lifted])
        return np.where(chances * (n_words or len(totals)) < risk, chances, np.inf)

    def _strongest(self, found: list[np.ndarray]) -> list[str]:
        chances = np.min(found, axis=0)
        order = np.lexsort([-self.occurs.sum(axis=0), chances])[:_MAX_WORDS]
        return self.words[order[np.isfinite(chances[order])]].tolist()

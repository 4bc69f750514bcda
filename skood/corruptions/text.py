"""Corruptions of texts, and of pairs of them."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import Tags

from skood._inputs.containers import as_container, may_hold_objects
from skood._inputs.kinds import kind_of
from skood._inputs.rows import BatchTransform
from skood._inputs.text.rows import TextRows, in_form_of, read_texts
from skood._utils.messages import warn_caller
from skood._utils.sklearn_private import Interval
from skood.corruptions._corruption import Corruption
from skood.corruptions._words import finder_of, read_phrases, words_of

_ROWS_TO_CHECK = 1000
_HARDLY_ANY = 0.1
_WORDS_TO_SHOW = 3


class TextCorruption(Corruption, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """A corruption of texts, or of pairs of them."""

    _corrupts = "text"

    @abstractmethod
    def _corrupt(self, texts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return a corrupted copy of an object array of strings, of shape (n, 1) or (n, 2).

        It draws for each row independently, and only from `rng`.
        """

    def _check_texts(self, texts: np.ndarray) -> None:
        """Raise or warn if this corruption does not suit `texts`, which are all the rows."""

    def transform(self, X: Any) -> Any:
        """Corrupt each row. There is no need to call `fit` first.

        Parameters
        ----------
        X : list, array, series or frame of shape (n,), (n, 1) or (n, 2)
            The texts, or pairs of them with the premise first. They are left as they are.

        Returns
        -------
        X_corrupted : list, array, series or frame
            New texts, in the container and layout of `X`.
        """
        X = as_container(X, "X")
        return in_form_of(X, self._corrupt(self._fit(X), self._seed().numpy()))

    def _fit(self, X: Any) -> np.ndarray:
        """Return the texts, once they and the parameters have been checked."""
        self._check_parameters()
        kind = kind_of(X)
        # Strings that all spell numbers count as a table, but here they can only be texts.
        if kind in ("images", "array") or not may_hold_objects(X):
            found = "a table, not strings" if kind == "table" else "images, or their paths"
            raise ValueError(f"{type(self).__name__} is a corruption of text, but X holds {found}.")
        texts = read_texts(X)
        self._check_texts(texts)
        return texts

    def _on_batches(self, rows: TextRows, name: str) -> BatchTransform:
        self._check_texts(rows.texts)
        return self._corrupt

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = []
        return tags


class NGramRandomization(TextCorruption):
    """Cut each text into runs of `n` words, and shuffle the runs.

    This destroys the order of the words, and keeps which words there are. The shorter run at the
    end is shuffled with the rest. Each text has its own permutation, and no word crosses between
    the two texts of a pair.

    Parameters
    ----------
    n : int, default=1
        The number of words in a run. Only a text with more words than this can change.
    tokenizer : callable or None, default=None
        A function from a string to a list of its words. None splits on any Unicode whitespace, and
        takes each letter of a script without spaces, such as Chinese, for a word. The words are
        joined with spaces only if the text had whitespace between at least half of them, so a text
        without any gains none.
    random_state : int, RandomState instance or None, default=None
        Seeds the permutations. With an int, every call of `transform` draws the same ones.

    See Also
    --------
    PremiseMask : Hides one text of a pair, and keeps the other in order.

    References
    ----------
    .. [1] A. Puli, N. Joshi, Y. Wald, H. He and R. Ranganath, "Nuisances via Negativa: Adjusting
       for Spurious Correlations via Data Augmentation".

    Examples
    --------
    >>> from skood.corruptions import NGramRandomization
    >>> NGramRandomization(2, random_state=0).transform(["the dog chased the cat"])
    ['cat the dog chased the']
    """

    _parameter_constraints = {
        "n": [Interval(Integral, 1, None, closed="left")],
        "tokenizer": [callable, None],
    }

    def __init__(
        self,
        n: int = 1,
        *,
        tokenizer: Callable[[str], Iterable[str]] | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n = n
        self.tokenizer = tokenizer
        self.random_state = random_state

    def _corrupt(self, texts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        shuffled = [self._shuffle(text, rng) for text in texts.flat]
        return np.array(shuffled, dtype=object).reshape(texts.shape)

    def _shuffle(self, text: str, rng: np.random.Generator) -> str:
        words, n = self._words(text), int(self.n)
        runs = [words[start : start + n] for start in range(0, len(words), n)]
        rng.shuffle(runs)
        return _join_like(text, [word for run in runs for word in run])

    def _words(self, text: str) -> list[str]:
        if self.tokenizer is None or not text.strip():
            return words_of(text)
        return _check_words(self.tokenizer(text))

    def _check_texts(self, texts: np.ndarray) -> None:
        # A tokenizer may be slow, and a sample settles it.
        sample = texts[:: max(1, len(texts) // _ROWS_TO_CHECK)]
        lengths = np.array([len(self._words(text)) for text in sample.flat])
        if (lengths > self.n).sum() <= _HARDLY_ANY * (lengths > 0).sum():
            warn_caller(
                f"Hardly any text has more than n={self.n} words, so NGramRandomization moves "
                f"almost nothing. Choose {'a smaller n' if self.n > 1 else 'another corruption'}, "
                "or pass a tokenizer that cuts the texts finer."
            )


class PremiseMask(TextCorruption):
    """Replace the first text of each pair with an empty string.

    Where the label is a relation between the two, as in natural language inference, the second
    alone can give it only through a shortcut, such as a negation in the hypothesis.

    See Also
    --------
    NGramRandomization : Keeps the words that the two texts share, and takes single texts too.

    References
    ----------
    .. [1] A. Puli, N. Joshi, Y. Wald, H. He and R. Ranganath, "Nuisances via Negativa: Adjusting
       for Spurious Correlations via Data Augmentation".

    Examples
    --------
    >>> from skood.corruptions import PremiseMask
    >>> PremiseMask().transform([("A man is cooking.", "Nobody is cooking.")])
    [('', 'Nobody is cooking.')]
    """

    def _corrupt(self, texts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        masked = texts.copy()
        masked[:, 0] = ""
        return masked

    def _check_texts(self, texts: np.ndarray) -> None:
        if texts.shape[1] != 2:
            raise ValueError(
                "PremiseMask blanks the first text of a pair, but X holds single texts, so nothing "
                "would be left. Pass (premise, hypothesis) pairs, or use NGramRandomization."
            )


class KeepWords(TextCorruption):
    """Remove all but these words or phrases from each text.

    Use it when you can list the shortcut, such as words for a religion or a gender in a model of
    toxicity. The biased model then sees only which of them a text has.

    The words come out in the text's order, spelled as in `words`, with a space between them. A
    text that has none becomes an empty string, and there is a warning if every text does. Each
    text of a pair is treated on its own.

    Parameters
    ----------
    words : list, tuple, set, array or series of str
        Plain text, not patterns. They match whole words in any case, with any punctuation around
        them and any whitespace within a phrase. So "muslim" is found in "Muslim's" and
        "anti-Muslim", but not in "Muslims": list every form. Of phrases that overlap, the first in
        the text is kept, and then the longest. In scripts without spaces, such as Chinese,
        Japanese and Thai, a word also matches within a longer one.

    See Also
    --------
    NGramRandomization : Keeps every word, and needs no list.

    Examples
    --------
    >>> from skood.corruptions import KeepWords
    >>> KeepWords(["she", "new york"]).transform(["She's from New York.", "A shed in York."])
    ['she new york', '']
    """

    def __init__(self, words: Collection[str]) -> None:
        self.words = words

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        """An audit names its rows and labels its plot with this, so a long list is cut short."""
        if not isinstance(self.words, Collection) or isinstance(self.words, str):
            return super().__repr__(N_CHAR_MAX)
        if len(self.words) <= _WORDS_TO_SHOW:
            return f"KeepWords(words={list(map(str, self.words))})"
        first = ", ".join(map(repr, sorted(map(str, self.words))[:_WORDS_TO_SHOW]))
        return f"KeepWords(words=[{first}, ... {len(self.words) - _WORDS_TO_SHOW} more])"

    def _corrupt(self, texts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        finder = finder_of(tuple(self.words))
        kept = [" ".join(finder.find(text)) for text in texts.flat]
        return np.array(kept, dtype=object).reshape(texts.shape)

    def _check_texts(self, texts: np.ndarray) -> None:
        if not (words := read_phrases(self.words, "words")):
            raise ValueError("words is empty, so KeepWords would keep nothing. Pass at least one.")
        finder = finder_of(words)
        if not any(any(finder.find(text)) for text in texts.flat):
            warn_caller(
                f"None of the words of KeepWords, such as {min(words)!r}, occurs in the texts, so "
                "all of them become empty. Only whole words match: list each form that the texts "
                "use, such as the plural, as an entry of its own."
            )


def _check_words(pieces: object) -> list[str]:
    """Return the words in what a tokenizer gave. Some return the whitespace between them too."""
    # A string and a Hugging Face encoding both iterate over strings, though not over words.
    if isinstance(pieces, Iterable) and not isinstance(pieces, str | Mapping):
        pieces = list(pieces)
        others = [piece for piece in pieces if not isinstance(piece, str)]
        if not others:
            return [piece.strip() for piece in pieces if piece.strip()]
        found = f"a list that holds {type(others[0]).__name__}"
    else:
        found = type(pieces).__name__
    raise ValueError(
        f"tokenizer must return a list of strings, but it returned {found}. Pass a function that "
        "cuts a text into words, not one that encodes it for a model."
    )


def _join_like(text: str, words: list[str]) -> str:
    """Join words with spaces or without, as most of those in `text` were."""
    n_spaces = len(text.split()) - 1
    if 2 * n_spaces >= len(words) - 1:
        return " ".join(words)
    parts = words[:1]
    for left, right in pairwise(words):
        # Latin words amid another script would otherwise fuse into new ones.
        seam = left[-1] + right[0]
        parts.append(f" {right}" if n_spaces and seam.isascii() and seam.isalnum() else right)
    return "".join(parts)

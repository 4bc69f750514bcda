"""The known nuisances of natural language inference."""

import re
import string
from typing import Any

import numpy as np
import regex

from skood._inputs.text.rows import read_texts

_NEGATIONS = frozenset({"nobody", "no", "never", "nothing"})
# Only regex knows Unicode's punctuation, but re is several times as fast.
_ASCII_MARKS = re.compile(f"[{re.escape(string.punctuation)}]")
_OTHER_MARKS = regex.compile(r"\p{P}")


def word_overlap(X: Any) -> np.ndarray:
    """Measure how much of each hypothesis is in its premise: the shortcuts that HANS tests.

    Whole words are compared, without case or punctuation.

    Parameters
    ----------
    X : pairs of strings
        Tuples, an array of shape (n, 2) or a two-column frame, premise first.

    Returns
    -------
    features : float64 array of shape (n, 3)
        Whether every word of the hypothesis is in the premise; whether the hypothesis is a
        contiguous part of the premise; and the share of its words that are in the premise. A
        hypothesis without words gets zeros. Pass them to ``fit`` as ``nuisance``.

    Examples
    --------
    >>> from skood.datasets import word_overlap
    >>> word_overlap([("The actor paid the doctor.", "The doctor paid the actor.")])
    array([[1., 0., 1.]])
    """
    pairs = read_texts(X, name="X")
    if pairs.shape[1] != 2:
        raise ValueError(
            "word_overlap compares two texts, but X has one in each row. Pass (premise, "
            "hypothesis) pairs."
        )
    features = np.zeros((len(pairs), 3))
    for row, (first, second) in enumerate(pairs):
        premise, hypothesis = _words(first), _words(second)
        if hypothesis:
            share = sum(map(set(premise).__contains__, hypothesis)) / len(hypothesis)
            is_part = f" {' '.join(hypothesis)} " in f" {' '.join(premise)} "
            features[row] = share == 1, is_part, share
    return features


def has_negation(X: Any) -> np.ndarray:
    """Flag the hypotheses with the word "nobody", "no", "never" or "nothing".

    These words define MultiNLI's groups in Sagawa et al. (2020) and in JTT. "Not" is not among
    them. Case and punctuation are ignored.

    Parameters
    ----------
    X : strings, or pairs of strings
        Of a pair, only the second text is read.

    Returns
    -------
    flags : bool array of shape (n,)
        Pass them to ``fit`` as ``groups`` or ``nuisance``.

    Examples
    --------
    >>> from skood.datasets import has_negation
    >>> has_negation([("Nobody left.", "They stayed."), ("They left.", "No, they stayed.")])
    array([False,  True])
    """
    hypotheses = read_texts(X, name="X")[:, -1]
    return np.array([not _NEGATIONS.isdisjoint(_words(text)) for text in hypotheses], dtype=bool)


def _words(text: str) -> list[str]:
    # Marks are deleted, not made spaces, as in the published groups: "no-frills" is no negation.
    text = _ASCII_MARKS.sub("", text)
    return (text if text.isascii() else _OTHER_MARKS.sub("", text)).casefold().split()

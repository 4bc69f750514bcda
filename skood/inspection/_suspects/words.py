"""Gather the words that show something into families, each of which is one candidate."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Any

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import fcluster, linkage

from skood._inputs.text.rows import read_texts
from skood.corruptions._words import finder_of
from skood.inspection._suspects.candidates import Candidate, Link, Links
from skood.inspection._suspects.families import FAMILIES, FILLERS
from skood.inspection._suspects.vocabulary import Vocabulary, terms_of

# A word needs this z-score to join a family, and the second to speak for another class in it.
_LEAST_Z, _Z_OF_OTHER_SIDE = 2.5, 4
_MAX_WORDS, _MAX_FAMILIES, _WORDS_IN_NAME = 400, 60, 6
# A phrase is kept if one of its links is this many times as sure as that of any word in it.
_BETTER_PHRASE = 1.3
# The mean cosine within a family. That of unrelated words is about 0.3.
_SIMILAR = 0.55
_NEARLY_ALL, _WORDS_TRIED_APART = 0.95, 30
# A filler that has this correlation with the model is named if it is a sign, and else noted.
_STRONG_FILLER = 0.5
_TEXTS = (" in the first text", " in the second text")

# From words to vectors that are close if the meanings are, or to None if there is no such model.
Embed = Callable[[list[str]], np.ndarray | None]


@dataclass(frozen=True)
class WordValues:
    """Whether the text at `part` of a row has any of the words, or which of their `sides` wins.

    Each word of a side has so many votes.
    """

    sides: tuple[dict[str, float], ...]
    part: int
    width: int

    def __call__(self, X: Any) -> np.ndarray:
        if (texts := read_texts(X)).shape[1] != self.width:
            kind = ["single texts", "pairs"][self.width - 1]
            raise ValueError(f"The suspect is about {kind}, and X does not hold those.")
        votes = np.array([list(self._votes(text)) for text in texts[:, self.part]])
        if len(self.sides) == 1:
            return votes[:, 0] > 0
        names = np.array(["none", *(", ".join(list(side)[:2]) for side in self.sides)])
        return names[_winners(votes)]

    def _votes(self, text: str) -> Iterator[float]:
        terms = terms_of(text)
        for side in self.sides:
            yield sum(votes for word, votes in side.items() if _has(word, terms, text))


def _has(word: str, terms: set[str], text: str) -> bool:
    """A user's own phrase may be longer than any term."""
    return word in terms or (not _is_term(word) and any(finder_of((word,)).find(text)))


_is_term = lru_cache(maxsize=4096)(lambda word: word in terms_of(word))


def _winners(votes: np.ndarray) -> np.ndarray:
    return np.where(votes.max(axis=1) > 0, 1 + votes.argmax(axis=1), 0)


class Words:
    """The words of one of the `width` texts in each row."""

    def __init__(self, texts: np.ndarray, part: int, vocabulary: Vocabulary, links: Links) -> None:
        self.texts, self.part, self.width = texts[:, part], part, texts.shape[1]
        self.vocabulary, self.links = vocabulary, links
        self.strong_fillers: list[str] = []
        self.where = _TEXTS[part] if self.width == 2 else ""

    def families(self, embed: Embed) -> list[Candidate]:
        terms, places = self.vocabulary.terms, self.vocabulary.places
        if not terms:
            return []
        link = self.links.of(self.vocabulary.occurs)
        scores = np.where(
            np.maximum(abs(link.z_label), abs(link.z_model)) > _LEAST_Z, link.score, 0
        )
        known = {title: words.split() for title, words in FAMILIES.items()}
        found = [self.family(words, title, is_always_tested=True) for title, words in known.items()]
        fillers, listed = set(FILLERS.split()), {w for words in known.values() for w in words}

        room = np.sqrt(1 - link.with_label**2 + 1e-9)
        is_strong = (abs(link.with_model) > _STRONG_FILLER * room) & (link.z_model != 0)
        strong = fillers & {terms[place] for place in np.flatnonzero(is_strong)}
        self.strong_fillers = sorted(filter(str.isalpha, strong))
        fillers -= strong.difference(self.strong_fillers)

        strengths = abs(np.c_[link.z_label, link.z_model])

        def is_of_use(term: str) -> bool:
            parts = terms_of(term) - {term}
            if term in fillers | listed or (parts and parts <= fillers):
                return False
            own = strengths[places[term]]
            of_parts = strengths[[places[each] for each in parts if each in places]]
            return bool((own > _BETTER_PHRASE * of_parts.max(axis=0, initial=0)).any())

        order = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores)]
        words = list(islice(filter(is_of_use, (terms[place] for place in order)), _MAX_WORDS))
        groups = _by_meaning(words, embed)
        # A family's worth is about the sum of its words', as their correlations add in squares.
        groups.sort(key=lambda group: -sum(scores[places[word]] for word in group))
        found += [self.family(group) for group in groups[:_MAX_FAMILIES]]
        return [each for each in found if each]

    def family(self, words: Iterable[str], title: str = "", **fields: Any) -> Candidate | None:
        """Return these words as one candidate, unless no text has any, or every text."""
        words = list(words)
        occurs = self.table_of(words)
        link = self.links.of(occurs)
        counts = np.diff(occurs.indptr)
        order = np.lexsort([-counts, -link.score, counts == 0])
        words, occurs, counts = [words[k] for k in order], occurs[:, order], counts[order]
        votes = abs(link.with_label[order]) + 1e-3
        side_of = self._sides(occurs, Link(*(each[order] for each in link)), votes)
        members = side_of[:, None] == np.arange(side_of.max() + 1)
        winners = _winners(occurs @ (votes[:, None] * members))
        if not np.ptp((winners == 1).astype(int)):
            return None

        sides = tuple({words[k]: float(votes[k]) for k in np.flatnonzero(m)} for m in members.T)
        seen = [word for word, count in zip(words, counts, strict=True) if count]
        leading = [word for word in sides[0] if word in seen]
        shown = ", ".join(seen[:_WORDS_IN_NAME]) + ", ..." * (len(seen) > _WORDS_IN_NAME)
        title = title or ("the word" if len(seen) == 1 and " " not in seen[0] else "the words")
        subject = " or ".join(map(repr, leading[:2]))
        subject = f"a word such as {subject}" if len(leading) > 2 else subject
        is_listed = fields.get("is_always_tested") or fields.get("is_named")
        tried = seen[: _WORDS_TRIED_APART if is_listed else 1] * (len(seen) > 1)
        having = np.split(occurs.indices, occurs.indptr[1:-1])
        return Candidate(
            name=f"{title}{self.where}: {shown}",
            kind="words",
            key=("words", self.part, title, tuple(sorted(words))),
            measure=WordValues(sides, self.part, self.width),
            side=(winners == 1).astype(np.int8),
            subjects=("", f"{subject} is"),
            amount=np.where(winners > 0, winners == 1, -1) + occurs[:, [0]].toarray().ravel() / 2,
            # A bias about one word must not be lost in a large family.
            parts={f"with {word!r}": rows for word, rows in zip(tried, having, strict=False)},
            words=seen,
            **fields,
        )

    def _sides(self, occurs: Any, link: Link, votes: np.ndarray) -> np.ndarray:
        """Put the words that point to one class on one side, by the label or else by the model."""
        for z in (link.z_label, link.z_model):
            labels = (z > 0) * 1 if self.links.y.max() == 1 else np.where(z > 0, link.label, -1)
            is_sure = (abs(z) > _Z_OF_OTHER_SIDE) & (labels >= 0)
            if len(sure := list(dict.fromkeys(labels[is_sure].tolist()))) > 1:
                # Any other word takes the side of those that it is found with.
                of_sure = (labels[:, None] == sure) & is_sure[:, None]
                winners = _winners(occurs @ (votes[:, None] * of_sure))
                company = occurs.T @ (winners[:, None] == 1 + np.arange(len(sure)))
                return np.where(is_sure, of_sure.argmax(axis=1), company.argmax(axis=1))
        if np.mean(occurs.sum(axis=1) > 0) < _NEARLY_ALL:
            return np.zeros(len(votes), dtype=int)
        # Where nearly every text has one, what can tell them apart is which one.
        first = occurs[:, [0]].toarray().ravel()
        return (occurs.T @ first < occurs.sum(axis=0) * first.mean()).astype(int)

    def table_of(self, words: list[str]) -> Any:
        """A built-in word that is too rare for the vocabulary counts as absent."""
        places, n_rows = self.vocabulary.places, len(self.texts)
        columns = []
        for word in words:
            if word in places:
                columns.append(self.vocabulary.occurs[:, [places[word]]])
            elif _is_term(word):
                columns.append(sparse.csc_array((n_rows, 1)))
            else:
                has = [[any(finder_of((word,)).find(text))] for text in self.texts]
                columns.append(sparse.csc_array(has, dtype=np.float32))
        return sparse.hstack(columns, format="csc")


def _by_meaning(words: list[str], embed: Embed) -> list[list[str]]:
    """Numbers and codes look alike to a language model, whatever they stand for."""
    spelled = [word for word in words if word.replace(" ", "").isalpha()]
    groups = [[word] for word in words]
    if len(spelled) > 1 and (vectors := embed(spelled)) is not None:
        numbers = fcluster(linkage(vectors, "average", "cosine"), 1 - _SIMILAR, "distance")
        groups = [[word] for word in words if word not in spelled]
        groups += [np.array(spelled)[numbers == k].tolist() for k in np.unique(numbers)]
    return groups

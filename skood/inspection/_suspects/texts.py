"""Candidates in text: families of words, length, and the overlap of a pair."""

import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import cycle
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from skood._inputs.data import Data
from skood._inputs.text.rows import TextRows, in_form_of, read_texts
from skood._utils.reports import Block, Table, listed
from skood._utils.sklearn_private import take_rows
from skood.corruptions._words import matcher_of, odd_spellings, tokens_of, words_of
from skood.feature_extraction import FrozenFeatures
from skood.inspection._findings import Suspect
from skood.inspection._model import Predicted
from skood.inspection._suspects.candidates import Candidate, Links, Source, of_numbers
from skood.inspection._suspects.families import FAMILIES
from skood.inspection._suspects.vocabulary import Vocabulary
from skood.inspection._suspects.words import Words
from skood.modules._loading.models import DEFAULT_ENCODER

_ROWS_OF_WORD, _WORDS_TRIED = 10, 20
# A smaller change in the logits is rounding error.
_NO_CHANGE = 1e-4
_FOUND = 0.9
_MAX_WORDS = 50
_CONTEXT, _N_SHOWN = 50, 3


@dataclass(frozen=True)
class Length:
    """The logarithm of 1 plus the number of words."""

    part: int

    def __call__(self, X: Any) -> np.ndarray:
        return np.log1p([len(words_of(text)) for text in read_texts(X)[:, self.part]])


def capitals(X: Any) -> np.ndarray:
    """Return 1 for a text that is mostly in capital letters, and else 0."""
    texts = map(" ".join, read_texts(X))
    return np.array([sum(map(str.isupper, t)) > sum(map(str.islower, t)) for t in texts]) * 1.0


def overlap(X: Any) -> np.ndarray:
    """Return the share of the two texts' distinct words that are in both."""
    if (pairs := read_texts(X)).shape[1] != 2:
        raise ValueError("The suspect is about pairs, and X does not hold those.")
    words = ([{w for w in tokens_of(text) if w[0].isalnum()} for text in pair] for pair in pairs)
    return np.array([len(first & second) / max(len(first | second), 1) for first, second in words])


def _with_words(text: str, pattern: Any, words: list[str], rng: np.random.Generator) -> str:
    """Put `words` where the `pattern` matches or, if it does not, the first at a random space."""
    if not words:
        return pattern.sub("", text)
    supply = cycle(words)
    changed, count = pattern.subn(lambda _: next(supply), text)
    if count:
        return changed
    pieces = text.split(" ")
    pieces.insert(rng.integers(len(pieces) + 1), words[0])
    return " ".join(pieces)


class Texts(Source):
    """With `settings` for a pretrained model, words that mean alike are joined too."""

    alike = 0.6

    def __init__(self, rows: TextRows, data: Data, settings: dict[str, Any] | None) -> None:
        super().__init__()
        self.rows, self.settings = rows, settings
        self.vocabularies = [Vocabulary(texts, data.split_groups) for texts in rows.texts.T]
        self.n_tried = sum(len(each.terms) for each in self.vocabularies)
        self.words: list[Words] = []
        self.unread: set[str] = set()

    def plain_features(self) -> tuple[str, Any, Callable[[Any], Any]]:
        own = sparse.hstack([each.occurs for each in self.vocabularies], format="csr")
        weights = np.log(len(self.rows) / own.sum(axis=0)) + 1

        def scaled(occurs: Any, texts: np.ndarray) -> Any:
            more = overlap(texts) if texts.shape[1] == 2 else np.zeros(len(texts))
            words = [normalize(occurs.multiply(weights))] if len(weights) else []
            return sparse.csr_array(sparse.hstack([*words, sparse.csr_array(more[:, None])]))

        def table_of(X: Any) -> Any:
            parts = zip(self.vocabularies, (texts := read_texts(X)).T, strict=True)
            return scaled(sparse.hstack([each.table_of(part) for each, part in parts]), texts)

        return "the texts' words and phrases", scaled(own, self.rows.texts), table_of

    def candidates(self, links: Links, named: Sequence[tuple]) -> list[Candidate]:
        texts, found = self.rows.texts, []
        self.words = [Words(texts, *each, links) for each in enumerate(self.vocabularies)]
        for words in self.words:
            own = [key for key in named if key[0] == "words" and key[1] in (None, words.part)]
            given = (words.family(key[-1], key[2], is_named=True) for key in own)
            found += [each for each in given if each]
            taken = {each.key for each in found}
            found += [each for each in words.families(self._embed) if each.key not in taken]
            what = words.where.removeprefix(" in ") or "the text"
            subjects = f"{what} is short", f"{what} is long"
            found += self._measured(f"the length of {what}", Length(words.part), subjects, links)
        if fillers := [repr(word) for each in self.words for word in each.strong_fillers]:
            self.is_complete = False
            self.notes.append(
                f"The model's output goes with {listed(fillers[:5])}. Such common words are "
                "examined only if you pass them as concepts."
            )
        subjects = "the text is in small letters", "the text is in capitals"
        found += self._measured("capital letters", capitals, subjects, links)
        held = {word for each in found if each.is_named for word in each.words}
        own = [key for key in named if key[:2] == ("words", None)]
        if absent := [repr(key[-1][0]) for key in own if held.isdisjoint(key[-1])]:
            self.notes.append(
                f"Too few texts have {listed(absent)}, or too few lack it, to examine."
            )
        if len(self.words) == 2:
            subjects = "the texts share few words", "the texts share many words"
            found += self._measured("the overlap of the two texts", overlap, subjects, links)
        return [replace(each, is_named=each.is_named or each.key in named) for each in found]

    def may_join(self, first: Candidate, other: Candidate) -> bool:
        if first.is_named and first.kind == "words":
            return other.kind == "words" and set(other.words) <= set(first.words)
        return (first.kind == "words") == (other.kind == "words")

    def join(self, group: list[Candidate]) -> Candidate:
        first = group[0]
        alike = [each for each in group if each.kind == "words" and each.key[1] == first.key[1]]
        if len(alike) < 2 or first.is_named:
            return super().join(group)
        titles = (each.key[2] for each in alike if each.key[2] in FAMILIES)
        words = dict.fromkeys(word for each in alike for word in each.key[-1])
        is_always_tested = any(each.is_always_tested for each in alike)
        family = self.words[first.key[1]].family
        joined = family(words, next(titles, ""), is_always_tested=is_always_tested) or first
        return super().join([joined, *(each for each in group if each not in alike)])

    def divided(self, candidate: Candidate, model: Predicted) -> list[Candidate]:
        """Delete each word from a few texts, and see whether the model's output changes at all."""
        if len(candidate.words) < 2 or candidate.is_named:
            return [candidate]
        _, part, title, everything = candidate.key
        tried = candidate.words[:_WORDS_TRIED]
        occurs = self.words[part].table_of(tried)
        # A model that gives only labels shows a change soonest where it is wrong.
        is_right = model.codes == self.words[part].links.y
        having = np.split(occurs.indices, occurs.indptr[1:-1])
        samples = [r[np.argsort(is_right[r], kind="stable")[:_ROWS_OF_WORD]] for r in having]
        texts = [self._without(word, part, r) for word, r in zip(tried, samples, strict=True)]
        rows = np.concatenate(samples)
        output = model.again(self._as_given(np.concatenate(texts), rows), rows, True)
        changes = abs(output.scores(model.scores.shape[1]) - model.scores[rows]).max(axis=1)
        by_word = np.split(changes, np.cumsum(list(map(len, samples)))[:-1])
        unread = [
            word for word, each in zip(tried, by_word, strict=True) if each.max() < _NO_CHANGE
        ]
        if output.proba is not None:
            self.unread.update(unread)
        if len(unread) in (0, len(tried)) or output.proba is None:
            return [candidate]
        title = title if title in FAMILIES else ""
        parts = [word for word in everything if word not in unread], unread
        family = partial(self.words[part].family, is_always_tested=candidate.is_always_tested)
        return [each for words in parts if (each := family(words, title))]

    def signs(self, candidate: Candidate) -> np.ndarray | None:
        return 2 * candidate.side - 1 if candidate.kind == "words" else None

    def altered(self, candidate: Candidate, rows: np.ndarray, rng: np.random.Generator) -> Any:
        """Give each text the family's words of a random text on the other side, if that has any.

        Deleting alone would clear a shortcut that does no harm until it turns up in another class.
        """
        assert candidate.amount is not None
        _, part, _, words = candidate.key
        pattern, texts = self._matcher(*words), self.rows.texts[rows]
        having, opposing = candidate.side == 1, (candidate.side == 0) & (candidate.amount >= 0)
        is_found = [bool(pattern.search(text)) for text in texts[having[rows], part]]
        if sum(is_found) < _FOUND * len(is_found):  # A test that changes nothing would clear them.
            return None
        donors = [np.flatnonzero(having), np.flatnonzero(opposing)]
        for text, side in zip(texts, candidate.side[rows], strict=True):
            donor = self.rows.texts[rng.choice(donors[side]), part] if len(donors[side]) else ""
            text[part] = _with_words(text[part], pattern, pattern.findall(donor), rng)
        return self._as_given(texts, rows)

    def examples(self, suspects: list[Suspect]) -> Block | None:
        lines = [
            [
                f"{number}. {suspect.name}" * (row == int(suspect.examples[0])),
                str(row),
                self._excerpt(suspect, row),
            ]
            for number, suspect in enumerate(suspects, start=1)
            for row in suspect.examples[:_N_SHOWN].tolist()
        ]
        return Table(["suspect", "row", "text"], lines, n_labels=3) if lines else None

    def words_of(self, suspects: list[Suspect]) -> list[str]:
        """Return the words of the suspects that were not cleared, but for those never read."""
        words = (word for each in suspects if each.verdict != "clear" for word in each.words)
        return [word for word in dict.fromkeys(words) if word not in self.unread][:_MAX_WORDS]

    def words_behind(self, side: np.ndarray, risk: float) -> list[str]:
        """Return the words that mark one side of a column."""
        found = [item for each in self.vocabularies for item in each.behind(side, risk).items()]
        words = dict.fromkeys(word for word, _ in sorted(found, key=lambda item: item[1]))
        return [word for word in words if word not in self.unread][:_MAX_WORDS]

    def _measured(
        self, name: str, measure: Callable, subjects: tuple[str, str], links: Links
    ) -> list[Candidate]:
        fields = {"name": name, "kind": "measurement", "key": ("measurement", name)}
        numbers = measure(self.rows.texts)
        return of_numbers(numbers, links, measure=measure, subjects=subjects, **fields)

    def _embed(self, words: list[str]) -> np.ndarray | None:
        if self.settings is None:
            return None
        try:
            return FrozenFeatures(DEFAULT_ENCODER, **self.settings).fit_transform(words)
        except (ImportError, OSError, ValueError) as error:
            cause, self.settings = textwrap.shorten(str(error), 200), None
            self.notes.append(f"Words that mean alike were not joined: {cause}")
            return None

    @cached_property
    def _spellings(self) -> dict[str, set[str]]:
        return odd_spellings(self.rows.texts.flat)

    def _matcher(self, *words: str) -> Any:
        return matcher_of(words, self._spellings)

    def _without(self, word: str, part: int, rows: np.ndarray) -> np.ndarray:
        texts = self.rows.texts[rows]
        pattern = self._matcher(word)
        texts[:, part] = [pattern.sub("", text) for text in texts[:, part]]
        return texts

    def _as_given(self, texts: np.ndarray, rows: np.ndarray) -> Any:
        return in_form_of(take_rows(self.rows.source, rows), texts)

    def _excerpt(self, suspect: Suspect, row: int) -> str:
        text = " | ".join(self.rows.texts[row])
        match = self._matcher(suspect.words[0]).search(text) if suspect.words else None
        start = max(match.start() - _CONTEXT, 0) if match else 0
        end = start + 3 * _CONTEXT
        return "..." * (start > 0) + " ".join(text[start:end].split()) + "..." * (end < len(text))

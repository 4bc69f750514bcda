"""Check a user's list of words or phrases, and find them in texts."""

import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import groupby
from typing import Any

import regex

# Chinese, Japanese, and Thai and its neighbours mark no ends of words.
_UNSPACED = r"[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Line_Break=Complex_Context}]"
_IN_WORD = rf"[[\p{{L}}\p{{M}}\p{{N}}]--{_UNSPACED}]"
_TOKEN = regex.compile(
    rf"""
    {_IN_WORD} (?: \. {_IN_WORD} (?!{_IN_WORD}) )+  # "u.s" is not a word of "u.s.a"
    | {_IN_WORD}+ (?: 't (?!{_IN_WORD}) )?          # nor "can" of "can't"
    | . \p{{M}}*
    """,
    regex.VERBOSE | regex.VERSION1,
)
_UNSPACED_LETTER = regex.compile(rf"([{_UNSPACED}&&\p{{L}}]\p{{M}}*)", regex.VERSION1)
_INVISIBLE = regex.compile(r"\p{Default_Ignorable_Code_Point}")


def read_phrases(values: Any, name: str) -> tuple[str, ...]:
    """Return the strings of a list, a set, an array or a series, none of which may be blank."""
    if isinstance(values, str):
        raise ValueError(f"{name} is a single string, {values!r:.60}. Pass a list of strings.")
    # A frame or a dict would give its keys.
    is_flat = len(getattr(values, "shape", [0])) == 1 and not isinstance(values, Mapping)
    if not (is_flat and isinstance(values, Collection)):
        raise ValueError(
            f"{name} must be a list, a set or one column of strings. Got {values!r:.60}."
        )
    for value in values:
        if not isinstance(value, str) or not fold(value):
            raise ValueError(
                f"{name} holds {value!r:.60}, but each entry must be a string that is not blank. "
                "Remove that entry."
            )
    return tuple(map(str, values))


def fold(text: str) -> str:
    r"""Remove differences of case, spacing and encoding.

    >>> fold(" STRASSE\n1"), fold("Straße 1")
    ('strasse 1', 'strasse 1')
    """
    if not text.isascii():
        text = text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
        text = _INVISIBLE.sub("", text.replace("\N{ZERO WIDTH SPACE}", " "))
        # This sign would become the letters "TM", and part of the word before it.
        text = unicodedata.normalize("NFKC", text.replace("\N{TRADE MARK SIGN}", " "))
    return " ".join(text.casefold().split())


class PhraseFinder:
    """Looks up each token of a text, so that the time does not grow with the number of phrases."""

    def __init__(self, phrases: tuple[str, ...]) -> None:
        # Sorting makes the choice among spellings of one phrase the same for a set in any process.
        self.spellings = {tokens_of(phrase): " ".join(phrase.split()) for phrase in sorted(phrases)}
        self.longest = {tokens[0]: len(tokens) for tokens in sorted(self.spellings, key=len)}

    def find(self, text: str) -> Iterator[str]:
        """Yield the phrases from left to right, the longest wherever several start together."""
        tokens, end = tokens_of(text), 0
        for start, token in enumerate(tokens):
            if start < end or token not in self.longest:
                continue
            for stop in range(min(start + self.longest[token], len(tokens)), start, -1):
                if spelling := self.spellings.get(tokens[start:stop]):
                    yield spelling
                    end = stop
                    break


# A corruption keeps no state, and may be called on every batch.
finder_of = lru_cache(maxsize=8)(PhraseFinder)


def pattern_of(phrases: tuple[str, ...]) -> str:
    """Return an expression for the tokenizers library, which matches whole phrases in any case."""
    in_word = r"[\p{L}\p{M}\p{N}&&[^\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]]"
    spellings = {" ": r"\s+", "'": r"['\x{2019}]"}

    def edges(phrase: str) -> tuple[bool, ...]:
        return tuple(bool(regex.match(_IN_WORD, phrase[k], regex.VERSION1)) for k in (0, -1))

    def spelled(phrase: str) -> str:
        # Each character goes by its number, so that none has a meaning of its own.
        return "".join(spellings.get(each, rf"\x{{{ord(each):x}}}") for each in phrase)

    # In this order a phrase comes before those that it begins with. Neighbours share their checks.
    return "|".join(
        f"(?<!{in_word})" * starts + f"(?i:{'|'.join(map(spelled, run))})" + f"(?!{in_word})" * ends
        for (starts, ends), run in groupby(sorted(set(map(fold, phrases)), reverse=True), edges)
    )


def odd_spellings(texts: Iterable[str]) -> dict[str, set[str]]:
    """Return how the texts write each token, where that differs from it by more than case."""
    written = {token for text in texts if not text.isascii() for token in _TOKEN.findall(text)}
    found: dict[str, set[str]] = {}
    for token in written:
        if (folded := fold(token)) != token.lower() or len(folded) != len(token):
            found.setdefault(folded, set()).add(token)
    return found


def matcher_of(phrases: Iterable[str], spellings: Mapping[str, set[str]]) -> regex.Pattern:
    """Return an expression for whole phrases in unfolded text, in any case or other `spellings`."""

    def token(each: str) -> str:
        forms = map(regex.escape, sorted({each, *spellings.get(each, ())}))
        return r"\s+" if each == " " else f"(?:{'|'.join(forms)})".replace("'", "['\u2019]")

    def spelled(phrase: str) -> str:
        first, last = (bool(regex.match(_IN_WORD, phrase[k], regex.VERSION1)) for k in (0, -1))
        inner = "".join(map(token, tokens_of(phrase)))
        return f"(?<!{_IN_WORD})" * first + inner + f"(?!{_IN_WORD}|['\u2019]t\\b)" * last

    longest_first = sorted(set(map(fold, phrases)), key=lambda each: (-len(each), each))
    return regex.compile("|".join(map(spelled, longest_first)), regex.VERSION1 | regex.IGNORECASE)


def words_of(text: str) -> list[str]:
    """Split on whitespace, and around each letter of a script that has no spaces.

    >>> words_of("New York很大")
    ['New', 'York', '很', '大']
    """
    return (text if text.isascii() else _UNSPACED_LETTER.sub(r" \1 ", text)).split()


def tokens_of(text: str) -> tuple[str, ...]:
    """Cut a text into words and single characters, the spaces among them."""
    return tuple(_TOKEN.findall(fold(text)))

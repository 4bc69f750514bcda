"""Strings, as a CSV file leaves them -> the numbers, dates, durations or categories they spell.

Only a column's distinct strings come here, so a long column costs no more than a short one.
"""

import re
import unicodedata
import warnings
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from importlib import import_module
from typing import Literal, NamedTuple

import numpy as np

Kind = Literal["numbers", "dates", "durations", "categories"]

# A string that fewer rows hold may identify a person, so no fitted object keeps it.
MIN_ROWS = 5

# These never name a category. Among numbers or dates, the others mean nothing either.
BLANKS = frozenset({"", "?", "n/a", "#n/a", "nan", "nat", "<na>", "null"})
_GAPS = BLANKS | {"-", "--", ".", "na", "n.a.", "none", "missing", "unknown", "\\n"}

# A scale such as 0, 1, 2, ">2" has no more steps than this, and loses nothing as categories.
_MAX_STEPS = 10
_SHARE_OF_TYPOS = 0.05
_SAMPLE = 200
_MAX_LETTERS = 3

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_CODE = re.compile(r"[a-z]|[a-z]+[-.]?\d[\w.]*|\d+[a-z]")
_LEADING_ZERO = re.compile(r"0\d+(\.\d+)?")
_BOUND = "<>≤≥"
_AROUND_NUMBER = re.compile(rf"^[{_BOUND}]=? ?| ?[$€£¥%] ?")
_GROUPED = r"[1-9]\d{{0,2}}(?:[{0} '\u2019]\d{{3}})+|[1-9]\d?(?:[{0}]\d\d)+[{0}]\d{{3}}"
_NUMBERS = {
    mark: re.compile(
        rf"[-+]?(?=[{mark}]?\d)(?:{_GROUPED.format(other)}|\d*)(?:[{mark}]\d*)?(?:e[-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
_DURATION = re.compile(
    r"(?:(-?\d+) days?,? ?\+?)?(?:(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?(?: ?([ap])\.?m\.?)?)?"
)
_CLOCK = r"((?:[t:]|,? )\d\d?:\d\d.*)?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY, _YEAR = r"\d\d?(?:st|nd|rd|th|\.)?", r"(?:\d{4}|\d\d)"
_YEAR_LAST = re.compile(rf"(\d\d?)([-/.])(\d\d?)\2({_YEAR}){_CLOCK}")
_VERSION = re.compile(r"(\d\.\d+|\d+\.\d)\.\d\d")
_IN_ONE_ORDER = re.compile(
    rf"(?:\d{{4}}([-/.])\d\d?\1\d\d?|(?:19|20)\d\d(?:[-/]\d\d|-?q[1-4]|-w\d\d)"
    rf"|(?:[a-z]{{3,9}},? )?(?:{_DAY}[-/ ]?{_MONTH}[-/, ]*|{_MONTH}[-/ ]{_DAY}[-/, ]+){_YEAR}"
    rf"|{_MONTH}[-/, ]+\d{{4}}|\d{{4}}[-/ ]{_MONTH}[-/ ]\d\d?){_CLOCK}"
)
_END_OF_PERIOD = re.compile(r"(?<=\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d$")


class Parsed(NamedTuple):
    """A number for each string, or NaN. `convention` is what the strings settle, if anything."""

    values: np.ndarray
    convention: str | None = None


def fold(text: str) -> str:
    """Return what all the spellings of a category share, whatever their case and padding."""
    text = " ".join(text.split()).casefold()
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def case_matters(folded: set[str]) -> bool:
    """Case is all that tells the genotypes AA, Aa and aa apart, or the letters of an alphabet."""
    return len(folded) == 1 or (len(folded) > _MAX_LETTERS and all(len(t) == 1 for t in folded))


def is_gap(text: str) -> bool:
    return text in _GAPS


def kind_spelled(texts: list[str], counts: np.ndarray, where: str) -> Kind | None:
    """Return what folded `texts` spell, or None if they are blank. `counts` are their rows."""
    if BLANKS.issuperset(texts):
        return None
    counts = counts[[not is_gap(text) for text in texts]]
    texts = [text for text in texts if not is_gap(text)]
    for kind, readings in _READINGS.items():
        # A few strings are enough to see that names or notes are none of these.
        if _is_spelled(readings(texts[:_SAMPLE], where)).sum() > len(texts[:_SAMPLE]) / 4:
            is_spelled = _is_spelled(readings(texts, where))
            if _are_markers(texts, is_spelled, counts, kind, where):
                return kind
    return "categories"


def parse(texts: list[str], kind: Kind, where: str, convention: str | None = None) -> Parsed:
    """Read folded `texts` as numbers, or as days.

    "1,234" and "01/02/2024" can be read in two ways. They follow the strings that can be read in
    only one, and the `convention` of the training rows.
    """
    readings = _READINGS[kind](texts, where)
    if len(readings) == 1:
        return Parsed(*readings.values())
    first, second = readings.values()
    either = np.where(np.isnan(first), second, first)
    shown = {convention} if convention else set()
    for name, other in zip(readings, (second, first), strict=True):
        if (np.isnan(other) & ~np.isnan(either)).any():
            shown.add(name)
    if len(shown) == 1:
        values = readings[settled := shown.pop()]
        return Parsed(np.where(np.isnan(values), either, values), settled)
    doubtful = np.flatnonzero(np.abs(first - second) > 0)
    # Where there is no comma at all, "1.234" means what it does to read_csv.
    if doubtful.size and (kind == "dates" or any("," in text for text in texts)):
        raise ValueError(f"{where} holds {texts[doubtful[0]]!r}, {_DOUBTS[kind]}")
    return Parsed(either)


def _is_spelled(readings: dict[str, np.ndarray]) -> np.ndarray:
    return ~np.isnan(list(readings.values())).all(axis=0)


def _are_markers(
    texts: list[str], is_spelled: np.ndarray, counts: np.ndarray, kind: Kind, where: str
) -> bool:
    """Tell quantities with a few remarks among them from codes, some of which look like numbers."""
    others = [texts[place] for place in np.flatnonzero(~is_spelled)]
    is_exact = is_spelled & [text[0] not in _BOUND for text in texts]
    if not is_exact.any() or 2 * len(others) > is_spelled.sum():
        return False
    if is_exact.sum() <= _MAX_STEPS and (counts[~is_exact] >= MIN_ROWS).any():
        return False
    if kind == "numbers" and (
        any(map(_LEADING_ZERO.fullmatch, texts))
        or sum(bool(_CODE.fullmatch(t)) for t in others) > 1
    ):
        return False
    has_digits = np.array([any(map(str.isdigit, text)) for text in others], dtype=bool)
    if counts[~is_spelled][has_digits].sum() <= max(1, _SHARE_OF_TYPOS * counts.sum()):
        return True
    if np.median(counts[is_spelled]) >= MIN_ROWS:
        return False
    raise ValueError(
        f"{where} holds {kind} such as {texts[is_exact.argmax()]!r}, but also values such as "
        f"{others[has_digits.argmax()]!r}. Convert those too or, if all are codes, use "
        "astype('category')."
    )


def _numbers(texts: list[str], where: str) -> dict[str, np.ndarray]:
    """A bound, such as "<0.01", counts as its number."""
    flags = {"true": "1", "false": "0"}
    bare = [flags.get(t) or _AROUND_NUMBER.sub("", t).replace("\u2212", "-") for t in texts]

    def read(mark: str, other: str) -> np.ndarray:
        plain = str.maketrans(mark, ".", other + " '\u2019")
        is_number = _NUMBERS[mark].fullmatch
        return np.array([float(t.translate(plain)) if is_number(t) else np.nan for t in bare])

    return {"decimal point": read(".", ","), "decimal comma": read(",", ".")}


def _durations(texts: list[str], where: str) -> dict[str, np.ndarray]:
    """A time of day is the duration since midnight."""

    def days(text: str) -> float:
        if not (text and (match := _DURATION.fullmatch(text))):
            return np.nan
        whole, hours, minutes, seconds = (float(part or 0) for part in match.groups()[:4])
        hours = hours % 12 + 12 * (match[5] == "p") if match[5] else hours
        return timedelta(whole, seconds, minutes=minutes, hours=hours) / timedelta(days=1)

    return {"": np.array(list(map(days, texts)))}


def _dates(texts: list[str], where: str) -> dict[str, np.ndarray]:
    """Put the year first, since no parser can be told to refuse the other order of the rest."""
    texts = [_END_OF_PERIOD.sub("", text) for text in texts]
    fixed = _days([text if _IN_ONE_ORDER.fullmatch(text) else "" for text in texts], where)
    matches = [None if _VERSION.fullmatch(t) else _YEAR_LAST.fullmatch(t) for t in texts]

    def year_first(match: re.Match | None, month: int, day: int) -> str:
        if not match or int(match[month]) > 12:
            return ""
        year = match[4] if len(match[4]) == 4 else datetime.strptime(match[4], "%y").year
        return f"{year}-{match[month]:0>2}-{match[day]:0>2}{(match[5] or '').lstrip(',')}"

    return {
        name: np.fmax(fixed, _days([year_first(match, *order) for match in matches], where))
        for name, order in {"day first": (3, 1), "month first": (1, 3)}.items()
    }


def _days(texts: list[str], where: str) -> np.ndarray:
    """Python reads ISO 8601, so that pandas is needed only for the other ways to write a date."""
    days, rest = np.full(len(texts), np.nan), {}
    for place, text in enumerate(map(str.upper, texts)):
        try:
            days[place] = days_since_1970(datetime.fromisoformat(text)) if text else np.nan
        except ValueError:
            rest[place] = text
    if not rest:
        return days
    with suppress(ImportError), warnings.catch_warnings(action="ignore"):
        pandas = import_module("pandas")
        found = pandas.to_datetime(list(rest.values()), format="mixed", errors="coerce", utc=True)
        days[list(rest)] = (found - _EPOCH) / timedelta(days=1)
        return days
    raise ValueError(
        f"{where} holds dates such as {next(iter(rest.values()))!r}, which need pandas to be read. "
        "Install it, or parse the column first."
    )


def days_since_1970(moment: datetime) -> float:
    """A moment with no time zone is taken for UTC."""
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) / timedelta(days=1)


_READINGS: dict[Kind, Callable[[list[str], str], dict[str, np.ndarray]]] = {
    "numbers": _numbers,
    "dates": _dates,
    "durations": _durations,
}
_DOUBTS = {
    "numbers": "and its other values do not settle which mark is the decimal one. Read the file "
    "with thousands=',' or with decimal=','.",
    "dates": "and its other values do not settle whether the day or the month comes first. Parse "
    "it first, as in pandas.to_datetime(column, format='%d/%m/%Y').",
}

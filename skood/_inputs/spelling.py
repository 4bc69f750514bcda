"""Strings, as a CSV file leaves them -> the numbers, dates, durations or categories they spell.

Only a column's distinct strings come here, so a long column costs no more than a short one.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from importlib import import_module
from itertools import compress
from typing import Any, Literal

import numpy as np

Kind = Literal["numbers", "dates", "durations", "categories"]

# A string that fewer rows hold may identify a person, so no fitted object keeps it.
MIN_ROWS = 5

# These never name a category. Among numbers or dates, the others mean nothing either.
BLANKS = frozenset({"", "?", "n/a", "#n/a", "nan", "nat", "<na>", "null"})
GAPS = BLANKS | {"-", "--", ".", "na", "n.a.", "none", "missing", "unknown", "\\n"}

# As in yes, no, male, female, true, left, right and positive, which people write in either case.
ABBREVIATIONS = frozenset("ynmftlrpx")

# A scale such as 0, 1, 2, ">2" has no more steps than this, and loses nothing as categories.
_MAX_STEPS = 10
_SHARE_OF_TYPOS, _SHARE_OF_STRAYS = 0.05, 0.01
_SAMPLE = 200
_MAX_LETTERS = 10

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_CODE = re.compile(r"[a-z]+[-.]?\d[\w.]*")
_LETTER = re.compile(r"\d*[a-z]")
_LEADING_ZERO = re.compile(r"0\d+(\.\d+)?")
_BOUND = "<>≤≥"
_AROUND_NUMBER = re.compile(rf"^[{_BOUND}]=? ?| ?[$€£¥%] ?|(?<=\d)(?:\+| ?\*| hh?| ll?)$")
_AS_IN_ACCOUNTS = re.compile(r"^(?:\(([\d.,]+)\)|([\d.,]+)-)$")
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
_WITH_CLOCK = re.compile(r"(.+?)(?:[t:]|,? )(\d\d?:\d\d.*)")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY, _YEAR = r"\d\d?(?:st|nd|rd|th|\.)?", r"(?:\d{4}|\d\d)"
_YEAR_LAST = re.compile(rf"(\d\d?)([-/.])(\d\d?)\2({_YEAR}){_CLOCK}")
# Such a year may be a birth in the last century, or a date to come. Parsers disagree.
_IN_EITHER_CENTURY = re.compile(rf"(?!.*\d{{4}})[^:]*[-/., a-z][4-7]\d{_CLOCK}")
_VERSION = re.compile(r"(\d\.\d+|\d+\.\d)\.\d\d")
_IN_ONE_ORDER = re.compile(
    rf"(?:\d{{4}}([-/.])\d\d?\1\d\d?|(?:19|20)\d\d(?:[-/]\d\d|-w\d\d)"
    rf"|(?:[a-z]{{3,9}},? )?(?:{_DAY}[-/ ]?{_MONTH}[-/, ]*|{_MONTH}[-/ ]{_DAY}[-/, ]+){_YEAR}"
    rf"|{_MONTH}[-/, ]+\d{{4}}|\d{{4}}[-/ ]{_MONTH}[-/ ]\d\d?){_CLOCK}"
)
# A period counts from its start. A zone's name is dropped, since CST may be Chicago's or China's.
_REWRITES: list[tuple[re.Pattern, Any]] = [
    (re.compile(r"(\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d"), r"\1"),
    (re.compile(r"q([1-4])[-/ ](\d{4})"), r"\2q\1"),
    (re.compile(r"(0[1-9]|1[0-2])/((?:19|20)\d\d)"), r"\2-\1"),
    (re.compile(r"(\d{4})[:年](\d\d?)[:月](\d\d?)日?( .+)?"), r"\1-\2-\3\4"),
    (re.compile(r"(\d{4})(\d\d)(\d\d)t(\d\d)(\d\d)(\d\d.*)"), r"\1-\2-\3t\4:\5:\6"),
    (re.compile(r"(\d\d?\.) (\d\d?\.) (\d{4}.*)"), r"\1\2\3"),
    (
        re.compile(r"(\d{4})[- ]?q([1-4])"),
        lambda match: f"{match[1]}-{3 * int(match[2]) - 2:02}-01",
    ),
    (re.compile(r"(\d+([-/.])\d\d?\2\d+,? \d\d?)\.(\d\d)"), r"\1:\3"),
    (re.compile(r"(\d+([-/.])\d\d?\2\d+,? \d\d?)\.(\d\d)\.(\d\d)"), r"\1:\3:\4"),
    (re.compile(rf"({_MONTH}-\d\d)"), r"1-\1"),
    (re.compile(r"(.+:\d\d(?: ?[ap]m)?) [a-z]{3,4}"), r"\1"),
]


def fold(text: str) -> str:
    """Return what all the spellings of a category share, whatever their case and padding."""
    text = text if text.isascii() else unicodedata.normalize("NFKC", text)
    return " ".join(text.split()).casefold()


def case_matters(folded: set[str]) -> bool:
    """Case is all that tells the genotypes AA, Aa and aa apart, or the letters of an alphabet."""
    folded = folded - GAPS or folded
    if len(folded) == 1:
        (text,) = folded
        return len(text) <= 2 and len(set(text)) == 1 and text not in ABBREVIATIONS
    return len(folded) > _MAX_LETTERS and all(len(text) == 1 for text in folded)


class Spelling:
    """The distinct `texts` of a column, folded. `where` names it in messages."""

    def __init__(self, texts: list[str], where: str) -> None:
        self.texts = texts
        self.where = where
        self._parsed: dict[Kind, dict[str, np.ndarray]] = {}

    def kind(self, counts: np.ndarray) -> Kind | None:
        """Return what they spell, or None if they are blank. `counts` are their rows."""
        if BLANKS.issuperset(self.texts):
            return None
        is_filled = [text not in GAPS for text in self.texts]
        texts = list(compress(self.texts, is_filled))
        # A few strings are enough to see that names or notes are none of these.
        sample = texts[:: len(texts) // _SAMPLE + 1]
        for kind, read in _READINGS.items():
            if _is_spelled(read(sample, self.where)).sum() > len(sample) / 4:
                is_spelled = _is_spelled(self._readings(kind))[is_filled]
                if _are_markers(texts, is_spelled, counts[is_filled], kind, self.where):
                    return kind
        return "categories"

    def parse(self, kind: Kind, convention: str | None = None) -> tuple[np.ndarray, str | None]:
        """Return a number, a count of days or NaN for each, and any convention that they settle.

        "1,234" and "01/02/2024" can be read in two ways. They follow the strings that can be read
        in only one, and the `convention` of the training rows.
        """
        readings = self._readings(kind)
        if kind == "dates":
            dates = compress(self.texts, _is_spelled(readings))
            if text := next(filter(_IN_EITHER_CENTURY.fullmatch, dates), None):
                raise ValueError(
                    f"{self.where} holds {text!r}, whose year may be in either of two centuries. "
                    "Write the years with four digits."
                )
        if len(readings) == 1:
            return readings[""], None
        first, second = readings.values()
        either = np.where(np.isnan(first), second, first)
        shown = {convention} if convention else set()
        for name, other in zip(readings, (second, first), strict=True):
            if (np.isnan(other) & ~np.isnan(either)).any():
                shown.add(name)
        if len(shown) == 1:
            values = readings[settled := shown.pop()]
            return np.where(np.isnan(values), either, values), settled
        doubtful = list(compress(self.texts, np.abs(first - second) > 0))
        # Where there is no comma at all, "1.234" means what it does to read_csv.
        if doubtful and (kind == "dates" or any("," in text for text in self.texts)):
            raise ValueError(f"{self.where} holds {doubtful[0]!r}, {_DOUBTS[kind]}")
        return either, None

    def _readings(self, kind: Kind) -> dict[str, np.ndarray]:
        if kind not in self._parsed:
            self._parsed[kind] = _READINGS[kind](self.texts, self.where)
        return self._parsed[kind]


def _is_spelled(readings: dict[str, np.ndarray]) -> np.ndarray:
    return ~np.isnan(np.fmax.reduce(list(readings.values())))


def _are_markers(
    texts: list[str], is_spelled: np.ndarray, counts: np.ndarray, kind: Kind, where: str
) -> bool:
    """Tell quantities with a few remarks among them from codes, some of which look like numbers."""
    others = [texts[place] for place in np.flatnonzero(~is_spelled)]
    is_exact = is_spelled & [text[0] not in _BOUND and text[-1] != "+" for text in texts]
    if not is_exact.any() or 2 * len(others) > is_spelled.sum():
        return False
    if is_exact.sum() <= _MAX_STEPS and (counts[~is_exact] >= MIN_ROWS).any():
        return False
    if kind == "numbers" and _has_codes(texts, counts):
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


def _has_codes(texts: list[str], counts: np.ndarray) -> bool:
    """02139 and V57 are codes. So is ward 4B, but beside fractions a letter flags a result."""
    has_zero = np.array([bool(_LEADING_ZERO.fullmatch(text)) for text in texts])
    is_code = np.array([bool(_CODE.fullmatch(text)) for text in texts])
    has_letters = sum(bool(_LETTER.fullmatch(text)) for text in texts) > 1
    if has_letters and all(map(str.isalnum, texts)):
        return True
    if not has_zero.any() and counts[is_code].sum() < 2:
        return False
    are_fractions = counts[[not text.isalnum() for text in texts]].sum() > counts.sum() / 2
    has_one_width = len({len(text) for text in texts if text.isdigit()}) == 1
    if has_zero.any() and has_one_width and not are_fractions:
        return True  # They are padded to one width.
    # An error code or a stray zero in a few rows leaves a measurement what it was.
    is_odd = has_zero | is_code
    are_strays = counts[is_odd].sum() <= _SHARE_OF_STRAYS * counts.sum()
    return not (are_strays and (are_fractions or is_odd.sum() <= 2))


def _numbers(texts: list[str], where: str) -> dict[str, np.ndarray]:
    """A bound or a flagged result, such as "<0.01", "90+" or "12.3 H", counts as its number."""
    flags = {"true": "1", "false": "0"}
    bare = [flags.get(t) or _AROUND_NUMBER.sub("", t).replace("\u2212", "-") for t in texts]
    bare = [_AS_IN_ACCOUNTS.sub(r"-\1\2", t) if t.endswith((")", "-")) else t for t in bare]

    def read(mark: str, other: str) -> np.ndarray:
        plain = str.maketrans(mark, ".", other + " '\u2019")
        is_number = _NUMBERS[mark].fullmatch
        return np.array([float(t.translate(plain)) if is_number(t) else np.nan for t in bare])

    return {"decimal point": read(".", ","), "decimal comma": read(",", ".")}


def _durations(texts: list[str], where: str) -> dict[str, np.ndarray]:
    return {"": np.array(list(map(_duration, texts)))}


def _duration(text: str) -> float:
    """A time of day is the duration since midnight."""
    if not (text and (match := _DURATION.fullmatch(text))):
        return np.nan
    days, hours, minutes, seconds = (float(part or 0) for part in match.groups()[:4])
    hours = hours % 12 + 12 * (match[5] == "p") if match[5] else hours
    return days + (3600 * hours + 60 * minutes + seconds) / 86400


def _dates(texts: list[str], where: str) -> dict[str, np.ndarray]:
    """Put the year first, since no parser can be told to refuse the other order of the rest."""
    for pattern, new in _REWRITES:
        texts = [pattern.sub(new, text) if pattern.fullmatch(text) else text for text in texts]
    fixed = _days([text if _IN_ONE_ORDER.fullmatch(text) else "" for text in texts], where)
    matches = [None if _VERSION.fullmatch(t) else _YEAR_LAST.fullmatch(t) for t in texts]
    # In 24/01/05 to 24/12/31, the part that hardly changes is no day.
    firsts, lasts = ({int(match[i]) for match in matches if match} for i in (1, 4))
    if len(lasts) > max(12, 2 * len(firsts)) and max(lasts) <= 31 and min(firsts) > 12:
        raise ValueError(
            f"{where} holds {next(filter(None, matches))[0]!r}, in which the year may come first "
            "or last. Parse it first, as in pandas.to_datetime(column, format='%y/%m/%d')."
        )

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
    days, rest = np.full(len(texts), np.nan), defaultdict(list)
    for place, text in enumerate(texts):
        try:
            days[place] = days_since_1970(datetime.fromisoformat(text.upper())) if text else np.nan
        except ValueError:
            # pandas takes long over each string, and far fewer are left without their times.
            day, clock = match.groups() if (match := _WITH_CLOCK.fullmatch(text)) else (text, "")
            has_clock = not np.isnan(since_midnight := _duration(clock))
            days[place] = since_midnight if has_clock else 0
            rest[(day if has_clock else text).upper()].append(place)
    if not rest:
        return days
    try:
        pandas = import_module("pandas")
    except ImportError:
        raise ValueError(
            f"{where} holds dates such as {next(iter(rest))!r}, which need pandas to be read. "
            "Install it, or parse the column first."
        ) from None
    found = pandas.to_datetime(list(rest), format="mixed", errors="coerce", utc=True)
    for places, day in zip(rest.values(), (found - _EPOCH) / timedelta(days=1), strict=True):
        days[places] += day
    return days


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

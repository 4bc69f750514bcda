"""What BLOOD cancelled, and what it saw and left, in plain words."""

from collections.abc import Iterator
from itertools import groupby, islice
from typing import Any

import numpy as np

from skood._fitting.method import Outcome, Reason, and_for_worst_group, why_it_held_back
from skood._inputs.data import Data
from skood._methods.blood.cancelling import accuracies_of
from skood._methods.blood.links import Link
from skood._methods.blood.search import Search
from skood._utils.reports import Block, Paragraph, Report, Section, printable

# A tiny environment's accuracy would often be the highest or lowest by chance.
_MIN_ROWS_TO_QUOTE = 30
_MAX_LEFT = 3
_TITLES = {"Shortcut": "What was cancelled", "Left": "What was left", "If": "What to do"}
ADVICE = (
    "If what was left should not decide the label, pass it to RobustClassifier as nuisance=. "
    "audit_shortcuts(X, y) gives such suspects, with examples."
)


class BLOODReport(str, Report):
    """A string with a line for each finding, which a notebook shows in sections."""

    __slots__ = ()
    __repr__ = str.__str__

    def __reduce__(self) -> tuple:
        return str, (str(self),)

    def _blocks(self) -> Iterator[Block]:
        first, *lines = self.split("\n")
        yield Paragraph(first, is_strong=True)
        for word, own in groupby(lines, lambda line: line.partition(" ")[0]):
            yield Section(_TITLES.get(word, word), list(own))


class ShownInNotebooks:
    """An attribute that is stored as a plain string, and read as a `BLOODReport`."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __set__(self, model: Any, text: str) -> None:
        vars(model)[self.name] = str(text)

    def __get__(self, model: Any, owner: type | None = None) -> BLOODReport:
        if model is None or self.name not in vars(model):
            raise AttributeError(f"There is no {self.name} until the estimator is fitted.")
        return BLOODReport(vars(model)[self.name])


def summary(outcome: Outcome, algorithm: str) -> str:
    """Say what BLOOD found, or why it held back, in words that continue the estimator's name."""
    if algorithm == "published":
        return "ran the published algorithm, which tests for no shortcut."
    if outcome.reason is Reason.SWITCHED_OFF:
        return "trains as ERM, because max_shortcuts=0."
    if outcome.reason:
        return why_it_held_back(outcome)
    errors = outcome.attributes["shortcut_errors_"]
    count = errors.shape[1]
    cancelled = [
        f"{line} To see for yourself, look at the {errors[:, column].sum()} rows that contradict "
        f"it, which shortcut_errors_[:, {column}] marks."
        for column, line in enumerate(outcome.details[:count])
    ]
    lines = [*cancelled, *outcome.details[count:], *outcome.advice]
    what = f"{count} shortcut{'s' * (count > 1)}{and_for_worst_group(outcome)}"
    return "\n".join([f"found and cancelled {what}.", *lines])


def findings(search: Search, shortcuts: list[Link]) -> list[str]:
    """Return a line on each of the `shortcuts`, which are of all rows, and then on what is left."""
    lines, accuracies = [], accuracies_of(shortcuts, search.whole)
    for number, (link, shares) in enumerate(zip(search.shortcuts, accuracies, strict=True), 1):
        lines.append(
            f"Shortcut {number} gives the right label for {_extremes(shares, search.whole)}. "
            f"It is {_name(link, search)}."
        )
    for link, doubt in islice(search.left.items(), _MAX_LEFT):
        lines.append(
            f"Left alone: {_name(link, search)}. With the classes counted equally, it gives the "
            f"right label for {_extremes(link.accuracies, link.sites.data)}, but {doubt.value}."
        )
    return list(map(printable, lines))


def _name(link: Link, search: Search) -> str:
    if link.clue.name:
        return link.clue.name
    name = search.name_of(link)
    return f"a pattern that goes with {name}" if name else "a pattern that has no simple name"


def _extremes(shares: np.ndarray, data: Data) -> str:
    sizes = np.bincount(data.environments, data.weight > 0) * ~np.isnan(shares)
    least = min(_MIN_ROWS_TO_QUOTE, np.sort(sizes[sizes > 0])[-2:][0])
    shares = np.where(sizes >= least, shares, np.nan)
    high, low, names = np.nanargmax(shares), np.nanargmin(shares), data.environment_names
    rest = f", and for {shares[low]:.0%} in environment {names[low]!r}" * int(high != low)
    return f"{shares[high]:.0%} of the rows in environment {names[high]!r}{rest}"

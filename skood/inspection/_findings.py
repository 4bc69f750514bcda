"""What an audit finds, as data. Stored audits name these classes by this module's path."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from skood._compat.results import set_state
from skood._evaluation.intervals import Estimate
from skood._inputs.nuisance import Named
from skood._utils.reports import Block, Gallery

# Two accuracies are compared only if each is over this many rows.
MIN_ROWS = 5
# On many rows, a column that tells next to nothing still beats chance.
MARGIN_OVER_CHANCE = 0.02
UNKNOWN = Estimate(0.0, -1.0, 1.0)
EITHER_WAY = "either way"
# With just enough rows for today's estimate, half of all new samples would still fall short.
_SPARE_ROWS = 1.5
_ROWS_TO_SEE_BOTH_SIDES = 300

Verdict = Literal["relies", "clear", "inconclusive"]
Trial = tuple[Estimate, float]  # An effect on the model, and the size from which it counts.


def _no_rows() -> np.ndarray:
    return np.zeros(0, dtype=np.int64)


@dataclass(eq=False)
class Finding:
    """What one suspect shows. :func:`audit_shortcuts` describes the attributes."""

    accuracy: Estimate
    is_available: bool
    is_relied_on: bool | None = None
    gap: Estimate | None = None
    accuracy_by_class: dict[Any, tuple[float, ...]] = field(default_factory=dict)
    contradicting_rows: np.ndarray = field(default_factory=_no_rows)
    tracked_by: dict[str, float] = field(default_factory=dict)
    typical_rows: np.ndarray = field(default_factory=_no_rows)
    rows_needed: int | None = None
    _min_gap: float | None = field(default=None, repr=False)
    _is_clear: bool = field(default=False, repr=False)
    _lacks_contradiction: bool = field(default=False, repr=False)
    _code: str = field(default="biased_transforms", repr=False)  # How a program can name it.

    @property
    def verdict(self) -> Verdict:
        """Whether the model leans on this: "relies", "clear" or "inconclusive"."""
        return "relies" if self.is_relied_on else "clear" if self._is_clear else "inconclusive"

    @property
    def _is_likely(self) -> bool:
        """Whether the estimate, if not its whole interval, is beyond the threshold."""
        return self.gap is not None and abs(self.gap.value) > (self._min_gap or 0)

    def settle(self, trials: Sequence[Trial], n_rows: int, can_rely: bool = True) -> None:
        """One interval beyond its threshold shows reliance. To rule it out, all must lie within."""
        self.is_relied_on = can_rely and any(max(e.low, -e.high) > least for e, least in trials)
        unsettled = [(e, least) for e, least in trials if max(e.high, -e.low) >= least]
        self._is_clear, self.rows_needed = not unsettled, None
        # If so many rows leave a side empty, nobody can say how many more would fill it.
        is_empty = n_rows >= _ROWS_TO_SEE_BOTH_SIDES and UNKNOWN in dict(unsettled)
        large = [_growth(*each) for each in unsettled if abs(each[0].value) > each[1]]
        if self.verdict == "inconclusive" and (large or not is_empty):
            growth = min(large) if large else max(_growth(*each) for each in unsettled)
            self.rows_needed = int(float(f"{n_rows * max(growth, 1) * _SPARE_ROWS:.2g}"))
        self._lacks_contradiction = self.verdict == "inconclusive" and not self.rows_needed

    __setstate__ = set_state


def _growth(effect: Estimate, least: float) -> float:
    """Return by what factor the rows must grow for the interval to leave out the threshold."""
    distance = max(abs(abs(effect.value) - least), least / 2, 0.005)
    return math.pow((effect.high - effect.low) / 2 / distance, 2)


@dataclass(eq=False)
class ColumnFinding(Finding):
    """What one column of metadata shows."""

    n_rows: int = 0
    sides: tuple[str, str] | None = None
    _label: Any = field(default=None, repr=False)  # The class that `gap` is in.
    _is_over_classes: bool = field(default=False, repr=False)  # If so, `gap` is their mean.
    _counts: dict[Any, tuple[int, ...]] = field(default_factory=dict, repr=False)
    _is_examined: bool = field(default=True, repr=False)
    _coincides: bool = field(default=False, repr=False)


@dataclass(eq=False, repr=False, kw_only=True)
class Suspect(Finding, Named):
    """Something in the rows that predicts the label or moves the model, and has a name.

    :func:`audit_shortcuts` describes the attributes.
    """

    name: str
    kind: str
    points_to: Any
    shares: tuple[float, float]
    is_tested: bool
    examples: np.ndarray
    also: list[str]
    words: list[str]
    _key: tuple
    _measure: Callable[[Any], np.ndarray]
    _subject: str  # What the rows that point to the class have, as the start of a sentence.
    _among: str = ""  # The rows that `gap` is about, or that it counts changes in `EITHER_WAY`.
    _reliability: float = 1
    _is_named: bool = False
    _is_confirmed: bool = False
    _is_in_verdict: bool = True

    def transform(self, X: Any) -> np.ndarray:
        """Return its value for each row of `X`, which must be of the kind that was audited."""
        return self._measure(X)

    def __repr__(self) -> str:
        return f"<{self.name}: {self.verdict}>"


@dataclass(eq=False, repr=False)
class Findings:
    """All that an audit found. :func:`audit_shortcuts` describes the attributes."""

    views: dict[str, Finding]
    chance: float
    confounded: list[str]
    confidence_level: float
    columns: dict[str, ColumnFinding] = field(default_factory=dict)
    words: list[str] = field(default_factory=list)
    suspects: list[Suspect] = field(default_factory=list)
    _unlisted: list[Suspect] = field(default_factory=list)  # Examined, and showed less.
    _plain_model: str = ""  # What it is, if the audit fitted its own.
    _has_model: bool = True
    _is_incomplete: bool = False  # Something that the verdict is about could not be examined.
    _metadata_is_frame: bool = False
    _words_follow: str | None = None  # The column that they mark, if not the label.
    _n_rows: int = 0
    _has_own_corruptions: bool = True
    _has_split_groups: bool = False
    _has_copies: bool = False
    _arguments: str = "X, y, biased_transforms, y_pred=y_pred"  # Of the same audit, as code.
    _notes: tuple[str, ...] = ()
    _doubts_model: bool = False
    _pictures: Gallery | None = None
    _examples: Block | None = None

    @property
    def verdict(self) -> Verdict:
        """Whether the model leans on any of it: "relies", "clear" or "inconclusive"."""
        verdicts = {finding.verdict for finding in self._in_verdict}
        if "relies" in verdicts:
            return "relies"
        has_doubts = self._doubts_model or self.confounded or self._is_incomplete
        return "clear" if verdicts == {"clear"} and not has_doubts else "inconclusive"

    @property
    def rows_needed(self) -> int | None:
        """About how many rows would settle an inconclusive verdict, if more rows can."""
        unsettled = [each for each in self._in_verdict if each.rows_needed]
        if self.verdict != "inconclusive" or self.confounded or not unsettled:
            return None
        # One "relies" settles it, where "clear" takes them all.
        likely = [each.rows_needed or 0 for each in unsettled if each._is_likely]
        return min(likely) if likely else max(each.rows_needed or 0 for each in unsettled)

    @property
    def is_available(self) -> bool:
        """Whether anything that was examined predicts the label."""
        return any(finding.is_available for finding in self._in_verdict)

    @property
    def is_relied_on(self) -> bool | None:
        """Whether the verdict is "relies". None if there was no model."""
        verdicts = [finding.is_relied_on for finding in self._in_verdict]
        is_judged = self._plain_model or (self._has_model and None not in verdicts)
        return any(verdicts) if is_judged else None

    @property
    def _in_verdict(self) -> list[Finding]:
        """A user who names corruptions has said where the shortcut is."""
        views = list(self.views.values())
        if self._has_own_corruptions:  # One that erases everything tells nothing.
            return [view for view in views if view.is_available] or views
        found = [each for each in (*self.suspects, *self._unlisted) if each._is_in_verdict]
        return [*views, *self.columns.values(), *found]

    def __getstate__(self) -> dict[str, Any]:
        """The pictures and the texts may be of patients, so they are never stored."""
        return vars(self) | {"_pictures": None, "_examples": None}

    __setstate__ = set_state

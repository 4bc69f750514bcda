"""What an audit finds, as data. Stored audits name these classes by this module's path."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from skood._compat.results import set_state
from skood._evaluation.intervals import Estimate
from skood._utils.reports import Gallery

# Two accuracies are compared only if each is over this many rows.
MIN_ROWS = 5
# On many rows, a column that tells next to nothing still beats chance.
MARGIN_OVER_CHANCE = 0.02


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
    _min_gap: float | None = field(default=None, repr=False)
    _may_hide_reliance: bool = field(default=False, repr=False)
    _fades: bool = field(default=False, repr=False)
    _code: str = field(default="biased_transforms", repr=False)  # How a program can name it.

    __setstate__ = set_state


@dataclass(eq=False)
class ColumnFinding(Finding):
    """What one column of metadata shows."""

    n_rows: int = 0
    sides: tuple[str, str] | None = None
    _label: Any = field(default=None, repr=False)  # The class that `gap` is in.
    _counts: dict[Any, tuple[int, ...]] = field(default_factory=dict, repr=False)
    _is_examined: bool = field(default=True, repr=False)
    _coincides: bool = field(default=False, repr=False)


@dataclass(eq=False, repr=False)
class Findings:
    """All that an audit found. :func:`audit_shortcuts` describes the attributes."""

    views: dict[str, Finding]
    chance: float
    confounded: list[str]
    confidence_level: float
    columns: dict[str, ColumnFinding] = field(default_factory=dict)
    words: list[str] = field(default_factory=list)
    _words_follow: str | None = None  # The column that they mark, if not the label.
    _n_rows: int = 0
    _has_own_corruptions: bool = True
    _has_split_groups: bool = False
    _has_copies: bool = False
    _arguments: str = "X, y, biased_transforms, y_pred=y_pred"  # Of the same audit, as code.
    _notes: tuple[str, ...] = ()
    _doubts_model: bool = False
    _pictures: Gallery | None = None

    @property
    def is_available(self) -> bool:
        """Whether anything that was examined predicts the label."""
        return any(finding.is_available for finding in self._in_verdict)

    @property
    def is_relied_on(self) -> bool | None:
        """Whether the model was found to lean on any of it. None if there was no model."""
        verdicts = [finding.is_relied_on for finding in self._in_verdict]
        return None if None in verdicts else any(verdicts)

    @property
    def _in_verdict(self) -> list[Finding]:
        """A user who names corruptions has said where the shortcut is."""
        return [*self.views.values(), *(() if self._has_own_corruptions else self.columns.values())]

    def __getstate__(self) -> dict[str, Any]:
        """The pictures may be of patients, so they are never stored."""
        return vars(self) | {"_pictures": None}

    __setstate__ = set_state

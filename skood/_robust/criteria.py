"""The groups of rows that a piece of knowledge marks out, and the score that they define."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from skood._evaluation.cells import Cells
from skood._inputs.data import Data

# With fewer held-out rows, a group would be the worst by luck.
_MIN_ROWS, _MIN_ESSENTIAL_ROWS = 10, 5
_MAX_NAMED = 3


class Group(NamedTuple):
    """`is_essential` marks all of a class's rows that contradict a shortcut, or all that follow it.

    Those are scored even if they are few: the rarer they are, the more the shortcut matters.
    """

    name: str
    positions: np.ndarray
    is_essential: bool = False


class Criterion(NamedTuple):
    """A score for any model: the worst group's accuracy or, given a `weight`, a weighted accuracy.

    The `groups` are those that a report shows. The choice goes by the `Cells` of the rows' `codes`.
    `are_inferred` says that the groups are a model's guess, and not the user's word.
    """

    groups: list[Group]
    codes: np.ndarray
    are_flags: bool = False
    weight: np.ndarray | None = None
    are_inferred: bool = False
    name: str = "the accuracy of the worst group"

    @property
    def is_worst_group(self) -> bool:
        return self.weight is None

    def cells(self, held: np.ndarray, data: Data) -> Cells:
        weight = data.weight if self.weight is None else self.weight
        return Cells(data.y[held], self.codes[held], weight[held], self.are_flags)


def by_value(codes: np.ndarray, names: Sequence[str], data: Data) -> Iterator[Group]:
    """Yield each class's rows with each code."""
    cell = (data.y * len(names) + codes)[data.active]
    order = np.argsort(cell, kind="stable")
    cells, starts = np.unique(cell[order], return_index=True)
    for each, positions in zip(cells, np.split(data.active[order], starts[1:]), strict=True):
        yield Group(_name(each // len(names), names[each % len(names)], data), positions)


def absent(codes: np.ndarray, names: Sequence[str], data: Data) -> list[str]:
    """Name each combination of a class and a code that no row has, though each occurs."""
    y, codes = data.y[data.active], codes[data.active]
    present = set(zip(y.tolist(), codes.tolist(), strict=True))
    pairs = product(np.unique(y).tolist(), np.unique(codes).tolist())
    return [
        _name(label, names[code], data) for label, code in pairs if (label, code) not in present
    ]


def first_few(names: list[str]) -> str:
    """Join the names of groups, which have commas of their own."""
    return "; ".join(names[:_MAX_NAMED]) + "; and more" * (len(names) > _MAX_NAMED)


def by_flag(flags: np.ndarray, off: str, on: str, data: Data) -> Iterator[Group]:
    groups = by_value(flags.astype(np.int64), [off, on], data)
    return (group._replace(is_essential=True) for group in groups)


def by_class(data: Data) -> Criterion:
    """Return the criterion that needs no knowledge, which is the balanced accuracy."""
    codes, name = np.zeros_like(data.y), "the accuracy with the classes counted equally"
    return Criterion(list(by_value(codes, [""], data)), codes, weight=data.weight, name=name)


def distinct(groups: list[Group]) -> list[Group]:
    """Keep the first name of groups that have the same rows."""
    kept: dict[bytes, Group] = {}
    for group in groups:
        first = kept.setdefault(key := group.positions.tobytes(), group)
        kept[key] = first._replace(is_essential=first.is_essential or group.is_essential)
    return list(kept.values())


def scorable(groups: list[Group], held: np.ndarray, data: Data) -> tuple[list[Group], list[Group]]:
    """Return the groups with enough of the rows `held` to be scored, and those that are left out.

    Small groups are merged, within a class and then across the classes. Otherwise a rare class, or
    the few rows that contradict a strong shortcut, would drop out of the score.
    """
    is_held = np.isin(np.arange(len(data)), held)

    def is_large(group: Group) -> bool:
        least = _MIN_ESSENTIAL_ROWS if group.is_essential else _MIN_ROWS
        return int(is_held[group.positions].sum()) >= least

    kept, left_out = [], []
    for label in np.unique(data.y[data.active]):
        own = [group for group in groups if data.y[group.positions[0]] == label]
        large, small = list(filter(is_large, own)), [g for g in own if not is_large(g)]
        if small:
            merged = _merged(_name(label, "its small groups together", data), small)
            if is_large(merged._replace(is_essential=merged.is_essential or not large)):
                large, small = [*large, merged], []
        kept += large
        left_out += small
    if left_out and is_large(merged := _merged("the small groups of all classes", left_out)):
        return [*kept, merged], []
    return kept, left_out


def _merged(name: str, groups: list[Group]) -> Group:
    if len(groups) == 1:
        return groups[0]
    positions = np.unique(np.concatenate([group.positions for group in groups]))
    return Group(name, positions, any(group.is_essential for group in groups))


def _name(label: int, detail: str, data: Data) -> str:
    return f"class {data.classes.tolist()[label]!r}" + (f", {detail}" if detail else "")

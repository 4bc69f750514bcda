"""Keep the names that only a few rows hold, which may be people's, out of a fitted model."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from skood._fitting.problem import Problem

_MIN_ROWS = 5


def without_rare_group_names(problem: Problem) -> Problem:
    data = problem.data
    if data.groups is None:
        return problem
    labels = without_rare_strings(data.environment_names, data.groups[data.active])
    return replace(problem, data=replace(data, group_labels=labels))


def without_rare_strings(labels: list, codes: np.ndarray) -> list:
    """Number the strings that few of the rows with `codes` hold. A label may be a tuple of them."""
    parts = [label if isinstance(label, tuple) else (label,) for label in labels]
    counts: Counter[Any] = Counter()
    for each, count in zip(parts, np.bincount(codes, minlength=len(labels)), strict=True):
        counts.update({part: count for part in each if isinstance(part, str | bytes)})
    rare = [part for part, count in counts.items() if count < _MIN_ROWS]
    names = {part: f"<rare value {number}>" for number, part in enumerate(rare, start=1)}
    return [
        tuple(map(names.get, label, label)) if isinstance(label, tuple) else names.get(label, label)
        for label in labels
    ]

"""An audit in words and tables."""

from collections.abc import Iterator
from typing import Any

from skood._evaluation.intervals import Estimate
from skood._utils.reports import Block, Table, interval, listed, number
from skood.inspection._findings import ColumnFinding, Finding, Findings
from skood.inspection._metadata import OTHER_VALUES

# A column that explains less than this share of a view is not named as tracking it.
_TRACKS = 0.1
_ROWS_SHOWN, _COLUMNS_SHOWN, _COLUMNS_DESCRIBED, _WORDS_SHOWN = 5, 8, 3, 15


def sections(audit: Findings) -> Iterator[Block | str]:
    """Yield paragraphs and tables. The columns lead, as they are evidence about a named thing."""
    yield from audit._notes
    if audit.confounded:
        names = listed(list(map(repr, audit.confounded)))
        yield (
            f"The label and {names} coincide, for at least one class. They cannot be separated in "
            "these rows, so no audit or method can tell which of them a model has learned. If a "
            "column is just the label under another name, leave it out of metadata."
        )
    if audit.columns:
        yield from _of_columns(audit)
    if audit.views:
        yield from _of_views(audit)
    if audit.words:
        yield _of_words(audit)


def columns_to_show(audit: Findings) -> dict[str, ColumnFinding]:
    """Of many columns, return the first of those that show something, or else the first of all."""
    columns = {name: column for name, column in audit.columns.items() if column._is_examined}
    if len(columns) > _COLUMNS_SHOWN:
        columns = {n: c for n, c in columns.items() if c.is_available or c.is_relied_on} or columns
    return dict(list(columns.items())[:_COLUMNS_SHOWN])


def _of_columns(audit: Findings) -> Iterator[Block | str]:
    has_model = audit.is_relied_on is not None
    others = {
        n: c for n, c in audit.columns.items() if c._is_examined and n not in audit.confounded
    }
    followed = [name for name, column in others.items() if column.is_relied_on]
    for name in followed[:_COLUMNS_DESCRIBED]:
        yield " ".join(_describe_column(name, others[name], audit))
    if rest := followed[_COLUMNS_DESCRIBED:]:
        yield f"Its errors also follow {_columns(rest)}. Columns that go together share a finding."
    if names := [name for name, c in others.items() if c.is_available and name not in followed]:
        text = f"Your {_columns(names)} predict{'' if names[1:] else 's'} the label."
        if by_gaps := [name for name in names if "missing" in (others[name].sides or ())]:
            text += (
                f" In {_columns(by_gaps)}, what tells is whether the value is missing. That is no "
                "shortcut if you filled in a sample that you drew by class."
            )
        them = "them" if names[1:] else "it"
        yield text + f" The model's errors were not found to follow {them}." * has_model
    elif others and not (followed or audit.confounded):
        with_model = ", and the model's errors follow none" * has_model
        yield f"No column of the metadata was found to predict the label{with_model}."
    if skipped := [name for name, column in audit.columns.items() if not column._is_examined]:
        yield (
            f"Your {_columns(skipped)} could not be examined. A column needs two or more values "
            "that each recur in ten rows, and in several of any split_groups. Convert dates and "
            "numbers that are stored as text or as other objects, and merge rare values."
        )

    if shown := columns_to_show(audit):
        yield _table("column", shown, audit)
        units = "split_groups" if audit._has_split_groups else "rows"
        text = f"The intervals take the {units} as independent."
        text += " If a patient or an author has several, pass split_groups." * (units == "rows")
        if len(audit.columns) > len(shown):
            text += f" They allow for all {len(audit.columns)} columns, which are in audit.columns."
        yield text


def _describe_column(name: str, column: ColumnFinding, audit: Findings) -> Iterator[str]:
    assert column.sides is not None
    yield f"The model's errors follow your column {name!r}."
    others = [label for label in column.accuracy_by_class if label != column._label]
    order = (0, 1) if column.sides[1] == OTHER_VALUES else (1, 0)
    for label in [column._label, *(others if len(others) == 1 else [])]:
        means, counts = column.accuracy_by_class[label], column._counts[label]
        if min(counts) and min(means) < 1:
            first, second = (
                f"{1 - means[k]:.1%} of the {counts[k]:,} rows where {it} is {column.sides[k]}"
                for k, it in zip(order, ("the column", "it"), strict=True)
            )
            yield f"In class {label}, the model is wrong on {first}, and on {second}."
    if column.is_available:
        yield "The column predicts the label, so the model may be using it as a shortcut."
    else:
        yield (
            "The column was not found to predict the label here. Either it did in the training "
            "rows, or some of these rows are just harder."
        )
    if column.n_rows < audit._n_rows:
        yield f"This is from the {column.n_rows:,} rows that have a value."


def _of_views(audit: Findings) -> Iterator[Block | str]:
    available = {name: view for name, view in audit.views.items() if view.is_available}
    for name, view in available.items():
        yield " ".join(_describe_view(name, view, audit.confounded))
    if not available:
        yield (
            "No corruption leaves anything that predicts the label in these rows. There may be a "
            "shortcut that all of them destroy. If the rows are balanced, or from a new site, they "
            "cannot show one that a model learned elsewhere: audit rows like its training rows."
        )
    yield _table("corruption", audit.views, audit)
    rows = [
        [name, str(label), *map(number, means)]
        for name, view in available.items()
        for label, means in view.accuracy_by_class.items()
    ]
    if rows:
        yield Table(["corruption", "class", "model on typical rows", "on contradicting rows"], rows)


def _describe_view(name: str, view: Finding, confounded: list[str]) -> Iterator[str]:
    yield f"What is left after {name} predicts the label."
    if view.is_relied_on:
        is_reversed = view.gap is not None and view.gap.value < 0
        yield "The model leans on it" + (", and these rows reverse it." if is_reversed else ".")
    elif view._fades:
        yield (
            "The model is weaker on the rows that contradict it. But it fades under a larger mask, "
            "so it may be the edge of the subject. If the subject lies within the mask, pass the "
            "mask yourself."
        )
    elif view.is_relied_on is not None:
        yield (
            "The model was not found to lean on it."
            if view.gap and not view._may_hide_reliance
            else "Too few rows contradict it to tell whether the model leans on it."
        )
    if tracking := [f"{c!r} ({s:.0%})" for c, s in view.tracked_by.items() if s >= _TRACKS]:
        yield f"It follows your columns: within a class, it is explained by {listed(tracking[:3])}."
    elif confounded:
        yield f"It may show {listed(list(map(repr, confounded)))}, or it may be real signal."
    else:
        if view.tracked_by:
            yield "None of your columns explains it."
        yield (
            "This may be real signal that the corruption kept, which looks the same here as a "
            "shortcut. Look at the corrupted rows before you adjust for it."
        )
    if rows := view.contradicting_rows[:_ROWS_SHOWN].tolist():
        yield f"The most contradicting rows are {', '.join(map(str, rows))}."


def _of_words(audit: Findings) -> str:
    words = ", ".join(map(repr, audit.words[:_WORDS_SHOWN]))
    words += f", and {n} more" if (n := len(audit.words[_WORDS_SHOWN:])) else ""
    if audit._words_follow is not None:
        return f"These words, in audit.words, mark your column {audit._words_follow!r}: {words}."
    draw = ", and draw the model to it when it is wrong" * (audit.is_relied_on is not None)
    return (
        f"These words, in audit.words, go with a class{draw}: {words}. Some may be real signal, "
        "which only you can tell from a shortcut."
    )


def _table(kind: str, findings: dict[str, Any], audit: Findings) -> Table:
    level = f"{100 * audit.confidence_level:g}% interval"
    header = [kind, "accuracy alone", level, "chance"]
    rows = [[name, *_cells(f.accuracy), number(audit.chance)] for name, f in findings.items()]
    if audit.is_relied_on is not None:
        header += ["model's fall", level, *["in class"] * (kind == "column")]
        for row, finding in zip(rows, findings.values(), strict=True):
            row += _cells(finding.gap)
            if kind == "column":
                row.append(str(finding._label) if finding.gap else "-")
    return Table(header, rows)


def _cells(estimate: Estimate | None) -> list[str]:
    return [number(estimate.value), interval(*estimate[1:])] if estimate else ["-", "-"]


def _columns(names: list[str]) -> str:
    more = [f"{n} more"] if (n := len(names[_COLUMNS_SHOWN:])) else []
    return f"column{'s' * (len(names) > 1)} {listed([*map(repr, names[:_COLUMNS_SHOWN]), *more])}"

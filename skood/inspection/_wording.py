"""An audit in words and tables, and the step that should follow it."""

from collections.abc import Iterator, Mapping

from skood._evaluation.copies import NOTE_ON_COPIES
from skood._evaluation.intervals import Estimate
from skood._utils.reports import Block, Code, Paragraph, Table, interval, listed, number
from skood.inspection._findings import ColumnFinding, Finding, Findings
from skood.inspection._metadata import OTHER_VALUES

# A column that explains less than this share of a view is not named as tracking it.
_TRACKS = 0.1
_ROWS_SHOWN, _COLUMNS_SHOWN, _COLUMNS_DESCRIBED, _WORDS_SHOWN = 5, 8, 3, 15
# An interval that reaches this far above chance cannot rule out a strong shortcut.
_LARGE_LEAD = 0.2
_NAMED = 3
_THEN = "fit this on your training rows:"

Step = tuple[str, list[str]]


def sections(audit: Findings) -> Iterator[Block | str]:
    """Yield what an audit shows. The columns lead, as they are evidence about a named thing."""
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
    if audit._has_copies:
        yield NOTE_ON_COPIES
    if audit.words:
        yield _of_words(audit)
    if audit._pictures:
        yield audit._pictures
    advice, code = _next_step(audit)
    yield Paragraph(advice, is_strong=True)
    if code:
        yield Code(code)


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


def _table(kind: str, findings: Mapping[str, Finding], audit: Findings) -> Table:
    level = f"{100 * audit.confidence_level:g}% interval"
    header = [kind, "accuracy alone", level, "chance"]
    rows = [[name, *_cells(f.accuracy), number(audit.chance)] for name, f in findings.items()]
    if audit.is_relied_on is not None:
        header += ["model's fall", level, *["in class"] * (kind == "column")]
        for row, finding in zip(rows, findings.values(), strict=True):
            row += _cells(finding.gap)
            if isinstance(finding, ColumnFinding):
                row.append(str(finding._label) if finding.gap else "-")
    return Table(header, rows)


def _cells(estimate: Estimate | None) -> list[str]:
    return [number(estimate.value), interval(*estimate[1:])] if estimate else ["-", "-"]


def _columns(names: list[str]) -> str:
    more = [f"{n} more"] if (n := len(names[_COLUMNS_SHOWN:])) else []
    return f"column{'s' * (len(names) > 1)} {listed([*map(repr, names[:_COLUMNS_SHOWN]), *more])}"


def _next_step(audit: Findings) -> Step:
    """Return the advice that ends the audit, and the lines of code that go with it."""
    columns = {n: c for n, c in audit.columns.items() if n not in audit.confounded}
    for name, column in columns.items():
        if column.is_relied_on:
            advice = f"Next, if the model should not depend on {name!r}, {_THEN}"
            imports = ["import pandas"] * column._code.startswith("pandas")
            return advice, _repair(audit, imports, "", f", nuisance={column._code}")
    if names := list(map(repr, audit.confounded)):
        return (
            f"Next, collect rows on which the label and {listed(names)} disagree, since no method "
            "can make up for their lack. Score the model on those rows, with that column as "
            "groups_new:",
            [
                "from skood.metrics import group_report",
                "print(group_report(y_new, model.predict(X_new), groups=groups_new))",
            ],
        )

    suspects: dict[str, Finding] = {repr(n): c for n, c in columns.items() if c._is_examined}
    suspects |= audit.views
    again = [f"audit = audit_shortcuts({audit._arguments})"]
    if audit.is_relied_on is None:
        if audit.words or any(each.is_available for each in suspects.values()):
            advice = "Next, see whether your model leans on it. Pass its predictions as y_pred:"
            return advice, again
    elif repair := _by_corruption(audit):
        return repair
    if audit._doubts_model:
        return "These predictions cannot clear the model. Next, mend y_pred as said above:", again
    if not suspects:
        return "Nothing could be examined. Next, convert or replace the columns of metadata:", again
    if unsure := [name for name, each in suspects.items() if _is_unsure(each, audit)]:
        return (
            f"No shortcut was shown, but there are too few rows in some class to rule it out for "
            f"{listed(unsure[:_NAMED])}. Next, audit more held-out rows:",
            again,
        )
    return "There is nothing to fix in what was examined.", []


def _is_unsure(finding: Finding, audit: Findings) -> bool:
    if finding.is_available:
        return finding._may_hide_reliance
    return finding.accuracy.high > audit.chance + _LARGE_LEAD


def _by_corruption(audit: Findings) -> Step | None:
    views = [view for view in audit.views.values() if view.is_relied_on]
    if audit.words and not (views and audit._has_own_corruptions):
        advice = (
            "Next, keep in audit.words only those words that should not decide the label. If none "
            f"is left, there is nothing to fix in the words. Otherwise {_THEN}"
        )
        imports = ["from skood.corruptions import KeepWords"]
        return advice, _repair(audit, imports, "biased_transform=KeepWords(audit.words)")
    if not views:
        return None
    code = views[0]._code
    is_users = code.startswith("biased_transforms")
    imports = [] if is_users else [f"from skood.corruptions import {code.partition('(')[0]}"]
    advice = f"Next, if the corrupted rows show nothing that should decide the label, {_THEN}"
    return advice, _repair(audit, imports, f"biased_transform={code}")


def _repair(audit: Findings, imports: list[str], parameters: str, arguments: str = "") -> list[str]:
    arguments += ", split_groups=split_groups" * audit._has_split_groups
    fit = f"model = RobustClassifier({parameters}).fit(X, y{arguments})"
    return [*imports, "from skood import RobustClassifier", fit]

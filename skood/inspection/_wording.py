"""An audit in words and tables, and the step that should follow it."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from skood._utils.display import listed
from skood.inspection._statistics import Estimate

if TYPE_CHECKING:
    from skood.inspection._findings import Audit, ColumnFinding, Finding

Table = tuple[list[str], list[list[str]]]

# A column that explains less than this share of a view is not named as tracking it.
_TRACKS = 0.1
# An interval that reaches this far cannot rule out heavy reliance.
_LARGE_GAP = 0.4
_ROWS_SHOWN, _COLUMNS_SHOWN, _COLUMNS_DESCRIBED, _WORDS_SHOWN = 5, 8, 3, 15


def sections(audit: "Audit") -> Iterator[str | Table]:
    """Yield paragraphs and tables. The columns lead, as they are evidence about a named thing."""
    if audit._doubt_of_model:
        yield audit._doubt_of_model
    for name in audit.confounded:
        yield (
            f"The label and {name!r} coincide, for at least one class. They cannot be separated in "
            "these rows, so no audit or method can tell which of the two a model has learned."
        )
    if audit.columns:
        yield from _of_columns(audit)
    if audit.views:
        yield from _of_views(audit)
    if audit.words:
        yield _of_words(audit)


def columns_to_show(audit: "Audit") -> dict[str, "ColumnFinding"]:
    """Of many columns, return the first of those that show something, or else the first of all."""
    columns = audit.columns
    if len(columns) > _COLUMNS_SHOWN:
        columns = {n: c for n, c in columns.items() if c.is_available or c.is_relied_on} or columns
    return dict(list(columns.items())[:_COLUMNS_SHOWN])


def next_step(audit: "Audit") -> tuple[str, list[str]]:
    """Return the advice that ends the audit, and the lines of code that go with it."""
    findings: dict[Any, Any] = {
        **{repr(name): c for name, c in audit.columns.items() if name not in audit.confounded},
        **audit.views,
    }
    if audit.confounded:
        return (
            f"Next, collect rows on which the label and {audit.confounded[0]!r} disagree, and "
            "score the model on them. No method can make up for the lack of such rows.",
            [
                "from skood.metrics import group_report",
                "print(group_report(y_new, model.predict(X_new), groups=groups_new))",
            ],
        )
    if audit.is_relied_on is None and (
        audit.words or any(f.is_available for f in findings.values())
    ):
        advice = "Next, see whether your model leans on it. Pass the model, or its predictions:"
        return advice, [_audit_with("estimator=model")]
    if repair := _repair(audit):
        advice, imports, arguments, metadata = repair
        metadata += ", split_groups=split_groups" * audit._has_split_groups
        code = f"model = RobustClassifier({arguments}).fit(X, y{metadata})"
        return advice, [*imports, "from skood import RobustClassifier", code]
    if audit._doubt_of_model:
        advice = (
            "The errors of such a model show little. Next, audit the labels that it should give:"
        )
        return advice, [_audit_with("y_pred=labels")]
    unsure = [
        name
        for name, f in findings.items()
        if f.is_available
        and not getattr(f, "_fades", False)
        and (not f.gap or f.gap.high > _LARGE_GAP)
    ]
    if unsure:
        return (
            f"No reliance was shown, but these rows are too few to rule it out for "
            f"{listed(unsure[:_COLUMNS_DESCRIBED])}. Next, audit more held-out rows:",
            [_audit_with("estimator=model")],
        )
    return "There is nothing to fix in what was examined.", []


def _repair(audit: "Audit") -> tuple[str, list[str], str, str] | None:
    """Return the advice, the imports, and the arguments of the constructor and of `fit`."""
    then = "fit this on your training rows:"
    for name, column in audit.columns.items():
        if column.is_relied_on:
            advice = f"Next, if the model should not depend on {name!r}, {then}"
            imports = ["import pandas"] * column._code.startswith("pandas")
            return advice, imports, "", f", nuisance={column._code}"
    views = [view for view in audit.views.values() if view.is_relied_on]
    if audit.words and not (views and audit._has_own_corruptions):
        advice = f"Next, remove from audit.words any that should decide the label, and {then}"
        imports = ["from skood.corruptions import KeepWords"]
        return advice, imports, "biased_transform=KeepWords(audit.words)", ""
    for view in views:
        name, is_call, _ = view._code.partition("(")
        is_call = "" if name.startswith("biased_transforms") else is_call
        imports = [f"from skood.corruptions import {name}"] * bool(is_call)
        advice = f"Next, if the corrupted rows show nothing that should decide the label, {then}"
        return advice, imports, f"biased_transform={view._code}", ""
    return None


def _audit_with(model: str) -> str:
    return f"audit = audit_shortcuts(X, y, {model}, ...)  # The other arguments stay as they are."


def _of_columns(audit: "Audit") -> Iterator[str | Table]:
    others = {name: c for name, c in audit.columns.items() if name not in audit.confounded}
    followed = [name for name, column in others.items() if column.is_relied_on]
    for name in followed[:_COLUMNS_DESCRIBED]:
        yield " ".join(_describe_column(name, others[name], audit))
    if rest := followed[_COLUMNS_DESCRIBED:]:
        yield f"Its errors also follow {_columns(rest)}. Columns that go together share a finding."
    if names := [name for name, c in others.items() if c.is_available and name not in followed]:
        has_one = len(names) == 1
        text = f"Your {_columns(names)} predict{'s' * has_one} the label."
        if audit.is_relied_on is not None:
            text += f" The model's errors were not found to follow {'it' if has_one else 'them'}."
        yield text
    elif not (followed or audit.confounded):
        with_model = ", and the model's errors follow none" * (audit.is_relied_on is not None)
        yield f"No column of the metadata was found to predict the label{with_model}."

    shown = columns_to_show(audit)
    yield _table("column", shown, audit)
    if (n_columns := len(audit.columns)) > len(shown):
        yield f"The intervals allow for all {n_columns} columns, which are in audit.columns."


def _describe_column(name: str, column: "ColumnFinding", audit: "Audit") -> Iterator[str]:
    assert column.sides is not None
    yield f"The model's errors follow your column {name!r}."
    first, second = column.sides
    others = [label for label in column.accuracy_by_class if label != column._label]
    for label in [column._label, *(others if len(others) == 1 else [])]:
        if not math.isnan(sum(pair := column.accuracy_by_class[label])):
            yield (
                f"In class {label}, it is wrong on {1 - pair[1]:.1%} of the rows where the column "
                f"is {second}, and on {1 - pair[0]:.1%} where it is {first}."
            )
    if column.is_available:
        yield "The column predicts the label, so the model may be using it as a shortcut."
    else:
        yield (
            "The column was not found to predict the label here. Either it did in the training "
            "rows, or some of these rows are just harder."
        )
    if column.n_rows < audit._n_rows:
        yield f"This is from the {column.n_rows} rows that have a value."


def _of_views(audit: "Audit") -> Iterator[str | Table]:
    available = {name: view for name, view in audit.views.items() if view.is_available}
    for name, view in available.items():
        yield " ".join(_describe_view(name, view))
    if not available:
        yield (
            "No corruption leaves anything that predicts the label in these rows. There may be a "
            "shortcut that all of them destroy. If the rows are balanced, or from a new site, they "
            "cannot show one that a model learned elsewhere: audit rows like its training rows."
        )
    yield _table("corruption", audit.views, audit)
    rows = [
        [name, str(label), *("-" if math.isnan(mean) else f"{mean:.3f}" for mean in means)]
        for name, view in available.items()
        for label, means in view.accuracy_by_class.items()
    ]
    if rows:
        yield ["corruption", "class", "model on typical rows", "on contradicting rows"], rows


def _describe_view(name: str, view: "Finding") -> Iterator[str]:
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
            if view.gap
            else "Too few rows contradict it to tell whether the model leans on it."
        )
    if tracking := [f"{c!r} ({s:.0%})" for c, s in view.tracked_by.items() if s >= _TRACKS]:
        yield f"It follows your columns: within a class, it is explained by {listed(tracking[:3])}."
    else:
        if view.tracked_by:
            yield "None of your columns explains it."
        yield (
            "This may be real signal that the corruption kept, which looks the same here as a "
            "shortcut. Look at the corrupted rows before you adjust for it."
        )
    if rows := view.contradicting_rows[:_ROWS_SHOWN].tolist():
        yield f"The most contradicting rows are {', '.join(map(str, rows))}."


def _of_words(audit: "Audit") -> str:
    words = ", ".join(map(repr, audit.words[:_WORDS_SHOWN]))
    words += f", and {n} more" if (n := len(audit.words[_WORDS_SHOWN:])) else ""
    if audit._words_follow is not None:
        return f"These words, in audit.words, mark your column {audit._words_follow!r}: {words}."
    draw = ", and draw the model to it when it is wrong" * (audit.is_relied_on is not None)
    return (
        f"These words, in audit.words, go with a class{draw}: {words}. Some may be real signal, "
        "which only you can tell from a shortcut."
    )


def _table(kind: str, findings: dict[str, Any], audit: "Audit") -> Table:
    interval = f"{100 * audit.confidence_level:g}% interval"
    header = [kind, "its accuracy", interval, "chance"]
    rows = [[name, *_cells(f.accuracy), f"{audit.chance:.3f}"] for name, f in findings.items()]
    if audit.is_relied_on is None:
        return header, rows
    gaps = (_cells(finding.gap) for finding in findings.values())
    return [*header, "model's fall", interval], [a + b for a, b in zip(rows, gaps, strict=True)]


def _cells(estimate: Estimate | None) -> list[str]:
    if estimate is None:
        return ["-", "-"]
    return [f"{estimate.value:.3f}", f"[{estimate.low:.3f}, {estimate.high:.3f}]"]


def _columns(names: list[str]) -> str:
    more = [f"{n} more"] if (n := len(names[_COLUMNS_SHOWN:])) else []
    return f"column{'s' * (len(names) > 1)} {listed([*map(repr, names[:_COLUMNS_SHOWN]), *more])}"

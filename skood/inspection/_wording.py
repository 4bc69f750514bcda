"""An audit in words and tables, and the step that should follow it."""

from collections.abc import Iterator, Mapping

from skood._evaluation.copies import NOTE_ON_COPIES
from skood._evaluation.intervals import Estimate
from skood._utils.reports import (
    Block,
    Code,
    InNotebook,
    Paragraph,
    Section,
    Table,
    interval,
    listed,
    number,
)
from skood.inspection._advice import next_step, verdict_in_words
from skood.inspection._findings import (
    EITHER_WAY,
    UNKNOWN,
    ColumnFinding,
    Finding,
    Findings,
    Suspect,
)
from skood.inspection._metadata import OTHER_VALUES

# A column that explains less than this share of a view is not named as tracking it.
_TRACKS = 0.1
_ROWS_SHOWN, _COLUMNS_SHOWN, _COLUMNS_DESCRIBED, _WORDS_SHOWN = 5, 8, 3, 15
_SUSPECTS_DESCRIBED, _NAMED = 6, 3


def sections(audit: Findings) -> Iterator[Block | str]:
    """Yield what an audit shows. The columns lead, as they are evidence about a named thing."""
    yield Paragraph(verdict_in_words(audit), is_strong=True)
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
    if audit.suspects:
        yield from _of_suspects(audit)
    if audit._has_copies:
        yield NOTE_ON_COPIES
    if audit.words and (audit._words_follow is not None or not audit.suspects):
        yield _of_words(audit)
    if audit._pictures:
        yield audit._pictures
    if audit._examples:
        yield InNotebook(audit._examples)
    advice, code = next_step(audit)
    yield Paragraph(advice, is_strong=True)
    if code:
        yield Code(code)


def columns_to_show(audit: Findings) -> dict[str, ColumnFinding]:
    """Of many columns, return the first of those that show something, or else the first of all."""
    columns = {name: column for name, column in audit.columns.items() if column._is_examined}
    if len(columns) > _COLUMNS_SHOWN:
        columns = {n: c for n, c in columns.items() if c.is_available or c.is_relied_on} or columns
    return dict(list(columns.items())[:_COLUMNS_SHOWN])


def _of_suspects(audit: Findings) -> Iterator[Block | str]:
    """Where the verdict is about something else, the suspects take one paragraph."""
    numbered = list(enumerate(audit.suspects, start=1))
    leading = [(k, each) for k, each in numbered if each._is_in_verdict]
    leading = [(k, each) for k, each in leading if k <= _SUSPECTS_DESCRIBED or each._is_named]
    for place, suspect in leading:
        title = f"{place}. {_title(suspect)}"
        yield Section(title, [" ".join(_describe_suspect(suspect))])
    if rest := [f"{k}. {_title(each)}" for k, each in numbered if (k, each) not in leading]:
        yield f"{'Also in' if leading else 'In'} audit.suspects: {'; '.join(rest)}."
    if weaker := [each.name for each in audit._unlisted if each.is_relied_on]:
        yield f"The model also relies on these weaker ones: {'; '.join(weaker)}."
    if any(each.kind == "concept" for each in audit.suspects):
        yield (
            "Concepts are model-labelled: a zero-shot model judged a sample of the images, and may "
            "be wrong. Look at the examples."
        )
    if any(each.gap and not each.is_tested for _, each in leading):
        can_be_tested = any(
            each.kind in ("words", "column", "missing") and not each.is_tested
            for _, each in leading
        )
        yield (
            "A correlation does not show that the model reads the suspect itself, as it may read "
            "something that goes with it."
            + " To test that, pass the model as estimator."
            * can_be_tested
        )


def _title(suspect: Suspect) -> str:
    notes = ["model-labelled"] * (suspect.kind == "concept")
    notes += [suspect.verdict] * (suspect.is_relied_on is not None)
    return f"{suspect.name} ({', '.join(notes)})" if notes else suspect.name


def _describe_suspect(suspect: Suspect) -> Iterator[str]:
    label, (own, others) = f"class {suspect.points_to!r}", suspect.shares
    shares = f"in {own:.0%} of the rows of {label}, and in {others:.0%} of the others"
    link = f"Points to {label}" if suspect.is_available else "Not found to predict the label"
    yield f"{link}: {suspect._subject} {shares}."
    if (gap := suspect.gap) == UNKNOWN:
        yield "Too few rows contradict it to tell whether it moves the model."
    elif gap:
        value, low, high = (round(100 * each) for each in gap)
        how = (
            "deleting, adding or swapping the words"
            if suspect.kind == "words"
            else "swapping values"
        )
        evidence = f"tested by {how}" if suspect.is_tested else "a correlation"
        if suspect._among == EITHER_WAY:
            yield f"It changes {value}% [{low}, {high}] of the model's predictions ({evidence})."
        else:
            among = f" in rows {suspect._among}" if suspect._among else ""
            yield (
                f"It moves the model's predictions of that class by {value:+} points "
                f"[{low:+}, {high:+}]{among} ({evidence})."
            )
    if suspect.rows_needed:
        yield f"About {suspect.rows_needed:,} rows would settle it."
    if suspect.also:
        yield f"It picks much the same rows as: {'; '.join(suspect.also[:_NAMED])}."
    yield f"See rows {', '.join(map(str, suspect.examples[:_NAMED]))}."


def _of_columns(audit: Findings) -> Iterator[Block | str]:
    has_model = any(column.is_relied_on is not None for column in audit.columns.values())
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
        is_clear = all(others[name].verdict == "clear" for name in names)
        outcome = "do not follow" if is_clear else "may or may not follow"
        yield text + f" The model's errors {outcome} {them}." * has_model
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
    elif view.is_relied_on is not None:
        is_clear = view.verdict == "clear"
        yield (
            "The model does not lean on it."
            if is_clear
            else "Whether the model leans on it is not settled."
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
    if any(each.is_relied_on is not None for each in findings.values()):
        header += ["model's fall", level, *["in class"] * (kind == "column"), "verdict"]
        for row, finding in zip(rows, findings.values(), strict=True):
            row += _cells(finding.gap)
            if isinstance(finding, ColumnFinding):
                label = "all" if finding._is_over_classes else str(finding._label)
                row.append(label if finding.gap else "-")
            row.append(finding.verdict)
    return Table(header, rows)


def _cells(estimate: Estimate | None) -> list[str]:
    return [number(estimate.value), interval(*estimate[1:])] if estimate else ["-", "-"]


def _columns(names: list[str]) -> str:
    more = [f"{n} more"] if (n := len(names[_COLUMNS_SHOWN:])) else []
    return f"column{'s' * (len(names) > 1)} {listed([*map(repr, names[:_COLUMNS_SHOWN]), *more])}"

"""An audit's verdict in words, and the step that should follow it."""

from skood._utils.reports import listed
from skood.inspection._findings import ColumnFinding, Findings

_MAX_COLUMNS, _N_CONFIRMED = 8, 2
_THEN = "fit this on your training rows:"

Step = tuple[str, list[str]]


def verdict_in_words(audit: Findings) -> str:
    if audit.is_relied_on is None:
        return "Verdict: inconclusive, as there is no model to judge."
    scope = _scope(audit)
    text = {
        "relies": f"The model leans on {scope[0]}.",
        "clear": f"Reliance is ruled out for {scope[1]}.",
        "inconclusive": f"Reliance on {scope[1]} was neither shown nor ruled out.",
    }[audit.verdict]
    if audit.rows_needed:
        text += f" About {audit.rows_needed:,} rows like these {audit._n_rows:,} would settle it."
    if audit.verdict == "inconclusive":
        if any(each._lacks_contradiction for each in audit._in_verdict):
            text += " A shortcut that no row contradicts cannot be judged, until a few hundred do."
        if audit._is_incomplete:
            text += " Not everything could be examined."
        unlisted = [e.name for e in audit._unlisted if e._is_in_verdict and e.rows_needed]
        text += f" It is not settled for {'; '.join(unlisted[:3])}." * bool(unlisted)
    if audit._plain_model:
        text += (
            " No model was given, so this is about a plain one that the audit fitted on its own "
            f"folds: {audit._plain_model}."
        ) + " It does no better than guessing." * audit._doubts_model
    return f"Verdict: {audit.verdict}. {text}"


def _scope(audit: Findings) -> tuple[str, str]:
    """Return what the verdict is about: as some part of it, and as the whole."""
    if audit._has_own_corruptions:
        return "what a corruption leaves", "what your corruptions leave"
    counted = [each for each in (*audit.suspects, *audit._unlisted) if each._is_in_verdict]
    if any(each._is_confirmed for each in counted) and not audit.columns:
        return "a suspect that you confirmed", "the suspects that you confirmed"
    if audit.columns and not (counted or audit.views):
        return "a column of your metadata", "the columns of your metadata"
    return "something below, which may be a shortcut or real signal", "what was examined"


def next_step(audit: Findings) -> Step:
    """Return the advice that ends the audit, and the lines of code that go with it."""
    columns = {n: c for n, c in audit.columns.items() if n not in audit.confounded}
    is_open = not audit.is_relied_on and not (audit._has_own_corruptions or audit.confounded)
    if any(c.is_relied_on or (is_open and _is_probable(c)) for c in columns.values()):
        return _by_columns(audit, columns)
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
    arguments = audit._arguments.replace(", y_pred=y_pred", "", bool(audit._plain_model))
    again = [f"audit = audit_shortcuts({arguments})"]
    if audit.is_relied_on is None and (audit.is_available or audit.words):
        return "Next, see whether your model leans on it. Pass its predictions as y_pred:", again
    if repair := _by_corruption(audit) or _by_suspects(audit):
        return repair
    if audit._doubts_model and not audit._plain_model:
        return "These predictions cannot clear the model. Next, mend y_pred as said above:", again
    if audit.verdict == "clear":
        return "There is nothing to fix in what was examined.", []
    if audit.rows_needed:
        return f"Next, audit about {audit.rows_needed:,} held-out rows:", again
    if columns and not (audit.views or any(each._is_examined for each in columns.values())):
        return "Nothing could be examined. Next, convert or replace the columns of metadata:", again
    return (
        "No shortcut was found, which does not show that there is none. Next, name what you "
        "suspect, as metadata or as concepts.",
        [],
    )


def _is_probable(column: ColumnFinding) -> bool:
    return column.is_available and column._is_likely and bool(column.gap and column.gap.low > 0)


def _by_columns(audit: Findings, columns: dict[str, ColumnFinding]) -> Step:
    """A shortcut that is left in takes over from those that are cancelled."""
    suspects = [
        (name, column._code)
        for name, column in columns.items()
        if column.is_relied_on or (column.is_available and column.verdict != "clear")
    ][:_MAX_COLUMNS]
    names, code = [repr(name) for name, _ in suspects], suspects[0][1]
    advice = f"Next, if the model should not depend on {listed(names)}, {_THEN}"
    if len(suspects) > 1:
        advice = advice.replace(_THEN, f"leave out any of them that is real signal, and {_THEN}")
        code = "pandas.DataFrame({" + ", ".join(f"{n!r}: {each}" for n, each in suspects) + "})"
        if audit._metadata_is_frame and all(each.startswith("metadata[") for _, each in suspects):
            keys = (each.removeprefix("metadata[")[:-1] for _, each in suspects)
            code = f"metadata[[{', '.join(keys)}]]"
    imports = ["import pandas"] * code.startswith("pandas")
    return advice, _repair(audit, imports, "", f", nuisance={code}")


def _by_corruption(audit: Findings) -> Step | None:
    if not (views := [view for view in audit.views.values() if view.is_relied_on]):
        return None
    code = views[0]._code
    is_users = code.startswith("biased_transforms")
    imports = [] if is_users else [f"from skood.corruptions import {code.partition('(')[0]}"]
    advice = f"Next, if the corrupted rows show nothing that should decide the label, {_THEN}"
    return advice, _repair(audit, imports, f"biased_transform={code}")


def _by_suspects(audit: Findings) -> Step | None:
    counted = [each for each in audit.suspects if each._is_in_verdict]
    if confirmed := [each for each in counted if each._is_confirmed]:
        advice = (
            "If the model has been repaired, compare the figures with those from before. The rows "
            "that contradict the suspect are the ones to collect more of."
        )
        if any(each.is_relied_on for each in confirmed):
            return advice, []
        if audit.verdict == "clear" and any(each.is_relied_on for each in audit.suspects):
            advice = (
                "There is nothing to fix in those. Next, check that the others are real signal."
            )
            return advice, []
        return None
    is_open = any(each.verdict != "clear" for each in counted)
    if not (is_open or any(each.is_relied_on for each in audit.suspects)):
        return None
    count = min(
        sum(each.verdict == audit.suspects[0].verdict for each in audit.suspects), _N_CONFIRMED
    )
    advice = (
        "Next, decide which suspects should not decide the label, since cancelling real signal "
        f"does harm. If that is the first{' two' * (count > 1)}, {_THEN}"
    )
    return advice, _repair(audit, [], "", f", nuisance=audit.suspects[:{count}]")


def _repair(audit: Findings, imports: list[str], parameters: str, arguments: str = "") -> list[str]:
    arguments += ", split_groups=split_groups" * audit._has_split_groups
    fit = f"model = RobustClassifier({parameters}).fit(X, y{arguments})"
    return [*imports, "from skood import RobustClassifier", fit]

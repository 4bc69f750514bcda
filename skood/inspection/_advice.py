"""The step that should follow an audit, in words and as code."""

from typing import Any

from skood._utils.reports import listed
from skood.inspection._findings import Findings

Step = tuple[str, list[str]]

# An interval that reaches this far above chance cannot rule out a strong shortcut.
_LARGE_LEAD = 0.2
_NAMED = 3
_THEN = "fit this on your training rows:"


def next_step(audit: Findings) -> Step:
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

    suspects: dict[str, Any] = {repr(n): c for n, c in columns.items() if c._is_examined}
    suspects |= audit.views
    again = [f"audit = audit_shortcuts({audit._arguments})"]
    if audit.is_relied_on is None:
        if audit.words or any(each.is_available for each in suspects.values()):
            return (
                "Next, see whether your model leans on it. Pass its predictions as y_pred:",
                again,
            )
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


def _is_unsure(finding: Any, audit: Findings) -> bool:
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

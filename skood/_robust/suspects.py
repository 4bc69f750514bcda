"""Name the suspects that cost next to nothing, for the report of a fit that was told nothing."""

from dataclasses import replace

import numpy as np

from skood._evaluation.folds import draw_evenly
from skood._inputs.containers import is_frame
from skood._inputs.images.rows import ImageRows
from skood._inputs.tables.rows import TableRows
from skood._robust.report import RobustReport
from skood._robust.selection import Selection
from skood._utils.seeding import Seed
from skood.inspection._suspects.candidates import Links
from skood.inspection._suspects.ranking import Ranking
from skood.inspection._suspects.search import source_of

_MAX_ROWS, _MAX_IMAGES, _MAX_NAMED = 4000, 1000, 3
_RISK = 0.05
# The unnamed columns of a wider table mean little to a reader.
_WIDE = 100


def with_suspects(report: RobustReport, selection: Selection, seed: Seed) -> RobustReport:
    """They go by ERM's held-out logits. No pretrained model runs, and nothing is tested."""
    problem = selection.chosen.candidate.model.problem
    more = ", split_groups=split_groups" * (problem.data.given_split_groups is not None)
    code = [
        "from skood.inspection import audit_shortcuts",
        f"print(audit := audit_shortcuts(X, y{more}))",
        f"model = RobustClassifier().fit(X, y, nuisance=audit.suspects[:2]{more})",
    ]
    rows = problem.data.rows.plain
    is_embedding = (
        isinstance(rows, TableRows) and not is_frame(rows.source) and rows.shape[0] > _WIDE
    )
    if is_embedding or not (trials := selection.trials):
        return replace(report, code=code)
    erm, held = trials.erm_beside(selection.chosen), trials.held
    most = _MAX_IMAGES if isinstance(rows, ImageRows) else _MAX_ROWS
    drawn = draw_evenly(problem.data.y[held], most, seed.child("suspects").numpy())
    data = replace(problem.data, rows=rows).subset(held[drawn])
    found = []
    if np.bincount(data.y, minlength=data.n_classes).min() > 1:
        source = source_of(data.rows.plain, problem.preprocessor.input_format, data, seed)
        logits = erm.logits[drawn] - erm.logits[drawn].mean(axis=1, keepdims=True)
        found = [
            f"{each.candidate.name} (for class {data.classes.tolist()[each.label]!r})"
            for each in Ranking(source, Links(data, logits), [], _RISK).all
            if each.predicts_label and each.goes_with_model
        ][:_MAX_NAMED]
    finding = (
        f"These predict the label and go with the model's output: {'; '.join(found)}. Each may be "
        "a shortcut, or real signal."
    )
    return replace(report, findings=[*report.findings, *[finding] * bool(found)], code=code)

"""Work out what the report says about the trials."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import log_softmax

from skood._evaluation.cells import common_classes
from skood._evaluation.copies import NOTE_ON_COPIES
from skood._evaluation.folds import Fold, deal
from skood._evaluation.gains import gain
from skood._evaluation.intervals import estimate, student
from skood._evaluation.ranking import Ranking
from skood._fitting.learners.exact import loss_of
from skood._inputs.data import Data
from skood._robust.criteria import Criterion, Group, distinct, first_few, scorable
from skood._robust.proposals import Proposal
from skood._robust.report import RobustReport
from skood._robust.scoring import HeldOut, Scorer, is_clearly_ahead, worst_of
from skood._robust.trials import Candidate, Trial, Trials

_LEVEL = 0.95
_N_FOLDS_OF_GROUPS = 3, 8  # for a model that is slow, and for one that is exact
_ROWS_FOR_HALF_SAY = 50
_NOTE_ON_THRESHOLD = "predict has a threshold that suits the worst group, and ERM's figures none."


def report_of(chosen: Candidate, proposals: list[Proposal], **figures: Any) -> RobustReport:
    # A nuisance comes first, and no other knowledge tells more.
    best_known = proposals[0]
    advice = best_known.advice
    if advice is None and best_known.criterion:
        rarest = min(best_known.criterion.groups, key=lambda group: len(group.positions))
        advice = f"More rows of the rarest group, which is {rarest.name}."
    return RobustReport(
        knowledge=[each.knowledge for each in proposals],
        findings=[finding for each in proposals for finding in each.findings],
        method=chosen.adjustment.name,
        model=chosen.model.name,
        advice=advice or "More rows.",
        **figures,
    )


def figures_of(
    trials: Trials, chosen: Trial, criteria: list[Criterion], scorer: Scorer
) -> dict[str, Any]:
    """The baseline is ERM as anyone would train it, with no threshold placed."""
    data, held, proposal = trials.data, trials.held, chosen.candidate.proposal
    # Each corruption marks out other rows, so only one of them gives its groups.
    own = proposal.criterion if proposal else None
    shown = [each for each in criteria if each.is_worst_group or each is own] or criteria[:1]
    divided = [scorable(each.groups, held, data) for each in shown]
    groups = distinct([group for kept, _ in divided for group in kept])

    pair = trials.held_out([trials.erm_beside(chosen).logits, chosen.decisive_logits])
    by_group = pair.by_group(groups)
    rows: list[dict[str, Any]] = [
        {"name": group.name, "rows": len(old.data)}
        | {"baseline": tuple(estimate([old], _LEVEL)), "chosen": tuple(estimate([new], _LEVEL))}
        for group, old, new in zip(groups, *by_group, strict=True)
    ]
    candidates = list(_of_candidates(trials, groups, scorer))
    names = " and ".join(dict.fromkeys(each.name for each in criteria))
    figures: dict[str, Any] = {
        "candidates": candidates,
        "criterion": names + ", averaged over the pieces of knowledge" * (len(criteria) > 1),
        "groups": sorted(rows, key=lambda row: row["baseline"][0]),
        "unseen_group": _at_unseen_group(trials, chosen) if data.groups is not None else None,
        "notes": list(_notes(pair, shown, [g for _, left_out in divided for g in left_out])),
    }
    if chosen.threshold is not None:
        figures["notes"].insert(0, _NOTE_ON_THRESHOLD)
    if hides_words := chosen.candidate.model.seeing_all is not None:
        figures["notes"].insert(0, "The named words are deleted from every text that it reads.")
    if proposal or hides_words or chosen.threshold is not None:
        (old, new), (before, after) = worst_of(by_group), pair.accuracy()
        figures["worst_group_gain"] = tuple(gain(new, old, _LEVEL))
        figures["accuracy_change"] = tuple(gain(after, before, _LEVEL))
    elif not shown[0].is_worst_group:
        best = trials.done[int(np.argmax([each["worst_group"] for each in candidates]))]
        rivals = trials.held_out([best.logits, chosen.logits])
        if best.candidate.proposal and is_clearly_ahead(*worst_of(rivals.by_group(groups))):
            figures["notes"].append(
                f"{best.candidate.adjustment.name} does better on the worst group, as it also "
                "would if the corruption kept real signal. If you are sure that it keeps only the "
                "shortcut, pass it to NURDClassifier yourself."
            )
    return figures


def _of_candidates(trials: Trials, groups: list[Group], scorer: Scorer) -> Iterator[dict[str, Any]]:
    held, y = trials.held, trials.data.y[trials.held]
    weight = trials.data.without_class_weights().weight[held]
    places = [np.flatnonzero(np.isin(held, group.positions)) for group in groups]
    for trial in trials.done:
        right = weight * (trial.decisive_logits.argmax(axis=1) == y)
        yield {
            "method": trial.candidate.adjustment.name,
            "model": trial.candidate.model.name,
            "score": scorer(trial.decisive_logits),
            "worst_group": min(float(right[each].sum() / weight[each].sum()) for each in places),
            "accuracy": float(right.sum() / weight.sum()),
            "auroc": _auroc(trial.logits, y, weight),
        }


def _auroc(logits: np.ndarray, y: np.ndarray, weight: np.ndarray) -> float:
    """With more than two classes, this is the mean of each one's against the rest."""
    if logits.shape[1] == 2:
        rankings = [Ranking(y == 1, logits[:, 1] - logits[:, 0])]
    else:
        scores = log_softmax(logits, axis=1)
        rankings = [Ranking(y == label, scores[:, label]) for label in common_classes(y)]
    return float(np.mean([each.area(weight[None]) for each in rankings]))


def _at_unseen_group(trials: Trials, chosen: Trial) -> dict[str, Any] | None:
    """Train the chosen candidate without some groups at a time, and score it within each."""
    data, (candidate, _, threshold, choice) = trials.data, chosen
    rng, n_folds = trials.seed.child("unseen").numpy(), _N_FOLDS_OF_GROUPS[choice is not None]
    if not (folds := _folds_of_groups(data, n_folds, rng)):
        return None
    if choice:
        regressions = trials.linear_model(candidate.model).regressions
        loss = loss_of(candidate.adjustment.plan, data)
        logits = regressions.predict(loss, choice.tuned.penalty, folds) + choice.tuned.shift
    else:
        (logits,) = trials.logits_of([candidate], folds)
    logits += 0 if threshold is None else threshold

    held = np.concatenate([each for _, each in folds])
    plain = data.without_class_weights()
    scores, sizes = [], []
    for group in np.unique(data.environments[held]):
        inside = data.environments[held] == group
        y, weight = data.y[held][inside], plain.weight[held][inside]
        if len(classes := np.unique(y)) > 1:
            right = np.bincount(y, weight * (logits[inside].argmax(axis=1) == y))[classes]
            accuracy = np.mean(right / np.bincount(y, weight)[classes])
            scores.append((_auroc(logits[inside], y, weight), accuracy))
            sizes.append(len(y))
    if not scores:
        return None
    aurocs, accuracies = (_over_groups(each, np.array(sizes)) for each in np.transpose(scores))
    return {"n_groups": len(scores), "auroc": aurocs, "balanced_accuracy": accuracies}


def _folds_of_groups(data: Data, n_folds: int, rng: np.random.Generator) -> list[Fold]:
    """A patient who is in a held-out group does not train, even with rows from another."""
    active, folds = data.active, []
    fold = deal(np.zeros_like(active), data.environments[active], n_folds, rng)
    unit = active if data.split_groups is None else data.split_groups[active]
    for number in range(fold.max() + 1):
        rest = active[~np.isin(unit, unit[fold == number])]
        if len(np.unique(data.y[rest])) > 1:
            folds.append((rest, active[fold == number]))
    return folds


def _over_groups(values: np.ndarray, sizes: np.ndarray) -> tuple[float, float, float]:
    """Return a mean with Student's interval. A small group is noisy, and counts for less."""
    share = (say := sizes / (sizes + _ROWS_FOR_HALF_SAY)) / say.sum()
    mean, n_groups = float(share @ values), 1 / (share @ share)
    if len(values) < 2:
        return mean, np.nan, np.nan
    error = np.sqrt(share @ np.square(values - mean) / (n_groups - 1))
    radius = float(student(n_groups - 1, _LEVEL) * error)
    return mean, max(mean - radius, 0.0), min(mean + radius, 1.0)


def _notes(held_out: HeldOut, shown: list[Criterion], left_out: list[Group]) -> Iterator[str]:
    yield (
        f"These figures are from {len(held_out.held):,} held-out rows. The same rows helped to "
        "find the shortcut and made the choice, so they flatter it a little. The chosen candidate "
        "was then trained again, on them too."
    )
    if held_out.data.has_copies:
        yield NOTE_ON_COPIES
    if any(each.are_inferred for each in shown):
        yield "The groups are inferred, so the gain on the true groups may be smaller."
    if left_out:
        names = first_few([group.name for group in left_out])
        yield f"These groups have too few held-out rows to be scored: {names}."

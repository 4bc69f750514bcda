"""For each thing that the user knows: what it shows, and the method that could act on it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.metrics import mutual_info_score

from skood._estimators.base import BaseClassifier
from skood._estimators.storage import without_rare_strings
from skood._fitting.bias.missing_nuisance import infer_nuisance
from skood._fitting.method import Action, TrainingPlan, has_too_few_contradicting
from skood._fitting.problem import Problem
from skood._inputs.containers import is_frame
from skood._inputs.groups import encode_groups
from skood._inputs.tables.rows import TableRows
from skood._methods.blood.method import BLOOD, BLOODClassifier
from skood._methods.nurd import NURD, NURDClassifier
from skood._methods.xrm import CAUTIOUS_STRENGTH, XRM, XRMClassifier
from skood._robust.criteria import Criterion, Group, absent, by_flag, by_value, distinct, first_few
from skood.corruptions import KeepWords

_LABEL_SOME_ROWS = (
    "Name what you suspect, such as the scanner or the background. Label it in about 200 rows, "
    "drawn evenly from the classes, and pass that as nuisance=, with the other rows missing. For "
    "photos and text, zero_shot_labels can label them from a few words."
)
_LABEL_WHAT_IT_KEEPS = (
    "The shortcut's own value for each row, from your records or by eye. Pass it as nuisance=. "
    "About 200 rows are enough, drawn evenly from the classes, with the other rows missing."
)
# Below this, more labels are likely to sharpen the inferred values.
_GOOD_INFERENCE = 0.9
# The columns of a wider table, such as an embedding, mean little to a reader.
_MAX_COLUMNS = 100
_MAX_NAMED, _N_BINS = 3, 10


@dataclass(frozen=True, kw_only=True)
class Proposal:
    """One piece of `knowledge`, and what it showed. Its method has the `plan` and the `params`.

    `criterion` is None if it gives no groups to judge by. `advice` names the knowledge that would
    help most next, and is None if only more rows would. `is_a_guess` says that nothing but its
    ease suggests that the pattern is a shortcut. Its plan is then weakened to the "strength" in
    `params`.
    """

    knowledge: str
    findings: list[str]
    name: str
    estimator: type[BaseClassifier]
    params: dict[str, Any] = field(default_factory=dict)
    plan: TrainingPlan
    criterion: Criterion | None
    advice: str | None = None
    is_a_guess: bool = False

    @property
    def acts(self) -> bool:
        return self.plan.outcome.action is not Action.TRAINS_AS_ERM


def proposal_steps(problem: Problem, transforms: list, memory: Any) -> list[Callable[[], Proposal]]:
    """Return a function for each piece of knowledge, which does the slow work of using it."""
    steps: list[Callable[[], Proposal]] = []
    if problem.data.nuisance is not None:
        steps.append(partial(_from_nuisance, without_groups(problem), memory))
    if problem.data.groups is not None:
        steps.append(partial(_from_groups, _without_nuisance(problem)))
    bare = without_groups(_without_nuisance(problem))
    for number, transform in enumerate(transforms, start=1):
        name = f"corruption {number}" if len(transforms) > 1 else "the corruption"
        steps.append(partial(_from_corruption, bare, transform, name, memory))
    return steps or [partial(_from_nothing, bare)]


def without_groups(problem: Problem) -> Problem:
    return replace(problem, data=replace(problem.data, groups=None, group_labels=None))


def _without_nuisance(problem: Problem) -> Problem:
    return replace(problem, data=replace(problem.data, nuisance=None))


def _from_nuisance(problem: Problem, memory: Any) -> Proposal:
    given = problem.data.nuisance
    problem, inferences = infer_nuisance(problem)
    data, nuisance = problem.data, problem.data.nuisance
    assert given is not None
    assert nuisance is not None
    plan = NURD(memory=memory).plan_given(problem, inferences)

    failed = {each.place for each in inferences if not each.succeeded}
    groups: list[Group] = []
    empty: list[str] = []
    for place, column in enumerate(nuisance.columns):
        if nuisance.is_categorical(place) and place not in failed:
            codes, values = encode_groups(column, n_rows=len(data), name="nuisance")
            values = without_rare_strings(
                values, codes[data.active][~given.unknown[place, data.active]]
            )
            names = [f"{nuisance.title_of(place)} {_quoted(value)}" for value in values]
            groups += by_value(codes, names, data)
            empty += absent(codes, names, data)
    if balance := plan.validation_balance:
        groups += by_flag(balance.strata, "follows the nuisance", "contradicts the nuisance", data)

    findings = [f"The fit {each}." for each in inferences]
    if len(failed) < len(nuisance.columns):
        findings.append(_predicts("The nuisance", plan, problem))
    else:
        findings.append("So this report cannot say whether the model leans on the nuisance.")
    unknown = given.unknown[:, data.active]
    n_known, advice = np.count_nonzero(~unknown.any(axis=0)), _collect(empty)
    if inferences and min(each.score for each in inferences) < _GOOD_INFERENCE:
        advice = (
            "Label the nuisance in more rows, above all where it is unusual for the class, since "
            "its inferred values are often wrong."
        )
    how_many = "all" if n_known == len(data.active) else f"{n_known:,} of the"
    in_part = np.count_nonzero(~unknown.all(axis=0)) - n_known
    return Proposal(
        knowledge=f"The nuisance of {how_many} {len(data.active):,} rows"
        + (f", and part of it for {in_part:,} more." if in_part else "."),
        findings=findings,
        name="NURD on the nuisance",
        estimator=NURDClassifier,
        plan=plan,
        criterion=Criterion(distinct(groups), are_inferred=bool(inferences)) if groups else None,
        advice=advice,
    )


def _from_corruption(problem: Problem, transform: Any, name: str, memory: Any) -> Proposal:
    plan, data = NURD(biased_transform=transform, memory=memory).plan(problem), problem.data
    criterion = None
    if balance := plan.validation_balance:
        groups = by_flag(balance.strata, f"follows {name}", f"contradicts {name}", data)
        criterion = Criterion(list(groups), are_inferred=True)
        # If a corruption keeps the real signal, only a model that guesses does well on the rows
        # that contradict it. So the worst group would mislead, where these weights only tie.
        # A list of words keeps nothing but what the user has named, as a nuisance does.
        if not isinstance(transform, KeepWords):
            criterion = criterion._replace(
                weight=data.weight * balance.factors,
                name="the accuracy on rows weighted so that what a corruption keeps is of no help",
            )
    return Proposal(
        knowledge=f"{name.capitalize()}: {' '.join(repr(transform).split())}.",
        findings=[_predicts(f"What {name} keeps", plan, problem)],
        name=f"NURD on {name}",
        estimator=NURDClassifier,
        params={"biased_transform": transform},
        plan=plan,
        criterion=criterion,
        advice=_LABEL_WHAT_IT_KEEPS,
    )


def _from_groups(problem: Problem) -> Proposal:
    data, plan = problem.data, BLOOD().plan(problem)
    names = [f"group {_quoted(name)}" for name in data.environment_names]
    groups = list(by_value(data.environments, names, data))
    errors = plan.outcome.attributes["shortcut_errors_"]
    for number, wrong in enumerate(errors.T, start=1):
        groups += by_flag(
            wrong, f"follows shortcut {number}", f"contradicts shortcut {number}", data
        )
    if plan.validation_balance and not errors.size:
        is_rare = plan.validation_balance.factors > 1
        groups += by_flag(is_rare, "where it is common", "where it is rare", data)
    n_groups = len(np.unique(data.environments[data.active]))
    return Proposal(
        knowledge=f"Each row's group. There are {n_groups:,} groups.",
        findings=list(_between_groups(plan)),
        name="BLOOD",
        estimator=BLOODClassifier,
        plan=plan,
        criterion=Criterion(distinct(groups), are_inferred=bool(errors.size)),
        advice=_collect(absent(data.environments, names, data))
        or (_LABEL_SOME_ROWS if errors.size or not plan.validation_balance else None),
    )


def _from_nothing(problem: Problem) -> Proposal:
    data, plan = problem.data, XRM(strength=CAUTIOUS_STRENGTH).whole_plan(problem)
    minority = plan.outcome.attributes["inferred_groups_"]
    finding = f"{minority[data.active].mean():.0%} of the rows contradict the easiest pattern"
    criterion = None
    if plan.validation_balance:
        groups = by_flag(minority, "follows the pattern", "contradicts the pattern", data)
        criterion = Criterion(list(groups), are_inferred=True)
        finding += ", and they can be learned. The pattern may be a shortcut, or real signal."
        if columns := _columns_behind(minority, problem):
            finding += f" It depends most on column {' and column '.join(columns)}."
    else:
        finding += ", but they may just be hard or mislabelled. There is no sign of a shortcut."
    return Proposal(
        knowledge="Nothing but the rows and their labels.",
        findings=[finding],
        name="XRM",
        estimator=XRMClassifier,
        plan=plan,
        criterion=criterion,
        advice=_LABEL_SOME_ROWS,
        is_a_guess=True,
    )


def _columns_behind(minority: np.ndarray, problem: Problem) -> list[str]:
    """Return the columns that say most, within the classes, about which rows are in `minority`."""
    data, rows = problem.data, problem.data.rows.plain
    if type(rows) is not TableRows or len(rows.shape) != 1 or rows.shape[0] > _MAX_COLUMNS:
        return []
    table = rows.load(data.active, problem.trainer.device).numpy(force=True)
    y, minority = data.y[data.active], minority[data.active]
    gains = []
    for place, column in enumerate(table.T):
        if place not in rows.categorical and len(np.unique(column)) > _N_BINS:
            edges = np.nanquantile(column, np.linspace(0, 1, _N_BINS + 1))
            column = np.digitize(column, edges)
        cells = np.unique(column, return_inverse=True)[1] * data.n_classes + y
        by_luck = len(np.unique(cells)) / (2 * len(cells))
        gains.append(mutual_info_score(cells, minority) - mutual_info_score(y, minority) - by_luck)
    names = list(rows.source.columns) if is_frame(rows.source) else range(len(gains))
    best = np.argsort(gains)[::-1][:_MAX_NAMED]
    return [repr(names[place]) for place in best if gains[place] > max(*gains, 0) / 2]


def _collect(empty: list[str]) -> str | None:
    if not empty:
        return None
    return (
        f"Rows of the groups that have none: {first_few(empty)}. No "
        "figure above says how the model does on those."
    )


def _quoted(value: Any) -> str:
    return repr(value) if isinstance(value, str | tuple) else str(value)


def _predicts(subject: str, plan: TrainingPlan, problem: Problem) -> str:
    if not plan.validation_balance:
        return f"{subject} says nothing about the label, so there is nothing to cancel."
    accuracy, chance = plan.outcome.attributes["biased_accuracy_"], problem.data.prior.max()
    return (
        f"{subject} predicts the label with a balanced accuracy of {accuracy:.0%}, where always "
        f"guessing one class gives {chance:.0%}. "
        f"{plan.outcome.n_contradicting:,} rows contradict it, as it points to another class."
    ) + (
        " That is too few for any method to learn from, so the model may lean on it however well "
        "it scores below."
    ) * has_too_few_contradicting(plan.outcome, problem.data)


def _between_groups(plan: TrainingPlan) -> Iterator[str]:
    accuracies = plan.outcome.attributes["shortcut_accuracy_"]
    for number, shares in enumerate(accuracies, start=1):
        yield (
            f"Shortcut {number} is an easy pattern that gives the right label for "
            f"{np.nanmax(shares):.0%} of the rows in one group, and {np.nanmin(shares):.0%} in "
            "another."
        )
    if not len(accuracies):
        yield "No hidden shortcut differs clearly between the groups."
        if plan.validation_balance:
            yield "The groups differ in their rows or classes, so the group can be a shortcut."

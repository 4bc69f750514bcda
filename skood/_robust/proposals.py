"""For each thing that the user knows: what it shows, and the methods that could act on it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from skood._estimators.base import BaseClassifier
from skood._estimators.storage import without_rare_strings
from skood._evaluation.cells import margins_of
from skood._fitting.bias.missing_nuisance import Inference, infer_nuisance
from skood._fitting.bias.named import sides_of_words
from skood._fitting.method import Action, Balance, Outcome, TrainingPlan, has_too_few_contradicting
from skood._fitting.problem import Problem
from skood._fitting.weights import class_corrections, equal_shares, truncate
from skood._inputs.data import Data
from skood._inputs.groups import encode_groups
from skood._inputs.nuisance import Nuisance
from skood._inputs.tables.reading import RawTableRows
from skood._inputs.text.rows import TextRows
from skood._methods.blood.method import BLOOD, BLOODClassifier
from skood._methods.erm import ERM
from skood._methods.group_dro import GroupDROClassifier
from skood._methods.nurd import NURD, NURDClassifier
from skood._methods.poe import PoE, PoEClassifier
from skood._methods.regrouping import patterns
from skood._methods.xrm import CAUTIOUS_STRENGTH, XRM, XRMClassifier
from skood._robust.criteria import Criterion, Group, absent, by_flag, by_value, distinct, first_few
from skood.corruptions import KeepWords
from skood.modules import BagOfWords

_LABEL_SOME_ROWS = (
    "Name what you suspect, such as the scanner or the background. Label it in about 200 rows, "
    "drawn evenly from the classes, and pass that as nuisance=, with the other rows missing. For "
    "photos and text, zero_shot_labels can label them from a few words."
)
_LABEL_WHAT_IT_KEEPS = (
    "The shortcut's own value for each row, from your records or by eye. Pass it as nuisance=. "
    "About 200 rows are enough, drawn evenly from the classes, with the other rows missing."
)
_NAME_THE_SHORTCUT = (
    "Find out what the shortcut is. An audit names suspects, with examples. Pass on those that "
    "should not decide the label. If your records hold the shortcut, such as the scanner, pass "
    "that column as nuisance= instead."
)
_NONE_FOUND = "No hidden shortcut was clear enough to cancel."
_CANNOT_SEARCH = "No hidden shortcut was looked for, as only the main model can read these rows."
_MODELLING = {"half": "NURD and PoE", "offsets": "PoE", "covariates": "Covariates"}
_MAX_COMBINATIONS, _ROWS_PER_CELL = 8, 30
# Below this, more labels are likely to sharpen the inferred values.
_GOOD_INFERENCE = 0.9


class Adjustment(NamedTuple):
    """A way to train: the `plan` that this `estimator` makes with these `params`."""

    name: str
    estimator: type[BaseClassifier]
    params: dict[str, Any]
    plan: TrainingPlan


@dataclass(frozen=True, kw_only=True)
class Proposal:
    """One piece of `knowledge`, what it showed, and the `adjustments` that could act on it.

    A classifier tries the first of those, a network `n_for_networks`, and an exact model all, as
    well as those `for_exact_models`, which are worth trying even if nothing predicts the label.
    `criterion` is None if it gives no groups to judge by. `advice` names the knowledge that would
    help most next, and is None if only more rows would. `names_a_shortcut` says that the
    user has, and `is_a_guess` that nothing but its ease suggests that the pattern is one.
    """

    knowledge: str
    findings: list[str]
    adjustments: list[Adjustment]
    n_for_networks: int = 1
    for_exact_models: Sequence[Adjustment] = ()
    criterion: Criterion | None
    advice: str | None = None
    names_a_shortcut: bool = True
    is_a_guess: bool = False

    @property
    def plan(self) -> TrainingPlan:
        return self.adjustments[0].plan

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
        kind = "word list" if isinstance(transform, KeepWords) else "corruption"
        name = f"{kind} {number}" if len(transforms) > 1 else f"the {kind}"
        steps.append(partial(_from_corruption, bare, transform, name, memory))
    return steps or [partial(_from_nothing, bare)]


def without_groups(problem: Problem) -> Problem:
    return replace(problem, data=replace(problem.data, groups=None, group_labels=None))


def _without_nuisance(problem: Problem) -> Problem:
    return replace(problem, data=replace(problem.data, nuisance=None))


def _adjustments(
    problem: Problem, subject: str, inferences: list[Inference], memory: Any, **params: Any
) -> list[Adjustment]:
    """Return the weights, and then the ways to model the shortcut. All share one biased model."""
    weights = NURD(memory=memory, **params)
    bias = weights.fit_bias(problem)
    plan = weights.plan_with(bias, problem, inferences)
    found = [Adjustment(f"NURD on {subject}", NURDClassifier, params, plan)]
    for how, name in _MODELLING.items():
        plan = PoE(adjustment=how).plan_with(bias, problem, inferences)
        own = params | {"adjustment": how}
        if how != "covariates" or plan.covariates is not None:
            found.append(Adjustment(f"{name} on {subject}", PoEClassifier, own, plan))
    return found


def _group_weights(criterion: Criterion | None, subject: str, data: Data) -> list[Adjustment]:
    """A small group may have a signal of its own, which is learned only if it counts as much."""
    if criterion is None or criterion.are_flags or not criterion.is_worst_group:
        return []
    sizes = np.unique(criterion.codes[data.active], return_counts=True)[1]
    if len(sizes) > _MAX_COMBINATIONS or sizes.max() < 2 * sizes.min():
        return []
    factors = equal_shares(criterion.codes * data.n_classes + data.y, data)
    factors = truncate(factors * class_corrections(factors, data), data)
    balance, outcome = Balance(factors, criterion.codes), Outcome(attributes={"group_names_": []})
    plan = TrainingPlan(factors=factors, validation_balance=balance, outcome=outcome)
    return [Adjustment(f"Group weights on {subject}", GroupDROClassifier, {"group_lr": 0}, plan)]


def _from_nuisance(problem: Problem, memory: Any) -> Proposal:
    given = problem.data.nuisance
    problem, inferences = infer_nuisance(problem)
    data, nuisance = problem.data, problem.data.nuisance
    assert given is not None
    assert nuisance is not None
    adjustments = _adjustments(problem, "the nuisance", inferences, memory)
    plan = adjustments[0].plan
    if nuisance.reliability < 1 and problem.estimator is None:
        # Groups that are drawn from noisy values would favour whichever cancels the least.
        adjustments = [each for each in adjustments if each.params.get("adjustment") == "offsets"]

    failed = {each.place for each in inferences if not each.succeeded}
    groups: list[Group] = []
    empty: list[str] = []
    categories = []
    for place, column in enumerate(nuisance.columns):
        if nuisance.is_categorical(place) and place not in failed:
            codes, values = encode_groups(column, n_rows=len(data), name="nuisance")
            values = without_rare_strings(
                values, codes[data.active][~given.unknown[place, data.active]]
            )
            names = [_name_value(nuisance, place, value) for value in values]
            groups += by_value(codes, names, data)
            empty += absent(codes, names, data)
            categories.append(codes)
    if balance := plan.validation_balance:
        groups += by_flag(balance.strata, "follows the nuisance", "contradicts the nuisance", data)
    criterion = None
    if groups:
        is_whole = len(categories) + len(failed) == len(nuisance.columns)
        cells = _cells_of(categories, is_whole, adjustments[-1].plan.extras.get("offset"), data)
        criterion = Criterion(distinct(groups), *cells, are_inferred=bool(inferences))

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
        adjustments=adjustments,
        # Few rows contradict several shortcuts at once, which leaves weights too little to work on.
        n_for_networks=1 if len(nuisance.columns) == 1 else 2,
        for_exact_models=_group_weights(criterion, "the nuisance", data),
        criterion=criterion,
        advice=advice,
    )


def _cells_of(
    categories: list[np.ndarray], is_whole: bool, offset: Any, data: Data
) -> tuple[np.ndarray, bool]:
    """Return each row's combination of categories, or else how far it contradicts the nuisance.

    Most of many combinations are all but empty, and a quantity has none. The categories may be
    the whole nuisance, or only a part. There is an `offset` if the nuisance predicts the label.
    """
    if categories:
        codes = np.unique(categories, axis=1, return_inverse=True)[1].ravel()
        are_few = len(categories) == 1 or codes.max() < _MAX_COMBINATIONS
        if data.n_classes > 2:
            are_few &= (codes.max() + 1) * data.n_classes * _ROWS_PER_CELL <= len(data.active)
        if offset is None or (is_whole and are_few):
            return codes, False
    against = -margins_of(offset, data.y)
    thirds = np.quantile(np.abs(against[data.active]), [1 / 3, 2 / 3])
    return np.r_[-thirds[::-1], 0, thirds].searchsorted(against), True


def _from_corruption(problem: Problem, transform: Any, name: str, memory: Any) -> Proposal:
    adjustments = _adjustments(problem, name, [], memory, biased_transform=transform)
    plan, data, criterion = adjustments[0].plan, problem.data, None
    if (balance := plan.validation_balance) and isinstance(transform, KeepWords):
        # A list of words keeps nothing but what the user has named, as a nuisance does.
        sides = sides_of_words(transform, [data])
        names = ["no named word", *(f"words of class {each!r}" for each in data.classes.tolist())]
        criterion = Criterion(
            [group._replace(is_essential=True) for group in by_value(sides, names, data)], sides
        )
    elif balance:
        # If a corruption keeps the real signal, only a model that guesses does well on the rows
        # that contradict it. So the worst group would mislead, where these weights only tie.
        criterion = Criterion(
            list(by_flag(balance.strata, f"follows {name}", f"contradicts {name}", data)),
            balance.strata,
            are_flags=True,
            weight=data.weight * balance.factors,
            are_inferred=True,
            name="the accuracy on rows weighted so that what a corruption keeps is of no help",
        )
    return Proposal(
        knowledge=f"{name.capitalize()}: {' '.join(repr(transform).split())}.",
        findings=[_predicts(f"What {name} keeps", plan, problem)],
        adjustments=adjustments,
        criterion=criterion,
        advice=_LABEL_WHAT_IT_KEEPS,
    )


def _from_groups(problem: Problem) -> Proposal:
    """BLOOD cancels any hidden shortcut. If there is none, the group itself is the nuisance."""
    data, codes = problem.data, problem.data.environments
    names = [f"group {_quoted(name)}" for name in data.environment_names]
    groups = list(by_value(codes, names, data))
    errors, adjustments = np.zeros((len(data), 0), dtype=bool), []
    findings = [_CANNOT_SEARCH]
    if _can_be_searched(problem):
        plan = BLOOD().plan(replace(problem, estimator=None))
        errors = plan.outcome.attributes["shortcut_errors_"]
        findings = [_NONE_FOUND] * (not errors.size) + [*plan.outcome.details]
        adjustments = [Adjustment("BLOOD", BLOODClassifier, {}, plan)]
    for number, wrong in enumerate(errors.T, start=1):
        groups += by_flag(
            wrong, f"follows shortcut {number}", f"contradicts shortcut {number}", data
        )
    if not errors.size:
        nuisance = Nuisance([codes.astype(str)], np.zeros((1, len(data)), dtype=bool))
        as_nuisance = without_groups(replace(problem, data=replace(data, nuisance=nuisance)))
        direct = _adjustments(as_nuisance, "the groups", [], None)
        if balance := direct[0].plan.validation_balance:
            findings.append(_predicts("The group", direct[0].plan, problem))
            groups += by_flag(balance.strata, "where it is common", "where it is rare", data)
        adjustments = direct if balance else adjustments or direct
    cells = (patterns(errors), True) if errors.size else (codes, False)
    criterion = Criterion(distinct(groups), *cells, are_inferred=bool(errors.size))
    is_balanced = adjustments[0].plan.validation_balance is not None
    return Proposal(
        knowledge=f"Each row's group. There are {len(np.unique(codes[data.active])):,} groups.",
        findings=findings,
        adjustments=adjustments,
        for_exact_models=_group_weights(criterion, "the groups", data),
        criterion=criterion,
        advice=_collect(absent(codes, names, data))
        or (_LABEL_SOME_ROWS if errors.size or not is_balanced else None),
        names_a_shortcut=False,
    )


def _from_nothing(problem: Problem) -> Proposal:
    data, plan, criterion, finding = problem.data, ERM().plan(problem), None, _CANNOT_SEARCH
    if _can_be_searched(problem) and problem.trainer.module is not BagOfWords:
        plan = XRM(strength=CAUTIOUS_STRENGTH).whole_plan(problem)
        minority = plan.outcome.attributes["inferred_groups_"]
        finding = f"{minority[data.active].mean():.0%} of the rows contradict the easiest pattern"
        if plan.validation_balance:
            groups = by_flag(minority, "follows the pattern", "contradicts the pattern", data)
            criterion = Criterion(list(groups), minority, True, are_inferred=True)
            finding += ", and they can be learned. The pattern may be a shortcut, or real signal."
        else:
            finding += ", but they may just be hard or mislabelled. There is no sign of a shortcut."
    return Proposal(
        knowledge="Nothing but the rows and their labels.",
        findings=[finding],
        adjustments=[Adjustment("XRM", XRMClassifier, {}, plan)],
        criterion=criterion,
        advice=_NAME_THE_SHORTCUT,
        names_a_shortcut=False,
        is_a_guess=True,
    )


def _can_be_searched(problem: Problem) -> bool:
    """Only the user's own estimator can make numbers of these rows."""
    rows = problem.data.rows
    return problem.estimator is None or not isinstance(rows, TextRows | RawTableRows)


def _collect(empty: list[str]) -> str | None:
    if not empty:
        return None
    return (
        f"Rows of the groups that have none: {first_few(empty)}. No "
        "figure above says how the model does on those."
    )


def _name_value(nuisance: Nuisance, place: int, value: Any) -> str:
    if nuisance.titles and isinstance(value, bool | np.bool_):
        return f"{'with' if value else 'without'} {nuisance.title_of(place)}"
    return f"{nuisance.title_of(place)} {_quoted(value)}"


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

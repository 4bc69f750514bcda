"""Find the clues whose link with the label differs between environments.

They are shortcuts only if the rest of the signal is clearly steadier.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from enum import Enum
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from skood._evaluation.folds import draw_evenly
from skood._fitting.bias.cross_fitting import fit_auxiliary_net
from skood._fitting.bias.views import View
from skood._fitting.linear_model import is_linear
from skood._fitting.problem import Problem
from skood._fitting.splits import make_folds
from skood._inputs.images.rows import ImageRows
from skood._methods.blood.clues import named_clues
from skood._methods.blood.links import Link
from skood._methods.blood.patterns import Axes, direction, peeled
from skood._methods.blood.stability import Profile, Sites, label_follows_environment
from skood._methods.regrouping import balancing_factors
from skood._training.trainer import Trainer
from skood.modules._building import is_default

_MAX_ROWS, _MAX_IMAGES_TO_NAME = 30_000, 1000
# Most searches find nothing, and a first look at so many rows shows that.
_FIRST_ROWS, _FIRST_ROWS_OF_CLASS, _WORTH_A_SECOND_LOOK = 4000, 400, 0.05
# Given enough rows, real signal too is a little stronger in one environment than in another. A
# shortcut that holds in 90% of one and 80% of the other has a spread of 0.4.
_MIN_SPREAD, _SIGNIFICANCE_ON_LIKE_ROWS = 0.18, 1e-3
# Where the environments' rows differ, so do the links of some real signal. Cancelling is then worth
# the risk only for what gives the label nearly by itself: 77.5% of the time, with two classes.
_DIFFERENT_ROWS, _MIN_SKILL = 0.1, 0.55
# A line in the report takes this skill in some environment, and accuracies that differ by so much.
_SKILL_TO_REPORT, _GAP_TO_REPORT = 0.2, 0.03
# Two clues that have this correlation within the classes are one shortcut.
_ALIKE = 0.5
# The rest of the signal must have this correlation with the label, and be steadier by so many
# standard errors. Real signal then passes at most about 1 of 400 times, or 1 of 20 if superficial.
_LEAST_LINK, _LEAST_LEAD, _LEAD_IF_SUPERFICIAL = 0.1, 2.8, 1.65


class Doubt(Enum):
    """Why a link that differs between environments was left alone."""

    UNSTEADY_REST = "the rest of the signal is not clearly steadier"
    WEAK = "the environments' rows differ too, and real signal of this strength often does the same"
    ONLY_SOMEWHERE = (
        "it is absent or constant in another environment. That fits a mark that only some sites "
        "use, and also a real test that only some run"
    )
    THINNED = "it may just be recorded less often in one of them, whatever the class"
    ALIKE_ON_LIKE_ROWS = "rows with the same value have much the same odds in both"
    OVER_LIMIT = "max_shortcuts allows no more"


def search(problem: Problem, limit: int, transform: Any) -> "Search":
    """Look for up to `limit` shortcuts, in the rows and in what `transform` keeps of them."""
    n_rows = max(_FIRST_ROWS, _FIRST_ROWS_OF_CLASS * problem.data.n_classes)
    is_brief = transform is None and 1.25 * n_rows < min(len(problem.data.active), _MAX_ROWS)
    found = Search(problem, limit, n_rows if is_brief else _MAX_ROWS)
    if is_brief and found.is_promising():
        found = Search(problem, limit, _MAX_ROWS)
    found.run(transform)
    return found


class Search:
    """A search in the `n_rows` of `sites.data`, drawn evenly from the environments and classes.

    `run` sets the `shortcuts`, and the doubt about each unstable link that is `left`.
    """

    def __init__(self, problem: Problem, limit: int, n_rows: int) -> None:
        self.problem, self.limit, self.seed = problem, limit, problem.seed.child("method")
        # Class weights say what to train for. They are no evidence, and would distort the tests.
        self.whole = whole = problem.data.without_class_weights()
        cells = (whole.environments * whole.n_classes + whole.y)[whole.active]
        self.positions = whole.active[draw_evenly(cells, n_rows, self.seed.child("rows").numpy())]
        is_whole = len(self.positions) == len(whole)
        self.sites = sites = Sites(whole if is_whole else whole.subset(self.positions))
        self.axes = Axes(sites.data)
        self.rows_differ = sites.separation(self.axes.table) > _DIFFERENT_ROWS
        self.rows_differ |= label_follows_environment(whole)
        # Measuring images would take far longer than the rest of a fit on cached features.
        self.measures_later = problem.backbone and isinstance(whole.rows.plain, ImageRows)
        self.named = [] if self.measures_later else self._named(sites)
        self.links = [*self.named, *(Link(e, sites) for e in peeled(self.axes, sites, limit))]
        self.shortcuts: list[Link] = []
        self.left: dict[Link, Doubt] = {}

    def is_promising(self) -> bool:
        """Tell whether more rows might show a shortcut."""
        return any(
            each.profile.p_value < _WORTH_A_SECOND_LOOK
            and not self._is_too_weak(each)
            and each.spread(_WORTH_A_SECOND_LOOK) > 0
            for each in self.links
        )

    def run(self, transform: Any) -> None:
        unstable = self._unstable(self.links)
        self.shortcuts = self._confirmed(unstable, [])
        if transform is not None:  # It comes second, so that it can hide nothing.
            unstable += self._unstable(self._of(transform))
            self.shortcuts = self._confirmed(unstable, self.shortcuts)
        self.left |= {e: Doubt.ONLY_SOMEWHERE for e in self.named if self._is_only_somewhere(e)}
        ranked = sorted(self.left, key=lambda link: list(Doubt).index(self.left[link]))
        notable = list(filter(self._is_notable, ranked))
        self.left = {link: self.left[link] for link in self._distinct(notable, self.shortcuts)}

    def name_of(self, link: Link) -> str | None:
        """A pattern goes by the name of the clue that is most like it, if any is."""
        if link.clue.name:
            return link.clue.name
        named = self.named
        if self.measures_later:
            drawn = draw_evenly(self.sites.data.y, _MAX_IMAGES_TO_NAME, self.seed.numpy())
            sites = Sites(self.sites.data.subset(drawn))
            link = Link(replace(link.clue, values=link.clue.values[drawn]), sites)
            named = self._named(sites)
        scores = {each.clue.name: link.likeness([each]) for each in named}
        best = max(scores, key=scores.__getitem__, default=None)
        return best if scores.get(best, 0) > _ALIKE else None

    def _named(self, sites: Sites) -> list[Link]:
        clues = named_clues(sites.data, self.problem.preprocessor.input_format, self.seed)
        return [Link(each, sites) for each in clues]

    def _of(self, transform: Any) -> list[Link]:
        """The user has said that what `transform` keeps is no real signal."""
        view = View(transform, self.whole, self.whole.active, self.problem.trainer, self.seed)
        axes = Axes(replace(self.sites.data, rows=view.rows.subset(self.positions)))
        clues = [*peeled(axes, self.sites, self.limit), direction(axes, self.sites)]
        return [Link(replace(each, is_superficial=True), self.sites, view.of) for each in clues]

    def _unstable(self, links: list[Link]) -> list[Link]:
        """Return those that may be shortcuts, and note what speaks against the others."""
        links = _clearest_first(each for each in links if each.profile.is_unstable)
        for each in links:
            if each.spread(_SIGNIFICANCE_ON_LIKE_ROWS, self._gaps_in(each)) < _MIN_SPREAD:
                self.left[each] = Doubt.ALIKE_ON_LIKE_ROWS
            elif self._is_too_weak(each):
                self.left[each] = Doubt.WEAK
            elif not each.clue.is_superficial and any(map(_is_thinned, self._named_like(each))):
                self.left[each] = Doubt.THINNED
        return [each for each in links if each not in self.left]

    def _named_like(self, link: Link) -> list[Link]:
        return [link] if link.clue.name else [e for e in self.named if link.likeness([e]) > _ALIKE]

    def _gaps_in(self, link: Link) -> np.ndarray:
        """A pattern must put a column's gaps somewhere, and looks weaker where they are common."""
        alike = [] if link.clue.name else self._named_like(link)
        return np.any([each.clue.gaps for each in alike if each.clue.gaps is not None], axis=0)

    def _is_only_somewhere(self, link: Link) -> bool:
        is_blank = self.sites.could_show_a_link & (link.profile.precisions == 0)
        return is_blank.any() and link not in self.left and link.skill >= _SKILL_TO_REPORT

    def _is_notable(self, link: Link) -> bool:
        best, worst = np.nanmax(link.accuracies), np.nanmin(link.accuracies)
        differs = best - worst >= _GAP_TO_REPORT or self.left[link] is not Doubt.ALIKE_ON_LIKE_ROWS
        return differs and self.sites.as_skill(best) >= _SKILL_TO_REPORT

    def _is_too_weak(self, link: Link) -> bool:
        return self.rows_differ and link.skill < _MIN_SKILL

    def _distinct(self, links: list[Link], known: list[Link]) -> list[Link]:
        """Leave out what the `known` or earlier links account for."""
        kept = list(known)
        for each in links:
            if len(kept) > self.limit + 1:
                break
            if kept and each.likeness(kept) > _ALIKE:
                continue
            is_apart = not kept or self.left.get(each) is Doubt.ONLY_SOMEWHERE
            if is_apart or self.sites.profile(self._without(kept, each.scores)).is_unstable:
                kept.append(each)
        return kept[len(known) :]

    def _confirmed(self, unstable: list[Link], known: list[Link]) -> list[Link]:
        """Add to the `known` shortcuts as many as leave steady signal, the least stable first."""
        new = self._distinct(_clearest_first(e for e in unstable if e not in known), known)
        ranked = [*known, *sorted(new, key=lambda each: -each.profile.variation)]
        self.left |= dict.fromkeys(new, Doubt.UNSTEADY_REST)
        tried, has_signal = ranked[: self.limit], True
        for count in range(len(tried), len(known), -1):
            rest = self._rest(tried[:count], None)
            if self._is_steady_signal(rest, tried[:count]):
                if count == self.limit:
                    self.left |= dict.fromkeys(ranked[count:], Doubt.OVER_LIMIT)
                return tried[:count]
            if count == len(tried):
                has_signal = _has_skill(self.sites.profile(rest))
        # What is left without them may be beyond a linear model.
        for trainer in () if has_signal else self._trainers():
            if _has_skill(self.sites.profile(rest := self._rest(tried, trainer))):
                return tried if self._is_steady_signal(rest, tried) else known
        return known

    def _trainers(self) -> Iterator[Trainer]:
        """The default network is cheap. The user's own gets a turn if that one learns nothing."""
        if not is_linear(own := self.problem.trainer, self.whole.rows):
            yield own.with_default_network()
            if not is_default(own.module):
                yield own

    def _rest(self, shortcuts: list[Link], trainer: Trainer | None) -> np.ndarray:
        """Return the held-out logits of a network or linear model that lacks the `shortcuts`."""
        data, rng = self.sites.data, self.seed.child("folds").numpy()
        factors = balancing_factors(np.column_stack([each.guesses for each in shortcuts]), data)
        # A linear model has had the shortcuts taken out, and needs weights only for what remains.
        weight = data.weight * (factors if trainer else np.sqrt(factors)) / data.prior[data.y]
        data = replace(data, weight=weight)
        folds = make_folds(data, 2 if trainer else 4, rng, data.groups)
        if trainer is None:
            table = self._without(shortcuts, self.axes.table)
            logits = self.axes.held_out_logits(table, data, folds)
        else:
            logits = np.zeros((len(data), data.n_classes))
            for number, (rest, held) in enumerate(folds, start=1):
                seed = self.seed.child(stage := f"trial model, fold {number}/2")
                net = fit_auxiliary_net(trainer, data, rest, stage=stage, seed=seed)
                logits[held] = net.finite_logits(data.rows, held)
        logits -= logits.mean(axis=1, keepdims=True)
        return self._without(shortcuts, logits)

    def _is_steady_signal(self, rest: np.ndarray, shortcuts: list[Link]) -> bool:
        """A model that finds nothing else makes curves of the shortcuts, which look like signal.

        Those do not go with the errors of trees that have learned all that the shortcuts say.
        """
        if not _is_steadier(self.sites.profile(rest), shortcuts):
            return False
        sites, y = self.sites, self.sites.data.y
        known = np.column_stack([sites.site, *(each.scores for each in shortcuts)])
        trees = HistGradientBoostingClassifier(
            learning_rate=0.3, max_iter=30, early_stopping=False, random_state=0
        )
        errors = np.zeros(rest.shape)
        errors[:, np.unique(y)] = -trees.fit(known, y, sites.weight).predict_proba(known)
        errors[np.arange(len(y)), y] += 1
        products = sites.weight * np.sum(errors * (rest - rest.mean(axis=0)), axis=1)
        return bool(products.sum() > _LEAST_LEAD * np.linalg.norm(products))

    def _without(self, links: list[Link], table: np.ndarray) -> np.ndarray:
        return self.sites.without(table, np.hstack([each.columns for each in links]))


def _clearest_first(links: Iterable[Link]) -> list[Link]:
    """A blend of shortcuts can be more clearly unstable than any of them, but it is less pure."""
    return sorted(links, key=lambda each: -each.profile.statistic * each.clue.purity**4)


def _is_thinned(link: Link) -> bool:
    if link.clue.is_superficial:
        return False
    return link.sites.is_thinned(link.levels, _SIGNIFICANCE_ON_LIKE_ROWS)


def _has_skill(profile: Profile) -> bool:
    return bool(profile.mean > max(_LEAST_LINK, 4 / np.sqrt(profile.precisions.sum() + 1e-30)))


def _is_steadier(rest: Profile, shortcuts: list[Link]) -> bool:
    for each in shortcuts:
        least = _LEAD_IF_SUPERFICIAL if each.clue.is_superficial else _LEAST_LEAD
        theirs = each.profile
        for slope, error in rest.slope_on(theirs), rest.distances.slope_on(theirs.distances):
            # A rest that clearly varies the other way is no steadier.
            if not -0.5 - 2 * error < slope < min(0.5, 1 - least * error):
                return False
    return _has_skill(rest)

"""Fit the biased model fold by fold, so that each row is judged by a model that never saw it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from skood._evaluation.folds import Fold
from skood._fitting.backbone import FeatureRows
from skood._fitting.bias import named
from skood._fitting.bias.calibration import Bias, calibrate
from skood._fitting.bias.views import View
from skood._fitting.linear_model import LinearModel, is_linear
from skood._fitting.problem import Problem
from skood._fitting.regressions import PENALTIES, Loss, Regressions, by_loss, untuned_penalty
from skood._fitting.sklearn_models import (
    clone_for,
    fit_weighted,
    for_classifier,
    for_main_classifier,
    proba_of_all_classes,
    takes_weights,
)
from skood._fitting.splits import hold_out, make_folds
from skood._inputs.data import Data
from skood._inputs.rows import Rows
from skood._inputs.text.rows import TextRows
from skood._training.batches import Examples
from skood._training.net import Net
from skood._training.processes import cached_together
from skood._training.trainer import BIASED_BUDGET, Budget, Trainer
from skood._utils.caching import digest
from skood._utils.device import CPU
from skood._utils.messages import progress_bar
from skood._utils.seeding import Seed
from skood.corruptions import KeepWords

# A classifier's hard 0, as from a tree, would have an infinite logit.
_MIN_PROBABILITY = 1e-6
_STOPPING_FRACTION = 0.1
# From this many rows on, three folds leave the biased model plenty to learn from.
_MANY_ROWS = 10_000
_MAX_COVARIATES = 64

# A fitted model, as a function from rows and positions to logits.
_Model = Callable[[Rows, np.ndarray], np.ndarray]


def fit_bias(
    problem: Problem,
    transform: Any = None,
    *,
    estimator: Any = None,
    max_epochs: int | str = "auto",
    cv: Any = "auto",
    memory: Any = None,
    budget: Budget = BIASED_BUDGET,
    shows_progress: int | str = 0,
) -> Bias:
    """Predict the label from the problem's nuisance values, or else from `transform` of its rows.

    The biased model is `estimator`. Without one it is an exact linear model of nuisance values, of
    named words or of a frozen backbone's features. Otherwise it is a new copy of the main model, or
    a default network where that does not suit what it sees. `cv` is a number of folds, a splitter,
    or None to fit and predict on the same rows.
    """
    data, validation = problem.data, problem.validation
    if isinstance(cv, str):
        cv = 5 if len(data.active) < _MANY_ROWS else 3
    fitting = _CrossFitting(problem, transform, estimator, max_epochs, cv, budget, shows_progress)
    memory = problem.trainer.folder if memory is None else memory
    logits = fitting.run() if memory is None else fitting.run_cached(memory)
    bias = replace(calibrate(logits.training, data), columns=logits.columns)
    if validation is None:
        return bias
    # The user's validation rows may be balanced or flipped, so they are calibrated apart.
    return replace(bias, validation=calibrate(logits.validation, validation, may_reverse=True))


class _Logits(NamedTuple):
    training: np.ndarray
    validation: np.ndarray
    depend_on_main_model: bool
    columns: np.ndarray | None = None


@dataclass(frozen=True)
class _CrossFitting:
    problem: Problem
    transform: Any
    estimator: Any
    max_epochs: int | str
    cv: Any
    budget: Budget
    shows_progress: int | str

    def run(self) -> _Logits:
        data, validation = self.problem.data, self.problem.validation
        root = self.problem.seed.child("method")
        if self.cv is None:
            folds = [(data.active, data.active)]
        else:
            folds = make_folds(data, self.cv, root.child("folds").numpy())

        if known := self._named_columns():
            found = self._solve(Regressions(known.all, data, validation, CPU), folds)
            is_narrow = known.main.shape[1] <= _MAX_COVARIATES
            return _Logits(*found, False, known.main[: len(data)].toarray() if is_narrow else None)

        logits = np.zeros((len(data), data.n_classes))
        validation_logits = np.zeros((len(validation or ()), data.n_classes))
        view, depend_on_main_model = None, False
        for_network = self.estimator is None and self._main_classifier is None
        title = f"Fitting on {type(self.transform).__name__}"
        bar = progress_bar(title, len(folds), "fold", self.shows_progress, over=folds)
        for number, (training, held_out) in enumerate(bar, start=1):
            stage = "biased model" + ("" if self.cv is None else f", fold {number}/{len(folds)}")
            seed = root.child(stage)
            if view is None or not view.is_worth_keeping:
                view = View(
                    self.transform,
                    data,
                    training,
                    self.problem.trainer,
                    seed.child("view"),
                    for_network=for_network,
                    counts_words=for_network and self.transform is not None,
                )
            if self._is_exact_head(view):
                others = validation and replace(validation, rows=view.of(validation))
                head = LinearModel(view.trainer, replace(data, rows=view.rows), others, seed)
                return _Logits(*self._solve(head.regressions, folds), True)
            model = self._fit(view, training, stage, seed)
            depend_on_main_model |= self._depends_on_main_model(view)
            if len(held_out):
                logits[held_out] = model(view.rows, held_out)
            if validation is not None:
                positions = np.arange(len(validation))
                validation_logits += model(view.of(validation), positions) / len(folds)
        return _Logits(logits, validation_logits, depend_on_main_model)

    def run_cached(self, memory: Any) -> _Logits:
        """Leave the main model's settings out of the key, unless they turn out to matter.

        That depends on what the transform returns, so only a run can tell. The first run is stored
        with the settings that it holds for, and later runs with others get a key that has them.
        """
        processes, key = self.problem.trainer.execution.processes, digest(self._own_settings())
        main_key = cache(lambda: digest(self._main_settings()))

        def first_run() -> tuple[_Logits, str | None]:
            logits = self.run()
            return logits, main_key() if logits.depend_on_main_model else None

        logits, holds_for = cached_together(memory, key, first_run, processes)
        if processes.from_first(holds_for is None or holds_for == main_key()):
            return logits
        return cached_together(memory, (key, main_key()), self.run, processes)

    @property
    def _may_solve(self) -> bool:
        """Whether the user and the method have left it open how the biased model trains."""
        return self.estimator is None and self.max_epochs == "auto" and self.budget is BIASED_BUDGET

    def _is_exact_head(self, view: View) -> bool:
        is_fixed = isinstance(view.rows, FeatureRows) and view.is_worth_keeping
        is_network = self._may_solve and self._main_classifier is None
        return is_fixed and is_network and is_linear(view.trainer, view.rows)

    def _named_columns(self) -> named.Columns | None:
        parts: list[Any] = [each for each in (self.problem.data, self.problem.validation) if each]
        rows = [each.rows.plain for each in parts]
        if self._may_solve and parts[0].nuisance is not None:
            return named.of_nuisance([each.nuisance for each in parts], parts[0].active)
        if self._may_solve and type(self.transform) is KeepWords and isinstance(rows[0], TextRows):
            return named.of_words(clone(self.transform).fit(rows[0].texts), parts)
        return None

    def _solve(self, regressions: Regressions, folds: list[Fold]) -> tuple[np.ndarray, np.ndarray]:
        """Return the logits of the training rows, and of the validation rows that follow them."""
        data, n_others = self.problem.data, len(self.problem.validation or ())
        loss = Loss(data.weight, data.weight).followed_by(np.zeros(n_others))
        logits = np.zeros((len(data) + n_others, data.n_classes))
        # With one class left to learn from, a model knows nothing.
        if folds := [(rest, held) for rest, held in folds if len(np.unique(data.y[rest])) > 1]:
            held = np.concatenate([each for _, each in folds])
            judges = [by_loss(data.y[held], data.weight[held])]
            penalties = [untuned_penalty(len(held))] if self.cv is None else PENALTIES
            (tuned,) = regressions.tune([loss], judges, folds, penalties)
            logits[held] = tuned.logits
            if n_others:
                others = np.arange(len(data), len(logits))
                logits[others] = regressions.predict(loss, tuned.penalty, [(data.active, others)])
        return logits[: len(data)], logits[len(data) :]

    def _fit(self, view: View, positions: np.ndarray, stage: str, seed: Seed) -> _Model:
        data = self.problem.data
        if len(np.unique(data.y[positions])) < 2:
            # With one class left to learn from, the model knows nothing.
            return lambda rows, asked: np.zeros((len(asked), data.n_classes))
        copies_main_model = self.estimator is None and view.suits_main_model
        estimator = self._main_classifier if copies_main_model else self.estimator
        if estimator is not None:
            if self.problem.trainer.verbose:
                print(f"[{stage}] fitting {type(estimator).__name__}", flush=True)
            seen = for_main_classifier if copies_main_model else lambda rows: rows
            estimator = clone_for(estimator, seen(view.rows), seed)
            _fit_classifier(estimator, seen(view.rows), data, positions)
            return lambda rows, asked: _logits_of(estimator, seen(rows), asked, data.classes)

        # It stops on rows of its own: the held-out fold would flatter it on the rows it weighs.
        net = fit_auxiliary_net(
            view.trainer,
            replace(data, rows=view.rows),
            positions,
            stage=stage,
            seed=seed,
            max_epochs=self.max_epochs,
            budget=self.budget,
            stop_early=self.cv is not None,
        )
        return net.finite_logits

    @property
    def _main_classifier(self) -> Any:
        """The main model, if it is a scikit-learn classifier that could be the biased one too."""
        main = self.problem.estimator
        return main if hasattr(main, "predict_proba") else None

    def _depends_on_main_model(self, view: View) -> bool:
        if isinstance(view.rows, FeatureRows):
            return True
        copies_main_model = view.suits_main_model and not view.counts_words
        return self.estimator is None and (copies_main_model or bool(view.rows.plain.augmentation))

    def _own_settings(self) -> tuple:
        """Return all that the result depends on, whatever the main model is."""
        problem = self.problem
        has_nuisance = problem.data.nuisance is not None
        parts = [
            (part.nuisance if has_nuisance else part.rows.plain, part.y, part.weight)
            for part in (problem.data, problem.validation)
            if part is not None
        ]
        model = self.estimator
        if model is None:
            default = _without_incidentals(problem.trainer.with_default_network())
            model = (default, self.max_epochs, self.budget, self._main_classifier is None)
        transform = None if has_nuisance else self.transform
        folds = (self.cv, problem.data.split_groups, problem.data.given_split_groups, problem.seed)
        # These two decide whether the main model's settings can matter.
        is_augmented = self.estimator is None and bool(problem.data.rows.plain.augmentation)
        has = None if has_nuisance else (problem.backbone is not None, is_augmented)
        return parts, problem.data.classes, transform, model, folds, has

    def _main_settings(self) -> tuple:
        problem = self.problem
        if self.estimator is not None:
            return (problem.backbone,)
        trainer, rows = _without_incidentals(problem.trainer), problem.data.rows.plain
        return problem.backbone, trainer, rows.augmentation, self._main_classifier


def _without_incidentals(trainer: Trainer) -> Trainer:
    return replace(trainer, verbose=0, checkpoints=None)


def _fit_classifier(estimator: Any, rows: Rows, data: Data, positions: np.ndarray) -> None:
    weight = data.weight[positions]
    # Where the classifier takes no weights, the calibration still does.
    weighted = np.ptp(weight) > 0 and takes_weights(estimator)
    X = for_classifier(estimator, rows, positions)
    try:
        fit_weighted(estimator, X, data.labels(positions), weight if weighted else None)
    except ValueError as error:
        hint = " A Pipeline gets nuisance values as they were given, so it must encode categories."
        error.add_note("biased_estimator raised this." + ("" if data.nuisance is None else hint))
        raise


def _logits_of(estimator: Any, rows: Rows, asked: np.ndarray, classes: np.ndarray) -> np.ndarray:
    proba = proba_of_all_classes(estimator, for_classifier(estimator, rows, asked), classes)
    if not np.isfinite(proba).all():
        raise ValueError(
            "biased_estimator gave probabilities that are not finite. Check that what it sees is "
            "not constant, or use another classifier."
        )
    return np.log(np.maximum(proba, _MIN_PROBABILITY))


def fit_auxiliary_net(
    trainer: Trainer,
    data: Data,
    positions: np.ndarray,
    *,
    stage: str,
    seed: Seed,
    max_epochs: int | str = "auto",
    budget: Budget = BIASED_BUDGET,
    stop_early: bool = True,
) -> Net:
    """Train a network that only serves a method, on no rows but `positions`, even to stop."""
    # BatchNorm cannot train on one row.
    positions, stopping = positions.repeat(2 if len(positions) == 1 else 1), positions[:0]
    if stop_early:
        rng = seed.child("split").numpy()
        positions, stopping = hold_out(data, positions, _STOPPING_FRACTION, rng)
    extras = {"weight": data.weight / data.weight[positions].mean()}
    return trainer.fit(
        Examples(data.rows, positions, data.y, extras),
        Examples(data.rows, stopping, data.y, extras) if len(stopping) else None,
        stage=stage,
        seed=seed,
        max_epochs=max_epochs,
        budget=budget,
    )[0]

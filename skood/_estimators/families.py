"""The two families of estimators: those that train on environments, and on a biased model."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from skood._estimators.base import BaseClassifier
from skood._estimators.constraints import check_biased_model
from skood._estimators.params import without_self
from skood._fitting.learners.base import Fitted
from skood._fitting.method import TrainingPlan
from skood._fitting.problem import Problem
from skood._fitting.settings import Settings
from skood._inputs.data import Data
from skood._utils.seeding import Seed


class EnvironmentClassifier(BaseClassifier):
    """The shell of BLOOD, GroupDRO, IRM and PI."""

    __metadata_request__fit = {"groups": True}

    def _prepared(self, problem: Problem) -> Problem:
        if self.n_environments is not None:
            problem = replace(problem, data=_dealt(problem.data, self.n_environments, problem.seed))
        data, name = problem.data, type(self).__name__
        if data.groups is None:
            raise ValueError(
                f"{name} needs each row's environment: fit(X, y, groups=environment). A search or "
                "cross_validate passes groups on only after "
                "sklearn.set_config(enable_metadata_routing=True). For random environments, set "
                "n_environments."
            )
        if len(np.unique(data.groups[data.active])) < 2:
            raise ValueError(
                f"groups has only one environment, and {name} compares two or more. With one, use "
                "NURDClassifier and a biased_transform."
            )
        return super()._prepared(problem)

    def _keep(self, problem: Problem, plan: TrainingPlan, fitted: Fitted) -> None:
        self.environments_ = problem.data.environment_names
        super()._keep(problem, plan, fitted)


def _dealt(data: Data, count: int, seed: Seed) -> Data:
    """Deal the rows evenly into `count` random environments."""
    if data.groups is not None:
        raise ValueError(
            "n_environments deals the rows into random environments, but groups was given too. "
            "Set n_environments=None to train on the groups."
        )
    if count > len(data.active):
        raise ValueError(f"n_environments={count} is more than the number of rows.")
    groups = np.zeros(len(data), dtype=np.int64)
    groups[data.active] = seed.child("groups").numpy().permutation(len(data.active)) % count
    return replace(data, groups=groups, group_labels=list(range(count)))


class BiasedModelClassifier(BaseClassifier):
    """The shell of NURD, JTT, PoE and DFL."""

    __metadata_request__fit = {"nuisance": True, "nuisance_val": True}

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        groups: Any = None,
        sample_weight: Any = None,
        split_groups: Any = None,
        nuisance: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        groups_val: Any = None,
        sample_weight_val: Any = None,
        nuisance_val: Any = None,
    ) -> Self:
        """Fit the biased model, then a new network. If that fails, the estimator is left as it was.

        Parameters
        ----------
        X : table of shape (n, n_features), images, or texts
            Images are (n, c, h, w), (n, h, w, c) or (n, h, w), paths, PIL images or a torch
            Dataset. Texts are strings, or pairs of them with the premise first.
        y : array-like of shape (n,)
            The labels. None takes them from a Dataset of (image, label) items.
        groups : array-like of shape (n,) or (n, n_columns), default=None
            Each row's environment, used only to choose the epoch, by the worst group.
        sample_weight : array-like of shape (n,), default=None
            The rows' weights. A row of weight 0 is left out.
        split_groups : array-like of shape (n,), default=None
            The unit that no internal split may divide, such as the patient. Copies of a row are
            kept together too.
        nuisance : array-like of shape (n,) or (n, n_columns), default=None
            Known nuisance values, categorical or numeric, for the biased model to see in place
            of `biased_transform(X)`. Missing values are inferred from the rows that have one, of
            which about 200 are enough. It may also be a suspect from
            :func:`~skood.inspection.audit_shortcuts`, or a list of them.
        X_val, y_val, groups_val, sample_weight_val, nuisance_val : default=None
            Rows on which to choose the epoch, in place of `validation_fraction` of `X`.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        return self._fit(**without_self(locals()))

    @property
    def _has_no_network(self) -> bool:
        classifiers = (self._main_classifier, self.biased_estimator)
        return not self.freeze_backbone and all(each is not None for each in classifiers)

    def _settings(self) -> Settings:
        settings = super()._settings()
        return replace(settings, device="cpu") if self._has_no_network else settings

    def _check_params(self) -> None:
        super()._check_params()
        check_biased_model(self.__dict__)

    def _warn_of_idle_params(self) -> None:
        super()._warn_of_idle_params()
        if self._has_no_network:
            self._ignore(["device"], "estimator and biased_estimator leave no network to train")

    def _why_nothing_else_is_cached(self) -> str | None:
        # A resumed fit gets its first seed back.
        if self.random_state is None and self.checkpoint_dir is None:
            return (
                "with random_state=None no two fits have the same biased model. Set it to an "
                "integer"
            )
        return None

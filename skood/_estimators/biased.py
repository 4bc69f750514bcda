"""What NURD, JTT, PoE and DFL share: a biased model, its diagnostics, and joint training."""

from os import PathLike
from typing import Any, Self

import numpy as np
from sklearn.utils._param_validation import HasMethods

from skood._estimators import diagnostics
from skood._estimators.base import BaseClassifier
from skood._estimators.settings import AUTO, EPOCHS
from skood._inputs.data import Data
from skood._inputs.reading import Form, read_raw_rows
from skood._inputs.rows import CPU, PlainRows, Rows
from skood._inputs.table_rows import is_raw_table
from skood._training.biased import Bias, BiasedStage
from skood._training.device import resolve_device
from skood._training.objective import Balance, JointObjective, Plan
from skood._training.seeding import Seed
from skood._training.selection import MEAN_AND_WORST_LOSS
from skood._training.trainer import Trainer
from skood._training.views import View

TRANSFORM = [None, HasMethods(["fit", "transform"])]

# From this many rows on, three folds leave the biased model plenty to learn from.
_MANY_ROWS = 10_000


class BiasedModelClassifier(BaseClassifier):
    """Fits the biased model, and lets the method turn its `Bias` into a `Plan`."""

    __metadata_request__fit = {"nuisance": True, "nuisance_val": True}

    _parameter_constraints = BaseClassifier._parameter_constraints | {
        "biased_transform": TRANSFORM,
        "biased_estimator": [None, HasMethods(["fit", "predict_proba"])],
        "biased_max_epochs": EPOCHS,
        "cv": [AUTO, "cv_object"],
        "memory": [None, str, PathLike, HasMethods(["cache"])],
    }

    biased_transform: Any
    biased_estimator: Any
    biased_max_epochs: int | str
    cv: Any
    memory: Any

    # The method's own parameters, which all act on what the biased model has found.
    _adjustment_params: tuple[str, ...] = ()

    def _adjust(self, bias: Bias) -> Plan | None:
        """Return the method's plan, or None if its parameters ask for no adjustment."""
        raise NotImplementedError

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
            The unit that no internal split may divide, such as the patient.
        nuisance : array-like of shape (n,) or (n, n_columns), default=None
            Known nuisance values, categorical or numeric, for the biased model to see in place
            of `biased_transform(X)`.
        X_val, y_val, groups_val, sample_weight_val, nuisance_val : default=None
            Rows on which to choose the epoch, in place of `validation_fraction` of `X`.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        return self._fit(
            X,
            y,
            {
                "groups": groups,
                "sample_weight": sample_weight,
                "split_groups": split_groups,
                "nuisance": nuisance,
            },
            {
                "X_val": X_val,
                "y_val": y_val,
                "groups_val": groups_val,
                "sample_weight_val": sample_weight_val,
                "nuisance_val": nuisance_val,
            },
        )

    def _check_params(self) -> None:
        super()._check_params()
        if self.biased_estimator is None:
            return
        if getattr(self, "joint", False):
            raise ValueError(
                "joint=True trains a biased network by gradient, so it cannot use "
                "biased_estimator. Drop one of the two."
            )
        if self.biased_max_epochs != "auto":
            raise ValueError(
                "biased_max_epochs is the budget of the biased network, which biased_estimator "
                "replaces. Drop one of the two."
            )

    def _warn_of_idle_params(self) -> None:
        super()._warn_of_idle_params()
        # A backbone's features need no seed, and a resumed fit gets its first seed back.
        if self.random_state is None and not self.freeze_backbone and self.checkpoint_dir is None:
            self._ignore(
                ["memory"],
                "with random_state=None no two fits have the same biased model. Set it to an "
                "integer",
            )

    def _rows_go_to_classifier(self) -> bool:
        """Tell whether a scikit-learn classifier takes the place of `module`."""
        return False

    def _read_rows(self, X: Any) -> tuple[PlainRows, Form]:
        if self._rows_go_to_classifier() and is_raw_table(X):
            return read_raw_rows(X, "X")
        return super()._read_rows(X)

    def _make_trainer(self, rows: Rows, classes: np.ndarray) -> Trainer:
        if not self._rows_go_to_classifier():
            return super()._make_trainer(rows, classes)
        # At most the biased model is a network, and then a default one.
        device = resolve_device(self.device) if self.biased_estimator is None else CPU
        return Trainer(len(classes), device, self.verbose, average_weights=True)

    def _sees_whole_rows(self, data: Data) -> bool:
        """Tell whether the biased model would be just another copy of the main one."""
        sources = (self.biased_transform, self.biased_estimator, data.nuisance)
        return all(source is None for source in sources)

    def _stage(self, data: Data, trainer: Trainer, seed: Seed) -> BiasedStage | None:
        if self._sees_whole_rows(data):
            return None
        cv = self.cv
        if isinstance(cv, str):
            cv = 5 if len(data.active) < _MANY_ROWS else 3
        return BiasedStage(
            self.biased_transform,
            self.biased_estimator,
            self.biased_max_epochs,
            cv,
            trainer,
            seed,
            stand_in=self._stand_in(),
        )

    def _stand_in(self) -> Any:
        """Return the classifier that is the main model, if it is not a network."""

    def _plan(self, data: Data, validation: Data | None, trainer: Trainer, seed: Seed) -> Plan:
        if data.nuisance is not None and self.biased_transform is not None:
            self._warn("ignores biased_transform, because nuisance takes its place.")
        stage = self._stage(data, trainer, seed)
        if stage is None:
            memory = [] if self.freeze_backbone else ["memory"]
            idle = self._changed(["biased_max_epochs", "cv", *memory, *self._adjustment_params])
            ignoring = f", ignoring {', '.join(idle)}" if idle else ""
            self._warn(
                f"has nothing to adjust for, and trains as ERM{ignoring}. Set biased_transform or "
                "biased_estimator, or pass nuisance to fit."
            )
            self._record(Bias(data, np.tile(np.log(data.prior), (len(data), 1)), at_chance=True))
            return Plan()

        bias, validation_bias = stage.run(data, validation, self.memory)
        self._record(bias)
        if trainer.verbose:
            print(f"[biased model] accuracy {bias.accuracy:.4f}", flush=True)
        if bias.at_chance:
            self._warn(
                "trains as ERM, because its biased model is at chance. Either there is no "
                "shortcut, or the biased model cannot see it: try a milder corruption."
            )
            return Plan()
        if (plan := self._adjust(bias)) is None:
            return Plan()
        self._warn(*diagnostics.of_contradictions(int(bias.errors.sum()), data))

        plan.balance = Balance(bias.independence_factors(), strata=bias.errors.astype(np.int64))
        if validation_bias:
            plan.balance.validation_factors = validation_bias.independence_factors()
            plan.balance.validation_strata = validation_bias.errors.astype(np.int64)
        has_groups = any(part.groups is not None for part in filter(None, (data, validation)))
        if data.nuisance is not None and self._counts_classes_equally() and not has_groups:
            # Known values divide each class into true groups: with the shortcut, and against it.
            plan.rule = MEAN_AND_WORST_LOSS
        if getattr(self, "joint", False):
            seed = seed.child("joint")
            view = View(self.biased_transform, data, data.active, trainer, seed)
            module = view.trainer.build_module(view.rows, data.active, seed)
            plan.objective = JointObjective(plan.objective, module)
            plan.extras |= {"X_biased": view.rows, "biased_weight": data.weight}
        return plan

    def _record(self, bias: Bias) -> None:
        self.biased_accuracy_ = bias.accuracy
        self.biased_proba_ = np.exp(bias.log_proba).astype(np.float32)

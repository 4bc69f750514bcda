"""Just train twice: CE(f, y), with the biased model's errors counted `upweight` times."""

from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import numpy as np
import torch

from skood._estimators.constraints import AUTO, at_least
from skood._estimators.families import BiasedModelClassifier
from skood._fitting.bias.calibration import Bias
from skood._fitting.bias.cross_fitting import fit_bias
from skood._fitting.method import Reason, TrainingPlan
from skood._fitting.problem import Problem
from skood._fitting.weights import class_corrections, truncate
from skood._inputs.data import Data
from skood._inputs.rows import Rows
from skood._inputs.tables.rows import TableRows
from skood._methods.biased_model import BiasedModelMethod
from skood._training.batches import Examples
from skood._training.trainer import Budget, Trainer
from skood.modules._table_features import MAX_INDICATORS

# A model that sees whole rows must stop before it fits them. Its errors include the hard and the
# mislabelled rows, so weighting them up to chance would cancel the real signal too.
_VANILLA_BUDGET = Budget(50, 1, 20, patience_steps=50, patience_epochs=2)
_MAX_VANILLA_UPWEIGHT = 5
# Columns times steps, at the usual learning rate.
_MAX_VANILLA_UPDATES = 600


@dataclass(frozen=True, kw_only=True)
class JTT(BiasedModelMethod):
    switched_off_by = {"upweight": 1}
    upweight: float | str = "auto"

    def adjust(self, bias: Bias) -> TrainingPlan:
        data, errors = bias.data, bias.errors
        if self.upweight != "auto":
            return TrainingPlan(factors=np.where(errors, self.upweight, 1.0))

        # At chance, a class has n_classes - 1 errors for each row that is right.
        wrong, right = (data.class_totals(data.weight * rows) for rows in (errors, ~errors))
        upweight = np.maximum((data.n_classes - 1) * right / np.maximum(wrong, 1e-12), 1e-12)
        if self._sees_whole_rows(data):
            upweight = np.clip(upweight, 1, _MAX_VANILLA_UPWEIGHT)
        factors = np.where(errors, upweight[data.y], 1.0)
        return TrainingPlan(factors=truncate(factors * class_corrections(factors, data), data))

    def fit_bias(self, problem: Problem) -> Bias | None:
        """With no shortcut to show it, this is vanilla JTT: the main model, briefly trained."""
        if not self._sees_whole_rows(problem.data):
            return super().fit_bias(problem)
        # A classifier cannot be stopped before it fits the rows, so it is judged on others.
        cv = (None if problem.estimator is None else 5) if isinstance(self.cv, str) else self.cv
        trainer = replace(problem.trainer, is_plain=True)
        if self.biased_max_epochs == "auto":
            trainer = _slowed_down(trainer, problem.data)
        return fit_bias(
            replace(problem, trainer=trainer),
            max_epochs=self.biased_max_epochs,
            cv=cv,
            memory=self.memory,
            budget=_VANILLA_BUDGET,
        )

    def _reason_to_hold_back(self, bias: Bias) -> Reason | None:
        if not (bias.at_chance or bias.errors.any()):
            return Reason.NO_ERRORS
        return super()._reason_to_hold_back(bias)

    def _attributes(self, bias: Bias) -> dict[str, Any]:
        return super()._attributes(bias) | {"error_set_": bias.errors}


def _slowed_down(trainer: Trainer, data: Data) -> Trainer:
    """Lower an automatic learning rate, so that vanilla JTT learns only the plainest pattern.

    Adam moves every weight about equally far at each step. On hundreds of columns, a few steps at
    the usual rate therefore learn nearly all that there is.
    """
    is_automatic = trainer.lr == "auto" and trainer.optimizer == "auto" and trainer.recipe.is_own
    if not is_automatic or len(data.rows.shape) > 1:
        return trainer
    per_epoch = len(data.active) / trainer.rows_per_batch(Examples(data.rows, data.active))
    updates = _n_inputs(data.rows) * max(per_epoch, _VANILLA_BUDGET.steps)
    return replace(trainer, lr=trainer.recipe.lr * min(1, _MAX_VANILLA_UPDATES / updates))


def _n_inputs(rows: Rows) -> int:
    """The network has an input for each category, as if the table were one-hot encoded."""
    columns = rows.columns if isinstance(rows, TableRows) else None
    sizes = [len(each.categories) for each in columns or () if each.categories]
    return rows.shape[0] - len(sizes) + min(sum(sizes), MAX_INDICATORS)


class JTTClassifier(BiasedModelClassifier):
    """Count the rows that the biased model gets wrong several times over.

    With no `biased_transform`, `biased_estimator` or `nuisance`, JTT is told nothing about the
    shortcut. The biased model is then the main network, briefly trained on the rows as they are,
    and with `cv="auto"` its errors are those on its own training rows.

    Parameters
    ----------
    module : torch module, its class, or a Hugging Face model, default=None
        The main network, as in :class:`ERMClassifier`.
    estimator : classifier, default=None
        A scikit-learn classifier to train in place of `module`, as in :class:`NURDClassifier`.
    biased_transform, biased_estimator, biased_max_epochs, cv, memory
        The biased model, as in :class:`NURDClassifier`.
    upweight : float or "auto", default="auto"
        How many times an error counts; 1 is ERM. "auto" is, within each class, the count that
        brings the biased model's accuracy down to chance. If JTT is told nothing, it is at most 5.
    class_weight : "auto", "balanced", dict or None, default="auto"
        With "auto", `predict` counts the classes equally, and `predict_proba` keeps their shares of
        the training set. It acts as None if `upweight` is 1.
        The other values are as in :class:`ERMClassifier`.
    max_epochs, lr, batch_size, optimizer, average_weights, callbacks, \
validation_fraction, freeze_backbone, augment, image_size, channel_axis, device, mixed_precision, \
gradient_accumulation, compile, distributed, checkpoint_dir, random_state, verbose, \
**skorch_params
        As in :class:`ERMClassifier`, whose fitted attributes this class has too.

    Attributes
    ----------
    error_set_ : ndarray of shape (n,)
        True for the rows of `X` that the biased model gets wrong, its classes weighted equally.
    biased_accuracy_, biased_proba_
        As in :class:`NURDClassifier`.

    See Also
    --------
    NURDClassifier : Weights from probabilities, in place of right and wrong.

    References
    ----------
    Liu et al., "Just Train Twice: Improving Group Robustness without Training Group
    Information", 2021.

    Examples
    --------
    >>> from skood import JTTClassifier
    >>> from skood.corruptions import PatchRandomization
    >>> from skood.datasets import make_colored_digits
    >>> digits = make_colored_digits(2000, label_noise=0, random_state=0)
    >>> model = JTTClassifier(
    ...     biased_transform=PatchRandomization(), cv=2, max_epochs=10, random_state=0
    ... )
    >>> model = model.fit(digits.train.X, digits.train.y)
    >>> model.score(digits.test_flipped.X, digits.test_flipped.y) > 0.85
    True
    """

    _method = JTT
    _parameter_constraints = {"upweight": [AUTO, at_least(1)]}

    def __init__(
        self,
        module: Any = None,
        *,
        estimator: Any = None,
        biased_transform: Any = None,
        biased_estimator: Any = None,
        biased_max_epochs: int | str = "auto",
        cv: Any = "auto",
        memory: Any = None,
        upweight: float | str = "auto",
        max_epochs: int | str = "auto",
        lr: float | str = "auto",
        batch_size: int | str = "auto",
        optimizer: Any = "auto",
        average_weights: bool = True,
        callbacks: list | None = None,
        class_weight: dict | str | None = "auto",
        validation_fraction: float | None = 0.1,
        freeze_backbone: bool = False,
        augment: Any = None,
        image_size: int | tuple[int, int] | str = "auto",
        channel_axis: int | str = "auto",
        device: str | torch.device = "auto",
        mixed_precision: str | None = None,
        gradient_accumulation: int = 1,
        compile: bool | dict[str, Any] = False,
        distributed: bool = False,
        checkpoint_dir: str | PathLike | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
        **skorch_params: Any,
    ) -> None:
        self._store(locals())

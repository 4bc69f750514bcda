"""Just train twice: CE(f, y), with the biased model's errors counted `upweight` times."""

from numbers import Real
from os import PathLike
from typing import Any

import numpy as np
import torch
from sklearn.utils._param_validation import Interval

from skood._estimators.classical import ReweightingClassifier
from skood._estimators.settings import AUTO, CLASS_WEIGHT_OR_AUTO
from skood._inputs.data import Data
from skood._training.biased import Bias, BiasedStage
from skood._training.objective import Plan
from skood._training.recipes import Budget
from skood._training.seeding import Seed
from skood._training.trainer import Trainer
from skood._training.weights import class_corrections, truncate

# A model that sees whole rows must stop before it fits them. Its errors include the hard and the
# mislabelled rows, so weighting them up to chance would cancel the real signal too.
_VANILLA_BUDGET = Budget(50, 1, 20, patience_steps=50, patience_epochs=2)
_MAX_VANILLA_UPWEIGHT = 5


class JTTClassifier(ReweightingClassifier):
    """Count the rows that the biased model gets wrong several times over.

    With no `biased_transform`, `biased_estimator` or `nuisance`, this is vanilla JTT: the biased
    model is the main network, briefly trained on the whole rows, and `cv="auto"` is in-sample.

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
        brings the biased model's accuracy down to chance. In vanilla JTT it is at most 5.
    class_weight : "auto", "balanced", dict or None, default="auto"
        "auto" counts the classes equally, as "balanced" does, but a class of under 5 rows counts
        for less. None keeps the classes' priors, and so does "auto" if `upweight` is 1.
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
        As in :class:`NURDClassifier`. Both count the classes as `class_weight` does.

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
    >>> model = JTTClassifier(biased_transform=PatchRandomization(), cv=2, random_state=0)
    >>> model = model.fit(digits.train.X, digits.train.y)
    >>> model.score(digits.test_flipped.X, digits.test_flipped.y) > 0.85
    True
    """

    upweight: float | str

    _parameter_constraints = ReweightingClassifier._parameter_constraints | {
        "upweight": [AUTO, Interval(Real, 1, None, closed="left")],
        "class_weight": CLASS_WEIGHT_OR_AUTO,
    }

    def _is_switched_off(self) -> bool:
        return self.upweight == 1

    def _adjust(self, bias: Bias) -> Plan | None:
        data, errors = bias.data, bias.errors
        if not errors.any():
            self._warn("trains as ERM, because its error set is empty. Lower biased_max_epochs.")
        if self.upweight == 1 or not errors.any():
            return None
        if self.upweight != "auto":
            return Plan(factors=np.where(errors, self.upweight, 1.0))

        # At chance, a class has n_classes - 1 errors for each row that is right.
        wrong, right = (data.class_totals(data.weight * rows) for rows in (errors, ~errors))
        upweight = np.maximum((data.n_classes - 1) * right / np.maximum(wrong, 1e-12), 1e-12)
        if self._sees_whole_rows(data):
            upweight = np.clip(upweight, 1, _MAX_VANILLA_UPWEIGHT)
        factors = np.where(errors, upweight[data.y], 1.0)
        return Plan(factors=truncate(factors * class_corrections(factors, data), data))

    def _stage(self, data: Data, trainer: Trainer, seed: Seed) -> BiasedStage | None:
        if not self._sees_whole_rows(data):
            return super()._stage(data, trainer, seed)
        # A classifier cannot be stopped before it fits the rows, so it is judged on others.
        cv = (None if self.estimator is None else 5) if isinstance(self.cv, str) else self.cv
        if self.biased_max_epochs == "auto":
            trainer = trainer.for_first_impression(data, _VANILLA_BUDGET)
        return BiasedStage(
            None, None, self.biased_max_epochs, cv, trainer, seed, _VANILLA_BUDGET, self._stand_in()
        )

    def _record(self, bias: Bias) -> None:
        super()._record(bias)
        self.error_set_ = bias.errors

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

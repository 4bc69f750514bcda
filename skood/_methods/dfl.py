"""Debiased focal loss: (1 - p)^gamma * CE(f, y)."""

from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

from skood._estimators.constraints import at_least
from skood._estimators.families import BiasedModelClassifier
from skood._fitting.bias.calibration import Bias
from skood._fitting.method import TrainingPlan
from skood._fitting.weights import class_corrections
from skood._methods.biased_model import BiasedModelMethod
from skood._training.batches import Inputs
from skood._training.objective import Objective


class DebiasedFocalLoss(Objective):
    """The loss for joint training, where `p` changes at every step."""

    def __init__(self, gamma: float) -> None:
        super().__init__()
        self.gamma = gamma

    def row_losses(self, logits: torch.Tensor, y: torch.Tensor, inputs: Inputs) -> torch.Tensor:
        log_p = -F.cross_entropy(inputs["biased_logits"], y, reduction="none")
        return (-log_p.expm1()) ** self.gamma * F.cross_entropy(logits, y, reduction="none")


@dataclass(frozen=True, kw_only=True)
class DFL(BiasedModelMethod):
    switched_off_by = {"gamma": 0}
    gamma: float = 1.0

    def adjust(self, bias: Bias) -> TrainingPlan:
        focus = np.maximum((1 - bias.p) ** self.gamma, 1e-30)
        corrections = class_corrections(focus, bias.data)
        if self.joint:
            return TrainingPlan(DebiasedFocalLoss(self.gamma), factors=corrections)
        return TrainingPlan(factors=focus * corrections)


class DFLClassifier(BiasedModelClassifier):
    """Weight down the rows that the biased model already gets right.

    A row's weight is `(1 - p) ** gamma`, where `p` is the biased model's probability of its
    label. Each class is then rescaled to its prior.

    Parameters
    ----------
    module : torch module, its class, or a Hugging Face model, default=None
        The main network, as in :class:`ERMClassifier`.
    estimator : classifier, default=None
        A scikit-learn classifier to train in place of `module`, as in :class:`NURDClassifier`.
    biased_transform, biased_estimator, biased_max_epochs, cv, memory
        The biased model, as in :class:`NURDClassifier`.
    gamma : float, default=1.0
        0 is ERM. With a calibrated biased model, 1 cancels a two-class shortcut exactly, and the
        published 2 teaches the network its reverse.
    joint : bool, default=False
        Take the biased model's output from a network that trains beside the main one, as
        published. The cross-fitted one then only chooses the epoch and fills the attributes,
        and `sample_weight_` lacks the focal factor, which changes at every step.
    class_weight : "auto", "balanced", dict or None, default="auto"
        With "auto", `predict` counts the classes equally, and `predict_proba` keeps their shares of
        the training set. It acts as None if `gamma` is 0.
        The other values are as in :class:`ERMClassifier`.
    max_epochs, lr, batch_size, optimizer, average_weights, callbacks, \
validation_fraction, freeze_backbone, augment, image_size, channel_axis, device, mixed_precision, \
gradient_accumulation, compile, distributed, checkpoint_dir, random_state, verbose, \
**skorch_params
        As in :class:`ERMClassifier`, whose fitted attributes this class has too.

    Attributes
    ----------
    biased_accuracy_, biased_proba_
        As in :class:`NURDClassifier`.

    See Also
    --------
    NURDClassifier : Weights that cancel the shortcut for any number of classes.

    References
    ----------
    Karimi Mahabadi, Belinkov and Henderson, "End-to-End Bias Mitigation by Modelling Biases in
    Corpora", 2020.

    Examples
    --------
    >>> from skood import DFLClassifier
    >>> from skood.corruptions import PatchRandomization
    >>> from skood.datasets import make_colored_digits
    >>> digits = make_colored_digits(2000, label_noise=0, random_state=0)
    >>> model = DFLClassifier(
    ...     biased_transform=PatchRandomization(), cv=2, max_epochs=10, random_state=0
    ... )
    >>> model = model.fit(digits.train.X, digits.train.y)
    >>> model.score(digits.test_flipped.X, digits.test_flipped.y) > 0.85
    True
    """

    _method = DFL
    _parameter_constraints = {"gamma": [at_least(0)]}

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
        gamma: float = 1.0,
        joint: bool = False,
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

"""Nuisance-randomized distillation, by reweighting: p(y) / p * CE(f, y)."""

from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
import torch

from skood._estimators.constraints import AUTO, at_least
from skood._estimators.families import BiasedModelClassifier
from skood._fitting.bias.calibration import Bias
from skood._fitting.method import TrainingPlan
from skood._fitting.weights import truncate
from skood._methods.biased_model import BiasedModelMethod


@dataclass(frozen=True, kw_only=True)
class NURD(BiasedModelMethod):
    """`BiasedModelMethod.plan` fits the biased model, and then calls `adjust`."""

    max_weight: float | str = "auto"

    def adjust(self, bias: Bias) -> TrainingPlan:
        """Weight each row by p(y) / p(y | shortcut), which makes the two independent."""
        data = bias.data
        weights = data.prior[data.y] / bias.p
        return TrainingPlan(factors=truncate(weights, data, self.max_weight))


class NURDClassifier(BiasedModelClassifier):
    """Reweight the rows so that the shortcut says nothing about the label.

    A row's weight is its class's prior over `p`, the biased model's probability of its label.
    Each class is then rescaled to its prior.

    Parameters
    ----------
    module : torch module, its class, or a Hugging Face model, default=None
        The main network, as in :class:`ERMClassifier`.
    estimator : classifier, default=None
        A scikit-learn classifier to train in place of `module`. It, or the last step of a Pipeline,
        must take `sample_weight`. It gets the rows as they are or, with `freeze_backbone`, the
        features of `module`.
    biased_transform : transformer, default=None
        What the biased model sees: a corruption that removes the real signal but not the shortcut,
        or any other scikit-learn transformer.
    biased_estimator : classifier with predict_proba, default=None
        The biased model. None is an exact linear model of nuisance values, of the words of
        `KeepWords`, or of a frozen backbone's features of the corrupted rows. It follows curves in
        a quantity and, among up to 8 columns of nuisance, the joint effect of any two. Otherwise it
        is a new copy of the main model, or a default network for rows of another shape. Other
        corrupted text gets a bag of words.
    biased_max_epochs : int or "auto", default="auto"
        The biased network's budget. "auto" is about 400 steps, within 2 to 50 epochs. An integer
        puts a network in the place of an exact linear model.
    cv : "auto", int, splitter or None, default="auto"
        The folds over which the biased model is cross-fitted. "auto" is 5, or 3 from 10,000 rows
        on. None fits and calibrates it in-sample.
    memory : str, path or joblib.Memory, default=None
        A folder in which to cache a frozen backbone's features, and the biased model's output for
        other fits with the same data, biased model and integer `random_state`.
    max_weight : float or "auto", default="auto"
        The cap on p(y) / p. "auto" is the square root of the number of rows, and at least 10.
        The published floor of 0.05 on `p` is a cap of 10 for two equal classes.
    class_weight : "auto", "balanced", dict or None, default="auto"
        With "auto", `predict` counts the classes equally, and `predict_proba` keeps their shares of
        the training set. The other values are as in :class:`ERMClassifier`.
    max_epochs, lr, batch_size, optimizer, average_weights, callbacks, \
validation_fraction, freeze_backbone, augment, image_size, channel_axis, device, mixed_precision, \
gradient_accumulation, compile, distributed, checkpoint_dir, random_state, verbose, \
**skorch_params
        As in :class:`ERMClassifier`, whose fitted attributes this class has too.

    Attributes
    ----------
    estimator_ : classifier
        The fitted copy of `estimator`, if there is one. There is then no network, history or epoch.
    biased_accuracy_ : float
        The biased model's accuracy on rows that it was not fitted on (unless `cv` is None).
    biased_proba_ : ndarray of shape (n, n_classes)
        Its calibrated probabilities for the rows of `X`. If it is at chance, or there is none,
        they are the classes' priors. Both attributes count the classes as `class_weight` does.
    inferred_nuisance_ : ndarray of shape (n,) or (n, n_columns)
        If `nuisance` had missing values: its values, with the gaps filled.
    nuisance_score_ : float or ndarray of shape (n_columns,)
        How well they could be filled, by cross-validation on the rows that had a value. For
        categories it is an accuracy in which each value in each class counts equally, and for
        amounts an R² within the classes. It is NaN for a column without gaps.

    See Also
    --------
    DFLClassifier : Gentler weights, bounded by 1.
    PoEClassifier : Changes the loss in place of the weights.

    References
    ----------
    Puli, Joshi, Wald, He and Ranganath, "Nuisances via Negativa: Adjusting for Spurious
    Correlations via Data Augmentation", 2024.

    Examples
    --------
    >>> from skood import NURDClassifier
    >>> from skood.corruptions import PatchRandomization
    >>> from skood.datasets import make_colored_digits
    >>> digits = make_colored_digits(2000, label_noise=0, random_state=0)
    >>> model = NURDClassifier(
    ...     biased_transform=PatchRandomization(), cv=2, max_epochs=10, random_state=0
    ... )
    >>> model = model.fit(digits.train.X, digits.train.y)
    >>> model.score(digits.test_flipped.X, digits.test_flipped.y) > 0.85
    True
    """

    _method = NURD
    _parameter_constraints = {"max_weight": [AUTO, at_least(1)]}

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
        max_weight: float | str = "auto",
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

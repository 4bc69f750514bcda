"""Product of experts: CE(f + alpha * b, y)."""

from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
import torch

from skood._estimators.constraints import at_least
from skood._estimators.families import BiasedModelClassifier
from skood._fitting.bias.calibration import Bias
from skood._fitting.method import TrainingPlan
from skood._fitting.weights import class_corrections
from skood._methods.biased_model import BiasedModelMethod
from skood._training.batches import Inputs
from skood._training.objective import Objective
from skood._utils.sklearn_private import StrOptions


def _offset(biased_logits: Any, log_prior: Any, alpha: float) -> Any:
    """The biased logits enter less the log-prior, so the main model still learns the prior."""
    return alpha * (biased_logits - log_prior)


class ProductOfExperts(Objective):
    """The loss for joint training, where the offset changes at every step."""

    log_prior: torch.Tensor

    def __init__(self, alpha: float, prior: np.ndarray) -> None:
        super().__init__()
        self.alpha = alpha
        self.register_buffer("log_prior", torch.tensor(np.log(prior), dtype=torch.float32))

    def row_losses(self, logits: torch.Tensor, y: torch.Tensor, inputs: Inputs) -> torch.Tensor:
        offset = _offset(inputs["biased_logits"], self.log_prior, self.alpha)
        return super().row_losses(logits, y, {"offset": offset})


@dataclass(frozen=True, kw_only=True)
class PoE(BiasedModelMethod):
    switched_off_by = {"alpha": 0}
    alpha: float = 1.0
    adjustment: str = "offsets"

    def adjust(self, bias: Bias) -> TrainingPlan:
        data, prior = bias.data, bias.data.prior
        if self.joint:
            return TrainingPlan(ProductOfExperts(self.alpha, prior))
        offset = _offset(np.float32(bias.log_proba), np.float32(np.log(prior)), self.alpha)
        if self.adjustment == "half":
            # The other half is in the root of NURD's weights. The optimum stays the same.
            factors = bias.independence_factors() ** (self.alpha / 2)
            factors *= class_corrections(factors, data)
            return TrainingPlan(factors=factors, extras={"offset": offset / 2})
        plan = TrainingPlan(extras={"offset": offset})
        if self.adjustment == "covariates":
            own = bias.columns
            plan.covariates = offset[:, 1:] - offset[:, :1] if own is None else own
        return plan


class PoEClassifier(BiasedModelClassifier):
    """Train with the biased model's logits added, so the network learns only what they lack.

    The network predicts on its own. No row is weighted down, which makes good use of small data.

    Parameters
    ----------
    module : torch module, its class, or a Hugging Face model, default=None
        The main network, as in :class:`ERMClassifier`.
    biased_transform, biased_estimator, biased_max_epochs, cv, memory
        The biased model, as in :class:`NURDClassifier`.
    alpha : float, default=1.0
        The factor on the biased model's logits; 0 is ERM.
    adjustment : {"offsets", "half", "covariates"}, default="offsets"
        "offsets" adds the biased model's logits. "half" adds half of them, and weights the rows by
        the square root of NURD's weights. "covariates" fits the nuisance's effect together with the
        model, and leaves it out to predict. Only an exact linear model can, such as the head on a
        frozen backbone. A network that trains by epochs, and `plan`, use the offsets in its place,
        as does a model that would have over 128 such effects to fit.
    joint : bool, default=False
        Take the biased model's output from a network that trains beside the main one, as
        published. The cross-fitted one then only chooses the epoch and fills the attributes.
    class_weight : "auto", "balanced", dict or None, default="auto"
        With "auto", `predict` counts the classes equally, and `predict_proba` keeps their shares of
        the training set. It acts as None if `alpha` is 0.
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
    DFLClassifier : The other loss of the same paper.

    References
    ----------
    Karimi Mahabadi, Belinkov and Henderson, "End-to-End Bias Mitigation by Modelling Biases in
    Corpora", 2020.

    Examples
    --------
    >>> from skood import PoEClassifier
    >>> from skood.corruptions import PatchRandomization
    >>> from skood.datasets import make_colored_digits
    >>> digits = make_colored_digits(2000, label_noise=0, random_state=0)
    >>> model = PoEClassifier(
    ...     biased_transform=PatchRandomization(), cv=2, max_epochs=10, random_state=0
    ... )
    >>> model = model.fit(digits.train.X, digits.train.y)
    >>> model.score(digits.test_flipped.X, digits.test_flipped.y) > 0.85
    True
    """

    _method = PoE
    _parameter_constraints = {
        "alpha": [at_least(0)],
        "adjustment": [StrOptions({"offsets", "half", "covariates"})],
    }

    def __init__(
        self,
        module: Any = None,
        *,
        biased_transform: Any = None,
        biased_estimator: Any = None,
        biased_max_epochs: int | str = "auto",
        cv: Any = "auto",
        memory: Any = None,
        alpha: float = 1.0,
        adjustment: str = "offsets",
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

    def _check_params(self) -> None:
        super()._check_params()
        if self.joint:
            self._refuse(["adjustment"], "needs a biased model that is fitted first, unlike joint")
        if self.adjustment == "covariates" and self.alpha != 0:
            self._refuse(["alpha"], "scales offsets, whereas the covariates' effect is fitted")

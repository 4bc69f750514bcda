"""XRM's estimator."""

from numbers import Real
from os import PathLike
from typing import Any

import numpy as np
import torch

from skood._estimators.base import BaseClassifier
from skood._estimators.constraints import ESTIMATOR
from skood._methods.xrm.method import XRM
from skood._utils.sklearn_private import Interval


class XRMClassifier(BaseClassifier):
    """Infer groups from the rows alone, and train so that the worst of them does well.

    In cross-risk minimisation (XRM), two linear models each learn from half of the rows, and keep
    relabelling each other's half. Both end up following the easiest pattern, which is often the
    shortcut. The rows that contradict it are the minority of their class, and are given as much
    say as the rest. If that gains nothing on held-out rows, they may just be mislabelled, and the
    estimator warns and trains as ERM.

    Parameters
    ----------
    module : torch module, its class, or a Hugging Face model, default=None
        The main network, as in :class:`ERMClassifier`. The linear models see a frozen backbone's
        or a Hugging Face model's features, and otherwise the columns or coarse pixels.
    estimator : classifier, default=None
        A scikit-learn classifier to train in place of `module`, as in :class:`NURDClassifier`.
    strength : float, default=1.0
        How far to go from ERM, above 0 and up to 1. The easiest pattern may be real signal, and a
        small strength gains much for the minority at little cost on average.
    class_weight : "auto", "balanced", dict or None, default="auto"
        With "auto", `predict` counts the classes equally, and `predict_proba` keeps their shares of
        the training set. The other values are as in :class:`ERMClassifier`.
    max_epochs, lr, batch_size, optimizer, average_weights, callbacks, \
validation_fraction, freeze_backbone, augment, image_size, channel_axis, device, mixed_precision, \
gradient_accumulation, compile, distributed, memory, checkpoint_dir, random_state, verbose, \
**skorch_params
        As in :class:`ERMClassifier`, whose fitted attributes this class has too.

    Attributes
    ----------
    inferred_groups_ : ndarray of shape (n,)
        1 for the rows of `X` that contradict the easiest pattern, and 0 for those that follow it.
        Look at some of each to see what the pattern is. They are set even if they were not used.
    estimator_ : classifier
        The fitted copy of `estimator`, if there is one.

    See Also
    --------
    RobustClassifier : Goes only as far as costs one point, and takes any other knowledge.
    JTTClassifier : Also needs no groups, but has no guard against mislabelled rows.

    References
    ----------
    Pezeshki, Bouchacourt, Ibrahim, Ballas, Vincent and Lopez-Paz, "Discovering Environments with
    XRM", 2024.

    Examples
    --------
    >>> from skood import XRMClassifier
    >>> from skood.datasets import make_colored_digits
    >>> digits = make_colored_digits(2000, random_state=0)
    >>> model = XRMClassifier(max_epochs=10, random_state=0).fit(digits.train.X, digits.train.y)
    >>> model.score(digits.test_flipped.X, digits.test_flipped.y) > 0.5  # ERM gets under 0.2.
    True
    """

    _method = XRM
    _parameter_constraints = BaseClassifier._parameter_constraints | {
        "estimator": ESTIMATOR,
        "strength": [Interval(Real, 0, 1, closed="right")],
    }

    def __init__(
        self,
        module: Any = None,
        *,
        estimator: Any = None,
        strength: float = 1.0,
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
        memory: Any = None,
        checkpoint_dir: str | PathLike | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
        **skorch_params: Any,
    ) -> None:
        self._store(locals())

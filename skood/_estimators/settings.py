"""The parameters that every estimator shares, and the `Trainer` that they describe."""

import copy
from numbers import Integral, Real
from os import PathLike
from typing import Any

import numpy as np
import torch
from sklearn.utils._param_validation import HasMethods, Interval, Options, StrOptions
from torch import nn

from skood._estimators.params import SkorchParamsEstimator
from skood._inputs.data import Data
from skood._inputs.images import CHANNEL_AXIS_CONSTRAINT
from skood._inputs.rows import Rows
from skood._training.batches import Examples
from skood._training.device import resolve_device
from skood._training.networks import ends_in_probabilities, is_default
from skood._training.passes import PRECISIONS, Execution
from skood._training.pretrained.finding import find_pretrained
from skood._training.processes import ALONE, LaunchedProcesses, Processes
from skood._training.seeding import Seed
from skood._training.trainer import Trainer

AUTO = StrOptions({"auto"})
EPOCHS = [AUTO, Interval(Integral, 1, None, closed="left")]
CLASS_WEIGHT_OR_AUTO = [None, dict, StrOptions({"auto", "balanced"})]
EXECUTION_PARAMS = ("mixed_precision", "gradient_accumulation", "compile", "distributed")


class TrainingSettings(SkorchParamsEstimator):
    """scikit-learn reads parameters off a signature, so a subclass with more repeats these."""

    module: Any
    max_epochs: int | str
    lr: float | str
    batch_size: int | str
    optimizer: Any
    average_weights: bool
    callbacks: list | None
    class_weight: dict | str | None
    validation_fraction: float | None
    freeze_backbone: bool
    augment: Any
    image_size: int | tuple[int, int] | str
    channel_axis: int | str
    device: str | torch.device
    mixed_precision: str | None
    gradient_accumulation: int
    compile: bool | dict[str, Any]
    distributed: bool
    checkpoint_dir: str | PathLike | None
    random_state: int | np.random.RandomState | None
    verbose: int

    _parameter_constraints: dict[str, list] = {
        "module": [None, nn.Module, callable, str, PathLike],
        "max_epochs": EPOCHS,
        "lr": [AUTO, Interval(Real, 0, None, closed="neither")],
        "batch_size": [AUTO, Interval(Integral, 1, None, closed="left"), Options(Integral, {-1})],
        "optimizer": [AUTO, callable],
        "average_weights": ["boolean"],
        "callbacks": [None, list, tuple],
        "class_weight": [None, dict, StrOptions({"balanced"})],
        "validation_fraction": [None, Interval(Real, 0, 1, closed="neither")],
        "freeze_backbone": ["boolean"],
        "augment": [None, callable, list, HasMethods(["transform"])],
        "image_size": [AUTO, Interval(Integral, 1, None, closed="left"), tuple, list],
        "channel_axis": CHANNEL_AXIS_CONSTRAINT,
        "device": [str, torch.device],
        "mixed_precision": [None, StrOptions(set(PRECISIONS))],
        "gradient_accumulation": [Interval(Integral, 1, None, closed="left")],
        "compile": ["boolean", dict],
        "distributed": ["boolean"],
        "checkpoint_dir": [None, str, PathLike],
        "random_state": ["random_state"],
        "verbose": ["verbose"],
    }

    def __init__(
        self,
        module: Any = None,
        *,
        max_epochs: int | str = "auto",
        lr: float | str = "auto",
        batch_size: int | str = "auto",
        optimizer: Any = "auto",
        average_weights: bool = True,
        callbacks: list | None = None,
        class_weight: dict | str | None = None,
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
        self._check_skorch_params()
        self._validate_params()
        if any(isinstance(callback, str) for callback in self.callbacks or ()):
            raise ValueError("callbacks must be a list of callbacks or of (name, callback) pairs.")
        if self.freeze_backbone:
            self._refuse(
                EXECUTION_PARAMS, "is of no use to the one layer that freeze_backbone=True trains"
            )
        if self.mixed_precision == "fp16" and self.optimizer is torch.optim.LBFGS:
            raise ValueError("LBFGS cannot work with the scaled losses of 'fp16'. Use 'bf16'.")
        if self.batch_size == -1:
            self._refuse(["gradient_accumulation"], "has one batch to work on with batch_size=-1")

    def _warn_of_idle_params(self) -> None:
        """Name what other parameters leave without effect, once it is sure that the fit can run."""
        if "optimizer__lr" in self._skorch_params:
            self._ignore(["lr"], "optimizer__lr takes its place")

    def _is_switched_off(self) -> bool:
        """Tell whether a parameter of the method asks for plain ERM."""
        return False

    def _resolved_class_weight(self) -> dict | str | None:
        return (
            None if self.class_weight == "auto" and self._is_switched_off() else self.class_weight
        )

    def _counts_classes_equally(self) -> bool:
        return self._resolved_class_weight() in ("auto", "balanced")

    def _make_trainer(self, rows: Rows, classes: np.ndarray) -> Trainer:
        params = {k.removeprefix("module__"): v for k, v in self._params_of("module").items()}
        module = find_pretrained(self.module, params, rows, classes, self.freeze_backbone)
        module = module or self.module
        if self.freeze_backbone and is_default(module):
            raise ValueError(
                "freeze_backbone=True needs a pretrained module, as the default networks start "
                "from nothing. Set module, for example to 'microsoft/resnet-18'."
            )
        processes: Processes = ALONE
        if self.distributed:
            processes = launched = LaunchedProcesses(self.device)
            device = launched.device
        else:
            device = resolve_device(self.device)
        return Trainer(
            n_classes=len(classes),
            device=device,
            verbose=0 if processes.rank else self.verbose,
            average_weights=self.average_weights,
            module=module,
            module_params=params,
            optimizer=self.optimizer,
            optimizer_params=self._params_of("optimizer"),
            lr=self.lr,
            batch_size=self.batch_size,
            execution=Execution(
                self.mixed_precision, int(self.gradient_accumulation), self.compile, processes
            ),
        )

    def _memory_advice(self) -> str:
        if self.freeze_backbone:
            return "Lower image_size or module__max_length, or batch_size if augment is set."
        return (
            f"Lower batch_size (now {self.batch_size!r}), and raise gradient_accumulation to keep "
            "the step the same. mixed_precision, and a lower image_size or module__max_length, "
            "help too."
        )

    def _callback_params(self) -> dict[str, Any]:
        return copy.deepcopy({"callbacks": self.callbacks, **self._params_of("callbacks")})

    def _rehearse(self, trainer: Trainer, data: Data, seed: Seed) -> nn.Module:
        """Build a main net, so that a mistake shows before any training. Return its module."""
        examples = Examples(data.rows, data.active[:4])
        module = trainer.build_module(examples.rows, examples.positions, seed)
        if not (self.freeze_backbone or any(p.requires_grad for p in module.parameters())):
            raise ValueError(
                "The module has no parameter to train. Unfreeze at least its last layer."
            )
        is_users = callable(self.module) and not is_default(self.module)
        if (
            is_users
            and not self.freeze_backbone
            and ends_in_probabilities(module, data.rows, trainer.device)
        ):
            self._warn(
                "reads the module's output as logits, but it returns probabilities, which can "
                "never make a confident prediction. Drop its last sigmoid or softmax."
            )
        net = trainer.build_net(module, examples, **self._callback_params())
        names = [name for name, _ in net.callbacks_]
        for key, value in self._params_of("callbacks").items():
            _, name, *argument = key.split("__")
            if name not in names and (argument or value is not None):
                raise ValueError(f"{key} names no callback. The callbacks are {names}.")
        return module

"""What all the stages of a fit share: how to read the rows, and how to build and run networks."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from skood._fitting.sklearn_models import encodes_columns, reads_strings_itself
from skood._inputs.formats import (
    ImageFormat,
    InputFormat,
    MixedTableFormat,
    Target,
    TextFormat,
    read_rows,
)
from skood._inputs.rows import PlainRows, Rows
from skood._inputs.tables.reading import warn_of_unused_columns
from skood._inputs.tables.rows import TableRows
from skood._training.execution import Execution
from skood._training.processes import ALONE, Processes
from skood._training.trainer import Trainer
from skood._utils.device import advising_on_memory, resolve_device
from skood._utils.seeding import Seed
from skood.modules import BagOfWords
from skood.modules._building import explaining_batch_norm, is_default
from skood.modules._loading.models import Pretrained, find_pretrained, tokenizer_for_bag


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The estimators' parameters of these names, already checked.

    The main model is `estimator`, a scikit-learn classifier, if there is one, and else `module`.
    """

    module: Any = None
    estimator: Any = None
    freeze_backbone: bool = False
    augment: Any = None
    image_size: int | tuple[int, int] | str = "auto"
    channel_axis: int | str = "auto"
    optimizer: Any = "auto"
    lr: float | str = "auto"
    batch_size: int | str = "auto"
    average_weights: bool = True
    device: str | torch.device = "auto"
    mixed_precision: str | None = None
    gradient_accumulation: int = 1
    compile: bool | dict[str, Any] = False
    distributed: bool = False
    verbose: int = 0
    skorch_params: dict[str, Any] = field(default_factory=dict)

    @property
    def target(self) -> Target:
        """What reads the rows."""
        if self.estimator is not None and not self.freeze_backbone:
            return "raw" if reads_strings_itself(self.estimator) else "classifier"
        return "default" if self.module is None else "module"

    def read_rows(self, X: Any) -> tuple[PlainRows, InputFormat]:
        rows, found = read_rows(X, channel_axis=self.channel_axis, target=self.target)
        is_encoded_here = self.estimator is None or not encodes_columns(self.estimator)
        if isinstance(found, MixedTableFormat) and is_encoded_here:
            assert isinstance(rows, TableRows)
            warn_of_unused_columns(rows, "X")
        for name in ("channel_axis", "image_size"):
            if (value := getattr(self, name)) != "auto" and not isinstance(found, ImageFormat):
                kind = "text" if isinstance(found, TextFormat) else "a table"
                raise ValueError(f"{name}={value} is for images, but X is {kind}.")
        return rows, found

    def make_trainer(self, rows: Rows, classes: np.ndarray) -> Trainer:
        """Choose the device, and load `module` if it names a Hugging Face model."""
        if self.target in ("classifier", "raw"):
            # At most the biased model is a network, and then a default one.
            device = resolve_device(self.device)
            return Trainer(len(classes), device, self.verbose, average_weights=True)

        params = {k.removeprefix("module__"): v for k, v in self._params_of("module").items()}
        module = self.module
        if isinstance(module, BagOfWords):
            raise ValueError(
                "A BagOfWords takes its vocabulary from the training rows. Pass the class as "
                "module, and not an instance."
            )
        if module is BagOfWords:
            params = {"tokenizer": tokenizer_for_bag(params, rows)}
        else:
            module = find_pretrained(module, params, rows, classes, self.freeze_backbone) or module
        if self.freeze_backbone and is_default(module):
            raise ValueError(
                "freeze_backbone=True needs a pretrained module, as the default networks start "
                "from nothing. Set module, for example to 'microsoft/resnet-18'."
            )
        if self.distributed:
            processes = Processes.launched(self.device)
            device = processes.device
        else:
            processes = ALONE
            device = resolve_device(self.device, for_pretrained=isinstance(module, Pretrained))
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

    @contextmanager
    def fitting(self, seed: Seed) -> Iterator[None]:
        """Run stages with gradients on and torch seeded, and explain torch's errors in them."""
        with (
            torch.enable_grad(),
            seed.child("reading").seeding_reads(),
            advising_on_memory(self._memory_advice()),
            explaining_batch_norm(),
        ):
            yield

    def _memory_advice(self) -> str:
        if self.freeze_backbone:
            return (
                "Lower image_size, or module__max_length to cut long texts, or "
                "batch_size if augment is set."
            )
        return (
            f"Lower batch_size (now {self.batch_size!r}), and raise gradient_accumulation to keep "
            "the step the same. mixed_precision, and a lower image_size or module__max_length, "
            "help too."
        )

    def _params_of(self, owner: str) -> dict[str, Any]:
        return {k: v for k, v in self.skorch_params.items() if k.startswith(f"{owner}__")}

"""The ways of running a network: in mixed precision, compiled, in parts or by many processes."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch

from skood._training.processes import ALONE, Processes

PRECISIONS = {"bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class Execution:
    """How a network is run. All of it leaves the mathematics of a step as it is."""

    mixed_precision: str | None = None
    n_parts: int = 1
    compile: bool | dict[str, Any] = False
    processes: Processes = ALONE

    def autocast(self, device: torch.device) -> AbstractContextManager:
        if self.mixed_precision is None:
            return nullcontext()
        return torch.autocast(device.type, PRECISIONS[self.mixed_precision])

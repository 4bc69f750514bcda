"""Run large linear layers through oneDNN, on processors where torch's usual library is slow.

That library, MKL, does not use AVX-512 on AMD's processors. oneDNN does, and takes half the time.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from skood._utils.device import backend_of

# For less than this, the call and the copies cost more than they save.
_MIN_VALUES, _MIN_ROWS, _MIN_WEIGHTS = 100, 32, 2**15


def fast_linear_layers(batch: Any) -> AbstractContextManager:
    """Return the context in which to run a network on `batch`. Outputs change only by rounding.

    Training is left alone, as a checkpointed layer would run again outside the context.
    """
    is_traced = torch.compiler.is_compiling() or torch.jit.is_tracing()
    if is_traced or torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"):
        return nullcontext()
    is_large = _is_plain(batch) and batch.numel() >= _MIN_VALUES
    return _Redirect() if is_large and torch.backends.mkldnn.enabled and _gains() else nullcontext()


@cache
def _gains() -> bool:
    if torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512":
        with suppress(OSError):
            return b"AuthenticAMD" in Path("/proc/cpuinfo").read_bytes()
    return False


class _Redirect(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        if func is F.linear and not kwargs and _suits(*args):
            return func(args[0].to_mkldnn(), *args[1:]).to_dense()
        return func(*args, **kwargs or {})


def _is_plain(value: Any) -> bool:
    is_tensor = type(value) in (torch.Tensor, torch.nn.Parameter)
    return is_tensor and value.layout == torch.strided and backend_of(value.device).is_host


def _suits(X: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> bool:
    tensors = [X, weight] if bias is None else [X, weight, bias]
    is_plain = all(_is_plain(each) and each.dtype == torch.float32 for each in tensors)
    # oneDNN reads a bias straight from memory, whatever its strides.
    if bias is not None and not (bias.is_contiguous() and bias.shape == weight.shape[:1]):
        return False
    is_large = weight.numel() >= _MIN_WEIGHTS and X.numel() >= _MIN_ROWS * X.shape[-1]
    return is_plain and is_large and weight.ndim == 2 and X.ndim <= 4

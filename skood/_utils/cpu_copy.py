"""Bring the tensors within any object to the CPU, so that its pickle opens without a GPU."""

import copy
import gc
from collections import defaultdict
from types import BuiltinFunctionType, FrameType, FunctionType, ModuleType
from typing import Any, TypeVar

import torch
from torch import nn

from skood._utils.device import CPU

T = TypeVar("T")

# A pickle holds these by name, if at all, and they lead to everything else in the process.
_NOT_ENTERED = (type, ModuleType, FunctionType, BuiltinFunctionType, FrameType)


def on_cpu(value: T, *, skipping: tuple[type, ...] = ()) -> T:
    """Return `value` with its tensors on the CPU, and leave the original as it is.

    Only what leads to a tensor on another device is copied, and the rest is shared. Objects of the
    types in `skipping` are not looked into.
    """
    objects: dict[int, Any] = {id(value): value}
    holders, pending, moved = defaultdict(list), [value], {}
    not_entered = (*_NOT_ENTERED, *skipping)
    while pending:
        each = pending.pop()
        if isinstance(each, torch.Tensor):
            if each.device != CPU and not each.is_meta:
                moved[id(each)] = tensor_on(CPU, each)
        elif not isinstance(each, not_entered):
            for part in filter(gc.is_tracked, gc.get_referents(each)):
                holders[id(part)].append(id(each))
                if id(part) not in objects:
                    objects[id(part)] = part
                    pending.append(part)
    if not moved:
        return value

    shared, to_copy = dict(objects), list(moved)
    while to_copy:
        if (address := to_copy.pop()) in shared:
            del shared[address]
            to_copy += holders[address]
    return copy.deepcopy(value, shared | moved)


def tensor_on(device: torch.device, tensor: torch.Tensor) -> torch.Tensor:
    """Unlike `tensor.to(device)`, keep a parameter a parameter, and leave its history behind."""
    if nn.parameter.is_lazy(tensor):
        kind: Any = type(tensor)
        return kind(tensor.requires_grad, device=device, dtype=tensor.dtype)
    moved = tensor.detach().to(device)
    if isinstance(tensor, nn.Parameter):
        return nn.Parameter(moved, tensor.requires_grad)
    return moved.requires_grad_(tensor.is_leaf and tensor.requires_grad)

"""Prepare for pickling what holds tensors on a GPU, or layers that torch refuses to pickle."""

import copy
import gc
from collections import defaultdict
from types import BuiltinFunctionType, FrameType, FunctionType, ModuleType
from typing import Any, TypeVar

import torch
from torch import nn
from torch.nn.utils import parametrize

from skood._utils.device import CPU
from skood._utils.torch_private import drop_local_loading_hooks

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


def picklable(module: Any) -> Any:
    """Return a copy for `reparametrized` to restore, or `module` itself if it needs none.

    torch will not pickle a parametrized layer, such as `weight_norm`'s, as it makes its class on
    the spot. All its state is in the instance, so it is stored under its first class.
    """
    if not _parametrized_layers(module):
        return module
    module = copy.deepcopy(module)
    for layer in _parametrized_layers(module):
        layer.__class__ = parametrize.type_before_parametrizations(layer)
        drop_local_loading_hooks(layer)
    return module


def reparametrized(module: Any) -> Any:
    """Undo `picklable`, in place."""
    for layer in _parametrized_layers(module):
        # Registering on the layer itself would compute its original weights anew.
        stand_in = object.__new__(type(layer))
        nn.Module.__init__(stand_in)
        for name in layer.parametrizations:
            stand_in.register_buffer(name, torch.zeros(()))
            parametrize.register_parametrization(stand_in, name, nn.Identity())
        layer.__class__ = type(stand_in)
    return module


def with_plain_weights(module: nn.Module) -> nn.Module:
    """Return a network that computes the same in eval mode, and that anything can store."""
    # A mere copy would share its classes with the original, and removal alters them.
    module = reparametrized(picklable(module))
    module.eval()
    for layer in _parametrized_layers(module):
        for name in list(layer.parametrizations):
            with torch.no_grad():
                parametrize.remove_parametrizations(layer, name)
    return module


def _parametrized_layers(module: Any) -> list:
    layers = module.modules() if isinstance(module, nn.Module) else ()
    return list(filter(parametrize.is_parametrized, layers))

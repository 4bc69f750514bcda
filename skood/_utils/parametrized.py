"""Store networks with parametrized layers, such as `weight_norm`'s, which torch will not pickle.

torch gives such a layer a class of its own, made on the spot, whose properties compute the weights.
All its state is in the instance. So it is stored under its first class, and gets a new one later.
"""

import copy
from typing import Any

import torch
from torch import nn
from torch.nn.utils import parametrize

from skood._utils.torch_private import drop_local_loading_hooks


def picklable(module: Any) -> Any:
    """Return a copy for `reparametrized` to restore, or `module` itself if it needs none."""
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

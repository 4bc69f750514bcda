"""Record skood's code as torch.fx graphs, which pickle as source code.

The code runs once, on placeholders, so it may not branch on its input. It may compute with the
input's dtype and shape, which the graph then reads at each call.
"""

import copy
from typing import Any

import torch
from torch import fx, nn

from skood._utils.pickling import on_cpu, with_plain_weights
from skood._utils.torch_private import has_forward_hooks, registered_children
from skood.modules._adapters import without_adapters
from skood.modules._pretrained import PretrainedNetwork


class Recorder(fx.proxy.GraphAppendingTracer):
    """Records what is computed from its inputs. Any other tensor in that becomes a buffer."""

    def __init__(self) -> None:
        super().__init__(fx.Graph())
        self.parts: dict[str, nn.Module | torch.Tensor] = {}

    def input(self, name: str) -> Any:
        return self.proxy(self.graph.placeholder(name))

    def call(self, network: nn.Module, batch: torch.Tensor) -> Any:
        """Record a call of `network`, which is taken apart."""
        name = self._hold("network", _without_skood(network))
        return self.create_proxy("call_module", name, (batch,), {})

    def module_for(self, output: Any) -> fx.GraphModule:
        self.graph.output(self.create_arg(output))
        return fx.GraphModule(self.parts, self.graph, "Classifier")

    def create_arg(self, a: Any) -> Any:
        if isinstance(a, torch.Tensor):
            return self.graph.get_attr(self._hold("constant", a.clone()))
        return super().create_arg(a)

    def _hold(self, kind: str, part: nn.Module | torch.Tensor) -> str:
        self.parts[name := f"{kind}_{len(self.parts)}"] = part
        return name


class _OneLevel(fx.Tracer):
    """Leaves submodules whole: a user's or a Hugging Face one may branch as it likes."""

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return True


def plain_copy(network: nn.Module) -> Any:
    """Return a copy on the CPU, with its parametrizations and adapters merged into the weights."""
    network = with_plain_weights(copy.deepcopy(on_cpu(network)))
    if isinstance(network, PretrainedNetwork):
        network.model = without_adapters(network.model)
    return network


def _without_skood(module: nn.Module) -> nn.Module:
    """Return an equivalent of `module`, which is taken apart, with no class of skood's in it."""
    for name, child in registered_children(module).items():
        if child is not None and (plain := _without_skood(child)) is not child:
            setattr(module, name, plain)
    if not any(kind.__module__.partition(".")[0] == "skood" for kind in type(module).__mro__):
        return module

    name = type(module).__name__
    if has_forward_hooks(module):
        raise ValueError(
            f"Cannot export {name}, as its forward hooks would be lost. Remove them, or register "
            "them on its layers."
        )
    try:
        traced = _OneLevel().trace(module)
    except (fx.proxy.TraceError, RuntimeError, TypeError) as error:
        raise ValueError(
            f"Cannot export {name}, which inherits from a network of skood's and which torch.fx "
            f"cannot trace: {error}. Hold that network as an attribute of a plain torch.nn.Module."
        ) from error
    # A graph remembers its tracer's class, and a pickle would name it.
    graph = fx.Graph()
    graph.output(graph.graph_copy(traced, {}))
    return fx.GraphModule(module, graph, name)

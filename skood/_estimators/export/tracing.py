"""Replace skood's modules with torch.fx graphs of their `forward`, which pickle as source code.

Tracing runs `forward` once on placeholders, so it may not branch on its input. It may compute with
the input's dtype and shape, which the graph then reads at each call.
"""

from torch import fx, nn

from skood._utils.torch_private import has_forward_hooks, registered_children


class _OneLevel(fx.Tracer):
    """Leaves submodules whole: a user's or a Hugging Face one may branch as it likes."""

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return True


def without_skood(module: nn.Module) -> nn.Module:
    """Return an equivalent of `module`, which is taken apart, with no class of skood's in it."""
    for name, child in registered_children(module).items():
        if child is not None and (plain := without_skood(child)) is not child:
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

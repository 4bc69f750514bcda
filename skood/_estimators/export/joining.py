"""Give one input to the networks of several folds, and their probabilities to one head."""

from inspect import signature
from typing import Any

from torch import fx, nn

from skood._estimators.export.arrays import Recoding
from skood._estimators.export.tracing import without_skood
from skood._inputs.cells import key_of
from skood._inputs.tables.columns import NEW_CATEGORY
from skood._inputs.text.tokens import Tokenizer

_INSTEAD = "Calibrate with ensemble=False, or calibrate one fitted model in a FrozenEstimator."


def joined(networks: list[Any], head: nn.Module) -> Any:
    """Return a module that takes what each of the exported `networks` takes, and describes it."""
    first = networks[0]
    exported: Any
    if hasattr(first, "tokenizer"):
        _check_tokenizers(networks)
        names = list(signature(first.classifier.forward).parameters)
        exported = nn.Module()
        exported.classifier = _graph([each.classifier for each in networks], head, names)
        exported.forward = exported.classifier.forward
        exported.tokenizer = first.tokenizer
        return exported

    categories = _all_categories(networks)
    recoded = [_reading(categories, each) for each in networks]
    exported = nn.Sequential(_graph(recoded, head, ["X"]))
    if hasattr(first, "columns"):
        exported.columns, exported.categories = first.columns, categories
    return exported


def _graph(networks: list[nn.Module], head: nn.Module, arguments: list[str]) -> fx.GraphModule:
    """Build the graph by hand, since the arguments' names depend on the tokenizer."""
    named = {f"network_{position}": each for position, each in enumerate(networks)}
    graph = fx.Graph()
    inputs = tuple(map(graph.placeholder, arguments))
    outputs = [graph.call_module(name, inputs) for name in named]
    graph.output(graph.call_module("head", (outputs,)))
    return fx.GraphModule(named | {"head": without_skood(head)}, graph, "Joined")


def _check_tokenizers(networks: list[Any]) -> None:
    if len(networks) == 1:
        return
    first, *others = (Tokenizer(each.tokenizer).fingerprint for each in networks)
    if any(other != first for other in others):
        raise ValueError(
            "Cannot export the folds' models as one, as their tokenizers or length limits differ. "
            + _INSTEAD
        )


def _all_categories(networks: list[Any]) -> dict[str, list]:
    """A rare category may be absent from the rows of a fold."""
    first, *others = folds = [getattr(each, "categories", {}) for each in networks]
    for other in others:
        if names := sorted(first.keys() ^ other.keys()):
            raise ValueError(
                f"Cannot export the folds' models as one, as only some of them read the column "
                f"{names[0]!r} as categories. {_INSTEAD}"
            )
    return {
        name: sorted(dict.fromkeys(value for fold in folds for value in fold[name]), key=str)
        for name in first
    }


def _reading(categories: dict[str, list], network: Any) -> nn.Module:
    """Return `network`, made to take positions in `categories`."""
    if getattr(network, "categories", {}) == categories:
        return network
    positions: list[list[float]] = []
    for name in network.columns:
        own = {value: place for place, value in enumerate(network.categories.get(name, ()))}
        # Folds may differ in which spelling of a category is the commonest.
        by_key = {key_of(value): place for value, place in own.items()}
        listed = categories.get(name, ())
        positions.append([own.get(v, by_key.get(key_of(v), NEW_CATEGORY)) for v in listed])
    return nn.Sequential(without_skood(Recoding(positions)), network)

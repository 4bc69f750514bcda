"""A transformers or peft model that the user has loaded.

It is built anew from its configuration and weights, as it will be when it is stored. So the user's
object is only read, wherever it lies and in whatever precision, and what trains is what is stored.
"""

import copy
import pickle
from dataclasses import dataclass
from typing import Any

import cloudpickle
import torch
from torch import nn

from skood._utils.device import CPU
from skood._utils.messages import warn_caller
from skood.modules._adapters import (
    Parts,
    check_adapters,
    merged_layer,
    without_adapters,
    without_wrapper,
)
from skood.modules._loading.source import LOADING, Source, backbone_of, heads_of, layer_of
from skood.modules._pretrained import AS_WRITTEN, from_transformers

_CLASSES_BY_CONFIG = {
    "AutoModel": "MODEL_MAPPING",
    "AutoModelForImageClassification": "MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING",
    "AutoModelForSequenceClassification": "MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING",
}
# A backbone has these for some tasks only.
_OPTIONAL = ("pooler", "mask_token")
_SEALED = "sealed pickle"


def is_loaded_model(module: Any) -> bool:
    """A class of the user's own is a torch module like any other, whatever it inherits from."""
    model = without_wrapper(module)
    package = type(model).__module__.partition(".")[0]
    is_theirs = package in ("transformers", "transformers_modules")
    return is_theirs and isinstance(model, nn.Module) and hasattr(model, "name_or_path")


class LoadedModel(Source):
    """If it `is_frozen`, adapters are merged, and the head is not worth keeping."""

    def __init__(self, module: Any, *args: Any) -> None:
        super().__init__(*args)
        self.given = given = without_wrapper(module)
        self.location = str(given.config.name_or_path or "")
        self.label = f"module={type(given).__name__}(...)"
        if commit := getattr(given.config, "_commit_hash", None):
            self.hub.setdefault("revision", commit)
        if type(given).__module__.startswith("transformers_modules"):
            raise ValueError(
                f"{self.label} runs code from its own repository. Save it with save_pretrained, "
                "and pass that folder with module__trust_remote_code=True."
            )
        if getattr(given.config, "quantization_config", None):
            raise ValueError(
                f"{self.label} is quantized, but skood trains and stores float32 weights. Load it "
                "without quantization, and set mixed_precision to save memory."
            )
        if any(parameter.is_meta for parameter in given.parameters()):
            raise ValueError(
                f"{self.label} has weights that are offloaded, or on the meta device. Load it "
                "without device_map, and choose where it trains with device."
            )
        check_adapters(module, self.label)

    def _read_config(self) -> Any:
        # This leaves behind the choice of attention kernel, which may need a GPU or half precision.
        return type(self.given.config).from_dict(self.given.config.to_dict())

    def read_model(self, auto_class: str, config: Any) -> tuple[Any, list[nn.Module]]:
        parts = Parts(self.given)
        copies = {name: t.detach().to(CPU, copy=True) for name, t in parts.tensors.items()}
        model, _ = self._class_for(auto_class, config).from_pretrained(
            None, config=config, state_dict=copies, **LOADING, **AS_WRITTEN
        )
        heads, is_same = heads_of(model, auto_class), type(model) is type(self.given)
        self.has_head = is_same and bool(heads)
        self._mirror(model if is_same else backbone_of(model, auto_class), heads)
        keeps_heads = self.has_head and not self.is_frozen and self._copy_heads(model, parts, heads)
        if self.is_frozen:
            model = without_adapters(model)
        return model.eval(), [] if keeps_heads else list(map(model.get_submodule, heads))

    def _class_for(self, auto_class: str, config: Any) -> Any:
        kinds = from_transformers(_CLASSES_BY_CONFIG[auto_class]).get(type(config), None)
        if kinds is None:
            raise self.unsuitable(config)
        kinds = kinds if isinstance(kinds, tuple) else (kinds,)
        return type(self.given) if type(self.given) in kinds else kinds[0]

    def _mirror(self, model: nn.Module, heads: dict[str, nn.Module]) -> None:
        """Give all of `model` but its heads the user's values, frozen weights and adapters."""
        ours, choices = Parts(model), map(Parts, (self.given, self.given.base_model))
        theirs = max(choices, key=lambda each: len(each.tensors.keys() & ours.tensors.keys()))
        self._check_layers(ours, theirs, heads)
        for name, tensor in ours.tensors.items():
            if name in theirs.tensors and layer_of(name) not in heads:
                # transformers renames the tensors of old checkpoints, and may take these for such.
                tensor.data.copy_(theirs.tensors[name].data)
                tensor.requires_grad_(theirs.tensors[name].requires_grad)
        for name, adapter in theirs.adapters.items():
            if name in ours.layers and name not in heads:
                copied = copy.deepcopy(adapter, {id(adapter.get_base_layer()): ours.layers[name]})
                model.set_submodule(name, copied.to(CPU, torch.float32))
        own = [getattr(a, name) for a in theirs.adapters.values() for name in a.adapter_layer_names]
        if own and not self.is_frozen and not any(map(_trains, own)):
            warn_caller(
                f"The adapters of {self.label} are frozen, and will not train. To train them, load "
                "them with is_trainable=True."
            )

    def _check_layers(self, ours: Parts, theirs: Parts, heads: dict[str, nn.Module]) -> None:
        """Refuse a model whose layers were changed by hand, as the changes would be lost."""
        expected, found = (
            {name: type(layer) for name, layer in each.layers.items()}
            | {name: t.shape for name, t in each.tensors.items() if layer_of(name) not in heads}
            for each in (ours, theirs)
        )
        for name in expected | found:
            is_cut_off = name in heads and found.get(name) in (None, nn.Identity)
            # Another task has its own head, and CLIP has another tower.
            is_others = name.split(".")[0] not in expected or any(p in name for p in _OPTIONAL)
            is_excused = is_cut_off or (is_others and not self.has_head)
            if expected.get(name) != found.get(name) and not is_excused:
                raise ValueError(
                    f"{self.label} differs at {name} from the model that its configuration "
                    "describes, so it could not be stored. Make the change through the "
                    "configuration or, for images, wrap it in a torch module that returns logits."
                )

    def _copy_heads(self, model: Any, theirs: Parts, heads: dict[str, nn.Module]) -> bool:
        """Copy the user's heads with their rows in class order, and tell whether they fit."""
        # The rows of a head can be put in order, which those of an adapter cannot.
        adapted = {name: merged_layer(a) for name, a in theirs.adapters.items() if name in heads}
        given = theirs.layers | adapted
        tensors = {k: t for h in heads for k, t in given[h].state_dict(prefix=f"{h}.").items()}
        classes, counts = list(model.config.id2label.values()), set(map(len, tensors.values()))
        if counts != {len(classes)} and (counts, len(classes)) != ({1}, 2):
            return False
        count, known = counts.pop(), self.given.config.id2label
        # A head that was replaced by hand has left the old one's names behind.
        known = {int(i): str(name) for i, name in known.items()} if len(known) == count else {}
        names = [known.get(i, f"LABEL_{i}") for i in range(count)]
        if count == 1:
            # Between -z / 2 and z / 2, the softmax gives sigmoid(z) to the second class. A logit
            # that is named for the first class speaks for that one.
            tensors = {name: torch.cat([-t, t]) / 2 for name, t in tensors.items()}
            is_first = names[0] not in ("LABEL_0", "0") and classes[0] in _by_name(names, classes)
            order = [1, 0] if is_first else [0, 1]
        else:
            order = _order_of_outputs(names, classes)
        model.load_state_dict({name: t[order] for name, t in tensors.items()}, strict=False)
        for name in tensors:
            adapter = theirs.adapters.get(layer_of(name))
            trains = _trains(adapter) if adapter else theirs.tensors[name].requires_grad
            model.get_parameter(name).requires_grad_(trains)
        return True


def _order_of_outputs(names: list[str], classes: list[str]) -> list[int]:
    """Return the head's output for each class, by name where there is one, and else by position.

    >>> _order_of_outputs(["POSITIVE", "NEGATIVE"], ["negative", "positive"])
    [1, 0]
    """
    found = _by_name(names, classes)
    if len(found) == len(classes):
        return [found[label] for label in classes]
    # Whole numbers from 0 are the outputs' own ids, whatever those are called.
    ids = [str(i) for i in range(len(classes))]
    if classes in (ids, [f"{i}.0" for i in ids]):
        return list(range(len(classes)))
    left = (i for i in range(len(names)) if i not in found.values())
    order = [found[label] if label in found else next(left) for label in classes]
    if names != [f"LABEL_{i}" for i in ids]:
        pairs = [f"{names[i]!r} as {label!r}" for i, label in zip(order, classes, strict=True)]
        warn_caller(
            "The module's head is kept, but its config.id2label does not name the classes of y. "
            f"It is read with {', '.join(pairs[:5])}{', ...' * (len(pairs) > 5)}. If that is "
            "wrong, set config.id2label, or pass the model without its head for a new one."
        )
    return order


def _by_name(names: list[str], classes: list[str]) -> dict[str, int]:
    """Ignore case, as in "NEGATIVE", unless that is all that tells two names apart."""
    is_clear = all(len(set(map(str.casefold, each))) == len(each) for each in (names, classes))
    key = str.casefold if is_clear else str
    outputs = {key(name): i for i, name in enumerate(names)}
    return {label: outputs[key(label)] for label in classes if key(label) in outputs}


def _trains(layer: nn.Module) -> bool:
    return any(parameter.requires_grad for parameter in layer.parameters())


@dataclass(repr=False)
class Unopened:
    """Stands in for a parameter, and is stored again as it came."""

    stored: dict[str, Any]

    def __repr__(self) -> str:
        return f"<a stored {self.stored['class']} that could not be opened>"


def seal(params: dict[str, Any]) -> dict[str, Any]:
    """Pickle the transformers objects among a fitted estimator's parameters apart from the rest.

    Their pickles open only under some versions of transformers and peft. The fitted network does
    not need them, so a failure to open one must cost only the next `fit`.
    """
    sealed = dict(params)
    for name, value in params.items():
        is_processor = name in ("module__tokenizer", "module__image_processor")
        if isinstance(value, Unopened):
            sealed[name] = value.stored
        elif is_loaded_model(value) or (is_processor and hasattr(value, "save_pretrained")):
            # transformers hooks local functions into a model, which plain pickle refuses.
            sealed[name] = {_SEALED: cloudpickle.dumps(value), "class": type(value).__name__}
    return sealed


def unseal(params: dict[str, Any]) -> dict[str, Any]:
    opened = dict(params)
    for name, value in params.items():
        if isinstance(value, dict) and _SEALED in value:
            try:
                opened[name] = pickle.loads(value[_SEALED])
            except Exception as error:  # Another library's __setstate__ may raise anything.
                warn_caller(
                    f"The {value['class']} that was passed as {name} cannot be opened here "
                    f"({error}). The estimator predicts as it did. To fit it again, set {name} "
                    "first."
                )
                opened[name] = Unopened(value)
    return opened

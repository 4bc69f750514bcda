"""A transformers or peft model that the user has loaded.

It is built anew from its configuration and weights, as it will be when it is stored. So the user's
object is only read, wherever it lies and in whatever precision, and what trains is what is stored.
"""

import copy
from typing import Any

import torch
from torch import nn

from skood._utils.device import CPU
from skood._utils.warnings import warn_caller
from skood.modules._adapters import is_from_peft, merged_layer, without_adapters
from skood.modules._loading.labels import as_two_logits, order_of_outputs
from skood.modules._loading.parts import Parts, check_adapter_types
from skood.modules._loading.source import Source, Unsuitable
from skood.modules._pretrained import AS_WRITTEN

_CLASSES_BY_CONFIG = {
    "AutoModel": "MODEL_MAPPING",
    "AutoModelForImageClassification": "MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING",
    "AutoModelForSequenceClassification": "MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING",
}
# A backbone has these for some tasks only.
_OPTIONAL = ("pooler", "mask_token")


def is_loaded_model(module: Any) -> bool:
    """A class of the user's own is a torch module like any other, whatever it inherits from."""
    if not isinstance(module, nn.Module):
        return False
    model = _without_wrapper(module)
    package = type(model).__module__.partition(".")[0]
    return package in ("transformers", "transformers_modules") and hasattr(model, "name_or_path")


class LoadedModel(Source):
    """If it `is_frozen`, adapters are merged, and the head is not worth keeping."""

    def __init__(self, module: Any, hub: dict[str, Any], is_frozen: bool) -> None:
        self.given, self.is_frozen = _without_wrapper(module), is_frozen
        config = self.given.config
        commit = getattr(config, "_commit_hash", None)
        super().__init__(({"revision": commit} if commit else {}) | hub)
        self.location = str(config.name_or_path or "")
        self.label = f"module={type(self.given).__name__}(...)"
        check_adapter_types(module, self.label)
        self._check_weights_can_be_read()
        self.parts = Parts(self.given, self.label)

    def read_config(self, transformers: Any) -> Any:
        # This leaves behind the choice of attention kernel, which may need a GPU or half precision.
        return type(self.given.config).from_dict(self.given.config.to_dict())

    def read_model(self, transformers: Any, auto_class: str, config: Any) -> tuple[Any, list[str]]:
        kind = self._class_for(getattr(transformers, _CLASSES_BY_CONFIG[auto_class]), config)
        outline, heads = _outline(kind, config)
        self.has_head = bool(heads) and type(self.given) is kind
        old, new = self._prefixes(outline)
        tensors = _renamed(self.parts.tensors, old, new)
        adapters = _renamed(self.parts.adapters, old, new)
        if type(self.given) is not kind:
            # The rest is the head of another task, or CLIP's other tower.
            roots = {_root(name, new) for name in outline.state_dict() if name.startswith(new)}
            tensors = {name: t for name, t in tensors.items() if _root(name, new) in roots}

        trainable = {name for name, tensor in tensors.items() if tensor.requires_grad}
        for head in set(heads) & adapters.keys():
            # The rows of a head may have to be put in order, which those of an adapter cannot.
            if any(each.requires_grad for each in adapters[head].parameters()):
                trainable |= {f"{head}.weight", f"{head}.bias"}
            tensors |= merged_layer(adapters.pop(head)).state_dict(prefix=f"{head}.")
        of_heads = {name: tensors.pop(name) for name in list(tensors) if _layer_of(name) in heads}
        self._check_outline(outline, heads, tensors, old, new)
        kept = self._fit_heads(of_heads, config) if self.has_head and not self.is_frozen else {}
        wanted = outline.state_dict()
        tensors = {name: tensor for name, tensor in (tensors | kept).items() if name in wanted}

        model = _filled(kind, config, tensors)
        for name, parameter in model.named_parameters():
            parameter.requires_grad_(name in trainable or name not in tensors)
        self._add_adapters(model, adapters)
        if self.is_frozen:
            model = without_adapters(model)
        return model.eval(), [] if kept else heads

    def _check_weights_can_be_read(self) -> None:
        if type(self.given).__module__.startswith("transformers_modules"):
            raise ValueError(
                f"{self.label} runs code from its own repository. Save it with save_pretrained, "
                "and pass that folder with module__trust_remote_code=True."
            )
        if getattr(self.given.config, "quantization_config", None):
            raise ValueError(
                f"{self.label} is quantized, but skood trains and stores float32 weights. Load it "
                "without quantization, and set mixed_precision to save memory."
            )
        if any(parameter.is_meta for parameter in self.given.parameters()):
            raise ValueError(
                f"{self.label} has weights that are offloaded, or on the meta device. Load it "
                "without device_map, and choose where it trains with device."
            )

    def _class_for(self, classes_by_config: Any, config: Any) -> Any:
        if type(config) not in classes_by_config:
            raise Unsuitable.of_type(config)
        kinds = classes_by_config[type(config)]
        kinds = kinds if isinstance(kinds, tuple) else (kinds,)
        return type(self.given) if type(self.given) in kinds else kinds[0]

    def _prefixes(self, outline: Any) -> tuple[str, str]:
        """Return how the names of the backbone's tensors begin, in the user's model and in ours."""
        if type(self.given) is type(outline):
            return "", ""
        new = "" if outline.base_model is outline else f"{outline.base_model_prefix}."
        names = outline.state_dict().keys()
        choices = "", f"{self.given.base_model_prefix}.", "vision_model."
        shared = {old: len(names & _renamed(self.parts.tensors, old, new)) for old in choices}
        return max(choices, key=shared.__getitem__), new

    def _check_outline(
        self,
        outline: Any,
        heads: list[str],
        tensors: dict[str, torch.Tensor],
        old: str,
        new: str,
    ) -> None:
        """Refuse a model whose layers were changed by hand, as the changes would be lost."""
        expected = {
            name: tensor.shape
            for name, tensor in outline.state_dict().items()
            if name.startswith(new) and _layer_of(name) not in heads
        }
        found = {name: tensor.shape for name, tensor in tensors.items()}
        odd = [name for name in expected | found if expected.get(name) != found.get(name)]
        if not self.has_head:
            odd = [name for name in odd if not any(part in name for part in _OPTIONAL)]
        layers = dict(outline.named_modules(remove_duplicate=False))
        for name, layer in _renamed(self.parts.layers, old, new).items():
            is_known = name in layers or (self.has_head and _layer_of(name) in layers)
            is_cut_off = name in heads and isinstance(layer, nn.Identity)
            if name and is_known and not is_cut_off and type(layer) is not type(layers.get(name)):
                odd.append(name)
        if odd:
            raise ValueError(
                f"{self.label} differs at {odd[0]} from the {type(outline).__name__} that its "
                "configuration describes, so it could not be stored. Make the change through the "
                "configuration or, for images, wrap it in a torch module that returns the logits."
            )

    def _fit_heads(self, tensors: dict[str, torch.Tensor], config: Any) -> dict[str, torch.Tensor]:
        """Return the heads' tensors with their rows in class order, or none if they do not fit."""
        classes = list(config.id2label.values())
        counts = {len(tensor) for tensor in tensors.values()}
        if counts != {len(classes)} and (counts, len(classes)) != ({1}, 2):
            return {}
        count, known = counts.pop(), self.given.config.id2label
        # A head that was replaced by hand has left the old one's names behind.
        known = {int(i): str(name) for i, name in known.items()} if len(known) == count else {}
        names = [known.get(i, f"LABEL_{i}") for i in range(count)]
        if count == 1:
            return {k: as_two_logits(_copied(t), names[0], classes) for k, t in tensors.items()}
        order = order_of_outputs(names, classes)
        return {name: _copied(tensor)[order] for name, tensor in tensors.items()}

    def _add_adapters(self, model: Any, adapters: dict[str, Any]) -> None:
        layers = dict(model.named_modules())
        for name, adapter in adapters.items():
            if name in layers:
                copied = copy.deepcopy(adapter, {id(adapter.get_base_layer()): layers[name]})
                model.set_submodule(name, copied.to(CPU, torch.float32))
        own = (getattr(a, name) for a in adapters.values() for name in a.adapter_layer_names)
        trains = any(each.requires_grad for part in own for each in part.parameters())
        if adapters and not trains and not self.is_frozen:
            warn_caller(
                f"The adapters of {self.label} are frozen, and will not train. To train them, load "
                "them with is_trainable=True."
            )


def _without_wrapper(module: Any) -> Any:
    """peft puts its layers into the model itself, which runs them without the wrapper."""
    is_wrapper = is_from_peft(module) and hasattr(type(module), "get_base_model")
    return module.get_base_model() if is_wrapper else module


def _outline(kind: Any, config: Any) -> tuple[Any, list[str]]:
    """Return a model without weights, and the names of its layers with a row for each class."""
    wider = copy.deepcopy(config)
    wider.num_labels = config.num_labels + 1
    with torch.device("meta"):
        outline, other = kind(copy.deepcopy(config)), kind(wider).state_dict()
    differ = (name for name, t in outline.state_dict().items() if t.shape != other[name].shape)
    return outline, list(dict.fromkeys(map(_layer_of, differ)))


def _filled(kind: Any, config: Any, tensors: dict[str, torch.Tensor]) -> Any:
    """Return a model with copies of `tensors`, and new values for those that it has besides."""
    copies = {name: _copied(tensor) for name, tensor in tensors.items()}
    model, report = kind.from_pretrained(
        None,
        config=config,
        state_dict=copies,
        dtype=torch.float32,
        output_loading_info=True,
        **AS_WRITTEN,
    )
    # transformers renames the tensors of old checkpoints, and may take these for such.
    lost = {name: tensors[name] for name in report["missing_keys"] if name in tensors}
    model.load_state_dict(lost, strict=False)
    return model


def _copied(tensor: torch.Tensor) -> torch.Tensor:
    dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype
    return tensor.detach().to(CPU, dtype, copy=True)


def _renamed(parts: dict[str, Any], old: str, new: str) -> dict[str, Any]:
    return {new + name[len(old) :]: part for name, part in parts.items() if name.startswith(old)}


def _layer_of(name: str) -> str:
    return name.rpartition(".")[0]


def _root(name: str, prefix: str) -> str:
    return name.removeprefix(prefix).partition(".")[0]

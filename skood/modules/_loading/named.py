"""A Hugging Face model by name or folder, under a new head."""

import os
from typing import Any

import torch
from torch import nn

from skood._utils.warnings import warn_caller
from skood.modules._loading.source import Source, Unsuitable
from skood.modules._pooling import encoder_of
from skood.modules._pretrained import AS_WRITTEN, detach_from_files


class NamedModel(Source):
    def __init__(self, name: str | os.PathLike, hub: dict[str, Any], is_frozen: bool) -> None:
        super().__init__(hub)
        self.is_frozen = is_frozen
        self.location = path = os.path.expanduser(name)
        self.label = f"module='{path}'"
        if not os.path.isdir(path) and (
            isinstance(name, os.PathLike) or os.path.isabs(path) or path.startswith(".")
        ):
            raise FileNotFoundError(f"module='{name}' is not a folder.")

    def read_config(self, transformers: Any) -> Any:
        try:
            return transformers.AutoConfig.from_pretrained(self.location, **self.hub)
        except (OSError, ValueError) as error:
            if "trust_remote_code" in str(error):
                raise ValueError(
                    f"{self.label} needs code from its own repository, which skood does not run "
                    "unasked. If you trust it, set module__trust_remote_code=True."
                ) from error
            raise ValueError(
                f"Cannot load {self.label}, which must be the name of a Hugging Face model or a "
                f"folder that one is saved in: {error}"
            ) from error

    def read_model(self, transformers: Any, auto_class: str, config: Any) -> tuple[Any, list[str]]:
        try:
            model, report = getattr(transformers, auto_class).from_pretrained(
                self.location,
                config=config,
                dtype=torch.float32,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
                **AS_WRITTEN,
                **self.hub,
            )
        except (OSError, ValueError) as error:
            cause = str(error).partition("\n")[0]
            if "Unrecognized configuration" in cause:
                raise Unsuitable.of_type(config) from error
            raise Unsuitable(cause) from error

        absent = {*report["missing_keys"], *(entry[0] for entry in report["mismatched_keys"])}
        is_bare = auto_class == "AutoModel"
        base = set(model.base_model.modules()) if model.base_model is not model else set()
        in_base = {name for name, layer in model.named_modules() if is_bare or layer in base}
        lost = sorted(k for k in absent if k.rpartition(".")[0] in in_base and "pooler" not in k)
        lost = [key for key in lost if not key.endswith("num_batches_tracked")]
        stays_as_it_is = self.is_frozen and model.main_input_name == "input_ids"
        if stays_as_it_is:  # A frozen text model runs only its encoder, which may be saved alone.
            used = set(encoder_of(model.base_model).modules())
            lost = [key for key in lost if model.get_submodule(key.rpartition(".")[0]) in used]
        if lost:
            fault = (
                f"{self.label} has no weights that fit {len(lost)} of its tensors, such as "
                f"{lost[0]}, so they"
            )
            if stays_as_it_is:
                raise ValueError(f"{fault} would stay random. Fine-tune it, or choose another.")
            warn_caller(f"{fault} start at random.")
        # A head that happens to have as many classes is new all the same: its classes are others.
        heads = [
            name
            for name, layer in model.named_modules()
            if isinstance(layer, nn.Linear) and layer.out_features == config.num_labels
        ]
        outside_base = [name for name in heads if name not in in_base]
        return detach_from_files(model), [] if is_bare else outside_base or heads[-1:]

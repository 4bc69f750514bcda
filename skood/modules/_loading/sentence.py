"""The files in which sentence-transformers says how a model is to be used."""

import json
import posixpath
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from torch import nn

from skood._utils.messages import require
from skood.modules._loading.source import Source

# Each mode's flag in the older files, in the order in which they join the results.
_MODES = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean": "weightedmean_tokens",
    "lasttoken": "lasttoken",
}
_FAMILIES = ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
_OVERRIDES = (
    "config_args",
    "config_kwargs",
    "tokenizer_args",
    "processor_kwargs",
    "processing_kwargs",
)


class Step(NamedTuple):
    """An entry of modules.json. `kind` is its class, by the bare name if it is the library's."""

    kind: str
    path: str
    config: dict[str, Any]
    tensors: dict[str, torch.Tensor]


@dataclass
class SentenceFiles:
    """The `steps` that a text goes through, and the model's `settings`. Other models have none."""

    label: str
    steps: list[Step] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def read(cls, source: Source) -> Self:
        files = cls(source.label)
        for entry in _read_json(source, "modules.json") or ():
            package, _, name = entry["type"].rpartition(".")
            kind = name if package.startswith("sentence_transformers.") else entry["type"]
            files.steps.append(files._read_step(source, kind, entry["path"]))
        if files.steps:
            if not files.steps[0].kind.endswith("Transformer"):
                raise files._refusal(f"starts with a {files.steps[0].kind} module", "Choose")
            files.settings = _read_json(source, "config_sentence_transformers.json") or {}
        return files

    @property
    def encoder(self) -> Step:
        return self.steps[0] if self.steps else Step("Transformer", "", {}, {})

    @property
    def prompt(self) -> str:
        return (self.settings.get("prompts") or {}).get(
            self.settings.get("default_prompt_name")
        ) or ""

    def embedding(self, n_prompt: int) -> tuple[dict[str, Any] | None, dict[str, torch.Tensor]]:
        """Return a frozen network's `sentence`, and the tensors of its layers.

        `n_prompt` is the number of tokens up to the end of the prompt.
        """
        steps = [step for step in self.steps[1:] if step.kind != "Dropout"]
        # A reranker has no embedding of its own, and is read as any other encoder is.
        if not steps or self.settings.get("model_type") == "CrossEncoder":
            return None, {}
        self._check_encoder()
        pooling, *others = steps
        if pooling.kind != "Pooling":
            raise self._refusal(f"has a {pooling.kind} module in the place of Pooling")
        modes = self._modes(pooling.config)
        layers = list(map(self._layer, others))
        if kept := self.settings.get("truncate_dim"):
            layers.append({"type": "Truncate", "width": kept})
        n_skipped = (
            n_prompt if self.prompt and not pooling.config.get("include_prompt", True) else 0
        )
        tensors = {f"{i}.{k}": t for i, step in enumerate(others) for k, t in step.tensors.items()}
        return {"modes": modes, "n_skipped": n_skipped, "layers": layers}, tensors

    def _check_encoder(self) -> None:
        kind, _, config, _ = self.encoder
        if kind != "Transformer":
            raise self._refusal(f"starts with a {kind} module")
        odd = [key for key in _OVERRIDES if config.get(key)]
        if "message" in config.get("modality_config", ()):
            odd.append("a chat template")
        if odd:
            raise self._refusal(f"has a Transformer module with {odd[0]}")

    def _modes(self, config: dict[str, Any]) -> list[str]:
        flagged = [mode for mode, flag in _MODES.items() if config.get(f"pooling_mode_{flag}")]
        modes = config.get("pooling_mode") or flagged or "mean"
        modes = [modes] if isinstance(modes, str) else modes
        if unknown := [mode for mode in modes if mode not in _MODES]:
            raise self._refusal(f"has the pooling mode {unknown[0]!r}")
        return modes

    def _layer(self, step: Step) -> dict[str, Any]:
        kind, _, config, _ = step
        if kind not in ("Dense", "LayerNorm", "Normalize"):
            raise self._refusal(f"has a {kind} module")
        for key in ("module_input_name", "module_output_name"):
            if config.get(key) not in (None, "sentence_embedding"):
                raise self._refusal(f"has a {kind} module on {config[key]}")
        if kind != "Dense":
            return {"type": kind}
        path = config.get("activation_function", "torch.nn.Tanh")
        activation = path.rpartition(".")[2]
        if not (path.startswith("torch.nn.") and isinstance(getattr(nn, activation, None), type)):
            raise self._refusal(f"has a Dense module with the activation {path}")
        return {
            "type": kind,
            "width": config["out_features"],
            "bias": config.get("bias", True),
            "activation": activation,
            "use_residual": config.get("use_residual", False),
        }

    def _read_step(self, source: Source, kind: str, path: str) -> Step:
        if kind.endswith("Transformer"):
            configs = (_read_json(source, f"sentence_{f}_config.json", path) for f in _FAMILIES)
            return Step(kind, path, next(filter(None, configs), {}), {})
        config, tensors = _read_json(source, "config.json", path), None
        if kind not in ("Dense", "LayerNorm"):
            tensors = {}
        elif file := _find(source, "model.safetensors", path):
            tensors = require("safetensors.torch", extra="pretrained").load(file.read_bytes())
        elif file := _find(source, "pytorch_model.bin", path):
            tensors = torch.load(file, map_location="cpu", weights_only=True)
        if tensors is None or (config is None and kind in ("Pooling", "Dense")):
            raise ValueError(
                f"The modules.json of {self.label} lists a {kind} module, but its files in "
                f"'{path}' cannot be found. Copy or download the whole model."
            )
        return Step(kind, path, config or {}, tensors)

    def _refusal(self, what: str, advice: str = "Fine-tune it, or choose") -> ValueError:
        return ValueError(
            f"{self.label} is a sentence-transformers model that {what}, which skood cannot run. "
            f"{advice} another model, or pass that library's embeddings as a table."
        )


def _read_json(source: Source, name: str, folder: str = "") -> Any:
    if (file := _find(source, name, folder)) is None:
        return None
    try:
        return json.loads(file.read_bytes())
    except ValueError as error:
        raise ValueError(f"'{file}' of {source.label} is not valid JSON: {error}") from error


def _find(source: Source, name: str, folder: str) -> Path | None:
    """Return a file of the model, if it has it. What else is wrong shows as the model loads."""
    if not source.location:
        return None
    hub = {key: value for key, value in source.hub.items() if key != "trust_remote_code"}
    folder = posixpath.join(hub.pop("subfolder", ""), folder)
    cached_file = require("transformers", extra="pretrained").utils.cached_file
    try:
        path = cached_file(source.location, name, subfolder=folder.rstrip("/"), **hub)
    except (OSError, ValueError):
        return None
    return Path(path) if path else None

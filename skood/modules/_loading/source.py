"""Where a Hugging Face model comes from: what a name and a loaded model have in common."""

import os
from abc import ABC, abstractmethod
from typing import Any

HUB_PARAMS = ("revision", "subfolder", "cache_dir", "local_files_only", "trust_remote_code")


class Source(ABC):
    """`label` stands for the model in messages.

    `location` is the name or folder of its tokenizer or image processor, if it has one, and `hub`
    says how to fetch from there. `has_head` tells, once the model is read, whether the layers that
    lead up to its logits are the user's own.
    """

    label: str
    location: str
    has_head = False

    def __init__(self, hub: dict[str, Any]) -> None:
        # Left at None, transformers would ask at the terminal whether to run a repository's code.
        self.hub: dict[str, Any] = {"trust_remote_code": False} | hub

    @abstractmethod
    def read_config(self, transformers: Any) -> Any:
        """Return a configuration that may be changed."""

    @abstractmethod
    def read_model(self, transformers: Any, auto_class: str, config: Any) -> tuple[Any, list[str]]:
        """Return a float32 model on the CPU, and the names of the layers to draw for each network.

        Raises `Unsuitable` if `auto_class` has no such model.
        """

    def locate(self, given: str | os.PathLike | None) -> tuple[str, dict[str, Any]]:
        """Return where a tokenizer or an image processor is, and how to fetch it."""
        if given is None:
            return self.location, self.hub
        hub = {
            key: value for key, value in self.hub.items() if key not in ("revision", "subfolder")
        }
        return os.path.expanduser(given), hub


class Unsuitable(ValueError):
    """The model cannot be loaded for this kind of input. The message is the cause."""

    @classmethod
    def of_type(cls, config: Any) -> "Unsuitable":
        return cls(
            f"it is a {config.model_type} model, for which transformers has no such classifier."
        )

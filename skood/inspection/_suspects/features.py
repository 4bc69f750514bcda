"""A frozen network's features, which carry a concept from a sample of the images to any others."""

import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from skood._fitting.backbone import Backbone
from skood._fitting.preprocessing import preprocessor_of
from skood._utils.caching import folder_of
from skood.feature_extraction import FrozenFeatures
from skood.modules._pretrained import device_for


class _Seen(dict):
    """Stands in for a cache on disk, so that several suspects and folds need one pass."""

    def read(self, keys: list[bytes]) -> dict[bytes, np.ndarray]:
        return {key: self[key] for key in keys if key in self}

    write = dict.update


@dataclass(eq=False)
class Features:
    """`params` are those of `FrozenFeatures`. A pickle holds no network and no features."""

    params: dict[str, Any]
    verbose: int | str = "auto"
    _fitted: FrozenFeatures | None = None
    _seen: Any = field(default_factory=_Seen)

    def __call__(self, X: Any) -> np.ndarray:
        fitted = self._fitted = self._fitted or FrozenFeatures(**self.params).fit(X)
        network = fitted._backbone
        rows = preprocessor_of(fitted._input_format, network)(X)
        device = device_for(network, fitted.device)
        backbone = Backbone(network.to(device), rows, device, fitted.memory)
        backbone.shows_progress = self.verbose
        if fitted.memory is None:
            backbone.cache = self._seen
        return backbone.feature_table(rows)

    def __getstate__(self) -> dict[str, Any]:
        return {"params": self.params, "verbose": self.verbose}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """It may be opened far from its `memory`, or from a GPU."""
        params = state["params"] | {"device": "auto"}
        if not os.path.isdir(folder_of(params.get("memory")) or ""):
            params["memory"] = None
        vars(self).update(state, params=params, _fitted=None, _seen=_Seen())


@dataclass(frozen=True, eq=False)
class ConceptValues:
    """A linear function of the features, which never falls below `floor`."""

    features: Features
    weights: np.ndarray
    floor: float

    def __call__(self, X: Any) -> np.ndarray:
        return np.maximum(self.features(X) @ self.weights, self.floor)

"""A stored Pipeline's step after a corruption was fitted on files as its own release read them."""

from typing import Any, Literal

from sklearn.base import BaseEstimator


class KeepsRendering(BaseEstimator):
    """Stores how image files are read. A pickle that does not say so read them the older way."""

    _rendering: Literal["auto", "legacy"] = "auto"

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_rendering": self._rendering}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"_rendering": "legacy"} | state)

"""skorch's `module__*`, `optimizer__*` and `callbacks__*` as scikit-learn parameters."""

from collections.abc import Iterable
from dataclasses import fields
from difflib import get_close_matches
from inspect import signature
from typing import Any, Self, TypeVar

import numpy as np
from sklearn.base import BaseEstimator

from skood._utils.messages import warn_caller

T = TypeVar("T")

_PREFIXES = ("module__", "optimizer__", "callbacks__")


def without_self(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments among the `locals()` of a method that has only just begun."""
    return {name: value for name, value in arguments.items() if name != "self"}


class SkorchParamsEstimator(BaseEstimator):
    """Keeps the constructor's extra keywords in `_skorch_params`, where `clone` finds them."""

    _skorch_params: dict[str, Any]

    def _store(self, arguments: dict[str, Any]) -> None:
        """Keep a constructor's `locals()`, each under its own name."""
        for name, value in without_self(arguments).items():
            setattr(self, "_skorch_params" if name == "skorch_params" else name, value)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters, with the `module__*` and like ones that have been set."""
        return super().get_params(deep=deep) | self._skorch_params

    def set_params(self, **params: Any) -> Self:
        """Set parameters, `module__*`, `optimizer__*` and `callbacks__*` among them."""
        extra = {
            name: params.pop(name)
            for name in list(params)
            if name.startswith(_PREFIXES) or name in self._skorch_params
        }
        for name in params:
            owner, nested, _ = name.partition("__")
            if nested and params.get(owner, getattr(self, owner, self)) is None:
                raise ValueError(f"Cannot set {name}, because {owner} is None. Set {owner} first.")
        super().set_params(**params)
        self._skorch_params = self._skorch_params | extra
        return self

    def _from_params(self, kind: type[T], **others: Any) -> T:
        """Make a dataclass, with this estimator's parameters for the fields of the same names."""
        names = [each.name for each in fields(kind)]  # type: ignore[arg-type]
        return kind(**{name: getattr(self, name) for name in names if hasattr(self, name)} | others)

    def _check_skorch_params(self) -> None:
        for name in self._skorch_params:
            if name.startswith(_PREFIXES):
                continue
            owner, _, rest = name.partition("__")
            known = sorted(self._defaults())
            if rest and owner in known:
                hint = f"Set it on the {owner} object, or with set_params."
            else:
                close = get_close_matches(owner, known, n=1)
                meant = close and (f"{close[0]}__{rest}" if rest else close[0])
                hint = f"Did you mean {meant}?" if meant else f"Its parameters are {known}."
            raise ValueError(f"{type(self).__name__} takes no argument {name!r}. {hint}")

    def _refuse(self, names: Iterable[str], reason: str) -> None:
        """Raise if any of `names`, which would have no effect, is not at its default."""
        if changed := self._changed(names):
            raise ValueError(f"{changed[0]} {reason}. Drop one of the two.")

    def _ignore(self, names: Iterable[str], reason: str) -> None:
        """Only warn of them, for a combination that a grid may well pass through."""
        if changed := self._changed(names):
            self._warn(f"ignores {', '.join(changed)}, because {reason}.")

    def _warn(self, *messages: str) -> None:
        for message in messages:
            warn_caller(f"{type(self).__name__} {message}")

    def _changed(self, names: Iterable[str]) -> list[str]:
        """Return those of `names` that this estimator has, and not at their defaults."""
        return [
            name
            for name in names
            if name in self._skorch_params
            or (hasattr(self, name) and np.any(getattr(self, name) != self._defaults()[name]))
        ]

    @classmethod
    def _defaults(cls) -> dict[str, Any]:
        """Return each parameter's default, also where a user's subclass leaves it unnamed."""
        kinds = [kind for kind in reversed(cls.__mro__) if issubclass(kind, SkorchParamsEstimator)]
        parameters = (each for kind in kinds for each in signature(kind).parameters.values())
        return {each.name: each.default for each in parameters if each.default is not each.empty}

"""The estimators under comparison: their names, their seeds and the labels that each is given."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

from sklearn import config_context
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRouter, get_routing_for_object

from skood._estimators.base import BaseClassifier
from skood._estimators.families import BiasedModelClassifier, EnvironmentClassifier
from skood._methods.erm import ERMClassifier
from skood._utils.seeding import Seed

_METADATA = ("groups", "split_groups", "nuisance")


@dataclass(frozen=True)
class Candidate:
    name: str
    estimator: Any
    arguments: dict[str, str]  # a keyword of `fit` -> the argument of `compare` that fills it
    labels: str

    @classmethod
    def of(cls, name: str, estimator: Any, given: Collection[str]) -> Self:
        """Read the estimator's metadata requests, which it has whether routing is on or off."""
        estimator = clone(estimator)
        with config_context(enable_metadata_routing=True):
            _decline_what_is_replaced(estimator)
            try:
                routing = get_routing_for_object(estimator)
            except NotImplementedError:  # AdaBoost, and whatever wraps it
                return cls(name, estimator, {}, "none")

        # Before scikit-learn 1.8, a request names its owner's class in place of its owner.
        by_name = {type(part).__name__: part for _, part in _parts(estimator)}
        arguments, labels = {}, set()
        for owner, method, keyword, source in _requests(routing, "fit"):
            if keyword in _METADATA and source not in _METADATA:
                raise ValueError(
                    f"{name!r} requests {keyword} under the alias {source!r}, but compare has "
                    "only groups, split_groups and nuisance. Drop the alias, or use one of those."
                )
            if source in given:
                # A router resolves aliases itself.
                arguments[source if isinstance(routing, MetadataRouter) else keyword] = source
                owner = by_name.get(owner) if isinstance(owner, str) else owner
                labels.add(_label(owner, method, keyword, source))
        if "training groups" in labels:
            labels.discard("validation groups")
        return cls(name, estimator, arguments, ", ".join(sorted(labels - {""})) or "none")

    @property
    def needs_routing(self) -> bool:
        """Whether to fit with routing on, which some of scikit-learn's estimators refuse."""
        parts = (part for _, part in _parts(self.estimator))
        return bool(self.arguments) or any(getattr(p, "transform_input", None) for p in parts)

    def seeded(self, seed: int) -> Any:
        """Return a clone in which every unset `random_state` follows from `seed`."""
        estimator = clone(self.estimator)
        classifier = _classifier_of(estimator)
        for path, part in _parts(estimator):
            # Classifiers share the seed, however they are wrapped, so that they start alike. Other
            # parts get their own, or the members of an ensemble would be copies.
            value = seed if part is classifier else Seed(seed).child(path).value
            if hasattr(part, "get_params"):
                if part.get_params(deep=False).get("random_state", 0) is None:
                    part.set_params(random_state=value)
            else:
                seed_splitter(part, value)
        return estimator


def name_estimators(estimators: Any) -> dict[str, Any]:
    """Return the estimators by name. Those in a list are named for their classes."""
    if not isinstance(estimators, Mapping | list | tuple):
        raise TypeError(
            "estimators must be a dict of classifiers by name, or a list of classifiers; got "
            f"{type(estimators).__name__}."
        )
    values = list(estimators.values() if isinstance(estimators, Mapping) else estimators)
    for value in values:
        if isinstance(value, type) or not (hasattr(value, "fit") and hasattr(value, "get_params")):
            raise TypeError(
                f"estimators holds {value!r}, which is not an estimator. Pass instances, such as "
                "ERMClassifier(), in a list or in a dict by name."
            )
    if len(values) < 2:
        raise ValueError(
            f"estimators must hold a baseline and at least one other; got {len(values)} in all."
        )
    if isinstance(estimators, Mapping):
        if not all(isinstance(name, str) for name in estimators):
            raise TypeError(f"The estimators' names must be strings; got {list(estimators)}.")
        return dict(estimators)

    names = [type(_classifier_of(value)).__name__.removesuffix("Classifier") for value in values]
    counts = Counter(names)
    return {
        name if counts[name] == 1 else f"{name}-{names[: i + 1].count(name)}": value
        for i, (name, value) in enumerate(zip(names, values, strict=True))
    }


def find_baseline(estimators: dict[str, Any], baseline: str | None) -> str:
    names = list(estimators)
    if baseline is not None:
        if baseline not in names:
            raise ValueError(f"baseline must be one of the names {names}; got {baseline!r}.")
        return baseline
    for name, estimator in estimators.items():
        if isinstance(_classifier_of(estimator), ERMClassifier):
            return name
    # An ERM added here would lack the others' network, budget and preprocessing, and lose unfairly.
    raise ValueError(
        "estimators holds no ERMClassifier to compare with. Add one with the same module and "
        f"settings as the others, or name one of {names} as the baseline: baseline={names[0]!r}."
    )


def seed_splitter(splitter: Any, seed: int) -> None:
    """Seed a splitter in place, if it draws at random and has no seed."""
    if getattr(splitter, "random_state", 0) is None and getattr(splitter, "shuffle", True):
        splitter.random_state = seed


def _classifier_of(estimator: Any) -> Any:
    """Look inside Pipelines and searches."""
    if isinstance(estimator, Pipeline):
        return _classifier_of(estimator.steps[-1][1])
    return _classifier_of(estimator.estimator) if _grids_of(estimator) else estimator


def _grids_of(estimator: Any) -> list[Mapping]:
    grids = getattr(estimator, "param_grid", getattr(estimator, "param_distributions", []))
    return [grids] if isinstance(grids, Mapping) else list(grids)


def _parts(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each estimator and splitter, with those in grids, which `get_params` leaves out."""
    # A clone shares a frozen estimator with the original, which must not change.
    if isinstance(value, type | str | FrozenEstimator):
        return
    if hasattr(value, "get_params") or hasattr(value, "get_n_splits"):
        yield path, value
    if hasattr(value, "get_params"):
        value = value.get_params(deep=False)
    if isinstance(value, dict | list | tuple):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _parts(inner, f"{path}/{key}")


def _decline_what_is_replaced(estimator: Any) -> None:
    """Withdraw the default requests of methods that are set up to do without those labels."""
    parts = [part for _, part in _parts(estimator)]
    searched = {key.rpartition("__")[2] for p in parts for grid in _grids_of(p) for key in grid}
    for part in parts:
        if isinstance(part, BiasedModelClassifier):
            keyword, substitute = "nuisance", "biased_transform"
        elif isinstance(part, EnvironmentClassifier):
            keyword, substitute = "groups", "n_environments"
        else:
            continue
        is_replaced = getattr(part, substitute) is not None or substitute in searched
        if is_replaced and part.get_metadata_routing().fit.requests[keyword] is True:
            part.set_fit_request(**{keyword: False})


def _requests(routing: Any, method: str) -> Iterator[tuple[Any, str, str, str]]:
    """Yield the owner, method, keyword and alias of each request that `method` leads to."""
    if isinstance(routing, MetadataRouter):
        callers = ("fit", "transform", method) if method == "fit_transform" else (method,)
        for _, route in routing:
            for caller, callee in route.mapping:
                if caller in callers:
                    yield from _requests(route.router, callee)
        return
    for keyword, alias in getattr(routing, method).requests.items():
        if alias is True or (isinstance(alias, str) and alias.isidentifier()):
            yield routing.owner, method, keyword, keyword if alias is True else alias


def _label(owner: Any, method: str, keyword: str, source: str) -> str:
    if keyword == "split_groups" or (method == "split" and source == "split_groups"):
        return ""
    if "nuisance" in (keyword, source):
        return "nuisance"
    chooses_epoch = isinstance(owner, BaseClassifier) and not isinstance(
        owner, EnvironmentClassifier
    )
    only_selects = method in ("score", "split") or (chooses_epoch and keyword == "groups")
    return "validation groups" if only_selects else "training groups"

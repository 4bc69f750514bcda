"""Fit biased models and no main model, for the nuisance scorer and the audit."""

import copy
from dataclasses import fields, replace
from typing import Any

from skood._estimators.constraints import (
    SHARED_CONSTRAINTS,
    check_biased_model,
)
from skood._fitting.bias.calibration import Bias
from skood._fitting.bias.cross_fitting import fit_bias
from skood._fitting.problem import Problem
from skood._fitting.settings import Settings
from skood._utils.seeding import Seed
from skood._utils.sklearn_private import validate_parameter_constraints

# These say how to read the rows and fit a biased model. The others belong to a main model.
_PARAMS = (
    "module",
    "freeze_backbone",
    "biased_estimator",
    "biased_max_epochs",
    "cv",
    "memory",
    "lr",
    "batch_size",
    "image_size",
    "channel_axis",
    "device",
    "verbose",
)


def name_transforms(biased_transforms: Any) -> dict[str, Any]:
    """Return one transformer, a list or a dict of them as a dict by name."""
    transforms = biased_transforms
    if not isinstance(transforms, dict):
        listed = transforms if isinstance(transforms, list | tuple) else [transforms]
        names = [" ".join(repr(transform).split()) for transform in listed]
        names = [f"{n} #{i + 1}" if names.count(n) > 1 else n for i, n in enumerate(names)]
        transforms = dict(zip(names, listed, strict=True))
    if not transforms:
        raise ValueError("biased_transforms is empty. Pass at least one corruption.")
    for transform in transforms.values():
        if isinstance(transform, type) or not hasattr(transform, "transform"):
            raise TypeError(
                f"biased_transforms must hold transformers, such as ROIMask(). Got {transform!r}."
            )
    return {str(name): transform for name, transform in transforms.items()}


def check_biased_model_params(params: dict[str, Any], random_state: Any, caller: str) -> None:
    for name in params:
        if name not in _PARAMS and not name.startswith("module__"):
            raise TypeError(
                f"{name!r} is not a setting of the biased model. Those are "
                f"{', '.join(_PARAMS)} and module__*."
            )
    validate_parameter_constraints(
        SHARED_CONSTRAINTS, params | {"random_state": random_state}, caller
    )
    check_biased_model(params)
    if params.get("cv", "auto") is None:
        raise ValueError("cv=None would judge a biased model on the rows that it was fitted on.")
    if params.get("biased_estimator") is not None and not params.get("freeze_backbone"):
        for name in params.keys() & {"module", "lr", "batch_size"}:
            raise ValueError(f"{name} is for a network, which biased_estimator replaces.")


def fit_biases(
    transforms: dict[str, Any],
    X: Any,
    y: Any,
    random_state: Any,
    params: dict,
    shows_progress: int | str = 0,
    **metadata: Any,
) -> dict[str, Bias]:
    """Return what each transform's cross-fitted, calibrated biased model makes of the rows."""
    estimator = params.get("biased_estimator")
    settings = Settings(
        **{each.name: params[each.name] for each in fields(Settings) if each.name in params},
        skorch_params={name: v for name, v in params.items() if name.startswith("module__")},
    )
    if estimator is not None and not settings.freeze_backbone:
        # No network will read the rows, so they may hold whatever the classifier takes.
        settings = replace(settings, estimator=estimator, device="cpu")

    seed, memory = Seed.of(copy.deepcopy(random_state)), params.get("memory")
    max_epochs, cv = params.get("biased_max_epochs", "auto"), params.get("cv", "auto")
    with settings.fitting(seed):
        problem = Problem.read(X, y, settings, seed, **metadata)
        if settings.freeze_backbone:
            problem = problem.on_features(memory)
            assert problem.backbone is not None
            problem.backbone.shows_progress = shows_progress
        problem = replace(problem, trainer=replace(problem.trainer, is_plain=True))
        return {
            name: fit_bias(
                problem,
                transform,
                estimator=estimator,
                max_epochs=max_epochs,
                cv=cv,
                memory=memory,
                shows_progress=shows_progress,
            )
            for name, transform in transforms.items()
        }

"""The values that shared parameters may take, for the estimators, the audit and the scorers."""

from numbers import Integral, Real
from os import PathLike
from typing import Any

import torch
from sklearn.base import is_classifier
from torch import nn

from skood._fitting.sklearn_models import takes_weights
from skood._inputs.images.arrays import CHANNEL_AXIS_CONSTRAINT
from skood._training.execution import PRECISIONS
from skood._utils.sklearn_private import HasMethods, Interval, Options, StrOptions


def at_least(low: int, kind: type = Real) -> Interval:
    return Interval(kind, low, None, closed="left")


AUTO = StrOptions({"auto"})
EXECUTION_PARAMS = ("mixed_precision", "gradient_accumulation", "compile", "distributed")
TRANSFORM = [None, HasMethods(["fit", "transform"])]

# Every parameter that more than one estimator has.
SHARED_CONSTRAINTS: dict[str, list] = {
    "module": [None, nn.Module, callable, str, PathLike],
    "estimator": [None, HasMethods(["fit"])],
    "biased_transform": TRANSFORM,
    "biased_estimator": [None, HasMethods(["fit", "predict_proba"])],
    "biased_max_epochs": [AUTO, at_least(1, Integral)],
    "cv": [AUTO, "cv_object"],
    "joint": ["boolean"],
    "n_environments": [None, at_least(2, Integral)],
    "group_lr": [at_least(0)],
    "max_epochs": [AUTO, at_least(1, Integral)],
    "lr": [AUTO, Interval(Real, 0, None, closed="neither")],
    "batch_size": [AUTO, at_least(1, Integral), Options(Integral, {-1})],
    "optimizer": [AUTO, callable],
    "average_weights": ["boolean"],
    "callbacks": [None, list, tuple],
    "class_weight": [None, dict, StrOptions({"auto", "balanced"})],
    "validation_fraction": [None, Interval(Real, 0, 1, closed="neither")],
    "freeze_backbone": ["boolean"],
    "augment": [None, callable, list, HasMethods(["transform"])],
    "image_size": [AUTO, at_least(1, Integral), tuple, list],
    "channel_axis": CHANNEL_AXIS_CONSTRAINT,
    "device": [str, torch.device],
    "mixed_precision": [None, StrOptions(set(PRECISIONS))],
    "gradient_accumulation": [at_least(1, Integral)],
    "compile": ["boolean", dict],
    "distributed": ["boolean"],
    "memory": [None, str, PathLike, HasMethods(["cache"])],
    "checkpoint_dir": [None, str, PathLike],
    "random_state": ["random_state"],
    "verbose": ["verbose"],
}


def check_main_classifier(estimator: Any) -> None:
    if not (is_classifier(estimator) and takes_weights(estimator, may_forward=True)):
        raise ValueError(
            f"estimator must be a classifier whose fit takes sample_weight, or a Pipeline that "
            f"ends with one. {type(estimator).__name__} is neither."
        )


def check_biased_model(params: dict[str, Any]) -> None:
    """Refuse parameters of the biased network beside a classifier that replaces it."""
    if params.get("biased_estimator") is None:
        return
    if params.get("joint"):
        raise ValueError(
            "joint=True trains a biased network by gradient, so it cannot use "
            "biased_estimator. Drop one of the two."
        )
    if params.get("biased_max_epochs", "auto") != "auto":
        raise ValueError(
            "biased_max_epochs is the budget of the biased network, which biased_estimator "
            "replaces. Drop one of the two."
        )

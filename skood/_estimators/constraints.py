"""The values that shared parameters may take, for the estimators, the audit and the scorers."""

from numbers import Integral, Real
from os import PathLike
from typing import Any

import torch
from torch import nn

from skood._inputs.images.arrays import CHANNEL_AXIS_CONSTRAINT
from skood._training.execution import PRECISIONS
from skood._utils.sklearn_private import HasMethods, Interval, Options, StrOptions

AUTO = StrOptions({"auto"})
EPOCHS = [AUTO, Interval(Integral, 1, None, closed="left")]
EXECUTION_PARAMS = ("mixed_precision", "gradient_accumulation", "compile", "distributed")
TRANSFORM = [None, HasMethods(["fit", "transform"])]
ESTIMATOR = [None, HasMethods(["fit"])]

SHARED_CONSTRAINTS: dict[str, list] = {
    "module": [None, nn.Module, callable, str, PathLike],
    "max_epochs": EPOCHS,
    "lr": [AUTO, Interval(Real, 0, None, closed="neither")],
    "batch_size": [AUTO, Interval(Integral, 1, None, closed="left"), Options(Integral, {-1})],
    "optimizer": [AUTO, callable],
    "average_weights": ["boolean"],
    "callbacks": [None, list, tuple],
    "class_weight": [None, dict, StrOptions({"auto", "balanced"})],
    "validation_fraction": [None, Interval(Real, 0, 1, closed="neither")],
    "freeze_backbone": ["boolean"],
    "augment": [None, callable, list, HasMethods(["transform"])],
    "image_size": [AUTO, Interval(Integral, 1, None, closed="left"), tuple, list],
    "channel_axis": CHANNEL_AXIS_CONSTRAINT,
    "device": [str, torch.device],
    "mixed_precision": [None, StrOptions(set(PRECISIONS))],
    "gradient_accumulation": [Interval(Integral, 1, None, closed="left")],
    "compile": ["boolean", dict],
    "distributed": ["boolean"],
    "memory": [None, str, PathLike, HasMethods(["cache"])],
    "checkpoint_dir": [None, str, PathLike],
    "random_state": ["random_state"],
    "verbose": ["verbose"],
}

BIASED_MODEL_CONSTRAINTS: dict[str, list] = {
    "biased_transform": TRANSFORM,
    "biased_estimator": [None, HasMethods(["fit", "predict_proba"])],
    "biased_max_epochs": EPOCHS,
    "cv": [AUTO, "cv_object"],
}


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

"""The models `RobustClassifier` trains: a backbone for photos and text, and three for tables."""

import math
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from torch import nn

from skood._fitting.problem import Problem
from skood._inputs.containers import is_frame
from skood._inputs.formats import ImageFormat, InputFormat, TextFormat
from skood._inputs.rows import Rows
from skood._inputs.tables.rows import SparseRows, TableRows
from skood._utils.sklearn_private import is_unknown_frame
from skood.modules._building import gets_table_network

# docs/results.md has the measurements behind this choice.
PHOTO_BACKBONE = "facebook/dinov2-small"
_PATCH, _FULL_SIDE = 14, 224
# A pretrained network makes little of smaller images, such as digits.
_MIN_SIDE_OF_PHOTO = 48

# Boosting is slow on wide tables, and gains nothing on embeddings or on a few rows.
_MAX_COLUMNS_TO_BOOST, _MIN_ROWS_TO_BOOST = 100, 1000
_MAX_CATEGORIES_TO_BOOST = 255


def network_params(
    module: Any, freeze_backbone: bool | str, rows: Rows, found: InputFormat
) -> dict[str, Any]:
    """Return the parameters that `module=None` and `freeze_backbone="auto"` stand for."""
    params: dict[str, Any] = {"module": module}
    is_forced = freeze_backbone != "auto" and bool(freeze_backbone)
    if module is None and isinstance(found, ImageFormat):
        channels, *sides = rows.shape
        is_photo = channels in (1, 3) and min(sides) >= _MIN_SIDE_OF_PHOTO
        if is_forced or (is_photo and found.pixels != "other"):
            shrink = min(1, _FULL_SIDE / math.sqrt(math.prod(sides)))
            size = tuple(_PATCH * math.ceil(round(shrink * side) / _PATCH) for side in sides)
            params = {"module": PHOTO_BACKBONE, "image_size": size}
    is_trained = isinstance(params["module"], str | PathLike | nn.Module)
    freezes = freeze_backbone == "auto" and (is_trained or isinstance(found, TextFormat))
    return params | {"freeze_backbone": freezes or is_forced}


@dataclass(frozen=True)
class ModelChoice:
    """A kind of model: either `estimator`, or the problem's network with other `module_params`."""

    name: str
    estimator: Any = None
    module_params: dict[str, Any] = field(default_factory=dict)

    def applied_to(self, problem: Problem) -> Problem:
        params = problem.trainer.module_params | self.module_params
        trainer = replace(problem.trainer, module_params=params)
        return replace(problem, trainer=trainer, estimator=self.estimator)

    def params(self, of_network: dict[str, Any]) -> dict[str, Any]:
        """Return the parameters that give an estimator this main model."""
        if self.estimator is not None:
            return {"estimator": self.estimator}
        return of_network | {f"module__{k}": v for k, v in self.module_params.items()}


def main_models(problem: Problem) -> list[ModelChoice]:
    """Return the models to try, the plainest first."""
    rows = problem.data.rows
    if problem.backbone:
        return [ModelChoice("last layer")]
    if not gets_table_network(rows, problem.trainer.module):
        return [ModelChoice("network")]
    linear = ModelChoice("linear model", module_params={"hidden_layer_sizes": ()})
    if isinstance(rows, SparseRows):
        return [ModelChoice("network")] if problem.trainer.module_params else [linear]
    models = [linear, ModelChoice("network")]
    if _suits_boosting(rows):
        # Trees that fit every row would gain nothing from the rows' weights.
        trees = HistGradientBoostingClassifier(
            max_leaf_nodes=15, l2_regularization=10, early_stopping=False
        )
        models.append(ModelChoice("boosted trees", trees))
    return models


def _suits_boosting(rows: TableRows) -> bool:
    is_numeric_array = isinstance(rows.source, np.ndarray) and rows.source.dtype.kind in "buif"
    n_categories = max((len(each.categories or ()) for each in rows.columns or ()), default=0)
    return (
        (is_numeric_array or is_frame(rows.source))
        and not is_unknown_frame(rows.source)
        and len(rows) >= _MIN_ROWS_TO_BOOST
        and rows.shape[0] <= _MAX_COLUMNS_TO_BOOST
        and n_categories <= _MAX_CATEGORIES_TO_BOOST
    )

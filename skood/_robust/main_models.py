"""The models `RobustClassifier` trains: a backbone for photos, and several for text and tables."""

from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from torch import nn

from skood._fitting.linear_model import is_linear
from skood._fitting.problem import Problem
from skood._fitting.sklearn_models import reads_strings_itself
from skood._inputs.containers import is_frame
from skood._inputs.formats import ImageFormat, InputFormat, TextFormat
from skood._inputs.rows import Rows
from skood._inputs.tables.rows import SparseRows, TableRows
from skood._inputs.text.rows import TextRows
from skood._utils.sklearn_private import is_unknown_frame
from skood.modules import BagOfWords
from skood.modules._building import gets_table_network
from skood.modules._loading.models import FETCHING_PARAMS, tokenizer_for_bag
from skood.modules._photos import PHOTO_BACKBONE, is_photo, size_in_patches

# Boosting is slow on wide tables, and gains nothing on embeddings or on a few rows.
_MAX_COLUMNS_TO_BOOST, _MIN_ROWS_TO_BOOST = 100, 1000
_MAX_CATEGORIES_TO_BOOST = 255


def network_params(
    module: Any, estimator: Any, freeze_backbone: bool | str, rows: Rows, found: InputFormat
) -> dict[str, Any]:
    """Return the parameters that `module=None` and `freeze_backbone="auto"` stand for."""
    params: dict[str, Any] = {"module": module}
    if estimator is not None and module is None and reads_strings_itself(estimator):
        return params | {"freeze_backbone": freeze_backbone != "auto" and bool(freeze_backbone)}
    is_forced = freeze_backbone != "auto" and bool(freeze_backbone)
    if module is None and isinstance(found, ImageFormat) and (is_forced or is_photo(rows, found)):
        size = size_in_patches(rows.shape[1:])
        params = {"module": PHOTO_BACKBONE, "image_size": size}
    is_trained = isinstance(params["module"], str | PathLike | nn.Module)
    gets_encoder = isinstance(found, TextFormat) and module is not BagOfWords
    freezes = freeze_backbone == "auto" and (is_trained or gets_encoder)
    return params | {"freeze_backbone": freezes or is_forced}


@dataclass(frozen=True, eq=False)
class ModelChoice:
    """A kind of main model: the `problem` of training it, and the estimators' `params` for it.

    If it does not see some words, `seeing_all` is the same model with them.
    """

    name: str
    problem: Problem
    params: dict[str, Any]
    seeing_all: "ModelChoice | None" = None

    @property
    def is_linear(self) -> bool:
        problem = self.problem
        return problem.estimator is None and is_linear(problem.trainer, problem.data.rows)


def main_models(problem: Problem, params: dict[str, Any], words: list[str]) -> list[ModelChoice]:
    """Return the models to try, the plainest first. `params` are those that made the problem."""
    rows, trainer = problem.data.rows, problem.trainer
    if problem.estimator is not None:
        return [ModelChoice("estimator", problem, params)]
    if problem.backbone:
        head = ModelChoice("last layer", problem, params)
        if not isinstance(rows.plain, TextRows) or params["module"] is not None:
            return [head]
        bag = _bag(problem, params, [])
        blind = [replace(_bag(problem, params, words), seeing_all=bag)] if words else []
        return [head, *blind, bag]
    if is_linear(trainer, rows):
        return [ModelChoice("linear model", problem, params)]
    if not gets_table_network(rows, trainer.module) or isinstance(rows, SparseRows):
        return [ModelChoice("network", problem, params)]

    flat = replace(trainer, module_params=trainer.module_params | {"hidden_layer_sizes": ()})
    own = params | {"module__hidden_layer_sizes": ()}
    models = [
        ModelChoice("linear model", replace(problem, trainer=flat), own),
        ModelChoice("network", problem, params),
    ]
    if _suits_boosting(rows):
        # Trees that fit every row would gain nothing from the rows' weights.
        trees = HistGradientBoostingClassifier(
            max_leaf_nodes=15, l2_regularization=10, early_stopping=False
        )
        boosting = replace(problem, estimator=trees)
        models.append(ModelChoice("boosted trees", boosting, {"estimator": trees}))
    return models


def _bag(problem: Problem, params: dict[str, Any], hidden: list[str]) -> ModelChoice:
    """Return a bag of the words that the encoder's tokenizer finds, but for the `hidden` ones."""
    rows, tokenizer = problem.data.rows.plain, problem.preprocessor.tokenizer
    assert isinstance(rows, TextRows)
    assert tokenizer is not None
    if hidden or tokenizer.truncates:
        tokenizer = tokenizer_for_bag(
            {"tokenizer": tokenizer.backend, "hidden_words": hidden}, rows
        )
        rows = rows.tokenized(tokenizer)
    problem = replace(
        problem,
        data=replace(problem.data, rows=rows),
        preprocessor=replace(problem.preprocessor, tokenizer=tokenizer),
        trainer=replace(problem.trainer, module=BagOfWords, module_params={"tokenizer": tokenizer}),
    )
    shared = {f"module__{name}" for name in ("tokenizer", *FETCHING_PARAMS)}
    own = {"module": BagOfWords} | {name: params[name] for name in params.keys() & shared}
    if not hidden:
        return ModelChoice("bag of words", problem, own)
    return ModelChoice("bag of the other words", problem, own | {"module__hidden_words": hidden})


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

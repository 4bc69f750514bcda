"""A scikit-learn classifier as the main model, for the methods that come down to row weights."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import Tags, get_tags
from sklearn.utils._param_validation import HasMethods
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from skood._estimators import diagnostics
from skood._estimators.biased import BiasedModelClassifier
from skood._estimators.settings import EXECUTION_PARAMS
from skood._inputs.data import Data
from skood._training.handover import (
    clone_for,
    fit_weighted,
    for_all_classes,
    for_classifier,
    takes_weights,
)
from skood._training.reader import Reader
from skood._training.seeding import Seed
from skood._training.trainer import Trainer
from skood._training.weights import effective_sample_size

_ROWS_TO_CHECK = 2000
_FOR_NETWORKS = (
    "module",
    "max_epochs",
    "lr",
    "batch_size",
    "optimizer",
    "average_weights",
    "callbacks",
    "validation_fraction",
    "freeze_backbone",
    "augment",
    "biased_max_epochs",
    "joint",
    "checkpoint_dir",
    *EXECUTION_PARAMS,
)


def _has_probabilities(model: Any) -> bool:
    return model.estimator is None or hasattr(model.estimator, "predict_proba")


class ReweightingClassifier(BiasedModelClassifier):
    """With `estimator`, the weights of the method's `Plan` go to it, in place of a network."""

    _parameter_constraints = BiasedModelClassifier._parameter_constraints | {
        "estimator": [None, HasMethods(["fit"])]
    }

    estimator: Any

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable label of each row of `X`."""
        return self._ask("predict", X) if hasattr(self, "estimator_") else super().predict(X)

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        """Return each row's class probabilities, in the order of `classes_`."""
        if not hasattr(self, "estimator_"):
            return super().predict_proba(X)
        # A class whose rows all have weight 0 is unknown to the classifier.
        return for_all_classes(self._ask("predict_proba", X), self.estimator_, self.classes_)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the logarithms of `predict_proba`."""
        if not hasattr(self, "estimator_"):
            return super().predict_log_proba(X)
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def _check_params(self) -> None:
        super()._check_params()
        if self.estimator is None:
            return
        if not (is_classifier(self.estimator) and takes_weights(self.estimator, may_forward=True)):
            raise ValueError(
                f"estimator must be a classifier whose fit takes sample_weight, or a Pipeline that "
                f"ends with one. {type(self.estimator).__name__} is neither."
            )
        self._refuse(
            [*_FOR_NETWORKS, *self._skorch_params], "is for a network, which estimator replaces"
        )

    def _warn_of_idle_params(self) -> None:
        super()._warn_of_idle_params()
        if self.estimator is not None and self.biased_estimator is not None:
            self._ignore(["device"], "estimator and biased_estimator leave no network to train")

    def _rows_go_to_classifier(self) -> bool:
        return self.estimator is not None

    def _stand_in(self) -> Any:
        return self.estimator if hasattr(self.estimator, "predict_proba") else None

    def _train(
        self, data: Data, validation: Data | None, trainer: Trainer, reader: Reader, seed: Seed
    ) -> None:
        if self.estimator is None:
            return super()._train(data, validation, trainer, reader, seed)
        if validation is not None or data.groups is not None:
            raise ValueError(
                f"{'groups' if validation is None else 'X_val'} serves to choose a network's "
                "epoch, and estimator has none. Leave it out."
            )
        self._warn_of_idle_params()
        plan = self._plan(data, None, trainer, seed.child("method"))
        weight, rows = data.weight * plan.factors, data.active
        self.sample_weight_ = weight / weight[rows].mean()
        self.effective_sample_size_ = effective_sample_size(weight)
        self.estimator_ = clone_for(self.estimator, data.rows, seed.child("main"))
        X = for_classifier(self.estimator_, data.rows, rows)
        fit_weighted(self.estimator_, X, data.classes[data.y[rows]], self.sample_weight_[rows])
        self._form = reader.form
        self._check_predictions(data, seed.child("check"))

    def _check_predictions(self, data: Data, seed: Seed) -> None:
        """A classifier has no validation rows, so some of its training rows stand in for them."""
        rows = np.sort(seed.numpy().permutation(data.active)[:_ROWS_TO_CHECK])
        labels = np.ravel(self.estimator_.predict(for_classifier(self.estimator_, data.rows, rows)))
        counts = [np.count_nonzero(labels == label) for label in data.classes]
        self._warn(*diagnostics.of_predictions(counts, data.y[rows], data, "training"))

    def _ask(self, method: str, X: Any) -> np.ndarray:
        check_is_fitted(self)
        rows = self._read_like(X, Reader(self._form), "X")
        X = for_classifier(self.estimator_, rows, np.arange(len(rows)))
        return getattr(self.estimator_, method)(X)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "estimator_") or super().__sklearn_is_fitted__()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if hasattr(self.estimator, "__sklearn_tags__"):
            inner = get_tags(self.estimator).input_tags
            tags.input_tags.allow_nan, tags.input_tags.sparse = inner.allow_nan, inner.sparse
        return tags

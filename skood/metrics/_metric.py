"""A scorer name, a metric function or a scorer -> one metric that can score any set of rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from sklearn import metrics

from skood._utils.warnings import warn_caller
from skood.metrics._own_functions import Probe, parameters_of
from skood.metrics._predictions import Predictions
from skood.metrics._sensitivity import check_specificity, positive_of, sensitivity_at_specificity

# Means of one value a row, which are as meaningful on one class as on several.
_ROW_MEANS = (
    metrics.accuracy_score,
    metrics.brier_score_loss,
    metrics.hamming_loss,
    metrics.log_loss,
    metrics.mean_absolute_error,
    metrics.mean_squared_error,
    metrics.top_k_accuracy_score,
    metrics.zero_one_loss,
)

# A bare function does not say what it scores. scikit-learn's others score predicted labels.
_RESPONSE_METHODS = {
    metrics.average_precision_score: ("decision_function", "predict_proba"),
    metrics.brier_score_loss: ("predict_proba",),
    metrics.d2_log_loss_score: ("predict_proba",),
    metrics.hinge_loss: ("decision_function",),
    metrics.log_loss: ("predict_proba",),
    metrics.roc_auc_score: ("decision_function", "predict_proba"),
    metrics.top_k_accuracy_score: ("decision_function", "predict_proba"),
    sensitivity_at_specificity: ("predict_proba", "decision_function"),
}
if hasattr(metrics, "d2_brier_score"):  # New in scikit-learn 1.8.
    _RESPONSE_METHODS[metrics.d2_brier_score] = ("predict_proba",)


@dataclass(frozen=True)
class Metric:
    name: str
    func: Callable
    kwargs: dict[str, Any]
    response_methods: tuple[str, ...]
    sign: int = 1  # -1 for a scorer that negates a loss
    greater_is_better: bool = True  # once the sign is applied
    classes: np.ndarray | None = None  # the columns of the scores, known after `bind`
    is_bare: bool = False  # whether it came as a function, with nothing to say what it scores
    is_own_mean: bool = False  # whether it is a user's mean over rows, once it has been tried

    @classmethod
    def resolve(cls, metric: str | Callable) -> Self:
        if metric == sensitivity_at_specificity.__name__:
            metric = sensitivity_at_specificity
        scorer = metrics.get_scorer(metric) if isinstance(metric, str) else metric
        if not callable(scorer):
            raise TypeError(
                "metric must be a scorer's name such as 'roc_auc', a function of "
                f"(y_true, y_pred), or the result of make_scorer; got {metric!r}."
            )
        if not hasattr(scorer, "_score_func"):
            return cls._from_function(scorer)

        # A scorer has no public way to tell its parts, or to score predictions already made.
        parts = vars(scorer)
        inner = cls._from_function(partial(parts["_score_func"], **parts["_kwargs"]))
        methods, sign = parts["_response_method"], parts["_sign"]
        return cls(
            name=metric if isinstance(metric, str) else ("neg_" if sign < 0 else "") + inner.name,
            func=inner.func,
            kwargs=inner.kwargs,
            response_methods=(methods,) if isinstance(methods, str) else tuple(methods),
            sign=sign,
        )

    @classmethod
    def _from_function(cls, func: Callable) -> Self:
        kwargs: dict[str, Any] = {}
        if isinstance(func, partial) and not func.args:
            kwargs, func = func.keywords, func.func
        name = getattr(func, "__name__", "score")
        methods = _RESPONSE_METHODS.get(func, ("predict",))
        if func is metrics.roc_auc_score and "multi_class" in kwargs:
            methods = ("predict_proba",)
        if func is sensitivity_at_specificity:
            check_specificity(specificity := kwargs.get("specificity", 0.9))
            name = f"sensitivity at {100 * specificity:g}% specificity"
        is_loss = name.rpartition("_")[2] in ("loss", "error", "deviance")
        return cls(name, func, kwargs, methods, greater_is_better=not is_loss, is_bare=True)

    def for_classes(self, classes: np.ndarray) -> Self:
        """Decide which of an estimator's outputs a user's function gets, and warn if in doubt."""
        if self.is_known:
            if self.takes_labels and self.func in _RESPONSE_METHODS:
                self._warn_of_labels()
            return self
        probe = self._probe(classes)
        methods = probe.methods if self.is_bare else self.response_methods
        metric = replace(self, response_methods=methods, is_own_mean=probe.is_row_mean)
        if not metric.takes_labels:
            metric._warn_if_reversed(probe, classes)
        elif probe.reads_more_than_labels if self.is_bare else probe.methods[-1] != "predict":
            self._warn_of_labels()
        return metric

    def for_predictions(self, data: Predictions) -> tuple[Self, Predictions]:
        """Bind to predictions that the user chose, and warn if they are labels by mistake."""
        metric, wants_scores = self, self.func in _RESPONSE_METHODS
        if not self.is_known:
            probe = self._probe(np.unique(data.y_true))
            metric = replace(self, is_own_mean=probe.is_row_mean)
            wants_scores = probe.methods[-1] != "predict"
        if self.takes_labels and wants_scores:
            data = data.as_scores(self.name)
        return metric.bind(data, classes=None)

    @property
    def takes_labels(self) -> bool:
        return self.response_methods == ("predict",)

    @property
    def is_accuracy(self) -> bool:
        return self.func is metrics.accuracy_score and self.sign == 1 and not self.kwargs

    @property
    def is_row_mean(self) -> bool:
        return self.func in _ROW_MEANS

    @property
    def has_positive_class(self) -> bool:
        return self.setting("pos_label") is not None or self.func is sensitivity_at_specificity

    @property
    def compares_classes(self) -> bool:
        """Whether this is known to need two classes. A user's function is taken on trust."""
        return self.is_known and not self.is_row_mean

    def can_score(self, y_true: np.ndarray) -> bool:
        # Only the labels decide, so a model cannot hide a group by what it predicts there.
        if not self.compares_classes or np.any(y_true != y_true[0]):
            return True
        is_recall = self.func is metrics.recall_score and self.setting("average") == "binary"
        return is_recall and y_true[0] == self.setting("pos_label")

    def positive_column(self, classes: np.ndarray) -> int:
        """Return which of two classes a single column of scores is for."""
        pos_label = self.setting("pos_label")
        if self.func is sensitivity_at_specificity:
            return positive_of(classes, pos_label)
        if pos_label is None:
            return 1
        if pos_label not in classes.tolist():
            raise ValueError(
                f"{self.name} takes {pos_label!r} as the positive class, but the classes are "
                f"{classes.tolist()}. Name it in the metric: make_scorer({self.func.__name__}, "
                f"response_method={self.response_methods!r}, pos_label={classes.tolist()[1]!r})."
            )
        return classes.tolist().index(pos_label)

    def positive_of(self, classes: np.ndarray) -> Any:
        """Return the label that counts as positive, of two."""
        labels, pos_label = classes.tolist(), self.setting("pos_label")
        return pos_label if pos_label in labels else labels[1]

    def bind(self, data: Predictions, classes: np.ndarray | None) -> tuple[Self, Predictions]:
        """Fix what each column of scores means, which a group that lacks a class cannot tell."""
        if self.takes_labels:
            if self.is_known and self.func not in _RESPONSE_METHODS:
                data.check_labels_compare()
            return self, data
        data = data.as_scores(self.name)
        if classes is None:
            labels = self.kwargs.get("labels")
            classes = np.unique(data.y_true if labels is None else labels)
        n_scored = data.y_pred.shape[1] if data.y_pred.ndim == 2 else 2
        if n_scored != len(classes):
            raise ValueError(
                f"{self.name} needs a probability or score for each of the classes "
                f"{classes.tolist()}, but y_pred has shape {data.y_pred.shape}. Pass the output "
                f"of {' or '.join(self.response_methods)}. If y_true lacks a class, name them "
                "all in the metric, as in partial(log_loss, labels=model.classes_)."
            )
        if unseen := np.setdiff1d(data.y_true, classes).tolist():
            raise ValueError(
                f"y_true holds the classes {unseen}, but the scores are for {classes.tolist()}. "
                "Train on every class, for instance with a stratified split."
            )

        known: dict[str, Any] = {"labels": classes}
        if len(classes) == 2 or self.func is sensitivity_at_specificity:
            column = self.positive_column(classes)
            known["pos_label"] = classes.tolist()[column]
            if data.y_pred.ndim == 2:
                data = replace(data, y_pred=data.y_pred[:, column])
        # A function's first two parameters take the rows, even if one is called `labels`.
        accepted = list(parameters_of(self.func))[2:]
        kwargs = self.kwargs | {key: value for key, value in known.items() if key in accepted}
        return replace(self, kwargs=kwargs, classes=classes), data

    def __call__(self, data: Predictions) -> float:
        y_true, y_pred = data.y_true, data.y_pred
        if self._is_one_vs_rest() and y_pred.ndim == 2:
            # A class with no rows here has no curve, so the average covers the others.
            indicator = y_true[:, None] == self.classes
            present = indicator.any(axis=0)
            y_true, y_pred = indicator[:, present], y_pred[:, present]
        if self.func is sensitivity_at_specificity and self.classes is not None:
            # Beside labels that are floats, a tree's probabilities would look like labels too.
            y_true = y_true.astype(np.int64) if y_true.dtype.kind == "f" else y_true
        weights = {} if data.weights is None else {"sample_weight": data.weights}
        score = self.func(y_true, y_pred, **self.kwargs, **weights)
        if np.ndim(score) != 0:
            raise ValueError(
                f"metric must return one number, but {self.name} returned shape "
                f"{np.shape(score)}. Choose an average, as in 'f1_macro'."
            )
        return self.sign * float(score)

    def of_each(self, parts: list[Predictions]) -> list[float]:
        """Score each of several sets of rows."""
        if not self.is_accuracy:
            return list(map(self, parts))
        # scikit-learn's checks of the labels cost far more than the mean, so they are made once.
        self.func(*map(np.concatenate, zip(*((p.y_true, p.y_pred) for p in parts), strict=True)))
        return [float(np.average(p.y_true == p.y_pred, weights=p.weights)) for p in parts]

    @property
    def is_known(self) -> bool:
        """Whether this is scikit-learn's or skood's, and not a function of the user's."""
        module = getattr(self.func, "__module__", None) or ""
        return module.startswith("sklearn.") or self.func is sensitivity_at_specificity

    def setting(self, name: str) -> Any:
        return self._settings.get(name)

    @cached_property
    def _settings(self) -> dict[str, Any]:
        parameters = parameters_of(self.func).values()
        return {p.name: p.default for p in parameters if p.default is not p.empty} | self.kwargs

    def _probe(self, classes: np.ndarray) -> Probe:
        return Probe(partial(self.func, **self.kwargs), classes)

    def _warn_of_labels(self) -> None:
        keep = " To keep the labels, pass make_scorer(function)." if self.is_bare else ""
        warn_caller(
            f"The metric {self.name} is given predicted labels, but it seems to be meant for "
            "scores, so its value may be wrong. To give it probabilities, pass "
            f"make_scorer(function, response_method='predict_proba').{keep}"
        )

    def _warn_if_reversed(self, probe: Probe, classes: np.ndarray) -> None:
        """Sorted order cannot tell which class is positive, as in "ill" and "well"."""
        labels = classes.tolist()
        if len(labels) != 2 or labels in ([0, 1], [-1, 1]) or self.setting("pos_label") is not None:
            return
        if probe.gain_from_second_class * self.sign * (1 if self.greater_is_better else -1) < 0:
            warn_caller(
                f"The metric {self.name} is given the score of {labels[1]!r}, but it rates that of "
                f"{labels[0]!r} better, so its value may be wrong. To choose, give the function a "
                f"parameter such as pos_label={labels[0]!r}. If it is a loss, pass "
                "make_scorer(function, response_method='predict_proba', greater_is_better=False)."
            )

    def _is_one_vs_rest(self) -> bool:
        if self.func is metrics.roc_auc_score:
            return self.kwargs.get("multi_class") == "ovr"
        return self.func is metrics.average_precision_score

"""A scorer name, a metric function or a scorer -> one metric that can score any set of rows."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from sklearn import metrics

from skood._evaluation.calibration import IDEALS, calibration_intercept, calibration_slope
from skood._evaluation.predictions import Predictions
from skood._evaluation.ranking import (
    USUAL_LABELS,
    check_specificity,
    positive_of,
    sensitivity_at_specificity,
)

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

# Whole numbers with more values than this, such as ages, are quantities to a metric of those.
_MAX_GRADES = 20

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
    **dict.fromkeys(IDEALS, ("predict_proba",)),
}
if hasattr(metrics, "d2_brier_score"):  # New in scikit-learn 1.8.
    _RESPONSE_METHODS[metrics.d2_brier_score] = ("predict_proba",)

# The names that skood adds to scikit-learn's, with a function and the `side` that it is about.
_NAMED: dict[str, tuple[Callable, int | None]] = {
    "sensitivity": (metrics.recall_score, 1),
    "specificity": (metrics.recall_score, 0),
    "ppv": (metrics.precision_score, 1),
    "npv": (metrics.precision_score, 0),
    "brier_score": (metrics.brier_score_loss, None),
    "calibration_slope": (calibration_slope, None),
    "calibration_intercept": (calibration_intercept, None),
}


@dataclass(frozen=True)
class Metric:
    name: str
    func: Callable
    kwargs: dict[str, Any]
    response_methods: tuple[str, ...]  # none for a function that does not say what it scores
    sign: int = 1  # -1 for a scorer that negates a loss
    greater_is_better: bool = True  # once the sign is applied
    classes: np.ndarray | None = None  # the columns of the scores, known after `bind`
    of_quantities: bool = False  # whether y_true holds no classes, known after `bind`
    has_own_name: bool = False  # whether it goes by one of the names that skood adds
    side: int | None = None  # 1 if it is about the positive class of two, and 0 for the other

    @classmethod
    def resolve(cls, metric: str | Callable) -> Self:
        if isinstance(metric, str) and metric == sensitivity_at_specificity.__name__:
            metric = sensitivity_at_specificity
        if isinstance(metric, str) and metric in _NAMED:
            func, side = _NAMED[metric]
            return replace(cls._from_function(func), name=metric, has_own_name=True, side=side)
        if isinstance(metric, str) and metric not in metrics.get_scorer_names():
            raise ValueError(
                f"{metric!r} is not a valid scoring value. Use a name from sklearn.metrics."
                f"get_scorer_names(), such as 'roc_auc', or one of {list(_NAMED)}."
            )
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
        is_known = _module_of(func).startswith(("sklearn.", "skood."))
        methods = _RESPONSE_METHODS.get(func, ("predict",) * is_known)
        if func is metrics.roc_auc_score and "multi_class" in kwargs:
            methods = ("predict_proba",)
        if func is sensitivity_at_specificity:
            check_specificity(specificity := kwargs.get("specificity", 0.9))
            name = f"sensitivity at {100 * specificity:g}% specificity"
        is_loss = name.rpartition("_")[2] in ("loss", "error", "deviance")
        return cls(name, func, kwargs, methods, greater_is_better=not is_loss)

    @classmethod
    def for_estimators(cls, metric: str | Callable) -> Self:
        """Resolve a metric that must say which of an estimator's outputs it scores."""
        self = cls.resolve(metric)
        if self.func in IDEALS:
            raise ValueError(
                f"{self.name} cannot rank models, as a higher one is not better. Use "
                "'neg_brier_score' or 'neg_log_loss', and see it in group_report."
            )
        self.check_says_what_it_scores()
        return self

    def check_says_what_it_scores(self) -> None:
        if not self.response_methods:
            loss = "" if self.greater_is_better else ", greater_is_better=False"
            raise ValueError(
                f"The function {self.name} does not say whether it scores labels or probabilities. "
                f"Pass sklearn.metrics.make_scorer(function{loss}) for predicted labels, or "
                f"make_scorer(function, response_method='predict_proba'{loss}) for probabilities. "
                "With two classes it then gets those of the second in sorted order, or of its "
                "pos_label."
            )

    @property
    def takes_labels(self) -> bool:
        return self.response_methods == ("predict",)

    @property
    def takes_classes(self) -> bool:
        """Whether scores must be turned into labels for it."""
        is_for_scores = self.func in _RESPONSE_METHODS or self._is_for_quantities
        return self.takes_labels and not is_for_scores

    @property
    def takes_scores(self) -> bool:
        return bool(self.response_methods) and not self.takes_labels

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
        if not self.is_known or self.is_row_mean or self.of_quantities:
            return False
        return not self.func.__name__.endswith("_error")

    def can_score(self, y_true: np.ndarray) -> bool:
        # Only the labels decide, so a model cannot hide a group by what it predicts there.
        if not self.compares_classes or np.any(y_true != y_true[0]):
            return True
        if self.side is not None and self.func is metrics.precision_score:
            return True
        is_recall = self.func is metrics.recall_score and self.setting("average") == "binary"
        return is_recall and y_true[0] == self.setting("pos_label")

    def shortfall(self, value: float) -> float:
        """Return a number that is higher for a worse `value`."""
        if self.func in IDEALS:
            return abs(value - IDEALS[self.func])
        return -value if self.greater_is_better else value

    def for_reports(self) -> Self:
        """A predictive value of no predictions is undefined. Only a search must count it as 0."""
        if self.side is None:
            return self
        return replace(self, kwargs=self.kwargs | {"zero_division": np.nan})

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

    def output_of(self, estimator: Any, call: Callable[[str], Any]) -> Any:
        """Return what this metric scores. `call` runs the estimator's method of a given name."""
        method = next((name for name in self.response_methods if hasattr(estimator, name)), None)
        if method is None:
            raise AttributeError(
                f"{self.name} needs {' or '.join(self.response_methods)}, which "
                f"{type(estimator).__name__} lacks. Use a metric of labels, such as 'accuracy'."
            )
        output = call(method)
        # A binary decision function speaks for the second class, which may not be the positive one.
        is_margin = method == "decision_function" and np.ndim(output) == 1
        return -output if is_margin and self.positive_column(estimator.classes_) == 0 else output

    def bind(self, data: Predictions, classes: Any = None) -> tuple[Self, Predictions]:
        """Fix what y_true and each column of scores mean, which one group's rows cannot tell."""
        if self._has_quantities(data.y_true):
            return replace(self, of_quantities=True), data
        if self.takes_labels or not self.response_methods:
            if self.func in _RESPONSE_METHODS:  # make_scorer was not told that it takes scores.
                return self, data.as_scores(self.name)
            if self.is_known:
                data.check_labels_compare()
            return self._with_side(data), data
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
        accepted = list(self._parameters)[2:]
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
        return _module_of(self.func).startswith("sklearn.") or self.func in _RESPONSE_METHODS

    def setting(self, name: str) -> Any:
        return self._settings.get(name)

    @cached_property
    def _settings(self) -> dict[str, Any]:
        parameters = self._parameters.values()
        return {p.name: p.default for p in parameters if p.default is not p.empty} | self.kwargs

    @property
    def _parameters(self) -> dict[str, inspect.Parameter]:
        try:
            return dict(inspect.signature(self.func).parameters)
        except ValueError:  # A compiled function may have no signature.
            return {}

    def _with_side(self, data: Predictions) -> Self:
        if self.side is None or "pos_label" in self.kwargs:
            return self
        labels = set(np.unique(data.y_true).tolist())
        for classes in USUAL_LABELS:
            if labels <= {*classes}:
                return replace(self, kwargs=self.kwargs | {"pos_label": classes[self.side]})
        raise ValueError(
            f"{self.name} needs two classes, and to know which is positive, but there are "
            f"{sorted(labels)[:10]}. Use labels of 0 and 1, or name the class, as in "
            f"make_scorer({self.func.__name__}, pos_label=...)."
        )

    @property
    def _is_for_quantities(self) -> bool:
        return _module_of(self.func) == _module_of(metrics.r2_score)

    def _has_quantities(self, y_true: np.ndarray) -> bool:
        is_for_them = self._is_for_quantities
        if y_true.dtype.kind != "f" or np.all(y_true == y_true.round()):
            return is_for_them and len(np.unique(y_true)) > _MAX_GRADES
        if self.is_known and not is_for_them:
            raise ValueError(
                f"y_true must hold one class label for each row, as {self.name} scores classes; "
                "got fractional numbers."
            )
        return True

    def _is_one_vs_rest(self) -> bool:
        if self.func is metrics.roc_auc_score:
            return self.kwargs.get("multi_class") == "ovr"
        return self.func is metrics.average_precision_score


def resolve_several(metric: Any, resolve: Callable[[Any], Metric]) -> list[Metric]:
    """Resolve one metric, a list of them, or a dict that names them."""
    if isinstance(metric, Mapping):
        found = [replace(resolve(each), name=str(name)) for name, each in metric.items()]
    else:
        found = list(map(resolve, metric if isinstance(metric, list | tuple) else [metric]))
    names = [each.name for each in found]
    if not names or len(set(names)) < len(names):
        raise ValueError(
            f"metric must hold at least one metric, each with a name of its own; got {names}. A "
            "dict names them, as in {'AUROC': 'roc_auc'}."
        )
    return found


def _module_of(func: Callable) -> str:
    return getattr(func, "__module__", None) or ""

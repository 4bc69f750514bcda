"""The worst group's score as a scikit-learn scorer."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Self

import numpy as np
from sklearn import get_config
from sklearn.utils.metadata_routing import MetadataRequest

from skood._compat.results import outputs_for_stored_function
from skood._evaluation.grouping import Grouping
from skood._evaluation.metric import Metric
from skood._evaluation.predictions import Predictions
from skood._inputs.cells import respelled
from skood._inputs.groups import encode_groups, warn_if_groups_are_tiny
from skood._inputs.labelling import check_indexes

_ROUTING_IS_OFF = (
    "Metadata routing is off, so scikit-learn gives groups to the splitter alone and never to "
    "a scorer. Run sklearn.set_config(enable_metadata_routing=True) first."
)


@dataclass(eq=False, repr=False)
class GroupScorer:
    """The result of :func:`make_group_scorer`.

    It holds only the arguments as they were given, and a fitted search pickles it by this
    class's path, so the path and the fields must stay as they are.
    """

    metric: str | Callable
    groups: str
    by_class: bool | Literal["auto"]
    overlapping: bool | None
    min_group_size: int
    sample_weight: bool | str | None = None

    def __call__(
        self, estimator: Any, X: Any, y_true: Any, *, groups: Any = None, sample_weight: Any = None
    ) -> float:
        """Return the score of the group on which `estimator` does worst. Higher is better."""
        if groups is None:
            raise ValueError(self._explain_missing_groups())
        check_indexes(X=X, y_true=y_true, groups=groups, sample_weight=sample_weight)
        metric, data = predict_and_bind(self.metric, estimator, X, y_true, sample_weight)
        grouping = Grouping.check(metric, self.by_class, self.overlapping, self.min_group_size)
        parts = grouping.split(data, groups)
        if not self.overlapping:
            warn_if_groups_are_tiny(encode_groups(groups, n_rows=len(data))[0], self.groups)
        scores = [each.value for each in grouping.score(metric, parts).values()]
        return min(scores) if metric.greater_is_better else -max(scores)

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """Say whether a search's `sample_weight` also weights the score, or give its alias."""
        self.sample_weight = sample_weight
        self.get_metadata_routing()  # refuses a bad alias now, not in the search
        return self

    def get_metadata_routing(self) -> MetadataRequest:
        """Return the metadata that a search should pass to this scorer."""
        request = MetadataRequest(owner=repr(self))
        request.score.add_request(param="groups", alias=self.groups)
        request.score.add_request(param="sample_weight", alias=self.sample_weight)
        return request

    def __repr__(self) -> str:
        metric = getattr(self.metric, "__name__", repr(self.metric))
        changed = "".join(
            f", {name}={getattr(self, name)!r}"
            for name, default in (make_group_scorer.__kwdefaults__ or {}).items()
            if getattr(self, name) != default
        )
        return f"make_group_scorer({metric}{changed})"

    def _explain_missing_groups(self) -> str:
        routing = "" if get_config()["enable_metadata_routing"] else f" {_ROUTING_IS_OFF}"
        return (
            f"{self!r} was given no groups.{routing} Pass them as search.fit(X, y, "
            f"{self.groups}=...), cross_validate(..., params={{{self.groups!r}: ...}}) or "
            "scorer(estimator, X, y, groups=...). A search that goes on after this error scores "
            "every candidate NaN and picks the first: error_score='raise' stops it."
        )


def predict_and_bind(
    scoring: str | Callable, estimator: Any, X: Any, y_true: Any, sample_weight: Any = None
) -> tuple[Metric, Predictions]:
    """Return the metric made ready, and the output of `estimator` that it scores."""
    # The model's classes, as a fold may lack one, and every fold must be scored alike.
    classes = getattr(estimator, "classes_", None)
    classes = np.asarray(classes) if isinstance(classes, np.ndarray | list) else None
    if not (metric := Metric.resolve(scoring)).response_methods:
        labels = np.unique(Predictions.labels(y_true if classes is None else classes))
        methods = outputs_for_stored_function(partial(metric.func, **metric.kwargs), labels)
        metric = replace(metric, response_methods=methods)
    output = metric.output_of(estimator, lambda method: getattr(estimator, method)(X))
    data = Predictions.check(y_true, output, sample_weight)
    if classes is not None:
        y_true, y_pred = (respelled(each, classes) for each in (data.y_true, data.y_pred))
        data = replace(data, y_true=y_true, y_pred=y_pred)
    return metric.bind(data, classes)


def make_group_scorer(
    metric: str | Callable = "accuracy",
    *,
    groups: str = "groups",
    by_class: bool | Literal["auto"] = "auto",
    overlapping: bool | None = None,
    min_group_size: int = 1,
) -> GroupScorer:
    """Make a scorer that gives the worst group's score, for a search or cross-validation.

    The groups reach the scorer by metadata routing, which must be on. Give the search
    ``error_score="raise"``: by default it turns a scorer's error, such as forgotten groups,
    into a warning and a NaN score, and picks the first candidate.

    Parameters
    ----------
    metric : str or callable, default="accuracy"
        A scikit-learn scorer's name, a metric function of scikit-learn's or skood's, or the result
        of ``make_scorer``. A function whose name ends in ``loss``, ``error`` or ``deviance`` is
        negated. Wrap a function of your own in ``make_scorer``, whose `response_method` says
        whether it gets labels or probabilities.
    groups : str, default="groups"
        The keyword under which the search is given the groups. Use another, such as "site",
        when the splitter's `groups` are something else, such as patients.
    by_class : bool or "auto", default="auto"
        Score each class within each group apart. "auto" does so for means over rows, such as
        accuracy and log loss, and not for metrics that compare classes, such as AUC and F1.
    overlapping : bool, default=None
        How to read the columns of the groups. If True, each column marks the members of one
        group. If False, each combination of values is a group. None is False, except that it
        refuses several columns that are all 0/1 or boolean, since those could be either.
    min_group_size : int, default=1
        Leave out the groups with fewer rows than this in the fold being scored, counted after
        the split by class.

    Returns
    -------
    scorer : callable
        ``scorer(estimator, X, y, groups=..., sample_weight=None)`` predicts once and returns a
        float; higher is better. ``scorer.set_score_request(sample_weight=True)`` asks a search
        for its weights.

    Raises
    ------
    RuntimeError
        If metadata routing is off.

    See Also
    --------
    group_report : Every group's score, under the same rules.

    Examples
    --------
    >>> import sklearn
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.model_selection import GridSearchCV
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from skood.metrics import make_group_scorer
    >>> X, y = load_iris(return_X_y=True)
    >>> with sklearn.config_context(enable_metadata_routing=True):
    ...     search = GridSearchCV(
    ...         DecisionTreeClassifier(random_state=0),
    ...         {"max_depth": [1, 3]},
    ...         scoring=make_group_scorer(),
    ...         error_score="raise",
    ...     ).fit(X, y, groups=["north", "south"] * 75)
    >>> search.best_params_
    {'max_depth': 3}
    """
    if not get_config()["enable_metadata_routing"]:
        raise RuntimeError(_ROUTING_IS_OFF)
    if not (isinstance(groups, str) and groups.isidentifier()):
        got = repr(groups) if isinstance(groups, str) else type(groups).__name__
        raise ValueError(
            f"groups must be the name of a keyword, such as 'site'; got {got}. "
            "The groups themselves go to the search: search.fit(X, y, groups=...)."
        )
    # Bad settings are refused now, since a search would turn the error into NaN.
    Grouping.check(Metric.for_estimators(metric), by_class, overlapping, min_group_size)
    return GroupScorer(metric, groups, by_class, overlapping, min_group_size)

"""Fit a user's scikit-learn classifier or transformer, on rows in the form that it takes."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from inspect import signature
from itertools import takewhile
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import is_classifier
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from skood._fitting import sklearn_tables
from skood._fitting.backbone import FeatureRows
from skood._inputs.containers import is_frame
from skood._inputs.data import labels_for_sklearn
from skood._inputs.images.rows import ImageRows
from skood._inputs.rows import Rows
from skood._inputs.tables.rows import TableRows
from skood._inputs.text.rows import TextRows
from skood._inputs.text.strings import read_texts
from skood._utils.seeding import Seed
from skood.corruptions._corruption import Corruption


def clone_for(estimator: Any, rows: Rows, seed: Seed) -> Any:
    """Clone and seed `estimator`, joining pairs between its corruptions and a vectorizer."""
    estimator = seed.clone(estimator)
    if isinstance(rows.plain, TextRows) and isinstance(estimator, Pipeline):
        steps = estimator.steps
        n_leading = sum(1 for _ in takewhile(lambda pair: _is_corruption(pair[1]), steps))
        if 0 < n_leading < len(steps) and _takes_documents(steps[n_leading][1]):
            steps.insert(n_leading, ("pairs as documents", FunctionTransformer(_as_documents)))
    return estimator


def takes_weights(classifier: Any, may_forward: bool = False) -> bool:
    """`may_forward` also counts a `fit` that passes any keyword on, as an ensemble's does."""
    last = _last_step(classifier)[1]
    parameters = signature(last.fit).parameters.values()
    forwards = may_forward and any(each.kind is each.VAR_KEYWORD for each in parameters)
    return forwards or has_fit_parameter(last, "sample_weight")


def fit_weighted(classifier: Any, X: Any, y: np.ndarray, weight: np.ndarray | None) -> None:
    """Fit, with `weight` for the last step if `classifier` is a Pipeline."""
    params = {} if weight is None else {_last_step(classifier)[0] + "sample_weight": weight}
    # Under routing, every step that could take weights would have to say whether it wants them.
    routing = {"enable_metadata_routing": False} if params else {}
    if isinstance(classifier, HistGradientBoostingClassifier):
        X = sklearn_tables.without_empty_columns(X)
    with config_context(**routing), _passing_on_ctrl_c():
        classifier.fit(X, y, **params)


def proba_of_all_classes(classifier: Any, X: Any, classes: np.ndarray) -> np.ndarray:
    """Predict, with zeros for the `classes` that it never met, as when their rows weigh 0."""
    proba = classifier.predict_proba(X)
    widened = np.zeros((len(proba), len(classes)))
    widened[:, np.searchsorted(labels_for_sklearn(classes), classifier.classes_)] = proba
    return widened


def for_transformer(transformer: Any, rows: Rows, positions: np.ndarray) -> Any:
    """Give the rows as the user laid them out, except that a vectorizer gets one string a row."""
    if sklearn_tables.is_read_frame(rows) and not sklearn_tables.has_own_transformer(transformer):
        assert isinstance(rows, TableRows)
        return sklearn_tables.clean_frame(rows, positions)
    X = rows.take(positions)
    is_text = isinstance(rows.plain, TextRows)
    return _as_documents(X) if is_text and _takes_documents(transformer) else X


def reads_strings_itself(classifier: Any) -> bool:
    return sklearn_tables.has_own_transformer(classifier) or _takes_documents(classifier)


def for_main_classifier(rows: Rows) -> Rows:
    """A frozen backbone's features go to the main classifier, whatever else it could take."""
    return rows.table if isinstance(rows, FeatureRows) else rows


def for_classifier(classifier: Any, rows: Rows, positions: np.ndarray) -> Any:
    """Give a table, unless the classifier can deal with the rows as they are."""
    if sklearn_tables.is_read_frame(rows) and not sklearn_tables.has_own_transformer(classifier):
        assert isinstance(rows, TableRows)
        first = _first_step(classifier, unwrap=True)
        if getattr(first, "categorical_features", None) is not None:
            return sklearn_tables.clean_frame(rows, positions, booster=first)
        if sklearn_tables.encodes_columns(classifier):
            return sklearn_tables.clean_frame(rows, positions)
        return sklearn_tables.numeric_table(rows, positions, classifier)
    is_text = isinstance(rows.plain, TextRows)
    first = _first_step(classifier, unwrap=is_text)
    tags = get_tags(first)
    as_given = tags.input_tags.three_d_array or tags.no_validation
    if is_text:
        # A transformer of the user's may take text. A frozen backbone gives the others numbers.
        wants_numbers = tags.input_tags.two_d_array and not hasattr(first, "transformers")
        as_given |= not wants_numbers or (not is_classifier(first) and rows is rows.plain)
    elif not isinstance(rows.plain, ImageRows):
        as_given = first is not classifier
    if as_given:
        return for_transformer(classifier, rows, positions)
    table = rows.as_table(positions)
    setting = getattr(classifier, "categorical_features", None)
    if isinstance(setting, str) and setting == "from_dtype" and is_frame(table):
        return sklearn_tables.unread_for_boosting(rows, positions, classifier)
    return table


@contextmanager
def _passing_on_ctrl_c() -> Iterator[None]:
    """MLPClassifier and skorch's nets swallow Ctrl-C, and return a half-trained model."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    interrupted = False

    def watch(*arguments: Any) -> None:
        nonlocal interrupted
        try:
            handler(*arguments)
        except KeyboardInterrupt:
            interrupted = True
            raise

    signal.signal(signal.SIGINT, watch)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
    if interrupted:
        raise KeyboardInterrupt


def _as_documents(X: Any) -> list[str]:
    return ["\n".join(row) for row in read_texts(X)]


def _is_corruption(step: Any) -> bool:
    if isinstance(step, Pipeline):
        return all(_is_corruption(inner) for _, inner in step.steps)
    return isinstance(step, Corruption)


def _takes_documents(estimator: Any) -> bool:
    first = _first_step(estimator, unwrap=True)
    if not hasattr(first, "__sklearn_tags__") or isinstance(first, Corruption):
        return False
    tags = get_tags(first).input_tags
    return tags.string and not tags.two_d_array


def _first_step(estimator: Any, unwrap: bool) -> Any:
    """Return what meets the rows first. `unwrap` also looks inside searches and calibrators."""
    steps = []
    if isinstance(estimator, Pipeline):
        steps = [step for _, step in estimator.steps]
    elif unwrap and isinstance(estimator, FeatureUnion):
        steps = [step for _, step in estimator.transformer_list]
    elif unwrap:
        steps = [getattr(estimator, "estimator", None)]
    steps = [step for step in steps if step not in (None, "passthrough", "drop")]
    return _first_step(steps[0], unwrap) if steps else estimator


def _last_step(estimator: Any) -> tuple[str, Any]:
    """Return the prefix of the last step's parameters, and that step."""
    prefix = ""
    while isinstance(estimator, Pipeline):
        name, estimator = estimator.steps[-1]
        prefix += f"{name}__"
    return prefix, estimator

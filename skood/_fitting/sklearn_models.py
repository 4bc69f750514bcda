"""Fit a user's scikit-learn classifier or transformer, on rows in the form that it takes."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from inspect import signature
from itertools import takewhile
from typing import Any, TypeGuard

import narwhals.stable.v2 as nw
import numpy as np
from sklearn import config_context
from sklearn.base import is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from skood._fitting.backbone import FeatureRows
from skood._inputs.cells import Cells, cells_by_column
from skood._inputs.containers import is_frame, series_like, with_columns
from skood._inputs.data import labels_for_sklearn
from skood._inputs.images.rows import ImageRows
from skood._inputs.nuisance import NuisanceRows
from skood._inputs.rows import Rows
from skood._inputs.tables.columns import Column
from skood._inputs.tables.reading import RawTableRows, has_plain_numbers
from skood._inputs.tables.rows import TableRows
from skood._inputs.text.rows import TextRows, read_texts
from skood._utils.seeding import Seed
from skood._utils.sklearn_private import take_rows
from skood.corruptions._corruption import Corruption
from skood.corruptions.tabular import TableCorruption

_RARE = "(rare)"
_MAX_BINS, _MAX_ONE_HOT = 255, 100
_TIMES = {"dates": "M8[us]", "durations": "m8[us]"}
_MICROSECONDS_A_DAY = 864e8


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
    if isinstance(classifier, HistGradientBoostingClassifier):
        weight = None if weight is None or (weight == 1).all() else weight
        X = _for_boosting(X, classifier, rounds=weight is not None)
    params = {} if weight is None else {_last_step(classifier)[0] + "sample_weight": weight}
    # Under routing, every step that could take weights would have to say whether it wants them.
    routing = {"enable_metadata_routing": False} if params else {}
    with config_context(**routing), _passing_on_ctrl_c():
        classifier.fit(X, y, **params)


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


def proba_of_all_classes(classifier: Any, X: Any, classes: np.ndarray) -> np.ndarray:
    """Predict, with zeros for the `classes` that it never met, as when their rows weigh 0."""
    proba = classifier.predict_proba(X)
    widened = np.zeros((len(proba), len(classes)))
    widened[:, np.searchsorted(labels_for_sklearn(classes), classifier.classes_)] = proba
    return widened


def decisions_of_all_classes(classifier: Any, X: Any, classes: np.ndarray) -> np.ndarray:
    """Return `decision_function` as logits, with minus infinity for the classes it never met."""
    scores = classifier.decision_function(X)
    logits = np.full((len(scores), len(classes)), -np.inf)
    known = np.searchsorted(labels_for_sklearn(classes), classifier.classes_)
    logits[:, known] = np.c_[-scores, scores] / 2 if scores.ndim == 1 else scores
    return logits


def for_transformer(transformer: Any, rows: Rows, positions: np.ndarray) -> Any:
    """Give the rows as the user laid them out, except that a vectorizer gets one string a row."""
    if _goes_as_read(rows, transformer):
        return _clean_frame(rows, positions)
    X = rows.take(positions)
    is_text = isinstance(rows.plain, TextRows)
    return _as_documents(X) if is_text and _takes_documents(transformer) else X


def reads_strings_itself(classifier: Any) -> bool:
    return _has_own_transformer(classifier) or _takes_documents(classifier)


def encodes_columns(estimator: Any) -> bool:
    """Tell whether `estimator` may have a use for a frame's names and strings."""
    for part in _parts(estimator):
        if not _is_sklearns(part):
            return True
        tags = get_tags(part).input_tags
        names = getattr(part, "categorical_features", None)
        if tags.string or tags.categorical or not (names is None or isinstance(names, str)):
            return True
    return False


def for_main_classifier(rows: Rows) -> Rows:
    """A frozen backbone's features go to the main classifier, whatever else it could take."""
    return rows.table if isinstance(rows, FeatureRows) else rows


def for_classifier(classifier: Any, rows: Rows, positions: np.ndarray) -> Any:
    """Give a table, unless the classifier can deal with the rows as they are."""
    if _goes_as_read(rows, classifier):
        first = _first_step(classifier, unwrap=True)
        if getattr(first, "categorical_features", None) is not None:
            return _clean_frame(rows, positions, booster=first)
        if encodes_columns(classifier):
            return _clean_frame(rows, positions)
        return _numeric_table(rows, positions, classifier)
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
        return _unread_for_boosting(rows, positions, classifier)
    return table


def _goes_as_read(rows: Rows, estimator: Any) -> TypeGuard[TableRows]:
    """Tell a frame whose columns skood has read, unless `estimator` reads them in its own way."""
    if not isinstance(rows, TableRows) or isinstance(rows, RawTableRows | NuisanceRows):
        return False
    return is_frame(rows.source) and not _has_own_transformer(estimator)


def _clean_frame(rows: TableRows, positions: np.ndarray, booster: Any = None) -> Any:
    """Return the frame with its strings parsed, and each category in one spelling.

    For gradient boosting, dates are days, and the categories that it has no room for are pooled.
    So are the rare ones, which it would store.
    """
    frame = rows.take(positions)
    if rows.columns is None and has_plain_numbers(frame):
        return frame
    changed = {}
    for place, cells in enumerate(cells_by_column(frame, "X")):
        column = rows.columns[place] if rows.columns else Column()
        if column.kind == "categories":
            if (series := _categories(cells, column, booster)) is not None:
                changed[place] = series
            continue
        values = rows.table[positions, place] + column.origin
        if booster is None and column.kind in _TIMES:
            is_needed = not cells.is_typed
            values = (values * _MICROSECONDS_A_DAY).round().astype(_TIMES[column.kind])
        elif column.kind == "numbers":
            # pandas' NA is no NaN to every estimator.
            is_needed = not cells.is_typed or np.isnan(values).any()
        else:
            is_needed = booster is not None or column.kind == "empty"
        if is_needed:
            changed[place] = series_like(cells.column, values, keep_dtype=False)
    return with_columns(frame, changed, list(changed.values())) if changed else frame


def _numeric_table(rows: TableRows, positions: np.ndarray, classifier: Any) -> Any:
    """Return numbers alone, with the categories one-hot encoded."""
    columns, table = rows.columns or [Column()] * rows.shape[0], rows.table[positions]
    are_quantities = [column.kind not in ("categories", "empty") for column in columns]
    if not any(map(_deals_with_gaps, _parts(classifier))):
        for place in np.flatnonzero(np.isnan(table).any(axis=0) & are_quantities)[:1]:
            raise ValueError(
                f"Column {list(rows.source.columns)[place]!r} of X has missing values (NaN), which "
                "the classifier does not take. Put a SimpleImputer before it, in a Pipeline."
            )
    if all(column.kind == "numbers" for column in columns):
        return _clean_frame(rows, positions)
    blocks = []
    for column, values in zip(columns, table.T, strict=True):
        if column.kind == "categories":
            blocks.append(values[:, None] == column.commonest(_MAX_ONE_HOT))
        else:
            blocks.append(np.zeros((len(values), 1)) if column.kind == "empty" else values[:, None])
    return np.hstack(blocks, dtype=np.float64)


def _unread_for_boosting(rows: Rows, positions: np.ndarray, booster: Any) -> Any:
    """Declare the categories of a frame that has no stored reading. Its dates become days."""
    # A column's kind shows in all its rows, as it may be empty in these.
    frame = rows.as_table(np.arange(len(rows)))
    was_categorical = getattr(booster, "is_categorical_", None)
    changed = {}
    for place, cells in enumerate(cells_by_column(frame, "X")):
        is_categorical = was_categorical is not None and was_categorical[place]
        kind = "categories" if is_categorical else cells.kind or "numbers"
        if kind != "categories":
            values = cells.quantities(kind).values
            changed[place] = series_like(cells.column, values, keep_dtype=False)
        elif not cells.is_declared:
            changed[place] = _series(cells, cells.distinct, is_categorical=True)
    return take_rows(with_columns(frame, changed, list(changed.values())), positions)


def _for_boosting(X: Any, booster: Any, rounds: bool) -> Any:
    """Fill a column that has no number, on which boosting fails. `rounds` leaves a value to a bin.

    Binning weighted rows itself takes scikit-learn many times as long as growing the trees.
    """
    is_dense = isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "fiu"
    if not (is_dense or is_frame(X)):
        return X
    may_round = rounds & ~_are_named_categorical(X, booster.categorical_features)

    def changed(values: np.ndarray, place: int) -> np.ndarray:
        if np.isnan(values).all():
            return np.zeros_like(values)
        return _rounded(values, booster.max_bins) if may_round[place] else values

    if is_dense:
        return np.stack([changed(values, place) for place, values in enumerate(X.T)], axis=1)
    columns = {
        j: series_like(c.column, changed(c.quantities("numbers").values, j), keep_dtype=False)
        for j, c in enumerate(cells_by_column(X, "X"))
        if not c.is_declared
        and (c.kind is None or (may_round[j] and c.is_typed and c.kind == "numbers"))
    }
    return with_columns(X, columns, list(columns.values())) if columns else X


def _are_named_categorical(X: Any, features: Any) -> np.ndarray:
    """`features` is a mask, positions or names. scikit-learn is left to refuse a wrong one."""
    places = np.arange(X.shape[1])
    given = np.asarray([] if features is None or isinstance(features, str) else features)
    if given.dtype.kind in "OU":
        return np.array([name in set(given) for name in getattr(X, "columns", places.astype(str))])
    return np.isin(places, np.flatnonzero(given) if given.dtype.kind == "b" else given)


def _rounded(values: np.ndarray, max_bins: int) -> np.ndarray:
    known = values[np.isfinite(values)]
    if len(np.unique(known)) <= max_bins:
        return values
    shares = np.linspace(0, 1, max(max_bins - 2, 2))
    levels = np.unique(np.quantile(known, shares, method="nearest"))
    nearest = levels[(levels[:-1] / 2 + levels[1:] / 2).searchsorted(values)]
    return np.where(np.isfinite(values), nearest, values)


def _categories(cells: Cells, column: Column, booster: Any) -> Any:
    """Return a series with the spellings of training, or None if the user's own will do."""
    categories = column.categories or []
    most = len(categories) if booster is None else getattr(booster, "max_bins", _MAX_BINS) - 1
    kept = set(column.commonest(most).tolist())
    # The rare ones must be of one type with the rest. Unless that is a string, they are missing.
    are_plain = all(isinstance(value, str | int | float) for value in cells.distinct)
    are_strings = are_plain and all(isinstance(each, str) for each in categories)

    def spelled(value: Any, place: float) -> Any:
        if place in kept:
            return categories[int(place)] if are_plain else value
        if booster is None:
            return str(value) if are_strings and categories else value
        return _RARE if place == place and are_strings else None

    values = list(map(spelled, cells.distinct, column.positions(cells)))
    if booster is None and values == cells.distinct:
        return None
    return _series(cells, values, is_categorical=cells.is_declared or booster is not None)


def _series(cells: Cells, values: list, *, is_categorical: bool) -> Any:
    """Return a series in which each of `values` stands for one of the distinct values."""
    rows = np.fromiter([*values, None], dtype=object, count=len(values) + 1)[cells.codes]
    series = nw.from_native(
        series_like(cells.column, rows.tolist(), keep_dtype=False), series_only=True
    )
    # polars has no categories of numbers.
    can_be = series.implementation.is_pandas_like() or not series.dtype.is_numeric()
    return (series.cast(nw.Categorical) if is_categorical and can_be else series).to_native()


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


def _has_own_transformer(estimator: Any) -> bool:
    """The user's code, or choice of columns, reads strings in its own way, so it gets them raw."""
    return any(
        isinstance(part, ColumnTransformer | FunctionTransformer | FrozenEstimator)
        or (
            hasattr(part, "transform")
            and not (_is_sklearns(part) or isinstance(part, TableCorruption))
        )
        for part in _parts(estimator)
    )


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


def _parts(estimator: Any) -> Iterator[Any]:
    nested = estimator.get_params(deep=True).values() if hasattr(estimator, "get_params") else ()
    return (part for part in (estimator, *nested) if hasattr(part, "fit"))


def _deals_with_gaps(estimator: Any) -> bool:
    is_imputer = type(estimator).__module__.startswith("sklearn.impute")
    return is_imputer or (is_classifier(estimator) and get_tags(estimator).input_tags.allow_nan)


def _is_sklearns(estimator: Any) -> bool:
    return type(estimator).__module__.startswith("sklearn.")

"""Per-row metadata, such as groups, in any container -> columns and integer codes."""

from numbers import Real
from typing import Any

import numpy as np
from scipy.sparse import issparse

from skood._inputs.cells import Cells, respelled
from skood._inputs.containers import (
    as_container,
    as_numpy,
    columns_of,
    has_categorical_column,
    is_frame,
    is_missing,
)
from skood._inputs.spelling import BLANKS, fold
from skood._utils.messages import warn_caller

MAX_GROUPS = 100_000

# These arguments cost time for each distinct value. Patients and nuisance values have no limit.
_LIMITED = ("groups", "groups_val")
# A blank would pass for a class, or for one patient. Among groups, it is a group of its own.
_LABELS = ("y", "y_val", "y_true")
_NEVER_BLANK = (*_LABELS, "split_groups")
_MANY_GROUPS = 20
_FEW_ROWS = 10


def encode_groups(groups: Any, *, n_rows: int, name: str = "groups") -> tuple[np.ndarray, list]:
    """Return each row's group as an int64 code in ``0..k-1``, and the `k` sorted labels.

    With several columns, each combination that occurs is a group, and its label is a tuple.

    >>> encode_groups(["water", "land", "water"], n_rows=3)
    (array([1, 0, 1]), ['land', 'water'])
    """
    columns = [_encode(column, name) for column in as_columns(groups, n_rows=n_rows, name=name)]
    _check_count(max(len(labels) for _, labels in columns), "distinct values", name)
    if len(columns) == 1:
        return columns[0]

    codes = np.zeros(n_rows, dtype=np.int64)
    combinations: list[tuple] = [()]
    for column_codes, labels in columns:
        # Renumbering after each column keeps the product far from overflow.
        present, codes = np.unique(codes * len(labels) + column_codes, return_inverse=True)
        _check_count(len(present), "combinations of values", name)
        pairs = (divmod(code, len(labels)) for code in present.tolist())
        combinations = [(*combinations[head], labels[tail]) for head, tail in pairs]
    return codes.astype(np.int64, copy=False), combinations


def as_columns(values: Any, *, n_rows: int, name: str) -> list[np.ndarray]:
    """Return one 1-D array for each column of `values`, by position, with nothing missing.

    Numbers get a numeric dtype. Strings and categoricals (of numbers too) get object or str, and
    each label has its commonest spelling.
    The arrays may share memory with `values`.

    >>> as_columns([("a", 0.5), ("b", 2.0)], n_rows=2, name="nuisance")
    [array(['a', 'b'], dtype=object), array([0.5, 2. ])]
    """
    columns, gaps = as_columns_with_gaps(values, n_rows=n_rows, name=name)
    missing = np.flatnonzero(gaps.any(axis=0))
    if missing.size:
        remedy = "Drop those rows, or fill them with a value of their own, such as 'unknown' or -1."
        if name in _LABELS:
            remedy = "Drop those rows. If a blank such as '?' is a class, give it another name."
        elif name == "split_groups":  # One shared value would put all those rows in the same fold.
            remedy = (
                "Give each of those rows an identifier of its own, if it is unlikely to share its "
                "patient or author with another row."
            )
        raise ValueError(
            f"{name} has missing values in {missing.size} of {n_rows} rows, first in row "
            f"{missing[0]} (counting from 0). {remedy}"
        )
    return columns


def as_columns_with_gaps(
    values: Any, *, n_rows: int, name: str
) -> tuple[list[np.ndarray], np.ndarray]:
    """Return the columns, and a mask of shape (n_columns, n_rows) of their missing values.

    Each of those is replaced by its column's first known value, so that the dtypes are as usual.

    >>> as_columns_with_gaps([None, 7, 8], n_rows=3, name="nuisance")
    ([array([7, 7, 8])], array([[ True, False, False]]))
    """
    values = as_container(values, name)
    if len(getattr(values, "shape", ())) == 2:  # before a sparse matrix is filled in
        _check_count(values.shape[1], "columns", name)
    columns = _split(values, name)
    if not columns:
        raise ValueError(f"{name} has no columns. Pass one value for each row.")
    if len(columns[0]) != n_rows:
        raise ValueError(
            f"{name} has {len(columns[0])} rows, but the data has {n_rows}. "
            "Pass one value for each row, in the same order"
            + (", and None where it is unknown." if name.startswith("nuisance") else ".")
        )
    gaps = np.array([_missing(column, name) for column in columns])
    for place in np.flatnonzero(gaps.any(axis=1)):
        filled = columns[place][np.where(gaps[place], gaps[place].argmin(), np.arange(n_rows))]
        is_declared = has_categorical_column(
            columns_of(values)[place] if is_frame(values) else values
        )
        columns[place] = filled if is_declared else _narrow(filled)
    return list(map(respelled, columns)), gaps


def as_weights(weights: Any, n_rows: int, name: str) -> np.ndarray:
    columns = as_columns(weights, n_rows=n_rows, name=name)
    cells = Cells(columns[0], name)
    if len(columns) > 1 or cells.kind != "numbers":
        raise ValueError(f"{name} must be one column of numbers, with one for each row.")
    values = cells.quantities("numbers").values
    if not np.isfinite(values).all() or (values < 0).any():
        raise ValueError(
            f"{name} has negative or infinite values, or some that are no numbers. Weights must "
            "be at least 0."
        )
    if not values.any():
        raise ValueError(f"{name} is zero throughout. At least one weight must be non-zero.")
    return values


def warn_if_groups_are_tiny(codes: np.ndarray, name: str = "groups") -> None:
    """Warn when `codes` look like the units of a split (patients), not environments (sites)."""
    sizes = np.bincount(codes)
    if len(sizes) > _MANY_GROUPS and np.median(sizes) < _FEW_ROWS:
        warn_caller(
            f"{name} has {len(sizes)} distinct values with a median of {np.median(sizes):g} "
            "rows each. It should hold environments, such as sites, and this looks like "
            "patients or row ids. If the splitter needs those as its groups, route the "
            "environments under an alias: estimator.set_fit_request(groups='site') and "
            "make_group_scorer(groups='site'), then search.fit(X, y, groups=patient, site=site)."
        )


def _check_count(count: int, what: str, name: str) -> None:
    if name in _LIMITED and count > MAX_GROUPS:
        raise ValueError(
            f"{name} has {count:,} {what}, but the limit is {MAX_GROUPS:,} groups. It should hold "
            "environments, such as sites. Bin a measurement first, and give patients or other "
            "ids to fit as split_groups."
        )


def _split(values: Any, name: str) -> list[np.ndarray]:
    """Split into columns before numpy can force one dtype on all of them."""
    if is_frame(values):
        return [column for each in columns_of(values) for column in _split(each, name)]

    array = _as_array(values)
    if array.dtype == object and array.ndim == 1 and array.size and _is_row(array[0]):
        array = _as_array(array.tolist())
    if array.ndim not in (1, 2):
        got = f"shape {array.shape}" if array.ndim else f"a single {type(values).__name__}"
        raise ValueError(
            f"{name} must hold one value for each row, in one column or several; got {got}. "
            "Pass a list, an array, a series or a frame."
        )
    if array.ndim == 1 and has_categorical_column(values):
        return [np.asarray(values, dtype=object)]
    if array.dtype.names:
        return [array[field] for field in array.dtype.names]
    return [_narrow(column) for column in np.atleast_2d(array.T)]


def _as_array(values: Any) -> np.ndarray:
    values = as_numpy(values)
    if issparse(values):
        return values.toarray()
    if np.ma.isMaskedArray(values) and not values.dtype.names and values.mask.any():
        return np.array(values.tolist(), dtype=object)  # None for each masked value
    # Left to itself, numpy would turn [1, "1"] and ["a", nan] into strings.
    return np.asarray(values, dtype=None if hasattr(values, "__array__") else object)


def _is_row(value: Any) -> bool:
    return isinstance(value, tuple | list) or getattr(value, "ndim", 0) > 0


def _narrow(column: np.ndarray) -> np.ndarray:
    """Unbox an object column's numpy and torch scalars, and give numbers a numeric dtype."""
    if column.dtype != object:
        return column
    items = column.tolist()
    types = set(map(type, items))
    if any(hasattr(kind, "tolist") for kind in types):
        items = [item.tolist() if hasattr(item, "tolist") else item for item in items]
        types = set(map(type, items))
        column = np.fromiter(items, dtype=object, count=len(items))
    if not all(issubclass(kind, Real) for kind in types):
        return column
    numbers = np.array(items)
    # Large ids beside a float, or on both sides of 2**63, are rounded, and some would merge.
    is_rounded = int in types and numbers.dtype.kind == "f" and numbers.tolist() != items
    return column if is_rounded or (types == {int} and numbers.dtype.kind == "f") else numbers


def _missing(column: np.ndarray, name: str) -> np.ndarray:
    blanks = BLANKS if name in _NEVER_BLANK and column.dtype.kind in "OUT" else ()
    if column.dtype != object and not blanks:
        return column != column
    items = column.tolist()
    try:
        distinct = set(items)
    except TypeError:
        distinct = {()}
    if any(isinstance(value, tuple) for value in distinct):
        raise ValueError(
            f"{name} has rows of different lengths, or nested values. Give every row one "
            "value, or a tuple with the same number of values."
        )
    gaps = {v for v in distinct if is_missing(v) or (blanks and fold(str(v)) in blanks)}
    return np.array([item in gaps for item in items]) if gaps else np.zeros(len(items), bool)


def _encode(column: np.ndarray, name: str) -> tuple[np.ndarray, list]:
    if column.dtype.kind not in "OU":
        distinct, codes = np.unique(column, return_inverse=True)
        if distinct.dtype.kind in "mM" and np.datetime_data(distinct.dtype)[0] == "ns":
            # At this resolution, tolist gives integers in place of datetimes.
            coarse = distinct.astype(f"{distinct.dtype.kind}8[us]")
            distinct = coarse if np.array_equal(coarse, distinct) else distinct
        return codes.astype(np.int64, copy=False), distinct.tolist()

    # Hashing the rows and sorting only the labels is many times faster than np.unique.
    items = column.tolist()
    try:
        labels = sorted(set(items))
    except TypeError:
        kinds = " and ".join(sorted({type(item).__name__ for item in items}))
        raise ValueError(
            f"{name} holds values that cannot be sorted together ({kinds}). "
            "Convert them to one type, such as str."
        ) from None
    code_of = {label: code for code, label in enumerate(labels)}
    return np.fromiter(map(code_of.__getitem__, items), np.int64, len(items)), labels

"""Is a shortcut available, does a model lean on it, and what is it?"""

from collections.abc import Mapping
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from skood._fitting.bias.result import Bias
from skood._inputs.containers import as_container, columns_of, is_frame
from skood._inputs.formats import ImageFormat, TextFormat
from skood._inputs.groups import as_columns
from skood._inputs.reading import read_rows
from skood._inputs.tables.reading import is_raw_table
from skood._utils.sklearn_private import HasMethods, Interval, validate_params
from skood.corruptions import NGramRandomization, PatchRandomization, PremiseMask, ROIMask
from skood.inspection._findings import Audit, Finding
from skood.inspection._statistics import (
    Column,
    contrast,
    read_column,
    sets_a_class_apart,
    share_explained,
)
from skood.metrics._biased_models import check_biased_model_params, fit_biases, name_transforms

# A class's accuracies are compared only if the view is right, and wrong, about this many rows.
_MIN_ROWS = 5
# The paper's largest mask, which leaves a frame a sixteenth of the side wide.
_WIDE_MASK = 0.875


@validate_params(
    {
        "estimator": [None, HasMethods(["predict"])],
        "min_gap": [Interval(Real, 0, 1, closed="left")],
        "confidence_level": [Interval(Real, 0, 1, closed="neither")],
    },
    prefer_skip_nested_validation=False,
)
def audit_shortcuts(
    X: Any,
    y: Any,
    biased_transforms: Any = None,
    *,
    estimator: Any = None,
    metadata: Any = None,
    split_groups: Any = None,
    min_gap: float = 0.15,
    confidence_level: float = 0.95,
    random_state: int | np.random.RandomState | None = 0,
    **params: Any,
) -> Audit:
    """Look for shortcuts in data, and for a fitted classifier's reliance on them.

    For each corruption, a biased model is cross-fitted on the corrupted rows: a *view*. If it beats
    chance, a shortcut is available, or the corruption has kept some real signal. A classifier leans
    on the view if it is much less accurate on the rows that the view gets wrong.

    Parameters
    ----------
    X, y
        Rows and labels, in any form that the estimators take. To audit `estimator`, use rows like
        its training rows, in which the shortcut holds, but not those: it may have memorised them.
    biased_transforms : transformer, or list or dict of them, default=None
        The corruptions. None is patch randomization and the ROI mask for images, n-gram
        randomization for text, and the premise mask too for pairs. Tables have no default.
        Reliance on the default mask's view counts only if that view survives a larger mask.
    estimator : fitted classifier, default=None
        Anything with `predict`. It gets `X` as it is.
    metadata : frame, series or dict of columns, default=None
        What else is known of each row, such as its site, scanner or date.
    split_groups : array-like of shape (n,), default=None
        The unit that no fold may divide, such as the patient. The intervals allow for it too.
    min_gap : float, default=0.15
        The fall in accuracy, from where a view is right to where it is wrong, that the interval
        must clear to count as reliance. A smaller one is usual where a view keeps some real signal.
    confidence_level : float, default=0.95
        The intervals' level, over all the views together.
    random_state : int, RandomState instance or None, default=0
        Seeds the folds and the biased models.
    **params
        Settings of the biased models, as in :func:`~skood.metrics.make_nuisance_scorer`.

    Returns
    -------
    audit : Audit
        It prints, shows in a notebook, and has ``plot()``. Its attributes are `is_available` and
        `is_relied_on`; `chance`; `confounded`, the metadata columns that coincide with the label;
        and `views`, a dict by name whose values have:

        accuracy
            The view's balanced accuracy, as (value, low, high).
        is_available, is_relied_on
            The verdicts. The second is None without `estimator`.
        accuracy_by_class
            For each class, the accuracy of `estimator` where the view is (right, wrong).
        gap
            The mean fall between the two, as (value, low, high), or None if no class has both
            or the view is at chance.
        contradicting_rows
            The positions of the rows that the view gets wrong, the most confident error first.
        tracked_by
            For each metadata column, the share of the view's output within a class that it
            explains, the largest first.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skood.corruptions import FeatureMask
    >>> from skood.inspection import audit_shortcuts
    >>> y = np.arange(1000) % 2
    >>> scanner = y ^ (np.arange(1000) % 20 < 2)
    >>> X = np.c_[np.random.default_rng(0).normal(y), scanner]
    >>> model = LogisticRegression().fit(X[:500], y[:500])
    >>> audit = audit_shortcuts(
    ...     X[500:], y[500:], FeatureMask(0), estimator=model, biased_estimator=LogisticRegression()
    ... )
    >>> audit.is_available, audit.is_relied_on
    (True, True)
    """
    check_biased_model_params(params, random_state, "audit_shortcuts")
    X, metadata = as_container(X, "X"), as_container(metadata, "metadata")
    if has_defaults := biased_transforms is None:
        biased_transforms = _default_transforms(X, params)
    transforms = name_transforms(biased_transforms)
    n_rows = X.shape[0] if hasattr(X, "shape") else len(X)
    columns = _read_metadata(metadata, n_rows)
    predicted = None
    if estimator is not None:
        (predicted,) = as_columns(estimator.predict(X), n_rows=n_rows, name="estimator.predict(X)")

    fit = partial(
        fit_biases, X=X, y=y, random_state=random_state, params=params, split_groups=split_groups
    )
    biases = fit(transforms)
    data = next(iter(biases.values())).data
    right = None if predicted is None else _compare(estimator, predicted, data.classes, data.y)
    risk, chance = (1 - confidence_level) / len(biases), 1 / data.n_classes
    examine = partial(_examine, right=right, columns=columns, risk=risk, min_gap=min_gap)
    views = {name: examine(bias) for name, bias in biases.items()}
    for name, view in views.items():
        # Nobody has said that the subject lies within the default mask, and often it does not.
        if has_defaults and view.is_relied_on and isinstance(transforms[name], ROIMask):
            wide = examine(fit({name: ROIMask(_WIDE_MASK)})[name])
            # A few rows with a stroke in the frame give a large fall, but a view near chance.
            skill = (wide.accuracy.value - chance) / (1 - chance)
            view._fades = wide.gap is None or skill * abs(wide.gap.value) <= min_gap
            view.is_relied_on = not view._fades
    return Audit(
        views=views,
        chance=chance,
        confounded=[name for name, column in columns.items() if sets_a_class_apart(column, data.y)],
        confidence_level=confidence_level,
    )


def _examine(
    bias: Bias, right: np.ndarray | None, columns: dict[str, Column], risk: float, min_gap: float
) -> Finding:
    data, n_classes = bias.data, bias.data.n_classes
    errors = bias.errors
    if bias.at_chance:
        # Calibration has flattened such a model, so its own guesses give the accuracy.
        assert bias.logits is not None
        errors = (bias.logits - bias.logits.mean(axis=0)).argmax(axis=1) != data.y
    accuracy = contrast(~errors, data.y, np.full(n_classes, 1 / n_classes), data.split_groups, risk)
    finding = Finding(accuracy, not bias.at_chance and accuracy.low > 1 / n_classes)

    if finding.is_available:
        rows = np.flatnonzero(errors)
        finding.contradicting_rows = rows[np.argsort(bias.p[rows] / data.prior[data.y[rows]])]
        scores = bias.log_proba - bias.log_proba.mean(axis=1, keepdims=True)
        shares = {name: share_explained(scores, c.levels, data.y) for name, c in columns.items()}
        finding.tracked_by = dict(sorted(shares.items(), key=lambda item: -item[1]))
    if right is None:
        return finding

    finding.is_relied_on = False
    if not finding.is_available:
        return finding
    cell = 2 * data.y + errors
    counts, hits = (np.bincount(cell, each, 2 * n_classes).reshape(-1, 2) for each in (None, right))
    means = hits / np.where(counts > 0, counts, np.nan)
    finding.accuracy_by_class = dict(
        zip(data.classes.tolist(), map(tuple, means.tolist()), strict=True)
    )
    if (has_both := counts.min(axis=1) >= _MIN_ROWS).any():
        factors = np.outer(has_both / has_both.sum(), [1, -1]).ravel()
        finding.gap = contrast(right, cell, factors, data.split_groups, risk)
        # On rows where the shortcut is reversed, a model that leans on it fails where it holds.
        finding.is_relied_on = finding.gap.low > min_gap or finding.gap.high < -min_gap
    return finding


def _compare(
    estimator: Any, predicted: np.ndarray, classes: np.ndarray, y: np.ndarray
) -> np.ndarray:
    known = getattr(estimator, "classes_", None)
    known = set(classes.tolist() if known is None else np.asarray(known).tolist())
    found = set(predicted.tolist())
    if not (found <= known and set(classes.tolist()) <= known):
        raise ValueError(
            f"estimator predicts among {sorted(found | known, key=str)}, but the classes of y are "
            f"{classes.tolist()}. Give y the labels that it was fitted on."
        )
    return predicted.astype(object) == classes.astype(object)[y]


def _default_transforms(X: Any, params: dict[str, Any]) -> list:
    if not is_raw_table(X):
        input_format = read_rows(X, channel_axis=params.get("channel_axis", "auto"))[1]
        if isinstance(input_format, ImageFormat):
            return [PatchRandomization(), ROIMask()]
        if isinstance(input_format, TextFormat):
            return [NGramRandomization(), *([PremiseMask()] if input_format.has_pairs else [])]
    raise ValueError(
        "Only you know which columns of a table carry its meaning. Pass biased_transforms, such as "
        "FeatureMask(those columns)."
    )


def _read_metadata(metadata: Any, n_rows: int) -> dict[str, Column]:
    if metadata is None:
        return {}
    if is_frame(metadata):
        columns = list(zip(metadata.columns, columns_of(metadata), strict=True))
    elif isinstance(metadata, Mapping):
        columns = list(metadata.items())
    else:
        columns = [(getattr(metadata, "name", None) or "metadata", metadata)]
    levels = {}
    for name, column in columns:
        if np.shape(column) != (n_rows,):
            raise ValueError(
                f"Column {name!r} of metadata has shape {np.shape(column)}, but X has {n_rows} "
                "rows. Pass a frame, or a dict of columns with one value for each row."
            )
        levels[str(name)] = read_column(
            column.tolist() if hasattr(column, "tolist") else list(column)
        )
    return levels

"""Is a shortcut available, does a model lean on it, and what is it?"""

import copy
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from torch import nn

from skood._evaluation.copies import with_copies
from skood._fitting.problem import labels_or_own
from skood._inputs.containers import as_container
from skood._inputs.data import Data, read_training_data
from skood._inputs.formats import read_rows
from skood._inputs.images.rows import ImageRows
from skood._inputs.kinds import is_raw_table
from skood._inputs.labelling import check_indexes
from skood._inputs.rows import PlainRows
from skood._inputs.tables.rows import TableRows
from skood._inputs.text.rows import TextRows
from skood._utils.reports import Block, Report
from skood._utils.seeding import Seed
from skood._utils.sklearn_private import HasMethods, Interval, StrOptions, validate_params
from skood.inspection._columns import Evidence, examine_columns
from skood.inspection._findings import Finding, Findings
from skood.inspection._metadata import read_metadata
from skood.inspection._model import predict
from skood.inspection._plot import choose_pictures, plot_audit
from skood.inspection._views import default_transforms, examine_views
from skood.inspection._wording import sections
from skood.inspection._words import Vocabulary
from skood.metrics._biased_models import check_biased_model_params, fit_biases

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Audit(Findings, Report):
    """The result of :func:`audit_shortcuts`, which describes the attributes."""

    def plot(self) -> "Figure":
        """Draw each interval against its threshold, with pictures if the rows are images."""
        return plot_audit(self)

    def _blocks(self) -> Iterator[Block | str]:
        return sections(self)


@validate_params(
    {
        "estimator": [None, HasMethods(["predict"]), nn.Module],
        "min_gap": [StrOptions({"auto"}), Interval(Real, 0, 1, closed="left")],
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
    y_pred: Any = None,
    metadata: Any = None,
    split_groups: Any = None,
    min_gap: float | Literal["auto"] = "auto",
    confidence_level: float = 0.95,
    random_state: int | np.random.RandomState | None = 0,
    **params: Any,
) -> Audit:
    """Look for shortcuts in data, and for a model's reliance on them.

    The suspects are the columns of `metadata`, and whatever each corruption leaves of the rows. The
    audit asks two things of each. Does it predict the label? And within a class, do the model's
    errors follow it? The result ends with the code to run next.

    Parameters
    ----------
    X : table, images, texts or None
        The rows, in any form that the estimators take. To audit a model, use held-out rows that are
        like its training rows. None will do with `y_pred` and `metadata`.
    y : array-like of shape (n,)
        The labels. None takes them from a Dataset of (image, label) items.
    biased_transforms : transformer, or list or dict of them, default=None
        The corruptions. For each, a biased model is cross-fitted on the corrupted rows. None is
        patch randomization and the ROI mask for images, n-gram randomization for text, the premise
        mask too for pairs, and nothing for tables. ``[]`` examines `metadata` alone, and trains
        nothing. Reliance on the default mask counts only if it survives a larger mask.
    estimator : fitted classifier or torch module, default=None
        Anything with `predict` gets `X` as it is. A torch module, or a loaded Hugging Face model,
        gets the batches that it would as an estimator's `module`, and is left unchanged.
    y_pred : array-like of shape (n,) or (n, n_classes), default=None
        Saved predictions, in place of `estimator`: labels, or probabilities or logits with the
        classes in sorted order, unless the columns are named after them. A single column of scores
        is for the second of two classes. It is cut at 0.5 if it lies from 0 to 1, and otherwise
        at 0. If that seldom gives a rare class, the audit lowers the threshold and says so.
    metadata : frame, series or dict of columns, default=None
        What else is known of each row, such as its site, scanner or date.
    split_groups : array-like of shape (n,), default=None
        The unit that no fold may divide, such as the patient. The intervals allow for it too.
    min_gap : float or "auto", default="auto"
        The fall in the model's accuracy that a whole interval must exceed to count as reliance.
        "auto" is 0.15 for a corruption, which may keep some real signal. For a column it is 0.05,
        or less where errors are rare: it is then enough that they double, and rise by 0.01.
    confidence_level : float, default=0.95
        The intervals' level, over all the columns together and over all the corruptions together.
    random_state : int, RandomState instance or None, default=0
        Seeds the folds and the biased models.
    **params
        Settings of the biased models, as in :func:`~skood.metrics.make_nuisance_scorer`. A torch
        module that is audited shares their `image_size`, `channel_axis` and `device`. A stage
        that takes over ten seconds shows a progress bar, unless you set `verbose`.

    Returns
    -------
    audit : Audit
        It prints, shows in a notebook, and has ``plot()``. The attributes are:

        is_available, is_relied_on : bool
            Whether any suspect predicts the label, and whether the model leans on any. The second
            is None without a model. False means that nothing was shown, which with few rows does
            not clear the model. If you name corruptions, both are about those alone.
        columns, views : dict
            By name, the finding for each column, the strongest first, and for each corruption.
        confounded : list of str
            The columns that coincide with the label.
        words : list of str
            For text, the words that carry the shortcut, the strongest first, for `KeepWords`.
        chance : float
            The balanced accuracy of guessing.

        Each finding has:

        accuracy : (value, low, high)
            The balanced accuracy of predicting the label from that suspect alone.
        is_available, is_relied_on : bool
            Its own verdicts.
        accuracy_by_class : dict
            For each class, the model's accuracy on two sides: a corruption's typical and
            contradicting rows, or the two sets of values that a column's `sides` name.
        gap : (value, low, high) or None
            The fall from the first side to the second. For a corruption it is the mean over the
            classes, and for a column it is in the class where it is surest.
        typical_rows, contradicting_rows : ndarray
            The positions of the rows whose label the suspect gives and does not give, the clearest
            first.
        tracked_by : dict
            For a corruption, the share of its biased model's output within a class that each column
            explains, the largest first.
        n_rows : int
            For a column, the number of rows examined. If most of its values are missing, the rows
            that have one are examined apart too, and the stronger finding is kept.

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
    >>> saved = model.predict(X[500:])
    >>> audit = audit_shortcuts(None, y[500:], y_pred=saved, metadata={"scanner": scanner[500:]})
    >>> audit.columns["scanner"].is_relied_on
    True
    """
    check_biased_model_params(params, random_state, "audit_shortcuts")
    named = {"metadata": metadata}
    if isinstance(metadata, Mapping):
        named = {f"metadata[{key!r}]": column for key, column in metadata.items()}
    check_indexes(y=y, X=X, y_pred=y_pred, split_groups=split_groups, **named)
    X = as_container(X, "X")
    data = _read_labels(X, y, split_groups)
    columns = read_metadata(metadata, len(data))
    if has_defaults := biased_transforms is None:
        biased_transforms = default_transforms(rows := _read_images_or_text(X, params))
    has_views = not (isinstance(biased_transforms, list | tuple | dict) and not biased_transforms)
    _check_suspects(X, has_defaults, has_views, bool(columns))
    model = predict(estimator, y_pred, X, data, params)
    notes = [model.note] if model and model.note else []

    predicted = model.codes if model else None
    right = None if predicted is None else predicted == data.y
    least = None if min_gap == "auto" else float(min_gap)
    evidence = Evidence(data, right, 1 - confidence_level, least)
    seed = Seed.of(copy.deepcopy(random_state)).child("columns")
    found, sides = examine_columns(columns, evidence, seed)
    views: dict[str, Finding] = {}
    if has_views:
        fit = partial(
            fit_biases,
            X=X,
            y=y,
            random_state=random_state,
            params=params,
            shows_progress=0 if "verbose" in params else "auto",
            split_groups=split_groups,
        )
        views, rows = examine_views(biased_transforms, has_defaults, fit, columns, evidence)
    elif not has_defaults:
        try:
            rows = _read_images_or_text(X, params)
        except (OSError, TypeError, ValueError) as error:
            # The columns' findings do not need the rows.
            cause = textwrap.shorten(str(error), 200)
            rows = None
            notes.append(f"There are no pictures or words, as X cannot be read: {cause}")

    given = {"metadata": metadata, "split_groups": split_groups}
    arguments = ["None" if X is None else "X", "y"]
    arguments += [] if has_defaults else ["biased_transforms" if has_views else "[]"]
    arguments += ["y_pred=y_pred", *(f"{k}={k}" for k, value in given.items() if value is not None)]
    audit = Audit(
        views=views,
        chance=1 / data.n_classes,
        confounded=[name for name in columns if found[name]._coincides],
        confidence_level=confidence_level,
        columns=found,
        _n_rows=len(data),
        _has_own_corruptions=has_views and not has_defaults,
        _has_split_groups=split_groups is not None,
        _arguments=", ".join(arguments),
        _has_copies=data.has_copies,
        _notes=tuple(notes),
        _doubts_model=bool(model and model.is_doubtful),
    )
    if isinstance(rows, TextRows):
        _add_words(audit, Vocabulary(rows.texts), sides, data, predicted)
    elif isinstance(rows, ImageRows):
        _add_pictures(audit, rows, data)
    return audit


def _read_labels(X: Any, y: Any, split_groups: Any) -> Data:
    """Check `y` and `split_groups` before any row is read."""
    if (y := as_container(labels_or_own(X, y), "y")) is None:
        raise ValueError("y is None. Pass the label of each row.")
    sized = y if X is None else X
    rows = TableRows(np.empty((sized.shape[0] if hasattr(sized, "shape") else len(sized), 0)))
    data = read_training_data(rows, y, groups=None, sample_weight=None, split_groups=split_groups)
    return replace(data, split_groups=with_copies(data.split_groups, X, data.y))


def _read_images_or_text(X: Any, params: dict[str, Any]) -> PlainRows | None:
    if X is None or is_raw_table(X) or getattr(X, "ndim", 0) > 4:
        return None
    return read_rows(X, channel_axis=params.get("channel_axis", "auto"))[0]


def _check_suspects(X: Any, has_defaults: bool, has_views: bool, has_columns: bool) -> None:
    if has_views and X is None:
        raise ValueError("X is None, so there is nothing to corrupt. Leave out biased_transforms.")
    if has_views or has_columns:
        return
    if has_defaults and X is not None:
        raise ValueError(
            "Only you know which columns of a table should not decide the label. Pass those as "
            "metadata, or pass biased_transforms=FeatureMask(all the others)."
        )
    raise ValueError(
        "There is nothing to audit, as biased_transforms is empty and so is metadata. Pass columns "
        "such as the site as metadata, or pass X with a corruption."
    )


def _add_words(
    audit: Audit,
    vocabulary: Vocabulary,
    sides: dict[str, np.ndarray],
    data: Data,
    predicted: np.ndarray | None,
) -> None:
    """Find the words behind the leading column or, failing that, behind the label."""
    risk = 1 - audit.confidence_level
    for name, column in list(audit.columns.items())[:1]:
        is_suspect = column.is_available if predicted is None else column.is_relied_on
        if is_suspect and (words := vocabulary.behind_column(sides[name], risk)):
            audit.words, audit._words_follow = words, name
            return
    audit.words = vocabulary.behind_label(data.y, predicted, risk)


def _add_pictures(audit: Audit, images: ImageRows, data: Data) -> None:
    """Show the strongest finding. Of equals, a corruption orders the rows better than a column."""
    views = sorted(audit.views.items(), key=lambda item: -item[1].accuracy.value)
    findings: list[tuple[str, Finding]] = [
        *((f"what is left after {name}", view) for name, view in views),
        *((f"your column {name!r}", column) for name, column in audit.columns.items()),
    ]
    if findings := [each for each in findings if each[1].is_available]:
        name, finding = max(
            findings,
            key=lambda each: (bool(each[1].is_relied_on), len(each[1].contradicting_rows) > 0),
        )
        audit._pictures = choose_pictures(name, finding, images, data)

"""Is a shortcut available, does a model lean on it, and what is it?"""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from torch import nn

from skood._evaluation.copies import with_copies
from skood._fitting.problem import labels_or_own
from skood._inputs.containers import as_container, is_frame
from skood._inputs.data import Data, read_training_data
from skood._inputs.labelling import check_indexes
from skood._inputs.tables.rows import TableRows
from skood._utils.reports import Block, Report
from skood._utils.seeding import Seed
from skood._utils.sklearn_private import HasMethods, Interval, StrOptions, validate_params
from skood.inspection._auditor import Auditor
from skood.inspection._columns import Evidence, examine_columns
from skood.inspection._findings import Findings
from skood.inspection._metadata import read_metadata
from skood.inspection._plot import plot_audit
from skood.inspection._suspects.search import Wanted
from skood.inspection._views import examine_views
from skood.inspection._wording import sections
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
    concepts: Any = None,
    split_groups: Any = None,
    min_gap: float | Literal["auto"] = "auto",
    confidence_level: float = 0.95,
    random_state: int | np.random.RandomState | None = 0,
    **params: Any,
) -> Audit:
    """Name the likely shortcuts in data, and find out whether a model relies on them.

    A suspect is something in `X` that predicts the label or moves the model: a family of words, a
    thing in the pictures, a column. Only you can tell a shortcut from real signal. Pass those that
    are shortcuts to an estimator's `fit`, as in ``nuisance=audit.suspects[:2]``.

    Parameters
    ----------
    X : table, images, texts or None
        The rows, in any form that the estimators take. To audit a model, use held-out rows that are
        like its training rows. None will do with `metadata`.
    y : array-like of shape (n,)
        The labels. None takes them from a Dataset of (image, label) items.
    biased_transforms : transformer, or list or dict of them, default=None
        Corruptions to examine. For each, a biased model is cross-fitted on the corrupted rows, and
        the verdict is about those alone. ``[]`` makes it about `metadata` alone, and trains
        nothing. Either way, images are searched for concepts only if you pass some.
    estimator : fitted classifier or torch module, default=None
        Anything with `predict` gets `X` as it is, and then rows whose words or columns were
        changed. A torch module, or a loaded Hugging Face model, gets the batches that it would as
        an estimator's `module`, and is left unchanged. With neither this nor `y_pred`, the audit
        fits a logistic regression on five folds, and the verdict is about that.
    y_pred : array-like of shape (n,) or (n, n_classes), default=None
        Saved predictions, in place of `estimator`: labels, or probabilities or logits with the
        classes in sorted order, unless the columns are named after them. A single column of scores
        is for the second of two classes. It is cut at 0.5 if it lies from 0 to 1, and otherwise
        at 0. If that seldom gives a rare class, the audit lowers the threshold and says so.
    metadata : frame, series or dict of columns, default=None
        What else is known of each row, such as its site, scanner or date. If `X` is a table, the
        verdict is about these columns alone.
    concepts : list or False, default=None
        What to examine beside the built-in suspects. For images these are phrases, such as "a
        chest drain". For text they are words or phrases, and a list among them is one family.
        They may also be the suspects of an earlier audit, and the verdict is then about those and
        `metadata`. That is the default if `estimator` was fitted with suspects as its nuisance.
        False runs no pretrained model, so nothing is downloaded.
    split_groups : array-like of shape (n,), default=None
        The unit that no fold may divide, such as the patient. The intervals allow for it too.
    min_gap : float or "auto", default="auto"
        The `gap` that a whole interval must exceed for "relies", and stay within for "clear".
        "auto" is 0.05 for a suspect that is tested, 0.1 for a correlation, and 0.15 for a
        corruption. For a column of `metadata` it is 0.05, or less where errors are rare: it is then
        enough that they double, and rise by 0.01.
    confidence_level : float, default=0.95
        The level of the intervals of `gap`, over all the suspects together. The same holds for the
        columns, and for the corruptions.
    random_state : int, RandomState instance or None, default=0
        Seeds the folds, the samples and the biased models.
    **params
        `memory` is a folder that keeps the pretrained models' output. `device` and `channel_axis`
        are as in :class:`~skood.ERMClassifier`. A `module` with `freeze_backbone=True` gives the
        images' features. `image_size` is for that, and for a torch module that is audited. A stage
        that takes over ten seconds shows a progress bar, unless `verbose` is 0. The rest are
        settings of the biased models, as in :func:`~skood.metrics.make_nuisance_scorer`.

    Returns
    -------
    audit : Audit
        It prints, shows examples in a notebook, and has ``plot()``. The attributes are:

        suspects : list
            Those that the model relies on come first, the strongest first, and cleared ones last.
            Any that you have confirmed come before them all.
        verdict : {"relies", "clear", "inconclusive"}
            "relies" if the model leans on anything that was examined, and "clear" if that is ruled
            out for all of it.
        rows_needed : int or None
            About how many rows would settle an inconclusive verdict, if more rows can.
        is_available, is_relied_on : bool
            Whether any of it predicts the label, and whether the verdict is "relies". The second
            is None if there is no model.
        columns, views : dict
            By name, the finding for each column of `metadata`, the strongest first, and for each
            corruption.
        confounded : list of str
            The columns of `metadata` that coincide with the label.
        words : list of str
            For `KeepWords`: the words that mark the leading column of `metadata`, or else those of
            the suspects that were not cleared.
        chance : float
            The balanced accuracy of guessing.

        Each suspect, column and view has its own `verdict`, `rows_needed`, `is_available` and
        `is_relied_on`, and also:

        accuracy : (value, low, high)
            The balanced accuracy of predicting the label from it alone. For a suspect, that is of
            telling its class from the others.
        gap : (value, low, high) or None
            How far it moves the model. For a suspect, it is the change in the share of rows that
            are predicted to be of its class. For a column or a view, it is the fall in accuracy
            from one side to the other.
        typical_rows, contradicting_rows : ndarray
            The positions of the rows whose label it gives and does not give, the clearest first.

        A suspect also has:

        name, kind : str
            The kind is "words", "measurement", "tag", "concept", "column" or "missing". Concepts
            are model-labelled.
        points_to : label
            Its class.
        shares : (float, float)
            The shares of that class's rows, and of the other rows, that have it.
        is_tested : bool
            Whether `gap` comes from running the model on altered rows. If not, it is a correlation.
        examples : ndarray
            The positions of a few rows that clearly have it.
        words, also : list of str
            Its words, and the names of other things that pick the same rows.
        transform(X) : method
            Its value for any rows.

        A column or a view also has:

        accuracy_by_class : dict
            For each class, the model's accuracy on two sides: a view's typical and contradicting
            rows, or the two sets of values that a column's `sides` name.
        tracked_by : dict
            For a view, the share of its biased model's output within a class that each column
            explains, the largest first.
        n_rows : int
            For a column, the number of rows examined. If most of its values are missing, the rows
            that have one are examined apart too, and the stronger finding is kept.

    Examples
    --------
    >>> import numpy as np
    >>> from skood import RobustClassifier
    >>> from skood.inspection import audit_shortcuts
    >>> y = np.arange(2000) % 2
    >>> rng = np.random.default_rng(0)
    >>> X = np.c_[rng.normal(y), y ^ (rng.random(2000) < 0.1)]  # A test result, and the scanner.
    >>> audit = audit_shortcuts(X, y)
    >>> audit.suspects[0]
    <column 1: relies>
    >>> model = RobustClassifier(random_state=0).fit(X, y, nuisance=audit.suspects[:1])
    """
    check_biased_model_params(params, random_state, "audit_shortcuts")
    named = {"metadata": metadata}
    if isinstance(metadata, Mapping):
        named = {f"metadata[{key!r}]": column for key, column in metadata.items()}
    check_indexes(y=y, X=X, y_pred=y_pred, split_groups=split_groups, **named)
    X = as_container(X, "X")
    data = _read_labels(X, y, split_groups)
    columns = read_metadata(metadata, len(data))
    is_default = biased_transforms is None
    is_empty = isinstance(biased_transforms, list | tuple | dict) and not biased_transforms
    has_views, wanted = not (is_default or is_empty), Wanted.read(concepts, estimator)
    _check_there_is_work(X, has_views, bool(columns), any(wanted))

    given = {"metadata": metadata, "split_groups": split_groups}
    arguments = ["None" if X is None else "X", "y"]
    arguments += [] if is_default else ["biased_transforms" if has_views else "[]"]
    arguments += ["y_pred=y_pred" if estimator is None else "estimator=estimator"]
    arguments += [f"{name}={name}" for name, value in given.items() if value is not None]
    audit = Audit(
        views={},
        chance=1 / data.n_classes,
        confounded=[],
        confidence_level=confidence_level,
        _n_rows=len(data),
        _has_own_corruptions=has_views,
        _has_split_groups=split_groups is not None,
        _arguments=", ".join(arguments),
        _has_copies=data.has_copies,
        _metadata_is_frame=is_frame(metadata),
    )
    seed = Seed.of(copy.deepcopy(random_state))
    auditor = Auditor(audit, X, data, columns, wanted, is_default, params, seed)
    with seed.seeding_reads():
        source = auditor.open_source(uses_pretrained=concepts is not False)
        model = auditor.find_model(estimator, y_pred, source)
        right = None if model is None else model.codes == data.y
        least = None if min_gap == "auto" else float(min_gap)
        evidence = Evidence(data, right, 1 - confidence_level, least)
        audit.columns, sides = examine_columns(columns, evidence, seed.child("columns"))
        audit.confounded = [name for name in columns if audit.columns[name]._coincides]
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
            audit.views = examine_views(biased_transforms, fit, columns, evidence)
        if source:
            auditor.add_suspects(source, model, evidence)
            auditor.add_examples(source, sides)
    return audit


def _read_labels(X: Any, y: Any, split_groups: Any) -> Data:
    """Check `y` and `split_groups` before any row is read."""
    if (y := as_container(labels_or_own(X, y), "y")) is None:
        raise ValueError("y is None. Pass the label of each row.")
    sized = y if X is None else X
    rows = TableRows(np.empty((sized.shape[0] if hasattr(sized, "shape") else len(sized), 0)))
    data = read_training_data(rows, y, groups=None, sample_weight=None, split_groups=split_groups)
    return replace(data, split_groups=with_copies(data.split_groups, X, data.y))


def _check_there_is_work(X: Any, has_views: bool, has_columns: bool, has_concepts: bool) -> None:
    if X is not None:
        return
    if has_views:
        raise ValueError("X is None, so there is nothing to corrupt. Leave out biased_transforms.")
    if has_concepts:
        raise ValueError("X is None, so there is nowhere to look for concepts. Pass the rows.")
    if not has_columns:
        raise ValueError(
            "There is nothing to audit, as X is None and metadata is empty. Pass the rows as X, or "
            "columns such as the site as metadata."
        )

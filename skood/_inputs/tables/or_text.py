"""A frame of one or two columns of strings may be text, or a table of categories."""

from typing import Any

from skood._inputs.cells import Cells, cells_by_column
from skood._inputs.containers import has_cells, is_frame, sample_rows
from skood._utils.warnings import warn_caller

# A column of text has longer values than categories do, or repeats them less.
_MAX_WORDS_OF_CATEGORY = 3
_MIN_ROWS_OF_CATEGORY = 10
_MAX_WORDS_OF_DATE = 7


def is_frame_of_categories(X: Any, *, takes_text: bool) -> bool:
    """Tell a table of strings from one or two columns of text.

    Phrases that repeat may be either, and are text for a model that `takes_text`.
    """
    if not is_frame(X) or not len(X):
        return False
    if X.shape[1] > 2:
        return True
    columns = cells_by_column(X, "X")
    flat = list(filter(_is_flat, columns))
    short = [each for each in flat if _has_words(each, _MAX_WORDS_OF_DATE)]
    quantities = [each for each in short if each.kind not in ("categories", None)]
    if any(each.kind != "numbers" for each in quantities):
        return True
    # Beside a long text, numbers may be the other half of a pair: a question's answers.
    if quantities and all(e in quantities or _has_words(e, _MAX_WORDS_OF_CATEGORY) for e in flat):
        return True
    if any(each.is_declared and (_repeats(each) or _has_words(each, 1)) for each in flat):
        return True
    n_values = len({value for each in flat for value in each.distinct})
    most = 1 if takes_text else _MAX_WORDS_OF_CATEGORY
    are_words = len(flat) == len(columns) and all(_has_words(each, most) for each in flat)
    return are_words and _MIN_ROWS_OF_CATEGORY * n_values <= len(X)


def warn_of_categories_among_texts(X: Any, name: str) -> None:
    for cells in filter(_is_flat, cells_by_column(X, name) if is_frame(X) else []):
        is_few = len(cells.distinct) > 1 and _repeats(cells)
        if is_few and not cells.is_declared and _has_words(cells, _MAX_WORDS_OF_CATEGORY):
            warn_caller(
                f"{cells.where} has only {len(cells.distinct)} distinct values, but is read as "
                "text, as one or two columns of strings are. To make it a category and the frame a "
                "table, use astype('category') in pandas, or cast(polars.Categorical)."
            )


def _is_flat(cells: Cells) -> bool:
    """A frame's only column may hold whole pairs of texts."""
    return not any(map(has_cells, sample_rows(cells.column)))


def _repeats(cells: Cells) -> bool:
    return _MIN_ROWS_OF_CATEGORY * len(cells.distinct) <= len(cells)


def _has_words(cells: Cells, most: int) -> bool:
    return all(len(str(value).split()) <= most for value in cells.distinct)

"""Name the columns of a table that a pattern depends on."""

import numpy as np
from sklearn.metrics import mutual_info_score

from skood._fitting.problem import Problem
from skood._inputs.containers import is_frame
from skood._inputs.tables.rows import TableRows

# The columns of a wider table, such as an embedding, mean little to a reader.
_MAX_COLUMNS = 100
_MAX_NAMED, _N_BINS = 3, 10


def columns_behind(minority: np.ndarray, problem: Problem) -> list[str]:
    """Return the columns that say most, within the classes, about which rows are in `minority`."""
    data, rows = problem.data, problem.data.rows.plain
    if type(rows) is not TableRows or len(rows.shape) != 1 or rows.shape[0] > _MAX_COLUMNS:
        return []
    table = rows.load(data.active, problem.trainer.device).numpy(force=True)
    y, minority = data.y[data.active], minority[data.active]
    gains = []
    for place, column in enumerate(table.T):
        if place not in rows.categorical and len(np.unique(column)) > _N_BINS:
            edges = np.nanquantile(column, np.linspace(0, 1, _N_BINS + 1))
            column = np.digitize(column, edges)
        cells = np.unique(column, return_inverse=True)[1] * data.n_classes + y
        by_luck = len(np.unique(cells)) / (2 * len(cells))
        gains.append(mutual_info_score(cells, minority) - mutual_info_score(y, minority) - by_luck)
    names = list(rows.source.columns) if is_frame(rows.source) else range(len(gains))
    best = np.argsort(gains)[::-1][:_MAX_NAMED]
    return [repr(names[place]) for place in best if gains[place] > max(*gains, 0) / 2]

"""Weighted boosting gets its columns rounded to its bins, which saves most of its time."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn.ensemble import HistGradientBoostingClassifier

from skood import ERMClassifier

RNG = np.random.default_rng(0)
AMOUNT = np.where(np.arange(400) % 9, RNG.lognormal(size=400), np.nan)
COLUMNS = {"amount": AMOUNT, "count": RNG.permutation(400), "ward": np.arange(400) % 16}
TABLE = np.column_stack(list(COLUMNS.values()))
Y, WEIGHT = COLUMNS["count"] > 200, RNG.uniform(1, 2, 400)


@pytest.fixture
def seen(monkeypatch):
    """The table that boosting was last fitted on."""
    tables, fit = [], HistGradientBoostingClassifier.fit

    def recording(self, X, y, sample_weight=None):
        tables.append(np.asarray(X, dtype=float))
        return fit(self, X, y, sample_weight)

    monkeypatch.setattr(HistGradientBoostingClassifier, "fit", recording)
    return lambda: tables[-1]


def boosted(X, weight=WEIGHT, **params):
    booster = HistGradientBoostingClassifier(max_iter=3, max_bins=16, **params)
    return ERMClassifier(estimator=booster).fit(X, Y, sample_weight=weight)


@pytest.mark.parametrize(
    "X",
    [TABLE, np.nan_to_num(100 * TABLE).astype(int), pd.DataFrame(COLUMNS), pl.DataFrame(COLUMNS)],
    ids=["floats", "integers", "pandas", "polars"],
)
def test_each_value_goes_to_the_nearest_of_a_few_levels(X, seen):
    given = np.array(np.asarray(X), dtype=float)
    model = boosted(X)
    assert_array_equal(np.asarray(X, dtype=float), given)
    assert_array_equal(np.isnan(seen()), np.isnan(given))
    for found, values in zip(seen().T[:2], given.T, strict=False):
        found, values = found[found == found], values[values == values]
        levels = np.unique(found)
        assert 10 < len(levels) <= 16
        assert_array_equal(np.abs(found - values), np.abs(values[:, None] - levels).min(axis=1))
    assert_array_equal(seen()[:, 2], given[:, 2])
    assert model.score(X, Y) > 0.95


def test_rows_without_weights_are_left_as_they_are(seen):
    boosted(TABLE, weight=None)
    assert_array_equal(seen(), TABLE)


@pytest.mark.parametrize(
    ("X", "features"),
    [
        (TABLE, [1]),
        (TABLE, [False, True, False]),
        (pd.DataFrame(COLUMNS), [1]),
        (pd.DataFrame(COLUMNS), ["count"]),
    ],
)
def test_categories_that_are_too_many_are_refused_and_not_merged(X, features):
    with pytest.raises(ValueError, match="cardinality"):
        boosted(X, categorical_features=features)

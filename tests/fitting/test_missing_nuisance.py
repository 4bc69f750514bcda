"""A nuisance that is known for a few rows is inferred for the rest."""

import pickle
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import BIASED, make_table, robust_accuracy
from numpy.testing import assert_array_equal
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from skood import NURDClassifier

TABLE = make_table(2000)
SCANNER = np.array(["old", "new"])[TABLE.shortcut]
IS_KNOWN = np.arange(2000) < 200


def fitted(nuisance, X=TABLE.X, y=TABLE.y, cls=NURDClassifier, max_epochs=1, **arguments):
    model = cls(biased_estimator=LogisticRegression(), max_epochs=max_epochs, random_state=0)
    return model.fit(X, y, nuisance=nuisance, **arguments)


def blurred_features(n, seed):
    """Like a network's features: a rare class and the scanner each move all columns a little."""
    rng = np.random.default_rng(seed)
    y = (rng.random(n) < 0.15).astype(int)
    scanner = (rng.random(n) < np.where(y, 0.9, 0.4)).astype(int)
    directions = np.linalg.qr(rng.normal(size=(40, 2)))[0].T
    return np.c_[2.5 * y, 4 * scanner] @ directions + rng.normal(size=(n, 40)), y, scanner


@pytest.mark.parametrize("cls", BIASED)
def test_two_hundred_labels_defeat_the_shortcut(cls):
    model = fitted(np.where(IS_KNOWN, SCANNER, None), cls=cls, max_epochs=8)
    assert_array_equal(model.inferred_nuisance_, SCANNER)
    assert model.nuisance_score_ == pytest.approx(1)
    assert robust_accuracy(model) > 0.68


@pytest.mark.parametrize(
    "gaps",
    [
        lambda: np.where(IS_KNOWN, TABLE.shortcut, np.nan),
        lambda: [
            int(v) if known else None for v, known in zip(TABLE.shortcut, IS_KNOWN, strict=True)
        ],
        lambda: np.ma.masked_array(TABLE.shortcut, ~IS_KNOWN),
        lambda: pd.Series(TABLE.shortcut, index=np.arange(2000)[::-1], dtype="Int64").where(
            IS_KNOWN
        ),
        lambda: pd.Series(TABLE.shortcut == 1, dtype="boolean").where(IS_KNOWN),
        lambda: pd.Series(TABLE.shortcut, dtype="category").where(IS_KNOWN),
        lambda: pl.Series(np.where(IS_KNOWN, TABLE.shortcut, np.nan), nan_to_null=True),
    ],
    ids=["NaN", "None", "masked", "Int64", "boolean", "category", "polars"],
)
def test_every_kind_of_gap_means_unknown(gaps):
    assert_array_equal(fitted(gaps()).inferred_nuisance_.astype(int), TABLE.shortcut)


@pytest.mark.parametrize("seed", range(3))
def test_labels_drawn_by_class_of_which_a_tenth_are_wrong_are_enough(seed):
    (X, y, scanner), rng = blurred_features(3000, seed), np.random.default_rng(seed)
    drawn = np.concatenate([rng.choice(np.flatnonzero(y == k), 100, replace=False) for k in (0, 1)])
    given = np.full(3000, np.nan)
    given[drawn] = scanner[drawn] ^ (rng.random(200) < 0.1)
    model = fitted(given, X, y)
    assert_array_equal(model.inferred_nuisance_[drawn], given[drawn])
    # The best rule is right 97.7% of the time in each group, and also in the rarest.
    is_right, is_rarest = model.inferred_nuisance_ == scanner, (y == 1) & (scanner == 0)
    assert is_right.mean() > 0.93
    assert is_right[is_rarest].mean() > 0.85


def test_a_nuisance_that_the_rows_do_not_show_draws_a_warning_and_cancels_no_signal():
    # The class predicts this nuisance, so guessing it from the signal would look accurate.
    table = make_table(2000, flip=[0.1], signal=2)
    with pytest.warns(UserWarning, match="NURDClassifier") as record:
        model = fitted(
            np.where(IS_KNOWN, table.shortcut, np.nan), table.X[:, :2], table.y, max_epochs=5
        )
    assert "could not infer nuisance from the 200 rows" in str(record[0].message)
    assert model.nuisance_score_ < 0.6
    assert model.score(table.X[:, :2], table.y) > 0.9


def test_amounts_and_categories_are_inferred_column_by_column():
    rng = np.random.default_rng(0)
    age = rng.normal(60, 10, 2000)
    X = np.c_[TABLE.X, age + rng.normal(0, 3, 2000)]
    given = pd.DataFrame({"scanner": SCANNER, "age": age, "site": TABLE.site})
    given.loc[200:, "scanner"], given.loc[:1800, "age"] = None, np.nan
    before = given.copy()
    model = fitted(given, X)
    assert_array_equal(model.inferred_nuisance_[:, 0], SCANNER)
    assert np.std(model.inferred_nuisance_[:, 1] - age) < 3.3
    # The column explains 100 of 109 parts of the variance. A whole column has no score.
    assert model.nuisance_score_[:2] == pytest.approx([1, 100 / 109], abs=0.04)
    assert np.isnan(model.nuisance_score_[2])
    pd.testing.assert_frame_equal(given, before)


def test_validation_rows_need_no_values_of_their_own():
    flipped = make_table(500, flip=[0.5], seed=2)
    rows = {"X_val": flipped.X, "y_val": flipped.y, "max_epochs": 3}
    inferred = fitted(np.where(IS_KNOWN, SCANNER, None), **rows)
    told = fitted(SCANNER, nuisance_val=np.array(["old", "new"])[flipped.shortcut], **rows)
    assert inferred.history_[:, "valid_loss"] == told.history_[:, "valid_loss"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (np.full(2000, None), "missing for every row"),
        (np.where(SCANNER == "old", "old", None), "'old' wherever it is not missing"),
        (np.r_[[0, 1] * 3, [np.nan] * 1994], "known for only 6 rows"),
    ],
    ids=["none", "one value", "six rows"],
)
def test_labels_that_nothing_can_be_inferred_from_are_refused(given, message):
    with pytest.raises(ValueError, match=message):
        fitted(given)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (np.where(IS_KNOWN, TABLE.shortcut, -1), "is -1 in 1,800"),
        ([f"scan {i}" for i in range(2000)], "2,000 distinct values"),
    ],
)
def test_values_that_may_not_be_meant_as_categories_draw_a_warning(given, message):
    with pytest.warns(UserWarning, match="nuisance|Classifier") as record:
        fitted(given)
    assert re.search(message, str(record[0].message))


def test_a_pickle_holds_no_rows_nuisance():
    model = fitted(np.where(IS_KNOWN, np.array(["HIV-", "HIV+"])[TABLE.shortcut], None))
    assert "HIV+" in model.inferred_nuisance_
    assert b"HIV" not in pickle.dumps(model)


def test_text_needs_features_to_infer_from():
    model = NURDClassifier(estimator=make_pipeline(CountVectorizer(), LogisticRegression()))
    texts = [f"a note about patient {number}" for number in range(2000)]
    with pytest.raises(ValueError, match="needs numbers, but X holds text"):
        model.fit(texts, TABLE.y, nuisance=np.where(IS_KNOWN, SCANNER, None))

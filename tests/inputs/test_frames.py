"""Frames as pandas and polars read them: strings, categories, booleans, dates and gaps."""

import pickle
from datetime import date, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from helpers import ALL, BIASED, Linear, fit, make_table, modules_named_in, quick, robust_accuracy
from numpy.testing import assert_allclose, assert_array_equal
from readers import read_rows
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

from skood import BLOODClassifier, ERMClassifier, GroupDROClassifier, NURDClassifier
from skood.corruptions import FeatureMask, FeaturePermutation
from skood.inspection import audit_shortcuts
from skood.metrics import group_report, worst_group_accuracy
from skood.model_selection import compare

NAN = np.nan
TABLE = make_table(3000)
MASK = FeatureMask(["lab", "other lab"])


def as_raw_frame(X):
    """`make_table`'s shortcut is the ward, and the rest says nothing."""
    rng = np.random.default_rng(99)
    return pd.DataFrame(
        {
            "smoker": rng.choice(np.array([True, False, None]), len(X)),
            "lab": np.where(rng.random(len(X)) < 0.05, NAN, X[:, 0]),
            "ward": np.where(X[:, 3], "icu", "day"),
            "other lab": X[:, 1],
            "code": pd.Categorical(rng.choice([7, 300, 12], len(X))),
            "admitted": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.random(len(X)), "D") * 900,
        }
    )


FRAME = as_raw_frame(TABLE.X)


class OnFrames:
    def __init__(self, model):
        self.score = lambda X, y: model.score(as_raw_frame(X), y)


def numbers(X):
    rows = read_rows(X)[0]
    return rows.batch(np.arange(len(rows))).numpy()


DAYS = [date(2021, 1, 1), None, date(2021, 1, 5)]
SPANS = [timedelta(hours=12), None, timedelta(days=2)]


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pd.Series(["b", None, "a"]), [1, NAN, 0]),
        (pd.Series(["b", NAN, "a"], dtype=object), [1, NAN, 0]),
        (pd.Series(["b", pd.NA, "a"], dtype="string[python]"), [1, NAN, 0]),
        (pd.Series([30, None, 4], dtype="category"), [0, NAN, 1]),
        (pd.cut(pd.Series([9, NAN, 1]), 2), [1, NAN, 0]),
        (pd.Series([3, None, 4], dtype="Int64"), [3, NAN, 4]),
        (pd.Series([3, NAN, 0], dtype="Sparse[float]"), [3, NAN, 0]),
        (pd.Series([True, None, False], dtype="boolean"), [1, NAN, 0]),
        (pd.Series([True, None, False]), [1, NAN, 0]),
        (pd.Series(["1.5", None, "2"]), [1.5, NAN, 2]),
        (pd.Series([Decimal("1.5"), None, Decimal(2)]), [1.5, NAN, 2]),
        (pd.Series(DAYS), [-2, NAN, 2]),
        (pd.Series(pd.to_datetime(DAYS)), [-2, NAN, 2]),
        (pd.Series(pd.to_datetime(DAYS).tz_localize("Etc/GMT+6")), [-1.75, NAN, 2.25]),
        (pd.Series(SPANS), [0.5, NAN, 2]),
        (pd.Series([None] * 3), [NAN] * 3),
        (pl.Series(["b", None, "a"]), [1, NAN, 0]),
        (pl.Series(["b", None, "a"], dtype=pl.Categorical), [1, NAN, 0]),
        (pl.Series(["b", None, "a"], dtype=pl.Enum(["c", "b", "a"])), [1, NAN, 0]),
        (pl.Series([3, None, 4]), [3, NAN, 4]),
        (pl.Series([True, None, False]), [1, NAN, 0]),
        (pl.Series(DAYS), [-2, NAN, 2]),
        (pl.Series(DAYS).cast(pl.Datetime).dt.replace_time_zone("Etc/GMT+6"), [-1.75, NAN, 2.25]),
        (pl.Series(SPANS), [0.5, NAN, 2]),
        (pl.Series([None] * 3), [NAN] * 3),
    ],
    ids=lambda value: str(getattr(value, "dtype", "")),
)
def test_each_kind_of_column_becomes_one_column_of_numbers(column, expected):
    library = pd if isinstance(column, pd.Series) else pl
    frame = library.DataFrame({"age": [1.0, 2.0, 3.0], "it": column})
    found = numbers(library.concat([frame] * 5))
    assert_array_equal(found[:3], np.c_[[1, 2, 3], expected])


@pytest.mark.parametrize("cls", ALL)
def test_every_estimator_fits_and_stores_a_raw_frame(cls):
    params = {"biased_transform": MASK} if cls in BIASED else {}
    model = fit(quick(cls, **params), TABLE, X=FRAME)
    stored = pickle.dumps(model)
    assert_array_equal(pickle.loads(stored).predict_proba(FRAME), model.predict_proba(FRAME))
    named = {name for name in modules_named_in(stored) if not name.startswith("numpy")}
    assert named <= {"skood", "skood.corruptions"}
    if cls in BIASED:  # The mask has left the ward, and taken the labs.
        assert model.biased_accuracy_ == pytest.approx(np.mean(TABLE.shortcut == TABLE.y), abs=0.01)


@pytest.mark.parametrize(
    "estimator",
    [None, HistGradientBoostingClassifier(max_depth=2, max_iter=40)],
    ids=["net", "boosting"],
)
def test_blood_defeats_a_shortcut_in_a_column_of_strings(estimator):
    model = BLOODClassifier(estimator=estimator, random_state=0).fit(
        FRAME, TABLE.y, groups=TABLE.site
    )
    assert np.mean(model.shortcut_errors_[:, 0] == (TABLE.shortcut != TABLE.y)) > 0.97
    assert ("worst group" in model.report_) == (estimator is None)
    assert robust_accuracy(OnFrames(model)) > 0.68
    assert robust_accuracy(OnFrames(quick(ERMClassifier).fit(FRAME, TABLE.y))) < 0.55


def test_blood_refuses_what_a_classifier_has_no_use_for():
    for name, value in [("algorithm", "published"), ("group_lr", 0.1), ("max_epochs", 2)]:
        with pytest.raises(ValueError, match=f"{name} is for a network"):
            fit(BLOODClassifier(estimator=LogisticRegression(), **{name: value}), TABLE)


def test_pandas_and_polars_give_the_same_model():
    frame = FRAME.astype({"code": str}).replace({"code": {"7": "a", "12": "b", "300": "c"}})
    frame["admitted"] = frame["admitted"].dt.floor("s")
    polar = pl.DataFrame(frame.astype(object).where(frame.notna(), None).to_dict("list"))
    ours, theirs = (quick(ERMClassifier).fit(X, TABLE.y) for X in (frame, polar))
    assert_array_equal(ours.predict_proba(polar), theirs.predict_proba(frame))


def test_a_category_of_numbers_has_no_order():
    code = np.random.default_rng(0).integers(150, size=3000)
    frame = pd.DataFrame({"code": pd.Categorical(code)})
    model = ERMClassifier(max_epochs=5, random_state=0).fit(frame, code % 2)
    # Read from a file again, the column is integers or, with a gap, floats.
    assert model.score(frame.astype(float), code % 2) == 1


def test_new_categories_and_new_gaps_are_predicted_without_a_lean():
    model = quick(ERMClassifier).fit(FRAME, TABLE.y)

    def share(**columns):
        return model.predict_proba(FRAME.assign(**columns))[:, 1].mean()

    assert share(ward="day") + 0.1 < share(ward="new") == share(ward=None) < share(ward="icu") - 0.1
    usual = share(**{"other lab": FRAME["other lab"].mean()})
    assert share(**{"other lab": NAN}) == pytest.approx(usual, abs=0.02)
    assert np.isfinite(share(admitted=pd.NaT, smoker=None, code=99))


def test_a_gap_can_be_the_signal():
    frame = pd.DataFrame({"lab": np.where(TABLE.y, NAN, TABLE.X[:, 0])})
    assert quick(ERMClassifier).fit(frame, TABLE.y).score(frame, TABLE.y) == 1


@pytest.mark.parametrize(
    ("column", "value", "cause"),
    [
        ("lab", "high", "holds 'high', but in training it held numbers"),
        ("lab", np.inf, "contains infinity"),
        ("lab", 1e300, "contains a value that is too large"),
        ("admitted", "soon", "holds 'soon', but in training it held dates"),
        ("admitted", 5.0, "holds 5.0, but in training it held dates"),
        ("code", "icu", "holds 'icu', but its categories in training were of another type"),
        ("ward", 2, "holds 2, but its categories in training were of another type"),
        ("ward", [[1, 2]] * 3000, "holds several values in a cell"),
    ],
)
def test_an_error_in_prediction_names_the_column(column, value, cause):
    boosting = ERMClassifier(estimator=HistGradientBoostingClassifier(max_iter=5))
    for model in (quick(ERMClassifier, max_epochs=1), boosting):
        model.fit(FRAME[:80], TABLE.y[:80])
        with pytest.raises(ValueError, match=f"Column '{column}' of X {cause}"):
            model.predict(FRAME.assign(**{column: value}))


def test_an_error_in_training_names_the_column():
    with pytest.raises(ValueError, match="Column 'lab' of X mixes .* 1.0 and datetime.date"):
        ERMClassifier().fit(FRAME.assign(lab=[1.0] * 2999 + DAYS[:1]), TABLE.y)
    with pytest.raises(ValueError, match="Column 'ward' of X holds '(icu|day)'.* module=None"):
        ERMClassifier(Linear(2)).fit(FRAME[["other lab", "ward"]], TABLE.y)
    with pytest.raises(ValueError, match="Column 'lab' of X contains NaN.* module=None"):
        ERMClassifier(Linear(2)).fit(FRAME[["other lab", "lab"]], TABLE.y)
    with pytest.raises(ValueError, match="shuffles numbers, but column 'code'"):
        NURDClassifier(biased_transform=FeaturePermutation(["lab", "code"])).fit(FRAME, TABLE.y)


def test_strings_that_are_no_categories_draw_a_warning():
    frame = FRAME[:200].assign(it=[f"scans/{i}.png" for i in range(200)])
    with pytest.warns(UserWarning, match="Column 'it' of X .*most of its values occur once"):
        quick(ERMClassifier).fit(frame, TABLE.y[:200])


def test_text_stays_text_and_the_warning_says_how_to_make_a_category():
    def is_text(X):
        return hasattr(read_rows(X)[0], "texts")

    frame = pd.DataFrame(
        {"note": [f"seen on day {i}" for i in range(60)], "ward": ["day unit", "icu"] * 30}
    )
    with pytest.warns(UserWarning, match="Column 'ward' of X has only 2 distinct.*astype"):
        assert is_text(frame)
    assert is_text(frame[["note"]].astype("category"))
    assert not is_text(frame[["ward"]].astype("category"))
    assert not is_text(FRAME[["ward"]])


def test_the_audit_and_compare_take_a_raw_frame():
    model = quick(ERMClassifier).fit(FRAME, TABLE.y)
    assert audit_shortcuts(FRAME, TABLE.y, MASK, estimator=model, cv=2).is_relied_on
    methods = [quick(ERMClassifier), quick(GroupDROClassifier)]
    table = compare(methods, FRAME, TABLE.y, groups=FRAME.ward, cv=2, seeds=1).to_dict()
    erm, group_dro = table["worst"]
    assert group_dro > erm + 0.2


def test_an_exported_model_takes_the_columns_as_the_docs_say():
    model = quick(ERMClassifier).fit(FRAME, TABLE.y)
    exported, frame = model.export(), FRAME[:50].copy()
    assert exported.columns == list(FRAME)
    assert exported.categories == {"ward": ["day", "icu"], "code": [12, 300, 7]}
    frame.loc[0, "ward"] = "new"
    expected = model.predict_proba(frame)
    for name, known in exported.categories.items():
        frame[name] = pd.Index(known).get_indexer(frame[name])
    frame["admitted"] = (frame["admitted"] - pd.Timestamp(0)) / pd.Timedelta(days=1)
    X = torch.tensor(frame.to_numpy(dtype=float))
    assert_allclose(exported(X).detach(), expected, atol=1e-5)
    program = torch.export.export(exported, (X,), strict=False)
    assert_allclose(program.module()(X).detach(), expected, atol=1e-5)


@pytest.mark.parametrize("estimator", [None, LogisticRegression()], ids=["net", "classifier"])
@pytest.mark.parametrize(
    "classes",
    [
        pd.cut([1, 30], [0, 5, 40]),
        np.array(DAYS[::2]),
        pd.period_range("2020", periods=2, freq="Y"),
    ],
    ids=["intervals", "dates", "periods"],
)
def test_labels_may_be_anything_that_can_be_sorted(classes, estimator):
    y, model = classes[TABLE.y], NURDClassifier(estimator=estimator, random_state=0)
    model.set_params(biased_transform=FeatureMask([0, 1]), biased_estimator=LogisticRegression())
    model.set_params(cv=2, **({} if estimator else {"max_epochs": 2}))
    expected = model.fit(TABLE.X, TABLE.y).predict(TABLE.X)
    model = pickle.loads(pickle.dumps(model.fit(TABLE.X, y)))
    assert list(model.predict(TABLE.X)) == list(classes[expected])
    assert model.score(TABLE.X, y) == np.mean(expected == TABLE.y)
    worst = worst_group_accuracy(y, model.predict(TABLE.X), groups=TABLE.site)
    assert worst == worst_group_accuracy(TABLE.y, expected, groups=TABLE.site)
    with pytest.raises(ValueError, match="To score probabilities, pass"):
        group_report(y, model.predict_proba(TABLE.X), groups=TABLE.site, metric="neg_log_loss")


def test_an_object_array_reads_pandas_gaps_as_missing_and_names_a_column_of_dates():
    visits = pd.array([None if i % 7 == 0 else i for i in range(60)], dtype="Int64")
    frame, y = pd.DataFrame({0: visits, 1: np.arange(60.0)}), np.arange(60) // 30
    model = ERMClassifier(max_epochs=30, random_state=0)
    of_array, of_frame = (model.fit(X, y).predict_proba(X) for X in (frame.to_numpy(), frame))
    assert np.array_equal(of_array, of_frame)
    frame[1] = pd.Timestamp("2024")
    with pytest.raises(ValueError, match="Column 1 of X holds Timestamp"):
        model.fit(frame.to_numpy(), y)

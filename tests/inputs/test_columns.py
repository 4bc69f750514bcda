"""However a file or a library spells a column, it gives the result of the clean column."""

import io
import pickle
import sys
from datetime import time

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from readers import is_unknown_frame, read_rows
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from skood import ERMClassifier, NURDClassifier
from skood.corruptions import FeatureMask, FeaturePermutation
from skood.inspection import audit_shortcuts
from skood.metrics import group_report, worst_group_accuracy

NAN = np.nan
JAN_5, FEB_25 = 19727, 19778  # Of 2024, in days since 1970.
N = 400
RNG = np.random.default_rng(0)
CLEAN = pd.DataFrame(
    {
        "lab": RNG.integers(1, 300_000, N) / 100,
        "day": pd.Timestamp("2024") + pd.to_timedelta(RNG.integers(300, size=N), "D"),
        "ward": RNG.choice(["day", "icu", "theatre"], N),
    }
)
Y = ((CLEAN.lab > 1500) * 1 + (CLEAN.day > "2024-06") + (CLEAN.ward == "icu") > 1).to_numpy() * 1
SPELLED = pd.DataFrame(
    {
        "lab": [f"{v:,.2f}".translate(str.maketrans(",.", ".,")) for v in CLEAN.lab],
        "day": CLEAN.day.dt.strftime("%d/%m/%Y"),
        "ward": np.where(np.arange(N) % 4, CLEAN.ward, " " + CLEAN.ward.str.upper()),
    }
)


def boosting():
    return HistGradientBoostingClassifier(max_iter=10, min_samples_leaf=5)


def network(cls=ERMClassifier, **params):
    return cls(max_epochs=6, random_state=0, **params)


def read(column, later=None):
    """Return the numbers that a column becomes, or that a `later` one does after it."""

    def framed(values):
        return pd.DataFrame({"x": 0.0, "it": values})

    found = read_rows(framed(column))[1]
    origin = found.encoding[1].origin if found.encoding else 0
    return found.read(framed(column if later is None else later)).table[:, 1] + origin


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (["2024-01-05", "2024-02-25 06:00:00", "?"], [JAN_5, FEB_25 + 0.25, NAN]),
        (["2024-01-05T00:00:00Z", "2024-02-25T00:00:00.000-06:00"], [JAN_5, FEB_25 + 0.25]),
        (["2024/1/5", "2024/2/25"], [JAN_5, FEB_25]),
        (["05/01/2024", "25/02/2024"], [JAN_5, FEB_25]),
        (["05.01.24 18:00", "25.02.24 06:00"], [JAN_5 + 0.75, FEB_25 + 0.25]),
        (["05.01.2024 18.00", "25.02.2024, 6.00.00"], [JAN_5 + 0.75, FEB_25 + 0.25]),
        (["1/5/2024 6:00 PM", "2/25/2024 6:00 AM"], [JAN_5 + 0.75, FEB_25 + 0.25]),
        (["5 January 2024", "Feb 25, 2024", "05-Jan-24", "25FEB2024"], [JAN_5, FEB_25] * 2),
        (["Fri, 05 Jan 2024 06:00:00 GMT", "Sun, 25 Feb 2024"], [JAN_5 + 0.25, FEB_25]),
        (["2024-01", "Feb 2024", "2024Q2", "2024-01-01/2024-01-07"], [19723, 19754, 19814, 19723]),
        (["Jan-24", "2024-01-05 06:00 CET"], [19723, JAN_5 + 0.25]),
        (pd.period_range("2024-01", periods=2, freq="M"), [19723, 19754]),
        ([time(6), None, time(18)], [0.25, NAN, 0.75]),
        (["06:00", "6:00 pm", "12:00:00 AM", "36:00:00"], [0.25, 0.75, 0, 1.5]),
        (["1 days 06:00:00", "-1 days +18:00:00", "3 days"], [1.25, -0.25, 3]),
        (["<0.01", "0.5", "7", ">= 50", "haemolysed", "n/a"], [0.01, 0.5, 7, 50, NAN, NAN]),
        ([0.5, "<0.01", 7, "?"], [0.5, 0.01, 7, NAN]),
        (["1,5", "1,234", "-1.200,25", "1 000"], [1.5, 1.234, -1200.25, 1000]),
        (["1,234", "1,234,567", "$5", " 12% "], [1234, 1234567, 5, 12]),
        (["1.5", "2.5", "3.5", "4.5", "H", "L"], [1.5, 2.5, 3.5, 4.5, NAN, NAN]),
        (["(1.5)", "2.5-", "\u22123", "\uff14"], [-1.5, -2.5, -3, 4]),
        (["1.234", "2.500"], [1.234, 2.5]),
        (["TRUE", "false", ""], [1, 0, NAN]),
        (pd.array([1.5, None], "double[pyarrow]"), [1.5, NAN]),
        (pd.array(["1.5", None], pd.ArrowDtype(pa.string())), [1.5, NAN]),
    ],
)
def test_strings_become_what_they_spell(column, expected):
    assert_allclose(read(column), expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize(
    "values",
    [
        ["02139", "10001", "94110"],
        ["250.83", "276", "401", "414", "428", "486", "E878", "V57"],
        ["0", "1", "2", ">2"],
        ["1.2.10", "1.3.11", "2.1.10"],
        ["1:160", "1:20", "1:40", "1:80"],
        ["[0-10)", "[70-80)"],
        ["AA", "Aa", "aa"],
        [*"AaBbCcDdEeFfGgHhIiJjKk"],
        ["1", "1A", "2", "2B", "3", "4", "5"],
    ],
)
def test_codes_and_scales_stay_categories(values):
    assert_array_equal(read(values * 5, values), np.arange(len(values)))


def test_a_code_is_known_even_if_a_later_file_gives_it_as_a_number():
    assert_array_equal(read(["02139", "10001"] * 5, [10001, 2139, 7]), [1, 0, -1])
    assert_array_equal(read(pd.Categorical([7, 8] * 5), ["8", "7.0", "?"]), [1, 0, NAN])


def test_a_blank_among_categories_is_missing_in_an_export_too():
    blank, missing = (CLEAN.assign(ward=CLEAN.ward.where(Y == 0, gap)) for gap in ("?", None))
    model = network().fit(blank, Y)
    expected = network().fit(missing, Y).predict_proba(missing)
    assert_array_equal(model.predict_proba(missing.fillna("N/A")), expected)
    exported = model.export()
    ward = pd.Index(exported.categories["ward"]).get_indexer(blank.ward)
    X = torch.tensor(np.c_[CLEAN.lab, (CLEAN.day - pd.Timestamp(0)).dt.days, ward])
    assert_allclose(exported(X).detach(), expected, atol=1e-5)


def test_large_numbers_keep_their_last_digits_beside_a_code_for_missing():
    column = np.r_[-999, 1.7e9 + np.arange(99)]
    rows = read_rows(np.c_[column])[0]
    assert_array_equal(np.diff(rows.batch(np.arange(1, 100))[:, 0]), 1)


def test_an_array_of_strings_may_spell_numbers_but_not_codes():
    X = np.array([["1,5", 1], ["<2", 2], ["3", 3]], dtype=object)
    assert_array_equal(read_rows(X)[0].table, [[1.5, 1], [2, 2], [3, 3]])
    with pytest.raises(ValueError, match="Column 0 of X holds '02139'.*unless it is a .* frame"):
        read_rows(np.array([["02139", 1]], dtype=object))


def test_only_dates_outside_iso_8601_need_pandas(monkeypatch):
    iso, named = (pl.DataFrame({"x": 0, "it": [day]}) for day in ("2024-01-05", "5 Jan 2024"))
    monkeypatch.setitem(sys.modules, "pandas", None)
    assert read_rows(iso)[1].encoding[1].origin == JAN_5
    with pytest.raises(ValueError, match="Column 'it' of X holds dates .* need pandas"):
        read_rows(named)


def test_a_single_row_is_read_as_the_training_rows_were():
    assert read(["25/02/2024", "26/02/2024"], ["05/01/2024"]) == JAN_5
    assert read(["02/25/2024", "02/26/2024"], ["01/05/2024"]) == JAN_5
    assert read(["1,5", "2,5"], ["1,234"]) == 1.234
    assert read(["1,234.5", "2"], ["1,234"]) == 1234
    assert read([0.5, 2.0], ["<0.01"]) == 0.01
    assert np.isnan(read(["1", "2", "3", "clotted"], ["haemolysed"]))


@pytest.mark.parametrize(
    ("column", "later", "message"),
    [
        (["01/02/2024", "03/02/2024"], None, "'01/02/2024'.*day or the month.*to_datetime"),
        (["13/02/2024", "02/14/2024", "01/02/2024"], None, "'01/02/2024'.*day or the month"),
        (["2024-01-05"], ["01/02/2024"], "'01/02/2024'.*day or the month"),
        (["25/02/2024"], ["02/25/2024", "01/02/2024"], "'01/02/2024'.*day or the month"),
        ([f"24/01/{day:02}" for day in range(1, 32)], None, "'24/01/01'.*year may come first"),
        (["987", "1,234"], None, "'1,234'.*thousands=.*decimal="),
        ([*map(str, range(20)), "5 mg", "1 g"], None, "numbers such as '0'.*'5 mg'"),
        (["1", "2", "3", "clotted"], ["high"] * 6, "'high', but in training it held numbers"),
    ],
)
def test_what_is_in_doubt_is_refused_with_its_column_and_value(column, later, message):
    with pytest.raises(ValueError, match=f"Column 'it' of X holds {message}"):
        read(column, later)


@pytest.mark.parametrize(
    "model",
    [
        network(),
        ERMClassifier(estimator=boosting()),
        ERMClassifier(estimator=make_pipeline(StandardScaler(), LogisticRegression())),
        NURDClassifier(estimator=boosting(), biased_transform=FeatureMask(["lab", "day"]), cv=2),
        network(
            NURDClassifier, biased_transform=FeatureMask("lab"), biased_estimator=boosting(), cv=2
        ),
    ],
    ids=["network", "boosting", "linear", "masked boosting", "biased boosting"],
)
def test_every_model_gives_the_result_of_the_clean_frame(model):
    expected = model.set_params(random_state=0).fit(CLEAN, Y).predict_proba(CLEAN)
    assert np.ptp(expected[:, 1]) > 0.1
    assert_allclose(model.predict_proba(SPELLED), expected, atol=1e-6)
    stored = pickle.loads(pickle.dumps(model.fit(SPELLED, Y)))
    assert_allclose(stored.predict_proba(CLEAN), expected, atol=1e-6)
    for row in range(4):
        assert_allclose(stored.predict_proba(SPELLED[row : row + 1])[0], expected[row], atol=1e-6)
    others = [SPELLED.convert_dtypes(), pa.table(SPELLED), pl.DataFrame(SPELLED.to_dict("list"))]
    for frame in others:
        if not is_unknown_frame(frame):
            assert_allclose(stored.predict_proba(frame), expected, atol=1e-6)


def test_a_pipeline_gets_clean_columns_unless_it_reads_them_in_its_own_way():
    model = ERMClassifier(estimator=make_pipeline(OneHotEncoder(), LogisticRegression()))
    clean, spelled = (frame[["ward"]].dropna() for frame in (CLEAN, SPELLED))
    expected = model.fit(clean, Y[clean.index]).predict_proba(clean)
    assert_allclose(
        model.fit(spelled.loc[clean.index], Y[clean.index]).predict_proba(clean), expected
    )

    frame = SPELLED.assign(seen="01/02/2024")  # Neither uses this column, so it is in no doubt.
    for step in (
        FunctionTransformer(lambda frame: frame.lab.str.len().to_frame()),
        make_column_transformer((OneHotEncoder(), ["ward"])),
    ):
        own = make_pipeline(step, LogisticRegression())
        found = model.set_params(estimator=own).fit(frame, Y).predict_proba(frame)
        assert_allclose(found, own.fit(frame, Y).predict_proba(frame))


def test_a_classifier_that_takes_no_gaps_says_which_column_has_them():
    with pytest.raises(ValueError, match="Column 'lab' of X has missing values.*SimpleImputer"):
        ERMClassifier(estimator=LogisticRegression()).fit(SPELLED.assign(lab=["?", *"1" * 399]), Y)


def test_a_module_and_a_corruption_take_spelled_numbers():
    clean, spelled = (frame[["lab"]].assign(x=1.0) for frame in (CLEAN, SPELLED))
    model = network(module=torch.nn.Linear, module__in_features=2, module__out_features=2)
    expected = model.fit(clean, Y).predict_proba(clean)
    assert_array_equal(model.fit(spelled, Y).predict_proba(spelled), expected)
    shuffle = FeaturePermutation(random_state=0)
    assert shuffle.transform(spelled).equals(shuffle.transform(clean))


@pytest.mark.parametrize("empty", [NAN, None, pd.array([None] * N, dtype="string")])
def test_a_column_that_was_empty_in_training_is_ignored(empty):
    for model in (network(), ERMClassifier(estimator=boosting())):
        frame = CLEAN[["lab"]].assign(x=1.0, note=empty)
        expected = model.fit(frame, Y).predict_proba(frame)
        assert_array_equal(model.predict_proba(frame.assign(note="isolated")), expected)


def test_a_lone_column_of_dates_or_wards_is_a_table():
    late, wards = CLEAN.day > "2024-06", pd.DataFrame({"ward": CLEAN.ward + " unit"})
    assert network().fit(SPELLED[["day"]], late).score(SPELLED[["day"]], late) > 0.95
    trees = ERMClassifier(estimator=boosting()).fit(wards, CLEAN.ward)
    assert trees.score(wards, CLEAN.ward) == 1


def test_boosting_takes_more_categories_than_it_has_bins():
    code = np.arange(3000) % np.where(np.arange(3000) < 2400, 300, 4)
    frame = pd.DataFrame({"x": 0.0, "code": [f"c{each}" for each in code]})
    assert ERMClassifier(estimator=boosting()).fit(frame, code < 2).score(frame, code < 2) == 1


def test_rare_categories_are_learned_together_with_new_ones():
    frame = pd.DataFrame({"x": 0.0, "drug": [f"d{i // 6}" if i % 2 else "none" for i in range(N)]})
    new = pd.DataFrame({"x": 0.0, "drug": ["none", "new"]})
    for model in (network(), ERMClassifier(estimator=boosting())):
        assert model.fit(frame, np.arange(N) % 2).predict(new).tolist() == [0, 1]


def test_nothing_stored_holds_a_string_of_fewer_than_five_rows():
    frame, y = pd.concat([SPELLED] * 3, ignore_index=True), np.tile(Y, 3)
    frame.loc[:3, "ward"], frame.loc[4, "ward"] = "Quentin", "ThEaTrE"
    frame.loc[5:10, "ward"], frame.loc[11:12, "lab"] = "Zebedee", "ask ottoline"
    frame["kind"] = pd.Categorical(frame.ward)
    weight = np.where(frame.index.isin([5, 6]), 0, 1)
    models = [network(), ERMClassifier(estimator=boosting())]
    stored = [pickle.dumps(model.fit(frame, y, sample_weight=weight)) for model in models]
    torch.save(models[0].export(), exported := io.BytesIO())
    for content in (*stored, exported.getvalue()):
        assert b"theatre" in content
        for secret in (b"Quentin", b"quentin", b"ThEaTrE", b"ebedee", b"ottoline"):
            assert secret not in content
    assert b"Quentin" not in pickle.dumps(FeatureMask(["ward", "kind"]).fit(frame))


def test_labels_in_another_case_are_one_class_with_its_commonest_spelling():
    clean = np.array(["No", "Yes"])[Y]
    spelled = pd.Series(np.where(np.arange(N) % 5, clean, np.strings.upper(clean) + " "))
    expected = network().fit(CLEAN, clean)
    model = network().fit(CLEAN, spelled, sample_weight=["1,0"] * N)
    assert_array_equal(model.predict(CLEAN), predicted := expected.predict(CLEAN))
    assert model.score(CLEAN, spelled.str.lower()) == np.mean(predicted == clean)
    worst = worst_group_accuracy(spelled.str.lower(), predicted, groups=SPELLED.ward)
    assert worst == worst_group_accuracy(clean, predicted, groups=CLEAN.ward)
    assert network().fit(CLEAN, np.array(["01", "1"])[Y]).classes_.tolist() == ["01", "1"]


@pytest.mark.parametrize("name", list(CLEAN))
def test_a_nuisance_and_metadata_are_read_like_any_column(name):
    def weights(frame):
        model = NURDClassifier(estimator=boosting(), biased_estimator=boosting(), cv=2)
        return model.set_params(random_state=0).fit(CLEAN, Y, nuisance=frame[name]).sample_weight_

    def finding(frame):
        found = audit_shortcuts(None, Y, y_pred=Y * (CLEAN.lab > 900), metadata=frame[[name]])
        return found.columns[name].accuracy, found.columns[name].gap

    expected = weights(CLEAN)
    assert np.ptp(expected) > 0.5
    assert_allclose(weights(SPELLED), expected)
    assert finding(SPELLED) == finding(CLEAN)


@pytest.mark.parametrize("n_dates", [2, 15])
def test_two_spellings_of_one_date_are_one_batch(n_dates):
    def fitted(nuisance, nuisance_val):
        model = network(NURDClassifier, biased_estimator=LogisticRegression(), cv=2)
        validation = {"X_val": CLEAN, "y_val": Y, "nuisance_val": nuisance_val}
        return model.set_params(max_epochs=2).fit(CLEAN, Y, nuisance=nuisance, **validation)

    batch = np.where(np.arange(N) % 5, Y, np.arange(N) // 5 % n_dates)
    days = pd.Timestamp("2024-01-13") + pd.to_timedelta(batch, "D")
    iso, written = days.strftime("%Y-%m-%d"), days.strftime("%d/%m/%Y")
    expected, found = fitted(iso, iso), fitted(np.where(np.arange(N) % 3, iso, written), written)
    assert np.ptp(expected.sample_weight_) > 0.5
    assert_allclose(found.sample_weight_, expected.sample_weight_)
    losses = (model.history_[:, "valid_loss"] for model in (found, expected))
    assert_allclose(*losses, rtol=1e-5)


def test_every_librarys_missing_nuisance_is_inferred():
    def inferred(nuisance):
        model = NURDClassifier(estimator=boosting(), biased_estimator=boosting(), random_state=0)
        return model.set_params(cv=2).fit(CLEAN, Y, nuisance=nuisance).inferred_nuisance_

    ward = CLEAN.ward.where(np.arange(N) % 2 == 0)
    arrow = pa.chunked_array([pa.array(ward, from_pandas=True).dictionary_encode()])
    for column in (ward.fillna("n/a"), arrow, pd.Series(pd.arrays.ArrowExtensionArray(arrow))):
        assert np.mean(inferred(column) == CLEAN.ward) > 0.95
    with pytest.raises(ValueError, match="groups has missing values in 200 of 400"):
        group_report(Y, Y, groups=arrow)


def lab_values(*first):
    return [*first, *(f"{1 + row / 100:.2f}" for row in range(400))]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (lab_values("ERR1", "ERR1"), [np.nan, np.nan]),
        (lab_values("05.2", "<0.01"), [5.2, 0.01]),
        (lab_values("12.3 H", "0.2 L", "9.9*"), [12.3, 0.2, 9.9]),
        (["90+"] * 20 + [str(age) for age in range(18, 90)], [90]),
        (["05/1966", "Q2 1966", "1966 Q2"], [-1341, -1371, -1371]),
        (["1970:01:03 12:00:00", "19700103T060000", "1970年01月03日"], [2.5, 2.25, 2]),
    ],
)
def test_strays_flags_and_rarer_spellings_leave_a_quantity_what_it_is(values, expected):
    assert_allclose(read(values)[: len(expected)], expected)


@pytest.mark.parametrize("born", ["28/05/66", "28-May-66", "28/05/66 10:30"])
def test_a_year_that_may_be_in_either_century_is_refused(born):
    frame = pd.DataFrame({"born": [born, born.replace("66", "05")] * 10, "dose": range(20)})
    with pytest.raises(ValueError, match="Column 'born'.*either of two centuries"):
        ERMClassifier().fit(frame, np.arange(20) % 2)


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["Yes", "Yes", "yes", "no", "no", "No"], ["no", "yes"]),
        (["Cancer", "Cancer", "cancer", "none"], ["Cancer", "none"]),
        (["Y", "Y", "y", "N", "N"], ["N", "Y"]),
        (["A", "a", "b"], ["A", "a", "b"]),
    ],
)
def test_case_in_labels_neither_adds_a_class_nor_swaps_two(labels, classes):
    model = ERMClassifier(estimator=LogisticRegression())
    assert model.fit(np.eye(len(labels)), labels).classes_.tolist() == classes


@pytest.mark.parametrize("name", ["y", "split_groups"])
def test_a_blank_is_no_class_and_no_patient(name):
    arguments = {"y": ["ill", "well"] * 10, name: ["?", *["ill", "well"] * 9, " "]}
    with pytest.raises(ValueError, match=f"{name} has missing values in 2 of 20 rows"):
        ERMClassifier().fit(np.eye(20), **arguments)


def test_a_biased_pipeline_gets_the_nuisance_in_one_spelling():
    y = np.arange(200) % 2
    maker = pd.Series(np.where(y ^ (np.arange(200) % 7 == 0), "GE", "Siemens"))
    encoder = make_pipeline(OneHotEncoder(), LogisticRegression())
    model = NURDClassifier(estimator=LogisticRegression(), biased_estimator=encoder, random_state=0)
    clean, messy = (
        model.fit(y[:, None], y, nuisance=each).sample_weight_
        for each in (maker, maker.where(np.arange(200) % 3 > 0, maker.str.lower()))
    )
    assert_allclose(messy, clean)

"""The suspects in a table: its columns and their gaps, and the model's test on them."""

import io
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from matplotlib import pyplot
from numpy.testing import assert_array_equal
from planted import Page, draw, make_frame, named, rule, text_of
from scipy import sparse
from sklearn.metrics import balanced_accuracy_score

from skood.inspection import audit_shortcuts

DATA = make_frame()
X, Y, MARK = DATA.X, DATA.y, DATA.shortcut
CHEAT, HONEST = rule(lambda X: X["scanner"] == "new"), rule(lambda X: X["assay"] > 1)
NUMBERS = np.c_[X.assay, MARK, X.noise]


def column(X, place):
    return X[:, [place]].toarray().ravel() if sparse.issparse(X) else np.asarray(X)[:, place]


def test_a_columns_figures_are_counts_of_the_rows():
    suspect = audit_shortcuts(X, Y, estimator=CHEAT).suspects[0]
    assert (suspect.name, suspect.kind) == ("column 'scanner'", "column")
    is_own, has_it = suspect.points_to == Y, suspect.points_to == MARK
    assert suspect.shares == pytest.approx((has_it[is_own].mean(), has_it[~is_own].mean()))
    assert suspect.accuracy.value == pytest.approx(balanced_accuracy_score(Y, MARK))
    assert (suspect.verdict, suspect.is_tested, suspect.gap.value) == ("relies", True, 1)
    assert has_it[suspect.examples].all()
    assert sorted(suspect.contradicting_rows) == np.flatnonzero(MARK != Y).tolist()
    assert_array_equal(suspect.transform(X[::-1]), X.scanner[::-1])


def test_the_column_that_the_model_reads_comes_first_and_noise_is_not_listed():
    found = [
        [(each.name, each.verdict) for each in audit_shortcuts(X, Y, estimator=model).suspects]
        for model in (CHEAT, HONEST)
    ]
    assert found[0] == [("column 'scanner'", "relies"), ("column 'assay'", "clear")]
    assert found[1] == [("column 'assay'", "relies"), ("column 'scanner'", "clear")]


def test_the_interval_holds_the_share_of_predictions_that_the_column_changes():
    # The scanner decides where the noise is above 0, which is half of the time.
    model = rule(lambda X: np.where(X["noise"] > 0, X["scanner"] == "new", X["assay"] > 1))
    gap = named(audit_shortcuts(X, Y, estimator=model), "scanner").gap
    assert 0.3 < gap.low < 0.5 < gap.high < 0.7


@pytest.mark.parametrize("gap", [np.nan, None])
def test_whether_a_value_is_missing_is_a_suspect_of_its_own(gap):
    values = X.noise if gap is not None else np.where(X.noise > 0, "high", "low")
    table = X[["assay"]].assign(troponin=np.where(MARK, gap, values))
    result = audit_shortcuts(table, Y, estimator=rule(lambda X: X["troponin"].isna()))
    suspect = result.suspects[0]
    assert "'troponin' is missing" in suspect.name
    assert (suspect.kind, suspect.points_to, suspect.gap.value) == ("missing", 1, 1)
    assert_array_equal(suspect.transform(table), MARK)
    assert [each.verdict for each in result.suspects[1:]] == ["clear"]


@pytest.mark.parametrize("read", [0, 1])
def test_twin_columns_are_one_suspect_whichever_the_model_reads(read):
    twins = np.c_[MARK, 1 - MARK, X.assay]
    result = audit_shortcuts(twins, Y, estimator=rule(lambda X: X[:, read] != read))
    first, _ = result.suspects
    assert sorted([first.name, *first.also]) == ["column 0", "column 1"]
    assert first.gap.value == 1


def test_two_shortcuts_that_share_only_the_label_are_two_suspects():
    y, first, second = draw(600, 0.05, 0.05)
    result = audit_shortcuts(np.c_[first, second, X.noise], y, estimator=rule(lambda X: X[:, 1]))
    found = [(each.name, each.verdict, each.also) for each in result.suspects]
    assert found == [("column 1", "relies", []), ("column 0", "clear", [])]


def test_a_column_that_moves_predictions_both_ways_is_not_cleared():
    first, second = np.random.default_rng(0).integers(2, size=(2, 600))
    model = rule(lambda X: X[:, 0] != X[:, 1])
    result = audit_shortcuts(np.c_[first, second, X.noise], first ^ second, estimator=model)
    found = {each.name: (each.is_available, each.verdict) for each in result.suspects}
    assert found == dict.fromkeys(["column 0", "column 1"], (False, "relies"))


def test_a_column_of_many_categories_leads_among_many_classes():
    rng = np.random.default_rng(0)
    y = rng.integers(5, size=600)
    site = np.where(rng.random(600) < 0.8, y, rng.integers(5, size=600))
    table = pd.DataFrame({"assay": rng.normal(y, 3), "site": np.array(list("vwxyz"))[site]})
    suspect = audit_shortcuts(table, y).suspects[0]
    assert (suspect.name, suspect.verdict) == ("column 'site'", "relies")


@pytest.mark.parametrize("form", [np.array, np.ndarray.tolist, sparse.csr_array, sparse.csc_matrix])
def test_a_table_of_numbers_in_any_form_is_tested_and_left_alone(form):
    table = form(NUMBERS)
    suspect = audit_shortcuts(table, Y, estimator=rule(lambda X: column(X, 1))).suspects[0]
    assert (suspect.name, suspect.is_tested, suspect.gap.value) == ("column 1", True, 1)
    assert_array_equal(suspect.transform(table), MARK)
    assert_array_equal(table.toarray() if sparse.issparse(table) else table, NUMBERS)


def test_a_model_of_tensors_gets_tensors():
    model = rule(lambda X: X[:, 1].gt(0.5))
    assert audit_shortcuts(torch.tensor(NUMBERS), Y, estimator=model).suspects[0].is_tested


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_the_model_gets_frames_with_the_users_types_and_theirs_is_left_alone(library):
    def make():
        if library == "polars":
            frame = pl.DataFrame(X.to_dict("list"))
            return frame.with_columns(pl.col("scanner").cast(pl.Categorical))
        return X.astype({"scanner": "category"}).set_axis(np.arange(600) % 7)

    table, types = make(), []
    model = rule(lambda X: (types.append(list(X.dtypes)), X["scanner"] == "new")[1])
    assert audit_shortcuts(table, Y, estimator=model).suspects[0].gap.value == 1
    assert len(types) > 1
    assert all(each == list(table.dtypes) for each in types)
    assert table.equals(make())


def test_one_column_is_found_among_hundreds():
    table = np.random.default_rng(0).normal(size=(600, 300))
    table[:, 211] += 6 * MARK
    result = audit_shortcuts(table, Y, estimator=rule(lambda X: X[:, 211] > 3))
    assert [each.name for each in result.suspects] == ["column 211"]


def test_saved_predictions_give_a_correlation():
    result = audit_shortcuts(X, Y, y_pred=MARK)
    suspect = result.suspects[0]
    assert (suspect.name, suspect.is_tested, suspect.gap.value) == ("column 'scanner'", False, 1)
    assert "correlation" in text_of(result)


def test_metadata_keeps_the_verdict_to_its_columns():
    data = make_frame(3000, flip=0.3)
    model = rule(lambda X: X["assay"] > 1)
    X = data.X.assign(assay=2.0 * data.y + data.X.noise / 100)
    result = audit_shortcuts(X, data.y, estimator=model, metadata=X[["scanner"]])
    assert named(result, "assay").verdict == "relies"
    assert result.verdict == "clear"


def test_a_suspect_finds_its_column_by_name_and_refuses_other_tables():
    by_name, by_place = (audit_shortcuts(each, Y, y_pred=MARK).suspects[0] for each in (X, NUMBERS))
    assert_array_equal(by_name.transform(X[["scanner", "noise"]]), X.scanner)
    with pytest.raises(ValueError, match="'scanner', which X lacks"):
        by_name.transform(X[["assay"]])
    with pytest.raises(ValueError, match="3 columns"):
        by_place.transform(NUMBERS[:, :2])


def test_phrases_are_refused():
    with pytest.raises(ValueError, match="X is a table"):
        audit_shortcuts(X, Y, concepts=["a ruler"])


def test_a_pickle_holds_no_identifier_and_next_to_no_value():
    table = X.assign(patient=[f"Patient {row}" for row in range(600)])
    stored = pickle.dumps(result := audit_shortcuts(table, Y))
    assert b"Patient" not in stored
    assert sum(value.tobytes() in stored for value in X.assay.to_numpy()) < 5
    assert str(pickle.loads(stored)) == str(result)


def test_users_names_values_and_labels_stay_text():
    odd = np.array([r"<b>$\x$", "</td><script>"])
    result = audit_shortcuts(pd.DataFrame({r"<i>$\y$": odd[MARK], "x": X.noise}), odd[Y])
    page = Page(result._repr_html_())
    assert not {"b", "i", "script"} & dict(page.tags).keys()
    assert "<i>" in page.text
    figure = result.plot()
    pyplot.close(figure)
    figure.savefig(io.BytesIO(), format="png")


class TestVerdictsThatCouldMislead:
    def test_a_column_of_texts_that_cannot_be_examined_keeps_the_model_from_being_cleared(self):
        y, mark = draw(4000, 0.1)
        notes = [f"{'portable' * m} note {k}" for k, m in enumerate(mark)]
        table = pd.DataFrame({"note": notes, "age": np.random.default_rng(1).normal(size=4000)})
        result = audit_shortcuts(table, y, estimator=rule(lambda X: X.note.str.contains("port")))
        assert result.verdict == "inconclusive"
        assert "'note'" in text_of(result)

    def test_a_model_that_fills_the_gaps_neutrally_does_not_rely_on_them(self):
        data = make_frame(2000)
        table = data.X.drop(columns="scanner").assign(lactate=data.X.assay.mask(data.shortcut == 0))
        table["assay"] += np.random.default_rng(2).normal(size=2000)
        neutral = rule(lambda X: X.lactate.fillna(1) + X.assay > 2)
        flagging = rule(lambda X: X.lactate.notna())
        found = (audit_shortcuts(table, data.y, estimator=each) for each in (neutral, flagging))
        relied = [[s.kind for s in each.suspects if s.is_relied_on] for each in found]
        assert ["missing" in each for each in relied] == [False, True]

    def test_a_confirmed_column_is_not_blamed_for_its_twin(self):
        confirmed = named(audit_shortcuts(X, Y, estimator=CHEAT), "scanner")
        model = rule(lambda X: X["twin"] == 1)
        result = audit_shortcuts(X.assign(twin=MARK), Y, estimator=model, concepts=[confirmed])
        assert [named(result, name).verdict for name in ("scanner", "twin")] == ["clear", "relies"]

    def test_a_column_that_a_pipeline_has_moved_is_refused(self):
        suspect = named(audit_shortcuts(NUMBERS, Y), "column 1")
        with pytest.raises(ValueError, match="other kinds of value"):
            suspect.transform(NUMBERS[:, [1, 0, 2]])
        with pytest.raises(ValueError, match="which X lacks"):
            named(audit_shortcuts(X, Y), "scanner").transform(X.to_numpy())

    def test_a_pickle_names_no_value_of_a_column_of_patients(self):
        y, patient = np.arange(100).repeat(15) % 2, np.arange(100).repeat(15)
        table = pd.DataFrame({"mrn": [f"MRN{k}" for k in patient], "age": np.arange(1500)})
        result = audit_shortcuts(table, y, y_pred=y)
        assert named(result, "mrn").is_available
        assert b"MRN" not in pickle.dumps(result)

    def test_the_list_is_short_and_the_rest_are_named(self):
        y, *marks = draw(4000, *[0.45] * 13)
        votes = rule(lambda X: X.sum(axis=1) > 6)
        result = audit_shortcuts(np.column_stack(marks), y, estimator=votes)
        assert [each.verdict for each in result.suspects] == ["relies"] * 10
        assert all(f"column {place}" in text_of(result) for place in range(13))

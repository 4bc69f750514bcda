"""`compare` with several metrics and overlapping groups, and what it keeps of each group."""

import pickle
import warnings
from functools import partial
from html.parser import HTMLParser

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib import pyplot
from scipy import sparse
from scipy.stats import binomtest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import make_scorer, recall_score, roc_auc_score
from sklearn.model_selection import GroupKFold, KFold, LeaveOneGroupOut, cross_val_predict
from sklearn.naive_bayes import GaussianNB

from skood import ERMClassifier, GroupDROClassifier
from skood.metrics import group_report, sensitivity_at_specificity
from skood.model_selection import compare

RNG = np.random.default_rng(0)
Y = (RNG.random(240) < 0.3).astype(int)
X = RNG.normal(Y[:, None], size=(240, 2))
SITE = np.array(["north", "south"] * 120)
MEMBERS = RNG.random((240, 3)) < 0.4
CV = KFold(3, shuffle=True, random_state=0)
MODELS = {"Bayes": GaussianNB(), "ridge": RidgeClassifier()}
PROBA = cross_val_predict(GaussianNB(), X, Y, cv=CV, method="predict_proba")[:, 1]


class Given(ClassifierMixin, BaseEstimator):
    """Its probability is one column of X, or a later one at a later seed. It counts its fits."""

    n_fits = 0

    def __init__(self, column=0, step=0, random_state=None):
        self.column = column
        self.step = step
        self.random_state = random_state

    def fit(self, X, y):
        Given.n_fits += 1
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, X):
        proba = X[:, self.column + self.step * self.random_state]
        return np.c_[1 - proba, proba]

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


def run(models=MODELS, X=X, y=Y, **options):
    defaults = {"groups": SITE, "cv": CV, "seeds": 1, "baseline": next(iter(models))}
    return compare(models, X, y, **defaults | options)


def given(*columns, y=Y, **options):
    models = {"a": Given(0), "b": Given(len(columns) - 1)}
    return run(models, np.column_stack(columns).astype(float), y, **options)


@pytest.fixture(scope="module")
def result():
    return run(metric={"AUROC": "roc_auc", "right": "accuracy", "found": recall_score})


def test_each_metric_is_scored_on_the_out_of_fold_predictions(result):
    scores = {name: each.group_scores["Bayes"] for name, each in result.by_metric.items()}
    for site in ("north", "south"):
        y, proba = Y[site == SITE], PROBA[site == SITE]
        assert scores["AUROC"][site] == pytest.approx(roc_auc_score(y, proba))
        assert scores["found"][site] == pytest.approx(np.mean(proba[y == 1] > 0.5))
        assert scores["right"][site, 0] == pytest.approx(np.mean(proba[y == 0] < 0.5))
    assert result.to_dict()["metric"] == ["AUROC", "AUROC", "right", "right", "found", "found"]
    assert result.verdict.count("on worst-group") == 3


def test_predictions_are_those_of_cross_val_predict(result):
    kept = pd.DataFrame(result.predictions["Bayes"][0])
    assert kept["row"].tolist() == list(range(240))
    assert kept["y_score"].tolist() == pytest.approx(PROBA)
    assert np.array_equal(kept["y_pred"], PROBA > 0.5)
    assert [set(kept["fold"][test]) for _, test in CV.split(X)] == [{0}, {1}, {2}]
    margins = cross_val_predict(RidgeClassifier(), X, Y, cv=CV, method="decision_function")
    assert result.predictions["ridge"][0]["y_score"] == pytest.approx(margins)


def test_a_row_is_kept_once_for_each_fold_that_tests_it_and_counted_once():
    rows = np.arange(240)
    result = given(PROBA, cv=[(rows[100:], rows[:60]), (rows[100:], rows[40:80])], metric="roc_auc")
    kept = result.predictions["a"][0]
    assert kept["row"].tolist() == sorted([*range(60), *range(40, 80)])
    assert kept["y_score"] == pytest.approx(PROBA[kept["row"]])
    assert result.by_group.to_dict()["count"] == [40] * 4


def test_scores_that_no_metric_needs_cannot_fail_the_comparison():
    class Broken(GaussianNB):
        def predict_proba(self, X):
            raise ValueError("no probabilities")

    assert list(run(MODELS | {"broken": Broken()}).predictions["broken"][0])[2:] == ["y_pred"]


@pytest.mark.parametrize(("verbose", "has_bar"), [("auto", False), (1, True)])
def test_it_says_how_many_fits_it_makes_and_metrics_add_none(verbose, has_bar, capsys, monkeypatch):
    monkeypatch.setattr(Given, "n_fits", 0)
    monkeypatch.setattr("skood._utils.messages._SECONDS_OF_LONG_JOB", 10**6)
    given(PROBA, metric=["roc_auc", "f1"], seeds=2, verbose=verbose)
    shown = capsys.readouterr().err
    assert Given.n_fits == 12
    assert "12 fits: 2 estimators x 3 folds x 2 seeds" in shown
    assert ("12/12" in shown) == has_bar
    given(PROBA, verbose=0)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    "form", [pd.DataFrame, pl.DataFrame, sparse.csc_matrix, sparse.coo_array, np.ndarray.tolist]
)
def test_each_column_of_a_membership_matrix_is_scored(form):
    result = given(PROBA, groups=form(MEMBERS), overlapping=True, metric="roc_auc")
    expected = [roc_auc_score(Y[rows], PROBA[rows]) for rows in MEMBERS.T]
    assert list(result.group_scores["a"].values()) == pytest.approx(expected)
    assert result.by_group.to_dict()["positives"][:3] == (Y @ MEMBERS).tolist()


def test_a_method_that_trains_on_groups_gets_the_membership_matrix():
    short, (train, test) = {"max_epochs": 2, "random_state": 0}, next(CV.split(X))
    models = {"ERM": ERMClassifier(**short), "DRO": GroupDROClassifier(**short)}
    result = run(models, groups=sparse.coo_array(MEMBERS), overlapping=True, cv=[(train, test)])
    alone = models["DRO"].fit(X[train], Y[train], groups=MEMBERS[train])
    assert result.predictions["DRO"][0]["y_score"] == pytest.approx(
        alone.predict_proba(X[test])[:, 1]
    )


def test_a_groups_interval_is_that_of_a_report_by_patient():
    patient = np.arange(240).repeat(3)
    y, proba = Y[patient], PROBA[patient]
    options = {"groups": SITE[patient], "split_groups": patient, "metric": "roc_auc"}
    found = given(proba, y=y, cv=2, seeds=2, **options).group_intervals["a"]
    expected = group_report(Y, PROBA, groups=SITE, metric="roc_auc").intervals
    assert found == {site: pytest.approx(ends, abs=0.015) for site, ends in expected.items()}


def test_seeds_that_disagree_widen_a_groups_interval_to_their_t_interval():
    y, rows = np.arange(4000) % 2, np.arange(4000)
    columns = np.column_stack([np.where(rows < right, y, 1 - y) for right in (1800, 2000, 2200)])
    options = {"groups": np.zeros(4000), "by_class": False, "seeds": 3}
    result = run({"a": Given(1), "b": Given(0, step=1)}, columns.astype(float), y, **options)
    assert result.group_intervals["a"][0] == pytest.approx((0.4845, 0.5155), abs=0.002)
    assert result.group_intervals["b"][0] == pytest.approx((0.376, 0.624), abs=0.015)


@pytest.mark.parametrize("metric", ["recall", "sensitivity_at_specificity"])
def test_negatives_do_not_make_24_of_24_positives_look_certain(metric):
    y = np.arange(480) % 20 == 0
    whole, by_class = (given(y, y=y, groups=[0] * 480, metric=m) for m in (metric, "accuracy"))
    assert whole.group_intervals["a"][0] == pytest.approx(
        tuple(binomtest(24, 24).proportion_ci(0.95, "wilson"))
    )
    # Student's t for 24 rows, times the allowance of one more disagreement.
    assert whole.to_dict()["high"][1] == pytest.approx(2.0687 / 26, abs=1e-4)
    assert by_class.to_dict()["high"][1] == pytest.approx(2.0687 / 26, abs=1e-4)


def test_one_positive_cannot_decide_the_verdict():
    y = np.arange(240) == 0
    cv = [(np.arange(200, 241), np.arange(200))]
    y, found = np.r_[y, True], np.r_[y, True]
    result = given(0 * found, found, y=y, groups=[0] * 241, cv=cv, metric="recall")
    assert result.to_dict()["outcome"] == ["baseline", "no interval"]
    assert "at most one of the rows in a true or predicted class" in " ".join(str(result).split())


def test_all_metrics_count_the_positive_class_that_one_names():
    metric = ["roc_auc", partial(sensitivity_at_specificity, pos_label="ill")]
    table = run(y=np.array(["well", "ill"])[Y], metric=metric).by_group
    assert table.to_dict()["positives"] == [Y[::2].sum(), Y[1::2].sum()] * 4
    assert "class 'ill' are counted as positives" in " ".join(str(table).split())
    assert table.to_dict()["score"][4] == sensitivity_at_specificity(Y[::2], PROBA[::2])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": []}, "at least one metric"),
        ({"metric": ["f1", "f1"]}, "a name of its own"),
        ({"metric": ["accuracy", "f1"], "y": SITE[np.argsort(Y)]}, "pos_label=1 is not a valid"),
        ({"metric": "sensitivity_at_specificity", "y": Y + 1}, "pos_label must say"),
        ({"metric": "roc_auc", "y": np.arange(240) % 3}, "multi_class"),
        ({"groups": MEMBERS, "overlapping": True, "cv": LeaveOneGroupOut()}, "cannot leave out"),
        ({"groups": MEMBERS, "overlapping": True, "cv": GroupKFold(2)}, "cannot leave out"),
        ({"overlapping": True}, "membership matrix"),
    ],
)
def test_what_cannot_be_scored_is_refused_before_any_fit(options, message, monkeypatch):
    monkeypatch.setattr(Given, "n_fits", 0)
    with pytest.raises(ValueError, match=message):
        given(PROBA, **options)
    assert Given.n_fits == 0


def test_threads_give_the_same_result_and_leave_warnings_working(result):
    with warnings.catch_warnings(record=True) as caught, joblib.parallel_config("threading"):
        warnings.simplefilter("always")
        threaded = run(metric={"AUROC": "roc_auc"}, n_jobs=2)
        warnings.warn("afterwards", stacklevel=1)
    assert threaded.group_intervals == result.group_intervals
    assert str(caught[-1].message) == "afterwards"


def test_a_result_is_pickled_without_the_users_function():
    result = given(
        PROBA, metric={"own": make_scorer(lambda y, p: np.mean(y == p)), "AUROC": "roc_auc"}
    )
    restored = pickle.loads(pickle.dumps(result))
    assert (str(restored), str(restored.by_group)) == (str(result), str(result.by_group))
    assert restored.predictions["a"][0]["y_score"] == pytest.approx(PROBA)


def test_long_names_leave_room_for_the_axes():
    name = "the outpatient imaging wing of the teaching hospital " * 3
    groups = np.where(SITE == "north", name, "south")
    models = {name: Given(), "other": Given()}
    result = run(models, PROBA[:, None], groups=groups, metric=["roc_auc", "accuracy"])
    report = group_report(Y, PROBA > 0.5, groups=groups)
    for figure in (result.by_group.plot(), result.plot().figure, report.plot().figure):
        pyplot.close(figure)
        figure.draw_without_rendering()
        assert figure.axes[0].get_position().width > 0.35
        assert figure.axes[0].get_tightbbox().x0 >= 0


def test_users_names_stay_text_in_the_table_and_the_plot_of_the_groups():
    models = {"_old": Given(), "<b>$new^$</b>": Given()}
    options = {"groups": np.where(SITE == "north", "$1^$", "<i>"), "metric": {"$<u>^$": "roc_auc"}}
    table = run(models, PROBA[:, None], **options).by_group

    parser, cells = HTMLParser(), []
    parser.handle_data = cells.append
    parser.feed(table._repr_html_())
    assert {*models, "$1^$", "<i>", "$<u>^$"} <= set(cells)
    assert "mathjax_ignore" in table._repr_html_()

    figure = table.plot()
    pyplot.close(figure)
    figure.draw_without_rendering()  # "$1^$" would fail as mathematics.
    names = [text.get_text().replace("\\", "") for text in figure.legends[0].get_texts()]
    assert names == list(models)
    drawn = [segment[:, 0] for segment in figure.axes[0].collections[0].get_segments()]
    assert np.array_equal(drawn, np.c_[table.to_dict()["low"], table.to_dict()["high"]][:2])

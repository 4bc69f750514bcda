"""One table of several metrics, against values worked out without skood."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy.optimize import brentq
from scipy.special import expit, logit
from scipy.stats import binomtest
from sklearn import metrics
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LogisticRegression

from skood.metrics import group_report, make_group_scorer

NINE = [
    "roc_auc",
    "average_precision",
    "sensitivity",
    "specificity",
    "ppv",
    "npv",
    "brier_score",
    "calibration_slope",
    "calibration_intercept",
]
CALIBRATION = NINE[-2:]


def draw(n, seed=0, slope=0.7, shift=-0.5):
    rng = np.random.default_rng(seed)
    logits = rng.normal(-0.5, 1.5, n)
    return (rng.random(n) < expit(slope * logits + shift)).astype(int), expit(logits)


Y, RISK = draw(900)
SITE = np.array(["north", "_south", "<b>$west$"])[np.arange(900) % 3]
NAMED = np.array(["well", "ill"])[Y]
table = partial(group_report, metric=NINE, groups=SITE, n_resamples=100)


def by_hand(y, risk, weight, threshold):
    called = risk >= threshold
    unpenalised = LogisticRegression(C=1e12, tol=1e-10).fit(logit(risk)[:, None], y, weight)
    return [
        metrics.roc_auc_score(y, risk, sample_weight=weight),
        metrics.average_precision_score(y, risk, sample_weight=weight),
        *(np.average(called == y, weights=weight * e) for e in (y, 1 - y, called, ~called)),
        np.average((risk - y) ** 2, weights=weight),
        unpenalised.coef_.item(),
        brentq(lambda a: weight @ (expit(a + logit(risk)) - y), -9, 9),
    ]


def figures(report):
    return pd.DataFrame(report.to_dict())[["score", "low", "high"]].to_numpy()


@pytest.mark.parametrize("is_weighted", [False, True])
def test_each_score_is_right_and_inside_its_interval(is_weighted):
    weight = np.arange(900) % 4 * 1.0 if is_weighted else np.ones(900)
    report = table(Y, RISK, threshold=0.3, sample_weight=weight if is_weighted else None)
    frame = pd.DataFrame(report.to_dict())
    assert list(frame) == ["group", "count", "positives", "metric", "score", "low", "high"]
    assert list(frame.group.unique()) == ["all", *np.unique(SITE)]
    for name, own in frame.groupby("group"):
        rows = ((name == SITE) | (name == "all")) & (weight > 0)
        assert own.metric.tolist() == NINE
        assert {*zip(own["count"], own.positives, strict=True)} == {(rows.sum(), Y[rows].sum())}
        assert_allclose(own.score, by_hand(Y[rows], RISK[rows], weight[rows], 0.3), atol=1e-5)
    assert ((frame.low < frame.score) & (frame.score < frame.high)).all()


def test_a_share_has_wilsons_interval_with_no_resamples():
    report, called = table(Y, RISK, groups=None, n_resamples=0), RISK >= 0.5
    for name, rows in zip(NINE[2:6], (Y == 1, Y == 0, called, ~called), strict=True):
        wilson = binomtest((called == Y)[rows].sum(), rows.sum()).proportion_ci(method="wilson")
        assert report.average_intervals[name] == pytest.approx(tuple(wilson))
    assert report.threshold == 0.5
    assert report.to_dict()["group"] == ["all"] * 9


def test_the_calibration_intervals_hold_the_truth_as_often_as_they_say():
    held = []
    for seed in range(100):
        y, risk = (each.repeat(2) for each in draw(200, seed, slope=1, shift=0))
        report = table(y, risk, metric=CALIBRATION, groups=None, split_groups=np.arange(400) // 2)
        ends = np.array(list(report.average_intervals.values()))
        held.append((ends[:, 0] < [1, 0]) & (ends[:, 1] > [1, 0]))
    assert ((np.mean(held, axis=0) >= 0.9) & (np.mean(held, axis=0) < 1)).all()


def test_the_worst_calibration_is_the_furthest_from_ideal():
    parts = [draw(3000, 1, slope, shift) for slope, shift in [(0.8, 0), (1, -0.5), (1.8, 1.5)]]
    report = table(*np.hstack(parts), groups=np.arange(9000) // 3000, metric=CALIBRATION)
    assert [each.worst_group for each in report.by_metric.values()] == [2, 2]


@pytest.mark.parametrize("form", ["one column", "two", "named"])
def test_named_classes_give_the_same_table_once_the_positive_one_is_known(form):
    both = np.c_[RISK, 1 - RISK]
    y_pred = {"one column": RISK, "two": both}.get(form)
    if form == "named":
        y_pred = pd.DataFrame(both[:, ::-1], columns=["well", "ill"])
    more = [*NINE, "neg_log_loss", "f1", "f1_macro", "sensitivity_at_specificity"]
    more += ["positive_likelihood_ratio", "neg_mean_squared_error"]
    report = table(NAMED, y_pred, metric=more, pos_label="ill", threshold=0.3)
    assert_allclose(figures(report), figures(table(Y, RISK, metric=more, threshold=0.3)), atol=1e-6)
    assert "positive class  'ill'" in str(report)
    with pytest.raises(ValueError, match=r"pos_label must say which of \['ill', 'well'\]"):
        table(NAMED, y_pred)


def test_a_metric_of_class_zero_leaves_the_others_as_they_are():
    def share_found(y, labels, pos_label=0):
        return np.mean(labels[y == pos_label] == pos_label)

    of_zero = partial(metrics.average_precision_score, pos_label=0)
    own = {"AUROC": "roc_auc", "AP": of_zero, "own": metrics.make_scorer(share_found)}
    own["TNR"] = metrics.make_scorer(metrics.recall_score, pos_label=0)
    specificity = np.mean(RISK[Y == 0] < 0.5)
    expected = [metrics.roc_auc_score(Y, RISK), of_zero(Y, 1 - RISK), specificity, specificity]
    for y_pred in (RISK, np.c_[1 - RISK, RISK]):
        assert_allclose(figures(table(Y, y_pred, metric=own, groups=None))[:, 0], expected)


def test_a_decision_function_for_the_other_class_draws_a_warning():
    with pytest.warns(UserWarning, match="score of 'ill', but is higher for 'well'"):
        table(NAMED, -logit(RISK), metric=["roc_auc"], pos_label="ill")


def test_labels_are_labels_whatever_else_is_in_the_list():
    called = 1.0 * (RISK < 0.5)
    for metric in (["sensitivity"], ["sensitivity", "roc_auc"]):
        report = table(1 - Y, called, metric=metric, pos_label=0)
        assert report.by_metric["sensitivity"].average == np.mean(RISK[Y == 1] >= 0.5)


def test_columns_that_are_named_after_float_labels_are_put_in_order():
    frame = pl.DataFrame({"1.0": RISK, "0.0": 1 - RISK})
    assert_allclose(figures(table(1.0 * Y, frame)), figures(table(Y, RISK)))


def test_the_brier_score_is_of_whole_groups_and_an_odd_positive_class_is_named():
    assert list(group_report(Y, RISK, metric="brier_score").scores) == ["all"]
    assert str(group_report(Y + 1, Y + 1, metric="recall")).endswith("positive class    1")


def test_labels_and_more_classes_and_quantities_need_no_threshold():
    called = (RISK >= 0.5) * 1
    of_labels = table(Y, called, metric=NINE[2:6])
    assert of_labels.threshold is None
    assert_allclose(figures(of_labels), figures(table(Y, RISK, metric=NINE[2:6])))

    y, proba = np.arange(900) % 4, np.random.default_rng(0).dirichlet(np.ones(4), 900)
    report = table(y, proba, metric=["accuracy", "roc_auc_ovr"])
    assert report.by_metric["accuracy"].average == np.mean(proba.argmax(axis=1) == y)
    with pytest.raises(ValueError, match="plot_roc needs scores.*of two classes"):
        report.plot_roc()

    report = table(RISK, RISK + 0.25, metric=[metrics.mean_absolute_error, "r2"])
    assert report.by_metric["mean_absolute_error"].average == pytest.approx(0.25)


def test_one_metric_takes_a_threshold_and_needs_no_groups():
    report = group_report(NAMED, RISK, threshold=0.3, pos_label="ill")
    assert report.scores == {
        ("all", "ill"): np.mean(RISK[Y == 1] >= 0.3),
        ("all", "well"): np.mean(RISK[Y == 0] < 0.3),
    }
    alone = group_report(Y, RISK >= 0.3, metric="specificity")
    assert (alone.worst_score, alone.positives) == (report.scores["all", "well"], {"all": Y.sum()})


def test_what_a_group_cannot_show_is_a_dash():
    y, risk = [0, 0, 0, 0, 0, 1, 1], [0.1, 0.2, 0.3, 0.1, 0.2, 0.3, 0.4]
    report = table(y, risk, groups=[1, 1, 1, 2, 2, 2, 2])
    frame = pl.DataFrame(report.to_dict()).filter(pl.col("score").is_nan())
    undefined = {*zip(frame["group"], frame["metric"], strict=True)}
    assert {name for group, name in undefined if group == "2"} == {"ppv", "calibration_slope"}
    assert {name for group, name in undefined if group == "1"} == {*NINE} - {
        "specificity",
        "npv",
        "brier_score",
    }
    assert "undefined" in str(report)
    assert report.by_metric["ppv"].worst_group is None
    pyplot.close(report.plot())


def test_risks_of_zero_and_one_and_risks_that_hardly_vary_have_a_slope():
    assert np.isfinite(figures(table(Y, RISK.round(1), metric=CALIBRATION))).all()
    usual, flat = (table(Y, expit(logit(RISK) * k - 2), metric=CALIBRATION) for k in (1, 1e-6))
    assert_allclose(figures(flat)[::2], 1e6 * figures(usual)[::2], rtol=1e-4)


def test_the_text_wraps_and_the_page_is_one_table_of_escaped_text():
    report = table(Y, RISK)
    assert max(map(len, str(report).splitlines())) <= 96
    assert all(str(report).count(name) == 1 for name in NINE)
    assert report._repr_html_().count("<thead>") == 1
    assert "<b>" not in report._repr_html_()


def test_the_curves_are_scikit_learns_and_hold_no_risk():
    stored = pickle.dumps(table(Y, RISK))
    assert not any(risk.tobytes() in stored for risk in RISK)
    report, north = pickle.loads(stored), SITE == "north"
    for ax, expected in [
        (report.plot_roc(), metrics.roc_curve(Y[north], RISK[north])[:2]),
        (
            report.plot_calibration(),
            calibration_curve(Y[north], RISK[north], n_bins=10, strategy="quantile")[::-1],
        ),
    ]:
        (line,) = (each for each in ax.lines if each.get_label().startswith("north"))
        assert_allclose(line.get_data(), expected)
        names = " ".join(each.get_text() for each in ax.get_legend().get_texts())
        assert "_south" in names
        assert r"\$west\$" in names
        pyplot.close(ax.figure)


def test_a_long_curve_is_thinned_and_keeps_its_area():
    y, risk = draw(20_000)
    ax = table(y, risk, metric=["roc_auc"], groups=None, n_resamples=0).plot_roc()
    fpr, tpr = ax.lines[0].get_data()
    pyplot.close(ax.figure)
    assert len(fpr) < 1010
    assert metrics.auc(fpr, tpr) == pytest.approx(metrics.roc_auc_score(y, risk), abs=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y_pred": logit(RISK), "metric": ["sensitivity"]}, "needs a threshold"),
        ({"y_pred": logit(RISK), "metric": CALIBRATION}, "need the probabilities"),
        ({"y_pred": np.where(Y, np.nan, RISK), "metric": ["npv"]}, "y_pred"),
        ({"y_pred": np.c_[RISK, RISK, RISK]}, "3 columns"),
        ({"y_true": np.arange(900) % 3, "threshold": 0.5}, "need two classes"),
        ({"metric": "sensitivity"}, "pass a threshold"),
        ({"metric": ["roc_auc"], "threshold": 0.2}, "no metric takes labels"),
        ({"metric": ["auroc"]}, "'roc_auc', or one of .*calibration_slope"),
        ({"metric": ["ppv", "ppv"]}, "a name of its own"),
        ({"metric": []}, "at least one"),
        ({"threshold": np.nan}, "threshold contains NaN"),
        ({"by_class": True}, "whole groups"),
        ({"y_true": NAMED, "y_pred": NAMED, "metric": "npv"}, "pos_label must say"),
        ({"y_true": NAMED, "metric": "calibration_slope"}, "pos_label must say"),
        ({"metric": ["npv", lambda y, labels: 1]}, "make_scorer"),
        ({"threshold": 30}, "from 0 to 1"),
    ],
)
def test_bad_input_is_refused_with_the_cause(change, message):
    with pytest.raises(ValueError, match=message):
        table(**{"y_true": Y, "y_pred": RISK} | change)


@pytest.mark.usefixtures("routing")
def test_a_search_takes_the_new_names_but_for_calibration():
    X = logit(RISK)[:, None]
    model = LogisticRegression().fit(X, Y)
    lowest = min(np.mean(model.predict(X)[(each == SITE) & (Y == 0)] == 0) for each in set(SITE))
    assert make_group_scorer("specificity")(model, X, Y, groups=SITE) == pytest.approx(lowest)
    with pytest.raises(ValueError, match="cannot rank models"):
        make_group_scorer("calibration_slope")

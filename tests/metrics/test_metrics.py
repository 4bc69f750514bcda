import math
import pickle
import re
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
import torch
from fairlearn.metrics import MetricFrame
from helpers import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array
from scipy.stats import binomtest
from sklearn import metrics
from sklearn.exceptions import UndefinedMetricWarning

from skood.metrics import group_report, worst_group_accuracy

# Right answers: (a, 0) 3 of 3, (a, 1) 1 of 2, (b, 0) 0 of 1, (b, 1) 3 of 4.
Y_TRUE = np.array([0, 0, 0, 1, 1, 0, 1, 1, 1, 1])
Y_PRED = np.array([0, 0, 0, 1, 0, 1, 1, 1, 1, 0])
GROUPS = np.array(list("aaaaabbbbb"))
PROBA = np.array([0.1, 0.2, 0.3, 0.8, 0.4, 0.7, 0.9, 0.8, 0.6, 0.2])

ROWS = st.lists(
    st.tuples(st.integers(0, 2), st.integers(0, 2), st.sampled_from("abc"), st.integers(1, 4)),
    min_size=2,
    max_size=30,
).map(lambda rows: [np.array(column) for column in zip(*rows, strict=True)])

quick_report = partial(group_report, n_resamples=0)


def test_the_report_matches_a_count_by_hand():
    report = group_report(Y_TRUE, Y_PRED, groups=GROUPS)
    assert report.counts == {("a", 0): 3, ("a", 1): 2, ("b", 0): 1, ("b", 1): 4}
    assert report.scores == {("a", 0): 1, ("a", 1): 0.5, ("b", 0): 0, ("b", 1): 0.75}
    assert (report.average, report.balanced_average) == (0.7, 2.25 / 4)
    assert (report.worst_group, report.worst_score) == (("b", 0), 0)
    assert pickle.loads(pickle.dumps(report)) == report


@settings(max_examples=30)
@given(ROWS, st.booleans())
def test_weighted_accuracy_agrees_with_fairlearn(rows, by_class):
    y_true, y_pred, groups, weights = rows
    frame = MetricFrame(
        metrics=metrics.accuracy_score,
        y_true=y_true,
        y_pred=y_pred,
        sensitive_features={"group": groups, "y": y_true} if by_class else groups,
        sample_params={"sample_weight": weights},
    )
    options = {"groups": groups, "by_class": by_class, "sample_weight": weights}
    report = group_report(y_true, y_pred, **options)
    assert report.scores == pytest.approx(frame.by_group.dropna().to_dict())
    assert report.average == pytest.approx(frame.overall)
    assert worst_group_accuracy(y_true, y_pred, **options) == pytest.approx(frame.group_min())


@pytest.mark.parametrize(
    ("name", "function", "of_labels"),
    [
        ("f1", metrics.f1_score, True),
        ("f1_macro", lambda y, p: metrics.f1_score(y, p, average="macro"), True),
        ("balanced_accuracy", metrics.balanced_accuracy_score, True),
        ("roc_auc", metrics.roc_auc_score, False),
        ("average_precision", metrics.average_precision_score, False),
    ],
)
@settings(max_examples=5)
@given(seed=st.integers(0, 2**32 - 1))
def test_metrics_that_compare_classes_agree_with_fairlearn(name, function, of_labels, seed):
    rng = np.random.default_rng(seed)
    y_true, groups, proba = np.arange(60) % 2, np.arange(60) % 3, rng.random(60)
    y_pred = (proba > 0.5).astype(int) if of_labels else proba
    frame = MetricFrame(metrics=function, y_true=y_true, y_pred=y_pred, sensitive_features=groups)
    for metric in (name, function):
        report = quick_report(y_true, y_pred, groups=groups, metric=metric)
        assert report.scores == pytest.approx(frame.by_group.to_dict())
        assert report.worst_score == pytest.approx(frame.group_min())
        assert report.average == pytest.approx(frame.overall)


@settings(max_examples=30)
@given(ROWS)
def test_whole_number_weights_equal_repeated_rows(rows):
    y_true, y_pred, groups, weights = rows
    weights[1:] -= 1
    weighted = group_report(y_true, y_pred, groups=groups, sample_weight=weights)
    y_true, y_pred, groups = (column.repeat(weights) for column in (y_true, y_pred, groups))
    assert weighted.scores == pytest.approx(group_report(y_true, y_pred, groups=groups).scores)


@pytest.mark.parametrize(
    "container", [list, torch.tensor, pl.Series, pd.Categorical, partial(pd.Series, dtype="Int64")]
)
def test_labels_come_in_any_container(container):
    y_true, y_pred = container(Y_TRUE.tolist()), container(Y_PRED.tolist())
    assert worst_group_accuracy(y_true, y_pred, groups=GROUPS, by_class=False) == 0.6


@pytest.mark.parametrize(
    ("metric", "sign"),
    [
        (metrics.log_loss, 1),
        ("neg_log_loss", -1),
        (
            metrics.make_scorer(
                metrics.log_loss, greater_is_better=False, response_method="predict_proba"
            ),
            -1,
        ),
    ],
)
def test_the_worst_group_of_a_loss_has_the_most_loss(metric, sign):
    report = quick_report(Y_TRUE, PROBA, groups=GROUPS, metric=metric)
    assert report.worst_group == ("b", 0)
    assert report.worst_score == pytest.approx(sign * -math.log(0.3))


@pytest.mark.parametrize("y_pred", [PROBA, np.column_stack([1 - PROBA, PROBA])])
def test_probabilities_of_string_labels_are_read_in_sorted_order(y_pred):
    y_true = np.array(["no", "yes"])[Y_TRUE]
    report = quick_report(y_true, y_pred, groups=GROUPS, metric="neg_brier_score")
    assert report.scores["a", "yes"] == pytest.approx(-(0.2**2 + 0.6**2) / 2)
    assert report.scores["b", "no"] == pytest.approx(-(0.7**2))


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        (metrics.log_loss, -math.log(0.6 * 0.3 * 0.2 * 0.7) / 4),
        # Column 0 ranks 3 of its 4 pairs rightly, and column 2 ranks 2 of 4.
        ("roc_auc_ovr", (3 / 4 + 2 / 4) / 2),
        ("roc_auc_ovo", (3 / 4 + 2 / 4) / 2),
        ("average_precision", ((1 + 2 / 3) / 2 + (1 + 2 / 4) / 2) / 2),
        ("top_k_accuracy", 3 / 4),
    ],
)
def test_a_group_that_lacks_a_class_is_scored_on_the_right_columns(metric, expected):
    proba = [[0.6, 0.1, 0.3], [0.3, 0.1, 0.6], [0.5, 0.3, 0.2], [0.1, 0.2, 0.7]]
    proba += [[0.8, 0.1, 0.1], [0.1, 0.8, 0.1], [0.1, 0.1, 0.8]]
    y_true, groups = list("xxzzxyz"), list("aaaabbb")
    report = quick_report(y_true, proba, groups=groups, metric=metric, by_class=False)
    assert report.scores["a"] == pytest.approx(expected)


def test_labels_in_the_metric_name_the_columns_when_y_true_lacks_a_class():
    metric = partial(metrics.log_loss, labels=[0, 1, 2])
    report = quick_report([0, 2], [[0.5, 0.3, 0.2]] * 2, groups=[7, 7], metric=metric)
    assert report.scores == pytest.approx({(7, 0): -math.log(0.5), (7, 2): -math.log(0.2)})


@pytest.mark.parametrize("metric", ["roc_auc", "f1", "recall", "matthews_corrcoef"])
def test_a_one_class_group_is_left_out_by_name(metric):
    groups, y_pred = list("aaabbbbbbb"), PROBA if metric == "roc_auc" else Y_PRED
    with pytest.warns(UndefinedMetricWarning, match=r"1 of 2 groups \('a'\)"):
        report = quick_report(Y_TRUE, y_pred, groups=groups, metric=metric)
    assert report.counts == {"a": 3, "b": 7}
    assert list(report.scores) == ["b"]
    assert report.balanced_average == report.worst_score == report.scores["b"]
    assert str(report).splitlines()[1].split() == ["a", "3", "0", "-", "-", "left", "out"]


@pytest.mark.parametrize("age", [np.arange(60) + 20, np.arange(60) % 2 + 0.5])
def test_quantities_are_scored_by_group_and_not_by_each_value(age):
    site = np.arange(60) // 30
    report = group_report(age, age + 1 + site, groups=site, metric="neg_mean_absolute_error")
    assert (report.scores, report.average, report.positives) == ({0: -1, 1: -2}, -1.5, None)


def test_grades_are_still_scored_one_by_one():
    report = group_report([0, 1, 2], [0, 2, 0], groups=[7] * 3, metric=metrics.mean_absolute_error)
    assert report.scores == {(7, 0): 0, (7, 1): 1, (7, 2): 2}


def test_recall_is_defined_on_a_group_of_positives():
    report = quick_report(Y_TRUE, Y_PRED, groups=list("aaaaaabbbb"), metric="recall")
    assert report.scores == {"a": 0.5, "b": 0.75}


def test_predicting_no_positives_does_not_hide_a_group_from_precision():
    with pytest.warns(UndefinedMetricWarning, match="no predicted samples"):
        report = quick_report([0, 1, 0, 1], [0, 0, 0, 1], groups=list("aabb"), metric="precision")
    assert report.scores == {"a": 0, "b": 1}


def test_a_function_of_ones_own_leaves_a_group_out_by_returning_nan():
    def miss_error(y_true, y_pred):
        return np.mean(y_pred == 0) if y_true[0] == 1 else math.nan

    with pytest.warns(UndefinedMetricWarning, match="2 of 4 groups"):
        report = quick_report(Y_TRUE, Y_PRED, groups=GROUPS, metric=miss_error, by_class=True)
    assert report.scores == {("a", 1): 0.5, ("b", 1): 0.25}
    assert report.worst_group == ("a", 1)


@pytest.mark.parametrize(("min_group_size", "expected"), [(1, 0), (2, 0.5), (3, 0.75)])
def test_tiny_groups_count_unless_they_are_below_the_minimum(min_group_size, expected):
    worst = worst_group_accuracy(Y_TRUE, Y_PRED, groups=GROUPS, min_group_size=min_group_size)
    assert worst == expected


MEMBERS = {"young": np.arange(10) < 6, "urban": np.arange(10) % 2 == 1, "none": np.zeros(10, bool)}


@pytest.mark.parametrize(
    ("groups", "names"),
    [
        (pd.DataFrame(MEMBERS), ["young", "urban"]),
        (pl.DataFrame(MEMBERS), ["young", "urban"]),
        (np.column_stack(list(MEMBERS.values())).astype(float), [0, 1]),
        (csr_array(np.column_stack(list(MEMBERS.values()))), [0, 1]),
    ],
)
def test_each_column_of_a_membership_matrix_is_a_group_unless_it_is_empty(groups, names):
    report = group_report(Y_TRUE, Y_PRED, groups=groups, overlapping=True, by_class=False)
    assert report.scores == dict(zip(names, [4 / 6, 3 / 5], strict=True))
    assert report.average == 0.7
    split = group_report(Y_TRUE, Y_PRED, groups=groups, overlapping=True)
    assert list(split.counts.values()) == [4, 2, 2, 3]


def test_binary_columns_are_combined_only_on_request():
    groups = np.column_stack([MEMBERS["young"], MEMBERS["urban"]])
    with pytest.raises(ValueError, match="overlapping=True.*overlapping=False"):
        group_report(Y_TRUE, Y_PRED, groups=groups)
    report = group_report(Y_TRUE, Y_PRED, groups=groups, overlapping=False, by_class=False)
    assert report.scores == {(0, 0): 1, (0, 1): 1 / 2, (1, 0): 2 / 3, (1, 1): 2 / 3}


@pytest.mark.parametrize(("right", "n"), [(0, 1), (1, 1), (3, 10), (50, 50), (480, 1000)])
@pytest.mark.parametrize("level", [0.8, 0.95])
def test_accuracy_has_wilsons_interval(right, n, level):
    y_pred = np.arange(n) < right
    report = group_report([True] * n, y_pred, groups=[0] * n, confidence_level=level)
    expected = binomtest(right, n).proportion_ci(level, method="wilson")
    assert report.intervals[0, True] == pytest.approx(tuple(expected))


def test_uneven_weights_widen_the_interval_to_the_effective_size():
    # (4 + 1 + 1 + 1 + 1) ** 2 / (16 + 4) = 3.2 rows, all right: the lower end is n / (n + z**2).
    report = group_report([1] * 5, [1] * 5, groups=[0] * 5, sample_weight=[4, 1, 1, 1, 1])
    assert report.intervals[0, 1] == pytest.approx((3.2 / (3.2 + 1.959964**2), 1))


def test_the_bootstrap_of_a_mean_is_near_the_normal_interval_and_is_seeded():
    values = np.random.default_rng(0).normal(size=400)
    options = {"groups": [0] * 400, "metric": lambda _, y_pred: y_pred.mean()}
    intervals = [
        group_report([1] * 400, values, random_state=seed, **options).intervals[0]
        for seed in (0, 0, 1)
    ]
    radius = 1.96 * values.std() / 20
    assert intervals[0] == pytest.approx((values.mean() - radius, values.mean() + radius), abs=0.02)
    assert intervals[0] == intervals[1] != intervals[2]


def test_the_bootstrap_passes_over_resamples_that_lose_a_class():
    report = group_report(Y_TRUE, PROBA, groups=GROUPS, metric="roc_auc", n_resamples=60)
    # Group a is ranked perfectly, but it has only two positives.
    assert report.intervals["a"] == pytest.approx(
        tuple(binomtest(2, 2).proportion_ci(0.95, "wilson"))
    )
    assert report.intervals["b"][0] < 0.1 < 0.9 < report.intervals["b"][1]


def test_one_row_has_no_bootstrap_interval():
    report = group_report(Y_TRUE, PROBA, groups=GROUPS, metric="neg_log_loss", n_resamples=5)
    assert [label for label, ends in report.intervals.items() if math.isnan(ends[0])] == [("b", 0)]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_the_report_becomes_a_data_frame(frame):
    groups = [(group, 2020) for group in GROUPS]
    table = frame(group_report(Y_TRUE, Y_PRED, groups=groups).to_dict())
    assert list(table.columns) == ["group", "class", "count", "score", "low", "high"]
    assert list(table["group"]) == ["a, 2020", "a, 2020", "b, 2020", "b, 2020"]
    assert list(table["score"]) == [1, 0.5, 0, 0.75]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y_true": []}, "y_true is empty"),
        ({"y_true": PROBA}, "y_true must hold one class label.*fractional"),
        ({"y_true": np.eye(10)}, "y_true must hold one class label.*10 columns"),
        ({"y_pred": Y_PRED[:9]}, "y_pred has 9 rows"),
        ({"y_pred": PROBA}, "continuous"),
        ({"y_pred": Y_PRED.astype(str)}, "string.*number"),
        ({"y_pred": PROBA * np.nan, "metric": "roc_auc"}, "y_pred has missing values"),
        ({"y_pred": np.ones((10, 3)) / 3, "metric": "neg_log_loss"}, r"shape \(10, 3\)"),
        ({"y_true": GROUPS, "metric": "average_precision"}, "pos_label='b'"),
        ({"groups": GROUPS[:9]}, "groups has 9 rows"),
        ({"groups": Y_TRUE, "metric": "f1"}, "undefined in 2 of 2 groups"),
        ({"groups": np.zeros((10, 2)), "overlapping": True}, "Every group is empty"),
        ({"groups": pd.DataFrame(np.ones((10, 2)), columns=[1, 1]), "overlapping": True}, "differ"),
        ({"overlapping": True}, "column 0 holds other values"),
        ({"overlapping": "yes"}, "overlapping must be"),
        ({"by_class": "yes"}, "by_class must be"),
        ({"by_class": True, "metric": "f1"}, "Pass by_class=False"),
        ({"metric": "acuracy"}, "not a valid scoring value"),
        ({"metric": partial(metrics.f1_score, average=None)}, "must return one number"),
        ({"min_group_size": 0}, "min_group_size"),
        ({"min_group_size": 5}, "the largest has 4"),
        ({"sample_weight": -np.ones(10)}, "sample_weight has negative"),
        ({"sample_weight": np.zeros(10)}, "sample_weight is zero throughout"),
        ({"confidence_level": 95}, "confidence_level"),
    ],
)
def test_bad_input_is_refused_with_the_cause(change, message):
    with pytest.raises(ValueError, match=message):
        group_report(**{"y_true": Y_TRUE, "y_pred": Y_PRED, "groups": GROUPS} | change)


def test_the_worst_group_needs_groups():
    with pytest.raises(ValueError, match="groups is None"):
        worst_group_accuracy(Y_TRUE, Y_PRED, groups=None)


def test_the_manual_prints_what_it_shows(capsys):
    page = (ROOT / "docs" / "metrics.md").read_text()
    with sklearn.config_context():  # the page turns routing on
        exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    assert capsys.readouterr().out == "".join(re.findall(r"```text\n(.*?)```", page, re.DOTALL))

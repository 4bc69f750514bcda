"""`sensitivity_at_specificity`, alone and as the metric of a report or a scorer."""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import make_scorer, roc_curve

from skood.metrics import group_report, make_group_scorer, sensitivity_at_specificity

RNG = np.random.default_rng(0)
Y = (RNG.random(300) < 0.3).astype(int)
SCORES = RNG.normal(1.5 * Y)
SITE = np.array(["north", "south"] * 150)
WORDS = np.array(["well", "ill"])[Y]  # The positive class sorts first.


def from_curve(y, scores, specificity=0.9, weights=None):
    false, true, _ = roc_curve(y, scores, sample_weight=weights, drop_intermediate=False)
    return true[false <= 1 - specificity + 1e-9].max()


def by_site(specificity=0.9):
    return {s: from_curve(Y[s == SITE], SCORES[s == SITE], specificity) for s in ("north", "south")}


@pytest.mark.parametrize("specificity", [0, 0.5, 0.9, 1])
@pytest.mark.parametrize("scores", [SCORES, SCORES.round()], ids=["distinct", "tied"])
@pytest.mark.parametrize("weights", [None, RNG.integers(3, size=300) / 7], ids=["even", "weighted"])
def test_it_is_the_highest_allowed_point_of_the_roc_curve(specificity, scores, weights):
    found = sensitivity_at_specificity(Y, scores, specificity=specificity, sample_weight=weights)
    assert found == pytest.approx(from_curve(Y, scores, specificity, weights))


def test_one_false_positive_in_ten_is_a_specificity_of_90_percent():
    assert sensitivity_at_specificity([0] * 10 + [1], [*range(10), 8.5]) == 1


@pytest.mark.parametrize(
    ("y", "pos_label"),
    [
        (Y == 1, None),
        (2 * Y - 1, None),
        (1 - Y, 0),
        (pl.Series(WORDS), "ill"),
        (pd.Series(WORDS, dtype="category"), "ill"),
    ],
)
def test_labels_come_in_any_form(y, pos_label):
    found = sensitivity_at_specificity(y, SCORES, pos_label=pos_label)
    assert found == pytest.approx(from_curve(Y, SCORES))


def test_a_report_picks_the_positive_column_and_counts_the_positives():
    metric = partial(sensitivity_at_specificity, specificity=0.8, pos_label="ill")
    report = group_report(WORDS, np.c_[SCORES, -SCORES], groups=SITE, metric=metric)
    assert report.scores == pytest.approx(by_site(0.8))
    assert report.positives == {"north": Y[::2].sum(), "south": Y[1::2].sum()}
    assert "sensitivity at 80% specificity" in str(report)
    assert "positive class    'ill'" in str(report)


@pytest.mark.usefixtures("routing")
@pytest.mark.parametrize("model", [LogisticRegression(), RidgeClassifier()])
@pytest.mark.parametrize(
    ("y", "metric"),
    [
        (Y, "sensitivity_at_specificity"),
        (WORDS, partial(sensitivity_at_specificity, pos_label="ill")),
    ],
)
def test_a_scorer_gives_it_the_scores_of_the_positive_class(model, y, metric):
    X = SCORES[:, None]
    score = make_group_scorer(metric)(model.fit(X, y), X, y, groups=SITE)
    assert score == pytest.approx(min(by_site().values()))


@pytest.mark.usefixtures("routing")
def test_predicted_labels_draw_a_warning():
    with pytest.warns(UserWarning, match="look like predicted labels"):
        sensitivity_at_specificity(Y, SCORES > 1)
    X, scorer = SCORES[:, None], make_group_scorer(make_scorer(sensitivity_at_specificity))
    with pytest.warns(UserWarning, match="predicted labels"):
        scorer(LogisticRegression().fit(X, Y), X, Y, groups=SITE)


def test_probabilities_of_0_and_1_are_not_taken_for_labels():
    y, proba = Y.astype(float), np.eye(2)[Y]
    report = group_report(y, proba, groups=SITE, metric="sensitivity_at_specificity")
    assert report.scores == {"north": 1, "south": 1}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y_true": WORDS}, "pos_label must say which of"),
        ({"y_true": Y + 1}, "pos_label must say which of"),
        ({"y_true": np.arange(300) % 3}, "needs two classes"),
        ({"specificity": 90}, "from 0 to 1"),
        ({"y_score": np.r_[np.nan, SCORES[1:]]}, "missing values"),
        ({"y_score": np.ones((300, 3))}, "positive class's column"),
        ({"sample_weight": Y}, "0 on all the rows of one class"),
    ],
)
def test_bad_input_is_refused_with_the_cause(change, message):
    with pytest.raises(ValueError, match=message):
        sensitivity_at_specificity(**{"y_true": Y, "y_score": SCORES} | change)

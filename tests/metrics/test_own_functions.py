"""A user's function gets the output that it asks for, and one that does not say is refused."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, make_scorer, roc_auc_score, roc_curve
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB

from skood.corruptions import FeatureMask
from skood.metrics import group_report, make_group_scorer, make_nuisance_scorer
from skood.model_selection import compare

pytestmark = pytest.mark.usefixtures("routing")

RNG = np.random.default_rng(0)
Y = (RNG.random(300) < 0.2).astype(int)
X = RNG.normal(Y[:, None], size=(300, 2))
WORDS = np.array(["well", "ill"])[Y]
THREE = np.where(X[:, 1] > 1, 2, Y)
ONE_GROUP = np.zeros(300)
MODELS = {"a": LogisticRegression(), "b": GaussianNB()}


def sensitivity(y_true, y_pred):
    false, true, _ = roc_curve(y_true, y_pred)
    return true[false <= 0.2].max()


def scored(metric, y=Y, model=None):
    model = (model or LogisticRegression()).fit(X, y)
    return make_group_scorer(metric)(model, X, y, groups=ONE_GROUP)


def output(method, y=Y, model=None):
    values = getattr((model or LogisticRegression()).fit(X, y), method)(X)
    return values[:, 1] if values.shape[1:] == (2,) else values


def of_proba(function, **settings):
    return make_scorer(function, response_method="predict_proba", **settings)


@pytest.mark.parametrize(
    ("function", "y", "method"),
    [
        (sensitivity, Y, "predict_proba"),
        (sensitivity, Y, "decision_function"),
        (lambda labels, scores: roc_auc_score(labels, scores), Y, "predict_proba"),
        (lambda y, p: np.mean((p > 0.5) == (y == "well")), WORDS, "predict_proba"),
        (lambda y, p: -log_loss(y, p), THREE, "predict_proba"),
        (lambda y, p: np.mean(p[y == "ill"] == "ill"), WORDS, "predict"),
    ],
)
def test_a_function_gets_the_output_that_it_asks_for(function, y, method):
    metric = make_scorer(function, response_method=method)
    assert scored(metric, y) == pytest.approx(function(y, output(method, y)))


@pytest.mark.parametrize(
    "use",
    [
        make_group_scorer,
        lambda metric: make_nuisance_scorer(FeatureMask(0), metric=metric),
        lambda metric: compare(MODELS, X, Y, groups=ONE_GROUP, baseline="a", metric=metric),
    ],
)
def test_a_function_that_does_not_say_is_refused_with_the_line_that_mends_it(use):
    def miss_error(y_true, y_pred):
        raise AssertionError("It must not be tried on made-up rows.")

    with pytest.raises(ValueError, match=r"sensitivity does not say.*make_scorer\(function\) for"):
        use(sensitivity)
    with pytest.raises(ValueError, match=r"make_scorer\(function, greater_is_better=False\) for"):
        use(miss_error)


def test_a_metric_of_scores_whose_scorer_forgets_that_is_obeyed_with_a_warning():
    with pytest.warns(UserWarning, match="roc_auc_score needs scores"):
        assert scored(make_scorer(roc_auc_score)) == roc_auc_score(Y, output("predict"))


def test_a_positive_class_that_sorts_first_is_named_by_pos_label():
    named = of_proba(lambda y, p, pos_label: sensitivity(y == pos_label, p), pos_label="ill")
    assert scored(named, WORDS) == pytest.approx(sensitivity(Y, output("predict_proba")))


def test_a_fold_of_one_class_gets_the_same_output_as_the_others():
    model, ill = LogisticRegression().fit(X, Y), Y == 1
    scorer = make_group_scorer(of_proba(lambda y, p: p.mean()))
    score = scorer(model, X[ill], Y[ill], groups=ONE_GROUP[ill])
    assert score == pytest.approx(model.predict_proba(X[ill])[:, 1].mean())


def test_the_nuisance_scorer_follows_the_same_rule():
    def area(a, b, sample_weight):
        return roc_auc_score(a, b, sample_weight=sample_weight)

    model, options = LogisticRegression().fit(X, Y), {"biased_estimator": LogisticRegression()}
    own, named = (
        make_nuisance_scorer(FeatureMask(0), metric=metric, **options)(model, X, Y)
        for metric in (of_proba(area), "roc_auc")
    )
    assert own == pytest.approx(named)


def test_compare_follows_the_same_rule():
    options = {"groups": ONE_GROUP, "baseline": "a", "cv": KFold(2), "seeds": 1}
    result = compare(MODELS, X, Y, metric=of_proba(sensitivity), **options)
    proba = cross_val_predict(MODELS["a"], X, Y, cv=KFold(2), method="predict_proba")[:, 1]
    assert result.group_scores["a"] == {0: pytest.approx(sensitivity(Y, proba))}


def test_a_function_may_refuse_a_resample_that_lost_a_class_but_no_other():
    def margin(y, p):
        return p[y == 1].min() - p[y == 0].mean()

    y, options = np.arange(20) < 2, {"groups": [0] * 20, "n_resamples": 50}
    report = group_report(y, X[:20, 0], metric=margin, **options)
    assert report.intervals[0][0] < margin(y, X[:20, 0]) < report.intervals[0][1]
    with pytest.raises(ZeroDivisionError):
        group_report(y, X[:20, 0], metric=lambda y, p: 1 / (len(set(p)) // 20), **options)

"""A user's function gets what it is meant for, or there is a warning."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import f1_score, log_loss, make_scorer, roc_auc_score, roc_curve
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


def sensitivity(y_true, y_pred):
    false, true, _ = roc_curve(y_true, y_pred)
    return true[false <= 0.2].max()


def scored(metric, y=Y, model=None):
    model = (model or LogisticRegression()).fit(X, y)
    return make_group_scorer(metric)(model, X, y, groups=ONE_GROUP)


def output(method, y=Y, model=None):
    values = getattr((model or LogisticRegression()).fit(X, y), method)(X)
    return values[:, 1] if values.shape[1:] == (2,) else values


@pytest.mark.parametrize(
    ("function", "y", "method"),
    [
        (sensitivity, Y, "predict_proba"),
        (lambda a, b: roc_auc_score(a, b), Y == 1, "predict_proba"),
        (lambda labels, scores: roc_auc_score(labels, scores), Y, "predict_proba"),
        (lambda y, p: np.mean(p[y == 1] > np.quantile(p[y == 0], 0.9)), Y, "predict_proba"),
        (lambda y, risk: np.mean(risk[y == 1] > 0.02), Y, "predict_proba"),
        (lambda y, y_prob: np.mean((y_prob > 0.5) == y), Y, "predict_proba"),
        (lambda y, p: np.mean((p > 0.5) == (y == "well")), WORDS, "predict_proba"),
        (lambda y, p: -log_loss(y, p), THREE, "predict_proba"),
        (lambda y, p: np.mean((p > 0.5) == y), Y, "predict"),
        (lambda y, p: np.mean(p[y == "ill"] == "ill"), WORDS, "predict"),
        (lambda y, y_score: f1_score(y, y_score), Y, "predict"),
        (lambda y, y_score: np.mean(y == y_score), THREE, "predict"),
    ],
)
def test_a_function_gets_the_output_that_it_is_meant_for(function, y, method):
    assert scored(function, y) == pytest.approx(function(y, output(method, y)))


@pytest.mark.parametrize(
    ("function", "y"),
    [
        (lambda y, p: np.mean(p[y == 1] > 0.3), Y),
        (lambda y, p: np.mean(p[y == 1] > 0.01), Y),
        (lambda y, p: np.mean((p > 0.5) == (y == 2)), Y + 1),
        (lambda y, p: -np.mean((y - p) ** 2), Y),
        (lambda y, p: (y * p).sum() / p.sum(), Y),
    ],
)
def test_a_function_that_could_take_either_keeps_the_labels_with_a_warning(function, y):
    expected = pytest.approx(function(y, output("predict", y)))
    with pytest.warns(UserWarning, match="given predicted labels.*response_method"):
        assert scored(function, y) == expected
    assert scored(make_scorer(function), y) == expected


def test_a_scorer_that_forgets_its_response_method_is_obeyed_with_a_warning():
    with pytest.warns(UserWarning, match="sensitivity is given predicted labels"):
        assert scored(make_scorer(sensitivity)) == sensitivity(Y, output("predict"))


def test_only_a_function_of_ranks_is_given_a_decision_function():
    model = RidgeClassifier()
    assert scored(sensitivity, model=model) == sensitivity(Y, output("decision_function", Y, model))
    with pytest.raises(AttributeError, match="needs predict_proba"):
        scored(lambda y, y_prob: np.mean(y_prob[y == 1] > 0.3), model=model)
    with pytest.warns(UserWarning, match="look like predicted labels"):
        accuracy = scored(lambda y, y_prob: np.mean((y_prob > 0.5) == y), model=model)
    assert accuracy == model.score(X, Y)


def test_a_positive_class_that_sorts_first_is_named_or_draws_a_warning():
    with pytest.warns(UserWarning, match="given the score of 'well'.*pos_label='ill'"):
        scored(lambda y, p: sensitivity(y == "ill", p), WORDS)
    named = scored(lambda y, p, pos_label="ill": sensitivity(y == pos_label, p), WORDS)
    assert named == pytest.approx(sensitivity(Y, output("predict_proba")))


def test_a_fold_of_one_class_gets_the_same_output_as_the_others():
    model, ill = LogisticRegression().fit(X, Y), Y == 1
    scorer = make_group_scorer(lambda y, y_prob: y_prob.mean())
    score = scorer(model, X[ill], Y[ill], groups=ONE_GROUP[ill])
    assert score == pytest.approx(model.predict_proba(X[ill])[:, 1].mean())


def test_the_nuisance_scorer_follows_the_same_rule():
    def area(a, b, sample_weight):
        return roc_auc_score(a, b, sample_weight=sample_weight)

    model, options = LogisticRegression().fit(X, Y), {"biased_estimator": LogisticRegression()}
    own, named = (
        make_nuisance_scorer(FeatureMask(0), metric=metric, **options)(model, X, Y)
        for metric in (area, "roc_auc")
    )
    assert own == pytest.approx(named)


def test_compare_follows_the_same_rule():
    models = {"a": LogisticRegression(), "b": GaussianNB()}
    options = {"groups": ONE_GROUP, "baseline": "a", "cv": KFold(2), "seeds": 1}
    result = compare(models, X, Y, metric=sensitivity, **options)
    proba = cross_val_predict(models["a"], X, Y, cv=KFold(2), method="predict_proba")[:, 1]
    assert result.group_scores["a"] == {0: pytest.approx(sensitivity(Y, proba))}


def test_a_report_warns_if_a_function_of_ranks_is_passed_labels():
    with pytest.warns(UserWarning, match="sensitivity needs scores"):
        group_report(Y, output("predict"), groups=ONE_GROUP, metric=sensitivity, n_resamples=0)


def test_a_function_may_refuse_a_resample_that_lost_a_class_but_no_other():
    def margin(y, p):
        return p[y == 1].min() - p[y == 0].mean()

    y, options = np.arange(20) < 2, {"groups": [0] * 20, "n_resamples": 50}
    report = group_report(y, X[:20, 0], metric=margin, **options)
    assert report.intervals[0][0] < margin(y, X[:20, 0]) < report.intervals[0][1]
    with pytest.raises(ZeroDivisionError):
        group_report(y, X[:20, 0], metric=lambda y, p: 1 / (len(set(p)) // 20), **options)

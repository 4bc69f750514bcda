"""With class_weight="auto", probabilities keep the prevalence, and labels count classes equally."""

import pickle

import numpy as np
import pytest
import torch
from helpers import ALL, fit, make_table, quick, small_network
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, recall_score
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

import skood
from skood import ERMClassifier, JTTClassifier, NURDClassifier, RobustClassifier
from skood.metrics import make_group_scorer, worst_group_accuracy

RARE = {"prior": [0.95, 0.05], "signal": 1.3, "flip": (0.15, 0.35)}
TRAIN, TEST = make_table(2000, **RARE), make_table(10_000, seed=1, **RARE)


def auto(**params):
    return ERMClassifier(**{"class_weight": "auto", "random_state": 0} | params)


def assert_keeps_prevalence_and_finds_the_class(model, least_recall=0.55):
    assert model.predict_proba(TEST.X)[:, 1].mean() == pytest.approx(TRAIN.y.mean(), rel=0.2)
    predicted = model.predict(TEST.X)
    assert recall_score(TEST.y, predicted) > least_recall
    assert balanced_accuracy_score(TEST.y, predicted) > 0.68


@pytest.mark.parametrize("cls", [cls for cls in ALL if cls is not ERMClassifier])
@pytest.mark.filterwarnings("ignore:.*(trains as ERM|only gives each class)")  # It holds then too.
def test_by_default_every_method_gives_risks_and_finds_a_rare_class(cls):
    assert_keeps_prevalence_and_finds_the_class(fit(quick(cls, max_epochs=5), TRAIN))


def test_so_does_robust_classifier():
    model = RobustClassifier(small_network(), random_state=0)
    assert_keeps_prevalence_and_finds_the_class(
        model.fit(TRAIN.X, TRAIN.y, nuisance=TRAIN.shortcut)
    )


@pytest.mark.parametrize(
    "estimator",
    [LogisticRegression(), RandomForestClassifier(30), HistGradientBoostingClassifier(max_iter=40)],
    ids=lambda each: type(each).__name__,
)
def test_so_does_a_classifier_even_if_it_knows_its_rows_by_heart(estimator):
    model = auto(estimator=estimator).fit(TRAIN.X, TRAIN.y)
    assert_keeps_prevalence_and_finds_the_class(model)
    loaded = pickle.loads(pickle.dumps(model))
    assert_array_equal(loaded.predict(TEST.X), model.predict(TEST.X))
    assert_array_equal(loaded.predict_proba(TEST.X), model.predict_proba(TEST.X))


def test_the_risks_of_a_well_specified_model_are_the_true_ones():
    model = auto(estimator=LogisticRegression()).fit(TEST.X[:, :2], TEST.y)
    log_odds = 1.3 * (TRAIN.X[:, 1] - TRAIN.X[:, 0]) + np.log(0.05 / 0.95)
    error = model.predict_proba(TRAIN.X[:, :2])[:, 1] - 1 / (1 + np.exp(-log_odds))
    assert np.abs(error).mean() < 0.005
    assert_array_equal(model.predict(TRAIN.X[:, :2]), model.estimator_.predict(TRAIN.X[:, :2]))


def test_classifiers_with_hard_probabilities_or_none_or_a_strict_encoder_still_fit():
    for estimator in (DecisionTreeClassifier(), LinearSVC()):
        model = auto(estimator=estimator).fit(TRAIN.X, TRAIN.y)
        assert_array_equal(model.predict(TEST.X), model.estimator_.predict(TEST.X))
    wards = np.r_[2, TRAIN.shortcut[1:]][:, None]  # No fold that predicts the 2 has seen one.
    strict = auto(estimator=make_pipeline(OneHotEncoder(), LogisticRegression()))
    risks = strict.fit(wards, TRAIN.y).predict_proba(wards)[:, 1]
    assert risks.mean() == pytest.approx(TRAIN.y.mean(), rel=0.01)


def test_the_labels_are_those_of_balanced_whose_probabilities_stay_even():
    model, balanced = (
        auto(max_epochs=3, class_weight=each).fit(TRAIN.X, TRAIN.y) for each in ("auto", "balanced")
    )
    assert_array_equal(model.predict(TEST.X), balanced.predict(TEST.X))
    assert balanced.predict_proba(TEST.X)[:, 1].mean() > 0.2
    assert not balanced.logit_offset_.any()
    logits = model.module_(torch.tensor(TEST.X).float()).detach().numpy()
    risks = softmax(logits + model.logit_offset_, axis=1)
    assert_allclose(model.predict_proba(TEST.X), risks, atol=1e-6)
    assert_allclose(np.exp(model.predict_log_proba(TEST.X)), risks, atol=1e-6)


@pytest.mark.parametrize("fraction", [0.1, None])
def test_each_of_several_classes_gets_its_share_of_the_weight(fraction):
    table = make_table(3000, n_classes=4, prior=[0.7, 0.1, 0.1, 0.1], flip=[0.5])
    weight = np.array([1, 2, 0.5, 0])[table.y]
    model = auto(max_epochs=3, validation_fraction=fraction)
    risks = model.fit(table.X, table.y, sample_weight=weight).predict_proba(table.X)
    shares = np.bincount(table.y, weight) / weight.sum()
    assert_allclose(np.average(risks, axis=0, weights=weight), shares, rtol=0.1, atol=0.01)


def test_even_classes_keep_their_shares_too_if_a_method_leans_away_from_one():
    table = make_table(3000, n_classes=4, flip=[0.1], signal=0.7)
    nuisance = np.where(np.arange(3000) % 5, 0, table.shortcut)
    model = JTTClassifier(estimator=LogisticRegression(), upweight=8, random_state=0)
    model.fit(np.c_[table.X[:, :4], nuisance == 0], table.y, nuisance=nuisance)
    X = np.c_[table.X[:, :4], nuisance == 0]
    assert not np.allclose(model.estimator_.predict_proba(X).mean(axis=0), 0.25, rtol=0.2)
    assert_allclose(model.predict_proba(X).mean(axis=0), np.bincount(table.y) / 3000, rtol=0.01)


def test_balanced_validation_rows_do_not_set_the_prevalence():
    held = make_table(1000, seed=2, **RARE | {"prior": None})
    model = auto(max_epochs=3).fit(TRAIN.X, TRAIN.y, X_val=held.X, y_val=held.y)
    assert_keeps_prevalence_and_finds_the_class(model)


@pytest.fixture(scope="module")
def model():
    return fit(quick(NURDClassifier), TRAIN, y=np.array(["well", "ill"])[TRAIN.y])


@pytest.mark.usefixtures("routing")
def test_a_scorer_of_labels_scores_those_of_predict(model):
    y = np.array(["well", "ill"])[TEST.y]
    expected = worst_group_accuracy(y, model.predict(TEST.X), groups=TEST.site)
    assert make_group_scorer()(model, TEST.X, y, groups=TEST.site) == expected > 0.5


def test_an_export_gives_the_risks_and_on_request_the_decisions(model):
    X, y = torch.tensor(TEST.X), np.array(["well", "ill"])[TRAIN.y]
    assert_allclose(model.export()(X).detach(), model.predict_proba(TEST.X), atol=1e-6)
    frozen = FrozenEstimator(model)
    for wrapper in (
        model,
        GridSearchCV(auto(max_epochs=2), {"lr": [0.01]}, cv=2).fit(TRAIN.X, y),
        CalibratedClassifierCV(frozen).fit(TRAIN.X, y),
        FixedThresholdClassifier(model, threshold=0.2, pos_label="ill"),
    ):
        exported = skood.export(wrapper, decisions=True)
        risks, decisions = exported(X)
        assert_allclose(risks.detach(), wrapper.predict_proba(TEST.X), atol=1e-5)
        assert_array_equal(np.array(exported.classes)[decisions], wrapper.predict(TEST.X))

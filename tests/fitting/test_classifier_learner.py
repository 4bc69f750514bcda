"""A scikit-learn classifier as the main model."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import as_frame, make_images, make_pairs, make_table, modules_named_in
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import HistGradientBoostingClassifier, VotingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from skood import DFLClassifier, ERMClassifier, JTTClassifier, NURDClassifier
from skood._utils.sklearn_private import is_unknown_frame
from skood.corruptions import FeatureMask, PremiseMask, ROIMask
from skood.metrics import make_group_scorer

REWEIGHTING = [NURDClassifier, JTTClassifier, DFLClassifier]
TABLE = make_table(1000)
BOOSTING = HistGradientBoostingClassifier(max_iter=20, max_depth=2, learning_rate=0.3)


@pytest.mark.parametrize("cls", REWEIGHTING)
@pytest.mark.parametrize("is_known", [False, True])
def test_boosting_on_categories_and_nan_resists_the_shortcut(cls, is_known):
    train, flipped = make_table(3000, flip=[0.1]), make_table(2000, flip=[0.9], seed=1)
    X = as_frame(train)
    model = cls(estimator=BOOSTING, cv=2, random_state=0)
    if is_known:
        model.fit(X, train.y, nuisance=X.scanner)
    else:
        model.set_params(biased_transform=FeatureMask("signal")).fit(X, train.y)
    assert model.score(as_frame(flipped), flipped.y) > 0.68
    assert not hasattr(BOOSTING, "classes_")

    stored = pickle.dumps(model)
    assert_array_equal(pickle.loads(stored).predict_proba(X), model.predict_proba(X))
    assert not any(name.startswith("skood._") for name in modules_named_in(stored))
    with pytest.raises(ValueError, match="same order"):
        model.predict(X[["scanner", "signal"]])


def test_plain_boosting_takes_that_shortcut():
    train, flipped = make_table(3000, flip=[0.1]), make_table(2000, flip=[0.9], seed=1)
    model = HistGradientBoostingClassifier(**BOOSTING.get_params()).fit(as_frame(train), train.y)
    assert model.score(as_frame(flipped), flipped.y) < 0.4


@pytest.mark.parametrize("cls", REWEIGHTING)
def test_the_classifier_gets_the_weights_that_a_network_would(cls, routing):
    shared = {"biased_transform": FeatureMask([0, 1]), "biased_estimator": LogisticRegression()}
    shared |= {"class_weight": {0: 2}, "random_state": 0}
    weight = TABLE.site + (np.arange(1000) % 3 > 0)
    network = cls(max_epochs=3, validation_fraction=None, **shared)
    weights = network.fit(TABLE.X, TABLE.y, sample_weight=weight).sample_weight_
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    model = cls(estimator=pipeline, **shared).fit(TABLE.X, TABLE.y, sample_weight=weight)
    assert_allclose(model.sample_weight_, weights)

    kept = weight > 0
    scaled = StandardScaler().fit(TABLE.X[kept]).transform(TABLE.X)
    expected = LogisticRegression().fit(scaled[kept], TABLE.y[kept], weights[kept])
    assert_allclose(model.predict_proba(TABLE.X), expected.predict_proba(scaled), atol=1e-6)


def test_text_and_images_reach_a_classifier():
    pairs, images = make_pairs(600, flip=[0.1], noise=0.2), make_images(200, side=4)
    tfidf = make_pipeline(TfidfVectorizer(), LogisticRegression())
    model = NURDClassifier(estimator=tfidf, biased_transform=PremiseMask(), random_state=0)
    flipped = make_pairs(200, flip=[1], seed=1)
    assert model.fit(pairs.X, pairs.y).score(flipped.X, flipped.y) > 0.9
    model.set_params(estimator=LogisticRegression(), biased_transform=ROIMask(2))
    assert model.fit(images.X, images.y).score(images.X, images.y) == 1


def test_an_ensemble_takes_the_weights_and_a_list_its_nan():
    # Boosting on its own would get a column of more values rounded to its bins.
    X = np.where(np.eye(1000, 4), np.nan, TABLE.X.round(1)).tolist()
    voting, alone = (
        NURDClassifier(estimator=each, biased_estimator=LogisticRegression(), random_state=0)
        .fit(X, TABLE.y, nuisance=TABLE.shortcut)
        .predict_proba(X)
        for each in (VotingClassifier([("only", BOOSTING)], voting="soft"), BOOSTING)
    )
    assert_allclose(voting, alone)


def test_a_classifier_without_probabilities_has_none_and_gets_a_network_as_biased_model():
    model = NURDClassifier(estimator=LinearSVC(), biased_transform=FeatureMask([0, 1]), cv=2)
    assert not hasattr(model.fit(TABLE.X, TABLE.y), "predict_proba")
    assert model.biased_accuracy_ == pytest.approx(balanced_accuracy_score(TABLE.y, TABLE.shortcut))


def test_a_search_can_switch_between_a_network_and_a_classifier(routing):
    model = JTTClassifier(
        biased_estimator=LogisticRegression(), biased_transform=FeatureMask([0, 1])
    )
    grid = [{"estimator": [LogisticRegression()], "estimator__C": [1e-9, 1]}, {"max_epochs": [1]}]
    search = GridSearchCV(model, grid, scoring=make_group_scorer(), cv=2, error_score="raise")
    assert search.fit(TABLE.X, TABLE.y, groups=TABLE.shortcut).best_score_ > 0.6

    model.set_params(estimator=LogisticRegression()).fit(TABLE.X, TABLE.y)
    model.set_params(estimator=None, max_epochs=3).fit(TABLE.X, TABLE.y)
    assert not hasattr(model, "estimator_")
    model.set_params(estimator=LogisticRegression(), max_epochs="auto").fit(TABLE.X, TABLE.y)
    assert not hasattr(model, "net_")


@pytest.mark.parametrize(
    ("params", "arguments", "message"),
    [
        ({"estimator": KNeighborsClassifier()}, {}, "takes sample_weight"),
        ({"joint": True}, {}, "joint is for a network"),
        ({}, {"groups": TABLE.site}, "groups serves to choose"),
        ({}, {"X_val": TABLE.X, "y_val": TABLE.y}, "X_val serves to choose"),
    ],
)
def test_what_would_have_no_effect_is_refused(params, arguments, message):
    model = DFLClassifier(**{"estimator": LogisticRegression()} | params)
    with pytest.raises(ValueError, match=message):
        model.fit(TABLE.X, TABLE.y, **arguments)


@parametrize_with_checks(
    [NURDClassifier(estimator=LogisticRegression(), random_state=0)],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{kind}_data": "Weights are rescaled to a mean of 1."
        for kind in ("dense", "sparse")
    },
)
@pytest.mark.filterwarnings("ignore:NURDClassifier has nothing", "ignore:lbfgs failed")
@pytest.mark.filterwarnings("ignore:.*nearly never predicts")  # Some checks' labels are noise.
def test_scikit_learn_check_passes(estimator, check):
    check(estimator)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("name", ["amount", "ward", "day"])
def test_boosting_takes_a_column_that_is_empty_in_training_or_in_a_batch(frame, name):
    y = np.arange(200) % 2
    columns = {
        "signal": y * 1.0,
        "amount": np.arange(200.0),
        "ward": ["day", "day", "icu", "icu"] * 50,
        "day": np.datetime64("2024-01-01", "us") + np.arange(200) * 10**11,
    }
    gaps = [[None] * 200, [np.nan] * 200]
    if frame is pd.DataFrame:
        gaps += [pd.NaT, pd.NA, pd.array([None] * 200, dtype="string")]
    if is_unknown_frame(frame(columns)):
        pytest.skip("This scikit-learn does not recognise the frames of polars 2.")
    model = ERMClassifier(estimator=BOOSTING).fit(frame(columns), y)
    for gap in gaps:
        empty = frame(columns | {name: gap})
        assert model.score(empty, y) == 1
        assert ERMClassifier(estimator=BOOSTING).fit(empty, y).score(empty, y) == 1

"""Class weights by default, and the warnings for a missing class and for labels that are none."""

import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import TESTS, fit, make_table, quick
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression

from skood import (
    BLOODClassifier,
    DFLClassifier,
    ERMClassifier,
    JTTClassifier,
    NURDClassifier,
    PoEClassifier,
)
from skood._inputs.data import warn_if_labels_are_quantities

UNEQUAL = make_table(3000, prior=[0.8, 0.2])
# The signal is too weak to make the rare class the likelier one.
FAINT = make_table(3000, prior=[0.9, 0.1], signal=0.5, flip=(0.35, 0.35))
NAMES = np.array(["normal", "pneumonia"])


@pytest.mark.parametrize("cls", [NURDClassifier, JTTClassifier, DFLClassifier, BLOODClassifier])
def test_by_default_the_classes_count_equally(cls):
    default, balanced, kept = (
        fit(quick(cls, **params), UNEQUAL)
        for params in ({}, {"class_weight": "balanced"}, {"class_weight": None})
    )
    assert_array_equal(default.predict(UNEQUAL.X), balanced.predict(UNEQUAL.X))
    for model, share in ((default, 0.5), (kept, UNEQUAL.y.mean())):
        assert np.average(UNEQUAL.y, weights=model.sample_weight_) == pytest.approx(share)


def test_one_stray_label_does_not_get_a_whole_classs_weight():
    y = np.r_[2, UNEQUAL.y[1:]]
    model = fit(quick(JTTClassifier), UNEQUAL, y=y)
    assert_allclose(
        np.bincount(y, model.sample_weight_) / model.sample_weight_.sum(), np.array([5, 5, 1]) / 11
    )


def test_balanced_validation_rows_are_not_weighted_as_the_training_rows_were():
    held = make_table(1000, seed=1)
    model = fit(quick(ERMClassifier, class_weight="balanced"), UNEQUAL, X_val=held.X, y_val=held.y)
    last = model.history_[-1]
    assert last["valid_acc"] == pytest.approx(last["valid_balanced_acc"], abs=1e-4)


def test_stored_models_go_on_keeping_the_priors_when_fitted_again():
    stored = pickle.loads((TESTS / "stored/format_2_every_kind.pkl").read_bytes())
    models = [m for m, *_ in stored.values() if isinstance(m, JTTClassifier | BLOODClassifier)]
    assert len(models) >= 2
    assert "auto" not in [model.class_weight for model in models]


@pytest.mark.parametrize("cls", [ERMClassifier, NURDClassifier, PoEClassifier, DFLClassifier])
@pytest.mark.filterwarnings("ignore:.*no better than chance")
def test_a_class_that_is_never_predicted_is_named_with_a_fix_that_works(cls):
    message = r"never predicts the class 'pneumonia'.*of 300 validation.*class_weight='auto'"
    with pytest.warns(UserWarning, match=message):
        model = fit(quick(cls, class_weight=None), FAINT, y=NAMES[FAINT.y])
    assert np.mean(model.predict(FAINT.X) == "pneumonia") < 0.02
    fit(model.set_params(class_weight="auto"), FAINT, y=NAMES[FAINT.y])
    assert np.mean(model.predict(FAINT.X) == "pneumonia") > 0.1


def test_the_users_validation_rows_are_checked_too():
    with pytest.warns(UserWarning, match=f"of 500 validation rows, of which {FAINT.y[:500].sum()}"):
        fit(quick(ERMClassifier), FAINT, X_val=FAINT.X[:500], y_val=FAINT.y[:500])


def test_a_classifier_is_checked_on_its_training_rows():
    model = NURDClassifier(estimator=LogisticRegression(), biased_estimator=LogisticRegression())
    model.set_params(class_weight=None)
    with pytest.warns(UserWarning, match="never predicts the class 1.*2000 training rows"):
        model.fit(FAINT.X, FAINT.y, nuisance=FAINT.shortcut)


def test_class_weights_are_not_offered_where_the_classes_are_equal_already():
    with pytest.warns(UserWarning, match="never predicts.*X may not show that class"):
        quick(ERMClassifier).fit(np.zeros((200, 2)), np.arange(200) % 2)


RNG = np.random.default_rng(0)
QUANTITIES = {
    "days in hospital": RNG.geometric(0.3, 2000).clip(max=30),
    "visits": RNG.poisson(3, 2000),
    "ages": RNG.integers(18, 90, 2000),
    "blood pressure": RNG.normal(120, 15, 2000).round(),
    "prices": RNG.choice(RNG.integers(10**5, size=500), 2000),
}
CLASSES = {
    "digits": RNG.integers(10, size=2000),
    "a hundred classes": RNG.integers(100, size=2000),
    "unequal classes": RNG.choice(62, 5000, p=RNG.dirichlet(np.ones(62))),
    "codes": RNG.choice(RNG.integers(10**5, size=30), 2000),
    "grades": RNG.binomial(4, 0.2, 2000),
    "strings": QUANTITIES["ages"].astype(str),
    "categories": pd.Series(QUANTITIES["ages"], dtype="category"),
}


@pytest.mark.parametrize("name", QUANTITIES)
def test_a_count_or_a_measurement_is_not_taken_for_classes_in_silence(name):
    # Warnings are errors here, which spares the fit.
    with pytest.raises(UserWarning, match="y looks like a count or a measurement.*cut y first"):
        ERMClassifier().fit(np.zeros((2000, 2)), QUANTITIES[name])


@pytest.mark.parametrize("name", CLASSES)
def test_classes_are_not_taken_for_a_quantity(name, recwarn):
    warn_if_labels_are_quantities(CLASSES[name], *np.unique(CLASSES[name], return_counts=True))
    assert not recwarn.list

"""What the methods are for: holding when a shortcut breaks, and costing nothing without one."""

import numpy as np
import pytest
from helpers import BIASED, fit, make_table, quick, robust_accuracy
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

from skood import (
    BLOODClassifier,
    DFLClassifier,
    ERMClassifier,
    JTTClassifier,
    NURDClassifier,
    PoEClassifier,
)
from skood.corruptions import PatchRandomization, ROIMask
from skood.datasets import make_colored_digits

TRAIN = make_table(3000)


def robust_on_digits(model, digits):
    return min(model.score(test.X, test.y) for test in (digits.test, digits.test_flipped))


@pytest.fixture(scope="module")
def digits():
    return make_colored_digits(random_state=0)


@pytest.fixture(scope="module")
def erm_proba():
    return fit(quick(ERMClassifier), TRAIN).predict_proba(TRAIN.X)


@pytest.fixture(scope="module")
def even_erm_proba():
    return fit(quick(ERMClassifier, class_weight="auto"), TRAIN).predict_proba(TRAIN.X)


def test_erm_fails_on_the_planted_shortcuts(digits):
    assert robust_accuracy(ERMClassifier(random_state=0).fit(TRAIN.X, TRAIN.y)) < 0.45
    model = ERMClassifier(max_epochs=12, random_state=0).fit(digits.train.X, digits.train.y)
    assert robust_on_digits(model, digits) < 0.25


def test_patch_randomization_defeats_colour(digits, tmp_path):
    for cls in BIASED:  # In one test, so that they share the biased stage.
        model = cls(biased_transform=PatchRandomization(), cv=2, max_epochs=12, memory=tmp_path)
        model.set_params(random_state=0)
        assert robust_on_digits(model.fit(digits.train.X, digits.train.y), digits) > 0.62, cls
        assert model.biased_accuracy_ == pytest.approx(0.85, abs=0.02)


def test_blood_finds_colour_and_defeats_it(digits):
    train = digits.train
    model = BLOODClassifier(max_epochs=12, random_state=0)
    model.fit(train.X, train.y, groups=train.environment)
    assert robust_on_digits(model, digits) > 0.62
    assert_allclose(model.shortcut_accuracy_, [[0.9, 0.8]], atol=0.03)
    assert np.mean(model.shortcut_errors_[:, 0] == (train.color != train.y)) > 0.98


def test_the_roi_mask_defeats_a_mark_at_the_edge():
    def images(table):
        X = np.zeros((len(table.y), 8, 8), dtype=np.float32)
        X[:, 3:5, 3], X[:, 3:5, 4] = table.X[:, :1], table.X[:, 1:2]
        X[:, 0, :] = table.shortcut[:, None]
        return X

    flipped = make_table(4000, flip=[0.9], seed=1)
    robust = NURDClassifier(biased_transform=ROIMask(4), cv=2, max_epochs=8, random_state=0)
    assert robust.fit(images(TRAIN), TRAIN.y).score(images(flipped), flipped.y) > 0.68
    plain = ERMClassifier(max_epochs=8, random_state=0)
    assert plain.fit(images(TRAIN), TRAIN.y).score(images(flipped), flipped.y) < 0.45


@pytest.mark.parametrize("cls", BIASED)
def test_a_known_nuisance_defeats_the_shortcut(cls):
    scanner = np.array(["old", "new"])[TRAIN.shortcut]
    model = cls(cv=2, random_state=0).fit(TRAIN.X, TRAIN.y, nuisance=scanner)
    assert robust_accuracy(model) > 0.68


@pytest.mark.parametrize("cls", [PoEClassifier, DFLClassifier])
def test_joint_training_defeats_the_shortcut(cls):
    model = fit(quick(cls, joint=True, max_epochs=10), TRAIN)
    assert robust_accuracy(model) > 0.68
    frozen = fit(quick(cls, max_epochs=10), TRAIN)
    assert not np.allclose(model.predict_proba(TRAIN.X), frozen.predict_proba(TRAIN.X))


@pytest.mark.parametrize(
    "estimator", [LogisticRegression(), GaussianNB(), RandomForestClassifier(10)], ids=repr
)
def test_any_classifier_can_be_the_biased_model_and_is_calibrated(estimator):
    model = fit(quick(NURDClassifier, biased_estimator=estimator, max_epochs=10), TRAIN)
    assert robust_accuracy(model) > 0.68
    # Naive Bayes counts the two copies of the shortcut twice, and is far too sure.
    agreement = np.mean(TRAIN.shortcut == TRAIN.y)
    assert_allclose(model.biased_proba_.max(axis=1), agreement, atol=0.03)


def robust_with_three_classes(cls):
    train = make_table(3000, n_classes=3, signal=1.5, flip=(0.02, 0.2))
    return robust_accuracy(fit(quick(cls, max_epochs=10), train), 3, signal=1.5)


def test_erm_fails_with_three_classes():
    assert robust_with_three_classes(ERMClassifier) < 0.5


@pytest.mark.parametrize("cls", [*BIASED, BLOODClassifier])
def test_methods_hold_with_three_classes(cls):
    assert robust_with_three_classes(cls) > 0.62


def test_blood_cancels_a_visible_site_that_predicts_the_label():
    table = make_table(3000, flip=[0.1])
    with pytest.warns(UserWarning, match="only gives each class the same share"):
        model = BLOODClassifier(random_state=0).fit(table.X, table.y, groups=table.shortcut)
    assert robust_accuracy(model) > 0.68


def test_the_published_gamma_reverses_the_shortcut():
    model = fit(quick(DFLClassifier, gamma=2, validation_fraction=None), TRAIN)
    usual = make_table(4000, flip=[0.1], seed=1)
    assert model.score(usual.X, usual.y) < 0.55


@pytest.mark.parametrize(
    ("cls", "neutral"),
    [
        (JTTClassifier, {"upweight": 1}),
        (PoEClassifier, {"alpha": 0}),
        (PoEClassifier, {"alpha": 0, "joint": True}),
        (DFLClassifier, {"gamma": 0}),
        (DFLClassifier, {"gamma": 0, "joint": True}),
        (BLOODClassifier, {"max_shortcuts": 0}),
    ],
)
def test_the_neutral_setting_is_exactly_erm(cls, neutral, erm_proba):
    assert_array_equal(fit(quick(cls, **neutral), TRAIN).predict_proba(TRAIN.X), erm_proba)


@pytest.mark.parametrize("seed", [2, 7])
def test_nurd_learns_from_the_two_or_three_rows_that_reverse_a_class(seed):
    """Each row is three copies of z with one negated. In training, z is about the label."""
    rng = np.random.default_rng(seed)
    y = rng.integers(1, 4, 5000)
    z, signs = rng.normal(y), 1 - 2 * np.eye(3)[y - 1]
    model = NURDClassifier(random_state=seed).fit(z[:, None] * signs, y, nuisance=z)
    assert not model.validation_mask_[(y == 3) & (z < 0)].any()
    assert model.score(-z[:, None] * signs, y) > 0.9


def test_nurd_with_a_constant_nuisance_is_exactly_erm(even_erm_proba):
    with pytest.warns(UserWarning, match="biased model is at chance"):
        model = fit(quick(NURDClassifier, biased_transform=None), TRAIN, nuisance=np.ones(3000))
    assert_array_equal(model.predict_proba(TRAIN.X), even_erm_proba)


@pytest.mark.parametrize("cls", [NURDClassifier, PoEClassifier, DFLClassifier])
def test_with_nothing_to_adjust_for_a_method_warns_and_is_erm(cls, even_erm_proba):
    with pytest.warns(UserWarning, match="nothing to adjust for") as record:
        model = cls(max_epochs=3, random_state=0).fit(TRAIN.X, TRAIN.y)
    assert record[0].filename == __file__
    assert_array_equal(model.predict_proba(TRAIN.X), even_erm_proba)


@pytest.mark.parametrize("cls", [*BIASED, BLOODClassifier])
def test_no_shortcut_among_unequal_classes_warns_and_costs_nothing(cls):
    train, test = (make_table(3000, flip=(0.5, 0.5), prior=[0.8, 0.2], seed=s) for s in (0, 1))
    with pytest.warns(UserWarning, match="trains as ERM"):
        model = fit(quick(cls), train)
    erm = quick(ERMClassifier, class_weight="balanced" if model.class_weight == "auto" else None)
    assert model.score(test.X, test.y) == fit(erm, train).score(test.X, test.y)


def test_a_corruption_that_leaves_no_shortcut_costs_at_most_a_point():
    digits = make_colored_digits(2000, label_noise=0, color_noise=(0.5, 0.5), random_state=0)
    train, test = digits.train, digits.test
    erm = ERMClassifier(max_epochs=6, random_state=0).fit(train.X, train.y)
    floor = erm.score(test.X, test.y) - 0.01
    model = NURDClassifier(
        biased_transform=PatchRandomization(), cv=2, max_epochs=6, random_state=0
    )
    with pytest.warns(UserWarning, match="biased model is at chance"):
        model.fit(train.X, train.y)
    assert model.score(test.X, test.y) >= floor


@pytest.mark.parametrize("cls", BIASED)
def test_methods_keep_the_prior_of_unequal_classes(cls):
    train = make_table(4000, prior=[0.8, 0.2])
    model = fit(quick(cls, class_weight=None, max_epochs=10), train)
    neutral = make_table(4000, flip=[0.5], prior=[0.8, 0.2], seed=1)
    assert model.predict_proba(neutral.X)[:, 1].mean() == pytest.approx(0.2, abs=0.04)

"""XRM finds the rows that contradict a shortcut, and leaves mislabelled rows alone."""

import numpy as np
import peft
import pytest
from helpers import make_pairs, make_table, robust_accuracy
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from tiny_models import load

from skood import ERMClassifier, NURDClassifier, XRMClassifier
from skood.datasets import make_colored_digits

TABLE = make_table(2000)


def xrm(**params):
    return XRMClassifier(**{"max_epochs": 8, "random_state": 0} | params)


@pytest.mark.parametrize("seed", range(3))
def test_the_minority_is_the_rows_that_contradict_the_shortcut(seed):
    table = make_table(2000, seed=seed)
    model = xrm(random_state=seed).fit(table.X, table.y)
    assert np.mean(model.inferred_groups_ == (table.shortcut != table.y)) > 0.97
    assert robust_accuracy(model) > 0.68


def test_it_holds_with_three_classes():
    table = make_table(3000, n_classes=3, signal=1.5, flip=(0.02, 0.2))
    assert robust_accuracy(xrm().fit(table.X, table.y), 3, signal=1.5) > 0.62


def test_it_holds_with_a_rare_class():
    table = make_table(3000, prior=[0.85, 0.15])
    assert robust_accuracy(xrm().fit(table.X, table.y)) > 0.68


def test_it_defeats_colour_from_the_pixels_alone():
    digits = make_colored_digits(3000, random_state=0)
    model = xrm().fit(digits.train.X, digits.train.y)
    assert np.mean(model.inferred_groups_ == (digits.train.color != digits.train.y)) > 0.97
    assert min(model.score(test.X, test.y) for test in (digits.test, digits.test_flipped)) > 0.6


def test_it_finds_a_planted_word(tiny):
    pairs = make_pairs(1000, flip=[0.1], noise=0.25)
    # To an untrained encoder one word is as easy as another, so the shortcut is said four times.
    texts = [f"{meaning} {(rest[:4] * 4).strip()}" for meaning, rest in pairs.X]
    model = xrm(module=tiny["bert"], freeze_backbone=True).fit(texts, pairs.y)
    assert np.mean(model.inferred_groups_ == (pairs.shortcut != (pairs.y == "yes"))) > 0.95


@pytest.mark.filterwarnings("ignore:.*is no better than chance")  # It trains for one epoch.
@pytest.mark.parametrize("has_adapters", [False, True])
def test_groups_are_inferred_from_the_same_features_whether_or_not_the_encoder_trains(
    has_adapters, tiny
):
    pairs, module = make_pairs(600, flip=[0.1], noise=0.2), tiny["bert"]
    if has_adapters:
        module = peft.get_peft_model(load(module), peft.LoraConfig(r=2))
    few = np.where(np.arange(600) < 100, pairs.shortcut, np.nan)

    def inferred(freeze_backbone):
        params = {"module": module, "freeze_backbone": freeze_backbone, "max_epochs": 1}
        nurd = NURDClassifier(**params, random_state=0).fit(pairs.X, pairs.y, nuisance=few)
        return xrm(**params).fit(pairs.X, pairs.y).inferred_groups_, nurd.inferred_nuisance_

    assert_array_equal(inferred(False), inferred(True))


def test_a_scikit_learn_classifier_can_be_the_main_model_of_sparse_rows():
    model = XRMClassifier(estimator=LogisticRegression(), random_state=0)
    assert robust_accuracy(model.fit(sparse.csr_array(TABLE.X), TABLE.y)) > 0.68


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("share_wrong", [0, 0.1, 0.25])
def test_mislabelled_and_hard_rows_are_no_minority(seed, share_wrong):
    table = make_table(2000, flip=[0.5], signal=2, seed=seed)
    y = table.y ^ (np.random.default_rng(seed + 9).random(2000) < share_wrong)
    with pytest.warns(UserWarning, match="trains as ERM, because it found no sign of a shortcut"):
        model = xrm(max_epochs=1, random_state=seed).fit(table.X, y)
    erm = ERMClassifier(max_epochs=1, class_weight="auto", random_state=seed).fit(table.X, y)
    assert_array_equal(model.predict_proba(table.X), erm.predict_proba(table.X))


def test_groups_class_weights_and_weightless_rows_do_not_change_what_is_found():
    expected = xrm(max_epochs=1).fit(TABLE.X, TABLE.y).inferred_groups_
    model = xrm(max_epochs=1, class_weight={0: 2}).fit(TABLE.X, TABLE.y, groups=TABLE.site)
    assert_array_equal(model.inferred_groups_, expected)

    X, y = np.r_[TABLE.X, TABLE.X], np.r_[TABLE.y, 1 - TABLE.y]
    model = xrm(max_epochs=1).fit(X, y, sample_weight=np.arange(4000) < 2000)
    assert_array_equal(model.inferred_groups_[:2000], expected)

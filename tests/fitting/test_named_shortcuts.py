"""The default biased model for a nuisance's values, and for named words."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from skood import PoEClassifier
from skood._fitting.bias.named import of_nuisance
from skood._inputs.nuisance import Nuisance
from skood.corruptions import KeepWords
from skood.modules import BagOfWords

N = 2000
RNG = np.random.default_rng(0)
AMOUNT, OTHER = RNG.uniform(-1, 1, (2, N))
SITE, SCANNER = RNG.integers(4, size=N), RNG.integers(2, size=N)


def labels(risk):
    return (np.random.default_rng(1).random(len(risk)) < risk).astype(int)


def found_risks(y, X=None, params=None, **arguments):
    """The offsets are the biased model's log-probabilities, less those of the classes."""
    X = np.arange(len(y))[:, None] if X is None else X
    model = PoEClassifier(class_weight=None, random_state=0, **(params or {}))
    return np.exp(model.plan(X, y, **arguments).offset[:, 1]) * y.mean()


@pytest.mark.parametrize(
    ("nuisance", "risk"),
    [
        (np.array(list("abcd"))[SITE], np.array([0.1, 0.8, 0.3, 0.9])[SITE]),
        (AMOUNT * 1e-6, expit(6 * AMOUNT**2 - 2)),
        (np.datetime64("2020-01-01") + (300 * AMOUNT).astype(int), expit(2 * np.sin(6 * AMOUNT))),
        (1_700_000_000_000 + (300 * AMOUNT).astype(int), expit(3 * AMOUNT)),
        (np.c_[SITE % 2, SCANNER], 0.1 + 0.8 * (SITE % 2 ^ SCANNER)),
        (pd.DataFrame({"age": AMOUNT, "new": SCANNER > 0}), expit(3 * AMOUNT * (2 * SCANNER - 1))),
        (np.c_[AMOUNT, OTHER], 0.1 + 0.8 * (AMOUNT * OTHER > 0)),
    ],
    ids=["categories", "curve", "dates", "timestamps", "xor", "two slopes", "xor of quantities"],
)
def test_the_true_risks_are_found(nuisance, risk):
    assert np.abs(risk - risk.mean()).mean() > 0.25
    assert np.abs(found_risks(labels(risk), nuisance=nuisance) - risk).mean() < 0.07


def test_a_curve_is_found_in_few_rows():
    risk = expit(10 * AMOUNT[:200] ** 2 - 3)
    assert np.abs(found_risks(labels(risk), nuisance=AMOUNT[:200]) - risk).mean() < 0.1


@pytest.mark.parametrize("spell", [lambda codes: codes, lambda codes: codes.astype(str)])
def test_thousands_of_categories_each_get_an_effect_and_no_row_sees_its_own_label(spell):
    codes = np.arange(16_000) % 2000
    risk = np.random.default_rng(0).choice([0.1, 0.9], 2000)[codes]
    assert np.mean((found_risks(labels(risk), nuisance=spell(codes)) > 0.5) == (risk > 0.5)) > 0.95
    with pytest.warns(UserWarning, match="at chance"):
        PoEClassifier(random_state=0).plan(risk[:, None], labels(0.5 + 0 * risk), nuisance=codes)


def test_many_quantities_make_no_more_columns_than_twice_their_number():
    nuisance = Nuisance.read(np.random.default_rng(0).normal(size=(N, 150)), N, "nuisance")
    assert of_nuisance([nuisance], np.arange(N)).all.shape[1] <= 300


def test_validation_rows_may_have_new_categories_and_change_no_training_row():
    y, names = labels(0.1 + 0.8 * SCANNER), np.array(["old", "new", "a third"])
    val = {"X_val": AMOUNT[:300, None], "y_val": y[:300]}
    val["nuisance_val"] = names[np.where(np.arange(300) < 100, 2, SCANNER[:300])]
    alone = found_risks(y, nuisance=names[SCANNER])
    assert_allclose(found_risks(y, nuisance=names[SCANNER], **val), alone, atol=2e-3)
    model = PoEClassifier(module__hidden_layer_sizes=(), random_state=0)
    X = np.c_[SCANNER, 2 * y + 2 * AMOUNT]
    model.fit(X, y, nuisance=names[SCANNER], **val | {"X_val": X[:300]})
    assert model.score(np.c_[1 - SCANNER, X[:, 1]], y) > 0.7


def of_words(words, tiny):
    model = {"module": BagOfWords, "module__tokenizer": tiny["bert"]}
    return model | {"biased_transform": KeepWords(words)}


def test_named_words_share_an_effect_for_each_class_that_they_point_to(tiny):
    """They match in any case, and whatever the tokenizer knows."""
    words = np.array(["She", "HE", "the", "他"])[SITE]
    y = labels(np.array([0.95, 0.1, 0.5, 0.75])[SITE])
    texts = [f"{word} runs {['bad', 'good'][y[i]]} {i}" for i, word in enumerate(words)]
    found = found_risks(y, texts, of_words(["she", "he", "他"], tiny))
    assert np.abs(found - np.array([0.85, 0.1, 0.5, 0.85])[SITE]).mean() < 0.03
    with pytest.warns(match="at chance"), pytest.warns(match="None of the words"):
        PoEClassifier(**of_words(["absent"], tiny)).plan(texts, y)


@pytest.mark.parametrize("words", [["runs"], ["he", "she"], [f"name{i}" for i in range(400)]])
def test_words_that_say_nothing_do_not_give_a_rows_own_label_away(words, tiny):
    texts = [f"{['he', 'she'][i // 2 % 2]} runs name{i}" for i in range(400)]
    with pytest.warns(UserWarning, match="at chance"):
        PoEClassifier(random_state=0, **of_words(words, tiny)).plan(texts, np.arange(400) % 2)

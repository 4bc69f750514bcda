import pickle
import re

import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import quick
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot
from sklearn.base import clone
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from skood import NURDClassifier
from skood.corruptions import KeepWords
from skood.feature_extraction import FrozenFeatures
from skood.inspection import audit_shortcuts

matplotlib.use("agg")

PAIRS = [("She ran, he sat", "He did"), ("Nobody", "and she")]
# A fifth of the texts have the word. Of those 90% are of class 1, and of the others 25%.
HAS_WORD = np.arange(400) < 80
Y = np.where(HAS_WORD, np.arange(400) % 10 > 0, np.arange(400) % 4 == 0).astype(int)
TEXTS = [
    f"{['bad', 'good'][y]} {['cat', 'Zed.'][int(z)]}" for y, z in zip(Y, HAS_WORD, strict=True)
]


@pytest.mark.parametrize(
    ("words", "text", "expected"),
    [
        (["he"], "The hen, he2 and she", ""),
        (["she", "he"], "He said SHE said he", "he she he"),
        (["Muslim"], "muslims, (MUSLIM) anti-muslim #muslim _muslim_", "Muslim " * 3 + "Muslim"),
        (["jew", "jews"], "A Jew's, a Jew\u2019s, the Jews'", "jew jew jews"),
        (["can", "don't"], "I can't, 'can' I? Don\u2019t", "can don't"),
        (["straße", "ΟΔΟΣ"], "STRASSE οδος", "straße ΟΔΟΣ"),
        (["café"], "cafe cafe\u0301 cafés", "café"),
        (["gay"], "\uff47\uff41\uff59 g\u00aday \u2764\ufe0fgay", "gay gay gay"),
        ([" new  york "], "New\n\tYork new\u00a0york new, york newyork", "new york new york"),
        (["new", "new york", "york city"], "new york city is new", "new york new"),
        (["a b c", "b"], "a b", "b"),
        (["c++", "c"], "C++, c+ and abc++", "c++ c"),
        (["u.s.", "a"], "The U.S.-led uxsx u.s.a. u. s.", "u.s."),
        ([".net", "a|b", "(", "\\d"], "Done. Net a 1 .NET (a|b \\d", ".net ( a|b \\d"),
        (["!", "🙂"], "Yes!!🙂", "! ! 🙂"),
        (["कम"], "कमी कमल कम", "कम"),
        (["女性", "gay"], "她是女性和gay们, 女的", "女性 gay"),
        (["แมว", "ねこ"], "ฉันรักแมวมาก くろねこです", "แมว ねこ"),
        (["a"], " \n", ""),
    ],
)
def test_only_the_listed_words_are_left(words, text, expected):
    assert KeepWords(words).transform([text, words[0]])[0] == expected


@settings(max_examples=50)
@given(
    st.sets(st.sampled_from(["a", "b", "ab", "a b", "b a", "a b a", "b b"]), min_size=1),
    st.lists(st.sampled_from(["a", "B", " a ", " b ", "\n", "-"]), min_size=8).map("".join),
)
def test_it_finds_what_a_regular_expression_does(words, text):
    pattern = "|".join(sorted(words, key=len, reverse=True))
    expected = re.findall(rf"\b(?:{pattern})\b", " ".join(text.lower().split()))
    assert KeepWords(words).transform([text, min(words)])[0] == " ".join(expected)


@pytest.mark.parametrize("form", [tuple, set, frozenset, np.array, pd.Series, pd.Index, pl.Series])
def test_words_come_in_any_container_and_survive_clone_and_pickle(form):
    corruption = KeepWords(form(["he", "she", "SHE"]))
    content = pickle.dumps(corruption.fit(PAIRS))
    assert b"skood.corruptions." not in content
    for each in (corruption, clone(corruption), pickle.loads(content)):
        assert each.transform(PAIRS) == [("she he", "he"), ("", "she")]


@pytest.mark.parametrize(
    "form",
    [
        tuple,
        np.array,
        lambda rows: pd.Series([first for first, _ in rows], index=[7, 3]),
        lambda rows: pd.DataFrame(rows, columns=["p", "h"], index=[7, 3]),
        lambda rows: pl.DataFrame(rows, schema=["p", "h"], orient="row"),
    ],
)
def test_texts_come_back_in_their_container(form):
    X, expected = form(PAIRS), form([("he", "he"), ("", "")])
    result = KeepWords(["he"]).transform(X)
    assert type(result) is type(X)
    assert getattr(result, "equals", lambda other: np.array_equal(result, other))(expected)
    assert np.array_equal(X, form(PAIRS))


def test_a_list_that_is_changed_takes_effect():
    corruption = KeepWords(words := ["he"]).fit(PAIRS)
    words.append("sat")
    assert corruption.transform(PAIRS)[0] == ("he sat", "he")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("she", "words is a single string"),
        ([], "words is empty"),
        (["he", " "], "words holds ' '"),
        (["he", 3], "words holds 3"),
        ([["he"]], r"words holds \['he'\]"),
        (pd.Series(["he", None]), "words holds (nan|None)"),
        (None, "words must be a list"),
        (iter(["he"]), "words must be a list"),
        ({"men": ["he"]}, "words must be a list"),
        (pd.DataFrame({"word": ["he"]}), "words must be a list"),
    ],
)
def test_bad_words_are_named(words, message):
    with pytest.raises(ValueError, match=message):
        KeepWords(words).fit(PAIRS)


@pytest.mark.parametrize("method", ["fit", "transform", "fit_transform"])
def test_words_that_never_occur_warn_once(method):
    with pytest.warns(UserWarning, match="None of the words of KeepWords, such as 'sh'") as caught:
        getattr(KeepWords(["sh"]), method)(PAIRS)
    assert [warning.filename for warning in caught] == [__file__]


def test_an_estimator_warns_once_of_words_that_never_occur(tiny):
    model = quick(NURDClassifier, module=tiny["bert"], freeze_backbone=True)
    with pytest.warns(UserWarning, match="KeepWords|biased model") as caught:
        model.set_params(biased_transform=KeepWords(["qux"])).fit(TEXTS, Y)
    assert sum("None of the words" in str(each.message) for each in caught) == 1


@pytest.mark.parametrize(
    ("name", "biased_estimator"),
    [
        ("bert", None),
        ("gpt2", None),  # To it, an empty text has no token at all.
        ("bert", make_pipeline(CountVectorizer(), LogisticRegression())),
    ],
)
def test_the_biased_model_tells_no_word_from_some_word(name, biased_estimator, tiny):
    model = NURDClassifier(tiny[name], freeze_backbone=True, max_epochs=1, cv=2, random_state=0)
    model.set_params(biased_transform=KeepWords(["zed"]), biased_estimator=biased_estimator)
    model.set_params(class_weight=None)
    proba = model.fit(TEXTS, Y).biased_proba_[:, 1]
    assert proba[HAS_WORD].min() > proba[~HAS_WORD].max()
    assert proba[HAS_WORD].mean() == pytest.approx(0.9, abs=0.07)
    assert proba[~HAS_WORD].mean() == pytest.approx(0.25, abs=0.07)


@pytest.mark.parametrize("name", ["bert", "gpt2"])
def test_a_frozen_encoder_takes_the_empty_texts(name, tiny):
    steps = make_pipeline(KeepWords(["zed"]), FrozenFeatures(tiny[name]))
    some, none, other_none = steps.fit_transform(["a Zed", "a cat", "the dog"])
    np.testing.assert_allclose(none, other_none, atol=1e-6, equal_nan=False)
    assert np.abs(some - none).max() > 0.01


def test_an_audit_with_thousands_of_words_has_a_short_name_and_plots():
    words = {"zed", *(f"word{i}" for i in range(5000))}
    counts = make_pipeline(CountVectorizer(), LogisticRegression())
    audit = audit_shortcuts(TEXTS, Y, KeepWords(words), biased_estimator=counts, concepts=False)
    [(name, view)] = audit.views.items()
    assert name == "KeepWords(words=['word0', 'word1', 'word10', ... 4998 more])"
    assert view.accuracy.value == pytest.approx((72 / 152 + 240 / 248) / 2)
    figure = audit.plot()
    figure.canvas.draw()
    pyplot.close(figure)

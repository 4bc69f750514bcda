import pickle
from collections import Counter
from itertools import permutations

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from PIL import Image
from scipy.stats import chisquare
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from skood.corruptions import NGramRandomization, PremiseMask

PAIRS = [("a b c d e f", "u v w x y z"), ("g h i", "")]


def outcomes(text, n=1, **parameters):
    return Counter(NGramRandomization(n, random_state=0, **parameters).transform([text] * 600))


def test_every_order_of_the_runs_is_equally_likely_with_the_leftover_anywhere():
    counts = outcomes("a b c d e", 2)
    assert set(counts) == {" ".join(runs) for runs in permutations(["a b", "c d", "e"])}
    assert chisquare(list(counts.values())).pvalue > 0.001


def test_any_whitespace_splits_and_one_space_joins():
    assert set(outcomes("\t naïve\u00a0\u3000\r\n🙂\u2028")) == {"naïve 🙂", "🙂 naïve"}


@pytest.mark.parametrize("tokenizer", [None, list])
def test_empty_and_blank_texts_come_back_empty(tokenizer):
    result = NGramRandomization(tokenizer=tokenizer).transform(["", " \n", "a b"])
    assert result[:2] == ["", ""]


def test_texts_of_a_pair_keep_their_own_words_and_draw_apart():
    result = NGramRandomization(random_state=0).transform([("a b", "x y")] * 100)
    assert set(result) == {("a b", "x y"), ("a b", "y x"), ("b a", "x y"), ("b a", "y x")}


def test_strings_that_spell_numbers_are_still_texts():
    assert PremiseMask().transform([("1", "2.5")]) == [("", "2.5")]


@pytest.mark.parametrize(
    ("text", "tokenizer", "n", "expected"),
    [
        ("我爱猫", list, 2, {"我爱猫", "猫我爱"}),
        ("我爱猫", None, 2, {"我爱猫", "猫我爱"}),
        ("New York很大", None, 2, {"New York很大", "很大New York"}),
        ("abc", iter, 2, {"abc", "cab"}),
        ("我爱 你的猫", list, 3, {"我爱你的猫", "的猫我爱你"}),
        (
            "New York很大",
            lambda _: ["New", " ", "York", "很", "大"],
            2,
            {"New York很大", "很大New York"},
        ),
        ("one two", str.split, 1, {"one two", "two one"}),
        ("no, never", lambda _: ("no", ",", " never"), 2, {"no , never", "never no ,"}),
    ],
)
def test_a_tokenizers_words_are_joined_as_the_texts_were(text, tokenizer, n, expected):
    assert set(outcomes(text, n, tokenizer=tokenizer)) == expected


@pytest.mark.parametrize(
    ("returned", "found"),
    [
        ("a b", "str"),
        (None, "NoneType"),
        ({"input_ids": [1]}, "dict"),
        ([1], "a list that holds int"),
    ],
)
def test_tokenizer_that_returns_no_words_is_refused(returned, found):
    with pytest.raises(ValueError, match=f"must return a list of strings, but it returned {found}"):
        NGramRandomization(tokenizer=lambda _: returned).fit(["a b"])


@pytest.mark.parametrize("method", ["fit", "transform", "fit_transform"])
@pytest.mark.parametrize(
    ("n", "X", "advice"),
    [(1, ["abc"] * 19 + ["a b"], "another corruption"), (3, ["a b c"], "a smaller n")],
)
def test_texts_too_short_to_move_warn_once(method, n, X, advice):
    with pytest.warns(UserWarning, match=f"more than n={n} words.*{advice}") as caught:
        getattr(NGramRandomization(n), method)(X)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.filterwarnings("error")
def test_blank_texts_do_not_count_as_too_short():
    NGramRandomization().fit([""] * 50 + ["a b"])


def test_only_an_int_random_state_repeats():
    def run(random_state):
        return NGramRandomization(random_state=random_state).transform(PAIRS * 3)

    state, global_state = np.random.RandomState(0), np.random.get_state()  # noqa: NPY002
    assert run(0) == run(0) != run(1)
    assert run(state) != run(state)
    assert run(None) != run(None)
    np.testing.assert_equal(np.random.get_state(), global_state)  # noqa: NPY002


@pytest.mark.parametrize(
    "corruption", [NGramRandomization(random_state=0), PremiseMask()], ids=repr
)
class TestEveryCorruption:
    def test_batch_is_left_alone_and_differs_between_calls_only_if_random(self, corruption):
        texts, rng = np.array(PAIRS, dtype=object), np.random.default_rng(0)
        first, second = (corruption._corrupt(texts, rng) for _ in range(2))
        assert list(map(tuple, texts)) == PAIRS
        assert (first.shape, first.dtype) == ((2, 2), object)
        assert (first != second).any() == isinstance(corruption, NGramRandomization)

    def test_pickle_and_clone_give_the_same_result(self, corruption):
        content = pickle.dumps(corruption)
        assert content.count(b"skood") == 1
        assert b"skood.corruptions." not in content
        assert pickle.loads(content).transform(PAIRS) == clone(corruption).transform(PAIRS)

    def test_other_kinds_of_input_are_named(self, corruption, tmp_path):
        Image.new("L", (4, 4)).save(tmp_path / "a.png")
        for X, message in [
            (np.ones((2, 8, 8)), "of text, but X holds images"),
            (torch.ones(2, 3, 8, 8, requires_grad=True), "of text, but X holds images"),
            ([np.ones((8, 8))] * 2, "of text, but X holds images"),
            ([Image.new("L", (4, 4))], "of text, but X holds images"),
            ([str(tmp_path / "a.png")], "of text, but X holds images, or their paths"),
            ([str(tmp_path / "absent.png")], "of text, but X holds images, or their paths"),
            (np.ones((4, 2)), "of text, but X holds a table"),
            ([np.ones(3)] * 2, "Row 0 of X holds .* but texts must be strings"),
            ([[1, 2]], "Row 0 of X holds a number .* but texts must be strings"),
            (pd.DataFrame({"colour": ["red"], "size": [1.5]}), "of text, but X holds a table"),
            ([*PAIRS, ("a b", None)], "Row 2 of X has a missing value"),
            ([], "X is empty"),
            ("a b", "single string"),
        ]:
            with pytest.raises(ValueError, match=message):
                corruption.transform(X)


@pytest.mark.parametrize("parameter", [{"n": 0}, {"n": 1.5}, {"tokenizer": "jieba"}], ids=str)
def test_bad_parameter_is_named(parameter):
    with pytest.raises(ValueError, match=f"'{next(iter(parameter))}' parameter of NGram"):
        NGramRandomization(**parameter).transform(PAIRS)


@pytest.mark.parametrize(
    "form",
    [
        list,
        np.array,
        lambda rows: pd.DataFrame(rows, columns=["p", "h"], index=[7, 3]),
        lambda rows: pl.DataFrame(rows, schema=["p", "h"], orient="row"),
    ],
    ids=["list", "array", "pandas", "polars"],
)
def test_premise_is_blanked_in_the_container_that_came(form):
    X, expected = form(PAIRS), form([("", "u v w x y z"), ("", "")])
    result = PremiseMask().transform(X)
    assert type(result) is type(X)
    assert getattr(result, "equals", lambda other: np.array_equal(result, other))(expected)
    assert np.array_equal(X, PAIRS)


@pytest.mark.parametrize("method", ["fit", "transform"])
def test_premise_mask_refuses_single_texts(method):
    with pytest.raises(ValueError, match="first text of a pair, but X holds single texts"):
        getattr(PremiseMask(), method)(["a fine film"])


def test_corruptions_chain_in_a_pipeline():
    chain = make_pipeline(PremiseMask(), NGramRandomization(random_state=0))
    assert set(chain.fit_transform([("a b", "x y")] * 50)) == {("", "x y"), ("", "y x")}

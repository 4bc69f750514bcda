from collections import namedtuple

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from readers import in_form_of, kind_of, read_texts
from scipy import sparse

Pair = namedtuple("Pair", "premise hypothesis")
STRINGS = np.dtypes.StringDType()


def index(rows):
    return [7 - i // 2 for i in range(len(rows))]


SINGLES = {
    "list": list,
    "tuple": tuple,
    "list of lists": lambda texts: [[text] for text in texts],
    "objects": lambda texts: np.array(texts, dtype=object),
    "fixed width": np.array,
    "StringDType": lambda texts: np.array(texts, dtype=STRINGS),
    "column": lambda texts: np.array(texts)[:, None],
    "pandas": lambda texts: pd.Series(texts, index=index(texts), name="review"),
    "pandas objects": lambda texts: pd.Series(texts, dtype=object),
    "pandas string": lambda texts: pd.Series(texts, dtype="string"),
    "pandas array": lambda texts: pd.array(texts, dtype="string"),
    "pandas index": lambda texts: pd.Index(texts, name="review"),
    "pandas frame": lambda texts: pd.DataFrame({"review": texts}, index=index(texts)),
    "polars": lambda texts: pl.Series("review", texts),
    "polars frame": lambda texts: pl.DataFrame({"review": texts}),
}
PAIRS = {
    "tuples": list,
    "lists": lambda pairs: [list(pair) for pair in pairs],
    "named tuples": lambda pairs: tuple(Pair(*pair) for pair in pairs),
    "list of arrays": lambda pairs: [np.array(pair) for pair in pairs],
    "objects": lambda pairs: np.array(pairs, dtype=object),
    "object tuples": lambda pairs: np.fromiter(pairs, dtype=object),
    "fixed width": lambda pairs: np.asfortranarray(pairs),
    "StringDType": lambda pairs: np.array(pairs, dtype=STRINGS),
    "pandas": lambda pairs: pd.DataFrame(pairs, columns=["z", "a"], index=index(pairs)),
    "pandas, one name twice": lambda pairs: pd.DataFrame(pairs, columns=["a", "a"], dtype=object),
    "pandas tuples": lambda pairs: pd.Series(pairs, index=index(pairs)),
    "pandas frame of tuples": lambda pairs: pd.DataFrame({"pair": pairs}),
    "polars": lambda pairs: pl.DataFrame(pairs, schema=["z", "a"], orient="row"),
    "polars lists": lambda pairs: pl.Series("pair", pairs),
    "polars arrays": lambda pairs: pl.Series("pair", pairs, dtype=pl.Array(pl.String, 2)),
}


def assert_same(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, list | tuple):
        for one, other in zip(actual, expected, strict=True):
            assert_same(one, other)
    elif isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(actual, expected, strict=True)
    elif isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(actual, expected)
    elif isinstance(expected, str):
        assert actual == expected
    else:
        assert actual.equals(expected)
        for attribute in ("dtype", "name", "schema"):
            assert getattr(actual, attribute, None) == getattr(expected, attribute, None)


@pytest.mark.parametrize("make", SINGLES.values(), ids=SINGLES)
def test_single_texts_are_read_from_and_returned_in_any_container(make):
    old, new = ["good", "", "né 😀"], ["much longer than before", "x", ""]
    X = make(old)
    assert kind_of(X) == "text"
    texts = read_texts(X)
    assert texts.dtype == object
    assert texts.tolist() == [["good"], [""], ["né 😀"]]
    assert {type(text) for text in texts.flat} == {str}
    assert_same(in_form_of(X, np.array(new, dtype=object)[:, None]), make(new))
    assert_same(X, make(old))


@pytest.mark.parametrize("make", PAIRS.values(), ids=PAIRS)
def test_pairs_keep_the_premise_first_in_any_container(make):
    old = [("rain", "wet"), ("sun", ""), ("fog", "é")]
    new = [("", "much longer than before"), ("one more", "b"), ("c", "and the last")]
    X = make(old)
    assert kind_of(X) == "text"
    texts = read_texts(X)
    assert texts.tolist() == [["rain", "wet"], ["sun", ""], ["fog", "é"]]
    assert {type(text) for text in texts.flat} == {str}
    assert_same(in_form_of(X, np.array(new, dtype=object)), make(new))
    assert_same(X, make(old))


@pytest.mark.parametrize(
    "X",
    [
        pd.Series(["a", "b"], dtype="category"),
        pd.DataFrame({"text": pd.Categorical(["a", "b"])}),
        pl.Series(["a", "b"], dtype=pl.Categorical),
        pl.Series(["a", "b"], dtype=pl.Enum(["a", "b"])),
    ],
)
def test_categoricals_take_texts_outside_their_categories(X):
    assert kind_of(X) == "text"
    result = in_form_of(X, read_texts(X) + "!")
    assert type(result) is type(X)
    assert np.asarray(result).ravel().tolist() == ["a!", "b!"]


@pytest.mark.parametrize(
    ("dtype", "expected"), [(pl.Object, pl.Object), (pl.List(pl.Enum(["a", "b"])), pl.List(str))]
)
def test_polars_pairs_keep_their_dtype_unless_it_lists_categories(dtype, expected):
    X = pl.Series("pair", [["a", "b"]], dtype=dtype)
    result = in_form_of(X, read_texts(X) + "!")
    assert (result.name, result.dtype, result.to_list()) == ("pair", expected, [["a!", "b!"]])


def test_a_fixed_width_dtype_is_kept_when_the_new_texts_fit():
    assert in_form_of(np.array(["a long one"]), np.array([["b"]], dtype=object)).dtype == "U10"


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (["a", None], "Row 1 of X_val has a missing value"),
        ([float("nan"), np.nan, "a"], "Row 0 of X_val has a missing value"),
        ([("a", "b"), ("c", None)], "Row 1 .* missing"),
        ([("a", "b"), None], "Row 1 .* missing"),
        (pd.Series(["a", "b", None], index=[2, 1, 0]), "Row 2 .* missing"),
        (pd.Series(["a", pd.NA], dtype="string"), "Row 1 .* missing"),
        (pd.Series([None, None], dtype="string"), "Row 0 .* missing"),
        (pd.Series(["a", None], dtype="category"), "Row 1 .* missing"),
        (pl.DataFrame({"p": ["a", "b"], "h": ["c", None]}), "Row 1 .* missing"),
        (np.array(["a", None], dtype=np.dtypes.StringDType(na_object=None)), "Row 1 .* missing"),
        ([3, "a"], r"Row 0 .* a number \(3\)"),
        (["a"] * 501 + [2.5] + ["a"] * 500, r"Row 501 .* a number \(2.5\)"),
        (pd.Series([7, "a", "b"]), "Row 0 .* a number"),
        ([("a", 1), ("b", "c"), ("d", "e")], "Row 0 .* a number"),
        (["a", {"text": "b"}], "Row 1 .* a dict"),
        (["a", b"b"], "Row 1 .* bytes"),
        (np.array([b"a", b"b"]), "Row 0 .* bytes"),
        (["a", "ok \ud83d"], "Row 1 .* character 3 is a lone surrogate"),
        ([("a", "b", "c")], "3 columns"),
        (pd.DataFrame({"a": ["x"], "b": ["y"], "c": ["z"]}), "3 columns.* encode its categories"),
        (["ab", ("c", "d")], "Row 1 .* a pair, but row 0 holds a single string"),
        ([("c", "d"), "ab"], "Row 1 .* a single string, but row 0 holds a pair"),
        ([(), "ab"], "Row 0 .* no text"),
        (np.array([], dtype=str), "empty"),
        (pd.Series([], dtype=str), "empty"),
        (pl.Series([], dtype=pl.String), "empty"),
    ],
)
def test_faulty_text_is_recognised_as_text_and_its_fault_named(X, message):
    assert kind_of(X) == "text"
    with pytest.raises(ValueError, match=message):
        read_texts(X, name="X_val")


@pytest.mark.parametrize(
    "X",
    [
        [],
        None,
        [[1.0, None], [2.0, 3.0]],
        np.zeros((3, 2)),
        np.zeros((3, 2), dtype=object),
        torch.zeros(3, 2),
        sparse.eye(3, format="csr"),
        [np.zeros((4, 4))] * 2,
        [["red", 1.5], ["blue", 2.0]],
        np.array([[True, "red"], [False, "blue"]], dtype=object),
        [[1], [2], ["n/a"]],
        [["1", "2.5"], ["-3e2", "4"]],
        np.array([["1", "2"]]),
        pd.DataFrame({"text": ["a", "b"], "age": [1, 2]}),
        pd.DataFrame({"text": ["a", "b"], "age": pd.array([None, None], dtype="Int64")}),
        pd.DataFrame({"level": pd.Categorical([1, 2])}),
        pl.DataFrame({"text": ["a", "b"], "age": [1, 2]}),
    ],
)
def test_tables_and_images_are_not_text(X):
    assert kind_of(X) in ("table", "array")


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([], "X is empty"),
        ("a fine film", "Pass it in a list"),
        (np.zeros((3, 2)), r"Expected text.*\(3, 2\)"),
    ],
)
def test_reading_what_is_not_text_says_so(X, message):
    with pytest.raises(ValueError, match=message):
        read_texts(X)


def test_recognising_text_looks_at_few_rows():
    class Counted(list):
        n_read = 0

        def __getitem__(self, i):
            self.n_read += 1
            return super().__getitem__(i)

    X = Counted(["a"] * 10_000)
    assert kind_of(X) == "text"
    assert 0 < X.n_read <= 32


@settings(max_examples=30)
@given(
    st.lists(st.tuples(st.text(), st.text()), min_size=1, max_size=4),
    st.sampled_from(["tuples", "objects", "StringDType", "pandas", "pandas tuples", "polars"]),
)
def test_any_unicode_survives_the_round_trip(pairs, form):
    X = PAIRS[form](pairs)
    texts = read_texts(X)
    assert list(map(tuple, texts)) == pairs
    assert_same(in_form_of(X, texts[:, ::-1]), PAIRS[form]([(b, a) for a, b in pairs]))

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from readers import as_columns, encode_groups
from scipy.sparse import csr_array

from skood import ERMClassifier
from skood.metrics import group_report

DAYS = [datetime.datetime(2020, 1, day) for day in (1, 2)]
PAIRS = [("b", 1), ("a", 7), ("b", 1)]


@pytest.mark.parametrize(
    ("groups", "labels"),
    [
        (["b", "a", "b"], ["a", "b"]),
        (np.array(["b", "a", "b"]), ["a", "b"]),
        (list(np.array(["b", "a", "b"])), ["a", "b"]),
        ((True, False, True), [False, True]),
        (np.array([70, -3, 70], dtype=np.int8), [-3, 70]),
        ([2**63 + 1, -1, 2**63 + 1], [-1, 2**63 + 1]),
        ([2.5, 0.5, 2.5], [0.5, 2.5]),
        ([2**53 + 1, 2.0**53, 2**53 + 1], [2.0**53, 2**53 + 1]),
        (np.array([2, 1, 2], dtype="datetime64[ns]"), [1, 2]),
        (np.array([[9], [4], [9]]), [4, 9]),
        (torch.tensor([9, 4, 9]), [4, 9]),
        (list(torch.tensor([9, 4, 9])), [4, 9]),
        (torch.tensor([2.5, 0.5, 2.5], dtype=torch.bfloat16, requires_grad=True), [0.5, 2.5]),
        (pd.Series(["b", "a", "b"], index=[2, 0, 1]), ["a", "b"]),
        (pd.Series([9, 4, 9], dtype="Int64"), [4, 9]),
        (pd.Categorical([9, 4, 9], categories=[9, 5, 4]), [4, 9]),
        (pd.Series([DAYS[1], DAYS[0], DAYS[1]], dtype="datetime64[ns]"), DAYS),
        (pl.Series(["b", "a", "b"]), ["a", "b"]),
        (pl.Series(["b", "a", "b"], dtype=pl.Categorical), ["a", "b"]),
        (PAIRS, [("a", 7), ("b", 1)]),
        (pd.Series(PAIRS), [("a", 7), ("b", 1)]),
        (pd.DataFrame(PAIRS, columns=["x", "x"], index=[5, 3, 4]), [("a", 7), ("b", 1)]),
        (pl.Series([["b"], ["a"], ["b"]], dtype=pl.List(pl.Categorical)), ["a", "b"]),
        (pl.DataFrame(PAIRS, orient="row"), [("a", 7), ("b", 1)]),
        (np.array(PAIRS, dtype=[("site", "U1"), ("year", int)]), [("a", 7), ("b", 1)]),
        (np.array([[1, 0], [0, 1], [1, 0]]), [(0, 1), (1, 0)]),
        (csr_array([[1, 0], [0, 1], [1, 0]]), [(0, 1), (1, 0)]),
    ],
)
def test_any_container_gives_codes_by_position_and_plain_sorted_labels(groups, labels):
    codes, found = encode_groups(groups, n_rows=3)
    assert codes.dtype == np.int64
    assert codes.tolist() == [1, 0, 1]
    assert repr(found) == repr(labels)


@given(st.lists(st.tuples(st.text("ab", max_size=2), st.integers(), st.booleans()), min_size=1))
def test_codes_point_at_each_rows_combination(rows):
    codes, labels = encode_groups(rows, n_rows=len(rows))
    assert labels == sorted(set(rows))
    assert [labels[code] for code in codes] == rows


def test_many_columns_do_not_overflow():
    groups = np.eye(70, dtype=int)
    codes, _ = encode_groups(groups, n_rows=70)
    assert codes.tolist() == list(range(69, -1, -1))


@pytest.mark.parametrize(
    "groups",
    [
        ["a", None, "b"],
        ["a", float("nan"), "b"],
        [1, pd.NA, 2],
        [Decimal(1), Decimal("NaN"), Decimal(2)],
        np.ma.masked_equal([0, -1, 1], -1),
        [DAYS[0], pd.NaT, DAYS[1]],
        [("a", 1), ("a", None), ("b", 2)],
        np.array([0, np.nan, 1]),
        np.array(["2020", "NaT", "2021"], dtype="datetime64[Y]"),
        torch.tensor([0, torch.nan, 1]),
        pd.Series(["a", None, "b"], index=[7, 8, 9]),
        pd.Series([True, None, False], dtype="boolean"),
        pd.Series([1, None, 2], dtype="category"),
        pl.Series([1, None, 2]),
        pl.Series([True, None, False]),
        pl.DataFrame({"site": ["a", "a", "b"], "scanner": ["x", None, "y"]}),
    ],
)
def test_a_missing_value_is_refused_with_its_row(groups):
    with pytest.raises(ValueError, match="site has missing values in 1 of 3 rows, first in row 1"):
        encode_groups(groups, n_rows=3, name="site")


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ([0, 1], "groups has 2 rows, but the data has 3"),
        ([], "groups has 0 rows"),
        ("abc", "got a single str"),
        (None, "got a single NoneType"),
        (np.zeros((3, 2, 2)), r"got shape \(3, 2, 2\)"),
        (np.zeros((3, 0)), "no columns"),
        ([1, "1", 2], r"cannot be sorted together \(int and str\)"),
        ([(0, 1), (0,), (1, 1)], "rows of different lengths"),
        ([[0, 1], [0], [1, 1]], "rows of different lengths"),
    ],
)
def test_malformed_groups_are_refused_with_the_cause(groups, message):
    with pytest.raises(ValueError, match=message):
        encode_groups(groups, n_rows=3)


def test_groups_have_a_limit_and_patients_have_none():
    ids = np.arange(100_001)
    assert len(encode_groups(ids[1:], n_rows=100_000)[1]) == 100_000
    assert len(encode_groups(ids, n_rows=100_001, name="split_groups")[1]) == 100_001
    with pytest.raises(ValueError, match="groups has 100,001 distinct .* limit is 100,000 groups"):
        ERMClassifier().fit(ids[:, None], ids % 2, groups=ids)
    with pytest.raises(ValueError, match="groups has 100,001 combinations"):
        group_report(ids % 2, ids % 2, groups=np.column_stack(np.divmod(ids, 400)))
    with pytest.raises(ValueError, match="groups has 100,001 columns"):
        group_report([0, 1], [0, 1], groups=csr_array((2, 100_001)), overlapping=True)


def test_each_column_keeps_its_own_dtype():
    frame = pd.DataFrame(
        {"age": [0.5, 2.0], "visits": [1, 2], "site": ["a", "b"], "ward": pd.Categorical([3, 4])}
    )
    columns = as_columns(frame, n_rows=2, name="nuisance")
    assert [column.dtype.kind for column in columns] == ["f", "i", "O", "O"]
    assert [column.tolist() for column in columns] == [[0.5, 2.0], [1, 2], ["a", "b"], [3, 4]]


def test_only_groups_that_are_both_many_and_tiny_draw_a_warning():
    def fit(groups):
        ERMClassifier(max_epochs=1).fit(groups[:, None], np.arange(len(groups)) % 2, groups=groups)

    fit(np.arange(20).repeat(9))
    fit(np.arange(30).repeat(10))
    with pytest.warns(UserWarning, match=r"60 distinct values.*set_fit_request\(groups='site'\)"):
        fit(np.arange(60).repeat(3))


def test_rows_without_a_patient_are_not_told_to_share_one():
    with pytest.raises(ValueError, match="split_groups has missing.*an identifier of its own"):
        encode_groups([1, None, None], n_rows=3, name="split_groups")

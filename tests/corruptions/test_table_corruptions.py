"""FeatureMask and FeaturePermutation, alone and in estimators."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from helpers import make_table, quick
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks
from sklearn.utils.estimator_checks import parametrize_with_checks

from skood import NURDClassifier, PoEClassifier
from skood.corruptions import FeatureMask, FeaturePermutation

X = np.arange(1, 13).reshape(3, 4)
MASKED = X * [0, 1, 0, 1]
FRAME = pd.DataFrame(X, columns=list("abcd"), index=[7, 5, 6])
CONTAINERS = [
    np.asfortranarray,
    torch.tensor,
    sparse.csc_matrix,
    sparse.csr_array,
    pd.DataFrame,
    lambda values: pl.DataFrame(values, orient="row"),
]


def dense(table):
    return table.toarray() if sparse.issparse(table) else np.asarray(table)


@parametrize_with_checks([FeatureMask(0)])
def test_scikit_learn_check_passes(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "name",
    [
        "check_dtype_object",
        "check_fit2d_1feature",
        "check_fit_idempotent",
        "check_parameters_default_constructible",
        "check_set_params",
        "check_transformer_general",
        "check_transformer_preserve_dtypes",
    ],
)
def test_permutation_passes_the_checks_that_reach_its_own_code(name):
    getattr(estimator_checks, name)("FeaturePermutation", FeaturePermutation(random_state=0))


@pytest.mark.parametrize(
    "columns",
    [
        ["a", "c"],
        [0, -2],
        np.array([2, 0]),
        ["a", 2],
        slice(0, 4, 2),
        np.array([True, False, True, False], dtype=object),
        FRAME.columns[::2],
        FRAME.columns.isin(["a", "c"]),
    ],
)
def test_columns_are_chosen_by_name_position_mask_or_slice(columns):
    pd.testing.assert_frame_equal(FeatureMask(columns).transform(FRAME), FRAME * [0, 1, 0, 1])


@pytest.mark.parametrize("container", CONTAINERS)
def test_a_table_keeps_its_container_and_dtype_and_is_left_alone(container):
    table = container(X)
    masked = FeatureMask([0, 2]).transform(table)
    shuffled = FeaturePermutation([0, 1, 3], random_state=0).transform(table)
    assert type(masked) is type(shuffled) is type(table)
    assert_array_equal(dense(table), X, strict=True)
    assert_array_equal(dense(masked), MASKED, strict=True)
    assert_array_equal(np.sort(dense(shuffled)), X, strict=True)
    assert_array_equal(dense(shuffled)[:, 2], X[:, 2])
    assert (dense(shuffled) != X).any()


def test_each_row_draws_each_permutation_equally_often():
    shuffled = FeaturePermutation(random_state=0).transform(np.tile([1, 2, 3], (6000, 1)))
    counts = np.unique(shuffled, axis=0, return_counts=True)[1]
    assert counts == pytest.approx([1000] * 6, abs=100)


def test_a_frames_other_kinds_repeat_one_valid_value_and_keep_their_dtypes():
    frame = pd.DataFrame({"x": [0.5, np.nan], "n": pd.array([1, None], "Int64"), "b": [True, True]})
    frame = frame.assign(site=pd.Categorical(["u", "v"]), note=["s", "t"], kept=[1, 2])
    masked = FeatureMask(slice(5)).transform(frame)
    assert masked.dtypes.equals(frame.dtypes)
    assert (masked[["x", "n", "b"]] == 0).all(axis=None)
    assert (masked[["site", "note"]] == ["u", "s"]).all(axis=None)
    mask = FeatureMask("note")
    assert mask.fit(frame.iloc[[1, 0, 0, 0, 0, 0]]).transform(frame[1:]).note.tolist() == ["s"]
    assert mask.fit(frame).transform(frame).note.isna().all()
    polar = pl.DataFrame({"note": ["s", "t"], "x": [1.5, None]})
    assert FeatureMask(slice(2)).transform(polar).rows() == [("s", 0), ("s", 0)]


@pytest.mark.parametrize("library", [pd, pl])
def test_mixed_numbers_are_shuffled_without_loss_and_text_is_refused(library):
    frame = library.DataFrame({"n": range(20), "x": [0.5] * 20, "note": ["s"] * 20})
    shuffled = FeaturePermutation(["n", "x"], random_state=0).transform(frame)
    assert_array_equal(np.asarray(shuffled["n"] + shuffled["x"]), np.arange(20) + 0.5)
    with pytest.raises(ValueError, match="column 'note' holds something else"):
        FeaturePermutation().transform(frame)


@pytest.mark.parametrize("names", [["a", "a", "b"], [2, 1, 0], [("a", 1), ("a", 2), ("b", 1)]])
@pytest.mark.parametrize("dtype", ["float32", "Int64", "Sparse[float]"])
def test_a_frame_is_corrupted_as_its_array_whatever_its_names_and_dtype(names, dtype):
    def frame_of(values):
        return pd.DataFrame(values, index=[7, 7, 6]).astype(dtype).set_axis(names, axis=1)

    for corruption in (FeatureMask(1), FeaturePermutation(random_state=0)):
        expected = frame_of(corruption.transform(X[:, :3]))
        pd.testing.assert_frame_equal(corruption.transform(frame_of(X[:, :3])), expected)


def test_set_output_gives_a_frame_with_the_names():
    mask = FeatureMask("a").set_output(transform="polars").fit(FRAME)
    assert mask.transform(FRAME).columns == mask.get_feature_names_out().tolist() == list("abcd")
    assert FeatureMask(0).set_output(transform="pandas").fit_transform(X).x0.tolist() == [0] * 3


@pytest.mark.parametrize(
    ("corruption", "table", "message"),
    [
        (FeatureMask("e"), FRAME, r"names 'e'.*\['a', 'b', 'c', 'd'\]"),
        (FeatureMask("a"), X, "It has no names"),
        (FeatureMask(4), X, "position 4"),
        (FeatureMask([True]), X, "mask of 1 entries"),
        (FeatureMask(pd.Series(True, list("dcba"))), FRAME, "mask labelled"),
        (FeatureMask(slice("a", "b")), FRAME, "slice of names"),
        (FeatureMask([]), X, "would change nothing"),
        (FeaturePermutation("a"), FRAME, "would change nothing"),
    ],
)
def test_bad_columns_are_named(corruption, table, message):
    with pytest.raises(ValueError, match=message):
        corruption.fit(table)


@pytest.mark.parametrize(
    "estimator",
    [
        None,
        make_pipeline(make_column_transformer(("passthrough", ["a", "d"])), LogisticRegression()),
    ],
)
def test_an_estimator_masks_a_frame_by_name_whatever_its_scales(estimator):
    table = make_table(1000)
    frame = pd.DataFrame(table.X * [1e-4, 1, 1e4, 1e-3] + [0, 0, 1e6, 0], columns=list("abcd"))
    if estimator is not None:
        frame = pd.DataFrame(table.X, columns=list("abcd"))
    model = quick(
        PoEClassifier, biased_transform=FeatureMask(["a", "b"]), biased_estimator=estimator
    )
    model.set_params(biased_max_epochs="auto").fit(frame, table.y)
    assert model.biased_accuracy_ == pytest.approx(balanced_accuracy_score(table.y, table.shortcut))


@pytest.mark.filterwarnings("ignore:.*trains as ERM")
def test_an_estimator_shuffles_afresh_at_each_epoch(spy):
    chain = make_pipeline(FeatureMask(3), FeaturePermutation([0, 1, 2]))
    model = quick(NURDClassifier, module=spy, biased_transform=chain, cv=None, batch_size=-1)
    model.fit(np.tile([1.0, 2, 3, 4], (200, 1)), np.arange(200) % 2)
    first, second = spy.seen[:2]
    assert_array_equal(first.sort().values, np.tile([0, 1, 2, 3], (200, 1)))
    assert not torch.equal(first.mean(dim=0), second.mean(dim=0))

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_array_equal
from readers import check_images, find_channel_axis
from scipy import sparse

IMAGES = np.arange(2 * 3 * 5 * 6, dtype=np.uint8).reshape(2, 3, 5, 6)


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "u2", "i4", "u8", "f2", "f4", "f8"])
@pytest.mark.parametrize(
    "arrange",
    [
        pytest.param(lambda X: X, id="C"),
        pytest.param(np.asfortranarray, id="Fortran"),
        pytest.param(lambda X: X[::-1, :, ::-2], id="negative strides"),
        pytest.param(lambda X: np.broadcast_to(X, X.shape), id="read-only"),
        pytest.param(lambda X: X[:, 0], id="3-D"),
    ],
)
def test_arrays_are_not_copied_or_cast(arrange, dtype):
    X = arrange(IMAGES.astype(dtype))
    images = check_images(X)
    assert np.shares_memory(images, X)
    assert_array_equal(images, X, strict=True)


def test_tensors_are_not_copied():
    X = torch.ones(2, 3, 5, 6, requires_grad=True)
    assert check_images(X).ctypes.data == X.data_ptr()


@pytest.mark.parametrize(
    ("X", "dtype"),
    [
        pytest.param(list(IMAGES), "u1", id="list of arrays"),
        pytest.param(tuple(IMAGES), "u1", id="tuple of arrays"),
        pytest.param(IMAGES.tolist(), "i8", id="nested lists"),
        pytest.param(IMAGES.astype(object), "i8", id="objects"),
        pytest.param(pd.Series(list(IMAGES), index=[7, 3]), "u1", id="series of arrays"),
        pytest.param(torch.tensor(IMAGES), "u1", id="tensor"),
        pytest.param(torch.tensor(IMAGES).to_sparse(), "u1", id="sparse tensor"),
        pytest.param(list(torch.tensor(IMAGES).float().requires_grad_()), "f4", id="tensors"),
        pytest.param(torch.tensor(IMAGES).bfloat16(), "f4", id="bfloat16"),
        pytest.param(IMAGES.astype(">u2"), "u2", id="big-endian"),
        pytest.param(IMAGES.astype(np.longdouble), "f8", id="long double"),
    ],
)
def test_other_forms_become_an_array_that_torch_can_hold(X, dtype):
    assert_array_equal(torch.tensor(check_images(X)).numpy(), IMAGES.astype(dtype), strict=True)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_first_row_that_is_not_finite_is_named(value, word, order):
    X = np.zeros((50, 256, 256), dtype=np.float32, order=order)
    X[37, -1, -1] = X[38, 0, 0] = value
    with pytest.raises(ValueError, match=f"X_val contains {word}, first in row 37"):
        check_images(X, name="X_val")


def test_finite_check_needs_no_full_size_temporary():
    X = np.broadcast_to(np.full((256, 256), 3e38, dtype=np.float32), (500, 256, 256))
    tracemalloc.start()
    try:
        check_images(X)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < X.size / 10


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([], "X_val is empty"),
        (np.zeros((0, 8, 8)), r"X_val is empty: its shape is \(0, 8, 8\)"),
        (np.zeros((2, 8, 0)), "X_val is empty"),
        ([np.zeros((8, 8))] * 2 + [np.zeros((8, 9))], r"X_val differ .* row 2 has \(8, 9\)"),
        ([[[1, 2], [3, 4]], [[1, 2], [3]]], "Row 1 of X_val is not a rectangular array"),
        (np.zeros((5, 64)), r"Expected images .* X_val has shape \(5, 64\). .* reshape"),
        ([[1, 2], [3, 4]], r"Expected images .* shape \(2, 2\)"),
        (sparse.eye_array(3), r"Expected images .* shape \(3, 3\)"),
        (pd.DataFrame({"a": [1], "b": ["x"]}), r"Expected images .* shape \(1, 2\)"),
        (np.zeros((1, 2, 3, 4, 5)), r"Expected images .* shape \(1, 2, 3, 4, 5\)"),
        (["some", "words"], "Expected images .* Pass an array"),
        (None, "Expected images .* Pass an array"),
        (np.zeros((2, 8, 8), dtype=complex), "X_val has dtype complex128"),
        (np.full((2, 8, 8), "a"), "pixels must be real numbers"),
        (np.full((2, 8, 8), None), "pixels must be real numbers"),
    ],
)
def test_what_is_not_images_is_refused(X, message):
    with pytest.raises(ValueError, match=message):
        check_images(X, name="X_val")


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((9, 28, 28), None),
        ((9, 28, 3), None),
        ((9, 1, 28, 28), 1),
        ((9, 4, 20, 5), 1),
        ((9, 28, 28, 3), 3),
        ((3, 5, 2, 4), 3),
        ((9, 13, 64, 64), 1),
        ((9, 64, 64, 13), 3),
        ((9, 3, 4, 4), 1),
        ((9, 2, 2, 1), 3),
    ],
)
def test_channel_axis_is_inferred(shape, expected):
    assert find_channel_axis(shape, "auto") == expected


@pytest.mark.parametrize(
    "shape", [(9, 3, 3, 3), (9, 3, 28, 4), (9, 8, 8, 8), (9, 13, 48, 64), (9, 64, 64, 200)]
)
def test_ambiguous_shape_asks_for_channel_axis(shape):
    with pytest.raises(ValueError, match="Set channel_axis=1 .* or channel_axis=-1"):
        find_channel_axis(shape, "auto")


@pytest.mark.parametrize(("given", "expected"), [(1, 1), (-3, 1), (3, 3), (-1, 3)])
def test_explicit_channel_axis_overrides_the_shape(given, expected):
    assert find_channel_axis((9, 3, 28, 28), given) == expected
    assert find_channel_axis((9, 28, 28, 3), given) == expected


def test_explicit_channel_axis_is_refused_without_channels():
    with pytest.raises(ValueError, match="channel_axis=-1, but .* have no channel axis"):
        find_channel_axis((28, 28, 3), -1)


@pytest.mark.parametrize("channel_axis", [0, 2, None, "last"])
def test_unknown_channel_axis_is_refused(channel_axis):
    with pytest.raises(ValueError, match="channel_axis must be 'auto', 1"):
        find_channel_axis((9, 3, 28, 28), channel_axis)


def test_an_image_larger_than_a_chunk_is_checked_too():
    images = np.zeros((2, 1100, 1100), dtype=np.float32)
    images[1, -1, -1] = np.nan
    with pytest.raises(ValueError, match="NaN, first in row 1"):
        check_images(images)

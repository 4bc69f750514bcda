"""Whatever holds the values, the batches hold those values."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from readers import (
    encode_groups,
    in_form_of,
    read_rows,
    read_texts,
    read_training_data,
    read_validation_data,
)
from scipy import sparse

few = settings(max_examples=60)


def backwards_index(container):
    """Labels that are not positions, which would show a reader that goes by label."""
    return lambda values: container(values, index=range(len(values), 0, -1))


TABLES = {
    "array": np.array,
    "Fortran": np.asfortranarray,
    "negative strides": lambda table: table[::-1].copy()[::-1],
    "big-endian": lambda table: table.astype(table.dtype.newbyteorder(">")),
    "objects": lambda table: table.astype(object),
    "lists": np.ndarray.tolist,
    "CSC": sparse.csc_matrix,
    "COO": sparse.coo_array,
    "pandas": backwards_index(pd.DataFrame),
    "polars": lambda table: pl.DataFrame(table, orient="row"),
    "tensor": torch.tensor,
}
COLUMNS = {
    "list": list,
    "tuple": tuple,
    "array": np.array,
    "objects": lambda values: np.array(values, dtype=object),
    "pandas": backwards_index(pd.Series),
    "categorical": lambda values: pd.Series(values, dtype="category"),
    "polars": pl.Series,
}
ROWS = {
    "tuples": list,
    "lists": lambda rows: [list(row) for row in rows],
    "objects": lambda rows: np.array(rows, dtype=object),
    "pandas": backwards_index(pd.DataFrame),
    "polars": lambda rows: pl.DataFrame(rows, orient="row"),
}
KINDS = [st.text("aBé-1", min_size=1, max_size=2), st.integers(-(2**63), 2**63 - 1), st.booleans()]
labels = st.sampled_from(KINDS).flatmap(lambda kind: st.lists(kind, min_size=2, unique=True))
# A leading word keeps a text from spelling a number, or naming a file.
texts = st.text(max_size=5).map("So {} !".format)


def forms(containers):
    return st.sampled_from(list(containers)).map(containers.get)


def positions_in(values):
    return st.lists(st.integers(0, len(values) - 1), min_size=1, max_size=5).map(np.array)


@settings(max_examples=100)
@given(
    arrays(
        st.sampled_from(["u1", "i2", "i8", "f4", "f8"]),
        st.tuples(st.integers(1, 5), st.integers(1, 4)),
        elements=st.integers(0, 255),
    ),
    forms(TABLES),
    st.data(),
)
def test_a_batch_of_a_table_is_its_rows_as_unscaled_floats(table, form, data):
    positions = data.draw(positions_in(table))
    rows, trained = read_rows(form(table))
    later = trained.read(data.draw(forms(TABLES))(table))
    for batch in (rows.batch(positions), later.batch(positions)):
        assert batch.dtype == torch.float32
        assert batch.tolist() == [table[i].tolist() for i in positions]


@few
@given(st.integers(0, 11), st.sampled_from([np.inf, -np.inf, 1e39]), forms(TABLES))
def test_one_value_that_float32_cannot_hold_is_refused_anywhere_in_a_table(cell, value, form):
    table = np.ones((4, 3))
    table.flat[cell] = value
    with pytest.raises(ValueError, match="infinity|too large"):
        read_rows(form(table))


@few
@given(labels, forms(COLUMNS), forms(COLUMNS), st.data())
def test_labels_are_coded_by_rank_and_validation_shares_the_codes(distinct, form, other, data):
    y = data.draw(st.permutations(distinct * 3))
    rows, _ = read_rows(np.zeros((len(y), 1)))
    train = read_training_data(rows, form(y), groups=None, sample_weight=None, split_groups=None)
    classes = sorted(distinct)
    assert repr(train.classes.tolist()) == repr(classes)
    assert train.y.tolist() == [classes.index(label) for label in y]

    y_val = [distinct[i % 2] for i in range(len(y))]
    validation = read_validation_data(
        rows, other(y_val), groups_val=None, sample_weight_val=None, classes=train.classes
    )
    assert validation.y.tolist() == [classes.index(label) for label in y_val]


@few
@given(st.lists(st.tuples(*KINDS), min_size=1, max_size=8), forms(ROWS))
def test_columns_of_groups_are_coded_by_the_rank_of_their_combination(rows, form):
    rows = rows + rows[:2]
    codes, found = encode_groups(form(rows), n_rows=len(rows))
    assert repr(found) == repr(sorted(set(rows)))
    assert codes.tolist() == [len({other for other in rows if other < row}) for row in rows]


@few
@given(labels, forms(COLUMNS), st.data())
def test_a_missing_group_is_named_by_its_position(groups, form, data):
    row = data.draw(st.integers(0, len(groups)))
    groups = [*groups[:row], None, *groups[row:]]
    with pytest.raises(ValueError, match=f"in 1 of {len(groups)} rows, first in row {row} "):
        encode_groups(form(groups), n_rows=len(groups))


@few
@given(st.lists(st.tuples(texts, texts), min_size=1, max_size=5), st.booleans(), st.data())
def test_texts_are_read_unchanged_and_put_back_in_their_container(pairs, is_single, data):
    expected = [list(pair[: 2 - is_single]) for pair in pairs]
    form = data.draw(forms(COLUMNS if is_single else ROWS))
    X = form([first for first, _ in pairs] if is_single else pairs)
    rows, _ = read_rows(X)
    assert rows.texts.tolist() == expected
    longer = in_form_of(X, rows.texts + " Really.")
    assert type(longer) is type(X)
    assert read_texts(longer).tolist() == [[f"{t} Really." for t in row] for row in expected]


@few
@given(st.lists(texts, min_size=2, max_size=40), st.sampled_from([None, np.nan, 7]), st.data())
def test_a_value_that_is_no_text_is_named_by_its_position(values, stray, data):
    row = data.draw(st.integers(0, len(values)))
    with pytest.raises(ValueError, match=f"Row {row} of X (has a missing value|holds a number)"):
        read_rows([*values[:row], stray, *values[row:]])


@st.composite
def images(draw, channels=(1, 3), dtype=np.uint8):
    """(n, h, w, c) noise, with sides that cannot be taken for channels."""
    sides = st.integers(5, 8)
    shape = draw(st.tuples(st.integers(1, 4), sides, sides, st.sampled_from(channels)))
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    return rng.integers(np.iinfo(dtype).max, size=shape, dtype=dtype, endpoint=True)


def assert_batch_shows(rows, positions, expected):
    batch = rows.batch(positions)
    assert batch.dtype == torch.float32
    assert_allclose(batch, np.einsum("nhwc->nchw", expected[positions]), rtol=1e-6)
    assert batch.shape[1] == expected.shape[3]


@few
@given(
    images(channels=(1, 2, 3, 4)),
    st.sampled_from(["nhwc", "nchw", "nhw"]),
    st.sampled_from(["u1", "i2", "f4", ">f8"]),
    st.sampled_from([np.array, np.asfortranarray, list, "tensor"]),
    st.data(),
)
def test_image_arrays_come_channels_first_with_only_uint8_scaled(pixels, layout, dtype, form, data):
    pixels = pixels[..., :1] if layout == "nhw" else pixels
    given = np.einsum(f"nhwc->{layout}", pixels).astype(dtype)
    X = torch.tensor(given.astype(dtype.lstrip(">"))) if form == "tensor" else form(given)
    rows, _ = read_rows(X)
    positions = data.draw(positions_in(pixels))
    assert_batch_shows(rows, positions, pixels / (255 if dtype == "u1" else 1))
    assert_array_equal(rows.take(positions), given[positions])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("images")


@few
@given(images() | images(channels=[1], dtype=np.uint16), forms(COLUMNS), st.data())
def test_files_pil_images_and_datasets_give_the_pixels_that_were_saved(folder, pixels, form, data):
    suffixes = st.sampled_from(["png", "TIF"] if pixels.itemsize > 1 else ["png", "TIF", "bmp"])
    paths = [str(folder / f"scan é {i}.{data.draw(suffixes)}") for i in range(len(pixels))]
    in_memory = [Image.fromarray(image.squeeze()) for image in pixels]
    for image, path in zip(in_memory, paths, strict=True):
        image.save(path)
    positions = data.draw(positions_in(pixels))
    dataset = torch.utils.data.StackDataset(in_memory, range(len(pixels)))
    for X in (form(paths), in_memory, dataset):
        assert_batch_shows(read_rows(X)[0], positions, pixels / np.iinfo(pixels.dtype).max)


@few
@given(st.lists(st.tuples(*[st.integers(5, 12)] * 2, st.integers(0, 255)), min_size=1, max_size=5))
def test_files_of_many_sizes_are_brought_to_the_median_and_keep_their_shade(folder, drawn):
    paths = [folder / f"plain{i}.png" for i in range(len(drawn))]
    for path, (height, width, shade) in zip(paths, drawn, strict=True):
        Image.new("L", (width, height), shade).save(path)
    heights, widths, shades = zip(*drawn, strict=True)
    sides = [
        (side[len(side) // 2] + side[~(len(side) // 2)]) // 2
        for side in map(sorted, (heights, widths))
    ]
    expected = np.multiply.outer(np.array(shades) / 255, np.ones((*sides, 1)))
    assert_batch_shows(read_rows(paths)[0], np.arange(len(drawn)), expected)

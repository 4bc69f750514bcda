import pickle
import pickletools
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy.ndimage import map_coordinates
from scipy.stats import chisquare, kstest
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks
from skorch.helper import SliceDataset
from torch.utils.data import Subset, TensorDataset

from skood.corruptions import (
    FrequencyFilter,
    GaussianNoise,
    IntensityFilter,
    PatchRandomization,
    RandomResizedCrop,
    ROIMask,
)

CORRUPTIONS = [
    PatchRandomization,
    ROIMask,
    RandomResizedCrop,
    FrequencyFilter,
    IntensityFilter,
    GaussianNoise,
]
RANDOM = [cls for cls in CORRUPTIONS if "random_state" in cls().get_params()]
IMAGES = np.random.default_rng(0).integers(1, 128, (4, 3, 10, 13), dtype=np.uint8)
IMAGES.flags.writeable = False
TORCH_DTYPES = [
    *(torch.bool, torch.uint8, torch.uint16, torch.uint32, torch.uint64, torch.int8, torch.int64),
    *(torch.bfloat16, torch.float16, torch.float32, torch.float64),
]


def numbered(*shape):
    return np.arange(np.prod(shape)).reshape(shape)


def seeded(device="cpu"):
    return torch.Generator(device).manual_seed(0)


def expected_as(dtype, corruption, images):
    """What whole-numbered `images` should give in `dtype`, from what they give in float64."""
    dtype, corruption = np.dtype(dtype), clone(corruption)
    if isinstance(corruption, GaussianNoise) and dtype == np.uint8:
        corruption.variance *= 255**2
    exact = corruption.transform(images.astype(float))
    if dtype.kind == "f":
        return exact.astype(dtype)
    if isinstance(corruption, FrequencyFilter):
        return (exact / (255 if dtype == np.uint8 else 1)).astype(np.result_type(dtype, "f4"))
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return exact.round().clip(low, high).astype(dtype)


@pytest.fixture(params=CORRUPTIONS)
def corruption(request):
    cls = request.param
    return cls(random_state=0) if cls in RANDOM else cls()


# The base class handles containers. Of these two, one draws and the other changes the dtype.
on_two = pytest.mark.parametrize("corruption", [PatchRandomization, FrequencyFilter], indirect=True)


# Every corruption


def test_result_is_the_same_in_any_dtype(corruption):
    for dtype in ["?", "u1", "i1", "u2", ">u2", "i4", "u4", "u8", "f2", "f4", "f8", "g"]:
        X = IMAGES.astype(dtype)
        result, expected = corruption.transform(X), expected_as(dtype, corruption, X)
        assert result.dtype == expected.dtype
        assert_allclose(result, expected, rtol=1e-3 if dtype == "f2" else 0, atol=1e-4)


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    shape=st.tuples(st.integers(1, 3), st.integers(1, 4), st.integers(5, 40), st.integers(5, 40)),
    axes=st.sampled_from([(0, 1, 2, 3), (0, 2, 3, 1)]),
    store=st.sampled_from(
        [np.ascontiguousarray, np.asfortranarray, lambda X: X[::-1].copy()[::-1]]
    ),
)
def test_result_is_the_same_in_any_layout(corruption, shape, axes, store):
    plain = np.random.default_rng(0).integers(100, size=shape)
    X = store(plain.transpose(axes).copy())
    X.flags.writeable = False
    result = corruption.transform(X)
    assert_array_equal(result, corruption.transform(plain).transpose(axes), strict=True)
    assert not np.shares_memory(result, X)


@on_two
def test_images_without_a_channel_axis_are_grey(corruption):
    expected = corruption.transform(IMAGES[:, :1])[:, 0]
    assert_array_equal(corruption.transform(IMAGES[:, 0]), expected, strict=True)


@on_two
def test_channel_axis_settles_an_ambiguous_shape(corruption):
    X = numbered(2, 6, 7, 8)
    with pytest.raises(ValueError, match="Set channel_axis"):
        corruption.transform(X)
    first = clone(corruption).set_params(channel_axis=1).transform(X)
    last = clone(corruption).set_params(channel_axis=-1).transform(X.transpose(0, 2, 3, 1))
    assert_array_equal(last, first.transpose(0, 2, 3, 1))


def test_tensor_comes_back_as_a_tensor(corruption):
    for dtype in TORCH_DTYPES:
        X = torch.tensor(IMAGES).to(dtype)
        if dtype == torch.bfloat16:
            expected = torch.tensor(corruption.transform(IMAGES.astype(np.float32))).to(dtype)
        else:
            expected = torch.tensor(corruption.transform(X.numpy()))
        torch.testing.assert_close(corruption.transform(X), expected)


@pytest.mark.parametrize("container", [list, tuple])
@pytest.mark.parametrize("convert", [np.array, torch.tensor, np.ndarray.tolist])
@on_two
def test_sequence_comes_back_as_the_same_sequence(corruption, container, convert):
    images = IMAGES.astype(np.int64)
    result = corruption.transform(container(map(convert, images)))
    assert type(result) is container
    for row, expected in zip(result, map(convert, corruption.transform(images)), strict=True):
        assert type(row) is type(expected)
        assert_array_equal(row, expected, strict=True)


@on_two
def test_uint8_among_floats_stays_uint8_and_so_keeps_its_scale(corruption):
    result = corruption.transform([IMAGES[0], IMAGES[1].astype(np.float32)])
    alone = corruption.transform(IMAGES[:1]).dtype  # A frequency filter always gives floats.
    assert [row.dtype for row in result] == [alone, np.float32]


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=str)
def test_batch_is_left_alone_and_a_new_one_returned(corruption, memory_format):
    # The seed that `transform` derives from random_state=0.
    seed = int(np.random.RandomState(0).randint(2**32, dtype=np.int64))
    for dtype in TORCH_DTYPES:
        batch = torch.tensor(IMAGES).to(dtype, memory_format=memory_format)
        result = corruption._corrupt(batch, torch.Generator().manual_seed(seed))
        torch.testing.assert_close(batch, torch.tensor(IMAGES).to(dtype))
        torch.testing.assert_close(result, corruption.transform(batch))
        assert result.is_contiguous()
        assert result.data_ptr() != batch.data_ptr()


def test_array_that_torch_can_share_is_left_alone(corruption):
    for dtype in np.uint8, np.float32:
        for images in IMAGES, IMAGES[:, :1]:
            X = images.astype(dtype)
            assert not np.shares_memory(corruption.transform(X), X)
            assert_array_equal(X, images)


@on_two
def test_axis_of_length_one_may_be_reversed(corruption):
    X = IMAGES[:1, :1].copy()
    assert_array_equal(corruption.transform(X[::-1, ::-1]), corruption.transform(X))


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
@on_two
def test_bad_pixel_in_a_later_chunk_is_refused(corruption, value, word):
    row = 65  # The largest chunk has 2**22 values.
    X = np.zeros((row + 1, 256, 256), np.float32)
    X[row, 128, 128] = value
    with pytest.raises(ValueError, match=f"X contains {word}, first in row {row}"):
        corruption.transform(X)


def test_finite_pixels_whose_sum_overflows_are_accepted():
    X = np.full((1, 1, 3), 3e38, np.float32)
    assert_array_equal(ROIMask(1).transform(X), X * [1, 0, 1])


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16, torch.float16], ids=str)
def test_cuda_batch_is_corrupted_on_the_gpu(corruption, dtype):
    batch = torch.tensor(IMAGES).to(dtype).cuda()
    result = corruption._corrupt(batch, seeded("cuda"))
    on_cpu = corruption._corrupt(batch.cpu(), seeded())
    assert (result.device, result.dtype, result.shape) == (batch.device, on_cpu.dtype, batch.shape)
    if type(corruption) not in RANDOM:
        torch.testing.assert_close(result.cpu(), on_cpu)
    assert not np.array_equal(result.cpu(), IMAGES)
    assert_array_equal(batch.cpu(), IMAGES)
    assert_array_equal(result.cpu(), corruption._corrupt(batch, seeded("cuda")).cpu())
    assert corruption.transform(batch).device == batch.device


@pytest.mark.parametrize("cls", RANDOM)
def test_every_row_draws_for_itself_even_across_chunks(cls):
    X = np.broadcast_to(numbered(256, 256).astype(np.float32), (32, 256, 256))
    assert len({image.tobytes() for image in cls(random_state=0).transform(X)}) == 32


@pytest.mark.parametrize("cls", RANDOM)
def test_every_batch_draws_afresh_from_the_generator(cls):
    batch, generator = torch.tensor(IMAGES), seeded()
    first, second = (cls(random_state=0)._corrupt(batch, generator) for _ in range(2))
    assert not torch.equal(first, second)
    assert torch.equal(first, cls(random_state=1)._corrupt(batch, seeded()))


@pytest.mark.parametrize("cls", RANDOM)
def test_only_an_int_random_state_repeats(cls):
    def repeats(corruption):
        return np.array_equal(corruption.transform(IMAGES), corruption.transform(IMAGES))

    assert repeats(cls(random_state=0))
    assert not repeats(cls(random_state=np.random.RandomState(0)))
    assert not repeats(cls(random_state=None))
    zero, one = (cls(random_state=seed).transform(IMAGES) for seed in (0, 1))
    assert not np.array_equal(zero, one)
    assert_array_equal(cls(random_state=np.random.RandomState(1)).fit_transform(IMAGES), one)


@pytest.mark.parametrize("cls", CORRUPTIONS)
def test_global_random_state_is_left_alone(cls):
    numpy_state, torch_state = np.random.get_state(), torch.get_rng_state()  # noqa: NPY002
    cls().fit_transform(IMAGES)
    np.testing.assert_equal(np.random.get_state(), numpy_state)  # noqa: NPY002
    assert torch.equal(torch.get_rng_state(), torch_state)


def test_fit_learns_nothing(corruption):
    fitted = clone(corruption)
    assert fitted.fit(numbered(2, 30, 30)) is fitted
    assert vars(fitted) == corruption.get_params()


@on_two
def test_corruptions_chain_in_a_pipeline_fitted_or_not(corruption):
    pipeline = make_pipeline(ROIMask(2, fill_value=255), clone(corruption))
    expected = corruption.transform(ROIMask(2, fill_value=255).transform(IMAGES))
    assert_array_equal(pipeline.transform(IMAGES), expected)
    assert_array_equal(pipeline.fit_transform(IMAGES, [0, 1, 0, 1]), expected)


def test_pickle_names_only_the_public_module(corruption):
    content = pickle.dumps(corruption)
    strings = [arg for _, arg, _ in pickletools.genops(content) if isinstance(arg, str)]
    assert [string for string in strings if "skood" in string] == ["skood.corruptions"]
    assert_array_equal(pickle.loads(content).transform(IMAGES), corruption.transform(IMAGES))


def test_parameters_follow_scikit_learns_conventions(corruption):
    name = type(corruption).__name__
    estimator_checks.check_parameters_default_constructible(name, corruption)
    estimator_checks.check_no_attributes_set_in_init(name, corruption)
    estimator_checks.check_set_params(name, corruption)


@pytest.mark.parametrize("method", ["fit", "transform"])
def test_each_bad_parameter_is_named(corruption, method):
    for name in corruption.get_params():
        with pytest.raises(ValueError, match=f"'{name}' parameter of {type(corruption).__name__}"):
            getattr(clone(corruption).set_params(**{name: "bad"}), method)(IMAGES)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.ones((5, 64)), "Expected images"),
        (np.full((2, 8, 8), np.nan), "X contains NaN"),
        ([np.ones((8, 8)), np.full((9, 9), np.nan)], "Row 1 of X.*NaN"),
        (["a fine film", "a dull one"], "works on images, but X holds text"),
        ([("It rains.", "It is wet.")], "works on images, but X holds text"),
    ],
)
def test_bad_input_is_refused(X, message):
    for method in ROIMask().fit, ROIMask().transform:
        with pytest.raises(ValueError, match=message):
            method(X)


# Paths, PIL images, Datasets and mixed sizes

PHOTOS = IMAGES.transpose(0, 2, 3, 1)
MIXED = [PHOTOS[0], PHOTOS[1, :6, :8], PHOTOS[2, :9, :5]]
SOURCES = ["paths", "PIL", "Dataset", "SliceDataset"]


def as_source(form, images, folder):
    if form == "paths":
        for i, image in enumerate(images):
            Image.fromarray(image).save(folder / f"{i}.png")
        return [folder / f"{i}.png" for i in range(len(images))]
    if form == "PIL":
        return [Image.fromarray(image) for image in images]
    items = [(torch.tensor(image).permute(2, 0, 1), 0) for image in images]
    dataset = Subset(items, range(len(items)))
    return dataset if form == "Dataset" else SliceDataset(dataset)


@pytest.mark.parametrize("form", SOURCES)
@on_two
def test_images_of_one_size_are_corrupted_as_their_array_is(corruption, form, tmp_path):
    X = as_source(form, PHOTOS, tmp_path)
    result = clone(corruption).fit(X).transform(X)
    if form == "PIL" and not isinstance(corruption, FrequencyFilter):
        assert [image.mode for image in result] == ["RGB"] * 4
        result = np.array(result)
    assert type(result) is np.ndarray
    assert_array_equal(result, corruption.transform(PHOTOS), strict=True)


@pytest.mark.parametrize("form", [*SOURCES, "arrays"])
def test_mixed_sizes_chain_each_at_its_own_size(form, tmp_path):
    X = MIXED if form == "arrays" else as_source(form, MIXED, tmp_path)
    chain = make_pipeline(
        ROIMask(0.4, fill_value=255), FrequencyFilter(1), ROIMask(1, fill_value=9)
    )
    result = chain.fit(X).transform(X)
    assert type(result) is list
    squares = [np.s_[3:7, 4:8], np.s_[2:4, 3:5], np.s_[3:5, 1:3]]
    centres = [(4, 6), (2, 3), (4, 2)]
    for row, image, square, centre in zip(result, MIXED, squares, centres, strict=True):
        expected = image / 255
        expected[square] = 1
        expected -= expected.mean(axis=(0, 1))
        expected[centre] = 9
        assert_allclose(row, expected.astype(np.float32), atol=1e-6, strict=True)


def test_arrays_of_mixed_size_keep_their_own_type_layout_and_dtype():
    X = (np.ones((3, 6, 8), np.uint16), torch.ones(3, 8, 6, dtype=torch.float16), np.ones((5, 5)))
    result = ROIMask(2, channel_axis=1).transform(X)
    assert type(result) is tuple
    for row, given_row in zip(result, X, strict=True):
        assert (type(row), row.shape, row.dtype) == (
            type(given_row),
            given_row.shape,
            given_row.dtype,
        )
        assert given_row.all()
    assert [row.sum() for row in result] == [3 * 44, 3 * 44, 21]


def test_rows_of_mixed_size_draw_for_themselves():
    X = [numbered(8, 8), numbered(8, 8), numbered(6, 6)]
    first, second, _ = PatchRandomization(1, random_state=0).transform(X)
    assert not np.array_equal(first, second)


def test_grey_16_bit_and_colour_files_share_a_scale_and_channels(tmp_path):
    images = [np.full((6, 6), 13107, np.uint16), np.full((6, 6, 3), (51, 102, 255), np.uint8)]
    result = ROIMask(2, fill_value=0.5).transform(as_source("paths", images, tmp_path))
    assert (result.shape, result.dtype) == ((2, 6, 6, 3), np.float32)
    assert_allclose(result[:, 0, 0], [[0.2, 0.2, 0.2], [0.2, 0.4, 1]])
    assert (result[:, 2:4, 2:4] == 0.5).all()


def test_grey_pil_images_stay_grey_and_the_originals_are_left_alone():
    X = [Image.new("L", (3, 3), 7), Image.new("L", (6, 5), 7)]
    result = make_pipeline(ROIMask(1), ROIMask(1, fill_value=2)).transform(X)
    assert [(image.mode, image.size) for image in result] == [("L", (3, 3)), ("L", (6, 5))]
    assert np.array(result[0]).tolist() == [[7, 7, 7], [7, 2, 7], [7, 7, 7]]
    assert X[0].getpixel((1, 1)) == 7


def test_dataset_with_its_channel_axis_set_chains_in_that_layout():
    X = numbered(2, 6, 7, 8).astype(np.float32)
    chain = make_pipeline(ROIMask(3, channel_axis=1), ROIMask(1, fill_value=-1, channel_axis=1))
    result = chain.transform(TensorDataset(torch.tensor(X)))
    X[:, :, 2:5, 2:5], X[:, :, 3, 3] = 0, -1
    assert_array_equal(result, X, strict=True)


def test_odd_row_of_a_long_dataset_keeps_its_size():
    items = [np.ones((5, 7 if i == 1 else 5), np.uint8) for i in range(100)]
    result = ROIMask(1).transform(Subset(items, range(100)))
    assert [row.shape for row in result[:3]] == [(5, 5, 1), (5, 7, 1), (5, 5, 1)]


def test_channels_that_cannot_be_matched_are_refused():
    with pytest.raises(ValueError, match="Row 0 of X has 2 channels, but another has 3"):
        ROIMask().transform(Subset([np.ones((2, 8, 8)), np.ones((3, 8, 8))], range(2)))


def test_fit_refuses_a_size_that_one_of_the_files_cannot_hold(tmp_path):
    with pytest.raises(ValueError, match="mask_size=6 does not fit in images of 9 x 5"):
        ROIMask(6).fit(as_source("paths", MIXED, tmp_path))


# Sizes


@pytest.mark.parametrize(
    ("cls", "name"),
    [(PatchRandomization, "patch_size"), (ROIMask, "mask_size"), (FrequencyFilter, "filter_size")],
)
class TestSizes:
    @pytest.mark.parametrize("size", [0, 0.0, -1, 1.5, 2.0, None])
    def test_size_is_pixels_or_a_fraction(self, cls, name, size):
        with pytest.raises(ValueError, match=f"'{name}' parameter"):
            cls(size).fit(IMAGES)

    @pytest.mark.parametrize("method", ["fit", "transform"])
    def test_size_beyond_the_shorter_side_is_refused(self, cls, name, method):
        with pytest.raises(ValueError, match=f"{name}=11 does not fit in images of 10 x 13"):
            getattr(cls(11), method)(IMAGES)

    @pytest.mark.parametrize(
        ("fraction", "pixels"), [(0.01, 1), (0.24, 2), (0.26, 3), (np.float32(0.5), np.uint8(5))]
    )
    def test_fraction_of_the_shorter_side_is_rounded(self, cls, name, fraction, pixels):
        seed = {"random_state": 0} if cls in RANDOM else {}
        expected = cls(pixels, **seed).transform(IMAGES)
        assert_array_equal(cls(fraction, **seed).transform(IMAGES), expected)


# PatchRandomization


def test_a_seed_keeps_its_shuffle_from_release_to_release():
    result = PatchRandomization(2, random_state=0).transform(numbered(1, 2, 6))
    assert result[0, 0].tolist() == [4, 5, 0, 1, 2, 3]


def test_a_seed_keeps_its_shuffle_of_the_leftovers_across_chunks():
    X = np.broadcast_to(numbered(250, 250), (17, 250, 250))
    result = PatchRandomization(20, random_state=0).transform(X)
    corners = result[[0, 16]][:, [0, -1, 0], [0, 0, -1]]
    assert corners.tolist() == [[50160, 62330, 45249], [25220, 62450, 10249]]


def test_two_patches_and_their_leftovers_have_four_arrangements():
    image = [[1, 2, 3, 4, 5], [6, 7, 8, 9, 10], [11, 12, 13, 14, 15]]
    tops = [image[:2], [[3, 4, 1, 2, 5], [8, 9, 6, 7, 10]]]
    bottoms = [image[2], [13, 14, 11, 12, 15]]
    result = PatchRandomization(2, random_state=0).transform(np.array([image] * 100))
    expected = sorted([*top, bottom] for top in tops for bottom in bottoms)
    assert np.unique(result, axis=0).tolist() == expected


@settings(max_examples=40)
@given(height=st.integers(1, 20), width=st.integers(1, 20), data=st.data())
def test_patches_move_whole_with_their_channels_and_none_is_lost(height, width, data):
    side = data.draw(st.integers(1, min(height, width)))
    assume(2 * side <= max(height, width))

    def patches(image):
        return sorted(
            image[:, top : top + side, left : left + side].tolist()
            for top in range(0, height, side)
            for left in range(0, width, side)
        )

    X = numbered(3, 2, height, width)
    result = PatchRandomization(side, channel_axis=1, random_state=0).transform(X)
    assert [patches(image) for image in result] == [patches(image) for image in X]


@pytest.mark.parametrize(
    ("shape", "region"),
    [((4, 4), np.s_[:, :]), ((3, 9), np.s_[2:, :8]), ((9, 3), np.s_[:8, 2:])],
    ids=["whole patches", "bottom strip", "right strip"],
)
def test_all_orders_of_four_patches_are_equally_likely(shape, region):
    X = np.broadcast_to(numbered(*shape), (2400, *shape))
    result = PatchRandomization(2, random_state=0).transform(X)
    counts = Counter(image[region].tobytes() for image in result)
    assert len(counts) == 24
    assert chisquare(list(counts.values())).pvalue > 0.001


@pytest.mark.parametrize("dtype", [np.uint16, np.uint32, np.uint64])
def test_largest_unsigned_values_survive_the_shuffle(dtype):
    X = np.iinfo(dtype).max - numbered(1, 4, 4).astype(dtype)
    result = PatchRandomization(1, random_state=0).transform(X)
    assert_array_equal(np.sort(result, axis=None), np.sort(X, axis=None), strict=True)


@pytest.mark.parametrize("method", ["fit", "transform"])
@pytest.mark.parametrize("size", [7, 10, 1.0])
def test_size_that_would_move_nothing_is_refused(size, method):
    with pytest.raises(ValueError, match=f"patch_size={size} fits only one patch .* of 10 x 13"):
        getattr(PatchRandomization(size), method)(IMAGES)


# ROIMask


def test_mask_leans_to_the_top_left_when_it_cannot_be_centred():
    result = ROIMask(2, fill_value=-1).transform(numbered(1, 3, 5))
    assert result.tolist() == [[[0, -1, -1, 3, 4], [5, -1, -1, 8, 9], [10, 11, 12, 13, 14]]]


def test_default_mask_leaves_a_border_of_28_pixels_in_224():
    expected = np.pad(np.zeros((168, 168)), 28, constant_values=1)
    assert_array_equal(ROIMask().transform(np.ones((1, 3, 224, 224))), [[expected] * 3])


@settings(max_examples=40)
@given(height=st.integers(1, 20), width=st.integers(1, 20), data=st.data())
def test_mask_is_a_centred_square_and_the_rest_is_untouched(height, width, data):
    side = data.draw(st.integers(1, min(height, width)))
    X = numbered(2, 3, height, width)
    result = ROIMask(side, fill_value=-1, channel_axis=1).transform(X)
    changed = result != X
    assert_array_equal(result[changed], np.full(2 * 3 * side**2, -1))
    _, _, rows, columns = np.nonzero(changed)
    for masked, length in [(rows, height), (columns, width)]:
        assert np.ptp(masked) + 1 == side
        assert masked.mean() == pytest.approx((length - 1) / 2, abs=0.5)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("bool", True),
        ("uint8", 255),
        ("uint8", 128.0),
        ("int8", np.int64(-128)),
        ("uint16", 65535),
        ("uint64", 2**64 - 1),
        ("float16", 0.1),
        ("float32", np.float32(-2.5)),
    ],
)
def test_fill_value_is_in_the_images_own_units(dtype, value):
    result = ROIMask(1.0, fill_value=value).transform(np.zeros((1, 2, 2), dtype=dtype))
    assert_array_equal(result, np.full((1, 2, 2), value, dtype=dtype), strict=True)


@pytest.mark.parametrize("method", ["fit", "transform"])
@pytest.mark.parametrize(
    ("dtype", "value"),
    [("bool", 2), ("uint8", 256), ("uint8", -1), ("uint8", 0.5), ("float16", -1e5)],
)
def test_fill_value_that_the_dtype_cannot_hold_is_refused(dtype, value, method):
    for cls in ROIMask, IntensityFilter:
        with pytest.raises(ValueError, match=f"fill_value={value} does not fit .* dtype {dtype}"):
            getattr(cls(fill_value=value), method)(IMAGES.astype(dtype))


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_fill_value_must_be_finite(value):
    with pytest.raises(ValueError, match="'fill_value' parameter"):
        ROIMask(fill_value=value).fit(IMAGES.astype(float))


# FrequencyFilter


@pytest.mark.parametrize("shape", [(1, 1), (8, 8), (7, 7), (8, 11), (9, 6)], ids=str)
def test_filter_zeroes_a_centred_square_of_the_shifted_spectrum(shape):
    X = np.random.default_rng(0).random((2, 3, *shape))
    for side in range(1, min(shape) + 1):
        spectrum = np.fft.fftshift(np.fft.fft2(X), axes=(2, 3))
        top, left = (length // 2 - side // 2 for length in shape)
        spectrum[:, :, top : top + side, left : left + side] = 0
        expected = np.fft.ifft2(np.fft.ifftshift(spectrum, axes=(2, 3))).real
        assert_allclose(FrequencyFilter(side, channel_axis=1).transform(X), expected, atol=1e-12)


@pytest.mark.parametrize(("dtype", "amplitude"), [("uint8", 0.2), ("uint16", 51), ("float32", 51)])
def test_filter_keeps_a_checkerboard_and_drops_a_slow_wave(dtype, amplitude):
    checkers = (-1) ** np.indices((4, 4)).sum(axis=0)
    X = (128 + np.array([40, 0, -40, 0]) + 51 * checkers).astype(dtype)
    result = FrequencyFilter(3).transform(X[None])
    assert result.dtype == np.float32
    assert_allclose(result[0], amplitude * checkers, rtol=1e-5)


# IntensityFilter


@pytest.mark.parametrize("quantile", [0, 0.1, 0.25, 0.5, 0.99])
@pytest.mark.parametrize("levels", [3, 128], ids=["many ties", "sums above 255"])
def test_pixels_above_their_own_images_quantile_are_filled(quantile, levels):
    X = np.random.default_rng(0).integers(levels, size=(3, 3, 9, 12), dtype=np.uint8)
    X[1] += 128
    sums = X.sum(axis=1, keepdims=True, dtype=int)
    expected = np.where(sums > np.quantile(sums, quantile, axis=(2, 3), keepdims=True), 77, X)
    assert_array_equal(IntensityFilter(quantile, fill_value=77).transform(X), expected, strict=True)


def test_quantile_that_falls_on_a_pixel_keeps_it():
    result = IntensityFilter(0.29, fill_value=-1).transform(numbered(1, 1, 101))
    assert result.max() == 29


@pytest.mark.parametrize("dtype", [np.uint16, np.uint32])
def test_intensity_filter_orders_and_fills_the_largest_unsigned_values(dtype):
    top = np.iinfo(dtype).max
    X = np.array([[[1, top - 1, top - 2]]], dtype=dtype)
    assert IntensityFilter(0.5, fill_value=top).transform(X).tolist() == [[[1, top, top - 2]]]


# GaussianNoise


def test_noise_on_floats_is_normal_independent_and_unclipped():
    noise = GaussianNoise(4, random_state=0).transform(np.full((2, 3, 40, 40), 0.5)) - 0.5
    assert kstest(noise.ravel() / 2, "norm").pvalue > 0.001
    assert_allclose(np.corrcoef(noise.reshape(6, -1)), np.eye(6), atol=0.1)


@pytest.mark.parametrize(("dtype", "variance"), [("uint8", 0.01), ("int16", 25.5**2)])
def test_variance_is_on_the_unit_scale_for_uint8_alone(dtype, variance):
    result = GaussianNoise(variance, random_state=0).transform(np.full((1, 300, 300), 128, dtype))
    assert result.std() == pytest.approx(25.5, rel=0.01)
    assert result.mean() == pytest.approx(128, abs=0.25)  # Truncation would give 127.5.


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int32", "int64", "uint64"])
def test_noise_saturates_integers_and_never_wraps(dtype):
    limits = np.iinfo(dtype)
    X = np.full((1, 8, 8), limits.max, dtype)
    result = GaussianNoise(1e60, random_state=0).transform(X)
    assert_allclose(np.unique(result), [limits.min, limits.max], rtol=1e-15)


# RandomResizedCrop


def crop_boxes(corruption, n, height, width):
    """Read each crop's corner and sides, in pixels, off images that hold their own coordinates."""
    X = np.broadcast_to(np.indices((height, width)) + 0.5, (n, 2, height, width))
    result = corruption.transform(X)
    first, last = result[:, :, 4, 4], result[:, :, -5, -5]
    step = (last - first) / [height - 9, width - 9]
    return first - 4.5 * step, step * [height, width]


@pytest.mark.parametrize("shape", [(16, 16), (11, 50)], ids=str)
@pytest.mark.parametrize("min_area", [0.08, 0.6])
def test_crops_cover_the_allowed_areas_shapes_and_places(shape, min_area):
    corner, sides = crop_boxes(RandomResizedCrop(min_area, random_state=0), 500, *shape)
    corner, sides = corner / shape, sides / shape
    area, aspect = sides.prod(axis=1), sides[:, 1] / sides[:, 0]
    assert area.min() > min_area - 1e-4
    assert kstest(area, "uniform", args=(min_area, 1 - min_area)).pvalue > 0.001
    assert 3 / 4 - 1e-4 < aspect.min() < 0.77
    assert 1.3 < aspect.max() < 4 / 3 + 1e-4
    assert corner.min() > -1e-4
    assert (corner + sides).max() < 1 + 1e-4
    place = corner / (1 - sides)
    assert kstest(place.ravel(), "uniform").pvalue > 0.001
    assert abs(np.corrcoef(place.T)[0, 1]) < 0.15


def test_crop_is_enlarged_bilinearly_with_its_channels_together():
    corruption = RandomResizedCrop(random_state=0)
    X = np.random.default_rng(0).random((20, 3, 12, 15))
    boxes = zip(*crop_boxes(corruption, 20, 12, 15), strict=True)
    for image, result, (corner, sides) in zip(X, corruption.transform(X), boxes, strict=True):
        points = corner + (np.indices((12, 15)).transpose(1, 2, 0) + 0.5) * sides / (12, 15) - 0.5
        points = points.transpose(2, 0, 1)
        expected = [map_coordinates(plane, points, order=1, mode="nearest") for plane in image]
        assert_allclose(result, expected, atol=1e-4)


def test_crop_of_the_whole_area_changes_nothing():
    assert_array_equal(RandomResizedCrop(1).transform(IMAGES), IMAGES, strict=True)

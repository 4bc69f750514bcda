import io
import sys

import matplotlib
import numpy as np
import pytest
import torch
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.pipeline import make_pipeline

from skood.corruptions import FrequencyFilter, GaussianNoise, PatchRandomization, ROIMask
from skood.inspection import plot_corruptions

matplotlib.use("agg")

PHOTOS = np.random.default_rng(0).integers(50, 200, (2, 6, 8, 3), dtype=np.uint8)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


def shown(figure):
    return [np.asarray(axes.images[0].get_array()) for axes in figure.axes]


def titles(figure):
    return [axes.get_ylabel() for axes in figure.axes if axes.get_ylabel()]


@pytest.mark.parametrize("form", ["array", "tensor", "PIL", "paths"])
def test_originals_come_first_and_each_corruption_below(form, tmp_path):
    paths = [tmp_path / "0.png", tmp_path / "1.png"]
    for path, photo in zip(paths, PHOTOS, strict=True):
        Image.fromarray(photo).save(path)
    X = {
        "array": PHOTOS,
        "tensor": torch.tensor(PHOTOS).permute(0, 3, 1, 2),
        "PIL": list(map(Image.fromarray, PHOTOS)),
        "paths": paths,
    }[form]
    masked = PHOTOS.copy()
    masked[:, 2:4, 3:5] = 0
    assert_allclose(shown(plot_corruptions(X, ROIMask(2))), np.concatenate([PHOTOS, masked]) / 255)


def test_labels_head_the_columns_and_a_rare_class_is_shown():
    X = np.arange(200, dtype=np.uint8)[:, None, None] * np.ones((5, 5), np.uint8)
    y = np.where(np.arange(200) % 100 == 7, r"$\ill$", "well")
    figure = plot_corruptions(X, [], y=y, n_images=5, random_state=0)
    figure.savefig(io.BytesIO(), format="png")
    rows = [round(image[0, 0, 0] * 255) for image in shown(figure)]
    assert rows[:2] == [7, 107]
    assert [axes.get_title() for axes in figure.axes] == y[rows].tolist()


def test_images_keep_their_own_sizes():
    figure = plot_corruptions([PHOTOS[0], PHOTOS[1, :5, :, 0]], [ROIMask(2)])
    assert [image.shape for image in shown(figure)] == [(6, 8, 3), (5, 8, 3)] * 2


def test_only_the_sampled_rows_are_read():
    read = set()

    class Numbered(torch.utils.data.Dataset):
        def __len__(self):
            return 256

        def __getitem__(self, i):
            read.add(i)
            return np.full((5, 5), i, np.uint8), 0

    figure = plot_corruptions(Numbered(), [], n_images=3, random_state=0)
    rows = {round(image[0, 0, 0] * 255) for image in shown(figure)}
    assert len(rows) == 3
    assert read - {0} == rows - {0}  # The first row tells what the Dataset holds.


def test_default_shows_every_corruption_of_images():
    figure = plot_corruptions(PHOTOS, n_images=1)
    assert len(set(titles(figure))) == len(figure.axes) == 17
    assert {title.split()[0] for title in titles(figure)} == {
        *("Original", "PatchRandomization", "ROIMask", "FrequencyFilter", "IntensityFilter"),
        *("GaussianNoise", "RandomResizedCrop"),
    }


def test_titles_give_the_size_and_whatever_else_was_changed():
    chain = make_pipeline(ROIMask(1.0, fill_value=9), PatchRandomization(1 / 3, random_state=0))
    assert titles(plot_corruptions(PHOTOS[:1], [ROIMask(), chain]))[1:] == [
        "ROIMask\nmask_size=0.75",
        "ROIMask\nmask_size=1.0\nfill_value=9\n+ PatchRandomization\npatch_size=0.3333",
    ]


def test_dollar_signs_in_a_title_are_not_mathematics():
    figure = plot_corruptions(PHOTOS[:1], {r"$\nonsense_$": ROIMask()})
    figure.savefig(io.BytesIO(), format="png")
    assert titles(figure) == ["Original", r"$\nonsense_$"]


def test_a_seed_repeats_the_figure_and_the_corruption_is_left_alone():
    X, noise = np.random.default_rng(0).random((50, 1, 5, 5)), GaussianNoise()
    first, again, other = (
        shown(plot_corruptions(X, noise, n_images=1, channel_axis=1, random_state=seed))
        for seed in (0, 0, 1)
    )
    assert_array_equal(first, again)
    assert not np.array_equal(first[0], other[0])
    assert noise.get_params() == GaussianNoise().get_params()


def test_dim_16_bit_image_is_stretched_and_its_corruption_shares_the_scale():
    X = np.array([[[1000, 3000, 2000]]], dtype=np.uint16)
    original, masked = shown(plot_corruptions(X, ROIMask(1, fill_value=1500)))
    assert_allclose(original, np.dstack([[[0, 1, 0.5]]] * 3))
    assert_allclose(masked, np.dstack([[[0, 0.25, 0.5]]] * 3))


def test_high_pass_is_amplified_about_mid_grey():
    X = np.array([[[99, 100, 101, 100] * 2] * 8, [[77] * 8] * 8], dtype=np.uint8)
    *_, faint, flat = shown(plot_corruptions(X, make_pipeline(FrequencyFilter(1))))
    assert_allclose(faint[0, :4, 0], [0, 0.5, 1, 0.5], atol=1e-3)
    assert_allclose(flat, 0.5, atol=1e-3)


@pytest.mark.parametrize(
    ("pixel", "colour"),
    [
        ([255, 51], [1, 0.2, 0.2]),
        ([255, 0, 51, 7], [1, 0, 0.2]),
        ([255, 0, 0, 0, 51, 51], [0.5, 0, 0.2]),
    ],
)
def test_any_number_of_channels_becomes_a_colour(pixel, colour):
    X = np.full((1, 3, 7, len(pixel)), pixel, dtype=np.uint8)
    original, masked = shown(plot_corruptions(X, ROIMask(1), channel_axis=-1))
    expected = np.full((3, 7, 3), colour)
    assert_allclose(original, expected)
    expected[1, 3] = 0
    assert_allclose(masked, expected)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"X": ["a fine film"]}, ValueError, "works on images, but X holds text"),
        ({"X": np.ones((9, 4))}, ValueError, r"Expected images .* has shape \(9, 4\)"),
        ({"X": []}, ValueError, "X is empty"),
        ({"y": [0, 1, 0]}, ValueError, "y has 3 rows"),
        ({"n_images": 0}, ValueError, "'n_images' parameter"),
        ({"corruptions": [ROIMask]}, TypeError, "not a transformer. Pass instances"),
        ({"corruptions": [ROIMask(7)]}, ValueError, "mask_size=7 does not fit"),
    ],
)
def test_bad_argument_is_named_and_leaves_no_figure_open(arguments, error, message):
    with pytest.raises(error, match=message):
        plot_corruptions(**{"X": PHOTOS, **arguments})
    assert not pyplot.get_fignums()


def test_missing_matplotlib_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match="'plot' extra"):
        plot_corruptions(PHOTOS)

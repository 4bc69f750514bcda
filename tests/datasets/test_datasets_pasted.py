from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from skood.datasets import make_pasted_images

RED, BLUE = (255, 0, 0), (0, 0, 255)


def plain(color, height=8, width=8):
    return np.full((height, width, len(color)), color, dtype=np.uint8)


def draw(y, background_labels, **params):
    """Paste sources whose grey level is their position."""
    fronts = [plain([i]) for i in range(len(y))]
    backs = [plain([i]) for i in range(len(background_labels))]
    params = {"image_size": 8, "random_state": 0, **params}
    return make_pasted_images(fronts, y, backs, background_labels, **params)


def paste(foreground, background=None, **params):
    backgrounds = [plain(BLUE) if background is None else background] * 2
    params = {"image_size": 40, "jitter": 0, "random_state": 0, **params}
    return make_pasted_images([foreground] * 2, [0, 1], backgrounds, [0, 1], **params).X


def test_each_class_is_on_its_own_background_in_exactly_that_share():
    split = draw(["b"] * 20 + ["a"] * 40 + ["c"] * 10, [30, 10, 20], correlation=0.8)
    pairs = Counter(zip(split.y, split.environment.tolist(), strict=True))
    counts = [[pairs[label, kind] for kind in (10, 20, 30)] for label in "abc"]
    assert counts == [[32, 4, 4], [2, 16, 2], [1, 1, 8]]


def test_rows_are_shuffled_and_name_the_sources_that_they_show():
    y, kinds = np.repeat([0, 1], 20), np.array(["land", "water"] * 7)
    split = draw(y, kinds)
    assert (split.X.shape, split.X.dtype) == ((40, 8, 8, 3), np.uint8)
    assert_array_equal(split.X[:, 4, 4, 0], split.foreground)
    assert_array_equal(split.X[:, 0, 0, 0], split.background)
    assert_array_equal(split.y, y[split.foreground])
    assert_array_equal(split.environment, kinds[split.background])
    assert 4 < split.y[:20].sum() < 16


@pytest.mark.parametrize(("n_samples", "uses"), [(6, {0, 1}), (None, {1}), (30, {2, 3})])
def test_no_source_is_reused_until_all_are_used(n_samples, uses):
    y = [0] * 8 + [1] * 4
    split = draw(y, y, n_samples=n_samples, correlation=1)
    assert np.bincount(split.y).tolist() == [(n_samples or 12) * 2 // 3, (n_samples or 12) // 3]
    assert set(np.bincount(split.foreground, minlength=12)) == uses
    assert set(np.bincount(split.background, minlength=12)) == uses


def test_random_state_decides_the_images():
    y = [0, 1] * 10
    np.testing.assert_equal(draw(y, y), draw(y, y))
    assert not np.array_equal(draw(y, y).X, draw(y, y, random_state=1).X)


@pytest.mark.parametrize("size", [20, 0.5, np.float32(0.5)])
@pytest.mark.parametrize("color", [RED, (*RED, 255)])
def test_opaque_foreground_is_a_centred_disc_with_a_soft_edge(size, color):
    image = paste(plain(color, 5, 9), foreground_size=size)[0]
    distance = np.hypot(*(np.indices((40, 40)) - 19.5))
    assert_array_equal(np.unique(image[distance < 7.5], axis=0), [RED])
    assert_array_equal(np.unique(image[distance > 10], axis=0), [BLUE])
    edge = image[(distance > 8) & (distance < 9.5)][:, [0, 2]]
    assert np.all((edge > 0) & (edge < 255))


@pytest.mark.parametrize("form", ["array", "PIL", "path"])
def test_alpha_channel_cuts_the_foreground_out_in_its_own_proportions(form, tmp_path):
    pixels = plain((*RED, 255), 10, 20)
    pixels[:, :5, 3], pixels[:, 5, 3] = 0, 51
    Image.fromarray(pixels).save(tmp_path / "bird.png")
    source = {"array": pixels, "PIL": Image.fromarray(pixels), "path": tmp_path / "bird.png"}[form]
    expected = plain(BLUE, 40, 40)
    expected[15:25, 15:30] = RED
    expected[15:25, 15] = (51, 0, 204)
    assert_array_equal(paste(source)[0], expected)


@pytest.mark.parametrize(("jitter", "reach"), [(2, 2), (0.025, 1), (100, 3)])
def test_jitter_moves_the_foreground_that_far_and_never_off_the_image(jitter, reach):
    X = paste(plain(RED), foreground_size=34, jitter=jitter, n_samples=60)
    for axis in (1, 2):
        starts = X[..., 0].any(axis=axis).argmax(axis=1)
        assert set(starts) == set(range(3 - reach, 3 + reach + 1))


def test_background_is_cut_to_its_central_square():
    wide = np.random.default_rng(0).integers(256, size=(40, 60, 3), dtype=np.uint8)
    assert_array_equal(paste(plain(RED), wide)[0, :10], wide[:10, 10:50])


def test_every_form_of_an_image_gives_the_same_pixels(tmp_path):
    grey = np.random.default_rng(0).integers(256, size=(12, 9), dtype=np.uint8)
    deep = grey.astype(np.uint16) * 257
    Image.fromarray(deep).save(tmp_path / "deep.png")
    expected = paste(np.dstack([grey] * 3))
    forms = [grey, grey / 255, grey.tolist(), deep, np.stack([grey] * 3), Image.fromarray(grey)]
    for form in [*forms, str(tmp_path / "deep.png")]:
        assert_array_equal(paste(form), expected)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": [0, 1, 1]}, "y has 3 rows"),
        ({"y": [[0, 1], [1, 0]]}, "y has 2 columns"),
        ({"background_labels": [0, 0]}, "y has 2 distinct values and background_labels has 1"),
        ({"foregrounds": "birds/"}, "foregrounds must hold one or more images"),
        ({"backgrounds": [plain(RED), plain(RED) * 1.0]}, r"backgrounds\[1\] has values .* 0 to 1"),
        ({"foregrounds": [plain(RED), np.zeros(5)]}, r"foregrounds\[1\] is not an image"),
        ({"foregrounds": np.zeros((2, 6, 6, 6))}, "at most four channels"),
        ({"foreground_size": 97}, "foreground_size=97 does not fit"),
        ({"image_size": 10_001}, r"'image_size' parameter .* \[1, 10000\]"),
        ({"correlation": 90}, "'correlation' parameter"),
    ],
)
def test_bad_input_is_named(changes, message):
    images = [plain(RED)] * 2
    params = {"foregrounds": images, "y": [0, 1], "backgrounds": images}
    with pytest.raises(ValueError, match=message):
        make_pasted_images(**{**params, "background_labels": [0, 1], **changes})

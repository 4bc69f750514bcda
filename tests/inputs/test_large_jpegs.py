import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from readers import decode
from sklearn.datasets import load_sample_image
from torch import nn

from skood.feature_extraction import FrozenFeatures

PHOTO = Image.fromarray(load_sample_image("china.jpg")[:400, :640])
SIDE = 40


def pixels_seen(**params):
    """A transformer whose features are the pixels that reach a network."""
    network = nn.Sequential(nn.Flatten(), nn.Linear(3 * SIDE * SIDE, 2))
    return FrozenFeatures(network, image_size=SIDE, **params)


def by_pillow(path, draft):
    with Image.open(path) as image:
        if draft:
            image.draft(None, (SIDE, SIDE))
        pixels = np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BILINEAR))
    return np.moveaxis(pixels, 2, 0).ravel() / 255


@pytest.fixture
def jpeg(tmp_path):
    PHOTO.save(path := tmp_path / "photo.jpg", quality=90)
    return path


@pytest.mark.parametrize(
    ("at_least", "expected"),
    [((50, 80), (50, 80)), ((51, 80), (100, 160)), ((10, 161), (200, 320)), ((201, 1), (400, 640))],
)
@pytest.mark.parametrize("is_on_its_side", [False, True])
def test_a_jpeg_is_never_reduced_below_the_size_asked(tmp_path, at_least, expected, is_on_its_side):
    photo, exif = PHOTO, Image.Exif()
    if is_on_its_side:
        photo, exif[274] = PHOTO.transpose(Image.Transpose.ROTATE_90), 6
    photo.save(path := tmp_path / "photo.jpg", exif=exif, quality=95)
    pixels = decode(path, at_least)
    assert pixels.shape == (*expected, 3)
    assert np.abs(pixels - np.asarray(PHOTO.reduce(400 // expected[0]), float)).mean() < 3


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
@pytest.mark.parametrize("progressive", [False, True])
def test_every_kind_of_jpeg_keeps_its_colours(tmp_path, mode, progressive):
    PHOTO.convert(mode).save(path := tmp_path / "photo.jpg", progressive=progressive)
    full = decode(path)
    expected = full.reshape(100, 4, 160, 4, -1).mean(axis=(1, 3))
    assert np.abs(decode(path, (100, 160)) - expected).mean() < 2


def test_a_model_fitted_on_files_reduces_them_and_so_does_its_pickle(jpeg):
    reduced, full = by_pillow(jpeg, draft=True), by_pillow(jpeg, draft=False)
    assert 0 < np.abs(reduced - full).mean() < 2 / 255
    model = pixels_seen().fit([jpeg] * 2)
    for each in (model, pickle.loads(pickle.dumps(model))):
        assert_allclose(each.transform([jpeg])[0], reduced, atol=1e-6)


def test_a_model_fitted_on_arrays_decodes_in_full_even_beside_the_other_in_one_cache(
    jpeg, tmp_path
):
    of_files = pixels_seen(memory=tmp_path / "cache").fit([jpeg] * 2)
    of_arrays = pixels_seen(memory=tmp_path / "cache").fit(np.stack([PHOTO] * 2))
    assert_allclose(of_files.transform([jpeg] * 8)[0], by_pillow(jpeg, draft=True), atol=1e-6)
    assert_allclose(of_arrays.transform([jpeg] * 8)[0], by_pillow(jpeg, draft=False), atol=1e-6)


def test_the_callers_own_image_is_read_like_its_file_and_keeps_its_size(jpeg):
    model = pixels_seen().fit([jpeg] * 2)
    with Image.open(jpeg) as image:
        assert_array_equal(model.transform([image]), model.transform([jpeg]))
        assert_array_equal(image, decode(jpeg))


def test_a_truncated_jpeg_is_refused_when_reduced_too(jpeg):
    jpeg.write_bytes(jpeg.read_bytes()[:20_000])
    with pytest.raises(ValueError, match="truncated or damaged"):
        decode(jpeg, (SIDE, SIDE))

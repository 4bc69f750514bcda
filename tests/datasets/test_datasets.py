import gzip
import hashlib
import os
import struct
from itertools import combinations
from pathlib import Path

import numpy as np
import pooch
import pytest
from loopback import serve
from numpy.testing import assert_array_equal
from sklearn.datasets import load_digits
from sklearn.utils import Bunch

from skood.datasets import (
    _digits,
    fetch_colored_mnist,
    fetch_colorful_mnist,
    make_colored_digits,
)

SPLITS = ["train", "test", "test_flipped"]
TRAIN_IMAGES = "train-images-idx3-ubyte.gz"


def assert_rate(events, probability):
    """Assert that the share of True is within four standard errors of `probability`."""
    error = np.sqrt(probability * (1 - probability) / len(events))
    assert np.mean(events) == pytest.approx(probability, abs=4 * error)


def idx_file(array):
    header = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape)
    return gzip.compress(header + array.astype(np.uint8).tobytes(), compresslevel=1)


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in [folder, *folder.rglob("*")]}


@pytest.fixture(scope="module")
def miniature():
    """MNIST's four files, with random images of 16 x 16."""
    rng = np.random.default_rng(0)
    images = {"train": rng.integers(1, 255, (4000, 16, 16))}
    images["t10k"] = rng.integers(1, 255, (2000, 16, 16))
    digits = {prefix: rng.integers(10, size=len(images[prefix])) for prefix in images}
    files = {f"{prefix}-images-idx3-ubyte.gz": idx_file(images[prefix]) for prefix in images}
    files |= {f"{prefix}-labels-idx1-ubyte.gz": idx_file(digits[prefix]) for prefix in images}
    return Bunch(images=images, digits=digits, files=files)


@pytest.fixture
def mirror(miniature, monkeypatch, tmp_path):
    """Point the loader at a loopback server that has the miniature files."""
    digests = {name: hashlib.md5(content).hexdigest() for name, content in miniature.files.items()}
    with serve(miniature.files) as server:
        monkeypatch.setattr(_digits, "_URL", server.url)
        monkeypatch.setattr(_digits, "_MD5", digests)
        monkeypatch.setattr(pooch, "os_cache", lambda project: tmp_path / "cache" / project)
        monkeypatch.delenv("SKOOD_DATA", raising=False)
        yield server


@pytest.fixture
def home(mirror, tmp_path):
    """A data folder that already has the miniature files."""
    folder = tmp_path / "home" / "mnist"
    folder.mkdir(parents=True)
    for name, content in mirror.files.items():
        (folder / name).write_bytes(content)
    return folder.parent


@pytest.fixture
def fetch(home):
    return lambda **params: fetch_colored_mnist(data_home=home, **{"random_state": 0, **params})


@pytest.fixture(params=["mnist", "digits"])
def load(request):
    if request.param == "mnist":
        return request.getfixturevalue("fetch")
    return lambda **params: make_colored_digits(**{"random_state": 0, **params})


# Both data sets


@pytest.mark.parametrize(("n_classes", "n_channels"), [(2, 2), (10, 3)])
def test_splits_hold_uint8_images_and_one_integer_a_row(load, n_classes, n_channels):
    data = load(n_classes=n_classes)
    assert list(data) == SPLITS
    for split in data.values():
        assert split.keys() - {"source"} == {"X", "y", "environment", "color", "digit"}
        assert split.X.dtype == np.uint8
        assert split.X.shape[1:] == (n_channels, 8, 8)
        for name in split.keys() - {"X"}:
            assert split[name].shape == (len(split.X),)
            assert split[name].dtype == np.int64


def test_label_is_digit_below_five_flipped_a_quarter_of_the_time(load):
    for split in load(label_noise=0).values():
        assert_array_equal(split.y, np.isin(split.digit, [0, 1, 2, 3, 4]))
    for split in load().values():
        assert_rate(split.y != (split.digit < 5), 0.25)


@pytest.mark.parametrize("n_classes", [2, 10])
def test_color_follows_the_noisy_label_at_each_environments_rate(load, n_classes):
    train, test, flipped = load(n_classes=n_classes, color_noise=[0.3, 0, 0.6]).values()
    for environment, probability in enumerate([0.3, 0, 0.6]):
        assert_rate((train.color != train.y)[train.environment == environment], probability)
    assert_rate(test.color != test.y, 0.3)
    assert_rate(flipped.color != flipped.y, 0.9)
    assert set(test.environment) == {0}
    assert set(flipped.environment) == {3}


def test_environments_are_even_and_interleaved(load):
    environment = load(color_noise=(0.1, 0.2, 0.3)).train.environment
    assert np.ptp(np.bincount(environment)) <= 1
    assert_rate(environment[1:] == environment[:-1], 1 / 3)


def test_color_is_the_channel_that_holds_the_digit(load):
    for split in load().values():
        assert_array_equal(split.X.any(axis=(2, 3)), np.eye(2)[split.color])


def test_test_splits_differ_in_color_alone(load):
    _, test, flipped = load().values()
    assert_array_equal(test.X.max(axis=1), flipped.X.max(axis=1))
    assert_array_equal(test.y, flipped.y)
    assert_array_equal(test.digit, flipped.digit)
    assert not any(np.shares_memory(test[name], flipped[name]) for name in test)


def test_even_color_noise_leaves_no_shortcut(load):
    data = load(color_noise=(0.5, 0.5))
    for split in (data.train, data.test):
        for label in (0, 1):
            assert_rate(split.color[split.y == label], 0.5)


def test_ten_class_flips_are_uniform_over_the_other_nine(load):
    train = load(n_classes=10, label_noise=0.45, color_noise=[0.63]).train
    for step in range(1, 10):
        assert_rate(train.y == (train.digit + step) % 10, 0.05)
        assert_rate(train.color == (train.y + step) % 10, 0.07)


def test_ten_colors_are_far_apart_and_equally_bright(load):
    train = load(n_classes=10).train
    rgb = [train.X[train.color == color].max(axis=(0, 2, 3)).astype(int) for color in range(10)]
    assert min(np.abs(a - b).max() for a, b in combinations(rgb, 2)) >= 127
    assert min(color.max() for color in rgb) >= 254


def test_random_state_decides_the_data(load):
    first = load(random_state=1)
    np.testing.assert_equal(first, load(random_state=1))
    np.testing.assert_equal(first, load(random_state=np.random.RandomState(1)))
    assert not np.array_equal(first.train.digit, load(random_state=2).train.digit)


def test_unseeded_data_is_fresh_and_leaves_the_global_state_alone(load):
    before = np.random.get_state()  # noqa: NPY002
    assert not np.array_equal(load(random_state=None).train.y, load(random_state=None).train.y)
    np.testing.assert_equal(np.random.get_state(), before)  # noqa: NPY002


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_classes", 3),
        ("label_noise", 1.5),
        ("color_noise", 0.1),
        ("color_noise", ()),
        ("color_noise", (0.1, 1.2)),
        ("color_noise", (0.1, np.nan)),
        ("color_noise", [[0.1, 0.2]]),
        ("color_noise", ("low", "high")),
        ("random_state", -1),
    ],
)
def test_bad_parameter_is_named(load, name, value):
    with pytest.raises(ValueError, match=name):
        load(**{name: value})


# make_colored_digits


def test_source_indexes_scikit_learns_digits():
    source = load_digits()
    for split in make_colored_digits(random_state=0).values():
        assert_array_equal(split.digit, source.target[split.source])
        assert_array_equal(np.rint(split.X.max(axis=1) / 255 * 16), source.images[split.source])
        assert split.X.max() == 255


def test_no_test_image_is_trained_on():
    train, test, flipped = make_colored_digits(random_state=0).values()
    assert (len(train.y), len(test.y), len(flipped.y)) == (5000, 2000, 2000)
    assert (len(set(train.source)), len(set(test.source))) == (1198, 599)
    assert set(train.source).isdisjoint(test.source)


@pytest.mark.parametrize(("n_samples", "uses"), [(2, {1}), (1198, {1}), (3000, {2, 3})])
def test_source_images_are_used_evenly(n_samples, uses):
    source = make_colored_digits(n_samples, random_state=0).train.source
    assert len(source) == n_samples
    assert set(np.unique_counts(source).counts) == uses


def test_copies_of_an_image_draw_their_own_label_and_color():
    train = make_colored_digits(2 * 1198, color_noise=[0.5], random_state=0).train
    first, second = np.argsort(train.source).reshape(-1, 2).T
    assert_rate(train.y[first] != train.y[second], 2 * 0.25 * 0.75)
    assert_rate(train.color[first] != train.color[second], 0.5)


def test_every_environment_needs_a_row():
    with pytest.raises(ValueError, match="n_samples=1 cannot fill the 2 environments"):
        make_colored_digits(1)


# fetch_colored_mnist


def test_images_are_every_second_pixel_of_the_files(fetch, miniature):
    train, test, _ = fetch().values()
    assert_array_equal(test.X.max(axis=1), miniature.images["t10k"][:, ::2, ::2])
    assert_array_equal(test.digit, miniature.digits["t10k"])

    def pairs(images, digits):
        return sorted(zip(images.tolist(), digits.tolist(), strict=True))

    expected = pairs(miniature.images["train"][:, ::2, ::2], miniature.digits["train"])
    assert pairs(train.X.max(axis=1), train.digit) == expected


@pytest.mark.parametrize("patch", ["noise", "solid"])
def test_patch_changes_its_own_corner_and_nothing_else(fetch, patch):
    for plain, split in zip(fetch().values(), fetch(patch=patch).values(), strict=True):
        assert split.keys() - plain.keys() == {"patch"}
        for name in ["y", "color", "digit", "environment"]:
            assert_array_equal(split[name], plain[name])
        corners = np.zeros((2, 8, 8), dtype=bool)
        corners[0, :3, :3] = corners[1, 5:, 5:] = True
        changed = (split.X != plain.X).any(axis=1)
        assert_array_equal(changed, corners[split.patch])


def test_patch_follows_the_label_independently_of_the_color(fetch):
    train, test, flipped = fetch(patch="solid", color_noise=(0.1, 0.4)).values()
    for environment, probability in enumerate([0.1, 0.4]):
        rows = train.environment == environment
        assert_rate((train.patch != train.y)[rows], probability)
        assert_rate((train.patch != train.y)[rows & (train.color != train.y)], probability)
    assert_rate(test.patch != test.y, 0.1)
    assert_rate(flipped.patch != flipped.y, 0.9)


def test_solid_patch_is_white_and_noise_is_uniform_and_fresh_for_each_image(fetch):
    solid, noise = fetch(patch="solid").test, fetch(patch="noise").test
    assert_array_equal(solid.patch, noise.patch)
    assert_array_equal(solid.X[solid.patch == 0, :, :3, :3], 255)
    pixels = noise.X[noise.patch == 0, :, :3, :3]
    assert_array_equal(pixels[:, 0], pixels[:, 1])
    assert len(np.unique(pixels, axis=0)) == len(pixels)
    assert_array_equal(np.unique(pixels), np.arange(256))
    assert_rate(pixels[:, 0].ravel() < 64, 0.25)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"patch": "solid", "n_classes": 10}, "Set patch=None or n_classes=2"),
        ({"patch": True}, "'patch' parameter"),
        ({"color_noise": [2]}, "color_noise must hold"),
    ],
)
def test_bad_parameters_are_refused_before_any_download(mirror, params, message):
    with pytest.raises(ValueError, match=message):
        fetch_colored_mnist(**params)
    assert mirror.requests == []


def test_files_are_downloaded_once(mirror, tmp_path):
    for _ in range(2):
        fetch_colored_mnist(data_home=tmp_path)
    assert sorted(mirror.requests) == sorted(mirror.files)
    assert {path.name: path.read_bytes() for path in tmp_path.glob("mnist/*.gz")} == mirror.files


def test_damaged_download_is_named_and_downloaded_again(mirror, tmp_path):
    expected = fetch_colored_mnist(data_home=tmp_path, random_state=0).train.X
    (tmp_path / "mnist" / TRAIN_IMAGES).write_bytes(mirror.files[TRAIN_IMAGES][:-9])
    with pytest.warns(UserWarning, match=f"{TRAIN_IMAGES}' is damaged"):
        assert_array_equal(
            fetch_colored_mnist(data_home=tmp_path, random_state=0).train.X, expected
        )
    assert mirror.requests[4:] == [TRAIN_IMAGES]


def test_only_the_missing_file_is_downloaded(mirror, home):
    (home / "mnist" / TRAIN_IMAGES).unlink()
    fetch_colored_mnist(data_home=home)
    assert mirror.requests == [TRAIN_IMAGES]


def test_folder_that_has_the_files_is_not_written_to(mirror, home):
    before = snapshot(home)
    fetch_colored_mnist(data_home=home)
    assert snapshot(home) == before
    assert mirror.requests == []


@pytest.mark.parametrize(
    ("data_home", "variable", "expected"),
    [("~/given", "~/set", "given"), (None, "~/set", "set"), (None, "", "cache/skood")],
)
def test_data_home_comes_before_skood_data_before_the_cache(
    mirror, monkeypatch, tmp_path, data_home, variable, expected
):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    monkeypatch.setenv("SKOOD_DATA", variable)
    fetch_colored_mnist(data_home=data_home)
    assert list(tmp_path.rglob(TRAIN_IMAGES)) == [tmp_path / expected / "mnist" / TRAIN_IMAGES]


def test_missing_file_is_named_when_downloads_are_off(mirror, tmp_path):
    with pytest.raises(FileNotFoundError, match=f"{TRAIN_IMAGES} is missing and download_if"):
        fetch_colored_mnist(data_home=tmp_path, download_if_missing=False)
    assert mirror.requests == []
    assert list(tmp_path.iterdir()) == []


def test_users_file_with_a_wrong_checksum_is_reported_and_kept(mirror, home):
    path = home / "mnist" / TRAIN_IMAGES
    path.write_bytes(b"something else")
    with pytest.raises(OSError, match=f"{TRAIN_IMAGES} has the MD5 checksum .* Move it away"):
        fetch_colored_mnist(data_home=home)
    assert path.read_bytes() == b"something else"
    assert mirror.requests == []


@pytest.mark.parametrize("failure", ["not found", "wrong content", "hang up"])
def test_failed_download_leaves_no_file(mirror, tmp_path, failure):
    if failure == "not found":
        del mirror.files[TRAIN_IMAGES]
    elif failure == "wrong content":
        mirror.files[TRAIN_IMAGES] = b"something else"
    else:
        mirror.hang_ups = 100
    with pytest.raises(OSError, match=f"Could not download .*{TRAIN_IMAGES}"):
        fetch_colored_mnist(data_home=tmp_path)
    assert os.listdir(tmp_path / "mnist") in ([], [".mnist.lock"])


@pytest.fixture
def real_mnist():
    root = os.environ.get("SKOOD_DATA")
    if not root or not all(
        Path(root, "mnist", name).expanduser().exists() for name in _digits._MD5
    ):
        pytest.skip("SKOOD_DATA does not name a folder with MNIST's four files in mnist/")


def test_real_mnist_has_the_published_sizes_and_rates(real_mnist):
    train, test, flipped = fetch_colored_mnist(download_if_missing=False, random_state=0).values()

    assert train.X.shape == (50_000, 2, 14, 14)
    assert test.X.shape == flipped.X.shape == (10_000, 2, 14, 14)
    assert np.bincount(train.environment).tolist() == [25_000, 25_000]
    assert test.digit[:10].tolist() == [7, 2, 1, 0, 4, 1, 4, 9, 5, 9]
    counts = [4932, 5678, 4968, 5101, 4859, 4506, 4951, 5175, 4842, 4988]
    assert np.bincount(train.digit).tolist() == counts
    assert_rate(train.y == (train.digit < 5), 0.75)
    for split, agreement in [(train, 0.85), (test, 0.9), (flipped, 0.1)]:
        assert_rate(split.color == split.y, agreement)


# fetch_colorful_mnist


@pytest.fixture
def colorful(home, monkeypatch):
    monkeypatch.setattr(_digits, "_N_TRAIN_MNIST", 3000)
    return lambda **params: fetch_colorful_mnist(data_home=home, **{"random_state": 0, **params})


def test_colorful_images_have_a_grey_zero_or_one_in_the_middle(colorful, miniature):
    data = colorful()
    images, digits = miniature.images["t10k"], miniature.digits["t10k"]
    for name in ["test", "test_flipped", "test_random"]:
        assert data[name].X.shape[1:] == (3, 24, 24)
        assert_array_equal(data[name].digit, digits[digits < 2])
        assert_array_equal(data[name].y, data.test.y)
        for channel in range(3):
            assert_array_equal(data[name].X[:, channel, 8:16, 8:16], images[digits < 2, ::2, ::2])


def test_colorful_validation_images_are_not_trained_on(colorful, miniature):
    data = colorful()
    images, digits = miniature.images["train"][:, ::2, ::2], miniature.digits["train"]
    for split, rows in [(data.train, slice(3000)), (data.val_random, slice(3000, None))]:
        expected = images[rows][digits[rows] < 2]
        assert sorted(split.X[:, 0, 8:16, 8:16].tolist()) == sorted(expected.tolist())


def test_colorful_pattern_follows_the_noisy_label(colorful):
    rates = {"train": 0.95, "test": 0.95, "test_flipped": 0.05}
    for name, split in colorful().items():
        assert_rate(split.y == split.digit, 0.75)
        assert_rate(split.environment == split.y, rates.get(name, 0.5))
    train = colorful(correlation=1, label_noise=0).train
    assert_array_equal(train.environment, train.digit)


def test_colorful_patterns_hold_the_same_colors_and_differ_in_every_patch(colorful):
    train = colorful().train
    backgrounds = train.X.copy()
    backgrounds[:, :, 8:16, 8:16] = 0
    (first,), (second,) = (np.unique(backgrounds[train.environment == k], axis=0) for k in (0, 1))
    assert (first != second).any(axis=0).sum() == 24 * 24 - 8 * 8
    assert sorted(first.reshape(3, -1).T.tolist()) == sorted(second.reshape(3, -1).T.tolist())


def test_real_colorful_mnist_has_the_papers_shape(real_mnist):
    data = fetch_colorful_mnist(download_if_missing=False)
    assert data.train.X.shape == (4932 + 5678, 3, 42, 42)
    assert (len(data.val_random.y), len(data.test_random.y)) == (991 + 1064, 980 + 1135)

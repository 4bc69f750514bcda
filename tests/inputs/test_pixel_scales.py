"""Pixels on another scale than in training are refused, and unusual images are not."""

import pickle
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
import tifffile
import torch
from helpers import save_images
from numpy.testing import assert_allclose
from torch import nn
from torch.utils.data import TensorDataset

from skood import ERMClassifier
from skood.feature_extraction import FrozenFeatures

BYTES = np.random.default_rng(0).integers(256, size=(2, 16, 6, 6, 3), dtype=np.uint8)
TRAIN, NEW = BYTES
Y = np.arange(16) % 2
SCALES = {
    "0 to 1": lambda X: X / 255,
    "standardised": lambda X: (X / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225],
    "-1 to 1": lambda X: X / 127.5 - 1,
    "0 to 255": lambda X: X * 1.0,
    "16 bits": lambda X: X * 257.0,
}
MORE_SCALES = SCALES | {
    "centred": lambda X: X / 255 - 0.5,
    "Hounsfield": lambda X: X * 8.0 - 1000,
}
UNUSUAL = [
    NEW,
    NEW * 0,  # black
    NEW * 0 + 128,  # grey
    NEW * 0 + 255,  # white
    NEW // 128,  # all but black
    NEW // 20,  # dark
    NEW // 20 + 243,  # bright
    NEW[:1] // 8 + 130,  # so faint that, standardised, it lies within 0 to 1
    NEW[:1],
]


def network():
    return nn.Sequential(nn.Flatten(), nn.Linear(108, 2))


@pytest.fixture(params=["array", "tensor", "Dataset", "files"])
def form(request, tmp_path):
    def as_files(X):
        paths = [tmp_path / f"{hash(image.tobytes())}.tif" for image in X]
        for path, image in zip(paths, X, strict=True):
            tifffile.imwrite(path, image.astype("f4"), photometric="rgb")
        return paths

    return {
        "array": np.asarray,
        "tensor": torch.tensor,
        "Dataset": lambda X: TensorDataset(torch.tensor(X)),
        "files": as_files,
    }[request.param]


@pytest.mark.parametrize("trained", SCALES)
def test_another_scale_is_refused(form, trained):
    reader = FrozenFeatures(network()).fit(form(SCALES[trained](TRAIN)))
    for given in SCALES.keys() - {trained}:
        with pytest.raises(ValueError, match="different scales"):
            reader.transform(form(SCALES[given](NEW[:8])))


@pytest.mark.parametrize("name", MORE_SCALES)
def test_an_unusual_image_on_the_right_scale_is_read(form, name):
    scale = MORE_SCALES[name]
    reader = FrozenFeatures(network()).fit(form(scale(TRAIN)))
    for X in map(scale, UNUSUAL):
        X = X[:2]
        assert_allclose(
            reader.transform(form(X)), X.transpose(0, 3, 1, 2).reshape(len(X), -1), 1e-6
        )


@pytest.mark.parametrize("name", MORE_SCALES)
def test_a_stored_model_and_its_export_hold_to_the_scale(name):
    scale = MORE_SCALES[name]
    model = pickle.loads(pickle.dumps(ERMClassifier(max_epochs=1).fit(scale(TRAIN), Y)))
    exported = model.export()
    for X in map(scale, UNUSUAL):
        assert_allclose(exported(torch.tensor(X)).detach(), model.predict_proba(X), atol=1e-5)
    wrong = SCALES["standardised" if name in ("0 to 1", "-1 to 1") else "0 to 1"](NEW)
    for X in (wrong, wrong[:1]):
        with pytest.raises(ValueError, match="different scales"):
            model.predict(X)
        with pytest.raises(RuntimeError, match="not on the scale of the training images"):
            exported(torch.tensor(X))


def test_validation_images_are_held_to_the_scale(form):
    unit, standardised = form(TRAIN / 255), form(SCALES["standardised"](NEW))
    for X, X_val in permutations((unit, standardised)):
        with pytest.raises(ValueError, match="X_val.* different scales"):
            ERMClassifier(max_epochs=1).fit(X, Y, X_val=X_val, y_val=Y)


def test_one_image_on_another_scale_is_found_among_many(form):
    X = np.tile(NEW / 255, (7, 1, 1, 1))
    X[1] *= 255
    with pytest.raises(ValueError, match="Row 1 of X.* different scales"):
        FrozenFeatures(network()).fit(TRAIN).transform(form(X))


def test_noise_may_overshoot_black_and_white():
    noisy = NEW / 255 + np.random.default_rng(0).normal(0, 0.15, NEW.shape)
    assert FrozenFeatures(network()).fit(TRAIN).transform(noisy).min() == np.float32(noisy.min())


def test_uint8_is_divided_even_in_a_list_with_floats():
    X = [NEW[0], NEW[0] / 255]
    assert_allclose(*FrozenFeatures(network()).fit_transform(X), rtol=1e-6)


def test_a_module_that_normalises_refuses_pixels_that_are_normalised():
    class Normalize(nn.Module):
        mean = (0.45,)

        def forward(self, X):
            return (X - 0.45) / 0.225

    reader = FrozenFeatures(nn.Sequential(Normalize(), network()))
    assert reader.fit_transform(TRAIN).min() == pytest.approx(-2)
    with pytest.raises(ValueError, match="Normalize layer .* another scale"):
        reader.fit(SCALES["standardised"](TRAIN))


@pytest.mark.parametrize("X", [TRAIN, TRAIN / 255, TRAIN * 257.0], ids=["8", "1", "16"])
def test_a_model_of_an_earlier_format_holds_to_what_it_knows_of_its_scale(X):
    model = ERMClassifier(max_epochs=1).fit(X, Y)
    expected, prepare = model.predict_proba(X), model.net_.preprocessor
    old = replace(prepare.input_format, measured=None, has_wide_range=X.max() > 255)
    model.net_.preprocessor = replace(prepare, input_format=old)
    assert_allclose(model.export()(torch.tensor(X)).detach(), expected, atol=1e-5)
    with pytest.raises(ValueError, match="different scales"):
        model.predict(NEW / 255 if old.has_wide_range else NEW * 1.0)


def test_augment_may_add_noise_but_not_normalise():
    noisy = ERMClassifier(augment=lambda X: X + torch.randn_like(X), max_epochs=1).fit(TRAIN, Y)
    assert noisy.predict(NEW).shape == (16,)
    for augment in (lambda X: (X - 0.45) / 0.225, lambda X: X * 255):
        with pytest.raises(ValueError, match="augment turns pixels .* two scales"):
            ERMClassifier(augment=augment, max_epochs=1).fit(TRAIN, Y)


def test_dividing_twice_is_refused_and_so_are_sixteen_bits_after_twelve(tmp_path):
    unit, y = np.random.default_rng(0).random((16, 8, 8)), np.arange(16) % 2
    model = ERMClassifier(max_epochs=1, random_state=0).fit(unit, y)
    with pytest.raises(ValueError, match="different scales"):
        model.predict(unit / 255)
    assert len(model.predict(unit / 20)) == 16

    def files(top, dtype):
        (folder := tmp_path / str(top)).mkdir()
        return save_images((top * unit).astype(dtype), folder)

    model.fit(twelve := files(4095, np.uint16), y)
    assert len(model.predict(twelve)) == 16
    for others in (files(65535, np.uint16), files(255, np.uint8)):
        with pytest.raises(ValueError, match="different scales"):
            model.predict(others)

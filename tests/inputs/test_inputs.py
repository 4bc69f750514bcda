import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from helpers import BIASED, BY_ENVIRONMENT, fit, make_table, quick
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from skood import BLOODClassifier, ERMClassifier, NURDClassifier
from skood.corruptions import PatchRandomization
from skood.datasets import make_colored_digits
from skood.modules import ConvNet

TABLE = make_table(600)
X, Y = TABLE.X, TABLE.y
DIGITS = make_colored_digits(300, random_state=0).train
IMAGES = DIGITS.X[:, :, :, :6]


def proba(X, y=Y, **params):
    return quick(ERMClassifier, **params).fit(X, y).predict_proba(X)


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        sparse.coo_array,
        torch.tensor,
        lambda X: torch.tensor(X, requires_grad=True),
        lambda X: X.astype(">f8"),
        lambda X: pd.DataFrame(X).convert_dtypes(),
        lambda X: pl.DataFrame(X, schema=list("abcd")),
    ],
)
def test_every_form_of_a_table_gives_the_same_model(convert):
    assert_array_equal(proba(convert(X)), proba(X))


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: X.transpose(0, 2, 3, 1),
        lambda X: X.astype(np.float32) / 255,
        list,
        torch.tensor,
        lambda X: pd.Series(list(X)),
    ],
)
def test_every_form_of_images_gives_the_same_model(convert):
    def run(images):
        model = quick(NURDClassifier, biased_transform=PatchRandomization(), biased_max_epochs=5)
        return model.fit(images, DIGITS.y).predict_proba(images)

    assert_allclose(run(convert(IMAGES)), run(IMAGES), atol=1e-5)


def test_a_module_gets_channels_first_floats(spy):
    images = np.full((20, 3, 4, 3), 51, dtype=np.uint8) * np.arange(3, dtype=np.uint8)
    with pytest.raises(ValueError, match="Set channel_axis"):
        ERMClassifier().fit(images, Y[:20])
    ERMClassifier(spy(36), channel_axis=-1, max_epochs=1).fit(images, Y[:20])
    assert spy.seen[0].shape == (20, 3, 3, 4)
    assert_allclose(spy.seen[0][0, :, 0, 0], [0, 0.2, 0.4], rtol=1e-6)


def test_pixels_on_another_scale_are_refused():
    model = quick(ERMClassifier).fit(IMAGES, DIGITS.y)
    assert_allclose(model.predict_proba(IMAGES / 255), model.predict_proba(IMAGES), atol=1e-6)
    with pytest.raises(ValueError, match="different scales"):
        model.predict(IMAGES.astype(float))
    with pytest.raises(ValueError, match="different scales"):
        model.fit(IMAGES.astype(float), DIGITS.y).predict(IMAGES)
    with pytest.raises(ValueError, match="different scales"):
        model.fit(IMAGES / 255, DIGITS.y).predict(IMAGES.astype(float))


def test_rows_of_another_shape_are_refused():
    model = quick(ERMClassifier).fit(IMAGES, DIGITS.y)
    for other in (IMAGES.transpose(0, 2, 3, 1), IMAGES.reshape(300, -1), IMAGES[0]):
        with pytest.raises(ValueError, match=r"training rows have shape \(2, 8, 6\)"):
            model.predict(other)


def test_default_networks_are_sized_from_the_data_and_cope_with_any_scale():
    table = make_table(600, n_classes=3)
    model = fit(quick(ERMClassifier), table)
    rescaled = table.X * [1e-4, 1, 1e5, 1, 1, 1] + [0, 300, 0, 0, 0, 0]
    assert_allclose(proba(rescaled, table.y), model.predict_proba(table.X), atol=2e-3)
    for shape in [(1, 1), (5, 40), (3, 33, 20)]:
        images = np.random.default_rng(0).random((12, *shape))
        model = quick(ERMClassifier).fit(images, np.arange(12) % 3)
        assert type(model.module_) is ConvNet
        assert model.predict_proba(images).shape == (12, 3)


def with_value(array, value):
    array = array.astype(float)
    array.flat[7] = value
    return array


@pytest.mark.parametrize("cls", BIASED)
@pytest.mark.parametrize(
    ("params", "arguments", "message"),
    [
        ({"biased_estimator": LinearSVC()}, {}, "predict_proba"),
        ({"biased_estimator": LogisticRegression(), "biased_max_epochs": 1}, {}, "Drop one"),
        ({"biased_transform": PatchRandomization()}, {}, "corrupts images, but X holds a table"),
        ({"biased_transform": PatchRandomization(50)}, {"X": np.ones((600, 8, 8))}, "patch_size"),
        ({"cv": 1}, {}, "'cv' parameter"),
        ({"cv": "five"}, {}, "'cv' parameter"),
        ({}, {"nuisance": Y[1:]}, "nuisance has 599 rows"),
        ({}, {"nuisance": with_value(Y, np.inf)}, "nuisance contains infinity"),
        ({}, {"nuisance": Y, "X_val": X, "y_val": Y}, "without nuisance_val"),
        ({}, {"nuisance": Y, "X_val": X, "y_val": Y, "nuisance_val": Y.astype(str)}, "same kinds"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_biased_stage_is_named_before_any_training(cls, params, arguments, message, capsys):
    with pytest.raises(ValueError, match=message):
        fit(quick(cls, verbose=1, **params), TABLE, **arguments)
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("cls", BY_ENVIRONMENT)
@pytest.mark.parametrize(
    ("params", "groups", "message"),
    [
        ({}, None, r"fit\(X, y, groups=environment\)"),
        ({}, ["a"] * 600, "only one environment"),
        ({"n_environments": 2}, Y, "groups was given too"),
    ],
)
def test_environments_are_required(cls, params, groups, message):
    with pytest.raises(ValueError, match=message):
        cls(**params).fit(X, Y, groups=groups)


def test_environments_may_be_several_columns():
    table = make_table(2000)
    groups = pd.DataFrame({"site": np.array(["a", "b"])[table.site], "year": 2020})
    model = quick(BLOODClassifier).fit(table.X, table.y, groups=groups)
    assert model.environments_ == [("a", 2020), ("b", 2020)]


def test_a_column_that_float32_would_flatten_is_centred():
    shifted = X + np.array([0, 1.7e9, 0, 0])
    model = quick(ERMClassifier).fit(shifted, Y)
    expected = quick(ERMClassifier).fit(X, Y).predict_proba(X)
    np.testing.assert_allclose(model.predict_proba(shifted), expected, atol=1e-3)
    exported = model.export()(torch.tensor(shifted)).detach()
    np.testing.assert_allclose(exported, expected, atol=1e-3)
    with pytest.raises(ValueError, match="Column 1 of X varies too little"):
        ERMClassifier(torch.nn.Linear(4, 2)).fit(shifted, Y)

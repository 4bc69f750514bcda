"""Estimators on files, PIL images and Datasets, and the order of what happens to a batch."""

import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import BIASED, fit, make_images, make_table, quick, save_images
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from skorch.helper import SliceDataset
from torch import nn
from torch.utils.data import Dataset, TensorDataset

from skood import (
    BLOODClassifier,
    ERMClassifier,
    NURDClassifier,
    PIClassifier,
    PoEClassifier,
    XRMClassifier,
)
from skood import corruptions as c
from skood.metrics import make_group_scorer

pytestmark = pytest.mark.filterwarnings("ignore:.*no better than chance")  # The fits are cut short.
# For tests of how rows reach the networks, whether or not the biased one learns from them.
beside_the_point = pytest.mark.filterwarnings(r"ignore:\w+Classifier (has next|trains as ERM)")

IMAGES = make_images(80, side=8)
X, Y = IMAGES.X, IMAGES.y
DATASET = TensorDataset(torch.from_numpy(X).permute(0, 3, 1, 2), torch.from_numpy(Y))


def with_faint_meaning(n):
    """Return images in which every method finds the shortcut, through every corruption.

    The centre is a noisy sign of the label. The border is striped, for filters that remove its
    mean, and dim, for those that remove what is bright.
    """
    table = make_table(n, flip=(0.02, 0.35), signal=1.2)
    images = np.random.default_rng(0).integers(10, size=(n, 8, 8, 3), dtype=np.uint8)
    images[np.arange(n), ::2, :, table.shortcut] += 90
    signal = table.X[:, 1] - table.X[:, 0]
    images[:, 3:5, 3:5] = (128 + 20 * signal).clip(0, 255)[:, None, None, None]
    table.X = images
    return table


FAINT = with_faint_meaning(600)


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    return save_images(X, tmp_path_factory.mktemp("images"))


class Recorder(nn.Module):
    """Takes any image. `seen` lists each batch of all its copies, and whether it trained on it."""

    seen: list[tuple[bool, torch.Tensor]] = []

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(1, 2)

    def forward(self, X):
        Recorder.seen.append((self.training, X.clone()))
        return self.layer(X.flatten(1).mean(1, keepdim=True))


@pytest.fixture
def seen():
    Recorder.seen = []
    return Recorder.seen


# Shuffled batches, corrupted ones, even ones, and summaries of the pixels.
@pytest.mark.parametrize("cls", [ERMClassifier, PoEClassifier, PIClassifier, XRMClassifier])
def test_files_train_the_model_that_their_pixels_would(cls, paths, tmp_path):
    task, params = IMAGES, {"biased_transform": c.PatchRandomization(2)} if cls in BIASED else {}
    if cls in (PIClassifier, XRMClassifier):
        task, paths = FAINT, save_images(FAINT.X, tmp_path, "bmp")
    on_files, on_array = (
        fit(quick(cls, max_epochs=2, **params), task, X=rows) for rows in (paths, task.X)
    )
    assert_allclose(on_files.predict_proba(paths), on_array.predict_proba(task.X), atol=1e-6)


def test_every_form_of_the_same_images_trains_and_predicts_alike(paths):
    forms = [
        X,
        pd.Series(paths, index=np.arange(80)[::-1]),
        pd.DataFrame({"path": paths}),
        [Image.fromarray(image) for image in X],
        DATASET,
        SliceDataset(DATASET),
    ]
    expected = quick(ERMClassifier, max_epochs=1).fit(X, Y).predict_proba(X)
    for trained_on in forms:
        model = pickle.loads(pickle.dumps(quick(ERMClassifier, max_epochs=1).fit(trained_on, Y)))
        for form in forms:
            assert_allclose(model.predict_proba(form), expected, atol=1e-6)


def test_a_dataset_gives_its_own_labels():
    model = quick(ERMClassifier).fit(DATASET, None, X_val=DATASET)
    expected = quick(ERMClassifier).fit(X, Y, X_val=X, y_val=Y)
    assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=1e-6)


def test_a_dataset_that_draws_is_seeded_and_leaves_the_global_state():
    class Noisy(Dataset):
        def __len__(self):
            return len(X)

        def __getitem__(self, i):
            return torch.rand(3, 8, 8)

    state = torch.get_rng_state()
    first, second = (quick(ERMClassifier, max_epochs=1).fit(Noisy(), Y) for _ in range(2))
    assert torch.equal(torch.get_rng_state(), state)
    assert_array_equal(first.predict_proba(X), second.predict_proba(X))


@beside_the_point
@pytest.mark.parametrize("as_dataset", [False, True])
def test_files_and_sliced_datasets_go_through_a_search_and_a_pipeline(as_dataset, paths, routing):
    rows = SliceDataset(DATASET) if as_dataset else paths
    nurd = quick(NURDClassifier, biased_transform=c.ROIMask(), max_epochs=1)
    grid = {"nurdclassifier__biased_transform__mask_size": [2, 4]}
    search = GridSearchCV(
        make_pipeline(nurd), grid, scoring=make_group_scorer(), cv=2, error_score="raise"
    )
    scores = [
        search.fit(each, Y, groups=IMAGES.site).cv_results_["mean_test_score"] for each in (rows, X)
    ]
    assert_allclose(*scores)
    masked = make_pipeline(c.ROIMask(4), quick(ERMClassifier, max_epochs=1))
    assert_allclose(*(masked.fit(each, Y).predict_proba(each) for each in (rows, X)), atol=1e-6)


@beside_the_point
def test_memory_does_not_grow_with_the_number_of_files(tmp_path):
    path = save_images([np.zeros((128, 128, 3), np.uint8)], tmp_path)[0]
    model = quick(NURDClassifier, module=Mean, biased_transform=c.ROIMask(), max_epochs=1)
    model.set_params(batch_size=8, biased_max_epochs=1).fit([path] * 20, np.arange(20) % 2)
    tracemalloc.start()
    model.fit([path] * 200, np.arange(200) % 2).predict([path] * 200)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200 * 128 * 128 * 3 / 4


class Mean(Recorder):
    def forward(self, X):
        return self.layer(X.flatten(1).mean(1, keepdim=True))


def test_mixed_sizes_and_modes_reach_the_network_at_their_median_size(tmp_path, seen):
    shapes = [(4, 6), (10, 12, 3), (30, 14, 3)] * 4
    paths = save_images([np.full(shape, 51, np.uint8) for shape in shapes], tmp_path)
    quick(ERMClassifier, module=Recorder).fit(paths, [0, 1] * 6)
    assert {batch.shape[1:] for _, batch in seen} == {(3, 10, 12)}
    assert all(torch.allclose(batch, torch.tensor(0.2)) for _, batch in seen)


def test_sixteen_bit_files_are_told_apart_by_their_lowest_bits(tmp_path):
    images = np.full((80, 8, 8), 30_000, np.uint16) + Y[:, None, None].astype(np.uint16)
    paths = save_images(images, tmp_path, "tif")
    assert ERMClassifier(max_epochs=20, random_state=0).fit(paths, Y).score(paths, Y) == 1


def test_a_missing_file_is_named_before_training_and_a_broken_one_when_met(tmp_path, seen):
    paths = save_images(X, tmp_path)
    model = quick(ERMClassifier, module=Recorder)
    with pytest.raises(FileNotFoundError, match=r"row 79 of X_val.*gone\.png"):
        model.fit(paths, Y, X_val=[*paths[1:], str(tmp_path / "gone.png")], y_val=Y)
    assert not seen
    broken = tmp_path / "41.png"
    broken.write_bytes(broken.read_bytes()[:60])
    with pytest.raises(ValueError, match=r"Row 41 of X.*41\.png"):
        model.fit(paths, Y)
    assert not hasattr(model, "classes_")


@pytest.mark.parametrize("size", [4, (12, 6)])
def test_arrays_and_files_are_resized_alike(size, paths):
    model = quick(ERMClassifier, image_size=size).fit(X, Y)
    assert model.module_.config["input_shape"] == (3, *np.broadcast_to(size, 2))
    assert_allclose(
        model.predict_proba(paths), model.predict_proba(X), atol=0.01
    )  # They round apart.
    assert model.predict(X.repeat(2, axis=1)).shape == (80,)


def test_images_on_another_scale_or_of_another_kind_are_refused(paths):
    with pytest.raises(ValueError, match="different scales"):
        quick(ERMClassifier).fit(X.astype(float), Y).predict(paths)
    model = quick(ERMClassifier).fit(paths, Y)
    with pytest.raises(ValueError, match="different scales"):
        model.predict(X.astype(float))
    with pytest.raises(ValueError, match="have 2 channels"):
        model.predict(X[..., :2])
    with pytest.raises(ValueError, match="not paths"):
        model.predict(["a cat", "a dog"])
    with pytest.raises(ValueError, match="training rows were a table"):
        quick(ERMClassifier).fit(X[:, 0, 0], Y).predict(paths)


def test_one_colour_image_is_not_taken_for_many_grey_ones(paths):
    model = quick(ERMClassifier, max_epochs=1).fit(paths, Y)
    for image in (X[0], DATASET[0][0]):
        with pytest.raises(ValueError, match="one colour image"):
            model.predict(image)


def test_a_slight_overshoot_does_not_change_the_scale(paths):
    floats = torch.from_numpy(X / 255 - 0.001)
    model = quick(ERMClassifier, max_epochs=1).fit(TensorDataset(floats), Y)
    assert_allclose(model.predict_proba(paths), model.predict_proba(floats), atol=0.01)
    with pytest.raises(ValueError, match="different scales"):
        model.predict(floats * 255)


def test_files_on_two_scales_are_refused(paths, tmp_path):
    floats = save_images(X[:1, ..., 0].astype(np.float32), tmp_path, "tif")
    with pytest.raises(ValueError, match=r"Row 0 of X .*0\.tif.* row 79 .* different scales"):
        ERMClassifier().fit(floats + paths[1:], Y)


def test_a_hugging_face_image_column_in_pandas_is_read_as_its_images(paths):
    model = quick(ERMClassifier, max_epochs=1).fit(paths, Y)
    embedded = [{"bytes": Path(path).read_bytes(), "path": "gone.png"} for path in paths]
    linked = [{"bytes": None, "path": str(path)} for path in paths]
    frame = pd.DataFrame({"image": embedded[:40] + linked[40:], "label": Y})
    for cells in (frame.image, frame[["image"]], linked):
        fitted = quick(ERMClassifier, max_epochs=1).fit(cells, Y)
        assert_array_equal(fitted.predict_proba(cells), model.predict_proba(paths))
    with pytest.raises(ValueError, match="column 0 holds .*images"):
        model.fit(frame.astype({"label": str}), Y)
    with pytest.raises(ValueError, match="Row 1 of X: Cannot read the image"):
        model.fit([embedded[0], {"bytes": b"junk", "path": None}], [0, 1])


def test_a_sliced_dataset_of_vectors_is_a_table():
    table = X[:, 0, 0].astype(np.float32)
    sliced = SliceDataset(TensorDataset(torch.from_numpy(table), torch.from_numpy(Y)))
    models = (quick(ERMClassifier).fit(rows, Y) for rows in (table, sliced))
    assert_array_equal(*(model.predict_proba(sliced) for model in models))


@beside_the_point
def test_a_batch_is_resized_then_augmented_in_training_then_corrupted(seen):
    model = quick(
        NURDClassifier,
        module=Recorder,
        image_size=4,
        augment=lambda batch: batch + 0.2,
        biased_transform=c.ROIMask(2, fill_value=255),
    )
    model.fit(np.full((120, 8, 8), 51, np.uint8), np.arange(120) % 2)
    model.predict(np.full((1, 8, 8), 51, np.uint8))
    assert {batch.shape[1:] for _, batch in seen} == {(1, 4, 4)}
    # Whether it trained, a corner, and the centre.
    kinds = {(t, *batch[0, 0].diag()[:2].double().round(decimals=3).tolist()) for t, batch in seen}
    assert kinds == {(True, 0.4, 0.4), (True, 0.4, 1), (False, 0.2, 0.2), (False, 0.2, 1)}


def test_augmentation_is_drawn_afresh_and_follows_the_seed(seen):
    model = quick(ERMClassifier, module=Recorder, augment=[c.GaussianNoise(0.01)], batch_size=-1)
    runs = []
    for _ in range(2):
        seen.clear()
        model.fit(np.full((20, 8, 8), 0.5), np.arange(20) % 2)
        runs.append(torch.stack([batch for training, batch in seen if training]))
    assert torch.equal(*runs)
    assert runs[0].std(dim=0).mean() == pytest.approx(0.09, abs=0.01)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"augment": lambda batch: batch[..., :4]}, r"shape of its batch.*set image_size"),
        ({"augment": StandardScaler()}, "belongs in a Pipeline"),
        ({"augment": c.PremiseMask()}, "corrupts text, but X holds images"),
        ({"image_size": (3, 4, 5)}, r"a side or \(height, width\)"),
        ({"freeze_backbone": True}, "needs a pretrained module"),
    ],
)
def test_a_setting_that_does_not_suit_images_is_named(params, message):
    with pytest.raises(ValueError, match=message):
        quick(ERMClassifier, **params).fit(X, Y)


@pytest.mark.parametrize(
    "corruption",
    [
        c.PatchRandomization(3),
        c.ROIMask(),
        c.FrequencyFilter(),
        c.IntensityFilter(0.95),
        c.GaussianNoise(0.01),
        c.RandomResizedCrop(),
        make_pipeline(c.FrequencyFilter(2), c.PatchRandomization(2)),
    ],
    ids=lambda corruption: type(corruption).__name__,
)
def test_any_corruption_powers_any_method(corruption, tmp_path):
    for cls in BIASED:
        model = quick(cls, biased_transform=corruption, max_epochs=1, memory=tmp_path)
        assert np.mean(fit(model, FAINT).biased_proba_.argmax(axis=1) == FAINT.shortcut) > 0.9
    blood = fit(quick(BLOODClassifier, biased_transform=corruption, max_epochs=1), FAINT)
    assert np.mean(blood.shortcut_errors_[:, 0] == (FAINT.shortcut != FAINT.y)) > 0.9


def test_a_classifier_gets_a_filters_signed_floats():
    class Probe(LogisticRegression):
        def fit(self, X, y):
            assert_allclose(X.reshape(-1, 3, 64).mean(axis=2), 0, atol=1e-5)
            assert X.min() < -0.1
            return super().fit(X, y)

    model = quick(PoEClassifier, biased_transform=c.FrequencyFilter(1), biased_estimator=Probe())
    assert fit(model, FAINT).biased_accuracy_ > 0.75


def test_another_transformer_gets_the_files_pixels(paths):
    corner = FunctionTransformer(lambda images: images[:, 0, 0])
    model = NURDClassifier(biased_transform=corner, max_epochs=1, cv=2, random_state=0)
    model.set_params(biased_estimator=LogisticRegression(C=1e-5)).fit(paths, Y)
    assert model.biased_accuracy_ == pytest.approx(balanced_accuracy_score(Y, IMAGES.shortcut))

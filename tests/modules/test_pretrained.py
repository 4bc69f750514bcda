"""Hugging Face image models, and frozen backbones."""

import copy
import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    ALL,
    BIASED,
    Counted,
    fit,
    make_images,
    make_table,
    modules_named_in,
    quick,
    save_images,
)
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import FunctionTransformer
from skorch.callbacks import Callback, LRScheduler
from tiny_models import MEAN, STD
from torch import nn

from skood import BLOODClassifier, ERMClassifier, NURDClassifier, XRMClassifier
from skood.corruptions import GaussianNoise, PatchRandomization, ROIMask
from skood.feature_extraction import FrozenFeatures

pytestmark = pytest.mark.filterwarnings(r"ignore:\w+Classifier (has next|is no bet)")

IMAGES = make_images(120)
X, Y = IMAGES.X, IMAGES.y


def inputs_of(layer, call):
    seen = []
    hook = layer.register_forward_pre_hook(
        lambda _, args, kwargs: seen.append(kwargs["pixel_values"]), with_kwargs=True
    )
    with hook:
        call()
    return torch.cat(seen).numpy()


# The other estimators fine-tune as one of these does.
@pytest.mark.parametrize(
    ("cls", "freeze_backbone"),
    [(cls, True) for cls in ALL]
    + [(cls, False) for cls in (ERMClassifier, NURDClassifier, BLOODClassifier, XRMClassifier)],
)
def test_every_estimator_trains_and_stores_a_pretrained_model(cls, freeze_backbone, tiny):
    params = {"biased_transform": ROIMask(0.5)} if cls in BIASED else {}
    rows = IMAGES
    if cls is BLOODClassifier:  # It needs more rows to find the shortcut.
        rows = make_images(600, flip=(0, 0.4))
        params = {"biased_transform": ROIMask(0.5), "max_epochs": 1, "max_shortcuts": 1}
    if cls is XRMClassifier:  # The shortcut must be the easiest pattern.
        rows = make_images(600, flip=[0.1], noise=0.2)
    model = quick(cls, module=tiny["resnet"], freeze_backbone=freeze_backbone, **params)
    stored = pickle.dumps(fit(model, rows))
    assert_array_equal(pickle.loads(stored).predict_proba(X), model.predict_proba(X))
    named = {name for name in modules_named_in(stored) if not name.startswith("numpy")}
    assert named <= {"skood", "skood.corruptions"}


def test_a_pickle_outlives_the_models_folder_and_leaves_the_generator(tiny, tmp_path):
    folder = shutil.copytree(tiny["vit"], tmp_path / "vit")
    state = torch.get_rng_state()
    model = quick(ERMClassifier, module=folder).fit(X, Y)
    stored, expected = pickle.dumps(model), model.predict_proba(X)
    shutil.rmtree(folder)
    assert_array_equal(copy.deepcopy(pickle.loads(stored)).predict_proba(X), expected)
    assert torch.equal(torch.get_rng_state(), state)


def test_pixels_get_the_models_own_normalisation_at_their_own_size(tiny):
    images = X[:, :12]
    model = quick(ERMClassifier, module=tiny["resnet"]).fit(images, Y)
    seen = inputs_of(model.module_.model, lambda: model.predict(images))
    assert_allclose(seen.transpose(0, 2, 3, 1), (images / 255 - MEAN) / STD, atol=1e-4)


def test_grey_images_fill_each_channel(tiny):
    model = quick(ERMClassifier, module=tiny["resnet"]).fit(X[..., 0], Y)
    seen = inputs_of(model.module_.model, lambda: model.predict(X[..., 0]))
    assert_allclose(seen.transpose(0, 2, 3, 1), (X[..., :1] / 255 - MEAN) / STD, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "images", "size"),
    [
        ("vit", X[:, :8], (16, 16)),
        ("resnet", [image[: 8 + i % 3] for i, image in enumerate(X)], (16, 16)),
        ("swin", X[:, :8, :8], (32, 32)),
        ("dino", X[:, :12], (16, 16)),
        ("dino", X[:, :8], (8, 16)),
    ],
    ids=["fixed", "mixed", "too small", "patches left over", "kept"],
)
def test_images_take_the_models_size_where_they_cannot_keep_theirs(name, images, size, tiny):
    model = quick(ERMClassifier, module=tiny[name], max_epochs=1).fit(images, Y)
    assert inputs_of(model.module_.model, lambda: model.predict(images)).shape == (120, 3, *size)


@pytest.mark.parametrize(
    ("side", "as_files", "asked", "seen"),
    [
        (520, True, "auto", 16),
        (512, True, "auto", 512),
        (520, True, 520, 520),
        (520, False, "auto", 520),
    ],
)
def test_only_a_cameras_files_are_shrunk_unasked(side, as_files, asked, seen, tiny, tmp_path):
    images = np.random.default_rng(0).integers(256, size=(2, side, side, 3), dtype=np.uint8)
    images = save_images(images, tmp_path) if as_files else images
    features = FrozenFeatures(tiny["resnet"], image_size=asked).fit(images)
    explicit = FrozenFeatures(tiny["resnet"], image_size=seen).fit(images)
    assert_allclose(features.transform(images), explicit.transform(images), atol=1e-5)


def test_the_head_is_new_even_with_as_many_classes_and_the_rest_is_pretrained(tiny):
    from transformers import AutoModelForImageClassification

    saved = AutoModelForImageClassification.from_pretrained(tiny["resnet"])
    model = quick(ERMClassifier, module=tiny["resnet"], lr=1e-12).fit(X, np.array(["a", "b"])[Y])
    trained = dict(model.module_.model.named_parameters())
    for name, weight in saved.named_parameters():
        if name != "classifier.1.bias":
            assert torch.allclose(trained[name], weight, atol=1e-8) != name.startswith("classifier")
    assert model.module_.model.config.id2label == {0: "a", 1: "b"}


class Rates(Callback):
    def initialize(self):
        self.rates_, self.norms_ = [], []

    def on_grad_computed(self, net, **kwargs):
        self.rates_.append(net.optimizer_.param_groups[0]["lr"])
        gradients = [p.grad for p in net.module_.parameters()]
        self.norms_.append(float(nn.utils.get_total_norm(gradients)))


def test_fine_tuning_warms_up_decays_and_clips_unless_the_user_schedules(tiny):
    model = ERMClassifier(tiny["vit"], max_epochs=5, validation_fraction=None, callbacks=[Rates()])
    recorded = dict(model.fit(X, Y).net_.callbacks_)["Rates"]
    assert_allclose(recorded.rates_, 1e-4 * np.r_[0.5, np.arange(19, 0, -1) / 19])
    assert max(recorded.norms_) <= 1.001

    model.set_params(callbacks=[Rates(), LRScheduler("StepLR", step_size=1, gamma=0.5)])
    rates = dict(model.fit(X, Y).net_.callbacks_)["Rates"].rates_
    assert_allclose(rates, 1e-4 * 0.5 ** np.arange(5).repeat(4))


@pytest.mark.parametrize(
    ("name", "params", "images", "message"),
    [
        ("bert", {}, X, "X holds images.*a bert model"),
        ("resnet", {}, make_table(120).X, "X is a table"),
        ("bare resnet", {}, X, "as module__image_processor"),
        ("resnet", {}, X.astype(float), "normalises pixels itself"),
        ("resnet", {}, X / 64 - 2, "leave out any normalisation of your own"),
        ("resnet", {}, X / 255 - 0.5, "leave out any normalisation of your own"),
        (
            "resnet",
            {},
            torch.utils.data.TensorDataset(torch.tensor(X / 127.5 - 1)),
            "leave out any",
        ),
        ("resnet", {}, X[..., :2], "3 channels, or grey ones"),
        ("resnet", {"module__dropuot": 0}, X, "module__dropuot is not in the configuration"),
        ("vit", {"image_size": 24}, X, "cannot take images of 24 x 24"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_model_that_does_not_suit_the_input_is_named(name, params, images, message, tiny):
    with pytest.raises(ValueError, match=message):
        ERMClassifier(tiny[name], **params).fit(images, Y)


def test_a_folder_without_a_model_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="is not a folder"):
        ERMClassifier(tmp_path / "absent").fit(X, Y)
    with pytest.raises(ValueError, match="Cannot load module="):
        ERMClassifier(tmp_path).fit(X, Y)


@pytest.mark.parametrize(
    ("name", "params", "images", "message"),
    [
        ("resnet", {}, X / 255 / 16, "almost black"),
        ("vit", {"module__num_hidden_layers": 2}, X, "start at random"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_guess_about_a_model_is_reported(name, params, images, message, tiny):
    with pytest.warns(UserWarning, match=message):
        ERMClassifier(tiny[name], max_epochs=1, **params).fit(images, Y)


def test_12_bits_in_16_bit_files_look_as_bright_as_8_bits(tiny, tmp_path):
    grey = X[:8, ..., 0]
    paths = save_images(grey * np.uint16(16), tmp_path)
    deep = pickle.loads(pickle.dumps(FrozenFeatures(tiny["resnet"]).fit(paths)))
    expected = FrozenFeatures(tiny["resnet"]).fit_transform(grey * (256 / 65535))
    assert_allclose(deep.transform(paths), expected, atol=1e-4)
    with pytest.raises(ValueError, match="different scales"):
        deep.transform(grey)


@pytest.mark.skipif(os.name != "posix", reason="Windows has no modes.")
def test_saved_weights_have_the_permissions_of_any_other_file(tiny, tmp_path):
    model = ERMClassifier(tiny["resnet"], max_epochs=1).fit(X[:8], np.arange(8) % 2)
    model.module_.save_pretrained(tmp_path)
    modes = {path.name: path.stat().st_mode for path in tmp_path.iterdir()}
    assert modes["model.safetensors"] == modes["config.json"]


def test_a_repositorys_own_code_does_not_run_unasked(tiny, tmp_path):
    folder = Path(shutil.copytree(tiny["resnet"], tmp_path / "custom"))
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    config = json.loads((folder / "config.json").read_text())
    config |= {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match="module__trust_remote_code=True"):
        ERMClassifier(folder).fit(X, Y)
    assert not (tmp_path / "ran").exists()


def test_a_frozen_backbone_sees_each_row_once_for_each_view():
    module, Counted.n_rows = Counted(), 0
    model = NURDClassifier(module, freeze_backbone=True, biased_transform=PatchRandomization(4))
    model.set_params(max_epochs=5, biased_max_epochs=3).fit(X, Y, X_val=X[:40], y_val=Y[:40])
    # A few rows check the module, and find its last layer.
    assert 0 <= Counted.n_rows - 2 * (120 + 40) <= 6
    for name, tensor in module.body.state_dict().items():
        assert torch.equal(model.module_.body.state_dict()[name], tensor)


def test_the_whole_network_gives_what_the_head_was_validated_with():
    model = quick(ERMClassifier, module=Counted(), freeze_backbone=True).fit(X, Y)
    held = model.validation_mask_
    loss = -model.predict_log_proba(X[held])[np.arange(held.sum()), Y[held]].mean()
    assert loss == pytest.approx(model.history_[model.best_epoch_ - 1, "valid_loss"], abs=1e-5)
    assert type(model.module_) is Counted
    assert_allclose(model.net_.predict_proba(X), model.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("biased_estimator", [None, LogisticRegression()])
def test_nurd_defeats_the_shortcut_on_frozen_features(biased_estimator):
    train, flipped = make_images(600, flip=[0.05]), make_images(200, flip=[0.95], seed=1)
    model = NURDClassifier(Counted, freeze_backbone=True, biased_transform=ROIMask(0.5), cv=2)
    model.set_params(biased_estimator=biased_estimator, max_epochs=10, random_state=0)
    model.fit(train.X, train.y)
    assert model.biased_accuracy_ == pytest.approx(np.mean(train.shortcut == train.y), abs=0.01)
    assert model.score(flipped.X, flipped.y) > 0.95


def test_augmented_batches_go_through_the_frozen_backbone_again():
    Counted.n_rows = 0
    model = quick(ERMClassifier, module=Counted, freeze_backbone=True, augment=GaussianNoise())
    model.set_params(validation_fraction=None).fit(X, Y)
    assert 0 <= Counted.n_rows - (1 + 3) * 120 <= 6


def test_a_nearly_constant_feature_does_not_change_the_model_when_the_head_is_put_back():
    rng = np.random.default_rng(0)
    X = np.c_[Y + rng.normal(size=120), 1 + 1.2e-7 * rng.integers(2, size=(120, 3))]
    module = nn.Sequential(nn.Identity(), nn.Linear(4, 2)).requires_grad_(False)
    model = quick(ERMClassifier, module=module, freeze_backbone=True, batch_size=-1, lr=0.1)
    model.fit(X.astype(np.float32), Y, X_val=X, y_val=Y)
    loss = -model.predict_log_proba(X)[np.arange(120), Y].mean()
    assert loss == pytest.approx(model.history_[model.best_epoch_ - 1, "valid_loss"], abs=1e-3)


def test_a_transformer_that_changes_the_pixels_scale_is_reported():
    halve = FunctionTransformer(lambda images: images / 2)
    with pytest.warns(UserWarning, match="another scale"):
        quick(NURDClassifier, module=Counted, freeze_backbone=True, biased_transform=halve).fit(
            X, Y
        )


def test_a_module_that_does_not_end_in_a_linear_layer_cannot_be_frozen():
    module = nn.Sequential(Counted(), nn.Tanh())
    with pytest.raises(ValueError, match="does not end with one"):
        ERMClassifier(module, freeze_backbone=True).fit(X, Y)


def test_resnet_18_gives_the_features_that_plain_transformers_does():
    from transformers import AutoImageProcessor, AutoModel

    name = "microsoft/resnet-18"
    model = ERMClassifier(name, freeze_backbone=True, random_state=0).fit(X[:40], Y[:40])
    pixels = AutoImageProcessor.from_pretrained(name)(X[40:], do_resize=False, return_tensors="pt")
    with torch.no_grad():
        features = AutoModel.from_pretrained(name)(**pixels).pooler_output
        expected = model.module_.model.classifier(features).softmax(dim=1)
    assert_allclose(model.predict_proba(X[40:]), expected, atol=1e-4)
    assert model.score(X[40:], Y[40:]) > 0.9


@pytest.mark.gpu
@pytest.mark.parametrize("freeze_backbone", [False, True])
def test_a_pretrained_model_from_the_gpu_is_stored_for_the_cpu(freeze_backbone, tiny):
    model = quick(NURDClassifier, module=tiny["resnet"], biased_transform=PatchRandomization(4))
    model.set_params(freeze_backbone=freeze_backbone, augment=GaussianNoise(0.01)).fit(X, Y)
    assert next(model.module_.parameters()).is_cuda
    loaded = pickle.loads(pickle.dumps(model)).set_params(device="cpu")
    assert_allclose(loaded.predict_proba(X), model.predict_proba(X), atol=1e-2)

"""What sets some Hugging Face models apart: their tokens, padding, pooling and image processors."""

import json
import pickle
import shutil
from importlib.util import find_spec

import numpy as np
import pytest
import torch
import transformers as t
from helpers import make_images, make_pairs, quick
from numpy.testing import assert_allclose, assert_array_equal
from tiny_models import MEAN, STD, image_proba, image_processor, load, text_proba

from skood import ERMClassifier

PAIRS, IMAGES = make_pairs(40), make_images(40)
TEXTS, Y = [pair[0] for pair in PAIRS.X], PAIRS.y
TEXT, IMAGE = "AutoModelForSequenceClassification", "AutoModelForImageClassification"


def fitted(folder, rows=TEXTS, **params):
    return quick(ERMClassifier, module=folder, max_epochs=1, lr=0.01, **params).fit(rows, Y)


def exported_proba(model, rows):
    exported = model.export()
    return exported(**exported.tokenizer(rows, padding=True, return_tensors="pt")).detach()


def saved_proba(model, rows, folder):
    model.module_.save_pretrained(folder)
    trust = {"trust_remote_code": model.freeze_backbone}
    tokens = load(folder, "AutoTokenizer", **trust)(rows, padding=True, return_tensors="pt")
    return load(folder, TEXT, **trust)(**tokens).logits.softmax(dim=1).detach()


def test_a_marker_in_a_sentencepiece_vocabulary_stays_text(tiny):
    rows = ["a </s> b", "c<pad>", "cat"]
    model = fitted(tiny["t5"], [*rows, *TEXTS[3:]])
    for each in (model, pickle.loads(pickle.dumps(model))):
        tokenizer = each.module_.tokenizer.backend
        spelled = ["▁a", "▁", "<unk>", "/", "s", ">", "▁b", "</s>"]
        assert tokenizer.convert_ids_to_tokens(tokenizer.encode(rows[0])) == spelled
        assert tokenizer.pad_token_id not in tokenizer.encode(rows[1])
        expected = text_proba(model.module_.model, tokenizer, rows)
        assert_allclose(each.predict_proba(rows), expected, atol=1e-5)
        assert_allclose(exported_proba(each, rows), expected, atol=1e-5)
    assert tokenizer.encode(TEXTS[0]) == load(tiny["t5"], "AutoTokenizer").encode(TEXTS[0])


@pytest.mark.parametrize("name", ["gpt2", "llama", "left bert"])
@pytest.mark.parametrize("freeze_backbone", [False, True])
def test_a_rows_output_does_not_depend_on_its_batch(
    name, freeze_backbone, tiny, tmp_path, own_code
):
    model = fitted(tiny[name], freeze_backbone=freeze_backbone)
    rows = ["", "a", "the good cat runs", "<|endoftext|>"[: 13 * (name != "left bert")], "bad dog"]
    alone = np.concatenate([model.predict_proba([row]) for row in rows])
    assert_allclose(model.predict_proba(rows), alone, atol=1e-5)
    assert_allclose(pickle.loads(pickle.dumps(model)).predict_proba(rows), alone, atol=1e-5)
    assert_allclose(exported_proba(model, rows), alone, atol=1e-5)
    assert_allclose(saved_proba(model, rows[1:], tmp_path / "saved"), alone[1:], atol=1e-5)


def test_frozen_pairs_with_no_marker_between_them_cannot_leave_skood(tiny, tmp_path):
    model = fitted(tiny["gpt2"], PAIRS.X, freeze_backbone=True)
    for leave in (model.export, lambda: model.module_.save_pretrained(tmp_path)):
        with pytest.raises(ValueError, match="no special token between the two texts"):
            leave()


@pytest.mark.parametrize(
    ("row", "is_old", "spans"),
    [
        ("the cat runs", False, [(0, 5)]),
        ("the cat runs", True, [(1, 4)]),
        (("the cat", "a dog"), False, [(0, 4), (4, 7)]),
        (("the cat", "a dog"), True, [(1, 3), (4, 6)]),
    ],
)
def test_frozen_pooling_includes_the_markers_unless_the_model_was_stored_without(
    row, is_old, spans, tiny, tmp_path, own_code
):
    rows = TEXTS if isinstance(row, str) else PAIRS.X
    model = fitted(tiny["bert"], rows, freeze_backbone=True)
    if is_old:
        state = model.__getstate__()
        del state["_net"]["module"]["pooling"]
        model.__setstate__(state)
    model = pickle.loads(pickle.dumps(model))

    tokens = load(tiny["bert"], "AutoTokenizer")([row], return_tensors="pt")
    states = load(tiny["bert"])(**tokens).last_hidden_state[0]
    u, *others = (states[start:stop].mean(dim=0) for start, stop in spans)
    features = torch.cat([u, *(part for v in others for part in (v, (u - v).abs(), u * v))])
    expected = model.module_.head(features).softmax(dim=0).detach()
    rows = [row, *rows[:5]]
    assert_allclose(model.predict_proba(rows)[0], expected, atol=1e-5)
    assert_allclose(exported_proba(model, rows)[0], expected, atol=1e-5)
    assert_allclose(saved_proba(model, rows, tmp_path / "saved")[0], expected, atol=1e-5)


def test_features_of_the_two_poolings_are_cached_apart(tiny, tmp_path):
    model = fitted(tiny["bert"], freeze_backbone=True, memory=tmp_path)
    model.module_.pooling = "words"  # as in a network that the first release stored
    cached = model.predict_proba(TEXTS)
    assert_array_equal(cached, model.set_params(memory=None).predict_proba(TEXTS))


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("resnet", {"image_size": (12, 20)}),
        ("vit", {"freeze_backbone": True}),
        ("clip", {}),
        ("dinov3", {}),
        ("dinov3 convnext", {"freeze_backbone": True}),
    ],
)
def test_plain_transformers_loads_a_saved_image_model_and_agrees(
    name, params, tiny, tmp_path, own_code
):
    model = fitted(tiny[name], IMAGES.X, **params)
    expected = model.predict_proba(IMAGES.X)
    assert_allclose(model.export()(torch.from_numpy(IMAGES.X)).detach(), expected, atol=2e-3)
    model = pickle.loads(pickle.dumps(model))
    assert_array_equal(model.predict_proba(IMAGES.X), expected)
    model.module_.save_pretrained(folder := tmp_path / "saved")
    trust = {"trust_remote_code": name.startswith("dinov3")}
    plain, processor = load(folder, IMAGE, **trust), load(folder, "AutoImageProcessor", **trust)
    size = params.get("image_size", (16, 16))
    assert processor(IMAGES.X[0], return_tensors="pt").pixel_values.shape == (1, 3, *size)
    # Pillow and torch round resized pixels differently.
    tolerance = 2e-3 if "image_size" in params else 1e-4
    assert_allclose(image_proba(plain, processor, IMAGES.X), expected, atol=tolerance)
    assert plain.config.id2label == {0: "no", 1: "yes"}


def test_a_saved_image_processor_keeps_the_order_of_the_channels(tiny, tmp_path):
    model = fitted(tiny["vit"], IMAGES.X, module__image_processor=image_processor("MobileViT"))
    model.module_.save_pretrained(tmp_path)
    pixels = load(tmp_path, "AutoImageProcessor")(IMAGES.X[0], return_tensors="pt").pixel_values
    assert_allclose(pixels[0].permute(1, 2, 0), IMAGES.X[0, ..., ::-1] / 255, atol=1e-6)


def test_a_model_that_was_stored_without_its_size_says_so_when_it_is_saved(tiny, tmp_path):
    model = fitted(tiny["resnet"], IMAGES.X)
    state = model.__getstate__()
    del state["_net"]["module"]["size"]
    model.__setstate__(state)
    with pytest.warns(UserWarning, match="does not resize"):
        model.module_.save_pretrained(tmp_path)
    assert not load(tmp_path, "AutoImageProcessor").do_resize


def test_dinov3_gets_a_head_on_its_pooled_output_and_needs_no_torchvision(tiny, tmp_path):
    folder = shutil.copytree(tiny["dinov3"], tmp_path / "dinov3")
    path = folder / "preprocessor_config.json"
    own = {"image_processor_type": "DINOv3ViTImageProcessorFast", "do_center_crop": None}
    path.write_text(json.dumps(json.loads(path.read_text()) | own))
    model = fitted(folder, IMAGES.X, freeze_backbone=True)
    pixels = torch.tensor((IMAGES.X / 255 - MEAN) / STD).float().permute(0, 3, 1, 2)
    expected = model.module_.head(load(folder)(pixels).pooler_output).softmax(dim=1)
    assert_allclose(model.predict_proba(IMAGES.X), expected.detach(), atol=1e-4)


def test_models_and_processors_that_take_patches_are_named(tiny, tmp_path):
    t.Siglip2Config().save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="NaFlex variant of SigLIP2.*siglip2-base-patch16-224"):
        fitted(tmp_path, IMAGES.X)
    with pytest.raises(ValueError, match="gives patches or several crops"):
        fitted(tiny["vit"], IMAGES.X, module__image_processor=image_processor("Siglip2"))


@pytest.mark.skipif(find_spec("timm") is not None, reason="needs timm to be absent")
def test_a_timm_model_names_the_package_that_it_needs(tmp_path):
    (tmp_path / "config.json").write_text('{"architecture": "resnet18", "pretrained_cfg": {}}')
    with pytest.raises(ImportError, match="module=.* needs a package.*pip install timm"):
        fitted(tmp_path, IMAGES.X)


def test_transformers_4_refuses_rotary_positions_that_5_stored(tiny, monkeypatch):
    network = fitted(tiny["llama"]).module_
    stored = network._to_files()
    config = json.loads(stored["files"]["config.json"]) | {"transformers_version": "5.0.0"}
    config["rope_parameters"] = {"rope_type": "default", "rope_theta": 500.0}
    stored["files"]["config.json"] = json.dumps(config).encode()
    monkeypatch.setattr("transformers.__version__", "4.57.1")
    with pytest.raises(ValueError, match="stored with transformers 5.0.0.*Upgrade transformers"):
        type(network)._from_files(stored)


@pytest.mark.parametrize(("saved", "blames_version"), [("5.0.0", True), ("4.57.1", False)])
def test_transformers_4_names_the_version_of_a_model_that_it_lacks(
    tiny, monkeypatch, saved, blames_version
):
    network = fitted(tiny["bert"]).module_
    stored = network._to_files()
    config = {"transformers_version": saved, "model_type": "yet_to_come"}
    stored["files"]["config.json"] = json.dumps(config).encode()
    monkeypatch.setattr("transformers.__version__", "4.57.1")
    with pytest.raises(ValueError, match="yet_to_come") as raised:
        type(network)._from_files(stored)
    both = f"stored with transformers {saved}, and version 4.57.1 cannot read it"
    assert (both in str(raised.value)) == blames_version

"""A sentence-transformers model is used as its own files say."""

import json
import pickle
import shutil

import numpy as np
import pytest
import torch
from helpers import quick
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.torch import save_file
from tiny_models import load, text_proba

from skood import ERMClassifier
from skood.feature_extraction import FrozenFeatures

TEXTS = ["the cat runs", "a", "good dog bad zed qux", "b c"] * 2
PAIRS = list(zip(TEXTS, TEXTS[1:] + TEXTS[:1], strict=True))
Y = [0, 1] * 4
PROMPT = {"prompts": {"query": "zed qux ", "other": "h "}, "default_prompt_name": "query"}
WEIGHT, BIAS = torch.linspace(-1, 1, 80).sin().view(5, 16), torch.linspace(-1, 1, 5)
DENSE = {"in_features": 16, "out_features": 5, "activation_function": "torch.nn.modules.Tanh"}
POOLINGS = {
    "cls": lambda states: states[0],
    "max": lambda states: states.max(axis=0),
    "mean": lambda states: states.mean(axis=0),
    "mean_sqrt_len_tokens": lambda states: states.sum(axis=0) / len(states) ** 0.5,
    "weightedmean": lambda states: np.average(states, 0, 1 + np.arange(len(states))),
    "lasttoken": lambda states: states[-1],
}


@pytest.fixture
def save(tiny, tmp_path):
    """Write the files around a tiny encoder. Each of `later` is a module's class and config."""

    def write(pooling, *later, encoder=None, settings=None, family="bert", path=""):
        folder = tmp_path / "model"
        shutil.copytree(tiny[family], folder / path, dirs_exist_ok=True)
        files = {f"{path}/sentence_bert_config.json".lstrip("/"): encoder or {}}
        modules = [{"path": path, "type": "sentence_transformers.models.Transformer"}]
        for i, (kind, config) in enumerate([("Pooling", pooling), *later], start=1):
            name = kind if "." in kind else f"sentence_transformers.models.{kind}"
            modules.append({"path": f"{i}_{kind}", "type": name})
            if config is not None:
                (folder / f"{i}_{kind}").mkdir(exist_ok=True)
                files[f"{i}_{kind}/config.json"] = config
            if kind == "Dense" and config:
                tensors = {"linear.weight": WEIGHT, "linear.bias": BIAS}
                save_file(tensors, folder / f"{i}_{kind}" / "model.safetensors")
        files |= {"modules.json": modules, "config_sentence_transformers.json": settings or {}}
        for name, content in files.items():
            (folder / name).write_text(json.dumps(content))
        return folder

    return write


def states_of(folder, texts):
    model, tokenizer = load(folder), load(folder, "AutoTokenizer")
    return [model(**tokenizer(text, return_tensors="pt"))[0][0].detach().numpy() for text in texts]


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("config", "modes"),
    [
        ({"pooling_mode": list(POOLINGS)[::-1]}, list(POOLINGS)[::-1]),
        ({"pooling_mode": "lasttoken"}, ["lasttoken"]),
        (
            {
                "pooling_mode_weightedmean_tokens": True,
                "pooling_mode_mean_tokens": False,
                "pooling_mode_max_tokens": True,
                "pooling_mode_cls_token": True,
            },
            ["cls", "max", "weightedmean"],
        ),
    ],
)
def test_every_pooling_is_read_in_either_spelling(config, modes, save):
    folder = save(config)
    expected = [
        np.concatenate([POOLINGS[mode](states) for mode in modes])
        for states in states_of(folder, TEXTS)
    ]
    assert_allclose(FrozenFeatures(folder).fit_transform(TEXTS), expected, atol=1e-5)


@pytest.mark.parametrize(("include_prompt", "first"), [(True, 0), (False, 3)])
def test_the_default_prompt_is_read_and_may_be_left_out_of_the_mean(include_prompt, first, save):
    folder = save({"include_prompt": include_prompt}, settings=PROMPT)
    states = states_of(folder, [f"zed qux {text}" for text in TEXTS])
    expected = [each[first:].mean(axis=0) for each in states]
    assert_allclose(FrozenFeatures(folder).fit_transform(TEXTS), expected, atol=1e-5)


def test_later_modules_apply_to_each_text_of_a_pair_and_are_stored(save):
    settings = PROMPT | {"truncate_dim": 4}
    folder = save({"pooling_mode": "cls"}, ("Dense", DENSE), ("Normalize", None), settings=settings)
    first = np.array([each[0] for each in states_of(folder, [f"zed qux {t}" for t in TEXTS])])
    u = unit(np.tanh(first @ WEIGHT.numpy().T + BIAS.numpy()))[:, :4]
    v = np.roll(u, -1, axis=0)
    stored = [pickle.dumps(FrozenFeatures(folder).fit(rows)) for rows in (TEXTS, PAIRS)]
    assert_allclose(FrozenFeatures(load(folder)).fit_transform(TEXTS), u, atol=1e-5)
    shutil.rmtree(folder)
    assert_allclose(pickle.loads(stored[0]).transform(TEXTS), u, atol=1e-5)
    expected = np.c_[u, v, abs(u - v), u * v]
    assert_allclose(pickle.loads(stored[1]).transform(PAIRS), expected, atol=1e-5)


@pytest.mark.parametrize(("rows", "is_frozen"), [(TEXTS, False), (TEXTS, True), (PAIRS, True)])
def test_an_export_and_a_saved_model_predict_the_same(rows, is_frozen, save, tmp_path, own_code):
    pooling = {"pooling_mode": "max", "include_prompt": False}
    folder = save(pooling, ("Dense", DENSE), ("Normalize", None), settings=PROMPT)
    model = quick(ERMClassifier, module=folder, freeze_backbone=is_frozen, lr=0.01).fit(rows, Y)
    expected = model.predict_proba(rows)
    exported = pickle.loads(stored := pickle.dumps(model.export()))
    assert b"skood" not in stored
    found = exported(**exported.tokenizer(rows, padding=True, return_tensors="pt"))
    assert_allclose(found.detach(), expected, atol=1e-5)
    if rows is TEXTS:
        with pytest.raises(RuntimeError, match="left out the model's prompt"):
            exported(**exported.tokenizer(["", "a"], padding=True, return_tensors="pt"))

    model.module_.save_pretrained(saved := tmp_path / f"saved_{len(rows[0])}")
    plain = load(saved, "AutoModelForSequenceClassification", trust_remote_code=is_frozen)
    tokenizer = load(saved, "AutoTokenizer", trust_remote_code=is_frozen)
    assert_allclose(text_proba(plain, tokenizer, rows), expected, atol=1e-5)


def test_an_encoder_in_a_subfolder_lowercases_and_has_its_own_limit(save, tiny):
    encoder = {"max_seq_length": 4, "do_lower_case": True}
    folder = save({}, encoder=encoder, family="gpt2", path="0_Transformer")
    whole, *halves = (s.mean(axis=0) for s in states_of(tiny["gpt2"], ["abcd", "abc", "def"]))
    features = pickle.loads(pickle.dumps(FrozenFeatures(folder).fit(TEXTS)))
    expected = [whole, np.mean(halves, axis=0)]
    assert_allclose(features.transform(["ABcd", "abcDEF"]), expected, atol=1e-5)


def test_a_loaded_classifier_reads_text_as_it_was_trained_to(save):
    folder = save({"pooling_mode": "cls"}, settings=PROMPT)
    given = load(folder, "AutoModelForSequenceClassification")
    model = quick(ERMClassifier, module=given, lr=1e-12).fit(TEXTS, Y)
    expected = text_proba(given, load(folder, "AutoTokenizer"), TEXTS)
    assert_allclose(model.predict_proba(TEXTS), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("pooling", "later", "message"),
    [
        ({}, [("LSTM", {})], "has a LSTM module"),
        ({}, [("mine.Dense", {})], "has a mine.Dense module"),
        ({}, [("Dense", DENSE | {"activation_function": "mine.Tanh"})], "activation mine.Tanh"),
        ({}, [("Normalize", {"module_input_name": "token_embeddings"})], "on token_embeddings"),
        ({}, [("Dense", None)], "lists a Dense module, but its files"),
        ({"pooling_mode": ["cls", "max"]}, [("Dense", DENSE)], "do not fit together"),
        ({"pooling_mode": "median"}, [], "pooling mode 'median'"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(pooling, later, message, save):
    with pytest.raises(ValueError, match=message):
        FrozenFeatures(save(pooling, *later)).fit(TEXTS)


def test_features_are_cached_apart_for_each_pooling(save, tmp_path):
    for pooling in ({}, {"pooling_mode": "cls"}):
        features = FrozenFeatures(save(pooling), memory=tmp_path / "memory").fit(TEXTS)
        cached = features.transform(TEXTS)
        assert_array_equal(cached, features.set_params(memory=None).transform(TEXTS))


def test_a_frozen_encoder_needs_all_its_weights_but_no_decoder(tiny, tmp_path):
    encoder, tokenizer = load(tiny["t5"], "T5EncoderModel"), load(tiny["t5"], "AutoTokenizer")
    for part in (encoder, tokenizer):
        part.save_pretrained(tmp_path)
    expected = encoder(tokenizer(TEXTS[0], return_tensors="pt").input_ids)[0][0].mean(dim=0)
    assert_allclose(FrozenFeatures(tmp_path).fit_transform(TEXTS)[0], expected.detach(), atol=1e-5)
    with pytest.raises(ValueError, match="layer.1.* would stay random"):
        FrozenFeatures(tiny["bert"], module__num_hidden_layers=2).fit(TEXTS)


def test_the_default_encoders_features_have_unit_length():
    features = FrozenFeatures(None).fit_transform(["The scan is clear.", "No fever since Monday."])
    assert_allclose(np.linalg.norm(features, axis=1), 1, atol=1e-5)

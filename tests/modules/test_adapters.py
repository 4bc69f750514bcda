"""Models with peft's adapters, as `module`."""

import pickle

import numpy as np
import peft
import pytest
import torch
from helpers import Linear, make_images, make_pairs, make_table, modules_named_in, quick
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from skorch.callbacks import Callback
from tiny_models import image_proba, load, text_proba

from skood import ERMClassifier
from skood._inputs.text.rows import TextRows
from skood._utils.caching import digest
from skood.modules._loading.models import find_pretrained

PAIRS, IMAGES = make_pairs(40), make_images(40)
TEXT, IMAGE = "AutoModelForSequenceClassification", "AutoModelForImageClassification"
DATA, AUTO = {"bert": PAIRS, "vit": IMAGES}, {"bert": TEXT, "vit": IMAGE}


def with_adapters(model, config):
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        return peft.get_peft_model(model, config)


def lora(tiny, name="bert", auto=None, **settings):
    """The adapters do not start at 0, so that losing them would show."""
    defaults = {"r": 2, "target_modules": r".*\.(query|value|q_proj|v_proj)"}
    defaults |= {"init_lora_weights": False, "modules_to_save": None if auto else ["classifier"]}
    config = peft.LoraConfig(**defaults | settings)
    return with_adapters(load(tiny[name], auto or AUTO[name]), config)


def plain_proba(model, name, folder):
    if name == "vit":
        return image_proba(model, load(folder, "AutoImageProcessor"), IMAGES.X)
    return text_proba(model, load(folder, "AutoTokenizer"), PAIRS.X)


@pytest.mark.parametrize("name", ["bert", "vit"])
def test_only_the_adapters_and_the_head_train_and_at_ten_times_the_rate(name, tiny):
    given = lora(tiny, name)
    before = {key: tensor.clone() for key, tensor in given.state_dict().items()}
    model = clone(quick(ERMClassifier, module=given)).fit(DATA[name].X, DATA[name].y)
    model_of_given = clone(model).set_params(module=given).fit(DATA[name].X, DATA[name].y)
    assert_array_equal(*(m.predict_proba(DATA[name].X) for m in (model, model_of_given)))
    assert model.net_.lr == pytest.approx(1e-3)
    trained = model.module_.model.state_dict()
    assert sum("lora_" in key for key in trained) == 4
    for key, tensor in trained.items():
        old = "base_model.model." + key.replace("classifier", "classifier.modules_to_save.default")
        assert torch.equal(tensor, before[old]) != ("lora_" in key or "classifier" in key)
    assert all(torch.equal(given.state_dict()[key], tensor) for key, tensor in before.items())


@pytest.mark.parametrize(
    "config",
    [
        peft.LoraConfig(task_type="SEQ_CLS", use_dora=True, target_modules="all-linear"),
        peft.LoraConfig(target_modules=["word_embeddings", "classifier"], use_rslora=True),
        peft.IA3Config(task_type="SEQ_CLS"),
        peft.LoHaConfig(r=2, target_modules=["query"]),
        peft.LoKrConfig(r=2, target_modules=["query"]),
    ],
    ids=["DoRA", "on the embeddings and the head", "IA3", "LoHa", "LoKr"],
)
def test_trained_adapters_start_as_they_are_with_the_classes_in_order(config, tiny):
    given = with_adapters(load(tiny["bert"], TEXT, id2label={0: "yes", 1: "no"}), config)
    generator = torch.Generator().manual_seed(0)
    for parameter in given.parameters():
        noise = torch.randn(parameter.shape, generator=generator)
        parameter.data += 0.2 * parameter.requires_grad * noise
    expected = plain_proba(given, "bert", tiny["bert"])[:, ::-1]
    model = ERMClassifier(given, lr=1e-12, max_epochs=1).fit(PAIRS.X, PAIRS.y)
    assert_allclose(model.predict_proba(PAIRS.X), expected, atol=1e-5)
    assert_allclose(pickle.loads(pickle.dumps(model)).predict_proba(PAIRS.X), expected, atol=1e-5)


@pytest.mark.parametrize("name", ["bert", "vit"])
@pytest.mark.parametrize("freeze_backbone", [False, True])
def test_what_is_stored_exported_or_saved_predicts_the_same_without_peft(
    name, freeze_backbone, tiny, tmp_path
):
    X, y = DATA[name].X, DATA[name].y
    model = quick(ERMClassifier, module=lora(tiny, name), freeze_backbone=freeze_backbone)
    expected = model.fit(X, y).predict_proba(X)
    stored = pickle.dumps(model)
    assert {each.partition(".")[0] for each in modules_named_in(stored)} <= {"skood", "numpy"}
    assert_allclose(pickle.loads(stored).predict_proba(X), expected, atol=1e-5)
    assert_array_equal(pickle.loads(stored).fit(X, y).predict_proba(X), expected)

    exported = model.export()
    if name == "vit":
        found = exported(torch.from_numpy(X))
    else:
        found = exported(**exported.tokenizer(X, padding=True, return_tensors="pt"))
    assert_allclose(found.detach(), expected, atol=1e-5)
    assert not any(type(layer).__module__.startswith("peft") for layer in exported.modules())

    model.module_.save_pretrained(tmp_path)
    assert_allclose(plain_proba(load(tmp_path, AUTO[name]), name, tmp_path), expected, atol=1e-4)
    assert_array_equal(model.predict_proba(X), expected)


@pytest.mark.parametrize("name", ["bert", "vit"])
def test_frozen_features_include_the_adapters_and_are_cached_apart(name, tiny, tmp_path):
    X, y = DATA[name].X, DATA[name].y
    for alpha in (2, 16):
        given = lora(tiny, name, lora_alpha=alpha)
        model = quick(ERMClassifier, module=given, freeze_backbone=True, memory=tmp_path).fit(X, y)
        given.get_base_model().classifier = model.module_.model.classifier
        assert_allclose(model.predict_proba(X), plain_proba(given, name, tiny[name]), atol=1e-4)
    clone(model).fit(X, y)
    assert len(list(tmp_path.rglob("rows.sqlite"))) == 2


def test_adapters_train_on_a_bare_model(tiny):
    given = lora(tiny, auto="AutoModel", init_lora_weights=True)
    model = quick(ERMClassifier, module=given).fit(PAIRS.X, PAIRS.y)
    trained = model.module_.model
    assert trained.bert.encoder.layer[0].attention.self.query.lora_B["default"].weight.all()
    expected = model.predict_proba(PAIRS.X)
    assert_allclose(pickle.loads(pickle.dumps(model)).predict_proba(PAIRS.X), expected, atol=1e-5)
    assert pickle.loads(pickle.dumps(model.export())).classes == ["no", "yes"]


def test_adapters_that_transformers_added_itself_are_stored_with_the_whole_model(tiny):
    given = load(tiny["bert"], TEXT)
    given.add_adapter(peft.LoraConfig(r=2, task_type="SEQ_CLS", init_lora_weights=False))
    model = ERMClassifier(given, lr=1e-12, max_epochs=1).fit(PAIRS.X, PAIRS.y)
    found = pickle.loads(pickle.dumps(model)).predict_proba(PAIRS.X)
    assert_allclose(found, plain_proba(given, "bert", tiny["bert"]), atol=1e-5)


class Stop(Callback):
    """Counts the epochs of all its copies, and ends the fit after `limit` of them."""

    limit = count = 0

    def on_epoch_begin(self, net, **kwargs):
        if Stop.count == Stop.limit:
            raise InterruptedError
        Stop.count += 1


def thawed(model):
    model.get_base_model().bert.pooler.requires_grad_(True)
    return model


def nudged(model):
    model.get_base_model().bert.pooler.dense.bias.data += 0.1
    return model


@pytest.mark.parametrize(
    ("other", "epochs_left"),
    [(lora, 1), (lambda tiny: lora(tiny, lora_alpha=3), 3), (lambda tiny: thawed(lora(tiny)), 3)],
    ids=["same", "scale", "trainable"],
)
def test_a_fit_is_resumed_only_with_the_same_model(other, epochs_left, tiny, tmp_path):
    model = quick(ERMClassifier, module=lora(tiny), callbacks=[Stop()], checkpoint_dir=tmp_path)
    model.set_params(validation_fraction=None)
    Stop.count, Stop.limit = 0, 2
    with pytest.raises(InterruptedError):
        model.fit(PAIRS.X, PAIRS.y)
    Stop.count, Stop.limit = 0, -1
    resumed = model.set_params(module=other(tiny)).fit(PAIRS.X, PAIRS.y).predict_proba(PAIRS.X)
    assert Stop.count == epochs_left
    assert_array_equal(resumed, model.fit(PAIRS.X, PAIRS.y).predict_proba(PAIRS.X))


def test_the_fingerprint_alone_tells_such_models_apart(tiny):
    others = lora(tiny, lora_alpha=3), thawed(lora(tiny)), nudged(lora(tiny))
    rows = TextRows(np.array([["a", "b"]]), None)
    keys = [
        digest(find_pretrained(model, {}, rows, np.arange(2), is_frozen=False))
        for model in (lora(tiny), lora(tiny), *others)
    ]
    assert keys[0] == keys[1]
    assert len(set(keys)) == 4


def test_adapters_that_were_loaded_for_inference_are_reported(tiny, tmp_path):
    lora(tiny).save_pretrained(tmp_path)
    given = peft.PeftModel.from_pretrained(load(tiny["bert"], TEXT), tmp_path)
    with pytest.warns(UserWarning, match="is_trainable=True"):
        quick(ERMClassifier, module=given).fit(PAIRS.X, np.arange(40) % 3)


def test_adapters_that_could_not_be_stored_are_refused(tiny):
    prompt = peft.PromptTuningConfig(task_type="SEQ_CLS", num_virtual_tokens=2)
    merged, disabled = lora(tiny), lora(tiny)
    merged.merge_adapter()
    disabled.disable_adapter_layers()
    for given, message in [
        (with_adapters(load(tiny["bert"], TEXT), prompt), "of the type PROMPT_TUNING"),
        (lora(tiny, trainable_token_indices=[5]), "a TrainableTokensWrapper"),
        (merged, "are merged"),
        (disabled, "are disabled"),
    ]:
        with pytest.raises(ValueError, match=message):
            ERMClassifier(given).fit(PAIRS.X, PAIRS.y)


def test_adapters_on_a_plain_torch_module_leave_it_a_torch_module():
    given, table = (
        with_adapters(Linear(), peft.LoraConfig(target_modules=["layer"])),
        make_table(40),
    )
    assert type(quick(ERMClassifier, module=given).fit(table.X, table.y).module_) is type(given)

"""A transformers model that the user has loaded, as `module`."""

import copy
import pickle

import numpy as np
import pytest
import torch
import transformers as t
from helpers import make_images, make_pairs, make_table, modules_named_in, quick
from numpy.testing import assert_allclose, assert_array_equal
from tiny_models import image_proba, load, text_proba
from torch import nn

from skood import ERMClassifier, NURDClassifier
from skood.corruptions import PremiseMask

PAIRS, IMAGES = make_pairs(40), make_images(40)
X, Y = PAIRS.X, PAIRS.y
TEXT, IMAGE = "AutoModelForSequenceClassification", "AutoModelForImageClassification"


def untrained(module, **params):
    """Return an estimator whose fit leaves the weights where they start."""
    return ERMClassifier(module, lr=1e-12, max_epochs=1, random_state=0, **params)


def proba_of(model, rows=X):
    return text_proba(model, load(model.name_or_path, "AutoTokenizer"), rows)


@pytest.mark.parametrize("name", ["bert", "roberta", "xlnet", "gpt2", "llama", "t5"])
@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_text_classifier_starts_as_it_is(name, tiny):
    given = load(tiny[name], TEXT)
    assert_allclose(untrained(given).fit(X, Y).predict_proba(X), proba_of(given), atol=1e-5)


def test_an_image_classifier_starts_as_it_is(tiny):
    given = load(tiny["vit"], IMAGE, id2label={0: "yes", 1: "no"})
    expected = image_proba(given, load(tiny["vit"], "AutoImageProcessor"), IMAGES.X)
    model = untrained(given).fit(IMAGES.X, np.array(["no", "yes"])[IMAGES.y])
    assert_allclose(model.predict_proba(IMAGES.X), expected[:, ::-1], atol=1e-4)


@pytest.mark.parametrize(
    ("names", "classes", "order"),
    [
        (["c", "a", "b"], ["a", "b", "c"], [1, 2, 0]),
        (["NO", "YES", "MAYBE"], ["maybe", "no", "yes"], [2, 0, 1]),
        (["a", "A", "b"], ["A", "a", "b"], [1, 0, 2]),
        (["2", "0", "1"], [0, 1, 2], [1, 2, 0]),
        (["c", "a", "b"], [0, 1, 2], [0, 1, 2]),
        (["LABEL_0", "LABEL_1", "LABEL_2"], ["a", "b", "c"], [0, 1, 2]),
    ],
)
def test_a_kept_head_is_put_in_the_order_of_the_classes(names, classes, order, tiny):
    given = load(tiny["roberta"], TEXT, id2label=dict(enumerate(names)))
    given.classifier.out_proj.bias.data = torch.tensor([0.0, 0.5, -0.5])
    model = untrained(given).fit(X, np.resize(classes, 40))
    assert_allclose(model.predict_proba(X), proba_of(given)[:, order], atol=1e-5)
    assert list(model.module_.model.config.id2label.values()) == list(map(str, classes))


@pytest.mark.parametrize("family", ["as wide as the classes", "distilled"])
def test_every_layer_that_gives_logits_is_put_in_order_and_no_other(family, tiny):
    classes = [f"class {i:02}" for i in range(16)]
    names = {"id2label": dict(enumerate(classes[::-1]))}
    if family == "distilled":
        sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
        config = t.DeiTConfig(image_size=16, patch_size=8, intermediate_size=8, **sizes, **names)
        given, rows = t.DeiTForImageClassificationWithTeacher(config), IMAGES.X
        params = {"module__image_processor": tiny["vit"]}
        expected = image_proba(given, load(tiny["vit"], "AutoImageProcessor"), rows)
    else:
        given, rows, params = load(tiny["roberta"], TEXT, **names), X, {}
        expected = proba_of(given)
    model = untrained(given, validation_fraction=None, **params).fit(rows, np.resize(classes, 40))
    assert_allclose(model.predict_proba(rows), expected[:, ::-1], atol=1e-5)


def test_a_guess_at_the_order_is_reported(tiny):
    given = load(tiny["bert"], TEXT, id2label={0: "yes", 1: "other"})
    with pytest.warns(UserWarning, match="read with 'other' as 'no', 'yes' as 'yes'"):
        model = untrained(given).fit(X, Y)
    assert_allclose(model.predict_proba(X), proba_of(given)[:, ::-1], atol=1e-5)


@pytest.mark.parametrize(
    ("name", "classes", "column"),
    [("LABEL_0", ["LABEL_0", "LABEL_1"], 1), ("yes", ["no", "yes"], 1), ("no", ["no", "yes"], 0)],
)
def test_one_logit_serves_two_classes(name, classes, column, tiny):
    given = load(tiny["bert"], TEXT, id2label={0: name})
    given.classifier.bias.data += 0.7
    tokens = load(tiny["bert"], "AutoTokenizer")(*X[0], return_tensors="pt")
    proba = untrained(given).fit(X, classes * 20).predict_proba(X)
    assert proba[0, column] == pytest.approx(given(**tokens).logits.sigmoid().item(), abs=1e-5)


def test_a_head_of_another_size_is_new_and_trains_while_frozen_layers_do_not(tiny):
    given = load(tiny["bert"], TEXT, num_labels=5).requires_grad_(False)
    given.bert.pooler.requires_grad_(True)
    before = copy.deepcopy(given.train())
    trained = quick(ERMClassifier, module=given).fit(X, Y).module_.model
    assert trained.classifier.weight.shape == (2, 16)
    assert trained.classifier.bias.all()
    for name, tensor in before.bert.state_dict().items():
        assert torch.equal(trained.bert.state_dict()[name], tensor) != name.startswith("pooler")
    for old, new in zip(before.parameters(), given.parameters(), strict=True):
        assert torch.equal(old, new)
        assert (new.requires_grad, new.grad) == (old.requires_grad, None)
    assert given.training
    assert given.config == before.config


def test_a_last_layer_that_was_replaced_by_hand_is_kept(tiny):
    given = load(tiny["bert"], TEXT, id2label={0: "yes", 1: "no", 2: "maybe"})
    given.classifier = nn.Linear(16, 2)
    assert_allclose(untrained(given).fit(X, Y).predict_proba(X), proba_of(given), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "auto", "freeze_backbone"),
    [
        ("bert", "AutoModel", False),
        ("bert", "AutoModelForTokenClassification", True),
        ("roberta", "AutoModel", True),
        ("gpt2", "AutoModelForCausalLM", False),
        ("t5", "AutoModelForSeq2SeqLM", True),
        ("vit", "AutoModel", False),
        ("resnet", "AutoModel", True),
        ("clip", "AutoModel", True),
        ("clip tower", "AutoModel", True),
        ("dinov3", "AutoModel", False),
    ],
)
def test_a_model_without_a_classifier_trains_as_its_folder_does(name, auto, freeze_backbone, tiny):
    data = PAIRS if name in ("bert", "roberta", "gpt2", "t5") else IMAGES
    loaded, named = (
        quick(ERMClassifier, module=module, freeze_backbone=freeze_backbone, max_epochs=1)
        .fit(data.X, data.y)
        .predict_proba(data.X)
        for module in (load(tiny[name], auto), tiny[name])
    )
    assert_allclose(loaded, named, atol=1e-5)


@pytest.mark.parametrize(("name", "head"), [("roberta", "classifier.out_proj"), ("gpt2", "score")])
def test_a_frozen_classifier_gets_a_new_last_layer_on_its_own_features(
    name, head, tiny, tmp_path, own_code
):
    given = load(tiny[name], TEXT, num_labels=3)
    model = quick(ERMClassifier, module=given, freeze_backbone=True).fit(X, Y)
    network = model.module_
    given.set_submodule(head, getattr(network, "head", None) or network.model.get_submodule(head))
    expected = proba_of(given)
    assert_allclose(model.predict_proba(X), expected, atol=1e-5)
    assert_allclose(pickle.loads(pickle.dumps(model)).predict_proba(X), expected, atol=1e-5)
    exported = model.export()
    tokens = exported.tokenizer(X, padding=True, return_tensors="pt")
    assert_allclose(exported(**tokens).detach(), expected, atol=1e-5)
    network.save_pretrained(tmp_path / "repaired")
    saved = load(tmp_path / "repaired", TEXT, trust_remote_code=name == "gpt2")
    assert_allclose(saved(**tokens).logits.softmax(dim=1).detach(), expected, atol=1e-5)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_another_precision_trains_and_is_stored_in_float32(dtype, tiny):
    given = load(tiny["llama"], TEXT).to(dtype)
    model = untrained(given).fit(X, Y)
    assert given.dtype == dtype
    assert {p.dtype for p in model.module_.parameters()} == {torch.float32}
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(X), model.predict_proba(X))
    assert_allclose(model.predict_proba(X), proba_of(given.float()), atol=0.01)


@pytest.mark.gpu
def test_a_model_on_the_gpu_stays_there_and_trains_on_the_cpu(tiny):
    given = load(tiny["bert"], TEXT)
    expected = proba_of(given)
    model = untrained(given.cuda(), device="cpu").fit(X, Y)
    assert given.device.type == "cuda"
    assert_allclose(model.predict_proba(X), expected, atol=1e-5)


@pytest.mark.parametrize("is_object", [False, True])
def test_a_tokenizer_or_an_image_processor_can_be_given(is_object, tiny):
    tokenizer = load(tiny["bert"], "AutoTokenizer")
    given = load(tiny["bare bert"], TEXT)
    model = untrained(given, module__tokenizer=tokenizer if is_object else tiny["bert"])
    assert_allclose(model.fit(X, Y).predict_proba(X), text_proba(given, tokenizer, X), atol=1e-5)
    with pytest.warns(UserWarning, match="more than 8 tokens"):
        model.set_params(module__max_length=8).fit(X, Y)
    assert tokenizer.model_max_length > 8

    processor = load(tiny["swin"], "AutoImageProcessor")
    model = untrained(load(tiny["bare resnet"]))
    model.set_params(module__image_processor=processor if is_object else tiny["swin"])
    assert_allclose(model.fit(IMAGES.X, IMAGES.y).module_.offset, [-1, -1, -1])


def test_a_stored_estimator_predicts_even_if_the_users_objects_no_longer_open(tiny, monkeypatch):
    params = {"biased_transform": PremiseMask(), "max_epochs": 1, "biased_max_epochs": 30}
    model = quick(NURDClassifier, module=load(tiny["bert"], TEXT), **params)
    model.set_params(module__tokenizer=load(tiny["bert"], "AutoTokenizer"))
    pairs = make_pairs(120)
    stored = pickle.dumps(model.fit(pairs.X, pairs.y))
    assert {name.partition(".")[0] for name in modules_named_in(stored)} <= {"skood", "numpy"}
    assert type(pickle.loads(stored).module) is t.BertForSequenceClassification

    with monkeypatch.context() as patch:
        patch.setattr(t.BertForSequenceClassification, "__setstate__", None)
        with pytest.warns(UserWarning, match="passed as module cannot be opened"):
            loaded = pickle.loads(stored)
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    with pytest.raises(ValueError, match="could not be opened"):
        loaded.fit(X, Y)
    assert type(pickle.loads(pickle.dumps(loaded)).module) is t.BertForSequenceClassification


def test_a_subclass_of_the_users_own_is_a_torch_module(tiny):
    class Own(t.ResNetForImageClassification):
        def forward(self, pixels):
            return super().forward(pixels).logits

    model = untrained(Own.from_pretrained(tiny["resnet"])).fit(IMAGES.X, IMAGES.y)
    assert type(model.module_) is Own


def altered(model, name, layer):
    model.set_submodule(name, layer)
    return model


def quantized(model):
    model.config.quantization_config = {"quant_method": "bitsandbytes"}
    return model


@pytest.mark.parametrize(
    ("change", "params", "message"),
    [
        (lambda m: type(m)(t.BertConfig.from_dict(m.config.to_diff_dict())), {}, "no tokenizer"),
        (lambda m: m.to("meta"), {}, "offloaded, or on the meta device"),
        (quantized, {}, "is quantized"),
        (lambda m: m.requires_grad_(False), {}, "no parameter to train"),
        (lambda m: altered(m, "classifier", nn.Sequential(nn.Linear(16, 2))), {}, "at classifier"),
        (lambda m: altered(m, "bert.pooler.activation", nn.ReLU()), {}, "at bert.pooler.activ"),
        (lambda m: altered(m.bert, "encoder.layer", nn.ModuleList()), {}, "at encoder.layer"),
        (lambda m: m, {"module__tokenizer": str.split}, "must be a transformers tokenizer"),
        (lambda m: m, {"module__tokenizer": t.ByT5Tokenizer()}, "has 256 tokens, but"),
        (lambda m: m, {"module__image_processor": "a"}, "For text, the other choices"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_text_model_that_cannot_be_used_is_named(change, params, message, tiny):
    with pytest.raises(ValueError, match=message):
        ERMClassifier(change(load(tiny["bert"], TEXT)), **params).fit(X, Y)


@pytest.mark.parametrize(
    ("name", "rows", "message"),
    [
        ("bare bert", X, "module__tokenizer"),
        ("bare resnet", IMAGES.X, "module__image_processor"),
        ("bert", IMAGES.X, r"X holds images, and module=BertModel\(...\)"),
        ("vit", X, "X holds text.*a vit model"),
        ("vit", make_table(40).X, "X is a table"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_model_that_cannot_read_the_rows_is_named(name, rows, message, tiny):
    with pytest.raises(ValueError, match=message):
        ERMClassifier(load(tiny[name])).fit(rows, Y)

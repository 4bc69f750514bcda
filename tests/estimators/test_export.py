import copy
import datetime
import json
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import ALL, TESTS, as_numbers, fit, make_pairs, make_table, quick
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from stored.make import as_given
from tiny_models import opening
from torch import nn

from skood import ERMClassifier, NURDClassifier
from skood.modules import MLP, ConvNet

TABLE = make_table(200, n_classes=3)
PIXELS = np.random.default_rng(0).integers(256, size=(24, 12, 10, 3), dtype=np.uint8)
LARGER = np.random.default_rng(1).integers(256, size=(8, 21, 17, 3), dtype=np.uint8)
FIRST, LARGER_FIRST = PIXELS.transpose(0, 3, 1, 2), LARGER.transpose(0, 3, 1, 2)
PAIRS = make_pairs(24).X
NEW_PAIRS = [
    ("good a b c d", "zed"),
    ("bad", "qux a b"),
    ("a [SEP] unknown", "b c"),
    ("", "good"),
    ("cat", ""),
    ("the dog runs " * 9, "a b c " * 9),
    ("a", "b"),
]
TEXTS, NEW_TEXTS = ([first for first, _ in pairs] for pairs in (PAIRS, NEW_PAIRS))

USERS_CODE = """
from torch import nn

class Branching(nn.Module):
    def __init__(self, body=None):
        super().__init__()
        self.body = body or nn.Linear(6, 8)
        self.head = nn.Linear(8, 3)

    def forward(self, X):
        if X.dim() > 2:
            raise ValueError("torch.fx cannot trace this branch.")
        return self.head(self.body(X.mul_(2)))
"""

WITHOUT_SKOOD = """
import copy, json, sys, traceback
from pathlib import Path

sys.modules["skood"] = sys.modules["skorch"] = sys.modules["sklearn"] = None
import torch

torch.set_num_threads(1)

def arguments(module, rows):
    if isinstance(rows, torch.Tensor):
        return {"input": rows}
    columns = map(list, zip(*rows)) if isinstance(rows[0], tuple) else [rows]
    return dict(module.tokenizer(*columns, padding=True, truncation=True, return_tensors="pt"))

def refusal(module, inputs):
    try:
        module(**inputs)
    except (AssertionError, RuntimeError) as error:
        return str(error)

def run(module, rows, wrong):
    module = copy.deepcopy(module)
    # torch 2.6 needs a bound to export the slices within transformers' models.
    sizes = {0: torch.export.Dim("n", max=2**20 if torch.__version__ < "2.13" else None)}
    if hasattr(module, "tokenizer"):
        sizes[1] = torch.export.Dim.DYNAMIC
    example = arguments(module, rows[:2])
    shapes = dict.fromkeys(example, sizes)
    program = torch.export.export(module, (), example, dynamic_shapes=shapes, strict=False).module()
    return {
        "classes": module.classes,
        "module": module(**arguments(module, rows)).tolist(),
        "program": program(**arguments(module, rows)).tolist(),
        "one row": program(**arguments(module, rows[-1:])).tolist(),
        "refusals": [refusal(program, arguments(module, other)) for other in wrong],
    }

results = {}
for path in Path().glob("*.pt"):
    try:
        results[path.stem] = run(*torch.load(path, weights_only=False))
    except Exception:
        results[path.stem] = {"error": traceback.format_exc()}
Path("results.json").write_text(json.dumps(results))
"""


def train(X, module=None, y=None, **params):
    y = np.array(["c", "a", "b"])[np.arange(len(X)) % 3] if y is None else y
    settings = {"max_epochs": 2, "lr": 0.01, "validation_fraction": None, "random_state": 0}
    return ERMClassifier(module, **settings | params).fit(X, y)


def as_pil(images):
    return [Image.fromarray(image) for image in images]


def flat(n_features):
    return nn.Sequential(nn.Flatten(), nn.Linear(n_features, 3))


def tokenize(exported, rows, **options):
    columns = map(list, zip(*rows, strict=True)) if isinstance(rows[0], tuple) else [rows]
    settings = {"padding": True, "truncation": True, "return_tensors": "pt"}
    return exported.tokenizer(*columns, **settings | options)


def assert_same(model, rows):
    exported = model.export()
    with torch.no_grad():
        if isinstance(rows, list):
            found = exported(**tokenize(exported, rows))
        elif isinstance(rows, pd.DataFrame):
            found = exported(torch.tensor(as_numbers(exported, rows)))
        else:
            found = exported(torch.as_tensor(rows))
    assert_allclose(found, model.predict_proba(rows), atol=1e-5)


def with_tokenizer(folder, destination, **changes):
    """Copy a model's folder, with a tokenizer that has no token types and the given template."""
    from tokenizers.processors import TemplateProcessing
    from transformers import AutoTokenizer, PreTrainedTokenizerFast

    backend = AutoTokenizer.from_pretrained(folder).backend_tokenizer
    backend.post_processor = TemplateProcessing(
        **changes, special_tokens=[("[CLS]", 2), ("[SEP]", 3)]
    )
    shutil.copytree(folder, destination, ignore=shutil.ignore_patterns("tokenizer*"))
    PreTrainedTokenizerFast(
        tokenizer_object=backend,
        pad_token="[PAD]",
        unk_token="[UNK]",
        model_input_names=["input_ids", "attention_mask"],
    ).save_pretrained(destination)
    return destination


# Each gives a fitted estimator and new rows, from the tiny models and a user's own class.
CASES = {
    "MLP": lambda *_: (train(100 + TABLE.X), 100 + TABLE.X[:7]),
    "ConvNet": lambda *_: (train(PIXELS), PIXELS[:7]),
    "PIL images": lambda *_: (train(as_pil(PIXELS)), LARGER),
    "own class": lambda _, own: (train(TABLE.X, own), TABLE.X[:7].astype(np.float32)),
    "own, frozen": lambda _, own: (train(TABLE.X, own(), freeze_backbone=True), TABLE.X[:7]),
    "own, around an MLP": lambda _, own: (train(TABLE.X, own(MLP((6,), 8))), TABLE.X[:7]),
    "ResNet": lambda tiny, _: (train(FIRST, tiny["resnet"], image_size=8), LARGER_FIRST / 255),
    "ViT, frozen": lambda tiny, _: (
        train(PIXELS[..., 0], tiny["vit"], freeze_backbone=True),
        LARGER[..., 0],
    ),
    "text": lambda tiny, _: (train(PAIRS, tiny["bert"]), NEW_PAIRS),
    "text, frozen": lambda tiny, _: (train(TEXTS, tiny["bert"], freeze_backbone=True), NEW_TEXTS),
    "pairs, frozen": lambda tiny, _: (train(PAIRS, tiny["bert"], freeze_backbone=True), NEW_PAIRS),
}
WRONG_ROWS = {
    "ConvNet": [torch.tensor(PIXELS / 255)],
    "ResNet": [torch.tensor(1.0 * LARGER_FIRST)],
    "pairs, frozen": [TEXTS],
}

# The fits are cut short, and one text is too long on purpose.
pytestmark = pytest.mark.filterwarnings("ignore:.*no better than chance", "ignore:.*tokens")


@pytest.fixture(scope="module")
def fitted(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    (folder / "their_module.py").write_text(USERS_CODE)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        from their_module import Branching

        yield folder, {name: case(tiny, Branching) for name, case in CASES.items()}
    del sys.modules["their_module"]


def test_torch_export_without_skood_gives_the_same_probabilities(fitted):
    folder, cases = fitted
    # A frozen module of the user's, and a frozen model of one text, add no step to the others.
    cases = {k: v for k, v in cases.items() if k not in ("own, frozen", "text, frozen")}
    for name, (model, rows) in cases.items():
        given = rows if isinstance(rows, list) else torch.tensor(rows).contiguous()
        torch.save((model.export(), given, WRONG_ROWS.get(name, [])), folder / f"{name}.pt")
    subprocess.run([sys.executable, "-c", WITHOUT_SKOOD], cwd=folder, check=True)

    results = json.loads((folder / "results.json").read_text())
    for name, (model, rows) in cases.items():
        result, expected = results[name], model.predict_proba(rows)
        assert "error" not in result, f"{name}: {result['error']}"
        assert np.ptp(expected, axis=0).max() > 1e-3, name
        assert result["classes"] == ["a", "b", "c"]
        assert_allclose(result["module"], expected, atol=1e-5, err_msg=name)
        assert_allclose(result["program"], expected, atol=1e-5, err_msg=name)
        assert_allclose(result["one row"], expected[-1:], atol=1e-5, err_msg=name)
    assert "dtype" in results["ConvNet"]["refusals"][0]
    assert "not on the scale" in results["ResNet"]["refusals"][0]
    assert "a pair of texts" in results["pairs, frozen"]["refusals"][0]


@pytest.mark.parametrize("name", CASES)
def test_the_export_is_a_copy_in_eval_mode_that_disturbs_nothing(fitted, name):
    model, rows = fitted[1][name]
    before, layers = model.predict_proba(rows), list(model.module_.modules())
    model.module_.train()
    rng_state = torch.get_rng_state()
    exported = model.export()
    assert torch.equal(torch.get_rng_state(), rng_state)
    assert list(model.module_.modules()) == layers
    assert all(layer.training for layer in layers)
    assert not any(layer.training for layer in exported.modules())
    for tensor in exported.state_dict().values():
        tensor.zero_()
    if isinstance(rows, list):
        exported.tokenizer.model_max_length = 5
    assert_array_equal(model.predict_proba(rows), before)
    assert_same(model, rows)


@pytest.mark.parametrize("cls", ALL)
def test_every_estimator_exports(cls):
    assert_same(fit(quick(cls), make_table(2000)), make_table(seed=1).X)


@pytest.mark.parametrize("path", sorted(TESTS.glob("stored/*.pkl")), ids=lambda p: p.stem)
def test_what_earlier_releases_stored_exports(path):
    with opening(path):
        stored = pickle.loads(path.read_bytes())
    stored.pop("spelled columns", None)  # An export takes numbers, and not their spellings.
    for model, X, _ in stored.values():
        if hasattr(getattr(model, "best_estimator_", model), "net_") and hasattr(model, "export"):
            assert_same(model, as_given(X))


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (np.array([7, -1]), [-1, 7]),
        (np.array([True, False]), [False, True]),
        (np.array([np.str_("b"), np.str_("a")], dtype=object), ["a", "b"]),
        (np.array(["2021", "2020"], "M8[ns]"), [datetime.datetime(y, 1, 1) for y in (2020, 2021)]),
    ],
)
def test_classes_are_plain_values(labels, expected):
    classes = copy.deepcopy(train(TABLE.X, y=np.tile(labels, 100)).export()).classes
    assert classes == expected
    assert list(map(type, classes)) == list(map(type, expected))


def test_a_table_may_have_any_real_dtype_and_is_left_as_it_was(fitted):
    model, _ = fitted[1]["own class"]
    for dtype in (torch.bool, torch.uint8, torch.int64, torch.bfloat16, torch.float32):
        X = torch.tensor(TABLE.X).abs().to(dtype)
        assert_same(model, X)
        assert torch.equal(X, torch.tensor(TABLE.X).abs().to(dtype))
    for X in (torch.zeros(6), torch.zeros(2, 1), torch.zeros(2, 1, 6)):
        with pytest.raises(AssertionError, match=r"shape \(n, 6\)"):
            model.export()(X)
    with pytest.raises(AssertionError, match="complex"):
        model.export()(torch.zeros(2, 6, dtype=torch.complex64))


@pytest.mark.parametrize("trained", [PIXELS, PIXELS / 255, PIXELS - 128.0], ids=["8", "1", "own"])
def test_pixels_are_scaled_or_refused_as_in_predict(trained):
    model = train(trained, flat(360), lr=1e-4)
    exported, outcomes = model.export(), set()
    ramp = np.linspace(0, 1, 720).reshape(2, 12, 10, 3)
    floats = [ramp * top for top in (-0.6, -0.5, 1, 1.5, 1.6, 10, 10.1, 255)]
    for X in [PIXELS, PIXELS.astype(np.int64), PIXELS > 99, np.float16(ramp), *floats]:
        try:
            expected = model.predict_proba(X)
        except ValueError:
            outcomes.add("refused")
            with pytest.raises((AssertionError, RuntimeError), match="the training images"):
                exported(torch.tensor(X))
        else:
            outcomes.add("read")
            assert_allclose(exported(torch.tensor(X)).detach(), expected, atol=1e-5)
    assert outcomes == {"refused", "read"}


@pytest.mark.parametrize(
    ("X", "image_size", "read", "refused"),
    [
        (PIXELS, "auto", [PIXELS], [LARGER, FIRST, PIXELS[..., :1], PIXELS[0]]),
        (FIRST, "auto", [FIRST], [PIXELS, FIRST[:, 0]]),
        (PIXELS[..., 0], "auto", [PIXELS[..., 1]], [PIXELS, LARGER[..., 0]]),
        (PIXELS, (9, 7), [LARGER, LARGER / 255, LARGER[..., :1]], [FIRST, PIXELS[0]]),
        (FIRST, (9, 7), [LARGER_FIRST, FIRST[:, :1]], [PIXELS, FIRST[:, :2], FIRST[0]]),
        (PIXELS[..., 0], (9, 7), [LARGER[..., 0], LARGER[..., :1]], [PIXELS, PIXELS[0]]),
        (as_pil(PIXELS), "auto", [PIXELS, LARGER, LARGER[..., :1]], [PIXELS[:, :3], PIXELS[0]]),
        (as_pil(PIXELS[..., 0]), (9, 7), [LARGER[..., :1], LARGER[:, :1, :, 0]], [LARGER]),
        (torch.utils.data.TensorDataset(torch.tensor(FIRST)), "auto", [LARGER_FIRST], [FIRST[0]]),
    ],
)
def test_images_are_laid_out_and_resized_as_in_predict_or_refused(X, image_size, read, refused):
    model = train(X, image_size=image_size)
    for images in read:
        assert_same(model, images)
    exported = model.export()
    for images in refused:
        with pytest.raises(AssertionError, match=r"shape \(n, "):
            exported(torch.tensor(images))


def test_decoded_pixels_give_what_the_images_do(fitted):
    model, _ = fitted[1]["PIL images"]
    for pixels, tolerance in [(PIXELS, 1e-6), (LARGER, 2e-3)]:
        found = model.export()(torch.tensor(pixels)).detach()
        assert_allclose(found, model.predict_proba(as_pil(pixels)), atol=tolerance)


def test_a_program_may_take_images_of_any_size(fitted):
    model, _ = fitted[1]["PIL images"]
    sizes = [dict.fromkeys(range(3), torch.export.Dim.DYNAMIC)]
    program = torch.export.export(
        model.export(), (torch.tensor(PIXELS),), dynamic_shapes=sizes, strict=False
    )
    for pixels in (PIXELS, LARGER):
        found = program.module()(torch.tensor(pixels)).detach()
        assert_allclose(found, model.predict_proba(pixels), atol=1e-5)


@pytest.mark.parametrize("freeze", [False, True])
def test_left_padding_and_tokenizers_without_types(tiny, tmp_path, freeze):
    template = {"single": "[CLS] $A [SEP]", "pair": "[CLS] $A [SEP] [SEP] $B [SEP]"}
    untyped = with_tokenizer(tiny["bert"], tmp_path / "untyped", **template)
    for folder in (untyped, tiny["xlnet"]):
        assert_same(train(PAIRS, folder, freeze_backbone=freeze), NEW_PAIRS)


def test_a_frozen_pair_with_nothing_between_its_texts_is_refused(tiny, tmp_path):
    template = {"single": "[CLS] $A [SEP]", "pair": "[CLS] $A $B [SEP]"}
    folder = with_tokenizer(tiny["bert"], tmp_path / "joined", **template)
    model = train(PAIRS, folder)
    assert_same(model, NEW_PAIRS[:5])
    with pytest.raises(RuntimeError, match="cannot be read in windows"):
        assert_same(model, NEW_PAIRS)
    with pytest.raises(ValueError, match="no special token between"):
        train(PAIRS, folder, freeze_backbone=True).export()


def test_tokens_that_predict_would_not_make_are_refused(tiny):
    exported = train(TEXTS, tiny["bert"], module__max_length=8).export()
    with pytest.raises(RuntimeError, match="more than 8 tokens"):
        exported(**tokenize(exported, ["a b c d e f g"], truncation=False))
    with pytest.raises(RuntimeError, match="one text for each row"):
        exported(**tokenize(exported, PAIRS))
    with pytest.raises(RuntimeError, match="lacks the special tokens"):
        exported(**tokenize(exported, TEXTS, add_special_tokens=False))


def test_a_subclass_of_a_default_network_is_traced_or_refused():
    class Doubled(ConvNet):
        def forward(self, X):
            return 2 * super().forward(X)

    class Branching(MLP):
        def forward(self, X):
            return super().forward(X.flatten(1) if X.dim() > 2 else X)

    model = train(PIXELS, Doubled((3, 12, 10), 3))
    assert_same(model, PIXELS)
    assert b"skood" not in pickle.dumps(model.export())
    with pytest.raises(ValueError, match="Cannot export Branching.*as an attribute"):
        train(TABLE.X, Branching((6,), 3)).export()


def test_a_hook_is_not_dropped_in_silence():
    module = MLP((6,), 3)
    module.register_forward_hook(lambda _, args, logits: 2 * logits)
    with pytest.raises(ValueError, match="hooks would be lost"):
        train(TABLE.X, module).export()


def test_there_is_nothing_to_export_without_a_trained_network():
    with pytest.raises(NotFittedError):
        ERMClassifier().export()
    model = NURDClassifier(estimator=LogisticRegression(), random_state=0)
    with pytest.raises(NotFittedError):
        model.export()
    with pytest.raises(ValueError, match="no network to export.*estimator_"):
        model.fit(TABLE.X, TABLE.y, nuisance=TABLE.shortcut).export()


@pytest.mark.gpu
def test_a_model_from_the_gpu_is_exported_for_the_cpu():
    model = train(PIXELS, device="cuda")
    found = model.export()(torch.tensor(PIXELS)).detach()
    assert next(model.module_.parameters()).is_cuda
    assert_allclose(found, model.predict_proba(PIXELS), atol=1e-2)

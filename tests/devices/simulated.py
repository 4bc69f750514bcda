"""skood on the simulated GPU, as CUDA and as MPS. test_devices.py runs these in their own process.

To run some of them: pytest tests/devices/simulated.py -k NAME. A method that trains as ERM warns,
which is an error here as everywhere, so each fit reaches its method.
"""

import os
import pickle
import sqlite3
import threading
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import simulator
import torch
from helpers import (
    ALL,
    BIASED,
    MASKED,
    as_frame,
    fit,
    make_images,
    make_pairs,
    make_table,
    quick,
    save_images,
    small_network,
    watch_steps,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from simulator import STATE, SimTensor
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from skorch.callbacks import Callback, Freezer, GradientNormClipping, LRScheduler
from tiny_models import load, save_zero_shot
from torch import nn

import skood
import skood.corruptions
from skood import (
    BLOODClassifier,
    DFLClassifier,
    ERMClassifier,
    GroupDROClassifier,
    IRMClassifier,
    NURDClassifier,
    PIClassifier,
    PoEClassifier,
    RobustClassifier,
)
from skood._inputs.tables.rows import TableRows
from skood._training.trainer import Recipe, Trainer
from skood.corruptions import (
    FeatureMask,
    FeaturePermutation,
    GaussianNoise,
    KeepWords,
    NGramRandomization,
    PatchRandomization,
    PremiseMask,
    ROIMask,
)
from skood.corruptions._images import ImageCorruption
from skood.corruptions.photometric import _gain
from skood.feature_extraction import FrozenFeatures
from skood.inspection import _zero_shot, audit_shortcuts, zero_shot_labels
from skood.modules import BagOfWords

TABLE, SMALL = make_table(1000), make_table(96)
IMAGES, PAIRS = make_images(48), make_pairs(48)
CORRUPTIONS = [getattr(skood.corruptions, name) for name in skood.corruptions.__all__]

on_both = pytest.mark.parametrize("kind", ["cuda", "mps"], indirect=True)
on_mps = pytest.mark.parametrize("kind", ["mps"], indirect=True)


@pytest.fixture(scope="session")
def installed():
    simulator.install()


@pytest.fixture(autouse=True)
def kind(installed, request):
    simulator.act_as(getattr(request, "param", "cuda"))
    return STATE.kind


@pytest.fixture(autouse=True)
def few_steps(monkeypatch):
    """Cut short the networks that no parameter reaches, such as BLOOD's trial models."""
    train = Trainer.fit

    def rows_per_batch(self, examples):
        return 256 if self.batch_size == "auto" else self.batch_size

    def cut_short(self, *args, max_epochs, **params):
        return train(self, *args, max_epochs=1 if max_epochs == "auto" else max_epochs, **params)

    monkeypatch.setattr(Trainer, "fit", cut_short)
    monkeypatch.setattr(Trainer, "rows_per_batch", rows_per_batch)


@pytest.fixture(scope="session")
def tiny(request):
    """Use the models that the calling process has saved already, if there is one."""
    if folder := os.environ.get("TINY_MODELS"):
        return {path.name: str(path) for path in Path(folder).iterdir()}
    return request.getfixturevalue("tiny")


@pytest.fixture
def waits(monkeypatch):
    """What made the host wait in the second to the fifth step of an epoch."""
    found = []

    @contextmanager
    def watcher():
        STATE.waits.clear()
        yield
        found.extend(STATE.waits)

    watch_steps(monkeypatch, watcher)
    return found


def brief(cls=ERMClassifier, **params):
    return quick(cls, **{"max_epochs": 1, "device": "sim"} | params)


def is_on_device(module):
    return all(type(each) is SimTensor for each in module.parameters())


def reopened_without_device(value):
    loaded = pickle.loads(pickle.dumps(value))
    assert STATE.unpickled == []
    return loaded


def check_stored(model, X):
    """The model predicts on the device, and its pickle predicts the same on the CPU."""
    proba = model.predict_proba(X)
    loaded = reopened_without_device(model).set_params(device="cpu")
    assert_allclose(loaded.predict_proba(X), proba, atol=1e-5)
    return proba


def check_same_as_cpu(model, data, X=None, atol=1e-5, **arguments):
    X = data.X if X is None else X
    found = fit(model, data, X, **arguments).predict_proba(X)
    assert is_on_device(model.module_)
    expected = fit(model.set_params(device="cpu"), data, X, **arguments).predict_proba(X)
    assert_allclose(found, expected, atol=atol)


# The simulator itself


def channels_last_batch_norm(x):
    images = x.expand(2, 3, 2, 2).contiguous(memory_format=torch.channels_last)
    nn.BatchNorm2d(3).to("sim")(images).sum().backward()


@on_mps
@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda x: x + torch.ones(2), "same device"),
        (lambda x: x.normal_(generator=torch.Generator()), "generator"),
        (lambda x: x.numpy(), "to numpy"),
        (lambda x: x.double(), "float64"),
        (lambda x: x.to(torch.uint16)[x.long()], "uint16"),
        (lambda x: x.take(x.long()), "no kernel for MPS"),
        (lambda x: x.histogram(2), "no kernel for CUDA"),
        (channels_last_batch_norm, "channels last"),
    ],
)
def test_the_simulator_refuses_what_a_gpu_does(act, message):
    with pytest.raises((RuntimeError, TypeError), match=message):
        act(torch.ones(2, device="sim"))


@pytest.mark.parametrize(
    "act",
    [
        lambda x: x.sum().item(),
        lambda x: x[x > 0],
        lambda x: x[[1, 0]],
        lambda x: x.new_tensor([1]),
        lambda x: torch.ones(2).to("sim", non_blocking=True),
    ],
)
def test_the_simulator_notices_a_wait(act):
    x = torch.ones(2, device="sim") * 2
    assert STATE.waits == []
    act(x)
    assert STATE.waits


# Estimators, and the ways of running a step

OWN_PARAMS = dict.fromkeys(BIASED, MASKED | {"biased_max_epochs": 1}) | {
    BLOODClassifier: {"max_shortcuts": 1, "max_epochs": 4},
    IRMClassifier: {"warmup_steps": 1},
    PIClassifier: {"biased_max_epochs": 1},
}
METHODS = [
    *((cls, OWN_PARAMS.get(cls, {})) for cls in ALL),
    *((cls, MASKED | {"joint": True}) for cls in (PoEClassifier, DFLClassifier)),
    (BLOODClassifier, {"algorithm": "published", "inner_steps": 1}),
    (BLOODClassifier, {"algorithm": "published", "inner_steps": 1, "second_order": True}),
]


@pytest.mark.parametrize(("cls", "params"), METHODS)
def test_every_method_trains_and_no_step_waits_for_cuda(cls, params, waits):
    model, found = brief(cls, module=small_network(), batch_size=300, lr=0.1, **params), []
    for kind in ("cuda", "mps"):
        simulator.act_as(kind)
        fit(model, TABLE)
        assert is_on_device(model.module_)
        assert kind == "mps" or waits == []
        found.append(check_stored(model, TABLE.X))
        if "max_shortcuts" in params:
            assert np.mean(model.shortcut_errors_[:, 0] == (TABLE.shortcut != TABLE.y)) > 0.9
    on_cpu = fit(model.set_params(device="cpu"), TABLE).predict_proba(TABLE.X)
    assert_allclose(found, [on_cpu] * 2, atol=1e-4)


@on_both
@pytest.mark.parametrize(
    ("cls", "params"),
    [
        (ERMClassifier, {"gradient_accumulation": 2}),
        (GroupDROClassifier, {"gradient_accumulation": 2}),
        (GroupDROClassifier, {"mixed_precision": "bf16"}),
        (GroupDROClassifier, {"mixed_precision": "fp16", "gradient_accumulation": 2}),
        (ERMClassifier, {"optimizer": torch.optim.SGD, "average_weights": False}),
        (GroupDROClassifier, {"compile": True, "gradient_accumulation": 2}),
    ],
)
def test_every_way_of_running_a_step_gives_the_cpus_model(cls, params, kind, waits):
    callbacks = [GradientNormClipping(1.0), LRScheduler("StepLR", step_size=1)]
    model = brief(cls, module=small_network(), batch_size=16, lr=0.01, callbacks=callbacks)
    found = fit(model.set_params(**params), SMALL).predict_proba(SMALL.X)
    assert kind == "mps" or waits == []
    model.set_params(device="cpu", mixed_precision=None, compile=False)
    tolerance = 0.02 if "mixed_precision" in params else 1e-5
    assert_allclose(found, fit(model, SMALL).predict_proba(SMALL.X), atol=tolerance)


class Reads(Callback):
    def on_batch_begin(self, net, training, **kwargs):
        if training:
            Reads.losses = [row["train_loss"] for row in net.history[-1, "batches"][:-1]]


def test_a_callback_that_follows_batches_gets_each_loss_at_once(waits):
    model = fit(brief(batch_size=16, callbacks=[Reads()]), SMALL)
    assert len(waits) == 4
    assert Reads.losses == model.history_[0, "batches", :, "train_loss"][:-1]


@on_both
def test_robust_classifier_tries_its_methods(monkeypatch):
    monkeypatch.setattr(Trainer, "recipe", Recipe(lr=0.1, weight_decay=0.1, is_own=True))
    model = RobustClassifier(small_network, device="sim", random_state=0)
    assert "can be learned" in model.fit(TABLE.X, TABLE.y).report_.findings[0]  # XRM was tried.
    assert is_on_device(model.best_estimator_.module_)
    check_stored(model, TABLE.X)


# Kinds of input


@on_both
@pytest.mark.parametrize("form", ["frame", "sparse"])
def test_the_table_networks_give_the_cpus_model(form):
    X = as_frame(SMALL) if form == "frame" else sparse.random(96, 3000, 0.002, "csr", rng=0)
    check_same_as_cpu(brief(class_weight="balanced"), SMALL, X)


@on_both
@pytest.mark.parametrize("form", ["head", "frame", "sparse", "bag"])
def test_an_exact_linear_model_is_the_cpus(form, tiny):
    data = make_pairs(200, noise=0.1) if form == "bag" else make_table(200, signal=2)
    X, params = {
        "head": lambda: (data.X, {"module": small_network(), "freeze_backbone": True}),
        "frame": lambda: (as_frame(data), {"module__hidden_layer_sizes": ()}),
        "sparse": lambda: (sparse.csr_array(np.pad(data.X, [(0, 0), (0, 1100)])), {}),
        "bag": lambda: (data.X, {"module": BagOfWords, "module__tokenizer": tiny["bert"]}),
    }[form]()
    model = PoEClassifier(adjustment="covariates", device="sim", random_state=0, **params)
    check_stored(fit(model, data, X, nuisance=data.shortcut), X)
    assert "penalty" in model.history_[0]
    check_same_as_cpu(model, data, X, atol=1e-3, nuisance=data.shortcut)


def test_every_argument_may_be_a_tensor_on_the_device():
    arrays = SMALL.X, SMALL.y, SMALL.site, SMALL.site + 1.0
    X, y, site, weight = (torch.tensor(each).to("sim") for each in arrays)
    model = brief(GroupDROClassifier, lr=0.1).fit(X, y, groups=site, sample_weight=weight)
    is_right = model.predict(SMALL.X) == SMALL.y
    assert model.score(X, y, weight) == np.average(is_right, weights=SMALL.site + 1)


@on_both
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int64", "float64"])
def test_images_of_every_dtype_give_the_cpus_model(dtype):
    model = brief(module__dropout=0.0, module__width=2, batch_size=48, augment=ROIMask(0.25))
    check_same_as_cpu(model, IMAGES, IMAGES.X.astype(dtype), atol=1e-4)


@on_both
@pytest.mark.parametrize("shape", [(5, 600), (5, 5)])
def test_images_are_resized_by_any_factor(shape):
    X = np.random.default_rng(0).integers(2**16, size=(48, *shape), dtype=np.uint16)
    model = brief(module=skood.modules.MLP, module__dropout=0.0, image_size=6)
    check_same_as_cpu(model, IMAGES, X)


def test_rows_that_do_not_fit_are_read_by_a_thread_and_give_the_same_model(waits, monkeypatch):
    threads, send = set(), torch.Tensor.pin_memory
    monkeypatch.setattr(
        torch.Tensor, "pin_memory", lambda self: threads.add(threading.get_ident()) or send(self)
    )
    model = brief(NURDClassifier, biased_transform=PatchRandomization(4), biased_max_epochs=1)
    model.set_params(module=skood.modules.MLP, augment=GaussianNoise(), batch_size=64)
    model.set_params(validation_fraction=None)
    images = make_images(192, side=8, flip=[0.25], noise=0.5)
    STATE.free_bytes = 4 * images.X.nbytes
    expected = fit(model, images).module_.state_dict()
    assert len(threads) == 1
    STATE.free_bytes -= 1
    torch.testing.assert_close(fit(model, images).module_.state_dict(), expected, rtol=0, atol=0)
    assert len(threads) > 1
    assert waits == []


class FromDatabase(torch.utils.data.Dataset):
    def __init__(self, connection):
        self.connection = connection

    def __len__(self):
        return len(IMAGES.X)

    def __getitem__(self, i):
        (row,) = self.connection.execute("SELECT ?", [i]).fetchone()
        return IMAGES.X[row]


def test_a_dataset_is_read_in_the_callers_thread():
    with closing(sqlite3.connect(":memory:")) as connection:
        check_same_as_cpu(brief(module__dropout=0.0), IMAGES, FromDatabase(connection))


# Corruptions


@on_both
@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16, torch.int32, torch.float16], ids=str)
@pytest.mark.parametrize("cls", [cls for cls in CORRUPTIONS if issubclass(cls, ImageCorruption)])
def test_every_corruption_of_images_is_as_on_the_cpu_and_never_waits(cls, dtype):
    batch = torch.tensor(np.random.default_rng(0).integers(200, size=(2, 3, 50, 70))).to(dtype)
    on_device, corruption = batch.to("sim"), cls()
    _gain.cache_clear()
    STATE.waits.clear()
    found = corruption._corrupt(on_device, torch.Generator("sim").manual_seed(0))
    assert STATE.waits == []
    expected = corruption._corrupt(batch, torch.Generator().manual_seed(0))
    # Without float64, a pixel may be rounded the other way.
    tolerance = 1 if dtype == torch.int32 and not STATE.has_float64 else 0
    assert_allclose(found.cpu(), expected, rtol=0, atol=tolerance)
    assert corruption.transform(on_device).device == on_device.device


@on_both
@pytest.mark.parametrize("corruption", [FeatureMask([0, 2]), FeaturePermutation()], ids=repr)
def test_a_corruption_of_tables_waits_only_for_its_first_batch(corruption):
    step = corruption._on_batches(TableRows(SMALL.X), "augment")
    batch = torch.tensor(SMALL.X).float()
    on_device = batch.to("sim")
    step(on_device, torch.Generator("sim"))
    STATE.waits.clear()
    found = step(on_device, torch.Generator("sim").manual_seed(0))
    assert STATE.waits == []
    assert_array_equal(found.cpu(), step(batch, torch.Generator().manual_seed(0)))
    assert corruption.transform(on_device).device == on_device.device


@on_mps
def test_the_corruptions_of_text_feed_a_biased_network(tiny):
    words = [PremiseMask(), NGramRandomization(), KeepWords(["zed", "qux"])]
    pairs = make_pairs(200)
    model = brief(NURDClassifier, module=tiny["bert"], batch_size=200, augment=words[1])
    model.set_params(biased_transform=make_pipeline(*words), validation_fraction=None)
    assert fit(model, pairs).biased_accuracy_ > 0.75


# Hugging Face models


def uses_hub_kernels(network):
    return any(getattr(each, "use_kernels", False) for each in network.modules())


@on_both
@pytest.mark.parametrize(("name", "data"), [("bert", PAIRS), ("resnet", IMAGES)])
def test_a_pretrained_model_is_fine_tuned_stored_and_exported(name, data, tiny):
    model = fit(brief(module=tiny[name], batch_size=48), data)
    assert is_on_device(model.module_)
    proba = model.predict_proba(data.X[:4])
    loaded = reopened_without_device(model).set_params(device="cpu")
    assert_allclose(loaded.predict_proba(data.X[:4]), proba, atol=1e-5)
    assert not uses_hub_kernels(model.module_)
    assert not uses_hub_kernels(loaded.module_)
    exported = reopened_without_device(skood.export(model))
    if data is IMAGES:
        assert_allclose(exported(torch.tensor(data.X[:4])).detach(), proba, atol=1e-5)
    assert is_on_device(model.module_)


@on_both
def test_long_texts_give_the_cpus_model_and_train_under_frozen_attention(tiny):
    pairs = make_pairs(16)
    X = [(" ".join([first] * (1 + i % 8)), second) for i, (first, second) in enumerate(pairs.X)]
    no_dropout = {"module__hidden_dropout_prob": 0.0, "module__attention_probs_dropout_prob": 0.0}
    params = {"module": tiny["bert"], "batch_size": 8, "validation_fraction": None}
    check_same_as_cpu(brief(**params, **no_dropout), pairs, X, atol=1e-4)
    model = fit(brief(**params, callbacks=[Freezer("model.bert.*")]), pairs, X)
    assert np.isfinite(model.history_[0, "train_loss"])


class Wrapped(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, pixels):
        return self.model(pixel_values=pixels).logits


@pytest.mark.parametrize("wrap", [lambda model: model, Wrapped])
def test_a_loaded_model_trains_without_kernels_from_the_hub(wrap, tiny):
    given = load(tiny["vit"], "AutoModelForImageClassification")
    before = uses_hub_kernels(given)
    model = fit(brief(module=wrap(given), batch_size=48), IMAGES)
    assert not uses_hub_kernels(model.module_)
    assert uses_hub_kernels(given) == before
    check_stored(model, IMAGES.X[:4])


@on_mps
@pytest.mark.parametrize(
    ("cls", "params"),
    [
        (ERMClassifier, {"callbacks": [Freezer("model.bert.*")]}),
        (BLOODClassifier, {"algorithm": "published", "losses_at": "main", "inner_steps": 1}),
    ],
)
def test_attention_that_needs_no_gradient_still_has_dropout(cls, params, tiny):
    model = brief(cls, module=tiny["bert"], batch_size=48, validation_fraction=None, **params)
    found = fit(model, PAIRS).history_[0, "train_loss"]
    simulator.act_as("cuda")
    assert found == pytest.approx(fit(model, PAIRS).history_[0, "train_loss"])


@on_mps
def test_frozen_features_are_the_cpus_and_share_its_cache(tiny, tmp_path):
    paths = save_images(IMAGES.X, tmp_path)
    frozen = {"module": tiny["resnet"], "memory": tmp_path / "memory"}
    expected = FrozenFeatures(tiny["resnet"], device="cpu").fit_transform(paths)
    features = FrozenFeatures(**frozen, device="sim").fit(paths)
    features.transform(paths[::2])
    assert_allclose(features.transform(paths), expected, atol=1e-5)
    loaded = reopened_without_device(features).set_params(device="cpu")
    assert_allclose(loaded.transform(paths), expected, atol=1e-5)

    frozen |= {"freeze_backbone": True, "device": "sim"}
    model = fit(brief(**frozen, augment=PatchRandomization(4)), IMAGES, paths)
    from_cache = model.predict_proba(paths)
    assert_allclose(from_cache, model.set_params(memory=None).predict_proba(paths), atol=1e-5)
    check_stored(fit(ERMClassifier(**frozen, estimator=LogisticRegression()), IMAGES, paths), paths)


@on_mps
def test_a_frozen_text_encoder_gives_the_cpus_model(tiny):
    check_same_as_cpu(brief(module=tiny["bert"], freeze_backbone=True), PAIRS)


@pytest.fixture(scope="module")
def zero_shot(tmp_path_factory):
    return save_zero_shot(tmp_path_factory.mktemp("zero shot"))


@on_mps
@pytest.mark.parametrize(("name", "X"), [("nli", PAIRS.X[:3]), ("siglip", IMAGES.X[:3])])
@pytest.mark.filterwarnings("ignore:.*sampled rows were labelled")
def test_zero_shot_labels_are_the_cpus(name, X, zero_shot, apple, monkeypatch):
    loaded, load = [], _zero_shot._load
    monkeypatch.setattr(_zero_shot, "_load", lambda *args: loaded.append(load(*args)) or loaded[-1])
    found = zero_shot_labels(X, ["cat", "dog"], model=zero_shot[name])
    assert is_on_device(loaded[0].model)
    assert not uses_hub_kernels(loaded[0].model)
    assert_array_equal(
        found, zero_shot_labels(X, ["cat", "dog"], model=zero_shot[name], device="cpu")
    )


# Auditing and exporting


@on_mps
def test_a_module_on_the_device_is_audited():
    model = fit(brief(module=small_network(), batch_size=300, lr=0.1), TABLE)
    audit = partial(audit_shortcuts, TABLE.X, TABLE.y, [], metadata={"mark": TABLE.shortcut})
    expected = audit(y_pred=model.predict(TABLE.X)).columns["mark"].gap
    assert audit(estimator=model.module_, device="sim").columns["mark"].gap == expected
    assert audit(estimator=model.export().to("sim")).columns["mark"].gap == expected


@on_mps
def test_the_audits_pretrained_models_run_on_the_device(zero_shot, tiny, apple, monkeypatch):
    monkeypatch.setitem(_zero_shot.DEFAULT_MODELS, _zero_shot.IMAGES, zero_shot["siglip"])
    loaded, load = [], _zero_shot._load
    monkeypatch.setattr(_zero_shot, "_load", lambda *args: loaded.append(load(*args)) or loaded[-1])
    frozen = {"module": tiny["resnet"], "freeze_backbone": True, "concepts": ["the cat"]}
    found, expected = (
        audit_shortcuts(IMAGES.X, IMAGES.y, device=device, **frozen) for device in ("auto", "cpu")
    )
    assert is_on_device(loaded[0].model)
    assert str(found) == str(expected)


# What is stored


class Shift(nn.Module):
    def __init__(self):
        super().__init__()
        self.offset = nn.Parameter(torch.zeros(4))

    def forward(self, X):
        vars(self).setdefault("first", X)  # Not a buffer, so `cpu()` leaves it on the device.
        return X + self.offset


class Sums(Callback):
    def __init__(self, start):
        self.totals = {"loss": start}

    def on_batch_end(self, net, loss, **kwargs):
        self.totals = {"loss": self.totals["loss"] + loss.detach()}

    def on_epoch_end(self, net, **kwargs):
        net.history.record("total", self.totals["loss"].sum())


def test_no_tensor_is_stored_on_the_device_wherever_it_is_held():
    augment, start = Shift().to("sim"), torch.zeros(1, device="sim")
    module = nn.Sequential(Shift(), small_network()).to("sim")
    model = brief(module=module, augment=[augment, augment.forward], callbacks=[Sums(start)])
    assert is_on_device(model.module)
    reopened_without_device(model)
    proba = check_stored(fit(model, SMALL), SMALL.X)
    loaded = reopened_without_device(model)
    assert loaded.augment[1].__self__ is loaded.augment[0]
    assert type(loaded.augment[0].offset) is nn.Parameter
    assert_allclose(loaded.predict_proba(SMALL.X), proba)
    reopened_without_device(model.export())
    assert all(map(is_on_device, (augment, module, model.module_)))
    assert model.callbacks[0].totals["loss"] is start


class Stop(Callback):
    is_armed = False

    def on_epoch_begin(self, net, **kwargs):
        if len(net.history) == 2 and Stop.is_armed:
            raise KeyboardInterrupt


@on_mps
def test_a_fit_resumes_from_a_checkpoint_with_its_callbacks_tensors(tmp_path, monkeypatch):
    callbacks = [Sums(torch.zeros(7, device="sim")), Stop()]
    model = brief(GroupDROClassifier, module__dropout=0.5, max_epochs=2, callbacks=callbacks)
    expected = fit(model, SMALL).predict_proba(SMALL.X), model.history_[-1, "total"].tolist()
    monkeypatch.setattr(Stop, "is_armed", True)
    with pytest.raises(KeyboardInterrupt):
        fit(model.set_params(checkpoint_dir=tmp_path), SMALL)
    Stop.is_armed = False
    assert_array_equal(fit(model, SMALL).predict_proba(SMALL.X), expected[0])
    assert model.history_[-1, "total"].tolist() == expected[1]
    # It may resume on another GPU. torch.load sees to that for all but the callbacks' tensors.
    assert (7,) not in [each.shape for each in STATE.unpickled]


# Choosing the device


@pytest.fixture
def apple(monkeypatch):
    """A machine whose MPS is the simulated device."""
    zeros = torch.zeros
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.mps, "is_available", lambda: True)

    def on_sim(*args, device=None, **kwargs):
        return zeros(*args, device="sim" if device == "mps" else device, **kwargs)

    monkeypatch.setattr(torch, "zeros", on_sim)


@on_mps
def test_auto_chooses_mps_for_hugging_face_models_alone(apple, tiny):
    frozen = {"module": tiny["resnet"], "freeze_backbone": True, "device": "auto"}
    model = fit(brief(**frozen), IMAGES)
    assert is_on_device(model.module_)
    loaded = reopened_without_device(model)
    loaded.predict(IMAGES.X)
    assert is_on_device(loaded.module_)
    features = FrozenFeatures(tiny["resnet"]).fit(IMAGES.X)
    features.transform(IMAGES.X)
    assert is_on_device(features._backbone)
    for module in (None, small_network()):
        STATE.waits.clear()
        fit(brief(module=module, device="auto"), SMALL).predict(SMALL.X)
        assert STATE.waits == []


@on_both
@pytest.mark.parametrize("cls", [PoEClassifier, GroupDROClassifier, IRMClassifier])
def test_a_plans_loss_follows_the_logits_to_their_device(cls, kind):
    table, logits = make_table(), torch.randn(64, 2)
    known = {} if cls is PoEClassifier else {"groups": table.site}
    plan = quick(cls, device="cpu").plan(table.X, table.y, **known)
    batch = logits.requires_grad_(), torch.tensor(table.y[:64]), torch.arange(64)
    expected = pickle.loads(pickle.dumps(plan)).loss(*batch)
    loss = plan.loss(*(each.to("sim") for each in batch))
    assert type(loss) is SimTensor
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    pickle.loads(pickle.dumps(plan)).loss(*batch)

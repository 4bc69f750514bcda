import copy
import io
import pickle
import pickletools
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from helpers import (
    ALL,
    BIASED,
    MASKED,
    TESTS,
    Linear,
    fit,
    has_released_dropout,
    make_table,
    modules_named_in,
    quick,
)
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from PIL import Image
from sklearn.base import clone
from skorch.callbacks import EpochScoring
from stored.make import (
    as_files,
    as_given,
    as_large_jpegs,
    as_scans,
    name_labels,
    observe,
    rows_to_audit,
)
from tiny_models import opening

from skood import ERMClassifier, NURDClassifier, PoEClassifier, corruptions
from skood.corruptions import PatchRandomization
from skood.datasets import make_colored_digits
from skood.inspection import audit_shortcuts
from skood.modules import MLP

STORED = TESTS / "stored"
# These hold estimators and their probabilities, without the second part that make.py writes.
BARE = {STORED / "format_1.pkl", STORED / "format_2.pkl"}
TABLE = make_table(1000)
DIGITS = make_colored_digits(2000, random_state=0).train
DIGITS.site = DIGITS.environment


def on_digits(cls, **params):
    if cls in BIASED:
        params["biased_transform"] = PatchRandomization()
    return fit(quick(cls, **params), DIGITS)


@pytest.mark.parametrize(
    ("cls", "kind"), [*((c, "table") for c in ALL), (NURDClassifier, "images")]
)
@pytest.mark.filterwarnings("ignore:.*no better than chance")  # The fit is cut short.
def test_a_pickle_opens_whole_and_names_only_public_parts(cls, kind):
    if kind == "images":
        data, model = DIGITS, on_digits(cls, module__width=8)
    else:
        data, model = TABLE, fit(quick(cls, **(MASKED if cls in BIASED else {})), TABLE)
    stored = pickle.dumps(model)
    rng_state = torch.get_rng_state()
    loaded = pickle.loads(stored)
    assert torch.equal(torch.get_rng_state(), rng_state)
    assert_array_equal(loaded.predict_proba(data.X), model.predict_proba(data.X))
    per_row = {name for name, v in vars(model).items() if np.shape(v)[:1] == data.y.shape}
    assert vars(loaded).keys() == vars(model).keys() - per_row
    assert repr(loaded) == repr(model)
    assert loaded.history_ == model.history_
    assert_allclose(loaded.net_.predict_proba(data.X), model.predict_proba(data.X), atol=1e-6)
    ours = {name for name in modules_named_in(stored) if not name.startswith("numpy")}
    assert ours <= {"skood", "skood.corruptions"}


@pytest.mark.filterwarnings("ignore:.*no better than chance")  # The fit is cut short.
def test_a_pickle_holds_no_training_row_and_no_optimizer():
    X = TABLE.X.astype(np.float32)
    model = quick(PoEClassifier, module=Linear(), joint=True, callbacks=[EpochScoring("accuracy")])
    stored = pickle.dumps(fit(model, TABLE, X=X))
    assert not any(row[:2].tobytes() in stored for row in X)
    assert not any(name.startswith(("torch.optim", "skood._")) for name in modules_named_in(stored))
    assert_array_equal(pickle.loads(stored).predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize("kind", ["weight_norm", "spectral_norm", "orthogonal"])
def test_parametrized_layers_can_be_stored_exported_and_fitted_again(kind):
    layer = getattr(torch.nn.utils.parametrizations, kind)(torch.nn.Linear(4, 2))
    model = quick(ERMClassifier, module=torch.nn.Sequential(layer), lr=0.05).fit(TABLE.X, TABLE.y)
    expected = model.predict_proba(TABLE.X)
    loaded, exported = (pickle.loads(pickle.dumps(each)) for each in (model, model.export()))
    assert_allclose(exported(torch.tensor(TABLE.X)).detach(), expected, atol=1e-6)
    for each in (model, loaded):
        assert_array_equal(each.predict_proba(TABLE.X), expected)
        assert_array_equal(each.fit(TABLE.X, TABLE.y).predict_proba(TABLE.X), expected)


def test_a_copy_is_independent_and_can_be_refitted():
    model = fit(quick(NURDClassifier), TABLE)
    before = model.predict_proba(TABLE.X)
    copied = copy.deepcopy(model)
    copied.module_.features.centre += 1
    assert_array_equal(model.predict_proba(TABLE.X), before)
    assert_array_equal(fit(copied, TABLE).predict_proba(TABLE.X), before)


@pytest.mark.parametrize("path", sorted(STORED.glob("*.pkl")), ids=lambda path: path.stem)
def test_what_earlier_releases_stored_opens_whole(path):
    """Each file holds (estimator, rows, its probabilities), as the release of that format wrote."""
    with opening(path):
        stored = pickle.loads(path.read_bytes())
    for model, rows, expected in stored.values():
        X = as_given(rows)
        assert_allclose(model.predict_proba(X), expected, atol=1e-6)
        with opening(path) if "could not be opened" in repr(model) else nullcontext():
            assert_allclose(copy.deepcopy(model).predict_proba(X), expected, atol=1e-6)
        assert repr(clone(model)) == repr(model)
        if hasattr(model, "net_"):
            assert len(model.history_) >= model.best_epoch_ >= 1


@pytest.fixture(
    scope="module", params=sorted(set(STORED.glob("*.pkl")) - BARE), ids=lambda path: path.stem
)
def release(request):
    """The two parts of a file that stored/make.py wrote."""
    with request.param.open("rb") as file, opening(request.param):
        return pickle.load(file), pickle.load(file)


@pytest.mark.usefixtures("routing")
def test_stored_parameters_attributes_labels_and_scores_are_as_the_release_saw_them(release):
    stored, seen = release
    for name, (model, X, _) in stored.items():
        now = observe(model, X)
        for key, value in seen[name].items():
            compare = assert_allclose if key == "score" else assert_equal
            if key == "report_" and isinstance(value, dict):  # A later release may add fields.
                now[key] = {field: now[key][field] for field in value}
            elif key == "report_":  # numpy does not take a subclass of str for a string.
                now[key] = str(now[key])
            if (name, key) != ("nuisance search", "score"):  # That is the next test's.
                compare(now[key], value, err_msg=f"{key} of {name}")


@pytest.mark.usefixtures("routing")
def test_a_stored_nuisance_scorer_trains_the_references_that_the_release_did(release):
    if not has_released_dropout():
        pytest.skip("This torch draws dropout with another generator than the release's did.")
    stored, seen = release
    model, X, _ = stored["nuisance search"]
    assert_allclose(observe(model, X)["score"], seen["nuisance search"]["score"])


def test_a_stored_model_of_files_reads_files(release, tmp_path):
    stored, seen = release
    model, images, _ = stored["files"]
    assert_allclose(model.predict_proba(as_files(images, tmp_path)), seen["from files"], atol=1e-6)


def test_a_stored_model_decodes_large_jpegs_as_its_release_did(release, tmp_path):
    stored, seen = release
    model, images, _ = stored["files"]
    paths = as_large_jpegs(images, tmp_path)
    if "from JPEGs" in seen:
        files, expected = seen["from JPEGs"]
        for path, content in zip(paths, files, strict=True):
            path.write_bytes(content)
    else:  # These releases decoded every file in full.
        expected = model.predict_proba(
            [Image.open(io.BytesIO(p.read_bytes())).copy() for p in paths]
        )
    assert_allclose(model.predict_proba(paths), expected, atol=1e-6)


def test_a_stored_model_reads_scans_as_its_release_did(release, tmp_path):
    stored, seen = release
    expected = {
        name: ([(tmp_path / each, content) for each, content in files.items()], probabilities)
        for name, (files, probabilities) in seen.get("from scans", {}).items()
    }
    for name, (files, probabilities) in expected.items():
        for path, content in files:
            path.write_bytes(content)
        found = stored[name][0].predict_proba([path for path, _ in files])
        assert_allclose(found, probabilities, atol=1e-6)

    # Before format 5, a TIFF's fourth band was dropped, by a model and by its corruption alike.
    model, images, _ = stored["files"]
    paths = as_scans("bands", images, tmp_path)
    assert model.biased_transform.transform(paths).shape[3] == (4 if expected else 3)
    if not expected:
        assert_allclose(model.predict_proba(paths), seen["from files"], atol=1e-6)


def test_an_audit_finds_again_the_suspect_that_a_stored_model_was_told(release):
    for name, data in rows_to_audit().items():
        if name in release[0]:
            X, y, model = as_given(data.X), name_labels(data), release[0][name][0]
            audit = audit_shortcuts(X, y, estimator=model, concepts=False)
            (confirmed,) = (each for each in audit.suspects if each._is_confirmed)
            values = confirmed.transform(X)
            assert_array_equal(values == values[data.shortcut.argmax()], data.shortcut, name)


def test_every_stored_corruption_still_corrupts(release):
    found = set()
    for model, X, _ in release[0].values():
        for part in model.get_params().values():
            if type(part).__module__ == "skood.corruptions":
                found.add(type(part).__name__)
                if "random_state" in part.get_params():  # Chance may leave a few rows as they are.
                    part = clone(part).set_params(random_state=0)
                assert not np.array_equal(part.fit_transform(as_given(X)), as_given(X)), part
    assert len(found) >= 10  # As many as the first such file holds.


def test_every_estimator_and_corruption_has_been_stored():
    named = set()
    for path in STORED.glob("*.pkl"):
        named |= {text for _, text, _ in pickletools.genops(path.read_bytes()) if type(text) is str}
    assert {*corruptions.__all__, *(cls.__name__ for cls in ALL), "RobustClassifier"} <= named


def test_a_newer_format_is_refused():
    state = ERMClassifier().__getstate__() | {"_format": 1000}
    with pytest.raises(ValueError, match="format 1000.*Upgrade skood"):
        ERMClassifier().__setstate__(state)


@pytest.mark.gpu
@pytest.mark.parametrize("cls", ALL)
def test_a_model_from_the_gpu_is_stored_for_the_cpu(cls):
    model = on_digits(cls)
    assert next(model.module_.parameters()).is_cuda
    loaded = pickle.loads(pickle.dumps(model)).set_params(device="cpu")
    assert not next(loaded.module_.parameters()).is_cuda
    assert_allclose(loaded.predict_proba(DIGITS.X), model.predict_proba(DIGITS.X), atol=1e-2)


def test_an_altered_default_network_is_stored_as_it_is():
    module = MLP((4,), 2)
    module.layers[2] = torch.nn.Tanh()
    model = quick(ERMClassifier, module=module).fit(TABLE.X + 1000, TABLE.y)
    assert model.module_.mean.min() > 999
    loaded = pickle.loads(pickle.dumps(model))
    assert_array_equal(loaded.predict_proba(TABLE.X + 1000), model.predict_proba(TABLE.X + 1000))

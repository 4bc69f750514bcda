"""With `memory`, a frozen backbone sees each row once, and the cache serves nothing stale."""

import multiprocessing
import os
import pickle
import shutil
import sqlite3
import sys
import warnings
from contextlib import closing

import joblib
import numpy as np
import pytest
import torch
from damage import damaged_copies
from helpers import ALL, BIASED, Counted, fit, make_images, make_pairs, quick, save_images
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from skood import (
    DFLClassifier,
    ERMClassifier,
    GroupDROClassifier,
    NURDClassifier,
    PoEClassifier,
)
from skood._fitting.feature_cache import FeatureCache
from skood._inputs.images import sources
from skood.corruptions import PatchRandomization, ROIMask
from skood.model_selection import compare

pytestmark = pytest.mark.filterwarnings("ignore:.*no better than chance")  # The fits are cut short.

IMAGES = make_images(240)
with torch.random.fork_rng():
    torch.manual_seed(0)
    NETWORK = Counted()
# The rows on which a fit, and a prediction, try the network before they compute any features.
FIT, PREDICT = 6, 2


@pytest.fixture
def seen():
    """The number of rows in each batch that any copy of a backbone runs on."""
    sizes = []

    def record(module, inputs, output):
        if isinstance(module, Counted):
            sizes.append(len(output))
        elif type(module).__name__ in ("BertModel", "ResNetModel"):
            sizes.append(len(output[0]))

    with torch.nn.modules.module.register_module_forward_hook(record):
        yield sizes


@pytest.fixture
def paths(tmp_path):
    return save_images(IMAGES.X, tmp_path, "bmp")


def frozen(cls, memory, **params):
    own = {"biased_transform": ROIMask()} if cls in BIASED else {}
    return quick(cls, **{"module": NETWORK, **own, **params}, freeze_backbone=True, memory=memory)


def assert_as_without_a_cache(model, X, y=IMAGES.y):
    cached = model.fit(X, y).predict_proba(X)
    memory = model.memory
    assert_allclose(cached, model.set_params(memory=None).fit(X, y).predict_proba(X), atol=1e-4)
    model.set_params(memory=memory)


@pytest.mark.parametrize("cls", ALL)
@pytest.mark.filterwarnings("ignore:(BLOOD|XRM)Classifier trains as ERM")  # The rows come first.
def test_every_estimator_reuses_the_features_of_another(cls, tmp_path, seen):
    frozen(PoEClassifier, tmp_path, random_state=1).fit(IMAGES.X, IMAGES.y)
    assert sum(seen) == FIT + 2 * 240
    seen.clear()
    fit(frozen(cls, tmp_path), IMAGES).predict(IMAGES.X[::-1])
    assert sum(seen) == FIT + PREDICT


@pytest.mark.filterwarnings("ignore:.*too few")
def test_four_methods_over_three_folds_cost_one_pass(tmp_path, paths, seen):
    methods = [frozen(cls, tmp_path) for cls in (ERMClassifier, GroupDROClassifier)]
    methods += [
        frozen(cls, tmp_path, biased_transform=None) for cls in (NURDClassifier, DFLClassifier)
    ]
    compare(methods, paths, IMAGES.y, groups=IMAGES.site, nuisance=IMAGES.shortcut, cv=3, seeds=1)
    # compare keeps both the labels and the scores.
    assert sum(seen) == 240 + 4 * 3 * (FIT + 2 * PREDICT)


@pytest.mark.parametrize("corruption", [ROIMask(), PatchRandomization(4)])
def test_a_hit_decodes_no_file(corruption, tmp_path, paths, monkeypatch):
    model = frozen(NURDClassifier, tmp_path, biased_transform=corruption)
    assert_as_without_a_cache(model, paths)
    decoded, decode = set(), sources.decode
    monkeypatch.setattr(
        sources, "decode", lambda path, *how: decoded.add(path) or decode(path, *how)
    )
    # Another learning rate runs the biased stage again, on the same features.
    model.set_params(lr=0.002).fit(paths, IMAGES.y).predict(paths)
    assert decoded == set(paths[:4])


def test_no_change_to_a_file_its_size_or_its_corruption_goes_unnoticed(tmp_path, paths):
    model = frozen(NURDClassifier, tmp_path).fit(paths, IMAGES.y)
    before = os.stat(paths[9])
    Image.fromarray(255 - IMAGES.X[9]).save(paths[9])
    os.utime(paths[9], ns=(before.st_atime_ns, before.st_mtime_ns))
    assert_as_without_a_cache(model, paths)
    for params in [
        {"image_size": 17},
        {"biased_transform": ROIMask(0.6)},
        {"biased_transform": PatchRandomization(4)},
        {"random_state": 1},
        {"module": Counted()},
    ]:
        assert_as_without_a_cache(model.set_params(**params), paths)


@pytest.mark.parametrize("name", ["bert", "resnet"])
def test_a_pretrained_backbones_features_serve_other_labels_and_batches(name, tiny, tmp_path, seen):
    X = make_pairs(240).X if name == "bert" else IMAGES.X
    model = frozen(ERMClassifier, tmp_path, module=tiny[name]).fit(X, IMAGES.y)
    seen.clear()
    labels = np.array(["a", "b", "c"])[np.arange(80) % 3]
    stored = pickle.dumps(model.set_params(random_state=1).fit(X[::-3], labels))
    pickle.loads(stored).predict(X)
    assert seen == [1, 1, 1]  # A pretrained network is tried on single rows.
    assert_as_without_a_cache(model, X[::-3], labels)


def test_a_stored_model_makes_no_cache_where_there_is_none(tmp_path):
    model = frozen(ERMClassifier, tmp_path / "memory").fit(IMAGES.X, IMAGES.y)
    expected = model.predict_proba(IMAGES.X)
    shutil.rmtree(tmp_path / "memory")
    assert_allclose(model.predict_proba(IMAGES.X), expected, atol=1e-5)
    assert not list(tmp_path.iterdir())


def test_clearing_a_joblib_memory_clears_the_features(tmp_path, seen):
    memory = joblib.Memory(tmp_path, verbose=0)
    model = frozen(ERMClassifier, memory)
    model.fit(IMAGES.X, IMAGES.y).fit(IMAGES.X, IMAGES.y)
    memory.clear(warn=False)
    model.fit(IMAGES.X, IMAGES.y)
    assert sum(seen) == 3 * FIT + 2 * 240


@pytest.mark.parametrize("damage", ["one row", "the header", "a block", "the end", "all"])
def test_damaged_features_are_named_and_computed_again(damage, tmp_path, seen):
    model = frozen(ERMClassifier, tmp_path)
    expected = model.fit(IMAGES.X, IMAGES.y).predict_proba(IMAGES.X)
    (path,) = tmp_path.rglob("*.sqlite")
    whole = path.read_bytes()
    if damage == "one row":
        with closing(sqlite3.connect(path)) as database, database:
            database.execute("UPDATE rows SET features = zeroblob(512) WHERE rowid = 7")
    else:
        contents = {
            "the header": bytes(100) + whole[100:],
            "a block": whole[:16384] + bytes(4096) + whole[20480:],
            "the end": whole[:-5000],
            "all": b"",
        }
        path.write_bytes(contents[damage])
    with pytest.warns(UserWarning, match="rows.sqlite' is damaged") as caught:
        model.fit(IMAGES.X, IMAGES.y)
    assert [each.filename for each in caught] == [__file__]
    seen.clear()
    assert_array_equal(model.predict_proba(IMAGES.X), expected)
    assert sum(seen) == PREDICT


def test_no_damage_to_the_cache_gives_a_wrong_row(tmp_path):
    table = np.random.default_rng(0).random((100, 64), dtype=np.float32)
    rows = {str(number).encode() * 16: row for number, row in enumerate(table)}
    cache = FeatureCache(tmp_path, "backbone")
    cache.write(rows)
    for content in damaged_copies(cache.path.read_bytes(), 100):
        cache.path.write_bytes(content)
        with warnings.catch_warnings(record=True, action="always") as caught:
            found = cache.read(list(rows))
        assert all(np.array_equal(row, rows[key]) for key, row in found.items())
        assert ["is damaged" in str(each.message) for each in caught] == [True] * (not found)


def _write_and_read(folder, worker):
    cache = FeatureCache(folder, "backbone")
    for step in range(20):
        rows = {bytes([owner, step]): np.full(2000, owner + step) for owner in (0, worker)}
        cache.write(rows)
        np.testing.assert_equal(cache.read(list(rows)), rows)


@pytest.mark.skipif(sys.platform != "linux", reason="A process that is not forked starts slowly.")
@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_processes_that_write_at_once_lose_no_row(tmp_path):
    with multiprocessing.get_context("fork").Pool(3) as pool:
        pool.starmap(_write_and_read, [(tmp_path, worker) for worker in (1, 2, 3)])
    keys = [bytes([owner, step]) for owner in range(4) for step in range(20)]
    found = FeatureCache(tmp_path, "backbone").read(keys)
    np.testing.assert_equal(found, {key: np.full(2000, sum(key)) for key in keys})


def test_memory_without_a_frozen_backbone_is_said_to_be_ignored(tmp_path):
    with pytest.warns(UserWarning, match="ignores memory, because it caches only the features"):
        quick(ERMClassifier, memory=tmp_path).fit(IMAGES.X, IMAGES.y)


def test_a_module_that_taps_a_layer_by_a_hook_and_squeezes_keeps_working(tmp_path):
    class Tapped(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.pool, self.fc = torch.nn.AdaptiveMaxPool2d(1), torch.nn.Linear(3, 2)
            self.pool.register_forward_hook(lambda _, X, output: setattr(self, "tap", output))

        def forward(self, X):
            self.pool(X[:, :, 6:10, 6:10])
            return self.fc(self.tap.squeeze())

    model = frozen(ERMClassifier, tmp_path, module=Tapped, lr=0.1)
    model.fit(IMAGES.X[1:], IMAGES.y[1:])
    assert model.score(IMAGES.X[::-1], IMAGES.y[::-1]) == 1  # One row is left to compute.

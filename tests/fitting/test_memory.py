"""`memory=` shares the biased stage and frozen features, and serves nothing stale."""

import errno
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pytest
import torch
from damage import damaged_copies
from filelock import FileLock
from helpers import Counted, Linear, make_images, make_pairs, make_table, quick
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import FunctionTransformer

from skood import DFLClassifier, ERMClassifier, NURDClassifier, PoEClassifier
from skood._utils.caching import digest
from skood.corruptions import FeatureMask, PatchRandomization, PremiseMask, ROIMask

pytestmark = pytest.mark.filterwarnings("ignore:.*no better than chance")  # The fits are cut short.
# For tests that ask only whether the biased stage runs, which comes before any adjustment.
whatever_it_finds = pytest.mark.filterwarnings(r"ignore:\w+Classifier (has next|trains as ERM)")

TABLE = make_table(200)
OF_MAIN_MODEL = [{"lr": 0.1}, {"module__dropout": 0}, {"augment": torch.neg}]


@pytest.fixture
def runs_stage(capsys, tmp_path):
    def fit(model, X=TABLE.X, y=TABLE.y, **arguments):
        model.set_params(memory=tmp_path / "memory", verbose=1).fit(X, y, **arguments)
        return "fold 1/" in capsys.readouterr().out

    return fit


def test_methods_and_second_stage_settings_share_the_stage_with_equal_results(runs_stage):
    assert runs_stage(quick(NURDClassifier))
    model = quick(DFLClassifier, gamma=2, max_epochs=2)
    assert not runs_stage(model, X=TABLE.X.copy(), groups=TABLE.site)
    plain = quick(DFLClassifier, gamma=2, max_epochs=2).fit(TABLE.X, TABLE.y, groups=TABLE.site)
    assert_array_equal(model.predict_proba(TABLE.X), plain.predict_proba(TABLE.X))


@whatever_it_finds
def test_any_change_to_the_data_or_the_stage_runs_it_again(runs_stage):
    assert runs_stage(quick(PoEClassifier))
    for params in [
        {"random_state": 1},
        {"cv": 3},
        *({"biased_transform": FeatureMask([0, 1]), **each} for each in [{}, *OF_MAIN_MODEL]),
        {"biased_max_epochs": 1},
        {"class_weight": {0: 2}},
        {"biased_estimator": LogisticRegression()},
        {"biased_estimator": LogisticRegression(C=2)},
        *({"biased_transform": FunctionTransformer(lambda X, k=k: X[:, k:])} for k in (1, 2)),
    ]:
        assert runs_stage(quick(PoEClassifier, **params)), params
    for arguments in [
        {"X": TABLE.X + np.eye(200, 4)},
        {"y": 1 - TABLE.y},
        {"sample_weight": TABLE.site + 1},
        {"split_groups": np.arange(200) // 2},
        {"X_val": TABLE.X, "y_val": TABLE.y},
    ]:
        assert runs_stage(quick(PoEClassifier), **arguments), list(arguments)


@pytest.mark.parametrize(
    ("params", "arguments"),
    [
        ({"biased_transform": FeatureMask([0, 1]), "biased_estimator": LogisticRegression()}, {}),
        ({"biased_transform": None}, {"nuisance": TABLE.shortcut}),
        ({}, {}),  # This transform drops columns, so the biased model is a default network.
    ],
)
def test_a_setting_that_the_stage_does_not_use_is_not_in_its_key(params, arguments, runs_stage):
    assert runs_stage(quick(PoEClassifier, **params), **arguments)
    for other in OF_MAIN_MODEL if params else OF_MAIN_MODEL[:2]:
        model = quick(PoEClassifier, **params, **other)
        assert not runs_stage(model, **arguments)
        plain = quick(PoEClassifier, **params, **other).fit(TABLE.X, TABLE.y, **arguments)
        assert_array_equal(model.biased_proba_, plain.biased_proba_)


@whatever_it_finds
def test_a_biased_classifier_of_pixels_is_not_taken_for_one_of_features(runs_stage):
    images, biased = make_images(60), LogisticRegression(max_iter=1000)
    model = quick(NURDClassifier, module=Counted(), biased_estimator=biased)
    assert runs_stage(model.set_params(biased_transform=ROIMask()), images.X, images.y)
    assert runs_stage(model.set_params(freeze_backbone=True), images.X, images.y)
    assert runs_stage(model.set_params(module=Counted()), images.X, images.y)
    assert not runs_stage(model.set_params(lr=0.1), images.X, images.y)


@whatever_it_finds
def test_a_module_is_known_by_its_weights(runs_stage):
    module, twin = Linear(), Linear()
    model = quick(PoEClassifier, biased_transform=FunctionTransformer())
    assert runs_stage(model.set_params(module=module))
    assert runs_stage(model.set_params(module=twin))
    twin.load_state_dict({name: value + 1 for name, value in module.state_dict().items()})
    module.load_state_dict(twin.state_dict())
    assert runs_stage(model.set_params(module=module))
    assert not runs_stage(model.set_params(module=twin))


@whatever_it_finds
def test_a_file_that_keeps_its_size_and_date_is_seen_to_have_changed(runs_stage, tmp_path):
    images = make_images(40, side=8)
    paths = [tmp_path / f"{i}.bmp" for i in range(40)]
    for image, path in zip(images.X, paths, strict=True):
        Image.fromarray(image).save(path)
    model = quick(PoEClassifier, biased_transform=ROIMask())
    assert runs_stage(model, paths, images.y)
    assert not runs_stage(model, paths, images.y)
    before = paths[9].stat()
    Image.fromarray(images.X[0]).save(paths[9])
    os.utime(paths[9], ns=(before.st_atime_ns, before.st_mtime_ns))
    assert runs_stage(model, paths, images.y)


@whatever_it_finds
def test_text_and_the_encoders_settings_are_part_of_the_key(runs_stage, tiny):
    pairs = make_pairs(60)
    model = quick(PoEClassifier, module=tiny["bert"], biased_transform=PremiseMask(), max_epochs=1)
    assert runs_stage(model, pairs.X, pairs.y)
    assert not runs_stage(model, pairs.X, pairs.y)
    assert runs_stage(model, [("a", "b"), *pairs.X[1:]], pairs.y)
    assert runs_stage(model.set_params(module__max_length=20), pairs.X, pairs.y)
    assert runs_stage(model.set_params(augment=str.upper), pairs.X, pairs.y)
    assert runs_stage(model.set_params(freeze_backbone=True), pairs.X, pairs.y)


@whatever_it_finds
def test_a_biased_estimators_folder_is_known_by_its_files(runs_stage, tiny, tmp_path):
    pairs, folder = make_pairs(40), shutil.copytree(tiny["bert"], tmp_path / "model")
    biased = ERMClassifier(folder, max_epochs=1)
    model = PoEClassifier(tiny["bert"], biased_estimator=biased, cv=2, max_epochs=1, random_state=0)
    assert runs_stage(model, pairs.X, pairs.y)
    assert not runs_stage(model, pairs.X, pairs.y)
    shutil.copytree(tiny["roberta"], folder, dirs_exist_ok=True)
    assert runs_stage(model, pairs.X, pairs.y)


def test_a_new_corruption_reuses_the_features_of_the_clean_rows(tmp_path):
    images = make_images(120)
    model = quick(NURDClassifier, module=Counted(), freeze_backbone=True, memory=tmp_path)
    model.set_params(biased_transform=ROIMask()).fit(images.X, images.y)
    Counted.n_rows = 0
    model.set_params(biased_transform=PatchRandomization(4)).fit(images.X, images.y)
    assert 0 <= Counted.n_rows - 120 <= 6
    with_cache = model.predict_proba(images.X)
    model.set_params(memory=None).fit(images.X, images.y)
    assert_allclose(model.predict_proba(images.X), with_cache, atol=1e-5)


def test_a_damaged_entry_is_named_and_computed_again(runs_stage, tmp_path):
    model = quick(NURDClassifier)
    runs_stage(model)
    expected, (path,) = model.predict_proba(TABLE.X), tmp_path.rglob("output.pkl")
    for content in damaged_copies(path.read_bytes(), 3):
        path.write_bytes(content)
        with pytest.warns(UserWarning, match=re.escape(f"'{path}' is damaged")):
            assert runs_stage(model)
        assert_array_equal(model.predict_proba(TABLE.X), expected)
    assert not runs_stage(model)


def weights(memory, random_state=0):
    """Run only a quick biased stage, which prints its folds unless `memory` has the result."""
    model = NURDClassifier(biased_estimator=LogisticRegression(), cv=2, memory=memory, verbose=1)
    model.set_params(random_state=random_state)
    return model.plan(TABLE.X, TABLE.y, nuisance=TABLE.shortcut).sample_weight


@pytest.fixture
def n_runs(capsys):
    """Count the biased stages that have run since the last call."""
    return lambda: capsys.readouterr().out.count("fold 1/")


def test_no_damage_to_an_entry_goes_unnoticed(tmp_path):
    expected, (path,) = weights(tmp_path), tmp_path.rglob("output.pkl")
    weights(tmp_path, random_state=1)
    (other,) = set(tmp_path.rglob("output.pkl")) - {path}
    for content in [*damaged_copies(path.read_bytes(), 30), other.read_bytes()]:
        path.write_bytes(content)
        with pytest.warns(UserWarning, match="is damaged"):
            assert_array_equal(weights(tmp_path), expected)


def test_an_entry_of_another_kind_of_cache_is_checked_too(n_runs):
    entries = {}

    class Remote:
        def cache(self, function, ignore):
            return lambda key, compute: (
                entries.get(key) or entries.setdefault(key, function(key, compute))
            )

    expected = weights(Remote())
    assert_array_equal(weights(Remote()), expected)
    assert n_runs() == 1
    (key,) = entries
    entries[key] = entries[key][:1000] + bytes(8) + entries[key][1008:]
    with pytest.warns(UserWarning, match="is damaged"):
        assert_array_equal(weights(Remote()), expected)


def test_another_users_folder_serves_hits_and_warns_of_misses(tmp_path, monkeypatch, n_runs):
    def refuse(*args, **kwargs):
        raise PermissionError(errno.EACCES, "Permission denied")

    theirs = weights(tmp_path)
    # Modes would not hold back the root user.
    monkeypatch.setattr(FileLock, "acquire", refuse)
    monkeypatch.setattr(Path, "mkdir", refuse)
    assert_array_equal(weights(tmp_path), theirs)
    assert n_runs() == 1
    with pytest.warns(UserWarning, match="cannot be written to .*Permission denied"):
        assert_array_equal(weights(tmp_path, random_state=1), weights(None, random_state=1))


def test_workers_compute_an_entry_once_and_joblib_can_evict_it(tmp_path, n_runs):
    memory = joblib.Memory(tmp_path, verbose=0)
    with ThreadPoolExecutor(4) as threads:
        first, *others = threads.map(weights, [memory] * 4)
    assert_array_equal(others, [first] * 3)
    assert n_runs() == 1
    memory.reduce_size(items_limit=0)
    weights(memory)
    assert n_runs() == 1


def test_workers_on_different_gpus_have_the_same_keys():
    first, second, cpu = (digest(torch.device(name)) for name in ("cuda:0", "cuda:1", "cpu"))
    assert first == second != cpu


def test_a_classs_key_follows_its_code_and_the_tensors_that_it_reads():
    def key(body, value):
        scope = {"__name__": "__main__", "MEAN": torch.tensor(value)}
        exec(f"class Mine:\n def forward(self, X): return {body}", scope)
        return digest(scope["Mine"])

    cases = [("X - MEAN", 0), ("X - MEAN", 1), ("X + MEAN", 0), ("X - 1", 0), ("X - 2", 0)]
    assert len({key(*case) for case in cases * 2}) == len(cases)

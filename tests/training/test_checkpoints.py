"""A fit that is stopped goes on where it was, and ends with the same model."""

import errno
import os
import re
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from helpers import (
    ALL,
    BIASED,
    Linear,
    fit,
    make_curved_table,
    make_images,
    make_pairs,
    make_table,
    quick,
)
from launched import launch
from numpy.testing import assert_array_equal
from PIL import Image
from skorch.callbacks import Callback, EarlyStopping, Freezer, LRScheduler, ProgressBar
from torch.multiprocessing import ProcessExitedException

from skood import BLOODClassifier, ERMClassifier, NURDClassifier, PoEClassifier
from skood._training.checkpoints import Checkpoint
from skood.corruptions import GaussianNoise, PatchRandomization

pytestmark = pytest.mark.filterwarnings("ignore:.*no better than chance")  # The fits are cut short.

TABLE = make_table(600)


@pytest.fixture
def epochs(monkeypatch):
    """The (stage, epoch) of each checkpoint. Ctrl-C comes after those numbered in `stop_at`.

    It comes only in a stage's second epoch with `stop_once_a_stage`.
    """

    class Log(list):
        stop_at, stop_once_a_stage = (), False

    log, save = Log(), Checkpoint.on_epoch_end

    def save_and_stop(self, net, **kwargs):
        save(self, net)
        log.append((net.stage, len(net.history)))
        if len(log) in log.stop_at and not (log.stop_once_a_stage and len(net.history) != 2):
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "on_epoch_end", save_and_stop)
    return log


def without_times(history):
    return [{k: v for k, v in row.items() if k != "dur"} for row in history]


def check_resumes(model, task, epochs, folder):
    """Stop the fit after every one of its epochs in turn."""
    expected = fit(model, task).predict_proba(task.X)
    history = without_times(model.history_)
    model.set_params(checkpoint_dir=folder)
    epochs.stop_at = range(1000)
    for _ in range(100):
        try:
            fit(model, task)
            break
        except KeyboardInterrupt:
            continue
    assert len(epochs) == len(set(epochs)) >= len(history)
    assert_array_equal(model.predict_proba(task.X), expected)
    np.testing.assert_equal(without_times(model.history_), history)
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize("cls", [cls for cls in ALL if cls is not BLOODClassifier])
def test_every_method_resumes_in_each_stage(cls, epochs, tmp_path):
    check_resumes(quick(cls), TABLE, epochs, tmp_path)
    assert (("biased model, fold 2/2", 1) in epochs) == (cls in BIASED)


def test_blood_resumes_in_each_stage_with_the_shortcut_that_it_found(epochs, tmp_path):
    table, model = make_curved_table(2000), quick(BLOODClassifier)
    epochs.stop_once_a_stage = True  # Each restart repeats the search.
    check_resumes(model, table, epochs, tmp_path)
    assert model.shortcut_errors_.shape == (2000, 1)
    assert np.mean(model.shortcut_errors_[:, 0] == (table.shortcut != table.y)) > 0.95
    stages = {stage for stage, _ in epochs}
    assert stages == {"trial model, fold 1/2", "trial model, fold 2/2", "main model"}


@pytest.mark.parametrize(
    "params",
    [
        {"callbacks": [LRScheduler("StepLR", step_size=2, gamma=0.1)], "max_epochs": 5},
        {"callbacks": [EarlyStopping(patience=2, threshold=0.5)], "max_epochs": 9},
        {
            "callbacks": [EarlyStopping("train_loss", 2, 0.5, load_best=True)],
            "validation_fraction": None,
        },
        {"callbacks": [Freezer("layers.1.*", at=2), ProgressBar()], "max_epochs": 4},
        {"optimizer": torch.optim.SGD, "optimizer__momentum": 0.9, "average_weights": False},
        {"mixed_precision": "fp16", "validation_fraction": None},
    ],
)
def test_callbacks_and_optimizers_resume(params, epochs, tmp_path):
    check_resumes(quick(ERMClassifier, **params), TABLE, epochs, tmp_path)


@pytest.mark.filterwarnings(
    "ignore:BLOODClassifier trains as ERM"
)  # Once both trial models have run.
def test_nets_with_one_seed_have_a_checkpoint_each(epochs, tmp_path):
    # With no real signal, BLOOD tries a trial model of the default kind, then one of the user's.
    table, model = make_table(1500, signal=0), quick(BLOODClassifier, module=Linear)
    expected = fit(model, table).predict_proba(table.X)
    fit(model.set_params(checkpoint_dir=tmp_path), table)
    assert epochs.count(("trial model, fold 1/2", 1)) > 1
    assert_array_equal(model.predict_proba(table.X), expected)


def test_a_frozen_backbone_on_files_resumes(tiny, epochs, tmp_path_factory):
    images, folder = make_images(60, flip=[0.25]), tmp_path_factory.mktemp("images")
    for number, image in enumerate(images.X):
        Image.fromarray(image).save(folder / f"{number:02}.png")
    images.X = sorted(folder.iterdir())
    model = quick(NURDClassifier, module=tiny["resnet"], biased_transform=PatchRandomization(4))
    model.set_params(freeze_backbone=True, biased_max_epochs=1, max_epochs=2)
    check_resumes(model, images, epochs, tmp_path_factory.mktemp("checkpoints"))


def test_corruptions_and_augmentation_go_on_with_the_same_draws(epochs, tmp_path):
    model = quick(PoEClassifier, biased_transform=PatchRandomization(2), joint=True, max_epochs=2)
    check_resumes(model.set_params(augment=GaussianNoise()), make_images(side=8), epochs, tmp_path)


def test_fine_tuning_resumes_its_schedule(tiny, epochs, tmp_path):
    check_resumes(quick(ERMClassifier, module=tiny["bert"]), make_pairs(100), epochs, tmp_path)


def test_an_unseeded_fit_resumes_but_one_with_other_data_or_settings_does_not(epochs, tmp_path):
    model = ERMClassifier(max_epochs=2, checkpoint_dir=tmp_path)
    epochs.stop_at = [1]
    with pytest.raises(KeyboardInterrupt):
        model.fit(TABLE.X, TABLE.y)
    model.fit(TABLE.X + np.eye(600, 4), TABLE.y)
    model.set_params(lr=0.1).fit(TABLE.X, TABLE.y)
    model.set_params(lr="auto").fit(TABLE.X, TABLE.y)
    assert [epoch for _, epoch in epochs] == [1, 1, 2, 1, 2, 2]


SCRIPT = """
import os, signal
import torch

MEAN = torch.zeros(4)

class Mine(torch.nn.Linear):
    def forward(self, X):
        steps = int(os.environ["STEPS"]) - self.training
        os.environ["STEPS"] = str(steps)
        if not steps:
            os.kill(os.getpid(), signal.SIGKILL)
        return super().forward(X - MEAN if "a" in {"a", "b", "c", "d", "e"} else X)
"""


def fit_scripts_module(first_line, folder):
    scope = {"__name__": "__main__"}
    exec("\n" * first_line + SCRIPT, scope)
    sizes = {"module__in_features": 4, "module__out_features": 2}
    model = quick(NURDClassifier, module=scope["Mine"], checkpoint_dir=folder, verbose=1, **sizes)
    return fit(model, TABLE).predict_proba(TABLE.X)


def fit_until_killed(rank, folder):
    os.environ["STEPS"] = "25"
    fit_scripts_module(0, folder)


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_a_killed_script_with_its_own_module_class_resumes(tmp_path, monkeypatch, capsys):
    """The class has moved down a line, and this process orders its set in another way."""
    with pytest.raises(ProcessExitedException, match="SIGKILL"):
        launch(fit_until_killed, tmp_path)
    monkeypatch.setenv("STEPS", "-1")
    resumed = fit_scripts_module(1, tmp_path)
    assert re.findall(r"\[(.*)\] (epoch .)", capsys.readouterr().out) == [
        ("main model", "epoch 2"),
        ("main model", "epoch 3"),
    ]
    assert_array_equal(resumed, fit_scripts_module(1, None))


def test_equal_fits_at_the_same_time_have_a_folder_each(tmp_path, monkeypatch):
    method = ERMClassifier._method
    both_have_begun, folders, plan = threading.Barrier(2, timeout=60), [], method.plan

    def meet(self, problem):
        folders.append(problem.trainer.folder)
        both_have_begun.wait()
        return plan(self, problem)

    monkeypatch.setattr(method, "plan", meet)
    with ThreadPoolExecutor(2) as threads:
        models = [quick(ERMClassifier, checkpoint_dir=tmp_path) for _ in range(2)]
        list(threads.map(fit, models, [TABLE] * 2))
    assert sorted(folder.name[-2:] for folder in folders) == ["-0", "-1"]
    assert list(tmp_path.iterdir()) == []


class Stop(Callback):
    def on_epoch_begin(self, net, **kwargs):
        if len(net.history) == int(os.environ["STOP_IN_EPOCH"]):
            raise KeyboardInterrupt


def test_a_full_disk_leaves_the_last_checkpoint_whole(tmp_path, monkeypatch, epochs):
    model, save = quick(ERMClassifier, callbacks=[Stop()]), torch.save

    def fill_up(state, file, **kwargs):
        if isinstance(state, dict) and len(state["history"]) > 1:
            file.write(b"PK")
            raise OSError(errno.ENOSPC, "No space left on device")
        save(state, file, **kwargs)

    with monkeypatch.context() as patch:
        patch.setattr(torch, "save", fill_up)
        patch.setenv("STOP_IN_EPOCH", "3")
        with pytest.warns(UserWarning, match="No space left"), pytest.raises(KeyboardInterrupt):
            fit(model.set_params(checkpoint_dir=tmp_path), TABLE)
    assert not list(tmp_path.rglob("*.part"))
    monkeypatch.setenv("STOP_IN_EPOCH", "0")
    resumed = fit(model, TABLE).predict_proba(TABLE.X)
    assert [epoch for _, epoch in epochs] == [1, 2, 2, 3]
    plain = fit(model.set_params(checkpoint_dir=None), TABLE)
    assert_array_equal(resumed, plain.predict_proba(TABLE.X))


def test_a_folder_that_is_a_file_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ValueError, match="checkpoint_dir=.* cannot be written to"):
        fit(quick(ERMClassifier, checkpoint_dir=tmp_path / "file"), TABLE)


@pytest.mark.parametrize("pattern", ["main-*.pt", "biased-*.pt", "output.pkl", "seed"])
def test_a_damaged_file_is_named_and_the_model_is_the_same(pattern, epochs, tmp_path):
    """test_memory.py tries many more kinds of damage on the code that reads all these files."""
    model, stopped, folder = quick(NURDClassifier), tmp_path / "stopped", tmp_path / "folder"
    expected = fit(model, TABLE).predict_proba(TABLE.X)
    epochs.stop_at = [1 if pattern.startswith("biased") else 6]
    with pytest.raises(KeyboardInterrupt):
        fit(model.set_params(checkpoint_dir=stopped), TABLE)
    (saved,) = stopped.rglob(pattern)
    path = folder / saved.relative_to(stopped)
    whole, half = saved.read_bytes(), saved.stat().st_size // 2
    for content in (whole[:half], whole[:half] + bytes([whole[half] ^ 1]) + whole[half + 1 :]):
        shutil.copytree(stopped, folder, dirs_exist_ok=True)
        path.write_bytes(content)
        with pytest.warns(UserWarning, match=re.escape(f"'{path}' is damaged")):
            fit(model.set_params(checkpoint_dir=folder), TABLE)
        assert_array_equal(model.predict_proba(TABLE.X), expected)


def test_an_unseeded_fit_whose_seed_is_damaged_starts_again(epochs, tmp_path):
    model, epochs.stop_at = quick(ERMClassifier, random_state=None, checkpoint_dir=tmp_path), [2]
    with pytest.raises(KeyboardInterrupt):
        fit(model, TABLE)
    (path,) = tmp_path.rglob("seed")
    path.write_bytes(path.read_bytes()[1:])
    with pytest.warns(UserWarning, match="seed' is damaged"):
        fit(model, TABLE)
    assert [epoch for _, epoch in epochs] == [1, 2, 1, 2, 3]

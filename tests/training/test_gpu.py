"""What only a GPU can show."""

import os
import pickle
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from helpers import (
    ALL,
    BIASED,
    SPLITTABLE,
    TESTS,
    fit,
    make_images,
    make_table,
    quick,
    small_network,
    watch_steps,
)
from numpy.testing import assert_allclose

from skood import BLOODClassifier, ERMClassifier, GroupDROClassifier, NURDClassifier, PoEClassifier
from skood.corruptions import GaussianNoise, PatchRandomization

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.filterwarnings("ignore:.*no better than chance"),  # The fits are cut short.
]
# The centre of IMAGES gives the label away, so a model that sees it finds no shortcut.
sees_the_meaning = pytest.mark.filterwarnings(r"ignore:\w+Classifier (has next|trains as ERM)")

TABLE = make_table(2000)
IMAGES = make_images(600)


@pytest.mark.parametrize(
    ("cls", "params"), [*SPLITTABLE, (BLOODClassifier, {"algorithm": "published"})]
)
def test_the_gpu_agrees_with_the_cpu(cls, params):
    cpu, gpu = (
        fit(quick(cls, module=small_network(), lr=0.01, device=device, **params), TABLE)
        for device in ("cpu", "auto")
    )
    assert next(gpu.module_.parameters()).is_cuda
    assert np.abs(gpu.predict_proba(TABLE.X) - cpu.predict_proba(TABLE.X)).mean() < 0.005


@pytest.mark.parametrize(
    "params",
    [
        {"mixed_precision": "bf16"},
        {"mixed_precision": "fp16"},
        {"mixed_precision": "fp16", "gradient_accumulation": 2},
        {"compile": True},
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:::torch")  # The compiler has advice of its own.
def test_faster_ways_to_run_learn_the_task(params):
    model = fit(quick(GroupDROClassifier, max_epochs=5, **params), IMAGES)
    assert model.score(IMAGES.X, IMAGES.y) > 0.95


def leave_no_room(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (4, 4))
    monkeypatch.setattr(torch.cuda, "memory_reserved", torch.cuda.memory_allocated)


@sees_the_meaning
def test_rows_that_do_not_fit_give_the_same_model(monkeypatch):
    model = quick(NURDClassifier, biased_transform=PatchRandomization(4), augment=GaussianNoise())
    resident = fit(model, IMAGES).predict_proba(IMAGES.X)
    leave_no_room(monkeypatch)
    assert_allclose(fit(model, IMAGES).predict_proba(IMAGES.X), resident, atol=0.02)


@contextmanager
def forbidding_waits():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("fits", [True, False])
@pytest.mark.parametrize("cls", ALL)
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
@sees_the_meaning
def test_a_step_never_waits_for_the_gpu(cls, fits, monkeypatch):
    if not fits:
        leave_no_room(monkeypatch)
    params = {"biased_transform": PatchRandomization(4)} if cls in BIASED else {}
    params |= {"joint": True} if cls is PoEClassifier else {}
    watch_steps(monkeypatch, forbidding_waits)
    model = quick(cls, augment=PatchRandomization(8), max_epochs=1, **params)
    assert fit(model, IMAGES).history_[0, "train_batch_count"] > 5


def test_pickles_from_the_gpu_load_where_it_is_hidden(tmp_path):
    models = [fit(quick(cls), TABLE) for cls in ALL]
    models.append(fit(quick(ERMClassifier, module=small_network().cuda()), TABLE))
    path = tmp_path / "models.pkl"
    path.write_bytes(pickle.dumps([(m, TABLE.X, m.predict_proba(TABLE.X)) for m in models]))
    script = (
        "import pathlib, pickle, sys, numpy, torch\n"
        "assert not torch.cuda.is_available()\n"
        "for model, X, expected in pickle.loads(pathlib.Path(sys.argv[1]).read_bytes()):\n"
        "    numpy.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-4)"
    )
    env = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    run = subprocess.run(
        [sys.executable, "-c", script, path],
        env=env,
        cwd=TESTS,
        capture_output=True,
    )
    assert run.returncode == 0, run.stderr.decode()


class Greedy(torch.nn.Linear):
    def forward(self, X):
        if self.training:
            X.new_empty(2**45)
        return super().forward(X)


def test_running_out_of_gpu_memory_names_the_batch_size():
    with pytest.raises(torch.OutOfMemoryError, match="Lower batch_size"):
        fit(quick(ERMClassifier, module=Greedy(4, 2)), TABLE)

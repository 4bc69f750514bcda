"""One fit on two CPU processes, which are set up as `accelerate launch` and `torchrun` do it."""

import os
import pickle
import socket
import warnings

import numpy as np
import pytest
import torch
from helpers import SPLITTABLE, Spy, fit, make_table, quick, shortcut_only, small_network
from launched import launch
from numpy.testing import assert_allclose, assert_array_equal
from skorch.callbacks import Callback, Freezer, Unfreezer
from torch import nn

from skood import BLOODClassifier, ERMClassifier, GroupDROClassifier, NURDClassifier

pytestmark = pytest.mark.filterwarnings("ignore:.*no better than chance")  # The fits are cut short.

# The processes wait for each other at every step, so the batches are large. Without validation
# rows, the last one has three rows, which one process takes alone.
TABLE, BRIEF = make_table(483), {"batch_size": 120, "lr": 0.05, "max_epochs": 2}
# BLOOD needs more rows to find the shortcut.
LARGER = make_table(1000)
OF_BLOOD = {"biased_transform": shortcut_only(), "max_shortcuts": 1}
CASES = [
    *((cls, OF_BLOOD if cls is BLOODClassifier else params) for cls, params in SPLITTABLE),
    (ERMClassifier, {"validation_fraction": None}),
    (ERMClassifier, {"callbacks": [Freezer("0.*", at=1), Unfreezer("0.*", at=2)]}),
    (ERMClassifier, {"gradient_accumulation": 2}),
    (GroupDROClassifier, {"gradient_accumulation": 2}),
]


def outcome(model):
    """A pickle of the model would leave out what it has for each row."""
    return {
        "proba": model.predict_proba(TABLE.X),
        "sample_weight": model.sample_weight_,
        "shortcut_errors": getattr(model, "shortcut_errors_", None),
        "group_weights": [row.get("group_weights", 0) for row in model.history_],
    }


def fit_case(cls, params, distributed):
    table = LARGER if cls is BLOODClassifier else TABLE
    weight = np.random.default_rng(0).lognormal(size=len(table.y))
    model = quick(cls, module=small_network(), distributed=distributed, **BRIEF, **params)
    return outcome(fit(model, table, sample_weight=weight))


class Stop(Callback):
    def on_epoch_begin(self, net, **kwargs):
        if len(net.history) == 2 and os.environ.pop("STOP", None):
            raise KeyboardInterrupt


def run_process(rank, folder, port):
    group = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2}
    group |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "OMP_NUM_THREADS": 1}
    os.environ.update({name: str(value) for name, value in group.items()})
    warnings.filterwarnings("error", ".*trains as ERM")
    torch.manual_seed(rank)
    together = BRIEF | {"distributed": True}
    results = {"cases": [fit_case(*case, True) for case in CASES]}

    fit(quick(ERMClassifier, module=Spy, **together | {"max_epochs": 1}), TABLE)
    results["seen"] = torch.cat(Spy.seen).numpy()

    noisy = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 2))
    own_seeds = BLOODClassifier(noisy, max_shortcuts=1, random_state=rank, **together)
    results["own_seeds"] = outcome(fit(own_seeds, LARGER))

    # The second process has a cache of its own, as it would on another machine.
    model = quick(NURDClassifier, module=noisy, memory=folder / f"memory {rank}", **together)
    results["cached"] = [fit(model, TABLE).predict_proba(TABLE.X) for _ in range(2)]

    model = quick(GroupDROClassifier, module=noisy, callbacks=[Stop()], **together)
    results["whole"] = fit(model, TABLE).predict_proba(TABLE.X)
    os.environ["STOP"] = "1"
    try:
        fit(model.set_params(checkpoint_dir=folder / "checkpoints"), TABLE)
    except KeyboardInterrupt:
        results["resumed"] = fit(model, TABLE).predict_proba(TABLE.X)

    if rank == 0:
        stored = pickle.loads(pickle.dumps(model))
        results["alone"] = [each.predict_proba(TABLE.X) for each in (model, stored)]
    with pytest.raises(ValueError, match="the same rows in the same order"):
        model.fit(TABLE.X[rank::2], TABLE.y[rank::2], groups=TABLE.shortcut[rank::2])
    (folder / f"{rank}.pkl").write_bytes(pickle.dumps(results))


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch(run_process, folder, port, n_processes=2)
    return [pickle.loads((folder / f"{rank}.pkl").read_bytes()) for rank in range(2)]


# One test, as each of pytest's workers that took part of it would start the processes again.
def test_two_processes_train_the_model_of_one(ranks):
    first, second = ranks
    for name in ("cases", "own_seeds", "cached", "whole", "resumed"):
        np.testing.assert_equal(first[name], second[name], err_msg=name)

    for (cls, params), found in zip(CASES, first["cases"], strict=True):
        alone, case = fit_case(cls, params, False), f"{cls.__name__} with {params}"
        assert_allclose(found["proba"], alone["proba"], atol=1e-4, err_msg=case)
        assert_allclose(found["sample_weight"], alone["sample_weight"], rtol=1e-3, err_msg=case)
        assert_allclose(found["group_weights"], alone["group_weights"], atol=1e-5, err_msg=case)
        if cls is BLOODClassifier:
            assert alone["shortcut_errors"].shape[1] == 1
            assert_array_equal(found["shortcut_errors"], alone["shortcut_errors"])

    # Between them, they run each training row once.
    seen = [{row.tobytes() for row in rank["seen"]} for rank in ranks]
    assert not seen[0] & seen[1]
    assert len(seen[0] | seen[1]) == 483 - 48
    assert abs(len(seen[0]) - len(seen[1])) <= 1

    # With their own seeds, starting weights, dropout and BatchNorm, they found a shortcut together.
    assert len(first["own_seeds"]["group_weights"][0]) == 2 * 2 * 2

    assert_array_equal(*first["cached"])
    assert_array_equal(first["resumed"], first["whole"])
    assert_array_equal(first["alone"], [first["whole"]] * 2)

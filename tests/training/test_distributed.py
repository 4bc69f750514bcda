"""One fit on two CPU processes, which accelerate starts on this machine."""

import os
import pickle
import socket
import subprocess
import sys

import launched
import numpy as np
import pytest
from launched import CASES, TABLE, fit_case
from numpy.testing import assert_allclose, assert_array_equal

from skood import BLOODClassifier

pytestmark = pytest.mark.filterwarnings("ignore:.*no better than chance")  # The fits are cut short.


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [
        # With the GPUs hidden, this launcher's processes run on the CPU.
        *(sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes=2"),
        *("--main_process_ip=127.0.0.1", f"--main_process_port={port}"),
        *(launched.__file__, str(folder)),
    ]
    env = os.environ | {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    run = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)
    assert run.returncode == 0, run.stderr[-4000:]
    return [pickle.loads((folder / f"{rank}.pkl").read_bytes()) for rank in range(2)]


def test_two_processes_train_the_model_of_one(ranks):
    for rank in ranks:
        for model, attributes in zip(rank["cases"], rank["attributes"], strict=True):
            vars(model).update(attributes)
    for case, first, second in zip(CASES, ranks[0]["cases"], ranks[1]["cases"], strict=True):
        alone = fit_case(*case, False)
        proba = first.predict_proba(TABLE.X)
        assert_array_equal(proba, second.predict_proba(TABLE.X))
        assert_allclose(proba, alone.predict_proba(TABLE.X), atol=1e-4, err_msg=str(case))
        assert_allclose(second.sample_weight_, alone.sample_weight_, rtol=1e-3)
        if isinstance(alone, BLOODClassifier):
            assert alone.shortcut_errors_.shape[1] == 1
            assert_array_equal(first.shortcut_errors_, alone.shortcut_errors_)
            assert_array_equal(second.shortcut_errors_, alone.shortcut_errors_)
        if "group_weights" in alone.history_[0]:
            weights = [model.history_[:, "group_weights"] for model in (first, second, alone)]
            assert weights[0] == weights[1]
            assert_allclose(weights[0], weights[2], atol=1e-5)

    # Between them, they run each training row once.
    seen = [{row.tobytes() for row in rank["seen"].numpy()} for rank in ranks]
    assert not seen[0] & seen[1]
    assert len(seen[0] | seen[1]) == 483 - 48
    assert abs(len(seen[0]) - len(seen[1])) <= 1

    # With no seed, other starting weights, dropout and BatchNorm, they still end alike.
    first, second = (rank["unseeded"] for rank in ranks)
    assert_array_equal(first.predict_proba(TABLE.X), second.predict_proba(TABLE.X))
    assert first.history_[:, "group_weights"] == second.history_[:, "group_weights"]
    assert len(first.history_[0, "group_weights"]) == 2 * 2 * 2

    assert np.ptp([rank["cached"] for rank in ranks], axis=(0, 1)).max() == 0
    for rank in ranks:
        assert_array_equal(rank["resumed"], ranks[0]["whole"])
        assert "the same rows in the same order" in rank["sharded"]
    assert_array_equal(ranks[0]["alone"], ranks[0]["whole"])

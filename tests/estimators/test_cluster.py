"""Searches and `compare` on a Dask cluster of two processes on this machine."""

from unittest.mock import patch

import dask
import joblib
import pytest
import torch
from dask.distributed import Client
from helpers import make_table, quick
from launched import START_METHOD, start_server
from numpy.testing import assert_array_equal
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import FunctionTransformer

from skood import DFLClassifier, ERMClassifier, GroupDROClassifier
from skood._utils.device import resolve_device
from skood.metrics import make_group_scorer
from skood.model_selection import compare

TABLE = make_table(600)


def device_among_two_gpus():
    with patch.multiple(
        torch.cuda, is_available=lambda: True, device_count=lambda: 2, current_device=lambda: 0
    ):
        return resolve_device("auto").index


class Logged(FunctionTransformer):
    """Keeps some columns, and adds a line to a file whenever it is fitted."""

    def __init__(self, start, path):
        super().__init__()
        self.start, self.path = start, path

    def fit(self, X, y=None):
        with open(self.path, "a") as file:
            file.write("fitted\n")
        return self

    def transform(self, X):
        return X[:, self.start :]


def search(folder, memory, n_jobs):
    log = folder / f"{n_jobs}.log"
    model = quick(DFLClassifier, biased_transform=Logged(2, log), memory=memory, device="cpu")
    grid = {"biased_transform__start": [2, 3], "gamma": [0.5, 1, 2]}
    found = GridSearchCV(model, grid, scoring=make_group_scorer(), cv=2, refit=False, n_jobs=n_jobs)
    found.set_params(error_score="raise").fit(TABLE.X, TABLE.y, groups=TABLE.shortcut)
    # Each stage fits the transformer once for each of its own two folds.
    return found.cv_results_["mean_test_score"], log.read_text().count("\n") // 2


def comparison(n_jobs):
    models = [quick(cls, device="cpu") for cls in (ERMClassifier, GroupDROClassifier)]
    found = compare(models, TABLE.X, TABLE.y, groups=TABLE.shortcut, cv=2, seeds=1, n_jobs=n_jobs)
    return found.group_scores


@pytest.mark.filterwarnings(r"ignore:\w+Classifier (has next|is no bet)")
def test_a_cluster_gives_the_same_results_shares_the_stage_and_spreads_out(routing, tmp_path):
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    start_server()
    with (
        dask.config.set({"distributed.worker.multiprocessing-method": START_METHOD}),
        Client(
            dashboard_address="127.0.0.1:0", scheduler_kwargs={"dashboard": False}, **settings
        ) as client,
        joblib.parallel_config("dask"),
    ):
        client.run(torch.set_num_threads, 1)
        scores, n_stages = search(tmp_path, tmp_path / "memory", n_jobs=-1)
        compared = comparison(n_jobs=-1)
        n_tasks = client.run(lambda dask_worker: dask_worker.state.executed_count)
        devices = [sorted(client.run(device_among_two_gpus).values()) for _ in range(2)]
    assert min(n_tasks.values()) > 0
    assert devices == [[0, 1], [0, 1]]

    expected, n_unshared = search(tmp_path, None, n_jobs=None)
    assert_array_equal(scores, expected)
    assert (n_stages, n_unshared) == (2 * 2, 2 * 6)
    assert compared == comparison(n_jobs=None)

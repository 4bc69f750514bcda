"""Threads that fit and predict at the same time do not see each other's work."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from helpers import make_images, make_table, quick
from numpy.testing import assert_array_equal
from torch import nn

from skood import ERMClassifier
from skood._estimators import base
from skood.feature_extraction import FrozenFeatures

TABLE = make_table(200)
SECONDS_TO_FAIL = 60


def during_fit(monkeypatch, action):
    """Call `action` in the middle of each fit of an ERMClassifier."""
    method = ERMClassifier._method
    plan = method.plan
    monkeypatch.setattr(method, "plan", lambda *args: (action(), plan(*args))[1])


@pytest.mark.parametrize("order_of_ending", [(0, 1, 2), (1, 0, 2), (2, 0, 1)])
def test_fits_that_overlap_leave_torchs_generator_as_it_was(order_of_ending, monkeypatch):
    has_begun, may_end, fits = threading.Semaphore(0), [], []

    def wait():
        may_end.append(event := threading.Event())
        has_begun.release()
        event.wait(SECONDS_TO_FAIL)

    during_fit(monkeypatch, wait)
    before = torch.get_rng_state()
    with ThreadPoolExecutor(3) as threads:
        for seed in range(3):
            model = quick(ERMClassifier, random_state=seed)
            fits.append(threads.submit(model.fit, TABLE.X, TABLE.y))
            assert has_begun.acquire(timeout=SECONDS_TO_FAIL)
        for number in order_of_ending:
            may_end[number].set()
            fits[number].result()
    assert torch.equal(torch.get_rng_state(), before)


def test_predict_during_a_refit_uses_the_old_model(monkeypatch):
    model, seen = quick(ERMClassifier).fit(TABLE.X, TABLE.y), []
    expected = model.predict_proba(TABLE.X)
    during_fit(monkeypatch, lambda: seen.append(model.predict_proba(TABLE.X)))
    model.fit(TABLE.X, 1 - TABLE.y)
    assert_array_equal(seen, [expected])


def test_a_refit_that_ends_during_predict_does_not_give_the_old_network_new_labels(monkeypatch):
    model = quick(ERMClassifier).fit(TABLE.X, TABLE.y)
    expected, device_for = model.predict(TABLE.X), base.device_for

    def refit(module, device):
        model.fit(TABLE.X, np.array(["b", "a"])[TABLE.y])
        return device_for(module, device)

    monkeypatch.setattr(base, "device_for", refit)
    assert_array_equal(model.predict(TABLE.X), expected)
    assert_array_equal(model.classes_, ["a", "b"])


class Interrupted(nn.Module):
    """Lets `other` run on the same network in another thread, just after its last layer."""

    other = None

    def __init__(self):
        super().__init__()
        self.head = nn.Linear(3, 2)

    def forward(self, X):
        logits = self.head(X.mean((2, 3)))
        if (other := Interrupted.other) and threading.current_thread() is threading.main_thread():
            with ThreadPoolExecutor(1) as thread:
                thread.submit(other, self, X).result()
        return logits


def test_frozen_features_are_not_those_of_another_threads_rows(monkeypatch):
    X = make_images(10).X
    frozen = FrozenFeatures(Interrupted()).fit(X)
    expected = frozen.transform(X)
    monkeypatch.setattr(Interrupted, "other", lambda network, batch: network(1 - batch))
    assert_array_equal(frozen.transform(X), expected)


def test_threads_that_share_frozen_features_get_their_own_and_fill_one_cache(tmp_path):
    parts = np.split(make_images(200).X, 20)
    frozen = FrozenFeatures(Interrupted()).fit(parts[0])
    expected = list(map(frozen.transform, parts))
    frozen.set_params(memory=tmp_path).fit(parts[0])
    for _ in range(2):
        with ThreadPoolExecutor(4) as threads:
            assert_array_equal(list(threads.map(frozen.transform, parts)), expected)
    assert len(list(tmp_path.rglob("*.sqlite"))) == 1

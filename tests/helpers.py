"""Small tasks with a planted shortcut, and estimators set up for them."""

import io
import pickle
from contextlib import nullcontext
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
import torch
from packaging.version import Version
from PIL import Image
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import Bunch
from torch import nn

from skood import (
    BLOODClassifier,
    DFLClassifier,
    ERMClassifier,
    GroupDROClassifier,
    IRMClassifier,
    JTTClassifier,
    NURDClassifier,
    PIClassifier,
    PoEClassifier,
    XRMClassifier,
)
from skood._training.batches import Batches
from skood.corruptions import FeatureMask

TESTS = Path(__file__).parent
CAN_SIMULATE_GPU = hasattr(torch.utils.backend_registration, "_DummyBackendModule")
ROOT = TESTS.parent
SKLEARN = Version(sklearn.__version__).release
needs_temperature = pytest.mark.skipif(SKLEARN < (1, 8), reason="new in scikit-learn 1.8")

BIASED = [NURDClassifier, JTTClassifier, PoEClassifier, DFLClassifier]
BY_ENVIRONMENT = [BLOODClassifier, GroupDROClassifier, IRMClassifier, PIClassifier]
ALL = [ERMClassifier, *BIASED, *BY_ENVIRONMENT, XRMClassifier]
# Every objective whose batches can be divided. With a mask, the biased network is the user's too.
MASKED = {"biased_transform": FeatureMask([0, 1])}
SPLITTABLE = [
    *((cls, MASKED if cls in BIASED else {}) for cls in ALL),
    *((cls, MASKED | {"joint": True}) for cls in (PoEClassifier, DFLClassifier)),
]


def make_table(n=600, *, flip=(0.05, 0.3), n_classes=2, prior=None, signal=1.0, seed=0):
    """The first `n_classes` columns hold a noisy signal, and the others a clean shortcut.

    With two classes, the signal alone is right 76% of the time, and 92% with `signal=2`.
    """
    rng = np.random.default_rng(seed)
    y = rng.choice(n_classes, n, p=prior)
    site = np.arange(n) % len(flip)
    flipped = rng.random(n) < np.array(flip)[site]
    shortcut = (y + flipped * rng.integers(1, n_classes, n)) % n_classes
    one_hot = np.eye(n_classes)
    X = np.c_[signal * one_hot[y] + rng.normal(size=(n, n_classes)), one_hot[shortcut]]
    return Bunch(X=X, y=y, site=site, shortcut=shortcut)


def make_curved_table(n, **params):
    """No linear model can read this signal: the label says whether two columns' signs agree."""
    table = make_table(n, **params)
    rng = np.random.default_rng(n)
    sign = rng.choice([-1, 1], n)
    table.X[:, :2] = rng.normal(np.c_[sign, sign * (2 * table.y - 1)], 0.5)
    return table


def robust_accuracy(model, n_classes=2, **params):
    tests = [make_table(4000, flip=[p], n_classes=n_classes, seed=1, **params) for p in (0.1, 0.9)]
    return min(model.score(test.X, test.y) for test in tests)


def has_released_dropout():
    """Tell whether a seed drops the units that it does in torch 2.13. In 2.6 it drops others."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        kept = torch.dropout(torch.ones(16), 0.5, True).nonzero().ravel()
    return kept.tolist() == [2, 6, 7, 9, 10, 11, 12, 14, 15]


def second_half(X):
    X = np.asarray(X)
    return X[:, X.shape[1] // 2 :]


def shortcut_only():
    return FunctionTransformer(second_half)


def quick(cls, **params):
    """Return an estimator that fits `make_table` in a fraction of a second."""
    defaults = {"max_epochs": 3, "random_state": 0}
    if cls in BIASED:
        defaults |= {"biased_transform": shortcut_only(), "cv": 2}
        if "biased_estimator" not in params:
            defaults["biased_max_epochs"] = 2
    if cls is IRMClassifier:
        defaults["warmup_steps"] = 5
    if cls is PIClassifier:
        defaults["biased_max_epochs"] = 2
    return cls(**(defaults | params))


def fit(model, table, X=None, y=None, **params):
    if type(model) in BY_ENVIRONMENT:
        params.setdefault("groups", table.site)
    return model.fit(table.X if X is None else X, table.y if y is None else y, **params)


class Linear(nn.Module):
    def __init__(self, n_features=4, n_classes=2):
        super().__init__()
        self.layer = nn.Linear(n_features, n_classes)

    def forward(self, X):
        return self.layer(X.flatten(1))


class Head(nn.Module):
    """A trained network whose features are the columns, many times over.

    A last layer on so many features settles in a few epochs, which keeps `RobustClassifier` quick.
    """

    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4 * 64, 2)

    def forward(self, X):
        return self.fc(X.repeat(1, 64))


def small_network():
    """Return the same network each time. It draws nothing as it trains."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 2))


def watch_steps(monkeypatch, watcher):
    """Run the second to the fifth step of each training epoch in the context `watcher()`."""
    iterate = Batches.__iter__

    def watched(self):
        batches = iterate(self)
        yield next(batches)
        with watcher() if self.training else nullcontext():
            yield from islice(batches, 4)
        yield from batches

    monkeypatch.setattr(Batches, "__iter__", watched)


class Spy(Linear):
    """Records the training batches of all its copies."""

    seen: list[torch.Tensor] = []

    def forward(self, X):
        if self.training:
            Spy.seen.append(X.clone())
        return super().forward(X)


def make_images(n=240, *, side=16, flip=(0.05, 0.3), noise=0, seed=0):
    """The centre is bright for class 1, and the border's colour is the shortcut."""
    table = make_table(n, flip=flip, seed=seed)
    is_bright = table.y ^ (np.random.default_rng(seed + 1000).random(n) < noise)
    X = np.random.default_rng(seed).integers(60, size=(n, side, side, 3), dtype=np.uint8)
    X[np.arange(n), :, :, table.shortcut] += 180
    centre = slice(side // 4, side - side // 4)
    X[:, centre, centre] = 60 + 120 * is_bright[:, None, None, None]
    return Bunch(X=X, y=table.y, site=table.site, shortcut=table.shortcut)


def make_pairs(n=400, *, flip=(0.05, 0.3), noise=0, seed=0):
    """The premise holds the meaning, and the hypothesis begins with the shortcut."""
    table, rng = make_table(n, flip=flip, seed=seed), np.random.default_rng(seed + 1000)
    filler = (" ".join(rng.choice(list("abcdefgh"), rng.integers(2, 6))) for _ in range(2 * n))
    X = [
        (f"{['bad', 'good'][y]} {next(filler)}", f"{['zed', 'qux'][z]} {next(filler)}")
        for y, z in zip(table.y ^ (rng.random(n) < noise), table.shortcut, strict=True)
    ]
    return Bunch(X=X, y=np.array(["no", "yes"])[table.y], site=table.site, shortcut=table.shortcut)


class Counted(nn.Module):
    """A user's network, with BatchNorm and dropout. `n_rows` counts what all copies have seen."""

    n_rows = 0

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 8, 4, 4), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout())
        self.fc = nn.Linear(128, 2)

    def forward(self, X):
        Counted.n_rows += len(X)
        return self.fc(self.body(X).flatten(1))


def modules_named_in(stored):
    names = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(module)
            return super().find_class(module, name)

    Recorder(io.BytesIO(stored)).load()
    return names


def as_frame(table):
    signal = table.X[:, 1] - table.X[:, 0]
    signal[::20] = np.nan
    scanner = pd.Categorical(np.array(["old", "new"])[table.shortcut])
    return pd.DataFrame({"signal": signal, "scanner": scanner}, index=np.arange(len(signal))[::-1])


def as_numbers(exported, frame):
    """Encode a frame for an exported module, as docs/exporting.md says to."""
    numbers = frame[exported.columns].copy()
    for name, known in exported.categories.items():
        numbers[name] = np.where(
            frame[name].isna(), np.nan, pd.Index(known).get_indexer(frame[name])
        )
    for name in numbers.select_dtypes("datetime"):
        numbers[name] = (frame[name] - pd.Timestamp(0)) / pd.Timedelta(days=1)
    return numbers.to_numpy(dtype=float, copy=True)


def save_images(images, folder, suffix="png"):
    paths = [str(folder / f"{i}.{suffix}") for i in range(len(images))]
    for image, path in zip(images, paths, strict=True):
        Image.fromarray(image).save(path)
    return paths

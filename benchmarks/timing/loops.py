"""All of `ERMClassifier.fit` on small networks, against a plain loop and against stock skorch."""

from collections.abc import Iterator
from functools import partial

import torch
from skorch import NeuralNetClassifier
from timing.ratios import Row, in_turns, seconds
from timing.task import SIZES, make_mlp, make_task
from torch.nn import functional as F

from skood import ERMClassifier

EPOCHS = 2
TASK = make_task()


def ours(n_hidden: int, batch_size: int, **settings: object) -> None:
    ERMClassifier(
        make_mlp(n_hidden),
        max_epochs=EPOCHS,
        batch_size=batch_size,
        validation_fraction=None,
        device="cpu",
        **settings,
    ).fit(TASK.X, TASK.y)


def by_hand(n_hidden: int, batch_size: int, fused: bool | None = None) -> None:
    module, X, y = make_mlp(n_hidden), torch.from_numpy(TASK.X), torch.from_numpy(TASK.y)
    optimizer = torch.optim.Adam(module.parameters(), fused=fused)
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(y)).split(batch_size):
            optimizer.zero_grad()
            F.cross_entropy(module(X[rows]), y[rows]).backward()
            optimizer.step()


def stock_skorch(n_hidden: int, batch_size: int) -> None:
    NeuralNetClassifier(
        make_mlp(n_hidden),
        criterion=torch.nn.CrossEntropyLoss,
        optimizer=torch.optim.Adam,
        lr=1e-3,
        max_epochs=EPOCHS,
        batch_size=batch_size,
        train_split=None,
        iterator_train__shuffle=True,
        verbose=0,
    ).fit(TASK.X, TASK.y)


def measure() -> Iterator[Row]:
    fits = {
        "Adam": partial(ours, optimizer=torch.optim.Adam),
        "unfused": partial(ours, optimizer=torch.optim.Adam, optimizer__fused=False),
        "default": ours,
        "loop": by_hand,
        "fused loop": partial(by_hand, fused=True),
    }
    times = in_turns({key: partial(seconds, fit, 256, 128) for key, fit in fits.items()}, 15)
    size = "256 hidden, batches of 128"
    yield f"ERM with Adam, {size} / plain loop", list(times["Adam"] / times["loop"]), 1.0
    yield "The same, with fused=False", list(times["unfused"] / times["loop"]), None
    yield f"ERM, {size} / fused loop", list(times["default"] / times["fused loop"]), None

    for size in SIZES:
        fits = (ours, by_hand, stock_skorch)
        times = in_turns({fit.__name__: partial(seconds, fit, *size) for fit in fits}, repeats=9)
        name = "ERM, {} hidden, batches of {}".format(*size)
        yield f"{name} / plain loop", list(times["ours"] / times["by_hand"]), 1.0
        yield f"{name} / stock skorch", list(times["ours"] / times["stock_skorch"]), 0.6

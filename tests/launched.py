"""What each of two processes runs for test_distributed.py. It pickles the results to a folder."""

import os
import pickle
import sys
import warnings
from pathlib import Path

import numpy as np
import torch
from helpers import SPLITTABLE, Spy, fit, make_table, quick, shortcut_only, small_network
from skorch.callbacks import Callback, Freezer, Unfreezer
from torch import nn

from skood import BLOODClassifier, ERMClassifier, GroupDROClassifier, NURDClassifier

# 483 rows leave a last batch of three, which one process takes alone.
TABLE = make_table(483)
# BLOOD needs more rows to find the shortcut.
LARGER = make_table(2000)
CASES = [
    *((cls, params) for cls, params in SPLITTABLE if cls is not BLOODClassifier),
    # Each process draws its own dropout for the shallow models. On the shortcut alone, that
    # cannot change their guesses.
    (BLOODClassifier, {"biased_transform": shortcut_only()}),
    (ERMClassifier, {"validation_fraction": None}),
    (ERMClassifier, {"callbacks": [Freezer("0.*", at=1), Unfreezer("0.*", at=2)]}),
    (ERMClassifier, {"gradient_accumulation": 2}),
    (GroupDROClassifier, {"gradient_accumulation": 2}),
]


def fit_case(cls, params, distributed):
    table, batch_size = (LARGER, 128) if cls is BLOODClassifier else (TABLE, 32)
    weight = np.random.default_rng(0).lognormal(size=len(table.y))
    model = quick(cls, module=small_network(), batch_size=batch_size, max_epochs=2, **params)
    return fit(model.set_params(distributed=distributed), table, sample_weight=weight)


class Stop(Callback):
    def on_epoch_begin(self, net, **kwargs):
        if len(net.history) == 2 and os.environ.pop("STOP", None):
            raise KeyboardInterrupt


def main(folder, rank):
    results = {"cases": [fit_case(*case, True) for case in CASES]}
    # A pickle leaves out what an estimator has for each row.
    results["attributes"] = [
        {k: v for k, v in vars(each).items() if isinstance(v, np.ndarray)}
        for each in results["cases"]
    ]

    fit(quick(ERMClassifier, module=Spy, max_epochs=1, batch_size=32, distributed=True), TABLE)
    results["seen"] = torch.cat(Spy.seen)

    noisy = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 2))
    results["unseeded"] = fit(
        BLOODClassifier(noisy, max_epochs=2, max_shortcuts=1, distributed=True), LARGER
    )

    # The second process has a cache of its own, as it would on another machine.
    model = quick(NURDClassifier, memory=folder / f"memory {rank}", distributed=True)
    results["cached"] = [fit(model, TABLE).predict_proba(TABLE.X) for _ in range(2)]

    model = quick(GroupDROClassifier, module=noisy, callbacks=[Stop()], distributed=True)
    results["whole"] = fit(model, TABLE).predict_proba(TABLE.X)
    os.environ["STOP"] = "1"
    try:
        fit(model.set_params(checkpoint_dir=folder / "checkpoints"), TABLE)
    except KeyboardInterrupt:
        results["resumed"] = fit(model, TABLE).predict_proba(TABLE.X)

    try:
        model.fit(TABLE.X[rank::2], TABLE.y[rank::2], groups=TABLE.shortcut[rank::2])
    except ValueError as error:
        results["sharded"] = str(error)
    if rank == 0:
        results["alone"] = model.predict_proba(TABLE.X)
    (folder / f"{rank}.pkl").write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    warnings.filterwarnings("error", ".*trains as ERM")
    torch.set_num_threads(1)
    main(Path(sys.argv[1]), int(os.environ["RANK"]))

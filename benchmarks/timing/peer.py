"""Whole fits of GroupDRO and JTT against SpuCo's, which run in an environment of their own.

SpuCo's JTT draws as many rows as the training set has, so both sides take equally many steps.
"""

import os
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from timing.ratios import Row, Skipped, in_turns, seconds
from timing.task import SIZES, make_mlp, make_task

from skood import GroupDROClassifier, JTTClassifier

EPOCHS, UPWEIGHT = 3, 5


def measure() -> Iterator[Row]:
    if not (python := os.getenv("SPUCO_PYTHON")):
        raise Skipped("SPUCO_PYTHON is not set")
    task = make_task()
    with subprocess.Popen(
        [python, "-W", "ignore", "-m", "timing.peer_side"],
        cwd=Path(__file__).parents[1],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as peer:

        def theirs(*request: object) -> float:
            print(*request, EPOCHS, UPWEIGHT, file=peer.stdin, flush=True)
            return float(peer.stdout.readline())

        for n_hidden, batch_size in (SIZES[0], SIZES[-1]):
            shared = {"module": make_mlp(n_hidden), "batch_size": batch_size, "max_epochs": EPOCHS}
            shared |= {"validation_fraction": None, "device": "cpu"}
            fits = {
                "GroupDRO": partial(GroupDROClassifier(**shared).fit, groups=task.shortcut),
                "JTT": JTTClassifier(biased_max_epochs=1, upweight=UPWEIGHT, **shared).fit,
            }
            for name, fit in fits.items():
                timers = {
                    "ours": partial(seconds, fit, task.X, task.y),
                    "theirs": partial(theirs, name, n_hidden, batch_size),
                }
                times = in_turns(timers, repeats=3)
                label = f"{name} / SpuCo's, {n_hidden} hidden, batches of {batch_size}"
                yield label, list(times["ours"] / times["theirs"]), 0.5

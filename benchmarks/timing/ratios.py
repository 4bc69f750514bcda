"""Time rivals in turns, so that a change in the machine's speed falls on all of them."""

import random
from collections.abc import Callable
from functools import partial
from time import perf_counter

import numpy as np

# The work, its ratio in each repeat, and the most that it should be.
Row = tuple[str, list[float], float | None]


class Skipped(Exception):
    """This machine lacks what a part needs."""


def seconds(work: Callable, *args: object, **kwargs: object) -> float:
    start = perf_counter()
    work(*args, **kwargs)
    return perf_counter() - start


def in_turns(
    timers: dict[str, Callable[[], float]], repeats: int, warm_up: bool = True
) -> dict[str, np.ndarray]:
    """Return what each timer returns in each repeat. Each repeat has an order of its own."""
    times: dict[str, list[float]] = {name: [] for name in timers}
    shuffle = random.Random(0).sample
    for _ in range(warm_up + repeats):
        for name in shuffle(list(timers), len(timers)):
            times[name].append(timers[name]())
    return {name: np.array(values[warm_up:]) for name, values in times.items()}


def ratios(ours: Callable, theirs: Callable, repeats: int, warm_up: bool = True) -> list[float]:
    timers = {"ours": partial(seconds, ours), "theirs": partial(seconds, theirs)}
    times = in_turns(timers, repeats, warm_up)
    return list(times["ours"] / times["theirs"])

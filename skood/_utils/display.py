"""Progress bars."""

from collections.abc import Iterable

from tqdm import tqdm

_SECONDS_OF_LONG_JOB = 10


def progress_bar(
    title: str, total: int, unit: str, verbose: int | str, over: Iterable | None = None
) -> tqdm:
    """Return a bar. If `verbose` is "auto", it appears only once the job has proved long."""
    delay = _SECONDS_OF_LONG_JOB if verbose == "auto" else 0
    return tqdm(over, desc=title, total=total, unit=unit, disable=not verbose, delay=delay)

"""Tell the user of a doubt, of a missing optional dependency, or of a long job's progress."""

import inspect
import warnings
from collections.abc import Iterable
from importlib import import_module
from typing import Any

from tqdm import tqdm

from skood._utils.sklearn_private import WRAPPING_MODULES

_INSIDE = ("skood.", "contextlib", "functools", *WRAPPING_MODULES)
_SECONDS_OF_LONG_JOB = 10


def warn_caller(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning that points outside this package, however deep the cause lies."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith(_INSIDE):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)


def require(module: str, *, extra: str) -> Any:
    """Return the module, or say which of skood's extras installs it."""
    package = module.partition(".")[0]
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if (error.name or package).partition(".")[0] != package:
            raise
        raise ImportError(
            f"This needs {package}, which comes with skood's {extra!r} extra. "
            f'Run: pip install "skood[{extra}]"'
        ) from error


def progress_bar(
    title: str, total: int, unit: str, verbose: int | str, over: Iterable | None = None
) -> tqdm:
    """Return a bar. If `verbose` is "auto", it appears only once the job has proved long."""
    delay = _SECONDS_OF_LONG_JOB if verbose == "auto" else 0
    return tqdm(over, desc=title, total=total, unit=unit, disable=not verbose, delay=delay)

"""Import an optional dependency on first use."""

from importlib import import_module
from typing import Any


def require(module: str, *, extra: str) -> Any:
    """Return the module, or say which of skood's extras installs it."""
    package = module.partition(".")[0]
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if (error.name or package).partition(".")[0] != package:
            raise
        raise ImportError(
            f"This needs {package}, which comes with skood's {extra!r} extra. In skood's folder, "
            f'run: pip install ".[{extra}]"'
        ) from error

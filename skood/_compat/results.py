"""Results and scorers that earlier releases stored."""

from dataclasses import MISSING, fields
from typing import Any


def set_state(result: Any, state: dict[str, Any]) -> None:
    """Unpickle a dataclass. Fields that are newer than the pickle take their defaults."""
    made = {f.name: f.default_factory() for f in fields(result) if f.default_factory is not MISSING}
    vars(result).update(made | state)

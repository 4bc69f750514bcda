"""The user's callbacks, which may hold live objects such as a TensorBoard writer."""

import pickle
from typing import Any

import cloudpickle
from skorch.callbacks import Callback


def copy_callbacks(value: Any) -> Any:
    """Copy each callback in `value`, but not what it holds.

    A callback's state is then its fit's own, and what it writes still reaches the user's objects.
    """
    if isinstance(value, Callback):
        twin = object.__new__(type(value))
        twin.__dict__.update(vars(value))
        return twin
    return type(value)(map(copy_callbacks, value)) if type(value) in (list, tuple) else value


def live_objects(value: Any) -> list:
    """Return what the callbacks in `value` hold that cannot be copied or stored."""
    if isinstance(value, list | tuple):
        return [each for inner in value for each in live_objects(inner)]
    held = vars(value).values() if isinstance(value, Callback) else [value]
    return [each for each in held if not _can_be_stored(each)]


def _can_be_stored(value: Any) -> bool:
    try:
        cloudpickle.dumps(value)
    except (TypeError, RuntimeError, pickle.PicklingError):
        return False
    return True

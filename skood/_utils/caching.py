"""Cache results in the user's `memory`, under keys that depend on content alone."""

import io
import os
import pickle
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, TypeGuard, TypeVar

import cloudpickle
import torch
from joblib import Memory
from joblib.hashing import NumpyHasher
from torch.nn.utils import parametrize

from skood._utils.kept_files import digest_file, keep, locked, recall, verified, with_checksum
from skood._utils.messages import warn_caller

T = TypeVar("T")

_VERSION = version("skood")
# Where the code stands in its file is of no account.
_PARTS_OF_CODE = ("code", "consts", "names", "varnames", "argcount", "flags", "exceptiontable")


def cached(memory: Any, key: Any, compute: Callable[[], T]) -> T:
    """Return `compute()`, or what it returned before for an equal `key`.

    In a folder, a worker that needs what another is computing waits for it.
    """
    if memory is None:
        return compute()
    name, folder = digest(key), folder_of(memory)
    if folder is None:
        stored = memory.cache(_result, ignore=["compute"])(name, compute)
        if (content := verified(stored, name.encode())) is not None:
            return pickle.loads(content)
        warn_caller(
            f"An entry of {memory!r} is damaged. It is computed again until you clear that."
        )
        return compute()
    if isinstance(memory, str | os.PathLike):
        with suppress(OSError):
            Memory(os.fspath(memory), verbose=0)  # It makes the folder, and tells git to ignore it.
    # joblib would unpickle a file before it could be checked. Its `reduce_size` knows this layout.
    path = folder / "skood" / "results" / name / "output.pkl"
    with locked(path.with_name("lock")):
        if (content := recall(path)) is not None:
            return pickle.loads(content)
        result = compute()
        keep(path, lambda file: pickle.dump(result, file))
    return result


def _result(key: str, compute: Callable[[], Any]) -> bytes:
    return with_checksum(pickle.dumps(compute()), key.encode())


def folder_of(memory: Any) -> Path | None:
    """Return the folder that joblib keeps results in, and empties on `clear`, if there is one."""
    if isinstance(memory, str | os.PathLike):
        return Path(memory, "joblib").expanduser()
    is_local = getattr(memory, "backend", None) == "local" and memory.store_backend is not None
    return Path(memory.store_backend.location) if is_local else None


def digest(value: Any, *, skipping: Iterable = ()) -> str:
    """Hash a value. An object of skood's that has a `fingerprint` is hashed by that.

    The objects in `skipping` count by their types alone.
    """
    hasher = _ContentHasher(coerce_mmap=True)
    hasher.skipped = set(map(id, skipping))
    return hasher.hash((value, _VERSION))


class _ContentHasher(NumpyHasher):
    """joblib's hash, made to follow tensors, and the code that a script or a notebook defines."""

    skipped: set[int]
    # joblib would sort each dict, though its order may decide the result, as that of layers does.
    _batch_setitems = pickle._Pickler._batch_setitems  # type: ignore[attr-defined]

    def save(self, value: Any, *args: Any, **kwargs: Any) -> None:
        kind = type(value)
        if id(value) in self.skipped:
            value = kind.__name__
        elif isinstance(value, torch.nn.Module) and parametrize.is_parametrized(value):
            # torch refuses to pickle such a module, whose class it has made on the spot.
            value = (parametrize.type_before_parametrizations(value), vars(value))
        elif kind.__module__.startswith("skood.") and hasattr(kind, "fingerprint"):
            value = (kind.__name__, value.fingerprint)
        elif kind.__module__ == "skood" and _is_folder(folder := getattr(value, "module", None)):
            paths = sorted(Path(folder).expanduser().rglob("*"))
            files = [(path.name, digest_file(path)) for path in paths if path.is_file()]
            value = (kind.__name__, value.get_params(deep=False), files)
        elif isinstance(value, torch.Tensor) and not torch.nn.parameter.is_lazy(value):
            # joblib's own hash of a tensor depends on where it lies in memory.
            data = value.detach().to_dense().cpu().reshape(-1).contiguous().view(torch.uint8)
            value = (str(value.dtype), tuple(value.shape), value.requires_grad, data.numpy())
        elif kind is torch.device:
            value = value.type  # Workers share results, whichever GPU each has.
        elif isinstance(value, FunctionType | type):
            _CodePickler(code := io.BytesIO()).dump(value)
            value = code.getvalue()
        super().save(value, *args, **kwargs)

    def save_reduce(
        self, build: Any, arguments: Any, state: Any = None, *rest: Any, obj: Any = None
    ) -> None:
        # skood reads its own attributes by name, and storing an estimator changes their order.
        if isinstance(state, dict) and type(obj).__module__.partition(".")[0] == "skood":
            state = dict(sorted(state.items()))
        super().save_reduce(build, arguments, state, *rest, obj=obj)


class _CodePickler(cloudpickle.Pickler):
    """Pickles code with all that it refers to, and alike in every process."""

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            return [getattr(value, f"co_{part}") for part in _PARTS_OF_CODE]
        if isinstance(value, set | frozenset):
            return sorted(value, key=repr)
        return digest(value) if isinstance(value, torch.Tensor) else None

    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        if not isinstance(value, type) or reduced is NotImplemented or len(reduced) < 3:
            return reduced
        build, arguments, (attributes, *state), *rest = reduced
        # cloudpickle tags a class with a random id, and copying an instance adds an attribute.
        arguments = tuple(a for a in arguments if not re.fullmatch("[0-9a-f]{32}", str(a)))
        for name in ("__slotnames__", "__firstlineno__"):
            attributes.pop(name, None)
        return build, arguments, (attributes, *state), *rest


def _is_folder(module: Any) -> TypeGuard[str]:
    return isinstance(module, str | os.PathLike) and Path(module).expanduser().is_dir()

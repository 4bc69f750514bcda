"""Save a net after each epoch, so that a fit that is run again goes on where it stopped."""

import io
import os
import pickle
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import torch
from filelock import FileLock, Timeout
from skorch.callbacks import Callback, EarlyStopping
from skorch.history import History

from skood._training.callbacks import live_objects
from skood._training.net import Net
from skood._training.processes import Processes
from skood._utils.device import CPU
from skood._utils.kept_files import keep, recall
from skood._utils.pickling import tensor_on
from skood._utils.seeding import Seed, rng_states, set_rng_states


@contextmanager
def claim_folder(root: Any, key: str, processes: Processes) -> Iterator[Path]:
    """Yield the folder of the fit that `key` describes, and delete it once that fit has ended.

    A lock keeps an equal fit that runs at the same time out, and dies with its process. Only the
    first of several `processes` uses the folder.
    """
    if processes.rank:
        yield Path(root)
        return
    for number in count():
        folder = Path(root).expanduser() / f"fit-{key}-{number}"
        was_there = os.path.isdir(folder)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            lock = FileLock(folder / "lock", timeout=0).acquire()
        except (Timeout, FileNotFoundError):
            if folder.parent.is_dir():
                continue
            raise
        except OSError as error:
            if isinstance(error, PermissionError) and was_there:
                continue  # It holds a colleague's equal fit.
            raise ValueError(f"checkpoint_dir='{root}' cannot be written to: {error}") from error
        with lock:
            yield folder
            shutil.rmtree(folder, ignore_errors=True)
        return


def first_seed(folder: Path, seed: Seed, processes: Processes) -> Seed:
    """Return the seed that the fit began with, which differs where `random_state` is None."""
    if not processes.rank:
        if (content := recall(folder / "seed")) is not None:
            seed = Seed(int(content))
        else:
            # Whatever depends on the seed has it in its name, so a new one meets nothing stale.
            keep(folder / "seed", lambda file: file.write(str(seed.value).encode()))
    return processes.from_first(seed)


@dataclass
class Checkpoints:
    """Names the checkpoints of one fit, in its `folder`."""

    folder: Path
    processes: Processes
    uses: Counter[str] = field(default_factory=Counter)

    def next(self, stage: str, seed: Seed, generators: list[np.random.Generator]) -> "Checkpoint":
        # A method may train several nets with one seed, and does so in the same order every time.
        name = f"{stage.partition(' ')[0]}-{seed.value}"
        self.uses[name] += 1
        return Checkpoint(self.folder / f"{name}-{self.uses[name]}.pt", self.processes, generators)


@dataclass(eq=False)
class Checkpoint(Callback):
    """Keep all that a net's next epoch depends on at `path`, and begin from what is there.

    `generators` are those that its rows' corruptions draw from.
    """

    path: Path
    processes: Processes
    generators: list[np.random.Generator]

    def on_train_begin(self, net: Net, **kwargs: Any) -> None:
        # A resumed fit goes on with these as the user has made them anew.
        self.live_objects_ = live_objects(_other_callbacks(net))
        content = self.processes.from_first(None if self.processes.rank else recall(self.path))
        if content is None:
            return
        state = torch.load(io.BytesIO(content), map_location="cpu", weights_only=False)
        for part, saved in zip(net.stateful_parts(), state["parts"], strict=True):
            part.load_state_dict(saved)
        for each, trainable in zip(net.module_.parameters(), state["trainable"], strict=True):
            each.requires_grad_(trainable)
        unpickler = _Unpickler(io.BytesIO(state["callbacks"]))
        unpickler.live, unpickler.device = self._live_parts(net), net.device
        for callback, saved in zip(_other_callbacks(net), unpickler.load(), strict=True):
            if saved is not None:
                getattr(callback, "__setstate__", vars(callback).update)(saved)
        net.epochs_resumed_ = len(state["history"]) - len(net.history)
        net.history, net.stop_requested_ = History(state["history"]), state["has_stopped"]
        of_torch, generators = state["random"][self.processes.rank]
        set_rng_states(of_torch, net.device)
        for rng, saved in zip(self.generators, generators, strict=True):
            rng.bit_generator.state = saved

    def on_epoch_end(self, net: Net, **kwargs: Any) -> None:
        generators = [rng.bit_generator.state for rng in self.generators]
        random = self.processes.from_all((rng_states(net.device), generators))
        if self.processes.rank:
            return
        pickler = _Pickler(callbacks := io.BytesIO())
        pickler.numbers = {id(part): number for number, part in enumerate(self._live_parts(net))}
        try:
            pickler.dump(list(map(_state_of, _other_callbacks(net))))
        except (TypeError, AttributeError, pickle.PicklingError) as error:
            raise ValueError(
                f"checkpoint_dir saves the callbacks' state, but one cannot be pickled: {error}"
            ) from error
        state = {
            "parts": [part.state_dict() for part in net.stateful_parts()],
            "trainable": [each.requires_grad for each in net.module_.parameters()],
            "callbacks": callbacks.getvalue(),
            "history": net.history.to_list(),
            "has_stopped": net.stop_requested_,
            "random": random,
        }
        keep(self.path, lambda file: torch.save(state, file))

    def _live_parts(self, net: Net) -> list:
        """What a callback may refer to, and must still refer to after loading, not to a copy of."""
        network = [*net.module_.modules(), *net.criterion_.modules(), *net.module_.parameters()]
        return [net, net.optimizer_, *_other_callbacks(net), *network, *self.live_objects_]


class _Pickler(cloudpickle.Pickler):
    numbers: dict[int, int]

    def persistent_id(self, value: Any) -> int | torch.Tensor | None:
        # The fit may resume on another GPU.
        if id(value) not in self.numbers and torch.is_tensor(value) and value.device != CPU:
            return tensor_on(CPU, value)
        return self.numbers.get(id(value))


class _Unpickler(pickle.Unpickler):
    live: list
    device: torch.device

    def persistent_load(self, saved: int | torch.Tensor) -> Any:
        return self.live[saved] if isinstance(saved, int) else tensor_on(self.device, saved)


def _state_of(callback: Any) -> Any:
    # When it is pickled, EarlyStopping leaves out the best weights, which it is yet to load.
    return vars(callback) if isinstance(callback, EarlyStopping) else callback.__getstate__()


def _other_callbacks(net: Net) -> list:
    return [callback for _, callback in net.callbacks_ if not isinstance(callback, Checkpoint)]

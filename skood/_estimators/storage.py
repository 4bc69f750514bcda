"""The stored form of an estimator, which may leave the hospital. docs/estimators.md describes it.

Stored estimators must open in every later release. To change what is stored, raise `FORMAT` and
convert the older state in `_compat/estimators.py`.
"""

from collections import Counter
from dataclasses import asdict, fields, replace
from typing import Any

import numpy as np
import torch
from skorch.history import History
from torch import nn

from skood._compat.estimators import FORMAT, upgraded
from skood._estimators.params import SkorchParamsEstimator
from skood._fitting.preprocessing import preprocessor_of
from skood._fitting.problem import Problem
from skood._inputs.formats import (
    ArrayFormat,
    ImageFormat,
    InputFormat,
    MixedTableFormat,
    RawTableFormat,
    TableFormat,
    TextFormat,
)
from skood._inputs.tables.columns import Column
from skood._training.callbacks import live_objects
from skood._training.net import Net
from skood._utils.messages import warn_caller
from skood._utils.pickling import on_cpu, picklable, reparametrized
from skood.modules import MLP, BagOfWords, ConvNet
from skood.modules._encoders import FrozenPairNetwork, FrozenTextNetwork, TextNetwork
from skood.modules._loading.loaded import seal, unseal
from skood.modules._pretrained import ImageNetwork, PooledImageNetwork, PretrainedNetwork
from skood.modules._tables import SparseNetwork, TableNetwork

# Each has a value for every training row, and so gives away a patient's label or nuisance.
PER_ROW = (
    "biased_proba_",
    "error_set_",
    "inferred_groups_",
    "inferred_nuisance_",
    "sample_weight_",
    "shortcut_errors_",
    "validation_mask_",
)
_PRIVATE_STATE = (
    "_backbone",
    "_confirmed",
    "_decision_offset",
    "_has_default_network",
    "_input_format",
    "_stores_rows",
)

_FLAGS: dict[str, type[InputFormat]] = {
    "text": TextFormat,
    "raw": RawTableFormat,
    "mixed": MixedTableFormat,
    "array": ArrayFormat,
}
_DEFAULT_NETWORKS = {kind.__name__: kind for kind in (MLP, ConvNet, TableNetwork, SparseNetwork)}
_PRETRAINED_NETWORKS = {
    cls.kind: cls
    for cls in (ImageNetwork, PooledImageNetwork, TextNetwork, FrozenTextNetwork, FrozenPairNetwork)
}

# A name that fewer rows hold may be a person's.
_MIN_ROWS = 5


def is_fitted_state(name: str) -> bool:
    return name.endswith("_") or name in _PRIVATE_STATE


def to_stored(state: dict[str, Any]) -> dict[str, Any]:
    """Replace skood's own objects in an estimator's attributes with plain data."""
    left_out = ("net_", "_input_format", "_backbone", *(() if "_stores_rows" in state else PER_ROW))
    stored = {k: v for k, v in state.items() if k not in left_out}
    stored["_format"] = FORMAT
    stored["_skorch_params"] = dict(state["_skorch_params"])
    if "_input_format" in state:
        stored["_form"] = _store_format(state["_input_format"])
    if "_backbone" in state:
        stored["_backbone"] = _store_module(state["_backbone"], built_here=False)
    if net := state.get("net_"):
        _leave_out_live_callbacks(stored)
        stored["_net"] = {
            "module": _store_module(net.module_, state["_has_default_network"]),
            "history": net.history.to_list(),
            "batch_size": net.batch_size,
            "form": _store_format(net.preprocessor.input_format),
        }
    # An estimator within this one sees to its own tensors.
    stored = on_cpu(stored, skipping=(SkorchParamsEstimator,))
    stored["module"] = picklable(stored.get("module"))
    if stored.keys() & {"_net", "_backbone", "best_estimator_"}:
        stored = seal(stored) | {"_skorch_params": seal(stored["_skorch_params"])}
    return stored


def from_stored(stored: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """Rebuild the attributes. The network stays on the CPU until it first predicts."""
    state = unseal(upgraded(stored, defaults))
    state["_skorch_params"] = unseal(state["_skorch_params"])
    state["module"] = reparametrized(state["module"])
    if form := state.pop("_form", None):
        state["_input_format"] = _load_format(form)
    if "_backbone" in state:
        state["_backbone"] = _load_module(state["_backbone"])
    if net := state.pop("_net", None):
        state["net_"] = _load_net(net, state["logit_offset_"])
    return state


def _leave_out_live_callbacks(stored: dict[str, Any]) -> None:
    """A trained model must be storable, whatever watched it train."""
    params = stored["_skorch_params"]
    of_callbacks = {name: v for name, v in params.items() if name.startswith("callbacks__")}
    if live := live_objects([stored["callbacks"], *of_callbacks.values()]):
        warn_caller(
            "The estimator is stored without its callbacks, as one holds an object that cannot be "
            f"stored ({type(live[0]).__name__}). It predicts the same. Set them again to refit."
        )
        stored["callbacks"] = None
        stored["_skorch_params"] = {k: v for k, v in params.items() if k not in of_callbacks}


def _load_net(stored: dict[str, Any], offset: np.ndarray) -> Net:
    module = _load_module(stored["module"])
    module.eval()
    net = Net(
        module,
        classes=np.arange(len(offset)),
        batch_size=stored["batch_size"],
        preprocessor=preprocessor_of(_load_format(stored["form"]), module),
    ).initialize()
    net.history, net.offset = History(stored["history"]), offset
    return net


def _store_format(input_format: InputFormat) -> dict[str, Any]:
    form = {"channel_axis": None, "pixels": None} | asdict(input_format)
    if form["columns"] is None:
        del form["columns"]
    return form | {flag: True for flag, kind in _FLAGS.items() if type(input_format) is kind}


def _load_format(form: dict[str, Any]) -> InputFormat:
    kind: type[InputFormat] = ImageFormat if form["pixels"] else TableFormat
    kind = next((flagged for flag, flagged in _FLAGS.items() if form.get(flag)), kind)
    if form.get("encoding"):
        form = form | {"encoding": [Column(**column) for column in form["encoding"]]}
    return kind(**{each.name: form[each.name] for each in fields(kind) if each.name in form})


def _store_module(module: nn.Module, built_here: bool) -> Any:
    if isinstance(module, PretrainedNetwork):
        return {"pretrained": module.kind, **module._to_files()}
    if isinstance(module, BagOfWords):
        return {"bag": True, **module._to_files()}
    # An instance of a default network that the user passed in may have been altered.
    if not (built_here and type(module) in _DEFAULT_NETWORKS.values()):
        return picklable(module)
    arrays = {name: tensor.numpy(force=True) for name, tensor in module.state_dict().items()}
    return {"name": type(module).__name__, "config": module.config, "state_dict": arrays}


def _load_module(stored: Any) -> nn.Module:
    if isinstance(stored, nn.Module):
        return reparametrized(stored)
    if "pretrained" in stored:
        return _PRETRAINED_NETWORKS[stored["pretrained"]]._from_files(stored)
    if "bag" in stored:
        return BagOfWords._from_files(stored)
    # On the meta device nothing is initialised, so the global generator is not drawn from.
    with torch.device("meta"):
        module = _DEFAULT_NETWORKS[stored["name"]](**stored["config"])
    tensors = {name: torch.tensor(array) for name, array in stored["state_dict"].items()}
    module.load_state_dict(tensors, assign=True)
    return module


def without_rare_group_names(problem: Problem) -> Problem:
    data = problem.data
    if data.groups is None:
        return problem
    labels = without_rare_strings(data.environment_names, data.groups[data.active])
    return replace(problem, data=replace(data, group_labels=labels))


def without_rare_strings(labels: list, codes: np.ndarray) -> list:
    """Number the strings that few of the rows with `codes` hold. A label may be a tuple of them."""
    parts = [label if isinstance(label, tuple) else (label,) for label in labels]
    counts: Counter[Any] = Counter()
    for each, count in zip(parts, np.bincount(codes, minlength=len(labels)), strict=True):
        counts.update({part: count for part in each if isinstance(part, str | bytes)})
    rare = [part for part, count in counts.items() if count < _MIN_ROWS]
    names = {part: f"<rare value {number}>" for number, part in enumerate(rare, start=1)}
    return [
        tuple(map(names.get, label, label)) if isinstance(label, tuple) else names.get(label, label)
        for label in labels
    ]

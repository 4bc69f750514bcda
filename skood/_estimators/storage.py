"""The stored form of an estimator. docs/estimators.md describes it.

Stored estimators must open in every later release. To change what is stored, raise `FORMAT` and
convert the older state in `from_stored`.
"""

from dataclasses import asdict, fields
from typing import Any

import numpy as np
import torch
from skorch.history import History
from torch import nn

from skood._estimators.params import SkorchParamsEstimator
from skood._fitting.preprocessing import preprocessor_of
from skood._inputs.formats import (
    ArrayFormat,
    InputFormat,
    MixedTableFormat,
    RawTableFormat,
    TableFormat,
)
from skood._inputs.images.format import ImageFormat
from skood._inputs.tables.columns import Column
from skood._inputs.text.format import TextFormat
from skood._training.callbacks import live_objects
from skood._training.net import Net
from skood._utils.cpu_copy import on_cpu
from skood._utils.parametrized import picklable, reparametrized
from skood._utils.warnings import warn_caller
from skood.modules import MLP, ConvNet
from skood.modules._encoders import FrozenPairNetwork, FrozenTextNetwork, TextNetwork
from skood.modules._pooled_network import PooledImageNetwork
from skood.modules._pretrained import ImageNetwork, PretrainedNetwork
from skood.modules._sealing import seal, unseal
from skood.modules._tables import SparseNetwork, TableNetwork

FORMAT = 5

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
    state = dict(stored)
    if (number := state.pop("_format")) > FORMAT:
        raise ValueError(
            f"This estimator was stored in format {number}, and this version of skood reads "
            f"formats up to {FORMAT}. Upgrade skood."
        )
    # A parameter that is newer than the estimator has no say in its predictions.
    state = defaults | unseal(state) | {"_skorch_params": unseal(state["_skorch_params"])}
    state["module"] = reparametrized(state["module"])
    if number < 5 and state.keys() & {"_net", "estimator_"}:
        # Its probabilities were not shifted, and storing it again must lose nothing.
        offset = np.zeros(len(state["classes_"]), dtype=np.float32)
        state |= {"logit_offset_": offset, "_decision_offset": None, "_stores_rows": True}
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
    # On the meta device nothing is initialised, so the global generator is not drawn from.
    with torch.device("meta"):
        module = _DEFAULT_NETWORKS[stored["name"]](**stored["config"])
    tensors = {name: torch.tensor(array) for name, array in stored["state_dict"].items()}
    module.load_state_dict(tensors, assign=True)
    return module

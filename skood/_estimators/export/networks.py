"""Give one input to the networks of one estimator, or of several folds."""

import copy
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from skood._estimators.export.images import image_batch
from skood._estimators.export.tables import all_categories, table_batch
from skood._estimators.export.text import shared_tokenizer, text_batch
from skood._estimators.export.tracing import Recorder
from skood._inputs.formats import ImageFormat, MixedTableFormat
from skood._utils.pickling import on_cpu, with_plain_weights
from skood.modules._adapters import without_adapters
from skood.modules._encoders import TextNetwork
from skood.modules._pretrained import PretrainedNetwork


def record_networks(
    recorder: Recorder, estimators: list[Any]
) -> tuple[list[torch.Tensor], dict[str, Any]]:
    """Return the softmax of each network's logits, and the attributes that describe the input."""
    networks = [_plain_copy(each.module_) for each in estimators]
    formats = [each.net_.preprocessor.input_format for each in estimators]
    attributes: dict[str, Any] = {}
    if isinstance(networks[0], TextNetwork):
        attributes["tokenizer"] = shared_tokenizer(networks)
        inputs = [text_batch(recorder, networks[0].tokenizer, formats[0].shape[0])] * len(networks)
    else:
        categories = {}
        if isinstance(formats[0], MixedTableFormat):
            names = getattr(estimators[0], "feature_names_in_", formats[0].columns or ())
            attributes["columns"] = names = list(map(str, names))
            categories = all_categories(formats, names)
            attributes["categories"] = {names[j]: each for j, each in categories.items() if names}
        X = recorder.input("X")
        inputs = [_array_batch(X, form, categories) for form in formats]

    outputs = []
    for estimator, network, (batch, is_refused) in zip(estimators, networks, inputs, strict=True):
        logits = recorder.call(network, batch)
        if not type(network).__module__.startswith("skood."):
            # The user's may give one logit, which is that of the second class against the first.
            logits = logits.reshape(batch.shape[0], -1)
            logits = F.pad(logits, (len(estimator.classes_) - logits.shape[1], 0))
        # A layer might swallow a NaN, and ONNX drops every check.
        outputs.append(logits.softmax(dim=1).masked_fill(is_refused.unsqueeze(1), torch.nan))
    return outputs, attributes


def _array_batch(X: Any, form: Any, categories: dict[int, list]) -> tuple[Any, Any]:
    """Return a network's batch, and the rows that `predict` would refuse for their values."""
    is_image = isinstance(form, ImageFormat)
    batch = image_batch(X, form) if is_image else table_batch(X, form, categories)
    is_bad = batch.isinf() if isinstance(form, MixedTableFormat) else ~batch.isfinite()
    return batch, is_bad.flatten(1).any(dim=1)


def _plain_copy(network: nn.Module) -> Any:
    network = with_plain_weights(copy.deepcopy(on_cpu(network)))
    if isinstance(network, PretrainedNetwork):
        network.model = without_adapters(network.model)
    return network

"""Put the exported module together. docs/exporting.md describes it."""

import copy
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from skood._estimators.export.arrays import table_input
from skood._estimators.export.images import ImageInput
from skood._estimators.export.text import text_classifier
from skood._estimators.export.tracing import without_skood
from skood._inputs.formats import InputFormat, MixedTableFormat
from skood._inputs.images.arrays import channels_first
from skood._inputs.images.format import ImageFormat
from skood._utils.cpu_copy import on_cpu
from skood._utils.parametrized import with_plain_weights
from skood.modules._adapters import without_adapters
from skood.modules._encoders import TextNetwork
from skood.modules._pretrained import PretrainedNetwork


class _OfOneLogit(nn.Module):
    def forward(self, logit: torch.Tensor) -> torch.Tensor:
        return F.pad(logit.reshape(-1, 1), (1, 0)).softmax(dim=1)


class _OfArrays(nn.Module):
    """A row that `predict` would refuse for its values gets NaN, which a layer might swallow."""

    def __init__(
        self, prepare: nn.Module, network: nn.Module, softmax: nn.Module, takes_gaps: bool
    ) -> None:
        super().__init__()
        self.prepare, self.network, self.softmax = prepare, network, softmax
        self.takes_gaps = takes_gaps

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        X = self.prepare(input)
        is_bad = X.isinf() if self.takes_gaps else ~X.isfinite()
        is_refused = is_bad.flatten(1).any(dim=1, keepdim=True)
        return self.softmax(self.network(X)).masked_fill(is_refused, torch.nan)


def export_network(estimator: Any) -> nn.Module:
    """Return the probabilities of the network's own logits.

    The module is a stock container of the graphs, since a copy of a graph loses its attributes.
    """
    network = with_plain_weights(copy.deepcopy(on_cpu(estimator.module_)))
    if isinstance(network, PretrainedNetwork):
        network.model = without_adapters(network.model)
    input_format = estimator.net_.preprocessor.input_format
    exported: Any
    if isinstance(network, TextNetwork):
        # Sequential passes on one argument only.
        exported = nn.Module()
        exported.classifier = without_skood(text_classifier(network, n_texts=input_format.shape[0]))
        exported.forward = exported.classifier.forward
        exported.tokenizer = network.tokenizer.backend
    else:
        softmax = _OfOneLogit() if _has_one_logit(network, input_format) else nn.Softmax(dim=1)
        prepare = (
            ImageInput(input_format)
            if isinstance(input_format, ImageFormat)
            else table_input(input_format)
        )
        takes_gaps = isinstance(input_format, MixedTableFormat)
        exported = nn.Sequential(without_skood(_OfArrays(prepare, network, softmax, takes_gaps)))
    if isinstance(input_format, MixedTableFormat):
        names = getattr(estimator, "feature_names_in_", input_format.columns or ())
        exported.columns = list(map(str, names))
        encoded = zip(exported.columns, input_format.encoding or (), strict=False)
        exported.categories = {
            name: list(c.categories) for name, c in encoded if c.categories is not None
        }
    exported.classes = [plain_label(label) for label in estimator.classes_]
    return exported.eval()


def plain_label(label: Any) -> Any:
    if isinstance(label, np.datetime64 | np.timedelta64) and isinstance(label.item(), int):
        # Python has no nanoseconds, for which numpy would give a bare count.
        label = label.astype(f"{label.dtype.kind}8[us]")
    return label.item() if isinstance(label, np.generic) else label


@torch.no_grad()
def _has_one_logit(network: nn.Module, input_format: InputFormat) -> bool:
    """Only a module of the user's can, which shows on any two rows of the right shape."""
    if isinstance(input_format, MixedTableFormat) or isinstance(network, PretrainedNetwork):
        return False
    shape = input_format.shape
    if isinstance(input_format, ImageFormat) and not input_format.resizes:
        shape = channels_first(np.empty((0, *shape)), input_format.channel_axis).shape[1:]
    network.eval()
    return network(torch.zeros(2, *shape)).numel() == 2

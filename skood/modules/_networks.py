"""Plain networks for tables, images and text, and a head for the features of a frozen one."""

import copy
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, cast

import numpy as np
import torch
from torch import nn

from skood._inputs.rows import Rows
from skood._inputs.text.tokens import FIRST_TEXT, SECOND_TEXT

_MAX_FINAL_SIDE = 4
_MAX_WIDTH_FACTOR = 8
# Hundreds of weights move a logit together, and one bias at their pace would take a whole fit to
# reach the odds of a rare class.
_BIAS_GAIN = 10
_BUCKETS = 2**14
# This makes up for the default networks' learning rate, which suits layers that compound.
_WORD_GAIN = 5


class DefaultNetwork(nn.Module):
    """Standardises its input along the first axis of a row, then applies `layers`.

    A stored estimator holds `config` and the `state_dict`, so the layers that a given `config`
    builds, and their names, must never change.
    """

    mean: torch.Tensor
    scale: torch.Tensor

    def __init__(self, layers: list[nn.Module], **config: Any) -> None:
        super().__init__()
        self.config = config
        self.layers = nn.Sequential(*layers)
        first, *others = config["input_shape"]
        self.register_buffer("mean", torch.zeros(first, *(1 for _ in others)))
        self.register_buffer("scale", torch.ones_like(self.mean))

    def forward(self, X: torch.Tensor) -> torch.Tensor:
        return self.layers((X - self.mean).div_(self.scale))

    def _is_standardized(self) -> bool:
        return bool(self.mean.any() or (self.scale != 1).any())

    def _standardize_to(self, batches: Iterable[torch.Tensor]) -> None:
        """Set the mean and scale of each column or channel from all of `batches`."""
        count, origin = 0, None
        total, squares = torch.zeros(2, len(self.mean), dtype=torch.float64)
        for batch in batches:
            values = batch.transpose(0, 1).flatten(1).to(torch.float64, copy=True)
            # Measuring from a value in the data makes a constant column's variance exactly 0.
            origin = values[:, :1].clone() if origin is None else origin
            values -= origin
            count += values.shape[1]
            total += values.sum(1)
            squares += values.square_().sum(1)
        assert origin is not None
        deviation = (squares / count - (total / count) ** 2).clamp(min=0).sqrt().float()
        self.mean.copy_((origin[:, 0] + total / count).float().view_as(self.mean))
        self.scale.copy_(torch.where(deviation > 0, deviation, 1).view_as(self.scale))


class MLP(DefaultNetwork):
    """A multilayer perceptron for tables of numbers, with none missing.

    An estimator fills in `input_shape` and `n_classes`, and standardises each column (each
    channel, for images, which are flattened).

    Parameters
    ----------
    input_shape : tuple of int
        The shape of one row.
    n_classes : int
        The number of logits.
    hidden_layer_sizes : sequence of int, default=None
        The widths of the hidden layers. None gives two layers, each twice as wide as the input
        but within 64 to 256. An empty sequence gives a linear model.
    dropout : float, default=0.1
        The dropout rate after each hidden layer.

    Examples
    --------
    >>> import torch
    >>> MLP((5,), 3)(torch.zeros(2, 5)).shape
    torch.Size([2, 3])
    """

    def __init__(
        self,
        input_shape: Sequence[int],
        n_classes: int,
        *,
        hidden_layer_sizes: Sequence[int] | None = None,
        dropout: float = 0.1,
    ) -> None:
        n_inputs = torch.Size(input_shape).numel()
        if hidden_layer_sizes is None:
            hidden_layer_sizes = [min(max(2 * n_inputs, 64), 256)] * 2
        super().__init__(
            [nn.Flatten(), *dense_layers(n_inputs, hidden_layer_sizes, n_classes, dropout)],
            input_shape=tuple(input_shape),
            n_classes=n_classes,
            hidden_layer_sizes=tuple(hidden_layer_sizes),
            dropout=dropout,
        )


class ConvNet(DefaultNetwork):
    """A small convolutional network: the default for images.

    Strided convolutions, at least two, halve the image until no side is above 4. Two dense
    layers follow. An estimator fills in `input_shape` and `n_classes`, and standardises each
    channel.

    Parameters
    ----------
    input_shape : tuple of int
        One image's (channels, height, width).
    n_classes : int
        The number of logits.
    width : int, default=16
        The first convolution's channels. They double at each later one, up to eight times this.
    dropout : float, default=0.3
        The dropout rate before the dense layers.

    Examples
    --------
    >>> import torch
    >>> ConvNet((3, 32, 48), 10)(torch.zeros(2, 3, 32, 48)).shape
    torch.Size([2, 10])
    """

    def __init__(
        self, input_shape: Sequence[int], n_classes: int, *, width: int = 16, dropout: float = 0.3
    ) -> None:
        if len(input_shape) != 3:
            raise ValueError(
                f"ConvNet takes images, but the rows have shape {tuple(input_shape)}. Use MLP."
            )
        if width < 1:
            raise ValueError(f"width must be at least 1. Got {width!r}.")
        channels, *sides = input_shape
        layers: list[nn.Module] = []
        depth = 0
        while depth < 2 or max(sides) > _MAX_FINAL_SIDE:
            kernel = 3 if depth else 5
            stride = 2 if max(sides) > _MAX_FINAL_SIDE else 1
            n_out = width * min(2**depth, _MAX_WIDTH_FACTOR)
            layers += [nn.Conv2d(channels, n_out, kernel, stride, kernel // 2), nn.ReLU()]
            channels, sides, depth = n_out, [-(-side // stride) for side in sides], depth + 1
        hidden = max(4 * width, 2 * n_classes)
        layers += [
            nn.Flatten(),
            nn.Dropout(dropout),
            nn.Linear(channels * sides[0] * sides[1], hidden),
            nn.ReLU(),
            nn.Linear(hidden, n_classes),
        ]
        super().__init__(
            layers,
            input_shape=tuple(input_shape),
            n_classes=n_classes,
            width=width,
            dropout=dropout,
        )

    def forward(self, X: torch.Tensor) -> torch.Tensor:
        # Convolutions over few channels are much faster in this memory layout.
        return super().forward(X.contiguous(memory_format=torch.channels_last))


class LinearHead(DefaultNetwork):
    """A linear model of standardised features, which stands in for a network's last layer."""

    def __init__(self, input_shape: Sequence[int], n_classes: int) -> None:
        linear = nn.Linear(input_shape[0], n_classes)
        # From zero, stopping early shrinks the weights as a ridge penalty would.
        nn.init.zeros_(linear.weight)
        nn.init.zeros_(linear.bias)
        super().__init__([linear], input_shape=tuple(input_shape), n_classes=n_classes)

    def forward(self, X: torch.Tensor) -> torch.Tensor:
        bias = cast(nn.Linear, self.layers[0]).bias
        return super().forward(X).add(bias, alpha=_BIAS_GAIN - 1)

    def _standardize_to(self, batches: Iterable[torch.Tensor]) -> None:
        super()._standardize_to(batches)
        # Magnified, the rounding error of a nearly constant feature would not survive `as_linear`.
        self.scale.clamp_(min=(1e-3 * self.mean.abs()).clamp(min=0.01 * self.scale.median()))

    def _table(self, rows: Rows) -> torch.Tensor:
        return (rows.batch(np.arange(len(rows)), self.mean.device) - self.mean).div_(self.scale)

    def _set_layer(self, weight: torch.Tensor, bias: torch.Tensor) -> None:
        self.layers[0].load_state_dict({"weight": weight, "bias": bias / _BIAS_GAIN})

    @torch.no_grad()
    def as_linear(self) -> nn.Linear:
        """Return one layer that does the same to the features as they come."""
        linear = copy.deepcopy(self.layers[-1])
        assert isinstance(linear, nn.Linear)
        linear.weight.div_(self.scale)
        linear.bias.mul_(_BIAS_GAIN).sub_(linear.weight @ self.mean)
        return linear


def dense_layers(
    n_inputs: int, hidden_layer_sizes: Sequence[int], n_classes: int, dropout: float
) -> list[nn.Module]:
    if not isinstance(hidden_layer_sizes, Sequence) or min(hidden_layer_sizes, default=1) < 1:
        raise ValueError(
            "hidden_layer_sizes must be a sequence of positive widths, such as (64, 64). "
            f"Got {hidden_layer_sizes!r}."
        )
    widths = [n_inputs, *hidden_layer_sizes]
    layers: list[nn.Module] = []
    for n_in, n_out in pairwise(widths):
        layers += [nn.Linear(n_in, n_out), nn.ReLU(), nn.Dropout(dropout)]
    return [*layers, nn.Linear(widths[-1], n_classes)]


class HashedWords(nn.Module):
    """A linear model of a batch's tokens and pairs of neighbours, and of a pair's overlap.

    It is the biased model for text, and costs next to nothing beside a transformer.
    A token is told apart by the text that it is in, and by whether the other text has it too.
    Shortcuts are common and meaning lies in rare words, so the rarer a token, the slower it learns.
    """

    pace: torch.Tensor

    def __init__(self, n_classes: int) -> None:
        super().__init__()
        self.words = nn.EmbeddingBag(_BUCKETS, n_classes, mode="sum")
        self.counts = nn.Linear(4, n_classes)
        for parameter in self.parameters():
            nn.init.zeros_(parameter)
        self.register_buffer("pace", torch.ones(_BUCKETS))

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        buckets, present, counts = _word_features(batch)
        words = self.words(buckets, per_sample_weights=present * self.pace[buckets])
        return _WORD_GAIN * words + self.counts(counts)

    def _is_standardized(self) -> bool:
        return bool((self.pace != 1).any())

    def _standardize_to(self, batches: Iterable[torch.Tensor]) -> None:
        """Set each bucket's pace from how often a row has it."""
        totals, n_rows = torch.zeros(_BUCKETS), 0
        for batch in batches:
            buckets, present, _ = _word_features(batch)
            totals += buckets[present].bincount(minlength=_BUCKETS)
            n_rows += len(batch)
        self.pace.copy_((totals / n_rows).clamp(max=0.25).sqrt())


def _word_features(batch: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Return the hashed tokens and pairs, which of them are not padding, and four counts."""
    ids, _, part = batch.unbind(dim=1)
    first, second = part == FIRST_TEXT, part == SECOND_TEXT
    is_word = first | second
    shared = first & _is_among(ids, second) | second & _is_among(ids, first)

    words = 4 * ids + 2 * second + shared
    pairs = 1_000_003 * words[:, :-1] + 7_919 * ids[:, 1:]
    buckets = torch.cat([words, pairs], dim=1) * 40_503 % 1_000_003 % _BUCKETS
    present = torch.cat([is_word, is_word[:, :-1] & is_word[:, 1:]], dim=1)

    n_first, n_second, n_shared = first.sum(1), second.sum(1), (shared & second).sum(1)
    overlap = n_shared / n_second.clamp(min=1)
    counts = [4 * overlap, 2.0 * (overlap == 1), n_first.log1p(), n_second.log1p()]
    return buckets, present, torch.stack(counts, dim=1)


def _is_among(ids: torch.Tensor, chosen: torch.Tensor) -> torch.Tensor:
    """Tell which tokens equal a `chosen` one of their row. `torch.isin` would wait for a GPU."""
    pool = ids.where(chosen, -1).sort(dim=1).values
    places = torch.searchsorted(pool, ids.contiguous()).clamp(max=ids.shape[1] - 1)
    return pool.gather(1, places) == ids

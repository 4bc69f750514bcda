"""Bring the states of a text's tokens to one embedding, as sentence-transformers does.

`save_pretrained` copies this file beside the weights, so it imports only torch. An export traces
it, so nothing here may branch on a tensor.
"""

from collections import OrderedDict
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F


def encoder_of(model: Any) -> nn.Module:
    """Leave out any decoder. T5 gets one even if its configuration says that it has none."""
    has_both = (
        model.config.is_encoder_decoder
        or {"encoder", "decoder"} <= dict(model.named_children()).keys()
    )
    return model.get_encoder() if has_both else model


def pooled(
    states: torch.Tensor, is_token: torch.Tensor, modes: list[str], n_skipped: int
) -> torch.Tensor:
    """Join the result of each of `modes` over a row's tokens, but for the first `n_skipped`."""
    steps = is_token.cumsum(dim=1) * is_token
    counts = steps > n_skipped
    results = []
    for mode in modes:
        if mode == "max":
            highest = states.masked_fill(~counts.unsqueeze(2), -torch.inf).amax(dim=1)
            results.append(highest.masked_fill(~counts.any(dim=1, keepdim=True), 0))
            continue
        weights = counts
        if mode == "cls":
            weights = steps == n_skipped + 1
        elif mode == "lasttoken":
            weights = counts & (steps == steps.amax(dim=1, keepdim=True))
        elif mode == "weightedmean":
            weights = counts * steps
        total = weights.sum(dim=1, keepdim=True).clamp(min=1)
        shares = weights / (total.sqrt() if mode == "mean_sqrt_len_tokens" else total)
        results.append((shares.unsqueeze(1).to(states) @ states).squeeze(1))
    return torch.cat(results, dim=1)


def compared(embeddings: list[torch.Tensor]) -> torch.Tensor:
    """Return what a head sees: a text's embedding u or, for a pair, u, v, |u - v| and u * v."""
    if len(embeddings) == 1:
        return embeddings[0]
    u, v = embeddings
    return torch.cat([u, v, (u - v).abs(), u * v], dim=1)


def outer_markers(is_marker: torch.Tensor, n_leading: int, n_trailing: int) -> torch.Tensor:
    """Mark those of a pair's special tokens that would go around a single text."""
    rank = is_marker.cumsum(dim=1)
    return is_marker & ((rank <= n_leading) | (rank > rank[:, -1:] - n_trailing))


def packed(
    values: torch.Tensor, keep: torch.Tensor, width: int, filler: int, pads_left: bool
) -> torch.Tensor:
    """Close up the `values` that each row is to `keep`, and pad the row to `width`."""
    places = keep.cumsum(dim=1) - 1
    if pads_left:
        places = places + (width - 1 - places[:, -1:])
    # The others go to one more column, which is dropped.
    rows = values.new_full((values.shape[0], width + 1), filler)
    return rows.scatter(1, places.masked_fill(~keep, -1) + 1, values)[:, 1:]


def layers_after_pooling(described: list[dict[str, Any]], width: int) -> tuple[nn.Module, int]:
    """Return new layers for pooled states of this `width`, and the width of their output.

    Their tensors are named as in sentence-transformers' files.
    """
    layers = nn.Sequential()
    for layer in described:
        if layer["type"] == "Dense":
            layers.append(Dense(width, **{k: v for k, v in layer.items() if k != "type"}))
            width = layer["width"]
        elif layer["type"] == "LayerNorm":
            layers.append(nn.Sequential(OrderedDict(norm=nn.LayerNorm(width))))
        elif layer["type"] == "Normalize":
            layers.append(Normalize())
        elif layer["type"] == "Truncate" and layer["width"] < width:
            layers.append(nn.ConstantPad1d((0, layer["width"] - width), 0))  # It cuts off the rest.
            width = layer["width"]
    return layers, width


class Dense(nn.Module):
    def __init__(
        self, n_inputs: int, width: int, bias: bool, activation: str, use_residual: bool
    ) -> None:
        super().__init__()
        self.linear = nn.Linear(n_inputs, width, bias)
        self.activation_function = getattr(nn, activation)()
        self.residual: nn.Module | None = None
        if use_residual:
            self.residual = (
                nn.Identity() if n_inputs == width else nn.Linear(n_inputs, width, False)
            )

    def forward(self, X: torch.Tensor) -> torch.Tensor:
        output = self.activation_function(self.linear(X))
        return output if self.residual is None else output + self.residual(X)


class Normalize(nn.Module):
    def forward(self, X: torch.Tensor) -> torch.Tensor:
        return F.normalize(X, dim=1)

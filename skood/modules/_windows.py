"""Read rows that are longer than a model's limit in windows, and average over each row's windows.

A window holds the row's special tokens, its prompt and a span of each of its texts. A text's spans
are equally long, so that each token counts about as much as any other, and they overlap, so that a
short phrase is whole in one of them. The shorter text of a pair is in every window, if it fills no
more than half. A row that fits is its own one window.

The windows are cut from the batch's tensor, so that an export does the same. It sizes them by the
batch's shape. Elsewhere the values are read, so that no time goes to padding. That costs a GPU no
more than transformers' own look at each attention mask, which follows at once.
"""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import fx
from torch.utils.checkpoint import checkpoint

from skood._inputs.text.tokens import FIRST_TEXT, PADDING, SECOND_TEXT, SPECIAL, Tokenizer
from skood._utils.device import keeping_attention_dropout
from skood._utils.torch_private import require_all_in_graph
from skood.modules._pooling import outer_markers, packed

# Neighbouring spans share at least one in this many of the tokens that there is room for.
_OVERLAP = 8


def across_windows(
    read: Callable[[torch.Tensor], torch.Tensor],
    batch: torch.Tensor,
    tokenizer: Tokenizer,
    n_texts: int,
) -> torch.Tensor:
    """Return the mean over each row's windows of `read`, which takes rows that fit."""
    size, is_traced = tokenizer.max_length, isinstance(batch, fx.Proxy)
    if tokenizer.truncates or (not is_traced and batch.shape[2] <= size):
        return read(batch)
    n_rows, length, part = batch.shape[0], batch.shape[2], batch[:, 2]
    width, excess = _within_and_beyond(length, size)

    # Each token's place in its text, from 1. It is 0 for those that every window has.
    is_text = torch.stack([part == FIRST_TEXT, part == SECOND_TEXT], dim=1)
    places = (is_text.cumsum(dim=2) * is_text - tokenizer.n_prompt).clamp(min=0)
    lengths = places.amax(dim=2)
    counts, spans = _spans(lengths, size - (part != PADDING).sum(dim=1) + lengths.sum(dim=1))

    def share_of(rows: torch.Tensor, turns: torch.Tensor) -> torch.Tensor:
        """Return what these windows add to the mean of each row."""
        turn, last = turns.unsqueeze(1), counts[rows] - 1
        starts = (lengths - spans)[rows] * turn.minimum(last) // last.clamp(min=1)
        place, starts, ends = places[rows], starts.unsqueeze(2), (starts + spans[rows]).unsqueeze(2)
        is_inside = ((place == 0) | ((place > starts) & (place <= ends))).all(dim=1)
        keep = is_inside & (part[rows] != PADDING)
        output = read(_only(batch[rows], keep, width, tokenizer))
        output = output * ((turn <= last) / (last + 1))
        totals = output.new_zeros((n_rows, output.shape[1]))
        # In ONNX, `index_add` is not safe where an index repeats.
        return totals.scatter_add(0, rows.unsqueeze(1).expand_as(output), output)

    room = tokenizer.room(n_texts) // n_texts  # No text that is cut has less.
    n_turns = 1 + _divide_up(excess, room - room // _OVERLAP)
    if is_traced:
        require_all_in_graph(counts <= n_turns, "A row is longer than this program was made for.")
        # torch 2.6 cannot trace `arange`.
        numbers = batch.new_ones((n_rows * n_turns,)).cumsum(dim=0) - 1
        rows = numbers // n_turns
        return share_of(rows, numbers - rows * n_turns)
    windows = (torch.arange(n_turns, device=batch.device) < counts).nonzero()
    # As many windows run at once as the batch has rows, and backward passes run them again, so
    # that the memory is that of a batch of short texts however long these are.
    parts = [each.unbind(dim=1) for each in windows.split(n_rows)]
    # A caller that needs second derivatives turns fused attention off. They need every window's
    # graph, and a later run would have the fused kernel back.
    if torch.is_grad_enabled() and torch.backends.cuda.flash_sdp_enabled():
        run = partial(
            checkpoint,
            share_of,
            use_reentrant=False,
            context_fn=lambda: (nullcontext(), keeping_attention_dropout(batch.device)),
        )
        shares = [run(*each) for each in parts]
    else:
        shares = [share_of(*each) for each in parts]
    return sum(shares[1:], shares[0])


def texts_apart(batch: torch.Tensor, tokenizer: Tokenizer) -> list[torch.Tensor]:
    """Turn a batch of pairs into two of single texts."""
    ids, types, part = batch[:, 0], batch[:, 1], batch[:, 2]
    markers = outer_markers(part == SPECIAL, tokenizer.n_leading, tokenizer.n_trailing)
    planes = (
        ids,
        types.masked_fill(types == 1, 0),
        part.masked_fill(part == SECOND_TEXT, FIRST_TEXT),
    )
    return [
        _only(torch.stack(planes, dim=1), markers | (part == text), batch.shape[2], tokenizer)
        for text in (FIRST_TEXT, SECOND_TEXT)
    ]


def _spans(lengths: torch.Tensor, room: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return each row's number of windows, and how many tokens of each text one of them holds."""
    of_first = lengths[:, 0].minimum((room // 2).maximum(room - lengths[:, 1]))
    rooms = torch.stack([of_first, room - of_first], dim=1)
    overlaps = rooms // _OVERLAP
    counts = 1 + _divide_up((lengths - rooms).clamp(min=0), (rooms - overlaps).clamp(min=1))
    return counts.amax(dim=1, keepdim=True), _divide_up(lengths + (counts - 1) * overlaps, counts)


def _only(
    batch: torch.Tensor, keep: torch.Tensor, width: int, tokenizer: Tokenizer
) -> torch.Tensor:
    """Return a batch of the tokens to `keep`, of which no row has more than `width`."""
    if not isinstance(batch, fx.Proxy):
        width = max(int(keep.sum(dim=1).max()), 1)
    fillers = tokenizer.backend.pad_token_id, 0, PADDING
    planes = [
        packed(batch[:, plane], keep, width, filler, tokenizer.pads_left)
        for plane, filler in enumerate(fillers)
    ]
    return torch.stack(planes, dim=1)


def _within_and_beyond(length: int, size: int) -> tuple[int, int]:
    if torch.__version__ < "2.7":  # It exports `sym_min` for one side of `size` alone.
        excess = (length - size + abs(length - size)) // 2
        return length - excess, excess
    return torch.sym_min(length, size), torch.sym_max(length - size, 0)


def _divide_up(dividend: Any, divisor: Any) -> Any:
    return (dividend + divisor - 1) // divisor

"""Whole fits of ERM, GroupDRO and IRM, against loops that take DomainBed's steps.

DomainBed is not a package that can be installed, so its three updates are written out here. Each
draws a batch from every environment, takes a step of Adam, and reads the loss. The batches are
sliced from tensors, which is faster than DomainBed's own data loaders.
"""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from timing.ratios import Row, in_turns, seconds
from timing.task import make_mlp, make_task
from torch import nn
from torch.nn import functional as F

import skood

N_HIDDEN, BATCH_SIZE, EPOCHS = 256, 128, 2
TASK = make_task()

Batches = list[tuple[torch.Tensor, torch.Tensor]]


def pooled_loss(network: nn.Module, batches: Batches, shares: torch.Tensor) -> torch.Tensor:
    X, y = map(torch.cat, zip(*batches, strict=True))
    return F.cross_entropy(network(X), y)


def group_dro_loss(network: nn.Module, batches: Batches, shares: torch.Tensor) -> torch.Tensor:
    """The network runs once for each environment."""
    losses = torch.stack([F.cross_entropy(network(X), y) for X, y in batches])
    shares.mul_(torch.exp(0.01 * losses.detach())).div_(shares.sum())
    return shares @ losses


def irm_loss(network: nn.Module, batches: Batches, shares: torch.Tensor) -> torch.Tensor:
    """An environment's penalty multiplies the gradients of its batch's two halves."""
    outputs = network(torch.cat([X for X, _ in batches])).chunk(len(batches))
    terms = []
    for logits, (_, y) in zip(outputs, batches, strict=True):
        unit = torch.ones((), requires_grad=True)
        halves = (F.cross_entropy(unit * logits[k::2], y[k::2]) for k in (0, 1))
        even, odd = (torch.autograd.grad(half, unit, create_graph=True)[0] for half in halves)
        terms.append(F.cross_entropy(logits, y) + even * odd)
    return sum(terms) / len(terms)


def by_hand(loss_of: Callable[..., torch.Tensor]) -> None:
    network, X, y = make_mlp(N_HIDDEN), torch.from_numpy(TASK.X), torch.from_numpy(TASK.y)
    optimizer = torch.optim.Adam(network.parameters())
    sites = [torch.from_numpy(TASK.site == site).nonzero()[:, 0] for site in (0, 1)]
    shares = torch.ones(len(sites))
    for _ in range(EPOCHS * len(y) // BATCH_SIZE):
        drawn = [rows[torch.randint(len(rows), (BATCH_SIZE // len(sites),))] for rows in sites]
        loss = loss_of(network, [(X[rows], y[rows]) for rows in drawn], shares)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()


def ours(kind: type) -> None:
    settings = {"max_epochs": EPOCHS, "batch_size": BATCH_SIZE, "validation_fraction": None}
    model = kind(make_mlp(N_HIDDEN), device="cpu", **settings)
    model.fit(TASK.X, TASK.y, groups=None if kind is skood.ERMClassifier else TASK.site)


def measure() -> Iterator[Row]:
    cases = [
        ("ERM", pooled_loss, 0.75),
        ("GroupDRO", group_dro_loss, 0.7),
        ("IRM", irm_loss, 0.6),
    ]
    for name, loss_of, target in cases:
        timers = {
            "ours": partial(seconds, ours, getattr(skood, f"{name}Classifier")),
            "theirs": partial(seconds, by_hand, loss_of),
        }
        times = in_turns(timers, repeats=15)
        yield f"{name} / DomainBed's update", list(times["ours"] / times["theirs"]), target

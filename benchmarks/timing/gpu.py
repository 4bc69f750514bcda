"""ResNet-50 at 224 px on freshly shuffled patches, against the same steps on one constant batch."""

from collections.abc import Iterator
from functools import partial
from time import perf_counter

import numpy as np
import torch
from timing.ratios import Row, Skipped, in_turns
from torch.nn import functional as F

from skood import ERMClassifier
from skood.corruptions import PatchRandomization

BATCH_SIZE, STEPS = 128, 40


def on_a_constant_batch(model: ERMClassifier, X: np.ndarray, y: np.ndarray) -> float:
    module, device = model.module_.train(), model.net_.device
    batch = torch.from_numpy(X[:BATCH_SIZE]).to(device) / 255
    labels = torch.from_numpy(y[:BATCH_SIZE]).to(device)
    optimizer = torch.optim.AdamW(module.parameters(), lr=1e-5, fused=True)
    for _ in range(2):  # The second round is timed, as the fit's second epoch is.
        start = perf_counter()
        for _ in range(STEPS):
            optimizer.zero_grad()
            with torch.autocast(device.type, torch.bfloat16):
                loss = F.cross_entropy(module(batch), labels)
            loss.backward()
            optimizer.step()
        loss.item()
    return perf_counter() - start


def on_patches(model: ERMClassifier, X: np.ndarray, y: np.ndarray) -> float:
    return model.fit(X, y).history_[-1, "dur"]


def measure() -> Iterator[Row]:
    if not torch.cuda.is_available():
        raise Skipped("there is no GPU")
    rng = np.random.default_rng(0)
    X = rng.integers(256, size=(BATCH_SIZE * STEPS, 3, 224, 224), dtype=np.uint8)
    y = rng.integers(2, size=len(X))
    model = ERMClassifier("microsoft/resnet-50", augment=PatchRandomization(14), max_epochs=2)
    model.set_params(batch_size=BATCH_SIZE, mixed_precision="bf16", validation_fraction=None)
    # Both sides then take the same step, with no clipping or averaging.
    model.set_params(optimizer=torch.optim.AdamW, optimizer__fused=True, average_weights=False)
    model.fit(X, y)  # This warms the GPU up, and makes the network for the constant batch.
    timers = {fit.__name__: partial(fit, model, X, y) for fit in (on_patches, on_a_constant_batch)}
    times = in_turns(timers, repeats=3)
    ratios = times["on_patches"] / times["on_a_constant_batch"]
    yield "ResNet-50 with patch randomization / a constant batch", list(ratios), 1.1

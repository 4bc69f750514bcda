"""A frozen backbone: its pass over large JPEG files, and the head that is trained on features.

Each side stops by its own rule. On these features, `LogisticRegression()` reaches its limit of 100
iterations, whereas with scaling and a strong penalty it converges much sooner.
"""

import os
import tempfile
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers
from natural_tasks import RESNET, celeba
from PIL import Image
from sklearn.datasets import load_sample_images
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from timing.ratios import Row, Skipped, in_turns, seconds
from torch import nn

from skood import ERMClassifier

N_PHOTOS, SIDE, BATCH_SIZE = 256, 224, 32
N_FEATURE_ROWS = 16_000


def write_photos(folder: str) -> tuple[list[str], np.ndarray]:
    """Tile scikit-learn's two photos to 1600 x 1200. Enlarged ones would be cheaper to decode."""
    rng, photos = np.random.default_rng(0), load_sample_images().images
    paths, y = [f"{folder}/{i}.jpg" for i in range(N_PHOTOS)], np.arange(N_PHOTOS) % 2
    for path, label in zip(paths, y, strict=True):
        shifted = np.roll(photos[label], rng.integers(400, size=2), axis=(0, 1))
        Image.fromarray(np.tile(shifted, (3, 3, 1))[:1200, :1600]).save(path, quality=90)
    return paths, y


def ours(paths: list[str], y: np.ndarray) -> None:
    ERMClassifier(RESNET, freeze_backbone=True, image_size=SIDE, device="cpu").fit(paths, y)


@torch.no_grad()
def by_hand(paths: list[str], y: np.ndarray) -> None:
    network, features = transformers.AutoModel.from_pretrained(RESNET), []
    for start in range(0, len(paths), BATCH_SIZE):
        images = (Image.open(path).convert("RGB") for path in paths[start : start + BATCH_SIZE])
        pixels = np.stack([image.resize((SIDE, SIDE), Image.BILINEAR) for image in images])
        batch = torch.from_numpy(pixels).permute(0, 3, 1, 2).contiguous()
        features.append(network((batch / 255 - 0.45) / 0.23).pooler_output.flatten(1))
    LogisticRegression().fit(torch.cat(features).numpy(), y)


def head(X: np.ndarray, y: np.ndarray) -> None:
    network = nn.Sequential(nn.Identity(), nn.Linear(X.shape[1], 2))
    ERMClassifier(network, freeze_backbone=True, device="cpu", random_state=0).fit(X, y)


def measure() -> Iterator[Row]:
    warnings.simplefilter("ignore", ConvergenceWarning)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as folder:
        photos = write_photos(folder)
        times = in_turns({fit: partial(seconds, fit, *photos) for fit in (ours, by_hand)}, 5)
    name = "Frozen ResNet-18 at 224 px, on 1600 x 1200 JPEGs / plain loop"
    yield name, list(times[ours] / times[by_hand]), 0.6

    if not Path(os.getenv("SKOOD_DATA", ""), "celeba").exists():
        raise Skipped("SKOOD_DATA has no CelebA")
    ((train, _),) = celeba(0)
    X, y = train.X[:N_FEATURE_ROWS], train.y[:N_FEATURE_ROWS]
    fits = {
        "head": head,
        "plain": LogisticRegression().fit,
        "scaled": make_pipeline(StandardScaler(), LogisticRegression(C=0.001)).fit,
    }
    times = in_turns({key: partial(seconds, fit, X, y) for key, fit in fits.items()}, 9)
    name = f"Linear head on {len(X):,} x {X.shape[1]} features / LogisticRegression"
    yield name, list(times["head"] / times["plain"]), 3
    yield "The same / a scaler and C=0.001", list(times["head"] / times["scaled"]), None

"""The head that is trained on a frozen backbone's features.

Each side stops by its own rule. On these features, `LogisticRegression()` reaches its limit of 100
iterations, whereas with scaling and a strong penalty it converges much sooner.
"""

import os
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from natural_tasks import celeba
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from timing.ratios import Row, Skipped, in_turns, seconds
from torch import nn

from skood import ERMClassifier

N_FEATURE_ROWS = 16_000


def head(X: np.ndarray, y: np.ndarray) -> None:
    network = nn.Sequential(nn.Identity(), nn.Linear(X.shape[1], 2))
    ERMClassifier(network, freeze_backbone=True, device="cpu", random_state=0).fit(X, y)


def measure() -> Iterator[Row]:
    warnings.simplefilter("ignore", ConvergenceWarning)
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

"""Six kinds of input, each with skood's model and the plain code that a user would write instead.

Both sides choose a linear model's penalty on four folds, but for the plain code on pretrained
features, which takes `LogisticRegression()` as it is.
"""

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pydicom
import torch
import transformers
from natural_tasks import MINILM, RESNET
from PIL import Image
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_sample_images
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_limits
from timing.ratios import Skipped

from skood import ERMClassifier
from skood.datasets import load_nli

SIDE, BATCH_SIZE = 224, 32


class Case(NamedTuple):
    X: Any
    y: np.ndarray
    ours: Any
    plain: Any
    simple: Any  # A plain model that needs no pretrained network.


class OneThreadCV(LogisticRegressionCV):
    """On two threads, it takes up to twenty times as long."""

    def fit(self, X: Any, y: Any) -> "OneThreadCV":
        with threadpool_limits(1):
            return super().fit(X, y)


class Pretrained(TransformerMixin, BaseEstimator):
    """A network in batches of 32, in the given order. `read` decodes an image, or is None."""

    def __init__(self, read: Callable | None = None) -> None:
        self.read = read

    def fit(self, X: Any, y: Any = None) -> "Pretrained":
        self.network_ = transformers.AutoModel.from_pretrained(RESNET if self.read else MINILM)
        self.tokenizer_ = None if self.read else transformers.AutoTokenizer.from_pretrained(MINILM)
        return self

    @torch.no_grad()
    def transform(self, X: Any) -> np.ndarray:
        features = self._of_images if self.read else self._of_texts
        starts = range(0, len(X), BATCH_SIZE)
        return torch.cat([features(X[start : start + BATCH_SIZE]) for start in starts]).numpy()

    def _of_images(self, items: Any) -> torch.Tensor:
        images = (self.read(each).convert("RGB") for each in items)
        pixels = np.stack([image.resize((SIDE, SIDE), Image.BILINEAR) for image in images])
        batch = torch.from_numpy(pixels).permute(0, 3, 1, 2).contiguous()
        return self.network_((batch / 255 - 0.45) / 0.23).pooler_output.flatten(1)

    def _of_texts(self, texts: list[str]) -> torch.Tensor:
        tokens = self.tokenizer_(texts, padding=True, truncation=True, return_tensors="pt")
        mask = tokens.attention_mask[..., None]
        return (self.network_(**tokens)[0] * mask).sum(dim=1) / mask.sum(dim=1)


def _linear(X: Any, y: np.ndarray, *steps: Any) -> Case:
    ours = ERMClassifier(module__hidden_layer_sizes=(), device="cpu", random_state=0)
    plain = make_pipeline(*steps, OneThreadCV(Cs=9, cv=4))
    return Case(X, y, ours, plain, plain)


def _thumbnails(read: Callable, items: Any) -> np.ndarray:
    return np.stack([np.ravel(read(each).resize((18, 18))) / 255 for each in items])


def _frozen(X: Any, y: np.ndarray, read: Callable | None) -> Case:
    settings = {"module": RESNET, "image_size": SIDE} if read else {"module": MINILM}
    ours = ERMClassifier(freeze_backbone=True, device="cpu", random_state=0, **settings)
    encoder = FunctionTransformer(partial(_thumbnails, read)) if read else TfidfVectorizer()
    simple = make_pipeline(encoder, OneThreadCV(Cs=9, cv=4))
    return Case(X, y, ours, make_pipeline(Pretrained(read), LogisticRegression()), simple)


def table(n: int, folder: str) -> Case:
    rng = np.random.default_rng(0)
    numbers, codes = rng.normal(size=(n, 30)), rng.integers(8, size=(n, 10))
    y = 1 * (numbers[:, :5].sum(axis=1) + codes[:, 0] % 2 + rng.logistic(size=n) > 1)
    numbers = pd.DataFrame(np.where(rng.random((n, 30)) < 0.05, np.nan, numbers)).add_prefix("lab")
    wards = pd.DataFrame(np.char.add("ward ", codes.astype(str))).add_prefix("ward")
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()), list(numbers)),
        (OneHotEncoder(handle_unknown="ignore"), list(wards)),
    )
    return _linear(numbers.join(wards), y, columns)


def _sentences(n: int) -> tuple[list[str], np.ndarray]:
    """MultiNLI's premises and hypotheses in no order, labelled by which they are."""
    if not (path := Path(os.getenv("SKOOD_DATA", ""), "multinli/train_subset.tsv.gz")).exists():
        raise Skipped("SKOOD_DATA has no MultiNLI")
    texts = load_nli(path).X.ravel()
    rows = np.random.default_rng(0).permutation(len(texts))[:n]
    return texts[rows].tolist(), rows % 2


def sparse_text(n: int, folder: str) -> Case:
    texts, y = _sentences(n)
    return _linear(TfidfVectorizer().fit_transform(texts), y)


def raw_text(n: int, folder: str) -> Case:
    return _frozen(*_sentences(n), None)


def _photos(n: int, height: int, width: int) -> tuple[Iterator[np.ndarray], np.ndarray]:
    """Tile scikit-learn's two photos. Enlarged ones would be cheaper to decode."""
    rng, photos, y = np.random.default_rng(0), load_sample_images().images, np.arange(n) % 2
    shifted = (np.roll(photos[label], rng.integers(400, size=2), axis=(0, 1)) for label in y)
    return (np.tile(each, (3, 3, 1))[:height, :width].copy() for each in shifted), y


def arrays(n: int, folder: str) -> Case:
    images, y = _photos(n, SIDE, SIDE)
    return _frozen(np.stack(list(images)), y, Image.fromarray)


def jpegs(n: int, folder: str) -> Case:
    (images, y), paths = _photos(n, 1200, 1600), [f"{folder}/{i}.jpg" for i in range(n)]
    for image, path in zip(images, paths, strict=True):
        Image.fromarray(image).save(path, quality=90)
    return _frozen(paths, y, Image.open)


def _read_scan(path: str) -> Image.Image:
    scan = pydicom.dcmread(path)
    pixels = pydicom.pixels.apply_voi_lut(scan.pixel_array, scan)
    return Image.fromarray((pixels / 4095 * 255).astype(np.uint8))


def dicom(n: int, folder: str) -> Case:
    (images, y), paths = _photos(n, 1024, 1024), [f"{folder}/{i}.dcm" for i in range(n)]
    for image, path in zip(images, paths, strict=True):
        scan = pydicom.Dataset()
        scan.SOPClassUID = pydicom.uid.DigitalXRayImageStorageForPresentation
        scan.set_pixel_data(16 * image[..., 1].astype(np.uint16), "MONOCHROME2", 12)
        scan.Modality, scan.WindowCenter, scan.WindowWidth = "DX", 2048, 3500
        scan.save_as(path, enforce_file_format=True)
    return _frozen(paths, y, _read_scan)


# A small and a large case of each, to be made in a folder.
KINDS: dict[str, dict[int, Callable[[str], Case]]] = {
    name: {n: partial(make, n) for n in sizes}
    for name, make, sizes in [
        ("table", table, (500, 50_000)),
        ("sparse text", sparse_text, (500, 15_000)),
        ("raw text", raw_text, (200, 3000)),
        ("image arrays", arrays, (32, 256)),
        ("JPEGs", jpegs, (32, 256)),
        ("DICOM", dicom, (32, 256)),
    ]
}

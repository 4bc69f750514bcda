"""Tasks whose shortcuts and shifts nobody planted, from the raw files in SKOOD_DATA.

A task is a list of (train, test) splits, and a seed draws them. `celeba`, `stormfront`, `pacs` and
the `*_features` give a frozen network's features, which are computed once and kept. The others give
raw images, texts and frames. A frame has an `encoded` copy, for models that take only numbers.
"""

import io
import os
import tarfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from joblib import Memory
from PIL import Image
from runner import RESULTS
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils import Bunch
from transformers import AutoModel, AutoTokenizer

from skood.feature_extraction import FrozenFeatures

RESNET, MINILM = "microsoft/resnet-18", "sentence-transformers/all-MiniLM-L6-v2"
HOSPITALS = ["cleveland", "hungarian", "switzerland", "va"]
DOMAINS = ["art_painting", "cartoon", "photo", "sketch"]

_HEART_COLUMNS = "age sex cp trestbps chol fbs restecg thalach exang oldpeak slope ca thal num"
_ADULT_COLUMNS = (
    "age workclass fnlwgt education education-num marital-status occupation relationship race sex "
    "capital-gain capital-loss hours-per-week native-country income"
)
_ARTEFACTS = "dark_corner hair gel_border gel_bubble ruler ink patches"
_TRAINING_SHARE = 0.55
_kept = Memory(RESULTS / "features", verbose=0).cache

Split = tuple[Bunch, Bunch]


def read(name: str, **options) -> pd.DataFrame:
    return pd.read_csv(Path(os.environ["SKOOD_DATA"], name), **options)


@cache
def read_images(folder: str, width: int, height: int | None = None) -> np.ndarray:
    """Return uint8 images, in the order of the folder's metadata."""
    with tarfile.open(Path(os.environ["SKOOD_DATA"], folder, "images.tar.xz")) as archive:
        files = {file.name: archive.extractfile(file).read() for file in archive if file.isfile()}
    images = (Image.open(io.BytesIO(files[p])) for p in read(f"{folder}/metadata.csv.gz").path)
    return np.stack([image.convert("RGB").resize((width, height or width)) for image in images])


@_kept
@torch.no_grad()
def image_features(folder: str, side: int) -> np.ndarray:
    network = AutoModel.from_pretrained(RESNET)
    mean, scale = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
    batches = torch.from_numpy(read_images(folder, side)).split(128)
    pixels = (((batch / 255 - mean) / scale).permute(0, 3, 1, 2) for batch in batches)
    return torch.cat([network(batch).pooler_output.flatten(1) for batch in pixels]).numpy()


@_kept
@torch.no_grad()
def sentence_features(name: str) -> np.ndarray:
    network, tokenizer = AutoModel.from_pretrained(MINILM), AutoTokenizer.from_pretrained(MINILM)
    texts = read(name, keep_default_na=False).text
    features = np.empty((len(texts), network.config.hidden_size), dtype=np.float32)
    for rows in np.array_split(texts.str.len().argsort().to_numpy(), len(texts) // 64 + 1):
        tokens = tokenizer(list(texts[rows]), padding=True, truncation=True, return_tensors="pt")
        mask = tokens.attention_mask[..., None]
        features[rows] = ((network(**tokens)[0] * mask).sum(1) / mask.sum(1)).numpy()
    return features


def celeba(seed: int) -> list[Split]:
    """Blond or not, by sex."""
    table = read("celeba/metadata.csv.gz")
    rows = Bunch(X=image_features("celeba", 64), y=table.Blond_Hair, group=table.Male)
    rows.attributes = table.drop(columns=["path", "split"])
    return _at_random(rows, seed)


def stormfront(seed: int) -> list[Split]:
    """Hate or not, by whether a sentence has an identity word."""
    table = read(name := "hate_stormfront/data.csv.gz")
    rows = Bunch(X=sentence_features(name), y=table.label, group=table.identity, unit=table.post)
    return _at_random(rows, seed)


def adult(seed: int) -> list[Split]:
    """A high income or not, by sex, which stays among the columns."""
    options = {"names": _ADULT_COLUMNS.split(), "skipinitialspace": True, "comment": "|"}
    table = pd.concat(read(f"adult/adult.{part}.gz", **options) for part in ("data", "test"))
    y = table.pop("income").str.startswith(">").astype(int)
    training = draw(np.arange(len(table)), seed)
    rows = _table(table.drop(columns="fnlwgt"), training, y=y, group=table.sex)
    return [_split(rows, training, ~training)]


def diabetes(seed: int, new_source: bool = True) -> list[Split]:
    """Readmitted or not, by the source of admission. Source 7 may be met only in testing."""
    table = read("diabetes130/data.csv.gz", keep_default_na=False, low_memory=False)
    y, patient, source = (table.pop(name) for name in ("label", "patient", "admission_source_id"))
    table = table.drop(columns="readmitted")
    codes = ["admission_type_id", "discharge_disposition_id"]
    table = table.astype(dict.fromkeys(codes, "category"))
    training = draw(patient, seed)
    test = ~training
    if new_source:
        training, test = training & (source != 7), test & (source == 7)
    return [_split(_table(table, training, y=y, group=source, unit=patient), training, test)]


def heart_disease(seed: int) -> list[Split]:
    """Disease or not, leaving out each hospital in turn."""
    options = {"names": _HEART_COLUMNS.split(), "na_values": "?"}
    table = pd.concat(
        read(f"heart_disease/processed.{name}.data", **options).assign(hospital=name)
        for name in HOSPITALS
    )
    hospital, y = table.pop("hospital"), (table.pop("num") > 0).astype(int)
    table["chol"] = table["chol"].mask(table["chol"] == 0)  # Two hospitals write a gap as 0.
    table = table.astype(dict.fromkeys(["cp", "restecg", "slope", "thal"], "category"))
    return [
        _split(_table(table, ~test, y=y, group=hospital), ~test, test)
        for test in (hospital == name for name in HOSPITALS)
    ]


def pacs(seed: int) -> list[Split]:
    return _by_style(image_features("pacs", 96))


def faces(seed: int) -> list[Split]:
    """CelebA, as pictures."""
    table = read("celeba/metadata.csv.gz")
    rows = Bunch(X=read_images("celeba", 64), y=table.Blond_Hair, group=table.Male)
    return _at_random(rows, seed)


def posts(seed: int) -> list[Split]:
    """Stormfront, as text."""
    table = read("hate_stormfront/data.csv.gz", keep_default_na=False)
    rows = Bunch(X=table.text, y=table.label, group=table.identity, unit=table.post)
    return _at_random(rows, seed)


def identity_words() -> list[str]:
    path = Path(os.environ["SKOOD_DATA"], "hate_stormfront/identity_words.txt")
    return path.read_text().splitlines()


def pictures(seed: int) -> list[Split]:
    """PACS, as pictures."""
    return _by_style(read_images("pacs", 96))


def _by_style(X: np.ndarray) -> list[Split]:
    """Seven kinds of thing, leaving out each style of picture in turn."""
    table = read("pacs/metadata.csv.gz")
    rows = Bunch(X=X, y=table.label, group=table.domain)
    return [_split(rows, table.domain != name, table.domain == name) for name in DOMAINS]


def biographies(seed: int) -> list[Split]:
    """Surgeon or physician, by gender."""
    table = read("bios/data.csv.gz")
    return _at_random(Bunch(X=table.text, y=table.surgeon, group=table.gender), seed)


def biography_features(seed: int) -> list[Split]:
    table = read(name := "bios/data.csv.gz")
    return _at_random(Bunch(X=sentence_features(name), y=table.surgeon, group=table.gender), seed)


def pronouns() -> list[str]:
    return ["he", "him", "his", "himself", "mr", "she", "her", "hers", "herself", "ms", "mrs"]


def _questions() -> Bunch:
    table = read("qqp_paws/data.csv.gz", keep_default_na=False).query("split != 'test_ood'")
    pairs = table[["sentence1", "sentence2"]].to_numpy()
    return Bunch(X=pairs, y=table.label, group=table.high_overlap)


def questions(seed: int) -> list[Split]:
    """Duplicates or not, by whether the two questions share half of their words."""
    return _at_random(_questions(), seed)


@_kept
def pair_features() -> np.ndarray:
    return FrozenFeatures(MINILM).fit_transform(_questions().X)


def question_features(seed: int) -> list[Split]:
    return _at_random(Bunch(**_questions() | {"X": pair_features()}), seed)


def lesion_features(seed: int) -> list[Split]:
    """Melanoma or not, by whether there is a ruler. Its link with the label reverses in testing."""
    table = read("isic/metadata.csv.gz")
    rows = Bunch(X=image_features("isic", 144), y=table.melanoma, group=table.ruler)
    part = table[f"trap{seed % 5 + 1}"]
    return [_split(rows, part == "train", part.isin(["val", "test"]))]


def lesions(seed: int) -> list[Split]:
    """Melanoma or not, with seven artefacts. Their links hold in one `part`, and reverse in one."""
    table = read("isic/metadata.csv.gz")
    rows = Bunch(X=read_images("isic", 168, 126), y=table.melanoma, group=table[_ARTEFACTS.split()])
    rows.part, rows.scored_by = table[f"trap{seed % 5 + 1}"], table.ruler
    return [_split(rows, rows.part == "train", rows.part.isin(["val", "test"]))]


def brain_scans(seed: int) -> list[Split]:
    """Autism or not, from the brain's anatomy, at sites that training never sees."""
    table = read("brain/data.csv.gz")
    training, measures = draw(table.site, seed), table.drop(columns=["site", "sex", "age", "asd"])
    rows = _table(measures, training, y=table.asd, group=table.site.astype(str).radd("site "))
    return [_split(rows, training, ~training)]


def draw(units, seed: int) -> np.ndarray:
    """Return a mask of the training rows that keeps each unit whole."""
    distinct, unit = np.unique(units, return_inverse=True)
    return (np.random.default_rng(seed).random(len(distinct)) < _TRAINING_SHARE)[unit]


def _table(table: pd.DataFrame, training, **labels) -> Bunch:
    """One-hot encode the strings and fill the gaps, by what the training rows hold."""
    one_hot = OneHotEncoder(handle_unknown="ignore", min_frequency=0.002, sparse_output=False)
    encoder = make_column_transformer(
        (one_hot, list(table.select_dtypes(exclude="number"))),
        remainder=SimpleImputer(strategy="median"),
    )
    encoded = encoder.fit(table[np.asarray(training)]).transform(table).astype(np.float32)
    return Bunch(X=table, encoded=encoded, **labels)


def take(rows: Bunch, mask) -> Bunch:
    kept = {k: v if isinstance(v, pd.DataFrame) else np.asarray(v) for k, v in rows.items()}
    return Bunch(**{k: v[np.asarray(mask)] for k, v in kept.items()})


def _split(rows: Bunch, training, test) -> Split:
    return take(rows, training), take(rows, test)


def _at_random(rows: Bunch, seed: int) -> list[Split]:
    training = draw(rows.get("unit", np.arange(len(rows.y))), seed)
    return [_split(rows, training, ~training)]

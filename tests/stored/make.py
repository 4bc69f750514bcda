"""Store a small estimator of each kind, for later releases to open.

Run it from tests/ when a new format is released, and never change the file afterwards:

    python -m stored.make stored/format_7.pkl

The file holds two pickles, each a dict by the estimator's name. The first has (estimator, rows,
probabilities). The second has what `observe` saw before the estimator was stored, and under
"from files" the probabilities that the estimator of files gave for its rows as files. From format 4
on, "from JPEGs" has the bytes of larger JPEG files, and its probabilities for those. From
format 5 on, "from scans" has the bytes of DICOM and TIFF files, and the probabilities for them.
"""

import argparse
import contextlib
import json
import pickle
import shutil
import tempfile
import warnings
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import peft
import pydicom
import sklearn
import tifffile
from helpers import ALL, BIASED, BY_ENVIRONMENT, make_images, make_pairs, make_table
from PIL import Image
from scipy import sparse
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import Bunch
from stored.users_code import Centroids, Network
from tiny_models import load, save_all

import skood
from skood import (
    BLOODClassifier,
    DFLClassifier,
    ERMClassifier,
    GroupDROClassifier,
    IRMClassifier,
    JTTClassifier,
    NURDClassifier,
    PIClassifier,
    PoEClassifier,
    RobustClassifier,
    XRMClassifier,
    corruptions,
)
from skood._estimators.storage import PER_ROW
from skood.feature_extraction import FrozenFeatures
from skood.inspection import audit_shortcuts
from skood.metrics import make_group_scorer, make_nuisance_scorer
from skood.modules import BagOfWords

N_ROWS = 8
SHORT = {"max_epochs": 2, "random_state": 0}
MLP = SHORT | {"module__hidden_layer_sizes": (4,)}
CONV = SHORT | {"module__width": 2}
FROZEN = SHORT | {"freeze_backbone": True}
MASK = corruptions.FeatureMask([0, 1])
TOLD_THE_NUISANCE = ("covariates", "robust, told the nuisance", "robust estimator", "robust head")
TOLD_A_SUSPECT = ("confirmed column", "confirmed measurement", "confirmed words")


def biased(transform):
    return {"biased_transform": transform, "biased_max_epochs": 2, "cv": 2}


def on_tables():
    own = {IRMClassifier: {"warmup_steps": 1}, PIClassifier: {"biased_max_epochs": 2}}
    own |= dict.fromkeys(BIASED, biased(MASK))
    return {cls.__name__: cls(**MLP, **own.get(cls, {})) for cls in ALL} | {
        "own class": ERMClassifier(Network, module__width=3, **SHORT),
        "own instance": JTTClassifier(
            Network(), **SHORT, **biased(corruptions.FeaturePermutation([0, 1]))
        ),
        "estimator": NURDClassifier(
            estimator=Centroids(), biased_transform=MASK, cv=2, random_state=0
        ),
        "biased estimator": DFLClassifier(
            biased_estimator=Centroids(), biased_transform=MASK, cv=2, **MLP
        ),
        "joint PoE": PoEClassifier(biased_transform=MASK, joint=True, **MLP),
        "joint DFL": DFLClassifier(biased_transform=MASK, joint=True, **MLP),
        "published BLOOD": BLOODClassifier(algorithm="published", **MLP),
        "BLOOD's estimator": BLOODClassifier(estimator=Centroids(), random_state=0),
        "XRM's estimator": XRMClassifier(estimator=Centroids(), random_state=0),
        "covariates": PoEClassifier(
            module__hidden_layer_sizes=(), adjustment="covariates", random_state=0
        ),
        "robust, told the nuisance": RobustClassifier(random_state=0),
        "robust estimator": RobustClassifier(estimator=Centroids(), random_state=0),
        "robust, told nothing": RobustClassifier(Network(), random_state=0),
        "group search": search(make_group_scorer()),
        "nuisance search": search(make_nuisance_scorer([MASK])),
    }


def on_frames():
    return {
        "frame": NURDClassifier(**MLP, **biased(corruptions.FeatureMask(["dose"]))),
        "a few labels": PoEClassifier(biased_max_epochs=2, cv=2, **MLP),
        "confirmed column": NURDClassifier(cv=2, **MLP),
        "robust frame": RobustClassifier(module__hidden_layer_sizes=(4,), random_state=0),
    }


def on_raw_frames():
    return {
        "spelled columns": NURDClassifier(**MLP, **biased(corruptions.FeatureMask(["dose"]))),
    }


def on_sparse_tables():
    return {"sparse": ERMClassifier(**SHORT), "exact sparse": ERMClassifier(random_state=0)}


def search(scorer):
    model = NURDClassifier(**MLP, **biased(MASK))
    return GridSearchCV(model, {"lr": [0.01, 0.1]}, scoring=scorer, cv=2, error_score="raise")


def on_images():
    both = make_pipeline(corruptions.IntensityFilter(0.4), corruptions.GaussianNoise(0.02))
    return {
        "images": PoEClassifier(augment=corruptions.RandomResizedCrop(), **CONV, **biased(both)),
        "fine-tuned images": DFLClassifier("vit", **SHORT, **biased(corruptions.ROIMask(8))),
        "frozen images": NURDClassifier(
            "resnet", image_size=16, **FROZEN, **biased(corruptions.FrequencyFilter(4))
        ),
        "exact head": ERMClassifier("resnet", freeze_backbone=True, random_state=0),
        "robust head": RobustClassifier("resnet", random_state=0),
        "robust images": RobustClassifier("resnet", random_state=0),
        "estimator on a backbone": ERMClassifier(
            "resnet", estimator=Centroids(), freeze_backbone=True
        ),
        "confirmed measurement": PoEClassifier(cv=2, **CONV),
        "frozen features": make_pipeline(FrozenFeatures("resnet"), Centroids()),
    }


def on_files():
    patches = corruptions.PatchRandomization(2)
    return {"files": NURDClassifier(image_size=8, **CONV, **biased(patches))}


def on_scans():
    return {"scans": ERMClassifier(**CONV), "bands": ERMClassifier(**CONV)}


def on_long_texts():
    """Every text is longer than the encoder's limit."""
    parts = {"": "Transformer", "pooling": "Pooling", "norm": "Normalize"}
    files = {
        "modules.json": [
            {"path": path, "type": f"sentence_transformers.models.{kind}"}
            for path, kind in parts.items()
        ],
        "pooling/config.json": {"pooling_mode": ["cls", "max"]},
        "config_sentence_transformers.json": {"prompts": {"a": "h "}, "default_prompt_name": "a"},
    }
    Path(shutil.copytree("bert", "sentences"), "pooling").mkdir()
    for name, content in files.items():
        Path("sentences", name).write_text(json.dumps(content))
    return {
        "sentence model": ERMClassifier("sentences", **FROZEN),
        "windows": ERMClassifier("bert", **SHORT),
    }


def on_texts():
    words, kept = corruptions.NGramRandomization(2), corruptions.KeepWords(["zed", "qux"])
    loaded, base = (load("bert", "AutoModelForSequenceClassification") for _ in range(2))
    adapted = peft.get_peft_model(base, peft.LoraConfig(r=2, task_type="SEQ_CLS"))
    return {
        "fine-tuned text": JTTClassifier("bert", **SHORT, **biased(words)),
        "frozen text": GroupDROClassifier("bert", **FROZEN),
        "robust text": RobustClassifier("bert", biased_transform=[kept, words], random_state=0),
        "bag of words": ERMClassifier(
            BagOfWords,
            module__tokenizer="bert",
            module__hidden_words=["Zed", "qux"],
            random_state=0,
        ),
        "confirmed words": RobustClassifier(BagOfWords, module__tokenizer="bert", random_state=0),
        "loaded model": ERMClassifier(loaded, **SHORT),
        "adapters": ERMClassifier(adapted, **SHORT),
    }


def on_pairs():
    return {
        "fine-tuned pairs": PoEClassifier("bert", **SHORT, **biased(corruptions.PremiseMask())),
        "frozen pairs": BLOODClassifier("bert", **FROZEN),
    }


def as_files(images, folder):
    paths = [Path(folder, f"{i}.png") for i in range(len(images))]
    for image, path in zip(images, paths, strict=True):
        Image.fromarray(image).save(path)
    return paths


def as_large_jpegs(images, folder):
    paths = [Path(folder, f"{i}.jpg") for i in range(len(images))]
    for image, path in zip(images, paths, strict=True):
        Image.fromarray(image).resize((64, 48), Image.Resampling.NEAREST).save(path)
    return paths


def as_scans(name, images, folder):
    """Write radiographs with a window or, for "bands", TIFF files with four bands."""
    paths = [
        Path(folder, f"{name}{i}.{'tif' if name == 'bands' else 'dcm'}") for i in range(len(images))
    ]
    for image, path in zip(images, paths, strict=True):
        if name == "bands":
            bands = image[..., [0, 1, 2, 0]]
            tifffile.imwrite(path, bands, photometric="rgb", extrasamples=["unspecified"])
            continue
        scan = pydicom.Dataset()
        scan.SOPClassUID, scan.Modality = pydicom.uid.ComputedRadiographyImageStorage, "CR"
        scan.set_pixel_data(image[..., 0].astype(np.uint16) + 300, "MONOCHROME2", 12)
        scan.WindowCenter, scan.WindowWidth = 400, 200
        scan.save_as(path, enforce_file_format=True)
    return paths


def make_spelled_columns(table):
    rows = np.arange(len(table.y))
    doses = np.array([f"{dose:.2f}".replace(".", ",") for dose in table.X[:, 1]], dtype=object)
    wards = np.array(["icu", "day", "ICU ", "Day"], dtype=object)[
        table.shortcut + 2 * (rows % 3 == 0)
    ]
    doses[1], wards[2], wards[3] = "<0,01", "burns", "?"
    return {
        "dose": doses,
        "ward": wards,
        "day": np.array(
            [f"{1 + row % 28:02}/{1 + row % 12:02}/2020" for row in rows], dtype=object
        ),
        "second": 1.7e9 + rows,
        "empty": np.full(len(rows), np.nan),
    }


def make_columns(table):
    return {
        "dose": np.where(np.arange(len(table.y)) % 7, table.X[:, 1], np.nan),
        "scanner": np.array(["old", "new"])[table.shortcut],
        "day": np.datetime64("2020-01-01") + np.arange(len(table.y)),
    }


def as_given(X):
    """A frame is stored as a dict of arrays, which any version of pandas can open."""
    return pd.DataFrame(X) if isinstance(X, dict) else X


def is_plain(value):
    if isinstance(value, dict):
        return all(map(is_plain, value.values()))
    if isinstance(value, list | tuple):
        return all(map(is_plain, value))
    return isinstance(value, np.ndarray | np.generic | str | int | float | None)


def observe(model, X):
    """Return the parameters, attributes and outputs that are plain data, by name."""
    seen = {name: getattr(model, name) for name in vars(model) if name.endswith("_")}
    seen |= model.get_params() | {"predict": model.predict(as_given(X))}
    if isinstance(model, RobustClassifier):
        seen["report_"] = asdict(model.report_)
    if hasattr(model, "net_"):
        seen["history_"] = model.history_.to_list()
    if isinstance(model, GridSearchCV):
        table = make_table(200, seed=1)
        groups = {"groups": table.site} if hasattr(model.scorer_, "groups") else {}
        seen["score"] = model.scorer_(model, table.X, name_labels(table), **groups)
    return {name: value for name, value in seen.items() if is_plain(value)}


def name_labels(data):
    return np.array(["no", "yes"])[data.y] if data.y.dtype.kind == "i" else data.y


def rows_to_audit():
    """Return the data of each estimator in `TOLD_A_SUSPECT`."""
    table, pairs = make_table(200), make_pairs(80)
    frames = Bunch(**{**table, "X": make_columns(table)})
    texts = Bunch(**{**pairs, "X": [" ".join(pair) for pair in pairs.X]})
    return dict(zip(TOLD_A_SUSPECT, (frames, make_images(80), texts), strict=True))


def shortcut_in(data):
    """Return the suspect that an audit finds for the planted shortcut."""
    y_pred = np.array(["no", "yes"])[data.shortcut]
    audit = audit_shortcuts(as_given(data.X), name_labels(data), y_pred=y_pred, concepts=False)
    return audit.suspects[0]


def fit_all():
    """Yield each name, fitted estimator and rows to predict. Writes to the working directory."""
    # Relative names, so that the file names no folder of the machine that wrote it.
    save_all(Path())
    (frames, images, texts), pairs = rows_to_audit().values(), make_pairs(80)
    files = Bunch(**{**images, "X": as_files(images.X, "")})
    table = make_table(200)
    wide = Bunch(**{**table, "X": sparse.csr_array(np.pad(table.X, [(0, 0), (0, 1100)]))})
    rare = make_table(200, prior=[0.8, 0.2])
    spelled = Bunch(**{**rare, "X": make_spelled_columns(rare)})
    long = Bunch(**{**texts, "X": [f"{text} " * 12 for text in texts.X]})
    for name, model in on_scans().items():
        model.fit(as_scans(name, images.X, ""), name_labels(images))
        yield name, model, images.X[:N_ROWS, ..., [0, 1, 2, 0] if name == "bands" else [0]]
    for data, models, X in [
        (spelled, on_raw_frames(), {name: column[:N_ROWS] for name, column in spelled.X.items()}),
        (
            rare,
            {"rare class": ERMClassifier(estimator=Centroids(), class_weight="auto")},
            rare.X[:N_ROWS],
        ),
        (long, on_long_texts(), long.X[:N_ROWS]),
        (table, on_tables(), table.X[:N_ROWS]),
        (frames, on_frames(), {name: column[:N_ROWS] for name, column in frames.X.items()}),
        (wide, on_sparse_tables(), wide.X[:N_ROWS].toarray()),
        (images, on_images(), images.X[:N_ROWS]),
        (files, on_files(), images.X[:N_ROWS]),
        (texts, on_texts(), texts.X[:N_ROWS]),
        (pairs, on_pairs(), pairs.X[:N_ROWS]),
    ]:
        for name, model in models.items():
            known = {}
            if name == "group search" or type(model) in BY_ENVIRONMENT:
                known["groups"] = data.site
            if name in ("a few labels", "robust frame"):
                known["nuisance"] = np.where(np.arange(200) < 100, data.shortcut, np.nan)
            if name in TOLD_THE_NUISANCE:
                known["nuisance"] = data.shortcut
            if name in TOLD_A_SUSPECT:
                known["nuisance"] = [shortcut_in(data)]
            yield name, model.fit(as_given(data.X), name_labels(data), **known), X


def main():
    parser = argparse.ArgumentParser(description="Store a small estimator of each kind.")
    parser.add_argument("path", type=Path, help="a file that does not exist yet")
    path = parser.parse_args().path
    if path.exists():
        parser.error(f"{path} exists, and what a release stored must not change.")
    warnings.simplefilter("ignore", UserWarning)  # The fits are too short to be any good.
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        sklearn.config_context(enable_metadata_routing=True),
    ):
        stored = {
            name: (model, X, model.predict_proba(as_given(X))) for name, model, X in fit_all()
        }
        seen = {name: observe(model, X) for name, (model, X, _) in stored.items()}
        seen = {name: {k: v for k, v in seen[name].items() if k not in PER_ROW} for name in seen}
        seen["from scans"] = {}
        for name in on_scans():
            paths = as_scans(name, make_images(N_ROWS).X, folder)
            files = {each.name: each.read_bytes() for each in paths}
            seen["from scans"][name] = files, stored[name][0].predict_proba(paths)
        # Files are rounded to uint8 when they are resized, so they differ a little from arrays.
        model, X, _ = stored["files"]
        seen["from files"] = model.predict_proba(as_files(X, folder))
        jpegs = as_large_jpegs(X, folder)
        seen["from JPEGs"] = [jpeg.read_bytes() for jpeg in jpegs], model.predict_proba(jpegs)
    path.write_bytes(pickle.dumps(stored) + pickle.dumps(seen))
    print(f"Stored {len(stored)} estimators with the skood in {Path(skood.__file__).parent}.")


if __name__ == "__main__":
    main()

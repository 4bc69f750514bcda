"""Store a small estimator of each kind, for later releases to open.

Run it from tests/ when a new format is released, and never change the file afterwards:

    python -m stored.make stored/format_4.pkl

The file holds two pickles, each a dict by the estimator's name. The first has (estimator, rows,
probabilities). The second has what `observe` saw before the estimator was stored, and under
"from files" the probabilities that the estimator of files gave for its rows as files. From format 4
on, "from JPEGs" has the bytes of larger JPEG files, and its probabilities for those.
"""

import argparse
import contextlib
import pickle
import tempfile
import warnings
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import peft
import sklearn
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
from skood.feature_extraction import FrozenFeatures
from skood.metrics import make_group_scorer, make_nuisance_scorer

N_ROWS = 8
SHORT = {"max_epochs": 2, "random_state": 0}
MLP = SHORT | {"module__hidden_layer_sizes": (4,)}
CONV = SHORT | {"module__width": 2}
FROZEN = SHORT | {"freeze_backbone": True}
MASK = corruptions.FeatureMask([0, 1])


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
        "robust, told nothing": RobustClassifier(Network(), random_state=0),
        "group search": search(make_group_scorer()),
        "nuisance search": search(make_nuisance_scorer([MASK])),
    }


def on_frames():
    return {
        "frame": NURDClassifier(**MLP, **biased(corruptions.FeatureMask(["dose"]))),
        "a few labels": PoEClassifier(biased_max_epochs=2, cv=2, **MLP),
        "robust frame": RobustClassifier(module__hidden_layer_sizes=(4,), random_state=0),
    }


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
        "robust images": RobustClassifier("resnet", random_state=0),
        "estimator on a backbone": ERMClassifier(
            "resnet", estimator=Centroids(), freeze_backbone=True
        ),
        "frozen features": make_pipeline(FrozenFeatures("resnet"), Centroids()),
    }


def on_files():
    patches = corruptions.PatchRandomization(2)
    return {"files": NURDClassifier(image_size=8, **CONV, **biased(patches))}


def on_texts():
    words, kept = corruptions.NGramRandomization(2), corruptions.KeepWords(["zed", "qux"])
    loaded, base = (load("bert", "AutoModelForSequenceClassification") for _ in range(2))
    adapted = peft.get_peft_model(base, peft.LoraConfig(r=2, task_type="SEQ_CLS"))
    return {
        "fine-tuned text": JTTClassifier("bert", **SHORT, **biased(words)),
        "frozen text": GroupDROClassifier("bert", **FROZEN),
        "robust text": RobustClassifier("bert", biased_transform=[kept, words], random_state=0),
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


def fit_all():
    """Yield each name, fitted estimator and rows to predict. Writes to the working directory."""
    # Relative names, so that the file names no folder of the machine that wrote it.
    save_all(Path())
    images, pairs = make_images(80), make_pairs(80)
    files = Bunch(**{**images, "X": as_files(images.X, "")})
    texts = Bunch(**{**pairs, "X": [" ".join(pair) for pair in pairs.X]})
    table = make_table(200)
    frames = Bunch(**{**table, "X": make_columns(table)})
    wide = Bunch(**{**table, "X": sparse.csr_array(np.pad(table.X, [(0, 0), (0, 1100)]))})
    for data, models, X in [
        (table, on_tables(), table.X[:N_ROWS]),
        (frames, on_frames(), {name: column[:N_ROWS] for name, column in frames.X.items()}),
        (wide, {"sparse": ERMClassifier(**SHORT)}, wide.X[:N_ROWS].toarray()),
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
        del seen["a few labels"]["inferred_nuisance_"]  # A pickle leaves out the user's own data.
        # Files are rounded to uint8 when they are resized, so they differ a little from arrays.
        model, X, _ = stored["files"]
        seen["from files"] = model.predict_proba(as_files(X, folder))
        jpegs = as_large_jpegs(X, folder)
        seen["from JPEGs"] = [jpeg.read_bytes() for jpeg in jpegs], model.predict_proba(jpegs)
    path.write_bytes(pickle.dumps(stored) + pickle.dumps(seen))
    print(f"Stored {len(stored)} estimators with the skood in {Path(skood.__file__).parent}.")


if __name__ == "__main__":
    main()

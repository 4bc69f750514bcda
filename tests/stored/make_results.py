"""Store what users keep beside estimators: results, scorers, functions and networks on their own.

Most of these name a private module of skood. Run this from tests/ with a release first on the
path, and never change the file afterwards:

    python -m stored.make_results stored/results/format_7.pkl --kinds audit "robust report"

Without `--kinds` it stores every kind, which is needless for those that have not changed.

The file holds a dict by name. Each entry has the thing's `kind`, its own `pickle`, the `inputs` to
give it, what `observe` had `seen` before it was stored and, for a result, the figures that were
`shown` by its text, HTML and plot. results/format_2.pkl is older, and has a layout of its own.
"""

import argparse
import contextlib
import io
import pickle
import tempfile
import warnings
from functools import partial
from importlib import metadata
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import sklearn
import torch
from PIL import ExifTags, Image
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import f1_score, make_scorer, recall_score
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from stored.observing import PRINTED, displays_of, figures_in, is_shown, observe
from stored.users_code import Centroids, Network
from stored.users_metrics import hit_rate, miss_error, separation, youden
from tiny_models import KnownSights, save_all

import skood
from skood import ERMClassifier, NURDClassifier, corruptions, datasets, metrics, modules
from skood.inspection import audit_shortcuts
from skood.model_selection import compare

FORMAT = ERMClassifier().__getstate__()["_format"]
SHORT = {"max_epochs": 2, "random_state": 0}
MASK = corruptions.FeatureMask([0, 1])
N_ROWS = 8

# The data is made here, as helpers.py needs names that the first releases lack.
N = 300
RNG = np.random.default_rng(0)
y = RNG.integers(2, size=N)
SITE = np.array(["north", "south <b>", "west"])[np.arange(N) % 3]
PATIENT = np.arange(N) // 3
SHORTCUT = y ^ (RNG.random(N) < np.array([0.05, 0.15, 0.3])[np.arange(N) % 3])
X = np.c_[np.eye(2)[y] + RNG.normal(size=(N, 2)), 2 * np.eye(2)[SHORTCUT]].round(2)
NAMED = np.array(["ill", "well"])[y]
FLAGS = {"old": RNG.random(N) < 0.4, "smoker": RNG.random(N) < 0.5}
METADATA = {
    "site": SITE,
    "scanner": np.array(["old", "new"])[SHORTCUT],
    "age": np.where(np.arange(N) % 9, RNG.normal(60 + 8 * y, 10), np.nan),
}
PAIRS = [
    (f"{['bad', 'good'][signal]} {filler}", f"{['zed', 'qux'][shortcut]} the cat")
    for signal, shortcut, filler in zip(
        (X[:, 1] > X[:, 0]) * 1, SHORTCUT, RNG.choice(list("abcd"), N), strict=True
    )
]
TEXTS = [" ".join(pair) for pair in PAIRS]
IMAGES = RNG.integers(60, size=(N, 16, 16, 3), dtype=np.uint8)
IMAGES[np.arange(N), :, :, SHORTCUT] += 180
MODEL = Centroids().fit(X, y)
SIGNAL = (X[:, 1] > X[:, 0]) * 1
LABELS, PROBA = MODEL.predict(X), MODEL.predict_proba(X)


def declared(function, **how):
    """From format 5 on, a function that scores an estimator must say what it takes."""
    return make_scorer(function, **how) if FORMAT >= 5 else function


def reports():
    report = partial(metrics.group_report, groups=SITE, n_resamples=50)
    thirds = np.arange(N) % 7 % 3
    yield "accuracy", report(y, LABELS)
    yield "AUC", report(y, PROBA[:, 1], metric="roc_auc", confidence_level=0.8)
    yield "log loss", report(y, PROBA, metric="neg_log_loss", sample_weight=1 + thirds)
    yield "own function", report(y, LABELS, metric=miss_error, by_class=False)
    yield "no bootstrap", report(y, LABELS, metric="f1", n_resamples=0)
    yield "three classes", report(y + (thirds == 0), LABELS + (thirds < 2), metric="f1_macro")
    yield "small groups", report(y, LABELS, groups=np.c_[SITE, SHORTCUT], min_group_size=10)
    yield "overlapping", report(y, LABELS, groups=pd.DataFrame(FLAGS), overlapping=True)
    if FORMAT >= 4:
        recall = make_scorer(recall_score, pos_label="ill")
        named = np.array(["ill", "well"])[LABELS]
        yield "patients", report(NAMED, named, metric=recall, split_groups=PATIENT)
        yield "sensitivity", report(y, PROBA[:, 1], metric="sensitivity_at_specificity")


def tables():
    table = partial(metrics.group_report, n_resamples=50)
    names = ["roc_auc", "specificity", "ppv", "brier_score", "calibration_slope"]
    known = {"pos_label": "ill", "threshold": 0.3, "split_groups": PATIENT}
    yield "by site", table(NAMED, PROBA, groups=SITE, metric=names, **known)
    yield "no groups", table(y, LABELS, metric={"hits": "accuracy", "NPV": "npv"})


def audits():
    audit = partial(audit_shortcuts, biased_estimator=Centroids(), cv=2)
    if FORMAT >= 7:
        audit = partial(audit, concepts=False)
    views = {"shortcut": MASK, "nothing": corruptions.FeatureMask([0, 1, 2, 3])}
    yield "no model", audit(X, NAMED, views, metadata=METADATA | {"ward": y})
    yield "model", audit(X, y, views, estimator=MODEL, metadata=METADATA, split_groups=PATIENT)
    images = ERMClassifier(module__width=2, **SHORT).fit(IMAGES, y)
    yield "images", audit(IMAGES, y, estimator=images)
    if FORMAT >= 4:
        columns = METADATA | {"rare": np.where(np.arange(N) < 90, SHORTCUT, np.nan), "id": PATIENT}
        yield "columns", audit(None, y, y_pred=PROBA, metadata=columns, confidence_level=0.9)
        yield "columns and no model", audit(None, NAMED, metadata=METADATA | {"ward": y})
        yield "words", audit(TEXTS, y, [], y_pred=LABELS, metadata=METADATA)
        words = make_pipeline(CountVectorizer(), MultinomialNB())
        yield "words and no model", audit(TEXTS, y, biased_estimator=words)


def as_files(images):
    """Return the bytes of JPEGs by name. The shortcut sets the camera, and the signal the size."""
    files = {}
    for row, image in enumerate(images):
        exif, content = Image.Exif(), io.BytesIO()
        exif[ExifTags.Base.Model] = ["Phone", "DermaCam"][SHORTCUT[row]]
        side = 16 + 8 * SIGNAL[row]
        Image.fromarray(image).resize((side, side)).save(content, "JPEG", exif=exif)
        files[f"{row}.jpg"] = content.getvalue()
    return files


def suspects():
    """Yield audits with every kind of suspect, and rows for their `transform`."""
    audit = partial(audit_shortcuts, y=NAMED, concepts=False)
    yield "suspect columns", audit(X, y=y, estimator=MODEL, split_groups=PATIENT), X[:N_ROWS]
    columns = METADATA | {"troponin": np.where(SIGNAL, np.nan, X[:, 0])}
    first = {name: column[:N_ROWS] for name, column in columns.items()}
    yield "suspects in a frame", audit(pd.DataFrame(columns)), first

    texts = [
        f"{['He', 'She'][z]} {'is not ' * signal}{'a' * (row % 50)}"
        + " b" * 9 * int(row % 5 < 4 * y[row])
        for row, (z, signal) in enumerate(zip(SHORTCUT, SIGNAL, strict=True))
    ]
    yield "suspects in text", audit(texts), texts[:N_ROWS]
    pairs = [
        (
            f"c{row % 40} d{row % 7}",
            f"{['zed', 'qux'][z]} c{(row + signal) % 40} d{(row + signal) % 7}",
        )
        for row, (z, signal) in enumerate(zip(SHORTCUT, SIGNAL, strict=True))
    ]
    yield "suspects in pairs", audit(pairs), pairs[:N_ROWS]

    marked = IMAGES.copy()
    marked[SIGNAL == 1, :2, :2] = 255
    yield "measurements", audit(marked), marked[:N_ROWS]
    grey = IMAGES[..., [2, 2, 2]]
    files = as_files(grey)
    for name, content in files.items():
        Path(name).write_bytes(content)
    yield "suspects in files", audit(list(files)), dict(list(files.items())[:N_ROWS])

    ruled = grey.copy()
    ruled[SHORTCUT == 1, 8, 4:12] = ruled[SHORTCUT == 0, 4:12, 8] = 255
    pipeline = KnownSights({"a skin lesion": lambda _: 1, "a ruler": lambda p: p[8, 4, 0] == 255})
    pixels = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(768, 2))
    with mock.patch("skood.inspection._suspects.concepts.pipeline_for", return_value=pipeline):
        found = audit(ruled, concepts=None, module=pixels, freeze_backbone=True)
    yield "concepts", found, ruled[:N_ROWS]


def comparisons():
    estimators = {
        "plain": Centroids(),
        "NURD": NURDClassifier(estimator=Centroids(), cv=2),
        "masked": make_pipeline(corruptions.FeatureMask([2, 3]), Centroids()),
        "warns": NURDClassifier(
            estimator=Centroids(), biased_transform=corruptions.FeatureMask([0, 1, 2, 3]), cv=2
        ),
    }
    run = partial(compare, X=X, y=y, groups=SITE, cv=2, seeds=2, baseline="plain")
    two = {name: estimators[name] for name in ("plain", "masked")}
    yield "accuracy", run(estimators, groups=SHORTCUT, nuisance=SHORTCUT)
    yield "AUC of patients", run(two, y=NAMED, metric="roc_auc", split_groups=PATIENT, seeds=1)
    own = declared(miss_error, greater_is_better=False)
    yield "own function", run(two, metric=own, groups=np.c_[SITE, SHORTCUT], seeds=[7])
    if FORMAT >= 4:
        several = {"hits": "accuracy", "AUROC": "roc_auc", "sens": "sensitivity_at_specificity"}
        yield "several metrics", run(two, metric=several)
        yield "overlapping", run(two, groups=pd.DataFrame(FLAGS), overlapping=True, seeds=1)


def robust_reports():
    def report(X=X, y=y, transform=None, **known):
        model = skood.RobustClassifier(Network, biased_transform=transform, random_state=0)
        return model.fit(X, y, **known).report_

    yield "told nothing", report()
    yield "told a nuisance", report(nuisance=SHORTCUT)
    yield "told groups and a corruption", report(transform=MASK, groups=SITE)


def callables():
    scorer, rows = metrics.make_group_scorer, ((MODEL, X, y), {"groups": SITE})
    yield "accuracy scorer", scorer(), *rows
    yield "AUC scorer", scorer("roc_auc", groups="site", min_group_size=5), *rows
    yield "loss scorer", scorer("neg_log_loss", by_class=False), *rows
    yield "scorer of a scorer", scorer(make_scorer(f1_score, pos_label=0)), *rows
    yield "scorer of an own function", scorer(declared(hit_rate)), *rows
    yield "scorer of an own error", scorer(declared(miss_error, greater_is_better=False)), *rows
    yield (
        "weighted scorer of overlapping groups",
        scorer(overlapping=True).set_score_request(sample_weight=True),
        rows[0],
        {"groups": np.c_[*FLAGS.values()], "sample_weight": 1 + np.arange(N) % 4},
    )
    nuisance = partial(metrics.make_nuisance_scorer, biased_estimator=Centroids(), cv=2)
    yield "nuisance scorer", nuisance([MASK]), rows[0], {}
    yield "nuisance scorer of AUC", nuisance({"mask": MASK}, metric="roc_auc"), rows[0], {}
    yield "worst_group_accuracy", metrics.worst_group_accuracy, (y, LABELS), {"groups": SITE}
    entails = np.array(["entailment", "neutral", "contradiction"])
    yield "hans_accuracy", metrics.hans_accuracy, (entails[y], entails[2 * LABELS]), {}
    if FORMAT >= 4:
        sensitivity = partial(metrics.sensitivity_at_specificity, specificity=0.8)
        of_scores = partial(declared, response_method="predict_proba")
        yield "sensitivity_at_specificity", sensitivity, (y, PROBA[:, 1]), {}
        yield "sensitivity scorer", scorer("sensitivity_at_specificity"), *rows
        yield "scorer of a partial", scorer(sensitivity), *rows
        yield "scorer of an own function of scores", scorer(of_scores(separation)), *rows
        yield "scorer of an own function that ranks", scorer(of_scores(youden)), *rows


def networks():
    """Yield each with a batch and, if it is pretrained, the same rows as a user has them."""

    def fitted(X, module=None, **params):
        return ERMClassifier(module, **SHORT, **params).fit(X, NAMED)

    narrow, frozen = {"module__hidden_layer_sizes": (4,)}, {"freeze_backbone": True}
    rows = X[:N_ROWS].astype(np.float32)
    pixels = IMAGES[:2].transpose(0, 3, 1, 2).astype(np.float32) / 255
    yield "table", fitted(X, **narrow).module_, rows
    yield "MLP", fitted(X, modules.MLP, **narrow).module_, rows
    yield "ConvNet", fitted(IMAGES, module__width=2).module_, pixels
    yield "own, frozen", fitted(X, Network(), **frozen).module_, rows
    yield "fine-tuned images", fitted(IMAGES, "vit").module_, pixels, IMAGES[:2]
    yield (
        "frozen images",
        fitted(IMAGES, "resnet", image_size=16, **frozen).module_,
        pixels,
        IMAGES[:2],
    )
    if FORMAT >= 3:
        frame = pd.DataFrame({name: METADATA[name] for name in ("age", "scanner")})
        yield "frame", fitted(frame, **narrow).module_, np.float32([[50, 0], [np.nan, 1], [70, -1]])
        wide = np.pad(X, [(0, 0), (0, 1100)])
        cells = np.stack([np.tile(np.arange(4, dtype=np.float32), (N_ROWS, 1)), rows], axis=1)
        yield "sparse", fitted(sparse.csr_array(wide)).module_, cells
        dense = np.tile(X, 70) + RNG.normal(size=(N, 280))
        yield "wide table", fitted(dense, **narrow).module_, np.float32(dense[:2])
        yield "pooled images", fitted(IMAGES, "dinov3").module_, pixels, IMAGES[:2]
    for name, texts, params in [
        ("fine-tuned text", TEXTS, {}),
        ("frozen text", TEXTS, frozen),
        ("frozen pairs", PAIRS, frozen),
    ]:
        network = fitted(texts, "bert", **params).module_
        tokens = network.tokenizer(np.array(texts[:N_ROWS]).reshape(N_ROWS, -1))
        batch = tokens.padded(np.arange(N_ROWS), torch.device("cpu")).numpy()
        yield name, network, batch, texts[:N_ROWS]


def classifiers():
    words = make_pipeline(corruptions.PremiseMask(), CountVectorizer(), MultinomialNB())
    model = NURDClassifier(estimator=words, random_state=0).fit(PAIRS, NAMED, nuisance=SHORTCUT)
    yield "estimator_ of pairs", model.estimator_, PAIRS[:N_ROWS]
    # Its `module` is another estimator's network, which is pickled whole.
    trained = ERMClassifier(module__hidden_layer_sizes=(4,), **SHORT).fit(X, y)
    model = NURDClassifier(trained.module_, freeze_backbone=True, **SHORT)
    yield "repaired", model.fit(X, y, nuisance=SHORTCUT), X[:N_ROWS]


def transformers():
    pairs = [("the cat runs", "the cat never runs"), ("a good dog", "good dog")]
    for function in (datasets.has_negation, datasets.word_overlap):
        yield function.__name__, FunctionTransformer(function), pairs
    yield "fitted mask", corruptions.FeatureMask([0, 1]).fit(X), X[:N_ROWS]
    if FORMAT >= 3:
        kept = corruptions.KeepWords(["zed", "the cat"])
        kept.fit_transform(TEXTS)
        yield "used KeepWords", kept, TEXTS[:N_ROWS]


def things():
    """Yield each kind, name and thing, and its inputs. Writes to the working directory."""
    # Relative names, so that the file names no folder of the machine that wrote it.
    save_all(Path())
    yield from (("report", *each) for each in reports())
    yield from (("audit", *each) for each in audits())
    if FORMAT >= 7:
        yield from (("audit", *each) for each in suspects())
        yield from (("metric table", *each) for each in tables())
    for name, comparison in comparisons():
        yield "comparison", name, comparison
        if name == "several metrics":
            yield "group table", name, comparison.by_group
    if FORMAT >= 3:
        yield from (("robust report", *each) for each in robust_reports())
    yield from (("callable", *each) for each in callables())
    yield from (("network", *each) for each in networks())
    yield from (("classifier", *each) for each in classifiers())
    yield from (("transformer", *each) for each in transformers())
    yield "data", "digits", datasets.make_colored_digits(20, random_state=0).train


def entry(kind, thing, inputs):
    seen = observe(kind, thing, *inputs)
    stored = {"kind": kind, "pickle": pickle.dumps(thing), "inputs": inputs, "seen": seen}
    if kind in PRINTED:
        stored["shown"] = {
            way: sorted({each for each in figures_in(seen) if is_shown(each, display)})
            for way, display in displays_of(thing).items()
        }
    if b"transformers.models" in stored["pickle"]:
        stored["transformers"] = metadata.version("transformers")
    return stored


def main():
    parser = argparse.ArgumentParser(description="Store a small result of each kind.")
    parser.add_argument("path", type=Path, help="a file that does not exist yet")
    parser.add_argument("--kinds", nargs="+", help="the kinds to store, if not all")
    arguments = parser.parse_args()
    path = arguments.path
    if path.exists():
        parser.error(f"{path} exists, and what a release stored must not change.")
    warnings.simplefilter("ignore", UserWarning)  # The fits are too short to be any good.
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        sklearn.config_context(enable_metadata_routing=True),
    ):
        stored = {
            f"{kind}: {name}": entry(kind, thing, inputs)
            for kind, name, thing, *inputs in things()
            if kind in (arguments.kinds or [kind])
        }
    path.write_bytes(pickle.dumps(stored))
    print(f"Stored {len(stored)} things with the skood in {Path(skood.__file__).parent}.")


if __name__ == "__main__":
    main()

"""Show that a change leaves seeded fits as they were. Rounding differs between machines, so run

    python tests/record_fits.py record FILE    before the change, and
    python tests/record_fits.py compare FILE   after it.

Probabilities, fitted attributes and warnings must be equal. With a frozen backbone, numbers may
differ by rounding.
"""

import pickle
import sys
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch
from helpers import ALL, BIASED, BY_ENVIRONMENT, make_images, make_pairs, make_table, quick
from PIL import Image
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from tiny_models import save_all

import skood
from skood.corruptions import (
    FeatureMask,
    GaussianNoise,
    NGramRandomization,
    PatchRandomization,
    PremiseMask,
    ROIMask,
)
from skood.inspection import audit_shortcuts
from skood.metrics import make_nuisance_scorer

TABLE, IMAGES, PAIRS = make_table(3000), make_images(600), make_pairs(600, noise=0.1)


def every_method(name, data, X, corruption, arguments=None, classes=ALL, **params):
    for cls in classes:
        own = {"biased_transform": corruption} if cls in BIASED else {}
        given = {"groups": data.site} if cls in BY_ENVIRONMENT else {}
        model = quick(cls, **own, **params)
        yield f"{name}, {cls.__name__}", model, X, data.y, given | (arguments or {})


def tables():
    X, mask, rng = TABLE.X, FeatureMask([0, 1]), np.random.default_rng(0)
    weights = {"sample_weight": rng.integers(4, size=3000), "split_groups": np.arange(3000) // 3}
    held, many = make_table(500, seed=1), make_table(3000, n_classes=3, prior=[0.6, 0.3, 0.1])
    validation = {"X_val": held.X, "y_val": held.y, "groups_val": held.site}
    yield from every_method("table", TABLE, X, mask, max_epochs=8)
    yield from every_method("weights", TABLE, pd.DataFrame(X), mask, weights)
    yield from every_method("X_val", TABLE, sparse.csr_array(X), mask, validation)
    yield from every_method("classes", many, many.X, FeatureMask([0]), class_weight="balanced")
    yield from every_method("in parts", TABLE, X, mask, gradient_accumulation=2)
    known = {"nuisance": TABLE.shortcut}
    yield from every_method("nuisance", TABLE, X, None, known, BIASED, class_weight="balanced")
    yield from every_method("no corruption", TABLE, X, None, None, BIASED)
    yield from every_method("joint", TABLE, X, mask, None, BIASED[2:], joint=True)
    yield from every_method(
        "random", TABLE, X, None, {"groups": None}, BY_ENVIRONMENT, n_environments=3
    )
    yield from every_method("published", TABLE, X, None, None, ALL[5:6], algorithm="published")
    frame = pd.DataFrame(X, columns=list("abcd")).astype({"d": "category"})
    reweighting = [cls for cls in BIASED if cls is not skood.PoEClassifier]
    for cls in reweighting:
        boosting = HistGradientBoostingClassifier(max_iter=5)
        model = cls(estimator=boosting, biased_transform=mask, random_state=0)
        yield f"boosting, {cls.__name__}", model, frame, TABLE.y, {}
        model = cls(estimator=LogisticRegression(), random_state=0)
        yield f"linear, {cls.__name__}", model, X, TABLE.y, known


def images(tiny, paths, folder):
    patches = PatchRandomization(4)
    yield from every_method("images", IMAGES, IMAGES.X, patches, augment=GaussianNoise())
    yield from every_method("files", IMAGES, paths, ROIMask(), max_epochs=1, image_size=12)
    yield from every_method("fine-tuned", IMAGES, IMAGES.X, patches, module=tiny["vit"])
    frozen = {"module": tiny["resnet"], "freeze_backbone": True}
    yield from every_method("frozen images", IMAGES, IMAGES.X, patches, **frozen)
    frozen |= {"memory": folder / "memory", "classes": BIASED}
    yield from every_method("frozen files", IMAGES, paths, patches, **frozen)
    yield from every_method("frozen files, masked", IMAGES, paths, ROIMask(), **frozen)


def text(tiny, folder):
    model = {"module": tiny["bert"], "max_epochs": 2}
    yield from every_method("text", PAIRS, PAIRS.X, NGramRandomization(), **model)
    model["freeze_backbone"] = True
    yield from every_method("frozen text", PAIRS, PAIRS.X, PremiseMask(), **model)
    model["checkpoint_dir"] = folder / "checkpoints"
    yield from every_method("frozen, resumable", PAIRS, PAIRS.X, PremiseMask(), **model)


def observe(model, X, y, arguments):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.fit(X, y, **arguments)
    seen = {k: v for k, v in vars(model).items() if k.endswith("_")}
    seen = {k: v for k, v in seen.items() if k not in ("net_", "estimator_")}
    return seen | {
        "probabilities": model.predict_proba(X),
        "warnings": sorted(str(each.message) for each in caught),
    }


def observe_all(folder):
    tiny, paths = save_all(folder), [folder / f"{i}.png" for i in range(len(IMAGES.X))]
    for image, path in zip(IMAGES.X, paths, strict=True):
        Image.fromarray(image).save(path)
    for name, *fit in [*tables(), *images(tiny, paths, folder), *text(tiny, folder)]:
        yield name, observe(*fit)
    for name, data, transforms, params in [
        ("table", TABLE, FeatureMask([0, 1]), {}),
        ("images", IMAGES, ROIMask(), {"cv": 2}),
        ("text", PAIRS, PremiseMask(), {"module": tiny["bert"]}),
        ("frozen", IMAGES, ROIMask(), {"module": tiny["resnet"], "freeze_backbone": True}),
    ]:
        (view,) = audit_shortcuts(
            data.X, data.y, transforms, concepts=False, **params
        ).views.values()
        module = {"module": params["module"]} if "module" in params else {}
        model = quick(skood.ERMClassifier, max_epochs=1, **module).fit(data.X, data.y)
        score = make_nuisance_scorer(transforms, **params)(model, data.X, data.y)
        yield f"{name}, audit and scorer", {"accuracy": np.array(view.accuracy), "score": score}


def differences(name, before, now):
    for key in sorted(before.keys() | now.keys()):
        try:
            np.testing.assert_equal(now.get(key), before.get(key))
        except AssertionError:
            is_float = np.asarray(now.get(key), dtype=None if key != "warnings" else object).dtype
            is_rounding = name.startswith("frozen") and is_float.kind == "f"
            if not (is_rounding and np.allclose(now[key], before[key], rtol=1e-3, atol=1e-4)):
                yield f"{name}: {key} differs"
            else:
                print(f"{name}: {key} is within {np.abs(now[key] - before[key]).max():.1g}")


if __name__ == "__main__":
    action, path = sys.argv[1], Path(sys.argv[2])
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    with TemporaryDirectory() as folder:
        seen = dict(observe_all(Path(folder)))
    if action == "record":
        path.write_bytes(pickle.dumps(seen))
        print(f"Recorded {len(seen)} fits of the skood in {Path(skood.__file__).parent}.")
    else:
        recorded = pickle.loads(path.read_bytes())
        found = [
            line for name in recorded for line in differences(name, recorded[name], seen[name])
        ]
        sys.exit("\n".join(found) or print(f"All {len(recorded)} fits are as recorded."))

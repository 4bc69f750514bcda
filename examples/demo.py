"""
Five methods against a shortcut
===============================

Colour gives the label away in training, and lies at test time. Which models survive?

`python examples/demo.py picture.png` saves the plot, and without a path the script shows it.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import sklearn
import torch
from matplotlib.figure import Figure
from sklearn.model_selection import GridSearchCV
from sklearn.utils import Bunch

import skood
from skood.corruptions import PatchRandomization
from skood.datasets import make_colored_digits
from skood.metrics import group_report, make_group_scorer

Scores = dict[str, tuple[float, float]]


def compare_methods(digits: Bunch) -> Scores:
    """Fit each method, and return its accuracy with the usual and with the flipped colours."""
    train = digits.train
    # Shuffling the pixels destroys the digit and keeps the colour. Two short folds are enough to
    # learn a colour, and keep the demo quick.
    biased = {"biased_transform": PatchRandomization(1), "cv": 2, "biased_max_epochs": 2}
    models = {
        "ERM": skood.ERMClassifier(),
        "NURD": skood.NURDClassifier(**biased),
        "JTT": skood.JTTClassifier(**biased),
        "PoE": skood.PoEClassifier(**biased),
        "DFL": skood.DFLClassifier(**biased),
        "BLOOD": skood.BLOODClassifier(),
    }
    print("Accuracy  usual  flipped   (a quarter of the labels are wrong, so 75% is the ceiling)")
    scores = {}
    for name, model in models.items():
        # BLOOD is told no corruption: it compares two environments.
        groups = train.environment if name == "BLOOD" else None
        model.set_params(max_epochs=6, random_state=0).fit(train.X, train.y, groups=groups)
        usual, flipped = (model.score(t.X, t.y) for t in (digits.test, digits.test_flipped))
        print(f"{name:8} {usual:6.1%} {flipped:8.1%}", flush=True)
        scores[name] = usual, flipped
    return scores


def search_patch_sizes(digits: Bunch) -> GridSearchCV:
    """Pick the patch size by worst-group accuracy. The colours reach the scorer alone."""
    train, test = digits.train, digits.test_flipped
    model = skood.NURDClassifier(
        biased_transform=PatchRandomization(),
        cv=2,
        biased_max_epochs=2,
        max_epochs=4,
        random_state=0,
    )
    with sklearn.config_context(enable_metadata_routing=True):
        search = GridSearchCV(
            model,
            {"biased_transform__patch_size": [1, 4]},
            scoring=make_group_scorer(),
            cv=2,
            error_score="raise",
        ).fit(train.X[:3000], train.y[:3000], groups=train.color[:3000])

    print("\nNURD's patch size  cross-validated worst-group accuracy")
    results = search.cv_results_
    for params, score in zip(results["params"], results["mean_test_score"], strict=True):
        chosen = "  <- chosen" if params == search.best_params_ else ""
        print(f"{params['biased_transform__patch_size']:17}  {score:.1%}{chosen}")
    print("\nThe chosen model with the colours flipped:")
    print(
        group_report(test.y, search.predict(test.X), groups=np.array(["red", "green"])[test.color])
    )
    return search


def draw(digits: Bunch, scores: Scores, search: GridSearchCV) -> Figure:
    figure = plt.figure(figsize=(10, 4), layout="constrained")
    axes = figure.subplot_mosaic([["seen", "bars"], ["corrupted", "bars"]], width_ratios=[2, 3])
    images = digits.train.X[:6]
    corruption = search.best_estimator_.biased_transform.set_params(random_state=0)
    for key, title, shown in [
        ("seen", "The main model sees digit and colour", images),
        ("corrupted", "The biased model sees shuffled patches", corruption.transform(images)),
    ]:
        rgb = np.pad(shown, [(0, 0), (0, 1), (1, 1), (1, 1)]).transpose(0, 2, 3, 1)
        axes[key].imshow(np.hstack(rgb))
        axes[key].set_title(title)
        axes[key].set_axis_off()

    bars, places = axes["bars"], np.arange(len(scores))
    usual, flipped = 100 * np.array(list(scores.values())).T
    bars.bar_label(bars.bar(places - 0.2, usual, 0.4, label="usual colours"), fmt="%.0f")
    bars.bar_label(bars.bar(places + 0.2, flipped, 0.4, label="flipped colours"), fmt="%.0f")
    bars.set(xticks=places, xticklabels=list(scores), ylim=(0, 100), ylabel="Test accuracy (%)")
    bars.spines[["top", "right"]].set_visible(False)
    bars.legend(ncols=2, frameon=False)
    return figure


# %%
torch.set_num_threads(1)  # Networks this small gain nothing from more.
digits = make_colored_digits(random_state=0)
scores = compare_methods(digits)
figure = draw(digits, scores, search_patch_sizes(digits))
if len(sys.argv) > 1:
    path = Path(sys.argv[1])
    figure.savefig(path, dpi=120)
    print(f"\nSaved {path.name}")
else:
    plt.show()

# sphinx_gallery_start_ignore
assert min(scores.pop("ERM")) < 0.25
assert len(scores) == 5
assert min(map(min, scores.values())) > 0.62
assert len(sys.argv) == 1 or path.stat().st_size > 0
# sphinx_gallery_end_ignore

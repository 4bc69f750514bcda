"""Which frozen network should `RobustClassifier` use when it is given none?

Each gives features to the baseline's logistic regression, on a sample of each task. The score is
the balanced accuracy over five folds. A network reads images at about their own size.
"""

import time
from functools import cache

import natural_tasks as tasks
import numpy as np
from rivals import fit_baseline
from runner import Run, arguments, collect, column, print_table
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import StratifiedKFold

from skood.feature_extraction import FrozenFeatures

N_ROWS = 1200
# Each with the side of its patches, of which an image's side must be a multiple.
IMAGES = {
    "microsoft/resnet-18": 1,
    "microsoft/resnet-50": 1,
    "facebook/dinov2-small": 14,
}
TEXTS = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "intfloat/e5-small-v2",
    "sentence-transformers/all-mpnet-base-v2",
]
PHOTOS = {
    "CelebA": ("celeba", "Blond_Hair", 64),
    "PACS": ("pacs", "label", 96),
    "BAR": ("bar", "label", 128),
}
SENTENCES = {
    "Stormfront": ("hate_stormfront", "text"),
    "QQP": ("qqp_paws", ["sentence1", "sentence2"]),
}


@cache
def sample(task: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Draw the classes about equally often."""
    if task in PHOTOS:
        folder, label, side = PHOTOS[task]
        X, y = tasks.read_images(folder, side), tasks.read(f"{folder}/metadata.csv.gz")[label]
    else:
        folder, columns = SENTENCES[task]
        table = tasks.read(f"{folder}/data.csv.gz", keep_default_na=False)
        X, y = table[columns].to_numpy(), table.label
    rows = y.sample(N_ROWS, weights=1 / y.map(y.value_counts()), random_state=seed).index
    return X[rows], y[rows].to_numpy()


def evaluate(run: Run) -> dict:
    X, y = sample(run.task, run.seed)
    module = next(name for name in [*IMAGES, *TEXTS] if name.endswith(run.method))
    network = FrozenFeatures(module)
    if patch := IMAGES.get(module):
        network.set_params(image_size=-(-X.shape[1] // patch) * patch)
    network.fit(X)
    start = time.process_time()
    features = network.transform(X)
    milliseconds = 1000 * (time.process_time() - start) / len(X)
    predicted = np.empty_like(y)
    for train, test in StratifiedKFold(5).split(X, y):
        model = fit_baseline(features[train], y[train], np.zeros(len(train)), None, run.seed)
        predicted[test] = model.predict(features[test])
    return {"score": 100 * balanced_accuracy_score(y, predicted), "milliseconds": milliseconds}


if __name__ == "__main__":
    options = arguments(__doc__, seeds=[100]).parse_args()
    for names, modules in [(PHOTOS, IMAGES), (SENTENCES, TEXTS)]:
        short = [module.partition("/")[2] for module in modules]
        runs = [Run(task, m, seed) for seed in options.seeds for task in names for m in short]
        results = collect(runs, evaluate, options)
        rows = []
        for module, name in zip(modules, short, strict=True):
            scores = [f"{column(results, task, name, 'score').mean():.1f}" for task in names]
            speed = np.mean([column(results, task, name, "milliseconds") for task in names])
            rows.append([module, *scores, f"{speed:.0f}"])
        print_table(["Backbone", *names, "Milliseconds a row"], rows)

"""Choose NURD's corruption with no group labels, on three planted shortcuts.

Each candidate is fitted once, and scored on validation rows from the training distribution, as in a
search over one split. SKOOD_DATA must hold what photos.py and planted_word.py need.
"""

from functools import lru_cache, partial

import numpy as np
import photos
import planted_word
from runner import (
    MEMORY,
    Run,
    arguments,
    clear_memory,
    collect,
    fit,
    predict,
    print_table,
    spread,
)
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import Bunch

from skood import NURDClassifier
from skood import corruptions as c
from skood.datasets import fetch_colored_mnist
from skood.metrics import make_nuisance_scorer, worst_group_accuracy

NOTHING, EVERYTHING = "erases nothing", "erases everything"
FROZEN = {"freeze_backbone": True, "memory": MEMORY}


def blank(pairs: np.ndarray) -> np.ndarray:
    return np.full_like(pairs, "")


def take(split: Bunch, rows: np.ndarray) -> Bunch:
    return Bunch(X=split.X[rows], y=split.y[rows], environment=split.color[rows])


@lru_cache(1)
def colored_mnist(seed: int) -> Bunch:
    data = fetch_colored_mnist(random_state=seed)
    order = np.random.default_rng(seed).permutation(len(data.train.y))
    train = take(data.train, order[10_000:])
    tests = (data.test, data.test_flipped)
    return Bunch(
        train=train,
        validation=take(data.train, order[:10_000]),
        score=lambda model: min(model.score(test.X, test.y) for test in tests),
    )


@lru_cache(1)
def pasted_photos(seed: int) -> Bunch:
    task = photos.make_task(seed, 0.9, 0.9)
    test = task.test
    return Bunch(
        **task,
        score=lambda m: worst_group_accuracy(test.y, predict(m, test.X), groups=test.environment),
    )


@lru_cache(1)
def planted(seed: int) -> Bunch:
    task = planted_word.make_task(seed, 8000)
    validation = planted_word.plant("dev", 2000, 0.9, np.random.default_rng(seed))
    return Bunch(
        train=task.train,
        validation=Bunch(**validation, environment=validation.word),
        score=lambda model: np.mean(predict(model, task.test.X) == task.test.y),
    )


TASKS = {
    "Colored MNIST": Bunch(
        load=colored_mnist,
        settings={},
        grid={
            NOTHING: FunctionTransformer(),
            EVERYTHING: c.ROIMask(1.0),
            "patches of 7": c.PatchRandomization(7),
            "patches of 1": c.PatchRandomization(1),
        },
    ),
    "Photos": Bunch(
        load=pasted_photos,
        settings=FROZEN | {"module": photos.MODULE},
        grid={
            NOTHING: FunctionTransformer(),
            EVERYTHING: c.ROIMask(1.0),
            "patches of 48": c.PatchRandomization(48),
            "mask of 60": c.ROIMask(60),
        },
    ),
    "Planted word": Bunch(
        load=planted,
        settings=FROZEN,
        grid={
            NOTHING: FunctionTransformer(),
            EVERYTHING: FunctionTransformer(blank),
            "n-grams": c.NGramRandomization(),
            "premise mask": c.PremiseMask(),
        },
    ),
}


def evaluate(run: Run) -> dict:
    task = TASKS[run.task]
    data = task.load(run.seed)
    train, validation = data.train, data.validation
    # With no transform, NURD is ERM exactly, and it can share the others' features.
    model = NURDClassifier(biased_transform=task.grid.get(run.method), **task.settings)
    model.set_params(random_state=run.seed)
    result = fit(model, train.X, train.y, split_groups=train.get("premise"))
    predictor = Bunch(predict=partial(predict, model))
    scorer = make_nuisance_scorer(task.grid, cv=3, **task.settings)
    predicted = predictor.predict(validation.X)
    return result | {
        "nuisance": scorer(predictor, validation.X, validation.y),
        "groups": worst_group_accuracy(validation.y, predicted, groups=validation.environment),
        "plain": np.mean(predicted == validation.y),
        "test": 100 * data.score(model),
    }


if __name__ == "__main__":
    options = arguments(__doc__, seeds=[0, 1, 2]).parse_args()
    clear_memory(options)
    runs = [
        Run(name, m, seed) for seed in options.seeds for name in TASKS for m in TASKS[name].grid
    ]
    results = collect(runs, evaluate, options)

    def chosen_by(key: str, name: str) -> str:
        fits = ([results[Run(name, m, seed)] for m in TASKS[name].grid] for seed in options.seeds)
        return spread(np.array([max(each, key=lambda fit: fit[key])["test"] for each in fits]))

    print_table(
        ["Task", "Nuisance scorer", "True groups", "Plain accuracy"],
        ([name, *(chosen_by(k, name) for k in ("nuisance", "groups", "plain"))] for name in TASKS),
    )

"""A model's whole life on each kind of input, beside the plain code in inputs.py.

The plain form of an export is a copy of the fitted pipeline. An audit runs no pretrained model.
Its plain form fits a linear model to half of the rows' columns, words or pixels, and predicts the
rest, with permutation importances for a table. That does less: it names and tests nothing.
"""

import copy
import pickle
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import transformers
from sklearn.base import clone
from sklearn.inspection import permutation_importance
from sklearn.multioutput import MultiOutputClassifier
from timing.inputs import KINDS, Case, jpegs
from timing.ratios import Row, in_turns, ratios, seconds

from skood.inspection import audit_shortcuts

TARGET, TARGETS_OF_FITS = 1.2, {"256 rows of JPEGs": 0.5, "3,000 rows of raw text": 0.5}


def audit_by_hand(case: Case) -> None:
    half = len(case.y) // 2
    model = clone(case.simple).fit(case.X[:half], case.y[:half])
    model.predict_proba(case.X[half:])
    if hasattr(case.X, "columns"):
        permutation_importance(model, case.X[half:], case.y[half:], n_repeats=1)


def life(name: str, case: Case, repeats: int) -> Iterator[Row]:
    X, y, *models, _ = case

    def both(work: Callable) -> list[float]:
        return ratios(*(partial(work, model) for model in models), repeats, warm_up=False)

    yield f"Fit on {name}", both(lambda model: model.fit(X, y)), TARGETS_OF_FITS.get(name, TARGET)
    yield f"Predict {name}", both(lambda model: model.predict_proba(X)), TARGET
    audit = partial(audit_shortcuts, X, y, concepts=False, verbose=0)
    yield f"Audit {name}", ratios(audit, partial(audit_by_hand, case), 1, warm_up=False), TARGET


def once_fitted(kind: str, case: Case) -> Iterator[Row]:
    X, _, ours, plain, _ = case
    one = X[:1]
    times = in_turns({m: partial(seconds, m.predict, one) for m in (ours, plain)}, 51)
    yield f"Predict one row of {kind}", list(times[ours] / times[plain]), TARGET
    if kind in ("table", "sparse text", "raw text"):
        yield "The same, in milliseconds more", list(1000 * (times[ours] - times[plain])), 1
    loads = (partial(pickle.loads, pickle.dumps(each)) for each in (ours, plain))
    yield f"Load a pickle for {kind}", ratios(*loads, 5), TARGET
    yield f"Export for {kind}", ratios(ours.export, partial(copy.deepcopy, plain), 5), TARGET


def findings(case: Case) -> list[float]:
    Y = np.random.default_rng(0).random((len(case.y), 12)) < 0.3

    def fit(n_findings: int) -> None:
        with tempfile.TemporaryDirectory() as folder:
            model = clone(case.ours).set_params(memory=folder)
            MultiOutputClassifier(model).fit(case.X, Y[:, :n_findings])

    return ratios(partial(fit, 12), partial(fit, 1), 3, warm_up=False)


def measure() -> Iterator[Row]:
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for kind, sizes in KINDS.items():
        for is_large, (n_rows, make) in enumerate(sizes.items()):
            with tempfile.TemporaryDirectory() as folder:
                case = make(folder)
                if not is_large:  # The first calls import and load what they need.
                    list(life("", case, 1))
                yield from life(f"{n_rows:,} rows of {kind}", case, 3)
                if is_large:
                    yield from once_fitted(kind, case)
    for n_rows in (256, 2048):
        with tempfile.TemporaryDirectory() as folder:
            name = f"12 findings in {n_rows:,} JPEGs with memory= / one"
            yield name, findings(jpegs(n_rows, folder)), 1.3

"""The stages of a fit work without an estimator, and leave the problem as it was."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import Counted, make_images, make_pairs, make_table, save_images
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from skood import GroupDROClassifier, NURDClassifier
from skood._fitting.learners.classifier import ClassifierLearner
from skood._fitting.learners.network import NetworkLearner
from skood._fitting.problem import Problem
from skood._fitting.settings import Settings
from skood._methods.erm import ERM
from skood._methods.group_dro import GroupDRO
from skood._methods.nurd import NURD
from skood._methods.poe import PoE
from skood._utils.seeding import Seed
from skood.corruptions import FeatureMask
from skood.inspection import audit_shortcuts
from skood.metrics import make_nuisance_scorer

TABLE, IMAGES, PAIRS = make_table(600), make_images(60), make_pairs(60)
MASK = FeatureMask([0, 1])
BIASED = {"biased_transform": MASK, "biased_estimator": LogisticRegression(), "cv": 2}
LEARNER = NetworkLearner(max_epochs=5)


def read(X=TABLE.X, y=TABLE.y, arguments=None, **settings):
    return Problem.read(X, y, Settings(**settings), Seed.of(0), **(arguments or {}))


def probabilities(problem, method, learner=LEARNER):
    return learner.fit(problem, method.plan(problem)).model.predict_proba(problem.data.rows)


def test_methods_that_share_a_problem_give_what_their_estimators_do():
    problem = read(arguments={"groups": TABLE.site}).with_class_weight("auto")
    for method, model in [
        (NURD(**BIASED), NURDClassifier(**BIASED)),
        (GroupDRO(), GroupDROClassifier()),
        (NURD(**BIASED), NURDClassifier(**BIASED)),
    ]:
        model.set_params(max_epochs=5, random_state=0).fit(TABLE.X, TABLE.y, groups=TABLE.site)
        assert_array_equal(probabilities(problem, method), model.predict_proba(TABLE.X))


def test_a_problem_cannot_be_changed_and_the_callers_arrays_still_can():
    y, site, weight = TABLE.y.copy(), TABLE.site.copy(), np.ones(600)
    problem = read(y=y, arguments={"groups": site, "sample_weight": weight})
    assert problem.with_class_weight({0: 3}).data.weight.max() > 1
    assert_array_equal(problem.data.weight, 1)
    for array in (problem.data.y, problem.data.weight, problem.data.groups):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0
    assert all(array.flags.writeable for array in (y, site, weight))


def test_models_on_one_backbone_keep_their_own_heads():
    problem = read(IMAGES.X, IMAGES.y, module=Counted()).on_features()
    first = LEARNER.fit(problem, ERM().plan(problem)).model
    before = first.predict_proba(first.preprocessor(IMAGES.X))
    assert_allclose(first.predict_proba(problem.data.rows), before, atol=1e-5)
    other = problem.with_class_weight({0: 10})
    assert not np.allclose(probabilities(other, ERM()), before, atol=0.01)
    assert_array_equal(first.predict_proba(first.preprocessor(IMAGES.X)), before)


@pytest.mark.parametrize(
    "kind", ["array", "sparse", "frame", "raw", "images", "files", "features", "text"]
)
def test_a_subset_is_what_reading_those_rows_would_give(kind, tiny, tmp_path):
    X, settings = {
        "array": (TABLE.X, {}),
        "sparse": (sparse.csr_array(TABLE.X), {}),
        "frame": (pd.DataFrame(TABLE.X, index=np.arange(600)[::-1]), {}),
        "raw": (pd.DataFrame(TABLE.X), {"estimator": LogisticRegression()}),
        "images": (IMAGES.X, {"image_size": 8}),
        "files": (np.array(save_images(IMAGES.X, tmp_path)), {}),
        "features": (IMAGES.X, {"module": Counted()}),
        "text": (np.array(PAIRS.X), {"module": tiny["bert"]}),
    }[kind]
    n, rng = X.shape[0], np.random.default_rng(0)
    known = {"groups": np.arange(n) % 3, "sample_weight": rng.random(n), "nuisance": rng.random(n)}

    def problem_of(rows):
        part = X.iloc[rows] if hasattr(X, "iloc") else X[rows]
        problem = read(part, TABLE.y[rows], {k: v[rows] for k, v in known.items()}, **settings)
        return problem.on_features() if kind == "features" else problem

    outer, inner = rng.permutation(np.flatnonzero(np.arange(n) % 3)), np.arange(30)[::-1]
    whole, expected = problem_of(np.arange(n)), problem_of(outer[inner]).data
    found = whole.data.subset(outer).subset(inner)
    assert len(found.rows) == 30
    assert len(whole.data.rows) == n
    torch.testing.assert_close(found.rows.batch(inner), expected.rows.batch(inner))
    given = [data.rows.take(inner) for data in (found, expected)]
    assert_array_equal(*(each.toarray() if kind == "sparse" else each for each in given))
    assert_array_equal(found.nuisance.columns, expected.nuisance.columns)
    assert_array_equal(found.y, expected.y)
    assert_allclose(found.weight / found.weight.mean(), expected.weight)
    assert_array_equal(found.groups, expected.groups)
    assert found.group_labels == [1, 2]


def test_a_classifier_refuses_a_plan_that_is_more_than_weights():
    with pytest.raises(ValueError, match="needs a network"):
        probabilities(read(estimator=LogisticRegression()), PoE(**BIASED), ClassifierLearner())


def test_a_bad_setting_blames_the_function_that_was_called():
    with pytest.raises(ValueError, match="'lr' parameter of make_nuisance_scorer"):
        make_nuisance_scorer(MASK, lr=-1)
    with pytest.raises(ValueError, match="'cv' parameter of audit_shortcuts"):
        audit_shortcuts(TABLE.X, TABLE.y, MASK, cv="five")

from functools import partial
from operator import mul

import numpy as np
import pytest
from helpers import ALL
from scipy.stats import entropy
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import (
    check_classifiers_train,
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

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
)
from skood._fitting.outcome import Action
from skood._fitting.weights import effective_sample_size
from skood._methods.biased_model import BiasedModelMethod

# The checks' data is tiny, and its labels are often noise.
pytestmark = pytest.mark.filterwarnings(r"ignore:\w+Classifier (has next to no|is no better)")
may_fall_back = pytest.mark.filterwarnings("ignore:.*trains as ERM")


class PlantedShortcut(ClassifierMixin, BaseEstimator):
    """Repeats its training labels, with every tenth one wrong. It needs `cv=None`.

    The checks' data has no shortcut, so this acts as one. As it ignores X, it is better than
    chance even on noise, and adjusting for it leaves the real signal to be learned.
    """

    def fit(self, X, y):
        self.classes_, self.guesses_ = np.unique(y, return_inverse=True)
        self.guesses_[9::10] = (self.guesses_[9::10] + 1) % len(self.classes_)
        return self

    def predict_proba(self, X):
        return np.eye(len(self.classes_))[self.guesses_]


# Many of the checks set no seed themselves.
SHORT = {"max_epochs": 8, "random_state": 0}
ADJUSTING = [
    cls(biased_estimator=PlantedShortcut(), cv=None, **SHORT)
    for cls in (NURDClassifier, PoEClassifier, DFLClassifier)
]
WITHOUT_FALLBACK = [
    ERMClassifier(**SHORT),
    GroupDROClassifier(n_environments=2, **SHORT),
    IRMClassifier(n_environments=2, warmup_steps=0, penalty_weight=2, **SHORT),
    PIClassifier(n_environments=2, biased_max_epochs=2, **SHORT),
]
# These search the checks' data for a shortcut, and seldom find one.
ERASE = FunctionTransformer(partial(mul, 0))
SEARCHING = [
    JTTClassifier(biased_max_epochs=2, **SHORT),
    BLOODClassifier(n_environments=2, inner_steps=4, **SHORT),
    NURDClassifier(biased_transform=ERASE, biased_max_epochs=1, cv=2, **SHORT),
    XRMClassifier(**SHORT),
    RobustClassifier(random_state=0),
]
ESTIMATORS = [*ADJUSTING, *WITHOUT_FALLBACK, *SEARCHING]


def expected_failures(estimator):
    reason = "Repeating a row changes the batches and the split, and weighting it does not."
    return {
        "check_sample_weight_equivalence_on_dense_data": reason,
        "check_sample_weight_equivalence_on_sparse_data": reason,
    }


with_checks = partial(parametrize_with_checks, expected_failed_checks=expected_failures)


@pytest.fixture
def actions(monkeypatch):
    """What each fit with a biased model did. Its warning cannot tell, as many checks hide those."""
    actions, plan = [], BiasedModelMethod.plan

    def recorded(self, problem):
        result, data = plan(self, problem), problem.data
        # No biased model can be shown to beat chance on labels that hold so few bits.
        if effective_sample_size(data.weight) * entropy(data.prior, base=2) > 10:
            actions.append(result.outcome.action)
        return result

    monkeypatch.setattr(BiasedModelMethod, "plan", recorded)
    return actions


def test_every_estimator_is_checked():
    assert {type(estimator) for estimator in ESTIMATORS} == {*ALL, RobustClassifier}


@with_checks(ADJUSTING)
@may_fall_back  # Where the weight is on one class or a handful of rows.
def test_scikit_learn_check_passes_with_the_adjustment(estimator, check, actions):
    check(estimator)
    assert set(actions) <= {Action.ADJUSTS}
    if check.func.__name__ in ("check_classifiers_train", "check_estimators_pickle"):
        assert actions


@with_checks(WITHOUT_FALLBACK)
def test_scikit_learn_check_passes(estimator, check):
    check(estimator)


@with_checks(SEARCHING)
@pytest.mark.usefixtures("short_fits")
@may_fall_back
def test_scikit_learn_check_passes_with_the_search_for_a_shortcut(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", [ERMClassifier(), IRMClassifier(n_environments=2)], ids=repr)
def test_the_default_budget_and_warm_up_learn_the_checks_data(estimator):
    check_classifiers_train(type(estimator).__name__, estimator)


@pytest.mark.parametrize(
    "estimator",
    [*ADJUSTING, *WITHOUT_FALLBACK, *(pytest.param(e, marks=may_fall_back) for e in SEARCHING)],
    ids=lambda e: type(e).__name__,
)
@pytest.mark.usefixtures("short_fits")
def test_column_names_are_checked(estimator):
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


@pytest.mark.parametrize("cls", [*ALL, RobustClassifier])
def test_no_tag_switches_a_check_off(cls):
    tags = get_tags(cls())
    assert not tags.classifier_tags.poor_score
    assert not tags.non_deterministic
    assert not tags.no_validation
    assert tags.input_tags.two_d_array
    assert tags.classifier_tags.multi_class

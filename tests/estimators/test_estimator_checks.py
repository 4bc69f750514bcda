import warnings
from functools import partial, wraps
from operator import mul

import numpy as np
import pytest
from helpers import ALL
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import (
    check_classifiers_train,
    check_dataframe_column_names_consistency,
    estimator_checks_generator,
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
ERM, GROUP_DRO = ERMClassifier(**SHORT), GroupDROClassifier(n_environments=2, **SHORT)
WITHOUT_FALLBACK = [
    ERM,
    GROUP_DRO,
    IRMClassifier(n_environments=2, warmup_steps=0, penalty_weight=2, **SHORT),
    PIClassifier(n_environments=2, biased_max_epochs=2, **SHORT),
]
# These search the checks' data for a shortcut, and seldom find one.
ERASE = FunctionTransformer(partial(mul, 0))
CORRUPTING_NURD = NURDClassifier(biased_transform=ERASE, biased_max_epochs=1, cv=2, **SHORT)
ROBUST = RobustClassifier(random_state=0)
SEARCHING = [
    JTTClassifier(biased_max_epochs=2, **SHORT),
    BLOODClassifier(n_environments=2, **SHORT),
    CORRUPTING_NURD,
    XRMClassifier(**SHORT),
    ROBUST,
]
ESTIMATORS = [*ADJUSTING, *WITHOUT_FALLBACK, *SEARCHING]

# Every other estimator has the `fit` and `predict` of one of these, with another method inside.
BASES = [ERM, GROUP_DRO, CORRUPTING_NURD, ROBUST]
# These vary the form of the input, which no method sees, or test only `predict`.
FOR_BASES = {
    "check_classifier_data_not_an_array",
    "check_classifiers_classes",
    "check_dtype_object",
    "check_estimators_dtypes",
    "check_f_contiguous_array_estimator",
    "check_fit2d_predict1d",
    "check_methods_sample_order_invariance",
    "check_methods_subset_invariance",
    "check_n_features_in_after_fitting",
    "check_sample_weights_list",
    "check_sample_weights_not_an_array",
    "check_sample_weights_pandas_series",
    "check_supervised_y_2d",
}
WHY_THEY_FAIL = "Repeating a row changes the batches and the split, and weighting it does not."
FAILING = {
    "check_sample_weight_equivalence_on_dense_data",
    "check_sample_weight_equivalence_on_sparse_data",
}
# These are slow, and the other estimators meet sparse or negative input in cheaper checks.
FOR_ERM = FAILING | {
    "check_estimator_sparse_array",
    "check_estimator_sparse_matrix",
    "check_n_features_in",
    "check_positive_only_tag_during_fit",
}
# No biased model can be shown to beat chance on so few rows.
TOO_SMALL_TO_ADJUST = {"check_fit2d_1feature", "check_sample_weights_not_overwritten"}


def is_telling(estimator, check):
    name = check.func.__name__
    # Its keywords make the same training data float32, or read-only.
    if name in FOR_ERM or (name == "check_classifiers_train" and check.keywords):
        return estimator is ERM
    return name not in FOR_BASES or estimator in BASES


def with_checks(estimators):
    cases = [
        pytest.param(
            instance,
            check,
            id=f"{type(estimator).__name__}-{check.func.__name__}",
            marks=pytest.mark.xfail(check.func.__name__ in FAILING, reason=WHY_THEY_FAIL),
        )
        for estimator in estimators
        for instance, check in estimator_checks_generator(estimator)
        if is_telling(estimator, check)
    ]
    return pytest.mark.parametrize(("estimator", "check"), cases)


def test_every_estimator_is_checked():
    assert {type(estimator) for estimator in ESTIMATORS} == {*ALL, RobustClassifier}


@with_checks(ADJUSTING)
def test_scikit_learn_check_passes_with_the_adjustment(estimator, check, monkeypatch):
    fell_back, fit = [], type(estimator).fit

    @wraps(fit)
    def listening(*args, **kwargs):
        """Many checks hide the warning that a fit made no adjustment."""
        with warnings.catch_warnings(record=True, action="always") as caught:
            fitted = fit(*args, **kwargs)
        for each in caught:
            if "trains as ERM" not in str(each.message):
                warnings.warn(each.message, stacklevel=1)
        fell_back.append(any("trains as ERM" in str(each.message) for each in caught))
        return fitted

    monkeypatch.setattr(type(estimator), "fit", listening)
    check(estimator)
    assert not any(fell_back) or check.func.__name__ in TOO_SMALL_TO_ADJUST
    if check.func.__name__ in ("check_classifiers_train", "check_estimators_pickle"):
        assert fell_back


@with_checks(WITHOUT_FALLBACK)
def test_scikit_learn_check_passes(estimator, check):
    check(estimator)


@with_checks(SEARCHING)
@may_fall_back
def test_scikit_learn_check_passes_with_the_search_for_a_shortcut(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", [ERMClassifier(), IRMClassifier(n_environments=2)], ids=repr)
def test_the_default_budget_and_warm_up_learn_the_checks_data(estimator):
    check_classifiers_train(type(estimator).__name__, estimator)


@pytest.mark.parametrize("estimator", BASES, ids=lambda each: type(each).__name__)
@may_fall_back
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

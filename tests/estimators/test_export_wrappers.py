"""`skood.export` gives what scikit-learn's wrappers do, or says why it cannot."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import (
    Linear,
    as_numbers,
    make_pairs,
    make_table,
    modules_named_in,
    needs_temperature,
    quick,
)
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    RandomizedSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skood
from skood import ERMClassifier, NURDClassifier, RobustClassifier
from skood._estimators.export import calibration

METHODS = ["sigmoid", "isotonic", pytest.param("temperature", marks=needs_temperature)]
LABELS = np.array(["no", "yes", "zed", "zip"])


def rows(n_classes=2, seed=0, n=300):
    table = make_table(n, n_classes=n_classes, flip=[0.3], seed=seed)
    return table.X, LABELS[table.y]


def erm(**params):
    return quick(ERMClassifier, **{"lr": 0.01, "validation_fraction": None} | params)


def calibrate(model, held=None, **params):
    return CalibratedClassifierCV(FrozenEstimator(model), cv=2, **params).fit(*held or HELD)


def assert_same(wrapper, X=None, *, decides=False, **options):
    """Compare with the wrapper's own outputs, and return the exported module."""
    X = NEW if X is None else X
    exported = skood.export(wrapper, **options)
    with torch.no_grad():
        if isinstance(X, list):
            found = exported(**exported.tokenizer(X, padding=True, return_tensors="pt"))
        else:
            found = exported(torch.tensor(as_numbers(exported, X) if hasattr(X, "columns") else X))
    assert isinstance(found, tuple) == decides
    probabilities, decisions = found if decides else (found, found.argmax(dim=1))
    assert_allclose(probabilities, wrapper.predict_proba(X), atol=2e-5)
    assert_array_equal(np.array(exported.classes)[decisions], wrapper.predict(X))
    return exported


HELD, NEW = rows(seed=1), 2 * rows(seed=2)[0]


@pytest.fixture(scope="module")
def model():
    return erm().fit(*rows())


@pytest.fixture(scope="module")
def of_three():
    return erm().fit(*rows(3))


def test_what_changes_no_prediction_gives_the_models_own_export(model):
    search = GridSearchCV(erm(), {"lr": [1e-5, 0.02]}, cv=2).fit(*rows())
    passing = make_pipeline("passthrough", model)
    for wrapper, inner in [(model, model), (passing, model), (search, search.best_estimator_)]:
        for each in (wrapper, FrozenEstimator(wrapper)):
            assert str(assert_same(each)) == str(inner.export())


def test_a_robust_classifier_is_exported_alone_and_calibrated():
    robust = RobustClassifier(Linear, random_state=0).fit(*rows(n=100))
    assert_same(robust, decides=True, decisions=True)
    assert_same(calibrate(robust))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_calibration_is_carried(model, of_three, method, n_classes):
    model = model if n_classes == 2 else of_three
    X = 2 * rows(n_classes, seed=2)[0]
    calibrated = calibrate(model, rows(n_classes, seed=1), method=method)
    assert abs(calibrated.predict_proba(X) - model.predict_proba(X)).max() > 0.01
    assert_same(calibrated, X)


@pytest.mark.parametrize(
    ("method", "n_classes", "ensemble"),
    [
        ("sigmoid", 2, True),
        ("isotonic", 3, True),
        pytest.param("temperature", 3, True, marks=needs_temperature),
        ("sigmoid", 3, False),
    ],
)
def test_models_that_the_calibration_trained_are_carried(method, n_classes, ensemble):
    calibrated = CalibratedClassifierCV(erm(), method=method, cv=3, ensemble=ensemble)
    assert_same(calibrated.fit(*rows(n_classes)), rows(n_classes, seed=2)[0])


def test_folds_around_a_frozen_model_share_one_network(model):
    exported = assert_same(calibrate(model, ensemble=True))
    assert len(list(exported.parameters())) == len(list(model.module_.parameters()))


@pytest.mark.parametrize("method", METHODS)
def test_probabilities_of_exactly_0_and_1_are_calibrated(method):
    model = erm(module=Linear).fit(*rows())
    with torch.no_grad():
        model.module_.layer.weight *= 300
    assert {0, 1} <= set(model.predict_proba(NEW)[:, 1])
    assert_same(calibrate(model, method=method))


@pytest.mark.parametrize(("n_times", "n"), [(1, 300), (2, 3000)])
def test_a_row_on_a_knot_gets_the_very_same_number(model, n_times, n):
    """Calibrated once, the knots are in float32, and twice, in float64."""
    calibrated = model if n_times == 1 else calibrate(model)
    # With this many rows, a line through one knot misses the next by rounding.
    calibrated = calibrate(calibrated, rows(seed=1, n=n), method="isotonic")
    (fold,) = calibrated.calibrated_classifiers_
    on_knots = np.c_[1 - (x := fold.calibrators[0].X_thresholds_), x]
    found = calibration.calibrated(torch.tensor(on_knots), fold, calibrated.classes_)
    assert_array_equal(found[:, 1], fold.calibrators[0].predict(x))


def test_a_curve_of_one_knot_is_level(model):
    same = np.zeros((20, 4)), LABELS[(np.arange(20) < 5).astype(int)]
    exported = assert_same(calibrate(model, same, method="isotonic"))
    assert_allclose(exported(torch.tensor(NEW)).detach()[:, 1], 0.25)


def test_the_classes_share_equally_where_every_curve_gives_0(of_three):
    X, y = rows(3, seed=1)
    # Rows of a fourth class, which the model never saw, keep the three curves at 0.
    y = np.where(of_three.predict_proba(X).max(axis=1) > 0.6, of_three.predict(X), "zip")
    calibrated = calibrate(of_three, (X, y), method="isotonic", ensemble=True)
    # One of the fitted rows lies exactly where a curve leaves 0, and there rounding decides.
    new, _ = rows(3, seed=2)
    assert (calibrated.predict_proba(new) == 1 / 4).all(axis=1).any()
    assert_same(calibrated, new)


@pytest.mark.parametrize("n_classes", [3, 4])
def test_a_class_that_a_folds_model_never_saw_keeps_its_column(n_classes):
    X, y = rows(n_classes)
    everything = np.arange(len(y))
    folds = [(np.flatnonzero(y != "yes"), everything), (everything, everything)]
    assert_same(CalibratedClassifierCV(erm(), cv=folds).fit(X, y), X)


@needs_temperature
@pytest.mark.parametrize("n_classes", [3, 4])
def test_a_temperature_is_refused_if_a_folds_model_never_saw_a_class(n_classes):
    X, y = rows(n_classes)
    everything = np.arange(len(y))
    folds = [(np.flatnonzero(y != "yes"), everything), (everything, everything)]
    with pytest.raises(ValueError, match=f"fitted on {n_classes} classes"):
        skood.export(CalibratedClassifierCV(erm(), cv=folds, method="temperature").fit(X, y))


def test_folds_that_saw_different_categories_read_one_frame():
    X, y = rows()
    ward = np.where(X[:, 3] > 0, "icu", "day").astype(object)
    ward[:30], ward[-30:], ward[::7] = "burns", "eye", None
    when = pd.Timestamp("2024-01-01") + pd.to_timedelta(X[:, 0], "min")
    frame = pd.DataFrame({"dose": X[:, 1], "ward": ward, "when": when, "arm": ["a", "b"] * 150})
    calibrated = CalibratedClassifierCV(erm(), cv=2).fit(frame, y)
    frame.loc[100:110, "ward"], frame.loc[::9, "dose"] = "new", np.nan
    exported = assert_same(calibrated, frame)
    assert exported.columns == ["dose", "ward", "when", "arm"]
    assert exported.categories == {"ward": ["burns", "day", "eye", "icu"], "arm": ["a", "b"]}
    with pytest.raises(AssertionError, match=r"shape \(n, 4\)"):
        exported(torch.zeros(2, 1))


def test_folds_that_read_a_column_in_different_ways_are_refused():
    X, y = rows()
    frame = pd.DataFrame({"dose": X[:, 1], "grade": ["high"] + ["1"] * 299})
    folds = [(np.arange(first, 150), np.arange(150, 300)) for first in (0, 1)]
    with pytest.raises(ValueError, match="only some of them read the column 'grade'"):
        skood.export(CalibratedClassifierCV(erm(), cv=folds).fit(frame, y))


def test_text_is_calibrated_and_thresholded_unless_the_tokenizers_differ(tiny):
    pairs = make_pairs(60)
    texts = [first for first, _ in pairs.X]
    unfitted = erm(module=tiny["bert"], freeze_backbone=True, max_epochs=20)
    calibrated = CalibratedClassifierCV(unfitted, cv=2).fit(texts, pairs.y)
    second = calibrated.calibrated_classifiers_[1].estimator.module_.tokenizer.backend
    decider = FixedThresholdClassifier(calibrated, threshold=0.4)
    assert set(decider.predict(texts)) == {"no", "yes"}
    second(texts, padding=True, truncation=False)  # It remembers these, and is no different for it.
    exported = copy.deepcopy(assert_same(decider, texts, decides=True))
    assert not any(name.startswith("skood") for name in modules_named_in(pickle.dumps(exported)))

    second.add_tokens(["troponin"])
    with pytest.raises(ValueError, match="tokenizers or length limits differ.*ensemble=False"):
        skood.export(calibrated)


@pytest.mark.parametrize(
    ("pos_label", "response_method"), [(None, "auto"), ("no", "auto"), ("yes", "predict_proba")]
)
def test_a_fixed_threshold_is_carried(model, pos_label, response_method):
    settings = {"threshold": 0.3, "pos_label": pos_label, "response_method": response_method}
    unfitted = FixedThresholdClassifier(model, **settings)
    fitted = FixedThresholdClassifier(FrozenEstimator(model), **settings).fit(*HELD)
    for decider in (unfitted, fitted):
        assert (decider.predict(NEW) != model.predict(NEW)).any()
        assert_same(decider, decides=True)


def test_the_model_that_a_threshold_refitted_is_the_one_exported(model):
    decider = FixedThresholdClassifier(model).fit(*HELD)
    assert (decider.predict(NEW) != model.predict(NEW)).any()
    assert_same(decider, decides=True)


@pytest.mark.parametrize("pos_label", [None, "no", "yes"])
def test_a_tuned_threshold_is_carried_with_its_scorers_positive_label(model, pos_label):
    scoring = make_scorer(f1_score, pos_label=pos_label) if pos_label else "balanced_accuracy"
    tuned = TunedThresholdClassifierCV(model, scoring=scoring, cv="prefit", refit=False)
    assert (tuned.fit(*HELD).predict(NEW) != model.predict(NEW)).any()
    assert_same(tuned, decides=True)


@pytest.mark.parametrize(("pos_label", "ensemble"), [("no", False), ("yes", True)])
def test_rows_on_a_level_of_an_isotonic_curve_fall_as_in_predict(model, pos_label, ensemble):
    calibrated = calibrate(model, method="isotonic", ensemble=ensemble)
    scores = calibrated.predict_proba(NEW)[:, ["no", "yes"].index(pos_label)]
    levels, counts = np.unique(scores, return_counts=True)
    assert (counts > 5).sum() > 2
    for level in levels[counts > 5][1:3]:
        for threshold in (level, np.nextafter(level, 2)):
            decider = FixedThresholdClassifier(calibrated, threshold=threshold, pos_label=pos_label)
            assert_same(decider, decides=True)


def test_a_threshold_is_rounded_as_numpy_rounds_it():
    model = erm(module=Linear).fit(*rows())
    X = np.array([[-1e3, 1e3, -1e3, 1e3]] * 2)
    deciders = [FixedThresholdClassifier(model, threshold=t(1 + 1e-9)) for t in (float, np.float64)]
    assert [each.predict(X)[0] for each in deciders] == ["yes", "no"]
    for decider in deciders:
        assert_same(decider, X, decides=True)


def test_only_the_threshold_that_predict_applies_is_carried(model):
    inner = FixedThresholdClassifier(FrozenEstimator(model), threshold=0.9).fit(*HELD)
    assert_same(FrozenEstimator(inner), decides=True)
    assert_same(FixedThresholdClassifier(inner, threshold=0.2), decides=True)
    assert_same(calibrate(inner))


def test_wrappers_nest_in_any_order():
    search = GridSearchCV(erm(), {"lr": [1e-5, 0.02]}, cv=2)
    twice = calibrate(CalibratedClassifierCV(search, cv=2).fit(*rows()), method="isotonic")
    decider = FixedThresholdClassifier(FrozenEstimator(twice))
    outer = RandomizedSearchCV(decider, {"threshold": [0.3, 0.99]}, n_iter=2, cv=2).fit(*HELD)
    assert_same(outer, decides=True)


@pytest.mark.parametrize("method", METHODS)
def test_the_module_is_a_copy_that_is_stored_without_skood_or_scikit_learn(model, method):
    decider = FixedThresholdClassifier(calibrate(model, method=method), threshold=0.3)
    before, rng_state = decider.predict_proba(NEW), torch.get_rng_state()
    exported = skood.export(decider)
    assert torch.equal(torch.get_rng_state(), rng_state)
    assert not any(layer.training for layer in exported.modules())

    stored = pickle.dumps(exported)
    assert b"skood" not in stored
    assert b"sklearn" not in stored
    loaded = copy.deepcopy(pickle.loads(stored))
    probabilities, decisions = loaded(torch.tensor(NEW))
    assert_allclose(probabilities.detach(), before, atol=2e-5)
    assert_array_equal(np.array(loaded.classes)[decisions], decider.predict(NEW))

    for tensor in exported.state_dict().values():
        tensor.zero_()
    assert_array_equal(decider.predict_proba(NEW), before)


@pytest.mark.parametrize("method", METHODS)
def test_a_row_without_a_probability_gets_no_decision(method):
    calibrated = calibrate(erm(module=Linear).fit(*rows()), method=method)
    X = torch.full((1, 4), torch.nan)
    assert skood.export(calibrated)(X).isnan().all()
    with pytest.raises(RuntimeError, match="has no decision"):
        skood.export(FixedThresholdClassifier(calibrated))(X)


@pytest.mark.parametrize(
    ("wrap", "name"),
    [
        (lambda model: CalibratedClassifierCV(FrozenEstimator(model)), "CalibratedClassifierCV"),
        (TunedThresholdClassifierCV, "TunedThresholdClassifierCV"),
        (lambda model: GridSearchCV(model, {}), "GridSearchCV"),
        (lambda _: FixedThresholdClassifier(erm()), "ERMClassifier"),
        (lambda _: FrozenEstimator(RobustClassifier()), "RobustClassifier"),
    ],
)
def test_what_is_not_fitted_is_named(model, wrap, name):
    with pytest.raises(NotFittedError, match=f"{name}, which is not fitted"):
        skood.export(wrap(model))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"response_method": "decision_function"}, "probabilities only. Use 'predict_proba'"),
        ({"pos_label": 1}, r"one of \['no', 'yes'\], not 1"),
        ({"threshold": "0.3"}, "a number or 'auto', not '0.3'"),
    ],
)
def test_a_threshold_that_predict_cannot_apply_is_refused(model, settings, message):
    decider = FixedThresholdClassifier(model, **settings)
    with pytest.raises((AttributeError, TypeError, ValueError)):
        decider.predict(NEW)
    with pytest.raises(ValueError, match=message):
        skood.export(decider)


def test_what_cannot_be_carried_is_refused_with_its_cause(model, of_three):
    class WithMargins(ERMClassifier):
        def decision_function(self, X):
            return np.diff(self.predict_log_proba(X)).ravel()

    class Contrary(FixedThresholdClassifier):
        def predict(self, X):
            return super().predict(-X)

    X, y = rows()
    piped = make_pipeline(StandardScaler(), erm()).fit(X, y)
    linear = NURDClassifier(estimator=LogisticRegression(), random_state=0)
    for wrapper, message in [
        (piped, r"steps before the model \(standardscaler\)"),
        (calibrate(piped), r"steps before the model \(standardscaler\)"),
        (calibrate(linear.fit(X, y, nuisance=X[:, 3])), "no network to export.*estimator_"),
        (GridSearchCV(erm(), {}, cv=2, refit=False).fit(X, y), "refit=False"),
        (FixedThresholdClassifier(of_three), "needs two classes and the model has 3"),
        (calibrate(quick(WithMargins).fit(X, y)), "calibration of decision_function"),
    ]:
        with pytest.raises(ValueError, match=message):
            skood.export(wrapper)
    for wrapper, name in [
        (calibrate(LogisticRegression().fit(X, y)), "LogisticRegression"),
        (BaggingClassifier(model), "BaggingClassifier"),
        (Contrary(model), "Contrary"),
        (None, "NoneType"),
    ]:
        with pytest.raises(TypeError, match=f"Cannot export {name}. Expected a fitted skood"):
            skood.export(wrapper)


def test_a_calibration_of_another_scikit_learn_is_refused(model, monkeypatch):
    calibrated = calibrate(model)
    (fold,) = calibrated.calibrated_classifiers_
    (curve,) = fold.calibrators
    monkeypatch.setattr(curve, "predict", lambda p: type(curve).predict(curve, np.log(p)))
    with pytest.raises(ValueError, match="method='sigmoid' in a way that skood does not know"):
        skood.export(calibrated)
    fold.method = "beta"
    with pytest.raises(ValueError, match="method='beta'. Calibrate with 'sigmoid'"):
        skood.export(calibrated)

"""The intervals of `group_report`, by row and by patient."""

from functools import partial
from itertools import product

import numpy as np
import pytest
from helpers import SKLEARN
from scipy.special import expit, ndtr, softmax
from scipy.stats import binomtest, ttest_1samp
from sklearn import metrics

from skood._evaluation.formulas import formula_for
from skood._evaluation.metric import Metric
from skood._evaluation.predictions import Predictions
from skood.metrics import group_report

OF_SCORES = ["roc_auc", "average_precision", "sensitivity_at_specificity"]
OF_LABELS = ["recall", "precision", "f1", "jaccard", "balanced_accuracy"]


def wilson(right, n):
    return tuple(binomtest(right, n).proportion_ci(0.95, "wilson"))


def interval(y, y_pred, metric, **options):
    report = group_report(y, y_pred, groups=np.zeros(len(y)), metric=metric, **options)
    return report.intervals[(0, 1) if report.by_class else 0]


@pytest.mark.parametrize(
    "metric", ["accuracy", *OF_SCORES, *OF_LABELS, lambda y, p: np.mean(p[y == 1] == 1)]
)
@pytest.mark.parametrize("copies", [1, 3])
def test_24_of_24_positives_have_wilsons_interval_however_many_the_other_rows(metric, copies):
    patient = np.arange(224).repeat(copies)
    y = (patient < 24).astype(int)
    options = {"split_groups": patient if copies > 1 else None, "n_resamples": 20}
    found = interval(y, 0.1 + 0.8 * y if metric in OF_SCORES else y, metric, **options)
    assert found == pytest.approx(wilson(24, 24))


@pytest.mark.parametrize("doubt", [0, 1e-6])
def test_24_sure_and_right_probabilities_leave_room_for_error(doubt):
    y, low = (np.arange(224) < 24).astype(int), wilson(24, 24)[0]
    proba = np.abs(y - float(doubt))
    assert interval(y, proba, "neg_brier_score") == pytest.approx((low - 1, 0), abs=1e-4)
    assert interval(y, proba, metrics.log_loss) == pytest.approx((0, -np.log(low)), abs=1e-4)
    assert interval(y, y, "matthews_corrcoef") == pytest.approx((2 * low - 1, 1))


def test_the_class_with_fewer_patients_sets_the_limit_though_it_has_more_rows():
    patient = np.r_[np.arange(3).repeat(100), np.arange(3, 203)]
    y = patient < 3
    assert interval(y, 0.1 + 0.8 * y, "roc_auc", split_groups=patient) == pytest.approx(
        wilson(3, 3)
    )


@pytest.mark.parametrize(
    ("metric", "size"), [("f1_micro", 202), ("f1_macro", 6), (lambda y, p: np.mean(y == p), 102)]
)
def test_a_rare_class_counts_as_much_as_it_does_in_the_average(metric, size):
    """Nothing is known of a user's function, so the largest class is not counted."""
    y = np.repeat([0, 1, 2], [100, 100, 2])
    assert interval(y, y, metric) == pytest.approx(wilson(size, size))


@pytest.mark.parametrize("metric", ["accuracy", "roc_auc", "f1", "neg_log_loss"])
def test_copies_of_a_patients_row_add_nothing(metric):
    rng = np.random.default_rng(0)
    y, patient = np.arange(120) % 2, np.arange(120).repeat(4)
    proba = expit(rng.normal(y - 0.5))
    y_pred = (proba > 0.5).astype(int) if metric in ("accuracy", "f1") else proba
    once = interval(y, y_pred, metric)
    names = [f"patient {number:03}" for number in patient]
    assert interval(y[patient], y_pred[patient], metric, split_groups=names) == pytest.approx(once)
    assert np.ptp(interval(y[patient], y_pred[patient], metric)) < 0.6 * np.ptp(once)


def test_patients_change_no_score_and_are_named_in_the_report():
    y, y_pred = np.random.default_rng(0).integers(2, size=(2, 60))
    options = {"groups": np.arange(60) % 2, "sample_weight": np.arange(60)}
    report = group_report(y, y_pred, split_groups=np.arange(60) // 6, **options)
    assert report.scores == group_report(y, y_pred, **options).scores
    assert "over 10 split_groups" in str(report)


def test_intervals_by_patient_cover_the_true_auroc_and_those_by_row_do_not():
    rng, patient = np.random.default_rng(0), np.arange(150 * 60).repeat(5)
    y = patient % 2
    scores = (
        1.2 * y + 0.9 * rng.normal(size=150 * 60)[patient] + 0.19**0.5 * rng.normal(size=len(y))
    )
    options = {"groups": patient // 60, "metric": "roc_auc", "n_resamples": 100}

    def coverage(split_groups):
        intervals = group_report(y, scores, split_groups=split_groups, **options).intervals
        return np.mean([low < ndtr(1.2 / 2**0.5) < high for low, high in intervals.values()])

    assert coverage(None) < 0.8 < 0.9 < coverage(patient) < 1


@pytest.mark.parametrize("n_patients", [2, 4, 8])
@pytest.mark.parametrize("metric", ["accuracy", "recall"])
def test_a_few_unlike_patients_of_unequal_size_are_covered(metric, n_patients):
    rng, n_groups = np.random.default_rng(0), 300
    patient = np.arange(n_groups * n_patients).repeat(rng.geometric(0.05, n_groups * n_patients))
    y_pred = rng.random(len(patient)) < rng.beta(1.6, 0.4, patient.max() + 1)[patient]
    options = {"groups": patient // n_patients, "split_groups": patient, "n_resamples": 100}
    intervals = group_report(np.ones_like(y_pred), y_pred, metric=metric, **options).intervals
    # 92% is two and a half standard errors under the level.
    assert np.mean([low <= 0.8 <= high for low, high in intervals.values()]) > 0.92


@pytest.mark.parametrize("unit", [1e-6, 1, 1000])
def test_the_interval_of_a_quantitys_error_is_students_in_any_unit(unit):
    age, error = np.random.default_rng(0).normal([[60], [0]], [[15], [5]], size=(2, 400))
    found = interval(unit * age, unit * (age + error), metrics.mean_absolute_error)
    expected = ttest_1samp(unit * np.abs(error), 0).confidence_interval()
    assert found == pytest.approx(expected, rel=0.015)


BINARY = [*OF_SCORES, *OF_LABELS, partial(metrics.fbeta_score, beta=2, pos_label=0)]
ANY = ["accuracy", "neg_log_loss", "neg_brier_score", "matthews_corrcoef", "balanced_accuracy"]
ANY += ["f1_macro", "recall_macro", "precision_weighted", "jaccard_micro", "roc_auc_ovr_weighted"]
ANY += [metrics.cohen_kappa_score, metrics.zero_one_loss, metrics.hamming_loss, "roc_auc_ovr"]
ANY += ["neg_mean_absolute_error", "neg_root_mean_squared_error", metrics.mean_squared_error, "r2"]
ANY += [
    partial(metrics.f1_score, average="macro", zero_division=0),
    "neg_mean_absolute_percentage_error",
]
ANY += [partial(metrics.cohen_kappa_score, weights=each) for each in ("linear", "quadratic")]
SEVERAL = ["average_precision", "top_k_accuracy", "roc_auc_ovo", "roc_auc_ovo_weighted"]


@pytest.mark.parametrize(
    ("metric", "n_classes"), [*product(BINARY, [2]), *product(ANY, [2, 3]), *product(SEVERAL, [4])]
)
@pytest.mark.filterwarnings("ignore::UserWarning")  # Some weightings lack a class.
def test_resamples_are_scored_as_scikit_learn_scores_them(metric, n_classes):
    if (metric, n_classes) == ("neg_brier_score", 3) and SKLEARN < (1, 7):
        pytest.skip("The Brier score of several classes is new in scikit-learn 1.7.")
    rng = np.random.default_rng(0)
    y = np.arange(30) % n_classes
    proba = softmax(rng.integers(3, size=(30, n_classes)) + np.eye(n_classes)[y], axis=1)
    measure, labels = Metric.resolve(metric), proba.argmax(axis=1)
    data = Predictions(y, labels if measure.takes_labels else proba, None)
    measure, data = measure.bind(data, None)
    masks = [rng.random(30) < 0.7, y == 1, y != 1, labels != 1, (y != 2) & (labels != 2)]
    counts = rng.integers(1, 4, size=(5, 30)) * masks

    resamples = [data[np.arange(30).repeat(each)] for each in counts]
    expected = [measure(each) if measure.can_score(each.y_true) else np.nan for each in resamples]
    with np.errstate(invalid="ignore"):
        found = measure.sign * formula_for(measure, data)(1.0 * counts)
    assert found == pytest.approx(expected, nan_ok=True, abs=1e-7, rel=1e-12)

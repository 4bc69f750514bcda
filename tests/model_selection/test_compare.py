"""`compare`, and how it and `group_report` show their results."""

import math
import warnings

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
import torch
from helpers import make_images, make_table, quick
from matplotlib.figure import Figure
from scipy import sparse, stats
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import AdaBoostClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, make_scorer, roc_auc_score
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    LeaveOneGroupOut,
    ShuffleSplit,
    cross_val_predict,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from skorch.helper import SliceDataset
from torch.utils.data import TensorDataset

from skood import BLOODClassifier, ERMClassifier, GroupDROClassifier, JTTClassifier, NURDClassifier
from skood.metrics import group_report, make_group_scorer
from skood.model_selection import compare

TABLE = make_table(200)


class Column(ClassifierMixin, BaseEstimator):
    """Predicts one column of X, or a later one at a later seed, so that a test sets the answers."""

    def __init__(self, column=0, step=0, random_state=None):
        self.column = column
        self.step = step
        self.random_state = random_state

    def fit(self, X, y):
        return self

    def predict(self, X):
        return X[:, self.column + self.step * self.random_state]


class Recorder(ClassifierMixin, BaseEstimator):
    """Records what its copies are fitted on."""

    fits: list[dict] = []

    def __init__(self, random_state=None):
        self.random_state = random_state

    def fit(self, X, y, groups=None, split_groups=None):
        seed, self.classes_ = self.random_state, np.unique(y)
        Recorder.fits.append(
            {"X": X, "y": y, "groups": groups, "units": split_groups, "seed": seed}
        )
        return self

    def predict(self, X):
        return np.full(X.shape[0] if hasattr(X, "shape") else len(X), self.classes_[0])


class Complainer(Column):
    def fit(self, X, y):
        if self.random_state == 1:
            warnings.warn(f"has <b>{y.sum()}</b> doubts", stacklevel=1)
        if self.random_state == 7 and 0 in X[:, 1]:
            raise ArithmeticError("out of luck")
        return self


@pytest.fixture
def fits():
    Recorder.fits = []
    return Recorder.fits


def run(other, base=None, X=TABLE.X, y=TABLE.y, **params):
    estimators = {"base": DummyClassifier() if base is None else base, "other": other}
    defaults = {"groups": TABLE.site, "baseline": "base", "seeds": 1, "cv": 2}
    return compare(estimators, X, y, **(defaults | params))


def row(result, name="other"):
    table = result.to_dict()
    return {key: column[table["estimator"].index(name)] for key, column in table.items()}


def by_rightness(*right, step=0, **params):
    """Compare estimators that are right on the given rows. The first is the baseline."""
    y = np.arange(len(right[0])) % 2
    X = np.column_stack([np.where(each, y, 1 - y) for each in right])
    estimators = {"ERM": Column(0)} | {
        f"m{i}": Column(i, step) for i in range(1, 2 if step else len(right))
    }
    halves = np.array_split(np.arange(len(y)), 2)
    defaults = {"groups": np.zeros(len(y)), "seeds": 1, "cv": [halves, halves[::-1]]}
    return compare(estimators, X, y, baseline="ERM", by_class=False, **(defaults | params))


def width(result):
    return row(result, "m1")["high"] - row(result, "m1")["low"]


def coins(*chances, n=400, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.random(n) < chance for chance in chances]


# Scores


def test_scores_are_those_of_pooled_out_of_fold_predictions():
    result = run(GaussianNB(), cv=KFold(3, shuffle=True), seeds=[4, 9])
    cells = [(TABLE.site == site) & (TABLE.y == y) for site in (0, 1) for y in (0, 1)]
    right = [
        cross_val_predict(GaussianNB(), TABLE.X, TABLE.y, cv=KFold(3, shuffle=True, random_state=s))
        == TABLE.y
        for s in (4, 9)
    ]
    scores = np.array([[each[cell].mean() for cell in cells] for each in right])
    assert row(result)["worst"] == pytest.approx(scores.min(axis=1).mean())
    assert row(result)["worst_std"] == pytest.approx(scores.min(axis=1).std(ddof=1))
    assert row(result)["average"] == pytest.approx(np.mean(right))
    assert result.group_scores["other"][1, 0] == pytest.approx(scores[:, 2].mean())


@pytest.mark.parametrize(("metric", "worst"), [(roc_auc_score, min), (log_loss, max)])
def test_a_metric_of_probabilities_keeps_its_direction(metric, worst):
    model, y = LogisticRegression(), np.array(["no", "yes"])[TABLE.y]
    result = run(model, y=y, metric=metric, by_class=False, cv=KFold(2))
    proba = cross_val_predict(model, TABLE.X, y, cv=KFold(2), method="predict_proba")[:, 1]
    scores = [metric(y[TABLE.site == site], proba[TABLE.site == site]) for site in (0, 1)]
    assert row(result)["worst"] == pytest.approx(worst(scores))
    assert row(result)["difference"] == pytest.approx(worst(scores) - row(result, "base")["worst"])
    assert row(result)["low"] < row(result)["difference"] < row(result)["high"]
    assert result.winners == ["other"]


def test_groups_of_several_columns_are_named_by_their_values():
    groups = pd.DataFrame({"site": np.array(["a", "b"])[TABLE.site], "mark": TABLE.shortcut})
    scores = run(GaussianNB(), groups=groups, by_class=False).group_scores["other"]
    assert list(scores) == [("a", 0), ("a", 1), ("b", 0), ("b", 1)]


# The interval and the verdict


def test_with_one_group_the_interval_is_the_paired_t_interval():
    base, luck = coins(0.7, 0.1)
    expected = stats.ttest_rel(1.0 * (base | luck), 1.0 * base).confidence_interval()
    found = row(by_rightness(base, base | luck), "m1")
    assert (found["low"], found["high"]) == pytest.approx(expected, abs=0.003)


def test_a_function_of_ones_own_is_resampled_as_a_known_metric_is():
    right, groups = coins(0.7, 0.8), np.arange(400) % 3
    own = make_scorer(lambda y, p: np.mean(p[y == 0] == 0) / 2 + np.mean(p[y == 1] == 1) / 2)
    slow, fast = (by_rightness(*right, groups=groups, metric=m) for m in (own, "balanced_accuracy"))
    assert width(slow) == pytest.approx(width(fast))


@pytest.mark.parametrize("n_patients", [3, 8])
def test_the_difference_on_a_few_unlike_patients_of_unequal_size_is_covered(n_patients):
    rng, n_missed = np.random.default_rng(0), 0
    for _ in range(60):
        patient = np.arange(n_patients).repeat(2 * rng.geometric(0.05, n_patients))
        right = rng.random((2, len(patient))) < rng.beta(1.6, 0.4, (2, n_patients))[:, patient]
        found = row(by_rightness(*right, split_groups=patient, cv=2, verbose=0), "m1")
        n_missed += found["low"] > 0 or found["high"] < 0
    assert n_missed <= 6  # At the nominal 5%, more have a chance of 3%.


def test_seeds_and_folds_that_reuse_rows_do_not_narrow_the_interval():
    right, halves = coins(0.7, 0.7), [np.arange(200), np.arange(200, 400)]
    repeated = by_rightness(*right, seeds=4, cv=[halves, halves[::-1]] * 3)
    assert width(repeated) == pytest.approx(width(by_rightness(*right)))


def test_copies_of_a_patient_do_not_narrow_the_interval():
    right = coins(0.7, 0.7, n=100)
    copies = by_rightness(*np.repeat(right, 4, axis=1), split_groups=np.arange(400) // 4)
    assert width(copies) == pytest.approx(width(by_rightness(*right)))


def test_one_lucky_seed_is_not_a_win():
    base, lucky, *usual = coins(0.6, 0.95, 0.6, 0.6, n=4000)
    assert by_rightness(base, lucky, *usual, step=1, seeds=1).winners == ["m1"]
    assert by_rightness(base, lucky, *usual, step=1, seeds=3).winners == []


def test_more_methods_widen_each_interval_by_bonferronis_factor():
    right = coins(*[0.7] * 6)
    ratio = width(by_rightness(*right)) / width(by_rightness(*right[:2]))
    assert ratio == pytest.approx(stats.norm.ppf(0.995) / stats.norm.ppf(0.975), rel=0.02)


def test_a_method_whose_worst_group_is_no_better_rarely_wins():
    # The hardest case: the baseline's groups all tie, so the lowest of them is far too low.
    groups = np.arange(1200) % 12
    chances = 0.7, np.where(groups == 0, 0.7, 0.95)
    results = [by_rightness(*coins(*chances, n=1200, seed=s), groups=groups) for s in range(60)]
    # At the nominal 2.5%, five or more wins in 60 have a chance of 2%.
    assert sum(bool(result.winners) for result in results) <= 4


def test_a_tiny_group_cannot_decide_the_verdict():
    for size, outcome in [(1, "no interval"), (2, "unclear"), (40, "better")]:
        is_rare = np.arange(400) < size
        result = by_rightness(~is_rare, np.ones(400, dtype=bool), groups=is_rare)
        assert (row(result, "m1")["difference"], row(result, "m1")["outcome"]) == (1, outcome)
        assert ("No interval for m1" in repr(result)) == (size == 1)


def test_the_verdict_names_winners_and_losers_or_says_that_nothing_won():
    base, good, bad = coins(0.7, 0.9, 0.4)
    verdict = by_rightness(base, good, base, bad, good).verdict
    assert verdict == "m1 and m4 beat ERM on worst-group accuracy. m3 did worse."
    assert "\nNothing beat ERM on worst-group accuracy.\n" in repr(by_rightness(base, base))


# Splits and seeds


def test_estimators_share_stratified_folds_that_change_with_the_seed(fits):
    y, site = np.arange(120) % 4 == 0, np.arange(120) // 40
    run(Recorder(), Recorder(), X=np.arange(120), y=y, groups=site, seeds=2)
    rows = [tuple(fit["X"]) for fit in fits]
    assert rows[::2] == rows[1::2]
    assert len(set(rows)) == 4
    for fit in fits:
        assert np.bincount(2 * site[fit["X"]] + fit["y"]).tolist() == [15, 5] * 3


@pytest.mark.parametrize("cv", [2, GroupKFold(2), LeaveOneGroupOut()])
def test_patients_stay_whole_and_reach_those_who_ask(cv, fits, routing):
    patient = np.arange(200) // 4
    recorder = Recorder().set_fit_request(split_groups=True)
    run(recorder, X=np.arange(200), groups=patient % 2, split_groups=patient, cv=cv)
    assert len(fits) == 2
    for fit in fits:
        assert set(np.bincount(patient[fit["X"]])) == {0, 4}
        assert fit["units"].tolist() == patient[fit["X"]].tolist()
        assert fit["groups"] is None


def test_folds_of_whole_patients_are_stratified_and_change_with_the_seed(fits):
    patient = np.arange(240) // 2
    y, site = patient % 4 == 0, patient // 40
    run(Recorder(), X=np.arange(240), y=y, groups=site, split_groups=patient, seeds=2)
    assert len({tuple(fit["X"]) for fit in fits}) == 4
    for fit in fits:
        assert np.bincount(2 * site[fit["X"]] + fit["y"]).tolist() == [30, 10] * 3


def test_leaving_one_group_out_trains_on_the_other_sites(fits):
    run(Recorder(), X=np.arange(200), groups=np.arange(200) % 3, cv=LeaveOneGroupOut())
    assert [set(fit["X"] % 3) for fit in fits] == [{1, 2}, {0, 2}, {0, 1}]


def test_the_seed_sets_unset_random_states_however_deep_and_no_others(fits):
    members = [("a", Recorder()), ("b", Recorder()), ("c", Recorder(random_state=99))]
    search = GridSearchCV(
        make_pipeline(Recorder()),
        {"recorder": [VotingClassifier(members)]},
        cv=ShuffleSplit(1),
    )
    runs = []
    for seed in (5, 5, 6):
        fits.clear()
        run(search, make_pipeline(Recorder()), seeds=[seed], cv=KFold(2))
        runs.append(([fit["seed"] for fit in fits[:4]], fits[1]["X"].tolist()))
    (main, a, b, c), inner_rows = runs[0]
    assert (main, c) == (5, 99)
    assert len({a, b, *runs[2][0][1:3], None}) == 5
    assert runs[1] == runs[0]
    assert runs[2][1] != inner_rows
    assert members[0][1].random_state is search.cv.random_state is None


@pytest.mark.parametrize(
    ("form", "read"),
    [
        (lambda i: pd.DataFrame({"i": i}, index=i[::-1] // 2), lambda X: X["i"]),
        (lambda i: pl.DataFrame({"i": i}), lambda X: X["i"]),
        (lambda i: sparse.coo_matrix(i[:, None]), lambda X: X.toarray()[:, 0]),
        (lambda i: [f"{each}.png" for each in i], lambda X: [each[:-4] for each in X]),
        (lambda i: [(str(each), "text") for each in i], lambda X: [each[0] for each in X]),
        (torch.tensor, list),
        (lambda i: SliceDataset(TensorDataset(torch.tensor(i))), list),
        (lambda i: TensorDataset(torch.tensor(i)), lambda X: [each[0] for each in X]),
    ],
)
def test_rows_labels_and_groups_are_taken_by_position(form, read, fits, routing):
    i = np.arange(200)
    y, groups = (pd.Series(each, index=i[::-1] // 2) for each in (TABLE.y, i // 50))
    run(Recorder().set_fit_request(groups=True), Recorder(), X=form(i), y=y, groups=groups)
    rows = np.array([int(each) for each in read(fits[1]["X"])])
    assert len(rows) == 100
    assert fits[1]["y"].tolist() == TABLE.y[rows].tolist()
    assert list(fits[1]["groups"]) == (rows // 50).tolist()


def test_a_network_scores_the_same_on_a_dataset_as_on_its_array():
    images = make_images(60, side=8)
    dataset = TensorDataset(torch.tensor(images.X), torch.tensor(images.y))
    model = quick(ERMClassifier, max_epochs=1, validation_fraction=None)
    params = {"groups": images.site, "cv": ShuffleSplit(1, test_size=0.5)}
    expected = run(model, X=images.X, y=images.y, **params).group_scores
    assert run(model, X=SliceDataset(dataset), y=None, **params).group_scores == expected


# Labels in training


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("is_routing", [False, True])
def test_each_method_gets_the_labels_that_the_table_shows(is_routing, monkeypatch):
    received = []

    def record(self, X, y, **metadata):
        received.append({key for key, value in metadata.items() if value is not None})
        self.classes_, self.net_ = np.unique(y), None
        return self

    monkeypatch.setattr("skood._estimators.base.BaseClassifier._fit", record)
    monkeypatch.setattr("skood._estimators.base.BaseClassifier.predict", Recorder.predict)
    inner = {"cv": ShuffleSplit(1), "error_score": "raise"}
    with sklearn.config_context(enable_metadata_routing=True):
        cases = [
            (ERMClassifier(), None, "none"),
            (ERMClassifier().set_fit_request(groups=True), "groups", "validation groups"),
            (make_pipeline(StandardScaler(), GroupDROClassifier()), "groups", "training groups"),
            (GridSearchCV(BLOODClassifier(), {}, **inner), "groups", "training groups"),
            (BLOODClassifier(n_environments=2), None, "none"),
            (make_pipeline(StandardScaler(), NURDClassifier()), "nuisance", "nuisance"),
            (NURDClassifier().set_fit_request(nuisance="groups"), "nuisance", "nuisance"),
            (make_pipeline(quick(NURDClassifier)), None, "none"),
            (JTTClassifier().set_fit_request(nuisance=False), None, "none"),
            (
                GridSearchCV(
                    NURDClassifier(),
                    {"biased_transform": [FunctionTransformer()]},
                    scoring=make_group_scorer(),
                    **inner,
                ),
                None,
                "validation groups",
            ),
        ]
    metadata = {"groups": TABLE.site, "nuisance": TABLE.shortcut, "split_groups": np.arange(200)}
    estimators, keywords, labels = zip(*cases, strict=True)
    with sklearn.config_context(enable_metadata_routing=is_routing):
        result = compare(estimators, TABLE.X, TABLE.y, **metadata, cv=ShuffleSplit(1), seeds=1)
        assert sklearn.get_config()["enable_metadata_routing"] is is_routing
    assert result.to_dict()["labels"] == list(labels)
    del received[3], received[-1]  # each search fits twice
    assert received == [{"split_groups", keyword} - {None} for keyword in keywords]
    assert estimators[4].get_metadata_routing().fit.requests["groups"] is True


@pytest.mark.filterwarnings("default")
def test_a_list_is_named_by_classifier_and_erm_is_the_baseline():
    estimators = [
        quick(NURDClassifier, biased_transform=None, biased_estimator=LogisticRegression()),
        make_pipeline(StandardScaler(), quick(ERMClassifier)),
        AdaBoostClassifier(n_estimators=1),
        AdaBoostClassifier(n_estimators=2),
    ]
    params = {"groups": TABLE.site, "nuisance": np.zeros(200), "cv": 2, "seeds": 1}
    result = compare(estimators, TABLE.X, TABLE.y, **params)
    assert result.to_dict()["estimator"] == ["NURD", "ERM", "AdaBoost-1", "AdaBoost-2"]
    assert result.baseline == "ERM"
    assert "NURD warned in 2 of 2 fits: NURDClassifier trains as ERM" in repr(result)


# Workers, failures and warnings


@pytest.mark.filterwarnings("default")
def test_workers_give_the_same_scores_and_warnings():
    # Forked workers, since fresh ones take seconds to import torch.
    params = {"X": np.c_[TABLE.shortcut, TABLE.site], "seeds": 3, "cv": KFold(3)}
    tree = DecisionTreeClassifier(max_features=1)
    serial = run(Complainer(), tree, **params)
    with joblib.parallel_config(backend="multiprocessing"):
        parallel = run(Complainer(), tree, n_jobs=2, **params)
    assert parallel.group_scores == serial.group_scores
    assert row(parallel)["low"] == row(serial)["low"]
    assert parallel.warnings == {"other": {f"has <b>{TABLE.y[67:].sum()}</b> doubts": 3}}
    assert repr(parallel).count("doubts") == 1


def test_a_failing_fit_names_its_estimator_seed_and_fold():
    X = np.c_[TABLE.y, np.arange(200)]
    with pytest.raises(RuntimeError, match="'other' failed at seed 7, fold 1.*out of luck") as info:
        run(Complainer(), X=X, seeds=[0, 7], cv=KFold(2))
    assert isinstance(info.value.__cause__, ArithmeticError)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"baseline": None}, "no ERMClassifier.*baseline='base'"),
        ({"baseline": "ERM"}, "one of the names"),
        ({"seeds": 0}, "seeds must be"),
        ({"seeds": [1, 1]}, "different integers"),
        ({"cv": 1}, "cv must be from 2"),
        ({"cv": "site"}, "LeaveOneGroupOut"),
        ({"cv": []}, "no splits"),
        ({"cv": [([0, 1], [1, 2])]}, "its own training rows"),
        ({"cv": [([0, 1], [200])]}, "positions among the 200 rows"),
        ({"cv": KFold(2), "split_groups": np.arange(200) % 50}, "50 of the split_groups on both"),
        ({"cv": 3, "split_groups": TABLE.site}, r"number of split_groups \(2\)"),
        ({"groups": None}, "groups is None"),
        ({"groups": TABLE.site[1:]}, "groups has 199 rows"),
        ({"y": TABLE.y[1:]}, "y has 199 rows"),
        ({"nuisance": TABLE.site}, "no estimator takes it"),
        ({"groups": TABLE.y, "metric": "roc_auc"}, "each group holds only one"),
        ({"base": GaussianNB}, "not an estimator"),
    ],
)
def test_bad_input_is_refused_before_any_fit(params, message, fits):
    with pytest.raises((TypeError, ValueError), match=message):
        run(Recorder(), **params)
    assert not fits


def test_an_alias_that_nothing_fills_is_refused(routing):
    with pytest.raises(ValueError, match="'other' requests groups under the alias 'site'"):
        run(BLOODClassifier().set_fit_request(groups="site"))


# Showing results

AWKWARD = r"<i>$\nope$"


@pytest.mark.filterwarnings("default")
def test_a_comparison_shows_users_text_as_it_is():
    estimators = {AWKWARD: Column(0), "other": Complainer(1)}
    X = np.c_[TABLE.shortcut, TABLE.y]
    result = compare(estimators, X, TABLE.y, groups=TABLE.site, baseline=AWKWARD, cv=2)
    html = result._repr_html_()
    assert "&lt;i&gt;" in html
    assert "&lt;b&gt;" in html
    assert "<i>" not in html
    assert "<b>" not in html

    ax = result.plot(Figure().subplots())
    ax.figure.draw_without_rendering()  # raises on bad mathtext
    ends = [[row(result)["low"], 1], [row(result)["high"], 1]]
    assert ax.collections[1].get_segments()[0].tolist() == ends
    assert math.isnan(row(result, AWKWARD)["low"])


def test_a_group_report_marks_its_worst_group_and_shows_labels_as_they_are():
    y_pred = [1] * 9 + [0] + [1] * 4 + [0] * 6
    report = group_report([1] * 20, y_pred, groups=[AWKWARD] * 10 + ["b"] * 10)
    assert "&lt;i&gt;" in report._repr_html_()
    assert "<i>" not in report._repr_html_()

    ax = report.plot(Figure().subplots())
    ax.figure.draw_without_rendering()
    assert ax.get_yticklabels()[1].get_text() == "worst: b, class 1 (n=10)"
    assert [line.get_xdata()[0] for line in ax.lines] == [0.65, 0.9, 0.4]
    wilson = stats.binomtest(4, 10).proportion_ci(method="wilson")
    assert ax.collections[1].get_segments()[0][:, 0] == pytest.approx(wilson)

"""What BLOOD's search finds, what it calls it, and the statistics that it rests on."""

import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import (
    fit,
    make_curved_table,
    make_images,
    make_table,
    modules_named_in,
    quick,
    robust_accuracy,
    shortcut_only,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import logit
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import Bunch

from skood import BLOODClassifier, PoEClassifier, RobustClassifier
from skood._inputs.data import Data
from skood._inputs.formats import read_rows
from skood._methods.blood.stability import Profile, Sites
from skood.corruptions import FeatureMask

TABLE = make_table(2000)
LINEAR = {"module__hidden_layer_sizes": (), "random_state": 0}


def several(n, agreement, n_noise=0, seed=0):
    """`agreement` has a row for each site. Column 0 alone is right 76% of the time."""
    rng = np.random.default_rng(seed)
    y, site = rng.integers(2, size=n), rng.integers(len(agreement), size=n)
    wrong = rng.random((n, len(agreement[0]))) > np.array(agreement)[site]
    X = np.c_[rng.normal(0.7 * (2 * y - 1)), y[:, None] ^ wrong, rng.normal(size=(n, n_noise))]
    return Bunch(X=X, y=y, site=site, wrong=wrong)


def marks_the_shortcut(model, table):
    (errors,) = model.shortcut_errors_.T
    return np.mean(errors == (table.shortcut != table.y)) > 0.97


@pytest.mark.parametrize(
    ("agreement", "n_noise", "params"),
    [
        ([(0.9, 0.9), (0.8, 0.8)], 0, {}),
        ([(0.95, 0.8), (0.8, 0.95)], 0, LINEAR),
        ([(0.95, 0.8, 0.9), (0.8, 0.95, 0.75)], 20, LINEAR),
    ],
)
def test_several_shortcuts_are_each_found_and_cancelled(agreement, n_noise, params):
    train, count = several(4000, agreement, n_noise), len(agreement[0])
    model = fit(BLOODClassifier(**{"random_state": 0} | params), train)
    assert sorted(model.shortcut_errors_.T.tolist()) == sorted(train.wrong.T.tolist())
    assert all(f"It is column {1 + each}." in model.report_ for each in range(count))
    for rate in (0.1, 0.9):
        test = several(5000, [(rate,) * count], n_noise, seed=1)
        assert model.score(test.X, test.y) > 0.68


@pytest.mark.parametrize("is_told", [False, True])
def test_a_strongly_penalised_linear_model_keeps_nothing_of_the_shortcuts(is_told):
    train = several(4000, [(0.95, 0.8, 0.9), (0.8, 0.95, 0.75)], 20)
    if is_told:
        model = PoEClassifier(adjustment="covariates", **LINEAR)
        model.fit(train.X, train.y, nuisance=train.X[:, 1:4])
    else:
        model = fit(BLOODClassifier(**LINEAR), train)
    at_zero, *steps = logit(model.predict_proba(np.r_[np.zeros((1, 24)), np.eye(4, 24)])[:, 1])
    signal, *shortcuts = np.array(steps) - at_zero
    assert np.abs(shortcuts).max() < 0.02 * signal


def test_a_shortcut_beyond_the_limit_is_named_as_left():
    train = several(4000, [(0.95, 0.9), (0.7, 0.8)])
    _, found, left, _ = fit(BLOODClassifier(max_shortcuts=1, **LINEAR), train).report_.split("\n")
    assert "It is column 1." in found
    assert left.startswith("Left alone: column 2.")
    assert left.endswith("max_shortcuts allows no more.")


def test_a_shortcut_too_slight_for_the_first_look_is_found_in_the_second():
    train = several(30_000, [(0.91,), (0.86,)], seed=1)
    assert_array_equal(fit(BLOODClassifier(**LINEAR), train).shortcut_errors_, train.wrong)


def test_a_network_shows_that_signal_is_left_where_no_linear_model_can():
    train, flipped = make_curved_table(2000), make_curved_table(3000, flip=[0.9], seed=1)
    model = fit(quick(BLOODClassifier, max_epochs=10), train)
    assert marks_the_shortcut(model, train)
    assert model.score(flipped.X, flipped.y) > 0.85


def test_a_networks_curves_of_real_signal_do_not_pass_for_steady_signal():
    rng = np.random.default_rng(1000)
    y, site = rng.integers(2, size=10_000), rng.integers(2, size=10_000)
    X = rng.normal(size=(10_000, 6))
    X[:, :2] += (np.array([1.95, 0.75])[site] * (y - 0.5))[:, None]
    with pytest.warns(UserWarning, match="nothing predicts the label equally well"):
        model = BLOODClassifier(max_epochs=1, random_state=1000).fit(X, y, groups=site)
    assert model.shortcut_errors_.shape[1] == 0


def test_a_shortcut_that_is_spread_over_many_columns_is_found_as_a_pattern():
    rng = np.random.default_rng(0)
    faint = 0.4 * TABLE.shortcut[:, None] + rng.normal(0, 0.5, (2000, 80))
    model = fit(BLOODClassifier(**LINEAR), TABLE, X=np.c_[TABLE.X[:, :2], faint])
    assert marks_the_shortcut(model, TABLE)
    assert "It is a pattern" in model.report_


@pytest.mark.parametrize("kind", ["category", "gap"])
def test_a_frames_shortcut_goes_by_its_name(kind):
    frame = pd.DataFrame(TABLE.X[:, :2], columns=["age", "size"])
    if kind == "category":
        frame["<b>ward"], name = np.array(["east", "west"])[TABLE.shortcut], "column '<b>ward'"
    else:
        frame["<b>lactate"] = np.where(TABLE.shortcut, TABLE.X[::-1, 0], np.nan)
        name = "whether column '<b>lactate' is missing"
    model = fit(quick(BLOODClassifier), TABLE, X=frame)
    assert marks_the_shortcut(model, TABLE)
    assert f"It is {name}." in model.report_
    page = model.report_._repr_html_()
    assert "What was cancelled" in page
    assert "&lt;b&gt;" in page
    assert "<b>" not in page


@pytest.mark.parametrize("kind", ["flag", "category", "quantity", "filled with 0"])
def test_real_signal_that_one_site_often_fails_to_record_is_kept(kind):
    rng = np.random.default_rng(0)
    y, site = rng.integers(2, size=(2, 3000))
    frame = pd.DataFrame(rng.normal((2 * y - 1)[:, None] * [1.2, 0.5, 0.5]), columns=[*"abc"])
    lab = {"category": (frame.a > 0).map(str), "quantity": frame.a + 2.6 * y}
    frame["a"] = lab.get(kind, 1.0 * (frame.a > 0)).mask((site == 1) & (rng.random(3000) < 0.4))
    frame = frame.fillna(0) if kind == "filled with 0" else frame
    with pytest.warns(UserWarning, match="trains as ERM"):
        model = BLOODClassifier(**LINEAR).fit(frame, y, groups=site)
    assert model.shortcut_errors_.shape[1] == 0


def test_a_gap_neither_follows_nor_contradicts_a_shortcut():
    train = several(6000, [(0.95,), (0.75,)])
    is_known = np.arange(6000) % 2 == 0
    train.X[~is_known, 1] = np.nan
    model = fit(BLOODClassifier(**LINEAR), train)
    assert_array_equal(model.shortcut_errors_, train.wrong & is_known[:, None])
    assert_allclose(model.shortcut_accuracy_, [[0.95, 0.75]], atol=0.02)
    for rate in (0.1, 0.9):
        test = several(5000, [(rate,)], seed=1)
        assert model.score(test.X, test.y) > 0.72


@pytest.mark.parametrize("elsewhere", [0, np.nan])
@pytest.mark.parametrize("estimator", [BLOODClassifier, RobustClassifier])
@pytest.mark.filterwarnings("ignore:.*found no shortcut")
def test_a_mark_that_only_one_site_uses_is_named_as_left(estimator, elsewhere):
    train = several(2000, [(0.95,), (0.95,)])
    train.X[train.site == 1, 1] = elsewhere
    model = estimator(**LINEAR).fit(train.X, train.y, groups=train.site)
    report = " ".join(str(model.report_).split())
    assert "Left alone: column 1." in report
    assert "95% of the rows in environment 0, but it is absent or constant in another" in report


def test_a_link_that_reverses_between_sites_is_named_though_it_averages_to_nothing():
    train = several(3000, [(0.9,), (0.1,)])
    X = np.c_[train.X, train.site]
    with pytest.warns(UserWarning, match="Left alone: column 1"):
        fit(BLOODClassifier(**LINEAR), train, X=X)


def test_a_shortcut_is_found_among_many_empty_columns():
    X = sparse.hstack([sparse.csr_array((2000, 900)), sparse.csr_array(TABLE.X)]).tocsr()
    assert marks_the_shortcut(fit(BLOODClassifier(random_state=0), TABLE, X=X), TABLE)


def test_an_images_shortcut_is_named():
    images = make_images(600, noise=0.1)
    model = fit(quick(BLOODClassifier, max_epochs=1, lr=0.01), images)
    assert len(model.shortcut_accuracy_) == 1
    assert "no simple name" not in model.report_


def test_the_report_is_a_string_and_is_stored_as_one():
    model = fit(BLOODClassifier(**LINEAR), TABLE)
    assert isinstance(model.report_, str)
    assert f"{model.report_}".startswith("BLOODClassifier found and cancelled 1 shortcut.\n")
    assert type(pickle.loads(pickle.dumps(model.report_))) is str
    assert not [name for name in modules_named_in(pickle.dumps(model)) if "report" in name]
    assert pickle.loads(pickle.dumps(model)).report_._repr_html_() == model.report_._repr_html_()
    assert not hasattr(BLOODClassifier(), "report_")


@pytest.mark.parametrize(
    "transform", [shortcut_only(), FeatureMask([2, 3])], ids=["shows", "hides"]
)
def test_a_biased_transform_hides_no_shortcut(transform):
    model = fit(BLOODClassifier(biased_transform=transform, **LINEAR), TABLE)
    assert marks_the_shortcut(model, TABLE)
    assert robust_accuracy(model) > 0.7


def test_a_biased_transform_exposes_a_shortcut_that_no_column_or_pattern_shows():
    sign = np.random.default_rng(0).choice([-1, 1], 2000)
    X = np.c_[TABLE.X[:, :2], sign, sign * (2 * TABLE.shortcut - 1)]
    with pytest.warns(UserWarning, match="found no shortcut"):
        fit(quick(BLOODClassifier), TABLE, X=X)
    product = FunctionTransformer(lambda X: X[:, [2]] * X[:, [3]])
    assert marks_the_shortcut(
        fit(quick(BLOODClassifier, biased_transform=product), TABLE, X), TABLE
    )


def test_a_linear_model_is_exact_unless_weight_is_to_move():
    exact, moving = (fit(BLOODClassifier(**LINEAR, **p), TABLE) for p in ({}, {"group_lr": 0.02}))
    assert (exact.group_names_, exact.validation_mask_.any()) == ([], False)
    assert len(moving.history_[-1, "group_weights"]) == len(moving.group_names_) == 8
    assert min(robust_accuracy(exact), robust_accuracy(moving)) > 0.7


def statistics(table, rows=slice(None), scores=None, **known):
    """Return the profile and the spread of the table's shortcut."""
    y, shortcut = table.y[rows], table.shortcut[rows]
    X = read_rows(table.X[rows], channel_axis="auto")[0]
    sites = Sites(Data(X, y, np.arange(2), np.ones(len(y)), table.site[rows], **known))
    profile = sites.profile((1.0 * shortcut if scores is None else scores)[:, None])
    return profile, sites.spread(shortcut, profile, 1e-3)


def test_a_link_is_a_correlation_and_its_spread_half_the_gap_in_log_odds():
    profile, spread = statistics(make_table(20_000, flip=(0.1, 0.2)))
    assert_allclose(profile.links, [0.8, 0.6], atol=0.02)
    # A rate p on n rows has a variance of p (1 - p) / n, and the link is 2 p - 1.
    assert_allclose(1 / profile.precisions, 4 * np.mean([0.09, 0.16]) / 10_000, rtol=0.1)
    assert spread == pytest.approx(np.log(9 / 4) / 2, abs=0.05)
    profile, spread = statistics(make_table(20_000, flip=(0.15, 0.15)))
    assert (profile.is_unstable, spread) == (False, 0)


def test_other_units_at_one_site_do_not_change_a_link():
    scores = TABLE.shortcut * np.array([1e-3, 1e6])[TABLE.site] + 1000 * TABLE.site
    assert_allclose(statistics(TABLE, scores=scores)[0].links, statistics(TABLE)[0].links)


def test_many_rows_from_few_patients_are_weak_evidence():
    table, patient = make_table(200, flip=(0.1, 0.2)), np.arange(200).repeat(50)
    profile, spread = statistics(table, patient)
    assert (profile.is_unstable, spread > 0) == (True, True)
    profile, spread = statistics(table, patient, split_groups=patient)
    assert (profile.is_unstable, spread) == (False, 0)


def test_a_few_units_of_unrelated_rows_hide_no_shortcut():
    table = make_table(20_000, flip=(0.1, 0.2))
    profile, spread = statistics(table, split_groups=np.arange(20_000) // 5000)
    assert (profile.is_unstable, spread > 0.2) == (True, True)


@pytest.mark.parametrize(("links", "slope"), [((0.4, 0.3), 1), ((0.35, 0.35), 0), ((0.3, 0.4), -1)])
def test_the_slope_is_one_where_all_links_shrink_together(links, slope):
    shortcut = Profile(np.array([0.8, 0.6]), np.full(2, 1e8))
    found = Profile(np.array(links), np.full(2, 200.0)).slope_on(shortcut)
    # A slope of 1 is a gap of 0.1, and so is that gap's standard error.
    assert found == pytest.approx((slope, 1), abs=1e-3)

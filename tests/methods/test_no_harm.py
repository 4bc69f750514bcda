"""Ways in which sites differ without a shortcut. None of them may cost BLOOD the real signal."""

import numpy as np
import pytest
from helpers import (
    make_images,
    make_pairs,
    make_table,
    quick,
    robust_accuracy,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.utils import Bunch

from skood import BLOODClassifier, ERMClassifier, JTTClassifier, PIClassifier
from skood._inputs.formats import read_rows
from skood.metrics import worst_group_accuracy

SHORT = {"max_epochs": 6}


def covariate_shift(n, seed):
    """One rule gives every label, but one site's rows lie near its boundary."""
    rng = np.random.default_rng(seed)
    site, X = np.arange(n) % 2, rng.normal(size=(n, 6))
    X[:, :2] *= np.array([0.5, 2])[site, None]
    return Bunch(X=X, y=(rng.random(n) < expit(2 * X[:, 0] + X[:, 1])).astype(int), site=site)


def sites(n, seed, *, prevalence=(0.5, 0.5), signal=(1, 1), noise=(0, 0), mark=0):
    """Two columns of signal, three of noise, and one that shows the site as clearly as `mark`."""
    rng = np.random.default_rng(seed)
    site, X = np.arange(n) % 2, rng.normal(size=(n, 6))
    y = (rng.random(n) < np.array(prevalence)[site]).astype(int)
    X[:, :2] += (np.array(signal)[site] * (y - 0.5) * 1.5)[:, None]
    X[:, -1] += mark * site
    return Bunch(X=X, y=y ^ (rng.random(n) < np.array(noise)[site]), site=site)


def plain_shortcut(n, seed, agreement, prevalence=0.5, signal=1):
    """The shortcut is no stronger than the signal, and at one site it is weaker."""
    rows = sites(n, seed, prevalence=(prevalence,) * 2, signal=(signal,) * 2)
    agrees = np.random.default_rng(seed + 99).random(n) < np.array(agreement)[rows.site]
    rows.X[:, -1] = np.where(agrees, rows.y, 1 - rows.y)
    return rows


def auroc_within_sites(model, test):
    scores = model.predict_proba(test.X)[:, 1]
    return np.mean([roc_auc_score(test.y[test.site == s], scores[test.site == s]) for s in (0, 1)])


def held_back(train, message, **params):
    with pytest.warns(UserWarning, match=message) as record:
        model = BLOODClassifier(**SHORT, **params).fit(train.X, train.y, groups=train.site)
    assert model.report_ == str(record[0].message)
    assert model.shortcut_accuracy_.shape == (0, 2)
    return model


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("class_weight", ["auto", None])
def test_rows_that_differ_between_sites_are_not_a_shortcut(seed, class_weight):
    train, test = covariate_shift(3000, seed), covariate_shift(10_000, 50)
    blood = held_back(train, "their rows differ", random_state=seed, class_weight=class_weight)
    erm = ERMClassifier(**SHORT, random_state=seed).fit(train.X, train.y)
    assert auroc_within_sites(blood, test) > auroc_within_sites(erm, test) - 0.01


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("how", [{"noise": (0, 0.25)}, {"signal": (1.3, 0.5)}], ids=str)
def test_a_site_with_noisier_labels_or_harder_rows_is_not_a_shortcut(seed, how):
    train = sites(2000, seed, **how)
    blood = held_back(train, "trains as ERM, because nothing predicts", random_state=seed)
    erm = ERMClassifier(**SHORT, class_weight="auto", random_state=seed).fit(train.X, train.y)
    assert_array_equal(blood.predict_proba(train.X), erm.predict_proba(train.X))


@pytest.mark.parametrize("seed", range(3))
def test_label_shift_is_evened_out_and_costs_no_signal(seed):
    train, test = (
        sites(n, s, prevalence=(0.05, 0.5), mark=4) for n, s in [(4000, seed), (9999, 50)]
    )
    blood = held_back(train, "only gives each class the same share", random_state=seed)
    erm = ERMClassifier(**SHORT, class_weight="balanced", random_state=seed).fit(train.X, train.y)
    ours, theirs = (
        worst_group_accuracy(test.y, model.predict(test.X), groups=test.site)
        for model in (blood, erm)
    )
    # The signal alone is right 85.6% of the time in every group.
    assert ours > max(0.78, theirs + 0.05)
    assert auroc_within_sites(blood, test) > auroc_within_sites(erm, test) - 0.01
    assert blood.selection_rule_ == "balanced mean and worst-group loss"
    assert blood.group_names_ == [(0, 0), (0, 1), (1, 0), (1, 1)]


def test_without_class_weights_blood_keeps_the_prior_under_label_shift():
    train = sites(4000, 0, prevalence=(0.05, 0.35), mark=4)
    blood = held_back(
        train, "only gives each class the same share", class_weight=None, random_state=0
    )
    assert blood.group_names_ == [(0,), (1,)]
    test = sites(10_000, 1, prevalence=(0.2, 0.2), mark=4)
    risk = blood.predict_proba(test.X)[:, 1]
    assert_allclose([risk[test.site == site].mean() for site in (0, 1)], 0.2, atol=0.04)


# Thirty rows of a class seldom show that a shortcut differs between sites.
@pytest.mark.filterwarnings("ignore:BLOODClassifier trains as ERM")
@pytest.mark.parametrize("seed", range(3))
def test_a_class_of_one_row_in_a_hundred_is_found(seed):
    train = plain_shortcut(3000, seed, (0.95, 0.8), prevalence=0.01, signal=1.5)
    test = plain_shortcut(20_000, 50, (0.5, 0.5), prevalence=0.01, signal=1.5)
    jtt = JTTClassifier(**SHORT, cv=2, random_state=seed)
    jtt.fit(train.X, train.y, nuisance=train.X[:, -1])
    blood = BLOODClassifier(**SHORT, random_state=seed).fit(train.X, train.y, groups=train.site)
    for model in (jtt, blood):
        assert balanced_accuracy_score(test.y, model.predict(test.X)) > 0.75


@pytest.mark.parametrize("seed", range(4))
def test_one_fit_of_pi_beats_erm_on_a_plain_shortcut(seed):
    train, test = plain_shortcut(2000, seed, (0.95, 0.8)), plain_shortcut(4000, 50, (0.5, 0.5))
    pi = PIClassifier(max_epochs=20, random_state=seed).fit(train.X, train.y, groups=train.site)
    erm = ERMClassifier(random_state=seed).fit(train.X, train.y)
    assert pi.score(test.X, test.y) > erm.score(test.X, test.y)


@pytest.mark.parametrize("blur", [0, 0.2, 0.5])
def test_a_mark_of_the_site_does_not_hide_a_shortcut(blur):
    table, rng = make_table(3000), np.random.default_rng(0)
    X = np.c_[table.X, table.site + blur * rng.normal(size=3000)]
    model = quick(BLOODClassifier).fit(X, table.y, groups=table.site)
    assert np.mean(model.shortcut_errors_[:, 0] == (table.shortcut != table.y)) > 0.95


def test_class_weights_do_not_change_what_is_found():
    table = make_table(3000, prior=[0.8, 0.2])
    first, *others = (
        quick(BLOODClassifier, class_weight=weights).fit(table.X, table.y, groups=table.site)
        for weights in (None, "auto", {1: 2})
    )
    assert first.shortcut_errors_.shape == (3000, 1)
    for model in others:
        assert_array_equal(model.shortcut_errors_, first.shortcut_errors_)


def test_the_report_names_where_a_shortcut_is_strongest_and_weakest():
    table = make_table(3000, flip=(0.3, 0.05))
    model = quick(BLOODClassifier, biased_transform=None)
    model.fit(table.X, table.y, groups=np.array(["north", "south"])[table.site])
    (north, south), n_errors = model.shortcut_accuracy_[0], model.shortcut_errors_.sum()
    assert_allclose([north, south], [0.7, 0.95], atol=0.03)
    assert "found and cancelled 1 shortcut," in model.report_
    assert f"{south:.0%} of the rows in environment 'south', and for {north:.0%}" in model.report_
    assert f"the {n_errors} rows" in model.report_
    assert robust_accuracy(model) > 0.68


@pytest.mark.parametrize(
    ("params", "weight"), [({"validation_fraction": None}, 1), ({}, 1e-50)], ids=["all", "slight"]
)
def test_blood_copes_without_validation_rows_and_with_all_but_weightless_ones(params, weight):
    table, weights = make_table(1500), np.r_[[weight] * 5, np.ones(1495)]
    model = quick(BLOODClassifier, **params)
    model.fit(table.X, table.y, groups=table.site, sample_weight=weights)
    assert len(model.shortcut_accuracy_) == 1


def test_every_kind_of_row_has_a_summary_of_bounded_width(tiny):
    wide = sparse.csr_matrix(([1.0, 2, 4], ([0, 0, 1], [1, 9, 20])), shape=(2, 21))
    summary = read_rows(wide, channel_axis="auto")[0].summaries(8)
    assert summary.tolist() == [[0, 3, 0, 0, 0, 0, 0, 0], [0, 0, 0, 0, 4, 0, 0, 0]]

    images = make_images(4).X
    summary = read_rows(images, channel_axis="auto")[0].summaries(12)
    quarters = images.reshape(4, 2, 8, 2, 8, 3).mean(axis=(2, 4)).transpose(0, 3, 1, 2) / 255
    assert_allclose(summary, quarters.reshape(4, 12), atol=1e-5)

    pairs = make_pairs(40)
    reader = (
        ERMClassifier(tiny["bert"], max_epochs=1).fit(pairs.X[:20], pairs.y[:20]).net_.preprocessor
    )
    texts = [("good a", "b"), ("a good", "b"), ("b", "good a"), ("bad a b c d e", "b")]
    same, reordered, swapped, _ = reader(texts).summaries(1024)
    assert same.tolist() == reordered.tolist() != swapped.tolist()
    assert same.tolist() == reader(texts[:1]).summaries(1024)[0].tolist()

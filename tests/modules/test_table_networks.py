"""The default networks for tables are unmoved by what real columns hold."""

import pickle
import tracemalloc

import numpy as np
import pytest
import torch
from helpers import ALL, BIASED, fit, make_table, quick, robust_accuracy
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from skood import ERMClassifier, NURDClassifier
from skood.corruptions import FeatureMask
from skood.modules._table_features import TableFeatures

TRAIN, TEST = (make_table(n, flip=[0.5], signal=2, seed=s) for n, s in [(1000, 0), (4000, 1)])


def accuracy(X, X_test=TEST.X):
    return ERMClassifier(max_epochs=5, random_state=0).fit(X, TRAIN.y).score(X_test, TEST.y)


def test_the_features_of_a_small_table_are_those_worked_out_by_hand():
    table = torch.tensor([[0, 5, 0], [1, 5, 1], [torch.nan, 5, 1]]).repeat(3, 1)
    features = TableFeatures.fitted(table.split(4), n_rows=9, categorical=[2])
    # The value over half its range; then category 1, the gap and category 0, less their shares.
    expected = [[-1, -2 / 3, -1 / 3, 2 / 3], [1, 1 / 3, -1 / 3, -1 / 3], [0, 1 / 3, 2 / 3, -1 / 3]]
    assert_allclose(features(table[:3]), expected, atol=1e-6)
    assert_allclose(
        features(torch.tensor([[1e30, 7, -1]])), [[3, -2 / 3, -1 / 3, -1 / 3]], atol=1e-6
    )


def test_outliers_and_units_cost_nothing():
    clean, wild = accuracy(TRAIN.X), TRAIN.X.copy()
    wild[:3, :2] = [[1e6], [-1e30], [1e4]]
    assert clean > 0.9
    assert accuracy(wild) > clean - 0.01
    units = np.array([1e-12, 1e12, 1, 1])
    assert accuracy(TRAIN.X * units, TEST.X * units) == pytest.approx(clean, abs=0.002)


@pytest.mark.parametrize("code", [-999, 99999])
def test_a_code_for_missing_values_does_about_as_well_as_nan(code):
    def with_gaps(X, value):
        return np.where(np.random.default_rng(0).random(X.shape) < [0.4, 0, 0, 0], value, X)

    coded, honest = (accuracy(with_gaps(TRAIN.X, v), with_gaps(TEST.X, v)) for v in (code, np.nan))
    assert coded > honest - 0.02


def test_a_column_that_was_constant_has_no_effect():
    model = quick(ERMClassifier).fit(np.c_[TRAIN.X, np.full(1000, 20230101)], TRAIN.y)
    before, after = (np.c_[TEST.X, np.full(4000, day)] for day in (20230101, -3e38))
    assert_array_equal(model.predict_proba(after), model.predict_proba(before))


def test_a_narrow_band_of_a_skewed_column_is_learned():
    x = np.random.default_rng(0).lognormal(sigma=3, size=(8000, 1))
    y = (np.log(x[:, 0]) // 2 % 2).astype(int)
    assert ERMClassifier(random_state=0).fit(x[:6000], y[:6000]).score(x[6000:], y[6000:]) > 0.9


def test_embeddings_are_ranked_as_well_as_by_a_logistic_regression():
    rng = np.random.default_rng(0)
    latent = rng.normal(size=(5000, 30))
    X = latent @ rng.normal(size=(30, 384)) / 100 + rng.normal(size=(5000, 384)) / 30
    y = latent[:, :4].sum(axis=1) + rng.logistic(size=5000) > 0
    ours, plain = (
        roc_auc_score(y[2000:], model.fit(X[:2000], y[:2000]).predict_proba(X[2000:])[:, 1])
        for model in (ERMClassifier(random_state=0), LogisticRegression())
    )
    assert ours > plain - 0.015


def make_words(n, n_words, seed=0):
    """Six words of a row lean to its class, among 54 that say nothing."""
    rng = np.random.default_rng(seed)
    y, words = rng.integers(2, size=n), (n_words ** rng.random((n, 60))).astype(int) - 1
    leaning = np.where(rng.random((n, 6)) < 0.8, y[:, None], 1 - y[:, None])
    words[:, :6] = 20 + 2 * rng.integers(40, size=(n, 6)) + leaning
    cells = (np.ones(words.size), (np.arange(n).repeat(60), words.ravel()))
    return TfidfTransformer().fit_transform(sparse.csr_matrix(cells, shape=(n, n_words))), y


def test_wide_sparse_rows_do_as_well_as_under_a_logistic_regression():
    X, y = make_words(4000, 20_000)
    ours, plain = (
        model.fit(X[:1000], y[:1000]).score(X[1000:], y[1000:])
        for model in (ERMClassifier(random_state=0), LogisticRegression())
    )
    assert ours > plain - 0.02


def test_not_even_a_batch_of_them_is_made_dense():
    X, y = make_words(300, 500_000)
    model = ERMClassifier(max_epochs=1, batch_size=256)
    model.fit(X[:20], y[:20])  # This imports whatever a fit does.
    tracemalloc.start()
    model.fit(X, y).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 256 * 500_000 * 4 / 50


@pytest.mark.parametrize("params", [{}, {"module__hidden_layer_sizes": (8,)}])
def test_dense_copies_pickles_and_exports_of_them_predict_the_same(params):
    X, y = make_words(300, 2000)
    model = quick(ERMClassifier, **params).fit(X, y)
    expected, dense = model.predict_proba(X), X.toarray()
    assert np.ptp(expected[:, 0]) > 0.01
    assert_array_equal(
        quick(ERMClassifier, **params).fit(dense, y).predict_proba(X.tocsc()), expected
    )
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(dense), expected)
    assert_allclose(model.export()(torch.tensor(dense)).detach(), expected, atol=1e-5)


def widened(X):
    return sparse.hstack([sparse.csr_array(X), sparse.csr_array((len(X), 1500))], format="csr")


@pytest.mark.parametrize("cls", ALL)
def test_every_method_reaches_wide_sparse_rows(cls):
    table = make_table(3000)
    params = {"biased_transform": FeatureMask([0, 1])} if cls in BIASED else {}
    model = fit(quick(cls, **params), table, X=widened(table.X))
    assert model.score(widened(table.X), table.y) > 0.65
    if cls is NURDClassifier:
        scored = type("Wide", (), {"score": lambda _, X, y: model.score(widened(X), y)})
        assert robust_accuracy(scored()) > 0.68

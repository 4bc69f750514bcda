"""Linear models are solved exactly, unless the user says how to take steps."""

import pickle

import numpy as np
import pytest
import torch
from helpers import make_table, robust_accuracy
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.preprocessing import StandardScaler, scale
from skorch.callbacks import Callback
from torch import nn

from skood import (
    DFLClassifier,
    ERMClassifier,
    GroupDROClassifier,
    JTTClassifier,
    NURDClassifier,
    PoEClassifier,
    XRMClassifier,
)
from skood._fitting.learners import network
from skood._training import solver
from skood._training.trainer import Budget
from skood.corruptions import FeatureMask, FeaturePermutation

TABLE = make_table(600, flip=[0.1])
KINDS = ["head", "table", "sparse"]


def head(cls=ERMClassifier, n_columns=4, **params):
    """The features of this backbone are the columns."""
    module = nn.Sequential(nn.Identity(), nn.Linear(n_columns, 5))
    return cls(module, freeze_backbone=True, random_state=0, **params)


def linear(kind, X, cls=ERMClassifier, **params):
    """Return a linear model of each kind, and `X` as it takes it."""
    if kind == "head":
        return head(cls, X.shape[1], **params), X
    if kind == "table":
        return cls(module__hidden_layer_sizes=(), random_state=0, **params), X
    return cls(random_state=0, **params), sparse.csr_array(np.pad(X, [(0, 0), (0, 1100)]))


def penalty_of(model):
    return model.history_[model.best_epoch_ - 1, "penalty"]


def reference(model, X, y, weight):
    """The penalty is a share of the columns' total variance, beside a mean loss."""
    C = 1 / (penalty_of(model) * X.var(axis=0).sum() * weight.sum())
    return LogisticRegression(C=C, tol=1e-8, max_iter=2000).fit(X, y, weight)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(("n_columns", "is_sparse"), [(12, False), (1100, False), (1100, True)])
def test_the_model_is_scikit_learns_at_the_same_penalty(n_columns, is_sparse, n_classes):
    rng = np.random.default_rng(0)
    y, weight = rng.integers(n_classes, size=200), rng.uniform(0.2, 3, 200)
    marks = np.arange(n_columns) % n_classes == y[:, None]
    y[::5] = rng.permutation(y[::5])  # Rows that can be separated leave the minimum flat.
    if is_sparse:
        X = seen = 1.0 * (rng.random(marks.shape) < 0.02 + 0.05 * marks)
        model, X = ERMClassifier(random_state=0), sparse.csr_array(X)
    else:
        common = rng.normal(size=(200, 1))
        X = (rng.normal(size=marks.shape) + common + 3 * marks / n_columns**0.4 + 5) * 10
        model, seen = head(n_columns=n_columns), scale(X)
    model.fit(X, y, sample_weight=weight)
    expected = reference(model, seen, y, weight)
    assert np.ptp(expected.predict_proba(seen)) > 0.5
    assert_allclose(model.predict_proba(X), expected.predict_proba(seen), atol=2e-3)
    if not is_sparse:
        found = model.module_[1].weight.detach().numpy() * X.std(axis=0)
        found = np.diff(found, axis=0) if n_classes == 2 else found
        assert_allclose(found, expected.coef_, atol=3e-3)
    assert (model.selection_rule_, model.validation_mask_.any()) == ("loss", False)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("adjustment", ["offsets", "half", "covariates"])
def test_each_adjustment_of_poe_reaches_the_minimum_of_its_loss(adjustment, n_classes):
    table = make_table(400, flip=[0.25], n_classes=n_classes)
    X = table.X + np.random.default_rng(1).normal(0, 0.5, table.X.shape)
    model = head(PoEClassifier, 2 * n_classes, adjustment=adjustment, class_weight=None)
    plan = model.plan(X, table.y, nuisance=table.shortcut)
    model.fit(X, table.y, nuisance=table.shortcut)
    assert_allclose(model.sample_weight_, plan.sample_weight)

    # One logit for two classes has twice the penalty of two that are opposite.
    ridge = penalty_of(model) * X.shape[1] * (2 if n_classes == 2 else 1)
    free, offset = np.ones((400, 1)), plan.offset
    if adjustment == "covariates":
        free, offset = np.eye(n_classes)[table.shortcut], 0
    columns = np.c_[scale(X), free]

    def loss(flat):
        w = flat.reshape(-1, n_classes)
        logs = log_softmax(columns @ w + offset, axis=1)[np.arange(400), table.y]
        return -np.mean(plan.sample_weight * logs) + ridge / 2 * np.sum(w[: X.shape[1]] ** 2)

    best = minimize(loss, np.zeros(columns.shape[1] * n_classes)).x.reshape(-1, n_classes)
    found = model.module_[1].weight.detach().numpy() * X.std(axis=0)
    assert_allclose(found.T, best[: X.shape[1]], atol=5e-3)
    assert_allclose(model.predict_proba(X).mean(axis=0), 1 / n_classes, atol=0.06)


def test_half_splits_the_adjustment_between_weights_and_offsets():
    arguments = {"X": TABLE.X, "y": TABLE.y, "nuisance": TABLE.shortcut}
    whole, half, covariates = (
        PoEClassifier(adjustment=each, class_weight=None, random_state=0).plan(**arguments)
        for each in ("offsets", "half", "covariates")
    )
    assert_allclose(half.offset, whole.offset / 2)
    assert_array_equal(covariates.offset, whole.offset)
    assert np.ptp(whole.sample_weight) == np.ptp(covariates.sample_weight) == 0
    contradicts = TABLE.shortcut != TABLE.y
    ratio = half.sample_weight[contradicts].mean() / half.sample_weight[~contradicts].mean()
    assert ratio == pytest.approx(np.sqrt((~contradicts).sum() / contradicts.sum()), rel=0.05)
    assert_allclose(np.bincount(TABLE.y, half.sample_weight), np.bincount(TABLE.y))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"adjustment": "weights"}, "'adjustment' parameter"),
        ({"adjustment": "half", "joint": True}, "adjustment.*unlike joint"),
        ({"adjustment": "covariates", "alpha": 0.5}, "alpha.*scales offsets"),
    ],
)
def test_an_adjustment_that_cannot_be_made_is_refused(params, message):
    with pytest.raises(ValueError, match=message):
        PoEClassifier(**params).fit(TABLE.X, TABLE.y, nuisance=TABLE.shortcut)


@pytest.mark.parametrize(
    ("cls", "params"),
    [
        *((cls, {}) for cls in (NURDClassifier, JTTClassifier, PoEClassifier, DFLClassifier)),
        (PoEClassifier, {"adjustment": "half"}),
        (PoEClassifier, {"adjustment": "covariates"}),
    ],
)
@pytest.mark.parametrize("told", ["nuisance", "corruption"])
def test_each_method_drops_the_shortcut_and_predicts_risks(cls, params, told):
    table = make_table(2000, flip=[0.1], signal=2, prior=[0.75, 0.25])
    mask = FeatureMask([0, 1]) if told == "corruption" else None
    model = head(cls, biased_transform=mask, **params)
    model.fit(table.X, table.y, nuisance=None if mask else table.shortcut)
    assert penalty_of(model) > 0
    assert model.biased_accuracy_ == pytest.approx(0.9, abs=0.02)
    # The signal alone is right 92% of the time.
    assert robust_accuracy(model, signal=2) > 0.87
    assert model.predict_proba(table.X)[:, 1].mean() == pytest.approx(table.y.mean(), abs=0.02)


def test_the_users_validation_rows_choose_the_penalty_and_never_train():
    val, penalties = make_table(300, flip=[0.1], seed=1), []
    for y_val in (val.y, 1 - val.y):
        model = head().fit(TABLE.X, TABLE.y, X_val=3 * val.X, y_val=y_val)
        scaler = StandardScaler().fit(TABLE.X)
        expected = reference(model, scaler.transform(TABLE.X), TABLE.y, np.ones(600))
        proba = expected.predict_proba(scaler.transform(3 * val.X))
        assert_allclose(model.predict_proba(3 * val.X), proba, atol=5e-3)
        loss = model.history_[model.best_epoch_ - 1, "valid_loss"]
        assert loss == pytest.approx(log_loss(y_val, proba), rel=0.02)
        assert loss == pytest.approx(min(model.history_[:, "valid_loss"]), abs=1 / 300)
        penalties.append(penalty_of(model))
    assert penalties[0] <= penalties[1] == max(model.history_[:, "penalty"])


@pytest.mark.parametrize("kind", KINDS)
def test_rows_of_weight_0_might_as_well_be_absent(kind):
    is_kept = np.arange(600) % 3 > 0
    rows, found = np.flatnonzero(is_kept), []
    for filler in (-1, 1e30):
        model, X = linear(kind, np.where(is_kept[:, None], TABLE.X, filler), PoEClassifier)
        nuisance = np.where(is_kept, TABLE.shortcut + TABLE.X[:, 0] / 10, filler)
        model.fit(X, TABLE.y, nuisance=nuisance, sample_weight=1.0 * is_kept)
        found.append(model.predict_proba(X[rows]))
    assert_allclose(*found, atol=1e-6)

    model = linear(kind, TABLE.X)[0].fit(X, TABLE.y, sample_weight=1.0 * is_kept)
    without = clone(model).fit(X[rows], TABLE.y[rows])
    # Two penalties can tie, so the path is compared, and not the one that was chosen.
    assert_allclose(*(each.history_[:5, "valid_loss"] for each in (model, without)), atol=1e-3)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("y", [[0, 1], [0, 1, 2], [0] * 4 + [1] * 4])
def test_a_few_rows_are_fitted_with_a_fixed_penalty(kind, y):
    model, X = linear(kind, np.eye(3)[y])
    assert model.fit(X, y).predict(X).tolist() == y
    assert model.predict_proba(X).max() < 0.999
    assert (model.selection_rule_, model.best_epoch_) == ("fixed penalty", 1)


def test_twenty_rows_that_are_all_right_do_not_make_the_model_certain():
    y = np.arange(20) % 2
    proba = head(n_columns=2).fit(np.eye(2)[y], y).predict_proba(np.eye(2))
    assert 0.9 < proba[0, 0] < 0.995


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_class_of_one_row_spoils_nothing(kind, n_classes):
    y = np.r_[n_classes - 1, TABLE.y[1:] * (n_classes - 2)]
    model, X = linear(kind, TABLE.X)
    proba = model.fit(X, y).predict_proba(X)
    assert_allclose(proba.mean(axis=0), np.bincount(y) / 600, atol=1e-3)
    assert model.score(X, y) > 0.88


@pytest.mark.parametrize("kind", KINDS)
def test_constant_and_huge_columns_do_no_harm(kind):
    odd = np.c_[TABLE.X * 1e20, np.full(600, 7e20), np.zeros(600)]
    (usual, X), (model, odd) = linear(kind, TABLE.X), linear(kind, odd)
    expected = usual.fit(X, TABLE.y).score(X, TABLE.y)
    assert model.fit(odd, TABLE.y).score(odd, TABLE.y) == pytest.approx(expected, abs=0.01)

    model, X = linear(kind, np.full((40, 4), 0.1))
    assert_allclose(model.fit(X, [0] * 38 + [1] * 2).predict_proba(X)[:, 1], 0.05, atol=1e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_a_pickle_and_an_export_predict_the_same(kind):
    table = make_table(300, flip=[0.2], n_classes=3, prior=[0.6, 0.3, 0.1])
    model, X = linear(kind, table.X, PoEClassifier, adjustment="covariates")
    proba = model.fit(X, table.y, nuisance=table.shortcut).predict_proba(X)
    loaded = pickle.loads(pickle.dumps(model))
    assert_array_equal(loaded.predict_proba(X), proba)
    assert loaded.history_ == model.history_

    before = model.predict(X)
    model._decision_offset = np.array([2.0, 0, -1])
    assert (model.predict(X) != before).any()
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))
    rows = torch.tensor(X.toarray() if kind == "sparse" else X)
    exported, decisions = model.export(decisions=True)(rows)
    assert_allclose(exported.detach(), proba, atol=1e-5)
    assert_array_equal(decisions, model.predict(X))
    assert_array_equal(model.fit(X, table.y, nuisance=table.shortcut).predict(X), before)


@pytest.mark.parametrize(
    "params",
    [
        {"max_epochs": 1},
        {"lr": 0.1},
        {"batch_size": 64},
        {"optimizer": torch.optim.SGD},
        {"optimizer__weight_decay": 0},
        {"callbacks": [Callback()]},
        {"validation_fraction": None},
        {"average_weights": False},
        {"augment": FeaturePermutation([0, 1])},
        {"gradient_accumulation": 2},
        {"module__hidden_layer_sizes": (2,)},
        {"cls": GroupDROClassifier},
        {"cls": PoEClassifier, "joint": True, "biased_transform": FeatureMask([0, 1])},
    ],
    ids=lambda params: next(reversed(params)),
)
@pytest.mark.filterwarnings("ignore::UserWarning")  # The fits are cut short.
def test_a_setting_of_the_loop_or_another_loss_trains_by_epochs(params, monkeypatch):
    monkeypatch.setattr(network, "_TABLE_BUDGET", Budget(1, 1, 1, 1, 1))
    params = {"cls": ERMClassifier, "module__hidden_layer_sizes": (), "random_state": 0} | params
    model = params.pop("cls")(**params).fit(TABLE.X[:100], TABLE.y[:100], groups=np.arange(100) % 2)
    assert "penalty" not in model.history_[0]


def test_xrm_and_harmless_settings_are_solved_too(tmp_path, capsys):
    table = make_table(1000, flip=[0.1])
    model = head(XRMClassifier, verbose=1, checkpoint_dir=tmp_path).fit(table.X, table.y)
    assert f"solved with a penalty of {penalty_of(model):.2g}" in capsys.readouterr().out


def test_groups_choose_the_penalty_or_a_warning_says_that_they_did_not():
    X, y, groups = TABLE.X, TABLE.y, TABLE.shortcut
    assert head().fit(X, y, groups=groups).selection_rule_ == "worst-group accuracy"
    with pytest.warns(UserWarning, match="no use of groups.*X_val has no groups_val"):
        head().fit(X, y, groups=groups, X_val=X, y_val=y)
    with pytest.warns(UserWarning, match="no use of groups.*no rows are held out"):
        head().fit(X[:8], y[:8], groups=groups[:8])
    with pytest.warns(UserWarning, match="fixed penalty, because split_groups has no unit"):
        head().fit(X, y, split_groups=y)


def test_a_model_that_is_left_nothing_to_learn_says_so():
    with pytest.warns(UserWarning, match="no better than chance.*a linear model cannot"):
        head(NURDClassifier, 2).fit(TABLE.X[:, 2:], TABLE.y, nuisance=TABLE.shortcut)
    y = np.arange(600) % 10 == 0
    with pytest.warns(UserWarning, match="nearly never predicts the class True.*class_weight"):
        head().fit(TABLE.X, y)


def test_rare_covariates_take_few_steps(monkeypatch):
    """The sample that gives the principal axes misses most of them."""
    rng, steps, along = np.random.default_rng(0), [], solver._along
    monkeypatch.setattr(solver, "_along", lambda *given: steps.append(1) or along(*given))
    y = rng.integers(2, size=20_000)
    site = 1 * (rng.random(20_000) < 0.3 + 0.4 * y)
    site[rng.choice(20_000, 60, replace=False)] = 2 + np.arange(60) // 2
    X = np.c_[rng.normal(y), site == 1, rng.normal(size=(20_000, 60))]
    network = torch.nn.Sequential(torch.nn.Identity(), torch.nn.Linear(62, 2))
    model = PoEClassifier(network, freeze_backbone=True, adjustment="covariates", random_state=0)
    model.fit(X, y, nuisance=site.astype(str))
    assert len(steps) < 70

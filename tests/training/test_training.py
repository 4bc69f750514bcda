"""The loop that all estimators share: splits, the choice of epoch, callbacks and seeding."""

import copy
import random
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from helpers import ALL, BIASED, Linear, fit, make_table, quick
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold
from skorch.callbacks import Callback, EarlyStopping, EpochScoring, LRScheduler
from skorch.history import History
from torch import nn

from skood import BLOODClassifier, ERMClassifier, GroupDROClassifier, NURDClassifier, PoEClassifier
from skood._training.callbacks import BestEpoch
from skood.metrics import worst_group_accuracy

TABLE = make_table(1000)
OTHER = make_table(1000, seed=1)
VALIDATION = {"X_val": OTHER.X, "y_val": OTHER.y}


@pytest.mark.filterwarnings("ignore:.*nearly never predicts")  # The fit is cut short.
def test_the_split_is_shuffled_and_stratified_and_never_trained_on(spy):
    y = np.repeat([0, 1], [800, 200])
    X = np.arange(1000.0)[:, None]
    model = ERMClassifier(spy(1), max_epochs=1, random_state=0).fit(X, y)
    held = np.flatnonzero(model.validation_mask_)
    assert np.bincount(y[held]).tolist() == [80, 20]
    assert np.histogram(held, bins=4, range=(0, 1000))[0].min() > 10
    seen = torch.cat(spy.seen).ravel().numpy()
    assert_array_equal(np.sort(seen), np.setdiff1d(np.arange(1000), held))
    assert (np.diff(seen) < 0).any()


@pytest.mark.parametrize("cls", ALL)
@pytest.mark.filterwarnings("ignore:.*no better than chance")  # The fit is cut short.
def test_the_split_keeps_patients_whole(cls):
    patient = np.random.default_rng(0).integers(100, size=1000)
    held = fit(quick(cls, max_epochs=1), TABLE, split_groups=patient).validation_mask_
    assert len(set(patient[held])) == 10
    assert not set(patient[held]) & set(patient[~held])


@pytest.mark.filterwarnings("ignore:.*nearly never predicts")  # The fit is cut short.
def test_a_class_that_one_patient_holds_stays_in_training():
    patient = np.arange(1000) // 250
    y = np.where(patient == 0, 2, TABLE.y)
    for seed in range(8):
        model = quick(ERMClassifier, max_epochs=1, validation_fraction=0.7, random_state=seed)
        assert set(y[~model.fit(TABLE.X, y, split_groups=patient).validation_mask_]) == {0, 1, 2}


@pytest.mark.parametrize(("n", "params"), [(30, {}), (1000, {"validation_fraction": None})])
def test_without_validation_rows_the_last_epoch_is_kept(n, params):
    model = fit(quick(ERMClassifier, **params), make_table(n))
    assert (model.selection_rule_, model.best_epoch_) == ("last epoch", 3)
    assert not model.validation_mask_.any()


def test_the_best_epoch_is_restored():
    model = fit(quick(ERMClassifier, max_epochs=40, lr=0.03), make_table(60), **VALIDATION)
    losses = model.history_[:, "valid_loss"]
    assert model.best_epoch_ == np.argmin(losses) + 1 < len(losses) == 40
    assert log_loss(OTHER.y, model.predict_proba(OTHER.X)) == pytest.approx(min(losses), rel=1e-4)
    assert model.selection_rule_ == "loss"
    assert not model.validation_mask_.any()


def test_validation_groups_choose_the_epoch_by_the_worst_group():
    model = fit(quick(ERMClassifier, max_epochs=8), TABLE, **VALIDATION, groups_val=OTHER.shortcut)
    worst = worst_group_accuracy(OTHER.y, model.predict(OTHER.X), groups=OTHER.shortcut)
    assert model.selection_rule_ == "worst-group accuracy"
    assert worst == pytest.approx(max(model.history_[:, "valid_worst_group_acc"]))


class Scripted(Callback):
    """Makes the model use the signal in epoch 2, the reversed shortcut in 3, else the shortcut."""

    def on_epoch_begin(self, net, **kwargs):
        weights = {2: [-1, 1, 0, 0], 3: [0, 0, 1.5, -1.5]}.get(len(net.history), [-1, 1, -1.5, 1.5])
        net.module_.layer.weight.data = torch.tensor([[0.0] * 4, weights])
        net.module_.layer.bias.data.zero_()


def scripted(cls):
    params = {"module": Linear, "lr": 1e-9, "average_weights": False, "callbacks": [Scripted()]}
    return quick(cls, max_epochs=4, validation_fraction=0.3, **params)


@pytest.mark.parametrize("cls", [*BIASED, BLOODClassifier])
@pytest.mark.parametrize("flip", [None, 0.1, 0.5, 0.9])
def test_the_choice_of_epoch_rewards_neither_the_shortcut_nor_its_reverse(cls, flip):
    rows = make_table(1000, flip=[flip or 0], seed=2)
    model = scripted(cls).set_params(validation_fraction=None if flip else 0.3)
    fit(model, TABLE, **({"X_val": rows.X, "y_val": rows.y} if flip else {}))
    rule = "balanced usual or reversed loss" if cls is BLOODClassifier else "balanced loss"
    assert (model.best_epoch_, model.selection_rule_) == (2, rule)


@pytest.mark.parametrize("flip", [None, 0.1, 0.9])
def test_a_known_nuisance_and_equal_classes_let_the_worst_group_help_choose(flip):
    rows = make_table(1000, flip=[flip or 0], seed=2)
    model = scripted(NURDClassifier).set_params(class_weight="balanced", biased_transform=None)
    held = {"X_val": rows.X, "y_val": rows.y, "nuisance_val": rows.shortcut} if flip else {}
    model.set_params(validation_fraction=None if flip else 0.3)
    fit(model, TABLE, nuisance=TABLE.shortcut, **held)
    assert (model.best_epoch_, model.selection_rule_) == (2, "balanced mean and worst-group loss")


def test_plain_validation_does_reward_the_shortcut():
    assert fit(scripted(ERMClassifier), TABLE).best_epoch_ in (1, 4)


def test_groups_that_all_share_the_shortcut_do_not_bring_it_back():
    table = make_table(3000, flip=(0.1, 0.15))
    model = fit(scripted(NURDClassifier), table, groups=table.site)
    assert (model.best_epoch_, model.selection_rule_) == (2, "balanced worst-group accuracy")


@pytest.mark.parametrize(
    ("params", "fit_params", "cause"),
    [({"validation_fraction": None}, {}, "no rows are held out"), ({}, VALIDATION, "groups_val")],
)
def test_groups_that_cannot_choose_the_epoch_get_a_warning(params, fit_params, cause):
    with pytest.warns(UserWarning, match=f"made no use of groups.*{cause}"):
        fit(quick(ERMClassifier, **params), TABLE, groups=TABLE.site, **fit_params)


def test_automatic_epochs_stop_early():
    model = fit(quick(ERMClassifier, max_epochs="auto"), TABLE)
    assert model.best_epoch_ + 5 <= len(model.history_) < model.net_.max_epochs


class Record(Callback):
    def on_train_begin(self, net, **kwargs):
        self.steps_ = []

    def on_batch_end(self, net, **kwargs):
        self.steps_.append(net.module_.layer.bias.detach().clone())


@pytest.mark.parametrize(("average", "shares"), [(True, [2, 18, 90]), (False, [0, 0, 1])])
def test_the_kept_weights_are_an_average_of_the_steps(average, shares):
    model = ERMClassifier(Linear, max_epochs=3, lr=0.5, batch_size=-1, validation_fraction=None)
    model.set_params(average_weights=average, callbacks=[("record", Record())])
    steps = dict(fit(model, TABLE).net_.callbacks_)["record"].steps_
    # Steps 2 and 3 enter at the rates 9/10 and 9/11.
    expected = np.average(steps, axis=0, weights=shares)
    assert_allclose(model.module_.layer.bias.detach(), expected, atol=1e-6)


def test_skorch_callbacks_work():
    callbacks = [
        EpochScoring("roc_auc", lower_is_better=False, name="auc"),
        LRScheduler("StepLR", step_size=1, gamma=0.5),
        ("stop", EarlyStopping(threshold=10)),
    ]
    model = quick(PoEClassifier, max_epochs=9, lr=0.01, callbacks=callbacks)
    fit(model.set_params(callbacks__stop__patience=2), TABLE)
    assert model.history_[:, "event_lr"] == [0.01, 0.005, 0.0025][: len(model.history_)]
    assert len(model.history_) <= 3
    assert model.history_[-1, "auc"] > 0.6
    assert callbacks[2][1].patience == 5


def test_verbose_shows_stage_fold_and_epoch(capsys):
    fit(quick(NURDClassifier), TABLE)
    assert capsys.readouterr().out == ""
    fit(quick(NURDClassifier, verbose=1), TABLE)
    out = capsys.readouterr().out
    assert "[biased model, fold 2/2] epoch 1/2" in out
    assert "[main model] epoch 3/3" in out


@pytest.mark.parametrize("cls", ALL)
def test_the_seed_decides_the_model(cls):
    first, again, other = (
        fit(quick(cls, random_state=seed), TABLE).predict_proba(TABLE.X) for seed in (1, 1, 2)
    )
    assert_array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.filterwarnings(r"ignore:\w+Classifier")  # Unseeded, so any diagnosis may come.
@pytest.mark.parametrize("cls", ALL)
def test_the_callers_arrays_module_and_random_state_are_left_alone(cls):
    def global_state():
        numpy_state = np.random.get_state()  # noqa: NPY002
        return (
            random.getstate(),
            numpy_state[1].tolist(),
            numpy_state[2],
            torch.get_rng_state().tolist(),
        )

    module = nn.Sequential(nn.ReLU(inplace=True), nn.BatchNorm1d(4), nn.Linear(4, 2))
    weights, X = copy.deepcopy(module.state_dict()), TABLE.X.astype(np.float32)
    before = global_state()
    model = fit(quick(cls, module=module, random_state=None), TABLE, X=X)
    model.predict(X)
    assert global_state() == before
    assert_array_equal(X, TABLE.X.astype(np.float32))
    torch.testing.assert_close(module.state_dict(), weights, rtol=0, atol=0)
    assert not torch.equal(model.module_[2].weight, module[2].weight)


def test_frozen_layers_stay_as_they_are():
    module = nn.Sequential(nn.Linear(4, 4).requires_grad_(False), nn.Linear(4, 2))
    model = fit(quick(ERMClassifier, module=module), TABLE)
    assert torch.equal(model.module_[0].weight, module[0].weight)


def test_rows_of_weight_zero_are_absent():
    expected = fit(quick(ERMClassifier), TABLE).predict_proba(TABLE.X)
    X, y = np.r_[TABLE.X, 100 * OTHER.X], np.r_[TABLE.y, OTHER.y]
    model = quick(ERMClassifier).fit(X, y, sample_weight=np.repeat([1, 0], 1000))
    assert_array_equal(model.predict_proba(TABLE.X), expected)


def test_balanced_class_weights_even_out_the_classes():
    table = make_table(1000, prior=[0.8, 0.2])
    model = fit(quick(NURDClassifier, class_weight="balanced"), table)
    totals = np.bincount(table.y, model.sample_weight_)
    assert totals[0] == pytest.approx(totals[1])


@pytest.mark.parametrize("seed", range(6))
def test_a_unit_with_most_of_the_rows_is_never_held_out(seed):
    unit = np.maximum(np.arange(1000) // 50, 15)
    model = fit(quick(ERMClassifier, max_epochs=1, random_state=seed), TABLE, split_groups=unit)
    assert model.validation_mask_.sum() == 50


@pytest.mark.parametrize("share", [0.5, 0.2])
def test_training_never_loses_one_of_two_environments(share):
    site = np.arange(1000) < 1000 * share
    with pytest.warns(UserWarning, match="keeps the last epoch, because split_groups"):
        model = fit(quick(GroupDROClassifier), TABLE, groups=site, split_groups=site)
    assert not model.validation_mask_.any()


def test_an_unseeded_splitter_follows_the_estimators_seed():
    model = quick(NURDClassifier, cv=KFold(2, shuffle=True))
    assert_array_equal(fit(model, TABLE).biased_proba_.copy(), fit(model, TABLE).biased_proba_)


@pytest.mark.parametrize("optimizer", [torch.optim.Adam, torch.optim.AdamW])
def test_torchs_adams_are_fused_unless_the_user_chooses_and_learn_the_same(optimizer):
    base = quick(ERMClassifier, module=Linear(), optimizer=optimizer)
    choices = [{}, {"optimizer__fused": False}, {"optimizer__foreach": True}]
    models = [fit(clone(base).set_params(**choice), TABLE) for choice in choices]
    assert [bool(m.net_.optimizer_.defaults["fused"]) for m in models] == [True, False, False]
    for model in models[1:]:
        assert_allclose(model.predict_proba(TABLE.X), models[0].predict_proba(TABLE.X), atol=1e-5)


def test_a_module_with_complex_weights_still_trains_with_adam():
    class Complex(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.zeros(TABLE.X.shape[1], 2, dtype=torch.cfloat))

        def forward(self, X):
            return (X.cfloat() @ self.weight).real

    model = quick(ERMClassifier, module=Complex, optimizer=torch.optim.Adam, average_weights=False)
    assert fit(model, TABLE).score(TABLE.X, TABLE.y) > 0.8


@pytest.mark.parametrize(("least_fall", "last"), [(0, None), (0.01, 8)])
def test_small_falls_in_the_loss_are_progress_once_they_add_up(least_fall, last):
    # Each epoch takes 0.4% off the loss until the fourth, and 0.1% from then on.
    losses = 0.5 * np.cumprod([1, *[0.996] * 3, *[0.999] * 8])
    watcher, net = BestEpoch(None, 4, least_fall).initialize(), Mock(history=History())
    net.stop_requested_, net.module_, stopped = False, nn.Identity(), None
    for epoch, loss in enumerate(losses, start=1):
        net.history.new_epoch()
        logits = torch.tensor([[np.exp(-loss), 1 - np.exp(-loss)]], dtype=torch.float32).log()
        batch = {"weight": torch.ones(1)}, torch.tensor([0])
        watcher.on_batch_end(net, batch, training=False, y_pred=logits)
        watcher.on_epoch_end(net)
        stopped = stopped or (epoch if net.stop_requested_ else None)
    assert stopped == last

"""Weight decay that follows the validation rows, and what else keeps wide rows from overfitting."""

from math import exp, log
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import Linear
from sklearn.metrics import log_loss
from sklearn.utils import Bunch
from skorch.history import History
from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from skood import ERMClassifier, JTTClassifier
from skood._methods.group_dro import GroupWeights
from skood._training.callbacks import MEAN_AND_WORST_LOSS, AdaptiveDecay, Validated
from skood.metrics import worst_group_accuracy


def wide(n, seed, prevalence=0.5):
    """The signal is spread thinly over a hundred columns, as in an embedding."""
    rng = np.random.default_rng(seed)
    y = (rng.random(n) < prevalence).astype(int)
    return Bunch(X=rng.normal(size=(n, 100)) + 0.15 * y[:, None], y=y)


def strengths(epochs, score_key=None, steps=40, patience=1, frozen=False):
    """Return the strength in each epoch of (training loss, validation loss, score), and a layer."""
    layer = nn.Linear(1, 1)
    nn.init.ones_(layer.weight), nn.init.ones_(layer.bias)
    net = SimpleNamespace(history=History(), optimizer_=torch.optim.SGD(layer.parameters(), 1e-3))
    layer.weight.requires_grad_(not frozen)
    decay = AdaptiveDecay(score_key, patience).initialize()
    for figures in epochs:
        net.history.append(dict(zip(("train_loss", "valid_loss", "score"), figures, strict=False)))
        for _ in range(steps):
            decay.on_grad_computed(net)
        decay.on_epoch_end(net)
    return [row["extra_weight_decay"] for row in net.history], layer


def test_decay_rises_with_overfitting_holds_while_it_helps_and_falls_when_it_harms():
    seen, layer = strengths([(9, 5), (8, 4), (7, 5), (6, 6), (7, 4), (8, 5), (7, 4)])
    assert seen == [0, 0, 0, 3, 9, 9, 3]
    assert layer.weight.item() == pytest.approx(exp(-1e-3 * 40 * (3 + 9 + 9 + 3)), rel=1e-4)
    assert layer.bias.item() == 1


def test_decay_waits_while_the_methods_own_score_improves():
    epochs = [(9, 1, 0.5), (8, 2, 0.6), (7, 3, 0.7), (6, 4, 0.6), (5, 5, 0.6)]
    assert strengths(epochs, "score")[0] == [0, 0, 0, 0, 3]


def test_with_patience_one_bad_epoch_raises_no_decay():
    epochs = [(9, 5), (8, 6), (7, 4), (6, 5), (5, 6), (4, 7)]
    assert strengths(epochs, patience=2)[0] == [0, 0, 0, 0, 0, 3]


def test_frozen_weights_do_not_decay():
    seen, layer = strengths([(9, 5), (8, 6), (7, 7)], frozen=True)
    assert (seen[-1], layer.weight.item()) == (3, 1)


def test_short_epochs_are_judged_several_at_a_time():
    assert strengths([(9 - i, i) for i in range(7)], steps=20)[0] == [0, 0, 0, 0, 3, 3, 9]


@pytest.mark.parametrize(
    "params",
    [
        {"optimizer__weight_decay": 0.1},
        {"optimizer__param_groups": [("*bias", {"weight_decay": 0})]},
        {"optimizer": torch.optim.AdamW},
        {"module": Linear(100)},
        {"validation_fraction": None},
    ],
    ids=lambda params: next(iter(params)),
)
def test_decay_is_left_alone_where_the_user_has_chosen_or_no_rows_can(params):
    train = wide(200, 0)
    model = ERMClassifier(max_epochs=5, random_state=0, **params).fit(train.X, train.y)
    assert "extra_weight_decay" not in model.history_[-1]


@pytest.mark.parametrize("seed", range(3))
def test_decay_repairs_a_network_that_overfits(seed):
    train, held, test = wide(1500, seed), wide(1000, 40), wide(5000, 50)
    last = {}
    for name, params in {"adaptive": {}, "fixed": {"optimizer__weight_decay": 0.1}}.items():
        model = ERMClassifier(max_epochs=12, random_state=seed, **params)
        model.fit(train.X, train.y, X_val=held.X, y_val=held.y)
        last[name] = model.history_[-1, "valid_loss"], log_loss(test.y, model.predict_proba(test.X))
    assert last["adaptive"][0] < last["fixed"][0] - 0.2
    assert last["adaptive"][1] < last["fixed"][1] + 0.005


@pytest.mark.filterwarnings("ignore:ERMClassifier nearly never predicts")
def test_a_head_reaches_the_odds_of_a_rare_class():
    train, module = wide(4000, 0, prevalence=0.05), nn.Sequential(nn.Identity(), nn.Linear(100, 2))
    model = ERMClassifier(module, freeze_backbone=True, max_epochs=10, random_state=0)
    risk = model.fit(train.X, train.y).predict_proba(train.X)[:, 1]
    assert risk.mean() == pytest.approx(0.05, abs=0.02)


@pytest.mark.filterwarnings("ignore:JTTClassifier")  # The fit is cut short.
def test_vanilla_jtt_learns_from_categories_as_slowly_as_from_their_one_hot_columns():
    def first_rate(X):
        rates = []
        with register_optimizer_step_pre_hook(lambda adam, *_: rates.append(adam.defaults["lr"])):
            JTTClassifier(max_epochs=1, random_state=0).fit(X, codes[:, 0] < 10)
        return rates[0]

    codes = np.random.default_rng(0).integers(20, size=(400, 3))
    frame = pd.DataFrame(codes, columns=list("abc")).astype("category")
    assert first_rate(frame) == first_rate(pd.get_dummies(frame)) < first_rate(codes)


@pytest.mark.parametrize("seed", range(2))
def test_vanilla_jtt_finds_the_shortcut_in_wide_rows(seed):
    def rows(n, seed, agreement):
        data = wide(n, seed)
        data.group = data.y ^ (np.random.default_rng(seed + 9).random(n) > agreement)
        data.X[:, :50] += 0.1 * data.y[:, None]
        data.X[:, 50:] += data.group[:, None] - 0.15 * data.y[:, None]
        return data

    train, test = rows(3000, seed, 0.9), rows(5000, 50, 0.5)
    jtt, erm = (
        cls(max_epochs=6, random_state=seed).fit(train.X, train.y)
        for cls in (JTTClassifier, ERMClassifier)
    )
    assert np.mean(jtt.error_set_ == (train.group != train.y)) > 0.97
    ours, theirs = (
        worst_group_accuracy(test.y, model.predict(test.X), groups=test.group)
        for model in (jtt, erm)
    )
    assert ours > theirs + 0.1


def test_the_worst_group_is_drawn_towards_its_class_and_has_one_classs_say():
    # Every row has a loss of log 2, but for 10 rows of class 1 that have log 4.
    y, environment = torch.arange(40) // 20, torch.arange(40) // 30
    logits = torch.ones(40, 2)
    logits[30:, 0] = 3
    epoch = Validated(logits.log(), y, torch.ones(40), environment, {})
    whole, worst = 1.25 * log(2), (2 + 1.5) / 2 * log(2)
    assert MEAN_AND_WORST_LOSS.score(epoch) == pytest.approx(-(whole + worst) / 2)


def test_a_tiny_group_cannot_draw_all_the_weight():
    weights = GroupWeights(np.array([0.99, 0.01]), group_lr=0.01, max_growth=10)
    for _ in range(1000):
        weights.ascend(torch.tensor([0.0, 1]))
    assert weights.end_epoch()["group_weights"][1] == pytest.approx(0.1, abs=0.002)

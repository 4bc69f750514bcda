"""BLOOD's two algorithms, and the baselines that train on environments."""

import copy
from functools import cache
from itertools import product
from math import log

import numpy as np
import pytest
import torch
from helpers import Linear, fit, make_table, quick, robust_accuracy, shortcut_only
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import recall_score
from torch import nn
from torch.nn import functional as F

from skood import BLOODClassifier, ERMClassifier, GroupDROClassifier, IRMClassifier, PIClassifier
from skood._methods.blood.published import BiLevelLoss
from skood._methods.irm import risk_and_penalty
from skood._methods.pi import LargestGroupLoss
from skood._training.batches import EvenSampling

TABLE = make_table(3000)
PUBLISHED = {"algorithm": "published"}


def uneven_environments():
    table = make_table(1500, n_classes=3, signal=3, flip=[2 / 3])
    site = np.where((table.y == 0) & (np.arange(1500) < 300), "zeros", "large")
    site[:1], site[1:4], site[-400:] = "one", "three", "small"
    return table, site


def small_batch(n=24):
    generator = torch.Generator().manual_seed(0)
    X = torch.randn(n, 3, generator=generator, dtype=torch.float64)
    inputs = {"X": X, "weight": torch.ones(n).double(), "environment": torch.arange(n) % 2}
    return inputs, torch.randint(2, (n,), generator=generator)


def small_network():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2)).double()


def bi_level_loss(module, inputs, y, **settings):
    defaults = {"steps": 3, "lr": 0.3, "group_lr": 0, "at_shallow": True, "second_order": False}
    objective = BiLevelLoss(2, 2, **(defaults | settings)).double()
    objective.bind(module)
    return objective(module(inputs["X"]), y, inputs)


def gradient(loss, module):
    return nn.utils.parameters_to_vector(torch.autograd.grad(loss, list(module.parameters())))


@pytest.mark.parametrize("settings", [{"second_order": True}, {"at_shallow": False}])
def test_the_published_gradient_agrees_with_finite_differences(settings):
    (inputs, y), module = small_batch(), small_network()
    exact = gradient(bi_level_loss(module, inputs, y, **settings), module)
    theta = nn.utils.parameters_to_vector(module.parameters()).detach()

    def loss_at(point):
        nn.utils.vector_to_parameters(point, module.parameters())
        return bi_level_loss(module, inputs, y, **settings).item()

    steps = 1e-6 * torch.eye(len(theta), dtype=torch.float64)
    numeric = [(loss_at(theta + step) - loss_at(theta - step)) / 2e-6 for step in steps]
    assert_allclose(exact, numeric, atol=1e-8)


def test_first_order_takes_the_gradient_at_the_shallow_models():
    (inputs, y), module = small_batch(), small_network()
    X, total, expected = inputs["X"], 0, 0
    for source in (0, 1):
        shallow, own = copy.deepcopy(module), inputs["environment"] == source
        optimizer = torch.optim.SGD(shallow.parameters(), lr=0.3)
        for _ in range(3):
            optimizer.zero_grad()
            F.cross_entropy(shallow(X[own]), y[own]).backward()
            optimizer.step()
        logits, labels = shallow(X[~own]), y[~own]
        right = logits.argmax(dim=1) == labels
        loss = sum(F.cross_entropy(logits[part], labels[part]) for part in (right, ~right)) / 4
        total, expected = total + loss.item(), expected + gradient(loss, shallow)

    loss = bi_level_loss(module, inputs, y)
    assert loss.item() == pytest.approx(total)
    assert_allclose(gradient(loss, module), expected, atol=1e-7)
    second = gradient(bi_level_loss(module, inputs, y, second_order=True), module)
    assert (second - expected).abs().max() > 1e-3


def test_empty_groups_leave_the_loss_of_the_others():
    inputs, _ = small_batch()
    module = small_network()
    y = module(inputs["X"]).argmax(dim=1)  # No row is wrong.
    loss = bi_level_loss(module, inputs, y, lr=1e-12)
    assert loss.item() == pytest.approx(F.cross_entropy(module(inputs["X"]), y).item())


@pytest.mark.filterwarnings("ignore:.*no better than chance")
@pytest.mark.parametrize("params", [PUBLISHED, {**PUBLISHED, "second_order": True}])
def test_inner_steps_leave_buffers_and_frozen_layers_alone(params):
    frozen = nn.Linear(4, 8).requires_grad_(False)
    module = nn.Sequential(frozen, nn.BatchNorm1d(8), nn.Dropout(0.2), nn.Linear(8, 2))
    model = fit(quick(BLOODClassifier, module=module, max_epochs=1, **params), TABLE)
    assert model.module_[1].num_batches_tracked == model.history_[0, "train_batch_count"]
    assert torch.equal(model.module_[0].weight, frozen.weight)
    assert not torch.equal(model.module_[3].weight, module[3].weight)


@pytest.mark.filterwarnings("ignore:.*no better than chance")
def test_a_hundred_environments_cost_no_more_a_row_than_five(spy):
    def rows_run_for_each_row(n_environments):
        spy.seen = []
        model = quick(BLOODClassifier, module=spy, max_epochs=1, batch_size=64, **PUBLISHED)
        fit(model, TABLE, groups=np.arange(3000) % n_environments)
        return sum(map(len, spy.seen)) / sum(
            model.history_[0, "batches", :, "train_batch_size"][:1]
        )

    assert rows_run_for_each_row(100) == rows_run_for_each_row(5)


def test_peeling_holds_with_a_hundred_unequal_environments():
    table = make_table(20_000, flip=np.linspace(0.02, 0.35, 100))
    keep = np.random.default_rng(0).random(20_000) < np.linspace(1, 0.1, 100)[table.site * 7 % 100]
    model = quick(BLOODClassifier).fit(table.X[keep], table.y[keep], groups=table.site[keep])
    assert model.shortcut_accuracy_.shape == (1, 100)
    assert robust_accuracy(model) > 0.68


@pytest.mark.filterwarnings("ignore:BLOODClassifier")  # These rows have no shortcut.
@pytest.mark.parametrize(
    ("cls", "params"),
    [
        (BLOODClassifier, {}),
        (BLOODClassifier, PUBLISHED),
        (GroupDROClassifier, {}),
        (PIClassifier, {}),
    ],
)
def test_environments_may_be_tiny_or_lack_a_class(cls, params):
    table, site = uneven_environments()
    model = fit(quick(cls, max_epochs=5, **params), table, groups=site)
    assert model.environments_ == ["large", "<rare value 1>", "small", "<rare value 2>", "zeros"]
    assert model.score(table.X, table.y) > 0.8


def test_noisier_labels_in_one_environment_are_not_taken_for_a_shortcut():
    table = make_table(3000, flip=(0.5, 0.5), signal=2)
    y = table.y ^ (np.random.default_rng(1).random(3000) < np.array([0.0, 0.25])[table.site])
    with pytest.warns(UserWarning, match="trains as ERM, because nothing predicts the label"):
        model = fit(quick(BLOODClassifier), table, y=y)
    erm = fit(quick(ERMClassifier, class_weight="auto"), table, y=y)
    assert_array_equal(model.predict_proba(table.X), erm.predict_proba(table.X))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"second_order": True}, "need algorithm='published'"),
        ({"losses_at": "main"}, "need algorithm='published'"),
        ({**PUBLISHED, "max_shortcuts": 1}, "needs algorithm='peeling'"),
        ({**PUBLISHED, "losses_at": "main", "second_order": True}, "needs losses_at='shallow'"),
        ({**PUBLISHED, "biased_transform": shortcut_only()}, "Set losses_at='main'"),
        ({**PUBLISHED, "losses_at": "main", "biased_transform": shortcut_only()}, "rows' shape"),
    ],
)
def test_a_setting_that_the_algorithm_cannot_use_is_refused(params, message):
    with pytest.raises(ValueError, match=message):
        fit(BLOODClassifier(**params), TABLE)


def test_the_history_has_each_groups_size_loss_and_weight():
    model = fit(quick(BLOODClassifier), TABLE)
    group = (4 * model.shortcut_errors_[:, 0] + 2 * TABLE.site + TABLE.y)[~model.validation_mask_]
    assert model.group_names_ == list(product(("right", "wrong"), (0, 1), (0, 1)))
    assert model.history_[:, "group_sizes"] == [np.bincount(group).tolist()] * 3
    assert_allclose(np.sum(model.history_[:, "group_weights"], axis=1), 1, rtol=1e-5)
    # The signal alone has a loss of about 0.5 whether the shortcut is right or wrong.
    losses, sizes = (
        np.reshape(model.history_[-1, k], (2, 4)) for k in ("group_losses", "group_sizes")
    )
    assert_allclose(np.average(losses, axis=1, weights=sizes), 0.5, atol=0.1)


def test_group_dro_samples_evenly_and_defeats_a_shortcut_that_its_groups_name():
    model = fit(quick(GroupDROClassifier, max_epochs=10), TABLE, groups=TABLE.shortcut)
    assert model.group_names_ == [(0, 0), (0, 1), (1, 0), (1, 1)]
    assert len(set(model.history_[0, "group_sizes"])) == 1
    assert model.selection_rule_ == "worst-group accuracy"
    assert robust_accuracy(model) > 0.68


def test_group_dro_moves_weight_to_the_harder_environment():
    model = fit(quick(GroupDROClassifier, by_class=False), TABLE)
    assert model.group_names_ == [(0,), (1,)]
    assert 0.5 < model.history_[0, "group_weights"][1] < model.history_[-1, "group_weights"][1]


def test_pi_splits_the_harder_environment_by_the_easier_ones_classifier_and_holds():
    model = fit(quick(PIClassifier, max_epochs=20), make_table(3000, flip=(0.02, 0.15)))
    assert model.group_names_ == [
        (0, 1, "right"),
        (0, 1, "wrong"),
        (1, 0, "all"),
    ]
    rows = model.history_
    worst = [min(*row["group_accuracies"], row["valid_acc"]) for row in rows]
    assert worst[model.best_epoch_ - 1] == max(worst)
    assert robust_accuracy(model) > 0.62


# The true labels get 3/4 and 1/2.
LOGITS, Y = torch.tensor([[3.0, 1.0], [1.0, 1.0]]).log(), torch.tensor([0, 1])


def test_pi_takes_the_largest_group_loss():
    inputs = {"weight": torch.ones(2), "group": torch.tensor([2, 0])}
    assert LargestGroupLoss(3)(LOGITS, Y, inputs).item() == pytest.approx(log(2))


def test_the_irm_penalty_of_an_even_batch_is_the_mean_squared_slope():
    risk, penalty = risk_and_penalty(LOGITS, Y, torch.ones(2), torch.tensor([0, 5]), 6)
    # The slopes are (3/4 - 1) * log(3) and 0.
    assert risk.item() == pytest.approx((log(4 / 3) + log(2)) / 2)
    assert penalty.item() == pytest.approx((log(3) / 4) ** 2 / 2)


def test_irm_with_full_batches_defeats_the_shortcut():
    table = make_table(6000)
    settings = {"batch_size": -1, "max_epochs": 400, "lr": 0.02, "validation_fraction": None}
    model = quick(IRMClassifier, module=Linear, penalty_weight=1e3, warmup_steps=20, **settings)
    assert robust_accuracy(fit(model, table)) > 0.6


@cache
def recalls_with_balanced_class_weights(cls):
    """Return the recall of each class (columns) in each of four fits (rows)."""
    train = make_table(3000, flip=(0.1, 0.2), prior=[0.9, 0.1], signal=1.5)
    groups = train.shortcut if cls is GroupDROClassifier else train.site
    test = make_table(4000, flip=[0.5], signal=1.5, seed=1)
    models = [quick(cls, class_weight="balanced", max_epochs=10, random_state=s) for s in range(4)]
    predictions = [fit(model, train, groups=groups).predict(test.X) for model in models]
    return np.array([recall_score(test.y, each, average=None) for each in predictions])


@pytest.mark.parametrize("cls", [GroupDROClassifier, PIClassifier])
def test_with_balanced_class_weights_every_fit_finds_each_class(cls):
    assert recalls_with_balanced_class_weights(cls).min() > 0.5


PI_LEANS = pytest.mark.xfail(raises=AssertionError, reason="Some fits of PI favour the rare class.")


@pytest.mark.parametrize("cls", [GroupDROClassifier, pytest.param(PIClassifier, marks=PI_LEANS)])
def test_balanced_class_weights_overshoot_in_no_fit(cls):
    assert np.ptp(recalls_with_balanced_class_weights(cls), axis=1).max() < 0.15


def test_irm_says_when_tiny_environments_defeat_it():
    table, site = uneven_environments()
    with pytest.warns(UserWarning, match="no better than chance"):
        fit(quick(IRMClassifier, max_epochs=5), table, groups=site)


def test_even_sampling_draws_a_groups_rows_by_weight():
    sampling = EvenSampling(np.array([1, 0, 1, 0]), 2, weight=np.array([1.0, 5, 3, 5]))
    drawn = next(sampling.draw(np.arange(4), 40_000))
    assert_allclose(np.bincount(drawn) / 40_000, [1 / 8, 1 / 4, 3 / 8, 1 / 4], atol=0.01)


def test_irm_says_when_it_never_left_the_warm_up():
    with pytest.warns(UserWarning, match="within the warm-up"):
        fit(quick(IRMClassifier, warmup_steps=1000), TABLE)


@pytest.mark.parametrize("seed", range(4))
def test_many_rows_from_few_patients_do_not_pass_for_a_shortcut(seed):
    patients = make_table(60, flip=[0.5] * 4, seed=seed)
    patient = np.arange(60).repeat(12)
    X, y, site = patients.X[patient], patients.y[patient], patients.site[patient]
    with pytest.warns(UserWarning, match="trains as ERM, because it found no shortcut"):
        quick(BLOODClassifier).fit(X, y, groups=site, split_groups=patient)


@pytest.mark.filterwarnings("ignore:.*no better than chance")
def test_second_order_works_through_attention():
    layer = nn.TransformerEncoderLayer(2, 1, 4, dropout=0, batch_first=True)
    module = nn.Sequential(nn.Unflatten(1, (2, 2)), layer, Linear())
    model = quick(BLOODClassifier, module=module, max_epochs=1, second_order=True, **PUBLISHED)
    assert not torch.equal(
        fit(model, make_table(100)).module_[2].layer.weight, module[2].layer.weight
    )

"""Each method's mathematics, against values worked out by hand."""

from math import exp, log

import numpy as np
import pytest
import torch
from helpers import Linear
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression

from skood import ERMClassifier, GroupDROClassifier, JTTClassifier
from skood._fitting.bias.calibration import Bias
from skood._inputs.data import Data
from skood._methods.dfl import DFL, DebiasedFocalLoss
from skood._methods.group_dro import WorstGroupLoss
from skood._methods.nurd import NURD
from skood._methods.poe import ProductOfExperts
from skood._methods.regrouping import balancing_factors, logit_offsets
from skood._training.objective import JointObjective

# The main model gives the true labels 3/4 and 1/2, and the biased model 4/5 and 1/5.
LOGITS = torch.tensor([[3.0, 1.0], [1.0, 1.0]]).log().requires_grad_()
BIASED = torch.tensor([[0.8, 0.2], [0.8, 0.2]]).log()
Y = torch.tensor([0, 1])
INPUTS = {"weight": torch.ones(2), "biased_logits": BIASED}
EVEN = np.array([0.5, 0.5])


def data_of(y, groups=None):
    return Data(None, np.array(y), np.unique(y), np.ones(len(y)), groups)


def bias_of(y, proba_of_one):
    proba = np.c_[1 - np.array(proba_of_one), proba_of_one]
    return Bias(data_of(y), np.log(proba), at_chance=False)


# In each class, four rows agree with the shortcut and one contradicts it.
FOUR_TO_ONE = bias_of([0] * 5 + [1] * 5, [0.2] * 4 + [0.8] + [0.8] * 4 + [0.2])


def test_a_class_of_no_weight_is_no_evidence_against_a_row():
    data = Data(None, np.array([0, 0, 1, 2]), np.arange(3), np.array([1.0, 1, 2, 0]))
    proba = np.array([[0.9, 0.1, 1e-6], [0.2, 0.8, 1e-6], [0.1, 0.9, 1e-6], [0.5, 0.5, 1e-6]])
    assert Bias(data, np.log(proba), at_chance=False).errors.tolist() == [False, True, False, False]


def test_erm_is_the_weighted_mean_cross_entropy():
    loss = ERMClassifier().plan([[0], [1]], Y, sample_weight=[1, 3]).loss(LOGITS, Y, [0, 1])
    assert loss.item() == pytest.approx((0.5 * log(4 / 3) + 1.5 * log(2)) / 2)


def test_one_step_of_sgd_follows_the_weighted_gradient():
    module = Linear(1, 2)
    torch.nn.init.zeros_(module.layer.weight)
    torch.nn.init.zeros_(module.layer.bias)
    model = ERMClassifier(module, optimizer=torch.optim.SGD, lr=1, max_epochs=1)
    model.fit([[1.0], [2.0]], [0, 1], sample_weight=[1, 3])
    # Class 1's weight moves by (1 * (0 - 1/2) * 1 + 3 * (1 - 1/2) * 2) / 4.
    assert_allclose(model.module_.layer.weight.detach(), [[-0.625], [0.625]])


def test_nurd_weights_are_the_prior_over_the_biased_probability():
    factors = NURD().adjust(FOUR_TO_ONE).factors
    assert_allclose(factors, ([0.5 / 0.8] * 4 + [0.5 / 0.2]) * 2)


def test_nurd_caps_weights_and_then_restores_the_classes_shares():
    factors = NURD(max_weight=1.5).adjust(FOUR_TO_ONE).factors
    assert_allclose(factors, np.array(([0.625] * 4 + [1.5]) * 2) * 5 / 4)


@pytest.mark.parametrize(("upweight", "ratio"), [(7, 7), ("auto", 4)])
def test_jtt_counts_errors_upweight_times(upweight, ratio):
    y, is_error = np.arange(200) % 2, np.arange(200) >= 160
    model = JTTClassifier(biased_estimator=LogisticRegression(), upweight=upweight, random_state=0)
    weight = model.plan(np.arange(200)[:, None], y, nuisance=y ^ is_error).sample_weight
    assert_allclose(weight / weight[0], np.where(is_error, ratio, 1))


def test_a_rare_class_is_not_an_error_for_being_rare():
    # The prior of class 1 is 0.2, so a probability of 0.4 is evidence for it.
    bias = bias_of([0, 0, 0, 0, 1], [0.1, 0.1, 0.1, 0.4, 0.4])
    assert bias.errors.tolist() == [False, False, False, True, False]


@pytest.mark.parametrize(("gamma", "ratio"), [(1, 4), (2, 16)])
def test_dfl_weights_are_a_power_of_the_biased_models_doubt(gamma, ratio):
    factors = DFL(gamma=gamma).adjust(FOUR_TO_ONE).factors
    assert_allclose(factors / factors[0], ([1] * 4 + [ratio]) * 2)


def test_dfl_keeps_the_shares_of_unequal_classes():
    factors = DFL().adjust(bias_of([0, 0, 0, 1], [0.25] * 4)).factors
    assert_allclose(factors, 1)


def test_joint_dfl_loss():
    loss = DebiasedFocalLoss(gamma=2)(LOGITS, Y, INPUTS)
    assert loss.item() == pytest.approx((0.2**2 * log(4 / 3) + 0.8**2 * log(2)) / 2)


@pytest.mark.parametrize(
    ("alpha", "probabilities"), [(1, (12 / 13, 1 / 5)), (2, (48 / 49, 1 / 17)), (0, (3 / 4, 1 / 2))]
)
def test_poe_multiplies_the_experts(alpha, probabilities):
    loss = ProductOfExperts(alpha, EVEN)(LOGITS, Y, INPUTS)
    assert loss.item() == pytest.approx(-np.log(probabilities).mean())


def test_poe_ignores_a_biased_model_that_only_knows_the_prior():
    loss = ProductOfExperts(1, np.array([0.8, 0.2]))(LOGITS, Y, INPUTS)
    assert loss.item() == pytest.approx((log(4 / 3) + log(2)) / 2)


@pytest.mark.parametrize("objective", [ProductOfExperts(1, EVEN), DebiasedFocalLoss(0.5)])
def test_an_overconfident_biased_model_leaves_loss_and_gradient_finite(objective):
    logits = LOGITS.detach().requires_grad_()
    loss = objective(logits, Y, {**INPUTS, "biased_logits": BIASED * 1e4})
    loss.backward()
    assert loss.isfinite()
    assert logits.grad.isfinite().all()


def test_a_joint_biased_model_learns_from_its_own_loss_alone():
    biased = BIASED.clone().requires_grad_()
    objective = JointObjective(ProductOfExperts(1, EVEN), torch.nn.Identity())
    ones = torch.ones(2)
    loss = objective(LOGITS, Y, {"weight": ones, "biased_weight": ones, "biased_logits": biased})
    loss.backward()
    assert loss.item() == pytest.approx((log(13 / 12) + log(5) + log(5 / 4) + log(5)) / 2)
    assert_allclose(biased.grad, [[-0.1, 0.1], [0.4, -0.4]], rtol=1e-5)


def worst_group_plan(n_groups, group_lr):
    """Each row is a group of its own."""
    rows = np.arange(n_groups)
    model = GroupDROClassifier(by_class=False, group_lr=group_lr, class_weight=None)
    return model.plan(rows[:, None], rows % 2, groups=rows)


def test_worst_group_weights_grow_exponentially_with_the_loss_and_persist():
    plan = worst_group_plan(2, group_lr=1)
    # q is in the ratio 4/3 : 2 after one step, and (4/3)^2 : 2^2 after two.
    assert plan.loss(LOGITS, Y, [0, 1]).item() == pytest.approx(0.4 * log(4 / 3) + 0.6 * log(2))
    second = (4 * log(4 / 3) + 9 * log(2)) / 13
    assert plan.loss(LOGITS, Y, [0, 1]).item() == pytest.approx(second)


def test_an_absent_group_keeps_its_weight():
    plan = worst_group_plan(3, group_lr=0.1)
    plan.loss(LOGITS, Y, [0, 1])
    # Under equal logits, a lone row's loss is log(2) times its group's weight over its share.
    q = [plan.loss(torch.zeros(1, 2), [row % 2], [row]).item() / (3 * log(2)) for row in range(3)]
    assert q[2] == pytest.approx(1 / 3)
    assert q[1] / q[0] == pytest.approx(exp(0.1 * log(1.5)))


def test_regrouping_gives_right_and_wrong_rows_equal_weight_in_each_environment():
    # 10% of the rows are wrong in one environment, and 25% in the other.
    wrong = np.r_[np.arange(20_000) < 2_000, np.arange(20_000) < 5_000]
    data = data_of(np.arange(40_000) % 2, groups=np.repeat([0, 1], 20_000))
    factors = balancing_factors((data.y ^ wrong)[:, None], data)
    expected = [0.5 / 0.1, 0.5 / 0.9, 0.5 / 0.25, 0.5 / 0.75]
    assert_allclose(factors[[0, 19_999, 20_000, 39_999]], expected, rtol=2e-3)


def test_the_evidence_of_a_shortcut_is_its_log_likelihood_ratio():
    y = np.arange(20_000) % 2
    guesses = (y ^ (np.arange(20_000) < 2_000))[:, None]
    evidence = logit_offsets(guesses, data_of(y))
    # Row 0 gets the guess 1, which is nine times as likely under class 1.
    assert_allclose(np.exp(evidence[[0, -2]]), [[0.2, 1.8], [1.8, 0.2]])


def test_evidence_enters_the_gradient_but_not_the_ranking_of_groups():
    inputs = {"weight": torch.ones(2), "group": torch.tensor([0, 1]), "offset": BIASED}
    loss = WorstGroupLoss(EVEN, group_lr=1)(LOGITS, Y, inputs)
    assert loss.item() == pytest.approx(0.4 * log(13 / 12) + 0.6 * log(5))

"""`plan` gives a method's loss to a loop of the user's own."""

import copy
import math
import pickle
import re
from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import (
    ALL,
    BIASED,
    BY_ENVIRONMENT,
    ROOT,
    make_pairs,
    make_table,
    modules_named_in,
    quick,
    small_network,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_softmax, softmax
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from skorch.callbacks import Callback
from tiny_models import load
from torch.nn import functional as F

from skood import (
    BLOODClassifier,
    DFLClassifier,
    ERMClassifier,
    GroupDROClassifier,
    IRMClassifier,
    NURDClassifier,
    PIClassifier,
    Plan,
    PoEClassifier,
    XRMClassifier,
)

TABLE = make_table(3000, flip=(0.03, 0.2), signal=1.5)
EVERY_ROW = np.arange(3000)
LOGITS = np.random.default_rng(0).normal(size=(3000, 2))
WITH_STATE = [GroupDROClassifier, IRMClassifier, PIClassifier, BLOODClassifier]


def arguments_for(cls, table=TABLE):
    groups = table.shortcut if cls is GroupDROClassifier else table.site
    return {"groups": groups} if cls in BY_ENVIRONMENT else {}


@cache
def _unused_plan(cls):
    params = {"biased_estimator": LogisticRegression()} if cls in BIASED else {}
    return quick(cls, **params).plan(TABLE.X, TABLE.y, **arguments_for(cls))


def plan_of(cls):
    return copy.deepcopy(_unused_plan(cls))


def evaluate(plan, index=EVERY_ROW, y=TABLE.y):
    return plan.loss(torch.tensor(LOGITS[index]), y[index], index).item()


def step(plan, index=EVERY_ROW, y=TABLE.y):
    return plan.loss(torch.tensor(LOGITS[index], requires_grad=True), y[index], index).item()


def cross_entropy(logits, y=TABLE.y):
    return -log_softmax(logits, axis=1)[np.arange(len(y)), y]


def means_by(group, values, weight=None):
    weight = np.ones(len(values)) if weight is None else weight
    return np.array([np.average(values[group == g], 0, weight[group == g]) for g in set(group)])


def code_on_page(fence):
    page = (ROOT / "docs/own_loop.md").read_text("utf-8")
    return re.search(rf"```{fence}\n(.*?)```", page, re.S)[1]


def robust_accuracy_after_loop(loss, batch_size=64, n_epochs=6):
    X, y, network = torch.tensor(TABLE.X).float(), torch.tensor(TABLE.y), torch.nn.Linear(4, 2)
    optimizer = torch.optim.Adam(network.parameters(), lr=0.02)
    for _ in range(n_epochs):
        for index in torch.randperm(3000).split(batch_size):
            optimizer.zero_grad()
            loss(network(X[index]), y[index], index).backward()
            optimizer.step()
    tests = [make_table(4000, flip=[p], signal=1.5, seed=1) for p in (0.1, 0.9)]
    return min(
        np.mean(network(torch.tensor(each.X).float()).argmax(dim=1).numpy() == each.y)
        for each in tests
    )


def test_plain_cross_entropy_learns_the_shortcut_and_so_does_erms_plan():
    assert robust_accuracy_after_loop(lambda logits, y, index: F.cross_entropy(logits, y)) < 0.65
    assert robust_accuracy_after_loop(plan_of(ERMClassifier).loss) < 0.65


@pytest.mark.parametrize("cls", [cls for cls in ALL if cls is not ERMClassifier])
def test_every_method_defeats_the_shortcut_in_a_plain_loop(cls):
    budget = {"batch_size": 500, "n_epochs": 120} if cls is IRMClassifier else {}
    assert robust_accuracy_after_loop(plan_of(cls).loss, **budget) > 0.75  # 0.86 is possible.


def test_the_manuals_torch_loop_defeats_a_shortcut_that_cross_entropy_learns():
    def flipped_accuracy(code):
        exec(code, page := {})
        test = page["digits"].test_flipped
        logits = page["network"](torch.tensor(test.X).float())
        return np.mean(logits.argmax(dim=1).numpy() == test.y)

    code = code_on_page("python")
    plain = code.replace("plan.loss", "torch.nn.functional.cross_entropy").replace(", index)", ")")
    assert flipped_accuracy(code) > 0.6  # The labels' noise allows 0.75.
    assert flipped_accuracy(plain) < 0.35


@pytest.fixture
def trainer_page(tiny, tmp_path):
    """Return a function that runs the manual's `Trainer`, and gives the page's variables."""
    from datasets import Dataset

    tokenizer = load(tiny["bert"], "AutoTokenizer")

    def dataset(n, flip, noise):
        pairs = make_pairs(n, flip=[flip], noise=noise)
        texts = [" ".join(pair) for pair in pairs.X]
        labels = (pairs.y == "yes").astype(int)
        return Dataset.from_dict({"text": texts, "labels": labels, **tokenizer(texts)})

    def run(code, n_rows, **settings):
        page = {
            "model_name": tiny["bert"],
            "model": load(tiny["bert"], "AutoModelForSequenceClassification"),
            "tokenizer": tokenizer,
            "train": dataset(n_rows, flip=0.08, noise=0.25),
            "flipped": dataset(200, flip=0.9, noise=0).remove_columns("text"),
            "words": ["zed", "qux"],
            "settings": {"output_dir": tmp_path, "use_cpu": True, "save_strategy": "no"} | settings,
        }
        exec(code, page)
        return page

    return run


def test_the_manuals_trainer_defeats_a_shortcut_that_a_plain_one_learns(trainer_page):
    def flipped_accuracy(code):
        settings = {"learning_rate": 0.01, "per_device_train_batch_size": 32}
        page = trainer_page(code, 800, num_train_epochs=4, **settings)
        found = page["trainer"].predict(page["flipped"])
        return np.mean(found.predictions.argmax(axis=1) == found.label_ids)

    code = code_on_page("python skip")
    assert flipped_accuracy(code) > 0.9
    plain = code.replace("= PlanTrainer(", "= Trainer(").replace("remove_unused_columns=False,", "")
    assert flipped_accuracy(plain) < 0.5


def test_the_manuals_trainer_takes_the_mean_of_accumulated_batches(trainer_page):
    def first_loss(batch_size, n_batches):
        sizes = {
            "per_device_train_batch_size": batch_size,
            "gradient_accumulation_steps": n_batches,
        }
        page = trainer_page(code_on_page("python skip"), 256, max_steps=1, **sizes)
        return page["trainer"].state.log_history[-1]["train_loss"]

    assert first_loss(16, 4) == pytest.approx(first_loss(64, 1), rel=0.1)  # Dropout differs.


def test_erms_loss_is_the_weighted_mean_and_rows_of_no_weight_are_absent():
    weight = np.arange(3000) % 3
    plan = ERMClassifier(class_weight={1: 4}).plan(TABLE.X, TABLE.y, sample_weight=weight)
    weight = weight * np.array([1, 4])[TABLE.y]
    assert (plan.offset, plan.groups, plan.group_names) == (None, None, None)
    assert_allclose(plan.sample_weight, weight / weight.mean())
    assert evaluate(plan) == pytest.approx(np.average(cross_entropy(LOGITS), weights=weight))


def test_nurd_and_poe_follow_the_frequencies_of_a_known_nuisance():
    counts = pd.crosstab(TABLE.shortcut, TABLE.y).to_numpy()
    ratio = (counts / counts.sum(axis=1, keepdims=True) / (counts.sum(axis=0) / 3000))[
        TABLE.shortcut
    ]
    params = {"biased_estimator": LogisticRegression(), "cv": None, "class_weight": None}
    nurd, poe = (
        cls(**params).plan(TABLE.X, TABLE.y, nuisance=TABLE.shortcut)
        for cls in (NURDClassifier, PoEClassifier)
    )
    assert_allclose(nurd.sample_weight, 1 / ratio[EVERY_ROW, TABLE.y], rtol=0.01)
    assert_allclose(poe.offset, np.log(ratio), atol=0.01)
    assert_array_equal(poe.sample_weight, 1)
    assert evaluate(poe) == pytest.approx(cross_entropy(LOGITS + np.log(ratio)).mean(), rel=0.01)


def test_group_dro_moves_weight_to_the_worst_group_at_each_step():
    plan = GroupDROClassifier(group_lr=2).plan(TABLE.X, TABLE.y, groups=TABLE.shortcut)
    assert [plan.group_names[g] for g in plan.groups] == [
        *zip(TABLE.shortcut, TABLE.y, strict=True)
    ]
    losses = means_by(2 * TABLE.shortcut + TABLE.y, cross_entropy(LOGITS))
    assert evaluate(plan) == pytest.approx(losses.mean())
    for n_steps in (1, 2):
        assert step(plan) == pytest.approx(softmax(2 * n_steps * losses) @ losses)


def test_pi_ends_at_the_loss_of_its_worst_group():
    plan = plan_of(PIClassifier)
    logits = torch.tensor(3 * TABLE.X[:, 2:], requires_grad=True)  # It follows the shortcut.
    for _ in range(400):
        loss = plan.loss(logits, TABLE.y, EVERY_ROW).item()
    worst = means_by(plan.groups, cross_entropy(3 * TABLE.X[:, 2:])).max()
    assert loss == pytest.approx(worst, rel=0.01)


def test_blood_ranks_its_groups_without_the_offset_and_trains_with_it():
    plan = plan_of(BLOODClassifier)
    weight, group = plan.sample_weight, plan.groups
    own, shifted = (means_by(group, cross_entropy(LOGITS + b), weight) for b in (0, plan.offset))
    q = softmax(np.log(np.bincount(group, weight)) + 0.01 * own)
    assert step(plan) == pytest.approx(q @ shifted)


def test_irm_penalises_each_environments_slope_and_more_after_the_warm_up():
    site, weight = (EVERY_ROW % 10 == 0).astype(int), 1 + EVERY_ROW % 3
    model = IRMClassifier(warmup_steps=1, class_weight=None)
    plan = model.plan(TABLE.X, TABLE.y, groups=site, sample_weight=weight)

    def risks(scale):
        return means_by(site, cross_entropy(scale * LOGITS), weight)

    risk, penalty = risks(1).mean(), np.mean(((risks(1 + 1e-6) - risks(1 - 1e-6)) / 2e-6) ** 2)
    assert step(plan) == pytest.approx(risk + penalty)
    assert step(plan) == pytest.approx(risk / 100 + penalty)


@pytest.mark.parametrize("cls", [ERMClassifier, GroupDROClassifier, IRMClassifier])
def test_shuffled_batches_average_to_the_loss_of_all_rows_however_uneven_the_groups(cls):
    y, site = np.array([0, 1, 0, 1, 0, 0, 1, 1]), [0, 0, 0, 0, 0, 1, 1, 2]
    plan = cls().plan(TABLE.X[:8], y, groups=site, sample_weight=[1, 2, 0, 1, 3, 1, 1, 0])
    losses = [evaluate(plan, list(batch), y) for batch in combinations(range(8), 3)]
    assert np.mean(losses) == pytest.approx(evaluate(plan, np.arange(8), y))


@pytest.mark.parametrize("cls", [ERMClassifier, *WITH_STATE])
def test_a_batch_of_no_weight_teaches_nothing(cls):
    weight = EVERY_ROW > 3
    plan = quick(cls).plan(TABLE.X, TABLE.y, sample_weight=weight, **arguments_for(cls))
    logits = torch.ones(4, 2, requires_grad=True)
    plan.loss(logits, TABLE.y[:4], [0, 1, 2, 3]).backward()
    assert_array_equal(logits.grad, 0)
    assert np.isfinite(step(plan))


@pytest.mark.parametrize("cls", [ERMClassifier, *BIASED, BLOODClassifier, XRMClassifier])
def test_fit_takes_the_step_that_the_plan_gives(cls):
    settings = {"optimizer": torch.optim.SGD, "lr": 1, "batch_size": -1, "max_epochs": 1}
    settings |= {"biased_estimator": LogisticRegression()} if cls in BIASED else {}
    model = quick(cls, module=small_network(), validation_fraction=None, **settings)
    plan, network = model.plan(TABLE.X, TABLE.y, **arguments_for(cls)), small_network()
    plan.loss(network(torch.tensor(TABLE.X).float()), TABLE.y, EVERY_ROW).backward()
    model.fit(TABLE.X, TABLE.y, **arguments_for(cls))
    for start, end in zip(network.parameters(), model.module_.parameters(), strict=True):
        torch.testing.assert_close(end, start - start.grad)


@pytest.mark.parametrize("cls", WITH_STATE)
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_evaluation_leaves_the_state_alone(cls, mode):
    plan, untouched = plan_of(cls), plan_of(cls)
    with mode():
        for _ in range(10):
            step(plan)
    assert [step(plan) for _ in range(7)] == [step(untouched) for _ in range(7)]
    assert evaluate(plan) != evaluate(plan_of(cls))


@pytest.mark.parametrize("cls", ALL)
def test_a_pickle_names_only_the_public_class_and_resumes(cls):
    plan = plan_of(cls)
    for _ in range(6):
        step(plan)
    stored = pickle.dumps(plan)
    assert {name for name in modules_named_in(stored) if "numpy" not in name} == {"skood"}
    assert type(restored := pickle.loads(stored)) is Plan
    assert step(restored) == pytest.approx(step(plan), rel=1e-6)


@pytest.mark.parametrize("cls", [PoEClassifier, *WITH_STATE])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_gives_a_loss_in_float32(cls, dtype):
    logits = torch.tensor(LOGITS, dtype=dtype, requires_grad=True)
    with torch.autocast("cpu", dtype):
        loss = plan_of(cls).loss(logits, TABLE.y, EVERY_ROW)
    loss.backward()
    assert torch.equal(loss, plan_of(cls).loss(logits.float(), TABLE.y, EVERY_ROW))
    assert logits.grad.isfinite().all()


@pytest.mark.parametrize("kind", [list, np.uint8, torch.IntTensor, pd.Series])
def test_the_index_and_the_labels_may_be_in_any_container(kind):
    plan, index = plan_of(BLOODClassifier), [7, 3, 3, 200]
    loss = plan.loss(torch.tensor(LOGITS[index]), kind(TABLE.y[index].tolist()), kind(index))
    assert loss.item() == evaluate(plan, index)


@pytest.mark.parametrize("labels", [["well", "ill"], [2, 1], [True, False]])
def test_y_is_the_labels_or_their_positions_in_the_sorted_classes(labels):
    y = np.array(labels)[TABLE.y]
    plan = ERMClassifier().plan(TABLE.X, y)
    assert plan.classes.tolist() == labels[::-1]
    expected = pytest.approx(cross_entropy(LOGITS, 1 - TABLE.y).mean())
    assert evaluate(plan, y=y) == expected
    assert evaluate(plan, y=1 - TABLE.y) == expected
    with pytest.raises(ValueError, match="was planned with the label"):
        evaluate(plan, y=TABLE.y)


@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
def test_a_single_logit_is_the_second_classes(shape):
    plan, logit = plan_of(PoEClassifier), torch.tensor(LOGITS[:, 1] - LOGITS[:, 0])
    loss = plan.loss(logit.reshape(shape), TABLE.y, EVERY_ROW)
    assert loss.item() == pytest.approx(evaluate(plan))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"logits": torch.zeros(2, 3)}, ValueError, r"must have the shape \(2, 2\)"),
        ({"logits": torch.zeros(1, 2)}, ValueError, r"Got \(1, 2\)"),
        ({"logits": {"logits": None}}, TypeError, "must be a torch tensor"),
        ({"y": [[1, 0], [0, 1]]}, ValueError, "y must have the shape of index"),
        ({"index": [1, 0]}, ValueError, "y is 0 for row 1, which was planned with the label 1"),
        ({"index": [0, 4]}, IndexError, "holds 4, but the plan is for rows 0 to 3"),
        ({"index": [0, -1]}, IndexError, "holds -1"),
        ({"index": [True, False]}, ValueError, "must hold an integer"),
        ({"index": [0.0, 1.0]}, ValueError, "must hold an integer"),
        ({"index": 0}, ValueError, "must hold an integer"),
    ],
)
def test_a_wrong_batch_is_refused(change, error, message):
    plan = ERMClassifier().plan(TABLE.X[:4], [0, 1, 0, 1])
    with pytest.raises(error, match=message):
        plan.loss(**{"logits": torch.zeros(2, 2), "y": [0, 1], "index": [0, 1]} | change)


def test_the_loss_reads_the_arrays_as_the_user_has_left_them():
    plan = plan_of(PoEClassifier)
    plan.sample_weight[:], plan.offset = 2, None
    assert evaluate(plan) == pytest.approx(2 * cross_entropy(LOGITS).mean())


def test_by_default_the_classes_count_equally():
    table = make_table(1000, prior=[0.8, 0.2])
    for class_weight, share in [("auto", 0.5), (None, table.y.mean())]:
        model = NURDClassifier(biased_estimator=LogisticRegression(), class_weight=class_weight)
        plan = model.plan(table.X, table.y, nuisance=table.shortcut)
        assert np.average(table.y, weights=plan.sample_weight) == pytest.approx(share)


@pytest.mark.parametrize("cls", [BLOODClassifier, XRMClassifier])
def test_for_a_scikit_learn_classifier_the_weights_are_the_whole_method(cls):
    model = cls(estimator=LogisticRegression(), random_state=0)
    plan = model.plan(TABLE.X, TABLE.y, **arguments_for(cls))
    assert (plan.offset, plan.groups) == (None, None)
    model.fit(TABLE.X, TABLE.y, **arguments_for(cls))
    assert_allclose(plan.sample_weight, model.sample_weight_)


@pytest.mark.usefixtures("routing")
def test_planning_trains_no_main_model_and_changes_nothing(spy):
    model = GroupDROClassifier(spy, random_state=np.random.RandomState(0))
    model.set_fit_request(sample_weight=True)
    before, generator = pickle.dumps(model), torch.get_rng_state()
    model.plan(pd.DataFrame(TABLE.X, columns=list("abcd")), TABLE.y, groups=TABLE.site)
    assert not spy.seen
    assert pickle.dumps(model) == before
    assert torch.equal(torch.get_rng_state(), generator)
    assert clone(model).get_metadata_routing().consumes("fit", ["sample_weight"])


def test_planning_leaves_the_checkpoints_of_a_stopped_fit(tmp_path):
    model = quick(ERMClassifier, checkpoint_dir=tmp_path, callbacks=[StopInSecondEpoch()])
    with pytest.raises(KeyboardInterrupt):
        model.fit(TABLE.X, TABLE.y)
    kept = set(tmp_path.rglob("*"))
    model.plan(TABLE.X, TABLE.y)
    assert kept == set(tmp_path.rglob("*")) != set()


class StopInSecondEpoch(Callback):
    def on_epoch_begin(self, net, **kwargs):
        if len(net.history) == 2:
            raise KeyboardInterrupt


@pytest.mark.parametrize("model", [PoEClassifier(), BLOODClassifier(n_environments=2)], ids=repr)
def test_a_method_that_holds_back_warns_as_in_fit_and_plans_erm(model):
    model = clone(model).set_params(max_epochs=1, random_state=0)
    with pytest.warns(UserWarning, match="trains as ERM") as planning:
        plan = model.plan(TABLE.X, TABLE.y)
    with pytest.warns(UserWarning, match="trains as ERM") as fitting:
        model.fit(TABLE.X, TABLE.y)
    assert [str(each.message) for each in planning] == [str(each.message) for each in fitting]
    assert planning[0].filename == __file__
    assert evaluate(plan) == pytest.approx(means_by(TABLE.y, cross_entropy(LOGITS)).mean())


@pytest.mark.parametrize(
    "model",
    [PoEClassifier(joint=True), DFLClassifier(joint=True), BLOODClassifier(algorithm="published")],
    ids=repr,
)
def test_a_method_that_trains_a_second_network_has_no_plan(model):
    with pytest.raises(ValueError, match="trains a second network at every step"):
        model.plan(TABLE.X, TABLE.y, groups=TABLE.site)


def test_plan_refuses_what_fit_refuses():
    with pytest.raises(TypeError, match="unexpected keyword argument 'nuisance'"):
        ERMClassifier().plan(TABLE.X, TABLE.y, nuisance=TABLE.shortcut)
    with pytest.raises(ValueError, match="needs each row's environment"):
        IRMClassifier().plan(TABLE.X, TABLE.y)
    with pytest.raises(ValueError, match="'alpha' parameter"):
        PoEClassifier(alpha=-1).plan(TABLE.X, TABLE.y)


def test_a_plan_prints_as_one_line():
    plan = GroupDROClassifier().plan(TABLE.X[:5], [0, 1, 0, 1, 1], groups=[0, 0, 1, 1, 1])
    assert repr(plan) == (
        "<Plan for 5 rows of 2 classes: worst group's cross-entropy, weights from 0.625 to 1.25, "
        "4 groups>"
    )
    assert "offsets up to" in repr(plan_of(PoEClassifier))


def test_labels_may_come_as_a_column_as_they_do_for_one_logit():
    plan, logits = ERMClassifier().plan(np.eye(4), [0, 1, 0, 1]), torch.tensor([[2.0], [-1.0]])
    expected = (math.log1p(math.exp(2)) + math.log1p(math.exp(1))) / 2
    assert plan.loss(logits, torch.tensor([[0.0], [1.0]]), [0, 1]).item() == pytest.approx(expected)

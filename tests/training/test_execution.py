"""Accumulation, mixed precision and compilation leave the model as it is."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from helpers import (
    SPLITTABLE,
    Linear,
    fit,
    make_table,
    quick,
    small_network,
)
from numpy.testing import assert_allclose, assert_array_equal
from skorch.callbacks import Callback
from torch import nn

from skood import BLOODClassifier, ERMClassifier, GroupDROClassifier, NURDClassifier

pytestmark = pytest.mark.filterwarnings("ignore:.*no better than chance")  # The fits are cut short.

TABLE = make_table(1000)


@pytest.mark.parametrize(("cls", "params"), SPLITTABLE)
def test_accumulating_gives_the_model_of_the_larger_batch(cls, params):
    whole = fit(quick(cls, module=small_network(), batch_size=96, **params), TABLE)
    parts = quick(cls, module=small_network(), batch_size=32, gradient_accumulation=3, **params)
    assert_allclose(
        fit(parts, TABLE).predict_proba(TABLE.X), whole.predict_proba(TABLE.X), atol=1e-5
    )
    assert_allclose(parts.history_[:, "train_loss"], whole.history_[:, "train_loss"], rtol=1e-4)


@pytest.mark.parametrize(("cls", "passes"), [(ERMClassifier, 1), (GroupDROClassifier, 2)])
def test_accumulating_runs_the_network_on_small_batches_only(cls, passes, spy):
    model = quick(cls, module=spy, batch_size=20, gradient_accumulation=5, max_epochs=1)
    fit(model.set_params(validation_fraction=None), TABLE)
    assert [len(batch) for batch in spy.seen] == [20] * 50 * passes
    assert model.history_[0, "train_batch_count"] == 10


class Remembering(nn.Module):
    outputs = []

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.BatchNorm1d(4), nn.Dropout(0.5), nn.Linear(4, 2))

    def forward(self, X):
        logits = self.layers(X)
        if self.training:
            Remembering.outputs.append(logits.detach())
        return logits


def test_accumulating_single_rows_runs_them_singly(spy):
    model = quick(ERMClassifier, module=spy, batch_size=1, gradient_accumulation=4, max_epochs=1)
    fit(model, make_table(40))
    assert [len(batch) for batch in spy.seen] == [1] * 40


def test_both_runs_of_a_part_go_through_the_same_compiled_graph():
    runs = []

    def backend(graph, inputs):
        return lambda *args: runs.append(id(graph)) or graph(*args)

    model = quick(GroupDROClassifier, module=small_network(), compile={"backend": backend})
    fit(model.set_params(batch_size=100, gradient_accumulation=2, max_epochs=1), TABLE)
    assert runs == runs[:1] * 4 * model.history_[0, "train_batch_count"]


def test_a_parts_second_run_repeats_its_dropout_and_counts_once_for_batch_norm():
    Remembering.outputs = []
    model = quick(GroupDROClassifier, module=Remembering, batch_size=64, gradient_accumulation=2)
    fit(model.set_params(max_epochs=1), TABLE)
    assert torch.equal(torch.cat(Remembering.outputs[:2]), torch.cat(Remembering.outputs[2:4]))
    assert model.module_.layers[0].num_batches_tracked == 2 * model.history_[0, "train_batch_count"]


class Typed(Linear):
    dtypes = set()

    def forward(self, X):
        logits = super().forward(X)
        Typed.dtypes.add((self.training, logits.dtype))
        return logits


class FirstGradient(Callback):
    def on_grad_computed(self, net, named_parameters, **kwargs):
        if not hasattr(self, "norm"):
            self.norm = float(nn.utils.get_total_norm([p.grad for _, p in named_parameters]))


@pytest.mark.parametrize(("name", "dtype"), [("bf16", torch.bfloat16), ("fp16", torch.float16)])
@pytest.mark.parametrize("parts", [1, 2])
def test_mixed_precision_trains_in_it_and_predicts_in_float32(name, dtype, parts):
    model = quick(ERMClassifier, module=Typed, callbacks=[("first", FirstGradient())], lr=0.05)
    exact = fit(model.set_params(gradient_accumulation=parts), TABLE).predict_proba(TABLE.X)
    norm = dict(model.net_.callbacks_)["first"].norm
    Typed.dtypes = set()
    fit(model.set_params(mixed_precision=name), TABLE)
    assert {kind for training, kind in Typed.dtypes if training} == {dtype}
    assert dict(model.net_.callbacks_)["first"].norm == pytest.approx(norm, rel=0.02)
    Typed.dtypes = set()
    assert_allclose(model.predict_proba(TABLE.X), exact, atol=0.02)
    assert Typed.dtypes == {(False, torch.float32)}


def test_a_compiled_network_trains_alike_and_is_stored_plain():
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    plain = fit(quick(GroupDROClassifier, module=Linear), TABLE)
    model = fit(quick(GroupDROClassifier, module=Linear, compile={"backend": backend}), TABLE)
    assert 1 <= len(graphs) <= 2
    assert type(model.module_) is Linear
    loaded = pickle.loads(pickle.dumps(model.set_params(compile=True)))
    assert_array_equal(loaded.predict_proba(TABLE.X), plain.predict_proba(TABLE.X))


class Replace(Callback):
    def on_train_begin(self, net, **kwargs):
        net.set_params(module=small_network())


def test_a_module_that_a_callback_puts_in_is_the_one_that_trains():
    model = fit(quick(ERMClassifier, module=Linear, callbacks=[Replace()], lr=0.01), TABLE)
    assert isinstance(model.module_, nn.Sequential)
    assert model.score(TABLE.X, TABLE.y) > 0.8


class Hungry(Linear):
    limit = 8

    def forward(self, X):
        if len(X) > Hungry.limit:
            torch.empty(2**60, dtype=torch.uint8)
        return super().forward(X)


def test_running_out_of_memory_names_the_parameter_to_lower(monkeypatch):
    model = quick(ERMClassifier, module=Hungry, batch_size=16, max_epochs=1)
    with pytest.raises(torch.OutOfMemoryError, match=r"Lower batch_size \(now 16\)"):
        fit(model, TABLE)
    expected = fit(model.set_params(batch_size=7, gradient_accumulation=2), TABLE).predict(TABLE.X)
    monkeypatch.setattr(Hungry, "limit", 4)
    with pytest.raises(torch.OutOfMemoryError, match="Lower batch_size with set_params"):
        model.predict(TABLE.X)
    assert_array_equal(model.set_params(batch_size=4).predict(TABLE.X), expected)
    assert model.net_.batch_size == 7


@pytest.mark.parametrize(
    ("cls", "params", "message"),
    [
        (ERMClassifier, {"freeze_backbone": True, "compile": True}, "compile is of no use"),
        (ERMClassifier, {"batch_size": -1, "gradient_accumulation": 2}, "has one batch"),
        (BLOODClassifier, {"algorithm": "published", "mixed_precision": "bf16"}, "does not reach"),
        (ERMClassifier, {"mixed_precision": "half"}, "'mixed_precision' parameter"),
        (ERMClassifier, {"distributed": True}, "on its own.*accelerate launch"),
    ],
)
def test_a_way_of_running_that_cannot_apply_is_refused(cls, params, message):
    with pytest.raises(ValueError, match=message):
        fit(quick(cls, **params), TABLE)


def test_fits_in_threads_give_the_models_that_they_give_alone():
    def run(seed):
        return fit(quick(NURDClassifier, random_state=seed), TABLE).predict_proba(TABLE.X)

    with ThreadPoolExecutor(3) as threads:
        together = list(threads.map(run, range(3)))
    assert_array_equal(together, np.array([run(seed) for seed in range(3)]))


class Squeezing(Linear):
    def forward(self, X):
        return super().forward(X).squeeze()


def test_a_module_that_squeezes_its_output_predicts_one_row():
    model = fit(quick(ERMClassifier, module=Squeezing), TABLE)
    assert_allclose(model.predict_proba(TABLE.X[:1]), model.predict_proba(TABLE.X[:2])[:1], 1e-6)

"""A user's torch module, as it was written: with one logit, rows of any shape, and its quirks."""

import pickle

import numpy as np
import pytest
import torch
from helpers import ALL, BIASED, fit, make_table, quick
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from torch import nn

from skood import BLOODClassifier, ERMClassifier, NURDClassifier, PoEClassifier
from skood.corruptions import FeatureMask

TABLE = make_table(2000)
MASK = {"biased_transform": FeatureMask([0, 1])}


class OneLogit(nn.Module):
    def __init__(self, flat=True):
        super().__init__()
        self.body, self.head, self.flat = nn.Linear(4, 8), nn.Linear(8, 1), flat

    def forward(self, X):
        logit = self.head(self.body(X).tanh())
        return logit.view(len(X)) if self.flat else logit


@pytest.mark.parametrize(
    ("cls", "params"),
    [
        *((cls, MASK if cls in BIASED else {}) for cls in ALL),
        (PoEClassifier, MASK | {"joint": True, "gradient_accumulation": 2}),
        (BLOODClassifier, {"algorithm": "published"}),
        (ERMClassifier, {"module__flat": False}),
        (ERMClassifier, {"freeze_backbone": True}),
    ],
)
def test_a_single_logit_is_that_of_the_second_class(cls, params):
    model = fit(quick(cls, module=OneLogit, lr=0.03, **params), TABLE)
    X = torch.tensor(TABLE.X, dtype=torch.float32)
    proba = model.predict_proba(TABLE.X)
    logit = model.module_(X).numpy(force=True).ravel() + np.diff(model.logit_offset_)
    assert_allclose(proba[:, 1], expit(logit), atol=1e-6)
    assert_allclose(model.predict_proba(TABLE.X[:1]), proba[:1], atol=1e-6)
    assert_allclose(model.export()(X).detach(), proba, atol=1e-6)
    assert roc_auc_score(TABLE.y, proba[:, 1]) > 0.6


def test_a_single_probability_is_named_and_so_are_three_classes():
    class Sigmoid(OneLogit):
        def forward(self, X):
            return self.head(self.body(X)).sigmoid().squeeze(1)

    with pytest.warns(UserWarning, match="Drop its last sigmoid"):
        quick(ERMClassifier, module=Sigmoid, class_weight="balanced").fit(TABLE.X, TABLE.y)
    with pytest.raises(ValueError, match="one logit for each of the 3 classes"):
        ERMClassifier(OneLogit).fit(TABLE.X, np.arange(2000) % 3)


class Exacting(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.shape, self.layer = shape, nn.Linear(int(np.prod(shape)), 2)

    def forward(self, X):
        if X.shape[1:] != self.shape:
            raise RuntimeError(f"expected rows of shape {self.shape}")
        return self.layer(X.flatten(1))


@pytest.mark.parametrize("shape", [(7, 3), (6, 6, 6), (5, 6, 7), (1, 4, 5, 6), (2, 2, 2, 2, 2)])
def test_sequences_and_volumes_reach_the_module_as_they_are(shape):
    X = np.random.default_rng(0).normal(size=(300, *shape))
    y, nuisance = TABLE.y[:300], TABLE.shortcut[:300]
    X.reshape(300, -1)[:, 1] += 6 * y - 3
    model = NURDClassifier(Exacting(shape), lr=0.01, max_epochs=15, cv=2, random_state=0)
    proba = model.fit(X, y, nuisance=nuisance).predict_proba(X)
    assert model.score(X, y) > 0.9
    logits = model.module_(torch.tensor(X).float()) + torch.tensor(model.logit_offset_)
    assert_allclose(logits.softmax(1).detach(), proba, atol=1e-6)
    assert_allclose(model.export()(torch.tensor(X)).detach(), proba, atol=1e-6)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(list(X)), proba)
    with pytest.raises(ValueError, match="training rows have shape"):
        model.predict(X[..., :-1])
    X[5] = np.nan
    with pytest.raises(ValueError, match="Row 5 of X contains NaN"):
        model.predict(X)


def test_volumes_without_a_module_are_told_to_set_one():
    with pytest.raises(ValueError, match="For other rows, set module"):
        ERMClassifier().fit(np.zeros((20, 1, 4, 4, 4)), np.arange(20) % 2)


class KeepsNormFrozen(nn.Sequential):
    def train(self, mode=True):
        super().train(mode)
        self[0].eval()


@pytest.mark.parametrize("freeze_backbone", [False, True])
def test_an_override_of_train_may_return_nothing(freeze_backbone):
    module = KeepsNormFrozen(nn.BatchNorm1d(4), nn.Linear(4, 2))
    model = quick(ERMClassifier, module=module, freeze_backbone=freeze_backbone, lr=0.03)
    proba = pickle.loads(pickle.dumps(model.fit(TABLE.X, TABLE.y))).predict_proba(TABLE.X)
    assert not model.module_[0].running_mean.any()
    assert_allclose(model.export()(torch.tensor(TABLE.X)).detach(), proba, atol=1e-6)


def test_a_parametrized_module_is_cached_by_its_weights(tmp_path, capsys):
    module = nn.Sequential(nn.utils.parametrizations.weight_norm(nn.Linear(4, 2)))
    model = quick(PoEClassifier, module=module, lr=0.03, verbose=1, **MASK)
    model.set_params(memory=tmp_path / "memory", checkpoint_dir=tmp_path / "checkpoints")

    def runs_stage():
        model.fit(TABLE.X, TABLE.y)
        return "fold 1/" in capsys.readouterr().out

    assert [runs_stage(), runs_stage()] == [True, False]
    module[0].parametrizations.weight.original0.data += 1
    assert runs_stage()


@pytest.mark.filterwarnings("ignore:.*weight_norm.* is deprecated")
@pytest.mark.parametrize(
    "make", [nn.LazyBatchNorm1d, lambda: nn.utils.weight_norm(nn.Linear(4, 4))]
)
def test_an_instance_that_cannot_be_copied_is_told_what_works(make):
    def build():
        return nn.Sequential(make(), nn.Linear(4, 2))

    with pytest.raises(ValueError, match="cannot be copied.*Pass its class, or any function"):
        ERMClassifier(build()).fit(TABLE.X, TABLE.y)
    assert (
        quick(ERMClassifier, module=build, lr=0.03).fit(TABLE.X, TABLE.y).score(TABLE.X, TABLE.y)
        > 0.8
    )


def test_pixels_from_0_to_1_are_refused_after_training_on_a_wide_range():
    unit = np.random.default_rng(0).random((40, 1, 8, 8))
    model = ERMClassifier(max_epochs=1).fit(unit * 2048 - 1024, np.arange(40) % 2)
    with pytest.raises(ValueError, match="different scales"):
        pickle.loads(pickle.dumps(model)).predict(unit)
    assert len(model.predict(0 * unit)) == 40

"""`FrozenFeatures` and `estimator=` on a frozen backbone, and the recipes that use them."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import Counted, make_images, make_pairs, modules_named_in, quick, save_images
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

from skood import BLOODClassifier, ERMClassifier, GroupDROClassifier, NURDClassifier
from skood._fitting.backbone import Backbone
from skood.corruptions import PremiseMask, ROIMask
from skood.feature_extraction import FrozenFeatures

IMAGES, PAIRS = make_images(240), make_pairs(240)
with torch.random.fork_rng():
    torch.manual_seed(0)
    NETWORK = Counted().eval()


@pytest.fixture
def computed(monkeypatch):
    sizes, features = [], Backbone.features
    monkeypatch.setattr(Backbone, "features", lambda b, X: sizes.append(len(X)) or features(b, X))
    return sizes


def linear():
    return make_pipeline(StandardScaler(), LogisticRegression(max_iter=500))


def test_the_features_are_what_the_last_layer_gets(tmp_path):
    expected = NETWORK.body(torch.tensor(IMAGES.X).permute(0, 3, 1, 2) / 255).flatten(1).detach()
    transformer = FrozenFeatures(NETWORK).fit(IMAGES.X[:1])
    assert_allclose(transformer.transform(save_images(IMAGES.X, tmp_path)), expected, atol=1e-5)
    frame = transformer.set_output(transform="pandas").transform(IMAGES.X[:1])
    assert list(frame) == [f"frozenfeatures{i}" for i in range(128)]


@pytest.mark.parametrize("name", ["bert", "resnet"])
def test_it_shares_the_estimators_cache_and_is_stored_whole(name, tiny, tmp_path, computed):
    X = PAIRS.X if name == "bert" else IMAGES.X
    transformer = FrozenFeatures(tiny[name], memory=tmp_path)
    features = transformer.fit(X).transform(X)
    n_distinct = sum(computed)
    model = quick(ERMClassifier, module=tiny[name], freeze_backbone=True, memory=tmp_path)
    model.fit(X, np.arange(240) % 3)
    assert sum(computed) == n_distinct <= 240

    stored = pickle.dumps(transformer.set_params(memory=None))
    assert_allclose(pickle.loads(stored).transform(X), features, atol=1e-5)
    named = {each for each in modules_named_in(stored) if not each.startswith("numpy")}
    assert named == {"skood.feature_extraction"}


def test_what_it_cannot_use_is_named():
    with pytest.raises(ValueError, match="optimizer__lr is for training"):
        FrozenFeatures(NETWORK, optimizer__lr=1).fit(IMAGES.X)
    with pytest.raises(ValueError, match="does not end with one"):
        FrozenFeatures(nn.Sequential(NETWORK.body, nn.Flatten())).fit(IMAGES.X)


def test_an_image_with_covariates_costs_one_pass(tmp_path, computed):
    age = np.random.default_rng(0).normal(size=240)
    frame = pd.DataFrame({"path": save_images(IMAGES.X, tmp_path), "age": age})
    y = 2 * IMAGES.y + (age > 0)  # Neither is enough alone.
    scans = FrozenFeatures(NETWORK, memory=tmp_path / "memory")
    columns = ColumnTransformer([("scan", scans, "path")], remainder="passthrough")
    model = make_pipeline(columns, ERMClassifier(max_epochs=30, random_state=0))
    assert cross_val_score(model, frame, y, cv=3).mean() > 0.65
    assert sum(computed) == 240


def test_several_findings_cost_one_pass(tmp_path, computed):
    paths, findings = save_images(IMAGES.X, tmp_path), np.c_[IMAGES.y, IMAGES.shortcut]
    model = GroupDROClassifier(NETWORK, freeze_backbone=True, memory=tmp_path / "memory")
    model.set_params(max_epochs=20, random_state=0)
    model = MultiOutputClassifier(model).fit(paths, findings, groups=IMAGES.site)
    assert np.mean(model.predict(paths) == findings) > 0.95
    assert sum(computed) == 240


@pytest.mark.parametrize("kind", ["images", "text"])
def test_a_classifier_trains_on_a_frozen_backbones_features(kind, tiny):
    data, module, mask = (
        (IMAGES, NETWORK, ROIMask()) if kind == "images" else (PAIRS, tiny["bert"], PremiseMask())
    )
    model = NURDClassifier(module, estimator=linear(), freeze_backbone=True, biased_transform=mask)
    model.set_params(class_weight=None, random_state=0).fit(data.X, data.y)
    features = FrozenFeatures(module).fit_transform(data.X)
    by_hand = linear().fit(features, data.y, logisticregression__sample_weight=model.sample_weight_)
    assert model.sample_weight_.max() > 2
    loaded = pickle.loads(pickle.dumps(model))
    assert_allclose(loaded.predict_proba(data.X), by_hand.predict_proba(features), atol=1e-3)
    assert_array_equal(loaded.predict(data.X[:1]), model.predict(data.X)[:1])


def test_blood_with_a_classifier_says_what_text_needs():
    with pytest.raises(ValueError, match="Set freeze_backbone=True"):
        BLOODClassifier(estimator=linear()).fit(PAIRS.X, PAIRS.y, groups=PAIRS.site)


def test_repairing_keeps_the_backbone_and_replaces_a_head_of_any_size():
    trained = nn.Sequential(NETWORK.body, nn.Flatten(), nn.Linear(128, 1000))
    model = quick(GroupDROClassifier, module=trained, freeze_backbone=True)
    model.fit(IMAGES.X, IMAGES.y, groups=IMAGES.shortcut)
    flipped = make_images(200, flip=[0.9], seed=1)
    assert model.score(flipped.X, flipped.y) > 0.9
    assert (model.module_[2].out_features, trained[2].out_features) == (2, 1000)
    torch.testing.assert_close(model.module_[0].state_dict(), trained[0].state_dict())

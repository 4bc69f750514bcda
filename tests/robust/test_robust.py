"""`RobustClassifier` makes use of each kind of knowledge, and of each kind of input."""

import gc
import pickle
import shutil

import numpy as np
import pytest
import torch
from helpers import (
    Counted,
    Head,
    as_frame,
    make_images,
    make_pairs,
    make_table,
    modules_named_in,
    robust_accuracy,
)
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skood import ERMClassifier, RobustClassifier
from skood.corruptions import FeatureMask, KeepWords, ROIMask
from skood.metrics import make_group_scorer
from skood.model_selection import compare

TABLE = make_table(1500)
A_FEW = np.where(np.arange(1500) < 200, TABLE.shortcut, np.nan)
# Enough to compare candidates, for tests that do not look at how well they do.
SMALL = make_table(130, flip=[0.2, 0.3], signal=3)
SIGNAL, SHORTCUT, EVERYTHING = [0, 1], [2, 3], [0, 1, 2, 3]


def robust(module=Head(), **params):  # noqa: B008
    return RobustClassifier(module, **{"random_state": 0} | params)


@pytest.mark.parametrize(
    ("params", "known", "method"),
    [
        ({}, {"nuisance": A_FEW}, "on the nuisance"),
        ({}, {"groups": TABLE.site}, "BLOOD"),
        ({}, {"groups": TABLE.shortcut}, "on the groups"),
        ({"biased_transform": FeatureMask(SIGNAL)}, {}, "on the corruption"),
    ],
    ids=["a few labels", "environments", "full labels", "a corruption"],
)
def test_each_kind_of_knowledge_defeats_the_shortcut(params, known, method):
    model = robust(**params).fit(TABLE.X, TABLE.y, **known)
    assert model.report_.method.endswith(method)
    assert robust_accuracy(model) > 0.68
    known = {"nuisance": TABLE.shortcut} if method == "on the groups" else known
    assert robust_accuracy(clone(model.best_estimator_).fit(TABLE.X, TABLE.y, **known)) > 0.68


@pytest.mark.parametrize(
    "known",
    [{}, {"nuisance": TABLE.site}, {"groups": TABLE.site}],
    ids=["nothing", "nuisance", "groups"],
)
def test_without_a_shortcut_it_is_erm_with_balanced_classes(known):
    table = make_table(1500, flip=[0.5], prior=[0.7, 0.3], signal=2)
    y = table.y ^ (np.random.default_rng(1).random(1500) < 0.1)
    model = robust().fit(table.X, y, **known)
    erm = ERMClassifier(Head(), freeze_backbone=True, class_weight="auto", random_state=0)
    assert model.report_.method == "ERM"
    assert model.report_.worst_group_gain is None
    # Each has drawn its own folds, on which it fits the offsets of its probabilities.
    assert_array_equal(model.predict(table.X), erm.fit(table.X, y).predict(table.X))
    assert_allclose(model.predict_proba(table.X), erm.predict_proba(table.X), atol=2e-3)


def test_of_several_corruptions_it_keeps_one_that_exposes_the_shortcut():
    masks = [FeatureMask(EVERYTHING), FeatureMask([0]), FeatureMask(SIGNAL)]
    model = robust(biased_transform=masks).fit(TABLE.X, TABLE.y)
    assert model.best_estimator_.biased_transform.columns in ([0], SIGNAL)  # Their scores tie.
    assert "What corruption 1 keeps says nothing" in model.report_.findings[0]
    assert robust_accuracy(model) > 0.68


def test_told_nothing_it_names_the_best_predictor_and_does_not_cancel_it():
    table, fresh = (make_table(n, flip=[0.1], seed=s) for n, s in [(900, 0), (10_000, 9)])
    model = robust(None).fit(as_frame(table), table.y)
    erm = ERMClassifier(class_weight="balanced", random_state=0).fit(as_frame(table), table.y)
    assert "column 'scanner'" in model.report_.findings[-1]
    assert "nuisance=audit.suspects[" in model.report_.code[-1]
    assert model.score(as_frame(fresh), fresh.y) > erm.score(as_frame(fresh), fresh.y) - 0.015


def test_corruptions_that_cancel_each_other_draw_a_warning():
    table = make_table(600, flip=[0.2])
    model = robust(biased_transform=[FeatureMask(SIGNAL), FeatureMask(SHORTCUT)])
    with pytest.warns(UserWarning, match="trains as ERM, because the pieces of knowledge disagree"):
        assert model.fit(table.X, table.y).report_.method == "ERM"


def test_a_nuisance_that_cannot_be_inferred_is_not_said_to_be_harmless():
    unseen = TABLE.y[:600] ^ (np.random.default_rng(1).random(600) < 0.2)
    with pytest.warns(UserWarning, match="could not infer"):
        model = robust().fit(
            TABLE.X[:600], TABLE.y[:600], nuisance=np.where(np.arange(600) < 200, unseen, np.nan)
        )
    assert "cannot say whether" in model.report_.findings[-1]


def test_all_pieces_of_knowledge_are_followed_up_together():
    table = make_table(500, signal=2)
    model = robust(biased_transform=FeatureMask(SIGNAL))
    model.fit(table.X, table.y, groups=table.site, nuisance=table.shortcut)
    tried = [each["method"] for each in model.report_.candidates]
    ways = ["NURD", "NURD and PoE", "PoE", "Covariates"]
    known, corrupted = ([f"{w} on the {each}" for w in ways] for each in ("nuisance", "corruption"))
    assert tried == ["ERM", *known, "BLOOD", *corrupted]
    assert robust_accuracy(model) > 0.68


def test_a_raw_frame_tries_three_main_models_and_its_pickle_names_only_public_parts():
    empty = {"never": np.nan, "once": np.where(np.arange(1500) == 7, "high", None)}
    X = as_frame(TABLE).assign(**empty)
    model = robust(None).fit(X, TABLE.y, nuisance=TABLE.shortcut)
    assert {each["model"] for each in model.report_.candidates} == {"linear model"}
    assert "The network and the boosted trees did no better" in model.report_.notes[0]
    flipped = make_table(1500, flip=[0.9], seed=1)
    assert model.score(as_frame(flipped).assign(**empty), flipped.y) > 0.68
    with pytest.raises(ValueError, match="same order"):
        model.predict(X[X.columns[::-1]])

    stored = pickle.dumps(model)
    loaded = pickle.loads(stored)
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert loaded.report_ == model.report_
    assert {name for name in modules_named_in(stored) if not name.startswith("numpy")} == {"skood"}


def test_boosting_wins_where_the_label_needs_trees_and_has_no_network_to_export():
    X = np.random.default_rng(0).random((1000, 12))
    y = (X[:, 0] > 0.5) ^ (X[:, 1] > 0.2) ^ (X[:, 2] > 0.8)
    X[:, -1] = np.nan
    model = robust(None).fit(X, y)
    assert model.report_.model == "boosted trees"
    assert pickle.loads(pickle.dumps(model)).score(X, y) > 0.97
    with pytest.raises(ValueError, match="no network to export"):
        model.export()


def test_a_network_wins_on_a_curved_task_and_exports_with_its_threshold():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(700, 3))
    y = (X[:, 0] * X[:, 1] + rng.normal(0, 0.2, 700) > 0).astype(int)
    X[:, 2] = shortcut = y ^ (rng.random(700) < 0.25)
    model = robust(None).fit(X, y, nuisance=shortcut)
    assert (model.report_.method, model.report_.model) == ("NURD on the nuisance", "network")
    fresh = rng.normal(size=(3000, 3))
    fresh[:, 2] = rng.integers(2, size=3000)
    predicted = pickle.loads(pickle.dumps(model)).predict(fresh)
    assert np.mean(predicted == (fresh[:, 0] * fresh[:, 1] > 0)) > 0.85
    with torch.no_grad():
        assert_array_equal(model.export(decisions=True)(torch.tensor(fresh))[1], predicted)
        logits = model.best_estimator_.module_(torch.tensor(fresh).float())
    assert (logits.argmax(dim=1).numpy() != predicted).any()


def test_a_trained_network_sees_each_row_once_for_each_view_and_exports():
    images, network = make_images(600, flip=[0.15], noise=0.2), Counted()
    before, Counted.n_rows = network.fc.weight.clone(), 0
    model = robust(network, biased_transform=ROIMask(8))
    model.fit(images.X, images.y, nuisance=images.shortcut)
    assert len(model.report_.candidates) == 9
    assert model.report_.method != "ERM"
    assert 2 * 600 <= Counted.n_rows < 2 * 600 + 30  # A few rows test the network first.
    assert torch.equal(network.fc.weight, before)
    with torch.no_grad():
        exported = model.export()(torch.from_numpy(images.X))
    assert_allclose(exported, model.predict_proba(images.X), atol=1e-5)


def test_words_are_enough_for_text(tiny):
    train, flipped = make_pairs(800, flip=[0.1], noise=0.2), make_pairs(400, flip=[0.9], seed=1)
    model = robust(tiny["bert"], biased_transform=KeepWords(["zed", "qux"])).fit(train.X, train.y)
    assert model.report_.method.endswith("on the word list")
    assert {each["model"] for each in model.report_.candidates} == {"last layer"}
    assert model.best_estimator_.freeze_backbone
    assert model.report_.criterion == "the accuracy of the worst group"
    assert "Name what you suspect" not in model.report_.advice
    assert model.score(flipped.X, flipped.y) > 0.8


def test_image_size_reaches_the_network_and_the_chosen_estimator(tiny):
    images = make_images(40)
    model = robust(tiny["resnet"], image_size=(12, 20)).fit(images.X, images.y)
    assert model.best_estimator_.image_size == model.best_estimator_.module_.size == (12, 20)


@pytest.mark.parametrize("argument", ["nuisance", "groups"])
@pytest.mark.filterwarnings("ignore:RobustClassifier has next to no contradicting rows")
def test_the_advice_names_the_groups_that_have_no_rows(argument):
    source = np.array(["nih", "cohen"])[SMALL.y]
    report = robust().fit(SMALL.X, SMALL.y, **{argument: source}).report_
    name = argument.removesuffix("s")
    assert f"have none: class 0, {name} 'cohen'; class 1, {name} 'nih'." in report.advice
    assert "too few for any method" in report.findings[-1]


def test_a_method_that_helps_only_the_worst_group_is_pointed_out_but_not_chosen():
    table = make_table(1500, flip=[0.5])
    report = robust(biased_transform=FeatureMask(SHORTCUT)).fit(table.X, table.y).report_
    assert report.method == "ERM"
    assert any("on the corruption does better on the worst" in each for each in report.notes)


@pytest.mark.parametrize(
    ("shape", "size"),
    [((64, 96, 3), (70, 98)), ((448, 448), (224, 224)), ((28, 28, 3), None), ((64, 64, 5), None)],
    ids=["photos", "large scans", "digits", "five channels"],
)
@pytest.mark.filterwarnings("ignore::UserWarning")  # Nothing can be learned from eight images.
def test_only_photos_get_a_frozen_backbone(shape, size, tiny, tmp_path, monkeypatch):
    # A folder of the default model's name takes its place.
    shutil.copytree(tiny["resnet"], tmp_path / "facebook/dinov2-small")
    monkeypatch.chdir(tmp_path)
    X = np.random.default_rng(0).integers(256, size=(8, *shape), dtype=np.uint8)
    best = robust(None).fit(X, [0, 1] * 4).best_estimator_
    expected = ("facebook/dinov2-small", size, True) if size else (None, "auto", False)
    assert (best.module, best.image_size, best.freeze_backbone) == expected


@pytest.mark.filterwarnings("ignore::UserWarning")  # There is nothing to learn.
def test_no_candidate_is_trained_on_the_rows_that_judge_it_or_on_their_copies():
    rng, rows = np.random.default_rng(0), np.tile(np.arange(350), 3)
    X, y = rng.integers(100, size=(1050, 6))[rows], rng.integers(2, size=1050)[rows]
    report = robust(None).fit(X, y).report_
    candidates = report.candidates
    assert "exact copies" in str(report)
    assert "boosted trees did no better" in str(report)  # They learn rows by heart.
    assert max(each["accuracy"] for each in candidates) < 0.6


def test_no_candidates_network_is_kept():
    def n_networks():
        gc.collect()
        return sum(type(each) is Head for each in gc.get_objects())

    before, model = (
        n_networks(),
        robust(Head).fit(SMALL.X, SMALL.y, nuisance=SMALL.shortcut),
    )
    assert len(model.report_.candidates) == 2
    assert n_networks() == before + 1


def test_the_intervals_of_a_few_patients_are_not_those_of_their_many_rows():
    rng, patient = np.random.default_rng(0), np.arange(16).repeat(12)
    y = patient % 2
    scanner = y ^ (rng.random(192) < 0.3)
    X = np.c_[rng.normal(np.arange(16)[:, None] % 2, size=(16, 3))[patient], scanner]
    with pytest.warns(UserWarning, match="Classifier") as record:
        report = robust().fit(X, y, nuisance=scanner, split_groups=patient).report_
    assert any("too few distinct split_groups" in str(each.message) for each in record)
    assert len(report.groups) == 4
    for _, low, high in (group[key] for group in report.groups for key in ("baseline", "chosen")):
        assert high - low > 0.3  # Even 8 right of 8 leaves an interval that is 0.32 wide.


@pytest.mark.usefixtures("routing")
@pytest.mark.filterwarnings("ignore::UserWarning")  # The rows are too few to compare on.
def test_a_search_over_a_pipeline_routes_the_knowledge():
    pipeline, rows = make_pipeline(StandardScaler(), robust()), slice(90)
    grid = {"robustclassifier__random_state": [1]}
    search = GridSearchCV(
        pipeline, grid, scoring=make_group_scorer(), cv=[(np.arange(45), np.arange(45, 90))]
    )
    search.fit(SMALL.X[rows], SMALL.y[rows], groups=SMALL.site[rows], nuisance=SMALL.shortcut[rows])
    assert len(search.best_estimator_[-1].report_.knowledge) == 2
    assert search.best_score_ > 0.6


def test_compare_gives_it_the_few_labels():
    folds, options = (
        [(np.arange(400), np.arange(400, 1500))],
        {"seeds": 1, "baseline": "GaussianNB"},
    )
    result = compare(
        [GaussianNB(), robust()],
        TABLE.X,
        TABLE.y,
        groups=TABLE.shortcut,
        nuisance=A_FEW,
        cv=folds,
        **options,
    )
    assert result.winners == ["Robust"]


def test_a_corruption_that_keeps_the_signal_is_never_cancelled_by_luck():
    model = robust(biased_transform=FeatureMask(SHORTCUT))
    tables = (make_table(300, flip=[0.5], seed=seed) for seed in range(20))
    assert {model.fit(each.X, each.y).report_.method for each in tables} == {"ERM"}


def test_too_few_rows_to_compare_on_draw_a_warning():
    table = make_table(90, flip=[0.1])
    with pytest.warns(UserWarning, match="RobustClassifier") as record:
        model = robust().fit(table.X, table.y, nuisance=table.shortcut)
    assert "trains as ERM, because it needs to hold out rows" in str(record[-1].message)
    assert type(model.best_estimator_) is ERMClassifier
    assert "Too few rows" in str(model.report_)


def test_progress_shows_when_asked_for_and_not_in_a_short_fit(capsys):
    robust().fit(SMALL.X, SMALL.y, nuisance=SMALL.shortcut)
    assert capsys.readouterr() == ("", "")
    robust(verbose=1).fit(SMALL.X, SMALL.y, nuisance=SMALL.shortcut)
    assert "Trying candidates: 100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("params", "known", "message"),
    [
        ({"max_epochs": 3}, {}, "takes no argument 'max_epochs'"),
        ({"optimizer__lr": 3}, {}, "takes no optimizer__lr"),
        ({"biased_transform": ["muslim", "jewish"]}, {}, "holds 'muslim'.*KeepWords"),
        ({"biased_transform": [ROIMask]}, {}, "not a transformer"),
        ({"estimator": KNeighborsClassifier()}, {}, "takes sample_weight"),
        ({"estimator": GaussianNB(), "freeze_backbone": False}, {}, "module is of no use"),
        ({}, {"groups": np.zeros(1500)}, "only one distinct value"),
        ({}, {"nuisance": A_FEW[:200]}, "nuisance has 200.*None where it is unknown"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing_fitted(params, known, message):
    model = robust(**params)
    with pytest.raises(ValueError, match=message):
        model.fit(TABLE.X, TABLE.y, **known)
    assert not hasattr(model, "best_estimator_")

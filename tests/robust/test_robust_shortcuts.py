"""Several shortcuts, the threshold, unseen groups, bags of words, and the user's own estimator."""

import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import Head, as_frame, make_images, make_pairs, make_table, robust_accuracy
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from skood import ERMClassifier, NURDClassifier, RobustClassifier
from skood.corruptions import FeatureMask, KeepWords
from skood.metrics import worst_group_accuracy
from skood.modules import BagOfWords

TABLE = make_table(600, flip=[0.15])


def linear(**params):
    return RobustClassifier(module__hidden_layer_sizes=(), **{"random_state": 0} | params)


def with_marks(n, sign, seed):
    """One real signal, and five marks, an age and a date that go with the label or against it."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=n)
    lean = sign * (2 * y - 1)
    marks = rng.random((n, 5)) < 0.5 + 0.22 * lean[:, None]
    age, day = rng.normal(0.5 * lean, 1, (2, n))
    known = pd.DataFrame(np.where(marks, "yes", "no")).add_prefix("mark ")
    known["age"] = 60 + 10 * age
    known["date"] = pd.Timestamp("2020-06-01") + pd.to_timedelta((100 * day).round(), "D")
    return np.c_[rng.normal(1.5 * y), marks, age, day, rng.normal(size=(n, 30))], y, known


def test_a_mix_of_seven_shortcuts_is_cancelled_better_than_weights_can():
    X, y, known = with_marks(1500, 1, seed=0)
    model = linear().fit(X, y, nuisance=known)
    tests = [with_marks(5000, sign, seed=1)[:2] for sign in (1, -1)]
    ceiling = norm.cdf(1.5 / np.sqrt(2))
    assert min(roc_auc_score(y, model.predict_proba(X)[:, 1]) for X, y in tests) > ceiling - 0.08
    assert not model.report_.method.startswith("NURD on")


def uneven(n, seed):
    """The ill are much harder to see at one site, so the usual threshold fails them."""
    rng = np.random.default_rng(seed)
    y = (rng.random(n) < 0.3).astype(int)
    site = y ^ (rng.random(n) < 0.3)
    return rng.normal(y * np.where(site, 4, 1.6))[:, None], y, site


@pytest.mark.parametrize("params", [{}, {"estimator": LogisticRegression()}], ids=["own", "user's"])
def test_the_threshold_suits_the_worst_group_and_leaves_the_probabilities_alone(params):
    X, y, site = uneven(3000, seed=0)
    model = (RobustClassifier(random_state=0, **params) if params else linear()).fit(
        X, y, nuisance=site
    )
    X, y, site = uneven(50_000, seed=1)
    assert worst_group_accuracy(y, model.predict(X), groups=site) > norm.cdf(0.8) - 0.025
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(0.3, abs=0.015)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))
    if not params:
        with torch.no_grad():
            logits = model.best_estimator_.module_(torch.tensor(X).float())
        assert_array_equal(logits.argmax(dim=1), model.predict(X))


@pytest.mark.parametrize("has_validation_rows", [False, True])
def test_a_methods_own_exact_model_places_the_threshold_too(has_validation_rows):
    X, y, site = uneven(3000, seed=0)
    held = dict(zip(["X_val", "y_val", "nuisance_val"], uneven(3000, seed=2), strict=True))
    model = NURDClassifier(module__hidden_layer_sizes=(), random_state=0)
    model.fit(X, y, nuisance=site, **held if has_validation_rows else {})
    X, y, site = uneven(50_000, seed=1)
    assert worst_group_accuracy(y, model.predict(X), groups=site) > norm.cdf(0.8) - 0.025
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(0.3, abs=0.015)


def test_one_trees_decisions_are_left_as_they_are():
    model = RobustClassifier(estimator=DecisionTreeClassifier(max_depth=3), random_state=0)
    tree = model.fit(TABLE.X, TABLE.y, nuisance=TABLE.shortcut).best_estimator_.estimator_
    assert_array_equal(model.predict(TABLE.X), tree.predict(TABLE.X))
    assert "threshold" not in str(model.report_)


def test_a_stray_label_does_not_switch_the_adjustment_off():
    y = np.r_[2, TABLE.y[1:]]
    model = linear().fit(TABLE.X, y, nuisance=TABLE.shortcut)
    assert robust_accuracy(model) > 0.7
    assert min(each["auroc"] for each in model.report_.candidates) > 0.75


def test_a_small_group_counts_even_if_it_says_nothing_about_the_label():
    def draw(n, seed):
        rng = np.random.default_rng(seed)
        y, is_small = rng.integers(2, size=n), rng.random(n) < 0.1
        # Both groups vary in both columns, but each has its signal in only one.
        return rng.normal((3 * y - 1.5)[:, None] * np.c_[~is_small, is_small]), y, is_small

    X, y, is_small = draw(3000, seed=0)
    model = linear().fit(X, y, nuisance=is_small)
    assert model.report_.method == "Group weights on the nuisance"
    X, y, is_small = draw(30_000, seed=1)
    ceiling = norm.cdf(1.5 / np.sqrt(2))
    assert worst_group_accuracy(y, model.predict(X), groups=is_small) > ceiling - 0.04
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


def test_a_scanner_that_only_shifts_the_values_gets_a_threshold():
    rng = np.random.default_rng(0)
    y, scanner = rng.integers(2, size=23_000), rng.random(23_000) < 0.12
    X = rng.normal(2 * y + 1.5 * scanner)[:, None]
    model = RobustClassifier(estimator=LogisticRegression(), random_state=0)
    predicted = model.fit(X[:3000], y[:3000], nuisance=scanner[:3000]).predict(X[3000:])
    assert worst_group_accuracy(y[3000:], predicted, groups=scanner[3000:]) > norm.cdf(0.25) - 0.05
    assert "threshold that suits the worst group" in " ".join(str(model.report_).split())


def test_a_bag_of_words_can_be_told_nothing_and_keeps_no_patients_name(tiny):
    pairs = make_pairs(200, noise=0.1)
    texts = [
        " ".join(pair) + " cat" * (k < 8) + " dog" * (k % 20 == 0) for k, pair in enumerate(pairs.X)
    ]
    model = RobustClassifier(BagOfWords, module__tokenizer=tiny["bert"], random_state=0)
    model.fit(texts, pairs.y, split_groups=np.arange(200) // 8)
    unknown, cat, dog = model.predict_proba([f"good a {w}" for w in ("unheard", "cat", "dog")])[
        :, 1
    ]
    assert cat == unknown != dog


def test_three_classes_are_adjusted_too():
    table = make_table(1500, flip=[0.1], n_classes=3, signal=2)
    model = linear().fit(table.X, table.y, nuisance=table.shortcut)
    assert robust_accuracy(model, n_classes=3, signal=2) > 0.8
    assert all(0.9 < each["auroc"] <= 1 for each in model.report_.candidates)


def test_each_candidates_auroc_is_that_of_fresh_rows():
    table, fresh = make_table(3000, flip=[0.1]), make_table(20_000, flip=[0.1], seed=1)
    model = linear().fit(table.X, table.y, nuisance=table.shortcut)
    erm = ERMClassifier(module__hidden_layer_sizes=()).fit(table.X, table.y)
    reported = {each["method"]: each["auroc"] for each in model.report_.candidates}
    for name, fitted in {"ERM": erm, model.report_.method: model}.items():
        expected = roc_auc_score(fresh.y, fitted.predict_proba(fresh.X)[:, 1])
        assert reported[name] == pytest.approx(expected, abs=0.02)
    assert model.report_.unseen_group is None


@pytest.mark.parametrize("params", [{}, {"estimator": LogisticRegression()}], ids=["own", "user's"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_estimate_for_an_unseen_site_leaves_out_what_only_known_sites_show(params):
    rng, site = np.random.default_rng(0), np.arange(1800) % 6
    y = rng.integers(2, size=1800)
    # Each site has a column of its own that gives the label away, and the first column is shared.
    X = np.c_[rng.normal(y), np.eye(6)[site] * rng.normal(3 * y - 1.5)[:, None]]
    model = RobustClassifier(random_state=0, **params) if params else linear()
    report = model.fit(X, y, groups=site).report_
    value, low, high = report.unseen_group["auroc"]
    assert low < norm.cdf(1 / np.sqrt(2)) < high < low + 0.12
    assert min(each["auroc"] for each in report.candidates) > 0.9
    assert report.unseen_group["n_groups"] == 6
    assert f"did not train on, its AUROC is {value:.2f}" in " ".join(str(report).split())


def test_a_bag_of_words_wins_where_words_decide_and_it_exports(tiny, tmp_path, monkeypatch):
    # A folder of the default model's name takes its place.
    shutil.copytree(tiny["bert"], tmp_path / "sentence-transformers/all-MiniLM-L6-v2")
    monkeypatch.chdir(tmp_path)
    rng, pairs = np.random.default_rng(0), make_pairs(500, flip=[0.1], noise=0.05)
    # Among so many other words, a mean over random features loses the one that matters.
    filler = (" ".join(rng.choice(list("abcdefgh"), rng.integers(40))) for _ in pairs.y)
    texts = [" ".join([*pair, rest]) for pair, rest in zip(pairs.X, filler, strict=True)]
    model = RobustClassifier(biased_transform=KeepWords(["zed", "qux"]), random_state=0)
    report = model.fit(texts, pairs.y).report_
    tried = {each["model"] for each in report.candidates}
    assert tried == {"last layer", "bag of the other words", "bag of words"}
    assert report.model == "bag of the other words"
    assert report.worst_group_gain is not None
    assert "The named words are deleted" in report.notes[0]
    assert not any("reads the features" in note for note in report.notes)

    new = ["good a zed b", "good a qux b", "bad a qux b"]
    proba = pickle.loads(pickle.dumps(model)).predict_proba(new)
    assert_array_equal(proba[0], proba[1])
    assert model.predict(new).tolist() == ["yes", "yes", "no"]
    exported = model.export()
    with torch.no_grad():
        tokens = exported.tokenizer(new, padding=True, return_tensors="pt")
        assert_allclose(exported(**tokens), proba, atol=1e-5)


@pytest.mark.parametrize(
    "estimator",
    [LinearSVC(), RandomForestClassifier(20, min_samples_leaf=30)],
    ids=["no probabilities", "a forest"],
)
@pytest.mark.parametrize("told", ["nuisance", "groups", "corruption"])
def test_the_users_classifier_is_the_only_model(estimator, told):
    model = RobustClassifier(estimator=estimator, random_state=0)
    if told == "corruption":
        model.set_params(biased_transform=FeatureMask([0, 1])).fit(TABLE.X, TABLE.y)
    else:
        model.fit(TABLE.X, TABLE.y, **{told: TABLE.shortcut})
    assert [each["model"] for each in model.report_.candidates] == ["estimator"] * 2
    assert type(model.best_estimator_.estimator_) is type(estimator)
    assert not hasattr(estimator, "classes_")
    assert hasattr(model, "predict_proba") == hasattr(estimator, "predict_proba")
    assert robust_accuracy(model) > 0.66
    with pytest.raises(ValueError, match="no network to export"):
        model.export()


@pytest.mark.parametrize("told", ["nothing", "nuisance", "groups", "words"])
def test_a_pipeline_reads_the_raw_text_itself(told):
    train, flipped = make_pairs(400, flip=[0.1], noise=0.2), make_pairs(400, flip=[0.9], seed=1)
    pipeline = make_pipeline(TfidfVectorizer(), LogisticRegression())
    words = KeepWords(["zed", "qux"]) if told == "words" else None
    known = {told: train.shortcut} if told in ("nuisance", "groups") else {}
    model = RobustClassifier(estimator=pipeline, biased_transform=words, random_state=0)
    model.fit(train.X, train.y, **known)
    assert (model.score(flipped.X, flipped.y) > 0.8) == (told != "nothing")
    is_blind = "No hidden shortcut was looked for" in model.report_.findings[0]
    assert is_blind == (told in ("nothing", "groups"))


def test_a_pipeline_reads_the_raw_frame_itself():
    columns = make_column_transformer((OneHotEncoder(), ["scanner"]), remainder=SimpleImputer())
    model = RobustClassifier(estimator=make_pipeline(columns, LogisticRegression()), random_state=0)
    X, flipped = as_frame(TABLE), make_table(2000, flip=[0.9], seed=1)
    assert model.fit(X, TABLE.y, nuisance=X.scanner).score(as_frame(flipped), flipped.y) > 0.68
    X["scanner"] = X.scanner.astype(str).mask(X.index == X.index[0], "rare")
    with pytest.raises(ValueError, match="handle_unknown='ignore'"):
        model.fit(X, TABLE.y, nuisance=TABLE.shortcut)


def test_the_users_classifier_gets_a_backbones_features(tiny):
    model = RobustClassifier(Head(), estimator=LogisticRegression(), random_state=0)
    model.fit(TABLE.X, TABLE.y, nuisance=TABLE.shortcut)
    assert model.best_estimator_.estimator_.n_features_in_ == 256
    assert robust_accuracy(model) > 0.68
    images = make_images(120)
    model.set_params(module=tiny["resnet"]).fit(images.X, images.y, nuisance=images.shortcut)
    assert model.best_estimator_.estimator_.n_features_in_ < images.X[0].size

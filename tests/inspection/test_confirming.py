"""A suspect is confirmed by passing it as `nuisance`, and an audit shows whether that worked."""

import dataclasses
import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
import sklearn
from helpers import BIASED, make_images, modules_named_in
from numpy.testing import assert_allclose, assert_array_equal
from planted import bag_of_words, has, make_frame, make_notes, named, run_advice, text_of, with_word
from sklearn.base import clone
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from skood import ERMClassifier, NURDClassifier, PoEClassifier, RobustClassifier
from skood.inspection import audit_shortcuts
from skood.metrics import worst_group_accuracy
from skood.model_selection import compare
from skood.modules import BagOfWords

audit = partial(audit_shortcuts, concepts=False)
FRAME, NEW_FRAME = make_frame(), make_frame(2000, seed=1)
NOTES, NEW_NOTES = make_notes(1000), make_notes(1000, seed=1)
X, Y = FRAME.X, FRAME.y
LINEAR = {"module__hidden_layer_sizes": (), "random_state": 0}
WORDS = make_pipeline(CountVectorizer(), LogisticRegression())


@pytest.fixture(scope="module")
def scanner():
    return named(audit(X, Y, y_pred=FRAME.shortcut), "scanner")


@pytest.fixture(scope="module")
def pronouns():
    return with_word(audit(NOTES.X, NOTES.y, y_pred=NOTES.shortcut), "she")


@pytest.fixture(scope="module")
def repaired(scanner):
    return NURDClassifier(**LINEAR).fit(X, Y, nuisance=scanner)


def worst_group(model, data):
    return worst_group_accuracy(data.y, model.predict(data.X), groups=data.shortcut)


class TestFitting:
    @pytest.mark.parametrize("cls", BIASED)
    def test_a_suspect_is_the_same_as_its_values_in_each_method_and_its_plan(self, cls, scanner):
        model = cls(max_epochs=2, lr=0.1, **LINEAR)
        given = scanner, X.scanner.to_numpy()
        first, second = (clone(model).fit(X, Y, nuisance=each) for each in given)
        assert_array_equal(first.predict_proba(X), second.predict_proba(X))
        first, second = (model.plan(X, Y, nuisance=each) for each in given)
        assert_array_equal(first.offset, second.offset)
        assert_array_equal(first.sample_weight, second.sample_weight)

    def test_a_list_is_the_same_as_their_columns_in_any_rows(self, scanner):
        assay = named(audit(X, Y, y_pred=Y), "assay")
        other = make_frame(300, seed=2)
        first, second = (
            PoEClassifier(**LINEAR).fit(other.X, other.y, nuisance=each).biased_proba_
            for each in ([scanner, assay, scanner], other.X[["scanner", "assay"]])
        )
        assert_allclose(first, second)

    def test_validation_rows_get_their_own_values(self, scanner):
        held = make_frame(300, seed=2)
        model = NURDClassifier(max_epochs=2, lr=0.1, **LINEAR)
        fit = partial(NURDClassifier.fit, X=X, y=Y, X_val=held.X, y_val=held.y)
        expected = fit(clone(model), nuisance=X.scanner, nuisance_val=held.X.scanner)
        for more in ({}, {"nuisance_val": scanner}, {"nuisance_val": held.X.scanner}):
            found = fit(clone(model), nuisance=[scanner], **more)
            assert_allclose(found.predict_proba(X), expected.predict_proba(X))
            assert found.history_[:, "valid_loss"] == expected.history_[:, "valid_loss"]

    def test_a_suspect_of_images_repairs_a_model(self):
        train, test = (make_images(300, side=8, flip=[0.1], noise=0.2, seed=k) for k in (0, 1))
        suspect = audit(train.X, train.y, y_pred=train.shortcut).suspects[0]
        model = NURDClassifier(estimator=LogisticRegression(C=0.1), random_state=0)
        assert worst_group(model.fit(train.X, train.y, nuisance=suspect), test) > 0.55

    @pytest.mark.parametrize("has_routing", [False, True])
    def test_a_search_passes_suspects_on_and_its_audit_is_about_them(self, has_routing, scanner):
        search = GridSearchCV(NURDClassifier(**LINEAR), {"cv": [2]}, cv=2, error_score="raise")
        with sklearn.config_context(enable_metadata_routing=has_routing):
            expected = clone(search).fit(X, Y, nuisance=X.scanner)
            search.fit(X, Y, nuisance=[scanner])
        assert search.best_score_ == expected.best_score_
        assert "you confirmed" in text_of(audit(NEW_FRAME.X, NEW_FRAME.y, estimator=search))

    def test_compare_passes_them_on(self, scanner):
        models = {"ERM": ERMClassifier(**LINEAR), "NURD": NURDClassifier(**LINEAR)}
        run = partial(compare, models, X, Y, groups=FRAME.shortcut, cv=2, seeds=1, verbose=0)
        assert run(nuisance=[scanner]).group_scores == run(nuisance=X.scanner).group_scores

    def test_bad_suspects_are_named(self, scanner, pronouns):
        for nuisance, rows, message in [
            ([], X, "nuisance is empty"),
            ([scanner, FRAME.shortcut], X, "mixes suspects with values"),
            (scanner, X[["assay"]], "'scanner', which X lacks"),
            (scanner, X.assign(scanner=None), "suspect"),
            (pronouns, X, "text"),
        ]:
            with pytest.raises((ValueError, TypeError), match=message):
                NURDClassifier(**LINEAR).fit(rows, Y, nuisance=nuisance)


class TestTheWholeRoad:
    def test_the_printed_line_repairs_the_model_and_a_second_audit_says_so(self):
        result = audit(X, Y, y_pred=FRAME.shortcut, split_groups=(units := np.arange(600) // 2))
        model = run_advice(result, audit=result, X=X, y=Y, split_groups=units)["model"]
        assert worst_group(model, NEW_FRAME) > 0.75
        assert "scanner" in str(model.report_)
        again = audit(NEW_FRAME.X, NEW_FRAME.y, estimator=model)
        assert named(again, "assay").verdict == "relies"
        assert again.verdict == named(again, "scanner").verdict != "relies"

    def test_confirmed_words_are_hidden_from_a_bag_of_words(self, pronouns, tiny):
        words = {"operates": "good", "prescribes": "bad"}  # The tiny tokenizer knows these.
        train, test = (
            [" ".join(words.get(w, w) for w in text.split()[:2]) for text in data.X]
            for data in (NOTES, NEW_NOTES)
        )
        train = [f"{text} {row}" for row, text in enumerate(train)]
        model = RobustClassifier(BagOfWords, module__tokenizer=tiny["gpt2"], random_state=0)
        model.fit(train, NOTES.y, nuisance=[pronouns])
        assert_array_equal(model.predict(test), NEW_NOTES.signal)

    def test_the_verdict_on_a_repaired_model_of_text_is_about_the_words(self, pronouns):
        model = NURDClassifier(estimator=WORDS, random_state=0)
        model.set_params(estimator__logisticregression__C=0.02)
        result = audit(
            NEW_NOTES.X, NEW_NOTES.y, estimator=model.fit(NOTES.X, NOTES.y, nuisance=pronouns)
        )
        assert (result.verdict, with_word(result, "she").verdict) == ("clear", "clear")
        assert with_word(result, "operates").verdict == "relies"
        assert "nothing to fix" in text_of(result)

    @pytest.mark.usefixtures("encoder")
    def test_an_earlier_suspect_sets_the_scope_for_any_model(self, pronouns):
        models = (bag_of_words(NOTES.X, NOTES.y, stop_words=each) for each in (None, ["he", "she"]))
        found = [
            audit_shortcuts(NEW_NOTES.X, NEW_NOTES.y, estimator=each, concepts=[pronouns])
            for each in models
        ]
        assert [each.verdict for each in found] == ["relies", "clear"]

    def test_rows_that_lack_the_confirmed_suspect_cannot_clear_the_model(self, repaired):
        result = audit(NEW_FRAME.X.assign(scanner="old"), NEW_FRAME.y, estimator=repaired)
        assert result.verdict == "inconclusive"
        assert "you confirmed" in text_of(result)

    def test_a_stored_model_remembers_them_as_plain_data_until_it_is_fitted_again(self, repaired):
        stored = pickle.dumps(repaired)
        assert not [name for name in modules_named_in(stored) if name.startswith("skood.")]
        loaded = pickle.loads(stored)
        new = partial(audit, NEW_FRAME.X, NEW_FRAME.y)
        assert new(estimator=loaded).verdict != "relies"
        assert str(new(estimator=make_pipeline(loaded))) == str(new(estimator=repaired))
        assert new(estimator=loaded.fit(X, Y, nuisance=X.scanner)).verdict == "relies"


class TestToldNothing:
    @pytest.mark.usefixtures("encoder")
    def test_robust_classifier_names_the_words_and_its_code_runs(self, monkeypatch):
        X, y = NOTES.X[:400], NOTES.y[:400]
        report = RobustClassifier(estimator=WORDS, random_state=0).fit(X, y).report_
        assert "gender words" in " ".join(report.findings)
        assert all(line in str(report) for line in report.code)
        monkeypatch.setattr(RobustClassifier, "fit", lambda self, X, y, nuisance: nuisance)
        exec(
            "\n".join(report.code), names := {"X": X, "y": y, "RobustClassifier": RobustClassifier}
        )
        (suspect,) = (each for each in names["model"] if "she" in each.words)
        assert pd.crosstab(suspect.transform(X), has(X, "she")).gt(0).sum().tolist() == [1, 1]

    def test_told_the_nuisance_it_shows_no_code(self, scanner):
        model = RobustClassifier(**LINEAR).fit(X[:200], Y[:200], nuisance=scanner)
        assert model.report_.code == []


def test_a_nuisance_that_is_measured_with_error_has_its_effect_scaled_up():
    data = make_frame()
    exact = named(audit_shortcuts(data.X, data.y), "scanner")
    plans = [
        PoEClassifier(random_state=0).plan(data.X, data.y, nuisance=each)
        for each in (exact, dataclasses.replace(exact, _reliability=0.8))
    ]
    sure, unsure = (np.diff(each.offset, axis=1) for each in plans)
    np.testing.assert_allclose(unsure, sure / 0.8, rtol=1e-4)


def test_a_nuisance_that_is_measured_with_error_gets_offsets_alone():
    data = make_frame()
    noisy = dataclasses.replace(named(audit_shortcuts(data.X, data.y), "scanner"), _reliability=0.8)
    model = RobustClassifier(module__hidden_layer_sizes=(), random_state=0)
    tried = model.fit(data.X, data.y, nuisance=noisy).report_.candidates
    assert {each["method"] for each in tried} == {"ERM", "PoE on the nuisance"}

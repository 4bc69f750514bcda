"""The suspects in text: families of words, length and overlap, and the model's test on them."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from planted import (
    Page,
    bag_of_words,
    draw,
    has,
    make_notes,
    named,
    rule,
    text_of,
    with_word,
    write,
)
from sklearn.metrics import balanced_accuracy_score
from sklearn.utils import Bunch

from skood.corruptions import KeepWords
from skood.inspection import audit_shortcuts

audit = partial(audit_shortcuts, concepts=False)
TRAIN, TEST = make_notes(seed=0), make_notes(seed=1)
Y, SIGNAL, MARK = draw(600, 0.2, 0.1)
VERB = np.where(SIGNAL, "prescribes", "operates")
PORTABLE = write(VERB, np.where(MARK, "portable", ""))
READS_PORTABLE = rule(lambda X: has(X, "portable"))


class TestFamilies:
    def test_a_words_figures_are_counts_of_the_rows(self):
        y = np.array(["well", "ill"])[Y]
        model = Bunch(predict=lambda X: np.where(has(X, "portable"), "ill", "well"))
        suspect = audit(PORTABLE, y, estimator=model).suspects[0]
        assert (suspect.kind, suspect.words, suspect.points_to) == ("words", ["portable"], "ill")
        assert "portable" in suspect.name
        assert suspect.shares == pytest.approx((MARK[Y == 1].mean(), MARK[Y == 0].mean()))
        assert suspect.accuracy.value == pytest.approx(balanced_accuracy_score(Y, MARK))
        assert (suspect.verdict, suspect.is_tested, suspect.gap.value) == ("relies", True, 1)
        assert 0.9 < suspect.gap.low < 1
        assert MARK[suspect.examples].tolist() == [1] * 5
        assert sorted(suspect.contradicting_rows) == np.flatnonzero(MARK != Y).tolist()
        assert sorted(suspect.typical_rows) == np.flatnonzero(MARK == Y).tolist()
        assert suspect.transform(["A PORTABLE film.", "unportable", ""]).tolist() == [1, 0, 0]

    def test_gender_words_are_one_suspect_whose_value_is_the_side_that_a_text_takes(self):
        rng = np.random.default_rng(1)
        words = np.array([["he", "his", "mr"], ["she", "her", "ms"]])[
            MARK, rng.integers(3, size=600)
        ]
        suspect = with_word(audit(write(words, VERB), Y), "he")
        assert suspect.name.startswith("gender words")
        assert sorted(suspect.words) == ["he", "her", "his", "mr", "ms", "she"]
        values = suspect.transform(["He left.", "Mr Li", "She left.", "Ms Li", "It left."])
        assert pd.factorize(values)[0].tolist() == [0, 0, 1, 1, 2]

    def test_words_that_come_together_are_one_suspect_and_independent_ones_are_two(self):
        y, first, second = draw(600, 0.15, 0.15)
        mostly = first & (np.arange(600) % 10 > 0)
        marks = zip((first, mostly, second), ("portable", "supine", "drain"), strict=True)
        columns = [np.where(rows, word, "") for rows, word in marks]
        result = audit(write(*columns), y)
        assert {"portable", "supine"} <= set(with_word(result, "portable").words)
        assert with_word(result, "drain").words == ["drain"]

    def test_words_that_mean_alike_are_one_suspect_though_no_text_has_two(self, encoder):
        encoder.synonyms = [synonyms := {"portable", "mobile", "bedside"}]
        marks = np.where(MARK, np.resize(sorted(synonyms), 600), "")
        X = write(marks, VERB)
        assert with_word(audit(X, Y), "mobile").words == ["mobile"]
        assert encoder.n_calls == 0
        suspect = with_word(audit_shortcuts(X, Y), "mobile")
        assert set(suspect.words) == synonyms
        assert_array_equal(suspect.transform(X), MARK)

    def test_an_encoder_that_cannot_be_loaded_leaves_a_note(self, monkeypatch, tmp_path):
        monkeypatch.setattr("skood.inspection._suspects.texts.DEFAULT_ENCODER", str(tmp_path))
        result = audit_shortcuts(PORTABLE, Y)
        assert with_word(result, "portable").verdict == "relies"
        assert "not joined" in text_of(result)

    def test_a_phrase_is_named_where_its_words_alone_say_nothing(self):
        X = write(np.where(MARK, "chest drain", "drain chest"), VERB)
        suspect = audit(X, Y, estimator=rule(lambda X: ["chest drain" in t for t in X])).suspects[0]
        assert "chest drain" in suspect.words
        assert not {"chest", "drain"} & set(suspect.words)
        assert suspect.verdict == "relies"

    def test_of_and_the_are_never_named_though_they_go_with_the_label(self):
        result = audit(write(np.where(MARK, "of the", ""), VERB), Y)
        words = {*result.words, *(word for each in result.suspects for word in each.words)}
        assert "operates" in words
        assert not words & {"of", "the", "of the"}

    def test_each_of_three_classes_gets_its_own_word(self):
        rng = np.random.default_rng(1)
        y = rng.integers(3, size=600)
        words = np.where(rng.random(600) < 0.5, np.array(["ant", "bee", "cow"])[y], "")
        result = audit(write(words), np.array(list("abc"))[y])
        assert [with_word(result, each).points_to for each in ("ant", "bee", "cow")] == list("abc")

    def test_the_users_own_words_are_examined_even_if_they_show_nothing(self, encoder):
        turn = np.arange(600) % 4
        X = write(PORTABLE, np.array(["red", "blue", "seen by Dr Who", ""])[turn], most_noise=0)
        concepts = [["Red", "blue"], "seen by dr who"]
        result = audit_shortcuts(X, Y, estimator=READS_PORTABLE, concepts=concepts)
        family, phrase = with_word(result, "red"), with_word(result, "seen by dr who")
        assert [(each.is_available, each.verdict) for each in (family, phrase)] == [
            (0, "clear")
        ] * 2
        assert_array_equal(family.transform(X), turn < 2)
        assert_array_equal(phrase.transform(X), turn == 2)


class TestMeasurements:
    def test_length_is_a_suspect(self):
        rng = np.random.default_rng(1)
        X = [" ".join(f"w{k}" for k in rng.integers(900, size=4 + 8 * z)) for z in MARK]
        suspect = named(audit(X, Y, y_pred=MARK), "length")
        assert (suspect.kind, suspect.points_to, suspect.verdict) == ("measurement", 1, "relies")
        assert suspect.transform(["one two three", "one " * 13]).tolist() == [False, True]

    def test_so_is_the_overlap_of_a_pair(self):
        first, other = (write(["a"] * 600, seed=seed) for seed in (1, 2))
        X = list(zip(first, np.where(MARK, first, other).tolist(), strict=True))
        suspect = audit(X, Y).suspects[0]
        assert "overlap" in suspect.name
        assert (suspect.points_to, suspect.verdict) == (1, "relies")
        assert suspect.transform([("a cat", "A cat."), ("a cat", "one dog")]).tolist() == [1, 0]
        with pytest.raises(ValueError, match="pairs"):
            suspect.transform(["a cat"])

    def test_a_word_belongs_to_one_text_of_a_pair(self):
        X = pd.DataFrame(
            {"premise": write(["not"] * 600), "claim": write(np.where(MARK, "not", ""))}
        )
        result = audit(X, Y, estimator=rule(lambda X: has(X["claim"], "not")))
        suspect = result.suspects[0]
        assert "second text" in suspect.name
        assert (suspect.words, suspect.is_tested, suspect.gap.value) == (["not"], True, 1)
        assert suspect.transform([("not so", "so"), ("so", "not so")]).tolist() == [False, True]


class TestTheModel:
    def test_one_that_cannot_see_the_words_is_cleared_of_them(self):
        sees, blind = (
            audit(TEST.X, TEST.y, estimator=bag_of_words(TRAIN.X, TRAIN.y, stop_words=hidden))
            for hidden in (None, ["he", "she"])
        )
        assert with_word(sees, "she").verdict == "relies"
        assert {"he", "she"} <= set(sees.words)
        cleared = with_word(blind, "she")
        assert (cleared.verdict, cleared.is_available, cleared.gap.value) == ("clear", True, 0)
        assert cleared is blind.suspects[-1]
        assert not {"he", "she"} & set(blind.words)
        assert set(KeepWords(blind.words).transform(TEST.X)) == {"operates", "prescribes"}

    def test_of_a_family_only_the_words_that_it_reads_are_blamed(self):
        titles = np.where(MARK ^ (np.arange(600) % 20 == 0), "mr", "ms")
        X = write(titles, np.where(MARK, "he", "she"), VERB)
        model = bag_of_words(X, Y, stop_words=["he", "she"])
        result = audit(X, Y, [], estimator=model, metadata={"noise": np.arange(600) % 2})
        assert {"mr", "ms"} <= set(result.words)
        assert not {"he", "she"} & set(result.words)
        assert [with_word(result, each).verdict for each in ("mr", "he")] == ["relies", "clear"]

    def test_a_bias_that_the_labels_do_not_show_is_found(self):
        X = write(VERB, np.where(np.arange(600) % 8, "", "muslim"))
        result = audit(X, Y, estimator=rule(lambda X: has(X, "prescribes", "muslim")))
        suspect = with_word(result, "muslim")
        assert suspect.name.startswith("identity words")
        assert (suspect.is_available, suspect.verdict, suspect.points_to) == (False, "relies", 1)
        fair = audit(X, Y, estimator=rule(lambda X: has(X, "prescribes")))
        assert "muslim" not in str(fair)

    def test_saved_predictions_give_only_a_correlation_and_say_so(self):
        y_pred = MARK & SIGNAL
        result = audit(PORTABLE, Y, y_pred=y_pred)
        suspect = with_word(result, "portable")
        assert (suspect.is_tested, suspect.verdict) == (False, "relies")
        changes = [y_pred[(k == Y) & (MARK == 1)].mean() for k in (0, 1)]
        assert np.isclose(suspect.gap.value, [*changes, np.mean(changes)]).any()
        assert "correlation" in text_of(result)

    def test_a_test_clears_a_word_that_a_correlation_would_blame(self):
        # The model reads a sign that goes with the word, but is too rare in any one spelling.
        X = write(np.where(MARK, "portable", ""), [f"id{z}x{i}" for i, z in enumerate(MARK)])
        model = rule(lambda X: ["id1x" in text for text in X])
        results = audit(X, Y, estimator=model), audit(X, Y, y_pred=model.predict(X))
        assert [with_word(each, "portable").verdict for each in results] == ["clear", "relies"]

    @pytest.mark.parametrize("form", [list, np.array, pd.Series])
    def test_it_gets_altered_texts_in_the_users_form_and_those_are_left_alone(self, form):
        X, kinds = form(PORTABLE), set()
        model = rule(lambda X: (kinds.add(type(X)), has(X, "portable"))[1])
        assert audit(X, Y, estimator=model).suspects[0].gap.value == 1
        assert kinds == {type(X)}
        assert list(X) == PORTABLE

    @pytest.mark.parametrize("word", ["Straße", "İzmir", "cafe\u0301", "\uff30\uff21", "便携"])
    def test_it_is_tested_on_a_word_in_any_spelling(self, word):
        X = write(np.where(MARK[:200], word, ""))
        result = audit(X, Y[:200], estimator=rule(lambda X: [word in text for text in X]))
        assert [each.verdict for each in result.suspects if each.words] == ["relies"]

    def test_one_that_fails_on_altered_texts_is_judged_by_correlation(self):
        stored = dict(zip(PORTABLE, MARK, strict=True))
        result = audit(PORTABLE, Y, estimator=rule(lambda X: [stored[text] for text in X]))
        assert (result.suspects[0].is_tested, result.verdict) == (False, "relies")
        assert "could not be tested" in text_of(result)


class TestPrivacy:
    def test_a_notebook_shows_excerpts_as_text_and_a_pickle_holds_none(self):
        X = [f"<script>Patient{row}</script> {text}" for row, text in enumerate(PORTABLE)]
        result = audit(X, Y, estimator=READS_PORTABLE)
        page = Page(result._repr_html_())
        assert X[result.suspects[0].examples[0]] in page.text
        assert "script" not in dict(page.tags)
        stored = pickle.dumps(result)
        assert b"patient" not in stored.lower().replace(b"a patient", b"")
        loaded = pickle.loads(stored)
        assert str(loaded) == str(result)
        assert_allclose(loaded.suspects[0].transform(X), MARK)

    def test_a_word_of_few_patients_is_never_named_however_many_notes_they_have(self):
        patient = np.arange(600) // 10
        y, mark = (each[patient] for each in draw(60, 0.1))
        name = np.where(np.isin(patient, np.unique(patient[y == 1])[:4]), "okonkwo", "")
        X = write(name, np.where(mark, "portable", ""))
        model = rule(lambda X: has(X, "portable", "okonkwo"))
        assert b"okonkwo" in pickle.dumps(audit(X, y, estimator=model))
        assert b"okonkwo" not in pickle.dumps(audit(X, y, estimator=model, split_groups=patient))


class TestNoFalseClear:
    def test_pronouns_that_every_text_has_are_found_where_the_labels_are_balanced(self, encoder):
        is_he = np.random.default_rng(5).random(len(Y)) < 0.5
        X = write(np.where(is_he, "he", "she"), VERB)
        suspect = audit(X, Y, estimator=rule(lambda X: has(X, "he"))).suspects[0]
        assert sorted(suspect.words) == ["he", "she"]
        assert (suspect.verdict, suspect.is_available, suspect.gap.value) == ("relies", False, 1)
        blind = rule(lambda X: has(X, "prescribes"))
        many = audit_shortcuts(X, Y, estimator=blind, concepts=[suspect])
        assert many.suspects[0].verdict == "clear"

    def test_a_bias_about_one_rare_word_is_not_lost_in_its_family(self):
        y, signal = draw(3000, 0.1)
        rng = np.random.default_rng(5)
        identity = rng.choice(["white", "black", "muslim", ""], 3000, p=[0.4, 0.4, 0.02, 0.18])
        X = write(identity, np.where(signal, "awful", "fine"))
        suspect = with_word(
            audit(X, y, estimator=rule(lambda X: has(X, "awful", "muslim"))), "muslim"
        )
        assert suspect.verdict == "relies"

    def test_a_full_stop_is_named_if_the_model_reads_it(self):
        X = [text + "." * mark for text, mark in zip(write(VERB), MARK, strict=True)]
        result = audit(X, Y, estimator=rule(lambda X: ["." in text for text in X]))
        assert (result.suspects[0].words, result.verdict) == (["."], "relies")

    def test_texts_in_capitals_are_named_and_a_first_capital_is_not(self):
        X = write(VERB)
        shouted = [text.upper() if mark else text for text, mark in zip(X, MARK, strict=True)]
        assert audit(shouted, Y, y_pred=MARK).suspects[0].name == "capital letters"
        usual = audit([text.capitalize() for text in PORTABLE], Y, y_pred=MARK)
        assert "capital" not in text_of(usual)

    def test_a_word_that_takes_over_from_a_confirmed_one_is_named(self, encoder):
        confirmed = with_word(audit(PORTABLE, Y), "portable")
        X = write(VERB, np.where(MARK, "portable ap", ""))
        model = rule(lambda X: has(X, "ap"))
        result = audit_shortcuts(X, Y, estimator=model, concepts=[confirmed])
        verdicts = [with_word(result, word).verdict for word in ("portable", "ap")]
        assert verdicts == ["clear", "relies"]

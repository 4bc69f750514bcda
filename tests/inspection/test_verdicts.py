"""An audit says "relies", "clear" or "inconclusive", and the first two need evidence."""

import random
import tracemalloc
from functools import cache

import numpy as np
import pytest
import torch
from matplotlib import pyplot
from planted import bag_of_words, draw, make_frame, make_notes, named, rule, text_of, with_word

from skood.inspection import audit_shortcuts

FRAME, NOTES = make_frame(), make_notes()


@cache
def scanner():
    return named(audit_shortcuts(FRAME.X, FRAME.y, y_pred=FRAME.shortcut), "scanner")


def of_column(n, rise, seed=0):
    """The model is wrong on 10% of the rows, and on `rise` more where the scanner misleads."""
    y, scanner = draw(n, 0.3, seed=seed)
    wrong = np.random.default_rng(seed + 1000).random(n) < 0.1 + rise * (scanner != y)
    return audit_shortcuts(None, y, y_pred=y ^ wrong, metadata={"scanner": scanner})


def of_suspect(n, rise, seed=0):
    """The scanner decides a share `rise` of the predictions."""
    data = make_frame(n, flip=0.3, seed=seed)
    X = data.X.assign(noise=np.random.default_rng(seed + 2000).random(n))
    model = rule(lambda X: np.where(X["noise"] < rise, X["scanner"] == "new", X["assay"] > 1))
    return audit_shortcuts(X, data.y, estimator=model, concepts=[scanner()])


class TestVerdicts:
    @pytest.mark.parametrize("of", [of_column, of_suspect])
    def test_clear_needs_enough_rows_to_rule_reliance_out(self, of):
        few, many, leaning = of(40, 0), of(6000, 0), of(600, 0.5)
        found = [(each.verdict, each.is_relied_on) for each in (few, many, leaning)]
        assert found == [("inconclusive", False), ("clear", False), ("relies", True)]
        assert [each.rows_needed for each in (many, leaning)] == [None, None]
        assert few.rows_needed > 40
        assert f"{few.rows_needed:,} rows" in text_of(few)
        assert ["nothing to fix" in text_of(each) for each in (few, many, leaning)] == [0, 1, 0]
        assert all(each.verdict in str(each).splitlines()[0] for each in (few, many, leaning))

    @pytest.mark.parametrize(("of", "n"), [(of_column, 200), (of_suspect, 50)])
    @pytest.mark.parametrize(("rise", "truth"), [(0, "clear"), (0.17, "relies")])
    def test_about_the_rows_that_it_asks_for_settle_it(self, of, n, rise, truth):
        asked = [of(n, rise, seed).rows_needed for seed in range(5)]
        needed = int(np.median([each for each in asked if each]))
        verdicts = [of(needed, rise, seed).verdict for seed in range(5, 11)]
        assert verdicts.count(truth) >= 3
        assert set(verdicts) <= {truth, "inconclusive"}
        assert needed < 40 * n

    def test_what_predicts_better_and_moves_the_model_more_comes_first(self):
        new, model = make_notes(seed=1), bag_of_words(NOTES.X, NOTES.y)
        result = audit_shortcuts(new.X, new.y, estimator=model, concepts=False)
        pronouns, verbs = with_word(result, "she"), with_word(result, "operates")
        assert pronouns.accuracy.value > verbs.accuracy.value
        assert pronouns.gap.low > verbs.gap.high
        assert result.suspects[:2] == [pronouns, verbs]

    def test_an_inconclusive_suspect_shows_an_interval_that_leaves_it_open(self):
        data = make_frame(400)
        result = audit_shortcuts(data.X, data.y, y_pred=data.y, min_gap=0.2)
        gaps = [each.gap for each in result.suspects if each.verdict == "inconclusive"]
        assert gaps
        assert all(max(gap.high, -gap.low) >= 0.2 for gap in gaps)

    def test_min_gap_is_the_size_from_which_reliance_counts(self):
        model = rule(lambda X: np.where(X["noise"] > 1, X["scanner"] == "new", X["assay"] > 1))
        results = (
            audit_shortcuts(FRAME.X, FRAME.y, estimator=model, min_gap=each) for each in (0.02, 0.4)
        )
        assert [named(each, "scanner").verdict for each in results] == ["relies", "clear"]

    def test_a_patients_many_rows_do_not_clear_a_suspect(self):
        data, patient = make_frame(40, flip=0.3), np.arange(40).repeat(50)
        X, y = data.X.iloc[patient].assign(noise=np.arange(2000) % 50), data.y[patient]
        results = (
            audit_shortcuts(X, y, y_pred=y, concepts=[scanner()], split_groups=each)
            for each in (None, patient)
        )
        assert [each.verdict for each in results] == ["clear", "inconclusive"]

    @pytest.mark.parametrize("kind", ["table", "text", "text and a model", "images"])
    def test_shuffled_labels_are_seldom_called_reliance(self, kind):
        X = {
            "table": FRAME.X[:200],
            "images": np.random.default_rng(0).integers(256, size=(200, 4, 4, 3), dtype=np.uint8),
        }.get(kind, NOTES.X[:200])
        found = []
        for seed in range(8):
            y, other = np.random.default_rng(100 + seed).integers(2, size=(2, 200))
            model = bag_of_words(NOTES.X[200:400], other) if "model" in kind else None
            found.append(audit_shortcuts(X, y, estimator=model, concepts=False, random_state=seed))
        assert sum(each.verdict == "relies" for each in found) <= 1
        assert "clear" not in {each.verdict for each in found}

    def test_a_few_stray_labels_do_not_hide_the_shortcut(self):
        y = np.r_[2, 2, NOTES.y[2:]]
        result = audit_shortcuts(NOTES.X, y, y_pred=NOTES.shortcut, concepts=False)
        assert "she" in result.suspects[0].words
        assert result.verdict == "relies"

    def test_too_few_rows_name_no_suspect_and_clear_nothing(self):
        result = audit_shortcuts(FRAME.X[:20], FRAME.y[:20], y_pred=FRAME.shortcut[:20])
        assert (result.suspects, result.verdict) == ([], "inconclusive")


class TestWithNoModel:
    def test_the_verdict_is_about_a_plain_one_and_says_so(self):
        result = audit_shortcuts(NOTES.X, NOTES.y, concepts=False)
        assert (result.verdict, result.is_relied_on, result.is_available) == ("relies", True, True)
        assert (with_word(result, "she").verdict, with_word(result, "she").is_tested) == (
            "relies",
            1,
        )
        assert result.views == {}
        assert "logistic regression" in text_of(result)
        assert "logistic" not in text_of(audit_shortcuts(FRAME.X, FRAME.y, y_pred=FRAME.shortcut))

    def test_it_is_judged_on_rows_that_it_did_not_see(self):
        # It could learn these rows by heart.
        X = np.random.default_rng(0).normal(size=(60, 90))
        result = audit_shortcuts(X, np.arange(60) % 2)
        assert (result.verdict, result.suspects) == ("inconclusive", [])
        assert "guessing" in text_of(result)

    def test_nor_any_rows_there_is_no_verdict(self):
        result = audit_shortcuts(None, FRAME.y, metadata=FRAME.X[["scanner"]])
        assert (result.verdict, result.is_relied_on, result.is_available) == (
            "inconclusive",
            None,
            1,
        )


class TestAnyAudit:
    @pytest.mark.parametrize("data", [FRAME, NOTES], ids=["table", "text"])
    def test_the_default_repeats_and_no_global_state_changes(self, data):
        def states():
            return torch.get_rng_state().numpy(), np.random.get_state(), random.getstate()  # noqa: NPY002

        def run(**params):
            return str(audit_shortcuts(data.X[:200], data.y[:200], concepts=False, **params))

        before = states()
        assert run() == run()
        run(random_state=None)
        np.testing.assert_equal(states(), before)

    @pytest.mark.parametrize(("params", "shows"), [({}, True), ({"verbose": 0}, False)])
    def test_a_long_one_shows_its_progress(self, params, shows, monkeypatch, capsys):
        monkeypatch.setattr("skood._utils.messages._SECONDS_OF_LONG_JOB", 0)
        audit_shortcuts(FRAME.X, FRAME.y, y_pred=FRAME.shortcut, **params)
        assert bool(capsys.readouterr().err) == shows

    def test_the_plot_has_each_suspects_intervals(self):
        result = audit_shortcuts(FRAME.X, FRAME.y)
        figure = result.plot()
        pyplot.close(figure)
        names = [each.get_text() for each in figure.axes[0].get_yticklabels()]
        assert names == [each.name for each in result.suspects]
        for ax, figures in zip(figure.axes, ["accuracy", "gap"], strict=True):
            spans = [tuple(lines.get_segments()[0][:, 0]) for lines in ax.collections[::2]]
            assert spans == [getattr(each, figures)[1:] for each in result.suspects]


def peak_memory(*arguments, **keywords):
    tracemalloc.start()
    try:
        audit_shortcuts(*arguments, **keywords)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


class TestGrowth:
    @pytest.mark.parametrize("is_in_X", [False, True])
    def test_memory_grows_in_step_with_the_rows_and_their_distinct_values(self, is_in_X):
        def peak(n):
            rng = np.random.default_rng(0)
            y, y_pred = rng.integers(2, size=(2, n))
            postcode = np.char.add("N", rng.integers(n // 20, size=n).astype(str))
            if is_in_X:
                X = make_frame(n).X.assign(scanner=postcode)[["scanner", "noise"]]
                return peak_memory(X, y, y_pred=y_pred)
            return peak_memory(None, y, y_pred=y_pred, metadata={"postcode": postcode})

        assert peak(12_000) < 12 * peak(1500)

    def test_the_work_on_a_column_grows_in_step_with_the_classes(self):
        def peak(n_classes):
            rng = np.random.default_rng(0)
            y, guess = rng.integers(n_classes, size=(2, 4000))
            metadata = {"site": rng.integers(10, size=4000).astype(str)}
            y_pred = np.where(rng.random(4000) < 0.8, y, guess)
            return peak_memory(None, y, y_pred=y_pred, metadata=metadata)

        assert peak(100) < 10 * peak(10)

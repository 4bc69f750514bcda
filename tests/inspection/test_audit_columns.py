"""The audit of metadata columns, of any kind of model, and what it shows and advises."""

import base64
import io
import pickle
import re

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from helpers import ROOT, make_images, make_pairs, make_table
from PIL import Image
from planted import Page, draw, run_advice, text_of
from scipy.stats import binomtest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from tiny_models import load, text_proba
from torch import nn
from transformers import AutoTokenizer

from skood import ERMClassifier
from skood.corruptions import FeatureMask, ROIMask
from skood.inspection import audit_shortcuts
from skood.metrics import worst_group_accuracy

TRAIN, TEST = make_table(2000, flip=[0.1]), make_table(2000, flip=[0.1], seed=1)
CHEAT = LogisticRegression().fit(TRAIN.X, TRAIN.y)
HONEST = make_pipeline(FeatureMask([2, 3]), LogisticRegression()).fit(TRAIN.X, TRAIN.y)
CHEATED = CHEAT.predict(TEST.X)
SCANNER = np.array(["new", "old"])[TEST.shortcut]
LINEAR = {"biased_estimator": LogisticRegression(), "cv": 2}


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def audit(metadata=None, y=TEST.y, y_pred=CHEATED, **arguments):
    metadata = {"scanner": SCANNER} if metadata is None else metadata
    return audit_shortcuts(None, y, y_pred=y_pred, metadata=metadata, **arguments)


class TestColumns:
    def test_the_figures_are_counts_of_the_rows(self):
        column = audit().columns["scanner"]
        assert column.accuracy.value == pytest.approx(
            balanced_accuracy_score(TEST.y, TEST.shortcut)
        )
        names = [side.strip("'") for side in column.sides]
        right = TEST.y == CHEATED
        cells = {k: [right[(TEST.y == k) & (name == SCANNER)] for name in names] for k in (0, 1)}
        assert column.accuracy_by_class == {k: tuple(map(np.mean, v)) for k, v in cells.items()}
        first, second = max(cells.values(), key=lambda pair: pair[0].mean() - pair[1].mean())
        # Two classes share the 5%.
        a, b = (binomtest(c.sum(), len(c)).proportion_ci(0.975) for c in (first, second))
        fall = first.mean() - second.mean()
        below = np.hypot(first.mean() - a.low, b.high - second.mean())
        above = np.hypot(a.high - first.mean(), second.mean() - b.low)
        assert column.gap == pytest.approx((fall, fall - below, fall + above))
        assert sorted(column.contradicting_rows) == np.flatnonzero(TEST.shortcut != TEST.y).tolist()
        assert not right[column.contradicting_rows[:20]].any()

    def test_it_tells_a_model_that_leans_from_one_that_does_not(self):
        results = [audit(y_pred=y_pred) for y_pred in (CHEATED, HONEST.predict(TEST.X), None)]
        assert [result.is_available for result in results] == [True] * 3
        assert [result.is_relied_on for result in results] == [True, False, None]
        assert [result.verdict for result in results] == ["relies", "inconclusive", "inconclusive"]
        assert "errors follow your column 'scanner'" in text_of(results[0])
        names = {"audit_shortcuts": audit_shortcuts, "y": TEST.y, "metadata": {"scanner": SCANNER}}
        assert str(run_advice(results[2], y_pred=CHEATED, **names)["audit"]) == str(results[0])

    def test_rare_errors_count_once_they_double(self):
        y, word = np.arange(40_000) % 2, np.arange(40_000) < 20_000
        chance = np.random.default_rng(0).random(40_000)

        def is_relied_on(without, with_word, **arguments):
            wrong = chance < np.where(word, with_word, without)
            return audit({"word": word}, y, y ^ wrong, **arguments).is_relied_on

        assert is_relied_on(0.005, 0.04)
        assert not is_relied_on(0.005, 0.04, min_gap=0.05)
        assert not is_relied_on(0.2, 0.235)
        assert not is_relied_on(0, 0.008)

    def test_the_guilty_column_leads_among_many_which_widen_its_interval(self):
        rng = np.random.default_rng(0)
        metadata = {f"noise {i}": rng.integers(2 + i, size=2000) for i in range(30)}
        metadata["alike"] = TEST.shortcut ^ (rng.random(2000) < 0.1)
        result = audit(metadata | {"scanner": SCANNER})
        assert [name for name, c in result.columns.items() if c.is_relied_on] == [
            "scanner",
            "alike",
        ]
        assert "noise" not in str(result)
        assert result.columns["scanner"].gap.low < audit().columns["scanner"].gap.low - 0.02

    @pytest.mark.parametrize("n_rows", [150, 1500])
    def test_twenty_random_columns_are_rarely_named(self, n_rows):
        n_named = 0
        for seed in range(20):
            rng = np.random.default_rng(seed)
            y = rng.random(n_rows) < 0.3
            metadata = {f"c{i}": rng.integers(2 + i, size=n_rows) for i in range(17)}
            metadata |= {f"x{i}": rng.normal(size=n_rows) for i in range(3)}
            result = audit(metadata, y, y ^ (rng.random(n_rows) < 0.2), random_state=seed)
            n_named += bool(result.is_available or result.is_relied_on or result.confounded)
        assert n_named <= 1

    def test_copies_of_a_patients_row_are_no_further_evidence(self):
        rng, patient = np.random.default_rng(0), np.arange(60).repeat(40)
        y, wrong = (rng.random((2, 60)) < [[0.5], [0.3]])[:, patient]
        metadata = {f"c{i}": rng.integers(2, size=60)[patient] for i in range(10)}
        assert audit(metadata, y, y ^ wrong).is_relied_on
        result = audit(metadata, y, y ^ wrong, split_groups=patient)
        assert (result.is_available, result.is_relied_on) == (False, False)

    def test_balanced_rows_still_show_a_shortcut_that_was_learned(self):
        test = make_table(2000, flip=[0.5], seed=1)
        result = audit({"scanner": test.shortcut}, test.y, CHEAT.predict(test.X))
        assert (result.is_available, result.is_relied_on) == (False, True)
        assert "not found to predict the label here" in text_of(result)

    @pytest.mark.parametrize(
        ("values", "sides"),
        [
            (lambda z, u: 50.0 * z + 50 * u, r"above (49|50)\S* up to (49|50)"),
            (lambda z, u: np.where(z, np.nan, u), "anything else missing"),
            (lambda z, u: 2 * (20 * u).astype(int) + z, r"one of \d+, \d+, \d+ and 17 more"),
            (lambda z, u: np.where(z, "x", np.where(u < 0.5, "a", "b")), "'x' anything else"),
            (lambda z, u: np.datetime64("2020", "ns") + (999 * (z + u)).astype("m8[D]"), "2022-"),
        ],
    )
    def test_each_kind_of_column_is_split_where_the_errors_change(self, values, sides):
        z = np.arange(2000) % 2
        y = z ^ (np.arange(2000) % 10 < 2)
        column = audit({"c": values(z, np.random.default_rng(0).random(2000))}, y, z).columns["c"]
        assert column.is_available
        assert column.gap.value > 0.95
        assert re.search(sides, " ".join(sorted(column.sides)))

    @pytest.mark.parametrize("sign", [1, -1])
    def test_a_few_values_on_either_side_of_a_common_one_are_split_off(self, sign):
        rng, n = np.random.default_rng(0), 3000
        y = (rng.random(n) < 0.15).astype(int)
        is_thin = rng.random(n) < np.where(y, 0.45, 0.02)
        others = np.where(rng.random(n) < 0.05, rng.uniform(1.1, 2, n), 1)
        spacing = np.where(is_thin, rng.uniform(0.3, 0.6, n), others)
        y_pred = is_thin | y ^ (rng.random(n) > np.where(y, 0.6, 0.97))
        column = audit({"spacing": sign * spacing}, y, y_pred).columns["spacing"]
        assert column.verdict == "relies"
        assert sorted(column.contradicting_rows) == np.flatnonzero(is_thin != y).tolist()

    def test_an_identifier_a_constant_and_an_empty_column_show_nothing(self):
        result = audit(
            {"id": [f"p{i}" for i in range(2000)], "same": [1] * 2000, "no": [None] * 2000}
        )
        assert (result.is_available, result.is_relied_on, result.confounded) == (False, False, [])
        assert [column.gap for column in result.columns.values()] == [None] * 3

    def test_a_sample_that_was_labelled_by_class_is_examined_alone(self):
        test = make_table(4000, flip=[0.15], prior=[0.9, 0.1], seed=2)
        sample = np.concatenate([np.flatnonzero(test.y == k)[:250] for k in (0, 1)])
        metadata = pd.DataFrame(
            {"scanner": test.shortcut, "noise": test.site + np.arange(4000) % 2}
        )
        result = audit(metadata.iloc[sample].reindex(range(4000)), test.y, CHEAT.predict(test.X))
        assert "no shortcut if you filled in a sample" in text_of(result)
        assert result.columns["scanner"].is_relied_on
        assert set(result.columns["scanner"].contradicting_rows) <= set(sample)
        assert "from the 500 rows that have a value" in text_of(result)

    @pytest.mark.parametrize("has_model", [False, True])
    def test_a_test_that_few_patients_had_is_a_shortcut_by_its_gaps(self, has_model):
        rng = np.random.default_rng(0)
        y = rng.random(2000) < 0.2
        ordered = y ^ (rng.random(2000) < 0.1)
        metadata = {"troponin": np.where(ordered, rng.random(2000), np.nan)}
        column = audit(metadata, y, ordered if has_model else None).columns["troponin"]
        assert (column.is_available, column.is_relied_on) == (True, has_model or None)
        assert "missing" in column.sides

    def test_a_common_class_does_not_clear_a_rare_one(self):
        y = np.arange(1100) >= 1000
        has_drain = (np.arange(1100) >= 700) & (np.arange(1100) < 1096)
        assert audit({"drain": has_drain}, y, y & has_drain).is_relied_on
        one_missed = y & (np.arange(1100) != 1099)
        assert audit({"drain": has_drain}, y, one_missed).verdict == "inconclusive"

    @pytest.mark.parametrize("split_groups", [None, np.arange(2000) // 25])
    def test_a_column_that_cannot_be_examined_is_not_cleared(self, split_groups):
        scans = [f"scan {i}" for i in range(2000)]
        y, y_pred = np.sort(TEST.y), np.sort(TEST.y) ^ (np.arange(2000) % 9 == 0)
        column = scans if split_groups is None else split_groups.astype(str)
        result = audit({"t": column}, y, y_pred, split_groups=split_groups)
        assert "'t' could not be examined" in text_of(result)
        assert "nothing to fix" not in text_of(result)
        assert result.confounded == []

    def test_the_label_among_the_columns_does_not_hide_the_repair(self):
        result = audit({"label": TEST.y, "scanner": SCANNER})
        assert result.confounded == ["label"]
        assert str(result).endswith("nuisance=metadata['scanner'])")

    def test_a_tiny_class_coincides_with_nothing_by_luck(self):
        y = np.r_[np.arange(9998) % 2, 2, 2]
        zip_code = np.random.default_rng(0).integers(300, size=10_000).astype(str)
        assert audit({"zip": zip_code}, y, None).confounded == []

    def test_metadata_in_another_order_than_the_labels_is_refused(self):
        table = pd.DataFrame({"y": TEST.y, "scanner": SCANNER})
        shuffled = table.sample(frac=1, random_state=0)
        audit(shuffled[["scanner"]], shuffled.y, None)
        with pytest.raises(ValueError, match="same index in different orders"):
            audit(table[["scanner"]], shuffled.y, None)

    def test_rows_that_cannot_be_read_do_not_stop_an_audit_of_columns(self):
        paths = [f"elsewhere/{i}.png" for i in range(2000)]
        result = audit_shortcuts(paths, TEST.y, [], y_pred=CHEATED, metadata={"scanner": SCANNER})
        assert result.is_relied_on
        assert "cannot be read" in text_of(result)

    def test_three_classes(self):
        train, test = (make_table(3000, flip=[0.15], n_classes=3, seed=k) for k in (0, 1))
        model = LogisticRegression().fit(train.X, train.y)
        result = audit({"scanner": test.shortcut}, test.y, model.predict_proba(test.X))
        assert result.columns["scanner"].accuracy.value == pytest.approx(0.85, abs=0.02)
        assert result.is_relied_on

    def test_named_corruptions_keep_the_verdict_to_themselves(self):
        arguments = {"estimator": CHEAT, "metadata": {"scanner": SCANNER}}
        result = audit_shortcuts(TEST.X, TEST.y, FeatureMask(slice(4)), **arguments, **LINEAR)
        assert result.columns["scanner"].is_relied_on
        assert not result.is_relied_on
        assert audit_shortcuts(TEST.X, TEST.y, **arguments).is_relied_on

    def test_real_signal_and_a_column_get_different_words(self):
        def describe(metadata):
            mask = FeatureMask([0, 1])
            return text_of(audit_shortcuts(TEST.X, TEST.y, mask, metadata=metadata, **LINEAR))

        followed, unexplained = describe({"scanner": SCANNER}), describe({"day": TEST.site})
        for phrase, is_of_column in [("It follows your columns", 1), ("may be real signal", 0)]:
            assert (phrase in followed, phrase in unexplained) == (is_of_column, not is_of_column)


class TestModels:
    @pytest.mark.parametrize(
        "y_pred",
        [
            np.array(["ill", "well"])[CHEATED],
            pl.Series(np.array(["ill", "well"])[CHEATED]),
            CHEAT.predict_proba(TEST.X),
            pd.DataFrame(CHEAT.predict_proba(TEST.X)),
            CHEAT.predict_proba(TEST.X)[:, 1],
            CHEAT.predict_log_proba(TEST.X),
            pd.DataFrame(CHEAT.predict_proba(TEST.X)[:, ::-1], columns=["well", "ill"]),
            torch.tensor(CHEAT.decision_function(TEST.X))[:, None],
        ],
    )
    def test_saved_predictions_of_any_form_give_the_same_audit(self, y_pred):
        result = audit(y=np.array(["ill", "well"])[TEST.y], y_pred=y_pred)
        assert result.columns["scanner"].gap == audit().columns["scanner"].gap

    @pytest.mark.parametrize("end", [nn.Identity(), nn.Sigmoid()])
    def test_a_torch_module_is_run_for_prediction_and_left_alone(self, end):
        linear = nn.Linear(4, 1)
        linear.weight.data, linear.bias.data = (
            torch.tensor(values, dtype=torch.float32) for values in (CHEAT.coef_, CHEAT.intercept_)
        )
        module = nn.Sequential(nn.Dropout(0.9), linear, end).train()
        result = audit_shortcuts(TEST.X, TEST.y, estimator=module, metadata={"scanner": SCANNER})
        assert result.columns["scanner"].gap == audit().columns["scanner"].gap
        expected = audit_shortcuts(TEST.X, TEST.y, estimator=CHEAT, metadata={"scanner": SCANNER})
        assert [each.gap for each in result.suspects] == [each.gap for each in expected.suspects]
        assert module.training

    def test_a_model_that_seldom_names_a_rare_class_is_audited_by_its_scores(self):
        train, test = (
            make_table(4000, flip=[0.25], prior=[0.95, 0.05], signal=0.5, seed=k) for k in (0, 1)
        )
        model, metadata = LogisticRegression().fit(train.X, train.y), {"scanner": test.shortcut}
        of_labels = audit(metadata, test.y, model.predict(test.X))
        assert "Pass its probabilities" in text_of(of_labels)
        assert "nothing to fix" not in text_of(of_labels)
        result = audit_shortcuts(test.X, test.y, estimator=model, metadata=metadata)
        of_scores = audit(metadata, test.y, model.predict_proba(test.X))
        assert result.columns["scanner"].gap == of_scores.columns["scanner"].gap
        assert result.is_relied_on
        risk = model.predict_proba(test.X)[:, 1]
        assert (
            result.columns["scanner"].gap
            == audit(metadata, test.y, risk > risk.mean()).columns["scanner"].gap
        )

    def test_an_estimator_its_network_and_its_export_agree_on_images(self):
        images = make_images(200, side=8, flip=[0.2], noise=0.3)
        model = ERMClassifier(max_epochs=2, random_state=0).fit(images.X, images.y)
        metadata = {"colour": images.shortcut}
        first, *others = (
            audit_shortcuts(images.X, images.y, [], estimator=each, metadata=metadata)
            for each in (model, model.module_, model.export())
        )
        assert first.is_relied_on
        assert [str(each) for each in others] == [str(first)] * 2

    def test_a_hugging_face_classifier_is_run_with_its_tokenizer(self, tiny):
        pairs = make_pairs(120)
        model = load(tiny["bert"], "AutoModelForSequenceClassification", num_labels=2)
        tokenizer = AutoTokenizer.from_pretrained(tiny["bert"])
        # An untrained head would give every row one class.
        model.classifier.weight.data *= 1000
        logits = model(**tokenizer(pairs.X, padding=True, return_tensors="pt")).logits.detach()
        model.classifier.bias.data[0] += logits.diff().quantile(0.5)
        arguments = {
            "biased_transforms": [],
            "metadata": {"word": pairs.shortcut},
            "concepts": False,
        }
        ours, theirs = (
            audit_shortcuts(pairs.X, pairs.y, **given, **arguments).columns["word"]
            for given in ({"estimator": model}, {"y_pred": text_proba(model, tokenizer, pairs.X)})
        )
        assert ours.accuracy_by_class == theirs.accuracy_by_class
        with pytest.raises(ValueError, match="no trained head"):
            audit_shortcuts(pairs.X, pairs.y, estimator=load(tiny["bert"]), **arguments)

    @pytest.mark.parametrize(
        ("y_pred", "cause"), [(CHEATED[::-1], "order of y"), (np.full(2000, 0.3), "threshold")]
    )
    def test_predictions_at_chance_do_not_pass_as_sound(self, y_pred, cause):
        text = text_of(audit(y_pred=y_pred))
        assert cause in text
        assert "nothing to fix" not in text

    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            ({"y_pred": CHEATED + 1}, r"y_pred holds 2, but the classes of y are \[0, 1\]"),
            ({"y_pred": np.arange(2000) % 100}, "probabilities from 0 to 1"),
            ({"y_pred": CHEATED.astype(str)}, "y_pred holds '"),
            ({"y_pred": CHEATED[1:]}, "y_pred has 1999 rows"),
            ({"y_pred": np.full(2000, np.nan)}, "y_pred has missing values"),
            ({"y_pred": np.full((2000, 3), 0.3)}, r"shape \(2000, 3\)"),
            ({"estimator": CHEAT}, "Pass one of them"),
            ({"estimator": CHEAT, "y_pred": None}, "X is None"),
            ({"biased_transforms": ROIMask()}, "nothing to corrupt"),
            ({"metadata": {}}, "nothing to audit"),
            ({"metadata": pd.DataFrame(TEST.X, columns=list("abca"))}, "two columns named 'a'"),
            ({"y": None}, "y is None"),
        ],
    )
    def test_bad_input_is_named(self, arguments, message):
        with pytest.raises(ValueError, match=message):
            audit(**arguments)


def test_the_manual_prints_what_it_shows(capsys):
    page = (ROOT / "docs/auditing.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    assert capsys.readouterr().out == re.search(r"```text\n(.*?)```", page, re.DOTALL)[1]


class TestWords:
    def test_the_words_behind_a_column_are_listed_in_any_spelling(self):
        rng = np.random.default_rng(0)
        marks = rng.choice(["Muslim's", "<b>JEW</b>", "女"], 2000)
        texts = [
            f"The {mark if z else ''} {'vile' if y else ''}"
            for mark, z, y in zip(marks, TEST.shortcut, TEST.y, strict=True)
        ]
        texts = [text if rng.random() < 0.3 else text.replace("vile", "") for text in texts]
        arguments = {"y_pred": CHEATED, "metadata": {"id": TEST.shortcut}, "concepts": False}
        result = audit_shortcuts(texts, TEST.y, [], **arguments)
        assert {"muslim", "jew", "女"} <= set(result.words)
        assert "the" not in result.words
        assert "mark your column 'id'" in text_of(result)


class TestDisplay:
    IMAGES = make_images(200, side=8, flip=[0.2])

    def of_images(self, *corruptions, **arguments):
        X, y, colour = self.IMAGES.X, self.IMAGES.y, self.IMAGES.shortcut
        metadata = {"colour": colour}
        return audit_shortcuts(X, y, corruptions, y_pred=colour, metadata=metadata, **arguments)

    @pytest.mark.parametrize("has_corruption", [False, True])
    def test_the_pictures_are_each_classs_typical_and_contradicting_rows(self, has_corruption):
        corner = FunctionTransformer(lambda images: images[:, 0, 0] / 255)
        result = self.of_images(corner, **LINEAR) if has_corruption else self.of_images()
        X, y, colour = self.IMAGES.X, self.IMAGES.y, self.IMAGES.shortcut
        pictures = Page(result._repr_html_()).pictures[:16]  # The suspects' own follow.
        rows = [int(attrs["alt"].split()[1]) for attrs in pictures]
        assert y[rows].tolist() == [0] * 8 + [1] * 8
        assert (y == colour)[rows].tolist() == ([True] * 4 + [False] * 4) * 2
        for row, attrs in zip(rows, pictures, strict=True):
            file = io.BytesIO(base64.b64decode(attrs["src"].partition(",")[2]))
            assert np.array_equal(Image.open(file), X[row])
        drawn = {ax.get_xlabel(): ax.images[0].get_array() for ax in result.plot().axes[2:]}
        assert all(np.array_equal(drawn[f"row {row}"], X[row]) for row in rows)

    def test_the_pictures_share_one_scale_of_brightness(self):
        X = (np.random.default_rng(0).random((2000, 6, 6)) * 500).astype(np.uint16)
        X[TEST.shortcut == 1] += 2000
        result = audit_shortcuts(X, TEST.y, [], y_pred=CHEATED, metadata={"scanner": SCANNER})
        for ax in result.plot().axes[2:]:
            is_bright = TEST.shortcut[int(ax.get_xlabel().split()[1])]
            assert np.mean(ax.images[0].get_array()) / 255 == pytest.approx(
                0.1 + 0.8 * is_bright, abs=0.05
            )

    def test_a_stored_audit_holds_no_picture(self):
        result = self.of_images()
        stored = pickle.loads(pickle.dumps(result))
        assert str(stored) == str(result)
        assert "<img" in result._repr_html_()
        assert "<img" not in stored._repr_html_()

    def test_the_plot_has_each_interval_and_threshold(self):
        arguments = {"estimator": CHEAT, "metadata": {"scanner": SCANNER}, **LINEAR}
        result = audit_shortcuts(TEST.X, TEST.y, {"mask": FeatureMask([0, 1])}, **arguments)
        view, column = result.views["mask"], result.columns["scanner"]
        spans = [
            [tuple(lines.get_segments()[0][:, 0]) for lines in ax.collections]
            for ax in result.plot().axes
        ]
        assert spans[0] == [column.accuracy[1:], (0.52, 0.52), view.accuracy[1:], (0.5, 0.5)]
        least = np.clip(1 - column.accuracy_by_class[column._label][0], 0.01, 0.05)
        assert spans[1] == [column.gap[1:], (least, least), view.gap[1:], (0.15, 0.15)]

    def test_users_names_values_and_labels_stay_text(self):
        odd = np.array([r"<b>$\x$", "</td><script>"])
        X, y, colour = self.IMAGES.X, self.IMAGES.y, self.IMAGES.shortcut
        metadata = {(name := "<i>$\\y$ 'a'\nb"): odd[colour]}
        result = audit_shortcuts(X, odd[y], [], y_pred=odd[colour], metadata=metadata)
        page = Page(result._repr_html_())
        assert not {"b", "i", "script"} & {tag for tag, _ in page.tags}
        assert f"nuisance=metadata[{name!r}])" in page.text
        result.plot().savefig(io.BytesIO(), format="png")


class TestAdvice:
    def test_the_line_for_a_column_repairs_the_model(self):
        metadata = pd.DataFrame({3: TRAIN.shortcut[:600]})
        X, y, patient = TRAIN.X[:600], TRAIN.y[:600], np.arange(600) // 2
        result = audit_shortcuts(X, y, estimator=CHEAT, metadata=metadata, split_groups=patient)
        names = run_advice(result, X=X, y=y, metadata=metadata, split_groups=patient)
        before, after = (
            worst_group_accuracy(TEST.y, model.predict(TEST.X), groups=TEST.shortcut)
            for model in (CHEAT, names["model"])
        )
        assert after > before + 0.2

    @pytest.mark.parametrize("frame", [dict, pd.DataFrame, pl.DataFrame])
    def test_dates_and_telling_gaps_become_a_nuisance_that_can_be_learned(self, frame, monkeypatch):
        monkeypatch.setattr("skood.RobustClassifier.fit", lambda self, X, y, nuisance: nuisance)
        z, u = TEST.shortcut, np.random.default_rng(0).random(2000)
        days = np.datetime64("2020", "ms") + (999 * (z + u)).astype("m8[D]")
        for values in (days, np.where(z, np.nan, u)):
            metadata = frame({"c": values})
            nuisance = run_advice(audit(metadata), X=None, y=None, metadata=metadata)["model"]
            middle = np.datetime64("2020", "ms") + np.timedelta64(999, "D")
            is_late = np.asarray(nuisance) > (middle if values is days else 0.5)
            assert np.mean(is_late == z) > 0.97

    @pytest.mark.parametrize("frame", [dict, pd.DataFrame, pl.DataFrame])
    def test_the_line_names_every_column_that_was_not_cleared(self, frame, monkeypatch):
        monkeypatch.setattr("skood.RobustClassifier.fit", lambda self, X, y, nuisance: nuisance)
        y, ruler, gel, day = draw(2000, 0.2, 0.2, 0.5)
        metadata = frame({"day": day, "ruler": ruler, "gel": gel})
        result = audit(metadata, y, np.where(np.arange(2000) % 3, ruler, gel))
        nuisance = run_advice(result, X=None, y=None, metadata=metadata)["model"]
        assert list(nuisance.columns) == ["ruler", "gel"]
        assert np.array_equal(nuisance, np.c_[ruler, gel])

    @pytest.mark.parametrize("wrap", [lambda t: t, lambda t: [t], lambda t: {"a'b": t}])
    @pytest.mark.parametrize("mask", [FeatureMask(0), FeatureMask(slice(1))])
    def test_the_line_for_a_corruption_names_it(self, wrap, mask, monkeypatch):
        monkeypatch.setattr("skood.RobustClassifier.fit", lambda self, X, y: self)
        X = TEST.X[:, 1:]
        result = audit_shortcuts(X, TEST.y, wrap(mask), y_pred=CHEATED, **LINEAR)
        model = run_advice(result, X=X, y=TEST.y, biased_transforms=wrap(mask))["model"]
        assert model.biased_transform.columns == mask.columns

    def test_too_few_rows_are_not_called_sound(self):
        rows = slice(60)
        result = audit({"scanner": SCANNER[rows]}, TEST.y[rows], HONEST.predict(TEST.X[rows]))
        assert (result.verdict, result.columns["scanner"].verdict) == ("inconclusive",) * 2
        assert "nothing to fix" not in text_of(result)


def test_the_rows_needed_are_those_of_the_column_that_is_nearest_to_relies():
    rng = np.random.default_rng(0)
    y, ruler, rare = rng.random((3, 400)) < [[0.5], [0.5], [0.05]]
    wrong = rng.random(400) < np.where(ruler, 0.25, 0.17)
    audit = audit_shortcuts(None, y, y_pred=y ^ wrong, metadata={"ruler": ruler, "rare": rare})
    assert audit.verdict == "inconclusive"
    assert audit.rows_needed == audit.columns["ruler"].rows_needed
    assert audit.rows_needed < audit.columns["rare"].rows_needed

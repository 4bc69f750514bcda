"""`audit_shortcuts` and `make_nuisance_scorer`, which need no group labels."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import as_frame, make_images, make_pairs, make_table
from joblib import parallel_config
from scipy.stats import binomtest
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skood import NURDClassifier
from skood.corruptions import FeatureMask, PremiseMask, ROIMask
from skood.inspection import audit_shortcuts
from skood.metrics import make_nuisance_scorer

TRAIN, TEST = make_table(2000, flip=[0.1]), make_table(2000, flip=[0.1], seed=1)
SHORTCUT, NOTHING, EVERYTHING = FeatureMask([0, 1]), FeatureMask(slice(4)), FunctionTransformer()
LINEAR = {"biased_estimator": LogisticRegression(), "cv": 2}
CHEAT = LogisticRegression().fit(TRAIN.X, TRAIN.y)
HONEST = make_pipeline(FeatureMask([2, 3]), LogisticRegression()).fit(TRAIN.X, TRAIN.y)


def audit(table=TEST, views=SHORTCUT, **arguments):
    return audit_shortcuts(table.X, table.y, views, **LINEAR | arguments)


def only_view(result):
    (view,) = result.views.values()
    return view


class TestAudit:
    def test_the_figures_are_those_of_the_true_shortcut(self):
        view = only_view(audit(estimator=CHEAT))
        agrees, right = TEST.shortcut == TEST.y, CHEAT.predict(TEST.X) == TEST.y
        recalls = np.array([agrees[TEST.y == k].mean() for k in (0, 1)])
        exact = [binomtest(agrees[TEST.y == k].sum(), np.sum(TEST.y == k)) for k in (0, 1)]
        below, above = np.hypot(
            *(t.proportion_ci() - r for t, r in zip(exact, recalls, strict=True))
        )
        assert view.accuracy == pytest.approx(recalls.mean() + np.r_[0, -below, above] / 2)
        means = [[right[(TEST.y == k) & (agrees == a)].mean() for a in (1, 0)] for k in (0, 1)]
        assert list(view.accuracy_by_class.values()) == [pytest.approx(pair) for pair in means]
        assert view.gap.value == pytest.approx(-np.diff(means).mean())
        assert sorted(view.contradicting_rows) == np.flatnonzero(~agrees).tolist()

    def test_it_tells_a_model_that_leans_from_one_that_does_not(self):
        results = [audit(estimator=model) for model in (CHEAT, HONEST, None)]
        assert [result.verdict for result in results] == ["relies", "clear", "relies"]
        assert [result.is_relied_on for result in results] == [True, False, True]
        assert ["No model was given" in str(result) for result in results] == [False, False, True]

    def test_leaning_is_seen_on_flipped_rows_and_balanced_ones_are_said_to_hide_it(self):
        flipped = audit(make_table(2000, flip=[0.9], seed=1), estimator=CHEAT)
        assert flipped.is_relied_on
        assert "these rows reverse it" in " ".join(repr(flipped).split())
        balanced = audit(make_table(2000, flip=[0.5], seed=1), estimator=CHEAT)
        assert only_view(balanced).gap is None
        assert "audit rows like its training rows" in " ".join(repr(balanced).split())
        plt.close(balanced.plot())

    def test_dates_track_a_view_and_a_cut_or_one_classs_site_coincides(self):
        rng = np.random.default_rng(0)
        days = pd.to_timedelta(1000 * TEST.shortcut + rng.integers(999, size=2000), unit="D")
        dates = pd.Series(pd.Timestamp(0) + days)
        shares = only_view(audit(metadata={"a": dates, "b": dates.to_numpy("M8[D]")})).tracked_by
        assert min(shares.values()) > 0.8
        y = np.r_[np.zeros(730), np.ones(1000), np.full(270, 2)].astype(int)
        metadata = {"site": y == 2, "day": np.arange(2000), "noise": rng.random(2000)}
        result = audit_shortcuts(TEST.X, y, SHORTCUT, metadata=metadata, **LINEAR)
        assert result.confounded == ["site", "day"]

    def test_without_a_shortcut_it_rarely_flags_anything(self):
        results = []
        for seed in range(20):
            train, test = (make_table(400, flip=[0.5], seed=seed + k) for k in (100, 200))
            model = LogisticRegression().fit(train.X, train.y)
            results.append(audit(test, estimator=model, random_state=seed))
        assert sum(result.is_available or result.is_relied_on for result in results) <= 1
        assert "No corruption leaves anything that predicts the label" in repr(results[0])

    def test_the_most_contradicting_rows_come_first(self):
        strength = np.random.default_rng(0).uniform(0.5, 2, 2000)
        X = np.c_[TEST.X[:, :2], (2 * TEST.shortcut - 1) * strength]
        rows = only_view(audit_shortcuts(X, TEST.y, SHORTCUT, **LINEAR)).contradicting_rows
        assert strength[rows[:10]].min() > 1.7 > 0.8 > strength[rows[-10:]].max()

    def test_the_column_that_tracks_it_is_named_and_not_the_label_or_an_identifier(self):
        rng = np.random.default_rng(0)
        metadata = pd.DataFrame({"id": [f"p{i}" for i in range(2000)], "diagnosis": TEST.y})
        metadata["age"] = np.where(rng.random(2000) < 0.1, np.nan, rng.normal(TEST.y))
        metadata["scanner"] = np.array(["old", None])[TEST.shortcut]
        metadata["hospital"] = 2 * rng.integers(20, size=2000) + TEST.shortcut
        result = audit(metadata=metadata)
        shares = only_view(result).tracked_by
        assert min(shares.pop("scanner"), shares.pop("hospital")) > 0.95
        assert max(shares.values()) < 0.02
        assert result.confounded == ["diagnosis"]

    def test_it_says_when_label_and_site_coincide(self):
        table = make_table(400, flip=[0])
        result = audit(table, estimator=CHEAT, metadata={"site": table.shortcut, "day": table.site})
        assert result.confounded == ["site"]
        text = " ".join(repr(result).split())
        assert "The label and 'site' coincide" in text
        assert (result.verdict, only_view(result).gap) == ("inconclusive", None)
        assert result.rows_needed is None  # No number of such rows would do.
        assert "It may show 'site'" in text
        assert "None of your columns" not in text
        assert "collect rows on which the label and 'site' disagree" in text

    def test_a_wide_interval_is_not_worded_as_clearing_the_model(self):
        table = make_table(150, flip=[0.15])
        guesses = np.where(np.arange(150) % 4, table.y, table.shortcut)
        result = audit(table, y_pred=guesses)
        assert only_view(result).gap.low < 0.15 < 0.4 < only_view(result).gap.high
        assert (result.verdict, only_view(result).verdict) == ("inconclusive", "inconclusive")
        assert result.rows_needed > 150

    @pytest.mark.parametrize(("params", "shows"), [({}, True), ({"verbose": 0}, False)])
    def test_a_long_audit_shows_its_progress(self, params, shows, monkeypatch, capsys):
        monkeypatch.setattr("skood._utils.messages._SECONDS_OF_LONG_JOB", 0)
        audit(**params)
        assert ("Fitting on FeatureMask" in capsys.readouterr().err) == shows

    def test_copies_of_a_patients_row_do_not_narrow_the_interval(self):
        table, patient = make_table(300, flip=[0.2]), np.arange(300).repeat(9)
        copies = audit_shortcuts(
            table.X[patient], table.y[patient], SHORTCUT, split_groups=patient, **LINEAR
        )
        assert only_view(copies).accuracy == pytest.approx(
            only_view(audit(table)).accuracy, abs=0.002
        )

    def test_images_text_and_raw_frames_are_audited(self, tiny):
        images, pairs = make_images(300, side=8), make_pairs(300)
        metadata = {"colour": images.shortcut}
        result = audit_shortcuts(images.X, images.y, ROIMask(), metadata=metadata, cv=2)
        assert result.views["ROIMask()"].tracked_by["colour"] > 0.5
        settings = {"module": tiny["bert"], "cv": 2, "biased_max_epochs": 10, "concepts": False}
        result = audit_shortcuts(pairs.X, pairs.y, PremiseMask(), **settings)
        assert result.views["PremiseMask()"].accuracy.value == pytest.approx(0.82, abs=0.05)
        result = audit_shortcuts(as_frame(TEST), TEST.y, FeatureMask("signal"))
        assert only_view(result).accuracy.value == pytest.approx(0.9, abs=0.02)

    def test_a_biased_models_settings_are_said_to_be_idle_with_no_corruption(self):
        result = audit(views=None, estimator=CHEAT)
        assert result.views == {}
        assert "biased_estimator is not used" in str(result)

    def test_users_text_stays_text_in_a_notebook_and_a_plot(self):
        name = "<b>$\\broken$</b>"
        result = audit(views={name: SHORTCUT}, estimator=CHEAT, metadata={"<i>": TEST.shortcut})
        assert not {"<b>", "<i>"} & {tag for tag in ("<b>", "<i>") if tag in result._repr_html_()}
        assert "&lt;i&gt;" in result._repr_html_()
        figure = result.plot()
        figure.canvas.draw()
        assert figure.axes[0].lines[0].get_xdata()[0] == only_view(result).accuracy.value
        plt.close(figure)

    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            ({"views": ROIMask}, "must hold transformers"),
            ({"metadata": {"site": [1, 2]}}, "Column 'site' of metadata has shape"),
            ({"max_epochs": 3}, "not a setting of the biased model"),
            ({"lr": 0.1}, "lr is for a network"),
            ({"estimator": DummyClassifier().fit([[0]], ["cat"])}, r"predicts among \['cat'\]"),
            ({"estimator": DummyClassifier().fit([[0]] * 2, [1, 2])}, "Give y the labels"),
            ({"cv": None}, "cv=None would judge"),
        ],
    )
    def test_bad_input_is_named(self, arguments, message):
        with pytest.raises((ValueError, TypeError), match=message):
            audit(**arguments)


class Counting(LogisticRegression):
    n_fits = 0

    def fit(self, X, y):
        Counting.n_fits += 1
        return super().fit(X, y)


class TestNuisanceScorer:
    def test_the_score_is_the_mean_accuracy_over_the_true_groups(self):
        scorer = make_nuisance_scorer([SHORTCUT, NOTHING], **LINEAR)
        for model in (CHEAT, HONEST):
            right, cell = model.predict(TEST.X) == TEST.y, 2 * TEST.y + TEST.shortcut
            expected = np.mean([right[cell == k].mean() for k in range(4)])
            assert scorer(model, TEST.X, TEST.y) == pytest.approx(expected, abs=0.01)

    @pytest.mark.filterwarnings("ignore:NURDClassifier trains as ERM")
    @pytest.mark.parametrize("n_jobs", [None, 2])
    def test_erasing_everything_or_nothing_loses_with_routing_off(self, n_jobs):
        views = [NOTHING, EVERYTHING, SHORTCUT]
        scorer = make_nuisance_scorer(
            views, biased_estimator=Counting(), cv=2, random_state=n_jobs or 0
        )
        model = NURDClassifier(estimator=LogisticRegression(), random_state=0)
        search = GridSearchCV(
            model, {"biased_transform": views}, scoring=scorer, cv=3, n_jobs=n_jobs
        )
        Counting.n_fits = 0
        with parallel_config("threading"):
            search.set_params(error_score="raise").fit(TRAIN.X, TRAIN.y)
        *useless, useful = search.cv_results_["mean_test_score"]
        assert useful > max(useless) + 0.02
        # Three folds, three references, each cross-fitted over two parts.
        assert Counting.n_fits == 3 * 3 * 2
        assert pickle.loads(pickle.dumps(search)).best_index_ == 2

    @pytest.mark.filterwarnings("ignore:NURDClassifier (trains as ERM|has next)")
    @pytest.mark.filterwarnings("ignore:.*nearly never predicts")  # That candidate learns nothing.
    def test_erasing_nothing_loses_with_unequal_classes_too(self):
        train, test = (make_table(4000, flip=[0.1], prior=[0.7, 0.3], seed=k) for k in (0, 1))
        views = [NOTHING, EVERYTHING, SHORTCUT]
        scorer = make_nuisance_scorer(views, **LINEAR)
        models = [
            NURDClassifier(estimator=LogisticRegression(), biased_transform=v, random_state=0)
            for v in views
        ]
        assert np.argmax([scorer(m.fit(train.X, train.y), test.X, test.y) for m in models]) == 2

    def test_other_rows_or_labels_get_their_own_references(self):
        scorer = make_nuisance_scorer(SHORTCUT, **LINEAR)
        first = scorer(HONEST, TEST.X, TEST.y)
        assert scorer(HONEST, TEST.X, 1 - TEST.y) == pytest.approx(1 - first, abs=0.01)
        with pytest.warns(UserWarning, match="Every reference .* is at chance"):
            score = scorer(HONEST, TEST.X * [1, 1, 0, 0], TEST.y)
        assert score == pytest.approx(balanced_accuracy_score(TEST.y, HONEST.predict(TEST.X)))

    def test_it_takes_other_metrics_and_works_under_routing(self, routing):
        scorer = make_nuisance_scorer(SHORTCUT, metric="neg_log_loss", **LINEAR)
        models = {"featuremask__columns": [[0, 1], [2, 3]]}
        search = GridSearchCV(HONEST, models, scoring=scorer, cv=2, error_score="raise")
        assert search.fit(TRAIN.X, TRAIN.y).best_index_ == 1

    @pytest.mark.parametrize(
        ("params", "message"),
        [({"random_state": None}, "must be an integer"), ({"cv": 1}, "'cv' parameter")],
    )
    def test_bad_settings_are_refused_when_it_is_built(self, params, message):
        with pytest.raises((ValueError, TypeError), match=message):
            make_nuisance_scorer(SHORTCUT, **params)

import pickle
from functools import partial
from unittest import mock

import numpy as np
import pytest
import sklearn
from helpers import SKLEARN
from sklearn import metrics
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_validate
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skood.metrics import make_group_scorer

pytestmark = pytest.mark.usefixtures("routing")

X, Y = make_classification(240, n_features=6, n_informative=4, flip_y=0.2, random_state=0)
SITE = np.array(["north", "south", "west"] * 80)
PATIENT = np.arange(240) // 3
WEIGHTS = np.random.default_rng(0).uniform(0.1, 2, 240)
WORDS = np.array(["ill", "well"])[Y]
GRID = {"C": [1e-4, 1]}


def worst_site(scorer, model, y):
    return min(scorer(model, X[site == SITE], y[site == SITE]) for site in set(SITE))


def worst_cells(cv, weights=None, **split):
    """Worst-group accuracy of a logistic regression on each fold, by plain loops."""
    worst = []
    for train, test in cv.split(X, Y, **split):
        right = LogisticRegression().fit(X[train], Y[train]).predict(X) == Y
        cells = [test[(SITE[test] == s) & (Y[test] == y)] for s in set(SITE) for y in (0, 1)]
        scores = [
            np.average(right[cell], weights=None if weights is None else weights[cell])
            for cell in cells
            if cell.size
        ]
        worst.append(min(scores))
    return worst


@pytest.mark.parametrize("n_classes", [2, 3])
def test_every_classification_scorer_gives_its_own_score_on_the_worst_site(n_classes):
    y = Y + (X[:, 0] > 1) * (2 - Y) if n_classes == 3 else Y
    model = LogisticRegression().fit(X, y)
    names = ["accuracy", "balanced_accuracy", "matthews_corrcoef", "average_precision"]
    names += ["neg_log_loss"]
    if n_classes == 2 or SKLEARN >= (1, 7):  # The first with a Brier score of several classes.
        names += ["neg_brier_score"]
    if SKLEARN >= (1, 8):  # The first with these names.
        names += ["d2_brier_score", "d2_log_loss_score"]
    names += [
        n for n in metrics.get_scorer_names() if n.endswith(("cro", "weighted", "ovr", "ovo"))
    ]
    if n_classes == 2:
        names += ["f1", "precision", "recall", "jaccard", "roc_auc", "positive_likelihood_ratio"]
    else:
        names += ["top_k_accuracy"]
    found = {n: make_group_scorer(n, by_class=False)(model, X, y, groups=SITE) for n in names}
    assert found == pytest.approx({n: worst_site(metrics.get_scorer(n), model, y) for n in names})


@pytest.mark.parametrize(
    ("function", "reference"),
    [
        (metrics.roc_auc_score, metrics.get_scorer("roc_auc")),
        (partial(metrics.roc_auc_score, multi_class="ovr"), metrics.get_scorer("roc_auc_ovr")),
        (metrics.log_loss, metrics.get_scorer("neg_log_loss")),
        (
            metrics.zero_one_loss,
            metrics.make_scorer(metrics.zero_one_loss, greater_is_better=False),
        ),
        (partial(metrics.fbeta_score, beta=2), metrics.make_scorer(metrics.fbeta_score, beta=2)),
    ],
)
def test_a_function_gets_the_predictions_it_needs_and_a_loss_is_negated(function, reference):
    model = LogisticRegression().fit(X, Y)
    score = make_group_scorer(function, by_class=False)(model, X, Y, groups=SITE)
    assert score == pytest.approx(worst_site(reference, model, Y))


@pytest.mark.parametrize("pos_label", ["ill", "well"])
@pytest.mark.parametrize(
    ("function", "method"),
    [
        (metrics.f1_score, "predict"),
        (metrics.average_precision_score, "predict_proba"),
        (metrics.average_precision_score, "decision_function"),
    ],
)
def test_pos_label_chooses_the_positive_class(function, method, pos_label):
    model = LogisticRegression().fit(X, WORDS)
    metric = metrics.make_scorer(function, response_method=method, pos_label=pos_label)
    score = make_group_scorer(metric)(model, X, WORDS, groups=SITE)
    assert score == pytest.approx(worst_site(metric, model, WORDS))


def test_a_fold_that_lacks_a_class_uses_the_models_columns():
    model, ill = GaussianNB().fit(X, WORDS), WORDS == "ill"
    loss = -np.log(model.predict_proba(X)[:, 0])
    score = make_group_scorer("neg_log_loss")(model, X[ill], WORDS[ill], groups=SITE[ill])
    assert score == pytest.approx(-max(loss[ill & (site == SITE)].mean() for site in set(SITE)))


def test_a_class_that_the_model_never_saw_is_refused():
    with pytest.raises(ValueError, match=r"holds the classes \[2\]"):
        make_group_scorer("roc_auc")(GaussianNB().fit(X, Y), X, Y + 1, groups=SITE)


def test_a_model_without_probabilities_is_named():
    with pytest.raises(AttributeError, match="predict_proba, which RidgeClassifier lacks"):
        make_group_scorer("neg_log_loss")(RidgeClassifier().fit(X, Y), X, Y, groups=SITE)


def test_the_scorer_predicts_once():
    model = mock.Mock(wraps=GaussianNB().fit(X, Y))
    make_group_scorer()(model, X, Y, groups=SITE)
    assert model.predict.call_count == 1


def test_a_parallel_search_over_a_pipeline_scores_by_group_beside_other_metrics():
    search = GridSearchCV(
        make_pipeline(StandardScaler(with_mean=False, with_std=False), LogisticRegression()),
        {"logisticregression__C": [1e-4, 1]},
        scoring={"worst": make_group_scorer(), "auc": make_group_scorer("roc_auc"), "f1": "f1"},
        refit="worst",
        cv=KFold(3),
        n_jobs=2,
        error_score="raise",
    ).fit(X, Y, groups=SITE)
    assert search.best_index_ == 1
    assert search.best_score_ == pytest.approx(np.mean(worst_cells(KFold(3))))


def test_an_alias_lets_the_splitter_keep_groups_for_patients():
    scores = cross_validate(
        LogisticRegression(),
        X,
        Y,
        scoring=make_group_scorer(groups="site"),
        cv=GroupKFold(3),
        params={"groups": PATIENT, "site": SITE},
    )
    assert scores["test_score"] == pytest.approx(worst_cells(GroupKFold(3), groups=PATIENT))


def test_patients_given_as_groups_draw_a_warning():
    with pytest.warns(UserWarning, match=r"make_group_scorer\(groups='site'\)"):
        make_group_scorer()(GaussianNB().fit(X, Y), X, Y, groups=PATIENT)


def test_a_membership_matrix_is_sliced_with_the_folds():
    members = SITE[:, None] == np.unique(SITE)
    scorer = make_group_scorer(overlapping=True)
    scores = cross_validate(
        LogisticRegression(), X, Y, scoring=scorer, cv=KFold(3), params={"groups": members}
    )
    assert scores["test_score"] == pytest.approx(worst_cells(KFold(3)))


def test_weights_reach_the_scorer_only_on_request():
    model = LogisticRegression().set_fit_request(sample_weight=False)
    params = {"groups": SITE, "sample_weight": WEIGHTS}
    run = partial(cross_validate, model, X, Y, cv=KFold(3), params=params)
    # Older versions reword the scorer's error, and blame the estimator.
    message = r"make_group_scorer.*set_score_request" if SKLEARN >= (1, 7) else "sample_weight"
    with pytest.raises(UnsetMetadataPassedError, match=message):
        run(scoring=make_group_scorer())
    scoring = {
        "weighted": make_group_scorer().set_score_request(sample_weight=True),
        "plain": make_group_scorer().set_score_request(sample_weight=False),
    }
    scores = run(scoring=scoring)
    assert scores["test_weighted"] == pytest.approx(worst_cells(KFold(3), WEIGHTS))
    assert scores["test_plain"] == pytest.approx(worst_cells(KFold(3)))


def test_a_search_survives_clone_and_loads_from_a_pickle_with_routing_off():
    scorer = make_group_scorer("neg_log_loss", groups="site", by_class=False)
    search = clone(GridSearchCV(LogisticRegression(), GRID, scoring=scorer)).fit(X, Y, site=SITE)
    with sklearn.config_context(enable_metadata_routing=False):
        loaded = pickle.loads(pickle.dumps(search))
    expected = worst_site(metrics.get_scorer("neg_log_loss"), search.best_estimator_, Y)
    assert loaded.score(X, Y, site=SITE) == pytest.approx(expected)
    assert (
        repr(loaded.scoring) == "make_group_scorer('neg_log_loss', groups='site', by_class=False)"
    )


def test_building_with_routing_off_gives_the_fix_and_leaves_it_off():
    with sklearn.config_context(enable_metadata_routing=False):
        with pytest.raises(RuntimeError, match=r"set_config\(enable_metadata_routing=True\)"):
            make_group_scorer()
        assert not sklearn.get_config()["enable_metadata_routing"]


def test_forgotten_groups_raise_or_warn_with_the_fix():
    search = GridSearchCV(LogisticRegression(), GRID, scoring=make_group_scorer(groups="site"))
    fix = r"given no groups.*search.fit\(X, y, site=...\).*error_score='raise'"
    with pytest.warns(UserWarning, match="non-finite"), pytest.warns(UserWarning, match=fix):
        search.fit(X, Y)
    with pytest.raises(ValueError, match=fix):
        search.set_params(error_score="raise").fit(X, Y)


def test_turning_routing_off_after_building_is_named_as_the_cause():
    scorer = make_group_scorer()
    search = GridSearchCV(LogisticRegression(), GRID, scoring=scorer, cv=GroupKFold(2))
    with (
        sklearn.config_context(enable_metadata_routing=False),
        pytest.raises(ValueError, match="given no groups. Metadata routing is off"),
    ):
        search.set_params(error_score="raise").fit(X, Y, groups=SITE)


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"groups": SITE}, ValueError, "The groups themselves go to the search"),
        ({"metric": "acuracy"}, ValueError, "not a valid scoring value"),
        ({"metric": None}, TypeError, "metric must be"),
        ({"metric": "f1", "by_class": True}, ValueError, "by_class=False"),
        ({"min_group_size": 0.5}, TypeError, "min_group_size"),
    ],
)
def test_bad_settings_are_refused_when_the_scorer_is_built(settings, error, message):
    with pytest.raises(error, match=message):
        make_group_scorer(**settings)

"""The estimators inside scikit-learn's meta-estimators, with routing on and off."""

from functools import cache

import numpy as np
import pytest
import sklearn
import torch
from helpers import ALL, BIASED, BY_ENVIRONMENT, Linear, fit, make_table, quick
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from skood import BLOODClassifier, ERMClassifier, GroupDROClassifier, NURDClassifier
from skood.corruptions import FeatureMask
from skood.metrics import make_group_scorer

TABLE = make_table(1500)
X, Y = TABLE.X, TABLE.y
# One estimator for each way of asking for metadata.
FAMILIES = [ERMClassifier, NURDClassifier, GroupDROClassifier]
ONE_SPLIT = [(np.arange(1000), np.arange(1000, 1500))]


def in_few_steps(cls):
    return quick(cls, batch_size=100, lr=0.01)


@cache
def fitted_on_scaled_rows(cls):
    scaled = StandardScaler().fit_transform(X)
    return fit(in_few_steps(cls), TABLE, X=scaled).predict_proba(scaled)


@pytest.fixture(params=[False, True], ids=["routing off", "routing on"])
def routed(request):
    with sklearn.config_context(enable_metadata_routing=request.param):
        yield request.param


def needs(cls, name="groups"):
    return {name: TABLE.site} if cls in BY_ENVIRONMENT else {}


@pytest.mark.parametrize("cls", ALL)
def test_each_estimator_asks_for_the_metadata_that_it_trains_on(cls):
    asked = cls().get_metadata_routing().consumes("fit", ["groups", "nuisance", "split_groups"])
    own = ["groups"] * (cls in BY_ENVIRONMENT) + ["nuisance"] * (cls in BIASED)
    assert asked == {"split_groups", *own}


@pytest.mark.parametrize("cls", FAMILIES)
def test_a_pipeline_gives_the_same_model(cls, routed):
    pipeline = Pipeline([("scale", StandardScaler()), ("model", in_few_steps(cls))])
    pipeline.fit(X, Y, **needs(cls, "groups" if routed else "model__groups"))
    assert_array_equal(pipeline.predict_proba(X), fitted_on_scaled_rows(cls))


@pytest.mark.parametrize("cls", FAMILIES)
def test_calibration_works(cls, routed):
    model = CalibratedClassifierCV(in_few_steps(cls), cv=2).fit(X, Y, **needs(cls))
    assert model.score(X, Y) > 0.65
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(Y.mean(), abs=0.02)


@pytest.mark.parametrize("cls", FAMILIES)
@pytest.mark.filterwarnings("ignore:.*no better than chance")  # The fit is cut short.
def test_searches_work_or_say_that_groups_were_dropped(cls, routed):
    model = in_few_steps(cls)
    search = GridSearchCV(model, {"lr": [3e-3, 0.01]}, cv=2, error_score="raise")
    if cls in BY_ENVIRONMENT and not routed:
        with (
            pytest.warns(UserWarning, match="groups parameter is ignored"),
            pytest.raises(ValueError, match="enable_metadata_routing=True"),
        ):
            search.fit(X, Y, groups=TABLE.site)
    else:
        assert search.set_params(cv=ONE_SPLIT).fit(X, Y, **needs(cls)).best_score_ > 0.6
        scores = cross_validate(model, X, Y, cv=ONE_SPLIT, params=needs(cls))["test_score"]
        assert scores.min() > 0.55


@pytest.mark.filterwarnings("ignore:NURDClassifier")  # One candidate is meant to find nothing.
def test_a_search_by_worst_group_picks_the_corruption_that_works(routing):
    search = GridSearchCV(
        quick(NURDClassifier, max_epochs=8),
        {"biased_transform": [FeatureMask([0, 1, 2, 3]), FeatureMask([0, 1])]},
        scoring=make_group_scorer(),
        cv=2,
        error_score="raise",
    ).fit(X, Y, groups=TABLE.shortcut)
    useless, useful = search.cv_results_["mean_test_score"]
    assert useful > useless + 0.15
    # The groups went to the scorer alone.
    assert search.best_estimator_.selection_rule_ == "balanced loss"


def test_groups_reach_the_choice_of_epoch_on_request(routing):
    model = quick(ERMClassifier).set_fit_request(groups=True)
    fitted = cross_validate(model, X, Y, cv=2, params={"groups": TABLE.site}, return_estimator=True)
    assert fitted["estimator"][0].selection_rule_ == "worst-group accuracy"


def test_patients_split_while_sites_train_and_score(routing):
    patient = np.arange(1500) // 5
    result = cross_validate(
        quick(BLOODClassifier).set_fit_request(groups="site"),
        X,
        Y,
        cv=GroupKFold(2),
        scoring=make_group_scorer(groups="site"),
        params={"groups": patient, "split_groups": patient, "site": TABLE.site},
        return_estimator=True,
        error_score="raise",
    )
    assert result["estimator"][0].environments_ == [0, 1]
    assert result["test_score"].min() > 0.55


@pytest.mark.parametrize("cls", BIASED)
def test_nuisance_and_validation_rows_are_routed_by_default(cls, routing):
    other = make_table(500, seed=1)
    model = quick(cls, biased_transform=None, class_weight=None)
    pipeline = make_pipeline(StandardScaler(), model, transform_input=["X_val"])
    held_out = {"X_val": other.X, "y_val": other.y, "nuisance_val": other.shortcut}
    pipeline.fit(X, Y, nuisance=TABLE.shortcut, **held_out)
    assert model.biased_accuracy_ == pytest.approx(np.mean(TABLE.shortcut == Y))
    assert not model.validation_mask_.any()


@pytest.mark.parametrize("cls", ALL)
def test_skorch_parameters_survive_clone_and_take_effect(cls):
    model = quick(cls, module__hidden_layer_sizes=(50,), optimizer=torch.optim.SGD, lr=0.1)
    copied = clone(model.set_params(optimizer__momentum=0.5))
    assert "optimizer__momentum=0.5" in repr(copied)
    fit(copied, TABLE)
    assert copied.module_.layers[-1].in_features == 50
    assert copied.net_.optimizer_.param_groups[0]["momentum"] == 0.5


def test_a_grid_can_set_module_parameters():
    grid = {"module__n_features": [4]}
    search = GridSearchCV(quick(ERMClassifier, module=Linear, module__n_features=1), grid, cv=2)
    assert search.fit(X, Y).best_estimator_.module_.layer.in_features == 4
    assert search.estimator.get_params()["module__n_features"] == 1


def test_a_grid_over_a_missing_transform_says_so():
    with pytest.raises(ValueError, match="biased_transform is None"):
        NURDClassifier().set_params(biased_transform__patch_size=2)

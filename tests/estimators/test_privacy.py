"""What is stored may leave the hospital, so it holds nothing about a single patient."""

import copy
import io
import pickle

import numpy as np
import pytest
from helpers import ALL, BY_ENVIRONMENT, TESTS, as_frame, fit, make_table, quick, small_network
from numpy.testing import assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

from skood import ERMClassifier, JTTClassifier, NURDClassifier, RobustClassifier
from skood.corruptions import FeatureMask
from skood.inspection import audit_shortcuts
from skood.metrics import group_report, make_nuisance_scorer
from skood.model_selection import compare

N = 1201
TABLE = make_table(N)
FEW = slice(600)  # RobustClassifier trains many models.
DOCTORS = np.array(["north", "south"], dtype=object)[TABLE.site]
DOCTORS[:9] = ["Dr Four"] * 4 + ["Dr Five"] * 5


def arrays_in(thing):
    """Return the arrays that a pickle of `thing` holds, however deeply."""
    found = []

    class Watcher(pickle.Pickler):
        def reducer_override(self, value):
            if isinstance(value, np.ndarray):
                found.append(value)
            return NotImplemented

    Watcher(io.BytesIO()).dump(thing)
    return found


def assert_holds_no_rows(thing):
    assert not [each.shape for each in arrays_in(thing) if max(each.shape, default=0) > 500]


@pytest.mark.parametrize("cls", ALL)
def test_a_pickle_has_nothing_for_each_row_and_a_copy_has_everything(cls):
    model = fit(quick(cls), TABLE)
    assert_holds_no_rows(model)
    assert_array_equal(copy.deepcopy(model).sample_weight_, model.sample_weight_)


def test_nor_has_one_of_a_classifier_a_search_or_robust_classifier():
    some = np.where(np.arange(N) < 300, TABLE.shortcut, np.nan)
    model = JTTClassifier(estimator=LogisticRegression(), cv=2, random_state=0)
    assert_holds_no_rows(model.fit(TABLE.X, TABLE.y, nuisance=some))
    scorer = make_nuisance_scorer([FeatureMask([0, 1])], cv=2, biased_max_epochs=2)
    search = GridSearchCV(quick(NURDClassifier), {"lr": [0.01]}, scoring=scorer, cv=2)
    assert_holds_no_rows(search.fit(TABLE.X, TABLE.y))
    assert_holds_no_rows(
        RobustClassifier(small_network(), random_state=0).fit(TABLE.X[FEW], TABLE.y[FEW])
    )


@pytest.mark.parametrize("cls", BY_ENVIRONMENT)
def test_a_group_of_under_five_rows_is_numbered_in_place_of_its_name(cls):
    model = fit(quick(cls), TABLE, groups=DOCTORS)
    assert model.environments_ == ["Dr Five", "<rare value 1>", "north", "south"]
    assert b"Dr Four" not in pickle.dumps(model)


@pytest.mark.parametrize("argument", ["groups", "nuisance"])
def test_nor_does_a_report_name_it_even_beside_another_column(argument):
    values = np.column_stack([DOCTORS, np.array(["old", "new"])[TABLE.shortcut]])
    model = RobustClassifier(small_network(), random_state=0).fit(
        TABLE.X[FEW], TABLE.y[FEW], **{argument: values[FEW]}
    )
    stored = pickle.dumps(model)
    assert b"north" in stored
    assert b"Dr Four" not in stored


def test_a_result_that_keeps_rows_keeps_no_input():
    X = as_frame(TABLE).reset_index(drop=True).assign(dose=TABLE.X[:, 0])
    patient = np.array([f"Patient {number // 2}" for number in range(N)])
    known = {"groups": TABLE.shortcut, "split_groups": patient}
    models = {"one": quick(ERMClassifier), "other": quick(ERMClassifier, lr=0.01)}
    predicted = models["one"].fit(X, TABLE.y).predict(X)
    for result in (
        compare(models, X, TABLE.y, cv=2, seeds=1, verbose=0, **known),
        group_report(TABLE.y, predicted, **known),
        audit_shortcuts(
            X,
            TABLE.y,
            [FeatureMask(["signal"])],
            y_pred=predicted,
            metadata=X,
            split_groups=patient,
        ),
    ):
        stored = pickle.dumps(result)
        assert b"Patient" not in stored
        assert sum(dose.tobytes() in stored for dose in TABLE.X[:, 0]) < 5  # The ends of its bins.


def test_an_older_pickle_keeps_its_rows_until_it_is_fitted_again():
    model = pickle.loads((TESTS / "stored/format_2_every_kind.pkl").read_bytes())["NURDClassifier"][
        0
    ]
    assert_array_equal(pickle.loads(pickle.dumps(model)).biased_proba_, model.biased_proba_)
    assert_holds_no_rows(model.set_params(max_epochs=5).fit(TABLE.X, TABLE.y))

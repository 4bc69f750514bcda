import numpy as np
import pandas as pd
import pytest
from helpers import BIASED, Linear, fit, make_table, quick, second_half
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler, TargetEncoder

from skood import ERMClassifier, JTTClassifier, NURDClassifier
from skood._fitting.bias.calibration import calibrate
from skood._inputs.data import Data
from skood.corruptions import PatchRandomization, ROIMask
from skood.datasets import make_colored_digits

# These fits are cut short, since it is the biased stage that is under test.
pytestmark = pytest.mark.filterwarnings("ignore:.*no better than chance")

TABLE = make_table(1000)
CONTRADICTS = TABLE.shortcut != TABLE.y
DIGITS = make_colored_digits(500, random_state=0).train


def test_attributes_describe_the_planted_shortcut():
    model = fit(quick(JTTClassifier, upweight=3, class_weight=None), TABLE)
    n_errors = CONTRADICTS.sum()
    assert_array_equal(model.error_set_, CONTRADICTS)
    assert model.biased_accuracy_ == pytest.approx(1 - n_errors / 1000)
    assert_allclose(model.sample_weight_ / model.sample_weight_.min(), 1 + 2 * CONTRADICTS)
    assert model.sample_weight_[~model.validation_mask_].mean() == pytest.approx(1)
    n_errors = CONTRADICTS[~model.validation_mask_].sum()
    ess = (900 + 2 * n_errors) ** 2 / (900 + 8 * n_errors)
    assert model.effective_sample_size_ == pytest.approx(ess)


def test_calibration_recovers_true_probabilities_from_distorted_logits():
    rng = np.random.default_rng(0)
    logit = rng.normal(size=20_000)
    y = (rng.random(20_000) < expit(logit)).astype(int)
    data = Data(None, y, np.arange(2), np.ones(20_000))
    calibrated = calibrate(np.c_[np.zeros(20_000), 7 * logit + 3], data)
    assert_allclose(np.exp(calibrated.log_proba[:, 1]), expit(logit), atol=0.02)


def test_cross_fitting_sees_through_a_model_that_memorises():
    noise = np.random.default_rng(0).normal(size=(1000, 3))
    model = quick(JTTClassifier, biased_transform=None, biased_estimator=KNeighborsClassifier(1))
    with pytest.warns(UserWarning, match="at chance"):
        fit(model, TABLE, nuisance=noise)
    with pytest.warns(UserWarning, match="error set is empty"):
        fit(model.set_params(cv=None), TABLE, nuisance=noise)
    assert model.biased_accuracy_ == 1


def test_folds_keep_patients_and_copies_of_a_row_whole():
    # Each patient has four like rows, so a neighbour gives the label away.
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(150, 3)).repeat(4, axis=0), rng.integers(2, size=150).repeat(4)
    patient = np.arange(150).repeat(4)
    model = NURDClassifier(biased_estimator=KNeighborsClassifier(1), max_epochs=1, random_state=0)
    with pytest.warns(UserWarning, match="at chance"):
        model.fit(X, y)
    X = X + rng.normal(scale=1e-3, size=X.shape)
    with pytest.warns(UserWarning, match="next to no contradicting"):
        assert model.fit(X, y).biased_accuracy_ > 0.95
    for cv in ("auto", GroupKFold(3)):
        with pytest.warns(UserWarning, match="at chance"):
            model.set_params(cv=cv).fit(X, y, split_groups=patient)


def test_a_transformer_that_learns_from_labels_is_fitted_within_each_fold():
    X = np.c_[np.arange(1000), TABLE.X]
    encode_ids = make_column_transformer((TargetEncoder(smooth=0), [0]))
    model = quick(
        NURDClassifier, biased_transform=encode_ids, biased_estimator=LogisticRegression()
    )
    with pytest.warns(UserWarning, match="at chance"):
        model.fit(X, TABLE.y)


@pytest.mark.parametrize(
    ("cv", "params", "message"),
    [
        (ShuffleSplit(2), {}, "each row exactly once"),
        (GroupKFold(2), {}, "as split_groups"),
        (KFold(2), {"split_groups": np.arange(1000) % 50}, "on both sides"),
    ],
)
def test_unsuitable_folds_are_refused(cv, params, message):
    with pytest.raises(ValueError, match=message):
        fit(quick(NURDClassifier, cv=cv), TABLE, **params)


@pytest.mark.parametrize("cls", BIASED)
def test_a_shortcut_that_nearly_always_holds_gets_a_warning(cls):
    table = make_table(1000, flip=[0.004])
    n_errors = (table.shortcut != table.y).sum()
    with pytest.warns(
        UserWarning, match=f"no contradicting rows to learn from: {n_errors} of 1000"
    ):
        model = fit(quick(cls), table)
    assert np.isfinite(model.predict_proba(table.X)).all()


@pytest.mark.parametrize(
    "nuisance",
    [
        TABLE.shortcut.astype(bool),
        TABLE.shortcut * 3.5 + 1000,
        pd.Series(TABLE.shortcut, index=np.arange(1000)[::-1], dtype="category"),
        pd.DataFrame({"scanner": np.array(["a", "b"])[TABLE.shortcut], "dose": TABLE.site / 2}),
        # Ids whose order says nothing: only their parity follows the shortcut.
        TABLE.shortcut + 2 * (np.arange(1000) % 10),
    ],
    ids=["bool", "float", "categorical", "frame", "ids"],
)
def test_nuisance_may_be_categorical_or_numeric(nuisance):
    model = fit(JTTClassifier(max_epochs=1, random_state=0), TABLE, nuisance=nuisance)
    assert np.mean(model.error_set_ == CONTRADICTS) > 0.97


def test_a_pipeline_gets_the_nuisance_as_given_and_a_classifier_gets_it_encoded():
    frame = pd.DataFrame({"scanner": np.array(["a", "b"])[TABLE.shortcut]})
    by_name = make_column_transformer((OneHotEncoder(), ["scanner"]))
    for estimator in (LogisticRegression(), make_pipeline(by_name, LogisticRegression())):
        model = JTTClassifier(biased_estimator=estimator, max_epochs=1)
        assert_array_equal(fit(model, TABLE, nuisance=frame).error_set_, CONTRADICTS)


def test_nuisance_takes_the_place_of_the_transform_with_a_warning():
    with pytest.warns(UserWarning, match="ignores biased_transform"):
        fit(quick(NURDClassifier), TABLE, nuisance=TABLE.shortcut)


def test_a_transform_can_pick_a_frames_columns_by_name():
    frame = pd.DataFrame(TABLE.X, columns=list("abcd"), index=np.arange(1000)[::-1])
    transform = make_column_transformer(("passthrough", ["d"]))
    model = fit(quick(JTTClassifier, biased_transform=transform), TABLE, X=frame)
    assert_array_equal(model.error_set_, CONTRADICTS)


def mean_colour(images):
    return images.mean(axis=(2, 3))


@pytest.mark.parametrize(
    "params",
    [
        {"biased_transform": make_pipeline(ROIMask(2), "passthrough", PatchRandomization())},
        {"biased_transform": make_pipeline(PatchRandomization(), FunctionTransformer(mean_colour))},
        {"biased_estimator": make_pipeline(StandardScaler(), LogisticRegression(C=0.001))},
        {"biased_estimator": make_pipeline(FunctionTransformer(mean_colour), LogisticRegression())},
        {"biased_estimator": ERMClassifier(max_epochs=5)},
    ],
    ids=["corruptions", "to a table", "flattened", "own features", "skood"],
)
def test_each_kind_of_biased_model_finds_colour_reproducibly(params):
    params = {"biased_transform": PatchRandomization(), **params}
    first, second = (
        JTTClassifier(max_epochs=1, cv=2, random_state=0, **params).fit(DIGITS.X, DIGITS.y)
        for _ in range(2)
    )
    assert np.mean(first.error_set_ == (DIGITS.color != DIGITS.y)) > 0.97
    assert_array_equal(first.biased_proba_, second.biased_proba_)


@pytest.mark.filterwarnings("ignore:NURDClassifier")
def test_only_the_biased_model_sees_corrupted_rows_and_each_epoch_is_drawn_afresh(spy):
    image = np.arange(25, dtype=np.float32).reshape(5, 5)
    model = NURDClassifier(
        spy(25), biased_transform=PatchRandomization(1), cv=None, biased_max_epochs=2, max_epochs=1
    )
    model.set_params(batch_size=-1).fit(np.tile(image, (20, 1, 1)), np.arange(20) % 2)
    first, second, main = (batch.flatten(1).numpy() for batch in spy.seen)
    assert len(np.unique(np.r_[first, second], axis=0)) == 40
    assert_array_equal(np.sort(first), main)


def test_the_users_module_gives_way_where_the_view_has_another_shape():
    model = fit(quick(JTTClassifier, module=Linear(4)), TABLE)
    assert second_half(TABLE.X).shape[1] != 4
    assert_array_equal(model.error_set_, CONTRADICTS)


def test_sample_weight_defines_the_shortcut():
    # These weights already cancel the shortcut.
    weight = np.where(CONTRADICTS, 1 / CONTRADICTS.mean(), 1 / (1 - CONTRADICTS.mean()))
    with pytest.warns(UserWarning, match="at chance"):
        fit(quick(NURDClassifier), TABLE, sample_weight=weight)


def test_a_biased_model_that_sees_the_meaning_gets_a_warning():
    table = make_table(10_000, flip=[0.5])
    model = NURDClassifier(biased_estimator=LogisticRegression(), max_epochs=3, random_state=0)
    with pytest.warns(UserWarning, match="no better than chance"):
        fit(model, table)

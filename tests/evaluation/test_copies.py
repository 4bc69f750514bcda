"""In the folds that skood draws, copies of a row stay together, unless chance explains them."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from PIL import Image
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.model_selection import KFold
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

from skood import ERMClassifier, NURDClassifier
from skood.corruptions import FeatureMask
from skood.inspection import audit_shortcuts
from skood.model_selection import compare

RNG = np.random.default_rng(0)
ROWS = np.tile(np.arange(200), 3)
Y = RNG.integers(2, size=200)[ROWS]
NUMBERS = RNG.normal(size=(200, 4))[ROWS]
CODES = RNG.integers(30, size=(200, 6))[ROWS]
TEXTS = [" ".join(f"word{code}" for code in row) for row in CODES]
PIXELS = RNG.integers(256, size=(200, 8, 8), dtype=np.uint8)[ROWS]
FRAME = {"ward": CODES[:, 0].astype(str), "age": np.where(CODES[:, 1] < 9, np.nan, CODES[:, 1])}
FRAME["troponin"] = NUMBERS[:, 0]


class Blind(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        return self

    def predict(self, X):
        return np.zeros(X.shape[0] if hasattr(X, "shape") else len(X), dtype=int)


def compared(X, y=Y, **options):
    options = {"groups": np.zeros(600), "baseline": "a", "seeds": 1, "verbose": 0} | options
    return compare({"a": Blind(), "b": Blind()}, X, y, **options)


def share_together(X, same=ROWS, **options):
    """Return the share of the sets of several `same` rows that lie in one fold."""
    folds = pd.Series(compared(X, **options).predictions["a"][0]["fold"]).groupby(same)
    return (folds.nunique()[folds.size() > 1] == 1).mean()


@pytest.mark.parametrize(
    "X",
    [
        pytest.param(NUMBERS, id="numbers"),
        pytest.param(NUMBERS[:, :1], id="one measurement"),
        pytest.param(CODES, id="whole numbers"),
        pytest.param(NUMBERS.tolist(), id="lists"),
        pytest.param(torch.tensor(NUMBERS).bfloat16(), id="tensor"),
        pytest.param(sparse.csr_array(CODES * (CODES % 7 > 0)), id="sparse"),
        pytest.param(pd.DataFrame(FRAME), id="pandas"),
        pytest.param(pl.DataFrame(FRAME), id="polars"),
        pytest.param(pd.DataFrame(FRAME).to_numpy(), id="objects"),
        pytest.param(
            pd.DataFrame({"codes": CODES.tolist(), "age": NUMBERS[:, 0]}), id="lists in pandas"
        ),
        pytest.param(pl.DataFrame([pl.Series(TEXTS, dtype=pl.Object)]), id="objects in polars"),
        pytest.param(RNG.integers(2, size=(200, 14))[ROWS], id="flags"),
        pytest.param(np.c_[(NUMBERS[:, 0] * 1e6).round(), CODES[:, 0] % 2], id="cost and ward"),
        pytest.param(
            ["".join(row) for row in RNG.choice([*"ACGT"], (200, 20))[ROWS]], id="no spaces"
        ),
        pytest.param(TEXTS, id="texts"),
        pytest.param(pd.Series(TEXTS), id="series of texts"),
        pytest.param([("the same premise", text) for text in TEXTS], id="pairs"),
        pytest.param(PIXELS, id="images"),
        pytest.param(list(PIXELS), id="list of images"),
        pytest.param(list(map(Image.fromarray, PIXELS)), id="PIL images"),
    ],
)
def test_copies_share_a_fold(X):
    assert share_together(X) == 1


def test_copies_of_a_file_share_a_fold_under_any_names(tmp_path):
    paths = [tmp_path / f"{row}.png" for row in range(600)]
    for pixels, path in zip(PIXELS, paths, strict=True):
        Image.fromarray(pixels).save(path)
    assert share_together(paths) == 1


@pytest.mark.parametrize("X", [NUMBERS, TEXTS, PIXELS], ids=["numbers", "texts", "images"])
def test_copies_that_were_labelled_differently_share_a_fold_too(X):
    assert share_together(X, y=np.arange(600) // 200 % 2) == 1


def test_the_repeats_of_symptoms_that_go_together_do_not_widen_an_interval():
    rng = np.random.default_rng(0)
    is_ill = Y ^ (rng.random(600) < 0.25)
    X = rng.random((600, 20)) < np.where(is_ill[:, None], 0.93, 0.07)
    repeated, distinct = (
        compared(each).group_intervals["a"][0, 0] for each in (X, rng.random((600, 1)))
    )
    assert np.ptp(repeated) < 1.5 * np.ptp(distinct)


def test_copies_of_coarse_rows_share_a_fold_unless_two_patients_happen_to_be_alike():
    age_pressure_sex = np.random.default_rng(0).integers([20, 90, 0], [90, 170, 2], size=(200, 3))
    assert share_together(age_pressure_sex[ROWS]) > 0.95


def test_an_oversampled_rare_class_keeps_each_original_in_one_fold():
    rows = np.r_[np.arange(300), np.arange(300, 310).repeat(30)]
    assert share_together(RNG.normal(size=(310, 3))[rows], rows) == 1


FEW = RNG.integers([2, 5, 6], size=(600, 3))


@pytest.mark.parametrize(
    "X",
    [
        pytest.param(FEW, id="few values"),
        pytest.param(RNG.integers(20, 90, size=(600, 1)), id="ages"),
        pytest.param(pd.DataFrame({"zip": RNG.integers(110, size=600).astype(str)}), id="codes"),
        pytest.param(pd.get_dummies(pd.DataFrame(FEW).astype(str)), id="one-hot"),
        pytest.param(np.repeat(FEW, 8, axis=1) * RNG.normal(size=24), id="restated columns"),
        pytest.param(sparse.csr_array(FEW), id="sparse"),
        pytest.param([f"the {a} of {b} is {c}" for a, b, c in FEW], id="template"),
    ],
)
def test_repeats_that_chance_explains_are_dealt_apart(X):
    table = pd.DataFrame(X.toarray() if sparse.issparse(X) else X)
    assert share_together(X, table.groupby(list(table.columns)).ngroup()) < 0.1


def test_a_large_share_of_blank_rows_is_dealt_apart_and_other_copies_are_not():
    is_blank = ROWS < 50
    X = np.where(is_blank[:, None], 0, NUMBERS)
    assert share_together(X, np.where(is_blank, -1, ROWS)) == 150 / 151


def test_copies_join_patients_but_do_not_chain_sites():
    patient = np.arange(600) // 2
    for same in (ROWS, patient):
        assert share_together(NUMBERS, same, split_groups=patient) == 1
    site = np.arange(600) // 120
    assert share_together(NUMBERS, site, split_groups=site) == 1


def test_copies_do_not_narrow_the_intervals_of_compare_or_the_audit():
    alone = compared(NUMBERS + np.arange(600)[:, None], by_class=False).group_intervals["a"][0]
    copied = compared(NUMBERS, by_class=False).group_intervals["a"][0]
    assert np.ptp(copied) / np.ptp(alone) == pytest.approx(3**0.5, rel=0.02)
    alone, copied = (
        audit_shortcuts(X, Y, y_pred=Y ^ (CODES[:, 0] < 9), metadata={"c": CODES[:, 1] < 15})
        for X in (None, NUMBERS)
    )
    widths = [np.ptp(each.columns["c"].gap[1:]) for each in (alone, copied)]
    assert widths[1] / widths[0] == pytest.approx(3**0.5, rel=0.1)
    assert ["exact copies" in str(each) for each in (alone, copied, compared(NUMBERS))] == [0, 1, 1]


def test_no_validation_row_has_a_copy_in_training():
    held = ERMClassifier(max_epochs=1, random_state=0).fit(NUMBERS, Y).validation_mask_
    assert held.any()
    assert not set(ROWS[held]) & set(ROWS[~held])


def test_a_biased_model_cannot_learn_copies_by_heart_unless_the_user_draws_the_folds():
    neighbours = KNeighborsClassifier(1)
    model = NURDClassifier(estimator=GaussianNB(), biased_estimator=neighbours, random_state=0)
    model.set_params(biased_transform=FeatureMask(0))
    with pytest.warns(UserWarning, match="its biased model is at chance"):
        assert model.fit(NUMBERS, Y).biased_accuracy_ < 0.6
    with pytest.warns(UserWarning, match="next to no contradicting rows"):
        assert model.set_params(cv=KFold(3)).fit(NUMBERS, Y).biased_accuracy_ > 0.99

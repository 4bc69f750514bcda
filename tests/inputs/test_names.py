"""Rows and columns that carry names are never matched by position when the names disagree."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import ShuffleSplit, cross_val_score, train_test_split
from torch import nn

from skood import ERMClassifier, NURDClassifier, RobustClassifier
from skood.corruptions import FeatureMask
from skood.feature_extraction import FrozenFeatures
from skood.inspection import audit_shortcuts
from skood.metrics import (
    group_report,
    make_group_scorer,
    make_nuisance_scorer,
    sensitivity_at_specificity,
    worst_group_accuracy,
)
from skood.model_selection import compare

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(200, 3)), columns=[*"abc"])
Y, SITE = (X.a > 0) * 1, (X.b > 0) * 1
MODEL = ERMClassifier(estimator=LogisticRegression())
FITTED = ERMClassifier(estimator=LogisticRegression()).fit(X, Y)

CALLS = {
    "y": lambda v: MODEL.fit(X, v),
    "groups": lambda v: RobustClassifier().fit(X, Y, groups=v),
    "nuisance": lambda v: NURDClassifier().fit(X, Y, nuisance=v.to_frame()),
    "sample_weight": lambda v: MODEL.fit(X.to_numpy(), Y, sample_weight=v),
    "split_groups": lambda v: MODEL.fit(X, Y, split_groups=v),
    "y_val": lambda v: ERMClassifier().fit(X, Y, X_val=X, y_val=v),
    "score": lambda v: FITTED.score(X, v),
    "worst group": lambda v: worst_group_accuracy(Y, v, groups=SITE),
    "report": lambda v: group_report(Y, Y, groups=v),
    "sensitivity": lambda v: sensitivity_at_specificity(Y, v / 2, specificity=0.9),
    "group scorer": lambda v: make_group_scorer()(FITTED, X, Y, groups=v),
    "nuisance scorer": lambda v: make_nuisance_scorer(FeatureMask(0))(FITTED, X, v),
    "compare": lambda v: compare([MODEL, DummyClassifier()], X, Y, groups=v),
    "y_pred": lambda v: audit_shortcuts(None, Y, y_pred=v, metadata=X),
    "metadata": lambda v: audit_shortcuts(None, Y, metadata={"site": v}),
}


@pytest.mark.parametrize("call", CALLS)
def test_the_same_rows_in_another_order_are_refused(call, routing):
    with pytest.raises(ValueError, match="same index in different orders"):
        CALLS[call](Y.sample(frac=1, random_state=0))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ([*"abcd"], [*"abce"]),
        ([0, 2, 3, 5], [0, 1, 4, 5]),
        ([7, 2, 9, 5], [8, 1, 0, 3]),
        ([0, 1, 0, 1], [0, 0, 1, 1]),
    ],
)
def test_other_rows_are_refused(ours, theirs):
    y_true, y_pred = (pd.Series([0, 1, 0, 1], index) for index in (ours, theirs))
    with pytest.raises(ValueError, match="y_true and y_pred have .*index"):
        worst_group_accuracy(y_true, y_pred, groups=[0] * 4)


@pytest.mark.parametrize(
    "frame",
    [
        train_test_split(X, random_state=0)[0],
        X[X.c > -1],
        X.sample(frac=1, replace=True, random_state=0),
        pd.concat([X[:100], X[100:].reset_index(drop=True)]),
        X.set_axis([f"p{i}" for i in range(200)]),
    ],
    ids=["shuffled part", "filtered", "resampled", "joined", "named"],
)
def test_a_fresh_index_goes_by_position_where_it_can_mean_nothing_else(frame):
    y = pd.Series((frame.a > 0).to_numpy())
    assert MODEL.fit(frame, y).score(frame, y) > 0.95
    assert cross_val_score(MODEL, frame, y, cv=2, error_score="raise").min() > 0.9
    nurd = NURDClassifier(estimator=LogisticRegression(), biased_estimator=LogisticRegression())
    result = compare(
        [MODEL, nurd.set_params(cv=2)],
        frame,
        y,
        groups=y * 0,
        nuisance=y ^ (np.arange(len(y)) % 4 == 0),
        cv=ShuffleSplit(1, test_size=0.3),
        seeds=1,
        verbose=0,
    )
    assert min(result.to_dict()["worst"]) > 0.7


@pytest.mark.parametrize("labels", [[0, 1, 2], [5, 7, 9], [("a", 1), ("a", 2), ("b", 1)]])
def test_columns_whose_names_are_no_strings_must_keep_their_order(labels):
    frame = X.set_axis(labels, axis=1)
    network = nn.Sequential(nn.Linear(3, 2), nn.Linear(2, 2))
    calls = [
        ERMClassifier(max_epochs=3, random_state=0).fit(frame, Y).predict,
        MODEL.fit(frame, Y).predict,
        FeatureMask(0).fit(frame).transform,
        FrozenFeatures(network).fit(frame).transform,
    ]
    for call in calls:
        np.testing.assert_array_equal(call(pd.DataFrame(X.to_numpy())), call(frame))
        for other in (frame.iloc[:, ::-1], frame.set_axis([*labels[:2], 99], axis=1)):
            with pytest.raises(ValueError, match="same names as in fit, in the same order"):
                call(other)
    with pytest.raises(ValueError, match="X_val has the column"):
        ERMClassifier().fit(frame, Y, X_val=frame.iloc[:, ::-1], y_val=Y)
    with pytest.raises(ValueError, match="column c where the training frame had a"):
        FrozenFeatures(network).fit(X).transform(X.iloc[:, ::-1])


@pytest.mark.parametrize("library", [pd, pl])
def test_probabilities_named_after_the_classes_are_matched_by_name(library):
    y, ill = np.array(["well", "ill"])[Y], 1 / (1 + np.exp(-X.a - X.c).to_numpy())
    proba = library.DataFrame({"well": 1 - ill, "Ill": ill})
    report = group_report(y, proba, groups=SITE, metric="roc_auc", n_resamples=0)
    assert report.average == pytest.approx(roc_auc_score(Y, ill))
    found = sensitivity_at_specificity(y, proba, specificity=0.9, pos_label="ill")
    assert found == sensitivity_at_specificity(Y, ill, specificity=0.9)
    with pytest.raises(ValueError, match="named 'Ill', but .* for the class 'well'"):
        group_report(y, proba["Ill"], groups=SITE, metric="roc_auc")
    with pytest.raises(ValueError, match="one column for each class"):
        group_report(y, library.DataFrame({"sick": ill, "well": ill}), groups=SITE)

"""The report tells the truth, and users' names stay text in it."""

import re
from dataclasses import replace

import joblib
import numpy as np
import pandas as pd
import pytest
from helpers import Head, make_table
from matplotlib import pyplot
from numpy.testing import assert_array_equal
from sklearn.base import clone

from skood import ERMClassifier, RobustClassifier, XRMClassifier
from skood.metrics import worst_group_accuracy
from skood.modules import MLP

NAMES = np.array(["<b>old</b>", r"$\new$"])
TABLE, FRESH = make_table(3000), make_table(40_000, seed=1)


@pytest.fixture(scope="module")
def model():
    scanner = pd.Series(NAMES[TABLE.shortcut], name="scanner").where(np.arange(3000) < 200)
    return RobustClassifier(Head(), random_state=0).fit(TABLE.X, TABLE.y, nuisance=scanner)


def test_the_intervals_hold_the_gain_and_the_cost_on_fresh_rows(model):
    erm = ERMClassifier(Head(), freeze_backbone=True, class_weight="balanced", random_state=0)
    before, after = (each.predict(FRESH.X) for each in (erm.fit(TABLE.X, TABLE.y), model))
    worst = [worst_group_accuracy(FRESH.y, each, groups=FRESH.shortcut) for each in (before, after)]
    (_, low, high), gain = model.report_.worst_group_gain, worst[1] - worst[0]
    assert 0.1 < low < gain < high < low + 0.15
    (_, low, high), change = model.report_.accuracy_change, np.mean(after == FRESH.y)
    assert low < change - np.mean(before == FRESH.y) < high < 0


def test_the_groups_are_counted_and_named_as_the_user_named_them(model):
    counts = {group["name"]: group["rows"] for group in model.report_.groups}
    assert counts == {
        f"class {y}, scanner {str(NAMES[z])!r}": np.sum((TABLE.y == y) & (TABLE.shortcut == z))
        for y in (0, 1)
        for z in (0, 1)
    }


def test_the_text_answers_each_question_in_order(model):
    text = str(model.report_)
    titles = re.findall(r"^What (.*)", text, re.M)
    assert titles == ["was known", "was found", "was tried", "was chosen", "would help most"]
    words = " ".join(text.split())
    assert "The nuisance of 200 of the 3,000 rows." in words
    assert f"{np.sum(TABLE.shortcut != TABLE.y)} rows contradict it" in words
    assert f"changes by {100 * model.report_.worst_group_gain[0]:+.1f} points" in words
    assert "The groups are inferred" in words


def test_the_plot_draws_each_estimate_and_keeps_names_as_text(model):
    figure = model.report_.plot()
    figure.canvas.draw()  # This fails if a name is typeset as mathematics.
    pyplot.close(figure)
    for line, key in zip(figure.axes[0].lines, ["baseline", "chosen"], strict=True):
        assert list(line.get_xdata()) == [100 * group[key][0] for group in model.report_.groups]


def test_many_groups_are_cut_to_the_worst(model):
    report = replace(model.report_, groups=model.report_.groups * 5)
    assert "8 more groups" in str(report)
    with pytest.raises(ValueError, match="nothing to plot"):
        replace(report, groups=[]).plot()


def test_a_guess_gains_much_for_one_point_and_claims_nothing():
    table, fresh = (make_table(n, flip=[0.1], signal=2, seed=n) for n in (5000, 40_000))
    model = RobustClassifier(MLP, module__hidden_layer_sizes=(), random_state=0).fit(
        table.X, table.y
    )
    erm = ERMClassifier(MLP, module__hidden_layer_sizes=(), class_weight="auto", random_state=0)
    before, after = (m.predict(fresh.X) == fresh.y for m in (erm.fit(table.X, table.y), model))
    contradicts = fresh.shortcut != fresh.y
    assert after.mean() > before.mean() - 0.012
    assert after[contradicts].mean() > before[contradicts].mean() + 0.08

    report, chosen = model.report_, model.best_estimator_
    assert (type(chosen), report.worst_group_gain) == (XRMClassifier, None)
    assert 0 < chosen.strength < 1
    assert np.ptp([each["score"] for each in report.candidates]) <= 0.01
    assert sorted(group["name"] for group in report.groups) == ["class 0", "class 1"]
    assert f"XRM goes {chosen.strength:.0%} of the way" in str(report)
    again = clone(chosen).fit(table.X, table.y)
    assert_array_equal(again.predict_proba(table.X), model.predict_proba(table.X))


def test_jobs_do_not_change_the_result():
    X, y, shortcut = TABLE.X[:200], TABLE.y[:200], TABLE.shortcut[:200]
    one, two = (RobustClassifier(Head(), n_jobs=n, random_state=0) for n in (1, 2))
    assert one.fit(X, y, nuisance=shortcut).report_.candidates
    with joblib.parallel_config("multiprocessing"):  # Forked workers need not import torch.
        assert one.report_ == two.fit(X, y, nuisance=shortcut).report_

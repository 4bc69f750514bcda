"""In every report, as text, HTML or a plot, users' text stays text."""

import io
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from helpers import Head, make_table
from matplotlib import pyplot
from sklearn.naive_bayes import GaussianNB

from skood import RobustClassifier
from skood.inspection import audit_shortcuts
from skood.metrics import group_report
from skood.model_selection import compare

TABLE = make_table(300)
NAME = "<b>$\\x$\nB\x1b[2J\u202e\u2028"
SHOWN = r"B\x1b[2J\u202e\u2028"
Y, VALUES = np.array(["well", NAME])[TABLE.y], np.array(["old", NAME])[TABLE.shortcut]


def compared():
    models, metrics = {NAME: GaussianNB(), "b": GaussianNB()}, {NAME: "accuracy", "m": "f1_macro"}
    return compare(models, TABLE.X, Y, groups=VALUES, baseline=NAME, metric=metrics, verbose=0)


def robust():
    model = RobustClassifier(Head(), random_state=0)
    return model.fit(TABLE.X, Y, nuisance=pd.Series(VALUES, name=NAME)).report_


@pytest.mark.parametrize(
    "make",
    [
        lambda: group_report(Y, Y, groups=VALUES),
        compared,
        lambda: compared().by_group,
        lambda: audit_shortcuts(
            None, Y, y_pred=np.where(VALUES == NAME, NAME, "well"), metadata={NAME: VALUES}
        ),
        robust,
    ],
    ids=["group_report", "compare", "by_group", "audit", "RobustClassifier"],
)
def test_markup_and_control_characters_are_shown_and_do_nothing(make):
    report, parser, tags, words = make(), HTMLParser(), [], []
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), words.append
    parser.feed(report._repr_html_())
    assert "b" not in tags
    for text in (str(report), "".join(words)):
        assert SHOWN in text
        assert "$\nB" not in text
        assert text.replace("\n", "").isprintable()
    figure = report.plot().figure
    pyplot.close(figure)
    figure.savefig(io.BytesIO())  # This warns of a character with no glyph, and fails on bad maths.


def test_letters_of_any_script_and_their_joiners_are_left_alone():
    name = "مي\u200cخندم 東京"
    assert name in str(group_report([0, 1], [0, 1], groups=[name] * 2))

"""A column of a Hugging Face data set works wherever a list does."""

import datasets
import numpy as np
import pytest
from helpers import make_images, make_pairs, make_table, quick
from numpy.testing import assert_array_equal, assert_equal
from PIL import Image
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from skood import ERMClassifier, NURDClassifier
from skood.corruptions import FeatureMask, NGramRandomization, PatchRandomization
from skood.datasets import has_negation
from skood.inspection import audit_shortcuts
from skood.metrics import group_report, hans_accuracy
from skood.model_selection import compare

PAIRS = make_pairs(120)
LISTS = {
    "text": [" ".join(pair) for pair in PAIRS.X],
    "image": list(map(Image.fromarray, make_images(120).X)),
    "row": make_table(120).X.tolist(),
    "label": PAIRS.y.tolist(),
    "site": PAIRS.site.tolist(),
    "shortcut": PAIRS.shortcut.tolist(),
    "weight": np.linspace(1, 2, 120).tolist(),
    "patient": (np.arange(120) // 2).tolist(),
    "verdict": ["entailment", "neutral", "neutral"] * 40,
}
DATA = datasets.Dataset.from_dict(LISTS)
WORDS = make_pipeline(CountVectorizer(), LogisticRegression())


def assert_alike(call):
    assert_equal(call(DATA), call(LISTS))


@pytest.mark.parametrize("column", ["text", "image", "row"])
@pytest.mark.filterwarnings("ignore:NURDClassifier is no better than chance")
def test_every_argument_of_fit_can_be_a_column(column, tiny):
    def proba(data):
        model = quick(NURDClassifier, biased_transform=None, biased_estimator=LogisticRegression())
        model.set_params(max_epochs=1, module=tiny["bert"] if column == "text" else None)
        names = {"groups": "site", "sample_weight": "weight", "nuisance": "shortcut"}
        names |= {"X": column, "y": "label"}
        arguments = {key + end: data[name] for key, name in names.items() for end in ("", "_val")}
        return model.fit(**arguments, split_groups=data["patient"]).predict_proba(data[column])

    assert_alike(proba)


@pytest.mark.parametrize("form", ["numpy", "torch", "pandas"])
def test_a_formatted_data_set_gives_the_same_model(form):
    data, model = DATA.with_format(form), quick(ERMClassifier, max_epochs=1)
    expected = model.fit(LISTS["image"], LISTS["site"]).predict_proba(LISTS["image"])
    assert_array_equal(
        model.fit(DATA["image"], data["site"]).predict_proba(DATA["image"]), expected
    )


def test_corruptions_and_nuisances_take_a_column():
    assert_alike(lambda data: NGramRandomization(random_state=0).fit_transform(data["text"]))
    assert_alike(lambda data: FeatureMask([0]).fit(data["row"]).transform(data["row"]))
    assert_alike(lambda data: has_negation(data["text"]))
    shuffle = PatchRandomization(4, random_state=0)
    assert_alike(lambda data: np.array(shuffle.fit(data["image"]).transform(data["image"])))


def test_metrics_take_columns():
    def report(d):
        return group_report(d["site"], d["shortcut"], groups=d["label"], sample_weight=d["weight"])

    assert_alike(lambda data: str(report(data)))
    assert_alike(
        lambda d: hans_accuracy(d["verdict"], d["verdict"][::-1], sample_weight=d["weight"])
    )


@pytest.mark.filterwarnings("ignore:NURDClassifier (has next to no|is no better than chance)")
def test_compare_takes_columns():
    nurd = quick(NURDClassifier, biased_transform=None, biased_estimator=LogisticRegression())
    models = {"plain": LogisticRegression(), "NURD": nurd}

    def scores(d):
        columns = {"groups": d["site"], "split_groups": d["patient"], "nuisance": d["shortcut"]}
        settings = {"cv": 2, "seeds": 1, "baseline": "plain"}
        return compare(models, d["row"], d["label"], **columns, **settings).group_scores

    assert_alike(scores)


def test_the_audit_takes_columns():
    def audit(d):
        columns = {"metadata": {"site": d["site"]}, "split_groups": d["patient"]}
        model = WORDS.fit(LISTS["text"], LISTS["label"])
        return audit_shortcuts(d["text"], d["label"], estimator=model, concepts=False, **columns)

    assert_alike(lambda data: str(audit(data)))


@pytest.mark.parametrize(
    "call",
    [
        lambda data: ERMClassifier().fit(data, LISTS["label"]),
        lambda data: ERMClassifier().fit(data, None),
        lambda data: ERMClassifier().fit(LISTS["row"], data),
        lambda data: ERMClassifier().fit(LISTS["row"], LISTS["label"], groups=data),
        lambda data: NGramRandomization().transform(data),
        lambda data: PatchRandomization().transform(data),
        lambda data: FeatureMask([0]).transform(data),
        lambda data: audit_shortcuts(data, LISTS["label"]),
        lambda data: compare([ERMClassifier(), WORDS], data, LISTS["label"], groups=LISTS["site"]),
        lambda data: group_report(data, LISTS["label"], groups=LISTS["site"]),
    ],
)
def test_a_whole_data_set_is_refused_with_its_columns(call):
    for whole in (DATA, datasets.DatasetDict(train=DATA), DATA.to_iterable_dataset()):
        with pytest.raises(ValueError, match=r"whole Hugging Face .* Its columns are .*'patient'"):
            call(whole)


def test_a_streamed_column_is_refused():
    with pytest.raises(ValueError, match=r"streaming data set.*list\(X\)"):
        ERMClassifier().fit(DATA.to_iterable_dataset()["text"], LISTS["label"])

"""Store what names skood's private modules: results, a text Pipeline and a tokenizer's class.

Run it from tests/ with the released skood, and never change the file afterwards:

    python -m stored.make_results stored/results/format_2.pkl
"""

import contextlib
import pickle
import sys
import tempfile
import warnings
from pathlib import Path

from helpers import make_pairs, make_table
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from tiny_models import save_all

from skood import ERMClassifier, GroupDROClassifier, NURDClassifier
from skood.corruptions import FeatureMask, PremiseMask
from skood.inspection import audit_shortcuts
from skood.metrics import group_report
from skood.model_selection import compare

TABLE, PAIRS = make_table(200), make_pairs(80)
SHORT = {"max_epochs": 2, "random_state": 0}


def make():
    X, y, site = TABLE.X, TABLE.y, TABLE.site
    model = ERMClassifier(**SHORT).fit(X, y)
    results = [
        group_report(y, model.predict(X), groups=site),
        audit_shortcuts(X, y, FeatureMask([0, 1]), estimator=model, metadata={"site": site}, cv=2),
        compare([model, GroupDROClassifier(**SHORT)], X, y, groups=site, cv=2, seeds=2),
    ]
    pipeline = make_pipeline(PremiseMask(), CountVectorizer(), MultinomialNB())
    text = NURDClassifier(estimator=pipeline, random_state=0)
    text.fit(PAIRS.X, PAIRS.y, nuisance=PAIRS.shortcut)
    save_all(Path())
    # Only the wrapper is skood's to keep opening. transformers' own objects are left out.
    tokenizer = ERMClassifier("bert", **SHORT).fit(PAIRS.X, PAIRS.y).module_.tokenizer
    return {
        "results": [(result, str(result)) for result in results],
        "pipeline": (text, text.predict_proba(PAIRS.X)),
        "tokenizer": type(tokenizer),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)  # The fits are too short to be any good.
    with (
        open(sys.argv[1], "xb") as file,
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
    ):
        pickle.dump(make(), file)

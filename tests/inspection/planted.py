"""Rows with planted suspects, models whose rules are known, and ways to read an audit."""

from html.parser import HTMLParser

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils import Bunch


def draw(n, *flips, seed=0):
    """Return labels, and for each of `flips` a copy of them in which that share is wrong."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=n)
    return y, *(y ^ (rng.random(n) < flip) for flip in flips)


def write(*columns, most_noise=10, seed=0):
    """Join the columns' words. Codes of noise follow, so that lengths vary and few texts recur."""
    rng = np.random.default_rng(seed + 500)
    sizes = rng.integers(min(most_noise, 2), most_noise + 1, len(columns[0]))
    noise = (" ".join(f"w{k}" for k in rng.integers(40, size=size)) for size in sizes)
    return [" ".join(filter(None, row)) for row in zip(*columns, noise, strict=True)]


def make_notes(n=600, flip=0.1, seed=0):
    """The verb is the signal, which is right 80% of the time, and the pronoun is the shortcut."""
    y, signal, shortcut = draw(n, 0.2, flip, seed=seed)
    words = np.where(shortcut, "she", "he"), np.where(signal, "prescribes", "operates")
    return Bunch(X=write(*words, seed=seed), y=y, signal=signal, shortcut=shortcut)


def make_frame(n=600, flip=0.1, seed=0):
    """The assay is the signal, which is right 84% of the time, and the scanner is the shortcut."""
    y, shortcut = draw(n, flip, seed=seed)
    assay, noise = np.random.default_rng(seed + 1000).normal(size=(2, n))
    columns = {"assay": assay + 2 * y, "scanner": np.where(shortcut, "new", "old"), "noise": noise}
    return Bunch(X=pd.DataFrame(columns), y=y, shortcut=shortcut)


def bag_of_words(X, y, **params):
    return make_pipeline(CountVectorizer(**params), LogisticRegression()).fit(X, y)


def rule(function):
    """Return a model that gives class 1 where `function(X)` holds."""
    return Bunch(predict=lambda X: np.asarray(function(X)).astype(int))


def has(texts, *words):
    return np.array([any(word in text.split() for word in words) for text in texts])


def with_word(audit, word):
    (suspect,) = (each for each in audit.suspects if word in each.words)
    return suspect


def named(audit, part):
    """Return the one suspect that has `part` in its name, or in a name that it took over."""
    (suspect,) = (s for s in audit.suspects if any(part in name for name in (s.name, *s.also)))
    return suspect


def text_of(result):
    return " ".join(str(result).split())


def run_advice(result, **names):
    """Run the code that ends an audit."""
    code = str(result).rpartition("\n\n")[2]
    exec("\n".join(line.strip() for line in code.splitlines()), names)
    return names


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    @property
    def pictures(self):
        return [attrs for tag, attrs in self.tags if tag == "img"]

"""Open the right source of candidates for `X`, and read what the user has named."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from skood._inputs.data import Data
from skood._inputs.formats import ImageFormat, InputFormat, read_rows
from skood._inputs.images.rows import ImageRows
from skood._inputs.kinds import is_raw_table, kind_of
from skood._inputs.nuisance import Named
from skood._inputs.rows import PlainRows
from skood._inputs.text.rows import TextRows
from skood._utils.seeding import Seed
from skood.corruptions._words import fold, read_phrases
from skood.inspection._suspects.candidates import Source
from skood.inspection._suspects.images import Images
from skood.inspection._suspects.tables import Table
from skood.inspection._suspects.texts import Texts


class Wanted(NamedTuple):
    """The user's own families of `phrases`, and the keys of the suspects they have `confirmed`."""

    phrases: list[tuple[str, ...]]
    confirmed: list[tuple]

    @classmethod
    def read(cls, concepts: Any, estimator: Any) -> "Wanted":
        concepts = [concepts] if isinstance(concepts, Named) else concepts
        if concepts is None or concepts is False:
            concepts = []
        if not isinstance(concepts, list | tuple):
            concepts = sorted(read_phrases(concepts, "concepts"))
        confirmed = [each._key for each in concepts if isinstance(each, Named)]
        phrases = [
            read_phrases(each if isinstance(each, list | tuple | set) else [each], "concepts")
            for each in concepts
            if not isinstance(each, Named)
        ]
        # A search holds the model that it chose, which may be a Pipeline that ends with one.
        while not hasattr(estimator, "_confirmed"):
            inner = getattr(estimator, "best_estimator_", None)
            inner = estimator.steps[-1][1] if hasattr(estimator, "steps") else inner
            if (estimator := inner) is None:
                break
        return cls(
            list(filter(None, phrases)), confirmed or list(getattr(estimator, "_confirmed", ()))
        )

    def keys(self, source: Source) -> list[tuple]:
        families = self.phrases if isinstance(source, Texts) else []
        own = [("words", None, "", tuple(dict.fromkeys(map(fold, each)))) for each in families]
        return [*self.confirmed, *own]


def is_table(X: Any) -> bool:
    return is_raw_table(X) or kind_of(X) == "table"


def open_source(
    X: Any,
    data: Data,
    seed: Seed,
    settings: dict[str, Any] | None = None,
    concepts: Sequence[str] | None = None,
    channel_axis: int | str = "auto",
    verbose: int | str = 0,
) -> Source:
    """A pretrained model runs only with `settings` for it, and a zero-shot one with `concepts`."""
    if is_table(X):
        return Table(X, data, seed)
    rows, found = read_rows(X, channel_axis=channel_axis)
    if isinstance(rows, TextRows) and settings is not None:
        return Texts(rows, data, {k: settings[k] for k in settings.keys() & {"device", "memory"}})
    if isinstance(rows, ImageRows) and isinstance(found, ImageFormat):
        return Images(X, rows, found, data, settings, concepts, seed, verbose)
    return source_of(rows, found, data, seed)


def source_of(rows: PlainRows, found: InputFormat, data: Data, seed: Seed) -> Source:
    """Return the source for rows that have been read. It runs no pretrained model."""
    if isinstance(rows, TextRows):
        return Texts(rows, data, None)
    if isinstance(rows, ImageRows) and isinstance(found, ImageFormat):
        return Images(None, rows, found, data, None, None, seed, 0)
    return Table(rows.take(np.arange(len(rows))), data, seed)

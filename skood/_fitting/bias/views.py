"""A view is what a biased model sees of each row, in place of the whole row."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import sparse

from skood._fitting.backbone import FeatureRows
from skood._fitting.sklearn_models import clone_for, for_transformer
from skood._inputs.data import Data
from skood._inputs.formats import Target, read_rows
from skood._inputs.images.arrays import FAR_ABOVE_ONE
from skood._inputs.images.rows import ImageRows
from skood._inputs.nuisance import NuisanceRows
from skood._inputs.rows import Rows
from skood._inputs.tables.reading import ClassifierRows, RawTableRows
from skood._inputs.tables.rows import TableRows
from skood._inputs.text.rows import TextRows
from skood._training.trainer import Trainer
from skood._utils.messages import warn_caller
from skood._utils.seeding import Seed
from skood.corruptions._corruption import as_batch_corruption
from skood.modules._building import is_default

_OUTPUT = "biased_transform(X)"


class View:
    """Known nuisance values if there are any, else `transform` of the rows, else the rows.

    A corruption's `transform` is never called: it alters each batch afresh as that is read. Any
    other transformer is fitted on the rows at `positions` alone, since it may learn from labels.

    `rows` is the view of all of `data`, and `trainer` trains a network that suits it. With
    `counts_words`, that is a bag of words if the view is text: words are what a corruption leaves
    of a text, and counting them takes no pass through an encoder. Unless it is `for_network`, a
    table is transformed whole, so that a classifier gets it with its names and categories.
    """

    def __init__(
        self,
        transform: Any,
        data: Data,
        positions: np.ndarray,
        trainer: Trainer,
        seed: Seed,
        *,
        for_network: bool = True,
        counts_words: bool = False,
    ) -> None:
        self.seed, self.nuisance = seed, data.nuisance
        self.counts_words = counts_words and isinstance(data.rows.plain, TextRows)
        self.transformer = self.corruption = None
        self.other: tuple[Data, Rows] | None = None
        plain = data.rows.plain
        if data.nuisance is None and transform is not None:
            if for_network or not isinstance(plain, TableRows):
                self.corruption = as_batch_corruption(transform, plain)
            if self.corruption is None:
                self.transformer = clone_for(transform, plain, seed)
                X = for_transformer(self.transformer, plain, positions)
                self.transformer.fit(X, data.labels(positions))

        if self.transformer is None:
            self.rows = self._make(data)
        else:
            output = self._transform(data)
            axis: int | str = "auto"
            if isinstance(plain, ImageRows) and getattr(output, "shape", None) == plain.layout:
                axis = plain.channel_axis or "auto"
            target: Target = "default"
            if isinstance(plain, ClassifierRows):
                target = "raw" if isinstance(plain, RawTableRows) else "classifier"
            if isinstance(plain, TableRows) and trainer.module is not None:
                target = "module"
            rows, self.output_format = read_rows(
                output, channel_axis=axis, name=_OUTPUT, target=target
            )
            self.rows = self._base(data).prepare_likewise(rows)
        self.suits_main_model = data.nuisance is None and data.rows.suits_same_network(self.rows)
        fits_module = self.suits_main_model and not self.counts_words
        self.trainer = trainer if fits_module else trainer.with_default_network()
        if fits_module and self.transformer is not None and not is_default(trainer.module):
            _check_scale(self.rows.plain, plain)

    @property
    def is_worth_keeping(self) -> bool:
        """Tell whether the view is costly to make, and would be the same for other `positions`."""
        is_costly = isinstance(self.rows, FeatureRows | TextRows | NuisanceRows)
        return self.transformer is None and is_costly

    def of(self, data: Data) -> Rows:
        """Return the same view of other rows."""
        if self.other is None or self.other[0] is not data:
            self.other = data, self._make(data)
        return self.other[1]

    def _base(self, data: Data) -> Rows:
        return data.rows.plain if self.counts_words else data.rows

    def _make(self, data: Data) -> Rows:
        if data.nuisance and self.nuisance:
            return data.nuisance.as_rows(self.nuisance)
        if self.transformer is not None:
            rows = self.output_format.read(self._transform(data), _OUTPUT)
            return self._base(data).prepare_likewise(rows)
        if self.corruption is None or not self.corruption.transforms:
            return self._base(data)
        corrupted = self._base(data).corrupted(self.corruption, self.seed.numpy())
        if isinstance(corrupted, TextRows):
            is_fixed = not (self.corruption.is_random or corrupted.augmentation)
            return corrupted.corrupted_once() if is_fixed else corrupted
        return corrupted

    def _transform(self, data: Data) -> Any:
        assert self.transformer is not None
        rows, everything = data.rows.plain, np.arange(len(data))
        parts: Iterable = [everything] if rows.in_memory else rows.chunks(everything)
        outputs = [
            self.transformer.transform(for_transformer(self.transformer, rows, part))
            for part in parts
        ]
        stack = sparse.vstack if sparse.issparse(outputs[0]) else np.concatenate
        output = outputs[0] if len(outputs) == 1 else stack(outputs)
        n_rows = output.shape[0] if hasattr(output, "shape") else len(output)
        if n_rows != len(data):
            raise ValueError(
                f"biased_transform returned {n_rows} rows for {len(data)}. It must keep each row."
            )
        is_one_column = getattr(output, "ndim", 2) == 1 and np.asarray(output).dtype.kind in "buif"
        return np.asarray(output)[:, None] if is_one_column else output


def _check_scale(view: Rows, rows: Rows) -> None:
    """A transformer that turns uint8 into floats has usually not divided them by 255."""
    if isinstance(rows, ImageRows):
        first = np.arange(min(len(rows), 8))
        if view.batch(first).max() > FAR_ABOVE_ONE and rows.batch(first).max() <= 1:
            warn_caller(
                "biased_transform returns pixels far above 1 that are not uint8, so the network "
                "sees them on another scale than X. Return uint8, or floats from 0 to 1."
            )

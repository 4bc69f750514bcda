"""What every corruption shares: checks, seeding, and scikit-learn's interface."""

from abc import ABC, abstractmethod
from functools import partial
from math import isfinite
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags

from skood._inputs.containers import as_container, spread
from skood._inputs.images.arrays import (
    CHANNEL_AXIS_CONSTRAINT,
    as_images,
    channels_first,
    check_finite,
    check_images,
    find_channel_axis,
    row_chunks,
)
from skood._inputs.images.picture import Rendering
from skood._inputs.images.sources import ImageSource
from skood._inputs.text.strings import in_form_of
from skood._utils.seeding import Seed
from skood._utils.sklearn_private import check_constraints
from skood.corruptions._forms import (
    corrupt_source,
    image_source_for,
    images_in_form_of,
    texts_for,
    to_batch,
)


# No `set_output` applies here, and its wrappers would stand between a warning and the user's line.
class Corruption(TransformerMixin, BaseEstimator, ABC, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """A stateless transformer that destroys meaning.

    A subclass stores its parameters, `random_state` among them if it draws anything, declares
    their constraints, and implements the abstract method of its kind of input.
    """

    _parameter_constraints: dict[str, list] = {}

    @abstractmethod
    def transform(self, X: Any) -> Any: ...

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Return `transform(X)`, which makes every check that `fit` does. `y` is ignored."""
        return self.transform(X)

    def _seed(self) -> Seed:
        return Seed.of(getattr(self, "random_state", None))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags


class TextCorruption(Corruption, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """A corruption of texts, or of pairs of them."""

    @abstractmethod
    def _corrupt(self, texts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return a corrupted copy of an object array of strings, of shape (n, 1) or (n, 2).

        Estimators call this on every training batch, after `check_constraints` and `_check_texts`.
        It draws for each row independently, and only from `rng`.
        """

    def _check_texts(self, texts: np.ndarray) -> None:
        """Raise or warn if this corruption does not suit `texts`, which are all the rows."""

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check the parameters against the texts. Nothing is learned.

        Parameters
        ----------
        X : list, array, series or frame of shape (n,), (n, 1) or (n, 2)
            The texts, or pairs of them with the premise first.
        y : None
            Ignored.

        Returns
        -------
        self : object
            This corruption.
        """
        self._read(as_container(X, "X"))
        return self

    def transform(self, X: Any) -> Any:
        """Corrupt each row. There is no need to call `fit` first.

        Parameters
        ----------
        X : list, array, series or frame of shape (n,), (n, 1) or (n, 2)
            The texts, or pairs of them with the premise first. They are left as they are.

        Returns
        -------
        X_corrupted : list, array, series or frame
            New texts, in the container and layout of `X`.
        """
        X = as_container(X, "X")
        return in_form_of(X, self._corrupt(self._read(X), self._seed().numpy()))

    def _read(self, X: Any) -> np.ndarray:
        check_constraints(self)
        texts = texts_for(X, type(self).__name__)
        self._check_texts(texts)
        return texts

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = []
        return tags


class ImageCorruption(Corruption, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """A corruption of images, which has a `channel_axis` parameter."""

    _parameter_constraints = {"channel_axis": CHANNEL_AXIS_CONSTRAINT}

    # `transform` goes through an array in chunks that stay in the processor's cache. What a seed
    # draws depends on their size, so a corruption that draws must keep this one.
    _values_per_chunk = 2**20

    channel_axis: int | str
    _rendering: Rendering = "auto"

    @abstractmethod
    def _write(self, batch: torch.Tensor, out: torch.Tensor, generator: torch.Generator) -> None:
        """Write the corruption of an (n, c, h, w) batch into `out`, and leave the batch alone.

        `out` is contiguous, with the batch's shape and device. This draws for each row
        independently, and only from `generator`, which is on that device. It never makes the host
        wait for a GPU, by reading a value from it or by copying one to it.
        """

    def _result_dtype(self, batch: torch.Tensor) -> torch.dtype:
        """Return the dtype of `out`. If uint8 becomes floats, `_write` must divide it by 255."""
        return batch.dtype

    def _corrupt(self, batch: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
        """Return a corrupted copy of an (n, c, h, w) batch, with its shape and device.

        Estimators call this on every training batch, after `check_constraints`.
        """
        out = batch.new_empty(batch.shape, dtype=self._result_dtype(batch))
        self._write(batch, out, generator)
        return out

    def _corrupt_array(self, X: Any, channel_axis: int | str, generator: torch.Generator) -> Any:
        """Corrupt images of one shape, and return them in the container and layout of `X`."""
        images = as_images(X)
        axis = find_channel_axis(images.shape, channel_axis)
        dtype = self._result_dtype(to_batch(images[:0], axis))
        # numpy asks for huge pages, which are much faster to write for the first time than torch's.
        corrupted = np.empty_like(images, dtype=torch.empty(0, dtype=dtype).numpy().dtype)
        out = torch.from_numpy(channels_first(corrupted, axis))
        for rows in row_chunks(images, self._values_per_chunk):
            batch = to_batch(images[rows], axis)
            # The sum takes every core, and brings the chunk into the cache. It may merely overflow.
            if batch.is_floating_point() and not isfinite(batch.sum()):
                check_finite(images, rows)
            if out[rows].is_contiguous():
                self._write(batch, out[rows], generator)
            else:
                out[rows] = self._corrupt(batch, generator)
        return images_in_form_of(X, corrupted)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check the parameters against the images. Nothing is learned.

        Parameters
        ----------
        X : images
            In any form that `transform` takes.
        y : None
            Ignored.

        Returns
        -------
        self : object
            This corruption.
        """
        check_constraints(self)
        X = as_container(X, "X")
        source = self._source_of(X)
        corrupt = partial(self._corrupt_array, generator=torch.Generator())
        # A size or a fill value that does not suit these images raises on a few of them.
        if source is None:
            corrupt(check_images(X)[:1], self.channel_axis)
        else:
            corrupt_source(X, source, spread(len(source)), corrupt, self.channel_axis)
        return self

    def transform(self, X: Any) -> Any:
        """Corrupt each image. There is no need to call `fit` first.

        Parameters
        ----------
        X : images
            An array or a tensor of shape (n, c, h, w), (n, h, w, c) or (n, h, w); a sequence of
            arrays, PIL images or paths, of any sizes; or a Dataset. They are left as they are.

        Returns
        -------
        X_corrupted : array, tensor or list
            New images. Arrays and tensors keep their container and layout, and their dtype unless
            the corruption says otherwise. Paths and Datasets give one (n, h, w, c) array, or a
            list of (h, w, c) arrays if their sizes differ; with `channel_axis=1` the channels come
            first. PIL images give PIL images if the result is uint8, and else arrays as paths do.
        """
        check_constraints(self)
        X = as_container(X, "X")
        source = self._source_of(X)
        corrupt = partial(
            self._corrupt_array, generator=torch.Generator().manual_seed(self._seed().value)
        )
        if source is None:
            return corrupt(X, self.channel_axis)
        return corrupt_source(X, source, range(len(source)), corrupt, self.channel_axis)

    def _source_of(self, X: Any) -> ImageSource | None:
        if (source := image_source_for(X, self.channel_axis, type(self).__name__)) is not None:
            source.rendering = self._rendering
        return source

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_rendering": self._rendering}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A stored Pipeline's next step was fitted on files as its own release read them."""
        super().__setstate__({"_rendering": "legacy"} | state)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32", "float16"]
        return tags

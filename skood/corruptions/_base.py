"""What every corruption shares: checks, seeding, and the way from an input to batches and back."""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags

from skood._inputs.images import (
    CHANNEL_AXIS_CONSTRAINT,
    channels_first,
    check_images,
    find_channel_axis,
    row_chunks,
)


class Corruption(TransformerMixin, BaseEstimator, ABC):
    """A stateless transformer of images.

    A subclass stores its parameters, `channel_axis` among them and `random_state` if it draws
    anything, declares their constraints, and implements `_corrupt`.
    """

    _parameter_constraints: dict[str, list] = {"channel_axis": CHANNEL_AXIS_CONSTRAINT}

    channel_axis: int | str

    @abstractmethod
    def _corrupt(self, batch: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
        """Return a corrupted copy of an (n, c, h, w) batch, with its shape, dtype and device.

        Estimators call this on every training batch, after `_validate_params`. It draws for each
        row independently, and only from `generator`, which is on the batch's device.
        """

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check the parameters against the images. Nothing is learned.

        Parameters
        ----------
        X : array, tensor or list of shape (n, c, h, w), (n, h, w, c) or (n, h, w)
            The images.
        y : None
            Ignored.

        Returns
        -------
        self : object
            This corruption.
        """
        images, axis = self._check(X)
        # A size or a fill value that does not suit these images raises on any one of them.
        self._corrupt(_to_batch(images[:1], axis), torch.Generator())
        return self

    def transform(self, X: Any) -> Any:
        """Corrupt each image. There is no need to call `fit` first.

        Parameters
        ----------
        X : array, tensor or list of shape (n, c, h, w), (n, h, w, c) or (n, h, w)
            The images, which are left as they are.

        Returns
        -------
        X_corrupted : array, tensor or list
            New images, in the container, layout and dtype of `X`.
        """
        images, axis = self._check(X)
        generator = self._make_generator()
        corrupted = np.empty_like(images)
        for rows in row_chunks(images):
            batch = self._corrupt(_to_batch(images[rows], axis), generator)
            channels_first(corrupted, axis)[rows] = batch.numpy()
        return _in_form_of(X, corrupted)

    def _check(self, X: Any) -> tuple[np.ndarray, int | None]:
        self._validate_params()
        images = check_images(X)
        return images, find_channel_axis(images.shape, self.channel_axis)

    def _make_generator(self) -> torch.Generator:
        # check_random_state(None) would draw from numpy's global state.
        rng = getattr(self, "random_state", None)
        if not isinstance(rng, np.random.RandomState):
            rng = np.random.RandomState(rng)
        return torch.Generator().manual_seed(int(rng.randint(2**32, dtype=np.int64)))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32", "float16"]
        return tags


def _to_batch(images: np.ndarray, axis: int | None) -> torch.Tensor:
    # torch accepts neither read-only memory nor negative strides.
    return torch.from_numpy(channels_first(images, axis).copy())


def _in_form_of(X: Any, images: np.ndarray) -> Any:
    """Give `images` the container and dtype that `X` had before it was checked."""
    if isinstance(X, torch.Tensor):
        return torch.from_numpy(images).to(X.device, X.dtype)
    if isinstance(X, list | tuple):
        if isinstance(X[0], list | tuple):
            rows = images.tolist()
        elif len({getattr(row, "dtype", None) for row in X}) == 1:
            rows = [_in_form_of(row, image) for row, image in zip(X, images, strict=True)]
        else:
            rows = list(images)  # A fill value may fit their common dtype, yet not each row's.
        return tuple(rows) if isinstance(X, tuple) else rows
    if isinstance(X, np.ndarray) and X.dtype != object:
        return images.astype(X.dtype, copy=False)
    return images

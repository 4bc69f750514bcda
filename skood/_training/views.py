"""What a biased or shallow model sees of each row."""

from typing import Any

import numpy as np
import torch
from sklearn.pipeline import Pipeline

from skood._inputs.data import Data
from skood._inputs.images import channels_first, find_channel_axis
from skood._inputs.rows import CPU, ImageRows, Rows, read_rows, read_rows_like
from skood._training.seeding import Seed
from skood._training.trainer import Trainer
from skood.corruptions._base import Corruption


class CorruptedRows(ImageRows):
    """Images that are corrupted afresh, on the batch's device, whenever they are read."""

    def __init__(self, rows: ImageRows, corruptions: list[Corruption], seed: Seed) -> None:
        super().__init__(rows.images, rows.channel_axis)
        self.corruptions = corruptions
        self.rng = seed.numpy()

    def pixels(self, positions: np.ndarray, device: torch.device) -> torch.Tensor:
        pixels = super().pixels(positions, device)
        generator = torch.Generator(device).manual_seed(int(self.rng.integers(2**32)))
        for corruption in self.corruptions:
            pixels = corruption._corrupt(pixels, generator)
        return pixels

    def take(self, positions: np.ndarray) -> np.ndarray:
        images = self.images[positions]
        for part in self.chunks(np.arange(len(positions))):
            pixels = self.pixels(positions[part], CPU).numpy()
            channels_first(images, self.channel_axis)[part] = pixels
        return images


class View:
    """Known nuisance values if there are any, else `transform` of the rows, else the rows.

    A transformer is fitted on the rows at `positions` alone, since it may learn from labels.
    `rows` is the view of all of `data`, and `trainer` trains a network that suits it.
    """

    def __init__(
        self, transform: Any, data: Data, positions: np.ndarray, trainer: Trainer, seed: Seed
    ) -> None:
        self.seed = seed
        self.transformer = self.corruptions = None
        if data.nuisance is None and transform is not None:
            self.corruptions = _as_corruptions(transform, data.rows)
            if self.corruptions is None:
                self.transformer = seed.clone(transform)
                self.transformer.fit(data.rows.take(positions), data.classes[data.y[positions]])

        if self.transformer is None:
            self.rows = self.of(data)
        else:
            output = self._transform(data)
            axis: int | str = "auto"
            if isinstance(data.rows, ImageRows) and np.shape(output) == data.rows.images.shape:
                axis = data.rows.channel_axis or "auto"
            self.rows, self.form = read_rows(output, channel_axis=axis, name=_OUTPUT)
        fits_module = data.nuisance is None and self.rows.shape == data.rows.shape
        self.trainer = trainer if fits_module else trainer.with_default_network()

    def of(self, data: Data) -> Rows:
        """Return the same view of other rows."""
        if data.nuisance is not None:
            return data.nuisance
        if self.corruptions is not None:
            assert isinstance(data.rows, ImageRows)
            return CorruptedRows(data.rows, self.corruptions, self.seed)
        if self.transformer is not None:
            return read_rows_like(self._transform(data), self.form, name=_OUTPUT)
        return data.rows

    def _transform(self, data: Data) -> Any:
        assert self.transformer is not None
        output = self.transformer.transform(data.rows.take(np.arange(len(data))))
        n_rows = output.shape[0] if hasattr(output, "shape") else len(output)
        if n_rows != len(data):
            raise ValueError(
                f"biased_transform returned {n_rows} rows for {len(data)}. It must keep each row."
            )
        return np.asarray(output)[:, None] if getattr(output, "ndim", 2) == 1 else output


_OUTPUT = "biased_transform(X)"


def _as_corruptions(transform: Any, rows: Rows) -> list[Corruption] | None:
    """Return the checked steps of `transform`, if all of them can run on batches of `rows`."""
    steps = _steps(transform)
    if not (isinstance(rows, ImageRows) and all(isinstance(step, Corruption) for step in steps)):
        return None
    for step in steps:
        step._validate_params()
        if step.channel_axis != "auto":
            axis = find_channel_axis(rows.images.shape, step.channel_axis)
            if axis != rows.channel_axis:
                raise ValueError(
                    f"biased_transform has channel_axis={step.channel_axis}, but the estimator "
                    f"reads the channels from axis {rows.channel_axis}. Set the estimator's."
                )
        # A size that does not suit these images raises on any one of them.
        step._corrupt(rows.pixels(np.arange(1), CPU), torch.Generator())
    return steps


def _steps(transform: Any) -> list:
    if isinstance(transform, Pipeline):
        return [inner for _, step in transform.steps for inner in _steps(step)]
    return [] if transform is None or transform == "passthrough" else [transform]

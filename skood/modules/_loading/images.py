"""A pretrained image model: the pixels and the sizes that it takes."""

import copy
from typing import Any

import numpy as np
import torch

from skood._inputs.images.arrays import FAR_ABOVE_ONE, Pixels
from skood._inputs.images.rows import ImageRows
from skood._utils.seeding import forked_rng
from skood._utils.warnings import warn_caller
from skood.modules._loading.base import Pretrained, missing_package
from skood.modules._loading.normalisation import Normalisation, find_normalisation
from skood.modules._loading.source import Unsuitable
from skood.modules._pooled_network import POOLED_TYPES, PooledImageNetwork
from skood.modules._pretrained import ImageNetwork

_TWELVE_OF_SIXTEEN_BITS = 1 / 16


class PretrainedImages(Pretrained):
    network: type[ImageNetwork] = ImageNetwork
    takes = "images"
    options = ("image_processor",)

    def __init__(
        self, module: Any, params: dict[str, Any], classes: np.ndarray, is_frozen: bool
    ) -> None:
        super().__init__(module, params, classes, is_frozen)
        given = params.get("image_processor")
        try:
            self.normalisation: Normalisation = find_normalisation(self.source, given, self.tower)
        except ImportError as error:
            raise missing_package(f"The image processor of {self.label}", error) from error
        self.size = self.normalisation.size

    def check_pixels(self, rows: ImageRows, kind: Pixels) -> None:
        """The model's own normalisation expects pixels from 0 to 1, and none before it."""
        if rows.shape[0] not in (1, channels := len(self.normalisation.offset)):
            raise ValueError(
                f"{self.label} takes images with {channels} channels, or grey ones, but "
                f"those in X have {rows.shape[0]}."
            )
        if kind == "uint8":
            return
        pixels = rows.batch(np.linspace(0, len(rows) - 1, 32).astype(int))
        low, high = float(pixels.min()), float(pixels.max())
        message = (
            f"{self.label} normalises pixels itself, and expects uint8 or floats from 0 to "
            f"1, but X has values from {low:g} to {high:g}. Scale them to that range, and leave "
            "out any normalisation of your own."
        )
        if max(high, -low) > FAR_ABOVE_ONE:
            raise ValueError(message)
        if kind == "other":
            warn_caller(message)
        elif high <= _TWELVE_OF_SIXTEEN_BITS:
            warn_caller(
                f"The images are almost black to {self.label}: their pixels reach {high:g} "
                "of 1. If they are 12-bit data in 16-bit files, multiply them by 16."
            )

    def size_for(self, rows: ImageRows, asked: tuple[int, int] | None) -> tuple[int, int] | None:
        """Return the size to bring the images to, or None if they can keep theirs.

        Networks that are built later know the size, for the image processor that they save.
        """
        size = self._choose_size(rows, asked)
        height, width = size or rows.shape[1:]
        self.size = int(height), int(width)
        return size

    def _choose_size(
        self, rows: ImageRows, asked: tuple[int, int] | None
    ) -> tuple[int, int] | None:
        own = self.normalisation.size
        if asked and not self._takes(asked):
            raise ValueError(
                f"{self.label} cannot take images of {asked[0]} x {asked[1]}. Leave "
                f"image_size at 'auto', for its own {own[0]} x {own[1]}."
            )
        # A model that cuts patches drops whatever is left over.
        patch = np.max(getattr(self.tower, "patch_size", None) or 1)
        is_whole = not any(side % patch for side in rows.shape[1:])
        if asked or (is_whole and not rows.sizes_differ and self._takes(rows.shape[1:])):
            return asked
        return own

    def _takes(self, size: tuple[int, ...]) -> bool:
        try:
            with torch.no_grad(), forked_rng():
                # Swin adapts its windows for good to an image that is too small.
                self._wrap(copy.deepcopy(self.model)).eval()(torch.zeros(1, 1, *size))
        except (RuntimeError, ValueError, AssertionError):
            return False
        return True

    def _network_for(self, config: Any) -> type[ImageNetwork]:
        if config.model_type.startswith("siglip2"):
            raise Unsuitable(
                "it is a NaFlex variant of SigLIP2, which takes sequences of patches in place of "
                "images. Use one of a fixed size, such as 'google/siglip2-base-patch16-224'."
            )
        return PooledImageNetwork if config.model_type in POOLED_TYPES else ImageNetwork

    def _wrap(self, model: Any) -> ImageNetwork:
        network = self.network(model, self.trusted, *self.normalisation[:2])
        network.size = self.size
        return network

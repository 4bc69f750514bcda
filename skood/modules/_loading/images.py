"""A pretrained image model: the pixels and the sizes that it takes."""

import copy
from typing import Any

import numpy as np
import torch

from skood._inputs.containers import spread
from skood._inputs.images.arrays import Pixels
from skood._inputs.images.rows import FileImages, ImageRows
from skood._inputs.images.scale import Scale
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

    def adapt_to(self, rows: ImageRows, kind: Pixels, scale: Scale) -> Scale:
        """Check the training images, and return the scale that later ones are held to.

        The model's own normalisation expects pixels from 0 to 1, and none before it.
        """
        if rows.shape[0] not in (1, channels := len(self.normalisation.offset)):
            raise ValueError(
                f"{self.label} takes images with {channels} channels, or grey ones, but "
                f"those in X have {rows.shape[0]}."
            )
        if not scale.is_unit:
            raise ValueError(
                f"{self.label} normalises pixels itself, and expects uint8 or floats from 0 to 1, "
                f"but those of X are on another scale, {scale}. Bring them to that range, and "
                "leave out any normalisation of your own. A DICOM file of CT or MR needs a window."
            )
        peaks = (float(rows.batch(position[None]).max()) for position in spread(len(rows)))
        if kind == "uint8" or any(peak > _TWELVE_OF_SIXTEEN_BITS for peak in peaks):
            return scale
        if not (kind == "unit" and isinstance(rows, FileImages)):
            warn_caller(
                f"The images are almost black to {self.label}. If you have divided them by 255 "
                "twice, or divided 12-bit data by 65535, bring their white to 1."
            )
            return scale
        # Cameras and converters put 12 bits in files that declare 16.
        matrix = self.normalisation.matrix / _TWELVE_OF_SIXTEEN_BITS
        self.normalisation = self.normalisation._replace(matrix=matrix)
        return Scale.around(0, _TWELVE_OF_SIXTEEN_BITS, reach=_TWELVE_OF_SIXTEEN_BITS)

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

"""A pretrained image model: the pixels and the sizes that it takes."""

import copy
import os
from functools import partial
from typing import Any

import numpy as np
import torch

from skood._inputs.containers import spread
from skood._inputs.images.arrays import Pixels
from skood._inputs.images.rows import FileImages, ImageRows
from skood._inputs.images.scale import Scale
from skood._utils.messages import warn_caller
from skood._utils.seeding import forked_rng
from skood.modules._image_processor import measure_processor
from skood.modules._loading.base import Pretrained, tower_of
from skood.modules._loading.source import Source
from skood.modules._pretrained import ImageNetwork, PooledImageNetwork

# Other backbones have no pooled output, or one that their checkpoints leave untrained.
_POOLED_TYPES = ("dinov3_vit", "dinov3_convnext", "clip_vision_model", "siglip_vision_model")
_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
_TWELVE_OF_SIXTEEN_BITS = 1 / 16


class PretrainedImages(Pretrained):
    network: ImageNetwork

    def __init__(self, source: Source, classes: np.ndarray) -> None:
        config = source.config_for(classes)
        if config.model_type.startswith("siglip2"):
            raise source.unsuitable(
                config,
                "it is a NaFlex variant of SigLIP2, which takes sequences of patches in place of "
                "images. Use one of a fixed size, such as 'google/siglip2-base-patch16-224'.",
            )
        kind = PooledImageNetwork if config.model_type in _POOLED_TYPES else ImageNetwork
        model, heads = source.read_model(kind.auto_class, config)
        processor = _find_processor(source, config)
        matrix, offset, self.own_size = measure_processor(processor, tower_of(config))
        network = kind(model, source.trusted, matrix, offset, self.own_size)
        super().__init__(source.label, network, [network.head] if kind != ImageNetwork else heads)

    def adapt_to(self, rows: ImageRows, kind: Pixels, scale: Scale) -> Scale:
        """Check the training images, and return the scale that later ones are held to.

        The model's own normalisation expects pixels from 0 to 1, and none before it.
        """
        if rows.shape[0] not in (1, channels := len(self.network.offset)):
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
        self.network.matrix /= _TWELVE_OF_SIXTEEN_BITS
        return Scale.around(0, _TWELVE_OF_SIXTEEN_BITS, reach=_TWELVE_OF_SIXTEEN_BITS)

    def size_for(self, rows: ImageRows, asked: tuple[int, int] | None) -> tuple[int, int] | None:
        """Return the size to bring the images to, or None if they can keep theirs."""
        if asked and not self._takes(asked):
            raise ValueError(
                f"{self.label} cannot take images of {asked[0]} x {asked[1]}. Leave "
                f"image_size at 'auto', for its own {self.own_size[0]} x {self.own_size[1]}."
            )
        # A model that cuts patches drops whatever is left over.
        patch = np.max(getattr(self.tower, "patch_size", None) or 1)
        is_whole = not any(side % patch for side in rows.shape[1:])
        is_settled = asked or (is_whole and not rows.sizes_differ and self._takes(rows.shape[1:]))
        size = asked if is_settled else self.own_size
        self.network.size = tuple(map(int, size or rows.shape[1:]))
        return size

    def _takes(self, size: tuple[int, ...]) -> bool:
        try:
            with torch.no_grad(), forked_rng():
                # Swin adapts its windows for good to an image that is too small.
                copy.deepcopy(self.network).eval()(torch.zeros(1, 1, *size))
        except (RuntimeError, ValueError, AssertionError):
            return False
        return True


def _find_processor(source: Source, config: Any) -> Any:
    given = source.params.get("image_processor")
    if given is None or isinstance(given, str | os.PathLike):
        return source.read_preprocessor("image_processor", partial(_load_processor, config))
    processor = getattr(given, "image_processor", given)  # CLIP's holds a tokenizer too.
    if not hasattr(type(processor), "preprocess"):
        raise ValueError(
            "module__image_processor must be a transformers image processor, or the name or "
            f"folder of one. Got {given!r:.100}."
        )
    return processor


def _load_processor(config: Any, location: str, **hub: Any) -> Any:
    import transformers as t

    if config.model_type.startswith("dinov3"):
        # Its own processor needs torchvision, to do what ViT's does with the same settings.
        settings, _ = t.ImageProcessingMixin.get_image_processor_dict(location, **hub)
        if settings.get("image_processor_type", "").startswith("DINOv3"):
            # transformers 5.4 renamed the one that needs no torchvision.
            vit = getattr(t, "ViTImageProcessorPil", None) or t.ViTImageProcessor
            return vit.from_dict(_IMAGENET | settings)
    return t.AutoImageProcessor.from_pretrained(location, **hub)

"""Read a PIL image: the caller's own, or a file of an everyday format."""

from functools import partial
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from skood._inputs.images.picture import (
    SEVERAL_FRAMES,
    Header,
    Layers,
    Picture,
    Refusal,
    Rendering,
    inverted,
    kind_of,
    over_black,
    scaled,
    unsupported,
)

if TYPE_CHECKING:
    from PIL.Image import Image

_BITS, _PHOTOMETRIC, _ORIENTATION, _EXTRA_SAMPLES, _SAMPLE_FORMAT = 258, 262, 274, 338, 339
_WHITE_IS_ZERO = _UNSPECIFIED = 0
_UNSIGNED, _SIGNED = 1, 2
_GREY_MODES = ("1", "L", "LA", "La", "I", "F", "I;16", "I;16L", "I;16B", "I;16N")


def open_image(file: IO[bytes]) -> "Image":
    """Open a file of one frame, and leave its pixels unread."""
    from PIL import Image, ImageFile

    image = Image.open(file)
    if isinstance(image, ImageFile.StubImageFile):
        raise unsupported(f"it is in the {image.format} format, which skood does not read")
    # Cameras append previews and depth maps to a JPEG, which makes it an MPO.
    if image.format != "MPO" and getattr(image, "is_animated", False):
        raise Refusal(SEVERAL_FRAMES)
    return image


def picture_of(image: "Image", rendering: Rendering = "legacy") -> Picture:
    """`rendering` matters only to a TIFF that the caller has loaded."""
    is_legacy = rendering == "legacy"
    if not is_legacy and _UNSPECIFIED in getattr(image, "tag_v2", {}).get(_EXTRA_SAMPLES, ()):
        raise Refusal("it has further bands, which Pillow drops. Pass the path of its file")
    channels = 1 if image.mode in _GREY_MODES else 3
    header = Header(image.height, image.width, channels, kind_of(_bits(image)))
    # Pillow turns a TIFF itself.
    orientation = 1 if image.format == "TIFF" else orientation_of(image)
    return Picture(header, partial(_read, image, is_legacy), orientation)


def orientation_of(image: "Image") -> int:
    """Find the orientation in the EXIF or XMP data of the image's `info`."""
    from PIL import Image

    try:
        # A PNG's own getexif decodes the whole image to look for more.
        return Image.Image.getexif(image).get(_ORIENTATION, 1)
    except Exception:  # Damaged metadata says nothing about the pixels.
        return 1


def _tag(image: "Image", number: int) -> Any:
    value = getattr(image, "tag_v2", {}).get(number)
    return value[0] if isinstance(value, tuple) else value


def _bits(image: "Image") -> int | None:
    """Return the depth of unsigned samples, or None for measurements, which have no white."""
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        return 12 if _tag(image, _BITS) == 12 else 16
    return None if image.mode in ("I", "F") or _tag(image, _SAMPLE_FORMAT) == _SIGNED else 8


def _read(image: "Image", is_legacy: bool) -> Layers:
    if (bits := _bits(image)) == 8:
        image = _in_plain_mode(image)
    image.load()  # numpy would swallow some of its errors.
    samples = np.atleast_3d(np.asarray(image))
    if image.mode in ("LA", "La", "RGBA", "RGBa"):
        colour, alpha = samples[..., :-1], samples[..., -1:]
        is_multiplied = image.mode.endswith("a")
        return (colour if is_multiplied else over_black(colour, alpha)), alpha

    # Pillow loads a TIFF's samples into its nearest mode, and leaves their meaning in the tags.
    is_negative = _tag(image, _PHOTOMETRIC) == _WHITE_IS_ZERO
    if bits is None:
        if image.mode == "L":
            samples = samples.view(np.int8)
        elif _tag(image, _BITS) == 32 and _tag(image, _SAMPLE_FORMAT) in (None, _UNSIGNED):
            samples = samples.view(np.uint32)
        return scaled(inverted(samples) if is_negative and not is_legacy else samples, None), None
    if bits > 8 and is_negative:
        samples = 2**bits - 1 - samples

    # A PNG or GIF without an alpha channel may declare one colour transparent.
    key = image.info.get("transparency")
    if not isinstance(key, int | tuple) or np.size(key) != samples.shape[2]:
        return scaled(samples, bits), None
    is_opaque = (samples != np.array(key)).any(axis=2, keepdims=True)
    return scaled(samples * is_opaque, bits), scaled(is_opaque * np.uint16(2**bits - 1), bits)


def _in_plain_mode(image: "Image") -> "Image":
    if image.mode in ("P", "PA"):
        # Converting writes the transparency into the palette, which may be the caller's.
        return image.copy().convert("RGBA" if image.has_transparency_data else "RGB")
    if image.mode in ("L", "LA", "La", "RGB", "RGBA", "RGBa"):
        return image
    plain = image.convert("L" if image.mode == "1" else "RGB")
    if image.mode == "1" and image.info.get("transparency"):
        plain.info["transparency"] = 255  # Older versions of Pillow leave it at 1.
    return plain

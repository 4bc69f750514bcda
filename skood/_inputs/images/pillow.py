"""Read a PIL image: the caller's own, or a file of an everyday format."""

import io
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import IO, Any

import numpy as np
from PIL import Image, ImageFile, UnidentifiedImageError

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

_BITS, _PHOTOMETRIC, _ORIENTATION, _EXTRA_SAMPLES, _SAMPLE_FORMAT = 258, 262, 274, 338, 339
_WHITE_IS_ZERO = _UNSPECIFIED = 0
_UNSIGNED, _SIGNED = 1, 2
_GREY_MODES = ("1", "L", "LA", "La", "I", "F", "I;16", "I;16L", "I;16B", "I;16N")

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_OF_PIXELS = (b"IHDR", b"PLTE", b"tRNS", b"acTL", b"fcTL")
_OF_TEXT = (b"tEXt", b"zTXt", b"iTXt")
_MAY_HOLD_ORIENTATION = (b"exif", b"Raw profile type exif", b"XML:com.adobe.xmp")
_LONGEST_TEXT = 2**26
_GREY, _GREY_WITH_ALPHA = 0, 4


def open_image(file: IO[bytes]) -> Image.Image:
    """Open a file of one frame, and leave its pixels unread."""
    image = Image.open(file)
    if isinstance(image, ImageFile.StubImageFile):
        raise unsupported(f"it is in the {image.format} format, which skood does not read")
    # Cameras append previews and depth maps to a JPEG, which makes it an MPO.
    if image.format != "MPO" and getattr(image, "is_animated", False):
        raise Refusal(SEVERAL_FRAMES)
    return image


def picture_of(image: Image.Image, rendering: Rendering = "legacy") -> Picture:
    """`rendering` matters only to a TIFF that the caller has loaded."""
    is_legacy = rendering == "legacy"
    if not is_legacy and _UNSPECIFIED in getattr(image, "tag_v2", {}).get(_EXTRA_SAMPLES, ()):
        raise Refusal("it has further bands, which Pillow drops. Pass the path of its file")
    channels = 1 if image.mode in _GREY_MODES else 3
    header = Header(image.height, image.width, channels, kind_of(_bits(image)))
    # Pillow turns a TIFF itself.
    orientation = 1 if image.format == "TIFF" else orientation_of(image)
    return Picture(header, partial(_read, image, is_legacy), orientation)


def orientation_of(image: Image.Image) -> int:
    """Find the orientation in the EXIF or XMP data of the image's `info`."""
    try:
        # A PNG's own getexif decodes the whole image to look for more.
        return Image.Image.getexif(image).get(_ORIENTATION, 1)
    except Exception:  # Damaged metadata says nothing about the pixels.
        return 1


def _tag(image: Image.Image, number: int) -> Any:
    value = getattr(image, "tag_v2", {}).get(number)
    return value[0] if isinstance(value, tuple) else value


def _bits(image: Image.Image) -> int | None:
    """Return the depth of unsigned samples, or None for measurements, which have no white."""
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        return 12 if _tag(image, _BITS) == 12 else 16
    return None if image.mode in ("I", "F") or _tag(image, _SAMPLE_FORMAT) == _SIGNED else 8


def _read(image: Image.Image, is_legacy: bool) -> Layers:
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


def _in_plain_mode(image: Image.Image) -> Image.Image:
    if image.mode in ("P", "PA"):
        # Converting writes the transparency into the palette, which may be the caller's.
        return image.copy().convert("RGBA" if image.has_transparency_data else "RGB")
    if image.mode in ("L", "LA", "La", "RGB", "RGBA", "RGBa"):
        return image
    plain = image.convert("L" if image.mode == "1" else "RGB")
    if image.mode == "1" and image.info.get("transparency"):
        plain.info["transparency"] = 255  # Older versions of Pillow leave it at 1.
    return plain


def open_png(file: IO[bytes]) -> Picture:
    """Pillow decodes up to 8 bits, and imagecodecs 16, which Pillow would reduce.

    Both get only the chunks that make the pixels, since both reject large metadata in a sound file.
    """
    file.seek(len(PNG_SIGNATURE))
    lean = io.BytesIO()
    info: dict = {}
    lean.write(PNG_SIGNATURE)
    for kind, head, size in _chunks(file):
        if kind == b"IDAT":
            lean.write(head)
            break
        if kind in _OF_PIXELS:
            lean.write(head + file.read(size))
        elif kind == b"eXIf":
            info["exif"] = file.read(size)[:-4]
        elif kind in _OF_TEXT:
            info |= _orientation_text(kind, file.read(size)[:-4])
        elif kind == b"CgBI":
            raise unsupported("it is Apple's variant of PNG, which skood does not read")
    else:
        raise EOFError("it ends before its pixels")

    try:
        image = open_image(lean)
    except UnidentifiedImageError:
        raise ValueError("its header is not valid") from None
    bits, colour_type = lean.getvalue()[24:26]
    if colour_type == _GREY and bits in (2, 4) and "transparency" in image.info:
        # Pillow stretches the pixels to 8 bits, but not the level that is transparent.
        white = 2**bits - 1
        image.info["transparency"] = (image.info["transparency"] & white) * (255 // white)
    image.info |= info
    picture = picture_of(image)

    def read() -> Layers:
        lean.seek(0, io.SEEK_END)
        lean.write(file.read(size))
        for kind, head, length in _chunks(file):
            if kind != b"IDAT":
                break
            lean.write(head + file.read(length))
        return _read_16_bits(lean.getvalue()) if bits == 16 else picture.read()

    channels = 1 if colour_type in (_GREY, _GREY_WITH_ALPHA) else 3
    header = Header(image.height, image.width, channels, "unit" if bits == 16 else "uint8")
    return Picture(header, read, picture.orientation)


def _chunks(file: IO[bytes]) -> Iterator[tuple[bytes, bytes, int]]:
    """Yield each chunk's type, its first 8 bytes, and the size of the rest, which is up next."""
    while len(head := file.read(8)) == 8:
        length, kind = struct.unpack(">I4s", head)
        end = file.tell() + length + 4  # A checksum follows the data.
        yield kind, head, length + 4
        file.seek(end)


def _orientation_text(kind: bytes, data: bytes) -> dict:
    """Return a text that may hold the orientation as Pillow would keep it, or else nothing."""
    keyword, _, text = data.partition(b"\0")
    if keyword in _MAY_HOLD_ORIENTATION:
        is_packed = kind == b"zTXt" or (kind == b"iTXt" and text[:1] == b"\1")
        if kind != b"tEXt":
            text = text[1:] if kind == b"zTXt" else text[2:].split(b"\0", 2)[-1]
        with suppress(zlib.error):  # Damaged metadata says nothing about the pixels.
            text = zlib.decompressobj().decompress(text, _LONGEST_TEXT) if is_packed else text
            return {keyword.decode(): text if keyword == b"exif" else text.decode("latin-1")}
    return {}


def _read_16_bits(content: bytes) -> Layers:
    from imagecodecs import png_decode

    # A transparent colour comes as an alpha channel.
    pixels = scaled(np.atleast_3d(png_decode(content)), 16)
    if pixels.shape[2] in (1, 3):
        return pixels, None
    return over_black(pixels[..., :-1], pixels[..., -1:]), pixels[..., -1:]

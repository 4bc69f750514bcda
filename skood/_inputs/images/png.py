"""Read a PNG file: with Pillow up to 8 bits, and with imagecodecs at 16, which Pillow reduces.

Both see only the chunks that make the pixels, since both reject large metadata in a sound file.
"""

import io
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

import numpy as np

from skood._inputs.images import pillow
from skood._inputs.images.picture import Header, Layers, Picture, over_black, scaled, unsupported

SIGNATURE = b"\x89PNG\r\n\x1a\n"

_OF_PIXELS = (b"IHDR", b"PLTE", b"tRNS", b"acTL", b"fcTL")
_OF_TEXT = (b"tEXt", b"zTXt", b"iTXt")
_MAY_HOLD_ORIENTATION = (b"exif", b"Raw profile type exif", b"XML:com.adobe.xmp")
_LONGEST_TEXT = 2**26
_GREY, _GREY_WITH_ALPHA = 0, 4


def open_png(file: IO[bytes]) -> Picture:
    from PIL import UnidentifiedImageError

    file.seek(len(SIGNATURE))
    lean = io.BytesIO()
    info: dict = {}
    lean.write(SIGNATURE)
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
        image = pillow.open_image(lean)
    except UnidentifiedImageError:
        raise ValueError("its header is not valid") from None
    bits, colour_type = lean.getvalue()[24:26]
    if colour_type == _GREY and bits in (2, 4) and "transparency" in image.info:
        # Pillow stretches the pixels to 8 bits, but not the level that is transparent.
        white = 2**bits - 1
        image.info["transparency"] = (image.info["transparency"] & white) * (255 // white)
    image.info |= info
    picture = pillow.picture_of(image)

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

"""One image file or PIL image -> upright pixels, in all their bands and at their full depth."""

import io
import logging
import os
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import IO, Any, TypeAlias

import numpy as np
from PIL import Image, UnidentifiedImageError

from skood._inputs.images import dicom, pillow, tiff
from skood._inputs.images.picture import Header, Layers, Picture, Refusal, Rendering, unsupported

ImageLike: TypeAlias = str | os.PathLike | Image.Image | Mapping[str, Any]
_Size: TypeAlias = tuple[int, int]  # height and width

MAX_PIXELS = 100_000_000

_TOO_LARGE = "it has more than {:,} pixels, which is the limit. Shrink it, or cut it into tiles"
# The EXIF orientations under which the axes are swapped, and then rows or columns are reversed.
_SWAPPED, _UPSIDE_DOWN, _MIRRORED = (5, 6, 7, 8), (3, 4, 7, 8), (2, 3, 6, 7)
_LOGGERS = (logging.getLogger("tifffile"), logging.getLogger("imagecodecs"))
_SAYS_UNSUPPORTED = re.compile("unsupported|not (yet )?supported|unknown raw mode", re.IGNORECASE)


def decode(
    image: ImageLike, at_least: _Size | None = None, rendering: Rendering = "auto"
) -> np.ndarray:
    """Return an (h, w, c) array, turned as the image's EXIF orientation says.

    Up to 8 bits give uint8, and up to 16 unsigned bits float32 with white at 1. Signed, 32-bit and
    floating-point pixels, and DICOM's measurements, have no white unless a window sets one, and
    give float32 in their own units. Transparent pixels are composited over black. Colour profiles
    and gamma are ignored.

    Colour keeps 16 bits in DICOM, PNG and TIFF files. In other formats, and in a PIL image that
    has already been loaded, Pillow has reduced it to 8.

    A JPEG file is decoded at a half, a quarter or an eighth of its size, if it then still has the
    (height, width) of `at_least`.
    """
    return decode_with_alpha(image, at_least, rendering)[0]


def decode_with_alpha(
    image: ImageLike, at_least: _Size | None = None, rendering: Rendering = "auto"
) -> Layers:
    """Return what `decode` does, and the (h, w, 1) opacity if the image has one."""
    with _opened(image, rendering, at_least) as picture:
        pixels, alpha = picture.read()
        if picture.header.pixels == "other" and not np.isfinite(pixels).all():
            raise Refusal(
                "it contains NaN, infinity or a value that is too large for float32. Drop such "
                "images, or fill their pixels"
            )
    alpha = None if alpha is None else _upright(alpha, picture.orientation)
    return _upright(pixels, picture.orientation), alpha


def peek(image: ImageLike, rendering: Rendering = "auto") -> Header:
    """Describe an image from its header. Damage further into the file goes unnoticed."""
    with _opened(image, rendering) as picture:
        height, width, channels, pixels = picture.header
    is_swapped = picture.orientation in _SWAPPED
    return Header(width, height, channels, pixels) if is_swapped else picture.header


@contextmanager
def readers_silenced() -> Iterator[None]:
    """Drop the libraries' complaints: they concern metadata, or what is checked here.

    Threads share the warning filters, so whoever decodes in threads must hold this around them.
    """

    def drop(record: logging.LogRecord) -> bool:
        return False

    with warnings.catch_warnings(), ExitStack() as stack:
        # pydicom blames its caller for some.
        warnings.filterwarnings("ignore", module=rf"(PIL|pydicom|tifffile)\.|{dicom.__name__}")
        for logger in _LOGGERS:
            logger.addFilter(drop)
            stack.callback(logger.removeFilter, drop)
        yield


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    pixels = pixels.swapaxes(0, 1) if orientation in _SWAPPED else pixels
    pixels = pixels[::-1] if orientation in _UPSIDE_DOWN else pixels
    pixels = pixels[:, ::-1] if orientation in _MIRRORED else pixels
    return np.require(pixels, requirements=["C", "W"])


@contextmanager
def _opened(image: Any, rendering: Rendering, at_least: _Size | None = None) -> Iterator[Picture]:
    """Keep the image's file open. Any failure names the image."""
    content = None
    if isinstance(image, Mapping):  # A cell of a Hugging Face image column.
        content, image = image["bytes"], image["path"] or ""
    path = os.fspath(image) if isinstance(image, str | os.PathLike) else None
    try:
        with readers_silenced(), ExitStack() as stack:
            source = _unread_source(image) if path is None else path
            source = source if content is None else io.BytesIO(content)
            if isinstance(source, str | bytes):
                source = stack.enter_context(open(source, "rb"))
            if source is None or (path is None and _was_drafted(image, source)):
                picture = pillow.picture_of(image, rendering)
            else:
                picture = _open(source, rendering, at_least)
                if picture.header.height * picture.header.width > MAX_PIXELS:
                    raise Refusal(_TOO_LARGE.format(MAX_PIXELS))
            if 0 in picture.header[:2]:
                raise Refusal("it has no pixels. Drop such images")
            if rendering == "units" and picture.header.pixels != "other":
                raise Refusal(
                    "its pixels are read as 0 to 1, but those of the training images have a range "
                    "of their own, so the two are on different scales. Prepare both in the same way"
                )
            yield picture
    except (MemoryError, ImportError, Warning):
        raise
    except Exception as error:  # What a damaged file raises differs from one format to the next.
        label = os.fsdecode(path or getattr(image, "filename", None) or "")
        what = f"'{label}'" if label else "the image"
        raise ValueError(f"Cannot read {what}: {_reason(error)}.") from error


def _reason(error: Exception) -> Exception | str:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, Image.DecompressionBombError):
        return _TOO_LARGE.format(min(MAX_PIXELS, 2 * (Image.MAX_IMAGE_PIXELS or MAX_PIXELS)))
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    detail = " ".join(str(error).split())
    if isinstance(error, NotImplementedError) or _SAYS_UNSUPPORTED.search(detail):
        return unsupported(f"it uses a part of its format that skood does not read ({detail})")
    return f"it is truncated or damaged ({detail}). Replace it, or drop its row"


def _unread_source(image: Any) -> Any:
    """Find the file behind a PIL image that has not been loaded, or None.

    Loading the caller's image would keep its pixels in memory, and reduce 16-bit colour.
    """
    if not getattr(image, "tile", None) or image.tell() != 0:
        return None
    if image.fp is not None and not getattr(image.fp, "closed", False):
        return image.fp
    if not image.filename:
        raise Refusal("its file was closed before it was loaded. Call its load method first")
    return os.fspath(image.filename)


def _was_drafted(image: Image.Image, file: IO[bytes]) -> bool:
    """Tell whether the caller has asked for another size or mode than the file's."""
    if image.format in ("PNG", "TIFF"):  # These have no drafts.
        return False
    reopened = pillow.open_image(file)
    return (image.size, image.mode) != (reopened.size, reopened.mode)


def _open(file: IO[bytes], rendering: Rendering, at_least: _Size | None) -> Picture:
    """Go by the content, since scanners often give their files no extension."""
    file.seek(0)
    start = file.read(132)
    # A DICOM file may begin with a TIFF header, so this comes first.
    if start[128:] == b"DICM":
        return dicom.open_dicom(file, rendering)
    if start.startswith(pillow.PNG_SIGNATURE):
        return pillow.open_png(file)
    if start.startswith(tiff.SIGNATURES):
        return tiff.open_tiff(file, rendering)
    try:
        image = pillow.open_image(file)
    except UnidentifiedImageError:
        if start.startswith(dicom.BARE_STARTS):
            return dicom.open_dicom(file, rendering)
        raise unsupported("it is not in a format that skood reads, or it is incomplete") from None
    picture = pillow.picture_of(image)
    # Unlike the caller's own image, this one may be reduced. Pillow takes the width first.
    if at_least and image.format in ("JPEG", "MPO"):
        image.draft(None, at_least if picture.orientation in _SWAPPED else at_least[::-1])
    return picture

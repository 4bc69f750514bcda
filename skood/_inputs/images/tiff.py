"""Read a TIFF file with tifffile, which gives the samples as they are stored."""

import math
from functools import partial
from typing import IO, Any

import numpy as np
from PIL import Image, UnidentifiedImageError

from skood._inputs.images import pillow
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

# Both byte orders of TIFF and of BigTIFF, and two that some writers get wrong.
SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+", b"II\0*", b"MM*\0")

_PHOTOMETRIC, _ORIENTATION, _XMP, _METAMORPH_PLANES = 262, 274, 700, 33629
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE, _CMYK, _YCBCR, _LAB = 0, 1, 2, 3, 5, 6, 8
_N_COLOURS = {_WHITE_IS_ZERO: 1, _BLACK_IS_ZERO: 1, _RGB: 3, _PALETTE: 1, _CMYK: 4}
_UNSPECIFIED, _MULTIPLIED_ALPHA, _ALPHA = 0, 1, 2
_UNCOMPRESSED, _JPEG, _SEPARATE_PLANES = 1, 7, 2
# Fax, JPEG and ThunderScan, of whose many dialects libtiff knows more than tifffile does.
_LIBTIFF_COMPRESSIONS = (2, 3, 4, 6, _JPEG, 32771, 32809)


def open_tiff(file: IO[bytes], rendering: Rendering) -> Picture:
    from tifffile import TIFF, TiffFile

    file.seek(0)
    # It leaves open a file that it was handed, so there is nothing to close.
    page = _only_page(TiffFile(file, name="image.tif"))
    if page.dtype is None or page.dtype.kind == "c" or isinstance(page.bitspersample, tuple):
        raise unsupported("its samples are complex, or of a type that skood does not read")
    bits = page.bitspersample if page.dtype.kind in "bu" and page.bitspersample <= 16 else None
    extras = _extra_samples(page, rendering)
    has_bands = rendering != "legacy" and _UNSPECIFIED in extras  # Pillow would drop them.
    if kind_of(bits) == "uint8" and not has_bands and (picture := _by_pillow(file, page)):
        return picture

    n_colours = _n_colours(page)
    if page.compression not in TIFF.DECOMPRESSORS:
        raise unsupported(f"its compression ({_name(page.compression)}) has no decoder here")
    if bits is None and (any(extras) or page.photometric in (_PALETTE, _CMYK)):
        raise unsupported(f"it has {page.dtype} samples, in which alpha and ink have no scale")
    is_palette = page.photometric == _PALETTE
    if is_palette and has_bands and bits != 8:
        raise unsupported(f"it has a palette, and further bands of {bits} bits")
    channels = (3 if is_palette or n_colours > 1 else 1) + extras.count(_UNSPECIFIED)
    header = Header(page.imagelength, page.imagewidth, channels, kind_of(8 if is_palette else bits))
    # tifffile takes an absent tag for white-is-zero, which holds for bitmaps but not for cameras.
    is_negative = page.photometric == _WHITE_IS_ZERO and (
        kind_of(bits) == "uint8" or _PHOTOMETRIC in page.tags
    )
    is_negative &= bits is not None or rendering != "legacy"
    read = partial(_read, page, bits, n_colours, extras, is_negative)
    return Picture(header, read, page.tags.valueof(_ORIENTATION) or _orientation_in_xmp(page))


def _orientation_in_xmp(page: Any) -> int:
    blank = Image.Image()
    blank.info["xmp"] = page.tags.valueof(_XMP)
    return pillow.orientation_of(blank)


def _only_page(tiff: Any) -> Any:
    """Find the image among the file's overviews, thumbnails and masks."""
    if not tiff.pages:
        raise EOFError("it ends before its header")
    whole = (p for p in tiff.pages if not (p.keyframe.is_reduced or p.keyframe.is_mask))
    page = next(whole, tiff.pages.first)
    if next(whole, None) is not None or _heads_a_stack(page):
        raise Refusal(SEVERAL_FRAMES)
    # tifffile only logs that a page is lost, and the rest of a stack may have gone with it.
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    if any(tiff.filehandle.read(tiff.tiff.offsetsize)):
        raise EOFError("one of its pages is missing")
    return page


def _heads_a_stack(page: Any) -> bool:
    """ImageJ and MetaMorph may store a whole stack under the header of its first plane."""
    planes = page.tags.get(_METAMORPH_PLANES)
    n_planes = planes.count if planes else (page.parent.imagej_metadata or {}).get("images", 1)
    # A plane that was saved apart may have kept the description of its stack.
    has_room = page.parent.filehandle.size >= n_planes * page.nbytes
    return page.imagedepth > 1 or (n_planes > 1 and has_room)


def _by_pillow(file: IO[bytes], page: Any) -> Picture | None:
    """Leave to Pillow the colour spaces that tifffile does not convert, and libtiff's codecs."""
    is_for_libtiff = page.compression in _LIBTIFF_COMPRESSIONS and page.samplesperpixel <= 4
    if page.photometric not in (_YCBCR, _LAB) and not is_for_libtiff:
        return None
    try:
        image = Image.open(file, formats=["TIFF"])
    except UnidentifiedImageError:
        return None
    image.seek(page.index)
    if (page.photometric, page.compression, image.mode) == (_YCBCR, _UNCOMPRESSED, "RGB"):
        return None  # Older versions of Pillow would take these samples for padded RGB.
    return pillow.picture_of(image)


def _n_colours(page: Any) -> int:
    # The JPEG decoder turns YCbCr into RGB.
    is_converted = (page.photometric, page.compression) == (_YCBCR, _JPEG)
    n_colours = _N_COLOURS.get(_RGB if is_converted or _is_plain_ycbcr(page) else page.photometric)
    if n_colours is None or n_colours > page.samplesperpixel:
        raise unsupported(
            f"skood does not read {_name(page.photometric)} colours in {page.samplesperpixel} "
            f"bands of {page.bitspersample} bits"
        )
    return n_colours


def _is_plain_ycbcr(page: Any) -> bool:
    form = page.photometric, page.compression, page.samplesperpixel, page.bitspersample
    return form == (_YCBCR, _UNCOMPRESSED, 3, 8) and not page.is_subsampled


def _name(value: Any) -> str:
    return str(getattr(value, "name", value))


def _extra_samples(page: Any, rendering: Rendering) -> list[int]:
    """Return the meaning of each sample after the colours. An unspecified one is a band."""
    n_samples = page.samplesperpixel
    n_extras = n_samples - _N_COLOURS.get(page.photometric, 3)
    is_bare_rgba = (page.photometric, n_samples) == (_RGB, 4)
    declared = page.extrasamples or (_ALPHA,) * is_bare_rgba
    extras = [*declared, *[_UNSPECIFIED] * n_extras][: max(n_extras, 0)]
    if rendering != "legacy":
        return extras
    is_grey = page.photometric in (_WHITE_IS_ZERO, _BLACK_IS_ZERO)
    was_read = page.planarconfig == _SEPARATE_PLANES or (page.bitspersample, n_samples) == (8, 2)
    if is_grey and not was_read and extras not in ([], [_ALPHA], [_MULTIPLIED_ALPHA]):
        raise unsupported(f"it has {n_samples} bands, and this model was fitted on one")
    return [extra for extra in extras[:1] if extra]


def _read(
    page: Any, bits: int | None, n_colours: int, extras: list[int], is_negative: bool
) -> Layers:
    # tifffile and the JPEG decoder would fill in what is missing.
    end = max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=False)), default=0)
    is_cut = page.compression != _UNCOMPRESSED and end > page.parent.filehandle.size
    if is_cut or (not page.is_contiguous and len(page.dataoffsets) < math.prod(page.chunked)):
        raise EOFError("some of its pixels are missing")

    # The axes are planes, depth, rows, columns and samples. Whole files already share the cores.
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    samples = np.moveaxis(planes, 0, 2).reshape(page.imagelength, page.imagewidth, -1)
    samples = samples.astype(np.uint8) if samples.dtype == bool else samples
    colour = samples[..., :n_colours]
    if is_negative:
        colour = inverted(colour) if bits is None else 2**bits - 1 - colour
    if page.photometric == _PALETTE:
        pixels = (page.colormap.T >> 8).astype(np.uint8)[colour[..., 0]]
    elif _is_plain_ycbcr(page):
        size = page.imagewidth, page.imagelength
        pixels = np.asarray(Image.frombytes("YCbCr", size, colour.tobytes()).convert("RGB"))
    elif page.photometric == _CMYK:
        assert bits is not None
        # Black ink darkens the three colours as transparency over black does.
        light = scaled(2**bits - 1 - colour, bits)
        pixels = over_black(light[..., :3], light[..., 3:])
    else:
        pixels = scaled(colour, bits)
    if not extras:
        return pixels, None

    others = scaled(samples[..., n_colours : n_colours + len(extras)], bits)
    pixels = np.dstack([pixels, others[..., np.equal(extras, _UNSPECIFIED)]])
    if not any(extras):
        return pixels, None
    place = np.flatnonzero(extras)[0]
    alpha = others[..., place, None]
    return (pixels if extras[place] == _MULTIPLIED_ALPHA else over_black(pixels, alpha)), alpha

"""Read a DICOM file's header and stored values with pydicom, or say why they cannot be read."""

from functools import partial
from typing import IO, Any

import numpy as np

from skood._inputs.images.dicom_display import GREY, PALETTE, Display
from skood._inputs.images.picture import (
    Header,
    Layers,
    Picture,
    Refusal,
    Rendering,
    check_size,
    kind_of,
    several_frames,
    unsupported,
)
from skood._utils.extras import require

# Old files have no preamble, and begin with an element of group 2 or 8.
BARE_STARTS = (b"\x02\0", b"\x08\0", b"\0\x08")

_COLOUR = ("RGB", "YBR_ICT", "YBR_RCT")
_COLOUR_OF_8_BITS = ("YBR_FULL", "YBR_FULL_422")
_PIXEL_TAGS = (0x7FE00008, 0x7FE00009, 0x7FE00010)


def open_dicom(file: IO[bytes], rendering: Rendering) -> Picture:
    data = _read_header(file)
    check_size(data.Rows, data.Columns)
    if int(data.get("NumberOfFrames") or 1) > 1:
        raise several_frames()
    _check_samples(data)
    _check_plugins(data)
    display = Display(data, rendering)
    if rendering == "display" and display.bits is None:
        raise Refusal(
            "it has no window, so its pixels keep their own units, but those of the training "
            "images are from 0 to 1, and the two are on different scales. Give it a WindowCenter "
            "and a WindowWidth, or fit on files of which some have no window"
        )
    channels = 1 if data.PhotometricInterpretation in GREY else 3
    header = Header(data.Rows, data.Columns, channels, kind_of(display.bits))
    return Picture(header, partial(_read, file, data, display))


def _read_header(file: IO[bytes]) -> Any:
    pydicom = require("pydicom", extra="dicom")
    has_pixels = False

    def is_at_pixels(tag: int, vr: str | None, length: int) -> bool:
        nonlocal has_pixels
        has_pixels = tag in _PIXEL_TAGS and length > 0
        return tag in _PIXEL_TAGS

    file.seek(0)
    data = pydicom.filereader.read_partial(file, stop_when=is_at_pixels, force=True)
    if not has_pixels:
        content = data.get("SOPClassUID") or data.file_meta.get("MediaStorageSOPClassUID")
        raise Refusal(
            f"it is a DICOM file without pixels{f' ({content.name})' if content else ''}. Leave "
            "out reports, plans, DICOMDIR files, and images that have lost their pixels"
        )
    if not data.file_meta.get("TransferSyntaxUID"):
        data.file_meta.TransferSyntaxUID = {
            (True, True): pydicom.uid.ImplicitVRLittleEndian,
            (False, True): pydicom.uid.ExplicitVRLittleEndian,
            (False, False): pydicom.uid.ExplicitVRBigEndian,
        }[data.original_encoding]
    return data


def _check_samples(data: Any) -> None:
    space, bits = data.PhotometricInterpretation, data.get("BitsStored")
    if space not in (*GREY, PALETTE, *_COLOUR, *(_COLOUR_OF_8_BITS if bits == 8 else ())):
        raise unsupported(f"skood does not read {space} colours of {bits} bits")
    # pydicom would cut off the top of each sample.
    if bits and bits <= (data.get("HighBit") or 0) < data.BitsAllocated:
        raise unsupported(
            f"its {bits} bits end at bit {data.HighBit}, which DICOM no longer allows"
        )


def _check_plugins(data: Any) -> None:
    """Fail before training starts if nothing that is installed can decompress the pixels."""
    from pydicom import pixels, uid

    syntax = data.file_meta.TransferSyntaxUID
    try:
        decoder = pixels.get_decoder(syntax)
    except NotImplementedError:
        raise unsupported(f"pydicom cannot decode its transfer syntax ({syntax.name})") from None
    plugins = set(decoder.available_plugins)
    # Pillow offers itself for deep JPEG and deep colour, and then fails.
    if (syntax in uid.JPEGTransferSyntaxes or data.SamplesPerPixel > 1) and data.BitsStored > 8:
        plugins.discard("pillow")
    if syntax.is_encapsulated and not plugins:
        raise _needs_plugin(syntax, "for which pydicom needs a plugin")


def _needs_plugin(syntax: Any, problem: str) -> Refusal:
    from pydicom.pixels import get_decoder

    missing = "; ".join(get_decoder(syntax).missing_dependencies)
    remedy = f"Install the packages of one of these plugins: {missing}"
    return Refusal(
        f"it is compressed as {syntax.name}, {problem}. {remedy if missing else 'Drop its row'}"
    )


def _read(file: IO[bytes], data: Any, display: Display) -> Layers:
    import pydicom

    # Go on where the header ended, which in a deflated file is within pydicom's inflated copy.
    rest: Any = data.buffer or file
    data.update(pydicom.filereader.read_dataset(rest, *data.original_encoding))
    try:
        stored = pydicom.pixels.pixel_array(data)  # YBR comes as RGB.
    except RuntimeError as error:  # Each plugin fails on some sound files that another reads.
        problem = "and none of pydicom's installed plugins can decompress this file"
        raise _needs_plugin(data.file_meta.TransferSyntaxUID, problem) from error
    if stored.size > data.Rows * data.Columns * data.SamplesPerPixel:
        raise several_frames()
    return np.atleast_3d(display(stored)), None

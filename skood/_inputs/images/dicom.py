"""Read a DICOM file with pydicom: measurements in their own units, and pictures from 0 to 1.

The scale is settled by the header, never by the pixels, so that all of a folder shares it.
"""

from functools import partial
from typing import IO, Any

import numpy as np

from skood._inputs.images.picture import (
    Header,
    Layers,
    Picture,
    Refusal,
    check_size,
    kind_of,
    scaled,
    several_frames,
    unsupported,
)
from skood._utils.extras import require

# Old files have no preamble, and begin with an element of group 2 or 8.
BARE_STARTS = (b"\x02\0", b"\x08\0", b"\0\x08")

# One scanner stores these signed and the next unsigned, or rescales some slices and not others.
_MEASUREMENTS = ("CT", "MR", "NM", "PT", "RTDOSE")
# Some makers rescale these too, but to units that no other shares.
_RADIOGRAPHS = ("CR", "DX", "IO", "MG", "PX", "RF", "RG", "XA")

_GREY = ("MONOCHROME1", "MONOCHROME2")
_PALETTE = "PALETTE COLOR"
_COLOUR = ("RGB", "YBR_ICT", "YBR_RCT")
_COLOUR_OF_8_BITS = ("YBR_FULL", "YBR_FULL_422")
_PIXEL_TAGS = (0x7FE00008, 0x7FE00009, 0x7FE00010)
_OVERSHOOT = 1.1  # of lossy compression


def open_dicom(file: IO[bytes]) -> Picture:
    data = _read_header(file)
    check_size(data.Rows, data.Columns)
    if int(data.get("NumberOfFrames") or 1) > 1:
        raise several_frames()
    _check_samples(data)
    _check_plugins(data)
    channels = 1 if data.PhotometricInterpretation in _GREY else 3
    header = Header(data.Rows, data.Columns, channels, kind_of(_bits(data)))
    return Picture(header, partial(_read, file, data))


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
    if space not in (*_GREY, _PALETTE, *_COLOUR, *(_COLOUR_OF_8_BITS if bits == 8 else ())):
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


def _transformation(data: Any) -> Any:
    """Return the part of the header that holds the rescaling. Enhanced images nest it."""
    for name in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        for group in data.get(name) or ():
            if nested := group.get("PixelValueTransformationSequence"):
                return nested[0]
    return data


def _table(data: Any) -> Any:
    return next(iter(_transformation(data).get("ModalityLUTSequence") or ()), None)


def _slope_and_intercept(data: Any) -> tuple[float, float]:
    part = _transformation(data)
    slope = part.get("RescaleSlope") or data.get("DoseGridScaling") or 1
    return float(slope), float(part.get("RescaleIntercept") or 0)


def _bits(data: Any) -> int | None:
    """Return the depth that sets white, or None if the values keep their own units."""
    if data.PhotometricInterpretation == _PALETTE:
        return int(data.RedPaletteColorLookupTableDescriptor[2])
    if data.get("PixelRepresentation") or data.BitsAllocated > 16:
        return None
    if data.PhotometricInterpretation not in _GREY:
        return int(data.BitsStored)
    table, modality = _table(data), data.get("Modality")
    is_rescaled = table is not None or _slope_and_intercept(data) != (1, 0)
    if modality in _MEASUREMENTS or (is_rescaled and modality not in _RADIOGRAPHS):
        return None
    return int(data.BitsStored if table is None else table.LUTDescriptor[2])


def _read(file: IO[bytes], data: Any) -> Layers:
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

    bits = _bits(data)
    if data.PhotometricInterpretation == _PALETTE:
        values = _colours(stored, data)
    elif data.PhotometricInterpretation not in _GREY:
        values = stored
    elif bits is None:
        values = _measurements(stored, data)
    else:
        values = _brightness(stored, data, bits)
    return scaled(np.atleast_3d(values), bits), None


def _brightness(stored: np.ndarray, data: Any, bits: int) -> np.ndarray:
    """Return values from 0 for black to the largest of `bits` bits for white."""
    white, table = 2**bits - 1, _table(data)
    values = stored if table is None else _rescaled(stored, data)
    if (top := int(values.max())) > _OVERSHOOT * white:
        raise unsupported(f"its header declares {bits} bits, but its pixels reach {top}")
    values = values.clip(max=white)
    # Of a slope and an intercept, only the sign is left once their range is brought to 0 to 1.
    is_falling = table is None and _slope_and_intercept(data)[0] < 0
    is_negative = is_falling != (data.PhotometricInterpretation == "MONOCHROME1")
    return np.uint16(white) - values if is_negative else values


def _measurements(stored: np.ndarray, data: Any) -> np.ndarray:
    values = _rescaled(stored, data)
    # A Hounsfield unit or a count is the same whichever way up it is displayed.
    if data.PhotometricInterpretation == "MONOCHROME2" or data.get("Modality") in _MEASUREMENTS:
        return values
    if stored.dtype.kind == "f":
        return -values
    # Mirror the values within the range that they can take.
    if (table := _table(data)) is not None:
        return 2 ** table.LUTDescriptor[2] - 1 - values
    lowest = -(2 ** (data.BitsStored - 1)) if data.PixelRepresentation else 0
    return _rescaled(np.array([lowest, lowest + 2**data.BitsStored - 1]), data).sum() - values


def _rescaled(stored: np.ndarray, data: Any) -> np.ndarray:
    if (table := _table(data)) is not None:
        return _look_up(stored, table.LUTDescriptor, table.LUTData, data)
    slope, intercept = _slope_and_intercept(data)
    return stored.astype(np.float64) * slope + intercept


def _colours(stored: np.ndarray, data: Any) -> np.ndarray:
    from pydicom.pixels import apply_color_lut

    if "RedPaletteColorLookupTableData" not in data:  # It is stored in segments.
        return apply_color_lut(stored, data)[..., :3]
    descriptor = data.RedPaletteColorLookupTableDescriptor
    tables = (data.get(f"{name}PaletteColorLookupTableData") for name in ("Red", "Green", "Blue"))
    colours = np.dstack([_look_up(stored, descriptor, table, data) for table in tables])
    # Entries of 8 bits are found in either half of a 16-bit word, or in both.
    return (colours >> 8 | colours & 255) if descriptor[2] == 8 else colours


def _look_up(stored: np.ndarray, descriptor: Any, entries: Any, data: Any) -> np.ndarray:
    """pydicom's functions fail on 12-bit entries, and misread long and big-endian palettes."""
    n_entries, first = descriptor[0] or 2**16, descriptor[1]
    if isinstance(entries, bytes):
        is_packed = len(entries) < 2 * n_entries
        words = np.frombuffer(entries, "<u2" if data.original_encoding[1] else ">u2")
        entries = words.astype("<u2").view(np.uint8) if is_packed else words
    positions = (stored.astype(np.int64) - first).clip(0, n_entries - 1)
    return np.array(entries, dtype=np.uint16, ndmin=1)[positions]

"""Read a DICOM file with pydicom, and take the display steps that its header asks for.

The header settles the scale, never the pixels, so that one value always reads the same. pydicom's
functions for the steps do not look into the functional groups of enhanced images, misread some
lookup tables, and scale their output to a range that differs from file to file.
"""

from functools import lru_cache, partial
from typing import IO, Any

import numpy as np

from skood._inputs.images.arrays import row_chunks
from skood._inputs.images.picture import (
    SEVERAL_FRAMES,
    Header,
    Layers,
    Picture,
    Refusal,
    Rendering,
    kind_of,
    scaled,
    unsupported,
)
from skood._utils.messages import require

# Old files have no preamble, and begin with an element of group 2 or 8.
BARE_STARTS = (b"\x02\0", b"\x08\0", b"\0\x08")

_PIXEL_TAGS = (0x7FE00008, 0x7FE00009, 0x7FE00010)
_GREY, _PALETTE = ("MONOCHROME1", "MONOCHROME2"), "PALETTE COLOR"
_COLOUR, _COLOUR_OF_8_BITS = ("RGB", "YBR_ICT", "YBR_RCT"), ("YBR_FULL", "YBR_FULL_422")
# One scanner stores these signed and the next unsigned, or rescales some slices and not others.
_MEASUREMENTS = ("CT", "MR", "NM", "PT", "RTDOSE")
# Some makers rescale these too, but to units that no other shares.
_RADIOGRAPHS = ("CR", "DX", "IO", "MG", "PX", "RF", "RG", "XA")
_OVERSHOOT = 1.1  # of lossy compression
_AIR = -1000  # in Hounsfield units
_VALUES_IN_CACHE = 2**15


def open_dicom(file: IO[bytes], rendering: Rendering) -> Picture:
    data = _read_header(file)
    _check_header(data)
    display = _Display(data, rendering)
    if rendering == "display" and display.bits is None:
        raise Refusal(
            "it has no window, so its pixels keep their own units, but those of the training "
            "images are from 0 to 1, and the two are on different scales. Give it a WindowCenter "
            "and a WindowWidth, or fit on files of which some have no window"
        )
    channels = 1 if display.space in _GREY else 3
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


def _check_header(data: Any) -> None:
    """Fail before training starts if the pixels could not be read."""
    from pydicom import pixels, uid

    space, bits = data.PhotometricInterpretation, data.get("BitsStored")
    syntax = data.file_meta.TransferSyntaxUID
    if int(data.get("NumberOfFrames") or 1) > 1:
        raise Refusal(SEVERAL_FRAMES)
    if space not in (*_GREY, _PALETTE, *_COLOUR, *(_COLOUR_OF_8_BITS if bits == 8 else ())):
        raise unsupported(f"skood does not read {space} colours of {bits} bits")
    # pydicom would cut off the top of each sample.
    if bits and bits <= (top := data.get("HighBit") or 0) < data.BitsAllocated:
        raise unsupported(f"its {bits} bits end at bit {top}, which DICOM no longer allows")
    try:
        plugins = set(pixels.get_decoder(syntax).available_plugins)
    except NotImplementedError:
        raise unsupported(f"pydicom cannot decode its transfer syntax ({syntax.name})") from None
    # Pillow offers itself for deep JPEG and deep colour, and then fails.
    if (syntax in uid.JPEGTransferSyntaxes or data.SamplesPerPixel > 1) and bits > 8:
        plugins.discard("pillow")
    if syntax.is_encapsulated and not plugins:
        raise _needs_plugin(syntax, "for which pydicom needs a plugin")


def _needs_plugin(syntax: Any, problem: str) -> Refusal:
    from pydicom.pixels import get_decoder

    missing = "; ".join(get_decoder(syntax).missing_dependencies)
    remedy = f"Install one of these plugins: {missing}" if missing else "Drop its row"
    return Refusal(f"it is compressed as {syntax.name}, {problem}. {remedy}")


def _read(file: IO[bytes], data: Any, display: "_Display") -> Layers:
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
        raise Refusal(SEVERAL_FRAMES)
    return np.atleast_3d(display(stored)), None


class _Display:
    """The steps from stored values to brightness or colour.

    `bits` is the depth that sets white, or None if the values keep their own units.
    """

    def __init__(self, data: Any, rendering: Rendering) -> None:
        self.data, self.space = data, data.PhotometricInterpretation
        self.modality = data.get("Modality")
        part = _functional_group(data, "PixelValueTransformationSequence")
        self.modality_table = _first(part, "ModalityLUTSequence")
        self.slope = float(part.get("RescaleSlope") or data.get("DoseGridScaling") or 1)
        self.intercept = float(part.get("RescaleIntercept") or 0)
        self.is_negative = self.space == "MONOCHROME1"
        self.padding = self.presentation_table = self.voi_table = self.window = None
        self.bits = self._stored_bits()
        if self.space not in _GREY or rendering == "legacy":
            return
        self.padding = _padding(data)
        self.presentation_table = _first(data, "PresentationLUTSequence")
        # Radiographs say it in both ways, and mean one inversion.
        self.is_negative |= data.get("PresentationLUTShape") == "INVERSE"
        if rendering != "units":
            part = _functional_group(data, "FrameVOILUTSequence")
            self.voi_table = _first(part, "VOILUTSequence")
            self.window = None if self.voi_table else _window(part)
            if self.voi_table or self.window:
                self.bits = 8 if self.bits and self.bits <= 8 else 16

    def __call__(self, stored: np.ndarray) -> np.ndarray:
        if self.space not in _GREY:
            return scaled(self._colours(stored) if self.space == _PALETTE else stored, self.bits)
        if stored.itemsize > 2 or not (self.voi_table or self.window):
            return self._grey(stored)
        # A scan has far fewer levels than pixels, so each level takes the steps once.
        levels = np.arange(int(stored.min()), int(stored.max()) + 1)
        shown = self._grey(levels)
        table, pixels = np.empty(2**16, shown.dtype), np.empty(stored.shape, shown.dtype)
        table[levels] = shown  # Negative levels count from the end, as they do when unsigned.
        for rows in row_chunks(stored, _VALUES_IN_CACHE):
            table.take(stored[rows].astype(np.uint16), out=pixels[rows], mode="clip")
        return pixels

    def _stored_bits(self) -> int | None:
        data, table = self.data, self.modality_table
        if self.space == _PALETTE:
            return int(data.RedPaletteColorLookupTableDescriptor[2])
        if data.get("PixelRepresentation") or data.BitsAllocated > 16:
            return None
        if self.space not in _GREY:
            return int(data.BitsStored)
        is_rescaled = table or (self.slope, self.intercept) != (1, 0)
        if self.modality in _MEASUREMENTS or (is_rescaled and self.modality not in _RADIOGRAPHS):
            return None
        return int(table.LUTDescriptor[2] if table else data.BitsStored)

    def _grey(self, stored: np.ndarray) -> np.ndarray:
        """Padding, which would give the maker away, is air in a CT slice and elsewhere zero."""
        values = self._brightness(stored, self.bits) if self.bits else self._measurements(stored)
        pixels = scaled(values, self.bits)
        if self.padding:
            fill = np.array([_AIR if self.modality == "CT" else 0])
            if self.bits and fill:
                fill = self._presented(self._windowed(fill, self.bits), self.bits, self.is_negative)
            low, high = self.padding
            pixels[(low <= stored) & (stored <= high)] = scaled(fill, self.bits)[0]
        return pixels

    def _brightness(self, stored: np.ndarray, bits: int) -> np.ndarray:
        """Return values from 0 for black to the largest of `bits` bits for white."""
        if self.voi_table or self.window:
            windowed = self._windowed(self._rescaled(stored), bits)
            return self._presented(windowed, bits, self.is_negative)
        white = 2**bits - 1
        values = self._rescaled(stored) if self.modality_table else stored
        if (top := int(values.max())) > _OVERSHOOT * white:
            raise unsupported(f"its header declares {bits} bits, but its pixels reach {top}")
        # Of a slope and an intercept, only the sign is left once their range is brought to 0 to 1.
        is_falling = not self.modality_table and self.slope < 0
        return self._presented(values.clip(max=white), bits, is_falling != self.is_negative)

    def _measurements(self, stored: np.ndarray) -> np.ndarray:
        values, data = self._rescaled(stored), self.data
        # A Hounsfield unit or a count is the same whichever way up it is displayed.
        if self.modality in _MEASUREMENTS or not self.is_negative:
            return values
        if stored.dtype.kind == "f":
            return -values
        # Mirror the values within the range that they can take.
        if self.modality_table:
            return 2 ** self.modality_table.LUTDescriptor[2] - 1 - values
        lowest = -(2 ** (data.BitsStored - 1)) if data.PixelRepresentation else 0
        return self._rescaled(np.array([lowest, lowest + 2**data.BitsStored - 1])).sum() - values

    def _rescaled(self, stored: np.ndarray) -> np.ndarray:
        if table := self.modality_table:
            return self._look_up(stored, table.LUTData, *table.LUTDescriptor[:2])
        return stored.astype(np.float64) * self.slope + self.intercept

    def _windowed(self, values: np.ndarray, bits: int) -> np.ndarray:
        from pydicom.pixels import apply_windowing

        if table := self.voi_table:
            n_entries, first, depth = table.LUTDescriptor
            # Unlike stored values, rescaled ones may be negative in an unsigned file.
            first -= 2**16 * (first >= 2**15 and self.intercept < 0)
            entries = self._look_up(np.rint(values), table.LUTData, n_entries, first)
            return _to_depth(entries, depth, bits)
        with np.errstate(over="ignore"):  # A sigmoid is 0 far below its centre.
            return np.rint(apply_windowing(values, _header_of_window(self.window, bits)))

    def _presented(self, values: np.ndarray, bits: int, is_negative: bool) -> np.ndarray:
        """pydicom's own step takes white from the brightest pixel, not from the header."""
        white = 2**bits - 1
        if table := self.presentation_table:
            n_entries, _, depth = table.LUTDescriptor
            places = np.rint(values / white * ((n_entries or 2**16) - 1))
            return _to_depth(self._look_up(places, table.LUTData, n_entries, 0), depth, bits)
        return np.uint16(white) - values if is_negative else values

    def _colours(self, stored: np.ndarray) -> np.ndarray:
        from pydicom.pixels import apply_color_lut

        tables = [
            self.data.get(f"{c}PaletteColorLookupTableData") for c in ("Red", "Green", "Blue")
        ]
        if tables[0] is None:  # They are stored in segments.
            return apply_color_lut(stored, self.data)[..., :3]
        n_entries, first, bits = self.data.RedPaletteColorLookupTableDescriptor
        colours = np.dstack([self._look_up(stored, table, n_entries, first) for table in tables])
        # Entries of 8 bits are found in either half of a 16-bit word, or in both.
        return (colours >> 8 | colours & 255) if bits == 8 else colours

    def _look_up(self, values: np.ndarray, entries: Any, n_entries: int, first: int) -> np.ndarray:
        """Values beyond a table get its first or last entry. A word may hold two entries."""
        n_entries = n_entries or 2**16
        if isinstance(entries, bytes):
            is_packed = len(entries) < 2 * n_entries
            words = np.frombuffer(entries, "<u2" if self.data.original_encoding[1] else ">u2")
            entries = words.astype("<u2").view(np.uint8) if is_packed else words
        table = np.array(entries, np.uint16, ndmin=1)[:n_entries]
        return table.take(values.astype(np.int64) - first, mode="clip")


def _functional_group(data: Any, name: str) -> Any:
    """Return the part of the header that holds a step. Enhanced images nest it."""
    for groups in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        for group in data.get(groups) or ():
            if nested := group.get(name):
                return nested[0]
    return data


def _first(data: Any, name: str) -> Any:
    """Return the first of a sequence's tables. Some makers leave an empty one."""
    return next((table for table in data.get(name) or () if table.get("LUTData") is not None), None)


def _window(data: Any) -> tuple[float, float, str] | None:
    """Return the first window, which is the one to show. A width of 0 stands for none."""
    centre, width = (data.get(name) for name in ("WindowCenter", "WindowWidth"))
    if centre in (None, "") or width in (None, ""):
        return None
    centre, width = (float(np.ravel(each)[0]) for each in (centre, width))
    function = (data.get("VOILUTFunction") or "LINEAR").upper()
    if function not in ("LINEAR", "LINEAR_EXACT", "SIGMOID"):
        raise unsupported(f"its window has the function {function}, which DICOM does not define")
    function = "LINEAR_EXACT" if function == "LINEAR" and width < 1 else function
    return (centre, width, function) if width > 0 else None


@lru_cache  # The slices of a series have one window, and making this takes longer than applying it.
def _header_of_window(window: tuple[float, float, str], bits: int) -> Any:
    """Return a header by which pydicom brings a window to the whole range of `bits` bits."""
    from pydicom import Dataset

    data = Dataset()
    data.add_new("WindowCenter", "FD", window[0])
    data.add_new("WindowWidth", "FD", window[1])
    data.VOILUTFunction, data.PhotometricInterpretation = window[2], "MONOCHROME2"
    data.PixelRepresentation, data.BitsStored = 0, bits
    return data


def _padding(data: Any) -> tuple[float, float] | None:
    """Return the lowest and the highest stored value that mean "outside the image"."""
    for kind in ("", "Float", "DoubleFloat"):
        ends = [data.get(f"{kind}PixelPadding{name}") for name in ("Value", "RangeLimit")]
        if ends := [end for end in ends if isinstance(end, int | float)]:
            if not kind:  # Some makers declare it unsigned in a signed file, or the reverse.
                dtype = "i2" if data.get("PixelRepresentation") else "u2"
                ends = np.array(ends).astype(dtype).tolist()
            return min(ends), max(ends)
    return None


def _to_depth(entries: np.ndarray, depth: int, bits: int) -> np.ndarray:
    return np.rint((entries / (2**depth - 1)).clip(max=1) * (2**bits - 1))

"""DICOM's display steps, from stored values to brightness or colour. pydicom applies them.

The header settles the scale, never the pixels, so that one value always reads the same. pydicom is
given each step in a data set of its own, since it does not look into the functional groups of
enhanced images, and scales a window's output to a range that differs from file to file.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from skood._inputs.images.arrays import row_chunks
from skood._inputs.images.picture import Rendering, scaled, unsupported

GREY = ("MONOCHROME1", "MONOCHROME2")
PALETTE = "PALETTE COLOR"

# One scanner stores these signed and the next unsigned, or rescales some slices and not others.
_MEASUREMENTS = ("CT", "MR", "NM", "PT", "RTDOSE")
# Some makers rescale these too, but to units that no other shares.
_RADIOGRAPHS = ("CR", "DX", "IO", "MG", "PX", "RF", "RG", "XA")
_OVERSHOOT = 1.1  # of lossy compression
_AIR = -1000  # in Hounsfield units
_VALUES_IN_CACHE = 2**15


class Display:
    """The steps that the header `data` asks for.

    `bits` is the depth that sets white, or None if the values keep their own units.
    """

    def __init__(self, data: Any, rendering: Rendering) -> None:
        self.data, self.space = data, data.PhotometricInterpretation
        self.is_measurement = data.get("Modality") in _MEASUREMENTS
        part = _functional_group(data, "PixelValueTransformationSequence")
        self.modality_table = _first(part, "ModalityLUTSequence")
        self.slope = float(part.get("RescaleSlope") or data.get("DoseGridScaling") or 1)
        self.intercept = float(part.get("RescaleIntercept") or 0)
        self.is_negative = self.space == "MONOCHROME1"
        self.padding = self.presentation_table = self.voi_table = self.window = None
        self.bits = self._stored_bits()
        if self.space not in GREY or rendering == "legacy":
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
        if self.space not in GREY:
            return scaled(self._colours(stored) if self.space == PALETTE else stored, self.bits)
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
        if self.space == PALETTE:
            return int(data.RedPaletteColorLookupTableDescriptor[2])
        if data.get("PixelRepresentation") or data.BitsAllocated > 16:
            return None
        if self.space not in GREY:
            return int(data.BitsStored)
        is_rescaled = table or (self.slope, self.intercept) != (1, 0)
        if self.is_measurement or (is_rescaled and data.get("Modality") not in _RADIOGRAPHS):
            return None
        return int(table.LUTDescriptor[2] if table else data.BitsStored)

    def _grey(self, stored: np.ndarray) -> np.ndarray:
        """Padding, which would give the maker away, is air in a CT slice and elsewhere zero."""
        values = self._brightness(stored, self.bits) if self.bits else self._measurements(stored)
        pixels = scaled(values, self.bits)
        if self.padding:
            fill = np.array([_AIR if self.data.get("Modality") == "CT" else 0])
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
        if self.is_measurement or not self.is_negative:
            return values
        if stored.dtype.kind == "f":
            return -values
        # Mirror the values within the range that they can take.
        if self.modality_table:
            return 2 ** self.modality_table.LUTDescriptor[2] - 1 - values
        lowest = -(2 ** (data.BitsStored - 1)) if data.PixelRepresentation else 0
        return self._rescaled(np.array([lowest, lowest + 2**data.BitsStored - 1])).sum() - values

    def _rescaled(self, stored: np.ndarray) -> np.ndarray:
        from pydicom.pixels import apply_modality_lut

        if table := self.modality_table:
            return self._look_up(stored, table, table.LUTDescriptor[1])
        step = _shared_data_set(
            RescaleSlope=("FD", self.slope), RescaleIntercept=("FD", self.intercept)
        )
        return apply_modality_lut(stored, step)

    def _windowed(self, values: np.ndarray, bits: int) -> np.ndarray:
        from pydicom.pixels import apply_windowing

        if table := self.voi_table:
            # Unlike stored values, rescaled ones may be negative in an unsigned file.
            first = table.LUTDescriptor[1]
            first -= 2**16 * (first >= 2**15 and self.intercept < 0)
            return _to_depth(self._look_up(np.rint(values), table, first), table, bits)
        assert self.window is not None
        centre, width, function = self.window
        step = _shared_data_set(
            WindowCenter=("FD", centre),
            WindowWidth=("FD", width),
            VOILUTFunction=("CS", function),
            PhotometricInterpretation=("CS", self.space),
            PixelRepresentation=("US", 0),
            BitsStored=("US", bits),
        )
        with np.errstate(over="ignore"):  # A sigmoid is 0 far below its centre.
            return np.rint(apply_windowing(values, step))

    def _presented(self, values: np.ndarray, bits: int, is_negative: bool) -> np.ndarray:
        """pydicom's own step takes white from the brightest pixel, not from the header."""
        white = 2**bits - 1
        if table := self.presentation_table:
            places = np.rint(values / white * ((table.LUTDescriptor[0] or 2**16) - 1))
            return _to_depth(self._look_up(places, table, 0), table, bits)
        return np.uint16(white) - values if is_negative else values

    def _look_up(self, values: np.ndarray, table: Any, first: int) -> np.ndarray:
        from pydicom.pixels import apply_modality_lut

        words = self._words(table.LUTData, n_entries := table.LUTDescriptor[0])
        table = _data_set(LUTDescriptor=("SL", [n_entries, first, 16]), LUTData=("OW", words))
        step = _data_set(ModalityLUTSequence=("SQ", [table]))
        return apply_modality_lut(values.astype(np.int64), step)

    def _colours(self, stored: np.ndarray) -> np.ndarray:
        from pydicom.pixels import apply_color_lut

        if "RedPaletteColorLookupTableData" not in self.data:  # It is stored in segments.
            return apply_color_lut(stored, self.data)[..., :3]
        n_entries, first, bits = self.data.RedPaletteColorLookupTableDescriptor
        step = _data_set(RedPaletteColorLookupTableDescriptor=("SL", [n_entries, first, 16]))
        for colour in ("Red", "Green", "Blue"):
            name = f"{colour}PaletteColorLookupTableData"
            step.add_new(name, "OW", self._words(self.data.get(name), n_entries))
        colours = apply_color_lut(stored, step)
        # Entries of 8 bits are found in either half of a 16-bit word, or in both.
        return (colours >> 8 | colours & 255) if bits == 8 else colours

    def _words(self, entries: Any, n_entries: int) -> bytes:
        """Return a table in 16-bit words. pydicom fails on, or misreads, some of any other form."""
        n_entries = n_entries or 2**16
        if isinstance(entries, bytes):
            is_packed = len(entries) < 2 * n_entries
            words = np.frombuffer(entries, "<u2" if self.data.original_encoding[1] else ">u2")
            entries = words.astype("<u2").view(np.uint8) if is_packed else words
        words = np.array(entries, "<u2", ndmin=1)[:n_entries]
        return np.pad(words, (0, n_entries - len(words)), mode="edge").tobytes()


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


def _to_depth(entries: np.ndarray, table: Any, bits: int) -> np.ndarray:
    return np.rint((entries / (2 ** table.LUTDescriptor[2] - 1)).clip(max=1) * (2**bits - 1))


def _data_set(**elements: tuple[str, Any]) -> Any:
    """Return a little-endian data set of these value representations and values."""
    from pydicom import Dataset

    data = Dataset()
    for name, (representation, value) in elements.items():
        data.add_new(name, representation, value)
    data.set_original_encoding(False, True)
    return data


# The slices of a series have the same steps, and making one takes longer than applying it.
_shared_data_set = lru_cache(_data_set)

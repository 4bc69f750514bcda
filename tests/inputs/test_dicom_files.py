"""DICOM files: pydicom's own samples, and files written here."""

import io
import pickle
import sys
import warnings
from dataclasses import replace
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
import torch
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate
from pydicom.pixels import apply_modality_lut, apply_voi_lut, get_decoder
from readers import as_image_source, assert_decodes, decode, peek

from skood import ERMClassifier, NURDClassifier
from skood.corruptions import ROIMask
from skood.feature_extraction import FrozenFeatures
from skood.inspection import audit_shortcuts
from skood.metrics import group_report

# pydicom's own function downloads the samples that its wheel lacks.
SAMPLES = Path(pydicom.__file__).parent / "data" / "test_files"
LEVELS = np.array([[0, 1, 2], [3, 100, 255]], dtype=np.uint16)


def item(**elements):
    data = Dataset()
    data.update(elements)
    return data


def save(path, stored, bits=None, space="MONOCHROME2", syntax=uid.ExplicitVRLittleEndian, **more):
    """Write an X-ray, unless `more` says otherwise."""
    bits = bits or 8 * stored.itemsize
    order = ">" if syntax == uid.ExplicitVRBigEndian else "<"
    data = item(
        SOPClassUID=uid.SecondaryCaptureImageStorage,
        SOPInstanceUID="1.2.3",
        Modality="DX",
        Rows=stored.shape[0],
        Columns=stored.shape[1],
        SamplesPerPixel=np.atleast_3d(stored).shape[2],
        PlanarConfiguration=0,
        PhotometricInterpretation=space,
        BitsAllocated=8 * stored.itemsize,
    )
    content = stored.astype(stored.dtype.newbyteorder(order)).tobytes()
    if stored.dtype.kind == "f":
        data.FloatPixelData = content
    else:
        is_signed = int(stored.dtype.kind == "i")
        data.update(item(BitsStored=bits, HighBit=bits - 1, PixelRepresentation=is_signed))
        data.PixelData = content
    data.update(more.pop("elements", {}))
    data.update(more)
    data.ensure_file_meta()
    data.file_meta.TransferSyntaxUID = syntax
    data.save_as(path, enforce_file_format=True)
    return path


@pytest.fixture
def path(tmp_path):
    return tmp_path / "IM000001"  # Scanners give no extension.


class TestRadiographs:
    @pytest.mark.parametrize("bits", [10, 12, 14, 16])
    @pytest.mark.parametrize(
        "tags",
        [
            {},
            {"RescaleSlope": 1, "RescaleIntercept": 0},
            {"RescaleSlope": None, "RescaleIntercept": None},
            {"RescaleSlope": "1.0", "RescaleIntercept": "0.0", "Modality": None},
            {"RescaleSlope": 0.684, "RescaleIntercept": 200, "Modality": "CR"},
            {"WindowCenter": 0, "WindowWidth": 0, "VOILUTSequence": [], "NumberOfFrames": 1},
        ],
    )
    def test_white_is_one_at_any_depth_and_either_polarity(self, path, bits, tags):
        unit = LEVELS / (2**bits - 1)
        assert_decodes(save(path, LEVELS, bits, **tags), unit, "unit")
        negative = save(path, LEVELS, bits, "MONOCHROME1", PresentationLUTShape="INVERSE", **tags)
        assert_decodes(negative, 1 - unit, "unit")

    @pytest.mark.parametrize("dtype", ["u1", "u2"])
    def test_8_bits_are_uint8(self, path, dtype):
        assert_decodes(save(path, LEVELS.astype(dtype), 8, "MONOCHROME1"), 255 - LEVELS, "uint8")

    def test_a_falling_slope_inverts(self, path):
        save(path, LEVELS, 10, RescaleSlope=-1, RescaleIntercept=1023)
        assert_decodes(path, 1 - LEVELS / 1023, "unit")

    def test_an_overlay_in_the_unused_bits_is_dropped(self, path):
        assert_decodes(save(path, LEVELS | 0x8000, 12), LEVELS / 4095, "unit")

    @pytest.mark.parametrize("syntax", uid.UncompressedTransferSyntaxes)
    @pytest.mark.parametrize("vr", ["US", "OW"])
    def test_a_modality_table_is_looked_up(self, path, syntax, vr):
        entries = np.array([7, 500, 4095], ">u2" if syntax == uid.ExplicitVRBigEndian else "<u2")
        table = Dataset()
        table.add_new("LUTDescriptor", "US", [3, 1, 12])
        table.add_new("LUTData", vr, entries.tobytes() if vr == "OW" else entries.tolist())
        expected = np.array([[7, 7, 500], [4095, 4095, 4095]])
        options = {"syntax": syntax, "ModalityLUTSequence": [table]}
        assert_decodes(save(path, LEVELS, 10, **options), expected / 4095, "unit")
        assert_decodes(save(path, LEVELS, Modality="CT", **options), expected, "other")
        save(path, LEVELS, 10, "MONOCHROME1", Modality="OT", **options)
        assert_decodes(path, 4095 - expected, "other")

    @pytest.mark.parametrize("syntax", uid.UncompressedTransferSyntaxes[:2])
    def test_an_old_file_needs_no_preamble(self, path, syntax):
        data = Dataset(dict(pydicom.dcmread(save(path, LEVELS, 12))))
        data.save_as(path, implicit_vr=syntax.is_implicit_VR, little_endian=True)
        assert b"DICM" not in path.read_bytes()
        assert_decodes(path, LEVELS / 4095, "unit")


class TestMeasurements:
    def test_the_sample_ct_is_in_hounsfield_units(self):
        content = (SAMPLES / "CT_small.dcm").read_bytes()
        start = content.index(b"\xe0\x7f\x10\x00OW") + 12
        stored = np.frombuffer(content, "<i2", 128 * 128, start).reshape(128, 128)
        assert_decodes(SAMPLES / "CT_small.dcm", stored - 1024, "other")

    @pytest.mark.parametrize("modality", ["CT", "MR", "PT"])
    @pytest.mark.parametrize("space", ["MONOCHROME1", "MONOCHROME2"])
    def test_one_value_is_read_alike_however_it_is_stored(self, path, modality, space):
        rescale = {"RescaleSlope": 0.5, "RescaleIntercept": -1024}
        nested = [item(PixelValueTransformationSequence=[item(**rescale)])]
        for stored, tags in [
            (LEVELS, {}),
            (LEVELS.astype("i2"), {"RescaleSlope": 1, "RescaleIntercept": 0}),
            (2 * (LEVELS + 1024), rescale),
            (2 * (LEVELS + 1024), {"SharedFunctionalGroupsSequence": nested}),
            (2 * (LEVELS + 1024), {"PerFrameFunctionalGroupsSequence": nested}),
            (LEVELS.astype("f4"), {}),
        ]:
            save(path, stored, 12, space, Modality=modality, **tags)
            assert_decodes(path, LEVELS, "other")

    def test_another_negative_is_mirrored_within_its_range(self, path):
        signed = np.array([[-2048, 0, 2047]], dtype="i2")
        assert_decodes(save(path, signed, 12, "MONOCHROME1"), [[2047, -1, -2048]], "other")
        save(path, LEVELS, 10, "MONOCHROME1", Modality="OT", RescaleSlope=2, RescaleIntercept=5)
        assert_decodes(path, 2 * (1023 - LEVELS) + 5, "other")

    def test_they_are_not_mixed_with_radiographs(self, path):
        with pytest.raises(ValueError, match="CT_small.*different scales"):
            as_image_source([save(path, LEVELS), SAMPLES / "CT_small.dcm"]).survey()

    @pytest.mark.parametrize("name", ["RLE", "bigendian", "implicit", "jp2klossless", "padded"])
    def test_each_encoding_of_the_sample_mr_gives_the_same(self, name):
        stored = np.frombuffer(pydicom.dcmread(SAMPLES / "MR_small.dcm").PixelData, "<i2")
        shown = ((stored.reshape(64, 64) - 599.5) / 1599 + 0.5).clip(0, 1)
        assert_decodes(SAMPLES / f"MR_small_{name}.dcm", shown, "unit", atol=1e-5)


def lookup_table(entries, first, bits):
    table = Dataset()
    table.add_new("LUTDescriptor", "US", [len(entries), first, bits])
    table.add_new("LUTData", "OW", np.array(entries, "<u2").tobytes())
    return [table]


def padding(value, limit=None, vr="SS"):
    data = Dataset()
    data.add_new("PixelPaddingValue", vr, value)
    data.add_new("PixelPaddingRangeLimit", vr, limit)
    return {"elements": data}


WINDOW = {"WindowCenter": 50.5, "WindowWidth": 101}  # From 0 to 100.
SHOWN = np.minimum(LEVELS / 100, 1)


class TestDisplay:
    @pytest.mark.parametrize("modality", ["DX", "CT", "MR", "OT"])
    @pytest.mark.parametrize(
        ("tags", "expected"),
        [
            (WINDOW, SHOWN),
            ({"WindowCenter": [50.5, 9], "WindowWidth": [101, 9]}, SHOWN),
            ({"WindowCenter": 50, "WindowWidth": 100, "VOILUTFunction": "LINEAR_EXACT"}, SHOWN),
            (
                {"WindowCenter": 2, "WindowWidth": 4, "VOILUTFunction": "SIGMOID"},
                1 / (1 + np.exp(2.0 - LEVELS)),
            ),
            (WINDOW | {"RescaleSlope": -1, "RescaleIntercept": 100}, 1 - SHOWN),
            (WINDOW | {"PresentationLUTShape": "INVERSE"}, 1 - SHOWN),
            (WINDOW | {"space": "MONOCHROME1"}, 1 - SHOWN),
            (WINDOW | {"space": "MONOCHROME1", "PresentationLUTShape": "INVERSE"}, 1 - SHOWN),
            (WINDOW | {"PresentationLUTSequence": lookup_table([1023, 0], 0, 10)}, LEVELS < 50),
            (WINDOW | {"ModalityLUTSequence": lookup_table([0, 100], 2, 12)}, LEVELS > 2),
            (WINDOW | {"VOILUTSequence": lookup_table([0, 4095], 1, 12)}, LEVELS > 1),
            (
                {
                    "VOILUTSequence": lookup_table(np.arange(400) // 2, 0, 8),
                    "RescaleIntercept": 100,
                },
                (LEVELS // 2 + 50) / 255,
            ),
            (
                {"SharedFunctionalGroupsSequence": [item(FrameVOILUTSequence=[item(**WINDOW)])]},
                SHOWN,
            ),
        ],
    )
    def test_each_step_is_taken(self, path, modality, tags, expected):
        assert_decodes(save(path, LEVELS, 12, Modality=modality, **tags), expected, "unit", 1e-5)

    def test_the_samples_look_as_pydicom_shows_them(self):
        n_compared = 0
        for path in filter(Path.is_file, SAMPLES.rglob("*")):
            try:
                pixels = decode(path)
            except ValueError:
                continue
            with warnings.catch_warnings(action="ignore"):
                data = pydicom.dcmread(path, force=True)
                if "WindowCenter" not in data or pixels.shape[2] > 1:
                    continue
                shown = apply_voi_lut(apply_modality_lut(data.pixel_array, data), data)
                black, white = apply_voi_lut(np.array([-1e9, 1e9]), data)
            if data.PhotometricInterpretation == "MONOCHROME1":
                black, white = white, black
            np.testing.assert_allclose(pixels[..., 0], (shown - black) / (white - black), atol=1e-5)
            n_compared += 1
        assert n_compared >= 35

    @pytest.mark.parametrize(
        "tags", [padding(-2000), padding(-1500, -3024), padding(2**16 - 2000, vr="US")]
    )
    def test_padding_is_air_in_ct_and_black_elsewhere(self, path, tags):
        stored = np.array([[-2000, 24, 1024]], "i2")
        ct = tags | {"Modality": "CT", "RescaleSlope": 1, "RescaleIntercept": -1024}
        assert_decodes(save(path, stored, **ct), [[-1000, -1000, 0]], "other")
        lungs = {"WindowCenter": -499.5, "WindowWidth": 2001}
        assert_decodes(save(path, stored, **ct, **lungs), [[0.25, 0.25, 0.75]], "unit", 1e-5)
        assert_decodes(save(path, stored, Modality="MR", **tags), [[0, 24, 1024]], "other")
        save(path, stored, 16, "MONOCHROME1", **WINDOW, **tags)
        assert_decodes(path, [[0, 0.76, 0]], "unit", 1e-5)


class TestOneScale:
    """What a model gets from the same slice, with a window and without."""

    @pytest.fixture
    def slices(self, tmp_path):
        tags = {"Modality": "CT", **padding(255, vr="US")}
        return save(tmp_path / "a", LEVELS, **WINDOW, **tags), save(tmp_path / "b", LEVELS, **tags)

    @staticmethod
    def reader(X, **params):
        network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(6, 2))
        return FrozenFeatures(network, **params).fit(X)

    def test_windows_are_left_off_unless_every_training_scan_has_one(self, slices):
        units = [[0, 1, 2, 3, 100, -1000]] * 2
        for X in (slices, slices[1:], np.array(units, "f4").reshape(2, 2, 3)):
            assert self.reader(X).transform(slices).tolist() == units
        assert ROIMask(1).transform(slices)[:, 1, 2, 0].tolist() == [-1000, -1000]

    def test_a_model_of_windowed_scans_refuses_one_without(self, slices):
        reader = self.reader(slices[:1])
        np.testing.assert_allclose(
            reader.transform(slices[:1]), [[0, 0.01, 0.02, 0.03, 1, 0]], atol=1e-5
        )
        # Row 1 of this Dataset is not among those that are looked at beforehand.
        paths = [slices[0], slices[1], *[slices[0]] * 98]
        for X in (paths, torch.utils.data.Subset(paths, range(100))):
            with pytest.raises(ValueError, match="Row 1 of X.* no window.* different scales"):
                reader.transform(X)

    def test_a_model_of_an_earlier_format_reads_as_it_did_beside_the_cache(self, slices, tmp_path):
        X = list(slices) * 4
        reader = self.reader(X, memory=tmp_path / "cache")
        assert reader.transform(X)[0, -1] == -1000
        reader._input_format = replace(reader._input_format, displays=False, measured=None)
        assert reader.transform(X).tolist() == [LEVELS.ravel().tolist()] * 8


class TestColour:
    @pytest.mark.parametrize(
        ("name", "white"),
        [
            ("SC_rgb_rle", 255),
            ("SC_rgb_rle_16bit", 1),
            ("SC_ybr_full_422_uncompressed", 255),
            ("SC_rgb_jpeg_dcmtk", 255),
            ("SC_rgb_gdcm_KY", 255),
        ],
    )
    def test_the_samples_of_coloured_bars_are_rgb(self, name, white):
        bars = decode(SAMPLES / f"{name}.dcm")[[5, 25, 45], 50]
        np.testing.assert_allclose(bars / white, np.eye(3), atol=0.03)

    def test_planes_are_interleaved(self, path):
        rgb = np.dstack([LEVELS, LEVELS + 1, LEVELS + 2])
        planes = np.moveaxis(rgb, 2, 0).tobytes()
        save(path, rgb, 12, "RGB", PlanarConfiguration=1, PixelData=planes)
        assert_decodes(path, rgb / 4095, "unit")

    @pytest.mark.parametrize(
        ("bits", "dtype", "factor"), [(8, "u1", 1), (8, "<u2", 1), (8, "<u2", 256), (16, ">u2", 7)]
    )
    def test_a_palette_is_looked_up(self, path, bits, dtype, factor):
        colours = np.random.default_rng(0).integers(256, size=(300, 3))
        palette = Dataset()
        for name, entries in zip(("Red", "Green", "Blue"), colours.T * factor, strict=True):
            prefix = f"{name}PaletteColorLookupTable"
            palette.add_new(f"{prefix}Descriptor", "US", [300, 10, bits])
            palette.add_new(f"{prefix}Data", "OW", entries.astype(dtype).tobytes())
        syntax = uid.ExplicitVRBigEndian if dtype == ">u2" else uid.ExplicitVRLittleEndian
        stored = np.array([[0, 11, 290, 400]], dtype="u2")
        save(path, stored, 16, "PALETTE COLOR", syntax)
        data = pydicom.dcmread(path)
        data.update(palette)
        data.save_as(path)
        expected = colours[None, [0, 1, 280, 299]]
        assert_decodes(
            path, *((expected, "uint8") if bits == 8 else (expected * 7 / 65535, "unit"))
        )

    def test_the_sample_palette_agrees_with_pydicom(self):
        data = pydicom.dcmread(SAMPLES / "examples_palette.dcm")
        expected = pydicom.pixels.apply_color_lut(data.pixel_array, data) / 65535
        assert_decodes(SAMPLES / "examples_palette.dcm", expected, "unit")

    def test_a_palette_in_segments_is_expanded(self, path):
        # One entry of 0, and then a straight line of 255 more up to white.
        ramp = np.array([0, 1, 0, 1, 255, 65535], "<u2").tobytes()
        tags = {"RedPaletteColorLookupTableDescriptor": [256, 0, 16]}
        tags |= {f"Segmented{c}PaletteColorLookupTableData": ramp for c in ("Red", "Green", "Blue")}
        save(path, LEVELS, 8, "PALETTE COLOR", **tags)
        assert_decodes(path, np.dstack([LEVELS / 255] * 3), "unit")


class TestFilesThatCannotBeRead:
    @pytest.mark.parametrize(
        ("name", "message"),
        [
            ("examples_ybr_color.dcm", "several frames"),
            ("rtdose.dcm", "several frames"),
            ("rtplan.dcm", r"without pixels \(RT Plan Storage\)"),
            ("rtstruct.dcm", r"without pixels \(RT Structure Set Storage\)"),
            ("dicomdirtests/DICOMDIR", r"without pixels \(Media Storage Directory"),
        ],
    )
    def test_the_header_tells_the_cause(self, name, message):
        with pytest.raises(ValueError, match=f"{Path(name).name}.*{message}"):
            peek(SAMPLES / name)

    @pytest.mark.parametrize(
        ("tags", "message"),
        [
            ({"Rows": 10_001, "Columns": 10_000}, "more than 100,000,000 pixels"),
            ({"HighBit": 15}, "12 bits end at bit 15"),
            ({"PhotometricInterpretation": "HSV"}, "HSV colours"),
            ({"syntax": uid.MPEG2MPML, "PixelData": encapsulate([b"film"])}, "syntax .*MPEG2"),
        ],
    )
    def test_a_header_that_cannot_be_followed_is_refused(self, path, tags, message):
        with pytest.raises(ValueError, match=message):
            peek(save(path, LEVELS, 12, **tags))

    @pytest.mark.parametrize("name", ["SC_rgb_jpeg_gdcm", "JPGExtended", "JPEGLSNearLossless_16"])
    def test_a_missing_plugin_is_named_from_the_header(self, name):
        if any(get_decoder(each).is_available for each in (uid.JPEGLossless, uid.JPEGLSLossless)):
            pytest.skip("A plugin is installed.")
        with pytest.raises(ValueError, match="compressed as JPEG.* needs a plugin.*pylibjpeg"):
            peek(SAMPLES / f"{name}.dcm")

    def test_only_the_samples_that_are_broken_are_called_damaged(self):
        called_damaged = set()
        for path in SAMPLES.glob("*.dcm"):
            try:
                assert decode(path).shape == peek(path)[:3]
            except ValueError as error:
                called_damaged |= {path.stem} if "damaged" in str(error) else set()
        # The last two have pixels, but no rows or columns.
        assert called_damaged == {"MR_truncated", "badVR", "meta_missing_tsyntax", "nested_priv_SQ"}

    def test_pixels_that_the_header_does_not_account_for_are_refused(self, path):
        with pytest.raises(ValueError, match="several frames"):
            decode(save(path, LEVELS, Rows=1))
        frame = imagecodecs.jpeg2k_encode(LEVELS * 256, codecformat="j2k")
        save(path, LEVELS, 12, syntax=uid.JPEG2000Lossless, PixelData=encapsulate([frame]))
        with pytest.raises(ValueError, match="declares 12 bits, but its pixels reach 65280"):
            decode(path)

    def test_a_missing_pydicom_names_the_extra(self, path, monkeypatch):
        save(path, LEVELS)
        monkeypatch.setitem(sys.modules, "pydicom", None)
        with pytest.raises(ImportError, match=r"pydicom.*\[dicom\]"):
            peek(path)


def test_peeking_reads_no_pixels(path, monkeypatch):
    class Watched(io.BytesIO):
        def close(self):
            self.furthest = self.tell()

        def seek(self, *where):
            assert self.tell() < 1000
            return super().seek(*where)

    file = Watched(save(path, np.zeros((300, 200), dtype="u2")).read_bytes())
    monkeypatch.setattr("builtins.open", lambda *args: file)
    header = peek(path)
    monkeypatch.undo()
    assert header == (300, 200, 1, "unit")
    assert file.furthest < 1000


def chest_folder(folder, n, agreement=0.5):
    """X-rays with a line that is upright in the ill, and a marker that may go with illness."""
    folder.mkdir(exist_ok=True)
    rng = np.random.default_rng(n)
    y = rng.integers(2, size=n)
    is_marked = rng.random(n) < np.where(y, agreement, 1 - agreement)
    for i in range(n):
        unit = rng.normal(0.4, 0.1, size=(12, 12))
        unit[np.s_[3:9, 5:7] if y[i] else np.s_[5:7, 3:9]] += 0.2
        unit[:2, :2] += 0.5 * is_marked[i]
        bits, is_negative = int(rng.choice([10, 12, 14, 16])), rng.random() < 0.5
        stored = np.rint((1 - unit if is_negative else unit).clip(0, 1) * (2**bits - 1))
        space = "MONOCHROME1" if is_negative else "MONOCHROME2"
        rescale = {"RescaleSlope": 1, "RescaleIntercept": 0} if i % 2 else {}
        save(folder / f"IM{i:04}", stored.astype("u2"), bits, space, **rescale)
    return np.array(sorted(map(str, folder.iterdir()))), y, is_marked


def test_a_mixed_folder_suits_a_pretrained_network(tmp_path, tiny):
    paths, y, _ = chest_folder(tmp_path, 24)
    model = ERMClassifier(tiny["resnet"], max_epochs=1, random_state=0).fit(paths, y)
    pixels = np.stack([decode(path) for path in paths])
    assert pixels.mean(axis=(1, 2, 3)) == pytest.approx(0.42, abs=0.05)
    np.testing.assert_allclose(model.predict_proba(paths), model.predict_proba(pixels), atol=1e-6)


def test_the_tutorials_road_starts_from_a_folder_of_dicom_files(tmp_path):
    paths, y, _ = chest_folder(tmp_path / "train", 120, agreement=0.9)
    new_paths, new_y, is_new_marked = chest_folder(tmp_path / "test", 48, agreement=0.5)
    quick = {"max_epochs": 3, "batch_size": 16, "random_state": 0}
    short = {"cv": 2, "biased_max_epochs": 2}

    audit = audit_shortcuts(paths, y, ROIMask(0.5), random_state=0, **short)
    assert "predicts the label" in str(audit)

    model = NURDClassifier(biased_transform=ROIMask(0.5), **short, **quick).fit(paths, y)
    restored = pickle.loads(pickle.dumps(model))
    report = group_report(new_y, restored.predict(new_paths), groups=is_new_marked)
    # A model that went by the marker would get two of the four groups all wrong.
    assert report.worst_score > 0.6
    np.testing.assert_array_equal(restored.predict_proba(paths[:9]), model.predict_proba(paths[:9]))

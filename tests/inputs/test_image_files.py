import io
import os
import struct
import warnings
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageFile, PngImagePlugin
from readers import (
    as_image_source,
    assert_decodes,
    decode,
    decode_with_alpha,
    labels_of,
    peek,
    pixels_seen,
    read_rows,
)
from scipy import sparse
from skorch.helper import SliceDataset
from torch.utils.data import Dataset, IterableDataset, Subset, TensorDataset

from skood.corruptions import GaussianNoise, ROIMask

RGB = np.random.default_rng(0).integers(0, 256, (5, 7, 3), dtype=np.uint8)
GREY = RGB[..., 0]
DEEP = np.random.default_rng(1).integers(0, 65536, (5, 7, 4), dtype=np.uint16)


# Pillow cannot write most deep images, so these two follow the formats' specifications.
def png_bytes(samples, *, size=None, **chunks):
    height, width, channels = samples.shape
    lines = samples.astype(samples.dtype.newbyteorder(">")).reshape(height, -1).view(np.uint8)
    # Each line is stored as its difference from the pixel to the left.
    step = channels * samples.itemsize
    lines = lines - np.pad(lines, ((0, 0), (step, 0)))[:, :-step]
    colour_type = {1: 0, 2: 4, 3: 2, 4: 6}[channels]
    header = (*(size or (width, height)), 8 * samples.itemsize, colour_type, 0, 0, 0)
    parts = {
        "IHDR": struct.pack(">IIBBBBB", *header),
        **chunks,
        "IDAT": zlib.compress(b"".join(b"\1" + line.tobytes() for line in lines)),
        "IEND": b"",
    }
    bodies = [kind.encode() + data for kind, data in parts.items()]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))
        for body in bodies
    )


def tiff_bytes(samples, order="<", deflate=False, tags=None):
    height, width, channels = samples.shape
    data = samples.astype(samples.dtype.newbyteorder(order)).tobytes()
    data = zlib.compress(data) if deflate else data
    entries = {
        256: width,
        257: height,
        258: 8 * samples.itemsize,
        259: 8 if deflate else 1,
        262: 1 if channels == 1 else 2,
        273: 256,
        277: channels,
        278: height,
        279: len(data),
        339: "uif".index(samples.dtype.kind) + 1,
    } | (tags or {})
    head = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HIH", 42, 8, len(entries))
    for tag, value in sorted(entries.items()):
        head += struct.pack(f"{order}HHIHH", tag, 3, 1, value, 0)
    return head.ljust(256, b"\0") + data


def pillow_bytes(image, format, **options):
    buffer = io.BytesIO()
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(buffer, format, **options)
    return buffer.getvalue()


@pytest.fixture
def write(tmp_path):
    def write(content, name="image.png"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else pillow_bytes(content, "PNG"))
        return path

    return write


class TestDecoding:
    @pytest.mark.parametrize("format", ["PNG", "TIFF", "BMP", "PPM"])
    @pytest.mark.parametrize("pixels", [GREY, RGB, GREY > 127], ids=["grey", "rgb", "1-bit"])
    def test_lossless_files_give_their_pixels(self, write, format, pixels):
        expected = pixels * 255 if pixels.dtype == bool else pixels
        assert_decodes(write(pillow_bytes(pixels, format)), expected)

    @pytest.mark.parametrize("format", ["WEBP", "GIF"])
    def test_webp_and_gif_give_their_pixels(self, write, format):
        assert_decodes(str(write(pillow_bytes(RGB, format, lossless=True))), RGB)

    @pytest.mark.parametrize("format", ["JPEG", "TIFF", None])
    @pytest.mark.parametrize(
        ("mode", "colour", "rgb"),
        [("CMYK", (255, 0, 102, 51), (0, 204, 122)), ("YCbCr", (100, 128, 178), (170, 64, 100))],
    )
    def test_other_colour_spaces_become_rgb(self, write, format, mode, colour, rgb):
        image = Image.new(mode, (8, 8), colour)
        image = write(pillow_bytes(image, format)) if format else image
        assert_decodes(image, np.full((8, 8, 3), rgb), atol=2)

    @pytest.mark.parametrize("format", ["PNG", "TIFF"])
    @pytest.mark.parametrize("colour", [GREY[..., None], RGB], ids=["LA", "RGBA"])
    def test_alpha_is_composited_over_black(self, write, format, colour):
        alpha = RGB[::-1, :, 1:2]
        path = write(pillow_bytes(np.dstack([colour, alpha]), format))
        assert_decodes(path, np.round(colour * (alpha / 255)))

    @pytest.mark.parametrize(
        ("format", "transparency", "second"),
        [("PNG", b"\xff\x33", (10, 20, 30)), ("PNG", 1, (0, 0, 0)), ("GIF", 1, (0, 0, 0))],
    )
    def test_palettes_are_looked_up_with_their_transparency(
        self, write, format, transparency, second
    ):
        image = Image.frombytes("P", (2, 1), b"\0\1")
        image.putpalette([200, 10, 0, 50, 100, 150])
        path = write(pillow_bytes(image, format, transparency=transparency))
        assert_decodes(path, np.array([[(200, 10, 0), second]]))

    @pytest.mark.parametrize("samples", [RGB, GREY[..., None], DEEP[..., :1], DEEP[..., :3]])
    def test_a_transparent_colour_becomes_black(self, write, samples):
        path = write(png_bytes(samples, tRNS=samples[1, 2].astype(">u2").tobytes()))
        expected = np.where((samples == samples[1, 2]).all(axis=2, keepdims=True), 0, samples)
        if samples.dtype == np.uint8:
            assert_decodes(path, expected)
        else:
            assert_decodes(path, expected / 65535, "unit")

    @pytest.mark.parametrize(("bits", "packed"), [(1, 0b10), (2, 0b11_01), (4, 0xF5)])
    def test_a_transparent_grey_of_few_bits_becomes_black(self, write, bits, packed):
        header = struct.pack(">IIBBBBB", 2, 1, bits, 0, 0, 0, 0)
        line = np.array([[[packed << (8 - 2 * bits)]]], dtype=np.uint8)
        second = 0 if bits == 1 else 85
        assert_decodes(write(png_bytes(line, IHDR=header)), np.array([[255, second]]))
        path = write(png_bytes(line, IHDR=header, tRNS=struct.pack(">H", 2**bits - 1)))
        assert_decodes(path, np.array([[0, second]]))
        assert decode_with_alpha(path)[1].ravel().tolist() == [0, 255]

    @pytest.mark.parametrize("kind", ["iCCP", "zTXt", "iTXt"])
    @pytest.mark.parametrize("place", ["before the pixels", "after them"])
    @pytest.mark.parametrize("samples", [RGB, DEEP[..., :3]], ids=["8 bits", "16 bits"])
    def test_large_metadata_does_not_stop_a_png(self, write, kind, place, samples):
        data = b"name\0" + (b"\1\0\0\0" if kind == "iTXt" else b"\0") + zlib.compress(bytes(2**21))
        content = png_bytes(samples, **{kind: data})
        if place == "after them":
            end = 33 + len(data) + 12
            content = content[:33] + content[end:-12] + content[33:end] + content[-12:]
        path, limit = write(content), PngImagePlugin.MAX_TEXT_CHUNK
        expected = (samples,) if samples is RGB else (samples / 65535, "unit")
        assert_decodes(path, *expected)
        assert (limit, False) == (PngImagePlugin.MAX_TEXT_CHUNK, ImageFile.LOAD_TRUNCATED_IMAGES)

    def test_a_png_may_give_its_orientation_in_a_text(self, write):
        exif = Image.Exif()
        exif[274] = 3
        profile = f"\nexif\n{len(exif.tobytes())}\n{exif.tobytes().hex()}".encode()
        xmp = b" " * 2**21 + b'tiff:Orientation="3"'
        for chunk in [
            {"tEXt": b"exif\0" + exif.tobytes()},
            {"zTXt": b"Raw profile type exif\0\0" + zlib.compress(profile)},
            {"iTXt": b"XML:com.adobe.xmp\0\0\0en\0\0" + xmp},
            {"iTXt": b"XML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(xmp)},
        ]:
            assert_decodes(write(png_bytes(RGB, **chunk)), RGB[::-1, ::-1])

    @pytest.mark.parametrize("samples", [np.tile(RGB, (2, 2, 1)), DEEP[..., :3]], ids=["8", "16"])
    def test_a_pngs_pixels_may_come_in_many_chunks(self, write, samples):
        content = png_bytes(samples)
        bodies = [b"IDAT" + bytes([byte]) for byte in content[41:-16]]
        chunks = (b"\0\0\0\1" + body + struct.pack(">I", zlib.crc32(body)) for body in bodies)
        pixels = decode(write(content[:33] + b"".join(chunks) + content[-12:]))
        np.testing.assert_allclose(pixels, samples / (1 if samples.itemsize == 1 else 65535), 1e-6)

    @pytest.mark.parametrize("form", ["PNG", "WEBP", "TIFF", "deep TIFF", "loaded TIFF"])
    def test_every_orientation_is_applied_once(self, write, form):
        # How the upright picture is stored under each value, from the EXIF standard.
        stored = {
            1: lambda a: a,
            2: np.fliplr,
            3: lambda a: np.rot90(a, 2),
            4: np.flipud,
            5: lambda a: a.swapaxes(0, 1),
            6: np.rot90,
            7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
            8: lambda a: np.rot90(a, -1),
        }
        for orientation, store in stored.items():
            exif = Image.Exif()
            exif[274] = orientation
            if form == "deep TIFF":
                path = write(
                    tiff_bytes(store(DEEP[..., :3]), deflate=True, tags={274: orientation})
                )
                assert_decodes(path, DEEP[..., :3] / 65535, "unit")
            elif form == "loaded TIFF":
                content = tiff_bytes(store(RGB), tags={274: orientation})
                image = Image.open(io.BytesIO(content))
                image.load()
                assert_decodes(image, RGB)
            else:
                upright = RGB if form == "WEBP" else GREY
                content = pillow_bytes(store(upright), form, exif=exif, lossless=True)
                assert_decodes(write(content), upright)

    def test_a_photograph_taken_sideways_is_upright_and_its_extra_frames_ignored(self, write):
        exif = Image.Exif()
        exif[274] = 6
        stored = np.repeat([[0] * 8 + [200] * 8], 8, axis=0).astype(np.uint8)
        preview = {"save_all": True, "append_images": [Image.new("L", (4, 4))]}
        path = write(pillow_bytes(stored, "MPO", exif=exif, **preview))
        assert_decodes(path, stored.T, atol=2)

    @pytest.mark.parametrize("exif", [b"junk", b"MM\0*\0\0\0\x08\0\x09cut short"])
    def test_damaged_exif_does_not_stop_the_pixels(self, write, exif):
        assert_decodes(write(png_bytes(RGB, eXIf=exif)), RGB)

    @pytest.mark.parametrize("channels", [1, 2, 3, 4])
    def test_16_bit_png_keeps_every_bit(self, write, channels):
        unit = DEEP[..., :channels] / 65535
        expected = unit if channels % 2 else unit[..., :-1] * unit[..., -1:]
        assert_decodes(write(png_bytes(DEEP[..., :channels])), expected, "unit")

    def test_16_bit_pgm_is_scaled_like_png(self, write):
        path = write(b"P5 7 5 65535\n" + DEEP[..., 0].astype(">u2").tobytes())
        assert_decodes(path, DEEP[..., 0] / 65535, "unit")

    def test_12_bit_tiff_is_scaled_by_its_own_white(self, write):
        packed = np.array([[[0xFF], [0xF0], [0x01]]], dtype=np.uint8)
        path = write(tiff_bytes(packed, tags={256: 2, 258: 12}))
        assert_decodes(path, np.array([[1, 1 / 4095]]), "unit")

    @pytest.mark.parametrize("order", "<>")
    @pytest.mark.parametrize("deflate", [False, True])
    def test_16_bit_tiff_keeps_every_bit(self, write, order, deflate):
        unit = DEEP / 65535
        for channels, tags, expected in [
            (1, {}, unit[..., :1]),
            (1, {284: 2}, unit[..., :1]),  # declared to be a separate plane
            (1, {262: 0}, 1 - unit[..., :1]),  # WhiteIsZero
            (3, {}, unit[..., :3]),
            (4, {338: 0}, unit),  # a fourth band
            (4, {338: 1}, unit[..., :3]),  # premultiplied alpha
            (4, {338: 2}, unit[..., :3] * unit[..., 3:]),
            (4, {262: 5}, (1 - unit[..., :3]) * (1 - unit[..., 3:])),  # CMYK
        ]:
            path = write(tiff_bytes(DEEP[..., :channels], order, deflate, tags))
            assert_decodes(path, expected, "unit")

    @pytest.mark.parametrize("order", "<>")
    def test_8_bit_white_is_zero_is_inverted_once(self, write, order):
        assert_decodes(write(tiff_bytes(GREY[..., None], order, tags={262: 0})), 255 - GREY)

    @pytest.mark.parametrize("order", "<>")
    @pytest.mark.parametrize("deflate", [False, True])
    @pytest.mark.parametrize("tags", [{}, {284: 2}], ids=["interleaved", "planar"])
    def test_signed_and_float_tiff_are_left_unscaled(self, write, order, deflate, tags):
        for dtype, values in [
            ("i1", [-100, 3]),
            ("i2", [-1000, 3071]),
            ("i4", [-5, 100_000]),
            ("f4", [-0.25, 1e6]),
        ]:
            samples = np.array(values, dtype=dtype).reshape(1, 2, 1)
            assert_decodes(write(tiff_bytes(samples, order, deflate, tags)), samples, "other")

    def test_unsigned_32_bit_tiff_does_not_wrap(self, write):
        samples = np.array([[[1], [3 * 2**30]]], dtype=np.uint32)
        assert_decodes(write(tiff_bytes(samples)), samples, "other")

    @settings(max_examples=25)
    @given(st.integers(1, 9), st.integers(1, 9), st.sampled_from([1, 3]), st.integers(0, 99))
    def test_any_16_bit_png_can_be_recovered_exactly(self, height, width, channels, seed):
        samples = np.random.default_rng(seed).integers(0, 65536, (height, width, channels), "u2")
        image = Image.open(io.BytesIO(png_bytes(samples)))
        np.testing.assert_array_equal(np.round(decode(image) * 65535), samples)


class TestFilesThatCannotBeRead:
    @pytest.mark.parametrize(
        ("content", "message"),
        [
            (b"", "not in a format"),
            (b"<html>Not found</html>", "not in a format"),
            (png_bytes(RGB)[:80], "truncated"),
            (pillow_bytes(RGB, "JPEG")[:-20], "truncated"),
            (tiff_bytes(RGB)[:-20], "truncated"),
            (png_bytes(DEEP)[:200], "truncated"),
            (png_bytes(RGB)[:33], "truncated"),
            (png_bytes(RGB).replace(b"IHDR\0", b"IHDR\1"), "damaged"),
            (bytes(128) + b"DICM", "DICOM file without pixels"),
            (tiff_bytes(RGB)[:128] + b"DICM", "DICOM"),
            (tiff_bytes(np.array([[[0], [np.nan]]], dtype="f4")), "NaN"),
            (tiff_bytes(DEEP[..., :3], deflate=True, tags={284: 2}), "pixels are missing"),
            (png_bytes(RGB, size=(10_001, 10_000)), "more than 100,000,000 pixels"),
            (png_bytes(RGB, size=(50_000, 50_000)), "more than 100,000,000 pixels"),
        ],
        ids=lambda value: value if isinstance(value, str) else "",
    )
    def test_the_error_names_the_path_and_the_cause(self, write, content, message):
        with pytest.raises(ValueError, match=f"scan_17.png.*{message}"):
            decode(write(content, "scan_17.png"))

    @pytest.mark.parametrize(
        "content",
        [
            b"\x89HDF\r\n\x1a\n" + bytes(200),
            b"\x89PNG\r\n\x1a\n\0\0\0\4CgBI" + bytes(8) + png_bytes(RGB)[8:],
            pillow_bytes(RGB, "BMP")[:30] + b"\5" + pillow_bytes(RGB, "BMP")[31:],
            imagecodecs.jpeg_encode(DEEP[..., 0] >> 4, bitspersample=12),
            imagecodecs.jpegls_encode(GREY.copy()),
        ],
        ids=["HDF5", "Apple's PNG", "PNG within BMP", "12-bit JPEG", "JPEG-LS"],
    )
    def test_a_format_that_is_not_read_is_not_called_damaged(self, write, content):
        with pytest.raises(ValueError, match="skood .*read.* Dataset"):
            decode(write(bytes(content)))

    def test_a_directory_is_named(self, tmp_path):
        with pytest.raises(ValueError, match=f"{tmp_path.name}.*directory"):
            decode(tmp_path)

    @pytest.mark.parametrize("format", ["GIF", "TIFF", "PNG", "WEBP"])
    @pytest.mark.parametrize("read", [peek, decode])
    def test_several_frames_are_refused(self, write, format, read):
        frames = {"save_all": True, "append_images": [Image.fromarray(255 - RGB)]}
        with pytest.raises(ValueError, match="film.*several frames"):
            read(write(pillow_bytes(RGB, format, **frames), "film"))

    def test_a_header_at_the_limit_is_read_without_decoding_or_warning(self, write):
        path = write(png_bytes(RGB, size=(20_000, 5_000)))
        limit, filters = Image.MAX_IMAGE_PIXELS, list(warnings.filters)
        assert peek(path) == (5_000, 20_000, 3, "uint8")
        assert (limit, filters) == (Image.MAX_IMAGE_PIXELS, warnings.filters)

    def test_an_image_over_the_limit_is_refused_from_its_header_before_any_batch(self, write):
        paths = [write(RGB), write(png_bytes(RGB, size=(10_001, 10_000)), "slide.png")]
        with pytest.raises(ValueError, match="Row 1 of X: .*slide.png.*100,000,000 pixels"):
            as_image_source(paths).survey()

    def test_no_file_is_left_open(self, write, monkeypatch):
        good, bad = write(RGB), write(png_bytes(RGB)[:80], "bad.png")
        files, real_open = [], open
        monkeypatch.setattr(
            "builtins.open", lambda *args: files.append(real_open(*args)) or files[-1]
        )
        peek(good)
        decode(good)
        with pytest.raises(ValueError, match="truncated"):
            decode(bad)
        assert [file.closed for file in files] == [True] * 3


class TestPILImages:
    def test_an_unloaded_image_stays_unloaded_and_usable(self, write):
        with Image.open(write(png_bytes(DEEP[..., :3]))) as image:
            assert_decodes(image, DEEP[..., :3] / 65535, "unit")
            assert image.tile
            np.testing.assert_array_equal(image, DEEP[..., :3] >> 8)

    @pytest.mark.parametrize("format", ["PNG", "TIFF", "GIF"])
    @pytest.mark.parametrize("is_loaded", [False, True])
    def test_an_image_outlives_its_with_block(self, write, format, is_loaded):
        with Image.open(write(pillow_bytes(RGB, format))) as image:
            if is_loaded:
                image.load()
        assert_decodes(image, RGB)

    def test_a_loaded_tiff_is_read_as_its_tags_say(self):
        twelve = np.array([[[0xFF], [0xF0], [0x01]]], dtype=np.uint8)
        signed, large = np.array([[[-100], [3]]], "i1"), np.array([[[1], [3 * 2**30]]], "u4")
        for content, *expected in [
            (tiff_bytes(twelve, tags={256: 2, 258: 12}), np.array([[1, 1 / 4095]]), "unit"),
            (tiff_bytes(DEEP[..., :1], tags={262: 0}), 1 - DEEP[..., :1] / 65535, "unit"),
            (tiff_bytes(signed), signed, "other"),
            (tiff_bytes(large), large, "other"),
        ]:
            image = Image.open(io.BytesIO(content))
            image.load()
            assert_decodes(image, *expected)

    def test_edits_are_read_and_not_the_file(self, write):
        with Image.open(write(GREY)) as image:
            image.paste(9, (0, 0, 7, 5))
            assert_decodes(image, np.full((5, 7), 9))

    def test_a_chosen_frame_is_read(self):
        frames = {"save_all": True, "append_images": [Image.fromarray(255 - GREY)]}
        image = Image.open(io.BytesIO(pillow_bytes(GREY, "TIFF", **frames)))
        image.seek(1)
        assert_decodes(image, 255 - GREY)

    def test_a_draft_is_read_at_its_size(self):
        image = Image.open(io.BytesIO(pillow_bytes(Image.new("L", (32, 16), 80), "JPEG")))
        image.draft("L", (8, 4))
        assert_decodes(image, np.full((4, 8), 80), atol=1)

    def test_the_callers_palette_and_orientation_are_left_alone(self):
        image = Image.frombytes("P", (2, 1), b"\0\1")
        image.putpalette([200, 10, 0, 50, 100, 150])
        image.info["transparency"] = 1
        image.getexif()[274] = 6
        assert_decodes(image, np.array([[(200, 10, 0)], [(0, 0, 0)]]))
        assert (image.size, image.getexif()[274]) == ((2, 1), 6)
        del image.info["transparency"]
        assert image.convert("RGBA").getpixel((1, 0)) == (50, 100, 150, 255)


def objects(values):
    return np.fromiter(values, dtype=object)


CONTAINERS = {
    "list": list,
    "tuple": tuple,
    "objects": objects,
    "column": lambda values: objects(values)[:, None],
    "pandas": lambda values: pd.Series(objects(values), index=[1, 0]),
    "pandas frame": lambda values: pd.DataFrame({"image": objects(values)}, index=["b", "a"]),
    "polars": lambda values: pl.Series(values, dtype=pl.Object),
    "polars frame": lambda values: pl.Series("image", values, dtype=pl.Object).to_frame(),
}


class Recorded(Dataset):
    def __init__(self, items):
        self.items, self.seen = items, []

    def __len__(self):
        return len(self.items)

    def __getitem__(self, i):
        self.seen.append(i)
        return self.items[i]


class Stream(IterableDataset):
    def __iter__(self):
        yield GREY, 0


class TestRecognition:
    @pytest.mark.parametrize("make", CONTAINERS.values(), ids=CONTAINERS)
    @pytest.mark.parametrize("kind", ["str", "Path", "PIL", "array"])
    def test_images_are_found_by_position_in_any_container(self, write, make, kind):
        images = [RGB, GREY[:3]]
        paths = [write(image, f"{i}.png") for i, image in enumerate(images)]
        values = {
            "str": list(map(str, paths)),
            "Path": paths,
            "PIL": list(map(Image.fromarray, images)),
            "array": images,
        }[kind]
        source = as_image_source(make(values))
        assert len(source) == 2
        np.testing.assert_array_equal(source.read(0), RGB, strict=True)
        np.testing.assert_array_equal(source.read(1), GREY[:3, :, None], strict=True)
        sizes, channels, pixels = source.survey()
        assert (sizes.tolist(), channels, pixels) == ([[5, 7], [3, 7]], 3, "uint8")

    @pytest.mark.parametrize(
        "make",
        [
            np.array,
            lambda paths: np.array(paths, dtype=np.dtypes.StringDType())[:, None],
            lambda paths: [[path] for path in paths],
            lambda paths: pd.Series(paths, dtype="category"),
            lambda paths: pd.Series(paths).values,
            pl.Series,
        ],
    )
    def test_files_without_an_extension_are_found_in_string_containers(self, write, make):
        source = as_image_source(make([str(write(RGB, "a")), str(write(GREY, "b"))]))
        np.testing.assert_array_equal(source.read(1)[..., 0], GREY)

    @pytest.mark.parametrize(
        "X",
        [
            None,
            [],
            np.zeros((3, 2)),
            np.zeros((3, 4, 4)),
            torch.zeros(3, 1, 4, 4),
            sparse.eye(3, format="csr"),
            pd.DataFrame({"a": [1.0]}),
            pl.DataFrame({"a": [1.0]}),
            [[1.0], [2.0]],
            [np.zeros(2), np.zeros(3)],
            [RGB, torch.tensor(RGB)],
            [[GREY], [GREY]],
            pd.Series([GREY, GREY]),
            ["a fine film", "see photo.jpg", "http://example.com is down", None],
            ["x" * 100_000, "nul\0inside", "\ud800", ""],
            [("rain", "wet")],
        ],
    )
    def test_other_input_is_left_to_other_readers(self, X):
        assert as_image_source(X) is None

    def test_words_that_name_folders_are_text(self, tmp_path, monkeypatch):
        (tmp_path / "docs").mkdir()
        monkeypatch.chdir(tmp_path)
        assert as_image_source(["docs", "docs", "."]) is None

    def test_missing_files_are_counted_before_any_is_read(self, write):
        paths = [str(write(RGB))] * 1000
        paths[501], paths[502], paths[700] = "gone.png", "nul\0.png", ""
        with pytest.raises(FileNotFoundError, match="row 501 of X_val .*gone.png.* 2 more"):
            as_image_source(paths, name="X_val")

    @pytest.mark.parametrize("X", [["a.JPG", "b.Dcm"], [Path("no extension")]])
    def test_paths_are_not_taken_for_text_when_none_exists(self, X):
        with pytest.raises(FileNotFoundError, match="row 0.*Relative paths start from"):
            as_image_source(X)

    @pytest.mark.parametrize(
        ("X", "message"),
        [
            ([None, "a.png"], "Row 0 of X holds a missing value"),
            (pd.Series(["a.png", None]), "Row 1 of X holds a missing value"),
            (pl.Series(["a.png", None]), "Row 1 of X holds a missing value"),
            ([GREY, GREY, None], "Row 2 of X holds a missing value"),
            ([Image.new("L", (1, 1)), "a.png", "b.png"], "Row 0 of X holds a PIL image"),
            (["a.png", 3], "Row 1 of X holds a number"),
            ([GREY, GREY[0]], r"Row 1 of X holds an array of shape \(7,\)"),
            (["https://example.com/a.jpg?size=2"], "Row 0 of X is a URL"),
            ([Path(os.curdir)], "Row 0 of X .* is a directory"),
            (pd.DataFrame({"label": ["cat"], "file": ["a.png"]}), "column 1 holds paths"),
            ("a.png", "Pass it in a list"),
            (Path("a.png"), "Pass it in a list"),
            (Image.new("L", (1, 1)), "Pass it in a list"),
            (os.curdir, "directory.* in a list"),
            (Stream(), "IterableDataset"),
            (Recorded([]), "X is empty"),
            (TensorDataset(torch.zeros(3, 8)), r"Row 0 of X .* \(8,\), which is not an image"),
            (Recorded([{"image": GREY}]), "dict, which is not an image"),
            (Recorded([("a fine film", 1)]), "string, which is not .* path.* texts in a list"),
            (SliceDataset(Recorded([RGB])), "SliceDataset of bare images"),
        ],
    )
    def test_faulty_input_is_refused_at_the_door(self, X, message):
        with pytest.raises(ValueError, match=message):
            as_image_source(X)


class TestSurvey:
    def test_files_are_surveyed_from_their_headers(self, write):
        cut = write(png_bytes(DEEP[..., :1])[:70], "cut.png")
        source = as_image_source([write(GREY), cut], name="X_val")
        assert source.survey()[1:] == (1, "unit")
        with pytest.raises(ValueError, match="Row 1 of X_val.*cut.png.*truncated"):
            source.read(1)

    def test_one_colour_file_among_many_is_seen(self, write):
        paths = [write(GREY)] * 100
        paths[1] = write(RGB, "colour.png")
        assert as_image_source(paths).survey()[1] == 3

    @pytest.mark.parametrize(
        ("second", "pixels"),
        [(GREY, "uint8"), (GREY / 255, "unit"), (GREY / 2, "other"), (DEEP[..., 0], "other")],
    )
    def test_arrays_are_judged_by_dtype_and_range(self, second, pixels):
        first = GREY[:2] / 255 if pixels == "other" else GREY[:2]
        assert as_image_source([first, second]).survey()[2] == pixels


class TestDatasets:
    def test_a_dataset_is_never_read_whole(self):
        dataset = Recorded([(GREY, 0)] * 3101)
        rows, _ = read_rows(SliceDataset(dataset))
        assert set(dataset.seen) == set(range(0, 3101, 100))
        dataset.seen.clear()
        rows.batch(np.array([9, 4]))
        assert dataset.seen == [9, 4]

    def test_items_may_be_any_kind_of_image(self, write):
        chw = torch.from_numpy(RGB).permute(2, 0, 1)
        items = [RGB, (chw, 0), [Image.fromarray(RGB), 0, "more"], (str(write(RGB)), 0)]
        np.testing.assert_allclose(pixels_seen(Recorded(items), RGB.shape), [RGB / 255] * 4, 1e-6)

    @pytest.mark.parametrize(
        "select", [Subset, lambda dataset, rows: SliceDataset(dataset)[np.array(rows)]]
    )
    def test_subsets_give_their_own_rows_and_labels(self, select):
        images = torch.arange(4, dtype=torch.bfloat16).view(4, 1, 1, 1).expand(4, 1, 5, 5)
        subset = select(TensorDataset(images.requires_grad_(), torch.arange(10, 14)), [3, 1])
        assert pixels_seen(subset, (5, 5, 1))[:, 0, 0, 0].tolist() == [3, 1]
        np.testing.assert_array_equal(labels_of(subset), np.array([13, 11]), strict=True)

    def test_channel_axis_settles_an_ambiguous_shape(self):
        dataset = Recorded([np.zeros((3, 9, 2))])
        with pytest.raises(ValueError, match="Row 0 of X.*channel_axis"):
            as_image_source(dataset)
        assert as_image_source(dataset, channel_axis=1).read(0).shape == (9, 2, 3)
        assert as_image_source(dataset, channel_axis=-1).read(0).shape == (3, 9, 2)

    @pytest.mark.parametrize("labels", [["cat", "dog"], [1, "1"], [True, False]])
    def test_labels_keep_their_types(self, labels):
        found = labels_of(Recorded([(GREY, label) for label in labels])).tolist()
        assert [(type(label), label) for label in found] == [(type(x), x) for x in labels]

    @pytest.mark.parametrize(
        ("item", "message"),
        [
            (GREY, "Row 1 .* no label"),
            ((GREY,), "Row 1 .* no label"),
            ((GREY, None), "Row 1 .* missing"),
            ((GREY, torch.zeros(3)), r"Row 1 .* shape \(3,\)"),
        ],
    )
    def test_an_item_without_one_label_is_named(self, item, message):
        with pytest.raises(ValueError, match=message):
            labels_of(Recorded([(GREY, np.array([0])), item]))


class TestTinyImages:
    @pytest.mark.parametrize("shape", [(3, 3, 3), (2, 3, 3), (4, 9, 3), (1, 1, 1), (2, 5, 1)])
    @pytest.mark.parametrize("as_dataset", [False, True])
    def test_a_corruption_knows_the_layout_of_what_was_decoded(self, write, shape, as_dataset):
        pixels = np.arange(1, np.prod(shape) + 1, dtype=np.uint8).reshape(shape)
        X = [str(write(png_bytes(pixels)))]
        X = Recorded(X) if as_dataset else X
        np.testing.assert_array_equal(GaussianNoise(variance=0).fit(X).transform(X)[0], pixels)

    def test_each_of_several_sizes_is_masked_in_its_middle(self):
        X = [Image.new("RGB", (side, 3), "white") for side in (3, 5)]
        for image, side in zip(ROIMask(1).transform(X), (3, 5), strict=True):
            expected = np.full((3, side, 3), 255)
            expected[1, side // 2] = 0
            np.testing.assert_array_equal(image, expected)


class TestBatches:
    @settings(max_examples=30)
    @given(*[st.integers(5, 20)] * 2, *[st.integers(2, 12)] * 2, st.integers(1, 4), st.booleans())
    def test_resizing_agrees_with_torch(self, height, width, rows, columns, channels, is_uint8):
        image = np.random.default_rng(0).random((height, width, channels), dtype=np.float32)
        image = (image * 255).astype(np.uint8) if is_uint8 else image
        expected = torch.nn.functional.interpolate(
            torch.tensor(image / (255 if is_uint8 else 1)).permute(2, 0, 1)[None],
            (rows, columns),
            mode="bilinear",
            antialias=True,
        ).permute(0, 2, 3, 1)
        batch = pixels_seen(Recorded([image]), (rows, columns, channels))
        assert batch.dtype == np.float32
        np.testing.assert_allclose(batch, expected, atol=1.01 / 255 if is_uint8 else 1e-5)

    def test_mixed_depths_share_one_scale_and_keep_every_bit(self, write):
        deep = write(png_bytes(np.full((9, 4, 1), 30_001, dtype=np.uint16)), "deep.png")
        plain = write(np.full((2, 2, 3), 51, dtype=np.uint8))
        expected = np.array([30_001 / 65535, 0.2, 30_001 / 65535]).reshape(3, 1, 1, 1)
        found = pixels_seen([deep, plain, deep], (3, 5, 3))
        np.testing.assert_allclose(found, np.broadcast_to(expected, (3, 3, 5, 3)), rtol=1e-6)
        # Row 1 of this Dataset is not among those that are looked at beforehand.
        with pytest.raises(ValueError, match="Row 1 of X is not an 8-bit"):
            pixels_seen(Recorded([plain, deep, *[plain] * 98]), (3, 5, 3))

    def test_colour_becomes_luminance(self):
        def seen(image):
            grey = Recorded([GREY])
            return pixels_seen(Recorded([image]), (1, 3, 1), grey, channel_axis=-1).ravel()

        primaries = np.eye(3)[None]
        np.testing.assert_allclose(seen(primaries), [0.299, 0.587, 0.114])
        np.testing.assert_allclose(seen((primaries * 255).astype(np.uint8)) * 255, [76, 150, 29])

    @pytest.mark.parametrize(
        ("image", "message"),
        [
            (np.zeros((6, 6, 4)), "4 channels, but 3"),
            (np.full((6, 6), np.nan), "NaN"),
            (np.full((6, 6), 1e300), "too large"),
            (np.zeros((6, 6), dtype=complex), "real numbers"),
            (np.zeros((0, 6)), "no pixels"),
        ],
    )
    def test_a_faulty_array_is_named(self, image, message):
        with pytest.raises(ValueError, match=f"Row 1 of X.*{message}"):
            pixels_seen([RGB, image], (4, 4, 3), trained=[RGB])

    def test_threads_keep_the_order_the_errors_and_the_warning_filters(self, write, monkeypatch):
        monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
        paths = [write(np.full((9, 9), i, dtype=np.uint8), f"{i}.png") for i in range(12)]
        paths, filters = paths[::-1], list(warnings.filters)
        found = pixels_seen(paths, (128, 128, 1))[:, 0, 0, 0] * 255
        np.testing.assert_allclose(found, np.arange(12)[::-1], atol=1e-4)
        with pytest.raises(ValueError, match="Row 12 of X"):
            pixels_seen([*paths, write(png_bytes(RGB)[:80])], (128, 128, 1), trained=paths)
        assert warnings.filters == filters

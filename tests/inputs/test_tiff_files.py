"""TIFF files as microscopes, slide scanners and tifffile write them."""

import numpy as np
import pytest
import tifffile
from PIL import Image
from readers import assert_decodes, decode, peek

from skood import ERMClassifier
from skood.datasets import make_pasted_images

RGB = np.random.default_rng(0).integers(0, 256, (20, 24, 3), dtype=np.uint8)
DEEP = np.random.default_rng(1).integers(0, 65536, (20, 24, 4), dtype=np.uint16)


@pytest.fixture
def write(tmp_path):
    def write(*pages, **options):
        """Each page is an array, or an array and options of its own."""
        path = tmp_path / "scan.tif"
        of_file = {key: options.pop(key) for key in ("bigtiff", "byteorder") if key in options}
        with tifffile.TiffWriter(path, **of_file) as writer:
            for page in pages:
                samples, own = page if isinstance(page, tuple) else (page, {})
                writer.write(samples, metadata=None, **options, **own)
        return path

    return write


def overwrite(path, **values):
    with tifffile.TiffFile(path, mode="r+") as file:
        for name, value in values.items():
            file.pages[0].tags[name].overwrite(value)
    return path


@pytest.mark.parametrize("dtype", ["u1", "u2", "u4", "i1", "i2", "i4", "i8", "f2", "f4", "f8"])
@pytest.mark.parametrize("layout", ["grey", "contig", "separate"])
@pytest.mark.parametrize(
    "options",
    [{"byteorder": ">"}, {"compression": "lzw", "tile": (16, 16), "bigtiff": True}],
    ids=["big-endian strips", "compressed tiles"],
)
def test_every_type_of_sample_is_read_in_every_layout(write, dtype, layout, options):
    samples = (RGB // 2 - (0 if dtype[0] == "u" else np.int16(50))).astype(dtype)
    if layout == "grey":
        path = write(samples := samples[..., 0], **options)
    else:
        stored = samples if layout == "contig" else np.moveaxis(samples, 2, 0)
        path = write(stored, photometric="rgb", planarconfig=layout, **options)
    white, pixels = {"u1": (1, "uint8"), "u2": (65535, "unit")}.get(dtype, (1, "other"))
    assert_decodes(path, samples.astype(float) / white, pixels)


@pytest.mark.parametrize("bits", [2, 4, 10, 12, 14])
@pytest.mark.parametrize("order", "<>")
def test_packed_samples_are_scaled_by_their_own_white(write, bits, order):
    white = 2**bits - 1
    packed = np.packbits([int(bit) for v in (white, 0, 1, 2) for bit in f"{v:0{bits}b}"])
    path = overwrite(write(packed[None], byteorder=order), ImageWidth=4, BitsPerSample=bits)
    unit = np.array([[white, 0, 1, 2]]) / white
    assert_decodes(path, *((unit * 255, "uint8") if bits < 8 else (unit, "unit")))


@pytest.mark.parametrize("compression", ["zstd", "png", "jpeg2000", "webp", "lzma", "packbits"])
def test_lossless_compressions_give_their_pixels(write, compression):
    assert_decodes(write(RGB, compression=compression), RGB, "uint8")


def test_jpeg_of_8_and_of_12_bits_is_read(write):
    flat = np.full((16, 16, 3), (200, 100, 50), dtype=np.uint8)
    assert_decodes(write(flat, compression="jpeg"), flat, "uint8", atol=2)
    path = write(flat[..., 0] * np.uint16(16), compression="jpeg", bitspersample=12)
    assert_decodes(path, flat[..., 0] / 4095 * 16, "unit", atol=0.002)


def test_a_fax_and_a_palette_are_read(write, tmp_path):
    Image.fromarray(RGB[..., 0] > 127).save(tmp_path / "fax", "TIFF", compression="group4")
    assert_decodes(tmp_path / "fax", (RGB[..., 0] > 127) * 255, "uint8")
    levels = np.arange(256)
    path = write(RGB[..., 0], colormap=(np.array([levels, 255 - levels, 0 * levels]) * 257))
    assert_decodes(path, np.dstack([RGB[..., 0], 255 - RGB[..., 0], 0 * RGB[..., 0]]), "uint8")


def test_16_bit_grey_with_alpha_is_composited(write):
    path = write(DEEP[..., :2], photometric="minisblack", extrasamples=["unassalpha"])
    assert_decodes(path, (DEEP[..., 0] / 65535) * (DEEP[..., 1] / 65535), "unit")


@pytest.mark.parametrize("compression", [None, "jpeg"])
def test_overviews_thumbnails_and_masks_are_not_frames(write, compression):
    image = np.full((16, 32), 80, dtype=np.uint8)
    whole = (image, {"compression": compression})
    small = (image[::2, ::2] + 50, {"subfiletype": 1})
    mask = (image > 0, {"subfiletype": 4, "photometric": "mask"})
    nested = (image, {"compression": compression, "subifds": 1})
    for pages in [(whole, small, small), (small, whole), (whole, mask), (nested, small)]:
        assert_decodes(write(*pages), image, "uint8", atol=1)
    with pytest.raises(ValueError, match="several frames"):
        peek(write(whole, small, whole))


def test_a_stack_under_one_header_is_refused_but_a_plane_cut_from_it_is_read(write, tmp_path):
    stack, path = np.moveaxis(DEEP, 2, 0), tmp_path / "stack.tif"
    for options in ({"imagej": True, "truncate": True}, {"volumetric": True}):
        tifffile.imwrite(path, stack, photometric="minisblack", **options)
        with pytest.raises(ValueError, match="several frames"):
            peek(path)
    plane = write(stack[0], description="ImageJ=1.54\nimages=4\nslices=4\n")
    assert_decodes(plane, stack[0] / 65535, "unit")


@pytest.mark.parametrize("layout", ["contig", "separate"])
@pytest.mark.parametrize(
    ("photometric", "n_bands"), [("minisblack", 2), ("minisblack", 3), ("rgb", 4), ("rgb", 6)]
)
def test_every_band_is_read(write, layout, photometric, n_bands):
    bands = np.dstack([RGB, RGB // 2])[..., :n_bands]
    extras = ["unspecified"] * (n_bands - (3 if photometric == "rgb" else 1))
    for samples, white, pixels in [
        (bands, 1, "uint8"),
        (bands * np.uint16(200), 65535, "unit"),
        (bands - np.float32(9), 1, "other"),
    ]:
        stored = samples if layout == "contig" else np.moveaxis(samples, 2, 0)
        path = write(stored, photometric=photometric, planarconfig=layout, extrasamples=extras)
        assert_decodes(path, samples / white, pixels)


def test_a_band_is_kept_beside_alpha_and_under_jpeg(write):
    path = write(DEEP[..., :3], photometric="minisblack", extrasamples=[0, "unassalpha"])
    assert_decodes(path, DEEP[..., :2] / 65535 * (DEEP[..., 2:3] / 65535), "unit")
    planes = np.full((16, 16, 4), (200, 100, 50, 25), dtype=np.uint8).transpose(2, 0, 1)
    options = {"planarconfig": "separate", "compression": "jpeg", "extrasamples": [0]}
    path = write(planes, photometric="rgb", **options)
    assert_decodes(path, planes.transpose(1, 2, 0), "uint8", atol=1)


def test_whatever_cannot_take_the_bands_refuses_them(write, tiny):
    path = write(np.dstack([RGB, RGB[..., 0]]), photometric="rgb", extrasamples=[0])
    with pytest.raises(ValueError, match="has 4 channels, but 3 are expected"):
        ERMClassifier(max_epochs=1).fit([RGB, RGB], [0, 1]).predict([path])
    with pytest.raises(ValueError, match="takes images with 3 channels.* have 4"):
        ERMClassifier(tiny["resnet"]).fit([path, path], [0, 1])
    with pytest.raises(ValueError, match="has 4 bands"):
        make_pasted_images([path, path], [0, 1], [RGB, RGB], [0, 1])
    with Image.open(path) as image:
        image.load()
    with pytest.raises(ValueError, match="bands, which Pillow drops"):
        decode(image)


@pytest.mark.parametrize(
    ("dtype", "stored", "expected"),
    [("f4", [0, 0.25, 1], [1, 0.75, 0]), ("i2", [-32768, 0, 32767], [32767, -1, -32768])],
)
def test_white_is_zero_in_floats_and_signed_integers_too(write, dtype, stored, expected):
    path = write(np.array([stored], dtype), photometric="miniswhite")
    assert_decodes(path, [expected], "other")
    assert decode(path, rendering="legacy").ravel().tolist() == stored


def test_a_model_of_an_earlier_format_gets_only_the_colours(write):
    path = write(DEEP, photometric="rgb", extrasamples=[0])
    np.testing.assert_allclose(decode(path, rendering="legacy"), DEEP[..., :3] / 65535, rtol=3e-7)


@pytest.mark.parametrize(
    ("samples", "tags", "message"),
    [
        (DEEP[..., 0].astype("c8"), {}, "complex"),
        (DEEP[..., :3], {"PhotometricInterpretation": 8}, "CIELAB colours in 3 bands of 16 bits"),
        (DEEP[..., 0], {"Compression": 34661}, r"compression \(JBIG\)"),
        (DEEP.astype("f4"), {}, "float32 samples, in which alpha"),
    ],
)
def test_a_sound_file_that_is_not_read_is_told_why(write, samples, tags, message):
    path = write(samples, photometric="rgb" if samples.ndim == 3 else None)
    with pytest.raises(ValueError, match=f"{message}.* Dataset"):
        peek(overwrite(path, **tags))


def test_the_limit_on_size_is_held_from_the_header(write):
    path = overwrite(write(DEEP[..., 0]), ImageWidth=20_000, ImageLength=5_000, RowsPerStrip=5_000)
    assert peek(path) == (5_000, 20_000, 1, "unit")
    with pytest.raises(ValueError, match="more than 100,000,000 pixels"):
        decode(overwrite(path, ImageWidth=20_001))


def test_what_is_missing_is_not_filled_in(write, caplog):
    path = write(DEEP[..., 0] >> 4, compression="jpeg", bitspersample=12)
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(ValueError, match="truncated"):
        decode(path)
    with pytest.raises(ValueError, match="truncated"):
        decode(overwrite(write(RGB, compression="lzw", rowsperstrip=10), ImageLength=30))
    path = write(RGB, RGB)
    path.write_bytes(path.read_bytes()[: RGB.size + 256])
    with pytest.raises(ValueError, match="truncated"):
        peek(path)
    assert not caplog.records


def test_a_value_beyond_float32_is_named(write):
    with pytest.raises(ValueError, match="too large for float32"):
        decode(write(np.full((2, 2), 1e300)))

"""What an image file says of how it was made. No tag that names a patient or a study is read."""

from contextlib import suppress

from PIL import ExifTags, Image

from skood._inputs.images.decoding import readers_silenced
from skood._utils.messages import require

_DICOM = """
    Modality Manufacturer ManufacturerModelName SoftwareVersions InstitutionName StationName
    InstitutionalDepartmentName ViewPosition PatientPosition BodyPartExamined ImageLaterality
    PatientSex PhotometricInterpretation BitsStored PixelSpacing ImagerPixelSpacing SliceThickness
    KVP ConvolutionKernel MagneticFieldStrength BurnedInAnnotation LossyImageCompression
"""
_EXIF = ("Make", "Model", "Software")


def tags_of(path: str) -> dict[str, str]:
    """Damaged tags say nothing about the pixels, so they count as absent."""
    tags: dict[str, object] = {}
    with open(path, "rb") as file, readers_silenced(), suppress(Exception):
        if file.read(132)[128:] != b"DICM":
            with suppress(OSError), Image.open(file) as image:
                tags["format"] = image.format
                if tables := getattr(image, "quantization", None):
                    tags["JPEG quantization"] = sum(tables[0])
                # A PNG's own getexif decodes the whole image.
                exif = Image.Image.getexif(image)
                tags |= {name: exif.get(ExifTags.Base[name]) for name in _EXIF}
        if not tags:
            file.seek(0)
            options = {"specific_tags": _DICOM.split(), "stop_before_pixels": True, "force": True}
            data = require("pydicom", extra="dicom").dcmread(file, **options)
            tags = {name: data.get(name) for name in _DICOM.split()}
            tags["format"] = "DICOM" if any(tags.values()) else None
    texts = {name: str(value).strip(" \0") for name, value in tags.items() if value is not None}
    return {name: text for name, text in texts.items() if text}

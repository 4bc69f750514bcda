"""The private readers that these tests call, imported in this one place.

A fit would show what they read only through a network's weights, and each case would take a hundred
times as long.
"""

import numpy as np
from torch import nn

from skood._inputs.data import read_training_data, read_validation_data
from skood._inputs.formats import read_rows
from skood._inputs.groups import as_columns, encode_groups
from skood._inputs.images.arrays import check_images, find_channel_axis
from skood._inputs.images.decoding import decode, decode_with_alpha, peek
from skood._inputs.images.sources import image_source, labels_of
from skood._inputs.kinds import kind_of
from skood._inputs.text.rows import in_form_of, read_texts
from skood._utils.sklearn_private import is_unknown_frame
from skood.feature_extraction import FrozenFeatures

__all__ = [
    "as_columns",
    "as_image_source",
    "check_images",
    "decode",
    "decode_with_alpha",
    "encode_groups",
    "find_channel_axis",
    "in_form_of",
    "is_unknown_frame",
    "kind_of",
    "labels_of",
    "peek",
    "read_rows",
    "read_texts",
    "read_training_data",
    "read_validation_data",
]


def assert_decodes(image, expected, pixels="uint8", atol=0):
    expected = np.atleast_3d(expected)
    assert peek(image) == (*expected.shape, pixels)
    actual = decode(image)
    assert (actual.shape, actual.dtype) == (expected.shape, "u1" if pixels == "uint8" else "f4")
    # Far below one 16-bit step.
    np.testing.assert_allclose(actual.astype(float), expected, rtol=3e-7, atol=atol)


def pixels_seen(X, shape, trained=None, **params):
    """Return the (n, h, w, c) pixels of `X` that reach a network which was fitted on `trained`."""
    height, width, channels = shape
    network = nn.Sequential(nn.Flatten(), nn.Linear(height * width * channels, 2))
    reader = FrozenFeatures(network, image_size=(height, width), **params)
    features = reader.fit(X if trained is None else trained).transform(X)
    return np.moveaxis(features.reshape(-1, channels, height, width), 1, 3)


def as_image_source(X, *, channel_axis="auto", name="X"):
    return image_source(X, channel_axis, name) if kind_of(X, name) == "images" else None

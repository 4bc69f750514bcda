"""What `predict` does to an array of images, without a branch on the input."""

import torch
from torch.nn import functional as F

from skood._estimators.export.tables import as_floats, require_shape
from skood._inputs.formats import ImageFormat
from skood._inputs.images.arrays import MAX_USUAL_CHANNELS
from skood._inputs.images.scale import summarise
from skood._utils.torch_private import require_all_in_graph, require_in_graph


def image_batch(X: torch.Tensor, form: ImageFormat) -> torch.Tensor:
    """Turn images in the training layout into the network's float32 (n, c, h, w)."""
    is_uint8, shape = X.dtype == torch.uint8, tuple(map(int, form.shape))
    pixels = as_floats(_channels_first(X, form, shape))
    is_right = _check_scale(X, pixels / 255**is_uint8, form)
    if form.resizes:
        pixels = F.interpolate(pixels, shape[1:], mode="bilinear", antialias=True)
        pixels = pixels.lerp(pixels.round(), 1.0 * is_uint8).expand(-1, *shape)
    # ONNX drops the check, and keeps the NaN.
    pixels = pixels.masked_fill(~is_right.reshape(-1, 1, 1, 1), torch.nan)
    return (pixels / 255**is_uint8).contiguous()


def _channels_first(X: torch.Tensor, form: ImageFormat, shape: tuple[int, ...]) -> torch.Tensor:
    axis = form.channel_axis
    if not form.resizes:
        require_shape(X, shape)
        return X.movedim(axis, 1) if axis else X.unsqueeze(1)

    channels, _, width = shape
    layouts = {1: f"(n, {channels}, h, w)", 3: f"(n, h, w, {channels})"}
    expected = layouts[axis] if axis else f"{layouts[3]} or {layouts[1]}"
    message = f"X must be a batch of images of shape {expected}, as in training."

    def are_channels(size: int) -> bool:
        return (size == 3) | (size == 1) if channels == 3 else size == channels

    if axis:
        require_in_graph(X.dim() == 4, message)
        require_in_graph(are_channels(X.shape[axis]), message)
        return X.movedim(axis, 1)

    # The model was fitted on files, a Dataset or (n, h, w), and its format does not say which.
    has_axis = X.dim() == 4
    require_in_graph(has_axis | ((X.dim() == 3) & (channels == 1)), message)
    if width > MAX_USUAL_CHANNELS:
        # One colour image would pass for a batch of narrow grey ones.
        require_in_graph(has_axis | (X.shape[2] > MAX_USUAL_CHANNELS), message)
    X = X.unsqueeze(-1).flatten(3)
    is_first, is_last = has_axis & are_channels(X.shape[1]), are_channels(X.shape[3])
    require_in_graph(is_first | is_last, message)
    require_in_graph(
        torch.sym_not(is_first & is_last),
        f"{message} Here it could be either. Resize it, or fit with channel_axis set.",
    )
    return X.movedim(1 + 2 * is_last, 1)


def _check_scale(X: torch.Tensor, pixels: torch.Tensor, form: ImageFormat) -> torch.Tensor:
    """Refuse what `predict` does: uint8 is divided by 255, and nothing else is."""
    if form.pixels == "other":
        require_in_graph(
            X.dtype != torch.uint8,
            "X is uint8, which is divided by 255, but the training images were not. Convert X "
            "to their dtype and range.",
        )
    is_right = ~form.scale.strays(pixels)
    if form.pixels == "uint8":
        is_right = is_right & (X.is_floating_point() | (X.dtype == torch.uint8))
    if form.scale.shares:
        is_right = is_right & ~form.scale.is_smaller(summarise(pixels))
    require_all_in_graph(
        is_right,
        f"X is not on the scale of the training images, whose pixels were {form.scale}. "
        "Prepare both in the same way.",
    )
    return is_right

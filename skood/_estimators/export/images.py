"""What `predict` does to an array of images, without a branch on the input."""

import torch
from torch import nn
from torch.nn import functional as F

from skood._estimators.export.arrays import as_floats, require_shape
from skood._inputs.images.arrays import MAX_USUAL_CHANNELS
from skood._inputs.images.format import ImageFormat
from skood._inputs.images.scale import summarise
from skood._utils.torch_private import require_all_in_graph, require_in_graph


class ImageInput(nn.Module):
    """Turns images in the training layout into the network's float32 (n, c, h, w)."""

    def __init__(self, input_format: ImageFormat) -> None:
        super().__init__()
        self.shape = tuple(map(int, input_format.shape))
        self.axis = input_format.channel_axis
        self.pixels = input_format.pixels
        self.resizes = input_format.resizes
        self.scale = input_format.scale

    def forward(self, X: torch.Tensor) -> torch.Tensor:
        is_uint8 = X.dtype == torch.uint8
        pixels = as_floats(self._channels_first(X))
        is_right = self._check_scale(X, pixels / 255**is_uint8)
        if self.resizes:
            pixels = F.interpolate(pixels, self.shape[1:], mode="bilinear", antialias=True)
            pixels = pixels.lerp(pixels.round(), 1.0 * is_uint8).expand(-1, *self.shape)
        # ONNX drops the check, and keeps the NaN.
        pixels = pixels.masked_fill(~is_right.reshape(-1, 1, 1, 1), torch.nan)
        return (pixels / 255**is_uint8).contiguous()

    def _channels_first(self, X: torch.Tensor) -> torch.Tensor:
        if not self.resizes:
            require_shape(X, self.shape)
            return X.movedim(self.axis, 1) if self.axis else X.unsqueeze(1)

        channels, _, width = self.shape
        layouts = {1: f"(n, {channels}, h, w)", 3: f"(n, h, w, {channels})"}
        expected = layouts[self.axis] if self.axis else f"{layouts[3]} or {layouts[1]}"
        message = f"X must be a batch of images of shape {expected}, as in training."
        if self.axis:
            require_in_graph(X.dim() == 4, message)
            require_in_graph(self._are_channels(X.shape[self.axis]), message)
            return X.movedim(self.axis, 1)

        # The model was fitted on files, a Dataset or (n, h, w), and its format does not say which.
        has_axis = X.dim() == 4
        require_in_graph(has_axis | ((X.dim() == 3) & (channels == 1)), message)
        if width > MAX_USUAL_CHANNELS:
            # One colour image would pass for a batch of narrow grey ones.
            require_in_graph(has_axis | (X.shape[2] > MAX_USUAL_CHANNELS), message)
        X = X.unsqueeze(-1).flatten(3)
        is_first = has_axis & self._are_channels(X.shape[1])
        is_last = self._are_channels(X.shape[3])
        require_in_graph(is_first | is_last, message)
        require_in_graph(
            torch.sym_not(is_first & is_last),
            f"{message} Here it could be either. Resize it, or fit with channel_axis set.",
        )
        return X.movedim(1 + 2 * is_last, 1)

    def _are_channels(self, size: int) -> bool:
        return (size == 3) | (size == 1) if self.shape[0] == 3 else size == self.shape[0]

    def _check_scale(self, X: torch.Tensor, pixels: torch.Tensor) -> torch.Tensor:
        """Refuse what `predict` does: uint8 is divided by 255, and nothing else is."""
        if self.pixels == "other":
            require_in_graph(
                X.dtype != torch.uint8,
                "X is uint8, which is divided by 255, but the training images were not. Convert X "
                "to their dtype and range.",
            )
        is_right = ~self.scale.strays(pixels)
        if self.pixels == "uint8":
            is_right = is_right & (X.is_floating_point() | (X.dtype == torch.uint8))
        if self.scale.shares:
            is_right = is_right & ~self.scale.is_smaller(summarise(pixels))
        require_all_in_graph(
            is_right,
            f"X is not on the scale of the training images, whose pixels were {self.scale}. "
            "Prepare both in the same way.",
        )
        return is_right

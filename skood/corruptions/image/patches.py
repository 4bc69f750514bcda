"""Patch randomization."""

import numpy as np
import torch

from skood._utils.transfer import as_bits
from skood.corruptions._base import ImageCorruption
from skood.corruptions.image._pixels import PIXELS_OR_FRACTION, to_pixels


class PatchRandomization(ImageCorruption):
    """Cut each image into squares and shuffle them.

    This destroys shapes larger than a patch, and keeps colours and textures. Each image has its
    own permutation, and its channels move together.

    Where the patch size does not divide a side, the narrower pieces along the bottom or the right
    edge are shuffled among those of their own shape, so every pixel is kept. The piece where those
    two edges meet is the only one of its shape, and stays.

    Parameters
    ----------
    patch_size : int or float, default=1/16
        The side of a patch. An int is pixels. A float in (0, 1] is a fraction of the image's
        shorter side, rounded, and at least one pixel. Two whole patches must fit in the image.
    channel_axis : {"auto", 1, -3, 3, -1}, default="auto"
        The axis of 4-D input that holds the channels. "auto" infers it from the shape, and raises
        an error where that is ambiguous.
    random_state : int, RandomState instance or None, default=None
        Seeds the permutations. With an int, every call of `transform` draws the same ones.

    See Also
    --------
    ROIMask : Hides the centre, and keeps the border in place.

    References
    ----------
    .. [1] A. Puli, N. Joshi, Y. Wald, H. He and R. Ranganath, "Nuisances via Negativa: Adjusting
       for Spurious Correlations via Data Augmentation".

    Examples
    --------
    >>> import numpy as np
    >>> from skood.corruptions import PatchRandomization
    >>> X = np.arange(12).reshape(1, 2, 6)
    >>> X
    array([[[ 0,  1,  2,  3,  4,  5],
            [ 6,  7,  8,  9, 10, 11]]])
    >>> PatchRandomization(2, random_state=0).transform(X)
    array([[[ 4,  5,  0,  1,  2,  3],
            [10, 11,  6,  7,  8,  9]]])
    """

    _parameter_constraints = {
        **ImageCorruption._parameter_constraints,
        "patch_size": PIXELS_OR_FRACTION,
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        patch_size: int | float = 1 / 16,
        *,
        channel_axis: int | str = "auto",
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.patch_size = patch_size
        self.channel_axis = channel_axis
        self.random_state = random_state

    def _write(self, batch: torch.Tensor, out: torch.Tensor, generator: torch.Generator) -> None:
        height, width = batch.shape[2:]
        side = to_pixels(self.patch_size, "patch_size", height, width)
        rows, columns = height // side, width // side
        if rows * columns == 1:
            raise ValueError(
                f"patch_size={self.patch_size} fits only one patch of {side} x {side} pixels in "
                f"images of {height} x {width}, so nothing would move. Choose a smaller size: an "
                "int is pixels, and a float is a fraction of the shorter side."
            )

        batch, out = as_bits(batch), as_bits(out)
        bottom, right = rows * side, columns * side
        # Three shapes of patch: whole, along the bottom edge, and along the right edge.
        for alike in np.s_[:bottom, :right], np.s_[bottom:, :right], np.s_[:bottom, right:]:
            if batch[..., *alike].numel():
                _shuffle(batch[..., *alike], out[..., *alike], side, generator)
        out[..., bottom:, right:] = batch[..., bottom:, right:]


def _shuffle(
    region: torch.Tensor, out: torch.Tensor, side: int, generator: torch.Generator
) -> None:
    """Shuffle the patches that tile each image's `region` into `out`."""
    n, channels, height, width = region.shape
    patch_height, patch_width = min(side, height), min(side, width)
    rows, columns = height // patch_height, width // patch_width
    # Integer keys sort faster than float32 ones, and tie less often.
    keys = region.new_empty(n, rows * columns, dtype=torch.int32).random_(generator=generator)

    # A line of a patch is contiguous, so it moves as one. Number the lines: each is that of its
    # patch's top line, plus an offset that depends only on the channel and the depth in the patch.
    lines = region.reshape(-1, patch_width)
    numbers = torch.arange(height * columns, device=region.device).view(rows, patch_height, columns)
    tops = numbers[:, 0].flatten()[keys.argsort(dim=1)].view(n, 1, rows, 1, columns)
    planes = torch.arange(n * channels, device=region.device).view(n, channels, 1, 1, 1)
    source = (tops + (planes * numbers.numel() + numbers[0, :, :1])).flatten()
    if out.is_contiguous():
        torch.index_select(lines, 0, source, out=out.view_as(lines))
    else:
        out.copy_(lines.index_select(0, source).view_as(out))

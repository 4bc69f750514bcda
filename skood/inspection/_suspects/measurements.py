"""Plain measurements of images: borders, corners, colour and sharpness."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional as F

from skood._inputs.formats import InputFormat
from skood._inputs.rows import Rows

_HUES = np.array(
    "red orange yellow lime green mint cyan azure blue violet magenta pink grey".split()  # noqa: SIM905
)
# Paler colours than this count as grey.
_LEAST_SATURATION = 0.1
_CORNERS = ("top left", "top right", "bottom left", "bottom right")
_EDGES = ("top", "bottom", "left", "right")
_ZONES = dict(
    zip(
        [*(f"{name} corner" for name in _CORNERS), *(f"{name} edge" for name in _EDGES)],
        [[0], [3], [12], [15], [1, 2], [13, 14], [4, 8], [7, 11]],
        strict=True,
    )
)


class Pixels:
    """A batch of shape (n, c, h, w), and its parts."""

    def __init__(self, batch: torch.Tensor) -> None:
        self.grey = batch.mean(dim=1)
        # Two channels are shown as red and cyan.
        self.rgb = batch[:, [min(k, batch.shape[1] - 1) for k in range(3)]]

    @cached_property
    def corners(self) -> list[torch.Tensor]:
        return self._corners(1 / 10)

    def _corners(self, share: float) -> list[torch.Tensor]:
        h, w = (math.ceil(share * side) for side in self.grey.shape[1:])
        rows, columns = (slice(h), slice(-h, None)), (slice(w), slice(-w, None))
        return [self.grey[:, r, c].flatten(1) for r in rows for c in columns]

    @cached_property
    def edges(self) -> list[torch.Tensor]:
        """Each edge without its ends."""
        grey = self.grey
        (h, w), (a, b) = (
            [math.ceil(n / 16) for n in grey.shape[1:]],
            [n // 6 for n in grey.shape[1:]],
        )
        across, down = grey[:, :, b : -b or None], grey[:, a : -a or None]
        parts = across[:, :h], across[:, -h:], down[:, :, :w], down[:, :, -w:]
        return [each.flatten(1) for each in parts]

    @cached_property
    def typical(self) -> torch.Tensor:
        return self.grey.flatten(1).median(dim=1).values

    def colour(self, of_border: bool = False) -> torch.Tensor:
        """Return the mean red, green and blue."""
        mask = torch.ones(self.grey.shape[1:])
        if of_border:
            h, w = (math.ceil(side / 8) for side in mask.shape)
            mask[h:-h, w:-w] = 0
        return (self.rgb * mask).sum(dim=(2, 3)) / mask.sum()

    def tips(self, sign: int) -> torch.Tensor:
        """Return by how much two corners are brighter, or darker, than most of the image.

        The frame of a round lens may reach no further than their tips.
        """
        levels = torch.stack([each.mean(dim=1) for each in self._corners(1 / 32)]) - self.typical
        return (sign * levels).sort(dim=0).values[-2].clamp(min=0)

    def odd_one(self, parts: list[torch.Tensor], place: int) -> torch.Tensor:
        """Return how much more a part stands out, in its level and its detail, than the others."""
        means, spreads = (torch.stack(each) for each in zip(*map(_moments, parts), strict=True))
        others = [k for k in range(len(parts)) if k != place]
        # Two others may have a mark, so it is enough to be like the image as a whole.
        levels = torch.stack([means[others].median(dim=0).values, self.typical])
        level = (means[place] - levels).abs().amin(dim=0)
        return level + 3 * (spreads[place] - spreads[others].median(dim=0).values).clamp(min=0)

    @cached_property
    def spots(self) -> torch.Tensor:
        """The range of the smoothed pixels in each of 4 x 4 zones, beyond that of a usual zone."""
        side = max(min(self.grey.shape[1:]) // 32, min(2, *self.grey.shape[1:]))
        smooth = F.avg_pool2d(self.rgb, side, stride=1)
        ranges = F.adaptive_max_pool2d(smooth, 4) + F.adaptive_max_pool2d(-smooth, 4)
        zones = ranges.amax(dim=1).flatten(1)
        return zones - zones.median(dim=1, keepdim=True).values

    def sharpness(self) -> torch.Tensor:
        """Return the logarithm of the finest detail's share of the contrast."""
        grey = self.grey[:, None]
        smooth = F.avg_pool2d(grey, 3, stride=1, padding=1, count_include_pad=False)
        detail, spread = (grey - smooth).abs().flatten(1).mean(dim=1), _moments(grey)[1]
        return torch.log(detail / spread.clamp(min=1e-12) + 1e-3)

    def margins(self) -> torch.Tensor:
        """Return the share of the rows and columns that are blank."""
        least = _moments(self.grey)[1][:, None] / 20
        shares = [(self.grey.std(k, correction=0) <= least).float().mean(dim=1) for k in (1, 2)]
        return (shares[0] + shares[1]) / 2


def _moments(values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return values.flatten(1).mean(dim=1), values.flatten(1).std(dim=1, correction=0)


def _share(colour: torch.Tensor, factors: list[float]) -> torch.Tensor:
    return colour @ torch.tensor(factors) / colour.abs().sum(dim=1).clamp(min=1e-12)


def _saturation(colour: torch.Tensor) -> torch.Tensor:
    return (colour.amax(dim=1) - colour.amin(dim=1)) / colour.abs().amax(dim=1).clamp(min=1e-12)


def _hue(colour: torch.Tensor) -> np.ndarray:
    angle = torch.atan2(math.sqrt(3) * _share(colour, [0.0, 1, -1]), _share(colour, [2.0, -1, -1]))
    sector = (angle * 6 / math.pi).round().long() % 12
    return _HUES[sector.where(_saturation(colour) >= _LEAST_SATURATION, 12).numpy()]


class Measurement(NamedTuple):
    """`subjects` describe its low and its high values. Without them its values are names.

    One that says more exactly what to look for has more `merit`. If it `is_of_a_thing`, that is
    either there or not.
    """

    measure: Callable[[Pixels], Any]
    subjects: tuple[str, str] | None = None
    merit: float = 1
    is_of_a_thing: bool = False


def _mark(name: str, parts: str, place: int) -> Measurement:
    subjects = f"the {name} is like the others", f"the {name} stands out"
    return Measurement(lambda p: p.odd_one(getattr(p, parts), place), subjects, 1, True)


def _spot(name: str, zones: list[int]) -> Measurement:
    subjects = _either(f"the area near the {name}", "is plain", "has something in it")
    return Measurement(lambda p: p.spots[:, zones].amax(dim=1), subjects, 0.7, True)


def _either(what: str, low: str, high: str) -> tuple[str, str]:
    return f"{what} {low}", f"{what} {high}"


MEASUREMENTS = {
    "dark corners": Measurement(
        lambda p: p.tips(-1), _either("the corners are", "light", "dark"), 1.5, True
    ),
    "bright corners": Measurement(
        lambda p: p.tips(1), _either("the corners are", "dim", "bright"), 1, True
    ),
    **{
        f"the {name} corner": _mark(f"{name} corner", "corners", k)
        for k, name in enumerate(_CORNERS)
    },
    **{f"the {name} edge": _mark(f"{name} edge", "edges", k) for k, name in enumerate(_EDGES)},
    **{f"the area near the {name}": _spot(name, zones) for name, zones in _ZONES.items()},
    "the brightness of the border": Measurement(
        lambda p: torch.cat(p.edges, dim=1).mean(dim=1), _either("the border is", "dark", "bright")
    ),
    "blank margins": Measurement(
        Pixels.margins, _either("the margins are", "narrow", "wide"), 1.8, True
    ),
    "the brightness": Measurement(
        lambda p: _moments(p.grey)[0], _either("the image is", "dark", "bright"), 0.8
    ),
    "the contrast": Measurement(
        lambda p: _moments(p.grey)[1], _either("the contrast is", "low", "high"), 0.8
    ),
    "the sharpness": Measurement(
        Pixels.sharpness, _either("the image is", "blurred", "sharp or noisy"), 0.7
    ),
}
OF_COLOUR = {
    "the main colour": Measurement(lambda p: _hue(p.colour()), merit=1.5),
    "the colour of the background": Measurement(lambda p: _hue(p.colour(of_border=True))),
    "the colour, from green to red": Measurement(
        lambda p: _share(p.colour(), [1.0, -1, 0]), _either("the image is", "greener", "redder")
    ),
    "the colour, from blue to yellow": Measurement(
        lambda p: _share(p.colour(), [1.0, 1, -2]), _either("the image is", "bluer", "yellower")
    ),
    "the strength of the colour": Measurement(
        lambda p: _saturation(p.colour()), _either("the colour is", "pale", "strong")
    ),
}


def measure(rows: Rows, names: list[str], done: Callable[[int], Any] = int) -> list[np.ndarray]:
    """Return each measurement's values. `done` hears how many more rows have been read."""
    known, parts = MEASUREMENTS | OF_COLOUR, []
    for positions in rows.chunks(np.arange(len(rows))):
        pixels = Pixels(rows.batch(positions))
        parts.append([np.asarray(known[name].measure(pixels)) for name in names])
        done(len(positions))
    return list(map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True)
class MeasuredValues:
    """One measurement, of images that are read as the audited ones were."""

    name: str
    input_format: InputFormat

    def __call__(self, X: Any) -> np.ndarray:
        return measure(self.input_format.read(X), [self.name])[0]

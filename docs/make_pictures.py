"""Draw the manual's pictures into docs/pictures. Run as `python docs/make_pictures.py`."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image

from skood import corruptions
from skood.datasets import make_colored_digits

FOLDER = Path(__file__).parent / "pictures"
# Blue and orange stay distinct for colour-blind readers.
COLORS = np.array([[86, 180, 233], [240, 150, 20]])
COLOR_NAMES = ["blue", "orange"]
CLASS_NAMES = ["Digits 5 to 9", "Digits 0 to 4"]
SIDE = 64


def ink(digit, side):
    """Enlarge an 8 x 8 digit to smooth values from 0 to 1, and put it in the middle of a tile."""
    large = Image.fromarray(digit.max(axis=0)).resize((side, side), Image.Resampling.BICUBIC)
    sharpened = np.clip((np.asarray(large, dtype=float) - 60) / 130, 0, 1)
    return np.pad(sharpened, (SIDE - side) // 2)[..., None]


def tile(split, i):
    return (ink(split.X[i], 48) * COLORS[split.color[i]]).astype(np.uint8)


def show(ax, tiles):
    gap = np.full((SIDE, 3, 3), 255, dtype=np.uint8)
    ax.imshow(np.hstack([part for each in tiles for part in (gap, each)][1:]))
    ax.set(xticks=[], yticks=[], frame_on=False)


def label_row(ax, text):
    ax.set_ylabel(text, rotation=0, ha="right", va="center")


def save(figure, name):
    figure.savefig(FOLDER / name, dpi=110, bbox_inches="tight")
    # Without its alpha channel, the file is smaller.
    Image.open(FOLDER / name).convert("RGB").save(FOLDER / name, optimize=True)


def draw_shortcut(digits):
    figure, axes = plt.subplots(2, 2, figsize=(8.6, 1.45), layout="constrained")
    figure.get_layout_engine().set(wspace=0.07)
    splits = {
        "In training, colour predicts the class": (digits.train, 6),
        "In use, it may point the other way": (digits.test_flipped, 1),
    }
    for column, (title, (split, n_usual)) in enumerate(splits.items()):
        axes[0, column].set_title(title, fontsize=11)
        for row, y in enumerate([1, 0]):
            usual, unusual = (
                np.flatnonzero((split.y == y) & (split.color == color)) for color in (y, 1 - y)
            )
            chosen = sorted([*usual[-n_usual:], *unusual[n_usual - 7 :]])
            show(axes[row, column], [tile(split, i) for i in chosen])
            label_row(axes[row, 0], CLASS_NAMES[y])
    save(figure, "shortcut.png")


def draw_weights(train):
    groups = [(1, 1), (1, 0), (0, 1), (0, 0)]
    members = [(train.y == y) & (train.color == color) for y, color in groups]
    counts = np.array([each.sum() for each in members])
    names = [f"{CLASS_NAMES[y]}, {COLOR_NAMES[color]}" for y, color in groups]
    colors = [COLORS[color] / 255 for _, color in groups]

    figure, axes = plt.subplots(
        1, 2, figsize=(8.4, 2), sharex=True, sharey=True, layout="constrained"
    )
    panels = {"As collected": counts, "After reweighting": np.full(4, counts.mean())}
    for ax, (title, totals) in zip(axes, panels.items(), strict=True):
        ax.barh(names, totals, color=colors)
        ax.set_title(title, fontsize=11)
        ax.spines[["top", "right"]].set_visible(False)
    axes[0].set_xlabel("Number of samples")
    axes[1].set_xlabel("Total weight")
    axes[0].invert_yaxis()
    save(figure, "weights.png")


def draw_biased_input(train):
    images = np.stack([tile(train, i) for i in range(18, 28)])
    shuffled = corruptions.PatchRandomization(random_state=0).transform(images)
    figure, axes = plt.subplots(2, figsize=(8.4, 1.35), layout="constrained")
    rows = {"The main model sees": images, "The biased model sees": shuffled}
    for ax, (name, tiles) in zip(axes, rows.items(), strict=True):
        show(ax, tiles)
        label_row(ax, name)
    save(figure, "biased_input.png")


def draw_corruptions(train):
    """Each image is a white digit on dark stripes, whose colour and direction are the shortcut."""
    stripes = np.tile(0.3 + 0.2 * (np.arange(SIDE) // 2 % 2), (SIDE, 1))
    images = []
    for color, digit in enumerate([7, 3]):
        background = (stripes.T if color else stripes)[..., None] * COLORS[color]
        mask = ink(train.X[np.argmax(train.digit == digit)], 44)
        images.append(mask * 255 + (1 - mask) * background)
    images = np.array(images, dtype=np.uint8)

    columns = {"Original": images}
    for corruption in (
        corruptions.PatchRandomization(random_state=0),
        corruptions.ROIMask(),
        corruptions.FrequencyFilter(0.25),
        corruptions.IntensityFilter(0.4),
        corruptions.GaussianNoise(1, random_state=0),
        corruptions.RandomResizedCrop(random_state=0),
    ):
        result = corruption.transform(images)
        if result.dtype != np.uint8:  # The frequency filter's output is centred on 0.
            result = np.clip(0.5 + 2 * result, 0, 1)
        columns[type(corruption).__name__] = result

    figure, axes = plt.subplots(2, len(columns), figsize=(9, 2.8), layout="constrained")
    for pair, (name, results) in zip(axes.T, columns.items(), strict=True):
        pair[0].set_title(name, fontsize=8.5)
        for ax, image in zip(pair, results, strict=True):
            ax.imshow(image, interpolation="nearest")
            ax.axis("off")
    save(figure, "corruptions.png")


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    digits = make_colored_digits(2000, label_noise=0, random_state=0)
    draw_shortcut(digits)
    draw_weights(digits.train)
    draw_biased_input(digits.train)
    draw_corruptions(digits.train)

"""
Watching BLOOD train
====================

What do BLOOD's predictions, and the groups that it finds, correlate with? The true attributes are
used for the plot alone.

This is a short run on small digits. `python examples/blood_history.py --mnist` trains fully on
Colored MNIST with a second shortcut, which needs a download and a few minutes.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from sklearn.utils import Bunch
from skorch.callbacks import Callback

from skood import BLOODClassifier
from skood.datasets import fetch_colored_mnist, make_colored_digits


def correlations(values: np.ndarray, split: Bunch, rows: np.ndarray) -> dict[str, float]:
    """Return Pearson's correlation of `values` with each attribute of `rows`."""
    attributes = {"shape": split.digit < 5, "colour": split.color, "patch": split.get("patch")}
    with np.errstate(invalid="ignore"):  # A constant prediction has no correlation.
        return {
            name: np.corrcoef(values, attribute[rows])[0, 1]
            for name, attribute in attributes.items()
            if attribute is not None
        }


class Watch(Callback):
    """After each epoch, predict on `test`, and keep the rows that the shallow models got wrong."""

    def __init__(self, test: np.ndarray) -> None:
        self.test = test

    def on_train_begin(self, net, **kwargs) -> None:
        self.predictions_: list[np.ndarray] = []
        self.wrong_rows_: list[list[int]] = []

    def on_epoch_begin(self, net, **kwargs) -> None:
        self.wrong_rows_.append([])

    def on_batch_end(self, net, batch, training, **kwargs) -> None:
        # Only the published algorithm regroups each batch.
        if training and hasattr(net.criterion_, "errors"):
            wrong = (net.criterion_.errors == 1).any(dim=1)
            self.wrong_rows_[-1] += batch[0]["position"][wrong].tolist()

    def on_epoch_end(self, net, **kwargs) -> None:
        self.predictions_.append(net.predict(self.test))


def draw(data: Bunch, **params) -> Figure:
    train, test = data.train, data.test_flipped
    figure = plt.figure(figsize=(10, 6), layout="constrained")
    for axes, algorithm in zip(figure.subplots(2, 3), ["peeling", "published"], strict=True):
        model = BLOODClassifier(algorithm=algorithm, callbacks=[("watch", Watch(test.X))], **params)
        model.fit(train.X, train.y, groups=train.environment)
        watch, epochs = dict(model.net_.callbacks_)["watch"], model.history_[:, "epoch"]

        def plot(ax, rows: list[dict[str, float]], epochs=epochs) -> None:
            for name in rows[0]:
                ax.plot(epochs, [row[name] for row in rows], marker=".", label=name)
            ax.set(xlabel="epoch", ylim=(-1.05, 1.05))

        plot(axes[0], [correlations(p, test, np.arange(len(p))) for p in watch.predictions_])
        axes[0].set(title="Predictions on flipped test rows", ylabel=f"{algorithm}\ncorrelation")

        if algorithm == "published":
            wrong = map(np.array, watch.wrong_rows_)
            plot(axes[1], [correlations(train.y[rows], train, rows) for rows in wrong])
        else:
            wrong = map(np.flatnonzero, model.shortcut_errors_.T)
            found = [correlations(train.y[rows], train, rows) for rows in wrong]
            for i, name in enumerate(found[0] if found else ()):
                places = np.arange(1, len(found) + 1) + (i - 1) / 4
                axes[1].bar(places, [row[name] for row in found], 0.25, label=name)
            axes[1].set_xlim(0.4, max(len(found), 1) + 0.6)
            axes[1].set(xlabel="shortcut", xticks=range(1, len(found) + 1), ylim=(-1.05, 1.05))
        axes[1].set(title="Labels of the rows marked wrong", ylabel="correlation")

        names = [", ".join(map(str, name)) for name in model.group_names_]
        if "group_weights" in model.history_[-1]:
            axes[2].plot(epochs, model.history_[:, "group_weights"], marker=".", label=names)
        axes[2].set(title="Group weights", xlabel="epoch", ylim=(0, 1))
        for ax in axes:
            if ax.lines:
                ax.locator_params(axis="x", integer=True)
            if ax.get_legend_handles_labels()[0]:
                ax.legend(frameon=False)
    return figure


# %%
# In the top row, the default algorithm finds the colour: in the rows that it marks, colour
# contradicts the label. Its predictions then follow the shape. The bottom row is the published
# algorithm, which still follows the colour after this short run with small batches.
if "--mnist" in sys.argv:
    figure = draw(fetch_colored_mnist(patch="noise", random_state=0), random_state=0)
else:
    figure = draw(make_colored_digits(2000, random_state=0), max_epochs=4, random_state=0)
plt.show()

# sphinx_gallery_start_ignore
if "--mnist" not in sys.argv:
    predictions, groups = figure.axes[:2]
    shape, colour = (line.get_ydata()[-1] for line in predictions.lines)
    assert shape > 0.5 > abs(colour)
    assert groups.containers[1][0].get_height() < -0.9
# sphinx_gallery_end_ignore

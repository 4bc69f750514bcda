"""Print a line for each epoch."""

from typing import Any

from skorch.callbacks import Callback

from skood._training.net import Net

_FIGURES = ("train_loss", "valid_loss", "valid_acc", "valid_worst_group_acc")


class Progress(Callback):
    """Print the stage, the epoch and its figures."""

    def on_epoch_end(self, net: Net, **kwargs: Any) -> None:
        row = net.history[-1]
        figures = "  ".join(f"{name} {row[name]:.4f}" for name in _FIGURES if name in row)
        epoch = f"epoch {row['epoch']}/{max(net.max_epochs, row['epoch'])}"
        print(f"[{net.stage}] {epoch}  {figures}  {row['dur']:.1f} s", flush=True)

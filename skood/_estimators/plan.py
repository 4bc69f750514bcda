"""What a method adds to training, as plain data for a loop that the user already has."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from skood._fitting.method import TrainingPlan
from skood._inputs.data import Data
from skood._training.objective import Objective
from skood._utils.device import send
from skood.modules._building import as_logits


@dataclass(eq=False, repr=False)
class Plan:
    """A method's loss for your own training loop, which an estimator's `plan` returns.

    For ERM, NURD, JTT and DFL, and wherever the estimator has an `estimator`, `sample_weight` is
    the whole method. PoE, XRM and BLOOD also need `offset`, and GroupDRO, IRM, PI and BLOOD need
    `groups`. `loss` applies them all.

    `fit` draws even batches for GroupDRO, IRM and PI. Their plans reach the same objective from
    shuffled batches: weights even out the groups, IRM's penalty is estimated without bias, and PI
    finds its worst group as GroupDRO does.

    Attributes
    ----------
    classes : ndarray of shape (n_classes,)
        The labels, sorted. The columns of the logits, and of `offset`, are in this order.
    sample_weight : ndarray of shape (n,)
        The factor on each row's cross-entropy, with a mean of 1. It includes the `sample_weight`
        and `class_weight` that were given. For GroupDRO, IRM and PI it evens out the groups.
    offset : ndarray of shape (n, n_classes) or None
        What the shortcut says of each row. It is added to the logits in the loss, so that the
        network learns only the rest, and is never added to predict.
    groups : ndarray of shape (n,) or None
        Each row's group, as a position in `group_names`. IRM compares these environments, and
        GroupDRO, PI and BLOOD move weight to the group with the highest loss as training goes.
    group_names : list or None
        The estimator's `group_names_` or, for IRM, its `environments_`.

    Examples
    --------
    >>> import torch
    >>> from skood import GroupDROClassifier
    >>> X, y = [[0.0], [1.0], [2.0], [3.0], [4.0]], ["no", "yes", "no", "yes", "yes"]
    >>> plan = GroupDROClassifier().plan(X, y, groups=[0, 0, 1, 1, 1])
    >>> plan.sample_weight.tolist()
    [1.25, 1.25, 1.25, 0.625, 0.625]
    >>> plan.loss(torch.zeros(2, 2), ["no", "yes"], index=[0, 4])
    tensor(0.6498)
    """

    classes: np.ndarray
    sample_weight: np.ndarray
    offset: np.ndarray | None
    groups: np.ndarray | None
    group_names: list | None
    _y: np.ndarray
    _objective: Objective

    @classmethod
    def _of(cls, plan: TrainingPlan, data: Data) -> Self:
        shuffled = plan.shuffled or plan
        weight = data.weight * shuffled.factors
        offset, groups = (
            np.array(plan.extras[name]) if name in plan.extras else None
            for name in ("offset", "group")
        )
        names = plan.outcome.attributes.get("group_names_", data.environment_names)
        names = None if groups is None else names
        weight /= weight.mean()
        return cls(data.classes, weight, offset, groups, names, data.y, shuffled.objective)

    def loss(self, logits: torch.Tensor, y: Any, index: Any) -> torch.Tensor:
        """Return the method's loss on a batch, whose rows should be drawn by plain shuffling.

        A call whose result requires a gradient is a training step: it moves the groups' weights,
        and counts towards IRM's warm-up. So give each network its own plan, or a `copy.deepcopy`
        of an unused one. A pickle keeps that state, for training to resume from.

        Parameters
        ----------
        logits : tensor of shape (batch_size, n_classes)
            The network's output, on any device. For two classes it may be a single logit, that of
            the second.
        y : tensor or array-like of shape (batch_size,)
            The rows' labels, or their positions in `classes`. They are checked against those that
            the plan was made with, which catches a wrong `index`.
        index : tensor or array-like of shape (batch_size,)
            The rows' positions in the `X` that the plan was made with.

        Returns
        -------
        loss : tensor of shape ()
            A mean over the batch, in float32 or better. IRM's estimate can be below 0.
        """
        index = self._checked_index(index, _as_array(y))
        logits = self._checked_logits(logits, len(index))
        columns = {"weight": self.sample_weight, "offset": self.offset, "group": self.groups}
        inputs = {}
        for name, values in columns.items():
            if values is not None:
                batch = send(values[index], logits.device)
                inputs[name] = batch if name == "group" else batch.to(logits.dtype)
        # State that was moved in inference mode could never be updated again.
        with torch.inference_mode(False):
            self._objective.to(logits.device, logits.dtype)
        with torch.autocast(logits.device.type, enabled=False):
            return self._objective(logits, send(self._y[index], logits.device), inputs)

    def _checked_index(self, index: Any, y: np.ndarray) -> np.ndarray:
        index, n_rows = _as_array(index), len(self._y)
        if index.ndim != 1 or index.dtype.kind not in "iu" or not index.size:
            raise ValueError(
                "index must hold an integer for each row of the batch: its position in X. Got "
                f"{index.dtype} of shape {index.shape}."
            )
        if (outside := index[(index < 0) | (index >= n_rows)]).size:
            raise IndexError(
                f"index holds {outside[0]}, but the plan is for rows 0 to {n_rows - 1}. Pass "
                "positions in X, and not the labels of a frame's index."
            )
        y = y[:, 0] if y.shape == (len(index), 1) else y
        if y.shape != index.shape:
            raise ValueError(f"y must have the shape of index, {index.shape}. Got {y.shape}.")
        codes = self._y[index]
        # As objects, values of any two types can be compared.
        misses = [y.astype(object) != each for each in (codes, self.classes.astype(object)[codes])]
        if (missed := min(misses, key=np.sum)).any():
            place, classes = missed.argmax(), self.classes.tolist()
            raise ValueError(
                f"y is {y.tolist()[place]!r} for row {index[place]}, which was planned with the "
                f"label {classes[codes[place]]!r}. index must give positions in the X that the "
                f"plan was made with, and y their labels or those labels' positions in {classes}."
            )
        return index

    def _checked_logits(self, logits: torch.Tensor, n_rows: int) -> torch.Tensor:
        if not isinstance(logits, torch.Tensor):
            raise TypeError(
                f"logits must be a torch tensor. Got {type(logits).__name__}. For a Hugging Face "
                "model, pass its output's logits attribute."
            )
        shape = (n_rows, len(self.classes))
        single = [(n_rows,), (n_rows, 1)] if len(self.classes) == 2 else []
        if logits.shape not in (shape, *single):
            raise ValueError(
                f"logits must have the shape {shape}: a row for each of index, and a column for "
                f"each class. Got {tuple(logits.shape)}."
            )
        return as_logits(logits, n_rows)

    def __repr__(self) -> str:
        weight = self.sample_weight
        parts = [self._objective.name, f"weights from {weight.min():.3g} to {weight.max():.3g}"]
        if self.offset is not None:
            parts.append(f"offsets up to {np.abs(self.offset).max():.3g}")
        if self.groups is not None:
            parts.append(f"{len(np.unique(self.groups[weight > 0]))} groups")
        return f"<Plan for {len(weight):,} rows of {len(self.classes)} classes: {', '.join(parts)}>"

    def __getstate__(self) -> dict[str, Any]:
        """Store the objective as plain data, so that a pickle names no private class or device."""
        objective = self._objective
        progress = {name: each.tolist() for name, each in objective.state_dict().items()}
        return vars(self) | {"_objective": (objective.name, objective.config, progress)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        name, config, progress = state["_objective"]
        kinds: list[type[Objective]] = [Objective, *Objective.__subclasses__()]
        kind = next(each for each in kinds if each.name == name)
        vars(self).update(state, _objective=kind(**config))
        self._objective.load_state_dict({key: torch.tensor(v) for key, v in progress.items()})


def _as_array(values: Any) -> np.ndarray:
    return values.numpy(force=True) if isinstance(values, torch.Tensor) else np.asarray(values)

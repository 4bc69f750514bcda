"""A model's labels or scores -> the class that it gives each row."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import expit, softmax

from skood._inputs.cells import respelled
from skood._inputs.containers import as_container
from skood._inputs.data import Data
from skood._inputs.groups import as_columns
from skood._inputs.labelling import in_class_order
from skood.inspection._findings import MARGIN_OVER_CHANCE

# A model that names a class less often than this, for each row of it, makes too few false alarms.
_SELDOM = 1 / 3


@dataclass(frozen=True)
class Predicted:
    """Each row's position in the classes, or -1 for a class that `y` does not hold.

    `note` is for the reader of the audit. If it `is_doubtful`, its errors cannot clear the model.
    """

    codes: np.ndarray
    note: str = ""
    is_doubtful: bool = False

    @classmethod
    def read(cls, y_pred: Any, data: Data, name: str) -> Self:
        y_pred = in_class_order(as_container(y_pred, name), data.classes, name)
        columns = as_columns(y_pred, n_rows=len(data), name=name)
        are_numbers = all(column.dtype.kind in "biuf" for column in columns)
        if are_numbers and (len(columns) > 1 or (columns[0] != np.round(columns[0] * 1)).any()):
            return cls.from_scores(np.column_stack(columns), data, name)
        codes = positions_of(columns[0], data)
        # The model may know a class that these rows lack.
        knows_more = len(set(codes)) > data.n_classes and np.mean(codes < 0) < 0.5
        if len(columns) == 1 and (codes.min() >= 0 or knows_more):
            return cls.from_codes(codes, data)
        raise ValueError(
            f"{name} holds {columns[0].item(codes.argmin())!r:.60}, but the classes of y are "
            f"{data.classes.tolist()}. Give it labels of the same kind as y, or probabilities "
            "from 0 to 1."
        )

    @classmethod
    def from_scores(cls, scores: np.ndarray, data: Data, name: str) -> Self:
        proba = as_probabilities(scores, data, name)
        return cls.from_codes(proba.argmax(axis=1), data, proba)

    @classmethod
    def from_codes(cls, codes: np.ndarray, data: Data, proba: np.ndarray | None = None) -> Self:
        note = ""
        if (rare := seldom_predicted(codes, data)) is not None:
            note = f"The model seldom predicts class {data.classes[rare]}, which can hide a flaw."
            if proba is None or not np.ptp(proba, axis=0).any():
                advice = "Pass its probabilities, or its labels at a lower threshold, as y_pred."
                return cls(codes, f"{note} {advice}", is_doubtful=True)
            codes = (proba / np.maximum(proba.mean(axis=0), 1e-300)).argmax(axis=1)
            note += (
                " So the errors below are at a lower threshold: each class's probability is "
                "divided by its average. To audit another threshold, pass its labels as y_pred."
            )
        recalls = np.bincount(data.y, codes == data.y) / np.bincount(data.y)
        if recalls.mean() > 1 / data.n_classes + MARGIN_OVER_CHANCE:
            return cls(codes, note)
        note += (
            " The model is little or no better than guessing on these rows, with a balanced "
            f"accuracy of {recalls.mean():.3f}. Check that the predictions are in the order of y, "
            "with the classes in sorted order, and that the model's input is on the right scale."
        )
        return cls(codes, note.strip(), is_doubtful=True)


def seldom_predicted(codes: np.ndarray, data: Data) -> int | None:
    """Return the largest class that the model seldom names, if such classes are half or more."""
    counts = np.bincount(data.y)
    is_seldom = np.bincount(codes + 1, minlength=data.n_classes + 1)[1:] < _SELDOM * counts
    return int(np.argmax(counts * is_seldom)) if is_seldom.mean() >= 0.5 else None


def positions_of(labels: np.ndarray, data: Data) -> np.ndarray:
    places = {label: place for place, label in enumerate(data.classes.tolist())}
    return np.array([places.get(label, -1) for label in respelled(labels, data.classes).tolist()])


def as_probabilities(scores: np.ndarray, data: Data, name: str) -> np.ndarray:
    """Read probabilities or logits. A single column is for the second of two classes."""
    scores = scores.reshape(len(data), -1).astype(np.float64)
    if np.isnan(scores).any():
        raise ValueError(f"{name} is NaN for row {np.isnan(scores).any(axis=1).argmax()}.")
    are_probabilities = scores.min() >= 0 and scores.max() <= 1
    if scores.shape[1] == data.n_classes:
        return scores if are_probabilities else softmax(scores.clip(-1e300, 1e300), axis=1)
    if (scores.shape[1], data.n_classes) != (1, 2):
        raise ValueError(
            f"{name} has shape {scores.shape}, but needs a column for each of the classes "
            f"{data.classes.tolist()}, in that order. Otherwise pass predicted labels as y_pred."
        )
    second = scores if are_probabilities else expit(scores)
    return np.hstack([1 - second, second])

"""A problem is all that a fit starts from. Every later stage takes one, and none changes it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from skorch.helper import SliceDataset
from torch.utils.data import Dataset

from skood._evaluation.copies import with_copies
from skood._fitting.backbone import Backbone, FeatureRows
from skood._fitting.preprocessing import Preprocessor, prepare_for_module
from skood._fitting.settings import Settings
from skood._fitting.weights import with_class_weight
from skood._inputs.data import Data, read_training_data, read_validation_data, require_two_classes
from skood._inputs.formats import ArrayFormat, InputFormat, read_rows
from skood._inputs.images.rows import ArrayImages, FileImages
from skood._inputs.images.sources import labels_of
from skood._inputs.labelling import check_indexes
from skood._inputs.nuisance import read_nuisance
from skood._inputs.rows import PlainRows, Rows
from skood._inputs.tables.reading import read_array
from skood._inputs.tables.rows import TableRows
from skood._inputs.text.rows import TextRows
from skood._training.callbacks import live_objects
from skood._training.checkpoints import Checkpoints, claim_folder, first_seed
from skood._training.processes import check_same_rows
from skood._training.trainer import Trainer
from skood._utils.caching import digest
from skood._utils.seeding import Seed
from skood.modules._building import is_default


@dataclass(frozen=True)
class Problem:
    """The training `data`, the user's `validation` rows, and the means to train models on them.

    `trainer` builds networks. `estimator` is the main model if that is a scikit-learn classifier.
    `preprocessor` turns new input into rows like these. `class_weight` has been applied.
    """

    data: Data
    validation: Data | None
    preprocessor: Preprocessor
    trainer: Trainer
    estimator: Any
    seed: Seed
    class_weight: dict | str | None = None

    @classmethod
    def read(
        cls,
        X: Any,
        y: Any,
        settings: Settings,
        seed: Seed,
        *,
        already_read: tuple[PlainRows, InputFormat] | None = None,
        groups: Any = None,
        sample_weight: Any = None,
        split_groups: Any = None,
        nuisance: Any = None,
        X_val: Any = None,
        nuisance_val: Any = None,
        **of_validation: Any,
    ) -> Self:
        """Check the arguments of `fit`, and prepare the rows for the model that `settings` name."""
        by_row = {"groups": groups, "sample_weight": sample_weight, "split_groups": split_groups}
        check_indexes(X=X, y=y, nuisance=nuisance, **by_row)
        check_indexes(X_val=X_val, nuisance_val=nuisance_val, **of_validation)
        rows, input_format = already_read or settings.read_rows(X)
        data = read_training_data(rows, labels_or_own(X, y), **by_row)
        if getattr(input_format, "encoding", None) and not data.weight.all():
            rows, input_format = read_rows(X, target=settings.target, counted=data.weight > 0)
        trainer = settings.make_trainer(rows, data.classes)
        if _takes_sequences(settings, rows, trainer, seed):
            rows = read_array(X, "X")
            input_format = ArrayFormat(shape=rows.shape)
        rows, preprocessor = prepare_for_module(
            rows, input_format, trainer, settings.image_size, settings.augment
        )
        validation = _read_validation(X_val, of_validation, preprocessor, data.classes)
        n_validation_rows = None if validation is None else len(validation)
        nuisance, nuisance_val = read_nuisance(
            nuisance, X, len(data), nuisance_val, X_val, n_validation_rows
        )
        # A cache of features needs the files' checksums too, and their source keeps them.
        units = with_copies(
            data.split_groups, rows.source if isinstance(rows, FileImages) else X, data.y
        )
        if isinstance(rows, TextRows):
            rows.units = units
        data = replace(data, rows=rows, nuisance=nuisance, split_groups=units)
        validation = validation and replace(validation, nuisance=nuisance_val)
        processes = trainer.execution.processes
        if processes.count > 1:
            check_same_rows(data, validation, processes)
        seed = processes.from_first(seed)
        return cls(data, validation, preprocessor, trainer, settings.estimator, seed)

    @property
    def backbone(self) -> Backbone | None:
        """The frozen network whose features the rows are, if they are any."""
        return self.data.rows.backbone if isinstance(self.data.rows, FeatureRows) else None

    @property
    def has_groups(self) -> bool:
        return any(part and part.groups is not None for part in (self.data, self.validation))

    @property
    def counts_classes_equally(self) -> bool:
        return self.class_weight in ("auto", "balanced")

    def on_features(self, memory: Any = None) -> Self:
        """Freeze the module, and return the problem of training a last layer on its features.

        A row's features are computed when they are first needed, or are read from `memory`.
        """
        trainer, rows = self.trainer, self.data.rows.plain
        network = trainer.build_module(rows, self.data.active[:4], self.seed, keeps_head=False)
        backbone = Backbone(network, rows, trainer.device, memory or trainer.folder)

        def features(data: Data) -> Data:
            return replace(data, rows=FeatureRows(data.rows.plain, backbone))

        return replace(self._with_each(features), trainer=trainer.for_head())

    def with_class_weight(self, class_weight: dict | str | None) -> Self:
        if class_weight is None:
            return self
        weighted = self._with_each(lambda data: with_class_weight(data, class_weight, self.data))
        require_two_classes(weighted.data)
        return replace(weighted, class_weight=class_weight)

    @contextmanager
    def resumable(self, checkpoint_dir: Any, params: dict[str, Any]) -> Iterator[Self]:
        """Yield this problem with checkpoints, which a fit with equal `params` goes on from."""
        if checkpoint_dir is None:
            yield self
            return
        processes = self.trainer.execution.processes
        live = live_objects([v for name, v in params.items() if name.startswith("callbacks")])
        fit = (params, replace(self.trainer, verbose=0), self.data, self.validation)
        key = digest(fit, skipping=live)
        with claim_folder(checkpoint_dir, key, processes) as folder:
            trainer = replace(self.trainer, checkpoints=Checkpoints(folder, processes))
            yield replace(self, trainer=trainer, seed=first_seed(folder, self.seed, processes))

    def _with_each(self, change: Callable[[Data], Data]) -> Self:
        validation = None if self.validation is None else change(self.validation)
        return replace(self, data=change(self.data), validation=validation)


def _takes_sequences(settings: Settings, rows: Rows, trainer: Trainer, seed: Seed) -> bool:
    """Tell (n, a, b) rows that the user's module takes as they are, and not as grey images."""
    is_users = callable(trainer.module) and not is_default(trainer.module)
    if not (is_users and isinstance(rows, ArrayImages) and rows.channel_axis is None):
        return False

    def runs_on(candidate: Rows) -> bool:
        first, keeps_head = np.arange(min(len(rows), 4)), not settings.freeze_backbone
        try:
            trainer.build_module(candidate, first, seed, keeps_head=keeps_head)
        except (ValueError, AssertionError):
            return False
        return True

    return settings.image_size == "auto" and not runs_on(rows) and runs_on(TableRows(rows.images))


def labels_or_own(X: Any, y: Any) -> Any:
    """Return `y`, or without it the labels that a Dataset holds."""
    return labels_of(X) if y is None and isinstance(X, Dataset | SliceDataset) else y


def _read_validation(
    X_val: Any, arguments: dict[str, Any], preprocessor: Preprocessor, classes: np.ndarray
) -> Data | None:
    if X_val is None:
        if given := [name for name, value in arguments.items() if value is not None]:
            raise ValueError(f"{given[0]} was given without X_val. Pass both, or neither.")
        return None
    arguments = arguments | {"y_val": labels_or_own(X_val, arguments.get("y_val"))}
    return read_validation_data(preprocessor(X_val, "X_val"), **arguments, classes=classes)

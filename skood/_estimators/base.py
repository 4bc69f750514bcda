"""The `fit` and `predict` that every estimator shares."""

import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from scipy.special import log_softmax, softmax
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data
from skorch.helper import SliceDataset
from skorch.history import History
from torch import nn
from torch.utils.data import Dataset

from skood._estimators import diagnostics
from skood._estimators.export.assembly import export_module
from skood._estimators.settings import TrainingSettings
from skood._estimators.storage import from_stored, to_stored
from skood._inputs.containers import is_frame
from skood._inputs.data import Data, apply_class_weight, read_training_data, read_validation_data
from skood._inputs.image_sources import labels_of
from skood._inputs.nuisance import add_nuisance
from skood._inputs.reading import Form, read_rows, with_columns
from skood._inputs.rows import PlainRows, Rows
from skood._training.backbone import Backbone, FeatureRows
from skood._training.caching import digest
from skood._training.checkpoints import Checkpoints, claim_folder, first_seed
from skood._training.device import advising_on_memory, resolve_device
from skood._training.main import MainSplit, split_for_main_model
from skood._training.net import Net
from skood._training.networks import explaining_batch_norm, is_default
from skood._training.objective import Plan
from skood._training.passes import Execution
from skood._training.processes import check_same_rows
from skood._training.reader import Reader, prepare
from skood._training.recipes import MAIN_BUDGET
from skood._training.seeding import Seed
from skood._training.trainer import Trainer
from skood._training.weights import effective_sample_size

# A fit may be resumed with other values of these.
_INCIDENTAL = ("checkpoint_dir", "memory", "verbose")


class BaseClassifier(ClassifierMixin, TrainingSettings):
    """Checks the input, asks the method for a `Plan`, and trains the main model by it."""

    __metadata_request__fit = {
        "groups": False,
        "split_groups": True,
        "X_val": True,
        "y_val": True,
        "groups_val": True,
        "sample_weight_val": True,
    }

    def _plan(self, data: Data, validation: Data | None, trainer: Trainer, seed: Seed) -> Plan:
        """Return how to train the main model, and record what the method learned on the way."""
        raise NotImplementedError

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        groups: Any = None,
        sample_weight: Any = None,
        split_groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        groups_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Train a new network. If that fails, the estimator is left as it was.

        Parameters
        ----------
        X : table of shape (n, n_features), images, or texts
            Images are (n, c, h, w), (n, h, w, c) or (n, h, w), paths, PIL images or a torch
            Dataset. Texts are strings, or pairs of them with the premise first.
        y : array-like of shape (n,)
            The labels. None takes them from a Dataset of (image, label) items.
        groups : array-like of shape (n,) or (n, n_columns), default=None
            Each row's environment, such as its hospital. BLOOD, GroupDRO, IRM and PI train on
            it. The other estimators use it only to choose the epoch, by the worst group.
        sample_weight : array-like of shape (n,), default=None
            The rows' weights. A row of weight 0 is left out.
        split_groups : array-like of shape (n,), default=None
            The unit that no internal split may divide, such as the patient.
        X_val, y_val, groups_val, sample_weight_val : default=None
            Rows on which to choose the epoch, in place of `validation_fraction` of `X`.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        return self._fit(
            X,
            y,
            {"groups": groups, "sample_weight": sample_weight, "split_groups": split_groups},
            {
                "X_val": X_val,
                "y_val": y_val,
                "groups_val": groups_val,
                "sample_weight_val": sample_weight_val,
            },
        )

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable label of each row of `X`."""
        logits = self._logits(X)
        return self.classes_[logits.argmax(axis=1)]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return each row's class probabilities, in the order of `classes_`."""
        return softmax(self._logits(X), axis=1)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the logarithms of `predict_proba`, without its rounding to 0 and 1."""
        return log_softmax(self._logits(X), axis=1)

    def export(self) -> nn.Module:
        """Return `predict_proba` as a torch module that needs nothing of skood.

        Returns
        -------
        module : torch.nn.Module
            A copy on the CPU, in eval mode, with the preprocessing included. It takes a tensor
            laid out as the training rows were or, for text, the tensors from its `tokenizer`
            attribute. Its `classes` attribute lists the labels of the output's columns.
        """
        return export_module(self)

    @property
    def module_(self) -> nn.Module:
        """The trained network."""
        return self._fitted_net().module_

    @property
    def history_(self) -> History:
        """The main model's skorch history."""
        return self._fitted_net().history

    def _fitted_net(self) -> Net:
        check_is_fitted(self)
        if not hasattr(self, "net_"):
            raise AttributeError("There is no network, as estimator replaced it. See estimator_.")
        return self.net_

    def _fit(self, X: Any, y: Any, metadata: dict[str, Any], held_out: dict[str, Any]) -> Self:
        before = dict(vars(self))
        try:
            self._check_params()
            # Another kind of input, or of main model, sets other attributes.
            self.__dict__ = {k: v for k, v in before.items() if not k.endswith("_")}
            seed = Seed.of(copy.deepcopy(self.random_state))
            with (
                torch.enable_grad(),
                seed.child("reading").seeding_reads(),
                advising_on_memory(self._memory_advice()),
                explaining_batch_norm(),
            ):
                self._train_resumably(*self._read(X, y, metadata, held_out), seed)
        except BaseException:
            self.__dict__ = before
            raise
        return self

    def _read(
        self, X: Any, y: Any, metadata: dict[str, Any], held_out: dict[str, Any]
    ) -> tuple[Data, Data | None, Trainer, Reader]:
        rows, form = self._read_rows(X)
        for name in ("channel_axis", "image_size"):
            if form["pixels"] is None and (value := getattr(self, name)) != "auto":
                kind = "text" if form.get("text") else "a table"
                raise ValueError(f"{name}={value} is for images, but X is {kind}.")
        if hasattr(X, "columns") or not (form.get("text") or form.get("resizes")):
            validate_data(self, X, skip_check_array=True)
        if is_frame(X) and not hasattr(self, "feature_names_in_"):
            form = with_columns(form, X)
        if y is None and isinstance(X, Dataset | SliceDataset):
            y = labels_of(X)
        nuisance = metadata.pop("nuisance", None)
        data = read_training_data(rows, y, **metadata)
        self.classes_ = data.classes
        trainer = self._make_trainer(rows, data.classes)
        data.rows, reader = prepare(rows, form, trainer.module, self.image_size, self.augment)

        validation = None
        X_val = held_out.pop("X_val")
        if X_val is None and (given := [k for k, v in held_out.items() if v is not None]):
            raise ValueError(f"{given[0]} was given without X_val. Pass both, or neither.")
        nuisance_val = held_out.pop("nuisance_val", None)
        if X_val is not None:
            if held_out["y_val"] is None and isinstance(X_val, Dataset | SliceDataset):
                held_out["y_val"] = labels_of(X_val)
            held_rows = self._read_like(X_val, reader, "X_val")
            validation = read_validation_data(held_rows, **held_out, classes=data.classes)
        add_nuisance(data, nuisance, validation, nuisance_val)
        apply_class_weight(self._resolved_class_weight(), data, validation)
        return data, validation, trainer, reader

    def _read_rows(self, X: Any) -> tuple[PlainRows, Form]:
        return read_rows(X, channel_axis=self.channel_axis)

    def _read_like(self, X: Any, reader: Reader, name: str) -> Rows:
        is_table = reader.form["pixels"] is None and len(getattr(X, "shape", ())) == 2
        if reader.form.get("text"):
            is_table = hasattr(X, "columns") and hasattr(self, "feature_names_in_")
        if is_table:
            try:
                validate_data(self, X, reset=False, skip_check_array=True)
            except ValueError as error:
                raise ValueError(str(error).replace("X has", f"{name} has")) from None
        return reader(X, name)

    def _train_resumably(
        self, data: Data, validation: Data | None, trainer: Trainer, reader: Reader, seed: Seed
    ) -> None:
        processes = trainer.execution.processes
        if self.distributed:
            check_same_rows(data, validation, processes)
        if self.checkpoint_dir is None:
            return self._train(data, validation, trainer, reader, processes.from_first(seed))
        params = {k: v for k, v in self.get_params(deep=False).items() if k not in _INCIDENTAL}
        key = digest((type(self), params, replace(trainer, verbose=0), data, validation))
        with claim_folder(self.checkpoint_dir, key, processes) as folder:
            seed = first_seed(folder, seed, processes)
            trainer = replace(trainer, checkpoints=Checkpoints(folder, processes))
            self._train(data, validation, trainer, reader, seed)

    def _train(
        self, data: Data, validation: Data | None, trainer: Trainer, reader: Reader, seed: Seed
    ) -> None:
        self._check_groups(data, validation, seed.child("groups"))
        network = self._rehearse(trainer, data, seed)
        if not self.freeze_backbone:
            del network
            self._train_network(data, validation, trainer, reader, seed)
            return

        memory = getattr(self, "memory", None) or trainer.folder
        backbone = Backbone(network, data.rows, trainer.device, memory)
        for part in filter(None, (data, validation)):
            part.rows = FeatureRows(part.rows.plain, backbone)
        self._train_network(
            data, validation, trainer.for_head(), replace(reader, backbone=backbone), seed
        )

    def _train_network(
        self, data: Data, validation: Data | None, trainer: Trainer, reader: Reader, seed: Seed
    ) -> None:
        self._warn_of_idle_params()
        data.rows.keep_on(trainer.device)
        plan = self._plan(data, validation, trainer, seed.child("method"))
        fraction = self.validation_fraction
        split = split_for_main_model(plan, data, validation, fraction, seed.child("split"))
        self._warn(*diagnostics.of_split(plan, split, data, fraction, bool(self.callbacks)))
        if fraction is not None and not split.validation_mask.any():
            reason = "X_val takes its place" if validation else "too few rows could be held out"
            self._ignore(["validation_fraction"], reason)
        self.net_, self.best_epoch_ = trainer.fit(
            split.training,
            split.validation,
            stage="main model",
            seed=seed.child("main"),
            max_epochs=self.max_epochs,
            budget=MAIN_BUDGET,
            objective=plan.objective,
            rule=split.rule,
            adapts_decay=True,
            reader=reader,
            **self._callback_params(),
        )
        # Predictions are made by one process, in float32.
        self.net_.execution = Execution()
        if split.validation is None:
            self.net_.finite_logits(data.rows, split.training.positions[:2])
        if reader.backbone:
            self.net_.set_params(module=reader.backbone.with_head(self.net_.module_))
            self.net_.reader = replace(reader, backbone=None)
            # A batch that suits the head may be far too large for the backbone.
            self.net_.batch_size = min(max(data.rows.plain.rows_per_chunk(), 16), 256)
        self._has_default_network = is_default(trainer.module)
        self.selection_rule_ = split.rule_name
        self.validation_mask_ = split.validation_mask
        self.sample_weight_ = split.weight
        self.effective_sample_size_ = effective_sample_size(split.weight[split.training.positions])
        self._check_result(plan, split)
        if (held := split.validation) is not None:
            counts = self.history_[self.best_epoch_ - 1, "valid_predictions"]
            y = (validation or data).y[held.positions]
            evens = getattr(self, "by_class", False)
            self._warn(*diagnostics.of_predictions(counts, y, data, "validation", evens))
        if trainer.verbose:
            print(f"[main model] kept epoch {self.best_epoch_}: {split.rule_name}", flush=True)

    def _check_groups(self, data: Data, validation: Data | None, seed: Seed) -> None:
        """Refuse groups that the method cannot train on. By default it trains on none."""

    def _check_result(self, plan: Plan, split: MainSplit) -> None:
        self._warn(*diagnostics.of_result(plan, split, self.history_[self.best_epoch_ - 1]))

    def _logits(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        assert self.net_.reader is not None
        rows = self._read_like(X, self.net_.reader, "X")
        self.net_.device = resolve_device(self.device)
        self.module_.to(self.net_.device)
        limit = None if self.batch_size in ("auto", -1) else int(self.batch_size)
        with advising_on_memory("Lower batch_size with set_params. That needs no new fit."):
            logits = self.net_.logits(rows, batch_size=limit)
        if not (finite := np.isfinite(logits).all(axis=1)).all():
            raise ValueError(
                f"The network's output is not finite for row {finite.argmin()} of X. Its values "
                "may be too large for float32."
            )
        return logits

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "net_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.three_d_array = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return to_stored(super().__getstate__())

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(from_stored(state, self._defaults()))

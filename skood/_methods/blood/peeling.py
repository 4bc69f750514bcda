"""Peel shortcuts off one by one: keep each shallow model whose accuracy depends on the site.

A shallow model is a new network, trained for so few steps that it learns only what is easiest.
"""

import copy
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skood._fitting.bias.calibration import calibrate
from skood._fitting.bias.cross_fitting import fit_auxiliary_net
from skood._fitting.bias.views import View
from skood._fitting.method import Reason
from skood._fitting.splits import make_folds
from skood._inputs.data import Data
from skood._methods.blood.stability import Profile, accuracy_profile, unexplained_spread
from skood._methods.regrouping import balancing_factors
from skood._training.batches import Examples
from skood._training.net import Net
from skood._training.trainer import Trainer
from skood._utils.seeding import Seed
from skood.modules._building import is_default

# Shallow models are compared on at most this many rows, so their cost does not grow with the data.
_MAX_PROBE_ROWS = 30_000
_MAX_SWEEPS = 6
# Refitting ends when no model changes its mind about more than this share of the rows.
_SETTLED = 0.02
# A refit uses environments that hold at least this share of the weight.
_FOCUS = 0.25
# Given enough rows, real signal too is a little stronger in one environment than in another. A
# shortcut that holds in 90% of one and 80% of the other has a spread of 0.4. Later shortcuts need
# none, as the first model is a blend that has cancelled part of them.
_MIN_SPREAD = 0.18


@dataclass
class ShallowModel:
    """A network at one point of its training, and what it makes of each probe row."""

    state: dict[str, Any]
    offset: np.ndarray
    logits: np.ndarray
    guesses: np.ndarray
    errors: np.ndarray


class ShallowModels:
    """Trains shallow models on `transform` of the rows, under any weights."""

    def __init__(
        self, transform: Any, max_steps: int, lr: float, data: Data, trainer: Trainer, seed: Seed
    ) -> None:
        # The default network learns what is easy in a few steps, whatever the user's module does.
        self.trainer = replace(trainer.with_default_network(), average_weights=False, lr=lr)
        self.view = View(transform, data, data.active, trainer, seed)
        self.max_steps = max_steps
        self.data = data
        self.seed = seed
        self.n_trained = 0
        self.probe = np.sort(seed.child("probe").numpy().permutation(data.active)[:_MAX_PROBE_ROWS])

    def train(self, weight: np.ndarray) -> Iterator[ShallowModel]:
        """Yield a new model after 1/8, 1/4, 1/2 and all of its steps, on rows drawn by `weight`."""
        self.n_trained += 1
        stage = f"shallow model {self.n_trained}"
        seed = self.seed.child(stage)
        trainer, rows, data = self.trainer, self.view.rows, self.data
        module = trainer.build_module(rows, self.probe, seed)
        self.net: Net = trainer.build_net(
            module, Examples(rows, data.active), stage=stage, lr_name="inner_lr", max_epochs=1
        )
        rng, extras = seed.numpy(), {"weight": np.ones(len(data))}
        stops = np.unique(np.ceil(self.max_steps / np.array([8, 4, 2, 1])).astype(int))
        for steps in np.diff(stops, prepend=0):
            drawn = rng.choice(len(data), steps * self.net.batch_size, p=weight / weight.sum())
            with trainer.seeding(seed.child(str(len(self.net.history)))):
                self.net.train(Examples(rows, drawn, data.y, extras))
            logits = self.net.logits(rows, self.probe)
            # After so few steps, a leaning towards one class can still outweigh every feature.
            offset = np.average(logits, axis=0, weights=weight[self.probe])
            guesses = (logits - offset).argmax(axis=1)
            state = copy.deepcopy(module.state_dict())
            yield ShallowModel(
                state, offset, logits - offset, guesses, guesses != data.y[self.probe]
            )

    def predict(self, models: list[ShallowModel], data: Data) -> np.ndarray:
        """Return each model's class for each row of `data`, with a column for each model."""
        guesses = np.zeros((len(data), len(models)), dtype=np.int64)
        if models:
            rows = self.view.rows if data is self.data else self.view.of(data)
        for column, model in zip(guesses.T, models, strict=True):
            self.net.module_.load_state_dict(model.state)
            column[:] = (self.net.logits(rows) - model.offset).argmax(axis=1)
        return guesses


class Peeling:
    """The search for shortcuts, on the probe rows of `shallow`."""

    def __init__(self, shallow: ShallowModels) -> None:
        self.shallow = shallow
        self.probe = shallow.probe
        weight = np.zeros(len(shallow.data))
        weight[self.probe] = shallow.data.weight[self.probe]
        self.data: Data = replace(shallow.data, weight=weight)
        self.probe_data = self.data.subset(self.probe)

    def run(
        self, limit: int, trainer: Trainer, seed: Seed
    ) -> tuple[list[ShallowModel], Reason | None]:
        """Train shallow models one after another, each with the earlier ones cancelled.

        Return up to `limit` shortcuts, and why there are none if so.
        """
        first, reason = self._next_shortcut([])
        if first is None:
            return [], reason
        found, doubtful = self._search(first, limit)
        # Slices of real signal seldom settle apart, and each shortcut weakens the trial model.
        if self._leaves_stable_signal(found, trainer, seed, clearly=len(found) == 1):
            return found, None
        if doubtful:
            if self._leaves_stable_signal(doubtful, trainer, seed, clearly=True):
                return doubtful, None
            # Two blends can also fail to settle by bad luck, and then a fresh start separates them.
            again = self._search(self._next_shortcut([])[0], limit)[0]
            if len(again) > len(found) and self._leaves_stable_signal(
                again, trainer, seed, clearly=False
            ):
                return again, None
        return [], Reason.NOTHING_STABLE

    def _search(
        self, model: ShallowModel | None, limit: int
    ) -> tuple[list[ShallowModel], list[ShallowModel] | None]:
        """Return the models that settled and, if a further one did not, those with it."""
        found: list[ShallowModel] = []
        while model:
            extended = [*found, self._refit(model, found)]
            if not (separated := self._separate(extended) if found else extended):
                # The newcomer is probably what an earlier model missed of its own shortcut.
                return found, extended
            found = separated
            model = self._next_shortcut(found)[0] if len(found) < limit else None
        return found, None

    def _leaves_stable_signal(
        self, found: list[ShallowModel], trainer: Trainer, seed: Seed, *, clearly: bool
    ) -> bool:
        """Tell whether a model with `found` cancelled can still learn, and alike everywhere.

        That trial model gets a short run of the training that would follow.

        Where one environment is harder or has noisier labels, the real signal is unstable too,
        and passes for a shortcut. Then nothing is left to learn, or what is left is as unstable.
        """
        weight, plain = self._weight(found), self._weight([])
        data = replace(self.data, weight=weight)
        profiles = [self._profile(model.errors, plain) for model in found]
        # The default network is cheap. The user's own gets a turn if that one learns nothing.
        trainers = [
            trainer.with_default_network(),
            *([] if is_default(trainer.module) else [trainer]),
        ]
        for trial in trainers:
            # Cross-fitted, since memorising the heaviest rows would look like instability.
            logits = np.zeros((len(data), data.n_classes))
            for fold, (training, held) in enumerate(make_folds(data, 2, seed.numpy()), start=1):
                stage = f"trial model, fold {fold}/2"
                own = seed.child(f"pilot model, fold {fold}/2")  # The name fixes the draws.
                net = fit_auxiliary_net(trial, data, training, stage=stage, seed=own)
                logits[held] = net.logits(data.rows, held)
            if not calibrate(logits, data).at_chance:
                left = self._profile((logits.argmax(axis=1) != data.y)[self.probe], weight)
                return all(left.is_steadier_than(each, clearly=clearly) for each in profiles)
        return False

    def _separate(self, found: list[ShallowModel]) -> list[ShallowModel] | None:
        """Refit each model with the others cancelled, until each has settled on its own shortcut.

        A model trained with two shortcuts in play blends them, and cancelling blends leaves part
        of both. Return None if they do not settle, as slices of a single feature never do.
        """
        found = list(found)
        for _ in range(_MAX_SWEEPS):
            change = 0.0
            for i, model in enumerate(found):
                found[i] = self._refit(model, found[:i] + found[i + 1 :])
                change = max(change, float(np.mean(found[i].errors != model.errors)))
            if change < _SETTLED:
                return found
        return None

    def _next_shortcut(
        self, known: list[ShallowModel]
    ) -> tuple[ShallowModel | None, Reason | None]:
        """Return a new model whose accuracy differs between environments, even on like rows."""
        weight = self._weight(known)
        if not (model := self._most_unstable(self.shallow.train(weight), weight)):
            return None, Reason.NO_DIFFERENCE
        # The test allows for the classes' shares itself, and weights would only cost it power.
        data = self.probe_data
        if known:
            data = replace(data, weight=(weight * self.data.prior[self.data.y])[self.probe])
        if unexplained_spread(model.logits, data) <= (0 if known else _MIN_SPREAD):
            return None, Reason.ROWS_DIFFER
        return model, None

    def _refit(self, model: ShallowModel, others: list[ShallowModel]) -> ShallowModel:
        """Train anew on the environments where `model` is most accurate.

        Few rows contradict the shortcut there, so little else is learned beside it.
        """
        weight, environment = self._weight(others), self.data.environments
        totals = np.bincount(environment[self.probe], weight[self.probe], environment.max() + 1)
        right = np.bincount(
            environment[self.probe], weight[self.probe] * ~model.errors, len(totals)
        )
        order = np.argsort(-right / np.maximum(totals, 1e-30))
        count = np.searchsorted(totals[order].cumsum(), _FOCUS * totals.sum()) + 1
        models = self.shallow.train(weight * np.isin(environment, order[:count]))
        return self._most_unstable(models, weight) or model

    def _most_unstable(
        self, models: Iterable[ShallowModel], weight: np.ndarray
    ) -> ShallowModel | None:
        tested = [(self._profile(model.errors, weight), model) for model in models]
        profile, model = max(tested, key=lambda pair: pair[0].statistic)
        return model if profile.is_unstable else None

    def _weight(self, known: list[ShallowModel]) -> np.ndarray:
        """Return weights that cancel the `known` shortcuts, and make the classes equal."""
        data = self.data
        guesses = np.zeros((len(data), len(known)), dtype=np.int64)
        for column, model in zip(guesses.T, known, strict=True):
            column[self.probe] = model.guesses
        return data.weight * balancing_factors(guesses, data) / data.prior[data.y]

    def _profile(self, errors: np.ndarray, weight: np.ndarray) -> Profile:
        return accuracy_profile(~errors, weight[self.probe], self.probe_data)

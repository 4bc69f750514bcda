"""Peel shortcuts off one by one: keep each shallow model whose accuracy depends on the site."""

from dataclasses import replace

import numpy as np

from skood._inputs.data import Data
from skood._training.batches import Examples
from skood._training.calibration import calibrate
from skood._training.networks import is_default
from skood._training.regrouping import balancing_factors
from skood._training.seeding import Seed
from skood._training.shallow import ShallowModel, ShallowModels
from skood._training.splits import hold_out
from skood._training.stability import Instability, instability
from skood._training.trainer import BIASED_BUDGET, Trainer

_MAX_SWEEPS = 4
# Refitting ends when no model changes its mind about more than this share of the rows.
_SETTLED = 0.02
_PILOT_HOLDOUT = 0.3


class Peeling:
    """The search for shortcuts, on the probe rows of `shallow`."""

    def __init__(self, shallow: ShallowModels) -> None:
        self.shallow = shallow
        self.probe = shallow.probe
        weight = np.zeros(len(shallow.data))
        weight[self.probe] = shallow.data.weight[self.probe]
        self.data: Data = replace(shallow.data, weight=weight)

    def run(self, limit: int, trainer: Trainer, seed: Seed) -> tuple[list[ShallowModel], str]:
        """Train shallow models one after another, each with the earlier ones cancelled.

        Return up to `limit` shortcuts or, if there are none, the reason.
        """
        found: list[ShallowModel] = []
        while len(found) < limit and (model := self._next_shortcut(found)):
            found.append(model)
            if len(found) > 1:
                self._separate(found)
        if not found:
            return [], "it found no shortcut that differs between environments."
        if not self._leaves_stable_signal(found, trainer, seed):
            return [], (
                "nothing predicts the label equally well in every environment, so it cannot tell "
                "a shortcut from real signal. The environments may differ in difficulty or in "
                "label noise, or have more shortcuts than max_shortcuts."
            )
        return found, ""

    def _leaves_stable_signal(
        self, found: list[ShallowModel], trainer: Trainer, seed: Seed
    ) -> bool:
        """Tell whether a model with `found` cancelled can still learn, and alike everywhere.

        Where one environment is harder or has noisier labels, the real signal is unstable too,
        and passes for a shortcut. Then nothing is left to learn, or what is left is as unstable.
        """
        data, weight = self.data, self._weight(found)
        training, held = hold_out(data, self.probe, _PILOT_HOLDOUT, seed.numpy())
        if not len(held):
            return False
        extras: dict = {"weight": weight / weight[training].mean()}
        held_out = replace(data, y=data.y[held], weight=weight[held])
        spread = max(self._instability(model.errors, self._weight([])).spread for model in found)

        # The default network is cheap. The user's own gets a turn if that one learns nothing.
        for pilot in [trainer.with_default_network(), trainer][: 2 - is_default(trainer.module)]:
            net, _ = pilot.fit(
                Examples(data.rows, training, data.y, extras),
                Examples(data.rows, held, data.y, extras),
                stage="pilot model",
                seed=seed,
                max_epochs="auto",
                budget=BIASED_BUDGET,
            )
            logits = net.logits(data.rows, self.probe)
            if not calibrate(logits[np.isin(self.probe, held)], held_out).at_chance:
                left = self._instability(logits.argmax(axis=1) != data.y[self.probe], weight)
                return not (left.is_significant and left.spread > spread / 2)
        return False

    def _separate(self, found: list[ShallowModel]) -> None:
        """Refit each model with the others cancelled, until each has settled on its own shortcut.

        A model trained with two shortcuts in play blends them, and cancelling blends leaves part
        of both.
        """
        for _ in range(_MAX_SWEEPS):
            change = 0.0
            for i, model in enumerate(found):
                if refitted := self._next_shortcut(found[:i] + found[i + 1 :]):
                    change = max(change, float(np.mean(refitted.errors != model.errors)))
                    found[i] = refitted
            if change < _SETTLED:
                return

    def _next_shortcut(self, known: list[ShallowModel]) -> ShallowModel | None:
        """Return a new model at the step where environments differ the most, if they do differ."""
        weight = self._weight(known)
        tested = [(self._instability(m.errors, weight), m) for m in self.shallow.train(weight)]
        test, model = max(tested, key=lambda pair: pair[0].statistic)
        return model if test.is_significant else None

    def _weight(self, known: list[ShallowModel]) -> np.ndarray:
        """Return weights that cancel the `known` shortcuts, and make the classes equal."""
        errors = np.zeros((len(self.data), len(known)), dtype=bool)
        for column, model in zip(errors.T, known, strict=True):
            column[self.probe] = model.errors
        data = self.data
        return data.weight * balancing_factors(errors, data) / data.prior[data.y]

    def _instability(self, errors: np.ndarray, weight: np.ndarray) -> Instability:
        probe = self.probe
        return instability(
            ~errors, weight[probe], self.data.y[probe], self.data.environments[probe]
        )

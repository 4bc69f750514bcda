"""Callbacks write to the user's own objects, such as a TensorBoard writer or a tuning trial."""

import pickle
import threading

import optuna
import pytest
from helpers import make_table, quick
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import cross_val_score
from skorch.callbacks import Callback, EarlyStopping, TensorBoard
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.tensorboard import SummaryWriter

from skood import ERMClassifier, NURDClassifier

TABLE = make_table(300)


class Log:
    def __init__(self):
        self.lock, self.epochs = threading.Lock(), []


class WriteTo(Callback):
    def __init__(self, log):
        self.log = log

    def on_epoch_begin(self, net, **kwargs):
        if len(net.history) == getattr(self.log, "stop_at", None):
            raise KeyboardInterrupt
        self.log.epochs.append(len(net.history))


def test_tensorboard_gets_the_main_models_losses(tmp_path):
    model = quick(NURDClassifier, callbacks=[TensorBoard(SummaryWriter(tmp_path))])
    model.fit(TABLE.X, TABLE.y)
    events = EventAccumulator(str(tmp_path)).Reload().Scalars("Loss/valid_loss")
    assert_allclose([event.value for event in events], model.history_[:, "valid_loss"], rtol=1e-6)


def test_optuna_prunes_a_fit():
    class Prune(Callback):
        def __init__(self, trial):
            self.trial = trial

        def on_epoch_end(self, net, **kwargs):
            self.trial.report(net.history[-1, "valid_loss"], len(net.history))
            if self.trial.should_prune():
                raise optuna.TrialPruned

    def objective(trial):
        lr = [0.01, 1e-7][trial.number]
        model = quick(ERMClassifier, lr=lr, callbacks=[Prune(trial)]).fit(TABLE.X, TABLE.y)
        return min(model.history_[:, "valid_loss"])

    study = optuna.create_study(pruner=optuna.pruners.MedianPruner(n_startup_trials=1))
    study.optimize(objective, n_trials=2)
    assert [trial.state.name for trial in study.trials] == ["COMPLETE", "PRUNED"]
    assert [list(trial.intermediate_values) for trial in study.trials] == [[1, 2, 3], [1]]


def test_clones_write_to_the_same_object_and_keep_their_state_apart():
    log, stopping = Log(), EarlyStopping()
    model = quick(ERMClassifier, max_epochs=2, callbacks=[("log", WriteTo(None)), stopping])
    cross_val_score(model.set_params(callbacks__log__log=log), TABLE.X, TABLE.y, cv=2)
    assert log.epochs == [1, 2, 1, 2]
    assert vars(stopping) == vars(EarlyStopping())


def test_a_model_is_stored_without_a_callback_that_cannot_be():
    model = quick(ERMClassifier, callbacks=[WriteTo(Log())]).fit(TABLE.X, TABLE.y)
    with pytest.warns(UserWarning, match=r"stored without its callbacks.*\(Log\)"):
        loaded = pickle.loads(pickle.dumps(model))
    assert (loaded.callbacks, len(model.callbacks)) == (None, 1)
    assert_array_equal(loaded.predict_proba(TABLE.X), model.predict_proba(TABLE.X))


def test_a_resumed_fit_writes_to_the_new_object(tmp_path):
    first, second = Log(), Log()
    first.stop_at = 3
    with pytest.raises(KeyboardInterrupt):
        quick(ERMClassifier, callbacks=[WriteTo(first)], checkpoint_dir=tmp_path).fit(
            TABLE.X, TABLE.y
        )
    quick(ERMClassifier, callbacks=[WriteTo(second)], checkpoint_dir=tmp_path).fit(TABLE.X, TABLE.y)
    assert (first.epochs, second.epochs) == ([1, 2], [3])

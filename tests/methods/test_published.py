"""How BLOOD's published algorithm chooses its epoch. test_environments.py checks its step."""

import numpy as np
import pytest
from helpers import fit, make_table, quick

from skood import BLOODClassifier

TABLE, HELD = make_table(1000), make_table(400, flip=(0.1, 0.9), seed=1)
VALIDATION = {"X_val": HELD.X, "y_val": HELD.y, "groups_val": HELD.site}

pytestmark = pytest.mark.filterwarnings("ignore:.*no better than chance")


def published(**params):
    return quick(BLOODClassifier, algorithm="published", max_epochs=6, class_weight=None, **params)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_it_keeps_the_epoch_whose_worst_environment_is_most_accurate(is_weighted):
    weight = np.where(HELD.y == 1, 3.0, 1.0) if is_weighted else np.ones(len(HELD.y))
    model = fit(published(), TABLE, sample_weight_val=weight, **VALIDATION)
    right = model.predict(HELD.X) == HELD.y
    worst = min(np.average(right, weights=weight * (HELD.site == site)) for site in (0, 1))

    scores = model.history_[:, "valid_worst_env_acc"]
    assert model.selection_rule_ == "worst environment's accuracy"
    assert np.ptp(scores) > 0
    assert scores[model.best_epoch_ - 1] == max(scores) == pytest.approx(worst, abs=1e-5)


def test_one_validation_environment_gives_the_papers_rule():
    model = fit(published(), TABLE, **(VALIDATION | {"groups_val": np.ones(400, dtype=int)}))
    history = model.history_
    assert history[:, "valid_worst_env_acc"] == pytest.approx(history[:, "valid_acc"])


def test_the_shallow_models_groups_could_rank_no_epochs():
    model = fit(published(), TABLE)
    assert model.selection_rule_ == "worst environment's accuracy"
    assert model.history_[:, "group_accuracies"] == [pytest.approx([1, 0, 1, 0])] * 6


def test_losses_at_the_main_model_choose_the_epoch_as_pi_does():
    model = fit(published(losses_at="main"), TABLE)
    assert model.selection_rule_ == "worst training-group or validation accuracy"

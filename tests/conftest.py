# ruff: noqa: E402  (Two settings must precede the imports.)
import gc
import os

gc.set_threshold(100_000)  # Imports and training steps make many objects, and few cycles.

# The other tests read tensors as arrays, and count on the CPU's random numbers and rounding.
# CUDA reads this variable when it is first asked for a GPU, which any import may do.
if not os.environ.get("SKOOD_TEST_GPU"):
    os.environ["CUDA_VISIBLE_DEVICES"] = ""

import numpy as np
import pytest
import sklearn
import torch
from helpers import CAN_SIMULATE_GPU, Spy
from hypothesis import settings
from sklearn.utils import Bunch
from tiny_models import save_all

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# The networks under test are tiny, and pytest-xdist already runs one process a core.
torch.set_num_threads(1)
torch.manual_seed(0)  # For the networks that test files build as they are imported.

# The search for doctests would import them.
collect_ignore = [] if CAN_SIMULATE_GPU else ["devices/simulated.py", "devices/simulator.py"]


def pytest_configure():
    # With device="auto", some of the GPU's tests would pass on the CPU.
    if os.environ.get("SKOOD_TEST_GPU") and not torch.cuda.is_available():
        raise pytest.UsageError("SKOOD_TEST_GPU is set, but torch finds no CUDA GPU.")


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") and not os.environ.get("SKOOD_TEST_GPU"):
            item.add_marker(pytest.mark.skip(reason="`make test-gpu` runs it"))


def pytest_collection_finish():
    # Each full collection would otherwise walk through all that torch and transformers define.
    gc.freeze()


@pytest.fixture(autouse=True)
def seeded_torch():
    """A network that a test builds has the same weights, whichever tests ran before it."""
    torch.default_generator.manual_seed(0)


@pytest.fixture
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


@pytest.fixture
def spy():
    """A module class, whose `seen` lists every batch that it has trained on."""
    Spy.seen = []
    return Spy


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folders of tiny Hugging Face models, by name."""
    return save_all(tmp_path_factory.mktemp("models"))


@pytest.fixture
def encoder(monkeypatch):
    """Stands in for the audit's encoder. Only the words of a set in `synonyms` mean alike."""
    state = Bunch(synonyms=[], n_calls=0)

    def vectors(words):
        state.n_calls += 1
        meanings = [next((min(s) for s in state.synonyms if w in s), w) for w in words]
        return np.eye(len(words) + 1)[np.unique(meanings, return_inverse=True)[1]]

    stand_in = Bunch(fit_transform=vectors)
    monkeypatch.setattr("skood.inspection._suspects.texts.FrozenFeatures", lambda *_, **k: stand_in)
    return state


@pytest.fixture
def own_code(tmp_path, monkeypatch):
    """Keep the Python files of the models that a test saves out of the user's cache."""
    folder = tmp_path / "code"
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(folder))
    monkeypatch.syspath_prepend(folder)

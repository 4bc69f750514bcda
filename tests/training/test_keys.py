"""The key of a cached result or a checkpoint follows all that a script's code depends on."""

import pickle
from collections import OrderedDict
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from sklearn.preprocessing import FunctionTransformer
from torch import nn

from skood import ERMClassifier
from skood._utils.caching import digest
from skood.feature_extraction import FrozenFeatures

IMPORTS = "import functools, types, numpy as np, torch\n"
# Each script defines `mine`, and does something else once NUMBER is another.
SCRIPTS = {
    "closure": "mine = (lambda k: lambda x: x + k)(NUMBER)",
    "default": "def mine(x, *, k=NUMBER): return x + k",
    "helper": "def add(x): return x + NUMBER\ndef mine(X): return [add(x) for x in X]",
    "partial": "mine = functools.partial(lambda x, k: x + k + NUMBER, k=1)",
    "array": "A = np.arange(3) * NUMBER\ndef mine(x): return x * A",
    "mask": "A = np.ma.array([1, 2], mask=[0, NUMBER])\ndef mine(x): return x * A",
    "order": "D = dict([('a', 0), ('b', 0)][:: (-1) ** NUMBER])\ndef mine(X): return X[list(D)]",
    "weights": "M = torch.nn.PReLU(init=NUMBER)\ndef mine(x): return M(x)",
    "method": "class A:\n def add(self, x): return x + NUMBER\nmine = A().add",
    "attached": "f = types.MethodType(lambda self: NUMBER, 'a')\ndef mine(): return f()",
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_key_changes_when_the_code_would_do_something_else(name):
    def key(number):
        scope = {"__name__": "__main__"}
        exec(IMPORTS + SCRIPTS[name].replace("NUMBER", str(number)), scope)
        return digest(scope["mine"])

    assert key(0) == key(0) != key(1)


HOLDERS = {
    "dict": dict,
    "ordered dict": OrderedDict,
    "keywords": lambda pairs: partial(print, **dict(pairs)),
    "attributes": lambda pairs: SimpleNamespace(**dict(pairs)),
    "transformer": lambda pairs: FunctionTransformer(kw_args=dict(pairs)),
    "parameter": lambda pairs: ERMClassifier(module__layers=dict(pairs)),
    "layers": lambda pairs: nn.ModuleDict((name, nn.Dropout(p)) for name, p in pairs),
    "weights": lambda pairs: nn.ParameterDict([(name, torch.tensor(p)) for name, p in pairs]),
}


@pytest.mark.parametrize("name", HOLDERS)
def test_a_key_follows_the_order_of_named_things(name):
    pairs, hold = [("a", 0.1), ("b", 0.2)], HOLDERS[name]
    assert digest(hold(pairs)) == digest(hold(pairs)) != digest(hold(pairs[::-1]))


def test_the_same_layers_in_another_order_get_their_own_features(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(16, 8, 8), dtype=np.uint8)
    layers = {"flat": nn.Flatten(), "a": nn.Linear(64, 9), "b": nn.ReLU(), "head": nn.Linear(9, 2)}
    for order in ("flat a b head", "flat b a head"):
        network = nn.Sequential(OrderedDict((name, layers[name]) for name in order.split()))
        features = FrozenFeatures(network, memory=tmp_path).fit_transform(images)
        assert_array_equal(features, FrozenFeatures(network).fit_transform(images))


def test_an_estimator_keeps_its_key_when_it_is_sent_to_a_worker():
    model = ERMClassifier(max_epochs=3, module__dropout=0.5)
    assert digest(pickle.loads(pickle.dumps(model))) == digest(model)


def test_a_models_folder_is_known_by_the_names_of_its_files_too(tmp_path):
    (tmp_path / "modules.json").write_text("[]")
    before = digest(ERMClassifier(tmp_path))
    (tmp_path / "modules.json").rename(tmp_path / "modules.json.off")
    assert digest(ERMClassifier(tmp_path)) != before

"""The key of a cached result or a checkpoint follows all that a script's code depends on."""

import pytest

from skood._utils.caching import digest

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

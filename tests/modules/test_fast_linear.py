"""Linear layers that take another route to the same output."""

import pytest
import torch
from torch import nn
from torch.profiler import profile

from skood._utils import fast_linear
from skood.modules._pretrained import PretrainedNetwork

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


class Wide(PretrainedNetwork):
    def __init__(self, dtype=torch.float32):
        layers = nn.Linear(256, 256), nn.GELU(), nn.Linear(256, 256, bias=False), nn.Linear(256, 2)
        super().__init__(nn.Sequential(*layers).to(dtype), trusted=False)

    def forward(self, X):
        return self.model(X.transpose(0, 1))


@pytest.fixture(autouse=True)
def on_any_processor(monkeypatch):
    monkeypatch.setattr(fast_linear, "_gains", lambda: True)


def run(network, X):
    with profile() as record:
        output = network(X)
    return output, sum(each.name == "aten::mkldnn_linear" for each in record.events())


def test_wide_layers_take_it_without_gradients_and_give_the_same_output():
    network, X = Wide(), torch.randn(8, 9, 256)
    expected, n_calls = run(network, X)
    assert n_calls == 0
    with torch.no_grad():
        found, n_calls = run(network, X)
    assert n_calls == 2
    torch.testing.assert_close(found, expected)


@torch.no_grad()
def test_other_precisions_and_traced_networks_do_not():
    X = torch.randn(8, 9, 256)
    assert run(Wide(torch.float64), X.double())[1] == 0
    with torch.autocast("cpu"):
        assert run(Wide(), X)[1] == 0
    assert "mkldnn" not in str(torch.export.export(Wide(), (X,)).graph)


@torch.no_grad()
def test_a_bias_of_any_layout_gives_the_same_output():
    X, weight, bias = torch.randn(64, 256), torch.randn(256, 256), torch.randn(512)
    for each in (bias[::2], bias[0], bias[:1].expand(256), bias[None, :256]):
        with fast_linear.fast_linear_layers(X):
            found = nn.functional.linear(X, weight, each)
        torch.testing.assert_close(found, X @ weight.T + each, atol=1e-4, rtol=0)

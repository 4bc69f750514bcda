"""skood on a simulated GPU, and what a CPU can show of the code for real ones."""

import ast
import io
import os
from contextlib import redirect_stdout
from pathlib import Path

import pytest
import torch
from helpers import CAN_SIMULATE_GPU, ROOT, Linear, fit, make_table, quick
from launched import launch

from skood import BLOODClassifier, ERMClassifier
from skood._utils.device import CPU, resolve_device

TABLE = make_table(200)


def run_simulated(rank, tiny_models):
    os.environ.update(
        HF_HUB_OFFLINE="1", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", TINY_MODELS=tiny_models
    )
    os.environ.pop("PYTEST_ADDOPTS", None)
    path = Path(__file__).with_name("simulated.py")
    with redirect_stdout(io.StringIO()) as report:
        code = pytest.main([str(path), "-q", "--tb=short", "-p", "no:cacheprovider"])
    assert code == pytest.ExitCode.OK, report.getvalue()[-12000:]


@pytest.mark.skipif(not CAN_SIMULATE_GPU, reason="This torch cannot define a device in Python.")
def test_everything_runs_on_the_simulated_gpu(tiny):
    """torch cannot forget a device, so simulated.py has a process of its own."""
    launch(run_simulated, str(Path(tiny["bert"]).parent))


def asks_for_a_kind_of_device(node):
    if isinstance(node, ast.Compare):
        sides = map(ast.unparse, [node.left, *node.comparators])
        return any(side.endswith("device.type") for side in sides)
    return isinstance(node, ast.Attribute) and node.attr in ("is_cpu", "is_cuda", "is_mps")


def test_only_the_table_of_backends_tells_kinds_of_device_apart():
    """The simulated GPU would not take a branch on the name "cuda" or "mps"."""
    found = [
        f"{path.relative_to(ROOT)}:{node.lineno}"
        for path in (ROOT / "skood").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if asks_for_a_kind_of_device(node)
    ]
    assert found == []


def test_auto_passes_over_an_mps_that_does_not_work(monkeypatch):
    def refuse(*args, **kwargs):
        raise RuntimeError("MPS backend out of memory (MPS allocated: 0 bytes)")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch, "zeros", refuse)
    assert resolve_device("auto", for_pretrained=True) == CPU


@pytest.mark.parametrize("in_training", [True, False])
@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB."),
        RuntimeError("CUDA error: out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        RuntimeError("MPS backend out of memory (MPS allocated: 9.00 GiB)"),
        RuntimeError("Invalid buffer size: 18.00 GiB"),
    ],
    ids=str,
)
def test_each_devices_lack_of_memory_names_the_parameter_to_lower(error, in_training):
    class Greedy(Linear):
        def forward(self, X):
            if self.training == in_training:
                raise error
            return super().forward(X)

    with pytest.raises(torch.OutOfMemoryError, match="Lower batch_size"):
        fit(quick(ERMClassifier, module=Greedy), TABLE)


@pytest.fixture
def cudnn():
    """cuDNN with settings of a user's own."""
    cudnn = torch.backends.cudnn
    if not hasattr(cudnn, "conv"):
        pytest.skip("This torch has no cudnn.conv.fp32_precision.")
    before = cudnn.conv.fp32_precision, cudnn.deterministic
    cudnn.conv.fp32_precision, cudnn.deterministic = "ieee", True
    yield cudnn
    cudnn.conv.fp32_precision, cudnn.deterministic = before


def test_second_order_steps_turn_off_cudnn_and_leave_its_other_settings(cudnn):
    seen = set()

    class Watched(Linear):
        def forward(self, X):
            seen.add((cudnn.enabled, cudnn.conv.fp32_precision, cudnn.deterministic))
            return super().forward(X)

    published = {"algorithm": "published", "second_order": True}
    fit(quick(BLOODClassifier, module=Watched, max_epochs=1, lr=0.1, **published), TABLE)
    assert seen == {(True, "ieee", True), (False, "ieee", True)}
    assert cudnn.enabled

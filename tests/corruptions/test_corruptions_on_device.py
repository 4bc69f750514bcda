"""Corrupting a batch never makes the host wait for a GPU.

The meta device stands in for one: it takes the same branches, and its tensors have no values, so
whatever reads one raises. A copy to it does not raise, so those are recorded.
"""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import skood.corruptions
from skood.corruptions import FeatureMask, FeaturePermutation, FrequencyFilter
from skood.corruptions._base import ImageCorruption
from skood.corruptions.image.frequency import _gain

PUBLIC = [getattr(skood.corruptions, name) for name in skood.corruptions.__all__]
OF_IMAGES = [cls for cls in PUBLIC if issubclass(cls, ImageCorruption)]
READS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class Waits(TorchDispatchMode):
    """Record the operations that read a tensor's values, or that take a tensor from the host."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if torch.is_tensor(leaf)]
        reads_values = bool(READS_VALUES.intersection(func.tags))
        if func is torch.ops.aten.index.Tensor:
            reads_values = any(index.dtype == torch.bool for index in tensors[1:])
        if reads_values or any(tensor.is_cpu for tensor in tensors):
            self.seen.append(str(func))
        return func(*args, **(kwargs or {}))


class HostData(torch.overrides.TorchFunctionMode):
    """Record tensors made from Python or numpy data, whose copy the dispatcher does not see."""

    def __init__(self, seen):
        super().__init__()
        self.seen = seen

    def __torch_function__(self, func, types, args=(), kwargs=None):
        is_from_host = func.__name__ in ("tensor", "as_tensor", "asarray", "new_tensor")
        if func.__name__ in ("__getitem__", "__setitem__"):
            indices = args[1] if isinstance(args[1], tuple) else [args[1]]
            is_from_host = any(isinstance(index, list | np.ndarray) for index in indices)
        if is_from_host:
            self.seen.append(func.__name__)
        return func(*args, **(kwargs or {}))


def waits_of(step, batch):
    """Return what `step` does that would wait for the device of `batch`."""
    with Waits() as waits, HostData(waits.seen):
        result = step(batch, torch.Generator())
    assert (result.device, result.shape) == (batch.device, batch.shape)
    return waits.seen


@pytest.mark.parametrize(
    "step",
    [
        lambda batch, _: batch + torch.ones(3).to(batch.device),
        lambda batch, _: batch + torch.as_tensor(np.ones(3), device=batch.device),
        lambda batch, _: batch + batch.new_tensor(1),
        lambda batch, _: batch[:, [2, 1, 0]],
    ],
    ids=["to", "as_tensor", "new_tensor", "list as index"],
)
def test_copy_from_the_host_is_noticed(step):
    assert waits_of(step, torch.empty(2, 3, device="meta"))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize("shape", [(4, 3, 32, 32), (4, 1, 50, 70)], ids=str)
@pytest.mark.parametrize("cls", OF_IMAGES)
def test_batch_of_images_never_waits(cls, shape, dtype):
    _gain.cache_clear()
    assert waits_of(cls()._corrupt, torch.empty(shape, dtype=dtype, device="meta")) == []


@pytest.mark.parametrize("corruption", [FeatureMask([0, 2]), FeaturePermutation()], ids=repr)
def test_only_the_first_batch_of_a_table_copies_its_columns(corruption):
    step, batch = corruption._batch_transform_for(np.ones((9, 4))), torch.empty(5, 4, device="meta")
    step(batch, torch.Generator())
    assert waits_of(step, batch) == []


def test_what_is_kept_for_one_device_is_not_used_on_another():
    mask = FeatureMask([0, 2])._batch_transform_for(np.ones((9, 3)))
    for step, values, expected in [
        (mask, [[1.0, 2, 3]], [[0, 2, 0]]),
        (FrequencyFilter(1)._corrupt, [[[[1.0, 3]]]], [[[[-1, 1]]]]),
    ]:
        step(torch.tensor(values).to("meta"), torch.Generator())
        assert step(torch.tensor(values), torch.Generator()).tolist() == expected

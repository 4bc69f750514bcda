"""A simulated GPU, "sim", whose tensors wrap tensors on the CPU.

Values are real, so fits run to the end. It raises where CUDA or Apple's MPS is known to, from
torch's table of kernels, its source and its bug reports. It runs none of their code, so it cannot
find a fault that nobody has written down. `install` cannot be undone: call it in a process that
does nothing else.
"""

import copy
import threading
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

import torch
import torchgen
import yaml
from torch import nn
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils.backend_registration import (
    _DummyBackendModule,
    _setup_privateuseone_for_python_backend,
)
from transformers import PreTrainedModel

from skood._utils.device import BACKENDS

aten, Generator, CPU = torch.ops.aten, torch.Generator, torch.device("cpu")

# `waits` lists what would have made the host wait for the device, and `unpickled` the tensors that
# could not have been loaded without it. `act_as` starts afresh.
STATE = SimpleNamespace()

_UNSIGNED = {torch.uint16, torch.uint32, torch.uint64}
_DOUBLES = {torch.float64, torch.complex128}
# Beside views, this is all that torch promises for the unsigned types that are wider than a byte.
_TAKE_UNSIGNED = {aten._to_copy, aten.copy_, aten.clone, aten.fill_, aten.new_empty, aten.empty}
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_READS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_FAIL_CHANNELS_LAST = {
    aten.native_batch_norm_backward,
    aten.max_pool2d_with_indices_backward,
    aten.avg_pool2d_backward,
    aten._adaptive_avg_pool2d_backward,
}
_MOST_SHRINKING = 50

_default_generator, _own_generators = Generator(), set()
_libraries, _errors_in_backward = [], []


def act_as(kind):
    """Follow the rules of `kind`, and have skood take the branches that it takes for that kind."""
    vars(STATE).update(kind=kind, free_bytes=10**9, has_float64=kind != "mps")
    vars(STATE).update(waits=[], unpickled=[])
    BACKENDS["sim"] = BACKENDS[kind]


def missing_kernels(op):
    """Return those of CUDA and MPS that torch's own table gives no kernel for `op`."""
    name = op.name().removeprefix("aten::")
    if (entry := _table().get(name)) is None:
        return set()  # It is generated from an entry, or is no operator of the devices'.
    if delegate := entry.get("structured_delegate"):
        entries = [entry, _table()[delegate]]
    elif "dispatch" not in entry:
        return set()  # It is written with other operators.
    else:
        entries = [entry]
    listed = ",".join(keys for each in entries for keys in each.get("dispatch", ()))
    keys = {key.strip() for key in listed.split(",")}
    keys |= {"CUDA" for each in entries if "ufunc_inner_loop" in each}
    if not any(key.startswith("Composite") for key in keys):
        return {"CUDA", "MPS"} - keys
    # Such an operator, kthvalue for one, may only allocate its output and call its `out` form.
    packet = op.overloadpacket
    forms = [getattr(packet, form) for form in ("out", "values") if form in packet.overloads()]
    is_out = op in forms
    return set() if is_out else {key for form in forms for key in missing_kernels(form)}


@cache
def _table():
    path = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    entries = yaml.load(path.read_text("utf-8"), getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    return {entry["func"].partition("(")[0]: entry for entry in entries}


class SimTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, host):
        self = torch.Tensor._make_wrapper_subclass(
            cls, host.shape, host.stride(), host.storage_offset(), dtype=host.dtype, device="sim:0"
        )
        self.host = host
        return self

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return _run(op, *args, **(kwargs or {}))

    def __repr__(self):
        return f"sim({self.host!r})"

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("can't convert sim:0 device type tensor to numpy")
        return self.detach().cpu().numpy()

    def __reduce_ex__(self, protocol):
        return _unpickle, (self.host, self.requires_grad, isinstance(self, nn.Parameter))

    def __deepcopy__(self, memo):
        return _rebuild(self.host.clone(), self.requires_grad, isinstance(self, nn.Parameter))


def _unpickle(host, *others):
    STATE.unpickled.append(host)
    return _rebuild(host, *others)


def _rebuild(host, requires_grad, is_parameter):
    if is_parameter:
        return nn.Parameter(SimTensor(host), requires_grad)
    return SimTensor(host).requires_grad_(requires_grad)


@cache
def _facts(op):
    return SimpleNamespace(
        missing=" or ".join(sorted(missing_kernels(op))),
        packet=op.overloadpacket,
        writes=op._schema.is_mutable,
        takes_unsigned=op.is_view or op.overloadpacket in _TAKE_UNSIGNED,
        reads_values=bool(_READS_VALUES.intersection(op.tags)),
        draws=torch.Tag.nondeterministic_seeded in op.tags,
        changes_shape=torch.Tag.inplace_view in op.tags,
    )


def _run(op, *args, **kwargs):
    facts, tensors = _facts(op), []

    def unwrap(value):
        if isinstance(value, torch.Tensor):
            tensors.append(value)
            return value.host if type(value) is SimTensor else value
        if isinstance(value, Generator) and value._cdata not in _own_generators:
            raise RuntimeError(f"Expected a 'sim' device type for generator in {op}")
        return [unwrap(each) for each in value] if type(value) in (list, tuple) else value

    plain_args, plain_kwargs = unwrap(args), {key: unwrap(v) for key, v in kwargs.items()}
    stays = kwargs.get("device") is None or kwargs["device"].type == "sim"
    if kwargs.get("device") is not None:
        plain_kwargs["device"] = CPU
    try:
        _check_places(op, facts, args, tensors, stays)
        _check_limits(op, facts, args, tensors)
    except (RuntimeError, TypeError) as error:
        if torch._C._current_graph_task_id() == -1:
            raise
        _errors_in_backward.append(error)

    if facts.draws:  # The device has a default generator of its own.
        before = torch.get_rng_state()
        torch.set_rng_state(_default_generator.get_state())
    output = op(*plain_args, **plain_kwargs)
    if facts.draws:
        _default_generator.set_state(torch.get_rng_state())
        torch.set_rng_state(before)

    written = {id(getattr(each, "host", each)): each for each in tensors} if facts.writes else {}

    def wrap(value):
        if not isinstance(value, torch.Tensor):
            return type(value)(map(wrap, value)) if type(value) in (list, tuple) else value
        if id(value) in written:
            return written[id(value)]
        _check_dtype(value.dtype)
        return SimTensor(value) if stays else value

    output = wrap(output)
    return return_and_correct_aliasing(op, args, kwargs, output) if facts.changes_shape else output


def _check_places(op, facts, args, tensors, stays):
    """Refuse tensors of two devices, and record what makes the host wait."""
    # A tensor with no axes counts as a number, unless it is written to.
    on_host = [
        each
        for each in tensors
        if type(each) is not SimTensor and (each.ndim or (facts.writes and each is args[0]))
    ]
    reads_values = facts.reads_values
    if facts.packet in _INDEXING and type(args[0]) is SimTensor:
        indices = [index for index in args[1] if index is not None]
        reads_values = any(index.dtype == torch.bool for index in indices)
        may_be_on_host = indices
    else:
        may_be_on_host = tensors if facts.packet is aten.copy_ else ()
    if on_host and {*map(id, on_host)} - {*map(id, may_be_on_host)}:
        raise RuntimeError(f"Expected all tensors to be on the same device in {op}")
    if on_host and facts.packet is aten.copy_ and args[2:] == (True,):
        if STATE.kind == "mps":
            raise RuntimeError("MPS would read this memory later, when it may have been freed")
        on_host = [each for each in on_host if not hasattr(each, "is_simulated_pin")]
    if reads_values or on_host or not stays:
        STATE.waits.append(str(op))


def _check_limits(op, facts, args, tensors):
    if facts.missing:
        raise NotImplementedError(f"{op} has no kernel for {facts.missing}")
    for each in tensors:
        if each.ndim:
            _check_dtype(each.dtype)
        if each.dtype in _UNSIGNED and not facts.takes_unsigned:
            raise NotImplementedError(f"{op} is not implemented for {each.dtype}")
    if facts.packet is aten._upsample_bilinear2d_aa:
        sides = zip(args[0].shape[2:], args[1], strict=True)
        if any(old > _MOST_SHRINKING * new for old, new in sides):
            raise RuntimeError("Too much shared memory required to shrink these images")
    if STATE.kind != "mps":
        return
    if threading.current_thread() is not threading.main_thread():
        raise RuntimeError(f"A second thread ran {op}, which can end the process on MPS")
    if facts.packet in _FAIL_CHANNELS_LAST and _has_channels_last(args[1]):
        raise RuntimeError(f"{op} fails on MPS for images with their channels last")


def _check_dtype(dtype):
    if dtype in _DOUBLES and not STATE.has_float64:
        raise TypeError("Cannot convert a MPS Tensor to float64 dtype")


def _has_channels_last(images):
    return not images.is_contiguous() and images.is_contiguous(memory_format=torch.channels_last)


class _Module(_DummyBackendModule):
    """What `torch.cuda` is for CUDA."""

    def get_rng_state(self, device=None):
        return _default_generator.get_state()

    def set_rng_state(self, state, device=None):
        _default_generator.set_state(state)

    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]


class _Generator(Generator):
    """A device that is written in Python can have no generators, so some of the CPU's stand in."""

    def __new__(cls, device="cpu"):
        return Generator.__new__(cls)

    def __init__(self, device="cpu"):
        # The dispatcher wraps a generator anew, so it is known by its address.
        is_own = torch.device(device).type == "sim"
        (_own_generators.add if is_own else _own_generators.discard)(self._cdata)


def install():
    _setup_privateuseone_for_python_backend("sim", _Module())
    torch.autograd.set_multithreading_enabled(False)
    torch.Generator = _Generator
    _register_kernels()
    _stand_in_for_gpus()
    _patch_for_python()


def _register_kernels():
    kernels, everything = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
    _libraries.extend([kernels, everything])  # A library's kernels go when it does.
    arange = aten.arange.default, aten.arange.start, aten.arange.start_step
    for op in (aten.empty.memory_format, aten.empty_strided.default, *arange):
        kernels.impl(op, partial(_run, op), "PrivateUse1")

    def copy_from(source, target, non_blocking=False):  # For torch.tensor(data, device=...).
        return _run(aten.copy_.default, target, source)

    kernels.impl("_copy_from", copy_from, "PrivateUse1")

    def cast(op, dtype, *args, **kwargs):
        dtype = dtype or torch.get_autocast_dtype("sim")
        with torch.autocast("sim", enabled=False):
            is_float = [torch.is_tensor(each) and each.is_floating_point() for each in args]
            args = [a.to(dtype) if casts else a for a, casts in zip(args, is_float, strict=True)]
            return op(*args, **kwargs)

    everything.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    lowered = aten.linear, aten.conv2d, aten.matmul, aten.scaled_dot_product_attention
    for packet, dtype in {**dict.fromkeys(lowered), aten.layer_norm: torch.float32}.items():
        kernels.impl(packet.default, partial(cast, packet.default, dtype), "AutocastPrivateUse1")

    def attend(query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, **options):
        has_gradient = torch.is_grad_enabled() and any(t.requires_grad for t in (query, key, value))
        if dropout_p and not has_gradient and STATE.kind == "mps":
            raise NotImplementedError("scaled_dot_product_attention for MPS has no dropout")
        op = aten.scaled_dot_product_attention.default
        return op.decompose(query, key, value, attn_mask, dropout_p, is_causal, **options)

    kernels.impl(aten.scaled_dot_product_attention.default, attend, "AutogradPrivateUse1")


def _stand_in_for_gpus():
    def pin_memory(tensor):
        assert STATE.kind == "cuda"
        pinned = tensor.clone()
        pinned.is_simulated_pin = True
        return pinned

    torch.Tensor.pin_memory = pin_memory
    torch.cuda.mem_get_info = lambda device: (STATE.free_bytes, STATE.free_bytes)
    torch.cuda.memory_reserved = torch.cuda.memory_allocated = lambda device: 0

    def unscale(self, optimizer, original=torch.GradScaler.unscale_):
        """torch's scaler uses float64 on any device that is not named "mps"."""
        before, STATE.has_float64 = STATE.has_float64, True
        original(self, optimizer)
        STATE.has_float64 = before

    torch.GradScaler.unscale_ = unscale

    def compile(module, **options):
        """torch cannot compile for this device. Like a CUDA graph, this spoils its last output."""
        outputs = []

        def call(*args):
            if outputs:
                outputs.pop().host.fill_(torch.nan)
            outputs.append(module(*args))
            return outputs[0]

        return call

    torch.compile = compile


def _patch_for_python():
    """Make up for what a device that is written in Python cannot do."""

    def apply(self, function, recurse=True):
        """Keep each parameter's identity, as `parameter.data = ...` does between real devices."""
        for module in self.modules() if recurse else [self]:
            for parameter in module.parameters(recurse=False):
                with torch.no_grad():
                    moved = function(parameter)
                if moved is not parameter:
                    torch.utils.swap_tensors(
                        parameter, nn.Parameter(moved, parameter.requires_grad)
                    )
            for name, buffer in module.named_buffers(recurse=False, remove_duplicate=False):
                module._buffers[name] = function(buffer)
        return self

    nn.Module._apply = apply

    def save(self, *args, original=PreTrainedModel.save_pretrained, **kwargs):
        """safetensors reads a tensor's storage, which a wrapper lacks."""
        return original(copy.deepcopy(self).cpu(), *args, **kwargs)

    PreTrainedModel.save_pretrained = save

    def backward(*args, original=torch.autograd._engine_run_backward, **kwargs):
        """An error within the engine would abort the process, so it is raised afterwards."""
        _errors_in_backward.clear()
        gradients = original(*args, **kwargs)
        if _errors_in_backward:
            raise _errors_in_backward[0]
        return gradients

    torch.autograd._engine_run_backward = backward

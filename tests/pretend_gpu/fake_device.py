"""A pretend GPU that computes real values on the CPU, and refuses what a real one refuses.

Inside `with fake_device("cuda")`, a storage that is moved to or made on the device gets a tag. Python sees
`.device == cuda:0`, so pmdg's own GPU branches run. Every ATen call, backward and optimiser included, is
checked. FakeTensorMode and `meta` hold no values, so they cannot get through `.item()`, evaluation or saving.

It cannot show races between streams, NCCL, memory use, speed, or bugs inside real kernels.
"""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten
CPU = torch.device("cpu")
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_ACROSS = {aten.copy_, aten._foreach_copy_, aten.set_}
_TAKE_HOST_SCALARS = {aten.fill_, aten.masked_fill, aten.masked_fill_, *_INDEXING}
_here = threading.local()  # `.device`: where the running Python call puts the tensors that it makes.


def place(tensor):
    with torch._C.DisableTorchFunction():
        return getattr(tensor.untyped_storage(), "fake_device", CPU)


def _put(tensor, device):
    if device.type == "mps" and tensor.dtype in (torch.float64, torch.complex128):
        raise TypeError("Cannot convert a MPS Tensor to float64 dtype.")
    tensor.untyped_storage().fake_device = device
    return tensor


def _tensors(*trees):
    return [leaf for leaf in tree_leaves(trees) if isinstance(leaf, Tensor)]


def _device_of(tensors):
    return next((device for device in map(place, tensors) if device != CPU), None)


def _indexed(device):
    device = torch.device(device)
    return torch.device(device.type, device.index or 0) if device.type in ("cuda", "mps") else device


class _Kernels(TorchDispatchMode):
    """Checks each operator's arguments, and tags its results."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        with torch._C.DisableTorchFunction():
            given = _tensors(args, kwargs)
            device = _device_of(given)
            if device and func.overloadpacket not in _ACROSS:
                self._check(func, args, kwargs, given, device)
            result = func(*args, **kwargs)
            if not given or func is aten.lift_fresh.default:
                device = getattr(_here, "device", None)
            if device and func.overloadpacket not in _ACROSS:
                for tensor in _tensors(result):
                    _put(tensor, device)
            return result

    def _check(self, func, args, kwargs, given, device):
        op, checked = func.overloadpacket, given
        if op in _INDEXING:  # Indices may stay on the host.
            checked = _tensors(args[0], args[2:])
            if place(args[0]) == CPU:
                raise RuntimeError(f"{func}: indices on {device} for a tensor on the CPU")
        takes_scalars = torch.Tag.pointwise in func.tags or op in _TAKE_HOST_SCALARS
        written = args[0] if func._schema.is_mutable else None
        for tensor in checked:
            if place(tensor) != device and not (takes_scalars and not tensor.ndim and tensor is not written):
                raise RuntimeError(f"{func}: expected all tensors on {device}, found one on {place(tensor)}")
        if kwargs.get("generator") is not None:
            raise RuntimeError(f"{func}: a CPU generator for a tensor on {device}")
        if op in (aten._fused_adam_, aten._fused_adamw_):
            for weight, *others in zip(*args[:4], strict=True):
                if any((each.stride(), each.dtype) != (weight.stride(), weight.dtype) for each in others):
                    raise RuntimeError(f"{func}: must have same dtype, device, and layout")


class _Python(TorchFunctionMode):
    """What Python code sees of a tensor's device, and how it moves one."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = getattr(func, "__name__", "")
        if name == "__get__":
            attribute = getattr(func.__self__, "__name__", "")
            if attribute in ("device", "is_cuda", "is_mps", "is_cpu") and place(args[0]) != CPU:
                device = place(args[0])
                return device if attribute == "device" else attribute == f"is_{device.type}"
            return func(*args, **kwargs)
        if func in (torch.device, torch._C._nn._parse_to):
            return func(*args, **kwargs)
        if name in ("numpy", "__array__") and place(args[0]) != CPU:
            raise TypeError(f"can't convert {place(args[0])} device type tensor to numpy.")
        if func in (Tensor.to, Tensor.cpu, Tensor.type_as):
            return self._move(func, args, kwargs)
        if func is Tensor.__deepcopy__ and place(args[0]) != CPU:
            with _making_on(None):
                return _put(args[0].clone(), place(args[0]))

        if kwargs.get("pin_memory"):
            kwargs["pin_memory"] = False
        device = _device_of(_tensors(args, kwargs))
        if kwargs.get("device") is not None and _indexed(kwargs["device"]).type != "meta":
            wanted, kwargs["device"] = _indexed(kwargs["device"]), CPU
            with _making_on(None):
                return _moved(func(*args, **kwargs), wanted)
        with _making_on(device):
            return func(*args, **kwargs)

    def _move(self, func, args, kwargs):
        tensor, *rest = args
        kwargs.pop("non_blocking", None)
        always_copy, layout = kwargs.pop("copy", False), kwargs.pop("memory_format", None)
        if func is Tensor.cpu:
            device, dtype = CPU, None
        elif rest and isinstance(rest[0], Tensor):
            device, dtype = place(rest[0]), rest[0].dtype
        else:
            device, dtype, _, _ = torch._C._nn._parse_to(*rest, **kwargs)
        with _making_on(None):
            converted = tensor.to(dtype or tensor.dtype, copy=always_copy, memory_format=layout)
            return _moved(converted, place(tensor) if device is None else _indexed(device))


def _moved(tensor, device):
    if device.type == "meta":
        return tensor.to(device)
    return tensor if place(tensor) == device else _put(tensor.clone(), device)


@contextmanager
def _making_on(device):
    before, _here.device = getattr(_here, "device", None), device
    try:
        yield
    finally:
        _here.device = before


def _record_stream(tensor, stream):
    if place(tensor).type != "cuda":
        raise RuntimeError("record_stream needs a cuda tensor")


class _Pool(ThreadPoolExecutor):
    """Modes belong to a thread, so loader threads enter them too."""

    def submit(self, function, *arguments):
        def run():
            with _Python(), _Kernels():
                return function(*arguments)

        return super().submit(run)


@contextmanager
def fake_device(kind):
    """`kind`, cuda or mps, exists inside the block."""
    import torch._dynamo

    class Autocast(torch.autocast):
        def __init__(self, device_type, *rest, **named):
            super().__init__("cpu", *rest, **named)

    class Meta(type):
        def __instancecheck__(cls, instance):
            return isinstance(instance, torch._C.Generator)

    class Generator(metaclass=Meta):
        def __new__(cls, device="cpu"):
            return torch._C.Generator()

    stream = SimpleNamespace(synchronize=lambda: None, is_capturing=lambda: False)
    stubs = {
        "torch.autocast": Autocast,
        "torch.Generator": Generator,
        "pmdg.runtime.prefetch.ThreadPoolExecutor": _Pool,
        f"torch.{kind}.get_rng_state": lambda device: torch.get_rng_state(),
        f"torch.{kind}.set_rng_state": lambda state, device: None,
    }
    if kind == "mps":
        stubs["torch.backends.mps.is_available"] = lambda: True
    else:
        stubs |= {
            "torch.cuda.is_available": lambda: True,
            "torch.cuda.device_count": lambda: 2,
            "torch.cuda.set_device": lambda device: None,
            "torch.cuda.get_device_capability": lambda device: (8, 0),
            "torch.cuda.get_arch_list": lambda: ["sm_80"],
            "torch.cuda.get_device_name": lambda device: "pretend",
            "torch.cuda.get_device_properties": lambda device: SimpleNamespace(total_memory=2**34),
            "torch.cuda.Stream": lambda device: stream,
            "torch.cuda.current_stream": lambda device=None: stream,
            "torch.cuda.stream": nullcontext,
            "torch.Tensor.record_stream": _record_stream,
            "torch.cuda.is_current_stream_capturing": lambda: False,
            "torch.accelerator.current_stream": lambda device=None: stream,
        }
    with ExitStack() as stack:
        for target, stub in stubs.items():
            stack.enter_context(patch(target, stub))
        stack.enter_context(_Python())
        stack.enter_context(_Kernels())
        yield

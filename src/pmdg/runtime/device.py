"""Which device and precision a run uses, and how tensors get there."""

import os
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from pmdg.errors import PmdgError, match_name
from pmdg.progress import say

_OTHER_BUILD = (
    "An older GPU or driver needs another build of torch: see https://pytorch.org/get-started/locally."
)


def choose_device(name: str = "auto") -> torch.device:
    """The named device, or the best one present. Under torchrun each process takes its own GPU."""
    name = name.lower()
    if name == "auto":
        # Processes cannot exchange tensors on an Apple GPU.
        use_mps = torch.backends.mps.is_available() and os.environ.get("WORLD_SIZE", "1") == "1"
        name = "cuda" if torch.cuda.is_available() else "mps" if use_mps else "cpu"
    if not re.fullmatch(r"cuda:\d+", name):
        name = match_name(name, ["cpu", "cuda", "mps"], "device")
    if name == "cuda":
        name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"

    device = torch.device(name)
    if device.type == "cuda" and device.index >= torch.cuda.device_count():
        raise PmdgError(
            f"There is no device {name}: torch sees {torch.cuda.device_count()} CUDA GPUs. {_OTHER_BUILD}"
        )
    if device.type == "cuda" and not _has_kernels_for(device):
        raise PmdgError(
            f"This torch was not built for the {torch.cuda.get_device_name(device)}. {_OTHER_BUILD}"
        )
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise PmdgError("There is no device mps: torch sees no Apple GPU.")
    return device


def _has_kernels_for(device: torch.device) -> bool:
    """Only a GPU that is older than every NVIDIA architecture of this build is known to fail."""
    built_for = [
        int(number) for name in torch.cuda.get_arch_list() for number in re.findall(r"^sm_(\d+)", name)
    ]
    major, minor = torch.cuda.get_device_capability(device)
    return 10 * major + minor >= min(built_for, default=0)


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware computes in bfloat16. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    if device.type != "cpu" or not torch.backends.mkldnn.is_available():
        return False
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


def uses_bfloat16(precision: str, device: torch.device) -> bool:
    precision = match_name(precision, ["auto", "fp32", "bf16"], "precision")
    if precision == "bf16" and not has_bfloat16(device):
        say(f"This {device.type} device is not known to have bfloat16: --precision fp32 may be much faster.")
    return has_bfloat16(device) if precision == "auto" else precision == "bf16"


def describe_hardware(device: torch.device) -> dict[str, Any]:
    on_cuda = device.type == "cuda"
    return {
        "device": device.type,
        "name": torch.cuda.get_device_name(device)
        if on_cuda
        else torch.cpu.get_capabilities().get("cpu_name"),
        "torch_threads": torch.get_num_threads(),
        "system": platform.platform(),
    }


class Uploader:
    """Moves host tensors to the device from loader threads, so that on CUDA copies overlap with compute."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def buffer(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        self._enter_device()
        return torch.empty(shape, dtype=dtype, pin_memory=self._stream is not None)

    def send(self, tensor: torch.Tensor) -> torch.Tensor:
        """Copies to the GPU. Call it in a loader thread, so that only that thread waits."""
        if self._stream is None:
            return tensor
        self._enter_device()
        with torch.cuda.stream(self._stream):
            sent = tensor.to(self.device, non_blocking=True)
        self._stream.synchronize()
        return sent

    def receive(self, tensor: torch.Tensor) -> torch.Tensor:
        """Takes over a tensor from `send`. Call it in the thread that runs the network."""
        if self._stream is not None:
            tensor.record_stream(torch.cuda.current_stream(self.device))
        return tensor.to(self.device)

    def _enter_device(self) -> None:
        """Every thread starts on GPU 0, and would open a context there."""
        if self._stream is not None:
            torch.cuda.set_device(self.device)


@contextmanager
def fastest_convolutions() -> Iterator[None]:
    """Lets cuDNN time its algorithms once for each shape, which pays off when shapes repeat."""
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before


@contextmanager
def explaining_memory_errors(remedy: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        # Only CUDA has an exception class for running out of memory.
        if isinstance(error, RuntimeError) and not re.search(
            "out of memory|can't allocate memory|not enough memory", str(error)
        ):
            raise
        raise PmdgError(f"Out of memory. {remedy}") from error

"""The format of `model.safetensors`: weights, a description, and a checksum over both."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from pmdg.errors import PmdgError
from pmdg.files import atomic_write
from pmdg.runs import FORMAT, Run, check_format


def model_path(name: str | os.PathLike[str]) -> Path:
    """The model of a run's folder, or the file itself."""
    path = Path(name).expanduser()
    return Run(path).model_path if path.is_dir() else path


def write_model_file(path: Path, description: dict[str, Any], weights: Mapping[str, Tensor]) -> None:
    tensors = _untied({name: value.cpu().contiguous() for name, value in weights.items()})
    description = {"format": FORMAT} | description
    metadata = {"pmdg": json.dumps(description | {"checksum": checksum(description, tensors)})}
    with atomic_write(path) as partial:
        # `save_file` lets only the owner read, and does not report a full disk as an OSError.
        partial.write_bytes(safetensors.torch.save(tensors, metadata))


def _untied(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """safetensors refuses tensors that share memory."""
    users = Counter(tensor.untyped_storage().data_ptr() for tensor in tensors.values())
    return {
        name: tensor.clone() if users[tensor.untyped_storage().data_ptr()] > 1 else tensor
        for name, tensor in tensors.items()
    }


def bytes_of(tensor: Tensor) -> memoryview:
    return tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data


def read_description(path: Path) -> dict[str, Any]:
    """Quick, because it reads no weights and so cannot verify the checksum."""
    with refusing_damage(path), safe_open(path, "pt") as file:
        description = dict(json.loads((file.metadata() or {}).get("pmdg", "{}")))
    check_format(description.get("format"), path)
    return description


def read_model_file(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The description and the weights, verified."""
    description = read_description(path)
    with refusing_damage(path):
        weights = safetensors.torch.load_file(path)
        if "checksum" in description:
            if description.pop("checksum") != checksum(description, weights):
                raise ValueError("its checksum does not match")
        elif any(tensor.isnan().any() for tensor in weights.values()):
            raise ValueError("some weights are NaN")
    return description, weights


def checksum(description: Any, weights: Mapping[str, Tensor]) -> str:
    """SHA-256 of anything that JSON can hold, and of each tensor's name, type, shape and values."""
    digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
    for name, tensor in sorted(weights.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(bytes_of(tensor))
    return digest.hexdigest()


@contextmanager
def refusing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (SafetensorError, ValueError, KeyError, TypeError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise PmdgError(
            f"{path} is damaged, or is not a model: {reason}. Copy it again from where it was trained."
        ) from error

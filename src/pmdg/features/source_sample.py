"""A run's `source.safetensors`: the features of a sample of its source, to which a new site is compared."""

from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from pmdg.errors import PmdgError
from pmdg.files import atomic_write

IMAGES = 256


def write_source_sample(features: Tensor, path: Path) -> None:
    with atomic_write(path) as partial:
        partial.write_bytes(safetensors.torch.save({"features": features.contiguous()}))


def read_source_sample(path: Path) -> Tensor | None:
    if not path.exists():
        return None
    try:
        return safetensors.torch.load_file(path)["features"]
    except (SafetensorError, KeyError) as error:
        raise PmdgError(f"{path} is damaged. Without it, adapting works but tells no distance.") from error

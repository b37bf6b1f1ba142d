"""Gets published weight files and loads them, unchanged, into a network."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from pmdg.downloads import download
from pmdg.errors import PmdgError
from pmdg.files import cache_folder
from pmdg.progress import say


@dataclass(frozen=True)
class PublishedNetwork:
    title: str
    build: Callable[[], nn.Module]
    file_name: str
    urls: tuple[str, ...]
    sha256: str | None
    terms: str
    unused: tuple[str, ...] = ()
    """Modules whose tensors are in the file, although the network never runs them."""

    def cached_file(self) -> Path:
        return cache_folder("weights") / self.file_name

    def is_at_hand(self, path: str | None) -> bool:
        return path is not None or self.cached_file().exists()

    def file(self, path: str | None) -> Path:
        """The user's file at `path`, or else the published one, which is downloaded on first use."""
        if path is not None:
            return Path(path).expanduser()
        if not self.is_at_hand(path):
            say(f"{self.title} needs {self.file_name}. {self.terms}")
        # Without a known hash, the names and shapes of the tensors are all there is to check.
        check = None if self.sha256 else self.load
        return download(self.urls, self.cached_file(), sha256=self.sha256, check=check)

    def load(self, file: Path) -> nn.Module:
        """The frozen network in float32. Every one of its tensors comes from `file`."""
        with torch.device("meta"):
            network = self.build()
        unused = tuple(f"{module}." for module in self.unused)
        tensors = {key: value for key, value in _read(file).items() if not key.startswith(unused)}
        if fault := _fault(tensors, network.state_dict()):
            raise PmdgError(f"{file} does not hold the weights of {self.title}: {fault}.")
        network.load_state_dict(tensors, assign=True)
        return network.float().requires_grad_(False).eval()


def _read(file: Path) -> dict[str, Tensor]:
    if not file.is_file():
        raise PmdgError(f"There is no weight file at {file}.")
    try:
        if file.suffix.lower() == ".safetensors":
            content: Any = safetensors.torch.load(file.read_bytes())
        else:
            content = torch.load(file, map_location="cpu", weights_only=True)
    except PermissionError:
        raise
    except Exception as error:  # A damaged pickle can raise almost any exception.
        raise PmdgError(
            f"{file} is damaged, or is not a .pth or .safetensors file of plain tensors."
        ) from error
    if not isinstance(content, dict) or not all(isinstance(value, Tensor) for value in content.values()):
        raise PmdgError(f"{file} holds something other than a state dict, which maps names to tensors.")
    return content


def _fault(tensors: dict[str, Tensor], wanted: dict[str, Tensor]) -> str | None:
    for key, model in wanted.items():
        if key not in tensors:
            return f"it lacks {key}"
        if tensors[key].shape != model.shape:
            return f"its {key} has the shape {list(tensors[key].shape)} instead of {list(model.shape)}"
        if not tensors[key].isfinite().all():
            return f"its {key} is not finite"
    if extra := sorted(tensors.keys() - wanted.keys()):
        return f"it also has {extra[0]}"
    return None

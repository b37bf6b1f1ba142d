"""Where a backbone comes from. To add an origin, subclass `Origin` and put it into `ORIGINS`."""

import hashlib
import inspect
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import timm
import torch
from huggingface_hub import constants as hub_settings
from huggingface_hub.errors import LocalEntryNotFoundError
from safetensors import SafetensorError
from timm.models._hub import load_model_config_from_hf, load_model_config_from_path
from torch import Tensor, nn

from pmdg.errors import PmdgError, match_name
from pmdg.models import siglip
from pmdg.models.architecture import CONFIG_KEYS, Architecture
from pmdg.models.factories import FACTORY_NAME, find_factory, import_factory, is_users_code, source_of
from pmdg.models.model_file import checksum, model_path, read_description, read_model_file, refusing_damage

_WEIGHT_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".tar", ".npz")
USUAL_IMAGE_SIZE = 224

# The Hub's HTTP client raises OverflowError on a timeout of over 2**31 milliseconds, or 24 days.
hub_settings.HF_HUB_ETAG_TIMEOUT = min(hub_settings.HF_HUB_ETAG_TIMEOUT, 24 * 24 * 3600)


class Origin(ABC):
    """One kind of `--backbone`. Every method takes a name that the user gave."""

    @abstractmethod
    def claims(self, name: str) -> bool: ...

    @abstractmethod
    def architecture(self, name: str) -> Architecture: ...

    @abstractmethod
    def pretrained(self, name: str, image_size: int, channels: int, keep_head: bool) -> nn.Module:
        """The network with its weights. For converted ones, use `Architecture.build(…, weights=…)`."""

    def full_name(self, name: str, pretrained: bool) -> str:
        """The spelling that a run records. It refuses a name that leads nowhere."""
        self.architecture(name)
        return name

    def digest(self, name: str, pretrained: bool) -> str:
        """Of whatever can change on this machine while the name stays the same."""
        return ""


class TimmName(Origin):
    def claims(self, name: str) -> bool:
        return True

    def architecture(self, name: str) -> Architecture:
        return Architecture(name)

    def pretrained(self, name: str, image_size: int, channels: int, keep_head: bool) -> nn.Module:
        options = self.architecture(name).timm_options(image_size, channels, keep_head)
        with explaining_download_errors(name):
            return timm.create_model(name, pretrained=True, **options)

    def full_name(self, name: str, pretrained: bool) -> str:
        return _name_with_tag(name, pretrained)


class HubRepository(TimmName):
    """`hf-hub:OWNER/NAME`, in timm's format."""

    def claims(self, name: str) -> bool:
        return name.startswith(("hf-hub:", "hf_hub:"))

    def architecture(self, name: str) -> Architecture:
        with _refusing_other_formats(name), explaining_download_errors(name):
            return _from_timm_config(*load_model_config_from_hf(name.partition(":")[2]))

    def full_name(self, name: str, pretrained: bool) -> str:
        return Origin.full_name(self, name, pretrained)


class LocalFolder(TimmName):
    """`local-dir:FOLDER`, in timm's format."""

    def claims(self, name: str) -> bool:
        return name.startswith("local-dir:")

    def architecture(self, name: str) -> Architecture:
        folder = self._folder(name)
        if not (folder / "config.json").is_file():
            raise PmdgError(f"{folder} has no config.json. local-dir: takes a folder in timm's format.")
        with _refusing_other_formats(name):
            return _from_timm_config(*load_model_config_from_path(folder))

    def pretrained(self, name: str, image_size: int, channels: int, keep_head: bool) -> nn.Module:
        if not self._weight_files(name):
            raise PmdgError(f"{self._folder(name)} has no model.safetensors. Add it, or add --no-pretrained.")
        try:
            return super().pretrained(self.full_name(name, True), image_size, channels, keep_head)
        except (SafetensorError, UnpicklingError, EOFError, RuntimeError) as error:
            raise PmdgError(
                f"The weights in {self._folder(name)} are damaged, or do not fit its config.json: "
                f"{_first_line(error)}"
            ) from error

    def full_name(self, name: str, pretrained: bool) -> str:
        return Origin.full_name(self, f"local-dir:{self._folder(name)}", pretrained)

    def digest(self, name: str, pretrained: bool) -> str:
        return _digest_of_files([self._folder(name) / "config.json", *self._weight_files(name)])

    def _folder(self, name: str) -> Path:
        return Path(name.partition(":")[2]).expanduser().resolve()

    def _weight_files(self, name: str) -> list[Path]:
        return sorted(path for path in self._folder(name).glob("*") if path.suffix in _WEIGHT_SUFFIXES)


class Factory(Origin):
    """`module:factory`."""

    def claims(self, name: str) -> bool:
        return bool(FACTORY_NAME.fullmatch(name))

    def architecture(self, name: str) -> Architecture:
        import_factory(name)
        return Architecture(name)

    def pretrained(self, name: str, image_size: int, channels: int, keep_head: bool) -> nn.Module:
        return self.architecture(name).call_factory(image_size, channels, pretrained=True)

    def digest(self, name: str, pretrained: bool) -> str:
        return _digest_of_factory(self.architecture(name), pretrained)


class EarlierRun(Origin):
    """A run's folder or model file. `module:factory@RUN` also names the code of its network."""

    def claims(self, name: str) -> bool:
        if timm.is_model(name.lower()) and "/" not in name and not name.endswith(".safetensors"):
            return False  # A folder that happens to have the name of one of timm's networks.
        return "/" in name or name.endswith(".safetensors") or Path(self._split(name)[1]).exists()

    def architecture(self, name: str) -> Architecture:
        factory, path = self._split(name)[0], self._file(name)
        with refusing_damage(path):
            stored = stored_architecture(read_description(path), factory)
        if stored.is_factory and not find_factory(stored.name):
            raise PmdgError(
                f"The network of {name} is made by the code {stored.name}, which pmdg imports only if you "
                f"name it. If you trust it, give --backbone {stored.name}@{name}."
            )
        return stored

    def pretrained(self, name: str, image_size: int, channels: int, keep_head: bool) -> nn.Module:
        architecture = self.architecture(name)
        description, stored = read_model_file(self._file(name))
        if description["layout"]["context_group"]:
            raise PmdgError(f"{name} was trained with ARM, whose network needs its context. Use another run.")
        prefix = "featurizer.network."
        weights = {key.removeprefix(prefix): stored[key] for key in stored if key.startswith(prefix)}
        return _with_weights(
            architecture, image_size, channels, weights, description["backbone"]["image_size"], name
        )

    def full_name(self, name: str, pretrained: bool) -> str:
        self.architecture(name)
        factory, location = self._split(name)
        return (f"{factory}@" if factory else "") + str(Path(location).expanduser().resolve())

    def digest(self, name: str, pretrained: bool) -> str:
        architecture = self.architecture(name)
        code = _digest_of_factory(architecture, pretrained=False) if architecture.is_factory else ""
        return checksum([_digest_of_files([self._file(name)]), code], {})

    def _split(self, name: str) -> tuple[str | None, str]:
        factory, _, location = name.partition("@")
        return (factory, location) if location and FACTORY_NAME.fullmatch(factory) else (None, name)

    def _file(self, name: str) -> Path:
        location = self._split(name)[1]
        path = model_path(location)
        if Path(location, "config.json").exists() and not Path(location, "config.toml").exists():
            raise PmdgError(f"{name} is not a run. If it is in timm's format, give local-dir:{path.parent}.")
        if not path.is_file():
            raise PmdgError(
                f"There is no model at {path}. --backbone takes one of timm's names, hf-hub:OWNER/NAME, "
                "local-dir:FOLDER, module:factory or an earlier run."
            )
        return path


class Siglip(Origin):
    """An image-text model under its name on Hugging Face."""

    def claims(self, name: str) -> bool:
        return name.lower() in siglip.RELEASES

    def architecture(self, name: str) -> Architecture:
        # Drawing 86 million weights only to overwrite them takes seconds.
        arguments = {"act_layer": "gelu_tanh", "weight_init": "skip"}
        return Architecture(siglip.RELEASES[name.lower()].architecture, arguments, text_tower=name.lower())

    def pretrained(self, name: str, image_size: int, channels: int, keep_head: bool) -> nn.Module:
        with explaining_download_errors(name):
            weights = siglip.image_tower_weights(name.lower())
        architecture = self.architecture(name)
        return _with_weights(
            architecture, image_size, channels, weights, architecture.published("input_size")[-1], name
        )

    def full_name(self, name: str, pretrained: bool) -> str:
        return name.lower() if pretrained else self.architecture(name).name


ORIGINS: list[Origin] = [Siglip(), HubRepository(), LocalFolder(), Factory(), EarlierRun(), TimmName()]
"""The first that claims a name has it."""


def origin_of(name: str) -> Origin:
    return next(origin for origin in ORIGINS if origin.claims(name))


def stored_architecture(description: dict[str, Any], factory: str | None = None) -> Architecture:
    """That of a model file. `factory` is the user's name for its code, which may have moved since."""
    stored = Architecture(**description.get("architecture") or {"name": description["backbone"]["name"]})
    if stored.name.partition(".")[0] == "fbnetc_100":
        # timm chooses this network's BatchNorm epsilon by whether it loads weights.
        epsilon = 1e-3 if description["backbone"]["pretrained"] else 1e-5
        stored = replace(stored, arguments={"bn_eps": epsilon} | stored.arguments)
    if factory is None:
        return stored
    if not stored.is_factory:
        raise PmdgError(f"This model's network is timm's {stored.name}, so leave out the backbone {factory}.")
    import_factory(factory)
    return replace(stored, name=factory)


def _with_weights(
    architecture: Architecture,
    image_size: int,
    channels: int,
    weights: dict[str, Tensor],
    trained_size: int,
    source: str,
) -> nn.Module:
    """timm copies the weights several times, so it gets them only if they must be adapted to the input."""
    if (image_size, channels) != (trained_size, 3) and not architecture.is_factory:
        return architecture.build(image_size, channels, weights=weights)
    network = architecture.build(image_size, channels)
    load_weights(network, weights, source)
    return network


def load_weights(network: nn.Module, weights: dict[str, Tensor], source: str | Path) -> None:
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        first_misfit = str(error).partition("\n")[2].strip().partition("\n")[0]
        raise PmdgError(
            f"The weights in {source} do not fit their network ({first_misfit[:200]}). "
            "Use the network's code, or the version of timm, that they were trained with."
        ) from error


@contextmanager
def explaining_download_errors(name: str) -> Iterator[None]:
    try:
        yield
    except LocalEntryNotFoundError as error:
        raise PmdgError(
            f"The weights of {name} are not in the cache, and Hugging Face cannot be reached. "
            "Connect, point HF_HOME at a cache that holds them, or add --no-pretrained."
        ) from error
    except OSError as error:
        raise PmdgError(f"Cannot get the weights of {name}: {_first_line(error)}") from error


@cache
def _name_with_tag(name: str, pretrained: bool) -> str:
    """A bare name changes meaning between timm releases."""
    architecture, _, tag = name.lower().partition(".")
    architecture = match_name(architecture, timm.list_models(), "backbone")
    published = timm.list_models(f"{architecture}.*", pretrained=True)
    if tag:
        return match_name(f"{architecture}.{tag}", published, "backbone")
    if not pretrained:
        return architecture
    default = timm.get_pretrained_cfg(architecture)
    if not published or default is None:
        raise PmdgError(f"timm has no published weights for {architecture}. Add --no-pretrained.")
    return f"{architecture}.{default.tag}"


def _from_timm_config(config: dict[str, Any], name: str, arguments: dict[str, Any]) -> Architecture:
    if not timm.is_model(name):
        raise ValueError(f"timm {timm.__version__} has no network called {name}")
    # timm reads such a config in place of the registered one, so absent entries have their defaults.
    complete = timm.models.PretrainedCfg(**{key: config[key] for key in CONFIG_KEYS if key in config})
    return Architecture(name, arguments, {key: getattr(complete, key) for key in CONFIG_KEYS})


@contextmanager
def _refusing_other_formats(name: str) -> Iterator[None]:
    try:
        yield
    except (KeyError, ValueError, TypeError, AttributeError) as error:
        reason = f"its config.json lacks {error}" if isinstance(error, KeyError) else _first_line(error)
        raise PmdgError(
            f"{name} is not a model in timm's format: {reason}. Give any other network as module:factory."
        ) from error


def _first_line(error: Exception) -> str:
    return inspect.cleandoc(str(error)).partition("\n")[0]


def _digest_of_files(paths: Iterable[Path]) -> str:
    digests = []
    for path in paths:
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return checksum(digests, {})


def _digest_of_factory(architecture: Architecture, pretrained: bool) -> str:
    """Covers the user's modules that define the network, and any weights that the factory loads."""
    with torch.random.fork_rng(devices=[]):
        first, second = (architecture.call_factory(USUAL_IMAGE_SIZE, 3, pretrained) for _ in range(2))
    definitions = {find_factory(architecture.name), *filter(is_users_code, map(type, first.modules()))}
    again = second.state_dict()
    loaded = {
        key: value
        for key, value in first.state_dict().items()
        if not nn.parameter.is_lazy(value) and torch.equal(value, again[key])  # Random weights differ.
    }
    return checksum(sorted(set(map(source_of, definitions))), loaded)

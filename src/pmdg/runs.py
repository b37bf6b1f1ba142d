"""The run folder. docs/run-folder.md describes its files."""

import json
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from filelock import FileLock, Timeout

from pmdg.config import FORMAT, Config
from pmdg.errors import PmdgError
from pmdg.files import final_name, remove_partial_files, write_text
from pmdg.recipes import configure
from pmdg.results import Result

TENSORBOARD_SUFFIX = ".pmdg"
"""Ends the names of the TensorBoard logs that pmdg writes."""

_RUN_FILES: tuple[str, ...] = (
    "config.toml",
    "metrics.jsonl",
    "model.safetensors",
    "checkpoint.pt",
    "result.json",
    ".lock",
)
_RUN_FILES += ("predictions.csv", "suspects.csv", "report.html", "source.safetensors")
_SWEEP_FILES = ("job.json", "status.json", "log.txt", "slurm-job.txt", ".job.lock")
_DOMAINBED_FILES = ("results.jsonl", "out.txt", "err.txt", "done")


@dataclass(frozen=True)
class Run:
    """A run folder, finished or not. It is a path too: `pmdg.load(run)` works."""

    folder: Path

    def __fspath__(self) -> str:
        return str(self.folder)

    @property
    def config_path(self) -> Path:
        return self.folder / "config.toml"

    @property
    def metrics_path(self) -> Path:
        return self.folder / "metrics.jsonl"

    @property
    def model_path(self) -> Path:
        return self.folder / "model.safetensors"

    @property
    def checkpoint_path(self) -> Path:
        return self.folder / "checkpoint.pt"

    @property
    def result_path(self) -> Path:
        return self.folder / "result.json"

    @property
    def predictions_path(self) -> Path:
        return self.folder / "predictions.csv"

    @property
    def suspects_path(self) -> Path:
        return self.folder / "suspects.csv"

    @property
    def source_sample_path(self) -> Path:
        return self.folder / "source.safetensors"

    @property
    def to_label_path(self) -> Path:
        """The user fills it in, so it does not count among the files that pmdg may replace or delete."""
        return self.folder / "to_label.csv"

    @property
    def page_path(self) -> Path:
        return self.folder / "report.html"

    @property
    def finished(self) -> bool:
        return self.result_path.exists()

    @property
    def config(self) -> Config:
        return configure(self.config_path)

    @property
    def result(self) -> Result:
        if not self.finished:
            raise PmdgError(f"The run in {self.folder} has not finished. Repeat its command to resume it.")
        result = _parse(self.result_path.read_bytes(), self.result_path)
        check_format(result.get("format"), self.result_path)
        return cast(Result, result)

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """One record per evaluation so far."""
        if not self.metrics_path.exists():
            return []
        return [_parse(line, self.metrics_path) for line in self.metrics_path.read_bytes().splitlines()]

    def write_metrics(self, records: list[dict[str, Any]]) -> None:
        write_text(self.metrics_path, "".join(json.dumps(record) + "\n" for record in records))

    def write_result(self, result: Mapping[str, Any]) -> None:
        text = json.dumps({"format": FORMAT, **result}, indent=2, ensure_ascii=False)
        write_text(self.result_path, text + "\n")

    def owns(self, name: str) -> bool:
        """Whether this folder is a run, pmdg's or DomainBed's, that has or will have a file `name`."""
        if name in _DOMAINBED_FILES:
            return (self.folder / "results.jsonl").exists()
        if name in _SWEEP_FILES:
            return (self.folder / "job.json").exists()
        return name in _RUN_FILES and self._has_begun()

    def advice_to_start_over(self) -> str:
        """The last sentence of a refusal. It suggests deleting the folder only if pmdg wrote all of it."""
        if self._has_begun() and all(map(self._wrote, self.folder.iterdir())):
            return "Choose another --out, or delete that folder."
        return "Choose another --out."

    def _has_begun(self) -> bool:
        """A config.toml alone may be a user's recipe."""
        signs = (self.folder / ".lock", self.metrics_path, self.result_path)
        return (self.folder / "job.json").exists() or (
            self.config_path.exists() and any(path.exists() for path in signs)
        )

    def _wrote(self, path: Path) -> bool:
        if path.is_dir():
            return path.name == "tensorboard" and all(
                log.suffix == TENSORBOARD_SUFFIX for log in path.iterdir()
            )
        name = final_name(path.name)
        return name not in _DOMAINBED_FILES and self.owns(name)

    def check_usable(self) -> None:
        """Refuses a folder in which a run would overwrite files that are not its own."""
        if self.folder.exists() and not self.folder.is_dir():
            raise PmdgError(f"{self.folder} is a file. A run needs a folder.")
        if self.config_path.exists():
            return
        for path in (self.folder / name for name in _RUN_FILES if name != ".lock"):
            if path.exists():
                raise PmdgError(f"{self.folder} holds a {path.name} but is not a run. Choose another --out.")

    def check_settings(self, config: Config) -> None:
        """Refuses to mix `config` with a run that has other settings."""
        if not self.config_path.exists():
            return
        if not self.config.data:
            raise PmdgError(f"{self.folder} holds a config.toml but is not a run. Choose another --out.")
        stored, wanted = _flatten(self.config.identity()), _flatten(config.identity())
        changes = [
            f"{name} is {stored.get(name, 'unset')} there and {wanted.get(name, 'unset')} here"
            for name in stored | wanted
            if stored.get(name) != wanted.get(name)
        ]
        if changes and not self._has_begun():
            raise PmdgError(f"{self.folder} holds a config.toml but is not a run. Choose another --out.")
        if changes:
            command = shlex.join(
                ["pmdg", "train", "--recipe", str(self.config_path), "--out", str(self.folder)]
            )
            raise PmdgError(
                f"{self.folder} holds {'a finished' if self.finished else 'an unfinished'} run with other "
                f"settings ({'; '.join(changes[:4])}). {self.advice_to_start_over()}"
                + f"\nTo finish it with its own settings: {command}"
                * (not self.finished and not self.config.derived)
            )

    @contextmanager
    def leaving_no_trace_if_refused(self, existed: bool) -> Iterator[None]:
        """Settings that turn out not to work must not block the folder for the corrected command."""
        had_config = self.config_path.exists()
        try:
            yield
        except PmdgError:
            if not (had_config or self.checkpoint_path.exists() or self.finished):
                self.config_path.unlink(missing_ok=True)
                (self.folder / ".lock").unlink(missing_ok=True)
                if not (existed or any(self.folder.iterdir())):
                    self.folder.rmdir()
            raise

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Holds the folder for this process. The system lets go of it if the process dies."""
        self.folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.folder / ".lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise PmdgError(f"Another process is training in {self.folder}.") from None
        try:
            remove_partial_files(self.folder, _RUN_FILES)
            yield
        finally:
            lock.release()


def check_format(version: Any, path: Path) -> None:
    if not isinstance(version, int):
        raise PmdgError(f"{path} was not written by pmdg.")
    if version > FORMAT:
        raise PmdgError(f"{path} has format {version}, and this pmdg reads up to {FORMAT}. Upgrade pmdg.")


def _parse(text: bytes, path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(text))
    except (ValueError, TypeError) as error:
        raise PmdgError(f"{path} is damaged: {error}") from error


def _flatten(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in table.items():
        flat |= _flatten(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value}
    return flat

"""A run's log as TensorBoard scalars."""

from pathlib import Path
from types import ModuleType
from typing import Any

from pmdg.errors import import_extra
from pmdg.runs import TENSORBOARD_SUFFIX


def import_tensorboard() -> ModuleType:
    return import_extra("torch.utils.tensorboard", "tensorboard", "--tensorboard")


def write_tensorboard(
    records: list[dict[str, Any]], steps: dict[int, dict[str, float]], folder: Path
) -> None:
    """Writes the whole log, so that after a resume it holds each step once."""
    outdated = list(folder.glob(f"events.out.tfevents.*{TENSORBOARD_SUFFIX}"))
    with import_tensorboard().SummaryWriter(str(folder), filename_suffix=TENSORBOARD_SUFFIX) as writer:
        for step, values in steps.items():
            for name, value in values.items():
                writer.add_scalar(f"steps/{name}", value, step)
        for record in records:
            writer.add_scalar("losses/validation_loss", record["validation_loss"], record["step"])
            for group in ("losses", "validation", "test", "target_holdout"):
                for name, value in record.get(group, {}).items():
                    writer.add_scalar(f"{group}/{name}", value, record["step"])
    for path in outdated:
        path.unlink()

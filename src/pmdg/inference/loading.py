"""Opens any model. An exported .onnx file is opened without torch."""

import os
from typing import TYPE_CHECKING

from pmdg.errors import PmdgError
from pmdg.inference.exported import ExportedModel

if TYPE_CHECKING:
    from pmdg.inference.model import Model


def load(
    model: str | os.PathLike[str],
    *,
    backbone: str | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> "Model | ExportedModel":
    """Opens a trained model. A damaged file is refused.

    Parameters
    ----------
    model
        A run's folder, its `model.safetensors`, an exported `.onnx`, or `timm:NAME` for a published
        ImageNet classifier.
    backbone
        For a model with a network of your own: the `module:factory` that may be imported to build it.
    device
        auto, cpu, cuda, cuda:N or mps.
    precision
        auto, fp32 or bf16. With auto, a model trained in float32 is also used in float32.

    Examples
    --------
    >>> model = pmdg.load("run")
    >>> model.classes
    ('cat', 'dog')
    """
    if not os.fspath(model).lower().endswith(".onnx"):
        from pmdg.inference import storage

        return storage.load(model, backbone=backbone, device=device, precision=precision)
    if backbone or device.lower() not in ("auto", "cpu") or precision.lower() != "auto":
        raise PmdgError(
            "An .onnx file runs as it was exported, on the CPU: it takes no backbone, device or precision."
        )
    return ExportedModel(model)

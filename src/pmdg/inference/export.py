"""Writes a model as a file that runs without pmdg, and checks the file before it takes its name.

Both exporters record stack traces, which would ship the paths of the user's machine. They are removed.
"""

import json
import logging
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import cast

import torch
from torch import Tensor, nn
from torch.fx import GraphModule

from pmdg.errors import PmdgError, import_extra
from pmdg.files import atomic_write
from pmdg.inference.model import Model
from pmdg.inference.storage import load
from pmdg.progress import say

Runner = Callable[[Tensor], Tensor]

_ANY_BATCH_SIZE = ({0: torch.export.Dim("batch")},)
_TRACED_BATCH_SIZE, _CHECKED_BATCH_SIZES = 2, (1, 5)
_LARGEST_ONNX_FILE = 2 * 10**9
_TOLERANCE = 1e-3  # Of the largest logit. Float32 runtimes differ by about a thousandth of this.


class _Calibrated(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.classifier, self.temperature = model.classifier, model.temperature

    def forward(self, images: Tensor) -> Tensor:
        return self.classifier(images) / self.temperature


def export(model: str | os.PathLike[str], out: str | os.PathLike[str]) -> Path:
    """Writes an .onnx or .pt2 file: from float32 RGB in [0, 1], N×3×S×S, to calibrated logits."""
    path = Path(out)
    write = _WRITERS.get(path.suffix.lower())
    if write is None:
        raise PmdgError(f"Export writes an .onnx or a .pt2 file, not {path}.")
    loaded = load(model, device="cpu", precision="fp32")
    if loaded.depends_on_batch:
        say("This model adapts to each batch: an image's prediction depends on the images beside it.")
    network = _Calibrated(loaded).eval().to(memory_format=torch.contiguous_format)
    description = {
        "classes": json.dumps(loaded.classes),
        "image_size": str(loaded.framing.size),
        "framing": json.dumps(asdict(loaded.framing)),
        "depends_on_batch": json.dumps(loaded.depends_on_batch),
    }

    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as partial, _without_exporter_chatter(), torch.no_grad():
        try:
            exported = write(network, _images(_TRACED_BATCH_SIZE, loaded.framing.size), description, partial)
        except (RuntimeError, ValueError) as error:
            reason = str(error).strip().partition("\n")[0]
            raise PmdgError(f"torch cannot export this model as {path.suffix}: {reason}") from error
        for count in _CHECKED_BATCH_SIZES:
            images = _images(count, loaded.framing.size)
            _check_agreement(network(images), exported(images))
    return path


def _write_onnx(network: nn.Module, example: Tensor, description: dict[str, str], path: Path) -> Runner:
    if sum(tensor.nbytes for tensor in network.state_dict().values()) > _LARGEST_ONNX_FILE:
        raise PmdgError("This model exceeds the 2 GB that an ONNX file can hold. Export it as .pt2.")
    import_extra("onnxscript", "onnx", "ONNX export")
    runtime = import_extra("onnxruntime", "onnx", "ONNX export")
    program = torch.onnx.export(
        network,
        (example,),
        input_names=["images"],
        output_names=["logits"],
        dynamic_shapes=_ANY_BATCH_SIZE,
        verbose=False,
    )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    program.model.metadata_props.update(description)
    path.write_bytes(program.model_proto.SerializeToString())
    session = runtime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
    return lambda images: torch.from_numpy(session.run(None, {"images": images.numpy()})[0])


def _write_pt2(network: nn.Module, example: Tensor, description: dict[str, str], path: Path) -> Runner:
    program = torch.export.export(network, (example,), dynamic_shapes=_ANY_BATCH_SIZE)
    for module in program.graph_module.modules():
        for node in cast(GraphModule, module).graph.nodes:
            node.meta.pop("stack_trace", None)
    with path.open("wb") as file:
        torch.export.save(program, file, extra_files=description)
    with path.open("rb") as file:
        return torch.export.load(file).module()


_WRITERS = {".onnx": _write_onnx, ".pt2": _write_pt2}


def _images(count: int, size: int) -> Tensor:
    """Smooth random colours. Plain noise gives much the same logits for every image."""
    coarse = torch.rand(count, 3, 6, 6, generator=torch.Generator().manual_seed(count))
    return nn.functional.interpolate(coarse, size, mode="bilinear")


def _check_agreement(expected: Tensor, got: Tensor) -> None:
    difference = (got - expected).abs().max().item()
    if not difference <= _TOLERANCE * expected.abs().max().item():
        raise PmdgError(
            f"The exported logits differ from the model's by {difference:.2g}, so nothing was written."
        )


@contextmanager
def _without_exporter_chatter() -> Iterator[None]:
    """The exporters warn about their own internals. The check above is what tells whether they worked."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)

"""`pmdg.export`."""

import logging
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path

import numpy as np
import torch

from pmdg.errors import PmdgError, import_extra
from pmdg.exporting.checks import Runner, check_same_outputs
from pmdg.exporting.samples import Samples, given_samples, own_samples, random_colours
from pmdg.exporting.tracing import Exportable, to_onnx, to_pt2
from pmdg.inference.exported import ExportedModel, as_float_input
from pmdg.inference.framing import Framing
from pmdg.inference.model import Model
from pmdg.inference.storage import load
from pmdg.outputs import check_output, write_output
from pmdg.progress import say
from pmdg.runs import Run
from pmdg.runtime.device import explaining_memory_errors

_CHECKED_IMAGES = 8


def export(
    model: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    int8: bool = False,
    any_size: bool = False,
    abstain: bool = False,
    data: str | os.PathLike[str] | None = None,
    backbone: str | None = None,
) -> Path:
    """Writes a file that runs without pmdg: from float32 RGB in [0, 1], N×3×S×S, to calibrated logits.

    Parameters
    ----------
    model
        A run's folder, or its model.safetensors.
    out
        An .onnx or .pt2 file.
    int8
        Quantise an ONNX file. One that would lose more than a point of accuracy is refused.
    any_size
        Make an ONNX file that takes one uint8 H×W×3 picture instead, and resizes and crops it itself.
    abstain
        Add a second output, `known`. An image for which it is below 0 is of none of the classes.
    data
        Labelled images to calibrate and check on, instead of the run's own.
    backbone
        The module:factory that the run was trained with, if any. pmdg imports only code that you name.

    Examples
    --------
    >>> path = pmdg.export("run", "model.onnx", int8=True)
    """
    path = Path(out)
    is_onnx = _is_onnx(path, needs_onnx=int8 or any_size)
    check_output(path, [model, data])
    if os.fspath(model).lower().endswith((".onnx", ".pt2")):
        raise PmdgError(f"{model} is already exported. Give the folder of its run.")
    loaded = load(model, device="cpu", precision="fp32", backbone=backbone)
    if loaded.depends_on_batch:
        if any_size:
            raise PmdgError("This model needs whole batches, and --any-size takes one picture. Leave it out.")
        say("This model adapts to each batch: an image's prediction depends on the images beside it.")
    samples = _samples(loaded, Run(Path(model)), data, are_needed=int8)

    with _explaining_failures(path.suffix), _without_exporter_chatter(), torch.no_grad():
        network, framing = Exportable(loaded, abstain), loaded.framing
        pictures, kind = _pictures_to_check(samples, framing)
        trained = _runner(network, network.output_names, framing)
        if is_onnx:
            graph = to_onnx(network)
            exported = ExportedModel(content := graph.SerializeToString())
            check_same_outputs(trained, exported.outputs, pictures)
        else:
            program = torch.export.load(BytesIO(content := to_pt2(network)))
            check_same_outputs(trained, _runner(program.module(), network.output_names, framing), pictures)
        say(f"In float32, the exported logits match the trained model's on {kind}.")
        if int8:
            from pmdg.exporting.int8 import quantise

            assert samples is not None
            graph = quantise(graph, exported, samples)
        if any_size:
            from pmdg.exporting.any_size import with_framing

            graph = with_framing(graph, framing, pictures)
        if int8 or any_size:
            content = graph.SerializeToString()
    write_output(path, content, [model, data])
    return path.expanduser()


def _is_onnx(path: Path, needs_onnx: bool) -> bool:
    suffix = path.suffix.lower()
    if suffix not in (".onnx", ".pt2"):
        raise PmdgError(f"Export writes an .onnx or a .pt2 file, not {path}.")
    if suffix == ".onnx":
        for package in ("onnxscript", "onnxruntime"):
            import_extra(package, "onnx", "ONNX export")
    elif needs_onnx:
        raise PmdgError(f"--int8 and --any-size need an .onnx file, not {path}.")
    return suffix == ".onnx"


def _samples(model: Model, run: Run, data: str | os.PathLike[str] | None, are_needed: bool) -> Samples | None:
    if data is not None:
        return given_samples(model, run, data)
    try:
        return own_samples(model, run, may_download=are_needed)
    except PmdgError as error:
        if are_needed:
            raise PmdgError(f"--int8 needs labelled images: name some with --data. {error}") from error
        return None


def _pictures_to_check(samples: Samples | None, framing: Framing) -> tuple[list[np.ndarray], str]:
    if samples is None:
        kind = "random colours, as the run's images are not at hand (--data names others)"
        return random_colours(_CHECKED_IMAGES, framing.size), kind
    real, shifted = samples.real(_CHECKED_IMAGES).pixels, samples.shifted(_CHECKED_IMAGES, framing).pixels
    return real + shifted, f"{len(real)} real and {len(shifted)} shifted images"


def _runner(network: Callable, output_names: Sequence[str], framing: Framing) -> Runner:
    def run(pictures: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        result = network(torch.from_numpy(as_float_input([framing(picture) for picture in pictures])))
        tensors = result if isinstance(result, tuple) else [result]
        return {name: tensor.numpy() for name, tensor in zip(output_names, tensors, strict=True)}

    return run


@contextmanager
def _explaining_failures(suffix: str) -> Iterator[None]:
    try:
        with explaining_memory_errors("Close other programs, or export on a larger machine."):
            yield
    except (PmdgError, OSError):
        raise
    except Exception as error:  # The exporters and the quantiser raise many types.
        reason = str(error).strip().partition("\n")[0]
        raise PmdgError(f"This model cannot be exported as {suffix}: {reason}") from error


@contextmanager
def _without_exporter_chatter() -> Iterator[None]:
    """The exporters warn about their own internals. The checks are what tells whether they worked."""
    logging.disable(logging.WARNING)
    # ONNX Runtime calls logging.basicConfig. With a handler in place, that leaves the caller's logging alone.
    logging.root.addHandler(placeholder := logging.NullHandler())
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.root.removeHandler(placeholder)
        logging.disable(logging.NOTSET)

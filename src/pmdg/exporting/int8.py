"""Quantises an ONNX graph with ONNX Runtime's tools, sparing ever more layers until it is accurate."""

import math
from collections.abc import Collection, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

from pmdg.errors import PmdgError
from pmdg.exporting.checks import Answers, Comparison
from pmdg.exporting.layers import measure_channels, smooth_linear_layers, weighted_layers
from pmdg.exporting.samples import Pictures, Samples
from pmdg.inference.exported import FLOAT_INPUT, ExportedModel
from pmdg.progress import say

_REAL_IMAGES, _SHIFTED_IMAGES = 200, 200
_CALIBRATION_BATCH_SIZE = 4
# For each attempt, the shares of the convolutions and of the linear layers that are spared.
_SPARED_SHARES = ((0, 0.15), (0.1, 0.3), (0.25, 0.6), (0.5, 1), (0.75, 1))
_BLOCK_SIZE, _INT8_ARITHMETIC = 128, 4
# Quantising these too lets a convnet stay in int8 from one convolution to the next.
_BETWEEN_CONVOLUTIONS = ("Relu", "Clip", "Add", "MaxPool")


class _Feeds(quantization.CalibrationDataReader):
    def __init__(self, batches: list[np.ndarray]) -> None:
        self._feeds = ({FLOAT_INPUT: batch} for batch in batches)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def quantise(model: onnx.ModelProto, exact: ExportedModel, samples: Samples) -> onnx.ModelProto:
    """The fastest int8 form of `model` that loses at most a point against `exact`. Changes `model`."""
    framing = exact.framing
    real, shifted = samples.real(_REAL_IMAGES), samples.shifted(_SHIFTED_IMAGES, framing)
    pictures = Pictures(real.pixels + shifted.pixels, np.concatenate([real.labels, shifted.labels]))
    expected = Answers.of(exact, pictures, "Scoring float32")
    for candidate, description in _candidates(model, samples.calibration(framing)):
        answers = Answers.of(ExportedModel(candidate.SerializeToString()), pictures, "Scoring int8")
        comparison = Comparison(expected, answers, len(real.labels))
        say(f"Layers: {description}. Accuracy: {comparison}.")
        if comparison.loses_at_most_a_point:
            return candidate
        say("That loses over a point, in accuracy or in the mean probability of the true class.")
    raise PmdgError(
        "In int8 this model loses more than a point, even with its sensitive layers spared, "
        "so nothing was written. Export it without --int8."
    )


def _candidates(model: onnx.ModelProto, images: np.ndarray) -> Iterator[tuple[onnx.ModelProto, str]]:
    """From the fastest to the most exact."""
    batches = np.array_split(images, math.ceil(len(images) / _CALIBRATION_BATCH_SIZE))
    del model.graph.value_info[:]  # The quantiser infers shapes itself, and rejects some of torch's.
    layers = weighted_layers(model)
    if not layers:
        raise PmdgError("This model has no layer that int8 would speed up. Export it without --int8.")
    linear = [layer for layer in layers if layer.op_type == "MatMul"]
    channels = smooth_linear_layers(model, measure_channels(model, linear, batches))
    coarsest_first = sorted(channels, key=lambda name: -channels[name].coarseness)
    # The errors of early convolutions pass through the whole network, and their weights are few.
    earliest_first = [layer.name for layer in layers if layer.op_type == "Conv"]
    counts = {
        (math.ceil(convolutions * len(earliest_first)), math.ceil(others * len(linear)))
        for convolutions, others in _SPARED_SHARES
    }
    for float_count, block_count in sorted(counts):
        in_float, in_blocks = earliest_first[:float_count], coarsest_first[:block_count]
        quantised = {layer.name for layer in layers}.difference(in_float, in_blocks)
        if quantised or in_blocks:
            forms = {"int8": quantised, "blockwise int8": in_blocks, "float32": in_float}
            description = ", ".join(f"{len(names)} in {form}" for form, names in forms.items() if names)
            yield (
                _in_blocks(_calibrated(model, quantised, batches) if quantised else model, in_blocks),
                description,
            )


def _calibrated(
    model: onnx.ModelProto, layers: Collection[str], batches: list[np.ndarray]
) -> onnx.ModelProto:
    """A copy in which `layers` have int8 weights, and one calibrated 8-bit scale for their input."""
    with TemporaryDirectory(prefix="pmdg-int8-") as folder:
        source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(model, source)
        chosen = _with_connections(model, layers)
        quantization.quantize_static(
            source,
            target,
            _Feeds(batches),
            op_types_to_quantize=sorted({node.op_type for node in chosen}),
            nodes_to_quantize=[node.name for node in chosen],
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            extra_options={
                "OpTypesToExcludeOutputQuantization": ["MatMul", "Gemm"],
                # Convnets gain from clipping their rare extremes. A transformer's extremes carry meaning.
                "CalibMovingAverage": all(node.op_type != "MatMul" for node in chosen),
            },
        )
        return onnx.load(target)


def _with_connections(model: onnx.ModelProto, layers: Collection[str]) -> list[onnx.NodeProto]:
    """`layers`, and the activations, sums and poolings whose inputs all come from quantised convolutions."""
    constants = {tensor.name for tensor in model.graph.initializer}
    chosen = []
    in_8_bits: set[str] = set()
    for node in model.graph.node:
        inputs = {name for name in node.input if name and name not in constants}
        connects = node.op_type in _BETWEEN_CONVOLUTIONS and inputs <= in_8_bits
        if node.name in layers or connects:
            chosen.append(node)
            if node.op_type == "Conv" or connects:
                in_8_bits.update(node.output)
    return chosen


def _in_blocks(model: onnx.ModelProto, layers: Collection[str]) -> onnx.ModelProto:
    """Scales each block of a linear layer's input as it runs: slower, but an outlier spoils one block."""
    if not layers:
        return model
    quantiser = MatMulNBitsQuantizer(
        model,
        bits=8,
        block_size=_BLOCK_SIZE,
        is_symmetric=True,
        accuracy_level=_INT8_ARITHMETIC,
        nodes_to_exclude=[node.name for node in model.graph.node if node.name not in layers],
    )
    quantiser.process()
    return quantiser.model.model

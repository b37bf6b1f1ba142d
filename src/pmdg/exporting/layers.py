"""The weighted layers of an ONNX graph, and how well their inputs fit into 8 bits."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from pmdg.inference.exported import FLOAT_INPUT, open_session

_SMALL_HEAD_SHARE = 0.05
_QUIETEST_CHANNEL = 1e-3  # Of the loudest. A channel that is silent in calibration may not stay so.


@dataclass(frozen=True)
class Channels:
    """The largest and the mean magnitude of each channel of a tensor."""

    peak: np.ndarray
    typical: np.ndarray

    def divided(self, divisors: np.ndarray) -> "Channels":
        return Channels(self.peak / divisors, self.typical / divisors)

    @property
    def coarseness(self) -> float:
        """The tensor's 8-bit step over a channel's usual value, capped at 1 and averaged over channels."""
        usual = self.typical[self.typical > 0]
        return float(np.minimum(self.peak.max() / 255 / usual, 1).mean()) if len(usual) else 0.0


def weighted_layers(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """Convolutions and linear layers. A small head is left out, as it would save nothing."""
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    total = sum(np.prod(tensor.dims) for tensor in weights.values())

    def counts(node: onnx.NodeProto) -> bool:
        if node.op_type not in ("Conv", "MatMul", "Gemm") or node.input[1] not in weights:
            return False
        shape = weights[node.input[1]].dims
        if node.op_type == "Gemm":
            return bool(np.prod(shape) > _SMALL_HEAD_SHARE * total)
        return node.op_type == "Conv" or len(shape) == 2

    return list(filter(counts, model.graph.node))


def measure_channels(
    model: onnx.ModelProto, layers: Sequence[onnx.NodeProto], batches: Iterable[np.ndarray]
) -> dict[str, Channels]:
    """Of each MatMul's input, by the layer's name."""
    if not layers:
        return {}
    declared = {output.name for output in model.graph.output}
    tensors = sorted({layer.input[0] for layer in layers})
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in tensors if name not in declared)
    session = open_session(model.SerializeToString())
    del model.graph.output[len(declared) :]

    peaks, means = defaultdict(list), defaultdict(list)
    for batch in batches:
        for tensor, values in zip(tensors, session.run(tensors, {FLOAT_INPUT: batch}), strict=True):
            magnitudes = np.abs(values).reshape(-1, values.shape[-1])
            peaks[tensor].append(magnitudes.max(0))
            means[tensor].append(magnitudes.mean(0))
    by_tensor = {name: Channels(np.max(peaks[name], 0), np.mean(means[name], 0)) for name in tensors}
    return {layer.name: by_tensor[layer.input[0]] for layer in layers}


def smooth_linear_layers(model: onnx.ModelProto, channels: Mapping[str, Channels]) -> dict[str, Channels]:
    """Moves outlying channels from each MatMul's input into its weights (SmoothQuant; Xiao et al. 2023).

    The float result stays the same. Returns the channels as they then are.
    """
    graph, smoothed = model.graph, dict(channels)
    weights = {tensor.name: tensor for tensor in graph.initializer}
    uses = Counter(name for node in graph.node for name in node.input)
    for place in reversed(range(len(graph.node))):
        layer = graph.node[place]
        if layer.name not in channels or uses[layer.input[1]] > 1:
            continue
        matrix = numpy_helper.to_array(weights[layer.input[1]])
        divisors = np.sqrt(_floored(channels[layer.name].peak) / _floored(np.abs(matrix).max(1)))
        weights[layer.input[1]].CopyFrom(numpy_helper.from_array(matrix * divisors[:, None], layer.input[1]))
        factors, scaled = f"{layer.name}/factors", f"{layer.name}/smoothed"
        graph.initializer.append(numpy_helper.from_array(1 / divisors, factors))
        scaling = helper.make_node("Mul", [layer.input[0], factors], [scaled], scaled)
        layer.input[0], smoothed[layer.name] = scaled, channels[layer.name].divided(divisors)
        graph.node.insert(place, scaling)
    return smoothed


def _floored(peaks: np.ndarray) -> np.ndarray:
    return np.maximum(peaks, _QUIETEST_CHANNEL * peaks.max() or 1)

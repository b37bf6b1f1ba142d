"""Puts a model's framing inside its ONNX graph, so that the file takes a uint8 picture of any size."""

from collections.abc import Iterable

import numpy as np
import onnx

from pmdg.errors import PmdgError
from pmdg.inference.exported import ANY_SIZE_INPUT, FLOAT_INPUT, as_float_input, open_session
from pmdg.inference.framing import Framing

# These reproduce Pillow's filters.
_FILTERS = {"bilinear": 'mode = "linear"', "bicubic": 'mode = "cubic", cubic_coeff_a = -0.5'}

# Pillow rounds, and clips bicubic overshoot, between its two passes as well.
_LARGEST_MEAN_ERROR = 1 / 255

_WHOLE_IMAGE = """
    resized_sides = Identity(square)
    corner = Sub(square, square)
"""
_CENTRE_CROP = """
    sides = Shape <end = 2> ({picture})
    shorter = ReduceMin(sides)
    wanted = Constant <value_ints = [{short_side}]> ()
    stretched = Mul(sides, wanted)
    resized_sides = Div(stretched, shorter)
    margin = Sub(resized_sides, square)
    float_margin = Cast <to = 1> (margin)
    half = Constant <value_float = 0.5> ()
    half_margin = Mul(float_margin, half)
    rounded = Round(half_margin)
    corner = Cast <to = 7> (rounded)
"""
_GRAPH = """
framing (uint8[height, width, 3] {picture}) => (float[1, 3, {size}, {size}] framed) {{
    square = Constant <value_ints = [{size}, {size}]> ()
    {geometry}
    first_axis = Constant <value_ints = [0]> ()
    planes = Transpose <perm = [2, 0, 1]> ({picture})
    batch = Unsqueeze(planes, first_axis)
    leading = Constant <value_ints = [1, 3]> ()
    sizes = Concat <axis = 0> (leading, resized_sides)
    values = Cast <to = 1> (batch)
    resized = Resize <antialias = 1, exclude_outside = 1, {filter}> (values, , , sizes)
    far_corner = Add(corner, square)
    spatial_axes = Constant <value_ints = [2, 3]> ()
    cropped = Slice(resized, corner, far_corner, spatial_axes)
    black = Constant <value_float = 0.0> ()
    white = Constant <value_float = 255.0> ()
    clipped = Clip(cropped, black, white)
    levels = Round(clipped)
    framed = Div(levels, white)
}}
"""


def with_framing(model: onnx.ModelProto, framing: Framing, pictures: Iterable[np.ndarray]) -> onnx.ModelProto:
    """`model` behind a graph that is checked to frame `pictures` as `framing` does."""
    front = framing_model(framing, like=model)
    session = open_session(front.SerializeToString())
    for picture in pictures:
        [framed] = session.run(None, {ANY_SIZE_INPUT: picture})
        if not np.abs(framed - as_float_input([framing(picture)])).mean() <= _LARGEST_MEAN_ERROR:
            raise PmdgError("This ONNX Runtime resizes unlike pmdg. Upgrade it, or leave out --any-size.")
    joined = onnx.compose.merge_models(front, model, [(front.graph.output[0].name, FLOAT_INPUT)])
    del joined.opset_import[:]  # Merging lists each of them twice.
    joined.opset_import.extend(model.opset_import)
    return joined


def framing_model(framing: Framing, like: onnx.ModelProto) -> onnx.ModelProto:
    """The framing alone, in the ONNX version of `like`."""
    if framing.interpolation not in _FILTERS:
        raise PmdgError(
            f"ONNX has no {framing.interpolation} resizing. Export this model without --any-size."
        )
    geometry = _WHOLE_IMAGE
    if framing.crop_share is not None:
        geometry = _CENTRE_CROP.format(picture=ANY_SIZE_INPUT, short_side=framing.side_before_crop)
    text = _GRAPH.format(
        picture=ANY_SIZE_INPUT, size=framing.size, geometry=geometry, filter=_FILTERS[framing.interpolation]
    )
    graph = onnx.compose.add_prefix_graph(onnx.parser.parse_graph(text), "framing/", rename_inputs=False)
    return onnx.helper.make_model(graph, ir_version=like.ir_version, opset_imports=like.opset_import)

"""Turns a model into an ONNX graph or a torch.export program.

Both exporters record stack traces, which would ship the paths of the user's machine. They are removed.
"""

import json
from dataclasses import asdict
from io import BytesIO
from typing import TYPE_CHECKING, cast

import torch
from torch import Tensor, nn
from torch.fx import GraphModule

from pmdg.errors import PmdgError
from pmdg.inference.exported import FLOAT_INPUT
from pmdg.inference.model import Model
from pmdg.models.backbone import Backbone

if TYPE_CHECKING:
    from onnx import ModelProto

_ANY_BATCH_SIZE = ({0: torch.export.Dim("batch")},)
_TRACED_BATCH_SIZE = 2
_LARGEST_ONNX_FILE = 2 * 10**9


class Exportable(nn.Module):
    """What an exported file computes. It changes the memory layout of `model`."""

    def __init__(self, model: Model, abstain: bool = False) -> None:
        super().__init__()
        self.classifier = model.with_known() if abstain else model.classifier
        self.temperature, self.abstain = model.temperature, abstain
        self.output_names = ["logits", "known"] if abstain else ["logits"]
        self.example = torch.zeros(_TRACED_BATCH_SIZE, 3, model.framing.size, model.framing.size)
        self.description = {
            "classes": json.dumps(model.classes),
            "image_size": str(model.framing.size),
            "framing": json.dumps(asdict(model.framing)),
            "depends_on_batch": json.dumps(model.depends_on_batch),
        } | ({"saw_target": model.saw_target} if model.saw_target else {})
        # Pooling a channels-last tensor is traced as index arithmetic, which OpenCV 4 cannot load.
        self.eval().to(memory_format=torch.contiguous_format)
        for module in self.modules():
            if isinstance(module, Backbone):
                module.network.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())

    def forward(self, images: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        outputs = self.classifier(images)
        return (outputs[:, :-1], outputs[:, -1]) if self.abstain else outputs / self.temperature


def to_onnx(network: Exportable) -> "ModelProto":
    if sum(tensor.nbytes for tensor in network.state_dict().values()) > _LARGEST_ONNX_FILE:
        raise PmdgError("This model exceeds the 2 GB that an ONNX file can hold. Export it as .pt2.")
    program = torch.onnx.export(
        network,
        (network.example,),
        input_names=[FLOAT_INPUT],
        output_names=network.output_names,
        dynamic_shapes=_ANY_BATCH_SIZE,
        verbose=False,
    )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    program.model.metadata_props.update(network.description)
    return program.model_proto


def to_pt2(network: Exportable) -> bytes:
    program = torch.export.export(network, (network.example,), dynamic_shapes=_ANY_BATCH_SIZE)
    for module in program.graph_module.modules():
        graph = cast(GraphModule, module).graph
        for node in list(graph.nodes):
            node.meta.pop("stack_trace", None)
            # These assert that tensors are on the CPU, which would keep the file from moving to a GPU.
            if node.target == torch.ops.aten._assert_tensor_metadata.default:
                graph.erase_node(node)
    # In memory, because torch aborts the whole process when a write to a file fails.
    torch.export.save(program, content := BytesIO(), extra_files=network.description)
    return content.getvalue()

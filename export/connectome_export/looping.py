"""A whole loop as one ONNX graph, which spares the CPU a call from Python at every step."""

from collections.abc import Sequence

import onnx
from onnx import helper

from connectome_runtime.inference.runner import NEXT, WHOLE

LARGEST_STEP = 4 << 20  # bytes; a larger step dwarfs the call, and its weights would be held twice


def as_loop(step: onnx.ModelProto, per_step: Sequence[str]) -> onnx.ModelProto | None:
    """`Runner.loop` of a step, if it is worth having. Its inputs that change get WHOLE in front."""
    if not per_step or step.ByteSize() > LARGEST_STEP:
        return None
    graph, inputs = step.graph, {value.name: value for value in step.graph.input}
    fed_back = [value for value in graph.output if value.name.startswith(NEXT)]
    changing = [inputs.pop(value.name.removeprefix(NEXT)) for value in fed_back]
    changing += [inputs.pop(name) for name in per_step]
    starts = [_whole(value, value.name in per_step) for value in changing]
    ends = [_whole(value, False) for value in fed_back]
    scan = helper.make_node(
        "Scan",
        [value.name for value in starts],
        [value.name for value in ends],
        body=helper.make_graph(graph.node, "step", changing, fed_back, graph.initializer),
        num_scan_inputs=len(per_step),
    )
    loop = helper.make_graph([scan], "loop", [*starts, *inputs.values()], ends)
    return helper.make_model(loop, opset_imports=step.opset_import, ir_version=step.ir_version)


def _whole(value: onnx.ValueInfoProto, by_step: bool) -> onnx.ValueInfoProto:
    tensor = value.type.tensor_type
    shape = [axis.dim_param or axis.dim_value for axis in tensor.shape.dim]
    return helper.make_tensor_value_info(
        WHOLE + value.name, tensor.elem_type, ["steps", *shape] if by_step else shape
    )

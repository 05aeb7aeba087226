"""Whether the oldest TensorRT that we serve, 10.0, takes a graph.

A build with a newer library does not prove it. The facts are from docs/operators.md of
onnx-tensorrt 10.0; operators that it takes but that need a loop, a random number or a
data-dependent shape are left out, since they cannot be captured or compared.
"""

from collections.abc import Iterator

import onnx

from connectome_runtime.errors import ConnectomeError
from connectome_runtime.inference.bundle import Graph

OPSETS = range(9, 21)
OPERATORS = """
    Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization Cast
    CastLike Ceil Celu Clip Concat Constant ConstantOfShape Conv ConvTranspose Cos Cosh CumSum
    DepthToSpace Div Einsum Elu Equal Erf Exp Expand EyeLike Flatten Floor Gather GatherElements
    GatherND Gelu Gemm GlobalAveragePool GlobalMaxPool Greater GreaterOrEqual GridSample
    GroupNormalization HardSigmoid HardSwish Identity InstanceNormalization IsInf IsNaN
    LayerNormalization LeakyRelu Less LessOrEqual Log LogSoftmax LpNormalization MatMul Max MaxPool
    Mean Min Mish Mod Mul Neg Not OneHot Or Pad Pow PRelu Range Reciprocal ReduceL1 ReduceL2
    ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare
    Relu Reshape Resize Round ScatterElements ScatterND Selu Shape Sigmoid Sign Sin Sinh Size Slice
    Softmax Softplus Softsign SpaceToDepth Split Sqrt Squeeze Sub Sum Tan Tanh Tile TopK Transpose
    Trilu Unsqueeze Where Xor
"""
# (operator, attribute): the only values taken
ATTRIBUTES = {
    ("Resize", "mode"): (b"nearest", b"linear"),
    ("Resize", "antialias"): (0,),
    ("Resize", "keep_aspect_ratio_policy"): (b"stretch",),
    ("ScatterElements", "reduction"): (b"none",),
    ("ScatterND", "reduction"): (b"none",),
    ("TopK", "sorted"): (1,),
}
# operator: the only ranks of its first input taken
RANKS = {"GridSample": (4,), "AveragePool": (4, 5), "MaxPool": (4, 5)}
# operator: the input that must be a constant
CONSTANT_INPUTS = {"CumSum": 1, "Pad": 3, "Slice": 3, "Squeeze": 1, "Unsqueeze": 1} | {
    name: 1 for name in OPERATORS.split() if name.startswith("Reduce")
}


def require_portable(graph: Graph) -> None:
    if found := sorted(set(obstacles(onnx.load_from_string(graph.file.read())))):
        raise ConnectomeError(f"{graph.name}: TensorRT 10 does not take {'; '.join(found)}")


def obstacles(model: onnx.ModelProto) -> Iterator[str]:
    for opset in model.opset_import:
        if opset.domain == "" and opset.version not in OPSETS:
            yield f"opset {opset.version}"
    graph = onnx.shape_inference.infer_shapes(model).graph
    values = (*graph.input, *graph.value_info, *graph.output)
    ranks = {value.name: len(value.type.tensor_type.shape.dim) for value in values}
    constants = {"", *(tensor.name for tensor in graph.initializer)}
    constants |= {node.output[0] for node in graph.node if node.op_type == "Constant"}
    known = set(OPERATORS.split())
    for node in graph.node:
        operator = node.op_type
        if node.domain or operator not in known:
            yield f"the operator {operator}"
        if operator in RANKS and (rank := ranks.get(node.input[0])) not in RANKS[operator]:
            yield f"{operator} on {rank} dimensions"
        index = CONSTANT_INPUTS.get(operator, len(node.input))
        if not constants.issuperset(node.input[index : index + 1]):
            yield f"{operator} with computed axes"
        for attribute in node.attribute:
            allowed = ATTRIBUTES.get((operator, attribute.name))
            if allowed and (value := onnx.helper.get_attribute_value(attribute)) not in allowed:
                yield f"{operator} with {attribute.name}={value!r}"

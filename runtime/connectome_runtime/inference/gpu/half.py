"""The FP16 form of a graph."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

# What tensor cores speed up. Norms, softmax, the sampler's arithmetic and the ports stay in FP32.
HALVED = ("Conv", "ConvTranspose", "Gemm", "MatMul")


def to_half(content: bytes) -> bytes:
    model, half = onnx.load_from_string(content), onnx.load_from_string(content)
    graph = half.graph
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    narrowed: set[str] = set()

    def narrow(name: str) -> str:
        if name not in narrowed:
            narrowed.add(name)
            if name in weights:
                array = numpy_helper.to_array(weights[name]).astype(np.float16)
                graph.initializer.append(numpy_helper.from_array(array, f"{name}.fp16"))
            else:
                graph.node.append(_cast(name, f"{name}.fp16", TensorProto.FLOAT16))
        return f"{name}.fp16"

    del graph.node[:]
    for node in model.graph.node:
        if node.op_type not in HALVED:
            graph.node.append(node)
            continue
        inputs, (output,) = [narrow(name) for name in node.input if name], node.output
        graph.node.append(node)
        graph.node[-1].input[:], graph.node[-1].output[:] = inputs, [f"{output}.fp16"]
        graph.node.append(_cast(f"{output}.fp16", output, TensorProto.FLOAT))
        narrowed.add(output)

    used = {name for node in graph.node for name in node.input}
    used |= {value.name for value in graph.output}
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in used:
            del graph.initializer[index]
    return half.SerializeToString()


def _cast(source: str, target: str, to: int) -> onnx.NodeProto:
    return helper.make_node("Cast", [source], [target], name=f"cast {source}", to=to)

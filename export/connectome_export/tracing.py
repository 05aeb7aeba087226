"""From a PyTorch module to an ONNX graph."""

import logging
import warnings
from typing import Any

import onnx
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from onnxscript import opset20 as op

from connectome_export.recipe import GraphRecipe
from connectome_runtime.inference.bundle import BATCH

OPSET = 20  # the newest that TensorRT 10.0 reads


class _Unpacking(torch.nn.Module):
    """Gives every module one signature, since the free axes are declared in its form."""

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, inputs: tuple[torch.Tensor, ...]) -> object:
        return self.module(*inputs)


def _asinh(x: Any) -> Any:
    """ONNX Runtime has no CUDA kernel for Asinh, and would run that node on the CPU."""
    one: Any = op.Constant(value_float=1.0)
    return op.Mul(op.Sign(x), op.Log(op.Add(op.Abs(x), op.Sqrt(op.Add(op.Mul(x, x), one)))))


def to_onnx(recipe: GraphRecipe) -> onnx.ModelProto:
    """The graph, with a free batch axis and no trace of the machine that exported it."""
    batch = torch.export.Dim(BATCH)
    # PyTorch would take an axis of length 1 to be fixed.
    examples = tuple(
        value if name in recipe.shared else torch.cat([value[:1], value[:1]])
        for name, value in recipe.inputs.items()
    )
    axes = tuple(None if name in recipe.shared else {0: batch} for name in recipe.inputs)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            _Unpacking(recipe.module).eval(),
            (examples,),
            input_names=list(recipe.inputs),
            output_names=list(recipe.outputs),
            dynamic_shapes=(axes,),
            opset_version=OPSET,
            custom_translation_table={torch.ops.aten.asinh.default: _asinh},
            verbose=False,
        )
    assert program is not None
    ClearMetadataAndDocStringPass()(program.model)  # stack traces, with their paths
    model = program.model_proto
    graph = model.graph
    for value in (*graph.input, *graph.output, *graph.value_info, *graph.initializer):
        del value.metadata_props[:]
    return model

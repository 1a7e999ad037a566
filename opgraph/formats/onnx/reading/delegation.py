"""Hands rare standard ops to the `onnx` package's own shape inference and reference evaluator.

This is the fallback for an op that has a schema, but no function body and no shape rule or kernel in opgraph.
"""

from collections.abc import Iterable

import numpy as np
from onnx import NodeProto, TensorProto, TypeProto, ValueInfoProto, checker, helper, shape_inference

from opgraph.dims import Dim, symbol
from opgraph.errors import EvaluationError, ShapeError
from opgraph.formats.onnx.installed import HAS_ML_DTYPES, needs_release
from opgraph.formats.onnx.reading.functions import ForeignNode
from opgraph.formats.onnx.tensors import dtype_from_code, tensor_proto
from opgraph.formats.onnx.value_types import read_type, write_type
from opgraph.graph import Context
from opgraph.ops.foreign import Foreign
from opgraph.types import ElementType, Tensor, TensorType, ValueType
from opgraph.types.element_type import NUMPY_TYPES, element_type_from_numpy
from opgraph.types.tensor import Datum
from opgraph.types.value_types import UNKNOWN_TYPE, inner_tensor_type, map_dims


class Delegated(Foreign):
    """A standard op that is inferred and evaluated by the `onnx` package."""

    payload: ForeignNode

    def infer(self, ctx: Context, *inputs: ValueType | None) -> list[ValueType]:
        """Return the output types that `onnx` infers.

        `onnx` knows nothing of formulas such as `2*N`, so each symbolic dim is passed to it under a plain name such as
        `d0`. The formula comes back wherever `onnx` copies that dim to an output. Any other symbolic size is unknown.
        """
        self.infer_graphs(ctx, inputs)  # This only gives types to the values inside any subgraphs.
        node = self.payload.node
        input_types = {name: input_type for name, input_type in zip(node.input, inputs) if input_type is not None}
        dtypes = [inner_tensor_type(input_type).dtype for input_type in input_types.values()]
        if self.graphs or ElementType.DYNAMIC in dtypes:  # DYNAMIC is an unknown element type.
            return [UNKNOWN_TYPE] * ctx.output_count

        stand_ins: dict[Dim, Dim] = {}

        def to_stand_in(dim: Dim) -> Dim:
            return dim if dim.is_static else stand_ins.setdefault(dim, symbol(f"d{len(stand_ins)}"))

        type_protos = {name: write_type(map_dims(input_type, to_stand_in)) for name, input_type in input_types.items()}
        known_contents: dict[str, TensorProto] = {}
        for name, input_type in input_types.items():
            if isinstance(input_type, TensorType) and input_type.values is not None:
                known_contents[name] = tensor_proto(input_type.to_array())
        imports = [helper.make_opsetid(domain, version) for domain, version in self.payload.opsets.items()]
        try:
            output_protos = shape_inference.infer_node_outputs(
                self.payload.schema, node, type_protos, known_contents, opset_imports=imports
            )
        except (shape_inference.InferenceError, checker.ValidationError, ValueError, RuntimeError) as error:
            raise ShapeError(str(error).strip().splitlines()[0]) from None

        originals = {stand_in: dim for dim, stand_in in stand_ins.items()}

        def from_stand_in(dim: Dim) -> Dim:
            if dim.is_static:
                return dim
            return originals[dim] if dim in originals else ctx.unknown("onnx's own rule gives no formula")

        return [map_dims(read_type(output_protos.get(name, TypeProto())), from_stand_in) for name in node.output]

    def can_fold(self, *inputs: Tensor | None) -> bool:
        """Return False. The reference evaluator is wrong for some inputs, and folding would put that in a model."""
        return False

    def compute(self, *inputs: Datum) -> tuple[Datum, ...]:
        """Run the node in ONNX's reference evaluator. The result for an omitted output is None."""
        from onnx.reference import ReferenceEvaluator  # This is slow to import.

        node = self.payload.node
        if not HAS_ML_DTYPES:
            _refuse_types_outside_numpy(node, inputs)
        feed = {name: data for name, data in zip(node.input, inputs) if name}
        output_names = [name for name in node.output if name]
        try:
            graph = helper.make_graph([node], "node", untyped_declarations(feed), untyped_declarations(output_names))
            evaluator = ReferenceEvaluator(graph, self.payload.opsets)
            results = dict(zip(output_names, evaluator.run(None, feed)))
        except Exception as error:  # The evaluator raises exceptions of many classes.
            raise EvaluationError(f"onnx's reference evaluator failed: {error}") from error
        return tuple(_with_strings_as_objects(results.get(name)) for name in node.output)


def untyped_declarations(names: Iterable[str]) -> list[ValueInfoProto]:
    """Return a graph input or output without a type for each name that is not empty."""
    return [helper.make_empty_tensor_value_info(name) for name in names if name]


def _refuse_types_outside_numpy(node: NodeProto, inputs: Iterable[Datum]) -> None:
    """Raise `EvaluationError` if the node takes or makes a type such as bfloat16, which onnx 1.18 would get wrong."""
    dtypes = {element_type_from_numpy(x.dtype) for x in inputs if isinstance(x, np.ndarray)}
    dtypes |= {dtype_from_code(attribute.i) for attribute in node.attribute if attribute.name == "output_datatype"}
    if others := dtypes - NUMPY_TYPES:
        raise EvaluationError(f"computing {node.op_type} in {min(others)} {needs_release('1.19')}")


def _with_strings_as_objects(result: Datum) -> Datum:
    """Convert an array of numpy's fixed-width strings to an array of objects, which is how opgraph holds strings."""
    if isinstance(result, np.ndarray) and result.dtype.kind == "U":
        return result.astype(object)
    return result

"""The one adapter to the `onnx` package's own inference and reference evaluator, for rare standard ops."""

import numpy as np
from onnx import TensorProto, TypeProto, checker, helper, numpy_helper, shape_inference

from opgraph.dims import Dim, symbol
from opgraph.errors import EvaluationError, ShapeError
from opgraph.formats.onnx.reading.functions import ForeignNode
from opgraph.formats.onnx.value_types import read_type, write_type
from opgraph.graph import Context
from opgraph.ops.foreign import Foreign
from opgraph.types import ElementType, Tensor, TensorType, ValueType
from opgraph.types.tensor import Datum
from opgraph.types.value_types import UNKNOWN_TYPE, inner_tensor_type, map_dims


class Delegated(Foreign):
    """A standard op that has no rule or kernel of ours."""

    payload: ForeignNode

    def infer(self, ctx: Context, *inputs: ValueType | None) -> list[ValueType]:
        self.infer_graphs(ctx, inputs)
        node = self.payload.node
        given = {name: kind for name, kind in zip(node.input, inputs) if kind is not None}
        if self.graphs or any(inner_tensor_type(kind).dtype is ElementType.DYNAMIC for kind in given.values()):
            return [UNKNOWN_TYPE] * ctx.output_count
        # Formulas travel as plain names, and come back wherever `onnx` copies a dim.
        names: dict[Dim, Dim] = {}

        def outward(dim: Dim) -> Dim:
            return dim if dim.is_static else names.setdefault(dim, symbol(f"d{len(names)}"))

        types = {name: write_type(map_dims(kind, outward)) for name, kind in given.items()}
        data: dict[str, TensorProto] = {
            name: numpy_helper.from_array(x.to_array())
            for name, x in given.items()
            if isinstance(x, TensorType) and x.values is not None
        }
        imports = [helper.make_opsetid(*entry) for entry in self.payload.opsets.items()]
        try:
            found = shape_inference.infer_node_outputs(self.payload.schema, node, types, data, None, imports)
        except (shape_inference.InferenceError, checker.ValidationError, ValueError, RuntimeError) as error:
            raise ShapeError(str(error).strip().splitlines()[0]) from None
        back = {name: dim for dim, name in names.items()}

        def inward(dim: Dim) -> Dim:
            return (
                dim if dim.is_static else back[dim] if dim in back else ctx.unknown("onnx's own rule gives no formula")
            )

        return [map_dims(read_type(found.get(name, TypeProto())), inward) for name in node.output]

    def can_fold(self, *inputs: Tensor | None) -> bool:
        """The reference evaluator is wrong for some inputs, so only ops that are checked against a runtime fold."""
        return False

    def compute(self, *inputs: Datum) -> tuple[Datum, ...]:
        from onnx.reference import ReferenceEvaluator  # slow to import

        node = self.payload.node
        feed = {name: x for name, x in zip(node.input, inputs) if name}
        wanted = [name for name in node.output if name]
        sources, results = ([helper.make_empty_tensor_value_info(name) for name in names] for names in (feed, wanted))
        try:
            evaluator = ReferenceEvaluator(helper.make_graph([node], "node", sources, results), self.payload.opsets)
            found = dict(zip(wanted, evaluator.run(None, feed)))
        except Exception as error:  # it raises many kinds
            raise EvaluationError(f"onnx's reference evaluator failed: {error}") from error
        arrays = (found.get(name) for name in node.output)
        return tuple(x.astype(object) if isinstance(x, np.ndarray) and x.dtype.kind == "U" else x for x in arrays)

"""Visits the nodes of the old model, and builds those of the static one.

For each node, the first of these that works is taken:

1. An op on subgraphs, sequences or optionals is replaced by its entry in `FLOW_RULES`.
2. A node whose inputs have no padding, and whose outputs have fixed shapes, is copied.
3. One of the op's `RULES` builds it from the padded inputs.
4. The op is run on the padded inputs with the masks that its factors call for (`by_factors`).
5. One of its `REWRITES`, or else its decomposition, expresses it by other ops, which are converted in the same way.

A runtime's own op on floats is decomposed before step 2, since other tools can neither infer its shapes nor compile it.
Its quantised ops are kept where possible, as their decompositions would round differently or unpack the weights.
"""

import contextlib
from collections.abc import Sequence

from opgraph import ops
from opgraph.dims import Dim
from opgraph.dims.expr import as_dim
from opgraph.errors import AdaptationError, OpgraphError
from opgraph.graph import Node, Value, parameter
from opgraph.graph.adoption import copy_node
from opgraph.graph.axis_map import axis_map
from opgraph.graph.inference.session import depends_only_on_inputs
from opgraph.graph.transformer import Transformer
from opgraph.graph.value import as_values, propagate_annotations
from opgraph.transforms.common import refusal
from opgraph.transforms.static.builder import Builder
from opgraph.transforms.static.by_factors import PaddingLeaks, run_by_factors
from opgraph.transforms.static.containers import PaddedSequence, StaticValue, real_dims
from opgraph.transforms.static.harmless import make_harmless
from opgraph.transforms.static.padded import Padded, capacity, real_size
from opgraph.transforms.static.reshaping import reshape
from opgraph.transforms.static.rules import FLOW_RULES, REWRITES, RULES
from opgraph.transforms.static.rules.tables import Converted, load_contrib_rules
from opgraph.types import ElementType, TensorType


class Converter(Transformer[Converted]):
    """Builds the nodes of the static model, which belong to no graph until the caller makes one.

    Args:
        builder: Builds masks and indices.
        inputs: What each input of the old model becomes.
    """

    def __init__(self, builder: Builder, inputs: dict[Value, Padded]) -> None:
        super().__init__()
        self.builder, self._sizes = builder, builder.sizes
        # Within a branch or a trip of a loop, this bool scalar says whether the old model runs the current node.
        self._runs: Value | None = None
        self.results.update({old: self._trim(new, new.dims) for old, new in inputs.items()})

    def get(self, old: Value) -> StaticValue:
        """Return the new form of a value that has been visited, or raise an `AdaptationError` if it has none."""
        result = self.results[old]
        if isinstance(result, PaddingLeaks):
            raise _refusal(old.node, str(result))
        return result

    def padded(self, old: Value) -> Padded:
        """Do as `get`, for a value that must be a tensor."""
        result = self.get(old)
        if not isinstance(result, Padded):
            raise _refusal(old.node, f"only tensors can have a fixed shape, found {old.type}")
        return self.builder.zeroed_if_at_hand(result)

    def stand_in(self, x: Padded) -> Value:
        """Return an old value whose new form is `x`, on which a rule can build nodes for `convert`."""
        old = parameter("stand-in", TensorType(x.value.dtype, x.dims))
        self.results[old] = x
        return old

    def convert(self, outputs: Sequence[Value], only_if: Value | None = None) -> list[Converted]:
        """Convert the nodes that a rule has built on old values, and return the new forms of their outputs.

        Args:
            outputs: The outputs of those nodes.
            only_if: A bool scalar of the new model, if the old model runs the nodes only when that is true.
        """
        outer = self._runs
        if only_if is not None:
            self._runs = only_if if outer is None else ops.And()(outer, only_if)
        try:
            return self.run_decomposition(outputs)
        finally:
            self._runs = outer

    def visit(self, node: Node) -> list[Converted]:
        """Convert a node, or raise an `AdaptationError` that names it, and the part of it that is at fault."""
        for value in (value for value in node.operands if value is not None):
            self.get(value)  # If it has no new form, then the node that makes it is at fault.
        try:
            outputs = self._convert_flow(node)
            if outputs is None:
                inputs = [None if value is None else self.padded(value) for value in node.operands]
                outputs = self._convert(node, make_harmless(self.builder, node, inputs, self._runs))
            return [self._finish(old, new) for old, new in zip(node.outputs, outputs)]
        except OpgraphError as error:
            raise _refusal(node, str(error.clear_location())) from None

    def _convert_flow(self, node: Node) -> Sequence[Converted] | None:
        for rule in FLOW_RULES.matching(node.op):
            outputs = rule(self, node)
            if outputs is not None:
                return outputs
        return None

    def _convert(self, node: Node, inputs: list[Padded | None]) -> Sequence[Converted]:
        self._check_shapes(node)
        if _is_fused_float_op(node):
            with contextlib.suppress(AdaptationError):  # The op itself may still be able to run on padded tensors.
                decomposed = self.decompose(self._with_known_input_shapes(node))
                if len(decomposed) >= len(node.outputs):
                    return self.run_decomposition(decomposed)
        copies = self._copy_if_unpadded(node, inputs)
        if copies is not None:
            return copies

        if isinstance(node.op, ops.Opaque):
            load_contrib_rules()
        for rule in RULES.matching(node.op):
            outputs = rule(self.builder, node, *inputs)
            if outputs is not None:
                return [outputs] if isinstance(outputs, Padded) else outputs

        try:
            return self._convert_by_axes(node, inputs)
        except PaddingLeaks as leak:
            reason = str(leak)

        node = self._with_known_input_shapes(node)
        for rewrite in REWRITES.matching(node.op):
            rewritten = as_values(rewrite(self._sizes, node))
            if rewritten:
                return self.run_decomposition(rewritten)
        decomposed = self.decompose(node) if node.op.has_exact_decomposition else []
        if len(decomposed) >= len(node.outputs):
            return self.run_decomposition(decomposed)
        raise AdaptationError(reason)

    def _with_known_input_shapes(self, node: Node) -> Node:
        """Return the node, or a copy on stand-ins for the inputs whose shapes follow only from what later nodes need.

        The nodes of a decomposition belong to no graph, so they would not learn those shapes.
        """
        if node.subgraphs:
            return node
        stand_ins: dict[Value | None, Value] = {}
        for value in (value for value in node.operands if value is not None):
            dims = value.tensor_type.known_dims
            if dims is None or not all(depends_only_on_inputs(as_dim(dim)) for dim in dims):
                stand_ins[value] = ops.Parameter(type=self._real_type(value))()
                self.results[stand_ins[value]] = self.results[value]
        return copy_node(node, [stand_ins.get(value, value) for value in node.operands]) if stand_ins else node

    def _check_shapes(self, node: Node) -> None:
        """Raise an `AdaptationError` unless each output is a tensor whose shape is a formula of the inputs' sizes."""
        if not node.op.is_registered and not node.op.has_decomposition and node.op.reads_hints:
            raise AdaptationError("the op is unknown, and so is what it would make of padding")
        for value in node.outputs:
            if not isinstance(value.local_type, TensorType):
                raise AdaptationError(f"only tensors can have a fixed shape, found {value.local_type}")
            if self._sizes.dims_of(value) is None:
                real_dims(self._sizes, value.type)  # This raises, and says what is missing.

    def _copy_if_unpadded(self, node: Node, inputs: list[Padded | None]) -> list[Padded] | None:
        """Return the outputs of a copy of a node that has nothing to do with padding, and None for any other node."""
        if node.subgraphs or node.op.is_a((ops.Shape, ops.Size)) or any(x and x.padded_axes for x in inputs):
            return None
        if not inputs and node.outputs[0].tensor is None and RULES.matching(node.op):
            return None
        copy = copy_node(node, [None if x is None else x.value for x in inputs])
        for old, new in zip(node.outputs, copy.outputs):
            if new.tensor_type.static_shape is None or new.tensor_type.dims != self._sizes.dims_of(old):
                return None
        return [Padded.whole(value) for value in copy.outputs]

    def _convert_by_axes(self, node: Node, inputs: list[Padded | None]) -> Sequence[Converted]:
        input_types = [None if value is None else self._real_type(value) for value in node.operands]
        output_types = [self._real_type(value) for value in node.outputs]
        axes = None if node.subgraphs else axis_map(node.op, input_types, output_types)
        if axes is None:
            raise PaddingLeaks("the op does not describe its axes, so it may read the padding")
        if axes.is_reshape:
            assert inputs[0] is not None
            return [reshape(self.builder, inputs[0], output_types[0].dims)]
        return run_by_factors(self.builder, node, axes, inputs)

    def _real_type(self, old: Value) -> TensorType:
        """Return the type of an old value, with its sizes in their shortest forms."""
        dims = self._sizes.dims_of(old)
        assert dims is not None
        old_type = old.tensor_type
        return old_type if old_type.known_dims == dims else old_type.like(dims)

    def _finish(self, old: Value, new: Converted) -> Converted:
        """Trim a new value, and give it the old one's name and annotations."""
        if isinstance(new, PaddedSequence):
            return new._replace(items=new.items[: self._sizes.greatest(new.length)])
        if not isinstance(new, Padded):
            return new
        dims = self._sizes.dims_of(old)
        if dims is None:
            return PaddingLeaks(f"the shape {old.shape} does not follow from the sizes of the inputs alone")
        assert new.value.tensor_type.static_shape == new.shape, f"{new.value.type} should have the shape {new.shape}"
        new = self._trim(new, dims)
        if new.value.node.graph is None and not new.value.made_by(ops.Parameter):
            propagate_annotations(old, new.value)
            if not new.value.name and new.value.tensor is None:
                new.value.name = old.name
        return new

    def _trim(self, x: Padded, dims: Sequence[Dim]) -> Padded:
        """Drop capacity that no size needs. An axis whose real size is a number then has no padding at all."""
        for axis, size in enumerate(dims):
            layout, needed = x.layout[axis], self._sizes.layout_for(as_dim(size))
            if size.is_static or (len(layout) == 1 and capacity(needed) < capacity(layout)):
                x = self.builder.relayout(x, axis, needed)
            elif len(layout) == 1 and real_size(layout) != size:  # It is an equal formula, but a longer one.
                x = x._replace(layout=(*x.layout[:axis], (layout[0]._replace(size=size),), *x.layout[axis + 1 :]))
        return x


def _is_fused_float_op(node: Node) -> bool:
    """Return whether a node has a runtime's own op, which standard ops express exactly, and no quantised tensor."""
    if not isinstance(node.op, ops.Opaque) or not node.op.has_exact_decomposition:
        return False
    dtypes = [value.dtype for value in (*node.operands, *node.outputs) if value is not None]
    return all(dtype.bits >= (16 if dtype.is_float else 32) or dtype is ElementType.BOOL for dtype in dtypes)


def _refusal(node: Node, reason: str) -> OpgraphError:
    """Return an error that names a node of the model, or one that is a part of such a node, which the caller names."""
    if node.graph is not None:
        return refusal(node, reason)
    return AdaptationError(f"in its {node.op.name}{f' {node.name!r}' if node.name else ''}, {reason}")

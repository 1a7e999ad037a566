"""Visits the nodes of the old model, and builds those of the static one.

For each node, the first of these that works is taken:

1. A node whose inputs have no padding, and whose outputs have fixed shapes, is copied.
2. One of the op's `RULES` builds it from the padded inputs.
3. The op is run on the padded inputs with the masks that its factors call for (`by_factors`).
4. One of its `REWRITES`, or else its decomposition, expresses it by other ops, which are converted in the same way.
"""

from collections.abc import Sequence

from opgraph import ops
from opgraph.dims import Dim
from opgraph.dims.expr import as_dim
from opgraph.errors import AdaptationError, OpgraphError
from opgraph.graph import Node, Value
from opgraph.graph.adoption import copy_node
from opgraph.graph.axis_map import axis_map
from opgraph.graph.transformer import Transformer
from opgraph.graph.value import as_values, propagate_annotations
from opgraph.transforms.common import refusal
from opgraph.transforms.static.builder import Builder
from opgraph.transforms.static.by_factors import PaddingLeaks, run_by_factors
from opgraph.transforms.static.padded import Padded, capacity, real_size
from opgraph.transforms.static.reshaping import reshape
from opgraph.transforms.static.rules import REWRITES, RULES, load_contrib_rules
from opgraph.types import TensorType

Converted = Padded | PaddingLeaks
"""The new form of a value, or the reason why it has none. That is an error only once the value is used."""


class Converter(Transformer[Converted]):
    """Builds the nodes of the static model, which belong to no graph until the caller makes one.

    Args:
        builder: Builds masks and indices.
        inputs: What each input of the old model becomes.
    """

    def __init__(self, builder: Builder, inputs: dict[Value, Padded]) -> None:
        super().__init__()
        self._builder, self._sizes = builder, builder.sizes
        self.results.update({old: self._trim(new, new.dims) for old, new in inputs.items()})

    def padded(self, old: Value) -> Padded:
        """Return the new form of a value that has been visited, or raise an `AdaptationError` if it has none."""
        result = self.results[old]
        if isinstance(result, PaddingLeaks):
            error = AdaptationError(str(result))
            raise error if old.node.graph is None else old.node.attach_location(error)
        return self._builder.zeroed_if_at_hand(result)

    def visit(self, node: Node) -> list[Converted]:
        """Convert a node, or raise an `AdaptationError` that names it or the model's node that it is a part of."""
        inputs = [None if value is None else self.padded(value) for value in node.operands]
        try:
            outputs = self._convert(node, inputs)
            return [self._finish(old, new) for old, new in zip(node.outputs, outputs)]
        except OpgraphError as error:
            if node.graph is None:
                raise
            raise refusal(node, str(error.clear_location())) from None

    def _convert(self, node: Node, inputs: list[Padded | None]) -> Sequence[Converted]:
        self._check_shapes(node)
        copies = self._copy_if_unpadded(node, inputs)
        if copies is not None:
            return copies

        if isinstance(node.op, ops.Opaque):
            load_contrib_rules()
        for rule in RULES.matching(node.op):
            outputs = rule(self._builder, node, *inputs)
            if outputs is not None:
                return [outputs] if isinstance(outputs, Padded) else outputs

        try:
            return self._convert_by_axes(node, inputs)
        except PaddingLeaks as leak:
            reason = str(leak)

        for rewrite in REWRITES.matching(node.op):
            rewritten = as_values(rewrite(self._sizes, node))
            if rewritten:
                return self.run_decomposition(rewritten)
        decomposed = self.decompose(node) if node.op.has_exact_decomposition else []
        if len(decomposed) >= len(node.outputs):
            return self.run_decomposition(decomposed)
        raise AdaptationError(reason if node.graph is not None else f"in its {node.op.name}, {reason}")

    def _check_shapes(self, node: Node) -> None:
        """Raise an `AdaptationError` unless each output is a tensor whose shape is a formula of the inputs' sizes."""
        if not node.op.is_registered and not node.op.has_decomposition and node.op.reads_hints:
            raise AdaptationError("the op is unknown, and so is what it would make of padding")
        for value in node.outputs:
            if not isinstance(value.local_type, TensorType):
                raise AdaptationError(f"only tensors can have a fixed shape, found {value.local_type}")
            if self._sizes.dims_of(value) is None:
                raise AdaptationError(f"the shape {value.shape} does not follow from the sizes of the inputs alone")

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
            return [reshape(self._builder, inputs[0], output_types[0].dims)]
        return run_by_factors(self._builder, node, axes, inputs)

    def _real_type(self, old: Value) -> TensorType:
        """Return the type of an old value, with its sizes in their shortest forms."""
        dims = self._sizes.dims_of(old)
        assert dims is not None
        old_type = old.tensor_type
        return old_type if old_type.known_dims == dims else old_type.like(dims)

    def _finish(self, old: Value, new: Converted) -> Converted:
        """Trim a new value, and give it the old one's name and annotations."""
        if isinstance(new, PaddingLeaks):
            return new
        assert new.value.tensor_type.static_shape == new.shape, f"{new.value.type} should have the shape {new.shape}"
        new = self._trim(new, self._sizes.dims_of(old) or ())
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
                x = self._builder.relayout(x, axis, needed)
            elif len(layout) == 1 and real_size(layout) != size:  # It is an equal formula, but a longer one.
                x = x._replace(layout=(*x.layout[:axis], (layout[0]._replace(size=size),), *x.layout[axis + 1 :]))
        return x

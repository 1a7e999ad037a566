"""The state of the search in `holders`: the type of each tensor before and after an input size is made larger."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import attrs

from opgraph.dims.facts import NO_FACTS
from opgraph.errors import OpgraphError
from opgraph.graph import Link, Node, Value
from opgraph.graph.axis_map import axis_map_if_ranked
from opgraph.graph.inference.engine import Inference
from opgraph.graph.inference.rules import infer_op
from opgraph.graph.inference.session import Session
from opgraph.graph.sub_axes import SubAxis
from opgraph.types import TensorType, ValueType

Places = dict[tuple[Node, int | None], tuple[TensorType | None, set[int]]]


@attrs.define
class Findings:
    """What the walks for one symbol have found.

    Attributes:
        places: For a node and the index of its input that holds the size: that input's type, and its axes at fault.
        required: What a later node needs on an axis of a tensor that did not grow by itself.
        session: Keeps the results of the shape rules.
    """

    places: Places = attrs.Factory(dict)
    required: dict[tuple[Value, int], "Need"] = attrs.Factory(dict)
    session: Session = attrs.Factory(lambda: Session(trusts_hints=False))


class Need(NamedTuple):
    """Says that an input of a node, given by its index, has to have a size on an axis.

    `factor` is the part of the axis that grows, if that is known. Its own `axis` has no meaning here.
    """

    walk: "GrownTypes"
    node: Node
    input: int
    axis: int
    size: int
    factor: SubAxis[int] | None = None


def known_sizes(value_type: ValueType | None) -> list[int | None]:
    """Return a tensor's sizes, with None for any that depends on the data. Other types have none."""
    return [dim.value for dim in value_type.known_dims or ()] if isinstance(value_type, TensorType) else []


def with_sizes(value_type: ValueType | None, sizes: Mapping[int, int]) -> TensorType:
    """Return a tensor type with other sizes on some axes."""
    assert isinstance(value_type, TensorType)
    return value_type.like([sizes.get(axis, dim) for axis, dim in enumerate(value_type.dims)])


def known_elements(value_type: ValueType | None) -> Sequence[object]:
    """Return the elements of a small tensor, if inference has followed them."""
    return value_type.elements or () if isinstance(value_type, TensorType) else ()


class GrownTypes:
    """The types in one graph, with an input size made larger. "Old" types are from before that, and "new" ones after.

    Args:
        reference: The old types.
        inputs: The new types of the graph's inputs.
        findings: Where the results go.
        callers: If a node runs this graph, then for each input the walk of that node, the node, and its input's index.
    """

    def __init__(
        self,
        reference: Inference,
        inputs: Mapping[Value, ValueType],
        findings: Findings,
        callers: Mapping[Value, tuple["GrownTypes", Node, int]],
    ) -> None:
        self.reference, self.findings, self.callers = reference, findings, callers
        self.changed: dict[Value, ValueType] = {}  # It has only the types that differ from the old ones.
        self.factors: dict[tuple[Value, int], SubAxis[int]] = {}  # Unless it is listed here, an axis grows as a whole.
        self.from_inputs = set(inputs)  # The tensors that are computed from the elements of the inputs.
        for value, value_type in inputs.items():
            self.store(value, value_type)

    def old(self, value: Value | None) -> ValueType | None:
        """Return a tensor's type at the sizes at which the model runs."""
        return None if value is None else self.reference.type(value)

    def new(self, value: Value | None) -> ValueType | None:
        """Return a tensor's type with the input size made larger."""
        return None if value is None else self.changed.get(value) or self.reference.type(value)

    def store(self, value: Value, new_type: ValueType) -> None:
        """Record a tensor's new type, with the sizes that later nodes have been found to need."""
        old_type, required = self.reference.type(value), self.findings.required
        old, new = known_sizes(old_type), known_sizes(new_type)
        if len(old) != len(new):  # A Squeeze without axes has kept one that is no longer 1.
            new_type, new = old_type, old
        for axis, size in enumerate(old):
            need = required.get((value, axis))
            if need is not None and new[axis] == size:
                new_type = with_sizes(new_type, {axis: need.size})
                if need.factor is not None:
                    self.factors[value, axis] = need.factor._replace(axis=axis)
        if known_sizes(new_type) != old or known_elements(new_type) != known_elements(old_type):
            self.changed[value] = new_type

    def changes(self, value: Value | None) -> dict[int, tuple[int, int]]:
        """Return the old and the new size of each axis on which those differ."""
        pairs = enumerate(zip(known_sizes(self.old(value)), known_sizes(self.new(value))))
        return {axis: (old, new) for axis, (old, new) in pairs if old and new and old != new}

    def factor(self, value: Value, axis: int) -> SubAxis[int]:
        """Return the part of an axis that grows."""
        return self.factors.get((value, axis), SubAxis(axis, 1, known_sizes(self.old(value))[axis] or 1))

    def inherit_factors(self, node: Node, output: Value) -> None:
        """Let each axis of an output grow in the same part as an input axis that has changed alike."""
        for axis, change in self.changes(output).items():
            for value in filter(None, node.operands):
                for source_axis, source_change in self.changes(value).items():
                    if source_change == change:
                        self.factors.setdefault((output, axis), self.factor(value, source_axis)._replace(axis=axis))

    def links(self, node: Node) -> Sequence[Link]:
        """Return which axes of a node's inputs run along which of its outputs, if all the ranks are known."""
        axes = axis_map_if_ranked(node.op, list(map(self.old, node.inputs)), list(map(self.old, node.outputs)))
        return () if axes is None else axes.links

    def infer(self, node: Node, resized: Iterable[Need] = ()) -> Sequence[ValueType] | None:
        """Return a node's new output types, with some inputs resized, or None if it fails."""
        operands = list(map(self.new, node.operands))
        for need in resized:
            operands[need.input] = with_sizes(operands[need.input], {need.axis: need.size})
        try:
            return infer_op(node.op, operands, NO_FACTS, [None] * len(node.outputs), self.findings.session).types
        except OpgraphError:
            return None

    def note(self, node: Node, index: int | None, axis: int | None = None) -> None:
        """Record that an input of a node holds the size: as the length of an axis or, without one, in its elements."""
        held_type = None if index is None else self.old(node.operands[index])
        entry = held_type if isinstance(held_type, TensorType) else None, set[int]()
        _, axes = self.findings.places.setdefault((node, index), entry)
        axes.update(() if axis is None else [axis])

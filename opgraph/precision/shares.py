"""Counts how much of a model is in float16: its weights, its multiply-accumulates and its nodes."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple, cast

import numpy as np

from opgraph import ops
from opgraph.analysis import Cost
from opgraph.analysis.costs.counting import walk_node_costs
from opgraph.analysis.sizes.requirements import with_named_dims
from opgraph.dims.atoms import Symbol
from opgraph.graph import Graph, Node
from opgraph.graph.node import parameter_op
from opgraph.types import Array, ElementType, TensorType
from opgraph.types.value_types import inner_tensor_type

_EXAMPLE_SIZE = 100  # This stands in for a size that no run has shown.


class Share(NamedTuple):
    """How much of something is in float16.

    Attributes:
        float16: The amount in float16.
        total: The amount in float16 and float32 together.
    """

    float16: int
    total: int

    @property
    def fraction(self) -> float:
        """The share as a number from 0 to 1. It is 1 if there is nothing to count."""
        return self.float16 / self.total if self.total else 1.0


def _share(amounts: Counter[ElementType | None]) -> Share:
    return Share(amounts[ElementType.FLOAT16], amounts[ElementType.FLOAT16] + amounts[ElementType.FLOAT32])


def all_nodes(graph: Graph) -> Iterator[Node]:
    """Yield the nodes of a graph and of its subgraphs."""
    for scope in graph.walk():
        yield from scope.nodes


def float_type(node: Node) -> ElementType | None:
    """Return whether a node computes in float16 or float32, going by its outputs or else by its inputs."""
    for value in *node.outputs, *node.operands:
        dtype = None if value is None else inner_tensor_type(value.local_type).dtype
        if dtype in (ElementType.FLOAT16, ElementType.FLOAT32):
            return dtype
    return None


def count_casts(graph: Graph) -> int:
    """Return the number of Cast and CastLike nodes."""
    return sum(node.op.is_a((ops.Cast, ops.CastLike)) for node in all_nodes(graph))


def share_of_nodes(graph: Graph) -> Share:
    """Count the nodes that compute with floats. Constants, casts and nodes that only read a shape are left out."""
    left_out = (ops.Constant, ops.Cast, ops.CastLike, ops.Shape, ops.Size)
    return _share(Counter(float_type(node) for node in all_nodes(graph) if not node.op.is_a(left_out)))


def share_of_weights(graph: Graph) -> Share:
    """Count the elements of the float constants, and of the inputs' defaults."""
    tensors = [node.op.value for node in all_nodes(graph) if isinstance(node.op, ops.Constant)]
    defaults = [parameter_op(value).default for value in graph.inputs]
    elements = Counter[ElementType | None]()
    for tensor in *tensors, *defaults:
        if tensor is not None:
            elements[tensor.dtype] += tensor.size
    return _share(elements)


def share_of_macs(graph: Graph, feed: Mapping[str, object]) -> Share:
    """Count the float multiply-accumulates of one run on these inputs. A node in a subgraph counts once."""
    graph = with_named_dims(graph)
    sizes: dict[str, int] = {}
    for value in graph.inputs:
        declared = parameter_op(value).type
        if value.name in feed and isinstance(declared, TensorType):
            axes = zip(declared.known_dims or (), np.shape(cast(Array, feed[value.name])))
            sizes |= {atom.name: size for dim, size in axes if isinstance(atom := dim.as_atom(), Symbol)}
    macs = Counter[ElementType | None]()
    for node, count in macs_by_node(graph, sizes).items():
        macs[float_type(node)] += count
    return _share(macs)


def macs_by_node(graph: Graph, sizes: Mapping[str, int]) -> dict[Node, int]:
    """Count the multiply-accumulates of each node at these sizes."""
    macs = Counter[Node]()
    for cost in walk_node_costs(Cost(graph).nodes):
        if cost.macs_dim is not None and not cost.bodies:
            at = {name: sizes.get(name, _EXAMPLE_SIZE) for name in cost.macs_dim.symbols}
            macs[cost.node] += max(cost.macs_dim.evaluate(at) or 0, 0)
    return macs

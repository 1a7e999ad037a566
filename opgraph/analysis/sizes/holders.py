"""Finds the constants that hold an input size, such as Reshape targets, position tables and masks.

That a constant has the same number as the size proves nothing. So the model is inferred twice: at sizes at which it
runs, and with one size made larger. Wherever a node then fails, or ignores the change, the constant at fault is noted
and the walk goes on as if it had been corrected. Take `x` of shape `[1, 7, 16]`, whose 7 becomes 14:

    a = Reshape(x, [1, 7, 4, 4])      The target holds the size. `a` is taken to be [1, 14, 4, 4].
    b = Expand(zero, [7, 1, 1])       No input has changed, so nothing happens yet.
    c = Add(a, b)                     `b` would need 14 rows. Going back from there leads to the shape of the Expand.
    d = MatMul(c, weights)            This runs, so the weights are not listed, even if they have 7 columns.

A tensor that had to grow, as `b` did, may have other users. So the walk is repeated until it finds nothing new.
`forward_walk` does the walk, `blame` goes back from a tensor, and `grown_types` has the state that they share.
"""

from collections.abc import Mapping
from typing import NamedTuple

from opgraph.analysis.sizes.forward_walk import ForwardWalk
from opgraph.analysis.sizes.grown_types import Findings, Places
from opgraph.dims.keys import NamedSizes
from opgraph.graph import Graph, Node, Value
from opgraph.graph.node import parameter_op
from opgraph.types import TensorType
from opgraph.types.value_types import map_dims

_MAX_SYMBOLS_WITHOUT_TRIAL = 3  # With more, one walk for all of them first shows whether any place holds one.


class Holder(NamedTuple):
    """A place in a model that holds input sizes as numbers, and has to change if they do.

    Attributes:
        symbols: The names of those sizes.
        node: The node that uses the numbers.
        tensor: The input of the node that holds them, or None if it is the node itself, as in a pooling's kernel.
        type: The type of that input.
        axes: The axes of that input whose lengths follow from the sizes. There are none if its elements are the sizes,
            as in the target of a Reshape.
    """

    symbols: tuple[str, ...]
    node: Node
    tensor: Value | None
    type: TensorType | None
    axes: tuple[int, ...]


def find_holders(graph: Graph, sizes: Mapping[str, int], larger: Mapping[str, int]) -> list[Holder]:
    """Return every place in a model that holds one of some input sizes, in the order of the nodes.

    Args:
        graph: The model, whose input dims all have names. It is not changed.
        sizes: A size for each symbol, at which the model runs.
        larger: For each symbol to look for, a multiple of its size.

    Raises:
        OpgraphError: If the model does not run at `sizes`.
    """
    fixed = graph.clone()
    fixed.assume(sizes)
    reference = fixed.infer(hints=False)
    declared = {copy: parameter_op(value).type for copy, value in zip(fixed.inputs, graph.inputs)}

    def find_places(changed: Mapping[str, int]) -> Places:
        new_sizes = NamedSizes({**sizes, **changed})
        inputs = {value: map_dims(x, lambda dim: dim.substitute(new_sizes)) for value, x in declared.items()}
        findings = Findings()
        required_count = -1
        while required_count < len(findings.required):
            required_count = len(findings.required)
            ForwardWalk(reference, inputs, findings, {}).run()
        return findings.places

    if len(larger) > _MAX_SYMBOLS_WITHOUT_TRIAL and not find_places(larger):
        return []
    holders: dict[tuple[Node, int | None], Holder] = {}
    for name, size in larger.items():
        for (node, index), (held_type, axes) in find_places({name: size}).items():
            tensor = None if index is None else node.operands[index]
            input_type = declared.get(tensor) if tensor else None
            if isinstance(input_type, TensorType) and not all(input_type.dims[axis].is_static for axis in axes):
                continue  # That input has a symbol of its own, which only has to be equal.
            known = holders.get((node, index), Holder((), node, tensor, held_type, ()))
            holders[node, index] = known._replace(
                symbols=(*known.symbols, name), axes=tuple(sorted({*known.axes, *axes}))
            )
    order = {node: position for position, node in enumerate(n for nested in fixed.walk() for n in nested.nodes)}
    return sorted(holders.values(), key=lambda holder: order.get(holder.node, len(order)))

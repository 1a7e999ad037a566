"""The two tables of rules. The entries that match an op are tried in order, and each returns None if it does not apply.

A function in `RULES` builds nodes of the static model. It takes the `Builder`, the old node, and a `Padded` or None for
each input, and returns a `Padded` for each output. The real shapes and size inputs come from the old node, through
`builder.sizes.dims_of` and `elements_of`. It is tried before the op's description of its axes.

A function in `REWRITES` is like a decomposition. It takes the `RealSizes` and the old node, and builds equivalent nodes
on the old node's inputs, with symbolic shapes. Those are then converted in turn, so it need not think of padding. It is
tried only if the description of the axes is not enough.
"""

from collections.abc import Callable, Sequence

from opgraph.dims import Dim
from opgraph.graph import Node, Op, Value
from opgraph.graph.op_table import OpTable
from opgraph.transforms.static.builder import Builder
from opgraph.transforms.static.padded import Padded

RULES: OpTable[Callable[..., Padded | Sequence[Padded] | None]] = OpTable()
REWRITES: OpTable[Callable[..., Value | Sequence[Value] | None]] = OpTable()


def register_lowering(op_class: type[Op], lowering: Callable[..., Value | Sequence[Value] | None]) -> None:
    """Use a function from `conversion.lowerings`, which takes the op and its inputs, as a rewrite."""
    REWRITES.add([op_class], lambda _sizes, node: lowering(node.op, *node.inputs))


def output_dims(builder: Builder, node: Node, index: int = 0) -> tuple[Dim, ...]:
    """Return the real shape of an output. The converter has checked that it is a formula of the inputs' sizes."""
    dims = builder.sizes.dims_of(node.outputs[index])
    assert dims is not None
    return dims

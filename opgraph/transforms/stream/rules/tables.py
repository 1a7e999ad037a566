"""The two tables of rules. The entries that match an op are tried in order, and each returns None if it does not apply.

A function in `RULES` builds nodes of the step. It takes the `Builder`, the old node, and a `Converted` or None for each
input, and returns a `Converted` for each output. It may raise `CannotStream` to give a reason.

A function in `REWRITES` is like a decomposition. It takes the old node, and builds equivalent nodes on that node's
inputs, which are then converted in turn.
"""

from collections.abc import Callable, Sequence

from opgraph.graph import Node, Value
from opgraph.graph.op_table import OpTable
from opgraph.transforms.stream.streamed import Converted

RULES: OpTable[Callable[..., Converted | Sequence[Converted] | None]] = OpTable()
REWRITES: OpTable[Callable[[Node], Value | Sequence[Value] | None]] = OpTable()

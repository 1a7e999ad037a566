"""The table of the lowerings that serve every format."""

from collections.abc import Callable, Sequence

from opgraph.graph import Value
from opgraph.graph.op_table import OpTable

Made = Value | Sequence[Value]
Lowering = Callable[..., Made | None]

COMMON: OpTable[Lowering] = OpTable()

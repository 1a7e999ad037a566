"""The table of the lowerings that serve every format."""

from collections.abc import Callable, Sequence

from opgraph.dims import Dim, symbol
from opgraph.graph import Target, Value
from opgraph.graph.op_table import OpTable
from opgraph.ops.building.formulas import PLAIN_OPSET, FormulaBuilder

Outputs = Value | Sequence[Value]
Lowering = Callable[..., Outputs | None]

COMMON_LOWERINGS: OpTable[Lowering] = OpTable()


# Formulas of a tensor's sizes, as nodes.


class SizeFormulas:
    """Formulas of an image's dims, computed from its own shape whatever is known of them."""

    def __init__(self, x: Value, rank: int) -> None:
        known = x.shape.known_dims or [None] * rank
        self.dims = tuple(
            dim if dim is not None and dim.is_static else symbol(f"d{axis}", 1 if axis > 1 else 0)
            for axis, dim in enumerate(known)
        )
        self._builder = FormulaBuilder(Target({"": PLAIN_OPSET}))
        self._builder.offer(x, self.dims)
        self.vector = self._builder.vector

    def scalar(self, dim: Dim | int) -> Value:
        return self._builder.tensor([dim], ())

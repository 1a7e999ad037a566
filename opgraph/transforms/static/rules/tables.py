"""The tables of rules. The entries that match an op are tried in order, and each returns None if it does not apply.

A function in `RULES` builds nodes of the static model. It takes the `Builder`, the old node, and a `Padded` or None for
each input, and returns a `Padded` for each output. The real shapes and size inputs come from the old node, through
`builder.sizes.dims_of` and `elements_of`. It is tried before the op's description of its axes.

A function in `REWRITES` is like a decomposition. It takes the `RealSizes` and the old node, and builds equivalent nodes
on the old node's inputs, with symbolic shapes. Those are then converted in turn, so it need not think of padding. It is
tried only if the description of the axes is not enough.

A function in `FLOW_RULES` is for an op on subgraphs, sequences or optionals. It takes the current `Conversion`
and the old node, and returns the new form of each output. It is tried before everything else, and so can also
replace a node that has no padding and would otherwise be copied.
"""

import importlib
from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias

from opgraph.dims import Dim
from opgraph.graph import Node, Op, Value
from opgraph.graph.op_table import OpTable
from opgraph.transforms.static.builder import Builder
from opgraph.transforms.static.by_factors import PaddingLeaks
from opgraph.transforms.static.containers import StaticValue
from opgraph.transforms.static.padded import Padded

Converted: TypeAlias = StaticValue | PaddingLeaks
"""The new form of a value, or the reason why it has none. That is an error only once the value is used."""


class Conversion(Protocol):
    """The `Converter`, as a function in `FLOW_RULES` sees it. The methods are documented there."""

    builder: Builder

    def get(self, old: Value) -> StaticValue: ...

    def padded(self, old: Value) -> Padded: ...

    def stand_in(self, x: Padded) -> Value: ...

    def convert(self, outputs: Sequence[Value], only_if: Value | None = None) -> list[Converted]: ...


FLOW_RULES: OpTable[Callable[[Conversion, Node], Sequence[Converted] | None]] = OpTable()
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


def load_contrib_rules() -> None:
    """Add the rules for ONNX Runtime's contrib ops. They import the `onnx` package, which `import opgraph` must not."""
    for name in "contrib", "group_query":
        importlib.import_module(f"{__package__}.{name}")

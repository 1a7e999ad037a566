"""What the exporters of ops work with."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from opgraph.conversion.lowerings.common import Lowering
from opgraph.conversion.target import Illegality
from opgraph.errors import FormatError
from opgraph.formats.openvino.attributes import ToXml
from opgraph.graph import Graph, Node, Op, Value
from opgraph.graph.op_table import OpTable

_E = TypeVar("_E", bound=Callable[..., "Spec"])
Port = tuple[Value, Mapping[str, object]]  # of a body, with the attributes of its entry in the port map
BROADCAST = {"auto_broadcast": "numpy"}
LOWERINGS: OpTable[Lowering] = OpTable()
"""Those that lead to one of OpenVINO's layers, or around a corner in which it means something else."""


class Body(NamedTuple):
    """A subgraph of a layer."""

    prefix: str  # of the XML tags
    graph: Graph
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    back_edges: Sequence[tuple[int, int]] | None = None  # from an output to an input


class Spec(NamedTuple):
    """One layer. Its inputs may be new values, whose nodes are then written too."""

    type: str
    opset: int
    inputs: Sequence[Value]
    data: Mapping[str, object] = {}
    spare_outputs: Sequence[str] = ()  # the precisions of outputs that the layer has after the node's
    bodies: Sequence[Body] = ()


_EXPORTERS: OpTable[Callable[..., Spec]] = OpTable()


def exports(*kinds: type[Op]) -> Callable[[_E], _E]:
    """An exporter takes the op and its inputs. It raises a `FormatError` where no one layer is that op."""
    return _EXPORTERS.register(*kinds)


def spec_of(node: Node) -> Spec:
    if (exporter := _EXPORTERS.exact(type(node.op))) is None:
        raise FormatError("OpenVINO has no such layer")
    return exporter(node.op, *node.operands)


_Check = Callable[[Node], Illegality | None]
_CHECKS: OpTable[_Check] = OpTable()


def checks(*kinds: type[Op]) -> Callable[[_Check], _Check]:
    """A check objects to a node whose layer OpenVINO would reject, or compute wrongly, for some inputs.

    It applies only to nodes that were not read from IR. Those that were read are written back as they came.
    """
    return _CHECKS.register(*kinds)


def objection_to_new(node: Node) -> Illegality | None:
    objections = (check(node) for check in _CHECKS.matching(node.op))
    return next((found for found in objections if found is not None), None)


def lacks(what: str) -> FormatError:
    return FormatError(f"OpenVINO has no {what}")


def visited(op: Op, names: Mapping[str, str], also: tuple[str, ...] = ()) -> dict[str, Any]:
    """The fields under their names in IR. Any other, but for those in `also`, must have its default."""
    visitor = ToXml(names)
    op.visit_attributes(visitor)
    for name in visitor.unspoken:
        if name not in also:
            raise lacks(f"counterpart of its attribute {name!r}")
    return visitor.data

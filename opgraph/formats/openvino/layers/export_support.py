"""The tables of exporters, checks and lowerings for OpenVINO IR, and the records that exporters return.

An *exporter* takes an op and its input values, and returns a `LayerSpec`: the one OpenVINO layer that computes the
node's outputs. If no layer does, it raises a `FormatError`. The legalizer then tries the op's *lowerings*, which are
rewrites into other ops, and shows the error's message to the user only if none helps. For example:

    @register_exporter(ops.Pow)
    def _export_pow(op, base, exponent):
        if base.dtype is not exponent.dtype:
            raise openvino_has_no("power of mixed element types")
        return LayerSpec("Power", 1, [base, exponent], NUMPY_BROADCAST)

An exporter runs once to test whether a node can be written and again to write it, so it must not modify the graph.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from opgraph.conversion.lowerings.common import Lowering
from opgraph.conversion.target import Illegality
from opgraph.errors import FormatError
from opgraph.formats.openvino.attributes import AttributeCollector
from opgraph.graph import Graph, Node, Op, Value
from opgraph.graph.op_table import OpTable

NUMPY_BROADCAST = {"auto_broadcast": "numpy"}
"""The attribute with which an elementwise layer broadcasts its inputs as ONNX does."""


class PortMapEntry(NamedTuple):
    """One line of a *port map*, which ties an input or output of a subgraph to a port of the layer that contains it.

    Attributes:
        value: The input or output, inside the subgraph.
        attributes: The entry's XML attributes, chiefly `external_port_id`. The writer adds `internal_layer_id`.
    """

    value: Value
    attributes: Mapping[str, object]


class BodySpec(NamedTuple):
    """The description of a *body*, which is a subgraph of an If or Loop layer.

    Attributes:
        tag_prefix: What precedes "body" and "port_map" in the XML tags: "then_" or "else_", or nothing for a Loop.
        graph: The subgraph.
        inputs: The values that become the body's Parameter layers.
        outputs: The values that become its Result layers.
        back_edges: For a Loop, the pairs of an index into `outputs` and one into `inputs` where the output of one
            iteration is the input of the next.
    """

    tag_prefix: str
    graph: Graph
    inputs: Sequence[PortMapEntry]
    outputs: Sequence[PortMapEntry]
    back_edges: Sequence[tuple[int, int]] | None = None


class LayerSpec(NamedTuple):
    """The description of one layer to write, whose outputs are those of the node being exported.

    Attributes:
        type: The layer's type, such as "Multiply".
        opset: The OpenVINO opset that defines this version of the layer.
        inputs: The layer's inputs. They may be values that the exporter has built, whose nodes are then written too.
        attributes: The contents of the layer's `<data>` element, as Python values.
        unused_outputs: The element types, in the notation of ports ("FP32"), of any outputs that the layer has after
            those of the node.
        bodies: The layer's subgraphs.
    """

    type: str
    opset: int
    inputs: Sequence[Value]
    attributes: Mapping[str, object] = {}
    unused_outputs: Sequence[str] = ()
    bodies: Sequence[BodySpec] = ()


_Exporter = TypeVar("_Exporter", bound=Callable[..., LayerSpec])
_Check = Callable[[Node], Illegality | None]

_EXPORTERS: OpTable[Callable[..., LayerSpec]] = OpTable()
_CHECKS: OpTable[_Check] = OpTable()
LOWERINGS: OpTable[Lowering] = OpTable()
"""The lowerings that only OpenVINO uses: they lead to one of its layers, or avoid a case that it computes otherwise."""


def register_exporter(*op_classes: type[Op]) -> Callable[[_Exporter], _Exporter]:
    """Return a decorator that makes a function the exporter of exactly these classes, not of their subclasses."""
    return _EXPORTERS.register(*op_classes)


def export_node(node: Node) -> LayerSpec:
    """Return the layer that computes a node.

    Raises:
        FormatError: If the op has no exporter, or no one layer computes this node.
    """
    exporter = _EXPORTERS.exact(type(node.op))
    if exporter is None:
        raise FormatError("OpenVINO has no such layer")
    return exporter(node.op, *node.operands)


def register_check(*op_classes: type[Op]) -> Callable[[_Check], _Check]:
    """Return a decorator that adds a check for these classes and their built-in subclasses.

    A *check* returns an `Illegality` for a node whose layer OpenVINO would reject, or compute wrongly, for some inputs.
    Unlike an exporter's refusal, it does not apply to nodes that were read from IR, which are written as they came.
    """
    return _CHECKS.register(*op_classes)


def run_checks(node: Node) -> Illegality | None:
    """Return the first illegality that a check finds in the node, or None."""
    for check in _CHECKS.matching(node.op):
        illegality = check(node)
        if illegality is not None:
            return illegality
    return None


def openvino_has_no(feature: str) -> FormatError:
    """Return the error with which an exporter refuses a node. `feature` completes the sentence "OpenVINO has no"."""
    return FormatError(f"OpenVINO has no {feature}")


def export_attributes(op: Op, xml_names: Mapping[str, str], ignore: tuple[str, ...] = ()) -> dict[str, Any]:
    """Return the op's attributes under their names in IR, and make sure that none is lost.

    Args:
        op: The op being exported.
        xml_names: The name in IR of each attribute to return.
        ignore: Other attributes that may have any value, because the caller handles them or they have no effect.

    Raises:
        FormatError: If any further attribute differs from its default.
    """
    collector = AttributeCollector(xml_names)
    op.visit_attributes(collector)
    for name in collector.unmapped:
        if name not in ignore:
            raise openvino_has_no(f"counterpart of its attribute {name!r}")
    return collector.layer_attributes

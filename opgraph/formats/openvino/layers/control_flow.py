"""If, Loop and TensorIterator. A port map ties the layers of a body to the ports of the layer that holds it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from opgraph import ops
from opgraph.formats.openvino.layers.export_support import Body, Port, Spec, exports, lacks
from opgraph.formats.openvino.layers.import_support import Layer, Made, UnsupportedError, attribute, imports, make, need
from opgraph.graph import Graph, Value, constant, parameter
from opgraph.graph.adoption import make_placeholder
from opgraph.graph.graph import raw_graph
from opgraph.graph.node import raw_node
from opgraph.ops.building.constants import int64_constant
from opgraph.ops.building.helpers import as_scalar
from opgraph.ops.tensors.slicing import END_OF_AXIS
from opgraph.types import ElementType, Tensor, TensorType

_Entry = Mapping[str, str]


def _entries(layer: Layer, tag: str, side: str) -> list[_Entry]:
    return [entry.attrib for entry in layer.element.iterfind(f"{tag}/{side}")]


def _position(layer: Layer, entry: _Entry, side: str) -> int:
    """Where the port stands among the inputs or the outputs. Some files number an If's outputs from 0."""
    ids, wanted = [port.get("id") for port in layer.element.iterfind(f"{side}/port")], entry.get("external_port_id")
    return ids.index(wanted) if wanted in ids else range(len(ids))[attribute(entry, "external_port_id", "int")]


def _body(layer: Layer, tag: str) -> Element:
    body = layer.element.find(tag)
    if body is None:
        raise UnsupportedError
    return body


def _own(value: Value) -> Value:
    """A subgraph's output needs a node of its own, and one for each time that it is an output."""
    return make(ops.Identity(), value)


def _graph(inputs: Sequence[Value], outputs: Sequence[Value], name: str, captured: Mapping[Value, Value]) -> Graph:
    seen = {*inputs, *captured.values()}
    results = []
    for value in outputs:
        results.append(_own(value) if value in seen else value)
        seen.add(value)
    return raw_graph(inputs, results, name, [], {inner: outer for outer, inner in captured.items()})


def _captured(outer: Value, captured: dict[Value, Value]) -> Value:
    if outer not in captured:
        captured[outer] = make_placeholder(outer)
    return captured[outer]


def _branch(layer: Layer, side: str) -> Graph:
    captured: dict[Value, Value] = {}
    given = {
        entry.get("internal_layer_id", ""): _captured(layer.inputs[_position(layer, entry, "input")], captured)
        for entry in _entries(layer, f"{side}_port_map", "input")
    }
    results = layer.read_body(_body(layer, f"{side}_body"), given)
    entries = {_position(layer, entry, "output"): entry for entry in _entries(layer, f"{side}_port_map", "output")}
    return _graph(
        [], [results[entries[at]["internal_layer_id"]][0] for at in range(len(layer.results))], side, captured
    )


@imports("If")
def _read_if(layer: Layer) -> Made:
    op = ops.If(then_branch=_branch(layer, "then"), else_branch=_branch(layer, "else"))
    return make(op, layer.inputs[0], outputs=len(layer.results))


def _outside(inner: Sequence[Value], first: int) -> list[Port]:
    return [(value, {"external_port_id": at}) for at, value in enumerate(inner, first)]


@exports(ops.If)
def _write_if(op: ops.If, condition: Value, *captured: Value) -> Spec:
    if condition.tensor_type.values:
        raise lacks("use for a branch that is never taken")
    inputs, bodies = [condition], []
    for prefix, graph in ("then_", op.then_branch), ("else_", op.else_branch):
        bodies.append(Body(prefix, graph, _captures(graph, inputs), []))
    outputs = [body._replace(outputs=_outside(body.graph.outputs, len(inputs))) for body in bodies]
    return Spec("If", 8, inputs, bodies=outputs)


def _captures(graph: Graph, inputs: list[Value]) -> list[Port]:
    """Add what a body captures to the layer's inputs. Constants stay out: the writer puts them into the body."""
    pairs = [pair for pair in zip(graph.placeholders, graph.captures) if captured_tensor(pair[0]) is None]
    entries = _outside([inner for inner, _ in pairs], len(inputs))
    inputs += [outer for _, outer in pairs]
    return entries


def captured_tensor(value: Value) -> Tensor | None:
    """The constant that a placeholder stands for, however far out that is."""
    while (graph := value.node.graph) is not None and value in graph.placeholders:
        value = graph.captures[graph.placeholders.index(value)]
    return value.tensor


class _Slicing(NamedTuple):
    """How a loop goes along an axis, `size` elements in each trip."""

    axis: int
    size: int
    is_backward: bool

    @classmethod
    def of(cls, entry: _Entry) -> "_Slicing":
        start, end, stride, size = (attribute(entry, *each) for each in _SLICING)
        need(abs(stride) == size > 0 and (start, end) == ((0, -1) if stride > 0 else (-1, 0)))
        return cls(attribute(entry, "axis", "int"), size, stride < 0)

    def trips(self, x: Value) -> Value:
        return make(
            ops.Div(), make(ops.Gather(), make(ops.Shape(), x), int64_constant(self.axis)), int64_constant(self.size)
        )

    def part(self, x: Value, trip: Value) -> Value:
        first = make(ops.Mul(), trip, int64_constant(-self.size if self.is_backward else self.size))
        offsets = range(-self.size, 0) if self.is_backward else range(self.size)
        return make(ops.Gather(axis=self.axis), x, make(ops.Add(), first, int64_constant(offsets)))

    def joined(self, stack: Value, item: TensorType) -> Value:
        need(item.known_dims)
        axis = self.axis % item.rank
        if self.is_backward:
            stack = make(
                ops.Slice(),
                stack,
                int64_constant([-1]),
                int64_constant([-(2**63)]),
                int64_constant([0]),
                int64_constant([-1]),
            )
        order = (*range(1, axis + 1), 0, *range(axis + 1, item.rank + 1))
        moved = make(ops.Transpose(perm=order), stack) if axis else stack
        if item.dims[axis] == 1:
            return make(ops.Squeeze(), moved, int64_constant([axis + 1]))
        merged = make(ops.ReduceProd(), make(ops.Shape(start=axis, end=axis + 2), moved))
        shape = make(
            ops.Concat(axis=0), make(ops.Shape(end=axis), moved), merged, make(ops.Shape(start=axis + 2), moved)
        )
        return make(ops.Reshape(allowzero=True), moved, shape)


_SLICING = (("start", "int", 0), ("end", "int", -1), ("stride", "int", 1), ("part_size", "int", 1))


def _limits(layer: Layer, counts: Sequence[Value]) -> tuple[Value, Value]:
    """The trip limit and the first condition. A Loop's -1 is no limit."""
    if layer.type == "TensorIterator":
        need(counts)
        return counts[0], constant(True)
    limit = layer.single(0, ElementType.INT64)
    if layer.array(0) is None or layer.numbers(0)[0] < 0:
        limit = make(ops.Where(), make(ops.Equal(), limit, int64_constant(-1)), int64_constant(2**63 - 1), limit)
    return make(ops.Min(), limit, *counts) if counts else limit, layer.single(1)


def _trip_number(body: Element, entry: _Entry, trip: Value) -> Value:
    """In the element type and the rank that the body declares."""
    declared = (x.find("data") for x in body.iterfind("layers/layer") if x.get("id") == entry.get("internal_layer_id"))
    data = next((found.attrib for found in declared if found is not None), {})
    number = (
        trip if attribute(data, "element_type") == "i64" else make(ops.Cast(to=attribute(data, "element_type")), trip)
    )
    return make(ops.Reshape(), number, int64_constant([1])) if attribute(data, "shape").strip("[] ") else number


@imports("Loop", "TensorIterator")
def _read_loop(layer: Layer) -> Made:
    body, trip, going = _body(layer, "body"), parameter("trip", "int64", []), parameter("going", "bool", [])
    updates = {edge.get("to-layer", ""): edge.get("from-layer", "") for edge in _entries(layer, "back_edges", "edge")}
    captured, given, initial, counts = dict[Value, Value](), dict[str, Value](), dict[str, Value](), []
    for entry in sorted(_entries(layer, "port_map", "input"), key=lambda entry: "purpose" not in entry):
        inner = entry.get("internal_layer_id", "")
        if entry.get("purpose") == "current_iteration":
            given[inner] = _trip_number(body, entry, trip)
            continue
        if inner in given:  # the trip number, which some files also list as an input
            continue
        at = _position(layer, entry, "input")
        if "axis" in entry:
            counts.append(_Slicing.of(entry).trips(layer.inputs[at]))
            given[inner] = _Slicing.of(entry).part(_captured(layer.inputs[at], captured), trip)
        elif inner in updates:
            given[inner], initial[inner] = parameter(f"carried{len(initial)}", layer.ports[at].dtype), layer.inputs[at]
        else:
            given[inner] = _captured(layer.inputs[at], captured)
    results, carried = layer.read_body(body, given), [updates[inner] for inner in initial]
    condition, outputs = going, {}
    for entry in _entries(layer, "port_map", "output"):
        if entry.get("purpose") == "execution_condition":
            condition = make(ops.Reshape(), results[entry["internal_layer_id"]][0], int64_constant([]))
        else:
            outputs[_position(layer, entry, "output")] = entry
    stacks = [at for at, entry in outputs.items() if "axis" in entry or entry["internal_layer_id"] not in carried]
    inner_outputs = [results[inner][0] for inner in (*carried, *(outputs[at]["internal_layer_id"] for at in stacks))]
    graph = _graph([trip, going, *(given[inner] for inner in initial)], [condition, *inner_outputs], "body", captured)
    made = raw_node(ops.Loop(body=graph), [*_limits(layer, counts), *initial.values()], len(inner_outputs)).outputs

    def output(at: int) -> Value:
        entry = outputs[at]
        if at not in stacks:
            return _own(made[carried.index(entry["internal_layer_id"])])
        stack, item = made[len(carried) + stacks.index(at)], results[entry["internal_layer_id"]][1]
        if "axis" in entry:
            return _Slicing.of(entry).joined(stack, item)
        return make(ops.Gather(), stack, int64_constant(-1))

    return tuple(map(output, range(len(layer.results))))


@exports(ops.Loop)
def _write_loop(op: ops.Loop, limit: Value | None = None, condition: Value | None = None, *rest: Value) -> Spec:
    graph = op.body
    (trip, going, *states), (goes_on, *results) = graph.inputs, graph.outputs
    trips = int64_constant(-1)
    if limit is not None:  # exporters write a huge one for none, and OpenVINO would reserve room for all those trips
        trips = ops.Where()(as_scalar(limit) >= END_OF_AXIS, -1, ops.Max()(as_scalar(limit), 0))
    inputs = [trips, constant(True) if condition is None else as_scalar(condition), *rest[: len(states)]]
    inputs.append(constant(np.ones([1] * len(going.shape), bool)))  # the body runs only while it is true
    # These two come first, as OpenVINO does not renumber them when it removes other inputs and outputs of the body.
    inward: list[Port] = [(trip, {"external_port_id": -1, "purpose": "current_iteration"})]
    inward += [*_outside([*states, going], 2), *_captures(graph, inputs)]
    outward: list[Port] = [(goes_on, {"external_port_id": -1, "purpose": "execution_condition"})]
    outward += _outside(results[: len(states)], len(inputs))
    for at, item in enumerate(results[len(states) :], len(inputs) + len(states)):
        along = {"axis": 0, "start": 0, "end": -1, "stride": 1, "part_size": 1}
        outward.append((ops.Unsqueeze()(item, [0]), {"external_port_id": at} | along))
    back_edges = [(at, at) for at in range(1, len(states) + 1)]
    return Spec("Loop", 5, inputs, bodies=[Body("", graph, inward, outward, back_edges)])

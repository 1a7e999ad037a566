"""Importers and exporters for OpenVINO's If, Loop and TensorIterator.

An ONNX subgraph may use any value of the graphs around it. OpenVINO's subgraphs, called *bodies*, may not: all that
they need is an input of the layer. A *port map* ties the Parameter and Result layers inside a body to the ports of
the layer outside, and a loop's *back edges* lead from a Result of one iteration to a Parameter of the next:

    <port_map>
      <input external_port_id="2" internal_layer_id="0"/>             input port 2 feeds the body's layer 0
      <input external_port_id="3" internal_layer_id="1" axis="1"/>    each iteration gets a slice of input port 3
      <output external_port_id="4" internal_layer_id="7"/>            output port 4 is layer 7's last value
    </port_map>
    <back_edges><edge from-layer="7" to-layer="0"/></back_edges>

In a `Graph`, a subgraph *captures* the outer values that it uses, and has a *placeholder* that stands for each. So the
importers turn a body's inputs into captures, and the exporters turn captures into inputs of the layer.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from opgraph import ops
from opgraph.conversion.lowerings.common import INT64_MAX, INT64_MIN
from opgraph.formats.openvino.attributes import read_attribute
from opgraph.formats.openvino.layers.export_support import (
    BodySpec,
    LayerSpec,
    PortMapEntry,
    openvino_has_no,
    register_exporter,
)
from opgraph.formats.openvino.layers.import_support import (
    Outputs,
    ParsedLayer,
    UnsupportedLayerError,
    apply_op,
    register_importer,
    require_supported,
)
from opgraph.graph import Graph, Value, constant, parameter
from opgraph.graph.adoption import make_placeholder
from opgraph.graph.graph import raw_graph
from opgraph.graph.node import raw_node
from opgraph.ops.building.constants import int64_constant
from opgraph.ops.building.helpers import (
    as_scalar,
)
from opgraph.ops.tensors.slicing import END_OF_AXIS
from opgraph.types import ElementType, Tensor, TensorType

_Entry = Mapping[str, str]
"""The XML attributes of one entry of a port map, or of one back edge."""

_NO_TRIP_LIMIT = -1  # As a Loop layer's trip count, this leaves it to the condition to end the loop.
_NO_PORT = -1  # As an `external_port_id`, this marks an entry that is tied to no port of the layer.


def _read_entries(layer: ParsedLayer, path: str) -> list[_Entry]:
    """Return the entries at a path below the layer's element, such as "port_map/input"."""
    return [entry.attrib for entry in layer.element.iterfind(path)]


def _port_index(layer: ParsedLayer, entry: _Entry, side: str) -> int:
    """Return the position of an entry's port among the layer's inputs or outputs. `side` is "input" or "output"."""
    port_ids = [port.get("id") for port in layer.element.iterfind(f"{side}/port")]
    if entry.get("external_port_id") in port_ids:
        return port_ids.index(entry.get("external_port_id"))
    # Some files give an If's outputs by position instead. Indexing a range checks that the position exists.
    positions = range(len(port_ids))
    position: int = positions[read_attribute(entry, "external_port_id", "int")]
    return position


def _find_body(layer: ParsedLayer, tag: str) -> Element:
    body = layer.element.find(tag)
    if body is None:
        raise UnsupportedLayerError
    return body


def _capture(outer: Value, placeholders: dict[Value, Value]) -> Value:
    """Return the placeholder for an outer value, which is added to `placeholders` on first use."""
    if outer not in placeholders:
        placeholders[outer] = make_placeholder(outer)
    return placeholders[outer]


def _make_subgraph(
    name: str, inputs: Sequence[Value], outputs: Sequence[Value], placeholders: Mapping[Value, Value]
) -> Graph:
    """Return the subgraph that computes `outputs`. `placeholders` has the placeholder for each captured value."""
    # Each output of a subgraph needs a node of its own, so one that is an input or an earlier output gets a copy.
    taken = {*inputs, *placeholders.values()}
    distinct_outputs = []
    for value in outputs:
        distinct_outputs.append(apply_op(ops.Identity(), value) if value in taken else value)
        taken.add(value)
    captures = {placeholder: outer for outer, placeholder in placeholders.items()}
    return raw_graph(inputs, distinct_outputs, name, [], captures)


@register_importer("If")
def _import_if(layer: ParsedLayer) -> Outputs:
    """The first input is the condition. The others feed the branches, which capture them instead."""
    op = ops.If(then_branch=_import_branch(layer, "then"), else_branch=_import_branch(layer, "else"))
    return apply_op(op, layer.inputs[0], outputs=len(layer.output_types))


def _import_branch(layer: ParsedLayer, branch: str) -> Graph:
    """Return the "then" or "else" branch of an If layer, with its outputs in the order of the layer's."""
    placeholders: dict[Value, Value] = {}
    parameters = {}
    for entry in _read_entries(layer, f"{branch}_port_map/input"):
        outer = layer.inputs[_port_index(layer, entry, "input")]
        parameters[entry.get("internal_layer_id", "")] = _capture(outer, placeholders)
    results = layer.read_body(_find_body(layer, f"{branch}_body"), parameters)

    entries = {
        _port_index(layer, entry, "output"): entry for entry in _read_entries(layer, f"{branch}_port_map/output")
    }
    outputs = []
    for index in range(len(layer.output_types)):
        value, _ = results[entries[index]["internal_layer_id"]]
        outputs.append(value)
    return _make_subgraph(branch, [], outputs, placeholders)


class _Slicing(NamedTuple):
    """How a loop takes an input apart along an axis, or puts an output together.

    Attributes:
        axis: The axis, which each slice keeps.
        size: The number of elements along it in each iteration.
        is_backward: Whether the first iteration has the last slice.
    """

    axis: int
    size: int
    is_backward: bool

    @classmethod
    def from_entry(cls, entry: _Entry) -> "_Slicing":
        """Read a port map entry that has an `axis`. Its slices must cover the whole axis, without gaps or overlaps."""
        start = read_attribute(entry, "start", "int", 0)
        end = read_attribute(entry, "end", "int", -1)
        stride = read_attribute(entry, "stride", "int", 1)
        size = read_attribute(entry, "part_size", "int", 1)
        whole_axis = (0, -1) if stride > 0 else (-1, 0)
        require_supported(size > 0 and abs(stride) == size and (start, end) == whole_axis)
        return cls(read_attribute(entry, "axis", "int"), size, stride < 0)

    def count_slices(self, x: Value) -> Value:
        """Return the number of iterations that it takes to go through `x`."""
        length = apply_op(ops.Gather(), apply_op(ops.Shape(), x), int64_constant(self.axis))
        return apply_op(ops.Div(), length, int64_constant(self.size))

    def take_slice(self, x: Value, iteration: Value) -> Value:
        """Return the slice of `x` for an iteration. Going backward uses negative indices, so it needs no length."""
        base = apply_op(ops.Mul(), iteration, int64_constant(-self.size if self.is_backward else self.size))
        offsets = range(-self.size, 0) if self.is_backward else range(self.size)
        return apply_op(ops.Gather(axis=self.axis), x, apply_op(ops.Add(), base, int64_constant(offsets)))

    def concatenate(self, stack: Value, slice_type: TensorType) -> Value:
        """Return the slices joined along the axis, given ONNX's scan output, which stacks them on a new first axis."""
        require_supported(slice_type.known_dims)
        axis = self.axis % slice_type.rank
        if self.is_backward:
            start, end, first_axis, step = (int64_constant([number]) for number in (-1, INT64_MIN, 0, -1))
            stack = apply_op(ops.Slice(), stack, start, end, first_axis, step)
        # The axis of the iterations moves to just before `axis`, and the two are merged.
        if axis:
            order = (*range(1, axis + 1), 0, *range(axis + 1, slice_type.rank + 1))
            stack = apply_op(ops.Transpose(perm=order), stack)
        if slice_type.dims[axis] == 1:
            return apply_op(ops.Squeeze(), stack, int64_constant([axis + 1]))
        merged_size = apply_op(ops.ReduceProd(), apply_op(ops.Shape(start=axis, end=axis + 2), stack))
        sizes_before = apply_op(ops.Shape(end=axis), stack)
        sizes_after = apply_op(ops.Shape(start=axis + 2), stack)
        shape = apply_op(ops.Concat(axis=0), sizes_before, merged_size, sizes_after)
        return apply_op(ops.Reshape(allowzero=True), stack, shape)


class _LoopInputs(NamedTuple):
    """What the input entries of a loop's port map amount to.

    Attributes:
        parameters: The value inside the subgraph for each of the body's Parameters, by layer id.
        initial_values: The outer value with which each loop-carried Parameter starts, by layer id.
        placeholders: The placeholder for each outer value that the subgraph captures.
        slice_counts: For each sliced input, the number of iterations that it lasts.
    """

    parameters: dict[str, Value]
    initial_values: dict[str, Value]
    placeholders: dict[Value, Value]
    slice_counts: list[Value]


@register_importer("Loop", "TensorIterator")
def _import_loop(layer: ParsedLayer) -> Outputs:
    """Both layers become ONNX's Loop. A TensorIterator has no trip count or condition: it runs through its slices.

    ONNX's Loop gives the final values of the loop-carried variables, and then *scan outputs*, which stack a value of
    every iteration. Any other output of the layer is computed from a scan output: a concatenation along an axis, or the
    last value of something that is not carried.
    """
    body = _find_body(layer, "body")
    iteration, incoming_condition = parameter("trip", "int64", []), parameter("going", "bool", [])
    # For the id of each loop-carried Parameter, this has the id of the Result that gives its next value.
    back_edges = {}
    for edge in _read_entries(layer, "back_edges/edge"):
        back_edges[edge.get("to-layer", "")] = edge.get("from-layer", "")
    inputs = _import_loop_inputs(layer, body, iteration, back_edges)
    results = layer.read_body(body, inputs.parameters)

    condition = incoming_condition
    output_entries: dict[int, _Entry] = {}
    for entry in _read_entries(layer, "port_map/output"):
        if entry.get("purpose") == "execution_condition":
            value, _ = results[entry["internal_layer_id"]]
            condition = apply_op(ops.Reshape(), value, int64_constant([]))
        else:
            output_entries[_port_index(layer, entry, "output")] = entry

    carried_ids = [back_edges[parameter_id] for parameter_id in inputs.initial_values]
    scanned_ids: dict[int, str] = {}  # This has the id of the Result for each output that needs a scan output.
    for index, entry in output_entries.items():
        if "axis" in entry or entry["internal_layer_id"] not in carried_ids:
            scanned_ids[index] = entry["internal_layer_id"]

    carried_inputs = [inputs.parameters[parameter_id] for parameter_id in inputs.initial_values]
    body_outputs = [results[result_id][0] for result_id in (*carried_ids, *scanned_ids.values())]
    graph = _make_subgraph(
        "body", [iteration, incoming_condition, *carried_inputs], [condition, *body_outputs], inputs.placeholders
    )
    op = ops.Loop(body=graph)
    trip_limit, first_condition = _import_loop_controls(layer, inputs.slice_counts)
    loop = raw_node(op, [trip_limit, first_condition, *inputs.initial_values.values()], len(body_outputs))
    stacks = dict(zip(scanned_ids, loop.outputs[len(carried_ids) :]))

    outputs = []
    for index in range(len(layer.output_types)):
        entry = output_entries[index]
        result_id = entry["internal_layer_id"]
        if index not in stacks:  # Two outputs may be the same variable, so each gets a copy to carry its name.
            outputs.append(apply_op(ops.Identity(), loop.outputs[carried_ids.index(result_id)]))
        elif "axis" in entry:
            _, slice_type = results[result_id]
            outputs.append(_Slicing.from_entry(entry).concatenate(stacks[index], slice_type))
        else:
            outputs.append(apply_op(ops.Gather(), stacks[index], int64_constant(-1)))
    return tuple(outputs)


def _import_loop_inputs(
    layer: ParsedLayer, body: Element, iteration: Value, back_edges: Mapping[str, str]
) -> _LoopInputs:
    """Make a value for each Parameter of a loop's body: the iteration number, a slice, a variable or a capture."""
    inputs = _LoopInputs({}, {}, {}, [])
    # Some files also list the iteration number as an ordinary input. So its entry comes first, and the other is
    # skipped.
    entries = sorted(_read_entries(layer, "port_map/input"), key=lambda entry: "purpose" not in entry)
    for entry in entries:
        parameter_id = entry.get("internal_layer_id", "")
        if entry.get("purpose") == "current_iteration":
            inputs.parameters[parameter_id] = _convert_iteration_number(body, entry, iteration)
            continue
        if parameter_id in inputs.parameters:
            continue
        index = _port_index(layer, entry, "input")
        outer = layer.inputs[index]
        if "axis" in entry:
            slicing = _Slicing.from_entry(entry)
            inputs.slice_counts.append(slicing.count_slices(outer))
            inner = slicing.take_slice(_capture(outer, inputs.placeholders), iteration)
        elif parameter_id in back_edges:
            inner = parameter(f"carried{len(inputs.initial_values)}", layer.input_types[index].dtype)
            inputs.initial_values[parameter_id] = outer
        else:
            inner = _capture(outer, inputs.placeholders)
        inputs.parameters[parameter_id] = inner
    return inputs


def _convert_iteration_number(body: Element, entry: _Entry, iteration: Value) -> Value:
    """Return ONNX's iteration number, an int64 scalar, in the type and rank that the entry's Parameter declares."""
    declared: Mapping[str, str] = {}
    for inner_layer in body.iterfind("layers/layer"):
        data = inner_layer.find("data")
        if inner_layer.get("id") == entry.get("internal_layer_id") and data is not None:
            declared = data.attrib
            break
    dtype = read_attribute(declared, "element_type")
    if dtype != "i64":
        iteration = apply_op(ops.Cast(to=dtype), iteration)
    is_scalar = not read_attribute(declared, "shape").strip("[] ")
    return iteration if is_scalar else apply_op(ops.Reshape(), iteration, int64_constant([1]))


def _import_loop_controls(layer: ParsedLayer, slice_counts: Sequence[Value]) -> tuple[Value, Value]:
    """Return the first two inputs of ONNX's Loop: the trip limit and the first condition."""
    if layer.type == "TensorIterator":
        require_supported(slice_counts)
        return slice_counts[0], constant(True)
    limit = layer.scalar_input(0, ElementType.INT64)
    if layer.try_constant(0) is None or layer.constant_list(0)[0] < 0:
        is_unlimited = apply_op(ops.Equal(), limit, int64_constant(_NO_TRIP_LIMIT))
        limit = apply_op(ops.Where(), is_unlimited, int64_constant(INT64_MAX), limit)
    if slice_counts:  # The loop also ends when a sliced input runs out.
        limit = apply_op(ops.Min(), limit, *slice_counts)
    return limit, layer.scalar_input(1)


# Export. A written layer's ports are numbered from 0, its inputs first and then its outputs.


def captured_constant(value: Value) -> Tensor | None:
    """Return the constant that a placeholder stands for, however many graphs out that is, or None if it is not one."""
    graph = value.node.graph
    while graph is not None and value in graph.placeholders:
        value = graph.captures[graph.placeholders.index(value)]
        graph = value.node.graph
    return value.tensor


def _map_to_ports(inner_values: Sequence[Value], first_port: int) -> list[PortMapEntry]:
    """Return the entries that tie values of a body to consecutive ports of the layer."""
    return [PortMapEntry(value, {"external_port_id": port}) for port, value in enumerate(inner_values, first_port)]


def _add_captures_as_inputs(graph: Graph, layer_inputs: list[Value]) -> list[PortMapEntry]:
    """Append what a subgraph captures to `layer_inputs`, and return the entries for those inputs.

    Constants are left out, because the XML writer puts them into the body.
    """
    entries = []
    for placeholder, outer in zip(graph.placeholders, graph.captures):
        if captured_constant(placeholder) is None:
            entries.append(PortMapEntry(placeholder, {"external_port_id": len(layer_inputs)}))
            layer_inputs.append(outer)
    return entries


@register_exporter(ops.If)
def _export_if(op: ops.If, condition: Value, *captures: Value) -> LayerSpec:
    """What the branches capture becomes inputs of the layer. An If with a known condition is left to be inlined."""
    if condition.tensor_type.values:
        raise openvino_has_no("use for a branch that is never taken")
    inputs = [condition]
    then_inputs = _add_captures_as_inputs(op.then_branch, inputs)
    else_inputs = _add_captures_as_inputs(op.else_branch, inputs)
    bodies = [
        BodySpec("then_", op.then_branch, then_inputs, _map_to_ports(op.then_branch.outputs, len(inputs))),
        BodySpec("else_", op.else_branch, else_inputs, _map_to_ports(op.else_branch.outputs, len(inputs))),
    ]
    return LayerSpec("If", 8, inputs, bodies=bodies)


@register_exporter(ops.Loop)
def _export_loop(
    op: ops.Loop, limit: Value | None = None, condition: Value | None = None, *initial_values_and_captures: Value
) -> LayerSpec:
    """The layer requires a trip count and a condition, and it concatenates the scan outputs that ONNX stacks."""
    graph = op.body
    iteration, incoming_condition, *carried_inputs = graph.inputs
    outgoing_condition, *results = graph.outputs
    carried_count = len(carried_inputs)
    carried_outputs, scan_outputs = results[:carried_count], results[carried_count:]

    if limit is None:
        trip_count = int64_constant(_NO_TRIP_LIMIT)
    else:
        # Models write a huge number for "no limit", and OpenVINO would reserve room for all those iterations.
        is_unlimited = as_scalar(limit) >= END_OF_AXIS  # That is the greatest int32.
        trip_count = ops.Where()(is_unlimited, _NO_TRIP_LIMIT, ops.Max()(as_scalar(limit), 0))
    first_condition = constant(True) if condition is None else as_scalar(condition)
    # OpenVINO does not pass the condition to the body. But the body runs only while it is true, so a constant will do.
    always_true = constant(np.ones([1] * len(incoming_condition.shape), bool))
    inputs = [trip_count, first_condition, *initial_values_and_captures[:carried_count], always_true]

    # The two entries with a `purpose` come first, as OpenVINO does not renumber them when it removes other inputs and
    # outputs of the body.
    body_inputs = [PortMapEntry(iteration, {"external_port_id": _NO_PORT, "purpose": "current_iteration"})]
    body_inputs += _map_to_ports([*carried_inputs, incoming_condition], first_port=2)
    body_inputs += _add_captures_as_inputs(graph, inputs)
    body_outputs = [PortMapEntry(outgoing_condition, {"external_port_id": _NO_PORT, "purpose": "execution_condition"})]
    body_outputs += _map_to_ports(carried_outputs, first_port=len(inputs))
    for port, value in enumerate(scan_outputs, len(inputs) + carried_count):
        attributes = {"external_port_id": port, "axis": 0, "start": 0, "end": -1, "stride": 1, "part_size": 1}
        body_outputs.append(PortMapEntry(ops.Unsqueeze()(value, [0]), attributes))

    # The carried variables come after the iteration number in `body_inputs`, and after the condition in `body_outputs`.
    back_edges = [(index, index) for index in range(1, carried_count + 1)]
    return LayerSpec("Loop", 5, inputs, bodies=[BodySpec("", graph, body_inputs, body_outputs, back_edges)])

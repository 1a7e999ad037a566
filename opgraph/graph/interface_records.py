"""Keeps the records of a model's interface true while the model is edited.

`make_static` and `make_streaming` describe the inputs and outputs as JSON in the model's metadata, for callers that
lack opgraph. Such a caller would be misled by a record that an edit has outdated, so:

- When an input or output is renamed, `follow_rename` renames it in the records.
- Whenever `Graph.metadata` is read, as it is for saving, `refresh_records` compares the records with the graph. It
  copies the present types of a stream's states into the record, and drops a record that differs in any other way.

An entry that cannot be read as such a record is somebody else's text, and is left alone.
"""

from __future__ import annotations

import json
import keyword
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from opgraph.errors import OpgraphError
from opgraph.types import TensorType
from opgraph.types.value_types import inner_tensor_type

if TYPE_CHECKING:
    from opgraph.graph.graph import Graph
    from opgraph.graph.value import Value

STATIC_KEY = "opgraph.static"
"""The key in a static model's metadata under which `StaticShapes.as_dict` is stored."""
STREAM_KEY = "opgraph.stream"
"""The key in a step's metadata under which `Stream.as_dict` is stored."""
RECORD_KEYS = STATIC_KEY, STREAM_KEY

_Record = dict[str, Any]
_PlainShape = Sequence[int | str]
_UNREADABLE = ValueError, TypeError, LookupError, AttributeError, RecursionError


def plain_shape(declared: TensorType) -> list[int | str]:
    """Return a shape as the records hold it: each dim is a number, or the text of a formula."""
    return [int(dim) if dim.is_static else str(dim) for dim in declared.dims]


def refresh_records(graph: Graph) -> None:
    """Bring a graph's records up to date with its inputs and outputs, and drop those for which that is impossible."""
    _update(graph, STATIC_KEY, lambda record: record if _static_fits(record, graph) else None)
    _update(graph, STREAM_KEY, lambda record: _with_states(record, graph) if _stream_fits(record, graph) else None)


def follow_rename(graph: Graph, value: Value, old: str) -> None:
    """Update a graph's records for a value that has just been renamed from `old`."""
    if graph._metadata.keys().isdisjoint(RECORD_KEYS):
        return
    interface = {*graph.inputs, *graph.outputs}
    if value not in interface:
        return
    # While two tensors share a name, a record cannot tell them apart.
    is_unique = all(other is value or other.name not in (old, value.name) for other in interface)
    _update(graph, STATIC_KEY, lambda record: _rename_in_static(record, old, value.name) if is_unique else None)
    _update(graph, STREAM_KEY, lambda record: _rename_in_stream(record, old, value.name) if is_unique else None)


def dropped_records(graph: Graph) -> list[str]:
    """Return the keys of the records that the graph has lost through edits."""
    return [key for key in RECORD_KEYS if key not in graph.metadata and key in graph._dropped_records]


def _update(graph: Graph, key: str, change: Callable[[_Record], _Record | None]) -> None:
    """Replace a record, if the graph has it, by what `change` returns for it. None drops it."""
    if key not in graph._metadata:
        return
    with suppress(*_UNREADABLE):
        record = json.loads(graph._metadata[key])
        changed = change(record)
        if changed is None:
            del graph._metadata[key]
            graph._dropped_records |= {key}
        elif changed != record:
            graph._metadata[key] = json.dumps(changed)


# Comparing a record with the graph.


def _static_fits(record: _Record, graph: Graph) -> bool:
    inputs, outputs = _shapes(graph.inputs), _shapes(graph.outputs)
    real_inputs = record["input_shapes"] | {name: [1] for name in record["bounds"]}
    real_outputs = record["output_shapes"]
    if inputs.keys() != real_inputs.keys() or outputs.keys() != real_outputs.keys():
        return False
    if any(shape is None or str in map(type, shape) for shape in inputs.values()):
        return False
    pairs = (real_inputs, inputs), (real_outputs, outputs)
    return all(_agree(recorded[name], found[name]) for recorded, found in pairs for name in recorded)


def _stream_fits(record: _Record, graph: Graph) -> bool:
    inputs, outputs = _shapes(graph.inputs), _shapes(graph.outputs)

    def is_chunk(shapes: Mapping[str, _PlainShape | None], name: str, entry: _Record) -> bool:
        if name not in shapes:
            return False
        shape, axis = shapes[name], entry["axis"]
        return shape is None or _agree([entry["per_step"]], shape[axis : axis + 1])

    def is_state(state: _Record) -> bool:
        shape = inputs.get(state["input"])
        if shape is None or state["output"] not in outputs:
            return False
        return _agree(state["shape"], shape) and _agree(shape, outputs[state["output"]])

    ranges = [entry["range_output"] for entry in record["outputs"].values()]
    return (
        inputs.get(record["count_input"]) == [1]
        and all(is_chunk(inputs, name, entry) for name, entry in record["inputs"].items())
        and all(is_chunk(outputs, name, entry) for name, entry in record["outputs"].items())
        and all(name in outputs and _agree([2], outputs[name]) for name in ranges)
        and all(map(is_state, record["states"]))
    )


def _with_states(record: _Record, graph: Graph) -> _Record:
    """Return a stream's record with the present types of its states. If they differ, its figures of cost are void."""
    inputs = {value.name: value for value in graph.inputs}
    states = []
    for state in record["states"]:
        declared = inner_tensor_type(inputs[state["input"]].local_type)
        states.append(state | {"dtype": str(declared.dtype), "shape": plain_shape(declared)})
    if states == record["states"]:
        return record
    kept = {key: entry for key, entry in record.items() if key not in ("sizes", "state_bytes", "macs")}
    return kept | {"states": states}


def _shapes(values: Sequence[Value]) -> dict[str, _PlainShape | None]:
    """Return the shape of each value by name, or None where not even the rank is known."""
    shapes: dict[str, _PlainShape | None] = {}
    for value in values:
        shapes[value.name] = None
        with suppress(OpgraphError):  # Reading the metadata of a broken model must not raise.
            found = inner_tensor_type(value.local_type)
            if found.known_dims is not None:
                shapes[value.name] = plain_shape(found)
    return shapes


def _agree(recorded: _PlainShape, found: _PlainShape | None) -> bool:
    """Return whether two shapes have the same rank, and the same number wherever both have one."""
    if found is None:
        return True
    pairs = zip(recorded, found)
    return len(recorded) == len(found) and all(a == b or isinstance(a, str) or isinstance(b, str) for a, b in pairs)


# Renaming.


def _rename_in_static(record: _Record, old: str, new: str) -> _Record | None:
    keyed_by_name = "bounds", "input_shapes", "output_shapes", "cache"
    renamed: _Record = {key: _rename_key(record[key], old, new) for key in keyed_by_name}
    renamed["cache"] = {name: new if output == old else output for name, output in renamed["cache"].items()}
    if old not in record["bounds"]:
        return record | renamed

    # The formulas refer to a size by the name of its input. They can be rewritten if the names are plain words.
    if not all(name.isidentifier() and not keyword.iskeyword(name) for name in (new, *record["bounds"])):
        return None
    word = re.compile(rf"\b{old}\b(?!\()")
    renamed["limits"] = [word.sub(new, limit) for limit in record["limits"]]
    for key in "input_shapes", "output_shapes":
        for name, shape in renamed[key].items():
            renamed[key][name] = [word.sub(new, dim) if isinstance(dim, str) else dim for dim in shape]
    return record | renamed


def _rename_in_stream(record: _Record, old: str, new: str) -> _Record:
    def with_fields_renamed(entry: _Record, *fields: str) -> _Record:
        return entry | {field: new for field in fields if entry[field] == old}

    outputs = {name: with_fields_renamed(entry, "range_output") for name, entry in record["outputs"].items()}
    return with_fields_renamed(record, "count_input") | {
        "inputs": _rename_key(record["inputs"], old, new),
        "outputs": _rename_key(outputs, old, new),
        "states": [with_fields_renamed(state, "input", "output") for state in record["states"]],
    }


def _rename_key(entries: Mapping[str, Any], old: str, new: str) -> dict[str, Any]:
    return {new if name == old else name: entry for name, entry in entries.items()}

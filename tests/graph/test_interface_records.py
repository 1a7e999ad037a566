"""The metadata that describes a static or streaming model follows each edit, or is dropped."""

import json

import onnx
import pytest

import opgraph as og
from tests.support import parse
from tests.transforms.stream.test_driver import CONV

STATIC, STREAM = "opgraph.static", "opgraph.stream"
SIZES = {"N": 1, "T": (2, 8)}


def static(sizes=SIZES):
    graph = og.load(parse(CONV, 18))
    og.make_static(graph, sizes)
    return graph


def step():
    graph = og.load(parse(CONV, 18))
    og.make_streaming(graph, "T", 4)
    return graph


def saved_record(graph, key):
    entries = {entry.key: entry.value for entry in og.to_onnx(graph).metadata_props}
    return json.loads(entries[key]) if key in entries else None


def test_a_static_record_follows_new_names():
    graph = static()
    graph.rename("T", "length")
    graph.rename("x", "T")
    graph.outputs[0].name = "clean"
    record = saved_record(graph, STATIC)
    assert record["bounds"] == {"length": [2, 8]}
    assert record["input_shapes"] == {"T": [1, 1, "length"]} and record["output_shapes"] == {"clean": [1, 1, "length"]}


def test_a_stream_record_follows_new_names():
    graph = step()
    for value in *graph.inputs, *graph.outputs:
        graph.rename(value, f"my/{value.name}")
    record = saved_record(graph, STREAM)
    (y,) = record["outputs"].values()
    inputs = [*record["inputs"], record["count_input"], *(state["input"] for state in record["states"])]
    outputs = [*record["outputs"], y["range_output"], *(state["output"] for state in record["states"])]
    assert (inputs, outputs) == ([x.name for x in graph.inputs], [x.name for x in graph.outputs])


def test_a_stream_record_follows_the_types_of_the_states():
    graph = step()
    graph.assume({"N": 3})
    og.to_float16(graph, io="float16")
    record = saved_record(graph, STREAM)
    assert (record["states"][2]["dtype"], record["states"][2]["shape"]) == ("float16", [3, 1, 2])
    assert "state_bytes" not in record


@pytest.mark.parametrize(("make", "key"), [(static, STATIC), (step, STREAM)])
def test_a_record_outlasts_edits_inside_the_model(make, key, tmp_path):
    graph = make()
    record = saved_record(graph, key)
    og.simplify(graph)
    og.to_float16(graph)
    for name, opset in ("old.onnx", 11), ("ir.xml", None):
        og.save(graph, tmp_path / name, opset=opset)
        assert json.loads(og.load(tmp_path / name).metadata[key]) == record


@pytest.mark.parametrize(("make", "key"), [(static, STATIC), (step, STREAM)])
def test_a_record_is_dropped_from_a_part_and_from_a_wrapper(make, key):
    graph = make()
    part = graph.extract(outputs=graph.outputs[0].node.inputs[0])
    inputs = [og.parameter(x.name, x.dtype, x.shape) for x in graph.inputs]
    results = graph(*inputs)
    wrapper = og.Graph(inputs, results if isinstance(results, tuple) else [results])
    assert key in graph.metadata and saved_record(part, key) is None and saved_record(wrapper, key) is None


def test_a_record_is_dropped_if_it_cannot_hold_a_name():
    graph = static()
    graph.rename("T", "a-b")
    assert STATIC not in graph.metadata
    graph = step()
    first, second = graph.inputs[2:4]
    first.name, second.name = second.name, first.name
    assert STREAM not in graph.metadata


def test_a_record_that_another_tool_has_outdated_is_dropped():
    assert STREAM not in og.load(onnx.compose.add_prefix(og.to_onnx(step()), "other/")).metadata

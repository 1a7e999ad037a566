"""Oracles and shared data."""

import functools
import importlib.util
import json
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import opgraph as og

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"
MODELS = sorted(path.stem for path in SHARED.glob("models/*.onnx"))
needs_shared = pytest.mark.skipif(not MODELS, reason="the test data in ../shared is absent")
onnxruntime.set_default_logger_severity(4)


@functools.cache
def shared_tool(name):
    """A module of `../shared/tools`. They import `corpus` by its name."""
    if name != "corpus":
        sys.modules["corpus"] = shared_tool("corpus")
    spec = importlib.util.spec_from_file_location(name, SHARED / f"tools/{name}.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def corpus_tool():
    return shared_tool("corpus")


def corpus(name):
    """A model and its truth file."""
    return onnx.load(SHARED / f"models/{name}.onnx"), json.loads((SHARED / f"models/{name}.json").read_text())


def feeds(truth):
    return [corpus_tool().make_inputs(truth["inputs"], binding) for binding in truth["bindings"]]


def parse(text, opset=18, ir_version=10, domains=""):
    return onnx.parser.parse_model(f'<ir_version: {ir_version}, opset_import: ["": {opset}{domains}]> g {text}')


def session(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    model = og.to_onnx(model) if isinstance(model, og.Graph) else model
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def run_ort(model, feed):
    return session(model).run(None, feed)


def op_counts(graph):
    """Of a GraphProto and its subgraphs, constants aside."""
    counts = Counter(node.op_type for node in graph.node if node.op_type != "Constant")
    return sum((op_counts(a.g) for node in graph.node for a in node.attribute if a.HasField("g")), counts)


def fused_by_the_runtime(model):
    """The op counts after ONNX Runtime's extended optimisations."""
    with tempfile.TemporaryDirectory() as folder:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = f"{folder}/fused.onnx"
        onnxruntime.InferenceSession(model.SerializeToString(), options)
        return op_counts(onnx.load(options.optimized_model_filepath).graph)


@functools.cache
def _openvino_core():
    import openvino

    return openvino.Core()


def run_openvino(path, feed):
    compiled = _openvino_core().compile_model(
        path, "CPU", {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    )
    results = compiled(feed)
    return [results[output] for output in compiled.outputs]


def exposed(model, but=()):
    """The model with every top-level tensor as an output."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    known = {info.name for info in copy.graph.output} | set(but)
    names = [name for node in copy.graph.node if node.op_type != "Constant" for name in node.output if name]
    copy.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in known)
    return copy


def runtime_shapes(model, feed):
    runner = session(exposed(model))
    results = zip(runner.get_outputs(), runner.run(None, feed))
    return {info.name: array.shape for info, array in results if isinstance(array, np.ndarray)}


def score(graph, shapes, sizes):
    """The names of the tensors whose inferred shape is wrong, and of those where it is not exact."""
    wrong, inexact = [], []
    for name, actual in shapes.items():
        shape = graph.value(name).shape
        claim = None if shape.rank is None else shape.evaluate(sizes)
        if claim != actual:
            fits = claim is None or (len(claim) == len(actual) and all(c in (None, a) for c, a in zip(claim, actual)))
            (inexact if fits else wrong).append(name)
    return wrong, inexact


def assert_same(actual, expected, rtol=1e-3, atol=1e-5):
    actual = list(actual.values()) if isinstance(actual, dict) else actual
    assert len(actual) == len(expected)
    for ours, theirs in zip(actual, expected):
        if isinstance(theirs, list):
            assert_same(ours, theirs, rtol, atol)
        elif theirs is None:
            assert ours is None
        else:
            theirs = np.asarray(theirs)
            assert ours.shape == theirs.shape
            assert og.ElementType(ours.dtype) == og.ElementType(theirs.dtype)
            if og.ElementType(theirs.dtype).is_float:
                slack = max(rtol, 2**-6) if theirs.dtype.name == "bfloat16" else rtol
                np.testing.assert_allclose(ours.astype(np.float64), theirs.astype(np.float64), slack, atol)
            else:
                np.testing.assert_array_equal(ours, theirs)


@functools.cache
def node_cases():
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings(action="ignore"):
        return {case.name: case for case in load_model_tests(kind="node")}


def arrays(values):
    return [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in values]


def rebuilt(graph, outer=None):
    """The same graph, made node by node through the public API, so that it remembers no file."""
    values = {None: None}
    for value in graph.inputs:
        values[value] = og.parameter(value.name, value.node.op.type)
    captures = [outer[value] for value in graph.captures]
    values |= zip(graph.placeholders, captures)
    for node in graph.nodes:
        attributes = {k: rebuilt(v, values) if isinstance(v, og.Graph) else v for k, v in node.attributes.items()}
        if node.subgraphs and "graphs" in attributes:
            attributes["graphs"] = tuple(rebuilt(inner, values) for inner in node.subgraphs)
        made = og.Node(type(node.op)(**attributes), [values[x] for x in node.inputs], outputs=len(node.outputs))
        for old, new in zip(node.outputs, made.outputs):
            values[old], new.name = new, old.name
    return og.Graph([values[v] for v in graph.inputs], [values[v] for v in graph.outputs], captures=captures)


def light_model(name, random_weights=False):
    """One of the `onnx` package's classic networks, whose weights are ConstantOfShape nodes unless made random."""
    model = onnx.load(LIGHT / f"light_{name}.onnx")
    graph, rng = model.graph, np.random.default_rng(0)
    shapes = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape" and random_weights]:
        shape = shapes[node.input[0]]
        weights = rng.random(shape, "f") + np.float32(0.5 if len(shape) == 1 else -0.5)
        scale = 0.5 if len(shape) == 1 else 3 / np.sqrt(np.prod(shape[1:]))
        graph.initializer.append(onnx.numpy_helper.from_array(weights * np.float32(scale), node.output[0]))
        graph.input.append(onnx.helper.make_tensor_value_info(node.output[0], onnx.TensorProto.FLOAT, shape.tolist()))
        graph.node.remove(node)
    return model


def op_names(graph):
    return [node.op.name for node in graph.nodes if not isinstance(node.op, og.ops.Constant)]


def calls_made(work):
    """How many Python functions some work calls: a measure of its cost that no other process can disturb."""
    count = 0

    def note(frame, event, argument):
        nonlocal count
        count += 1

    sys.setprofile(note)
    try:
        work()
    finally:
        sys.setprofile(None)
    return count

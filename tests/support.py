"""What the tests share: the data in `../shared`, the runtimes that serve as oracles, and ways to compare results.

An oracle is an independent implementation whose answer counts as the truth, here ONNX Runtime or OpenVINO. The corpus
is the set of exported models in `../shared/models`. Each has a "truth" file in JSON, which describes its inputs and
lists some bindings, that is, sizes for its symbols. A feed is a dict of input arrays by name.
"""

import functools
import importlib.util
import json
import os
import re
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from packaging.version import Version

import opgraph as og
from opgraph.formats.onnx.installed import RELEASE_BY_OPSET
from opgraph.types.stand_ins import without_stand_in

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"
MODELS = sorted(path.stem for path in SHARED.glob("models/*.onnx"))
# `make fuzz` sets this variable. Tests that otherwise take a sample of their cases then take them all.
IS_LONG_RUN = "OPGRAPH_FUZZ" in os.environ
needs_shared = pytest.mark.skipif(not MODELS, reason="the test data in ../shared is absent")
onnxruntime.set_default_logger_severity(4)
# The data of these conformance cases was wrong until the given release of `onnx`.
_CORRECTED_IN = {
    r"attention_3d": "1.19",
    r"cast(like)?_.*(BFLOAT16|FLOAT4E2M1|INT4)": "1.19",
    r"attention_.*gqa": "1.20",
    r"rotary_embedding.*rotary_dim": "1.20",
    r"attention_.*qk_matmul_(bias|softcap)": "1.22",
    r"l2normalization_axis_0": "1.21",
    r"adam_multiple": "1.22",
    r"qlinearmatmul_.*_int8": "1.22",
    r"maxunpool_export_with_output_shape": "1.24",
    r"resize_downsample_scales_(cubic|linear)_align_corners": "1.24",
}
_CASE_READERS = {
    "tensor_type": (onnx.TensorProto, onnx.numpy_helper.to_array),
    "sequence_type": (onnx.SequenceProto, onnx.numpy_helper.to_list),
    "optional_type": (onnx.OptionalProto, onnx.numpy_helper.to_optional),
}


def is_older(package, release):
    """Return whether the installed version of a package, such as `onnx`, is older than a release such as "1.20"."""
    return Version(package.__version__) < Version(release)


def needs(package, release, reason):
    """Return the mark that skips a test under an older version of a package. `reason` says what that version lacks."""
    text = f"needs {package.__name__} {release} or later for {reason}"
    return pytest.mark.skipif(is_older(package, release), reason=text)


def needs_opset(opset):
    """Return the mark that skips a test if the installed `onnx` lacks this opset."""
    return needs(onnx, RELEASE_BY_OPSET.get(opset, "1.18"), f"opset {opset}")


needs_text_writer = needs(onnx, "1.23", "writing the text syntax without loss")
needs_quoted_dims = needs(onnx, "1.22", "quoted names of dims in the text syntax")


def installed_opsets(*opsets):
    """Return those of the opsets that the installed `onnx` has."""
    return [opset for opset in opsets if opset <= onnx.defs.onnx_opset_version()]


@functools.cache
def shared_tool(name):
    """Import a module of `../shared/tools`. They import `corpus` and `oracle` by name, so those go first."""
    if name != "corpus":
        sys.modules["corpus"] = shared_tool("corpus")
    if name == "half":
        sys.modules["oracle"] = shared_tool("oracle")
    spec = importlib.util.spec_from_file_location(name, SHARED / f"tools/{name}.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def corpus_tool():
    return shared_tool("corpus")


def corpus(name):
    """Return a model of the corpus, and the contents of its truth file."""
    return onnx.load(SHARED / f"models/{name}.onnx"), json.loads((SHARED / f"models/{name}.json").read_text())


def corpus_feeds(truth):
    """Return a feed for each binding in a truth file."""
    return [corpus_tool().make_inputs(truth["inputs"], binding) for binding in truth["bindings"]]


def parse(text, opset=18, ir_version=10, domains=""):
    """Return a model from a graph in ONNX's text syntax, written without the header and the graph's name.

    `domains` continues the list of imported opsets, as in `', "com.microsoft": 1'`.
    """
    return onnx.parser.parse_model(f'<ir_version: {ir_version}, opset_import: ["": {opset}{domains}]> g {text}')


def session(model):
    """Return an ONNX Runtime session for a `ModelProto` or a `Graph`, which runs the nodes as they are written."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    model = og.to_onnx(model) if isinstance(model, og.Graph) else model
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def run_ort(model, feed):
    """Return the list of outputs that ONNX Runtime computes."""
    return session(model).run(None, feed)


def op_counts(graph):
    """Count the nodes of each op in a `GraphProto` and its subgraphs, constants aside."""
    counts = Counter(node.op_type for node in graph.node if node.op_type != "Constant")
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                counts += op_counts(attribute.g)
    return counts


def ops_after_ort_fusion(model):
    """Return the op counts of a model after ONNX Runtime's extended optimizations, which include its fusions."""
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


def compile_openvino(path):
    """Compile a model file for the CPU in float32, and return a function from a feed to the list of outputs."""
    compiled = _openvino_core().compile_model(
        path, "CPU", {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    )

    def run(feed):
        results = compiled(feed)
        return [results[output] for output in compiled.outputs]

    return run


def run_openvino(path, feed):
    """Return the list of outputs that OpenVINO computes for a model file."""
    return compile_openvino(path)(feed)


def expose_tensors(model, but=()):
    """Return a copy of a model in which every top-level tensor is an output, except constants and those in `but`."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    known = {info.name for info in copy.graph.output} | set(but)
    names = [name for node in copy.graph.node if node.op_type != "Constant" for name in node.output if name]
    copy.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in known)
    return copy


def runtime_shapes(model, feed):
    """Return the shape that ONNX Runtime gives each top-level tensor, by name."""
    runner = session(expose_tensors(model))
    results = zip(runner.get_outputs(), runner.run(None, feed))
    return {info.name: array.shape for info, array in results if isinstance(array, np.ndarray)}


def grade_shapes(graph, shapes, sizes):
    """Compare the inferred shapes at some sizes of the symbols with the actual `shapes`, which are by tensor name.

    Returns:
        The names of the tensors whose inferred shape is wrong, and those for which it is right but not fully known.
    """
    wrong, inexact = [], []
    for name, actual in shapes.items():
        shape = graph.value(name).shape
        inferred = None if shape.rank is None else shape.evaluate(sizes)
        if inferred == actual:
            continue
        is_compatible = inferred is None or (
            len(inferred) == len(actual) and all(dim in (None, size) for dim, size in zip(inferred, actual))
        )
        (inexact if is_compatible else wrong).append(name)
    return wrong, inexact


def assert_close(actual, expected, rtol=1e-7, atol=0, err_msg=""):
    """Assert that two arrays have the same shape and type, and close values. This is numpy 2's `strict=True`."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), err_msg
    np.testing.assert_allclose(actual, expected, rtol, atol, err_msg=err_msg)


def assert_same(actual, expected, rtol=1e-3, atol=1e-5):
    """Assert that two lists of outputs agree in shape, type and value. `actual` may also be a dict by name."""
    actual = list(actual.values()) if isinstance(actual, dict) else actual
    assert len(actual) == len(expected)
    for actual_output, expected_output in zip(actual, expected):
        if isinstance(expected_output, list):
            assert_same(actual_output, expected_output, rtol, atol)
        elif expected_output is None:
            assert actual_output is None
        else:
            expected_output = np.asarray(expected_output)
            assert actual_output.shape == expected_output.shape
            assert og.ElementType(actual_output.dtype) == og.ElementType(expected_output.dtype)
            if og.ElementType(expected_output.dtype).is_float:
                tolerance = max(rtol, 2**-6) if expected_output.dtype.name == "bfloat16" else rtol
                np.testing.assert_allclose(
                    actual_output.astype(np.float64), expected_output.astype(np.float64), tolerance, atol
                )
            else:
                np.testing.assert_array_equal(actual_output, expected_output)


@functools.cache
def node_cases():
    """Return ONNX's conformance cases for single ops by name, but for those whose data a later `onnx` has corrected."""
    return {name: case for name, case in all_node_cases().items() if not case_marks(name)}


def case_marks(name):
    """Return the marks that skip a conformance case, if the installed `onnx` has wrong data for it."""
    if "dft_inverse" in name and is_older(np, "2.0") and not is_older(onnx, "1.19"):
        return [needs(np, "2.0", "the rounding errors of a float32 FFT, which the expected values have")]
    releases = [release for pattern, release in _CORRECTED_IN.items() if re.search(pattern, name)]
    return [needs(onnx, release, "the corrected case") for release in releases if is_older(onnx, release)]


@functools.cache
def all_node_cases():
    """Return all the conformance cases for single ops that the installed `onnx` has, by name."""
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    if cases[0].model is None:  # They are listed in the order of the file system.
        cases = map(_read_case, sorted(cases, key=lambda case: case.name))
    return {case.name: case for case in cases}


def _read_case(case):
    """Fill in the model and the data of a conformance case that an older `onnx` keeps in files."""

    def read(side, declarations):
        values = []
        for index, declaration in enumerate(declarations):
            data = Path(case.model_dir, f"test_data_set_0/{side}_{index}.pb").read_bytes()
            message, convert = _CASE_READERS[declaration.type.WhichOneof("value")]
            values.append(convert(message.FromString(data)))
        return to_arrays(values)

    case.model = onnx.load(Path(case.model_dir, "model.onnx"))
    case.data_sets = [(read("input", case.model.graph.input), read("output", case.model.graph.output))]
    return case


def to_arrays(values):
    """Return the inputs or outputs of a conformance case, with each `TensorProto` converted to an array."""
    arrays = [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in values]
    return [without_stand_in(x) if isinstance(x, np.ndarray) else x for x in arrays]


def rebuild_graph(graph, outer=None):
    """Return a copy of a graph that is built node by node through the public API, and so remembers no file.

    For a subgraph, `outer` maps the values of the enclosing graph to their copies.
    """
    values = {None: None}  # This maps each value to its copy. None stands for an input that is left out.
    for value in graph.inputs:
        values[value] = og.parameter(value.name, value.node.op.type)
    captures = [outer[value] for value in graph.captures]
    values |= zip(graph.placeholders, captures)
    for node in graph.nodes:
        attributes = dict(node.attributes)
        for name, attribute in attributes.items():
            if isinstance(attribute, og.Graph):
                attributes[name] = rebuild_graph(attribute, values)
        if node.subgraphs and "graphs" in attributes:
            attributes["graphs"] = tuple(rebuild_graph(inner, values) for inner in node.subgraphs)
        new_node = og.Node(type(node.op)(**attributes), [values[x] for x in node.inputs], outputs=len(node.outputs))
        for old, new in zip(node.outputs, new_node.outputs):
            values[old], new.name = new, old.name
    return og.Graph([values[v] for v in graph.inputs], [values[v] for v in graph.outputs], captures=captures)


def light_model(name, random_weights=False):
    """Return one of the classic networks that come with the `onnx` package, such as "resnet50".

    Their weights are ConstantOfShape nodes. With `random_weights`, they become random initializers instead.
    """
    model = onnx.load(LIGHT / f"light_{name}.onnx")
    graph, rng = model.graph, np.random.default_rng(0)
    shapes = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape" and random_weights]:
        shape = shapes[node.input[0]]
        # Vectors, such as variances, must be positive. Other weights are centered, and scaled by their fan-in.
        weights = rng.random(shape, "f") + np.float32(0.5 if len(shape) == 1 else -0.5)
        scale = 0.5 if len(shape) == 1 else 3 / np.sqrt(np.prod(shape[1:]))
        graph.initializer.append(onnx.numpy_helper.from_array(weights * np.float32(scale), node.output[0]))
        graph.input.append(onnx.helper.make_tensor_value_info(node.output[0], onnx.TensorProto.FLOAT, shape.tolist()))
        graph.node.remove(node)
    return model


def op_names(graph):
    """Return the op of each of a graph's nodes by name, in order and without the constants."""
    return [node.op.name for node in graph.nodes if not isinstance(node.op, og.ops.Constant)]


def count_calls(work):
    """Return the number of calls and returns while `work` runs: a cost that no other process can disturb."""
    count = 0

    def count_event(frame, event, argument):
        nonlocal count
        count += 1

    sys.setprofile(count_event)
    try:
        work()
    finally:
        sys.setprofile(None)
    return count

"""Large weights stay in the model's file. The results and the safety are those of a model that was read whole."""

import copy
import errno
import gc
import itertools
import os
import pickle
import random
import sys
import tempfile
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnx.reference
import pytest
from google.protobuf.message import DecodeError
from onnx import AttributeProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

import opgraph as og
from opgraph.cli import main
from opgraph.errors import FormatError, LimitError
from opgraph.formats import model_file
from opgraph.formats.api import load_path
from opgraph.formats.onnx import large_tensors, serialization
from opgraph.formats.onnx.wire import field_header
from tests.support import needs

LENGTH = 128
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX files")


@pytest.fixture(autouse=True)
def small_is_large(monkeypatch):
    """Lower the thresholds, so that small files take the route of large ones."""
    monkeypatch.setattr(serialization, "_MIN_SPLIT_BYTES", 0)
    monkeypatch.setattr(large_tensors, "MIN_LARGE_BYTES", 64)
    monkeypatch.setattr("opgraph.formats.onnx.tensors.MIN_LARGE_BYTES", 64)
    monkeypatch.setattr(model_file, "_kept_files", weakref.WeakSet())


def numbers(seed, length=LENGTH):
    return np.random.default_rng(seed).standard_normal(length).astype(np.float32)


def raw(name, seed=0):
    return numpy_helper.from_array(numbers(seed), name)


def info(name, dtype=TensorProto.FLOAT, shape=(LENGTH,)):
    return helper.make_tensor_value_info(name, dtype, shape)


def model_of(nodes, initializers, inputs=None, outputs=None, opset=21, **fields):
    graph = helper.make_graph(nodes, "g", inputs or [info("x")], outputs or [info("y")], initializers)
    imports = [helper.make_opsetid("", opset), helper.make_opsetid("mine", 1)]
    return helper.make_model(graph, opset_imports=imports, ir_version=10, **fields)


def flat_model(seed=0):
    """Return a model that computes `x + numbers(seed) + numbers(seed + 1) + numbers(seed + 2)`."""
    described = raw("a", seed)
    described.doc_string, described.data_location = "text", TensorProto.DEFAULT
    described.metadata_props.add(key="key", value="value")
    typed = helper.make_tensor("b", TensorProto.FLOAT, [LENGTH], numbers(seed + 1))
    nodes = [
        helper.make_node("Constant", [], ["c"], value=raw("inner name", seed + 2), doc_string="node"),
        helper.make_node("Sum", ["x", "a", "b", "c"], ["y"]),
    ]
    return model_of(nodes, [described, typed])


def branching_model(op_type="If", domain=None, **fields):
    constant = helper.make_node("Constant", [], ["t"], value=raw("", 1))
    branches = {
        "then_branch": helper.make_graph([constant], "then", [], [info("t")]),
        "else_branch": helper.make_graph([helper.make_node("Neg", ["w"], ["e"])], "else", [], [info("e")], [raw("w")]),
    }
    node = helper.make_node(op_type, ["x"], ["y"], domain=domain, **branches)
    return model_of([node], [], [info("x", TensorProto.BOOL, [])], **fields)


def model_of_many_types():
    tensors = [
        helper.make_tensor("double", TensorProto.DOUBLE, [LENGTH], numbers(0)),
        helper.make_tensor("complex", TensorProto.COMPLEX64, [LENGTH], numbers(1) + 1j * numbers(2)),
        TensorProto(name="nibbles", data_type=TensorProto.INT4, dims=[3, 85], raw_data=bytes(range(128, 256))),
        numpy_helper.from_array(numbers(3).astype(np.float16).reshape(2, -1), "half"),
        helper.make_tensor("varints", TensorProto.INT64, [LENGTH], range(LENGTH)),
        helper.make_tensor("strings", TensorProto.STRING, [2], [b"a" * 100, b"b" * 100]),
    ]
    return model_of([], tensors, outputs=[info(x.name, x.data_type, x.dims) for x in tensors])


def model_that_folds():
    nodes = [helper.make_node("Mul", ["a", "b"], ["p"]), helper.make_node("Sum", ["x", "p", "c", "d"], ["y"])]
    return model_of(nodes, [raw("a", 0), raw("b", 1), raw("c", 2), raw("d", 2)])


def field(number, *payloads):
    payload = b"".join(x if isinstance(x, bytes) else x.SerializeToString() for x in payloads)
    return field_header(number, len(payload)) + payload


def with_graph(*payloads):
    """Return the bytes of a model that needs a tensor `w`, and then a second `graph` field."""
    return model_of([helper.make_node("Add", ["x", "w"], ["y"])], []).SerializeToString() + field(7, *payloads)


HEADER = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[LENGTH])
DATA, OTHER_DATA = numbers(0).tobytes(), numbers(1).tobytes()
CONSTANT = NodeProto(op_type="Constant", output=["w"])
VALUE = AttributeProto(name="value", type=AttributeProto.TENSOR)
# The fields 100 to 104: a number, 8 bytes, 4 bytes, a long string, and a group with a field that is not `raw_data`.
UNKNOWN = b"".join(
    [b"\xa0\x06\x81\x01\xa9\x0612345678\xb5\x061234", field(103, DATA), b"\xc3\x06", field(9, OTHER_DATA), b"\xc4\x06"]
)
IF_FUNCTION = helper.make_function(
    "", "If", ["x"], ["y"], [helper.make_node("Identity", ["x"], ["y"])], [helper.make_opsetid("", 21)]
)
IF_FUNCTION.attribute.extend(["then_branch", "else_branch"])

# Each model comes with the number of its tensors that stay in the file.
MODELS = {
    "flat": (flat_model(), 3),
    "branches": (branching_model(), 2),
    "types": (model_of_many_types(), 4),
    "folding": (model_that_folds(), 4),
    "default of an input": (model_of([helper.make_node("Neg", ["x"], ["y"])], [raw("x")]), 1),
    "unknown op with subgraphs": (branching_model("Choose", "mine"), 0),
    "function named If": (branching_model(functions=[IF_FUNCTION]), 0),
    "second graph": (with_graph(field(5, raw("w"))), 1),
    "data first": (with_graph(field(5, field(9, DATA), HEADER)), 1),
    "unknown fields": (with_graph(UNKNOWN, field(5, UNKNOWN, raw("w"), UNKNOWN)) + UNKNOWN, 1),
    "padded length": (with_graph(field(5, HEADER, b"\x4a\x80\x84\x80\x80\x00", DATA)), 1),
    "raw_data twice": (with_graph(field(5, HEADER, field(9, DATA), field(9, OTHER_DATA))), 0),
    "small raw_data last": (
        with_graph(field(5, TensorProto(name="w", data_type=1), field(9, DATA), field(9, DATA[:4]))),
        0,
    ),
    "float_data in two parts": (with_graph(field(5, HEADER, field(4, DATA[:-8]), field(4, DATA[-8:]))), 0),
    "float_data unpacked": (
        with_graph(field(5, HEADER, *(b"\x25" + DATA[i : i + 4] for i in range(0, len(DATA), 4)))),
        0,
    ),
    "both kinds of data": (with_graph(field(5, HEADER, field(9, DATA), field(4, OTHER_DATA))), 0),
    "op type last": (with_graph(field(1, field(4, b"Relu"), field(5, field(5, raw("")), VALUE), CONSTANT)), 1),
    "value in two parts": (
        with_graph(field(1, CONSTANT, field(5, VALUE, field(5, field(9, DATA)), field(5, HEADER)))),
        0,
    ),
    "value with a doc string": (with_graph(field(1, CONSTANT, field(5, VALUE, field(5, raw("")), field(13, b"x")))), 0),
}


def write(path, model):
    path.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    os.utime(path, (1e9, 1e9))  # A new file would not be read in place.
    return path


def tensors_of(graph):
    ops = [node.op for subgraph in graph.walk() for node in (*(x.node for x in subgraph.inputs), *subgraph.nodes)]
    return [value for op in ops for value in vars(op).values() if isinstance(value, og.Tensor)]


def count_in_file(graph):
    return sum(isinstance(tensor.source, large_tensors.EmbeddedTensor) for tensor in tensors_of(graph))


def saved(graph, path, **options):
    og.save(graph, path, **options)
    return path.read_bytes()


def assert_is_flat_model(graph, seed=0):
    """Check the weights, without making the graph keep them in memory."""
    assert og.to_onnx(graph) == flat_model(seed)
    for offset, name in enumerate("abc"):
        np.testing.assert_array_equal(graph.value(name).tensor.read(), numbers(seed + offset))


@pytest.fixture
def source(tmp_path):
    return write(tmp_path / "model.onnx", flat_model())


@pytest.fixture(params=[False, True], ids=["private copy", "in place"])
def load(request):
    return lambda path: load_path(path, overhang=False, in_place=request.param)


# Equal results


@pytest.mark.parametrize("name", MODELS)
def test_results_are_those_of_protobufs_parser(name, tmp_path, monkeypatch):
    model, expected_count = MODELS[name]
    path, target = write(tmp_path / "model.onnx", model), tmp_path / "out.onnx"
    graph, whole = og.load(path), og.load(onnx.load(path))
    assert count_in_file(graph) == expected_count
    assert tensors_of(graph) == tensors_of(whole)

    def results(graph):
        files = [og.to_onnx(graph).SerializeToString(), saved(graph, target), saved(graph, target, opset=22)]
        files += [saved(graph, tmp_path / "out.json"), saved(graph, target, external_data=True)]
        for side_file in tmp_path.glob("*.data"):
            files.append(side_file.read_bytes())
            side_file.unlink()
        og.simplify(graph)
        return [*files, og.to_onnx(graph).SerializeToString(), saved(graph, target)]

    actual = results(graph)
    monkeypatch.setattr("opgraph.formats.onnx.tensors.MIN_LARGE_BYTES", 2**40)  # Now protobuf writes everything.
    assert actual == results(whole)


@posix_only
def test_damaged_files_are_judged_as_by_protobuf(tmp_path):
    path, generator = tmp_path / "model.onnx", random.Random(0)
    originals = [flat_model().SerializeToString(), branching_model().SerializeToString(), MODELS["unknown fields"][0]]
    refused = 0
    for _ in range(300):
        data = bytearray(generator.choice(originals))
        if generator.random() < 0.2:
            del data[generator.randrange(1, len(data)) :]
        else:  # Tags and lengths are mostly small numbers.
            position = generator.choice([index for index, byte in enumerate(data) if byte < 20])
            data[position - generator.randrange(2)] = generator.randrange(256)
        path.unlink(missing_ok=True)
        write(path, bytes(data))
        try:
            expected = ModelProto.FromString(bytes(data))
        except DecodeError:
            refused += 1
            with pytest.raises(FormatError, match=r"model.onnx: not an ONNX model, or a truncated one"):
                og.load(path)
        else:
            contents, embedded = serialization.read_file(path, "protobuf", in_place=True)
            actual = ModelProto.FromString(contents)
            large_tensors.restore_stubs(actual.graph, embedded)
            assert actual.SerializeToString() == expected.SerializeToString()
    assert 50 < refused < 250


def test_data_of_the_wrong_length_is_refused(tmp_path):
    with pytest.raises(FormatError, match="needs 512 bytes, found 508"):
        og.load(write(tmp_path / "model.onnx", with_graph(field(5, HEADER, field(9, DATA[4:])))))


def test_a_file_cannot_imitate_a_stub(tmp_path):
    model = flat_model()
    forged = model.graph.initializer.add(name="forged", data_type=1, dims=[LENGTH], data_location=TensorProto.EXTERNAL)
    forged.external_data.add(key=large_tensors.STUB_KEY, value="0")
    with pytest.raises(FormatError, match="must be a path inside the model's folder"):
        og.load(write(tmp_path / "model.onnx", model))


def test_long_graphs_cross_the_windows_of_the_walk(tmp_path):
    names = ["x", *(f"value{'_' * (index % 150)}{index}" for index in range(400)), "y"]
    nodes = [helper.make_node("Add", [a, "w"], [b]) for a, b in itertools.pairwise(names)]
    path = write(tmp_path / "model.onnx", model_of(nodes, [raw("w")]))
    graph = og.load(path)
    assert count_in_file(graph) == 1
    assert saved(graph, tmp_path / "out.onnx") == path.read_bytes()


def test_external_and_embedded_weights_mix(tmp_path):
    model, path = flat_model(), tmp_path / "model.onnx"
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "weights")
    onnx.save(model, path)
    graph = og.load(path)
    assert count_in_file(graph) == 2
    og.save(graph, path)
    assert tensors_of(og.load(path)) == tensors_of(og.load(flat_model()))


def test_metadata_of_a_tensor_is_read(source):
    assert dict(og.load(source).value("a").node.metadata) == {"key": "value"}


def test_parts_of_two_files_in_one_graph(source, tmp_path):
    first, second = og.load(source), og.load(write(tmp_path / "second.onnx", flat_model(10)))
    x = og.parameter("x", "float32", [LENGTH])
    graph = og.Graph([x], [second(first(x))])
    del first, second
    gc.collect()
    model = ModelProto.FromString(saved(graph, tmp_path / "out.onnx"))
    (result,) = onnx.reference.ReferenceEvaluator(model).run(None, {"x": np.zeros(LENGTH, np.float32)})
    np.testing.assert_allclose(result, sum(map(numbers, [0, 1, 2, 10, 11, 12])), atol=1e-5)


@pytest.mark.parametrize("length", [8, 64, 1024])
@needs(onnx, "1.19", "complex numbers in `numpy_helper`")
def test_chunks_make_up_the_tensor(length, tmp_path):
    model = model_of_many_types()
    graph = og.load(write(tmp_path / "model.onnx", model))
    for proto in model.graph.initializer:
        tensor = graph.value(proto.name).tensor
        assert (
            np.concatenate(list(tensor.read_chunks(length))).tolist() == numpy_helper.to_array(proto).ravel().tolist()
        )
        assert not tensor.is_loaded
    with pytest.raises(og.errors.UsageError, match="multiple of 8"):
        tensor.read_chunks(3)


# Independence from the file


def rewrite(path):
    onnx.save(flat_model(10), path)


def truncate(path):
    os.truncate(path, 10)


def replace(path):
    write(path.with_name("new.onnx"), flat_model(10)).replace(path)


def rewrite_and_keep_time(path):
    write(path, flat_model(10))


@pytest.mark.parametrize("change", [rewrite, rewrite_and_keep_time, truncate, replace, os.unlink])
def test_a_loaded_graph_is_independent_of_its_file(change, source, tmp_path):
    graph = og.load(source)
    assert count_in_file(graph) == 3
    change(source)
    assert_is_flat_model(graph)
    assert saved(graph, tmp_path / "out.onnx") == flat_model().SerializeToString()


@pytest.mark.parametrize("change", [replace, os.unlink])
@posix_only
def test_a_file_that_is_read_in_place_may_be_replaced(change, source):
    graph = load_path(source, overhang=False, in_place=True)
    change(source)
    assert_is_flat_model(graph)


@posix_only
@pytest.mark.parametrize("change", [rewrite, truncate])
def test_rewriting_a_file_that_is_read_in_place_is_an_error(change, source, tmp_path):
    graph, target = load_path(source, overhang=False, in_place=True), write(tmp_path / "out.onnx", b"old")
    change(source)
    for use in graph.value("a").tensor.read, lambda: og.to_onnx(graph), lambda: og.save(graph, target):
        with pytest.raises(FormatError, match=r"model\.onnx was changed while it was being read"):
            use()
    assert target.read_bytes() == b"old"


def test_a_new_file_is_not_read_in_place(source):
    os.utime(source)
    graph = load_path(source, overhang=False, in_place=True)
    rewrite(source)
    assert_is_flat_model(graph)


def test_weights_are_read_and_copied_with_the_calls_that_windows_has(source, monkeypatch):
    monkeypatch.setattr(model_file, "sys", type("Windows", (), {"platform": "win32"}))
    monkeypatch.delattr(os, "copy_file_range", raising=False)
    monkeypatch.delattr(os, "pread", raising=False)
    graph = load_path(source, overhang=False, in_place=True)
    og.save(graph, source)
    assert count_in_file(graph) == 3
    assert_is_flat_model(graph)


@pytest.mark.parametrize("link", [None, pytest.param(os.symlink, marks=posix_only), os.link])
def test_saving_over_the_source(link, load, source):
    graph, target = load(source), source
    clones = [graph.clone(), copy.deepcopy(graph)]
    if link:
        link(source, target := source.with_name("link.onnx"))
    graph.metadata["moves"] = graph.name = "the weights"
    for _ in range(2):
        og.save(graph, target)
        assert tensors_of(og.load(onnx.load(target))) == tensors_of(graph) == tensors_of(og.load(flat_model()))
    for clone in clones:
        assert_is_flat_model(clone)


@pytest.mark.parametrize("command", ["infer", "simplify"])
def test_a_command_may_replace_its_source(command, source):
    assert main([command, str(source), str(source)]) == 0
    graph = og.load(onnx.load(source))
    for seed, name in enumerate("abc"):
        np.testing.assert_array_equal(graph.value(name).constant, numbers(seed))


def test_a_save_that_fails_midway_loses_nothing(load, source):
    def fail():
        raise OSError(errno.ENOSPC, "No space left on device")

    graph = load(source)
    edited = graph.clone()
    edited.replace(edited.value("b"), og.constant(og.Tensor.lazy("float32", (LENGTH,), fail)))
    with pytest.raises(FormatError, match="No space left"):
        og.save(edited, source)
    assert os.listdir(source.parent) == [source.name] and onnx.load(source) == flat_model()
    assert_is_flat_model(graph)


def test_lazy_data_of_the_wrong_size_is_not_written(tmp_path):
    graph = og.Graph([], [og.constant(og.Tensor.lazy("float32", (LENGTH,), lambda: numbers(0, 8)))])
    with pytest.raises(FormatError, match="needs 512 bytes, but its data has 32"):
        og.save(graph, tmp_path / "out.onnx")


@posix_only
def test_a_pickle_holds_the_weights(load, source, tmp_path):
    data = pickle.dumps(load(source))
    truncate(source)
    graph = pickle.loads(pickle.dumps(pickle.loads(data)))
    assert_is_flat_model(graph)
    assert saved(graph, tmp_path / "out.onnx") == flat_model().SerializeToString()


def test_the_working_directory_may_change(load, source, monkeypatch):
    monkeypatch.chdir(source.parent)
    graph = load(source.relative_to(source.parent))
    monkeypatch.chdir(source.parent.parent)
    assert_is_flat_model(graph)


@posix_only
def test_a_pipe_is_read_once(load, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe.onnx")
    threading.Thread(target=pipe.write_bytes, args=[flat_model().SerializeToString()], daemon=True).start()
    assert_is_flat_model(load(pipe))


def test_threads_share_a_graph(load, source):
    graph = load(source)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(assert_is_flat_model, [graph] * 40))


# Resources


@posix_only
def test_few_files_stay_open_and_none_outlives_its_graphs(load, source, monkeypatch):
    monkeypatch.setattr(model_file, "_MAX_KEPT_FILES", 3)
    gc.collect()
    before = len(os.listdir("/dev/fd"))
    graphs = [load(source) for _ in range(6)]
    arrays = [graph.value("a").constant for graph in graphs]
    assert len(os.listdir("/dev/fd")) == before + 3
    list(map(assert_is_flat_model, graphs))
    del graphs
    gc.collect()
    assert len(os.listdir("/dev/fd")) == before
    np.testing.assert_array_equal(arrays, [numbers(0)] * 6)


def test_without_room_for_a_copy_the_weights_are_held_in_memory(source, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(source.parent / "missing"))
    graph = og.load(source)
    source.unlink()
    assert count_in_file(graph) == 0
    assert_is_flat_model(graph)


def test_the_limit_of_2_gb(source, tmp_path, monkeypatch):
    graph = og.load(source)
    monkeypatch.setattr(serialization, "MAX_MESSAGE_BYTES", source.stat().st_size - 1)
    with pytest.raises(LimitError, match="2 GB; save it with external data"):
        og.save(graph, tmp_path / "out.onnx")
    with pytest.raises(FormatError, match="limit of 2 GB"):
        og.load(source)
    assert os.listdir(tmp_path) == [source.name]


def test_weights_are_compared_and_copied_in_little_memory(source, tmp_path, monkeypatch):
    og.simplify(og.load(source))  # This imports what is needed.
    monkeypatch.undo()
    length = 2**21
    weights = [numpy_helper.from_array(np.arange(length, dtype=np.float32), name) for name in "ab"]
    nodes = [helper.make_node("Pow", ["x", "a"], ["p"]), helper.make_node("Pow", ["b", "p"], ["y"])]
    write(source, model_of(nodes, weights, [info("x", shape=[length])], [info("y", shape=[length])]))
    tracemalloc.start()
    try:
        graph = og.load(source)
        og.simplify(graph)
        og.save(graph, source)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 4 * length * 0.75
    assert list(onnx.load(source).graph.initializer) == weights[:1]

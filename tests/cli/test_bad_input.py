"""Bad input gets one clear error, quickly, and nothing is lost.

The tests cover damaged files, missing side files (the files that hold a model's weights), interrupted saves, and
small models that would take unbounded time or memory to process naively.
"""

import itertools
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper

import opgraph as og
from opgraph.cli import main
from tests.support import ROOT, parse


def scaling_graph(factor):
    """Return a graph that multiplies its input by 600 weights, each equal to `factor`."""
    x = og.parameter("x", "float32", [600])
    return og.Graph([x], [x * np.full(600, factor, "f")])


def saved_factors(path):
    """Return the set of weights in a saved `scaling_graph`, found by running it on ones."""
    (result,) = og.evaluate(og.load(path), {"x": np.ones(600, "f")}).values()
    return set(result.tolist())


def assert_refused(capsys, path, message):
    """Assert that `opgraph shapes` fails with one line, which holds the path and the message."""
    assert main(["shapes", str(path)]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert str(path) in line and message in line


def serialized(body, **settings):
    """Return the bytes of a model from `x` to `y` whose body is given in ONNX's text syntax."""
    return parse(f"(float[2] x) => (float[2] y) {body}", **settings).SerializeToString()


def model_with_short_tensor():
    """Return the bytes of a model whose initializer has half the data that its shape needs."""
    model = parse("(float[2] x) => (float[2] y) { y = Add(x, w) }")
    model.graph.initializer.add(name="w", data_type=1, dims=[2], raw_data=b"1234")
    return model.SerializeToString()


# Each case is a file's name, its contents, and a part of the expected error message.
BAD_FILES = [
    ("a.onnx", b"", "empty"),
    ("a.onnx", serialized("{ y = Neg(x) }")[:-25], "truncated"),
    ("a.onnx", b"\x89PNG\r\n\x1a\n" * 9, "not an ONNX model"),
    ("a.onnx", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ("a.json", b"{}", "holds no graph"),
    ("a.onnxtxt", b"g (" + b"seq(" * 100_000, "nested deeper"),
    ("a.onnx", serialized("{ y = Neg(x) }", opset=999), "opset 999 is newer"),
    ("a.onnx", serialized("{ a = Neg(y) y = Neg(a) }"), "cycle"),
    ("a.onnx", serialized("{ y = Neg(nowhere) }"), "'nowhere' is needed"),
    ("a.onnx", serialized("{ y = Neg(x) y = Abs(x) }"), "two tensors are named 'y'"),
    ("a.onnx", model_with_short_tensor(), "needs 8 bytes, found 4"),
    (
        "a.onnx",
        serialized(
            '{ y = my.F(x) } <domain: "my", opset_import: ["my": 1]> F (a) => (b) { b = my.F(a) }', domains=', "my": 1'
        ),
        "calls itself",
    ),
    ("a.xml", b"<html/>", "not OpenVINO IR"),
    ("a.xml", b'<net version="11"><layers>', "truncated"),
    ("a.xml", b'<net version="7"><layers/></net>', "version 10 or 11"),
    ("a.xml", b'<!DOCTYPE n [<!ENTITY e SYSTEM "secret.txt">]><net name="&e;"/>', "entities"),
]


@pytest.mark.parametrize(("name", "data", "message"), BAD_FILES, ids=[case[2] for case in BAD_FILES])
def test_bad_files(name, data, message, tmp_path, capsys):
    (tmp_path / name).write_bytes(data)
    assert_refused(capsys, tmp_path / name, message)


def test_paths(tmp_path, capsys):
    assert_refused(capsys, tmp_path / "absent.onnx", "No such file")
    assert_refused(capsys, tmp_path, "Is a directory")
    for name in "モデル 1.ONNX", "мой файл.XML":
        og.save(scaling_graph(2), tmp_path / name, external_data=True)
        assert saved_factors(tmp_path / name) == {2}


# This mark runs a test for ONNX and for OpenVINO IR, with the names of the model and of its side file.
both_formats = pytest.mark.parametrize(("name", "side"), [("m.onnx", "m.onnx.data"), ("m.xml", "m.bin")])


@both_formats
def test_side_files_that_are_short_missing_or_elsewhere(name, side, tmp_path, capsys):
    folder = tmp_path / "models"
    folder.mkdir()
    og.save(scaling_graph(2), folder / name, external_data=True)
    (folder / side).rename(tmp_path / side)
    assert_refused(capsys, folder / name, "is missing")
    (folder / side).symlink_to(tmp_path / side)
    assert_refused(capsys, folder / name, "outside the model's folder")
    (folder / side).unlink()
    (folder / side).write_bytes(b"short")
    assert_refused(capsys, folder / name, "has 5 bytes")


@pytest.mark.parametrize("location", ["../secret", "{}/secret", "sub/../../secret", "C:\\secret"])
def test_external_data_stays_in_the_folder(location, tmp_path, capsys):
    path = tmp_path / "models/m.onnx"
    path.parent.mkdir()
    (tmp_path / "secret").write_bytes(bytes(9000))
    og.save(scaling_graph(2), path, external_data=True)
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location.format(tmp_path)
    path.write_bytes(model.SerializeToString())
    assert_refused(capsys, path, "inside the model's folder")


def test_a_hugging_face_cache_loads(tmp_path):
    for folder in "blobs", "snapshot":
        (tmp_path / folder).mkdir()
    og.save(scaling_graph(2), tmp_path / "m.onnx", external_data=True)
    for name, blob in ("m.onnx", "1a"), ("m.onnx.data", "2b"):
        (tmp_path / name).rename(tmp_path / "blobs" / blob)
        (tmp_path / "snapshot" / name).symlink_to(f"../blobs/{blob}")
    assert saved_factors(tmp_path / "snapshot/m.onnx") == {2}


def test_npz_never_unpickles(tmp_path, capsys):
    og.save(scaling_graph(2), tmp_path / "m.onnx")
    np.savez(tmp_path / "in.npz", x=np.array([{}], object))
    assert main(["run", str(tmp_path / "m.onnx"), "--inputs", str(tmp_path / "in.npz")]) == 1
    assert "plain arrays" in capsys.readouterr().err


@both_formats
def test_a_save_that_stops_at_any_step_leaves_a_whole_model(name, side, tmp_path, monkeypatch):
    path, factors_after_each_step = tmp_path / name, []
    og.save(scaling_graph(2), path, external_data=True)
    old_graph = og.load(path)
    size = (tmp_path / side).stat().st_size
    replace = os.replace

    def replace_and_record(source, target):
        replace(source, target)
        factors_after_each_step.append(saved_factors(path))

    monkeypatch.setattr(os, "replace", replace_and_record)
    og.save(scaling_graph(3), path, external_data=True)
    assert factors_after_each_step == [{2}, {3}, {3}, {3}] and (tmp_path / side).stat().st_size == size
    og.save(old_graph, path)  # Its weights are still those of the file that it was read from.
    assert saved_factors(path) == {2}

    def fail_as_disk_full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail_as_disk_full)
    with pytest.raises(og.errors.FormatError, match="No space left"):
        og.save(scaling_graph(5), path, external_data=True)
    assert saved_factors(path) == {2} and {file.name for file in tmp_path.iterdir()} == {name, side}


def test_weights_go_external_past_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("opgraph.formats.onnx.storage.MAX_INLINE_BYTES", 2000)
    og.save(scaling_graph(2), tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx").stat().st_size < 1000
    weights = onnx.load(tmp_path / "m.onnx").graph.initializer[0]
    assert len(weights.raw_data) == 2400


def shape_arithmetic_chain(step):
    """Return a model that applies `step` to a shape 200 times, so that its symbolic size grows each time.

    In `step`, `{old}` and `{new}` name the input and the output, and `{index}` is the step's number.
    """
    lines = " ".join(step.format(old=f"v{index}", new=f"v{index + 1}", index=index) for index in range(200))
    return parse(
        f"(float[A] x, float[B] z) => (y) <int64[1] k = {{3}}> {{ v0 = Shape(x) b = Shape(z) {lines} y = "
        f"ConstantOfShape(v200) }}"
    )


def doubling_functions(depth):
    """Return a model in which each function calls the next twice, so that it inlines to 2**depth nodes."""
    functions = []
    for level in range(depth):
        body = f"b = my.F{level + 1}(a) c = my.F{level + 1}(b)"
        functions.append(f'<domain: "my", opset_import: ["my": 1]> F{level} (a) => (c) {{ {body} }}')
    last = f'<domain: "my", opset_import: ["": 18]> F{depth} (a) => (c) {{ c = Neg(a) }}'
    return parse(f"(float[2] x) => (y) {{ y = my.F0(x) }} {' '.join(functions)} {last}", domains=', "my": 1')


def nested_loops(depth):
    """Return a model of `depth` nested Loops, the innermost of which doubles the length of its state."""
    body = f"y{depth} = Concat<axis=0>(c{depth}, c{depth})"
    for level in reversed(range(depth)):
        signature = f"(int64 i{level}, bool g{level}, c{level + 1}) => (g{level}, y{level + 1})"
        body = f"y{level} = Loop(n, , c{level}) <body = b {signature} {{ {body} }}>"
    return parse(f"(float[A] c0, int64 n) => (y0) {{ {body} }}")


def huge_dim_param():
    """Return a model with a dim whose label would never finish evaluating as a Python expression."""
    model = parse("(float[A] x) => (y) { y = Concat<axis=0>(x, x) }")
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info("x", 1, ["9**9**9"]))
    return model


# Each case is a model that is costly to process naively, and the exit status that every command must give for it.
HOSTILE = {
    "10**12 elements": (
        parse("() => (y) <int64[2] s = {1000000, 1000000}> { a = ConstantOfShape(s) y = ReduceSum(a) }"),
        0,
    ),
    "10**9 trips": (
        parse(
            "() => (y) <int64 n = {1000000000}, float z = {0}> { y = Loop(n, , z) <body = b (int64 i, bool g, "
            "float c) => (g, d) { d = Cos(c) }> }"
        ),
        0,
    ),
    "9**9**9": (huge_dim_param(), 0),
    "squares": (shape_arithmetic_chain("s{index} = Add({old}, b) {new} = Mul(s{index}, s{index})"), 0),
    "quotients": (
        shape_arithmetic_chain("s{index} = Div({old}, k) t{index} = Max({old}, b) {new} = Add(s{index}, t{index})"),
        0,
    ),
    "doublings": (shape_arithmetic_chain("{new} = Add({old}, {old})"), 0),
    "a long period": (parse("(float[A] x) => (y) <int64[2] s = {-1, 1000000007}> { y = Reshape(x, s) }"), 0),
    "a huge kernel": (
        parse(
            "() => (y) <float[1, 1, 1] c = {1}> { y = MaxPool<kernel_shape=[2000000001], pads=[1000000000, "
            "1000000000]>(c) }"
        ),
        0,
    ),
    "doubling functions": (doubling_functions(28), 1),
    "nested functions": (doubling_functions(200), 1),
    "nested loops": (nested_loops(25), 0),
}


@pytest.fixture(scope="module")
def run_capped():
    """Return a function that runs commands on `m.onnx` in a folder, and returns what they print to both streams."""
    command = [sys.executable, ROOT / "tests/cli/capped_commands.py"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:

        def run(folder):
            print(folder, file=server.stdin, flush=True)
            assert server.stdout.readline() == "done\n"
            return (folder / "stdout").read_text(), (folder / "stderr").read_text()

        yield run


@pytest.mark.parametrize("name", HOSTILE)
def test_hostile_models_under_caps_on_memory_and_time(name, tmp_path, run_capped):
    model, status = HOSTILE[name]
    onnx.save(model, tmp_path / "m.onnx")
    stdout, stderr = run_capped(tmp_path)
    assert stdout.splitlines()[-1:] == [" ".join(itertools.repeat(str(status), 3))], stderr[-2000:]
    assert not status or "limit" in stderr


def test_a_function_with_a_name_that_is_no_text():
    text = """(float x) => (float y) { y = my.F(x) }
        <domain: "my", opset_import: ["": 18]> F (formal) => (b) { b = Neg(formal) }"""
    data = parse(text, domains=', "my": 1').SerializeToString().replace(b"formal", b"form\xacl")
    with pytest.raises(og.errors.FormatError, match="UTF-8"):
        og.load(onnx.load_from_string(data))

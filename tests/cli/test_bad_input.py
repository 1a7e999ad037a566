"""Bad input gets one clear error, quickly, and nothing is lost."""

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
from tests.support import parse


def weighted(factor):
    x = og.parameter("x", "float32", [600])
    return og.Graph([x], [x * np.full(600, factor, "f")])


def factor_of(path):
    (result,) = og.evaluate(og.load(path), {"x": np.ones(600, "f")}).values()
    return set(result.tolist())


def refused(capsys, path, message):
    assert main(["shapes", str(path)]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert str(path) in line and message in line


def text(body, **settings):
    return parse(f"(float[2] x) => (float[2] y) {body}", **settings).SerializeToString()


def short_tensor():
    model = parse("(float[2] x) => (float[2] y) { y = Add(x, w) }")
    model.graph.initializer.add(name="w", data_type=1, dims=[2], raw_data=b"1234")
    return model.SerializeToString()


FILES = [
    ("a.onnx", b"", "empty"),
    ("a.onnx", text("{ y = Neg(x) }")[:-25], "truncated"),
    ("a.onnx", b"\x89PNG\r\n\x1a\n" * 9, "not an ONNX model"),
    ("a.onnx", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ("a.json", b"{}", "holds no graph"),
    ("a.onnxtxt", b"g (" + b"seq(" * 100_000, "nested deeper"),
    ("a.onnx", text("{ y = Neg(x) }", opset=999), "opset 999 is newer"),
    ("a.onnx", text("{ a = Neg(y) y = Neg(a) }"), "cycle"),
    ("a.onnx", text("{ y = Neg(nowhere) }"), "'nowhere' is needed"),
    ("a.onnx", text("{ y = Neg(x) y = Abs(x) }"), "two tensors are named 'y'"),
    ("a.onnx", short_tensor(), "needs 8 bytes, found 4"),
    (
        "a.onnx",
        text(
            '{ y = my.F(x) } <domain: "my", opset_import: ["my": 1]> F (a) => (b) { b = my.F(a) }', domains=', "my": 1'
        ),
        "calls itself",
    ),
    ("a.xml", b"<html/>", "not OpenVINO IR"),
    ("a.xml", b'<net version="11"><layers>', "truncated"),
    ("a.xml", b'<net version="7"><layers/></net>', "version 10 or 11"),
    ("a.xml", b'<!DOCTYPE n [<!ENTITY e SYSTEM "secret.txt">]><net name="&e;"/>', "entities"),
]


@pytest.mark.parametrize(("name", "data", "message"), FILES, ids=[case[2] for case in FILES])
def test_bad_files(name, data, message, tmp_path, capsys):
    (tmp_path / name).write_bytes(data)
    refused(capsys, tmp_path / name, message)


def test_paths(tmp_path, capsys):
    refused(capsys, tmp_path / "absent.onnx", "No such file")
    refused(capsys, tmp_path, "Is a directory")
    for name in "モデル 1.ONNX", "мой файл.XML":
        og.save(weighted(2), tmp_path / name, external_data=True)
        assert factor_of(tmp_path / name) == {2}


PAIRS = pytest.mark.parametrize(("name", "side"), [("m.onnx", "m.onnx.data"), ("m.xml", "m.bin")])


@PAIRS
def test_side_files_that_are_short_missing_or_elsewhere(name, side, tmp_path, capsys):
    (folder := tmp_path / "models").mkdir()
    og.save(weighted(2), folder / name, external_data=True)
    (folder / side).rename(tmp_path / side)
    refused(capsys, folder / name, "is missing")
    (folder / side).symlink_to(tmp_path / side)
    refused(capsys, folder / name, "outside the model's folder")
    (folder / side).unlink()
    (folder / side).write_bytes(b"short")
    refused(capsys, folder / name, "has 5 bytes")


@pytest.mark.parametrize("location", ["../secret", "{}/secret", "sub/../../secret", "C:\\secret"])
def test_external_data_stays_in_the_folder(location, tmp_path, capsys):
    (path := tmp_path / "models/m.onnx").parent.mkdir()
    (tmp_path / "secret").write_bytes(bytes(9000))
    og.save(weighted(2), path, external_data=True)
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location.format(tmp_path)
    path.write_bytes(model.SerializeToString())
    refused(capsys, path, "inside the model's folder")


def test_a_hugging_face_cache_loads(tmp_path):
    for folder in "blobs", "snapshot":
        (tmp_path / folder).mkdir()
    og.save(weighted(2), tmp_path / "m.onnx", external_data=True)
    for name, blob in ("m.onnx", "1a"), ("m.onnx.data", "2b"):
        (tmp_path / name).rename(tmp_path / "blobs" / blob)
        (tmp_path / "snapshot" / name).symlink_to(f"../blobs/{blob}")
    assert factor_of(tmp_path / "snapshot/m.onnx") == {2}


def test_npz_never_unpickles(tmp_path, capsys):
    og.save(weighted(2), tmp_path / "m.onnx")
    np.savez(tmp_path / "in.npz", x=np.array([{}], object))
    assert main(["run", str(tmp_path / "m.onnx"), "--inputs", str(tmp_path / "in.npz")]) == 1
    assert "plain arrays" in capsys.readouterr().err


@PAIRS
def test_a_save_that_stops_at_any_step_leaves_a_whole_model(name, side, tmp_path, monkeypatch):
    path, seen = tmp_path / name, []
    og.save(weighted(2), path, external_data=True)
    old, size, replace = og.load(path), (tmp_path / side).stat().st_size, os.replace

    def watched(source, target):
        replace(source, target)
        seen.append(factor_of(path))

    monkeypatch.setattr(os, "replace", watched)
    og.save(weighted(3), path, external_data=True)
    assert seen == [{2}, {3}, {3}, {3}] and (tmp_path / side).stat().st_size == size
    og.save(old, path)  # its weights are still those of the file that it was read from
    assert factor_of(path) == {2}

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(og.errors.FormatError, match="No space left"):
        og.save(weighted(5), path, external_data=True)
    assert factor_of(path) == {2} and {file.name for file in tmp_path.iterdir()} == {name, side}


def test_weights_go_external_past_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("opgraph.formats.onnx.storage.MAX_INLINE_BYTES", 2000)
    og.save(weighted(2), tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx").stat().st_size < 1000 and len(
        onnx.load(tmp_path / "m.onnx").graph.initializer[0].raw_data
    ) == 2400


def chained(step):
    lines = " ".join(step.format(old=f"v{at}", new=f"v{at + 1}", at=at) for at in range(200))
    return parse(
        f"(float[A] x, float[B] z) => (y) <int64[1] k = {{3}}> {{ v0 = Shape(x) b = Shape(z) {lines} y = "
        f"ConstantOfShape(v200) }}"
    )


def doubling_functions(depth):
    functions = [
        f'<domain: "my", opset_import: ["my": 1]> F{at} (a) => (c) {{ b = my.F{at + 1}(a) c = my.F{at + 1}(b) }}'
        for at in range(depth)
    ]
    last = f'<domain: "my", opset_import: ["": 18]> F{depth} (a) => (c) {{ c = Neg(a) }}'
    return parse(f"(float[2] x) => (y) {{ y = my.F0(x) }} {' '.join(functions)} {last}", domains=', "my": 1')


def nested_loops(depth):
    body = f"y{depth} = Concat<axis=0>(c{depth}, c{depth})"
    for at in reversed(range(depth)):
        signature = f"(int64 i{at}, bool g{at}, c{at + 1}) => (g{at}, y{at + 1})"
        body = f"y{at} = Loop(n, , c{at}) <body = b {signature} {{ {body} }}>"
    return parse(f"(float[A] c0, int64 n) => (y0) {{ {body} }}")


def huge_dim_param():
    model = parse("(float[A] x) => (y) { y = Concat<axis=0>(x, x) }")
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info("x", 1, ["9**9**9"]))
    return model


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
    "squares": (chained("s{at} = Add({old}, b) {new} = Mul(s{at}, s{at})"), 0),
    "quotients": (chained("s{at} = Div({old}, k) t{at} = Max({old}, b) {new} = Add(s{at}, t{at})"), 0),
    "doublings": (chained("{new} = Add({old}, {old})"), 0),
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


@pytest.mark.parametrize("name", HOSTILE)
def test_hostile_models_under_caps_on_memory_and_time(name, tmp_path):
    model, status = HOSTILE[name]
    onnx.save(model, tmp_path / "m.onnx")
    script = """
import resource
from opgraph.cli import main
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
print(*(main(words.split()) for words in ["shapes m.onnx", "sizes m.onnx", "simplify m.onnx out.onnx"]))"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.splitlines()[-1:] == [" ".join(itertools.repeat(str(status), 3))], done.stderr[-2000:]
    assert not status or "limit" in done.stderr


def test_a_function_with_a_name_that_is_no_text():
    text = """(float x) => (float y) { y = my.F(x) }
        <domain: "my", opset_import: ["": 18]> F (formal) => (b) { b = Neg(formal) }"""
    data = parse(text, domains=', "my": 1').SerializeToString().replace(b"formal", b"form\xacl")
    with pytest.raises(og.errors.FormatError, match="UTF-8"):
        og.load(onnx.load_from_string(data))

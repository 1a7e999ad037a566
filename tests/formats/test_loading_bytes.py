"""Tests loading a model from bytes and from file objects."""

import gzip
import io
import os

import numpy as np
import onnx
import pytest

import opgraph as og
from opgraph import errors
from tests.support import parse

MODEL = parse("(float[N] location) => (float[N] y) <float w = {3}> { y = Mul(location, w) }")
DATA = MODEL.SerializeToString()


def closed_file():
    with io.BytesIO(DATA) as file:
        return file


def compressed_file(data):
    return gzip.GzipFile(fileobj=io.BytesIO(gzip.compress(data)))


@pytest.mark.parametrize("wrap", [bytes, bytearray, memoryview, io.BytesIO, compressed_file])
def test_bytes_are_a_model(wrap):
    assert og.to_onnx(og.load(wrap(DATA))) == MODEL


def test_the_buffer_may_be_reused():
    buffer = bytearray(DATA)
    graph = og.load(buffer)
    buffer[:] = bytes(len(buffer))
    assert og.evaluate(graph, {"location": np.float32([2])})["y"] == 6


@pytest.mark.parametrize(
    ("source", "text"),
    [
        (b"", "no bytes"),
        (DATA[:-9], "truncated"),
        (b"\x08\x07", "holds no graph"),
        (b"PK\x03\x04" + bytes(40), "not an ONNX model"),
        (b'<?xml version="1.0"?>\n<net/>', "OpenVINO IR .* by their paths"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (closed_file(), "cannot be read .*closed file"),
        (io.StringIO("text"), '"rb"'),
        (3, r"found the int 3; write og.load\("),
        (MODEL.graph, "found a GraphProto"),
    ],
)
def test_what_is_no_model_is_refused(source, text):
    with pytest.raises(og.OpgraphError, match=text):
        og.load(source)


def test_a_path_in_bytes_is_not_read_as_a_model(tmp_path):
    path = tmp_path / "modèle.onnx"
    path.write_bytes(DATA)
    with pytest.raises(errors.FormatError, match=r"os\.fsdecode"):
        og.load(os.fsencode(path))
    (entry,) = os.scandir(os.fsencode(tmp_path))  # This is a path object, although it holds bytes.
    assert og.to_onnx(og.load(entry)) == MODEL


def test_external_data_needs_a_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = og.parameter("x", "float32", [1000])
    og.save(og.Graph([x], [x * np.arange(1000, dtype="f")]), "m.onnx", external_data=True)
    with open("m.onnx", "rb") as file, pytest.raises(errors.FormatError, match=r"'m\.onnx\.data'.*by its path"):
        og.load(file)
    assert og.load(onnx.load("m.onnx").SerializeToString()).outputs[0].shape == [1000]

"""A graph keeps the weights that it was loaded with, or says that it cannot, whatever happens to their side file."""

import os
import pickle
import sys
import time

import numpy as np
import pytest

import opgraph as og
from opgraph.errors import FormatError

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX files")

SMALL, LARGE = 1 << 10, 1 << 17  # A side file with the first number of weights is read at once.


@pytest.fixture(params=[("model.onnx", "model.onnx.data"), ("model.xml", "model.bin")], ids=["ONNX", "IR"])
def files(request, tmp_path):
    """Return the paths of a model and of its side file."""
    return [tmp_path / name for name in request.param]


def save_and_load(path, length):
    x = og.parameter("x", "float32", [length])
    og.save(og.Graph([x], [x + np.arange(length, dtype=np.float32)]), path, external_data=True)
    return og.load(path)


def assert_has_its_weights(graph):
    (length,) = graph.inputs[0].type.static_shape
    (result,) = og.evaluate(graph, {"x": np.zeros(length, np.float32)}).values()
    np.testing.assert_array_equal(result, np.arange(length))


def rewrite(path):
    path.write_bytes(bytes(path.stat().st_size))


def truncate(path):
    os.truncate(path, 0)


def replace(path):
    path.with_name("new").write_bytes(bytes(path.stat().st_size))
    path.with_name("new").replace(path)


@pytest.mark.parametrize("change", [rewrite, truncate])
def test_writing_into_a_large_side_file_is_an_error(change, files, tmp_path):
    model, side_file = files
    graph = save_and_load(model, LARGE)
    change(side_file)
    for use in assert_has_its_weights, og.to_onnx, lambda graph: og.save(graph, tmp_path / "out.onnx"):
        with pytest.raises(FormatError, match=f"{side_file.name} was changed .* load the model again"):
            use(graph)
    assert set(tmp_path.iterdir()) == set(files)


@pytest.mark.parametrize("change", [rewrite, truncate])
def test_weights_that_have_been_read_stay_as_they_are(change, files):
    graph = save_and_load(files[0], LARGE)
    pickled = pickle.dumps(graph)
    assert_has_its_weights(graph)
    change(files[1])
    assert_has_its_weights(graph)
    assert_has_its_weights(pickle.loads(pickled))


@pytest.mark.parametrize(
    ("length", "change"), [(LARGE, replace), (LARGE, os.unlink), (SMALL, rewrite), (SMALL, truncate)]
)
def test_harmless_changes(length, change, files):
    graph = save_and_load(files[0], length)
    change(files[1])
    assert_has_its_weights(graph)


@pytest.mark.parametrize(
    ("modified", "now", "expected"), [(100, 100.5, [1.5]), (100, 103, []), (100.5, 100.5, [0.02]), (100.5, 101, [])]
)
def test_loading_waits_until_a_change_would_get_a_new_time(modified, now, expected, files, monkeypatch):
    save_and_load(files[0], LARGE)
    os.utime(files[1], (modified, modified))
    waits = []
    monkeypatch.setattr(time, "time", lambda: now)
    monkeypatch.setattr(time, "sleep", waits.append)
    og.load(files[0])
    assert waits == pytest.approx(expected)

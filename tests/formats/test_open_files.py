"""No file is open or mapped when opgraph replaces or deletes it, because Windows would refuse that."""

import errno
import mmap
import os
import tempfile

import numpy as np
import onnx
import pytest

import opgraph as og
from opgraph.cli import main
from opgraph.comparison.runtimes import make_runner
from opgraph.errors import EvaluationError, FormatError
from opgraph.formats.api import load_path
from opgraph.formats.model_file import ModelFile
from tests.formats.test_changing_side_files import LARGE, assert_has_its_weights, save_and_load
from tests.support import parse
from tests.windows_files import is_in_use

pytestmark = pytest.mark.usefixtures("windows_files")


@pytest.fixture(autouse=True)
def work_in_one_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


@pytest.fixture(params=[("model.onnx", "model.onnx.data"), ("model.xml", "model.bin")], ids=["ONNX", "IR"])
def files(request, tmp_path):
    """Return the paths of a model and of its side file."""
    return [tmp_path / name for name in request.param]


def other_graph():
    x = og.parameter("x", "float32", [LARGE])
    return og.Graph([x], [x * np.full(LARGE, 3, np.float32)])


def test_the_fixture_refuses_open_and_mapped_files(windows_files, tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"data")
    changes = [os.remove, os.unlink, lambda p: p.rename("new"), lambda p: p.replace("new"), lambda p: p.open("w")]
    with path.open("rb") as file:
        for change in changes:
            with pytest.raises(PermissionError):
                change(path)
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    with mapped, pytest.raises(PermissionError):
        os.truncate(path, 0)
    path.unlink()
    windows_files.clear()


def test_every_graph_keeps_its_weights_when_their_file_is_replaced(files, tmp_path):
    model, side_file = files
    graphs = [save_and_load(model, LARGE), og.load(model)]
    assert is_in_use(side_file.stat())
    og.save(graphs[0], model)
    graphs.append(og.load(model))
    og.save(other_graph(), model, external_data=True)
    for graph in graphs:
        assert_has_its_weights(graph)
    assert side_file.stat().st_size == 4 * LARGE
    assert set(tmp_path.iterdir()) == set(files)


def test_a_model_file_that_is_read_in_place_is_replaced(tmp_path):
    path = tmp_path / "model.onnx"
    x = og.parameter("x", "float32", [1 << 20])
    og.save(og.Graph([x], [x + np.arange(1 << 20, dtype=np.float32)]), path)
    os.utime(path, (100, 100))
    graph = load_path(path, overhang=False, in_place=True)
    assert is_in_use(path.stat())
    og.save(other_graph(), path)
    assert_has_its_weights(graph)


def test_convert_in_place(files):
    model, _ = files
    save_and_load(model, LARGE)
    assert main(["convert", str(model), str(model)]) == 0
    assert_has_its_weights(og.load(model))


def test_a_graph_whose_file_has_changed_does_not_get_the_new_bytes(files):
    model, side_file = files
    graph = save_and_load(model, LARGE)
    with side_file.open("r+b") as file:
        file.write(bytes(64))
    og.save(other_graph(), model, external_data=True)
    with pytest.raises(FormatError, match="was changed"):
        assert_has_its_weights(graph)


def test_nothing_is_lost_without_room_for_the_copy(files, windows_files, tmp_path, monkeypatch):
    def no_room(**_):
        raise OSError(errno.ENOSPC, "No space left on device")

    model, side_file = files
    graph = save_and_load(model, LARGE)
    monkeypatch.setattr(tempfile, "TemporaryFile", no_room)
    with pytest.raises(FormatError, match="in use"):
        og.save(other_graph(), model, external_data=True)
    assert windows_files.pop() == str(side_file)
    assert_has_its_weights(graph)
    assert_has_its_weights(og.load(model))
    assert set(tmp_path.iterdir()) == set(files)


def test_a_save_in_the_middle_of_a_read_does_not_disturb_it(files, monkeypatch):
    def read_and_save(self, start, count):
        monkeypatch.setattr(ModelFile, "_read_at", read_at)
        data = read_at(self, start, count)
        og.save(other_graph(), files[0], external_data=True)
        return data

    graph, read_at = save_and_load(files[0], LARGE), ModelFile._read_at
    monkeypatch.setattr(ModelFile, "_read_at", read_and_save)
    assert_has_its_weights(graph)


@pytest.mark.parametrize("options", [[], ["--tile", "N=4"]])
def test_run_replaces_its_output(options):
    onnx.save(parse("(float[N, 3] x) => (float[N, 3] y) { y = Neg(x) }"), "model.onnx")
    x = np.arange(30, dtype=np.float32).reshape(10, 3)
    np.save("x.npy", x)
    np.save("y.npy", [1, 2])
    assert main(["run", "model.onnx", "--inputs", "x.npy", "--output", "y.npy", *options]) == 0
    np.testing.assert_array_equal(np.load("y.npy"), -x)
    assert set(os.listdir()) == {"model.onnx", "x.npy", "y.npy"}


def test_a_tiled_run_writes_whole_strings():
    onnx.save(parse("(int64[N] x) => (string[N] y) { y = Cast<to = 8>(x) }"), "model.onnx")
    np.save("x.npy", np.arange(95, 105))
    assert main(["run", "model.onnx", "--inputs", "x.npy", "--output", "y.npy", "--tile", "N=4"]) == 0
    assert np.load("y.npy").tolist() == [str(number) for number in range(95, 105)]


def test_a_tiled_run_that_fails_leaves_the_old_output(capsys):
    text = "(int64[N] x) => (float[N] y) <float[2] table = {1, 2}> { y = Gather(table, x) }"
    onnx.save(parse(text), "model.onnx")
    np.save("x.npy", [0, 1, 0, 1, 0, 7])
    np.save("y.npy", [1, 2])
    assert main(["run", "model.onnx", "--inputs", "x.npy", "--output", "y.npy", "--tile", "N=2"]) == 1
    assert "Gather" in capsys.readouterr().err
    assert np.load("y.npy").tolist() == [1, 2]
    assert set(os.listdir()) == {"model.onnx", "x.npy", "y.npy"}


@pytest.mark.parametrize("external_data", [False, True])
def test_onnx_runtime_is_closed_before_its_model_is_deleted(external_data):
    x = og.parameter("x", "int64", [1])
    gathered = og.ops.Gather()(np.arange(LARGE, dtype=np.float32), x)
    og.save(og.Graph([x], [gathered]), "model.onnx", external_data=external_data)
    before = set(os.listdir())
    run = make_runner(og.load("model.onnx"), "onnxruntime")
    assert len(set(os.listdir()) - before) == external_data
    assert [y.tolist() for y in run({"x": np.array([5])}).values()] == [[5]]
    with pytest.raises(EvaluationError, match="ONNX Runtime failed"):
        run({"x": np.array([LARGE])})
    del run
    assert set(os.listdir()) == before

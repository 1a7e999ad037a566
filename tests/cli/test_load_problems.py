"""`info` lists what keeps a model from loading, and the commands that write a model warn of it."""

import re
import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest

from opgraph.cli.load_problems import _WORDING
from opgraph.formats.onnx.checking.problems import ProblemKind
from tests.formats.onnx.test_checking import BROKEN, CUSTOM, STALE, plain, refusal


def test_a_stale_declaration_is_listed_with_a_command_that_repairs_it(run):
    onnx.save(STALE["cast"][1], "my model.onnx")
    screen = run("info", "my model.onnx")
    assert screen.splitlines()[2:5] == [
        "ONNX Runtime will not load this model (1 problem)",
        "  Element types that contradict their declarations:",
        "    Cast (output 't'): its output 't' is float32, but is declared as float16",
    ]
    assert "\nCost\n" in screen
    words = shlex.split(re.search(r"opgraph (infer .*)", screen)[1])
    assert "will not load" not in run(*words)
    assert refusal(onnx.load(words[-1])) is None
    assert run("info --json", words[-1])["load_problems"] == []


def test_many_problems_are_shortened_on_the_screen_but_not_in_json(run):
    nodes = " ".join(f"t{index + 1} = Neg(t{index})" for index in range(20))
    declarations = ", ".join(f"float16[2] t{index}" for index in range(1, 20))
    onnx.save(plain(nodes, declarations, "float[2] t0", "float[2] t20"), "m.onnx")
    assert "... and 16 more; --json has all" in run("info m.onnx")
    problems = run("info m.onnx --json")["load_problems"]
    assert [problem["tensor"] for problem in problems] == [f"t{index}" for index in range(1, 20)]
    assert {problem["command"] for problem in problems} == {"opgraph infer m.onnx m_fixed.onnx"}


@pytest.mark.parametrize("name", ["mixed", "tensor names"])
def test_a_model_that_cannot_be_inferred_or_read_still_shows_what_it_declares(run, name):
    kind, proto = BROKEN[name]
    onnx.save(proto, "m.onnx")
    screen = run("info m.onnx", status=1)
    assert screen.count("will not load") == screen.count("\nInputs\n") == 1
    assert "Outputs, as the file declares them\n  y  float32[2]" in screen
    assert "To fix: " in screen
    assert "opgraph infer" not in screen
    report = run("info m.onnx --json", status=1)
    assert [problem["kind"] for problem in report["load_problems"]] == [kind]
    assert report["outputs"] == {"y": "float32[2]"}


def test_infer_is_not_suggested_unless_it_repairs_everything(run):
    onnx.save(plain("y = Cast<to = 10>(x)", "double[2] x = {1, 2}"), "m.onnx")
    assert [problem["command"] for problem in run("info m.onnx --json")["load_problems"]] == [None, None]


def test_custom_ops_need_a_library(run):
    onnx.save(CUSTOM["domain"][1], "m.onnx")
    assert "ONNX Runtime loads this model only with a custom-op library" in run("info m.onnx")
    assert "will not load" not in run("convert m.onnx out.onnx")


def test_external_data(run):
    proto = plain("t = Add(x, w) y = Reshape(t, s)")
    arrays = {"w": np.ones(2, np.float32), "s": np.array([2])}
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in arrays.items())
    onnx.save(proto, "m.onnx", save_as_external_data=True, size_threshold=0, location="m.data")
    (problem,) = run("info m.onnx --json")["load_problems"]
    assert problem["kind"] == "external_shape"
    run(problem["command"].removeprefix("opgraph "))
    assert refusal(onnx.load("m_fixed.onnx", load_external_data=False)) is None

    Path("m.data").unlink()
    screen = run("info m.onnx", status=1)
    assert "tensor 'w': the data file 'm.data' is missing" in screen
    assert "1 Add, 1 Reshape" in screen


@pytest.mark.parametrize("command", ["convert", "fold", "simplify", "cut --to y", "infer"])
def test_no_command_silently_writes_a_model_that_cannot_load(run, command):
    for _, proto in STALE["cast"], STALE["node names"], BROKEN["default's type"]:
        onnx.save(proto, "m.onnx")
        has_warned = "ONNX Runtime will not load it" in run(f"{command} m.onnx out.onnx")
        assert has_warned == (refusal(onnx.load("out.onnx")) is not None)


def test_every_kind_of_problem_has_its_wording():
    assert set(_WORDING) == set(ProblemKind)

"""These helpers load the models in `../shared/zoo`, and check those that have symbolic sizes.

The shared tool `oracle` makes inputs for a model and records the shapes that ONNX Runtime gives for them.
"""

import json
import re
import sys

import numpy as np
import onnx

import opgraph as og
from opgraph.cli import main
from tests.support import SHARED, grade_shapes, op_counts, ops_after_ort_fusion, run_ort, shared_tool

_PEERS = SHARED / "zoo/peers.json"
# For each model, "left" holds the number of nodes that each of several other simplifiers leaves.
PEERS = json.loads(_PEERS.read_text()) if _PEERS.exists() else {}
# Some shapes in these models depend on the data, so they cannot all be inferred exactly.
DEPEND_ON_DATA = ("fasterrcnn", "optimum_whisper_merged")


def load(name):
    """Return a model of the zoo and its entry in the zoo's index, which lists sizes to run it at ("bindings")."""
    zoo = shared_tool("zoo")
    return zoo.load(name), zoo.index()[name]


def check_shapes_and_sizes(name):
    """Check the inferred shapes and the valid sizes against real runs, and that their formulas are short."""
    model, entry = load(name)
    graph, truth = og.load(model), shared_tool("oracle").truth(model, entry)
    valid = og.valid_sizes(graph)
    for index, sizes in enumerate(entry["bindings"]):
        actual_shapes = {key: tuple(shapes[index]) for key, shapes in truth["shapes"].items()}
        wrong, inexact = grade_shapes(graph, actual_shapes, sizes)
        verdict = valid.accepts({key: sizes[key] for key in valid.symbols})
        assert not wrong and verdict is not False
        assert name in DEPEND_ON_DATA or (not inexact and verdict)
    if name not in DEPEND_ON_DATA:
        assert max(len(str(dim)) for key in truth["shapes"] for dim in graph.value(key).shape) <= 120
        assert len(str(valid)) <= 400
    assert og.cost(graph).macs != 0


def check_evaluation(name):
    """Check that opgraph evaluates the model as ONNX Runtime does."""
    model, entry = load(name)
    graph, oracle = og.load(model), shared_tool("oracle")
    counts = op_counts(model.graph)
    is_quantized = any(word in op for op in counts for word in ("Quantize", "QLinear", "NBits"))
    for feed in oracle.feeds(entry):
        actual, expected = list(og.evaluate(graph, feed).values()), run_ort(model, feed)
        if "NonMaxSuppression" in counts:
            # If the scores of two boxes differ only in the last bit, either box may be kept.
            matching_boxes = np.isclose(actual[0], expected[0], 1e-3, 1e-3).all(axis=1)
            assert matching_boxes.mean() >= 0.9
            actual, expected = actual[1:], expected[1:]
        assert oracle.same(actual, expected, 1e-2 if is_quantized else 1e-3)


def check_simplify(name):
    """Check that `simplify` keeps the results and leaves no more nodes than other tools. Return their number."""
    model, entry = load(name)
    graph, oracle = og.load(model), shared_tool("oracle")
    og.simplify(graph)
    result = og.to_onnx(graph)
    assert all(oracle.same(run_ort(result, feed), run_ort(model, feed)) for feed in oracle.feeds(entry))
    assert op_counts(result.graph).total() <= min(PEERS[name]["left"].values())
    check_fusions(model, result)
    return op_counts(result.graph).total()


def check_screens(model, folder, capsys, monkeypatch):
    """Check that the reports of `info` and `cost` fit 60 lines of 120 columns, in a pipe and in a terminal."""
    path = folder / "model.onnx"
    onnx.save(model, path)
    monkeypatch.chdir(folder)  # A suggested command is never wrapped, so a long path would make its line long.
    monkeypatch.setenv("COLUMNS", "120")
    for is_terminal in False, True:
        monkeypatch.setattr(sys.stdout, "isatty", lambda answer=is_terminal: answer)
        for command in "info", "cost":
            assert main([command, path.name]) == 0
            lines = re.sub(r"\x1b\[\d*m", "", capsys.readouterr().out).splitlines()
            assert len(lines) <= 60 and max(map(len, lines)) <= 120


def check_fusions(model, simplified):
    """Check that ONNX Runtime's optimizer fuses the simplified model at least as well as the original."""
    before, after = ops_after_ort_fusion(model), ops_after_ort_fusion(simplified)

    def count_gelus(counts):
        return sum(count for op, count in counts.items() if "Gelu" in op)

    assert after.total() <= before.total()
    assert count_gelus(after) >= count_gelus(before)

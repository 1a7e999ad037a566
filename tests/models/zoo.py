"""What is asked of each model in `../shared/zoo` that has symbolic sizes."""

import json
import re
import sys

import numpy as np
import onnx

import opgraph as og
from opgraph.cli import main
from tests.support import SHARED, grade_shapes, op_counts, ops_after_ort_fusion, run_ort, shared_tool

_PEERS = SHARED / "zoo/peers.json"
PEERS = json.loads(_PEERS.read_text()) if _PEERS.exists() else {}
DEPEND_ON_DATA = ("fasterrcnn", "optimum_whisper_merged")


def load(name):
    zoo = shared_tool("zoo")
    return zoo.load(name), zoo.index()[name]


def check_shapes_and_sizes(name):
    model, entry = load(name)
    graph, truth = og.load(model), shared_tool("oracle").truth(model, entry)
    valid = og.valid_sizes(graph)
    for at, sizes in enumerate(entry["bindings"]):
        wrong, inexact = grade_shapes(graph, {key: tuple(shapes[at]) for key, shapes in truth["shapes"].items()}, sizes)
        verdict = valid.accepts({key: sizes[key] for key in valid.symbols})
        assert not wrong and verdict is not False
        assert name in DEPEND_ON_DATA or (not inexact and verdict)
    if name not in DEPEND_ON_DATA:
        assert max(len(str(dim)) for key in truth["shapes"] for dim in graph.value(key).shape) <= 120
        assert len(str(valid)) <= 400
    assert og.cost(graph).macs != 0


def check_evaluation(name):
    model, entry = load(name)
    graph, oracle = og.load(model), shared_tool("oracle")
    counts = op_counts(model.graph)
    is_quantised = any(word in op for op in counts for word in ("Quantize", "QLinear", "NBits"))
    for feed in oracle.feeds(entry):
        ours, theirs = list(og.evaluate(graph, feed).values()), run_ort(model, feed)
        if "NonMaxSuppression" in counts:  # of boxes whose scores tie but for the last bit, either may be kept
            assert np.isclose(ours[0], theirs[0], 1e-3, 1e-3).all(axis=1).mean() >= 0.9
            ours, theirs = ours[1:], theirs[1:]
        assert oracle.same(ours, theirs, 1e-2 if is_quantised else 1e-3)


def check_simplify(name):
    """Returns how many nodes are left."""
    model, entry = load(name)
    graph, oracle = og.load(model), shared_tool("oracle")
    og.simplify(graph)
    result = og.to_onnx(graph)
    assert all(oracle.same(run_ort(result, feed), run_ort(model, feed)) for feed in oracle.feeds(entry))
    assert op_counts(result.graph).total() <= min(PEERS[name]["left"].values())
    check_fusions(model, result)
    return op_counts(result.graph).total()


def check_screens(model, folder, capsys, monkeypatch):
    onnx.save(model, path := folder / "model.onnx")
    monkeypatch.setenv("COLUMNS", "120")
    for is_terminal in False, True:
        monkeypatch.setattr(sys.stdout, "isatty", lambda answer=is_terminal: answer)
        for command in "info", "cost":
            assert main([command, str(path)]) == 0
            lines = re.sub(r"\x1b\[\d*m", "", capsys.readouterr().out).splitlines()
            assert len(lines) <= 60 and max(map(len, lines)) <= 120


def check_fusions(model, simplified):
    before, after = ops_after_ort_fusion(model), ops_after_ort_fusion(simplified)
    gelus = [sum(count for op, count in counts.items() if "Gelu" in op) for counts in (before, after)]
    assert after.total() <= before.total() and gelus[1] >= gelus[0]

"""These tests check shapes, evaluation, valid sizes, simplification and OpenVINO IR on the models of the corpus.

`corpus(name)` returns a model and `truth`, the facts recorded for it: its inputs, some sizes to run it at
("bindings"), and for some models a sweep of sizes that ONNX Runtime accepted or rejected ("valid"). A name ends in
`_trace` or `_dynamo`, after the PyTorch exporter that wrote the model.
"""

import json

import onnx
import pytest

import opgraph as og
from tests.support import (
    MODELS,
    SHARED,
    assert_same,
    compile_openvino,
    corpus,
    corpus_feeds,
    corpus_tool,
    needs_shared,
    rebuild_graph,
    run_openvino,
    session,
)

pytestmark = needs_shared
every_model = pytest.mark.parametrize("name", MODELS)
# These models are converted to and from OpenVINO IR.
CONVERTED = [
    f"{name}_trace" for name in ("resnet", "mobilenet", "unet", "unet_padded", "yolo", "c3d", "bert", "vit", "swin")
]


@every_model
def test_every_shape_is_exact_and_evaluation_agrees(name):
    model, truth = corpus(name)
    graph = og.load(model)
    assert og.to_onnx(graph) == model
    og.infer_shapes(graph)
    assert set(corpus_tool().judge(og.to_onnx(graph), truth).values()) <= {"exact", "data"}
    texts = " ".join(str(value.shape) for node in graph.nodes for value in node.outputs)
    assert not any(word in texts for word in ("min(", "max(", "broadcast("))
    original, copy = session(model), session(rebuild_graph(graph))
    for feed in corpus_feeds(truth):
        expected = original.run(None, feed)
        assert_same(og.evaluate(graph, feed), expected, atol=1e-4)
        assert_same(copy.run(None, feed), expected)


@every_model
def test_valid_sizes(name):
    model, truth = corpus(name)
    valid, runner = og.valid_sizes(og.load(model)), session(model)
    expected_verdict = None if truth["data_dependent"] else True
    assert all(valid.accepts(sizes) is expected_verdict for sizes in truth["bindings"])
    tried = valid.examples()
    if sweep := truth.get("valid"):
        for key, answer in ("accepted", True), ("rejected", False):
            assert all(valid.accepts(sweep["others"] | {sweep["symbol"]: size}) is answer for size in sweep[key])
        tried += [valid.nearest(sweep["others"] | {sweep["symbol"]: size}) for size in sweep["rejected"][::9]]
    assert tried
    for sizes in tried:
        runner.run(None, corpus_tool().make_inputs(truth["inputs"], sizes))


@pytest.mark.parametrize(
    ("name", "rule"),
    [
        *((f"unet_{form}", "H % 16 == 0, H >= 16") for form in ("trace", "dynamo")),
        *((f"yolo_{form}", "H % 32 in {0, 25..31}, H >= 25") for form in ("trace", "dynamo")),
        *((f"bert_{form}", "seq <= 64, seq >= 1") for form in ("trace", "dynamo")),
        *((f"llama_kv_{form}", "total >= past + seq") for form in ("trace", "dynamo")),
    ],
)
def test_rules_fit_on_a_line(name, rule):
    assert rule in map(str, og.valid_sizes(og.load(corpus(name)[0])).rules)


@every_model
def test_simplify_matches_other_simplifiers_and_keeps_the_results(name):
    """`peers.json` records how many nodes other tools leave, and whether their results stay the same."""
    model, truth = corpus(name)
    graph = og.load(model)
    og.simplify(graph)
    result = og.to_onnx(graph)
    onnx.checker.check_model(result, full_check=True)
    peers = json.loads((SHARED / "peers.json").read_text())[name].values()
    peer_counts = [peer["nodes"] for peer in peers if isinstance(peer, dict) and peer.get("same")]
    assert corpus_tool().count_nodes(result.graph) <= min(peer_counts)
    assert (result.graph.input, result.graph.output) == (model.graph.input, model.graph.output)
    before, after = session(model), session(result)
    for feed in corpus_feeds(truth):
        assert_same(after.run(None, feed), before.run(None, feed))
    assert not og.simplify(graph)
    assert not og.simplify(og.load(result))


@pytest.mark.parametrize("name", CONVERTED)
def test_ir_made_by_openvino(name, tmp_path):
    import openvino

    _model, truth = corpus(name)
    openvino.save_model(openvino.convert_model(SHARED / f"models/{name}.onnx"), tmp_path / "theirs.xml")
    graph = og.load(tmp_path / "theirs.xml")
    og.save(graph, tmp_path / "again.xml")
    converted, run_theirs = session(graph), compile_openvino(tmp_path / "theirs.xml")
    graph.reshape({key: spec["shape"] for key, spec in truth["inputs"].items()})
    for sizes, feed in list(zip(truth["bindings"], corpus_feeds(truth)))[1:3]:
        expected = run_theirs(feed)
        assert_same(og.evaluate(graph, feed), expected, atol=1e-4)
        assert_same(converted.run(None, feed), expected, atol=1e-4)
        values = [value for node in graph.nodes for value in node.outputs]
        arrays = og.evaluate(og.Graph(graph.inputs, values), feed)
        assert all(value.shape.evaluate(sizes) == arrays[value.name].shape for value in values)
    assert_same(run_openvino(tmp_path / "again.xml", feed), expected, atol=1e-4)


@pytest.mark.parametrize("name", [*CONVERTED, "bert_dynamo", "t5_trace", "wav2vec2_trace"])
def test_ir_written_by_opgraph_runs_in_openvino(name, tmp_path):
    model, truth = corpus(name)
    og.save(og.load(model), tmp_path / "ours.xml")
    original, run_ours = session(model), compile_openvino(tmp_path / "ours.xml")
    for feed in corpus_feeds(truth)[1:3]:
        expected = original.run(None, feed)
        assert_same(run_ours(feed), expected, atol=1e-4)
    assert_same(og.evaluate(og.load(tmp_path / "ours.xml"), feed), expected, atol=1e-4)


def test_a_relation_that_the_other_rules_imply_is_not_shown():
    rules = og.valid_sizes(og.load(corpus("swin_trace")[0])).rules
    assert list(map(str, rules)) == ["N >= 1", "H % 8 in {0..3}, H >= 8", "W % 8 in {0..3}, W >= 8"]

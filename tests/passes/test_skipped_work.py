"""The work that passes skip or share never changes what they do."""

import gc
import weakref

import numpy as np

import opgraph as og
from opgraph import ops, passes
from opgraph.passes import Pattern, Rewriter, rule
from opgraph.passes.canonicalize import chains, no_ops, transposes
from opgraph.passes.fusion import composites, linear, padding
from opgraph.passes.rewrite.index import PatternIndex
from opgraph.passes.rewrite.patterns import EMPTY_MATCH
from tests.passes.test_rules import CASES, model_of
from tests.support import op_names
from tests.verifying import stop_verifying


def test_the_index_offers_every_pattern_that_matches():
    modules = chains, no_ops, transposes, composites, linear, padding
    patterns = [each._roots[0] for module in modules for each in module.RULES]
    index = PatternIndex(patterns)  # One index serves all the models, as it does in `simplify`.
    match_count = 0
    for case in [case for cases in CASES.values() for case in cases]:
        for node in og.load(model_of(case.nodes, case.opset)).nodes:
            if not node.inputs:
                continue
            offered = {candidate.position for candidate in index.candidates(node)}
            for position, pattern in enumerate(patterns):
                value = node.outputs[0]
                if pattern._may_match(value) and any(x.nodes for x in pattern._matches(value, None, EMPTY_MATCH)):
                    match_count += 1
                    assert position in offered, (case.nodes, pattern)
    assert match_count > 100


def test_a_custom_rule_is_asked_again_although_nothing_has_changed():
    calls = []

    @rule(Pattern(ops.Relu, "x"))
    def second_thoughts(match):
        calls.append(match.node)
        return ops.Abs()(match["x"]) if len(calls) == 3 else None

    x = og.parameter("x", "float32", ["N"])
    graph = og.Graph([x], [ops.Relu()(x)])
    rewriter = Rewriter([second_thoughts])
    assert [rewriter.run(graph) for _ in range(3)] == [False, False, True]
    assert op_names(graph) == ["Abs"]


def test_the_last_merge_of_a_round_runs_only_after_an_edit(monkeypatch):
    stop_verifying(monkeypatch)
    x = og.parameter("x", "float32", ["N", 2, 3])
    # The two chains become equal only after the round's first merge.
    graph = og.Graph([x], [x.transpose(1, 0, 2).transpose(0, 2, 1) + x.transpose(2, 1, 0).transpose(1, 0, 2)])
    report = og.simplify(graph)
    assert sorted(op_names(graph)) == ["Add", "Transpose"]
    assert [run.name for run in og.simplify(graph).runs].count("merge-duplicates") == 1
    assert [run.name for run in report.runs].count("merge-duplicates") >= 3


def weighted_sum(*tensors):
    x = og.parameter("x", "float32", [200])
    total = x
    for tensor in tensors:
        total = total + og.constant(tensor)
    return og.Graph([x], [total])


def constants_of(graph):
    return [node for node in graph.nodes if node.op.is_a(ops.Constant)]


def test_merging_reads_weights_in_its_first_run_only():
    reads = []

    def lazy(last):
        def load():
            reads.append(last)
            return np.array([0] * 199 + [last], "f")

        return og.Tensor.lazy("float32", (200,), load)

    graph = weighted_sum(lazy(1), lazy(2), lazy(1))
    assert passes.MergeDuplicates().run(graph) and len(constants_of(graph)) == 2
    reads.clear()
    assert not passes.MergeDuplicates().run(graph) and not reads


def test_merging_sees_new_data_in_a_node_that_it_has_read():
    ones, twos = np.ones(200, "f"), np.full(200, 2, "f")
    graph = weighted_sum(ones, twos, ones * 3)
    assert not passes.MergeDuplicates().run(graph)
    constants_of(graph)[2].op = ops.Constant(value=og.Tensor(twos))
    assert passes.MergeDuplicates().run(graph)
    assert [node.outputs[0].constant[0] for node in constants_of(graph)] == [1, 2]


def test_simplify_keeps_no_graph_alive():
    graph = weighted_sum(np.ones(200, "f"), np.full(200, 2, "f"))
    og.simplify(graph)
    reference = weakref.ref(graph)
    del graph
    gc.collect()
    assert reference() is None


def test_equal_layers_get_equal_views_and_unequal_ones_their_own():
    x, y = og.parameter("x", "float32", ["N", 2, 6]), og.parameter("y", "float32", ["N", 3, 6])
    sources = [x, -x, y]
    graph = og.Graph([x, y], [ops.Flatten(axis=2)(ops.Unsqueeze()(source, [1])) for source in sources])
    og.simplify(graph)
    feed = {"x": np.arange(24, dtype="f").reshape(2, 2, 6), "y": np.arange(36, dtype="f").reshape(2, 3, 6)}
    expected = [feed["x"].reshape(2, 12), -feed["x"].reshape(2, 12), feed["y"].reshape(2, 18)]
    assert op_names(graph).count("Reshape") == 3 and "Unsqueeze" not in op_names(graph)
    for actual, wanted in zip(og.evaluate(graph, feed).values(), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted)

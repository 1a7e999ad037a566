"""Tests the `Decompose` pass."""

import numpy as np
import onnx
import pytest

import opgraph as og
from opgraph import errors, ops
from opgraph.passes import Decompose
from tests.support import assert_same, op_names, parse, run_ort

ARRAY = np.linspace(-4, 4, 8, dtype="f").reshape(2, 4)


def graph_of(op):
    x = og.parameter("x", "float32", ["N", 4])
    return og.Graph([x], [op(x)])


def test_names_metadata_and_results_are_kept():
    model = parse("""(float[N, 4] x) => (float[N, 4] y, float[N, 1] inverse) <float[4] w = {1, 2, 3, 4}> {
        hidden, mean, inverse = LayerNormalization(x, w)
        y = Relu(hidden)
    }""")
    model.graph.node[0].name = "norm"
    model.graph.node[0].metadata_props.add(key="layer", value="7")
    graph = og.load(model)
    assert Decompose(ops.LayerNormalization).run(graph)
    assert "LayerNormalization" not in op_names(graph) and "Relu" in op_names(graph)
    assert graph.value("hidden").node.name == "norm" and graph.value("hidden").node.metadata == {"layer": "7"}
    saved = og.to_onnx(graph)
    onnx.checker.check_model(saved, full_check=True)
    assert [output.name for output in saved.graph.output] == ["y", "inverse"]
    assert all(node.metadata_props[0].value == "7" for node in saved.graph.node if node.op_type == "ReduceMean")
    assert_same(run_ort(saved, {"x": ARRAY}), run_ort(model, {"x": ARRAY}))


@pytest.mark.parametrize("recursive", [True, False])
def test_recursion(recursive):
    graph = graph_of(ops.HardSwish())
    Decompose([ops.HardSwish, ops.HardSigmoid], recursive=recursive).run(graph)
    assert "HardSwish" not in op_names(graph) and ("HardSigmoid" in op_names(graph)) != recursive
    assert_same(run_ort(graph, {"x": ARRAY}), [ARRAY * np.clip(ARRAY / 6 + 0.5, 0, 1)])


def test_a_predicate_chooses_nodes_in_subgraphs_too():
    x, flag = og.parameter("x", "float32", ["N"]), og.parameter("flag", "bool", [])
    branches = [og.Graph([], [ops.Gelu(approximate=mode)(x)], captures=[x]) for mode in ("tanh", "none")]
    graph = og.Graph([x, flag], [ops.If(then_branch=branches[0], else_branch=branches[1])(flag)])
    Decompose(lambda node: node.attributes.get("approximate") == "tanh").run(graph)
    assert ["Gelu" in op_names(branch) for branch in graph.outputs[0].node.subgraphs] == [False, True]


class UsesHardSwish(og.Op):
    def decompose(self, x):
        return ops.HardSwish()(x) * x.shape[0]


class UsesTrilu(og.Op):
    def decompose(self, x):
        return ops.Trilu()(x)


@pytest.mark.parametrize("opset", [13, 14])
def test_only_ops_of_the_opset_are_added(opset):
    graph = graph_of(lambda x: UsesTrilu()(UsesHardSwish()(x)))
    graph.opsets[""] = opset
    expected = list(og.evaluate(graph, {"x": ARRAY}).values())
    Decompose([UsesHardSwish, UsesTrilu]).run(graph)
    names = set(op_names(graph))
    assert "UsesHardSwish" not in names
    assert names >= ({"HardSwish", "Trilu"} if opset == 14 else {"HardSigmoid", "UsesTrilu"})
    assert_same(og.evaluate(graph, {"x": ARRAY}), expected)


class Ping(og.Op):
    def infer(self, ctx, x):
        return x.like()

    def decompose(self, x):
        return Pong()(x)


class Pong(Ping):
    def decompose(self, x):
        return Ping()(x)


def test_ops_that_decompose_into_each_other_stay():
    assert not Decompose(og.Op).run(graph_of(Ping()))


def test_faulty_decompositions_are_refused():
    class Widens(Ping):
        def infer(self, ctx, x):
            return x.like()

        def decompose(self, x):
            return x.astype("float64")

    class Endless(Ping):
        level: int = 0

        def decompose(self, x):
            return Endless(level=self.level + 1)(x)

    with pytest.raises(errors.RewriteError, match=r"Widens.*float64"):
        Decompose(Widens).run(graph_of(Widens()))
    with pytest.raises(errors.LimitError, match="nested"):
        Decompose(Endless).run(graph_of(Endless()))
    with pytest.raises(errors.UsageError, match="Conv has no decomposition"):
        Decompose(ops.Conv)


@pytest.mark.parametrize("op_class", [ops.Softmax, ops.LogSoftmax])
@pytest.mark.parametrize("axis", [0, -1])
def test_a_softmax_decomposes_into_its_definition(op_class, axis):
    graph = graph_of(op_class(axis=axis))
    model = og.to_onnx(graph)
    assert Decompose(op_class).run(graph) and op_class.__name__ not in op_names(graph)
    for array in ARRAY, ARRAY * 100, ARRAY[:0]:
        assert_same(run_ort(graph, {"x": array}), run_ort(model, {"x": array}))

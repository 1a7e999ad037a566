"""`Graph.assume` with a condition: what relies on it, what checks it, and that it stays with the model."""

import pickle

import numpy as np
import onnx
import pytest
import sympy

import opgraph as og
from opgraph import ops
from opgraph.errors import EvaluationError, FormatError, ShapeError, UsageError
from tests.support import assert_same, needs_text_writer, op_names, run_ort

H, W = sympy.symbols("H W", integer=True)


def cropping(condition="H % 4 == 0", shape=("N", "H", "W")):
    """Return a model that cuts axis 1 down to a multiple of 4, with a condition assumed."""
    x = og.parameter("x", "float32", shape)
    graph = og.Graph([x], [ops.Relu()(x[:, : x.shape[1] // 4 * 4])])
    graph.outputs[0].name = "y"
    if condition is not None:
        graph.assume(condition)
    return graph


def feed(*shape):
    return {"x": np.random.default_rng(0).standard_normal(shape, np.float32)}


def accepted_heights(graph):
    sizes = og.valid_sizes(graph)
    return [height for height in range(1, 14) if sizes.accepts({"H": height})]


@pytest.mark.parametrize("condition", ["H % 4 == 0", sympy.Eq(H % 4, 0), og.dims.divisible(og.symbol("H"), 4)])
def test_shapes_passes_and_checks_use_the_condition(condition):
    original, graph = cropping(None), cropping(condition)
    assert str(original.outputs[0].shape) == "[N, 4*(H//4), W]" and str(graph.outputs[0].shape) == "[N, H, W]"
    assert accepted_heights(graph) == [4, 8, 12]
    assert str(og.valid_sizes(graph).violations({"H": 6})[0]) == "the model assumes H % 4 == 0"
    og.simplify(graph)
    assert op_names(graph) == ["Relu"] and "assume H % 4 == 0" in str(graph)
    assert_same(og.evaluate(graph, feed(2, 8, 3)), run_ort(original, feed(2, 8, 3)))
    with pytest.raises(EvaluationError, match="assumes H % 4 == 0, found H=6"):
        og.evaluate(graph, feed(2, 6, 3))
    namespace = {}
    exec(og.analysis.shape_code(graph, "python"), namespace)
    with pytest.raises(ValueError, match="H % 4 == 0"):
        namespace["output_shapes"](N=1, H=6, W=1)


def test_what_can_go_into_the_inputs_does():
    graph = cropping("2 < N <= 8 and W == H and W >= 30 and H % 4 == 0")
    assert str(graph.inputs[0].shape) == "[N, H, H]"
    assert [dim.bounds for dim in graph.inputs[0].shape] == [(3, 8), (32, None), (32, None)]
    graph.assume("H < 36")
    assert str(graph.outputs[0].shape) == "[N, 32, 32]"


def test_sympy_symbols_are_keys():
    graph = cropping()
    sizes = og.valid_sizes(graph)
    assert (sizes.accepts({H: 8}), sizes.accepts({H: sympy.Integer(6)})) == (True, False)
    assert sizes.neighbours({H: 6}, H) == (4, 8) and sizes.nearest({H: 7}) == {"H": 8}
    graph.assume({H: 2 * W})
    assert [str(part) for part in graph.assumed] == ["W % 2 == 0"]


@pytest.mark.parametrize(
    "change",
    [
        lambda graph: graph.assume("H % 2 == 1"),
        lambda graph: graph.assume("H > W and W > H"),
        lambda graph: graph.assume("H == W and W % 2 == 1"),
        lambda graph: graph.assume("N > 8"),
        lambda graph: graph.assume("H < 0"),
        lambda graph: graph.assume("Q > 0"),
        lambda graph: graph.assume(f"W > {2**63}"),
        lambda graph: graph.assume(H == 4),
        lambda graph: graph.assume({"H": 6}),
        lambda graph: graph.assume({"H": "1..3"}),
        lambda graph: graph.assume({"N": 9}),
        lambda graph: graph.reshape({"x": [1, 6, 6]}),
        lambda graph: graph.reshape({"x": [1, None, 6]}),
        lambda graph: graph.bind(feed(1, 6, 6)),
    ],
)
def test_what_is_impossible_changes_nothing(change):
    graph = cropping("H % 4 == 0 and N <= 8")
    before = str(graph), graph.revision
    with pytest.raises(UsageError):
        change(graph)
    assert (str(graph), graph.revision) == before


def test_what_a_sympy_symbol_assumes_is_kept():
    even = sympy.Symbol("H", even=True, positive=True)
    graph = cropping(even <= 10, [1, even])
    assert graph.assumed[0].to_sympy().free_symbols == {even} and graph.inputs[0].shape[1].to_sympy() == even
    with pytest.raises(og.OpgraphError):
        graph.assume({even: 7})
    assert accepted_heights(og.load(og.to_onnx(graph))) == [2, 4, 6, 8, 10]


def test_a_condition_that_the_nodes_rule_out_is_refused():
    x = og.parameter("x", "float32", [1, 1, "H", "W"])
    graph = og.Graph([x], [ops.SpaceToDepth(blocksize=2)(x)])
    with pytest.raises(UsageError, match=r"runs at no sizes where .*SpaceToDepth"):
        graph.assume("H % 4 == 1")
    with pytest.raises(UsageError, match="runs at no sizes"):
        graph.assume("H % 2 == 1 or W % 2 == 1")
    assert graph.assumed == ()


def test_a_symbol_that_stands_only_in_a_formula_is_checked():
    graph = cropping("K % 2 == 0", [1, "2*K"])
    assert og.evaluate(graph, feed(1, 8))["y"].shape == (1, 8)
    with pytest.raises(EvaluationError, match=r"found 2\*K=6"):
        og.evaluate(graph, feed(1, 6))


def test_the_condition_stays_with_copies_and_follows_its_axis():
    graph = cropping()
    copies = graph.clone(), pickle.loads(pickle.dumps(graph)), graph.extract(["x"], ["y"])
    for copy in (*copies, og.Graph(graph.inputs, [-graph.outputs[0]])):
        assert accepted_heights(copy) == [4, 8, 12]
    graph.reshape({"x": ["N", "W", "H"]})
    assert [str(part) for part in graph.assumed] == ["W % 4 == 0"]
    with pytest.raises(ShapeError, match="assumes W % 4 == 0"):
        graph(og.parameter("z", "float32", [1, 6, 8]))


def test_a_graph_that_calls_the_model_assumes_the_same():
    model = cropping()
    og.simplify(model)
    z = og.parameter("z", "float32", [1, "H", 2])
    wrapper = og.Graph([z], [model(ops.Concat(axis=1)(z, z))])
    assert accepted_heights(wrapper) == [2, 4, 6, 8, 10, 12]
    assert og.Graph([z], [-wrapper.outputs[0]]).assumed == wrapper.assumed
    other = og.Graph([z], [cropping(None)(z)])
    assert other.assumed == ()
    other.replace(other.outputs[0], model(other.inputs[0]))
    assert accepted_heights(other) == [4, 8, 12]
    other.verify()
    with pytest.raises(ShapeError, match="cannot be ensured"):
        model(og.parameter("z", "float32", [1, None, 2]))


@pytest.mark.parametrize("name", ["model.onnx", "model.xml", pytest.param("model.onnxtxt", marks=needs_text_writer)])
def test_a_saved_model_keeps_what_it_assumes(tmp_path, name):
    graph = cropping("H % 4 == 0 and H + 'the width' <= 11", ["N", "H", "the width"])
    graph.assume({"N": "1..8"})
    og.simplify(graph)
    og.save(graph, tmp_path / name)
    for _ in range(2):
        loaded = og.load(tmp_path / name)
        assert accepted_heights(loaded) == [4, 8] and loaded.metadata == {}
        assert loaded.inputs[0].shape[0].bounds == (1, 8)
        og.save(loaded, tmp_path / name)
    loaded.assume({"H": 4, "the width": 2, "N": 1})
    assert not og.to_onnx(loaded).metadata_props


@pytest.mark.parametrize(
    "text",
    [
        "[",
        "[]",
        '{"conditions": [1]}',
        '{"conditions": ["H"]}',
        '{"conditions": ["H < 0"]}',
        '{"bounds": {"H": [3, 1]}}',
    ],
)
def test_a_damaged_record_is_refused(text):
    model = og.to_onnx(cropping(None))
    onnx.helper.set_model_props(model, {"opgraph.assumptions": text})
    with pytest.raises(FormatError, match=r"opgraph\.assumptions"):
        og.load(model)


def test_a_comparison_tries_only_sizes_that_both_models_take():
    original, graph = cropping(None), cropping("H % 4 == 0 and W <= 5")
    og.simplify(graph)
    for comparison in og.compare(original, graph), og.compare(graph, original):
        assert comparison.same
        assert all(trial.sizes["H"] % 4 == 0 and trial.sizes["W"] <= 5 for trial in comparison.trials)


def test_padding_meets_the_condition_and_batching_keeps_it():
    graph = cropping("H % 4 == 0 and N % 2 == 0")
    og.make_batched(graph, "B")
    assert sorted(map(str, graph.assumed)) == ["B % 2 == 0", "H % 4 == 0"]
    graph = cropping()
    og.simplify(graph)
    og.accept_any_size(graph)
    assert accepted_heights(graph) == list(range(1, 14))


def simplified():
    """Return a model that cuts axis 0 down to a multiple of 4, after a pass has dropped that step as needless."""
    x = og.parameter("x", "float32", ["H", "W"])
    graph = og.Graph([x], [-x[: x.shape[0] // 4 * 4]])
    graph.assume("H % 4 == 0")
    og.simplify(graph)
    assert op_names(graph) == ["Neg"]
    return graph


def accepted(graph, name):
    sizes = og.valid_sizes(og.load(og.to_onnx(graph)))
    return [size for size in range(1, 14) if sizes.accepts({name: size}) is not False]


def in_branch(model, x):
    then_branch, else_branch = og.Graph([], [model(x)], captures=[x]), og.Graph([], [x], captures=[x])
    return ops.If(then_branch=then_branch, else_branch=else_branch)(ops.Greater()(x.sum(), 0))


def in_loop(model, x):
    trip, goes_on = og.parameter("trip", "int64", []), og.parameter("goes_on", "bool", [])
    state = og.parameter("state", "float32", ["B", "A"])  # These names mean other axes outside.
    return ops.Loop(body=og.Graph([trip, goes_on, state], [ops.Identity()(goes_on), model(state)]))(3, True, x)


def in_branch_of_loop(model, x):
    return in_loop(lambda state: in_branch(model, state), x)


@pytest.mark.parametrize("apply", [in_branch, in_loop, in_branch_of_loop])
def test_a_call_in_a_subgraph_passes_the_condition_on(apply):
    x = og.parameter("x", "float32", ["A", "B"])
    outer = og.Graph([x], [apply(simplified(), x)])
    assert accepted(outer, "A") == [4, 8, 12] and len(accepted(outer, "B")) == 13
    og.simplify(outer)
    swapped = og.parameter("swapped", "float32", ["B", "A"])
    wrapper = og.Graph([swapped], [outer(swapped)])
    assert [str(part) for part in wrapper.extract().assumed] == ["B % 4 == 0"]
    with pytest.raises(ShapeError, match=r"assumes .* % 4 == 0"):
        anonymous = og.parameter("x", "float32", [None, None])
        og.Graph([anonymous], [apply(simplified(), anonymous)])


def test_an_edit_passes_the_condition_on():
    def branching():
        x = og.parameter("x", "float32", ["A", "B"])
        graph = og.Graph([x], [in_branch(ops.Relu(), x)])
        return graph, x, graph.outputs[0].node

    graph, x, node = branching()
    graph.replace(node.op.then_branch.outputs[0], simplified()(x))
    assert accepted(graph, "A") == [4, 8, 12]
    graph, x, node = branching()
    node.op = node.op.evolve(else_branch=og.Graph([], [simplified()(x)], captures=[x]))
    assert accepted(graph, "A") == [4, 8, 12]

    model = cropping(None)
    other = og.Graph(model.inputs, [-model.inputs[0]])
    model.assume("H % 4 == 0")
    other.add_output(model.outputs[0])
    assert accepted(other, "H") == [4, 8, 12]


def test_models_whose_conditions_contradict_each_other_cannot_be_combined():
    x = og.parameter("x", "float32", ["N", "A", "W"])
    with pytest.raises(ShapeError, match="no sizes meet all that the combined models assume"):
        og.Graph([x], [cropping()(x), cropping("H % 2 == 1")(x)])


@pytest.mark.parametrize("height", ["2*K", "K//2", "K + 1"])
def test_a_condition_follows_an_axis_that_is_a_formula(height):
    graph, x = simplified(), og.parameter("x", "float32", ["A", "B"])
    graph.assume({"H": height})
    assert accepted(og.Graph([x], [graph(x)]), "A") == [4, 8, 12]
    with pytest.raises(UsageError, match="the model assumes"):
        graph.reshape({"x": [6, 3]})
    graph.reshape({"x": ["A", "B"]})
    assert accepted(graph, "A") == [4, 8, 12]


@pytest.mark.parametrize("shape", [["A"], None, ["A", "B", "C"]])
def test_a_change_of_rank_cannot_drop_a_condition(shape):
    graph = simplified()
    with pytest.raises(UsageError, match="assumes H % 4 == 0, which cannot be said of the new shapes"):
        graph.reshape({"x": shape})
    assert graph.inputs[0].shape == ["H", "W"]


def two_inputs(condition, default=None):
    x, y = og.parameter("x", "float32", ["H"]), og.parameter("y", "float32", ["W"])
    y.node.op = y.node.op.evolve(default=default)
    graph = og.Graph([x, y], [-x, -y])
    graph.assume(condition)
    return graph


@pytest.mark.parametrize(
    "condition",
    ["H == 4*W", "H + W <= 9 and W >= 2", "H == W//3 and W % 6 == 1", "H % W == 0 and W >= 1", "H < W <= 7"],
)
def test_losing_a_symbol_keeps_what_the_condition_says_of_the_others(condition):
    holds = og.condition(condition).evaluate
    expected = [h for h in range(1, 14) if any(holds({"H": h, "W": w}) for w in range(1, 50))]
    graph = two_inputs(condition)
    assert accepted(graph.extract(outputs=graph.outputs[0]), "H") == expected
    assert accepted(og.Graph(graph.inputs[:1], graph.outputs[:1]), "H") == expected
    graph.remove_output(graph.outputs[1])
    graph.remove_input("y")
    assert accepted(graph, "H") == expected


def test_a_symbol_that_a_condition_needs_cannot_be_lost():
    graph = two_inputs("H == W*W")
    with pytest.raises(UsageError, match="cannot be said without W"):
        graph.extract(outputs=graph.outputs[0])


def test_a_default_that_is_frozen_fixes_its_symbol_in_the_condition():
    graph = two_inputs("H == 4*W", default=np.zeros(2, np.float32))
    graph.freeze_defaults()
    assert accepted(graph, "H") == [8]


@pytest.mark.parametrize("constrained", ["H", "W"])
def test_a_cut_keeps_the_condition_of_a_symbol_that_must_equal_another(constrained):
    x, y = og.parameter("x", "float32", ["H", 1]), og.parameter("y", "float32", ["W", 1])
    joined = ops.Concat(axis=1)(x, y)
    graph = og.Graph([x, y], [-joined])
    graph.assume(f"{constrained} % 4 == 0")
    part = graph.extract(joined)
    assert accepted(part, part.symbols[0]) == [4, 8, 12]


def test_what_takes_the_place_of_an_even_symbol_must_be_even():
    even, evens = sympy.Symbol("L", even=True), [2, 4, 6, 8, 10, 12]
    graph, x = cropping(None, ("N", even, "W")), og.parameter("x", "float32", ["N", "A", "W"])
    assert accepted(og.Graph([x], [graph(x)]), "A") == evens
    reshaped, substituted = graph.clone(), graph.clone()
    reshaped.reshape({"x": ["N", "A", "W"]})
    substituted.assume({even: "3*A"})
    assert accepted(reshaped, "A") == accepted(substituted, "A") == evens
    graph.reshape({"x": [1, even, 2]})
    assert graph.assumed == ()

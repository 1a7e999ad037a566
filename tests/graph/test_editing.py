"""Tests edits to a graph: which types they update, how much work they take, and that a failed one is undone.

Work is measured in function calls. A hint is a type that the file declares, as opposed to one that is inferred.
"""

import numpy as np
import onnx
import pytest

import opgraph as og
from opgraph import errors, ops
from tests.support import assert_same, count_calls, op_names, parse, run_ort

# In this model, both branches of an If capture values of the outer graph.
BRANCHES = """(float[N, 2] x, bool c) => (float[N, 2] y) {
    early = Abs(x)
    y = If(c) <then_branch = t () => (float[N, 2] p) { inner = Relu(x) p = Neg(inner) },
               else_branch = e () => (float[N, 2] q) { q = Add(x, early) }>
}"""
FEED = {"x": np.float32([[1, -2]]), "c": np.array(True)}


def chain(count, head=lambda x: x):
    """Return a graph of `count` Neg nodes in a row on `head(x)`, and the outputs of those nodes."""
    x = og.parameter("x", "float32", ["N", 2])
    values = [head(x)]
    for _ in range(count):
        values.append(ops.Neg()(values[-1]))
    return og.Graph([x], [values[-1]]), values[1:]


def swap_forward(graph, values):
    """Replace each value's node by an Abs, from first to last, and ask for a type after each edit."""
    for value in values:
        graph.replace(value, ops.Abs()(value.node.inputs[0]))
        assert graph.outputs[0].shape.rank == 2


def swap_backward(graph, values):
    """Replace each value's node by an Abs, from last to first."""
    swap_forward(graph, values[::-1])


def insert_after_each(graph, values):
    """Insert an Abs after each value."""
    for value in values:
        graph.replace(value, ops.Abs()(value))


def insert_at_one_place(graph, values):
    """Insert many Abs nodes after the first value, which uses up the gap between the order indices there."""
    for _ in values:
        graph.replace(values[0], ops.Abs()(values[0]))


def bypass(graph, values):
    """Remove every node but the last, by replacing its output with its input."""
    for value in values[:-1]:
        graph.replace(value, value.node.inputs[0])


def set_ops(graph, values):
    """Change each node's op to Abs in place, through the setter."""
    for value in values:
        value.node.op = ops.Abs()
        value.node.validate_and_infer_types()


def rename(graph, values):
    """Look up and rename each value, and ask for a type after each edit."""
    for index, value in enumerate(values):
        graph.value(value.name).name = f"renamed{index}"
        assert graph.nodes[-1].outputs[0].shape.rank == 2


@pytest.mark.parametrize("head", [lambda x: x, ops.NonZero()], ids=["plain", "data-dependent"])
@pytest.mark.parametrize(
    "edit", [swap_forward, swap_backward, insert_after_each, insert_at_one_place, bypass, set_ops, rename]
)
def test_the_work_of_many_edits_is_linear_in_their_number(edit, head):
    small, large = (count_calls(lambda count=count: edit(*chain(count, head))) for count in (100, 400))
    assert large < 5 * small


def test_the_work_of_edits_in_a_branch_or_before_a_wide_node_is_linear():
    def in_a_branch(count):
        x, flag = og.parameter("x", "float32", ["N", 2]), og.parameter("flag", "bool", [])
        values = [x]
        for _ in range(count):
            values.append(-values[-1])
        branches = og.Graph([], [values[-1]], captures=[x]), og.Graph([], [-x], captures=[x])
        y = ops.If(then_branch=branches[0], else_branch=branches[1])(flag)
        swap_forward(og.Graph([x, flag], [y]), values[1:])

    def wide(count):
        x = og.parameter("x", "float32", ["N", 2])
        values = [-x for _ in range(count)]
        graph = og.Graph([x], [ops.Sum()(*values)])
        for value in values:
            graph.replace(value, ops.Abs()(x))

    for work in in_a_branch, wide:
        small, large = (count_calls(lambda count=count, work=work: work(count)) for count in (100, 400))
        assert large < 5 * small


@pytest.mark.parametrize("name", ["p", "inner"])
def test_a_value_in_a_branch_is_replaced_through_the_outer_graph(name):
    graph = og.load(parse(BRANCHES))
    graph.replace(graph.value(name), graph.value("early") * 10 + graph.value("inner"))
    graph.verify()
    expected = [np.float32([[11, 20]]) * (1 if name == "p" else -1)]
    assert_same(og.evaluate(graph, FEED), expected)
    assert_same(run_ort(graph, FEED), expected)


def test_a_branch_cannot_use_what_it_computes():
    model = parse(BRANCHES)
    graph = og.load(model)
    with pytest.raises(errors.GraphError, match="computed from it"):
        graph.replace(graph.value("p"), graph.value("early") + graph.value("y"))
    graph.verify()
    assert og.to_onnx(graph) == model


def test_an_edit_in_a_branch_reaches_the_types_outside():
    graph = og.load(parse(BRANCHES))
    for name in "pq":
        graph.replace(graph.value(name), ops.Concat(axis=1)(graph.value(name), graph.value("x")))
    assert graph.outputs[0].shape == ["N", 4]
    onnx.checker.check_model(og.to_onnx(graph), full_check=True)
    assert run_ort(graph, FEED)[0].tolist() == [[-1, 0, 1, -2]]


@pytest.mark.parametrize("name", ["a", "x", "inner"])
def test_a_failed_edit_leaves_the_graph_as_it_was(name):
    model = parse("""(float[N, 2] x, bool c) => (float[N, 2] y, float[N, 2] a) <float[2] w = {1, 2}> {
        a = Abs(x) b = Add(a, w)
        y = If(c) <then_branch = t () => (float[N, 2] p) { inner = Relu(b) p = Add(inner, w) },
                   else_branch = e () => (float[N, 2] q) { q = Neg(b) }>
    }""")
    graph = og.load(model)
    before, nodes, old = str(graph), graph.nodes, graph.value(name)
    new = ops.Concat(axis=1)(old, graph.value("x"))
    with pytest.raises(errors.ShapeError, match="Add"):
        graph.replace(old, new)
    graph.verify()
    assert (str(graph), graph.nodes, graph.revision) == (before, nodes, 0) and og.to_onnx(graph) == model
    assert new.node.graph is None and new.shape == ["N", 4] and new.node.inputs == (old, graph.value("x"))


def test_an_invalid_graph_can_be_repaired_step_by_step():
    graph = og.load(parse("(float[2] x, float[3] z) => (y) { a = Add(x, z) y = Add(a, z) }"))
    x = graph.value("x")
    graph.replace(graph.value("a"), x + x)
    with pytest.raises(errors.ShapeError, match="'y'"):
        graph.verify()
    graph.replace(graph.value("y"), graph.value("a") * x)
    assert graph.outputs[0].shape == [2]


def test_setters_may_pass_through_a_cycle():
    x = og.parameter("x", "float32", [2])
    first = ops.Relu()(x)
    second = -first
    last = ops.Identity()(second)
    graph = og.Graph([x], [last])
    first.node.set_argument(0, second)
    with pytest.raises(errors.GraphError, match="cycle"):
        graph.verify()
    second.node.set_argument(0, x)
    last.node.set_argument(0, first)
    graph.verify()
    assert op_names(graph) == ["Neg", "Relu", "Identity"]


def test_an_input_can_be_swapped_for_a_new_graph():
    x, pixels = og.parameter("x", "float32", [2]), og.parameter("pixels", "uint8", [2])
    graph = og.Graph([x], [-x])
    graph.replace(x, ops.Cast(to="float32")(pixels))
    with pytest.raises(errors.GraphError, match="needs 'pixels'"):
        graph.verify()
    (result,) = og.evaluate(og.Graph([pixels], graph.outputs), {"pixels": np.uint8([1, 2])}).values()
    assert result.tolist() == [-1, -2]


def doubled(x):
    """Return `x` joined to itself, which has twice as many rows."""
    return ops.Concat(axis=0)(x, x)


def positive_rows(x):
    """Return the rows of `x` that have a positive sum. Their number depends on the data."""
    return ops.Compress(axis=0)(x, ops.Greater()(ops.ReduceSum(keepdims=False)(x, [1]), 0.0))


@pytest.mark.parametrize("declared", ["N", "2", "rows"])
@pytest.mark.parametrize(
    "change", [doubled, positive_rows, ops.Cast(to="float64"), ops.Transpose(), ops.Flatten(axis=0)]
)
@pytest.mark.parametrize("how", ["replace", "setter"])
def test_an_edited_model_is_saved_with_its_new_outputs(declared, change, how):
    rows = "N" if declared == "rows" else declared
    graph = og.load(
        parse(f"(float[{rows}, 3] x) => (float[{declared}, 3] y) <float[{rows}, 3] a> {{ a = Abs(x) y = Neg(a) }}")
    )
    a = graph.value("a")
    if how == "replace":
        graph.replace(a, change(a))
    else:
        a.node.set_argument(0, change(graph.value("x")))
    model, feed = og.to_onnx(graph), {"x": np.float32([[1, 2, 3], [0, 0, 0]])}
    onnx.checker.check_model(model, full_check=True)
    (result,) = run_ort(model, feed)
    saved = og.load(model).outputs[0].hint
    assert saved.dtype == og.ElementType(result.dtype)
    for declared_size, actual_size in zip(saved.shape.evaluate({"N": 2}), result.shape, strict=True):
        assert declared_size in (None, actual_size)


def test_an_outer_edit_brings_a_loop_body_up_to_date():
    graph = og.load(
        parse("""(float[2] x) => (float[2] y) <int64 n = {2}> { a = Abs(x)
            y = Loop(n, , a) <body = b (int64 i, bool go, float[2] v) => (bool on, float[2] w) {
                on = Identity(go) w = Add(v, v) }> }""")
    )
    graph.replace(graph.value("a"), ops.Cast(to="float64")(doubled(graph.value("x"))))
    onnx.checker.check_model(og.to_onnx(graph), full_check=True)
    assert_same(run_ort(graph, {"x": np.float32([1, 2])}), [np.float64([4, 8, 4, 8])])


@pytest.mark.parametrize("how", ["replace", "setter"])
def test_a_hint_is_dropped_when_the_input_types_of_its_op_change(how):
    text = "(float[N, 3] x) => (float[N, 3] y) <float[N, 3] b> { a = Abs(x) b = my.Op(a) y = my.Op(b) }"
    graph = og.load(parse(text, domains=', "my": 1'))

    def edit(change):
        """Apply `change` to the input of the first unknown op."""
        node = graph.value("b").node
        old = node.inputs[0]
        if how == "replace":
            graph.replace(old, change(old))
        else:
            node.set_argument(0, change(old))

    edit(ops.Relu())
    assert graph.outputs[0].shape == ["N", 3]
    edit(doubled)
    assert str(graph.value("b").shape) == str(graph.outputs[0].shape) == "[?, ?]"
    assert str(og.load(og.to_onnx(graph)).outputs[0].shape) == "[?, ?]"


def test_sizes_are_shared_only_while_their_nodes_compute_the_same():
    x = og.parameter("x", "float32", ["N"])
    sources = ops.Relu()(x), ops.Relu()(x)
    graph = og.Graph([x], [ops.NonZero()(source) for source in sources])

    def counts():
        return [str(value.shape[1]) for value in graph.outputs]

    assert counts() == ["nonzero_0", "nonzero_0"]
    sources[1].node.op = ops.Neg()
    assert len(ops.Concat(axis=1)(*graph.outputs).shape[1].symbols) == 2
    assert counts() == ["nonzero_0", "nonzero_1"]
    graph.replace(sources[1], ops.Relu()(x))
    assert counts() == ["nonzero_0", "nonzero_0"]


@pytest.mark.parametrize("order", [1, -1])
def test_replacements_that_were_all_built_first_follow_each_other(order):
    graph, values = chain(3)
    pairs = [(value, value.node.inputs[0] + 1) for value in values]
    for old, new in pairs[::order]:
        graph.replace(old, new)
    assert op_names(graph) == ["Add"] * 3
    graph.replace(graph.outputs[0], values[-1])  # The removed nodes are adopted again, unchanged.
    assert op_names(graph)[-1] == "Neg"


def test_a_node_built_after_a_replacement_takes_what_it_was_given():
    graph, (first, second) = chain(2)
    graph.replace(first, ops.Abs()(first))
    graph.replace(second, ops.Relu()(first))
    assert op_names(graph) == ["Neg", "Relu"]


def test_the_work_of_edits_before_a_data_dependent_size_is_linear():
    def work(count):
        graph, values = chain(count)
        graph.replace(values[-1], ops.NonZero()(values[-1]))
        swap_forward(graph, values)

    assert count_calls(lambda: work(400)) < 5 * count_calls(lambda: work(100))

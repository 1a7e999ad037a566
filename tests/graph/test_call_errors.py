"""A mistake in applying an op, or in using a graph, gets a message that shows the right call."""

import re

import numpy as np
import pytest

import opgraph as og
from opgraph import errors, ops, passes

ARRAY = np.zeros((2, 3), np.float32)


class Blend(og.Op):
    weight: float
    mode: str = "linear"

    def infer(self, ctx, a, b, mask=None):
        return a.like()


class Stack(og.Op):
    def infer(self, ctx, *parts):
        return parts[0].like([len(parts), *parts[0].dims])


@pytest.mark.parametrize(
    ("mistake", "right_call"),
    [
        ("Relu(x)", "Relu()(x)"),
        ("Relu(X=x)", "Relu()(x)"),
        ("Relu(name='r')", "Relu()(x, name='r')"),
        ("Relu()([x])", "Relu()(x)"),
        ("Relu()(TopK()(x, 2))", "Relu()(x), and pick one of several outputs by its index"),
        ("Softmax(1)", "Softmax(axis=...)(x)"),
        ("Softmax(x, axis=1)", "Softmax(axis=1)(x)"),
        ("Softmax()(x, 1)", "Softmax(axis=...)(x)"),
        ("Softmax()(x, axis=1)", "Softmax(axis=1)(x)"),
        ("Reshape(x, [1, -1])", "Reshape()(x, shape)"),
        ("Constant(array)", "Constant(value=...)()"),
        ("Cast(x, 'int32')", "Cast(to=...)(x)"),
        ("Add()(x)", "Add()(a, b)"),
        ("Add()([x, x])", "Add()(a, b)"),
        ("Concat()", "Concat(axis=...)(*inputs)"),
        ("Concat([x, x], axis=1)", "Concat(axis=1)(*inputs)"),
        ("Concat(axis=1)([x, x])", "Concat(axis=1)(*inputs)"),
        ("Concat(axis=1)(x, [x, x])", "Concat(axis=1)(*inputs)"),
        ("Concat(axis=1)(iter([x, x]))", "Concat(axis=1)(*inputs)"),
        ("Concat(axis=1)([array, array])", "Concat(axis=1)(*inputs)"),  # This list would make one tensor of rank 3.
        ("Sum()([scalar, scalar])", "Sum()(*inputs)"),  # This one would make a vector.
        ("ReduceMean(axes=[1], keepdims=False)", "ReduceMean(keepdims=False)(x, axes=[1])"),
        ("ReduceMean(axis=1)", "ReduceMean()(x, axes=1)?"),
        ("ReduceMean()(x, axes=[1], keepdims=False)", "ReduceMean(keepdims=False)(x, axes=[1])"),
        ("Clip(max=6)", "Clip()(x, max=6)"),
        ("Slice(starts=[0])", "Slice()(x, starts=[0], ends=...)"),
        ("MaxPool(x, kernel_shape=[2])", "MaxPool(kernel_shape=[2])(x)"),
        ("MaxPool(kernel=[2])(x, strides=[2])", "MaxPool(kernel=[2], strides=[2])(x)"),
        ("Blend(x, x, 0.5)", "Blend(weight=...)(a, b, mask)"),
        ("Blend(weight=0.5, mask=x)", "Blend(weight=0.5)(a, b, mask=...)"),
        ("Blend(weight=0.5)(x, x, mode='cubic')", "Blend(weight=0.5, mode='cubic')(a, b)"),
        ("Stack()([x, x])", "Stack()(*inputs)"),
    ],
)
def test_the_message_ends_with_the_right_call(mistake, right_call):
    names = {"x": og.parameter("x", "float32", ["N", 3]), "scalar": og.parameter("s", "float32", []), "array": ARRAY}
    with pytest.raises(og.OpgraphError, match=f" {re.escape(right_call)}$"):
        eval(mistake, vars(ops) | {"Blend": Blend, "Stack": Stack} | names)


def test_every_op_tells_its_inputs_from_its_attributes():
    x = og.parameter("x")
    classes = [c for c in vars(ops).values() if isinstance(c, type) and issubclass(c, og.Op)]
    assert len(classes) > 150
    for op_class in classes:
        with pytest.raises(TypeError, match=rf"; write (ops\.)?{op_class.__name__}\(.*\)\(.*\)$"):
            op_class(x)
        for name in set(op_class.declared_inputs().names) - {a.name for a in op_class.declared_attributes()}:
            with pytest.raises(errors.UnexpectedAttributeError, match=f"{name!r}, which is an input; write"):
                op_class(**{name: 1})


def test_a_list_is_still_one_input_where_it_can_be():
    scalar = og.parameter("s", "int64", [])
    assert ops.Neg()([scalar, scalar]).shape == [2]
    assert ops.Concat(axis=0)([scalar, 1]).shape == [2]
    assert ops.Concat(axis=0)([scalar], [scalar]).shape == [2]


@pytest.mark.parametrize("strides", [{2, 1}, {2: 1}, b"ab"])
def test_a_list_attribute_must_have_an_order(strides):
    with pytest.raises(errors.InvalidAttributeError, match="'strides' must be a list of ints"):
        ops.MaxPool(kernel=[2, 2], strides=strides)


@pytest.mark.parametrize(
    ("mistake", "right_call"),
    [
        (lambda g: og.evaluate(g, ARRAY), "og.evaluate(graph, {'x': array})"),
        (lambda g: og.evaluate(g, [ARRAY]), "og.evaluate(graph, {'x': array})"),
        (lambda g: og.evaluate(g, {g.inputs[0]: ARRAY}), "og.evaluate(graph, {'x': array})"),
        (lambda g: og.compare(g, g, [ARRAY]), "og.compare(a, b, {'x': array})"),
        (lambda g: g.reshape([2, 3]), "graph.reshape({'x': shape})"),
        (lambda g: g({"x": ARRAY}), "og.evaluate(graph, inputs) to run it"),
        (lambda g: og.cost("model.onnx"), "og.cost(og.load(path))"),
        (lambda g: og.cost(og.to_onnx(g)), "og.cost(og.load(model))"),
        (lambda g: og.cost(g.outputs[0]), "og.cost(og.Graph(inputs, outputs))"),
        (lambda g: g.remove_output(g.nodes[0]), "node.outputs[0]"),
        (lambda g: g.replace(g.outputs[0], "x"), "graph.replace(graph.value(name), ops.Relu()(x))"),
        (lambda g: og.Graph(g.inputs, [ops.Relu()]), "Relu(...)(x)"),
        (lambda g: og.Graph(g.inputs, [ops.TopK()(*g.inputs, 1)]), "og.Graph([x], [*values]) for several"),
        (lambda g: setattr(g.outputs[0], "name", 3), "value.name = 'logits'"),
    ],
)
def test_a_mistake_with_a_graph_shows_the_right_call(mistake, right_call):
    x = og.parameter("x", "float32", ["N", 3])
    with pytest.raises(errors.ArgumentTypeError, match=f" {re.escape(right_call)}$"):
        mistake(og.Graph([x], [-x]))


@pytest.mark.parametrize("dtype", ["float32", "string"])
def test_an_object_is_not_taken_for_an_array_of_strings(dtype):
    x = og.parameter("x", dtype)
    with pytest.raises(errors.EvaluationError, match=f"must be an array of {dtype}.*, found a Value$"):
        og.evaluate(og.Graph([x], [x]), {"x": x})
    with pytest.raises(errors.UsageError, match="unknown element type"):
        og.parameter("x", dict)


def test_a_wrong_call_of_the_context_is_explained_but_a_fault_of_the_rule_is_not():
    class Careless(og.Op):
        calls_context: bool

        def infer(self, ctx, x):
            return ctx.broadcast(x, x) if self.calls_context else x.no_such_field

    x = og.parameter("x", "float32", [2])
    with pytest.raises(errors.ArgumentTypeError, match=r"a TensorType; write ctx.broadcast\(\*shapes"):
        Careless(calls_context=True)(x)
    with pytest.raises(AttributeError, match="no_such_field"):
        Careless(calls_context=False)(x)


def test_python_calls_a_comparison_a_value():
    with pytest.raises(TypeError, match="'Value' object is not callable"):
        (og.parameter("x") > 0)()


def test_a_fractional_size_is_not_cut_off():
    x = og.parameter("x", "float32", [4, 5])
    assert x.reshape(-1, 2.0).shape == [10, 2]
    with pytest.raises(errors.InputTypeError, match="a shape must be integers"):
        x.reshape(-1, 2.5)


@pytest.mark.parametrize("name", ["v1.MaxPool", "v8.MaxPool", "v14.MaxPool", "v1.AvgPool", "v16.AvgPool"])
def test_a_class_of_nodes_that_is_used_as_a_class_of_ops(name):
    version, op_name = name.split(".")
    node_class = getattr(getattr(ops, version), op_name)
    with pytest.raises(errors.CallError, match=re.escape(f"write ops.{name}(x, kernel=[2], ...)")):
        node_class(kernel=[2])(og.parameter("x", "float32", [1, 1, 4]))
    with pytest.raises(errors.UsageError, match=f"{op_name}.* has no decomposition"):
        passes.Decompose([node_class])
    with pytest.raises(errors.ArgumentTypeError, match="must be op classes"):
        passes.Decompose(node_class(kernel=[2]))


@pytest.mark.parametrize("rank", ["3", None, [3], 2.5])
def test_a_rank_that_is_no_integer(rank):
    class Ranked(og.Op):
        def infer(self, ctx, x):
            return x.like(ctx.dims(x, rank))

    with pytest.raises(errors.ArgumentTypeError, match=r"rank must be an integer, .* write ctx.dims\(x, 3\)"):
        Ranked()(og.parameter("x", "float32", [1, 2, 3]))

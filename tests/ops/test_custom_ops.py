"""Tests custom ops: those defined by a decomposition, and the ways in which a shape rule or a kernel can go wrong."""

import numpy as np
import onnx
import pytest

import opgraph as og
from opgraph import errors, ops
from opgraph.passes.randomness import is_random
from tests.support import assert_same, op_names, parse, run_openvino, run_ort

X = og.parameter("x", "float32", ["N", 4])
FEED = {"x": np.arange(12, dtype="f").reshape(3, 4)}


class Cube(og.Op):
    """An op that has nothing but a decomposition."""

    def decompose(self, x):
        return x * x * x


class Halves(og.Op):
    """An op with an attribute, an optional input and two outputs, which decomposes into another custom op."""

    gain: float = 1.0

    def decompose(self, x, shift=None):
        middle = x.shape[0] // 2
        y = Cube()(x) * self.gain if shift is None else x + shift
        return y[:middle], y[middle:]


def test_a_decomposition_gives_rule_kernel_and_export(tmp_path):
    first, second = Halves(gain=2)(X)
    graph = og.Graph([X], [first, second, Halves()(X[1:], shift=1)[1], Cube()([1.0, 2.0])])
    assert first.shape == ["N//2", 4] and og.valid_sizes(graph).accepts({"N": 3})
    x = FEED["x"]
    expected = [2 * x[:1] ** 3, 2 * x[1:] ** 3, x[2:] + 1, np.float32([1, 8])]
    assert_same(og.evaluate(graph, FEED), expected)
    onnx.checker.check_model(og.to_onnx(graph), full_check=True)
    assert_same(run_ort(graph, FEED), expected)
    og.save(graph, tmp_path / "model.xml")
    assert_same(run_openvino(tmp_path / "model.xml", FEED), expected)
    og.fold_constants(graph)
    assert graph.outputs[3].constant.tolist() == [1, 8]


def test_a_decomposition_passes_on_its_requirements_and_its_randomness():
    class Pairs(og.Op):
        def decompose(self, x):
            return x.reshape(-1, 8)

    class Noisy(og.Op):
        def decompose(self, x):
            return x + ops.RandomUniformLike()(x)

    assert [og.valid_sizes(og.Graph([X], [Pairs()(X)])).accepts({"N": n}) for n in (2, 3)] == [True, False]
    with pytest.raises(errors.ShapeError, match="Pairs"):
        Pairs()(np.ones(3))
    ones = og.constant([1.0])
    graph = og.Graph([], [Noisy()(ones) - Noisy()(ones)])
    og.simplify(graph)
    assert op_names(graph) == ["Noisy", "Noisy", "Sub"]


def test_an_endless_decomposition_raises_a_limit_error():
    class Endless(og.Op):
        def decompose(self, x):
            return Endless()(x)

    with pytest.raises(errors.LimitError):
        Endless()(X)


def test_a_rule_that_returns_its_input_does_not_pass_on_its_contents():
    class Successor(og.Op):
        def infer(self, ctx, x):
            return x

        def compute(self, x):
            return x + 1

    graph = og.Graph([X], [Successor()([1, 2]), ops.ConstantOfShape()(Successor()(ops.Shape()(X)))])
    og.simplify(graph)
    assert_same(og.evaluate(graph, FEED), [np.int64([2, 3]), np.zeros((4, 5), "f")])


def test_a_rule_can_give_contents():
    class ReversedShape(og.Op):
        def infer(self, ctx, x):
            return ctx.with_contents(og.TensorType("int64", [x.rank]), x.dims[::-1])

    assert X.reshape(ReversedShape()(X)).shape == [4, "N"]


@pytest.mark.parametrize("kernel", [lambda x: x[1:], lambda x: x.astype(float), lambda x: [x], lambda x: None])
def test_a_kernel_is_checked_against_its_rule(kernel):
    class WrongKernel(og.Op):
        def infer(self, ctx, x):
            return x.like()

        def compute(self, x):
            return kernel(x)

    with pytest.raises(errors.KernelError, match=r"WrongKernel.*shape rule says float32\[3, 4\]"):
        og.evaluate(og.Graph([X], [WrongKernel()(X)]), FEED)
    with pytest.raises(errors.KernelError):
        og.fold_constants(og.Graph([], [WrongKernel()(FEED["x"])]))


def test_a_rule_must_return_a_type():
    class ReturnsShape(og.Op):
        def infer(self, ctx, x):
            return x.shape

    with pytest.raises(errors.UsageError, match="must return a type"):
        ReturnsShape()(X)


def test_an_unknown_ops_attributes_can_be_read():
    node = 'my.Odd<a=1, b=[0.5], c="text", d=float[1]{2}>(x)'
    (node,) = og.load(parse(f"(float[2] x) => (y) {{ y = {node} }}", domains=', "my": 1')).nodes
    attributes = node.op.undeclared_attributes()
    assert attributes.pop("d").numpy().tolist() == [2] and attributes == {"a": 1, "b": (0.5,), "c": "text"}


def test_a_custom_op_can_be_registered_in_the_default_domain():
    class PluginTile(og.Op):
        domain = "ai.onnx"
        times: int

        def infer(self, ctx, x):
            return x.like([x.dims[0] * self.times])

    graph = og.load(parse("(float[N] x) => (y) { y = PluginTile<times=3>(x) }"))
    graph.add_output(PluginTile(times=2)(graph.outputs[0]))
    assert graph.outputs[1].shape == ["6*N"]
    assert [(node.domain, node.op_type) for node in og.to_onnx(graph).graph.node] == [("", "PluginTile")] * 2


def test_an_input_that_cannot_be_decomposed_does_not_affect_other_uses_of_the_op():
    cube = Cube()
    cube(og.parameter("untyped", og.ElementType.DYNAMIC, [100]))
    graph = og.Graph([], [cube(og.constant(np.full(100, 2, "f")))])
    og.fold_constants(graph)
    assert cube.deterministic
    assert graph.outputs[0].constant.tolist() == [8] * 100


def test_an_op_that_is_random_for_some_inputs_still_folds_for_others():
    class Dither(og.Op):
        def decompose(self, x):
            return x + ops.RandomUniformLike()(x) if x.dtype.is_float else x + 1

    dither = Dither()
    floats, integers = (og.constant(np.ones(100, dtype)) for dtype in ("float32", "int32"))
    graph = og.Graph([], [dither(floats), dither(floats), dither(integers)])
    og.simplify(graph)
    assert op_names(graph) == ["Dither", "Dither"]
    assert graph.outputs[2].constant.tolist() == [2] * 100


def test_a_conversion_does_not_fold_an_op_that_decomposes_into_a_random_one():
    class Jitter(og.Op):
        def decompose(self, x):
            return x + ops.RandomUniformLike()(x)

    class WithJitter(og.Op):
        def decompose(self, x):
            return x + Jitter()(og.constant([1.0]))

    model = og.to_onnx(og.Graph([X], [WithJitter()(X)]), opset=18)
    assert "RandomUniformLike" in [node.op_type for node in model.graph.node]


def test_calls_of_a_function_with_a_random_custom_op_are_neither_folded_nor_merged():
    class Jitter(og.Op):
        domain = "test.jitter"

        def decompose(self, x):
            return x + ops.RandomUniformLike()(x)

    text = """() => (y) <float[2] c = {1, 2}> { a = local.F(c) b = local.F(c) y = Sub(a, b) }
        <domain: "local", opset_import: ["": 18, "test.jitter": 1]> F (x) => (y) { y = test.jitter.Jitter(x) }"""
    graph = og.load(parse(text, domains=', "local": 1, "test.jitter": 1'))
    og.simplify(graph, skip=["inline-functions"])
    assert op_names(graph) == ["F", "F", "Sub"]


def test_an_op_that_decomposes_into_itself_is_left_alone():
    class Twice(og.Op):
        def infer(self, ctx, x):
            return x.like()

        def decompose(self, x):
            return Twice()(Twice()(x))

    graph = og.Graph([X], [Twice()(X)])
    og.simplify(graph)
    assert op_names(graph) == ["Twice"]
    assert is_random(graph.outputs[0].node)


def test_a_kernel_may_return_a_map():
    class Numbered(og.Op):
        def infer(self, ctx, x):
            return og.MapType(og.ElementType.INT64, x.dtype)

        def compute(self, x):
            return dict(enumerate(x))

    x = og.parameter("x", "float32", [2])
    (result,) = og.evaluate(og.Graph([x], [Numbered()(x)]), {"x": [5.0, 7.0]}).values()
    assert result == {0: 5.0, 1: 7.0}

"""What ops declare of themselves is true, and a custom subclass is not taken for its base."""

import numpy as np
import onnx
import pytest

import opgraph as og
from opgraph import errors, ops
from opgraph.formats.onnx.op_mapping import OP_CLASSES
from opgraph.formats.onnx.tensors import DTYPE_CODES
from opgraph.graph import Target
from opgraph.passes import Pattern, Rewriter, rule
from tests.support import assert_same, node_cases, op_names, parse, run_openvino, run_ort, to_arrays

A, B = np.random.default_rng(0).integers(1, 9, (2, 2, 3))


def with_trait(has):
    return pytest.mark.parametrize(
        "kind", dict.fromkeys(filter(has, OP_CLASSES.values())), ids=lambda kind: kind.__name__
    )


def operands(kind):
    return (A > 4, B > 4) if kind.element_types == {"bool"} else (A, B)


@with_trait(lambda kind: kind.is_commutative)
def test_commutative(kind):
    a, b = operands(kind)
    assert np.array_equal(kind().compute(a, b), kind().compute(b, a))


@with_trait(lambda kind: kind.right_identity is not None)
def test_right_identity(kind):
    a, _ = operands(kind)
    assert np.array_equal(kind().compute(a, np.array(kind.right_identity, a.dtype)), a)


def test_element_types_are_at_least_those_of_onnx():
    names = {f"tensor({onnx.TensorProto.DataType.Name(code).lower()})": dtype for dtype, code in DTYPE_CODES.items()}
    for schema in onnx.defs.get_all_schemas_with_history():
        if not schema.domain and schema.name in OP_CLASSES and schema.inputs:
            allowed = {names[name] for name in schema.inputs[0].types if name in names}
            assert allowed <= OP_CLASSES[schema.name].element_types, schema.name
    assert "int64" not in ops.Conv.element_types and "float32" not in ops.And.element_types


def single_node_cases(has):
    for case in node_cases().values():
        first, *others = case.model.graph.node
        is_alone = not others and len(first.input) == len(case.model.graph.input)
        if is_alone and first.op_type in OP_CLASSES and has(OP_CLASSES[first.op_type]):
            graph = og.load(case.model)
            yield case, graph, graph.nodes[-1], *map(to_arrays, case.data_sets[0])


def test_views_and_elementwise_ops_on_the_conformance_cases():
    checked = 0
    for _, _, node, inputs, (output,) in single_node_cases(lambda kind: kind.is_view or kind.is_elementwise):
        if isinstance(output, np.ndarray) and output.size:
            checked += 1
            if node.op.is_view:
                assert np.shares_memory(node.op.compute(*inputs), inputs[0])
                assert output.tobytes() == inputs[0].tobytes()
            else:
                turned = [np.broadcast_to(x, output.shape).ravel()[::-1] for x in inputs]
                assert_same(node.evaluate(turned), [output.ravel()[::-1]], atol=1e-3)
    assert checked > 300


def test_decompositions_on_the_conformance_cases():
    covered = set()
    for case, graph, node, inputs, outputs in single_node_cases(lambda kind: kind.decompose is not og.Op.decompose):
        is_plain = all(value.dtype in ("float32", "int64", "int32") for value in (*graph.inputs, *graph.outputs))
        if is_plain and node.op.deterministic and (made := node.op.decompose(*node.inputs)) is not None:
            covered.add(node.op.name)
            named = zip(made if isinstance(made, tuple) else [made], case.model.graph.node[0].output)
            parts = og.Graph(graph.inputs, [value for value, name in named if name])
            feed = {value.name: array for value, array in zip(graph.inputs, inputs)}
            assert_same(og.evaluate(parts, feed), outputs, case.rtol, 1e-5)
    assert len(covered) >= 40


def test_windows():
    x, w = og.TensorType("float32", [1, 1, 9]), og.TensorType("float32", [1, 1, 3])
    assert ops.Conv(strides=[2]).sliding_window([x, w]) == ops.MaxPool(kernel=[3], strides=[2]).sliding_window([x])
    assert ops.Conv().sliding_window([x, w.like([1, 1, og.dim("K")])]) is ops.Relu().sliding_window([x]) is None


@pytest.mark.parametrize(
    ("op", "dtype", "since"),
    [
        (ops.Gelu(), None, 20),
        (ops.Trilu(), None, 14),
        (ops.Shape(start=1), None, 15),
        (ops.Reshape(allowzero=True), None, 14),
        (ops.Max(), og.ElementType.INT64, 12),
        (ops.AvgPool(kernel=[2], dilations=[2]), None, 19),
    ],
    ids=repr,
)
def test_a_target_knows_since_when_onnx_has_an_op(op, dtype, since):
    assert [Target({"": opset}).has(op, dtype) for opset in (since - 1, since)] == [False, True]


class Squared(ops.Conv):
    def compute(self, x, w, bias=None):
        return super().compute(x, w, bias) ** 2


class Renamed(ops.Conv):
    """Changes nothing."""


@pytest.mark.parametrize(("kind", "left"), [(Squared, "Pad Squared BatchNormalization"), (Renamed, "Renamed")])
def test_a_subclass_of_conv_keeps_its_results(kind, left):
    rng, x = np.random.default_rng(0), og.parameter("x", "float32", [1, 2, 5])
    conv = kind()(ops.Pad()(x, [0, 0, 1, 0, 0, 1]), rng.random((2, 2, 3), "f"))
    graph = og.Graph([x], [ops.BatchNormalization()(conv, *rng.random((4, 2), "f"))])
    expected = og.evaluate(graph, feed := {"x": rng.random((1, 2, 5), "f")})
    og.simplify(graph)
    assert " ".join(op_names(graph)) == left
    assert_same(og.evaluate(graph, feed), list(expected.values()))


def changed(base):
    class Changed(base):
        def compute(self, *inputs):
            return super().compute(*inputs) * 2 + inputs[0].ravel()[0]

    return Changed


@pytest.mark.parametrize(
    "build",
    [
        lambda x, shape: changed(ops.Identity)()(shape),
        lambda x, shape: changed(ops.Add)()(shape, 0),
        lambda x, shape: (op := changed(ops.Add)())(shape, 1) - op(1, shape),
        lambda x, shape: changed(ops.Reshape)()(x, [2, 3]),
        lambda x, shape: changed(ops.Shape)()(ops.Cast(to="int64")(x)),
        lambda x, shape: changed(ops.Concat)(axis=0)(shape),
        lambda x, shape: ops.Transpose()(changed(ops.Transpose)()(x)),
        lambda x, shape: changed(ops.MatMul)()(x, np.ones((3, 2), "f")) * 3,
    ],
)
def test_a_subclass_with_another_kernel_inherits_no_rewrite(build):
    x = og.parameter("x", "float32", [2, 3])
    graph = og.Graph([x], [build(x, ops.Shape()(x))])
    expected = og.evaluate(graph, feed := {"x": A.astype("f")})
    og.simplify(graph)
    assert_same(og.evaluate(graph, feed), list(expected.values()))


def test_a_pattern_takes_a_subclass_only_where_it_means_the_same():
    class Special(Squared):
        strength: int = 1

    x, seen = og.parameter("x", "float32", [1, 1, 5]), []
    graph = og.Graph([x], [kind()(x, np.ones((1, 1, 3), "f")) for kind in (ops.Conv, Renamed, Squared, Special)])
    for base in ops.Conv, Squared:
        Rewriter([rule(Pattern(base))(lambda m: seen.append(m.op.name))]).run(graph)
    assert seen == ["Conv", "Renamed", "Squared", "Special"]


def test_a_custom_op_declares_traits_and_a_decomposition(tmp_path):
    class Hypot(og.Op):
        is_commutative = True

        def infer(self, ctx, a, b):
            return a.like(ctx.broadcast(a.dims, b.dims))

        def decompose(self, a, b):
            return ops.Sqrt()(a * a + b * b)

    a, b = og.parameter("a", "float32", [1]), og.parameter("b", "float32", [1])
    graph = og.Graph([a, b], [Hypot()(a, b) + Hypot()(b, a)])
    og.simplify(graph)
    assert op_names(graph) == ["Hypot", "Add"]
    og.save(graph, tmp_path / "m.xml")
    feed = {"a": np.float32([3]), "b": np.float32([4])}
    assert run_ort(graph, feed)[0] == run_openvino(tmp_path / "m.xml", feed)[0] == 10


def scaler(domain_name, since, factor):
    class Scale(og.Op):
        domain, version = domain_name, since

        def infer(self, ctx, x):
            return x.like()

        def compute(self, x):
            return x * factor

    return Scale


def scaled(domain, version, functions=""):
    text = f"(float[1] x) => (float[1] y) {{ y = {domain}.Scale(x) }} {functions}"
    return og.load(parse(text, domains=f', "{domain}": {version}'))


@pytest.mark.parametrize("version", [1, 2])
def test_a_class_does_not_override_a_function_of_the_model(version):
    kind = scaler("shadow", 1, 100)
    graph = scaled("shadow", version, '<domain: "shadow", opset_import: ["": 18]> Scale (a) => (b) { b = Add(a, a) }')
    assert og.evaluate(graph, {"x": [1]})["y"] == 2
    graph.replace(graph.outputs[0], kind()(graph.outputs[0]))
    with pytest.raises(errors.FormatError, match="function of the same name"):
        og.to_onnx(graph)


def test_custom_ops_go_by_domain_name_and_version():
    fourth, second = scaler("versions", 4, 40), scaler("versions", 2, 20)
    kinds = [type(scaled("versions", version).nodes[0].op) for version in (1, 2, 3, 4, 5)]
    assert kinds == [ops.Opaque, second, second, fourth, fourth]
    x = og.parameter("x", "float32", [1])
    for kind in second, fourth:
        assert type(og.load(og.to_onnx(og.Graph([x], [kind()(x)]))).nodes[0].op) is kind
    with pytest.raises(errors.FormatError, match="several versions"):
        og.to_onnx(og.Graph([x], [fourth()(second()(x))]))


def test_a_graph_in_a_custom_op_is_inferred_and_simplified_by_itself():
    class Apply(og.Op):
        body: og.Graph

        def infer(self, ctx, x):
            return self.body.outputs[0].type

    v, x = og.parameter("v", "float32", [2]), og.parameter("x", "float32", [2])
    graph = og.Graph([x], [Apply(body=(body := og.Graph([v], [ops.Abs()(ops.Neg()(-v))])))(x)])
    og.simplify(graph)
    assert op_names(body) == ["Abs"]
    body.replace(v, ops.Concat(axis=0)(v, v))
    assert graph.outputs[0].shape == [4]

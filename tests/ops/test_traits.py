"""Tests that the traits that ops declare are true, and that a custom subclass is not mistaken for its base.

A trait is a flag or hook, such as `is_commutative` or `is_view`, on which passes and analyses rely.
"""

import numpy as np
import onnx
import pytest

import opgraph as og
from opgraph import errors, ops
from opgraph.formats.onnx.op_mapping import OP_CLASSES
from opgraph.formats.onnx.tensors import DTYPE_CODES
from opgraph.graph import Target
from opgraph.passes import Pattern, Rewriter, rule
from tests.support import assert_same, is_older, node_cases, op_names, parse, run_openvino, run_ort, to_arrays

# These are two small matrices of positive integers.
A, B = np.random.default_rng(0).integers(1, 9, (2, 2, 3))


def with_trait(has_trait):
    """Return a mark that runs a test once for each built-in op class for which `has_trait` is true."""
    op_classes = dict.fromkeys(filter(has_trait, OP_CLASSES.values()))
    return pytest.mark.parametrize("op_class", op_classes, ids=lambda cls: cls.__name__)


def operands(op_class):
    """Return two arrays of an element type that the op accepts."""
    return (A > 4, B > 4) if op_class.element_types == {"bool"} else (A, B)


@with_trait(lambda op_class: op_class.is_commutative)
def test_commutative(op_class):
    a, b = operands(op_class)
    assert np.array_equal(op_class().compute(a, b), op_class().compute(b, a))


@with_trait(lambda op_class: op_class.right_identity is not None)
def test_right_identity(op_class):
    a, _ = operands(op_class)
    assert np.array_equal(op_class().compute(a, np.array(op_class.right_identity, a.dtype)), a)


def test_element_types_are_at_least_those_of_onnx():
    names = {f"tensor({onnx.TensorProto.DataType.Name(code).lower()})": dtype for dtype, code in DTYPE_CODES.items()}
    for schema in onnx.defs.get_all_schemas_with_history():
        if not schema.domain and schema.name in OP_CLASSES and schema.inputs:
            allowed = {names[name] for name in schema.inputs[0].types if name in names}
            assert allowed <= OP_CLASSES[schema.name].element_types, schema.name
    assert "int64" not in ops.Conv.element_types and "float32" not in ops.And.element_types


def single_node_cases(has_trait):
    """Yield the conformance cases that consist of one node whose op class satisfies `has_trait`.

    Each comes as the case, its loaded graph, the node, the input arrays and the expected outputs.
    """
    for case in node_cases().values():
        first, *others = case.model.graph.node
        is_alone = not others and len(first.input) == len(case.model.graph.input)
        if is_alone and first.op_type in OP_CLASSES and has_trait(OP_CLASSES[first.op_type]):
            graph = og.load(case.model)
            yield case, graph, graph.nodes[-1], *map(to_arrays, case.data_sets[0])


def test_views_and_elementwise_ops_on_the_conformance_cases():
    checked = 0
    for _, _, node, inputs, (output,) in single_node_cases(
        lambda op_class: op_class.is_view or op_class.is_elementwise
    ):
        if isinstance(output, np.ndarray) and output.size:
            checked += 1
            if node.op.is_view:
                assert np.shares_memory(node.op.compute(*inputs), inputs[0])
                assert output.tobytes() == inputs[0].tobytes()
            else:
                # An elementwise op gives the same elements in whatever order they come.
                reversed_inputs = [np.broadcast_to(x, output.shape).ravel()[::-1] for x in inputs]
                assert_same(node.evaluate(reversed_inputs), [output.ravel()[::-1]], atol=1e-3)
    assert checked > (250 if is_older(onnx, "1.24") else 300)


def test_decompositions_on_the_conformance_cases():
    covered = set()
    for case, graph, node, inputs, outputs in single_node_cases(
        lambda op_class: op_class.decompose is not og.Op.decompose
    ):
        is_plain = all(value.dtype in ("float32", "int64", "int32") for value in (*graph.inputs, *graph.outputs))
        if not is_plain or not node.op.deterministic:
            continue
        returned = node.op.decompose(*node.inputs)
        if returned is None:
            continue
        covered.add(node.op.name)
        results = returned if isinstance(returned, tuple) else [returned]
        named_results = [value for value, name in zip(results, case.model.graph.node[0].output) if name]
        feed = {value.name: array for value, array in zip(graph.inputs, inputs)}
        assert_same(og.evaluate(og.Graph(graph.inputs, named_results), feed), outputs, case.rtol, 1e-5)
    assert len(covered) >= 40


def test_ops_report_their_sliding_window():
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


class Halve(og.Op):
    domain = "test.traits"
    version = 2

    def infer(self, ctx, x):
        return x.like()


def test_a_target_has_a_custom_op_whose_domain_saving_would_import():
    x = og.parameter("x", "float32", [1, 4])
    graph = og.Graph([x], [-x])
    assert graph.target.has(Halve())
    graph.replace(graph.outputs[0], Halve()(x))
    assert ("test.traits", 2) in [(entry.domain, entry.version) for entry in og.to_onnx(graph).opset_import]
    assert [Target({"": 17, "test.traits": version}).has(Halve()) for version in (1, 2, 3)] == [False, True, True]


def test_batching_names_the_trait_that_a_custom_op_lacks():
    x = og.parameter("x", "float32", [1, 4])
    with pytest.raises(errors.AdaptationError, match="define its axis_links"):
        og.make_batched(og.Graph([x], [Halve()(x)]))


@pytest.mark.parametrize("op", [ops.MaxPool(kernel=[1]), ops.AdaptiveMaxPool(output_size=[2])], ids=repr)
def test_asking_a_max_pooling_for_two_outputs_names_the_attribute(op):
    x = og.parameter("x", "float32", [1, 1, 4])
    with pytest.raises(errors.ArityError, match=r"expected 1 output, found 2; .* with_indices=True"):
        op(x, outputs=2)
    assert len(op.evolve(with_indices=True)(x, outputs=2)) == 2


class Squared(ops.Conv):
    """A subclass with another kernel, to which the rewrites of Conv must not apply."""

    def compute(self, x, w, bias=None):
        return super().compute(x, w, bias) ** 2


class Renamed(ops.Conv):
    """A subclass that changes nothing, to which the rewrites of Conv still apply."""


@pytest.mark.parametrize(
    ("op_class", "expected_ops"), [(Squared, "Pad Squared BatchNormalization"), (Renamed, "Renamed")]
)
def test_a_subclass_of_conv_keeps_its_results(op_class, expected_ops):
    rng, x = np.random.default_rng(0), og.parameter("x", "float32", [1, 2, 5])
    conv = op_class()(ops.Pad()(x, [0, 0, 1, 0, 0, 1]), rng.random((2, 2, 3), "f"))
    graph = og.Graph([x], [ops.BatchNormalization()(conv, *rng.random((4, 2), "f"))])
    feed = {"x": rng.random((1, 2, 5), "f")}
    expected = og.evaluate(graph, feed)
    og.simplify(graph)
    assert " ".join(op_names(graph)) == expected_ops
    assert_same(og.evaluate(graph, feed), list(expected.values()))


def with_another_kernel(base):
    """Return a subclass of an op whose kernel computes something else, so that the base's traits do not hold."""

    class Changed(base):
        def compute(self, *inputs):
            return super().compute(*inputs) * 2 + inputs[0].ravel()[0]

    return Changed


def difference_of_both_orders(op, a, b):
    """Return `op(a, b) - op(b, a)`, whose two nodes would be merged if the op were taken to be commutative."""
    return op(a, b) - op(b, a)


@pytest.mark.parametrize(
    "build",
    [
        lambda x, shape: with_another_kernel(ops.Identity)()(shape),
        lambda x, shape: with_another_kernel(ops.Add)()(shape, 0),
        lambda x, shape: difference_of_both_orders(with_another_kernel(ops.Add)(), shape, 1),
        lambda x, shape: with_another_kernel(ops.Reshape)()(x, [2, 3]),
        lambda x, shape: with_another_kernel(ops.Shape)()(ops.Cast(to="int64")(x)),
        lambda x, shape: with_another_kernel(ops.Concat)(axis=0)(shape),
        lambda x, shape: ops.Transpose()(with_another_kernel(ops.Transpose)()(x)),
        lambda x, shape: with_another_kernel(ops.MatMul)()(x, np.ones((3, 2), "f")) * 3,
    ],
)
def test_a_subclass_with_another_kernel_inherits_no_rewrite(build):
    x = og.parameter("x", "float32", [2, 3])
    graph = og.Graph([x], [build(x, ops.Shape()(x))])
    feed = {"x": A.astype("f")}
    expected = og.evaluate(graph, feed)
    og.simplify(graph)
    assert_same(og.evaluate(graph, feed), list(expected.values()))


def test_a_pattern_takes_a_subclass_only_where_it_means_the_same():
    class Special(Squared):
        strength: int = 1

    x, seen = og.parameter("x", "float32", [1, 1, 5]), []
    graph = og.Graph(
        [x], [op_class()(x, np.ones((1, 1, 3), "f")) for op_class in (ops.Conv, Renamed, Squared, Special)]
    )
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


def define_scale_op(domain_name, since, factor):
    """Define and return a custom op named Scale, which multiplies by `factor`, in a domain and since a version."""

    class Scale(og.Op):
        domain, version = domain_name, since

        def infer(self, ctx, x):
            return x.like()

        def compute(self, x):
            return x * factor

    return Scale


def load_scale_model(domain, version, functions=""):
    """Return a loaded graph of one Scale node, from a model that imports this version of the domain."""
    text = f"(float[1] x) => (float[1] y) {{ y = {domain}.Scale(x) }} {functions}"
    return og.load(parse(text, domains=f', "{domain}": {version}'))


@pytest.mark.parametrize("version", [1, 2])
def test_a_class_does_not_override_a_function_of_the_model(version):
    op_class = define_scale_op("shadow", 1, 100)
    graph = load_scale_model(
        "shadow", version, '<domain: "shadow", opset_import: ["": 18]> Scale (a) => (b) { b = Add(a, a) }'
    )
    assert og.evaluate(graph, {"x": [1]})["y"] == 2
    graph.replace(graph.outputs[0], op_class()(graph.outputs[0]))
    with pytest.raises(errors.FormatError, match="function of the same name"):
        og.to_onnx(graph)


def test_custom_ops_go_by_domain_name_and_version():
    fourth, second = define_scale_op("versions", 4, 40), define_scale_op("versions", 2, 20)
    op_classes = [type(load_scale_model("versions", version).nodes[0].op) for version in (1, 2, 3, 4, 5)]
    assert op_classes == [ops.Opaque, second, second, fourth, fourth]
    x = og.parameter("x", "float32", [1])
    for op_class in second, fourth:
        assert type(og.load(og.to_onnx(og.Graph([x], [op_class()(x)]))).nodes[0].op) is op_class
    with pytest.raises(errors.FormatError, match="several versions"):
        og.to_onnx(og.Graph([x], [fourth()(second()(x))]))


def test_a_graph_in_a_custom_op_is_inferred_and_simplified_by_itself():
    class Apply(og.Op):
        body: og.Graph

        def infer(self, ctx, x):
            return self.body.outputs[0].type

    v, x = og.parameter("v", "float32", [2]), og.parameter("x", "float32", [2])
    body = og.Graph([v], [ops.Abs()(ops.Neg()(-v))])
    graph = og.Graph([x], [Apply(body=body)(x)])
    og.simplify(graph)
    assert op_names(body) == ["Abs"]
    body.replace(v, ops.Concat(axis=0)(v, v))
    assert graph.outputs[0].shape == [4]

"""The list of what keeps a model from loading agrees with ONNX Runtime, and `verify` and `infer_shapes` follow it."""

import random

import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper
from onnxruntime.capi._pybind_state import get_all_operator_schema

import opgraph as og
from opgraph.errors import GraphError
from opgraph.formats.onnx.checking.api import model_problems
from opgraph.formats.onnx.checking.nodes import INPUTS_TYPED_LIKE_FIRST
from tests.support import node_cases


def model(text, imports='"": 18, "f": 1'):
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> {text}")


def plain(nodes, declarations="", inputs="float[2] x", output="float[2] y", imports='"": 18'):
    return model(f"g ({inputs}) => ({output}) <{declarations}> {{ {nodes} }}", imports)


def branch(text):
    other = "b () => (float[2] e) { e = Neg(t) }"
    nodes = f"t = Neg(x) y = If(c) <then_branch = a () => {text}, else_branch = {other}>"
    return plain(nodes, inputs="bool c, float[2] x")


def loop(body):
    return plain(f"y = Loop(n, c, x) <body = b {body}>", inputs="int64 n, bool c, float[2] x")


def scan(body):
    return plain(f"y = Scan(x, s) <num_scan_inputs = 1, body = b {body}>", inputs="float[2] x, float[5, 2] s")


def call(body, output="float[2] y", own_imports='"": 18', imports='"": 18, "f": 1'):
    function = f'<domain: "f", opset_import: [{own_imports}]> F (a) => (b) {body}'
    return model(f"g (float[2] x) => ({output}) {{ y = f.F(x) }} {function}", imports)


def refusal(proto):
    """Return why ONNX Runtime refuses a model, or None if it loads it."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        onnxruntime.InferenceSession(proto.SerializeToString(), options, providers=["CPUExecutionProvider"])
    except Exception as error:
        return str(error)
    return None


# `infer_shapes` repairs these. Each has the kind of its first problem.
STALE = {
    "cast": ("declared_type", plain("t = Cast<to = 1>(x) y = Neg(t)", "float16[2] t")),
    "output": ("declared_type", plain("y = Cast<to = 10>(x)")),
    "unused node": ("declared_type", plain("d = Neg(x) y = Neg(x)", "int32[2] d")),
    "contrib op": ("declared_type", plain("y = com.microsoft.Gelu(x)", output="float16[2] y")),
    "branch output": ("declared_type", branch("(float16[2] r) { r = Abs(t) }")),
    "outer type": ("declared_type", branch("(float[2] r) <float16[2] t> { r = Abs(t) }")),
    "outer shape": ("declared_shape", branch("(float[2] r) <float[3] t> { r = Abs(t) }")),
    "loop input": ("declared_type", loop("(int64 i, bool k, float16[2] s) => (bool k, float[2] o) { o = Neg(s) }")),
    "loop counter": ("declared_type", loop("(int32 i, bool k, float[2] s) => (bool k, float[2] o) { o = Neg(s) }")),
    "scan input": ("declared_type", scan("(float[2] a, double[2] e) => (float[2] o) { o = Add(a, e) }")),
    "function output": ("declared_type", call("{ b = Neg(a) }", output="float16[2] y")),
    "node names": ("duplicate_node_name", plain("[n] t = Neg(x) [n] y = Neg(t)")),
    "node names in a branch": ("duplicate_node_name", branch("(float[2] r) { [n] q = Abs(t) [n] r = Abs(q) }")),
    "size that fills a gap": (
        "invalid_inputs",
        plain("t = Neg(x) y = Add(t, w)", "float[3] t", inputs="float[N] x, float[2] w"),
    ),
}
BROKEN = {
    "mixed": ("mixed_types", plain("y = Add(x, h)", inputs="float[2] x, float16[2] h")),
    "mixed weight": ("mixed_types", plain("y = Add(x, w)", "double[2] w = {1, 2}")),
    "mixed contrib": ("mixed_types", plain("y = com.microsoft.BiasGelu(x, h)", inputs="float[2] x, float16[2] h")),
    "mixed branches": ("mixed_types", branch("(double[2] r) { r = Cast<to = 11>(t) }")),
    "mixed carry": ("mixed_types", loop("(i, k, s) => (k, o) { o = Cast<to = 11>(s) }")),
    "mixed in function": ("mixed_types", call("{ h = Cast<to = 10>(a) b = Add(a, h) }")),
    "type of a later opset": ("unsupported_type", plain("y = Relu(x)", "", "int32[2] x", "int32[2] y", '"": 13')),
    "float16 scales": ("unsupported_type", plain('y = Resize(x, "", s)', inputs="float[2] x, float16[1] s")),
    "default's type": ("declared_type", plain("y = Neg(x)", "double[2] x = {1, 2}")),
    "default's shape": ("declared_shape", plain("y = Neg(x)", "float[1] x = {1}")),
    "scan shape": ("declared_shape", scan("(float[2] a, float[1] e) => (float[2] o) { o = Add(a, e) }")),
    "shapes": ("invalid_inputs", plain("y = Add(x, w)", inputs="float[2] x, float[3] w")),
    "attribute": ("invalid_node", plain("y = ReduceSum<axes = [0]>(x)")),
    "undeclared Cast of no type": ("invalid_node", plain("t = Cast<to = 0>(x) y = Neg(t)")),
    "op of a later opset": ("invalid_node", plain("y = Gelu(x)")),
    "deprecated op": ("invalid_node", plain("y = Upsample(x, x)")),
    "function of an older opset": ("invalid_node", call("{ b = ReduceSum<axes = [0]>(a) }", own_imports='"": 11')),
    "body's interface": ("invalid_node", loop("(i, k) => (k, o) { o = Neg(x) }")),
    "tensor names": ("duplicate_tensor_name", plain("y = Neg(x) y = Abs(x)")),
    "outer name": ("shadowed_name", branch("(float[2] t) { t = Abs(x) }")),
    "unsorted branch": ("node_order", branch("(float[2] r) { r = Abs(q) q = Neg(x) }")),
    "outer output": ("structure", branch("(float[2] t) { }")),
    "missing tensor": ("structure", plain("y = Neg(t)")),
    "missing output": ("structure", plain("t = Neg(x)")),
    "cycle": ("structure", plain("t = Add(x, y) y = Neg(t)")),
    "recursion": ("structure", call("{ b = f.F(a) }", own_imports='"": 18, "f": 1')),
    "untyped input": ("structure", plain("y = Neg(x)", inputs="x")),
    "function's domain": ("version", call("{ b = Neg(a) }", imports='"": 18')),
    "function's imports": ("version", call("{ b = Neg(a) }", own_imports='"f": 1')),
    "future opset": ("version", plain("y = Neg(x)", imports='"": 999')),
}
CUSTOM = {
    "domain": ("custom_op", plain("y = acme.Foo(x)", imports='"": 18, "acme": 1')),
    "standard domain": ("custom_op", plain("y = Foo(x)")),
}
# These break the specification, or look as if they did, but the runtime loads them.
TOLERATED = {
    "declared size": plain("t = Neg(x) y = Add(t, x)", "float[3] t"),
    "declared rank": plain("y = Neg(x)", output="float[2, 2] y"),
    "declared weight": plain("y = Add(x, w)", "float[2] w = {1, 2}, float16[3] w"),
    "declared constant": plain("w = Constant<value = float[2] {1, 2}>() y = Add(x, w)", "float16 w"),
    "input and output declared twice": plain("y = Neg(x)", "float16[2] x, float16[2] y"),
    "declared in function": call("<float16[2] t> { t = Neg(a) b = Neg(t) }"),
    "name of a constant": plain("[n] w = Constant<value_float = 1.0>() [n] y = Add(x, w)"),
    "unsorted": plain("y = Neg(t) t = Neg(x)"),
    "body input with an outer name": loop("(int64 i, bool c, float[2] x) => (bool c, float[2] o) { o = Neg(x) }"),
    "runtime's domain without import": plain("y = com.microsoft.Gelu(x)"),
    "early LayerNormalization": plain("y = LayerNormalization(x, x)", imports='"": 13'),
    "internal attribute": plain("y = Neg<__note = 1>(x)"),
    "declared Cast of no type": plain("t = Cast<to = 0>(x) y = Neg(t)", "float[2] t"),
    "declared Bernoulli of no type": plain("y = Bernoulli<dtype = 0>(x)"),
    "declared EyeLike of no type": plain("y = EyeLike<dtype = 0>(x)", "", "float[2, 2] x", "float[2, 2] y"),
    "declared SequenceEmpty of no type": plain("y = SequenceEmpty<dtype = 0>()", output="seq(float[2]) y"),
    "declared rank that makes GatherND give a scalar": plain(
        "t = Reshape(x, s) g = GatherND(t, i) y = Concat<axis = 0>(g, g)",
        "float[2] t, int64[1] i = {0}",
        inputs="float[2] x, int64[K] s",
    ),
    "STFT of rank 2": plain('y = STFT(x, n, "", n)', "int64 n = {4}", "float[1, 16] x", "float[1, 4, 3, 2] y"),
}
REFUSED = STALE | BROKEN | CUSTOM


@pytest.mark.parametrize("name", REFUSED)
def test_what_the_runtime_refuses_is_listed(name):
    kind, proto = REFUSED[name]
    assert refusal(proto) is not None
    assert model_problems(proto)[0].kind == kind


@pytest.mark.parametrize("name", TOLERATED)
def test_what_the_runtime_tolerates_is_not_listed(name):
    assert refusal(TOLERATED[name]) is None
    assert model_problems(TOLERATED[name]) == []


@pytest.mark.parametrize("name", STALE | BROKEN)
def test_verify_raises(name):
    with pytest.raises(og.OpgraphError):
        og.load(REFUSED[name][1]).verify()


@pytest.mark.parametrize("name", CUSTOM)
def test_verify_allows_custom_ops(name):
    graph = og.load(CUSTOM[name][1])
    graph.verify()
    assert type(graph.nodes[0].op) is og.ops.Opaque


@pytest.mark.parametrize("name", STALE)
def test_inferring_repairs_stale_declarations(name):
    graph = og.load(STALE[name][1])
    og.infer_shapes(graph)
    graph.verify()
    assert refusal(og.to_onnx(graph)) is None


@pytest.mark.parametrize("op", ["Cast", "Bernoulli", "EyeLike", "SequenceEmpty"])
def test_the_importer_refuses_the_element_type_0(op):
    with pytest.raises(og.OpgraphError, match=r"is 0 \(UNDEFINED\), but must be an element type"):
        og.load(TOLERATED[f"declared {op} of no type"])


def test_verify_names_the_node():
    graph = og.load(STALE["cast"][1])
    with pytest.raises(GraphError, match="'t' is float32, but is declared as float16") as caught:
        graph.verify()
    assert caught.value.node is graph.value("t").node


def test_verify_ignores_the_declarations_that_an_edit_has_outdated():
    graph = og.load(plain("t = Cast<to = 1>(x) y = Neg(t)", "float[2] t"))
    graph.value("t").node.op = og.ops.Cast(to="float64")
    graph.verify()
    assert refusal(og.to_onnx(graph)) is None


def test_verify_sees_that_a_node_was_renamed():
    graph = og.load(STALE["node names in a branch"][1])
    next(node for scope in graph.walk() for node in scope.nodes if node.name == "n").name = "m"
    graph.verify()
    assert refusal(og.to_onnx(graph)) is None


def test_every_fault_is_listed_once():
    nodes = "[n] a = Add(x, h) [n] b = Neg(a) c = Cast<to = 7>(b) y = acme.Foo(c)"
    problems = model_problems(plain(nodes, "int32[2] c", inputs="float[2] x, float16[2] h"))
    assert list(map(str, problems)) == [
        "2 nodes are named 'n'",
        "Add 'n': 'x' is float32, but 'h' is float16",
        "Cast (output 'c'): its output 'c' is int64, but is declared as int32",
        "Foo (output 'y'): Foo of the domain 'acme' is not an op of ONNX or ONNX Runtime",
    ]


def test_the_table_of_contrib_inputs_agrees_with_the_runtime():
    schemas = {schema.name: schema for schema in get_all_operator_schema() if schema.domain == "com.microsoft"}
    for name, positions in INPUTS_TYPED_LIKE_FIRST.items():
        assert len({schemas[name].inputs[index].typeStr for index in (0, *positions)}) == 1, name


def test_no_conformance_model_has_a_problem():
    assert not [name for name, case in node_cases().items() if "_expanded" not in name and model_problems(case.model)]


def test_changed_element_types_get_the_verdict_of_the_runtime():
    rng = random.Random(0)
    ops = {"Add", "Cast", "Clip", "Concat", "Conv", "Gather", "If", "LSTM", "Pad", "Pow", "Resize", "TopK", "Where"}
    models = [case.model for case in node_cases().values() if case.model.graph.node[-1].op_type in ops]
    verdicts = []
    for original in rng.sample(models, 150):
        proto = helper.make_model(original.graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
        if refusal(proto) is not None:
            continue
        info = rng.choice([*proto.graph.input, *proto.graph.output])
        info.type.tensor_type.elem_type = rng.choice([TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.INT64])
        reason = refusal(proto)
        if reason is None or "NOT_IMPLEMENTED" not in reason:  # That is a kernel which only the CPU may lack.
            verdicts.append(reason is None)
            assert bool(model_problems(proto)) == (reason is not None), onnx.printer.to_text(proto)
    assert min(verdicts.count(True), verdicts.count(False)) >= 10

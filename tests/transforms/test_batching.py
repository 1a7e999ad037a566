"""A batched model gives what the original gives for each sample, or the error names the node that forbids it."""

import json

import numpy as np
import onnx
import pytest

import opgraph as og
from opgraph import ops
from opgraph.cli import main
from tests import verifying
from tests.models import zoo
from tests.support import assert_same, corpus, corpus_tool, needs, needs_shared, op_counts, parse, run_ort, shared_tool
from tests.transforms import support


def constant_ints(name, *values):
    """Return the text of a Constant node that holds the integers, with the output `name`."""
    return f"{name} = Constant<value_ints = {list(values)}>()"


def random_samples(model, **sizes):
    """Return three random feeds for a model, with its symbols set to `sizes`."""
    rng = np.random.default_rng(0)

    def array(value):
        shape = value.shape.evaluate(sizes)
        return rng.standard_normal(shape, "f") if value.dtype == "float32" else rng.integers(-2, 3, shape)

    return [{value.name: array(value) for value in og.load(model).inputs} for _ in range(3)]


# These are pieces of ONNX text for the cases below.
WEIGHTS = "w = Constant<value = float[4, 2] {1, 2, 3, 4, 5, 6, 7, 8}>()"
LOOP_SIGNATURE = "b (int64 t, bool g, float[1, 6, 4] c) => (bool h, float[1, 6, 4] d, float[1, 6, 4] e)"
# Each case is the body of a model for one sample, with the inputs `float[1, 6, 4] x` and `int64[1, 3] i`.
CASES = {
    "merged with windows": f"""{constant_ints("s", 3, 2, 4)} {constant_ints("t", 1, -1)} a = Reshape(x, s)
        b = Softmax<axis = 1>(a) y = Reshape(b, t)""",
    "merged behind the steps": f"""{WEIGHTS} {constant_ints("s", 6, 4)} {constant_ints("t", 6, 1, 2)}
        a = Transpose<perm = [1, 0, 2]>(x)
        b = Reshape(a, s) c = Gemm(b, w) d = Reshape(c, t) y = Transpose<perm = [1, 0, 2]>(d)""",
    "an axis of 1 that is no batch": f"{constant_ints('s', 6, 1, 4)} a = Reshape(x, s) y = Add(a, x)",
    "a softmax over the batch axis": "y = Softmax<axis = 0>(x)",
    "a mean of everything": "m = ReduceMean<keepdims = 0>(x) y = Sub(x, m)",
    "a scalar result": "y = ReduceMax<keepdims = 0>(x)",
    "joined along the batch axis": "a = Neg(x) y = Concat<axis = 0>(x, a)",
    "a class token": "c = Constant<value = float[1, 1, 4] {1, 2, 3, 4}>() y = Concat<axis = 1>(c, x)",
    "the batch as a number": "s = Shape(x) n = ReduceProd(s) f = Cast<to = 1>(n) y = Div(x, f)",
    "a result that ignores the input": f"{WEIGHTS} y = Identity(w)",
    "each sample's own indices": "y = Gather<axis = 1>(x, i)",
    "a shared table": f"{WEIGHTS} z = Constant<value_int = 1>() i2 = Min(i, z) y = Gather<axis = 1>(w, i2)",
    "a product of two samples' parts": f"{constant_ints('s', 24)} a = Reshape(x, s) y = MatMul(a, a)",
    "an einsum over the batch axis": 'y = Einsum<equation = "bij,bik->jk">(x, x)',
    "a scatter with fixed places": """p = Constant<value = int64[2, 3] {0, 1, 2, 0, 5, 0}>() u = GatherND(x, p)
        v = Neg(u) y = ScatterND(x, p, v)""",
    "a resize to given sizes": f"{constant_ints('s', 1, 6, 9)} y = Resize(x, , , s)",
    "padded along the batch axis": f"{constant_ints('p', 1, 0, 0, 1, 1, 0)} y = Pad(x, p)",
    "a scale from each sample's range": "q, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, z)",
    "a loop": f"""n = Constant<value_int = 3>() k = Constant<value = bool {{1}}>()
        z, y = Loop(n, k, x) <body = {LOOP_SIGNATURE} {{ h = Identity(g) d = Add(c, x) e = Softmax<axis = 0>(d) }}>""",
}


MARKS = {"padded along the batch axis": needs(onnx, "1.24", "a checker that takes pads from `value_ints`")}


@pytest.mark.parametrize("name", [pytest.param(name, marks=MARKS.get(name, ())) for name in CASES])
def test_case(name):
    model = parse(f"(float[1, 6, 4] x, int64[1, 3] i) => (y) {{ {CASES[name]} }}")
    graph = support.check_batch(model, random_samples(model))
    # No case may be batched by looping over its samples.
    expected_loops = 1 if name == "a loop" else 0
    assert op_counts(og.to_onnx(graph).graph)["Loop"] == expected_loops


@needs_shared
@pytest.mark.parametrize("name", ["torch_encoder_static", "roberta_static", "mobilevit_static"])
def test_zoo(name):
    """This tries a few models; `make real-models` tries them all."""
    model, entry = zoo.load(name)
    feeds = [shared_tool("oracle").feeds(entry, seed)[0] for seed in range(3)]
    support.check_node_count(model, support.check_batch(model, feeds))


@needs_shared
@pytest.mark.parametrize("name", ["bert_trace", "bert_dynamo", "vit_trace"])
def test_a_model_that_was_exported_for_a_batch_of_four(name):
    model, truth = corpus(name)
    graph, sizes = og.load(model), truth["bindings"][0]
    batch = str(graph.inputs[0].shape[0])
    graph.assume(sizes | {batch: 4})
    og.simplify(graph)
    feeds = [corpus_tool().make_inputs(truth["inputs"], sizes | {batch: 1}, seed) for seed in range(3)]
    support.check_batch(og.to_onnx(graph), feeds, source=4)


def test_axes_shared_inputs_other_symbols_and_a_number():
    text = f"""(float[T, 1, 4] x, float[4] bias, bool flag) => (float[T, 1, 4] y) {{ {constant_ints("s", -1, 4)}
        z = Shape(x) a = Reshape(x, s) b = Add(a, bias) c = Reshape(b, z)
        y = If(flag) <then_branch = p () => (float[T, 1, 4] u) {{ u = Softmax<axis = 1>(c) }},
                      else_branch = q () => (float[T, 1, 4] v) {{ v = Softmax<axis = 0>(c) }}> }}"""
    for flag, size in (True, "N"), (False, 3):
        feeds = [feed | {"flag": np.array(flag)} for feed in random_samples(parse(text), T=5)]
        graph = support.check_batch(parse(text), feeds, {"x": 1, "y": 1}, ["bias", "flag"], size)
        assert graph.inputs[0].shape == graph.outputs[0].shape == ["T", size, 4]


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("(float[1, 4] x) => (y) { [n] y = NonZero(x) }", "depends on the data"),
        ("(float[1, 4] x) => (float[1, 4] y) { [n] y = my.Unknown(x) }", "unknown"),
        ("(float[4, 3] x) => (y) { [n] y = Softmax<axis = 0>(x) }", "4 samples"),
        ("(float[2, 1] x) => (y) <float[2, 1] c = {1, 2}> { [n] y = Add(x, c) }", "other numbers for each"),
    ],
)
def test_a_refusal_names_the_node_and_changes_nothing(text, why):
    model = parse(text, domains=', "my": 1')
    graph = og.load(model)
    with pytest.raises(og.errors.AdaptationError, match=f"'n': .*{why}"):
        og.make_batched(graph)
    assert og.to_onnx(graph) == model


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        ({"size": 0, "shared": "w"}, "from 1 on"),
        ({"size": "T", "shared": "w"}, "another size named"),
        ({"axes": {"x": 2}, "shared": "w"}, "no axis 2"),
        ({"axes": {"z": 1}}, "no input or output"),
        ({"shared": ["x", "w"]}, "at least one"),
        ({}, "1 in 'x', 5 in 'w'"),
    ],
)
def test_wrong_arguments(arguments, why):
    graph = og.load(parse("(float[1, T] x, float[5, 1] w) => (y) { y = Add(x, w) }"))
    with pytest.raises(og.OpgraphError, match=why):
        og.make_batched(graph, **({"size": "N"} | arguments))


def test_an_op_that_does_not_broadcast_gets_its_shared_input_expanded():
    model = parse("(float[1, 3] x) => (float[1, 3] y) <float[1, 3] c = {0, 1, -1}> { y = Max(x, c) }", 7)
    graph = og.make_batched(og.load(model), 2)
    assert_same(run_ort(graph, {"x": np.zeros((2, 3), "f")}), [np.float32([[0, 1, 0]] * 2)])


def test_each_sample_draws_its_own_noise():
    x = og.parameter("x", "float32", [1, 8])
    graph = og.make_batched(og.Graph([x], [x + ops.RandomUniform(shape=[1, 8])()]))
    (y,) = og.evaluate(graph, {"x": np.zeros((2, 8), "f")}).values()
    assert not np.array_equal(*y)


def test_each_sample_gets_its_own_dropout_mask():
    model = parse("""(float[1, 64] x) => (y, mask) <float ratio = {0.5}, bool training = {1}, int64[2] s = {1, 64}> {
        ones = ConstantOfShape<value = float[1] {1}>(s)
        kept, mask = Dropout(ones, ratio, training) y = Mul(x, kept) }""")
    y, mask = run_ort(og.make_batched(og.load(model)), {"x": np.ones((3, 64), "f")})
    assert len(np.unique(mask, axis=0)) == 3 and np.array_equal(y, 2 * mask)


def test_a_batch_norm_in_training_takes_the_statistics_of_each_sample():
    model = parse("""(float[1, 2, 5] x) => (y) <float[2] s = {1, 2}, float[2] b = {0, 1}, float[2] m = {3, 4},
        float[2] v = {5, 6}> { y, mean, variance = BatchNormalization<training_mode = 1>(x, s, b, m, v) }""")
    support.check_batch(model, random_samples(model))


def test_an_integer_convolution_stays_exact_with_a_zero_point_for_each_sample():
    rng = np.random.default_rng(0)
    model = parse("""(float[1, 128, 4, 4] x) => (int32[1, 2, 4, 4] y) <uint8 z = {3}> {
        q, scale, zero = DynamicQuantizeLinear(x) y = ConvInteger<pads = [1, 1, 1, 1]>(q, w, zero, z) }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(rng.integers(200, 256, (2, 128, 3, 3), "u1"), "w"))
    x = rng.uniform(0.7, 1, (3, 128, 4, 4)).astype("f")
    x[:, 0, 0, 0] = 0, -0.1, -0.2
    expected = np.concatenate([run_ort(model, {"x": sample[None]})[0] for sample in x])
    assert expected.max() > 2**24
    assert np.array_equal(run_ort(og.make_batched(og.load(model)), {"x": x})[0], expected)


def test_an_integer_product_keeps_its_weights_with_a_zero_point_for_each_sample():
    model = parse("""(float[1, 6, 3] x) => (int32[1, 6, 2] y) <uint8[3, 2] w = {9, 2, 250, 4, 0, 6}, uint8 z = {3}> {
        q, scale, zero = DynamicQuantizeLinear(x) y = MatMulInteger(q, w, zero, z) }""")
    counts = op_counts(og.to_onnx(support.check_batch(model, random_samples(model))).graph)
    assert counts["MatMulInteger"] == 1 and not counts["MatMul"]


@pytest.mark.parametrize("batch", [1, 2])
def test_unused_indices_of_a_pooling_are_no_obstacle(batch):
    nodes = "y, indices = MaxPool<kernel_shape = [2]>(x)"
    model = parse(f"(float[{batch}, 2, 4] x) => (y) {{ {nodes} }}")
    x = np.arange(24, dtype="f").reshape(3, 2, 4)
    assert_same(run_ort(og.make_batched(og.load(model)), {"x": x}), [x[..., 1:]])


@pytest.mark.parametrize("batch", [1, 2, "B"])
def test_annotations_follow_their_tensors(batch):
    type_text = f"float[{batch}, 3]"
    model = parse(f"({type_text} x) => ({type_text} y) <float s = {{0.5}}> {{ r = Relu(x) y = Neg(r) }}")
    for name in "xry":
        entries = model.graph.quantization_annotation.add(tensor_name=name).quant_parameter_tensor_names
        entries.add(key="SCALE_TENSOR", value="s")
    for info in *model.graph.input, *model.graph.output:
        info.type.tensor_type.shape.dim[1].denotation = "DATA_FEATURE"
    written = og.to_onnx(og.make_batched(og.load(model))).graph
    assert written.quantization_annotation == model.graph.quantization_annotation
    for info in *written.input, *written.output:
        assert [dim.denotation for dim in info.type.tensor_type.shape.dim] == ["", "DATA_FEATURE"]


def test_a_batch_of_maps():
    text = """(float[1, 2] x) => (seq(map(int64, float)) y) {
        p = Softmax(x) y = ai.onnx.ml.ZipMap<classlabels_int64s = [3, 7]>(p) }"""
    model, x = parse(text, domains=', "ai.onnx.ml": 1'), np.float32([[1, 2], [5, 0]])
    expected = [run_ort(model, {"x": row[None]})[0][0] for row in x]
    assert run_ort(og.make_batched(og.load(model)), {"x": x}) == [expected]


class Reversed(og.Op):
    """This custom op reverses each row, and declares by an axis link that the rows are independent."""

    def infer(self, ctx, x):
        return x.like()

    def compute(self, x):
        return x[:, ::-1]

    def axis_links(self, inputs, outputs):
        return [og.Link(0, 0, 0)]


class Centered(og.Op):
    """This custom op subtracts the mean of all elements, and is defined by its decomposition alone."""

    def decompose(self, x):
        return x - ops.ReduceMean()(x)


def test_a_custom_op_is_batched_by_its_axis_links_or_its_decomposition():
    x, data = og.parameter("x", "float32", [1, 3]), np.float32([[1, 2, 6], [0, 0, 3]])
    graph = og.make_batched(og.Graph([x], [Centered()(Reversed()(x))]))
    assert_same(og.evaluate(graph, {"x": data}), [np.float32([[3, -1, -2], [2, -1, -1]])])


class CoarselyCentered(og.Op):
    """This custom op has a kernel that rounds, although its decomposition does not."""

    has_exact_decomposition = False
    axes: tuple[int, ...]

    def infer(self, ctx, x):
        return x.like()

    def decompose(self, x):
        return x - ops.ReduceMean()(x, list(self.axes))

    def compute(self, x):
        return np.round(x - x.mean(self.axes, keepdims=True))


@pytest.mark.parametrize("batch", [1, 2, "B"])
def test_an_op_with_an_inexact_decomposition_is_kept_or_refused(batch):
    def batched(*axes):
        x = og.parameter("x", "float32", [batch, 3])
        return og.make_batched(og.Graph([x], [CoarselyCentered(axes=axes)(x)]))

    data = np.float32([[1, 2, 7], [0, 0, 1]])
    assert_same(og.evaluate(batched(1), {"x": data}), [np.float32([[-2, -1, 4], [0, 0, 1]])])
    with pytest.raises(og.errors.AdaptationError, match="CoarselyCentered"):
        batched(0, 1)


def test_a_division_stays_harmless_outside_its_guard():
    model = parse("""(float[1, L, M] x) => (y) <int64 first={0}, int64[1] one={1}, int64[1] zero={0}, int64[1] k={12}> {
        rows = Gather(x, first)  n = Shape<end = 1>(rows)  many = Greater(n, one)
        part = If(many) <
            then_branch = a () => (float[?, ?] p) { d = Sub(n, one)  e = Div(k, d)  p = Slice(rows, zero, e) },
            else_branch = b () => (float[?, ?] q) { q = Neg(rows) }>
        y = Transpose(part) }""")
    result = og.to_onnx(og.make_batched(og.load(model)))
    for length in 1, 6, 8:
        feeds = [feed["x"] for feed in random_samples(model, L=length, M=2)]
        expected = np.concatenate([run_ort(model, {"x": x})[0] for x in feeds])
        assert_same(run_ort(result, {"x": np.concatenate(feeds)}), [expected])


class Endless(og.Op):
    """This faulty op decomposes into itself."""

    def infer(self, ctx, x):
        return x.like()

    def decompose(self, x):
        return self(x)


@pytest.mark.parametrize("batch", [1, 4])
def test_an_op_that_decomposes_into_itself_is_refused(batch):
    x = og.parameter("x", "float32", [batch, 3])
    with pytest.raises(og.errors.AdaptationError, match="Endless"):
        og.make_batched(og.Graph([x], [Endless()(x)]))


@pytest.fixture
def source(tmp_path):
    """Return the path of a model whose Reshapes have the batch size 1 built in."""
    onnx.save(parse(f"(float[1, 6, 4] x) => (y) {{ {CASES['merged with windows']} }}"), tmp_path / "in.onnx")
    return str(tmp_path / "in.onnx")


def test_the_command(source, tmp_path, capsys):
    assert main(["batch", source, str(tmp_path / "out.onnx"), "--size", "B", "--check", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["outputs"] == {"y": "float32[B, 24]"} and max(sizes["B"] for sizes in report["checked"]) > 1
    assert main(["batch", source, str(tmp_path / "no.onnx"), "--axis", "x"]) == 2


def test_the_error_for_a_fixed_batch_size_suggests_the_command(source, capsys):
    assert main(["shapes", source, "--input", "3,6,4"]) == 1
    assert "opgraph batch" in capsys.readouterr().err
    assert main(["shapes", source, "--input", "1,7,4"]) == 1
    assert "opgraph batch" not in capsys.readouterr().err


# These are pieces of ONNX text for the cases below.
POOLED = "p, i = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)"
UNPOOL = "MaxUnpool<kernel_shape = [2, 2], strides = [2, 2]>"
REGIONS = f"b = Constant<value = float[2, 4] {{0, 0, 3, 3, 1, 0, 2, 3}}>() {constant_ints('i', 0, 0)}"
# The indices in these bodies count from the start of the whole batch, so each sample needs its own offset.
COUNTED_THROUGH_THE_BATCH = {
    "indices": f"{POOLED} y = Cast<to = 1>(i)",
    "unpooled": f"{POOLED} n = Neg(p) y = {UNPOOL}(n, i)",
    "unpooled to a shape": f"{POOLED} s = Shape(x) y = {UNPOOL}(p, i, s)",
    "two images each": f"n = Neg(x) t = Concat<axis = 0>(x, n) {POOLED.replace('(x)', '(t)')} y = {UNPOOL}(p, i)",
    "constant regions": f"{REGIONS} y = RoiAlign<output_height = 2, output_width = 2>(x, b, i)",
    "each sample's own regions": f"{REGIONS} m = ReduceMax<keepdims = 0>(x) c = Div(b, m) y = RoiAlign(x, c, i)",
}


@pytest.mark.parametrize("size", ["N", 3])
@pytest.mark.parametrize("name", COUNTED_THROUGH_THE_BATCH)
def test_indices_that_count_through_the_batch(name, size):
    model = parse(f"(float[1, 2, H, 4] x) => (y) {{ {COUNTED_THROUGH_THE_BATCH[name]} }}")
    x = np.random.default_rng(0).standard_normal((3, 2, 6, 4), "f")
    expected = np.concatenate([run_ort(model, {"x": sample[None]})[0] for sample in x])
    assert_same(run_ort(og.make_batched(og.load(model), size), {"x": x}), [expected])


# ONNX's own shape inference gives a wrong size for this pooling.
CEIL_POOL = "AveragePool<ceil_mode = 1, kernel_shape = [2, 2], strides = [6, 1]>"


@pytest.mark.parametrize("size", ["N", 3])
@pytest.mark.parametrize(
    "body",
    [
        f"p = {CEIL_POOL}(s) y = Relu(p)",
        f"p = {CEIL_POOL}(x) y = Softmax<axis = 0>(p)",
        f"p = {CEIL_POOL}(x) q = {CEIL_POOL}(s) y = Concat<axis = 0>(p, q)",
    ],
)
def test_a_pooling_whose_size_onnx_infers_wrongly_still_loads_with_a_batch(body, size):
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["" : 13]>
        g (float[1, 1, 4, 4] x, float[1, 1, 4, 4] s) => (float[?, ?, ?, ?] y) {{ {body} }}""")
    support.check_batch(model, random_samples(model), shared=["s"], size=size)


def test_a_branch_that_another_output_rules_out_takes_a_batch(monkeypatch):
    """The MatMul needs C = 6, at which `r` is not empty. The else branch is for C <= 1, at which it is."""
    verifying.stop_verifying(monkeypatch)
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 22]>
        g (float[1, C, C] x, float[A, A, C, C] image) => (float[?, ?] z, float[?, ?] y) <
            int64[1] zero = {0}, int64[1] one = {1}, int64[1] twelve = {12}, int64[1] last = {9223372036854775807},
            int64[1] axis = {-2}, int64 first = {0}, float[2] scales = {1, 0.5}, float[6, 1] w = {1, 2, 3, 4, 5, 6}
        > {
            a = Gather(x, first) z = MatMul(a, w) r = Resize<mode = "linear">(a, "", scales)
            shape = Shape(r) rows = Gather(shape, axis) many = Greater(rows, one)
            y = If(many) <
                then_branch = t () => (float[?, ?] u) {
                    n = Sub(rows, one) m = Div(twelve, n) u = Slice(r, zero, m, axis)
                },
                else_branch = e () => (float[?, ?] v) { v = Slice(r, last, one, zero, one) }
            >
        }""")
    support.check_batch(model, random_samples(model, A=1, C=6), shared=["image"], size="batch")

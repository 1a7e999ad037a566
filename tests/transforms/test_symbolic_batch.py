"""A symbol on the batch axis is taken for the batch only if the samples are proved to be independent."""

import numpy as np
import pytest

import opgraph as og
from tests.models import zoo
from tests.support import assert_same, corpus, corpus_tool, needs_shared, parse, run_ort, shared_tool

# Every case can use these initializers.
CONSTANTS = """<int64 zero = {0}, int64 one = {1}, int64 four = {4}, int64[1] first = {0}, int64[1] second = {1},
    int64[1] last = {-1}, int64[1] two = {2}, int64[1] far = {-1000}, int64[2] rows = {-1, 4},
    int64[4] before = {1, 0, 0, 0}, float[1, 3, 4] w = {1, 2, 1, 0, -1, 0, 1, 2, 0, 1, 0, -1},
    float[1, 3, 1] r = {1, -1, 1}, bool yes = {1}>"""
# These nodes compute `n`, the number of rows of `x`, and `k`, the numbers from 0 to n - 1.
ROW_NUMBERS = "s = Shape(x) n = Gather(s, zero) k = Range(zero, n, one)"
LOOP_SIGNATURE = "b (int64 t, bool g, float[B, 4] c) => (bool h, float[B, 4] d)"
NEGATING_SCAN = "num_scan_inputs = 1, body = b (part) => (negated) { negated = Neg(part) }"

# In these bodies, each row of the output depends on the same row of `x` alone.
INDEPENDENT = {
    "a softmax of each row": "y = Softmax<axis = 1>(x)",
    "there and back": "a = Transpose(x) b = Softmax<axis = 0>(a) y = Transpose(b)",
    "flattened and restored": "a = Reshape(x, last) b = Relu(a) y = Reshape(b, rows)",
    "zeros for each sample": "s = Shape(x) z = ConstantOfShape(s) y = Concat<axis = 1>(x, z)",
    "a width as a number": "s = Shape(x) n = Gather(s, one) f = Cast<to = 1>(n) y = Div(x, f)",
    "an element of each row": f"{ROW_NUMBERS} a = Reshape(x, last) m = Mul(k, four) i = Add(m, one) y = Gather(a, i)",
    "a scatter into each row": f"""{ROW_NUMBERS} u = Unsqueeze(k, last) e = Shape(u) o = Expand(one, e)
        i = Concat<axis = -1>(u, o) v = ReduceSum<keepdims = 0>(x, second) y = ScatterND(x, i, v)""",
    "the greatest of each row": f"""{ROW_NUMBERS} u = Unsqueeze(k, last) m = ArgMax<axis = 1>(x)
        i = Concat<axis = -1>(u, m) y = GatherND(x, i)""",
    "a scatter onto the greatest of each row": f"""{ROW_NUMBERS} u = Unsqueeze(k, last) m = ArgMax<axis = 1>(x)
        i = Concat<axis = -1>(u, m) v = ReduceSum<keepdims = 0>(x, second) y = ScatterND(x, i, v)""",
    "distances to points": """p = Squeeze(w, first) z, d = Scan(x, p) <num_scan_inputs = 1, body = b (c, point)
        => (e, f) { e = Identity(c) g = Sub(c, point) f = ReduceSumSquare<keepdims = 0>(g, second) }>
        y = Transpose(d)""",
    "a scan along each row": f"y = Scan(x) <scan_input_axes = [1], scan_output_axes = [1], {NEGATING_SCAN}>",
    "a loop of fixed length": f"y = Loop(four, yes, x) <body = {LOOP_SIGNATURE} {{ h = Identity(g) d = Add(c, x) }}>",
}
# In these bodies, a row of the output depends on other rows, on their number or on its own position, or the rows do not
# stay on the first axis.
MIXED = {
    "a mean": "m = ReduceMean(x, first) y = Sub(x, m)",
    "attention": "t = Transpose(x) s = MatMul(x, t) y = MatMul(s, x)",
    "time in a GRU": "a = Unsqueeze(x, second) y = GRU<hidden_size = 1>(a, w, r)",
    "a backward scan": f"y = Scan(x) <scan_input_directions = [1], {NEGATING_SCAN}>",
    "a running sum": "y = CumSum(x, zero)",
    "a flip": "y = Slice(x, last, far, first, last)",
    "a delay": "p = Pad(x, before) y = Slice(p, first, last, first)",
    "the first two": "y = Slice(x, first, two, first)",
    "one copy after another": "y = Concat<axis = 0>(x, x)",
    "a triangle": "y = Trilu(x)",
    "the count as a number": f"{ROW_NUMBERS} f = Cast<to = 1>(n) y = Div(x, f)",
    "positions": f"{ROW_NUMBERS} f = Cast<to = 1>(k) u = Unsqueeze(f, last) y = Add(x, u)",
    "the row before": f"{ROW_NUMBERS} i = Sub(k, one) y = Gather(x, i)",
    "elements in turn": f"{ROW_NUMBERS} a = Reshape(x, last) y = Gather(a, k)",
    "a scatter of every row into the first": f"""{ROW_NUMBERS} u = Unsqueeze(k, last) e = Shape(u) o = Expand(zero, e)
        i = Concat<axis = -1>(o, u) v = ReduceSum<keepdims = 0>(x, second) y = ScatterND(x, i, v)""",
    "a trip for each sample": f"""{ROW_NUMBERS}
        y = Loop(n, yes, x) <body = {LOOP_SIGNATURE} {{ h = Identity(g) d = Add(c, x) }}>""",
    "one scale for all": "q, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, z)",
    "statistics in training": """v = Constant<value_floats = [1.0, 1.0, 1.0, 1.0]>()
        y, a, b = BatchNormalization<training_mode = 1>(x, v, v, v, v)""",
    "a transposed result": "y = Transpose(x)",
}


def model_of(nodes):
    """Return a model from `float[B, 4] x` to `y` with the given nodes."""
    return parse(f"(float[B, 4] x) => (y) {CONSTANTS} {{ {nodes} }}")


@pytest.mark.parametrize("name", INDEPENDENT)
def test_a_true_batch_keeps_its_results(name):
    model, feed = model_of(INDEPENDENT[name]), {"x": np.random.default_rng(0).standard_normal((3, 4), "f")}
    assert_same(run_ort(og.make_batched(og.load(model)), feed), run_ort(model, feed))


@pytest.mark.parametrize("name", MIXED)
def test_an_axis_whose_positions_are_mixed_is_refused(name):
    model = model_of(MIXED[name])
    graph = og.load(model)
    with pytest.raises(og.errors.AdaptationError, match="B is not proved to be a batch"):
        og.make_batched(graph)
    assert og.to_onnx(graph) == model


def test_a_symbol_that_is_fixed_at_one_needs_no_proof():
    model = model_of(MIXED["a mean"].replace("Sub", "Add"))
    graph, x = og.load(model), np.eye(4, dtype="f")
    graph.assume({"B": 1})
    expected = np.concatenate([run_ort(model, {"x": row[None]})[0] for row in x])
    assert_same(run_ort(og.make_batched(graph), {"x": x}), [expected])


def test_a_symbol_that_only_the_width_of_a_weight_fits_is_refused():
    text = "(float[B] x) => (y) <float[2] b = {1, 2}> { y = com.microsoft.BiasGelu(x, b) }"
    with pytest.raises(og.errors.AdaptationError, match="only at B=2"):
        og.make_batched(og.load(parse(text, domains=', "com.microsoft": 1')))


@needs_shared
@pytest.mark.parametrize("name", ["bert_trace", "gpt2_kv_trace", "gpt2_kv_dynamo"])
def test_exported_models(name):
    model, truth = corpus(name)
    feed = corpus_tool().make_inputs(truth["inputs"], truth["bindings"][0] | {"batch": 3}, 0)
    assert_same(run_ort(og.make_batched(og.load(model)), feed), run_ort(model, feed), atol=1e-4)


@needs_shared
def test_a_decoder_that_scatters_into_its_mask():
    model, entry = zoo.load("optimum_llama")
    graph = og.make_batched(og.load(model))
    for feed in shared_tool("oracle").feeds(entry):
        assert_same(run_ort(graph, feed), run_ort(model, feed), atol=1e-4)

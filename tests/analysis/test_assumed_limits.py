"""Tests sizes past the limits that formulas assume: no answer is given there, and no rewrite relies on them.

For example, a size that passes through float32 has an exact formula only up to 2**24.
"""

import pickle

import numpy as np
import onnx
import pytest

import opgraph as og
from opgraph.cli import main
from tests.analysis.support import load_and_apply
from tests.analysis.test_emitted_code import emitted
from tests.support import op_names, parse, run_ort

LONG = 2**24 + 3  # float32 cannot hold this length, and rounds it up.
HALVE = 'Resize(x, "", scales)'
SCALES = "<float[3] scales = {1, 1, 0.5}>"
# Each of these graph bodies halves the length of `x` by way of float32.
HALVED = {
    "in the graph": f"{SCALES} {{ y = {HALVE} }}",
    "in a branch": f"""<float[3] scales = {{1, 1, 0.5}}, bool yes = {{1}}> {{ y = If(yes)
        <then_branch = a () => (p) {{ p = {HALVE} }}, else_branch = b () => (q) {{ q = Neg(x) }}> }}""",
    "by a cast": """<float half = {0.5}, int64[1] zero = {0}, int64[1] axis = {2}> { s = Shape<start=2>(x)
        f = Cast<to=1>(s)  h = Mul(f, half)  end = Cast<to=7>(h)  y = Slice(x, zero, end, axis) }""",
}


def signal_model(body):
    """Return a model with this body, whose input is a signal of length L. It is int8 to keep long inputs small."""
    return parse(f"(int8[1, 1, L] x) => (y) {body}")


@pytest.mark.parametrize("name", HALVED)
def test_no_answer_past_the_limit(name, tmp_path):
    model = signal_model(HALVED[name])
    graph = og.load(model)
    valid, shape = og.valid_sizes(graph), graph.outputs[0].shape
    assert shape == [1, 1, "L//2"]
    assert run_ort(model, {"x": np.zeros((1, 1, LONG), np.int8)})[0].shape != (1, 1, LONG // 2)

    assert (valid.accepts({"L": 2**24}), valid.accepts({"L": LONG})) == (True, None)
    assert (shape.evaluate({"L": 2**24}), shape[2:].evaluate({"L": LONG})) == ((1, 1, 2**23), (None,))
    assert graph.inputs[0].shape.evaluate({"L": LONG}) == (1, 1, LONG)
    for function in emitted(graph, tmp_path):
        assert (function([2**24]), function([LONG])) == ([(1, 1, 2**23)], None)


def test_a_value_outside_any_graph():
    y = og.ops.Resize()(og.parameter("x", "float32", [1, 1, "L"]), None, np.float32([1, 1, 0.5]))
    assert [y.shape.evaluate({"L": size})[2] for size in (9, LONG)] == [4, None]
    assert pickle.loads(pickle.dumps(y.shape)) == y.shape


def test_a_size_that_is_only_data_sets_no_limit():
    graph = og.load(parse("(float[L] x) => (y) { n = Size(x)  f = Cast<to=1>(n)  y = Div(x, f) }"))
    assert og.valid_sizes(graph).accepts({"L": LONG}) is True
    assert graph.outputs[0].shape.evaluate({"L": LONG}) == (LONG,)


def test_a_slice_to_the_greatest_int32_ends_there():
    graph = og.load(
        parse(f"(float[L] x) => (y) <int64[1] a = {{1}}, int64[1] b = {{{2**31}}}> {{ y = Slice(x, a, b) }}")
    )
    assert [graph.outputs[0].shape.evaluate({"L": size}) for size in (9, 2**32)] == [(8,), (None,)]
    assert og.valid_sizes(graph).accepts({"L": 2**32}) is None


# This graph returns the last size of `x` after a round trip through float32.
THROUGH_FLOATS = "=> (y) { s = Shape<start=-1>(x)  f = Cast<to=1>(s)  y = Cast<to=7>(f) }"


@pytest.mark.parametrize("dims", ["L", "1, L", "1, 1, L", "1, 1, 1, L"])
@pytest.mark.parametrize("step", [og.fold_constants, og.simplify])
def test_a_rewrite_keeps_the_rounding_of_a_length(dims, step):
    model = parse(f"(int8[{dims}] x) {THROUGH_FLOATS}")
    feed = {"x": np.zeros([1] * dims.count("1") + [LONG], np.int8)}
    assert run_ort(load_and_apply(step, model), feed) == run_ort(model, feed) == [LONG + 1]


def test_a_rewrite_takes_the_side_of_an_image_to_be_small():
    assert "Cast" not in op_names(load_and_apply(og.simplify, parse(f"(float[N, 3, H, W] x) {THROUGH_FLOATS}")))


def test_the_largest_size_that_fits_stops_at_the_limit():
    assert og.cost(og.load(signal_model(HALVED["in the graph"]))).fit(2**30) == {"L": 2**24}


def test_fixed_sizes_are_computed_as_the_machine_does():
    model = signal_model(HALVED["in the graph"])
    graph = og.load(model)
    graph.assume({"L": LONG})
    assert graph.outputs[0].shape == run_ort(model, {"x": np.zeros((1, 1, LONG), np.int8)})[0].shape


@pytest.mark.parametrize(
    "body",
    [
        f"<float[3] scales = {{1, 1, 1}}> {{ y = {HALVE} }}",
        "{ y = MaxPool<kernel_shape=[2], strides=[2], ceil_mode=1>(x) }",
        """<int64 zero = {0}, int64 step = {1048577}>
            { n = Size(x)  f = Cast<to=1>(n)  end = Cast<to=7>(f)  y = Range(zero, end, step) }""",
    ],
    ids=["scale of 1", "ceil_mode", "Range"],
)
def test_other_ways_through_float32(body):
    graph = og.load(signal_model(body))
    valid, shape = og.valid_sizes(graph), graph.outputs[0].shape
    assert (valid.accepts({"L": 2**24}), valid.accepts({"L": LONG})) == (True, None)
    assert [shape.evaluate({"L": size})[-1] is None for size in (2**24, LONG)] == [False, True]


def test_a_picture_shows_no_size_past_the_limit(tmp_path):
    model = tmp_path / "model.onnx"
    onnx.save(signal_model(HALVED["in the graph"]), model)
    for size, label in (10, "[1, 1, 5]"), (LONG, "[?, ?, ?]"):
        picture = tmp_path / f"{size}.dot"
        main(["draw", str(model), str(picture), "--set", f"L={size}"])
        assert label in picture.read_text()

"""Tests that `accepts` is True only where a model runs in ONNX Runtime, and False only where it does not.

Where the analysis cannot tell, or the runtime is stricter than the spec, the verdict must be None.
"""

import pytest

import opgraph as og
from opgraph.dims import at_least
from tests.analysis.support import runs
from tests.support import needs_opset, parse

# These nodes compute `at`, the positions from 0 to N - 1.
POSITIONS = "n = Size(x)  zero = Constant<value_int=0>()  one = Constant<value_int=1>()  at = Range(zero, n, one)"
LONG_INDICES = ",".join(map(str, range(90)))
# An entry holds a model, a size N at which it runs, and one at which it fails. The analysis must decide both.
DECIDED = {
    "long constant indices": (f"(float[N] x) => (y) <int64[90] i={{{LONG_INDICES}}}> {{ y = Gather(x, i) }}", 90, 89),
    "divided positions": (
        f"(float[N] x, float[5] t) => (y) <int64 k={{3}}> {{ {POSITIONS}  i = Div(at, k)  y = Gather(t, i) }}",
        15,
        16,
    ),
    "squared positions": (
        f"(float[N] x, float[50] t) => (y) {{ {POSITIONS}  i = Mul(at, at)  y = Gather(t, i) }}",
        8,
        9,
    ),
    "sliced ids": (
        f"""(float[N] x, float[70] t) => (y) <int64[90] ids={{{LONG_INDICES}}}, int64[1] z={{0}}> {{
            n = Shape(x)  i = Slice(ids, z, n)  y = Gather(t, i) }}""",
        70,
        71,
    ),
    "scatter": ("(float[N] x) => (y) <int64[1,1] i={-5}, float[1] u={1}> { y = ScatterND(x, i, u) }", 5, 4),
    "elements": ("(float[N] x) => (y) <int64[2] i={0, 6}> { y = GatherElements(x, i) }", 7, 6),
    "lengths": (
        "(float[N,2] x) => (y) <int64[2] lengths={1, 4}> { y = ReverseSequence(x, lengths) }",
        4,
        3,
    ),
    "divisor": ("(float[N] x) => (y) <int64 k={3}> { n = Size(x)  d = Sub(n, k)  y = Mod(n, d) }", 4, 3),
    "bias": ("(float[1,1,3] x, float[1,3,2] w, float[N] b) => (y) { y = ConvTranspose(x, w, b) }", 3, 1),
    "diagonal": ('(float[2,4,N] x) => (y) { y = Einsum<equation="bii->bi">(x) }', 4, 1),
    "parts of a number": ("(float[1,8,N] x) => (y) { y = DFT(x) }", 2, 3),
    "both branches": (
        """(float[1,1,N] x, float[1,1,9] w, bool c) => (y) { y = If(c) <
            then_branch = a () => (float[1,1,?] p) { p = Conv(x, w) },
            else_branch = b () => (float[1,1,?] q) { t = Conv(x, w)  q = Neg(t) }> }""",
        9,
        8,
    ),
}
# An entry holds a model, its opset, a size N at which it runs, and one at which ONNX Runtime fails. The spec allows the
# second size or does not say, so the analysis must give no verdict there.
UNDECIDED = {
    "no channels": ("(float[2,N,4] x) => (y) { y = MaxPool<kernel_shape=[2]>(x) }", 18, 1, 0),
    "nothing to normalise": ("(float[2,N] x, float[N] s) => (y) { y = LayerNormalization(x, s) }", 18, 3, 0),
    "no queries": (
        """(float[N,1,4] q) => (y, state) {
            y, state = LinearAttention<q_num_heads=1, kv_num_heads=1, update_rule="linear">(q, q, q) }""",
        28,
        1,
        0,
    ),
    "an empty grid": (
        """(float[1,2,3] t, float[N] x) => (y) <int64[3] first={1,1,2}> {
            n = Shape(x)  size = Concat<axis=0>(first, n)  y = AffineGrid(t, size) }""",
        20,
        2,
        0,
    ),
    "an empty scan": (
        """(float[2] s, float[N,2] x) => (y) { y = Scan(s, x) <num_scan_inputs=1,
            body = b (float[2] old, float[2] item) => (float[2] new) { new = Add(old, item) }> }""",
        18,
        1,
        0,
    ),
    "groups before opset 21": (
        "(float[1,4,3] x, float[N] s) => (y) { y = GroupNormalization<num_groups=2>(x, s, s) }",
        18,
        2,
        4,
    ),
    "groups from opset 21": (
        "(float[1,4,3] x, float[N] s) => (y) { y = GroupNormalization<num_groups=2>(x, s, s) }",
        21,
        4,
        2,
    ),
    "no broadcast at opset 7": ("(float[3] x, float[N] z) => (y) { y = Sum(x, z) }", 7, 3, 1),
    "an output too long": (
        "(float[1,1,N] x, float[1,1,3] w) => (y) { y = ConvTranspose<strides=[2], output_shape=[8]>(x, w) }",
        18,
        3,
        2,
    ),
    "one row of mask for all queries": (
        "(float[1,1,N,4] q, float[1,1,3,4] k, float[1,3] mask) => (y) { y = Attention(q, k, k, mask) }",
        23,
        1,
        2,
    ),
    "interpolated batches": (
        '(float[N,1,2,2] x) => (y) <int64[4] s={2,1,4,4}> { y = Resize<mode="linear">(x, "", "", s) }',
        18,
        2,
        1,
    ),
}


@pytest.mark.parametrize("name", DECIDED)
def test_a_requirement_is_decided(name):
    text, good, bad = DECIDED[name]
    model = parse(text)
    sizes = og.valid_sizes(og.load(model))
    assert runs(model, {"N": good}) and not runs(model, {"N": bad})
    assert sizes.accepts({"N": good}) is True and sizes.accepts({"N": bad}) is False


@pytest.mark.parametrize("name", [pytest.param(name, marks=needs_opset(case[1])) for name, case in UNDECIDED.items()])
def test_what_only_the_runtime_refuses_is_not_accepted(name):
    text, opset, good, bad = UNDECIDED[name]
    model = parse(text, opset)
    sizes = og.valid_sizes(og.load(model))
    assert runs(model, {"N": good}) and not runs(model, {"N": bad})
    assert sizes.accepts({"N": good}) is True and sizes.accepts({"N": bad}) is None


@pytest.mark.parametrize("opset", [17, 19])
def test_same_padding_that_leaves_an_element_over(opset):
    model = parse(
        '(float[1,1,N] x) => (y) { y = AveragePool<kernel_shape=[1], strides=[2], auto_pad="SAME_UPPER">(x) }', opset
    )
    assert og.valid_sizes(og.load(model)).accepts({"N": 6}) is (True if runs(model, {"N": 6}) else None)


@pytest.mark.parametrize("first", [0, 2])
def test_a_rotary_cache_must_cover_the_sequence(first):
    text = f"""(float[1,N,8] x, float[6,4] table) => (y) <int64[1] first={{{first}}}> {{
        y = com.microsoft.RotaryEmbedding(x, first, table, table) }}"""
    model, most = parse(text, domains=', "com.microsoft": 1'), 6 - first
    sizes = og.valid_sizes(og.load(model))
    assert runs(model, {"N": most}) and not runs(model, {"N": most + 1})
    assert sizes.accepts({"N": most}) is True and sizes.accepts({"N": most + 1}) is False


def test_a_scale_of_zero_is_an_error():
    with pytest.raises(og.errors.ShapeError, match="scale must be positive"):
        og.infer_shapes(og.load(parse('(float[N] x) => (y) <float[1] s={0}> { y = Resize(x, "", s) }')))


class Forgetful(og.Op):
    """An op whose shape rule does not check its indices, so that no size can be known to work."""

    def infer(self, ctx, x, indices):
        return x.like(indices.dims)


class Careful(og.Op):
    """An op whose shape rule requires its indices to lie within the first axis."""

    def infer(self, ctx, x, indices):
        ctx.require(at_least(x.dims[0], 1), "there is nothing to pick")
        ctx.require_range(indices, 0, x.dims[0] - 1, "the indices")
        return x.like(indices.dims)


@pytest.mark.parametrize(("op", "verdicts"), [(Forgetful(), [None, None]), (Careful(), [False, True])])
def test_an_integer_input_that_a_rule_does_not_check_prevents_a_verdict(op, verdicts):
    x = og.parameter("x", "float32", ["N"])
    sizes = og.valid_sizes(og.Graph([x], [op(x, og.constant([0, 4]))]))
    assert [sizes.accepts({"N": n}) for n in (4, 5)] == verdicts


@pytest.mark.parametrize(
    ("text", "opset"),
    [
        ("(float[1,N,2,4] q) => (y) { y = Attention<q_num_heads=1>(q, q, q) }", 23),
        ("(float[1,N,2,4] q) => (y) { y = Attention<kv_num_heads=1>(q, q, q) }", 23),
        (
            """(float[1,2,4] boxes, float[1,1,2] scores, float[N] x) => (y) <int64[1] most={1}> {
                n = Shape(x)  overlap = ConstantOfShape(n)  y = NonMaxSuppression(boxes, scores, most, overlap) }""",
            18,
        ),
    ],
)
def test_a_count_that_the_spec_leaves_open_is_not_accepted(text, opset):
    valid = og.valid_sizes(og.load(parse(text, opset)))
    assert valid.accepts({"N": 2}) is None and runs(parse(text, opset), {"N": 1})


def test_cubic_sampling_of_a_volume_is_not_accepted():
    model = parse('(float[1,1,2,2,2] x, float[1,2,2,2,3] grid) => (y) { y = GridSample<mode="cubic">(x, grid) }', 20)
    assert not runs(model, {}) and og.valid_sizes(og.load(model)).accepts({}) is None


@pytest.mark.parametrize("scale", [0.1, -0.1])
def test_the_scale_of_a_quantized_softmax(scale):
    text = f"""(uint8[2,3] x) => (y) <float s={{{scale}}}, uint8 z={{0}}> {{
        y = com.microsoft.QLinearSoftmax<axis=1, opset=13>(x, s, z, s, z) }}"""
    model = parse(text, domains=', "com.microsoft": 1')
    assert og.valid_sizes(og.load(model)).accepts({}) is (True if runs(model, {}) else None)

"""A padded model takes any size, and equals padding, running and cropping by hand.

The report of `og.accept_any_size` lists the sizes that are `padded`, the output axes that are `cropped`, the outputs
that are `left` with padding in them, and the sizes that ran before but whose results have `changed`.
"""

import json

import numpy as np
import onnx
import pytest

import opgraph as og
from opgraph import ops
from opgraph.cli import main
from tests.support import assert_same, corpus, needs_shared, parse, run_ort
from tests.transforms import support


@needs_shared
@pytest.mark.parametrize("mode", ["edge", "reflect", "constant"])
def test_unet(mode):
    shapes = [(1, 3, 1, 2), (2, 3, 16, 32), (1, 3, 17, 31), (1, 3, 5, 50)]
    support.check_padding(corpus("unet_trace")[0], shapes, 16, mode)


def block_graph():
    """Return a graph that needs H and W to be multiples of 4, with outputs that can and cannot be cropped."""
    x, mask = (og.parameter(name, "float32", ["N", 1, "H", "W"]) for name in ("x", "mask"))
    small = ops.SpaceToDepth(blocksize=4)(x * mask)
    outputs = {"small": small, "large": ops.DepthToSpace(blocksize=4)(ops.Tile()(small, [1, 1, 2, 1]))}
    outputs |= {"flat": ops.Flatten()(small), "mean": ops.ReduceMean()(small, [2, 3])}
    for name, value in outputs.items():
        value.name = name
    return og.Graph([x, mask], outputs.values())


def test_multiples_and_fractions_are_cropped_and_the_rest_is_reported():
    graph = block_graph()
    report = og.accept_any_size(graph)
    assert report.cropped == {"small": (2, 3), "large": (3,)} and report.left == ("large", "flat", "mean")
    x = np.random.default_rng(0).standard_normal((1, 1, 5, 10), "f")
    by_hand = np.pad(x, [(0, 0), (0, 0), (0, 3), (0, 2)], "edge")
    small, large, *rest = run_ort(block_graph(), {"x": by_hand, "mask": by_hand})
    assert_same(run_ort(graph, {"x": x, "mask": x}), [small[:, :, :2, :3], large[..., :10], *rest])


# The bodies below can use these integer constants by name.
NUMBERS = {"zero": 0, "one": 1, "two": 2, "three": 3, "back": -1, "back2": -2, "far": 2**40, "before": -(2**40)}
CONSTANTS = {name: [number] for name, number in NUMBERS.items()}
CONSTANTS |= {"blocks": [0, 0, -1, 4], "quarters": [0, 0, 4, -1], "rows": [1, 2, -1], "fours": [-1, 4]}


def strict_and_lenient(body):
    """Return two models in which `body` reads `z`, a copy of the input: one needs W % 4 == 0, and one takes any W."""
    constants = " ".join(f"{name} = Constant<value_ints = {values}>()" for name, values in CONSTANTS.items())
    heads = "split = Reshape(x, blocks) z = Reshape(split, rows)", "z = Identity(x)"
    return [parse(f"(float[1, 2, W] x) => (y) {{ {constants} {head} {body} }}") for head in heads]


def rolled(x, y, by):
    """Return the text of nodes that roll `x` along axis 2 into `y`. `by` names the constant at which `x` is cut."""
    return f"""{y}1 = Slice({x}, {by}, far, two) {y}2 = Slice({x}, zero, {by}, two)
        {y} = Concat<axis = 2>({y}1, {y}2)"""


# This node reverses `z` along its last axis.
FLIPPED = "f = Slice(z, back, before, two, back)"
# In these bodies, the padding does not stay at the end of the output, so no crop can remove it.
MISALIGNED = {
    "flattened": "y = Flatten(z)",
    "concatenated": "n = Neg(z) y = Concat<axis = 2>(z, n)",
    "flipped": f"{FLIPPED} y = Identity(f)",
    "flipped on one path": f"{FLIPPED} y = Add(z, f)",
    "rolled": rolled("z", "y", "back"),
    "rolled on one path": f"{rolled('z', 'r', 'two')} y = Add(z, r)",
    "interleaved": "a = Reshape(z, blocks) b = Transpose<perm = [0, 1, 3, 2]>(a) y = Reshape(b, rows)",
    "flipped within blocks": "a = Reshape(z, blocks) b = Slice(a, back, before, three, back) y = Reshape(b, rows)",
    "a quarter": "a = Reshape(z, quarters) y = ReduceMax<keepdims = 0>(a, two)",
    "the second half": "n = Shape<start = 2>(z) h = Div(n, two) y = Slice(z, h, far, two)",
    "sorted": "n = Shape<start = 2>(z) y, i = TopK(z, n)",
    "in a branch": f"""s = ReduceSum<keepdims = 0>(x) c = Cast<to = 9>(s) y = If(c) <
        then_branch = a () => (float[1, 2, ?] f) {{ {FLIPPED} }},
        else_branch = b () => (float[1, 2, ?] g) {{ g = Neg(z) }}>""",
}
# In these bodies, the padding ends up at the end of the output's last axis, where it can be cropped.
ALIGNED = {
    "channels last and merged": "a = Transpose<perm = [0, 2, 1]>(z) y = Flatten(a)",
    "rolled there and back": f"{rolled('z', 'r', 'two')} n = Neg(r) {rolled('n', 'u', 'back2')} y = Add(z, u)",
    "reshaped across the channels and back": "a = Reshape(z, fours) b = Relu(a) y = Reshape(b, rows)",
    "transposed in blocks and back": """a = Reshape(z, blocks) b = Transpose<perm = [3, 1, 2, 0]>(a)
        c = Softmax<axis = 1>(b) d = Transpose<perm = [3, 1, 2, 0]>(c) y = Reshape(d, rows)""",
    "a running sum": "axis = Constant<value_int = 2>() y = CumSum(z, axis)",
    "upsampled": "s = Constant<value_floats = [1.0, 1.0, 2.0]>() y = Resize(z, , s)",
}


@pytest.mark.parametrize("name", MISALIGNED)
def test_an_axis_whose_positions_do_not_line_up_is_not_cropped(name):
    report = og.accept_any_size(og.load(strict_and_lenient(MISALIGNED[name])[0]))
    assert report.padded and not report.cropped and report.left == ("y",)


@pytest.mark.parametrize("name", ALIGNED)
def test_an_axis_whose_positions_line_up_is_cropped(name):
    model, lenient = strict_and_lenient(ALIGNED[name])
    graph = og.load(model)
    report = og.accept_any_size(graph)
    assert not report.left
    x = np.random.default_rng(0).standard_normal((1, 2, 8), "f")
    (whole,) = run_ort(lenient, {"x": x})  # No position of these outputs depends on a later one.
    assert_same(run_ort(graph, {"x": x[..., :5]}), [whole[..., : whole.shape[-1] * 5 // 8]])


ODD_POSITIONS = "o = Slice(z, one, far, two, two)"
# Each case is a body that keeps only some positions of `z`, and whether its output must be cropped.
SUBSAMPLED = {
    "even": ("y = Slice(z, zero, far, two, two)", True),
    "odd": (f"{ODD_POSITIONS} y = Relu(o)", True),
    "last of four": ("four = Add(two, two) y = Slice(z, three, far, two, four)", True),
    "odd and repeated": (f"{ODD_POSITIONS} s = Constant<value_floats = [1.0, 1.0, 2.0]>() y = Resize(o, , s)", False),
    "gathered from blocks": ("a = Reshape(z, blocks) b = Gather<axis = 3>(a, two) y = Reshape(b, rows)", False),
    "sliced from blocks": ("a = Reshape(z, blocks) b = Slice(a, two, three, three) y = Reshape(b, rows)", False),
}


@pytest.mark.parametrize("name", SUBSAMPLED)
def test_a_crop_keeps_exactly_the_positions_that_come_from_the_input(name):
    body, must_crop = SUBSAMPLED[name]
    model = strict_and_lenient(body)[0]
    graph = og.load(model)
    report = og.accept_any_size(graph, mode="constant")
    assert not (must_crop and report.left)
    for size in range(5, 9):
        x = np.ones((1, 2, size), "f")
        (whole,) = run_ort(model, {"x": np.pad(x, [(0, 0), (0, 0), (0, 8 - size)])})
        # The input is all ones and the padding is zeros, so the positive positions are those that come from the input.
        expected = whole if report.left else whole[..., whole[0, 0] > 0]
        assert_same(run_ort(graph, {"x": x}), [expected])


def test_the_report_names_accepted_sizes_that_are_now_padded():
    x = og.parameter("x", "float32", [1, 1, "W"])
    half = ops.MaxPool(kernel=[1], strides=[2])(x)
    report = og.accept_any_size(og.Graph([x], [half.reshape(-1, 2)]))  # W may be 3, 4, 7, 8 and so on.
    assert report.changed["W"][:2] == (3, 7) and "already accepted, such as W = 3, 7" in str(report)
    assert not og.accept_any_size(block_graph()).changed


def test_a_branch_that_the_data_may_choose_is_not_removed():
    model = parse("""(float[W] x, bool flag, float[3] three) => (float[?, ?] y, float[?] z) {
        axes = Constant<value_ints = [0, 1]>()  rows = Unsqueeze(x, axes)
        half = MaxPool<kernel_shape = [1], strides = [2]>(rows)  pair = Constant<value_ints = [-1, 2]>()
        y = Reshape(half, pair)
        z = If(flag) <then_branch = a () => (float[?] p) { p = Add(x, three) },
                      else_branch = b () => (float[?] q) { q = Neg(x) }> }""")
    feed = {"x": np.float32([1, 2, 3]), "flag": np.array(True), "three": np.float32([1, 1, 1])}
    assert run_ort(model, feed)[1].tolist() == [2, 3, 4]  # But once padded, x has a multiple of 4 elements.
    with pytest.raises(og.errors.AdaptationError, match="may choose a branch"):
        og.accept_any_size(og.load(model))


@pytest.mark.parametrize("mode", ["edge", "reflect", "constant"])
@pytest.mark.parametrize("dtype", ["uint16", "string"])
def test_types_that_the_runtime_cannot_pad(dtype, mode):
    model = parse(f"""({dtype}[1, W] x) => (float[?, ?, ?] y) <int64[3] s = {{1, -1, 4}}> {{
        f = Cast<to = 1>(x)  y = Reshape(f, s) }}""")
    graph = og.load(model)
    og.accept_any_size(graph, mode=mode)
    x = np.uint16([[1, 2, 3, 4, 60000]])
    feed = {"x": x if dtype == "uint16" else x.astype(str).astype(object)}
    assert_same(run_ort(graph, feed), [np.pad(x, [(0, 0), (0, 3)], mode).astype("f").reshape(1, 2, 4)])


def test_a_minimum_size_and_a_remainder():
    x = og.parameter("x", "float32", [1, 1, "T"])
    y = ops.MaxPool(kernel=[9])(x)[:, :, 2:].reshape(1, -1, 4)
    graph = og.Graph([x], [y])
    valid = og.valid_sizes(graph)
    size = og.accept_any_size(graph).padded["T"]
    for length in range(1, 40):
        accepted = (candidate for candidate in range(max(length, 10), 99) if valid.accepts({"T": candidate}))
        assert size.evaluate({"T": length}) == next(accepted)


def test_an_upper_limit_is_reported_and_nothing_changes():
    x = og.parameter("x", "float32", ["S", 2])
    graph = og.Graph([x], [x + ops.Gather()(np.ones((512, 2), "f"), ops.Range()(0, x.shape[0], 1))])
    before = graph.revision
    report = og.accept_any_size(graph)
    assert report.limits == ("S <= 512",) and not report.padded and graph.revision == before
    assert "it still applies: S <= 512" in str(report)


def test_a_branch_that_would_fail_at_the_padded_size_is_removed():
    model = parse("""(float[N] x, float[3] three, float[2] two) => (float[?] y, float[?] z) <bool no = {0}> {
        y = Concat<axis = 0>(x, x)  both = Constant<value_ints = [2, 3]>()  rows = Reshape(y, both)
        z = If(no) <then_branch = a () => (float[?] p) { p = Add(x, two) },
                    else_branch = b () => (float[?] q) { q = Add(x, three) }> }""")
    graph = og.load(model)
    og.accept_any_size(graph)
    feed = {"x": np.float32([1, 2]), "three": np.float32([1, 1, 1]), "two": np.float32([0, 0])}
    assert run_ort(graph, feed)[1].tolist() == [2, 3, 3] and not any(node.subgraphs for node in graph.nodes)


def test_the_command(tmp_path, capsys):
    source = tmp_path / "in.onnx"
    og.save(block_graph(), source, opset=13)
    assert main(["pad", str(source), str(tmp_path / "out.onnx"), "--mode", "constant", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["left"] == ["large", "flat", "mean"]
    result = onnx.load(tmp_path / "out.onnx")
    onnx.checker.check_model(result, full_check=True)
    assert result.opset_import[0].version == 13
    assert main(["pad", str(source), str(tmp_path / "no.onnx"), "--mode", "wrap"]) == 2


def test_the_report_names_the_limit_that_the_rule_for_a_length_assumes():
    def report(*spatial):
        x, ones = og.parameter("x", "float32", [1, 1, *spatial]), [1] * (len(spatial) + 1)
        halved = ops.Resize()(x, scales=[*ones, 0.5])
        return og.accept_any_size(og.Graph([x], [ops.Concat(axis=1)(x, ops.Resize()(halved, scales=[*ones, 2]))]))

    assert f"assumes L <= {2**24}" in str(report("L"))
    assert report("H", "W").assumed == ()


@pytest.mark.parametrize("overhang", [False, True])
@pytest.mark.parametrize(
    "body",
    [
        "y = AveragePool<kernel_shape = [3], strides = [2]>(x)",
        "y = AveragePool<kernel_shape = [5], strides = [3], pads = [1, 0]>(x)",
        "a = MaxPool<kernel_shape = [2], strides = [2]>(x) y = LpPool<kernel_shape = [2], strides = [2]>(a)",
    ],
)
def test_a_change_where_a_window_overhangs_is_reported(body, overhang):
    model = parse(f"(float[1, 1, L] x) => (y) {{ {body} }}")
    graph = og.load(model, overhang=overhang)
    report = og.accept_any_size(graph)
    for length in range(1, 8):
        feed = {"x": np.arange(1, length + 1, dtype="f")[None, None]}
        is_same = np.array_equal(run_ort(graph, feed)[0], run_ort(model, feed)[0])
        assert is_same or length in report.changed["L"]


def test_an_overhang_that_the_rest_of_the_model_rules_out_is_no_change():
    model = parse("""(float[1, 1, L] x, float[1, 1, 2] w) => (y) { a = MaxPool<kernel_shape = [2], strides = [2]>(x)
        b = ConvTranspose<strides = [2]>(a, w) y = Concat<axis = 1>(x, b) }""")
    report = og.accept_any_size(og.load(model))
    assert report.padded and not report.changed


def test_a_rule_that_relates_sizes_is_reported_as_it_holds_for_the_padded_model():
    model = parse("""(float[L] x, float[M] z) => (y) <int64[2] fours = {-1, 4}, int64[1] flat = {-1}> {
        a = Reshape(x, fours) b = Reshape(a, flat) y = Add(b, z) }""")
    graph = og.load(model)
    report = og.accept_any_size(graph)
    assert report.limits == ("M == 4*((L + 3)//4) or M == 1",)
    assert run_ort(graph, {"x": np.ones(5, "f"), "z": np.ones(8, "f")})[0].tolist() == [2] * 5


@pytest.mark.parametrize("table", ["Identity(words)", "Neg(words)"])
def test_a_contrib_op_still_sees_the_fixed_sizes_of_a_padded_input(table):
    text = f"""(float[V, 4] words, float[2, 4] places, float[4] scale) => (y) <int32[1, 2] ids = {{0, 5}}> {{
        table = {table} y, lengths = com.microsoft.EmbedLayerNormalization(ids, , table, places, , scale, scale) }}"""
    model = parse(text, domains=', "com.microsoft": 1')
    graph = og.load(model)
    assert "V" in og.accept_any_size(graph).padded
    rng = np.random.default_rng(0)
    feed = {"words": rng.random((3, 4), "f"), "places": rng.random((2, 4), "f"), "scale": rng.random(4, "f")}
    expected = run_ort(model, feed | {"words": np.pad(feed["words"], [(0, 3), (0, 0)], "edge")})
    assert_same(run_ort(graph, feed), expected)
    og.simplify(graph)
    assert_same(run_ort(graph, feed), expected)

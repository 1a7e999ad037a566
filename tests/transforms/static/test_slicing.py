"""Slice, Split, Concat and Pad follow the real ends of a padded axis."""

import pytest

from tests.support import op_counts
from tests.transforms.static.support import check_static, count_masks

END = 2**63 - 1


def ints(**lists):
    """Return the initializers of a model's text, each of which is a vector of int64."""
    entries = [f"int64[{len(items)}] {name} = {{{', '.join(map(str, items))}}}" for name, items in lists.items()]
    return f"<{', '.join(entries)}>"


@pytest.mark.parametrize(
    ("start", "end", "step", "gathers"),
    [
        (0, -1, 1, 0),
        (1, END, 2, 0),
        (2, 4, 1, 0),
        (9, END, 1, 0),
        (-END, 3, 1, 0),
        (-2, END, 1, 1),
        (-5, -1, 3, 1),
        (-1, -END, -1, 1),
        (END, 0, -2, 1),
        (3, -4, -1, 1),
        (-3, -END, -END, 1),
    ],
)
def test_slice(start, end, step, gathers):
    text = f"""(float[2, T] x) => (float[2, ?] y) {ints(starts=[start], ends=[end], axes=[-1], steps=[step])} {{
        y = Slice(x, starts, ends, axes, steps) }}"""
    assert op_counts(check_static(text, {"T": (0, 6)}).graph)["Gather"] == gathers


def test_slice_of_a_fixed_table_at_computed_positions():
    text = f"""(float[6, 6] table, float[P] past, float[T] x) => (float[?, ?] y) {ints(zero=[0])} {{
        p = Shape(past) t = Shape(x) total = Add(p, t)
        starts = Concat <axis = 0> (p, zero) ends = Concat <axis = 0> (total, total)
        y = Slice(table, starts, ends) }}"""
    check_static(text, {"P": (0, 3), "T": (1, 4)})


@pytest.mark.parametrize("step", [1, -1])
def test_slice_whose_start_has_either_sign(step):
    text = f"""(float[A] a, float[B] b) => (float[?] y) {ints(three=[3], ends=[step * END], axes=[0], steps=[step])} {{
        size = Shape(b) starts = Sub(size, three)
        y = Slice(a, starts, ends, axes, steps) }}"""
    check_static(text, {"A": (0, 3), "B": (0, 5)})


@pytest.mark.parametrize(("end", "masks"), [(END, 1), (-1, 2)])
def test_a_slice_to_the_end_keeps_what_the_padding_holds(end, masks):
    text = f"""(float[T] x) => (float[1] a, float[1] b) {ints(starts=[1], ends=[end])} {{
        a = ReduceSum(x) rest = Slice(x, starts, ends) b = ReduceSum(rest) }}"""
    assert count_masks(check_static(text, {"T": (0, 5)})) == masks


@pytest.mark.parametrize(
    "body",
    [
        "y, z = Split <num_outputs = 2> (flat)",
        "n = Shape(flat) rest = Sub(n, one) sizes = Concat <axis = 0> (rest, one) y, z = Split(flat, sizes)",
        "y = Slice(flat, one, back) z = Concat <axis = 0> (flat, flat)",
        'y = Pad(flat, pads) z = Pad <mode = "edge"> (flat, pads)',
    ],
)
def test_along_an_axis_that_merges_two_padded_ones(body):
    text = f"""(float[A, B] x) => (float[?] y, float[?] z) {ints(back=[-1], one=[1], pads=[1, 2])} {{
        flat = Reshape(x, back) {body} }}"""
    check_static(text, {"A": (1, 3), "B": (2, 3)})


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
@pytest.mark.parametrize("pads", [[1, 2, 0, 1], [0, -1, 1, 2]])
def test_pad(mode, pads):
    text = f"""(float[2, T] x) => (float[?, ?] y, float[1, 1] sum) {ints(pads=pads)} {{
        y = Pad <mode = "{mode}"> (x, pads) sum = ReduceSum(y) }}"""
    check_static(text, {"T": (0 if mode == "constant" else 4, 6)}, opset=19)


@pytest.mark.parametrize(("mode", "amounts"), [("constant", "zero, amount"), ("reflect", "amount, amount")])
def test_pad_by_computed_amounts_of_either_sign(mode, amounts):
    text = f"""(float[T] x, float[K] k, float value) => (float[?] y) {ints(zero=[0], one=[1])} {{
        size = Shape(k) amount = Sub(size, one) pads = Concat <axis = 0> ({amounts})
        y = Pad <mode = "{mode}"> (x, pads, value, zero) }}"""
    check_static(text, {"T": (3, 5), "K": (0, 3)})


def test_pad_to_a_multiple_needs_one_mask_and_no_gather():
    text = f"""(float[H, W] x) => (float[?, ?] y, float[1, 1] sum) {ints(zeros=[0, 0], four=[4])} {{
        shape = Shape(x) extra = Mod(shape, four) missing = Sub(four, extra) after = Mod(missing, four)
        pads = Concat <axis = 0> (zeros, after)
        y = Pad(x, pads) sum = ReduceSum(y) }}"""
    counts = op_counts(check_static(text, {"H": (1, 5), "W": (1, 4)}).graph)
    assert (counts["Where"], counts["Gather"]) == (1, 0)


def test_cropping_the_end_leaves_real_numbers_in_the_padding():
    text = f"""(float[T] x) => (float[1] a, float[1] b) {ints(pads=[0, -1])} {{
        a = ReduceSum(x) y = Pad(x, pads) b = ReduceSum(y) }}"""
    check_static(text, {"T": (1, 4)})


def test_pad_of_an_axis_that_is_always_empty():
    text = f"""(float[A] a, float[B] b) => (float[?] y) {ints(zero=[0], pads=[2, 1])} {{
        size = Shape(b) crop = Neg(size) amounts = Concat <axis = 0> (zero, crop)
        empty = Pad(a, amounts) y = Pad(empty, pads) }}"""
    check_static(text, {"A": (0, 3), "B": (3, 5)})


def test_center_crop_pad():
    text = """(float[2, T] x, float[K] k) => (float[2, ?] y) {
        shape = Shape(k) y = CenterCropPad <axes = [1]> (x, shape) }"""
    check_static(text, {"T": (1, 4), "K": (2, 3)})

"""The places that hold an input size are listed, and sizes that only work by mixing samples are not suggested."""

import numpy as np
import onnx
import pytest

import opgraph as og
from opgraph.analysis.sizes.holders import find_holders
from opgraph.analysis.sizes.valid import mixing_at
from tests.support import parse, run_ort


def zeros(name, *shape):
    return f"float[{', '.join(map(str, shape))}] {name} = {{{', '.join(['0'] * int(np.prod(shape)))}}}"


def ints(name, *values):
    return f"int64[{len(values)}] {name} = {{{', '.join(map(str, values))}}}"


def model(shape, constants, body):
    return parse(f"(float[{shape}] x) => (y) <{', '.join(constants)}> {{ {body} }}")


# Each case has the input's shape, its sizes, the constants, the nodes, and the symbols that each place holds. A place
# is written as the node's output and the input at fault. All other constants only happen to have the same numbers.
CASES = {
    "table and weights of one size": (
        "N, S, 4", {"N": 1, "S": 4}, [zeros("table", 4, 4), zeros("w", 4, 4), zeros("bias", 4), ints("t", 1, 4, 2, 2)],
        "a = Add(x, table)  b = MatMul(a, w)  c = Add(b, bias)  y = Reshape(c, t)",
        {"a table": "S", "y t": "NS"},
    ),
    "Gemm after Flatten": (
        "N, 1, H, W", {"N": 1, "H": 2, "W": 2}, [zeros("w", 4, 4), zeros("v", 4, 4)],
        "f = Flatten(x)  a = Gemm(f, w)  y = Gemm(a, v)",
        {"a w": "HW"},
    ),
    "a -1 that hides the batch": (
        "N, 4", {"N": 1}, [ints("t", 1, -1), zeros("w", 4, 2)], "f = Reshape(x, t)  y = MatMul(f, w)", {"f t": "N"},
    ),
    "a -1 that is the batch": (
        "N, 2, S", {"N": 1, "S": 2}, [ints("t", -1, 4), zeros("w", 4, 2)],
        "f = Reshape(x, t)  y = MatMul(f, w)",
        {"f t": "S", "y w": "S"},
    ),
    "one target, two uses": (
        "S, 4", {"S": 4}, [ints("t", 4, 4), zeros("flat", 16)],
        "a = Reshape(x, t)  w = Reshape(flat, t)  y = MatMul(a, w)",
        {"a t": "S"},
    ),
    "mask": (
        "S, 2", {"S": 3}, [zeros("zero", 1), ints("t", 3, 3)],
        "k = Transpose(x)  s = MatMul(x, k)  e = Expand(zero, t)  m = Trilu(e)  y = Add(s, m)",
        {"e t": "S"},
    ),
    "Resize and Split": (
        "N, 1, S", {"N": 1, "S": 4}, [ints("to", 1, 1, 4), ints("parts", 1, 3)],
        """p = MaxPool<kernel_shape=[2], strides=[2]>(x)  r = Resize(p, , , to)  a = Add(x, r)
           y, z = Split<axis=2>(a, parts)""",
        {"r to": "NS", "y parts": "S"},
    ),
    "class token and a slice of a table": (
        "N, S, 1", {"N": 1, "S": 2}, [zeros("token", 1, 1, 1), zeros("table", 9, 1), ints("lo", 0), ints("hi", 3)],
        "c = Concat<axis=1>(token, x)  p = Slice(table, lo, hi)  y = Add(c, p)",
        {"c token": "N", "p hi": "S"},
    ),
    "a target that is read from a shape": (
        "S, 2", {"S": 3}, [zeros("table", 3, 2)], "t = Shape(table)  y = Reshape(x, t)", {"t table": "S"},
    ),
    "sequence first": (
        "3, N, 2, 2", {"N": 1}, [ints("t", 3, 4), zeros("w", 4, 4)], "f = Reshape(x, t)  y = Gemm(f, w)", {"f t": "N"},
    ),
    "branches": (
        "S, 2", {"S": 3}, [zeros("table", 3, 2), ints("t", 3, 2)],
        """m = ReduceMax<keepdims=0>(x)  c = Cast<to=9>(m)
           y = If(c) <then_branch = p () => (a) { a = Add(x, table) },
                      else_branch = q () => (b) { b = Reshape(x, t) }>""",
        {"y table": "S", "b t": "S"},
    ),
    "a mask that is cut by a margin": (
        "H, W", {"H": 2, "W": 3},
        [zeros("rows", 2, 1), zeros("columns", 6), ints("lo", 0), ints("hi", -3), ints("axis", 1), ints("t", 6)],
        """grid = Add(rows, columns)  cut = Slice(grid, lo, hi, axis)  c = Relu(cut)  a = Reshape(c, t)  d = Neg(a)
           b = Reshape(x, t)  y = Add(b, d)""",
        {"grid rows": "H", "grid columns": "W", "a t": "HW", "b t": "HW"},
    ),
    "weights that are flattened as the input is": (
        "H, W", {"H": 2, "W": 3}, [zeros("rows", 2, 1), zeros("columns", 3), ints("t", -1)],
        "grid = Add(rows, columns)  a = Reshape(grid, t)  b = Reshape(x, t)  y = MatMul(b, a)",
        {"grid rows": "H", "grid columns": "W"},
    ),
    "an axis that an Expand adds": (
        "1, H, W, 1", {"H": 2, "W": 3}, [zeros("table", 1, 2, 3, 1), zeros("one", 1)],
        "s = Shape(table)  mask = Expand(one, s)  y = Concat<axis=3>(x, mask)",
        {"s table": "HW"},
    ),
    "nothing": ("N, S", {"N": 1, "S": 4}, [ints("t", 0, -1, 2)], "y = Reshape(x, t)", {}),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_exactly_the_places_that_hold_a_size_are_listed(case):
    shape, sizes, constants, body, expected = CASES[case]
    holders = find_holders(og.load(model(shape, constants, body)), sizes, {name: 2 * n for name, n in sizes.items()})
    assert {f"{x.node.outputs[0].name} {x.tensor.name}": "".join(x.symbols) for x in holders} == expected


def test_only_the_axis_that_holds_the_size_is_listed():
    shape, sizes, constants, body, _ = CASES["an axis that an Expand adds"]
    (holder,) = find_holders(og.load(model(shape, constants, body)), sizes, {"W": 6})
    assert holder.axes == (2,)


def test_a_place_inside_a_function():
    text = """<ir_version: 8, opset_import: ["" : 17, "my" : 1]> g (float[S, 2] x) => (y) { y = my.Flat(x) }
        <domain: "my", opset_import: ["" : 17]> Flat (a) => (b) { t = Constant<value_ints=[6]>()  b = Reshape(a, t) }"""
    (holder,) = find_holders(og.load(onnx.parser.parse_model(text)), {"S": 3}, {"S": 6})
    assert holder.node.op.name == "Reshape" and holder.type.elements == (6,)


@pytest.mark.parametrize(
    ("targets", "middle", "sizes", "mixes"),
    [
        (([1, 2, 4, 4], [1, -1]), "Softmax<axis=1>", (4, 2, 2), True),
        (([1, 2, 4, 4], [1, -1]), "Softmax<axis=1>", (2, 2, 4), True),  # The 2 of the target is not the batch.
        (([-1, 32], [-1, 32]), "Softmax<axis=1>", (4, 2, 2), True),
        (([1, -1], [1, -1]), "Softmax<axis=1>", (2, 4, 4), True),
        (([-1, 32], [-1, 32]), "Softmax<axis=1>", (4, 4, 4), False),
        (([1, -1, 4], [-1, 32]), "Softmax<axis=2>", (3, 4, 4), False),  # The samples are put back in time.
        (([1, -1, 4], [-1, 32]), "Softmax<axis=1>", (3, 4, 4), True),
    ],
)
def test_mixing_agrees_with_onnx_runtime(targets, middle, sizes, mixes):
    constants = [ints("t", *targets[0]), ints("u", *targets[1])]
    proto = model("N, 2, H, W", constants, f"a = Reshape(x, t)  b = {middle}(a)  y = Reshape(b, u)")
    x = np.random.default_rng(0).random((sizes[0], 2, *sizes[1:]), "f")
    changed = x.copy()
    changed[-1] += 1
    first, second = (run_ort(proto, {"x": data})[0].reshape(sizes[0], -1)[:-1] for data in (x, changed))
    assert (not np.allclose(first, second)) == mixes

    valid, given = og.valid_sizes(og.load(proto)), dict(zip("NHW", sizes))
    assert valid.accepts(given) and (mixing_at(valid, given) is not None) == mixes
    suggestions = [*valid.examples(), valid.nearest(given), valid.recommended(given), valid.typical(batch=4)]
    assert all(mixing_at(valid, suggested) is None for suggested in suggestions)
    assert (valid.nearest(given) != given) == mixes


def test_samples_that_are_treated_as_the_windows_of_one():
    constants = [ints("t", -1, 4, 2), zeros("mask", 4, 1), ints("u", -1, 2)]
    valid = og.valid_sizes(
        og.load(model("N, S, 2", constants, "a = Reshape(x, t)  b = Add(a, mask)  y = Reshape(b, u)"))
    )
    assert mixing_at(valid, {"N": 2, "S": 2}) is not None and mixing_at(valid, {"N": 2, "S": 4}) is None


def test_samples_that_become_the_rows_of_one_image():
    constants = [ints("t", 1, -1), ints("u", 1, 4, 4), ints("order", 1, 2, 3, 0)]
    body = "a = Reshape(x, t)  b = Reshape(a, u)  y = Gather<axis=1>(b, order)"
    assert mixing_at(og.valid_sizes(og.load(model("N, S", constants, body))), {"N": 2, "S": 8}) is not None


def test_a_neighbour_does_not_mix_samples():
    proto = model("N, 2, S", [ints("t", 1, 16)], "a = Reshape(x, t)  y = Softmax(a)")
    assert og.valid_sizes(og.load(proto)).neighbours({"N": 3, "S": 4}, "N") == (None, None)


def test_an_axis_that_is_not_a_batch_may_be_flattened():
    proto = model("H, W, 3", [ints("t", 1, -1, 3)], "a = Reshape(x, t)  y = Softmax<axis=1>(a)")
    assert mixing_at(og.valid_sizes(og.load(proto)), {"H": 4, "W": 4}) is None

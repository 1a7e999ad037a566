"""Tests the Python and C functions that `shapes --emit` prints, against ONNX Runtime."""

import ctypes
import itertools
import shutil
import subprocess

import numpy as np
import pytest

import opgraph as og
from opgraph.analysis import shape_code
from tests.support import MODELS, corpus, corpus_tool, needs_shared, parse, session

needs_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")


def from_python(graph, _):
    """Return the emitted Python code as a function from a list of sizes to the output shapes, or None if refused."""
    namespace = {}
    exec(shape_code(graph, "python"), namespace)

    def shapes(sizes):
        try:
            return list(namespace["output_shapes"](*sizes).values())
        except ValueError:
            return None

    return shapes


def from_c(graph, folder):
    """Compile the emitted C code in `folder`, and return it as a function like that of `from_python`."""
    (folder / "shapes.c").write_text("#include <errno.h>\n#include <stdio.h>\n" + shape_code(graph, "c") + "\n")
    flags = "-std=c99 -Wall -Werror -pedantic -shared -fPIC"
    subprocess.run(["cc", *flags.split(), "shapes.c", "-o", "shapes.so"], cwd=folder, check=True)
    function = ctypes.CDLL(folder / "shapes.so").output_shapes

    def shapes(sizes):
        arrays = [(ctypes.c_int64 * value.shape.rank)() for value in graph.outputs]
        # A scalar output has no array parameter. A nonzero status means that the sizes are refused.
        if function(*map(ctypes.c_int64, sizes), *filter(len, arrays)):
            return None
        return [tuple(None if size == -1 else size for size in array) for array in arrays]

    return shapes


def emitted(graph, folder):
    """Return the graph's shape function in Python, and also in C if there is a compiler."""
    functions = [from_python(graph, folder)]
    if shutil.which("cc"):
        functions.append(from_c(graph, folder))
    return functions


@needs_shared
@pytest.mark.parametrize("name", MODELS)
def test_corpus(name, tmp_path):
    model, truth = corpus(name)
    graph, runner = og.load(model), session(model)
    functions, symbols = emitted(graph, tmp_path), og.valid_sizes(graph).symbols
    for sizes in truth["bindings"]:
        feed = corpus_tool().make_inputs(truth["inputs"], sizes)
        expected = [array.shape for array in runner.run(None, feed)]
        for function in functions:
            shapes = function([sizes[name] for name in symbols])
            for shape, expected_shape in zip(shapes, expected, strict=True):
                for size, expected_size in zip(shape, expected_shape, strict=True):
                    assert size == expected_size or (size is None and truth["data_dependent"])

    # A sweep lists the sizes of one symbol at which the runtime ran, and those at which it failed.
    sweep = truth.get("valid")
    if sweep:
        for outcome, function in itertools.product(("accepted", "rejected"), functions):
            for size in sweep[outcome]:
                sizes = sweep["others"] | {sweep["symbol"]: size}
                is_refused = function([sizes[name] for name in symbols]) is None
                assert is_refused is (outcome == "rejected")


@needs_compiler
@pytest.mark.parametrize(
    "body",
    [
        "y = Add(x, z)",
        "s = Shape(z)  e = Sub(two, s)  d = Div(e, two)  y = Slice(x, d, s)",
        "a = Unsqueeze(x, one)  b = Mul(a, x)  c = Reshape(b, rest)  y = Add(c, z)",
        "a = Concat<axis=0>(x, z)  y = Reshape(a, seven)",
    ],
)
def test_arithmetic_at_small_sizes(body, tmp_path):
    constants = "int64[1] one={1}, int64[1] two={2}, int64[1] rest={-1}, int64[1] seven={7}"
    model = parse(f"(float[A] x, float[B] z) => (y) <{constants}> {{ {body} }}")
    functions, runner = emitted(og.load(model), tmp_path), session(model)
    for sizes in itertools.product(range(1, 10), repeat=2):
        try:
            expected = [runner.run(None, {name: np.ones(size, "f") for name, size in zip("xz", sizes)})[0].shape]
        except Exception:
            expected = None
        assert [function(sizes) for function in functions] == [expected] * 2


@needs_compiler
def test_names_that_look_like_code_do_not_break_it(tmp_path):
    labels = ["int", "lambda", "a b", "a-b", "*/ x; /*", '"""\n\\', "1", "é", "min", "INT64_MAX", "??/"]
    labels += ["entry", "overflow", "class", "EOF", "errno", "_Bool", "dim_int", "checked_mul", "None", "高", "宽"]
    inputs = [og.parameter(f"{label}\n", "float32", [og.dims.symbol(label)]) for label in labels]
    output = og.ops.Concat(axis=0)(*inputs)
    output.name = "'\"*/\nint"
    sizes = range(len(labels))
    assert [function(sizes) for function in emitted(og.Graph(inputs, [output]), tmp_path)] == [[(sum(sizes),)]] * 2


def test_python_takes_sizes_by_name():
    x = og.parameter("x", "float32", [og.dims.symbol(label) for label in ("batch size", "long", "seq_t")])
    namespace = {}
    exec(shape_code(og.Graph([x], [-x]), "python"), namespace)
    assert list(namespace["output_shapes"](batch_size=2, long_=3, x_seq_t_=4).values()) == [(2, 3, 4)]


@needs_compiler
@pytest.mark.parametrize("flattens", [True, False])
def test_sizes_that_overflow_are_refused(flattens, tmp_path):
    x = og.parameter("x", "float32", ["N", "C", "H", "W"])
    for function in emitted(og.Graph([x], [x.reshape(-1) if flattens else -x]), tmp_path):
        for sizes in [2**16] * 4, [2**16, 2**16, 2**16, 2**15], [2**31 - 2] * 4, [-1, 1, 1, 1], [2**62, 4, 1, 1]:
            assert function(sizes) is None
        largest = (2**16, 2**16, 2**16, 2**15 - 1)
        assert function(largest) == [(2**63 - 2**48,) if flattens else largest]


@needs_compiler
def test_a_model_that_runs_at_no_size_refuses_every_size(tmp_path):
    text = "(float[N] x, float[3] a, float[4] b) => (y, z) { y = MatMul(x, a)  z = MatMul(x, b) }"
    assert all(function([n]) is None for function in emitted(og.load(parse(text)), tmp_path) for n in range(6))

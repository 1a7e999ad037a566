"""`--input` reads a shape as the user means it, or refuses it and shows the right spelling."""

import re
import shlex

import pytest

import opgraph as og
from opgraph.cli.input_shapes import read_input_shapes


def read(text, rank):
    x = og.parameter("x", "float32", None if rank is None else [1] * rank)
    return str(read_input_shapes(og.Graph([x], [x + x]), [text])["x"])


@pytest.mark.parametrize("dims", [("1", "3", "224", "224"), ("N", "3", "H", "W"), ("N", "C", "H", "W")])
@pytest.mark.parametrize("separator", [",", "*", " * ", " ", "x", "X", " x ", "\u00d7", ";", "; ", "\uff0c"])
def test_separators(dims, separator):
    for form in "{}", "x={}", "x:{}", "({})", "x=[{}]", "x[{}]", " x = {} ":
        assert read(form.format(separator.join(dims)), 4) == f"[{', '.join(dims)}]"


@pytest.mark.parametrize(
    ("text", "rank", "shape"),
    [
        ("2*K", 1, "[2*K]"),
        ("2*K", None, "[2*K]"),
        ("N,2*K", 2, "[N, 2*K]"),
        ("N,2*K", None, "[N, 2*K]"),
        ("N;2*K", 2, "[N, 2*K]"),
        ("N, past + new", 2, "[N, new + past]"),
        ("batch size,max_len", 2, "[batch size, max_len]"),
        ("3*224*224,", 4, "[150528]"),
        ("batch*3*-1*?", 4, "[batch, 3, ?, ?]"),
        ("1 3 8", None, "[1, 3, 8]"),
        ("3,224,224", 4, "[3, 224, 224]"),
        ("[]", 2, "[]"),
    ],
)
def test_formulas_names_and_other_ranks(text, rank, shape):
    assert read(text, rank) == shape


@pytest.mark.parametrize(
    ("text", "rank", "meant"),
    [
        ("3*224*224", 4, "[3, 224, 224]"),
        ("1*3*224*224", None, "[1, 3, 224, 224]"),
        ("1,3,224*224", 4, "[1, 3, 224, 224]"),
        ("N,3,HxW", 4, "[N, 3, H, W]"),
        ("NCHW", 4, "[N, C, H, W]"),
        ("N-3-H-W", 4, "[N, 3, H, W]"),
        ("N/3/H/W", 4, "[N, 3, H, W]"),
        ("1_3_8_8", 4, "[1, 3, 8, 8]"),
        ("batchx3x8x8", 4, "[batch, 3, 8, 8]"),
        ("torch.Size([1, 3, 8, 8])", 4, "[1, 3, 8, 8]"),
    ],
)
def test_a_refusal_shows_a_spelling_that_works(text, rank, meant):
    with pytest.raises(og.errors.UsageError) as refusal:
        read(text, rank)
    (suggestion,) = shlex.split(re.search(r"as in --input ([^;]+)", str(refusal.value))[1])
    assert read(suggestion, rank) == meant


@pytest.mark.parametrize(
    ("text", "message"),
    [("image:1,3", "no input named 'image'"), ("image:N,3", "no input named 'image'"), ("x:1x3,x:1x3", "several")],
)
def test_a_name_is_not_taken_for_a_dim(text, message):
    with pytest.raises(og.errors.UsageError, match=message):
        read(text, 2)

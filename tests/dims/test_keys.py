"""A sympy symbol or a dim that is one symbol works wherever a symbol's name does."""

import numpy as np
import pytest
import sympy

import opgraph as og
from opgraph import ops
from opgraph.dims.keys import by_name, symbol_name
from opgraph.errors import UsageError

H = sympy.Symbol("H", integer=True, positive=True)


def test_keys_become_names_and_sympy_integers_become_ints():
    named = by_name({H: sympy.Integer(3), og.symbol("W", 1, 8): 4, "N": "1..8"})
    assert named == {"H": 3, "W": 4, "N": "1..8"}
    assert type(named["H"]) is int


def test_dummies_of_one_name_are_different_keys():
    first, second = sympy.Dummy("n"), sympy.Dummy("n")
    assert len(by_name({first: 1, second: 2, "n": 3})) == 3


@pytest.mark.parametrize("key", [2 * H, og.dim("H + 1"), og.dim("H//2"), og.dim(None), og.dim(3), 3, None])
def test_a_key_must_be_a_named_symbol(key):
    with pytest.raises(UsageError, match="expected a symbol or the name of one"):
        symbol_name(key)


def test_two_keys_for_one_symbol_must_agree():
    assert by_name({H: 3, "H": 3}) == {"H": 3}
    with pytest.raises(UsageError, match="H is given twice, as 3 and as 4"):
        by_name({H: 3, "H": 4})


@pytest.mark.parametrize("key", [H, sympy.Symbol("H"), og.symbol("H", 1)], ids=["own", "plain", "dim"])
def test_every_function_that_takes_sizes_takes_any_key(key):
    x = og.parameter("x", "float32", [1, 1, H])
    graph = og.Graph([x], [ops.Conv(strides=[2])(x, np.ones((1, 1, 3), np.float32))])
    shape, cost, sizes = graph.outputs[0].shape, og.cost(graph), {key: sympy.Integer(41)}
    assert shape.evaluate(sizes) == (1, 1, 20) and shape[2].substitute(sizes) == 20
    assert og.dims.at_least(shape[2], 21).evaluate(sizes) is False
    assert cost.at(sizes)["macs"] == 60 and cost.texts(sizes)["macs"] == "60"
    assert cost.summary(sizes, names={key: "h"})["macs"] == cost.summary({"H": 41}, names={"H": "h"})["macs"]
    assert og.receptive_field(graph, sizes=sizes).sizes == {"H": 41}
    assert og.receptive_field(graph).region({2: range(3, 4)}, sizes)["x"][2] == range(6, 9)
    assert str(og.tiling(graph, sizes, {key: 21})) == str(og.tiling(graph, {"H": 41}, {"H": 21}))
    assert "[1, 1, 20]" in og.formats.to_dot(graph, sizes=sizes)


def test_the_largest_size_that_fits_is_found_for_sympy_keys():
    x = og.parameter("x", "float32", [sympy.Symbol("N", even=True), H])
    assert og.cost(og.Graph([x], [-x])).fit(80 * 7, {H: 10}) == {"N": 6}  # Each sample needs 80 bytes.

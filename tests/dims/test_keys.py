"""A sympy symbol or a dim that is one symbol works wherever a symbol's name does."""

import pytest
import sympy

import opgraph as og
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

"""Tests the algebra that is delegated to sympy (cancelling, factoring, solving), and conversion to and from sympy."""

import itertools
import math
import random

import pytest
import sympy

from opgraph.dims import at_least, dim, divisible, equal, minimum, prove, symbol
from opgraph.dims.expr import from_terms
from opgraph.dims.polynomial import factorize

# The upper-case names are dims, and the lower-case ones are sympy's symbols.
H, W, N, M = map(symbol, "HWNM")
h, w, k = sympy.symbols("H W k")


def test_dims_mix_with_sympy():
    assert sympy.sympify((H + 1) // 2) == sympy.floor(h / 2 + sympy.Rational(1, 2))
    assert H + k == k + H == h + k and H * k == h * k and k - H == k - h
    assert sympy.solve(2 * H - k, h) == [k / 2]
    assert dim(H // k * k) == H // symbol("k") * symbol("k")


@pytest.mark.parametrize(
    "condition",
    [
        at_least(H, W + 2),
        at_least(4, H),
        ~equal(H, 2 * W),
        divisible(H, 4) | (at_least(minimum(H, W), 2) & ~equal(W, 3)),
        equal(H, H),
        at_least(-1, H),
    ],
    ids=str,
)
def test_a_condition_means_the_same_in_sympy(condition):
    for a, b in itertools.product(range(7), repeat=2):
        assert bool(condition.to_sympy().subs({h: a, w: b})) is condition.evaluate({"H": a, "W": b})


def test_division_cancels_any_common_factor():
    assert (H * H - W * W) // (H + W) == H - W
    assert ((H + 1) * W) // ((H + 1) * N) == W // N
    assert ((H + W) * N * 2) // ((H + W) * 4) == N // 2


def test_equations_are_factored_and_solved():
    assert equal(H * H, 16) == equal(H, 4)
    assert set(equal(H * W + 6, 2 * H + 3 * W).parts) == {equal(H, 3), equal(W, 2)}
    assert prove(equal(H * N, W * M), given=[equal(H, W), equal(N, M)]) is True
    assert prove(equal(H * N, W * M), given=[equal(H, W)]) is None


def test_many_symbols_still_divide():
    sizes = [symbol(f"s{index}") for index in range(40)]
    assert (sum(sizes) * H) // (H * W) == sum(sizes) // W
    assert equal(sum(sizes) * H, 0).evaluate({"H": 0}) is True


def test_one_name_is_one_symbol_whatever_its_bounds():
    bounded = symbol("N", 1, 8)
    assert bounded - N == 0 and (bounded + N).bounds == (2, 16) and minimum(N, bounded) == bounded
    assert prove(equal(N, bounded)) is True


def test_factors_multiply_back_and_are_as_many_as_sympy_finds():
    rng, symbols = random.Random(0), [H, W, symbol("D")]

    def polynomial():
        return sum(rng.randint(-3, 3) * math.prod(rng.choices(symbols, k=rng.randint(0, 2))) for _ in range(2))

    for _ in range(150):
        size = dim(polynomial() * polynomial() + rng.choice([0, 0, 1]) * polynomial())
        if size.is_static:
            continue
        shared, sums = factorize(size.terms)
        assert math.prod(map(from_terms, sums), start=from_terms(shared)) == size
        _, expected = sympy.factor_list(size.to_sympy())
        assert len(sums) == sum(power for factor, power in expected if factor.is_Add)

"""Tests that case-by-case simplification keeps the values of dims and conditions, and gives readable forms."""

import itertools
import random

import pytest

from opgraph.dims import at_least, broadcast, dim, divisible, equal, maximum, minimum, symbol
from opgraph.dims.facts import NO_FACTS
from opgraph.dims.fixed_point import solve_conditions
from opgraph.dims.parser import parse_formula
from opgraph.dims.simplify import choose, simplify_condition, simplify_dim
from tests.dims.test_algebra import formula

H, W = symbol("H"), symbol("W")
# A simplified form is compared with the original at these sizes.
GRID = [{"H": h, "W": w} for h, w in itertools.product([*range(10), 12, 15, 16, 17, 24, 33], repeat=2)]
# Each list is a set of conditions under which to simplify.
PREMISES = [
    [],
    [divisible(H, 4), equal(W % 3, 1)],
    [divisible(H, 8), divisible(W, 2), at_least(H, 1)],
    [at_least(9, H + W)],
    [equal(H, W) | equal(H, 1)],
    [equal(H, W) | equal(H, 1) | equal(W, 1), at_least(W, 1)],
]


def values_at(points, expression):
    """Return the value of a dim or a condition at each binding of the symbols in `points`."""
    return [expression.evaluate(sizes) for sizes in points]


def random_dim(rng):
    """Return a random dim, often one with nested minima and maxima that split into cases."""
    a, b = (formula(rng, rng.randint(1, 3))[0] for _ in range(2))
    size = maximum(a, 0)
    return rng.choice([a, a + b, maximum(size, maximum(b, 0) * (1 - size)), a * minimum(maximum(b, 0), 1)])


@pytest.mark.parametrize("given", PREMISES, ids=str)
def test_simplest_forms_are_equal_wherever_the_facts_hold(given):
    rng, facts, shortened = random.Random(len(str(given))), solve_conditions(given), 0
    points = [sizes for sizes in GRID if all(fact.evaluate(sizes) for fact in given)]
    for _ in range(60):
        a, b = random_dim(rng), random_dim(rng)
        if not (a.is_known and b.is_known):
            continue
        condition = rng.choice([equal(a, b), at_least(a, b), equal(a, b) | equal(a, 1), ~equal(a, 0) & at_least(b, 2)])
        simplified = simplify_dim(facts, a)
        simplified_condition = simplify_condition(facts, condition)
        assert values_at(points, simplified) == values_at(points, a), a
        assert values_at(points, simplified_condition) == values_at(points, condition)
        assert parse_formula(str(a)).evaluate(points[-1]) == a.evaluate(points[-1])
        shortened += simplified.complexity < a.complexity
    assert shortened > 3


def test_a_broadcast_keeps_its_value_wherever_its_sizes_fit():
    rng = random.Random(0)
    pairs = [((minimum(H - 1, 1) + 1) // 2, W // 3 + 2)]
    pairs += [(maximum(formula(rng, 2)[0], 0), maximum(formula(rng, 1)[0], 0)) for _ in range(300)]
    for a, b in pairs:
        fits, merged = equal(a, b) | equal(a, 1) | equal(b, 1), broadcast(a, b)
        points = [sizes for sizes in GRID if fits.evaluate(sizes)]
        for facts in NO_FACTS, solve_conditions([fits]):
            simplified = simplify_dim(facts, merged)
            assert values_at(points, simplified) == values_at(points, merged), merged


@pytest.mark.parametrize("given", [[], [at_least(H, W)], [at_least(0, W)]], ids=str)
def test_a_choice_does_not_rest_on_a_division_by_zero(given):
    facts = solve_conditions(given)
    for then, case in (W // H, at_least(H, 1)), (minimum(H, W) // W, at_least(W, 1)):
        chosen = choose(facts, case, then, H * W)
        for form in chosen, simplify_dim(facts, chosen):
            assert form.substitute({"W": H}).evaluate({"H": 0}) == 0


def test_products_of_roundings():
    """Simplify "a fine grid has as many cells as a coarse one, upsampled", which often splits by axis."""
    rng, separated = random.Random(0), 0
    for _ in range(150):
        strides, ratio = [rng.choice([1, 2]) for _ in "HW"], [rng.choice([2, 3, 4]) for _ in "HW"]
        fine = [(x + rng.choice([0, stride - 1])) // stride for x, stride in zip((H, W), strides)]
        coarse = [
            (x + rng.choice([0, 1, stride * factor - 1])) // (stride * factor)
            for x, stride, factor in zip((H, W), strides, ratio)
        ]
        condition = equal(fine[0] * fine[1], coarse[0] * coarse[1] * ratio[0] * ratio[1])
        least = rng.choice([1, 8])
        simplified = simplify_condition(solve_conditions([at_least(H, least), at_least(W, least)]), condition)
        points = [sizes for sizes in GRID if min(sizes.values()) >= least]
        assert values_at(points, simplified) == values_at(points, condition)
        separated += simplified != condition
    assert separated > 20


@pytest.mark.parametrize(
    ("condition", "given", "text"),
    [
        (equal(H, minimum(H, 10**9)), [], "H <= 1000000000"),
        (equal(H + W, minimum(H + W, 64)) | equal(H + W, 1), [], "H + W <= 64"),
        (equal(H * W, H // 8 * (W // 8) * 64), [at_least(H, 8), at_least(W, 8)], "H % 8 == 0 and W % 8 == 0"),
    ],
)
def test_conditions_as_a_person_would_write_them(condition, given, text):
    assert str(simplify_condition(solve_conditions(given), condition)) == text


@pytest.mark.parametrize(
    ("size", "given", "text"),
    [
        (maximum(H - 4, 0) + minimum(H, 4), [], "H"),
        (broadcast(H, W), [equal(H, W) | equal(H, 1)], "W"),
        (H // 8 * (W // 8) * 64, [divisible(H, 8), divisible(W, 8)], "H*W"),
        (H // 4 - H // 8, [], "(H + 4)//8"),
    ],
)
def test_dims_as_a_person_would_write_them(size, given, text):
    assert str(simplify_dim(solve_conditions(given) if given else NO_FACTS, size)) == text


@pytest.mark.parametrize(
    "text", ["batch*(past + seq)", "16*(H + W)", "2*H + 2", "(H - 2)*(W - 2)", "(H//2)*(W + 1)", "H*W + 1"]
)
def test_a_product_is_factored_where_that_is_shorter(text):
    assert str(dim(text)) == text

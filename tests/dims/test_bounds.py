"""The bounds of a formula under some facts, judged by trying every size."""

import itertools
import operator
import random

import opgraph as og
from opgraph.dims import at_least, divisible, equal, maximum, minimum
from opgraph.dims.atoms import INF
from opgraph.dims.bounds import size_bounds
from opgraph.dims.facts import NO_FACTS


def random_formula(rng, symbols, depth):
    if not depth:
        return rng.choice([*symbols, *symbols, og.dim(rng.randint(1, 4))])
    a, b = (random_formula(rng, symbols, rng.randrange(depth)) for _ in range(2))
    if rng.random() < 0.2:
        return a // rng.randint(2, 3)
    return rng.choice([operator.add, operator.sub, operator.mul, minimum, maximum])(a, b)


def random_condition(rng, symbols):
    a, b = (random_formula(rng, symbols, rng.randint(0, 2)) for _ in range(2))
    return rng.choice([at_least(a, b), equal(a, b), ~equal(a, b), divisible(a, 2), equal(a, b) | at_least(1, a)])


def check_random_case(seed):
    rng = random.Random(seed)
    symbols = [og.symbol(name, lower := rng.randint(0, 3), lower + rng.randint(1, 5)) for name in "ABC"]
    conditions = [random_condition(rng, symbols) for _ in range(rng.randint(0, 3))]
    size = random_formula(rng, symbols, 3)
    facts = NO_FACTS
    for condition in conditions:
        facts = facts.learn(condition)
    low, high = size_bounds(facts, size)
    assert 0 <= low <= high
    for numbers in itertools.product(*(range(symbol.lower, symbol.upper + 1) for symbol in symbols)):
        sizes = dict(zip("ABC", numbers))
        if size.evaluate(sizes) >= 0 and all(condition.evaluate(sizes) for condition in conditions):
            assert low <= size.evaluate(sizes) <= high, (seed, size, conditions, sizes)


def test_bounds_hold_at_every_size():
    for seed in range(100):
        check_random_case(seed)


def test_a_symbol_that_occurs_twice_does_not_loosen_the_bounds():
    H, W = og.symbol("H", 3), og.symbol("W", 4, 1000)
    assert size_bounds(NO_FACTS, H - H // 2) == (2, INF)
    assert size_bounds(NO_FACTS, H % 4) == (0, 3)
    assert size_bounds(NO_FACTS, (H - 2) * (W - 2)) == (2, INF)


def test_bounds_pass_along_a_chain_of_relations():
    A, B, C = og.symbol("A"), og.symbol("B", 5), og.symbol("C", 0, 10**9)
    facts = NO_FACTS.learn(equal(A, 2 * B)).learn(at_least(C, B))
    assert size_bounds(facts, A) == (10, 2 * 10**9)

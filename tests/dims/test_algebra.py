"""Tests the arithmetic of dims, the prover and the one-symbol solver against plain integers, on random formulas."""

import itertools
import operator
import pickle
import random

import pytest
import sympy

from opgraph.dims import at_least, dim, divisible, equal, interval, maximum, minimum, prove, symbol
from opgraph.dims.conditions import indicator
from opgraph.dims.facts import NO_FACTS, Facts
from opgraph.dims.solver import solve_single_symbol

H, W = symbol("H"), symbol("W")
# Symbolic results are compared with integer arithmetic at these sizes.
GRID = [{"H": h, "W": w} for h, w in itertools.product([0, 1, 2, 3, 4, 5, 7, 8, 12, 16, 33], repeat=2)]


def formula(rng, depth, names="HW"):
    """Return a random dim, and a function that does the same calculation on integers."""
    if depth == 0:
        if rng.random() < 0.65:
            name = rng.choice(names)
            return symbol(name), lambda sizes: sizes[name]
        number = rng.randint(0, 9)
        return dim(number), lambda sizes: number
    left, compute_left = formula(rng, depth - 1, names)
    if rng.random() < 0.45:
        op = rng.choice([operator.floordiv, operator.floordiv, operator.mod, operator.mul])
        constant = rng.choice([2, 3, 4, -2])
        return op(left, constant), lambda sizes: op(compute_left(sizes), constant)
    right, compute_right = formula(rng, rng.randrange(depth), names)
    on_dims, on_integers = rng.choice(
        [
            (operator.add, operator.add),
            (operator.sub, operator.sub),
            (operator.mul, operator.mul),
            (minimum, min),
            (maximum, max),
            (lambda x, y: x // (maximum(y, 0) + 1), lambda x, y: x // (max(y, 0) + 1)),
        ]
    )
    return on_dims(left, right), lambda sizes: on_integers(compute_left(sizes), compute_right(sizes))


def random_condition(rng, names="HW", depth=1):
    """Return a random condition, and a function that does the same test on integers."""
    if depth and rng.random() < 0.3:
        first, first_holds = random_condition(rng, names, 0)
        second, second_holds = random_condition(rng, names, 0)
        return rng.choice(
            [
                (first | second, lambda sizes: first_holds(sizes) or second_holds(sizes)),
                (first & ~second, lambda sizes: first_holds(sizes) and not second_holds(sizes)),
            ]
        )
    left, compute_left = formula(rng, rng.randint(0, 3), names)
    right, compute_right = formula(rng, rng.randint(0, 2), names)
    return rng.choice(
        [
            (at_least(left, right), lambda sizes: compute_left(sizes) >= compute_right(sizes)),
            (equal(left, right), lambda sizes: compute_left(sizes) == compute_right(sizes)),
            (divisible(left, 4), lambda sizes: compute_left(sizes) % 4 == 0),
        ]
    )


@pytest.mark.parametrize("seed", range(4))
def test_arithmetic_bounds_and_text_agree_with_integers(seed):
    rng = random.Random(seed)
    for _ in range(150):
        symbolic, compute = formula(rng, 4)
        low, high = symbolic.bounds
        assert symbolic.is_static or dim(str(symbolic)) == symbolic
        assert pickle.loads(pickle.dumps(symbolic)) == symbolic
        for sizes in GRID[::3]:
            expected = compute(sizes)
            assert symbolic.evaluate(sizes) == eval(str(symbolic), dict(sizes)) == expected
            assert (low is None or low <= expected) and (high is None or expected <= high)
        assert symbolic.substitute(GRID[40]) == compute(GRID[40])


@pytest.mark.parametrize("seed", range(6))
def test_the_prover_is_never_wrong(seed):
    rng, decided = random.Random(seed), 0
    for _ in range(250):
        premises = [random_condition(rng) for _ in range(rng.randint(0, 3))]
        claim, claim_holds = random_condition(rng)
        size, compute_size = formula(rng, 3)
        facts = NO_FACTS
        for condition, _ in premises:
            facts = facts.merge(NO_FACTS.learn(condition)) if seed % 2 else facts.learn(condition)
        answer, reduced, simplified = facts.decide(claim), facts.reduce(claim), facts.simplify(size)
        decided += answer is not None
        for sizes in GRID:
            assert claim.evaluate(sizes) == claim_holds(sizes)
            if all(holds(sizes) for _, holds in premises):
                assert answer in (None, claim_holds(sizes)), (claim, premises, sizes)
                assert reduced.evaluate(sizes) == claim_holds(sizes)
                assert simplified.evaluate(sizes) == compute_size(sizes)
        assert indicator(claim).evaluate(GRID[30]) in (None, claim_holds(GRID[30]))
    assert decided > 60


def test_nothing_false_is_proved_where_a_divisor_may_be_zero():
    rng = random.Random(0)
    for _ in range(400):
        (dividend, _), (divisor, _) = formula(rng, rng.randint(0, 2)), formula(rng, rng.randint(1, 2))
        if divisor == 0:
            continue
        quotient, least = dividend // divisor, rng.randint(0, 3)
        premise = at_least(H, least) & at_least(least + rng.randint(0, 2), H) & at_least(rng.choice([0, 4, 40]), W)
        facts = NO_FACTS.learn(premise)
        low, high = facts.bounds(quotient)
        for sizes in filter(premise.evaluate, GRID):
            number = quotient.evaluate(sizes)
            assert low <= number <= high, (quotient, sizes)
            assert facts.decide(equal(quotient, number)) is not False, (quotient, sizes)


def test_facts_that_cannot_hold_have_no_counterexample():
    impossible = Facts((), (equal(H, W), at_least(0, 1)))
    assert impossible.decide(at_least(H, W // 2)) is True


def test_the_solver_finds_exactly_the_sizes_that_hold():
    rng, solved = random.Random(0), 0
    for _ in range(600):
        (a, a_holds), (b, b_holds) = random_condition(rng, "H"), random_condition(rng, "H")
        if a.symbols and b.symbols and solve_single_symbol(a) and solve_single_symbol(b):
            solved += 1
            sizes = solve_single_symbol(a).intersect(solve_single_symbol(b))
            expected = [h for h in range(300) if a_holds({"H": h}) and b_holds({"H": h})]
            assert [h for h in range(300) if sizes.has(h)] == expected
            assert sizes.at_or_below(150) == max((h for h in expected if h <= 150), default=None)
    assert solved > 100


def test_strided_stages_merge():
    size = H
    for _ in range(5):
        size = (size - 1) // 2 + 1
    assert str(size) == "(H + 31)//32"
    assert str(H + (4 - H % 4) % 4) == "4*((H + 3)//4)"
    assert str((H - 3) // 2 + 1) == "(H - 1)//2"


@pytest.mark.parametrize(
    ("claim", "given", "answer"),
    [
        (equal(H // 2 + (H + 1) // 2, H), [], True),
        (at_least(H * W, W), [at_least(H, 1)], True),
        (at_least(H * W, W), [], None),
        (equal(16 * (H // 16), H), [divisible(H, 32)], True),
        (at_least(H + W, minimum(H, 5) + W // 2), [], True),
        (at_least(W // 2, H // 2), [at_least(W, H)], True),
        (equal(2 * H + 1, 2 * W), [], False),
    ],
)
def test_proofs(claim, given, answer):
    assert prove(claim, given) is answer


def test_a_static_dim_is_its_integer():
    assert dim(3) == 3 and hash(dim(3)) == hash(3) and "abcd"[dim(3)] == "d"
    with pytest.raises(TypeError):
        int(H)


def test_sympy_in_and_out():
    h = sympy.Symbol("H")
    assert dim(sympy.floor((h + 1) / 2)) == dim(sympy.ceiling(h / 2)) == (H + 1) // 2
    assert dim(sympy.Max(h, 3) * h**2) == maximum(H, 3) * H * H
    assert ((H + 1) // 2).to_sympy() == sympy.floor((h + 1) / 2)


@pytest.mark.parametrize("text", ["batch size", "a.b", "9**9**9", "__import__('os').getpid()", "N", "E", "lambda"])
def test_other_text_is_one_symbol(text):
    assert dim(text).symbols == {text} and str(dim(text)) == text
    assert dim(str(dim(text) + 1)) == dim(text) + 1


def test_intervals():
    assert [str(d) for d in (dim("1..8") * 2, dim("?") + 2, dim(None), interval(4, 4))] == ["2..16", "2..", "?", "4"]
    assert dim("?") != dim("?")


def test_a_condition_has_no_truth_value():
    size = symbol("N")
    with pytest.raises(TypeError, match="&"):
        at_least(size, 1) and at_least(size, 2)

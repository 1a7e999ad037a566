"""The shortcuts in arithmetic and proofs give the answers of the long way round."""

import itertools
import random

import pytest
import sympy

import opgraph as og
from opgraph.dims import at_least, divisible, maximum, minimum, prover, simplify
from opgraph.dims.facts import NO_FACTS

H, W, N = map(og.symbol, "HWN")


@pytest.mark.parametrize("shared", [H + W, 1 - H, H * H - W, 2 * H + 2])
def test_a_common_sum_cancels_as_it_does_in_sympy(shared):
    for top, bottom in itertools.product([N, -2 * N * H, og.dim(6)], [N, -N, og.dim(1), og.dim(4)]):
        fraction = sympy.cancel((top * shared).to_sympy() / (bottom * shared).to_sympy())
        quotient = (top * shared) // (bottom * shared)
        for sizes in {"H": 2, "W": 3, "N": 5}, {"H": 7, "W": 2, "N": 3}:
            assert quotient.evaluate(sizes) == sympy.floor(fraction.subs(sizes))
        assert "W" not in quotient.symbols


def test_splitting_a_plain_limit_into_cases_would_gain_nothing():
    conditions = [at_least(H, 0), at_least(H, 1), at_least(H, 3), divisible(H, 4), divisible(H + 1, 8)]
    skipped = 0
    for condition, clamp, divisor, limit, scale in itertools.product(
        conditions, [minimum, maximum], [1, 2, 8], [1, 2, 5], [1, -2]
    ):
        facts = NO_FACTS.learn(condition)
        dim = facts.simplify(scale * clamp(H // divisor, limit))
        if dim.is_clamped and simplify._is_plain_limit(facts, dim):
            skipped += 1
            assert simplify._dim_by_cases(facts, dim, simplify._Budget(8)) == dim
    assert skipped > 50


def test_a_proof_does_not_depend_on_the_proofs_before_it():
    rng = random.Random(0)
    atoms = [H, W, N, H // 2, (W + 3) // 4, minimum(H, W), maximum(N, H // 2), H * W]
    facts = NO_FACTS.learn(at_least(W, H)).learn(at_least(H * W, N + 2))
    claims = [sum(rng.randint(-1, 3) * atom for atom in rng.sample(atoms, 4)) for _ in range(40)]
    together = [facts.proves_at_least(claim.terms, 0) for claim in claims]
    assert set(together) == {True, False}
    for claim, is_proved in zip(claims, together):
        for member in vars(prover).values():
            if hasattr(member, "cache_clear"):
                member.cache_clear()
        assert facts.proves_at_least(claim.terms, 0) == is_proved
        for h, w, n in itertools.product(range(5), repeat=3):
            if is_proved and w >= h and h * w >= n + 2:
                assert claim.evaluate({"H": h, "W": w, "N": n}) >= 0

"""Conditions from text and from sympy, against Python's and sympy's own evaluation."""

import itertools

import pytest
import sympy

import opgraph as og
from opgraph.errors import UsageError

POINTS = [{"H": h, "W": w} for h, w in itertools.product(range(14), range(10))]
H, W = sympy.symbols("H W", integer=True)


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("H % 4 == 0", lambda H, W: H % 4 == 0),
        (" 1 <= H < W <= 8 ", lambda H, W: 1 <= H < W <= 8),
        ("H == W and H >= 3 or W != 2", lambda H, W: (H == W and H >= 3) or W != 2),
        ("not (H > 2*W - 1)", lambda H, W: not H > 2 * W - 1),
        ("(H > 2) & ~(W > 4) | (H == 0)", lambda H, W: (H > 2 and W <= 4) or H == 0),
        ("H % 5 in {0, 3}, W not in [1, H]", lambda H, W: H % 5 in (0, 3) and W not in (1, H)),
        ("min(H, W)*H*H >= (H - 7)//2", lambda H, W: min(H, W) * H * H >= (H - 7) // 2),
        ("H - W == -1", lambda H, W: H - W == -1),
        ("'H' > 11", lambda H, W: H > 11),
        ("H < 0", lambda H, W: False),
    ],
)
def test_text_means_what_it_does_in_python(text, meaning):
    condition = og.condition(text)
    expected = [meaning(**point) for point in POINTS]
    assert [condition.evaluate(point) for point in POINTS] == expected
    assert [og.condition(str(condition)).evaluate(point) for point in POINTS] == expected


@pytest.mark.parametrize(
    "relation",
    [
        sympy.Eq(H % 4, 0),
        sympy.Ne(H, W) & (H / 2 < W),
        sympy.Not((H > 3) | sympy.Eq(sympy.floor(W / 2), 2)),
        sympy.true,
    ],
)
def test_a_relation_means_what_it_does_in_sympy(relation):
    condition = og.condition(relation)
    for point in POINTS[::7]:
        assert condition.evaluate(point) == bool(relation.subs({H: point["H"], W: point["W"]}))


def test_a_list_is_a_conjunction():
    assert str(og.condition(["H >= 2", W <= 5, og.dims.divisible(og.symbol("H"), 2)])) == (
        "H >= 2 and W <= 5 and H % 2 == 0"
    )


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (H == 4, r"sympy.Eq\(H, 4\)"),
        (og.symbol("H") == 4, r"og.dims.equal\(H, 4\)"),
        (H, "expected a condition"),
        (None, "expected a condition"),
        ([["H > 1"]], "expected a condition"),
        ("", "Python's syntax"),
        ("H = 4", "Python's syntax"),
        ("H % 4", "expected a comparison"),
        ("H / 2 == 4", "expected a formula"),
        ("H == 1.5", "expected a formula"),
        ("H == True", "expected a formula"),
        ("H > 1 & W > 1", "expected a formula"),
        ("H is 4", "expected one of"),
        ("print(1) == 1", "expected a formula"),
        ("not " * 400 + "H > 1", "too deeply"),
        ("H > 1 and " * 400 + "H > 1", "2000 characters"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_anything_else_is_refused(value, message):
    with pytest.raises(UsageError, match=message):
        og.condition(value)

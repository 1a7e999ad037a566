"""Tests that conditions are printed in a short form that means the same, and without the limits of integer types."""

import itertools

import pytest

import opgraph as og
from opgraph.dims.readable import readable_condition

SHORT_FORMS = {
    "L == min(L, 12) or min(L, 12) == 1 or L == 1": "L <= 12",
    "L == min(L, 1000000) or min(L, 1000000) == 1 or L == 1": "L <= 1000000",
    "A + L == min(A + L, 12) or min(A + L, 12) == 1 or A + L == 1": "A + L <= 12",
    "L//2 <= L + (L + 1)//2 - 2": "L >= 1",
    "L <= 9 or (L + 10)//5 == 4": "L <= 14",
    "L == min(L, 12) or L == 20": None,
    "L == min(L, A) or min(L, A) == 1": None,
    "L % 4 == 0": "L % 4 == 0",
}


@pytest.mark.parametrize(("text", "expected"), SHORT_FORMS.items())
def test_the_short_form_holds_at_the_same_sizes(text, expected):
    short = str(readable_condition(og.condition(text)))
    assert expected in (None, short)
    for a, length in itertools.product(range(15), [*range(25), 999_999, 1_000_000, 1_000_001]):
        assert eval(short, {"A": a, "L": length}) == eval(text, {"A": a, "L": length})


@pytest.mark.parametrize("number", [2**31 - 1, 2**31, 2**30 + 3, 2**31 // 3, 2**32 - 1, 2**63 - 1, 2**63 // 5 - 2])
@pytest.mark.parametrize("form", ["min(L, {})", "{} - L", "L - {}", "{}//L", "L//{}", "max(-L, -{})", "3*L*L + {}"])
def test_the_limit_of_a_type_is_printed_as_a_power_and_read_back(number, form):
    formula = og.dim(form.format(number))
    text = str(formula)
    assert "2**" in text and og.dim(text) == formula
    for length in 7, 2**62:
        assert eval(text, {"L": length}) == eval(form.format(number), {"L": length})


def test_real_sizes_keep_their_digits_and_a_bound_from_a_type_is_left_out():
    assert str(og.dim("min(L, 1000000000)")) == "min(L, 1000000000)" and str(og.dim(2**31)) == "2147483648"
    assert [str(og.dim((2, upper))) for upper in (4096, 2**31 - 1, 2**63 - 1)] == ["2..4096", "2..", "2.."]

"""A program written against 0.1.0 still finds all that it used. `public_surface.txt` is that release's, and stays."""

import hashlib
import re

import pytest

from tests.project.surface import surface
from tests.support import ROOT

RELEASED = (ROOT / "tests/public_surface.txt").read_text()


def entries(lines):
    """What follows each full name: a signature, enum members, what it is another name for, or nothing."""
    found = {}
    for line in lines:
        name, rest = re.fullmatch(r"\s*([\w.]+)(.*)", line).groups()
        if not name.startswith("."):
            owner = name
        found[owner + name if name.startswith(".") else name] = rest
    return found


def parameters(text):
    return re.findall(r"(?:[^,()]|\([^()]*\))+", text[1:-1].replace(" ", ""))


def is_compatible(old, new):
    if old.startswith(":"):
        return set(old.split()) <= set(new.split())
    if not (old.startswith("(") and new.startswith("(")):
        return old == new
    before, after = parameters(old), parameters(new)
    return after[: len(before)] == before and all("=" in added or "*" in added for added in after[len(before) :])


def test_the_baseline_is_the_released_one():
    digest = "fdcbcf3471dd6ffc5dbcb2d1781395333618b242235977499b8d89ed2e2202fe"
    assert hashlib.sha256(RELEASED.encode()).hexdigest() == digest


def test_nothing_released_has_changed_or_gone():
    today = entries(surface())
    released = entries(RELEASED.splitlines())
    assert len(released) > 800
    assert not [name for name, old in released.items() if name not in today or not is_compatible(old, today[name])]


@pytest.mark.parametrize(
    ("new", "answer"),
    [
        ("(a, b=(1, 2))", True),
        ("(a, b=(1, 2), *, c=0)", True),
        ("(a, b=(1, 2), c)", False),
        ("(a, b=(1, 3))", False),
        ("(a, c=0, b=(1, 2))", False),
        ("(x, b=(1, 2))", False),
        ("", False),
    ],
)
def test_only_optional_arguments_may_be_added(new, answer):
    assert is_compatible("(a, b=(1, 2))", new) is answer

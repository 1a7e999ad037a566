"""Makes `==` on dims safe inside a custom op's shape rule.

Everywhere else, `a == b` compares the dims' normal forms, which is what dictionaries and caches need. But a rule that
says `if dim == 1` means "is this size 1?". For a symbolic dim, answering False would pick a branch that is wrong at
some sizes. So while a custom rule runs, such a comparison either gives a proved answer or raises an error.

`call_rule` marks that a rule is running, and `Dim.__eq__` and `Dim.__bool__` then defer to `equal_in_rule`. The rule
may call library functions that rely on the ordinary `==`, so the call stack is inspected to see who is comparing.
"""

import contextvars
import inspect
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

from opgraph.errors import UsageError

_T = TypeVar("_T")

DecideEqual = Callable[[Any, Any], bool | None]
"""A function that says whether two dims or integers are equal: True or False if that is provable, otherwise None."""

running_rule: contextvars.ContextVar[DecideEqual | None] = contextvars.ContextVar("running_rule", default=None)
"""The function that decides comparisons for the custom rule that is running, or None if none is."""

_PACKAGE = __name__.partition(".")[0]
_COMPARISON_FUNCTIONS = frozenset(["__eq__", "__bool__", "equal_in_rule"])


def call_rule(decide: DecideEqual, rule: Callable[..., _T], *arguments: object) -> _T:
    """Call a custom op's `infer` or `decompose`, and have `decide` answer the comparisons of dims that it makes."""
    token = running_rule.set(decide)
    try:
        return rule(*arguments)
    finally:
        running_rule.reset(token)


def equal_in_rule(decide: DecideEqual, a: object, b: object) -> bool:
    """Return the result of `a == b` while a custom rule is running, for dims whose normal forms differ.

    Raises:
        UsageError: If the rule itself is comparing, and the answer cannot be proved either way.
    """
    if not _is_asked_by_the_rule(inspect.currentframe()):
        return False
    answer = decide(a, b)
    if answer is None:
        raise UsageError(
            f"whether {a} == {b} depends on the input sizes, so a rule cannot branch on it; state it with "
            "`ctx.require(equal(a, b), reason)`, ask `ctx.decide(equal(a, b))`, or test `dim.value` for a static dim"
        )
    return answer


def _is_asked_by_the_rule(frame: FrameType | None) -> bool:
    """Return whether a comparison comes from the rule's own code, rather than from a library function that it called.

    It does if the nearest opgraph frame on the stack, apart from the comparison itself, is that of `call_rule`.
    """
    while frame is not None:
        is_in_opgraph = frame.f_globals.get("__name__", "").partition(".")[0] == _PACKAGE
        if is_in_opgraph and frame.f_code.co_name not in _COMPARISON_FUNCTIONS:
            return frame.f_code is call_rule.__code__
        frame = frame.f_back
    return False

"""Makes `==` on dims safe inside a user's shape rule.

Everywhere else, `a == b` compares normal forms, which is what dictionaries and caches need. But a rule that says
`if dim == 1` means "is this size 1?", and for a symbolic dim the answer False would pick a branch that is wrong at some
sizes. So while a user's rule runs, such a comparison gives a proved answer or raises an error.
"""

import contextvars
import inspect
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

from opgraph.errors import UsageError

_T = TypeVar("_T")
DecideEqual = Callable[[Any, Any], bool | None]
"""Given two dims or integers, returns True or False where that is provable, and otherwise None."""

running_rule: contextvars.ContextVar[DecideEqual | None] = contextvars.ContextVar("running_rule", default=None)
_PACKAGE = __name__.partition(".")[0]
_COMPARISON_METHODS = frozenset(["__eq__", "__bool__", "equal_in_rule"])


def call_rule(decide: DecideEqual, rule: Callable[..., _T], *arguments: object) -> _T:
    """Call a user's `infer` or `decompose`, and have `decide` answer the comparisons of dims that it makes."""
    token = running_rule.set(decide)
    try:
        return rule(*arguments)
    finally:
        running_rule.reset(token)


def equal_in_rule(decide: DecideEqual, a: object, b: object) -> bool:
    """The result of `a == b` while a rule is running, for dims whose normal forms differ."""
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
    """Whether the comparison comes from the user's code, and not from a function of this package that it has called."""
    while frame is not None:
        is_ours = frame.f_globals.get("__name__", "").partition(".")[0] == _PACKAGE
        if is_ours and frame.f_code.co_name not in _COMPARISON_METHODS:
            return frame.f_code is call_rule.__code__
        frame = frame.f_back
    return False

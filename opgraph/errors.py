"""The errors that opgraph raises.

All of them derive from `OpgraphError`, so one `except` clause catches any fault in a model or an argument. Most also
derive from the built-in exception that Python code would expect, such as `ValueError`.
"""

import difflib
from collections.abc import Iterable
from typing import Any

__all__ = [
    "AdaptationError",
    "ArgumentTypeError",
    "ArityError",
    "AttributeVersionError",
    "CallError",
    "EvaluationError",
    "FormatError",
    "GraphError",
    "InputTypeError",
    "InvalidAttributeError",
    "KernelError",
    "LimitError",
    "MissingAttributeError",
    "NotAValueError",
    "OpgraphError",
    "PassError",
    "RewriteError",
    "ShapeError",
    "UnexpectedAttributeError",
    "UsageError",
]

_MAX_LISTED_NAMES = 8


class OpgraphError(Exception):
    """The base class of all opgraph errors.

    The message starts with the locations that callers added while the error travelled up, such as the file and the
    node.

    Attributes:
        node: The node at fault, or None if the error is not about one node.
        failed_pass: The name of the pass that was running, or None.
    """

    node: Any = None
    failed_pass: str | None = None
    _locations: tuple[str, ...] = ()

    def add_location(self, location: object) -> "OpgraphError":
        """Put a location, such as a file or a node, in front of the message. Return the error, so it can be raised."""
        self._locations = (str(location), *self._locations)
        return self

    def clear_location(self) -> "OpgraphError":
        """Remove every location that `add_location` has added, and return the error."""
        self._locations = ()
        return self

    def __str__(self) -> str:
        return ": ".join([*self._locations, super().__str__()])


class UsageError(OpgraphError, ValueError):
    """An argument is malformed, or names something that does not exist."""


class ArgumentTypeError(UsageError, TypeError):
    """An argument is of the wrong kind, such as a path where a graph belongs. The message shows a right call."""


class ShapeError(OpgraphError, ValueError):
    """The shapes of the inputs provably do not fit an op."""


class InputTypeError(OpgraphError, TypeError):
    """An input has the wrong element type, or is not a tensor where one is needed."""


class NotAValueError(InputTypeError, AttributeError):
    """An attribute of a value, such as `shape`, was read from a node that has several outputs."""


class ArityError(OpgraphError, ValueError):
    """A node has the wrong number of inputs or outputs."""


class CallError(ArityError, TypeError):
    """The arguments of a call do not fit: an unknown keyword, or an input that is given twice."""


class InvalidAttributeError(OpgraphError, ValueError):
    """An attribute has a wrong type, length or value."""


class MissingAttributeError(InvalidAttributeError):
    """A required attribute is absent."""


class UnexpectedAttributeError(InvalidAttributeError):
    """An attribute was given that the op does not have."""


class AttributeVersionError(InvalidAttributeError):
    """A node has an attribute that ONNX defines for its op, but not at the model's opset."""


class GraphError(OpgraphError, ValueError):
    """The structure of a graph is broken, for example by a cycle, a dangling input or a duplicate name."""


class RewriteError(GraphError):
    """The replacement that a rewrite rule gave has another type or, if rules are verified, computes other numbers."""


class FormatError(OpgraphError):
    """A file cannot be read or written, or a graph cannot be expressed in a format."""


class EvaluationError(OpgraphError, ValueError):
    """The inputs given for evaluation do not match their declarations, or a kernel failed."""


class KernelError(EvaluationError):
    """The kernel of a custom op returned a result that contradicts the op's shape rule."""


class AdaptationError(OpgraphError, ValueError):
    """A model cannot be batched, padded, tiled, streamed, made static or converted to float16 and keep its results."""


class LimitError(OpgraphError):
    """The input is larger or more deeply nested than one of the limits in docs/limits.md allows."""


class PassError(OpgraphError):
    """A pass of `fold_constants` or `simplify` failed. The `__cause__` of the error is the original exception."""


def unknown_name_error(kind: str, name: object, known: Iterable[str]) -> UsageError:
    """Return the error for a name that does not exist, with a suggestion of the closest known names.

    Args:
        kind: What was looked for, such as "input" or "symbol".
        name: The name that was not found.
        known: The names that exist.
    """
    names = list(known)
    by_lower_case = {candidate.lower(): candidate for candidate in names}
    close = [by_lower_case[match] for match in difflib.get_close_matches(str(name).lower(), by_lower_case)]
    if close:
        hint = f"did you mean {' or '.join(map(repr, close))}?"
    elif names:
        hint = f"there are {', '.join(map(repr, names[:_MAX_LISTED_NAMES]))}"
        if len(names) > _MAX_LISTED_NAMES:
            hint += ", ..."
    else:
        hint = "there are none"
    return UsageError(f"no {kind} named {name!r}; {hint}")

"""Every error that opgraph raises."""

import difflib
from collections.abc import Iterable
from typing import Any

__all__ = [
    "AdaptationError",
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
    "OpgraphError",
    "PassError",
    "RewriteError",
    "ShapeError",
    "UnexpectedAttributeError",
    "UsageError",
]


class OpgraphError(Exception):
    """Base of all opgraph errors. `node` is the node at fault, and `failed_pass` the pass, if any."""

    node: Any = None
    failed_pass: str | None = None
    _places: tuple[str, ...] = ()

    def add_location(self, place: object) -> "OpgraphError":
        """Prefix the message with a file or node, outermost first."""
        self._places = (str(place), *self._places)
        return self

    def clear_location(self) -> "OpgraphError":
        """Drop the prefixes that `at` has added."""
        self._places = ()
        return self

    def __str__(self) -> str:
        return ": ".join([*self._places, super().__str__()])


class UsageError(OpgraphError, ValueError):
    """An argument is malformed, or names something that does not exist."""


class ShapeError(OpgraphError, ValueError):
    """Shapes provably do not fit an op."""


class InputTypeError(OpgraphError, TypeError):
    """An input has the wrong element type, or is no tensor."""


class ArityError(OpgraphError, ValueError):
    """A node has the wrong number of inputs or outputs."""


class CallError(ArityError, TypeError):
    """The arguments of a call do not fit: an unknown keyword, or an input that is given twice."""


class InvalidAttributeError(OpgraphError, ValueError):
    """An attribute has a wrong type, length or value."""


class MissingAttributeError(InvalidAttributeError):
    """A required attribute is absent."""


class UnexpectedAttributeError(InvalidAttributeError):
    """The op has no such attribute."""


class AttributeVersionError(InvalidAttributeError):
    """The attribute exists, but not at the model's opset."""


class GraphError(OpgraphError, ValueError):
    """The structure is broken: a cycle, a dangling input, a duplicate name."""


class RewriteError(GraphError):
    """A rule's replacement has another type or, with `verify`, other numbers."""


class FormatError(OpgraphError):
    """A file cannot be read or written, or a graph cannot be expressed in a format."""


class EvaluationError(OpgraphError, ValueError):
    """Inputs do not match their declarations, or a kernel failed."""


class KernelError(EvaluationError):
    """The kernel of a user's op gave something else than its shape rule says."""


class AdaptationError(OpgraphError, ValueError):
    """A model cannot be given a batch axis, be padded or be run in tiles without changing what it computes."""


class LimitError(OpgraphError):
    """Input is past one of the limits in docs/limits.md."""


class PassError(OpgraphError):
    """A pass of `fold_constants` or `simplify` broke down. Its `__cause__` is the original exception."""


def unknown_name_error(kind: str, name: object, known: Iterable[str]) -> UsageError:
    """The error for a mistyped name, with the closest matches."""
    names = list(known)
    folded = {candidate.lower(): candidate for candidate in names}
    close = [folded[match] for match in difflib.get_close_matches(str(name).lower(), folded)]
    if close:
        hint = f"did you mean {' or '.join(map(repr, close))}?"
    elif names:
        hint = f"there are {', '.join(map(repr, names[:8]))}{', ...' if len(names) > 8 else ''}"
    else:
        hint = "there are none"
    return UsageError(f"no {kind} named {name!r}; {hint}")

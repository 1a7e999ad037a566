"""`Unchecked`, a record of something that `valid_sizes` could not check, with a kind by which reports group them."""

import enum
from typing import NamedTuple

from opgraph.graph import Node


class Gap(enum.StrEnum):
    """Why something could not be checked."""

    UNKNOWN_OP = enum.auto()  # The op has no shape rule.
    INTEGERS = enum.auto()  # Indices, counts or divisors are computed from the data.
    NEEDS_SIZES = enum.auto()  # They follow from the input sizes, and are computed once those are given.
    DATA_SIZE = enum.auto()  # A size depends on the data.
    UNKNOWN_SIZE = enum.auto()  # A size or a rank has no formula.
    OTHER = enum.auto()


class Unchecked(NamedTuple):
    """One reason why sizes that break no rule are not certain to work.

    Attributes:
        gap: The kind of reason.
        node: The node that it concerns, if there is one.
        text: The reason as a sentence, which names the node.
    """

    gap: Gap
    node: Node | None
    text: str

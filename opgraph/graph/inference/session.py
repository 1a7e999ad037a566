"""What the shape rules of one inference share, and what they give."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import attrs

from opgraph.dims import Condition, Dim
from opgraph.dims.atoms import Origin, Symbol
from opgraph.dims.conditions import TRUE
from opgraph.dims.expr import ONE, ZERO
from opgraph.dims.facts import Facts
from opgraph.dims.magnitude import SizeLimits
from opgraph.errors import LimitError
from opgraph.graph.inference.limits import current_limits
from opgraph.graph.names import Namer
from opgraph.types import TensorType, ValueType

MAX_NESTING = 30


def check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise LimitError(f"subgraphs and functions are nested deeper than the limit of {MAX_NESTING}")


def depends_only_on_inputs(size: Dim | Condition) -> bool:
    """Whether it speaks only of the sizes that the inputs are declared with."""
    return all(symbol.origin is Origin.INPUT for symbol in size.variables)


class Strength(enum.Enum):
    """What follows when a requirement is broken."""

    ALWAYS = enum.auto()  # the node fails
    SPEC = enum.auto()  # the spec forbids it, but a runtime may find an answer
    MAYBE = enum.auto()  # the node may fail
    ASSUMED = enum.auto()  # the node may well run, but its formulas no longer hold; see `Inference.assumptions`


class Requirement(NamedTuple):
    """Something that a node needs in order to run."""

    condition: Condition
    reason: str
    strength: Strength = Strength.ALWAYS


class Doubt(NamedTuple):
    """A way for a node to fail that no condition on sizes captures.

    With a `subject`, the type of an input, all is well if its elements lie from `low` to `high`; with a `column`, those
    at that place of its last axis. A `divisor` must only not be 0.
    """

    reason: str
    subject: TensorType | None = None
    low: Dim = ZERO
    high: Dim = ZERO
    column: int | None = None
    divisor: bool = False
    strength: Strength = Strength.ALWAYS


class SubgraphSummary(NamedTuple):
    """What a node learns from a graph that it runs."""

    types: tuple[ValueType, ...]
    requirements: tuple[Requirement, ...]


class SubgraphRuns(NamedTuple):
    """How a node runs a subgraph: so many `times`, `when` that holds.

    `steps` has the sizes in it that start at one value, and grow by another with each run.
    """

    times: Dim = ONE
    when: Condition = TRUE
    steps: Mapping[Symbol, tuple[Dim, Dim]] = {}


class SubgraphInference(Protocol):
    """The inference of a graph that a node runs."""

    @property
    def graph(self) -> object: ...

    def outcome(self) -> SubgraphSummary: ...


class InferableGraph(Protocol):
    """A graph, as a shape rule sees it."""

    def _infer_inside(
        self, inputs: Sequence[ValueType], facts: Facts, session: Session, depth: int
    ) -> SubgraphInference: ...


class NodeResult(NamedTuple):
    """All that inference says of one node. `facts` hold once it has run."""

    types: tuple[ValueType, ...]
    facts: Facts
    requirements: tuple[Requirement, ...] = ()
    bodies: tuple[SubgraphInference, ...] = ()
    doubts: tuple[Doubt, ...] = ()
    is_disputed: bool = False
    runs: Mapping[object, SubgraphRuns] = {}  # by subgraph, where the rule has said

    @property
    def conditions(self) -> list[Condition]:
        """What the node needs in order to run."""
        return [each.condition for each in self.requirements if each.strength is not Strength.ASSUMED]


@attrs.define(eq=False)
class Session:
    """Belongs to one result and those of its subgraphs, so nothing in it outlives the model."""

    namer: Namer = attrs.Factory(Namer)
    symbols: Mapping[str, Symbol] = attrs.Factory(dict)  # those of the model's inputs
    trusts_hints: bool = True
    memo: dict[tuple[object, ...], NodeResult] = attrs.Factory(dict)
    limits: SizeLimits = attrs.Factory(current_limits)
    symbol_count: int = 0
    has_disputes: bool = False

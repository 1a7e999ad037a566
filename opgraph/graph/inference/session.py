"""The records that shape rules produce, and the `Session` that the rules of one inference share.

Inferring a node gives a `NodeResult`: the output types, the `Requirement`s that the node puts on the sizes, and its
`Doubt`s, which are ways to fail that no such requirement captures. These lie below `Op`, `Node` and `Graph` in the
order of imports, so a shape rule sees a subgraph only through the two protocols here.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping, Sequence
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
"""How deeply subgraphs, function calls and decompositions may be nested. It keeps Python's stack from overflowing."""


def check_nesting(depth: int) -> None:
    """Raise `LimitError` if a graph that lies within so many others is nested too deeply."""
    if depth > MAX_NESTING:
        raise LimitError(f"subgraphs and functions are nested deeper than the limit of {MAX_NESTING}")


def depends_only_on_inputs(size: Dim | Condition) -> bool:
    """Return whether every symbol in a dim or a condition is a named size of the model's inputs."""
    return all(symbol.origin is Origin.INPUT for symbol in size.variables)


class Strength(enum.Enum):
    """What follows when a requirement is broken."""

    ALWAYS = enum.auto()  # The node fails. Only such a requirement is a fact for the rules downstream.
    SPEC = enum.auto()  # The spec forbids it, but a runtime may find an answer.
    MAYBE = enum.auto()  # The node may fail.
    ASSUMED = enum.auto()  # The node may well run, but its formulas no longer hold; see `Inference.assumptions`.


class Requirement(NamedTuple):
    """A condition that a node puts on the sizes.

    Attributes:
        condition: What must hold.
        reason: What to tell the user if it does not.
        strength: What then becomes of the node.
    """

    condition: Condition
    reason: str
    strength: Strength = Strength.ALWAYS


class Doubt(NamedTuple):
    """A way for a node to fail that no condition on sizes captures, such as an index that may be out of range.

    While a doubt stands, `valid_sizes` does not say that the model runs. It can settle one that has a `subject`, by
    finding bounds for that input's elements or by computing them.

    Attributes:
        reason: What to tell the user.
        subject: The type of the integer input whose elements decide the matter, or None if there is no such input.
        low: The least element with which all is well.
        high: The greatest.
        column: If given, only the elements at this position of the subject's last axis matter.
        divisor: If true, all is well as long as no element is 0, and `low` and `high` are not used.
        strength: What becomes of the node if an element is not as it should be.
    """

    reason: str
    subject: TensorType | None = None
    low: Dim = ZERO
    high: Dim = ZERO
    column: int | None = None
    divisor: bool = False
    strength: Strength = Strength.ALWAYS


class SubgraphSummary(NamedTuple):
    """What a node learns from inferring a graph that it runs: the graph's output types, and what its nodes require."""

    types: tuple[ValueType, ...]
    requirements: tuple[Requirement, ...]


class SubgraphRuns(NamedTuple):
    """How often a node runs one of its subgraphs.

    Attributes:
        times: The number of runs, such as a Loop's trip count.
        when: The condition under which it runs at all, such as that of an If's branch.
        steps: For each symbol in the subgraph that grows steadily, its value in the first run and its step per run.
    """

    times: Dim = ONE
    when: Condition = TRUE
    steps: Mapping[Symbol, tuple[Dim, Dim]] = {}


class SubgraphInference(Protocol):
    """An `engine.Inference` of a graph that a node runs, as a shape rule sees it."""

    @property
    def graph(self) -> object: ...

    def summary(self) -> SubgraphSummary: ...


class InferableGraph(Protocol):
    """A `Graph`, as a shape rule sees it."""

    def _infer_inside(
        self, inputs: Sequence[ValueType], facts: Facts, session: Session, depth: int
    ) -> SubgraphInference: ...


class NodeResult(NamedTuple):
    """All that inference says of one node.

    A shape rule may put off a check that cannot affect any type, fact or error; see `context.defer_check`. The fields
    `stated_*` have only what the rule found at once. `requirements`, `bodies` and `doubts` make that check if there is
    one, and include what it finds.

    Attributes:
        types: The type of each output.
        facts: What holds of the sizes once the node has run: what it and all the nodes upstream of it require.
        stated_requirements: The conditions that the node adds to those upstream.
        stated_bodies: The inference of each subgraph, function body or decomposition that the shape rule inferred.
        stated_doubts: The ways in which the node may fail although its requirements hold.
        is_disputed: Whether runtimes and the spec disagree on the node, so that it must not be folded or rewritten.
        runs: How often the node runs each subgraph, where its rule has said so.
        deferred: Makes the check that the rule has put off, and returns what that alone finds. None if there is none.
    """

    types: tuple[ValueType, ...]
    facts: Facts
    stated_requirements: tuple[Requirement, ...] = ()
    stated_bodies: tuple[SubgraphInference, ...] = ()
    stated_doubts: tuple[Doubt, ...] = ()
    is_disputed: bool = False
    runs: Mapping[object, SubgraphRuns] = {}
    deferred: Callable[[], NodeResult] | None = None

    @property
    def requirements(self) -> tuple[Requirement, ...]:
        """All the conditions that the node adds to those upstream."""
        return self.stated_requirements + (self.deferred().requirements if self.deferred else ())

    @property
    def bodies(self) -> tuple[SubgraphInference, ...]:
        """The inference of each subgraph, function body or decomposition of the node."""
        return self.stated_bodies + (self.deferred().bodies if self.deferred else ())

    @property
    def doubts(self) -> tuple[Doubt, ...]:
        """All the ways in which the node may fail although its requirements hold."""
        return (self.deferred().doubts if self.deferred else ()) + self.stated_doubts

    @property
    def conditions(self) -> list[Condition]:
        """What the node needs in order to run. The limits that its formulas merely assume are left out."""
        return [item.condition for item in self.requirements if item.strength is not Strength.ASSUMED]


@attrs.define(eq=False)
class Session:
    """The state that one inference shares with those of its subgraphs. Nothing in it outlives the model.

    Attributes:
        namer: Gives unique names to the symbols that rules make.
        symbols: The symbols in the shapes of the model's inputs, by name.
        trusts_hints: Whether the shapes that the model file declares are used for the outputs of unknown ops.
        memo: The result for each op, set of facts, number of outputs and operand types that has been inferred.
        limits: How large the sizes that pass through 32-bit types are assumed to be.
        symbol_count: How many symbols the rules have made. A rule that adds to it gives a new result on each call.
        has_disputes: Whether any node so far is disputed.
        own_elements: The elements that are to be a symbol rather than a formula of other unknown elements, by the name
            of their tensor, then by their index and the number of elements. If the entry is True, the symbol must also
            be a new one. This is empty unless names are kept stable; see `stable_names`.
    """

    namer: Namer = attrs.Factory(Namer)
    symbols: Mapping[str, Symbol] = attrs.Factory(dict)
    trusts_hints: bool = True
    memo: dict[tuple[object, ...], NodeResult] = attrs.Factory(dict)
    limits: SizeLimits = attrs.Factory(current_limits)
    symbol_count: int = 0
    has_disputes: bool = False
    own_elements: Mapping[str, Mapping[tuple[int, int], bool]] = attrs.Factory(dict)

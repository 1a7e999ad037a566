"""Collects the states of a step: pairs of an input and an output that the caller feeds back."""

from collections.abc import Sequence

from opgraph.dims import Dim
from opgraph.graph import Value, parameter
from opgraph.types import ElementType


class States:
    """The states that have been made so far. Each is all zeros before the first step.

    Attributes:
        pairs: For each state's input, the value that the step gives back. It is None until `update` is called.
    """

    def __init__(self) -> None:
        self.pairs: dict[Value, Value | None] = {}

    def new(self, purpose: str, dtype: ElementType, dims: Sequence[Dim | int]) -> Value:
        """Return a new input that holds what `update` was given in the step before. `purpose` goes into its name."""
        state = parameter(purpose, dtype, list(dims))
        self.pairs[state] = None
        return state

    def update(self, state: Value, value: Value) -> None:
        """Set what a state will hold in the next step."""
        self.pairs[state] = value

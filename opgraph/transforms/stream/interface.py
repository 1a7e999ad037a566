"""Describes the inputs and outputs of a step, which is all that is needed to drive it."""

from fractions import Fraction
from typing import NamedTuple

import attrs

from opgraph.analysis import ValidSizes
from opgraph.dims import Dim
from opgraph.types import ValueType


class StreamedTensor(NamedTuple):
    """An input or output that runs along time. In step `k`, it holds the positions from `k*per_step - delay` on.

    Attributes:
        axis: The axis that holds time.
        per_step: The number of positions in each step.
        delay: How many positions it lags behind the input, counted in its own positions.
        length: The total number of real positions, as a formula of the recording's length.
        rate: The number of its positions for each position of the recording.
        range_output: For an output, the name of the `int32[2]` output that says where its real positions start and end
            in this step. If they end before `per_step`, there will be no more.
    """

    axis: int
    per_step: int
    delay: int
    length: Dim
    rate: Fraction
    range_output: str = ""


@attrs.frozen
class StreamInterface:
    """The inputs and outputs of a step, and how they relate to those of the original model."""

    symbol: str
    """The size along which the model streams: the length of the recording."""
    chunk: int
    """How much of it one step takes."""
    count_input: str
    """The `int32[1]` input that says how much of the chunk is real. Less than `chunk` ends the recording."""
    inputs: dict[str, StreamedTensor]
    """The inputs that run along time. Each other input of the original takes the same array in every step."""
    outputs: dict[str, StreamedTensor]
    """The outputs that run along time."""
    states: dict[str, str]
    """For the name of each state's input, the name of the output to feed back. A state starts as zeros."""
    types: dict[str, ValueType] = attrs.field(repr=False)
    """The type of each input and output of the step, including the states."""
    valid_sizes: ValidSizes = attrs.field(repr=False, eq=False)
    """The sizes that the original accepts."""
    original_inputs: tuple[str, ...] = attrs.field(repr=False)
    """The names of the original's inputs, with which the step's inputs start."""
    original_outputs: tuple[str, ...] = attrs.field(repr=False)
    """The names of the original's outputs, with which the step's outputs start."""
    default_shapes: dict[str, tuple[int, ...]] = attrs.field(repr=False)
    """The shape of the default of each input that may be left out."""

    @property
    def step_outputs(self) -> tuple[str, ...]:
        """The names of all the step's outputs, in order."""
        return (*self.original_outputs, *(x.range_output for x in self.outputs.values()), *self.states.values())

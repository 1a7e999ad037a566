"""Defines `Stream`, which describes a model that streams, and runs it."""

from typing import NamedTuple

import attrs

from opgraph.dims import Dim


class StreamedTensor(NamedTuple):
    """An input or output that runs along time.

    Attributes:
        axis: The axis that holds time.
        per_step: The number of positions in each step.
        delay: The number of positions at the start that belong to no recording.
        length: The number of real positions in all, as a formula of the recording's length.
    """

    axis: int
    per_step: int
    delay: int
    length: Dim


@attrs.frozen
class Stream:
    """What `make_streaming` did to a model.

    Attributes:
        symbol: The size along which the model streams. The step has an `int32[1]` input of this name, which says how
            much of the chunk is real. Less than `chunk` ends the recording.
        chunk: How much of it one step takes.
        inputs: The inputs that run along time.
        outputs: The outputs that run along time. For each, the step has a further output `NAME_range`, which holds the
            start and the end of its real positions in this step.
        states: The name of the output to feed back, for the name of each state's input.
    """

    symbol: str
    chunk: int
    inputs: dict[str, StreamedTensor]
    outputs: dict[str, StreamedTensor]
    states: dict[str, str]

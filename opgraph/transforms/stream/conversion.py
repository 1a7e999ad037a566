"""Runs the converter over a model at one chunk size, and finds the chunk sizes that fit."""

from collections.abc import Callable, Mapping
from typing import TypeVar

from opgraph import ops
from opgraph.dims import Dim
from opgraph.dims.expr import ONE, as_dim
from opgraph.errors import AdaptationError
from opgraph.graph import Node, Value, parameter
from opgraph.graph.adoption import copy_node
from opgraph.graph.node import parameter_op
from opgraph.transforms.batch.batch_dim import with_dim
from opgraph.transforms.common import refusal
from opgraph.transforms.stream.builder import Builder
from opgraph.transforms.stream.converter import Converter
from opgraph.transforms.stream.source import Source
from opgraph.transforms.stream.streamed import Streamed
from opgraph.transforms.stream.timeline import ChunkDoesNotFit, Timeline
from opgraph.types import TensorType
from opgraph.types.value_types import dims_in

MAX_CHUNK = 2**20
"""The greatest chunk. Questions about lengths are settled by trying every length up to a few chunks."""

_Result = TypeVar("_Result")


class Conversion:
    """The nodes of a step, which belong to no graph yet. At first there are only its inputs.

    Args:
        source: The model.
        chunk: How much of the recording one step takes.
        histories: As for `Builder`.

    Attributes:
        real_count: The input that says how much of the chunk is real.
        inputs: What each input of the model has become.
        state_owners: For each state, the node of the model that first needed it. The counters have none.
    """

    def __init__(self, source: Source, chunk: int, histories: Mapping[int, int]) -> None:
        self.source = source
        self.timeline = Timeline(source.symbol, chunk, source.facts)
        self.real_count = parameter(source.symbol.name, "int32", [1])
        self.builder = Builder(self.timeline, self.real_count, histories)
        self.inputs = {value: self._convert_input(value) for value in source.graph.inputs}
        self.converter = Converter(self.builder, self.inputs)
        self.state_owners: dict[Value, Node | None] = dict.fromkeys(self.builder.states.pairs)

    def run(self) -> list[Streamed | Value]:
        """Convert all nodes and return the outputs, or raise an `AdaptationError` or `ChunkDoesNotFit`."""
        for node in self.source.graph.nodes:
            self.convert_node(node)
        outputs = list(map(self.output, self.source.graph.outputs))
        if not any(isinstance(x, Streamed) for x in outputs):
            raise AdaptationError(f"no output runs along {self.source.symbol.name}, so there is nothing to stream")
        return outputs

    def convert_node(self, node: Node) -> None:
        """Convert one node, whose operands have been converted."""
        if not node.op.is_a(ops.Parameter):
            self.converter.run([node])
            self._claim_states(node)

    def output(self, old: Value) -> Streamed | Value:
        """Return a converted value in a form that a caller can join from step to step."""
        x = self.converter.output(old)
        self._claim_states(old.node)
        if not isinstance(x, Streamed) or x.has_own_axis:
            return x
        inner = x.inner.value
        if x.outer != 1 or inner is None:
            layout = f"[{', '.join(str(size) for size in (x.outer, x.length, x.inner) if size != 1)}]"
            reason = f"axis {x.axis} of the output {old.name!r} merges {layout}, so its chunks could not be joined"
            raise refusal(old.node, reason)
        return x._replace(per_step=x.per_step * inner, delay=x.delay * inner, length=x.length * inner, inner=ONE)

    def as_chunk(self, value: Value, whole: TensorType) -> Streamed:
        """Declare a new parameter as one chunk of a tensor that runs along time."""
        name = self.source.symbol.name
        timed = [axis for axis, dim in enumerate(whole.dims) if self.timeline.depends_on_time(dim)]
        if len(timed) != 1:
            raise AdaptationError(f"it has {name} on {len(timed)} axes of {whole.shape}, and only one can stream")
        length: Dim = whole.dims[timed[0]]
        per_step = self.timeline.per_step(length)
        value.node.op = ops.Parameter(type=whole.like(with_dim(whole.dims, timed[0], as_dim(per_step))))
        # An input of length T - 3 has only 5 positions by the time that T has reached 8, so it lags behind by 3.
        return Streamed(value, timed[0], per_step, max(self.timeline.least_delay(length), 0), length)

    def _convert_input(self, value: Value) -> Streamed | Value:
        copy, declared = copy_node(value.node, []).outputs[0], value.local_type
        if not any(map(self.timeline.depends_on_time, dims_in(declared))):
            return copy
        try:
            if not isinstance(declared, TensorType):
                raise AdaptationError(f"only a tensor can stream, found a {parameter_op(value).type}")
            return self.as_chunk(copy, declared.like(declared.dims))
        except AdaptationError as error:
            raise error.add_location(f"input {value.name!r}") from None

    def _claim_states(self, node: Node) -> None:
        """Record a node as the owner of the states that have been made since the last call."""
        for state in reversed(self.builder.states.pairs):
            if state in self.state_owners:
                break
            self.state_owners[state] = node


def at_fitting_chunk(attempt: Callable[[int], _Result], chunk: int = 1) -> _Result:
    """Call a function with ever greater multiples of a chunk, until it no longer raises `ChunkDoesNotFit`."""
    while chunk <= MAX_CHUNK:
        try:
            return attempt(chunk)
        except ChunkDoesNotFit as misfit:
            chunk *= max(misfit.factor, 2)
    raise AdaptationError(f"the model's strides need a chunk of more than {MAX_CHUNK:,} positions")


def least_chunk(source: Source) -> int:
    """Return the least chunk that fits, or raise an `AdaptationError` if the model cannot stream at all."""

    def attempt(chunk: int) -> int:
        Conversion(source, chunk, {}).run()
        return chunk

    return at_fitting_chunk(attempt)

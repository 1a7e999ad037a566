"""Defines `make_streaming`, which runs the stages that turn a model into one step of a stream.

All work is done on a copy, so that a failure leaves the caller's graph as it was.
"""

from collections.abc import Mapping
from typing import NamedTuple

from opgraph import ops
from opgraph.dims.expr import as_dim
from opgraph.dims.keys import SymbolLike, symbol_name
from opgraph.errors import AdaptationError
from opgraph.graph import Graph, Value, parameter
from opgraph.graph.adoption import copy_node
from opgraph.graph.argument_checks import check_graph
from opgraph.graph.editing.interface import input_symbols
from opgraph.graph.graph import replace_contents
from opgraph.graph.inference.cache import refinement_of
from opgraph.passes import simplify
from opgraph.transforms.batch.batch_dim import with_dim
from opgraph.transforms.common import FUSION_PASSES, assemble_model, check_stateless, working_copy
from opgraph.transforms.stream.builder import Builder
from opgraph.transforms.stream.clock import divide_up
from opgraph.transforms.stream.converter import Converter
from opgraph.transforms.stream.report import Stream, StreamedTensor
from opgraph.transforms.stream.streamed import Streamed
from opgraph.transforms.stream.timeline import ChunkDoesNotFit, Timeline


class _Conversion(NamedTuple):
    """The nodes of a step, which belong to no graph yet."""

    builder: Builder
    real_count: Value
    inputs: list[Streamed | Value]
    outputs: list[Streamed | Value]


def make_streaming(graph: Graph, symbol: SymbolLike, chunk: int) -> Stream:
    """Turn a model into one step of a stream, in place."""
    check_graph(graph, "og.make_streaming(GRAPH, symbol, chunk)")
    check_stateless(graph)
    source, name = working_copy(graph), symbol_name(symbol)
    simplify(source, skip=FUSION_PASSES)
    timeline = Timeline(input_symbols(source)[name], chunk, refinement_of(source).facts)
    try:
        histories = _convert(source, timeline, {}).builder.histories
    except ChunkDoesNotFit:
        raise AdaptationError(f"a chunk of {chunk} does not fit the model's strides") from None
    builder, real_count, inputs, outputs = _convert(source, timeline, histories)

    streamed = {old.name: x for old, x in zip(source.outputs, outputs) if isinstance(x, Streamed)}
    extra_outputs = {f"{key}_range": builder.clock.real_range(x.newest, x.length) for key, x in streamed.items()}
    flush = max(divide_up(x.delay + timeline.overhang(x.length), x.per_step) + 1 for x in streamed.values())
    builder.clock.finish(flush)
    for state, value in builder.states.pairs.items():
        assert value is not None
        extra_outputs[f"next_{state.name}"] = value

    new_inputs = [*map(_value_of, inputs), real_count, *builder.states.pairs]
    result = assemble_model(source, new_inputs, list(map(_value_of, outputs)), (), extra_outputs)
    replace_contents(graph, result)
    graph.functions = {}
    return Stream(
        name,
        chunk,
        {old.name: _describe(x) for old, x in zip(source.inputs, inputs) if isinstance(x, Streamed)},
        {key: _describe(x) for key, x in streamed.items()},
        {state.name: f"next_{state.name}" for state in builder.states.pairs},
    )


def _convert(source: Graph, timeline: Timeline, histories: Mapping[int, int]) -> _Conversion:
    real_count = parameter(timeline.symbol.name, "int32", [1])
    builder = Builder(timeline, real_count, histories)
    inputs = {value: _chunk_input(value, timeline) for value in source.inputs}
    converter = Converter(builder, inputs)
    converter.run(source.nodes)
    return _Conversion(builder, real_count, list(inputs.values()), list(map(converter.output, source.outputs)))


def _chunk_input(value: Value, timeline: Timeline) -> Streamed | Value:
    """Return a copy of an input, which takes one chunk if it runs along time."""
    copy, dims = copy_node(value.node, []).outputs[0], value.tensor_type.dims
    timed = [axis for axis, dim in enumerate(dims) if timeline.depends_on_time(dim)]
    if not timed:
        return copy
    (axis,) = timed
    per_step = timeline.per_step(dims[axis])
    copy.node.op = ops.Parameter(type=value.tensor_type.like(with_dim(dims, axis, as_dim(per_step))))
    return Streamed(copy, axis, per_step, 0, dims[axis])


def _value_of(x: Streamed | Value) -> Value:
    return x.value if isinstance(x, Streamed) else x


def _describe(x: Streamed) -> StreamedTensor:
    return StreamedTensor(x.axis, x.per_step, x.delay, x.length)

"""Defines `make_streaming`, which runs the stages that turn a model into one step of a stream.

All work is done on a copy, so that a failure leaves the caller's graph as it was.
"""

from fractions import Fraction

from opgraph.analysis import Cost
from opgraph.analysis.costs.counting import value_bytes
from opgraph.arguments import check_int
from opgraph.dims.keys import SymbolLike, symbol_name
from opgraph.errors import AdaptationError, UsageError
from opgraph.graph import Graph, Value
from opgraph.graph.argument_checks import check_graph
from opgraph.graph.graph import replace_contents
from opgraph.graph.node import parameter_op
from opgraph.transforms.common import check_stateless
from opgraph.transforms.stream.assembly import Step, assemble_step
from opgraph.transforms.stream.conversion import MAX_CHUNK, Conversion, least_chunk
from opgraph.transforms.stream.interface import StreamedTensor
from opgraph.transforms.stream.parts import with_largest_part
from opgraph.transforms.stream.report import Stream, record_in_metadata
from opgraph.transforms.stream.source import Source, prepare_source, tied_symbols
from opgraph.transforms.stream.streamed import Streamed
from opgraph.transforms.stream.timeline import ChunkDoesNotFit
from opgraph.types.value_types import with_plain_dims, without_elements
from opgraph.wording import join_words


def make_streaming(graph: Graph, symbol: SymbolLike, chunk: int) -> Stream:
    """Turn a model of whole recordings into one step of a stream, in place.

    The step takes a chunk of each input that runs along time, the number of its positions that are real, and its
    states, which start as zeros. It gives a chunk of each output, the range of its real positions, and the next states.
    The real positions of all steps, joined, equal the original's output. The model is also simplified, without fusions.

    Args:
        graph: The model.
        symbol: The size that stands for time, such as `"T"`. All other symbols stay, unless they must follow from it.
        chunk: How much of that size one step takes.

    Returns:
        A report with the delay, the states and the cost of a step, which can also run the stream.

    Raises:
        AdaptationError: A node needs the whole input, and the error names the largest part that could stream. Or the
            chunk does not fit the model's strides, and the error names the nearest that do.
        ShapeError: The model runs at no sizes.
        UsageError: The model has no such symbol, or the chunk is out of range. After any error, the graph is as it was.

    Example:
        >>> x = og.parameter("x", "float32", [1, 1, "T"])
        >>> graph = og.Graph([x], [ops.MaxPool(kernel=[3], pads_begin=[1], pads_end=[1])(x)])
        >>> stream = og.make_streaming(graph, "T", 2)
        >>> stream.delay
        1
        >>> stream.run(lambda feeds: og.evaluate(graph, feeds), {"x": [[[5.0, 1.0, 2.0, 3.0, 1.0]]]})
        [array([[[5., 5., 3., 3., 3.]]], dtype=float32)]
    """
    check_graph(graph, "og.make_streaming(GRAPH, symbol, chunk)")
    name, chunk = symbol_name(symbol), check_int(chunk, "chunk", "og.make_streaming(graph, 'T', 8)")
    if not 1 <= chunk <= MAX_CHUNK:
        raise UsageError(f"the chunk must be from 1 to {MAX_CHUNK:,}, found {chunk}")
    check_stateless(graph)
    source = prepare_source(graph, name)
    try:
        step, stream = _build_step(source, chunk)
    except AdaptationError as error:
        for other, equation in tied_symbols(source.valid, name):
            advice = f"if {other} runs along time too, stream along it, or give it a formula with `assume` or --set"
            error.add_note(f"The model needs {equation}; {advice}.")
        raise with_largest_part(error, graph, source) from None
    replace_contents(graph, step)
    graph.functions = {}
    record_in_metadata(graph, stream)
    return stream


def _build_step(source: Source, chunk: int) -> tuple[Graph, Stream]:
    """Convert the model twice: first to learn how much of each tensor must be kept, and then to keep that much."""
    try:
        draft = Conversion(source, chunk, {})
        draft.run()
    except ChunkDoesNotFit:
        raise _chunk_error(source, chunk) from None
    conversion = Conversion(source, chunk, draft.builder.histories)
    outputs = conversion.run()
    step = assemble_step(conversion, outputs)
    return step.graph, _describe(conversion, outputs, step)


def _chunk_error(source: Source, chunk: int) -> AdaptationError:
    """Return the error for a chunk that does not fit. If no chunk would help, the reason for that is raised instead."""
    least = least_chunk(source)
    below = chunk // least * least
    nearest = [str(size) for size in (below, below + least) if 0 < size <= MAX_CHUNK]
    advice = f"the nearest that {'do are' if len(nearest) > 1 else 'does is'} {join_words(nearest)}"
    return AdaptationError(
        f"a chunk of {source.symbol.name}={chunk} does not fit the model's strides, which need a multiple of {least}; "
        + advice
    )


def _describe(conversion: Conversion, outputs: list[Streamed | Value], step: Step) -> Stream:
    source, chunk = conversion.source, conversion.timeline.chunk
    defaults = {value.name: parameter_op(value).default for value in step.graph.inputs}
    types = {value.name: without_elements(with_plain_dims(value.type)) for value in step.graph.outputs}
    types |= {value.name: parameter_op(value).type for value in step.graph.inputs}
    cost = Cost(step.graph)
    typical = cost.valid_sizes.typical() or {}
    state_sizes = [value_bytes(value) for value in step.graph.inputs if value.name in step.states]
    return Stream(
        symbol=source.symbol.name,
        chunk=chunk,
        count_input=step.count_input,
        inputs={
            old.name: _streamed_tensor(x, chunk) for old, x in conversion.inputs.items() if isinstance(x, Streamed)
        },
        outputs={
            old.name: _streamed_tensor(x, chunk, step.ranges[old.name])
            for old, x in zip(source.graph.outputs, outputs)
            if isinstance(x, Streamed)
        },
        states=step.states,
        types=types,
        valid_sizes=source.valid,
        original_inputs=tuple(value.name for value in source.graph.inputs),
        original_outputs=tuple(value.name for value in source.graph.outputs),
        default_shapes={name: default.shape for name, default in defaults.items() if default is not None},
        replaced=source.replaced,
        sizes=typical,
        state_bytes=sum(size.evaluate(typical) or 0 for size in state_sizes if size is not None),
        macs=cost.at(typical, check=False)["macs"] or 0,
    )


def _streamed_tensor(x: Streamed, chunk: int, range_output: str = "") -> StreamedTensor:
    return StreamedTensor(x.axis, x.per_step, x.delay, x.length, Fraction(x.per_step, chunk), range_output)

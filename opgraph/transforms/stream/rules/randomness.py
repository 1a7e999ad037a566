"""Keeps the distribution of a model's results if it draws random numbers.

Noise along time, such as a vocoder's, is drawn a chunk at a time. Its positions are independent, so a stream differs
from a whole run no more than two whole runs do. With a seed that is not so: it asks for particular numbers, and some
runtimes would repeat them in every step. Numbers that do not run along time are drawn once, and kept in a state.
"""

from opgraph.graph import Node, Value
from opgraph.transforms.stream.builder import Builder
from opgraph.transforms.stream.clock import Span
from opgraph.transforms.stream.pointwise import is_random, real_dims
from opgraph.transforms.stream.rules.scans import reset_until_start
from opgraph.transforms.stream.streamed import CannotStream


def check_not_seeded(node: Node) -> None:
    """Raise `CannotStream` if a node that runs along time draws from a seed."""
    if getattr(node.op, "seed", None) is not None and is_random(node):
        raise CannotStream("it has a seed, and the numbers that this gives a whole run cannot be drawn in chunks")


def drawn_once(builder: Builder, draw: Value) -> Value:
    """Return a value that holds in every step what `draw` held in the first."""
    state = builder.states.new("drawn", draw.dtype, real_dims(builder, draw))
    kept = reset_until_start(builder, Span(1, 0, 1), state, draw)
    builder.states.update(state, kept)
    return kept

"""Gives the output caches of a decoder the shapes of its input caches, so that they can be fed straight back.

An output cache is longer than the input cache by the new tokens, so it is cut off at the input's capacity. The model
stays exact past that point, but the cache then lacks the last tokens. That limit is therefore part of the report.
"""

import re
from collections.abc import Mapping

import numpy as np

from opgraph.arguments import check_kind
from opgraph.errors import UsageError, unknown_name_error
from opgraph.graph import Graph, constant
from opgraph.transforms.static.builder import Builder
from opgraph.transforms.static.padded import Extent, Padded

_CALL = "og.make_static(graph, sizes, cache={'past.*': 'present.*'})"


def match_caches(graph: Graph, patterns: Mapping[str, str] | None) -> dict[str, str]:
    """Return the name of the output that goes with each input cache.

    In a pattern, `*` stands for any text and `?` for one character. The wildcards of the output's pattern take the text
    that those of the input's have matched, in order.
    """
    if patterns is None:
        return {}
    check_kind(patterns, Mapping, "cache", "a dict from the names of inputs to those of outputs", _CALL)
    inputs, outputs = [value.name for value in graph.inputs], [value.name for value in graph.outputs]
    pairs: dict[str, str] = {}
    for input_pattern, output_pattern in patterns.items():
        for pattern in input_pattern, output_pattern:
            check_kind(pattern, str, "each name in cache", "text", _CALL)
        try:
            for name, output in _expand(input_pattern, output_pattern, inputs).items():
                if output not in outputs:
                    raise unknown_name_error("output", output, outputs)
                if pairs.setdefault(name, output) != output:
                    raise UsageError(f"input {name!r} goes with the output {pairs[name]!r} already")
        except UsageError as error:
            raise error.add_location(f"cache {input_pattern}={output_pattern}") from None
    return pairs


def _expand(input_pattern: str, output_pattern: str, inputs: list[str]) -> dict[str, str]:
    """Return the inputs that match a pattern, each with the name that the other pattern then gives its output."""
    if input_pattern in inputs:  # The name itself may contain a wildcard's character.
        return {input_pattern: output_pattern}
    input_pieces, output_pieces = (re.split(r"(\*+|\?)", pattern) for pattern in (input_pattern, output_pattern))
    if len(input_pieces) != len(output_pieces):
        raise UsageError("both sides must have the same number of wildcards")
    # The pieces alternate between plain text and wildcards.
    groups = ["(.)" if wildcard == "?" else "(.*)" for wildcard in input_pieces[1::2]]
    regex = re.compile(_interleave(list(map(re.escape, input_pieces[::2])), groups), re.DOTALL)
    matches = filter(None, map(regex.fullmatch, inputs))
    pairs = {match[0]: _interleave(output_pieces[::2], list(match.groups())) for match in matches}
    if not pairs:
        raise unknown_name_error("input", input_pattern, inputs)
    return pairs


def _interleave(texts: list[str], between: list[str]) -> str:
    return "".join(text + filler for text, filler in zip(texts, [*between, ""]))


def fit_to_input(builder: Builder, output: Padded, target: Padded) -> Padded:
    """Return an output cache with the stored shape of its input, or raise a `UsageError` if it cannot be fed back."""
    if output.value.dtype != target.value.dtype or output.rank != target.rank:
        found = f"{output.value.dtype}{list(output.dims)}"
        raise UsageError(f"the output is {found}, but the input is {target.value.dtype}{list(target.dims)}")
    for axis, (size, input_size, capacity) in enumerate(zip(output.dims, target.dims, target.shape)):
        if axis not in target.padded_axes and not builder.sizes.are_equal(size, capacity):
            advice = "a length that grows needs bounds, not a number"
            raise UsageError(f"axis {axis} is {size} in the output, but always {input_size} in the input; {advice}")
        if not builder.sizes.is_at_least(capacity, size) and builder.sizes.is_at_least(size, capacity + 1):
            raise UsageError(f"axis {axis} of the output is {size}, which never fits the input's {capacity}")

    layout = tuple((Extent(size, capacity),) for size, capacity in zip(output.dims, target.shape))
    if 0 in output.shape:  # There is no element to repeat as padding.
        return Padded(constant(np.zeros(target.shape, output.value.dtype.numpy)), layout)
    for axis, axis_layout in enumerate(layout):
        output = builder.relayout(output, axis, axis_layout)
    return output

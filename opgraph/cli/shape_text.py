"""Writes shapes for people to read: in their short forms, with a legend, and wrapped between the dims."""

import re
from collections.abc import Iterable, Iterator

from opgraph.analysis.short_forms import ShortForms
from opgraph.cli.output import SCREEN_WIDTH, clip_line, print_lines, print_table, wrap_pieces
from opgraph.graph import Graph
from opgraph.graph.printer import printable
from opgraph.types import ValueType
from opgraph.types.value_types import dims_in, inner_tensor_type


def legend(types: Iterable[ValueType]) -> list[str]:
    """Return a sentence for each notation in these types that someone who knows ONNX would not know."""
    sentences: dict[str, str] = {}
    for value_type in dict.fromkeys(types):
        tensor_type = inner_tensor_type(value_type)
        if tensor_type.dtype == "dynamic":
            sentences["dtype"] = "The type 'dynamic' means that the element type is unknown."
        if tensor_type.known_dims is None:
            sentences["rank"] = "[...] means that even the number of axes is unknown."
        for dim in dims_in(value_type):
            if dim.is_known:
                if dim.is_clamped and "broadcast(" in str(dim):
                    sentences["broadcast"] = "broadcast(a, b) is a, or b if a is 1."
            elif str(dim)[-1].isdigit():  # An upper bound that comes from an integer type is not shown.
                sentences.setdefault("range", f"{dim} is an unknown size from {max(dim.lower, 0)} to {dim.upper}.")
            elif dim.lower > 0:
                sentences.setdefault("least", f"{dim} is an unknown size of at least {dim.lower}.")
            else:
                sentences["unknown"] = "? is an unknown size. Two of them need not be equal."
    return list(sentences.values())


def notes_on_shapes(types: Iterable[ValueType], short_forms: ShortForms, exact_in: str) -> list[str]:
    """Return the lines to print below some shortened types. `exact_in` is the option that gives their exact forms."""
    proviso = short_forms.proviso()
    lines = [f"These shapes hold when {proviso}; {exact_in} has them for all valid sizes."] if proviso else []
    return lines + legend(types)


def print_interface(graph: Graph) -> None:
    """Print a table of a graph's required inputs and its outputs, with their types."""
    short_forms = ShortForms(graph)
    rows = [("input", value.name, value.type) for value in graph.required_inputs]
    rows += [("output", value.name, short_forms.shorten(value.type)) for value in graph.outputs]
    print_table(["", "tensor", "type"], rows)
    print_lines(*notes_on_shapes([value_type for *_, value_type in rows], short_forms, "--json"))


def wrap_type(value_type: ValueType, prefix: str, max_lines: int) -> list[str]:
    """Return a type after `prefix`, wrapped between its dims, or between the terms of a dim that no line can hold."""
    hanging = " " * (len(prefix) + 2)
    pieces: list[str] = []
    for dim_text in _split_outside_parentheses(printable(str(value_type)), r"(?<=,) "):
        is_short = len(hanging) + len(dim_text) <= SCREEN_WIDTH
        pieces += [dim_text] if is_short else _split_outside_parentheses(dim_text, r" (?=[-+] )")
    lines = wrap_pieces(pieces, prefix, hanging)
    if len(lines) > max_lines:
        lines[max_lines - 1 :] = [f"{lines[max_lines - 1]} ..."]
    return list(map(clip_line, lines))


def _split_outside_parentheses(text: str, separator: str) -> Iterator[str]:
    """Split a text at the matches of a regular expression, except for those in parentheses."""
    start = depth = 0
    for match in re.finditer(rf"[()]|{separator}", text):
        depth += (match[0] == "(") - (match[0] == ")")
        if depth == 0 and match[0] not in "()":
            yield text[start : match.start()]
            start = match.end()
    yield text[start:]

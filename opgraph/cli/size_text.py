"""Words the rules on the input sizes, and the names of those sizes, for the screens of several commands."""

import re

from opgraph.analysis import SizeRule
from opgraph.cli.output import wrap_text
from opgraph.dims import interval
from opgraph.graph import Graph
from opgraph.graph.editing.interface import name_anonymous_dim
from opgraph.graph.node import parameter_op
from opgraph.types.value_types import dims_in


def format_rule(rule: SizeRule, exact: bool = False) -> str:
    """Return a rule's plain form, or its exact one, with two bounds written as one range such as `1 <= L <= 512`."""
    text = rule.text if exact else rule.plain
    if len(rule.symbols) != 1:
        return text
    name = re.escape(rule.symbols[0])
    return re.sub(rf"({name} <= [^,;]+), {name} >= (\d+)", r"\2 <= \1", text)


def axis_name_lines(graph: Graph, indent: str = "") -> list[str]:
    """Return the lines that explain names like `audio_1`, which the axes get that have no name in the file."""
    meanings = [
        f"{dim} is axis {axis} of {value.name!r}"
        for value in graph.required_inputs
        for axis, dim in enumerate(dims_in(parameter_op(value).type))
        if dim.symbols and dim.symbols == name_anonymous_dim(value.name, axis, interval(), set()).symbols
    ]
    return wrap_text(f"Here {', '.join(meanings)}.", indent, max_lines=3) if meanings else []

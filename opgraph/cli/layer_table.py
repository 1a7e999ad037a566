"""Shows the result of `diff --layers` on one screen: a table of errors along the graph, and where they jump."""

import math

import attrs

from opgraph.cli.output import SCREEN_WIDTH, format_bar, print_lines, print_table, wrap_text
from opgraph.comparison import Layer, Layers
from opgraph.graph.printer import printable
from opgraph.wording import pluralize

_MAX_ROWS = 24
_MAX_JUMPS = 5
_MAX_CREATORS = 3
_MAX_OUTPUTS = 3
_NAME_WIDTH = 42
_OP_WIDTH = 18
_BAR_DECADES = 5  # A bar has a logarithmic scale, from an error of 1e-5 to one of 1.


def print_layers(layers: Layers) -> None:
    """Print the table, then a sentence for each of the greatest jumps, or else for the nodes that create most."""
    all_jumps = layers.jumps
    jumps = all_jumps[:_MAX_JUMPS]
    by_created = sorted((layer for layer in layers if layer.created), key=lambda layer: -(layer.created or 0))
    creators = by_created[:_MAX_CREATORS]
    outputs = sorted((layer for layer in layers if layer.is_output), key=lambda layer: -layer.error)[:_MAX_OUTPUTS]
    number_of = {layer.tensor: number for number, layer in enumerate(layers, start=1)}
    shown = _choose_rows(layers, {layer.tensor for layer in (*jumps, *creators, *outputs)})

    heading = f"The relative RMS error of the {pluralize(len(layers), 'tensor')} that both models have{layers.where}"
    selection = "" if len(shown) == len(layers) else f" {len(shown)} tensors are shown; --json lists all."
    print_lines("", *wrap_text(f"{heading}.", max_lines=2))
    print_lines(f"A node inherits error from its inputs, and creates more by itself.{selection}")
    marked = {layer.tensor for layer in all_jumps}
    rows = [_table_row(number_of[layer.tensor], layer, layer.tensor in marked) for layer in shown]
    headers = ["#", "tensor", "op", "type", "inherited", "created", "error", ""]
    print_table(headers, rows, right_aligned=["#", "inherited", "created", "error"])
    print_lines("")

    if jumps:
        count = f" The greatest {len(jumps)} of {len(all_jumps)} jumps:" if len(all_jumps) > len(jumps) else ""
        print_lines(f"The error jumps at the rows with a *.{count}")
        for layer in sorted(jumps, key=lambda layer: number_of[layer.tensor]):
            print_lines(*wrap_text(f"#{number_of[layer.tensor]} {_describe_jump(layer)}", "  ", max_lines=2))
    elif any(layer.error for layer in layers):
        print_lines("The error does not jump at any node.")
    if creators:
        listed = ", ".join(f"#{number_of[x.tensor]} {x.op} ({_format_error(x.created)})" for x in creators)
        print_lines(*wrap_text(f"The most error is created by {listed}.", max_lines=2))
    if layers.failure:
        print_lines(*wrap_text(f"The table ends where the second model fails: {layers.failure}", max_lines=2))


def _choose_rows(layers: Layers, required: set[str]) -> list[Layer]:
    """Return the required tensors, and the one with the greatest error in each of some equal stretches of the graph."""
    if len(layers) <= _MAX_ROWS:
        return list(layers)
    chosen = set(required)
    stretches = _MAX_ROWS - len(required)
    for index in range(stretches):
        stretch = layers.tensors[index * len(layers) // stretches : (index + 1) * len(layers) // stretches]
        chosen.add(max(stretch, key=lambda layer: (layer.error, not layer.is_discrete)).tensor)
    return [layer for layer in layers if layer.tensor in chosen]


def _table_row(number: int, layer: Layer, is_jump: bool) -> list[object]:
    bar = format_bar(max(0, 1 + math.log10(layer.error) / _BAR_DECADES)) if layer.error else ""
    errors = map(_format_error, (layer.inherited, layer.created, layer.error))
    name, op = _shorten(layer.tensor, _NAME_WIDTH), _shorten(layer.op, _OP_WIDTH)
    return [f"*{number}" if is_jump else number, name, op, layer.dtype, *errors, bar[::2]]


def _describe_jump(layer: Layer) -> str:
    """Return a sentence that says whether a node creates its error or magnifies that of its inputs."""
    subject = f"{layer.op} {_shorten(layer.tensor, SCREEN_WIDTH - 30)!r}"
    before, after = _format_error(layer.input_error), _format_error(layer.error)
    if layer.created is None:
        text = f"{subject} has {_an_error_of(layer.error)}"
    elif layer.creates_error:
        text = f"{subject} creates {_an_error_of(layer.created)}"
    elif layer.input_error and (layer.is_discrete or layer.error == math.inf):
        text = f"{subject} is changed by the error of {before} in its inputs"
    elif layer.input_error:
        text = f"{subject} magnifies the error of its inputs from {before} to {after}"
    else:
        text = f"{subject} inherits {_an_error_of(layer.error)} from the fill value of a mask"
    return f"{text}: {layer.note}." if layer.note else f"{text}."


def _an_error_of(error: float) -> str:
    return "an infinite error" if error == math.inf else f"an error of {_format_error(error)}"


def _format_error(error: float | None) -> str:
    if error is None:
        return "?"
    return f"{error:.1e}" if 0 < error < math.inf else f"{error:g}"


def _shorten(name: str, width: int) -> str:
    """Cut off the start of a long name, since names of one model differ most at their ends."""
    name = printable(name)
    return name if len(name) <= width else f"...{name[3 - width :]}"


def layers_json(layers: Layers) -> dict[str, object]:
    """Return the JSON form. JSON has no infinity, so an infinite error is the string "inf"; an unknown one is null."""
    tensors = []
    for layer in layers:
        fields = attrs.asdict(layer)
        tensors.append({key: "inf" if value == math.inf else value for key, value in fields.items()})
    jumps = [layer.tensor for layer in layers.jumps]
    return {"where": layers.where.strip(), "tensors": tensors, "jumps": jumps, "failure": layers.failure}

"""Words receptive fields for `opgraph field`: a sentence for each axis, and then what its terms mean."""

import itertools
import shlex
from collections.abc import Collection, Iterator, Sequence

from opgraph.analysis.receptive_fields.axis_field import AxisField, FieldPart
from opgraph.analysis.receptive_fields.data_sizes import branch_advice
from opgraph.analysis.receptive_fields.field import ReceptiveField
from opgraph.graph import Node
from opgraph.wording import format_sizes, join_first, pluralize

_MAX_NAMES = 4
_WINDOW_TERMS = ["size, stride, offset  Position i reads at most `size` inputs, none before offset + i*stride."]
_TILE_TERMS = [
    "halo                  How far it reads beyond its own `stride` inputs: the margin that a tile needs.",
    "grid                  Shifting the input by a multiple of this only shifts the result, so tiles start there.",
]
_WIDE_HALO = (
    "The two halos add up to `size` or more since the window lies further back at some positions than at others."
)


def report_lines(field: ReceptiveField) -> list[str]:
    """Return the lines that describe the field along every axis of a tensor."""
    lines = [f"What each position of the tensor {field.tensor!r} {list(field.shape)} reads of the inputs"]
    if field.sizes:
        lines.append(f"  at {format_sizes(field.sizes)} (--set chooses other sizes)")
    lines.append("")
    if not field.shape:
        lines.append("It is a scalar, and so has no axis to describe.")
    is_sequence = len({x.axis for x in field.axes if is_spatial(x)}) == 1
    narrowed = {x.input for x in field.axes if is_spatial(x) or x.parts}
    sentences = [
        list(_axis_lines([x for x in field.axes if x.axis == axis], length, is_sequence, narrowed))
        for axis, length in enumerate(field.shape)
    ]
    for text, group in itertools.groupby(range(len(sentences)), key=sentences.__getitem__):
        axes = list(map(str, group))
        label = f"{'axis' if len(axes) == 1 else 'each of axes'} {', '.join(axes)}:"
        lines += _labelled(label, text or ["does not depend on the elements of any input"])

    leaves = [leaf for x in field.axes for leaf in ([y for part in x.parts for y in part.axes] or [x])]
    windows = [x for x in leaves if is_spatial(x)]
    advice = list(dict.fromkeys(_advice(leaves, has_window=bool(windows))))
    terms = [*_WINDOW_TERMS] if windows else []
    if any(x.halo is not None for x in windows):
        terms += _TILE_TERMS
    if any(x.halo and x.size and min(x.halo) > 0 and sum(x.halo) >= x.size for x in windows):
        terms.append(_WIDE_HALO)
    for paragraph in terms, advice:
        if paragraph:
            lines += ["", *paragraph]
    return lines


def is_spatial(field: AxisField) -> bool:
    """Return whether the field along an axis is bounded and, unlike on a batch axis, not just one to one."""
    return field.size is not None and (field.size != 1 or field.stride != 1 or field.offset != 0)


def _labelled(label: str, lines: Sequence[str]) -> list[str]:
    """Put a label before the first of some lines, and indent the others as far."""
    return [f"{label} {lines[0]}", *(" " * (len(label) + 1) + line for line in lines[1:])]


def _axis_lines(
    fields: Sequence[AxisField], length: int, is_sequence: bool = False, narrowed: Collection[str] = ()
) -> Iterator[str]:
    """Yield the lines for one axis. Inputs that are read alike share a line.

    Only a sequence can be causal. `narrowed` names the inputs of which some axis of the tensor reads only a window.
    """
    same_position: dict[int | None, list[str]] = {}
    read_whole: dict[Node | None, list[str]] = {}
    for field in fields:
        if field.reads_all:
            read_whole.setdefault(field.cause, []).append(field.input)
        elif field.size is None:
            yield from _irregular_lines(field)
        elif is_spatial(field):
            yield from _window_lines(field, is_sequence)
        else:
            same_position.setdefault(field.input_axis, []).append(field.input)
    for input_axis, names in same_position.items():
        yield f"reads only the same position on axis {input_axis} of {_list_names(names)}"

    def whole(names: Sequence[str]) -> str:
        limit = " that the other axes allow" if any(name in narrowed for name in names) else ""
        return f"may read all of {_list_names(names)}{limit}"

    if length == 1 and read_whole:  # No node mixes the positions of such an axis, so none is named.
        yield f"has one position, which {whole([x.input for x in fields if x.reads_all])}"
        return
    for cause, names in read_whole.items():
        yield f"{whole(names)}, because of {cause}"


def _window_lines(field: AxisField, is_sequence: bool) -> Iterator[str]:
    figures = f"size {field.size}, stride {field.stride}, offset {field.offset}"
    yield f"{figures}, along axis {field.input_axis} of {field.input}"
    if field.halo is not None:
        before, after = field.halo
        causal = " (causal)" if is_sequence and field.is_causal and before else ""
        grid = f"grid {field.grid}" if field.grid else "no grid, as its rounding changes along the axis"
        yield f"halo {before} before and {after} after{causal}; {grid}"


def _irregular_lines(field: AxisField) -> Iterator[str]:
    heading = f"has no single field in {field.input}, because of {field.cause}"
    if not field.parts:
        yield heading
        yield f"ask about what that node reads: {_list_names([shlex.quote(name) for name in field.tensors])}"
        return
    yield f"{heading}. It has {pluralize(len(field.parts), 'part')}:"
    for part in field.parts:
        yield from _part_lines(part)


def _part_lines(part: FieldPart) -> Iterator[str]:
    first, last = part.positions[0], part.positions[-1]
    heading = f"position {first}" if first == last else f"positions {first} to {last}"
    if len(part.shape) > 1:
        heading += f", a flattened {' x '.join(map(str, part.shape))} map"
    elif first and is_spatial(part.axes[0]):
        heading += f" (i is 0 at {first})"
    yield f"{heading}, from {_list_names(part.tensors)}" if part.tensors else heading
    for field, length in zip(part.axes, part.shape):
        if first and len(part.shape) == 1 and field.size is not None:  # "The same position" would be untrue.
            lines = list(_window_lines(field, is_sequence=False))
        else:
            lines = list(_axis_lines([field], length))
        if len(part.shape) == 2:
            lines = _labelled(("rows:   ", "columns:")[field.axis], lines)
        elif len(part.shape) > 2:
            lines = _labelled(f"map axis {field.axis}:", lines)
        yield from (f"  {line}" for line in lines)


def _advice(leaves: Sequence[AxisField], has_window: bool) -> Iterator[str]:
    """Yield what the user can do to learn more."""
    causes = dict.fromkeys(x.cause for x in leaves if x.cause is not None)
    on_branches = [f"{advice}." for advice in map(branch_advice, causes) if advice is not None]
    yield from on_branches
    if not has_window and not on_branches and any(x.reads_all for x in leaves):
        yield '"May read all" is an upper bound: the node mixes that axis, or opgraph cannot follow it further.'
    if any(x.tensors and not x.parts for x in leaves):
        yield "To ask about a tensor: opgraph field MODEL TENSOR"
    elif not has_window and not on_branches and any(x.reads_all for x in leaves):
        yield "No sliding window was found along any axis. --layers shows whether earlier tensors have one."


def _list_names(names: Sequence[str]) -> str:
    return join_first(names, _MAX_NAMES)

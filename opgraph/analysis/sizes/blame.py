"""Goes back from a tensor that has to grow to the constants that keep it from doing so. See `holders`."""

from collections.abc import Iterable, Iterator

from opgraph import ops
from opgraph.analysis.sizes.grown_types import GrownTypes, Need, known_elements, known_sizes
from opgraph.analysis.sizes.growth import factor_after_reshape
from opgraph.analysis.sizes.shape_sources import reads_shapes, size_entry, source_of_entry
from opgraph.graph import Node, Value
from opgraph.graph.leaves import Constant, Parameter
from opgraph.graph.sub_axes import SubAxis


def trace_back(needs: Iterable[Need]) -> None:
    """Note the constants that keep some tensors from having the sizes that they need."""
    pending, seen = list(needs), set[tuple[Node, int, int]]()
    while pending:
        need = pending.pop()
        if (need.node, need.input, need.axis) not in seen:
            seen.add((need.node, need.input, need.axis))
            pending += _causes_of(need.walk, need)


def _causes_of(walk: GrownTypes, need: Need) -> Iterator[Need]:
    """Note the constants of the node that computes a tensor which has to grow, and yield what its inputs need."""
    value, axis, size = need.node.operands[need.input], need.axis, need.size
    assert value is not None
    node, op, old = value.node, value.node.op, known_sizes(walk.old(value))[axis]
    if value in walk.callers:
        yield Need(*walk.callers[value], axis, size, need.factor)
        return
    has_grown = axis in walk.changes(value)  # It has then not grown enough, as a slice of a table that is short.
    if not old or known_sizes(walk.new(value))[axis] == size:
        return
    if not has_grown and not isinstance(op, Constant):
        walk.findings.required.setdefault((value, axis), need)
    if isinstance(op, Constant | Parameter):
        walk.note(need.node, need.input, axis)
        return

    entry = size_entry(node, axis, walk.reference)
    if op.is_a(ops.Slice) and entry is not None:
        yield from _needs_of_slice(walk, node, entry, axis, size)
        return
    if entry is not None and not has_grown and known_elements(walk.old(node.inputs[entry[0]]))[entry[1]] == old:
        yield from blame_entry(walk, node, *entry, size)
        if not op.is_view and not (op.is_a(ops.Expand) and old > 1):
            return
    if op.is_view:
        yield from needs_of_view(walk, node, axis, size, need.factor)
        return

    links = [link for link in walk.links(node) if link.output_axis == axis and link.output in (None, value.index)]
    lengths = {link: known_sizes(walk.old(node.inputs[link.input]))[link.axis] or 0 for link in links}
    if isinstance(op, ops.Gather) and any(link.input == 1 for link in links):
        # A table that has a row for each position so far has too few for more positions.
        table, count = known_sizes(walk.old(node.inputs[0])), known_sizes(walk.new(value))[axis] or 0
        if table and 1 < count <= (table[op.axis] or 0) < size and not walk.changes(node.inputs[0]):
            yield Need(walk, node, 0, op.axis % len(table), size)
    if op.is_a(ops.Concat) and any(link.reach for link in links):
        longest = max(links, key=lengths.__getitem__)
        yield Need(walk, node, longest.input, longest.axis, lengths[longest] + size - old)
    elif has_grown:
        yield from (Need(walk, node, x.input, x.axis, size) for x in links if not x.reach and lengths[x] == old)
    elif links:
        links = [link for link in links if lengths[link] > 1 or not link.broadcasts or old == 1]
        if old == 1 and all(link.broadcasts for link in links):  # It is enough for one of the inputs to grow.
            links = sorted(links, key=lambda link: isinstance(node.inputs[link.input].node.op, Constant))[:1]
        yield from (Need(walk, node, x.input, x.axis, lengths[x] * size // old, need.factor) for x in links)
    elif op.is_a(ops.ScatterND):
        # In an assignment to a slice, as in `mask[:, :-8] = 1`, a part that covers most of the axis grows with it.
        yield Need(walk, node, 0, axis, size, need.factor)
        updates = known_sizes(walk.old(node.inputs[2]))
        if len(updates) == len(known_sizes(walk.old(value))) and old / 2 < (length := updates[axis] or 0) <= old:
            yield from (Need(walk, node, index, axis, length + size - old) for index in (1, 2))
    elif not (op.is_a(ops.Expand) and entry is not None):  # An axis that an Expand adds comes from its shape alone.
        yield from _needs_without_links(walk, node, value, axis, size)


def needs_of_view(
    walk: GrownTypes, node: Node, axis: int, size: int, part: SubAxis[int] | None = None
) -> Iterator[Need]:
    """Yield what the input of a Reshape or the like needs, for its output to have a size on an axis."""
    before, after = known_sizes(walk.old(node.inputs[0])), known_sizes(walk.old(node.outputs[0]))
    old = after[axis]
    if not old:
        return
    factor = None
    if all(before) and all(after):
        part = SubAxis(axis, 1, old) if part is None or part.outer * part.size > old else part._replace(axis=axis)
        factor = factor_after_reshape(after, part, before)  # type: ignore[arg-type]
    changes = walk.changes(node.inputs[0])
    if factor is None or (factor.axis in changes and axis not in walk.changes(node.outputs[0])):
        # Positions are no help, as in `[T, 2*T]` to `[2*T, T]`, so an axis of the same size is looked for.
        same = [index for index, length in enumerate(before) if length == old > 1 and index not in changes]
        factor = SubAxis(same[0], 1, old) if same else None
    if factor is not None:
        yield Need(walk, node, 0, factor.axis, (before[factor.axis] or 1) * size // old, factor)


def _needs_of_slice(walk: GrownTypes, node: Node, entry: tuple[int, int], axis: int, size: int) -> Iterator[Need]:
    """Blame a Slice's bounds, or the length of the tensor that it cuts from, for a result that is too short."""
    data, (ends, position) = node.inputs[0], entry
    length, old = known_sizes(walk.old(data))[axis] or 0, known_sizes(walk.old(node.outputs[0]))[axis] or 0
    start, end = (known_elements(walk.old(node.inputs[index]))[position:][:1] for index in (ends - 1, ends))
    is_fixed = walk.old(node.inputs[ends]) == walk.new(node.inputs[ends])
    if is_fixed and isinstance(end[0], int) and 0 <= end[0] <= length:
        yield from blame_entry(walk, node, ends, position, end[0] + size - old)
        if end[0] + size - old > length and axis not in walk.changes(data):
            yield Need(walk, node, 0, axis, length * size // max(old, 1))
    elif start and isinstance(start[0], int) and start[0] == -old and node.inputs[ends - 1] not in walk.changed:
        yield from blame_entry(walk, node, ends - 1, position, size)
    elif axis not in walk.changes(data):
        # A Slice such as `x[:-8]` leaves out as many positions at any size.
        has_margin = is_fixed and set(known_elements(walk.old(node.input(ends + 2)))) <= {1}
        yield Need(walk, node, 0, axis, length + size - old if has_margin else length * size // max(old, 1))


def _needs_without_links(walk: GrownTypes, node: Node, value: Value, axis: int, size: int) -> Iterator[Need]:
    """Find by trial the axis of an input that gives an output its size, or else blame the node's small inputs."""
    old = known_sizes(walk.old(value))[axis] or 1
    for index, operand in enumerate(node.inputs):
        for input_axis, length in enumerate(known_sizes(walk.new(operand))):
            need = Need(walk, node, index, input_axis, (length or 0) * size // old)
            outputs = walk.infer(node, [need]) if length else None
            if outputs and known_sizes(outputs[value.index])[axis:][:1] not in ([old], [None], []):
                yield need
                return
    small = [index for index, x in enumerate(node.inputs) if x and known_elements(walk.old(x)) and index > 0]
    if small:
        yield from blame_entry(walk, node, small[0], value.index, size)
    elif not any(x and reads_shapes(x, walk.reference) for x in node.inputs):
        walk.note(node, None)


def blame_entry(
    walk: GrownTypes, node: Node, index: int, position: int, size: int, is_sure: bool = False
) -> Iterator[Need]:
    """Note that an element of a node's input is the size, unless it is read from the shape of another tensor.

    Unless `is_sure`, an element that is computed from shapes in a way that cannot be followed is left alone.
    """
    value = node.inputs[index]
    source = source_of_entry(value, position, walk.reference)
    if isinstance(source, tuple):
        reader, axis = source
        old, entry = known_sizes(walk.old(reader.inputs[0]))[axis], known_elements(walk.old(value))[position:][:1]
        if old and entry and isinstance(entry[0], int) and entry[0] > 0:
            yield Need(walk, reader, 0, axis, old * size // entry[0])
    elif is_sure or source is not None or not reads_shapes(value, walk.reference):
        walk.note(node, index)

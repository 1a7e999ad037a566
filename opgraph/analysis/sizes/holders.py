"""Finds the constants that hold an input size, such as Reshape targets, position tables and masks.

That a constant has the same number as the size proves nothing. So the model is inferred twice: at sizes at which it
runs, and with one size made larger. Wherever a node then fails, or ignores the change, the constant at fault is noted
and the walk goes on as if it had been corrected. Take `x` of shape `[1, 7, 16]`, whose 7 becomes 14:

    a = Reshape(x, [1, 7, 4, 4])      The target holds the size. `a` is taken to be [1, 14, 4, 4].
    b = Expand(zero, [7, 1, 1])       No input has changed, so nothing happens yet.
    c = Add(a, b)                     `b` would need 14 rows. Going back from there leads to the shape of the Expand.
    d = MatMul(c, weights)            This runs, so the weights are not listed, even if they have 7 columns.

A tensor that had to grow, as `b` did, may have other users. So the walk is repeated until it finds nothing new.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import attrs

from opgraph import ops
from opgraph.analysis.sizes.growth import Factor, factor_after_reshape
from opgraph.analysis.sizes.shape_sources import reads_shapes, size_entry, source_of_entry
from opgraph.dims.facts import NO_FACTS
from opgraph.dims.keys import NamedSizes
from opgraph.errors import OpgraphError
from opgraph.graph import Graph, Link, Node, Value
from opgraph.graph.inference.engine import Inference
from opgraph.graph.inference.rules import infer_op
from opgraph.graph.inference.session import Session
from opgraph.graph.leaves import Constant, Parameter
from opgraph.graph.node import parameter_op
from opgraph.graph.traversal import ancestors
from opgraph.ops.foreign import Call
from opgraph.types import TensorType, ValueType
from opgraph.types.value_types import map_dims

_Places = dict[tuple[Node, int | None], tuple[TensorType | None, set[int]]]

_MAX_SYMBOLS_WITHOUT_TRIAL = 3  # With more, one walk for all of them first shows whether any place holds one.
_MAX_TRIED_AXES = 12  # With more axes that may be at fault in one node, they are not tried in pairs.


class Holder(NamedTuple):
    """A place in a model that holds input sizes as numbers, and has to change if they do.

    Attributes:
        symbols: The names of those sizes.
        node: The node that uses the numbers.
        tensor: The input of the node that holds them, or None if it is the node itself, as in a pooling's kernel.
        type: The type of that input.
        axes: The axes of that input whose lengths follow from the sizes. There are none if its elements are the sizes,
            as in the target of a Reshape.
    """

    symbols: tuple[str, ...]
    node: Node
    tensor: Value | None
    type: TensorType | None
    axes: tuple[int, ...]


def find_holders(graph: Graph, sizes: Mapping[str, int], larger: Mapping[str, int]) -> list[Holder]:
    """Return every place in a model that holds one of some input sizes, in the order of the nodes.

    Args:
        graph: The model, whose input dims all have names. It is not changed.
        sizes: A size for each symbol, at which the model runs.
        larger: For each symbol to look for, a multiple of its size.

    Raises:
        OpgraphError: If the model does not run at `sizes`.
    """
    fixed = graph.clone()
    fixed.assume(sizes)
    reference = fixed.infer(hints=False)
    declared = {copy: parameter_op(value).type for copy, value in zip(fixed.inputs, graph.inputs)}

    def find_places(changed: Mapping[str, int]) -> _Places:
        new_sizes = NamedSizes({**sizes, **changed})
        inputs = {value: map_dims(x, lambda dim: dim.substitute(new_sizes)) for value, x in declared.items()}
        findings = _Findings()
        required_count = -1
        while required_count < len(findings.required):
            required_count = len(findings.required)
            _Walk(reference, inputs, findings, {}).run()
        return findings.places

    if len(larger) > _MAX_SYMBOLS_WITHOUT_TRIAL and not find_places(larger):
        return []
    holders: dict[tuple[Node, int | None], Holder] = {}
    for name, size in larger.items():
        for (node, index), (held_type, axes) in find_places({name: size}).items():
            tensor = None if index is None else node.operands[index]
            input_type = declared.get(tensor) if tensor else None
            if isinstance(input_type, TensorType) and not all(input_type.dims[axis].is_static for axis in axes):
                continue  # That input has a symbol of its own, which only has to be equal.
            known = holders.get((node, index), Holder((), node, tensor, held_type, ()))
            holders[node, index] = known._replace(
                symbols=(*known.symbols, name), axes=tuple(sorted({*known.axes, *axes}))
            )
    order = {node: position for position, node in enumerate(n for nested in fixed.walk() for n in nested.nodes)}
    return sorted(holders.values(), key=lambda holder: order.get(holder.node, len(order)))


@attrs.define
class _Findings:
    """What the walks for one symbol have found.

    Attributes:
        places: For a node and the index of its input that holds the size: that input's type, and its axes at fault.
        required: What a later node needs on an axis of a tensor that did not grow by itself.
        session: Keeps the results of the shape rules.
    """

    places: _Places = attrs.Factory(dict)
    required: dict[tuple[Value, int], "_Need"] = attrs.Factory(dict)
    session: Session = attrs.Factory(lambda: Session(trusts_hints=False))


class _Need(NamedTuple):
    """Says that an input of a node, given by its index, has to have a size on an axis.

    `factor` is the part of the axis that grows, if that is known. Its own `axis` has no meaning here.
    """

    walk: "_Walk"
    node: Node
    input: int
    axis: int
    size: int
    factor: Factor | None = None


def _sizes(value_type: ValueType | None) -> list[int | None]:
    """Return a tensor's sizes, with None for any that depends on the data. Other types have none."""
    return [dim.value for dim in value_type.known_dims or ()] if isinstance(value_type, TensorType) else []


def _resized(value_type: ValueType | None, sizes: Mapping[int, int]) -> TensorType:
    """Return a tensor type with other sizes on some axes."""
    assert isinstance(value_type, TensorType)
    return value_type.like([sizes.get(axis, dim) for axis, dim in enumerate(value_type.dims)])


def _elements(value_type: ValueType | None) -> Sequence[object]:
    return value_type.elements or () if isinstance(value_type, TensorType) else ()


class _Walk:
    """One pass over a graph, with an input size made larger. "Old" types are those from before, and "new" ones after.

    Args:
        reference: The old types.
        inputs: The new types of the graph's inputs.
        findings: Where the results go.
        callers: If a node runs this graph, then for each input the walk of that node, the node, and its input's index.
    """

    def __init__(
        self,
        reference: Inference,
        inputs: Mapping[Value, ValueType],
        findings: _Findings,
        callers: Mapping[Value, tuple["_Walk", Node, int]],
    ) -> None:
        self._reference, self._findings, self._callers = reference, findings, callers
        self._types: dict[Value, ValueType] = {}  # It has only the types that differ from the old ones.
        self._factors: dict[tuple[Value, int], Factor] = {}  # Unless it is listed here, an axis grows as a whole.
        self._from_inputs = set(inputs)  # The tensors that are computed from the elements of the inputs.
        for value, value_type in inputs.items():
            self._store(value, value_type)

    def run(self) -> None:
        """Give each tensor its new type."""
        for node in self._reference.graph.nodes:
            if not node.operands:
                continue
            if not node.op.is_a((ops.Shape, ops.Size)) and not self._from_inputs.isdisjoint(node.operands):
                self._from_inputs.update(node.outputs)
            has_changed = any(value in self._types for value in node.operands)
            outputs = self._new_outputs(node) if has_changed else map(self._reference.type, node.outputs)
            for value, value_type in zip(node.outputs, outputs):
                self._store(value, value_type)
                if has_changed and not node.op.is_view:
                    self._inherit_factors(node, value)

    # Types.

    def _old(self, value: Value | None) -> ValueType | None:
        return None if value is None else self._reference.type(value)

    def _new(self, value: Value | None) -> ValueType | None:
        return None if value is None else self._types.get(value) or self._reference.type(value)

    def _store(self, value: Value, new_type: ValueType) -> None:
        """Record a tensor's new type, with the sizes that later nodes have been found to need."""
        old_type, required = self._reference.type(value), self._findings.required
        old, new = _sizes(old_type), _sizes(new_type)
        if len(old) != len(new):  # A Squeeze without axes has kept one that is no longer 1.
            new_type, new = old_type, old
        for axis, size in enumerate(old):
            need = required.get((value, axis))
            if need is not None and new[axis] == size:
                new_type = _resized(new_type, {axis: need.size})
                if need.factor is not None:
                    self._factors[value, axis] = need.factor._replace(axis=axis)
        if _sizes(new_type) != old or _elements(new_type) != _elements(old_type):
            self._types[value] = new_type

    def _changes(self, value: Value | None) -> dict[int, tuple[int, int]]:
        """Return the old and the new size of each axis on which those differ."""
        pairs = enumerate(zip(_sizes(self._old(value)), _sizes(self._new(value))))
        return {axis: (old, new) for axis, (old, new) in pairs if old and new and old != new}

    def _factor(self, value: Value, axis: int) -> Factor:
        return self._factors.get((value, axis), Factor(axis, 1, _sizes(self._old(value))[axis] or 1))

    def _inherit_factors(self, node: Node, output: Value) -> None:
        for axis, change in self._changes(output).items():
            for value in filter(None, node.operands):
                for source_axis, source_change in self._changes(value).items():
                    if source_change == change:
                        self._factors.setdefault((output, axis), self._factor(value, source_axis)._replace(axis=axis))

    def _links(self, node: Node) -> Sequence[Link]:
        inputs, outputs = list(map(self._old, node.inputs)), list(map(self._old, node.outputs))
        if all(x is None or (isinstance(x, TensorType) and x.known_dims is not None) for x in (*inputs, *outputs)):
            return node.op.axis_links(inputs, outputs) or ()  # type: ignore[arg-type]
        return ()

    def _infer(self, node: Node, resized: Iterable[_Need] = ()) -> Sequence[ValueType] | None:
        """Return a node's new output types, with some inputs resized, or None if it fails."""
        operands = list(map(self._new, node.operands))
        for need in resized:
            operands[need.input] = _resized(operands[need.input], {need.axis: need.size})
        try:
            return infer_op(node.op, operands, NO_FACTS, [None] * len(node.outputs), self._findings.session).types
        except OpgraphError:
            return None

    # Going forward.

    def _new_outputs(self, node: Node) -> Sequence[ValueType]:
        """Return the output types that a node would have once the constants in its way were corrected."""
        op = node.op
        bodies = [self._reference.body(node, graph) for graph in node.subgraphs] or [self._reference.callee(node)]
        walks = [self._walk_body(node, body) for body in bodies if body is not None and _is_written_out(node, body)]
        inferred = self._infer(node)
        if op.is_view:
            return [self._through_view(node, inferred)]
        if op.is_a(ops.Split) and inferred is None and len(node.inputs) > 1:
            return self._through_split(node)
        if op.is_a((ops.Expand, ops.Resize, ops.Slice)):
            return [self._through_stated_sizes(node, inferred)]
        if inferred is not None and len(node.inputs) == 1:
            return self._through_pooling(node, inferred)
        if walks and not op.is_a((ops.Loop, ops.Scan)):  # A branch or a function has the node's own outputs.
            walk = max(walks, key=lambda walk: len(walk._types))
            if any(value in walk._types for value in walk._reference.graph.outputs) or inferred is None:
                return [
                    walk._types.get(inner) or self._reference.type(outer)
                    for inner, outer in zip(walk._reference.graph.outputs, node.outputs)
                ]
        return inferred or (None if walks else self._with_matching_inputs(node)) or self._guess_outputs(node, walks)

    def _walk_body(self, node: Node, body: Inference) -> "_Walk":
        """Walk a branch, the body of a loop, or a function that a node calls."""
        graph = body.graph
        pairs = [*zip(graph.placeholders, graph.captures), *zip(graph.inputs, node.inputs)]
        callers = {
            inner: (self, node, node.operands.index(outer))
            for inner, outer in pairs
            if outer is not None and _sizes(body.type(inner)) == _sizes(self._old(outer))
        }
        inputs = {inner: self._types[outer] for inner, outer in pairs if inner in callers and outer in self._types}
        walk = _Walk(body, inputs, self._findings, callers)
        walk.run()
        return walk

    def _through_view(self, node: Node, inferred: Sequence[ValueType] | None) -> ValueType:
        data, output = node.inputs[0], node.outputs[0]
        old_type, changes = self._reference.type(output), self._changes(data)
        before, after = _sizes(self._old(data)), _sizes(old_type)
        if not all(before) or not all(after):  # Some size is 0, or depends on the data.
            return self._through_view_of_unknown_size(node, inferred)
        target = node.inputs[1] if node.op.is_a(ops.Reshape) else None
        old_entries, entries = _elements(self._old(target)), _elements(self._new(target))
        moved = {axis: new for axis, (old, new) in enumerate(zip(old_entries, entries)) if old != new}
        flexible = {axis for axis, entry in enumerate(entries) if entry in (0, -1)} | moved.keys()
        inferred_sizes = _sizes(inferred[0]) if inferred else []
        is_right = len(inferred_sizes) == len(after) and (target is None or bool(moved))
        if is_right:
            flexible = {axis for axis, size in enumerate(inferred_sizes) if size != after[axis]}

        sizes: dict[int, int] = {}
        for axis, (old, new) in changes.items():
            factor = factor_after_reshape(before, self._factor(data, axis), after, flexible)  # type: ignore[arg-type]
            if factor is not None:
                sizes[factor.axis] = max(sizes.get(factor.axis, after[factor.axis] or 1) * new // old, 1)
                self._factors[output, factor.axis] = factor
        if inferred and (is_right or (target is not None and sizes.keys() <= flexible)):
            return inferred[0]
        if target is None:  # It is a Squeeze of an axis that is no longer 1.
            self._note(node, 1 if len(node.inputs) > 1 else None)
            return old_type
        if not changes:  # The target has followed the size, so the data has to.
            sizes = {axis: size for axis, size in moved.items() if isinstance(size, int) and size > 0}
            for axis, size in sizes.items():
                self._trace_back(self._needs_of_view(node, axis, size))
        for axis, size in sizes.items():
            if axis not in flexible:
                self._trace_back(self._blame_entry(node, 1, axis, size, is_sure=True))
        if changes and not inferred and sizes.keys() <= flexible:
            self._note(node, 1)
        return _resized(old_type, sizes)

    def _through_view_of_unknown_size(self, node: Node, inferred: Sequence[ValueType] | None) -> ValueType:
        """Return the output of a view in which positions cannot be compared. Axes are matched by their sizes."""
        if inferred:
            return inferred[0]
        self._note(node, 1 if len(node.inputs) > 1 else None)
        return self._guess_outputs(node, [self])[0]

    def _through_split(self, node: Node) -> list[ValueType]:
        """Return the outputs of a Split whose sizes no longer add up."""
        self._note(node, 1)
        outputs = list(map(self._reference.type, node.outputs))
        for axis, (old, new) in self._changes(node.inputs[0]).items():
            parts = [_sizes(output)[axis] or 0 for output in outputs]
            if new % old == 0:
                parts = [part * new // old for part in parts]
            else:  # A part such as a class token has a fixed size.
                parts[parts.index(max(parts))] += new - old
            outputs = [_resized(output, {axis: max(part, 1)}) for output, part in zip(outputs, parts)]
        return outputs

    def _through_stated_sizes(self, node: Node, inferred: Sequence[ValueType] | None) -> ValueType:
        """Return the output of an Expand, a Resize or a Slice. The last two run even if their sizes are out of date."""
        data, op = node.inputs[0], node.op
        old_type = self._reference.type(node.outputs[0])
        before, after, changes = _sizes(self._old(data)), _sizes(old_type), self._changes(data)
        offset = len(after) - len(before)
        sizes = {}
        for axis in range(len(after)):
            entry = size_entry(node, axis, self._reference)
            if entry is None:
                if inferred is None and axis - offset in changes:
                    sizes[axis] = changes[axis - offset][1]
                continue
            stated, new_stated = (_elements(x(node.inputs[entry[0]]))[entry[1]] for x in (self._old, self._new))
            if not isinstance(stated, int) or not isinstance(new_stated, int):
                continue
            if axis - offset in changes:
                old, new = changes[axis - offset]
                if op.is_a(ops.Expand):
                    sizes[axis], is_stale = new, stated > 1
                elif op.is_a(ops.Resize):  # One that brings an input to a fixed size, or pools it, is meant to.
                    is_inner = any(ancestor.op.sums_products for ancestor in ancestors([node]))
                    sizes[axis], is_stale = stated * new // old, stated == old or (stated > old and is_inner)
                else:
                    sizes[axis], is_stale = (after[axis] or 0) + new - old, stated == old
                if is_stale and stated == new_stated:
                    self._trace_back(self._blame_entry(node, *entry, sizes[axis], is_sure=True))
                elif inferred is not None:
                    del sizes[axis]
            elif inferred is None and stated != new_stated:
                sizes[axis] = new_stated
                if axis >= offset and before[axis - offset] != 1:
                    self._trace_back([_Need(self, node, 0, axis - offset, new_stated)])
        result = inferred[0] if inferred else old_type
        return _resized(result, sizes) if sizes else result

    def _through_pooling(self, node: Node, inferred: Sequence[ValueType]) -> Sequence[ValueType]:
        """Return the outputs of an op with one input. A global pooling may have been exported with a fixed kernel."""
        data_type = self._old(node.inputs[0])
        window = node.op.sliding_window([data_type]) if isinstance(data_type, TensorType) else None
        after, changes = _sizes(self._old(node.outputs[0])), self._changes(node.inputs[0])
        if window is None or set(after[2:]) != {1} or list(window.extents) != _sizes(data_type)[2:]:
            return inferred
        if any(axis >= 2 for axis in changes):
            self._note(node, None)
        return [_resized(output, dict.fromkeys(range(2, len(after)), 1)) for output in inferred]

    def _with_matching_inputs(self, node: Node) -> Sequence[ValueType] | None:
        """Find the fewest axes of a failing node's inputs that have to grow too, and return its outputs if they do."""
        # Axes that run along one axis of the output, and had one size, have to keep one size.
        groups: dict[tuple[int, int | None], list[Link]] = {}
        for link in self._links(node):
            old = _sizes(self._old(node.inputs[link.input]))[link.axis]
            if link.reach is None and old:
                groups.setdefault((link.output_axis, old), []).append(link)
        linked = []
        for links in groups.values():
            sizes = [_sizes(self._new(node.inputs[link.input]))[link.axis] or 0 for link in links]
            # The data sets the size. That of a mask, which was made to grow to match it, is only an estimate.
            values = [node.inputs[link.input] for link in links]
            ranking = [
                (link.axis in self._changes(value), value in self._from_inputs, size)
                for link, value, size in zip(links, values, sizes)
            ]
            leader = ranking.index(max(ranking))
            factor = self._factor(values[leader], links[leader].axis)
            for link, size in zip(links, sizes):
                if size != sizes[leader] and not (size == 1 and link.broadcasts):
                    linked.append(_Need(self, node, link.input, link.axis, sizes[leader], factor))

        # Any other axis that had the size of one that has grown is tried, such as the rows of a Gemm's weights.
        grown = {
            old: (new, self._factor(value, axis))
            for value in filter(None, node.inputs)
            for axis, (old, new) in self._changes(value).items()
        }
        others = [
            _Need(self, node, index, axis, *grown[size])
            for index, value in enumerate(node.inputs)
            for axis, size in enumerate(_sizes(self._new(value)))
            if size in grown and size is not None and axis not in self._changes(value)
        ]
        counts = range(4 if len(others) <= _MAX_TRIED_AXES else 2)
        for extra in itertools.chain(*(itertools.combinations(others, count) for count in counts), [others]):
            outputs = self._infer(node, [*linked, *extra])
            if outputs is not None:
                self._trace_back([*linked, *extra])
                return outputs
        return None

    def _guess_outputs(self, node: Node, walks: Sequence["_Walk"]) -> list[ValueType]:
        """Return the outputs of a node that cannot be made to run. It is listed, unless a walk has found the cause."""
        is_empty = any(0 in _sizes(self._old(value)) for value in node.operands)
        if not walks and not is_empty:
            self._note(node, None)
        grown = dict(change for value in node.operands for change in self._changes(value).values())
        outputs = []
        for old_type in map(self._reference.type, node.outputs):
            sizes = {
                axis: grown[size]
                for axis, size in enumerate(_sizes(old_type))
                if size in grown and size is not None and (size > 1 or axis == 0)
            }
            outputs.append(_resized(old_type, sizes) if sizes else old_type)
        return outputs

    # Going back from a tensor that has to grow, to the constants that keep it from doing so.

    def _note(self, node: Node, index: int | None, axis: int | None = None) -> None:
        """Record that an input of a node holds the size: as the length of an axis or, without one, in its elements."""
        held_type = None if index is None else self._old(node.operands[index])
        entry = held_type if isinstance(held_type, TensorType) else None, set[int]()
        _, axes = self._findings.places.setdefault((node, index), entry)
        axes.update(() if axis is None else [axis])

    def _trace_back(self, needs: Iterable[_Need]) -> None:
        pending, seen = list(needs), set[tuple[Node, int, int]]()
        while pending:
            need = pending.pop()
            if (need.node, need.input, need.axis) not in seen:
                seen.add((need.node, need.input, need.axis))
                pending += need.walk._causes_of(need)

    def _causes_of(self, need: _Need) -> Iterator[_Need]:
        """Note the constants of the node that computes a tensor which has to grow, and yield what its inputs need."""
        value, axis, size = need.node.operands[need.input], need.axis, need.size
        assert value is not None
        node, op, old = value.node, value.node.op, _sizes(self._old(value))[axis]
        if value in self._callers:
            yield _Need(*self._callers[value], axis, size, need.factor)
            return
        has_grown = axis in self._changes(value)  # It has then not grown enough, as a slice of a table that is short.
        if not old or _sizes(self._new(value))[axis] == size:
            return
        if not has_grown and not isinstance(op, Constant):
            self._findings.required.setdefault((value, axis), need)
        if isinstance(op, Constant | Parameter):
            self._note(need.node, need.input, axis)
            return

        entry = size_entry(node, axis, self._reference)
        if op.is_a(ops.Slice) and entry is not None:
            yield from self._needs_of_slice(node, entry, axis, size)
            return
        if entry is not None and not has_grown and _elements(self._old(node.inputs[entry[0]]))[entry[1]] == old:
            yield from self._blame_entry(node, *entry, size)
            if not op.is_view and not (op.is_a(ops.Expand) and old > 1):
                return
        if op.is_view:
            yield from self._needs_of_view(node, axis, size, need.factor)
            return

        links = [link for link in self._links(node) if link.output_axis == axis and link.output in (None, value.index)]
        lengths = {link: _sizes(self._old(node.inputs[link.input]))[link.axis] or 0 for link in links}
        if isinstance(op, ops.Gather) and any(link.input == 1 for link in links):
            # A table that has a row for each position so far has too few for more positions.
            table, count = _sizes(self._old(node.inputs[0])), _sizes(self._new(value))[axis] or 0
            if table and 1 < count <= (table[op.axis] or 0) < size and not self._changes(node.inputs[0]):
                yield _Need(self, node, 0, op.axis % len(table), size)
        if op.is_a(ops.Concat) and any(link.reach for link in links):
            longest = max(links, key=lengths.__getitem__)
            yield _Need(self, node, longest.input, longest.axis, lengths[longest] + size - old)
        elif has_grown:
            yield from (_Need(self, node, x.input, x.axis, size) for x in links if not x.reach and lengths[x] == old)
        elif links:
            links = [link for link in links if lengths[link] > 1 or not link.broadcasts or old == 1]
            if old == 1 and all(link.broadcasts for link in links):  # It is enough for one of the inputs to grow.
                links = sorted(links, key=lambda link: isinstance(node.inputs[link.input].node.op, Constant))[:1]
            yield from (_Need(self, node, x.input, x.axis, lengths[x] * size // old, need.factor) for x in links)
        elif op.is_a(ops.ScatterND):
            # In an assignment to a slice, as in `mask[:, :-8] = 1`, a part that covers most of the axis grows with it.
            yield _Need(self, node, 0, axis, size, need.factor)
            updates = _sizes(self._old(node.inputs[2]))
            if len(updates) == len(_sizes(self._old(value))) and old / 2 < (length := updates[axis] or 0) <= old:
                yield from (_Need(self, node, index, axis, length + size - old) for index in (1, 2))
        elif not (op.is_a(ops.Expand) and entry is not None):  # An axis that an Expand adds comes from its shape alone.
            yield from self._needs_without_links(node, value, axis, size)

    def _needs_of_view(self, node: Node, axis: int, size: int, part: Factor | None = None) -> Iterator[_Need]:
        before, after = _sizes(self._old(node.inputs[0])), _sizes(self._old(node.outputs[0]))
        old = after[axis]
        if not old:
            return
        factor = None
        if all(before) and all(after):
            part = Factor(axis, 1, old) if part is None or part.outer * part.length > old else part._replace(axis=axis)
            factor = factor_after_reshape(after, part, before)  # type: ignore[arg-type]
        changes = self._changes(node.inputs[0])
        if factor is None or (factor.axis in changes and axis not in self._changes(node.outputs[0])):
            # Positions are no help, as in `[T, 2*T]` to `[2*T, T]`, so an axis of the same size is looked for.
            same = [index for index, length in enumerate(before) if length == old > 1 and index not in changes]
            factor = Factor(same[0], 1, old) if same else None
        if factor is not None:
            yield _Need(self, node, 0, factor.axis, (before[factor.axis] or 1) * size // old, factor)

    def _needs_of_slice(self, node: Node, entry: tuple[int, int], axis: int, size: int) -> Iterator[_Need]:
        """Blame a Slice's bounds, or the length of the tensor that it cuts from, for a result that is too short."""
        data, (ends, position) = node.inputs[0], entry
        length, old = _sizes(self._old(data))[axis] or 0, _sizes(self._old(node.outputs[0]))[axis] or 0
        start, end = (_elements(self._old(node.inputs[index]))[position:][:1] for index in (ends - 1, ends))
        is_fixed = self._old(node.inputs[ends]) == self._new(node.inputs[ends])
        if is_fixed and isinstance(end[0], int) and 0 <= end[0] <= length:
            yield from self._blame_entry(node, ends, position, end[0] + size - old)
            if end[0] + size - old > length and axis not in self._changes(data):
                yield _Need(self, node, 0, axis, length * size // max(old, 1))
        elif start and isinstance(start[0], int) and start[0] == -old and node.inputs[ends - 1] not in self._types:
            yield from self._blame_entry(node, ends - 1, position, size)
        elif axis not in self._changes(data):
            # A Slice such as `x[:-8]` leaves out as many positions at any size.
            has_margin = is_fixed and set(_elements(self._old(node.input(ends + 2)))) <= {1}
            yield _Need(self, node, 0, axis, length + size - old if has_margin else length * size // max(old, 1))

    def _needs_without_links(self, node: Node, value: Value, axis: int, size: int) -> Iterator[_Need]:
        """Find by trial the axis of an input that gives an output its size, or else blame the node's small inputs."""
        old = _sizes(self._old(value))[axis] or 1
        for index, operand in enumerate(node.inputs):
            for input_axis, length in enumerate(_sizes(self._new(operand))):
                need = _Need(self, node, index, input_axis, (length or 0) * size // old)
                outputs = self._infer(node, [need]) if length else None
                if outputs and _sizes(outputs[value.index])[axis:][:1] not in ([old], [None], []):
                    yield need
                    return
        small = [index for index, x in enumerate(node.inputs) if x and _elements(self._old(x)) and index > 0]
        if small:
            yield from self._blame_entry(node, small[0], value.index, size)
        elif not any(x and reads_shapes(x, self._reference) for x in node.inputs):
            self._note(node, None)

    def _blame_entry(self, node: Node, index: int, position: int, size: int, is_sure: bool = False) -> Iterator[_Need]:
        """Note that an element of a node's input is the size, unless it is read from the shape of another tensor.

        Unless `is_sure`, an element that is computed from shapes in a way that cannot be followed is left alone.
        """
        value = node.inputs[index]
        source = source_of_entry(value, position, self._reference)
        if isinstance(source, tuple):
            reader, axis = source
            old, entry = _sizes(self._old(reader.inputs[0]))[axis], _elements(self._old(value))[position:][:1]
            if old and entry and isinstance(entry[0], int) and entry[0] > 0:
                yield _Need(self, reader, 0, axis, old * size // entry[0])
        elif is_sure or source is not None or not reads_shapes(value, self._reference):
            self._note(node, index)


def _is_written_out(node: Node, body: Inference) -> bool:
    """Return whether the model's file has a graph that a node runs. It does not have a built-in op's decomposition."""
    return bool(node.subgraphs) or isinstance(node.op, Call)

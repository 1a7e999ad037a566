"""Carries a larger input size through a graph, as if the constants in its way were corrected. See `holders`."""

import itertools
from collections.abc import Sequence

from opgraph import ops
from opgraph.analysis.sizes.blame import blame_entry, needs_of_view, trace_back
from opgraph.analysis.sizes.grown_types import GrownTypes, Need, known_elements, known_sizes, with_sizes
from opgraph.analysis.sizes.growth import factor_after_reshape
from opgraph.analysis.sizes.shape_sources import size_entry
from opgraph.graph import Link, Node
from opgraph.graph.inference.engine import Inference
from opgraph.graph.traversal import ancestors
from opgraph.ops.foreign import Call
from opgraph.types import TensorType, ValueType

_MAX_TRIED_AXES = 12  # With more axes that may be at fault in one node, they are not tried in pairs.


class ForwardWalk(GrownTypes):
    """One pass over a graph, which gives the tensors their new types and notes the constants at fault."""

    def run(self) -> None:
        """Give each tensor its new type."""
        for node in self.reference.graph.nodes:
            if not node.operands:
                continue
            if not node.op.is_a((ops.Shape, ops.Size)) and not self.from_inputs.isdisjoint(node.operands):
                self.from_inputs.update(node.outputs)
            has_changed = any(value in self.changed for value in node.operands)
            outputs = self._new_outputs(node) if has_changed else map(self.reference.type, node.outputs)
            for value, value_type in zip(node.outputs, outputs):
                self.store(value, value_type)
                if has_changed and not node.op.is_view:
                    self.inherit_factors(node, value)

    def _new_outputs(self, node: Node) -> Sequence[ValueType]:
        """Return the output types that a node would have once the constants in its way were corrected."""
        op = node.op
        bodies = [self.reference.body(node, graph) for graph in node.subgraphs] or [self.reference.callee(node)]
        walks = [self._walk_body(node, body) for body in bodies if body is not None and _is_written_out(node)]
        inferred = self.infer(node)
        if op.is_view:
            return [self._through_view(node, inferred)]
        if op.is_a(ops.Split) and inferred is None and len(node.inputs) > 1:
            return self._through_split(node)
        if op.is_a((ops.Expand, ops.Resize, ops.Slice)):
            return [self._through_stated_sizes(node, inferred)]
        if inferred is not None and len(node.inputs) == 1:
            return self._through_pooling(node, inferred)
        if walks and not op.is_a((ops.Loop, ops.Scan)):  # A branch or a function has the node's own outputs.
            walk = max(walks, key=lambda walk: len(walk.changed))
            if any(value in walk.changed for value in walk.reference.graph.outputs) or inferred is None:
                return [
                    walk.changed.get(inner) or self.reference.type(outer)
                    for inner, outer in zip(walk.reference.graph.outputs, node.outputs)
                ]
        return inferred or (None if walks else self._with_matching_inputs(node)) or self._guess_outputs(node, walks)

    def _walk_body(self, node: Node, body: Inference) -> "ForwardWalk":
        """Walk a branch, the body of a loop, or a function that a node calls."""
        graph = body.graph
        pairs = [*zip(graph.placeholders, graph.captures), *zip(graph.inputs, node.inputs)]
        callers = {
            inner: (self, node, node.operands.index(outer))
            for inner, outer in pairs
            if outer is not None and known_sizes(body.type(inner)) == known_sizes(self.old(outer))
        }
        inputs = {inner: self.changed[outer] for inner, outer in pairs if inner in callers and outer in self.changed}
        walk = ForwardWalk(body, inputs, self.findings, callers)
        walk.run()
        return walk

    def _through_view(self, node: Node, inferred: Sequence[ValueType] | None) -> ValueType:
        data, output = node.inputs[0], node.outputs[0]
        old_type, changes = self.reference.type(output), self.changes(data)
        before, after = known_sizes(self.old(data)), known_sizes(old_type)
        if not all(before) or not all(after):  # Some size is 0, or depends on the data.
            return self._through_view_of_unknown_size(node, inferred)
        target = node.inputs[1] if node.op.is_a(ops.Reshape) else None
        old_entries, entries = known_elements(self.old(target)), known_elements(self.new(target))
        moved = {axis: new for axis, (old, new) in enumerate(zip(old_entries, entries)) if old != new}
        flexible = {axis for axis, entry in enumerate(entries) if entry in (0, -1)} | moved.keys()
        inferred_sizes = known_sizes(inferred[0]) if inferred else []
        is_right = len(inferred_sizes) == len(after) and (target is None or bool(moved))
        if is_right:
            flexible = {axis for axis, size in enumerate(inferred_sizes) if size != after[axis]}

        sizes: dict[int, int] = {}
        for axis, (old, new) in changes.items():
            factor = factor_after_reshape(before, self.factor(data, axis), after, flexible)  # type: ignore[arg-type]
            if factor is not None:
                sizes[factor.axis] = max(sizes.get(factor.axis, after[factor.axis] or 1) * new // old, 1)
                self.factors[output, factor.axis] = factor
        if inferred and (is_right or (target is not None and sizes.keys() <= flexible)):
            return inferred[0]
        if target is None:  # It is a Squeeze of an axis that is no longer 1.
            self.note(node, 1 if len(node.inputs) > 1 else None)
            return old_type
        if not changes:  # The target has followed the size, so the data has to.
            sizes = {axis: size for axis, size in moved.items() if isinstance(size, int) and size > 0}
            for axis, size in sizes.items():
                trace_back(needs_of_view(self, node, axis, size))
        for axis, size in sizes.items():
            if axis not in flexible:
                trace_back(blame_entry(self, node, 1, axis, size, is_sure=True))
        if changes and not inferred and sizes.keys() <= flexible:
            self.note(node, 1)
        return with_sizes(old_type, sizes)

    def _through_view_of_unknown_size(self, node: Node, inferred: Sequence[ValueType] | None) -> ValueType:
        """Return the output of a view in which positions cannot be compared. Axes are matched by their sizes."""
        if inferred:
            return inferred[0]
        self.note(node, 1 if len(node.inputs) > 1 else None)
        return self._guess_outputs(node, [self])[0]

    def _through_split(self, node: Node) -> list[ValueType]:
        """Return the outputs of a Split whose sizes no longer add up."""
        self.note(node, 1)
        outputs = list(map(self.reference.type, node.outputs))
        for axis, (old, new) in self.changes(node.inputs[0]).items():
            parts = [known_sizes(output)[axis] or 0 for output in outputs]
            if new % old == 0:
                parts = [part * new // old for part in parts]
            else:  # A part such as a class token has a fixed size.
                parts[parts.index(max(parts))] += new - old
            outputs = [with_sizes(output, {axis: max(part, 1)}) for output, part in zip(outputs, parts)]
        return outputs

    def _through_stated_sizes(self, node: Node, inferred: Sequence[ValueType] | None) -> ValueType:
        """Return the output of an Expand, a Resize or a Slice. The last two run even if their sizes are out of date."""
        data, op = node.inputs[0], node.op
        old_type = self.reference.type(node.outputs[0])
        before, after, changes = known_sizes(self.old(data)), known_sizes(old_type), self.changes(data)
        offset = len(after) - len(before)
        sizes = {}
        for axis in range(len(after)):
            entry = size_entry(node, axis, self.reference)
            if entry is None:
                if inferred is None and axis - offset in changes:
                    sizes[axis] = changes[axis - offset][1]
                continue
            stated, new_stated = (known_elements(x(node.inputs[entry[0]]))[entry[1]] for x in (self.old, self.new))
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
                    trace_back(blame_entry(self, node, *entry, sizes[axis], is_sure=True))
                elif inferred is not None:
                    del sizes[axis]
            elif inferred is None and stated != new_stated:
                sizes[axis] = new_stated
                if axis >= offset and before[axis - offset] != 1:
                    trace_back([Need(self, node, 0, axis - offset, new_stated)])
        result = inferred[0] if inferred else old_type
        return with_sizes(result, sizes) if sizes else result

    def _through_pooling(self, node: Node, inferred: Sequence[ValueType]) -> Sequence[ValueType]:
        """Return the outputs of an op with one input. A global pooling may have been exported with a fixed kernel."""
        data_type = self.old(node.inputs[0])
        window = node.op.sliding_window([data_type]) if isinstance(data_type, TensorType) else None
        after, changes = known_sizes(self.old(node.outputs[0])), self.changes(node.inputs[0])
        if window is None or set(after[2:]) != {1} or list(window.extents) != known_sizes(data_type)[2:]:
            return inferred
        if any(axis >= 2 for axis in changes):
            self.note(node, None)
        return [with_sizes(output, dict.fromkeys(range(2, len(after)), 1)) for output in inferred]

    def _with_matching_inputs(self, node: Node) -> Sequence[ValueType] | None:
        """Find the fewest axes of a failing node's inputs that have to grow too, and return its outputs if they do."""
        # Axes that run along one axis of the output, and had one size, have to keep one size.
        groups: dict[tuple[int, int | None], list[Link]] = {}
        for link in self.links(node):
            old = known_sizes(self.old(node.inputs[link.input]))[link.axis]
            if link.reach is None and old:
                groups.setdefault((link.output_axis, old), []).append(link)
        linked = []
        for links in groups.values():
            sizes = [known_sizes(self.new(node.inputs[link.input]))[link.axis] or 0 for link in links]
            # The data sets the size. That of a mask, which was made to grow to match it, is only an estimate.
            values = [node.inputs[link.input] for link in links]
            ranking = [
                (link.axis in self.changes(value), value in self.from_inputs, size)
                for link, value, size in zip(links, values, sizes)
            ]
            leader = ranking.index(max(ranking))
            factor = self.factor(values[leader], links[leader].axis)
            for link, size in zip(links, sizes):
                if size != sizes[leader] and not (size == 1 and link.broadcasts):
                    linked.append(Need(self, node, link.input, link.axis, sizes[leader], factor))

        # Any other axis that had the size of one that has grown is tried, such as the rows of a Gemm's weights.
        grown = {
            old: (new, self.factor(value, axis))
            for value in filter(None, node.inputs)
            for axis, (old, new) in self.changes(value).items()
        }
        others = [
            Need(self, node, index, axis, *grown[size])
            for index, value in enumerate(node.inputs)
            for axis, size in enumerate(known_sizes(self.new(value)))
            if size in grown and size is not None and axis not in self.changes(value)
        ]
        counts = range(4 if len(others) <= _MAX_TRIED_AXES else 2)
        for extra in itertools.chain(*(itertools.combinations(others, count) for count in counts), [others]):
            outputs = self.infer(node, [*linked, *extra])
            if outputs is not None:
                trace_back([*linked, *extra])
                return outputs
        return None

    def _guess_outputs(self, node: Node, walks: Sequence["ForwardWalk"]) -> list[ValueType]:
        """Return the outputs of a node that cannot be made to run. It is listed, unless a walk has found the cause."""
        is_empty = any(0 in known_sizes(self.old(value)) for value in node.operands)
        if not walks and not is_empty:
            self.note(node, None)
        grown = dict(change for value in node.operands for change in self.changes(value).values())
        outputs = []
        for old_type in map(self.reference.type, node.outputs):
            sizes = {
                axis: grown[size]
                for axis, size in enumerate(known_sizes(old_type))
                if size in grown and size is not None and (size > 1 or axis == 0)
            }
            outputs.append(with_sizes(old_type, sizes) if sizes else old_type)
        return outputs


def _is_written_out(node: Node) -> bool:
    """Return whether the model's file has a graph that a node runs. It does not have a built-in op's decomposition."""
    return bool(node.subgraphs) or isinstance(node.op, Call)

"""The tables that a model's inputs index, such as embeddings, and the rows in which two models' tables differ."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from opgraph import ops
from opgraph.comparison.dependence import dependent_on_data
from opgraph.comparison.differences import distances, result_of
from opgraph.comparison.model_pair import Feed, clone_with_outputs
from opgraph.comparison.runtimes import make_runner
from opgraph.errors import OpgraphError
from opgraph.graph import Graph, Node, Value
from opgraph.graph.inference.engine import Inference
from opgraph.graph.traits import is_data_input
from opgraph.types import Array, Tensor

_MAX_ROWS = 2**31 - 1  # a greater bound is that of a size, such as the length of a window, and not of a table


class Lookup(NamedTuple):
    """A table of `rows` rows that is read at `factor * x + offset` for an input's elements `x`.

    `offsets` has several numbers if they differ from column to column. Other arithmetic on the way is not accounted
    for, so this is only a first guess at the values that the input may take.
    """

    rows: int
    factor: int = 1
    offsets: tuple[int, ...] = (0,)

    @property
    def bounds(self) -> tuple[int, int]:
        """The least and the greatest value of the input that stay within the table."""
        return -(min(self.offsets) // self.factor), (self.rows - 1 - max(self.offsets)) // self.factor

    def inputs_for(self, rows: Array) -> Array:
        """The values of the input that read these rows."""
        return np.concatenate([(rows - offset) // self.factor for offset in self.offsets])


class InputUses(NamedTuple):
    """What a model does with an input's integers. `sets_sizes` is true if they may serve as sizes, axes or counts."""

    lookups: list[Lookup]
    sets_sizes: bool


def uses_of(graph: Graph, source: Value, sizes: Mapping[str, int]) -> InputUses:
    """Follow an input through the integer arithmetic that is done on it, into branches and functions too."""
    lookups, sets_sizes = list[Lookup](), False
    pending, seen = [(graph.infer(), source, Lookup(0))], set[tuple[Inference, Value]]()
    for types, value, so_far in pending:
        if (types, value) in seen:
            continue
        seen.add((types, value))
        for node, at in value.uses:
            if inner := list(_inside(types, node, value)):
                pending += [(body, leaf, so_far) for body, leaf in inner]
            doubts = [x for x in types.result_for(node).doubts if x.subject == types.type(value) and not x.divisor]
            if doubts and not is_data_input(node.op, at):
                highest = [high for doubt in doubts if (high := doubt.high.evaluate(sizes)) is not None]
                lookups += [so_far._replace(rows=high + 1) for high in highest if 0 <= high < _MAX_ROWS]
                sets_sizes |= any(high >= _MAX_ROWS for high in highest)
            elif not (is_data_input(node.op, at) or node.op.is_elementwise or node.op.is_a((ops.Shape, ops.Size))):
                sets_sizes |= value.dtype.is_integer
            elif not node.op.is_a((ops.Shape, ops.Size)):
                only_moves = node.op.is_view or node.op.moved_inputs is not None or node.op.is_a(ops.Cast)
                if value.dtype.is_integer or only_moves:  # Keras takes token ids as floats, and casts them
                    results = (x for x in node.outputs if x.dtype.is_integer or (only_moves and value.dtype.is_float))
                    pending += [(types, result, _after(node, at, so_far)) for result in results]
    return InputUses(lookups, sets_sizes)


def _inside(types: Inference, node: Node, value: Value) -> Iterator[tuple[Inference, Value]]:
    """What a value is called in the subgraphs of a node, or in the function that the node calls."""
    for graph in node.subgraphs:
        if (body := types.body(node, graph)) is not None:
            yield from ((body, leaf) for leaf, outer in zip(graph.placeholders, graph.captures) if outer is value)
    if (called := types.callee(node)) is not None:
        given = zip(called.graph.leaves, filter(None, node.operands))
        yield from ((called, leaf) for leaf, outer in given if outer is value)


def _after(node: Node, at: int, so_far: Lookup) -> Lookup:
    """Account for a node that adds, subtracts or multiplies by a constant."""
    if not node.op.is_a((ops.Add, ops.Sub, ops.Mul)) or (other := node.inputs[1 - at].tensor) is None or not other.size:
        return so_far
    numbers = [int(number) for number in np.unique(other.numpy())]
    if node.op.is_a(ops.Mul):
        if len(numbers) > 1 or numbers[0] < 1:
            return so_far
        return Lookup(0, so_far.factor * numbers[0], tuple(offset * numbers[0] for offset in so_far.offsets))
    if (node.op.is_a(ops.Sub) and at == 1) or (len(numbers) > 1 and len(so_far.offsets) > 1):
        return so_far
    sign = -1 if node.op.is_a(ops.Sub) else 1
    return so_far._replace(offsets=tuple(offset + sign * number for offset in so_far.offsets for number in numbers))


class ChangedTable(NamedTuple):
    """A constant table of the first model that differs from the second model's in `rows`. `indices` reads it."""

    name: str
    indices: str
    row_count: int
    rows: Array


def changed_tables(first: Graph, second: Graph, tolerance: float | None) -> list[ChangedTable]:
    """Tables go together if they have one shape, and neither has an exact copy in the other model."""
    ours, theirs = _constant_tables(first), _constant_tables(second)
    unmatched = [table for table in theirs.values() if table not in ours.values()]
    found = []
    for node, table in ours.items():
        others = [other for other in unmatched if other.type.like() == table.type.like()]
        if others and table not in theirs.values():
            axis = node.attributes["axis"]
            rows = min((_differing_rows(table, other, axis, tolerance) for other in others), key=len)
            if rows.size:
                found.append(ChangedTable(node.inputs[0].name, node.inputs[1].name, table.shape[axis], rows))
    return found


def _constant_tables(graph: Graph) -> dict[Node, Tensor]:
    """The constant tensors that Gather nodes read at places that change from run to run."""
    dependent = dependent_on_data(graph)
    tables = {}
    for node in graph.nodes:
        if node.op.is_a(ops.Gather) and (table := node.inputs[0].tensor) is not None:
            indices = node.inputs[1]
            if indices in dependent or indices.tensor_type.static_shape is None:
                tables[node] = table
    return tables


def _differing_rows(ours: Tensor, theirs: Tensor, axis: int, tolerance: float | None) -> Array:
    a, b = (np.moveaxis(table.read(), axis, 0) for table in (ours, theirs))
    found = []
    for row in np.flatnonzero((a != b).reshape(len(a), -1).any(axis=1)):
        expected = result_of(a[row : row + 1])
        if (distances(expected, result_of(b[row : row + 1])) > expected.allowed_error(tolerance)).any():
            found.append(row)
    return np.array(found, np.int64)


def unread_tables(graph: Graph, tables: Sequence[ChangedTable], feeds: Sequence[Feed], runtime: str) -> Iterator[str]:
    """Describe each changed table of which no run has read a changed row."""
    for table in tables:
        try:
            run = make_runner(clone_with_outputs(graph, [table.indices]), runtime)
            read = (np.asarray(run(feed)[table.indices]) % table.row_count for feed in feeds)
            was_read = any(np.isin(rows, table.rows).any() for rows in read)
        except OpgraphError:
            was_read = False
        if not was_read:
            yield f"the models' tables {table.name!r} differ in rows that no run has read, such as row {table.rows[0]}"

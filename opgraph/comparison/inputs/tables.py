"""Deals with lookup tables, such as embeddings, that a model's inputs index.

Random indices must stay within their table, so `find_input_uses` works out which tables an input indexes, and through
what arithmetic. They would also hardly ever hit one changed row among 50,000. So `find_changed_tables` compares two
models' tables directly, in order that the indices can aim at the rows that differ. `describe_unread_tables` then checks
whether they did hit one.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from opgraph import ops
from opgraph.comparison.dependence import data_dependent_values
from opgraph.comparison.differences import element_errors, flatten_result
from opgraph.comparison.model_pair import Feed, clone_with_outputs
from opgraph.comparison.runtimes import make_runner
from opgraph.errors import OpgraphError
from opgraph.graph import Graph, Node, Value
from opgraph.graph.inference.engine import Inference
from opgraph.graph.traits import is_data_input
from opgraph.types import Array, Tensor

_MAX_ROWS = 2**31 - 1  # A limit this high belongs to a size, such as a window's length, and not to a table.


class Lookup(NamedTuple):
    """A table that is read at row `factor * x + offset`, for each element `x` of an input.

    Other arithmetic on the way is not accounted for, so this is only a first guess at the values that the input may
    take.

    Attributes:
        row_count: The number of rows in the table.
        factor: What the input is multiplied by. It is positive.
        offsets: What is added. There are several if the offset differs from one column of the input to another.
    """

    row_count: int
    factor: int = 1
    offsets: tuple[int, ...] = (0,)

    @property
    def least_input(self) -> int:
        """The least value of the input that stays within the table."""
        return -(min(self.offsets) // self.factor)

    @property
    def greatest_input(self) -> int:
        """The greatest value of the input that stays within the table."""
        return (self.row_count - 1 - max(self.offsets)) // self.factor

    def inputs_for(self, rows: Array) -> Array:
        """Return the values of the input that read these rows."""
        return np.concatenate([(rows - offset) // self.factor for offset in self.offsets])


class InputUses(NamedTuple):
    """What a model does with the integers of one input.

    Attributes:
        lookups: The tables that they index.
        sets_sizes: Whether they may serve as sizes, axes or counts.
    """

    lookups: list[Lookup]
    sets_sizes: bool


def find_input_uses(graph: Graph, source: Value, sizes: Mapping[str, int]) -> InputUses:
    """Follow an input through the integer arithmetic that is done on it, also into subgraphs and functions.

    An index is recognised by the *doubt* that inference records for its node. That is a note that the node fails unless
    the elements of some operand lie in a range, and the top of that range is the table's last row.

    Args:
        graph: The model.
        source: One of its inputs.
        sizes: The sizes of the symbolic dims, on which a table's length may depend.
    """
    lookups: list[Lookup] = []
    sets_sizes = False
    # Each entry has a value that comes from the input, and the arithmetic so far, as a `Lookup` that has no table yet.
    pending = [(graph.infer(), source, Lookup(row_count=0))]
    seen: set[tuple[Inference, Value]] = set()
    for inference, value, arithmetic in pending:  # The list grows while it is read.
        if (inference, value) in seen:
            continue
        seen.add((inference, value))
        for node, index in value.uses:
            pending += [(body, inner, arithmetic) for body, inner in _values_inside(inference, node, value)]
            doubts = inference.result_for(node).doubts
            range_doubts = [doubt for doubt in doubts if doubt.subject == inference.type(value) and not doubt.divisor]
            is_data = is_data_input(node.op, index)  # The op then runs whatever integers the operand holds.
            if range_doubts and not is_data:
                for doubt in range_doubts:
                    last_row = doubt.high.evaluate(sizes)
                    if last_row is None or last_row < 0:
                        continue
                    if last_row < _MAX_ROWS:
                        lookups.append(arithmetic._replace(row_count=last_row + 1))
                    else:
                        sets_sizes = True
            elif node.op.is_a((ops.Shape, ops.Size)):
                continue  # These do not read the elements.
            elif is_data or node.op.is_elementwise:
                for result in _results_to_follow(node, value):
                    pending.append((inference, result, _add_arithmetic(arithmetic, node, index)))
            else:
                sets_sizes |= value.dtype.is_integer
    return InputUses(lookups, sets_sizes)


def _values_inside(inference: Inference, node: Node, value: Value) -> Iterator[tuple[Inference, Value]]:
    """Yield the values that stand for an operand inside the node's subgraphs, or inside the function that it calls."""
    for graph in node.subgraphs:
        body = inference.body(node, graph)
        if body is not None:
            yield from ((body, inner) for inner, outer in zip(graph.placeholders, graph.captures) if outer is value)
    callee = inference.callee(node)
    if callee is not None:
        arguments = [operand for operand in node.operands if operand is not None]
        yield from ((callee, inner) for inner, outer in zip(callee.graph.leaves, arguments) if outer is value)


def _results_to_follow(node: Node, operand: Value) -> list[Value]:
    """Return the outputs of a node that may carry an operand's indices further.

    Floats are followed too as long as they are only moved about, since Keras takes token ids as floats and casts them.
    """
    only_moves = node.op.is_view or node.op.moved_inputs is not None or node.op.is_a(ops.Cast)
    if only_moves and operand.dtype.is_float:
        return list(node.outputs)
    if only_moves or operand.dtype.is_integer:
        return [result for result in node.outputs if result.dtype.is_integer]
    return []


def _add_arithmetic(lookup: Lookup, node: Node, index: int) -> Lookup:
    """Return the lookup after a node that adds, subtracts or multiplies by a constant; any other leaves it unchanged.

    `index` says which input of the node holds the indices.
    """
    if not node.op.is_a((ops.Add, ops.Sub, ops.Mul)):
        return lookup
    constant = node.inputs[1 - index].tensor
    if constant is None or not constant.size:
        return lookup
    numbers = [int(number) for number in np.unique(constant.numpy())]
    if node.op.is_a(ops.Mul):
        factor = numbers[0]
        if len(numbers) > 1 or factor < 1:
            return lookup
        offsets = tuple(offset * factor for offset in lookup.offsets)
        return lookup._replace(factor=lookup.factor * factor, offsets=offsets)
    negates_indices = node.op.is_a(ops.Sub) and index == 1
    if negates_indices or (len(numbers) > 1 and len(lookup.offsets) > 1):
        return lookup
    sign = -1 if node.op.is_a(ops.Sub) else 1
    return lookup._replace(offsets=tuple(offset + sign * number for offset in lookup.offsets for number in numbers))


class ChangedTable(NamedTuple):
    """A constant table that differs between two models.

    Attributes:
        name: The name of the table in the first model.
        indices_name: The name of the tensor that indexes it there.
        row_count: The number of rows.
        changed_rows: The indices of the rows that differ.
    """

    name: str
    indices_name: str
    row_count: int
    changed_rows: Array


def find_changed_tables(first: Graph, second: Graph, tolerance: float | None) -> list[ChangedTable]:
    """Return the first model's tables that differ from the second's by more than the tolerance.

    A table that has an exact copy in the other model is unchanged. Any other is compared with the most similar of the
    remaining tables that have its shape and element type.
    """
    first_tables, second_tables = _constant_tables(first), _constant_tables(second)
    unmatched = [table for table in second_tables.values() if table not in first_tables.values()]
    changed = []
    for gather, table in first_tables.items():
        candidates = [other for other in unmatched if other.type.like() == table.type.like()]
        if candidates and table not in second_tables.values():
            axis = gather.attributes["axis"]
            rows = min((_differing_rows(table, other, axis, tolerance) for other in candidates), key=len)
            if rows.size:
                changed.append(ChangedTable(gather.inputs[0].name, gather.inputs[1].name, table.shape[axis], rows))
    return changed


def _constant_tables(graph: Graph) -> dict[Node, Tensor]:
    """Return each Gather node that reads a constant at places that change from run to run, with that constant."""
    data_dependent = data_dependent_values(graph)
    tables = {}
    for node in graph.nodes:
        if node.op.is_a(ops.Gather):
            table, indices = node.inputs[0].tensor, node.inputs[1]
            if table is not None and (indices in data_dependent or indices.tensor_type.static_shape is None):
                tables[node] = table
    return tables


def _differing_rows(first: Tensor, second: Tensor, axis: int, tolerance: float | None) -> Array:
    """Return the positions along an axis at which two tables differ. Each row is measured against its own scale."""
    a, b = np.moveaxis(first.read(), axis, 0), np.moveaxis(second.read(), axis, 0)
    unequal_rows = np.flatnonzero((a != b).reshape(len(a), -1).any(axis=1))
    rows = []
    for row in unequal_rows:
        expected, actual = flatten_result(a[row : row + 1]), flatten_result(b[row : row + 1])
        if (element_errors(expected, actual) > expected.allowed_error(tolerance)).any():
            rows.append(row)
    return np.array(rows, np.int64)


def describe_unread_tables(
    graph: Graph, tables: Sequence[ChangedTable], feeds: Sequence[Feed], runtime: str
) -> Iterator[str]:
    """Yield a sentence for each changed table of which the graph reads no changed row on any of these inputs."""
    for table in tables:
        try:
            run = make_runner(clone_with_outputs(graph, [table.indices_name]), runtime)
            # The remainder turns negative indices, which count from the end, into row numbers.
            rows_read = (np.asarray(run(feed)[table.indices_name]) % table.row_count for feed in feeds)
            was_read = any(np.isin(rows, table.changed_rows).any() for rows in rows_read)
        except OpgraphError:
            was_read = False
        if not was_read:
            example = table.changed_rows[0]
            yield f"the models' tables {table.name!r} differ in rows that no run has read, such as row {example}"

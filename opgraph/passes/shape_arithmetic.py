"""The `rebuild-shapes` pass, which computes tensors of sizes anew from their formulas.

Exporters spell out each dynamic shape with a chain of Shape, Gather, Unsqueeze and Concat nodes. Inference knows what
such a *size tensor* holds, as formulas such as `[N, H*W, 64]`. So the pass ignores how the model computes it, and
builds it again in the cheapest way that it can find:

    Reshape(x, Concat(Unsqueeze(Gather(Shape(x), 0)), [4], [16]))  ->  Reshape(x, [0, 4, 16])

The pass first plans an `_Edit` for each use of a size tensor, with new nodes that are not in the graph yet. The old
chains share nodes, and so do the new ones, so the plan is judged as a whole: it is applied if it saves nodes.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from opgraph import ops
from opgraph.dims import Dim, at_least, equal
from opgraph.dims.atoms import Origin
from opgraph.dims.expr import ONE, ZERO, as_dim
from opgraph.dims.facts import Facts
from opgraph.graph import Graph, Node, Op, Target, Value
from opgraph.graph.graph import non_constant_nodes
from opgraph.graph.traversal import detached_nodes
from opgraph.ops.building.formulas import CannotBuildError, FormulaBuilder
from opgraph.passes.fusion.runtime_patterns import is_position_embedding_length
from opgraph.passes.scope import Scope, ScopedPass
from opgraph.types import ElementType, TensorType

_SizeTensors = dict[Value, tuple[Dim, ...]]  # This maps each size tensor to the formulas of its elements.

_INFERRED_SIZE = as_dim(-1)  # In a Reshape's target, this stands for whatever size is left over.
_END_OF_AXIS = as_dim(2**63 - 1)  # As a Slice's end, this reaches the end of any axis.
_RESHAPE = ops.Reshape()
_RESHAPE_ALLOWING_ZERO = ops.Reshape(allowzero=True)


class RebuildShapes(ScopedPass):
    """Computes each size once, from the earliest tensor that has it, wherever that takes fewer nodes.

    Where it can, it makes a size tensor constant, for example with 0 and -1 in a Reshape's target.
    """

    def _run(self, scope: Scope) -> None:
        size_tensors = _find_size_tensors(scope)
        if not size_tensors:
            return
        # Constants need no node at all, so they are always a gain. They get a plan of their own, which is applied even
        # if the full plan would be rejected.
        needed = _nodes_needed_for_data(scope.graph, size_tensors)
        if _apply_if_profitable(scope, _plan_edits(scope, size_tensors, needed, constants_only=True)):
            size_tensors = _find_size_tensors(scope)
            if not size_tensors:
                return
            needed = _nodes_needed_for_data(scope.graph, size_tensors)
        _apply_if_profitable(scope, _plan_edits(scope, size_tensors, needed, constants_only=False))


class RebuildFloatSizes(ScopedPass):
    """Computes in integers the sizes that a model works out in floats and then casts, if that takes fewer nodes.

    This is the part of `RebuildShapes` that a conversion to float16 needs, since such arithmetic cannot be converted.
    """

    def _run(self, scope: Scope) -> None:
        size_tensors: _SizeTensors = {}
        for value, formulas in _find_size_tensors(scope).items():  # They come in the graph's order.
            is_cast = value.made_by(ops.Cast) and value.node.inputs[0].dtype is ElementType.FLOAT32
            if is_cast or any(operand in size_tensors for operand in value.node.operands):
                size_tensors[value] = formulas
        if size_tensors:
            needed = _nodes_needed_for_data(scope.graph, size_tensors)
            _apply_if_profitable(scope, _plan_edits(scope, size_tensors, needed, constants_only=False))


def _find_size_tensors(scope: Scope) -> _SizeTensors:
    """Return the computed size tensors that may be rebuilt."""
    size_tensors = {}
    for node in scope.graph.cached(non_constant_nodes):
        if node in scope.pinned:
            continue
        for value, value_type in zip(node.outputs, scope.types.result_for(node).types):
            if type(value_type) is not TensorType or not value_type.elements:
                continue
            formulas = scope.memoized(_size_formulas, value_type)
            if formulas and not is_position_embedding_length(value):
                size_tensors[value] = formulas
    return size_tensors


def _size_formulas(scope: Scope, tensor_type: TensorType) -> tuple[Dim, ...] | None:
    """Return the elements of an int64 tensor if each is a formula of sizes alone, and otherwise None."""
    elements = tensor_type.elements
    if not elements or tensor_type.dtype is not ElementType.INT64 or any(element is None for element in elements):
        return None
    formulas = tuple(scope.facts.simplify(as_dim(element)) for element in elements)
    for formula in formulas:
        # Such a symbol stands for an element of some tensor, which cannot be read from any shape.
        if any(symbol.origin is Origin.VALUE for symbol in formula.variables):
            return None
    return formulas


# The different size tensors that give a node the same result.


class _Option(NamedTuple):
    """Elements that a node's size input could have without changing the node's result, and the op to go with them."""

    elements: tuple[Dim, ...]
    op: Op


def _options(scope: Scope, node: Node, position: int, elements: tuple[Dim, ...]) -> Iterator[_Option]:
    """Yield the options for the node's operand at `position`, starting with the `elements` that it has at present."""
    op, data = node.op, node.input(0)
    yield _Option(elements, op)
    if data is None or not op.is_a((ops.Reshape, ops.Expand, ops.Slice)) or scope.types.result_for(node).is_disputed:
        return
    data_type, output_type = data.tensor_type, node.outputs[0].tensor_type
    if data_type.known_dims is None or output_type.known_dims is None:
        return

    if position == 1 and op.is_a(ops.Reshape):
        yield from scope.memoized(_reshape_options, data_type, output_type)
    elif position == 1 and op.is_a(ops.Expand):
        data_dims = scope.dims_of(data_type)
        # Expand broadcasts, so a size that the data already has can be written as 1.
        aligned_dims = (None,) * (len(elements) - len(data_dims)) + data_dims[-len(elements) :]
        shape = tuple(ONE if size == dim else size for size, dim in zip(elements, aligned_dims))
        yield _Option(shape, op)
    elif position == 2 and op.is_a(ops.Slice) and (axes := _forward_slice_axes(node)):
        # Slice clamps its ends, so one that reaches the end of its axis can be any large number.
        data_dims, ends = scope.dims_of(data_type), list(elements[: len(axes)])
        for index, end in enumerate(ends):
            if scope.proves(at_least(end, data_dims[axes[index]])):
                ends[index] = _END_OF_AXIS
        yield _Option(tuple(ends), op)


def _reshape_options(scope: Scope, data_type: TensorType, output_type: TensorType) -> list[_Option]:
    targets = reshape_targets(scope.facts, scope.target, scope.dims_of(data_type), scope.dims_of(output_type))
    return [_Option(shape, reshape) for shape, reshape in targets]


def _forward_slice_axes(node: Node) -> Sequence[int] | None:
    """Return a Slice's axes if they are given as known numbers and every step is known to be positive."""
    axes, steps = node.input(3), node.input(4)
    if axes is None:
        return None
    if steps is not None:
        step_values = steps.tensor_type.values
        if not step_values or min(step_values) <= 0:
            return None
    return axes.tensor_type.values


def reshape_targets(
    facts: Facts, target: Target, input_dims: Sequence[Dim], output_dims: Sequence[Dim]
) -> Iterator[tuple[tuple[Dim, ...], ops.Reshape]]:
    """Yield pairs of a `shape` input and a Reshape op that provably turn `input_dims` into `output_dims`.

    In a Reshape's `shape`, 0 copies the input's size on the same axis and -1 stands for what is left over. Both can
    make the shape constant, but they need care where a size may be 0. A computed size that turns out to be 0 would be
    taken for a copy, and -1 has no single solution if another size is 0.

    For `[N, H, W]` to `[N, H*W]`, with all sizes known to be positive, the shapes are `[0, H*W]`, `[0, -1]` and
    `[N, H*W]`. If the sizes may be 0, only `[N, H*W]` with `allowzero` is left, if the `target` opset has that.
    """
    axes = range(len(output_dims))
    is_positive = [facts.decide(at_least(dim, 1)) is True for dim in output_dims]
    is_copied = [_should_copy(facts, input_dims, axis, dim) for axis, dim in enumerate(output_dims)]
    with_copies = tuple(ZERO if copied else dim for dim, copied in zip(output_dims, is_copied))

    if all(is_positive[axis] or is_copied[axis] for axis in axes):
        yield with_copies, _RESHAPE
    for inferred in axes:
        if output_dims[inferred].is_static or is_copied[inferred]:
            continue
        if all(is_positive[axis] for axis in axes if axis != inferred):
            yield (*with_copies[:inferred], _INFERRED_SIZE, *with_copies[inferred + 1 :]), _RESHAPE
    if all(is_positive):
        yield tuple(output_dims), _RESHAPE
    elif target.has(_RESHAPE_ALLOWING_ZERO):
        yield tuple(output_dims), _RESHAPE_ALLOWING_ZERO


def _should_copy(facts: Facts, input_dims: Sequence[Dim], axis: int, dim: Dim) -> bool:
    """Return whether to write an output dim as 0: the input has it on that axis, and it is not a positive number."""
    if axis >= len(input_dims) or (dim.is_static and dim != 0):
        return False
    return input_dims[axis] == dim or facts.decide(equal(input_dims[axis], dim)) is True


# Planning and applying the edits.


class _Edit(NamedTuple):
    """A planned replacement of one use of a size tensor.

    Attributes:
        old: The size tensor.
        new: The rebuilt tensor, whose nodes are not in the graph yet.
        user: The node that is to take `new`, or None if the use is as an output of the graph.
        position: The index of `old` among the user's operands.
        op: The op that the user is to have, since another Reshape target may need another `allowzero`.
    """

    old: Value
    new: Value
    user: Node | None = None
    position: int = 0
    op: Op | None = None


def _plan_edits(scope: Scope, size_tensors: _SizeTensors, needed: list[Node], constants_only: bool) -> list[_Edit]:
    """Return an edit for each use of a size tensor that can be rebuilt; with `constants_only`, as a constant.

    Only the `needed` nodes are looked at, since reading a size must not keep alive a tensor that is there only for its
    shape.
    """
    graph = scope.graph
    builder = FormulaBuilder(scope.target, scope.facts)
    edits = []
    offered_types = set()  # The builder would pass over a second tensor of one shape.

    # The builder reads sizes only from the tensors that it has been offered. Offering them in the graph's order
    # makes it choose the earliest, and never one that lies downstream of the node that needs the size.
    for value in () if constants_only else graph.leaves:
        builder.offer(value, value.tensor_type.known_dims)
    users = {user for value in size_tensors for user in value.users} - scope.pinned
    for node in needed:
        for position, old in enumerate(node.operands if node in users else ()):
            if old not in size_tensors:
                continue
            cheapest = _build_cheapest(builder, old, _options(scope, node, position, size_tensors[old]), constants_only)
            if cheapest is not None:
                new, op = cheapest
                edits.append(_Edit(old, new, node, position, op))
        if not constants_only:
            for value, value_type in zip(node.outputs, scope.types.result_for(node).types):
                if type(value_type) is TensorType and value_type not in offered_types:
                    offered_types.add(value_type)
                    builder.offer(value, value_type.known_dims)

    new_outputs = set()
    for old in dict.fromkeys(graph.outputs):
        if old not in size_tensors:
            continue
        cheapest = _build_cheapest(builder, old, [_Option(size_tensors[old], old.node.op)], constants_only)
        if cheapest is not None:
            new, _ = cheapest
            if new in new_outputs:  # Each output needs a node of its own to carry its name.
                new = Node(ops.Identity(), [new], lazy=True).outputs[0]
            new_outputs.add(new)
            edits.append(_Edit(old, new))
    return edits


def _nodes_needed_for_data(graph: Graph, size_tensors: _SizeTensors) -> list[Node]:
    """Return, in order, the nodes with operands that the outputs would still need if the size tensors came for free."""
    reached = {value.node for value in graph.outputs if value not in size_tensors}
    needed = []
    for node in reversed(graph.cached(non_constant_nodes)):
        if node in reached and (operands := node.operands):
            needed.append(node)
            for value in operands:
                if value is not None and value not in size_tensors:
                    reached.add(value.node)
    return needed[::-1]


def _build_cheapest(
    builder: FormulaBuilder, old: Value, options: Iterable[_Option], constants_only: bool
) -> tuple[Value, Op] | None:
    """Build the cheapest option that can be built, in the shape of `old`. Return it with its op, or None."""
    if constants_only:  # All constants cost the same.
        options = (option for option in options if all(element.is_static for element in option.elements))
    else:
        options = sorted(options, key=lambda option: builder.cost(option.elements))
    for elements, op in options:
        try:
            return builder.tensor(elements, old.tensor_type.static_shape or ()), op
        except CannotBuildError:
            continue
    return None


def _apply_if_profitable(scope: Scope, edits: list[_Edit]) -> bool:
    """Apply all the edits if they bring only constants or save nodes, and return whether they were applied."""
    if not edits:
        return False
    only_constants = all(edit.new.tensor is not None for edit in edits)
    if not only_constants and _nodes_saved(edits) <= 0:
        return False
    for edit in edits:
        _apply_edit(scope, edit)
    return True


def _nodes_saved(edits: list[_Edit]) -> int:
    """Return the number of nodes that the edits would leave unused, less the number that they would add.

    This simulates reference counting. Each edit releases one use of its old value, and a node that loses its last use
    releases one use of each of its operands in turn. Constants count on neither side.
    """
    added = [node for node in detached_nodes(edit.new for edit in edits) if node.inputs]
    # The uses by the new nodes are counted at once. A node's present uses are added when it is first released.
    remaining_uses = Counter(value.node for node in added for value in node.inputs)
    visited: set[Node] = set()
    removed_count = 0
    released = [edit.old.node for edit in edits]
    while released:
        node = released.pop()
        if node not in visited:
            visited.add(node)
            remaining_uses[node] += sum(value.use_count for value in node.outputs)
        remaining_uses[node] -= 1
        if remaining_uses[node] == 0 and node.operands:
            removed_count += 1
            released += [value.node for value in node.operands if value is not None]
    return removed_count - len(added)


def _apply_edit(scope: Scope, edit: _Edit) -> None:
    """Make one edit, unless an earlier one has removed the node that it concerns."""
    user = edit.user
    if user is None or edit.op is None or edit.position >= len(user.inputs):
        # The use is as a graph output or as a subgraph's capture, and those change only with all the value's uses.
        if edit.old.node.graph is not None:
            scope.replace(edit.old, edit.new)
    elif user.graph is not None:
        inputs = list(user.inputs)
        inputs[edit.position] = edit.new
        scope.modify_in_place(user, edit.op, inputs)

"""The `Decompose` pass, which replaces chosen ops by the simpler ops that their `decompose` methods build.

A node's whole replacement is built before the graph is changed. Its nodes are *detached*: they read the graph's values,
but belong to no graph. So a replacement that turns out to need an op which the model's opset lacks leaves no trace.
"""

from collections.abc import Callable, Collection, Hashable, Iterable

from opgraph.arguments import check_list, wrong_kind_error
from opgraph.errors import LimitError, OpgraphError, RewriteError, UsageError
from opgraph.graph import Graph, Node, Op, Target, Value
from opgraph.graph.adoption import copy_node
from opgraph.graph.leaves import Constant, Sizes
from opgraph.graph.transformer import MAX_DECOMPOSITION_DEPTH, build_decomposition
from opgraph.graph.traversal import nodes_upstream
from opgraph.graph.value import as_values
from opgraph.passes.rewrite.checks import check_types
from opgraph.passes.scope import Scope, ScopedPass
from opgraph.types.shape import UnknownRankError

_NodeTest = Callable[[Node], object]  # The node is chosen if the result is truthy.
_Replacements = dict[Value, Value]  # The new value for each output of a node that is needed.


class Decompose(ScopedPass):
    """Replaces the chosen ops by simpler ones, in subgraphs too, as for a back end that lacks them.

    The replacement keeps the names of the node's outputs. Its last node takes the node's name, and all its nodes take
    the node's metadata. It has only ops of the model's opset: any other is decomposed in turn, whether or not it is
    chosen. A node stays as it is if that is not possible, if its op has no decomposition for its inputs, or if the
    runtimes disagree on its result.

    Args:
        ops: An op class or a list of them, or a function that takes a node and returns whether to decompose it.
        recursive: Also decompose the chosen ops that a decomposition brings in.

    Raises:
        UsageError: If `ops` is none of these, or has a class that defines no decomposition.

    Example:
        >>> x = og.parameter("x", "float32", ["N"])
        >>> graph = og.Graph([x], [ops.HardSwish()(x)])
        >>> og.passes.Decompose(ops.HardSwish).run(graph)
        True
        >>> [node.op.name for node in graph.nodes]
        ['HardSigmoid', 'Mul']
    """

    def __init__(self, ops: type[Op] | Iterable[type[Op]] | _NodeTest, *, recursive: bool = True) -> None:
        self._is_chosen = _as_node_test(ops)
        self.recursive = recursive

    def __repr__(self) -> str:
        return f"Decompose({getattr(self._is_chosen, '__name__', 'function')}, recursive={self.recursive})"

    def _run(self, scope: Scope) -> None:
        expander = _Expander(scope.target, self._is_chosen if self.recursive else lambda node: False)
        for node in scope.graph.nodes:
            used_outputs = [value for value in node.outputs if value.is_used]
            if not used_outputs or not node.op.has_decomposition or not self._is_chosen(node):
                continue
            if node.op.has_effects or node in scope.pinned or scope.types.result_for(node).is_disputed:
                continue
            try:
                replacements = expander.expand(node, used_outputs)
                check_types(replacements or {}, scope.facts)
            except OpgraphError as error:
                raise node.attach_location(error) from None
            if replacements:
                _replace(node, replacements, scope)


def _replace(node: Node, replacements: _Replacements, scope: Scope) -> None:
    """Replace all the used outputs of a node. The new node that computes the first of them takes the node's name."""
    successor = next(iter(replacements.values())).node
    if successor.graph is None and successor.operands:
        successor.name = node.name or successor.name
    scope.replace_all(dict(reversed(replacements.items())), [node])  # This takes the main result last.


def _as_node_test(ops: object) -> _NodeTest:
    """Check the argument that chooses the ops, and return it as a test of a node."""
    expected, call = "op classes or a function of a node", "Decompose([ops.Gelu, ops.LayerNormalization])"
    if isinstance(ops, Op | Graph | Node):  # These can be called, but not on a node.
        raise wrong_kind_error(ops, "ops", expected, call)
    if callable(ops) and not isinstance(ops, type):
        return ops
    classes = tuple(check_list([ops] if isinstance(ops, type) else ops, type, "ops", expected, call))
    # A class of nodes, such as `ops.v1.MaxPool`, stands for the op that its nodes apply.
    op_classes = tuple(getattr(cls, "op_class", cls) if issubclass(cls, Node) else cls for cls in classes)
    for cls, op_class in zip(classes, op_classes):
        if not issubclass(op_class, Op):
            raise wrong_kind_error(cls, "ops", expected, call)
        if op_class is not Op and op_class.decompose is Op.decompose:
            raise UsageError(f"{cls.__name__} has no decomposition; replace it with a rule in a Rewriter")

    def is_chosen(node: Node) -> bool:
        return node.op.is_a(op_classes)

    is_chosen.__name__ = f"[{', '.join(op_class.__name__ for op_class in classes)}]"
    return is_chosen


class _CycleError(Exception):
    """Decomposing a node has led to the same op on the same types. The argument is that op with those types."""


class _Expander:
    """Builds detached replacements. Its two methods call each other, once for each decomposition within another.

    Args:
        target: The ops that a replacement may have.
        is_chosen: Says which of those to decompose nevertheless, where that is possible.
    """

    def __init__(self, target: Target, is_chosen: _NodeTest) -> None:
        self._target = target
        self._is_chosen = is_chosen
        self._in_progress: list[Hashable] = []  # The op and the input types of each node that is being decomposed.

    def expand(self, node: Node, needed: Collection[Value]) -> _Replacements | None:
        """Return a replacement for each of the node's `needed` outputs, or None if the node has to stay."""
        signature = (node.op, *(None if value is None else value.local_type for value in node.inputs))
        if signature in self._in_progress:
            raise _CycleError(signature)
        if len(self._in_progress) >= MAX_DECOMPOSITION_DEPTH:
            raise LimitError(f"its decompositions are nested more than {MAX_DECOMPOSITION_DEPTH} deep")
        outputs = _decomposition_of(node)
        if any(value.index >= len(outputs) for value in needed):
            return None
        self._in_progress.append(signature)
        try:
            return self._expand_new_nodes({value: outputs[value.index] for value in needed}, set(node.operands))
        except _CycleError as cycle:
            # Every node on the cycle stays. If one were replaced by the next, each run of the pass would go on around.
            if cycle.args[0] != signature:
                raise
            return None
        finally:
            self._in_progress.pop()

    def _expand_new_nodes(self, replacements: _Replacements, inputs: set[Value | None]) -> _Replacements | None:
        """Decompose further those nodes between the inputs and the replacements that are chosen or not in the opset."""
        nodes = nodes_upstream(replacements.values(), lambda value: value.node.graph is None and value not in inputs)
        used = {*replacements.values(), *(value for node in nodes for value in node.operands)}
        final: dict[Value | None, Value] = {}  # What has become of the outputs of `nodes`.
        for node in nodes:
            operands = [final.get(value, value) for value in node.operands]
            current = node if operands == list(node.operands) else copy_node(node, operands)
            needed = {current.outputs[value.index]: value for value in node.outputs if value in used}
            is_allowed = self._is_allowed(current)
            expanded = None
            if current.op.has_decomposition and (not is_allowed or self._is_chosen(current)):
                expanded = self.expand(current, needed)
            if expanded is None and not is_allowed:
                return None
            final.update((old, value if expanded is None else expanded[value]) for value, old in needed.items())
        return {old: final.get(new, new) for old, new in replacements.items()}

    def _is_allowed(self, node: Node) -> bool:
        """Return whether the model may have this node. A custom op is its author's choice, and belongs to no opset."""
        if not node.op.is_builtin or node.op.is_a((Constant, Sizes)):
            return True
        inner_nodes = [inner for subgraph in node.subgraphs for inner in subgraph.nodes]
        return self._target.has(node.op) and all(map(self._is_allowed, inner_nodes))


def _decomposition_of(node: Node) -> list[Value]:
    """Build the node's decomposition and return its outputs, or an empty list if it has none for these inputs."""
    try:
        built = build_decomposition(node.op, *node.inputs)
    except UnknownRankError:
        return []
    except OpgraphError:
        # A built-in op raises if it needs something that is unknown. An error in a custom op is for its author to see.
        if not node.op.is_builtin:
            raise
        return []
    if built is not None and not isinstance(built, Value | list | tuple):
        raise RewriteError(f"decompose must return a value or a tuple of them, found {type(built).__name__}")
    return as_values(built)

"""Why a tensor has its shape."""

from collections.abc import Iterator

import attrs

from opgraph.analysis.sizes.requirements import with_named_inputs
from opgraph.dims import Dim
from opgraph.dims.atoms import Origin
from opgraph.dims.ratio import Ratio
from opgraph.graph import Graph, Node, Value
from opgraph.graph.leaves import Parameter
from opgraph.graph.printer import printable
from opgraph.types import ValueType
from opgraph.types.value_types import dims_in, inner_tensor_type


@attrs.frozen
class Step:
    """A node that made a size from others. `note` says why, where the node is an input or lost knowledge."""

    node: Node
    before: tuple[Dim, ...]
    after: Dim | None
    note: str = ""

    def __str__(self) -> str:
        change = "unknown rank" if self.after is None else str(self.after)
        if self.before:
            change = f"{', '.join(map(str, self.before))} -> {change}"
        if self.note:
            change += f" ({self.note})"
        subject = f"input {self.node.outputs[0].name!r}" if self.node.op.is_a(Parameter) else str(self.node)
        return printable(f"{subject}: {change}")


@attrs.frozen
class Explanation:
    """For each dim of a value, the steps that led to it, from the inputs on. An unknown rank has one such list."""

    value: Value
    steps: tuple[tuple[Step, ...], ...]
    _type: ValueType = attrs.field(init=False)  # as it was, whatever edits follow

    @_type.default
    def _type_now(self) -> ValueType:
        return self.value.type

    def __str__(self) -> str:
        lines = [printable(f"{self.value.name}: {self._type}")]
        dims = inner_tensor_type(self._type).known_dims
        for axis, steps in enumerate(self.steps):
            lines.append("  rank" if dims is None else printable(f"  axis {axis} = {dims[axis]}"))
            lines += [f"    {step}" for step in steps]
        return "\n".join(lines)


def _sizes_in(value: Value) -> list[Dim]:
    """The value's dims, and the sizes that it holds as elements."""
    held = (item.numerator if isinstance(item, Ratio) else item for item in value.tensor_type.elements or ())
    return [*dims_in(value.local_type), *(item for item in held if isinstance(item, Dim))]


def _reason(node: Node, default: str) -> str:
    return f"the op {node.op.name} is unknown" if node.op.reads_hints else default


def _trace(value: Value, dim: Dim, outer: dict[Value, Value]) -> Iterator[Step]:
    pending, seen = [(value, dim)], set()
    while pending:
        value, dim = state = pending.pop()
        if state in seen:
            continue
        seen.add(state)
        node, sizes = value.node, tuple(dims_in(value.local_type))
        inputs = [x for x in ([outer[value]] if value in outer else node.operands) if x is not None]
        if not inputs:
            yield Step(node, (), dim, f"axis {sizes.index(dim)}" if dim in sizes else "")
            continue
        # A number can be equal by chance, so it is followed only through a tensor of the same size there.
        same = [x for x in inputs if dim in (_sizes_in(x) if dim.value is None else _aligned(x, value, dim))]
        if same:
            pending.append((same[0], dim))
            continue
        sources: dict[Dim, Value] = {}
        for x in inputs:
            for size in _sizes_in(x) if dim.value is None else _counterparts(x, value, dim) if x is inputs[0] else ():
                if size.variables <= dim.variables and (size.variables or dim.value is not None):
                    sources.setdefault(size, x)
        own = [
            s
            for s in dim.variables
            if s.origin is not Origin.INPUT and not any(s in size.variables for size in sources)
        ]
        yield Step(node, tuple(sources), dim, _reason(node, own[0].reason) if own else "")
        pending += [(x, size) for size, x in sources.items()]
        if own and (vague := next((x for x in inputs if inner_tensor_type(x.local_type).known_dims is None), None)):
            yield _lost_rank(vague, outer)


def _aligned(x: Value, result: Value, dim: Dim) -> list[Dim]:
    have, made = (list(dims_in(value.local_type)) for value in (x, result))
    moved = result.node.op.moved_inputs is not None and x is result.node.operands[0]
    return (
        have
        if moved
        else [a for a, b in (*zip(have, made), *zip(have[::-1], made[::-1])) if a == b == dim and x.constant is None]
    )


def _counterparts(x: Value, result: Value, dim: Dim) -> list[Dim]:
    """What a static size was on the same axis before this node."""
    have, made = (list(dims_in(value.local_type)) for value in (x, result))
    sets_channels = len(result.node.inputs) > 1 and dim in (made[1:2] + (made[-1:] if len(made) < 4 else []))
    return [have[made.index(dim)]] if len(have) == len(made) and dim in made and not sets_channels else []


def _lost_rank(value: Value, outer: dict[Value, Value]) -> Step:
    while True:
        inputs = [outer[value]] if value in outer else value.node.operands
        earlier = next((x for x in inputs if x and inner_tensor_type(x.local_type).known_dims is None), None)
        if earlier is None:
            default = "the rank depends on sizes or values that are not known" if inputs else "no shape is declared"
            return Step(value.node, (), None, _reason(value.node, default))
        value = earlier


def _in_running_order(graph: Graph) -> Iterator[Node]:
    yield from (value.node for value in graph.leaves)
    for node in graph.nodes:
        yield node
        for inner in node.subgraphs:
            yield from _in_running_order(inner)


def explain(graph: Graph, name: str) -> Explanation:
    """Follow each dim of a named value back to the inputs, through only the nodes that changed it."""
    graph = with_named_inputs(graph)
    graph.infer()
    value = graph.value(name)
    subgraphs = list(graph.walk())[1:]
    outer = {inner: x for sub in subgraphs for inner, x in zip(sub.placeholders, sub.captures)}
    dims = inner_tensor_type(value.local_type).known_dims
    if dims is None:
        return Explanation(value, ((_lost_rank(value, outer),),))
    traces = (dict.fromkeys(_trace(value, dim, outer)) for dim in dims)
    order = {node: at for at, node in enumerate(_in_running_order(graph))}
    return Explanation(value, tuple(tuple(sorted(steps, key=lambda step: order[step.node])) for steps in traces))

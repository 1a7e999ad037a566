"""Which inputs and outputs of two models go together, and how they differ."""

from collections.abc import Iterator, Sequence

from opgraph.graph import Graph, Value
from opgraph.graph.node import parameter_op
from opgraph.types import ElementType, ValueType
from opgraph.types.value_types import inner_tensor_type

Pairs = list[tuple[Value, Value]]


def paired(ours: Sequence[Value], theirs: Sequence[Value]) -> Pairs:
    """By name. Those that are left go together in order, if they are as many on both sides."""
    by_name, our_names = {value.name: value for value in theirs}, {value.name for value in ours}
    left = [value for value in ours if value.name not in by_name]
    right = [value for value in theirs if value.name not in our_names]
    renamed = dict(zip(left, right)) if len(left) == len(right) else {}
    return [(value, other) for value in ours if (other := by_name.get(value.name) or renamed.get(value))]


def interface_differences(a: Graph, b: Graph) -> Iterator[str]:
    """The names of symbols do not count, nor do inputs that have a default."""
    for role, ours, theirs in ("input", a.required_inputs, b.required_inputs), ("output", a.outputs, b.outputs):
        pairs = paired(ours, theirs)
        for which, values, at in ("first", ours, 0), ("second", theirs, 1):
            matched = {pair[at] for pair in pairs}
            yield from (f"{role} {x.name!r} is only in the {which}" for x in values if x not in matched)
        for x, y in pairs:
            if x.name != y.name:
                yield f"{role} {x.name!r} is called {y.name!r} in the second"
            if _are_at_odds(x, y) if role == "output" else _form(parameter_op(x).type) != _form(parameter_op(y).type):
                yield f"{role} {x.name!r} is {x.type} in the first, but {y.type} in the second"
        partners = {y for _, y in pairs}
        if [y for _, y in pairs] != [y for y in theirs if y in partners]:
            yield f"the {role}s are in another order"


def _form(kind: ValueType) -> object:
    item = inner_tensor_type(kind)
    return type(kind), item.dtype, item.known_dims and [dim.value for dim in item.dims]


def _are_at_odds(x: Value, y: Value) -> bool:
    """More may be known of one output than of the other. Running them shows the rest."""
    return x.dtype is not y.dtype and ElementType.DYNAMIC not in (x.dtype, y.dtype)

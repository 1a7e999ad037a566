"""Reads the `where` argument of `valid_sizes` into constraints on the input sizes.

In text, `name[i]` stands for a dim of a tensor. Such a name can be anything, as in `/up/Conv_output_0[2]` or `317[-1]`,
so Python's parser cannot find its start. It is therefore matched against the graph's own names first, and each dim is
handed to the parser as a quoted symbol. The tensors' formulas then take the place of those symbols.
"""

import re
from collections.abc import Collection, Iterator

from opgraph.analysis.sizes.constraints import Goal
from opgraph.analysis.sizes.requirements import data_dependent_symbols, input_node_for
from opgraph.dims import Condition, Dim, at_least, condition
from opgraph.dims.atoms import Origin
from opgraph.dims.condition_parser import ConditionLike, parse_condition, substitute_by_name
from opgraph.dims.conditions import ConditionKind, conjuncts, substitute
from opgraph.dims.parser import MAX_FORMULA_LENGTH
from opgraph.dims.solver import is_solvable
from opgraph.errors import UsageError
from opgraph.graph import Graph, Node, Value
from opgraph.graph.assumed import on_input_symbols, over_symbols
from opgraph.graph.editing.interface import input_symbols
from opgraph.graph.inference.cache import type_without_hints
from opgraph.graph.inference.places import depends_on_data
from opgraph.types import TensorType
from opgraph.types.value_types import dims_in

# An axis after a tensor's name, as `[2]` or `.shape[-1]`.
_AXIS = re.compile(r"(?:\.shape)?\[\s*(-?[0-9]{1,9})\s*\]")
_TOKEN = re.compile(
    r"""
    (?P<quoted>'[^']*'|"[^"]*")
    | //
    | (?P<name>(?:[\w:]|/(?!/)|\.(?!shape\[))+)  # a symbol, a number, or what looks like a tensor's name
    | .
    """,
    re.VERBOSE | re.DOTALL,
)


def read_goals(original: Graph, graph: Graph, where: ConditionLike) -> list[Goal]:
    """Return the constraints that a `where` argument stands for.

    Args:
        original: The caller's graph.
        graph: That graph after `with_named_dims`.
        where: The argument.

    Raises:
        UsageError: If it is no condition, or the input sizes do not decide it.
    """
    symbols = input_symbols(graph)
    goals = []
    for item in where if isinstance(where, list | tuple) else [where]:
        if isinstance(item, str):
            stated, node = _read_text(graph, item)
            wording = item.strip()
            _check_names(graph, stated)
        else:
            stated, node = _name_anonymous_sizes(original, graph, condition(item)), None
            wording = str(stated)
        for part in conjuncts(over_symbols(on_input_symbols(stated, symbols), symbols)):
            goals += [Goal(piece, node or input_node_for(graph, part), wording) for piece in _solvable_pieces(part)]
    return goals


def _solvable_pieces(part: Condition) -> list[Condition]:
    """Return an equation as two inequalities if only those can be solved, and otherwise the condition as it is.

    The solver tries each size up to a limit, which `L//320 == 3000` exceeds. But `L//320 >= 3000` is a plain bound.
    """
    if part.kind is ConditionKind.EQ and len(part.variables) == 1 and not is_solvable(part):
        sides = [at_least(part.dim, 0), at_least(0, part.dim)]
        if all(map(is_solvable, sides)):
            return sides
    return [part]


def _name_anonymous_sizes(original: Graph, graph: Graph, stated: Condition) -> Condition:
    """Return a condition on the original graph's shapes with the names that its copy has for anonymous dims."""
    replacements = {}
    for old_input, new_input in zip(original.inputs, graph.inputs):
        for old, new in zip(dims_in(old_input.local_type), dims_in(new_input.local_type)):
            for variable in old.variables:
                if variable.origin is Origin.UNKNOWN and old.as_atom() is variable:
                    replacements[variable] = new
    return substitute(stated, replacements)


# Dims of tensors in text.


def _read_text(graph: Graph, text: str) -> tuple[Condition, Node | None]:
    """Return the condition in a text, and the node of the last computed tensor that it names, if any."""
    if "[" not in text or len(text) > MAX_FORMULA_LENGTH:  # The parser refuses a text that is too long.
        return condition(text), None
    dims: dict[str, Dim] = {}
    node = None
    pieces = []
    for piece in _split_at_dims(text, _tensor_names(graph)):
        if isinstance(piece, str):
            pieces.append(piece)
            continue
        name, axis = piece
        value, label = graph.value(name), f"{name}[{axis}]"
        dims[label] = _dim_of(graph, value, axis, label)
        pieces.append(repr(label))
        if value not in graph.inputs:
            node = value.node
    return substitute_by_name(parse_condition("".join(pieces), as_written=text), dims), node


def _check_names(graph: Graph, stated: Condition) -> None:
    """Raise if a name in a text is no symbol of the inputs, but that of a tensor or of a data-dependent size."""
    for name in sorted(stated.symbols.difference(graph.symbols)):
        if name in data_dependent_symbols(graph.infer(hints=False)):
            raise UsageError(f"{name} depends on the data, so no input sizes can settle it")
        if name in _tensor_names(graph):
            raise UsageError(f"{name} is a tensor; name one of its dims, as in {name}[0]")


def _tensor_names(graph: Graph) -> set[str]:
    """Return every name that `graph.value` finds."""
    names: set[str] = set()
    for nested in graph.walk():
        for value in (*nested.inputs, *(output for node in nested.nodes for output in node.outputs)):
            names.update((value.name, *value.aliases))
    return names


def _split_at_dims(text: str, names: Collection[str]) -> Iterator[str | tuple[str, int]]:
    """Yield the name and the axis of each dim in a text, and the rest of the text in pieces.

    Where several names fit, the one that starts first is taken, and of those the longest. A name that is not among
    `names` is yielded too if it has an axis, so that the caller can say what is wrong with it.

    >>> list(_split_at_dims("H//a/b-c[2]", {"c", "a/b-c"}))
    ['H', '//', ('a/b-c', 2)]
    """
    axes = list(_AXIS.finditer(text))
    position = 0
    while position < len(text):
        token = _TOKEN.match(text, position)
        assert token is not None
        known = [axis for axis in axes if axis.start() > position and text[position : axis.start()] in names]
        axis = _AXIS.match(text, token.end())
        if known:
            axis = known[-1]
            name = text[position : axis.start()]
        elif axis is not None and token["name"] not in (None, "in"):
            name = token["name"]
        elif axis is not None and token["quoted"]:
            name = token["quoted"][1:-1]
        else:
            yield token[0]
            position = token.end()
            continue
        yield name, int(axis[1])
        position = axis.end()


def _dim_of(graph: Graph, value: Value, axis: int, label: str) -> Dim:
    """Return a tensor's dim as a formula of the input sizes, or raise if it has none. `label` names it in messages."""
    if value.node.graph is not graph:
        raise UsageError(f"{label}: the tensor lies in a subgraph, which may run many times or never")
    value_type = type_without_hints(graph, value)  # The file's own declarations may be wrong.
    if not isinstance(value_type, TensorType):
        raise UsageError(f"{label}: expected a tensor, found a {value_type}")
    advice = "`explain` shows where the knowledge is lost"
    if value_type.known_dims is None:
        raise UsageError(f"{label}: the rank of the tensor is not known; {advice}")
    if not -value_type.rank <= axis < value_type.rank:
        raise UsageError(f"{label}: the tensor has no such axis, as its shape is {value_type.shape}")
    dim = value_type.dims[axis]
    if dim.variables <= set(input_symbols(graph).values()):
        return dim
    if any(map(depends_on_data, dim.variables)):
        raise UsageError(f"{label} is {dim}, which depends on the data, so no input sizes can settle it")
    raise UsageError(f"{label} has no formula in the input sizes; {advice}")

"""Checks the arguments of `to_float16`, and finds the nodes that its `keep` names."""

import fnmatch
import math
import numbers
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TypeAlias, cast

from opgraph.arguments import check_kind, check_list, wrong_kind_error
from opgraph.dims.keys import SymbolLike, by_name
from opgraph.dims.parser import DimLike
from opgraph.errors import UsageError, unknown_name_error
from opgraph.graph import Graph, Node, Value
from opgraph.graph.argument_checks import check_by_input
from opgraph.graph.editing.interface import name_anonymous_dims
from opgraph.graph.leaves import Constant, Parameter
from opgraph.graph.names import name_of
from opgraph.graph.traversal import detached_nodes
from opgraph.passes.inliner import with_functions_inlined
from opgraph.precision.shares import all_nodes
from opgraph.types import ElementType

Feed: TypeAlias = Mapping[str, object]
"""The arrays for one run, by input name."""
Sizes: TypeAlias = Mapping[SymbolLike, DimLike]
"""For some symbols: a number, a formula, or bounds such as `(1, 512)` or `"1..512"`."""
CallNames: TypeAlias = dict[Node, list[str]]
"""For each node of an inlined function: the names of the function, the call and its outputs, at every level."""


def read_io(io: object) -> ElementType:
    """Return the element type that the argument `io` names."""
    check_kind(io, str | ElementType, "io", "'float32' or 'float16'", "og.to_float16(graph, io='float16')")
    for dtype in ElementType.FLOAT32, ElementType.FLOAT16:
        if io is dtype or io == str(dtype):
            return dtype
    raise UsageError(f"io must be float32 or float16, found {str(io)!r}")


def read_tolerance(tolerance: object) -> float:
    """Return the argument `tolerance` as a float."""
    if isinstance(tolerance, bool) or not isinstance(tolerance, numbers.Real):
        raise wrong_kind_error(tolerance, "tolerance", "a number", "og.to_float16(graph, tolerance=0.01)")
    if not 0 < float(tolerance) < math.inf:
        raise UsageError(f"the tolerance must be a finite number above 0, such as 0.01 for 1%, found {tolerance}")
    return float(tolerance)


def read_feeds(inputs: object, graph: Graph) -> list[Feed]:
    """Return the argument `inputs` as a list with an entry for each run. It is empty if there are no inputs."""
    if inputs is None:
        return []
    feeds = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
    for feed in feeds:
        check_by_input(feed, graph.required_inputs, "inputs", "array", "og.to_float16(graph, inputs=DICT)")
    if not feeds:
        raise UsageError("inputs is an empty list; give the arrays for at least one run, or None to generate them")
    return cast(list[Feed], feeds)


def assume_sizes(graph: Graph, sizes: Sizes | None) -> None:
    """Put the argument `sizes` into a graph, as `Graph.assume` does."""
    if sizes is None:
        return
    call = "og.to_float16(graph, sizes={'seq': (1, 512)})"
    check_kind(sizes, Mapping, "sizes", "a dict with a number or bounds for some symbols", call)
    if not by_name(sizes).keys() <= set(graph.symbols):
        name_anonymous_dims(graph)  # The caller may use the names that reports give those, such as `image_2`.
    graph.assume(sizes)


def read_keep(keep: object) -> list[str]:
    """Return the argument `keep` as a list of patterns."""
    return check_list(keep, str, "keep", "a list of names", "og.to_float16(graph, keep=['Softmax', '/head/*'])")


def inlined_copy(graph: Graph) -> tuple[Graph, CallNames]:
    """Return a copy of a graph without functions, and the names of the calls that each of its nodes has come from."""
    call_names: CallNames = {}

    def record(call: Node, results: Sequence[Value]) -> None:
        names = [*call_names.get(call, ()), call.op.name, name_of(call), *(value.name for value in call.outputs)]
        call_names.update(dict.fromkeys(_with_nested(detached_nodes(results)), names))

    copy = with_functions_inlined(graph, record)
    return graph.clone() if copy is graph else copy, call_names


def _with_nested(nodes: Sequence[Node]) -> list[Node]:
    return [*nodes, *(inner for node in nodes for subgraph in node.subgraphs for inner in all_nodes(subgraph))]


def find_named_nodes(graph: Graph, patterns: Sequence[str], call_names: CallNames) -> list[Node]:
    """Return the nodes of a graph and its subgraphs that some patterns name, with all the nodes inside those.

    A pattern is the name of a node, an op type or a tensor, where `*` stands for any text and `?` for one character.

    Raises:
        UsageError: A pattern matches nothing.
    """
    nodes_by_name = _index_by_name(graph, call_names) if patterns else {}
    found: list[Node] = []
    for pattern in patterns:
        # A name may itself contain a wildcard's character.
        names = [pattern] if pattern in nodes_by_name else _matches(pattern, list(nodes_by_name))
        if not names:
            raise unknown_name_error("node, tensor or op", pattern, nodes_by_name).add_location("keep")
        found += (node for name in names for node in nodes_by_name[name])
    return [node for node in dict.fromkeys(_with_nested(found)) if not node.op.is_a(Constant)]


def _index_by_name(graph: Graph, call_names: CallNames) -> dict[str, list[Node]]:
    """Return the nodes that each name stands for.

    A tensor stands for the node that computes it. An input or a constant stands for the nodes that read it. A
    function, or a call of one, stands for its whole body.
    """
    index: dict[str, list[Node]] = defaultdict(list)
    for scope in graph.walk():
        for node in scope.nodes:
            index[node.op.name].append(node)
            for name in filter(
                None, (name_of(node), *(value.name for value in node.outputs), *call_names.get(node, ()))
            ):
                index[name].append(node)
            for value in node.operands:
                if value is not None and value.node.op.is_a((Constant, Parameter)):
                    index[value.name].append(node)
    return dict(index)


def _matches(pattern: str, names: Sequence[str]) -> list[str]:
    """Return the names that a pattern matches as a whole. Brackets are plain text, since names often have them."""
    regex = re.compile(fnmatch.translate(pattern.replace("[", "[[]")))
    return [name for name in names if regex.match(name)]

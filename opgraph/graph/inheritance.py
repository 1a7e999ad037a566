"""What a graph inherits from the models that it is built on or calls: their names, opsets, metadata and functions.

Calling a model copies its nodes, before any graph exists that could inherit something. So each copy carries a
`CallRecord`, which the graph that adopts it reads. Only that graph knows which names are free:

    image = parameter("image")
    scores = model(image / 255)             # The copies remember the model and their old names.
    wrapper = Graph([image], [scores])      # `wrapper` takes the model's metadata, and the output is named "logits".

Where several models or calls compete for a name or a key, the one nearest to the first output wins.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from opgraph.dims import Condition
from opgraph.graph.interface_records import RECORD_KEYS
from opgraph.graph.names import Namer, name_of
from opgraph.graph.target import DEFAULT_OPSET
from opgraph.graph.value import Annotations, Value

if TYPE_CHECKING:
    from opgraph.graph.graph import Function, Graph
    from opgraph.graph.node import Node


class ModelFields(NamedTuple):
    """What a graph says of itself. Each field mirrors the `Graph` attribute of that name."""

    name: str
    opsets: dict[str, int]
    metadata: dict[str, str]
    functions: Mapping[tuple[str, str, str], Function]
    source: object

    @classmethod
    def of(cls, graph: Graph) -> ModelFields:
        """Return the graph's fields as they are now. A subgraph's source describes no model, and is left out."""
        source = graph.source if graph._parent_node is None or graph._is_wrapper else None
        return cls(graph.name, dict(graph.opsets), dict(graph._metadata), graph.functions, source)

    @property
    def is_blank(self) -> bool:
        """Whether these are the fields of a graph that was built in code and has been given none, but for a name."""
        return self.source is None and not self.metadata and not self.functions and self.opsets == {"": DEFAULT_OPSET}


class OriginalName(NamedTuple):
    """The names of a value in the graph that was called."""

    name: str
    aliases: tuple[str, ...] = ()
    source: object = None
    """The value's source, which may repeat those names."""


class CallRecord(NamedTuple):
    """What a node that was copied by a call remembers of the called graph."""

    model: ModelFields | None = None
    names: tuple[OriginalName, ...] = ()
    """The names that the node's outputs are to get if they are free."""
    input_annotations: tuple[tuple[int, Annotations], ...] = ()
    """The annotations of the called graph's inputs, each with the position of the operand that has taken its place."""
    assumed: tuple[Condition, ...] = ()
    """What the called graph assumes, in terms of the caller's sizes. The adopting graph has to assume it too."""


ADOPTED = CallRecord()
"""The record of a copy that a graph has adopted. It only marks the node as a part of some called model."""


def _by_precedence(nodes: Sequence[Node], outputs: Iterable[Value]) -> list[Node]:
    """Order nodes, which are given as a depth-first walk from the outputs finishes them, by nearness to the outputs.

    The result runs upstream from the first output, then through the other nodes that the second needs, and so on.
    """
    positions = {node: position for position, node in enumerate(nodes)}
    ordered: list[Node] = []
    for end in (*(positions.get(value.node, -1) + 1 for value in outputs), len(nodes)):
        ordered += reversed(nodes[len(ordered) : end])
    return ordered


# The fields of a new graph.


def inherit_fields(graph: Graph, inputs: Sequence[Value], nodes: Sequence[Node], outputs: Sequence[Value]) -> None:
    """Give a new graph the fields of the graphs that own its inputs, and then those of the models that it calls.

    Args:
        graph: The graph, which is still empty.
        inputs: The parameters that it was given.
        nodes: The nodes that it is about to adopt or copy, in the order of a depth-first walk from the outputs.
        outputs: Its outputs.
    """
    owners = dict.fromkeys(value.node._owner for value in inputs)
    bases = [owner for owner in owners if owner is not None and owner._parent_node is None]
    # One parameter may serve to wrap several models in turn. The first wrapper then owns it, but that does not make
    # the first model's class names true of the second. So a wrapper counts only if its model is used.
    wrappers = [base for base in bases if base._is_wrapper and any(map(_is_from_call, base._members))]
    bases = [base for base in bases if base not in wrappers]
    models = [ModelFields.of(base) for base in bases]
    called = _called_models(nodes, outputs) if wrappers or any(map(_is_from_call, nodes)) else []
    if not models and not called:
        return
    has_source_from_call = bool(called) and all(model.source is None for model in models)
    graph._is_wrapper = has_source_from_call or any(base._is_wrapper for base in bases)
    _merge_fields(graph, [model for model in (*models, *called) if not model.is_blank] or models)


def _is_from_call(node: Node) -> bool:
    """Return whether a node is a copy that a call has made, or has a subgraph that wraps a model."""
    if node._call is not None:
        return True
    return bool(node._op.subgraphs) and any(subgraph._is_wrapper for subgraph in node._op.subgraphs)


def _called_models(nodes: Sequence[Node], outputs: Sequence[Value]) -> list[ModelFields]:
    """Return the fields of the models that these nodes are copied from, in order of precedence."""
    found: dict[int, Graph | ModelFields] = {}  # The keys are ids, as fields cannot be hashed.
    for node in _by_precedence(nodes, outputs):
        owner = node._owner
        origins: list[Graph | ModelFields] = []
        if owner is not None:
            # A wrapper has inherited from its models already, and may have been edited since.
            if owner._is_wrapper and (_is_from_call(node) or any(value.is_output for value in node.outputs)):
                origins = [owner]
        elif node._call is not None and node._call.model is not None:
            origins = [node._call.model]
        else:
            origins = [subgraph for subgraph in node._op.subgraphs if subgraph._is_wrapper]
        found.update((id(origin), origin) for origin in origins)
    models = (origin if isinstance(origin, ModelFields) else ModelFields.of(origin) for origin in found.values())
    return [model for model in models if not model.is_blank]


def _merge_fields(graph: Graph, models: Sequence[ModelFields]) -> None:
    """Give a graph the newest of the models' opsets. Of anything else that they contradict in, it gets the first's."""
    if graph.name == "graph":
        graph.name = models[0].name
    graph.source = next((model.source for model in models if model.source is not None), None)
    graph.opsets = {}
    functions: dict[tuple[str, str, str], Function] = {}
    for model in models:
        for domain, version in model.opsets.items():
            # The default opset of a graph that was built in code is no reason to convert a model.
            if model.source is not None or (domain, version) != ("", DEFAULT_OPSET):
                graph.opsets[domain] = max(version, graph.opsets.get(domain, version))
        for key, value in model.metadata.items():
            if key not in RECORD_KEYS:  # These describe the inputs and outputs of the other model.
                graph._metadata.setdefault(key, value)
        for function_key, function in model.functions.items():
            functions.setdefault(function_key, function)
    graph.functions = functions
    graph.opsets.setdefault("", DEFAULT_OPSET)  # A model may import only `ai.onnx.ml`, but new nodes need this domain.
    graph._inherited_opset = graph.opsets.get("")
    graph._redeclared = True  # The types that the models' files declare were written for other inputs and outputs.


# The names of the copies.


def settle_copies(graph: Graph, copies: Sequence[Node]) -> dict[Value, str]:
    """Act on the records of copies that a graph has just adopted, and return the names that their outputs are to get.

    A copy keeps its names unless the user or a copy with precedence has taken them. Otherwise they get a suffix.
    """
    ordered = _by_precedence(copies, graph.outputs)
    originals: dict[Value, OriginalName] = {}
    for node in ordered:
        assert node._call is not None
        for value, original in zip(node.outputs, node._call.names):
            if not value._name:
                originals[value] = original
        for index, of_input in node._call.input_annotations:
            argument = node._operands[index] if index < len(node._operands) else None
            if argument is not None and isinstance(argument.source, Annotations):
                argument.source = argument.source.completed_by(of_input)
            elif argument is not None and argument.source is None:
                argument.source = of_input
        node._call = ADOPTED
    _separate_node_names(graph, ordered)
    # The outputs come first, since programs that run the model refer to them by name.
    return _choose_names(graph, {value: originals[value] for value in graph.outputs if value in originals} | originals)


def _choose_names(graph: Graph, originals: Mapping[Value, OriginalName]) -> dict[Value, str]:
    """Return a free name for each value. One that keeps its name gets its aliases back too, if they are all free."""
    table = graph._name_table()
    owners: dict[str, Value] = {}
    for value, original in originals.items():
        if original.name not in table:
            owners.setdefault(original.name, value)
    names = {value: name for name, value in owners.items()}
    for value in names:
        _, aliases, source = originals[value]
        if all(alias not in table and owners.setdefault(alias, value) is value for alias in aliases):
            value.aliases, value.source = aliases, value.source or source
    namer = Namer(owners)
    for value, original in originals.items():
        while value not in names:
            if (name := namer.name(original.name)) not in table:
                names[value] = name
    return names


def _separate_node_names(graph: Graph, copies: Sequence[Node]) -> None:
    """Give a suffix to each copy that has the name of another node of the graph, or of an earlier copy."""
    named = dict.fromkeys(node for node in copies if node.name)
    if not named:
        return
    taken = {name_of(node) for node in graph._members if node not in named}
    namer = Namer(map(name_of, graph._members))
    for node in named:
        name = name_of(node)
        node.name = namer.name(name) if name in taken else name
        taken.add(node.name)

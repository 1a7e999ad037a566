"""Which inputs and outputs of a model have the batch, and where."""

import operator
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from opgraph.dims import Dim
from opgraph.dims.atoms import Symbol
from opgraph.errors import AdaptationError, UsageError, unknown_name_error
from opgraph.graph import Graph, Value
from opgraph.graph.node import parameter_op
from opgraph.types import TensorType
from opgraph.types.value_types import without_sizes


class BatchAxes(NamedTuple):
    """The batch axis of each input and output that has one, and the size that the model declares for it."""

    inputs: dict[str, int]
    outputs: dict[str, int]
    size: Dim


def check_stateless(graph: Graph) -> None:
    for node in (node for node in graph.nodes if node.op.has_effects):
        raise node.attach_location(
            AdaptationError("it keeps a state between runs, whose shape would have to change too")
        )


def without_declared_sizes(graph: Graph) -> None:
    """They are out of date once the inputs are others."""
    for value in (value for inner in graph.walk() for node in inner.nodes for value in node.outputs):
        if value.hint is not None:
            value.hint = without_sizes(value.hint) if value.node.op.reads_hints else None


def _axis(value: Value, kind: object, axes: Mapping[str, int], side: str) -> int:
    advice = "if all samples share it, name it in `shared` or with --shared"
    if not isinstance(kind, TensorType) or kind.known_dims is None:
        raise AdaptationError(f"the {side} {value.name!r} must be a tensor of known rank, found {kind}; {advice}")
    given = axes.get(value.name, 0)
    rank = max(kind.rank, side == "output")  # scalar results are stacked
    if not hasattr(given, "__index__") or not -rank <= operator.index(given) < rank:
        raise UsageError(f"the {side} {value.name!r} is {kind}, which has no axis {given!r}; {advice}")
    return operator.index(given) % rank


def find_batch_axes(graph: Graph, axes: Mapping[str, int], shared: Iterable[str]) -> BatchAxes:
    shared = {shared} if isinstance(shared, str) else set(shared)
    names = [value.name for value in (*graph.inputs, *graph.outputs)]
    for name in (*axes, *sorted(shared)):
        if name not in names:
            raise unknown_name_error("input or output", name, names)
        if name in axes and name in shared:
            raise UsageError(f"{name!r} cannot both have a batch axis and be shared")
    given = [x for x in graph.inputs if x.name in axes or (x in graph.required_inputs and x.name not in shared)]
    if not given:
        raise UsageError("at least one input must have the batch")
    inputs = {value.name: _axis(value, parameter_op(value).type, axes, "input") for value in given}
    sizes = {value.name: value.tensor_type.dims[inputs[value.name]] for value in given}
    size = next(iter(sizes.values()))
    are_symbols = all(isinstance(each.as_atom(), Symbol) or each == 1 for each in sizes.values())
    if not are_symbols and (len(set(sizes.values())) > 1 or not size.value):
        found = ", ".join(f"{each} in {name!r}" for name, each in sizes.items())
        advice = "say which axis it is with `axes` or --axis, or that an input has none with `shared` or --shared"
        raise AdaptationError(f"the batch must have one size in all inputs, found {found}; {advice}")
    types = graph.infer(hints=False)
    results = [x for x in graph.outputs if x.name not in shared and (x in given or x not in graph.inputs)]
    kinds = {value: types.type(value) for value in results}
    outputs = {
        value.name: _axis(value, kind, axes, "output")
        if isinstance(kind, TensorType) and kind.known_dims is not None
        else axes.get(value.name, 0)  # the node that is to blame will be named
        for value, kind in kinds.items()
    }
    return BatchAxes(inputs, outputs, size)

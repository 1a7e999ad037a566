"""Works out which inputs and outputs of a model carry the batch, and on which axis.

By default that is axis 0 of every required input and of every output. The caller may name another axis for a tensor,
or call the tensor shared, which means that it is the same for all samples and has no batch axis.
"""

import operator
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from opgraph.arguments import check_int, check_kind, check_list
from opgraph.dims import Dim
from opgraph.dims.atoms import Symbol
from opgraph.errors import AdaptationError, UsageError, unknown_name_error
from opgraph.graph import Graph, Value
from opgraph.graph.node import parameter_op
from opgraph.types import TensorType, ValueType


class BatchAxes(NamedTuple):
    """The batch axes of a model's interface. Shared inputs and outputs are left out.

    Attributes:
        inputs: The batch axis of each input, by name.
        outputs: The batch axis of each output, by name.
        size: The size that the model declares for the batch axis of the first of these inputs.
    """

    inputs: dict[str, int]
    outputs: dict[str, int]
    size: Dim

    def input_axes(self, graph: Graph) -> dict[Value, int]:
        """Return the batch axes of the inputs by value, for the model or any copy of it."""
        return {value: self.inputs[value.name] for value in graph.inputs if value.name in self.inputs}

    def output_axes(self, graph: Graph) -> dict[Value, int]:
        """Return the batch axes of the outputs by value, for the model or any copy of it."""
        return {value: self.outputs[value.name] for value in graph.outputs if value.name in self.outputs}


def find_batch_axes(graph: Graph, axes: Mapping[str, int], shared: Iterable[str]) -> BatchAxes:
    """Return the batch axes of a model's inputs and outputs.

    Args:
        graph: The model. An input that has a default is shared unless `axes` names it.
        axes: The batch axis, by name, of each input or output on which it is not 0.
        shared: The names of the inputs and outputs that have no batch axis.

    Raises:
        UsageError: A name or an axis does not exist, the arguments contradict each other, or no input is left.
        AdaptationError: An input is not a tensor of known rank, or the inputs disagree on the size of the batch.
    """
    call = "og.make_batched(graph, axes={name: 0}, shared=[other_name])"
    check_kind(axes, Mapping, "axes", "a dict by input or output name", call)
    axes = {name: check_int(axis, "a batch axis", call) for name, axis in axes.items()}
    shared = {shared} if isinstance(shared, str) else set(check_list(shared, str, "shared", "a list of names", call))
    names = [value.name for value in (*graph.inputs, *graph.outputs)]
    for name in (*axes, *sorted(shared)):
        if name not in names:
            raise unknown_name_error("input or output", name, names)
        if name in axes and name in shared:
            raise UsageError(f"{name!r} cannot both have a batch axis and be shared")

    batched_inputs = [
        value
        for value in graph.inputs
        if value.name in axes or (value in graph.required_inputs and value.name not in shared)
    ]
    if not batched_inputs:
        raise UsageError("at least one input must have the batch")
    inputs = {value.name: _resolve_axis(value, parameter_op(value).type, axes, "input") for value in batched_inputs}
    size = _declared_batch_size({value.name: value.tensor_type.dims[inputs[value.name]] for value in batched_inputs})

    inference = graph.infer(hints=False)
    outputs = {}
    for value in graph.outputs:
        is_shared_input = value in graph.inputs and value not in batched_inputs
        if value.name in shared or is_shared_input:
            continue
        value_type = inference.type(value)
        if isinstance(value_type, TensorType) and value_type.known_dims is not None:
            outputs[value.name] = _resolve_axis(value, value_type, axes, "output")
        else:
            # No error is raised here, because the batcher can name the node at which the rank is lost.
            outputs[value.name] = axes.get(value.name, 0)
    return BatchAxes(inputs, outputs, size)


def _resolve_axis(value: Value, value_type: ValueType, axes: Mapping[str, int], side: str) -> int:
    """Check the batch axis of an "input" or an "output", as `side` says, and return it counted from the front."""
    advice = "if all samples share it, name it in `shared` or with --shared"
    if not isinstance(value_type, TensorType) or value_type.known_dims is None:
        raise AdaptationError(f"the {side} {value.name!r} must be a tensor of known rank, found {value_type}; {advice}")
    axis = axes.get(value.name, 0)
    rank = value_type.rank
    if side == "output" and rank == 0:
        rank = 1  # Scalar results are stacked into a vector.
    if not hasattr(axis, "__index__") or not -rank <= operator.index(axis) < rank:
        raise UsageError(f"the {side} {value.name!r} is {value_type}, which has no axis {axis!r}; {advice}")
    return operator.index(axis) % rank


def _declared_batch_size(sizes: Mapping[str, Dim]) -> Dim:
    """Return the first input's batch size, given those of all inputs by name.

    Either each size must be a symbol or 1, or all must be the same positive number.
    """
    first = next(iter(sizes.values()))
    are_symbols_or_one = all(isinstance(size.as_atom(), Symbol) or size == 1 for size in sizes.values())
    if not are_symbols_or_one and (len(set(sizes.values())) > 1 or not first.value):
        listing = ", ".join(f"{size} in {name!r}" for name, size in sizes.items())
        advice = "say which axis it is with `axes` or --axis, or that an input has none with `shared` or --shared"
        raise AdaptationError(f"the batch must have one size in all inputs, found {listing}; {advice}")
    return first

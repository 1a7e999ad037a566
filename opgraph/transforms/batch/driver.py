"""Gives a model a batch axis."""

import operator
from collections.abc import Iterable, Mapping, Sequence

from opgraph import ops
from opgraph.analysis import ValidSizes
from opgraph.dims import Dim, symbol
from opgraph.dims.atoms import Symbol
from opgraph.dims.expr import as_dim
from opgraph.errors import AdaptationError, GraphError, ShapeError, UsageError
from opgraph.graph import Graph, Node, Value
from opgraph.graph.adoption import copy_node
from opgraph.graph.editing.interface import name_anonymous_dims
from opgraph.graph.editing.rewriting import substitute
from opgraph.graph.graph import replace_contents
from opgraph.graph.inference.cache import rewrite_limits, solution_of
from opgraph.graph.node import parameter_op
from opgraph.graph.traversal import detached_nodes
from opgraph.passes import simplify
from opgraph.passes.inliner import with_functions_inlined
from opgraph.passes.pinning import nodes_with_misread_sizes
from opgraph.transforms.batch.batch_dim import FRONT, Batched, Place
from opgraph.transforms.batch.batcher import Follower
from opgraph.transforms.batch.independence import check_independence
from opgraph.transforms.batch.interface import BatchAxes, check_stateless, find_batch_axes, without_declared_sizes
from opgraph.transforms.batch.unbatcher import Narrower
from opgraph.transforms.common import refusal
from opgraph.types import MapSequenceType
from opgraph.types.value_types import dims_in, inner_tensor_type

_FUSIONS = ("fuse-composites", "fuse-into-weights")


def make_batched(
    graph: Graph, size: str | int = "N", *, axes: Mapping[str, int] | None = None, shared: Iterable[str] = ()
) -> Graph:
    """Give the model a batch axis, in place: its result is then that of a run on each sample, concatenated.

    `size` is a name or a number. The batch is axis 0 of each input and output, unless `axes` gives another for its
    name, or it is `shared` by all samples. If that axis already holds several samples or a symbol, the samples must be
    proved to stay apart. An `AdaptationError` names the node that forbids it, and leaves the graph as it was. Returns
    the graph.
    """
    check_stateless(graph)
    work = with_functions_inlined(graph)
    work = work.clone() if work is graph else work
    name_anonymous_dims(work)
    without_declared_sizes(work)
    batch = find_batch_axes(work, axes or {}, shared)
    work, zip_maps = _without_zip_maps(work)
    symbols = _batch_symbols(work, batch)
    with rewrite_limits(work):
        single = _for_one_sample(work.clone(), batch, symbols)
        count = _checked_size(size, single)
        result = _for_many(single, batch, count)
    if symbols:
        _check_symbols_are_batches(work, batch, symbols)
    _state_misread_sizes(result)
    result = _with_zip_maps(result, zip_maps)
    if not count.is_static:  # that it is not 0 has kept the new nodes plain, and is no promise of the user's
        result.assume({str(size): "0.."})
    replace_contents(graph, result)
    graph.functions = {}
    return graph


def _checked_size(size: str | int, graph: Graph) -> Dim:
    if isinstance(size, str) and size.strip() and not size.strip().lstrip("+-").isdecimal():
        if size in graph.symbols:
            raise UsageError(f"the model has another size named {size!r}, so give the batch another name")
        return symbol(size, 1)
    if isinstance(size, str | bool) or not hasattr(size, "__index__") or not 1 <= operator.index(size) < 2**31:
        raise UsageError(f"the size of the batch must be a name, or a number from 1 on, found {size!r}")
    return as_dim(size)


def _like(value: Value, dims: Sequence[Dim] | None = None) -> Value:
    """A new input in the place of this one."""
    new = copy_node(value.node, []).outputs[0]
    if dims is not None:
        new.node.op = ops.Parameter(type=value.tensor_type.like(dims))
    return new


def _assembled(model: Graph, inputs: Sequence[Value], outputs: Sequence[Value]) -> Graph:
    """With the names that the model gives its outputs."""
    names, named = {value.name for value in model.outputs}, {}
    for old, new in zip(model.outputs, outputs):
        if old not in named:
            is_input = new in inputs and new.name == old.name
            named[old] = new if is_input else ops.Identity()(new)
    for node in detached_nodes(outputs):
        for value in (value for value in node.outputs if value.name in names and value not in inputs):
            value.name = ""
    for old, new in named.items():
        new.name, new.source = old.name, old.source
    try:
        graph = Graph(inputs, [named[old] for old in model.outputs], model.name)
    except GraphError as error:
        raise AdaptationError(f"a size that has no formula would be needed: {error}") from None
    graph.opsets = dict(model.opsets)
    simplify(graph, skip=_FUSIONS)
    return graph


def _state_misread_sizes(graph: Graph) -> None:
    """Put a Reshape to the true sizes behind each node for which `onnx` infers wrong ones.

    The nodes that move the batch hold true sizes, and a runtime refuses a model in which the wrong ones meet those.
    """
    opset = graph.target.opsets.get("", 1)
    misread = [node for types in graph.infer().with_nested() for node in nodes_with_misread_sizes(types, opset)]
    for node in misread:
        shapes = [[dim.value or 0 for dim in value.tensor_type.known_dims or ()] for value in node.outputs]
        if all(map(any, shapes)):
            substitute(node.outputs, list(map(ops.Reshape(), copy_node(node, node.inputs).outputs, shapes)))


def _without_zip_maps(graph: Graph) -> tuple[Graph, dict[str, Node]]:
    """The model with a matrix in place of each output that is a list of maps, and the nodes that made those lists.

    A ZipMap makes one map of each row of scores, so a batch of maps is made from a batch of rows.
    """
    zip_maps, outputs = {}, list(graph.outputs)
    for at, value in enumerate(graph.outputs):
        source = value
        while source.made_by(ops.Identity):
            source = source.node.inputs[0]
        scores = source.node.input(0)
        if isinstance(value.local_type, MapSequenceType) and scores is not None and scores.tensor_type.known_dims:
            zip_maps[value.name] = copy_node(source.node, [scores])
            zip_maps[value.name].outputs[0].source = value.source
            outputs[at] = ops.Flatten(axis=scores.tensor_type.rank - 1)(scores)
    return _with_outputs(graph, outputs), zip_maps


def _with_zip_maps(graph: Graph, zip_maps: Mapping[str, Node]) -> Graph:
    outputs = [copy_node(zip_maps[x.name], [x]).outputs[0] if x.name in zip_maps else x for x in graph.outputs]
    return _with_outputs(graph, outputs)


def _with_outputs(graph: Graph, outputs: Sequence[Value]) -> Graph:
    """A model in which these values take the places and the names of the outputs."""
    if all(new is old for old, new in zip(graph.outputs, outputs)):
        return graph
    for old, new in zip(graph.outputs, outputs):
        if new is not old:
            name, old.name = old.name, f"{old.name}_rows"
            new.name = name
    result = Graph(graph.inputs, outputs, graph.name)
    result.opsets = dict(graph.opsets)
    return result


def _input_axes(graph: Graph, batch: BatchAxes) -> dict[Value, int]:
    return {value: batch.inputs[value.name] for value in graph.inputs if value.name in batch.inputs}


def _output_axes(graph: Graph, batch: BatchAxes) -> dict[Value, int]:
    return {value: batch.outputs[value.name] for value in graph.outputs if value.name in batch.outputs}


def _batch_symbols(graph: Graph, batch: BatchAxes) -> list[str]:
    """The symbols that stand on the batch axes of the inputs."""
    axes = _input_axes(graph, batch)
    atoms = (value.tensor_type.dims[axis].as_atom() for value, axis in axes.items())
    names = {atom.name for atom in atoms if isinstance(atom, Symbol)}
    for value in graph.inputs:
        others = (dim for at, dim in enumerate(dims_in(parameter_op(value).type)) if at != axes.get(value))
        if tied := [name for dim in others for name in sorted(dim.symbols & names)]:
            raise AdaptationError(f"{tied[0]} is the batch, but the input {value.name!r} has it on another axis")
    return sorted(names)


def _check_symbols_are_batches(graph: Graph, batch: BatchAxes, names: Sequence[str]) -> None:
    """Refuse unless the model treats the positions along these symbols as independent samples. Edits the graph."""
    graph.assume(dict.fromkeys(names, "1.."))
    valid, free = ValidSizes(graph), []
    for name in names:
        only = valid.fixed.get(name)
        if only not in (None, 1):
            advice = f"if that is its number of samples, first fix it with `assume` or --set {name}={only}"
            raise AdaptationError(f"the model runs only at {name}={only}; {advice}")
        # Many a model declares a symbol but runs only at 1. It has no second sample to mix with the first.
        if only is None or valid.accepts({name: 2}) is not False:
            free.append(name)
    if not free:
        return
    count = symbol(free[0], 1)
    sizes = {name: count if name in free else as_dim(1) for name in names}
    axes = _input_axes(graph, batch)
    try:
        graph.reshape({x.name: [dim.substitute(sizes) for dim in dims_in(parameter_op(x).type)] for x in axes})
        simplify(graph, skip=_FUSIONS)
        check_independence(graph, count, _input_axes(graph, batch) | _output_axes(graph, batch))
    except (AdaptationError, ShapeError) as error:
        advice = (
            "if the batch is another axis, name that with `axes` or --axis; "
            f"to run each position on its own all the same, first fix {free[0]} at 1 with `assume` or --set"
        )
        refused = AdaptationError(f"{' or '.join(free)} is not proved to be a batch: {error}; {advice}")
        refused.node = error.node
        raise refused from None


def _for_one_sample(graph: Graph, batch: BatchAxes, names: Sequence[str]) -> Graph:
    axes = _input_axes(graph, batch)
    try:
        graph.assume(dict.fromkeys(names, 1))
        graph.infer()
    except ShapeError as error:
        raise AdaptationError(f"the model does not run on a single sample: {error}") from None
    simplify(graph, skip=_FUSIONS)
    if batch.size.value in (1, None):
        return graph
    inputs = {value: _like(value) for value in graph.inputs}
    for value, axis in axes.items():
        dims = inner_tensor_type(parameter_op(value).type).dims
        inputs[value] = _like(value, [*dims[:axis], as_dim(1), *dims[axis + 1 :]])
    axes |= _output_axes(graph, batch)
    return _assembled(graph, list(inputs.values()), Narrower(int(batch.size)).narrowed(graph, inputs, axes))


def _for_many(graph: Graph, batch: BatchAxes, size: Dim) -> Graph:
    follower, inputs = Follower(size, solution_of(graph).facts), []
    for value in graph.inputs:
        if value.name in batch.inputs:
            place, dims = Place(batch.inputs[value.name]), value.tensor_type.dims
            inputs.append(_like(value, place.shape(dims, size)))
            follower.results[value] = Batched(inputs[-1], dims, place, size)
        else:
            inputs.append(_like(value))
            follower.results[value] = inputs[-1]
    follower.inputs = inputs
    follower.run(graph.nodes)
    return _assembled(graph, inputs, [_output(follower, value, batch) for value in graph.outputs])


def _output(follower: Follower, value: Value, batch: BatchAxes) -> Value:
    found = follower.results[value]
    if value.name in batch.outputs:
        if value.tensor_type.known_dims is None:
            raise refusal(value.node, f"the output {value.name!r} must be a tensor of known rank, found {value.type}")
        return follower.at(value, Place(batch.outputs[value.name]) if value.tensor_type.rank else FRONT)
    if isinstance(found, Batched):
        raise refusal(value.node, f"the output {value.name!r} depends on the batch, so it cannot be shared")
    return found

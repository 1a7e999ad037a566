"""Defines `make_batched`, which runs the stages that give a model a batch axis.

All work is done on copies, so that a failure leaves the caller's graph as it was. The stages are:

1. Prepare: inline the functions, drop the sizes that the file declares, and find the batch axes of the interface.
2. Obtain a model for one sample. A symbolic batch size is set to 1, and a fixed one above 1 is undone by `unbatch`.
3. Rebuild that model for the new batch size with the `Batcher`.
4. If the batch axis held a symbol, prove that the old model kept its samples apart. Otherwise the symbol might be a
   sequence length, say, and the new model would compute something else.
"""

import numbers
from collections.abc import Iterable, Mapping, Sequence

import sympy

from opgraph import ops
from opgraph.analysis import ValidSizes
from opgraph.dims import Dim, symbol
from opgraph.dims.atoms import Symbol
from opgraph.dims.expr import ONE, as_dim
from opgraph.dims.keys import SymbolLike, symbol_name
from opgraph.errors import AdaptationError, ShapeError, UsageError
from opgraph.graph import Graph, Node, Value
from opgraph.graph.adoption import copy_node
from opgraph.graph.argument_checks import check_graph
from opgraph.graph.assumed import restate, set_assumed
from opgraph.graph.editing.interface import input_symbols
from opgraph.graph.graph import replace_contents
from opgraph.graph.inference.cache import refinement_of, rewrite_limits
from opgraph.graph.node import parameter_op
from opgraph.passes import simplify
from opgraph.transforms.batch.batch_dim import FRONT, Batched, batched_shape, in_axis, with_dim
from opgraph.transforms.batch.batcher import Batcher
from opgraph.transforms.batch.independence import check_independence
from opgraph.transforms.batch.interface import BatchAxes, find_batch_axes
from opgraph.transforms.batch.rules import MaybeBatched
from opgraph.transforms.batch.unbatcher import unbatch
from opgraph.transforms.common import (
    FUSION_PASSES,
    assemble_model,
    check_stateless,
    correct_misread_sizes,
    refusal,
    working_copy,
)
from opgraph.types import MapSequenceType
from opgraph.types.value_types import dims_in, inner_tensor_type

_MAX_SIZE = 2**31 - 1  # The largest fixed batch size.


def make_batched(
    graph: Graph, size: SymbolLike | int = "N", *, axes: Mapping[str, int] | None = None, shared: Iterable[str] = ()
) -> Graph:
    """Give the model a batch axis, in place: its result is then that of a run on each sample, concatenated.

    If the batch axis already holds several samples or a symbol, the samples must be proved to stay apart. The model is
    also simplified, without fusions, and its functions are inlined.

    Args:
        graph: The model.
        size: The new batch size: a number, or a symbol, which is given as a name, a sympy symbol or a dim.
        axes: The batch axis, by name, of each input or output on which it is not 0.
        shared: The names of the inputs that all samples share, and of the outputs that they all give alike. Inputs
            that have defaults are shared too, unless `axes` names them.

    Returns:
        The same graph.

    Raises:
        AdaptationError: The model cannot take a batch. The error names the node that forbids it, if there is one, and
            the graph is left as it was.
        UsageError: The size, an axis or a name is not valid for this model.

    Example:
        >>> x = og.parameter("x", "float32", [1, 6, 4])
        >>> graph = og.Graph([x], [x.reshape(1, 24)])
        >>> print(og.make_batched(graph, "N").outputs[0].shape)
        [N, 24]
    """
    check_graph(graph, "og.make_batched(GRAPH)")
    check_stateless(graph)
    source = working_copy(graph)
    batch = find_batch_axes(source, {} if axes is None else axes, shared)
    source, zip_maps = _remove_zip_maps(source)
    batch_symbols = _find_batch_symbols(source, batch)
    # What is assumed of the batch is set aside until the end, since the work is done on a single sample.
    assumed = source.assumed
    set_assumed(source, (part for part in assumed if part.symbols.isdisjoint(batch_symbols)))
    sympy_symbols = _detach_sympy_symbols(source, batch_symbols)
    if isinstance(size, str):
        size = sympy_symbols.get(size, size)  # A batch that keeps its name keeps its sympy symbol too.

    # The new model cannot check limits on its sizes, so inference may assume only those that any rewrite does.
    with rewrite_limits(source):
        single = _build_single_sample_model(source.clone(), batch, batch_symbols)
        batch_size = _parse_batch_size(size, single)
        result = _build_batched_model(single, batch, batch_size)
    if batch_symbols:
        _check_symbols_are_batches(source, batch, batch_symbols)

    correct_misread_sizes(result)
    result = _restore_zip_maps(result, zip_maps)
    if not batch_size.is_static:
        # A lower bound of 1 has kept the new nodes simple, but the user has not promised it.
        result.assume({symbol_name(batch_size): "0.."})
    set_assumed(result, restate(assumed, dict.fromkeys(batch_symbols, batch_size)))
    replace_contents(graph, result)
    graph.functions = {}
    return graph


def _detach_sympy_symbols(graph: Graph, names: Sequence[str]) -> dict[str, sympy.Symbol]:
    """Declare some sizes by name alone, so that an even one can be 1. Return the sympy symbols that they had."""
    declared = input_symbols(graph)
    sympy_symbols = {name: declared[name].source for name in names if declared[name].source is not None}
    if sympy_symbols:
        graph.assume({name: symbol(name) for name in sympy_symbols})
    return sympy_symbols


def _parse_batch_size(size: SymbolLike | int, graph: Graph) -> Dim:
    """Check the caller's batch size, and return it as a number or as a new symbol that is at least 1."""
    is_name = isinstance(size, str) and size.strip() and not size.strip().lstrip("+-").isdecimal()
    if is_name or isinstance(size, sympy.Symbol) or (isinstance(size, Dim) and not size.is_static):
        name = symbol_name(size)
        if name in graph.symbols:
            raise UsageError(f"the model has another size named {name!r}, so give the batch another name")
        return symbol(size, 1)
    if not isinstance(size, numbers.Integral | Dim) or isinstance(size, bool) or not 1 <= int(size) <= _MAX_SIZE:
        raise UsageError(f"the size of the batch must be a name, or a number from 1 on, found {size!r}")
    return as_dim(size)


# Building the new models.


def _build_single_sample_model(graph: Graph, batch: BatchAxes, batch_symbols: Sequence[str]) -> Graph:
    """Return a model for one sample. The given graph is edited, and may itself be the result."""
    input_axes = batch.input_axes(graph)
    try:
        graph.assume(dict.fromkeys(batch_symbols, 1))
        graph.infer()
    except ShapeError as error:
        raise AdaptationError(f"the model does not run on a single sample: {error}") from None
    simplify(graph, skip=FUSION_PASSES)
    if batch.size.value in (1, None):  # None means that it was a symbol.
        return graph

    inputs = {value: _copy_input(value) for value in graph.inputs}
    for value, axis in input_axes.items():
        dims = inner_tensor_type(parameter_op(value).type).dims
        inputs[value] = _copy_input(value, with_dim(dims, axis, ONE))
    outputs = unbatch(graph, int(batch.size), inputs, input_axes | batch.output_axes(graph))
    return assemble_model(graph, list(inputs.values()), outputs, graph.assumed)


def _build_batched_model(graph: Graph, batch: BatchAxes, batch_size: Dim) -> Graph:
    """Return a model for `batch_size` samples, given a model for one."""
    facts = refinement_of(graph).facts
    inputs: dict[Value, MaybeBatched] = {}
    for value in graph.inputs:
        if value.name in batch.inputs:
            batch_dim, sample_dims = in_axis(batch.inputs[value.name]), value.tensor_type.dims
            new_input = _copy_input(value, batched_shape(sample_dims, batch_dim, batch_size))
            inputs[value] = Batched(new_input, sample_dims, batch_dim, batch_size)
        else:
            inputs[value] = _copy_input(value)
    batcher = Batcher(batch_size, facts, inputs)
    batcher.run(graph.nodes)
    outputs = [_batched_output(batcher, value, batch) for value in graph.outputs]
    return assemble_model(graph, batcher.new_inputs, outputs, graph.assumed)


def _batched_output(batcher: Batcher, old: Value, batch: BatchAxes) -> Value:
    """Return the new value for an output of the model, with the batch on the axis that the caller has asked for."""
    if old.name in batch.outputs:
        if old.tensor_type.known_dims is None:
            raise refusal(old.node, f"the output {old.name!r} must be a tensor of known rank, found {old.type}")
        is_scalar = old.tensor_type.rank == 0
        return batcher.value_with_batch_at(old, FRONT if is_scalar else in_axis(batch.outputs[old.name]))
    new = batcher.results[old]
    if isinstance(new, Batched):
        raise refusal(old.node, f"the output {old.name!r} depends on the batch, so it cannot be shared")
    return new


def _copy_input(value: Value, dims: Sequence[Dim] | None = None) -> Value:
    """Return a copy of a model's input, with other dims if they are given."""
    copy = copy_node(value.node, []).outputs[0]
    if dims is not None:
        copy.node.op = ops.Parameter(type=value.tensor_type.like(dims))
    return copy


# Symbolic batch sizes in the old model.


def _find_batch_symbols(graph: Graph, batch: BatchAxes) -> list[str]:
    """Return the names of the symbols on the inputs' batch axes. No input may have one of them on another axis."""
    axes = batch.input_axes(graph)
    atoms = (value.tensor_type.dims[axis].as_atom() for value, axis in axes.items())
    names = {atom.name for atom in atoms if isinstance(atom, Symbol)}
    for value in graph.inputs:
        for axis, dim in enumerate(dims_in(parameter_op(value).type)):
            misplaced = dim.symbols & names
            if misplaced and axis != axes.get(value):
                name = min(misplaced)
                raise AdaptationError(f"{name} is the batch, but the input {value.name!r} has it on another axis")
    return sorted(names)


def _check_symbols_are_batches(graph: Graph, batch: BatchAxes, names: Sequence[str]) -> None:
    """Raise an `AdaptationError` unless the positions along these symbols are independent samples.

    The graph is edited, so it must be a copy.
    """
    graph.assume(dict.fromkeys(names, "1.."))
    free_names = _symbols_that_may_exceed_one(graph, names)
    if not free_names:
        return
    # The proof needs one symbol for the number of samples, so the first stands in for the others.
    batch_size = symbol(free_names[0], 1)
    sizes = {name: batch_size if name in free_names else ONE for name in names}
    try:
        shapes = {}
        for value in batch.input_axes(graph):
            shapes[value.name] = [dim.substitute(sizes) for dim in dims_in(parameter_op(value).type)]
        graph.reshape(shapes)
        simplify(graph, skip=FUSION_PASSES)
        check_independence(graph, batch_size, batch.input_axes(graph) | batch.output_axes(graph))
    except (AdaptationError, ShapeError) as cause:
        advice = (
            "if the batch is another axis, name that with `axes` or --axis; "
            f"to run each position on its own all the same, first fix {free_names[0]} at 1 with `assume` or --set"
        )
        error = AdaptationError(f"{' or '.join(free_names)} is not proved to be a batch: {cause}; {advice}")
        error.node = cause.node
        raise error from None


def _symbols_that_may_exceed_one(graph: Graph, names: Sequence[str]) -> list[str]:
    """Return the batch symbols that need a proof, and raise if the model fixes one at a size other than 1.

    Many a model declares a symbol but runs only at 1. It has no second sample to mix with the first.
    """
    valid = ValidSizes(graph)
    free_names = []
    for name in names:
        only_size = valid.fixed.get(name)
        if only_size not in (None, 1):
            advice = f"if that is its number of samples, first fix it with `assume` or --set {name}={only_size}"
            raise AdaptationError(f"the model runs only at {name}={only_size}; {advice}")
        if only_size is None or valid.accepts({name: 2}) is not False:
            free_names.append(name)
    return free_names


# Outputs that are lists of maps. A ZipMap makes one map from each row of a matrix of scores, so a batch of maps can be
# made from a batch of rows. Only tensors can hold a batch, so the ZipMaps are taken off first and put back at the end.


def _remove_zip_maps(graph: Graph) -> tuple[Graph, dict[str, Node]]:
    """Return the model with a matrix in place of each list of maps, and copies of the ZipMaps by output name."""
    zip_maps, outputs = {}, list(graph.outputs)
    for index, output in enumerate(graph.outputs):
        maps = output
        while maps.made_by(ops.Identity):
            maps = maps.node.inputs[0]
        scores = maps.node.input(0)
        if isinstance(output.local_type, MapSequenceType) and scores is not None and scores.tensor_type.known_dims:
            zip_map = copy_node(maps.node, [scores])
            zip_map.outputs[0].source = output.source
            zip_maps[output.name] = zip_map
            outputs[index] = ops.Flatten(axis=scores.tensor_type.rank - 1)(scores)
    return _replace_outputs(graph, outputs), zip_maps


def _restore_zip_maps(graph: Graph, zip_maps: Mapping[str, Node]) -> Graph:
    """Return the model with each of these ZipMaps applied to the output of its name."""
    outputs = list(graph.outputs)
    for index, output in enumerate(graph.outputs):
        if output.name in zip_maps:
            outputs[index] = copy_node(zip_maps[output.name], [output]).outputs[0]
    return _replace_outputs(graph, outputs)


def _replace_outputs(graph: Graph, outputs: Sequence[Value]) -> Graph:
    """Return a model in which these values take the places and the names of the outputs."""
    if all(new is old for old, new in zip(graph.outputs, outputs)):
        return graph
    for old, new in zip(graph.outputs, outputs):
        if new is not old:
            name = old.name
            old.name = f"{name}_rows"
            new.name = name
    result = Graph(graph.inputs, outputs, graph.name)
    result.opsets = dict(graph.opsets)
    return result

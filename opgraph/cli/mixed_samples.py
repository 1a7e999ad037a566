"""Warns when `--input` or `--set` gives sizes at which a model runs only by mixing the samples of a batch."""

from collections.abc import Mapping, Sequence

from opgraph.analysis.sizes.defaults import is_batch_name
from opgraph.analysis.sizes.mixing import MixingFinder
from opgraph.analysis.sizes.requirements import with_named_dims
from opgraph.cli.output import warn
from opgraph.dims import Dim, symbol
from opgraph.errors import OpgraphError
from opgraph.graph import Graph
from opgraph.graph.node import parameter_op
from opgraph.types.value_types import inner_tensor_type


def warn_of_mixed_samples(graph: Graph, batches: Mapping[str, Dim], sizes: Mapping[str, int]) -> None:
    """Print a warning if a model mixes samples at the batch size that the user has given.

    Args:
        graph: The model, with the user's options applied.
        batches: For each input whose first axis the user has set to a number above 1, what the file declares there.
        sizes: The numbers that the user has given for symbols that are still in the model.
    """
    shapes: dict[str, Sequence[Dim]] = {}
    numbers = dict(sizes)
    for value in graph.inputs:
        if value.name in batches:
            first, *rest = inner_tensor_type(parameter_op(value).type).dims
            size, declared = int(first.substitute(sizes)), batches[value.name]
            # The batch is followed as a symbol. Its name tells whether the axis is a batch at all.
            name = f"{'batch' if declared == 1 or is_batch_name(str(declared)) else 'axis'} of {size}"
            shapes[value.name], numbers[name] = [symbol(name), *rest], size
    try:
        graph = graph.clone()
        graph.reshape(shapes)
        inference = with_named_dims(graph).infer(hints=False)
    except OpgraphError:  # The command itself reports that.
        return
    if all(requirement.condition.evaluate(numbers) is not False for _, requirement in inference.requirements()):
        mixing = MixingFinder(inference).find(numbers)
        if mixing is not None:
            advice = "For a real batch, rewrite the model with `opgraph batch`, and keep its other sizes as they were."
            warn("warning: at these sizes the model runs, but mixes samples", f"{mixing}.", advice)

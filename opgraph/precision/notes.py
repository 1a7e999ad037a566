"""Words the remarks of a report on what the conversion has left alone, and on what its runs have not covered."""

from collections.abc import Sequence

from opgraph.analysis.costs.counting import subgraph_attribute_name
from opgraph.graph import Graph, Node
from opgraph.graph.graph import non_constant_nodes
from opgraph.graph.node import parameter_op
from opgraph.precision.cases import Case
from opgraph.precision.choices import Choices, has_float32
from opgraph.precision.runs import Run
from opgraph.precision.shares import all_nodes
from opgraph.precision.weights import is_large
from opgraph.types import ElementType, Tensor
from opgraph.types.tensor import Datum
from opgraph.types.value_types import inner_tensor_type
from opgraph.wording import join_first

_MAX_NAMES = 2


def notes_on_unreached_subgraphs(graph: Graph, choices: Choices, cases: Sequence[Case]) -> tuple[str, ...]:
    """Return a remark on the branches and loop bodies that have converted nodes, but that no case runs."""
    unreached: dict[Graph | None, str] = {}
    for holder in all_nodes(graph):
        for subgraph in holder.subgraphs:
            if any(has_float32(node) and node not in choices.kept for node in non_constant_nodes(subgraph)):
                unreached[subgraph] = f"the {subgraph_attribute_name(holder, subgraph)} of {holder}"

    class WatchingRun(Run):
        def run_node(self, node: Node, inputs: Sequence[Datum]) -> Sequence[Datum]:
            unreached.pop(node.graph, None)
            return super().run_node(node, inputs)

    for case in cases:
        if unreached:
            WatchingRun(graph).outputs(case.feed)
    if not unreached:
        return ()
    places = join_first(list(unreached.values()), _MAX_NAMES)
    return (f"No input reached {places}, so the error there was not measured. Give inputs that do, or use --keep.",)


def notes_on_defaults(graph: Graph) -> tuple[str, ...]:
    """Return a remark on the weights that have stayed in float32 because they are the defaults of inputs."""
    defaults = {value.name: parameter_op(value).default for value in graph.inputs}
    names = [repr(name) for name, x in defaults.items() if x is not None and _is_float32_weight(x)]
    if not names:
        return ()
    return (
        f"Weights that the model also lists as inputs stay in float32: {join_first(names, _MAX_NAMES)}. To convert "
        "them, first run `opgraph fold IN OUT --freeze-defaults`, or call `graph.freeze_defaults()`.",
    )


def _is_float32_weight(default: Tensor) -> bool:
    """Return whether an input's default seems to be a weight. A scalar or a short vector may be a setting."""
    return default.dtype is ElementType.FLOAT32 and (is_large(default) or len(default.shape) > 1)


def notes_on_other_floats(graph: Graph, is_converted: bool) -> tuple[str, ...]:
    """Return remarks on the tensors of the original that are float16 or float64."""
    dtypes = {inner_tensor_type(value.local_type).dtype for node in all_nodes(graph) for value in node.outputs}
    notes = []
    if ElementType.FLOAT16 in dtypes and is_converted:
        notes.append("The model was partly in float16 already. The error that this has caused is not counted.")
    elif ElementType.FLOAT16 in dtypes:
        notes.append("The model is in float16 already.")
    if ElementType.FLOAT64 in dtypes:
        notes.append("Its float64 tensors are left as they are.")
    return tuple(notes)

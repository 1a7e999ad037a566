"""The command `draw`, which writes a picture of a graph."""

from pathlib import Path
from typing import Annotated

import typer

from opgraph import formats
from opgraph.analysis import valid_sizes
from opgraph.analysis.sizes.assumptions import Assumption
from opgraph.cli.loading import LoadOptions
from opgraph.cli.options import Model
from opgraph.cli.output import print_lines, warn
from opgraph.errors import OpgraphError
from opgraph.formats.drawing.module_boxes import ModuleBoxes
from opgraph.graph.leaves import Constant

_MAX_NODES = 300  # A larger model is drawn by module.


def draw(
    model: Model,
    target: Annotated[Path, typer.Argument(metavar="OUT", help="A .dot, .svg or .png file.")],
    loading: LoadOptions,
    around: Annotated[str | None, typer.Option(metavar="TENSOR", help="Draw only the nodes near this tensor.")] = None,
    depth: Annotated[
        int, typer.Option(min=0, metavar="K", help="With --around, draw nodes up to this many edges away.")
    ] = 3,
    modules: Annotated[
        int | None,
        typer.Option(min=0, metavar="DEPTH", help="Draw each module at this depth as one box; 0 draws every node."),
    ] = None,
    hide_shapes: Annotated[
        bool, typer.Option("--hide-shape-ops", help="Leave out shape arithmetic, which is otherwise dimmed.")
    ] = False,
) -> None:
    """Draw the graph. Nodes that restrict the input sizes are amber; with --set, the one that fails is red.

    A model of more than 300 nodes is drawn by module, unless --modules or --around is given.

    Example: opgraph draw unet.onnx unet.svg --set H=600
    """
    graph, sizes = loading.load_symbolic(model)
    loading.warn_of_mixed_samples(graph, sizes)
    failing_node = None
    try:
        violations = valid_sizes(graph).violations(sizes) if sizes else []
        # An assumption is a limit of the analysis. Exceeding one does not mean that its node fails.
        failures = [violation for violation in violations if not isinstance(violation, Assumption)]
        if failures:
            failing_node = failures[0].node
        graph.infer()
    except OpgraphError as error:
        # A picture helps most when the model is faulty, so the error is only a warning.
        failing_node = error.node
        warn(f"{model}: {error}")
    node_count = sum(not node.op.is_a(Constant) for subgraph in graph.walk() for node in subgraph.nodes)
    is_summarised = modules is None and around is None and node_count > _MAX_NODES
    if is_summarised:
        modules = ModuleBoxes(graph, sizes).choose_depth()
    options = {"around": around, "depth": depth, "shape_ops": not hide_shapes, "modules": modules or 0}
    formats.draw(graph, target, sizes=sizes, failing=failing_node, **options)
    if is_summarised:
        print_lines(
            f"Wrote {target}. The model has {node_count} nodes, so each box is a module, as with --modules {modules}.",
            "A higher number opens the modules, --modules 0 draws every node, and --around TENSOR those near a tensor.",
        )
    else:
        print_lines(f"Wrote {target}.")

"""The command `draw`, which writes a picture of a graph."""

from pathlib import Path
from typing import Annotated

import typer

from opgraph import formats
from opgraph.analysis import valid_sizes
from opgraph.analysis.sizes.assumptions import Assumption
from opgraph.cli.loading import LoadOptions
from opgraph.cli.options import Model
from opgraph.cli.output import warn
from opgraph.errors import OpgraphError


def draw(
    model: Model,
    target: Annotated[Path, typer.Argument(metavar="OUT", help="A .dot, .svg or .png file.")],
    loading: LoadOptions,
    around: Annotated[str | None, typer.Option(metavar="TENSOR", help="Draw only the nodes near this tensor.")] = None,
    depth: Annotated[int, typer.Option(min=0, metavar="K", help="How many steps from it.")] = 3,
    hide_shapes: Annotated[
        bool, typer.Option("--hide-shape-ops", help="Leave out shape arithmetic, which is otherwise dimmed.")
    ] = False,
) -> None:
    """Draw the graph. Nodes that restrict the input sizes are amber; with --set, the one that fails is red.

    Example: opgraph draw unet.onnx unet.svg --set H=600
    """
    graph, sizes = loading.load_symbolic(model)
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
    formats.draw(
        graph, target, around=around, depth=depth, sizes=sizes, failing=failing_node, shape_ops=not hide_shapes
    )

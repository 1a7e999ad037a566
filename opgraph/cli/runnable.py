"""Refuses to write a model that the command's options have left unable to run."""

from opgraph.analysis import valid_sizes
from opgraph.cli.loading import Loading
from opgraph.errors import InputTypeError, ShapeError
from opgraph.graph import Graph


def require_runnable(graph: Graph, loading: Loading) -> None:
    """Raise if --input, --set or --value was given, and the graph is certain to fail at every size that is left.

    Without those options nothing is checked, so that a model with a shape fault of its own can still be converted.
    """
    given = {"--input": loading.inputs, "--set": loading.sets, "--value": loading.values}
    options = " ".join(f"{option} {text}" for option, texts in given.items() for text in texts or ())
    if not options:
        return
    refusal = f"nothing was written, as the model cannot run with {options}"
    try:
        graph.infer()
        valid = valid_sizes(graph)
    except (ShapeError, InputTypeError) as error:
        raise error.add_location(refusal) from None
    if valid.accepts({}) is False:
        for broken in valid.violations({}):
            raise ShapeError(broken.reason).add_location(broken.node).add_location(refusal)
        raise ShapeError("no input sizes meet all that its nodes require").add_location(refusal)

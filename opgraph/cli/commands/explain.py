"""`opgraph explain`."""

from typing import Annotated

import typer

from opgraph import analysis
from opgraph.cli.loading import Loading
from opgraph.cli.options import Json, Model
from opgraph.cli.output import node_json, print_json
from opgraph.formats.files import naming_file_in_errors


def explain(
    model: Model,
    tensor: Annotated[str, typer.Argument(metavar="TENSOR", help="The tensor's name.")],
    loading: Loading,
    as_json: Json = False,
) -> None:
    """Follow each dim of a tensor back to the inputs.

    Example: opgraph explain model.onnx logits
    """
    graph, _ = loading.for_a_report(model)
    with naming_file_in_errors(model):
        found = analysis.explain(graph, tensor)
    if as_json:
        axes = [
            [
                node_json(s.node)
                | {
                    "before": list(map(str, s.before)),
                    "after": s.after if s.after is None else str(s.after),
                    "note": s.note,
                }
                for s in steps
            ]
            for steps in found.steps
        ]
        print_json({"tensor": tensor, "type": str(found.value.type), "axes": axes})
    else:
        print(found)

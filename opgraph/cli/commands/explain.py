"""`opgraph explain`, which says why a tensor has its shape."""

from typing import Annotated

import attrs
import typer

from opgraph import analysis
from opgraph.analysis.explanation import Explanation, Step, format_explanation
from opgraph.analysis.short_forms import ShortForms
from opgraph.cli.data_sizes import DataSizeReport, symbols_in
from opgraph.cli.loading import LoadOptions
from opgraph.cli.options import Json, Model
from opgraph.cli.output import node_json, print_json, print_lines
from opgraph.cli.shape_text import notes_on_shapes
from opgraph.formats.files import naming_file_in_errors
from opgraph.types import ElementType, TensorType


def explain(
    model: Model,
    tensor: Annotated[str, typer.Argument(metavar="TENSOR", help="The name of any tensor; opgraph shapes lists them.")],
    loading: LoadOptions,
    as_json: Json = False,
) -> None:
    """Follow each dim of a tensor back to the inputs.

    For each axis, the nodes that changed its size are listed in running order, as "size before -> size after".

    Example: opgraph explain model.onnx logits
    """
    graph, data_sizes = loading.load_for_report(model)
    with naming_file_in_errors(model):
        explanation = analysis.explain(graph, tensor)
    from_data, names = DataSizeReport(graph, data_sizes), symbols_in([explanation.value.type])
    if not as_json:
        _print_explanation(explanation, ShortForms(graph))
        print_lines(*from_data.section(names=names, can_run=False))
        return
    axes = []
    for axis_steps in explanation.steps:  # Each axis has a list of the nodes that lead to its size.
        steps_json = []
        for step in axis_steps:
            before = [str(dim) for dim in step.before]
            after = None if step.after is None else str(step.after)
            steps_json.append({**node_json(step.node), "before": before, "after": after, "note": step.note})
        axes.append(steps_json)
    print_json(
        {"tensor": tensor, "type": str(explanation.value.type), "axes": axes, "data_sizes": from_data.to_json(names)}
    )


def _print_explanation(explanation: Explanation, short_forms: ShortForms) -> None:
    """Print an explanation with each size in its short form, and then what the notation means."""

    def shorten(step: Step) -> Step:
        after = None if step.after is None else short_forms.shorten_dim(step.after)
        return attrs.evolve(step, before=tuple(map(short_forms.shorten_dim, step.before)), after=after)

    value_type = short_forms.shorten(explanation.value.type)
    steps = [list(map(shorten, axis_steps)) for axis_steps in explanation.steps]
    print(format_explanation(explanation.value.name, value_type, steps))
    sizes = [step.after for axis_steps in steps for step in axis_steps if step.after is not None]
    types = [value_type, *(TensorType(ElementType.INT64, [size]) for size in sizes)]
    print_lines(*notes_on_shapes(types, short_forms, "--json"))

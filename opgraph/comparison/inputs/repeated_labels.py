"""Labels that stand on two axes of one input.

ONNX says that such axes have one size, and inference relies on that. But runtimes do not check it, and some exporters
put one label on every dynamic axis, so a model may well be in use at unequal sizes.
"""

from collections import Counter
from collections.abc import Collection

from opgraph.comparison.model_pair import pair_values
from opgraph.dims import Dim, symbol
from opgraph.dims.atoms import Symbol
from opgraph.graph import Graph
from opgraph.graph.node import parameter_op
from opgraph.types import TensorType


def repeated_labels(graph: Graph) -> dict[str, str]:
    """Each label that stands on several axes of one input, with the name of the first such input."""
    found: dict[str, str] = {}
    for value in graph.required_inputs:
        if isinstance(kind := parameter_op(value).type, TensorType):
            counts = Counter(map(_label, kind.known_dims or ()))
            for label in (label for label, count in counts.items() if label is not None and count > 1):
                found.setdefault(label, value.name)
    return found


def _label(size: Dim) -> str | None:
    atom = size.as_atom()
    return atom.name if isinstance(atom, Symbol) and size.is_known else None


def separate_shapes(graph: Graph, labels: Collection[str]) -> dict[str, list[Dim]]:
    """The shapes of the inputs that have these labels, with a symbol of its own, such as `image_2`, for each axis."""
    taken, shapes = set(graph.symbols), dict[str, list[Dim]]()
    for value in graph.required_inputs:
        kind = parameter_op(value).type
        for axis, size in enumerate(kind.known_dims or () if isinstance(kind, TensorType) else ()):
            if _label(size) in labels:
                name = "".join(c if f"_{c}".isidentifier() else "_" for c in value.name) + f"_{axis}"
                while name in taken or not name.isidentifier():
                    name = f"_{name}"
                taken.add(name)
                lower, upper = size.bounds
                shapes.setdefault(value.name, list(value.tensor_type.dims))[axis] = symbol(name, lower or 0, upper)
    return shapes


def with_separate_axes(first: Graph, second: Graph, labels: Collection[str]) -> tuple[Graph, Graph]:
    """Copies of two models in which the axes that have these labels in the first may differ in size."""
    shapes, second_shapes = separate_shapes(first, labels), {}
    for x, y in pair_values(first.required_inputs, second.required_inputs):
        if x.name in shapes:
            old, new, theirs = x.tensor_type.dims, shapes[x.name], y.tensor_type.known_dims
            second_shapes[y.name] = [
                new[at] if _label(old[at]) in labels else size for at, size in enumerate(theirs or old)
            ]
    first, second = first.clone(), second.clone()
    first.reshape(shapes)
    second.reshape(second_shapes)
    return first, second

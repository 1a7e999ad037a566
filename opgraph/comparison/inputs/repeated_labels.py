"""Deals with a label (the name of a symbolic dim) that stands on several axes of one input, as in `[1, 3, size, size]`.

ONNX says that such axes have one size, and inference relies on that. But runtimes do not check it, and some exporters
put one label on every dynamic axis, so a model may well be in use at unequal sizes. To compare two models at those too,
each such axis is given a symbol of its own.
"""

from collections import Counter
from collections.abc import Collection

from opgraph.comparison.model_pair import pair_values
from opgraph.dims import Dim, symbol
from opgraph.dims.atoms import Symbol
from opgraph.graph import Graph, Value
from opgraph.graph.node import parameter_op
from opgraph.types import TensorType


def repeated_labels(graph: Graph) -> dict[str, str]:
    """Return each label that stands on several axes of one input, with the name of the first such input."""
    input_names: dict[str, str] = {}
    for value in graph.required_inputs:
        for label, count in Counter(map(_label, _declared_dims(value))).items():
            if label is not None and count > 1:
                input_names.setdefault(label, value.name)
    return input_names


def _declared_dims(value: Value) -> tuple[Dim, ...]:
    """Return the dims of an input. There are none if it is no tensor, or if its rank is unknown."""
    input_type = parameter_op(value).type
    if not isinstance(input_type, TensorType):
        return ()
    return input_type.known_dims or ()


def _label(dim: Dim) -> str | None:
    """Return the name of a dim that is a single named symbol, and otherwise None."""
    atom = dim.as_atom()
    if isinstance(atom, Symbol) and dim.is_known:  # An anonymous dim (`?`) is a symbol too, but is not "known".
        return atom.name
    return None


def shapes_with_separate_axes(graph: Graph, labels: Collection[str]) -> dict[str, list[Dim]]:
    """Return new shapes for the inputs that have these labels, with a symbol of its own for each labelled axis.

    An input `image` of shape `[1, 3, size, size]` gets `[1, 3, image_2, image_3]`. The symbols keep the label's bounds.
    """
    taken_names = set(graph.symbols)
    shapes: dict[str, list[Dim]] = {}
    for value in graph.required_inputs:
        for axis, dim in enumerate(_declared_dims(value)):
            if _label(dim) in labels:
                name = _unused_identifier(f"{value.name}_{axis}", taken_names)
                taken_names.add(name)
                lower, upper = dim.bounds
                shape = shapes.setdefault(value.name, list(value.tensor_type.dims))
                shape[axis] = symbol(name, lower or 0, upper)
    return shapes


def _unused_identifier(text: str, taken_names: Collection[str]) -> str:
    """Turn text into a Python identifier that is not taken, by replacing characters and prefixing underscores."""
    # The underscore in the test lets digits pass, which cannot start an identifier.
    name = "".join(char if f"_{char}".isidentifier() else "_" for char in text)
    while name in taken_names or not name.isidentifier():
        name = f"_{name}"
    return name


def with_separate_axes(first: Graph, second: Graph, labels: Collection[str]) -> tuple[Graph, Graph]:
    """Return copies of two models in which the axes that have these labels in the first model may differ in size."""
    first_shapes = shapes_with_separate_axes(first, labels)
    second_shapes = {}
    for first_input, second_input in pair_values(first.required_inputs, second.required_inputs):
        if first_input.name in first_shapes:
            old_dims, new_dims = first_input.tensor_type.dims, first_shapes[first_input.name]
            shape = list(second_input.tensor_type.known_dims or old_dims)
            for axis in range(len(shape)):
                if _label(old_dims[axis]) in labels:
                    shape[axis] = new_dims[axis]
            second_shapes[second_input.name] = shape
    first, second = first.clone(), second.clone()
    first.reshape(first_shapes)
    second.reshape(second_shapes)
    return first, second

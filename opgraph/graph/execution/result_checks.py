"""Checks that what a custom op's kernel returns agrees with its shape rule.

There are two checks. `check_results` compares the results with what the rule says for the actual arrays that the
kernel was given. `check_against_inference` compares them with the symbolic shapes that were inferred for the node,
which also finds a rule that is right for numbers but wrong for symbols.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from opgraph.dims import Dim
from opgraph.dims.atoms import Symbol
from opgraph.errors import KernelError
from opgraph.types import ElementType, MapSequenceType, MapType, OptionalType, SequenceType, TensorType, ValueType
from opgraph.types.element_type import element_type_from_numpy
from opgraph.types.tensor import Datum


def as_results(result: object, output_count: int) -> tuple[Datum, ...]:
    """Return what a kernel gave as a tuple of at most `output_count` results, with numpy scalars turned into arrays.

    A tuple holds several outputs. A list is one output, a sequence. A dict is a map, and None an absent optional.
    """
    results = result[:output_count] if type(result) is tuple else (result,)
    return tuple([x if x is None or isinstance(x, (list, dict)) else np.asarray(x) for x in results])


def check_results(types: Sequence[ValueType], results: Sequence[Datum]) -> None:
    """Raise `KernelError` unless each result has the type, and the elements if any, that the shape rule predicted."""
    if len(results) < len(types):
        raise KernelError(f"its kernel gave {len(results)} outputs, but its shape rule {len(types)}")
    dim_sizes: dict[Dim, int] = {}
    for index, (output_type, result) in enumerate(zip(types, results)):
        if not _has_type(result, output_type, dim_sizes):
            actual = _describe(result)
            raise KernelError(f"its kernel gave {actual} for output {index}, but its shape rule says {output_type}")
        expected = getattr(output_type, "values", None)  # Only a tensor whose elements are all numbers has these.
        if expected is not None:
            elements = np.ravel(result)  # type: ignore[arg-type]
            if not np.array_equal(elements, expected, equal_nan=True):
                raise KernelError(
                    f"its kernel gave {elements.tolist()} for output {index}, but its shape rule says {list(expected)}"
                )


def check_against_inference(
    inputs: Iterable[tuple[ValueType, Datum]], outputs: Iterable[tuple[ValueType, Datum]], sizes: Mapping[str, int]
) -> None:
    """Raise `KernelError` if a kernel's result contradicts the symbolic shape that was inferred for its node.

    If an input already differs from its inferred shape, the node is not to blame, and nothing is checked. That happens
    when a size is larger than inference assumed, for instance so large that an int32 upstream overflows.

    Args:
        inputs: The inferred type and the data of each input.
        outputs: The same for each output.
        sizes: The value of each symbol of the model's inputs, by name.
    """
    symbol_values = dict(sizes)
    dim_sizes: dict[Dim, int] = {}
    if not all(_has_inferred_shape(datum, input_type, symbol_values, dim_sizes) for input_type, datum in inputs):
        return
    for index, (output_type, result) in enumerate(outputs):
        if not _has_inferred_shape(result, output_type, symbol_values, dim_sizes):
            message = f"its kernel gave {_describe(result)} for output {index}, but {output_type} was inferred"
            assignments = ", ".join(f"{name}={size}" for name, size in symbol_values.items())
            raise KernelError(f"{message} (at {assignments})" if assignments else message)


def _has_inferred_shape(
    datum: Datum, value_type: ValueType, symbol_values: dict[str, int], dim_sizes: dict[Dim, int]
) -> bool:
    """Return whether a tensor has the shape that its formulas give. Anything but a tensor of known rank passes.

    The size of each new symbol is added to `symbol_values`, and that of each dim to `dim_sizes`.
    """
    if not isinstance(value_type, TensorType) or not isinstance(datum, np.ndarray) or value_type.known_dims is None:
        return True
    if datum.ndim != value_type.rank:
        return False
    for size, dim in zip(datum.shape, value_type.dims):
        if not _bind_dim(size, dim, dim_sizes):
            return False
        expected = dim.evaluate(symbol_values)  # This is None if one of its symbols has no value yet.
        if expected is not None and expected != size:
            return False
        atom = dim.as_atom()
        if isinstance(atom, Symbol) and dim.is_known:  # The dim is one named symbol, not a formula or a `?`.
            symbol_values[atom.name] = size
    return True


def _has_type(result: Datum, value_type: ValueType, dim_sizes: dict[Dim, int]) -> bool:
    """Return whether a result is of this type. `dim_sizes` collects what each data-dependent dim turns out to be."""
    if isinstance(value_type, OptionalType):
        return result is None or _has_type(result, value_type.element, dim_sizes)
    if isinstance(value_type, MapType):
        return isinstance(result, dict)
    if isinstance(value_type, MapSequenceType):
        if not isinstance(result, list) or not all(isinstance(item, dict) for item in result):
            return False
        return _bind_dim(len(result), value_type.length, dim_sizes)
    if isinstance(value_type, SequenceType):
        if not isinstance(result, list) or not _bind_dim(len(result), value_type.length, dim_sizes):
            return False
        item_types = value_type.items or [value_type.element] * len(result)
        # An unknown dim may have another size in each item, so the items do not share `dim_sizes`.
        return all(_has_type(item, item_type, {}) for item, item_type in zip(result, item_types))
    if not isinstance(result, np.ndarray | np.generic):
        return value_type.dtype is ElementType.DYNAMIC and value_type.known_dims is None  # Nothing was claimed.
    if value_type.dtype not in (element_type_from_numpy(result.dtype), ElementType.DYNAMIC):
        return False
    if value_type.known_dims is None:
        return True
    if result.ndim != value_type.rank:
        return False
    return all(_bind_dim(size, dim, dim_sizes) for size, dim in zip(result.shape, value_type.dims))


def _bind_dim(size: int, dim: Dim, dim_sizes: dict[Dim, int]) -> bool:
    """Record the dim's size in `dim_sizes`. Return False if it is out of bounds, or differs from an earlier one."""
    return dim.lower <= size <= dim.upper and dim_sizes.setdefault(dim, size) == size


def _describe(result: Datum) -> str:
    if isinstance(result, np.ndarray | np.generic):
        return f"{result.dtype}{list(result.shape)}"
    return "None" if result is None else f"a list of {len(result)} (several outputs go in a tuple)"

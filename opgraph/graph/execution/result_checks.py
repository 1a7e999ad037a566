"""What a kernel returns. That of a user's op is held against its shape rule."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from opgraph.dims import Dim
from opgraph.dims.atoms import Symbol
from opgraph.errors import KernelError
from opgraph.types import ElementType, MapSequenceType, MapType, OptionalType, SequenceType, TensorType, ValueType
from opgraph.types.element_type import element_type_of
from opgraph.types.tensor import Datum


def as_results(result: object, output_count: int) -> tuple[Datum, ...]:
    """What a kernel returns, as one datum for each output."""
    results = result[:output_count] if type(result) is tuple else (result,)
    return tuple([x if x is None or isinstance(x, list) else np.asarray(x) for x in results])


def check_results(types: Sequence[ValueType], results: Sequence[Datum]) -> None:
    if len(results) < len(types):
        raise KernelError(f"its kernel gave {len(results)} outputs, but its shape rule {len(types)}")
    sizes: dict[Dim, int] = {}
    for at, (kind, result) in enumerate(zip(types, results)):
        if not _is_of_type(result, kind, sizes):
            raise KernelError(f"its kernel gave {_text(result)} for output {at}, but its shape rule says {kind}")
        claimed = getattr(kind, "values", None)
        if claimed is not None and not np.array_equal(np.ravel(result), claimed, equal_nan=True):  # type: ignore[arg-type]
            found = np.ravel(result).tolist()  # type: ignore[arg-type]
            raise KernelError(f"its kernel gave {found} for output {at}, but its shape rule says {list(claimed)}")


def check_against_inference(
    inputs: Iterable[tuple[ValueType, Datum]], outputs: Iterable[tuple[ValueType, Datum]], sizes: Mapping[str, int]
) -> None:
    """Raise if a kernel's result contradicts the symbolic shape that was inferred for its node.

    Each input and output comes with its inferred type. `sizes` has the values of the model's symbols. If an input
    does not have its own inferred shape, as past an assumed limit on sizes, the node is not to blame.
    """
    known, seen = dict(sizes), dict[Dim, int]()
    if not all(_fits_formulas(kind, datum, known, seen) for kind, datum in inputs):
        return
    for at, (kind, result) in enumerate(outputs):
        if not _fits_formulas(kind, result, known, seen):
            where = ", ".join(f"{name}={size}" for name, size in known.items())
            inferred = f"{kind} was inferred" + (f" (at {where})" if where else "")
            raise KernelError(f"its kernel gave {_text(result)} for output {at}, but {inferred}")


def _fits_formulas(kind: ValueType, datum: Datum, known: dict[str, int], seen: dict[Dim, int]) -> bool:
    """Whether a tensor has its inferred shape. `known` learns the size of each new symbol, and `seen` of each dim."""
    if not isinstance(kind, TensorType) or not isinstance(datum, np.ndarray) or kind.known_dims is None:
        return True
    if datum.ndim != kind.rank:
        return False
    for size, dim in zip(datum.shape, kind.dims):
        if not _has_size(size, dim, seen) or dim.evaluate(known) not in (None, size):
            return False
        if isinstance(symbol := dim.as_atom(), Symbol) and dim.is_known:
            known[symbol.name] = size
    return True


def _is_of_type(result: Datum, kind: ValueType, sizes: dict[Dim, int]) -> bool:
    """`sizes` has what each data-dependent dim has turned out to be."""
    if isinstance(kind, OptionalType):
        return result is None or _is_of_type(result, kind.element, sizes)
    if isinstance(kind, MapType):
        return isinstance(result, dict)
    if isinstance(kind, MapSequenceType):
        is_maps = isinstance(result, list) and all(isinstance(item, dict) for item in result)
        return is_maps and _has_size(len(result or ()), kind.length, sizes)
    if isinstance(kind, SequenceType):
        if not isinstance(result, list) or not _has_size(len(result), kind.length, sizes):
            return False
        return all(
            _is_of_type(item, each, {}) for item, each in zip(result, kind.items or [kind.element] * len(result))
        )
    if not isinstance(result, np.ndarray | np.generic):
        return kind.dtype is ElementType.DYNAMIC and kind.known_dims is None
    if kind.dtype not in (element_type_of(result.dtype), ElementType.DYNAMIC):
        return False
    if kind.known_dims is None:
        return True
    return result.ndim == kind.rank and all(_has_size(size, dim, sizes) for size, dim in zip(result.shape, kind.dims))


def _has_size(size: int, dim: Dim, sizes: dict[Dim, int]) -> bool:
    return dim.lower <= size <= dim.upper and sizes.setdefault(dim, size) == size


def _text(result: Datum) -> str:
    if isinstance(result, np.ndarray | np.generic):
        return f"{result.dtype}{list(result.shape)}"
    return "None" if result is None else f"a list of {len(result)} (several outputs go in a tuple)"

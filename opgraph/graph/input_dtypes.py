"""Applies an op's `input_dtypes`: picks the element type for Python numbers among the inputs, and checks the others.

In `Add()(x, 1)` the number has no element type of its own, and should take that of `x`. An op says so by listing, for
each input, an element type or the index of the input whose type it shares. The inputs that share a type form a *group*,
and the first of them is its *leader*. `dtypes_for_numbers` gives the numbers in each group a type, and `check_dtypes`
checks that the values in each group agree.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import sympy

from opgraph.dims import Dim
from opgraph.dims.expr import as_dim
from opgraph.dims.narrowed import NarrowedDim
from opgraph.errors import InputTypeError, UsageError
from opgraph.graph.op import Op
from opgraph.graph.traits import Prefer
from opgraph.types import ElementType, PartialShape, Tensor

_SEQUENCE_CLASSES = (list, tuple, range, PartialShape)
_NUMBER_CLASSES = frozenset([bool, int, float, complex, Dim, NarrowedDim])
_MAX_DEPTH = 64  # numpy's greatest rank. The limit also stops at a list that contains itself.
# The types that numbers have by default. Each holds the kinds of number that those before it hold.
_PROMOTION_ORDER = (ElementType.BOOL, ElementType.INT64, ElementType.FLOAT32, ElementType.COMPLEX128)


class PythonNumbers(NamedTuple):
    """A Python number or a dim, or nested lists of them. Unlike an array, they have no element type yet.

    Attributes:
        items: The numbers and symbolic dims, in row-major order.
        shape: The shape that the nesting gives them.
    """

    items: list[Dim | complex]
    shape: tuple[int, ...]

    @classmethod
    def of(cls, data: object) -> PythonNumbers | None:
        """Flatten the data. Return None for anything else, such as an array, or a list that is ragged or holds text.

        Example:
            >>> PythonNumbers.of([[1, 2], [3, 4]])
            PythonNumbers(items=[1, 2, 3, 4], shape=(2, 2))
        """
        items = [data]
        shape: list[int] = []
        while items and isinstance(items[0], _SEQUENCE_CLASSES):
            rows = [list(row) for row in items if isinstance(row, _SEQUENCE_CLASSES)]
            is_ragged = len(rows) < len(items) or len(set(map(len, rows))) > 1
            if is_ragged or len(shape) > _MAX_DEPTH:
                return None
            shape.append(len(rows[0]))
            items = [item for row in rows for item in row]
        if not items:
            return cls([], tuple(shape))
        # numpy's integers may be mixed in, but on their own they keep their element type.
        classes = set(map(type, items))
        if not classes <= _NUMBER_CLASSES and any(issubclass(c, sympy.Expr) for c in classes):
            items = [_number_from_sympy(item) if isinstance(item, sympy.Expr) else item for item in items]
            classes = set(map(type, items))
        if classes & _NUMBER_CLASSES and all(c in _NUMBER_CLASSES or issubclass(c, np.integer) for c in classes):
            return cls([_to_python_number(item) for item in items], tuple(shape))
        return None

    @property
    def is_symbolic(self) -> bool:
        """Whether any item is a symbolic dim."""
        return any(isinstance(item, Dim) for item in self.items)

    @property
    def own_dtype(self) -> ElementType:
        """The element type that the numbers get if nothing asks for another."""
        classes = set(map(type, self.items))
        if complex in classes:
            return ElementType.COMPLEX128
        if float in classes or not classes:
            return ElementType.FLOAT32
        return ElementType.BOOL if classes == {bool} else ElementType.INT64

    def fit(self, dtype: ElementType) -> bool:
        """Return whether the element type can hold the numbers. Floats may round them; other types must be exact."""
        if dtype is ElementType.STRING:
            return not self.items
        if dtype.startswith("complex"):
            return True
        if dtype.is_float:
            return self.own_dtype is not ElementType.COMPLEX128
        if dtype is ElementType.BOOL:
            return all(item in (0, 1) for item in self.items)
        low = 0 if dtype.startswith("u") else -(2 ** (dtype.bits - 1))
        end = low + 2**dtype.bits
        numbers = (item for item in self.items if not isinstance(item, Dim))
        return all(not isinstance(x, complex) and low <= x < end and x == int(x) for x in numbers)

    def tensor(self, dtype: ElementType | None) -> Tensor:
        """Return the numbers, of which none may be symbolic, as a tensor of this element type or of their own."""
        if dtype is None and self.own_dtype is ElementType.FLOAT32:
            dtype = ElementType.FLOAT32  # numpy would pick float64. Its choice for the other kinds is the right one.
        return Tensor.sharing(Tensor(self.items, dtype).numpy().reshape(self.shape))


def _number_from_sympy(expression: sympy.Expr) -> Dim | float:
    """Return the dim that a sympy expression stands for, or a float for a number such as 1/2 or pi.

    Raises:
        UsageError: If no dim can express it, as for `sqrt(H)`.
    """
    if expression.is_number and expression.is_extended_real and not expression.is_integer:
        return float(expression)
    return as_dim(expression)


def _to_python_number(item: object) -> Dim | complex:
    """Turn a static dim or a numpy integer into an int, and a symbolic dim into its plain formula."""
    if isinstance(item, Dim):
        return as_dim(item) if item.value is None else item.value
    if isinstance(item, np.integer):
        return int(item)
    if not isinstance(item, int | float | complex):
        raise UsageError(f"expected a number, found {type(item).__name__}")
    return item


InputDescription = ElementType | PythonNumbers | None
"""One input of a node being built: a value's element type, numbers that have none yet, or None if it is left out."""


def _dtype_entry(op: Op, index: int) -> ElementType | int | Prefer | None:
    """Return the entry of `op.input_dtypes` for an input. The last entry stands for all further inputs."""
    entries = op.input_dtypes
    return entries[min(index, len(entries) - 1)]


def _group_leader(op: Op, index: int) -> int:
    """Return the index of the first of the inputs that share this input's element type."""
    entry = _dtype_entry(op, index)
    return entry if isinstance(entry, int) else index


def dtypes_for_numbers(op: Op, inputs: Sequence[InputDescription]) -> Iterator[tuple[int, ElementType | None]]:
    """Yield the index of each input that is Python numbers, with the element type that it needs, or None for its own.

    Raises:
        InputTypeError: If that type cannot hold the numbers.
    """
    # Both tables are by group leader.
    value_dtypes: dict[int, ElementType] = {}
    number_inputs: dict[int, dict[int, PythonNumbers]] = {}
    for index, description in enumerate(inputs):
        if isinstance(description, PythonNumbers):
            number_inputs.setdefault(_group_leader(op, index), {})[index] = description
        elif description is not None and description is not ElementType.DYNAMIC:
            value_dtypes.setdefault(_group_leader(op, index), description)
    for leader, members in number_inputs.items():
        dtype = value_dtypes.get(leader) or _choose_dtype(op, leader, list(members.values()), value_dtypes)
        for index, numbers in members.items():
            if dtype is not None and not numbers.fit(dtype):
                shown = numbers.items if numbers.shape else numbers.items[0]
                raise InputTypeError(f"{shown!r:.80} cannot be held by {dtype}, which {_input_label(op, index)} needs")
            yield index, dtype


def _choose_dtype(
    op: Op, leader: int, members: list[PythonNumbers], value_dtypes: dict[int, ElementType]
) -> ElementType | None:
    """Return the element type for a group that has only numbers, or None if its one member may keep its own."""
    entry = _dtype_entry(op, leader)
    if isinstance(entry, ElementType):
        return entry
    if isinstance(entry, Prefer):
        preferred = value_dtypes.get(entry.source) if isinstance(entry.source, int) else entry.source
        if preferred not in (None, ElementType.DYNAMIC) and all(numbers.fit(preferred) for numbers in members):
            return preferred
    own_dtypes = [numbers.own_dtype for numbers in members if numbers.items]
    common_dtype = max(own_dtypes, key=_PROMOTION_ORDER.index, default=ElementType.FLOAT32)
    if leader == 0 and common_dtype not in op.element_types:
        # Take the first type that the op accepts and that holds the numbers, as float32 does for `Sqrt()(4)`.
        for dtype in (*_PROMOTION_ORDER, *sorted(op.element_types)):
            if dtype in op.element_types and all(numbers.fit(dtype) for numbers in members):
                return dtype
        return common_dtype
    return common_dtype if len(members) > 1 else None


def check_dtypes(op: Op, dtypes: Sequence[ElementType | None], constants: Sequence[Tensor | None]) -> None:
    """Raise `InputTypeError` unless the op takes inputs of these element types.

    Args:
        op: The op.
        dtypes: The element type of each input, or None for one that is left out.
        constants: The tensor of each input that is a constant, and None for the others.
    """
    first_in_group: dict[int, int] = {}  # For each leader, the first input of its group that has been checked.
    for index, (dtype, tensor) in enumerate(zip(dtypes, constants)):
        # An empty constant is a way to leave out an optional input, so its type does not matter.
        is_omitted = index > 0 and tensor is not None and tensor.size == 0
        if dtype is None or dtype is ElementType.DYNAMIC or is_omitted:
            continue
        if index == 0 and dtype not in op.element_types:
            raise InputTypeError(f"{_input_label(op, 0)} must hold {_describe_dtypes(op.element_types)}, found {dtype}")
        leader = _group_leader(op, index)
        required = _dtype_entry(op, leader)
        if isinstance(required, ElementType) and _family(required) != _family(dtype):
            raise InputTypeError(f"{_input_label(op, index)} must hold {required}, found {dtype}")
        first = first_in_group.setdefault(leader, index)
        if dtypes[first] is dtype:
            continue
        # The exporters convert a bound or a fill value. Where one cannot be converted, the op's shape rule objects.
        is_convertible = op.converts_scalars and tensor is not None and tensor.size == 1
        if not is_convertible:
            both = f"{_input_label(op, first)} and {_input_label(op, index)}"
            raise InputTypeError(f"element types must be equal in {both}, found {dtypes[first]} and {dtype}")


def _family(dtype: ElementType) -> str:
    """Return the name for the element types that differ from this one only in width, such as "integers"."""
    if dtype.is_float:
        return "floats"
    if dtype.is_integer:
        return "integers"
    return dtype.rstrip("0123456789")


def _describe_dtypes(dtypes: frozenset[ElementType]) -> str:
    """Return text such as "floats or int32 or int64", in which each complete family goes by its name."""
    words: list[str] = []
    for family in dict.fromkeys(map(_family, sorted(dtypes))):
        members = [dtype for dtype in ElementType if _family(dtype) == family]
        if dtypes.issuperset(members):
            words.append(family)
        else:
            words += [dtype for dtype in members if dtype in dtypes]
    return " or ".join(words)


def _input_label(op: Op, index: int) -> str:
    """Return how an error message refers to an input: by its name if it has one."""
    names = op.declared_inputs().names
    return f"input {names[index]!r}" if index < len(names) else f"input {index}"

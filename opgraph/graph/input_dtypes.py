"""The element types of a node's inputs: which one a Python number takes, and which ones a value may have."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from opgraph.dims import Dim
from opgraph.errors import InputTypeError, UsageError
from opgraph.graph.op import Op
from opgraph.graph.traits import Prefer
from opgraph.types import ElementType, PartialShape, Tensor

_NESTS = (list, tuple, range, PartialShape)
_NUMBERS = frozenset([bool, int, float, complex, Dim])
_WIDENING = (ElementType.BOOL, ElementType.INT64, ElementType.FLOAT32, ElementType.COMPLEX128)


class PythonNumbers(NamedTuple):
    """Python numbers and dims, flat. They have no element type of their own."""

    items: list[Dim | complex]
    shape: tuple[int, ...]

    @classmethod
    def of(cls, data: object) -> PythonNumbers | None:
        """None for anything else, such as an array, or a list that is ragged or holds text."""
        items, shape = [data], list[int]()
        while items and isinstance(items[0], _NESTS):
            rows = [list(row) for row in items if isinstance(row, _NESTS)]
            if len(rows) < len(items) or len(set(map(len, rows))) > 1 or len(shape) > 64:
                return None
            shape.append(len(rows[0]))
            items = [item for row in rows for item in row]
        kinds = set(map(type, items))
        if kinds & _NUMBERS and all(kind in _NUMBERS or issubclass(kind, np.integer) for kind in kinds):
            return cls([_plain(item) for item in items], tuple(shape))
        return None if items else cls([], tuple(shape))

    @property
    def is_symbolic(self) -> bool:
        return any(type(item) is Dim for item in self.items)

    @property
    def own_dtype(self) -> ElementType:
        kinds = set(map(type, self.items))
        if complex in kinds:
            return ElementType.COMPLEX128
        if float in kinds or not kinds:
            return ElementType.FLOAT32
        return ElementType.BOOL if kinds == {bool} else ElementType.INT64

    def fit(self, dtype: ElementType) -> bool:
        """Whether the type holds them: exactly, unless it is one of floats."""
        if dtype is ElementType.STRING:
            return not self.items
        if dtype.startswith("complex"):
            return True
        if dtype.is_float:
            return self.own_dtype is not ElementType.COMPLEX128
        if dtype is ElementType.BOOL:
            return all(item in (0, 1) for item in self.items)
        low = 0 if dtype.startswith("u") else -(2 ** (dtype.bits - 1))
        numbers = (item for item in self.items if not isinstance(item, Dim))
        return all(not isinstance(x, complex) and low <= x < low + 2**dtype.bits and x == int(x) for x in numbers)

    def tensor(self, dtype: ElementType | None) -> Tensor:
        if dtype is None:
            dtype = ElementType.FLOAT32 if self.own_dtype is ElementType.FLOAT32 else None
        return Tensor.sharing(Tensor(self.items, dtype).numpy().reshape(self.shape))


def _plain(item: object) -> Dim | complex:
    if isinstance(item, Dim):
        return item if item.value is None else item.value
    if isinstance(item, np.integer):
        return int(item)
    if not isinstance(item, int | float | complex):
        raise UsageError(f"expected a number, found {type(item).__name__}")
    return item


InputDescription = (
    ElementType | PythonNumbers | None
)  # an input: its element type, or that it has none yet, or that it is left out


def _entry(op: Op, at: int) -> ElementType | int | Prefer | None:
    entries = op.input_dtypes
    return entries[min(at, len(entries) - 1)]


def _leader(op: Op, at: int) -> int:
    """The first of the inputs that share this one's element type."""
    entry = _entry(op, at)
    return entry if isinstance(entry, int) else at


def dtypes_for_numbers(op: Op, inputs: Sequence[InputDescription]) -> Iterator[tuple[int, ElementType | None]]:
    """For each input that is only numbers, the element type that its place needs; None if any will do."""
    typed: dict[int, ElementType] = {}
    groups: dict[int, dict[int, PythonNumbers]] = {}
    for at, given in enumerate(inputs):
        if isinstance(given, PythonNumbers):
            groups.setdefault(_leader(op, at), {})[at] = given
        elif given is not None and given is not ElementType.DYNAMIC:
            typed.setdefault(_leader(op, at), given)
    for leader, members in groups.items():
        dtype = typed.get(leader) or _unguided(op, leader, list(members.values()), typed)
        for at, numbers in members.items():
            if dtype is not None and not numbers.fit(dtype):
                shown = numbers.items if numbers.shape else numbers.items[0]
                raise InputTypeError(f"{shown!r:.80} cannot be held by {dtype}, which {_input(op, at)} needs")
            yield at, dtype


def _unguided(op: Op, leader: int, members: list[PythonNumbers], typed: dict[int, ElementType]) -> ElementType | None:
    """The element type of inputs that share one, and are all numbers."""
    entry = _entry(op, leader)
    if isinstance(entry, ElementType):
        return entry
    if isinstance(entry, Prefer):
        preferred = typed.get(entry.source) if isinstance(entry.source, int) else entry.source
        if preferred not in (None, ElementType.DYNAMIC) and all(each.fit(preferred) for each in members):
            return preferred
    own = max((each.own_dtype for each in members if each.items), key=_WIDENING.index, default=ElementType.FLOAT32)
    if leader == 0 and own not in op.element_types:
        usable = (dtype for dtype in (*_WIDENING, *sorted(op.element_types)) if dtype in op.element_types)
        return next((dtype for dtype in usable if all(each.fit(dtype) for each in members)), own)
    return own if len(members) > 1 else None


def check_dtypes(op: Op, dtypes: Sequence[ElementType | None], constants: Sequence[Tensor | None]) -> None:
    """Raise unless the op takes inputs of these element types."""
    shared: dict[int, int] = {}
    for at, (dtype, tensor) in enumerate(zip(dtypes, constants)):
        if dtype is None or dtype is ElementType.DYNAMIC or (at and tensor is not None and not tensor.size):
            continue
        if at == 0 and dtype not in op.element_types:
            raise InputTypeError(f"{_input(op, 0)} must hold {describe_dtypes(op.element_types)}, found {dtype}")
        leader = _leader(op, at)
        if isinstance(wanted := _entry(op, leader), ElementType) and _family(wanted) != _family(dtype):
            raise InputTypeError(f"{_input(op, at)} must hold {wanted}, found {dtype}")
        first = shared.setdefault(leader, at)
        # The writers convert a bound or a fill value. Where one cannot be converted, the op's rule objects.
        if dtypes[first] is not dtype and not (tensor is not None and tensor.size == 1 and op.converts_scalars):
            both = f"{_input(op, first)} and {_input(op, at)}"
            raise InputTypeError(f"element types must be equal in {both}, found {dtypes[first]} and {dtype}")


def _family(dtype: ElementType) -> str:
    return "floats" if dtype.is_float else "integers" if dtype.is_integer else dtype.rstrip("0123456789")


def describe_dtypes(dtypes: frozenset[ElementType]) -> str:
    """The types, with each whole family under its name."""
    words: list[str] = []
    for family in dict.fromkeys(map(_family, sorted(dtypes))):
        members = [dtype for dtype in ElementType if _family(dtype) == family]
        words += [family] if dtypes.issuperset(members) else [dtype for dtype in members if dtype in dtypes]
    return " or ".join(words)


def _input(op: Op, at: int) -> str:
    names = op.declared_inputs().names
    return f"input {names[at]!r}" if at < len(names) else f"input {at}"

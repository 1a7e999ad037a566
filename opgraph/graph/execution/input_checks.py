"""Holds arrays against what a graph's inputs are declared to be."""

from collections.abc import Mapping

import numpy as np

from opgraph.dims import Dim
from opgraph.dims.atoms import Symbol
from opgraph.errors import EvaluationError
from opgraph.types import (
    Array,
    ElementType,
    MapSequenceType,
    MapType,
    OptionalType,
    SequenceType,
    TensorType,
    ValueType,
)
from opgraph.types.element_type import element_type_of
from opgraph.types.tensor import Datum


class InputChecker:
    def __init__(self) -> None:
        self.sizes: dict[str, int] = {}
        self._bound_by: dict[str, str] = {}
        self._formulas: list[tuple[str, Dim, int]] = []

    def check_input(self, name: str, kind: ValueType, data: object) -> Datum:
        if isinstance(kind, OptionalType):
            return None if data is None else self.check_input(name, kind.element, data)
        if isinstance(kind, MapType):
            return self._map(name, kind, data)
        if isinstance(kind, SequenceType | MapSequenceType):
            if not isinstance(data, list | tuple):
                items = "arrays" if isinstance(kind, SequenceType) else "dicts"
                raise EvaluationError(f"input {name!r} must be a list of {items}, found {type(data).__name__}")
            return [self.check_input(name, kind.element, item) for item in data]
        array = self._array(name, kind, data)
        if kind.known_dims is not None:
            problem = f"input {name!r} must have shape {kind.shape}, found {list(array.shape)}"
            if array.ndim != len(kind.known_dims):
                raise EvaluationError(problem)
            for dim, size in zip(kind.known_dims, array.shape):
                self._match(name, dim, size, problem)
        return array

    def _map(self, name: str, kind: MapType, data: object) -> Datum:
        """A dict whose values are numpy scalars of the declared type, or strings."""
        if not isinstance(data, Mapping):
            raise EvaluationError(f"input {name!r} must be a dict, found {type(data).__name__}")
        key_class = str if kind.key is ElementType.STRING else int | np.integer
        if not all(isinstance(key, key_class) for key in data):
            raise EvaluationError(f"the keys of input {name!r} must have type {kind.key}")
        values = self._array(name, kind.element, list(data.values()))
        if values.ndim != 1:
            raise EvaluationError(f"the values of input {name!r} must be scalars")
        return dict(zip(data, values))

    @staticmethod
    def _array(name: str, kind: TensorType, data: object) -> Array:
        try:
            array = np.asarray(data)
        except ValueError as error:
            raise EvaluationError(f"input {name!r} is not an array: {error}") from None
        found = element_type_of(array.dtype)
        # Python numbers have no width of their own.
        loose = not hasattr(data, "dtype") and (
            not array.size or (kind.dtype.is_float and found.is_float) or (found.is_integer and kind.dtype != "bool")
        )
        if kind.dtype not in (found, ElementType.DYNAMIC) and not loose:
            raise EvaluationError(f"input {name!r} must have element type {kind.dtype}, found {found}")
        return array.astype((found if kind.dtype is ElementType.DYNAMIC else kind.dtype).numpy, copy=False)

    def _match(self, name: str, dim: Dim, size: int, problem: str) -> None:
        if not dim.lower <= size <= dim.upper:
            limits = f": {dim} is from {dim.lower} to {dim.upper}" if dim.symbols else ""
            raise EvaluationError(problem + limits)
        symbol = dim.as_atom()
        if isinstance(symbol, Symbol) and dim.is_known:
            self._bound_by.setdefault(symbol.name, name)
            if (earlier := self.sizes.setdefault(symbol.name, size)) != size:
                raise EvaluationError(f"{problem}: {dim} is {earlier} in input {self._bound_by[symbol.name]!r}")
        else:
            self._formulas.append((problem, dim, size))

    def check_formulas(self) -> None:
        seen: dict[Dim, int] = {}
        for problem, dim, size in self._formulas:
            expected = dim.evaluate(self.sizes)
            if expected is None and dim.is_known:
                expected = seen.setdefault(dim, size)
            if expected not in (None, size):
                raise EvaluationError(f"{problem}: {dim} is {expected}")

"""Checks the data that a caller passes to a graph against the declared types of the graph's inputs."""

from collections.abc import Mapping, Sequence

import numpy as np

from opgraph.arguments import describe
from opgraph.dims import Condition, Dim, equal, prove
from opgraph.dims.atoms import Symbol
from opgraph.dims.condition_parser import substitute_by_name
from opgraph.dims.conditions import all_of
from opgraph.dims.expr import as_dim
from opgraph.errors import EvaluationError, InputTypeError
from opgraph.graph.assumed import are_contradictory
from opgraph.types import (
    Array,
    ElementType,
    MapType,
    OptionalType,
    SequenceType,
    TensorType,
    ValueType,
)
from opgraph.types.element_type import element_type_from_numpy
from opgraph.types.rounding import prepare_rounding
from opgraph.types.stand_ins import without_stand_in
from opgraph.types.tensor import Datum


class InputChecker:
    """Checks and converts the inputs of one run, and finds the value of each symbolic size from their shapes.

    Call `check_input` for each input, and then `check_formulas`. A dim such as `2*N` waits for that second step,
    because the input that gives `N` may come later.

    Attributes:
        sizes: The value of each symbol that has stood alone as a dim so far, by name.

    Example:
        >>> checker = InputChecker()
        >>> checker.check_input("x", og.TensorType("float32", ["N"]), [1, 2, 3])
        array([1., 2., 3.], dtype=float32)
        >>> checker.sizes
        {'N': 3}
    """

    def __init__(self) -> None:
        self.sizes: dict[str, int] = {}
        self._first_input_with: dict[str, str] = {}  # For each symbol, the name of the input that gave its value.
        # For each dim that is no symbol: the name, type and data of its input, then the dim and its size.
        self._deferred: list[tuple[tuple[str, TensorType, Array], Dim, int]] = []

    def check_input(self, name: str, declared: ValueType, data: object) -> Datum:
        """Return the data for one input in the form that kernels take.

        Raises:
            EvaluationError: If it does not have the declared type, or gives a symbol another size than before.
        """
        if isinstance(declared, TensorType):
            return self._check_tensor(name, declared, data)
        if isinstance(declared, OptionalType):
            return None if data is None else self.check_input(name, declared.element, data)
        if isinstance(declared, MapType):
            return _to_map(name, declared, data)
        if not isinstance(data, list | tuple):
            items = "arrays" if isinstance(declared, SequenceType) else "dicts"
            raise EvaluationError(f"input {name!r} must be a list of {items}, found {describe(data)}")
        return [self.check_input(name, declared.element, item) for item in data]

    def _check_tensor(self, name: str, declared: TensorType, data: object) -> Array:
        array = _to_array(name, declared, data)
        dims = declared.known_dims
        if dims is not None:
            if array.ndim != len(dims):
                raise _shape_error(name, declared, array)
            for dim, size in zip(dims, array.shape):
                if dim.value != size:  # A static dim that matches needs no further check.
                    self._check_dim(name, declared, array, dim, size)
        return array

    def _check_dim(self, name: str, declared: TensorType, array: Array, dim: Dim, size: int) -> None:
        """Check one axis of the input `name` against its bounds, and bind its symbol or put off its formula."""
        if not dim.lower <= size <= dim.upper:
            bounds = f": {dim} is from {dim.lower} to {dim.upper}" if dim.symbols else ""
            raise _shape_error(name, declared, array, bounds)
        if dim.has_parity and prove(equal(dim, size)) is False:
            reason = f": {dim} cannot be {size}, since a symbol is declared even or odd"
            raise _shape_error(name, declared, array, reason)
        symbol = dim.as_atom()
        if isinstance(symbol, Symbol) and dim.is_known:  # The dim is one named symbol, not a formula or a `?`.
            first_input = self._first_input_with.setdefault(symbol.name, name)
            earlier_size = self.sizes.setdefault(symbol.name, size)
            if earlier_size != size:
                raise _shape_error(name, declared, array, f": {dim} is {earlier_size} in input {first_input!r}")
        else:
            self._deferred.append(((name, declared, array), dim, size))

    def check_formulas(self) -> None:
        """Raise `EvaluationError` if a dim that is a formula, such as `2*N`, disagrees with the size of its axis."""
        first_size_of: dict[Dim, int] = {}
        for checked_input, dim, size in self._deferred:
            expected = dim.evaluate(self.sizes)
            if expected is None and dim.is_known:
                # No input gives its symbols, but the formula must still have the same size wherever it stands.
                expected = first_size_of.setdefault(dim, size)
            if expected not in (None, size):
                raise _shape_error(*checked_input, f": {dim} is {expected}")

    def check_assumed(self, conditions: Sequence[Condition]) -> None:
        """Raise `EvaluationError` if the inputs break one of the conditions that their graph assumes."""
        undecided = []
        for condition in conditions:
            holds = condition.evaluate(self.sizes)
            if holds is False:
                found = ", ".join(f"{name}={size}" for name, size in self.sizes.items() if name in condition.symbols)
                raise EvaluationError(f"the model assumes {condition}, found {found}")
            if holds is None:
                undecided.append(condition)
        if not undecided:
            return
        # A symbol that stands only in formulas, such as `2*K`, has to be solved for.
        formulas = {dim: size for _, dim, size in self._deferred if dim.is_known and not dim.is_static}
        equations = [equal(dim, size) for dim, size in formulas.items()]
        known = {name: as_dim(size) for name, size in self.sizes.items()}
        symbols = {variable.name: variable for dim in formulas for variable in dim.variables}
        if are_contradictory([substitute_by_name(part, known) for part in (*undecided, *equations)], symbols):
            found = ", ".join(f"{dim}={size}" for dim, size in formulas.items())
            raise EvaluationError(f"the model assumes {all_of(undecided)}, found {found}")


def _shape_error(name: str, declared: TensorType, array: Array, reason: str = "") -> EvaluationError:
    return EvaluationError(f"input {name!r} must have shape {declared.shape}, found {list(array.shape)}{reason}")


def _to_array(name: str, declared: TensorType, data: object) -> Array:
    """Return the data as an array of the declared element type. An array must have that type already."""
    try:
        array = without_stand_in(np.asarray(data))
    except InputTypeError:  # The data is or holds a value of a graph, which is refused below like any other object.
        array = np.asarray(data, object)
    except ValueError as error:
        raise EvaluationError(f"input {name!r} is not an array: {error}") from None
    if array.dtype.kind == "O":  # numpy wraps any object in such an array, which here stands for strings.
        for item in array.flat:
            if not isinstance(item, str | bytes):
                found = describe(item) if item is data else f"{describe(item)} in it"
                raise EvaluationError(f"input {name!r} must be an array of {declared}, found {found}")
    actual = element_type_from_numpy(array.dtype)
    if declared.dtype is ElementType.DYNAMIC:
        return array.astype(actual.numpy, copy=False)
    if declared.dtype != actual:
        # Python numbers have no width of their own, so floats may become any float, and integers anything but bool.
        is_python_data = not hasattr(data, "dtype")
        are_floats = declared.dtype.is_float and actual.is_float
        are_integers = actual.is_integer and declared.dtype is not ElementType.BOOL
        if not (is_python_data and (array.size == 0 or are_floats or are_integers)):
            raise EvaluationError(f"input {name!r} must have element type {declared.dtype}, found {actual}")
    return prepare_rounding(array, declared.dtype).astype(declared.dtype.numpy, copy=False)


def _to_map(name: str, declared: MapType, data: object) -> Datum:
    """Return the data as a dict whose values are numpy scalars of the declared type, or strings."""
    if not isinstance(data, Mapping):
        raise EvaluationError(f"input {name!r} must be a dict, found {describe(data)}")
    key_class = str if declared.key is ElementType.STRING else int | np.integer
    if not all(isinstance(key, key_class) for key in data):
        raise EvaluationError(f"the keys of input {name!r} must have type {declared.key}")
    values = _to_array(name, declared.element, list(data.values()))
    if values.ndim != 1:
        raise EvaluationError(f"the values of input {name!r} must be scalars")
    return dict(zip(data, values))

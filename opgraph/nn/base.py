"""`PoolingLayer`, the base class of the built-in layers. It handles the call, and leaves the ops to its subclasses.

A layer holds its arguments as plain, changeable attributes, and reads them anew in each call. A subclass defines
`_build`, which applies ops to symbolic `Value`s. To compute on arrays, the layer builds a small graph with that same
method and evaluates it, so there is only one implementation for both uses.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, overload

import attrs
import numpy as np
from numpy.typing import ArrayLike

from opgraph import ops
from opgraph.dims import Dim
from opgraph.errors import CallError, InputTypeError, InvalidAttributeError, ShapeError, unknown_name_error
from opgraph.graph import Graph, Node, Op, Operand, Value, evaluate, parameter
from opgraph.graph.node import as_value
from opgraph.graph.value import as_operand
from opgraph.nn.arguments import describe_argument, is_channels_last
from opgraph.nn.layer import Layer, input_in_constructor_error
from opgraph.ops.pooling.output_size import known_dims_of, parse_output_size
from opgraph.types import Array, Tensor

Outputs = Value | tuple[Value, ...]

_MIN_INPUT_RANK = 3  # An input has a batch axis, a channel axis and a spatial one. No argument has so many.


def alias(name: str) -> Any:
    """Return a property that reads and sets the attribute `name`, which Paddle keeps under another name."""
    return property(
        lambda layer: getattr(layer, name),
        lambda layer, value: setattr(layer, name, value),
        doc=f"Paddle's other name for `{name}`.",
    )


class PoolingLayer(Layer):
    """A layer that adds nodes when it is given values, and computes at once when it is given arrays."""

    name: str | None
    """The name for the node of the layer's main op."""

    # A subclass sets these, and defines `_build`.
    _spatial_rank: ClassVar[int]  # This is the number of spatial axes, such as 2 for MaxPool2D.
    _repr_fields: ClassVar[tuple[str, ...]]  # These are the attributes that Paddle prints.
    _example_arguments: ClassVar[str] = "kernel_size=2"  # Error messages show a constructor with these.
    _input_names: ClassVar[tuple[str, ...]] = ("x",)

    def __attrs_post_init__(self) -> None:
        """Refuse an input among the constructor's arguments. The arguments are otherwise checked in each call."""
        # Only the fields are arguments. A subclass may have other attributes, such as weights.
        for field in attrs.fields(type(self)):  # type: ignore[arg-type]
            argument = getattr(self, field.name, None)
            if self._looks_like_input(argument):
                raise input_in_constructor_error(self, argument, self._example_arguments, ", ".join(self._input_names))
            if isinstance(argument, Iterator):  # A generator would be used up by the first call.
                setattr(self, field.name, tuple(argument))

    def _looks_like_input(self, argument: object) -> bool:
        argument = as_operand(argument)
        if isinstance(argument, Value | Node):
            value = as_value(argument)
            return value.dtype.is_float or len(known_dims_of(value) or ()) >= _MIN_INPUT_RANK
        return isinstance(argument, np.ndarray | Tensor) and len(argument.shape) >= _MIN_INPUT_RANK

    def _build(self, *inputs: Any, **_: Any) -> Outputs:
        """Build the layer's nodes on one `Value` for each of `_input_names`, and return their outputs.

        The signature is this loose so that type checkers let each subclass name its own inputs.
        """
        raise NotImplementedError

    if TYPE_CHECKING:  # Type checkers are told of a single result, even where `return_mask` makes it a tuple.

        @overload
        def forward(self, x: Value | Node, indices: Operand = ...) -> Value: ...
        @overload
        def forward(self, x: ArrayLike, indices: ArrayLike = ...) -> Array: ...
        @overload
        def forward(self, *, input: Value | Node) -> Value: ...
        @overload
        def forward(self, *, input: ArrayLike) -> Array: ...
        def forward(self, *inputs: object, **named: object) -> object: ...

        __call__ = forward

    else:

        def forward(self, *inputs: object, **named: object) -> object:
            """Apply the layer. Calling the layer itself does the same.

            The input comes by position, or by the keyword `x` or `input`. An unpooling also takes `indices`.

            Returns:
                A `Value` if an input is a value or a node, or if `output_size` is symbolic, and otherwise an array.
                With `return_mask`, this is a tuple of the output and the *mask*, which is Paddle's word for the
                positions of the maxima.

            Raises:
                CallError: If an input is missing, unknown or given twice.
                InputTypeError: If an input is no tensor.
                InvalidAttributeError: If an argument of the layer is wrong.
            """
            tensors = [self._as_tensor(x) for x in self._bind_inputs(inputs, named)]
            return self._build_or_compute(tensors)

    def _example_call(self) -> str:
        return f"{type(self).__name__}({self._example_arguments})({', '.join(self._input_names)})"

    def _bind_inputs(self, inputs: Sequence[object], named: Mapping[str, object]) -> list[object]:
        """Return the positional and keyword inputs of a call in the order of `_input_names`."""
        names, location = self._input_names, type(self).__name__
        by_name = dict(zip(names, inputs))
        for keyword, value in named.items():
            name = "x" if keyword == "input" else keyword  # Paddle's layers use either name.
            if name not in names and name in vars(self):
                advice = f"pass it to the constructor, as in {location}(..., {name}=...)({', '.join(names)})"
                raise CallError(f"{name} is not an input; {advice}").add_location(location)
            if name not in names:
                raise CallError(str(unknown_name_error("input", keyword, names))).add_location(location)
            if name in by_name:
                raise CallError(f"input {name!r} is given twice").add_location(location)
            by_name[name] = value
        count = len(inputs) + len(named)
        if count != len(names):
            message = f"expected {' and '.join(names)}, found {count} inputs; write {self._example_call()}"
            raise CallError(message).add_location(location)
        return [by_name[name] for name in names]

    def _as_tensor(self, x: object) -> Value | Array:
        """Return an input as a value or an array of the layer's rank, or raise an error that shows the right call."""
        x, location = as_operand(x), type(self).__name__
        tensor = as_value(x) if isinstance(x, Value | Node) else _as_array(x)
        if tensor is None:
            expected = f"a value or an array of numbers, as in {self._example_call()}"
            raise InputTypeError(f"expected {expected}; found {describe_argument(x)}").add_location(location)
        dims = known_dims_of(tensor) if isinstance(tensor, Value) else tensor.shape
        if dims is not None and len(dims) != self._spatial_rank + 2:
            expected = f"rank {self._spatial_rank + 2}, with a batch axis and a channel axis"
            raise ShapeError(f"the input must have {expected}; found {describe_argument(x)}").add_location(location)
        return tensor

    def _build_or_compute(self, inputs: Sequence[object]) -> Any:
        """Build the layer's nodes if anything is symbolic. Otherwise build them in a throwaway graph, and run it."""
        if not isinstance(self.name, str | None):
            raise InvalidAttributeError(f"name must be a string or None, found {describe_argument(self.name)}")
        if any(isinstance(x, Value | Node) for x in inputs) or self._has_symbolic_size():
            return self._build(*map(as_value, inputs))
        arrays = {f"input{index}": np.asarray(x) for index, x in enumerate(inputs)}
        parameters = [parameter(name, array.dtype, array.shape) for name, array in arrays.items()]
        outputs = self._build(*parameters)
        if isinstance(outputs, tuple):
            return tuple(evaluate(Graph(parameters, outputs), arrays).values())
        (result,) = evaluate(Graph(parameters, [outputs]), arrays).values()
        return result

    def _has_symbolic_size(self) -> bool:
        """Return whether the layer has an `output_size` that only a graph can compute."""
        size = parse_output_size(getattr(self, "output_size", None))
        entries = size if isinstance(size, tuple) else (size,)
        return any(isinstance(entry, Dim) or (isinstance(entry, Value) and entry.tensor is None) for entry in entries)

    def _apply_channels_first(self, op: Op, *inputs: Value, extra_inputs: tuple[Any, ...] = ()) -> Outputs:
        """Apply an op that wants the channels on axis 1, with transposes around it if the layer has them last.

        The `extra_inputs` follow the others, and are never transposed.
        """
        rank, name = self._spatial_rank, self.name or ""
        if not self._has_channels_last():
            return op(*inputs, *extra_inputs, name=name)
        to_channels_first = ops.Transpose(perm=(0, rank + 1, *range(1, rank + 1)))
        to_channels_last = ops.Transpose(perm=(0, *range(2, rank + 2), 1))
        outputs = op(*map(to_channels_first, inputs), *extra_inputs, name=name)
        return tuple(map(to_channels_last, outputs)) if isinstance(outputs, tuple) else to_channels_last(outputs)

    def _has_channels_last(self) -> bool:
        # Some of Paddle's layers have no `data_format`.
        return hasattr(self, "data_format") and is_channels_last(self.data_format, self._spatial_rank)

    def extra_repr(self) -> str:
        """Return the main arguments as Paddle prints them, such as `kernel_size=2, stride=None, padding=0`."""
        return ", ".join(f"{name}={getattr(self, name)}" for name in self._repr_fields)


def _as_array(x: object) -> Array | None:
    """Return an array, a tensor or nested lists of numbers as an array, or None for anything else."""
    if isinstance(x, list | tuple) and any(isinstance(item, Value | Node) for item in x):
        return None
    try:
        array = x.numpy() if isinstance(x, Tensor) else np.asarray(x)
    except (TypeError, ValueError):  # The lists are ragged, for example.
        return None
    return None if array.dtype.kind in "OSU" else array

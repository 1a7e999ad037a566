"""`Layer`, the base class of the layers in Paddle's style. It handles the call, and leaves the ops to its subclasses.

A layer holds its arguments as plain, changeable attributes, and reads them anew in each call. A subclass defines
`_build`, which applies ops to symbolic `Value`s. To compute on arrays, the layer builds a small graph with that same
method and evaluates it, so there is only one implementation for both uses.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, overload

import numpy as np
from numpy.typing import ArrayLike

from opgraph import ops
from opgraph.errors import CallError, unknown_name_error
from opgraph.graph import Graph, Node, Op, Operand, Value, evaluate, parameter
from opgraph.graph.node import as_value
from opgraph.nn.arguments import is_channels_last
from opgraph.types import Array

Outputs = Value | tuple[Value, ...]


class Layer:
    """A callable that adds nodes when it is given values, and computes at once when it is given arrays."""

    name: str | None
    """The name for the node of the layer's main op."""

    # A subclass sets these, and defines `_build`.
    _spatial_rank: ClassVar[int]  # This is the number of spatial axes, such as 2 for MaxPool2D.
    _repr_fields: ClassVar[tuple[str, ...]]  # These are the attributes that Paddle prints.
    _input_names: ClassVar[tuple[str, ...]] = ("x",)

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
                A `Value` if any input is a value or a node, and otherwise an array. With `return_mask`, this is a
                tuple of the output and the *mask*, which is Paddle's word for the positions of the maxima.

            Raises:
                CallError: If an input is missing, unknown or given twice.
                InvalidAttributeError: If an argument of the layer is wrong.
            """
            return self._build_or_compute(self._bind_inputs(inputs, named))

        def __call__(self, *inputs: object, **named: object) -> object:
            """Apply the layer; see `forward`."""
            # Keywords are resolved here, so that a subclass's `forward` may name its parameters as it likes.
            positional = self._bind_inputs(inputs, named) if named else inputs
            return self.forward(*positional)

    def _bind_inputs(self, inputs: Sequence[object], named: Mapping[str, object]) -> list[object]:
        """Return the positional and keyword inputs of a call in the order of `_input_names`."""
        names, location = self._input_names, type(self).__name__
        by_name = dict(zip(names, inputs))
        for keyword, value in named.items():
            name = "x" if keyword == "input" else keyword  # Paddle's layers use either name.
            if name not in names:
                raise CallError(str(unknown_name_error("input", keyword, names))).add_location(location)
            if name in by_name:
                raise CallError(f"input {name!r} is given twice").add_location(location)
            by_name[name] = value
        count = len(inputs) + len(named)
        if count != len(names):
            raise CallError(f"expected {' and '.join(names)}, found {count} inputs").add_location(location)
        return [by_name[name] for name in names]

    def _build_or_compute(self, inputs: Sequence[object]) -> Any:
        """Build the layer's nodes if any input is symbolic. Otherwise build them in a throwaway graph, and run it."""
        if any(isinstance(x, Value | Node) for x in inputs):
            return self._build(*map(as_value, inputs))
        arrays = {f"input{index}": np.asarray(x) for index, x in enumerate(inputs)}
        parameters = [parameter(name, array.dtype, array.shape) for name, array in arrays.items()]
        outputs = self._build(*parameters)
        if isinstance(outputs, tuple):
            return tuple(evaluate(Graph(parameters, outputs), arrays).values())
        (result,) = evaluate(Graph(parameters, [outputs]), arrays).values()
        return result

    def _apply_channels_first(self, op: Op, *inputs: Value, extra_inputs: tuple[Value, ...] = ()) -> Outputs:
        """Apply an op that wants the channels on axis 1, with transposes around it if the layer has them last.

        The `extra_inputs` follow the others, and are never transposed.
        """
        rank, name = self._spatial_rank, self.name or ""
        data_format = getattr(self, "data_format", None)  # Some of Paddle's layers have no such argument.
        if data_format is None or not is_channels_last(data_format, rank):
            return op(*inputs, *extra_inputs, name=name)
        to_channels_first = ops.Transpose(perm=(0, rank + 1, *range(1, rank + 1)))
        to_channels_last = ops.Transpose(perm=(0, *range(2, rank + 2), 1))
        outputs = op(*map(to_channels_first, inputs), *extra_inputs, name=name)
        return tuple(map(to_channels_last, outputs)) if isinstance(outputs, tuple) else to_channels_last(outputs)

    def extra_repr(self) -> str:
        """Return the main arguments as Paddle prints them, such as `kernel_size=2, stride=None, padding=0`."""
        return ", ".join(f"{name}={getattr(self, name)}" for name in self._repr_fields)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.extra_repr()})"

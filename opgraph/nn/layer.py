"""What Paddle-style layers share."""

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
    """Called on values, a layer adds nodes. Called on arrays, it computes at once."""

    _rank: ClassVar[int]
    _shown: ClassVar[tuple[str, ...]]
    _inputs: ClassVar[tuple[str, ...]] = ("x",)
    name: str | None

    def _apply(self, *inputs: Any, **_: Any) -> Outputs:
        raise NotImplementedError

    def _in_order(self, inputs: Sequence[object], named: Mapping[str, object]) -> list[object]:
        given = dict(zip(self._inputs, inputs))
        for keyword, value in named.items():
            name = "x" if keyword == "input" else keyword  # Paddle has both
            if name not in self._inputs:
                raise CallError(str(unknown_name_error("input", keyword, self._inputs))).add_location(
                    type(self).__name__
                )
            if name in given:
                raise CallError(f"input {name!r} is given twice").add_location(type(self).__name__)
            given[name] = value
        if len(inputs) + len(named) != len(self._inputs):
            problem = f"expected {' and '.join(self._inputs)}, found {len(inputs) + len(named)} inputs"
            raise CallError(problem).add_location(type(self).__name__)
        return [given[name] for name in self._inputs]

    def _run(self, inputs: Sequence[object]) -> Any:
        if any(isinstance(x, Value | Node) for x in inputs):
            return self._apply(*map(as_value, inputs))
        arrays = {f"input{at}": np.asarray(x) for at, x in enumerate(inputs)}
        values = [parameter(name, array.dtype, array.shape) for name, array in arrays.items()]
        made = self._apply(*values)
        results = tuple(evaluate(Graph(values, made if isinstance(made, tuple) else [made]), arrays).values())
        return results if isinstance(made, tuple) else results[0]

    if TYPE_CHECKING:  # as with an op, one result stands for any number of them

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
            """The output, or a tuple of the output and the mask. The input is called `x`."""
            return self._run(self._in_order(inputs, named))

        def __call__(self, *inputs: object, **named: object) -> object:
            return self.forward(*self._in_order(inputs, named) if named else inputs)

    def _channels_first(self, op: Op, *inputs: Value, extra: tuple[Value, ...] = ()) -> Outputs:
        """Apply an op, with transposes around it if the layer's data is channels last."""
        data_format, rank = getattr(self, "data_format", None), self._rank
        if data_format is None or not is_channels_last(data_format, rank):
            return op(*inputs, *extra, name=self.name or "")
        inward, outward = (
            ops.Transpose(perm=(0, rank + 1, *range(1, rank + 1))),
            ops.Transpose(perm=(0, *range(2, rank + 2), 1)),
        )
        made = op(*map(inward, inputs), *extra, name=self.name or "")
        return tuple(map(outward, made)) if isinstance(made, tuple) else outward(made)

    def extra_repr(self) -> str:
        """The main settings, as Paddle prints them."""
        return ", ".join(f"{name}={getattr(self, name)}" for name in self._shown)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.extra_repr()})"

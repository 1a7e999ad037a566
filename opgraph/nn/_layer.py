"""What Paddle-style layers share."""

from typing import Any, ClassVar

import numpy as np

from .. import ops
from ..graph import Graph, Node, Op, Value, as_value, evaluate, parameter
from ._arguments import is_channels_last

Outputs = Value | tuple[Value, ...]


class Layer:
    """Called on values, a layer adds nodes. Called on arrays, it computes at once."""

    _rank: ClassVar[int]
    _shown: ClassVar[tuple[str, ...]]
    name: str | None

    def _apply(self, *inputs: Any, **_: Any) -> Outputs:
        raise NotImplementedError

    def forward(self, *inputs: object) -> Any:
        """The output, or a tuple of the output and the mask."""
        if any(isinstance(x, Value | Node) for x in inputs):
            return self._apply(*map(as_value, inputs))
        arrays = {f"input{at}": np.asarray(x) for at, x in enumerate(inputs)}
        values = [parameter(name, array.dtype, array.shape) for name, array in arrays.items()]
        made = self._apply(*values)
        results = tuple(evaluate(Graph(values, made if isinstance(made, tuple) else [made]), arrays).values())
        return results if isinstance(made, tuple) else results[0]

    def __call__(self, *inputs: object, **named: object) -> Any:
        return self.forward(*inputs, *(named[name] for name in sorted(named, key=lambda name: name != "x")))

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

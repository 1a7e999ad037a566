"""What unary and broadcasting ops have in common."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, ClassVar

import numpy as np

from opgraph.dims import Condition, equal
from opgraph.dims.conditions import FALSE, TRUE, all_of
from opgraph.dims.expr import as_dim
from opgraph.dims.ratio import FloatFormat, Ratio, exact_ratio
from opgraph.graph import Context, Link, Op
from opgraph.graph.axes import broadcast_links
from opgraph.graph.inference.session import Strength
from opgraph.ops.common.arrays import cast_like, widen_floats
from opgraph.types import Array, ElementType, Tensor, TensorType
from opgraph.types.element_type import FLOATS, NUMBERS
from opgraph.types.value_types import Elements


def as_ratio(x: Ratio | float) -> Ratio | None:
    return x if isinstance(x, Ratio) else exact_ratio(x)


def as_condition(x: Condition | bool) -> Condition:
    return x if isinstance(x, Condition) else TRUE if x else FALSE


class Elementwise(Op):
    """An op that works element by element. The `_on_*` methods say what it does to symbolic elements."""

    data_inputs = slice(None)
    _function: ClassVar[Callable[..., Array]]

    @property
    def _own_dtype(self) -> ElementType | None:
        """The output's element type, unless it is the input's."""
        dtype = self.output_dtypes[0]
        return dtype if isinstance(dtype, ElementType) else None

    def _propagate_dims(self, ctx: Context, *dims: Any, **_: Any) -> Any:
        return None

    def _propagate_ratios(self, ctx: Context, floats: FloatFormat, *ratios: Any, **_: Any) -> Ratio | Condition | None:
        return None

    def _propagate_conditions(self, *conditions: Any, **_: Any) -> Condition | None:
        return None

    def _propagate_floats(self, ctx: Context, floats: FloatFormat, items: Elements) -> Ratio | Condition | None:
        ratios = list(map(as_ratio, items))
        return None if None in ratios else self._propagate_ratios(ctx, floats, *ratios)

    def propagate_data(self, ctx: Context, *inputs: TensorType) -> Array | None:
        def element(*items: Any) -> object:
            if any(item is None for item in items):
                return None
            if all(type(item) in (int, bool, float) for item in items):
                return fold_scalars(self, [Tensor(item, dtype) for item in items])
            if dtype is ElementType.BOOL:
                return self._propagate_conditions(*map(as_condition, items))
            if dtype in (ElementType.INT64, ElementType.INT32):
                return self._propagate_dims(ctx, *map(as_dim, items))
            floats = ctx.float_format(dtype)
            return None if floats is None else self._propagate_floats(ctx, floats, items)

        if any(x is None or x.dtype is not inputs[0].dtype for x in inputs):
            return None
        dtype = inputs[0].dtype
        return map_elements(element, *inputs)


def fold_scalars(op: Op, numbers: list[Tensor]) -> object:
    """What an op makes of single numbers; None if that is not to be computed ahead of time."""
    if not op.can_fold(*numbers):
        return None
    with np.errstate(all="ignore"):
        return np.asarray(op.compute(*(number.numpy() for number in numbers))).item()


def map_elements(function: Callable[..., object], *inputs: TensorType) -> Array:
    arrays = np.broadcast_arrays(*(x.to_objects() for x in inputs))
    results = map(function, *(array.flat for array in arrays))
    return np.fromiter(results, object, arrays[0].size).reshape(arrays[0].shape)


class Unary(Elementwise):
    is_elementwise = True
    element_types = FLOATS

    def infer(self, ctx: Context, x: TensorType) -> TensorType:
        return x.like(dtype=self._own_dtype)

    def _apply(self, x: Array) -> Array:
        return type(self)._function(x)

    def compute(self, x: Array) -> Array:
        result = self._apply(widen_floats(x))
        return result if self._own_dtype else cast_like(result, x)


class Binary(Elementwise):
    input_dtypes = (0,)
    is_elementwise = True
    element_types = NUMBERS

    def infer(self, ctx: Context, a: TensorType, b: TensorType) -> TensorType:
        dtype = ctx.same_dtype(a, b)
        return a.like(ctx.broadcast(a.dims, b.dims), self._own_dtype or dtype)

    def compute(self, a: Array, b: Array) -> Array:
        return type(self)._function(a, b)


class Variadic(Elementwise):
    input_dtypes = (0,)
    is_elementwise = True
    element_types = NUMBERS
    broadcasts: bool = True  # it does not before ONNX's opset 8

    def infer(self, ctx: Context, first: TensorType, *others: TensorType) -> TensorType:
        if not others:
            return first
        for x in () if self.broadcasts else others:
            same = all_of(map(equal, first.dims, x.dims)) if x.rank == first.rank else FALSE
            ctx.expect(same, "the shapes must be equal at this opset", Strength.MAYBE)
        return first.like(ctx.broadcast(first.dims, *(x.dims for x in others)), ctx.same_dtype(first, *others))

    def compute(self, *inputs: Array) -> Array:
        return reduce(type(self)._function, inputs)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        return [link._replace(broadcasts=self.broadcasts) for link in broadcast_links(inputs, outputs[0].rank)]

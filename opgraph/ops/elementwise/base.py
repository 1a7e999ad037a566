"""The base classes of the elementwise ops: `Unary`, `Binary` and `Variadic`.

They supply the shape rule and the kernel, so a simple op only names its numpy function:

    class Cos(Unary):
        _function = np.cos

They also supply *data propagation*. Models compute sizes with ordinary ops, as in `Shape(x)[2] + 1`, so inference
tracks the elements of small tensors. Each element is a Python number, None if it is unknown, or a formula of the
model's input sizes. There is one class of formula for each kind of element, and one hook through which an op says what
it does to them:

    int32, int64       `Dim`, such as `H + 1`          `_propagate_dims`
    float32, float64   `Ratio`, such as `H / 2`        `_propagate_ratios`
    bool               `Condition`, such as `H >= 3`   `_propagate_conditions`

The inputs' element type chooses the hook. A hook gets one formula from each input, and returns that of the output, or
None if there is none. (Floats go through `_propagate_floats` first, which turns the plain numbers among them into
ratios.) An op that overrides no hook gives unknown elements for formulas, which is always safe.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from types import NoneType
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


class Elementwise(Op):
    """The base class of the ops that work element by element. It propagates symbolic elements through the hooks."""

    data_inputs = slice(None)  # No input is an index or a divisor, so no element can make the op fail.
    _function: ClassVar[Callable[..., Array]]
    """The numpy function that the default kernel applies. Read it from the class, or Python may bind it as a method."""

    @property
    def _fixed_output_dtype(self) -> ElementType | None:
        """The output's element type if it is always the same, as for a comparison; None if it is the input's."""
        dtype = self.output_dtypes[0]  # This is an element type, or the index of the input whose type is taken.
        return dtype if isinstance(dtype, ElementType) else None

    def propagate_data(self, ctx: Context, *inputs: TensorType) -> Array | None:
        dtype = inputs[0].dtype
        if any(x is None or x.dtype is not dtype for x in inputs):
            return None

        def output_element(*elements: Any) -> object:
            classes = set(map(type, elements))
            if NoneType in classes:
                return None
            if classes <= {int, bool, float}:
                return fold_scalars(self, [Tensor(element, dtype) for element in elements])
            if dtype is ElementType.BOOL:
                return self._propagate_conditions(*map(as_condition, elements))
            if dtype in (ElementType.INT64, ElementType.INT32):
                return self._propagate_dims(ctx, *map(as_dim, elements))
            float_format = ctx.float_format(dtype)  # Only float32 and float64 have one.
            return None if float_format is None else self._propagate_floats(ctx, float_format, elements)

        return map_elements(output_element, *inputs)

    # With both `*` and `**` parameters of type `Any`, type checkers let a subclass name its own inputs.

    def _propagate_dims(self, ctx: Context, *dims: Any, **_: Any) -> Any:
        """Return the output element for one `Dim` from each input. Inference checks that it does not overflow."""
        return None

    def _propagate_ratios(
        self, ctx: Context, float_format: FloatFormat, *ratios: Any, **_: Any
    ) -> Ratio | Condition | None:
        """Return the output element for one `Ratio` from each input. `float_format` knows how such floats round."""
        return None

    def _propagate_conditions(self, *conditions: Any, **_: Any) -> Condition | None:
        """Return the output element for one `Condition` from each input."""
        return None

    def _propagate_floats(
        self, ctx: Context, float_format: FloatFormat, elements: Elements
    ) -> Ratio | Condition | None:
        """Return the output element for a mix of ratios and Python floats, if each float is exactly a simple ratio."""
        ratios = [as_ratio(element) for element in elements]
        return None if None in ratios else self._propagate_ratios(ctx, float_format, *ratios)


class Unary(Elementwise):
    """An elementwise op with one input. A subclass sets `_function`, or overrides `_apply`."""

    is_elementwise = True
    element_types = FLOATS

    def infer(self, ctx: Context, x: TensorType) -> TensorType:
        return x.like(dtype=self._fixed_output_dtype)

    def compute(self, x: Array) -> Array:
        if x.ndim == 0:  # numpy 1 would widen a scalar that meets a Python number, and turn uint64 into float64.
            return Unary.compute(self, x.reshape(1)).reshape(())
        result = self._apply(widen_floats(x))
        return result if self._fixed_output_dtype else cast_like(result, x)

    def _apply(self, x: Array) -> Array:
        """Apply the function to an array. `compute` widens narrow floats before this, and converts the result back."""
        return type(self)._function(x)


class Binary(Elementwise):
    """An elementwise op with two inputs of one element type, which broadcast against each other as in numpy."""

    input_dtypes = (0,)  # Every input has the element type of input 0.
    is_elementwise = True
    element_types = NUMBERS

    def infer(self, ctx: Context, a: TensorType, b: TensorType) -> TensorType:
        dtype = ctx.same_dtype(a, b)
        # A scalar, or an operand that has the very same dims, leaves nothing to broadcast.
        dims = a.dims if b.known_dims is a.known_dims or b.static_shape == () else ctx.broadcast(a.dims, b.dims)
        return a.like(dims, self._fixed_output_dtype or dtype)

    def compute(self, a: Array, b: Array) -> Array:
        return type(self)._function(a, b)


class Variadic(Elementwise):
    """An elementwise op with one or more inputs of one element type. `_function` combines them from left to right.

    Attributes:
        broadcasts: False for an op from before ONNX's opset 8, whose inputs must all have the same shape.
    """

    input_dtypes = (0,)  # Every input has the element type of input 0.
    is_elementwise = True
    element_types = NUMBERS
    broadcasts: bool = True

    def infer(self, ctx: Context, first: TensorType, *others: TensorType) -> TensorType:
        if not others:
            return first
        if not self.broadcasts:
            # A runtime may broadcast all the same, so unequal shapes are not a sure failure.
            for x in others:
                is_same_shape = all_of(map(equal, first.dims, x.dims)) if x.rank == first.rank else FALSE
                ctx.expect(is_same_shape, "the shapes must be equal at this opset", Strength.MAYBE)
        return first.like(ctx.broadcast(first.dims, *(x.dims for x in others)), ctx.same_dtype(first, *others))

    def compute(self, *inputs: Array) -> Array:
        return reduce(type(self)._function, inputs)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        return [link._replace(broadcasts=self.broadcasts) for link in broadcast_links(inputs, outputs[0].rank)]


def map_elements(function: Callable[..., object], *inputs: TensorType) -> Array:
    """Broadcast the tracked elements of small tensors, and return an object array of `function` at each position."""
    shapes = {x.static_shape for x in inputs if x.static_shape}
    if len(shapes) <= 1:  # Only scalars need broadcasting, which takes no arrays.
        shape = shapes.pop() if shapes else ()
        size = math.prod(shape)
        columns = [x.elements or (None,) for x in inputs]
        results = map(function, *[column * size if len(column) == 1 else column for column in columns])
        return np.fromiter(results, object, size).reshape(shape)
    arrays = np.broadcast_arrays(*(x.to_objects() for x in inputs))
    results = map(function, *(array.flat for array in arrays))
    return np.fromiter(results, object, arrays[0].size).reshape(arrays[0].shape)


def fold_scalars(op: Op, scalars: list[Tensor]) -> object:
    """Run an op's kernel on scalars and return a Python number, or None if the op's `can_fold` refuses them."""
    if not op.can_fold(*scalars):
        return None
    with np.errstate(all="ignore"):
        return np.asarray(op.compute(*(scalar.numpy() for scalar in scalars))).item()


def as_ratio(element: Ratio | float) -> Ratio | None:
    """Return an element of a float tensor as a formula, or None for a number that is not exactly a simple fraction."""
    return element if isinstance(element, Ratio) else exact_ratio(element)


def as_condition(element: Condition | bool) -> Condition:
    """Return an element of a boolean tensor as a formula."""
    if isinstance(element, Condition):
        return element
    return TRUE if element else FALSE

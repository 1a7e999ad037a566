"""Softmax, LogSoftmax and Hardmax, which normalise a tensor along one axis and keep its shape.

ONNX changed the meaning of their `axis` in opset 13. Before that, all the axes from `axis` on were normalised together.
One class serves both meanings: the attribute `flatten` chooses, and the reader of a file sets it from the opset.
"""

import math
from collections.abc import Sequence

import numpy as np

from opgraph.graph import Context, Op, Value
from opgraph.graph.axes import AxisLinks, identity_links_except, reduction
from opgraph.ops.building.helpers import cast_to, upcast_floats
from opgraph.ops.common.arrays import cast_like, softmax, widen_floats
from opgraph.ops.elementwise.unary import Exp, Log
from opgraph.ops.numerical.reductions import ReduceMax, ReduceProd, ReduceSum
from opgraph.ops.tensors.reshaping import Flatten, Reshape
from opgraph.ops.tensors.shapes import Shape
from opgraph.ops.tensors.slicing import Concat
from opgraph.types import Array, Tensor, TensorType
from opgraph.types.element_type import FLOATS


class SoftmaxLike(Op):
    """The base class of Softmax, LogSoftmax and Hardmax. A subclass defines `_apply`.

    Attributes:
        axis: The axis to normalise along.
        flatten: Whether all the axes from `axis` on are treated as one, as in ONNX before opset 13.
    """

    element_types = FLOATS
    axis_attributes = ("axis",)
    axis: int = -1
    flatten: bool = False

    def infer(self, ctx: Context, x: TensorType) -> TensorType:
        ctx.axis(self.axis, x.rank)  # This raises if there is no such axis.
        return x.like()

    def compute(self, x: Array) -> Array:
        if not x.size:
            return x
        if self.flatten:
            rows = widen_floats(x).reshape(*x.shape[: self.axis], -1)
            return cast_like(self._apply(rows, -1), x).reshape(x.shape)
        return cast_like(self._apply(widen_floats(x), self.axis), x)

    def _apply(self, x: Array, axis: int) -> Array:
        """Normalise an array along one axis. The array is not empty, and its floats have at least 32 bits."""
        raise NotImplementedError

    def decompose(self, x: Value) -> Value | None:
        """Build the same op along the last axis, where every opset gives it the same meaning.

        If the op is of that form already, build its definition.
        """
        on_last_axis = self.evolve(axis=-1, flatten=False)
        if self.axis == -1 or self.axis + 1 == x.shape.rank:
            return on_last_axis(x) if self.flatten else self._build_definition(x)
        if self.flatten:
            normalized = on_last_axis(Flatten(axis=self.axis)(x))
            return Reshape(allowzero=True)(normalized, Shape()(x))
        if x.shape.rank is None:
            # Three axes will do for any rank: all those before the chosen one, that one, and all those after it.
            shape_ops = Shape(end=self.axis), Shape(start=self.axis, end=self.axis + 1), Shape(start=self.axis + 1)
            group_sizes = [ReduceProd()(shape_op(x)) for shape_op in shape_ops]
            grouped = Reshape(allowzero=True)(x, Concat(axis=0)(*group_sizes))
            normalized = on_last_axis(grouped.transpose(0, 2, 1)).transpose(0, 2, 1)
            return Reshape(allowzero=True)(normalized, Shape()(x))
        # Swap the axis with the last one. The same permutation swaps them back.
        perm = list(range(len(x.shape)))
        perm[self.axis], perm[-1] = perm[-1], perm[self.axis]
        return on_last_axis(x.transpose(perm)).transpose(perm)

    def _build_definition(self, x: Value) -> Value | None:
        """Build the op along the last axis from reductions and elementwise ops, or return None if that cannot be."""
        return None

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> AxisLinks:
        x = inputs[0]
        axes = range(x.rank)[self.axis :] if self.flatten else [self.axis % x.rank]
        factors = [reduction([(0, axis)], neutral=-math.inf, outputs=[(0, axis)]) for axis in axes]
        return [*identity_links_except(x, *axes), *factors]


def _minus_maximum(x: Value) -> tuple[Value, list[int]]:
    """Return `x` less its maximum along the last axis, so that no exponential overflows, and a list of that axis."""
    # On an empty tensor, ONNX Runtime reduces the right axis only if that is counted from the front.
    axes = [x.shape.rank - 1 if x.shape.rank else -1]
    wide = upcast_floats(x)
    return wide - ReduceMax()(wide, axes), axes


class Softmax(SoftmaxLike):
    """Computes `e**x`, scaled so that the results sum to 1 along `axis`. With `flatten`, as in ONNX before opset 13,
    they sum to 1 over all the axes from `axis` on.

    Example:
        >>> ops.Softmax().compute(np.array([2.0, 2.0]))
        array([0.5, 0.5])
    """

    def _apply(self, x: Array, axis: int) -> Array:
        return softmax(x, axis)

    def _build_definition(self, x: Value) -> Value:
        shifted, axes = _minus_maximum(x)
        terms = Exp()(shifted)
        return cast_to(terms / ReduceSum()(terms, axes), x.dtype)


class LogSoftmax(SoftmaxLike):
    """Computes the natural logarithm of Softmax, and has the same attributes."""

    def _apply(self, x: Array, axis: int) -> Array:
        shifted = x - x.max(axis, keepdims=True)
        # The maximum adds exactly 1 to the sum. Leaving that to `log1p` keeps log-probabilities near zero accurate.
        other_terms = np.exp(shifted)
        np.put_along_axis(other_terms, x.argmax(axis, keepdims=True), 0, axis)
        return shifted - np.log1p(other_terms.sum(axis, keepdims=True))

    def _build_definition(self, x: Value) -> Value:
        shifted, axes = _minus_maximum(x)
        return cast_to(shifted - Log()(ReduceSum()(Exp()(shifted), axes)), x.dtype)

    def can_fold(self, x: Tensor) -> bool:
        # Beside an element that is +inf, the others become -inf here, but NaN in ONNX Runtime.
        return not np.isposinf(widen_floats(x.read())).any()


class Hardmax(SoftmaxLike):
    """Gives 1 at the first maximum along `axis`, and 0 elsewhere. It has the same attributes as Softmax."""

    def _apply(self, x: Array, axis: int) -> Array:
        result = np.zeros_like(x)
        np.put_along_axis(result, x.argmax(axis, keepdims=True), 1, axis)
        return result

"""Ops."""

from collections.abc import Sequence

import numpy as np

from opgraph.graph import Context, Link, Op, Value
from opgraph.graph.axes import identity_links, identity_links_except
from opgraph.ops.common.arrays import cast_like, softmax, widen_floats
from opgraph.ops.numerical.reductions import ReduceProd
from opgraph.ops.tensors.reshaping import Flatten, Reshape
from opgraph.ops.tensors.shapes import Shape
from opgraph.ops.tensors.slicing import Concat
from opgraph.types import Array, Tensor, TensorType
from opgraph.types.element_type import FLOATS


class SoftmaxLike(Op):
    """`flatten` treats all axes from `axis` on as one, as ONNX did before opset 13."""

    element_types = FLOATS
    axis: int = -1
    flatten: bool = False

    def infer(self, ctx: Context, x: TensorType) -> TensorType:
        ctx.axis(self.axis, x.rank)
        return x.like()

    def _apply(self, x: Array, axis: int) -> Array:
        raise NotImplementedError

    def compute(self, x: Array) -> Array:
        if not x.size:
            return x
        if self.flatten:
            return cast_like(self._apply(widen_floats(x).reshape(*x.shape[: self.axis], -1), -1), x).reshape(x.shape)
        return cast_like(self._apply(widen_floats(x), self.axis), x)

    def decompose(self, x: Value) -> Value | None:
        """Along the last axis, where flattening makes no difference."""
        plain = self.evolve(axis=-1, flatten=False)
        if self.axis == -1 or self.axis + 1 == x.shape.rank:
            return plain(x) if self.flatten else None
        if self.flatten:
            return Reshape(allowzero=True)(plain(Flatten(axis=self.axis)(x)), Shape()(x))
        if x.shape.rank is None:
            # Three axes will do for any rank: all those before the chosen one, that one, and all those after it.
            parts = Shape(end=self.axis), Shape(start=self.axis, end=self.axis + 1), Shape(start=self.axis + 1)
            grouped = Reshape(allowzero=True)(x, Concat(axis=0)(*(ReduceProd()(part(x)) for part in parts)))
            return Reshape(allowzero=True)(plain(grouped.transpose(0, 2, 1)).transpose(0, 2, 1), Shape()(x))
        order = list(range(len(x.shape)))
        order[self.axis], order[-1] = order[-1], order[self.axis]
        return plain(x.transpose(order)).transpose(order)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        x = inputs[0]
        return identity_links(0, range(x.rank)[: self.axis]) if self.flatten else identity_links_except(x, self.axis)


class Softmax(SoftmaxLike):
    """Exponentials that sum to 1 along an axis."""

    def _apply(self, x: Array, axis: int) -> Array:
        return softmax(x, axis)


class LogSoftmax(SoftmaxLike):
    """The logarithm of Softmax."""

    def can_fold(self, x: Tensor) -> bool:
        return not np.isposinf(
            widen_floats(x.read())
        ).any()  # the other elements then become -inf, or NaN in ONNX Runtime

    def _apply(self, x: Array, axis: int) -> Array:
        shifted = x - x.max(axis, keepdims=True)
        # Leaving out the maximum's own 1 keeps log-probabilities near zero accurate.
        others = np.exp(shifted)
        np.put_along_axis(others, x.argmax(axis, keepdims=True), 0, axis)
        return shifted - np.log1p(others.sum(axis, keepdims=True))


class Hardmax(SoftmaxLike):
    """1 at the first maximum along an axis, 0 elsewhere."""

    def _apply(self, x: Array, axis: int) -> Array:
        result = np.zeros_like(x)
        np.put_along_axis(result, x.argmax(axis, keepdims=True), 1, axis)
        return result

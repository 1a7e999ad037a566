"""Ops whose results are random. No pass folds or merges them."""

from collections.abc import Sequence

import numpy as np

from opgraph.errors import InvalidAttributeError
from opgraph.graph import Context, Link, Op, Value, constant
from opgraph.graph.axes import identity_links, identity_links_except
from opgraph.graph.leaves import Identity
from opgraph.ops.common.arrays import cast_like
from opgraph.ops.common.checks import expect_nonempty, require_scalar
from opgraph.ops.tensors.rearranging import Expand
from opgraph.ops.tensors.shapes import Shape
from opgraph.types import Array, ElementType, TensorType, ValueType
from opgraph.types.element_type import FLOATS
from opgraph.types.value_types import inner_tensor_type, tensor_type


def _generator(seed: float | None) -> np.random.RandomState:
    return np.random.RandomState(None if seed is None else int(seed) % 2**32)


class _Random(Op):
    deterministic = False
    seed: float | None = None
    dtype: ElementType | None = None

    def _draw(self, shape: tuple[int, ...]) -> Array:
        raise NotImplementedError


class _Normal(_Random):
    mean: float = 0.0
    scale: float = 1.0

    def _draw(self, shape: tuple[int, ...]) -> Array:
        return np.asarray(_generator(self.seed).normal(self.mean, self.scale, shape))


class _Uniform(_Random):
    low: float = 0.0
    high: float = 1.0

    def _draw(self, shape: tuple[int, ...]) -> Array:
        return np.asarray(_generator(self.seed).uniform(self.low, self.high, shape))


class _OfShape(_Random):
    shape: tuple[int, ...]

    def validate(self) -> None:
        if min(self.shape, default=0) < 0:
            raise InvalidAttributeError(f"shape must not be negative, found {list(self.shape)}")

    def infer(self, ctx: Context) -> TensorType:
        return tensor_type(self.dtype or ElementType.FLOAT32, self.shape)

    def compute(self) -> Array:
        return self._draw(self.shape).astype((self.dtype or ElementType.FLOAT32).numpy)


class _Like(_Random):
    data_inputs = slice(1)

    def infer(self, ctx: Context, x: TensorType) -> TensorType:
        return x.like(dtype=self.dtype)

    def compute(self, x: Array) -> Array:
        return self._draw(x.shape).astype(self.dtype.numpy if self.dtype else x.dtype)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        return identity_links_except(inputs[0])


class RandomNormal(_OfShape, _Normal):
    """Normal samples of a given shape."""

    shape: tuple[int, ...]


class RandomUniform(_OfShape, _Uniform):
    """Uniform samples of a given shape."""

    shape: tuple[int, ...]


class RandomNormalLike(_Normal, _Like):
    """Normal samples shaped as the input."""


class RandomUniformLike(_Uniform, _Like):
    """Uniform samples shaped as the input."""


class Multinomial(_Random):
    """Class indices drawn from rows of log-probabilities."""

    element_types = FLOATS
    sample_size: int = 1

    def infer(self, ctx: Context, x: TensorType) -> TensorType:
        ctx.require(self.sample_size > 0, "sample_size must be positive")
        dims = ctx.dims(x, 2)
        expect_nonempty(ctx, dims, "the probabilities")
        return x.like([dims[0], self.sample_size], self.dtype or ElementType.INT32)

    def compute(self, x: Array) -> Array:
        noise = _generator(self.seed).gumbel(size=(x.shape[0], self.sample_size, x.shape[1]))
        return (x[:, None] + noise).argmax(-1).astype((self.dtype or ElementType.INT32).numpy)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        return identity_links(0, [0])


class Dropout(Op):
    """Its input and a mask of ones, unless `training` is given and true."""

    input_dtypes = (None, ElementType.FLOAT32, ElementType.BOOL)
    element_types = FLOATS
    outputs = (1, 2)
    deterministic = False
    seed: int | None = None
    typed_mask: bool = False  # before opset 10 the mask has the input's element type
    undefined_mask: bool = False  # before opset 12 the spec leaves the mask open; as in ONNX Runtime, it is all zeros

    def infer(
        self, ctx: Context, x: TensorType, ratio: TensorType | None = None, training: TensorType | None = None
    ) -> list[TensorType]:
        for given in filter(None, (ratio, training)):
            require_scalar(ctx, given, "the ratio or the mode")
        rate = (0.5,) if ratio is None else ratio.values
        if not rate or not 0 <= rate[0] < 1:
            ctx.doubt("the ratio must be at least 0, and below 1")
        return [x.like(), x.like(dtype=None if self.typed_mask else ElementType.BOOL)]

    def may_drop(self, x: object, ratio: ValueType | None = None, training: ValueType | None = None) -> bool:
        """False if the types of the inputs show that it is not training, or that its ratio is 0."""
        if training is None or inner_tensor_type(training).values == (False,):
            return False
        return ratio is None or inner_tensor_type(ratio).values != (0,)

    def compute(self, x: Array, ratio: Array | None = None, training: Array | None = None) -> tuple[Array, Array]:
        if training is None or not training.item():
            return x, np.broadcast_to(np.array(not self.undefined_mask, x.dtype if self.typed_mask else bool), x.shape)
        rate = 0.5 if ratio is None else ratio.item()
        mask = np.asarray(_generator(self.seed).uniform(size=x.shape) >= rate)
        return cast_like(x * mask / (1 - rate), x), mask

    def decompose(
        self, x: Value, ratio: Value | None = None, training: Value | None = None
    ) -> tuple[Value, ...] | None:
        if self.may_drop(x, ratio and ratio.local_type, training and training.local_type):
            return None
        if self.undefined_mask:  # runtimes differ on it, so no other op can stand for it
            return (Identity()(x),)
        return Identity()(x), Expand()(constant(1, x.dtype if self.typed_mask else ElementType.BOOL), Shape()(x))

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        return identity_links_except(inputs[0])

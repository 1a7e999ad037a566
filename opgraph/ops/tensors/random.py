"""The ops whose results are random: RandomNormal, RandomUniform, their `Like` forms, Multinomial and Dropout.

They set `deterministic = False`, so no pass folds them or merges two of them. The kernels draw from numpy. With a
`seed` they give the same numbers in every run, though not the ones that another runtime would give.

The first four each combine two base classes. One gives the distribution (`_Normal` or `_Uniform`), and the other says
where the shape comes from (`_ShapeFromAttribute` or `_ShapeFromInput`).
"""

from collections.abc import Sequence

import numpy as np

from opgraph.errors import InvalidAttributeError
from opgraph.graph import Context, Link, Op, Value, constant
from opgraph.graph.axes import identity_links
from opgraph.graph.leaves import Identity
from opgraph.ops.common.arrays import cast_like
from opgraph.ops.common.checks import expect_nonempty, require_scalar
from opgraph.ops.tensors.rearranging import Expand
from opgraph.ops.tensors.shapes import Shape
from opgraph.types import Array, ElementType, TensorType, ValueType
from opgraph.types.element_type import FLOATS
from opgraph.types.value_types import inner_tensor_type, tensor_type

_DEFAULT_DROPOUT_RATIO = 0.5


def _make_rng(seed: float | None) -> "np.random.RandomState":  # The quotes put off importing `np.random`.
    """Return a new random number generator. ONNX's seed is any float, whereas numpy's is an unsigned 32-bit integer."""
    return np.random.RandomState(None if seed is None else int(seed) % 2**32)


class _Random(Op):
    """The base class of the ops that draw samples.

    Attributes:
        seed: The seed of the random number generator. Without one, each run gives other numbers.
        dtype: The element type of the output. Each op has its own default.
    """

    deterministic = False
    seed: float | None = None
    dtype: ElementType | None = None

    def _draw(self, shape: tuple[int, ...]) -> Array:
        """Return float64 samples from the op's distribution."""
        raise NotImplementedError


class _Normal(_Random):
    """An op that draws from the normal distribution, whose standard deviation is `scale`."""

    mean: float = 0.0
    scale: float = 1.0

    def _draw(self, shape: tuple[int, ...]) -> Array:
        return np.asarray(_make_rng(self.seed).normal(self.mean, self.scale, shape))


class _Uniform(_Random):
    """An op that draws from the uniform distribution from `low` to `high`."""

    low: float = 0.0
    high: float = 1.0

    def _draw(self, shape: tuple[int, ...]) -> Array:
        return np.asarray(_make_rng(self.seed).uniform(self.low, self.high, shape))


class _ShapeFromAttribute(_Random):
    """A random op that has no input, and gives float32 by default."""

    shape: tuple[int, ...]

    def validate(self) -> None:
        if min(self.shape, default=0) < 0:
            raise InvalidAttributeError(f"shape must not be negative, found {list(self.shape)}")

    def infer(self, ctx: Context) -> TensorType:
        return tensor_type(self.dtype or ElementType.FLOAT32, self.shape)

    def compute(self) -> Array:
        return self._draw(self.shape).astype((self.dtype or ElementType.FLOAT32).numpy)


class _ShapeFromInput(_Random):
    """A random op that takes its shape, and by default its element type, from an input."""

    data_inputs = slice(1)  # The first input may hold any values.

    def infer(self, ctx: Context, x: TensorType) -> TensorType:
        return x.like(dtype=self.dtype)

    def compute(self, x: Array) -> Array:
        return self._draw(x.shape).astype(self.dtype.numpy if self.dtype else x.dtype)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        return identity_links(0, range(inputs[0].rank))


class RandomNormal(_ShapeFromAttribute, _Normal):
    """Draws a tensor of the given `shape` from a normal distribution, whose standard deviation is `scale`."""

    # Both bases have fields of their own. `Op` merges those only for a class that declares a field, hence this repeat.
    shape: tuple[int, ...]


class RandomUniform(_ShapeFromAttribute, _Uniform):
    """Draws a tensor of the given `shape` from the uniform distribution between `low` and `high`."""

    shape: tuple[int, ...]  # This is repeated as in RandomNormal.


class RandomNormalLike(_Normal, _ShapeFromInput):
    """Draws a tensor of the input's shape from a normal distribution, whose standard deviation is `scale`."""


class RandomUniformLike(_Uniform, _ShapeFromInput):
    """Draws a tensor of the input's shape from the uniform distribution between `low` and `high`."""


class Multinomial(_Random):
    """Draws `sample_size` class indices for each row of a `[batch, classes]` matrix of log-probabilities.

    The rows need not be normalised. The output has the shape `[batch, sample_size]`, and is int32 by default.
    """

    element_types = FLOATS
    sample_size: int = 1

    def infer(self, ctx: Context, x: TensorType) -> TensorType:
        ctx.require(self.sample_size > 0, "sample_size must be positive")
        batch, classes = ctx.dims(x, 2)
        expect_nonempty(ctx, [batch, classes], "the probabilities")
        return x.like([batch, self.sample_size], self.dtype or ElementType.INT32)

    def compute(self, x: Array) -> Array:
        # This is the Gumbel-max trick: the argmax of log-probabilities plus Gumbel noise is a sample of the classes.
        noise = _make_rng(self.seed).gumbel(size=(x.shape[0], self.sample_size, x.shape[1]))
        return (x[:, None] + noise).argmax(-1).astype((self.dtype or ElementType.INT32).numpy)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        return identity_links(0, [0])


class Dropout(Op):
    """Passes its input on unchanged, unless `training` is true; then it zeroes each element with probability `ratio`,
    and scales the others up to make up for that. A second output is the mask of the elements that are kept.

    `ratio` and `training`, which is ONNX's `training_mode`, are optional scalars. They default to 0.5 and False.

    Attributes:
        seed: The seed of the random number generator.
        typed_mask: Whether the mask has the input's element type, as before opset 10, rather than bool.
        undefined_mask: Whether the spec does not define the mask outside training, as before opset 12. It is then all
            zeros, as in ONNX Runtime, rather than all ones.
    """

    input_dtypes = (None, ElementType.FLOAT32, ElementType.BOOL)
    element_types = FLOATS
    outputs = (1, 2)  # These are the least and the greatest number of outputs.
    deterministic = False
    seed: int | None = None
    typed_mask: bool = False
    undefined_mask: bool = False

    def infer(
        self, ctx: Context, x: TensorType, ratio: TensorType | None = None, training: TensorType | None = None
    ) -> list[TensorType]:
        for setting in ratio, training:
            if setting is not None:
                require_scalar(ctx, setting, "the ratio or the mode")
        has_valid_ratio = ratio is None or (ratio.values and 0 <= ratio.values[0] < 1)
        if not has_valid_ratio:  # It is out of range, or is not a constant.
            ctx.doubt("the ratio must be at least 0, and below 1")
        return [x.like(), x.like(dtype=None if self.typed_mask else ElementType.BOOL)]

    def compute(self, x: Array, ratio: Array | None = None, training: Array | None = None) -> tuple[Array, Array]:
        if training is None or not training.item():
            mask_element = np.array(not self.undefined_mask, x.dtype if self.typed_mask else bool)
            return x, np.broadcast_to(mask_element, x.shape)
        probability = _DEFAULT_DROPOUT_RATIO if ratio is None else ratio.item()
        mask = np.asarray(_make_rng(self.seed).uniform(size=x.shape) >= probability)
        return cast_like(x * mask / (1 - probability), x), mask

    def may_drop(self, x: object, ratio: ValueType | None = None, training: ValueType | None = None) -> bool:
        """Return False if the types of a node's inputs show that it is not training, or that its ratio is 0."""
        if training is None or inner_tensor_type(training).values == (False,):
            return False
        return ratio is None or inner_tensor_type(ratio).values != (0,)

    def decompose(
        self, x: Value, ratio: Value | None = None, training: Value | None = None
    ) -> tuple[Value, ...] | None:
        """Build an Identity and a mask of ones, provided that the node is sure to drop nothing."""
        ratio_type = None if ratio is None else ratio.local_type
        training_type = None if training is None else training.local_type
        if self.may_drop(x, ratio_type, training_type):
            return None
        output = Identity()(x)
        if self.undefined_mask:  # Runtimes differ on such a mask, so no other op can stand for it.
            return (output,)
        one = constant(1, x.dtype if self.typed_mask else ElementType.BOOL)
        return output, Expand()(one, Shape()(x))

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        return identity_links(0, range(inputs[0].rank))

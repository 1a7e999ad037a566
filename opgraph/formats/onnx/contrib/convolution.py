"""ONNX Runtime's float convolutions and poolings, which may have their channels last (NHWC) or a fused activation.

`ConvBase` and `PoolBase` translate a node into the standard op with the same window. The 8-bit ops in `quantized` and
those in `nchwc`, which keep their channels in blocks, build on them too. `ctx.doubt` records that the runtime may
refuse a node, which is not an error.
"""

from collections.abc import Sequence
from typing import Any, ClassVar, cast

from opgraph import ops
from opgraph.formats.onnx.contrib.activations import apply_fused_activation
from opgraph.formats.onnx.contrib.attributes import Flag, Floats, Ints, String
from opgraph.formats.onnx.contrib.base import ContribOp
from opgraph.formats.onnx.contrib.common import (
    MaybeType,
    MaybeValue,
    add_optional,
    build_in_layout,
    expect_shape,
    infer_in_layout,
)
from opgraph.graph import Context, Op, Value
from opgraph.graph.axes import AxisLinks
from opgraph.ops.common.checks import require_min_rank
from opgraph.ops.pooling.sliding import Pool
from opgraph.types import TensorType

_WINDOW_ATTRIBUTES = ("kernel_shape", "strides", "dilations", "pads", "auto_pad")
# The activations that the runtime fuses into a convolution, and how many parameters each needs. One that needs none
# ignores any that are given.
_PARAMETER_COUNTS = {"Relu": 0, "Tanh": 0, "Sigmoid": 0, "HardSwish": 0, "LeakyRelu": 1, "Clip": 2, "HardSigmoid": 2}


class _WindowOp(ContribOp):
    """An op that slides a window over an image, with the window attributes of the standard Conv and poolings."""

    is_always_channels_last: ClassVar[bool] = False
    """True if the op's name fixes the layout, so that the attribute `channels_last` is ignored."""

    kernel_shape = Ints()
    strides = Ints()
    dilations = Ints()
    auto_pad = String("NOTSET")
    channels_last = Flag()

    @property
    def is_channels_last(self) -> bool:
        """Whether the input and the output have the layout NHWC rather than NCHW."""
        return self.is_always_channels_last or self.channels_last

    @property
    def _has_same_padding(self) -> bool:
        return self.auto_pad.startswith("SAME")

    @property
    def _is_dilated(self) -> bool:
        return max(self.dilations, default=1) > 1


class ConvBase(_WindowOp):
    """A convolution, after which a tensor may be added and an activation applied."""

    activation = String("")
    activation_params = Floats()

    def standard_conv(self) -> ops.Conv:
        """Return the standard Conv that has this node's window and groups."""
        return self.node_attributes.to_standard_op(ops.Conv, *_WINDOW_ATTRIBUTES, "group")

    def infer_conv(self, ctx: Context, x: TensorType, w: TensorType, addend: MaybeType = None) -> TensorType:
        """Return the output type. The weights have the standard layout, whichever `x` has."""

        def infer_channels_first(image: TensorType) -> TensorType:
            return self.standard_conv().infer(ctx, image, w.like(dtype=image.dtype))

        y = infer_in_layout(self.is_channels_last, x, infer_channels_first)
        if self._has_same_padding and self._is_dilated:
            ctx.doubt("ONNX Runtime refuses dilations with SAME padding")
        expect_shape(ctx, addend, *y.dims)
        if "activation" in self.node_attributes:
            name, count = self.activation, self.node_attributes.list_length("activation_params")
            if name not in _PARAMETER_COUNTS or _PARAMETER_COUNTS[name] not in (0, count):
                ctx.doubt(f"ONNX Runtime has no activation {name!r} with {count} parameters for it")
        return y

    def build_conv(self, x: Value, w: Value, bias: MaybeValue, addend: MaybeValue) -> Value | None:
        """Build `activation(conv(x, w, bias) + addend)`, or return None if the activation is not known."""
        y = build_in_layout(self.is_channels_last, x, lambda image: self.standard_conv()(image, w, bias))
        return apply_fused_activation(add_optional(y, addend), self.activation, self.activation_params)


class FusedConv(ConvBase):
    """`activation(conv(x, w, bias) + addend)`."""

    def infer_outputs(
        self,
        ctx: Context,
        x: TensorType,
        w: TensorType,
        bias: MaybeType = None,
        addend: MaybeType = None,
        *_: MaybeType,
    ) -> TensorType:
        return self.infer_conv(ctx, x, w, addend)

    def decompose(
        self, x: Value, w: Value, bias: MaybeValue = None, addend: MaybeValue = None, *_: MaybeValue
    ) -> Value | None:
        return self.build_conv(x, w, bias, addend)

    def axis_links(self, inputs: Sequence[Any], outputs: Sequence[TensorType]) -> AxisLinks | None:
        has_addend = any(x is not None for x in inputs[3:])
        if has_addend or self.is_channels_last:
            return None
        return self.standard_conv().axis_links(inputs[:3], outputs)


class NhwcFusedConv(FusedConv):
    """FusedConv on images that have their channels last. The weights have the standard layout."""

    is_always_channels_last = True


class NhwcConv(ConvBase):
    """A convolution whose images and weights all have their channels last."""

    is_always_channels_last = True

    def infer_outputs(
        self,
        ctx: Context,
        x: TensorType,
        w: TensorType,
        bias: MaybeType = None,
        addend: MaybeType = None,
        *_: MaybeType,
    ) -> TensorType:
        filters, *window, channels = require_min_rank(w, 3, "the weights")
        return self.infer_conv(ctx, x, w.like([filters, channels, *window]), addend)

    def decompose(
        self, x: Value, w: Value, bias: MaybeValue = None, addend: MaybeValue = None, *_: MaybeValue
    ) -> Value | None:
        last_axis = len(w.shape) - 1
        return self.build_conv(x, w.transpose(0, last_axis, *range(1, last_axis)), bias, addend)


class PoolBase(_WindowOp):
    """A pooling that computes what a standard one does, apart from its layout or element type."""

    pool_class: ClassVar[type[Op]]
    """The standard op: MaxPool, AvgPool, GlobalMaxPool or GlobalAveragePool."""

    count_include_pad = Flag()

    @property
    def departs_from_spec(self) -> bool:
        """Whether the runtime pads otherwise than ONNX specifies.

        With SAME padding, it leaves dilations out of the pads, and crops the input for a stride above the kernel.
        """
        skips_elements = any(stride > size for stride, size in zip(self.strides, self.kernel_shape))
        return self._has_same_padding and (skips_elements or self._is_dilated)

    def standard_pool(self) -> Op:
        """Return the standard pooling that has this node's window."""
        pool: Pool
        if self.pool_class is ops.MaxPool:
            pool = self.node_attributes.to_standard_op(ops.MaxPool, *_WINDOW_ATTRIBUTES, "ceil_mode")
        elif self.pool_class is ops.AvgPool:
            names = (*_WINDOW_ATTRIBUTES, "ceil_mode", "count_include_pad")
            pool = self.node_attributes.to_standard_op(ops.AvgPool, *names)
        else:
            return self.pool_class()  # A global pooling has no attributes.
        # `load(overhang=True)` asks that an input which is too short for the window still gives one output, as TRUNCATE
        # rounding does. The node reaches that setting through its model's table of functions.
        allows_overhang = self.payload.functions.overhang
        if allows_overhang and pool.rounding_type is ops.RoundingType.FLOOR:
            pool = pool.evolve(rounding_type=ops.RoundingType.TRUNCATE)
        if self.count_include_pad and pool.rounding_type is not ops.RoundingType.FLOOR:
            # Unlike the standard AveragePool, these ops divide by the whole kernel even where it reaches past the pads.
            pool = pool.evolve(counted_end="window")
        return pool

    def infer_pool(self, ctx: Context, x: TensorType) -> TensorType:
        """Return the output type."""
        reason = "ONNX Runtime departs from the spec in SAME padding with dilations, or with a stride above the kernel"
        if self.departs_from_spec:
            ctx.doubt(reason)

        def infer_channels_first(image: TensorType) -> TensorType:
            result = self.standard_pool().infer(ctx, image)
            y = result[0] if isinstance(result, list) else cast(TensorType, result)  # MaxPool also types its indices.
            if self._has_same_padding and self._is_dilated:
                return y.like([*y.dims[:2], *(ctx.unknown(reason) for _ in y.dims[2:])])
            return y

        return infer_in_layout(self.is_channels_last, x, infer_channels_first)


class NhwcMaxPool(PoolBase):
    """MaxPool on images that have their channels last."""

    pool_class = ops.MaxPool
    is_always_channels_last = True

    def infer_outputs(self, ctx: Context, x: TensorType, *_: MaybeType) -> TensorType:
        return self.infer_pool(ctx, x)

    def decompose(self, x: Value, *_: MaybeValue) -> Value | None:
        if self.departs_from_spec:
            return None
        return build_in_layout(self.is_channels_last, x, self.standard_pool())

"""The public pooling layers. Each class only declares the arguments that Paddle's layer of that name takes.

`attrs.define` turns the annotated fields into a constructor. Their order is Paddle's, and differs even within a family:
`AvgPool1D` has `exclusive` before `ceil_mode`, and `AvgPool2D` after it. The code is in `opgraph.nn.families`.

The decorator's options keep a layer an ordinary object: it takes further attributes, compares by identity, and inherits
the `repr` that imitates Paddle's.
"""

import attrs

from opgraph.nn import families
from opgraph.nn.arguments import OutputSize, Padding, Size


@attrs.define(slots=False, repr=False, eq=False)
class MaxPool1D(families.MaxPoolBase):
    """Takes the greatest element of each window of a `[N, C, L]` input.

    Args:
        kernel_size: The size of the window.
        stride: The distance from one window to the next; by default, `kernel_size`.
        padding: The pads: one integer for both sides; `[before, after]`; a pair for every axis of the input; or
            `"SAME"` or `"VALID"`.
        return_mask: Whether to return a mask too, which has the int32 position of each maximum within its channel.
        ceil_mode: Whether to keep a last window that reaches past the padded input.
        name: The name of the node.
    """

    _spatial_rank = 1

    kernel_size: Size
    stride: Size | None = None
    padding: Padding = 0
    return_mask: bool = False
    ceil_mode: bool = False
    name: str | None = None


@attrs.define(slots=False, repr=False, eq=False)
class MaxPool2D(families.MaxPoolBase):
    """Takes the greatest element of each window of a `[N, C, H, W]` input.

    Args:
        kernel_size: The size of the window: one integer, or one for each axis.
        stride: The distance from one window to the next; by default, `kernel_size`.
        padding: The pads: one integer; one for each axis; `[top, bottom, left, right]`; a pair for every axis of the
            input; or `"SAME"` or `"VALID"`.
        return_mask: Whether to return a mask too, which has the int32 position of each maximum within its channel.
        ceil_mode: Whether to keep a last window that reaches past the padded input.
        data_format: The layout: `"NCHW"`, or `"NHWC"` for channels last.
        name: The name of the node.

    Example:
        >>> x = np.float32([[[[1, 2, 3, 4], [5, 6, 7, 8]]]])
        >>> values, mask = og.nn.MaxPool2D(2, return_mask=True)(x)
        >>> values.tolist(), mask.tolist()
        ([[[[6.0, 8.0]]]], [[[[5, 7]]]])
    """

    _spatial_rank = 2

    kernel_size: Size
    stride: Size | None = None
    padding: Padding = 0
    return_mask: bool = False
    ceil_mode: bool = False
    data_format: str = "NCHW"
    name: str | None = None


@attrs.define(slots=False, repr=False, eq=False)
class MaxPool3D(families.MaxPoolBase):
    """Takes the greatest element of each window of a `[N, C, D, H, W]` input.

    Args:
        kernel_size: The size of the window: one integer, or one for each axis.
        stride: The distance from one window to the next; by default, `kernel_size`.
        padding: The pads: one integer; one for each axis; `[front, back, top, bottom, left, right]`; a pair for every
            axis of the input; or `"SAME"` or `"VALID"`.
        return_mask: Whether to return a mask too, which has the int32 position of each maximum within its channel.
        ceil_mode: Whether to keep a last window that reaches past the padded input.
        data_format: The layout: `"NCDHW"`, or `"NDHWC"` for channels last.
        name: The name of the node.
    """

    _spatial_rank = 3

    kernel_size: Size
    stride: Size | None = None
    padding: Padding = 0
    return_mask: bool = False
    ceil_mode: bool = False
    data_format: str = "NCDHW"
    name: str | None = None


@attrs.define(slots=False, repr=False, eq=False)
class AvgPool1D(families.AvgPoolBase):
    """Takes the mean of each window of a `[N, C, L]` input.

    Args:
        kernel_size: The size of the window.
        stride: The distance from one window to the next; by default, `kernel_size`.
        padding: The pads: one integer for both sides; `[before, after]`; a pair for every axis of the input; or
            `"SAME"` or `"VALID"`.
        exclusive: Whether pads are left out of the mean, rather than counted as zeros.
        ceil_mode: Whether to keep a last window that reaches past the padded input.
        name: The name of the node.
    """

    _spatial_rank = 1

    kernel_size: Size
    stride: Size | None = None
    padding: Padding = 0
    exclusive: bool = True
    ceil_mode: bool = False
    name: str | None = None


@attrs.define(slots=False, repr=False, eq=False)
class AvgPool2D(families.AvgPoolWithDivisorBase):
    """Takes the mean of each window of a `[N, C, H, W]` input.

    Args:
        kernel_size: The size of the window: one integer, or one for each axis.
        stride: The distance from one window to the next; by default, `kernel_size`.
        padding: The pads: one integer; one for each axis; `[top, bottom, left, right]`; a pair for every axis of the
            input; or `"SAME"` or `"VALID"`.
        ceil_mode: Whether to keep a last window that reaches past the padded input.
        exclusive: Whether pads are left out of the mean, rather than counted as zeros.
        divisor_override: If given, the mean is multiplied by the number of elements in the kernel, and divided by this.
        data_format: The layout: `"NCHW"`, or `"NHWC"` for channels last.
        name: The name of the node.

    Example:
        >>> x = np.float32([[[[1, 2, 3, 4], [5, 6, 7, 8]]]])
        >>> og.nn.AvgPool2D(2)(x).tolist()
        [[[[3.5, 5.5]]]]
    """

    _spatial_rank = 2

    kernel_size: Size
    stride: Size | None = None
    padding: Padding = 0
    ceil_mode: bool = False
    exclusive: bool = True
    divisor_override: float | None = None
    data_format: str = "NCHW"
    name: str | None = None


@attrs.define(slots=False, repr=False, eq=False)
class AvgPool3D(families.AvgPoolWithDivisorBase):
    """Takes the mean of each window of a `[N, C, D, H, W]` input.

    Args:
        kernel_size: The size of the window: one integer, or one for each axis.
        stride: The distance from one window to the next; by default, `kernel_size`.
        padding: The pads: one integer; one for each axis; `[front, back, top, bottom, left, right]`; a pair for every
            axis of the input; or `"SAME"` or `"VALID"`.
        ceil_mode: Whether to keep a last window that reaches past the padded input.
        exclusive: Whether pads are left out of the mean, rather than counted as zeros.
        divisor_override: If given, the mean is multiplied by the number of elements in the kernel, and divided by this.
        data_format: The layout: `"NCDHW"`, or `"NDHWC"` for channels last.
        name: The name of the node.
    """

    _spatial_rank = 3

    kernel_size: Size
    stride: Size | None = None
    padding: Padding = 0
    ceil_mode: bool = False
    exclusive: bool = True
    divisor_override: float | None = None
    data_format: str = "NCDHW"
    name: str | None = None


@attrs.define(slots=False, repr=False, eq=False)
class LPPool1D(families.LPPoolBase):
    """Takes the `norm_type`-norm of each window of a `[N, C, L]` input.

    Args:
        norm_type: The order of the norm. Infinity gives plain max pooling, with no absolute values.
        kernel_size: The size of the window.
        stride: The distance from one window to the next; by default, `kernel_size`.
        padding: The pads: one integer for both sides; `[before, after]`; a pair for every axis of the input; or
            `"SAME"` or `"VALID"`.
        ceil_mode: Whether to keep a last window that reaches past the padded input.
        data_format: The layout: `"NCL"`, or `"NLC"` for channels last.
        name: The name of the node.
    """

    _spatial_rank = 1

    norm_type: float
    kernel_size: Size
    stride: Size | None = None
    padding: Padding = 0
    ceil_mode: bool = False
    data_format: str = "NCL"
    name: str | None = None


@attrs.define(slots=False, repr=False, eq=False)
class LPPool2D(families.LPPoolBase):
    """Takes the `norm_type`-norm of each window of a `[N, C, H, W]` input.

    Args:
        norm_type: The order of the norm. Infinity gives plain max pooling, with no absolute values.
        kernel_size: The size of the window: one integer, or one for each axis.
        stride: The distance from one window to the next; by default, `kernel_size`.
        padding: The pads: one integer; one for each axis; `[top, bottom, left, right]`; a pair for every axis of the
            input; or `"SAME"` or `"VALID"`.
        ceil_mode: Whether to keep a last window that reaches past the padded input.
        data_format: The layout: `"NCHW"`, or `"NHWC"` for channels last.
        name: The name of the node.

    Example:
        >>> x = np.float32([[[[1, 2, 3, 4], [5, 6, 7, 8]]]])
        >>> og.nn.LPPool2D(1, kernel_size=2)(x).tolist()
        [[[[14.0, 22.0]]]]
    """

    _spatial_rank = 2

    norm_type: float
    kernel_size: Size
    stride: Size | None = None
    padding: Padding = 0
    ceil_mode: bool = False
    data_format: str = "NCHW"
    name: str | None = None

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        if self.stride is None:  # As in Paddle, this layer alone keeps its stride if `ksize` is set later.
            self.stride = self.kernel_size


@attrs.define(slots=False, repr=False, eq=False)
class AdaptiveAvgPool1D(families.AdaptiveAvgPoolBase):
    """Divides a `[N, C, L]` input into `output_size` bins, and takes the mean of each.

    Args:
        output_size: The output's spatial size: an integer, a dim or an integer tensor. None keeps the axis as it is.
        name: The name of the node.
    """

    _spatial_rank = 1

    output_size: OutputSize
    name: str | None = None


@attrs.define(slots=False, repr=False, eq=False)
class AdaptiveAvgPool2D(families.AdaptiveAvgPoolBase):
    """Divides a `[N, C, H, W]` input into `output_size` bins, and takes the mean of each.

    Args:
        output_size: The output's spatial size: one size, a list with one for each axis, or an integer vector. A size is
            an integer, a dim or a scalar value, or None to keep an axis as it is.
        data_format: The layout: `"NCHW"`, or `"NHWC"` for channels last.
        name: The name of the node.

    Example:
        >>> x = og.parameter("x", "float32", ["N", 3, "H", "W"])
        >>> print(og.nn.AdaptiveAvgPool2D([7, None])(x).shape)
        [N, 3, 7, W]
    """

    _spatial_rank = 2

    output_size: OutputSize
    data_format: str = "NCHW"
    name: str | None = None


@attrs.define(slots=False, repr=False, eq=False)
class AdaptiveAvgPool3D(families.AdaptiveAvgPoolBase):
    """Divides a `[N, C, D, H, W]` input into `output_size` bins, and takes the mean of each.

    Args:
        output_size: The output's spatial size: one size, a list with one for each axis, or an integer vector. A size is
            an integer, a dim or a scalar value, or None to keep an axis as it is.
        data_format: The layout: `"NCDHW"`, or `"NDHWC"` for channels last.
        name: The name of the node.
    """

    _spatial_rank = 3

    output_size: OutputSize
    data_format: str = "NCDHW"
    name: str | None = None


@attrs.define(slots=False, repr=False, eq=False)
class AdaptiveMaxPool1D(families.AdaptiveMaxPoolBase):
    """Divides a `[N, C, L]` input into `output_size` bins, and takes the maximum of each.

    Args:
        output_size: The output's spatial size: an integer, a dim or an integer tensor. None keeps the axis as it is.
        return_mask: Whether to return a mask too, which has the int32 position of each maximum within its channel.
        name: The name of the node.
    """

    _spatial_rank = 1

    output_size: OutputSize
    return_mask: bool = False
    name: str | None = None


@attrs.define(slots=False, repr=False, eq=False)
class AdaptiveMaxPool2D(families.AdaptiveMaxPoolBase):
    """Divides a `[N, C, H, W]` input into `output_size` bins, and takes the maximum of each.

    Args:
        output_size: The output's spatial size: one size, a list with one for each axis, or an integer vector. A size is
            an integer, a dim or a scalar value, or None to keep an axis as it is.
        return_mask: Whether to return a mask too, which has the int32 position of each maximum within its channel.
        name: The name of the node.

    Example:
        >>> x = np.float32([[[[1, 2, 3, 4], [5, 6, 7, 8]]]])
        >>> og.nn.AdaptiveMaxPool2D([1, 2])(x).tolist()
        [[[[6.0, 8.0]]]]
    """

    _spatial_rank = 2

    output_size: OutputSize
    return_mask: bool = False
    name: str | None = None


@attrs.define(slots=False, repr=False, eq=False)
class AdaptiveMaxPool3D(families.AdaptiveMaxPoolBase):
    """Divides a `[N, C, D, H, W]` input into `output_size` bins, and takes the maximum of each.

    Args:
        output_size: The output's spatial size: one size, a list with one for each axis, or an integer vector. A size is
            an integer, a dim or a scalar value, or None to keep an axis as it is.
        return_mask: Whether to return a mask too, which has the int32 position of each maximum within its channel.
        name: The name of the node.
    """

    _spatial_rank = 3

    output_size: OutputSize
    return_mask: bool = False
    name: str | None = None


@attrs.define(slots=False, repr=False, eq=False)
class MaxUnPool1D(families.MaxUnPoolBase):
    """Puts the maxima of a `MaxPool1D` back where they came from, with zeros elsewhere.

    Call it with the pooling's two results: `x`, and the mask as `indices`.

    Args:
        kernel_size: The size of the pooling's window.
        stride: The pooling's stride; by default, `kernel_size`.
        padding: The pooling's padding, in any form that `MaxPool1D` takes except `"SAME"`.
        data_format: The layout: `"NCL"`, or `"NLC"` for channels last.
        output_size: The output's spatial sizes, or its whole shape, as an integer vector or a list of integers, dims
            and scalar values. By default, and for None in a list, it is what the windows cover, less the pads.
        name: The name of the node.
    """

    _spatial_rank = 1

    kernel_size: Size
    stride: Size | None = None
    padding: Padding = 0
    data_format: str = "NCL"
    output_size: OutputSize = None
    name: str | None = None


@attrs.define(slots=False, repr=False, eq=False)
class MaxUnPool2D(families.MaxUnPoolBase):
    """Puts the maxima of a `MaxPool2D` back where they came from, with zeros elsewhere.

    Call it with the pooling's two results: `x`, and the mask as `indices`.

    Args:
        kernel_size: The size of the pooling's window: one integer, or one for each axis.
        stride: The pooling's stride; by default, `kernel_size`.
        padding: The pooling's padding, in any form that `MaxPool2D` takes except `"SAME"`.
        data_format: The layout: `"NCHW"`, or `"NHWC"` for channels last.
        output_size: The output's spatial sizes, or its whole shape, as an integer vector or a list of integers, dims
            and scalar values. By default, and for None in a list, it is what the windows cover, less the pads.
        name: The name of the node.

    Example:
        >>> x = np.float32([[[[1, 2, 3, 4], [5, 6, 7, 8]]]])
        >>> values, mask = og.nn.MaxPool2D(2, return_mask=True)(x)
        >>> og.nn.MaxUnPool2D(2)(values, mask).tolist()
        [[[[0.0, 0.0, 0.0, 0.0], [0.0, 6.0, 0.0, 8.0]]]]
    """

    _spatial_rank = 2

    kernel_size: Size
    stride: Size | None = None
    padding: Padding = 0
    data_format: str = "NCHW"
    output_size: OutputSize = None
    name: str | None = None


@attrs.define(slots=False, repr=False, eq=False)
class MaxUnPool3D(families.MaxUnPoolBase):
    """Puts the maxima of a `MaxPool3D` back where they came from, with zeros elsewhere.

    Call it with the pooling's two results: `x`, and the mask as `indices`.

    Args:
        kernel_size: The size of the pooling's window: one integer, or one for each axis.
        stride: The pooling's stride; by default, `kernel_size`.
        padding: The pooling's padding, in any form that `MaxPool3D` takes except `"SAME"`.
        data_format: The layout: `"NCDHW"`, or `"NDHWC"` for channels last.
        output_size: The output's spatial sizes, or its whole shape, as an integer vector or a list of integers, dims
            and scalar values. By default, and for None in a list, it is what the windows cover, less the pads.
        name: The name of the node.
    """

    _spatial_rank = 3

    kernel_size: Size
    stride: Size | None = None
    padding: Padding = 0
    data_format: str = "NCDHW"
    output_size: OutputSize = None
    name: str | None = None

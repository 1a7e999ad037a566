"""Paddle's pooling layers: each is its family's code, with the arguments that Paddle gives it at that rank."""

from collections.abc import Sequence

import attrs

from opgraph.nn import families
from opgraph.nn.arguments import Padding, Size


@attrs.define(slots=False, repr=False, eq=False)
class MaxPool1D(families.MaxPool):
    """1-D max pooling. The mask has each maximum's position within its channel."""

    _rank = 1
    kernel_size: Size
    stride: Size | None = None
    padding: Padding = 0
    return_mask: bool = False
    ceil_mode: bool = False
    name: str | None = None


@attrs.define(slots=False, repr=False, eq=False)
class MaxPool2D(families.MaxPool):
    """2-D max pooling. The mask has each maximum's position within its channel."""

    _rank = 2
    kernel_size: Size
    stride: Size | None = None
    padding: Padding = 0
    return_mask: bool = False
    ceil_mode: bool = False
    data_format: str = "NCHW"
    name: str | None = None


@attrs.define(slots=False, repr=False, eq=False)
class MaxPool3D(families.MaxPool):
    """3-D max pooling. The mask has each maximum's position within its channel."""

    _rank = 3
    kernel_size: Size
    stride: Size | None = None
    padding: Padding = 0
    return_mask: bool = False
    ceil_mode: bool = False
    data_format: str = "NCDHW"
    name: str | None = None


@attrs.define(slots=False, repr=False, eq=False)
class AvgPool1D(families.AvgPool):
    """1-D average pooling. `exclusive` leaves pads out of the mean."""

    _rank = 1
    kernel_size: Size
    stride: Size | None = None
    padding: Padding = 0
    exclusive: bool = True
    ceil_mode: bool = False
    name: str | None = None


@attrs.define(slots=False, repr=False, eq=False)
class AvgPool2D(families.DividedAvgPool):
    """2-D average pooling. `divisor_override` multiplies the mean by kernel size / divisor."""

    _rank = 2
    kernel_size: Size
    stride: Size | None = None
    padding: Padding = 0
    ceil_mode: bool = False
    exclusive: bool = True
    divisor_override: float | None = None
    data_format: str = "NCHW"
    name: str | None = None


@attrs.define(slots=False, repr=False, eq=False)
class AvgPool3D(families.DividedAvgPool):
    """3-D average pooling. `divisor_override` multiplies the mean by kernel size / divisor."""

    _rank = 3
    kernel_size: Size
    stride: Size | None = None
    padding: Padding = 0
    ceil_mode: bool = False
    exclusive: bool = True
    divisor_override: float | None = None
    data_format: str = "NCDHW"
    name: str | None = None


@attrs.define(slots=False, repr=False, eq=False)
class LPPool1D(families.LPPool):
    """1-D pooling by the `norm_type`-norm."""

    _rank = 1
    norm_type: float
    kernel_size: Size
    stride: Size | None = None
    padding: Padding = 0
    ceil_mode: bool = False
    data_format: str = "NCL"
    name: str | None = None


@attrs.define(slots=False, repr=False, eq=False)
class LPPool2D(families.LPPool):
    """2-D pooling by the `norm_type`-norm."""

    _rank = 2
    norm_type: float
    kernel_size: Size
    stride: Size | None = None
    padding: Padding = 0
    ceil_mode: bool = False
    data_format: str = "NCHW"
    name: str | None = None


@attrs.define(slots=False, repr=False, eq=False)
class AdaptiveAvgPool1D(families.AdaptiveAvgPool):
    """1-D average pooling to a given size. None keeps an axis as it is."""

    _rank = 1
    output_size: int | Sequence[int | None] | None
    name: str | None = None


@attrs.define(slots=False, repr=False, eq=False)
class AdaptiveAvgPool2D(families.AdaptiveAvgPool):
    """2-D average pooling to a given size. None keeps an axis as it is."""

    _rank = 2
    output_size: int | Sequence[int | None] | None
    data_format: str = "NCHW"
    name: str | None = None


@attrs.define(slots=False, repr=False, eq=False)
class AdaptiveAvgPool3D(families.AdaptiveAvgPool):
    """3-D average pooling to a given size. None keeps an axis as it is."""

    _rank = 3
    output_size: int | Sequence[int | None] | None
    data_format: str = "NCDHW"
    name: str | None = None


@attrs.define(slots=False, repr=False, eq=False)
class AdaptiveMaxPool1D(families.AdaptiveMaxPool):
    """1-D max pooling to a given size. None keeps an axis as it is."""

    _rank = 1
    output_size: int | Sequence[int | None] | None
    return_mask: bool = False
    name: str | None = None


@attrs.define(slots=False, repr=False, eq=False)
class AdaptiveMaxPool2D(families.AdaptiveMaxPool):
    """2-D max pooling to a given size. None keeps an axis as it is."""

    _rank = 2
    output_size: int | Sequence[int | None] | None
    return_mask: bool = False
    name: str | None = None


@attrs.define(slots=False, repr=False, eq=False)
class AdaptiveMaxPool3D(families.AdaptiveMaxPool):
    """3-D max pooling to a given size. None keeps an axis as it is."""

    _rank = 3
    output_size: int | Sequence[int | None] | None
    return_mask: bool = False
    name: str | None = None


@attrs.define(slots=False, repr=False, eq=False)
class MaxUnPool1D(families.MaxUnPool):
    """Puts the values of a 1-D max pooling back where its mask says."""

    _rank = 1
    kernel_size: Size
    stride: Size | None = None
    padding: Padding = 0
    data_format: str = "NCL"
    output_size: Sequence[int] | None = None
    name: str | None = None


@attrs.define(slots=False, repr=False, eq=False)
class MaxUnPool2D(families.MaxUnPool):
    """Puts the values of a 2-D max pooling back where its mask says."""

    _rank = 2
    kernel_size: Size
    stride: Size | None = None
    padding: Padding = 0
    data_format: str = "NCHW"
    output_size: Sequence[int] | None = None
    name: str | None = None


@attrs.define(slots=False, repr=False, eq=False)
class MaxUnPool3D(families.MaxUnPool):
    """Puts the values of a 3-D max pooling back where its mask says."""

    _rank = 3
    kernel_size: Size
    stride: Size | None = None
    padding: Padding = 0
    data_format: str = "NCDHW"
    output_size: Sequence[int] | None = None
    name: str | None = None

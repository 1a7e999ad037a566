"""Max pooling of sparse grids, such as the voxels of a point cloud, as in `paddle.sparse.nn`.

A *site* is one position of the grid in one sample, and it is *active* if it holds a vector of channels. A graph has no
sparse type, so a `SparseCooTensor` is a bundle of three dense tensors, which the layer passes to the `SparseMaxPool`
op.
"""

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np
from numpy.typing import ArrayLike

from opgraph.errors import InputTypeError, InvalidAttributeError, ShapeError
from opgraph.graph import Value
from opgraph.nn.arguments import Padding, Size, describe_argument
from opgraph.nn.families import SlidingLayer
from opgraph.ops.pooling.sparse import SparseMaxPool
from opgraph.types import Array

__all__ = ["MaxPool3D", "SparseCooTensor"]


class SparseCooTensor:
    """A channels-last tensor in coordinate (COO) format, which stores only its active sites.

    The three parts are arrays, or `Value`s of a graph, and are kept as attributes of the same names.

    Args:
        indices: The sample and the spatial coordinates of each site, as `[1 + rank, sites]`. No site may appear twice.
        values: The channels of each site, as `[sites, channels]`.
        shape: The dense shape, `[batch, *spatial, channels]`.

    Raises:
        InputTypeError: If the indices or the shape are no integers.
        ShapeError: If arrays do not fit together, or a site is repeated or lies outside the shape.

    Example:
        >>> og.nn.SparseCooTensor([[0], [2]], [[7]], shape=[1, 3, 1]).to_dense().tolist()
        [[[0], [0], [7]]]
    """

    def __init__(self, indices: Any, values: Any, shape: Sequence[int] | Value) -> None:
        self.indices, self.values, self.shape = indices, values, shape
        if isinstance(shape, Value) or isinstance(values, Value):
            return  # The op that takes these checks their shapes.
        try:
            self.indices = np.asarray(indices, np.int64)
            self.values = np.asarray(values)
            self.shape = tuple(map(operator.index, shape))
        except (TypeError, ValueError):
            call = "SparseCooTensor([[0], [2]], [[7.0]], shape=[1, 3, 1])"
            raise InputTypeError(f"expected integer indices, values and a list of sizes, as in {call}") from None
        _check_sites(self.indices, self.values, self.shape)

    @classmethod
    def from_dense(cls, array: ArrayLike) -> "SparseCooTensor":
        """Return the sparse form of a channels-last array. A site is active if any of its channels is not zero."""
        dense = np.asarray(None if isinstance(array, Value) else array)
        if dense.dtype.kind in "OSU" or dense.ndim < 2:
            advice = "for values of a graph, write SparseCooTensor(indices, values, shape)"
            raise InputTypeError(f"from_dense takes a channels-last array, found {describe_argument(array)}; {advice}")
        active = np.nonzero(np.any(dense != 0, axis=-1))
        return cls(np.array(active), dense[active], dense.shape)

    def to_dense(self) -> Array:
        """Return the dense array, with zeros at the absent sites. The parts must be arrays, not `Value`s."""
        if isinstance(self.values, Value) or isinstance(self.shape, Value):
            raise InputTypeError("to_dense needs arrays, but the parts are values of a graph; evaluate them first")
        dense = np.zeros(self.shape, self.values.dtype)
        dense[tuple(self.indices)] = self.values
        return dense

    def __repr__(self) -> str:
        return f"SparseCooTensor(shape={self.shape}, sites={self.values.shape[0]})"


def _check_sites(indices: Array, values: Array, shape: tuple[int, ...]) -> None:
    """Raise `ShapeError` unless the arrays fit together, and the sites are distinct and lie inside the shape."""
    if len(shape) < 2:
        raise ShapeError(f"the shape must be [batch, *spatial, channels], found {list(shape)}")
    *grid, channels = shape
    if values.shape[1:] != (channels,) or indices.shape != (len(grid), len(values)):
        actual = f"{list(indices.shape)} and {list(values.shape)}"
        raise ShapeError(f"indices must be [{len(grid)}, sites] and values [sites, {channels}], found {actual}")
    if np.any(indices < 0) or np.any(grid <= indices.T):
        raise ShapeError(f"a site lies outside the shape {list(shape)}")
    flat_indices = np.ravel_multi_index(tuple(indices), grid)
    if len(np.unique(flat_indices)) < len(values):
        raise ShapeError("a site appears more than once")


@attrs.define(slots=False, repr=False, eq=False)
class MaxPool3D(SlidingLayer):
    """Takes the maximum over the active sites in each window of a `[N, D, H, W, C]` `SparseCooTensor`.

    Absent sites take no part, not even as zeros. An output site is active if its window holds an active site.

    Args:
        kernel_size: The size of the window: one integer, or one for each axis.
        stride: The distance from one window to the next; by default, `kernel_size`.
        padding: The pads: one integer; one for each axis; `[front, back, top, bottom, left, right]`; a pair for every
            axis of the input; or `"SAME"` or `"VALID"`.
        return_mask: It must be False, as there is no mask for a sparse tensor.
        ceil_mode: Whether to keep a last window that reaches past the padded input.
        data_format: It must be `"NDHWC"`.
        name: The name of the node.

    Example:
        >>> x = og.nn.SparseCooTensor([[0], [3], [3], [3]], [[-1.0]], shape=[1, 4, 4, 4, 1])
        >>> og.nn.sparse.MaxPool3D(2)(x)
        SparseCooTensor(shape=(1, 2, 2, 2, 1), sites=1)
    """

    _spatial_rank = 3

    kernel_size: Size
    stride: Size | None = None
    padding: Padding = 0
    return_mask: bool = False
    ceil_mode: bool = False
    data_format: str = "NDHWC"
    name: str | None = None

    def _looks_like_input(self, argument: object) -> bool:
        return isinstance(argument, SparseCooTensor) or super()._looks_like_input(argument)

    def _build(self, indices: Value, values: Value, shape: Value) -> tuple[Value, ...]:
        op = SparseMaxPool(**self._window_attributes())
        return op(indices, values, shape, name=self.name or "", outputs=3)

    def forward(self, *inputs: object, **named: object) -> SparseCooTensor:  # type: ignore[override]
        """Pool one `SparseCooTensor`, of arrays or of `Value`s, and return another. Calling the layer does the same."""
        if self.data_format != "NDHWC" or self.return_mask:
            raise InvalidAttributeError("sparse pooling takes only data_format 'NDHWC', and gives no mask")
        positional = self._bind_inputs(inputs, named) if named else inputs
        x = positional[0] if len(positional) == 1 else None
        if not isinstance(x, SparseCooTensor):
            raise InputTypeError("expected one SparseCooTensor; make it with SparseCooTensor.from_dense")
        return SparseCooTensor(*self._build_or_compute([x.indices, x.values, x.shape]))

    if TYPE_CHECKING:  # At run time, the inherited `__call__` calls `forward`.

        def __call__(self, x: SparseCooTensor) -> SparseCooTensor: ...  # type: ignore[override]

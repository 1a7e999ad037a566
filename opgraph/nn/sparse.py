"""Pooling of sparse grids, as in `paddle.sparse.nn`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np
from numpy.typing import ArrayLike

from opgraph.errors import InputTypeError, InvalidAttributeError, ShapeError
from opgraph.graph import Value
from opgraph.nn.arguments import Padding, Size
from opgraph.nn.families import Sliding
from opgraph.ops.pooling.sparse import SparseMaxPool
from opgraph.types import Array

__all__ = ["MaxPool3D", "SparseCooTensor"]


class SparseCooTensor:
    """Active sites and their values: `indices [1 + rank, sites]`, `values [sites, channels]`, and a dense shape.

    The three are arrays, or all `Value`s of a graph. Each site must appear once.
    """

    def __init__(self, indices: Any, values: Any, shape: Sequence[int] | Value) -> None:
        self.indices, self.values, self.shape = indices, values, shape
        if isinstance(shape, Value) or isinstance(values, Value):
            return
        self.indices, self.values, self.shape = (
            np.asarray(indices, np.int64),
            np.asarray(values),
            tuple(map(int, shape)),
        )
        *grid, channels = self.shape
        if self.values.shape[1:] != (channels,) or self.indices.shape != (len(grid), len(self.values)):
            found = f"{list(self.indices.shape)} and {list(self.values.shape)}"
            raise ShapeError(f"indices must be [{len(grid)}, sites] and values [sites, {channels}], found {found}")
        if np.any(self.indices < 0) or np.any(grid <= self.indices.T):
            raise ShapeError(f"a site lies outside the shape {list(self.shape)}")
        if len(np.unique(np.ravel_multi_index(tuple(self.indices), grid))) < len(self.values):
            raise ShapeError("a site appears more than once")

    @classmethod
    def from_dense(cls, array: ArrayLike) -> "SparseCooTensor":
        """The sites of a channels-last array that are not all zeros."""
        dense = np.asarray(array)
        active = np.nonzero(np.any(dense != 0, axis=-1))
        return cls(np.array(active), dense[active], dense.shape)

    def to_dense(self) -> Array:
        """The array, with zeros at absent sites."""
        dense = np.zeros(self.shape, self.values.dtype)  # type: ignore[arg-type]
        dense[tuple(self.indices)] = self.values
        return dense

    def __repr__(self) -> str:
        return f"SparseCooTensor(shape={self.shape}, sites={self.values.shape[0]})"


@attrs.define(slots=False, repr=False, eq=False)
class MaxPool3D(Sliding):
    """3-D max pooling over the active sites of a `SparseCooTensor`."""

    _rank = 3
    kernel_size: Size
    stride: Size | None = None
    padding: Padding = 0
    return_mask: bool = False
    ceil_mode: bool = False
    data_format: str = "NDHWC"
    name: str | None = None

    def _apply(self, *parts: Value) -> tuple[Value, ...]:
        return SparseMaxPool(**self._window())(*parts, name=self.name or "", outputs=3)

    def forward(self, *inputs: object, **named: object) -> SparseCooTensor:  # type: ignore[override]
        """The pooled `SparseCooTensor`."""
        if self.data_format != "NDHWC" or self.return_mask:
            raise InvalidAttributeError("sparse pooling takes only data_format 'NDHWC', and gives no mask")
        given = self._in_order(inputs, named) if named else inputs
        if len(given) != 1 or not isinstance(x := given[0], SparseCooTensor):
            raise InputTypeError("expected one SparseCooTensor; make it with SparseCooTensor.from_dense")
        return SparseCooTensor(*self._run([x.indices, x.values, x.shape]))

    if TYPE_CHECKING:

        def __call__(self, x: SparseCooTensor) -> SparseCooTensor: ...  # type: ignore[override]

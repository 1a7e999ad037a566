"""The class of the `ai.onnx.ml` ops."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from opgraph import ops
from opgraph.dims import Dim, interval
from opgraph.dims.expr import as_dim
from opgraph.errors import EvaluationError, InputTypeError
from opgraph.formats.onnx.contrib.registry import Attributes, call
from opgraph.formats.onnx.ml import features, predictors, trees
from opgraph.formats.onnx.ml.rules import RULES, axis_links
from opgraph.formats.onnx.reading.delegation import Delegated
from opgraph.graph import Context, Link, Value
from opgraph.ops.common.arrays import is_finite
from opgraph.types import ElementType, MapSequenceType, MapType, Tensor, TensorType, ValueType
from opgraph.types.shape import UnknownRankError
from opgraph.types.tensor import Datum
from opgraph.types.value_types import UNKNOWN_TYPE, inner_tensor_type

DOMAIN = "ai.onnx.ml"
_KERNELS: dict[str, Callable[..., Any]] = features.KERNELS | predictors.KERNELS | trees.KERNELS
_TAKE_MAPS = ("DictVectorizer", "CastMap")


def _has_squares_in_range(x: Tensor) -> bool:
    """ONNX Runtime squares integers in their own type, where they may overflow."""
    return x.dtype.is_float or bool((np.square(x.read().astype(float)) < 2 ** (x.dtype.bits - 1)).all())


class MlOp(Delegated):
    """Its shapes and its kernel are ours, and its element types come from the `onnx` package."""

    is_registered = True

    @cached_property
    def _attributes(self) -> Attributes:
        return Attributes(self.payload.node, self.payload.opset)

    def infer(self, ctx: Context, *inputs: ValueType | None) -> list[ValueType]:
        ctx.doubt(f"the op {self.op_type} is not checked")
        expected = MapType if self.op_type in _TAKE_MAPS else TensorType
        for kind in inputs:
            if kind not in (None, UNKNOWN_TYPE) and not isinstance(kind, expected):
                raise InputTypeError(f"the input must be a {'map' if expected is MapType else 'tensor'}, found {kind}")
        shapes: list[list[Dim] | None]
        try:
            found = call(RULES[self.op_type], [self._attributes], inputs)
            shapes = [[self._size(ctx, dim) for dim in dims] for dims in found]
        except UnknownRankError:
            shapes = [None] * ctx.output_count
        if self.op_type == "ZipMap":
            key = ElementType.STRING if self._attributes.length("classlabels_strings") else ElementType.INT64
            return [MapSequenceType(MapType(key, ElementType.FLOAT32), shapes[0][0] if shapes[0] else interval())]
        return [TensorType(dtype).like(dims) for dtype, dims in zip(self._dtypes(ctx, inputs), shapes)]

    @staticmethod
    def _size(ctx: Context, size: Dim | int | None) -> Dim:
        return ctx.data_size("entries") if size is None else as_dim(size)

    def _dtypes(self, ctx: Context, inputs: tuple[ValueType | None, ...]) -> list[ElementType]:
        """`onnx` has no rule for some of these ops, and is stricter about ranks than runtimes are for others."""
        if self.op_type == "CastMap":
            return [features.cast_map_type(self._attributes)]
        bare = [kind and inner_tensor_type(kind).like(None) for kind in inputs]
        if self.op_type == "DictVectorizer":
            return [x.dtype for x in bare if x is not None]
        dtypes = [inner_tensor_type(kind).dtype for kind in super().infer(ctx, *bare)]
        schema = self.payload.schema
        for at, formal in enumerate(schema.outputs[: len(dtypes)]):
            if dtypes[at] is ElementType.DYNAMIC and formal.type_str == "tensor(float)":
                dtypes[at] = ElementType.FLOAT32
            elif dtypes[at] is ElementType.DYNAMIC and formal.type_str == schema.inputs[0].type_str and bare[0]:
                dtypes[at] = bare[0].dtype
        return dtypes

    def compute(self, *inputs: Datum) -> tuple[Datum, ...]:
        if any(isinstance(x, dict) != (self.op_type in _TAKE_MAPS) for x in inputs):
            raise EvaluationError("its input must be a " + ("dict" if self.op_type in _TAKE_MAPS else "tensor"))
        results = call(_KERNELS[self.op_type], [self._attributes], inputs)
        return results if isinstance(results, tuple) else (results,)

    def decompose(self, *inputs: Value) -> Value | None:
        """ArrayFeatureExtractor is a Gather, which can take other indices for each sample of a batch."""
        if self.op_type != "ArrayFeatureExtractor":
            return None
        x, indices = inputs
        rank = len(x.shape)
        picked = ops.Gather(axis=rank - 1)(x, indices.reshape(-1))
        return picked[None] if rank == 1 else picked

    def can_fold(self, *inputs: Tensor | None) -> bool:
        """Runtimes differ on NaN and infinity, and on which scores a `post_transform` applies to."""
        if self.undeclared_attributes().get("post_transform", "NONE") not in ("NONE", 0):
            return False
        tensors = [x for x in inputs if isinstance(x, Tensor)]
        if self.op_type == "Normalizer" and not all(map(_has_squares_in_range, tensors)):
            return False
        return all(not x.dtype.is_float or is_finite(x) for x in tensors)

    def axis_links(self, inputs: Sequence[TensorType | None], outputs: Sequence[TensorType]) -> list[Link]:
        return axis_links(self.op_type, inputs)

"""The base class of the `ai.onnx.ml` ops."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from opgraph.dims import Dim
from opgraph.dims.expr import ONE
from opgraph.errors import EvaluationError, InputTypeError
from opgraph.formats.onnx.contrib.attributes import NodeAttributes
from opgraph.formats.onnx.contrib.base import check_required_inputs
from opgraph.formats.onnx.reading.delegation import Delegated
from opgraph.graph import Context, Link, Value
from opgraph.ops.common.arrays import is_finite
from opgraph.ops.common.checks import require_min_rank
from opgraph.types import Array, ElementType, MapType, Tensor, TensorType, ValueType
from opgraph.types.shape import UnknownRankError
from opgraph.types.tensor import Datum
from opgraph.types.value_types import UNKNOWN_TYPE, inner_tensor_type

DOMAIN = "ai.onnx.ml"

Dims = Sequence[Dim | int]


class MlOp(Delegated):
    """An `ai.onnx.ml` op. Its node is kept in `payload`, and is written back exactly as it was read.

    A subclass declares its attributes with the descriptors of `contrib.attributes`, and defines `infer_shapes` and
    `compute_outputs`. The element types of the outputs come from the `onnx` package's inference.
    """

    is_registered = True
    takes_map: ClassVar[bool] = False
    """Whether the input is a map, which a kernel gets as a dict, rather than a tensor."""

    # What a subclass defines

    def infer_shapes(self, ctx: Context, *inputs: Any, **_: Any) -> list[Dims]:
        """Return the dims of each output. An input without a default in the signature is required."""
        raise NotImplementedError

    def compute_outputs(self, *inputs: Any, **_: Any) -> Any:
        """Return the output, or a tuple of the outputs. This is the kernel."""
        raise NotImplementedError

    # What a subclass may override

    def infer_dtypes(self, ctx: Context, inputs: Sequence[ValueType | None]) -> list[ElementType]:
        """Return the element type of each output."""
        # The shapes are withheld, because `onnx` is stricter about ranks than runtimes are.
        unshaped = [None if x is None else inner_tensor_type(x).like(None) for x in inputs]
        dtypes = [inner_tensor_type(y).dtype for y in super().infer(ctx, *unshaped)]
        # For some ops `onnx` has no rule, but the schema says that an output is float, or has the first input's type.
        schema = self.payload.schema
        for index, formal in enumerate(schema.outputs[: len(dtypes)]):
            if dtypes[index] is not ElementType.DYNAMIC:
                continue
            if formal.type_str == "tensor(float)":
                dtypes[index] = ElementType.FLOAT32
            elif formal.type_str == schema.inputs[0].type_str and unshaped[0] is not None:
                dtypes[index] = unshaped[0].dtype
        return dtypes

    def make_output_types(
        self, ctx: Context, inputs: Sequence[ValueType | None], shapes: Sequence[Dims | None]
    ) -> list[ValueType]:
        """Return the output types, given the result of `infer_shapes`. A shape is None if its rank is unknown."""
        return [TensorType(dtype).like(dims) for dtype, dims in zip(self.infer_dtypes(ctx, inputs), shapes)]

    def decompose(self, *inputs: Any, **_: Any) -> Value | None:
        """Return None, as most of these ops have no form in standard ops."""
        return None

    def axis_links(self, inputs: Sequence[Any], outputs: Sequence[TensorType]) -> list[Link]:
        """Link the rows of the inputs to those of the outputs, if all inputs are matrices with a sample in each row."""
        if all(x is not None and len(x.known_dims or ()) == 2 for x in inputs):
            return [Link(input=index, axis=0, output_axis=0) for index in range(len(inputs))]
        return []

    def can_fold(self, *inputs: Tensor | None) -> bool:
        """Return False where runtimes differ: on NaN and infinity, and on which scores a `post_transform` changes."""
        if self.undeclared_attributes().get("post_transform", "NONE") not in ("NONE", 0):
            return False
        return all(is_finite(x) for x in inputs if isinstance(x, Tensor) and x.dtype.is_float)

    # What all these ops share

    @cached_property
    def node_attributes(self) -> NodeAttributes:
        """The node's attributes, which the declared ones read from."""
        return NodeAttributes(self.payload.node)

    def infer(self, ctx: Context, *inputs: ValueType | None) -> list[ValueType]:
        # The shape rules do not check all that a runtime needs. This doubt keeps opgraph from promising that it runs.
        ctx.doubt(f"the op {self.op_type} is not checked")
        expected_class, expected_name = (MapType, "map") if self.takes_map else (TensorType, "tensor")
        for input_type in inputs:
            if input_type not in (None, UNKNOWN_TYPE) and not isinstance(input_type, expected_class):
                raise InputTypeError(f"the input must be a {expected_name}, found {input_type}")
        check_required_inputs(type(self).infer_shapes, inputs)
        shapes: Sequence[Dims | None]
        try:
            shapes = self.infer_shapes(ctx, *inputs)
        except UnknownRankError:
            shapes = [None] * ctx.output_count
        return self.make_output_types(ctx, inputs, shapes)

    def compute(self, *inputs: Datum) -> tuple[Datum, ...]:
        if any(isinstance(x, dict) != self.takes_map for x in inputs):
            raise EvaluationError(f"its input must be a {'dict' if self.takes_map else 'tensor'}")
        check_required_inputs(type(self).infer_shapes, inputs)  # A graph can be evaluated without being inferred.
        results = self.compute_outputs(*inputs)
        return results if isinstance(results, tuple) else (results,)


def count_samples(x: TensorType) -> Dim:
    """Return the number of samples in an input: its first size, or 1 for a vector."""
    return ONE if x.rank == 1 else require_min_rank(x, 1)[0]


def as_rows(x: Array) -> Array:
    """Return an input as a matrix with a row for each sample. A vector is one sample."""
    if x.ndim not in (1, 2):
        raise EvaluationError(f"the input must have rank 1 or 2, found rank {x.ndim}")
    return np.atleast_2d(x)

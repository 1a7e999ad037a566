"""SIMD vectors for the numba kernels, which need shuffles and masks that LLVM does not find in plain loops.

A *vector* holds as many floats as fit in a SIMD register, and each of them is a *lane*. The functions here can be
called only from compiled code. Each is a numba intrinsic: it is called with the types of its arguments, and returns its
signature and a function that emits LLVM IR. That IR names no instruction set, so it compiles for any processor.

Memory is addressed by a pointer and an offset in elements. Nothing checks the bounds.

numba's cache notices changes only to the file that defines a kernel. After editing this file, delete `__pycache__`.
"""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import config, extending, types
from numba.core import cgutils, codegen

_CPU_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES

VECTOR_BYTES = 64 if "+avx512f" in _CPU_FEATURES else 32
"""The size of a vector. On a processor with narrower registers, LLVM uses several for each."""

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


def _intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    return extending.intrinsic(definition)


class _Vector(types.Type):  # type: ignore[misc]
    """The numba type of a vector of float32 or float64."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.lanes = VECTOR_BYTES * 8 // dtype.bitwidth
        super().__init__(f"Vector({dtype} x {self.lanes})")


class _VectorModel(extending.models.PrimitiveModel):  # type: ignore[misc]
    """Tells numba to represent a `_Vector` as an LLVM vector."""

    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes))


extending.register_model(_Vector)(_VectorModel)


# Emitting IR.


def _indices(numbers: Sequence[int]) -> Any:
    return ir.Constant(ir.VectorType(_INT32, len(numbers)), list(numbers))


def _type_suffix(vector_type: Any) -> str:
    """Return how a vector type is spelled in the name of an LLVM intrinsic, such as `v16f32`."""
    return f"v{vector_type.count}{vector_type.element.intrinsic_name}"


def _emit_call(builder: Any, name: str, result_type: Any, arguments: Sequence[Any]) -> Any:
    signature = ir.FunctionType(result_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _emit_broadcast(builder: Any, number: Any, lanes: int) -> Any:
    vector = builder.insert_element(ir.VectorType(number.type, lanes)(ir.Undefined), number, _INT32(0))
    return builder.shuffle_vector(vector, vector, _indices([0] * lanes))


def _emit_mask(builder: Any, count: Any, lanes: int) -> Any:
    """Emit a mask of the first `count` lanes. If that is a constant for all lanes, LLVM drops the masking."""
    return builder.icmp_signed(
        "<", _indices(range(lanes)), _emit_broadcast(builder, builder.trunc(count, _INT32), lanes)
    )


def _emit_address(builder: Any, pointer: Any, offset: Any, vector_type: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [offset]), vector_type.as_pointer())


def _emit_masked(builder: Any, action: str, vector_type: Any, arguments: Sequence[Any]) -> Any:
    """Emit a call of `llvm.masked.load` or `llvm.masked.store`, which touch no memory outside their mask."""
    result_type = vector_type if action == "load" else ir.VoidType()
    return _emit_call(builder, f"llvm.masked.{action}.{_type_suffix(vector_type)}.p0", result_type, arguments)


def _emit_combine(builder: Any, a: Any, b: Any, is_max: Any) -> Any:
    # The first selection compiles to the processor's own maximum, which gives `b` if either is NaN. The fence keeps
    # LLVM from merging it with the second selection, which would take twice as many instructions.
    greater = builder.select(builder.fcmp_ordered(">", a, b), a, b)
    greater = _emit_call(builder, f"llvm.arithmetic.fence.{_type_suffix(a.type)}", a.type, [greater])
    maximum = builder.select(builder.fcmp_unordered("uno", a, a), a, greater)
    return builder.select(is_max, maximum, builder.fadd(a, b))


def _emit_transpose(builder: Any, rows: Sequence[Any]) -> list[Any]:
    """Transpose a square matrix of vectors. Each round swaps one bit of the row number with that bit of the lane."""
    rows, lanes = list(rows), len(rows)
    for bit in (1 << power for power in range(lanes.bit_length() - 1)):
        # A shuffle numbers the lanes of its second vector from `lanes` on.
        low = [lanes + lane - bit if lane & bit else lane for lane in range(lanes)]
        high = [lane + bit for lane in low]
        for row in range(lanes):
            if not row & bit:
                pair = rows[row], rows[row + bit]
                rows[row] = builder.shuffle_vector(*pair, _indices(low))
                rows[row + bit] = builder.shuffle_vector(*pair, _indices(high))
    return rows


def _emit_row_addresses(builder: Any, pointer: Any, start: Any, pitch: Any, rows: Any, vector_type: Any) -> list[Any]:
    """Emit an address for each lane, `pitch` elements apart. If there are fewer `rows`, the last one is repeated."""
    last_row = builder.sub(rows, _INT64(1))
    addresses = []
    for lane in map(_INT64, range(vector_type.count)):
        row = builder.select(builder.icmp_signed("<", lane, last_row), lane, last_row)
        addresses.append(_emit_address(builder, pointer, builder.add(start, builder.mul(row, pitch)), vector_type))
    return addresses


@_intrinsic
def keep_rolled(typing_context: Any) -> Any:
    """Keep LLVM from unrolling or vectorizing the loop that calls this, which slows down a loop of only a few trips."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        # This is an empty piece of assembly code, which LLVM may neither remove nor copy.
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True).attributes.add("convergent")

    return types.void(), emit


# Pointers.


@_intrinsic
def pointer_to(typing_context: Any, array: Any) -> Any:
    """Return a pointer to the first element of a contiguous array, which the caller must keep alive."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.make_array(array)(context, builder, arguments[0]).data

    return types.CPointer(array.dtype)(array), emit


@_intrinsic
def align(typing_context: Any, pointer: Any, offset: Any) -> Any:
    """Return a pointer to the first address from `pointer[offset]` on that is a multiple of a vector's size."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.ptrtoint(builder.gep(arguments[0], [arguments[1]]), _INT64)
        rounded = builder.and_(builder.add(address, _INT64(VECTOR_BYTES - 1)), _INT64(-VECTOR_BYTES))
        return builder.inttoptr(rounded, arguments[0].type)

    return pointer(pointer, types.int64), emit


@_intrinsic
def lane_count(typing_context: Any, pointer: Any) -> Any:
    """Return the number of lanes in a vector of the pointer's element type, as a constant."""
    return types.int64(pointer), lambda *_: _INT64(_Vector(pointer.dtype).lanes)


@_intrinsic
def prefetch(typing_context: Any, pointer: Any, offset: Any) -> Any:
    """Ask the processor to bring an element into its cache. This is harmless even if the address is not valid."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(builder.gep(arguments[0], [arguments[1]]), cgutils.voidptr_t)
        options = _INT32(0), _INT32(2), _INT32(1)  # These mean: for reading, into the second-level cache, as data.
        _emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, *options])

    return types.void(pointer, types.int64), emit


# Single vectors.


@_intrinsic
def broadcast(typing_context: Any, number: Any) -> Any:
    """Return a vector with this number in every lane."""
    vector = _Vector(number)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _emit_broadcast(builder, arguments[0], vector.lanes)

    return vector(number), emit


@_intrinsic
def load(typing_context: Any, pointer: Any, offset: Any) -> Any:
    """Return the vector that starts at `pointer[offset]`."""
    vector = _Vector(pointer.dtype)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_emit_address(builder, arguments[0], arguments[1], context.get_value_type(vector)), align=1)

    return vector(pointer, types.int64), emit


@_intrinsic
def load_first(typing_context: Any, pointer: Any, offset: Any, count: Any, rest: Any) -> Any:
    """Return a vector of the `count` elements from `pointer[offset]` on, with its other lanes taken from `rest`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer, offset, count, rest = arguments
        address, mask = _emit_address(builder, pointer, offset, rest.type), _emit_mask(builder, count, rest.type.count)
        return _emit_masked(builder, "load", rest.type, [address, _INT32(1), mask, rest])

    return rest(pointer, types.int64, types.int64, rest), emit


@_intrinsic
def store(typing_context: Any, pointer: Any, offset: Any, vector: Any) -> Any:
    """Write a vector to memory, from `pointer[offset]` on."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, offset, vector = arguments
        builder.store(vector, _emit_address(builder, pointer, offset, vector.type), align=1)

    return types.void(pointer, types.int64, vector), emit


@_intrinsic
def combine(typing_context: Any, a: Any, b: Any, is_max: Any) -> Any:
    """Return the sum or the maximum of two vectors. A maximum is NaN if either is, and `b` in a tie."""
    return a(a, a, types.boolean), lambda context, builder, signature, arguments: _emit_combine(builder, *arguments)


@_intrinsic
def divide(typing_context: Any, a: Any, b: Any) -> Any:
    """Return the quotient of two vectors."""
    return a(a, a), lambda context, builder, signature, arguments: builder.fdiv(*arguments)


@_intrinsic
def combine_lanes(typing_context: Any, vector: Any, is_max: Any) -> Any:
    """Return the sum or the maximum of a vector's lanes, by combining its halves until one lane is left."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rest, is_max = arguments
        distance = vector.lanes // 2
        while distance:
            partners = builder.shuffle_vector(rest, rest, _indices([lane ^ distance for lane in range(vector.lanes)]))
            rest = _emit_combine(builder, rest, partners, is_max)
            distance //= 2
        return builder.extract_element(rest, _INT32(0))

    return vector.dtype(vector, types.boolean), emit


# Tiles. A tile is a part of a matrix with at most as many rows and columns as a vector has lanes. It starts at
# `matrix[start]`, and its rows are `pitch` elements apart.


@_intrinsic
def read_tile(
    typing_context: Any, matrix: Any, start: Any, pitch: Any, rows: Any, columns: Any, buffer: Any, offset: Any
) -> Any:
    """Copy each column of a tile to a vector, from `buffer[offset]` on. A full tile's worth of vectors is written."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        matrix, start, pitch, rows, columns, buffer, offset = arguments
        vector_type = context.get_value_type(_Vector(signature.args[0].dtype))
        mask, zeros = _emit_mask(builder, columns, vector_type.count), vector_type(None)
        addresses = _emit_row_addresses(builder, matrix, start, pitch, rows, vector_type)
        vectors = [_emit_masked(builder, "load", vector_type, [row, _INT32(1), mask, zeros]) for row in addresses]
        first = _emit_address(builder, buffer, offset, vector_type)
        for index, column in enumerate(_emit_transpose(builder, vectors)):
            builder.store(column, builder.gep(first, [_INT64(index)]), align=1)

    return types.void(matrix, *[types.int64] * 4, buffer, types.int64), emit


@_intrinsic
def write_tile(
    typing_context: Any, matrix: Any, start: Any, pitch: Any, rows: Any, columns: Any, buffer: Any, offset: Any
) -> Any:
    """Do the reverse of `read_tile`. If the tile has fewer rows than lanes, the spare lanes must repeat its last."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        matrix, start, pitch, rows, columns, buffer, offset = arguments
        vector_type = context.get_value_type(_Vector(signature.args[0].dtype))
        mask = _emit_mask(builder, columns, vector_type.count)
        first = _emit_address(builder, buffer, offset, vector_type)
        vectors = [builder.load(builder.gep(first, [_INT64(index)]), align=1) for index in range(vector_type.count)]
        addresses = _emit_row_addresses(builder, matrix, start, pitch, rows, vector_type)
        for row, address in zip(_emit_transpose(builder, vectors), addresses):
            _emit_masked(builder, "store", vector_type, [row, address, _INT32(1), mask])

    return types.void(matrix, *[types.int64] * 4, buffer, types.int64), emit

"""A Numba SIMD type of 16 float32 lanes, for kernels that LLVM does not auto-vectorise.

Vectors support `+`, `-`, `*`, `/`, `min` and `max` with each other and with scalars. LLVM lowers them to the
CPU's vector width. An `offset` counts elements from the start of a contiguous array, without bounds checks.

Numba's cache does not track this file: delete `vision/__pycache__` after editing it.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

intrinsic: Any = extending.intrinsic  # its type hints count the typing context as an argument

LANE_COUNT = 16

_FLOAT_VECTOR = ir.VectorType(ir.FloatType(), LANE_COUNT)
_INT_VECTOR = ir.VectorType(ir.IntType(32), LANE_COUNT)


class Float32x16Type(types.Type):
    pass


_FLOAT32X16 = Float32x16Type("Float32x16")


@register_model(Float32x16Type)
class _Float32x16Model(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Float32x16Type) -> None:
        super().__init__(manager, numba_type, _FLOAT_VECTOR)


def _broadcast_arguments(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """Return `arguments` as vectors, with each scalar copied to every lane."""

    def broadcast_argument(value: Any, numba_type: Any) -> Any:
        if numba_type == _FLOAT32X16:
            return value
        scalar = context.cast(builder, value, numba_type, types.float32)
        vector = builder.insert_element(_FLOAT_VECTOR(0.0), scalar, _INT_VECTOR.element(0))
        return builder.shuffle_vector(vector, vector, _INT_VECTOR(0))

    return list(map(broadcast_argument, arguments, signature.args))


def _call_llvm_intrinsic(builder: Any, name: str, value: Any) -> Any:
    function_type = ir.FunctionType(_FLOAT_VECTOR, [_FLOAT_VECTOR])
    function = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.{name}.v{LANE_COUNT}f32")
    return builder.call(function, [value])


def _get_vector_pointer(
    context: Any, builder: Any, array_type: Any, array: Any, offset: Any, element_count: int = LANE_COUNT
) -> Any:
    address = builder.gep(context.make_array(array_type)(context, builder, array).data, [offset])
    vector_type = ir.VectorType(context.get_data_type(array_type.dtype), element_count)
    return builder.bitcast(address, vector_type.as_pointer())


def _convert_to_float(builder: Any, dtype: Any, value: Any) -> Any:
    if dtype == types.float32:
        return value
    extend = builder.sext if dtype.signed else builder.zext
    return builder.sitofp(extend(value, _INT_VECTOR), _FLOAT_VECTOR)


def _emit_min(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), left, right)


def _emit_max(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _register_binary_operator(function: Callable[..., Any], emit: Callable[..., Any]) -> None:
    @type_callable(function)
    def create_typer(context: Any) -> Any:
        return lambda left, right: _FLOAT32X16 if _FLOAT32X16 in (left, right) else None

    vector, scalar = Float32x16Type, types.Number
    for operand_types in (vector, vector), (vector, scalar), (scalar, vector):
        lower_builtin(function, *operand_types)(
            lambda context, builder, *call: emit(builder, *_broadcast_arguments(context, builder, *call))
        )


def _register_arithmetic_operator(name: str, instruction: str) -> None:
    """Lower `operator.<name>` and its in-place form to the LLVM `instruction`, allowing FMA contraction."""

    def emit_instruction(builder: Any, left: Any, right: Any) -> Any:
        return getattr(builder, instruction)(left, right, flags=["contract"])

    _register_binary_operator(getattr(operator, name), emit_instruction)
    _register_binary_operator(getattr(operator, f"i{name}"), emit_instruction)


_register_arithmetic_operator("add", "fadd")
_register_arithmetic_operator("sub", "fsub")
_register_arithmetic_operator("mul", "fmul")
_register_arithmetic_operator("truediv", "fdiv")
_register_binary_operator(min, _emit_min)
_register_binary_operator(max, _emit_max)


def _create_unary_intrinsic(emit: Callable[..., Any]) -> Any:
    def resolve_signature(_: Any, value: Any) -> Any:
        def generate_code(context: Any, builder: Any, *call: Any) -> Any:
            return emit(builder, *_broadcast_arguments(context, builder, *call))

        return _FLOAT32X16(value), generate_code

    return intrinsic(resolve_signature)


broadcast = _create_unary_intrinsic(lambda builder, value: value)
absolute = _create_unary_intrinsic(lambda builder, value: _call_llvm_intrinsic(builder, "fabs", value))
sqrt = _create_unary_intrinsic(lambda builder, value: _call_llvm_intrinsic(builder, "sqrt", value))
# A float's bit pattern, read as an integer, is approximately linear in its logarithm.
convert_to_bits = _create_unary_intrinsic(
    lambda builder, value: builder.sitofp(builder.bitcast(value, _INT_VECTOR), _FLOAT_VECTOR)
)
convert_from_bits = _create_unary_intrinsic(
    lambda builder, value: builder.bitcast(builder.fptosi(value, _INT_VECTOR), _FLOAT_VECTOR)
)


@intrinsic
def select_if_greater(_: Any, value: Any, threshold: Any, if_true: Any, if_false: Any) -> Any:
    """Return `if_true` in the lanes where `value > threshold`, and `if_false` in the others."""

    def generate_code(context: Any, builder: Any, *call: Any) -> Any:
        value, threshold, if_true, if_false = _broadcast_arguments(context, builder, *call)
        return builder.select(builder.fcmp_ordered(">", value, threshold), if_true, if_false)

    return _FLOAT32X16(value, threshold, if_true, if_false), generate_code


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """Load a vector from an `array` of float32, or of 8-bit or 16-bit integers."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _get_vector_pointer(context, builder, array, *arguments)
        return _convert_to_float(builder, array.dtype, builder.load(pointer, align=1))

    return _FLOAT32X16(array, types.intp), generate_code


@intrinsic
def load_float(_: Any, array: Any, offset: Any) -> Any:
    """Load a vector from an `array` of float32, or of float16 viewed as uint16, which Numba lacks."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = builder.load(_get_vector_pointer(context, builder, array, *arguments), align=1)
        if array.dtype == types.float32:
            return value
        return builder.fpext(builder.bitcast(value, ir.VectorType(ir.HalfType(), LANE_COUNT)), _FLOAT_VECTOR)

    return _FLOAT32X16(array, types.intp), generate_code


@intrinsic
def load_even_and_odd(_: Any, array: Any, offset: Any) -> Any:
    """Load 2 x LANE_COUNT float32 as the vectors of their even and of their odd elements."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _get_vector_pointer(context, builder, array, arguments[0], arguments[1], 2 * LANE_COUNT)
        pairs = builder.load(pointer, align=1)
        masks = (_INT_VECTOR([*range(start, 2 * LANE_COUNT, 2)]) for start in (0, 1))
        vectors = [builder.shuffle_vector(pairs, pairs, mask) for mask in masks]
        return context.make_tuple(builder, signature.return_type, vectors)

    return types.UniTuple(_FLOAT32X16, 2)(array, types.intp), generate_code


@intrinsic
def load_channels(_: Any, array: Any, offset: Any) -> Any:
    """Load LANE_COUNT interleaved three-channel pixels as one vector per channel."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _get_vector_pointer(context, builder, array, arguments[0], arguments[1], 3 * LANE_COUNT)
        interleaved = builder.load(pointer, align=1)
        masks = (_INT_VECTOR([*range(channel, 3 * LANE_COUNT, 3)]) for channel in range(3))
        channels = (builder.shuffle_vector(interleaved, interleaved, mask) for mask in masks)
        vectors = [_convert_to_float(builder, array.dtype, channel) for channel in channels]
        return context.make_tuple(builder, signature.return_type, vectors)

    return types.UniTuple(_FLOAT32X16, 3)(array, types.intp), generate_code


@intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    """Store `value` in an `array` of float32, or rounded in one of 8-bit or 16-bit integers (no clipping)."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _get_vector_pointer(context, builder, array, arguments[0], arguments[1])
        value = arguments[2]
        if array.dtype != types.float32:
            integers = builder.fptosi(_call_llvm_intrinsic(builder, "rint", value), _INT_VECTOR)
            value = builder.trunc(integers, ir.VectorType(context.get_data_type(array.dtype), LANE_COUNT))
        builder.store(value, pointer, align=1)

    return types.void(array, types.intp, _FLOAT32X16), generate_code


@intrinsic
def accumulate_max_and_sum(_: Any, maxima: Any, sums: Any, values: Any) -> Any:
    """Accumulate `max(values[i], 0)` into row `i` of `maxima` and of `sums`, for a tuple of vectors.

    Unrolled here, because a Numba loop indexes a tuple through a jump table unless LLVM unrolls it.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        for index, value in enumerate(cgutils.unpack_tuple(builder, arguments[2])):
            offset = context.get_constant(types.intp, index * LANE_COUNT)
            positive = _emit_max(builder, value, _FLOAT_VECTOR(0.0))
            max_pointer, sum_pointer = (
                _get_vector_pointer(context, builder, maxima, array, offset) for array in arguments[:2]
            )
            maximum = _emit_max(builder, positive, builder.load(max_pointer, align=1))
            builder.store(maximum, max_pointer, align=1)
            builder.store(builder.fadd(positive, builder.load(sum_pointer, align=1)), sum_pointer, align=1)

    return types.void(maxima, maxima, values), generate_code


@intrinsic
def reduce_sum(_: Any, value: Any) -> Any:
    """Return the sum of the lanes of `value`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (value,) = arguments
        for step in 8, 4, 2, 1:
            mask = _INT_VECTOR([lane ^ step for lane in range(LANE_COUNT)])
            value = builder.fadd(value, builder.shuffle_vector(value, value, mask))
        return builder.extract_element(value, _INT_VECTOR.element(0))

    return types.float32(_FLOAT32X16), generate_code


@intrinsic
def transpose_block(
    _: Any, source: Any, source_offset: Any, target: Any, target_offset: Any, stride: Any
) -> Any:
    """Copy a 16 x 16 float32 block, transposed. Rows are `stride` elements apart in both arrays."""
    half_count = LANE_COUNT // 2
    interleave_masks = [
        _INT_VECTOR([start + lane // 2 + lane % 2 * LANE_COUNT for lane in range(LANE_COUNT)])
        for start in (0, half_count)
    ]

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def get_row_pointer(array_type: Any, array: Any, offset: Any, row: int) -> Any:
            row_offset = builder.add(offset, builder.mul(arguments[4], offset.type(row)))
            return _get_vector_pointer(context, builder, array_type, array, row_offset)

        rows = [
            builder.load(get_row_pointer(source, arguments[0], arguments[1], row), align=1)
            for row in range(LANE_COUNT)
        ]
        for _ in range(4):  # each interleave rotates the 8 bits of (row, column) by one
            pairs = zip(rows[:half_count], rows[half_count:], strict=True)
            rows = [builder.shuffle_vector(*pair, mask) for pair in pairs for mask in interleave_masks]
        for row, value in enumerate(rows):
            builder.store(value, get_row_pointer(target, arguments[2], arguments[3], row), align=1)

    return types.void(source, types.intp, target, types.intp, types.intp), generate_code

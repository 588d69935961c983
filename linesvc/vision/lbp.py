"""Local binary patterns (LBP): one bit per neighbour that is at least as bright as the centre pixel.

Only interior pixels, whose whole neighbourhood lies inside the image, have a pattern.
"""

import math
import operator
from collections import defaultdict
from collections.abc import Callable
from functools import cache, reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, njit, types
from numba.core import cgutils

from linesvc.vision.validation import convert_to_grey, validate_image

intrinsic: Any = extending.intrinsic  # its type hints count the typing context as an argument

MAX_POINT_COUNT = 254  # a code must fit in uint8
BLOCK_WIDTH_PX = 16  # pixels encoded per vector
STRIP_HEIGHT_PX = 32  # rows converted to float32 at a time, so that they stay in the CPU cache
RADIUS_SCALE = 10**6  # Numba has no float literal type, so the radius is passed in fixed point
WEIGHT_SCALE = 2**16  # quantises the weights, so that float32 interpolates 8-bit pixels exactly


def lbp_histogram(image: np.ndarray, points: int, radius: float) -> np.ndarray:
    """Return the normalised histogram of the `points + 2` codes of `lbp_codes`.

    It is all zero if `image` has no interior pixels.
    """
    codes = lbp_codes(image, points, radius)
    return _count_codes(codes.ravel(), points + 2) / max(codes.size, 1)


def lbp_codes(image: np.ndarray, points: int, radius: float) -> np.ndarray:
    """Return the rotation-invariant uniform codes (Ojala et al., 2002) of the interior pixels, as uint8.

    The result is ceil(`radius`) pixels smaller on each side. `points` neighbours are interpolated on a
    circle. If those at least as bright as the centre form one arc, the code is their count, and otherwise
    `points + 1`. Each (`points`, `radius`) is compiled once.
    """
    if not 1 <= operator.index(points) <= MAX_POINT_COUNT:
        raise ValueError(f"points must be 1 to {MAX_POINT_COUNT}, not {points}")
    if not 0 < radius < math.inf:
        raise ValueError(f"radius must be finite and above 0, not {radius}")
    grey, scaled_radius = convert_to_grey(image), max(round(radius * RADIUS_SCALE), 1)
    height, width = (max(size - 2 * math.ceil(scaled_radius / RADIUS_SCALE), 0) for size in grey.shape)
    if not height or not width:
        return np.empty((height, width), np.uint8)
    if width < BLOCK_WIDTH_PX:
        grey = validate_image(np.pad(grey, ((0, 0), (0, BLOCK_WIDTH_PX - width))))
    codes = np.empty((height, max(width, BLOCK_WIDTH_PX)), np.uint8)
    _compile_encoder(int(points), scaled_radius)(grey, codes)
    return codes[:, :width]


def plain_lbp_histogram(image: np.ndarray) -> np.ndarray:
    """Return the normalised histogram of the 256 patterns of 3 x 3 pixels. Bits are in row-major order."""
    counts = _count_plain_codes(convert_to_grey(image))
    return counts / max(counts.sum(), 1)


@cache
def _compile_encoder(point_count: int, scaled_radius: int) -> Callable[[np.ndarray, np.ndarray], None]:
    margin = math.ceil(scaled_radius / RADIUS_SCALE)

    def encode_image(grey: np.ndarray, codes: np.ndarray) -> None:
        height, width = codes.shape
        strip = np.empty((STRIP_HEIGHT_PX + 2 * margin, grey.shape[1]), np.float32)
        for top in range(0, height, STRIP_HEIGHT_PX):
            source, target = grey[top : top + len(strip)].ravel(), strip.ravel()
            for index in range(source.size):
                target[index] = source[index]
            for row in range(min(STRIP_HEIGHT_PX, height - top)):
                for start in range(0, width, BLOCK_WIDTH_PX):
                    column = min(start, width - BLOCK_WIDTH_PX)  # the last block overlaps the previous one
                    output = codes[top + row, column:]
                    _encode_block(strip, row + margin, column + margin, output, point_count, scaled_radius)

    encode_image.__qualname__ = f"encode_image_{point_count}_{scaled_radius}"  # Numba's cache key
    return njit(cache=True, nogil=True)(encode_image)


def _compute_interpolation_taps(angle: float, radius: float) -> dict[float, list[tuple[int, int]]]:
    """Return a neighbour's bilinear taps, grouped by weight. Summing each group first keeps ties exact."""
    row, column = round(-radius * math.sin(angle), 9), round(radius * math.cos(angle), 9)
    taps = defaultdict(list)
    for tap_row in {math.floor(row), math.ceil(row)}:
        for tap_column in {math.floor(column), math.ceil(column)}:
            weight = (1 - abs(row - tap_row)) * (1 - abs(column - tap_column))
            taps[round(weight * WEIGHT_SCALE) / WEIGHT_SCALE].append((tap_row, tap_column))
    return dict(sorted(taps.items()))


@intrinsic(prefer_literal=True)
def _encode_block(
    _: Any, grey: Any, row: Any, column: Any, output: Any, points: Any, scaled_radius: Any
) -> Any:
    """Write BLOCK_WIDTH_PX codes to `output`, in branch-free vector code with constant taps."""
    point_count, radius = points.literal_value, scaled_radius.literal_value / RADIUS_SCALE
    pattern_bit_count = max(32, 1 << (point_count - 1).bit_length())
    float_vector = ir.VectorType(ir.FloatType(), BLOCK_WIDTH_PX)
    int_vector, pattern_vector, byte_vector = (
        ir.VectorType(ir.IntType(bit_count), BLOCK_WIDTH_PX) for bit_count in (32, pattern_bit_count, 8)
    )

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        image = context.make_array(grey)(context, builder, arguments[0])

        @cache
        def load_pixels(row_offset: int, column_offset: int) -> Any:
            indices = [
                builder.add(index, index.type(offset))
                for index, offset in zip(arguments[1:3], (row_offset, column_offset), strict=True)
            ]
            address = cgutils.get_item_pointer(context, builder, grey, image, indices)
            return builder.load(builder.bitcast(address, float_vector.as_pointer()), align=4)

        def subtract_centre(offset: tuple[int, int]) -> Any:
            return builder.fsub(load_pixels(*offset), load_pixels(0, 0))

        def add_vectors(left: Any, right: Any) -> Any:
            return builder.fadd(left, right, flags=["contract"])

        def count_set_bits(bits: Any) -> Any:
            name = f"llvm.ctpop.v{BLOCK_WIDTH_PX}i{pattern_bit_count}"
            function_type = ir.FunctionType(pattern_vector, [pattern_vector])
            return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), [bits])

        zero, one = pattern_vector(0), pattern_vector(1)
        darker_bits = zero
        for point in range(point_count):
            taps = _compute_interpolation_taps(2 * math.pi * point / point_count, radius)
            terms = [
                builder.fmul(
                    reduce(add_vectors, map(subtract_centre, offsets)),
                    float_vector(weight),
                    flags=["contract"],
                )
                for weight, offsets in taps.items()
            ]
            difference = reduce(add_vectors, terms)
            sign_bit = builder.lshr(builder.bitcast(difference, int_vector), int_vector(31))  # a tie is +0
            darker_bits = builder.or_(builder.shl(darker_bits, one), builder.zext(sign_bit, pattern_vector))
        # A circular pattern has an even transition count, so the wrap-around transition can be omitted.
        transition_mask = pattern_vector((1 << point_count - 1) - 1)
        transitions = builder.and_(builder.xor(darker_bits, builder.lshr(darker_bits, one)), transition_mask)
        for _ in range(2):  # each iteration clears the lowest set bit
            transitions = builder.and_(transitions, builder.sub(transitions, one))
        is_uniform = builder.icmp_unsigned("==", transitions, zero)
        brighter_count = builder.sub(pattern_vector(point_count), count_set_bits(darker_bits))
        codes = builder.select(is_uniform, brighter_count, pattern_vector(point_count + 1))
        target = context.make_array(output)(context, builder, arguments[3]).data
        pointer = builder.bitcast(target, byte_vector.as_pointer())
        builder.store(builder.trunc(codes, byte_vector), pointer, align=1)

    return types.void(grey, types.intp, types.intp, output, points, scaled_radius), generate_code


@njit(cache=True, nogil=True)
def _count_codes(codes: np.ndarray, bin_count: int) -> np.ndarray:
    """Count two codes per increment, in two interleaved histograms that avoid store-to-load stalls."""
    aligned_size = codes.size - codes.size % 4
    pairs, histograms = codes[:aligned_size].view(np.uint16), np.zeros((2, bin_count * 256), np.uint32)
    for index in range(aligned_size // 4):
        histograms[0, pairs[2 * index]] += 1
        histograms[1, pairs[2 * index + 1]] += 1
    pair_counts = (histograms[0] + histograms[1]).reshape(bin_count, 256)[:, :bin_count].astype(np.int64)
    counts = pair_counts.sum(axis=0) + pair_counts.sum(axis=1)
    for code in codes[aligned_size:]:
        counts[code] += 1
    return counts


@njit(cache=True, nogil=True)
def _count_plain_codes(grey: np.ndarray) -> np.ndarray:
    counts = np.zeros((4, 256), np.uint32)  # interleaved, to avoid store-to-load stalls on equal codes
    codes = np.empty(max(grey.shape[1] - 2, 0), np.uint8)
    for row in range(grey.shape[0] - 2):
        above, middle, below = grey[row], grey[row + 1], grey[row + 2]
        for x in range(codes.size):
            centre = middle[x + 1]
            codes[x] = (
                (above[x] >= centre) | (above[x + 1] >= centre) << 1 | (above[x + 2] >= centre) << 2
                | (middle[x] >= centre) << 3 | (middle[x + 2] >= centre) << 4
                | (below[x] >= centre) << 5 | (below[x + 1] >= centre) << 6 | (below[x + 2] >= centre) << 7
            )  # fmt: skip
        for x in range(codes.size):
            counts[x & 3, codes[x]] += 1
    return counts[0] + counts[1] + counts[2] + counts[3]

"""Hessian and gradient responses of an image, pooled over square blocks in one pass."""

import numpy as np

from linesvc.vision.elementwise import CONTRAST_FLOOR, compile_helper, compile_kernel, compute_log
from linesvc.vision.simd import LANE_COUNT, absolute, broadcast, load, load_even_and_odd, sqrt, store

PEAK_CHANNEL_COUNT = 6  # dark line, dark spot, bright line, bright spot, |d/dx|, |d/dy|
ENERGY_CHANNEL_COUNT = 3  # |d2/dx2|, |d2/dy2|, |d2/dxdy|
CHANNEL_COUNT = PEAK_CHANNEL_COUNT + ENERGY_CHANNEL_COUNT


def pool_hessian_responses(
    image: np.ndarray, block: int, first_row: int = 0, row_count: int | None = None, apply_log: bool = True
) -> np.ndarray:
    """Return channels x rows x columns: each block's maxima, then its mean energies.

    Lines and spots are the larger and the smaller eigenvalue of the Hessian, by central differences,
    clipped at 0. `row_count` pixel rows are pooled from `first_row`, and the others serve as their border.
    Beyond the image, borders are replicated. `block` is 1, 2, 4 or 8.
    """
    row_count = len(image) - first_row if row_count is None else row_count
    if block not in (1, 2, 4, 8) or row_count % block or image.shape[1] % block:
        raise ValueError(f"{row_count} x {image.shape[1]} pixels do not fit blocks of {block}")
    out = np.empty((CHANNEL_COUNT, row_count // block, image.shape[1] // block), np.float32)
    _pool_responses(np.ascontiguousarray(image, np.float32), block, first_row, apply_log, out)
    return out


@compile_kernel
def _pool_responses(image: np.ndarray, block: int, first_row: int, apply_log: bool, out: np.ndarray) -> None:
    height, width = image.shape
    span = -(-width // (8 * LANE_COUNT)) * 8 * LANE_COUNT  # still whole vectors after three halvings
    stride = span + LANE_COUNT
    lines = np.zeros((block + 2) * stride, np.float32)
    pooled = np.zeros(CHANNEL_COUNT * span, np.float32)
    for row in range(out.shape[1]):
        for y in range(block + 2):
            source, line = (
                image[min(max(first_row + row * block + y - 1, 0), height - 1)],
                lines[y * stride + 1 :],
            )
            for x in range(width):
                line[x] = source[x]
            lines[y * stride], line[width] = source[0], source[-1]
        for x in range(0, width, LANE_COUNT):
            _pool_column(lines, x, stride, block, pooled, span)
        length = span
        while length * block > span:
            length //= 2
            _pool_pairs(pooled, span, length)
        for channel in range(CHANNEL_COUNT):
            source, target = pooled[channel * span :], out[channel, row]
            if apply_log:
                for x in range(len(target)):
                    target[x] = compute_log(source[x] + CONTRAST_FLOOR)
            else:
                for x in range(len(target)):
                    target[x] = source[x]


@compile_helper
def _pool_column(lines: np.ndarray, x: int, stride: int, block: int, pooled: np.ndarray, span: int) -> None:
    """Pool LANE_COUNT columns over the rows of a block. Two loops keep the accumulators in registers."""
    dark_line = dark_spot = bright_line = bright_spot = xy_sum = broadcast(0)
    for top in range(x, x + block * stride, stride):
        middle, bottom = top + stride, top + 2 * stride
        horizontal = load(lines, middle) + load(lines, middle + 2)
        vertical = load(lines, top + 1) + load(lines, bottom + 1)
        xy = load(lines, top) - load(lines, top + 2) - load(lines, bottom) + load(lines, bottom + 2)
        mean = (horizontal + vertical) * 0.5 - load(lines, middle + 1) * 2
        difference = horizontal - vertical
        radius = sqrt(difference * difference * 0.25 + xy * xy * 0.0625)
        larger, smaller = mean + radius, mean - radius
        dark_line, dark_spot = max(dark_line, larger), max(dark_spot, smaller)
        bright_line, bright_spot = min(bright_line, smaller), min(bright_spot, larger)
        xy_sum += absolute(xy)
    store(pooled, x, dark_line)
    store(pooled, x + span, dark_spot)
    store(pooled, x + 2 * span, absolute(bright_line))
    store(pooled, x + 3 * span, absolute(bright_spot))
    store(pooled, x + 8 * span, xy_sum)

    dx = dy = xx_sum = yy_sum = broadcast(0)
    for middle in range(x + stride, x + (block + 1) * stride, stride):
        left, doubled, right = load(lines, middle), load(lines, middle + 1) * 2, load(lines, middle + 2)
        above, below = load(lines, middle + 1 - stride), load(lines, middle + 1 + stride)
        dx, dy = max(dx, absolute(right - left)), max(dy, absolute(below - above))
        xx_sum += absolute(left + right - doubled)
        yy_sum += absolute(above + below - doubled)
    store(pooled, x + 4 * span, dx)
    store(pooled, x + 5 * span, dy)
    store(pooled, x + 6 * span, xx_sum)
    store(pooled, x + 7 * span, yy_sum)


@compile_helper
def _pool_pairs(pooled: np.ndarray, span: int, length: int) -> None:
    """Halve each channel to `length` in place. A quarter of an energy's sum also averages its rows."""
    for channel in range(CHANNEL_COUNT):
        for x in range(0, length, LANE_COUNT):
            even, odd = load_even_and_odd(pooled, channel * span + 2 * x)
            store(
                pooled,
                channel * span + x,
                max(even, odd) if channel < PEAK_CHANNEL_COUNT else (even + odd) * 0.25,
            )

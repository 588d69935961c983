"""Tracing of many small spots in one call."""

import numpy as np

from linesvc.vision.elementwise import compile_kernel

WINDOW_SIZE = 32  # pixels searched around a cell
MIN_CONTRAST_RATIO = 3.5  # of a spot, over the quartile range of its window's border


@compile_kernel
def trace_spots(windows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Flood-fill each window from the extreme pixel of its middle, down to half its contrast.

    Return the masks, and rows of x0, y0, x1, y1, area and log contrast. The area is 0 unless the fill is a
    distinct spot that stays inside the window.
    """
    size = WINDOW_SIZE
    masks, table = np.zeros(windows.shape, np.uint8), np.zeros((len(windows), 6), np.float32)
    border, stack = np.empty(2 * size, np.float32), np.empty(size * size, np.int64)
    for index in range(len(windows)):
        pixels, mask = windows[index], masks[index]
        for step in range(size // 2):
            border[4 * step], border[4 * step + 1] = pixels[0, 2 * step], pixels[-1, 2 * step]
            border[4 * step + 2], border[4 * step + 3] = pixels[2 * step, 0], pixels[2 * step, -1]
        border.sort()
        background, contrast, seed = border[size], np.float32(0), 0
        for y in range(size // 4, 3 * size // 4):
            for x in range(size // 4, 3 * size // 4):
                if abs(pixels[y, x] - background) > abs(contrast):
                    contrast, seed = pixels[y, x] - background, y * size + x
        if abs(contrast) <= MIN_CONTRAST_RATIO * (border[3 * size // 2] - border[size // 2]):
            continue
        level = background + np.log1p(np.expm1(contrast) / 2)
        x0, y0, x1, y1, area, pending = size, size, 0, 0, 0, 1
        stack[0], mask[seed // size, seed % size] = seed, 1
        while pending:
            pending -= 1
            y, x = divmod(stack[pending], size)
            x0, y0, x1, y1, area = min(x0, x), min(y0, y), max(x1, x + 1), max(y1, y + 1), area + 1
            if x0 == 0 or y0 == 0 or x1 == size or y1 == size:
                area = 0
                break
            for row, column in (y - 1, x), (y + 1, x), (y, x - 1), (y, x + 1):
                if not mask[row, column] and (pixels[row, column] - level) * contrast > 0:
                    mask[row, column], stack[pending] = 1, row * size + column
                    pending += 1
        for column, value in enumerate((x0, y0, x1, y1, area)):
            table[index, column] = value
        table[index, 5] = contrast
    return masks, table

"""The log brightness of a face without its shading, computed on demand from the integer pixels."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from linesvc.vision.elementwise import compile_kernel

SHADING_SAMPLE_COUNT = 48  # per side


@dataclass(frozen=True)
class LazyLuma:
    """Slices like a float32 array, at a quarter of its memory."""

    pixels: np.ndarray
    table: np.ndarray  # the log of each level
    row_shading: np.ndarray
    column_shading: np.ndarray

    @classmethod
    def from_pixels(cls, pixels: np.ndarray, table: np.ndarray) -> "LazyLuma":
        """Fit a parabola along each axis. It is fitted to medians, so a defect cannot bias it."""
        steps = [side // SHADING_SAMPLE_COUNT + 1 for side in pixels.shape]
        subsample, shadings = table[pixels[:: steps[0], :: steps[1]]], []
        for axis, (count, step) in enumerate(zip(pixels.shape, steps, strict=True)):
            medians = np.sort(subsample, axis=1 - axis).take(subsample.shape[1 - axis] // 2, axis=1 - axis)
            positions = np.arange(count, dtype=np.float32) / count
            design = np.vander(positions[::step], 3)
            a, b, c = np.linalg.solve(design.T @ design, design.T @ (medians - compute_median(medians)))
            shadings.append(((a * positions + b) * positions + c).astype(np.float32))
            subsample -= np.expand_dims(shadings[-1][::step], 1 - axis)
        return cls(pixels, table, *shadings)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pixels.shape

    @property
    def size(self) -> int:
        return self.pixels.size

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, window: slice | tuple[slice, slice]) -> np.ndarray:
        rows, columns = window if isinstance(window, tuple) else (window, slice(None))
        pixels = np.ascontiguousarray(self.pixels[rows, columns]).view()
        pixels.flags.writeable = False  # one signature for the frame pool's pixels and any others
        shadings = (
            np.ascontiguousarray(values) for values in (self.row_shading[rows], self.column_shading[columns])
        )
        return _look_up_luma(pixels, self.table, *shadings)

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        return self[:]

    def copy(self) -> np.ndarray:
        return self[:]


def compute_median(values: np.ndarray) -> float:
    """`np.median` of a small array, without its overhead."""
    ordered = np.sort(values, axis=None, kind="stable" if values.dtype.kind == "u" else None)
    return (float(ordered[(ordered.size - 1) // 2]) + float(ordered[ordered.size // 2])) / 2


@compile_kernel
def _look_up_luma(
    pixels: np.ndarray, table: np.ndarray, row_shading: np.ndarray, column_shading: np.ndarray
) -> np.ndarray:
    out = np.empty(pixels.shape, np.float32)
    for y in range(len(pixels)):
        source, target, offset = pixels[y], out[y], row_shading[y]
        for x in range(len(source)):
            target[x] = table[source[x]]
        for x in range(len(source)):
            target[x] -= offset + column_shading[x]
    return out

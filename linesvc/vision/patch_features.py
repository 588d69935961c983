"""Features of each cell of a surface, by itself and relative to its neighbourhood."""

from collections.abc import Callable, Iterator
from functools import partial

import cv2
import numpy as np

from linesvc.vision.block_statistics import compute_block_statistics, compute_streak_magnitudes
from linesvc.vision.elementwise import CONTRAST_FLOOR, compress_difference
from linesvc.vision.feature_descriptors import (
    CHROMA_MEASURES,
    COLOUR_FEATURES,
    ENERGY_MEASURES,
    GREY_FEATURES,
    LINE_FEATURES,
    SCALES,
    Feature,
    FeatureContext,
    FeatureMeasure,
)
from linesvc.vision.hessian import PEAK_CHANNEL_COUNT, pool_hessian_responses
from linesvc.vision.luma import compute_median
from linesvc.vision.pooling import pool_along_lines
from linesvc.vision.surface import CELL_SIZE, CHROMA_STEP, Surface
from linesvc.vision.threads import run_tasks, split_range

STRIP_PIXEL_COUNT = 100_000  # of a pyramid level; with its intermediate results it stays in the L2 cache
MIN_STRIP_CELL_ROWS = 4
MAX_FLOAT32_PIXEL_COUNT = 100_000_000  # a larger face stores its features as float16
_INDICES = [
    {feature: index for index, feature in enumerate(order)} for order in (GREY_FEATURES, COLOUR_FEATURES)
]
FeatureMaps = Iterator[tuple[Feature, np.ndarray]]


class PatchFeatures:
    """A stack of maps with one value per cell. Contrasts are logarithmic."""

    def __init__(self, surface: Surface, thread_count: int = 1) -> None:
        self.surface = surface
        self.indices = _INDICES[surface.chroma is not None]
        dtype = np.float32 if surface.luma.size <= MAX_FLOAT32_PIXEL_COUNT else np.float16
        self._stack = np.empty((len(self.indices), *surface.grid_shape), dtype)
        self._energies = np.empty((len(SCALES) - 1, len(ENERGY_MEASURES), *surface.grid_shape), dtype)
        self.energies = {
            Feature(measure, scale): energy
            for scale, energies in zip(SCALES, self._energies, strict=False)
            for measure, energy in zip(ENERGY_MEASURES, energies, strict=True)
        }
        # The largest intermediate result borrows the part of the stack that is filled after its last use.
        unused_bytes = self._stack[2 * PEAK_CHANNEL_COUNT :].reshape(-1).view(np.uint8)
        half_scale = self._fill_level(surface.luma, 0, thread_count, unused_bytes)
        cv2.GaussianBlur(half_scale, (3, 3), 0.7, half_scale)
        statistics, bands = compute_block_statistics(half_scale)
        level = self._fill_level(half_scale, 1, thread_count)
        tasks = [
            partial(self._store_features, _compute_contrast_features(*statistics)),
            partial(self._fill_coarse_levels, level),
            partial(self._store_features, _compute_streak_features(bands)),
            partial(self._store_features, _compute_chroma_features(surface.chroma)),
            partial(self._store_features, _compute_position_features(*surface.grid_shape)),
        ]
        run_tasks(tasks, thread_count)
        groups = [_compute_context_features(self._read_float32, feature) for feature in LINE_FEATURES]
        groups += [_compute_edge_features(self._read_float32), _compute_texture_features(self.energies)]
        run_tasks([partial(self._store_features, group) for group in groups], thread_count)

    def __getitem__(self, feature: Feature) -> np.ndarray:
        return self._stack[self.indices[feature]]

    def get_window(self, features: list[Feature], window: tuple[slice, slice]) -> np.ndarray:
        return self._stack[[self.indices[feature] for feature in features], window[0], window[1]]

    @property
    def matrix(self) -> np.ndarray:
        """Features x cells, with the cells in row-major order."""
        return self._stack.reshape(len(self._stack), -1)

    @property
    def anisotropy(self) -> float:
        """The log ratio of the texture energy in the dominant direction to that across it."""
        along, across = (cv2.mean(self.energies[Feature(measure, 2)])[0] for measure in ENERGY_MEASURES[:2])
        return along - across

    def _read_float32(self, feature: Feature) -> np.ndarray:
        return _convert_to_float32(self[feature])

    def _store_features(self, feature_maps: FeatureMaps) -> None:
        for feature, values in feature_maps:
            _copy_values(values, self[feature])

    def _fill_level(
        self, level: np.ndarray, level_index: int, thread_count: int = 1, buffer: np.ndarray | None = None
    ) -> np.ndarray:
        """Store the Hessian features of a pyramid level, in strips, and return it at half its size."""
        block = CELL_SIZE >> level_index
        halved: np.ndarray = np.ndarray((len(level) // 2, level.shape[1] // 2), np.float32, buffer)
        peaks = self._stack[PEAK_CHANNEL_COUNT * level_index :][:PEAK_CHANNEL_COUNT]

        def fill_strip(start: int, stop: int) -> None:
            top = max(block * start - 2, 0)
            pixels, first_row, row_count = (
                level[top : block * stop + 2],
                block * start - top,
                block * (stop - start),
            )
            if not level_index:
                pixels = cv2.GaussianBlur(pixels, (3, 3), 0)
            responses = pool_hessian_responses(pixels, block, first_row, row_count)
            for source, target in zip(responses, (*peaks, *self._energies[level_index]), strict=True):
                _copy_values(source, target[start:stop])
            if block > 1:
                target = halved[block * start // 2 : block * stop // 2]
                cv2.resize(
                    pixels[first_row : first_row + row_count],
                    target.shape[::-1],
                    target,
                    0,
                    0,
                    cv2.INTER_AREA,
                )

        strip_rows = max(STRIP_PIXEL_COUNT // (block * level.shape[1]), MIN_STRIP_CELL_ROWS)
        run_tasks(
            [partial(fill_strip, *rows) for rows in split_range(len(level) // block, strip_rows)],
            thread_count,
        )
        return halved

    def _fill_coarse_levels(self, level: np.ndarray) -> None:
        level = cv2.GaussianBlur(self._fill_level(cv2.GaussianBlur(level, (3, 3), 0.7), 2), (3, 3), 0.7)
        self._fill_level(level, 3)
        level = cv2.GaussianBlur(
            cv2.resize(level, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), (3, 3), 0.7
        )
        peaks = self._stack[PEAK_CHANNEL_COUNT * 4 :][:PEAK_CHANNEL_COUNT]
        for source, target in zip(pool_hessian_responses(level, 1, apply_log=False), peaks, strict=False):
            _copy_values(cv2.log(cv2.resize(source + CONTRAST_FLOOR, target.shape[::-1])), target)


def _copy_values(source: np.ndarray, target: np.ndarray) -> None:
    if target.dtype == np.float16 and source.shape == target.shape:  # NumPy's conversion is not vectorised
        cv2.add(np.ascontiguousarray(source), 0, target, dtype=cv2.CV_16F)
    else:
        target[:] = source


def _convert_to_float32(values: np.ndarray) -> np.ndarray:
    return values if values.dtype == np.float32 else cv2.add(values, 0, dtype=cv2.CV_32F)


def _compute_contrast_features(minimum: np.ndarray, maximum: np.ndarray, mean: np.ndarray) -> FeatureMaps:
    near, far, column = cv2.medianBlur(mean, 5), _compute_wide_median(mean), _compute_column_median(mean)
    backgrounds = {
        FeatureContext.NEAR: near,
        FeatureContext.FAR: far,
        FeatureContext.COLUMN: column,
        FeatureContext.GLOBAL: np.zeros_like(mean),
    }
    for context, background in backgrounds.items():
        yield Feature(FeatureMeasure.DARK_CONTRAST, 0, context), compress_difference(background, minimum)
        yield Feature(FeatureMeasure.BRIGHT_CONTRAST, 0, context), compress_difference(maximum, background)
        yield Feature(FeatureMeasure.MEAN_CONTRAST, 0, context), compress_difference(mean, background)
    smoothed_column = np.repeat(cv2.medianBlur(column[:1], 5), len(column), axis=0)
    for context, background in (FeatureContext.FAR, far), (FeatureContext.COLUMN, smoothed_column):
        yield Feature(FeatureMeasure.PATCH_CONTRAST, 0, context), compress_difference(near, background)


def _compute_context_features(read_feature: Callable[[Feature], np.ndarray], feature: Feature) -> FeatureMaps:
    response = read_feature(feature)
    local_mean = cv2.blur(response, (9, 9))
    yield feature._replace(context=FeatureContext.NEAR), local_mean
    yield feature._replace(context=FeatureContext.LINE), pool_along_lines(response) - local_mean


def _compute_edge_features(read_feature: Callable[[Feature], np.ndarray]) -> FeatureMaps:
    for measure in (FeatureMeasure.EDGE_ALONG, FeatureMeasure.EDGE_ACROSS):
        response = read_feature(Feature(measure, 4))
        yield Feature(measure, 4, FeatureContext.ROW), cv2.blur(response, (15, 1))
        yield Feature(measure, 4, FeatureContext.COLUMN), cv2.blur(response, (1, 15))
    yield (
        Feature(FeatureMeasure.SEAM_ACROSS),
        _compute_seam_response(read_feature(Feature(FeatureMeasure.EDGE_ACROSS, 2))),
    )
    transposed_edges = cv2.transpose(read_feature(Feature(FeatureMeasure.EDGE_ALONG, 2)))
    yield Feature(FeatureMeasure.SEAM_ALONG), cv2.transpose(_compute_seam_response(transposed_edges))


def _compute_texture_features(energies: dict[Feature, np.ndarray]) -> FeatureMaps:
    for scale in SCALES[:3]:
        for measure in ENERGY_MEASURES[:2]:
            energy = _convert_to_float32(energies[feature := Feature(measure, scale)])
            yield feature, cv2.blur(energy, (5, 5)) - np.float32(cv2.mean(energy)[0])


def _compute_streak_features(bands: np.ndarray) -> FeatureMaps:
    """Long, faint borders at which the streaks of a directional texture end."""
    bands -= cv2.blur(bands, (7, 1))
    change, total, above, below = (
        cv2.log(cv2.blur(magnitude, (15, 1)) + CONTRAST_FLOOR / 4)
        for magnitude in compute_streak_magnitudes(bands)
    )
    yield Feature(FeatureMeasure.STREAK_CHANGE), change - _compute_column_median(change)
    yield Feature(FeatureMeasure.STREAK_BREAK), change - total
    yield Feature(FeatureMeasure.STREAK_FADE), cv2.absdiff(above, below)


def _compute_seam_response(edges: np.ndarray) -> np.ndarray:
    """Return the excess of `edges` over those two rows away, pooled along nearly horizontal lines."""
    excess = np.full_like(edges, -0.2)  # the ends of the part are no seam
    # Clipped, so that one sharp spot is no seam either.
    np.minimum(edges[2:-2] - np.maximum(edges[:-4], edges[4:]), 1, out=excess[2:-2])
    return pool_along_lines(excess, (-8.5, 0, 8.5), 7)


def _compute_chroma_features(chroma: np.ndarray | None) -> FeatureMaps:
    if chroma is None:
        return
    size = chroma.shape[2] * CHROMA_STEP // CELL_SIZE, chroma.shape[1] * CHROMA_STEP // CELL_SIZE
    for measure, plane in zip(CHROMA_MEASURES, chroma, strict=True):
        mean = cv2.resize(plane, size, interpolation=cv2.INTER_AREA)
        overall = np.full_like(mean, compute_median(mean[::3, ::3]))
        yield Feature(measure, 0, FeatureContext.NEAR), compress_difference(mean, cv2.medianBlur(mean, 5))
        yield Feature(measure, 0, FeatureContext.FAR), compress_difference(mean, _compute_wide_median(mean))
        yield Feature(measure, 0, FeatureContext.GLOBAL), compress_difference(mean, overall)


def _compute_position_features(rows: int, columns: int) -> FeatureMaps:
    axes = (FeatureMeasure.END_PROXIMITY, rows, (-1, 1)), (FeatureMeasure.SIDE_PROXIMITY, columns, (1, -1))
    for measure, count, shape in axes:
        distance = np.minimum(np.arange(count), np.arange(count)[::-1]).reshape(shape)
        for context, values in (
            (FeatureContext.NEAR, np.exp(-distance / 3, dtype=np.float32)),
            (FeatureContext.CELL, distance == 0),
        ):
            yield Feature(measure, 0, context), np.broadcast_to(values.astype(np.float32), (rows, columns))


def _compute_wide_median(values: np.ndarray) -> np.ndarray:
    """Approximate the median of 15 x 15 cells."""
    size = -(-values.shape[1] // 3), -(-values.shape[0] // 3)
    downsampled = cv2.resize(values, size, interpolation=cv2.INTER_AREA)
    return cv2.resize(cv2.medianBlur(downsampled, 5), values.shape[::-1])


def _compute_column_median(values: np.ndarray) -> np.ndarray:
    subsample = np.sort(values[:: len(values) // 24 + 1], axis=0)
    return np.repeat(subsample[None, len(subsample) // 2], len(values), axis=0)

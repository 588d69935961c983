"""Fitting of the background model, from a survey of the training frames."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from linesvc.preprocessing.localization import (
    GAIN_RANGE,
    MAX_DEBRIS_AREA_RATIO,
    BackgroundModel,
    BackgroundPattern,
)
from linesvc.vision.background import estimate_background_colour, get_border_strips, measure_border_level
from linesvc.vision.background_map import Background
from linesvc.vision.contour_fit import find_blobs, merge_blobs

MIN_CONTRAST = 12  # between the part and the background, in 8-bit levels
MIN_FOUND_FRACTION = 0.6  # of the frames
MIN_SUBSET_FRACTION = 0.25  # of the frames, if only those have the background
MIN_RECTANGLE_FILL = 0.9  # of the bounding rectangle
MIN_TRACKED_LEVEL = 60  # a darker background changes by less than the threshold when the light does
MAX_STRAY_FRACTION = 0.002  # of the pixels around the part, that may exceed the threshold
CROPPED_EXTENT_FRACTION = 0.94  # of both sides of the frame
_KERNEL = np.ones((3, 3), np.uint8)


class Segmentation(NamedTuple):
    """The part in one thumbnail."""

    frame_index: int
    blob: np.ndarray
    mask: np.ndarray
    threshold: float
    rectangle_fill: float
    touches_border: bool


class BackgroundFit(NamedTuple):
    model: BackgroundModel
    segmentations: list[Segmentation]
    stray_fraction: float

    @property
    def rank(self) -> tuple[int, float]:
        """Higher is better: a part that is found counts once, and twice if it is whole."""
        return sum(2 - item.touches_border for item in self.segmentations), -self.stray_fraction

    @property
    def is_rim(self) -> bool:
        """Whether the images were cropped to the part, and the background is only its uneven dark rim."""
        items = self.segmentations
        extents = [min(np.divide(cv2.boundingRect(item.blob)[2:], item.mask.shape[::-1])) for item in items]
        is_plain = self.model.pattern is None and self.stray_fraction < MAX_STRAY_FRACTION
        is_whole = np.mean([item.touches_border for item in items]) <= 0.1
        return bool(np.median(extents) > CROPPED_EXTENT_FRACTION and not (is_plain and is_whole))


def fit_background(thumbnails: Sequence[np.ndarray], stride: int) -> BackgroundFit | None:
    """Return the simplest model under which a part stands out, or None if the surface fills the frames."""
    thumbnails = [np.atleast_3d(thumbnail) for thumbnail in thumbnails]
    best: BackgroundFit | None = None
    for frames, border_level in _propose_frame_sets(thumbnails):
        if best and best.rank[0] >= 1.6 * len(thumbnails):
            break
        for candidate in _propose_backgrounds(list(frames.values())):
            if not (fit := _fit_candidate(frames, candidate, stride)):
                continue
            whole_count = sum(not item.touches_border for item in fit.segmentations)
            if len(fit.segmentations) < MIN_FOUND_FRACTION * len(thumbnails) and whole_count < len(frames):
                continue
            if border_level is not None and (border_level < 1.1 * candidate.high.max(axis=(0, 1)) + 1).all():
                fit = fit._replace(model=replace(fit.model, border_level=border_level))
            if fit.is_rim:
                return None
            if whole_count >= 0.8 * len(frames) and fit.stray_fraction < MAX_STRAY_FRACTION:
                return fit
            best = fit if best is None or fit.rank > best.rank else best
    return best


def _propose_frame_sets(
    thumbnails: list[np.ndarray],
) -> Iterator[tuple[dict[int, np.ndarray], np.ndarray | None]]:
    """Yield frames by index, with the border level that they were normalised to, if any.

    The last sets are the frames with the darkest and the brightest border: the others may be foreign.
    """
    levels = np.array([measure_border_level(thumbnail) for thumbnail in thumbnails])
    brightness = levels.mean(axis=1)
    subsets = [list(range(len(levels)))]
    for seed in np.quantile(brightness, (0.15, 0.85), method="nearest"):
        subset = np.flatnonzero(np.abs(brightness - seed) < max(8, 0.15 * seed)).tolist()
        if max(2, MIN_SUBSET_FRACTION * len(levels)) <= len(subset) < 0.8 * len(levels):
            subsets.append(subset)
    for subset in subsets:
        level = np.median(levels[subset], axis=0)
        if level.max() > MIN_TRACKED_LEVEL:
            gains = np.clip(levels / level, *GAIN_RANGE).astype(np.float32)
            yield {i: np.rint(thumbnails[i] / gains[i]).clip(0, 255).astype(np.uint8) for i in subset}, level
        if level.max() <= MIN_TRACKED_LEVEL or len(subset) == len(levels):
            yield {i: thumbnails[i] for i in subset}, None


def _propose_backgrounds(thumbnails: list[np.ndarray]) -> Iterator[Background]:
    """Yield hypotheses from the frames' borders, with an element per thumbnail pixel."""
    strips = list(zip(*map(get_border_strips, thumbnails), strict=True))  # top, bottom, left, right
    border = np.concatenate([np.concatenate(side) for side in strips])
    colour = estimate_background_colour(border)
    for axis, sides in enumerate((strips[:2], strips[2:])):  # strands and stripes in the direction of travel
        if len({len(strip) for strip in sides[0]}) == 1:
            profiles = np.array(sides)
            is_stripe = (np.abs(np.median(profiles, axis=1) - colour).mean(axis=2) > MIN_CONTRAST).all(axis=0)
            if is_stripe.any():
                bounds = np.quantile(profiles, (0.1, 0.9), axis=(0, 1))
                is_near_stripe = np.convolve(is_stripe, np.ones(5), "same")[:, None] > 0
                low, high = np.expand_dims(np.where(is_near_stripe, bounds, colour), 1 + axis)
                yield Background(*_widen_range(low, high))
    yield Background.from_colour(colour)
    ranges = [np.quantile(np.concatenate(ring), (0.03, 0.97), axis=0) for ring in zip(*strips, strict=True)]
    low, high = np.median(ranges, axis=0).astype(np.float32)[:, None, None]
    if (high - low).mean() > MIN_CONTRAST:  # a pattern that moves with the belt
        yield Background(low, high)
        yield Background(low, high, is_two_tone=True)
    for side in strips:  # parts that cover most of the border
        if np.abs((side_colour := estimate_background_colour(np.concatenate(side))) - colour).mean() > 3:
            yield Background.from_colour(side_colour)


def _fit_candidate(frames: dict[int, np.ndarray], candidate: Background, stride: int) -> BackgroundFit | None:
    segmentations, failure_count = [], 0
    fixture_boxes = _find_fixture_boxes(list(frames.values())[:5], candidate)
    for index, thumbnail in frames.items():
        distances = candidate.compute_distances(thumbnail, 1)
        for x, y, width, height in fixture_boxes:
            distances[y : y + height, x : x + width] = 0
        if segmentation := _segment_part(index, distances):
            segmentations.append(segmentation)
        elif (failure_count := failure_count + 1) > min(
            (1 - MIN_FOUND_FRACTION) * len(frames), 3 + len(segmentations)
        ):
            return None
    threshold = float(np.median([item.threshold for item in segmentations]))
    thumbnails = [frames[item.frame_index] for item in segmentations]
    surroundings = [cv2.dilate(item.mask, _KERNEL, iterations=2) == 0 for item in segmentations]
    colour = estimate_background_colour(
        np.concatenate([t[m][::7] for t, m in zip(thumbnails, surroundings, strict=True)])
    )
    background = _add_fixtures(replace(candidate, threshold=threshold), thumbnails, surroundings)
    stray_fractions = [
        np.count_nonzero(background.compute_distances(thumbnail, 1)[mask] > threshold) / max(1, mask.sum())
        for thumbnail, mask in zip(thumbnails, surroundings, strict=True)
    ]
    pattern = None
    if not background.is_plain:
        low, high = (np.rint(bound).astype(np.uint8) for bound in (background.low, background.high))
        ambiguous = _find_ambiguous_positions(background, thumbnails, segmentations)
        pattern = BackgroundPattern(low, high, background.is_two_tone, ambiguous)
    part_area = float(np.quantile([item.mask.sum() for item in segmentations], 0.9)) * stride**2
    model = BackgroundModel(colour, threshold, part_area, stride=stride, pattern=pattern, hides_bars=True)
    return BackgroundFit(model, segmentations, float(np.median(stray_fractions)))


def _find_fixture_boxes(thumbnails: list[np.ndarray], background: Background) -> list[np.ndarray]:
    """Return the boxes of the blobs that stay in place while the largest blob moves."""
    boxes = []
    for thumbnail in thumbnails:
        blobs = find_blobs(
            cv2.threshold(background.compute_distances(thumbnail, 1), 0, 1, cv2.THRESH_OTSU)[1]
        )
        if len(blobs) < 2:
            return []
        boxes.append(np.array([cv2.boundingRect(blob) for blob in blobs[:8]]))
    if np.ptp([frame_boxes[0] for frame_boxes in boxes], axis=0).max() <= 1:
        return []
    return [
        box for box in boxes[0][1:] if all(np.abs(others - box).max(axis=1).min() <= 1 for others in boxes)
    ]


def _segment_part(index: int, distances: np.ndarray) -> Segmentation | None:
    otsu_threshold, _ = cv2.threshold(distances, 0, 1, cv2.THRESH_OTSU)
    # Otsu's threshold may fall inside a high-contrast print, so a low one is tried first.
    strips = get_border_strips(distances)
    noise = min(int(np.sort(strip[:, 0])[3 * len(strip) // 4]) for strip in (np.concatenate(strips), *strips))
    found = None
    for threshold in sorted({min(6 + 3 * noise, otsu_threshold), otsu_threshold}):
        segmentation = _segment_blob(index, distances, threshold)
        if segmentation and (not found or segmentation.rectangle_fill > found.rectangle_fill + 0.03):
            found = segmentation
        if found and found.rectangle_fill > 0.97:
            break
    return found


def _segment_blob(index: int, distances: np.ndarray, threshold: float) -> Segmentation | None:
    """Return the largest blob with a refined threshold, if it has a sharp edge against a quiet background."""
    if not (blobs := find_blobs(distances > threshold)):
        return None
    areas = [cv2.contourArea(blob) for blob in blobs]
    if sum(areas[1:]) > MAX_DEBRIS_AREA_RATIO * areas[0] and sum(areas[:100]) > 0.7 * _compute_hull_area(
        blobs
    ):
        blobs = merge_blobs(blobs, distances.shape)
    area, (_, (width, height), _) = cv2.contourArea(blobs[0]), cv2.minAreaRect(blobs[0])
    if area < 0.04 * distances.size:
        return None
    mask = cv2.fillPoly(np.zeros_like(distances), blobs[:1], 1)
    touches_border = any(strip.any() for strip in get_border_strips(mask))
    if touches_border and area < MIN_RECTANGLE_FILL * width * height:
        return None
    inside, outside = cv2.erode(mask, _KERNEL) > 0, cv2.dilate(mask, _KERNEL) == 0
    if outside.mean() < 0.01 or not inside.any():
        return None
    part_median, part_low = np.quantile(distances[inside], (0.5, 0.03))
    background_typical, background_high = np.quantile(distances[outside], (0.75, 0.97))
    inner_border = distances[inside & (cv2.erode(mask, _KERNEL, iterations=3) == 0)]
    is_shading = np.median(inner_border) < 0.5 * part_median  # which has no sharp edge
    if part_median < MIN_CONTRAST or part_median < 4 * background_typical or is_shading:
        return None
    background_high = min(background_high, 6 + 3 * background_typical)  # a fixture is no noise
    threshold = float(np.clip(0.75 * background_high + 0.25 * part_low, 0.1 * part_median, 0.5 * part_median))
    return Segmentation(index, blobs[0], mask, threshold, area / (width * height), touches_border)


def _add_fixtures(
    background: Background, thumbnails: list[np.ndarray], surroundings: list[np.ndarray]
) -> Background:
    """Extend `background` by what most frames show beside the part: rails, a white reference, vignetting."""
    if background.is_two_tone or len({thumbnail.shape for thumbnail in thumbnails}) > 1:
        return background
    # Covered pixels sort last, so the median of the visible ones is at half their count.
    stack = np.sort(
        np.where(np.array(surroundings)[..., None], thumbnails, np.uint8(255)), axis=0, kind="stable"
    )
    counts = np.sum(surroundings, axis=0)
    scene = np.take_along_axis(stack, counts[None, ..., None] // 2, axis=0)[0].astype(np.uint8)
    is_visible = counts >= max(2, len(thumbnails) / 4)
    if background.is_plain and (shading := _fit_shading(scene, is_visible)) is not None:
        background = replace(background, low=shading, high=shading)
    is_fixture = is_visible & (background.compute_distances(scene, 1) > 0.6 * background.threshold)
    if is_fixture.sum() <= MAX_STRAY_FRACTION * is_visible.sum():
        return background
    low = np.where(is_fixture[..., None], np.minimum(background.low, scene), background.low)
    high = np.where(is_fixture[..., None], np.maximum(background.high, scene), background.high)
    low, high = _widen_range(low, high)
    return replace(background, low=low, high=high)


def _fit_shading(scene: np.ndarray, is_visible: np.ndarray) -> np.ndarray | None:
    """Return a paraboloid that predicts the belt under the part too, if it is plain but unevenly lit."""
    x, y = np.meshgrid(*(np.linspace(-1, 1, side) for side in scene.shape[1::-1]))
    terms = np.stack([np.ones_like(x), x, y, x * x, y * y], axis=-1)
    design, levels = terms[is_visible][::5], scene[is_visible][::5].astype(float)
    if len(levels) < 100:
        return None
    errors = np.zeros(len(levels))
    for _ in range(3):
        is_inlier = errors <= np.quantile(errors, 0.7)
        coefficients = np.linalg.lstsq(design[is_inlier], levels[is_inlier])[0]
        errors = np.abs(design @ coefficients - levels).mean(axis=1)
    if np.ptp(design @ coefficients, axis=0).mean() < MIN_CONTRAST / 2 or np.quantile(errors, 0.7) > 2:
        return None
    return (terms @ coefficients).clip(0, 255).astype(np.float32)


def _find_ambiguous_positions(
    background: Background, thumbnails: list[np.ndarray], segmentations: list[Segmentation]
) -> np.ndarray | None:
    """Return where the background is so close to the part's colours that the edge may be invisible."""
    if background.low.shape[:2] == (1, 1):
        return None
    pixels = np.concatenate([t[s.mask > 0][::23] for t, s in zip(thumbnails, segmentations, strict=True)])
    dark, bright = np.quantile(pixels, (0.1, 0.9), axis=0)
    gaps = np.maximum(np.maximum(background.low - bright, dark - background.high), 0).mean(axis=2)
    is_ambiguous = cv2.dilate((gaps <= background.threshold).view(np.uint8), _KERNEL) > 0
    return is_ambiguous if is_ambiguous.any() else None


def _widen_range(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Include each element's neighbours, since stripes wander and the thumbnail samples them sparsely."""
    low, high = low.astype(np.float32), high.astype(np.float32)
    return cv2.erode(low, _KERNEL).reshape(low.shape), cv2.dilate(high, _KERNEL).reshape(high.shape)


def _compute_hull_area(blobs: list[np.ndarray]) -> float:
    """Of the blobs that are large enough to be pieces of a part."""
    min_area = 0.05 * cv2.contourArea(blobs[0])
    return cv2.contourArea(
        cv2.convexHull(np.concatenate([b for b in blobs if cv2.contourArea(b) >= min_area]))
    )

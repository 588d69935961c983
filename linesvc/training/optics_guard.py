"""Fitting of the optics guard: how much blur and what light cost this model its defects."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from linesvc.inspection.optics_guard import OpticsGuard, compute_focus_features, get_patch_centres
from linesvc.parallel import Progress, parallel_map
from linesvc.preprocessing.frame_validation import InvalidFrameError
from linesvc.preprocessing.localization import PartLocalizer
from linesvc.samples import Sample
from linesvc.vision.contour_fit import get_full_scale
from linesvc.vision.spectrum import compute_band_powers, extract_patches

MAX_SAMPLE_COUNT = 200
SIMULATED_SAMPLE_COUNT = 24
# Each from the mildest to the worst. The first is always tolerated: daily variation reaches it.
BLURS_PX = (0.5, 0.65, 0.8, 1.0, 1.4, 2.0)
DIM_GAINS = (0.7, 0.55, 0.45, 0.35)
BRIGHT_GAINS = (1.3, 1.5, 1.8, 2.2)
GRADING_BLUR_PX = 1.0  # for a model that detects no defects
DAILY_LIGHT_FACTOR = 1.2  # tolerated beyond the darkest and the brightest training part
MIN_RECALL = 0.75


class OpticsSample(NamedTuple):
    level: float
    features: np.ndarray
    simulated: list[tuple[float, np.ndarray]]  # blur in pixels, and the features with it


def fit_optics_guard(
    localizer: PartLocalizer,
    samples: Sequence[Sample],
    defective_frames: list[np.ndarray],
    is_rejected: Callable[[np.ndarray], bool] | None,
    progress: Progress,
) -> tuple[OpticsGuard | None, list[str]]:
    """`is_rejected` holds for `defective_frames` as they are. No limit excludes a training part."""
    jobs = list(enumerate(samples[:MAX_SAMPLE_COUNT]))
    measured = [
        item
        for item in parallel_map(partial(_measure_sample, localizer), jobs, "Measuring focus", progress)
        if item
    ]
    if not any(item.simulated for item in measured):
        return None, []
    needed_blur, dim_gain, bright_gain = GRADING_BLUR_PX, DIM_GAINS[-1], BRIGHT_GAINS[-1]
    if is_rejected and defective_frames:
        frames = [(frame, _estimate_noise(localizer, frame)) for frame in defective_frames]
        searches = [(BLURS_PX, _simulate_blur), (DIM_GAINS, _simulate_gain), (BRIGHT_GAINS, _simulate_gain)]
        search = partial(_find_max_tolerated_degradation, frames, is_rejected)
        needed_blur, dim_gain, bright_gain = parallel_map(search, searches, "Degrading the optics", progress)

    weights, good_limit = _fit_blur_estimator(measured)
    levels = np.array([item.level for item in measured])
    guard = OpticsGuard(
        weights,
        max(needed_blur, good_limit),
        float(min(dim_gain * np.median(levels), levels.min() / DAILY_LIGHT_FACTOR)),
        float(max(bright_gain * np.median(levels), levels.max() * DAILY_LIGHT_FACTOR)),
    )
    note = (
        f"A part is uninspected beyond {guard.max_blur_px:.2f} px of added blur, or outside "
        f"{guard.min_level / np.median(levels):.0%} to {guard.max_level / np.median(levels):.0%} "
        "of the training light."
    )
    if good_limit > 1.2 * needed_blur:
        note += (
            f" Fine defects are lost from {needed_blur:.2f} px, but this surface does not show so "
            "little blur: check the focus with a reference part."
        )
    return guard, [note]


def _measure_sample(localizer: PartLocalizer, job: tuple[int, Sample]) -> OpticsSample | None:
    index, sample = job
    try:
        part = localizer.localize_part(sample.load_image())
    except InvalidFrameError:
        return None
    simulated = []
    if index < SIMULATED_SAMPLE_COUNT:
        noise = _estimate_noise(localizer, part.image)
        # Defocus keeps the sensor's noise, and in-camera smoothing does not. Dim light is no blur.
        for blur, kept_noise in (
            (0.6, noise),
            (0.9, noise * (index % 2)),
            (1.3, noise * (1 - index % 2)),
            (0, noise),
        ):
            image = (
                _simulate_blur(part.image, blur, kept_noise)
                if blur
                else _simulate_gain(part.image, 0.8, noise)
            )
            simulated.append((blur, compute_focus_features(part.with_image(image))))
    return OpticsSample(part.surface.level, compute_focus_features(part), simulated)


def _fit_blur_estimator(measured: list[OpticsSample]) -> tuple[np.ndarray, float]:
    """Return ridge weights that estimate the blur's variance, and a blur that good parts do not reach."""
    rows = [
        (index, blur, features)
        for index, item in enumerate(measured)
        for blur, features in [(0, item.features), *item.simulated]
    ]
    groups, blurs, features = (np.array(column) for column in zip(*rows, strict=True))
    design = np.c_[features, np.ones(len(rows))]

    def fit_weights(selected: np.ndarray) -> np.ndarray:
        x, y = design[selected], blurs[selected] ** 2
        balance = np.where(y > 0, 1 / max((y > 0).sum(), 1), 2 / max((y == 0).sum(), 1))
        penalty = np.diag([2e-3] * features.shape[1] + [1e-9])
        return np.linalg.solve((x.T * balance) @ x + penalty, (x.T * balance) @ y)

    estimates = np.empty(len(rows))
    for fold in range(4):
        is_held_out = groups % 4 == fold
        estimates[is_held_out] = design[is_held_out] @ fit_weights(~is_held_out)
    sharp = estimates[blurs == 0]
    limit = max(sharp.mean() + (3 + 16 / len(measured)) * sharp.std(), sharp.max() + sharp.std())
    return fit_weights(np.ones(len(rows), bool)), float(max(limit, 0) ** 0.5)


def _find_max_tolerated_degradation(
    frames: list[tuple[np.ndarray, float]],
    is_rejected: Callable[[np.ndarray], bool],
    search: tuple[Sequence[float], Callable[[np.ndarray, float, float], np.ndarray]],
) -> float:
    (tolerated, *levels), degrade = search
    for level in levels:
        if np.mean([is_rejected(degrade(frame, level, noise)) for frame, noise in frames]) < MIN_RECALL:
            break
        tolerated = level
    return tolerated


def _estimate_noise(localizer: PartLocalizer, image: np.ndarray) -> float:
    """Return the sensor's standard deviation, from the highest frequencies of the smoothest patches."""
    centres, _ = get_patch_centres(localizer.localize_part(image))
    return float(np.quantile(compute_band_powers(extract_patches(image, centres))[:, -1], 0.3) ** 0.5)


def _simulate_blur(image: np.ndarray, sigma_px: float, noise: float) -> np.ndarray:
    remaining_variance = float(np.square(cv2.getGaussianKernel(15, sigma_px)).sum()) ** 2
    return _add_noise(cv2.GaussianBlur(image, (0, 0), sigma_px), 1, noise * (1 - remaining_variance) ** 0.5)


def _simulate_gain(image: np.ndarray, gain: float, noise: float) -> np.ndarray:
    """Less light leaves the sensor's noise as it is."""
    return _add_noise(image, gain, noise * max(1 - gain**2, 0) ** 0.5)


def _add_noise(image: np.ndarray, gain: float, noise: float) -> np.ndarray:
    rows, columns = image.shape[:2]
    pattern = np.random.default_rng(0).standard_normal((256, 256, *image.shape[2:]), np.float32)
    field = cv2.repeat(pattern, -(-rows // 256), -(-columns // 256))[:rows, :columns]
    depth = cv2.CV_8U if get_full_scale(image) == 255 else cv2.CV_16U
    return cv2.addWeighted(image, gain, field, noise, 0, dtype=depth)

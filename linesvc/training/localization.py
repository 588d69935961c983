"""Fitting of the localizer, and the test of its guards on every training image."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import cv2
import numpy as np

from linesvc.errors import DatasetError
from linesvc.parallel import Progress, ignore_progress, parallel_map
from linesvc.preprocessing.frame_validation import MIN_SIDE_PX, Exposure, FrameLimits, InvalidFrameError
from linesvc.preprocessing.localization import BackgroundModel, PartLocalizer
from linesvc.preprocessing.part_geometry import SizeLimits, fit_part_edges
from linesvc.samples import Sample
from linesvc.training import frame_checks
from linesvc.training.background import fit_background
from linesvc.training.frame_checks import FrameStatistics, refuse_images
from linesvc.training.part_shape import fit_shape, fit_size_limits
from linesvc.vision.background import get_border_strips
from linesvc.vision.contour_fit import THUMBNAIL_SIZE, downsample_frame

SURVEY_FRAME_COUNT = 24  # from which the background and the shape are learnt
MIN_SURVEY_GOOD_COUNT = 5  # with fewer, defective parts are surveyed too
MIN_THUMBNAIL_SIDE = 96  # of a long frame's shorter side
SIZE_RANGE_FACTOR = 1.6  # if the images were cropped one by one
MAX_FRAME_ROWS = 32766  # OpenCV's limit for a warp
# Of the good images, those that localisation may fail on. They are listed and left out.
MAX_FAILED_FRACTION = 0.2
MAX_FAILED_FRACTION_IF_DOUBTFUL = 0.03  # for parts that are cut off, or are no rectangles


def fit_localizer(
    samples: Sequence[Sample], progress: Progress = ignore_progress, previous: PartLocalizer | None = None
) -> PartLocalizer:
    """Raise `DatasetError` for images that would weaken a guard. No guard of `previous` is weakened."""
    good = [sample for sample in samples if not sample.is_defective]
    survey = good if len(good) >= MIN_SURVEY_GOOD_COUNT else samples
    survey = survey[:: -(-len(survey) // SURVEY_FRAME_COUNT)]
    is_colour, background = _survey_frames(survey, previous)
    measure_frame = partial(_measure_frame, is_colour, background)
    frames = list(parallel_map(measure_frame, samples, "Localising the parts", progress))
    good_frames = [frame for frame in frames if not frame.sample.is_defective] or frames
    frame_checks.check_augmentation(frames)
    if previous:
        _check_previous_limits(frames, previous.limits)
    if is_colour or previous is None:  # a grey model converts colour frames
        frame_checks.check_channels(frames, is_colour)
    background = background and _validate_background(background, good_frames, previous)
    if previous is None:
        frame_checks.check_sizes(frames, has_outline=background is not None)
    frame_checks.check_hues(frames)
    limits = _fit_limits(frames, is_colour, has_outline=background is not None)
    size_limits = _fit_size_limits(good_frames) if background and not background.allows_cut_off else None
    if previous:
        return PartLocalizer(previous.limits, background, previous.size_limits or size_limits)
    return PartLocalizer(limits, background, size_limits)


def describe_localizer(localizer: PartLocalizer) -> str:
    """Say whether the part's outline was found, and what follows from that."""
    if (background := localizer.background) is None:
        return (
            "No outline was found, so the whole frame is the surface: chips and size are not checked. "
            "If the frames show a belt, it must differ from the part and be visible on every side."
        )
    shape = "a learnt shape" if background.template else "four sides"
    belt = "patterned" if background.pattern else "plain"
    cut_off = " Parts may be cut off by the frame, so size is not checked." * background.allows_cut_off
    return f"The part's outline was found: {shape}, on a {belt} background.{cut_off}"


def _survey_frames(
    samples: Sequence[Sample], previous: PartLocalizer | None
) -> tuple[bool, BackgroundModel | None]:
    """Return whether the model is in colour, and its background. That of `previous` is kept."""
    if previous and previous.background:
        return len(previous.background.colour) == 3, previous.background
    short, long = sorted(samples[0].load_image().shape[:2])
    stride = max(1, round(min(long / THUMBNAIL_SIZE, short / MIN_THUMBNAIL_SIDE)))
    thumbnails = list(parallel_map(partial(_load_thumbnail, stride), samples))
    is_colour = 2 * sum(thumbnail.ndim == 3 for thumbnail in thumbnails) >= len(thumbnails)
    if previous and previous.limits.is_colour is not None:
        is_colour = previous.limits.is_colour
    fit = fit_background([_convert_channels(thumbnail, is_colour) for thumbnail in thumbnails], stride)
    if fit is None:
        return is_colour, None
    return is_colour, fit_shape(
        fit.model, fit.segmentations, lambda index: _convert_channels(samples[index].load_image(), is_colour)
    )


def _load_thumbnail(stride: int, sample: Sample) -> np.ndarray:
    return downsample_frame(_load_frame(sample), stride)[0]


def _load_frame(sample: Sample) -> np.ndarray:
    image = sample.load_image()
    if (short := min(image.shape[:2])) < MIN_SIDE_PX:
        raise DatasetError(f"{sample.path}: too small to inspect: side {short} px, minimum {MIN_SIDE_PX}")
    return image


def _convert_channels(image: np.ndarray, is_colour: bool) -> np.ndarray:
    if is_colour == (image.ndim == 3):
        return image
    return cv2.cvtColor(image, cv2.COLOR_GRAY2BGR if is_colour else cv2.COLOR_BGR2GRAY)


def _measure_frame(is_colour: bool, model: BackgroundModel | None, sample: Sample) -> FrameStatistics:
    loaded = _load_frame(sample)
    image = _convert_channels(loaded, is_colour)
    thumbnail, stride = downsample_frame(image, model.stride if model else None)
    frame = FrameStatistics(
        sample,
        (image.shape[0], image.shape[1]),
        loaded.ndim == 3,
        frame_checks.has_filled_corners(image),
        Exposure.from_thumbnail(thumbnail),
        np.array(cv2.mean(thumbnail)[:3]),
    )
    if model is None:
        return frame
    distances = model.get_background(thumbnail).compute_distances(thumbnail, stride)
    has_background = np.mean(np.concatenate(get_border_strips(distances)) <= model.threshold) > 0.1
    frame = frame._replace(has_background=bool(has_background))
    try:
        part, mask = replace(model, allows_cut_off=True).find_part(image, thumbnail, stride)
    except InvalidFrameError as error:
        return frame._replace(failure=error.reason)
    edges = fit_part_edges(part)
    return frame._replace(
        colour=np.array(cv2.mean(thumbnail, mask)[:3]),
        part_exposure=Exposure.from_thumbnail(thumbnail, mask),
        part_size=edges.measure_size() if edges else None,
        is_cut_off=part.rectifier is not None and part.rectifier.outline.is_cut_off,
    )


def _check_previous_limits(frames: Sequence[FrameStatistics], limits: FrameLimits) -> None:
    findings = []
    for frame in frames:
        try:
            limits.check_size(*frame.shape)
        except InvalidFrameError as error:
            findings.append((frame.sample, error))
    refuse_images(
        "some images do not have the frame size of the active model",
        findings,
        "Remove these, or create a recipe for the new camera geometry",
    )


def _validate_background(
    background: BackgroundModel, frames: Sequence[FrameStatistics], previous: PartLocalizer | None
) -> BackgroundModel | None:
    """Return the model if it localises the good parts, and allow cut-off parts if they are common."""
    is_inherited = previous is not None and previous.background is not None
    if not is_inherited:
        flags = [frame.is_cut_off for frame in frames if frame.has_background and not frame.failure]
        background = replace(background, allows_cut_off=sum(flags) > max(1, 0.1 * len(flags)) or all(flags))
    if not background.allows_cut_off:
        frame_checks.check_backgrounds(frames)
    failures = [
        (frame.sample, frame.failure.message if frame.failure else "part cut off by the frame")
        for frame in frames
        if frame.failure or (frame.is_cut_off and not background.allows_cut_off)
    ]
    is_doubtful = not is_inherited and (background.allows_cut_off or background.template is not None)
    if is_doubtful and len(failures) > max(len(frames) > 4, MAX_FAILED_FRACTION_IF_DOUBTFUL * len(frames)):
        return None
    if len(failures) > max(len(frames) > 2, MAX_FAILED_FRACTION * len(frames)):
        refuse_images(
            f"the line could not inspect {len(failures)} of the {len(frames)} good images",
            failures,
            "Each must show one whole part on the belt. Remove or capture again",
        )
    return background


def _fit_size_limits(frames: Sequence[FrameStatistics]) -> SizeLimits | None:
    """Return None unless the edges of nearly all parts are sharp enough to measure."""
    whole = [frame for frame in frames if not (frame.failure or frame.is_cut_off)]
    sizes = [frame.part_size for frame in whole if frame.part_size]
    is_measurable = len(sizes) >= max(2, (1 - MAX_FAILED_FRACTION_IF_DOUBTFUL) * len(whole))
    return fit_size_limits(sizes) if is_measurable else None


def _fit_limits(frames: Sequence[FrameStatistics], is_colour: bool, has_outline: bool) -> FrameLimits:
    exposures = [frame.part_exposure if has_outline else frame.frame_exposure for frame in frames]
    # A black or white training frame must not make such frames acceptable.
    level = np.median([exposure.level for exposure in exposures if exposure])
    usable = [e for e in exposures if e and e.level >= level / 6 and e.saturated_fraction < 0.98]
    if level < 3 or not usable:
        raise DatasetError("the images are black or blown out: there is no surface to train on")
    shapes = np.array([frame.shape for frame in frames])
    sides = np.sort(shapes, axis=1)
    (min_rows, min_columns), (max_rows, max_columns) = (
        shapes.min(axis=0).tolist(),
        shapes.max(axis=0).tolist(),
    )
    low, high, line_scan_size = sides.min(axis=0), sides.max(axis=0), None
    if min_columns == max_columns:
        low = high = np.sort([np.median(shapes[:, 0]), min_columns])
        if has_outline:  # which guards the part's size, so the frame may have any length
            line_scan_size = min_columns, MIN_SIDE_PX, MAX_FRAME_ROWS
        elif min_rows < max_rows:
            ratio = frame_checks.MAX_LENGTH_RATIO
            line_scan_size = min_columns, int(min_rows / ratio), int(max_rows * ratio)
    elif frame_checks.find_camera_shape(frames) is None:
        low, high = low / SIZE_RANGE_FACTOR, high * SIZE_RANGE_FACTOR
    return FrameLimits(
        side_ranges=(int(low[0]), int(high[0]), int(low[1]), int(high[1])),
        is_colour=is_colour,
        min_level=min(exposure.level for exposure in usable),
        min_channel_balance=min(exposure.channel_balance for exposure in usable) if is_colour else 0.0,
        max_saturated_fraction=max(exposure.saturated_fraction for exposure in usable),
        line_scan_size=line_scan_size,
    )

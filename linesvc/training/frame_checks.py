"""Refusal of training images that would weaken the model's guards."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from linesvc.errors import DatasetError
from linesvc.preprocessing.frame_validation import Exposure
from linesvc.reasons import Reason
from linesvc.samples import Sample
from linesvc.vision.background import get_border_strips
from linesvc.vision.dimensions import PartSize

MAX_LISTED_FILES = 10  # in one message
SIZE_TOLERANCE = 0.02  # relative; sizes this close count as one
MAX_LENGTH_RATIO = 1.25  # between line-scan frames whose part has no outline to guard its size
MIN_FOREIGN_HUE_DISTANCE = 0.2  # between the logarithms of a channel's ratio to green
FOREIGN_HUE_SPREAD_RATIO = 8  # of the median distance


class FrameStatistics(NamedTuple):
    sample: Sample
    shape: tuple[int, int]  # rows, columns
    is_colour: bool
    has_filled_corners: bool
    frame_exposure: Exposure
    colour: np.ndarray  # the mean of the part if it was found, otherwise of the frame
    part_exposure: Exposure | None = None
    part_size: PartSize | None = None
    is_cut_off: bool = False
    has_background: bool = False  # the model's background is visible along the frame's border
    failure: Reason | None = None  # of localisation

    @property
    def is_blank(self) -> bool:
        """A black or blown-out frame is left out of training, so it weakens nothing."""
        return self.frame_exposure.level < 3 or self.frame_exposure.saturated_fraction > 0.98


def refuse_images(problem: str, findings: Iterable[tuple[Sample, object]], remedy: str) -> None:
    """Raise `DatasetError` if there are `findings`, each a sample and what is wrong with it."""
    if lines := sorted(f"{sample.path}: {detail}" for sample, detail in findings):
        remainder = [f"and {len(lines) - MAX_LISTED_FILES} more"] * (len(lines) > MAX_LISTED_FILES)
        raise DatasetError("\n  ".join([f"{problem}. {remedy}:", *lines[:MAX_LISTED_FILES], *remainder]))


def has_filled_corners(image: np.ndarray) -> bool:
    """Whether a wedge of one constant colour fills each corner, as after a rotation within the frame."""
    strips = [strip.astype(int) for strip in get_border_strips(image)]
    fill, tolerance = strips[0][0], np.iinfo(image.dtype).max // 255
    for strip in strips:
        differences = np.abs(strip - fill).max(axis=1)
        is_fill = differences <= tolerance
        run_lengths = sorted((is_fill.argmin(), is_fill[::-1].argmin()))
        # Each side has a long and a short leg of two wedges, and surface between them.
        if (
            run_lengths[1] < max(0.1 * len(strip), 2 * run_lengths[0])
            or np.mean(differences > 12 * tolerance) < 0.1
        ):
            return False
    return True


def check_augmentation(frames: Sequence[FrameStatistics]) -> None:
    refuse_images(
        "some images are rotated copies with filled corners, which would be learnt as good surface",
        ((frame.sample, "filled corners") for frame in frames if frame.has_filled_corners),
        "Remove the augmented copies, since linesvc handles rotation itself",
    )


def check_channels(frames: Sequence[FrameStatistics], is_colour: bool) -> None:
    expected, other = ("colour", "grey") if is_colour else ("grey", "colour")
    refuse_images(
        f"the images mix colour and grey, and the model is {expected}",
        ((frame.sample, other) for frame in frames if frame.is_colour != is_colour and not frame.is_blank),
        "Remove these, or save all images as the camera delivers them",
    )


def find_camera_shape(frames: Sequence[FrameStatistics]) -> tuple[int, int] | None:
    """Return the most common shape, or None if the images were cropped one by one."""
    counts = Counter(tuple(sorted(frame.shape)) for frame in frames)
    sides, count = counts.most_common(1)[0]
    if len(counts) > 1 and (count < 2 or (count < len(frames) / 2 and len(counts) > min(4, len(frames) / 3))):
        return None
    return next(frame.shape for frame in frames if tuple(sorted(frame.shape)) == sides)


def check_sizes(frames: Sequence[FrameStatistics], has_outline: bool) -> None:
    """Line-scan frames share only their width."""
    if (camera_shape := find_camera_shape(frames)) is None:
        return
    rows, columns = camera_shape

    def is_expected_frame(shape: tuple[int, int]) -> bool:
        if shape[1] == columns and (has_outline or max(shape[0] / rows, rows / shape[0]) <= MAX_LENGTH_RATIO):
            return True
        return np.allclose(sorted(shape), sorted(camera_shape), rtol=SIZE_TOLERANCE)

    refuse_images(
        f"the images mix frame sizes, and the most common is {columns} x {rows}",
        (
            (frame.sample, f"{frame.shape[1]} x {frame.shape[0]}")
            for frame in frames
            if not is_expected_frame(frame.shape)
        ),
        "Remove these, or train a model of their own",
    )


def check_backgrounds(frames: Sequence[FrameStatistics]) -> None:
    refuse_images(
        "some images do not show the belt that the others show",
        (
            (frame.sample, "no belt, or another")
            for frame in frames
            if not (frame.has_background or frame.is_blank)
        ),
        "Remove these, or train a model of their own",
    )


def check_hues(frames: Sequence[FrameStatistics]) -> None:
    """Brightness is ignored, since exposures may differ. So are graded parts, since grades may."""
    frames = [f for f in frames if f.is_colour and f.sample.is_good and not (f.sample.grade or f.failure)]
    if len(frames) < 3:
        return
    levels = np.log(np.array([frame.colour for frame in frames]) + 8)
    hues = levels[:, ::2] - levels[:, 1:2]
    distances = np.linalg.norm(hues - np.median(hues, axis=0), axis=1)
    limit = max(MIN_FOREIGN_HUE_DISTANCE, FOREIGN_HUE_SPREAD_RATIO * np.median(distances))
    refuse_images(
        "some good images have another product's colour",
        (
            (frame.sample, f"hue distance {distance:.2f}, maximum {limit:.2f}")
            for frame, distance in zip(frames, distances, strict=True)
            if distance > limit
        ),
        "Remove these, or train a model of their own",
    )

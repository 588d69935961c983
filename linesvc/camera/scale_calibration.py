"""Calibration of the map from pixels to mm, from a target of known size."""

from typing import NamedTuple

import cv2
import numpy as np
from scipy.optimize import least_squares

from linesvc.config.size import PlaneCalibration
from linesvc.errors import CameraError
from linesvc.vision.background import estimate_border_colour
from linesvc.vision.background_map import Background
from linesvc.vision.chessboard import find_chessboard_corners
from linesvc.vision.contour_fit import downsample_frame, find_blobs, fit_outline
from linesvc.vision.dimensions import fit_edges

MAX_ANISOTROPY = 0.015  # relative difference between the scales of the two axes
MIN_CORNER_COUNT = 16
MAX_RESIDUAL_PX = 0.5  # root mean square
MIN_PART_AREA_FRACTION = 0.05
MIN_EDGE_THRESHOLD = 8  # in 8-bit levels
MAX_CUT_OFF_FRACTION = 0.1  # of a side's length
# Pixels of residual per unit of the centre's x and y, the radial coefficients and the tilt. They keep what a
# small board leaves undetermined near 0.
PRIOR_WEIGHTS = np.array([1.0, 1.0, 0.1, 0.3, 0.1])


class ChessboardFit(NamedTuple):
    calibration: PlaneCalibration
    residual_px: float  # root mean square
    coverage: float  # the fraction of the frame between the board's inner corners

    def __str__(self) -> str:
        x_scale, y_scale = self.calibration.axis_scales
        return (
            f"{x_scale:.5f} mm per pixel in x and {y_scale:.5f} in y, with lens and perspective corrected; "
            f"residual {self.residual_px:.2f} px. The board covers {self.coverage:.0%} of the frame, "
            "and sizes are accurate within that area."
        )


def fit_chessboard(image: np.ndarray, square_mm: float) -> ChessboardFit:
    """Fit the models of an area-scan and of a line-scan camera, and return the better."""
    pixels, indices = find_chessboard_corners(image)
    if len(pixels) < MIN_CORNER_COUNT:
        raise CameraError("no chessboard in the frame: it needs at least 5 x 5 squares, of 12 px or more")
    targets = square_mm * indices
    fits = [_fit_plane(pixels, targets, image.shape, is_line_scan) for is_line_scan in (False, True)]
    calibration, residual_px = fits[fits[1][1] < 0.8 * fits[0][1]]
    if residual_px > MAX_RESIDUAL_PX:
        raise CameraError(
            f"the chessboard's corners deviate by {residual_px:.2f} px from flat, limit {MAX_RESIDUAL_PX}:"
            " the board must be flat, and a line scan must follow the encoder"
        )
    area = cv2.contourArea(cv2.convexHull(pixels.astype(np.float32)))
    return ChessboardFit(calibration, residual_px, area / (image.shape[0] * image.shape[1]))


def measure_part_scale(image: np.ndarray, sides_mm: tuple[float, float]) -> float:
    """Measure the scale from a rectangular part with `sides_mm`, entirely inside `image`."""
    thumbnail, stride = downsample_frame(image)
    colour = estimate_border_colour(thumbnail)
    distances = Background.from_colour(colour).compute_distances(thumbnail, stride)
    mask = cv2.threshold(distances, 0, 1, cv2.THRESH_OTSU)[1]
    blobs = find_blobs(mask)
    threshold = cv2.mean(distances, mask)[0] / 2  # the edge is at half the step height
    min_area = MIN_PART_AREA_FRACTION * mask.size
    if not blobs or cv2.contourArea(blobs[0]) < min_area or threshold < MIN_EDGE_THRESHOLD:
        raise CameraError(
            f"no part found: it must differ from the belt and cover {MIN_PART_AREA_FRACTION:.0%} of the frame"
        )
    outline = fit_outline(image, blobs[0], stride, Background.from_colour(colour, threshold))
    edges = fit_edges(image, outline, threshold)
    if edges is None or any(side.at_frame_border.mean() > MAX_CUT_OFF_FRACTION for side in outline.sides):
        raise CameraError("the part must be entirely inside the frame, with belt visible on every side")
    size = edges.measure_size()
    return _average_scales(min(sides_mm) / size.width, max(sides_mm) / size.length)


def _fit_plane(
    pixels: np.ndarray, targets: np.ndarray, shape: tuple[int, ...], is_line_scan: bool
) -> tuple[PlaneCalibration, float]:
    """Return the calibration that maps `pixels` to `targets`, and its residual in pixels."""
    rows, columns = shape[:2]
    mm_per_pixel = np.sqrt(targets.var(axis=0).sum() / pixels.var(axis=0).sum())

    def make_calibration(parameters: np.ndarray) -> PlaneCalibration:
        x, y, k1, k2, tilt, *matrix = parameters.tolist()
        return PlaneCalibration(
            frame_width=columns,
            centre=((columns - 1) / 2 + x * columns, (rows - 1) / 2 + y * columns),
            radial=(k1, k2),
            homography=np.reshape([*matrix, *[0] * (8 - len(matrix)), 1], (3, 3)).tolist(),
            line_scan_tilt=tilt if is_line_scan else None,
        )

    def compute_residuals(parameters: np.ndarray) -> np.ndarray:
        errors = (make_calibration(parameters).map_to_plane(pixels) - targets) / mm_per_pixel
        return np.r_[errors.ravel(), PRIOR_WEIGHTS * parameters[:5]]

    offsets = (pixels - ((columns - 1) / 2, (rows - 1) / 2)) / columns
    affine = np.linalg.lstsq(np.c_[offsets, np.ones(len(offsets))], targets)[0].T
    initial = np.r_[np.zeros(5), affine.ravel(), np.zeros(0 if is_line_scan else 2)]
    parameters = least_squares(compute_residuals, initial, method="lm").x
    residual_px = np.sqrt(np.square(compute_residuals(parameters)[:-5]).sum() / len(pixels))
    return _align_with_frame(make_calibration(parameters)), float(residual_px)


def _align_with_frame(calibration: PlaneCalibration) -> PlaneCalibration:
    """Move the origin from the board's corner to pixel (0, 0), and turn the x axis along the frame's."""
    origin, centre, right = calibration.map_to_plane(
        np.array([(0, 0), calibration.centre, np.add(calibration.centre, (1, 0))])
    )
    cosine, sine = (right - centre) / np.linalg.norm(right - centre)
    rotation = np.array([[cosine, sine], [-sine, cosine]])
    homography = np.vstack([np.c_[rotation, -rotation @ origin], (0, 0, 1)]) @ calibration.homography
    return calibration.model_copy(update={"homography": tuple(map(tuple, homography.tolist()))})


def _average_scales(first: float, second: float) -> float:
    if abs(first / second - 1) > MAX_ANISOTROPY:
        raise CameraError(
            f"the scales of the two axes, {first:.4f} and {second:.4f} mm per pixel, differ by more than"
            f" {MAX_ANISOTROPY:.1%}. Check the size given, and a line-scan camera's encoder ratio;"
            " a chessboard calibrates the two scales separately"
        )
    return (first + second) / 2

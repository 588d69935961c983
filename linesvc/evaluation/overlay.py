"""Pictures that explain a result: its defects on the image, the anomaly map, and the print template."""

import math
import os
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from linesvc.config.rules import Rules
from linesvc.errors import ImageError
from linesvc.image_io import OVERLAY_SUFFIX
from linesvc.inspection.detector import Detector
from linesvc.inspection.inspector import Inspector, create_unreadable_result
from linesvc.models.print_template.faces import find_print_scorer, render_template
from linesvc.results import InspectionResult
from linesvc.samples import Sample

VERDICT_COLOURS_BGR = {"pass": (60, 160, 40), "reject": (40, 40, 230), "uninspected": (0, 150, 240)}
MASK_COLOUR_BGR = (255, 200, 0)
TEXT_COLOUR_BGR = (255, 255, 255)
FONT = cv2.FONT_HERSHEY_SIMPLEX
CAPTION_COLOUR_BGR = (60, 60, 60)
JPEG_QUALITY = 90
MAX_PANEL_SIDE_PX = 20_000  # three panels fit in a JPEG
HEAT_MAP_OPACITY = 0.7


def inspect_sample(
    inspector: Inspector, rules: Rules, sample: Sample, with_overlay: bool = False, thread_count: int = 1
) -> tuple[InspectionResult, bytes | None]:
    """Inspect a file and render its overlay in one task, so that the pixels never leave the worker."""
    try:
        image = sample.load_image()
    except ImageError as error:
        return create_unreadable_result(sample.path, error), None
    if with_overlay:
        return render_overlay(inspector, rules, image, thread_count=thread_count)
    return inspector.inspect(image, rules, thread_count), None


def get_overlay_paths(image_paths: Sequence[Path], output_directory: Path) -> list[Path]:
    """Return a path for each image's overlay, which repeats the directories in which the images differ."""
    # Path.resolve would replace the names of symbolic links.
    absolute_paths = [Path(os.path.abspath(path)) for path in image_paths]  # noqa: PTH100
    common_directory = os.path.commonpath([path.parent for path in absolute_paths]) if image_paths else ""
    return [
        output_directory / f"{path.relative_to(common_directory)}{OVERLAY_SUFFIX}" for path in absolute_paths
    ]


def save_overlay(path: Path, overlay: bytes | None) -> None:
    if overlay:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(overlay)


def summarize_result(result: InspectionResult) -> str:
    """Return a one-line description of `result`, without its verdict."""
    phrases = (
        result.score is not None and f"score {result.score:.3g}",
        result.quality and f"quality {result.quality}",
        result.calibre and f"calibre {result.calibre}",
        result.dimensions and f"{result.dimensions.length_mm:.2f} x {result.dimensions.width_mm:.2f} mm",
        result.face and f"face {result.face}",
        result.grade and f"grade {result.grade}{' (unsure)' if result.unsure else ''}",
        result.shade_distance is not None and f"shade distance {result.shade_distance:.1f}",
        result.reason,
    )
    return ", ".join(phrase for phrase in phrases if phrase)


def render_overlay(
    inspector: Inspector,
    rules: Rules,
    image: np.ndarray,
    mask: np.ndarray | None = None,
    max_side: int = MAX_PANEL_SIDE_PX,
    thread_count: int = 1,
) -> tuple[InspectionResult, bytes]:
    """Inspect `image`, and return the result with a JPEG of panels of at most `max_side` pixels a side.

    The first panel has the outline, the defects, and the ground-truth `mask` if given.
    """
    result, anomaly_map = inspector.inspect_with_map(image, rules, thread_count)
    scale = min(1.0, max_side / max(image.shape))
    canvas = _create_canvas(image, scale)
    panels = {}
    if isinstance(inspector.detector, Detector) and result.score is not None:
        threshold = inspector.detector.threshold
        caption = f"anomaly map: score {result.score:.3g}, threshold {threshold:.3g}"
        panels[caption] = render_anomaly_map(canvas, anomaly_map, threshold)
    if result.face and (scorer := find_print_scorer(inspector.detector)):
        template = render_template(scorer, inspector.localizer.localize_part(image))
        if template is not None:
            panels[f"template of face {result.face}"] = _create_canvas(template, scale)
    for caption, panel in panels.items():
        _draw_label(panel, caption, 0, 0, CAPTION_COLOUR_BGR)
    _draw_result(canvas, result, mask, scale)
    is_wide = canvas.shape[1] > 2 * canvas.shape[0]
    picture = np.concatenate([canvas, *panels.values()], axis=0 if is_wide else 1)
    return result, cv2.imencode(".jpg", picture, (cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY))[1].tobytes()


def render_anomaly_map(image: np.ndarray, anomaly_map: np.ndarray, threshold: float) -> np.ndarray:
    """Return `image` as 8-bit BGR under a heat map, with a white contour at `threshold`.

    Scores run from black at their median, through red at the threshold, to yellow as far above it.
    `image` may be smaller than `anomaly_map`.
    """
    canvas = _create_canvas(image, 1)
    if (factor := math.ceil(anomaly_map.shape[1] / canvas.shape[1])) > 1:  # keeps a small peak visible
        anomaly_map = cv2.dilate(anomaly_map, np.ones((factor, factor), np.uint8))
    scores = cv2.resize(anomaly_map, canvas.shape[1::-1], interpolation=cv2.INTER_NEAREST)
    span = max(threshold - float(np.median(scores[::4, ::4])), 1)
    levels = np.interp(scores, (threshold - span, threshold, threshold + span), (0, 140, 255))
    heat_map = cv2.applyColorMap(levels.astype(np.uint8), cv2.COLORMAP_INFERNO)
    canvas = cv2.addWeighted(heat_map, HEAT_MAP_OPACITY, canvas, 1 - HEAT_MAP_OPACITY, 0)
    _draw_contours(canvas, scores > threshold, 1, TEXT_COLOUR_BGR)
    return canvas


def _create_canvas(image: np.ndarray, scale: float) -> np.ndarray:
    size = [max(1, round(side * scale)) for side in image.shape[1::-1]]
    canvas = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    canvas = cv2.convertScaleAbs(canvas, alpha=255 / np.iinfo(image.dtype).max)
    return cv2.cvtColor(canvas, cv2.COLOR_GRAY2BGR) if canvas.ndim == 2 else canvas


def _get_line_thickness(canvas: np.ndarray) -> int:
    return max(1, round(max(canvas.shape) / 700))


def _draw_contours(canvas: np.ndarray, mask: np.ndarray, scale: float, colour: tuple[int, ...]) -> None:
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    polygons = [(contour * scale).astype(np.int32) for contour in contours]
    cv2.polylines(canvas, polygons, True, colour, _get_line_thickness(canvas))


def _draw_result(canvas: np.ndarray, result: InspectionResult, mask: np.ndarray | None, scale: float) -> None:
    thickness = _get_line_thickness(canvas)
    verdict_colour, defect_colour = VERDICT_COLOURS_BGR[result.verdict], VERDICT_COLOURS_BGR["reject"]

    if mask is not None:
        _draw_contours(canvas, mask, scale, MASK_COLOUR_BGR)
    if pose := result.pose:
        corners = cv2.boxPoints(((pose.x, pose.y), (pose.width, pose.height), pose.angle)) * scale
        cv2.polylines(canvas, [corners.astype(np.int32)], True, verdict_colour, thickness, cv2.LINE_AA)
    margin = 3 * thickness  # keeps the rectangle from covering the defect
    for defect in result.defects:
        x0, y0, x1, y1 = (round(coordinate * scale) for coordinate in defect.box)
        top_left = x0 - margin, y0 - margin
        cv2.rectangle(canvas, top_left, (x1 + margin, y1 + margin), defect_colour, thickness)
        length_text = f", {defect.length_mm:.1f} mm" if defect.length_mm else ""
        text = f"{defect.kind}{length_text} ({defect.strength:.3g})"
        _draw_label(canvas, text, *top_left, defect_colour)
    _draw_label(canvas, result.verdict, 0, 0, verdict_colour)


def _draw_label(canvas: np.ndarray, text: str, left: int, bottom: int, colour: tuple[int, ...]) -> None:
    """Draw `text` on a filled rectangle, shifted as needed to stay inside `canvas`."""
    font_scale = 0.45 * _get_line_thickness(canvas)
    (width, height), baseline = cv2.getTextSize(text, FONT, font_scale, 1)
    left, bottom = max(0, min(left, canvas.shape[1] - width)), max(bottom, height + baseline)
    cv2.rectangle(canvas, (left, bottom - height - baseline), (left + width, bottom), colour, cv2.FILLED)
    cv2.putText(canvas, text, (left, bottom - baseline), FONT, font_scale, TEXT_COLOUR_BGR, 1, cv2.LINE_AA)

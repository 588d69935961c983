"""Rendering an evaluation as a self-contained HTML file."""

import base64
from collections.abc import Sequence
from functools import partial
from io import BytesIO
from pathlib import Path

import jinja2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from linesvc.config.rules import Rules
from linesvc.errors import ImageError
from linesvc.evaluation.metrics import (
    DefectMetrics,
    GradeMetrics,
    LabelledResult,
    Metrics,
    compute_roc_curve,
    split_scores,
)
from linesvc.evaluation.overlay import render_overlay, summarize_result
from linesvc.inspection.inspector import Inspector

MAX_IMAGES_PER_ERROR_TYPE = 12
CLOSEST_PART_COUNT = 2  # on each side of the threshold
MAX_IMAGE_SIDE_PX = 700
HISTOGRAM_BIN_COUNT = 40
GOOD_COLOUR = "#2471a3"
DEFECTIVE_COLOUR = "#cb4335"


def render_report(
    metrics: Metrics, parts: Sequence[LabelledResult], directory: Path, inspector: Inspector, rules: Rules
) -> bytes:
    """Return the HTML page. Image paths are shown relative to `directory`."""
    charts = {}
    good_scores, defective_scores = split_scores(parts)
    if defects := metrics.defects:
        if np.isfinite(np.r_[good_scores, defective_scores]).any():
            charts["Score histogram"] = _plot_histogram(good_scores, defective_scores, defects.threshold)
        if defects.auroc is not None:
            charts["ROC curve"] = _plot_roc_curve(good_scores, defective_scores, defects)
    if metrics.grades:
        charts["Accuracy against the unsure rate"] = _plot_confidence_curve(metrics.grades)
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    page = environment.get_template("report.html").render(
        metrics=metrics,
        directory=directory,
        charts=charts,
        errors=_group_errors(parts),
        max_image_count=MAX_IMAGES_PER_ERROR_TYPE,
        closest_parts=_find_closest_parts(parts),
        render_thumbnail=partial(_render_thumbnail, inspector, rules),
        summarize_result=summarize_result,
    )
    return page.encode(errors="replace")


def _group_errors(parts: Sequence[LabelledResult]) -> dict[str, list[LabelledResult]]:
    """Return the parts of each error type that occurs, worst first."""
    by_score = sorted(parts, key=lambda part: part.score)
    by_confidence = sorted(parts, key=lambda part: -part.confidence)
    errors = {
        "Misses": [part for part in by_score if part.sample.is_defective and part.is_passed],
        "False rejects": [
            part for part in reversed(by_score) if part.sample.is_good and part.result.verdict == "reject"
        ],
        "Wrong grades": [
            part
            for part in by_confidence
            if part.sample.grade and part.result.grade and not part.is_grade_correct
        ],
        "Uninspected": [part for part in parts if not part.is_inspected],
    }
    return {error_type: group for error_type, group in errors.items() if group}


def _find_closest_parts(parts: Sequence[LabelledResult]) -> list[LabelledResult]:
    """Return the passed good parts and the rejected defective parts that came closest to an error."""
    by_score = sorted(parts, key=lambda part: part.score)
    passed = [part for part in by_score if part.sample.is_good and part.is_passed]
    rejected = [part for part in by_score if part.sample.is_defective and part.result.verdict == "reject"]
    return passed[-CLOSEST_PART_COUNT:] + rejected[:CLOSEST_PART_COUNT]


def _render_thumbnail(inspector: Inspector, rules: Rules, part: LabelledResult) -> str | None:
    """Return the overlay as a data URL, or None if the image or its mask is unreadable."""
    try:
        image, mask = part.sample.load_image(), part.sample.load_mask()
    except ImageError:
        return None
    return _encode_data_url("image/jpeg", render_overlay(inspector, rules, image, mask, MAX_IMAGE_SIDE_PX)[1])


def _plot_histogram(good_scores: np.ndarray, defective_scores: np.ndarray, threshold: float | None) -> str:
    axes = _create_axes("Score (the last bin includes all higher scores)", "Parts")
    scores = np.r_[good_scores, defective_scores]
    finite_scores = scores[np.isfinite(scores)]
    # Without the cut at the 95th percentile, a few outliers would compress all other scores into one bin.
    limits = [finite_scores.min(), np.quantile(finite_scores, 0.95)]
    if threshold is not None:
        limits.append(threshold)
    edges = np.histogram_bin_edges(limits, HISTOGRAM_BIN_COUNT)
    edges = np.r_[edges, 2 * edges[-1] - edges[-2]]
    for class_scores, label, colour in (
        (good_scores, "good", GOOD_COLOUR),
        (defective_scores, "defective", DEFECTIVE_COLOUR),
    ):
        axes.hist(np.minimum(class_scores, edges[-1]), edges.tolist(), label=label, color=colour, alpha=0.6)
    axes.locator_params("y", integer=True)
    if threshold is not None:
        axes.axvline(threshold, color="black", linestyle="--", label="threshold")
    return _encode_chart(axes)


def _plot_roc_curve(good_scores: np.ndarray, defective_scores: np.ndarray, metrics: DefectMetrics) -> str:
    axes = _create_axes("False rejects, %", "Recall, %")
    false_reject_rates, recalls = compute_roc_curve(good_scores, defective_scores)
    axes.plot(100 * false_reject_rates, 100 * recalls, color=GOOD_COLOUR, label=f"AUROC {metrics.auroc:.3f}")
    false_reject_rate, recall = metrics.false_rejects.rate or 0, 1 - (metrics.misses.rate or 0)
    axes.plot(100 * false_reject_rate, 100 * recall, "o", color=DEFECTIVE_COLOUR, label="operating point")
    return _encode_chart(axes)


def _plot_confidence_curve(metrics: GradeMetrics) -> str:
    axes = _create_axes("Unsure parts, %", "Accuracy on the rest, %")
    thresholds = {
        (100 * point.unsure, 100 * point.accuracy): point.confidence
        for point in metrics.by_confidence
        if point.accuracy is not None
    }
    x_values, y_values = [x for x, _ in thresholds], [y for _, y in thresholds]
    axes.plot(x_values, y_values, "o-", color=GOOD_COLOUR, label="confidence threshold")
    axes.set_ylim(top=min(101, axes.get_ylim()[1]))
    for position, threshold in thresholds.items():
        axes.annotate(f"{threshold:g}", position, xytext=(4, -12), textcoords="offset points")
    return _encode_chart(axes)


def _create_axes(x_label: str, y_label: str) -> Axes:
    axes = Figure((5.4, 3.8), layout="constrained").add_subplot(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _encode_chart(axes: Axes) -> str:
    axes.legend(frameon=False)
    buffer = BytesIO()
    axes.figure.savefig(buffer, format="svg")  # type: ignore[union-attr]
    return _encode_data_url("image/svg+xml", buffer.getvalue())


def _encode_data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"

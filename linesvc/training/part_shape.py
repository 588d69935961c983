"""Fitting of the part's shape and of the limits on its size."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import cv2
import numpy as np

from linesvc.preprocessing.localization import BackgroundModel
from linesvc.preprocessing.part_geometry import EDGE_CONTRAST_RATIO, SizeLimits
from linesvc.training.background import MIN_RECTANGLE_FILL, Segmentation
from linesvc.vision.background_map import Background
from linesvc.vision.contour_fit import downsample_frame, fit_outline
from linesvc.vision.dimensions import PartSize
from linesvc.vision.outline import compute_border_margin
from linesvc.vision.shape_template import ShapeTemplate, TemplateOutline
from linesvc.vision.subpixel_edges import refine_edges

SHAPE_FRAME_COUNT = 9
TEMPLATE_ITERATION_COUNT = 3
MIN_INLIER_FRACTION = 0.9  # of a typical training part's edge
# A smaller shape that never moves may be a motif, printed on a surface that fills the frame.
MIN_STATIC_AREA_FRACTION = 0.3
MIN_SIZE_MARGIN_PX = 1.5
SIZE_MARGIN_FRACTION = 0.007  # of the size
STRAIGHTNESS_MARGIN_FRACTION = 0.003  # of the length
SPREAD_MARGIN_RATIO = 1.25  # of the range between the training parts' deciles

Frame = tuple[np.ndarray, np.ndarray, Background]  # the image, its part's blob, and its background


def fit_shape(
    model: BackgroundModel, segmentations: Sequence[Segmentation], load_image: Callable[[int], np.ndarray]
) -> BackgroundModel | None:
    """Add a template unless the parts are rectangles. Return None if they have no common shape."""
    stride = model.stride or 1
    is_rectangular = np.median([item.rectangle_fill for item in segmentations]) >= MIN_RECTANGLE_FILL
    whole = [item for item in segmentations if not item.touches_border][:SHAPE_FRAME_COUNT]

    def load_frame(item: Segmentation) -> Frame:
        image = load_image(item.frame_index)
        return image, item.blob, model.get_background(downsample_frame(image, stride)[0])

    if is_rectangular and not (whole and all(_lacks_corners(load_frame(item), stride) for item in whole[:3])):
        return model
    if not whole or _may_be_motif(whole):
        return model if is_rectangular else None
    frames = list(map(load_frame, whole))
    typical = sorted(whole, key=lambda item: cv2.contourArea(item.blob))[len(whole) // 2]
    template = ShapeTemplate.from_contour(stride * typical.blob[:, 0].astype(float), stride)
    for remaining_count in reversed(range(TEMPLATE_ITERATION_COUNT)):
        outlines = [template.fit_outline(image, blob, stride, b, can_bend=False) for image, blob, b in frames]
        if not remaining_count:
            outlines = list(map(_refine_depths, outlines, frames))
        template = _refine_template(template, outlines)
    outlines = [template.fit_outline(image, blob, stride, background) for image, blob, background in frames]
    if np.median([o.inlier_fraction + o.edge.is_hidden.mean() for o in outlines]) < MIN_INLIER_FRACTION:
        return model if is_rectangular else None
    return replace(model, template=template)


def fit_size_limits(sizes: Sequence[PartSize]) -> SizeLimits:
    """Deciles, not extremes, so that an oversize part among the good ones does not widen the limits."""
    values = np.array([(size.length, size.width, size.straightness) for size in sizes])
    low, high = np.quantile(values, (0.1, 0.9), axis=0, method="nearest")
    relative_margins = SIZE_MARGIN_FRACTION * high[:2]
    margins = np.maximum(SPREAD_MARGIN_RATIO * (high - low), MIN_SIZE_MARGIN_PX)
    margins = np.maximum(margins, (*relative_margins, STRAIGHTNESS_MARGIN_FRACTION * high[0]))
    (min_length, min_width, _), (max_length, max_width, max_straightness) = (
        (low - margins).tolist(),
        (high + margins).tolist(),
    )
    return SizeLimits((min_length, max_length), (min_width, max_width), max_straightness)


def _lacks_corners(frame: Frame, stride: int) -> bool:
    """Whether all four corners are so rounded or chamfered that the face would show background."""
    image, blob, background = frame
    outline = fit_outline(image, blob, stride, background)
    depths = [outline.compute_chip_depths(side)[:2].max(initial=0) for side in range(4)]
    return bool(min(depths) > 2 * compute_border_margin(max(outline.size)))


def _may_be_motif(segmentations: Sequence[Segmentation]) -> bool:
    boxes = np.array([cv2.boundingRect(item.blob) for item in segmentations])
    is_small = np.median([item.mask.mean() for item in segmentations]) < MIN_STATIC_AREA_FRACTION
    return bool(is_small and np.ptp(boxes, axis=0).max() <= 2)


def _refine_depths(outline: TemplateOutline, frame: Frame) -> TemplateOutline:
    """Replace the depths, which are whole pixels, by subpixel ones with the same mean."""
    (image, _, background), edge = frame, outline.edge
    offsets = refine_edges(image, edge.points, edge.normals, EDGE_CONTRAST_RATIO * background.threshold)
    is_valid = np.isfinite(offsets) & ~edge.is_hidden
    if not is_valid.any():
        return outline
    depths = np.where(is_valid, offsets - np.median(offsets[is_valid]), edge.depths)
    return replace(outline, profile=edge._replace(depths=depths))


def _refine_template(template: ShapeTemplate, outlines: Sequence[TemplateOutline]) -> ShapeTemplate:
    """Move each point to the median of the measured edges, which no chip on one part affects."""
    depths = np.ma.masked_array([o.edge.depths for o in outlines], [o.edge.is_hidden for o in outlines])
    medians = np.ma.median(depths, axis=0)
    visible = np.flatnonzero(~np.ma.getmaskarray(medians))
    if not len(visible):
        return template
    identity = np.vstack([(0, 0), np.diag(template.size)])
    points = template.points + medians.filled(0)[:, None] * template.compute_normals(identity)
    # The points keep the frame's scale, and with it the stretch that the alignment found.
    stretch = np.median([o.size for o in outlines], axis=0) / template.size
    return ShapeTemplate.from_contour(stretch * points[visible], 1.0)

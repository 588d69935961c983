"""Segmentation of a part's score maps into detections."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from linesvc.postprocessing.defect_classifier import DEFECT_KIND_PRECEDENCE
from linesvc.postprocessing.detection import Detection
from linesvc.postprocessing.edge_defects import EDGE_KINDS, replace_with_chips
from linesvc.postprocessing.erasure import get_face_points
from linesvc.postprocessing.normalization import PartScores
from linesvc.postprocessing.region_properties import RegionProperties, measure_mask
from linesvc.postprocessing.regions import Region, find_embedded_blobs, find_regions
from linesvc.postprocessing.score_map import ScoreMap, compute_maximum_map
from linesvc.postprocessing.side_effects import separate_side_effects
from linesvc.postprocessing.spot_field import find_spot_field
from linesvc.postprocessing.tracing import PixelMask, get_surface_contrast, trace_defects
from linesvc.preprocessing.part_image import PartImage
from linesvc.results import MAX_DEFECTS_PER_PART
from linesvc.vision.feature_descriptors import Feature, FeatureContext, FeatureMeasure

# A whole cell is over 25% darker than its background, which no thin line causes.
MAX_SOLID_CONTRAST = -3.5
# A map explains a region if it covers this fraction of the way from the threshold to the region's score.
MIN_EXPLAINED_FRACTION = 0.4


class Segmentation(NamedTuple):
    local: list[Detection]  # from maps with a value per cell
    spanning: list[Detection]  # from maps of rows, columns or the whole part
    side_effects: list[Detection]  # probably caused by the others

    @property
    def detections(self) -> list[Detection]:
        """Without the side effects, highest score first."""
        return sorted(self.local + self.spanning, key=lambda item: -item.region.score)[:MAX_DEFECTS_PER_PART]


def segment_defects(part: PartImage, scores: PartScores, threshold: float) -> list[Detection]:
    """Return detections, highest score first. There is at least one if the part exceeds `threshold`."""
    threshold = relax_threshold(threshold)
    return segment_score_maps(part, scores.normalize_maps(threshold), threshold).detections


def relax_threshold(threshold: float) -> float:
    """The maps are float32, and the score is float64."""
    return threshold - 1e-4 * max(1, abs(threshold))


def segment_score_maps(
    part: PartImage, score_maps: list[ScoreMap], threshold: float, trace_pixels: bool = True
) -> Segmentation:
    """Segment normalised maps. Without `trace_pixels`, every defect is measured in whole cells."""
    fine_maps, coarse_maps, spanning_maps = [], [], defaultdict(list)
    for score_map in score_maps:
        if score_map.is_local:
            fine_maps.append(score_map)
        elif min(score_map.values.shape) > 1:
            coarse_maps.append(score_map)
        else:  # kinds are segmented apart, since they overlap and one must not hide another
            spanning_maps[score_map.spec.defect_kind, score_map.values.shape].append(score_map)
    fine = _segment_cells(part, fine_maps, threshold, trace_pixels)
    if len(fine) >= MAX_DEFECTS_PER_PART and all(item.properties.is_spot for item in fine):
        # The list is full, and so many spots explain every other score.
        other_scores = (float(item.values.max()) for item in score_maps if not item.is_local)
        return Segmentation(
            [fine[0].with_score(max([fine[0].region.score, *other_scores])), *fine[1:]], [], []
        )
    coarse = _segment_cells(part, coarse_maps, threshold, trace_pixels)
    spanning = [
        item for maps in spanning_maps.values() for item in _segment_cells(part, maps, threshold, False)
    ]
    explained_score = partial(_compute_explained_score, threshold)
    return Segmentation(*separate_side_effects(fine, coarse, spanning, explained_score))


def _segment_cells(
    part: PartImage, score_maps: list[ScoreMap], threshold: float, trace_pixels: bool
) -> list[Detection]:
    if not score_maps:
        return []
    scores = compute_maximum_map(score_maps, part.surface.grid_shape)
    if trace_pixels and (spots := find_spot_field(part, scores, threshold)):
        return spots
    regions = list(islice(find_regions(scores, threshold), MAX_DEFECTS_PER_PART))
    if trace_pixels and len(regions) < MAX_DEFECTS_PER_PART:
        contrast = part.patch_features[Feature(FeatureMeasure.MEAN_CONTRAST, 0, FeatureContext.FAR)]
        solid_mask = (contrast < MAX_SOLID_CONTRAST) & (scores > threshold)
        regions += [blob for region in regions for blob in find_embedded_blobs(region, scores, solid_mask)]
    # Only these maps can name or trace a defect.
    named_maps = [item for item in score_maps if item.spec.defect_kind or item.classify or item.contrast]
    detections: dict[tuple[int, ...], Detection] = {}  # by box: an embedded blob may be traced twice
    for region in regions:
        for detection in _describe_region(part, region, scores, named_maps, threshold, trace_pixels):
            detections.setdefault(detection.properties.box, detection)
        if len(detections) >= MAX_DEFECTS_PER_PART:
            break
    # Around a part that is not four-sided, the face holds mirror images of its defects.
    return [item for item in detections.values() if _is_on_part(item, part)] or list(detections.values())


def _is_on_part(detection: Detection, part: PartImage) -> bool:
    if part.rectifier is None or part.rectifier.mask is None:
        return True
    x, y = get_face_points(detection.properties.pixels, part).T
    return detection.defect_kind in EDGE_KINDS or bool(part.rectifier.mask[y, x].any())


def _describe_region(
    part: PartImage,
    region: Region,
    scores: np.ndarray,
    score_maps: list[ScoreMap],
    threshold: float,
    trace_pixels: bool,
) -> Iterator[Detection]:
    peaks = [
        np.broadcast_to(item.values, scores.shape)[region.window][region.mask].max() for item in score_maps
    ]
    ranked = [
        (peaks[index], score_maps[index]) for index in np.argsort(peaks)[::-1] if peaks[index] > threshold
    ]
    get_contrast = next(
        (item.contrast for _, item in ranked if item.contrast), partial(get_surface_contrast, part.surface)
    )
    masks = trace_defects(region, scores[region.window], threshold, get_contrast) if trace_pixels else []
    detections = []
    for pixels in masks or [PixelMask.from_region(region)]:
        properties = measure_mask(pixels, part)
        subregion = region.restrict_to_box(pixels.box, scores) if len(masks) > 1 else region
        detections.append(
            Detection(subregion, properties, _find_defect_kind(subregion, properties, ranked, threshold))
        )
    if len(masks) > 1:  # the region's highest cell may lie beside its defects
        index = max(range(len(detections)), key=lambda index: detections[index].region.score)
        detections[index] = detections[index].with_score(region.score)
    yield from replace_with_chips(part, region, detections) if trace_pixels else detections


def _find_defect_kind(
    region: Region, properties: RegionProperties, ranked_maps: list[tuple[float, ScoreMap]], threshold: float
) -> str | None:
    """Return the first kind, by precedence, of the maps that explain `region`; or else a map's own choice."""
    min_score = _compute_explained_score(threshold, region.score)
    kinds = [
        item.spec.defect_kind for peak, item in ranked_maps if item.spec.defect_kind and peak > min_score
    ]
    if properties.zone == "face":  # a spot that shares a region with a chip
        kinds = [kind for kind in kinds if kind not in EDGE_KINDS]
    if kinds:
        return min(kinds, key=lambda kind: DEFECT_KIND_PRECEDENCE.get(kind, len(DEFECT_KIND_PRECEDENCE)))
    return next((item.classify(region, properties) for _, item in ranked_maps if item.classify), None)


def _compute_explained_score(threshold: float, score: float) -> float:
    return threshold + MIN_EXPLAINED_FRACTION * (score - threshold)

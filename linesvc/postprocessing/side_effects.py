"""Detections that another defect probably caused: a dark spot also raises the score of its whole column.

These heuristics only shorten the list of a rejected part. A part that might pass is scored again without its
local defects, and then every detection counts.
"""

from collections.abc import Callable
from functools import partial

from linesvc.postprocessing.defect_classifier import DEFECT_KIND_PRECEDENCE, DefectKind
from linesvc.postprocessing.detection import Detection
from linesvc.vision.surface import CELL_SIZE

# No local defect can cause these.
INDEPENDENT_KINDS = (DefectKind.BLANK_FACE, DefectKind.WRONG_SIZE, DefectKind.WRONG_SHAPE)
STRIPE_MARGIN_CELLS = 6
MIN_SPOT_MEAN_CONTRAST = 0.05


def separate_side_effects(
    fine: list[Detection],
    coarse: list[Detection],
    spanning: list[Detection],
    compute_explained_score: Callable[[float], float],
) -> tuple[list[Detection], list[Detection], list[Detection]]:
    """Return the local detections, the spanning ones, and the side effects.

    A cause inherits the score of its side effects, so that the highest defect has the part's score.
    """
    local, causes, side_effects = list(fine), list[Detection](), []

    def attribute_to_cause(
        effect: Detection, candidates: list[Detection], is_cause: Callable[[Detection], bool]
    ) -> bool:
        for index, cause in enumerate(candidates):
            if cause.region.overlaps_window(effect.region) and is_cause(cause):
                candidates[index] = cause.with_score(max(cause.region.score, effect.region.score))
                side_effects.append(effect)
                return True
        return False

    local += [item for item in coarse if not attribute_to_cause(item, local, lambda _: True)]
    top_score = max((item.region.score for item in spanning), default=0)

    def rank_spanning(item: Detection) -> tuple[bool, int, float]:
        precedence = DEFECT_KIND_PRECEDENCE.get(item.defect_kind or "", -1)
        return item.region.score <= compute_explained_score(top_score), precedence, -item.region.score

    for item in sorted(spanning, key=rank_spanning):
        if item.defect_kind not in INDEPENDENT_KINDS and attribute_to_cause(
            item, local, partial(_raises_span, item)
        ):
            continue
        if not attribute_to_cause(item, causes, lambda _: True):
            causes.append(item)
    local = [item for item in local if not attribute_to_cause(item, causes, partial(_is_within_stripe, item))]
    return local, causes, side_effects


def _raises_span(span: Detection, local: Detection) -> bool:
    is_whole_part = span.region.mask.all()
    return local.region.score >= span.region.score or (not is_whole_part and _is_dominant_spot(local, span))


def _is_within_stripe(local: Detection, stripe: Detection) -> bool:
    shape = stripe.region.mask.shape
    axis = shape.index(min(shape))
    is_narrow = local.region.mask.shape[axis] <= shape[axis] + STRIPE_MARGIN_CELLS
    return is_narrow and not stripe.region.mask.all() and not _is_dominant_spot(local, stripe)


def _is_dominant_spot(local: Detection, stripe: Detection) -> bool:
    """A faint spot on a stripe is the product's texture, and too weak to raise the mean of a whole column."""
    properties, stripe_length = local.properties, CELL_SIZE * max(stripe.region.mask.shape)
    mean_contrast = abs(properties.contrast) * properties.length / stripe_length
    is_strong = mean_contrast > MIN_SPOT_MEAN_CONTRAST or local.region.score > 0.6 * stripe.region.score
    return properties.is_spot and is_strong

"""Masking of the defects of training tiles that are labelled good, so that they stay out of the template."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from linesvc.models.print_template.face_stack import FaceStack
from linesvc.models.print_template.photometry import TemplateResidual
from linesvc.models.print_template.planes import LUMA_STEP, reduce_mask
from linesvc.models.print_template.responses import (
    FilterResponse,
    FilterSupport,
    compute_bands,
    compute_responses,
    standardize_bands,
)

MAX_ROUND_COUNT = 5
GRID_STEP = 8  # pixels; regions are found at this resolution
GROWTH_RATIO = 0.7  # of the limit; a region grows down to it
MARGIN_CELLS = 2
MIN_DECISIVE_RATIO = 0.4  # of the difference of two tiles' energies to the energy of their difference
MAX_DISPUTED_FRACTION = 0.03  # of the canvas, for one region


class DefectMasking(NamedTuple):
    masked_indices: set[int]  # of the stack's parts
    disputed: np.ndarray  # bool, per luma sample: two tiles differ, and either may be the defective one


def mask_defects(
    stack: FaceStack, variances: list[np.ndarray], limits: Mapping[str, float], max_slope: float
) -> DefectMasking:
    """Clear `stack.masks` wherever a part's response against the others exceeds its limit, by name."""
    luma_shape = stack.masks[0].shape
    grid_shape = tuple(side * LUMA_STEP // GRID_STEP for side in luma_shape)
    masked_indices, is_disputed = set[int](), np.zeros(grid_shape, bool)
    for _ in range(MAX_ROUND_COUNT if len(stack.masks) > 1 else 0):
        bands, weights, excesses = [], [], []
        for held_out in stack.hold_out_parts(apply_masks=True):
            weights.append(held_out.average.compute_weights(variances))
            bands.append(standardize_bands(held_out.bands, weights[-1]))
            excesses.append(_compute_excesses(compute_responses(bands[-1], max_slope), limits, grid_shape))
        # Axes: part, extent, row, column. One extent per round, since a defect also raises the others.
        excess = np.array(excesses) * ~is_disputed
        if excess.max() <= 1:
            break
        extent_index = int(excess.max(axis=(0, 2, 3)).argmax())
        excess = excess[:, extent_index]
        margin = MARGIN_CELLS + (int(max_slope * max(grid_shape) / 2) if extent_index else 0)
        is_raised = (excess.max(axis=0) > GROWTH_RATIO).view(np.uint8)
        _, labels = cv2.connectedComponents(cv2.dilate(is_raised, np.ones((2 * margin + 1,) * 2)))
        own_bands: dict[int, list[np.ndarray]] = {}
        for label in np.unique(labels[excess.max(axis=0) > 1]):
            region = labels == label
            peaks = excess[:, region].max(axis=1)
            culprit: int | None = int(peaks.argmax())
            pixels = _resize_mask(region, luma_shape)
            witnesses = [index for index, mask in enumerate(stack.masks) if mask[pixels].mean() > 64]
            if len(witnesses) == 2:
                for index in set(witnesses) - own_bands.keys():
                    own_bands[index] = standardize_bands(_compute_own_bands(stack, index), weights[0])
                first, second = witnesses
                evidence = _weigh_evidence(own_bands[first], own_bands[second], bands[first], region)
                is_decisive = abs(evidence) > MIN_DECISIVE_RATIO or region.mean() > MAX_DISPUTED_FRACTION
                culprit = witnesses[evidence < 0] if is_decisive else None
            if culprit is None:
                is_disputed |= region
                masked_indices.update(witnesses)
            else:
                stack.masks[culprit] = stack.masks[culprit] * ~pixels
                masked_indices.add(culprit)
        stack.normalize_parts()
    return DefectMasking(masked_indices, _resize_mask(is_disputed, luma_shape))


def _resize_mask(mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return cv2.resize(mask.view(np.uint8), shape[::-1], interpolation=cv2.INTER_NEAREST).view(bool)


def _compute_excesses(
    responses: Sequence[FilterResponse], limits: Mapping[str, float], grid_shape: tuple[int, ...]
) -> np.ndarray:
    """Return, for each extent, the highest ratio of a response to its limit in each cell."""
    excesses = np.zeros((len(FilterSupport), *grid_shape), np.float32)
    for response in responses:
        size = max(1, GRID_STEP // response.step)
        magnitudes = cv2.dilate(np.abs(response.values), np.ones((size, size)), anchor=(0, 0))
        cells = cv2.resize(magnitudes, grid_shape[::-1], interpolation=cv2.INTER_NEAREST)
        target = excesses[list(FilterSupport).index(response.extent)]
        np.maximum(target, cells / limits[response.name], out=target)
    return excesses


def _compute_own_bands(stack: FaceStack, index: int) -> list[np.ndarray]:
    mask = stack.aligned[index].mask
    masks = [mask, *[reduce_mask(mask)] * (len(stack.normalized[index]) - 1)]
    planes = [
        (plane - np.float32(cv2.mean(plane, mask)[0])) * (mask > 0)
        for plane, mask in zip(stack.normalized[index], masks, strict=True)
    ]
    return compute_bands(TemplateResidual(planes, masks, 0, np.zeros(0)))


def _weigh_evidence(
    first: list[np.ndarray], second: list[np.ndarray], differences: list[np.ndarray], region: np.ndarray
) -> float:
    """Return about 1 if `first` has structure in `region` that `second` lacks, and about -1 in reverse.

    A defect is seldom aligned with the print, so it adds its energy to that of its tile. Each band counts
    by how far the difference stands out from the print there.
    """
    evidence = precision = 0.0
    for a, b, difference in zip(first, second, differences, strict=True):
        inside = _resize_mask(region, a.shape)
        a, b, difference = a[inside], b[inside], difference[inside]
        print_variance = min(a @ a, b @ b) / max(1, len(a)) + 1
        evidence += (a + b) @ difference / print_variance
        precision += max(difference @ difference - len(a), 0) / print_variance
    return float(evidence / (precision + 1e-9))

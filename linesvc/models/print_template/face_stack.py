"""The aligned good parts of one face, and their averages: the template and the leave-one-out ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from linesvc.models.print_template.photometry import TemplateResidual, compute_residual
from linesvc.models.print_template.planes import Planes, build_pyramid, fill_gaps, reduce_mask
from linesvc.models.print_template.registration import AlignedPart, register_part
from linesvc.models.print_template.responses import (
    LUMA_BAND_COUNT,
    WEIGHT_SCALE,
    compute_bands,
    get_band_layout,
)
from linesvc.preprocessing.part_image import PartImage

# Of the variance on the rim that only one tile covers, where its alignment and its light are extrapolated.
UNCONFIRMED_GAIN = 5
SPOT_SIGMA = 1.5  # samples of a band over which the tiles' own variance is pooled
SPOT_TOLERANCE = 2.5  # the ratio to the modelled variance that chance explains


class FaceAverage(NamedTuple):
    planes: Planes
    counts: np.ndarray  # float32: the number of tiles at each luma sample
    is_unconfirmed: np.ndarray  # bool: the rim that only one of several tiles covers

    @property
    def coverage(self) -> np.ndarray:
        """Without the outermost samples, whose derivatives are unknown."""
        return cv2.erode((self.counts > 0).view(np.uint8) * np.uint8(255), np.ones((3, 3), np.uint8))

    def compute_variance_gains(self) -> list[np.ndarray]:
        """Return 1 + 1/n for each band: a difference has the noise of the tile and that of the average."""
        gain = 1 + 1 / np.maximum(self.counts, 1)
        gain[self.is_unconfirmed] *= UNCONFIRMED_GAIN
        gains = build_pyramid(gain, LUMA_BAND_COUNT)
        return [gains[level + (index > 0)] for index, level in get_band_layout(len(self.planes))]

    def compute_weights(self, variances: Sequence[np.ndarray]) -> list[np.ndarray]:
        weights = [
            np.clip(WEIGHT_SCALE / np.sqrt(variance * gain) + 0.5, 1, 65535).astype(np.uint16)
            for variance, gain in zip(variances, self.compute_variance_gains(), strict=True)
        ]
        weights[0][self.coverage == 0] = 0
        return weights


class HeldOutPart(NamedTuple):
    average: FaceAverage  # of the others
    residual: TemplateResidual
    bands: list[np.ndarray]

    def compute_valid_gains(self) -> list[np.ndarray]:
        """Return the average's variance gains, with 0 where a band lies mostly outside the part."""
        masks = [build_pyramid(mask, LUMA_BAND_COUNT) for mask in self.residual.masks]
        layout = get_band_layout(len(masks))
        gains = self.average.compute_variance_gains()
        return [
            gain * (masks[index][level] > 127) for gain, (index, level) in zip(gains, layout, strict=True)
        ]


@dataclass
class FaceStack:
    aligned: list[AlignedPart]
    normalized: list[Planes]  # with the mean light, ink density and focus
    masks: list[np.ndarray]  # uint8: the samples of each part that enter the template

    @classmethod
    def from_parts(
        cls, parts: Sequence[PartImage], transforms: Sequence[np.ndarray], anchor: AlignedPart
    ) -> "FaceStack":
        """Register `parts` to `anchor`, and then to their average, which has less noise and covers more."""
        average = cls([anchor], [anchor.planes], [anchor.mask]).compute_average()
        for _ in range(2):
            aligned = [
                register_part(part, transform, average.planes[0], average.coverage)
                for part, transform in zip(parts, transforms, strict=True)
            ]
            stack = cls(aligned, [item.planes for item in aligned], [item.mask for item in aligned])
            stack.normalize_parts()
            average = stack.compute_average()
        return stack

    def normalize_parts(self) -> None:
        """Give each part the mean light, ink density and focus, as measured within the masks."""
        for _ in range(2):  # the first average has seams wherever a mask ends
            average = self.compute_average()
            overlap = average.counts > len(self.masks) / 2
            for index, (aligned, mask) in enumerate(zip(self.aligned, self.masks, strict=True)):
                residual = compute_residual(aligned.planes, average.planes, aligned.mask, mask * overlap)
                self.normalized[index] = list(map(cv2.add, average.planes, residual.planes))

    def compute_average(self, excluded_index: int | None = None) -> FaceAverage:
        indices = [index for index in range(len(self.masks)) if index != excluded_index]
        planes, counts = [], []
        for plane_index, first in enumerate(self.normalized[0]):
            total, count = np.zeros_like(first), np.zeros_like(first)
            for index in indices:
                mask = reduce_mask(self.masks[index]) if plane_index else self.masks[index]
                cv2.accumulate(self.normalized[index][plane_index], total, mask)
                count += mask > 0
            planes.append(fill_gaps(total / np.maximum(count, 1), (count > 0).view(np.uint8)))
            counts.append(count)
        is_rim = sum(self.aligned[index].mask & 1 for index in indices) < min(2, len(indices))
        return FaceAverage(
            planes, counts[0], cv2.dilate(np.asarray(is_rim, np.uint8), np.ones((3, 3))).view(bool)
        )

    def hold_out_parts(self, apply_masks: bool) -> Iterator[HeldOutPart]:
        """Compare each part with the others. `apply_masks` omits its own masked defects."""
        for index, aligned in enumerate(self.aligned if len(self.aligned) > 1 else []):
            average = self.compute_average(index)
            mask = (self.masks[index] if apply_masks else aligned.mask) & average.coverage
            residual = compute_residual(aligned.planes, average.planes, mask)
            yield HeldOutPart(average, residual, compute_bands(residual))


def measure_spot_energies(bands: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return the local mean square of standardised `bands`."""
    return [cv2.GaussianBlur(band * band, (0, 0), SPOT_SIGMA) for band in bands]


def inflate_variances(variances: list[np.ndarray], energies: Sequence[list[np.ndarray]]) -> list[np.ndarray]:
    """Raise `variances` where the tiles with these `energies` vary more than the model predicts.

    The tile that varies most is ignored at each spot, so that one defect does not desensitise it.
    """
    if len(energies) < 2:
        return variances
    inflated = []
    for variance, *band_energies in zip(variances, *energies, strict=True):
        mean = (sum(band_energies) - np.maximum.reduce(band_energies)) / (len(band_energies) - 1)
        inflated.append(variance * np.maximum(1, mean / SPOT_TOLERANCE))
    return inflated

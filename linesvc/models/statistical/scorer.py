"""Hand-crafted score maps: contrast, stripes, banding, colour, outline and size."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import ClassVar

import cv2
import numpy as np

from linesvc.models.statistical.outline_maps import compute_outline_maps
from linesvc.postprocessing.defect_classifier import DefectKind
from linesvc.postprocessing.score_map import ScoreMap, ScoreMapSpec
from linesvc.preprocessing.part_image import PartImage
from linesvc.vision.feature_descriptors import (
    CHROMA_MEASURES,
    PEAK_MEASURES,
    Feature,
    FeatureContext,
    FeatureMeasure,
)
from linesvc.vision.patch_features import SCALES, PatchFeatures
from linesvc.vision.projection_profiles import (
    compute_banding_amplitudes,
    compute_profiles,
    compute_stripe_responses,
)
from linesvc.vision.surface import Surface

CHROMA_NAMES = ("blue", "red")
_get_spec = cache(ScoreMapSpec)


@dataclass(frozen=True)
class StatisticalHyperparameters:
    type_key: ClassVar[str] = "statistical_hyperparameters"
    schema_version: ClassVar[int] = 1

    border_cells: int = 2
    corner_fraction: float = 0.05  # of a side
    # A contrast of about 2%, on the two scales of the features.
    min_log_response: float = -4.2
    min_arcsinh_contrast: float = 1.0
    # Score units per unit of log ratio.
    chroma_gain: float = 6
    size_gain: float = 25


@dataclass(frozen=True)
class StatisticalScorer:
    type_key: ClassVar[str] = "statistical_scorer"
    schema_version: ClassVar[int] = 1

    hyperparameters: StatisticalHyperparameters = field(default_factory=StatisticalHyperparameters)

    def compute_score_maps(self, part: PartImage) -> list[ScoreMap]:
        return [
            *self._score_cells(part.patch_features),
            *self._score_profiles(part.surface),
            *self._score_face(part.patch_features),
            *compute_outline_maps(part, self.hyperparameters.corner_fraction, self.hyperparameters.size_gain),
        ]

    def _score_cells(self, features: PatchFeatures) -> Iterator[ScoreMap]:
        for feature, spec, transform in _select_features(tuple(features.indices), self.hyperparameters):
            yield ScoreMap(spec, transform(features[feature]) if transform else features[feature])

    def _score_profiles(self, surface: Surface) -> Iterator[ScoreMap]:
        planes = {"grey": surface.luma}
        if surface.chroma is not None:
            planes.update(zip(CHROMA_NAMES, surface.chroma, strict=True))
        for channel, plane in planes.items():
            for axis, profile in enumerate(compute_profiles(plane)):
                direction = ("along", "across")[axis]
                for width, response in compute_stripe_responses(profile):
                    peaks = response.reshape(surface.grid_shape[1 - axis], -1).max(axis=1)
                    spec = _get_spec(f"{channel}_stripe_{direction}_{width}", DefectKind.STRIPE, 1)
                    yield ScoreMap(spec, peaks[:, None] if axis else peaks[None])
                for period, amplitude in compute_banding_amplitudes(profile.mean):
                    spec = _get_spec(f"{channel}_banding_{direction}_{period}", DefectKind.BANDING)
                    yield ScoreMap.from_scalar(spec, amplitude)

    def _score_face(self, features: PatchFeatures) -> Iterator[ScoreMap]:
        for scale in SCALES[1:4]:
            energy = cv2.mean(features.energies[Feature(FeatureMeasure.ENERGY_DIAGONAL, scale)])[0]
            blank_spec = _get_spec(f"pattern_energy_low_{scale}", DefectKind.BLANK_FACE, is_range_limit=True)
            yield ScoreMap.from_scalar(blank_spec, -2 * energy)
            yield ScoreMap.from_scalar(_get_spec(f"pattern_energy_{scale}", DefectKind.WRONG_PATTERN), energy)
        yield ScoreMap.from_scalar(_get_spec("anisotropy", DefectKind.WRONG_PATTERN), features.anisotropy)
        if features.surface.chroma is not None:
            for channel, plane in zip(CHROMA_NAMES, features.surface.chroma, strict=True):
                mean = self.hyperparameters.chroma_gain * cv2.mean(plane)[0]
                yield ScoreMap.from_scalar(_get_spec(f"mean_{channel}", DefectKind.WRONG_COLOUR), mean)
                yield ScoreMap.from_scalar(_get_spec(f"mean_{channel}_low", DefectKind.WRONG_COLOUR), -mean)


@cache
def _select_features(
    features: tuple[Feature, ...], hyperparameters: StatisticalHyperparameters
) -> list[tuple[Feature, ScoreMapSpec, np.ufunc | None]]:
    """Return the features that serve as score maps, each with its spec and its elementwise transform."""
    border, min_contrast = hyperparameters.border_cells, hyperparameters.min_arcsinh_contrast
    selected: list[tuple[Feature, ScoreMapSpec, np.ufunc | None]] = []
    for feature in features:
        name, measure = feature.name, feature.measure
        if measure in PEAK_MEASURES and feature.context is FeatureContext.CELL:
            selected.append(
                (feature, ScoreMapSpec(name, None, border, hyperparameters.min_log_response), None)
            )
        elif measure in (FeatureMeasure.DARK_CONTRAST, FeatureMeasure.BRIGHT_CONTRAST):
            selected.append((feature, ScoreMapSpec(name, None, border, min_contrast), None))
            if feature.context in (FeatureContext.NEAR, FeatureContext.COLUMN):
                selected.append((feature, ScoreMapSpec(f"{name}_with_border", None, 0, min_contrast), None))
        elif measure in (FeatureMeasure.ENERGY_ALONG, FeatureMeasure.ENERGY_ACROSS):
            selected.append((feature, ScoreMapSpec(name, None, border, score_offset=4.5), None))
            selected.append(
                (feature, ScoreMapSpec(f"{name}_low", None, border, score_offset=4.5), np.negative)
            )
        elif measure in (FeatureMeasure.SEAM_ACROSS, FeatureMeasure.SEAM_ALONG):
            # A directional texture makes a seam across it stand out.
            offset = 0.5 if measure is FeatureMeasure.SEAM_ACROSS else None
            spec = ScoreMapSpec(
                name, DefectKind.SEAM, border + 1, anisotropic_score_offset=offset, min_scale=0.04
            )
            selected.append((feature, spec, None))
        elif measure in CHROMA_MEASURES:
            selected.append((feature, ScoreMapSpec(name, None, border, min_contrast), np.abs))
    return selected

"""The grade classifier: a stacked ensemble on a part's colour and texture features."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import ClassVar

import numpy as np

from linesvc.config.rules import Rules
from linesvc.models.dinov2.backbone import Backbone
from linesvc.preprocessing.part_colour import compute_lab_samples
from linesvc.preprocessing.part_image import PartImage
from linesvc.reasons import Reason, ReasonCode
from linesvc.results import InspectionResult
from linesvc.vision.texture import texture_features

COLOUR_QUANTILES = np.array([0.005, 0.03, 0.1, 0.3, 0.5, 0.7, 0.9, 0.97, 0.995])
LAB_UNITS_PER_NEPER = 30  # approximate, on a light surface; puts colour on the scale of the texture features
COLOUR_GROUP_INDEX = 0


@dataclass(frozen=True)
class FeatureExtractor:
    """Extracts a part's feature groups: colour first, then texture at each scale."""

    type_key: ClassVar[str] = "grade_features"
    schema_version: ClassVar[int] = 1

    octave_count: int
    downsample_factor: int

    def extract_features(self, part: PartImage) -> list[np.ndarray]:
        return [self.extract_colour(part), *self.extract_texture(part.grey)]

    def extract_colour(self, part: PartImage) -> np.ndarray:
        """Return quantiles of L, a and b, and the mean a and b of the darkest and lightest pixels (veins)."""
        lab = part.get_cached(compute_lab_samples)
        quantiles = np.sort(lab)[:, (COLOUR_QUANTILES * lab.shape[1]).astype(int)]
        vein_masks = lab[0] <= quantiles[0, 1], lab[0] >= quantiles[0, -2]
        vein_chromas = [lab[1:] @ mask / mask.sum() for mask in vein_masks]
        return np.concatenate([quantiles.ravel(), *vein_chromas]) / LAB_UNITS_PER_NEPER

    def extract_texture(self, grey: np.ndarray) -> list[np.ndarray]:
        return texture_features(grey, self.octave_count, self.downsample_factor)


@dataclass(frozen=True)
class FeatureScaler:
    """Scales features so that each group's squared distance between two training samples averages 1."""

    type_key: ClassVar[str] = "grade_scaler"
    schema_version: ClassVar[int] = 1

    offset: np.ndarray
    scale: np.ndarray
    feature_weights: np.ndarray
    group_bounds: tuple[int, ...]  # the start index of each group, then the feature count
    nuisance_directions: np.ndarray  # directions x features; variation caused by the camera, which is damped

    def transform(self, features: np.ndarray) -> np.ndarray:
        """Return the scaled `features`. The arcsinh compresses outliers, so that no feature dominates."""
        compressed = 2 * np.arcsinh((features - self.offset) / (2 * self.scale))
        point = (compressed * self.feature_weights).astype(np.float32)
        return point - point @ self.nuisance_directions.T @ self.nuisance_directions

    @cached_property
    def group_slices(self) -> list[slice]:
        return [slice(*bounds) for bounds in pairwise(self.group_bounds)]


@dataclass(frozen=True)
class LinearDiscriminant:
    """Fisher's linear discriminant, on the first `len(weights)` features."""

    type_key: ClassVar[str] = "grade_discriminant"
    schema_version: ClassVar[int] = 1

    weights: np.ndarray  # features x grades
    intercepts: np.ndarray

    def compute_logits(self, points: np.ndarray) -> np.ndarray:
        """Return compressed log odds, because stone features are heavier-tailed than a Gaussian."""
        log_odds = points[..., : len(self.weights)] @ self.weights + self.intercepts
        return -np.log1p((log_odds.max(axis=-1, keepdims=True) - log_odds) / 2) / 2


@dataclass(frozen=True)
class GradeEnsemble:
    """The base estimators on one extractor's features: a Gaussian process and two linear discriminants."""

    type_key: ClassVar[str] = "grade_ensemble"
    schema_version: ClassVar[int] = 1

    feature_extractor: FeatureExtractor | Backbone
    scaler: FeatureScaler
    training_points: np.ndarray  # samples x scaled features
    inverse_length_scales: np.ndarray  # per feature group; multiplies the squared distance in the kernel
    dual_coefficients: np.ndarray  # samples x grades
    discriminants: tuple[LinearDiscriminant, ...]
    ood_thresholds: np.ndarray  # per feature group; the maximum squared distance to the nearest sample

    def score_features(self, feature_groups: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Return the logits, estimators x grades, and each group's squared distance to the nearest sample."""
        point = self.scaler.transform(np.concatenate(feature_groups))
        products = [
            self.training_points[:, group] @ point[group] - point[group] @ point[group] / 2
            for group in self.scaler.group_slices
        ]
        squared_distances = self._squared_norms - 2 * np.array(products)
        kernel = 1 + np.exp(-self.inverse_length_scales @ squared_distances)
        discriminant_logits = [discriminant.compute_logits(point) for discriminant in self.discriminants]
        return np.array([kernel @ self.dual_coefficients, *discriminant_logits]), squared_distances.min(
            axis=1
        )

    @cached_property
    def _squared_norms(self) -> np.ndarray:
        groups = (self.training_points[:, group] for group in self.scaler.group_slices)
        return np.array([np.square(points).sum(axis=1, dtype=float) for points in groups])


@dataclass(frozen=True)
class GradeClassifier:
    type_key: ClassVar[str] = "grade_classifier"
    schema_version: ClassVar[int] = 1

    grades: tuple[str, ...]
    ensembles: tuple[GradeEnsemble, ...]  # on colour and texture, then on the backbone's features if any
    stacking_weights: np.ndarray  # per base estimator; combines their logits into calibrated ones
    intercepts: np.ndarray

    def update_result(self, part: PartImage, rules: Rules, result: InspectionResult) -> None:
        """Set the grade fields of `result`, and its reason if the part passes with an uncertain grade."""
        base_logits, distances = zip(
            *(
                ensemble.score_features(ensemble.feature_extractor.extract_features(part))
                for ensemble in self.ensembles
            ),
            strict=True,
        )
        logits = self.stacking_weights @ np.vstack(base_logits) + self.intercepts
        odds, grade_index = np.exp(logits - logits.max()), int(logits.argmax())
        result.probabilities = dict(zip(self.grades, (odds / odds.sum()).tolist(), strict=True))
        result.grade = self.grades[grade_index]

        reason = self._check_distribution(np.concatenate(distances)) or _check_confidence(
            result.grade, result.probabilities[result.grade], rules.grade.confidence
        )
        result.unsure = reason is not None
        result.grade_number = 0 if result.unsure else grade_index + 1
        if reason is not None and result.verdict == "pass":
            result.set_reason(reason)

    def _check_distribution(self, squared_distances: np.ndarray) -> Reason | None:
        """Return a reason for the first feature group that is out of distribution, if there is one."""
        thresholds = np.concatenate([ensemble.ood_thresholds for ensemble in self.ensembles])
        is_outlier = squared_distances > thresholds
        if not is_outlier.any():
            return None
        index = is_outlier.argmax()
        return Reason(
            ReasonCode.GRADE_OUT_OF_DISTRIBUTION,
            f"unsure of the grade: {'colour' if index == COLOUR_GROUP_INDEX else 'texture'} is out of "
            f"distribution, squared distance {squared_distances[index]:.2f}, maximum {thresholds[index]:.2f}",
        )


def _check_confidence(grade: str, probability: float, min_probability: float) -> Reason | None:
    if probability < min_probability:
        return Reason(
            ReasonCode.LOW_GRADE_CONFIDENCE,
            f"unsure of the grade: {grade} has probability {probability:.3f}, minimum {min_probability:g}",
        )
    return None

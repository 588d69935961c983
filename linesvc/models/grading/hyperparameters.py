"""The hyperparameters of the grade classifier."""

from dataclasses import dataclass
from typing import ClassVar


@dataclass(frozen=True)
class GraderHyperparameters:
    type_key: ClassVar[str] = "grader_hyperparameters"
    schema_version: ClassVar[int] = 1

    # Training set and features
    max_sample_count: int = 2000  # over all grades; training time is cubic in it
    max_face_area_px: int = 3_000_000  # larger faces are downsampled
    min_octave_side_px: int = 40  # short side of the coarsest pyramid level

    # Scaler
    min_feature_scale: float = 0.01  # nepers; a feature with a lower standard deviation is noise
    augmented_sample_count: int = 24  # samples from which the nuisance directions are estimated
    nuisance_direction_count: int = 24
    nuisance_damping: float = 250.0

    # Gaussian process
    prior_inverse_length_scale: float = 0.15  # sum over the feature groups
    prior_noise_variance: float = 0.02
    max_tuning_sample_count: int = 400  # samples on which the marginal likelihood is maximised

    # Linear discriminants. Shrinkage is the fraction of the total variance added to each feature's.
    fold_count: int = 16
    colour_shrinkage: float = 0.001
    shrinkage: float = 0.25  # divided by the sample count, up to 100

    # Out-of-distribution threshold: a multiple of a quantile of the squared nearest-neighbour distances
    ood_factor: float = 3.0
    ood_quantile: float = 0.98

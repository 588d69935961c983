"""Training of one MLP on the parts of all folds but one."""

import numpy as np
from sklearn.neural_network import MLPClassifier

from linesvc.models.patch_mlp.mlp import Mlp
from linesvc.models.patch_mlp.sampling import PatchSamples
from linesvc.models.patch_mlp.scorer import PatchMlpHyperparameters
from linesvc.models.trainer import TrainingPart

CHECKPOINT_FRACTIONS = (0.35, 0.7, 0.8, 0.9)  # of a round
MIN_SAMPLES_PER_ROUND = 40_000
PatchDataset = list[tuple[TrainingPart, PatchSamples]]


class FoldTrainer:
    def __init__(
        self,
        fold: int,
        feature_mean: np.ndarray,
        feature_std: np.ndarray,
        noise_std: float,
        hyperparameters: PatchMlpHyperparameters,
    ) -> None:
        self._fold, self._mean, self._std, self._noise_std = fold, feature_mean, feature_std, noise_std
        self._epoch_count = hyperparameters.epochs_per_round
        self._rng = np.random.default_rng(fold)
        self._classifier = MLPClassifier(
            hyperparameters.hidden_layer_sizes,
            alpha=hyperparameters.l2_penalty,
            batch_size=512,
            learning_rate_init=hyperparameters.learning_rate,
            shuffle=False,
            random_state=fold,
        )

    def fit_round(self, dataset: PatchDataset) -> "FoldTrainer":
        """Continue training, and update `mlp`. Returns self, since a cluster trains a copy."""
        good = self._exclude_own_fold([(part, samples.good) for part, samples in dataset])
        defective = self._exclude_own_fold([(part, samples.defective) for part, samples in dataset])
        features = np.concatenate(good + defective)
        features -= self._mean
        features /= self._std
        labels = np.arange(len(features)) >= sum(map(len, good))
        noise = np.float32(self._noise_std) * self._rng.standard_normal((4096, features.shape[1]), np.float32)
        order = np.concatenate([self._rng.permutation(len(features)) for _ in range(self._epoch_count)])
        count = max(len(order), MIN_SAMPLES_PER_ROUND)
        checkpoints = []
        for indices in np.split(
            np.resize(order, count), (count * np.array(CHECKPOINT_FRACTIONS)).astype(int)
        ):
            inputs = features[indices] + noise[self._rng.integers(len(noise), size=len(indices))]
            self._classifier.partial_fit(inputs, labels[indices], classes=[False, True])
            checkpoints.append(
                [array.copy() for array in self._classifier.coefs_ + self._classifier.intercepts_]
            )
        # Weight averaging: the mean of the late checkpoints varies less than the last one.
        self.mlp = self._export_mlp(
            [np.mean(arrays, axis=0) for arrays in zip(*checkpoints[1:], strict=True)]
        )
        return self

    def _exclude_own_fold(self, samples: list[tuple[TrainingPart, np.ndarray]]) -> list[np.ndarray]:
        """Fall back on the own fold if no other has samples."""
        others = [features for part, features in samples if part.fold != self._fold and len(features)]
        return others or [features for _, features in samples]

    def _export_mlp(self, parameters: list[np.ndarray]) -> Mlp:
        """Fold the feature standardisation into the first layer."""
        layer_count = len(parameters) // 2
        weights, biases = [array.T.copy() for array in parameters[:layer_count]], parameters[layer_count:]
        weights[0] /= self._std
        biases[0] -= weights[0] @ self._mean
        return Mlp(weights, biases)

"""Fits the baselines' classifiers."""

from functools import partial
from itertools import combinations

import numpy as np
from scipy.ndimage import uniform_filter
from scipy.spatial.distance import pdist, squareform
from sklearn import config_context
from sklearn.metrics import recall_score
from sklearn.model_selection import StratifiedKFold
from sklearn.svm import SVC

from linesvc.models.baselines.classifiers import NearestNeighbourClassifier, SvmClassifier
from linesvc.models.baselines.features import TILE_METHODS
from linesvc.parallel import Progress, parallel_map

MAX_FOLD_COUNT = 10
C_GRID = 4.0 ** np.arange(-1, 6)
GAMMA_GRID = 4.0 ** np.arange(-3, 3)  # for squared distances normalised to a mean of 1


def fit_classifier(
    method: str, vectors: np.ndarray, classes: np.ndarray, progress: Progress
) -> NearestNeighbourClassifier | SvmClassifier:
    if method in TILE_METHODS:
        return NearestNeighbourClassifier(vectors, classes)
    return fit_svm(vectors, classes, progress)


def fit_svm(vectors: np.ndarray, classes: np.ndarray, progress: Progress) -> SvmClassifier:
    """Scale each feature by its range, select gamma and C by grid search, and fit one SVM per class pair."""
    ranges = np.ptp(vectors, axis=0)
    scale = np.divide(1, ranges, out=np.zeros_like(ranges), where=ranges > 0)
    squared_distances = pdist(vectors * scale, "sqeuclidean")
    mean_squared_distance = squared_distances.mean() or 1.0
    squared_distances = squareform(squared_distances / mean_squared_distance)
    gamma, c = _search_grid(squared_distances, classes, progress)

    kernel = np.exp(-gamma * squared_distances)
    class_pairs = np.array(list(combinations(range(classes.max() + 1), 2)))
    weights, biases = np.zeros((len(class_pairs), len(vectors))), np.zeros(len(class_pairs))
    for pair_index, pair in enumerate(class_pairs):
        (indices,) = np.isin(classes, pair).nonzero()
        svc = SVC(C=c, kernel="precomputed").fit(kernel[np.ix_(indices, indices)], classes[indices])
        weights[pair_index, indices[svc.support_]], biases[pair_index] = svc.dual_coef_[0], svc.intercept_[0]
    is_support, scale = weights.any(axis=0), scale * np.sqrt(gamma / mean_squared_distance)
    return SvmClassifier(scale, vectors[is_support] * scale, class_pairs, weights[:, is_support], biases)


def _search_grid(
    squared_distances: np.ndarray, classes: np.ndarray, progress: Progress
) -> tuple[float, float]:
    """Return the gamma and C with the highest cross-validated balanced accuracy."""
    evaluate_gamma = partial(_cross_validate_gamma, squared_distances, classes)
    accuracies = np.array(list(parallel_map(evaluate_gamma, GAMMA_GRID, "Tuning the SVM", progress)))
    # The mean over the neighbouring grid points breaks ties, because it is less sensitive to noise.
    best_index = np.lexsort((uniform_filter(accuracies, 3).ravel(), accuracies.ravel()))[-1]
    return GAMMA_GRID[best_index // len(C_GRID)], C_GRID[best_index % len(C_GRID)]


def _cross_validate_gamma(squared_distances: np.ndarray, classes: np.ndarray, gamma: float) -> np.ndarray:
    """Return the balanced accuracy for each value of C_GRID."""
    class_sizes, kernel = np.bincount(classes), np.exp(-gamma * squared_distances)
    predictions = np.empty((len(C_GRID), len(classes)), classes.dtype)
    with config_context(assume_finite=True, skip_parameter_validation=True):
        # Not `cross_val_predict`, which would slice the kernel again for each C.
        for training, test in StratifiedKFold(min(MAX_FOLD_COUNT, class_sizes.min())).split(kernel, classes):
            training_kernel, test_kernel = kernel[np.ix_(training, training)], kernel[np.ix_(test, training)]
            for index, c in enumerate(C_GRID):
                svc = SVC(C=c, kernel="precomputed").fit(training_kernel, classes[training])
                predictions[index, test] = svc.predict(test_kernel)
        recalls = np.array([recall_score(classes, predicted, average=None) for predicted in predictions])
    return recalls.sum(axis=1).round(9) / len(class_sizes)  # rounded, so that equal accuracies tie exactly

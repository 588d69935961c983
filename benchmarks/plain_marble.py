"""The marble paper's features in OpenCV and NumPy: the reference implementation for benchmarks and tests."""

import cv2
import numpy as np

from linesvc.vision.schmid import create_schmid_filters

SCHMID_FILTERS = create_schmid_filters().astype(np.float32)


def compute_saliency_mask(image: np.ndarray) -> np.ndarray:
    lab = cv2.cvtColor(image * np.float32(1 / np.iinfo(image.dtype).max), cv2.COLOR_BGR2Lab)
    saliency = cv2.transform(cv2.absdiff(lab, cv2.mean(lab)), np.ones((1, 3)))
    return saliency > 2 * saliency.mean()


def compute_otsu_mask(grey: np.ndarray) -> np.ndarray:
    is_light = cv2.threshold(grey, 0, 1, cv2.THRESH_OTSU)[1].astype(bool)
    return is_light if 2 * np.count_nonzero(is_light) < is_light.size else ~is_light


def compute_local_otsu_mask(grey: np.ndarray) -> np.ndarray:
    foreground = np.empty(grey.shape, bool)
    for top in range(0, grey.shape[0], 25):
        for left in range(0, grey.shape[1], 25):
            patch = np.s_[top : top + 25, left : left + 25]
            foreground[patch] = compute_otsu_mask(grey[patch])
    return foreground


def compute_schmid_features(grey: np.ndarray, foreground: np.ndarray | None = None) -> np.ndarray:
    levels = grey * np.float32(255 / np.iinfo(grey.dtype).max)
    mask = None if foreground is None else foreground.view(np.uint8)
    sums = [cv2.norm(cv2.filter2D(levels, -1, kernel), cv2.NORM_L1, mask) for kernel in SCHMID_FILTERS]
    return np.array(sums) / grey.size


def compute_colour_histograms(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    level_range = [0, np.iinfo(image.dtype).max + 1]
    counts = [
        cv2.calcHist([image], [channel], mask.view(np.uint8), [64], level_range) for channel in range(3)
    ]
    return np.ravel(counts) / max(np.count_nonzero(mask), 1)


def compute_shape_features(foreground: np.ndarray) -> np.ndarray:
    label_count, labels, stats, centroids = cv2.connectedComponentsWithStats(foreground.view(np.uint8))
    x, y = cv2.findNonZero(foreground.view(np.uint8)).reshape(-1, 2).T
    pixel_labels = labels[y, x]
    dx, dy = x - centroids[pixel_labels, 0], y - centroids[pixel_labels, 1]
    width, height, area = stats[1:, 2:].T.astype(float)
    xx, xy, yy = (
        np.bincount(pixel_labels, moment, label_count)[1:] / area for moment in (dx * dx, dx * dy, dy * dy)
    )
    eigenvalues = np.linalg.eigvalsh(np.c_[xx, xy, xy, yy].reshape(-1, 2, 2)).T
    minor_axis, major_axis = 4 * np.sqrt(eigenvalues + 1 / 12)
    eccentricity = np.sqrt(1 - (minor_axis / major_axis) ** 2)
    elongatedness = (major_axis * (2 - area / (width * height))) ** 2 / area
    properties = np.c_[area, eccentricity, elongatedness][np.argsort(-major_axis * minor_axis)[:10]]
    return np.r_[properties.mean(axis=0), properties.var(axis=0)]


def apply_opening(mask: np.ndarray) -> np.ndarray:
    return cv2.dilate(cv2.erode(mask.view(np.uint8), None), None).view(bool)


def extract_features(image: np.ndarray) -> np.ndarray:
    """Return the features of the paper's configuration 2, on the combined foreground mask."""
    grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    foreground = apply_opening(compute_saliency_mask(image)) | apply_opening(compute_local_otsu_mask(grey))
    return np.r_[
        compute_colour_histograms(image, foreground),
        compute_colour_histograms(image, ~foreground),
        compute_schmid_features(grey, foreground),
        compute_shape_features(foreground),
    ]

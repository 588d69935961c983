"""Cross-validation folds that are stratified by class and never split a group."""

import warnings

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold


def assign_folds(classes: np.ndarray, groups: np.ndarray, fold_count: int, seed: int = 0) -> np.ndarray:
    """Return each sample's fold, numbered from 0 without gaps. Few groups give fewer than `fold_count`."""
    fold_count = min(fold_count, len(np.unique(groups)))
    folds = np.zeros(len(groups), int)
    if fold_count < 2:
        return folds
    if np.bincount(classes).max() < fold_count:  # too few samples to stratify
        classes = np.zeros_like(classes)
    splitter = StratifiedGroupKFold(fold_count, shuffle=True, random_state=seed)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class", UserWarning)
        for fold, (_, test_indices) in enumerate(splitter.split(classes, classes, groups)):
            folds[test_indices] = fold
    return np.unique(folds, return_inverse=True)[1]

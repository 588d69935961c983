"""Near-duplicates among labelled parts, which must be held out together to prevent leakage."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from linesvc.vision.fingerprint import SAME_FACE_SIMILARITY, compute_similarity

MIN_GROUPS_PER_CLASS = 3
BLOCK_SIZE = 128  # fingerprints


def cluster_fingerprints(
    fingerprints: np.ndarray, min_similarity: float = SAME_FACE_SIMILARITY, any_rotation: bool = True
) -> np.ndarray:
    """Return a cluster id for each fingerprint, by single linkage, in linear memory.

    Every pair is compared, but in blocks, whose links are merged into the clusters at once.
    """
    count = len(fingerprints)
    clusters = np.arange(count)
    for start in range(0, count, BLOCK_SIZE):
        block = fingerprints[start : start + BLOCK_SIZE]
        similarity = compute_similarity(block, fingerprints[start:])[: 4 if any_rotation else 1].max(axis=0)
        rows, columns = np.nonzero(similarity > min_similarity)
        links = coo_array(
            (np.ones(len(rows), bool), (clusters[rows + start], clusters[columns + start])), (count, count)
        )
        clusters = connected_components(links, directed=False)[1][clusters]
    return clusters


def group_near_duplicates(fingerprints: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return a group id for each part, shared by those that show one surface.

    A class with only one or two faces cannot hold one out, so each of its parts is a group.
    """
    groups = cluster_fingerprints(fingerprints)
    for label in np.unique(classes):
        (members,) = (classes == label).nonzero()
        if len(set(groups[members])) < MIN_GROUPS_PER_CLASS:
            groups[members] = len(groups) + members
    return np.unique(groups, return_inverse=True)[1]

"""Fusion of normalised scores into one."""

import numpy as np

FUSION_TEMPERATURE = 2.0  # scores within about this distance of each other add up


def fuse_scores(scores: np.ndarray, fusion_groups: list[str]) -> np.ndarray:
    """Reduce the last axis: the maximum within each group, and a soft maximum between groups.

    Any score can reject a part alone, and independent groups add up where they agree.
    """
    fused, *others = compute_group_maxima(scores, fusion_groups).values()
    for other in others:
        fused = FUSION_TEMPERATURE * np.logaddexp(fused / FUSION_TEMPERATURE, other / FUSION_TEMPERATURE)
    return fused


def compute_group_maxima(scores: np.ndarray, fusion_groups: list[str]) -> dict[str, np.ndarray]:
    groups = np.array(fusion_groups)
    return {group: scores[..., groups == group].max(axis=-1) for group in dict.fromkeys(fusion_groups)}

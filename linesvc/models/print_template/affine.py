"""Affine transforms of (x, y) points, as 3 x 3 matrices."""

import numpy as np


def create_scaling(scale: float, origin: np.ndarray | float = 0.0) -> np.ndarray:
    """Return the transform from the indices of samples, `scale` apart from `origin`, to their positions."""
    x, y = origin if isinstance(origin, np.ndarray) else (origin, origin)
    return np.array([[scale, 0, x], [0, scale, y], [0, 0, 1.0]])


def create_rotation(degrees: float, source_centre: np.ndarray, target_centre: np.ndarray) -> np.ndarray:
    """Return the rotation, clockwise on screen, that maps `source_centre` to `target_centre`."""
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    transform = np.array([[cosine, -sine, 0], [sine, cosine, 0], [0, 0, 1]])
    transform[:2, 2] = target_centre - transform[:2, :2] @ source_centre
    return transform


def transform_points(transform: np.ndarray, points: np.ndarray) -> np.ndarray:
    return (points.reshape(-1, 2) @ transform[:2, :2].T + transform[:2, 2]).reshape(points.shape)


def fit_transform(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return the least-squares transform between two arrays of points."""
    design = np.ones((source.size // 2, 3))
    design[:, :2] = source.reshape(-1, 2)
    transform = np.eye(3)
    transform[:2] = np.linalg.solve(design.T @ design, design.T @ target.reshape(-1, 2)).T
    return transform


def get_centre(shape: tuple[int, ...]) -> np.ndarray:
    return (np.array([shape[1], shape[0]]) - 1) / 2

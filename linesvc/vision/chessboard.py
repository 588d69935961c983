"""Detection of a chessboard's inner corners. The board may extend beyond the frame."""

from collections import deque

import cv2
import numpy as np
from scipy.spatial import KDTree

MAX_DETECTION_SIDE_PX = 1600
MIN_RESPONSE_RATIO = 0.15  # of the tenth strongest saddle point
RING_RADIUS_PX = 4
MAX_PREDICTION_ERROR = 0.25  # of the pitch
MAX_SEED_COUNT = 20


def find_chessboard_corners(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the corners in pixels, and their (column, row) on the board. Both are empty without a board."""
    grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) if image.ndim == 3 else image
    grey = cv2.convertScaleAbs(grey, alpha=255 / max(1, int(grey.max())))
    factor = min(1, MAX_DETECTION_SIDE_PX / max(grey.shape))
    small = cv2.resize(grey, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)
    points = (_find_saddle_points(small) + 0.5) / factor - 0.5
    if len(points) < 9 or not (lattice := _find_lattice(points)):
        return np.empty((0, 2)), np.empty((0, 2))
    corners, indices = points[list(lattice.values())], np.array(list(lattice), float)
    pitch = np.median(KDTree(corners).query(corners, 2)[0][:, 1])
    radius = int(np.clip(0.35 * pitch, 2, 30))
    is_inside = ((corners > radius + 2) & (corners < np.subtract(grey.shape[::-1], radius + 3))).all(axis=1)
    # Smoothing removes the pull of sharp edges toward the pixel grid.
    smooth = cv2.GaussianBlur(grey, (0, 0), min(1.5, radius / 4))
    criteria = cv2.TERM_CRITERIA_EPS | cv2.TERM_CRITERIA_MAX_ITER, 50, 0.001
    refined = cv2.cornerSubPix(smooth, corners.astype(np.float32), (radius, radius), (-1, -1), criteria)
    return refined.reshape(-1, 2)[is_inside].astype(float), indices[is_inside]


def _find_saddle_points(grey: np.ndarray) -> np.ndarray:
    """Return the (x, y) at which four squares meet."""
    smooth = cv2.GaussianBlur(grey.astype(np.float32), (0, 0), 2)
    xx, xy, yy = (cv2.Sobel(smooth, cv2.CV_32F, order, 2 - order) for order in (2, 1, 0))
    response = (xy * xy - xx * yy) / np.square(smooth + 20)  # the same in a dark corner of the frame
    is_peak = (response == cv2.dilate(response, np.ones((7, 7)))) & (response > 1e-5)
    x, y = cv2.connectedComponentsWithStats(is_peak.view(np.uint8))[3][1:].astype(int).T  # one per plateau
    strengths = response[y, x]
    is_strong = strengths >= MIN_RESPONSE_RATIO * np.sort(strengths)[-10:].min(initial=np.inf)
    x, y = x[is_strong], y[is_strong]
    # Opposite sides of a corner are equal, which those of a corner of the board's margin are not.
    ring = np.rint(RING_RADIUS_PX * np.exp(2j * np.pi * np.arange(16) / 16))
    levels = np.pad(smooth, RING_RADIUS_PX, "edge")[
        y[:, None] + ring.imag.astype(int) + RING_RADIUS_PX,
        x[:, None] + ring.real.astype(int) + RING_RADIUS_PX,
    ]
    opposite, adjacent = (np.abs(levels - np.roll(levels, shift, axis=1)).sum(axis=1) for shift in (8, 4))
    return np.stack([x, y], axis=1)[opposite < 0.6 * adjacent].astype(float)


def _find_lattice(points: np.ndarray) -> dict[tuple[int, int], int]:
    """Map (column, row) to an index of `points`, from the most central point that has four neighbours."""
    tree = KDTree(points)
    for seed in np.linalg.norm(points - np.median(points, axis=0), axis=1).argsort()[:MAX_SEED_COUNT]:
        vectors = (points[tree.query(points[seed], 9)[1][1:]] - points[seed]) @ [1, 1j]
        crossing = vectors[np.abs(np.sin(np.angle(vectors / vectors[0]))) > 0.7]
        if not len(crossing):
            continue
        across, down = sorted((vectors[0], crossing[0]), key=lambda vector: abs(vector.imag) / abs(vector))
        basis = np.array([(across.real, across.imag), (down.real, down.imag)])
        basis *= np.sign(basis.diagonal())[:, None]
        lattice = _grow_lattice(tree, int(seed), basis)
        if {(1, 0), (-1, 0), (0, 1), (0, -1)} <= lattice.keys():
            return lattice
    return {}


def _grow_lattice(tree: KDTree, seed: int, seed_basis: np.ndarray) -> dict[tuple[int, int], int]:
    """Each corner predicts its neighbours with the steps that led to it, so distortion does not add up."""
    lattice, visited, queue = {(0, 0): seed}, {seed}, deque([((0, 0), seed_basis)])
    while queue:
        (column, row), basis = queue.popleft()
        point = tree.data[lattice[column, row]]
        for axis, sign in ((0, 1), (0, -1), (1, 1), (1, -1)):
            neighbour = column + sign * (1 - axis), row + sign * axis
            error, index = tree.query(point + sign * basis[axis])
            is_new = neighbour not in lattice and index not in visited
            if is_new and error < MAX_PREDICTION_ERROR * np.linalg.norm(basis, axis=1).min():
                lattice[neighbour], next_basis = int(index), basis.copy()
                next_basis[axis] = sign * (tree.data[index] - point)
                visited.add(int(index))
                queue.append((neighbour, next_basis))
    return lattice

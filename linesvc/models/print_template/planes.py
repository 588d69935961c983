"""Log-intensity planes: their computation from a frame, and their resampling through a mesh."""

from functools import cache, lru_cache

import cv2
import numpy as np
from numba import njit

from linesvc.preprocessing.part_image import PartImage
from linesvc.vision.contour_fit import get_full_scale

LUMA_STEP = 2  # pixels between samples. They are blurred by 1 px first, as the filter for a speck would do.
CHROMA_STEP = 4
MESH_STEP = 32  # pixels between the nodes of a mesh
LOG_OFFSET = 0.01  # fraction of full scale added before the logarithm, to bound the noise in black
LOG_SCALE = 4096  # int16 units per neper
BLUR_RADIUS = 2

Planes = list[np.ndarray]  # luma, and in colour log(blue / green) and log(red / green)


def compute_log_frames(part: PartImage) -> Planes:
    """Return the frame's blurred int16 planes. Those of chroma have half its resolution."""
    if part.image.ndim == 2:
        return [_compute_log_image(part.image)]
    rows, columns = (side // 2 for side in part.image.shape[:2])
    half = cv2.resize(part.image[: 2 * rows, : 2 * columns], (columns, rows), interpolation=cv2.INTER_AREA)
    blue, green, red = map(_compute_log_image, cv2.split(half))
    luma = _compute_log_image(cv2.cvtColor(part.image, cv2.COLOR_BGR2GRAY))
    return [luma, cv2.subtract(blue, green, blue), cv2.subtract(red, green, red)]


def sample_planes(log_frames: Planes, frame_mesh: np.ndarray) -> Planes:
    """Return float32 planes in print coordinates. `frame_mesh` holds the frame position of each node."""
    luma, *chroma = log_frames
    half_mesh = (frame_mesh - np.float32(0.5)) / 2
    return [
        _sample_mesh(luma, frame_mesh, MESH_STEP // LUMA_STEP),
        *(_sample_mesh(plane, half_mesh, MESH_STEP // CHROMA_STEP) for plane in chroma),
    ]


def encode_planes(planes: Planes) -> Planes:
    return [np.round(LOG_SCALE * plane).astype(np.int16) for plane in planes]


def decode_planes(planes: Planes) -> Planes:
    return [plane * np.float32(1 / LOG_SCALE) for plane in planes]


def render_planes(planes: Planes) -> np.ndarray:
    """Return a grey or BGR uint8 image with the resolution of luma."""
    image, *chroma = planes
    if chroma:
        blue, red = map(cv2.pyrUp, chroma)
        green = image - np.log(0.114 * np.exp(blue) + 0.587 + 0.299 * np.exp(red))
        image = cv2.merge([green + blue, green, green + red])
    return np.clip(255 * (np.exp(image) - LOG_OFFSET) + 0.5, 0, 255).astype(np.uint8)


def build_pyramid(plane: np.ndarray, level_count: int) -> list[np.ndarray]:
    levels = [plane]
    while len(levels) < level_count:
        levels.append(cv2.pyrDown(levels[-1]))
    return levels


def reduce_mask(mask: np.ndarray) -> np.ndarray:
    """Convert a uint8 mask of valid luma samples to one of chroma samples, whose blur reaches further."""
    return np.ascontiguousarray(cv2.erode(mask, np.ones((3, 3), np.uint8))[::2, ::2])


def fill_gaps(plane: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return `plane` with a smooth continuation where the uint8 `mask` is 0."""
    if mask.all() or not mask.any():
        return plane
    weights = (mask > 0).astype(np.float32)
    coarse_weights = cv2.pyrDown(weights)
    coarse = cv2.pyrDown(plane * weights) / np.maximum(coarse_weights, np.float32(1e-6))
    coarse = fill_gaps(coarse, (coarse_weights > 1e-3).view(np.uint8))
    return np.where(mask, plane, cv2.pyrUp(coarse, dstsize=plane.shape[::-1]))


@cache
def create_lattice(count: int) -> np.ndarray:
    """Return `count` evenly spread points in the unit square. No periodic decor aliases the golden ratio."""
    indices = np.arange(count)
    return np.c_[indices / count, indices * (5**0.5 - 1) / 2 % 1]


@lru_cache(64)
def get_quadratic_basis(count: int) -> np.ndarray:
    """Return orthogonal polynomials up to degree 2, with unit mean square, as `count` x 3."""
    return (count**0.5 * np.linalg.qr(np.vander(np.linspace(-1, 1, count), 3))[0]).astype(np.float32)


@cache
def _get_log_table(full_scale: int) -> np.ndarray:
    return (LOG_SCALE * np.log(np.arange(full_scale + 1) / full_scale + LOG_OFFSET)).astype(np.float32)


def _compute_log_image(plane: np.ndarray) -> np.ndarray:
    source = np.ascontiguousarray(plane).view()
    source.flags.writeable = False  # as in the frame pool, so that the kernel compiles once
    output = np.empty(plane.shape, np.int16)
    _blur_through_table(source, _get_log_table(get_full_scale(plane)), output)
    return output


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _blur_through_table(image: np.ndarray, table: np.ndarray, output: np.ndarray) -> None:
    """Apply `table`, then a 5 x 5 binomial filter with replicated borders."""
    height, width = image.shape
    ring, line = np.empty((5, width), np.float32), np.empty(width + 4, np.float32)
    four, six, interior = np.float32(4), np.float32(6), line[2:]
    for y in range(-2, height + 2):
        source, newest = image[min(max(y, 0), height - 1)], ring[(y + 5) % 5]
        for x in range(width):
            newest[x] = table[source[x]]
        if y < 2:
            continue
        a, b, c, d = ring[(y + 1) % 5], ring[(y + 2) % 5], ring[(y + 3) % 5], ring[(y + 4) % 5]
        for x in range(width):
            interior[x] = a[x] + newest[x] + four * (b[x] + d[x]) + six * c[x]
        line[0] = line[1] = line[2]
        line[width + 2] = line[width + 3] = line[width + 1]
        target = output[y - 2]
        for x in range(width):
            total = line[x] + line[x + 4] + four * (line[x + 1] + line[x + 3]) + six * line[x + 2]
            target[x] = np.int32(total * np.float32(1 / 256))


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _sample_mesh(image: np.ndarray, mesh: np.ndarray, cell_size: int) -> np.ndarray:
    """Interpolate `cell_size` x `cell_size` samples bilinearly in each cell. Borders are replicated."""
    height, width = image.shape
    row_count, column_count = (mesh.shape[0] - 1) * cell_size, (mesh.shape[1] - 1) * cell_size
    output = np.empty((row_count, column_count), np.float32)
    pixels, stride, one = image.ravel(), np.uint64(width), np.uint64(1)
    max_x, max_y, zero = np.float32(width - 1.01), np.float32(height - 1.01), np.float32(0)
    # Separate loops, so that all but the one that gathers the pixels are vectorised.
    xs, ys = np.empty(column_count, np.float32), np.empty(column_count, np.float32)
    start_xs, start_ys, end_xs, end_ys = xs.copy(), xs.copy(), xs.copy(), xs.copy()
    indices, corners = np.empty(column_count, np.uint32), np.empty((4, column_count), np.int16)
    a, b, c, d = corners[0], corners[1], corners[2], corners[3]
    for row in range(row_count):
        if row % cell_size == 0:
            _interpolate_nodes(mesh[row // cell_size], cell_size, start_xs, start_ys)
            _interpolate_nodes(mesh[row // cell_size + 1], cell_size, end_xs, end_ys)
        fraction = np.float32(row % cell_size / cell_size)
        for i in range(column_count):
            x = min(max(start_xs[i] + fraction * (end_xs[i] - start_xs[i]), zero), max_x)
            y = min(max(start_ys[i] + fraction * (end_ys[i] - start_ys[i]), zero), max_y)
            xs[i], ys[i] = x - np.floor(x), y - np.floor(y)
            indices[i] = np.int32(y) * np.int32(width) + np.int32(x)
        for i in range(column_count):
            index = np.uint64(indices[i])
            a[i], b[i] = pixels[index], pixels[index + one]
            c[i], d[i] = pixels[index + stride], pixels[index + stride + one]
        target = output[row]
        for i in range(column_count):
            top = np.float32(a[i]) + xs[i] * (np.float32(b[i]) - np.float32(a[i]))
            bottom = np.float32(c[i]) + xs[i] * (np.float32(d[i]) - np.float32(c[i]))
            target[i] = (top + ys[i] * (bottom - top)) * np.float32(1 / LOG_SCALE)
    return output


@njit(fastmath=True, error_model="numpy")
def _interpolate_nodes(nodes: np.ndarray, cell_size: int, xs: np.ndarray, ys: np.ndarray) -> None:
    for cell in range(len(nodes) - 1):
        for step in range(cell_size):
            fraction, index = step / cell_size, cell * cell_size + step
            xs[index] = nodes[cell, 0] + fraction * (nodes[cell + 1, 0] - nodes[cell, 0])
            ys[index] = nodes[cell, 1] + fraction * (nodes[cell + 1, 1] - nodes[cell, 1])

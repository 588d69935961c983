from functools import partial

import cv2
import numpy as np
import pytest
from scipy import ndimage

from linesvc.models.patch_mlp.mlp import Mlp
from linesvc.vision.elementwise import CONTRAST_FLOOR, compress_difference
from linesvc.vision.hessian import PEAK_CHANNEL_COUNT, pool_hessian_responses
from linesvc.vision.patch_features import PatchFeatures
from linesvc.vision.pooling import pool_along_lines
from linesvc.vision.projection_profiles import (
    compute_banding_amplitudes,
    compute_profiles,
    compute_stripe_responses,
)
from linesvc.vision.surface import Surface
from linesvc.vision.threads import run_tasks


def pool_responses(image, block):
    return np.split(pool_hessian_responses(image, block, apply_log=False), [PEAK_CHANNEL_COUNT])


def test_dark_pixel_returns_dark_spot_response():
    image = np.zeros((8, 8), np.float32)
    image[3, 4] = -1
    peaks, energies = pool_responses(image, 8)
    assert peaks.ravel().tolist() == [2, 2, 1, 0, 1, 1]
    assert energies.ravel().tolist() == [4 / 64] * 3


@pytest.mark.parametrize("block", [1, 2, 4, 8])
@pytest.mark.parametrize("shape", [(8, 8), (24, 400), (16, 856)])
def test_hessian_responses_match_scipy_and_lapack(block, shape):
    image = np.random.default_rng(0).random(shape, np.float32)

    def apply_kernel(kernel):
        return ndimage.correlate(image, np.array(kernel, float), mode="nearest")

    xx, yy = apply_kernel([[1, -2, 1]]), apply_kernel([[1], [-2], [1]])
    xy = apply_kernel(np.outer([1, 0, -1], [1, 0, -1]))
    low, high = np.linalg.eigvalsh(np.array([[xx, xy / 4], [xy / 4, yy]]).transpose(2, 3, 0, 1)).transpose(
        2, 0, 1
    )
    edges = np.abs([apply_kernel([[-1, 0, 1]]), apply_kernel([[-1], [0], [1]])])

    def split_into_blocks(maps):
        return maps.reshape(len(maps), shape[0] // block, block, -1, block)

    peaks, energies = pool_responses(image, block)
    expected_peaks = split_into_blocks(np.maximum([high, low, -low, -high, *edges], 0)).max(axis=(2, 4))
    np.testing.assert_allclose(peaks, expected_peaks, atol=1e-5)
    np.testing.assert_allclose(energies, split_into_blocks(np.abs([xx, yy, xy])).mean(axis=(2, 4)), atol=1e-5)


def test_mismatched_output_shapes_raise_value_error():
    with pytest.raises(ValueError, match="do not fit"):
        pool_responses(np.zeros((12, 16), np.float32), 8)


def test_profile_retains_stripe_and_suppresses_spot():
    plane = np.random.default_rng(0).normal(0, 0.01, (200, 300)).astype(np.float32)
    plane[:, 120] += 0.02
    plane[50:60, 200] -= 2
    columns, rows = compute_profiles(plane)
    np.testing.assert_allclose(columns.mean, plane.mean(axis=0), atol=1e-5)
    np.testing.assert_allclose(rows.mean, plane.mean(axis=1), atol=1e-5)
    assert dict(compute_stripe_responses(columns))["thin"].argmax() == 120


def test_banding_amplitude_is_measured_in_its_period_range():
    amplitudes = dict(compute_banding_amplitudes(0.05 * np.sin(2 * np.pi * np.arange(600) / 28)))
    assert np.exp(amplitudes[48]) == pytest.approx(0.05, rel=0.1)
    assert max(amplitudes[16], amplitudes[128]) < np.log(0.005)


@pytest.mark.parametrize("quarters", range(4))
def test_surface_is_rotation_invariant_and_maps_back(quarters):
    face = cv2.blur(np.random.default_rng(1).integers(0, 256, (61, 83), np.uint8), (3, 3))
    rotated = np.ascontiguousarray(np.rot90(face, quarters))
    surface = Surface.from_face(rotated, rotated)
    assert np.array_equal(surface.luma, Surface.from_face(face, face).luma)
    x, y = surface.map_to_face(np.array([20, 31]))
    assert surface.align_layer(rotated)[31, 20] == rotated[y, x]


def test_vectorised_logarithms_match_numpy():
    rng = np.random.default_rng(0)
    a, b = rng.normal(0, 10 ** rng.uniform(-4, 1, (2, 7, 37))).astype(np.float32)
    np.testing.assert_allclose(compress_difference(a, b), np.arcsinh(50 * (a - b)), atol=1e-6, rtol=1e-6)
    expected = np.log(pool_hessian_responses(a, 1, apply_log=False) + CONTRAST_FLOOR)
    np.testing.assert_allclose(pool_hessian_responses(a, 1), expected, atol=1e-6, rtol=1e-6)


@pytest.mark.parametrize("shape", [(3, 3), (9, 41)])
def test_line_pooling_matches_scipy(shape):
    values = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    kernels = np.ones((1, 9)), np.eye(9), np.ones((9, 1)), np.eye(9)[::-1]
    padded = np.pad(values, 4, "reflect")
    expected = np.max([ndimage.correlate(padded, kernel / 9)[4:-4, 4:-4] for kernel in kernels], axis=0)
    np.testing.assert_allclose(pool_along_lines(values, (0, 45, 90, 135)), expected, atol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("cell_count", [1, 64, 5000])
def test_perceptron_matches_matrix_products(dtype, cell_count):
    rng = np.random.default_rng(0)
    weights = [rng.normal(size=shape).astype(np.float32) for shape in ((10, 71), (7, 10), (1, 7))]
    biases = [rng.normal(size=len(matrix)).astype(np.float32) for matrix in weights]
    expected = features = rng.normal(size=(71, cell_count)).astype(dtype)
    for index, (matrix, bias) in enumerate(zip(weights, biases, strict=True)):
        expected = matrix @ (np.maximum(expected, 0) if index else expected) + bias[:, None]
    np.testing.assert_allclose(Mlp(weights, biases).compute_logits(features, 2), expected[0], atol=1e-3)


@pytest.mark.parametrize("shape", [(24, 24), (333, 517)])
def test_features_do_not_depend_on_strips_threads_or_storage(monkeypatch, shape):
    face = cv2.blur(np.random.default_rng(1).integers(0, 256, (*shape, 3), np.uint8), (3, 3))

    def compute_features(thread_count=1):
        return PatchFeatures(Surface.from_face(face, face[..., 1].copy()), thread_count).matrix

    expected = compute_features()
    monkeypatch.setattr("linesvc.vision.patch_features.STRIP_PIXEL_COUNT", 1)
    monkeypatch.setattr("linesvc.vision.surface.MAX_DENSE_PIXEL_COUNT", 1)
    np.testing.assert_allclose(compute_features(), expected, atol=1e-5)
    np.testing.assert_array_equal(compute_features(3), compute_features())
    monkeypatch.setattr("linesvc.vision.patch_features.MAX_FLOAT32_PIXEL_COUNT", 1)
    np.testing.assert_allclose(compute_features(), expected, atol=0.01)


def test_nested_tasks_retain_their_order_and_raise_errors():
    def compute_squares(count):
        return run_tasks([partial(pow, index, 2) for index in range(count)], 2)

    assert run_tasks([partial(compute_squares, count) for count in (2, 3)], 2) == [[0, 1], [0, 1, 4]]
    with pytest.raises(ZeroDivisionError):
        run_tasks([partial(divmod, 1, divisor) for divisor in (1, 0, 1)], 2)

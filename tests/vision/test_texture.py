import numpy as np
import pytest
from skimage.feature import hessian_matrix_eigvals

from linesvc.models.baselines.features import FEATURE_EXTRACTORS
from linesvc.preprocessing.part_image import PartImage
from linesvc.simulation.tiles import Product
from linesvc.vision.texture import RESPONSE_EPSILON, _compute_orientation, _pool_responses, texture_features

# Response indices
DARK_LINE, DARK_SPOT, LIGHT_LINE, PARALLEL_LINE, PERPENDICULAR_LINE = 0, 1, 2, 4, 6


def split_into_cells(values, cell_size):
    return values.reshape(values.shape[0] // cell_size, cell_size, -1, cell_size).swapaxes(1, 2)


def test_dark_line_responses_depend_on_orientation():
    image = np.zeros((18, 18), np.float32)
    image[:, 8] = -1
    orientation = _compute_orientation(image, 16)
    assert orientation[0, 0] == pytest.approx([32, 0], abs=0.01)  # two columns have a horizontal gradient
    maxima, means = (values[:, 0, 0] for values in _pool_responses(image, orientation, 16))
    indices = [DARK_LINE, DARK_SPOT, LIGHT_LINE, PARALLEL_LINE, PERPENDICULAR_LINE]
    assert maxima[indices] - RESPONSE_EPSILON == pytest.approx([2, 0, 1, 2, 0], abs=1e-6)
    assert means[DARK_LINE] == pytest.approx(2 / 16, abs=RESPONSE_EPSILON)
    rotated_maxima = _pool_responses(image, -orientation, 16)[0][[PARALLEL_LINE, PERPENDICULAR_LINE], 0, 0]
    assert rotated_maxima - RESPONSE_EPSILON == pytest.approx([0, 2], abs=1e-6)


@pytest.mark.parametrize("cell_size", [4, 8, 16])
def test_pooled_responses_match_numpy_and_scikit_image(cell_size):
    image = np.random.default_rng(10).random((34, 50), np.float32)
    dy, dx = np.gradient(image)
    xy, dy, dx = (values[1:-1, 1:-1] for values in (np.gradient(dx, axis=0), dy, dx))
    yy, xx = np.diff(image, 2, axis=0)[:, 1:-1], np.diff(image, 2, axis=1)[1:-1]
    double_angles = (dx + 1j * dy) ** 2 / (dx**2 + dy**2 + RESPONSE_EPSILON**2)
    expected_orientation = split_into_cells(double_angles, cell_size).sum(axis=(2, 3))
    orientation = _compute_orientation(image, cell_size)
    assert orientation[..., 0] + 1j * orientation[..., 1] == pytest.approx(expected_orientation, abs=1e-3)

    angle = np.kron(np.angle(expected_orientation) / 2, np.ones((cell_size, cell_size)))
    cos, sin = np.cos(angle), np.sin(angle)
    normal = xx * cos**2 + 2 * xy * cos * sin + yy * sin**2
    tangential = xx * sin**2 - 2 * xy * cos * sin + yy * cos**2
    max_eigenvalue, min_eigenvalue = hessian_matrix_eigvals([yy, xy, xx])
    oblique, half_difference = (
        np.abs((yy - xx) * cos * sin + xy * (cos**2 - sin**2)),
        (tangential - normal) / 2,
    )
    misaligned = np.hypot(oblique, half_difference.clip(0)) + half_difference.clip(None, 0)
    mean = (xx + yy) / 2
    responses = max_eigenvalue, min_eigenvalue, -min_eigenvalue, -max_eigenvalue
    responses += normal, -normal, tangential, -tangential, misaligned + mean, misaligned - mean
    responses += mean, -mean, max_eigenvalue - mean, oblique
    responses += np.hypot(dx, dy), 2**0.5 * np.abs(dy * cos - dx * sin)
    expected = np.array([split_into_cells(response.clip(0), cell_size) for response in responses])
    maxima, means = _pool_responses(image, orientation, cell_size)
    assert maxima == pytest.approx(expected.max(axis=(3, 4)), abs=2e-3)
    assert means == pytest.approx(expected.mean(axis=(3, 4)), abs=2e-3)


def test_features_vary_less_with_bit_depth_and_rotation_than_with_grade():
    image_a, image_b = (Product(320, 320).generate_tile(1, grade=grade).image for grade in "AB")
    features = [
        np.concatenate(texture_features(image, 3))
        for image in (image_a, image_b, np.rot90(image_a), image_a[::-1], image_a * np.uint16(257))
    ]
    grade_distance, *transform_distances = np.abs(np.array(features[1:]) - features[0]).mean(axis=1)
    assert max(transform_distances) < grade_distance / 4


@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (2, 3, 3), (7, 5), (19, 17, 3), (64, 64, 3)])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_degenerate_images_return_finite_features_of_fixed_length(shape, dtype):
    max_level, rng = np.iinfo(dtype).max, np.random.default_rng(11)
    extractors = [
        *FEATURE_EXTRACTORS.values(),
        lambda part: np.concatenate(texture_features(part.grey, 3, shrink=2)),
    ]
    expected_lengths = [
        len(extractor(PartImage(rng.integers(max_level, size=(60, 60), dtype=dtype))))
        for extractor in extractors
    ]
    for image in (
        np.zeros(shape),
        np.full(shape, max_level // 2),
        np.full(shape, max_level),
        max_level * rng.integers(2, size=shape),
    ):
        features = [extractor(PartImage(image.astype(dtype))) for extractor in extractors]
        assert [len(vector) for vector in features] == expected_lengths
        assert np.isfinite(np.concatenate(features)).all()

import re
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import pytest

from linesvc.camera.image_quality_monitor import REFERENCE_PART_COUNT, WINDOW_PART_COUNTS, ImageQualityMonitor
from linesvc.config.camera import OpticsConfig
from linesvc.image_io import find_images, read_image
from linesvc.reasons import ReasonCode
from linesvc.simulation.tiles import Product
from tests.support import wait_until

DATASET_DIRECTORY = Path(__file__).parents[3] / "shared" / "data"
STOP_WINDOW_SIZE = WINDOW_PART_COUNTS["stop"]
TILE_COUNT = 23
PRODUCTS = {
    "veined": Product(320, 240, noise_sigma=0),
    "plain": Product(320, 240, noise_sigma=0, vein_strength=0),
    "one print on a belt": Product(320, 240, noise_sigma=0, on_belt=True, face_count=1, colour=True),
}


@cache
def generate_tiles(product_name):
    return [PRODUCTS[product_name].generate_tile(number).image for number in range(TILE_COUNT)]


def add_dust(image, attenuation=0.35):
    y, x = np.indices(image.shape[:2])
    return (image.T * (1 - attenuation * np.exp(-((x - 200) ** 2 + (y - 100) ** 2) / 60)).T).T


def blur_image(image):
    return cv2.GaussianBlur(image, (0, 0), 2.5)


DEGRADATIONS_BY_MESSAGE = {
    "sharpness": blur_image,
    "light has fallen": lambda image: image * 0.45,
    "mark at x (19[79]|20[13]), y (9[79]|10[13])": add_dust,
}


def add_frames(monitor, product_name, count, transform=lambda image: image):
    """Return (warning, fault) after each of `count` frames. Sensor noise is added after `transform`."""
    rng, states = np.random.default_rng(count), []
    for number in range(count):
        image = transform(generate_tiles(product_name)[number % TILE_COUNT].astype(np.float32))
        noise = 2 * rng.standard_normal(image.shape, np.float32)
        monitor.add_frame((image + noise).clip(0, 255).astype(np.uint8))
        states.append((monitor.warning, monitor.fault))
    return states


@pytest.fixture
def reference_path(tmp_path):
    return tmp_path / "optics" / "key.npz"


def fit_monitor(path, product_name="veined"):
    monitor = ImageQualityMonitor(OpticsConfig(), path)
    assert set(add_frames(monitor, product_name, REFERENCE_PART_COUNT + 20)) == {(None, None)}
    return monitor


def reload_monitor(path, has_fault):
    """Wait for the background write of `path`, and return a new monitor that has loaded it."""
    wait_until(
        lambda: path.exists() and bool(ImageQualityMonitor(OpticsConfig(), path).fault) == has_fault, 60
    )
    return ImageQualityMonitor(OpticsConfig(), path)


@pytest.mark.parametrize("product_name", PRODUCTS)
def test_degradation_warns_then_faults_then_clears(reference_path, product_name):
    monitor = fit_monitor(reference_path, product_name)
    for pattern, transform in DEGRADATIONS_BY_MESSAGE.items():
        frame_count = STOP_WINDOW_SIZE * (2 if transform is add_dust else 1)
        states = add_frames(monitor, product_name, frame_count, transform)
        assert any(warning and not fault for warning, fault in states), pattern
        assert re.search(f"^optics: .*{pattern}.*limit", monitor.fault.message)
        assert (monitor.warning.code, monitor.fault.code) == (
            ReasonCode.OPTICS_WARNING,
            ReasonCode.OPTICS_FAULT,
        )
        assert add_frames(monitor, product_name, STOP_WINDOW_SIZE)[1:] == [(None, None)] * (
            STOP_WINDOW_SIZE - 1
        )


@pytest.mark.parametrize("transform", [lambda image: image * 0.7, lambda image: add_dust(image, 0.15)])
def test_mild_degradation_only_warns(reference_path, transform):
    warning, fault = add_frames(fit_monitor(reference_path, "plain"), "plain", 30, transform)[-1]
    assert warning and not fault


@pytest.mark.parametrize("product_name", PRODUCTS)
def test_non_optical_changes_raise_no_warning(reference_path, product_name):
    monitor = fit_monitor(reference_path, product_name)
    states = add_frames(
        monitor, product_name, 30, lambda image: np.roll(image, (5, 7), (0, 1))
    )  # moved guide
    states += add_frames(monitor, product_name, 8, lambda image: image * 0)  # false triggers, lamp off
    states += add_frames(monitor, product_name, 30, lambda image: image * 0.9)
    assert set(states) == {(None, None)}


@pytest.mark.parametrize("shape", [(1, 1), (20, 500), (240, 320, 3)])
def test_repeated_image_raises_no_warning(tmp_path, shape):
    noise = np.random.default_rng(0).integers(0, 1 << 16, shape, np.uint16)
    for number, image in enumerate((noise, noise * 0)):
        monitor = ImageQualityMonitor(OpticsConfig(), tmp_path / f"{number}.npz")
        for _ in range(REFERENCE_PART_COUNT + 2):
            monitor.add_frame(image)
        assert monitor.warning is None


def test_fault_persists_across_restart_until_reference_is_deleted(reference_path):
    add_frames(fit_monitor(reference_path), "veined", STOP_WINDOW_SIZE, blur_image)
    monitor = reload_monitor(reference_path, has_fault=True)
    assert all(fault for _, fault in add_frames(monitor, "veined", 5, blur_image))
    reference_path.unlink()
    monitor.reset_if_reference_deleted()
    assert set(add_frames(monitor, "veined", REFERENCE_PART_COUNT + 20, blur_image)) == {(None, None)}
    assert not reload_monitor(reference_path, has_fault=False).warning


def test_corrupt_reference_is_refitted(reference_path):
    reference_path.parent.mkdir()
    reference_path.write_bytes(b"PK\x03\x04 truncated")
    assert add_frames(fit_monitor(reference_path), "veined", STOP_WINDOW_SIZE, blur_image)[-1][1]


def test_reference_file_has_version_1_keys(reference_path):
    arrays = {
        "format": 1,
        "low": np.zeros(10),
        "high": np.ones(10),
        "relief": np.zeros((120, 160), np.float32),
        "watched": np.ones((120, 160), bool),
    }
    reference_path.parent.mkdir()
    np.savez(reference_path, fault="the light has fallen by 55%", **arrays)
    monitor = ImageQualityMonitor(OpticsConfig(), reference_path)
    assert monitor.fault.message == "optics: the light has fallen by 55%"
    assert add_frames(monitor, "plain", 2)[-1] == (None, None)
    reload_monitor(reference_path, has_fault=False)
    with np.load(reference_path) as archive:
        assert set(archive) == {*arrays, "fault"}
        assert all(np.array_equal(archive[key], expected) for key, expected in arrays.items())


@pytest.mark.skipif(not DATASET_DIRECTORY.exists(), reason="the real datasets are not available")
@pytest.mark.parametrize("dataset_name", ["magnetic-tile", "marble-patches"])
def test_real_images_sorted_by_class_raise_no_warning(tmp_path, dataset_name):
    monitor = ImageQualityMonitor(OpticsConfig(), tmp_path / "key.npz")
    for path in find_images(DATASET_DIRECTORY / dataset_name / "teach"):
        monitor.add_frame(read_image(path))
        assert monitor.warning is None

"""The detection limits that training reports, and the optics guard that keeps them true."""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest

from linesvc.config.rules import Rules
from linesvc.errors import DatasetError
from linesvc.inspection.inspector import Inspector
from linesvc.parallel import ignore_progress
from linesvc.reasons import ReasonCode
from linesvc.training.dataset import read_dataset
from linesvc.training.detectability import measure_detectability
from linesvc.training.planted_defects import plant_defect


@pytest.fixture(params=["surface", "belt"])
def product_and_inspector(request, product, model_path, belt_product, belt_training_result):
    if request.param == "belt":
        return belt_product, belt_training_result.inspector
    return product, Inspector.load(model_path)


@cache
def remove_noise(product):
    return replace(product, noise_sigma=0)


def capture_frame(product, number, defect=None, blur=0.0, gain=1.0, **options):
    """Degrade the optics, and add the sensor's noise afterwards."""
    image = remove_noise(product).generate_tile(number, defect, **options).image.astype(np.float32)
    image = gain * (cv2.GaussianBlur(image, (0, 0), blur) if blur else image)
    return np.clip(np.random.default_rng(number).normal(image, product.noise_sigma).round(), 0, 255).astype(
        np.uint8
    )


def test_detection_limits_hold_on_unseen_parts(product_and_inspector):
    product, inspector = product_and_inspector
    parts = [
        inspector.localizer.localize_part(product.generate_tile(number).image) for number in range(200, 210)
    ]

    def compute_recall(limit, factor):
        size, contrast = (
            (limit.size_px, factor * limit.contrast) if limit.contrast else (factor * limit.size_px, 1)
        )
        frames = [
            plant_defect(part, limit.kind, size, contrast, 100 + index) for index, part in enumerate(parts)
        ]
        return np.mean([inspector.inspect(frame, Rules()).verdict == "reject" for frame in frames])

    limits = inspector.detection_limits
    assert {limit.kind for limit in limits} == {"spot", "line", "stain"} | (
        {"chip"} if product.on_belt else set()
    )
    assert np.mean([compute_recall(limit, 1) for limit in limits]) >= 0.8
    assert np.mean([compute_recall(limit, 0.3) for limit in limits]) <= 0.3
    assert "0.6 mm" in limits[0].describe(mm_per_pixel=0.2)


@pytest.mark.parametrize(
    "degradation", [{"blur": 0.9}, {"blur": 1.4}, {"blur": 3}, {"gain": 0.45}, {"gain": 1.5}]
)
def test_degraded_optics_never_pass_a_thin_crack(product_and_inspector, degradation):
    product, inspector = product_and_inspector
    crack = {"defect": "crack", "strength": 0.6}
    numbers = [
        n for n in range(200, 208) if inspector.inspect(capture_frame(product, n, **crack), Rules()).defects
    ]
    assert len(numbers) >= 4
    for number in numbers:
        assert (
            inspector.inspect(capture_frame(product, number, **crack, **degradation), Rules()).verdict
            != "pass"
        )


def test_defocus_is_reported_and_daily_variation_passes(product_and_inspector):
    product, inspector = product_and_inspector
    guard = inspector.optics_guard
    for number in range(200, 206):
        for degradation in ({}, {"gain": 0.85}, {"gain": 1.15}, {"blur": 0.4}):
            assert (
                guard.find_violation(
                    inspector.localizer.localize_part(capture_frame(product, number, **degradation))
                )
                is None
            )
        reason = guard.find_violation(
            inspector.localizer.localize_part(capture_frame(product, number, blur=1.6))
        )
        assert reason.code is ReasonCode.OUT_OF_FOCUS


@pytest.mark.parametrize(("threshold", "message"), [(1e3, "would pass a spot"), (-50, "would fail 16 of 16")])
def test_useless_model_is_rejected(model_path, training_directory, threshold, message):
    inspector = Inspector.load(model_path).with_threshold(threshold)
    with pytest.raises(DatasetError, match=message):
        measure_detectability(inspector, read_dataset(training_directory), ignore_progress)

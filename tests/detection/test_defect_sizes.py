"""Sizes and names of defects on a plain white plank, where limits in mm must not leak."""

import cv2
import numpy as np
import pytest

from linesvc.config.rules import Rules
from linesvc.image_io import encode_png
from linesvc.samples import Sample
from linesvc.training.trainer import train_inspector

SUPERSAMPLING = 4
FRAME_SIZE = 640, 200
HALF_SIZE = np.array([280, 70])
EDGE_RULES = Rules(mm_per_pixel=0.4, defects={"allow": [{"zone": "edge", "max_length_mm": 3}]})


def render_plank(seed, centre=None, diameter=0, level=25):
    """Draw a disc of `level` at `centre`, in the plank's coordinates. The belt's level makes a chip."""
    rng = np.random.default_rng(seed)
    angle, offset = np.radians(rng.uniform(-1.5, 1.5)), np.divide(FRAME_SIZE, 2) + rng.uniform(-4, 4, 2)
    x, y = np.meshgrid(
        *(
            np.arange(SUPERSAMPLING * side, dtype=np.float32) / SUPERSAMPLING - o
            for side, o in zip(FRAME_SIZE, offset, strict=True)
        )
    )
    u, v = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    scene = np.where((np.abs(u) < HALF_SIZE[0]) & (np.abs(v) < HALF_SIZE[1]), np.float32(215), np.float32(25))
    if diameter:
        scene[np.hypot(u - centre[0], v - centre[1]) < diameter / 2] = level
    frame = cv2.GaussianBlur(cv2.resize(scene, FRAME_SIZE, interpolation=cv2.INTER_AREA), (0, 0), 0.6)
    return rng.normal(frame, 2).round().clip(0, 255).astype(np.uint8)


@pytest.fixture(scope="module")
def inspector(tmp_path_factory):
    samples = [Sample(tmp_path_factory.mktemp("plank") / "good.png", "good") for _ in range(12)]
    for seed, sample in enumerate(samples):
        sample.path.write_bytes(encode_png(render_plank(seed)))
    return train_inspector(samples, "linesvc").inspector


@pytest.mark.parametrize("diameter", [10, 17.5, 30, 60])
def test_chip_is_named_and_measured(inspector, diameter):
    for seed, centre in enumerate([(-130, 70), (40, -70), (280, 5)], 100):
        result = inspector.inspect(render_plank(seed, centre, diameter), EDGE_RULES)
        [chip] = result.defects
        assert (result.verdict, chip.kind, chip.zone) == ("reject", "chip", "edge")
        assert chip.length_mm / 0.4 == pytest.approx(diameter, abs=1, rel=0.15)
        assert chip.area_px == pytest.approx(np.pi * diameter**2 / 8, rel=0.25)


def test_small_chip_passes_under_the_edge_allowance(inspector):
    for seed in range(100, 104):
        result = inspector.inspect(render_plank(seed, (20, 70), 6.5), EDGE_RULES)
        assert result.verdict == "pass"
        assert all(defect.kind == "chip" for defect in result.defects)


@pytest.mark.parametrize("diameter", [5, 25, 50])
def test_spot_is_not_also_a_stripe(inspector, diameter):
    for seed in range(100, 103):
        [spot] = inspector.inspect(render_plank(seed, (60, 10), diameter, 60), EDGE_RULES).defects
        assert spot.kind in ("spot", "patch")
        assert spot.length_mm / 0.4 == pytest.approx(diameter, abs=1, rel=0.15)

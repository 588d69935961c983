"""Detection with a model trained on good parts, and the acceptance rules."""

import cv2
import numpy as np
import pytest
from pydantic import ValidationError

from linesvc.config.rules import Allowance, Rules
from linesvc.errors import ConfigError
from linesvc.image_io import encode_png
from linesvc.inspection.acceptance import find_disallowed_defects
from linesvc.inspection.inspector import Inspector
from linesvc.results import Defect
from linesvc.samples import Sample
from linesvc.training.trainer import train_inspector


def boxes_overlap(a, b):
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]


def test_good_parts_pass(belt_product, inspect_image):
    results = [inspect_image(belt_product.generate_tile(number).image) for number in range(100, 160)]
    assert sum(result.verdict != "pass" for result in results) <= 3
    assert not any(result.defects for result in results if result.verdict == "pass")


@pytest.mark.parametrize(
    ("defect", "kind", "zone"),
    [
        ("dot", "spot", "face"),
        ("crack", "line", None),
        ("chip", "chip", "edge"),
        ("corner", "broken corner", "corner"),
        ("nozzle_line", "stripe", "face"),
        ("banding", "banding", "face"),
        ("missing_colour", None, None),
    ],
)
def test_each_defect_kind_is_detected_and_localised(belt_product, inspect_image, defect, kind, zone):
    for number in range(100, 104):
        tile = belt_product.generate_tile(number, defect, size=2 if defect == "nozzle_line" else None)
        result = inspect_image(tile.image)
        assert result.verdict == "reject"
        assert result.defects[0].strength == pytest.approx(result.score, abs=1e-3)
        overlapping = [defect for defect in result.defects if boxes_overlap(defect.box, tile.box)]
        assert any(kind in (None, defect.kind) and zone in (None, defect.zone) for defect in overlapping)


def test_defect_size_is_reported_in_pixels_and_millimetres(belt_product, inspect_image):
    for number in range(100, 104):
        tile = belt_product.generate_tile(number, "dot", size=12)
        [dot] = inspect_image(tile.image, mm_per_pixel=0.5).defects
        assert dot.box == pytest.approx(tile.box, abs=3)
        assert dot.area_px == pytest.approx(tile.mask.sum(), rel=0.25)
        assert dot.area_mm2 == dot.area_px / 4
        assert dot.length_mm == pytest.approx(6, abs=1.5)


@pytest.mark.parametrize("defect", [None, "dot"])
def test_score_is_invariant_to_rotation_exposure_and_bit_depth(product, model_path, defect):
    inspector, image = Inspector.load(model_path), product.generate_tile(100, defect).image
    first = inspector.inspect(image, Rules())
    for turn in (1, 2, 3):
        assert inspector.inspect(np.rot90(image, turn).copy(), Rules()).score == first.score
    for other in (cv2.convertScaleAbs(image, alpha=0.75), image.astype(np.uint16) * 250):
        assert inspector.inspect(other, Rules()).score == pytest.approx(first.score, abs=0.5)


def test_orientation_and_brightness_rules_reject(belt_product, inspect_image):
    image = belt_product.generate_tile(3).image
    strict_rules = {"turn": "as_taught", "light_tolerance": 0.08}
    changes = {
        "turned": image[::-1, ::-1].copy(),
        "darker than taught": cv2.convertScaleAbs(image, alpha=0.85),
    }
    assert inspect_image(image, defects=strict_rules).verdict == "pass"
    for reason, changed in changes.items():
        assert inspect_image(changed).verdict == "pass"
        assert reason in inspect_image(changed, defects=strict_rules).reason


def test_allowance_passes_only_small_defects(belt_product, inspect_image):
    rules = {"mm_per_pixel": 0.5, "defects": {"allow": [{"zone": "face", "max_length_mm": 4.5}]}}
    small, large = (
        inspect_image(belt_product.generate_tile(100, "dot", size=size).image, **rules) for size in (6, 14)
    )
    assert (small.verdict, len(small.defects)) == ("pass", 1)
    assert (large.verdict, large.reason) == ("reject", "spot")


def test_allowances_are_consumed_in_any_order():
    small, large = (
        Defect(box=(0, 0, 1, 1), area_px=area, zone="face", kind="spot", strength=5) for area in (5, 50)
    )
    allowances = [Allowance(max_area_px=100), Allowance(kind="Spot", max_area_px=10)]
    assert find_disallowed_defects([small, large], allowances) == []
    assert len(find_disallowed_defects([small, large, small], allowances)) == 1
    assert find_disallowed_defects([large], allowances[1:]) == [large]


@pytest.mark.parametrize(
    ("allowance", "message"), [({"zone": "edge"}, "any defect"), ({"max_area_mm2": 2}, "mm_per_pixel")]
)
def test_invalid_allowance_raises_validation_error(allowance, message):
    with pytest.raises((ValidationError, ConfigError), match=message):
        Rules(defects={"allow": [allowance]}).check_scale()


def test_reject_has_a_defect_at_any_threshold(product, model_path):
    for threshold in (-50.0, -1.0):
        result = (
            Inspector.load(model_path)
            .with_threshold(threshold)
            .inspect(product.generate_tile(100).image, Rules())
        )
        assert result.verdict == "reject"
        assert result.defects


def test_plain_glaze_tolerates_shading_and_separates_hole_from_crack(tmp_path):
    def generate_glaze(number):
        return np.random.default_rng(number).normal(200, 2, (480, 480)).astype(np.uint8)

    samples = [Sample(tmp_path / f"{number}.png", "good") for number in range(10)]
    for number, sample in enumerate(samples):
        sample.path.write_bytes(encode_png(generate_glaze(number)))
    inspector = train_inspector(samples, "linesvc").inspector
    shaded = (generate_glaze(10) * np.linspace(0.8, 1, 480)).astype(np.uint8)
    assert inspector.inspect(shaded, Rules()).verdict == "pass"

    defective = cv2.circle(cv2.line(generate_glaze(11), (40, 60), (440, 400), 120), (240, 230), 12, 40, -1)
    boxes = [defect.box for defect in inspector.inspect(defective, Rules()).defects]
    assert pytest.approx((228, 218, 253, 243), abs=8) in boxes
    assert pytest.approx((40, 60, 440, 400), abs=40) in boxes

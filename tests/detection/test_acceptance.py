"""Allowances, quality classes, regions and sensitivity: no defect may hide another."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching

from linesvc.config.recipe import RecipeSettings
from linesvc.config.rules import Allowance, Rules
from linesvc.inspection.acceptance import find_disallowed_defects
from linesvc.inspection.decision import decide
from linesvc.inspection.inspector import Inspector
from linesvc.inspection.regions import PartCoordinates
from linesvc.preprocessing.localization import PartLocalizer
from linesvc.preprocessing.part_image import PartImage
from linesvc.reasons import ReasonCode
from linesvc.results import Defect, InspectionResult
from linesvc.simulation.tiles import Product

SPECK_RULES = {"defects": {"allow": [{"kind": "spot", "zone": "face", "max_area_px": 40, "count": 2}]}}
QUALITY = [
    {"name": "first", "lane": 11},
    {"name": "second", "lane": 12, "allow": [{"kind": "spot", "max_area_px": 100}]},
]


def add_speck(image, centre=(150, 120), radius=2):
    return cv2.circle(image.copy(), centre, radius, (30, 30, 30), -1, cv2.LINE_AA)


def make_defect(area, position=(0.5, 0.5), kind="spot"):
    return Defect(box=(0, 0, 1, 1), area_px=area, zone="face", kind=kind, strength=5, position=position)


def remove_print(image):
    image, is_part = image.copy(), image.min(axis=2) > 50
    image[is_part] = image[is_part].mean(axis=0) + np.random.default_rng(0).normal(0, 2, image[is_part].shape)
    return image


def add_faint_crack(image):
    """It starts 14 px from the speck, within the speck's response."""
    mask = cv2.line(np.zeros(image.shape[:2], np.uint8), (162, 128), (200, 165), 255, 1, cv2.LINE_AA)
    return (image * (1 - 0.8 / 255 * mask[..., None])).astype(np.uint8)


def test_allowed_speck_passes_and_is_reported(belt_product, inspect_image):
    for number in range(100, 108):
        result = inspect_image(add_speck(belt_product.generate_tile(number).image), **SPECK_RULES)
        assert (result.verdict, [defect.kind for defect in result.defects]) == ("pass", ["spot"])


@pytest.mark.parametrize(
    "defect", ["blank", "faint_crack", "banding", "nozzle_line", "missing_colour", "crack", "chip"]
)
def test_adding_an_allowed_speck_never_improves_the_verdict(belt_product, inspect_image, defect):
    reject_count = 0
    for number in range(100, 104):
        if transform := {"blank": remove_print, "faint_crack": add_faint_crack}.get(defect):
            image = transform(belt_product.generate_tile(number).image)
        else:
            image = belt_product.generate_tile(
                number, defect, size=2 if defect == "nozzle_line" else None
            ).image
        if inspect_image(image, **SPECK_RULES).verdict == "reject":
            reject_count += 1
            assert inspect_image(add_speck(image), **SPECK_RULES).verdict == "reject"
    assert reject_count >= 2


def test_nearby_specks_are_counted_apart(belt_product, inspect_image):
    image = belt_product.generate_tile(100).image
    for count, x in enumerate((150, 180, 210), 1):
        result = inspect_image(image := add_speck(image, (x, 120)), **SPECK_RULES)
        assert (len(result.defects), result.verdict) == (count, "pass" if count <= 2 else "reject")


@pytest.mark.parametrize("diameter", [5, 8, 13, 24, 50])
def test_spot_length_is_within_one_pixel_or_15_percent(belt_product, inspect_image, diameter):
    for number in range(100, 104):
        image = belt_product.generate_tile(number).image
        ys, xs = (np.arange(4 * side) / 4 - 3 / 8 for side in image.shape[:2])
        disc = np.hypot(xs - 201.3 - number / 7 % 1, ys[:, None] - 150.6) < diameter / 2
        alpha = cv2.GaussianBlur(
            cv2.resize(np.float32(disc), image.shape[1::-1], interpolation=cv2.INTER_AREA), (0, 0), 0.6
        )
        [spot] = inspect_image((image * (1 - 0.7 * alpha[..., None])).astype(np.uint8)).defects
        assert spot.length_mm is None
        assert spot.area_px == pytest.approx(np.pi * diameter**2 / 4, rel=0.25)
        [spot] = inspect_image(
            (image * (1 - 0.7 * alpha[..., None])).astype(np.uint8), mm_per_pixel=1
        ).defects
        assert spot.length_mm == pytest.approx(diameter, abs=1, rel=0.15)


def test_quality_is_the_first_class_that_allows_all_defects(belt_product, inspect_image):
    clean = belt_product.generate_tile(100).image
    results = [
        inspect_image(image, quality=QUALITY)
        for image in (clean, add_speck(clean), add_speck(clean, radius=9))
    ]
    assert [(r.verdict, r.quality, r.quality_number) for r in results] == [
        ("pass", "first", 1),
        ("pass", "second", 2),
        ("reject", None, 0),
    ]
    assert [RecipeSettings(quality=QUALITY).select_lane(result) for result in results] == [11, 12, 2]


def test_lane_table_matches_quality_and_calibre_before_the_class_lane():
    table = [{"quality": "first", "calibre": 2, "lane": 21}]
    recipe = RecipeSettings(quality=QUALITY, lanes={"table": table})
    lanes = [recipe.select_lane(InspectionResult(verdict="pass", quality="first", calibre=n)) for n in (1, 2)]
    assert lanes == [11, 21]
    with pytest.raises(ValidationError, match="names the quality 'third'"):
        RecipeSettings(quality=QUALITY, lanes={"table": [{"quality": "third", "lane": 5}]})
    with pytest.raises(ValidationError, match="must not ship"):
        RecipeSettings(quality=[{"name": "first", "lane": 2}])


def test_limit_in_mm_without_a_scale_never_passes(belt_product, inspect_image):
    result = inspect_image(belt_product.generate_tile(100).image, defects={"allow": [{"max_length_mm": 3}]})
    assert (result.verdict, result.reason_code) == ("uninspected", ReasonCode.SCALE_MISSING)


def test_excluded_region_hides_a_stamp_and_nothing_else(belt_product, inspect_image):
    rules = {"defects": {"regions": [{"name": "lot stamp", "box": [0.08, 0.1, 0.45, 0.35]}]}}
    for number in range(100, 104):
        image = belt_product.generate_tile(number).image.copy()
        cv2.putText(image, f"L{number}", (80, 100), cv2.FONT_HERSHEY_SIMPLEX, 0.9, (30, 30, 30), 2)
        assert inspect_image(image).verdict == "reject"
        result = inspect_image(image, **rules)
        assert (result.verdict, result.defects) == ("pass", [])
        assert result.score <= result.threshold
        [speck] = inspect_image(add_speck(image, (130, 140)), **rules).defects
        assert speck.position == pytest.approx((0.3, 0.43), abs=0.04)


@pytest.mark.parametrize("selector", ["region", "kind"])
def test_sensitivity_scales_the_score(belt_product, belt_training_result, selector):
    image = add_speck(belt_product.generate_tile(100).image)
    score = belt_training_result.inspector.inspect(image, Rules()).score
    for threshold_ratio, sensitivity, expected in (
        (0.8, 0.7, "pass"),
        (1.2, 1, "pass"),
        (1.2, 1.4, "reject"),
    ):
        region = {"regions": [{"box": [0.1, 0.1, 0.7, 0.7], "sensitivity": sensitivity}]}
        rules = Rules(defects=region if selector == "region" else {"sensitivity": {"Spot": sensitivity}})
        result = belt_training_result.inspector.with_threshold(threshold_ratio * score).inspect(image, rules)
        assert (result.verdict, result.score) == (expected, pytest.approx(sensitivity * score, rel=1e-3))


@pytest.mark.parametrize("quarters", range(4))
def test_position_follows_the_printed_face(quarters):
    face = np.zeros((40, 80), np.uint8)
    face[9, 59] = 1
    rotated = np.rot90(face, -quarters)
    position = PartCoordinates.from_part(PartImage(rotated), 90 * quarters).map_from_face(
        np.argwhere(rotated)[0, ::-1]
    )
    assert position == pytest.approx((59.5 / 80, 9.5 / 40))


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.integers(1, 9), st.sampled_from("ab")), min_size=1, max_size=8),
    st.lists(
        st.tuples(st.integers(1, 9), st.sampled_from(["a", "b", None]), st.integers(1, 3)),
        min_size=1,
        max_size=4,
    ),
)
def test_matching_is_as_large_as_scipys(defect_rows, allowance_rows):
    slots = [(limit, kind) for limit, kind, count in allowance_rows for _ in range(count)]
    graph = [
        [area <= limit and allowed in (None, kind) for limit, allowed in slots] for area, kind in defect_rows
    ]
    expected = (maximum_bipartite_matching(csr_array(np.array(graph)), perm_type="column") < 0).sum()
    defects = [make_defect(area, kind=kind) for area, kind in defect_rows]
    allowances = [
        Allowance(max_area_px=limit, kind=kind, count=count) for limit, kind, count in allowance_rows
    ]
    assert len(find_disallowed_defects(defects, allowances)) == expected


def test_views_share_the_allowances_and_count_a_defect_once():
    def decide_views(*views):
        results = {
            f"view{index}": InspectionResult(verdict="pass", defects=[defect])
            for index, defect in enumerate(views)
        }
        return decide(results, Rules(quality=QUALITY))

    same = decide_views(make_defect(20), make_defect(60, (0.503, 0.5)))
    assert (same.quality, [(defect.view, defect.area_px) for defect in same.defects]) == (
        "second",
        [("view0", 60)],
    )
    assert decide_views(make_defect(20), make_defect(20, (0.2, 0.5))).verdict == "reject"


@pytest.mark.parametrize(
    ("verdicts", "expected"),
    [
        (("pass", "pass"), "pass"),
        (("pass", "uninspected"), "uninspected"),
        (("uninspected", "reject"), "reject"),
    ],
)
def test_worst_view_returns_the_verdict(verdicts, expected):
    result = decide(
        {str(index): InspectionResult(verdict=v) for index, v in enumerate(verdicts)}, Rules(quality=QUALITY)
    )
    assert (result.verdict, result.quality) == (expected, "first" if expected == "pass" else None)


def test_flood_of_specks_fills_the_list_and_is_never_allowed(model_path):
    inspector = Inspector.load(model_path)
    inspector = replace(inspector, localizer=PartLocalizer())  # accepts a larger frame
    image = Product(640, 480, vein_strength=0.5).generate_tile(1).image.copy()
    centres = [(x, y) for x in range(30, 620, 33) for y in range(30, 460, 33)]
    for centre in centres:
        cv2.circle(image, centre, 2, 20, -1)
    result = inspector.inspect(image, Rules(defects={"allow": [{"max_area_px": 100, "count": 1000}]}))
    assert (result.verdict, result.defects[0].strength) == ("reject", pytest.approx(result.score, abs=1e-3))
    boxes = {defect.box for defect in result.defects}
    assert len(boxes) == 100
    assert boxes <= {(x - 2, y - 2, x + 3, y + 3) for x, y in centres}


def test_random_damage_returns_consistent_results(belt_product, inspect_image):
    rng = np.random.default_rng(0)
    for number in range(100, 160):
        image = belt_product.generate_tile(number).image.copy()
        for _ in range(rng.integers(1, 5)):
            start, colour = rng.integers(20, (380, 300)), rng.choice([0, 24, 120, 255], 3).tolist()
            end = start + rng.normal(0, rng.choice([1, 40]), 2).astype(int)
            cv2.line(image, start.tolist(), end.tolist(), colour, int(rng.choice([1, 3, 12])))
        strict, lenient = inspect_image(image), inspect_image(image, quality=QUALITY)
        assert strict.verdict != "pass" or lenient.quality == "first"
        if lenient.quality == "second":
            assert [(defect.kind, defect.area_px <= 100) for defect in lenient.defects] == [("spot", True)]
        for defect in strict.defects:
            x0, y0, x1, y1 = defect.box
            assert 0 <= x0 < x1 <= 400 and 0 <= y0 < y1 <= 320 and defect.area_px > 0
        if strict.defects:
            assert strict.defects[0].strength == pytest.approx(strict.score, rel=1e-3)

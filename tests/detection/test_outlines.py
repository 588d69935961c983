"""Outlines of any shape, on real conveyors, and their chips."""

import cv2
import numpy as np
import pytest

from linesvc.preprocessing.frame_validation import InvalidFrameError
from linesvc.preprocessing.part_geometry import find_chips, fit_part_edges
from linesvc.reasons import ReasonCode
from linesvc.training.localization import describe_localizer, fit_localizer
from tests.detection.scenes import (
    Scene,
    make_disc,
    make_polygon,
    make_rectangle,
    subtract_shapes,
    unite_shapes,
    write_samples,
)

TILE = make_rectangle(300, 220)
HEXAGON = make_polygon(6, 120)


def render_dust(x, y, rng):
    belt = np.full(x.shape, 24, np.uint8)
    for centre in rng.integers(0, x.shape[::-1], (60, 2)).tolist():
        cv2.circle(belt, centre, int(rng.integers(1, 3)), 150, -1)
    return belt


SCENES = {
    "light": Scene(belt=215),
    "light, low contrast": Scene(belt=180, colour=(215, 218, 220)),
    "light, vignetted": Scene(belt=lambda x, y, rng: 225 - 30 * (x * x + y * y) / 250**2),
    "stripes along": Scene(belt=lambda x, y, rng: np.where(x % 24 < 10, 95, 24)),
    "stripes across": Scene(belt=lambda x, y, rng: np.where((y + rng.integers(30)) % 30 < 14, 95, 24)),
    "black and white chevrons": Scene(
        belt=lambda x, y, rng: np.where((np.abs(x) + y + rng.integers(60)) % 60 < 30, 235, 24),
        colour=(110, 125, 140),
    ),
    "light strands": Scene(belt=lambda x, y, rng: np.where(np.abs(np.abs(y) - 60) < 9, 230, 24)),
    "strands like the part": Scene(belt=lambda x, y, rng: np.where(np.abs(np.abs(x) - 70) < 9, 165, 24)),
    "fixture": Scene(belt=lambda x, y, rng: np.where((np.abs(x - 181) < 14) & (np.abs(y) < 110), 210, 24)),
    "dust": Scene(belt=render_dust),
}
# The shape, its width and height, and the y of its bottom edge.
SHAPES = {
    "hexagon": (HEXAGON, (277.1, 240), 120),
    "octagon": (make_polygon(8, 125), (250, 250), 125),
    "triangle": (make_polygon(3, 68), (235.6, 204), 68),
    "disc": (make_disc(125), (250, 250), 125),
    "rounded": (make_rectangle(300, 220, radius=35), (300, 220), 110),
    "cross": (unite_shapes(make_rectangle(300, 120), make_rectangle(140, 240)), (300, 240), 120),
}


def fit_on_scene(scene, shape, directory, **options):
    return fit_localizer(write_samples(scene.render_set(shape, **options), directory))


@pytest.fixture(scope="module")
def tile_localizer(tmp_path_factory):
    return fit_on_scene(Scene(), TILE, tmp_path_factory.mktemp("tile"))


@pytest.mark.parametrize("name", SCENES)
def test_part_and_chip_are_found_on_any_belt(name, tmp_path):
    scene = SCENES[name]
    localizer = fit_on_scene(scene, TILE, tmp_path)
    assert "was found" in describe_localizer(localizer)
    assert not localizer.background.allows_cut_off
    for seed, gain in enumerate((0.85, 1, 1.1), 100):
        part = localizer.localize_part(scene.render(TILE, seed, gain=gain))
        dx, dy, angle = scene.sample_pose(seed)
        assert (part.pose.x - 199.5, part.pose.y - 159.5) == pytest.approx((dx, dy), abs=0.8)
        assert part.pose.angle == pytest.approx(angle, abs=0.2)
        tolerance = 2.2 if name == "stripes along" else 0.5  # a stripe beside an edge blurs into it
        assert fit_part_edges(part).measure_size()[:2] == pytest.approx((300, 220), abs=tolerance)
        assert part.rectifier.outline.edge.depths.max() < 3
    part = localizer.localize_part(scene.render(subtract_shapes(TILE, make_disc(12, (10, 110))), 100))
    assert find_chips(part)[0].depth_px == pytest.approx(12, abs=3)
    with pytest.raises(InvalidFrameError) as error:
        localizer.localize_part(scene.render(make_disc(-1), 100))
    assert error.value.reason.code == ReasonCode.NO_PART


@pytest.mark.parametrize("name", SHAPES)
def test_any_shape_has_pose_chips_and_face_without_belt(name, tmp_path):
    (shape, size, bottom), scene = SHAPES[name], SCENES["dust"]
    localizer = fit_on_scene(scene, shape, tmp_path)
    for seed in range(100, 104):
        part = localizer.localize_part(scene.render(shape, seed))
        assert sorted(fit_part_edges(part).measure_size()[:2]) == pytest.approx(sorted(size), abs=3)
        if name != "disc":
            assert part.pose.angle == pytest.approx(scene.sample_pose(seed)[2], abs=0.4)
        assert part.grey.min() > 120
        assert part.rectifier.outline.edge.depths.max() < 3
    [chip, *_] = find_chips(
        localizer.localize_part(scene.render(subtract_shapes(shape, make_disc(10, (0, bottom))), 100))
    )
    assert (chip.length_px, chip.depth_px) == pytest.approx((20, 10), abs=2)
    assert not chip.is_corner


def test_grey_16_bit_hexagon_on_strands(tmp_path):
    def render_grey(shape, seed):
        return SCENES["light strands"].render(shape, seed)[..., 1].astype(np.uint16) * 256 + 9

    localizer = fit_localizer(write_samples([render_grey(HEXAGON, seed) for seed in range(8)], tmp_path))
    part = localizer.localize_part(render_grey(subtract_shapes(HEXAGON, make_disc(10, (0, 120))), 100))
    assert part.pose.angle == pytest.approx(Scene().sample_pose(100)[2], abs=0.4)
    [chip] = find_chips(part)
    assert chip.length_px == pytest.approx(20, abs=2)


def test_strand_is_no_chip(tmp_path):
    localizer = fit_on_scene(SCENES["light strands"], TILE, tmp_path)
    assert not any(find_chips(localizer.localize_part(i)) for i in SCENES["light strands"].render_set(TILE))


def test_hexagon_at_any_angle_with_broken_corner(tmp_path):
    scene = Scene()
    localizer = fit_on_scene(scene, HEXAGON, tmp_path)
    broken = subtract_shapes(HEXAGON, make_disc(25, (138.6, 0)))
    for angle, expected_angle in ((17, 17), (50, -10), (-100, 20)):
        part = localizer.localize_part(scene.render(broken, pose=(3, -2, angle)))
        assert (part.pose.x, part.pose.y, part.pose.angle) == pytest.approx(
            (202.5, 157.5, expected_angle), abs=0.4
        )
        chip = find_chips(part)[0]
        assert chip.is_corner
        assert chip.area_px == pytest.approx(np.pi * 25**2 / 3, rel=0.1)
    with pytest.raises(InvalidFrameError, match="trained shape"):
        localizer.localize_part(scene.render(make_rectangle(220, 220)))


@pytest.mark.parametrize("blur", [0.5, 1.0])
@pytest.mark.parametrize("length", [6, 10, 24, 70])
def test_chip_is_measured_to_a_pixel(tile_localizer, length, blur):
    for seed, centre in enumerate([(20, 110), (-150, 13), (-41, -110)]):
        image = Scene().render(subtract_shapes(TILE, make_disc(length / 2, centre)), seed, blur=blur)
        [chip] = find_chips(tile_localizer.localize_part(image))
        assert chip.length_px == pytest.approx(length, abs=1, rel=0.1)
        assert chip.area_px == pytest.approx(np.pi * length**2 / 8, abs=4, rel=0.1)
        assert not chip.is_corner


def test_broken_corner_is_one_chip(tile_localizer):
    for size in (10, 30, 80):
        image = Scene().render(subtract_shapes(TILE, make_disc(size, (-150, -110))))
        [chip] = find_chips(tile_localizer.localize_part(image))
        assert chip.is_corner
        assert chip.area_px == pytest.approx(np.pi * size**2 / 4, rel=0.1)
    assert not find_chips(tile_localizer.localize_part(Scene().render(TILE)))


BARS = {
    "bars": lambda x, y: np.where(np.abs((y + 35) % 70 - 35) < 4, 0.15, 1),
    "grout": lambda x, y: np.where((np.abs(x % 60 - 30) > 27) | (np.abs(y % 55 - 27.5) > 24.5), 0.15, 1),
    "vein": lambda x, y: np.where(np.abs(x - 0.6 * y - 20 * np.sin(y / 30)) < 4, 0.15, 1),
}


@pytest.mark.parametrize("name", BARS)
@pytest.mark.parametrize("is_trained_on", [False, True])
def test_dark_bar_neither_divides_part_nor_is_chip(name, is_trained_on, tile_localizer, tmp_path):
    scene, shape = Scene(), make_rectangle(300, 220) if name != "grout" else make_rectangle(290, 205)
    localizer = (
        fit_on_scene(scene, shape, tmp_path, print_function=BARS[name]) if is_trained_on else tile_localizer
    )
    for seed in range(100, 103):
        part = localizer.localize_part(scene.render(shape, seed, print_function=BARS[name]))
        assert part.pose.angle == pytest.approx(scene.sample_pose(seed)[2], abs=0.2)
        assert part.rectifier.outline.edge.depths.max() < 3


def test_two_parts_with_narrow_gap_are_not_merged(tmp_path):
    scene, shape = Scene(), make_rectangle(160, 220)
    pair = unite_shapes(lambda x, y: shape(x - 84, y), lambda x, y: shape(x + 84, y))
    with pytest.raises(InvalidFrameError, match="more than one part"):
        fit_on_scene(scene, shape, tmp_path).localize_part(scene.render(pair))


def test_images_cropped_to_part_have_no_outline(tmp_path):
    scene, shape = Scene(size=(300, 300), belt=70), make_rectangle(294, 294)
    rng = np.random.default_rng(0)
    images = [
        scene.render(shape, seed, (*rng.uniform(-3, 3, 2), 0.1), 2, rng.uniform(0.6, 1.2), BARS["bars"])
        for seed in range(12)
    ]
    localizer = fit_localizer(write_samples(images, tmp_path))
    assert "No outline" in describe_localizer(localizer)
    assert all(localizer.localize_part(image).face is image for image in images)


def test_printed_motif_is_not_taken_for_part(tmp_path):
    images = Scene(belt=200).render_set(make_disc(70), pose=(0.1, 0, 0))
    assert fit_localizer(write_samples(images, tmp_path)).background is None

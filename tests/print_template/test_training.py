"""When templates apply, what enters them, and how faces are counted and numbered."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from linesvc.models.print_template.faces import FaceCounter
from linesvc.preprocessing.part_image import PartImage
from linesvc.reasons import Reason
from linesvc.simulation.decors import generate_print_files
from linesvc.simulation.printed_tiles import PrintedProduct
from linesvc.simulation.tiles import BELT_GREY_LEVEL, Product
from linesvc.training.localization import fit_localizer
from tests.print_template.support import (
    PRINT_FILES,
    SURFACE_PRODUCT,
    fit_on_samples,
    generate_images,
    write_samples,
)

MAX_GOOD_Z = 7


def compute_peak(scorer, image):
    """Return the highest response, in standard deviations."""
    return max(np.abs(item.values).max() for item in scorer.compare_part(PartImage(image)).responses)


def identify_face(scorer, image):
    identification = scorer.compare_part(PartImage(image)).identification
    return identification.face.number, identification.quarter_turns


@pytest.mark.parametrize("defect", ["ink_drop", "crack", "faded_print", "nozzle_line", "banding"])
@pytest.mark.parametrize("samples_per_face", [2, 4])
def test_defect_of_one_training_tile_remains_out_of_the_template(tmp_path, defect, samples_per_face):
    images = generate_images(SURFACE_PRODUCT, 4 * samples_per_face)
    images[0] = SURFACE_PRODUCT.generate_tile(0, defect, strength=2).image
    fitted = fit_on_samples(write_samples(images, tmp_path))
    assert "good-0.png" in fitted.notes[-1]
    assert compute_peak(fitted.scorer, SURFACE_PRODUCT.generate_tile(100).image) < MAX_GOOD_Z
    assert compute_peak(fitted.scorer, images[0]) > MAX_GOOD_Z


@pytest.mark.parametrize(
    ("decor", "face_count"), [("wood", 3), ("cement", 3), ("geometric", 1), ("worn_geometric", 3)]
)
def test_ambiguous_decor_is_learnt_in_any_rotation(tmp_path, decor, face_count):
    files = generate_print_files(decor, face_count + 1, 240, 240)
    product = replace(SURFACE_PRODUCT, print_files=files[:-1], rotations=(0, 1, 2, 3))
    scorer = fit_on_samples(write_samples(generate_images(product, 12), tmp_path)).scorer
    assert [face.sample_count for face in scorer.faces] == [12 // face_count] * face_count
    for number in range(100, 106):
        assert compute_peak(scorer, product.generate_tile(number).image) < MAX_GOOD_Z
        assert compute_peak(scorer, product.generate_tile(number, "ink_drop", strength=2).image) > MAX_GOOD_Z
    if face_count > 1:
        foreign = replace(product, print_files=files[-1:]).generate_tile(0).image
        assert isinstance(scorer.compare_part(PartImage(foreign)), Reason)


def test_registration_follows_lens_distortion_and_belt_speed(tmp_path):
    product = replace(SURFACE_PRODUCT, lens_distortion=4, belt_jitter=1)
    scorer = fit_on_samples(write_samples(generate_images(product, 12), tmp_path)).scorer
    positions = []
    for number in range(100, 124, 4):
        tile = product.generate_tile(number)
        mesh = scorer.compare_part(PartImage(tile.image)).identification.aligned.frame_mesh[2:-2, 2:-2]
        positions.append(cv2.remap(tile.print_coordinates, mesh.copy(), None, cv2.INTER_LINEAR))
    assert np.sqrt(np.var(positions, axis=0, ddof=1).sum(axis=-1).mean()) < 0.3


def test_belt_around_a_hexagonal_tile_is_not_compared(tmp_path):
    product = replace(SURFACE_PRODUCT, on_belt=True)

    def generate_hexagon(number):
        tile = product.generate_tile(number)
        angles = np.radians(tile.pose.angle + 60 * np.arange(6))
        corners = (tile.pose.x, tile.pose.y) + 110 * np.c_[np.cos(angles), np.sin(angles)]
        polygon = np.round(16 * corners).astype(np.int32)
        alpha = cv2.fillPoly(np.zeros_like(tile.image), [polygon], 255, cv2.LINE_AA, 4) / 255
        return (alpha * tile.image + (1 - alpha) * BELT_GREY_LEVEL).astype(np.uint8)

    samples = write_samples([generate_hexagon(number) for number in range(12)], tmp_path)
    localizer = fit_localizer(samples)
    scorer = fit_on_samples(samples, localizer=localizer).scorer
    assert len(scorer.faces) == 4
    for number in range(100, 104):
        residual = scorer.compare_part(localizer.localize_part(generate_hexagon(number))).residual
        assert np.abs(residual.planes[0]).max() < 0.1


def test_faces_that_share_a_border_pattern_are_counted_apart():
    files = generate_print_files("marble", 2, 400, 400)
    border = generate_print_files("geometric", 1, 400, 400)[0]
    for file in files:
        file[:120] = border[:120]
    counter = FaceCounter()
    for image in generate_images(replace(SURFACE_PRODUCT, print_files=files), 4):
        counter.add_part(PartImage(image))
    assert [len(cluster.members) for cluster in counter.clusters] == [2, 2]


def test_face_seen_once_is_reported_and_recognised(tmp_path):
    product = replace(SURFACE_PRODUCT, print_files=PRINT_FILES[:5])
    images = [*generate_images(SURFACE_PRODUCT, 8), product.generate_tile(9).image]
    fitted = fit_on_samples(write_samples(images, tmp_path))
    number, _ = identify_face(fitted.scorer, product.generate_tile(104).image)
    assert fitted.notes[1].endswith(f"face {number}.")


def test_retraining_retains_face_numbers_and_orientations(tmp_path):
    former = fit_on_samples(write_samples(generate_images(SURFACE_PRODUCT, 8), tmp_path)).scorer
    extended = replace(SURFACE_PRODUCT, print_files=PRINT_FILES[:5], seed=1)
    samples = write_samples(generate_images(extended, 10)[::-1], tmp_path)
    scorer = fit_on_samples(samples, former.hyperparameters).scorer
    *old_faces, new_face = generate_images(extended, 5, 100)
    assert [identify_face(scorer, image) for image in old_faces] == [
        identify_face(former, i) for i in old_faces
    ]
    assert identify_face(scorer, new_face)[0] == 5


def test_prints_that_never_repeat_get_no_template(tmp_path):
    assert fit_on_samples(write_samples(generate_images(Product(200, 160), 12), tmp_path)) is None


def test_overlapping_random_cuts_get_no_template(tmp_path):
    rng = np.random.default_rng(0)
    picture = PrintedProduct(generate_print_files("marble", 1, 330, 330), False, False, (0,))
    cuts = [
        image[top : top + 240, left : left + 240]
        for image, (top, left) in zip(
            generate_images(picture, 40), rng.integers(60, size=(40, 2)), strict=True
        )
    ]
    assert fit_on_samples(write_samples(cuts, tmp_path)) is None


def test_copies_of_one_photograph_are_not_a_repeating_face(tmp_path):
    images = generate_images(SURFACE_PRODUCT, 4)
    assert (
        fit_on_samples(write_samples([*images, *(np.rot90(image, 2) for image in images)], tmp_path)) is None
    )


def test_several_photographs_of_each_natural_piece_get_no_template(tmp_path):
    good = generate_images(SURFACE_PRODUCT, 8)
    resized = [image[: 110 + 20 * (index % 4)] for index, image in enumerate(good)]
    assert fit_on_samples(write_samples(resized, tmp_path)) is None

    samples = write_samples(good, tmp_path)
    other_pieces = generate_images(replace(SURFACE_PRODUCT, print_files=PRINT_FILES[4:]), 4)
    samples += write_samples(other_pieces, tmp_path, "crack")
    assert fit_on_samples(samples) is not None  # they may be tiles of another product
    assert fit_on_samples(samples + write_samples(other_pieces, tmp_path, "pit")) is None


def test_counter_reports_when_enough_parts_were_seen():
    counter, states = FaceCounter(), []
    assert counter.coverage == ([], False, False)
    for number, image in enumerate(generate_images(SURFACE_PRODUCT, 12), 1):
        counter.add_part(PartImage(image))
        if number % 4 == 0:
            states.append((*counter.coverage, counter.coverage.unseen_fraction))
    assert states == [([1] * 4, False, False, 1), ([2] * 4, True, False, 0), ([3] * 4, True, True, 0)]

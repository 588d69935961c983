from dataclasses import replace

import cv2
import numpy as np
import pytest

from linesvc.config.rules import Rules
from linesvc.errors import DatasetError
from linesvc.image_io import encode_png
from linesvc.inspection.inspector import Inspector
from linesvc.parallel import ignore_progress
from linesvc.samples import Sample
from linesvc.simulation.tiles import Product
from linesvc.training import diagnostics
from linesvc.training.dataset import read_dataset
from linesvc.training.dataset_index import index_dataset
from linesvc.training.localization import fit_localizer
from linesvc.training.trainer import train_inspector

FAINT_STAIN = {"defect": "stain", "size": 40, "strength": 1.5}


def write_sample(image, path, label="good", **fields):
    path.write_bytes(encode_png(image))
    return Sample(path, label, **fields)


def count_rejects(inspector, product, count=20, **defect_options):
    tiles = (product.generate_tile(number, **defect_options) for number in range(500, 500 + count))
    return sum(inspector.inspect(tile.image, Rules()).verdict != "pass" for tile in tiles)


def build_index(samples):
    return index_dataset(samples, fit_localizer(samples), ignore_progress)


def test_near_duplicates_share_a_fold(product, tmp_path):
    samples = []
    for number in range(8):
        image = product.generate_tile(number).image
        duplicates = (
            image,
            cv2.convertScaleAbs(image, alpha=0.7),
            np.rot90(image, 2),
            np.roll(image, 2, axis=0),
        )
        samples += [
            write_sample(copy.copy(), tmp_path / f"{number}-{n}.png") for n, copy in enumerate(duplicates)
        ]
    parts = build_index(samples).parts
    assert len({part.group for part in parts}) == 8
    assert all(part.fold == parts[index // 4 * 4].fold for index, part in enumerate(parts))


def test_notes_warn_about_unseen_faces(tmp_path):
    printed = Product(240, 240, face_count=8, random_rotation=True)

    def describe_faces(faces):
        tiles = (printed.generate_tile(number, face=face) for number, face in enumerate(faces))
        return next(
            diagnostics.describe_faces(
                build_index([write_sample(t.image, tmp_path / f"{n}.png") for n, t in enumerate(tiles)])
            )
        )

    assert "still appearing: the 10 good parts show 7 faces, 4 of them" in describe_faces(
        [0, 0, 1, 1, 2, 2, 3, 4, 5, 6]
    )
    assert describe_faces([*range(8)] * 2) == "The 16 good parts show 8 faces, each more than once."


def test_notes_return_confidence_bound_of_false_reject_rate(belt_training_result):
    assert any(
        "16 held-out good parts" in line and "under 17%" in line for line in belt_training_result.notes
    )


def test_mislabelled_good_parts_are_reported_and_excluded(product, training_directory, tmp_path):
    dotted = write_sample(product.generate_tile(90, "dot", size=10).image, tmp_path / "dotted.png")
    black = write_sample(np.zeros((240, 320), np.uint8), tmp_path / "black.png")
    training_result = train_inspector([*read_dataset(training_directory), dotted, black], "linesvc")
    assert set(training_result.outlier_paths) == {dotted.path, black.path}
    assert count_rejects(training_result.inspector, product, defect="dot", size=10) == 20


@pytest.mark.parametrize(("good_count", "defective_count", "kind"), [(12, 3, "crack"), (30, 1, "disc")])
def test_defective_parts_among_the_good_are_left_out(tmp_path, good_count, defective_count, kind):
    product = Product(160, 128, vein_strength=0.2)
    samples = read_dataset(product.write_dataset(tmp_path, good_count))
    for number in range(90, 90 + defective_count):
        image = product.generate_tile(number, "crack" if kind == "crack" else None).image
        if kind == "disc":
            cv2.circle(image, (80, 64), 25, 0, -1)
        samples.append(write_sample(image, tmp_path / f"{number}.png"))
    training_result = train_inspector(samples, "linesvc")
    assert {sample.path for sample in samples[good_count:]} <= set(training_result.outlier_paths)
    assert len(training_result.outlier_paths) <= defective_count + 1
    assert any("left out of the model" in line for line in training_result.notes)
    assert count_rejects(training_result.inspector, product, defect="crack") == 20
    assert count_rejects(training_result.inspector, product) <= 2


@pytest.mark.parametrize("has_boxes", [True, False])
def test_labels_improve_recall_and_name_the_kind(
    product, training_directory, model_path, tmp_path, has_boxes
):
    samples = read_dataset(training_directory)
    for number in range(100, 110):
        tile = product.generate_tile(number, **FAINT_STAIN)
        samples.append(
            write_sample(
                tile.image,
                tmp_path / f"{number}.png",
                "smudge",
                boxes=(tile.box,) * has_boxes,
                is_fully_annotated=False,
            )
        )
    inspector = train_inspector(samples, "linesvc").inspector
    reasons = [
        inspector.inspect(product.generate_tile(n, **FAINT_STAIN).image, Rules()).reason
        for n in range(500, 520)
    ]
    assert reasons.count("smudge") >= count_rejects(Inspector.load(model_path), product, **FAINT_STAIN) + 6
    assert count_rejects(inspector, product, 200) <= 10
    assert inspector.inspect(product.generate_tile(600, "crack").image, Rules()).reason == "line"


def test_masks_suffice_without_good_parts(product, tmp_path):
    training_result = train_inspector(
        read_dataset(product.write_dataset(tmp_path, good_count=0, defective_count=14)), "linesvc"
    )
    assert any("crops of good surface" in line for line in training_result.notes)
    assert count_rejects(training_result.inspector, product, 40) <= 2
    for kind in ("dot", "crack"):
        assert (
            training_result.inspector.inspect(product.generate_tile(600, kind).image, Rules()).reason == kind
        )


def test_non_representative_parts_are_excluded_from_calibration(product, training_directory, tmp_path):
    selected = [
        write_sample(product.generate_tile(n, "dot", size=3, strength=0.5).image, tmp_path / f"{n}.png")
        for n in range(90, 93)
    ]
    training_result = train_inspector(
        [
            *read_dataset(training_directory),
            *(replace(sample, use_for_calibration=False) for sample in selected),
        ],
        "linesvc",
    )
    assert any("Of 16 held-out good parts" in line for line in training_result.notes)


def test_single_part_raises_dataset_error(training_directory):
    with pytest.raises(DatasetError, match="at least 2"):
        train_inspector(read_dataset(training_directory)[:1], "linesvc")

"""A whole model of a printed product: verdicts, faces, kinds and the template for the page."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from linesvc.config.rules import Rules
from linesvc.inspection.inspector import Inspector
from linesvc.models.print_template.faces import find_print_scorer, list_faces, render_template
from linesvc.models.serialization import encode_model
from linesvc.reasons import ReasonCode
from linesvc.training.dataset import read_dataset
from linesvc.training.trainer import train_inspector
from tests.print_template.support import PRINT_FILES, PRODUCT, SHAPE

RULES = Rules(mm_per_pixel=0.5)


def test_training_reports_the_faces(training_result):
    assert any("4 printed faces, 4 times each" in note for note in training_result.notes)


def test_good_tiles_pass_with_their_face_and_rotation(inspector):
    identities = set()
    for number in range(100, 124):
        tile = PRODUCT.generate_tile(number)
        result = inspector.inspect(tile.image, RULES)
        assert result.verdict == "pass"
        assert result.print_offset_mm < 3
        identities.add((tile.face, result.face, (result.face_rotation - 90 * tile.quarter_turns) % 360))
    assert sorted(number for _, number, _ in identities) == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("defect", "kind"),
    [
        ("stain", "stain"),
        ("ink_drop", "ink drop"),
        ("colour_drop", "ink drop"),
        ("faded_print", "faded print"),
        ("extra_print", "extra print"),
        ("crack", "crack"),
        ("pinhole", "pinhole"),
        ("nozzle_line", "nozzle line"),
        ("banding", "banding"),
        ("print_offset", "print offset"),
        ("chip", "chip"),
        ("corner", "broken corner"),
    ],
)
def test_defect_is_rejected_located_and_named(inspector, defect, kind):
    for number in (200, 201):
        tile = PRODUCT.generate_tile(number, defect)
        result = inspector.inspect(tile.image, RULES)
        assert (result.verdict, result.reason_code) == ("reject", ReasonCode.DEFECT)
        left, top, right, bottom = result.defects[0].box
        assert tile.mask[top:bottom, left:right].any()
        assert result.defects[0].kind == kind


def test_print_offset_is_measured_in_mm(inspector):
    result = inspector.inspect(PRODUCT.generate_tile(200, "print_offset").image, RULES)
    assert result.print_offset_mm == pytest.approx(8, abs=1)


def test_unknown_face_is_rejected_at_any_threshold(inspector):
    image = replace(PRODUCT, print_files=PRINT_FILES[4:]).generate_tile(0).image
    for model in (inspector, inspector.with_threshold(1e6)):
        result = model.inspect(image, RULES)
        assert (result.verdict, result.reason_code, result.face) == ("reject", ReasonCode.UNKNOWN_FACE, None)
    assert (
        render_template(find_print_scorer(inspector.detector), inspector.localizer.localize_part(image))
        is None
    )


def test_saved_model_and_16_bit_frames_return_the_same_score(inspector, tmp_path):
    inspector.save(tmp_path / "model")
    image = PRODUCT.generate_tile(200, "stain").image
    expected = inspector.inspect(image, RULES).score
    assert Inspector.load(tmp_path / "model").inspect(image, RULES).score == expected
    assert inspector.inspect(image * np.uint16(257), RULES).score == pytest.approx(expected, rel=0.05)


def test_templates_take_at_most_3_bytes_a_pixel(inspector):
    assert len(encode_model(find_print_scorer(inspector.detector))) <= 3 * 4 * np.prod(SHAPE)


def test_thumbnails_show_the_print_files(inspector):
    faces = list_faces(find_print_scorer(inspector.detector))
    assert [(face.number, face.sample_count) for face in faces] == [(number, 4) for number in (1, 2, 3, 4)]
    for face in faces:
        thumbnail = cv2.resize(face.thumbnail, (34, 26), interpolation=cv2.INTER_AREA)[..., 1]
        correlations = [
            np.corrcoef(thumbnail.ravel(), np.rot90(reduced, turns).ravel())[0, 1]
            for file in PRINT_FILES[:4]
            for reduced in [cv2.resize(file, (34, 26), interpolation=cv2.INTER_AREA)[..., 1]]
            for turns in (0, 2)
        ]
        assert max(correlations) > 0.8


def test_rendered_template_lacks_the_defect(inspector):
    good, defective = (PRODUCT.generate_tile(200, defect, strength=3) for defect in (None, "stain"))
    part = inspector.localizer.localize_part(defective.image)
    rendered = render_template(find_print_scorer(inspector.detector), part).astype(float)
    assert np.abs(rendered - good.image).mean() < 3
    assert np.median(np.abs(rendered - good.image)[defective.mask]) < 4
    assert np.abs(rendered - defective.image)[defective.mask].mean() > 10


def test_labels_name_their_kind_and_cost_no_other(tmp_path):
    samples = read_dataset(PRODUCT.write_dataset(tmp_path, 16, ["ink_drop"] * 6))
    labelled = train_inspector(samples, "linesvc").inspector
    assert labelled.inspect(PRODUCT.generate_tile(200, "ink_drop").image, RULES).reason == "ink_drop"
    for defect in ("stain", "crack", "nozzle_line", "colour_drop"):
        assert labelled.inspect(PRODUCT.generate_tile(200, defect).image, RULES).verdict == "reject"
    assert labelled.inspect(PRODUCT.generate_tile(200).image, RULES).verdict == "pass"

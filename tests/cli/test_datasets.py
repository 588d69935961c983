"""Datasets as users bring them, through the commands: each gives a working model or a refusal."""

import json
import shutil

import cv2
import numpy as np
import pytest
from PIL import Image

import linesvc
from linesvc.image_io import read_image
from linesvc.simulation.tiles import Product
from tests.training.exports import EXPORTERS, Part, write_directories, write_file, write_mvtec

PRODUCT = Product(160, 128, colour=True, vein_strength=0.1)  # nearly plain


def create_part(number, defect=None, split="train"):
    tile = PRODUCT.generate_tile(number, defect, size=12 if defect else None)
    return Part(
        f"{number:03}", tile.image, "crack" if defect else "good", [tile.box] if defect else [], split
    )


GOOD_PARTS = [create_part(number) for number in range(12)]
DEFECTIVE_PARTS = [create_part(number, "dot") for number in range(20, 26)]
TEST_PARTS = [create_part(number, "dot" if number >= 110 else None, "test") for number in range(100, 116)]


@pytest.fixture
def train(run_cli, tmp_path):
    def run_training(directory, *options):
        model_path = tmp_path / f"{directory.name}.model"
        result = run_cli(
            "train", directory, "--out", model_path, "--method", "linesvc", "--jobs", 1, *options
        )
        result.model_path = model_path
        assert model_path.exists() == (result.exit_code == 0)
        return result

    return run_training


def assert_model_separates_defects(result):
    assert result.exit_code == 0, result.stderr
    model = linesvc.load_model(result.model_path)
    verdicts = [model.inspect(part.image).verdict for part in TEST_PARTS]
    assert verdicts[:10].count("pass") >= 8
    assert verdicts[10:] == ["reject"] * 6


def test_same_marks_train_the_same_model_in_every_format(train, tmp_path):
    parts = GOOD_PARTS + DEFECTIVE_PARTS
    write_directories(tmp_path / "directories", parts)
    (tmp_path / "directories/good").rename(tmp_path / "directories/OK")
    expected = train(tmp_path / "directories")
    assert_model_separates_defects(expected)
    findings = expected.stdout.partition("Trained ")[0]
    for text in ("Format: ", "Good class: 'OK'", "12 good, 6 crack", "6 masks", "colour, 8 bits", "outline"):
        assert text.casefold() in findings.casefold()
    for name in ("coco-roboflow", "yolo-darknet"):  # test_annotation_formats.py compares the samples of all
        EXPORTERS[name](tmp_path / name, parts)
        assert train(tmp_path / name).model_path.read_bytes() == expected.model_path.read_bytes(), name


def test_each_command_takes_its_split_of_mvtec(run_cli, train, tmp_path):
    write_mvtec(directory := tmp_path / "mvtec", GOOD_PARTS + TEST_PARTS)
    result = train(directory)
    assert "MVTec AD" in result.stdout and "on 12 parts: 12 good" in result.stdout
    metrics = json.loads(run_cli("evaluate", result.model_path, directory, "--json").stdout)["defects"]
    assert {label: sum(row.values()) for label, row in metrics["confusion"].items()} == {
        "good": 10,
        "crack": 6,
    }
    comparison = json.loads(run_cli("compare", directory, "--method", "linesvc", "--json").stdout)
    assert comparison["splits"] == [{"teach": 12, "check": 16}]

    EXPORTERS["mask-directory"](tmp_path / "masked", TEST_PARTS)
    evaluation = run_cli("evaluate", result.model_path, tmp_path / "masked", "--json")
    assert json.loads(evaluation.stdout)["defects"] == metrics
    assert "6 masks" in evaluation.stderr
    assert len(run_cli("inspect", result.model_path, tmp_path / "masked").stdout.splitlines()) == 16


def test_grey_files_among_colour_ones_are_rejected(train, tmp_path):
    grey_parts = [part._replace(image=part.image[..., 1]) for part in GOOD_PARTS[:3]]
    write_directories(tmp_path / "mixed", grey_parts + GOOD_PARTS[3:])
    result = train(tmp_path / "mixed")
    assert result.exit_code == 2
    assert [part.name for part in GOOD_PARTS if f"{part.name}.png" in result.stderr] == ["000", "001", "002"]


def test_masks_in_a_directory_of_unknown_name_are_rejected(train, tmp_path):
    write_directories(tmp_path / "input", GOOD_PARTS + DEFECTIVE_PARTS, "drawn/{name}.png")
    result = train(tmp_path / "input")
    assert result.exit_code == 2 and "seem to be masks" in result.stderr


def test_rotated_copies_with_black_corners_are_rejected(train, tmp_path):
    for part in GOOD_PARTS[:4]:
        for angle in (0, 10, 25):
            matrix = cv2.getRotationMatrix2D((80, 64), angle, 1)
            write_file(
                tmp_path / f"input/good/{part.name}-{angle}.png",
                cv2.warpAffine(part.image, matrix, (160, 128)),
            )
    result = train(tmp_path / "input")
    assert result.exit_code == 2 and "rotated" in result.stderr and "003-10.png" in result.stderr


def test_palette_mask_is_used_and_a_mask_that_covers_everything_is_reported(train, tmp_path):
    write_directories(tmp_path / "input", GOOD_PARTS + DEFECTIVE_PARTS)
    for part in DEFECTIVE_PARTS:
        mask = Image.fromarray(part.mask // 255)
        mask.putpalette([68, 1, 84, 253, 231, 36])
        mask.save(tmp_path / f"input/crack/{part.name}_mask.png")
    write_file(tmp_path / "input/crack/025_mask.png", ~DEFECTIVE_PARTS[-1].mask)
    result = train(tmp_path / "input")
    assert_model_separates_defects(result)
    assert f"inverted, so only their labels are used:\n  {tmp_path}/input/crack/025.png\n" in result.stdout


def create_mosaic(image):
    """Return the BayerRG frame of a BGR image."""
    raw = image[..., 1].copy()
    raw[::2, ::2], raw[1::2, 1::2] = image[::2, ::2, 2], image[1::2, 1::2, 0]
    return raw


def test_raw_bayer_files_are_rejected_until_the_pattern_is_given(run_cli, train, tmp_path):
    for part in GOOD_PARTS:
        write_file(tmp_path / f"raw/good/{part.name}.bmp", create_mosaic(part.image))
    result = train(tmp_path / "raw")
    assert result.exit_code == 2 and "--bayer" in result.stderr and "RG or BG" in result.stderr

    model = linesvc.load_model(train(tmp_path / "raw", "--bayer", "rg").model_path)
    write_file(path := tmp_path / "part.bmp", raw := create_mosaic(TEST_PARTS[0].image))
    line_result = model.inspect(cv2.cvtColor(raw, cv2.COLOR_BayerRGGB2BGR))
    file_result = json.loads(
        run_cli("inspect", tmp_path / "raw.model", path, "--bayer", "RG", "--json").stdout
    )
    assert (file_result["verdict"], file_result["score"]) == ("pass", line_result.score)
    assert model.inspect(raw, bayer="RG").score == line_result.score
    assert model.inspect(path).verdict == "uninspected"


def test_lsb_aligned_files_are_rejected_until_the_depth_is_given(train, tmp_path):
    rng = np.random.default_rng(0)
    for part in GOOD_PARTS:
        values = part.image[..., 1] * np.uint16(256) + rng.integers(256, size=(128, 160), dtype=np.uint16)
        write_file(tmp_path / f"lsb/good/{part.name}.tif", values >> 2)
    assert "--bit-depth 14" in train(tmp_path / "lsb").stderr
    result = train(tmp_path / "lsb", "--bit-depth", 14)
    assert "grey, 14 bits" in result.stdout
    assert linesvc.load_model(result.model_path).inspect(values >> 2 << 2).verdict == "pass"  # as on the line


def test_captures_commands_correct_an_import_and_export_coco(run_cli, tmp_path):
    (config_path := tmp_path / "line.yaml").write_text("data_dir: data")
    assert run_cli("recipes", "new", config_path, 1, "Tile").exit_code == 0
    write_directories(tmp_path / "input", GOOD_PARTS[:3] + DEFECTIVE_PARTS[:1])
    arguments = ("captures", "import", config_path, 1, tmp_path / "input")
    assert "Imported 4 new images" in run_cli(*arguments).stdout
    shutil.move(tmp_path / "input/good/000.png", tmp_path / "input/crack")
    assert "Corrected the labels of 1 images" in run_cli(*arguments).stdout
    assert run_cli("captures", "export", config_path, 1, tmp_path / "coco", "--format", "coco").exit_code == 0
    document = json.loads((tmp_path / "coco/annotations/instances_default.json").read_bytes())
    assert (len(document["images"]), len(document["annotations"])) == (4, 2)


def test_python_api_shares_the_reader_and_its_options(tmp_path):
    write_directories(tmp_path, GOOD_PARTS + DEFECTIVE_PARTS[:2])
    (tmp_path / "good").rename(tmp_path / "prima")
    with pytest.raises(linesvc.LinesvcError, match="--good NAME"):
        linesvc.train_model(tmp_path, method="linesvc")
    findings, options = [], linesvc.DatasetOptions(good="prima")
    model = linesvc.train_model(tmp_path, method="linesvc", options=options, on_finding=findings.append)
    assert "Good class: 'prima'" in findings and findings == model.training_summary.findings
    assert linesvc.evaluate_model(model, tmp_path, options=options).metrics.defects.false_rejects.total == 12


def test_defective_parts_among_the_good_are_listed_with_pictures_and_left_out(train, tmp_path):
    hidden_parts = [part._replace(label="good", boxes=[]) for part in DEFECTIVE_PARTS[:2]]
    write_directories(tmp_path / "input", GOOD_PARTS + hidden_parts)
    write_file(stale_path := tmp_path / "input.model.outliers/old.png.overlay.jpg", "")
    result = train(tmp_path / "input")
    assert_model_separates_defects(result)
    assert not stale_path.exists()
    for part in DEFECTIVE_PARTS[:2]:
        picture_path = tmp_path / f"input.model.outliers/{part.name}.png.overlay.jpg"
        assert str(picture_path) in result.stdout
        heat = read_image(picture_path)[:, PRODUCT.width :, 2]
        assert heat[part.mask > 0].mean() > np.median(heat) + 50


@pytest.mark.parametrize("good_count", [0, 4])
def test_masked_parts_with_few_good_ones_return_a_working_model(train, tmp_path, good_count):
    write_directories(tmp_path / "input", GOOD_PARTS[:good_count] + DEFECTIVE_PARTS)
    assert_model_separates_defects(train(tmp_path / "input"))

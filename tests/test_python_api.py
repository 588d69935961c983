"""The Python API that `import linesvc` exports."""

import json
import subprocess
import sys
from importlib.resources import files

import cv2
import numpy as np
import pytest

import linesvc
from linesvc.errors import ImageError, ModelError
from linesvc.simulation.tiles import Product


@pytest.fixture(scope="module")
def model(model_path):
    return linesvc.load_model(str(model_path))


@pytest.fixture(scope="module")
def defective_tile(product):
    return product.generate_tile(110, "dot", size=14)


def run_python(*arguments):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def get_comparable_fields(result):
    return result.to_dict() | {"ms": None, "path": None}


def test_import_does_not_load_numerical_libraries():
    modules = run_python("-c", "import linesvc, sys; print(*sys.modules)").split()
    assert not {"numpy", "cv2", "numba", "pydantic", "linesvc.api"} & set(modules)


def test_inference_does_not_load_training_libraries(model_path, image_directory):
    script = "import linesvc, sys; linesvc.load_model(sys.argv[1]).inspect(sys.argv[2]); print(*sys.modules)"
    modules = run_python("-c", script, model_path, min(image_directory.iterdir())).split()
    assert not {"sklearn", "matplotlib", "linesvc.training.trainer"} & set(modules)


def test_package_exports_typed_api():
    assert all(getattr(linesvc, name) for name in linesvc.__all__)
    assert set(linesvc.__all__) <= set(dir(linesvc))
    assert not hasattr(linesvc, "missing_name")
    assert files("linesvc").joinpath("py.typed").is_file()


def test_result_matches_cli_json(model, model_path, image_directory):
    for line in run_python("-m", "linesvc", "inspect", model_path, image_directory, "--json").splitlines():
        expected = json.loads(line)
        result = model.inspect(expected["path"])
        assert all(hasattr(result, key) for key in expected)
        assert json.loads(json.dumps(result.to_dict())) == expected | {"ms": result.ms}
        assert (result.path, result.model) == (expected["path"], model.id)
        assert (result.score, result.reason_code) == (expected["score"], expected["reason_code"])


def test_anomaly_map_localizes_defect_on_score_scale(model, product, defective_tile):
    result = model.inspect(defective_tile.image)
    assert (result.verdict, result.path) == ("reject", None)
    assert (result.anomaly_map.dtype, result.anomaly_map.shape) == (np.float32, defective_tile.image.shape)
    assert result.anomaly_map[defective_tile.mask].max() > result.threshold
    assert result.anomaly_map.max() == pytest.approx(result.score, rel=0.05)
    assert model.inspect(product.generate_tile(100).image).anomaly_map.max() < result.threshold


def test_anomaly_map_uses_frame_coordinates_for_colour_part_on_belt(tmp_path):
    product = Product(320, 240, colour=True, on_belt=True, vein_strength=0.5)
    tile = product.generate_tile(110, "dot", size=14)
    anomaly_map = (
        linesvc.train_model(product.write_dataset(tmp_path, 10), method="linesvc")
        .inspect(tile.image)
        .anomaly_map
    )
    assert anomaly_map.shape == (240, 320)
    assert np.isfinite(anomaly_map).all()
    assert cv2.dilate(tile.mask.view(np.uint8), np.ones((17, 17), np.uint8)).flat[anomaly_map.argmax()]


ARRAY_CONVERSIONS = {
    "single channel": lambda image: image[..., None],
    "BGR": lambda image: cv2.cvtColor(image, cv2.COLOR_GRAY2BGR),
    "BGRA": lambda image: cv2.cvtColor(image, cv2.COLOR_GRAY2BGRA),
    "Fortran order": np.asfortranarray,
    "strided": lambda image: np.repeat(image, 2, axis=1)[:, ::2],
    "negative stride": lambda image: image[::-1].copy()[::-1],
    "broadcast": lambda image: np.broadcast_to(image[..., None], (*image.shape, 3)),
    "uint16": lambda image: image * np.uint16(257),
    "big-endian uint16": lambda image: (image * np.uint16(256)).astype(">u2"),
}


@pytest.mark.parametrize("convert_array", ARRAY_CONVERSIONS.values(), ids=ARRAY_CONVERSIONS)
def test_result_is_independent_of_array_layout(model, defective_tile, convert_array):
    expected = model.inspect(defective_tile.image)
    result = model.inspect(convert_array(defective_tile.image))
    assert get_comparable_fields(result) == get_comparable_fields(expected)
    np.testing.assert_array_equal(result.anomaly_map, expected.anomaly_map)


def test_inspect_does_not_modify_array(model, defective_tile):
    image = defective_tile.image.copy()
    model.inspect(image)
    assert image.flags.writeable
    np.testing.assert_array_equal(image, defective_tile.image)


@pytest.mark.parametrize(
    ("array", "expected_message"),
    [
        (np.ones((240, 320), np.float32), "dtype is float32; expected uint8"),
        (np.ones((240, 320), np.int64), "dtype is int64"),
        (np.ones((240, 320), np.uint32), "dtype is uint32"),
        (np.ones((240, 320), bool), "dtype is bool"),
        (np.ones((0, 320), np.uint8), "no pixels"),
        (np.ones(320, np.uint8), r"shape is \(320,\)"),
        (np.ones((3, 240, 320), np.uint8), r"expected \(height, width\)"),
        (np.ones((1, 240, 320, 3), np.uint8), r"expected \(height, width\)"),
        (np.full((240, 320), 4000, np.uint16), "12-bit"),
        (np.broadcast_to(np.uint8(1), (20_000, 20_000)), "exceeds the limit"),
    ],
)
def test_unsupported_array_raises_descriptive_error(model, array, expected_message):
    with pytest.raises(ImageError, match=expected_message):
        model.inspect(array)


@pytest.mark.parametrize("image", [None, [[0]], b"\x89PNG"])
def test_unsupported_image_type_raises_type_error(model, image):
    with pytest.raises(TypeError, match="NumPy array or a path"):
        model.inspect(image)


@pytest.mark.parametrize(
    ("shape", "expected_code"), [((240, 320), "frame_too_dark"), ((1, 1), "frame_too_small")]
)
def test_invalid_frame_is_uninspected(model, shape, expected_code):
    result = model.inspect(np.zeros(shape, np.uint8))
    assert (result.verdict, result.reason_code, result.score) == ("uninspected", expected_code, None)
    assert (result.anomaly_map.dtype, result.anomaly_map.shape) == (np.float32, shape)


def test_corrupt_file_is_uninspected_and_missing_file_raises_error(model, tmp_path):
    (path := tmp_path / "x.png").write_text("not an image")
    result = model.inspect(path)
    assert (result.verdict, result.reason_code, result.anomaly_map) == (
        "uninspected",
        "unreadable_file",
        None,
    )
    with pytest.raises(ImageError, match="no such file"):
        model.inspect(tmp_path / "missing.png")
    with pytest.raises(ModelError):
        linesvc.load_model(path)


def test_inspect_applies_rules(model, defective_tile, tmp_path):
    (config_path := tmp_path / "line.yaml").write_text("recipes: [{number: 1, mm_per_pixel: 2}]")
    for rules in (linesvc.load_rules(str(config_path)), linesvc.Rules(mm_per_pixel=2)):
        defect = model.inspect(defective_tile.image, rules).defects[0]
        assert defect.area_mm2 == pytest.approx(4 * defect.area_px, abs=0.1)


def test_train_model_writes_same_file_as_trainer(training_directory, model_path, tmp_path):
    stages = set()
    model = linesvc.train_model(
        str(training_directory), method="linesvc", progress=lambda stage, *_: stages.add(stage)
    )
    model.save(str(output_path := tmp_path / "new/tile.model"))
    assert output_path.read_bytes() == model_path.read_bytes()
    assert model.id == linesvc.load_model(output_path).id
    assert model.training_summary.class_counts == {"good": 16}
    assert stages


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"false_reject_rate": 2}, "fraction from 0.001 to 0.25"),
        ({"task": "grades"}, "unknown task"),
        ({"method": "sift"}, "method 'sift'"),
    ],
)
def test_invalid_training_option_raises_error(training_directory, options, expected_message):
    with pytest.raises(linesvc.LinesvcError, match=expected_message):
        linesvc.train_model(training_directory, **options)


def test_save_does_not_overwrite_other_file(model, tmp_path):
    (path := tmp_path / "notes.txt").write_text("notes")
    with pytest.raises(linesvc.LinesvcError, match="is not a model"):
        model.save(path)
    assert path.read_text() == "notes"


def test_evaluate_model_returns_metrics_and_report(model, model_path, product, defective_tile, tmp_path):
    directory = product.write_dataset(tmp_path / "test", 4, first_number=100)
    (directory / "dot").mkdir()
    cv2.imwrite(directory / "dot/1.png", defective_tile.image)
    evaluation = linesvc.evaluate_model(model, str(directory))
    metrics = evaluation.metrics.defects
    assert (metrics.auroc, metrics.misses.count, metrics.false_rejects.total) == (1, 0, 4)
    assert [part.result.verdict for part in evaluation.parts] == ["reject"] + ["pass"] * 4
    assert (
        linesvc.evaluate_model(model_path, directory).to_dict()["defects"] == evaluation.to_dict()["defects"]
    )
    evaluation.save_report(report_path := tmp_path / "new/report.html")
    assert "ROC curve" in report_path.read_text()

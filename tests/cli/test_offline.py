"""`linesvc train`, `inspect` and `evaluate`, called as from a script."""

import json
import shutil
import subprocess
import sys
import zipfile
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from PIL import Image

from linesvc.image_io import encode_png, read_image
from linesvc.models.archive import FORMAT_VERSION
from linesvc.storage.recipes import RecipeStore

METHOD_OPTION = ("--method", "linesvc")  # without a backbone


@pytest.fixture(scope="module")
def evaluation_directory(product, tmp_path_factory):
    directory = product.write_dataset(tmp_path_factory.mktemp("evaluation"), 4, first_number=100)
    (directory / "dot").mkdir()
    for number in range(110, 113):
        tile = product.generate_tile(number, "dot", size=14)
        (directory / f"dot/{number}.png").write_bytes(encode_png(tile.image))
        (directory / f"dot/{number}_mask.png").write_bytes(encode_png(tile.mask * np.uint8(255)))
    return directory


@pytest.fixture(scope="module")
def image_paths(image_directory):
    """The first image is good, and the third is defective."""
    paths = sorted(image_directory.glob("*.png"))
    return SimpleNamespace(good=paths[0], defective=paths[2])


def parse_json_lines(text, excluded_keys=("ms",)):
    return [
        {key: value for key, value in json.loads(line).items() if key not in excluded_keys}
        for line in text.splitlines()
    ]


def test_inspect_prints_only_one_json_line_per_image(model_path, evaluation_directory, product):
    command = [sys.executable, "-m", "linesvc", "inspect", model_path, evaluation_directory, "--json"]
    records = parse_json_lines(subprocess.run(command, capture_output=True, text=True, check=True).stdout, ())
    assert [record["verdict"] for record in records] == ["reject"] * 3 + ["pass"] * 4
    assert all(record.keys() >= {"path", "verdict", "score", "grade", "defects", "ms"} for record in records)
    assert [record["reason_code"] for record in records] == ["defect"] * 3 + [None] * 4
    assert records[0]["path"] == str(evaluation_directory / "dot/110.png")
    x0, y0, x1, y1 = records[0]["defects"][0]["box"]
    assert product.generate_tile(110, "dot", size=14).mask[y0:y1, x0:x1].any()


def test_unreadable_file_is_uninspected_and_sets_exit_code(run_cli, model_path, image_paths, tmp_path):
    (directory := tmp_path / "good").mkdir()
    Image.open(image_paths.good).save(truncated_path := directory / "a.jpg")
    truncated_path.write_bytes(truncated_path.read_bytes()[:-500])
    (directory / "b.png").touch()
    shutil.copy(image_paths.good, directory / "c.png")
    result = run_cli("inspect", model_path, directory, "--json")
    records = parse_json_lines(result.stdout)
    assert [record["verdict"] for record in records] == ["uninspected", "uninspected", "pass"]
    assert records[0]["reason_code"] == "unreadable_file"
    assert "truncated" in records[0]["reason"]
    assert result.exit_code == 1
    assert run_cli("evaluate", model_path, tmp_path).exit_code == 1


def test_verdict_does_not_affect_exit_code(run_cli, model_path, image_paths, tmp_path):
    (black_path := tmp_path / "black.png").write_bytes(encode_png(np.zeros((240, 320), np.uint8)))
    result = run_cli("inspect", model_path, black_path, image_paths.defective)
    assert [line.split()[0] for line in result.stdout.splitlines()] == ["uninspected", "reject"]
    assert result.exit_code == 0


def test_result_is_independent_of_file_format(run_cli, model_path, image_paths, tmp_path):
    image = Image.open(image_paths.defective)
    image.save(tmp_path / "grün 瓷砖.BMP")
    image.convert("P").save(tmp_path / "palette.png")
    image.convert("RGBA").save(tmp_path / "alpha.TIFF")
    cv2.imwrite(tmp_path / "16-bit.tif", np.asarray(image) * np.uint16(257))
    (tmp_path / "._16-bit.tif").write_bytes(b"\0\5\26\7")
    (tmp_path / "Thumbs.db").write_bytes(b"\xd0\xcf")
    result = run_cli("inspect", model_path, image_paths.defective, tmp_path, "--json")
    expected, *records = parse_json_lines(result.stdout, ("ms", "path"))
    assert expected["verdict"] == "reject"
    assert records == [expected] * 4


def test_overlays_show_defects_and_are_skipped_as_input(
    run_cli, model_path, image_directory, image_paths, tmp_path
):
    directory = shutil.copytree(image_directory, tmp_path / "images")
    arguments = ("inspect", model_path, directory, "--json")
    records = parse_json_lines(run_cli(*arguments, "--overlays", directory / "overlays").stdout)
    assert parse_json_lines(run_cli(*arguments).stdout) == records
    x0, y0, x1, y1 = records[2]["defects"][0]["box"]
    for path, has_red_box in ((image_paths.defective, True), (image_paths.good, False)):
        overlay = read_image(directory / f"overlays/{path.name}.overlay.jpg").astype(int)
        crop = overlay[max(0, y0 - 5) : y1 + 5, max(0, x0 - 5) : x1 + 5]
        assert (crop[..., 2] - crop[..., 0] > 60).any() == has_red_box


def test_scale_option_adds_sizes_in_mm(run_cli, model_path, image_paths):
    result = run_cli("inspect", model_path, image_paths.defective, "--json", "--mm-per-pixel", "0.5")
    (record,) = parse_json_lines(result.stdout)
    defect = record["defects"][0]
    assert defect["area_mm2"] == pytest.approx(defect["area_px"] / 4, abs=0.1)


def test_config_option_applies_recipe_rules(run_cli, model_path, image_paths, tmp_path):
    config_path = tmp_path / "line.yaml"
    config_path.write_text("recipes: [{number: 1, mm_per_pixel: 1}, {number: 2, mm_per_pixel: 2}]")
    arguments = ("inspect", model_path, image_paths.defective, "--json", "--config", config_path)
    assert "--recipe" in run_cli(*arguments).stderr
    defect = parse_json_lines(run_cli(*arguments, "--recipe", 2).stdout)[0]["defects"][0]
    assert defect["area_mm2"] == pytest.approx(4 * defect["area_px"], abs=0.1)


def test_evaluate_counts_errors_and_writes_report(run_cli, model_path, evaluation_directory, tmp_path):
    directory = shutil.copytree(evaluation_directory, tmp_path / "test")
    (directory / "<b>stain").mkdir()
    (directory / "good/00100.png").rename(directory / "<b>stain/missed.png")
    (directory / "dot/110.png").rename(directory / "good/rejected.png")
    report_path = tmp_path / "report.html"
    result = run_cli("evaluate", model_path, directory, "--json", "--report", report_path)
    metrics = json.loads(result.stdout)["defects"]
    assert metrics["confusion"] == {
        "good": {"pass": 3, "reject": 1, "uninspected": 0},
        "<b>stain": {"pass": 1, "reject": 0, "uninspected": 0},
        "dot": {"pass": 0, "reject": 2, "uninspected": 0},
    }
    assert (metrics["misses"]["rate"], metrics["false_rejects"]["rate"]) == (1 / 3, 1 / 4)
    html = report_path.read_text()
    assert html.count("data:image/svg") == 2
    assert html.count("data:image/jpeg") == 2 + 4  # the errors, and the parts nearest to the threshold
    assert "&lt;b&gt;stain/missed.png" in html
    assert "<b>stain" not in html
    assert "1 of 3 (33.3%" in run_cli("evaluate", model_path, directory).stdout


def test_model_is_independent_of_names_formats_and_jobs(run_cli, model_path, training_directory, tmp_path):
    (directory := tmp_path / "Fliesen grün/Good").mkdir(parents=True)
    for index, path in enumerate(sorted(training_directory.glob("good/*"), reverse=True)):
        Image.open(path).convert("RGB").save(directory / f"{index}.{('BMP', 'Tif')[index % 2]}")
    (directory / "Thumbs.db").touch()
    output_path = tmp_path / "new/x.model"
    result = run_cli("train", directory.parent, "--out", output_path, "--jobs", 1, *METHOD_OPTION)
    assert result.exit_code == 0
    assert "16 good" in result.stdout
    assert output_path.read_bytes() == model_path.read_bytes()


def test_grade_task_trains_and_evaluates(run_cli, product, tmp_path):
    training_directory = product.write_dataset(tmp_path / "training", 16, grades="AC") / "good"
    test_directory = product.write_dataset(tmp_path / "test", 8, grades="AC", first_number=50) / "good"
    model_path, report_path = tmp_path / "grades.model", tmp_path / "report.html"
    assert "--task" in run_cli("train", training_directory, "--out", model_path, *METHOD_OPTION).stderr
    assert (
        run_cli("train", training_directory, "--out", model_path, "--task", "grade", *METHOD_OPTION).exit_code
        == 0
    )
    metrics = json.loads(
        run_cli("evaluate", model_path, test_directory, "--json", "--report", report_path).stdout
    )
    assert metrics["defects"] is None
    assert metrics["grades"]["accuracy"]["count"] >= 7
    assert metrics["grades"]["by_confidence"][0]["unsure"] == 0
    assert "against the unsure rate" in report_path.read_text()
    assert "Accuracy on the rest" in run_cli("evaluate", model_path, test_directory).stdout
    (test_directory / "A").rename(test_directory / "Extra")
    assert "has no grade 'Extra'" in run_cli("evaluate", model_path, test_directory).stderr


def test_failed_training_lists_unreadable_files_and_retains_existing_model(
    run_cli, training_directory, model_path, tmp_path
):
    directory = shutil.copytree(training_directory, tmp_path / "training")
    (directory / "good/empty.png").touch()
    (directory / "good/text.jpg").write_text("not an image")
    result = run_cli("train", directory, "--out", shutil.copy(model_path, tmp_path))
    assert result.exit_code == 2
    assert "empty.png" in result.stderr
    assert "text.jpg" in result.stderr
    assert (tmp_path / model_path.name).read_bytes() == model_path.read_bytes()


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("train {dataset} --out {tmp}/x --method sift", "method 'sift'"),
        ("train {dataset} --out {tmp}", "is a directory"),
        ("train {dataset} --out {dataset}/good/00000.png", "is not a model"),
        ("train {tmp}/missing --out {tmp}/x", "no such directory"),
        ("inspect {model} {tmp}", "no images"),
        ("inspect {model} {tmp}/missing.png", "no such file"),
        ("inspect {dataset}/good/00000.png {dataset}", "not a linesvc model"),
        ("inspect {model} {dataset} --mm-per-pixel nan", "above 0"),
        ("evaluate {tmp}/missing.model {dataset}", "cannot read the model"),
        ("evaluate {model} {dataset} --task grade", "was trained for the task 'defects'"),
        ("evaluate {model} {dataset} --report {model}", ".html"),
    ],
)
def test_invalid_arguments_print_one_error_line(
    run_cli, training_directory, model_path, tmp_path, command, expected_message
):
    paths = {"dataset": training_directory, "model": model_path, "tmp": tmp_path}
    result = run_cli(*(argument.format(**paths) for argument in command.split()))
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert expected_message in result.stderr


def test_model_file_contains_only_json_and_numeric_arrays(model_path):
    with zipfile.ZipFile(model_path) as archive:
        document_name, *array_names = archive.namelist()
        assert json.loads(archive.read(document_name))["version"] == FORMAT_VERSION
        assert all(np.load(archive.open(name), allow_pickle=False).dtype != object for name in array_names)


def test_dask_results_match_local_results(
    run_cli, training_directory, model_path, evaluation_directory, tmp_path
):
    distributed = pytest.importorskip("distributed")
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": str(tmp_path)}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster:
        dask_option, output_path = ("--dask", cluster.scheduler_address), tmp_path / "x.model"
        assert (
            run_cli("train", training_directory, "--out", output_path, *dask_option, *METHOD_OPTION).exit_code
            == 0
        )
        assert output_path.read_bytes() == model_path.read_bytes()

        arguments = ("inspect", model_path, evaluation_directory, "--json")
        expected = parse_json_lines(run_cli(*arguments).stdout)
        assert parse_json_lines(run_cli(*arguments, *dask_option).stdout) == expected

        arguments = ("evaluate", model_path, evaluation_directory, "--json")
        expected = json.loads(run_cli(*arguments).stdout)["defects"]
        assert json.loads(run_cli(*arguments, *dask_option).stdout)["defects"] == expected
        with distributed.Client(cluster) as client:
            assert all(client.run(lambda: "linesvc.inspection.inspector" in sys.modules).values())


def test_overlay_shows_the_anomaly_map_of_a_passed_part_too(
    run_cli, model_path, image_paths, product, tmp_path
):
    run_cli("inspect", model_path, image_paths.good, image_paths.defective, "--overlays", tmp_path)
    good_map, defective_map = (
        read_image(tmp_path / f"{path.name}.overlay.jpg")[:, product.width :].astype(int)
        for path in (image_paths.good, image_paths.defective)
    )
    assert good_map.shape == (product.height, product.width, 3)
    assert (good_map[20:, :, 2] - good_map[20:, :, 1]).std() > 3  # a grey image would give 0
    defect_mask = product.generate_tile(3, "dot", size=14).mask
    assert defective_map[defect_mask][:, 2].mean() > good_map[defect_mask][:, 2].mean() + 50


def test_threads_option_does_not_change_results(run_cli, model_path, image_directory):
    arguments = ("inspect", model_path, image_directory, "--json")
    expected = parse_json_lines(run_cli(*arguments).stdout)
    assert parse_json_lines(run_cli(*arguments, "--threads", 2).stdout) == expected


def test_config_option_requires_no_extra_and_uses_the_calibrated_scale(
    run_cli, model_path, image_paths, tmp_path, monkeypatch
):
    monkeypatch.setitem(sys.modules, "asyncua", None)
    (config_path := tmp_path / "line.yaml").write_text(
        "data_dir: data\noutputs: {opcua: {enabled: true}}\n"
        "recipes: [{number: 1, quality: [{name: first}, {name: second, allow: [{max_area_mm2: 500}]}]}]"
    )
    arguments = ("inspect", model_path, image_paths.defective, "--config", config_path)
    result = run_cli(*arguments)
    assert result.exit_code == 2 and "mm_per_pixel" in result.stderr
    assert "quality second" in run_cli(*arguments, "--mm-per-pixel", 0.2).stdout

    store = RecipeStore(tmp_path / "data")
    store.create_recipe(1, "Tile")
    with store.edit_recipe(1) as recipe:
        recipe.mm_per_pixel = 0.2
    assert "quality second" in run_cli(*arguments).stdout

import json
import shutil

import cv2
import numpy as np
import pytest
from typer.testing import CliRunner

from linesvc.cli.compare import app
from linesvc.errors import LinesvcError
from linesvc.parallel import ignore_progress
from linesvc.simulation.tiles import Product
from linesvc.training.dataset import read_dataset
from linesvc.training.splits import GroupSplitter, read_fold_table

SMALL_PRODUCT = Product(160, 120, colour=True)


def run_compare(*arguments):
    return CliRunner().invoke(app, [*map(str, arguments), "--jobs", "1"], catch_exceptions=False)


@pytest.fixture(scope="module")
def grade_directory(tmp_path_factory):
    return SMALL_PRODUCT.write_dataset(tmp_path_factory.mktemp("grades"), 20, grades="AC") / "good"


@pytest.fixture(scope="module")
def defect_directory(tmp_path_factory):
    """The defective tiles are blurred and dark, which every feature of the tile paper detects."""
    directory = SMALL_PRODUCT.write_dataset(tmp_path_factory.mktemp("defects"), 8)
    (directory / "smear").mkdir()
    for number in range(8, 14):
        image = cv2.blur(SMALL_PRODUCT.generate_tile(number).image, (5, 5)) // 2
        cv2.imwrite(str(directory / f"smear/{number}.png"), image)
    return directory


def test_table_has_row_per_tile_paper_method(defect_directory):
    result = run_compare(defect_directory, "--method", "tile-paper:*", "--teach-each", 4)
    first_line, _, header, *rows, _ = result.stdout.splitlines()
    assert result.exit_code == 0
    assert first_line == "One split: 8 training parts and 6 test parts"
    assert all(column in header for column in ("False defect", "Undetected defect", "Total error", "Part ms"))
    assert len(rows) == 7
    assert rows[-1].split()[:5] == ["tile-paper:LBP_riu243", "0.0%", "0.0%", "0.0%", "1.000"]


def test_misses_and_false_rejects_are_counted_separately(defect_directory, tmp_path):
    test_directory = shutil.copytree(defect_directory, tmp_path / "test")
    (test_directory / "good/00000.png").rename(test_directory / "smear/mislabelled.png")
    result = run_compare(defect_directory, "--check", test_directory, "--method", "tile-paper:lbp", "--json")
    (method_result,) = json.loads(result.stdout)["methods"]
    assert list(method_result) == ["method", "fault", "figures", "total_error", "teach_seconds"]
    metrics = method_result["figures"]["defects"]
    proportions = metrics["false_rejects"], metrics["misses"], method_result["total_error"]
    assert [(proportion["count"], proportion["of"]) for proportion in proportions] == [
        (0, 7),
        (1, 7),
        (1, 14),
    ]


def test_grades_are_compared_on_default_split(grade_directory):
    methods = "linesvc,marble-paper:texture-whole"
    output = json.loads(run_compare(grade_directory, "--task", "grade", "--method", methods, "--json").stdout)
    assert output["splits"] == [{"teach": 12, "check": 8}]
    accuracies = [result["figures"]["grades"]["balanced_accuracy"] for result in output["methods"]]
    assert len(accuracies) == 2
    assert min(accuracies) > 0.8


def test_training_failure_does_not_stop_other_methods(tmp_path):
    result = run_compare(SMALL_PRODUCT.write_dataset(tmp_path, 10), "--method", "tile-paper:LBP,linesvc")
    assert result.exit_code == 1
    assert "\nlinesvc  " in result.stdout
    assert "tile-paper:LBP could not be trained" in result.stdout


def test_splits_retain_near_duplicates_together(grade_directory, tmp_path):
    directory = shutil.copytree(grade_directory, tmp_path / "duplicates")
    for path in list(directory.glob("*/*.png")):
        cv2.imwrite(str(path.with_suffix(".jpg")), np.rot90(cv2.imread(str(path)), 2) // 10 * 9)
    splitter = GroupSplitter.from_samples(read_dataset(directory, "grade"), ignore_progress)
    rng = np.random.default_rng(0)
    folds = splitter.split_into_folds(5, rng)
    assert sorted(sample.path for fold in folds for sample in fold.test) == sorted(directory.glob("*/*"))
    for training, test in *folds, splitter.split_by_fraction(0.6, rng), splitter.split_by_count(4, rng):
        assert not {sample.path.stem for sample in training} & {sample.path.stem for sample in test}
        assert 2 * sum(sample.grade == "A" for sample in test) == len(test)


def test_fold_count_may_exceed_class_size(grade_directory):
    samples = read_dataset(grade_directory, "grade")
    splitter = GroupSplitter.from_samples(samples, ignore_progress)
    folds = splitter.split_into_folds(len(samples), np.random.default_rng(0))
    assert [len(fold.test) for fold in folds] == [1] * len(samples)


@pytest.mark.parametrize(
    ("header", "row_format", "encoding"),
    [
        ("", "{}/{},{}\n", "utf-8"),
        ("path;fold\r\n", '"{}\\{}"; {}\r\n\r\n', "utf-8-sig"),
        ("", "{}/{}\t{}\n", "utf-16"),
    ],
)
def test_fold_table_is_read_in_common_csv_dialects(grade_directory, header, row_format, encoding):
    samples, table_path = read_dataset(grade_directory, "grade"), grade_directory / "folds.csv"
    rows = [
        row_format.format(sample.grade, sample.path.name, index % 3) for index, sample in enumerate(samples)
    ]
    table_path.write_bytes("".join([header, *rows]).encode(encoding))
    test_sets = [split.test for split in read_fold_table(samples, table_path)]
    assert test_sets == [samples[fold::3] for fold in range(3)]
    table_path.write_bytes("".join([header, *rows[1:]]).encode(encoding))
    with pytest.raises(LinesvcError, match=f"no fold for .*{samples[0].path.name}"):
        read_fold_table(samples, table_path)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("--method sobel", "method 'sobel'"),
        ("--folds 3 --teach-each 2", "choose one"),
        ("--folds 1", "2 or more"),
        ("--folds 30", "cannot make 30 folds"),
        ("--teach-each 10", "the smallest class has 10"),
        ("--teach-percent 99", "test set empty"),
        ("--check {directory}", "both the training set and the test set"),
        ("--check {directory} --repeats 2", "fixed"),
    ],
)
def test_invalid_arguments_raise_descriptive_error(grade_directory, arguments, expected_message):
    with pytest.raises(LinesvcError, match=expected_message):
        run_compare(grade_directory, "--task", "grade", *arguments.format(directory=grade_directory).split())

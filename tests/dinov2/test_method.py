"""The method `deep` from training to the line, with the real backbone."""

import os
import subprocess
import sys

import numpy as np
import pytest

from linesvc.config.rules import Rules
from linesvc.errors import DatasetError
from linesvc.image_io import encode_png
from linesvc.inspection.inspector import Inspector
from linesvc.parallel import ignore_progress, parallel_backend
from linesvc.services import retraining_worker
from linesvc.services.labels import set_label
from linesvc.services.retraining import RetrainingJob
from linesvc.simulation.tiles import Product
from linesvc.training.dataset import read_dataset
from linesvc.training.trainer import train_inspector
from tests.storage_harness import StorageHarness

PRODUCT = Product(128, 96, vein_strength=0.5)


def run_command(*arguments, blocked_packages=(), **environment):
    """Run the CLI in a process that cannot import `blocked_packages`."""
    code = f"import sys; sys.modules.update(dict.fromkeys({blocked_packages}))\n"
    code += "from linesvc.cli import main; main()"
    inherited = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, env=inherited | environment, capture_output=True, text=True)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return PRODUCT.write_dataset(
        tmp_path_factory.mktemp("deep"), good_count=16, defective_count=6, kinds=["crack"], grades="AC"
    )


@pytest.fixture(scope="module")
def training_result(directory, backbone):
    return train_inspector(read_dataset(directory, "both"), "deep", backbone=backbone)


@pytest.fixture(scope="module")
def deep_model_path(training_result, tmp_path_factory):
    training_result.inspector.save(path := tmp_path_factory.mktemp("model") / "deep.model")
    return path


@pytest.fixture(scope="module")
def image_pair_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("pair")
    for number, defect in enumerate([None, "dot"], 100):
        (directory / f"{number}.png").write_bytes(
            encode_png(PRODUCT.generate_tile(number, defect, size=14, grade="A").image)
        )
    return directory


def test_notes_report_backbone_gain_and_cost(training_result):
    notes = "\n".join(training_result.notes)
    assert "Without the backbone, " in notes and "AUROC" in notes and " ms a part" in notes


def test_detector_and_grader_share_one_backbone_pass(deep_model_path, backbone, monkeypatch):
    assert deep_model_path.stat().st_size < 1.5 * backbone.transformer.graph.size
    inspector, calls = Inspector.load(deep_model_path).verify_reference_sample(), []
    run = inspector.backbone.transformer.compute_tokens
    monkeypatch.setattr(
        inspector.backbone.transformer, "compute_tokens", lambda *x: calls.append(x) or run(*x)
    )
    result = inspector.inspect(PRODUCT.generate_tile(100, grade="C").image, Rules())
    assert (result.verdict, result.grade, len(calls)) == ("pass", "C", 1)


def test_training_is_deterministic_across_order_cores_and_weight_source(training_result, directory, weights):
    with parallel_backend(1):
        repeated = train_inspector(read_dataset(directory, "both")[::-1], "deep", backbone=weights.directory)
    assert repeated.inspector.id == training_result.inspector.id


def test_weights_with_other_method_raise_dataset_error(directory, weights):
    with pytest.raises(DatasetError, match="only the methods 'auto' and 'deep'"):
        train_inspector(read_dataset(directory), "linesvc", backbone=weights.directory)


def test_inference_requires_only_onnx_runtime_and_writes_no_telemetry(
    deep_model_path, image_pair_directory, tmp_path
):
    others = ("torch", "onnx", "huggingface_hub", "safetensors")
    process_result = run_command(
        "inspect",
        deep_model_path,
        image_pair_directory,
        "--json",
        blocked_packages=others,
        HOME=str(tmp_path),
    )
    assert ['"verdict":"pass"' in line.replace(" ", "") for line in process_result.stdout.splitlines()] == [
        True,
        False,
    ]
    assert not any(tmp_path.iterdir())  # with telemetry on, the runtime keeps a device id here

    process_result = run_command(
        "inspect", deep_model_path, image_pair_directory, "--json", blocked_packages=("onnxruntime",)
    )
    assert (process_result.returncode, process_result.stdout) == (
        2,
        "",
    ) and "extra 'deep'" in process_result.stderr


def test_daemon_runs_deep_model(start_line, deep_model_path, image_pair_directory):
    daemon, conveyor = start_line(
        image_pair_directory, workers=1, recipes=[{"number": 1, "model": deep_model_path}]
    )
    conveyor.start(2, 2)
    assert [verdict.verdict for verdict in daemon.wait_for_verdicts(2)] == ["pass", "reject"]


def test_retraining_reuses_backbone_of_active_model(deep_model_path, directory, tmp_path, monkeypatch):
    for package in ("huggingface_hub", "linesvc.models.dinov2.weights"):
        monkeypatch.setitem(sys.modules, package, None)
    harness = StorageHarness(tmp_path, recipes=[{"number": 1, "teaching": directory}]).create_recipe(
        deep_model_path
    )
    tile = PRODUCT.generate_tile(200, "stain")
    set_label(harness.operator, harness.record_capture(image=tile.image), tile.label, boxes=[tile.box])
    version = retraining_worker.run_job(
        harness.data_directory, RetrainingJob(recipe=1, username="operator"), ignore_progress
    )
    recipes = harness.data_directory.recipes
    old, new = (Inspector.load(recipes.get_model_path(1, item)) for item in recipes.get_recipe(1).versions)
    assert (version, new.method) == (2, "deep") and new.id != old.id
    assert np.array_equal(new.backbone.transformer.graph, old.backbone.transformer.graph)

"""A printed product through the API: teaching its faces, adding one, and finding a recurring fault."""

import cv2
import numpy as np
import pytest
from msgspec.structs import asdict

from linesvc.config.rules import Rules
from linesvc.parallel import ignore_progress
from linesvc.results import Defect
from linesvc.services import retraining_candidates
from linesvc.services.model_cache import load_model
from linesvc.services.retraining import RetrainingManager
from linesvc.services.retraining_worker import run_job
from linesvc.simulation.decors import generate_print_files
from linesvc.simulation.printed_tiles import PrintedProduct
from linesvc.training.trainer import train_inspector
from tests.storage_harness import StorageHarness
from tests.support import wait_until
from tests.web.clients import ApiServer, get_error


@pytest.fixture(scope="module")
def printed_product():
    return PrintedProduct(generate_print_files("marble", 4, 160, 200))


@pytest.fixture
def harness(tmp_path):
    return StorageHarness(tmp_path).create_recipe()


@pytest.fixture
def client(harness):
    return ApiServer(harness).create_client("operator")


def record_untrained_parts(harness, printed_product, numbers):
    images = (printed_product.generate_tile(number, face=number % 3).image for number in numbers)
    return [harness.record_capture("uninspected", image) for image in images]


def test_teaching_reports_when_enough_faces_have_been_seen(harness, client, printed_product):
    def wait_for_coverage(part_count):
        def get_coverage():
            coverage = client.get("/api/recipes/1/teaching/faces").json()
            return coverage["parts"] == part_count and coverage

        return wait_until(get_coverage, 240)

    record_untrained_parts(harness, printed_product, range(5))
    coverage = wait_for_coverage(5)
    assert (sorted(coverage["samples"]), coverage["complete"]) == ([1, 2, 2], False)
    keys = record_untrained_parts(harness, printed_product, range(5, 9))
    assert wait_for_coverage(9)["complete"]
    client.put(f"/api/captures/{keys[-1]}/label", json={"kind": None, "teaching": True})
    assert sorted(wait_for_coverage(8)["samples"]) == [2, 3, 3]


def test_operator_adds_an_unknown_face(harness, client, printed_product, monkeypatch):
    data_directory = harness.data_directory

    def run_job_in_process(_, job):
        job.version = run_job(data_directory, job, ignore_progress)
        return job

    def inspect_face(number, face):
        image = printed_product.generate_tile(number, face=face).image
        result = load_model(data_directory, data_directory.recipes.get_recipe(1)).inspect(image, Rules())
        return harness.record_capture(image=image, **asdict(result)), result

    def train_without_backbone(samples, _, *arguments, **options):
        return train_inspector(samples, "linesvc", *arguments, **options)

    monkeypatch.setattr(retraining_candidates, "train_inspector", train_without_backbone)
    monkeypatch.setattr(RetrainingManager, "start_job", run_job_in_process)
    client.post(
        "/api/recipes/1/teaching", json={"keys": record_untrained_parts(harness, printed_product, range(12))}
    )
    client.post(
        "/api/recipes/1/promote",
        json={"version": client.post("/api/retraining", json={"recipe": 1}).json()["version"]},
    )
    known_key, _ = inspect_face(20, 0)
    unknown_keys = [inspect_face(number, 3)[0] for number in (21, 22, 23)]
    faces = client.get("/api/recipes/1/faces").json()
    assert [face["samples"] for face in faces["faces"]] == [4, 4, 4]
    assert [capture["key"] for capture in faces["unknown"]] == unknown_keys[::-1]
    assert client.get("/api/recipes/1/faces/3/image").headers["content-type"] == "image/jpeg"
    image, template = (
        cv2.imdecode(
            np.frombuffer(client.get(f"/api/captures/{known_key}/{layer}").content, np.uint8),
            cv2.IMREAD_COLOR,
        )
        for layer in ("image", "template")
    )
    assert 0 < cv2.absdiff(image, template).mean() < 5
    assert get_error(client.get(f"/api/captures/{unknown_keys[0]}/template")) == (404, "no_template")

    assert get_error(client.post("/api/recipes/1/faces", json={"keys": unknown_keys[:1]})) == (
        400,
        "too_few_parts",
    )
    job = client.post("/api/recipes/1/faces", json={"keys": unknown_keys}).json()
    assert client.post("/api/recipes/1/promote", json={"version": job["version"]}).status_code == 204
    assert inspect_face(24, 3)[1].face == 4


def test_report_finds_a_fault_that_recurs_at_one_spot(harness, client):
    positions = [(0.2, 0.7)] * 4 + [(0.9, 0.1), (0.4, 0.35)]
    for position in positions:
        defect = Defect(box=(0, 0, 1, 1), area_px=1, zone="face", kind="stain", strength=9, position=position)
        harness.record_capture("reject", face=2, defects=[defect])
    (fault,) = client.get("/api/report/recurring").json()
    assert (fault["pattern"], fault["face"], fault["position"], fault["parts"]) == ("spot", 2, [0.2, 0.7], 4)
    assert client.get("/api/report/recurring?recipe=2").json() == []

"""Write fixtures/line with release b00ea5f: a data directory, its backup, and the JSON of each output.

This script imports that release, not the current package. Run it from a checkout of b00ea5f, after
generate_model_fixtures.py:

    PYTHONPATH=. python PATH/TO/generate_line_fixtures.py
"""

import json
import os
import shutil
import tempfile
import time
import urllib.request
from contextlib import chdir
from pathlib import Path

import numpy as np
import zmq
from linesvc.camera.flatfield import FlatField
from linesvc.images import encode_png
from linesvc.sim.rig import private_config, simulated_line
from linesvc.sim.tiles import Product
from linesvc.store.backup import back_up
from linesvc.store.folder import DataFolder
from linesvc.training.parallel import quietly
from linesvc.training.retraining.folders import import_folder

FIXTURES_DIRECTORY = Path(__file__).parent / "fixtures"
OUTPUT_DIRECTORY = FIXTURES_DIRECTORY / "line"
PRODUCT = Product(128, 96, veins=0.5)
IMAGE_COUNT, PART_COUNT = 16, 72  # the optics reference needs 64 parts
EXCLUDED_FILES = shutil.ignore_patterns("reserve", "*lock", "*.sock", "*-shm", "last-backup")
SETTINGS = {
    "workers": 1,
    "recipe_defaults": {"deadline_ms": 3000},
    "recipes": [
        {"number": 1, "name": "Carrara", "model": FIXTURES_DIRECTORY / "models/good-only/released.model"}
    ],
    "recording": {"sample": 0.2},
}


def write_belt_images(directory):
    """Write the images: numbers 3, 6 and 9 are defective, and number 16 is black."""
    directory.mkdir()
    for number in range(1, IMAGE_COUNT + 1):
        image = PRODUCT.tile(200 + number, "dot" if number in (3, 6, 9) else None, size=14).image
        (directory / f"{number:02}.png").write_bytes(encode_png(image * (number != IMAGE_COUNT)))
    return directory


def prepare_data_directory(scratch_directory):
    """Store a calibration, accounts and imported labels. Return the directory and an engineer's token."""
    (scratch_directory / "data").mkdir()
    data_directory = DataFolder(private_config(scratch_directory / "data", **SETTINGS))
    data_directory.recipes.create(1, "Carrara")
    white_target = np.tile(np.linspace(0.78, 0.8, PRODUCT.width, dtype=np.float32), (PRODUCT.height, 1))
    data_directory.recipes.calibrate(1, FlatField.measure(white_target).dump(), mm_per_pixel=0.5)
    data_directory.accounts.add("Ann", "engineer", "fixture password")
    data_directory.accounts.add("mes", "viewer")
    training_directory = PRODUCT.write_folder(Path("training"), good=12, bad=2)
    import_folder(data_directory, 1, training_directory, "Ann", teaching=True, progress=quietly)
    return data_directory, data_directory.accounts.open_session("Ann")


def wait_until(predicate):
    deadline = time.monotonic() + 300
    while not predicate():
        assert time.monotonic() < deadline, "timed out after 300 s"
        time.sleep(0.2)


def record_outputs(daemon, belt, token):
    """Run and label parts, retrain, and return the ZeroMQ messages and the HTTP responses."""

    def send_request(path, method="GET", body=None):
        request = urllib.request.Request(
            f"http://127.0.0.1:{daemon.config.web.port}/api/{path}",
            None if body is None else json.dumps(body).encode(),
            {"Authorization": f"Bearer {token}", "Content-Type": "application/json"},
            method=method,
        )
        with urllib.request.urlopen(request) as response:
            return json.loads(response.read() or "null")

    subscriber = zmq.Context.instance().socket(zmq.SUB)
    subscriber.subscribe(b"")
    subscriber.connect(f"tcp://127.0.0.1:{daemon.config.outputs.zeromq.port}")
    daemon.wait_until_ready()
    time.sleep(5)  # for the web server to start
    send_request("line/lot", "PUT", {"name": "L1"})
    belt.run(10, PART_COUNT)
    daemon.wait_for_verdicts(PART_COUNT)
    send_request("line/lot", "PUT", {"name": "L2"})
    belt.fail("incomplete")
    belt.run(10, 3)
    run = daemon.wait_for_verdicts(PART_COUNT + 3)[0].run
    wait_until(lambda: send_request("report")["parts"] == PART_COUNT + 3)

    for part in (1, 2, 4, 5, 7):
        send_request(f"captures/{run}-{part}/label", "PUT", {"kind": "good"})
    send_request(f"captures/{run}-3/label", "PUT", {"kind": "good"})
    for part in (3, 6, 9):
        x0, y0, x1, y1 = PRODUCT.tile(200 + part, "dot", size=14).box
        annotation = {"kind": "spot", "boxes": [[x0, y0, x1, y1]], "complete": part != 6}
        send_request(f"captures/{run}-{part}/label", "PUT", annotation)
    send_request(f"captures/{run}-8/label", "PUT", {"kind": None})
    send_request("retraining", "POST", {"recipe": 1})
    wait_until(lambda: send_request("retraining")["state"] != "running")
    send_request("recipes/1/promote", "POST", {"version": 2, "override": "fixture"})
    daemon.wait(lambda: daemon.heartbeat.version == 2)
    send_request("recipes/1/rollback", "POST", {})
    daemon.wait(lambda: daemon.heartbeat.version == 1)

    paths = ["status", "live", "session", "accounts", "retraining", "report", "report/choices", "recipes"]
    paths += ["captures?limit=6", f"captures/{run}-3", f"captures/{run}-{IMAGE_COUNT}", "recipes/1"]
    paths += [
        "recipes/1/labels",
        "recipes/1/queue?limit=6",
        "recipes/1/images?limit=3",
        "recipes/1/versions/2",
    ]
    responses = {path: send_request(path) for path in paths}
    messages = {"verdicts": [], "heartbeat": None}
    while subscriber.poll(0):
        _, payload = subscriber.recv_multipart()
        message = json.loads(payload)
        if message["type"] == "Verdict":
            messages["verdicts"].append(message)
        else:
            messages["heartbeat"] = message
    subscriber.close(0)
    return messages, responses


def write_line_fixtures(scratch_directory):
    data_directory, token = prepare_data_directory(scratch_directory)
    image_directory = write_belt_images(scratch_directory / "images")
    with simulated_line(scratch_directory, image_directory, **SETTINGS) as (daemon, belt):
        messages, responses = record_outputs(daemon, belt, token)

    shutil.rmtree(OUTPUT_DIRECTORY, ignore_errors=True)
    shutil.copytree(data_directory.root, OUTPUT_DIRECTORY / "data", ignore=EXCLUDED_FILES)
    assert not back_up(data_directory, OUTPUT_DIRECTORY / "backup.zip", quietly)
    for name, content in {"zeromq": messages, "http": responses, "session": {"token": token}}.items():
        (OUTPUT_DIRECTORY / f"{name}.json").write_text(json.dumps(content) + "\n")


if __name__ == "__main__":
    os.environ["TZ"] = "UTC"
    time.tzset()
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        write_line_fixtures(Path(scratch))

"""Runs the daemon on the released data directory, and compares its JSON with the released daemon's."""

import json
import shutil
import time
import urllib.request
from contextlib import suppress
from urllib.error import URLError

import pytest
import zmq

from linesvc.simulation.harness import run_simulated_line
from tests.compatibility.released import LINE_DIRECTORY, MODELS_DIRECTORY, assert_json_contains, read_json
from tests.support import wait_until

RELEASED_RESPONSES = read_json(LINE_DIRECTORY / "http.json")
RELEASED_MESSAGES = read_json(LINE_DIRECTORY / "zeromq.json")
TOKEN = read_json(LINE_DIRECTORY / "session.json")["token"]
LIVE_PATHS = ("status", "live")  # these describe the running daemon, so only their keys are comparable
RECEIVE_TIMEOUT_MS = 120_000


@pytest.fixture(scope="module")
def utc_timezone():
    """The fixtures' hours and shifts were aggregated in UTC."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield
    time.tzset()


@pytest.fixture(scope="module")
def recorded_outputs(tmp_path_factory, utc_timezone):
    """Return the HTTP responses by path, and the ZeroMQ (topic, message) by type for one rejected part."""
    work_directory = tmp_path_factory.mktemp("released")
    shutil.copytree(LINE_DIRECTORY / "data", work_directory / "data")
    image_directory = work_directory / "images"
    image_directory.mkdir()
    shutil.copy(MODELS_DIRECTORY / "good-only/dot.png", image_directory)
    settings = {
        "workers": 1,
        "recipe_defaults": {"deadline_ms": 3000},
        "recipes": [{"number": 1, "name": "Carrara", "model": MODELS_DIRECTORY / "good-only/released.model"}],
    }
    with (
        run_simulated_line(work_directory, image_directory, **settings) as (daemon, conveyor),
        zmq.Context() as context,
        context.socket(zmq.SUB) as subscriber,
    ):
        subscriber.rcvtimeo = RECEIVE_TIMEOUT_MS
        subscriber.subscribe(b"")
        subscriber.connect(f"tcp://127.0.0.1:{daemon.config.outputs.zeromq.port}")
        assert subscriber.poll(RECEIVE_TIMEOUT_MS)
        daemon.wait_until_ready()
        wait_until(lambda: is_web_server_ready(daemon))
        responses = {path: fetch_json(daemon, path) for path in RELEASED_RESPONSES}
        conveyor.start(10, 1)
        messages = {}
        while not messages.keys() >= {"Verdict", "Heartbeat"}:
            topic, payload = subscriber.recv_multipart()
            message = json.loads(payload)
            messages[message["type"]] = topic.decode(), message
    return responses, messages


def fetch_json(daemon, path):
    url = f"http://127.0.0.1:{daemon.config.web.port}/api/{path}"
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {TOKEN}"})
    with urllib.request.urlopen(request) as response:
        return json.load(response)


def is_web_server_ready(daemon):
    with suppress(URLError, ConnectionError):
        return fetch_json(daemon, "status")["ready"]
    return False


@pytest.mark.parametrize("path", [path for path in RELEASED_RESPONSES if path not in LIVE_PATHS])
def test_http_response_has_released_values(recorded_outputs, path):
    responses, _ = recorded_outputs
    assert_json_contains(responses[path], RELEASED_RESPONSES[path], ignored_keys=("blockers",))


def test_http_status_has_released_keys(recorded_outputs):
    responses, _ = recorded_outputs
    for path in LIVE_PATHS:
        assert responses[path].keys() >= RELEASED_RESPONSES[path].keys()
    assert responses["live"]["status"].keys() >= RELEASED_RESPONSES["live"]["status"].keys()
    assert responses["live"]["totals"].keys() >= RELEASED_RESPONSES["live"]["totals"].keys()
    assert responses["status"]["processes"].keys() == RELEASED_RESPONSES["status"]["processes"].keys()


def test_zeromq_messages_have_released_topics_and_keys(recorded_outputs):
    _, messages = recorded_outputs
    (verdict_topic, verdict), (heartbeat_topic, heartbeat) = messages["Verdict"], messages["Heartbeat"]
    assert (verdict_topic, heartbeat_topic) == ("reject", "heartbeat")
    released_verdict = next(message for message in RELEASED_MESSAGES["verdicts"] if message["defects"])
    assert verdict.keys() >= released_verdict.keys()
    assert verdict["defects"][0].keys() >= released_verdict["defects"][0].keys()
    assert heartbeat.keys() >= RELEASED_MESSAGES["heartbeat"].keys()
    assert heartbeat["workers"][0].keys() >= RELEASED_MESSAGES["heartbeat"]["workers"][0].keys()

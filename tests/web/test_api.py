import json
import re
import time

import cv2
import numpy as np
import pytest

from linesvc.config import Config
from linesvc.config.yaml_loader import validate_config
from linesvc.errors import ConfigError
from linesvc.ipc_messages import Heartbeat
from linesvc.reasons import ReasonCode
from linesvc.services.status import get_line_condition
from linesvc.storage.accounts import AccountStore
from linesvc.web import line_monitor
from linesvc.web.urls import create_sign_in_link
from tests.storage_harness import StorageHarness, generate_noise_image
from tests.web.clients import ApiServer


def create_client(harness, role=None, peer="127.0.0.1", base_url="http://127.0.0.1:8080"):
    return ApiServer(harness).create_client(role, peer=peer, base_url=base_url)


@pytest.fixture
def harness(tmp_path):
    return StorageHarness(tmp_path).create_recipe()


@pytest.fixture
def operator_client(harness):
    return create_client(harness, "operator")


def test_only_status_metrics_and_sign_out_are_public(harness):
    client = create_client(harness)
    public_routes = {
        (method, path)
        for path, methods in client.get("/api/openapi.json").json()["paths"].items()
        for method in methods
        if client.request(method, re.sub(r"\{\w+\}", "1", path), json={}).status_code != 401
    }
    assert public_routes == {("get", "/api/status"), ("get", "/metrics"), ("delete", "/api/session")}


def test_every_route_has_a_response_schema(operator_client):
    document = operator_client.get("/api/openapi.json").json()
    for path, path_item in document["paths"].items():
        for operation in path_item.values():
            responses = dict(operation["responses"])
            assert responses.pop("default")["content"]["application/json"]["schema"], path
            ((status_code, response),) = responses.items()
            schemas = [media_type["schema"] for media_type in response.get("content", {}).values()]
            assert all(schemas) and bool(schemas) == (status_code != "204"), path
    referenced_names = set(re.findall(r'"#/components/schemas/([^"]+)"', json.dumps(document)))
    assert referenced_names == document["components"]["schemas"].keys()


@pytest.mark.parametrize(
    "path, schema_name",
    [
        ("status", "LineStatus"),
        ("live", "Dashboard"),
        ("captures/abc-1", "CaptureDetails"),
        ("recipes/1", "RecipeDetails"),
        ("report", "Report"),
    ],
)
def test_response_has_the_required_fields_of_its_schema(harness, operator_client, path, schema_name):
    harness.record_capture()
    schema = operator_client.get("/api/openapi.json").json()["components"]["schemas"][schema_name]
    assert operator_client.get(f"/api/{path}").json().keys() == set(schema["required"])


@pytest.mark.parametrize(
    "reason_code, expected_state, expected_advice",
    [
        (ReasonCode.STARTING, "starting", "The line is starting"),
        (ReasonCode.CAMERA_STARTING, "starting", "The camera is starting"),
        (ReasonCode.CAMERA_FAULT, "fault", "cable"),
        (ReasonCode.SHADOW_MODE, "shadow", "does not sort"),
        (ReasonCode.MODEL_TOO_SLOW, "fault", "roll back"),
        (ReasonCode.NO_HEARTBEAT, "fault", "Call an engineer"),
    ],
)
def test_line_condition_depends_on_the_reason_code_only(reason_code, expected_state, expected_advice):
    heartbeat = Heartbeat(run="", boot=1, count=1, ready=False, reason="no worker", reason_code=reason_code)
    condition = get_line_condition(heartbeat)
    assert condition.state == expected_state and expected_advice in condition.advice


def test_heartbeat_timeout_is_reported_as_a_fault(operator_client, monkeypatch):
    monkeypatch.setattr(line_monitor, "HEARTBEAT_TIMEOUT_S", 0)
    status = operator_client.get("/api/status").json()
    assert (status["ready"], status["reason_code"], status["state"]) == (False, "no_heartbeat", "fault")


def test_viewer_is_read_only_and_operator_cannot_edit_accounts(harness, operator_client):
    key, other_key = harness.record_capture(), harness.record_capture()
    viewer_client = create_client(harness, "viewer")
    account = {"name": "x", "role": "engineer", "password": "long enough"}
    for method, path, body in [
        ("put", f"captures/{key}/label", {"kind": "good"}),
        ("post", "recipes", {"number": 2, "name": "x"}),
        ("post", "recipes/1/teaching", {"keys": [key]}),
        ("post", "retraining", {"recipe": 1}),
        ("delete", "retraining", None),
        ("put", "line/recipe", {"number": 1}),
        ("put", "line/lot", {"name": "x"}),
        ("post", "line/checks", {"good": [key], "bad": [other_key]}),
        ("post", "line/check", None),
        ("patch", "recipes/1", {"name": "x"}),
        ("post", "recipes/1/cancel", None),
        ("post", "recipes/1/faces", {"keys": [key, other_key]}),
        ("put", "recipes/1/rules", {"rules": {}, "version": 0}),
        ("post", "recipes/1/rules/rollback", {"version": 0}),
        ("put", "accounts", account),
        ("post", "accounts", account),
        ("patch", "accounts", account),
    ]:
        assert viewer_client.request(method, f"/api/{path}", json=body).status_code == 403, path
    assert operator_client.put("/api/accounts", json=account).status_code == 403
    assert viewer_client.get("/api/report").json()["changes"] == []


def test_password_session_is_stored_hashed_and_expires(harness, monkeypatch):
    client, accounts = create_client(harness), harness.data_directory.accounts
    accounts.add_account("Day Shift", "operator", "long enough")
    token = client.post("/api/session", json={"name": " day shift", "password": "long enough"}).json()[
        "token"
    ]
    assert accounts.get_account_for_token(token).name == "Day Shift"
    assert not any(
        b"long enough" in path.read_bytes() or token in path.name
        for path in accounts.directory.rglob("*.json")
    )
    expired_time = time.time() + 13 * 3600
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: expired_time)
        assert not accounts.get_account_for_token(token)
    accounts.add_account("Day Shift", "operator")
    assert not accounts.get_account_for_token(token)


def test_sign_in_link_is_single_use_and_sign_out_ends_the_session(harness):
    client, accounts = create_client(harness), harness.data_directory.accounts
    link_token = create_sign_in_link(harness.config).partition("#link=")[2]
    assert not accounts.get_account_for_token(link_token)
    assert client.post("/api/session", json={"name": "demo", "password": ""}).status_code == 401
    first_response, second_response = (
        client.post("/api/session", json={"link": link_token}) for _ in range(2)
    )
    assert (first_response.json()["role"], second_response.status_code) == ("engineer", 401)
    token = first_response.json()["token"]
    client.delete("/api/session", headers={"authorization": f"Bearer {token}"})
    assert not accounts.get_account_for_token(token)


def test_failed_sign_ins_are_rate_limited(harness, monkeypatch):
    client, credentials = create_client(harness), {"name": "night", "password": "wrong"}
    monkeypatch.setattr(AccountStore, "authenticate", lambda *_: None)
    assert [client.post("/api/session", json=credentials).status_code for _ in range(6)] == [401] * 5 + [429]


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "other.example:8080"},
        {"origin": "http://127.0.0.1:3000"},
        {"origin": "null"},
        {"sec-fetch-site": "same-site"},
        {"sec-fetch-site": "cross-site"},
        {"x-forwarded-for": "192.0.2.7"},
    ],
)
def test_cross_site_request_is_rejected(operator_client, headers):
    assert operator_client.get("/api/status").status_code == 200
    assert operator_client.get("/api/status", headers=headers).status_code == 403
    assert operator_client.put("/api/line/lot", json={"name": "x"}, headers=headers).status_code == 403


def test_remote_access_requires_tls_an_allowed_peer_and_a_token(tmp_path):
    web_settings = {"host": "0.0.0.0", "allow": ["192.0.2.7"], "names": ["Line.example"]}
    with pytest.raises(ConfigError, match="`tls`"):
        validate_config({"web": web_settings}, Config)
    harness = StorageHarness(tmp_path, web=web_settings | {"proxy": True})
    tls_headers = {"x-forwarded-proto": "https"}

    def get_status_code(role, peer, headers):
        client = create_client(harness, role, peer, "http://line.example")
        return client.get("/metrics", headers=headers).status_code

    assert get_status_code("viewer", "192.0.2.7", tls_headers) == 200
    assert get_status_code(None, "192.0.2.7", tls_headers) == 401
    assert get_status_code("viewer", "192.0.2.7", {}) == 403
    assert get_status_code("viewer", "192.0.2.8", tls_headers) == 403


def test_review_queue_interleaves_marginal_parts_with_samples(tmp_path):
    harness = StorageHarness(tmp_path, recording={"sample": 0.2}).create_recipe()
    for score in np.random.default_rng(0).uniform(0, 10, 60).tolist():
        harness.record_capture("reject" if score > 5 else "pass", score=score)
    client = create_client(harness, "operator")
    queue = client.get("/api/recipes/1/queue?limit=12").json()
    rejects, passes, samples = ([capture["verdict"] for capture in queue[offset::3]] for offset in range(3))
    assert [capture["why"] == "sample" for capture in queue] == [False, False, True] * 4
    assert 5 < rejects[0]["score"] < rejects[1]["score"] < rejects[2]["score"] < 7
    assert 5 > passes[0]["score"] > passes[1]["score"] > passes[2]["score"] > 3
    assert samples[0]["part"] > samples[1]["part"] > samples[2]["part"]

    client.put(f"/api/captures/{queue[0]['key']}/label", json={"kind": "good"})
    assert client.get("/api/recipes/1/queue").json()[0]["key"] == queue[1]["key"]
    client.post(f"/api/captures/{queue[0]['key']}/undo")
    client.delete("/api/recipes/1/queue")
    assert client.get("/api/recipes/1/queue").json()[0]["key"] == queue[0]["key"]


def test_labels_are_case_insensitive_and_undone_in_reverse_order(harness, operator_client):
    path = f"/api/captures/{harness.record_capture()}"
    response = operator_client.put(f"{path}/label", json={"kind": " CRACK ", "boxes": [[0, 0, 40, 30]]})
    box_label = response.json()["label"]
    assert (box_label["kind"], box_label["complete"], box_label["by"]) == ("crack", False, "operator")
    assert operator_client.put(f"{path}/label", json={"kind": "Good"}).json()["label"]["kind"] == "good"
    assert [operator_client.post(f"{path}/undo").json().get("label") for _ in range(2)] == [box_label, None]
    assert operator_client.post(f"{path}/undo").status_code == 404
    assert operator_client.get("/api/report").json()["labels_by"] == [["operator", 4]]


@pytest.mark.parametrize(
    "body, expected_status, expected_detail",
    [
        ('{"kind": "crack", "boxes": [[0, 0, 41, 30]]}', 400, "outside the image of 40 x 30"),
        ('{"kind": "good", "boxes": [[0, 0, 4, 3]]}', 400, "require a defect kind"),
        ('{"kind": "  "}', 400, "1 to 60 characters"),
        ('{"kind": "a\\u0000"}', 400, "control characters"),
        ('{"kind": "\\ud800"}', 400, ""),
        ('{"kind": "good", "grad": "A"}', 400, "grad"),
        ("{", 400, "JSON"),
        pytest.param('{"kind": "%s"}' % ("x" * 200_000), 413, "maximum 131,072", id="oversized"),
    ],
)
def test_invalid_label_is_rejected_with_its_cause(
    harness, operator_client, body, expected_status, expected_detail
):
    response = operator_client.put(
        f"/api/captures/{harness.record_capture()}/label",
        content=body,
        headers={"content-type": "application/json"},
    )
    assert response.status_code == expected_status and expected_detail in response.json()["detail"]
    assert harness.data_directory.labels.list_labels(1) == []


@pytest.mark.parametrize("key", ["abc-9", "abc-" + "9" * 30, "..%2Flot", "%00", "abc-01"])
def test_unknown_key_is_not_found(harness, operator_client, key):
    harness.record_capture()
    assert operator_client.get(f"/api/captures/{key}/image").status_code == 404
    assert operator_client.put(f"/api/captures/{key}/label", json={"kind": "good"}).status_code in (404, 405)


def test_capture_is_found_by_time_or_plc_id_with_a_lossless_image(harness, operator_client):
    image = generate_noise_image(0, (900, 1201, 3), np.uint16)
    keys = [
        harness.record_capture(image=image if index == 2 else None, time=1e9 + index, plc_id=index % 3)
        for index in range(6)
    ]

    def search_keys(query):
        return [capture["key"] for capture in operator_client.get(f"/api/captures?{query}").json()]

    assert search_keys("plc_id=2") == [keys[5], keys[2]]
    assert search_keys("before=1000000002&limit=2") == [keys[2], keys[1]]
    assert search_keys("verdict=reject") == search_keys("plc_id=2&verdict=reject") == []
    original, thumbnail = (
        operator_client.get(f"/api/captures/{keys[2]}/image{query}") for query in ("", "?side=200")
    )
    assert np.array_equal(cv2.imdecode(np.frombuffer(original.content, np.uint8), -1), image)
    assert cv2.imdecode(np.frombuffer(thumbnail.content, np.uint8), -1).shape == (150, 200, 3)
    assert thumbnail.headers["x-image-size"] == "1201x900"


def test_shift_check_fails_if_any_tile_is_misclassified(harness, operator_client):
    good_key, defective_key, uninspected_key = map(harness.record_capture, ("pass", "reject", "uninspected"))

    def post_shift_check(*defective_keys):
        return operator_client.post("/api/line/checks", json={"good": [good_key], "bad": defective_keys})

    assert post_shift_check(defective_key).json()["passed"]
    assert post_shift_check(defective_key, uninspected_key).json()["wrong"] == [uninspected_key]
    assert post_shift_check().status_code == 400
    audit_texts = [entry["text"][:18] for entry in operator_client.get("/api/report").json()["changes"]]
    assert audit_texts == ["Shift check FAILED", "Shift check passed"]


def test_dashboard_and_labels_work_with_a_corrupt_database(harness, operator_client):
    operator_client.put(f"/api/captures/{harness.record_capture()}/label", json={"kind": "good"})
    harness.writer.close()
    harness.data_directory.database.path.write_bytes(b"corrupt" * 1000)
    assert operator_client.get("/api/live").json()["state"] == "starting"
    assert operator_client.put("/api/captures/abc-1/label", json={"kind": "chip"}).status_code == 200
    assert operator_client.get("/api/report").status_code == 503


def test_dashboard_uses_heartbeat_totals_when_recording_is_disabled(tmp_path):
    client = create_client(StorageHarness(tmp_path, recording={"enabled": False}), "viewer")
    dashboard = client.get("/api/live").json()
    assert dashboard["shift"] is None
    assert dashboard["totals"] == {"parts": 0, "pass": 0, "reject": 0, "uninspected": 0, "yield": None}

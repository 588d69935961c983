"""Two users at once, retried requests, and what the API reports of the line."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from anyio.from_thread import start_blocking_portal

from linesvc.config.recipe import RecipeConfig
from linesvc.ipc_messages import Heartbeat, SelectRecipe
from linesvc.reasons import ReasonCode
from linesvc.services import review_queue, shift_checks
from tests.storage_harness import StorageHarness
from tests.web.clients import ApiServer, get_error, list_audit_texts


@pytest.fixture
def harness(tmp_path):
    return StorageHarness(tmp_path).create_recipe()


@pytest.fixture
def server(harness):
    return ApiServer(harness)


@pytest.fixture
def ann(server):
    return server.create_client("operator", "Ann")


@pytest.fixture
def ben(server):
    return server.create_client("operator", "Ben")


@pytest.fixture
def engineer(server):
    return server.create_client("engineer")


def send_heartbeat(server, **fields):
    defaults = {"ready": True, "recipe": 1, "wanted_recipe": 1, "version": 1}
    server.monitor.handle_message(Heartbeat(run="abc", boot=1, count=1, **defaults | fields))


def list_keys(client, path):
    return [capture["key"] for capture in client.get(f"/api/{path}").json()]


def test_reviewers_get_different_parts_until_a_lease_ends(harness, server, ann, ben, monkeypatch):
    keys = {harness.record_capture("reject", score=6 + index) for index in range(6)}
    path = "recipes/1/queue?limit=3"
    assert len(list_keys(server.create_client("viewer"), path)) == 3
    ann_keys, ben_keys = list_keys(ann, path), list_keys(ben, path)
    assert {*ann_keys, *ben_keys} == keys
    assert list_keys(server.create_client("operator", "Ann"), path) == []  # a second panel
    marginal_key = harness.record_capture("reject", score=5.1)
    assert list_keys(ann, path) == ann_keys
    monkeypatch.setattr(review_queue, "LEASE_DURATION_S", 0)
    list_keys(ann, path)
    assert list_keys(ben, "recipes/1/queue") == [*ben_keys, marginal_key, *ann_keys]


def test_stale_label_conflicts_and_undo_retains_both_in_the_history(harness, ann, ben):
    path = f"/api/captures/{harness.record_capture()}"
    ann.put(f"{path}/label", json={"kind": "crack", "revision": 0})
    response = ben.put(f"{path}/label", json={"kind": "good", "revision": 0})
    assert get_error(response) == (409, "label_conflict")
    assert response.json()["params"] == {"by": "Ann", "label": "crack"}
    assert get_error(ben.post(f"{path}/undo")) == (409, "label_not_own")

    ben.put(f"{path}/label", json={"kind": "good", "revision": 1})
    assert get_error(ann.post(f"{path}/undo", json={"revision": 1})) == (409, "label_conflict")
    capture, retried_capture = (ben.post(f"{path}/undo", json={"revision": 2}).json() for _ in range(2))
    assert capture == retried_capture
    assert (capture["label"]["kind"], capture["label"]["by"], capture["labelled_by"]) == (
        "crack",
        "Ann",
        "Ann",
    )
    history = [(entry["by"], entry["kind"], entry["undo"]) for entry in capture["history"]]
    assert history == [("Ann", "crack", False), ("Ben", "good", False), ("Ben", "crack", True)]


def test_simultaneous_labels_of_one_revision_accept_only_one_update(harness, server):
    path = f"/api/captures/{harness.record_capture()}/label"
    clients = [server.create_client("operator", f"user {index}") for index in range(4)]
    with ThreadPoolExecutor(4) as executor:
        responses = executor.map(
            lambda client: client.put(path, json={"kind": "good", "revision": 0}), clients
        )
    assert sorted(response.status_code for response in responses) == [200, 409, 409, 409]


def test_repeated_label_is_undone_by_one_undo(harness, ann):
    path = f"/api/captures/{harness.record_capture()}"
    assert [
        ann.put(f"{path}/label", json={"kind": "good", "revision": 0}).json()["revision"] for _ in range(2)
    ] == [1, 1]
    assert ann.post(f"{path}/undo").json()["label"] is None


def test_kinds_and_grades_retain_their_order(harness, ann):
    paths = [f"/api/captures/{harness.record_capture()}" for _ in range(2)]
    for path, kind, grade in zip(paths, ("wave", "blister"), "BA", strict=True):
        ann.put(f"{path}/label", json={"kind": kind, "grade": grade})
    ann.post(f"{paths[0]}/undo")
    recipe = ann.get("/api/recipes/1").json()
    assert (recipe["kinds"][-2:], recipe["grades"]) == (["wave", "blister"], ["B", "A"])


def test_lists_are_paged_and_searched(harness, ann):
    keys = []
    for index in range(7):
        keys.append(harness.record_capture(lot=f"L{index % 2}"))
        ann.put(f"/api/captures/{keys[-1]}/label", json={"kind": ["crack", "good", None][index % 3]})
    keys.reverse()
    for path in ("captures?", "recipes/1/images?", "recipes/1/labels?excluded=true&"):
        assert [
            key for offset in (0, 3, 6) for key in list_keys(ann, f"{path}limit=3&offset={offset}")
        ] == keys
    assert list_keys(ann, "recipes/1/labels?search=CRA") == keys[::3]
    assert list_keys(ann, "captures?lot=L0&recipe=1") == keys[::2]
    assert list_keys(ann, "captures?recipe=2") == []


def test_idempotency_key_makes_concurrent_and_later_retries_act_once(harness, ann, ben):
    def create_recipe(client, key="1"):
        return client.post(
            "/api/recipes", json={"number": 2, "name": "Nero"}, headers={"idempotency-key": key}
        )

    with start_blocking_portal() as ann.portal, ThreadPoolExecutor(3) as executor:  # one event loop for all
        responses = [*executor.map(create_recipe, [ann] * 3), create_recipe(ann)]
    ann.portal = None
    assert {(response.status_code, response.text) for response in responses} == {(201, responses[0].text)}
    assert len(list_audit_texts(ann, "recipe")) == 1
    assert get_error(create_recipe(ben)) == get_error(create_recipe(ann, "2")) == (409, "recipe_exists")


def test_new_account_never_replaces_one_and_a_role_changes_alone(harness, engineer):
    accounts, account = harness.data_directory.accounts, {"role": "operator", "password": "long enough"}
    assert engineer.post("/api/accounts", json=account | {"name": "Maria"}).status_code == 201
    token = accounts.open_session("Maria")
    for method, name in (("post", "Maria"), ("post", "maria"), ("put", "maria")):
        response = engineer.request(method, "/api/accounts", json=account | {"name": name})
        assert get_error(response) == (409, "account_exists")
    change = {"name": "Maria", "role": "viewer"}
    assert engineer.patch("/api/accounts", json=change | {"expected_role": "engineer"}).status_code == 409
    assert engineer.patch("/api/accounts", json=change | {"expected_role": "operator"}).status_code == 204
    assert accounts.get_account_for_token(token).role == "viewer"
    assert engineer.put("/api/accounts", json=account | {"name": "Maria"}).status_code == 204


def test_lot_and_changeover_check_the_expected_state_and_log_once(harness, ann, ben):
    for number in (2, 3):
        harness.data_directory.recipes.create_recipe(number, f"Product {number}")
    for path, action, first_change, second_change in (
        ("lot", "lot", {"name": "L1", "expected": ""}, {"name": "L2", "expected": ""}),
        ("recipe", "changeover", {"number": 2, "expected": None}, {"number": 3, "expected": None}),
    ):
        assert [ann.put(f"/api/line/{path}", json=first_change).status_code for _ in range(2)] == [204, 204]
        assert get_error(ben.put(f"/api/line/{path}", json=second_change)) == (409, "state_conflict")
        assert len(list_audit_texts(ann, action)) == 1


def test_status_revision_changes_with_the_state_and_not_with_parts(harness, server, ann):
    revisions = []
    for change in (
        lambda: send_heartbeat(server),
        lambda: harness.record_capture() and send_heartbeat(server, part=1),
        lambda: send_heartbeat(server, version=2),
        lambda: ann.put("/api/line/lot", json={"name": "L1"}),
        lambda: harness.data_directory.recipes.save_calibration(1, mm_per_pixel=1),
    ):
        change()
        revisions.append(ann.get("/api/status").json()["revision"])
    assert revisions[0] == revisions[1] and len(set(revisions)) == 4


def test_rollback_acts_once_has_a_way_forward_and_a_refusal_is_shown(harness, server, ann, model_path):
    store = harness.data_directory.recipes
    for _ in range(3):
        store.promote_version(1, store.add_version(1, model_path, "test").number)
    assert [ann.post("/api/recipes/1/rollback", json={"live": 3}).status_code for _ in range(2)] == [200, 409]
    send_heartbeat(server, version=2)
    recipe = ann.get("/api/recipes/1").json()
    assert (recipe["live"], recipe["next"], recipe["activation"]["state"]) == (2, 3, "running")
    assert get_error(ann.post("/api/recipes/1/promote", json={"version": 3, "live": 1})) == (
        409,
        "state_conflict",
    )
    assert ann.post("/api/recipes/1/promote", json={"version": 3, "live": 2}).status_code == 204
    assert ann.get("/api/recipes/1").json()["activation"]["state"] == "pending"

    store.revert_promotion(1, 3, 2, "too slow", ReasonCode.MODEL_TOO_SLOW)
    recipe = ann.get("/api/recipes/1").json()
    assert (recipe["live"], recipe["versions"][2]["refused_code"]) == (2, "model_too_slow")
    assert list_audit_texts(ann, "refusal") == ["Refused version 3, and kept version 2: too slow"]


def test_version_without_a_grade_of_the_lane_table_is_rejected_at_once(tmp_path, model_path):
    lanes = {"table": [{"grade": "A", "lane": 5}]}
    harness = StorageHarness(tmp_path / "data", recipes=[{"number": 1, "lanes": lanes}]).create_recipe()
    harness.data_directory.recipes.add_version(1, model_path, "test")
    client = ApiServer(harness).create_client("operator")
    assert get_error(client.post("/api/recipes/1/promote", json={"version": 1})) == (
        409,
        "unknown_lane_grade",
    )
    assert list_audit_texts(client, "promote") == [] and "grade 'A'" in list_audit_texts(client, "refusal")[0]


def test_recipe_is_renamed_archived_and_its_name_reused(harness, ann):
    harness.data_directory.recipes.select_recipe(1)
    assert get_error(ann.post("/api/recipes", json={"number": 2, "name": "TILE"})) == (
        409,
        "recipe_name_exists",
    )
    assert ann.patch("/api/recipes/1", json={"name": "Carrara", "revision": 0}).json()["revision"] == 1
    assert get_error(ann.patch("/api/recipes/1", json={"name": "Nero", "revision": 0})) == (
        409,
        "state_conflict",
    )
    harness.data_directory.recipes.import_from_config(RecipeConfig(number=1, name="Tile"))  # a restart
    assert ann.get("/api/recipes/1").json()["name"] == "Carrara"
    assert get_error(ann.patch("/api/recipes/1", json={"archived": True})) == (409, "recipe_in_use")

    ann.post("/api/recipes", json={"number": 2, "name": "Nero"})
    ann.patch("/api/recipes/2", json={"archived": True})
    assert [len(ann.get(f"/api/recipes?archived={flag}").json()) for flag in ("false", "true")] == [1, 2]
    assert get_error(ann.put("/api/line/recipe", json={"number": 2})) == (409, "recipe_archived")
    assert ann.post("/api/recipes", json={"number": 3, "name": "Nero"}).status_code == 201
    assert get_error(ann.patch("/api/recipes/2", json={"archived": False})) == (409, "recipe_name_exists")


def test_cancelled_setup_returns_the_line_to_the_previous_recipe(harness, server, ann):
    ann.put("/api/line/recipe", json={"number": 1})
    ann.post("/api/recipes", json={"number": 2, "name": "Mistake"})
    ann.put("/api/line/recipe", json={"number": 2})
    assert [ann.post("/api/recipes/2/cancel").json()["archived"] for _ in range(2)] == [True, True]
    assert server.messages == [SelectRecipe(number=number, source=None) for number in (1, 2, 1)]


def test_teaching_retains_exclusions_and_requires_every_grade(harness, ann):
    ann.post("/api/recipes", json={"number": 2, "name": "Stone", "task": "grades", "grades": ["A", "B"]})
    keys = [harness.record_capture("uninspected", recipe=2) for _ in range(12)]
    ann.put(f"/api/captures/{keys[0]}/label", json={"kind": None, "teaching": True})
    for index, key in enumerate(keys[1:11]):
        assert not ann.get("/api/recipes/2/teaching").json()["ready"]
        ann.put(
            f"/api/captures/{key}/label", json={"kind": "good", "grade": "ab"[index % 2], "teaching": True}
        )
    ann.post("/api/recipes/2/teaching", json={"keys": keys})
    status, recipe = ann.get("/api/recipes/2/teaching").json(), ann.get("/api/recipes/2").json()
    assert (status["ready"], status["parts"], status["excluded"]) == (True, 11, 1)
    assert status["grades"] == [{"name": "A", "parts": 5}, {"name": "B", "parts": 5}]
    assert (
        recipe["labels"]["teaching"],
        recipe["labels"]["locked_good"],
        recipe["needed"]["locked_bad"],
    ) == (11, 0, 0)


def run_check(harness, client, good_outcomes, defective_outcomes, **fields):
    """Start a shift check and send its tiles. Return its id."""
    check_id = client.post("/api/line/check").json()["id"]
    for outcomes in (good_outcomes, defective_outcomes):
        for outcome in outcomes:
            harness.queue_verdict(outcome, **fields)
        harness.writer.write_pending()
        client.put("/api/line/check", json={"id": check_id, "step": "bad"})
    return check_id


def test_shift_check_counts_every_tile_and_is_logged_once_for_its_author(harness, server, ann, ben):
    send_heartbeat(server)
    check_id = run_check(harness, ann, ["pass"] * 150, ["reject"])
    assert get_error(ben.post("/api/line/check")) == (409, "check_running")
    check, retried_check = (
        ben.put("/api/line/check", json={"id": check_id, "step": "finished"}).json() for _ in range(2)
    )
    assert check == retried_check and check["passed"] and check["good"] == {"parts": 150, "correct": 150}
    (entry,) = ann.get("/api/report/changes").json()["items"]
    assert (entry["by"], entry["recipe"]) == ("Ann", 1) and entry["text"].endswith("Ended by Ben")


def test_shift_check_waits_for_an_escape_that_is_still_being_inspected(harness, server, ann):
    send_heartbeat(server, deadline_ms=1000)
    check_id, trigger_time = run_check(harness, ann, ["pass"], ["reject"]), time.time()
    with ThreadPoolExecutor(1) as executor:
        response = executor.submit(ann.put, "/api/line/check", json={"id": check_id, "step": "finished"})
        now = time.time() + 0.5
        server.monitor.handle_message(harness.queue_verdict(time=now, latency_ms=1000 * (now - trigger_time)))
        time.sleep(1.2)  # the recorder lags beyond the deadline
        harness.writer.write_pending()
    assert (response.result().json()["passed"], response.result().json()["wrong"]) == (False, ["abc-3"])


def test_cancelled_abandoned_and_disturbed_checks_are_logged(harness, server, ann, monkeypatch):
    send_heartbeat(server)
    check_id = run_check(harness, ann, ["pass"], [])
    assert get_error(ann.put("/api/line/check", json={"id": check_id, "step": "finished"})) == (
        409,
        "too_few_parts",
    )
    harness.record_capture("pass")
    ann.put("/api/line/check", json={"id": check_id, "step": "cancelled"})
    check_id = run_check(harness, ann, ["pass"], ["reject"], recipe=2)
    assert ann.put("/api/line/check", json={"id": check_id, "step": "finished"}).json()["line_changed"]
    ann.post("/api/line/check")
    monkeypatch.setattr(shift_checks, "CHECK_TIMEOUT_S", 0)
    assert ann.get("/api/line/check").json()["step"] == "abandoned"
    states = [
        text.partition(" with ")[0].removeprefix("Shift check ") for text in list_audit_texts(ann, "check")
    ]
    assert states == ["cancelled while FAILING", "FAILED", "abandoned"]

"""Editing a recipe's rules, the images that explain a verdict, and parts with several views."""

import cv2
import numpy as np
import pytest
from msgspec.structs import asdict

from linesvc.config.rules import Rules
from linesvc.errors import ConfigError
from linesvc.inspection.decision import decide
from linesvc.inspection.inspector import Inspector
from linesvc.results import ViewSummary
from linesvc.simulation.harness import create_isolated_config
from linesvc.storage.effective_recipe import import_config, resolve_settings
from tests.storage_harness import StorageHarness
from tests.web.clients import ApiServer, get_error, list_audit_texts

RULES_PATH = "/api/recipes/1/rules"
QUALITY = [{"name": "first", "lane": 11}, {"name": "second", "lane": 12, "allow": [{"max_area_px": 5000}]}]


@pytest.fixture
def harness(tmp_path, model_path):
    return StorageHarness(tmp_path / "data").create_recipe(model_path)


@pytest.fixture
def client(harness):
    return ApiServer(harness).create_client("engineer")


@pytest.fixture(scope="module")
def model(model_path):
    return Inspector.load(model_path)


@pytest.fixture(scope="module")
def tiles(product):
    """A good tile and a spotted one."""
    return product.generate_tile(1), product.generate_tile(3, "dot", size=14)


def record_tiles(harness, model, tiles):
    keys = []
    for tile in tiles:
        result = model.inspect(tile.image, Rules())
        lane = 1 if result.verdict == "pass" else 2
        keys.append(harness.record_capture(image=tile.image, model=model.id, lane=lane, **asdict(result)))
    return keys


def decode_image(response):
    assert response.status_code == 200, response.text
    return cv2.imdecode(np.frombuffer(response.content, np.uint8), cv2.IMREAD_UNCHANGED)


def restart_with_settings(harness, **settings):
    """Return the settings of recipe 1 after a start with `settings` as the recipe defaults."""
    config = create_isolated_config(harness.config.data_dir, recipe_defaults=settings)
    import_config(config)
    return resolve_settings(config, harness.data_directory.recipes.get_recipe(1))


def test_rules_are_versioned_logged_kept_over_a_restart_and_rolled_back(harness, client):
    rules = client.get(RULES_PATH).json()["rules"]
    body = {"rules": rules | {"quality": QUALITY}, "version": 0, "note": "second choice"}
    assert ApiServer(harness).create_client("operator").put(RULES_PATH, json=body).status_code == 403
    assert [client.put(RULES_PATH, json=body).json()["version"] for _ in range(2)] == [1, 1]
    assert get_error(client.put(RULES_PATH, json={"rules": rules, "version": 0})) == (409, "state_conflict")
    assert [quality.lane for quality in restart_with_settings(harness).quality] == [11, 12]
    assert '"format": 2' in harness.data_directory.recipes.get_path(1, "recipe.json").read_text()

    assert [client.post(f"{RULES_PATH}/rollback", json={"version": 1}).status_code for _ in range(2)] == [
        200,
        409,
    ]
    assert client.get(RULES_PATH).json()["rules"] == rules
    assert client.get(f"{RULES_PATH}?version=1").json()["rules"]["quality"][1]["name"] == "second"
    applied_text, rollback_text = list_audit_texts(client, "rules")
    assert applied_text.startswith("Applied rules version 1 (second choice): quality = [")
    assert rollback_text == "Rolled back from rules version 1 to 0"


def test_later_change_of_the_config_replaces_only_that_section(harness, client):
    client.put(RULES_PATH, json={"rules": {"quality": QUALITY, "shade": {"tolerance": 3}}, "version": 0})
    settings = restart_with_settings(harness, shade={"tolerance": 2})
    assert (settings.shade.tolerance, len(settings.quality)) == (2, 2)
    assert list_audit_texts(client, "rules")[-1] == "Applied rules version 2: shade changed in the config"
    with pytest.raises(ConfigError, match="conflicts with its edited quality"):
        restart_with_settings(harness, shade={"tolerance": 2}, lanes={"rejected": 12})


@pytest.mark.parametrize(
    ("rules", "expected_error"),
    [
        ({"defects": {"allow": [{"zone": "edge"}]}}, (400, "invalid_rules")),
        ({"defects": {"allow": [{"max_area_mm2": 5}]}}, (400, "invalid_rules")),
        ({"quality": [{"name": "first", "lane": 2}]}, (400, "invalid_rules")),
        ({"deadline_ms": 50}, (400, "invalid_rules")),
        ({"lanes": {"table": [{"grade": "A", "lane": 5}]}}, (409, "unknown_lane_grade")),
    ],
)
def test_rules_that_cannot_run_are_rejected(client, rules, expected_error):
    assert get_error(client.put(RULES_PATH, json={"rules": rules, "version": 0})) == expected_error
    assert client.get(RULES_PATH).json()["versions"] == []


def test_preview_inspects_again_only_where_stored_results_do_not_suffice(harness, client, model, tiles):
    good_key, defective_key = record_tiles(harness, model, tiles)
    harness.record_capture("uninspected", score=None, lane=3)

    def preview_rules(**rules):
        return client.post(f"{RULES_PATH}/preview", json={"rules": rules}).json()

    preview = preview_rules()
    assert (preview["parts"], preview["changed"], preview["reinspected"]) == (3, 0, 0)
    preview = preview_rules(quality=QUALITY)
    assert preview["before"]["lanes"] == [["1", 1], ["2", 1], ["3", 1]]
    assert (preview["after"]["lanes"], preview["reinspected"]) == ([["3", 1], ["11", 1], ["12", 1]], 1)
    assert {change["key"]: change["after"]["quality"] for change in preview["changes"]} == {
        good_key: "first",
        defective_key: "second",
    }

    harness.data_directory.captures.remove_image("abc", 1)
    preview = preview_rules(defects={"sensitivity": dict.fromkeys(["spot", "stain"], 2)})
    assert (preview["parts"], preview["reinspected"], preview["skipped"]) == (2, 1, 1)


def test_region_drawn_on_the_part_image_excludes_its_defect(harness, client, model, tiles):
    (key,) = record_tiles(harness, model, tiles[1:])
    part = cv2.GaussianBlur(decode_image(client.get(f"/api/captures/{key}/part")), None, 3)
    y, x = np.unravel_index(part.argmin(), part.shape)[:2] / np.array(part.shape[:2])
    box = np.clip([x - 0.12, y - 0.12, x + 0.12, y + 0.12], 0, 1).tolist()
    preview = client.post(f"{RULES_PATH}/preview", json={"rules": {"defects": {"regions": [{"box": box}]}}})
    assert preview.json()["after"]["verdicts"] == [["pass", 1]]


def test_anomaly_map_is_opaque_at_the_defect_and_crops_are_lossless(harness, client, model, tiles):
    good_path, path = (f"/api/captures/{key}" for key in record_tiles(harness, model, tiles))
    (x0, y0, x1, y1), image = tiles[1].box, tiles[1].image
    opacity = decode_image(client.get(f"{path}/anomaly-map"))[..., 3]
    assert opacity.shape == image.shape[:2] and opacity[y0:y1, x0:x1].max() == 191 > np.median(opacity)
    assert decode_image(client.get(f"{path}/anomaly-map?side=16"))[..., 3].max() == 191
    assert decode_image(client.get(f"{good_path}/anomaly-map"))[..., 3].max() < 191
    crop = decode_image(client.get(f"{path}/image?box={x0},{y0},{x1},{y1}&side=200"))
    assert np.array_equal(crop, image[y0:y1, x0:x1])
    assert get_error(client.get(f"{path}/image?box=0,0,9999,9")) == (400, "invalid_box")
    assert get_error(client.get(f"{path}/template")) == (404, "no_template")
    assert get_error(client.get(f"/api/captures/{harness.record_capture()}/anomaly-map")) == (
        404,
        "part_not_located",
    )


def test_model_summary_returns_detection_limits_in_mm(harness, client, model):
    harness.data_directory.recipes.save_calibration(1, mm_per_pixel=0.5)
    limits = client.get("/api/recipes/1/versions/1/model").json()["detection_limits"]
    assert limits and [2 * limit["size_mm"] for limit in limits] == [
        limit.size_px for limit in model.detection_limits
    ]


def test_part_with_two_views_counts_once_and_is_labelled_by_view(tmp_path, model, model_path, tiles):
    harness = StorageHarness(tmp_path / "data", cameras={"top": {}, "grazing": {}})
    client, store = ApiServer(harness).create_client("engineer"), harness.data_directory.recipes
    views = client.post("/api/recipes", json={"number": 1, "name": "Tile"}).json()["views"]
    assert views == [{"name": "top", "recipe": 1}, {"name": "grazing", "recipe": 10001}]
    results, summaries = {}, []
    for index, (view, tile) in enumerate(zip(views, tiles, strict=True)):
        store.promote_version(view["recipe"], store.add_version(view["recipe"], model_path, "test").number)
        result = results[view["name"]] = model.inspect(tile.image, Rules())
        harness.run, harness.part = f"abcv{index}", 0
        key = harness.record_capture(
            image=tile.image, view=view["name"], recipe=view["recipe"], **asdict(result)
        )
        summaries.append(
            ViewSummary(
                **view, key=key, version=1, model=model.id, verdict=result.verdict, score=1, threshold=1
            )
        )
    harness.run, harness.part = "abc", 0
    harness.queue_verdict(views=summaries, **asdict(decide(results, Rules())))
    harness.writer.write_pending()

    report = client.get("/api/report").json()
    assert (report["parts"], report["reject"], report["views"]) == (1, 1, [["grazing", 1]])
    assert len(client.get("/api/report/verdicts.csv").text.splitlines()) == 2
    assert [capture["key"] for capture in client.get("/api/captures").json()] == ["abc-1"]
    assert np.array_equal(decode_image(client.get("/api/captures/abc-1/image")), tiles[1].image)
    assert get_error(client.put("/api/captures/abc-1/label", json={"kind": "dot"})) == (400, "no_image")
    (capture,) = client.get("/api/recipes/10001/queue").json()
    assert client.put(f"/api/captures/{capture['key']}/label", json={"kind": "dot"}).json()["recipe"] == 10001
    preview = client.post(f"{RULES_PATH}/preview", json={"rules": {"quality": QUALITY}}).json()
    assert preview["after"]["qualities"] == [["second", 1]]
    client.patch("/api/recipes/1", json={"name": "Nero"})
    assert [recipe["name"] for recipe in client.get("/api/recipes").json()] == ["Nero", "Nero (grazing)"]

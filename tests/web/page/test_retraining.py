"""The whole loop in Chromium: label escapes, retrain, promote, roll back and go forward."""

import pytest
from playwright.sync_api import expect

from linesvc.config.rules import Rules
from linesvc.simulation.tiles import Product
from linesvc.storage.data_directory import DataDirectory
from linesvc.training.dataset import read_dataset
from linesvc.training.trainer import train_inspector
from tests.web.page.driver import (
    TRAINING_TIMEOUT_MS,
    confirm_dialog,
    double_tap,
    get_button,
    open_route,
    record_parts,
    tap_button,
    tap_link,
    touch_image,
    write_images,
)

LOW_TEXTURE_PRODUCT = Product(320, 240, vein_strength=0.1)


@pytest.mark.timeout(900)
def test_label_escapes_retrain_promote_and_roll_back(open_page, start_shared_line, tmp_path):
    product, model_path = LOW_TEXTURE_PRODUCT, tmp_path / "tile.model"
    training_directory = product.write_dataset(tmp_path / "training", good_count=16)
    inspector = train_inspector(read_dataset(training_directory), "linesvc").inspector
    inspector.save(model_path)

    def generate_escape(number):
        """Return the tile with the strongest stain that the model passes."""
        candidates = (
            product.generate_tile(number, "stain", size=40, strength=step / 20) for step in range(20, 0, -1)
        )
        return next(tile for tile in candidates if inspector.inspect(tile.image, Rules()).verdict == "pass")

    def generate_alternating_tiles(numbers):
        return [
            generate_escape(number) if number % 2 else product.generate_tile(number) for number in numbers
        ]

    review_tiles = generate_alternating_tiles(range(100, 120))
    tiles = review_tiles + generate_alternating_tiles(range(200, 210))
    daemon, conveyor = start_shared_line(
        write_images(tmp_path / "tiles", [tile.image for tile in tiles]),
        recipes=[{"number": 1, "name": "Tile", "model": model_path, "teaching": training_directory}],
        recording={"sample": 1, "retraining": {"locked_good": 2, "locked_bad": 2}},
    )

    def wait_for_test_outcomes(version):
        """Return the outcomes of `version` on the unlabelled tiles: the stained ones, then the good ones."""

        def get_outcomes_by_index():
            verdicts = (verdict for verdict in daemon.verdicts if verdict.version == version)
            return {(verdict.part - 1) % len(tiles): verdict.verdict for verdict in verdicts}

        daemon.wait_until(lambda: len(get_outcomes_by_index()) == len(tiles))
        outcomes = [get_outcomes_by_index()[index] for index in range(len(review_tiles), len(tiles))]
        return outcomes[1::2], outcomes[::2]

    record_parts(daemon, conveyor, len(review_tiles))
    page = open_page(daemon)
    tap_link(page, "Review")
    for _ in review_tiles:
        expect(get_button(page, "Good")).to_be_enabled()
        part_number = int(page.locator("aside .verdict-fields span").first.inner_text().split()[-1])
        if (tile := tiles[part_number - 1]).is_good:
            page.keyboard.press("g")
        else:
            x0, y0, x1, y1 = tile.box
            touch_image(
                page, [(x0 / product.width, y0 / product.height), (x1 / product.width, y1 / product.height)]
            )
            tap_button(page, "Stain")
        expect(page.locator(".toast")).to_contain_text(f"Part {part_number}:")
    expect(page.locator(".action-bar")).to_contain_text("10 good, 10 bad")
    conveyor.start(6)
    assert wait_for_test_outcomes(1) == (["pass"] * 5, ["pass"] * 5)

    tap_link(page, "Recipes")
    expect(page.locator(".card", has_text="What this model can see")).to_contain_text("contrast")
    tap_button(page, "Retrain")
    comparison_heading = page.get_by_role("heading", name="Version 2 against version 1")
    expect(comparison_heading).to_be_visible(timeout=TRAINING_TIMEOUT_MS)
    expect(page.get_by_text("Now right").first).to_be_visible()
    store = DataDirectory(daemon.config).recipes
    new_model_path = store.get_model_path(1, store.get_recipe(1).get_version(2))
    model_bytes = new_model_path.read_bytes()
    new_model_path.write_bytes(b"corrupt")
    tap_button(page, "Promote version 2")
    confirm_dialog(page, "Go live")
    expect(page.locator(".version", has_text="Version 2")).to_contain_text("Refused")
    expect(page.locator(".version", has_text="Version 1")).to_contain_text("On the line")
    expect(page.locator(".notice.error")).to_contain_text("The model cannot be loaded")
    new_model_path.write_bytes(model_bytes)
    tap_button(page, "Promote version 2")
    confirm_dialog(page, "Go live")
    expect(page.locator(".version", has_text="Version 2")).to_contain_text("On the line")
    stained_outcomes, good_outcomes = wait_for_test_outcomes(2)
    assert stained_outcomes.count("reject") >= 4 and good_outcomes == ["pass"] * 5

    for key, metric_name in ("Home", "False rejects"), ("End", "Escapes"):
        page.get_by_role("slider", name="Threshold").press(key)
        metric = page.locator(".card", has_text="Effect of the threshold").locator(
            ".metric", has_text=metric_name
        )
        expect(metric.locator("strong")).to_have_text("2")
    double_tap(page, get_button(page, "Roll back to version 1"))
    expect(page.locator(".version", has_text="Version 2")).to_contain_text("On the line")
    confirm_dialog(page, "Roll back")
    expect(page.locator(".version", has_text="Version 1")).to_contain_text("On the line")
    daemon.wait_until(lambda: daemon.verdicts[-1].version == 1)
    tap_button(page, "Go forward to version 2")
    confirm_dialog(page, "Go live")
    daemon.wait_until(lambda: daemon.verdicts[-1].version == 2)
    assert [verdict.part for verdict in daemon.verdicts] == list(range(1, len(daemon.verdicts) + 1))
    assert "uninspected" not in {verdict.verdict for verdict in daemon.verdicts}

    open_route(page, "reports?tab=log&period=all")
    events = page.locator(".audit-log td:nth-child(4)")
    expect(events).to_contain_text(["Promotion", "Rollback", "Promotion", "Refusal", "Promotion"])
    daemon.stop()
    expect(page.locator("#state")).to_have_text("No connection")

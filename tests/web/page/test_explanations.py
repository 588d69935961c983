"""Faces, templates, anomaly maps, recalibration, several views and large frames in Chromium."""

import re
from urllib.parse import parse_qs, urlsplit

import cv2
import pytest
from playwright.sync_api import expect

from linesvc.image_io import read_image
from linesvc.services.recalibration import MIN_PART_COUNT
from linesvc.simulation.decors import generate_print_files
from linesvc.simulation.printed_tiles import PrintedProduct
from linesvc.storage.data_directory import DataDirectory
from linesvc.training.dataset import read_dataset
from linesvc.training.trainer import train_inspector
from tests.runtime.driver import trigger_parts
from tests.web.page.driver import (
    TRAINING_TIMEOUT_MS,
    confirm_dialog,
    get_button,
    open_route,
    record_part,
    record_parts,
    tap_button,
    tap_link,
    write_images,
)

pytestmark = pytest.mark.timeout(900)


def test_printed_product_shows_templates_and_gains_a_face(start_shared_line, open_page, tmp_path):
    product = PrintedProduct(generate_print_files("marble", 4, 200, 280), colour=False)
    known_images = [product.generate_tile(number, face=number % 3).image for number in range(12)]
    training_directory = write_images(tmp_path / "training" / "good", known_images).parent
    train_inspector(read_dataset(training_directory), "linesvc").inspector.save(tmp_path / "model")
    tiles = [
        *(product.generate_tile(number, face=3) for number in range(20, 24)),
        product.generate_tile(30, "crack", face=0, strength=2),
    ]
    daemon, conveyor = start_shared_line(
        write_images(tmp_path / "tiles", [tile.image for tile in tiles]),
        recipes=[{"number": 1, "model": tmp_path / "model", "teaching": training_directory}],
    )
    *_, cracked_key = record_parts(daemon, conveyor, len(tiles))
    page = open_page(daemon)
    open_route(page, f"review?key={cracked_key}")
    tap_button(page, "Template")
    tap_button(page, "Anomaly map")
    expect(page.locator(".pane .anomaly-map")).to_be_visible()
    expect(page.locator(".pane .stage")).to_have_count(2)
    tap_button(page, "Zoom in")
    part_style, template_style = (
        stage.get_attribute("style") for stage in page.locator(".pane .stage").all()
    )
    assert part_style == template_style
    open_route(page, "reports?tab=defects")
    expect(page.locator(".card", has_text="Rejects by face").locator("tbody tr")).to_have_count(1)

    open_route(page, "recipes?tab=faces")
    face_captions = page.locator(".tab.faces .card").first.locator(".caption small")
    expect(face_captions).to_have_text(["4 parts"] * 3)
    add_button = get_button(page, "Add the selected parts and retrain")
    expect(add_button).to_be_disabled()
    for part_number in 1, 2, 3:
        page.get_by_label(f"Part {part_number}").tap()
    add_button.tap()
    page.get_by_role("link", name="Open").tap(timeout=TRAINING_TIMEOUT_MS)
    tap_button(page, "Promote version 2")
    confirm_dialog(page, "Go live")
    expect(page.locator(".version", has_text="Version 2")).to_contain_text("On the line")
    tap_link(page, "Faces")
    expect(face_captions).to_have_text(["4 parts"] * 3 + ["3 parts"])
    record_parts(daemon, conveyor, 1, image_index=3)
    assert daemon.verdicts[-1].face == 4
    daemon.stop()


def test_views_are_shown_together_and_labelled_apart(
    start_shared_line, open_page, model_path, image_directory, tmp_path
):
    good_image, defective_image = (read_image(image_directory / name) for name in ("1-good.png", "3-bad.png"))
    large_image = cv2.resize(good_image, (6000, 4000), interpolation=cv2.INTER_NEAREST)
    write_images(tmp_path / "top", [good_image, large_image])
    write_images(tmp_path / "side", [defective_image, good_image])
    camera = {
        "trigger": "software",
        "fire_within_ms": 5000,
        "frame_timeout_ms": 5000,
        "optics": {"enabled": False},
    }
    daemon, _ = start_shared_line(
        tmp_path,
        cameras={"top": camera, "side": camera},
        recipes=[{"number": number, "model": model_path} for number in (1, 10_001)],
    )
    key = record_part(daemon, lambda: trigger_parts(daemon))
    page = open_page(daemon)
    open_route(page, f"review?key={key}")
    expect(page.locator(".pane-title")).to_have_text(["top", "side"])
    expect(page.locator(".pane .stage")).to_have_count(2)
    expect(page.locator(".pane", has_text="side").locator(".detected")).to_have_count(1)
    expect(page.locator(".pane", has_text="top").locator(".detected")).to_have_count(0)
    page.locator(".view-link", has_text="side").tap()
    tap_button(page, "Spot")
    expect(page.locator(".current-label")).to_contain_text("Spot")
    labels = DataDirectory(daemon.config).labels
    assert [len(labels.list_labels(number)) for number in (1, 10_001)] == [0, 1]

    record_part(daemon, lambda: trigger_parts(daemon))
    image_queries = []
    page.on(
        "request",
        lambda request: (
            "/image?" in request.url and image_queries.append(parse_qs(urlsplit(request.url).query))
        ),
    )
    open_route(page, f"review?key={daemon.verdicts[-1].views[0].key}")
    expect(get_button(page, "Good")).to_be_enabled()
    page.locator(".toolbar .scale").tap()
    expect(page.locator(".toolbar .scale")).to_have_text("100%")
    detail = page.locator(".pane .layer img")
    expect(detail).not_to_have_attribute("style", re.compile("width: 100%"))
    assert detail.evaluate("image => image.naturalWidth") == pytest.approx(
        detail.bounding_box()["width"], abs=1
    )
    assert all(int(query["side"][0]) <= 2048 for query in image_queries)
    daemon.stop()


def test_recalibration_is_offered_after_enough_samples(
    start_shared_line, open_page, product, model_path, tmp_path
):
    images = [product.generate_tile(number).image for number in range(100, 110 + MIN_PART_COUNT)]
    daemon, conveyor = start_shared_line(
        write_images(tmp_path / "tiles", images),
        recipes=[{"number": 1, "model": model_path}],
        recording={"sample": 1},
    )
    page = open_page(daemon)
    with page.expect_response(re.compile("/recalibration$")):
        tap_link(page, "Recipes")
    expect(get_button(page, "Retrain")).to_be_visible()
    expect(get_button(page, "Recalibrate the threshold")).to_have_count(0)
    record_parts(daemon, conveyor, len(images))
    page.reload()
    tap_button(page, "Recalibrate the threshold")
    expect(page.get_by_role("heading", name="Version 2 against version 1")).to_be_visible(
        timeout=TRAINING_TIMEOUT_MS
    )
    expect(page.locator(".metric", has_text="Previous threshold")).to_be_visible()
    daemon.stop()

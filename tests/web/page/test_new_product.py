"""A new product in each trigger mode and with each task, through the test GenTL producer."""

import shutil
import time
from contextlib import ExitStack
from itertools import count

import numpy as np
import pytest
from playwright.sync_api import expect

from linesvc.ipc_messages import Trigger
from linesvc.simulation.daemon import DaemonProcess
from linesvc.simulation.harness import create_isolated_config, merge_settings
from linesvc.simulation.tiles import Product
from tests.camera.producer_build import open_device_factory
from tests.runtime.driver import send_message
from tests.web.page.driver import (
    LINE_SETTINGS,
    TRAINING_TIMEOUT_MS,
    confirm_dialog,
    get_button,
    record_part,
    tap_button,
    tap_link,
)

pytestmark = pytest.mark.timeout(900)

PRODUCT = Product(320, 240, vein_strength=0.5, on_belt=True)
BELT_STEP_PX = 20
FREE_RUN_FRAME_RATE = 15  # a busy machine loses frames at a higher rate


@pytest.fixture(scope="module")
def device_factory(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("the test producer needs a C compiler")
    with open_device_factory(tmp_path_factory.mktemp("producer")) as factory:
        yield factory


@pytest.fixture
def start_camera_line(device_factory, tmp_path, tmp_path_factory, monkeypatch):
    """Returns a daemon without recipes, and a function that runs a tile and returns its verdict."""
    monkeypatch.delenv("GENICAM_GENTL64_PATH", raising=False)  # A vendor's producer would broadcast.
    # As on a line PC without the backbone's weights, which also shortens each training.
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "empty-cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with ExitStack() as stack:

        def start_daemon(trigger):
            device, section = device_factory(tmp_path_factory.mktemp("cam"), PRODUCT.width, PRODUCT.height)
            stack.callback(device.close)
            device.enable_noise()
            empty_belt = np.tile(PRODUCT.generate_tile(0).image[:4], (PRODUCT.height // 4, 1))
            device.set_scene(empty_belt)
            camera = section | {"trigger": trigger, "frame_timeout_ms": 5000}
            if trigger == "free":
                camera["settings"] = {"AcquisitionFrameRate": FREE_RUN_FRAME_RATE}
            settings = merge_settings(LINE_SETTINGS, {"camera": camera})
            daemon = stack.enter_context(DaemonProcess(create_isolated_config(tmp_path / "data", **settings)))
            daemon.wait_until(device.is_streaming)
            plc_ids = count(1)

            def send_tile(image):
                if trigger == "hardware":
                    device.send_trigger_edge(image)
                elif trigger == "software":
                    device.queue_frame(image)
                    send_message(daemon, Trigger(plc_id=next(plc_ids), timestamp=time.monotonic()))
                else:
                    belt = np.vstack([empty_belt, image, empty_belt])
                    for top in range(2 * PRODUCT.height, -1, -BELT_STEP_PX):
                        device.queue_frame(belt[top : top + PRODUCT.height])

            def run_tile(*args, **kwargs):
                record_part(daemon, lambda: send_tile(PRODUCT.generate_tile(*args, **kwargs).image))
                return daemon.verdicts[-1]

            return daemon, run_tile

        yield start_daemon


def create_product(page, daemon, task=None):
    expect(page.locator(".banner")).to_contain_text("No part passes")
    tap_link(page, "Recipes")
    tap_link(page, "New product")
    page.get_by_label("Product name").fill("Travertine")
    page.get_by_label("Recipe number").fill("12")
    if task:
        page.get_by_text(task, exact=True).tap()
        page.get_by_label("Grades, at least two").fill("A, C")
    tap_button(page, "Change over and start")
    daemon.wait_until(lambda: daemon.heartbeat.recipe == 12)
    expect(get_button(page, "Teach")).to_be_disabled()


def teach_product(page, part_count, button_name="Teach"):
    tap_button(page, button_name)
    expect(page.get_by_text(f"Trained on {part_count} parts")).to_be_visible(timeout=TRAINING_TIMEOUT_MS)


def go_live(page, daemon):
    assert {verdict.verdict for verdict in daemon.verdicts} == {"uninspected"}
    tap_button(page, "Go live")
    confirm_dialog(page, "Go live")
    expect(page.locator(".banner")).to_contain_text("Travertine")
    daemon.wait_until_ready()


def test_software_trigger_with_an_unticked_part_and_an_outlier(start_camera_line, open_page):
    daemon, run_tile = start_camera_line("software")
    page = open_page(daemon)
    create_product(page, daemon)
    for number in range(23):
        run_tile(number, "dot" if number < 2 else None, size=16)
    expect(page.get_by_text("23 good parts")).to_be_visible()
    page.get_by_label("Part 1", exact=True).tap()
    expect(page.get_by_text("22 good parts")).to_be_visible()
    page.reload()
    expect(page.get_by_label("Left out")).not_to_be_checked()
    teach_product(page, 22)
    outlier = page.locator(".thumbnail", has=page.get_by_label("Part 2", exact=True))
    tap_button(outlier, "Leave out")
    expect(get_button(page, "Go live")).to_have_count(0)
    tap_link(page, "Run more parts")
    expect(page.get_by_label("Left out")).to_have_count(2)
    teach_product(page, 21)
    go_live(page, daemon)
    assert [run_tile(30).verdict, run_tile(31, "dot", size=16).verdict] == ["pass", "reject"]


@pytest.mark.parametrize(
    ("trigger", "task", "grade_part_count"), [("hardware", "Defects and grades", 11), ("free", "Grades", 6)]
)
def test_graded_product(start_camera_line, open_page, trigger, task, grade_part_count):
    daemon, run_tile = start_camera_line(trigger)
    page = open_page(daemon)
    create_product(page, daemon, task)
    numbers = count()
    for grade_count, grade in enumerate("AC", 1):
        for _ in range(grade_part_count):
            run_tile(next(numbers), grade=grade)
        expect(page.locator(".graded-part")).to_have_count(grade_count * grade_part_count)
        expect(get_button(page, "Teach")).to_be_disabled()
        tap_button(page, f"Grade {grade}")
        expect(page.locator(".count")).to_contain_text(f"{grade}: {grade_part_count} /")
    teach_product(page, 2 * grade_part_count)
    go_live(page, daemon)
    verdicts = [run_tile(next(numbers), grade=grade) for grade in "AC"]
    assert [verdict.grade for verdict in verdicts] == ["A", "C"]
    assert (verdicts[0].threshold is None) == (task == "Grades")

"""Labelling in Chromium: two users at once, touch, and a slow and a failing network."""

import pytest
from playwright.sync_api import expect

from linesvc.storage.data_directory import DataDirectory
from tests.web.page.driver import (
    assert_fits_panel,
    confirm_dialog,
    double_tap,
    drop_next_write,
    get_button,
    hold_requests,
    open_route,
    record_parts,
    tap_button,
    tap_link,
    touch_image,
)

HTML_TEXT = "<img src=x onerror=boom()><b>&amp;"
BOX_PATH = [(0.25, 0.25), (0.4, 0.4), (0.5, 0.5)]
DRAWN_BOXES = ".pane .box-overlay.annotated"


@pytest.fixture(scope="module")
def line(start_shared_line, image_directory, model_path):
    daemon, conveyor = start_shared_line(
        image_directory, recipes=[{"number": 1, "model": model_path}], recording={"sample": 1}
    )
    record_parts(daemon, conveyor, 36)
    return daemon, conveyor


def read_annotations(daemon, key):
    label = DataDirectory(daemon.config).labels.get_label(key)
    return label.annotations if label else []


def count_labels(daemon):
    return len(DataDirectory(daemon.config).labels.list_labels(1))


def wait_for_part(page):
    """Return the capture's part number, once it can be labelled."""
    expect(get_button(page, "Good")).to_be_enabled()
    return int(page.locator("aside .verdict-fields span").first.inner_text().split()[-1])


def open_part(page, key):
    open_route(page, f"review?key={key}")
    wait_for_part(page)


def test_two_users_get_different_parts_and_see_a_conflict(line, open_page):
    daemon, conveyor = line
    ana, ben = open_page(daemon, "ana"), open_page(daemon, "ben")
    listed_parts = []
    for page in ana, ben:
        tap_link(page, "Review")
        expect(page.locator(".filmstrip .thumbnail")).to_have_count(7)
        listed_parts.append({wait_for_part(page)})
        for _ in range(2):
            page.keyboard.press("ArrowRight")
            listed_parts[-1].add(wait_for_part(page))
    assert len(listed_parts[0] | listed_parts[1]) == 6

    (key,) = record_parts(daemon, conveyor, 1)
    for page in ana, ben:
        open_part(page, key)
    touch_image(ben, BOX_PATH)
    tap_button(ana, "Good")
    expect(ana.locator(".current-label")).to_contain_text("Good · ana")
    tap_button(ben, "Crack")
    expect(ben.locator(".toast")).to_contain_text("Not saved: ana has changed")
    expect(ben.locator(".current-label")).to_contain_text("Good · ana")
    expect(ben.locator(DRAWN_BOXES)).to_have_count(1)
    expect(get_button(ben, "Undo")).to_be_disabled()

    tap_button(ben, "Crack")
    expect(ben.locator(".current-label")).to_contain_text("Crack · ben")
    tap_button(ana, "Undo")
    expect(ana.locator(".toast")).to_contain_text("ben")
    expect(ana.locator(".current-label")).to_contain_text("Crack · ben")
    ana.locator(".current-label").tap()
    expect(ana.locator("dialog tbody td:nth-child(2)")).to_have_text(["ben", "ana"])


def test_double_tap_labels_one_part_and_undo_reports_the_result(line, open_page):
    daemon, conveyor = line
    page, label_count = open_page(daemon, "carla"), count_labels(daemon)
    tap_link(page, "Review")
    first_part = wait_for_part(page)
    double_tap(page, get_button(page, "Good"))
    expect(page.locator("aside .verdict-fields span").first).not_to_have_text(f"Part{first_part}")
    wait_for_part(page)
    assert count_labels(daemon) == label_count + 1

    (key,) = record_parts(daemon, conveyor, 1)
    open_part(page, key)
    for _ in range(2):
        page.keyboard.press("g")
        expect(page.locator(".toast")).to_contain_text(": Good")
        expect(get_button(page, "Good")).not_to_have_attribute("aria-disabled", "true")
        wait_for_part(page)
    page.keyboard.press("u")
    expect(page.locator(".toast")).to_contain_text("undone. Now: No label")
    assert count_labels(daemon) == label_count + 1


def test_pinch_zooms_and_drawn_boxes_are_kept(line, open_page):
    daemon, conveyor = line
    page = open_page(daemon)
    (key,) = record_parts(daemon, conveyor, 1)
    open_part(page, key)
    fitted_width = page.locator(".pane .stage").bounding_box()["width"]
    touch_image(page, [(0.45, 0.5), (0.42, 0.5), (0.4, 0.5)], [(0.55, 0.5), (0.58, 0.5), (0.6, 0.5)])
    assert page.locator(".pane .stage").bounding_box()["width"] == pytest.approx(2 * fitted_width, rel=0.03)
    expect(page.locator(DRAWN_BOXES)).to_have_count(0)

    touch_image(page, [(0.4, 0.4), (0.45, 0.45), (0.5, 0.6)])
    page.get_by_label("Nothing else is wrong").tap()
    tap_button(page, "Other kind…")
    page.get_by_label("Name").fill(HTML_TEXT)
    confirm_dialog(page, "Label the part")
    expect(page.locator(".current-label")).to_contain_text(HTML_TEXT)
    (annotation,) = read_annotations(daemon, key)
    assert annotation.is_complete and annotation.boxes[0] == pytest.approx((128, 96, 160, 144), abs=1)

    wait_for_part(page)
    touch_image(page, BOX_PATH)
    for leave_and_return in (
        page.locator(".filmstrip .thumbnail").tap,
        lambda: (tap_link(page, "Live"), page.go_back()),
        page.reload,
        lambda: tap_button(page, "Undo"),
    ):
        leave_and_return()
        wait_for_part(page)
        expect(page.locator(DRAWN_BOXES)).to_have_count(2)
    expect(page.locator(".current-label")).to_contain_text("No label")
    expect(page.locator(DRAWN_BOXES)).to_have_count(2)


def test_slow_and_failed_saves_are_shown_and_lose_nothing(line, open_page):
    daemon, conveyor = line
    page = open_page(daemon)
    slow_key, *failing_keys = record_parts(daemon, conveyor, 3)
    open_part(page, slow_key)
    with hold_requests(page, "/label$") as held_routes:
        page.keyboard.press("g")
        expect(get_button(page, "Good")).to_have_attribute("aria-busy", "true")
        page.keyboard.press("1")
        expect(page.locator(".toast")).to_contain_text("That input was not applied")
        touch_image(page, BOX_PATH)
        expect(page.locator(DRAWN_BOXES)).to_have_count(0)
        page.keyboard.press("u")
        assert len(held_routes) == 1
    expect(page.locator(".toast")).to_contain_text("undone")

    for key, reaches_server in zip(failing_keys, (False, True), strict=True):
        open_part(page, key)
        touch_image(page, BOX_PATH)
        drop_next_write(page, "/label$", reaches_server=reaches_server)
        tap_button(page, "Chip")
        expect(page.locator(".toast")).to_contain_text("No response")
        expect(page.locator(DRAWN_BOXES)).to_have_count(1)
        tap_button(page, "Retry")
        expect(page.locator(".current-label")).to_contain_text("Chip · ana")
        assert [(entry.kind, len(entry.boxes)) for entry in read_annotations(daemon, key)] == [("chip", 1)]


def test_custom_names_retain_their_keys_and_fit_the_panel(line, open_page):
    daemon, conveyor = line
    page = open_page(daemon)
    keys = record_parts(daemon, conveyor, 8)

    def read_shortcuts():
        script = "buttons => buttons.map(button => `${button.ariaKeyShortcuts} ${button.textContent}`)"
        return set(page.locator(".label-buttons > button[aria-keyshortcuts]").evaluate_all(script))

    shortcuts = set()
    names = [("grade", "C"), ("kind", "glaze run"), ("grade", "A"), ("kind", "bubble"), ("grade", "B")]
    for key, (group, name) in zip(keys, names, strict=False):
        open_part(page, key)
        tap_button(page, f"Other {group}…")
        page.get_by_label("Name").fill(name)
        confirm_dialog(page, "Label the part")
        expect(get_button(page, f"Grade {name}" if group == "grade" else name)).to_be_visible()
        previous_shortcuts, shortcuts = shortcuts, read_shortcuts()
        assert shortcuts > previous_shortcuts
    for key in keys[5:]:
        open_part(page, key)
        tap_button(page, "Leave out")
        expect(page.locator(".current-label")).to_contain_text("Left out · ana")
    assert read_shortcuts() == shortcuts
    expect(page.locator(".toast")).to_have_count(0)
    assert_fits_panel(
        page, "aside button, .toolbar button, .action-bar a, header a:not(.brand), header button"
    )

    tap_link(page, "Labelled")
    expect(page.locator(".filmstrip .caption").first).to_have_text("Left out")
    tap_button(page, "Next page")
    expect(page.locator(".filmstrip .caption").first).to_have_text("Good, Grade C")
    page.get_by_label("Search").fill("bubble")
    expect(page.locator(".filmstrip .caption")).to_have_text(["bubble"])

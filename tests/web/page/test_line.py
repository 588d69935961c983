"""The views follow the line, recover after an outage, and fit the user's role, language and time zone."""

import re
import threading
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from linesvc.ipc_messages import SelectRecipe
from linesvc.web.urls import get_page_url
from tests.runtime.driver import send_message
from tests.web.page.driver import (
    PLANT_TIME_ZONE,
    assert_fits_panel,
    confirm_dialog,
    drop_next_write,
    get_button,
    open_route,
    record_parts,
    tap_button,
    tap_link,
    touch_image,
)

HTML_TEXT = "<img src=x onerror=boom()><b>&amp;"
GOOD_INDEX, DEFECTIVE_INDEX = 0, 2


@pytest.fixture(scope="module")
def line(start_shared_line, image_directory, model_path):
    recipes = [
        {"number": 1, "name": HTML_TEXT, "model": model_path, "mm_per_pixel": 0.5},
        {"number": 2, "name": "Slate", "model": model_path},
    ]
    return start_shared_line(image_directory, recipes=recipes)


def open_log(page):
    open_route(page, "reports?tab=log&period=all")
    return page.locator(".audit-log tbody tr")


def test_last_reject_remains_readable_in_the_plants_time_and_the_users_language(line, open_page):
    daemon, conveyor = line
    page = open_page(daemon, locale="pt-BR", timezone_id="America/Sao_Paulo")
    record_parts(daemon, conveyor, 1, DEFECTIVE_INDEX)
    reject = daemon.verdicts[-1]
    record_parts(daemon, conveyor, 2, GOOD_INDEX)
    expect(page.locator(".banner")).to_contain_text(HTML_TEXT)
    expect(page.locator(".latest-part .badge")).to_have_text("Aprovada")
    expect(page.locator(".reason")).to_have_text(re.compile(r"Pinta, \d+,\d\smm"))
    expect(page.locator(".last-reject time")).to_contain_text("há")
    assert page.locator(".reason").evaluate("element => parseFloat(getComputedStyle(element).fontSize)") >= 64
    plant_time = datetime.fromtimestamp(reject.time, ZoneInfo(PLANT_TIME_ZONE))
    expect(page.locator(".last-reject")).to_contain_text(f"{plant_time:%H:%M:%S}")

    for current_title, language, expected_state in [
        ("Idioma", "Türkçe", "Çalışıyor"),  # noqa: RUF001
        ("Dil", "Italiano", "In marcia"),
        ("Lingua", "Español", "En marcha"),
        ("Idioma", "English", "Running"),
    ]:
        record_parts(daemon, conveyor, 1)
        tap_button(page, current_title)
        confirm_dialog(page, language)
        expect(page.locator(".banner h1")).to_have_text(expected_state)
        assert_fits_panel(page, "nav a, header button, .shift-controls button, .reason")

    tap_link(page, "Find")
    page.get_by_label("At or before").fill(f"{plant_time:%Y-%m-%dT%H:%M:%S}".removesuffix(":00"))
    page.get_by_label("Verdict").select_option("reject")
    tap_button(page, "Find")
    expect(page.locator(".view.find .badge")).to_have_text(["Reject"])
    expect(page.get_by_label("At or before")).to_have_value(re.compile(f"{plant_time:%dT%H:%M}"))


def test_idle_line_is_not_shown_as_running(line, open_page):
    page = open_page(line[0])

    def report_idle_line(route):
        """Spares the test a minute without parts. tests/web/test_api.py tests the flag."""
        route.fulfill(json=route.fetch().json() | {"idle": True, "idle_seconds": 125})

    page.route("**/api/status", report_idle_line)
    expect(page.locator(".banner.idle")).to_contain_text("2 min ago")
    page.unroute_all(behavior="ignoreErrors")


def test_views_recover_after_an_outage_and_find_searches_again(line, open_page):
    daemon, conveyor = line
    page = open_page(daemon)
    record_parts(daemon, conveyor, 19, GOOD_INDEX)
    page.context.set_offline(True)
    expect(page.locator(".banner h1")).to_have_text("No connection")
    tap_link(page, "Find")
    expect(page.locator(".load-error")).to_contain_text("No response")
    failed_image_requests = []
    page.route("**/image?*", lambda route: (failed_image_requests.append(route), route.abort()), times=3)
    page.context.set_offline(False)
    expect(page.locator(".view.find .thumbnail").first.locator("img")).to_be_visible()
    expect(page.locator(".load-error")).to_be_empty()
    assert failed_image_requests and page.locator(".image-placeholder").count() == 0

    for _ in range(2):
        record_parts(daemon, conveyor, 1)
        tap_button(page, "Find")
        expect(page.locator(".thumbnail b").first).to_have_text(f"Part {daemon.verdicts[-1].part}")
    tap_button(page, "Next page")
    expect(page.locator(".thumbnail b").first).to_have_text(f"Part {daemon.verdicts[-1].part - 18}")


def test_shift_check_can_be_cancelled_resumed_and_retried(line, open_page):
    daemon, conveyor = line
    page = open_page(daemon)
    dialog = page.locator("dialog")
    tap_button(page, "Shift check")
    tap_button(dialog, "Start")
    expect(dialog).to_contain_text("Step 1")
    record_parts(daemon, conveyor, 1, DEFECTIVE_INDEX)
    expect(dialog.locator(".metric strong").first).to_have_text("0 / 1")
    tap_button(dialog, "Cancel the check")
    confirm_dialog(page, "Close")

    tap_button(page, "Shift check")
    tap_button(dialog, "Start")
    expect(dialog).to_contain_text("Step 1")
    record_parts(daemon, conveyor, 1, GOOD_INDEX)
    page.keyboard.press("Escape")
    expect(dialog).to_have_count(0)
    page.reload()
    tap_button(page, "Continue the shift check")
    tap_button(dialog, "Next")
    expect(dialog).to_contain_text("Step 2")
    record_parts(daemon, conveyor, 1, DEFECTIVE_INDEX)
    drop_next_write(page, "/line/check$", reaches_server=False)
    tap_button(dialog, "Finish")
    tap_button(dialog, "Retry")  # The error is in front of the dialog, or it could not be tapped.
    expect(dialog).to_contain_text("Shift check passed")
    expect(open_log(page).filter(has_text="Shift check")).to_contain_text(
        ["passed", "cancelled"], ignore_case=True
    )


def test_recipes_view_follows_the_plc_and_other_users(line, open_page):
    daemon, _ = line
    ana, ben = open_page(daemon, "ana"), open_page(daemon, "ben")
    for page in ana, ben:
        open_route(page, "recipes?recipe=2")
    tap_button(ana, "Run this recipe")
    send_message(daemon, SelectRecipe(number=2))
    expect(ben.locator(".action-bar .pill")).to_have_text("On the line")
    ana.keyboard.press("Escape")

    for page, name in (ana, "Basalt"), (ben, "Granite"):
        tap_button(page, "Rename or archive")
        page.get_by_label("Product name").fill(name)
    confirm_dialog(ana, "Rename")
    tap_button(ben, "Rename")
    expect(ben.locator("dialog")).to_contain_text("it has changed since you saw it")
    expect(ben.get_by_label("Product name")).to_have_value("Granite")
    confirm_dialog(ben, "Cancel")
    expect(ben.get_by_label("Recipe")).to_contain_text("2 · Basalt")

    tap_link(ana, "New product")
    ana.get_by_label("Product name").fill("basalt")
    tap_button(ana, "Change over and start")
    expect(ana.locator("form")).to_contain_text("A product with that name exists")
    ana.get_by_label("Product name").fill("Mistake")
    drop_next_write(ana, "/api/recipes$", reaches_server=True)
    tap_button(ana, "Change over and start")
    expect(ana.locator("form")).to_contain_text("No response")
    tap_button(ana, "Change over and start")
    expect(get_button(ben, "Run this recipe")).to_be_visible()
    tap_button(ana, "Cancel the product…")
    confirm_dialog(ana, "Cancel the product")
    expect(ana.locator(".banner")).to_contain_text("Basalt")

    open_route(ana, "recipes?recipe=3")
    tap_button(ana, "Rename or archive")
    confirm_dialog(ana, "Restore")
    tap_button(ana, "Run this recipe")
    expect(ana.locator("dialog")).to_contain_text("No part will pass")
    open_route(ana, "recipes?recipe=1")
    tap_button(ana, "Run this recipe")
    confirm_dialog(ana, "Change over")
    expect(ana.locator(".action-bar .pill")).to_have_text("On the line")
    expect(open_log(ben).filter(has_text="Changeover").last).to_contain_text("PLC")


def test_engineer_previews_applies_and_rolls_back_rules(line, open_page):
    daemon, conveyor = line
    page, other_page = open_page(daemon, "eva", "engineer"), open_page(daemon, "emre", "engineer")
    record_parts(daemon, conveyor, 1, DEFECTIVE_INDEX)
    x, y = daemon.verdicts[-1].defects[0].position
    open_route(other_page, "recipes?recipe=1&tab=rules&section=lanes")
    other_page.get_by_label("Recheck lane").fill("9")

    def apply_rules():
        tap_button(page, "Preview and apply…")
        expect(page.locator("dialog .thumbnail").first).to_be_visible()
        preview_text = page.locator("dialog").inner_text()
        confirm_dialog(page, "Apply")
        return preview_text

    def sort_defective_part(rules_version):
        status = page.locator(".tab.rules h2").first
        expect(status).to_have_text(f"Version {rules_version}On the line")
        record_parts(daemon, conveyor, 1, DEFECTIVE_INDEX)
        return daemon.verdicts[-1].verdict, daemon.verdicts[-1].quality, daemon.verdicts[-1].lane

    open_route(page, "recipes?recipe=1&tab=rules")
    for name, lane in ("first", "11"), ("second", "12"):
        tap_button(page, "Add a class")
        page.get_by_label("Class name").last.fill(name)
        page.get_by_label("Lane", exact=True).last.fill(lane)
    get_button(page, "Allow a defect").nth(1).tap()
    page.get_by_label("Max. area, mm²").fill("900,5")
    page.reload()
    expect(page.get_by_label("Max. area, mm²")).to_have_value("900.5")
    assert "Lane 2 → 12" in apply_rules()
    assert sort_defective_part(1) == ("pass", "second", 12)
    expect(other_page.locator(".tab.rules")).to_contain_text("Someone changed the rules")
    expect(other_page.get_by_label("Recheck lane")).to_have_value("9")

    tap_button(page, "Regions")
    expect(page.locator(".pane img")).to_be_visible()
    touch_image(page, [(max(x - 0.15, 0), max(y - 0.15, 0)), (x, y), (x + 0.15, y + 0.15)])
    assert "Lane 12 → 11" in apply_rules()
    assert sort_defective_part(2) == ("pass", "first", 11)
    tap_button(page, "Roll back the rules")
    confirm_dialog(page, "Roll back")
    assert sort_defective_part(1) == ("pass", "second", 12)
    open_route(page, "reports?period=all")
    expect(page.locator(".card", has_text="Quality classes").locator("b")).to_have_text(["2", "1"])


def test_reports_page_and_search_lots(line, open_page):
    daemon, conveyor = line
    page = open_page(daemon)
    for lot_name in HTML_TEXT, *(f"K{number}" for number in range(11)):
        tap_button(page, "New lot")
        page.get_by_label("Lot", exact=True).fill(lot_name)
        page.keyboard.press("Enter")
        expect(page.locator(".banner")).to_contain_text(f"Lot {lot_name}")
        record_parts(daemon, conveyor, 1, GOOD_INDEX)
    open_route(page, "reports?tab=groups")
    lot_card = page.locator(".card", has_text="By lot")
    expect(lot_card.locator("tbody tr")).to_have_count(10)
    tap_button(lot_card, "Next page")
    expect(lot_card.locator(".pager")).to_contain_text("11–")  # noqa: RUF001
    lot_card.get_by_label("Search").fill("boom")
    expect(lot_card.locator("tbody tr")).to_have_count(1)
    tap_link(lot_card, HTML_TEXT)
    expect(page.get_by_label("Period")).to_have_value("all")
    expect(page.locator(".metric strong").first).to_have_text("1")
    expect(page.locator(".chart .main-svg").first).to_be_visible()
    tap_button(page, "Export as CSV")
    with page.expect_download() as download:
        tap_button(page, "Every verdict")
    assert download.value.path().read_text().count(f"'{HTML_TEXT}") == 1


def test_accounts_are_never_replaced_and_a_viewer_sees_no_controls(line, open_page):
    daemon, conveyor = line
    page = open_page(daemon, "eva", "engineer")
    (key,) = record_parts(daemon, conveyor, 1)
    tap_link(page, "Accounts")
    for name in "Maria", "maria":
        tap_button(page, "New account")
        page.get_by_label("Name").fill(name)
        page.get_by_label("Password").fill(f"password-{name}")
        tap_button(page, "Save")
        expect(page.get_by_role("row").filter(has_text="Maria")).to_contain_text("Operator")
    expect(page.locator("dialog")).to_contain_text("An account with that name exists")
    confirm_dialog(page, "Cancel")
    tap_button(page.get_by_role("row").filter(has_text="Maria"), "Change")
    page.get_by_label("Viewer").tap()
    confirm_dialog(page, "Save")
    tap_button(page, "Sign out")
    page.get_by_label("Name").fill("Maria")
    page.get_by_label("Password").fill("password-Maria")
    tap_button(page, "Sign in")
    expect(page.locator("#user")).to_contain_text("Viewer")
    expect(page.locator("nav a")).to_have_text(["Live", "Review", "Find", "Recipes", "Reports"])
    for route, selector in [
        ("product", ".latest-part img"),
        (f"review?key={key}", ".pane img"),
        ("recipes?recipe=2", ".versions"),
        ("recipes?recipe=1&tab=rules", ".editor"),
    ]:
        open_route(page, route)
        expect(page.locator(selector).first).to_be_visible()
        expect(page.locator("main button:not(.toolbar *, .sections *, .thumbnail)")).to_have_count(0)


def test_another_origin_cannot_use_the_session(line, open_page):
    daemon, _ = line
    page = open_page(daemon)

    class NotFoundHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(404)

    with ThreadingHTTPServer(("127.0.0.1", 0), NotFoundHandler) as other_origin:
        threading.Thread(target=other_origin.serve_forever).start()
        page.goto(f"http://127.0.0.1:{other_origin.server_port}/")
        other_origin.shutdown()
    fetch_script = (
        "([url, options]) => fetch(url, options).then(response => response.status, () => 'blocked')"
    )
    for path, options in (
        ("status", {}),
        ("live", {"credentials": "include"}),
        ("recipes/1/rollback", {"method": "POST", "mode": "no-cors", "credentials": "include"}),
    ):
        assert page.evaluate(fetch_script, [f"{get_page_url(daemon.config)}api/{path}", options]) == "blocked"
    assert page.evaluate("localStorage.length") == 0 and not page.context.cookies()

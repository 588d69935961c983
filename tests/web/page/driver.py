"""Drives the page as a user does, and the line behind it."""

import re
from contextlib import contextmanager

import httpx
from playwright.sync_api import expect

from linesvc.image_io import encode_png
from linesvc.storage.data_directory import DataDirectory
from linesvc.web.urls import create_sign_in_link, get_page_url
from tests.support import wait_until

PLANT_TIME_ZONE = "Europe/Istanbul"
WAIT_TIMEOUT_S = 60
TRAINING_TIMEOUT_MS = 600_000
MIN_TARGET_SIZE_PX = 44
LINE_SETTINGS = {
    "workers": 1,
    "recipe_defaults": {"deadline_ms": 20_000},
    "camera": {"fire_within_ms": 5000, "optics": {"enabled": False}},
}


def write_images(directory, images):
    directory.mkdir(parents=True, exist_ok=True)
    for index, image in enumerate(images):
        (directory / f"{index:03}.png").write_bytes(encode_png(image))
    return directory


def record_parts(daemon, conveyor, part_count, image_index=None):
    """Run `part_count` parts, wait until their images are indexed, and return their capture keys."""
    if image_index is not None:
        conveyor.select_image(image_index)
    return [record_part(daemon, lambda: conveyor.start(100, 1)) for _ in range(part_count)]


def record_part(daemon, trigger_part):
    data_directory = DataDirectory(daemon.config)
    daemon.wait_until(data_directory.database.path.exists)
    daemon.drain_messages()
    verdict_count = len(daemon.verdicts)
    trigger_part()
    verdict = daemon.wait_for_verdicts(verdict_count + 1)[-1]

    def is_image_indexed():
        with data_directory.database.open_connection() as connection:
            return connection.execute("SELECT 1 FROM images WHERE part = ?", (verdict.part,)).fetchone()

    wait_until(is_image_indexed, WAIT_TIMEOUT_S)
    return f"{verdict.run}-{verdict.part}"


def sign_in(page, daemon, name, role):
    def is_server_responding():
        try:
            httpx.get(get_page_url(daemon.config), trust_env=False, timeout=WAIT_TIMEOUT_S)
        except httpx.TransportError:
            return False
        return True

    wait_until(is_server_responding, WAIT_TIMEOUT_S)
    page.goto(create_sign_in_link(daemon.config, name, role))
    expect(page.locator("#user")).to_contain_text(name)


def open_route(page, route):
    page.goto(f"{page.url.partition('#')[0]}#/{route}")


def get_button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def tap_button(scope, name):
    get_button(scope, name).tap()


def tap_link(scope, name):
    scope.get_by_role("link", name=name, exact=True).tap()


def confirm_dialog(page, name):
    tap_button(page.locator("dialog"), name)
    expect(page.locator("dialog")).to_have_count(0)


def double_tap(page, locator):
    """Tap twice at the position of `locator`, whatever is there after the first tap."""
    locator.tap(trial=True)
    bounds = locator.bounding_box()
    for _ in range(2):
        page.touchscreen.tap(bounds["x"] + bounds["width"] / 2, bounds["y"] + bounds["height"] / 2)


def touch_image(page, *paths):
    """Move one finger along each of `paths`, whose points are fractions of the displayed image."""
    bounds = page.locator(".pane .stage").first.bounding_box()
    cdp_session = page.context.new_cdp_session(page)
    for step_index, points in enumerate(zip(*paths, strict=True)):
        touch_points = [
            {"id": index, "x": bounds["x"] + x * bounds["width"], "y": bounds["y"] + y * bounds["height"]}
            for index, (x, y) in enumerate(points)
        ]
        event_type = "touchMove" if step_index else "touchStart"
        cdp_session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": touch_points})
    cdp_session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    cdp_session.detach()


@contextmanager
def hold_requests(page, pattern):
    """A slow network: the matching requests reach the server when the block ends."""
    routes, is_holding = [], True
    page.route(re.compile(pattern), lambda route: routes.append(route) if is_holding else route.fallback())
    yield routes
    is_holding = False
    for route in routes:
        route.continue_()


def drop_next_write(page, pattern, *, reaches_server):
    """A failing network: the next matching write gets no response."""
    dropped_requests = []

    def handle_route(route):
        if route.request.method == "GET" or dropped_requests:
            return route.fallback()
        dropped_requests.append(route.request)
        if reaches_server:
            assert route.fetch().ok
        return route.abort()

    page.route(re.compile(pattern), handle_route)


def assert_fits_panel(page, selector):
    """Each match is on the screen without scrolling, uncovered, large enough for a glove, and not cut off."""
    script = """(elements, minSize) => elements.filter((element) => {
        const { x, y, width, height } = element.getBoundingClientRect();
        const isCovered = (row) => !element.contains(document.elementFromPoint(x + width / 2, row));
        const isCutOff = element.scrollWidth > element.clientWidth + 1;
        return [y + 2, y + height - 2].some(isCovered) || isCutOff || Math.min(width, height) < minSize;
    }).map((element) => element.outerHTML)"""
    expect(page.locator(selector).first).to_be_visible()
    assert page.locator(selector).evaluate_all(script, MIN_TARGET_SIZE_PX) == []

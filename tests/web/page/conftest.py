import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from linesvc.simulation.harness import merge_settings, run_simulated_line
from tests.web.page.driver import LINE_SETTINGS, PLANT_TIME_ZONE, sign_in

BROWSER_TIMEOUT_MS = 120_000


@pytest.fixture(scope="module")
def browser():
    if not (chromium_path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("requires Chromium")
    expect.set_options(timeout=BROWSER_TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium_path, args=["--disable-gpu"])


@pytest.fixture
def open_page(browser):
    """`open_page(daemon)` returns a touch panel. A script error or a remote request fails the test."""
    errors = []
    with ExitStack() as stack:

        def open_signed_in_page(daemon, name="ana", role="operator", locale="en-GB", **options):
            viewport = {"width": 1280, "height": 800}
            context = browser.new_context(viewport=viewport, has_touch=True, locale=locale, **options)
            stack.enter_context(context).set_default_timeout(BROWSER_TIMEOUT_MS)
            page = context.new_page()
            page.on("pageerror", lambda error: errors.append(error.stack))
            page.on("request", lambda request: "//127.0.0.1:" in request.url or errors.append(request.url))
            sign_in(page, daemon, name, role)
            return page

        yield open_signed_in_page
    assert not errors


@pytest.fixture(scope="module")
def start_shared_line(tmp_path_factory):
    """`daemon, conveyor = start_shared_line(images, **config)`. It runs until the end of the module."""
    with ExitStack() as stack:

        def start_daemon(images, **config):
            settings = merge_settings(LINE_SETTINGS, config)
            if "cameras" in config:
                del settings["camera"]
            with pytest.MonkeyPatch.context() as monkeypatch:
                monkeypatch.setenv("TZ", PLANT_TIME_ZONE)
                line = run_simulated_line(tmp_path_factory.mktemp("line"), images, **settings)
                daemon, conveyor = stack.enter_context(line)
            daemon.wait_until_ready()
            return daemon, conveyor

        yield start_daemon

import os
import shutil
import warnings
from contextlib import closing

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.dashboards import start_dashboard, write_review_project
from tests.support.projects import ScriptedProject

TIMEOUT_MS = 60_000
_BROWSER_NAMES = ("chromium", "chromium-browser", "google-chrome")


# Not for the session: while Playwright runs, no other test can start an event loop. A module's
# fixtures are created before `private_environment` replaces PATH.
@pytest.fixture(scope="module")
def browser():
    executable_path = next(filter(None, map(shutil.which, _BROWSER_NAMES)), None)
    if executable_path is None:
        message = "the browser tests are skipped, because there is no `chromium` on PATH"
        assert not os.environ.get("REQUIRE_BROWSER"), message
        warnings.warn(message, stacklevel=1)
        pytest.skip(message)
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        arguments = ["--disable-background-networking"]
        yield playwright.chromium.launch(executable_path=executable_path, args=arguments)


@pytest.fixture
def context(browser):
    """A browser profile. A script error or a policy violation fails the test."""
    errors = []

    def record_violation(message):
        if "Content Security Policy" in message.text:
            errors.append(message.text)

    with closing(browser.new_context()) as context:
        context.set_default_timeout(TIMEOUT_MS)
        context.on("weberror", lambda web_error: errors.append(web_error.error))
        context.on("console", record_violation)
        yield context
    assert errors == []


@pytest.fixture
def project(tmp_path):
    with closing(write_review_project(ScriptedProject(tmp_path))) as project:
        yield project


@pytest.fixture
def dashboard(project):
    with start_dashboard(project.root) as dashboard:
        yield dashboard


@pytest.fixture
def open_page(context):
    def open_page(dashboard, path):
        """Return a new tab, logged in, that shows `path` and receives events."""
        page = context.new_page()
        page.goto(dashboard.login_url.replace("/?", f"{path}?"))
        expect(page.locator("#connection")).to_have_text("Live")
        return page

    return open_page

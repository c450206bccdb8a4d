import os
import re
import shutil
from contextlib import closing

import pytest

from eventlog import EventLog
from tests.commands import run_command
from tests.support import EXAMPLE
from tests.viewer.support import chromium, serving
from tests.viewer.tabs import open_tab

VIEWPORT = {"width": 1200, "height": 800}


@pytest.fixture(scope="module")
def browser():
    """For one module at a time: while Playwright runs, its event loop keeps other tests from starting theirs."""
    if not shutil.which("chromium"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not installed")
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def _tab(browser):
    """One page for a module, with the faults that it has met, since opening a page costs more than most tests."""
    faults = []

    def refuse(route):
        faults.append(f"requested {route.request.url}")
        route.abort()

    def note(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    with closing(browser.new_context(viewport=VIEWPORT)) as context:
        context.route(re.compile(r"^(?!http://127\.0\.0\.1:|file:)"), refuse)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", note)
        yield page, faults


@pytest.fixture
def page(_tab):
    """A blank page that fails its test on a script error, a breach of its policy, or a request to anywhere else."""
    page, faults = _tab
    faults.clear()
    yield page
    met = faults.copy()
    for other in page.context.pages[1:]:
        other.close()
    page.evaluate("location.protocol === 'http:' && localStorage.clear()")
    page.goto("about:blank")
    page.context.clear_cookies()
    page.set_viewport_size(VIEWPORT)
    page.emulate_media(color_scheme="light")
    page.mouse.move(0, 0)
    assert met == []


@pytest.fixture(scope="module", params=["chromium", pytest.param("firefox", marks=pytest.mark.long)])
def tab(request, tmp_path_factory):
    """A module takes either this or `page`, since only one Playwright can run at a time."""
    with open_tab(request.param, tmp_path_factory.mktemp(request.param)) as tab:
        yield tab


@pytest.fixture(scope="package")
def _served(tmp_path_factory):
    """One viewer for most tests, since starting it is the slow part. They share its log, but no session."""
    path = tmp_path_factory.mktemp("viewer") / "agent.db"
    run_command(path, "import", EXAMPLE)
    with EventLog(path) as log, serving(path, "--tz", "UTC") as viewer:
        yield log, viewer


@pytest.fixture
def served_log(_served):
    return _served[0]


@pytest.fixture
def viewer(_served):
    return _served[1]

import os
import re
import shutil
from contextlib import closing

import pytest

from eventlog import EventLog
from tests.support import EXAMPLE
from tests.viewer.support import chromium, serving


@pytest.fixture(scope="module")
def browser():
    """For one module at a time: while Playwright runs, its event loop keeps other tests from starting theirs."""
    if not shutil.which("chromium"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not installed")
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """A page that fails its test on a script error, a breach of its policy, or a request to anywhere else."""
    faults = []

    def refuse(route):
        faults.append(f"requested {route.request.url}")
        route.abort()

    def note(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    with closing(browser.new_context(viewport={"width": 1200, "height": 800})) as context:
        context.route(re.compile(r"^(?!http://127\.0\.0\.1:|file:)"), refuse)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", note)
        yield page
    assert faults == []


@pytest.fixture(scope="package")
def _served(tmp_path_factory):
    """One viewer for most tests, since starting it is the slow part. They share its log, but no session."""
    from eventlog.cli import main

    path = tmp_path_factory.mktemp("viewer") / "agent.db"
    main(["--db", str(path), "import", str(EXAMPLE)], standalone_mode=False)
    with EventLog(path) as log, serving(path, "--tz", "UTC") as viewer:
        yield log, viewer


@pytest.fixture
def served_log(_served):
    return _served[0]


@pytest.fixture
def viewer(_served):
    return _served[1]

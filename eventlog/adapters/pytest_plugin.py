"""The `recorded` fixture. pytest loads this module on every run, so only a test that uses it imports the rest."""

import re
import zlib
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from eventlog.adapters.recorded_test import RecordedTest

_NAME_LENGTH_MAX = 120
_RECORDED: "pytest.StashKey[RecordedTest]" = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    text = "Call the real model in tests that use the `recorded` fixture, and save what it answers."
    parser.getgroup("eventlog").addoption("--eventlog-record", action="store_true", help=text)


@pytest.fixture
def recorded(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Iterator["RecordedTest"]:
    """`recorded(client)` is answered from this test's recording, which --eventlog-record makes."""
    from eventlog.adapters.recorded_test import RecordedTest
    from eventlog.log import EventLog

    with EventLog(tmp_path_factory.mktemp("eventlog") / "recording.db", synchronous="NORMAL") as log:
        is_recording = request.config.getoption("--eventlog-record")
        request.node.stash[_RECORDED] = test = RecordedTest(log, _recording_of(request.node), is_recording)
        yield test


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, object]:
    """Here and not in the fixture, so that unused steps fail the test rather than its teardown."""
    has_passed = False
    try:
        result = yield
        has_passed = True
        return result
    finally:
        if test := item.stash.get(_RECORDED, None):
            test.finish(has_passed=has_passed)


def _recording_of(item: pytest.Item) -> Path:
    name = item.nodeid.partition("::")[2].replace("::", ".")
    safe = re.sub(r"[^\w.\[\]-]", "_", name, flags=re.ASCII)[:_NAME_LENGTH_MAX]
    if safe != name:  # Two tests must not share a file.
        safe += f"-{zlib.crc32(name.encode(errors='replace')):08x}"
    return item.path.parent / "recordings" / item.path.stem / f"{safe}.yaml"

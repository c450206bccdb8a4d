"""Everything that the fuzzer can be aimed at, by name."""

import logging
import zlib
from collections.abc import Callable
from contextlib import contextmanager, nullcontext
from functools import partial
from logging.handlers import BufferingHandler
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from eventlog import EventLog
from eventlog.formats.registry import FORMATS
from tests.fuzz import files, texts, wire
from tests.fuzz.calls import CALLS, check_call, check_recording
from tests.fuzz.oracle import check_import, check_parser
from tests.fuzz.seeds import SEEDS
from tests.support import write

# Writing a new log takes as long as dozens of runs of a parser.
LOG_ONE_IN = 25


class Target(NamedTuple):
    seeds: list[bytes]
    check: Callable[[bytes], None]
    package: str  # Its strings are tried in the inputs.
    layout: str = "lines"


@contextmanager
def _new_log():
    with TemporaryDirectory() as scratch, EventLog(Path(scratch, "log.db"), synchronous="NORMAL") as log:
        yield log


def _in_new_folder(check):
    def checking(raw):
        with TemporaryDirectory() as scratch:
            check(Path(scratch), raw)

    return checking


def _format(format_class):
    seeds = {path: raw for path, raw in SEEDS.items() if path.startswith(f"{format_class.name}/")}

    def check(raw):
        check_parser(format_class, Path(min(seeds)), raw)
        if zlib.crc32(raw) % LOG_ONE_IN == 0:
            with _new_log() as log:
                check_import(log, write(log.path.parent / min(seeds), raw))

    return Target(list(seeds.values()), check, format_class.__module__.rpartition(".")[0], format_class.layout)


def _call(name):
    def check(raw):
        check_call(name, raw)
        if zlib.crc32(raw) % LOG_ONE_IN == 0:
            with _new_log() as log:
                check_recording(log, name, raw)

    return Target([CALLS[name]], check, "eventlog.apis")


@contextmanager
def _proxy():
    logger, logged = logging.getLogger("eventlog"), BufferingHandler(capacity=100)

    def check(raw):
        logged.flush()
        wire.check_request(proxy, log, raw)
        assert not [text for record in logged.buffer if (text := record.getMessage()).startswith("a call failed")]

    logger.addHandler(logged)
    try:
        with _new_log() as log, wire.proxy_with_mock(log) as proxy:
            yield Target(wire.REQUESTS, check, "eventlog.adapters.proxy")
    finally:
        logger.removeHandler(logged)


def _database(name, seed, package):
    return Target([seed], _in_new_folder(partial(files.check_database, name)), package)


READERS = {
    "command": Target(texts.COMMANDS, texts.check_command, "eventlog.reports.risks"),
    "edit": Target(texts.EDITS, texts.check_edit, "eventlog.changes"),
    "secrets": Target(texts.SECRETS, texts.check_secrets, "eventlog.audit"),
    "stream": Target(texts.STREAMS, texts.check_stream, "eventlog.apis"),
    "host": Target(texts.HOSTS, texts.check_host, "eventlog.replay"),
    "commit": Target(texts.COMMITS, texts.check_commit, "eventlog.reports.code"),
    "run-file": Target(files.RUNS, _in_new_folder(files.check_run), "eventlog.recording"),
    "cursor-rows": _database("state.vscdb", files.CURSOR_ROWS, "eventlog.formats.cursor"),
    "opencode-rows": _database("opencode.db", files.OPENCODE_ROWS, "eventlog.formats.opencode"),
    "note": Target([files.NOTE], _in_new_folder(files.check_note), "eventlog.reports"),
    "private-file": Target(files.DAMAGE, _in_new_folder(files.check_private_file), "eventlog.store"),
    "bookmark": Target(files.DAMAGE, _in_new_folder(files.check_bookmark), "eventlog.store"),
}
_TARGETS = READERS | {name: _call(name) for name in CALLS} | {kind.name: _format(kind) for kind in FORMATS}


def target_named(name):
    """To enter with `with`, since the proxy serves for as long as it is fuzzed."""
    return _proxy() if name == "proxy" else nullcontext(_TARGETS[name])

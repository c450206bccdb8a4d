"""The fuzzer's checks, on inputs that need no fuzzer."""

from itertools import islice
from pathlib import Path

import pytest

from eventlog import EventLog, import_transcripts
from eventlog.formats.claude_code.transcript import ClaudeCode
from eventlog.formats.registry import FORMATS
from tests.fuzz.mutations import with_each_value_replaced
from tests.fuzz.oracle import check_import, check_parser
from tests.fuzz.seeds import SEEDS
from tests.support import claude_prompt, live_texts, write

# Primes, so that they don't keep step with the list of odd values.
QUICK_STEP = 193
IMPORT_ONE_IN = 53


@pytest.mark.parametrize("name", [name for name in SEEDS if not name.endswith((".txt", ".yaml"))])
def test_no_odd_value_stops_an_import(tmp_path, request, name):
    format_class = next(each for each in FORMATS if name.startswith(f"{each.name}/"))
    step = 1 if request.config.getoption("--long") else QUICK_STEP
    for number, raw in enumerate(islice(with_each_value_replaced(SEEDS[name], format_class.layout), 0, None, step)):
        check_parser(format_class, Path(name), raw)
        if number % IMPORT_ONE_IN == 0:
            with EventLog(tmp_path / f"{number}.db", synchronous="NORMAL") as log:
                check_import(log, write(tmp_path / name, raw))


def test_a_key_that_a_parser_expects_and_a_record_lacks_costs_only_that_record(log, tmp_path, monkeypatch):
    parse = ClaudeCode.parse
    monkeypatch.setattr(ClaudeCode, "parse", lambda self, record: record["mood"] and parse(self, record))
    path = write(tmp_path / "s1.jsonl", claude_prompt("u1", "one"), claude_prompt("u2", "two", mood="good"))
    assert "'mood' is missing" in str(import_transcripts(log, path).notices)
    assert live_texts(log, "s1") == ["two"]


@pytest.mark.parametrize("end", [None, -1, -20])
def test_bare_carriage_returns_are_named_as_the_cause(cli, tmp_path, end):
    path = write(tmp_path / "s1.jsonl", claude_prompt("u1", "one"), claude_prompt("u2", "two"))
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r")[:end])
    assert "its lines end in a bare carriage return" in cli("import", path, code=1).stderr

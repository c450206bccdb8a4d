"""The rules that hold for every format."""

import random
from codecs import BOM_UTF8

import pytest

from eventlog import EventLog, import_transcripts
from eventlog.formats.registry import FORMATS
from eventlog.ingest.importer import Importer
from tests.formats.corpus import CORPUS
from tests.support import projected, rows, stored_bytes, write

LINE_BASED = [name for name in CORPUS if name.endswith(".jsonl")]
# Without --long, a sample above this size is left out of the slowest test.
QUICK_SAMPLE_BYTES_MAX = 100_000


def views(log):
    """The projections, but for positions and event ids, which a line end that came late may shift."""
    found = {}
    for table in projected(log):
        names = [row[1] for row in rows(log, f"PRAGMA table_info({table})")]
        kept = [name for name in names if not name.endswith(("position", "version", "response_key"))]
        order = {"messages": "position", "tool_calls": "call_position, call_block, result_position, result_block"}
        found[table] = rows(log, f"SELECT {', '.join(kept)} FROM {table} ORDER BY {order.get(table, ', '.join(kept))}")
    live = {row[0]: [each.message for each in log.session(row[0]).live] for row in found["sessions"]}
    return found | {"live": live}


def imported_in_pieces(folder, name, raw, cuts, *, watching=False):
    """What a new log holds after the file has grown to each cut, and then to its end."""
    with EventLog(folder / "log.db") as log:
        importer = Importer(log)
        for end in [*sorted(cuts), len(raw)]:
            (importer if watching else Importer(log)).import_paths([write(folder / "in" / name, raw[:end])])
        return views(log), stored_bytes(log)


def random_cuts(raw, seed, count):
    """Anywhere at all, and just before and after the ends of lines."""
    chance = random.Random(seed)
    cuts = [chance.randint(0, len(raw)) for _ in range(count)]
    return [chance.choice([cut, max(0, raw.find(b"\n", cut)), raw.find(b"\n", cut) + 1]) for cut in cuts]


def test_the_corpus_has_every_format_that_can_be_read():
    assert {name.split("/")[0] for name in CORPUS} == {each.name for each in FORMATS} - {
        "atif-lines",
        "cursor-database",
        "kilo-database",
        "opencode-database",
    }


@pytest.mark.parametrize("name", CORPUS)
def test_a_file_is_told_kept_and_imported_once(log, tmp_path, name):
    path = write(tmp_path / name, CORPUS[name])
    assert import_transcripts(log, path).notices == []
    assert rows(log, "SELECT data ->> 'format' FROM events WHERE type = 'source'") == [(name.split("/")[0],)]
    assert stored_bytes(log) == CORPUS[name]
    assert import_transcripts(log, write(tmp_path / "moved" / name, CORPUS[name])).events == 0
    before = projected(log)
    log.rebuild()
    assert projected(log) == before


@pytest.mark.parametrize("name", [name for name in CORPUS if not name.endswith((".txt", ".yaml"))])
def test_a_bom_crlf_and_blank_lines_change_nothing(tmp_path, name):
    saved = BOM_UTF8 + b"\r\n" + CORPUS[name].replace(b"\n", b"\r\n\r\n")
    clean, _ = imported_in_pieces(tmp_path / "clean", name, CORPUS[name], [])
    assert imported_in_pieces(tmp_path / "saved", name, saved, []) == (clean, saved)


@pytest.mark.parametrize("name", [name for name in CORPUS if name.startswith(("atif", "gemini", "codex/fork"))])
def test_unreadable_characters_cut_no_text_short(log, tmp_path, name):
    raw = CORPUS[name].replace(b"a.py", b"a\\ud83d\\u0000\xff.py")
    assert import_transcripts(log, write(tmp_path / name, raw)).damaged == 0
    assert rows(log, "SELECT output FROM tool_calls ORDER BY call_position")[0][0].endswith("a\ufffd\ufffd\ufffd.py")
    assert stored_bytes(log) == raw


@pytest.mark.parametrize("watching", [False, True])
@pytest.mark.parametrize("name", LINE_BASED)
@pytest.mark.long
def test_a_file_imported_in_pieces_is_the_file_imported_whole(tmp_path, name, watching):
    raw = CORPUS[name]
    cuts = random_cuts(raw, name, 2 * raw.count(b"\n"))
    whole = imported_in_pieces(tmp_path / "whole", name, raw, [])
    assert imported_in_pieces(tmp_path / "pieces", name, raw, cuts, watching=watching) == whole


@pytest.mark.parametrize("agent", ["claude-code", "claw", "codex", "gemini"])
def test_a_sample_imported_in_pieces_is_the_sample_imported_whole(samples, tmp_path, request, agent):
    paths = sorted((samples / agent).rglob("*.jsonl"))
    is_long = request.config.getoption("--long")
    if not is_long:
        paths = [path for path in paths if path.stat().st_size <= QUICK_SAMPLE_BYTES_MAX][-8:]
    assert paths
    for number, path in enumerate(paths):
        name, raw = path.relative_to(samples).as_posix(), path.read_bytes()
        cuts = random_cuts(raw, name, 12 if is_long else 5)
        whole = imported_in_pieces(tmp_path / f"whole{number}", name, raw, [])
        assert imported_in_pieces(tmp_path / f"pieces{number}", name, raw, cuts, watching=number % 2) == whole, name

import re
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from eventlog import ConversationMessage, EventLog, import_transcripts
from eventlog.export import parquet
from eventlog.export.parquet import export_parquet
from eventlog.export.parquet_tables import TABLES
from tests.analytics.test_costs import set_prices
from tests.promises.test_old_logs import FIRST
from tests.support import EXAMPLE, ROOT, message, rows, write

say = ConversationMessage.user_text


@pytest.fixture
def folder(log, tmp_path):
    import_transcripts(log, EXAMPLE)
    export_parquet(log, tmp_path / "fleet")
    return tmp_path / "fleet"


def read(folder, table):
    return pq.read_table(folder / table)


def everything(folder):
    return str([read(folder, table.name).to_pylist() for table in TABLES])


def rewritten(folder, export):
    """The table and day of each file that an export replaces or adds."""
    before = {path: path.stat().st_ino for path in folder.rglob("*.parquet")}
    export()
    changed = [path for path in folder.rglob("*.parquet") if before.get(path) != path.stat().st_ino]
    return {(path.parts[-4], path.parts[-2].removeprefix("day=")) for path in changed}


def test_the_tables_hold_the_rows_of_the_log_with_their_types(log, folder):
    for table in TABLES:
        assert rows(log, f"SELECT count(*) FROM {table.name}") == [(read(folder, table.name).num_rows,)]
    calls = read(folder, "tool_calls")
    assert [calls.schema.field(name).type for name in ("called_at", "duration_ms", "inherited")] == [
        pa.timestamp("ms", "UTC"),
        pa.int64(),
        pa.bool_(),
    ]
    (failed,) = [call for call in calls.to_pylist() if call["status"] == "error"]
    assert (failed["log_id"], failed["day"], failed["duration_ms"]) == (log.log_id, "2026-04-02", 1800)
    assert failed["called_at"] == datetime(2026, 4, 2, 9, 0, 23, tzinfo=UTC)
    assert failed["output"].startswith("FAILED")
    assert sum(read(folder, "responses")["cost_microdollars"].to_pylist()) == log.token_totals().cost_microdollars


def test_the_docs_list_every_column():
    page = (ROOT / "docs" / "fleet.md").read_text()
    for table in TABLES:
        *_, figures, content = re.search(rf"^\| `{table.name}` (.*)\|$", page, re.MULTILINE)[1].split("|")
        assert re.findall(r"`(\w+)`", figures) == [
            each.name for each in table.columns if each.kind not in ("content", "project")
        ]
        assert re.findall(r"`(\w+)`", content) == [
            each.name for each in table.columns if each.kind in ("content", "project")
        ]


def test_a_second_export_writes_nothing(log, folder):
    assert rewritten(folder, lambda: export_parquet(log, folder)) == set()
    assert export_parquet(log, folder) == (0, len(list(folder.rglob("*.parquet"))), 0)


def test_a_late_result_rewrites_the_day_of_its_call(log, folder):
    result = ConversationMessage.tool_result("toolu_d2", "Bash", "uploaded")
    log.append("release", result, occurred_at=datetime(2026, 4, 9, tzinfo=UTC))
    assert rewritten(folder, lambda: export_parquet(log, folder)) == {
        ("events", "2026-04-09"),
        ("messages", "2026-04-09"),
        ("turns", "2026-04-03"),
        ("actions", "2026-04-03"),
        ("sessions", "2026-04-03"),
        ("tool_calls", "2026-04-03"),
    }


def test_new_prices_rewrite_the_responses_that_they_change(log, folder):
    set_prices(log, {"claude-haiku-4-5": {"input": 9, "output": 9}})
    changed = rewritten(folder, lambda: export_parquet(log, folder))
    assert {each for each in changed if each[0] != "events"} == {("responses", "2026-04-02")}


def test_a_redaction_reaches_the_files_that_held_the_text(log, folder, cli):
    leftover = write(next(folder.glob("events/*/day=2026-04-02")) / ".eventlog-killed.tmp", b"shop-1.4.0")
    assert "shop-1.4.0" in everything(folder)
    cli("redact", "--text-file", "-", "--yes", stdin="shop-1.4.0")
    changed = rewritten(folder, lambda: cli("export", "--format", "parquet", "--to", folder))
    assert {each for each in changed if each[1].startswith("2026-04")} == {
        ("events", "2026-04-03"),
        ("tool_calls", "2026-04-03"),
    }
    assert "shop-1.4.0" not in everything(folder)
    assert not leftover.exists()


def test_without_content_no_text_is_left_and_the_figures_are_the_same(log, folder, cli):
    words = ("cart", "/srv/shop", "pytest", "staging", "Decimal")
    assert all(word in everything(folder) for word in words)
    whole = read(folder, "responses")
    cli("export", "--format", "parquet", "--to", folder, "--no-content")
    assert [word for word in words if word in everything(folder)] == []
    assert read(folder, "responses").schema == whole.schema
    assert read(folder, "responses").drop_columns("project") == whole.drop_columns("project")


def test_a_partition_that_lost_its_rows_goes_and_other_logs_stay(folder, tmp_path):
    theirs = set(folder.rglob("*"))
    with EventLog(tmp_path / "other.db") as other:
        import_transcripts(other, write(tmp_path / "chat.jsonl", message("user", "No time")))
        export_parquet(other, folder)
        assert read(folder, "messages")["day"].to_pylist().count(None) == 1
        other.append("chat", say("Now with a time"))
        assert export_parquet(other, folder).removed == 1
        assert len(list(folder.glob(f"sessions/log_id={other.log_id}/*"))) == 1
    assert theirs < set(folder.rglob("*"))


def test_an_empty_log_gives_tables_that_can_be_queried(log, tmp_path):
    export_parquet(log, tmp_path / "empty")
    assert [pq.read_metadata(path).num_rows for path in (tmp_path / "empty").rglob("*.parquet")] == [0] * len(TABLES)


def test_a_damaged_file_is_written_afresh(log, folder):
    before = everything(folder)
    next(folder.rglob("*.parquet")).write_bytes(b"PAR1")
    assert export_parquet(log, folder).written == 1
    assert everything(folder) == before


def test_a_large_day_is_written_a_batch_at_a_time(log, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "BATCH_CHARACTERS_MAX", 1000)
    texts = [f"{number}\ufffd" * 300 for number in range(10)]
    log.append("s", *(say(text.replace("\ufffd", "\0")) for text in texts))
    export_parquet(log, tmp_path)
    assert pq.read_metadata(next(tmp_path.glob("messages/*/*/*"))).num_row_groups == 5
    assert read(tmp_path, "messages")["text"].to_pylist() == texts


def test_different_responses_in_files_of_one_name_keep_different_keys(tmp_path):
    for host, output in (("a", 1), ("b", 2), ("c", 2)):
        with EventLog(tmp_path / host / "log.db") as log:
            import_transcripts(log, write(tmp_path / host / "chat.jsonl", message("assistant", "Hi", output)))
            export_parquet(log, tmp_path / "fleet")
    keys = [
        pq.read_table(path, partitioning=None)["response_key"][0] for path in tmp_path.glob("fleet/responses/*/*/*")
    ]
    assert (len(keys), len(set(keys))) == (3, 2)


def test_an_older_log_that_cannot_be_written_is_exported_all_the_same(cli, tmp_path):
    old = tmp_path / "old.db"
    old.write_bytes((FIRST / "log.sqlite").read_bytes())
    (tmp_path / "old.db-lock").mkdir()  # Permissions don't stop root; this stops any writer.
    cli("export", "--format", "parquet", "--to", tmp_path / "before", db=old)
    (tmp_path / "old.db-lock").rmdir()
    cli("export", "--format", "parquet", "--to", tmp_path / "after", db=old)
    before, after = (sorted((tmp_path / name).rglob("*.parquet")) for name in ("before", "after"))
    assert before
    assert [path.read_bytes() for path in before] == [path.read_bytes() for path in after]

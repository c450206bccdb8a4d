import io
import os
import shutil
from codecs import BOM_UTF8

import pytest
import zstandard

from eventlog import ConversationMessage, EventLog, import_transcripts
from eventlog.export.jsonl import event_lines
from eventlog.export.restore import kept_files, restore
from eventlog.model.codec import encode
from eventlog.model.payloads import OtherRecord, Source
from eventlog.store.rows import seal
from eventlog.store.sources import Generation, source_key
from tests.keeping.support import OTHER, SESSION, add, claude_session, prompt, rollout, tree
from tests.support import jsonl, write


@pytest.fixture
def source(tmp_path):
    return tmp_path / "source"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "deep" / "out"


def restored(log, folder):
    """The causes of what failed."""
    return [each.cause for each in restore(log, kept_files(log), folder) if each.outcome == "failed"]


def keep(log, path, raw=b"kept\n", session="s"):
    """A source with any name, as a log from someone else could hold."""
    generation = Generation(source_key(session, path), 1)
    opening = seal(session, generation.event_id(), *encode(Source(path, "messages", 1)), None)
    with log.transaction():
        log.write([opening, seal(session, generation.event_id(1), *encode(OtherRecord()), None, raw)])


@pytest.mark.long
def test_every_sample_comes_back_identical_after_its_copy_is_deleted(cli, samples, source, out):
    shutil.copytree(samples, source, ignore=shutil.ignore_patterns("SOURCES.md"))
    cli("import", source)
    shutil.rmtree(source)
    cli("restore", "--to", out)
    originals, copies = tree(samples), tree(out)
    del originals["SOURCES.md"]
    assert sorted(copies) == sorted(originals)
    assert [name for name in originals if copies[name] != originals[name]] == []


def test_files_come_back_byte_for_byte_and_for_their_owner_only(cli, source, out):
    claude_session(source / "-app")
    untidy = BOM_UTF8 + jsonl(prompt("a", OTHER)).replace(b"\n", b"\r\n\r\n") + b'{"cut": \xff\n'
    write(source / f"-app/{OTHER}.jsonl", untidy, jsonl(prompt("no line end", OTHER)).rstrip())
    write(source / "-app/empty.jsonl")
    cli("import", source)

    assert cli("restore", "--to", out).stdout == f"Restored 8 files to {out}.\n"
    assert tree(out) == tree(source)
    assert {path.stat().st_mode & 0o077 for path in (out.parent, *out.parent.rglob("*"))} == {0}
    assert cli("restore", "--to", out).stdout == f"Restored 0 files to {out}; 8 already there.\n"


def test_a_session_comes_with_its_subagents_and_spilled_outputs_and_no_more(cli, source, out):
    own = claude_session(source / "-app")
    claude_session(source / "-app", OTHER)
    write(source / "-app/empty.jsonl")
    cli("import", source)
    cli("restore", SESSION[:4], "agent-new@1", "empty", "--to", out)
    assert tree(out) == {path.relative_to(source).as_posix(): path.read_bytes() for path in own} | {
        "-app/empty.jsonl": b""
    }


def test_a_session_with_no_file_or_no_existence_restores_nothing(cli, log, source, out):
    import_transcripts(log, claude_session(source)[0])
    log.append("live", ConversationMessage.user_text("never in a file"))
    assert "live has no file" in cli("restore", SESSION, "live", "--to", out, code=1).stderr
    assert "no session begins with nope" in cli("restore", "nope", "--to", out, code=1).stderr
    assert not out.exists()


@pytest.mark.parametrize(
    "versions",
    [
        [["a", "b"], ["a", "edited"]],
        [["a"], ["b"], ["a"]],
        [["a"], ["b"], ["a", "c"]],
        [[], ["a"], ["a", "b"]],
    ],
    ids=["rewritten", "changed back", "changed back and grown", "first seen empty"],
)
@pytest.mark.parametrize("name", [f"{SESSION}.jsonl", "any-name.jsonl"])
def test_a_source_comes_back_as_last_seen(versions, name, log, source, out):
    for texts in versions:
        import_transcripts(log, write(source / name, *map(prompt, texts)))
    assert restored(log, out) == []
    assert tree(out) == tree(source)


def test_a_file_that_was_cut_short_comes_back_whole_until_it_goes_on_differently(log, source, out):
    for texts, expected in (("abc", "abc"), ("a", "abc"), ("ad", "ad")):
        import_transcripts(log, write(source / "s.jsonl", *map(prompt, texts)))
        assert restored(log, out / texts) == []
        assert tree(out / texts) == {"s.jsonl": jsonl(*map(prompt, expected))}


def test_a_file_that_was_emptied_comes_back_with_what_it_held(log, source, out):
    import_transcripts(log, write(source / "any-name.jsonl", prompt("a")))
    import_transcripts(log, write(source / "any-name.jsonl"))
    assert restored(log, out) == []
    assert tree(out) == {"any-name.jsonl": jsonl(prompt("a"))}


def test_redacted_text_stays_masked(cli, source, out):
    write(
        source / f"{SESSION}.jsonl", prompt("a") | {"message": {"role": "user", "content": "key hunter2"}}, prompt("b")
    )
    write(source / SESSION / "tool-results/big.txt", b"found hunter2 here")
    cli("import", source)
    cli("redact", "--text-file", "-", "--yes", stdin="hunter2")
    cli("import", source)
    cli("restore", "--to", out)
    assert tree(out) == {name: raw.replace(b"hunter2", b"[REDACTED]") for name, raw in tree(source).items()}


@pytest.mark.parametrize("there", [b"", b"kep", b"other", b"kept\nand more\n"])
def test_a_different_file_is_left_alone_and_costs_no_other(there, cli, log, out):
    keep(log, "a.jsonl")
    keep(log, "b.jsonl")
    write(out / "b.jsonl", there)
    assert "b.jsonl: not restored: a different file is there" in cli("restore", "--to", out, code=1).stderr
    assert tree(out) == {"a.jsonl": b"kept\n", "b.jsonl": there}


def test_of_two_sessions_with_one_path_the_later_gets_it_and_the_other_is_named(log, out, tmp_path):
    keep(log, "run.json", b"first", session="one")
    keep(log, "run.json", b"second", session="two")
    assert restored(log, out) == ["two has this path too; restore one to another folder"]
    assert tree(out) == {"run.json": b"second"}
    list(restore(log, kept_files(log, "one"), tmp_path / "other"))
    assert tree(tmp_path / "other") == {"run.json": b"first"}


@pytest.mark.parametrize("name", ["../x", "a/../../x", "{tmp}/x", "/{tmp}/x", "", ".", "a\0b", "\ud800", "x" * 300])
def test_no_name_leads_outside(name, log, out, tmp_path):
    keep(log, name.format(tmp=tmp_path))
    keep(log, "fine.jsonl")
    before = set(tree(tmp_path))
    assert len(restored(log, out)) == 1
    assert set(tree(tmp_path)) - before == {"deep/out/fine.jsonl"}


def test_no_link_leads_outside(log, out, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    out.mkdir(parents=True)
    (out / "folder").symlink_to(outside)
    (out / "absent").symlink_to(outside / "absent")
    (out / "file").symlink_to(outside / "file")
    (out / "loop").symlink_to("loop")
    (out / "detour").symlink_to("loop/../folder")
    for name in ("folder/new/x", "absent/x", "file", "loop/x", "detour/x"):
        keep(log, name)
    assert len(restored(log, out)) == 5
    assert list(outside.iterdir()) == []


def test_the_folder_itself_may_be_a_link(log, tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    keep(log, "a/b")
    assert restored(log, tmp_path / "link") == []
    assert tree(tmp_path / "real") == {"a/b": b"kept\n"}


def test_the_folder_may_not_be_a_file(cli, log, out):
    keep(log, "a")
    assert f"{out} is not a folder" in cli("restore", "--to", write(out, b"x") / "under", code=1).stderr


def test_a_pipe_a_folder_or_a_file_in_the_way_is_reported(log, out):
    write(out / "file", b"x")
    (out / "folder").mkdir()
    os.mkfifo(out / "pipe")
    for name in ("file/x", "folder", "pipe"):
        keep(log, name)
    assert len(restored(log, out)) == 3


def test_a_file_with_a_record_missing_from_the_log_is_not_written(log, source, out, tmp_path):
    path = write(source / f"{SESSION}.jsonl", prompt("a"))
    add(path, jsonl(prompt("missing"), prompt("c")))
    import_transcripts(log, path)
    partial = "".join(line for line in event_lines(log) if "missing" not in line)
    with EventLog(tmp_path / "partial.db") as other:
        import_transcripts(other, io.BytesIO(partial.encode()))
        assert restored(other, out) == ["the log lacks its record 2"]
    assert tree(out) == {}


def test_a_packed_rollout_that_was_named_alone_comes_back_where_codex_looks(log, source, out):
    name, raw = "sessions/2026/05/01/rollout-1.jsonl", jsonl(*rollout("t1"))
    import_transcripts(log, write(source / f"{name}.zst", zstandard.compress(raw)))
    assert (restored(log, out), tree(out)) == ([], {name: raw})

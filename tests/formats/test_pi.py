import pytest

from eventlog import import_transcripts
from tests.formats.more_builders import PI, actions, pi_entry, pi_header, pi_said, pi_usage, spent
from tests.support import live_texts, rows, write


def test_a_session_is_found_and_counted(log, home, cli):
    write(home / ".pi/agent/sessions/--app--/2026_s1.jsonl", *PI)
    cli("import")
    assert spent(log) == {"s1": (3, 30, 13, 3, 300)}
    assert rows(log, "SELECT DISTINCT model, reported_microdollars FROM responses") == [("m", 250_000)]
    assert rows(log, "SELECT agent, project, title FROM sessions") == [("pi", "/app", "Named")]
    assert actions(log) == [("agent", "ls", "error", 2), ("person", "make", "error", 2)]
    assert live_texts(log, "s1") == ["so far", "two", "four", "$ make\nno rule"]


@pytest.mark.parametrize(
    ("parent", "expected"),
    [(5, ["one", "", "", "two", "three"]), (1, ["one"]), (7, ["so far", "two", "four"])],
    ids=["a branch from before the compaction", "the first prompt", "the compaction"],
)
def test_the_person_can_go_back_to_any_entry(log, tmp_path, parent, expected):
    import_transcripts(log, write(tmp_path / "s1.jsonl", *PI, pi_said(10, "user", "next", parent=parent)))
    assert live_texts(log, "s1") == [*expected, "next"]


@pytest.mark.parametrize("order", [("s1", "a-fork"), ("a-fork", "s1"), ("a-fork",)])
def test_what_a_fork_copied_counts_once(log, tmp_path, order):
    header = pi_header("a-fork", 20, parentSession="/x/2026-01-01T00_s1.jsonl")
    files = {"s1": PI, "a-fork": [header, *PI[1:], pi_said(21, "assistant", "mine", parent=9)]}
    for name in order:
        import_transcripts(log, write(tmp_path / f"{name}.jsonl", *files[name]))
    outputs = {name: counts[2] for name, counts in spent(log).items()}
    assert outputs == ({"s1": 13, "a-fork": 21} if "s1" in order else {"a-fork": 34})
    assert rows(log, "SELECT forked_from FROM sessions WHERE session_id = 'a-fork'") == [("s1",)]


def test_a_failed_call_is_an_error_and_usage_without_a_message_counts(log, tmp_path):
    failed = pi_said(2, "assistant", [], stopReason="error", errorMessage="429 slow down", usage={"input": 0})
    removal = pi_entry(3, "context_edit", targetId="e1", replacement=None)
    warming = pi_entry(4, "usage", kind="cache_warm", model="n", usage=pi_usage(0))
    import_transcripts(log, write(tmp_path / "s1.jsonl", *PI[:2], failed, removal, warming))
    assert rows(log, "SELECT model, cache_read_input_tokens FROM responses") == [("n", 100)]
    assert rows(log, "SELECT data ->> 'status' FROM events WHERE type = 'error'") == [(429,)]
    assert live_texts(log, "s1") == []


def test_subagents_are_found_at_any_depth_in_the_folder_that_the_settings_name(log, home, cli):
    write(home / ".pi/agent/settings.json", b'{\n// Mine.\n"sessionDir": "~/kept//here"}')
    main = home / "kept/here/2026-04-02T09-00-00-000Z_s1"
    helper = main / "job/run-0/2026-04-02T09-00-01-000Z_s2"
    for path, name in ((main, "s1"), (helper, "s2"), (helper / "job/run-0/session", "s3")):
        write(path.with_suffix(".jsonl"), pi_header(name), pi_said(1, "user", name))
    cli("import")
    assert rows(log, "SELECT session_id, parent_session_id FROM sessions") == [("s1", None), ("s2", "s1"), ("s3", "s2")]


def test_a_title_may_come_before_the_header(log, tmp_path):
    import_transcripts(log, write(tmp_path / "a.jsonl", {"type": "title", "title": "Mine", "source": "user"}, *PI[:2]))
    assert rows(log, "SELECT session_id, title FROM sessions") == [("s1", "Mine")]

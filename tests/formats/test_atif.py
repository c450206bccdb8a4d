import json
import shutil

import pytest

from eventlog import ImageBlock, TextBlock, ThinkingBlock, import_transcripts
from tests.formats.builders import agent_step, at, figures, spoken, statuses, totals, trajectory, user_step
from tests.support import rows, write


@pytest.fixture
def load(log, tmp_path):
    def load(*steps, name="trajectory.json", **fields):
        raw = json.dumps(trajectory(*steps, **fields), indent=2).encode()
        return import_transcripts(log, write(tmp_path / "run" / name, raw))

    return load


def test_a_step_is_a_response_with_its_calls_and_results(log, load):
    results = [{"source_call_id": "b", "content": "b.py"}]
    load(user_step("go"), agent_step("on it", "a", "b", results=results, reasoning_content="hm", timestamp=at(1)))
    assert log.session("r1").messages[1].blocks[:2] == (ThinkingBlock("hm"), TextBlock("on it"))
    assert [(each.status, each.output, each.duration_ms) for each in log.tool_calls()] == [
        ("unanswered", None, None),
        ("unknown", "b.py", None),
    ]
    assert rows(log, "SELECT agent, title, model FROM sessions JOIN responses USING (session_id)") == [
        ("demo", "go", "m")
    ]


def test_only_the_steps_own_metrics_count(log, load):
    writing = agent_step("b")
    writing["metrics"]["extra"] = {"cache_creation_input_tokens": 100}
    copied = agent_step("old", "c", is_copied_context=True)
    load(copied, agent_step("a"), writing, final_metrics={"total_prompt_tokens": 99_999})
    assert (figures(log), statuses(log)) == ((2, 500, 100, 100, 1200), [])


@pytest.mark.parametrize(("count", "total"), [(900.0, 900), (900.5, 0), (-1, 0), (True, 0), (float("nan"), 0)])
def test_a_counter_is_a_whole_number_however_it_is_spelled(log, load, count, total):
    summary = load(agent_step("a", metrics={"prompt_tokens": count}))
    assert (totals(log), summary.damaged) == ({"r1": total}, 0 if total else 1)


def test_a_step_without_metrics_is_unknown_unless_no_model_was_called(log, load):
    load(agent_step("a", metrics=None), agent_step("b", metrics=None, llm_call_count=0))
    assert rows(log, "SELECT total_tokens, unknown_responses FROM token_totals") == [(None, 1)]


def test_a_result_without_an_id_answers_the_only_call_or_stands_alone(log, load):
    load(agent_step("a", "c", results=[{"content": "a.py"}]), agent_step("b", results=[{"content": "screen"}]))
    assert [each.output for each in log.tool_calls()] == ["a.py"]
    assert [each.text for each in log.session("r1").messages if each.injected] == ["screen"]


def test_content_may_be_parts(log, load):
    parts = [{"type": "text", "text": "see"}, {"type": "image", "source": {"media_type": "image/png", "path": "a.png"}}]
    load(user_step([*parts, {"type": "audio"}]), agent_step("", "c", results=[{"content": parts}]))
    prompt, _, result = log.session("r1").messages
    assert [block.block_type for block in prompt.blocks] == ["text", "image", "opaque"]
    assert (result.blocks[0].output, result.blocks[0].attachments) == ("see", (ImageBlock("image/png", url="a.png"),))


def test_a_step_that_replaces_the_context_is_a_compaction(log, load):
    extra = {"context_management": {"type": "compaction", "boundary": "replace"}}
    load(user_step("go"), {"source": "system", "message": "so far", "extra": extra})
    assert spoken(log, "r1") == ["so far"]


def test_files_that_share_a_session_id_stay_apart(log, load):
    load(agent_step("a"))
    load(agent_step("b"), name="trajectory.cont-1.json")
    load(agent_step("c"), name="other.json", trajectory_id="own")
    assert totals(log) == {"r1": 950, "r1@trajectory.cont-1": 950, "own": 950}


def test_a_long_file_name_gives_a_short_session_id(log, load):
    for part in ("", ".cont-1"):
        load(agent_step(part), name=f"an-agent-on-a-task-with-a-long-name.trajectory{part}.json")
    assert [(len(name), total) for name, total in totals(log).items()] == [(len("r1@") + 8, 950)] * 2


def test_runs_without_an_id_are_told_apart_by_their_start(log, load):
    for second in (1, 2):
        load(agent_step("a", timestamp=at(second)), session_id=None)
    assert totals(log) == {at(1): 950, at(2): 950}


def test_a_renamed_copy_adds_nothing(log, load, tmp_path):
    load(agent_step("a"))
    assert import_transcripts(log, shutil.copy(tmp_path / "run/trajectory.json", tmp_path / "copy.json")).events == 0


@pytest.mark.parametrize("time", [at(1), None])
def test_a_trajectory_that_grows_adds_only_what_is_new(log, load, time):
    child = trajectory(agent_step("below", timestamp=time), trajectory_id="sub")
    load(user_step("go"), agent_step("a", "c", timestamp=time), subagent_trajectories=[child])
    answered = agent_step("a", "c", results=[{"content": "a.py"}], timestamp=time)
    assert load(user_step("go"), answered, agent_step("b"), subagent_trajectories=[child]).messages == 2
    assert (totals(log), statuses(log)) == ({"r1": 1900, "sub@r1": 950}, [("c", "unknown")])
    assert (spoken(log, "r1"), spoken(log, "sub@r1")) == (["go", "a", "b"], ["below"])


def test_embedded_subagents_are_sessions_under_their_parent(log, load):
    child = trajectory(agent_step("b"), trajectory_id="sub", subagent_trajectories=[trajectory(agent_step("c"))])
    load(agent_step("a"), subagent_trajectories=[child])
    assert rows(log, "SELECT session_id, parent_session_id FROM sessions ORDER BY 1") == [
        ("r1", None),
        ("sub@r1", "r1"),
        ("subagent-1@sub@r1", "sub@r1"),
    ]
    assert figures(log)[0] == 3


def test_a_trajectory_brings_the_files_that_it_refers_to_in_its_own_folder(log, load, tmp_path):
    outside = write(tmp_path / "outside.json", trajectory(agent_step("no")))
    for name in ("sub.json", "cont.json"):
        write(tmp_path / "run" / name, trajectory(agent_step(name)))
    (tmp_path / "run" / "link.json").symlink_to(outside)
    names = ("sub.json", "absent.json", "../outside.json", str(outside), "link.json", "x" * 5000 + ".json")
    results = [{"subagent_trajectory_ref": [{"trajectory_path": name} for name in names]}]
    load(agent_step("a", results=results), continued_trajectory_ref="cont.json")
    assert totals(log) == {"r1": 950, "r1@cont": 950, "r1@sub": 950}
    assert log.session("r1@sub").parent_session_id == "r1"


def test_a_damaged_step_costs_no_other(log, load):
    summary = load({"source": "robot", "message": "?"}, agent_step("a"))
    assert "source must be one of system, user, agent, not 'robot'" in summary.notices[0].text
    assert totals(log) == {"r1": 950}


@pytest.mark.parametrize("indent", [None, 2])
def test_version_2_is_refused(cli, tmp_path, indent):
    header = json.dumps({"schema_version": "ATIF-v2.0", "type": "header"}, indent=indent).encode()
    path = write(tmp_path / "run.atif.jsonl", header, *([] if indent else [b"\n", user_step("go")]))
    assert f"{path}: skipped: ATIF-v2.0 is not supported" in cli("import", path, code=1).stderr


@pytest.mark.parametrize(
    ("prompt", "extra", "one_hour"),
    [
        (110, {"cache_write_input_tokens": 100}, None),
        (10, {"cache_write_tokens": 100}, None),
        (500, {"cache_write_tokens": 100}, None),
        (110, {"cache_creation_input_tokens": 100, "cache_creation": {"ephemeral_1h_input_tokens": 60}}, 60),
    ],
)
def test_cache_writes_are_read_under_each_agents_key(log, tmp_path, prompt, extra, one_hour):
    step = agent_step("done", metrics={"prompt_tokens": prompt, "completion_tokens": 1, "extra": extra})
    import_transcripts(log, write(tmp_path / "a.json", trajectory(step)))
    sql = "SELECT input_tokens, cache_creation_input_tokens, cache_creation_1h_input_tokens FROM responses"
    assert rows(log, sql) == [(prompt if "cache_write_tokens" in extra else 10, 100, one_hour)]


def test_trials_that_share_a_fixed_id_are_sessions_of_their_own_even_as_they_grow(log, tmp_path):
    for more in ([], [agent_step("more")]):
        for task in "abc":
            trial = trajectory(user_step(task), agent_step("done"), *more, session_id="unknown")
            import_transcripts(log, write(tmp_path / task / "agent" / "trajectory.json", trial))
    assert sorted((each.title, each.message_count) for each in log.sessions()) == [("a", 3), ("b", 3), ("c", 3)]

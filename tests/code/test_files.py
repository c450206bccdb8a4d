import random
import shutil
import subprocess

import pytest

from eventlog import import_transcripts, prune, redact, verify
from eventlog.changes.here_documents import files_written
from tests.formats import builders as codex
from tests.support import write

TEXT = "".join(f"line {number} of the notes\n" for number in range(1, 31))


def printed(shop, name, option, position):
    done = shop.cli("files", name, option, position)
    return done.stdout, done.stderr


def test_an_overwritten_file_comes_back_when_it_and_the_transcript_are_gone(shop):
    shop.ask("Write").write("notes.txt", "first\r\nno end").write("notes.txt", TEXT).edit("notes.txt", "line 7 ", "")
    first, second, third = shop.positions("notes.txt")
    shutil.rmtree(shop.log.path.parent / "transcripts")
    (shop.folder / "notes.txt").unlink()
    assert printed(shop, "notes.txt", "--before", second) == ("first\r\nno end", "")
    assert printed(shop, "notes.txt", "--at", third) == (TEXT.replace("line 7 ", ""), "")
    assert "there was no file" in shop.cli("files", "notes.txt", "--before", first, code=1).stderr
    assert list(shop.folder.iterdir()) == []


def test_edits_are_undone_from_a_later_whole_text(shop):
    shop.put("notes.txt", TEXT)
    shop.ask("Edit").edit("notes.txt", "line 3 of the notes\n", "").edit("notes.txt", "line 9 ", "the ninth ")
    shop.edit("notes.txt", "line 20 ", "twenty ", keeps_original=True)
    first, *_ = shop.positions("notes.txt")
    (shop.folder / "notes.txt").unlink()
    doubt = "This version is uncertain: the agent did not record whether its lines ended in LF or CRLF.\n"
    assert printed(shop, "notes.txt", "--before", first) == (TEXT, doubt)


@pytest.mark.parametrize(
    ("meanwhile", "doubt"),
    [
        (lambda shop: shop.run("grep -c line notes.txt | head; git status"), ""),
        (lambda shop: shop.run("sed -i s/30/thirty/ notes.txt"), "a command"),
        (lambda shop: shop.run("echo more >> notes.txt"), "a command"),
        (lambda shop: shop.ask("Go on"), "a person"),
    ],
)
def test_a_version_is_exact_only_if_nothing_could_have_changed_the_file(shop, meanwhile, doubt):
    meanwhile(shop.ask("Write").write("notes.txt", TEXT))
    shop.edit("notes.txt", "line 2 ", "two ")
    position = shop.positions("notes.txt")[1]
    (shop.folder / "notes.txt").unlink()
    text, said = printed(shop, "notes.txt", "--at", position)
    assert text == TEXT.replace("line 2 ", "two ")
    assert doubt in said if doubt else not said


def test_a_later_read_settles_a_doubt_or_raises_one(shop):
    shop.ask("Write").write("a.txt", TEXT).run("true > other").edit("a.txt", "line 2 ", "two ").read("a.txt")
    shop.write("b.txt", TEXT).put("b.txt", TEXT + "from a hook\n")
    shop.edit("b.txt", "line 2 ", "two ").put("b.txt", "Something else\n")
    shop.read("b.txt")
    assert [row["at"] for row in shop.rows("files", "a.txt")] == ["exact", "whole", "whole"]
    assert [row["at"] for row in shop.rows("files", "b.txt")] == ["exact", "uncertain", "whole"]


def test_a_part_of_a_file_is_no_version(shop):
    shop.put("notes.txt", TEXT)
    part = {"content": "line 1 of the notes", "startLine": 1, "numLines": 1, "totalLines": 31}
    shop.ask("Look").call("Read", {"file_path": "notes.txt"}, type="text", file=part)
    shop.call("read", {"path": "notes.txt"}, "line 1 of the notes\n\n[29 more lines in file. Use offset=2]")
    shop.edit("notes.txt", "line 1 ", "one ")
    (shop.folder / "notes.txt").unlink()
    [position] = shop.positions("notes.txt")
    assert "too little" in shop.cli("files", "notes.txt", "--at", position, code=1).stderr


def test_a_redacted_version_says_so_and_no_patch_writes_the_mask(shop):
    shop.ask("Write").write("keys.txt", "token = hushhush\nuser = ann\n").edit("keys.txt", "ann", "bo")
    _, position = shop.positions("keys.txt")
    redact(shop.log, text="hushhush")
    text, said = printed(shop, "keys.txt", "--at", position)
    assert text == "token = [REDACTED]\nuser = bo\n"
    assert "erased" in said
    done = shop.cli("files", "--session", "s1", "--patch")
    assert (done.stdout, done.stderr.partition(":")[0]) == ("", "Could not rebuild keys.txt")


def test_a_version_after_an_erased_edit_is_not_exact(shop):
    shop.ask("Write").write("a.txt", TEXT).edit("a.txt", "line 30 ", "hushhush ").edit("a.txt", "line 2 ", "two ")
    _, erased, last = shop.positions("a.txt")
    redact(shop.log, positions=[erased, erased + 1])
    (shop.folder / "a.txt").unlink()
    text, said = printed(shop, "a.txt", "--at", last)
    assert "hushhush" not in text
    assert "uncertain" in said
    assert verify(shop.log).ok
    prune(shop.log, session="s1")
    shop.cli("files", "a.txt", code=1)
    assert "Could not rebuild (erased)" in shop.cli("files", "--session", "s1", "--patch").stderr


def test_a_position_too_large_for_any_log_is_refused(shop):
    shop.ask("Notes").write("notes.txt", TEXT).imported()
    assert "no action at position" in shop.cli("files", "notes.txt", "--at", "9" * 20, code=1).stderr


def test_two_files_of_one_name_are_kept_apart(shop):
    shop.ask("Write").write("a/notes.txt", "one\n").write("b/notes.txt", "two\n")
    [position] = shop.positions("b/notes.txt")
    assert [row["path"][-11:] for row in shop.rows("files", "notes.txt")] == ["a/notes.txt", "b/notes.txt"]
    assert "a/notes.txt" in shop.cli("blame", "notes.txt", code=1).stderr
    assert printed(shop, "notes.txt", "--at", position) == ("two\n", "")


@pytest.mark.parametrize("seed", range(4))
def test_random_work_gives_true_versions_and_a_patch_that_git_takes_both_ways(shop, seed):
    chance, names = random.Random(seed), ["a.txt", 'odd "name".txt', "sub/é b.txt"]
    for name in names[:2]:
        shop.put(name, TEXT.removesuffix("\n" * (seed % 2)))
    shop.commit()
    shop.ask("Work").write(names[2], TEXT).write("empty", "")
    history = {names[2]: [TEXT]}
    for step in range(15):
        name = chance.choice(names)
        lines = shop.text(name).splitlines(keepends=True)
        old = "".join(lines[(start := chance.randrange(len(lines))) : start + chance.randint(1, 2)])
        new = "".join(f"step {step} wrote {number}\n" for number in range(chance.randrange(3)))
        shop.edit(name, old, new, keeps_original=chance.random() < 0.2)
        history.setdefault(name, []).append(shop.text(name))
    for name, texts in history.items():
        assert [printed(shop, name, "--at", position)[0] for position in shop.positions(name)] == texts
    patch = shop.cli("files", "--session", "s1", "--patch").stdout.encode()
    shop.git("apply", "--reverse", stdin=patch)
    assert shop.git("status", "--porcelain") == b""
    shop.git("apply", stdin=patch)
    assert {name: shop.text(name) for name in history} == {name: texts[-1] for name, texts in history.items()}
    assert shop.text("empty") == ""


def codex_patches(shop, *patches):
    """Each is a patch's body, with what Codex then says that it changed."""
    lines = [codex.line("session_meta", id="thread", cwd=str(shop.folder)), codex.said("user", "Tidy")]
    for number, (body, changes) in enumerate(patches):
        call = {"call_id": f"c{number}"}
        patch = f"*** Begin Patch\n{body}*** End Patch\n"
        lines += [
            codex.line("response_item", type="custom_tool_call", name="apply_patch", input=patch, **call),
            codex.event("patch_apply_end", success=True, changes=changes, **call),
            codex.line("response_item", type="custom_tool_call_output", output="Success.", **call),
        ]
    import_transcripts(shop.log, write(shop.log.path.parent / "rollout-thread.jsonl", *lines))


@pytest.mark.parametrize("is_logged", [True, False])
def test_undoing_a_session_keeps_what_others_changed_between_its_edits(shop, is_logged):
    shop.put("notes.txt", TEXT)
    shop.ask("First").edit("notes.txt", "line 20 ", "row 20 ", keeps_original=True)
    if is_logged:
        shop.ask("Other work", "s2").edit("notes.txt", "line 2 ", "theirs\nline 2 ")
    else:
        shop.put("notes.txt", shop.text("notes.txt").replace("line 2 ", "theirs\nline 2 "))
    shop.ask("Second").edit("notes.txt", "line 28 ", "row 28 ", keeps_original=True).imported()
    done = shop.cli("files", "--session", "s1", "--patch")
    assert "changed it in between" in done.stderr or "another session edited it" in done.stderr
    shop.git("apply", "--reverse", stdin=done.stdout.encode())
    assert shop.text("notes.txt") == TEXT.replace("line 2 ", "theirs\nline 2 ")


def test_no_patch_deletes_a_file_that_another_session_added_to(shop):
    shop.ask("First").write("notes.txt", TEXT)
    shop.ask("Other work", "s2").edit("notes.txt", "line 2 ", "theirs\nline 2 ")
    shop.ask("Second").edit("notes.txt", "line 28 ", "row 28 ").imported()
    done = shop.cli("files", "--session", "s1", "--patch")
    assert (done.stdout, done.stderr) == ("", "Could not rebuild notes.txt: another session edited it in between.\n")


def test_a_patch_needs_no_whole_text_where_the_agent_kept_numbered_diffs(shop):
    def update(diff):
        changes = {str(shop.folder / "a.txt"): {"type": "update", "unified_diff": diff}}
        return "*** Update File: a.txt\n@@\n" + diff.partition("\n")[2], changes

    first = "@@ -9,3 +9,2 @@\n line 9 of the notes\n-line 10 of the notes\n line 11 of the notes\n"
    second = "@@ -2,2 +2,3 @@\n line 2 of the notes\n+added\n line 3 of the notes\n"
    codex_patches(shop, update(first), update(second))
    done = shop.cli("files", "--session", "thread", "--patch")
    shop.put("a.txt", TEXT)
    shop.git("apply", stdin=done.stdout.encode())
    assert shop.text("a.txt") == TEXT.replace("line 10 of the notes\n", "").replace("line 3 of", "added\nline 3 of")
    assert done.stderr == ""


def test_a_file_that_a_patch_moved_keeps_its_text(shop):
    add = "*** Add File: a.txt\n+one\n+two\n"
    move = "*** Update File: a.txt\n*** Move to: b.txt\n@@\n one\n-two\n+three\n"
    report = {"type": "update", "unified_diff": "@@ -1,2 +1,2 @@\n one\n-two\n+three\n"}
    codex_patches(shop, (add, {}), (move, {str(shop.folder / "a.txt"): report | {"move_path": f"{shop.folder}/b.txt"}}))
    assert printed(shop, "b.txt", "--at", *shop.positions("b.txt")) == ("one\nthree\n", "")
    shop.git("apply", stdin=shop.cli("files", "--session", "thread", "--patch").stdout.encode())
    assert {path.name: path.read_text() for path in shop.folder.iterdir()} == {"b.txt": "one\nthree\n"}


def test_redacting_a_patch_covers_what_codex_wrote_down_about_it(shop):
    deleted = {str(shop.folder / "a.txt"): {"type": "delete", "content": "hushhush\n"}}
    codex_patches(shop, ("*** Delete File: a.txt\n", deleted))
    [position] = shop.positions("a.txt")
    assert printed(shop, "a.txt", "--before", position) == ("hushhush\n", "")
    redact(shop.log, positions=[position])
    assert shop.cli("files", "a.txt", "--before", position, code=1).stdout == ""
    assert verify(shop.log).ok


@pytest.mark.parametrize(
    "command",
    [
        "cat > a.txt <<'EOF'\n  indented $HOME\n\nlast\nEOF",
        "cat <<EOF >a.txt\n\n plain\nEOF\n",
        'mkdir -p "s b" && cd "s b" && cat > \'a b.txt\' <<"END"\nEOF\nEND\nchmod +x *',
        "cat > a.txt <<-EOF\n\tone\n\t\ttwo\n\tEOF",
        "tee a.txt >/dev/null <<'EOF'\none\nEOF",
        "cat <<'EOF' | tee a.txt\none\nEOF",
        "cat > a.txt <<'A' && ls\né\nA\ncat > b.txt << 'B'\ntwo\nB",
        "cat > a.txt <<'EOF'\nEOF",
        "cat <<'EOF'\nonly printed > a.txt\nEOF",
        "if false; then cat > a.txt <<'EOF'\nnever\nEOF\nfi",
        "true || cat > a.txt <<'EOF'\nnever\nEOF",
    ],
)
def test_a_here_document_writes_what_bash_writes(command, tmp_path):
    (folder := tmp_path / "run").mkdir()
    subprocess.run(["bash", "-c", command], cwd=folder, check=True, capture_output=True)
    on_disk = {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}
    assert {change.path: change.after.content for change in files_written(command)} == on_disk
    assert not any(change.after.doubts for change in files_written(command))


def test_here_documents_that_are_appended_expanded_or_followed_by_a_failure(shop):
    shop.ask("Write").run("cat > a.txt <<'EOF'\nthe first line\nEOF").run("cat >> a.txt <<'EOF'\nthe next line\nEOF")
    shop.run("cat > b.txt <<EOF\nhome is $HOME\nEOF").run("cat > c.txt <<'EOF'\nbefore the tests\nEOF\nfalse")
    shop.run("cat > missing/d.txt <<'EOF'\nnever written\nEOF")
    assert printed(shop, "a.txt", "--at", shop.positions("a.txt")[1]) == (shop.text("a.txt"), "")
    assert "expanded" in printed(shop, "b.txt", "--at", *shop.positions("b.txt"))[1]
    assert shop.prompts("c.txt") == ["Write"]
    assert [row["path"][-5:] for row in shop.rows("files", "--session", "s1")] == ["a.txt", "b.txt", "c.txt"]


def test_the_versions_from_before_a_rename_are_found_under_the_new_name(shop):
    shop.ask("Write").write("notes.txt", TEXT).commit()
    shop.git("mv", "notes.txt", "diary.txt")
    shop.commit()
    shop.edit("diary.txt", "line 7 ", "")
    _, first = shop.positions("diary.txt")
    assert printed(shop, "diary.txt", "--at", first)[0] == TEXT


def test_a_file_that_is_not_found_may_have_been_pruned(shop):
    prune(shop.ask("Write").write("notes.txt", TEXT).imported().log, session="s1")
    assert "pruned" in shop.cli("files", "notes.txt", code=1).stderr

"""Real agents edit a real repository. The files on disk say what `blame` and `files` must give."""

import json
import shutil
import subprocess
from contextlib import chdir

import pytest

from tests.agents import more_setups, setups
from tests.commands import in_this_process

START = {
    "cart.py": b"def total(items):\n\tprices = [item.price for item in items]\n\treturn sum(prices)\n\n\nRATE = 0.25\n",
    "windows.txt": b"first line of three\r\nsecond line of three\r\nthird line of three\r\n",
    "unended.txt": b"a line that has an end\na line that has no end",
    "marked.txt": b"\xef\xbb\xbfa line after the mark\nanother line after it\n",
    "notes.md": b"These notes will be overwritten.\nNobody has another copy.\n",
    "list.txt": b"an old list from Windows\r\nwith two lines\r\n",
    "long.txt": b"".join(b"line number %d of a long file\n" % number for number in range(600)),
}
REPLACEMENTS = [
    ("cart.py", "\treturn sum(prices)", "\trounded = [round(price, 2) for price in prices]\n\treturn sum(rounded)"),
    ("cart.py", "RATE = 0.25", "RATE = 0.125  # The reduced rate."),
    ("windows.txt", "second line of three", "second line of four\nan added line of four"),
    ("unended.txt", "a line that has no end", "a line that still has no end"),
    ("marked.txt", "another line after it", "a changed line after it"),
    ("long.txt", "line number 300 of a long file", "the middle of a long file"),
]
REFUSED = ("cart.py", "text that the file lacks", "a line that was never written")
WRITTEN = {
    "new/tax.py": "def tax(amount):\n    return amount * RATE\n",
    "notes.md": "Only this line is left.\n",
    "list.txt": "a new list of things\nthat has two lines\n",
}
HERE_DOCUMENT = "cat > run.sh <<'EOF'\n#!/bin/sh\necho \"running in $PWD\"\nEOF"


def call(tool, **arguments):
    return {"tool": tool, "input": arguments}


def with_edit_tools(project, shell, read, edit, write):
    """Each of the last three makes a call from a file's whole path."""
    return [
        *(read(str(project / name)) for name in START),
        *(edit(str(project / name), old, new) for name, old, new in [*REPLACEMENTS, REFUSED]),
        *(write(str(project / name), text) for name, text in WRITTEN.items()),
        call(shell, command=HERE_DOCUMENT, description="Write a script"),
    ]


def snake_case_tools(project, shell, read, edit, write, **more):
    return with_edit_tools(
        project,
        shell,
        lambda path: call(read, file_path=path),
        lambda path, old, new: call(edit, file_path=path, old_string=old, new_string=new, **more),
        lambda path, text: call(write, file_path=path, content=text),
    )


def claude_code(machine_with):
    machine = setups.claude_code(machine_with)
    calls = snake_case_tools(machine.project, "Bash", "Read", "Edit", "Write")
    return machine, calls, ("claude", "--allowedTools", "Bash,Read,Edit,Write", "-p")


def gemini(machine_with):
    machine = setups.gemini(machine_with)
    tools = ("run_shell_command", "read_file", "replace", "write_file")
    calls = snake_case_tools(machine.project, *tools, instruction="Change it")
    return machine, calls, ("gemini", "-m", "gemini-3.8-flash", "--approval-mode", "yolo", "-p")


def qwen(machine_with):
    machine = more_setups.qwen(machine_with)
    calls = snake_case_tools(machine.project, "run_shell_command", "read_file", "edit", "write_file")
    return machine, calls, ("qwen", "--yolo", "-p")


def opencode(machine_with):
    machine = more_setups.opencode(machine_with)
    calls = with_edit_tools(
        machine.project,
        "bash",
        lambda path: call("read", filePath=path),
        lambda path, old, new: call("edit", filePath=path, oldString=old, newString=new),
        lambda path, text: call("write", filePath=path, content=text),
    )
    return machine, calls, ("opencode", "run")


def pi(machine_with):
    machine = more_setups.pi(machine_with)
    calls = with_edit_tools(
        machine.project,
        "bash",
        lambda path: call("read", path=path),
        lambda path, old, new: call("edit", path=path, edits=[{"oldText": old, "newText": new}]),
        lambda path, text: call("write", path=path, content=text),
    )
    return machine, calls, ("pi", "-p")


def copilot(machine_with):
    machine = more_setups.copilot(machine_with)
    calls = with_edit_tools(
        machine.project,
        "bash",
        lambda path: call("view", path=path),
        lambda path, old, new: call("edit", path=path, old_str=old, new_str=new),
        lambda path, text: call("create", path=path, file_text=text),
    )
    return machine, calls, ("copilot", "--allow-all-tools", "-p")


def cline(machine_with):
    machine = more_setups.cline(machine_with)
    *calls, _ = with_edit_tools(
        machine.project,
        "",
        lambda path: call("read_files", files=[{"path": path}]),
        lambda path, old, new: call("editor", path=path, old_text=old, new_text=new),
        lambda path, text: call("editor", path=path, new_text=text),
    )
    calls.append(call("run_commands", commands=[HERE_DOCUMENT]))
    return machine, calls, ("cline", "-m", "claude-sonnet-4-5", "--act", "--auto-approve", "true")


def patches():
    def signed(sign, text):
        return "".join(f"{sign}{line}\n" for line in text.splitlines())

    bodies = [f"*** Update File: {name}\n@@\n{signed('-', old)}{signed('+', new)}" for name, old, new in REPLACEMENTS]
    bodies += [f"*** Update File: {REFUSED[0]}\n@@\n-{REFUSED[1]}\n+{REFUSED[2]}\n"]
    bodies += [f"*** Delete File: {name}\n" for name in WRITTEN if name in START]
    bodies += [f"*** Add File: {name}\n{signed('+', text)}" for name, text in WRITTEN.items()]
    return [f"*** Begin Patch\n{body}*** End Patch\n" for body in bodies]


def codex(machine_with):
    calls = [call("exec_command", cmd=f"cat {name}") for name in START]
    calls += [
        *({"tool": "apply_patch", "input": patch} for patch in patches()),
        call("exec_command", cmd=HERE_DOCUMENT),
    ]
    return setups.codex(machine_with), calls, ("codex", "exec", "-m", "gpt-5.5")


def codex_with_scripts(machine_with):
    scripts = [f"text(await tools.apply_patch({json.dumps(patch)}))" for patch in patches()]
    scripts.append(f"text(await tools.exec_command({json.dumps({'cmd': HERE_DOCUMENT})}))")
    return setups.codex(machine_with), [{"tool": "exec", "input": script} for script in scripts], ("codex", "exec")


def on_disk(project):
    files = (path for path in project.rglob("*") if path.is_file() and ".git" not in path.parts)
    return {str(path.relative_to(project)): path.read_bytes() for path in files}


@pytest.fixture(
    scope="module", params=[claude_code, codex, codex_with_scripts, gemini, qwen, opencode, pi, copilot, cline]
)
def machine(request, machine_with):
    machine, calls, command = request.param(machine_with)
    for name, content in START.items():
        (machine.project / name).write_bytes(content)
    (machine.project / "new").mkdir()
    machine.reads_files = request.param not in (codex_with_scripts, cline)
    machine.rules = {"RESHAPE": calls[0] | {"then": calls[1:]}}
    machine.run(*command, "RESHAPE the shop")
    machine.eventlog("import")
    return machine


def eventlog(machine, *arguments):
    with chdir(machine.project):
        return in_this_process(["--db", *map(str, [machine.db, *arguments])])


def rows(machine, *arguments):
    done = eventlog(machine, *arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def changed(machine):
    return {name: content for name, content in on_disk(machine.project).items() if content != START.get(name)}


def lines_of(content):
    return content.decode("utf-8-sig").splitlines()


def test_blame_names_the_prompt_for_the_new_lines_and_for_no_other(machine):
    assert changed(machine).keys() >= {"run.sh", "new/tax.py", *(name for name, _, _ in REPLACEMENTS)}
    for name, content in changed(machine).items():
        new = [line for line in lines_of(content) if line not in lines_of(START.get(name, b""))]
        blamed = [row for row in rows(machine, "blame", name) if row["session_id"]]
        assert [row["text"] for row in blamed] == new
        assert all("RESHAPE the shop" in row["prompt"] and row["model"] for row in blamed)


def test_the_view_counts_the_lines_that_were_added(machine):
    counted = dict(machine.sql("SELECT path, sum(lines_added) FROM edits GROUP BY path"))
    assert counted == {
        str(machine.project / name): len(set(lines_of(content)) - set(lines_of(START.get(name, b""))))
        for name, content in changed(machine).items()
    }


def test_versions_are_there_when_the_files_are_gone(machine, tmp_path):
    end = changed(machine)
    saved = shutil.move(machine.project, tmp_path / "saved")
    machine.project.mkdir()
    try:
        for name, content in end.items():
            edits = [row["position"] for row in rows(machine, "files", name) if row["kind"] == "edit"]
            for option, position, true in (("--before", edits[0], START.get(name)), ("--at", edits[-1], content)):
                done = eventlog(machine, "files", name, option, position)
                if true is None or (not machine.reads_files and name not in (*WRITTEN, "run.sh")):
                    assert (done.returncode, done.stdout) == (1, b"")
                elif done.stderr:
                    assert b"did not record whether" in done.stderr
                    assert lines_of(done.stdout) == lines_of(true)
                else:
                    assert done.stdout == true
    finally:
        machine.project.rmdir()
        shutil.move(saved, machine.project)


def test_the_patch_leads_from_the_start_to_the_end_and_back(machine, tmp_path):
    [(session_id,)] = machine.sql("SELECT DISTINCT session_id FROM edits")
    done = eventlog(machine, "files", "--session", session_id, "--patch")
    assert b"Could not rebuild" not in done.stderr
    copy = shutil.copytree(machine.project, tmp_path / "copy")
    subprocess.run(["git", "apply", "--reverse"], input=done.stdout, cwd=copy, env=machine.environment, check=True)
    restored = on_disk(copy)
    # Some agents leave no trace of the line endings of a file that they overwrite.
    if b"list.txt is uncertain: the agent did not record whether its lines ended" in done.stderr:
        restored["list.txt"] = restored["list.txt"].replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
    assert restored == START
    subprocess.run(["git", "apply"], input=done.stdout, cwd=copy, env=machine.environment, check=True)
    assert on_disk(copy) == on_disk(machine.project)

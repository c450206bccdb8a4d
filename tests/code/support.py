"""A Claude Code that really edits files, and writes down what the real one does."""

import json
import os
import subprocess
from difflib import unified_diff
from itertools import count

from eventlog import import_transcripts
from tests.support import claude_answer, claude_call, claude_prompt, claude_result, write


class Shop:
    """A project's folder, and the sessions that work in it. Each step takes a second of 2 April 2026, from 09:00."""

    def __init__(self, folder, log, cli):
        self.folder, self.log, self.cli = folder, log, cli
        self.transcripts, self.clock = {}, count(1)
        folder.mkdir(parents=True)

    def ask(self, prompt, session="s1"):
        self.session = session
        return self._add(claude_prompt, prompt)

    def say(self, text):
        return self._add(claude_answer, text)

    def call(self, tool, arguments, output="Done", is_error=False, **details):
        call_id = f"toolu_{next(self.clock)}"
        self._add(claude_call, call_id, tool, arguments)
        return self._add(claude_result, call_id, output, is_error, **({"toolUseResult": details} if details else {}))

    def read(self, name):
        text = self.text(name)
        lines = text.count("\n") + 1
        file = {"content": text, "startLine": 1, "numLines": lines, "totalLines": lines}
        return self.call("Read", {"file_path": str(self.folder / name)}, type="text", file=file)

    def write(self, name, text):
        before = self.text(name) if (self.folder / name).exists() else None
        self.put(name, text)
        details = {"type": "create" if before is None else "update", "originalFile": before, "structuredPatch": []}
        return self.call("Write", {"file_path": str(self.folder / name), "content": text}, **details)

    def edit(self, name, old, new, *, keeps_original=False, **options):
        before = self.text(name)
        assert old in before
        self.put(name, after := before.replace(old, new))
        arguments = {"file_path": str(self.folder / name), "old_string": old, "new_string": new, **options}
        original = before if keeps_original else None
        return self.call("Edit", arguments, originalFile=original, structuredPatch=_hunks(before, after))

    def run(self, command):
        code = subprocess.run(["bash", "-c", command], cwd=self.folder, capture_output=True).returncode
        return self.call("Bash", {"command": command}, f"Exit code {code}" if code else "", bool(code))

    def _add(self, build, *arguments, **fields):
        second = next(self.clock)
        line = build(f"u{second}", *arguments, session=self.session, cwd=str(self.folder), second=second, **fields)
        self.transcripts.setdefault(self.session, []).append(line)
        return self

    def text(self, name):
        return (self.folder / name).read_bytes().decode()

    def put(self, name, text):
        """As a person does, of whom the log hears nothing."""
        write(self.folder / name, text.encode())

    def git(self, *words, stdin=None):
        """A commit is dated now, by the shop's clock."""
        second = next(self.clock)
        time = f"2026-04-02T09:{second // 60:02}:{second % 60:02}Z"
        settings = {"NAME": "Test", "EMAIL": "test@example.com", "DATE": time}
        people = {f"GIT_{who}_{name}": value for who in ("AUTHOR", "COMMITTER") for name, value in settings.items()}
        done = subprocess.run(
            ["git", *words], cwd=self.folder, env=os.environ | people, input=stdin, capture_output=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def commit(self):
        if not (self.folder / ".git").exists():
            self.git("init", "-b", "main")
        self.git("add", ".")
        self.git("commit", "-m", "Work")

    def imported(self):
        for session, lines in self.transcripts.items():
            import_transcripts(self.log, write(self.log.path.parent / "transcripts" / f"{session}.jsonl", *lines))
        return self

    def rows(self, *arguments):
        return json.loads(self.imported().cli(*arguments, "--json").stdout)

    def prompts(self, name):
        """The prompt behind each line."""
        return [row["prompt"] for row in self.rows("blame", name)]

    def positions(self, name):
        return [row["position"] for row in self.rows("files", name)]


def _hunks(before, after):
    hunks = []
    for line in list(unified_diff(before.splitlines(True), after.splitlines(True), lineterm=""))[2:]:
        if line.startswith("@@"):
            old, new = (abs(int(side.partition(",")[0])) for side in line.split()[1:3])
            hunks.append({"oldStart": old, "newStart": new, "lines": []})
        else:
            unended = [] if line.endswith("\n") else ["\\ No newline at end of file"]
            hunks[-1]["lines"] += [line.removesuffix("\n").replace("\t", "  "), *unended]
    return hunks

"""The built-in rules and the user's own, applied to one action."""

import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from eventlog.errors import BadInput
from eventlog.patterns import Pattern
from eventlog.reports.risks import files
from eventlog.reports.risks.arguments import Arguments
from eventlog.reports.risks.commands import reasons_for
from eventlog.reports.risks.shell import Command, TooComplex, commands_in


class Rule(NamedTuple):
    reason: str | None  # None for a rule that allows what it matches.
    command: Pattern | None = None  # Matched from the start of each simple command.
    path: Pattern | None = None  # Searched for in each file that is read or changed.


class Risks:
    """Judges the actions of one log."""

    def __init__(self, log: Path, rules: Sequence[Rule] = ()) -> None:
        self._rules = rules
        self._log, self._transcripts = files.log_places(log), files.transcript_places()

    def reason(self, kind: str, target: str | None, project: str | None = None) -> str | None:
        """Why an action is dangerous, in a few words. None if no rule says that it is."""
        if target and kind == "command":
            reasons = self._of_line(target, (project or "").replace("\\", "/"))
        elif target and kind in ("read", "edit"):
            reasons = self._of_file(target, is_changed=kind == "edit")
        else:
            return None
        return "; ".join(dict.fromkeys(reasons)) or None

    def _of_line(self, text: str, folder: str) -> Iterator[str]:
        try:
            line = commands_in(text, folder)
        except TooComplex:
            yield "is too complex to check"
            return
        downloads = [command for command in line if command.program in ("curl", "wget")]
        for command in line:
            written = " ".join((command.program, *command.words[1:]))
            own = [rule.reason for rule in self._rules if rule.command and rule.command.match(written)]
            if None in own:
                continue
            yield from reasons_for(command, downloads)
            yield from _of_recorder(command)
            for file in files.files_read(command):
                yield from self._of_file(command.path(file), is_changed=False)
            for file in files.files_changed(command):
                if file in ("$EVENTLOG_DB", "${EVENTLOG_DB}"):
                    yield "changes this log"
                yield from self._of_file(command.path(file), is_changed=True)
            yield from filter(None, own)

    def _of_file(self, path: str, *, is_changed: bool) -> Iterator[str]:
        own = [rule.reason for rule in self._rules if rule.path and rule.path.search(path)]
        if None in own:
            return
        if not is_changed and files.is_credential_file(path):
            yield "reads a credential file"
        if is_changed and self._transcripts.include(path):
            yield "changes agents' transcripts"
        if is_changed and self._log.include(path):
            yield "changes this log"
        yield from filter(None, own)


def _of_recorder(command: Command) -> Iterator[str]:
    words = (command.program, *command.words[1:])
    words = words[2:] if words[1:2] == ("-m",) else words
    arguments = Arguments(words[1:], "--db --wait")
    if words[:1] == ("eventlog",) and not arguments.has("--help", "-h", "--dry-run", "--lift"):
        if arguments.operands[:1] in (["prune"], ["redact"]) or arguments.has("--redact"):
            yield "changes this log"
    elif any("eventlog" in word for word in words[1:]):
        is_stop = words[0] in ("systemctl", "launchctl") and {"stop", "disable", "kill", "unload", "bootout"} & {*words}
        if is_stop or words[0] in ("pkill", "killall"):
            yield "stops the recorder"


def read_rules(text: str) -> list[Rule]:
    """The rules of a TOML file, in its `[[risky]]` and `[[allowed]]` tables."""
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"the rules are not TOML: {error}") from None
    for name, tables in document.items():
        if name not in ("risky", "allowed") or not isinstance(tables, list):
            raise BadInput(f"each rule begins with [[risky]] or [[allowed]], and {name} is neither")
    return [_rule(name, number, table) for name in document for number, table in enumerate(document[name], 1)]


def _rule(name: str, number: int, table: Any) -> Rule:
    needed = {"reason"} if name == "risky" else set()
    is_complete = isinstance(table, dict) and table.keys() in (needed | {"command"}, needed | {"path"})
    if not is_complete or not all(value and isinstance(value, str) for value in table.values()):
        keys = "a reason, and either a command or a path" if needed else "either a command or a path"
        raise BadInput(f"[[{name}]] number {number} must have {keys}, as text, and nothing else")
    return Rule(table.get("reason"), **{key: Pattern(value) for key, value in table.items() if key != "reason"})

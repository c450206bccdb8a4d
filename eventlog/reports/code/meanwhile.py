"""Whether anything could have changed a file between two actions that touched it."""

from collections.abc import Iterable
from functools import lru_cache
from sqlite3 import Connection

from eventlog.changes.change import Doubt
from eventlog.model.payloads import MASK
from eventlog.reports.code.touches import Touch

_READERS = frozenset(
    {"cat", "cd", "cut", "diff", "echo", "false", "file", "grep", "head", "ls", "mkdir", "nl", "printf", "pwd"}
    | {"rg", "sleep", "stat", "tail", "test", "tr", "true", "wc", "which"}
)
_GIT_READERS = ("add", "blame", "branch", "diff", "fetch", "grep", "log", "ls-files", "rev-parse", "show", "status")
_COMMANDS_CACHED_MAX = 1024
# Commands, and edits whose path was erased: the session's own by position, and others in its folder by time.
_BETWEEN = """
    SELECT kind, target FROM action_rows
    WHERE session_id = :session AND (position, number) > (:first, :first_number)
        AND (position, number) < (:last, :last_number)
    UNION ALL
    SELECT kind, target FROM action_rows JOIN session_facts USING (session_id)
    WHERE occurred_at BETWEEN :since AND :until AND session_id != :session
        AND folder IS (SELECT folder FROM session_facts WHERE session_id = :session)
"""


def doubts_between(db: Connection, earlier: Touch, later: Touch) -> frozenset[Doubt]:
    """Within one turn we take it that only the agents work on the file."""
    if (earlier.session_id, earlier.turn_position) != (later.session_id, later.turn_position):
        return frozenset({Doubt.PERSON})
    span = {"first": earlier.position, "first_number": earlier.number, "since": earlier.occurred_at}
    span |= {"last": later.position, "last_number": later.number, "until": later.occurred_at}
    is_disturbed = any(_may_write(*action) for action in db.execute(_BETWEEN, span | {"session": later.session_id}))
    return frozenset({Doubt.COMMAND} if is_disturbed else ())


def count_writing(commands: Iterable[str | None]) -> int:
    """How many of the commands may have changed a file."""
    return sum(_may_write("command", command) for command in commands)


@lru_cache(_COMMANDS_CACHED_MAX)
def _may_write(kind: str, target: str | None) -> bool:
    if target in (None, MASK):
        return kind in ("command", "edit")
    if kind != "command":
        return False
    from eventlog.reports.risks.shell import TooComplex, commands_in  # Its parser is slow to load.

    try:
        commands = commands_in(target or "")
    except TooComplex:
        return True
    return any(set(command.outputs) - {"/dev/null"} or not _only_reads(command.words) for command in commands)


def _only_reads(words: tuple[str, ...]) -> bool:
    match words:
        case ("git", subcommand, *_):
            return subcommand in _GIT_READERS
        case ("sed", "-n", script, *files):
            return not script.strip("0123456789,;$p") and not any(file.startswith("-") for file in files)
        case ("find", *rest):
            return not any(word.startswith(("-delete", "-fprint", "-fls")) for word in rest)
    return not words or words[0] in _READERS

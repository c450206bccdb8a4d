"""What an agent's module provides: its transcript formats, and the folders in which it writes them.

`status` lists each record that gave no draft by its `type` field. If the records name their kind in another field,
yield `other_record(kind)`. List the kinds that don't matter in `harmless`.

Most formats put these in their drafts:

- The working folder: `SessionDetails(agent=self.name, project=folder)`
- A model call: `ConversationMessage("assistant", blocks, usage, model=model, response_id=id)`
- Its cached tokens, as the usage: `TokenUsage(total_input - cached, output, cache_read_input_tokens=cached)`
- A tool call, among the assistant's blocks: `ToolUseBlock(call_id, tool_name, json.dumps(arguments))`
- Its result: `ConversationMessage("tool", [ToolResultBlock(call_id, "", output, is_error)])`

A result is paired with its call by `call_id`, so its tool name may be empty. Only `is_error` marks a failure: an
`exit_code` alone does not. Pass `None` if the agent doesn't record the outcome.
"""

import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import MINYEAR, UTC, datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

from eventlog.formats.tools import Tool
from eventlog.model.fields import Record, objects, text_at
from eventlog.model.payloads import DamagedRecord, OtherRecord, Payload
from eventlog.model.times import is_timestamp, timestamp

# An epoch number above this is in milliseconds: as seconds it would be past the year 5000.
_EPOCH_SECONDS_MAX = 10**11
_KIND_LENGTH_MAX = 80
_TEXT_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)


class Draft(NamedTuple):
    """An event that a record gives.

    A format knows no event ids, so its Retraction and Repeat drafts name messages by `message_id` or `label`.
    """

    payload: Payload
    occurred_at: str | None = None
    session_id: str | None = None  # Set only where it is not the file's own session.
    label: str | None = None  # Never stored: the name for a message that has no `message_id`.


def other_record(*names: str | None) -> Draft:
    """For a record that says nothing new. Its kind is these names, from the widest, as in "event_msg/token_count"."""
    return Draft(OtherRecord("/".join(filter(None, names))[:_KIND_LENGTH_MAX] or None))


class DatabaseSession(NamedTuple):
    """A session in an agent's database."""

    session_id: str
    state: str  # Quick to find, and different after any change to the session's rows.
    rows: Callable[[], Sequence[Record]]  # Called only if the state is new.


class Format:
    """A transcript format. An instance reads one transcript, and is given each record in order, from the first.

    What it says of a record must depend only on that record, earlier ones and the path. `eventlog reparse` gives it
    the same records again when the file is long gone, with the path from the folder that `home` names.
    """

    name: ClassVar[str]
    # Raise this whenever the same records would give other events. A reparse is then due for older imports.
    revision: ClassVar[int] = 1
    # A record is a line of JSON, or the whole file as JSON, or the whole file as {"text": ...}.
    layout: ClassVar[Literal["lines", "document", "text"]] = "lines"
    # Whether different files share a session id, so that each session is named ID@<file>.
    shares_ids: ClassVar[bool] = False
    # The kinds of `record` event that hide nothing of the conversation or its cost. A * stands for any text.
    harmless: ClassVar[Sequence[str]] = ()
    # For a database: the tables that are read, or that only sound as if they held sessions. `status` names any other.
    known_tables: ClassVar[Sequence[str]] = ()

    def __init__(self, session_id: str, path: Path) -> None:
        self.session_id = session_id
        self.path = path
        self.record_number = 0  # The importer sets it before each record.
        self.warnings: list[str] = []  # The importer reports these, with the line, and clears them.

    @classmethod
    def claims(cls, path: Path) -> bool:
        """Whether this is one of the format's side files, which only their path identifies."""
        return False

    @classmethod
    def recognises(cls, record: Record) -> bool:
        return False

    @classmethod
    def own_session_id(cls, path: Path, records: Iterator[Record]) -> str | None:
        """The id that the file gives its session. Without one, the session is named after the file."""
        return None

    @classmethod
    def home(cls, path: Path) -> Path:
        """For a file that is named alone: the folder to restore it to. The log keeps its path from there."""
        return path.parent

    def companions(self) -> Iterable[Path]:
        """The files and folders that belong with this file, to import when it is named alone."""
        return ()

    @classmethod
    def read_database(cls, path: Path) -> Iterator[DatabaseSession] | None:
        """For an agent that keeps a database, which `claims` accepts: each of its sessions, as it is now.

        The log keeps each row that it lacks as a line of JSON, so `parse` sees a changed row again, in its new state.
        Give each row an `id`. To tell of deleted rows, add one that says what remains, and when.
        """
        return None

    @classmethod
    def restored(cls, records: Iterator[bytes]) -> Iterator[bytes]:
        """The file that `restore` writes for these records. For rows of a database, build the agent's export."""
        return records

    @classmethod
    def can_skip_to(cls, recent: Sequence[Record], new: Sequence[Record]) -> bool:
        """Whether a parser that saw only the `recent` records would read the `new` ones that follow them correctly.

        If so, a long file that has grown is not parsed from its start. The parser is first shown the `landmarks`.
        """
        return False

    def landmarks(self) -> Iterable[int] | None:
        """The numbers of the records that later ones may depend on, however old. None if that could be any of them."""
        return ()

    @classmethod
    def is_harmless(cls, kind: str | None) -> bool:
        """Whether `eventlog status` need not mention records of this kind, which gave no event of their own."""
        return any(fnmatchcase(kind or "", pattern) for pattern in cls.harmless)

    def parse(self, record: Record) -> Iterable[Draft]:
        """The record's events. Raises BadInput, KeyError, TypeError or ValueError for a damaged one.

        A record with no events is kept under its `type` as its kind. Use `other_record` to name the kind more exactly.
        """
        raise NotImplementedError

    def each(self, items: list[Any], parse: Callable[[Record], Iterable[Draft]]) -> Iterator[Draft]:
        """Parse the messages of a document one by one, so that a damaged one doesn't cost the others."""
        for number, item in enumerate(items, 1):
            try:
                yield from [draft for record in objects([item]) for draft in parse(record)]
            except (KeyError, TypeError, ValueError) as error:
                yield Draft(DamagedRecord(1, f"message {number}: {error}"))

    def time(self, value: object) -> str | None:
        """An ISO 8601 time or an epoch number, as the log stores it. A bad one must not cost its record."""
        if value is None or value == "":
            return None
        try:
            if isinstance(value, int | float) and not isinstance(value, bool):
                return timestamp(datetime.fromtimestamp(value / 1000 if value > _EPOCH_SECONDS_MAX else value, UTC))
            moment = datetime.fromisoformat(str(value).strip().upper())
            if moment.year > MINYEAR and is_timestamp(value):
                return str(value)
            if moment.tzinfo is None:
                self.warnings.append(f"the time {value!r:.40} has no zone, and is taken as UTC")
                moment = moment.replace(tzinfo=UTC)
            return None if moment.year == MINYEAR else timestamp(moment)  # Go writes year 1 for no time.
        except (ValueError, OverflowError, OSError):
            self.warnings.append(f"the time {value!r:.40} is not ISO 8601, and is taken as unknown")
            return None


class Folder(NamedTuple):
    """A folder in which an agent writes transcripts. It may hold credentials too, so only known names are opened."""

    path: Path  # Absolute.
    patterns: Sequence[str] | None = None  # A * stays within one name. None if any file may be a transcript.
    root: Path | None = None  # The folder to restore to, if that is not `path`. The log keeps paths from there.
    # Paths in it that hold no conversations, though they may look so. `status` names any other. A * crosses folders.
    others: Sequence[str] = ()
    is_redundant: Callable[[Path], bool] | None = None  # Whether the agent has a fuller copy of a file's session.


class Agent(NamedTuple):
    """All that the importer knows about one program that writes transcripts."""

    name: str  # As people write it.
    formats: Sequence[type[Format]]
    folders: Callable[[], Sequence[Folder]] = tuple  # Where it would write on this machine, even if they don't exist.
    credentials: Sequence[str] = ()  # The names of files that are never opened, wherever they are.
    resume: str | None = None  # The command that carries a restored session on, with {id} and {file} for it.
    tools: Mapping[str, Tool] = {}  # What its tools do, by name. After a change, raise TOOLS_VERSION in built_in.py.


def folder_from_environment(variable: str) -> Path | None:
    value = os.environ.get(variable)
    return Path(value).expanduser().absolute() if value else None


def folder_from_settings(file: Path, *keys: str) -> Path | None:
    """The folder that an agent's settings name. They are JSON, perhaps with comments. Nothing else of them is kept."""
    with suppress(OSError, ValueError, RuntimeError):
        settings = json.loads(_TEXT_OR_COMMENT.sub(r"\1", file.read_text("utf-8-sig")))
        if value := text_at(settings, *keys):
            return Path(os.path.expandvars(value)).expanduser().absolute()
    return None


def editor_storage(editor: str) -> Path:
    """Where VS Code, or an editor that is built on it, keeps its own data and that of its extensions."""
    usual = {
        "darwin": Path.home() / "Library/Application Support",
        "win32": folder_from_environment("APPDATA") or Path.home() / "AppData/Roaming",
    }
    settings = usual.get(sys.platform) or folder_from_environment("XDG_CONFIG_HOME") or Path.home() / ".config"
    return settings / editor / "User/globalStorage"

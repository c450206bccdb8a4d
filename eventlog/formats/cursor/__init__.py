"""Cursor: the transcripts that its agent writes, and the editor's database. docs/formats/cursor.md gives the rules."""

from pathlib import Path

from eventlog.formats.base import Agent, Folder, editor_storage, folder_from_environment
from eventlog.formats.cursor.editor import DATABASE, CursorChat, CursorDatabase, has_chat
from eventlog.formats.cursor.transcript import CursorTranscript
from eventlog.formats.tools import acts_on, patches

_TRANSCRIPTS = tuple(f"*/agent-transcripts/{name}.jsonl" for name in ("*", "*/*", "*/subagents/*"))


def _folders() -> list[Folder]:
    home = folder_from_environment("CURSOR_DATA_DIR") or Path.home() / ".cursor"
    others = ("*/mcps", "*/terminals", "*/agent-tools")
    return [
        Folder(home / "projects", _TRANSCRIPTS, others=others, is_redundant=_is_the_editors),
        Folder(editor_storage("Cursor"), (DATABASE,), others=("*",)),  # The rest belongs to its extensions.
    ]


def _is_the_editors(transcript: Path) -> bool:
    """The editor writes a transcript too, without the results and the times that its database has."""
    return has_chat(editor_storage("Cursor") / DATABASE, transcript.stem)


_PATHS = ("path", "file_path", "target_file", "targetFile", "relativeWorkspacePath", "target_notebook")
_EDITS = ("Write", "StrReplace", "Delete", "EditNotebook", "write", "search_replace", "delete_file", "edit_file")
_TOOLS = {
    **dict.fromkeys(("Shell", "run_terminal_cmd", "run_terminal_command_v2"), acts_on("command", "command")),
    **dict.fromkeys(("Read", "ReadFile", "read_file", "read_file_v2"), acts_on("read", *_PATHS)),
    **dict.fromkeys((*_EDITS, "edit_file_v2", "write_file"), acts_on("edit", *_PATHS)),
    "ApplyPatch": patches("patch"),
    **dict.fromkeys(("WebFetch", "web_fetch"), acts_on("fetch", "url")),
    **dict.fromkeys(("WebSearch", "web_search"), acts_on("search", "search_term", "searchTerm")),
}

AGENT = Agent(
    "Cursor",
    (CursorDatabase, CursorChat, CursorTranscript),
    _folders,
    credentials=tuple(f"{DATABASE}{ending}" for ending in ("-wal", "-shm", "-journal", ".backup")),
    tools=_TOOLS,
)

"""OpenCode: its database, its exports, and the folder that holds the database."""

import glob

from eventlog.formats.base import Agent, Folder
from eventlog.formats.opencode.database import FILE_NAMES, OpenCodeDatabase, chosen_database, data_folder
from eventlog.formats.opencode.session import OpenCodeExport
from eventlog.formats.tools import acts_on, patches


def _folders() -> list[Folder]:
    chosen = chosen_database()
    return [
        Folder(data_folder(), FILE_NAMES),
        *([Folder(chosen.parent, (glob.escape(chosen.name),))] if chosen else []),
    ]


_TOOLS = {
    "bash": acts_on("command", "command"),
    "read": acts_on("read", "filePath"),
    **dict.fromkeys(("edit", "multiedit", "write"), acts_on("edit", "filePath")),
    "apply_patch": patches("patchText"),
    "webfetch": acts_on("fetch", "url"),
    **dict.fromkeys(("websearch", "codesearch"), acts_on("search", "query")),
}

AGENT = Agent(
    "OpenCode",
    (OpenCodeDatabase, OpenCodeExport),
    _folders,
    # The database's journal has pages of every table. Only SQLite reads it, for the tables that we ask for.
    credentials=("auth.json", "mcp-auth.json", "opencode.db-wal", "opencode.db-shm"),
    resume="opencode import {file} && opencode --session {id}",
    tools=_TOOLS,
)

"""OpenCode, and Kilo, which is built on it: their databases and their exports."""

from eventlog.formats.base import Agent
from eventlog.formats.opencode.database import KiloDatabase, OpenCodeDatabase
from eventlog.formats.opencode.session import OpenCodeExport
from eventlog.formats.tools import acts_on, patches

_TOOLS = {
    **dict.fromkeys(("bash", "shell"), acts_on("command", "command")),
    "read": acts_on("read", "filePath", "path"),
    **dict.fromkeys(("edit", "multiedit", "write"), acts_on("edit", "filePath", "path")),
    **dict.fromkeys(("apply_patch", "patch"), patches("patchText")),
    "webfetch": acts_on("fetch", "url"),
    **dict.fromkeys(("websearch", "codesearch"), acts_on("search", "query")),
}

AGENT = Agent(
    "OpenCode",
    (OpenCodeDatabase, OpenCodeExport),
    OpenCodeDatabase.folders,
    # The database's journal has pages of every table. Only SQLite reads it, for the tables that we ask for.
    credentials=("auth.json", "mcp-auth.json", "opencode.db-wal", "opencode.db-shm"),
    # The first command is OpenCode 2's, and the second OpenCode 1's.
    resume="(opencode session import {file} || opencode import {file}) && opencode --session {id}",
    tools=_TOOLS,
)
KILO = Agent(
    "Kilo",
    (KiloDatabase,),
    KiloDatabase.folders,
    credentials=("kilo.db-wal", "kilo.db-shm"),
    resume="kilo import {file} && kilo --session {id}",
)

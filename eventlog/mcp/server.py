"""The server's tools. Their docstrings are what a model reads to choose among them."""

import threading
from collections.abc import Callable, Iterable, Iterator
from functools import wraps
from itertools import islice
from pathlib import Path
from sqlite3 import Connection
from typing import Annotated, Any, Literal

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field

from eventlog.audit.concealing import Concealer
from eventlog.built_in import deferred_in
from eventlog.errors import BadInput, EventLogError
from eventlog.log import EventLog
from eventlog.mcp.answers import NOTICE, ROWS_MAX, TEXT_CHARACTERS_MAX, Row, answer, whole_words
from eventlog.mcp.confinement import Confinement
from eventlog.mcp.queries import rows_of
from eventlog.model.masking import INVISIBLE
from eventlog.model.messages import ConversationMessage, TextBlock
from eventlog.model.payloads import ActionKind
from eventlog.reports.actions import ActionFilters, actions
from eventlog.reports.code.blame import Run, blame, runs
from eventlog.reports.code.checkout import source_on_disk
from eventlog.reports.code.prompts import said_before
from eventlog.reports.filters import read_filters, resolve_session
from eventlog.reports.freshness import catch_up
from eventlog.reports.pruned import pruned_notes, saying_pruned, was_pruned
from eventlog.reports.turns import turns
from eventlog.timeline import describe, timeline
from projections import Filters
from projections.filters import PRUNED
from projections.search import search
from projections.tool_calls import ToolCall

LEARNING_SECONDS_MAX = 10
SEARCH_CHARACTERS_MAX = 1000

Limit = Annotated[int, Field(ge=1, le=ROWS_MAX)]
Offset = Annotated[int, Field(ge=0, le=10**9, description="The next_offset of the previous answer.")]
SessionId = Annotated[str | None, Field(description="A session's id or its start. Its subagents are included.")]
AgentName = Annotated[str | None, Field(description="Only this agent's sessions, as in claude-code or codex.")]
Time = Annotated[str | None, Field(description="A day or time: 2026-04-02, 2026-04-02T09:30, yesterday or 7d.")]


class History:
    """One log, or one project of it."""

    def __init__(self, log: EventLog, project: str | None) -> None:
        self._log, self._project = log, project
        self._concealer, self._one_at_a_time = Concealer(log), threading.Lock()

    def search(
        self,
        text: Annotated[str, Field(max_length=SEARCH_CHARACTERS_MAX)],
        session: SessionId = None,
        since: Time = None,
        until: Time = None,
        limit: Limit = 20,
        offset: Offset = 0,
        agent: AgentName = None,
    ) -> str:
        """Find past prompts, answers, tool calls and outputs that hold every word of the text, newest first.

        Put a phrase in double quotes. To read around a hit, give its session_id and position to read_session.
        """
        filters, notes = self._prepare(session, since, until, "search", agent=agent)
        confinement, wanted = Confinement(self._log, self._project), offset + limit + 1
        with self._log.store.snapshot() as db:
            asked = wanted
            while True:
                found = search(db, text, filters, asked)
                hits = list(filter(confinement.shows_hit, found))
                if len(hits) >= wanted or len(found) < asked:
                    break
                asked *= 4
        rows = [hit._asdict() | {"snippet": whole_words(hit.snippet), "matches": None} for hit in hits[offset:wanted]]
        return answer(self._concealed(rows), offset, limit, notes)

    def read_session(self, session: str, position: Offset = 0, limit: Limit = 20, offset: Offset = 0) -> str:
        """Read part of one session in order: from its start, or from a position that another tool gave.

        A long text comes in several rows.
        """
        filters, notes = self._prepare(session, None, None)
        with self._log.store.snapshot() as db:
            self._concealer.learn_sessions([session_id := filters.session or ""])
            rows = (part for row in self._entries(db, session_id, position) for part in _in_parts(self._masked(row)))
            return answer(islice(rows, offset, None), offset, limit, notes)

    def actions(
        self,
        kind: ActionKind | None = None,
        status: Literal["ok", "error", "denied", "unknown"] | None = None,
        file: Annotated[str | None, Field(description="A file's whole path, or its last parts.")] = None,
        commit: Annotated[str | None, Field(description="The hash of a commit.")] = None,
        session: SessionId = None,
        since: Time = None,
        until: Time = None,
        limit: Limit = 20,
        offset: Offset = 0,
        agent: AgentName = None,
    ) -> str:
        """List commands run, files read or edited, fetches, web searches and commits, newest first.

        Each comes with its outcome and the prompt that led to it.
        """
        filters, notes = self._prepare(session, since, until, agent=agent)
        only = ActionFilters([kind] if kind else [], [status] if status else [], file, commit)
        with self._log.store.snapshot() as db:
            found = actions(db, filters, only, limit + 1, offset)
        found = [*map(Confinement(self._log, self._project).without_other_prompt, found)]
        return answer(self._concealed([action._asdict() for action in found]), offset, limit, notes)

    def turns(
        self,
        session: SessionId = None,
        since: Time = None,
        until: Time = None,
        limit: Limit = 20,
        offset: Offset = 0,
        agent: AgentName = None,
    ) -> str:
        """List past prompts, newest first, each with its duration, calls, tokens and cost, subagents included."""
        filters, notes = self._prepare(session, since, until, "costs", agent=agent)
        with self._log.store.snapshot() as db:
            found = turns(db, filters, roll_up=True)[::-1][offset : offset + limit + 1]
        shows = Confinement(self._log, self._project).shows_position
        rows = [turn._asdict() | ({} if shows(turn.position) else {"prompt": None}) for turn in found]
        return answer(self._concealed(rows), offset, limit, notes)

    def blame(
        self,
        file: Annotated[str, Field(description="The file's whole path, or its path from the project's folder.")],
        first_line: Annotated[int, Field(ge=1)] = 1,
        last_line: Annotated[int | None, Field(ge=1)] = None,
        limit: Limit = 20,
        offset: Offset = 0,
    ) -> str:
        """Ask why code exists before you change it: the prompt behind each run of a file's lines, as it is now.

        `said` is what the agent said just before the edit. A run with no session_id is one that no edit explains.
        """
        filters, notes = self._prepare(None, None, None)
        folder = Path(self._project) if self._project and Path(self._project).is_absolute() else Path.cwd()
        if "\0" in file or not (folder / file).is_file():
            raise BadInput(f"there is no file {folder / file}")
        with self._log.store.snapshot() as db:
            lines = blame(db, source_on_disk(folder / file), filters)[first_line - 1 : last_line]
            rows = [self._run_row(run) for run in runs(lines)[offset : offset + limit + 1]]
        return answer(self._concealed(rows), offset, limit, notes)

    def sql(self, select: str, limit: Limit = 20, offset: Offset = 0) -> str:
        """Run one read-only SQLite query, for at most a few seconds.

        The tables are sessions, turns, actions, edits, messages, tool_calls, responses, costs and tags.
        `pragma table_info(turns)` lists a table's columns.
        """
        _, notes = self._prepare(None, None, None, *deferred_in(select))
        rows = rows_of(self._log.path, select, offset, limit + 1)
        # A row can quote any session. Only where the log is too large to read now is its session_id taken at its word.
        has_text = any(isinstance(value, str) for row in rows for value in row.values())
        is_safe = not has_text or self._concealer.learn_log(LEARNING_SECONDS_MAX)
        if not is_safe and not all(row.get("session_id") for row in rows):
            raise BadInput(
                "the log is still being searched for credentials to mask; select session_id too, or ask again"
            )
        return answer(self._concealed(rows), offset, limit, notes)

    def explaining(self, tool: Callable[..., str]) -> Callable[..., str]:
        """Passes our own errors on to the model, which can then mend its call."""

        @wraps(tool)
        def call(**arguments: Any) -> str:
            with self._one_at_a_time:
                try:
                    return tool(**arguments)
                except (EventLogError, OSError) as error:
                    raise ToolError(self._masked({"cause": str(error)})["cause"]) from None

        return call

    def _run_row(self, run: Run) -> Row:
        """It has none of the file's text, so that the tool is no way to read the disk."""
        row: Row = {"first_line": run.lines[0].line, "last_line": run.lines[-1].line}
        if author := run.author:
            row |= {name: getattr(author, name) for name in ("session_id", "position", "occurred_at", "model")}
            if author.turn and Confinement(self._log, self._project).shows_position(author.turn[1]):
                with self._log.store.connection() as db:
                    row |= {"prompt": author.prompt, "said": said_before(db, author)}
        return row

    def _concealed(self, rows: list[Row]) -> Iterable[Row]:
        self._concealer.learn_sessions(row["session_id"] for row in rows if isinstance(row.get("session_id"), str))
        return map(self._masked, rows)

    def _masked(self, row: Row) -> Row:
        row = {name: INVISIBLE.sub("", value) if isinstance(value, str) else value for name, value in row.items()}
        self._concealer.learn_text([*row.values()])
        return {name: self._concealer.conceal(value) for name, value in row.items()}

    def _prepare(
        self, session: str | None, since: str | None, until: str | None, *needs: str, agent: str | None = None
    ) -> tuple[Filters, list[str]]:
        """The filters, always within the project, and what the model should know about the answer."""
        lag, _ = catch_up(self._log, *needs)
        filters = read_filters(None, self._project, since, until, agent=agent)._replace(subagents=True)
        if session is not None:
            filters = filters._replace(session=resolve_session(self._log, session, self._project))
        notes = [f"The newest {max(lag.values()):,} events are not included yet."] if lag else []
        with self._log.store.snapshot() as db:
            return filters, notes + pruned_notes(db, filters)

    def _entries(self, db: Connection, session_id: str, start: int) -> Iterator[Row]:
        confinement = Confinement(self._log, self._project)
        for entry in timeline(self._log, self._log.session(session_id)):
            event, payload = entry.event, entry.payload
            if not confinement.shows(event):
                continue
            where = {"position": event.position, "at": event.occurred_at, "retracted": entry.is_retracted or None}
            where["alteration"] = entry.alteration
            if not isinstance(payload, ConversationMessage):
                yield from [where | {"kind": "note", "text": describe(payload)}] * (event.position >= start)
                continue
            for item in entry.items:
                if isinstance(item, ToolCall) and max(event.position, item.result_position or 0) >= start:
                    call = where | {"tool": item.name, "status": "denied" if item.denied else item.status}
                    shown = saying_pruned(db, item)
                    yield call | {"kind": "tool_input", "text": shown.input or ""}
                    yield call | {"kind": "tool_output", "text": shown.output or ""}
                elif isinstance(item, TextBlock) and event.position >= start:
                    text = PRUNED if was_pruned(db, event.position) else item.text
                    yield where | {"kind": "injected" if payload.injected else payload.role, "text": text}


def _in_parts(row: Row) -> Iterator[Row]:
    text = row["text"]
    for start in range(0, len(text) or 1, TEXT_CHARACTERS_MAX):
        yield row | {"text": text[start : start + TEXT_CHARACTERS_MAX], "continued": start > 0 or None}


def build_server(log: EventLog, project: str | None = None) -> MCPServer[Any]:
    """Confined to a project it has no SQL, since a query could reach any row."""
    server: MCPServer[Any] = MCPServer(
        "eventlog", instructions=f"The history of past agent sessions. {NOTICE}", log_level="WARNING"
    )
    history = History(log, project)
    tools: list[Callable[..., str]] = [
        history.search,
        history.read_session,
        history.actions,
        history.turns,
        history.blame,
    ]
    read_only = ToolAnnotations(read_only_hint=True, open_world_hint=False)
    for tool in tools if project is not None else [*tools, history.sql]:
        server.tool(annotations=read_only, structured_output=False)(history.explaining(tool))
    return server

"""One test's recording: an export of its session, in a file beside the test."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, wraps
from inspect import iscoroutinefunction, signature
from pathlib import Path
from typing import Any

from eventlog.adapters.clients import Client, copy_with
from eventlog.errors import BadInput
from eventlog.export.jsonl import event_lines
from eventlog.export.whole_file import whole_file
from eventlog.ingest.importer import import_transcripts
from eventlog.log import EventLog
from eventlog.recording.exchange import Recording
from eventlog.recording.sessions import OneSession
from eventlog.replay.player import Player
from eventlog.replay.tools import ToolResults

_Tools = Mapping[str, Callable[..., Any]]


class RecordedTest:
    """All the clients of a test share one session."""

    def __init__(self, log: EventLog, path: Path, is_recording: bool) -> None:
        self.log, self._path, self._is_recording = log, path, is_recording
        self._sessions: OneSession | None = None
        self._player: Player | None = None

    def __call__(self, client: Client, *, ignore: str | Iterable[str] = ()) -> Client:
        if self._is_recording:
            self._sessions = self._sessions or OneSession(self.log, self.session_id)
            return copy_with(client, Recording(self._sessions))
        self._player = self._player or Player(self.log, self.session_id, ignore=ignore)
        return copy_with(client, Recording(player=self._player))

    def tools(self, tools: _Tools) -> _Tools:
        """The real tools while recording, and else their recorded results."""
        if self._is_recording:
            return tools
        results = ToolResults(self.log, self.session_id)
        return {name: _stand_in(name, tool, results) for name, tool in tools.items()}

    @cached_property
    def session_id(self) -> str:
        if self._is_recording:
            return self._path.stem
        if not self._path.is_file():
            raise BadInput(f"there is no recording {self._path}; make it with: pytest --eventlog-record")
        summary = import_transcripts(self.log, self._path)
        sessions = [each for each in self.log.sessions() if each.parent_session_id is None]
        if summary.failed or not sessions:
            raise BadInput(str(summary.notices[0]) if summary.notices else f"{self._path} holds no session")
        return sessions[-1].session_id  # The export of a fork begins with the session that it shares.

    def finish(self, *, has_passed: bool) -> None:
        """A run that failed, perhaps for want of a key, must not replace a good recording."""
        if self._player and has_passed:
            self._player.finish()
        if self._sessions and self.log.position and (has_passed or not self._path.exists()):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with whole_file(self._path) as stream:
                stream.writelines(line.encode() for line in event_lines(self.log))


def _stand_in(name: str, tool: Callable[..., Any], results: ToolResults) -> Callable[..., Any]:
    """It is called like the real tool, and looks like it: programs make their tool definitions from the functions."""

    def call(*values: Any, **arguments: Any) -> Any:
        positional = zip(signature(tool).parameters, values, strict=False) if values else ()
        return results.take(name, dict(positional) | arguments)

    async def call_async(*values: Any, **arguments: Any) -> Any:
        return call(*values, **arguments)

    return wraps(tool)(call_async if iscoroutinefunction(tool) else call)

"""One test's recording: a run file beside the test."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from eventlog.adapters.clients import Client, copy_with
from eventlog.adapters.run_files import load
from eventlog.errors import BadInput
from eventlog.log import EventLog
from eventlog.recording.recording import Recording
from eventlog.recording.run_file import write_run
from eventlog.recording.sessions import OneSession
from eventlog.replay.player import Player
from eventlog.replay.tools import ToolResults, stand_in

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
        return {name: stand_in(name, tool, results, falls_back=False) for name, tool in tools.items()}

    @cached_property
    def session_id(self) -> str:
        if self._is_recording:
            return self._path.stem
        # An export of a session will do too, and is what 0.2 wrote.
        path = next((path for path in (self._path, self._path.with_suffix(".jsonl")) if path.is_file()), None)
        if path is None:
            raise BadInput(f"there is no recording {self._path}; make it with: pytest --eventlog-record")
        return load(self.log, path)

    def finish(self, *, has_passed: bool) -> None:
        """A run that failed, perhaps for want of a key, must not replace a good recording."""
        if self._player and has_passed:
            self._player.finish()
        is_first = not (self._path.exists() or self._path.with_suffix(".jsonl").exists())
        if self._sessions and self.log.position and (has_passed or is_first):
            for warning in write_run(self.log, self.session_id, self._path):
                warnings.warn(warning, stacklevel=1)

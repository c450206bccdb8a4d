"""Recorded results, standing in for tools."""

import threading
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

from eventlog.apis.anthropic.api import write_result_content
from eventlog.errors import EventLogError
from eventlog.log import EventLog
from eventlog.model.jsontext import dump_json
from eventlog.model.messages import ConversationMessage, ToolResultBlock, ToolUseBlock
from eventlog.replay.asked import same_arguments
from eventlog.replay.player import PlaybackMismatch

_CALLS_SHOWN_MAX = 5


class RecordedToolError(EventLogError):
    """The tool failed when it was recorded. The message is its output."""


def recorded_tools(log: EventLog, session_id: str) -> dict[str, Callable[..., Any]]:
    """A function for each tool that the session has a result of, by name.

    It takes the call's arguments as keywords, and returns the result that was recorded for them.
    Equal calls get their results in turn.
    """
    results = ToolResults(log, session_id)
    return {name: partial(results.take, name) for name in results.unused}


class ToolResults:
    """A session's results by tool, each with the arguments of its call. Safe to share between threads."""

    def __init__(self, log: EventLog, session_id: str) -> None:
        self.unused: dict[str, list[tuple[str, ToolResultBlock]]] = defaultdict(list)
        self._session_id, self._mutex = session_id, threading.Lock()
        history = log.session(session_id).with_payloads()
        blocks = {event.position: each.blocks for event, each in history if type(each) is ConversationMessage}
        for pairing in log.tool_calls(session=session_id):
            if pairing.call_position in blocks and pairing.result_position in blocks:
                call = blocks[pairing.call_position][pairing.call_block or 0]
                result = blocks[pairing.result_position][pairing.result_block or 0]
                assert isinstance(call, ToolUseBlock) and isinstance(result, ToolResultBlock)
                self.unused[call.name].append((same_arguments(call.input), result))

    def take(self, name: str, /, **arguments: Any) -> Any:
        asked = same_arguments(dump_json(arguments))
        with self._mutex:
            unused = self.unused[name]
            place = next((place for place, (recorded, _) in enumerate(unused) if recorded == asked), None)
            if place is None:
                left = [f"-{name} {recorded}" for recorded, _ in unused[:_CALLS_SHOWN_MAX]]
                cause = f"{self._session_id} has no unused result for this call of {name}:"
                raise PlaybackMismatch("\n".join([cause, *left, f"+{name} {asked}"]), None)
            _, result = unused.pop(place)
        if result.is_error:
            raise RecordedToolError(result.output)
        return write_result_content(result)

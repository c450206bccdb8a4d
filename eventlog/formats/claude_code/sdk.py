"""The lines that the Claude Agent SDK hands to a session store."""

from collections.abc import Callable
from pathlib import Path

import attrs

from eventlog.formats.base import Draft
from eventlog.formats.claude_code.transcript import ClaudeCode
from eventlog.model.fields import Record, text_at
from eventlog.model.messages import ConversationMessage
from eventlog.model.payloads import MIRROR_FORMAT, SessionDetails, Title, UsageReport


class SdkEntries(ClaudeCode):
    """The lines of a transcript, with what the SDK adds to them."""

    name = MIRROR_FORMAT

    def __init__(self, session_id: str, has_session: Callable[[str], object]) -> None:
        super().__init__(session_id, Path())
        self._has_session, self._is_fork = has_session, False

    def parse(self, record: Record) -> list[Draft]:
        drafts = super().parse(record)
        if record.get("type") == "agent_metadata" and (description := text_at(record, "description")):
            drafts.append(Draft(Title(description, generated=True)))
        # The SDK forks by copying lines under new uuids. Their tokens stay with the original, if the log has it.
        if (original := text_at(record, "forkedFrom", "sessionId")) and self._has_session(original):
            drafts = [_inherited(draft) for draft in drafts]
            if not self._is_fork:
                self._is_fork = True
                drafts.append(Draft(SessionDetails(forked_from=original)))
        return drafts


def _inherited(draft: Draft) -> Draft:
    if isinstance(draft.payload, ConversationMessage | UsageReport):
        return draft._replace(payload=attrs.evolve(draft.payload, inherited=True))
    return draft

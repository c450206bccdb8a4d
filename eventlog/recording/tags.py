"""Labelling a session."""

from collections.abc import Mapping

from eventlog.errors import BadInput
from eventlog.log import EventLog
from eventlog.model.arguments import public
from eventlog.model.payloads import Tag


@public
def tag(log: EventLog, session_id: str, tags: Mapping[str, str | None]) -> None:
    """Label a session. A key's new value replaces its old one, and None removes the label."""
    if not log.store.version(session_id):
        raise BadInput(f"there is no session {session_id}")
    log.append(session_id, *tag_events(tags))


def tag_events(tags: Mapping[str, str | None]) -> list[Tag]:
    for key, value in tags.items():
        if not isinstance(key, str) or not key or "=" in key:
            raise BadInput(f"a tag's key must be a text with no = in it, not {key!r}")
        if not isinstance(value, str | None):
            raise BadInput(f"the tag {key} must be a text, not {type(value).__name__}")
    return [Tag(key, value) for key, value in tags.items()]

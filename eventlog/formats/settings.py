"""Facts that a transcript repeats on many lines, logged only when they change."""

from collections.abc import Iterator

from eventlog.model.payloads import SessionDetails, Tag


class Settings:
    def __init__(self) -> None:
        self._values: dict[str, str] = {}

    def changes(self, **values: str | None) -> Iterator[SessionDetails | Tag]:
        """Takes `agent_version` and the fields of SessionDetails. None leaves a value as it was."""
        changed = {name: value for name, value in values.items() if value and value != self._values.get(name)}
        self._values |= changed
        version = changed.pop("agent_version", None)
        if changed:
            yield SessionDetails(**changed)
        if version:
            yield Tag("agent_version", version)
